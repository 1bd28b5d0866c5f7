"""Turns the errors of DuckDB, kernels and the OS into messages for the user."""

import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager

lazy import duckdb

from bayesql.udfs.core.errors import BayesqlError as BayesqlError
from bayesql.udfs.core.errors import suggest_name as suggest_name
lazy from bayesql.calls import explain_call_error

_UDF_WRAPPING = re.compile(r"^.*Python exception occurred while executing the UDF: \w+: |\n+At:\n.*", re.DOTALL)
_CHECK_WRAPPING = re.compile(r"^.*?Could not convert string '(\w[\w-]*: .*)' to BOOL.*", re.DOTALL)  # see _bq_raise
_QUANTILE_AGGREGATE = re.compile(r"\bblb_(median|quantile)\s*\(", re.IGNORECASE)


def format_error(error: BaseException, query: str = "") -> str:
    """Return the message of `error`, raised by `query`, without its wrapping and with a fix where one is known."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    message = _UDF_WRAPPING.sub("", str(error)).replace("Invalid Input Error: ", "").strip()
    message = _CHECK_WRAPPING.sub(r"\1", message)
    if query and (explanation := explain_call_error(message, query)):
        return explanation
    if locked := re.search(r'Could not set lock on file "(.*?)": (.*?)(?: by user \S+)?\.(?: |$)', message):
        return (
            f"{locked[1]} is locked. {locked[2]}. Close that program and try again. "
            "If it is a dashboard, point it at a copy made by bayesql run --publish."
        )
    if "Out of Memory" in message and "blb_summary" not in message and (aggregate := _QUANTILE_AGGREGATE.search(query)):
        return (
            f"{message.splitlines()[0]}\nblb_{aggregate[1]} holds its column in memory. The table form does not: "
            f"FROM blb_summary('my_table', 'my_column', stat := '{aggregate[1].lower()}', group_by := [...])"
        )
    if nested := re.search(r'recursively expand table macro "([a-z]\w*)"', message):
        return (
            f"{nested[1]}: DuckDB cannot call a table function on a view that calls the same function. "
            f"Read the view in a CTE: WITH my_rows AS (FROM my_view) FROM {nested[1]}('my_rows', ...)"
        )
    if "Values were not provided" in message:
        return f"{message}. Pass each as --param NAME=VALUE, or in params."
    return message


@contextmanager
def translate_errors() -> Iterator[None]:
    """Raise KeyboardInterrupt after Ctrl-C, and BayesqlError in place of a DuckDB or OS error."""
    # Ctrl-C can surface as any kind of error, from an import, a kernel or DuckDB, so it is recorded.
    is_interrupted = False

    def handle_interrupt(*_: object) -> None:
        nonlocal is_interrupted
        is_interrupted = True
        raise KeyboardInterrupt

    previous_handler = signal.signal(signal.SIGINT, handle_interrupt)
    try:
        yield
    except Exception as error:
        if is_interrupted:
            raise KeyboardInterrupt from error
        if isinstance(error, duckdb.Error | OSError):
            raise BayesqlError(format_error(error)) from error
        raise
    finally:
        signal.signal(signal.SIGINT, previous_handler)

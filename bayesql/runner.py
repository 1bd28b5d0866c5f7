"""Parses SQL files, and runs their statements in one transaction."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
from duckdb import DuckDBPyConnection, DuckDBPyRelation, StatementType

from bayesql.backup import import_database, parse_import_directory
from bayesql.connection import ensure_transaction, register
from bayesql.errors import BayesqlError, format_error
from bayesql.files import PathLike
from bayesql.udfs.core import cancellation

_LEADING_COMMENTS = re.compile(r"(?:\s|;|--[^\n]*|/\*.*?\*/)*", re.DOTALL)
_USE = re.compile(r"USE\b|SET\s+(\w+\s+)?(schema|search_path)\b", re.IGNORECASE)
_CHECKPOINT = re.compile(r"(FORCE\s+)?CHECKPOINT\b|CALL\s+(force_)?checkpoint\b", re.IGNORECASE)
_COPY_DIRECTION = re.compile(rb"(TO|FROM)\b")
_QUOTED_LINE = re.compile(r"^LINE (\d+): (.*)\n {5}( *)", re.MULTILINE)


@dataclass(frozen=True)
class Statement:
    """One SQL statement, with the file and line where it starts."""

    query: str
    type: StatementType
    parameter_names: set[str]
    path: Path | None
    line: int

    @property
    def creates_objects(self) -> bool:
        """Whether this is CREATE or IMPORT DATABASE."""
        return self.type == StatementType.CREATE or parse_import_directory(self.query) is not None

    @property
    def writes_files(self) -> bool:
        """Whether this is COPY ... TO or EXPORT DATABASE, which a rollback does not undo."""
        if self.type != StatementType.COPY:
            return self.type == StatementType.EXPORT
        text, depth = self.query.encode().upper(), 0
        for offset, token_type in duckdb.tokenize(self.query):
            depth += text.startswith(b"(", offset) - text.startswith(b")", offset)
            if depth == 0 and token_type == duckdb.token_type.keyword and (word := _COPY_DIRECTION.match(text, offset)):
                return word[0] == b"TO"
        return False

    def execute[T](
        self, con: DuckDBPyConnection, params: Mapping[str, Any], consume: Callable[[DuckDBPyRelation], T]
    ) -> T | None:
        """Run the statement, and return `consume(result)`, or None if it returns no rows.

        `params` may hold more names than the statement uses. An error is raised as BayesqlError, with its location.
        """
        used_names = {name.lower() for name in self.parameter_names}

        def run_query() -> T | None:
            if directory := parse_import_directory(self.query):
                import_database(con, directory)
                return None
            result = con.sql(self.query, params={name: params[name] for name in params if name.lower() in used_names})
            if _USE.match(self.query):
                register(con)  # the functions that the previous database stores are now out of scope
            is_status = self.type != StatementType.SELECT and result.columns in (["Count"], ["Success"])
            return None if is_status else consume(result)

        try:
            return run_interruptibly(con, run_query)
        except duckdb.Error as error:
            raise _locate_error(error, self.query, self.path, self.line) from error


def run(con: DuckDBPyConnection, path: PathLike, params: Mapping[str, Any] | None = None) -> list[DuckDBPyRelation]:
    """Run SQL files in one transaction, and return the results of their queries.

    Files written by COPY are outside the transaction.

    Args:
        con: The connection. It gets every function.
        path: A SQL file, or a directory whose .sql files run in name order.
        params: The values of the statements' $names.
    """
    statements = read_statements([Path(path).expanduser()])
    register(con)
    with ensure_transaction(con):
        results = [statement.execute(con, params or {}, DuckDBPyRelation.materialize) for statement in statements]
    return [result for result in results if result is not None]


def run_interruptibly[T](con: DuckDBPyConnection, function: Callable[[], T]) -> T:
    """Call `function`, which runs a statement on `con`, so that Ctrl-C cancels it.

    DuckDB's client checks for Ctrl-C while it fetches rows, but not in CREATE, COPY or show(). So the call runs on
    another thread, and this one receives the signal.
    """
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(function)
        try:
            return future.result()
        finally:
            if not future.done():
                cancellation.requested.value = True
                try:
                    while not future.done():
                        con.interrupt()
                        wait([future], timeout=0.05)
                finally:
                    cancellation.requested.value = False


def read_statements(paths: Iterable[Path]) -> list[Statement]:
    """Parse these files and directories, so that a syntax error is raised before any statement runs."""
    statements = [
        statement for path in find_sql_files(paths) for statement in parse_statements(read_sql_file(path), path)
    ]
    reject_transaction_control(statements)
    return statements


def find_sql_files(paths: Iterable[Path]) -> Iterator[Path]:
    """Yield each file, and each directory's .sql files in name order."""
    for path in paths:
        if not path.exists():
            raise BayesqlError(f"There is no file or directory {path}.")
        files = sorted(path.glob("[!.]*.sql", case_sensitive=False)) if path.is_dir() else [path]
        if not files:
            raise BayesqlError(f"There are no .sql files in {path}.")
        yield from files


def read_sql_file(path: Path) -> str:
    """Return the text of a UTF-8 file."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BayesqlError(f"{path}:{line}: this is not UTF-8 text. Save the file as UTF-8.") from error


def parse_statements(text: str, path: Path | None = None, first_line: int = 1) -> list[Statement]:
    """Split `text`, which starts at line `first_line` of the file `path`, into statements."""
    try:
        parsed_statements = duckdb.extract_statements(text)
    except duckdb.Error as error:
        raise _locate_error(error, text, path, first_line) from error
    statements, offset = [], 0
    for statement in parsed_statements:
        offset = max(offset, text.find(statement.query, offset)) + len(statement.query)
        query = _LEADING_COMMENTS.sub("", statement.query, count=1)
        line = text.count("\n", 0, offset - len(query)) + first_line
        statements.append(Statement(query, statement.type, set(statement.named_parameters), path, line))
    return statements


def reject_transaction_control(statements: Iterable[Statement]) -> None:
    """Raise BayesqlError at the first BEGIN, COMMIT, ROLLBACK or CHECKPOINT."""
    for statement in statements:
        if statement.type == StatementType.TRANSACTION or _CHECKPOINT.match(statement.query):
            raise BayesqlError(
                f"{_format_location(statement.path, statement.line)}{statement.query.rstrip(';')} cannot run here, "
                "because bayesql runs everything in one transaction. Remove it."
            )


def _format_location(path: Path | None, line: int) -> str:
    return f"{path}:{line}: " if path else ""


def _locate_error(error: duckdb.Error, query: str, path: Path | None, first_line: int) -> BayesqlError:
    """Replace DuckDB's line number, which counts from the start of the statement, with the line in the file."""
    message, line = format_error(error, query), first_line
    if quoted := _QUOTED_LINE.search(message):
        line += int(quoted[1]) - 1
        indent = quoted[3][len(quoted[1]) + 2 :]
        message = f"{message[: quoted.start()]}    {quoted[2]}\n    {indent}{message[quoted.end() :]}"
    return BayesqlError(_format_location(path, line) + message)

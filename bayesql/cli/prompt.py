"""The shell on a terminal: editing, history, highlighting and completion."""

import re
import sys
from contextlib import suppress
from pathlib import Path

import duckdb
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.lexers import PygmentsLexer
from prompt_toolkit.shortcuts import CompleteStyle
from pygments.lexers.sql import SqlLexer

from bayesql import catalog
from bayesql.cli.shell import Shell, is_complete
from bayesql.errors import BayesqlError, translate_errors
from bayesql.udfs.core.quoting import quote_identifier

_WORD = re.compile(r"(?:^\.)?\w*")
_NAMES_QUERY = """
    SELECT unnest([table_name, column_name]) FROM duckdb_columns() WHERE NOT internal
    UNION SELECT function_name FROM duckdb_functions() WHERE internal AND regexp_full_match(function_name, '[a-z]\\w*')
"""


def run_prompt(shell: Shell) -> None:
    """Read and run entries until the user exits."""
    history_path = Path.home() / ".bayesql_history"
    history_path.touch(mode=0o600)  # queries can hold secrets
    keys = KeyBindings()

    @keys.add("enter")
    def run_or_continue(event: KeyPressEvent) -> None:
        if is_complete(event.current_buffer.text):
            event.current_buffer.validate_and_handle()
        else:
            event.current_buffer.insert_text("\n")

    session: PromptSession[str] = PromptSession(
        "bayesql> ",
        multiline=True,
        prompt_continuation="    ...> ",
        history=FileHistory(history_path),
        lexer=PygmentsLexer(SqlLexer),
        completer=WordCompleter(lambda: _list_completions(shell), ignore_case=True, pattern=_WORD),
        complete_while_typing=False,
        complete_style=CompleteStyle.MULTI_COLUMN,
        key_bindings=keys,
    )
    print("End each statement with a semicolon. .help lists the commands; Ctrl-D exits.")
    while not shell.is_finished:
        try:
            _run_entry(shell, session.prompt())
        except KeyboardInterrupt:
            continue
        except EOFError:
            return


def _run_entry(shell: Shell, entry: str) -> None:
    try:
        with translate_errors():
            shell.run_lines(entry.splitlines(keepends=True))
    except KeyboardInterrupt:
        print("Cancelled.", file=sys.stderr)
    except BayesqlError as error:
        print(error, file=sys.stderr)


def _list_completions(shell: Shell) -> list[str]:
    words = [*shell.commands, *(macro.name for macro in catalog.load().public)]
    with suppress(duckdb.TransactionException):  # queries fail in an aborted transaction
        names = sorted(name for (name,) in shell.con.execute(_NAMES_QUERY).fetchall())
        words += [name if name.isidentifier() else quote_identifier(name) for name in names]
        words += [word for (word,) in shell.con.execute("SELECT upper(keyword_name) FROM duckdb_keywords()").fetchall()]
    return list(dict.fromkeys(words))

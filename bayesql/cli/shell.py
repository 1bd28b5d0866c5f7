"""Runs the shell's SQL statements and dot commands, whether typed or piped."""

import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import duckdb
from duckdb import DuckDBPyConnection

from bayesql import runner
from bayesql.cli import output, reference
from bayesql.errors import BayesqlError, suggest_name

_MAX_READ_DEPTH = 20


class DotCommand(NamedTuple):
    handler: Callable[[str], None]
    usage: str
    description: str


def is_complete(text: str) -> bool:
    """Return whether `text` is a dot command, only comments, or SQL that ends in a semicolon outside quotes."""
    offsets = [offset for offset, token_type in duckdb.tokenize(text) if token_type != duckdb.token_type.comment]
    if not offsets:
        return text.count("/*") <= text.count("*/")
    return text.lstrip().startswith(".") or text.encode()[offsets[-1] :].startswith(b";")


class Shell:
    """The state of one shell session on a connection."""

    def __init__(self, con: DuckDBPyConnection) -> None:
        self.con = con
        self.is_finished = False
        self._mode = "table"
        self._is_timer_on = False
        self._read_depth = 0
        self.commands = {
            ".help": DotCommand(self._print_help, "[NAME]", "describe a function; .help functions lists them"),
            ".tables": DotCommand(self._print_tables, "", "list the tables and views"),
            ".schema": DotCommand(self._print_schema, "[NAME]", "show the definitions of tables and views"),
            ".read": DotCommand(self._read_file, "FILE", "run a file as if it were typed"),
            ".mode": DotCommand(self._set_mode, "|".join(output.TEXT_FORMATS), "set the output format"),
            ".timer": DotCommand(self._set_timer, "on|off", "time each statement"),
            ".quit": DotCommand(self._quit, "", "exit, as Ctrl-D does"),
            ".exit": DotCommand(self._quit, "", "exit, as Ctrl-D does"),
        }

    def run_lines(self, lines: Iterable[str], path: Path | None = None) -> None:
        """Run each entry as soon as it is complete, and stop at the first error, which names `path`."""
        entry, first_line = "", 1
        for line_number, line in enumerate(lines, start=1):
            entry += line
            # Tokenizing after every line of a long statement would take quadratic time.
            if (entry == line or ";" in line or "*/" in line) and is_complete(entry):
                self._run_entry(entry, path, first_line)
                entry, first_line = "", line_number + 1
            if self.is_finished:
                return
        self._run_entry(entry, path, first_line)

    def _run_entry(self, entry: str, path: Path | None, first_line: int) -> None:
        if entry.lstrip().startswith("."):
            name, _, argument = entry.strip().rstrip(";").partition(" ")
            if name not in self.commands:
                raise BayesqlError(f"There is no command {name}.{suggest_name(name, self.commands)} .help lists them.")
            self.commands[name].handler(argument.strip().strip("'\""))
            return
        for statement in runner.parse_statements(entry, path, first_line):
            start = time.perf_counter()
            statement.execute(self.con, {}, lambda result: output.print_result(self.con, result, self._mode))
            if self._is_timer_on:
                print(f"Run time: {time.perf_counter() - start:.3f} s")

    def _print_help(self, name: str) -> None:
        if name:
            print(reference.format_function_list() if name == "functions" else reference.describe_function(name))
            return
        for command_name, command in self.commands.items():
            print(f"{command_name + ' ' + command.usage:<42}{command.description}")

    def _print_tables(self, _: str) -> None:
        for (name,) in self.con.execute("SHOW TABLES").fetchall():
            print(name)

    def _print_schema(self, name: str) -> None:
        definitions = self.con.execute(
            """SELECT sql FROM (SELECT table_name AS name, sql, internal FROM duckdb_tables()
                                UNION ALL SELECT view_name, sql, internal FROM duckdb_views())
               WHERE NOT internal AND $name IN ('', lower(name)) ORDER BY name""",
            {"name": name.lower()},
        ).fetchall()
        if name and not definitions:
            raise BayesqlError(f"There is no table or view {name}. .tables lists them.")
        for (definition,) in definitions:
            print(definition.strip())

    def _read_file(self, name: str) -> None:
        if not name:
            raise BayesqlError(".read needs a file name.")
        if self._read_depth == _MAX_READ_DEPTH:
            raise BayesqlError(f".read {name} is nested more than {_MAX_READ_DEPTH} deep. Check for recursion.")
        self._read_depth += 1
        try:
            for path in runner.find_sql_files([Path(name).expanduser()]):
                self.run_lines(runner.read_sql_file(path).splitlines(keepends=True), path)
        finally:
            self._read_depth -= 1

    def _set_mode(self, mode: str) -> None:
        self._mode = _check_choice(".mode", "table" if mode == "duckbox" else mode, output.TEXT_FORMATS)

    def _set_timer(self, state: str) -> None:
        self._is_timer_on = _check_choice(".timer", state, ("on", "off")) == "on"

    def _quit(self, _: str) -> None:
        self.is_finished = True


def _check_choice(command: str, value: str, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise BayesqlError(f"{command} takes one of {', '.join(choices)}; got {value or 'nothing'}.")
    return value

"""bayesql run --engine spark. Views stay in Spark; tables are saved in the DuckDB file."""

import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from os import environ
from pathlib import Path
from sys import executable
from typing import Any

import duckdb
from duckdb import DuckDBPyConnection
from py4j.protocol import Py4JJavaError  # type: ignore[import-untyped]
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from bayesql import connection, runner
from bayesql.cli.output import print_table
from bayesql.errors import BayesqlError, format_error
from bayesql.spark.sql_types import quote_name
from bayesql.spark.statement import REQUIRED_SETTINGS, prepare_query, translate_query
from bayesql.spark.syntax import Node
from bayesql.spark.transfer import read, write
from bayesql.udfs.core.quoting import quote_identifier

_MAX_SHOWN_ROWS = 1000
_CREATE = re.compile(
    r"""CREATE \s+ (?P<replace>OR\s+REPLACE\s+)? (?P<temporary>TEMP(?:ORARY)?\s+)? (?P<kind>TABLE|VIEW) \s+
    (?: (?P<name>\w+) | "(?P<quoted_name>(?:[^"]|"")+)" ) (?:\s|--[^\n]*|/\*.*?\*/)* \bAS\b""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)


@dataclass(frozen=True)
class _Command:
    """A query and, if it is part of a CREATE statement, the match of _CREATE."""

    query: Node
    create: re.Match[str] | None


def run_files(paths: list[Path], master: str, database: Path | None, params: Mapping[str, Any]) -> None:
    """Run SQL files on Spark and print the results of their queries. The database gets every table, or none."""
    statements = runner.read_statements(paths)
    commands = []
    for statement in statements:
        with _locate_errors(statement):
            commands.append(_parse_command(statement, params))
    with _open_session(master) as spark, connection.open_for_write(database) if database else duckdb.connect() as con:
        for statement, command in zip(statements, commands, strict=True):
            with _locate_errors(statement):
                _execute_command(spark, con, command)


def _parse_command(statement: runner.Statement, params: Mapping[str, Any]) -> _Command:
    create = _CREATE.match(statement.query)
    if not create and statement.type != duckdb.StatementType.SELECT:
        raise BayesqlError(
            "On Spark a file can hold queries, CREATE [OR REPLACE] TABLE name AS and CREATE [OR REPLACE] VIEW name AS. "
            "Run other statements on DuckDB."
        )
    return _Command(prepare_query(statement.query[create.end() if create else 0 :], params), create)


@contextmanager
def _open_session(master: str) -> Iterator[SparkSession]:
    if not (environ.get("JAVA_HOME") or shutil.which("java")):
        raise BayesqlError("Spark needs Java 17 or later. Install it, or set JAVA_HOME.")
    active_session = SparkSession.getActiveSession()
    if master.startswith("local"):
        environ.setdefault("PYSPARK_PYTHON", executable)  # the Python that has bayesql
    builder = SparkSession.builder.master(master).appName("bayesql")
    with nullcontext(active_session) if active_session else builder.getOrCreate() as shared_session:
        session = shared_session.newSession()
        for setting, value in REQUIRED_SETTINGS.items():
            session.conf.set(setting, value)
        yield session


def _execute_command(spark: SparkSession, con: DuckDBPyConnection, command: _Command) -> None:
    def load_table(name: str) -> None:
        stored = "SELECT 1 FROM information_schema.tables WHERE lower(table_name) = lower(?) AND table_schema = 'main'"
        if con.execute(stored, [name]).fetchall() and not spark.catalog.tableExists(quote_name(name)):
            read(spark, con.sql(f"FROM {quote_identifier(name)}")).createTempView(quote_name(name))

    frame = translate_query(spark, command.query, load_table)
    if not (create := command.create):
        _show_rows(con, frame)
        return
    name = create["name"] or create["quoted_name"].replace('""', '"')
    if create["kind"].upper() == "TABLE":
        frame = frame.persist()
        if not create["temporary"]:
            write(frame, con, name, replace=bool(create["replace"]))
    (frame.createOrReplaceTempView if create["replace"] else frame.createTempView)(quote_name(name))


def _show_rows(con: DuckDBPyConnection, frame: DataFrame) -> None:
    table = frame.limit(_MAX_SHOWN_ROWS + 1).toArrow()
    print_table(con.from_arrow(table.slice(0, _MAX_SHOWN_ROWS)))
    if len(table) > _MAX_SHOWN_ROWS:
        print(f"These are the first {_MAX_SHOWN_ROWS:,} rows. CREATE TABLE keeps them all.")


@contextmanager
def _locate_errors(statement: runner.Statement) -> Iterator[None]:
    """Raise any engine's error as a BayesqlError, with the statement's file and line and with no stack trace."""
    try:
        yield
    except (BayesqlError, duckdb.Error, PySparkException, Py4JJavaError) as error:
        message = format_error(error)
        if executor_error := re.search(r"^bayesql\.BayesqlError: (.*)", message, re.MULTILINE):
            message = executor_error[1]
        message = re.split(r"; line \d+ pos|\n\s+at |\n+JVM stacktrace", message)[0]
        raise BayesqlError(f"{statement.path}:{statement.line}: {message}") from error

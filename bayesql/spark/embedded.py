"""Runs queries in an in-memory DuckDB, on the driver or on an executor."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any

import duckdb
import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

from bayesql.connection import register
from bayesql.errors import BayesqlError, format_error
from bayesql.udfs.core.quoting import quote_literal

# The time zone of the Spark session whose statement is being translated.
session_time_zone = ContextVar("session_time_zone", default="UTC")

_lock = threading.Lock()


@dataclass(frozen=True)
class Query:
    """A DuckDB query that can be pickled and sent to executors.

    Attributes:
        macros: The bayesql macros that `sql` calls.
        is_lossless: Whether the result keeps DuckDB's own types as Arrow extension types, which Spark cannot read.
    """

    sql: str
    macros: tuple[str, ...] = ()
    is_lossless: bool = False
    time_zone: str = field(default_factory=session_time_zone.get)

    def run(self, tables: Mapping[str, pa.Table] | None = None) -> pa.Table:
        """Return the result, with each of `tables` visible under its name."""
        with self._open_relation(tables or {}) as relation:
            return relation.to_arrow_table()

    def get_types(self, tables: Mapping[str, pa.Table] | None = None) -> list[DuckDBPyType]:
        """Return the types of the result's columns, without running the query."""
        with self._open_relation(tables or {}) as relation:
            return relation.types

    @contextmanager
    def _open_relation(self, tables: Mapping[str, pa.Table]) -> Iterator[duckdb.DuckDBPyRelation]:
        with _lock:
            try:
                con = _connect(self.time_zone, self.is_lossless)
                _register_macros(con, self.macros)
                for name, table in tables.items():
                    con.register(name, table)
                try:
                    yield con.sql(self.sql)
                finally:
                    for name in tables:
                        con.unregister(name)
            except duckdb.Error as error:
                raise BayesqlError(format_error(error).split("\n\nLINE ")[0]) from None


def evaluate(expression: str) -> Any:
    """Return the Python value of a constant DuckDB expression."""
    return Query(f"SELECT {expression}").run().column(0)[0].as_py()


@lru_cache(maxsize=4096)
def infer_type(expression: str) -> DuckDBPyType:
    """Return the type that DuckDB gives an expression."""
    return Query(f"SELECT {expression}").get_types()[0]


@cache  # Spark reuses its Python workers, so the connection serves many tasks.
def _connect(time_zone: str, is_lossless: bool) -> duckdb.DuckDBPyConnection:
    con = duckdb.connect(config={"threads": 1, "arrow_lossless_conversion": is_lossless})
    con.execute(f"SET TimeZone = {quote_literal(time_zone)}")
    return con


@cache
def _register_macros(con: duckdb.DuckDBPyConnection, macros: tuple[str, ...]) -> None:
    if macros:
        register(con, only=macros)

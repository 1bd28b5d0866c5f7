"""Resolves column names as DuckDB does."""

from collections.abc import Sequence
from dataclasses import dataclass

from bayesql.errors import BayesqlError, suggest_name
from bayesql.spark.sql_types import SqlType
from bayesql.spark.values import Expression


@dataclass(frozen=True)
class Relation:
    """A complete query in Spark SQL, with DuckDB's names and types for its columns."""

    sql: str
    names: Sequence[str]
    types: Sequence[SqlType]


@dataclass(frozen=True)
class Column:
    """A column of a FROM clause. One that USING has merged `needs_qualifier`; the merged column has no `table`."""

    table: str | None
    name: str
    value: Expression
    needs_qualifier: bool = False

    def is_in_table(self, table: str | None) -> bool:
        """Return whether the qualifier `table`, or None for no qualifier, can refer to this column."""
        return not self.needs_qualifier if table is None else table.lower() == (self.table or "").lower()


def find_column(columns: Sequence[Column], name: str, table: str | None = None) -> Column | None:
    """Return the column that `table`.`name` refers to, if there is one."""
    matches = [column for column in columns if column.name.lower() == name.lower() and column.is_in_table(table)]
    if len(matches) > 1:
        choices = " or ".join(f"{column.table}.{column.name}" for column in matches)
        raise BayesqlError(f'The column name "{name}" is ambiguous. Use {choices}.')
    return matches[0] if matches else None


def require_column(columns: Sequence[Column], name: str, table: str | None = None) -> Column:
    """Return the column that `table`.`name` refers to, or raise."""
    if column := find_column(columns, name, table):
        return column
    raise BayesqlError(f'There is no column "{name}".{suggest_name(name, (column.name for column in columns))}')


def resolve_path(columns: Sequence[Column], path: Sequence[str]) -> tuple[Column, Sequence[str]] | None:
    """Split a dotted name, such as schema.table.column.field, into a column and the fields that follow it."""
    for index in reversed(range(min(len(path), 3))):
        if column := find_column(columns, path[index], path[index - 1] if index else None):
            return column, path[index + 1 :]
    return None

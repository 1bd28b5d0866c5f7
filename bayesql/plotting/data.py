"""Infers a plot's columns from a result, builds the SQL that reads them, and fetches the rows."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import duckdb
import numpy as np
from duckdb import DuckDBPyRelation

from bayesql.errors import BayesqlError, suggest_name
from bayesql.udfs.core.quoting import quote_identifier

type Row = dict[str, Any]

MAX_COLORS = 10
LABEL_SEPARATOR = " · "

# In a result of bayesql, the keys are the columns before the first of these.
_RESULT_COLUMNS = {"estimate", "lower", "upper", "n", "raw_estimate", "alpha", "shape", "probability"}
_NUMERIC_TYPE_SUFFIXES = ("int", "integer", "float", "double", "decimal", "bignum", "boolean")
_MAX_LISTED_COLUMNS = 30


def to_relation(data: Any) -> DuckDBPyRelation:
    """Return a frame or relation as a relation, with the STRUCT result of an aggregate unnested."""
    if isinstance(data, str | duckdb.DuckDBPyConnection):
        raise BayesqlError("plot: data must be a relation or a frame. For a query, pass con.sql(query).")
    if not isinstance(data, DuckDBPyRelation):
        con = duckdb.connect()
        con.register("frame", data)
        data = con.table("frame")
    columns = [
        f"unnest({quote_identifier(name)})"
        if column_type.id == "struct" and "estimate" in dict(column_type.children)
        else quote_identifier(name)
        for name, column_type in zip(data.columns, data.types, strict=True)
    ]
    relation: DuckDBPyRelation = data.project(", ".join(columns))
    return relation


@dataclass(frozen=True)
class Request:
    """The data and the options of one call of plot. Column names are matched ignoring case."""

    data: DuckDBPyRelation
    x: str | None
    y: str | None
    by: str | None
    keep_order: bool
    prior: tuple[float, float] | None
    bins: int | None
    fit: bool

    def has_columns(self, *names: str) -> bool:
        return {name.lower() for name in names} <= {name.lower() for name in self.data.columns}

    def find_column(self, name: str) -> str:
        """Return the column's name in the data's letter case, or raise BayesqlError."""
        for column in self.data.columns:
            if column.lower() == name.lower():
                return str(column)
        raise BayesqlError(
            f"plot: there is no column {name}.{suggest_name(name, self.data.columns) or self._list_columns()}"
        )

    def get_type_id(self, name: str) -> str:
        return str(self.data.types[self.data.columns.index(self.find_column(name))].id)

    def is_numeric(self, name: str) -> bool:
        return self.get_type_id(name).endswith(_NUMERIC_TYPE_SUFFIXES)

    def is_temporal(self, name: str) -> bool:
        return self.get_type_id(name).startswith(("date", "timestamp"))

    def is_ordinal(self, keys: Sequence[str]) -> bool:
        """Return whether `keys` is one column of numbers or times, whose labels have an order of their own."""
        return len(keys) == 1 and (self.is_numeric(keys[0]) or self.is_temporal(keys[0]))

    def build_number_sql(self, name: str) -> str:
        """Return SQL for the column as a DOUBLE, with NULL for a value that is not finite."""
        if not self.is_numeric(name):
            raise BayesqlError(f"plot: {name} must be numeric; got {self.get_type_id(name).upper()}.")
        value = f"{quote_identifier(self.find_column(name))}::DOUBLE"
        return f"CASE WHEN isfinite({value}) THEN {value} END"

    def build_position_sql(self, name: str) -> str:
        """Return SQL for the column as a TIMESTAMP or a DOUBLE."""
        if self.is_temporal(name):
            return f"{quote_identifier(self.find_column(name))}::TIMESTAMP"
        return self.build_number_sql(name)

    def build_label_sql(self, names: Sequence[str]) -> str:
        """Return SQL for the values of the columns as one text."""
        parts = [f"coalesce({quote_identifier(self.find_column(name))}::VARCHAR, 'NULL')" for name in names]
        return f" || '{LABEL_SEPARATOR}' || ".join(parts) or "''"

    def build_series_sql(self) -> str:
        """Return SQL for the name of each row's series, which decides its color."""
        return self.build_label_sql([self.by] if self.by else [])

    def build_bounds_sql(self, value: str) -> dict[str, str]:
        """Return SQL for `lower` and `upper` of the column `value`: lift has lift_lower and lift_upper, for example."""
        prefix = "" if value.lower() == "estimate" else f"{value}_"
        if not self.has_columns(f"{prefix}lower", f"{prefix}upper"):
            return {}
        return {bound: self.build_number_sql(prefix + bound) for bound in ("lower", "upper")}

    def infer_keys(self) -> list[str]:
        """Return the columns that label a row: x, or else those before the result's own columns, except by."""
        if self.x:
            return [self.find_column(self.x)]
        keys = []
        for name in self.data.columns:
            if name.lower() in _RESULT_COLUMNS or name == self.infer_value(is_required=False):
                break
            if name != (self.by and self.find_column(self.by)):
                keys.append(name)
        # Beside other keys, a floating-point column is more likely a measurement than a key.
        return [name for name in keys if self.get_type_id(name) not in ("double", "float")] or keys

    def infer_value(self, is_required: bool = True) -> str:
        """Return the column of values: y, or else estimate, or else the last of two columns (three with by)."""
        if self.y or self.has_columns("estimate"):
            return self.find_column(self.y or "estimate")
        if len(self.data.columns) <= 2 + bool(self.by) and self.is_numeric(self.data.columns[-1]):
            return str(self.data.columns[-1])
        if is_required:
            raise BayesqlError(f"plot: pass y, the column of values.{self._list_columns()}")
        return ""

    def select(self, **expressions: str) -> DuckDBPyRelation:
        return self.data.project(", ".join(f'{sql} AS "{name}"' for name, sql in expressions.items()))

    def _list_columns(self) -> str:
        return f" The columns are {', '.join(self.data.columns[:_MAX_LISTED_COLUMNS])}."


def fetch_rows(relation: DuckDBPyRelation, max_count: int, noun: str) -> list[Row]:
    """Return the rows, or raise BayesqlError if there are none or more than `max_count`, which it calls `noun`."""
    rows: list[Row] = relation.limit(max_count + 1).to_dicts()
    if not rows:
        raise BayesqlError("plot: there are no rows to draw.")
    if len(rows) > max_count:
        raise BayesqlError(
            f"plot: there are more than {max_count:,} {noun}. Aggregate them, or select some with WHERE or LIMIT."
        )
    return rows


def get_arrays(rows: list[Row], *names: str) -> list[Any]:
    """Return each named column as a float array, with NaN for NULL."""
    return [np.array([row[name] for row in rows], dtype=float) for name in names]


def group_rows(rows: Iterable[Row], key: str) -> dict[str, list[Row]]:
    """Return the rows for each value of the column `key`, in order of first appearance."""
    groups = defaultdict(list)
    for row in rows:
        groups[row[key]].append(row)
    return groups


def split_series(rows: Iterable[Row]) -> dict[str, list[Row]]:
    """Return the rows of each series, sorted by name so that a series has the same color in every plot."""
    groups = group_rows(rows, "series")
    if len(groups) > MAX_COLORS:
        raise BayesqlError(f"plot: at most {MAX_COLORS} groups can have distinct colors; got {len(groups):,}.")
    names = sorted(groups, key=lambda name: (name == "NULL", name.zfill(20) if name.isdigit() else name))
    return {name: groups[name] for name in names}


def reject_duplicates(rows: Iterable[Row], key: str) -> None:
    """Raise BayesqlError if two rows of a series have the same `key`, since one would hide the other."""
    seen = set()
    for row in rows:
        if (row[key], row["series"]) in seen:
            raise BayesqlError(
                f"plot: several rows have the position {row[key] if row[key] != '' else '(none)'}. "
                "Aggregate them in the query, or distinguish them with x or by."
            )
        seen.add((row[key], row["series"]))

"""Reads a stored model's rows and group keys for export."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from duckdb import DuckDBPyConnection

from bayesql.errors import BayesqlError
from bayesql.export.matching import Factor
from bayesql.udfs.core.quoting import quote_literal

type Row = dict[str, Any]
type Group = tuple[str | None, ...]  # the level of each key

_MAX_NUMBERS = 100_000


@dataclass(frozen=True)
class Model:
    """A model's group keys, and the rows of each group."""

    keys: list[Factor]
    rows_by_group: dict[Group, list[Row]]


def fetch_model(con: DuckDBPyConnection, query: str, order_by: str) -> Model:
    """Return the rows of `query`, which has the column _bq_key of the model loader, sorted by `order_by`."""
    fields = con.sql(f"SELECT unnest(_bq_key) FROM ({query})")
    key_types = dict(zip(fields.columns, map(str, fields.types), strict=True))
    key_types.pop("_bq_all", None)
    levels = ", ".join(f"_bq_format_level(_bq_key[{quote_literal(name)}])" for name in key_types)
    rows_by_group = defaultdict(list)
    rows = con.sql(f"SELECT * EXCLUDE (_bq_key), [{levels}]::VARCHAR[] AS _bq_levels FROM ({query})")
    for row in rows.order(f"_bq_levels, {order_by}").to_dicts():
        rows_by_group[tuple(row["_bq_levels"])].append(row)
    keys = [
        create_factor(con, name, [group[index] for group in rows_by_group], type_name)
        for index, (name, type_name) in enumerate(key_types.items())
    ]
    return Model(keys, dict(rows_by_group))


def create_factor(con: DuckDBPyConnection, name: str, levels: list[str | None], type_name: str | None) -> Factor:
    """Return the Factor with the distinct `levels` other than None."""
    [(family,)] = con.execute("SELECT _bq_get_type_family(?::VARCHAR)", [type_name]).fetchall()
    return Factor(name, tuple(sorted({level for level in levels if level is not None})), type_name, family)


def check_size(model_name: str, number_count: int) -> None:
    """Raise BayesqlError if the query would hold too many numbers for a database to plan."""
    if number_count > _MAX_NUMBERS:
        raise BayesqlError(
            f"export-sql: a model can have at most {_MAX_NUMBERS:,} numbers; {model_name} has {number_count:,}. "
            "Use fewer groups or levels."
        )

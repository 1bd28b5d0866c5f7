"""Runs native kernels for a database that was opened too early to have them, in a second database that does."""

from functools import cache

import duckdb
import pyarrow as pa


def forward_scalar(sql_name: str, *columns: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the native scalar function `sql_name` of `columns`."""
    names = [f"argument_{index}" for index in range(len(columns))]
    return _run_query(f'SELECT "{sql_name}"({", ".join(names)}) FROM batch', pa.table(list(columns), names))


def forward_aggregate(sql_name: str, groups: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the native aggregate `sql_name` of each list in `groups`, whose elements are STRUCTs of its arguments."""
    arguments = ", ".join(
        f"struct_extract_at(element, {index + 1})" for index in range(groups.type.value_type.num_fields)
    )
    query = f"""
        SELECT "{sql_name}"({arguments}) FILTER (element IS NOT NULL)
        FROM (SELECT row_number() OVER () AS group_index, unnest(coalesce(elements, [NULL])) AS element FROM batch)
        GROUP BY group_index ORDER BY group_index"""
    return _run_query(query, pa.table([groups], ["elements"]))


def _run_query(query: str, batch: pa.Table) -> pa.ChunkedArray:
    with _open_database().cursor() as cursor:
        return cursor.register("batch", batch).sql(query).to_arrow_table().column(0)


@cache
def _open_database() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"threads": 1})

"""Translates the GROUP BY step of a SELECT.

Spark computes DuckDB's own aggregates. For bayesql's, each chunk of rows is reduced to states, Spark groups the states,
and an executor merges and finishes them. A query that has both kinds reads its source once for each.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from duckdb import sqltypes
from pyspark.sql import DataFrame
from pyspark.sql.types import StructField, StructType

from bayesql.spark.aggregates import (
    INPUT_TABLE,
    STATES_COLUMN,
    StagedAggregate,
    append_results,
    bind_aggregate,
    build_finish_query,
    build_reduce_query,
)
from bayesql.spark.calls import Call
from bayesql.spark.embedded import Query
from bayesql.spark.executors import map_chunks
from bayesql.spark.syntax import Node, UnsupportedError
from bayesql.spark.table_functions import check_collations
from bayesql.spark.tables import Tables
from bayesql.spark.transfer import create_empty_table, to_spark_schema
from bayesql.spark.values import Expression, create_column


class Grouping:
    """Collects the aggregates of a SELECT while its clauses are translated, and then writes the query for them."""

    def __init__(self, keys: Sequence[Expression], grouping_sets: Sequence[Sequence[int]]) -> None:
        """`grouping_sets` lists the indexes in `keys` of each grouping set."""
        self._keys = {key.sql: create_column(key.type) for key in keys}
        self._key_names = [column.sql for column in self._keys.values()]
        self._sets = [sorted({self._keys[keys[index].sql].sql for index in indexes}) for indexes in grouping_sets]
        if len(set(map(tuple, self._sets))) < len(self._sets):
            raise UnsupportedError("A repeated grouping set")
        self._aggregates: dict[str, Expression] = {}
        self._staged: list[tuple[StagedAggregate, Expression]] = []
        self._staged_results: dict[str, Expression] = {}

    def find_key(self, value: Expression) -> Expression | None:
        """Return the column that holds `value`, if that is a key."""
        return self._keys.get(value.sql)

    def add_aggregate(self, value: Expression) -> Expression:
        """Return the column that will hold one of Spark's aggregates."""
        return self._aggregates.setdefault(value.sql, create_column(value.type))

    def translate_grouping_function(self, keys: Sequence[Expression]) -> Expression:
        """Return the value of GROUPING(keys): a bit for each key, which is set where that key is aggregated away."""
        if not all(map(self.find_key, keys)):
            raise UnsupportedError("GROUPING of an expression that is not a key")
        shifts = [list(reversed(self._keys)).index(key.sql) for key in reversed(keys)]
        bits = (f"(shiftright(_bq_set, {shift}) & 1) * {2**index}L" for index, shift in enumerate(shifts))
        return Expression(f"({' + '.join(bits)})", sqltypes.BIGINT)

    def add_staged_call(
        self,
        call: Call,
        translate_by_row: Callable[[Node], Expression],
        translate_by_group: Callable[[Node], Expression],
    ) -> Expression:
        """Return the column that will hold one of bayesql's aggregates."""
        aggregate = bind_aggregate(call, f"_bq_input{len(self._staged)}", translate_by_row, translate_by_group)
        inputs = {**aggregate.row_inputs, **aggregate.group_inputs}
        identity = repr(
            (call.name, [inputs[text].sql if text in inputs else text for text in aggregate.arguments.values()])
        )
        if identity not in self._staged_results:
            self._staged_results[identity] = create_column(aggregate.infer_result_type())
            self._staged.append((aggregate, self._staged_results[identity]))
        return self._staged_results[identity]

    def format_query(self, source: str, tables: Tables) -> str:
        """Return a query with a row for each group of `source`, which is the text of FROM and WHERE clauses."""
        rows = f"(SELECT {', '.join(['*', *_format_items(self._keys)])} FROM {source})"
        own_items = _format_items(self._aggregates)
        if not self._staged:
            return self._format_group_by(rows, [*own_items, "count(*) AS _bq_row_count"])
        states = tables.add_view(self._reduce(tables, rows))
        groups = self._format_group_by(states, [f"collect_list({STATES_COLUMN}) AS {STATES_COLUMN}"])
        if own_items:
            matches = " AND ".join(f"a.{name} <=> b.{name}" for name in ["_bq_set", *self._key_names])
            names = ", ".join(column.sql for column in self._aggregates.values())
            groups = (
                f"SELECT a.*, {names} FROM ({groups}) a JOIN ({self._format_group_by(rows, own_items)}) b ON {matches}"
            )
        return f"SELECT * FROM {tables.add_view(self._finish(tables, groups))}"

    def _format_group_by(self, rows: str, items: Sequence[str]) -> str:
        """Return a query of the keys, `items`, and _bq_set: GROUPING of all the keys."""
        keys = ", ".join(self._key_names)
        if len(self._sets) == 1:
            selected = ", ".join([*self._key_names, "0L AS _bq_set", *items])
            return f"SELECT {selected} FROM {rows} {keys and f'GROUP BY {keys}'}"
        sets = ", ".join(f"({', '.join(names)})" for names in self._sets)
        groups = (
            f"SELECT {', '.join([keys, 'grouping_id() AS _bq_set', *items])}, false AS _bq_is_fallback "
            f"FROM {rows} GROUP BY {keys} GROUPING SETS ({sets})"
        )
        if [] not in self._sets:
            return groups
        # Spark omits the grand total of no rows, so one is added, and kept if there is no other.
        total = ", ".join([*["NULL"] * len(self._keys), f"{2 ** len(self._keys) - 1}L", *items, "true"])
        return f"""SELECT * FROM (
            SELECT *, count(*) OVER (PARTITION BY _bq_set, {keys}) AS _bq_copies
            FROM ({groups} UNION ALL SELECT {total} FROM {rows} WHERE false)
        ) WHERE _bq_copies = 1 OR NOT _bq_is_fallback"""

    def _reduce(self, tables: Tables, rows: str) -> DataFrame:
        aggregates = [aggregate for aggregate, _ in self._staged]
        inputs = [f"{value.sql} AS {name}" for each in aggregates for name, value in each.row_inputs.items()]
        frame = tables.spark.sql(f"SELECT {', '.join([*self._key_names, *inputs]) or 'true'} FROM {rows}")
        for aggregate in aggregates:
            check_collations(aggregate.call.name, frame, aggregate.row_inputs)
        query = build_reduce_query(aggregates, self._key_names)
        # The keys keep their Spark types, with any collation, since Spark groups the states again.
        schema = StructType([*frame.schema.fields[: len(self._key_names)], _infer_fields(query, frame)[-1]])
        return map_chunks(frame, lambda chunk: query.run({INPUT_TABLE: chunk}), schema)

    def _finish(self, tables: Tables, groups: str) -> DataFrame:
        aggregates = [aggregate for aggregate, _ in self._staged]
        inputs = {name: value for aggregate in aggregates for name, value in aggregate.group_inputs.items()}
        items = ["*", *(f"{value.sql} AS {name}" for name, value in inputs.items())]
        frame = tables.spark.sql(f"SELECT {', '.join(items)} FROM ({groups})")
        query = build_finish_query(aggregates)
        kept = [field for field in frame.schema if field.name != STATES_COLUMN]
        schema = StructType([*kept, *_infer_fields(query, frame)])
        finished = map_chunks(frame, partial(append_results, query, list(inputs)), schema)
        return finished.toDF(*(field.name for field in kept), *(column.sql for _, column in self._staged))


def _format_items(columns: Mapping[str, Expression]) -> list[str]:
    return [f"{sql} AS {column.sql}" for sql, column in columns.items()]


def _infer_fields(query: Query, frame: DataFrame) -> list[StructField]:
    return to_spark_schema(query.run({INPUT_TABLE: create_empty_table(frame)}).schema).fields

"""The DuckDB queries that run the declared stages of bayesql's aggregates."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from bayesql.spark.calls import Call, Stage, format_call
from bayesql.spark.embedded import Query
from bayesql.spark.sql_types import SqlType, to_transferable_type
from bayesql.spark.syntax import Node, is_constant
from bayesql.spark.values import Expression

INPUT_TABLE = "_bq_spark_input"
STATES_COLUMN = "_bq_states"


@dataclass(frozen=True)
class StagedAggregate:
    """A call of a bayesql aggregate, which equals finish(merge(reduce(row_inputs)), group_inputs).

    Attributes:
        arguments: DuckDB SQL for each parameter: a constant, or the name of an input.
        row_inputs: The arguments that vary by row, by column name.
        group_inputs: The arguments that vary by group, such as a prior, by column name.
    """

    call: Call
    arguments: Mapping[str, str]
    row_inputs: Mapping[str, Expression]
    group_inputs: Mapping[str, Expression]

    def infer_result_type(self) -> SqlType:
        """Return the type of the result. Running the call on no rows also checks its constant arguments."""
        nulls = {name: f"NULL::{value.type}" for name, value in self.group_inputs.items()}
        arguments = {parameter: nulls.get(value, value) for parameter, value in self.arguments.items()}
        query = self._query_no_rows(format_call(self.call.name, arguments))
        query.run()
        return query.get_types()[0]

    def infer_state_type(self) -> SqlType:
        """Return the type of the state that the reduce stage returns."""
        return self._query_no_rows(self.format_stage("reduce", "")).get_types()[0]

    def format_stage(self, kind: str, state: str) -> str:
        """Return the call of the stage `kind` on `state`, or `state` itself if there is no such stage."""
        stage = _find_stage(self.call, kind)
        return stage.format_call({**self.arguments, "state": state}) if stage else state

    def _query_no_rows(self, expression: str) -> Query:
        columns = "".join(f", NULL::{value.type} AS {name}" for name, value in self.row_inputs.items())
        return self.call.build_query(f"SELECT {expression} FROM (SELECT 1{columns} FROM range(0))")


def bind_aggregate(
    call: Call,
    prefix: str,
    translate_by_row: Callable[[Node], Expression],
    translate_by_group: Callable[[Node], Expression],
) -> StagedAggregate:
    """Sort the arguments of `call` into constants and inputs. The inputs' names start with `prefix`."""
    row_parameters, group_parameters = (
        stage.parameters if (stage := _find_stage(call, kind)) else [] for kind in ("reduce", "finish")
    )
    arguments, row_inputs, group_inputs = {}, {}, {}
    for parameter, node in call.arguments.items():
        name = f"{prefix}_{parameter}"
        if is_constant(node) or (parameter in row_parameters) == (parameter in group_parameters):
            name = call.format_argument(parameter)
        elif parameter in row_parameters:
            row_inputs[name] = translate_by_row(node)
        else:
            group_inputs[name] = translate_by_group(node)
        arguments[parameter] = name
    return StagedAggregate(call, arguments, row_inputs, group_inputs)


def build_reduce_query(aggregates: Sequence[StagedAggregate], keys: Sequence[str]) -> Query:
    """Return the query that reduces INPUT_TABLE to `keys` and a STRUCT of states, with a field for each aggregate."""
    states = ", ".join(
        f"state{index} := CAST({aggregate.format_stage('reduce', '')} "
        f"AS {to_transferable_type(aggregate.infer_state_type())})"
        for index, aggregate in enumerate(aggregates)
    )
    items = ", ".join([*keys, f"struct_pack({states}) AS {STATES_COLUMN}"])
    return _build_query(aggregates, f"SELECT {items} FROM {INPUT_TABLE} GROUP BY {', '.join(keys) or '()'}")


def build_finish_query(aggregates: Sequence[StagedAggregate]) -> Query:
    """Return the query that finishes each row of INPUT_TABLE, in order, with a column for each aggregate.

    A row is a group. It has the group inputs, and STATES_COLUMN: a list of what build_reduce_query returned.
    """
    merged = ", ".join(
        aggregate.format_stage("merge", f"CAST(_bq_state['state{index}'] AS {aggregate.infer_state_type()})")
        + f" AS _bq_merged{index}"
        for index, aggregate in enumerate(aggregates)
    )
    results = ", ".join(
        f"{aggregate.format_stage('finish', f'_bq_merged{index}')} AS result{index}"
        for index, aggregate in enumerate(aggregates)
    )
    return _build_query(
        aggregates,
        f"""WITH _bq_spark_groups AS MATERIALIZED (SELECT row_number() OVER () AS _bq_row, * FROM {INPUT_TABLE}),
        _bq_spark_states AS (SELECT _bq_row, unnest({STATES_COLUMN}) AS _bq_state FROM _bq_spark_groups),
        _bq_spark_merged AS MATERIALIZED (
            SELECT _bq_row, {merged} FROM _bq_spark_states GROUP BY _bq_row
            UNION ALL
            SELECT _bq_row, _bq_empty.*
            FROM _bq_spark_groups, (SELECT {merged} FROM _bq_spark_states WHERE false) AS _bq_empty
            WHERE len({STATES_COLUMN}) = 0
        )
        SELECT {results} FROM _bq_spark_merged JOIN _bq_spark_groups USING (_bq_row) ORDER BY _bq_row""",
    )


def append_results(query: Query, input_names: Sequence[str], groups: pa.Table) -> pa.Table:
    """Return `groups` with the columns of a finish `query` in place of STATES_COLUMN."""
    results = query.run({INPUT_TABLE: groups.select([STATES_COLUMN, *input_names])})
    others = groups.drop_columns(STATES_COLUMN)
    return pa.table([*others.columns, *results.columns], [*others.column_names, *results.column_names])


def _find_stage(call: Call, kind: str) -> Stage | None:
    return next((stage for stage in call.stages if stage.kind == kind), None)


def _build_query(aggregates: Sequence[StagedAggregate], sql: str) -> Query:
    return Query(sql, tuple(sorted({stage.macro for aggregate in aggregates for stage in aggregate.call.stages})))

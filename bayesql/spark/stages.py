"""Runs the declared stages of a table function on any engine that can map and shuffle Arrow tables.

Between stages, rows travel as packets: the rows of one hash bucket, in Arrow's IPC format. The engine shuffles packets
without reading them, so a stage may return any DuckDB type.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc

from bayesql.spark.calls import Call, Stage, format_call
from bayesql.spark.embedded import Query
from bayesql.udfs.core.quoting import quote_identifier, quote_literal

type TableFunction = Callable[[pa.Table], pa.Table]

SOURCE_TABLE = "_bq_spark_source"
PACKET_SCHEMA = pa.schema({"bucket": pa.int64(), "table": pa.string(), "stream": pa.binary()})


class Engine[Dataset](Protocol):
    """The operations on distributed tables that stages need. Each `function` returns a table of `schema`."""

    @property
    def bucket_count(self) -> int: ...

    def run_query(self, rows: Dataset, query: str) -> Dataset:
        """Return the result of a query in DuckDB's SQL, in which SOURCE_TABLE is `rows`."""

    def map_chunks(self, rows: Dataset, function: TableFunction, schema: pa.Schema) -> Dataset:
        """Apply `function` to chunks of `rows`, with no shuffle."""

    def map_buckets(
        self, packets: Sequence[Dataset], function: TableFunction, schema: pa.Schema, *, in_one_task: bool
    ) -> Dataset:
        """Shuffle `packets` so that no bucket is split, and apply `function` to each partition."""

    def persist(self, packets: Dataset) -> Dataset:
        """Return the same packets, computed only once however often they are read."""

    def collect(self, packets: Dataset) -> pa.Table: ...

    def distribute(self, packets: pa.Table) -> Dataset: ...


@dataclass(frozen=True)
class _Output[Dataset]:
    """The result of a stage. `rows` holds all of it if it was collected, and otherwise only its columns."""

    packets: Dataset
    rows: pa.Table


def build_direct_query(call: Call) -> Query:
    """Return the query that calls the public function itself on SOURCE_TABLE."""
    arguments = {"source": quote_literal(SOURCE_TABLE)} | call.format_options("source")
    return call.build_query(f"FROM {format_call(call.name, arguments)}")


def select_stages(call: Call) -> list[Stage]:
    """Return the stages whose conditions hold for this call, up to the first finish."""
    columns = ", ".join(f"{value} AS {quote_identifier(name)}" for name, value in _bind_options(call).items())

    def is_selected(stage: Stage) -> bool:
        query = call.build_query(f"SELECT 1 FROM (SELECT {columns}) WHERE {stage.condition}")
        return stage.kind != "let" and (not stage.condition or len(query.run()) > 0)

    stages = list(filter(is_selected, call.stages))
    return stages[: next(index for index, stage in enumerate(stages) if stage.kind.startswith("finish")) + 1]


class StageRunner[Dataset]:
    """One call of a table function on `source`, whose columns are those of `empty_source`."""

    def __init__(self, engine: Engine[Dataset], call: Call, source: Dataset, empty_source: pa.Table) -> None:
        self._engine = engine
        self._call = call
        self._source = source
        self._empty_source = empty_source
        self._stages = select_stages(call)
        self._output_names = {stage.output for stage in call.stages if stage.kind != "let"}
        self._outputs: dict[str, _Output[Dataset]] = {}
        self._is_done = True
        table_names = {name: quote_literal(_get_table_name(name)) for name in ("source", *self._output_names)}
        self._arguments = _bind_options(call) | table_names

    def run(self, result_schema: pa.Schema) -> Dataset:
        """Run every stage, and return the function's result."""
        *stages, finish = self._stages
        for is_repeated, consecutive in groupby(stages, lambda stage: stage.is_repeated):
            block = list(consecutive)
            if not is_repeated:
                self._run_block(block)
            while is_repeated and not self._is_done:
                self._run_block(block)
        query = self._call.build_query(f"FROM {finish.format_call(self._arguments)}")
        return self._merge(finish, query.run, result_schema)

    def _run_block(self, stages: list[Stage]) -> None:
        for stage in stages:
            self._outputs[stage.output] = self._run_stage(stage)

    def _run_stage(self, stage: Stage) -> _Output[Dataset]:
        rows = self._run_without_rows(stage)
        keys = "_bq_key, _bq_shard" if "_bq_shard" in rows.column_names else "_bq_key"
        bucket = f"(hash({keys}) % {self._engine.bucket_count})::BIGINT AS _bq_spark_bucket"
        plain_query = self._build_plain_query(stage)
        relation = SOURCE_TABLE if plain_query else stage.format_call(self._arguments)
        query = self._call.build_query(f"SELECT {bucket}, * FROM {relation}", is_lossless=True)
        run = partial(_run_and_pack, query, _get_table_name(stage.output))
        if stage.kind == "reduce":
            tables = self._get_inputs(stage)
            source = self._engine.run_query(self._source, plain_query) if plain_query else self._source
            packets = self._engine.map_chunks(source, lambda chunk: run(tables | {SOURCE_TABLE: chunk}), PACKET_SCHEMA)
        else:
            packets = self._merge(stage, run, PACKET_SCHEMA)

        readers = self._list_readers(stage)
        if any(reader.kind == "reduce" for reader in readers) or "_bq_done" in rows.column_names:
            collected = self._engine.collect(packets)
            rows = _unpack(collected).get(_get_table_name(stage.output), rows)
            if "_bq_done" in rows.column_names:
                is_done = Query("SELECT bool_and(_bq_done) IS NOT false FROM states").run({"states": rows})
                self._is_done = is_done[0][0].as_py()
            return _Output(self._engine.distribute(collected), rows)
        if len(readers) > 1 or any(reader.is_repeated and not stage.is_repeated for reader in readers):
            packets = self._engine.persist(packets)
        return _Output(packets, rows)

    def _build_plain_query(self, stage: Stage) -> str | None:
        """Return the query that the engine can run itself in place of a reduce stage, if the stage offers one."""
        if not stage.query_macro:
            return None
        call = replace(stage, macro=stage.query_macro).format_call(self._arguments)
        queries = self._call.build_query(f"FROM {call}").run({SOURCE_TABLE: self._empty_source}).column(0)
        return str(queries[0]) if len(queries) else None

    def _merge(self, stage: Stage, run: Callable[[Mapping[str, pa.Table]], pa.Table], schema: pa.Schema) -> Dataset:
        """Call `run` on the inputs of a merge or finish stage, partitioned by their buckets."""
        tables = self._get_inputs(stage)
        names = [name for name in stage.parameters if name in self._outputs]
        # The buckets of shards are not those of groups, so any input beside a sharded one is broadcast.
        shuffled = [name for name in names if self._is_sharded(name)] or names
        tables |= {_get_table_name(name): _drop_rows(self._outputs[name].rows) for name in shuffled}
        for name in set(names) - set(shuffled):
            tables |= _unpack(self._engine.collect(self._outputs[name].packets))
        return self._engine.map_buckets(
            [self._outputs[name].packets for name in shuffled],
            lambda packets: run(tables | _unpack(packets)),
            schema,
            in_one_task=stage.kind == "finish_all",
        )

    def _get_inputs(self, stage: Stage) -> dict[str, pa.Table]:
        """Return the driver's copy of each table that the stage reads. A skipped stage's output has no rows."""
        tables = {SOURCE_TABLE: self._empty_source}
        for name in self._output_names.intersection(stage.parameters):
            writer = next(writer for writer in self._call.stages if writer.output == name)
            rows = self._outputs[name].rows if name in self._outputs else self._run_without_rows(writer)
            tables[_get_table_name(name)] = rows
        return tables

    def _run_without_rows(self, stage: Stage) -> pa.Table:
        tables = {name: _drop_rows(table) for name, table in self._get_inputs(stage).items()}
        query = self._call.build_query(f"FROM {stage.format_call(self._arguments)} LIMIT 0", is_lossless=True)
        return query.run(tables)

    def _list_readers(self, writer: Stage) -> list[Stage]:
        """Return the stages that may read what `writer` returns, before another stage replaces it."""
        index = self._stages.index(writer)
        next_round = [stage for stage in self._stages[: index + 1] if stage.is_repeated and writer.is_repeated]
        readers = []
        for stage in [*next_round, *self._stages[index + 1 :]]:
            if writer.output in stage.parameters:
                readers.append(stage)
            if stage.output == writer.output and not stage.is_repeated:
                break
        return readers

    def _is_sharded(self, output: str) -> bool:
        return "_bq_shard" in self._outputs[output].rows.column_names


def serialize_table(table: pa.Table) -> bytes:
    """Return the table in Arrow's IPC stream format."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def _bind_options(call: Call) -> dict[str, str]:
    """Return DuckDB SQL for each argument but the source, and for each name that a let stage defines."""
    options = call.format_options("source")
    for stage in call.stages:
        if stage.kind == "let":
            options[stage.output] = stage.format_call(options)
    return options


def _drop_rows(table: pa.Table) -> pa.Table:
    return pa.Table.from_batches([], table.schema)  # Schema.empty_table fails on nested extension types


def _get_table_name(output: str) -> str:
    return f"_bq_spark_{output}"


def _run_and_pack(query: Query, table_name: str, tables: Mapping[str, pa.Table]) -> pa.Table:
    """Run a query whose first column is the bucket, and return one packet for each bucket."""
    result = query.run(tables)
    buckets = result.column(0)
    rows = result.remove_column(0)
    packets = [
        {"bucket": bucket, "table": table_name, "stream": serialize_table(rows.filter(pc.equal(buckets, bucket)))}
        for bucket in buckets.unique().to_pylist()
    ]
    return pa.Table.from_pylist(packets, PACKET_SCHEMA)


def _unpack(packets: pa.Table) -> dict[str, pa.Table]:
    parts: dict[str, list[pa.Table]] = {}
    for name, stream in zip(packets["table"].to_pylist(), packets["stream"].to_pylist(), strict=True):
        parts.setdefault(name, []).append(pa.ipc.open_stream(stream).read_all())
    return {name: pa.concat_tables(tables).combine_chunks() for name, tables in parts.items()}

"""Applies functions of Arrow tables to a DataFrame, on Spark's executors."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from math import inf

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from bayesql.spark.stages import TableFunction
from bayesql.spark.transfer import create_frame, to_arrow_schema, to_spark_schema

_CHUNK_BYTES = 32 * 2**20
_BATCH_ROWS = 2**14
# Spark hashes buckets to partitions, so several for each partition are needed to balance the load.
_BUCKETS_PER_PARTITION = 4


@dataclass(frozen=True)
class SparkEngine:
    """The implementation of stages.Engine on DataFrames."""

    spark: SparkSession
    run_query: Callable[[DataFrame, str], DataFrame]

    @property
    def bucket_count(self) -> int:
        return _BUCKETS_PER_PARTITION * int(str(self.spark.conf.get("spark.sql.shuffle.partitions")))

    def map_chunks(self, rows: DataFrame, function: TableFunction, schema: pa.Schema) -> DataFrame:
        return map_chunks(rows, function, to_spark_schema(schema))

    def map_buckets(
        self, packets: Sequence[DataFrame], function: TableFunction, schema: pa.Schema, *, in_one_task: bool
    ) -> DataFrame:
        union = reduce(DataFrame.union, packets)
        shuffled = union.repartition(1) if in_one_task else union.repartition("bucket")
        return map_partitions(shuffled, function, to_spark_schema(schema))

    def persist(self, packets: DataFrame) -> DataFrame:
        # Each use of a DataFrame reads its source again, whereas an RDD reuses its shuffle files. Unlike a cache they
        # are freed with the RDD, and unlike a local checkpoint they are recomputed if an executor is lost.
        # PySpark's DataFrame.rdd would pass every row through Python.
        shuffled = packets.repartition("bucket")._jdf
        return DataFrame(self.spark._jsparkSession.createDataFrame(shuffled.javaRDD(), shuffled.schema()), self.spark)

    def collect(self, packets: DataFrame) -> pa.Table:
        return packets.toArrow()

    def distribute(self, packets: pa.Table) -> DataFrame:
        return create_frame(self.spark, packets)


def map_chunks(
    frame: DataFrame, function: TableFunction, schema: StructType, chunk_bytes: float = _CHUNK_BYTES
) -> DataFrame:
    """Apply `function`, which returns rows of `schema`, to each chunk of about `chunk_bytes` of each partition."""
    names = frame.columns
    arrow_schema = to_arrow_schema(schema)

    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for chunk in _group_batches(batches, chunk_bytes):
            yield from function(chunk.rename_columns(names)).cast(arrow_schema).to_batches(_BATCH_ROWS)

    # mapInArrow parses column names, and fails on one with a dot or a backtick.
    return frame.toDF(*(f"column{index}" for index in range(len(names)))).mapInArrow(run, schema)


def map_partitions(frame: DataFrame, function: TableFunction, schema: StructType) -> DataFrame:
    """Apply `function`, which returns rows of `schema`, to each non-empty partition as a whole."""
    return map_chunks(frame, function, schema, inf)


def _group_batches(batches: Iterable[pa.RecordBatch], chunk_bytes: float) -> Iterator[pa.Table]:
    pending: list[pa.RecordBatch] = []
    byte_count = 0
    for batch in batches:
        pending.append(batch)
        byte_count += batch.get_total_buffer_size()
        if byte_count >= chunk_bytes:
            yield pa.Table.from_batches(pending)
            pending = []
            byte_count = 0
    if pending:
        yield pa.Table.from_batches(pending)

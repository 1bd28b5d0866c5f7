"""Moves tables between DuckDB and Spark, through Arrow."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
from duckdb import DuckDBPyConnection, DuckDBPyRelation
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas import types as arrow_types
from pyspark.sql.types import StructType

from bayesql.connection import ensure_transaction
from bayesql.spark.embedded import Query
from bayesql.spark.sql_types import OPAQUE, SqlType, get_family, to_transferable_type
from bayesql.spark.stages import serialize_table
from bayesql.udfs.core.quoting import quote_identifier


def read(spark: SparkSession, relation: DuckDBPyRelation) -> DataFrame:
    """Return a DuckDB table or query as a Spark DataFrame. It passes through the driver, which suits a model."""
    columns = (
        f"CAST({quote_identifier(name)} AS {to_transferable_type(sql_type)}) AS {quote_identifier(name)}"
        for name, sql_type in zip(relation.columns, relation.types, strict=True)
    )
    return create_frame(spark, relation.project(", ".join(columns)).to_arrow_table())


def write(frame: DataFrame, con: DuckDBPyConnection, table: str, replace: bool = False) -> None:
    """Save a Spark DataFrame as a DuckDB table, atomically. The driver holds at most two partitions at a time."""
    with ensure_transaction(con):
        try:
            con.register("_bq_spark_part", create_empty_table(frame))
            con.execute(f"CREATE {'OR REPLACE ' * replace}TABLE {quote_identifier(table)} AS FROM _bq_spark_part")
            positional = frame.toDF(*(f"column{index}" for index in range(len(frame.columns))))
            for (stream,) in positional.mapInArrow(_serialize_batches, "stream binary").toLocalIterator(True):
                con.register("_bq_spark_part", pa.ipc.open_stream(stream).read_all())
                con.execute(f"INSERT INTO {quote_identifier(table)} FROM _bq_spark_part")
        finally:
            con.unregister("_bq_spark_part")


def create_frame(spark: SparkSession, table: pa.Table) -> DataFrame:
    """Return an Arrow table as a DataFrame."""
    # Spark stops reading at an empty batch and silently drops the rest. It fails if there is no batch at all.
    contiguous = table.combine_chunks() if len(table) else table.schema.empty_table()
    return spark.createDataFrame(contiguous, to_spark_schema(table.schema))


def create_empty_table(frame: DataFrame) -> pa.Table:
    """Return an Arrow table with the columns of `frame` and no rows."""
    return to_arrow_schema(frame.schema).empty_table()


def to_spark_schema(schema: pa.Schema) -> StructType:
    """Return the Spark schema of an Arrow schema. A timestamp with no time zone stays without one."""
    return arrow_types.from_arrow_schema(schema, prefer_timestamp_ntz=True)


def to_arrow_schema(schema: StructType) -> pa.Schema:
    """Return the Arrow schema that Spark uses for `schema`."""
    return arrow_types.to_arrow_schema(schema, timezone="UTC")


def infer_column_types(schema: StructType) -> list[SqlType]:
    """Return the DuckDB type of each column, or OPAQUE for a Spark type that expressions cannot be translated for."""
    fields = []
    for index, field in enumerate(schema):
        try:
            arrow_type = to_arrow_schema(StructType([field])).field(0).type
        except PySparkException:
            arrow_type = pa.duration("us")
        fields.append((f"column{index}", arrow_type))
    types = Query("FROM source").get_types({"source": pa.schema(fields).empty_table()})
    return [OPAQUE if get_family(sql_type) == "interval" else sql_type for sql_type in types]


def _serialize_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        yield pa.record_batch({"stream": [serialize_table(pa.Table.from_batches([batch]))]})

"""Converts between DataFrames and the relations of a translated statement."""

from collections.abc import Callable, Sequence
from uuid import uuid4

from pyspark.sql import DataFrame, SparkSession

from bayesql.spark.scopes import Relation
from bayesql.spark.sql_types import quote_name
from bayesql.spark.transfer import infer_column_types


class Tables:
    """The tables and temporary views that one statement reads. `load_table` is told each name before it is read."""

    def __init__(self, spark: SparkSession, load_table: Callable[[str], None]) -> None:
        self.spark = spark
        self._load_table = load_table
        self._views: list[str] = []

    def read_table(self, path: Sequence[str]) -> Relation:
        """Return a table or view of Spark's catalog, or a Parquet file."""
        if ".".join(path).lower().endswith(".parquet"):
            return self.to_relation(self.spark.read.parquet(".".join(path)))
        if len(path) == 1:
            self._load_table(path[0])
        sql = f"SELECT * FROM {'.'.join(map(quote_name, path))}"
        schema = self.spark.sql(sql).schema
        return Relation(sql, schema.names, infer_column_types(schema))

    def to_relation(self, frame: DataFrame) -> Relation:
        """Return a relation that reads `frame`."""
        return Relation(f"SELECT * FROM {self.add_view(frame)}", frame.columns, infer_column_types(frame.schema))

    def to_frame(self, relation: Relation) -> DataFrame:
        """Return the relation as a DataFrame, with DuckDB's column names."""
        return self.spark.sql(relation.sql).toDF(*relation.names)

    def add_view(self, frame: DataFrame) -> str:
        """Return the name of a new temporary view of `frame`."""
        self._views.append(f"_bq_{uuid4().hex}")
        frame.createTempView(self._views[-1])
        return self._views[-1]

    def drop_views(self) -> None:
        """Drop the temporary views. A DataFrame keeps the plans of those that it has read."""
        for name in self._views:
            self.spark.catalog.dropTempView(name)

"""Runs bayesql's table functions on DataFrames."""

import re
from collections.abc import Iterable
from functools import reduce
from operator import and_

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from bayesql.errors import BayesqlError
from bayesql.spark.calls import Call, format_call
from bayesql.spark.embedded import evaluate
from bayesql.spark.executors import SparkEngine, map_chunks, map_partitions
from bayesql.spark.sql_types import quote_name
from bayesql.spark.stages import SOURCE_TABLE, StageRunner, build_direct_query, select_stages
from bayesql.spark.transfer import create_empty_table, create_frame, to_spark_schema
from bayesql.udfs.core.quoting import quote_literal

# A function that makes several passes broadcasts a row for each group. Groups of up to this many rows are instead
# shuffled whole, which bounds that broadcast.
MAX_SHUFFLED_GROUP_ROWS = 100_000

_MODEL_TABLE = "_bq_spark_model"
_ALL_COLUMNS_TERM = re.compile(r"~.*(?<![\w.])\.(?![\w.])", re.DOTALL)


def score_rows(call: Call, source: DataFrame, model: DataFrame) -> DataFrame:
    """Return the result of a scoring function, which is called on each chunk of `source` with the whole `model`."""
    tables = {"source": quote_literal(SOURCE_TABLE), "model": quote_literal(_MODEL_TABLE)}
    query = call.build_query(f"FROM {format_call(call.name, tables | call.format_options(*tables))}")
    model_table = {_MODEL_TABLE: model.toArrow()}
    schema = query.run(model_table | {SOURCE_TABLE: create_empty_table(source)}).schema
    return map_chunks(source, lambda chunk: query.run(model_table | {SOURCE_TABLE: chunk}), to_spark_schema(schema))


def run_table_function(engine: SparkEngine, call: Call, source: DataFrame) -> DataFrame:
    """Return the result of a function that declares stages."""
    direct_query = build_direct_query(call)
    # A call on no rows raises DuckDB's own errors for the arguments, before any job starts.
    schema = direct_query.run({SOURCE_TABLE: create_empty_table(source)}).schema
    source = source.select(*map(quote_name, _list_required_columns(call, source.columns)))
    keys = call.evaluate_argument("group_by") or []
    for parameter in ("group_by", "arm", "cluster", "label"):
        names = call.evaluate_argument(parameter)
        check_collations(call.name, source, [names] if isinstance(names, str) else names or [])

    def run_stages(rows: DataFrame) -> DataFrame:
        return StageRunner(engine, call, rows, create_empty_table(rows)).run(schema)

    def run_directly(rows: DataFrame) -> DataFrame:
        shuffled = rows.repartition(*map(quote_name, keys))
        return map_partitions(shuffled, lambda table: direct_query.run({SOURCE_TABLE: table}), to_spark_schema(schema))

    stages = select_stages(call)
    if not keys or stages[-1].kind == "finish_all" or sum(stage.kind == "reduce" for stage in stages) == 1:
        return run_stages(source)
    large_groups, has_small_groups = _find_large_groups(source, keys)
    if large_groups is None:
        return run_directly(source)
    if not has_small_groups:
        return run_stages(source)
    pairs = zip(keys, large_groups.columns, strict=True)
    is_match = reduce(and_, (F.col(quote_name(key)).eqNullSafe(F.col(other)) for key, other in pairs))
    large_result = run_stages(source.join(large_groups, is_match, "semi"))
    return run_directly(source.join(large_groups, is_match, "anti")).union(large_result)


def check_collations(caller: str, source: DataFrame, names: Iterable[str]) -> None:
    """Raise if a named column has a collation: Spark would group values that DuckDB compares as different."""
    folded_names = {name.lower() for name in names}
    for field in source.schema:
        data_type = field.dataType
        is_collated = isinstance(data_type, StringType) and not data_type.isUTF8BinaryCollation()
        if is_collated and field.name.lower() in folded_names:
            raise BayesqlError(
                f"{caller}: on Spark, text that groups rows must compare exactly; got {data_type.simpleString()}. "
                "Convert it in a Spark view, such as with collate(lower(name), 'UTF8_BINARY')."
            )


def _list_required_columns(call: Call, columns: list[str]) -> list[str]:
    """Return a superset of the columns that the call reads: those whose names occur in an argument."""
    options = call.format_options("source")
    texts = [evaluate(f"CAST({value} AS VARCHAR)") or "" for value in options.values()]
    has_formula = any("~" in text for text in texts)
    has_default_features = "features" in options and call.evaluate_argument("features") is None and not has_formula
    if has_default_features or any(_ALL_COLUMNS_TERM.search(text) for text in texts):
        return columns
    # Quoting inserts characters into a name, so only its words are compared.
    words = set(re.findall(r"\w+", " ".join(texts).lower()))
    return [name for name in columns if words.issuperset(re.findall(r"\w+", name.lower()))] or columns[:1]


def _find_large_groups(source: DataFrame, keys: list[str]) -> tuple[DataFrame | None, bool]:
    """Return the keys of the groups of over MAX_SHUFFLED_GROUP_ROWS rows, if any, and whether there are others."""
    aliases = [f"_bq_key{index}" for index in range(len(keys))]
    sizes = source.select(*map(quote_name, keys)).toDF(*aliases).groupBy(*aliases).count()
    is_large = F.col("count") > MAX_SHUFFLED_GROUP_ROWS
    # All small groups collapse into one row.
    classes = sizes.select(is_large.alias("is_large"), *(F.when(is_large, F.col(key)).alias(key) for key in aliases))
    rows = classes.distinct().toArrow()
    large = rows.filter(rows["is_large"]).select(aliases)
    return F.broadcast(create_frame(source.sparkSession, large)) if len(large) else None, len(large) < len(rows)

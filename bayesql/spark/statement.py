"""Turns a query in DuckDB's SQL into a DataFrame."""

from collections.abc import Callable, Mapping
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from bayesql.errors import BayesqlError
from bayesql.spark.calls import bind_call
from bayesql.spark.embedded import session_time_zone
from bayesql.spark.queries import QueryTranslator
from bayesql.spark.syntax import Node, bind_parameters, is_bayesql_call, parse_query, walk
from bayesql.spark.tables import Tables

# Spark's defaults. With other values, a failed conversion would pass for NULL, or a name or string would be misread.
REQUIRED_SETTINGS = {
    "spark.sql.ansi.enabled": "true",
    "spark.sql.caseSensitive": "false",
    "spark.sql.parser.escapedStringLiterals": "false",
}


def sql(spark: SparkSession, query: str, params: Mapping[str, Any] | None = None) -> DataFrame:
    """Return the result of a query, written as for DuckDB, over Spark's tables and views.

    `params` are bound to the query's $names. A function that makes several passes runs all but the last at once, and
    scoring collects its model. The rest waits for an action on the DataFrame.
    """
    if not isinstance(spark, SparkSession):
        raise BayesqlError("bayesql.spark.sql needs a classic SparkSession; Spark Connect is not supported.")
    for setting, required in REQUIRED_SETTINGS.items():
        if (value := str(spark.conf.get(setting)).lower()) != required:
            raise BayesqlError(
                f"bayesql.spark.sql needs {setting} to be {required}; got {value}. "
                f"Call spark.conf.set('{setting}', '{required}')."
            )
    return translate_query(spark, prepare_query(query, params or {}))


def prepare_query(text: str, params: Mapping[str, Any]) -> Node:
    """Return the syntax tree with its parameters bound, or raise if it has a bayesql call that Spark cannot run."""
    query = parse_query(text)
    bind_parameters(query, params)
    for node in filter(is_bayesql_call, walk(query)):
        bind_call(node)
    return query


def translate_query(
    spark: SparkSession, query: Node, load_table: Callable[[str], None] = lambda _name: None
) -> DataFrame:
    """Return the DataFrame of a prepared query. `load_table` is called with each table's name, and may create it."""
    tables = Tables(spark, load_table)
    is_sorted = any(modifier["type"] == "ORDER_MODIFIER" for modifier in query["modifiers"])
    try:
        with session_time_zone.set(str(spark.conf.get("spark.sql.session.timeZone"))):
            return tables.to_frame(QueryTranslator(tables, is_sorted).translate(query))
    finally:
        tables.drop_views()

"""Translates a FROM clause: tables, subqueries, table functions and joins."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from duckdb import sqltypes
from pyspark.sql import DataFrame

from bayesql.errors import BayesqlError
from bayesql.spark.calls import SCORING_FUNCTIONS, Call, bind_call
from bayesql.spark.embedded import evaluate
from bayesql.spark.executors import SparkEngine
from bayesql.spark.expressions import ExpressionTranslator
from bayesql.spark.overloads import translate_call
from bayesql.spark.scopes import Column, Relation, find_column, require_column
from bayesql.spark.sql_types import get_children
from bayesql.spark.syntax import Node, UnsupportedError, format_expression, is_bayesql_call, is_constant
from bayesql.spark.table_functions import run_table_function, score_rows
from bayesql.spark.tables import Tables
from bayesql.spark.values import cast_to_condition, create_column, unify_types

_JOIN_TYPES = ("INNER", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI")
_NAME = r'(?:\w+|"(?:[^"]|"")+")'


@dataclass(frozen=True)
class Source:
    """The text of a FROM clause in Spark SQL, and the columns that it provides."""

    sql: str
    columns: list[Column]


def create_source(relation: Relation, alias: str | None = None, names: Sequence[str] = ()) -> Source:
    """Return `relation` as a FROM item, with `names` in place of its first column names."""
    columns: list[Column] = []
    used_names: set[str] = set()
    for name, sql_type in zip([*names, *relation.names[len(names) :]], relation.types, strict=False):
        unique_name, suffix = name, 0
        while unique_name.lower() in used_names:
            suffix += 1
            unique_name = f"{name}_{suffix}"
        used_names.add(unique_name.lower())
        columns.append(Column(alias, unique_name, create_column(sql_type)))
    return Source(f"({relation.sql}) AS t({', '.join(column.value.sql for column in columns)})", columns)


@dataclass(frozen=True)
class SourceTranslator:
    """Translates the FROM clause of one SELECT.

    Attributes:
        ctes: For each visible CTE, by lower-case name, a function that returns its translation.
        expressions: A translator with no columns of its own.
        translate_query: Translates a subquery.
        run_query: Implements stages.Engine.run_query.
        is_sorted: Whether the statement ends with an ORDER BY.
    """

    tables: Tables
    ctes: Mapping[str, Callable[[], Relation]]
    expressions: ExpressionTranslator
    translate_query: Callable[[Node], Relation]
    run_query: Callable[[DataFrame, str], DataFrame]
    is_sorted: bool

    def translate(self, node: Node) -> Source:
        """Return the translation of a FROM item."""
        if node["sample"] or node.get("at_clause") or node.get("with_ordinality") == "WITH_ORDINALITY":
            raise UnsupportedError("TABLESAMPLE, AT or WITH ORDINALITY")
        name = None
        match node["type"]:
            case "EMPTY":
                return Source("(SELECT 1)", [])
            case "JOIN" if not node["alias"]:
                return self._translate_join(node)
            case "BASE_TABLE":
                name = node["table_name"]
                relation = self._read_table(node["qualified_name"]["path"])
            case "SUBQUERY":
                relation = self.translate_query(node["subquery"]["node"])
            case "EXPRESSION_LIST":
                relation = self._translate_values(node["values"])
            case "TABLE_FUNCTION":
                name = node["function"]["function_name"]
                relation = self._translate_function(node["function"])
            case other:
                raise UnsupportedError("An alias of a join" if other == "JOIN" else other)
        return create_source(relation, node["alias"] or name, node.get("column_name_alias", ()))

    def _read_table(self, path: Sequence[str]) -> Relation:
        if len(path) == 1 and path[0].lower() in self.ctes:
            return self.ctes[path[0].lower()]()
        return self.tables.read_table(path)

    def _translate_values(self, rows: list[list[Node]]) -> Relation:
        columns = [unify_types(list(map(self.expressions.translate, column))) for column in zip(*rows, strict=True)]
        tuples = ", ".join(f"({', '.join(value.sql for value in row)})" for row in zip(*columns, strict=True))
        names = [f"col{index}" for index in range(len(columns))]
        return Relation(f"SELECT * FROM VALUES {tuples}", names, [column[0].type for column in columns])

    def _translate_function(self, function: Node) -> Relation:
        name = function["function_name"]
        if is_bayesql_call(function):
            return self._translate_bayesql_call(bind_call(function))
        if name.startswith("read_csv"):
            raise BayesqlError(f"{name} does not run on Spark. Convert the file to Parquet, or make it a Spark table.")
        if any(item["name"] for item in function["arguments"]):
            raise UnsupportedError(f"{name} with options")
        arguments = [self.expressions.translate(item["expression"]) for item in function["arguments"]]
        match name, arguments:
            case "unnest", [items] if items.family == "list" and get_children(items.type)["child"].id != "struct":
                return Relation(f"SELECT explode({items.sql})", [name], [get_children(items.type)["child"]])
            case "read_parquet", [paths] if paths.constant:
                value = paths.evaluate()
                return self.tables.to_relation(
                    self.tables.spark.read.parquet(*[value] if isinstance(value, str) else value)
                )
            case "range" | "generate_series", [_, *_] if all(
                each.family == "integer" and each.constant for each in arguments
            ):
                bounds = [argument.evaluate() for argument in arguments]
                start, stop, step = [0, *bounds, 1] if len(bounds) == 1 else [*bounds, 1][:3]
                stop += (1 if step > 0 else -1) if name == "generate_series" else 0
                return Relation(f"SELECT * FROM range({start}, {stop}, {step})", [name], [sqltypes.BIGINT])
        raise UnsupportedError(f"The table function {format_expression(function)}")

    def _translate_bayesql_call(self, call: Call) -> Relation:
        if "source" not in call.arguments:
            raise BayesqlError(f"{call.name} goes in a SELECT list.")
        source = self.tables.to_frame(self._read_argument(call, "source"))
        if call.name in SCORING_FUNCTIONS:
            model = self.tables.to_frame(self._read_argument(call, "model"))
            return self.tables.to_relation(score_rows(call, source, model))
        result = run_table_function(SparkEngine(self.tables.spark, self.run_query), call, source)
        # To sort, Spark runs the last stage twice, first for a sample of its rows. A shuffle ends the costly stage.
        return self.tables.to_relation(result.hint("rebalance") if self.is_sorted else result)

    def _read_argument(self, call: Call, parameter: str) -> Relation:
        argument = call.arguments[parameter]
        if argument["class"] == "COLUMN_REF":
            return self._read_table(argument["column_names"])
        text = format_expression(argument)
        name = evaluate(text) if is_constant(argument) else None
        if not isinstance(name, str):
            raise BayesqlError(f"{call.name}: {parameter} must name a table, view or CTE; got {text}.")
        if not re.fullmatch(rf"{_NAME}(\.{_NAME})*", name):
            return self._read_table([name])
        return self._read_table([part.strip('"').replace('""', '"') for part in re.findall(_NAME, name)])

    def _translate_join(self, node: Node) -> Source:
        if node["ref_type"] not in ("REGULAR", "CROSS", "NATURAL") or node["join_type"] not in _JOIN_TYPES:
            raise UnsupportedError(f"{node['ref_type']} {node['join_type']} JOIN")
        left = self.translate(node["left"])
        is_lateral = node["right"].get("function", {}).get("function_name") == "unnest"
        lateral = replace(self, expressions=replace(self.expressions, columns=left.columns))
        right = (lateral if is_lateral else self).translate(node["right"])
        columns = [*left.columns, *right.columns]
        conditions = [replace(self.expressions, columns=columns).translate_condition(node["condition"])]
        names = node["using_columns"]
        if node["ref_type"] == "NATURAL":
            names = [column.name for column in left.columns if column.is_in_table(None)]
            names = [name for name in names if find_column(right.columns, name)]
            if not names:
                raise BayesqlError("NATURAL JOIN needs a column name that is in both tables.")
        for name in names:
            pair = [require_column(side.columns, name) for side in (left, right)]
            conditions.append(cast_to_condition(translate_call("=", [column.value for column in pair])))
            if node["join_type"] not in ("SEMI", "ANTI"):
                columns = _merge_columns(columns, pair[0], pair[1], node["join_type"])
        item = f"({right.sql})" if node["right"]["type"] == "JOIN" else "LATERAL " * is_lateral + right.sql
        sql = f"{left.sql} {node['join_type']} JOIN {item} ON {' AND '.join(conditions)}"
        return Source(sql, left.columns if node["join_type"] in ("SEMI", "ANTI") else columns)


def _merge_columns(columns: list[Column], left: Column, right: Column, join_type: str) -> list[Column]:
    """Return `columns` with one column for a USING pair, at the index of `left`."""
    value = right.value if join_type == "RIGHT" else left.value
    if join_type == "FULL":
        value = translate_call("coalesce", [left.value, right.value])
    merged = []
    for column in columns:
        if column is left:
            merged.append(Column(None, left.name, value))
        merged.append(replace(column, needs_qualifier=True) if column is left or column is right else column)
    return merged

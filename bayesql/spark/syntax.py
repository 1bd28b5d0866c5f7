"""DuckDB's syntax tree of a query, from json_serialize_sql. Using its own parser rules out a different parse."""

import json
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import duckdb

from bayesql import catalog
from bayesql.errors import BayesqlError
from bayesql.spark.embedded import Query, evaluate
from bayesql.udfs.core.quoting import quote_literal

type Node = dict[str, Any]

_NON_CONSTANT_CLASSES = {"COLUMN_REF", "STAR", "SUBQUERY", "WINDOW", "POSITIONAL_REFERENCE", "RESOLVED_COLUMN"}


class UnsupportedError(BayesqlError):
    """A construct that has no translation with DuckDB's result."""

    def __init__(self, construct: str) -> None:
        super().__init__(
            f"{construct} has no translation to Spark that is tested to give DuckDB's result. "
            "Compute it in a Spark view, and query that view."
        )


def parse_query(text: str) -> Node:
    """Return the syntax tree of the one query in `text`."""
    result = json.loads(evaluate(f"json_serialize_sql({quote_literal(text)})"))
    if result["error"] and result["error_type"] == "parser":
        raise BayesqlError(f"Parser Error: {result['error_message']}")
    if result["error"]:
        raise BayesqlError(
            "bayesql.spark.sql takes a query, with no PIVOT. Save its DataFrame with Spark, or bayesql.spark.write."
        )
    if len(result["statements"]) != 1:
        raise BayesqlError(f"Pass one statement; got {len(result['statements'])}.")
    query: Node = result["statements"][0]["node"]
    return query


def parse_expression(text: str) -> Node:
    """Return the syntax tree of one expression."""
    expression: Node = parse_query(f"SELECT {text}")["select_list"][0]
    return expression


def format_expression(node: Node) -> str:
    """Return an expression as DuckDB SQL, without its alias."""
    statement = {"node": _parse_empty_select() | {"select_list": [node | {"alias": ""}]}}
    document = json.dumps({"error": False, "statements": [statement]})
    return str(evaluate(f"json_deserialize_sql({quote_literal(document)})")).removeprefix("SELECT ")


def walk(tree: Any, *, skip: tuple[str, ...] = ()) -> Iterator[Node]:
    """Yield every node of `tree`, parents first, except those under a key in `skip`."""
    if isinstance(tree, dict):
        yield tree
        tree = [child for key, child in tree.items() if key not in skip]
    if isinstance(tree, list):
        for child in tree:
            yield from walk(child, skip=skip)


def bind_parameters(query: Node, params: Mapping[str, Any]) -> None:
    """Replace each $name in `query` with its value in `params`, as a constant."""
    values = {name.lower(): value for name, value in params.items()}
    for node in [node for node in walk(query) if node.get("class") == "PARAMETER"]:
        name, alias = node["identifier"], node["alias"]
        if name.lower() not in values:
            raise BayesqlError(f"There is no value for ${name}. Pass --param NAME=VALUE, or params.")
        node.clear()
        node.update(parse_expression(_format_value(values[name.lower()])), alias=alias)


def is_constant(node: Node) -> bool:
    """Return whether DuckDB can evaluate the expression once, with no input row."""
    return not any(
        child.get("class") in _NON_CONSTANT_CLASSES
        or is_aggregate_call(child)
        or child.get("function_name") in _list_functions("stability = 'VOLATILE'")
        or child.get("function_name") == "unnest"
        or child.get("schema")
        for child in walk(node)
    )


def is_aggregate_call(node: Node) -> bool:
    """Return whether the node calls an aggregate, DuckDB's or bayesql's, with no OVER."""
    if node.get("class") != "FUNCTION":
        return node.get("type") == "GROUPING_FUNCTION"
    return is_bayesql_call(node) or node["function_name"] in _list_functions("function_type = 'aggregate'")


def is_bayesql_call(node: Node) -> bool:
    """Return whether the node calls one of bayesql's macros."""
    return node.get("function_name") in catalog.load().macros


def contains_aggregate(tree: Any) -> bool:
    """Return whether `tree` calls an aggregate outside its subqueries."""
    return any(map(is_aggregate_call, walk(tree, skip=("subquery",))))


def _format_value(value: Any) -> str:
    if value is None or isinstance(value, str):
        return "NULL" if value is None else quote_literal(value)
    with duckdb.connect() as con:
        [(text, type_name)] = con.execute("SELECT $1::VARCHAR, typeof($2)", [value, value]).fetchall()
    return f"CAST({quote_literal(text)} AS {type_name})"


@cache
def _parse_empty_select() -> Node:
    return parse_query("SELECT 1")


@cache
def _list_functions(condition: str) -> frozenset[str]:
    return frozenset(Query(f"SELECT function_name FROM duckdb_functions() WHERE {condition}").run()[0].to_pylist())

"""Expands a SELECT list: its stars, its column names and its calls of unnest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bayesql.spark.embedded import evaluate
from bayesql.spark.scopes import Column, require_column
from bayesql.spark.sql_types import get_children
from bayesql.spark.syntax import Node, UnsupportedError, format_expression, parse_expression
from bayesql.spark.values import Expression, extract_field


@dataclass(frozen=True)
class SelectItem:
    """An item of a SELECT list. `node` is the argument of unnest, if the item is a call of that."""

    name: str
    node: Node
    is_unnested: bool = False
    is_recursive: bool = False


def expand_select_list(nodes: Sequence[Node], columns: Sequence[Column]) -> Iterator[SelectItem]:
    """Yield the items of a SELECT list over `columns`, with each star expanded."""
    for node in nodes:
        if node["class"] == "STAR":
            yield from _expand_star(node, columns)
        elif node.get("function_name") == "unnest":
            value, *options = node["arguments"]
            if any(option["name"] != "recursive" for option in options):
                raise UnsupportedError(format_expression(node))
            is_recursive = any(evaluate(format_expression(option["expression"])) for option in options)
            yield SelectItem(_get_output_name(node, columns), value["expression"], True, is_recursive)
        else:
            yield SelectItem(_get_output_name(node, columns), node)


def unnest_struct(struct: Expression, is_recursive: bool) -> Iterator[tuple[str, Expression]]:
    """Yield the name and value of each field of a STRUCT and, if `is_recursive`, of each STRUCT inside it."""
    for name in get_children(struct.type):
        value = extract_field(struct, name)
        if is_recursive and value.family == "struct":
            yield from unnest_struct(value, is_recursive)
        else:
            yield name, value


def _get_output_name(node: Node, columns: Sequence[Column]) -> str:
    if node["alias"] or node["class"] != "COLUMN_REF":
        return str(node["alias"] or format_expression(node))
    name: str = node["column_names"][-1]
    return next((column.name for column in columns if column.name.lower() == name.lower()), name)


def _expand_star(star: Node, columns: Sequence[Column]) -> Iterator[SelectItem]:
    if star["columns"] or star["expr"]:
        raise UnsupportedError(format_expression(star))
    qualifier = star["relation_name"] or None
    visible = [column for column in columns if column.is_in_table(qualifier)]
    if qualifier and not visible:  # the fields of a STRUCT
        struct = require_column(columns, qualifier)
        if struct.value.family != "struct" or star["exclude_list"] or star["replace_list"] or star["rename_list"]:
            raise UnsupportedError(format_expression(star))
        yield SelectItem(qualifier, parse_expression("x") | {"column_names": [qualifier]}, is_unnested=True)
        return

    def select_columns(name: str, table: str | None = None) -> list[Column]:
        matches = [
            each for each in visible if each.name.lower() == name.lower() and (not table or each.is_in_table(table))
        ]
        return matches or [require_column([], name)]

    excluded = [column for name in star["exclude_list"] for column in select_columns(name)]
    excluded += [
        column for key in star["qualified_exclude_list"] for column in select_columns(key["column"], key["table"])
    ]
    replacements = {
        id(column): item["value"] for item in star["replace_list"] for column in select_columns(item["key"])
    }
    names = {
        id(column): item["value"]
        for item in star["rename_list"]
        for column in select_columns(item["key"]["column"], item["key"].get("table"))
    }
    for column in visible:
        if not any(column is other for other in excluded):
            node = replacements.get(id(column), {"class": "RESOLVED_COLUMN", "alias": "", "column": column})
            yield SelectItem(names.get(id(column), column.name), node)

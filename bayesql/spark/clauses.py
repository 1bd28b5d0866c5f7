"""Translates ORDER BY items, window specifications and the optional clauses of an aggregate call."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from duckdb import sqltypes

from bayesql.spark.datetime_functions import MICROS_PER_DAY, format_epoch_micros
from bayesql.spark.embedded import evaluate
from bayesql.spark.syntax import Node, UnsupportedError
from bayesql.spark.values import Expression, cast, format_sort_key

if TYPE_CHECKING:
    from bayesql.spark.expressions import ExpressionTranslator

_FRAMELESS_FUNCTIONS = ("row_number", "rank", "dense_rank", "percent_rank", "cume_dist", "ntile", "lag", "lead")


def format_order(value: Expression, order: Node) -> str:
    """Return an ORDER BY item that sorts by `value` in the direction of `order`. DuckDB's default is NULLS LAST."""
    direction = "DESC" if _is_descending(order) else "ASC"
    return f"{format_sort_key(value)} {direction} NULLS {'FIRST' if _has_nulls_first(order) else 'LAST'}"


def format_aggregate_clauses(
    translator: ExpressionTranslator, condition: Node | None, is_distinct: bool, orders: Sequence[Node]
) -> dict[str, str]:
    """Return the template fields of aggregate_functions.py for a call's FILTER, DISTINCT and ORDER BY."""
    keys = [translator.translate(order["expression"]) for order in orders]
    comparisons = "".join(_format_comparison(f"key{index}", order) for index, order in enumerate(orders))
    return {
        "over": f" FILTER (WHERE {translator.translate_condition(condition)})" if condition else "",
        "distinct": "DISTINCT " if is_distinct else "",
        "nulls": "",
        "order": f" WITHIN GROUP (ORDER BY {', '.join(map(format_order, keys, orders, strict=True))})"
        if orders
        else "",
        "sort_keys": "".join(f", 'key{index}', {format_sort_key(key)}" for index, key in enumerate(keys)),
        "comparator": f"CASE {comparisons}ELSE 0 END" if orders else "0",
    }


def format_window(translator: ExpressionTranslator, window: Node) -> str:
    """Return the contents of a window function's OVER clause."""
    partitions = ", ".join(translator.translate(key).sql for key in window["partitions"])
    keys = [translator.translate(order["expression"]) for order in window["orders"]]
    offsets = [window[edge] and translator.translate(window[edge]) for edge in ("start_expr", "end_expr")]
    edges = [window["start"], window["end"]]
    is_frameless = window["function_name"] in _FRAMELESS_FUNCTIONS
    if any(edge.endswith("GROUPS") for edge in edges) or not all(offset.constant for offset in offsets if offset):
        raise UnsupportedError("A window frame of GROUPS, or with a variable bound,")
    unit = "ROWS" if any(edge.endswith("ROWS") for edge in edges) else "RANGE"
    if not keys and (is_frameless or unit == "ROWS"):
        raise UnsupportedError(f"{window['function_name']} over rows in no order (add ORDER BY to its window)")
    if unit == "RANGE" and any(offsets):
        keys = [_convert_range_key(keys[0], [offset for offset in offsets if offset])]
    orders = ", ".join(map(format_order, keys, window["orders"], strict=True))
    start, end = map(_format_frame_bound, edges, offsets, strict=True)
    frame = f" {unit} BETWEEN {start} AND {end}" if keys and not is_frameless else ""
    return (partitions and f"PARTITION BY {partitions} ") + (orders and f"ORDER BY {orders}") + frame


def _convert_range_key(key: Expression, offsets: list[Expression]) -> Expression:
    """Return the key of a RANGE frame as a BIGINT: microseconds, for a date or a timestamp."""
    families = {offset.family for offset in offsets}
    if key.family in ("date", "timestamp") and families == {"interval"}:
        return Expression(format_epoch_micros(cast(key, sqltypes.TIMESTAMP).sql), sqltypes.BIGINT)
    if key.family != "integer" or families != {"integer"}:
        raise UnsupportedError(f"A RANGE frame over {key.type} with the bound {offsets[0].constant}")
    return cast(key, sqltypes.BIGINT)


def _format_frame_bound(edge: str, offset: Expression | None) -> str:
    if offset is None:
        return "CURRENT ROW" if edge.startswith("CURRENT_ROW") else edge.replace("_", " ")
    direction = "PRECEDING" if "PRECEDING" in edge else "FOLLOWING"
    if offset.family == "integer" and edge.endswith("ROWS"):
        return f"{offset.evaluate()} {direction}"
    if offset.family == "integer":
        return f"{offset.evaluate()}L {direction}"
    if offset.family != "interval" or (interval := evaluate(str(offset.constant))).months:
        raise UnsupportedError(f"The window frame bound {offset.constant}")
    return f"{interval.days * MICROS_PER_DAY + interval.nanoseconds // 1000}L {direction}"


def _format_comparison(key: str, order: Node) -> str:
    """Return the WHEN branches of a comparator of `a` and `b` that decide by the field `key`."""
    less, greater = (1, -1) if _is_descending(order) else (-1, 1)
    null_order = -1 if _has_nulls_first(order) else 1
    return (
        f"WHEN a.{key} < b.{key} THEN {less} WHEN a.{key} > b.{key} THEN {greater} "
        f"WHEN isnull(a.{key}) <> isnull(b.{key}) THEN IF(isnull(a.{key}), {null_order}, {-null_order}) "
    )


def _is_descending(order: Node) -> bool:
    return bool(order["type"] == "DESCENDING")


def _has_nulls_first(order: Node) -> bool:
    return bool(order["null_order"].replace(" ", "_") == "NULLS_FIRST")

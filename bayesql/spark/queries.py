"""Translates a query: its CTEs, SELECTs and set operations.

A SELECT becomes nested Spark queries, one for each step of SQL's order of evaluation: FROM and WHERE, GROUP BY, HAVING
and the SELECT list, QUALIFY, unnest, DISTINCT, and ORDER BY and LIMIT.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

from duckdb import sqltypes
from pyspark.sql import DataFrame

from bayesql.errors import BayesqlError
from bayesql.spark.clauses import format_order
from bayesql.spark.expressions import ExpressionTranslator
from bayesql.spark.grouping import Grouping
from bayesql.spark.projections import SelectItem, expand_select_list, unnest_struct
from bayesql.spark.scopes import Relation, find_column
from bayesql.spark.sources import Source, SourceTranslator, create_source
from bayesql.spark.sql_types import get_children
from bayesql.spark.stages import SOURCE_TABLE
from bayesql.spark.syntax import (
    Node,
    UnsupportedError,
    contains_aggregate,
    format_expression,
    is_constant,
    parse_query,
    walk,
)
from bayesql.spark.tables import Tables
from bayesql.spark.values import Expression, cast, create_column, fold_constant, unify_types

type Outputs = list[tuple[str, Expression]]


@dataclass(frozen=True)
class QueryTranslator:
    """Translates the queries of one statement. The attributes are those of SourceTranslator."""

    tables: Tables
    is_sorted: bool
    ctes: Mapping[str, Callable[[], Relation]] = field(default_factory=dict)

    def translate(self, query: Node, outer: ExpressionTranslator | None = None) -> Relation:
        """Return the translation of a query. `outer` resolves the names that a subquery does not define."""
        translator = self
        for cte in query["cte_map"]["map"]:
            translate_cte = cache(partial(translator._translate_cte, cte["value"], outer))
            translator = replace(translator, ctes={**translator.ctes, cte["key"].lower(): translate_cte})
        expressions = ExpressionTranslator([], translator.translate, outer)
        match query["type"]:
            case "SELECT_NODE":
                return translator._translate_select(query, expressions)
            case "SET_OPERATION_NODE":
                source = create_source(translator._translate_set_operation(query, outer))
                items = [SelectItem(each.name, {"class": "RESOLVED_COLUMN", "column": each}) for each in source.columns]
                return _Projection(query, items, replace(expressions, columns=source.columns)).apply(lambda: source.sql)
        raise UnsupportedError("WITH RECURSIVE" if query["type"] == "RECURSIVE_CTE_NODE" else query["type"])

    def _run_query(self, rows: DataFrame, query: str) -> DataFrame:
        translator = replace(self, ctes={SOURCE_TABLE: partial(self.tables.to_relation, rows)})
        return self.tables.to_frame(translator.translate(parse_query(query)))

    def _translate_cte(self, cte: Node, outer: ExpressionTranslator | None) -> Relation:
        relation = self.translate(cte["query_node"], outer)
        names = [column.name for column in create_source(relation, names=cte["aliases"]).columns]
        return replace(relation, names=names)

    def _translate_select(self, select: Node, expressions: ExpressionTranslator) -> Relation:
        if select["sample"]:
            raise UnsupportedError("USING SAMPLE")
        translate_query = partial(self.translate, outer=expressions.outer)
        sources = SourceTranslator(
            self.tables, self.ctes, expressions, translate_query, self._run_query, self.is_sorted
        )
        source = sources.translate(select["from_table"])
        items = list(expand_select_list(select["select_list"], source.columns))
        aliases = {node["alias"].lower(): node for node in select["select_list"] if node["alias"]}
        expressions = replace(expressions, columns=source.columns, aliases=aliases)
        rows = f"{source.sql} WHERE {expressions.translate_condition(select['where_clause'])}"
        grouping = _create_grouping(select, items, expressions)
        if grouping is None:
            return _Projection(select, items, expressions).apply(lambda: rows)
        expressions = replace(expressions, grouping=grouping)
        having = expressions.translate_condition(select["having"])
        return _Projection(select, items, expressions).apply(
            lambda: f"({grouping.format_query(rows, self.tables)}) WHERE {having}"
        )

    def _translate_set_operation(self, query: Node, outer: ExpressionTranslator | None) -> Relation:
        sources = [create_source(self.translate(child, outer)) for child in query["children"]]
        names = [column.name for column in sources[0].columns]
        if query["setop_type"] == "UNION_BY_NAME":
            for column in (column for source in sources[1:] for column in source.columns):
                names += [column.name] * (column.name.lower() not in map(str.lower, names))
            rows = [[_find_value(source, name) for name in names] for source in sources]
        else:
            rows = [[column.value for column in source.columns] for source in sources]
        if any(len(row) != len(names) for row in rows):
            raise BayesqlError(f"{query['setop_type']} needs the same number of columns on each side.")
        columns = [unify_types(column) for column in zip(*rows, strict=True)]
        selects = (
            f"(SELECT {', '.join(value.sql for value in row)} FROM {source.sql})"
            for source, row in zip(sources, zip(*columns, strict=True), strict=True)
        )
        operator = query["setop_type"].removesuffix("_BY_NAME") + " ALL" * query["setop_all"]
        return Relation(f" {operator} ".join(selects), names, [column[0].type for column in columns])


def _find_value(source: Source, name: str) -> Expression:
    column = find_column(source.columns, name)
    return column.value if column else fold_constant("NULL")


def _get_position(node: Node, item_count: int) -> int | None:
    """Return the index of the item that an integer literal in GROUP BY or ORDER BY refers to."""
    if node.get("literal", {}).get("kind") != "INTEGER":
        return None
    if not 1 <= (position := int(node["literal"]["text"])) <= item_count:
        raise BayesqlError(f"A column position must be from 1 to {item_count}; got {position}.")
    return position - 1


def _create_grouping(select: Node, items: list[SelectItem], expressions: ExpressionTranslator) -> Grouping | None:
    """Return the keys of a SELECT, or None if it does not aggregate."""
    nodes, sets = select["group_expressions"], select["group_sets"] or [[]]
    if select["aggregate_handling"] == "FORCE_AGGREGATES":  # GROUP BY ALL
        nodes = [item.node for item in items if not is_constant(item.node) and _is_key(item.node, expressions)]
        sets = [range(len(nodes))]
    clauses = [select[clause] for clause in ("select_list", "qualify", "modifiers")]
    if not (nodes or select["group_sets"] or select["having"] or contains_aggregate(clauses)):
        return None
    positions = [_get_position(node, len(items)) for node in nodes]
    keys = [node if index is None else items[index].node for node, index in zip(nodes, positions, strict=True)]
    return Grouping(list(map(expressions.translate, keys)), sets)


def _is_key(node: Node, expressions: ExpressionTranslator) -> bool:
    """Return whether GROUP BY ALL groups by an item: it has no aggregate or window, even through an alias."""
    names = [child["column_names"][0].lower() for child in walk(node) if child.get("class") == "COLUMN_REF"]
    aliased = [name for name in names if name in expressions.aliases and not find_column(expressions.columns, name)]
    others = replace(
        expressions, aliases={key: value for key, value in expressions.aliases.items() if key not in aliased}
    )
    return (
        not contains_aggregate(node)
        and not any(child.get("class") == "WINDOW" for child in walk(node, skip=("subquery",)))
        and all(_is_key(expressions.aliases[name], others) for name in aliased)
    )


class _Projection:
    """The steps of a query from its SELECT list on."""

    def __init__(self, query: Node, items: Sequence[SelectItem], expressions: ExpressionTranslator) -> None:
        self._query = query
        self._items = items
        self._expressions = expressions
        self._modifiers = {modifier["type"]: modifier for modifier in query["modifiers"]}
        self._computed: dict[str, Expression] = {}
        self._lateral_view = ""

    def apply(self, format_source: Callable[[], str]) -> Relation:
        """Return the query. `format_source` gives its FROM clause, which depends on the aggregates found here."""
        outputs = [output for item in self._items for output in self._translate_item(item)]
        for name, value in outputs:
            if "INTERVAL" in str(value.type):
                raise UnsupportedError(f"The INTERVAL column {name} (date_diff and epoch give numbers)")
        orders = self._translate_orders(outputs)
        distinct = self._modifiers.get("DISTINCT_MODIFIER")
        targets = [self._find_output(node, outputs) for node in distinct["distinct_on_targets"]] if distinct else []
        qualify = self._query.get("qualify")
        condition = (
            self._compute(cast(self._expressions.translate(qualify), sqltypes.BOOLEAN)).sql if qualify else "TRUE"
        )

        computed = ", ".join(f"{sql} AS {column.sql}" for sql, column in self._computed.items())
        rows = f"(SELECT {computed} FROM {format_source()}) {self._lateral_view} WHERE {condition}"
        values = [value for _, value in outputs]
        # Each value that a later step reads becomes a column, so that DISTINCT can apply to those alone.
        columns = {value.sql: create_column(value.type) for value in [*values, *targets, *(key for key, _ in orders)]}
        items = ", ".join(f"{sql} AS {column.sql}" for sql, column in columns.items())
        order_by = ", ".join(format_order(columns[key.sql], order) for key, order in orders)
        is_plain_distinct = distinct and not targets and len(columns) == len({value.sql for value in values})
        rows = f"(SELECT {'DISTINCT ' if is_plain_distinct else ''}{items} FROM {rows})"
        if distinct and not is_plain_distinct:
            keys = ", ".join(columns[value.sql].sql for value in targets or values)
            rank = f"row_number() OVER (PARTITION BY {keys} ORDER BY {order_by or keys})"
            rows = f"(SELECT *, {rank} AS _bq_rank FROM {rows}) WHERE _bq_rank = 1"
        selected = ", ".join(columns[value.sql].sql for value in values)
        sql = f"SELECT {selected} FROM {rows} {order_by and f'ORDER BY {order_by}'}{self._format_limit()}"
        return Relation(sql, [name for name, _ in outputs], [value.type for value in values])

    def _compute(self, value: Expression) -> Expression:
        """Return the column of the innermost SELECT that holds `value`."""
        return self._computed.setdefault(value.sql, create_column(value.type))

    def _translate_item(self, item: SelectItem) -> Outputs:
        value = self._compute(self._expressions.translate(item.node))
        if not item.is_unnested:
            return [(item.name, value)]
        if value.family == "list" and not self._lateral_view:
            element = create_column(get_children(value.type)["child"])
            self._lateral_view = f"LATERAL VIEW explode({value.sql}) AS {element.sql}"
            if not item.is_recursive or element.family not in ("list", "struct"):
                return [(item.name, element)]
            value = element
        if value.family != "struct":
            raise UnsupportedError(f"A second unnest of a list, or unnest({value.type}),")
        return list(unnest_struct(value, item.is_recursive))

    def _translate_orders(self, outputs: Outputs) -> list[tuple[Expression, Node]]:
        match self._modifiers.get("ORDER_MODIFIER", {}).get("orders", []):
            case [{"expression": {"class": "STAR", "expr": None, "exclude_list": []}} as order]:  # ORDER BY ALL
                return [(value, order) for _, value in outputs]
            case orders:
                return [(self._find_output(order["expression"], outputs), order) for order in orders]

    def _find_output(self, node: Node, outputs: Outputs) -> Expression:
        """Return the value of a key of ORDER BY or DISTINCT ON, where an output's name precedes an input's."""
        if (index := _get_position(node, len(outputs))) is not None:
            return outputs[index][1]
        if len(path := node.get("column_names", [])) == 1:
            matches = {value.sql: value for name, value in outputs if name.lower() == path[0].lower()}
            if len(matches) > 1:
                raise BayesqlError(f'The column name "{path[0]}" is ambiguous. Use its position.')
            if matches:
                return matches.popitem()[1]
        return self._compute(self._expressions.translate(node))

    def _format_limit(self) -> str:
        modifier = self._modifiers.get("LIMIT_MODIFIER", {"limit_type": "ROW_COUNT"})
        clauses = ""
        for keyword in ("limit", "offset"):
            if node := modifier.get(keyword):
                count = self._expressions.translate(node)
                if count.family != "integer" or not count.constant or modifier["limit_type"] != "ROW_COUNT":
                    raise UnsupportedError(f"A percentage, or {keyword.upper()} {format_expression(node)},")
                clauses += f" {keyword} {count.evaluate()}"
        return clauses

"""Translates DuckDB's expressions to Spark SQL. A node, function or cast that is not listed is rejected."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import TYPE_CHECKING

import duckdb
from duckdb import sqltypes

from bayesql.errors import BayesqlError, suggest_name
from bayesql.spark import clauses
from bayesql.spark.calls import bind_call, get_parameters
from bayesql.spark.embedded import infer_type
from bayesql.spark.overloads import AGGREGATE_OVERLOADS, WINDOW_OVERLOADS, translate_call
from bayesql.spark.scopes import Column, Relation, resolve_path
from bayesql.spark.sql_types import get_children, quote_text
from bayesql.spark.syntax import (
    Node,
    UnsupportedError,
    contains_aggregate,
    format_expression,
    is_aggregate_call,
    is_bayesql_call,
    is_constant,
    parse_expression,
    walk,
)
from bayesql.spark.values import (
    Expression,
    cast,
    cast_to_condition,
    create_column,
    extract_field,
    fold_constant,
    unify_types,
)
from bayesql.udfs.core.quoting import quote_literal

if TYPE_CHECKING:
    from bayesql.spark.grouping import Grouping

_OPERATORS = {
    "COMPARE_EQUAL": "=",
    "COMPARE_NOTEQUAL": "<>",
    "COMPARE_LESSTHAN": "<",
    "COMPARE_LESSTHANOREQUALTO": "<=",
    "COMPARE_GREATERTHAN": ">",
    "COMPARE_GREATERTHANOREQUALTO": ">=",
    "COMPARE_DISTINCT_FROM": "IS DISTINCT FROM",
    "COMPARE_NOT_DISTINCT_FROM": "IS NOT DISTINCT FROM",
    "COMPARE_IN": "IN",
    "OPERATOR_IS_NULL": "IS NULL",
    "OPERATOR_IS_NOT_NULL": "IS NOT NULL",
    "OPERATOR_NOT": "NOT",
    "OPERATOR_COALESCE": "coalesce",
    "CONJUNCTION_AND": "AND",
    "CONJUNCTION_OR": "OR",
    "ARRAY_CONSTRUCTOR": "list_value",
    "ARRAY_EXTRACT": "array_extract",
    "STRUCT_EXTRACT": "struct_extract",
}
# The functions that SQL calls with no parentheses.
_NILADIC_FUNCTIONS = {"current_date": "today()", "current_timestamp": "now()", "localtimestamp": "now()::TIMESTAMP"}
_UNGROUPED_COLUMN = 'The column "{}" must be in GROUP BY, or inside an aggregate.'
_LAMBDA_FUNCTIONS = ("list_transform", "list_filter")


@dataclass(frozen=True)
class ExpressionTranslator:
    """Translates the expressions of one clause.

    Attributes:
        columns: The columns of the FROM clause.
        translate_subquery: Translates a subquery, given the translator that resolves its outer references.
        outer: The translator of the enclosing query, in a subquery.
        aliases: The aliases of the SELECT list, by lower-case name. A column of the same name takes precedence.
        grouping: The keys and aggregates, in a clause that is evaluated after GROUP BY.
        variables: The parameters of the enclosing lambdas, by lower-case name.
    """

    columns: Sequence[Column]
    translate_subquery: Callable[[Node, ExpressionTranslator], Relation]
    outer: ExpressionTranslator | None = None
    aliases: Mapping[str, Node] = field(default_factory=dict)
    grouping: Grouping | None = None
    variables: Mapping[str, Expression] = field(default_factory=dict)

    def translate(self, node: Node) -> Expression:
        """Return the translation of an expression."""
        if is_constant(node):
            return fold_constant(format_expression(node))
        if self.grouping and (key := self._find_key(node, self.grouping)):
            return key
        match node:
            case {"class": "RESOLVED_COLUMN", "column": Column() as column}:
                if self.grouping:
                    raise BayesqlError(_UNGROUPED_COLUMN.format(column.name))
                return column.value
            case {"class": "COLUMN_REF", "column_names": path}:
                return self._translate_name(path)
            case {"class": "CAST", "child": child}:
                target = infer_type(format_expression(node | {"child": parse_expression("NULL")}))
                return cast(self.translate(child), target, is_try=node["try_cast"])
            case {"class": "CASE"}:
                return self._translate_case(node)
            case {"class": "SUBQUERY"}:
                return self._translate_subquery(node)
            case {"class": "WINDOW"}:
                return self._translate_window(node)
            case {"class": "FUNCTION" | "OPERATOR"} if is_aggregate_call(node):
                return self._translate_aggregate(node)
            case {"class": "FUNCTION"}:
                return self._translate_function(node)
            case {"class": "BETWEEN"}:
                return self._translate_call("BETWEEN", [node["input"], node["lower"], node["upper"]])
            case {"class": "COMPARISON", "type": operator} if operator in _OPERATORS:
                return self._translate_call(_OPERATORS[operator], [node["left"], node["right"]])
            case {"class": "CONJUNCTION", "type": operator, "children": children}:
                operands = map(self.translate, children)
                return reduce(lambda left, right: translate_call(_OPERATORS[operator], [left, right]), operands)
            case {"type": "COMPARE_NOT_IN", "children": children}:
                return translate_call("NOT", [self._translate_call("IN", children)])
            case {"class": "OPERATOR", "type": operator, "children": children} if operator in _OPERATORS:
                return self._translate_call(_OPERATORS[operator], children)
        raise UnsupportedError(f"The expression {format_expression(node)}")

    def translate_condition(self, node: Node | None) -> str:
        """Return Spark SQL for a condition, or TRUE if there is none."""
        return cast_to_condition(self.translate(node)) if node else "TRUE"

    def _find_key(self, node: Node, grouping: Grouping) -> Expression | None:
        if not contains_aggregate(node):
            with suppress(BayesqlError):  # such as for the alias of an aggregate
                return grouping.find_key(replace(self, grouping=None).translate(node))
        return None

    def _translate_name(self, path: Sequence[str]) -> Expression:
        name, *fields = path
        if name.lower() in self.variables:
            return reduce(extract_field, fields, self.variables[name.lower()])
        if resolved := resolve_path(self.columns, path):
            column, column_fields = resolved
            if value := self.grouping.find_key(column.value) if self.grouping else column.value:
                return reduce(extract_field, column_fields, value)
        if name.lower() in self.aliases:
            others = {alias: node for alias, node in self.aliases.items() if alias != name.lower()}
            return reduce(extract_field, fields, replace(self, aliases=others).translate(self.aliases[name.lower()]))
        if resolved:
            raise BayesqlError(_UNGROUPED_COLUMN.format(".".join(path)))
        if name.lower() in _NILADIC_FUNCTIONS:
            return fold_constant(_NILADIC_FUNCTIONS[name.lower()])
        if self.outer:
            return self.outer._translate_name(path)
        suggestion = suggest_name(path[-1], [*(column.name for column in self.columns), *self.aliases])
        raise BayesqlError(f'There is no column "{".".join(path)}".{suggestion}')

    def _translate_case(self, node: Node) -> Expression:
        conditions = [self.translate_condition(branch["when_expr"]) for branch in node["case_checks"]]
        results = [*(branch["then_expr"] for branch in node["case_checks"]), node["else_expr"]]
        *values, default = unify_types(list(map(self.translate, results)))
        branches = (f"WHEN {condition} THEN {value.sql}" for condition, value in zip(conditions, values, strict=True))
        return Expression(f"(CASE {' '.join(branches)} ELSE {default.sql} END)", default.type)

    def _translate_subquery(self, node: Node) -> Expression:
        relation = self.translate_subquery(node["subquery"]["node"], self)
        match node["subquery_type"], relation.types:
            case "EXISTS", _:
                return Expression(f"(EXISTS ({relation.sql}))", sqltypes.BOOLEAN)
            case "SCALAR", [value_type]:
                return Expression(f"({relation.sql})", value_type)
            case "ANY", [value_type] if node["comparison_type"] == "COMPARE_EQUAL":
                column = create_column(value_type)
                value = self.translate(node["child"])
                translate_call("=", [value, column])  # rejects types that cannot be compared
                value, candidate = unify_types([value, column])
                candidates = f"SELECT {candidate.sql} FROM ({relation.sql}) AS t({column.sql})"
                # Outside WHERE, Spark's IN gives false for an unknown result.
                has_null = f"EXISTS ({candidates} WHERE {column.sql} IS NULL)"
                is_unknown = f"({value.sql} IS NULL AND EXISTS ({candidates})) OR {has_null}"
                sql = f"(CASE WHEN {value.sql} IN ({candidates}) THEN true WHEN {is_unknown} THEN NULL ELSE false END)"
                return Expression(sql, sqltypes.BOOLEAN)
        raise UnsupportedError(f"The subquery {format_expression(node)}")

    def _translate_function(self, node: Node) -> Expression:
        name, arguments = node["function_name"], node["arguments"]
        if name == "struct_pack" and not node["schema"]:
            fields = {item["name"] or item["expression"]["column_names"][-1]: item["expression"] for item in arguments}
            values = {name: self.translate(value) for name, value in fields.items()}
            pairs = ", ".join(f"{quote_text(name)}, {value.sql}" for name, value in values.items())
            return Expression(f"named_struct({pairs})", duckdb.struct_type({k: v.type for k, v in values.items()}))
        return self._translate_call(name, _get_arguments(node))

    def _translate_call(self, name: str, nodes: Sequence[Node]) -> Expression:
        if name in _LAMBDA_FUNCTIONS and len(nodes) == 2 and nodes[1]["class"] == "LAMBDA":
            return self._translate_lambda(name, self.translate(nodes[0]), nodes[1])
        arguments = list(map(self.translate, nodes))
        match name, arguments:
            case "typeof", [value]:
                return fold_constant(quote_literal(str(value.type)))
            case "struct_extract" | "array_extract", [Expression(family="struct") as struct, key] if key.constant:
                if isinstance(field_name := key.evaluate(), str):
                    return extract_field(struct, field_name)
        return translate_call(name, arguments)

    def _translate_lambda(self, name: str, items: Expression, function: Node) -> Expression:
        if items.family != "list" or function["lhs"]["class"] != "COLUMN_REF":
            raise UnsupportedError(f"{name}({items.type}, {format_expression(function)})")
        item = Expression(f"item{len(self.variables)}", get_children(items.type)["child"])
        variables = {**self.variables, function["lhs"]["column_names"][0].lower(): item}
        if len(variables) == len(self.variables):
            raise UnsupportedError("A lambda parameter that shadows another")
        body = replace(self, variables=variables).translate(function["expr"])
        if name == "list_filter":
            return Expression(f"filter({items.sql}, {item.sql} -> {cast_to_condition(body)})", items.type)
        return Expression(f"transform({items.sql}, {item.sql} -> {body.sql})", duckdb.list_type(body.type))

    def _translate_aggregate(self, node: Node) -> Expression:
        rows = replace(self, grouping=None)
        if not self.grouping:
            raise BayesqlError(
                f"An aggregate is not allowed in this clause, or inside another; got {format_expression(node)}."
            )
        if node["class"] == "OPERATOR":
            return self.grouping.translate_grouping_function(list(map(rows.translate, node["children"])))
        if is_bayesql_call(node) and "source" in get_parameters(node["function_name"]):
            raise BayesqlError(f"{node['function_name']} goes in FROM.")
        if is_bayesql_call(node):
            return self.grouping.add_staged_call(bind_call(node), rows.translate, self.translate)
        paths = [child["column_names"] for child in walk(node) if child.get("class") == "COLUMN_REF"]
        if self.outer and paths and not any(resolve_path(self.columns, path) for path in paths):
            raise UnsupportedError(f"The aggregate {format_expression(node)} over an outer query")
        arguments, orders = _get_arguments(node), node["order_bys"]["orders"]
        is_within_group = node["function_name"].startswith("quantile_") and len(arguments) == len(orders) == 1
        if is_within_group and orders[0]["type"] != "DESCENDING":
            arguments, orders = [orders[0]["expression"], *arguments], []
        fields = clauses.format_aggregate_clauses(rows, node["filter"], node["distinct"], orders)
        value = translate_call(node["function_name"], list(map(rows.translate, arguments)), AGGREGATE_OVERLOADS, fields)
        return self.grouping.add_aggregate(value)

    def _translate_window(self, node: Node) -> Expression:
        if node["arg_orders"] or node["distinct"] or node["exclude_clause"] != "NO_OTHER":
            raise UnsupportedError(f"DISTINCT, ORDER BY or EXCLUDE in the window function {node['function_name']}")
        fields = clauses.format_aggregate_clauses(self, node["filter_expr"], False, [])
        fields["over"] += f" OVER ({clauses.format_window(self, node)})"
        fields["nulls"] = " IGNORE NULLS" if node["ignore_nulls"] else ""
        arguments = list(map(self.translate, _get_arguments(node)))
        return translate_call(node["function_name"], arguments, [*WINDOW_OVERLOADS, *AGGREGATE_OVERLOADS], fields)


def _get_arguments(call: Node) -> list[Node]:
    """Return the positional arguments of a call. In x.f(y), the first is x."""
    if any(item["name"] for item in call["arguments"]):
        raise UnsupportedError(f"{call['function_name']} with named arguments")
    *receiver, _ = call["qualified_name"]["path"]
    arguments = [item["expression"] for item in call["arguments"]]
    return [parse_expression("x") | {"column_names": receiver}, *arguments] if receiver else arguments

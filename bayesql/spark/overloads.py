"""Matches a call to a signature of the function tables, converts its arguments, and fills in the template."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from duckdb import sqltypes

from bayesql.spark import functions
from bayesql.spark.aggregate_functions import AGGREGATE_FUNCTIONS, WINDOW_FUNCTIONS
from bayesql.spark.datetime_functions import DATETIME_FUNCTIONS, MICROS_PER_DAY
from bayesql.spark.embedded import infer_type
from bayesql.spark.patterns import can_match_empty
from bayesql.spark.sql_types import SqlType, format_spark_type, get_children, get_family
from bayesql.spark.syntax import UnsupportedError
from bayesql.spark.values import Expression, cast, fill_template, unify_types
from bayesql.udfs.core.quoting import quote_identifier

_NUMBERS = ("integer", "decimal", "float")
_TIMES = ("date", "timestamp", "timestamptz")
_SCALARS = ("boolean", "text", "blob", *_NUMBERS, *_TIMES)
_NESTED = ("list", "struct", "map")
# Where a DECIMAL result needs over 38 digits, Spark rounds it to as few as 6 decimal places.
_MAX_EXACT_PRECISION = 35
_MIN_ROUNDED_SCALE = 6


@dataclass(frozen=True)
class Kind:
    """What a parameter accepts.

    Attributes:
        families: The type families of its arguments.
        target: The type that an argument is cast to, if that is fixed.
        accepts_constant: If given, the argument must be a constant whose value passes this test.
    """

    families: tuple[str, ...]
    target: SqlType | None = None
    accepts_constant: Callable[[Any], bool] | None = None


_CONSTANT_TEXT = Kind(("text",), accepts_constant=lambda _text: True)

# Kinds with the same definition differ in the values that the differential test gives them.
KINDS = {
    "any": Kind((*_SCALARS, *_NESTED, "interval", "variant")),
    "common": Kind((*_SCALARS, *_NESTED, "interval")),  # cast to the common type of such arguments
    "comparable": Kind(_SCALARS),  # likewise
    "sort_key": Kind(_SCALARS),
    "default": Kind((*_SCALARS, *_NESTED)),  # cast to the type of the first argument
    "element": Kind(_SCALARS),  # cast to the type of the elements, or keys, of the first argument
    "number": Kind(_NUMBERS),  # cast to the result's type, unless that is a DECIMAL
    "boolean": Kind(("boolean",), sqltypes.BOOLEAN),
    "condition": Kind(("boolean", "integer"), sqltypes.BOOLEAN),
    "integer": Kind(("integer",), sqltypes.BIGINT),
    "count": Kind(("integer",), sqltypes.BIGINT),
    "decimal": Kind(("integer", "decimal")),
    "real": Kind(("integer", "float"), sqltypes.DOUBLE),
    "double": Kind(_NUMBERS, sqltypes.DOUBLE),
    "finite": Kind(_NUMBERS, sqltypes.DOUBLE),
    "seconds": Kind(_NUMBERS, sqltypes.DOUBLE),
    "text": Kind(("text",), sqltypes.VARCHAR),
    "time_text": Kind(("text",), sqltypes.VARCHAR),
    "printable": Kind(("boolean", "integer", "decimal", "text", "date", "timestamp"), sqltypes.VARCHAR),
    "date": Kind(("date",), sqltypes.DATE),
    "timestamp": Kind(("date", "timestamp"), sqltypes.TIMESTAMP),
    "timestamptz": Kind(_TIMES, sqltypes.TIMESTAMP_TZ),
    "local_time": Kind(_TIMES, sqltypes.TIMESTAMP),
    "interval": Kind(("interval",), sqltypes.INTERVAL),
    "duration": Kind(("interval",), sqltypes.INTERVAL),  # converted to microseconds, at 30 days a month
    "list": Kind(("list",)),
    "scalar_list": Kind(("list",)),
    "text_list": Kind(("list",), sqltypes.DuckDBPyType("VARCHAR[]")),
    "map": Kind(("map",)),
    "digits": Kind(("integer",), accepts_constant=lambda digits: abs(digits) <= 15),
    "group": Kind(("integer",), accepts_constant=lambda index: 0 <= index <= 9),
    "position": Kind(("integer",), accepts_constant=lambda position: position > 0),
    "fraction": Kind(_NUMBERS, accepts_constant=lambda fraction: 0 <= fraction <= 1),
    # The engines differ on an empty match that follows another match.
    "nonempty_regex": Kind(("text",), accepts_constant=lambda pattern: not can_match_empty(pattern)),
    **dict.fromkeys(
        ("constant_text", "like_pattern", "escape", "regex", "replacement", "strftime_format", "strptime_format"),
        _CONSTANT_TEXT,
    ),
}

# DuckDB's syntax for the operators that it does not call as functions. "|" separates names in a signature.
_OPERATOR_SYNTAX = {
    **{
        operator: f"{{0}} {operator} {{1}}"
        for operator in ("=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM", "IS NOT DISTINCT FROM", "AND", "OR")
    },
    "BETWEEN": "{0} BETWEEN {1} AND {2}",
    "IN": "{0} IN ({rest})",
    "IS NULL": "{0} IS NULL",
    "IS NOT NULL": "{0} IS NOT NULL",
    "NOT": "NOT {0}",
    "coalesce": "coalesce({0}, {rest})",
    "array_extract": "({0})[{1}]",
    "concatenate": "{0} || {1}",
    "bitwise_or": "{0} | {1}",
}
_OPERATOR_NAMES = {"||": "concatenate", "|": "bitwise_or"}
# For each optional clause of a call, the template fields that can express it.
_CLAUSE_FIELDS = {"DISTINCT": ("distinct",), "IGNORE NULLS": ("nulls",), "ORDER BY": ("order", "sort_keys")}


@dataclass(frozen=True)
class Overload:
    """One entry of a function table. If `is_variadic`, the last of `parameters` takes one or more arguments."""

    names: tuple[str, ...]
    parameters: tuple[str, ...]
    is_variadic: bool
    template: functions.Template

    def match(self, arguments: Sequence[Expression]) -> list[str] | None:
        """Return the kind of each argument, or None if the arguments do not fit."""
        extra_count = len(arguments) - len(self.parameters)
        if extra_count < 0 or (extra_count and not self.is_variadic):
            return None
        kinds = [*self.parameters, *self.parameters[-1:] * extra_count]
        return kinds if all(map(_is_accepted, kinds, arguments, strict=True)) else None

    def accepts_clause(self, clause: str) -> bool:
        """Return whether the template can express "DISTINCT", "IGNORE NULLS" or "ORDER BY"."""
        return isinstance(self.template, str) and any(f"{{{name}}}" in self.template for name in _CLAUSE_FIELDS[clause])


def _parse_table(table: Mapping[str, functions.Template]) -> list[Overload]:
    overloads = []
    for signature, template in table.items():
        names, parameters = signature.removesuffix(")").split("(")
        kinds = tuple(filter(None, parameters.removesuffix("...").split(", ")))
        overloads.append(Overload(tuple(names.split("|")), kinds, parameters.endswith("..."), template))
    return overloads


SCALAR_OVERLOADS = _parse_table(
    functions.OPERATORS
    | functions.NUMERIC_FUNCTIONS
    | functions.TEXT_FUNCTIONS
    | functions.NESTED_FUNCTIONS
    | DATETIME_FUNCTIONS
)
AGGREGATE_OVERLOADS = _parse_table(AGGREGATE_FUNCTIONS)
WINDOW_OVERLOADS = _parse_table(WINDOW_FUNCTIONS)


def format_duckdb_call(name: str, arguments: Sequence[str]) -> str:
    """Return the call of a function or operator as DuckDB SQL."""
    if name in _OPERATOR_SYNTAX:
        return _OPERATOR_SYNTAX[name].format(*arguments, rest=", ".join(arguments[1:]))
    return f"{quote_identifier(name)}({', '.join(arguments)})"


def translate_call(
    name: str,
    arguments: Sequence[Expression],
    overloads: Sequence[Overload] = SCALAR_OVERLOADS,
    clauses: Mapping[str, str] | None = None,
) -> Expression:
    """Return the translation of a call, or raise UnsupportedError.

    Args:
        name: DuckDB's name for the function or operator.
        arguments: Its translated arguments.
        overloads: The function table to search.
        clauses: For an aggregate or window function, the template fields that aggregate_functions.py describes.
    """
    key = _OPERATOR_NAMES.get(name, name)
    description = f"{name}({', '.join(str(argument.type) for argument in arguments)})"
    candidates = [overload for overload in overloads if key in overload.names]
    if not candidates:
        raise UnsupportedError(description)
    call = format_duckdb_call(key, [argument.stand_in for argument in arguments])
    is_window = any(key in overload.names for overload in WINDOW_OVERLOADS)
    result_type = infer_type(f"{call} OVER ()" if is_window else call)
    used_clauses = [clause for clause, fields in _CLAUSE_FIELDS.items() if clauses and clauses[fields[0]]]
    for overload in candidates:
        if (kinds := overload.match(arguments)) is not None and all(map(overload.accepts_clause, used_clauses)):
            break
    else:
        values = ", ".join(argument.constant or str(argument.type) for argument in arguments)
        raise UnsupportedError(" with ".join([f"{name}({values})", *used_clauses]))

    template = overload.template if isinstance(overload.template, str) else overload.template(*arguments)
    if key in ("+", "-", "*", "%", "mod") and _is_rounded_by_spark(result_type):
        raise UnsupportedError(f"{description}, whose result is a {result_type},")
    converted = [argument.sql for argument in _convert_arguments(kinds, arguments, result_type)]
    rest = ", ".join(converted[len(overload.parameters) - 1 :])
    sql = fill_template(template, converted, rest=rest, **clauses or {})
    if get_family(result_type) in (*_NUMBERS, *_TIMES):
        sql = f"CAST({sql} AS {format_spark_type(result_type)})"
    return Expression(sql, result_type)


def _is_accepted(kind_name: str, argument: Expression) -> bool:
    if kind_name.startswith("'"):
        # A time unit may be in either case, and plural.
        value = argument.evaluate()
        return isinstance(value, str) and value.lower().removesuffix("s") == kind_name.strip("'")
    kind = KINDS[kind_name]
    if kind.accepts_constant:
        value = argument.evaluate()
        return argument.family in kind.families and value is not None and kind.accepts_constant(value)
    if kind_name == "scalar_list":
        return argument.family == "list" and get_family(get_children(argument.type)["child"]) in _SCALARS
    is_string_literal = argument.family == "text" and argument.stand_in.startswith("'")
    return (
        argument.family in kind.families
        or (argument.family == "null" and kind_name not in ("list", "map"))
        or (is_string_literal and kind_name in ("date", "timestamp", "timestamptz", "duration"))
    )


def _is_rounded_by_spark(result_type: SqlType) -> bool:
    if result_type.id != "decimal":
        return False
    size = get_children(result_type)
    return bool(size["precision"] > _MAX_EXACT_PRECISION and size["scale"] > _MIN_ROUNDED_SCALE)


def _convert_arguments(kinds: list[str], arguments: Sequence[Expression], result_type: SqlType) -> list[Expression]:
    pairs = list(zip(kinds, arguments, strict=True))
    shared = [argument for kind, argument in pairs if kind in ("common", "comparable")]
    unified = iter(unify_types(shared) if shared else [])
    converted = []
    for kind, argument in pairs:
        if kind in ("common", "comparable"):
            argument = next(unified)
        elif kind == "number" and result_type.id != "decimal":
            argument = cast(argument, result_type)
        elif kind == "default":
            argument = cast(argument, arguments[0].type)
        elif kind == "element":
            argument = _cast_to_element(argument, arguments[0])
        elif kind in KINDS and (target := KINDS[kind].target) is not None:
            argument = cast(argument, target)
        if kind == "duration":
            micros = f"({{0}}.months * 30 + {{0}}.days) * {MICROS_PER_DAY} + {{0}}.micros"
            argument = Expression(fill_template(micros, [argument.sql]), sqltypes.BIGINT)
        converted.append(argument)
    return converted


def _cast_to_element(value: Expression, container: Expression) -> Expression:
    element_type = next(iter(get_children(container.type).values()))
    _, converted = unify_types([Expression("", element_type), value])
    if converted.type != element_type:
        raise UnsupportedError(f"Searching a {container.type} for a {value.type}")
    return converted

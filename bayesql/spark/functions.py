"""The scalar functions and operators that are translated to Spark, apart from those of dates and times.

A key is a signature: DuckDB's names for the function, and the kind of each parameter (see overloads.py). A value is a
template of Spark SQL, or a function of the arguments that returns one. The first signature that fits is used.
tests/bayesql/spark/test_translation.py compares every entry with DuckDB.
"""

import re
from collections.abc import Callable

from bayesql.spark.patterns import convert_regex, convert_replacement
from bayesql.spark.sql_types import quote_text
from bayesql.spark.syntax import UnsupportedError
from bayesql.spark.values import Expression

type Template = str | Callable[..., str]

_NAN = "double('NaN')"
_INFINITY = "double('Infinity')"
# The Unicode category Zs, which trim removes.
_SPACES = quote_text(" \u00a0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B))))
_COMPARISONS = ("=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM", "IS NOT DISTINCT FROM")


def format_division(dividend: str, divisor: str) -> str:
    """Return Spark SQL for IEEE 754 division. Spark's own raises an error on a zero divisor."""
    return f"IF({divisor} = 0, {dividend} * pow({divisor}, -1), {dividend} / {divisor})"


def format_template_text(text: str) -> str:
    """Return a Spark string literal for use inside a template."""
    return quote_text(text).replace("{", "{{").replace("}", "}}")


def _format_logarithm(value: str, logarithm: str) -> str:
    return f"CASE WHEN {value} = 0 THEN -{_INFINITY} WHEN {value} < 0 THEN {_NAN} ELSE {logarithm} END"


def _format_floor(value: str) -> str:
    # Spark's floor returns a BIGINT.
    return f"IF(rint({value}) > {value}, rint({value}) - 1, rint({value}))"


def _build_rounding(_value: Expression, digits: Expression) -> str:
    # Spark would round the decimal digits that the value prints as, where DuckDB rounds a product.
    unit = f"1e{abs(digits.evaluate())}"
    rounded = f"(round({{0}} * {unit}) / {unit})" if digits.evaluate() >= 0 else f"(round({{0}} / {unit}) * {unit})"
    return f"IF(abs({rounded}) < {_INFINITY}, {rounded}, {{0}})"


def _format_substring(length: str) -> str:
    start = f"(IF({{1}} < 0, length({{0}}) + {{1}}, {{1}} - 1) + IF({length} < 0, {length}, 0))"
    count = f"least(abs({length}) + IF({start} < 0, {start}, 0), 2147483647) + {length} * 0"
    return f"substring({{0}}, int(IF({start} < 0, 0, {start}) + 1), int({count}))"


def _format_padding(function: str) -> str:
    return (
        f"IF({{2}} = '' AND {{1}} > length({{0}}), raise_error('Insufficient padding in {function}'), "
        f"{function}({{0}}, int({{1}}), {{2}}))"
    )


def _format_split(text: str, separator: str) -> str:
    # \Q and \E quote a Java regular expression.
    pattern = rf"concat('\\Q', replace({separator}, '\\E', '\\E\\\\E\\Q'), '\\E')"
    parts = f"split({text}, IF({separator} = '', '', {pattern}), -1)"
    return f"IF({text} = '' AND {separator} = '', array(), {parts})"


def _build_like(operator: str) -> Template:
    # DuckDB has no default escape character.
    return rf"{{0}} {operator} replace({{1}}, '\\', '\\\\')"


def _format_lower(text: str) -> str:
    # Spark applies Unicode's full case mappings, and DuckDB the simple ones, of one character to one.
    return f"lower(replace(replace({text}, 'İ', 'i'), 'Σ', '\u03c3'))"


def _format_upper(text: str) -> str:
    expanding = [character for character in map(chr, range(0x1F80, 0x2000)) if len(character.upper()) > 1]
    simple = {character: character.title() for character in expanding if len(character.title()) == 1} | {"ß": "ẞ"}
    mapped = f"translate({text}, '{''.join(simple)}', '{''.join(simple.values())}')"
    by_character = f"array_join(transform(split({mapped}, ''), c -> IF(length(upper(c)) = 1, upper(c), c)), '')"
    return f"IF(length(upper({text})) = length({text}), upper({text}), {by_character})"


def _format_regex(pattern: Expression, wrapper: str = "{}") -> str:
    return format_template_text(wrapper.format(convert_regex(pattern.evaluate())))


def _build_regex_extract(_text: Expression, pattern: Expression, group: Expression | None = None) -> str:
    # DuckDB gives empty text for a group that the pattern lacks.
    index = group.evaluate() if group else 0
    return f"regexp_extract({{0}}, {_format_regex(pattern, '(?:{})' + '()' * index)}, {index})"


def _build_replace_first(_text: Expression, pattern: Expression, replacement: Expression) -> str:
    # Spark replaces every match, so the pattern is anchored, with the text before the match as group 1.
    anchored = _format_regex(pattern, r"\A((?s:.*?))({})")
    converted = format_template_text("$1" + convert_replacement(replacement.evaluate(), 2))
    return f"regexp_replace({{0}}, {anchored}, {converted})"


def _build_replace_all(_text: Expression, pattern: Expression, replacement: Expression, _flags: Expression) -> str:
    converted = format_template_text(convert_replacement(replacement.evaluate(), 0))
    return f"regexp_replace({{0}}, {_format_regex(pattern)}, {converted})"


def _build_like_escape(_text: Expression, pattern: Expression, escape: Expression) -> str:
    # Spark allows an escape only before a wildcard or itself.
    character = escape.evaluate()
    if len(character) != 1 or character in re.sub(
        rf"{re.escape(character)}[%_{re.escape(character)}]", "", pattern.evaluate()
    ):
        raise UnsupportedError(f"LIKE {pattern.constant} ESCAPE {escape.constant}")
    return f"{{0}} LIKE {{1}} ESCAPE {format_template_text(character)}"


OPERATORS: dict[str, Template] = {
    **{f"{operator}(comparable, comparable)": f"{{0}} {operator} {{1}}" for operator in _COMPARISONS},
    **{f"{operator}(duration, duration)": f"{{0}} {operator} {{1}}" for operator in _COMPARISONS},
    "BETWEEN(comparable, comparable, comparable)": "{0} >= {1} AND {0} <= {2}",
    "IN(comparable, comparable...)": "{0} IN ({rest})",
    "IS NULL(any)": "{0} IS NULL",
    "IS NOT NULL(any)": "{0} IS NOT NULL",
    "NOT(condition)": "NOT {0}",
    "AND(condition, condition)": "{0} AND {1}",
    "OR(condition, condition)": "{0} OR {1}",
    "coalesce(common, common...)": "coalesce({0}, {rest})",
    "if(condition, common, common)": "IF({0}, {1}, {2})",
    "nullif(comparable, comparable)": "IF({0} = {1}, NULL, {0})",
    "greatest(comparable, comparable...)": "greatest({0}, {rest})",
    "least(comparable, comparable...)": "least({0}, {rest})",
    "error(text)": "IF({0} IS NULL, NULL, raise_error({0}))",
}

NUMERIC_FUNCTIONS: dict[str, Template] = {
    "+(number)": "{0}",
    "-(number)": "-{0}",
    "+(number, number)": "{0} + {1}",
    "-(number, number)": "{0} - {1}",
    "*(number, number)": "{0} * {1}",
    "/(number, number)": format_division("{0}", "{1}"),
    "//(integer, integer)": "{0} div {1}",
    "//(number, number)": "{0} / {1}",
    "%|mod(integer, integer)": "{0} % {1}",
    "%|mod(decimal, decimal)": "{0} % {1}",
    "%|mod(number, number)": f"IF({{1}} = 0, {{0}} * {_NAN}, {{0}} % {{1}})",
    "**|^|pow|power(double, double)": (
        f"IF(({{0}} = 1 AND {{1}} IS NOT NULL) OR ({{0}} = -1 AND abs({{1}}) = {_INFINITY}), 1, pow({{0}}, {{1}}))"
    ),
    "&(integer, integer)": "{0} & {1}",
    "bitwise_or(integer, integer)": "{0} | {1}",
    "xor(integer, integer)": "{0} ^ {1}",
    "~(integer)": "~{0}",
    "abs|@(number)": "abs({0})",
    "sign(double)": "IF(isnan({0}), 0, signum({0}))",
    "round|trunc(integer)": "{0}",
    "round(decimal)": "round({0})",
    "round(double)": "round({0})",
    "round(decimal, digits)": "round({0}, int({1}))",
    "round(double, digits)": _build_rounding,
    "floor(integer)": "{0}",
    "floor(decimal)": "floor({0})",
    "floor(double)": _format_floor("{0}"),
    "ceil|ceiling(integer)": "{0}",
    "ceil|ceiling(decimal)": "ceil({0})",
    "ceil|ceiling(double)": "-" + _format_floor("(-{0})"),
    "trunc(decimal)": "IF({0} < 0, ceil({0}), floor({0}))",
    "trunc(double)": f"IF({{0}} < 0, -{_format_floor('(-{0})')}, {_format_floor('{0}')})",
    **{
        f"{name}(double)": f"{name}({{0}})"
        for name in [
            "sqrt",
            "cbrt",
            "exp",
            "sin",
            "cos",
            "tan",
            "asin",
            "acos",
            "atan",
            "sinh",
            "cosh",
            "tanh",
            "degrees",
            "radians",
        ]
    },
    # Spark adds 0.0 to each argument, which loses the sign of a zero.
    "atan2(double, double)": (
        "IF({0} = 0 AND {1} < double('NaN'), "
        "IF({1} < 0 OR pow({1}, -1) < 0, pi() * signum(pow({0}, -1)), {0}), atan2({0}, {1}))"
    ),
    "ln(double)": _format_logarithm("{0}", "ln({0})"),
    "log|log10(double)": _format_logarithm("{0}", "log10({0})"),
    # Spark's log2 is inexact at some powers of 2.
    "log2(double)": _format_logarithm("{0}", "IF(pow(2, rint(log2({0}))) = {0}, rint(log2({0})), log2({0}))"),
    "log(double, double)": format_division(
        _format_logarithm("{1}", "log10({1})"), _format_logarithm("{0}", "log10({0})")
    ),
    "isnan(double)": f"{{0}} = {_NAN}",
    "isinf(double)": f"abs({{0}}) = {_INFINITY}",
    "isfinite(double)": f"abs({{0}}) < {_INFINITY}",
}

TEXT_FUNCTIONS: dict[str, Template] = {
    "concatenate(printable, printable)": "concat({0}, {1})",
    "concat(printable...)": "concat_ws('', {rest})",
    "concat_ws(text, printable...)": "concat_ws({0}, {rest})",
    "length|len|char_length(text)": "length({0})",
    "strlen(text)": "octet_length({0})",
    "lower|lcase(text)": _format_lower("{0}"),
    "upper|ucase(text)": _format_upper("{0}"),
    "trim(text)": f"trim(BOTH {_SPACES} FROM {{0}})",
    "ltrim(text)": f"trim(LEADING {_SPACES} FROM {{0}})",
    "rtrim(text)": f"trim(TRAILING {_SPACES} FROM {{0}})",
    "trim(text, text)": "trim(BOTH {1} FROM {0})",
    "ltrim(text, text)": "trim(LEADING {1} FROM {0})",
    "rtrim(text, text)": "trim(TRAILING {1} FROM {0})",
    "left(text, count)": "left({0}, int(IF({1} < 0, length({0}) + {1}, {1})))",
    "right(text, count)": "right({0}, int(IF({1} < 0, length({0}) + {1}, {1})))",
    "substring|substr(text, count)": _format_substring("4294967295"),
    "substring|substr(text, count, count)": _format_substring("{2}"),
    "replace(text, text, text)": "replace({0}, {1}, {2})",
    "repeat(text, count)": "repeat({0}, int({1}))",
    "lpad(text, count, text)": _format_padding("lpad"),
    "rpad(text, count, text)": _format_padding("rpad"),
    "contains(text, text)": "contains({0}, {1})",
    "starts_with|prefix|^@(text, text)": "startswith({0}, {1})",
    "ends_with|suffix(text, text)": "endswith({0}, {1})",
    "strpos|instr|position(text, text)": "instr({0}, {1})",
    "string_split|str_split|split|string_to_array(text, constant_text)": _format_split("{0}", "{1}"),
    "split_part(text, constant_text, count)": (
        "IF({0} IS NULL OR {2} IS NULL, NULL, "
        f"coalesce(try_element_at({_format_split('{0}', '{1}')}, int(nullif({{2}}, 0))), ''))"
    ),
    "ascii(text)": "ascii({0})",
    "md5(text)": "md5({0})",
    "sha256(text)": "sha2({0}, 256)",
    "~~(text, text)": _build_like("LIKE"),
    "!~~(text, text)": _build_like("NOT LIKE"),
    "~~*(text, text)": rf"{_format_lower('{0}')} LIKE replace({_format_lower('{1}')}, '\\', '\\\\')",
    "!~~*(text, text)": rf"{_format_lower('{0}')} NOT LIKE replace({_format_lower('{1}')}, '\\', '\\\\')",
    "like_escape(text, like_pattern, escape)": _build_like_escape,
    "regexp_matches(text, regex)": lambda _text, pattern: f"{{0}} RLIKE {_format_regex(pattern)}",
    "regexp_full_match(text, regex)": lambda _text, pattern: f"{{0}} RLIKE {_format_regex(pattern, r'\A(?:{})\z')}",
    "regexp_extract(text, regex)": _build_regex_extract,
    "regexp_extract(text, regex, group)": _build_regex_extract,
    "regexp_replace(text, regex, replacement)": _build_replace_first,
    "regexp_replace(text, nonempty_regex, replacement, 'g')": _build_replace_all,
}

NESTED_FUNCTIONS: dict[str, Template] = {
    "list_value|list_pack(common...)": "array({rest})",
    "array_extract|list_extract|list_element(list, count)": "try_element_at({0}, int(nullif({1}, 0)))",
    "length|len|array_length(list)": "size({0})",
    "list_contains|array_contains|list_has|contains(list, element)": "size({0}) > 0 AND array_position({0}, {1}) > 0",
    "list_sort(scalar_list)": "array_sort({0})",
    "list_min(scalar_list)": "array_min({0})",
    "list_max(scalar_list)": "array_max({0})",
    "array_to_string(text_list, constant_text)": (
        "IF(size({0}) > 0 AND size(array_compact({0})) = 0, NULL, array_join({0}, {1}))"
    ),
    "array_extract|map_extract_value(map, element)": "try_element_at({0}, {1})",
    "map_keys(map)": "map_keys({0})",
    "map_values(map)": "map_values({0})",
}

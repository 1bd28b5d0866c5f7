"""Typed Spark expressions: constants, casts and common types, by DuckDB's rules."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any
from zlib import crc32

from duckdb import sqltypes

from bayesql.errors import BayesqlError
from bayesql.spark.embedded import Query, evaluate, infer_type
from bayesql.spark.sql_types import SqlType, format_spark_type, get_children, get_family, quote_text
from bayesql.spark.syntax import UnsupportedError
from bayesql.udfs.core.quoting import quote_literal

# A template that repeats an argument longer than this binds it once, so that nesting cannot grow exponentially.
_MAX_REPEATED_LENGTH = 2000
_column_ids = count()


@dataclass(frozen=True)
class Expression:
    """An expression in Spark SQL, with the type that DuckDB gives it, and its DuckDB SQL if it is `constant`."""

    sql: str
    type: SqlType
    constant: str | None = None

    @property
    def family(self) -> str:
        return get_family(self.type)

    @property
    def stand_in(self) -> str:
        """DuckDB SQL that is typed as this expression is. Literals have rules of their own, and a bare NULL folds."""
        return self.constant or f"(SELECT NULL::{self.type})"

    def evaluate(self) -> Any:
        """Return the Python value of a constant, or None for any other expression."""
        return self.constant and evaluate(self.constant)


def create_column(sql_type: SqlType) -> Expression:
    """Return a reference to a new column. Its name is unique, so Spark's rules for resolving names never matter."""
    return Expression(f"c{next(_column_ids)}", sql_type)


def fill_template(template: str, arguments: Sequence[str], **fields: str) -> str:
    """Return `template` with `arguments` in place of {0}, {1}, ..., and `fields` in place of their names."""
    for index, argument in enumerate(arguments):
        if len(argument) > _MAX_REPEATED_LENGTH and template.count(f"{{{index}}}") > 1 and "{over}" not in template:
            variable = f"v{crc32(argument.encode())}"
            body = fill_template(template, [*arguments[:index], variable, *arguments[index + 1 :]], **fields)
            return f"transform(array({argument}), {variable} -> {body})[0]"
    return "(" + template.format(*arguments, **fields) + ")"


def fold_constant(constant: str) -> Expression:
    """Evaluate a constant expression in DuckDB, and return its value as a Spark literal."""
    sql_type = infer_type(constant)
    spark_type = format_spark_type(sql_type)
    text = evaluate(f"CAST({constant} AS VARCHAR)")
    match get_family(sql_type):
        case _ if text is None:
            value = "NULL"
        case "timestamptz":
            value = f"timestamp_micros({evaluate(f'epoch_us({constant})')}L)"
        case "interval":
            interval = Query(f"SELECT {constant}").run()[0][0].value
            value = f"struct({interval.months}L, {interval.days}L, {interval.nanoseconds // 1000}L)"
        case "blob":
            value = f"X'{evaluate(f'hex({constant})')}'"
        case "list":
            items = (f"({constant})[{index + 1}]" for index in range(evaluate(f"len({constant})")))
            value = f"array({', '.join(fold_constant(item).sql for item in items)})"
        case "struct":
            fields = (f"({constant})[{quote_literal(name)}]" for name in get_children(sql_type))
            value = f"struct({', '.join(fold_constant(field).sql for field in fields)})"
        case "map":
            keys, values = (fold_constant(f"map_{part}({constant})").sql for part in ("keys", "values"))
            value = f"map_from_arrays({keys}, {values})"
        case family:
            value = quote_text(text.replace("-nan", "nan") if family == "float" else text)
    return Expression(f"CAST({value} AS {spark_type})", sql_type, constant)


def localize_timestamp(local_time: str) -> str:
    """Return Spark SQL for the instant of a local time. Of two that share it, DuckDB takes the later, unlike Spark."""
    later = f"timestamp_micros(unix_micros(CAST({local_time} + INTERVAL 3 HOUR AS TIMESTAMP_LTZ)) - 10800000000)"
    return f"IF(CAST({later} AS TIMESTAMP_NTZ) = {local_time}, {later}, CAST({local_time} AS TIMESTAMP_LTZ))"


def _build_text_cast(common_format: str, rare_format: str, conversion: str = "{cast}({trimmed} AS {type})") -> str:
    """Return a cast of text. DuckDB also reads some text of `rare_format`, so that is an error even in TRY_CAST."""
    trimmed = r"trim(BOTH ' \t\n\r\u000b\u000c' FROM {0})"
    is_common, is_rare = (
        f"{trimmed} RLIKE {quote_text(rf'(?is)\A({regex})\z')}" for regex in (common_format, rare_format)
    )
    return (
        f"CASE WHEN {{0}} IS NULL THEN NULL WHEN {is_common} THEN {conversion.replace('{trimmed}', trimmed)} "
        f"WHEN {is_rare} THEN raise_error(concat('The cast of ', {{0}}, ' to {{type}} has no translation to Spark.')) "
        "ELSE {invalid} END"
    )


_PLAIN = "{cast}({0} AS {type})"
_DECIMAL_FORMAT = r"[+-]?(\d+\.?\d*|\.\d+)"
_RARE_NUMBER_FORMAT = r"[+-]?(0[xb][\da-f_]+|[\d._]*[_e][\d._e+-]*)|[+-]"
_TIMESTAMP_FORMAT = r"[1-9]\d\d\d-\d\d?-\d\d?([ T]([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?)?"
_RARE_TIMESTAMP_FORMAT = r"-?\d+[-/\\ ]\d+[-/\\ ]\d.*|-?(inf|epoch).*"

# For each source family and target family, the template of the cast.
CASTS = {
    ("boolean", "integer"): _PLAIN,
    ("boolean", "decimal"): _PLAIN,
    ("boolean", "float"): _PLAIN,
    ("boolean", "text"): _PLAIN,
    ("integer", "boolean"): "{0} <> 0",
    ("integer", "integer"): _PLAIN,
    ("integer", "decimal"): _PLAIN,
    ("integer", "float"): _PLAIN,
    ("integer", "text"): _PLAIN,
    ("decimal", "boolean"): "{0} <> 0",
    ("decimal", "integer"): "{cast}(round({0}) AS {type})",
    ("decimal", "decimal"): _PLAIN,
    ("decimal", "float"): _PLAIN,
    ("decimal", "text"): _PLAIN,
    ("float", "boolean"): "{0} <> 0",
    ("float", "integer"): "{cast}(rint({0}) AS {type})",
    ("float", "decimal"): "IF(abs({0}) >= 1e38, {invalid}, {cast}(round({0} * {unit}) / {unit} AS {type}))",
    (
        "float",
        "float",
    ): "IF(abs(float({0})) = double('inf') AND abs({0}) < double('inf'), {invalid}, CAST({0} AS {type}))",
    ("text", "boolean"): (
        "CASE WHEN lower({0}) IN ('true', 't', 'yes', 'y', '1') THEN true "
        "WHEN lower({0}) IN ('false', 'f', 'no', 'n', '0') THEN false WHEN {0} IS NOT NULL THEN {invalid} END"
    ),
    ("text", "integer"): _build_text_cast(
        _DECIMAL_FORMAT, _RARE_NUMBER_FORMAT, "{cast}({cast}({trimmed} AS DECIMAL(38, 0)) AS {type})"
    ),
    ("text", "decimal"): _build_text_cast(_DECIMAL_FORMAT, _RARE_NUMBER_FORMAT),
    ("text", "float"): _build_text_cast(
        rf"{_DECIMAL_FORMAT}(e[+-]?\d+)?|[+-]?inf(inity)?|nan", rf"{_RARE_NUMBER_FORMAT}|[+-]?nan.*"
    ),
    ("text", "date"): _build_text_cast(_TIMESTAMP_FORMAT, _RARE_TIMESTAMP_FORMAT),
    # DuckDB reads a space after the date as the start of a time.
    ("text", "timestamp"): _build_text_cast(
        _TIMESTAMP_FORMAT,
        _RARE_TIMESTAMP_FORMAT,
        r"IF({0} RLIKE '^\\s*[\\d-]+\\s+$', {invalid}, {cast}({trimmed} AS {type}))",
    ),
    ("date", "text"): _PLAIN,
    ("date", "timestamp"): _PLAIN,
    ("date", "timestamptz"): localize_timestamp("CAST({0} AS TIMESTAMP_NTZ)"),
    ("timestamp", "text"): _PLAIN,
    ("timestamp", "date"): _PLAIN,
    ("timestamp", "timestamptz"): localize_timestamp("{0}"),
    ("timestamptz", "date"): _PLAIN,
    ("timestamptz", "timestamp"): _PLAIN,
}


def cast(value: Expression, target: SqlType, *, is_try: bool = False) -> Expression:
    """Return `value` converted as DuckDB's CAST, or TRY_CAST, converts it."""
    keyword = "TRY_CAST" if is_try else "CAST"
    if value.type == target:
        return value
    if value.constant:
        return fold_constant(f"{keyword}({value.constant} AS {target})")
    spark_type = format_spark_type(target)
    families = (value.family, get_family(target))
    if value.family == "null":
        return Expression(f"CAST(NULL AS {spark_type})", target)
    if families == ("list", "list"):
        item = Expression("item", get_children(value.type)["child"])
        converted = cast(item, get_children(target)["child"], is_try=is_try)
        return Expression(f"transform({value.sql}, item -> {converted.sql})", target)
    # DuckDB prints a DECIMAL that has no integer digit without its leading zero.
    is_fraction = families == ("decimal", "text") and re.fullmatch(r"DECIMAL\((\d+),\1\)", str(value.type))
    if families not in CASTS or is_fraction or (is_try and target.id == "hugeint"):
        raise UnsupportedError(f"The cast from {value.type} to {target}")
    error = f"raise_error(concat('Could not convert ', string({value.sql}), ' to {target}'))"
    scale = get_children(target)["scale"] if target.id == "decimal" else 0
    fields = {"cast": keyword, "type": spark_type, "invalid": "NULL" if is_try else error, "unit": f"1e{scale}"}
    return Expression(fill_template(CASTS[families], [value.sql], **fields), target)


def cast_to_condition(value: Expression) -> str:
    """Return Spark SQL for `value` as a BOOLEAN."""
    return cast(value, sqltypes.BOOLEAN).sql


def unify_types(values: Sequence[Expression]) -> list[Expression]:
    """Return `values`, each cast to the type that DuckDB finds for all of them."""
    try:
        common_type = infer_type(f"coalesce({', '.join(dict.fromkeys(value.stand_in for value in values))})")
    except BayesqlError:
        types = " and ".join(dict.fromkeys(str(value.type) for value in values))
        raise UnsupportedError(f"Mixing {types} without a cast") from None
    return [cast(value, common_type) for value in values]


def extract_field(struct: Expression, name: str) -> Expression:
    """Return the field of a STRUCT whose name is `name`, ignoring case."""
    field_type = infer_type(f"struct_extract({struct.stand_in}, {quote_literal(name)})")
    return Expression(f"{struct.sql}[{quote_text(name)}]", field_type)


def format_sort_key(value: Expression) -> str:
    """Return Spark SQL that sorts as `value` does in DuckDB, where a NULL inside a nested value is the largest."""

    def format_nested_key(child: Expression) -> str:
        return f"named_struct('is_null', {child.sql} IS NULL, 'key', {format_sort_key(child)})"

    match value.family:
        case "struct":
            keys = (format_nested_key(extract_field(value, name)) for name in get_children(value.type))
            return f"IF({value.sql} IS NULL, NULL, struct({', '.join(keys)}))"
        case "list":
            item = Expression("item", get_children(value.type)["child"])
            return f"transform({value.sql}, item -> {format_nested_key(item)})"
        case "map":
            return format_sort_key(
                Expression(f"map_entries({value.sql})", infer_type(f"map_entries({value.stand_in})"))
            )
        case "interval" | "variant":
            raise UnsupportedError(f"Sorting by {value.type}")
    return value.sql

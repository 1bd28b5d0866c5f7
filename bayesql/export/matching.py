"""Reads the scored table's columns, whose types are not known, and matches them to a model's levels by value.

The rule is that of sql/core/levels.sql: values are compared within a family of types, and another family is an error.
"""

import math
import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from sqlglot import exp

from bayesql.errors import BayesqlError
from bayesql.export import expressions as sql
from bayesql.export.expressions import Sql
from bayesql.export.query import QueryBuilder

_NUMBER = re.compile(r"true|false|-?(0|[1-9]\d*)(\.\d+)?(e[-+]\d+)?")
_DATETIME = re.compile(r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d(\.\d+)?)?")
_INSTANT = re.compile(_DATETIME.pattern + r"[-+]\d\d(:\d\d)?")
_BOOLEAN_NUMBERS = {"true": 1, "false": 0}

# SQLite keeps text that it cannot convert, even in a REAL column. These texts mean a missing value.
_SQLITE_IS_MISSING = "{column} IS NULL OR lower(trim({column})) IN ('', 'na', 'n/a', 'nan', 'null', 'none')"
_SQLITE_NON_FINITE = {"inf": "9e999", "-inf": "-9e999", "nan": "NULL", "-nan": "NULL"}
_SQLITE_READERS = {
    # Comparing with the cast applies numeric affinity to the column, which converts only text that is a number.
    "number": "CASE WHEN CAST({column} AS NUMERIC) = {column} THEN CAST({column} AS NUMERIC) "
    "WHEN lower({column}) IN ('true', 'false') THEN lower({column}) = 'true' "
    f"WHEN {_SQLITE_IS_MISSING} THEN NULL ELSE {{error}} END",
    "time": f"CASE WHEN {_SQLITE_IS_MISSING} THEN NULL WHEN typeof({{column}}) <> 'text' THEN {{error}} "
    "ELSE coalesce(julianday({column}), julianday({column} || ':00'), {error}) END",
}
# Expressions that fail with {message}, which reads a column so that it is not evaluated at planning time.
_RAISE_TEMPLATES = {
    "duckdb": "error({message})",
    "postgres": "CAST(CAST({message} AS BOOLEAN) AS TEXT)",
    "sqlite": "json_extract('{{}}', {message})",
}
_TYPE_NAME_TEMPLATES = {
    "duckdb": "lower(split_part(typeof({column}), '(', 1))",
    "postgres": "CAST(pg_typeof({column}) AS TEXT)",
    "sqlite": "typeof({column})",
}
_NON_TEXT_TYPES = [
    *("boolean", "tinyint", "smallint", "integer", "bigint", "hugeint", "decimal", "numeric", "real", "float"),
    *("double", "double precision", "date", "timestamp", "timestamp without time zone", "timestamp with time zone"),
]
_CONFLICTING_TYPES = {
    "datetime": ["timestamp with time zone"],
    "instant": ["date", "timestamp", "timestamp without time zone"],
}


@dataclass(frozen=True)
class Factor:
    """A categorical feature or a group key of a model.

    Attributes:
        name: The column's name.
        levels: Its values in the model, as _bq_format_level writes them.
        type_name: Its DuckDB type at the fit, or None in a model of format 1.
        family: _bq_get_type_family of that type.
    """

    name: str
    levels: tuple[str, ...]
    type_name: str | None
    family: str | None

    def infer_family(self) -> str:
        """Return the family, from the text of the levels if the model does not record a type."""
        patterns = {"number": _NUMBER, "datetime": _DATETIME, "instant": _INSTANT}
        matches = (family for family, pattern in patterns.items() if all(map(pattern.fullmatch, self.levels)))
        return self.family or next(matches, "text")


def read_number(builder: QueryBuilder, name: str, allows_boolean: bool = False) -> Sql:
    """Return the column `name` as a DOUBLE. With `allows_boolean`, false and true are 0 and 1."""
    if builder.dialect == "sqlite":
        return builder.share(sql.cast(_fill_template(builder, _SQLITE_READERS["number"], name, "a number"), "double"))
    column = builder.get_column(name)
    return builder.share(_parse_number(column, "double") if allows_boolean else sql.cast(column, "double"))


def match_levels(builder: QueryBuilder, factor: Factor, is_key: bool = False) -> dict[str, Sql]:
    """Return, for each level of `factor`, the condition that a row has it.

    A key's text is compared under its column's collation, as in a join, and a feature's byte for byte.
    """
    family = factor.infer_family()
    if not factor.levels:
        return {}
    if family == "number":
        return _match_numbers(builder, factor)
    if family in ("datetime", "instant"):
        return _match_times(builder, factor, family)
    if family not in ("text", "TIME") and builder.dialect != "duckdb":
        raise BayesqlError(
            f"export-sql: {builder.dialect} has no equivalent of the values of {factor.name}, of type "
            f"{factor.type_name}. Cast it to text before the fit."
        )
    text = sql.cast(builder.get_column(factor.name), "text")
    if builder.dialect in _TYPE_NAME_TEMPLATES and family == "text":
        # A number whose text is a level matches it. Any other might be a level that is spelled differently.
        is_unknown = exp.Not(this=text.isin(*factor.levels))
        text = _reject_types(builder, factor.name, _NON_TEXT_TYPES, "text", text, is_unknown)
    text = builder.share(text)
    if not is_key and (collation := {"sqlite": "BINARY", "duckdb": "C"}.get(builder.dialect)):
        text = exp.Collate(this=text, expression=exp.var(collation))
    return {level: text.eq(level) for level in factor.levels}


def match_groups(builder: QueryBuilder, keys: Sequence[Factor], groups: Sequence[Sequence[str | None]]) -> list[Sql]:
    """Return, for each group, given by its level of each key or None, the condition that a row belongs to it."""
    conditions = [
        {None: builder.get_column(key.name).is_(exp.Null()), **match_levels(builder, key, is_key=True)} for key in keys
    ]
    return [
        sql.require_all([by_level[level] for by_level, level in zip(conditions, group, strict=True)])
        for group in groups
    ]


def _parse_number(column: Sql, type_name: str) -> Sql:
    """Return a cast through text, since some databases cannot cast a boolean, and a 4-byte 0.1 then equals 0.1."""
    text = sql.cast(column, "text")
    booleans = [(text.eq(name), exp.Literal.number(number)) for name, number in _BOOLEAN_NUMBERS.items()]
    return sql.build_case(booleans, sql.cast(text, type_name))


def _match_numbers(builder: QueryBuilder, factor: Factor) -> dict[str, Sql]:
    """Return, for each numeric or boolean level of `factor`, the condition that a row has it."""
    numbers = {level: Decimal(_BOOLEAN_NUMBERS.get(level, level)) for level in factor.levels}
    is_floating = factor.type_name in ("FLOAT", "DOUBLE") or any(re.search(r"\de", level) for level in factor.levels)
    # A DOUBLE would merge identifiers of more than 15 digits.
    needs_decimal = not is_floating and any(len(number.as_tuple().digits) > 15 for number in numbers.values())
    if builder.dialect == "sqlite":
        value = _fill_template(
            builder, _SQLITE_READERS["number"], factor.name, f"of type {factor.type_name or 'DOUBLE'}"
        )
    else:
        decimal_type = "decimal" if builder.dialect == "postgres" else "decimal(38, 9)"
        value = _parse_number(builder.get_column(factor.name), decimal_type if needs_decimal else "double")
    value = builder.share(value)

    conditions: dict[str, Sql] = {}
    for level, number in numbers.items():
        if needs_decimal:
            conditions[level] = value.eq(exp.Literal(this=f"{number:f}", is_string=False))
        elif not math.isfinite(number):
            literal = sql.cast(exp.Literal.string(str(number)), "double")
            conditions[level] = value.eq(exp.var(_SQLITE_NON_FINITE[level]) if builder.dialect == "sqlite" else literal)
        else:
            # A 4-byte float that was copied to a wider column has gained digits.
            widened = struct.unpack("f", struct.pack("f", number)) if factor.type_name == "FLOAT" else ()
            conditions[level] = value.isin(*map(sql.to_literal, sorted({float(number), *widened})))
    return conditions


def _match_times(builder: QueryBuilder, factor: Factor, family: str) -> dict[str, Sql]:
    """Return, for each date or timestamp level of `factor`, the condition that a row has it."""
    expected = f"of type {factor.type_name or 'TIMESTAMP'}"
    if builder.dialect == "sqlite":
        value = builder.share(_fill_template(builder, _SQLITE_READERS["time"], factor.name, expected))
        # SQLite needs the minutes of a UTC offset.
        texts = {level: re.sub(r"(:[\d.]+[-+]\d\d)$", r"\1:00", level) for level in factor.levels}
        return {
            level: value.eq(exp.Anonymous(this="julianday", expressions=[exp.convert(text)]))
            for level, text in texts.items()
        }
    type_name = "timestamptz" if family == "instant" else "timestamp"
    value = sql.cast(builder.get_column(factor.name), type_name)
    if builder.dialect in _TYPE_NAME_TEMPLATES:
        # Casting between the two families would depend on the session's time zone.
        value = _reject_types(builder, factor.name, _CONFLICTING_TYPES[family], expected, value, exp.true())
    value = builder.share(value)
    return {level: value.eq(sql.cast(exp.Literal.string(level), type_name)) for level in factor.levels}


def _reject_types(
    builder: QueryBuilder, name: str, type_names: list[str], expected: str, value: Sql, condition: Sql
) -> Sql:
    """Return `value`, or an error in the rows that meet `condition` if the column has one of `type_names`."""
    type_name = _fill_template(builder, _TYPE_NAME_TEMPLATES[builder.dialect], name, expected)
    is_rejected = type_name.isin(*type_names)
    is_present = exp.Not(this=builder.get_column(name).is_(exp.Null()))
    error = exp.Cast(this=_fill_template(builder, "{error}", name, expected), to=value.args["to"])
    return sql.build_case([(is_rejected.and_(is_present, condition), error)], value)


def _fill_template(builder: QueryBuilder, template: str, name: str, expected: str) -> Sql:
    """Return `template` with the {column} `name`, and an {error} that says that it must be `expected`."""
    column = builder.render(builder.get_column(name))
    type_name = _TYPE_NAME_TEMPLATES[builder.dialect].format(column=column)
    start = builder.render(exp.Literal.string(f"export-sql: {name} must be {expected}; got "))
    message = f"{start} || {type_name} || ' ' || CAST({column} AS TEXT)"
    return exp.var(template.format(column=column, error=_RAISE_TEMPLATES[builder.dialect].format(message=message)))

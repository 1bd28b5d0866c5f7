"""DuckDB's types and their counterparts in Spark, and quoting for Spark SQL."""

from typing import Any

import duckdb
from duckdb.sqltypes import DuckDBPyType

from bayesql.errors import BayesqlError
from bayesql.spark.syntax import UnsupportedError

type SqlType = DuckDBPyType

# Stands for a Spark type that has no counterpart. Such a column can be selected, but not computed with.
OPAQUE = duckdb.sqltype("VARIANT")

# For each DuckDB type id, its family and its Spark type. Types of one family share their translations.
_SCALAR_TYPES = {
    "null": ("null", "VOID"),
    "boolean": ("boolean", "BOOLEAN"),
    "tinyint": ("integer", "TINYINT"),
    "smallint": ("integer", "SMALLINT"),
    "integer": ("integer", "INT"),
    "bigint": ("integer", "BIGINT"),
    "hugeint": ("integer", "BIGINT"),  # the type of a sum; a value past 64 bits is an overflow error
    "float": ("float", "FLOAT"),
    "double": ("float", "DOUBLE"),
    "varchar": ("text", "STRING"),
    "blob": ("blob", "BINARY"),
    "date": ("date", "DATE"),
    "timestamp": ("timestamp", "TIMESTAMP_NTZ"),
    "timestamp with time zone": ("timestamptz", "TIMESTAMP_LTZ"),
    # Spark has no usable type with all three of DuckDB's fields.
    "interval": ("interval", "STRUCT<months: BIGINT, days: BIGINT, micros: BIGINT>"),
}
# Spark has no enums, UUIDs or unsigned integers.
_TRANSFER_TYPES = {
    "enum": "VARCHAR",
    "uuid": "VARCHAR",
    "utinyint": "SMALLINT",
    "usmallint": "INTEGER",
    "uinteger": "BIGINT",
    "ubigint": "DECIMAL(20, 0)",
}


def get_family(sql_type: SqlType) -> str:
    """Return the family of a type, such as "integer" for SMALLINT and "list" for VARCHAR[]."""
    return _SCALAR_TYPES[sql_type.id][0] if sql_type.id in _SCALAR_TYPES else sql_type.id


def get_children(sql_type: SqlType) -> dict[str, Any]:
    """Return a STRUCT's fields, a list's child, a MAP's key and value, or a DECIMAL's precision and scale."""
    return dict(sql_type.children)


def format_spark_type(sql_type: SqlType) -> str:
    """Return the Spark type that represents a DuckDB type."""
    match sql_type.id:
        case "decimal":
            return str(sql_type)
        case "list" | "map":
            children = ", ".join(map(format_spark_type, get_children(sql_type).values()))
            return f"{'ARRAY' if sql_type.id == 'list' else 'MAP'}<{children}>"
        case "struct":
            fields = get_children(sql_type).items()
            return f"STRUCT<{', '.join(f'{quote_name(name)}: {format_spark_type(child)}' for name, child in fields)}>"
        case type_id if type_id in _SCALAR_TYPES:
            return _SCALAR_TYPES[type_id][1]
    raise UnsupportedError(f"The type {sql_type}")


def to_transferable_type(sql_type: SqlType) -> SqlType:
    """Return the nearest DuckDB type whose Arrow form Spark can read."""
    if sql_type.id not in ("list", "map", "struct"):
        return duckdb.sqltype(_TRANSFER_TYPES[sql_type.id]) if sql_type.id in _TRANSFER_TYPES else sql_type
    children = {name: to_transferable_type(child) for name, child in get_children(sql_type).items()}
    if sql_type.id == "struct":
        return duckdb.struct_type(children)
    return duckdb.list_type(children["child"]) if sql_type.id == "list" else duckdb.map_type(*children.values())


def quote_name(name: str) -> str:
    """Return a name as a Spark identifier."""
    if "${" in name:
        raise BayesqlError(f"Spark would read ${{ in a name as a variable; got {name}. Rename it.")
    return "`" + name.replace("`", "``") + "`"


def quote_text(text: str) -> str:
    """Return text as a Spark string literal. Unescaped, Spark would replace ${...} with a setting, even in quotes."""
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'").replace("${", r"$\{") + "'"

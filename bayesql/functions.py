"""Generates a Python function for each SQL table function, from its signature and header."""

import ast
import inspect
import itertools
import keyword
import textwrap
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import duckdb
from duckdb import DuckDBPyConnection, DuckDBPyRelation

import bayesql
from bayesql import catalog
from bayesql.calls import get_parameters
from bayesql.catalog import Macro
from bayesql.connection import is_in_transaction, register
from bayesql.errors import BayesqlError, format_error, suggest_name
from bayesql.runner import run_interruptibly
from bayesql.udfs.core.quoting import quote_identifier, quote_literal

type DataFrame = Any  # of pandas, Polars or Arrow, none of which need be installed
type Table = DataFrame | DuckDBPyRelation | str

_SQL_CONSTANTS = {"null": None, "true": True, "false": False, "[]": ()}
# The functions that return about a row for each input row, besides those that take a prefix.
_ROW_FUNCTIONS = {"read_data", "sample_rows", "bag_of_words"}

_thread_state = threading.local()
_registered_names: WeakKeyDictionary[DuckDBPyConnection, set[str]] = WeakKeyDictionary()
_input_numbers = itertools.count(1)


def list_function_names() -> list[str]:
    """Return the names of the public table functions."""
    return [macro.name for macro in catalog.load().public if macro.kind == "table"]


@cache
def get_function(name: str) -> Callable[..., DuckDBPyRelation]:
    """Return the Python form of the table function `name`, or raise AttributeError."""
    macro = next((macro for macro in catalog.load().public if macro.name == name), None)
    if macro is None or macro.kind != "table":
        hint = f'. It runs in SQL: bayesql.connect().sql("SELECT {name}(...) FROM frame")' if macro else ""
        raise AttributeError(f"module 'bayesql' has no attribute {name!r}{hint}")
    signature = _build_signature(name)

    def call_macro(*args: Any, con: DuckDBPyConnection | None = None, **kwargs: Any) -> DuckDBPyRelation:
        for option in sorted(kwargs.keys() - signature.parameters.keys()):
            hint = suggest_name(option, signature.parameters)
            raise TypeError(f"{name}() got an unexpected keyword argument {option!r}.{hint}")
        try:
            arguments = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{name}(): {error}") from None
        return _call_macro(name, {key.removesuffix("_"): value for key, value in arguments.items()}, con)

    call_macro.__name__ = call_macro.__qualname__ = name
    call_macro.__module__ = "bayesql"
    call_macro.__doc__ = _build_docstring(macro)
    call_macro.__signature__ = signature  # type: ignore[attr-defined]
    return call_macro


def format_stubs() -> str:
    """Return the text of bayesql/__init__.pyi."""
    other_functions = [
        value for _, value in inspect.getmembers(bayesql, inspect.isfunction) if value.__module__ != "bayesql"
    ]
    lines = [
        "# `make docs` writes this file from the headers in sql/.",
        "# ruff: noqa",
        "# fmt: off",
        "from collections.abc import Sequence",
        "from typing import Any",
        "from duckdb import DuckDBPyConnection, DuckDBPyRelation",
        "from bayesql import spark as spark",
        "from bayesql.functions import Table",
        "from bayesql.errors import BayesqlError as BayesqlError",
        *(
            f"from {function.__module__} import {function.__name__} as {function.__name__}"
            for function in other_functions
        ),
        "__version__: str",
    ]
    for function in map(get_function, list_function_names()):
        docstring = (function.__doc__ or "").replace("\\", "\\\\").replace('"""', r"\"\"\"")
        signature = inspect.signature(function).format(max_width=100, quote_annotation_strings=False)
        lines += ["", f"def {function.__name__}{signature}:", textwrap.indent(f'"""{docstring}\n"""', "    ")]
    return "\n".join(lines) + "\n"


def _is_table_parameter(name: str, default: str | None) -> bool:
    return name in ("source", "fit_on") or (name in ("model", "other") and default is None)


def _build_signature(function_name: str) -> inspect.Signature:
    parameters = []
    for name, default_sql in get_parameters(function_name).items():
        default: Any = inspect.Parameter.empty
        if default_sql is not None:
            is_constant = default_sql.lower() in _SQL_CONSTANTS
            default = _SQL_CONSTANTS[default_sql.lower()] if is_constant else ast.literal_eval(default_sql)
        annotations = {bool: "bool", int: "float", float: "float", str: "str", tuple: "Sequence[str]"}
        annotation = "Table" if _is_table_parameter(name, default_sql) else annotations.get(type(default), "Any")
        python_name = name + "_" * keyword.iskeyword(name)
        parameters.append(
            inspect.Parameter(
                python_name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=annotation
            )
        )
    con = inspect.Parameter("con", inspect.Parameter.KEYWORD_ONLY, default=None, annotation="DuckDBPyConnection | None")
    return inspect.Signature([*parameters, con], return_annotation="DuckDBPyRelation")


def _returns_rows(name: str) -> bool:
    return name in _ROW_FUNCTIONS or "prefix" in get_parameters(name)


def _build_docstring(macro: Macro) -> str:
    tables = [name for name, default in get_parameters(macro.name).items() if _is_table_parameter(name, default)]
    usage = [
        f"{name}: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`." for name in tables
    ]
    timing = "runs each time that it is read" if _returns_rows(macro.name) else "holds the computed rows"
    return "\n\n".join(
        [
            macro.fields["Description"],
            "\n".join([*usage, "con: the connection to run on. By default, that of a relation, or one in memory."]),
            f"Returns: {macro.fields['Returns']}\nThe result is a DuckDB relation that {timing}; see .df() and .pl().",
            f"In SQL: {macro.fields['Example']}",
        ]
    )


def _call_macro(name: str, arguments: dict[str, Any], con: DuckDBPyConnection | None) -> DuckDBPyRelation:
    defaults = get_parameters(name)
    tables = {key: value for key, value in arguments.items() if _is_table_parameter(key, defaults[key])}
    con = con or _choose_connection(name, tables)
    inputs = {}
    for parameter, table in tables.items():
        if table is not None and not isinstance(table, str):
            arguments[parameter] = f"python_{parameter}_{next(_input_numbers)}"
            is_foreign = isinstance(table, DuckDBPyRelation) and _get_connection(table) is not con
            inputs[f"{arguments[parameter]}_rows"] = table.to_arrow_table() if is_foreign else table
    argument_texts = []
    for parameter, value in arguments.items():
        is_single_name = defaults[parameter] == "[]" and isinstance(value, str)
        argument_texts.append(f"{quote_identifier(parameter)} := {_format_value([value] if is_single_name else value)}")
    # Only through a CTE can a table function read a relation that calls the same function.
    ctes = ", ".join(f"{variable.removesuffix('_rows')} AS NOT MATERIALIZED (FROM {variable})" for variable in inputs)
    query = f"{ctes and 'WITH'} {ctes} FROM {name}({', '.join(argument_texts)})"
    if name not in _registered_names.setdefault(con, set()):
        register(con, only=[name])
        if not is_in_transaction(con):  # a rollback would remove the macros
            _registered_names[con].add(name)
    try:
        # DuckDB finds a frame by its name among the caller's variables, and the relation then keeps it alive.
        result: DuckDBPyRelation = eval("con.sql(query)", {}, {"con": con, "query": query, **inputs})
        return result if _returns_rows(name) else run_interruptibly(con, result.materialize)
    except duckdb.Error as error:
        raise BayesqlError(format_error(error, query).split("\n\nLINE ")[0]) from None


def _get_connection(relation: DuckDBPyRelation) -> DuckDBPyConnection:
    con: DuckDBPyConnection = relation._con  # DuckDB has no public accessor
    return con


def _choose_connection(function_name: str, tables: dict[str, Table]) -> DuckDBPyConnection:
    for table in tables.values():
        if isinstance(table, DuckDBPyRelation):
            return _get_connection(table)
    for parameter, table in tables.items():
        if isinstance(table, str):
            raise BayesqlError(
                f"{function_name}: {parameter} is the name {table!r}, so pass its connection as con=. "
                "For a file, pass bayesql.read_data(path)."
            )
    if not hasattr(_thread_state, "con"):
        _thread_state.con = duckdb.connect()
    con: DuckDBPyConnection = _thread_state.con
    return con


def _format_value(value: Any, is_list_item: bool = False) -> str:
    """Return `value` as a SQL literal. A dict is a MAP, or a STRUCT inside a list."""
    if hasattr(value, "__fspath__"):
        value = value.__fspath__()
    elif hasattr(value, "tolist"):  # a NumPy or pandas array or scalar
        value = value.tolist()
    if isinstance(value, str):
        return quote_literal(value)
    if isinstance(value, Mapping):
        entries = ", ".join(f"{_format_value(key)}: {_format_value(item)}" for key, item in value.items())
        return f"{'' if is_list_item else 'MAP '}{{{entries}}}"
    if isinstance(value, Iterable):
        return f"[{', '.join(_format_value(item, is_list_item=True) for item in value)}]"
    return str(duckdb.ConstantExpression(value))

"""Reads the kernels' declarations from the SQL files, and registers them with DuckDB."""

import importlib
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

lazy from duckdb import DuckDBPyConnection
lazy from duckdb.func import FunctionNullHandling, PythonUDFType

import bayesql.sql
from bayesql.udfs.core.c_api import create_types
from bayesql.udfs.core.extension import Declaration, Role, register_extension
lazy from bayesql.udfs.core.arrow import adapt_kernel
lazy from bayesql.udfs.core.forwarding import forward_aggregate, forward_scalar

_DECLARATION = re.compile(r"-- (Kernel|Scalar|Aggregate): ([\w.]+)(?:\((.*)\))? -> (.*(?:\n--  .*)*)")


@dataclass(frozen=True)
class Kernel:
    """A function of udfs/ that SQL can call. `role` is None for an Arrow UDF."""

    path: str  # under bayesql.udfs, with dots
    role: Role | None
    parameters: str
    returns: str


@cache
def read_sql_files() -> dict[Path, str]:
    """Return the text of each file under sql/, by its path from there."""
    root = Path(bayesql.sql.__file__).parent
    return {path.relative_to(root): path.read_text(encoding="utf-8") for path in sorted(root.rglob("*.sql"))}


@cache
def load_kernels() -> dict[str, Kernel]:
    """Return every declared kernel, by the name that macros call: _py_ and its path, with underscores."""
    kernels = {}
    for text in read_sql_files().values():
        for kind, path, parameters, returns in _DECLARATION.findall(text):
            name = f"_py_{path.replace('.', '_')}"
            returns = returns.replace("--", "")
            kernels[name] = Kernel(path, Role.__members__.get(kind.upper()), parameters, returns)
            if kind == "Aggregate":
                kernels[f"{name}_state"] = Kernel(path, Role.STATE, parameters, "BLOB")
                kernels[f"{name}_merge"] = Kernel(path, Role.MERGE, "BLOB", returns)
    return kernels


@cache
def list_aggregates() -> frozenset[str]:
    """Return the names of the native aggregates."""
    return frozenset(name for name, kernel in load_kernels().items() if kernel.role not in (None, Role.SCALAR))


def register_native_kernels() -> None:
    """Give the native kernels to every database that the process opens from now on."""
    register_extension(
        "bayesql",
        [
            Declaration(name, kernel.role, kernel.parameters, kernel.returns, kernel.path)
            for name, kernel in load_kernels().items()
            if kernel.role
        ],
    )


def register_kernels(con: DuckDBPyConnection, owner: DuckDBPyConnection, names: Iterable[str]) -> None:
    """Register those of the kernels `names` that `con` lacks. `owner`, a cursor or `con` itself, creates the UDFs.

    A database that was opened before bayesql was imported has no native kernels. It gets an Arrow UDF in place of
    each, and for each aggregate a TEMP macro that passes that UDF a list of the group's rows.
    """
    query = "SELECT function_name FROM duckdb_functions() WHERE starts_with(function_name, '_py_')"
    registered = {name for (name,) in con.execute(query).fetchall()}
    for name in names:
        kernel = load_kernels()[name]
        if name in registered:
            continue
        if name not in list_aggregates():
            add_udf(owner, name, _create_udf(name), kernel.returns)
            continue
        if f"{name}_list" not in registered:
            add_udf(owner, f"{name}_list", _create_udf(name), kernel.returns)
        parameters = ", ".join(f"_bq_parameter_{index}" for index in range(len(create_types(kernel.parameters))))
        con.execute(f"CREATE TEMP MACRO {name}({parameters}) AS {name}_list(list(row({parameters})))")


def inline_list_adapters(definition: str) -> str:
    """Return a macro's `definition` with the TEMP macros of register_kernels expanded, so that it still takes OVER."""
    aggregates = list_aggregates()
    closers: list[str] = []

    def replace_token(token: re.Match[str]) -> str:
        if token[0] == ")":
            return closers.pop()
        if token[0].endswith("("):
            closers.append(")))" if token[0][:-1] in aggregates else ")")
        return f"{token[0][:-1]}_list(list(row(" if token[0][:-1] in aggregates else token[0]

    return re.sub(r"'[^']*'|\w*\(|\)", replace_token, definition)


def add_udf(con: DuckDBPyConnection, name: str, udf: Any, returns: str) -> None:
    """Register an Arrow UDF of the SQL type `returns`. The caller keeps `udf` alive, as the database outlives `con`."""
    con.create_function(
        name, udf, None, con.sqltype(returns), type=PythonUDFType.ARROW, null_handling=FunctionNullHandling.SPECIAL
    )


@cache
def _create_udf(name: str) -> Callable[..., Any]:
    """Return the kernel as an Arrow UDF, which imports it at its first call."""
    kernel = load_kernels()[name]

    @cache
    def load_udf() -> Callable[..., Any]:
        if kernel.role:
            return partial(forward_scalar if kernel.role is Role.SCALAR else forward_aggregate, name)
        module, _, function = kernel.path.rpartition(".")
        return adapt_kernel(getattr(importlib.import_module(f"bayesql.udfs.{module}"), function))

    return lambda *columns: load_udf()(*columns)

"""Opens databases, and adds the functions to a connection or stores them in a database."""

import re
import threading
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

import duckdb
from duckdb import DuckDBPyConnection

from bayesql import catalog, kernels, stored_macros
from bayesql.catalog import Macro
from bayesql.errors import BayesqlError
from bayesql.files import PathLike, create_temporary_path, get_wal_path, resolve_path
from bayesql.stored_macros import COMMENT_SUFFIX, PROBE_FUNCTION, PROBE_OID, VERSION_MACRO
from bayesql.udfs.core.quoting import quote_identifier, quote_literal

# BI drivers embed DuckDB 1.x, which cannot open a file in the format of 2.0.
STORAGE_VERSION = "v1.4.0"

# Database names that are not local files: the empty name, :memory: and its like, or a prefix such as md: or s3:.
_NON_FILE_NAME = re.compile(r"$|:\w+:|\w{2,}:", re.ASCII)

# Kernels and stored macros belong to the database, which several threads may set up at once.
_setup_lock = threading.RLock()


def connect(
    database: PathLike = ":memory:", read_only: bool = False, config: dict[str, Any] | None = None
) -> DuckDBPyConnection:
    """Open a DuckDB connection that has every function, and store the functions if the database is writable.

    The parameters are those of duckdb.connect. A missing file is created in a format that DuckDB 1.x reads.
    """
    con = open_database(database, read_only, config)
    try:
        # Storing takes as long as registering, so a cursor does it at the same time.
        with con.cursor() as cursor, ThreadPoolExecutor(1) as executor:
            macros = _register_python_functions(con)
            installation = executor.submit(lambda: None if read_only else install(cursor))
            _create_temporary_macros(con, macros)
            installation.result()
    except BaseException:
        con.close()
        raise
    return con


def open_database(
    database: PathLike, read_only: bool = False, config: dict[str, Any] | None = None
) -> DuckDBPyConnection:
    """Open a connection without adding functions. A missing file is created in the format STORAGE_VERSION."""
    if _is_missing_file(database):
        if read_only:
            raise BayesqlError(f"There is no database {database}.")
        _create_file(resolve_path(database), config or {})
    return duckdb.connect(str(database), read_only, config or {})


@contextmanager
def open_for_write(path: Path) -> Iterator[DuckDBPyConnection]:
    """Yield a connection with every function, in one transaction that also stores the functions.

    If the block fails, the database is unchanged, and a file that this call created is deleted.
    """
    is_new = _is_missing_file(path)
    with open_database(path) as con:
        try:
            with ensure_transaction(con):
                install(con)
                yield register(con, reuse_stored=True)
        except BaseException:
            if is_new:
                con.close()
                resolve_path(path).unlink(missing_ok=True)
            raise


def register(
    con: DuckDBPyConnection, only: Iterable[str] | None = None, *, few_rows: bool = False, reuse_stored: bool = False
) -> DuckDBPyConnection:
    """Add the functions to a connection or cursor as TEMP objects, and return it. Its database is not modified.

    Args:
        con: The connection or cursor.
        only: Add only these functions, and those that they use.
        few_rows: Keep the SQL forms of the primitives, which return before their kernels could be loaded.
        reuse_stored: Skip the macros that the current database stores. This is faster, but USE of another database
            then hides them.
    """
    _create_temporary_macros(con, _register_python_functions(con, only, few_rows, reuse_stored))
    return con


def install(con: DuckDBPyConnection) -> None:
    """Store or upgrade the functions in the connection's database. The user's own macros are not changed."""
    with _setup_lock:
        state = _read_state(con)
        macros = state.list_usable_macros()
        if state.is_current(macros):
            return
        statements = []
        for macro in macros:
            name = f"{state.schema}.{macro.name}"
            statements.append(f"CREATE MACRO {name}{stored_macros.build_stored_definition(macro)}")
            if macro.is_public:
                comment = quote_literal(macro.summary + COMMENT_SUFFIX)
                statements.append(f"COMMENT ON {_get_object_type(macro.kind)} {name} IS {comment}")
        statements.append(f"CREATE MACRO {state.schema}.{VERSION_MACRO}() AS '{catalog.load().fingerprint}'")
        # Without recorded dependencies, EXPORT DATABASE lists macros by name, and IMPORT DATABASE cannot create them.
        # A cursor records all of them, as it has no TEMP macros that would shadow the stored ones.
        with (
            _open_cursor(con) as cursor,
            _use_true_division(cursor),
            _override_setting(cursor, "enable_macro_dependencies", True),
            ensure_transaction(cursor),
        ):
            if cursor is not con:
                cursor.execute(f"USE {state.schema}")
            _drop_installed_macros(cursor, state)
            cursor.execute(";".join(statements))


def uninstall(con: DuckDBPyConnection) -> None:
    """Remove the stored functions from the connection's database. Tables, models and views are kept."""
    with _setup_lock, ensure_transaction(con):
        _drop_installed_macros(con, _read_state(con))


@contextmanager
def ensure_transaction(con: DuckDBPyConnection) -> Iterator[None]:
    """Run the block in a transaction: the caller's if one is open, or else one that commits if the block succeeds."""
    if is_in_transaction(con):
        yield
        return
    con.begin()
    try:
        yield
        con.commit()
    except BaseException:
        with suppress(duckdb.Error):  # a failed commit has already rolled back
            con.rollback()
        raise


def is_in_transaction(con: DuckDBPyConnection) -> bool:
    """Return whether `con` has an open transaction."""
    # Testing with BEGIN would abort an open transaction. Outside a transaction, each statement has a new id.
    first_id, second_id = (con.execute("SELECT txid_current()").fetchall() for _ in range(2))
    return first_id == second_id


def _open_cursor(con: DuckDBPyConnection) -> AbstractContextManager[DuckDBPyConnection]:
    """Return a new cursor, or `con` itself inside a transaction, which would not see a cursor's changes."""
    return nullcontext(con) if is_in_transaction(con) else con.cursor()


@contextmanager
def _override_setting(con: DuckDBPyConnection, name: str, value: bool) -> Iterator[None]:
    if con.execute(f"SELECT current_setting('{name}') = {value} OR current_setting('lock_configuration')").fetchall()[
        0
    ][0]:
        yield
        return
    con.execute(f"SET SESSION {name} = {value}")
    try:
        yield
    finally:
        with suppress(duckdb.TransactionException):
            con.execute(f"SET SESSION {name} = {not value}")


@contextmanager
def _use_true_division(con: DuckDBPyConnection) -> Iterator[None]:
    """A macro keeps the meaning that / had when it was created."""
    with _override_setting(con, "integer_division", False):
        if con.execute("SELECT 1 / 2").fetchall() == [(0,)]:
            raise BayesqlError("Cannot create the functions while integer_division and lock_configuration are true.")
        yield


@dataclass(frozen=True)
class _State:
    """The functions that a connection has."""

    schema: str  # quoted and qualified
    udf_names: set[str]
    temporary_names: set[str]
    installed_kinds: dict[str, str]  # "table" or "scalar", by name
    user_names: set[str]
    fingerprint: str | None

    def list_usable_macros(self) -> list[Macro]:
        """Return every macro except those that would replace, shadow or call one of the user's."""
        functions = catalog.load()
        conflicts = self.user_names & functions.macros.keys()
        if not conflicts:
            return list(functions.macros.values())
        blocked = {name for name in functions.macros if not conflicts.isdisjoint(functions.find_reachable([name]))}
        warnings.warn(
            f"This database has its own {', '.join(sorted(conflicts))}, so bayesql left out "
            f"{', '.join(macro.name for macro in functions.public if macro.name in blocked)}. "
            "Rename your macro to get them.",
            stacklevel=1,
        )
        return [macro for macro in functions.macros.values() if macro.name not in blocked]

    def is_current(self, macros: list[Macro]) -> bool:
        """Return whether the database stores exactly `macros`, from this release."""
        expected_names = {VERSION_MACRO, *(macro.name for macro in macros)}
        return self.fingerprint == catalog.load().fingerprint and self.installed_kinds.keys() == expected_names


def _read_state(con: DuckDBPyConnection) -> _State:
    [(current_database,)] = con.execute("SELECT current_database()").fetchall()
    rows = con.execute(
        f"""SELECT database_name, lower(function_name), function_type, comment, macro_definition
            FROM duckdb_functions()
            WHERE schema_name = 'main'
                AND (NOT internal OR starts_with(function_name, '_py_') OR function_name = '{PROBE_FUNCTION}')"""
    ).fetchall()
    udf_names, temporary_names, commented_names = set(), set(), set()
    definitions, kinds = {}, {}
    for database, name, function_type, comment, definition in rows:
        if database == "system":
            udf_names.add(name.split()[0])
        elif database == "temp":
            temporary_names.add(name)
        elif database == current_database:
            definitions[name] = definition
            kinds[name] = "table" if function_type == "table_macro" else "scalar"
            if (comment or "").endswith(COMMENT_SUFFIX):
                commented_names.add(name)
    installed_names = stored_macros.find_installed_macros(definitions, commented_names)
    return _State(
        schema=quote_identifier(current_database, "main"),
        udf_names=udf_names,
        temporary_names=temporary_names,
        installed_kinds={name: kinds[name] for name in installed_names},
        user_names=definitions.keys() - installed_names,
        # An imported database has no comments, so its functions are stored again.
        fingerprint=definitions.get(VERSION_MACRO, "").strip("'") if commented_names else None,
    )


def _register_python_functions(
    con: DuckDBPyConnection, only: Iterable[str] | None = None, few_rows: bool = False, reuse_stored: bool = False
) -> list[Macro]:
    """Register the kernels that `con` lacks, and return the TEMP macros that it lacks. See register."""
    functions = catalog.load()
    python_forms = {} if few_rows else functions.python_forms
    names = {*functions.macros, *functions.kernels, PROBE_FUNCTION}
    if only is not None:
        names &= functions.find_reachable(only, in_python=not few_rows)
    with _setup_lock:
        state = _read_state(con)
        missing_kernels = (names & functions.kernels.keys()) - state.udf_names
        # A connection rejects a name that it has registered before, even if a rollback removed the function.
        with _open_cursor(con) as owner:
            if missing_kernels:
                kernels.register_kernels(con, owner, missing_kernels)
            if PROBE_FUNCTION in names - state.udf_names:
                owner.create_function(PROBE_FUNCTION, _evaluate_probe, ["BIGINT"], "BOOLEAN")
    macros = state.list_usable_macros()
    if reuse_stored and state.is_current(macros):
        # The storage format drops MATERIALIZED and NOT MATERIALIZED, so a macro that has them still needs a copy.
        names &= {
            macro.name
            for macro in macros
            if macro.name in python_forms or "MATERIALIZED" in macro.definition or stored_macros.is_guarded(macro)
        }
    names -= state.temporary_names
    macros = [python_forms.get(macro.name, macro) for macro in macros if macro.name in names]
    if state.udf_names.isdisjoint(kernels.list_aggregates()):  # the database was opened before bayesql was imported
        return [replace(macro, definition=kernels.inline_list_adapters(macro.definition)) for macro in macros]
    return macros


def _evaluate_probe(oid: int) -> bool:
    return oid != PROBE_OID


def _create_temporary_macros(con: DuckDBPyConnection, macros: list[Macro]) -> None:
    if macros:
        with _use_true_division(con):
            con.execute(";".join(f"CREATE TEMP MACRO {macro.name}{macro.definition}" for macro in macros))


def _drop_installed_macros(con: DuckDBPyConnection, state: _State) -> None:
    callers: dict[str, list[str]] = {name: [] for name in state.installed_kinds}
    if callers:
        for callee, caller in con.execute(
            """WITH macros AS MATERIALIZED (
                   SELECT function_oid, lower(function_name) AS name FROM duckdb_functions()
                   WHERE database_name = current_database())
               SELECT callee.name, caller.name FROM duckdb_dependencies()
               JOIN macros callee ON callee.function_oid = objid JOIN macros caller ON caller.function_oid = refobjid"""
        ).fetchall():
            if callee in callers and caller in callers:
                callers[callee].append(caller)
    for name in TopologicalSorter(callers).static_order():
        con.execute(f"DROP {_get_object_type(state.installed_kinds[name])} {state.schema}.{quote_identifier(name)}")


def _get_object_type(kind: str) -> str:
    return "MACRO TABLE" if kind == "table" else "MACRO"


def _is_missing_file(database: PathLike) -> bool:
    return not _NON_FILE_NAME.match(str(database)) and not resolve_path(database).exists()


def _create_file(path: Path, config: dict[str, Any]) -> None:
    if not path.parent.is_dir():
        raise BayesqlError(f"Cannot create {path}: there is no directory {path.parent}.")
    # Setting the format on the returned connection would make a plain duckdb.connect() to the same file fail.
    with _setup_lock, create_temporary_path(path) as temporary_path:
        duckdb.connect(temporary_path, config={"storage_compatibility_version": STORAGE_VERSION} | config).close()
        if not path.exists():
            get_wal_path(path).unlink(missing_ok=True)  # left by a deleted database; DuckDB discards it too
            temporary_path.rename(path)

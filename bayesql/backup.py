"""Restores the output of EXPORT DATABASE into a database that has the functions.

DuckDB's IMPORT DATABASE stops at a macro that already exists. It also creates views and the user's macros in name
order, and so stops at one that uses a later one.
"""

import re

import duckdb
from duckdb import DuckDBPyConnection

from bayesql import catalog
from bayesql.connection import ensure_transaction, install, uninstall
from bayesql.errors import BayesqlError
from bayesql.stored_macros import find_installed_macros
from bayesql.udfs.core.quoting import quote_literal

_STRING = r"'((?:[^']|'')*)'"
_IMPORT_DATABASE = re.compile(rf"(?:IMPORT\s+DATABASE|PRAGMA\s+import_database\s*\()\s*{_STRING}", re.IGNORECASE)
_CREATE_MACRO = re.compile(r'CREATE MACRO "?(\w+)"? \(')
_COPY_FROM = re.compile(rf"""(COPY (?:"[^"]*"|[^'"])*){_STRING}(.*)""", re.DOTALL)


def parse_import_directory(query: str) -> str | None:
    """Return the directory that `query` names if it is IMPORT DATABASE, and otherwise None."""
    match = _IMPORT_DATABASE.match(query)
    return match[1].replace("''", "'") if match else None


def import_database(con: DuckDBPyConnection, directory: str) -> None:
    """Restore the export in `directory` in one transaction, with this release's functions in place of its own."""
    schema = _read_script(con, f"{directory}/schema.sql")
    macros = {match[1].lower(): query for query in schema if (match := _CREATE_MACRO.match(query))}
    for name in find_installed_macros(macros, commented_names=set()):
        schema.remove(macros.pop(name))
    with ensure_transaction(con):
        con.execute("SET current_transaction_invalidation_policy = 'SYNTACTIC_ERRORS_DO_NOT_INVALIDATE'")
        if not macros.keys().isdisjoint(catalog.load().macros):  # a macro of the user's has the name of a function
            uninstall(con)
            schema = list(_create_objects(con, schema))
        install(con)
        for error in _create_objects(con, schema).values():
            raise error
        for query in _read_script(con, f"{directory}/load.sql"):
            # The path is that of the export, which may have been moved since.
            [(command, path, options)] = _COPY_FROM.findall(query)
            file_name = re.split(r"[/\\]", path.replace("''", "'"))[-1]
            con.execute(command + quote_literal(f"{directory}/{file_name}") + options)


def _read_script(con: DuckDBPyConnection, path: str) -> list[str]:
    rows = con.execute("SELECT content FROM read_text(?)", [path]).fetchall()
    if not rows:
        raise BayesqlError(f"IMPORT DATABASE: there is no file {path}.")
    return [statement.query.strip() for statement in duckdb.extract_statements(rows[0][0])]


def _create_objects(con: DuckDBPyConnection, queries: list[str]) -> dict[str, duckdb.CatalogException]:
    """Run CREATE statements, retrying those that lack an object. Return the errors of those that never succeed."""
    errors = {}
    for query in queries:
        try:
            con.execute(query)
        except duckdb.CatalogException as error:
            errors[query] = error
    return errors if len(errors) == len(queries) else _create_objects(con, list(errors))

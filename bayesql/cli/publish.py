"""Builds a copy of a database for dashboards, and swaps it in atomically.

The copy is rebuilt table by table, because a copy of the file's bytes would hold dropped data in its free blocks.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
from duckdb import DuckDBPyConnection

from bayesql.cli.progress import show_progress
from bayesql.connection import STORAGE_VERSION, open_database, register
from bayesql.errors import BayesqlError, suggest_name
from bayesql.files import check_replaceable, replace_file, resolve_path
from bayesql.runner import run_interruptibly
from bayesql.udfs.core.quoting import quote_identifier, quote_literal

# Marks a published copy. It returns a hash of the source's path, and the names of the published tables and views.
_MARK_MACRO = "_bayesql_published"


@dataclass(frozen=True)
class _Relation:
    """A table or a view."""

    schema: str
    name: str
    kind: str
    sql: str

    def __str__(self) -> str:
        return self.name if self.schema == "main" else f"{self.schema}.{self.name}"

    def qualify(self, *database: str) -> str:
        return quote_identifier(*database, self.schema, self.name)


def check_target(database: Path, copy_path: Path, force: bool) -> None:
    """Raise BayesqlError unless `copy_path` is absent, or is a copy of `database` with no table added.

    With `force`, any other DuckDB database may be replaced too.
    """
    if str(database).startswith(":memory:"):
        raise BayesqlError("--publish copies a database file, so --db must name one; got :memory:.")
    target = check_replaceable(copy_path, database, is_database=True)
    if force or not target.exists():
        return
    with duckdb.connect(target, read_only=True) as con:
        try:
            [(source_hash, published_names)] = con.execute(f"SELECT unnest({_MARK_MACRO}())").fetchall()
        except duckdb.CatalogException:
            problem = "is not marked as a published copy. Copies from bayesql 0.2.0 and earlier have no mark"
        else:
            added_names = sorted({str(relation) for relation in _list_relations(con)} - set(published_names))
            if source_hash != _hash_source_path(database, copy_path):
                problem = f"was published from a database other than {database}. Check --db"
            elif added_names:
                problem = f"has tables or views that were added after it was published: {', '.join(added_names)}"
            else:
                return
    raise BayesqlError(f"--publish: {copy_path} {problem}. To replace it and all of its tables, pass --force once.")


def publish_copy(database: Path, copy_path: Path, names: Sequence[str] | None, force: bool) -> None:
    """Replace `copy_path` with a copy of `database` that clients without Python can query.

    Args:
        database: The source database.
        copy_path: The file to create or replace.
        names: The tables and views to publish, or None for all of them.
        force: As in check_target.
    """
    with replace_file(copy_path, copy_of=database) as temporary_path, open_database(database, read_only=True) as source:
        relations = _select_relations(source, names)
        if any(relation.kind == "VIEW" for relation in relations):
            register(source, reuse_stored=True)
        # The schema is edited in memory, so nothing that is left out reaches the file. With no Python function
        # registered, this connection binds views as a dashboard will.
        with duckdb.connect() as staging:
            with _attach(staging, resolve_path(database), "_bq_source", "READ_ONLY"):
                staging.execute("COPY FROM DATABASE _bq_source TO memory (SCHEMA)")
                staging.execute("USE _bq_source")
                python_views = run_interruptibly(staging, lambda: _find_python_views(staging, relations))
                staging.execute("USE memory")
            _restrict_schema(staging, relations, is_partial=names is not None)
            materialized_views = _replace_unusable_views(staging, source, relations, python_views)
            published_names = ", ".join(quote_literal(str(relation)) for relation in relations)
            staging.execute(
                f"""CREATE OR REPLACE MACRO {_MARK_MACRO}() AS
                    {{'source': '{_hash_source_path(database, copy_path)}', 'names': [{published_names}]}}"""
            )
            with _attach(staging, temporary_path, "_bq_copy", f"STORAGE_VERSION '{STORAGE_VERSION}'"):
                staging.execute("COPY FROM DATABASE memory TO _bq_copy (SCHEMA)")
        tables = [relation for relation in relations if relation.kind == "TABLE"]
        with (
            _attach(source, temporary_path, "_bq_copy", "READ_WRITE"),
            show_progress(source, f"publishing {copy_path}"),
        ):
            run_interruptibly(source, lambda: _copy_rows(source, [*tables, *materialized_views]))
        check_target(database, copy_path, force)


def _select_relations(con: DuckDBPyConnection, names: Sequence[str] | None) -> list[_Relation]:
    """Return the tables and views with these names, or all of them for None. An unknown name is an error."""
    relations = _list_relations(con)
    if names is None:
        return relations
    known_names = {str(relation).lower() for relation in relations}
    requested_names = {name.lower().removeprefix("main."): name for name in names}
    for folded_name, name in requested_names.items():
        if folded_name not in known_names:
            raise BayesqlError(
                f"--publish-tables: there is no table or view {name}.{suggest_name(name, map(str, relations))}"
            )
    return [relation for relation in relations if str(relation).lower() in requested_names]


def _hash_source_path(database: Path, copy_path: Path) -> str:
    """Hash the source's path relative to the copy, which does not change when both files move together."""
    source, directory = resolve_path(database), resolve_path(copy_path).parent
    path = source.relative_to(directory, walk_up=True) if source.drive == directory.drive else source
    return hashlib.sha256(bytes(path)).hexdigest()


@contextmanager
def _attach(con: DuckDBPyConnection, path: Path, alias: str, options: str) -> Iterator[None]:
    con.execute(f"ATTACH {quote_literal(str(path))} AS {alias} ({options})")
    yield
    if options != "READ_ONLY":
        con.execute(f"CHECKPOINT {alias}")  # DETACH would ignore a failed write
    con.execute(f"DETACH {alias}")


def _query_catalog(con: DuckDBPyConnection, columns: str, function: str, condition: str = "true") -> list[Any]:
    """Return `columns` of the current database's rows in a catalog function such as duckdb_tables."""
    query = f"SELECT {columns} FROM {function}() WHERE database_name = current_database() AND {condition}"
    return con.execute(query).fetchall()


def _list_relations(con: DuckDBPyConnection) -> list[_Relation]:
    """Return the tables, each after those that its foreign keys reference, and then the views."""
    tables = _query_catalog(con, "table_oid, schema_name, table_name, 'TABLE', sql", "duckdb_tables")
    views = _query_catalog(con, "view_oid, schema_name, view_name, 'VIEW', sql", "duckdb_views", "NOT internal")
    return [_Relation(*fields) for _, *fields in [*sorted(tables), *sorted(views)]]


def _restrict_schema(staging: DuckDBPyConnection, relations: list[_Relation], is_partial: bool) -> None:
    """Leave only `relations` in `staging`, without the foreign keys that a bulk insert cannot satisfy.

    DuckDB cannot drop a constraint, so every table is dropped, and created again from its edited definition.
    """
    kept_names = {(relation.schema, relation.name.lower()) for relation in relations}
    unusable_keys = [
        (schema, table, text)
        for schema, table, parent, text in _query_catalog(
            staging,
            "schema_name, table_name, lower(referenced_table), constraint_text",
            "duckdb_constraints",
            "constraint_type = 'FOREIGN KEY'",
        )
        if parent == table.lower() or (schema, parent) not in kept_names
    ]
    indexes = _query_catalog(staging, "schema_name, table_name, sql", "duckdb_indexes")
    comments = [
        *_query_catalog(staging, "schema_name, table_name, [], comment", "duckdb_tables", "comment <> ''"),
        *_query_catalog(staging, "schema_name, table_name, [column_name], comment", "duckdb_columns", "comment <> ''"),
    ]
    for relation in reversed(_list_relations(staging)):
        if relation.kind == "TABLE" or (relation.schema, relation.name.lower()) not in kept_names:
            staging.execute(f"DROP {relation.kind} {relation.qualify()}")
    for table in (relation for relation in relations if relation.kind == "TABLE"):
        definition = table.sql
        for constraint in (text for *owner, text in unusable_keys if owner == [table.schema, table.name]):
            definition = definition.replace(f", {constraint}", "")
        staging.execute(definition)
    for schema, table_name, definition in indexes:
        if (schema, table_name.lower()) in kept_names:
            staging.execute(definition)
    for schema, table_name, column, comment in comments:
        if (schema, table_name.lower()) in kept_names:
            name = quote_identifier(schema, table_name, *column)
            staging.execute(f"COMMENT ON {'COLUMN' if column else 'TABLE'} {name} IS {quote_literal(comment)}")
    if is_partial:
        # The values of an ENUM may come from a table that is left out. A column holds its own copy of its type.
        for names in _query_catalog(staging, "schema_name, type_name", "duckdb_types", "NOT internal"):
            staging.execute(f"DROP TYPE {quote_identifier(*names)}")


def _find_python_views(con: DuckDBPyConnection, relations: list[_Relation]) -> list[_Relation]:
    """Return the views that bind without Python, but need it to run, as blb_predict does with a forest."""
    macro_names = {name for (name,) in _query_catalog(con, "lower(function_name)", "duckdb_functions")}
    python_views = []
    for view in (relation for relation in relations if relation.kind == "VIEW"):
        if macro_names.intersection(re.findall(r'(\w+)"?\(', view.sql.lower())) and _describe_columns(con, view):
            try:
                con.execute(f"SELECT COLUMNS(*)::VARCHAR FROM {view.qualify()} LIMIT 1").fetchall()
            except duckdb.Error as error:
                if "Python" in str(error):
                    python_views.append(view)
    return python_views


def _replace_unusable_views(
    staging: DuckDBPyConnection, source: DuckDBPyConnection, relations: list[_Relation], python_views: list[_Relation]
) -> list[_Relation]:
    """Replace with empty tables, and return, `python_views` and the views that bind in `source` but not `staging`."""
    pending = [relation for relation in relations if relation.kind == "VIEW"]
    replaced = []

    def visit(view: _Relation) -> None:
        pending.remove(view)
        # Inner views go first: once they are tables, this view may bind.
        for inner in list(pending):
            if inner in pending and re.search(rf"(?<!\w){re.escape(inner.name)}(?!\w)", view.sql, re.IGNORECASE):
                visit(inner)
        is_unusable = view in python_views or _describe_columns(staging, view) is None
        if is_unusable and (columns := _describe_columns(source, view)):
            staging.execute(f"DROP VIEW {view.qualify()}; CREATE TABLE {view.qualify()} ({columns})")
            replaced.append(view)

    while pending:
        visit(pending[0])
    return replaced


def _describe_columns(con: DuckDBPyConnection, view: _Relation) -> str | None:
    """Return the column definitions of `view`, or None if it does not bind."""
    try:
        columns = con.execute(f"DESCRIBE FROM {view.qualify()}").fetchall()
    except duckdb.Error:
        return None
    return ", ".join(f"{quote_identifier(name)} {type_name}" for name, type_name, *_ in columns)


def _copy_rows(source: DuckDBPyConnection, relations: list[_Relation]) -> None:
    [(database_name,)] = source.execute("SELECT current_database()").fetchall()
    generated_columns = _query_catalog(source, "schema_name, table_name, column_name", "duckdb_columns", "is_generated")
    for relation in relations:
        names = [
            quote_identifier(name) for *owner, name in generated_columns if owner == [relation.schema, relation.name]
        ]
        columns = f"* EXCLUDE ({', '.join(names)})" if names else "*"
        source.execute(
            f"INSERT INTO {relation.qualify('_bq_copy')} SELECT {columns} FROM {relation.qualify(database_name)}"
        )

"""A dbt-duckdb plugin: `plugins: [{module: bayesql.dbt}]` in profiles.yml gives every model every function."""

from typing import Any

from dbt.adapters.duckdb.plugins import BasePlugin
from duckdb import DuckDBPyConnection

from bayesql import connection


class Plugin(BasePlugin):  # type: ignore[misc]  # dbt is not in the lint environment
    def update_connection_config(self, creds: Any, config: dict[str, Any]) -> None:
        # dbt would create the file in a format that BI drivers cannot open.
        config.setdefault("storage_compatibility_version", connection.STORAGE_VERSION)

    def configure_connection(self, conn: DuckDBPyConnection) -> None:
        """Store the functions, so that dbt's views work in other clients too."""
        [(is_read_only,)] = conn.execute(
            "SELECT readonly FROM duckdb_databases() WHERE database_name = current_database()"
        ).fetchall()
        if not is_read_only:
            connection.install(conn)
        connection.register(conn, reuse_stored=True)

    def configure_cursor(self, cursor: DuckDBPyConnection) -> None:
        """Each model runs on a cursor, which lacks the connection's TEMP macros."""
        connection.register(cursor, reuse_stored=True)

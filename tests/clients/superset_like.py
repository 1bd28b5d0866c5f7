"""python superset_like.py FILE SQL: prints each table's columns and the rows of SQL as JSON, through SQLAlchemy."""

import json
import sys

import sqlalchemy

engine = sqlalchemy.create_engine(f"duckdb:///{sys.argv[1]}", connect_args={"read_only": True})
inspector = sqlalchemy.inspect(engine)
with engine.connect() as con:
    # Under SQLAlchemy 2.1, get_columns() of duckdb-engine 0.17 fails on any database.
    columns = {
        name: list(con.exec_driver_sql(f"FROM {name} LIMIT 0").keys())
        for name in inspector.get_table_names("main") + inspector.get_view_names("main")
    }
    print(json.dumps({"columns": columns, "rows": [dict(row) for row in con.exec_driver_sql(sys.argv[2]).mappings()]}))

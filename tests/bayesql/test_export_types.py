"""Exported SQL agrees with the product whatever the names and types of the table's columns, or fails clearly.

BAYESQL_SEEDS sets the number of random tables.
"""

import datetime
import itertools
import os
import random
import sqlite3
from contextlib import closing, contextmanager
from decimal import Decimal
from typing import NamedTuple

import duckdb
import psycopg
import pytest

import bayesql
from bayesql.export import scoring_sql
from bayesql.udfs.core.quoting import quote_identifier, quote_literal
from support import approx_nested

pytestmark = pytest.mark.slow

SEED_COUNT = int(os.environ.get("BAYESQL_SEEDS", "2"))
NAMES = [
    *("margin", "linear_predictor", "top_log_score", "log_score_p", "t", "select", "Mixed Case", 'a"b', "it's"),
    *("é", "100%", "a.b", "$1", "?", "value", "{column}", "--x", "_bq"),
]


class ColumnType(NamedTuple):
    """A factor's type and values in DuckDB, and the types that it may have in each other database."""

    duckdb: str
    values: list
    postgres: list[str]
    sqlite: list[str]


DAYS = [datetime.datetime(2024, 3, day) for day in (9, 10, 11)]
COLUMN_TYPES = [
    ColumnType("BOOLEAN", [True, False], ["boolean"], ["INTEGER", "TEXT"]),
    ColumnType("INTEGER", [-1, 0, 20], ["int", "numeric(6, 2)", "float8", "text"], ["INTEGER", "REAL", "TEXT", ""]),
    ColumnType("DOUBLE", [2.5, 0.1, 100.0], ["numeric(6, 2)", "float4", "float8"], ["REAL", "NUMERIC", "TEXT"]),
    ColumnType("FLOAT", [0.1, 0.7], ["float4", "float8"], ["REAL"]),
    ColumnType("DECIMAL(6, 2)", [Decimal("2.50"), Decimal("3.00")], ["numeric", "float8"], ["NUMERIC", "TEXT"]),
    ColumnType("BIGINT", [2**52, 2**52 + 1], ["bigint", "numeric(30, 2)"], ["INTEGER", "TEXT"]),
    ColumnType("VARCHAR", ["a", "A", "NA", "007", "7"], ["text", "varchar(9)", "char(9)"], ["TEXT COLLATE NOCASE"]),
    ColumnType("DATE", [day.date() for day in DAYS], ["date", "timestamp"], ["TEXT", "DATE"]),
    ColumnType("TIMESTAMP", [day.replace(hour=2, microsecond=500_000) for day in DAYS], ["timestamp"], ["TEXT"]),
    ColumnType("TIMESTAMPTZ", [f"{day}+05:30" for day in DAYS], ["timestamptz"], ["TEXT"]),
]


@pytest.fixture
def open_cursor(request):
    @contextmanager
    def open_in_dialect(dialect):
        if dialect != "postgres":
            with closing((sqlite3 if dialect == "sqlite" else duckdb).connect(":memory:")) as con:
                yield con.cursor()
            return
        con = request.getfixturevalue("postgres")
        with con.transaction(force_rollback=True):
            yield con.cursor().execute("SET LOCAL TIME ZONE 'America/New_York'")

    return open_in_dialect


def create_table(cursor, name, types_by_column, rows):
    definitions = ", ".join(f"{quote_identifier(column)} {type_name}" for column, type_name in types_by_column.items())
    values = (", ".join("NULL" if value is None else quote_literal(str(value)) for value in row) for row in rows)
    cursor.execute(f"CREATE TABLE {name} ({definitions})")
    cursor.execute(f"INSERT INTO {name} VALUES ({'), ('.join(values)})")


def fetch_scores(cursor, query):
    cursor.execute(f"SELECT * FROM ({query}) AS scored ORDER BY i")
    names = [column[0] for column in cursor.description]
    return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]


def generate_rows(generator, column_values):
    columns = [generator.choices(values, k=300) for values in column_values]
    return [(index, generator.gauss(), *values) for index, values in enumerate(zip(*columns, strict=True))]


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_random_table_scores_as_in_the_product(db, open_cursor, seed):
    generator = random.Random(seed)
    key, number, *names = generator.sample(NAMES, len(NAMES))
    factors = dict(zip(names, COLUMN_TYPES[seed % 2 :: 2], strict=False))
    key_type = COLUMN_TYPES[(2 + 7 * seed) % len(COLUMN_TYPES)]
    values = {
        key: [None, *[value for value in key_type.values if value != "A"][:2]],  # a key follows its column's collation
        **{name: [None, *column_type.values * 9] for name, column_type in factors.items()},
        number: [None, *range(-9, 9)],
        "label": ["p", "q"],
        **{name: [-500] for name in names if name not in factors},
    }
    rows = generate_rows(generator, values.values())
    types = {"i": "INTEGER", "y": "FLOAT8"} | dict.fromkeys(values, "FLOAT8") | {"label": "TEXT"}
    typed_columns = {key: key_type, **factors}
    create_table(db, "source", types | {name: type_.duckdb for name, type_ in typed_columns.items()}, rows)
    formula = " + ".join([f"y ~ `{number}`", *(f"factor(`{name}`)" for name in factors)])
    models = {
        "classifier": bayesql.nb_fit(
            "source", "label", [number, *factors], categorical=factors.keys(), group_by=key, con=db
        ),
        "line": bayesql.blb_lm("source", formula, group_by=key, con=db),
    }
    for name, model in models.items():
        model.to_table(name)
    classes = bayesql.nb_predict("source", "classifier", key, con=db).order("i")
    estimates = bayesql.blb_predict("source", "line", key, con=db).order("i")
    expected = {
        "classifier": classes.project("predicted, predicted_probability").to_dicts(),
        "line": estimates.project("estimate, lower, upper").to_dicts(),
    }
    assert sum(row["lower"] is not None for row in expected["line"]) > 150

    for dialect in ("postgres", "sqlite"):
        queries = {model: scoring_sql(db, model, dialect=dialect) for model in expected}
        type_cycles = {name: itertools.cycle(getattr(type_, dialect)) for name, type_ in typed_columns.items()}
        for _ in range(4):
            other_types = types | {name: next(cycle) for name, cycle in type_cycles.items()}
            with open_cursor(dialect) as cursor:
                create_table(cursor, "source", other_types, rows)
                for model, query in queries.items():
                    scores = [{name: row[name] for name in expected[model][0]} for row in fetch_scores(cursor, query)]
                    assert scores == approx_nested(expected[model], rel=1e-9), (dialect, model, other_types)


def test_missing_number_stored_as_text_in_sqlite_is_null(db, open_cursor):
    db.execute("CREATE TABLE model AS FROM blb_lm('trees', 'Girth ~ Height')")

    with open_cursor("sqlite") as cursor:
        create_table(cursor, "source", {"i": "INTEGER", "Height": "REAL"}, [(1, ""), (2, "NA"), (3, 0)])
        scores = fetch_scores(cursor, scoring_sql(db, "model", dialect="sqlite"))

    # R: coef(lm(Girth ~ Height, trees))
    assert [row["estimate"] for row in scores] == [None, None, pytest.approx(-6.188395, abs=1e-6)]


@pytest.mark.parametrize("dialect", ["postgres", "sqlite", "duckdb"])
@pytest.mark.parametrize(
    ("fitted", "type_name", "value", "message"),
    [
        ("i % 2 = 0", "TEXT", "Yes", "Yes"),
        ("['007', '2.50'][i % 2 + 1]", "INTEGER", 7, "x must be text; got integer 7"),
        (
            "TIMESTAMPTZ '2024-01-01 00:00:00+00' + INTERVAL (i % 2) DAY",
            "DATE",
            "20240101",
            "x must be of type TIMESTAMP",
        ),
    ],
)
def test_column_of_another_type_family_is_an_error(db, open_cursor, dialect, fitted, type_name, value, message):
    db.execute(f"""CREATE TABLE t AS SELECT i % 2 AS y, {fitted} AS x FROM range(20) r(i);
        CREATE TABLE model AS FROM nb_fit('t', 'y', categorical := ['x'])""")
    if type_name == "DATE" and dialect == "duckdb":
        value = "2024-01-01"

    with open_cursor(dialect) as cursor:
        create_table(cursor, "source", {"i": "INTEGER", "x": type_name}, [(1, value)])
        with pytest.raises((psycopg.Error, sqlite3.Error, duckdb.Error), match=message):
            fetch_scores(cursor, scoring_sql(db, "model", dialect=dialect))


@pytest.mark.parametrize("dialect", ["postgres", "sqlite", "duckdb"])
def test_column_with_the_name_of_an_output_is_an_error_without_a_prefix(db, open_cursor, dialect):
    db.execute("CREATE TABLE model AS FROM blb_lm('trees', 'Girth ~ Height')")
    columns = {"i": "INTEGER", "Height": "INTEGER", "estimate": "INTEGER"}

    with open_cursor(dialect) as cursor:
        create_table(cursor, "source", columns, [(1, 70, 5)])
        [row] = fetch_scores(cursor, scoring_sql(db, "model", dialect=dialect, prefix="new_"))
        with pytest.raises(
            (psycopg.Error, sqlite3.Error, duckdb.Error), match=r"(?i)ambiguous.*estimate|estimate.*ambiguous"
        ):
            fetch_scores(cursor, scoring_sql(db, "model", dialect=dialect))

    names = [name for name in row if dialect != "sqlite" or not name.startswith("_bq_")]
    assert names == [*columns, "new_estimate", "new_lower", "new_upper"]

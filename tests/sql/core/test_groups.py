"""The mechanism behind every table function's source, group_by and prefix, through two tiny functions built on it."""

import duckdb
import pytest

from support import ShellError, fetch_rows, fetch_shell_rows

FIXTURE = """
CREATE TABLE counts AS FROM (VALUES ('EWR', 1, 1, 5), ('EWR', 1, 3, 5), (NULL, 2, 7, 5)) t(origin, "a.""b"";", x, n);
CREATE MACRO totals(source, value, group_by := []) AS TABLE
    WITH _bq_totals AS (
        SELECT _bq_key, sum(_bq_value)::INT AS total, count(*) AS n
        FROM query(_bq_rows_sql('totals', source, group_by, MAP {'value': value})) GROUP BY _bq_key
    )
    FROM _bq_per_group('totals', '_bq_totals', group_by);
CREATE MACRO ranks(source, value, group_by := [], prefix := '') AS TABLE
    WITH _bq_ranked AS (
        SELECT *, {'n': rank() OVER (PARTITION BY _bq_key ORDER BY _bq_value)} AS _bq_added
        FROM query(_bq_rows_sql('ranks', source, group_by, MAP {'value': value}))
    )
    FROM _bq_per_row('ranks', '_bq_ranked', ['n'], prefix);
"""


@pytest.fixture(params=["python", "duckdb1.5"])
def run_query(request, database_file):
    with duckdb.connect(database_file) as con:
        con.execute(FIXTURE)
    if request.param == "python":
        with duckdb.connect(database_file) as con:
            yield lambda query: fetch_rows(con, query)
    else:
        yield lambda query: fetch_shell_rows(database_file, query, old=True)


def test_keys_come_first_in_the_order_given_with_nulls_kept(run_query):
    result = run_query("""FROM totals('counts', 'X', group_by := ['a."b";', 'ORIGIN']) ORDER BY 1""")

    assert [list(row.items()) for row in result] == [
        [('a."b";', 1), ("origin", "EWR"), ("total", 4), ("n", 2)],
        [('a."b";', 2), ("origin", None), ("total", 7), ("n", 1)],
    ]


def test_a_cte_is_a_source(run_query):
    assert run_query("WITH source AS (FROM counts WHERE x > 1) FROM totals('source', 'x')") == [{"total": 10, "n": 2}]


def test_added_columns_follow_the_sources_and_take_the_prefix(run_query):
    result = run_query("""FROM ranks('counts', 'x', group_by := ['origin'], prefix := 'it''s "') ORDER BY x""")

    assert list(result[0]) == ["origin", 'a."b";', "x", "n", "it's \"n"]
    assert [row["it's \"n"] for row in result] == [1, 2, 1]


@pytest.mark.parametrize("name", ["_bq_load_time", "_BQ_key", "_bq_a b"])
def test_a_reserved_column_name_is_rejected(run_query, name):
    with pytest.raises((duckdb.Error, ShellError), match=f"sample_rows: .* are reserved; got {name.split()[0]}"):
        run_query(f"""WITH t AS (SELECT 1 AS x, 2 AS "{name}") FROM sample_rows('t', 1)""")


@pytest.mark.parametrize("call", ["totals('counts', 'x', ['origin'])", "ranks('counts', 'x', prefix := 'new_')"])
def test_the_checks_cost_nothing_per_row(db, call):
    db.execute(FIXTURE)

    [(_, plan)] = db.execute(f"EXPLAIN (FORMAT json) FROM {call}").fetchall()

    assert "SEQ_SCAN" in plan and "FILTER" not in plan


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("totals('counts', 'x', group_by := ['orign'])", r'(?s)"orign" not found.*"origin"'),
        ("totals('counts', 'x', group_by := ['user'])", '"user"'),
        ("totals('counts', 'x', group_by := 'origin')", r"must be a list; got 'origin'. Pass \['origin'\]"),
        ("totals('counts', 'x', group_by := ['origin', 'Origin'])", "each column once"),
        ("totals('counts', 'x', group_by := [NULL])", "with no NULL"),
        ("totals('counts', 'x', group_by := ['N'])", "totals: group_by has a column named n, and so does the result"),
        ("ranks('counts', 'x')", "ranks: the source has a column named n, and so does the result. Pass a prefix"),
        ("totals('counts', 'x) AS y, (1')", "not found"),
    ],
)
def test_bad_names_are_rejected(run_query, call, message):
    with pytest.raises((duckdb.Error, ShellError), match=message):
        run_query(f"FROM {call}")

"""Errors in a call are reported in terms of that call."""

import duckdb
import pytest

from bayesql.errors import format_error

SOURCE = """WITH t AS (SELECT i % 2 = 0 AS y, ['a', 'é,)'][i % 2 + 1] AS arm, i AS x, DATE '2024-01-01' + i::INT AS day,
                           INTERVAL (i) DAY AS wait FROM range(40) r(i))"""


def get_message(con, query):
    with pytest.raises(duckdb.Error) as error:
        con.execute(f"{SOURCE} {query}").fetchall()
    return format_error(error.value, query)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        (
            "SELECT BLB_MEAN(x, /* a, b */ levle := 0.9) FROM t",
            "blb_mean: there is no option levle. Did you mean level?",
        ),
        ("FROM ab_test('t', 'arm', 'y', control := 'é,)', zzz => [1, 2])", "there is no option zzz. Its options are"),
        ("FROM ab_test('t', 'arm', 'y', control='a')", "as in control := 'a'; got control='a', which is a comparison"),
        ("SELECT beta_posterior(y, level = 0.9) FROM t", "beta_posterior: pass an option with :=, as in level := 0.9"),
        ("FROM ab_test('t', 'arm')", "ab_test: the argument outcome is missing"),
        ("SELECT beta_posterior(y, successes := 1) FROM t", "successes is passed twice"),
        ("SELECT tokens('a', 'b')", "tokens: it takes at most 1 arguments; got 2"),
        ("FROM blb_mean('t')", "blb_mean: this is not a table function"),
    ],
)
def test_argument_error_names_the_argument(db, query, expected):
    assert expected in get_message(db, query)


@pytest.mark.parametrize(
    ("query", "type_name"),
    [
        ("SELECT blb_mean(day) FROM t", "DATE"),
        ("SELECT normal_posterior(t.wait) FROM t", "INTERVAL"),
        ("FROM ab_test('t', 'arm', 'wait', model := 'mean')", "INTERVAL"),
        ("FROM blb_summary('t', value := 'day')", "DATE"),
    ],
)
def test_type_error_names_the_type_and_a_conversion(db, query, type_name):
    message = get_message(db, query)

    assert type_name in message and "epoch(" in message
    assert "_bq_" not in message and "Unimplemented" not in message


def test_view_of_the_same_function_suggests_a_cte(db):
    db.execute("CREATE VIEW sampled AS FROM sample_rows('iris', 9)")

    assert len(db.execute("WITH my_rows AS (FROM sampled) FROM sample_rows('my_rows', 4)").fetchall()) == 4
    assert "FROM sample_rows('my_rows', ...)" in get_message(db, "FROM sample_rows('sampled', 4)")


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT beta_posterior(level = 1), absent FROM (SELECT 1 AS level)", 'column "absent"'),
        ("SELECT beta_posterior(y), max(day::DOUBLE) FROM t", "Unimplemented type for cast"),
    ],
)
def test_unrelated_error_is_unchanged(db, query, expected):
    assert expected in get_message(db, query)

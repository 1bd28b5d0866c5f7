import json
import random
from datetime import datetime, timedelta

import duckdb
import pandas as pd
import pytest

from support import fetch_rows, fetch_scalar


def create_series(con, pairs):
    con.execute(f"CREATE TABLE t AS FROM (VALUES {pairs}) AS v(day, x) ORDER BY hash(day, x)")


def fetch_changes(con, options=""):
    return con.execute(f"SELECT change, note FROM pct_change('t', 'x', 'day'{options}) ORDER BY day, x").fetchall()


@pytest.mark.parametrize(("lag", "expected"), [(1, 0.0535714), (12, 3 / 112)])
def test_change_is_divided_by_the_previous_value(any_db, lag, expected):
    result = fetch_rows(
        any_db, f"FROM pct_change('air_passengers', 'passengers', 'month', lag := {lag}) ORDER BY month"
    )

    assert (result[lag - 1]["change"], result[lag - 1]["note"]) == (None, "too few earlier rows")
    assert result[lag]["change"] == pytest.approx(expected, abs=1e-7)


def test_zeros_and_nulls_give_null_with_the_reason(any_db):
    create_series(any_db, "(1, 4), (2, 0), (3, 5), (4, NULL), (5, 6), (9, 9), (NULL, 1)")

    assert fetch_changes(any_db)[1:] == [
        (-1, None),
        (None, "the previous value is zero"),
        (None, "a value is missing"),
        (None, "a value is missing"),
        (0.5, None),
        (None, "order_by is NULL"),
    ]


def test_ties_nullify_only_the_changes_that_depend_on_their_order(any_db):
    create_series(any_db, "(1, 1), (2, 2), (3, 3), (3, 4), (4, 5), (5, 10)")

    result = fetch_changes(any_db)

    assert [change for change, _ in result] == [None, 1, None, None, None, 1]
    assert all("tie" in note for _, note in result[2:5])


@pytest.mark.parametrize("lag", [24, 25])
def test_a_tie_or_a_gap_affects_only_the_rows_within_the_lag(any_db, lag):
    any_db.execute("CREATE TABLE t AS SELECT i AS day, i AS x FROM range(1, 150) AS r(i) WHERE i <> 100")
    any_db.execute("INSERT INTO t VALUES (50, 50)")

    result = fetch_rows(any_db, f"FROM pct_change('t', 'x', 'day', lag := {lag}, max_gap := 1)")

    void = {*range(1, lag + 1), *range(50, 51 + lag), *range(101, 101 + lag)}
    assert {row["day"]: row["change"] for row in result} == pytest.approx(
        {day: None if day in void else lag / (day - lag) for day in range(1, 150) if day != 100}
    )


def test_max_gap_allows_month_ends_and_stops_at_a_missing_month(any_db):
    create_series(any_db, "(DATE '2010-01-31', 1), ('2010-02-28', 2), ('2010-03-31', 4), ('2010-05-31', 8)")

    assert fetch_changes(any_db, ", max_gap := INTERVAL 1 MONTH")[1:] == [
        (1, None),
        (1, None),
        (None, "a gap is longer than max_gap"),
    ]


def test_lags_are_newest_first_within_each_group(any_db):
    any_db.execute("CREATE TABLE t AS SELECT nullif(i % 2, 0) AS g, i, nullif(i, 4) AS x FROM range(10) AS r(i)")

    result = fetch_scalar(
        any_db, "SELECT list(lags ORDER BY i) FROM lag_embed('t', 'x', 'i', 2, delay := 2, group_by := ['g'])"
    )

    assert result == [None] * 4 + [[None, 0], [5, 1], [6, 2], [7, 3], [8, None], [9, 5]]


def test_a_gap_anywhere_in_the_window_nullifies_the_lags(any_db):
    create_series(any_db, "(1, 'a'), (2, 'b'), (4, 'c'), (5, 'd'), (6, 'e')")

    result = fetch_scalar(any_db, "SELECT list(lags ORDER BY day) FROM lag_embed('t', 'x', 'day', 3, max_gap := 1)")

    assert result == [None] * 4 + [["e", "d", "c"]]


@pytest.mark.parametrize(
    ("period", "first", "last"),
    [
        ("2010", "2010-01-01", "2010-12-31 23:59:59.999999"),
        ("201003", "2010-03-01", "2010-03-31 23:59:59.999999"),
        ("2010-02-26/2010-03", "2010-02-26", "2010-03-31 23:59:59.999999"),
        ("2010-02-26::2010-03-01", "2010-02-26", "2010-03-01 23:59:59.999999"),
        ("2012-02-29T09 / 20120229 0930", "2012-02-29 09:00", "2012-02-29 09:30:59.999999"),
        ("2010-03-01 12:00:01.5", "2010-03-01 12:00:01.5", "2010-03-01 12:00:01.599999"),
        ("T09:00/T16:59", "1960-05-05 09:00", "1960-05-05 16:59:59.999999"),
        ("T22/T05", "2010-03-01 22:00", "2010-03-02 05:59:59.999999"),
        ("T23/", "2010-03-01 23:00", "2010-03-01 23:59:59.999999"),
    ],
)
def test_a_period_covers_the_whole_of_both_sides(any_db, period, first, last):
    tick = "INTERVAL 1 MICROSECOND"
    moments = (
        f"[TIMESTAMP '{first}' - {tick}, TIMESTAMP '{first}', TIMESTAMP '{last}', TIMESTAMP '{last}' + {tick}, NULL]"
    )

    result = fetch_scalar(any_db, f"SELECT list(in_period(ts, '{period}')) FROM unnest({moments}) AS moments(ts)")

    assert result == [False, True, True, False, None]


@pytest.mark.parametrize(("period", "months"), [("1960-03-01/", 10), ("/1949", 12), ("/", 144), (None, 0)])
def test_open_sides(any_db, period, months):
    assert fetch_scalar(any_db, "SELECT count(*) FROM air_passengers WHERE in_period(month, ?)", [period]) == months


UNITS = {"Y": "%Y", "M": "%Y-%m", "D": "%Y-%m-%d", "h": "%Y-%m-%d %H", "min": "%Y-%m-%dT%H:%M", "s": "%Y%m%dT%H%M%S"}


def draw_timestamp(rng):
    return datetime(1999, 1, 1) + timedelta(seconds=rng.randrange(10**8))


def test_random_periods_agree_with_pandas(stored_db):
    rng, cases = random.Random(0), []
    for _ in range(300):
        moments, units = sorted([draw_timestamp(rng), draw_timestamp(rng)]), rng.choices(list(UNITS), k=2)
        text = "/".join(moment.strftime(UNITS[unit]) for moment, unit in zip(moments, units, strict=True))
        first, after = pd.Period(moments[0], units[0]).start_time, (pd.Period(moments[1], units[1]) + 1).start_time
        tick = timedelta(microseconds=1)
        cases += [[text, str(moment)] for moment in (first - tick, first, after - tick, after)]

    query = "SELECT list(in_period(pair[2], pair[1])) FROM unnest(?::JSON::VARCHAR[][]) AS cases(pair)"

    assert fetch_scalar(stored_db, query, [json.dumps(cases)]) == [False, True, True, False] * 300


def draw_malformed_period(rng):
    text = list(rng.choice(["2010-02-26/2010-03-01 12:30:15.5", "T09:00/T16:59", "201003::"]))
    for _ in range(rng.randint(1, 2)):
        at = rng.randrange(len(text))
        text[at : at + rng.randint(0, 3)] = rng.choice([*"0123456789-:/T .'\";%\\\n\0٣", "", "9" * 30, "');--"])
    return "".join(text)


def test_malformed_periods_give_a_result_or_a_bayesql_error(database_file):
    rng = random.Random(1)
    with duckdb.connect(database_file) as con:
        # An error ends a query, so the parser itself sorts the bulk of the cases.
        con.execute(
            """CREATE TABLE t AS SELECT period, _bq_period_parse(period) IS NOT NULL AS is_read
               FROM unnest(?::JSON::VARCHAR[]) AS cases(period)""",
            [json.dumps([draw_malformed_period(rng) for _ in range(20_000)])],
        )
        read = con.execute("SELECT period, in_period(DATE '2010-03-01', period) FROM t WHERE is_read").fetchall()
        for period in fetch_scalar(con, "SELECT list(period)[:20] FROM t WHERE NOT is_read"):
            with pytest.raises(duckdb.Error, match="in_period: period must be a real date"):
                fetch_scalar(con, "SELECT in_period(DATE '2010-03-01', ?)", [period])

    assert {is_inside for _, is_inside in read} == {True, False}
    assert set("".join(period for period, _ in read)) == set("0123456789-:/T .")


@pytest.mark.parametrize(
    "period",
    ["", "2010-13", "2010-02-30", "2011/2010", "2010/2011/2012", "03/2010", "T09/2010", "2010-03-01 24", "2010Z"],
)
def test_impossible_periods_are_rejected(stored_db, period):
    with pytest.raises(duckdb.Error, match=f"in_period: .* got '{period}'. Write it like"):
        fetch_scalar(stored_db, f"SELECT in_period(now(), '{period}')")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("pct_change('iris', 'Species', 'Petal.Width')", r"value must be a column of numbers; got Species \(VARCHAR\)"),
        ("pct_change('trees', 'Girth', 'Height', max_gap := -1)", "max_gap must be positive"),
        ("lag_embed('trees', 'Girth', 'Hieght', 2)", '(?s)not found.*"Height"'),
        ("lag_embed('trees', 'Girth', 'Height', 1e9)", "dimension must be an integer from 1 to 1,000"),
        ("lag_embed('trees', 'Girth', 'Height', 500, delay := 500)", "delay must be an integer from 0 to 1,000"),
    ],
)
def test_bad_arguments_are_rejected(any_db, call, message):
    with pytest.raises(duckdb.Error, match=message):
        fetch_rows(any_db, f"FROM {call}")


@pytest.mark.parametrize("year", [1960, 2010])
def test_the_last_nanosecond_belongs_to_its_period(any_db, year):
    query = f"""SELECT [in_period(ts, '{year}-03'), in_period(ts, '{year}-04/9999'), in_period(ts, 'T23')]
                FROM (VALUES (TIMESTAMP_NS '{year}-03-31 23:59:59.999999999'), (TIMESTAMP_NS '{year}-04-01')) AS v(ts)
                ORDER BY ts"""

    assert any_db.execute(query).fetchall() == [([True, False, True],), ([False, True, False],)]

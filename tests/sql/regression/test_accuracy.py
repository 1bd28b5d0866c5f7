"""Ill-conditioned designs, against certified and exact values."""

import re

import numpy as np
import pandas as pd
import pytest

from support import fetch_rows, get_extra_data
from tests.sql.regression.helpers import fetch_model, get_column

pytestmark = pytest.mark.slow

NIST_FORMULAS = {
    "Norris": "y ~ x0",
    "Pontius": "y ~ x0 + I(x0^2)",
    "NoInt1": "y ~ x0 - 1",
    "NoInt2": "y ~ x0 - 1",
    "Filip": "y ~ poly(x0, 10, raw = TRUE)",
    "Longley": "y ~ .",
    **{f"Wampler{number}": "y ~ poly(x0, 5, raw = TRUE)" for number in range(1, 6)},
}


@pytest.mark.parametrize("name", NIST_FORMULAS)
def test_nist_coefficients_have_six_correct_digits(db, name):
    text = get_extra_data(f"nist/{name}.dat").read_text()
    expected = [float(value) for value in re.findall(r"^\s+B\d+\s+(\S+)\s+\S+\s*$", text, re.MULTILINE)]
    table = np.loadtxt(text.splitlines()[60:])
    db.from_df(pd.DataFrame(table, columns=["y", *(f"x{index}" for index in range(table.shape[1] - 1))])).create("t")

    model = fetch_model(db, f"blb_lm('t', '{NIST_FORMULAS[name]}')")

    assert get_column(model, "estimate") == pytest.approx(expected, rel=1e-6, abs=0)


@pytest.mark.parametrize("call", ["blb_lm('t', '{}')", "blb_glm('t', '{}', 'poisson', cluster := 'shop')"])
def test_a_cubic_in_calendar_years_equals_one_in_centred_years(db, call):
    db.execute(
        """CREATE TABLE t AS SELECT i, 2000 + i % 21 AS year, year - 2010 AS t, i % 50 AS shop, i % 2 = 0 AS even,
               round(30 + t ^ 3 / 50 + 9 * sin(i * i)) AS y FROM range(400) r(i)"""
    )
    query = "WITH m AS (FROM {}) SELECT estimate FROM blb_predict('t', 'm') ORDER BY i LIMIT 42"
    calls = [call.format(f"y ~ even + {x} + I({x}^2) + I({x}^3)") for x in ("year", "t")]

    years, centred = (list(fetch_model(db, fit).values())[4] for fit in calls)
    predictions, expected = ([row["estimate"] for row in fetch_rows(db, query.format(fit))] for fit in calls)

    for name in ("estimate", "std_error", "df"):
        assert years[name] == pytest.approx(centred[name], rel=1e-5)
    assert predictions == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(("formula", "term"), [("y ~ a * x", "a[b]:x"), ("y ~ z * x", "z:x"), ("y ~ a + x - 1", "x")])
def test_a_timestamp_is_not_mistaken_for_collinear(db, formula, term):
    db.execute(
        """CREATE TABLE t AS SELECT ['a', 'b'][i % 2 + 1] AS a, i % 2 AS z, 1.7e9 + 60 * i AS x,
               i * (i % 2) + i % 3 AS y FROM range(100) r(i);
           CREATE VIEW shifted AS SELECT * REPLACE (x - 1.7e9 AS x) FROM t"""
    )

    actual, expected = (fetch_model(db, f"blb_lm('{name}', '{formula}')")[term] for name in ("t", "shifted"))

    assert (actual["estimate"], actual["std_error"]) == pytest.approx((expected["estimate"], expected["std_error"]))


def test_a_difference_of_timestamps_is_collinear_with_them(db):
    db.execute(
        """CREATE TABLE t AS SELECT 1.7e9 + 60 * i AS start, i % 7 AS duration, start + duration AS finish, sin(i) AS y
           FROM range(100000) r(i)"""
    )

    assert "collinear" in fetch_model(db, "blb_lm('t', 'y ~ start + finish + duration')")["duration"]["note"]

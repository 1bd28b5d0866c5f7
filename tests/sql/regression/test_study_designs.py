"""Weights, offsets, formula functions, absorbed effects, two-way clusters and regression_summary."""

import duckdb
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.stats.sandwich_covariance import cov_cluster_2groups

from support import approx_nested, fetch_rows, get_extra_data
from tests.sql.regression.helpers import fetch_frame, fetch_model, get_column

pytestmark = pytest.mark.slow


@pytest.fixture
def panel(db):
    """An unbalanced panel of firms and years whose effects are correlated with x. It is also the table panel."""
    generator = np.random.default_rng(2)
    n = 2000
    frame = pd.DataFrame({"firm": generator.integers(80, size=n), "year": generator.integers(40, size=n)})
    frame["x"] = np.sin(frame.firm) + np.cos(frame.year) + generator.normal(size=n)
    frame["f"] = generator.choice(["p", "q", "r"], n)
    frame["w"] = generator.uniform(0.5, 2, n)
    frame["y"] = frame.x + (frame.f == "q") + 3 * np.sin(frame.firm) + frame.year / 10 + generator.normal(size=n)
    db.execute("CREATE TABLE panel AS FROM frame")
    return frame


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("won", "binomial"), ("visits", "poisson")])
def test_weights_and_offsets_match_statsmodels(db, data, response, family):
    db.execute("CREATE VIEW v AS SELECT *, (1 + shop % 5) / 100 AS w FROM t")
    options = "" if family == "gaussian" else f", family := '{family}'"
    function = "blb_glm" if options else "blb_lm"
    db.execute(f"CREATE TABLE model AS FROM {function}('v', '{response} ~ f + a + offset(b)', weight := 'w'{options})")
    expected = smf.glm(
        f"{response} ~ f + a",
        data,
        family=getattr(sm.families, family.capitalize())(),
        var_weights=(1 + data.shop % 5) / 100,
        offset=data.b,
    ).fit(cov_type="HC0", tol=1e-13)

    model = fetch_model(db, "model")
    [summary] = fetch_rows(db, "FROM regression_summary('model')")

    assert get_column(model, "estimate") == pytest.approx(list(expected.params), rel=1e-7)
    assert get_column(model, "std_error") == pytest.approx(list(expected.bse), rel=0.02)
    assert summary["deviance"] == pytest.approx(expected.deviance)
    assert summary["null_deviance"] == (None if family == "binomial" else pytest.approx(expected.null_deviance))


def test_proportions_weighted_by_their_trials_fit_as_the_trials_do(db, data):
    db.execute(
        "CREATE VIEW cells AS SELECT f, g, shop % 20 AS k, avg(won) AS rate, count(*) AS trials FROM t GROUP BY ALL"
    )

    proportions = fetch_model(db, "blb_glm('cells', 'rate ~ f + g', weight := 'trials')")

    expected = smf.logit("won ~ f + g", data).fit(disp=0)
    assert get_column(proportions, "estimate") == pytest.approx(list(expected.params))


def test_zero_and_null_weights_skip_a_row_and_a_negative_one_is_noted(db):
    db.execute(
        """CREATE TABLE t AS FROM (VALUES ('a', 1, 1), ('a', 4, 2), ('a', 9, 0), ('a', 9, NULL),
           ('b', 1, -1), ('b', 2, 3)) v(g, y, w)"""
    )

    rows = db.execute(
        "SELECT estimate, n, n_missing, note FROM blb_lm('t', 'y ~ .', ['g'], weight := 'w') "
        "WHERE term IS DISTINCT FROM '(sigma)' ORDER BY g"
    ).fetchall()

    assert rows == [(pytest.approx(3), 2, 2, None), (None, 2, 0, "a weight is negative")]


def test_functions_have_the_meanings_and_names_of_r(db, data):
    a, b = data.a, data.b
    terms = {
        "log(b)": np.log(b),
        "log1p(shop)": np.log1p(data.shop),
        "sqrt(b)": np.sqrt(b),
        "exp(a/2)": np.exp(a / 2),
        "abs(a - 1)": abs(a - 1),
        "logit(b)": np.log(b / (1 - b)),
        "I(-a^2 + 2^-b * a)": -(a**2) + 2**-b * a,
        "log2(shop + 2)": np.log2(data.shop + 2),
        "log10(b + 1e-1)": np.log10(b + 0.1),
    }
    expected = sm.OLS(np.log(data.visits + 1), sm.add_constant(pd.DataFrame(terms))).fit()

    model = fetch_model(db, f"blb_lm('t', 'log(visits+1) ~ {'+'.join(terms).replace(' ', '')}')")

    assert list(model) == ["(Intercept)", *terms, "(sigma)"]
    assert get_column(model, "estimate") == pytest.approx(list(expected.params))
    assert model["(sigma)"]["response"] == "log(visits + 1)"


def test_poly_is_orthonormal_as_in_r(db, data):
    # R's poly() is the Q of the centred powers, with a positive leading coefficient.
    q, r = np.linalg.qr(np.vander(data.shop - data.shop.mean(), 5, increasing=True))
    expected = (q * np.sign(np.diag(r)))[:, 1:].T @ data.y
    db.execute("CREATE VIEW v AS SELECT y, 1.7e9 + shop AS time FROM t")

    model = fetch_model(db, "blb_lm('v', 'y ~ poly(time, 4)')")

    assert list(model)[1:5] == [f"poly(time, 4){power}" for power in range(1, 5)]
    assert get_column(model, "estimate")[1:] == pytest.approx(list(expected), rel=1e-6)


def test_poly_beyond_the_distinct_values_is_collinear(db, data):
    model = fetch_model(db, "blb_lm('t', 'y ~ poly(won, 2)')")

    assert model["poly(won, 2)2"]["estimate"] is None
    assert "collinear" in model["poly(won, 2)2"]["note"]


@pytest.mark.parametrize("function", ["factor", "C"])
def test_a_numeric_factor_has_its_levels_in_numeric_order(db, function):
    db.execute("CREATE TABLE t AS SELECT [10, 9, -2.5][1 + i % 3] AS k, 2 * k AS y FROM range(30) r(i)")

    model = fetch_model(db, f"blb_lm('t', 'y ~ {function}(k)')")

    assert list(model)[1:3] == [f"{function}(k)[9]", f"{function}(k)[10]"]
    assert get_column(model, "estimate") == pytest.approx([-5, 23, 25])


def test_rows_outside_a_domain_are_counted_and_noted(db):
    db.execute("CREATE TABLE t AS SELECT nullif(i, 9) AS x, i % 4 AS y FROM range(-2, 10) r(i)")
    expected = np.polyfit(np.log(np.arange(1, 9)), np.arange(1, 9) % 4, 1)[0]

    row = fetch_model(db, "blb_lm('t', 'y ~ log(x)')")["log(x)"]

    assert (row["estimate"], row["n"], row["n_missing"]) == (pytest.approx(expected), 8, 4)
    assert row["note"] == "skipped 3 rows outside the domain of a formula function"


@pytest.mark.parametrize("weight", ["NULL", "'w'"])
@pytest.mark.parametrize("effects", ["firm", "firm + year"])
def test_absorbed_effects_match_indicators(db, panel, effects, weight):
    indicators = " + ".join(f"C({name})" for name in effects.split(" + "))
    expected = smf.wls(f"y ~ x + f + {indicators}", panel, weights=1.0 if weight == "NULL" else panel.w).fit(
        cov_type="HC3"
    )
    names = ["x", "f[T.q]", "f[T.r]"]
    db.execute(f"CREATE TABLE model AS FROM blb_lm('panel', 'y ~ x + f | {effects}', weight := {weight})")

    model = fetch_model(db, "model")
    [summary] = fetch_rows(db, "FROM regression_summary('model')")

    assert get_column(model, "estimate") == pytest.approx(list(expected.params[names]), rel=1e-9)
    errors = expected.bse[names] * (expected.df_resid / expected.nobs) ** 0.5
    assert get_column(model, "std_error") == pytest.approx(list(errors), rel=0.005)
    assert [summary[name] for name in ("r_squared", "adjusted_r_squared", "sigma")] == pytest.approx(
        [expected.rsquared, expected.rsquared_adj, expected.scale**0.5]
    )


def test_a_row_that_fits_itself_within_its_level_takes_the_pooled_variance(db):
    db.execute("CREATE TABLE t AS SELECT i // 500 AS f, (i = 0)::INT AS x, sin(i * i) AS y FROM range(2000) r(i)")
    expected = smf.ols("y ~ x + C(f)", fetch_frame(db, "FROM t")).fit()

    row = fetch_model(db, "blb_lm('t', 'y ~ x | f')")["x"]

    assert row["std_error"] == pytest.approx(expected.bse["x"], rel=0.01)
    assert "one row decides" in row["note"]


def test_weights_that_sum_to_the_row_count_still_reduce_the_degrees_of_freedom(db):
    db.execute("CREATE TABLE t AS SELECT CASE WHEN i < 4 THEN 32.5 ELSE 0.5 END AS w, sin(i) AS y FROM range(256) r(i)")
    weights = np.repeat([32.5, 0.5], [4, 252])

    row = fetch_model(db, "blb_lm('t', 'y ~ 1', weight := 'w')")["(Intercept)"]

    assert row["df"] == pytest.approx(np.sum(weights**2) ** 2 / np.sum(weights**4))


def test_effects_nested_in_clusters_cost_no_degrees_of_freedom(db, panel):
    db.execute("CREATE VIEW pairs AS SELECT *, row_number() OVER (ORDER BY y + w * 1e3) // 2 AS pair FROM panel")
    pairs = fetch_frame(db, "FROM pairs QUALIFY count(*) OVER (PARTITION BY pair) = 2")
    within = pairs[["x", "y"]] - pairs.groupby("pair")[["x", "y"]].transform("mean")
    expected = sm.OLS(within.y, within.x).fit(cov_type="cluster", cov_kwds={"groups": pairs.pair})

    row = fetch_model(db, "blb_lm('pairs', 'y ~ x | pair', cluster := 'pair')")["x"]

    assert row["std_error"] == pytest.approx(expected.bse["x"], rel=0.01)
    assert (row["n"], row["note"]) == (1998, "skipped 2 rows alone in a level of an absorbed effect")


def test_effects_that_cross_clusters_cost_degrees_of_freedom(db, panel):
    expected = smf.ols("y ~ x + C(firm)", panel).fit(cov_type="cluster", cov_kwds={"groups": panel.index // 4})
    db.execute("CREATE VIEW v AS SELECT *, rowid // 4 AS batch FROM panel")

    row = fetch_model(db, "blb_lm('v', 'y ~ x | firm', cluster := 'batch')")["x"]

    assert row["std_error"] == pytest.approx(expected.bse["x"], rel=0.01)


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
def test_disconnected_effects_have_their_exact_rank(db, panel):
    db.execute("CREATE VIEW v AS FROM panel WHERE firm % 4 = year % 4")
    expected = smf.ols("y ~ x + C(firm) + C(year)", fetch_frame(db, "FROM v")).fit()

    row = fetch_model(db, "blb_lm('v', 'y ~ x | firm + year')")["x"]

    assert (row["estimate"], row["residual_df"]) == (pytest.approx(expected.params["x"]), expected.df_resid)


def test_a_term_that_the_effects_explain_is_noted(db, panel):
    model = fetch_model(db, "blb_lm('panel', 'y ~ x + I(sqrt(firm) + year) | firm + year')")

    assert model["I(sqrt(firm) + year)"]["estimate"] is None
    assert "collinear with the absorbed effects" in model["I(sqrt(firm) + year)"]["note"]
    assert model["x"]["note"] is None


@pytest.mark.parametrize("cluster", ["NULL", "['firm', 'year']"])
def test_absorbed_groups_equal_one_at_a_time(db, panel, cluster):
    db.execute(
        """CREATE VIEW v AS SELECT * REPLACE (y * CASE f WHEN 'p' THEN 1e-6 ELSE 1e3 END AS y) FROM panel
               UNION ALL BY NAME SELECT 'singletons' AS f, i AS firm, i AS year, i AS x, i AS y FROM range(3) r(i);
           CREATE VIEW alone AS FROM v WHERE f = 'p'"""
    )
    call = f"'y ~ x | firm + year', ['f'], cluster := {cluster})"

    grouped = fetch_rows(db, f"SELECT f, estimate, std_error, n FROM blb_lm('v', {call} WHERE term = 'x' ORDER BY f")
    alone = fetch_rows(db, f"SELECT f, estimate, std_error, n FROM blb_lm('alone', {call} WHERE term = 'x'")

    assert grouped[:1] == approx_nested(alone, rel=1e-6, abs=0)
    assert grouped[3] == {"f": "singletons", "estimate": None, "std_error": None, "n": 0}


def test_combined_columns_are_one_effect(db, panel):
    expected = smf.ols("y ~ x + C(year):f", panel).fit()

    assert fetch_model(db, "blb_lm('panel', 'y ~ x | year^f')")["x"]["estimate"] == pytest.approx(expected.params["x"])


def test_two_way_clusters_match_statsmodels(db, panel):
    expected = cov_cluster_2groups(smf.ols("y ~ x", panel).fit(), panel.firm.to_numpy(), panel.year.to_numpy())[0]

    model = fetch_model(db, "blb_lm('panel', 'y ~ x', cluster := ['firm', 'year'])")

    assert get_column(model, "std_error") == pytest.approx(list(np.sqrt(np.diag(expected))), rel=0.05)
    assert model["x"]["df"] <= 39


@pytest.mark.parametrize(
    ("cluster", "expected"), [("'firm'", 0.0506), ("['year']", 0.0334), ("['firm', 'year']", 0.0536)]
)
def test_petersens_published_errors(db, cluster, expected):
    frame = pd.read_csv(get_extra_data("petersen.txt"), sep=r"\s+", names=["firm", "year", "x", "y"])
    db.from_df(frame).create("petersen")

    row = fetch_model(db, f"blb_lm('petersen', 'y ~ x', cluster := {cluster})")["x"]

    assert (row["estimate"], row["std_error"]) == (pytest.approx(1.0348, abs=5e-5), pytest.approx(expected, rel=0.01))


@pytest.mark.parametrize("formula", ["y ~ a + f", "y ~ a - 1"])
def test_summary_matches_statsmodels_in_each_group(db, data, formula):
    fits = {g: smf.ols(formula, part).fit() for g, part in data.groupby("g")}
    expected = [
        {
            "g": g,
            "n": int(fit.nobs),
            "r_squared": fit.rsquared,
            "adjusted_r_squared": fit.rsquared_adj,
            "sigma": fit.scale**0.5,
            "deviance": fit.ssr,
            "null_deviance": fit.ssr + fit.ess,
            "note": None,
        }
        for g, fit in fits.items()
    ]

    rows = fetch_rows(db, f"WITH m AS (FROM blb_lm('t', '{formula}', ['g'])) FROM regression_summary('m') ORDER BY g")

    assert rows == approx_nested(expected)


def test_summary_of_a_text_response_matches_statsmodels(db, data):
    expected = smf.glm("I(1.0 * (g == 'v')) ~ a", data, family=sm.families.Binomial()).fit()

    [row] = fetch_rows(db, "WITH m AS (FROM blb_glm('t', 'g ~ a')) FROM regression_summary('m')")

    assert (row["deviance"], row["null_deviance"]) == pytest.approx((expected.deviance, expected.null_deviance))
    assert row["sigma"] is None


def test_summary_rejects_another_table(db):
    with pytest.raises(duckdb.Error, match="regression_summary: model must name a table made by blb_lm or blb_glm"):
        fetch_rows(db, "FROM regression_summary('trees')")

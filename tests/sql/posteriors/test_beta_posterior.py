"""beta_posterior, beta_update and beta_hdi."""

import duckdb
import numpy as np
import pytest
from scipy import optimize, stats

from support import approx_nested, fetch_rows, fetch_scalar, fetch_shell_rows

INVALID_NOTE = "counts must be integers, with successes between 0 and trials"


def expect_posterior(successes, trials, prior=(1, 1), level=0.95, note=None):
    """The result as SciPy gives it."""
    alpha, beta = prior[0] + successes, prior[1] + trials - successes
    distribution = stats.beta(alpha, beta)
    lower, upper = distribution.interval(level)
    numbers = {
        "estimate": distribution.mean(),
        "sd": distribution.std(),
        "lower": lower,
        "upper": upper,
        "alpha": alpha,
        "beta": beta,
    }
    return approx_nested(numbers | {"n": trials, "successes": successes, "note": note}, rel=1e-8)


def test_late_arrivals_among_flights(any_db):
    assert fetch_scalar(any_db, "SELECT beta_posterior(arr_delay > 15) FROM flights") == expect_posterior(77630, 327346)


def test_one_success_gives_square_root_bounds(any_db):
    # The posterior is Beta(2, 1), whose CDF is x squared.
    result = fetch_scalar(any_db, "SELECT beta_posterior(true)")

    assert (result["lower"], result["upper"]) == pytest.approx((0.025**0.5, 0.975**0.5), rel=1e-8)


def test_booleans_zeros_and_ones_and_counts_agree(any_db):
    result = fetch_scalar(
        any_db,
        """SELECT [beta_posterior(x), beta_posterior(x::INT), beta_posterior(x::DECIMAL(3, 1), 1.0)]
           FROM (VALUES (true), (false), (NULL), (false)) AS t(x)""",
    )

    assert result == [expect_posterior(1, 3)] * 3


def test_a_row_with_either_count_missing_is_skipped(any_db):
    query = "SELECT beta_posterior(s, n, 0.5, 0.5, 0.8) FROM (VALUES (2, 10), (NULL, 50), (4, NULL), (1, 5)) AS t(s, n)"

    assert fetch_scalar(any_db, query) == expect_posterior(3, 15, (0.5, 0.5), 0.8)


def test_no_rows_give_the_prior(any_db):
    result = fetch_scalar(
        any_db, "SELECT [beta_posterior(i > 0, prior_beta := 9), beta_update(NULL, 5, 1, 9)] FROM range(0) t(i)"
    )

    assert result == [expect_posterior(0, 0, (1, 9), note="no data: this is the prior")] * 2


@pytest.mark.parametrize("bad", ["5, 3", "-1, 3", "0.5, 3", "1, 2.5", "'NaN'::DOUBLE, 3", "1, 'inf'::DOUBLE"])
@pytest.mark.slow
def test_an_invalid_row_nulls_only_its_group(any_db, bad):
    # The first group's totals would be possible.
    result = fetch_rows(
        any_db,
        f"""SELECT beta_posterior(s, n) AS summed, beta_update({bad}) AS direct
            FROM (VALUES (1, {bad}), (1, 4, 90), (2, 2, 10)) AS t(g, s, n) GROUP BY g ORDER BY g""",
    )

    assert result[0]["summed"] == result[0]["direct"] == dict.fromkeys(expect_posterior(0, 0)) | {"note": INVALID_NOTE}
    assert result[1]["summed"] == expect_posterior(2, 10)


def test_sequential_updates_equal_one_update(any_db):
    result = fetch_scalar(
        any_db,
        """WITH yesterday AS (SELECT unnest(beta_update(275, 1000)))
           SELECT [alpha, beta, beta_update(150, 500, alpha, beta).alpha, beta_update(150, 500, alpha, beta).beta]
           FROM yesterday""",
    )

    assert result == [276, 726, 426, 1076]


def test_a_window_gives_a_running_posterior(any_db):
    result = any_db.execute(
        """SELECT beta_update(sum(s) OVER so_far, sum(n) OVER so_far)
           FROM (VALUES (1, 275, 1000), (2, 150, 500)) AS t(day, s, n) WINDOW so_far AS (ORDER BY day) ORDER BY day"""
    ).fetchall()

    assert result == [(expect_posterior(275, 1000),), (expect_posterior(425, 1500),)]


def test_priors_may_be_group_keys_and_a_null_one_is_noted(any_db):
    result = fetch_rows(
        any_db,
        """SELECT unnest(beta_posterior(s, 10, prior_alpha := a, prior_beta := 3))
           FROM (VALUES (4, 2.5), (1, 2.5), (1, NULL)) AS t(s, a) GROUP BY a ORDER BY a""",
    )

    assert result[0] == expect_posterior(5, 20, (2.5, 3))
    assert (result[1]["lower"], result[1]["n"], result[1]["note"]) == (None, 10, "the prior is NULL")


def test_it_works_in_having_and_order_by(any_db):
    query = """SELECT origin FROM flights GROUP BY origin HAVING beta_posterior(arr_delay > 15).upper < 0.24
               ORDER BY beta_posterior(arr_delay > 15).lower"""

    assert any_db.execute(query).fetchall() == [("LGA",), ("JFK",)]


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.slow
def test_a_stock_shell_agrees_with_python_for_each_destination(db, samples_file, old):
    query = "SELECT dest, unnest(beta_posterior(arr_delay > 15)) FROM flights GROUP BY dest ORDER BY dest"

    assert fetch_shell_rows(samples_file, query, old) == approx_nested(fetch_rows(db, query), rel=1e-8)


@pytest.mark.slow
def test_intervals_cover_rates_drawn_from_the_prior(any_db):
    random = np.random.default_rng(0)
    rate, trials = random.beta(2, 8, 5000), random.integers(1, 60, 5000)

    covered = fetch_scalar(
        any_db,
        """SELECT avg((rate BETWEEN result.lower AND result.upper)::INT)
           FROM (SELECT rate, beta_update(s, n, 2, 8) AS result
                 FROM (SELECT unnest(?) rate, unnest(?) s, unnest(?) n))""",
        [rate.tolist(), random.binomial(trials, rate).tolist(), trials.tolist()],
    )

    assert covered == pytest.approx(0.95, abs=3 * (0.95 * 0.05 / 5000) ** 0.5)


@pytest.mark.parametrize(
    "call, message",
    [
        ("beta_posterior(true, level := 95)", r"beta_posterior: level must be between 0 and 1; got 95\. For 95%"),
        ("beta_update(1, 2, prior_alpha := 0)", "beta_update: prior_alpha must be a positive number.*; got 0"),
        ("beta_posterior(true, 20)", "beta_posterior: a boolean is one trial; got trials of 20. Pass a count"),
        ("beta_hdi(1, -2)", "beta_hdi: beta must be a positive number.*; got -2"),
    ],
)
def test_invalid_arguments_raise(any_db, call, message):
    with pytest.raises(duckdb.Error, match=message):
        any_db.execute(f"SELECT {call}").fetchall()


@pytest.mark.parametrize("level", [0.01, 0.5, 0.95, 0.999999])
@pytest.mark.slow
def test_hdi_ends_have_equal_density(any_db, level):
    shapes = [(3, 9), (9, 3), (1.2, 40), (2, 2), (1.5, 1.1), (276, 726), (4, 2e5), (3e6, 1e8)]
    result = any_db.execute(
        f"SELECT unnest(beta_hdi(a, b, {level})) FROM (VALUES {', '.join(map(str, shapes))}) AS t(a, b)"
    ).fetchall()

    for (a, b), interval in zip(shapes, result, strict=True):
        distribution = stats.beta(a, b)

        def compute_bounds(split, distribution=distribution):
            return distribution.ppf((1 - level) * stats.logistic.cdf(split)), distribution.isf(
                (1 - level) * stats.logistic.sf(split)
            )

        split = optimize.brentq(
            lambda split, distribution=distribution: np.subtract(*distribution.pdf(compute_bounds(split))),
            -100,
            40,
            xtol=1e-12,
        )
        assert interval == pytest.approx(compute_bounds(split), rel=1e-7, abs=1e-14)


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.slow
def test_hdi_touches_the_edge_where_the_density_is_highest(installed_file, old):
    result = fetch_shell_rows(
        installed_file,
        """SELECT unnest(beta_hdi(a, b))
           FROM (VALUES (1, 9), (9, 1), (0.5, 1), (0.5, 0.3), (1, 1), (NULL, 1)) AS t(a, b)""",
        old,
    )

    expected = [
        [0, 1 - 0.05 ** (1 / 9)],
        [0.05 ** (1 / 9), 1],
        [0, 0.95**2],
        [stats.beta.ppf(0.05, 0.5, 0.3), 1],
        [0.025, 0.975],
        [None, None],
    ]
    assert [list(row.values()) for row in result] == approx_nested(expected, rel=1e-8)


def test_rows_that_agree_give_the_textbook_posterior(any_db):
    query = "SELECT beta_posterior(k, n) FROM (VALUES (275, 1000), (150, 500)) AS t(k, n)"

    assert fetch_scalar(any_db, query) == expect_posterior(425, 1500)


def test_users_who_differ_count_as_less_data_unless_trials_are_independent(any_db):
    clicks = np.random.default_rng(0).binomial(50, np.random.default_rng(1).beta(1, 9, 200))

    widened, plain = fetch_scalar(
        any_db,
        "SELECT [beta_posterior(k, 50), beta_posterior(k, 50, independent_trials := true)] FROM unnest(?) AS t(k)",
        [clicks.tolist()],
    )

    dispersion = stats.chi2_contingency([clicks, 50 - clicks]).statistic / 199 * (1 + 3 / 199)
    distribution = stats.beta(1 + clicks.sum() / dispersion, 1 + (50 - clicks).sum() / dispersion)
    assert (widened["lower"], widened["upper"]) == pytest.approx(distribution.interval(0.95))
    assert widened["note"] == "widened, as the rows vary more than independent trials do"
    assert plain == expect_posterior(int(clicks.sum()), 10_000)

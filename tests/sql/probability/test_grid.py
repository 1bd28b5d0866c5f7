"""param_grid, grid_posterior and grid_summary, and the worked example that uses them."""

import duckdb
import numpy as np
import pytest
from scipy import special, stats

import bayesql
from support import ROOT, approx_nested, fetch_rows, fetch_scalar, fetch_shell_rows


def test_the_ad_click_example(db):
    bayesql.run(db, ROOT / "examples" / "ad_clicks")

    probability = dict(db.execute("SELECT rate, probability FROM click_rates").fetchall())
    [summary] = fetch_rows(db, "FROM click_summary")
    # The textbook's three figures, then the same grid in NumPy.
    assert [probability[0.14], probability[0.04], probability[0.39]] == pytest.approx(
        [0.1179229621, 0.0001428716, 0], abs=1e-10
    )
    rates = np.arange(21) / 100
    weights = special.softmax(stats.binom.logpmf(13, 100, rates))
    assert [summary["estimate"], summary["mode"], summary["prob_profitable"]] == pytest.approx(
        [rates @ weights, 0.13, weights[11:].sum()]
    )
    assert fetch_scalar(db, "SELECT sum(clicks * probability) FROM next_clicks") == pytest.approx(100 * rates @ weights)


@pytest.mark.parametrize(
    "arguments, expected",
    [
        ("0, 1, 0.01", [i / 100 for i in range(101)]),
        ("-0.3e0, 0.3e0, 0.1e0", [i / 10 for i in range(-3, 4)]),
        ("1000000.1, 1000000.4, 0.1", [1000000.1, 1000000.2, 1000000.3, 1000000.4]),
        ("0, 1, 0.4", [0, 0.4, 0.8]),
        ("0, 1, 1 / 3", [0, 1 / 3, 2 / 3, 1]),
        ("5, 5, 1", [5]),
    ],
)
def test_grid_values_equal_their_literals(stored_db, arguments, expected):
    assert [value for (value,) in stored_db.execute(f"FROM param_grid({arguments})").fetchall()] == expected


def test_each_group_is_normalized_in_log_space(any_db):
    result = any_db.execute(
        """WITH grid(id, g, "log lik", w) AS (VALUES
               (1, NULL, -1e5, 1), (2, NULL, -1e5 + ln(3), 1), (3, NULL, NULL, 1), (4, 'a', 900, 4), (5, 'a', 900, 1),
               (6, 'a', 'inf'::DOUBLE, 0), (7, 'impossible', '-inf'::DOUBLE, 1), (8, 'impossible', 0, 0))
           SELECT p_probability FROM grid_posterior('grid', 'log lik', 'w', ['g'], prefix := 'p_') ORDER BY id"""
    ).fetchall()

    assert [value for (value,) in result] == approx_nested([0.25, 0.75, None, 0.8, 0.2, 0, None, None])


def test_a_two_parameter_grid_recovers_the_student_t_marginal(any_db):
    # Under the prior 1 / sd, the mean's posterior is t with n - 1 degrees of freedom.
    heights = np.array(fetch_scalar(any_db, "SELECT list(Height) FROM trees"))
    expected = stats.t(len(heights) - 1, heights.mean(), stats.sem(heights))

    result = fetch_scalar(
        any_db,
        """WITH grid AS (
               SELECT m.value AS mean, 1 / s.value AS prior, sum(normal_logpdf(Height, m.value, s.value)) AS fit
               FROM param_grid(66, 86, 0.05) AS m, param_grid(3, 16, 0.25) AS s, trees GROUP BY m.value, s.value)
           SELECT grid_summary(mean, probability) FROM grid_posterior('grid', 'fit', 'prior')""",
    )

    assert [result["estimate"], result["sd"], result["mode"]] == pytest.approx(
        [expected.mean(), expected.std(), 76], rel=1e-6
    )
    assert [result["lower"], result["upper"]] == pytest.approx(expected.interval(0.95), abs=0.001)


@pytest.mark.slow
@pytest.mark.parametrize("old", [False, True])
def test_summary_adds_up_repeated_values_and_skips_nulls(installed_file, old):
    result = fetch_shell_rows(
        installed_file,
        """SELECT unnest(grid_summary(v, p, level := 0.8, discrete := true))
           FROM (VALUES (1, 3, 4), (1, 2, 3), (1, 1, 1), (1, 2, 2), (1, NULL, 9), (1, 0, 0), (1, 9, NULL),
                        (2, 7, 0.3), (2, 5, 0.1), (2, 5, 0.2), (3, 1, 0)) AS t(g, v, p) GROUP BY g ORDER BY g""",
        old,
    )

    assert [list(row.values()) for row in result] == approx_nested(
        [
            [2.3, 0.41**0.5, 2, 1, 3, None],
            [6.0, 1.0, 5, 5, 7, None],
            [None, None, None, None, None, "no grid point has a positive probability"],
        ]
    )


def summarize_binomial(db, successes, trials, grid):
    return fetch_scalar(
        db,
        f"""WITH grid AS (SELECT value, binomial_logpmf({successes}, {trials}, value) AS fit FROM param_grid({grid}))
            SELECT grid_summary(value, probability) FROM grid_posterior('grid', 'fit')""",
    )


def test_a_coarse_grid_gives_the_neighboring_values_and_a_note(any_db):
    result = summarize_binomial(any_db, 13_400, 100_000, "0, 1, 0.01")

    assert (result["lower"], result["upper"]) == (0.12, 0.14)
    assert result["sd"] == pytest.approx(0.01 / 12**0.5)
    assert "step is too large" in result["note"]


@pytest.mark.parametrize("trials", [100, 500, 1000, 2000, 5000, 20_000])
def test_the_interval_has_its_level_under_the_continuous_posterior_at_any_step(db, trials):
    for rate in (0.13, 0.1325, 0.135):
        successes = round(rate * trials)

        result = summarize_binomial(db, successes, trials, "0, 1, 0.01")

        posterior = stats.beta(successes + 1, trials - successes + 1)
        assert posterior.cdf(result["upper"]) - posterior.cdf(result["lower"]) >= 0.9495


@pytest.mark.parametrize(("grid", "bound", "edge"), [("0, 0.2, 0.01", "upper", 0.2), ("0.6, 1, 0.01", "lower", 0.6)])
def test_probability_at_the_edge_of_the_grid_gets_a_note(any_db, grid, bound, edge):
    result = summarize_binomial(any_db, 40, 100, grid)

    assert result[bound] == edge
    assert "edge of the grid" in result["note"]
    assert summarize_binomial(any_db, 40, 100, "0, 1, 0.01")["note"] is None


def test_consecutive_integers_are_discrete(any_db):
    result = fetch_scalar(any_db, "SELECT grid_summary(k, binomial_pmf(k, 100, 0.13)) FROM range(101) AS t(k)")

    assert (result["lower"], result["upper"], result["note"]) == (*stats.binom.interval(0.95, 100, 0.13), None)


def test_the_stored_and_the_python_form_agree(db, stored_db):
    query = """SELECT grid_summary(nullif(hash(i) % (5 + g * g), 3) / 7, (hash(i, 1) % 9) * (g > 0)::INT)
               FROM (SELECT i, i % 12 AS g FROM range(3000) AS t(i)) GROUP BY g ORDER BY g"""

    assert fetch_rows(db, query) == approx_nested(fetch_rows(stored_db, query))


def test_summary_is_a_window_function(db):
    query = "SELECT (grid_summary(i, 1) OVER (ORDER BY i ROWS 2 PRECEDING)).estimate FROM range(4) AS t(i) ORDER BY i"

    assert db.execute(query).fetchall() == [(0,), (0.5,), (1,), (2,)]


def test_summary_of_a_long_grid_far_from_zero(db):
    result = fetch_scalar(db, "SELECT grid_summary(1e9 + i, 1) FROM range(1, 40001) AS t(i)")

    assert (result["lower"] - 1e9, result["upper"] - 1e9) == pytest.approx((1000.5, 39000.5))
    assert result["sd"] == pytest.approx(stats.randint(0, 40000).std())


@pytest.mark.parametrize(
    "query, message",
    [
        ("FROM param_grid(1, 0, 0.1)", r"param_grid: start and stop must be finite, with start at most stop; got \[1"),
        ("FROM param_grid(0, NULL, 0.1)", "param_grid: start and stop must be finite"),
        ("FROM param_grid(0, 1, 0)", "param_grid: step must be a positive number; got 0"),
        ("FROM param_grid(0, 1, 1e-30)", "at most 100,000,000 steps.*Use a larger step"),
        ("FROM grid_posterior('grid', 'broken')", "grid_posterior: a log likelihood must be a number or -inf; got nan"),
        (
            "FROM grid_posterior('grid', 'fit', 'fit')",
            "a prior weight must be .* not negative; got -2.*not its logarithm",
        ),
        ("FROM grid_posterior('grid', 'fitt')", "fitt"),
        ("SELECT grid_summary(1, fit) FROM grid", "grid_summary: probability must be finite and not negative; got -2"),
        ("SELECT grid_summary(1, 1, 95)", "grid_summary: level must be between 0 and 1; got 95"),
    ],
)
def test_impossible_arguments_raise(db, query, message):
    with pytest.raises(duckdb.Error, match=message):
        db.execute(f"WITH grid AS (SELECT -2 AS fit, 'NaN'::DOUBLE AS broken) {query}").fetchall()

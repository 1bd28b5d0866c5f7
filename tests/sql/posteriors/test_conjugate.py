"""poisson_posterior, normal_posterior, dirichlet_posterior and rating_posterior."""

import math

import duckdb
import numpy as np
import pytest
from scipy import stats

from support import approx_nested, fetch_rows, fetch_scalar, fetch_shell_rows


def aggregate_values(con, call, values):
    return fetch_scalar(con, f"SELECT {call} FROM (SELECT unnest({values}) AS x)")


def assert_follows(result, distribution, level=0.95):
    summary = [result[name] for name in ("estimate", "sd", "lower", "upper")]
    assert summary == pytest.approx([distribution.mean(), distribution.std(), *distribution.interval(level)], rel=1e-9)


def test_poisson_adds_events_and_exposure_to_the_prior(any_db):
    result = fetch_scalar(
        any_db,
        """SELECT poisson_posterior(k, hours, prior_shape := 2, prior_rate := 0.5, level := 0.9)
           FROM (VALUES (3, 1.5), (5, 2), (NULL, 100), (100, NULL), (0, 0)) AS t(k, hours)""",
    )

    assert_follows(result, stats.gamma(10, scale=1 / 4), 0.9)
    assert [result[name] for name in ("n", "events", "exposure", "shape", "rate", "note")] == [3, 8, 3.5, 10, 4, None]


def test_poisson_default_prior_does_not_depend_on_the_unit(db):
    # With no events the posterior is exponential.
    assert_follows(fetch_scalar(db, "SELECT poisson_posterior(0, 2)"), stats.expon(scale=1 / 2))
    assert_follows(fetch_scalar(db, "SELECT poisson_posterior(0, 7200)"), stats.expon(scale=1 / 7200))


def test_poisson_widens_for_overdispersion_and_only_that(any_db):
    counts = np.random.default_rng(0).poisson(3, 500)

    plain, doubled = (aggregate_values(any_db, "poisson_posterior(x)", x.tolist()) for x in (counts, 2 * counts))

    assert_follows(plain, stats.gamma(1 + counts.sum(), scale=1 / 500))
    dispersion = stats.chisquare(2 * counts).statistic / 499 * (1 + 3 / 499)
    assert_follows(doubled, stats.gamma(1 + 2 * counts.sum() / dispersion, scale=dispersion / 500))
    assert (plain["note"], doubled["note"]) == (None, "widened, as the counts vary more than Poisson counts do")


@pytest.mark.parametrize("shift", [0, 1e7])
def test_normal_default_is_students_interval(any_db, shift):
    values = [1, 4, 2, 8, 5, 7]

    result = aggregate_values(any_db, f"normal_posterior(x + {shift})", f"{values} || [NULL]")

    assert_follows(result, stats.t(5, 4.5 + shift, stats.sem(values)))
    assert [result[name] for name in ("n", "df", "sigma", "note")] == pytest.approx([6, 5, stats.tstd(values), None])


@pytest.mark.parametrize(
    ("function", "prior"),
    [
        ("poisson_posterior", "prior_shape := {shape}, prior_rate := {rate}"),
        ("normal_posterior", "prior_mean := {estimate}, prior_n := {df} + 1, prior_sd := {sigma}"),
    ],
)
def test_sequential_updates_equal_one_update(db, function, prior):
    yesterday = aggregate_values(db, f"{function}(x)", [3, 5, 4])

    today = aggregate_values(db, f"{function}(x, {prior.format(**yesterday)})", [6, 2])

    both = aggregate_values(db, f"{function}(x)", [3, 5, 4, 6, 2])
    assert all(today[name] == pytest.approx(both[name]) for name in ("estimate", "sd", "lower", "upper"))


@pytest.mark.parametrize("shift", [0, 1_000_000])
def test_normal_widens_for_skew(db, shift):
    values = [1] * 50 + [2] * 48 + [90, 200]

    result = aggregate_values(db, f"normal_posterior(x + {shift})", values)

    widening = 1 + 2 * ((stats.skew(values) ** 2 - 54 / 100) / 100 - 1 / 25)
    interval = stats.t(99, np.mean(values), widening * stats.sem(values)).interval(0.95)
    assert (result["lower"] - shift, result["upper"] - shift) == pytest.approx(interval, rel=1e-5)
    assert "too skewed" in result["note"]


def test_dirichlet_gives_each_category_its_beta(any_db):
    result = aggregate_values(any_db, "dirichlet_posterior(x, prior_alpha := 0.5)", "['b', 'a', NULL, 'b', 'c', 'b']")

    assert [(share["category"], share["count"], share["n"]) for share in result] == [
        ("a", 1, 5),
        ("b", 3, 5),
        ("c", 1, 5),
    ]
    for share in result:
        assert_follows(share, stats.beta(0.5 + share["count"], 6 - share["count"]))


def test_dirichlet_puts_listed_categories_first_with_their_prior_counts(db):
    result = aggregate_values(db, "dirichlet_posterior(x, categories := [9, 2], prior_counts := [4, 0])", [2, 2, 1])

    assert [(share["category"], share["alpha"]) for share in result] == [(9, 5), (2, 3), (1, 2)]
    assert [share["estimate"] for share in result] == pytest.approx([0.5, 0.3, 0.2])


def test_dirichlet_with_one_category_or_none(db):
    [only] = aggregate_values(db, "dirichlet_posterior(x)", "[true, true]")
    prior = aggregate_values(db, "dirichlet_posterior(x, categories := ['a', 'b'])", "[NULL::VARCHAR]")

    assert (only["estimate"], only["lower"]) == (1, None)
    assert "list the others in categories" in only["note"]
    assert [(share["estimate"], share["note"]) for share in prior] == [(0.5, "no data: this is the prior")] * 2
    assert not aggregate_values(db, "dirichlet_posterior(x)", "[NULL::VARCHAR]")


def test_two_stars_are_a_beta(any_db):
    result = aggregate_values(any_db, "rating_posterior(x, max_stars := 2)", "[1, 2, 2, NULL, 2]")

    assert_follows(result, stats.beta(4, 2, loc=1))
    assert result["n"] == 4


@pytest.mark.parametrize("counts", [[0, 0, 0, 0, 2], [5, 0, 0, 30, 60], [40, 0, 0, 0, 45], [0, 0, 0, 50, 0]], ids=str)
@pytest.mark.slow
def test_rating_follows_draws_from_the_dirichlet(db, counts):
    result = fetch_scalar(db, f"SELECT rating_posterior(s, weight := {counts}[s]) FROM range(1, 6) AS t(s)")

    distribution, stars = stats.dirichlet(np.add(counts, 1)), np.arange(1, 6)
    draws = distribution.rvs(100_000, random_state=0) @ stars
    assert (result["estimate"], result["sd"]) == pytest.approx(
        (distribution.mean() @ stars, (stars @ distribution.cov() @ stars) ** 0.5)
    )
    assert np.mean((result["lower"] < draws) & (draws < result["upper"])) == pytest.approx(0.95, abs=0.006)


def test_rating_prior_counts_are_earlier_ratings(db):
    with_prior = aggregate_values(db, "rating_posterior(x, prior_counts := [1, 0, 0, 2, 0])", [5])

    assert with_prior == pytest.approx(aggregate_values(db, "rating_posterior(x)", [1, 4, 4, 5]) | {"n": 1})


EDGE_CASES = """
    WITH samples(g, xs) AS (VALUES
        ('empty', [NULL]), ('equal', [0.1 * 30, 3, 3]), ('fine', [1, 2, 5, 2]), ('fraction', [1.5, 2, 3]),
        ('huge', [1, 1e200]), ('infinite', [1, 'inf'::DOUBLE]), ('nan', [1, 'nan'::DOUBLE]), ('negative', [-1, 2, 3]),
        ('one', [2]), ('two', [1, 2])
    )
    SELECT g, p.estimate, p.sd, p.lower, p.upper, p.note
    FROM (SELECT g, {}(x) AS p FROM (SELECT g, unnest(xs) AS x FROM samples) GROUP BY g) ORDER BY g"""


@pytest.mark.parametrize("old", [False, True], ids=["python", "duckdb1.5"])
@pytest.mark.parametrize(
    ("function", "null_groups"),
    [
        ("poisson_posterior", ["empty", "fraction", "huge", "infinite", "nan", "negative"]),
        ("normal_posterior", ["empty", "equal", "huge", "infinite", "nan", "one"]),
        ("rating_posterior", ["fraction", "huge", "infinite", "nan", "negative"]),
    ],
)
@pytest.mark.slow
def test_a_group_without_a_posterior_gets_nulls_and_a_note(db, installed_file, function, null_groups, old):
    query = EDGE_CASES.format(function)
    result = fetch_shell_rows(installed_file, query, old=True) if old else fetch_rows(db, query)

    assert [row["g"] for row in result if row["lower"] is None] == null_groups
    assert all(row["note"] for row in result if row["sd"] is None)
    assert all(math.isfinite(row[name] or 0) for row in result for name in ("estimate", "sd", "lower", "upper"))


def test_posteriors_work_in_having(db):
    query = """SELECT species FROM penguins GROUP BY species
               HAVING normal_posterior(body_mass_g).lower > 4000 AND poisson_posterior(body_mass_g).lower > 4000
                   AND rating_posterior(3).n > 0 AND dirichlet_posterior(island)[1].count > 0"""

    assert fetch_scalar(db, query) == "Gentoo"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("poisson_posterior(1, prior_shape := 0)", "prior_shape must be a positive number"),
        ("poisson_posterior(1, prior_rate := -1)", "prior_rate must be finite and not negative; got -1"),
        ("poisson_posterior(1, level := 90)", "level must be between 0 and 1; got 90"),
        ("normal_posterior(1, prior_mean := 3)", "a prior needs all of prior_mean, prior_n"),
        ("normal_posterior(1, prior_mean := 3, prior_n := 5, prior_sd := -1)", r"a prior needs all.*\[3, 5, -1\]"),
        ("normal_posterior(1, level := 0)", "level must be between 0 and 1"),
        ("dirichlet_posterior(1, categories := [1, 1])", "categories must name each category once"),
        ("dirichlet_posterior(1, prior_counts := [1])", "prior_counts must list a count.*each of the 0 categories"),
        ("dirichlet_posterior(range) FROM range(10001)", "a group may have at most 10,000 categories; got 10001"),
        ("rating_posterior(1, max_stars := 1)", "max_stars must be (an integer|an integer) from 2 to 1,000; got 1"),
        ("rating_posterior(1, prior_counts := [1, 2, 3, 4, -5])", "prior_counts must list.*each of the 5 stars"),
    ],
)
def test_invalid_arguments_are_rejected(db, call, message):
    with pytest.raises(duckdb.Error, match=f"{call.split('(')[0]}: {message}"):
        fetch_scalar(db, f"SELECT {call}")


@pytest.mark.parametrize(
    "query",
    [
        "SELECT grid_summary(value, binomial_pmf(13, 100, value)) FROM param_grid(0, 1, 0.01)",
        "SELECT beta_prob_greater(121, 881, 101, 901)",
        "SELECT dirichlet_posterior(i % 3) FROM range(10) r(i)",
    ],
)
@pytest.mark.slow
def test_a_users_default_order_changes_nothing(installed_file, query):
    expected = fetch_shell_rows(installed_file, query)

    assert fetch_shell_rows(installed_file, f"SET default_order = 'DESC'; {query}") == expected


def test_the_default_prior_of_many_categories_does_not_outweigh_the_data(any_db):
    shares = fetch_scalar(any_db, "SELECT dirichlet_posterior(greatest(i, 999)) FROM range(2000) AS t(i)")

    assert shares[0]["lower"] < 0.5 < shares[0]["upper"]
    assert shares[0]["estimate"] == pytest.approx((1000 + 5 / 1001) / 2005)
    assert sum(share["estimate"] for share in shares) == pytest.approx(1)
    assert shares[1]["upper"] == pytest.approx(stats.beta.ppf(0.975, 1.5, 2004), rel=1e-4)


def test_the_default_prior_of_a_long_scale_does_not_outweigh_the_data(any_db):
    result = fetch_scalar(any_db, "SELECT rating_posterior(80 + i % 21, max_stars := 100) FROM range(210) AS t(i)")

    assert result["estimate"] == pytest.approx((210 * 90 + 5 * 50.5) / 215)
    assert result["lower"] < 90 < result["upper"]


def assert_window_matches_groups(con, call):
    source = "WITH t AS (SELECT i, CASE WHEN i % 7 > 0 THEN 1 + i * i % 5 END AS x FROM range(60) AS r(i))"

    windowed = fetch_rows(con, f"{source} SELECT {call} OVER (ORDER BY i ROWS 39 PRECEDING) AS p FROM t ORDER BY i")

    grouped = fetch_rows(
        con,
        f"{source} SELECT {call} AS p FROM range(60) AS r(j) JOIN t ON j - i BETWEEN 0 AND 39 GROUP BY j ORDER BY j",
    )
    assert windowed == approx_nested(grouped, rel=1e-9)


@pytest.mark.parametrize(
    "call",
    [
        "beta_posterior(x, 5, level := 0.9)",
        "poisson_posterior(x * x, 2)",
        "normal_posterior(x + 1e6)",
        "rating_posterior(x)",
    ],
)
def test_a_window_gives_the_posterior_of_its_frame(db, call):
    assert_window_matches_groups(db, call)


@pytest.mark.parametrize("call", ["beta_posterior(x > 2)", "dirichlet_posterior(x)"])
@pytest.mark.slow
def test_a_single_stored_aggregate_takes_a_window_without_python(any_db, call):
    assert_window_matches_groups(any_db, call)


def test_a_window_over_daily_totals_gives_a_running_posterior(db):
    query = """SELECT (beta_posterior(sum(k), sum(n)) OVER (ORDER BY day)).alpha
               FROM (VALUES (1, 275, 1000), (2, 150, 500)) AS t(day, k, n) GROUP BY day ORDER BY day"""

    assert db.execute(query).fetchall() == [(276,), (426,)]

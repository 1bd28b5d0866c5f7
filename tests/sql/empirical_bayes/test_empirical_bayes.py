import csv

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from scipy import optimize, special, stats

from support import REFERENCE, fetch_rows, fetch_scalar, get_extra_data

pytestmark = pytest.mark.slow

ADDED_COLUMNS = [
    "raw_estimate", "estimate", "lower", "upper", "alpha", "beta", "prior_alpha", "prior_beta",
    "prob_above", "q_value", "note",
]  # fmt: skip


def simulate_items(items, alpha, beta, typical_trials, seed=0):
    rng = np.random.default_rng(seed)
    n = np.ceil(rng.lognormal(np.log(typical_trials), 1, items)).astype(int)
    return rng.binomial(n, rng.beta(alpha, beta, items)), n


def run_shrink(db, options="", **columns):
    db.register("items", pa.table({"id": np.arange(len(columns["k"]))} | columns))
    result = db.sql(f"FROM eb_shrink('items', 'k', 'n'{options}) ORDER BY id").to_arrow_table()
    return result.to_pydict()


def maximize_likelihood(log_likelihood, start):
    options = {"xatol": 1e-8, "fatol": 1e-10, "maxfev": 5000}
    return optimize.minimize(lambda p: -log_likelihood(p), start, method="Nelder-Mead", options=options).x


def integrate_posteriors(k, n):
    """Return the Beta with each item's moments under the hierarchical model, integrated on a grid."""
    k, n = np.asarray(k), np.asarray(n)
    mean, strength = special.expit(np.linspace(-12, 4, 250))[:, None, None], np.exp(np.linspace(-7, 16, 70))[:, None]
    a, b = mean * strength, (1 - mean) * strength
    log_likelihood = (special.betaln(a + k, b + n - k) - special.betaln(a, b)).sum(axis=2, keepdims=True)
    weight = np.exp(log_likelihood - log_likelihood.max()) * mean * (1 - mean) * strength / (strength + 1) ** 1.5
    rate = (a + k) / (strength + n)
    first, second = (
        (weight * moment).sum(axis=(0, 1)) / weight.sum() for moment in (rate, rate * (a + k + 1) / (strength + n + 1))
    )
    size = first * (1 - first) / (second - first**2) - 1
    return stats.beta(first * size, (1 - first) * size)


@pytest.mark.parametrize(
    "reference", list(csv.DictReader((REFERENCE / "betabinom_batting.csv").read_text().splitlines()))
)
def test_the_batting_prior_matches_r(db, reference):
    path = get_extra_data("career_batting.csv")

    fit = fetch_scalar(
        db, f"SELECT beta_prior_fit(H, AB) FROM read_csv(?) WHERE AB >= {reference['min_ab']}", [str(path)]
    )

    assert (fit["alpha"], fit["beta"]) == pytest.approx((float(reference["alpha"]), float(reference["beta"])), abs=1e-6)
    assert fit["n"] == int(reference["players"])
    assert "does not fit" in fit["note"]  # pitchers are a second population


@pytest.mark.parametrize(
    ("alpha", "beta", "trials"), [(20, 60, 100), (0.2, 0.3, 5), (0.5, 5000, 1e4), (900, 3, 1e3), (2, 1e6, 1e7)]
)
def test_the_fit_maximizes_scipys_likelihood(db, alpha, beta, trials):
    k, n = simulate_items(300, alpha, beta, trials)
    db.register("items", pa.table({"k": k, "n": n}))

    fit = fetch_scalar(db, "SELECT beta_prior_fit(k, n) FROM items")

    best = maximize_likelihood(lambda p: stats.betabinom.logpmf(k, n, *np.exp(p)).sum(), np.log([alpha, beta]))
    assert (fit["alpha"], fit["beta"]) == pytest.approx(np.exp(best), rel=1e-5 if trials < 1e7 else 1e-3)


def test_each_item_gets_its_posterior_and_q_value(db):
    k, n = simulate_items(400, 4, 12, 8)  # so few trials that many items tie

    result = run_shrink(db, ", threshold := 0.3", k=k, n=n)

    prior = fetch_scalar(db, "SELECT beta_prior_fit(k, n) FROM items")
    posterior = stats.beta(prior["alpha"] + k, prior["beta"] + (n - k))
    below = 1 - np.array(result["prob_above"])
    assert list(result) == ["id", "k", "n", *ADDED_COLUMNS]
    assert result["raw_estimate"] == pytest.approx(k / n)
    assert result["estimate"] == pytest.approx(posterior.mean())
    assert np.array([result["alpha"], result["beta"]]) == pytest.approx(np.array(posterior.args))
    assert result["q_value"] == pytest.approx([below[below <= value].mean() for value in below])


@pytest.mark.parametrize(
    ("k", "n"),
    [
        simulate_items(5, 8, 24, 100),
        simulate_items(40, 4, 12, 8),
        ([9, 10, 11, 10, 0], [100] * 4 + [0]),
        simulate_items(25, 1, 300, 500),
    ],
    ids=["five", "forty", "pooled", "rare"],
)
def test_intervals_and_probabilities_average_over_the_plausible_priors(db, k, n):
    posterior = integrate_posteriors(k, n)
    threshold = np.median(posterior.mean())

    result = run_shrink(db, f", threshold := {threshold}, level := 0.9", k=k, n=n)

    # Laplace's method approximates one of the two integrals.
    is_zero = np.equal(result["lower"], 0)
    assert not np.any(k, where=is_zero)
    assert posterior.cdf(result["lower"])[~is_zero] == pytest.approx(0.05, abs=0.015)
    is_one = np.equal(result["upper"], 1)
    assert np.equal(k, n).all(where=is_one)
    assert posterior.sf(result["upper"])[~is_one] == pytest.approx(0.05, abs=0.015)
    assert result["prob_above"] == pytest.approx(posterior.sf(threshold), abs=0.03)


def test_with_many_items_the_fitted_prior_has_negligible_uncertainty(db):
    k, n = simulate_items(20_000, 8, 24, 100)

    result = run_shrink(db, ", threshold := 0.3", k=k, n=n)

    posterior = stats.beta(result["alpha"], result["beta"])
    assert np.array([result["lower"], result["upper"]]) == pytest.approx(np.array(posterior.interval(0.95)), abs=2e-4)
    assert result["prob_above"] == pytest.approx(posterior.sf(0.3), abs=1e-3)


def test_a_huge_item_with_no_successes_does_not_narrow_the_interval_of_a_tiny_one(db):
    result = run_shrink(db, k=[0, 0], n=[1_000_000, 2])

    assert result["upper"][0] < 1e-5 and result["upper"][1] > 0.1


def test_covariates_move_the_priors_mean(db):
    rng = np.random.default_rng(1)
    x, flag = rng.normal(size=500), rng.random(500) < 0.3
    mean = special.expit(-1 + 0.5 * x - flag)
    k, n = simulate_items(500, 30 * mean, 30 * (1 - mean), 50)

    # Shifted, constant and collinear covariates must change nothing.
    result = run_shrink(
        db,
        ", covariates := ['x', 'flag', 'c', 'twice']",
        k=k,
        n=n,
        x=1e6 + 100 * x,
        flag=flag,
        c=0 * x + 0.1,
        twice=2.0 * flag,
    )

    def compute_shapes(p):
        log_odds = p[0] + p[1] * x + p[2] * flag
        return np.exp(p[3]) * special.expit([log_odds, -log_odds])

    best = maximize_likelihood(lambda p: stats.betabinom.logpmf(k, n, *compute_shapes(p)).sum(), [-1, 0.5, -1, 3])
    assert np.array([result["prior_alpha"], result["prior_beta"]]) == pytest.approx(compute_shapes(best), rel=1e-5)
    plain = run_shrink(db, ", covariates := ['x', 'flag']", k=k, n=n, x=x, flag=flag)
    assert result["lower"] == pytest.approx(plain["lower"], rel=1e-5)
    assert set(result["q_value"]) == set(result["prob_above"]) == set(result["note"]) == {None}


def test_groups_are_fitted_as_if_alone(db):
    samples = [simulate_items(40, 2, 5, 30), simulate_items(7, 1e6, 1e6, 30, seed=3), simulate_items(90, 9, 1, 300)]
    k, n = np.concatenate(samples, axis=1)
    groups = ["a"] * 40 + [None] * 7 + ["c"] * 90

    together = run_shrink(db, ", group_by := ['g'], threshold := 0.5", k=k, n=n, g=groups)

    alone = [run_shrink(db, ", threshold := 0.5", k=k[::-1], n=n[::-1]) for k, n in samples]
    for name in ("estimate", "q_value"):
        assert together[name] == pytest.approx([value for part in alone for value in part[name][::-1]], rel=1e-9)


def test_items_with_only_binomial_variation_are_pooled(db):
    result = run_shrink(db, k=[9, 10, 11, 10], n=[100] * 4)

    assert result["estimate"] == pytest.approx([0.1] * 4)
    # Four items cannot show that their rates are equal: wider than the pool's interval, narrower than the item's own.
    assert stats.beta(11, 91).ppf(0.975) > result["upper"][1] > stats.beta(40, 360).ppf(0.975)
    assert "pooled" in result["note"][0]
    assert fetch_scalar(db, "SELECT beta_prior_fit(k, n) FROM items") == pytest.approx(
        {"alpha": 40, "beta": 360, "n": 4, "note": result["note"][0]}
    )


def test_no_successes_at_all_are_pooled_under_a_uniform_prior(db):
    result = run_shrink(db, k=[0, 0], n=[3, 5])

    assert result["estimate"] == pytest.approx([0.1, 0.1])
    assert "same outcome" in result["note"][0]


@pytest.mark.parametrize(
    ("k", "n", "x", "note"),
    [
        ([3], [9], None, "needs more items"),
        ([0, 0], [0, 0], None, "needs more items"),
        ([0, 1, 1], [1, 1, 1], None, "no item has both a success and a failure"),
        ([0, 0, 0, 1, 8, 4], [9] * 6, [1, 1, 1, 0, 0, 0], "the covariates separate items with no successes"),
    ],
)
def test_a_group_with_no_prior_gets_nulls_and_a_note(db, k, n, x, note):
    result = run_shrink(db, ", covariates := ['x']", k=k, n=n, x=x) if x else run_shrink(db, k=k, n=n)

    assert set(result["estimate"]) == set(result["lower"]) == {None}
    assert note in result["note"][0]


def test_bad_rows_are_kept_noted_and_left_out_of_the_fit(db):
    k, n = (values.tolist() for values in simulate_items(50, 2, 5, 30))
    clean = run_shrink(db, ", threshold := 0.3", k=k, n=n)

    result = run_shrink(db, ", threshold := 0.3", k=[*k, 5, None, float("nan"), -1], n=[*n, 3, 4, 4, 4])

    assert result["q_value"] == pytest.approx(clean["q_value"] + [None] * 4)
    assert result["raw_estimate"][50:] == result["estimate"][50:] == [None] * 4
    assert all(result["note"][50:])
    assert fetch_scalar(db, "SELECT beta_prior_fit(k, n) FROM items")["alpha"] is None


def test_a_row_with_a_null_covariate_is_noted_and_left_out(db):
    k, n = (values.tolist() for values in simulate_items(30, 2, 5, 30))
    clean = run_shrink(db, ", covariates := ['x']", k=k, n=n, x=list(range(30)))

    result = run_shrink(db, ", covariates := ['x']", k=[*k, 1], n=[*n, 2], x=[*range(30), None])

    assert result["upper"] == pytest.approx([*clean["upper"], None])
    assert result["note"][-1] == "a covariate is NULL or infinite"


def test_an_item_with_no_trials_gets_the_prior(db):
    result = run_shrink(db, k=[0, 1, 9, 5], n=[0, 10, 10, 10])

    assert (result["alpha"][0], result["raw_estimate"][0]) == (result["prior_alpha"][1], None)
    assert result["note"] == ["no data: this is the prior", None, None, None]


def test_the_prior_is_a_window_function(db):
    k, n = simulate_items(30, 2, 5, 30)
    db.register("items", pa.table({"id": np.arange(30), "k": k, "n": n}))

    fits = db.execute(
        "SELECT beta_prior_fit(k, n) OVER (ORDER BY id ROWS 9 PRECEDING) FROM items ORDER BY id"
    ).fetchall()

    assert fits[19][0] == pytest.approx(fetch_scalar(db, "SELECT beta_prior_fit(k, n) FROM items WHERE id // 10 = 1"))


def test_empty_sources(db):
    db.execute("CREATE TABLE nothing (k INT, n INT)")

    assert fetch_rows(db, "FROM eb_shrink('nothing', 'k', 'n')") == []
    assert fetch_scalar(db, "SELECT beta_prior_fit(k, n) FROM nothing")["alpha"] is None


def test_columns_may_be_named_like_arguments_or_results(db):
    result = fetch_rows(
        db,
        """WITH source("a.""b';", level, threshold, estimate) AS (SELECT i % 7, 9, i % 2, i FROM range(20) AS t(i))
           FROM eb_shrink('source', 'a."b'';', 'LEVEL', covariates := ['threshold'], prefix := 'eb_')""",
    )

    assert sorted(row["estimate"] for row in result) == list(range(20))
    assert all(row["eb_raw_estimate"] == row["a.\"b';"] / 9 and row["eb_q_value"] is None for row in result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("threshold := 30", "eb_shrink: threshold must be between 0 and 1; got 30"),
        ("level := 95", "eb_shrink: level must be between 0 and 1"),
        ("covariates := 'year'", "eb_shrink: covariates must be a list"),
        ("covariates := ['model']", "eb_shrink: covariates must be numbers or booleans; got another type in model"),
        ("covariates := ['yaer']", '(?s)"yaer" not found.*"year"'),
    ],
)
def test_impossible_arguments_are_rejected(db, options, message):
    with pytest.raises(duckdb.Error, match=message):
        fetch_rows(db, f"FROM eb_shrink('planes', 'engines', 'seats', {options})")


def simulate_two_populations(item_count, main_rate, other_rate, period):
    rng = np.random.default_rng(0)
    truth = np.where(np.arange(item_count) % period == 0, other_rate, main_rate)
    n = rng.integers(10, 210, item_count)
    return truth, rng.binomial(n, truth), n


@pytest.mark.parametrize("item_count", [2000, 30_000])
def test_a_second_population_causes_no_false_discoveries(db, item_count):
    truth, k, n = simulate_two_populations(item_count, 0.9, 0.2, 20)

    result = run_shrink(db, ", threshold := 0.91", k=k, n=n)

    assert min(result["q_value"]) > 0.5
    assert np.mean((result["lower"] <= truth) & (truth <= result["upper"])) > 0.95
    assert np.median(np.abs(result["estimate"] - truth)) < 0.002
    assert "mixture" in result["note"][0]
    prior = fetch_scalar(db, "SELECT beta_prior_fit(k, n) FROM items")
    assert (result["prior_alpha"][0], result["prior_beta"][0]) == pytest.approx((prior["alpha"], prior["beta"]))
    assert "does not fit" in prior["note"]


@pytest.mark.parametrize("rate", [0, 1])
def test_intervals_contain_a_rate_of_exactly_zero_or_one(db, rate):
    truth, k, n = simulate_two_populations(600, np.random.default_rng(1).beta(20, 20, 600), rate, 3)

    result = run_shrink(db, k=k, n=n)

    is_covered = (result["lower"] <= truth) & (truth <= result["upper"])
    assert is_covered[::3].all() and is_covered.mean() > 0.94


def test_mixture_posteriors_match_those_under_the_true_prior(db):
    rng = np.random.default_rng(0)
    shapes, proportions = np.array([[10, 60], [30, 30]]), np.array([[0.7], [0.3]])
    n = rng.integers(5, 100, 5000)
    k = rng.binomial(n, rng.beta(*shapes[(rng.random(5000) < 0.3).astype(int)].T))

    result = run_shrink(db, ", threshold := 0.3", k=k, n=n)

    weights = proportions * stats.betabinom.pmf(k, n, shapes[:, :1], shapes[:, 1:])
    components = stats.beta(shapes[:, :1] + k, shapes[:, 1:] + n - k)

    def average(values):
        return np.average(values, axis=0, weights=weights)

    assert result["estimate"] == pytest.approx(average(components.mean()), abs=0.015)
    assert result["prob_above"] == pytest.approx(average(components.sf(0.3)), abs=0.05)
    assert np.mean(average(components.cdf(result["lower"]))) == pytest.approx(0.025, abs=0.006)
    assert np.mean(average(components.sf(result["upper"]))) == pytest.approx(0.025, abs=0.006)


def test_mixtures_of_groups_are_fitted_as_if_alone(db):
    samples = [simulate_two_populations(*arguments)[1:] for arguments in [(60, 0.9, 0.2, 10), (90, 0.3, 0, 3)]]
    samples.append(simulate_items(30, 2, 5, 30))
    k, n = np.concatenate(samples, axis=1)

    together = run_shrink(db, ", group_by := ['g'], threshold := 0.5", k=k, n=n, g=np.repeat([0, 1, 2], [60, 90, 30]))

    alone = [run_shrink(db, ", threshold := 0.5", k=k[::-1], n=n[::-1]) for k, n in samples]
    for name in ("estimate", "lower", "upper", "prob_above"):
        assert together[name] == pytest.approx([value for part in alone for value in part[name][::-1]], abs=1e-7)


def test_an_item_with_an_extreme_covariate_does_not_affect_the_others(db):
    k, n = (values.tolist() for values in simulate_items(30, 2, 5, 30))
    expected = run_shrink(db, ", covariates := ['x']", k=k, n=n, x=k)

    result = run_shrink(db, ", covariates := ['x']", k=[*k, 0], n=[*n, 0], x=[*k, -1e9])

    assert result["upper"] == pytest.approx([*expected["upper"], None])
    assert result["note"][-1] is not None

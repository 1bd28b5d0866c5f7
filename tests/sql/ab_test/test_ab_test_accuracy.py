"""ab_test and beta_prob_greater against integrals of SciPy's distributions, which share no code or grid with them."""

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from scipy import special, stats

from support import approx_nested, fetch_rows, fetch_scalar, fetch_shell_rows

pytestmark = pytest.mark.slow

PROBABILITIES = special.expit(np.linspace(-28, 28, 57))
POINTS, WEIGHTS = np.polynomial.legendre.leggauss(6)


def compute_expectation(distribution, function, breakpoints):
    """E[function(X)] as an integral over X's quantiles, cut at each of the breakpoints."""
    edges = np.unique(np.concatenate([PROBABILITIES, distribution.cdf(breakpoints)]).clip(*PROBABILITIES[[0, -1]]))
    half = np.diff(edges)[:, None] / 2
    return (half * WEIGHTS * function(distribution.ppf(edges[:-1, None] + half * (1 + POINTS)))).sum()


def compute_ranking(distributions, lower_is_better=False):
    """Each distribution's probability of being the best, and its expected loss."""
    breakpoints = np.concatenate([distribution.ppf(PROBABILITIES) for distribution in distributions])
    probabilities, best = [], 0
    for distribution in distributions:

        def compute_prob_best(x, distribution=distribution):
            return np.prod(
                [
                    other.sf(x) if lower_is_better else other.cdf(x)
                    for other in distributions
                    if other is not distribution
                ],
                0,
            )

        probabilities.append(compute_expectation(distribution, compute_prob_best, breakpoints))
        best += compute_expectation(
            distribution, lambda x, compute_prob_best=compute_prob_best: x * compute_prob_best(x), breakpoints
        )
    return probabilities, [abs(best - distribution.mean()) for distribution in distributions]


def compute_ratio_cdf(arm, control, ratio):
    breakpoints = np.append(arm.ppf(PROBABILITIES) / ratio, 0)
    return compute_expectation(control, lambda x: np.where(x < 0, arm.sf(ratio * x), arm.cdf(ratio * x)), breakpoints)


def compute_difference_cdf(arm, control, difference):
    return compute_expectation(control, lambda x: arm.cdf(x + difference), arm.ppf(PROBABILITIES) - difference)


def assert_agrees(result, distributions, lower_is_better=False):
    """The first arm is the control. Interval ends are judged by the probability below them."""
    probabilities, losses = compute_ranking(distributions, lower_is_better)
    control = distributions[0]
    widest = max(distribution.ppf(0.975) - distribution.ppf(0.025) for distribution in distributions)
    assert [row["prob_best"] for row in result] == pytest.approx(probabilities, abs=1e-6)
    assert [row["expected_loss"] for row in result] == pytest.approx(losses, abs=1e-6 * widest)
    for row, distribution in zip(result, distributions, strict=True):
        assert distribution.cdf([row["lower"], row["upper"]]) == pytest.approx([0.025, 0.975], abs=1e-7)
    for row, distribution in zip(result[1:], distributions[1:], strict=True):
        assert row["prob_beats_control"] == pytest.approx(
            compute_ranking([distribution, control], lower_is_better)[0][0], abs=1e-6
        )
        cdfs = [
            compute_ratio_cdf(distribution, control, 1 + np.sign(control.mean()) * row[end])
            for end in ("lift_lower", "lift_upper")
        ]
        assert sorted(cdfs) == pytest.approx([0.025, 0.975], abs=1e-6)
        cdfs = [compute_difference_cdf(distribution, control, row[end]) for end in ("diff_lower", "diff_upper")]
        assert cdfs == pytest.approx([0.025, 0.975], abs=1e-6)
        if distribution.dist.name != "beta":  # SciPy's is inaccurate for large shapes
            assert row["sd"] == pytest.approx(distribution.std())


@pytest.fixture
def run_query(db, stored_db):
    """Run a query of one segment with the kernel, and require the same result from the stored form."""

    def run(query, users=None):
        for con in (db, stored_db) if users else ():
            con.register("users", users)
        result = fetch_rows(db, query)
        assert fetch_rows(stored_db, query) == approx_nested(result, rel=1e-7, abs=1e-9)
        return result

    return run


def build_totals_query(totals, options=""):
    values = ", ".join(f"({arm}, {k}, {n})" for arm, (k, n) in enumerate(totals))
    return f"""WITH totals(arm, k, n) AS (VALUES {values}), segment AS (SELECT *, 0 AS g FROM totals)
               FROM ab_test('segment', 'arm', 'k', trials := 'n', control := 0, group_by := ['g']{options})"""


def compare_samples(run_query, samples, options):
    arms = np.repeat(np.arange(len(samples)), [len(sample) for sample in samples])
    users = pa.table({"arm": arms, "y": np.concatenate(samples), "g": 0 * arms})
    return run_query(f"FROM ab_test('users', 'arm', 'y', control := 0, group_by := ['g'], {options})", users)


TOTALS = [
    [(100, 1000), (120, 1000), (95, 1000)],
    [(300, 1000), (0, 1)],
    [(0, 1), (300, 1000), (1, 1)],
    [(0, 50), (0, 5000), (2, 40)],
    [(50, 50), (999, 1000), (7, 7)],
    [(980, 1000), (9850, 10000), (490, 500)],
    [(10, 1000), (9, 700), (2000, 100000)],
    [(5_000_000, 100_000_000), (5_003_000, 100_000_000)],
    [(3, 1_000_000_000), (11, 2_000_000_000)],
]


@pytest.mark.parametrize("totals", TOTALS, ids=str)
@pytest.mark.parametrize("prior", [1, 0.5])
def test_rates(run_query, totals, prior):
    result = run_query(build_totals_query(totals, f", prior_alpha := {prior}, prior_beta := {prior}"))

    assert_agrees(result, [stats.beta(prior + k, prior + n - k) for k, n in totals])


@pytest.mark.parametrize("totals", [TOTALS[0], TOTALS[3], TOTALS[7], [(700, 12.5), (40, 0.5)]], ids=str)
def test_counts(run_query, totals):
    result = run_query(build_totals_query(totals, ", model := 'count', prior_shape := 0.5, prior_rate := 0.25"))

    assert_agrees(result, [stats.gamma(0.5 + k, scale=1 / (0.25 + n)) for k, n in totals])


def test_lower_is_better(run_query):
    result = run_query(build_totals_query(TOTALS[6], ", lower_is_better := true, prior_alpha := 1"))

    assert_agrees(result, [stats.beta(1 + k, 1 + n - k) for k, n in TOTALS[6]], lower_is_better=True)


@pytest.mark.parametrize(
    "arms",  # (mean, rows), with a standard deviation of 1
    [
        [(10, 200), (10.1, 300), (9.9, 50)],
        [(5, 4), (6, 5), (5, 500)],
        [(-3, 30), (-2.8, 30), (0.1, 8)],
        [(1, 20), (0, 90)],
    ],
    ids=str,
)
def test_means(run_query, arms):
    rng = np.random.default_rng(0)
    samples = [rng.normal(mean, 1, n) for mean, n in arms]

    result = compare_samples(run_query, samples, "model := 'mean'")

    assert_agrees(result, [stats.t(len(x) - 1, x.mean(), stats.sem(x)) for x in samples])


@pytest.mark.parametrize("orders", [(200, 230), (4, 60), (30, 1)], ids=str)
def test_revenue(run_query, orders):
    rng = np.random.default_rng(0)
    samples = [rng.lognormal(3, 1, k) for k in orders]
    users = 2000

    padded = [np.pad(x, (0, users - len(x))) for x in samples]
    result = compare_samples(run_query, padded, "model := 'revenue', prior_alpha := 1")

    # The posterior as docs/methods/ab-tests.md states it.
    max_ratio, weight = max(x.max() / x.mean() for x in samples), min(60 / sum(orders), 1) ** 2
    distributions = []
    for x in samples:
        conversion = stats.beta(1 + len(x), 1 + users - len(x))
        a = conversion.mean() ** 2 / conversion.var()
        largest = (1 - weight) * max_ratio + weight * 1.5 * np.clip(
            max(map(max, samples)) / x.mean(), max_ratio, 3 * max_ratio
        )
        b = 2 + len(x) ** 2 / (((x / x.mean() - 1) ** 2).sum() + largest**2)
        distributions.append(stats.betaprime(a, b, scale=conversion.mean() * x.mean() * b / a))
    assert_agrees(result, distributions)


@pytest.mark.parametrize("arms", [4, 12, 1000])
def test_many_arms(run_query, arms):
    result = run_query(build_totals_query([(130, 1000)] + [(100, 1000)] * (arms - 1), ", prior_alpha := 1"))

    leader, other = stats.beta(131, 871), stats.beta(101, 901)
    probability = compute_expectation(leader, lambda x: other.cdf(x) ** (arms - 1), other.ppf(PROBABILITIES))
    expected = [probability] + [(1 - probability) / (arms - 1)] * (arms - 1)
    assert [row["prob_best"] for row in result] == pytest.approx(expected, abs=1e-6)


def test_lift_of_counts_follows_the_f_distribution_at_any_level(run_query):
    [_, arm] = run_query(
        build_totals_query([(20, 100), (45, 150)], ", model := 'count', prior_shape := 1, level := 0.999")
    )

    expected = stats.f(2 * 46, 2 * 21).ppf([0.0005, 0.9995]) * (46 / 150) / (21 / 100) - 1
    assert [arm["lift_lower"], arm["lift_upper"]] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("shape", [0.01, 0.001])
def test_a_vague_prior_with_no_events(run_query, shape):
    [_, arm] = run_query(build_totals_query([(0, 10), (0, 5)], f", model := 'count', prior_shape := {shape}"))

    # Gamma(a) / Gamma(b) has the odds of Beta(a, b), and weighting a Gamma by its value adds 1 to its shape.
    def compute_prob_greater(a, b):
        return stats.beta(a, b).sf(1 / 3)

    loss = shape / 10 * (1 - compute_prob_greater(shape, shape + 1)) - shape / 5 * (
        1 - compute_prob_greater(shape + 1, shape)
    )
    assert (arm["prob_beats_control"], arm["prob_best"]) == pytest.approx(
        [compute_prob_greater(shape, shape)] * 2, abs=1e-6
    )
    assert arm["expected_loss"] == pytest.approx(loss, rel=1e-4)


@pytest.mark.parametrize("lower_is_better", [False, True])
def test_many_arms_far_apart(run_query, lower_is_better):
    totals = [(100_000 + 300 * abs(i - 150) * (i % 2 * 2 - 1), 1_000_000) for i in range(300)]
    totals[0] = (100_100, 1_000_000)

    result = run_query(build_totals_query(totals, f", lower_is_better := {lower_is_better}, prior_alpha := 1"))

    distributions = [stats.beta(1 + k, 1 + n - k) for k, n in totals]
    leaders = np.argsort([k if lower_is_better else -k for k, _ in totals])[:7]
    probabilities, _ = compute_ranking([distributions[i] for i in leaders], lower_is_better)
    assert [result[i]["prob_best"] for i in leaders] == pytest.approx(probabilities, abs=1e-6)
    for i in (1, 2, 149, 152):
        probability = compute_ranking([distributions[i], distributions[0]], lower_is_better)[0][0]
        assert result[i]["prob_beats_control"] == pytest.approx(probability, abs=1e-6)


def test_duckdb_15_agrees_on_rates_near_one(installed_file):
    result = fetch_shell_rows(installed_file, build_totals_query(TOTALS[4], ", prior_alpha := 1"), old=True)

    assert_agrees(result, [stats.beta(1 + k, 1 + n - k) for k, n in TOTALS[4]])


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ((5_003_001, 94_997_001, 5_000_001, 95_000_001), 0.83477),
        ((1, 2, 301, 701), 0.48965),
        ((0.5, 1.5, 300.5, 700.5), 0.33930),
    ],
)
def test_known_probabilities(any_db, shapes, expected):
    assert fetch_scalar(any_db, f"SELECT beta_prob_greater{shapes}") == pytest.approx(expected, abs=5e-6)


def test_beta_prob_greater_matches_the_finite_sum_from_tiny_shapes_to_large(any_db):
    # For an integer alpha1 the probability is a sum of alpha1 beta functions.
    rng = np.random.default_rng(0)
    a1, (b1, a2, b2) = rng.integers(1, 40, 400), 10 ** rng.uniform(-2, 4, (3, 400))
    any_db.register("shapes", pa.table({"a1": a1, "b1": b1, "a2": a2, "b2": b2}))

    result = any_db.execute(
        "SELECT beta_prob_greater(a1, b1, a2, b2), 1 - beta_prob_greater(a2, b2, a1, b1) FROM shapes"
    ).fetchall()

    i = np.arange(40)[:, None]
    terms = special.betaln(a2 + i, b1 + b2) - np.log(b1 + i) - special.betaln(1 + i, b1) - special.betaln(a2, b2)
    expected = (np.exp(terms) * (i < a1)).sum(axis=0)
    assert np.array(result) == pytest.approx(np.column_stack([expected, expected]), abs=1e-6)


def test_beta_prob_greater_of_null_is_null(any_db):
    assert fetch_scalar(any_db, "SELECT beta_prob_greater(1, NULL, 2, 3)") is None


def test_beta_prob_greater_rejects_an_invalid_shape(db):
    with pytest.raises(duckdb.Error, match=r"beta_prob_greater: alpha2 must be a positive number.*got 0"):
        fetch_scalar(db, "SELECT beta_prob_greater(1, 1, 0, 1)")

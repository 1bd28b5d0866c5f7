"""With the truth drawn from the prior, 95% intervals contain it 95% of the time, and probabilities are calibrated."""

import numpy as np
import pyarrow as pa
import pytest

pytestmark = pytest.mark.slow

GROUP_COUNT = 4000
SEGMENT_COUNT = 1000  # of two arms

# Each draws the true values and then `size` observations of each, and names its prior.


def draw_rates(rng, groups, size):
    truth = rng.beta(2, 5, groups)
    return truth, rng.binomial(1, truth, (size, groups)), "prior_alpha := 2, prior_beta := 5"


def draw_counts(rng, groups, size):
    truth = rng.gamma(1.5, 1 / 2, groups)
    return truth, rng.poisson(truth, (size, groups)), "prior_shape := 1.5, prior_rate := 2"


def draw_means(rng, groups, size):
    sigma = 2 * np.sqrt(4 / rng.chisquare(4, groups))
    truth = rng.normal(30, sigma / np.sqrt(5))
    return truth, rng.normal(truth, sigma, (size, groups)), "prior_mean := 30, prior_n := 5, prior_sd := 2"


def draw_categories(rng, groups, size):
    shares = rng.dirichlet(np.ones(5), groups)
    return shares, 1 + (rng.random((size, groups, 1)) > shares.cumsum(axis=1)).sum(axis=2)


def draw_shares(rng, groups, size):
    truth, observed = draw_categories(rng, groups, size)
    return truth[:, 0], observed, "categories := [1, 2, 3, 4, 5]"


def draw_ratings(rng, groups, size):
    truth, observed = draw_categories(rng, groups, size)
    return truth @ np.arange(1, 6), observed, "prior_alpha := 1"


def register_observations(db, observed):
    size, groups = observed.shape
    db.register("observed", pa.table({"g": np.tile(np.arange(groups), size), "y": observed.ravel()}))


def fetch_columns(db, query):
    table = db.sql(query).to_arrow_table()
    return {name: table[name].to_numpy() for name in table.column_names}


def run_ab_test(db, observed, options):
    """Groups 2i and 2i + 1 are the control and the arm of segment i."""
    register_observations(db, observed)
    return fetch_columns(
        db,
        f"""WITH users AS (SELECT g // 2 AS segment, g % 2 AS arm, y FROM observed)
            FROM ab_test('users', 'arm', 'y', control := 0, group_by := ['segment'], {options})""",
    )


def assert_covers(lower, upper, truth, max_coverage=0.95):
    """To within three standard errors."""
    covered = np.mean((lower <= truth) & (truth <= upper))
    minimum, maximum = (p + z * np.sqrt(p * (1 - p) / len(lower)) for p, z in ((0.95, -3), (max_coverage, 3)))
    assert minimum < covered < maximum


@pytest.mark.parametrize(
    ("call", "draw_sample"),
    [
        ("beta_posterior(y, {})", draw_rates),
        ("poisson_posterior(y, {})", draw_counts),
        ("normal_posterior(y, {})", draw_means),
        ("dirichlet_posterior(y, {})[1]", draw_shares),
        ("rating_posterior(y, {})", draw_ratings),
    ],
)
@pytest.mark.parametrize("size", [2, 40])
def test_posteriors(db, call, draw_sample, size):
    truth, observed, prior = draw_sample(np.random.default_rng(size), GROUP_COUNT, size)
    register_observations(db, observed)

    result = fetch_columns(
        db, f"SELECT p.lower, p.upper FROM (SELECT g, {call.format(prior)} AS p FROM observed GROUP BY g) ORDER BY g"
    )

    assert_covers(result["lower"], result["upper"], truth)


def draw_revenues(rng, groups, size):
    conversion = rng.beta(20, 80, groups)
    order = rng.uniform(20, 25, groups)
    observed = rng.binomial(1, conversion, (size, groups)) * rng.exponential(order, (size, groups))
    return conversion * order, observed, "prior_alpha := 20, prior_beta := 80"


@pytest.mark.parametrize(
    ("model", "draw_sample", "size"),
    [("rate", draw_rates, 10), ("count", draw_counts, 10), ("mean", draw_means, 5), ("revenue", draw_revenues, 1000)],
)
def test_ab_test(db, model, draw_sample, size):
    truth, observed, prior = draw_sample(np.random.default_rng(0), 2 * SEGMENT_COUNT, size)

    result = run_ab_test(db, observed, f"model := '{model}', {prior}")

    assert_covers(result["lower"], result["upper"], truth)
    assert_covers(result["lift_lower"][1::2], result["lift_upper"][1::2], truth[1::2] / truth[::2] - 1)
    # The more probable arm wins as often as its probability states.
    probability, won = result["prob_beats_control"][1::2], truth[1::2] > truth[::2]
    residuals = np.sign(probability - 0.5) * (won - probability)
    assert abs(residuals.sum()) < 3 * np.sqrt((probability * (1 - probability)).sum())


ORDERS = {
    "one price": (lambda rng, shape: np.full(shape, 9.99), 9.99),
    "three prices": (lambda rng, shape: rng.choice([5, 20, 200], shape, p=[0.7, 0.25, 0.05]), 18.5),
    "lognormal": (lambda rng, shape: rng.lognormal(0, 1.5, shape), np.exp(1.5**2 / 2)),
    "pareto": (lambda rng, shape: 1 + rng.pareto(2.5, shape), 2.5 / 1.5),
}


@pytest.mark.parametrize("orders", ORDERS)
@pytest.mark.parametrize(("model", "conversion"), [("revenue", 0.1), ("mean", 0.5)])
def test_data_from_no_textbook_family(db, orders, model, conversion):
    # There is no prior to draw from, and both models allow for a tail that they have not seen: they may cover more
    # than 95%, up to 98.5%, but not less.
    rng, (draw, mean_order), shape = np.random.default_rng(0), ORDERS[orders], (1000, 1000)
    observed = (rng.random(shape) < conversion) * draw(rng, shape)

    result = run_ab_test(db, observed, f"model := '{model}'")

    assert_covers(result["lower"], result["upper"], conversion * mean_order, max_coverage=0.985)
    assert_covers(result["lift_lower"][1::2], result["lift_upper"][1::2], 0, max_coverage=0.985)


@pytest.mark.parametrize("orders", ["three prices", "lognormal"])
def test_revenue_from_thirty_orders(db, orders):
    # In 1 experiment in 20, no arm has seen the top price at all, so 95% is unattainable.
    rng, (draw, mean_order), shape = np.random.default_rng(0), ORDERS[orders], (300, 2 * SEGMENT_COUNT)

    result = run_ab_test(db, (rng.random(shape) < 0.1) * draw(rng, shape), "model := 'revenue'")

    assert 0.91 < np.mean((result["lower"] < 0.1 * mean_order) & (0.1 * mean_order < result["upper"])) < 0.985


def test_counts_of_users_who_differ(db):
    # The variance is four times the mean.
    result = run_ab_test(db, np.random.default_rng(0).negative_binomial(1, 0.25, (300, 1000)), "model := 'count'")

    assert_covers(result["lower"], result["upper"], 3)
    assert_covers(result["lift_lower"][1::2], result["lift_upper"][1::2], 0)


def test_counts_of_users_who_differ_in_exposure_too(db):
    rng = np.random.default_rng(0)
    hours = rng.lognormal(0, 1, 300_000)
    events = rng.poisson(3 * hours * rng.exponential(1, len(hours)))
    db.register("users", pa.table({"g": np.arange(len(hours)) % 1000, "events": events, "hours": hours}))

    result = fetch_columns(db, "SELECT unnest(poisson_posterior(events, hours)) FROM users GROUP BY g")

    assert_covers(result["lower"], result["upper"], 3)


@pytest.mark.parametrize("items", [4, 12])
def test_eb_shrink_covers_with_few_items(db, items):
    # The groups range from equal rates to widely spread ones.
    rng, shape = np.random.default_rng(0), (items, 1000)
    mean, strength = rng.uniform(0.1, 0.9, 1000), rng.uniform(0, 0.3, 1000) ** -2 - 1
    truth, n = rng.beta(mean * strength, (1 - mean) * strength, shape).ravel(), rng.integers(10, 200, items * 1000)
    g = np.arange(len(n)) % 1000
    db.register(
        "items", pa.table({"id": np.arange(len(n)), "g": g, "truth": truth, "k": rng.binomial(n, truth), "n": n})
    )

    # One item a group, as those of a group miss together.
    result = fetch_columns(
        db, "SELECT truth, lower, upper FROM eb_shrink('items', 'k', 'n', group_by := ['g']) WHERE id = g"
    )

    assert_covers(result["lower"], result["upper"], result["truth"])


def test_eb_shrink_covers_and_its_q_values_bound_false_discoveries(db):
    rng = np.random.default_rng(0)
    truth, n = rng.beta(8, 24, 20_000), rng.integers(1, 200, 20_000)
    db.register("items", pa.table({"truth": truth, "k": rng.binomial(n, truth), "n": n}))

    result = fetch_columns(
        db, "SELECT truth, lower, upper, q_value FROM eb_shrink('items', 'k', 'n', threshold := 0.3)"
    )

    assert_covers(result["lower"], result["upper"], result["truth"])
    listed = result["truth"][result["q_value"] <= 0.1]
    assert np.mean(listed < 0.3) == pytest.approx(0.1, abs=3 * np.sqrt(0.1 * 0.9 / len(listed)))

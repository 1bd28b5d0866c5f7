"""The coverage study's cells for ab_test: A/A tests, sample-ratio alarms, power, repeated looks and shrinkage."""

import zlib
from functools import partial

import numpy as np
import pyarrow as pa
from scipy import stats

from tests.statistical.study import RateCheck, Study

REPLICATIONS = 3000
MAX_WINNER_RATE = 0.035
LOOK_COUNT = 30
MIN_DECISIVE_Z = 2.8  # the boundary of decision is above 3.03 everywhere


def build_check(label, measure, **limits):
    """Return a RateCheck whose `measure` takes a connection and a generator seeded by the label."""
    return RateCheck(label, lambda con: measure(con, np.random.default_rng(zlib.crc32(label.encode()))), **limits)


# Each of these returns the columns of the units whose true metric is `factor` times the control's.


def draw_clicks(rng, factor, rate=0.1, correlation=0.1, log_views=2):
    views = np.ceil(rng.lognormal(log_views, 1, len(factor))).astype(int)
    strength = 1 / correlation - 1 if correlation else 1e12
    rates = rng.beta(rate * factor * strength, (1 - rate * factor) * strength)
    return {"t": views, "y": rng.binomial(views, rates)}


def draw_events(rng, factor, rate=0.5, shape=1, log_hours=1):
    hours = rng.lognormal(log_hours, 1, len(factor))
    return {"t": hours, "y": rng.poisson(rate * factor * hours * rng.gamma(shape, 1 / shape, len(factor)))}


def draw_spend(rng, factor, conversion=1, sigma=0.5):
    """A user's level is lognormal. It scales the spend before the test, z, and the spend during it, y."""
    level = rng.lognormal(0, sigma, len(factor))
    is_buyer = rng.random(len(factor)) < conversion
    return {
        "z": level * rng.gamma(8, size=len(factor)),
        "y": factor * is_buyer * level * rng.gamma(8, size=len(factor)),
    }


def draw_normal(rng, factor):
    return {"y": rng.normal(factor)}


def draw_totals(rng, factor, trials, rate):
    """One row for each arm, with the trials of the control and of the treatment."""
    trials = np.resize(trials, len(factor))
    return {"t": trials, "y": rng.binomial(trials, rate * factor)}


def draw_days(rng, factor):
    visitors = rng.poisson(np.resize([1000, 1100, 1050, 980, 900, 600, 650], len(factor)))
    return {"t": visitors, "y": rng.binomial(visitors, 0.1 * factor)}


def register_experiments(con, rng, draw, sizes, lift=0, replications=REPLICATIONS, is_split_random=False):
    """Register the table units, where g numbers the experiments and `sizes` are the rows of each arm."""
    index = np.arange(replications * sum(sizes))
    arm = rng.random(len(index)) < sizes[1] / sum(sizes) if is_split_random else index % sum(sizes) >= sizes[0]
    columns = draw(rng, 1 + lift * arm)
    con.register("units", pa.table(columns | {"g": index // sum(sizes), "arm": arm.astype(np.int8)}))
    return columns


def fetch_fraction(con, condition, options):
    return con.execute(
        f"""SELECT avg((({condition}) IS TRUE)::INT)
            FROM ab_test('units', 'arm', 'y', control := 0, group_by := ['g'], {options}) WHERE arm = 1"""
    ).fetchall()[0][0]


WINNER_RATE = f"greatest(count_if(prob_beats_control > 0.975), count_if(prob_beats_control < 0.025)) / {REPLICATIONS}"


def measure_winner_rate(draw, sizes, options, con, rng):
    """Return the fraction of A/A tests with a 97.5% winner, on the side where it is higher."""
    register_experiments(con, rng, draw, sizes)
    return con.execute(
        f"""SELECT {WINNER_RATE}
            FROM ab_test('units', 'arm', 'y', control := 0, group_by := ['g'], {options})"""
    ).fetchall()[0][0]


def measure_sparse_winner_rate(model, sizes, rate, con, rng):
    """The same for rare lognormal orders. The rows of zeros are too many to draw, so they enter as a merged chunk."""
    unit_counts = np.tile(sizes, REPLICATIONS)
    order_counts = rng.binomial(unit_counts, rate)
    cells = np.arange(len(unit_counts))
    order_cells = np.repeat(cells, order_counts)
    orders = {"g": order_cells // 2, "arm": order_cells % 2, "y": rng.lognormal(0, 1, len(order_cells))}
    con.register("orders", pa.table(orders))
    con.register(
        "zeros", pa.table({"g": cells // 2, "arm": cells % 2, "y": 0.0 * cells, "n": unit_counts - order_counts})
    )
    metrics = f"_bq_ab_list_metrics([{{'outcome': 'y', 'model': '{model}'}}], 0.95, false)"
    return con.execute(
        f"""WITH chunks AS (
                FROM _bq_ab_reduce_moments('orders', NULL, 'arm', {metrics}, ['g'])
                UNION ALL
                SELECT m.* REPLACE (n AS _bq_row_count, n AS _bq_sum_t)
                FROM _bq_ab_reduce_moments('zeros', NULL, 'arm', {metrics}, ['g']) AS m
                JOIN zeros ON _bq_key.g = g AND _bq_arm = arm
            ), moments AS (FROM _bq_ab_merge_moments('chunks')),
            quantiles AS (FROM _bq_ab_find_quantiles('ab_test', 'moments', {metrics}))
            SELECT {WINNER_RATE}
            FROM _bq_ab_finish('moments', 'quantiles', {metrics}, 0, NULL, ['g'])"""
    ).fetchall()[0][0]


def measure_false_alarms(draw, sizes, con, rng, is_split_random=True):
    register_experiments(con, rng, draw, sizes, is_split_random=is_split_random)
    return fetch_fraction(
        con, "srm_p_value < 0.001", f"trials := 't', allocation := MAP {{0: {sizes[0]}, 1: {sizes[1]}}}"
    )


def measure_power_loss(draw, sizes, lift, options, con, rng):
    """Return the power of the textbook analysis, less that of the default one, on the same data."""
    outcomes = register_experiments(con, rng, draw, sizes, lift)["y"]
    if "mean" in options:
        arms = np.split(outcomes.reshape(REPLICATIONS, -1), [sizes[0]], axis=1)
        textbook = np.mean(stats.ttest_ind(*arms, axis=1, equal_var=False, alternative="less").pvalue < 0.025)
    else:
        prior = "prior_shape" if "count" in options else "prior_alpha"
        textbook = fetch_fraction(
            con, "prob_beats_control > 0.975", f"{options}, {prior} := 1, independent_trials := true"
        )
    return textbook - fetch_fraction(con, "prob_beats_control > 0.975", options)


def measure_decision_rate(segment_count, daily_users, con, rng, replications=2000):
    """Return the fraction of A/A calls that give a decision at any of 30 daily looks, for a rate of 10%.

    Only looks with a large z can decide, so only those are analysed, in batches whose level gives each the error rate
    that it has in a call of its own.
    """
    successes = rng.binomial(daily_users, 0.1, (replications, segment_count, LOOK_COUNT, 2)).cumsum(axis=2)
    trials = daily_users * np.arange(1, LOOK_COUNT + 1)
    z = np.abs(np.diff(successes)[..., 0]) / np.sqrt(2 * 0.1 * 0.9 * trials)
    min_z = np.sqrt(MIN_DECISIVE_Z**2 + 1.5 * np.log(segment_count))  # the squared boundary gains 2 ln(segment_count)
    looks = np.argwhere(z > min_z)
    decided = set()
    for batch in np.array_split(looks, len(looks) // (18 * segment_count) + 1):
        call, segment, look = batch.T.repeat(2, axis=1)
        arm = np.arange(len(call)) % 2
        columns = {"call": call, "g": np.arange(len(call)) // 2, "arm": arm, "t": trials[look]}
        con.register("looks", pa.table(columns | {"y": successes[call, segment, look, arm]}))
        decided.update(
            con.execute(
                f"""SELECT call FROM ab_test('looks', 'arm', 'y', 't', control := 0, group_by := ['call', 'g'],
                        level := {1 - 0.05 * len(batch) / segment_count})
                    WHERE decision <> 'inconclusive'"""
            ).fetchall()
        )
    return len(decided) / replications


def measure_planned_power(con, rng):
    query = f"SELECT ab_sample_size(0.05, 0.1, sequential := true, comparisons := {REPLICATIONS})"
    [(size,)] = con.execute(query).fetchall()
    register_experiments(con, rng, partial(draw_totals, trials=[size], rate=0.05), (1, 1), lift=0.1)
    return fetch_fraction(con, "decision = 'better'", "trials := 't'")


def measure_top_segment_coverage(lift_sd, con, rng, replications=400):
    """Return how often the interval of the segment with the highest shrunk lift, of 50, contains its true lift.

    Each replication is an arm, since arms are shrunk separately. The control is large, so that they are independent.
    """
    lifts = rng.normal(0.02, lift_sd, (50, replications + 1))
    lifts[:, 0] = 0
    trials = np.repeat(rng.integers(500, 5000, (50, 1)), replications + 1, axis=1)
    trials[:, 0] *= 10_000
    g, arm = np.indices(lifts.shape)
    columns = {"g": g, "arm": arm, "t": trials, "y": rng.binomial(trials, 0.1 * (1 + lifts)), "truth": lifts}
    con.register("units", pa.table({name: values.ravel() for name, values in columns.items()}))
    return con.execute(
        """SELECT avg(is_covered::INT) FROM (
               SELECT arg_max(truth BETWEEN lift_lower AND lift_upper, lift) AS is_covered
               FROM ab_test('units', 'arm', 'y', 't', control := 0, group_by := ['g'], shrink := true)
               JOIN units USING (g, arm) WHERE arm > 0 GROUP BY arm)"""
    ).fetchall()[0][0]


def build_lift_study(name, draw, options, lift=0.1):
    return Study(
        f"lift of {name}",
        "users who differ",
        3000,
        lift,
        lambda rng, row_count: draw(rng, 1 + lift * (np.arange(row_count) % 2)),
        f"""WITH units AS (SELECT *, id % 2 AS arm FROM sample)
            SELECT replication, lift_lower AS lower, lift_upper AS upper
            FROM ab_test('units', 'arm', 'y', control := 0, group_by := ['replication'], {options}) WHERE arm = 1""",
    )


RATE = "trials := 't'"
COUNT = "trials := 't', model := 'count'"
A_A_TESTS = {
    "rate, 50:50 users": (draw_clicks, (50, 50), RATE),
    "rate, 50:50 users, slight correlation": (partial(draw_clicks, correlation=0.02), (50, 50), RATE),
    "rate, 300:30 users": (draw_clicks, (300, 30), RATE),
    "rate, 1000:1 users": (draw_clicks, (1000, 1), RATE),
    "rate 0.0001, 200:200 users": (partial(draw_clicks, rate=1e-4, correlation=1e-3, log_views=6), (200, 200), RATE),
    "rate 0.0001, 1000:1 users": (partial(draw_clicks, rate=1e-4, correlation=1e-3, log_views=6), (1000, 1), RATE),
    "count, 50:50 users": (draw_events, (50, 50), COUNT),
    "count, 1000:1 users": (draw_events, (1000, 1), COUNT),
    "count 0.0001, 300:30 users": (partial(draw_events, rate=1e-4, shape=0.2, log_hours=6), (300, 30), COUNT),
    "ratio, 50:50 users": (draw_clicks, (50, 50), "per := 't'"),
    "ratio, 1000:20 users": (draw_clicks, (1000, 20), "per := 't'"),
    "mean, 1000:20 users": (partial(draw_spend, sigma=1), (1000, 20), "model := 'mean'"),
    "mean, 2000:2 users": (partial(draw_spend, sigma=1), (2000, 2), "model := 'mean'"),
    "revenue, 1000:10 buyers": (partial(draw_spend, sigma=1.5), (1000, 10), "model := 'revenue'"),
    "median, 1000:20 users": (draw_spend, (1000, 20), "model := 'quantile'"),
} | {
    f"{model} {rate}, totals of {trials[0]:,}:{trials[1]:,}": (
        partial(draw_totals, trials=trials, rate=rate),
        (1, 1),
        options,
    )
    for model, options in (("rate", RATE), ("count", COUNT))
    for trials, rate in (
        ((10**6, 1000), 1e-4),
        ((3 * 10**7, 30_000), 1e-4),
        ((10**6, 1000), 0.05),
        ((10**5, 10**5), 1e-4),
    )
}
POWER_TESTS = {
    "rate, totals": (partial(draw_totals, trials=[10_000], rate=0.05), (1, 1), 0.18, RATE),
    "rate, 14 daily totals": (draw_days, (14, 14), 0.11, RATE),
    "rate, independent trials of 200 users": (partial(draw_clicks, correlation=0), (200, 200), 0.25, RATE),
    "count, Poisson": (partial(draw_events, shape=1e12), (200, 200), 0.2, COUNT),
    "mean, normal": (draw_normal, (100, 100), 0.4, "model := 'mean'"),
    "mean, lognormal": (draw_spend, (300, 300), 0.16, "model := 'mean'"),
}


def list_studies():
    """Return this topic's cases for the coverage study."""
    return [
        build_lift_study("a rate", draw_clicks, RATE),
        build_lift_study("a count", draw_events, COUNT),
        build_lift_study("a mean", draw_spend, "model := 'mean'"),
        build_lift_study("revenue", partial(draw_spend, conversion=0.3), "model := 'revenue'"),
        build_lift_study("a ratio", draw_clicks, "per := 't'"),
        build_lift_study("a mean with a covariate", draw_spend, "covariate := 'z'"),
        build_lift_study("a capped mean", partial(draw_spend, sigma=1.5), "cap := 0.99", lift=0),
        build_lift_study("a median", draw_spend, "model := 'quantile'"),
        build_lift_study("a 90th percentile", draw_spend, "model := 'quantile', q := 0.9"),
        *(
            build_check(f"A/A winners: {name}", partial(measure_winner_rate, *test), maximum=MAX_WINNER_RATE)
            for name, test in A_A_TESTS.items()
        ),
        *(
            build_check(
                f"A/A winners: {model}, {rate} buy, {sizes[0]:,}:{sizes[1]:,} users",
                partial(measure_sparse_winner_rate, model, sizes, rate),
                maximum=MAX_WINNER_RATE,
            )
            for model in ("mean", "revenue")
            for sizes, rate in (((10**7, 10**4), 1e-4), ((10**6, 10**5), 1e-4), ((10**5, 10**5), 1e-4))
        ),
        *(
            build_check(f"false sample-ratio alarms: {name}", measure, maximum=0.01)
            for name, measure in {
                "20:20 users": partial(measure_false_alarms, partial(draw_clicks, log_views=4), (20, 20)),
                "exactly 50:50 users": partial(measure_false_alarms, draw_clicks, (50, 50), is_split_random=False),
                "1000:1 users": partial(measure_false_alarms, draw_clicks, (1000, 1)),
                "daily totals": partial(measure_false_alarms, draw_days, (14, 14), is_split_random=False),
            }.items()
        ),
        *(
            build_check(f"power lost: {name}", partial(measure_power_loss, *test), minimum=-0.02, maximum=0.02)
            for name, test in POWER_TESTS.items()
        ),
        *(
            build_check(
                f"A/A calls that ever decide in 30 looks: segments {segment_count}, daily users {daily_users:,}",
                partial(measure_decision_rate, segment_count, daily_users),
                maximum=0.05,
            )
            for segment_count, daily_users in ((1, 5000), (50, 500), (50, 5000))
        ),
        build_check(
            "decisions at the size of a sequential plan for 80%", measure_planned_power, minimum=0.78, maximum=0.83
        ),
        *(
            build_check(
                f"coverage of the top of 50 shrunk lifts, true sd {lift_sd}",
                partial(measure_top_segment_coverage, lift_sd),
                minimum=0.9,
            )
            for lift_sd in (0, 0.03, 0.1)
        ),
    ]

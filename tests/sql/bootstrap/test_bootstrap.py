"""The bootstrap aggregates."""

import math

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

from support import approx_nested, fetch_rows, fetch_scalar

# Each call, and the SQL for its exact estimate.
CALLS = {
    "blb_mean(x": "avg(x)",
    "blb_sum(x": "sum(x)",
    "blb_sd(x": "stddev_samp(x)",
    "blb_median(x": "median(x)",
    "blb_quantile(x, 0.8": "quantile_cont(x, 0.8)",
    "blb_ratio(x, y": "sum(x) / sum(y)",
    "blb_corr(x, y": "corr(x, y)",
    "blb_diff(x, treated": "avg(x) FILTER (treated) - avg(x) FILTER (NOT treated)",
}
each_call = pytest.mark.parametrize("call", CALLS)
with_and_without_clusters = pytest.mark.parametrize("cluster", ["", ", cluster := user_id"])


def create_table(db, **columns):
    db.register("columns", pa.table(columns))
    db.execute("CREATE TABLE t AS FROM columns")
    db.unregister("columns")


@pytest.fixture
def mixed(db):
    """Groups on both sides of the size at which subsets take over, with ties in x."""
    generator = np.random.default_rng(1)
    g = np.repeat(np.arange(5), [90, 100, 700, 4_001, 13_000])
    x = generator.lognormal(size=len(g)).round(2)
    y = x + generator.lognormal(size=len(g))
    create_table(db, g=g, x=x, y=y, treated=generator.random(len(g)) < 0.4, user_id=np.arange(len(g)) // 3)
    return db


def fetch_groups(db, call, source="t"):
    return fetch_rows(db, f"SELECT unnest(r) FROM (SELECT g, {call}) AS r FROM {source} GROUP BY g) ORDER BY g")


def fetch_for_values(db, call, values):
    return fetch_scalar(db, f"SELECT {call} FROM (SELECT unnest(?::DOUBLE[]) AS x)", [values])


@each_call
@with_and_without_clusters
def test_estimate_is_exact_and_inside_its_interval(mixed, call, cluster):
    exact = mixed.execute(f"SELECT {CALLS[call]}, count(*) FROM t GROUP BY g ORDER BY g").fetchall()

    results = fetch_groups(mixed, call + cluster)

    assert [[result["estimate"], result["n"]] for result in results] == approx_nested(list(map(list, exact)), rel=1e-12)
    assert all(result["lower"] <= result["estimate"] <= result["upper"] for result in results)
    assert all(result["lower"] < result["upper"] for result in results)


@pytest.mark.slow
@each_call
@with_and_without_clusters
def test_row_order_threads_and_other_groups_do_not_matter(mixed, call, cluster):
    grouped = fetch_groups(mixed, call + cluster)
    mixed.execute("SET threads = 1")

    separate = [fetch_groups(mixed, call + cluster, f"(FROM t WHERE g = {g} ORDER BY hash(y))")[0] for g in range(5)]

    assert separate == approx_nested(grouped, rel=1e-9)


@pytest.mark.slow
@each_call
@pytest.mark.parametrize("scale", [1e-150, 3, 1e150])
def test_a_change_of_units_scales_the_result(mixed, call, scale):
    factor = 1 if "corr" in call else scale
    fields = ("estimate", "std_error", "lower", "upper")
    expected = np.array([[result[field] for field in fields] for result in fetch_groups(mixed, call)], float)

    results = fetch_groups(mixed, call, f"(SELECT * REPLACE (x * {scale} AS x) FROM t)")

    actual = np.array([[result[field] for field in fields] for result in results], float) / factor
    np.testing.assert_allclose(actual[:3], expected[:3], rtol=1e-8)
    # A large group's sample depends on the values' hashes, so its bounds move as they do between seeds.
    np.testing.assert_allclose(actual[3:, :2], expected[3:, :2], rtol=1e-8)
    assert (np.abs(actual - expected) < 0.2 * expected[:, 1:2])[3:].all()


@pytest.mark.parametrize("call", ["blb_mean(x", "blb_sd(x", "blb_corr(x, y", "blb_diff(x, treated"])
def test_a_large_offset_costs_no_precision(mixed, call):
    shifted = fetch_groups(mixed, call, "(SELECT * REPLACE (x + 1e9 AS x) FROM t)")

    assert [row["std_error"] for row in shifted] == approx_nested(
        [row["std_error"] for row in fetch_groups(mixed, call)], rel=1e-5
    )


@pytest.mark.parametrize("n", [500, 50_000])
def test_standard_errors_match_normal_theory(db, n):
    generator = np.random.default_rng(2)
    x, noise = generator.normal(size=(2, n))
    create_table(db, x=x, y=0.6 * x + 0.8 * noise + 10, treated=np.arange(n) % 2)
    root_n_errors = {
        "blb_mean(x)": 1,
        "blb_sum(x, fixed_count := true)": n,
        "blb_sd(x)": 0.5**0.5,
        "blb_ratio(x, y)": 0.1,
        "blb_corr(x, y)": 1 - 0.6**2,
        "blb_diff(x, treated)": 2,
    }

    actual = {call: fetch_scalar(db, f"SELECT {call} FROM t")["std_error"] * n**0.5 for call in root_n_errors}

    assert actual == pytest.approx(root_n_errors, rel=3 / n**0.5)


@pytest.mark.slow
def test_interval_on_skewed_data_is_scipys_bca_a_little_widened(db):
    x = stats.gamma(0.5).ppf((np.arange(300) + 0.5) / 300)
    bca = stats.bootstrap((x,), np.mean, n_resamples=100_000, batch=5_000, rng=0).confidence_interval

    result = fetch_for_values(db, "blb_mean(x, resamples := 25000)", x.tolist())

    below, above = x.mean() - result["lower"], result["upper"] - x.mean()
    assert above > 1.15 * below
    assert 0.99 < below / (x.mean() - bca.low) < 1.07
    assert 0.99 < above / (bca.high - x.mean()) < 1.07


@pytest.mark.parametrize("seed", range(3))
def test_rare_values_count_even_where_no_subset_meets_them(db, seed):
    # Resampled, the number of ones is Poisson(20), for which the exact interval is 12.2 to 30.9.
    result = fetch_scalar(db, f"SELECT blb_sum((i < 20)::INT, seed := {seed}) FROM range(300000) r(i)")

    assert result["std_error"] == pytest.approx(20**0.5, rel=1e-3)
    assert (result["lower"], result["upper"]) == pytest.approx((12.2, 30.9), abs=1.5)


@pytest.mark.slow
@pytest.mark.parametrize("distinct_count", [5, 100_000])
def test_states_merged_from_several_threads_give_the_single_thread_result(db, distinct_count):
    db.execute(f"CREATE TABLE t AS SELECT (hash(i) % {distinct_count}) ** 2 AS x, i % 7 AS y FROM range(400000) r(i)")
    query = "SELECT blb_mean(x), blb_median(x), blb_corr(x, y), blb_diff(x, y = 0), blb_sd(x, cluster := y) FROM {}"
    db.execute("SET threads = 3")
    merged = db.execute(query.format("t")).fetchall()
    db.execute("SET threads = 1")

    serial = db.execute(query.format("(FROM t ORDER BY x)")).fetchall()

    assert list(serial[0]) == approx_nested(list(merged[0]), rel=1e-8)


def test_median_bounds_lie_between_the_sign_tests_order_statistics(any_db):
    # Of 100 values, the 40th to the 61st hold the median 96.5% of the time, and the 41st to the 60th 94.3%.
    result = fetch_for_values(any_db, "blb_median(x)", list(range(1, 101)))

    assert 40 < result["lower"] < 41 and 60 < result["upper"] < 61
    assert result["std_error"] == pytest.approx(math.sqrt(100 * 0.25), rel=0.02)


def test_a_quantile_bound_beyond_the_data_is_null(any_db):
    # The largest of 100 values is below the 99th percentile 37% of the time.
    result = fetch_for_values(any_db, "blb_quantile(x, 0.99)", list(range(100)))

    assert result["lower"] < result["estimate"] and result["upper"] is None
    assert "upper bound" in result["note"]


def test_a_quantile_among_ties_has_an_interval_of_no_width(any_db):
    result = fetch_for_values(any_db, "blb_median(x)", [7] * 8)

    assert (result["estimate"], result["std_error"], result["lower"], result["upper"]) == (7, 0, 7, 7)
    assert "no width" in result["note"]


@pytest.mark.parametrize(
    ("call", "values", "estimate", "note"),
    [
        ("blb_mean(x)", [3], 3, "too few"),
        ("blb_median(x)", [3], 3, "too few"),
        ("blb_mean(x, cluster := 1)", [1, 2, 6], 3, "too few"),
        ("blb_median(x, cluster := 1)", list(range(21)), 10, "too few"),
        ("blb_mean(x)", [0] * 30, 0, "no interval can be estimated"),
        ("blb_mean(x, cluster := hash(random()))", [0.1] * 8, 0.1, "no interval can be estimated"),
        ("blb_ratio(x, 2 * x)", [1, 2, 3, 4], 0.5, "no interval can be estimated"),
        ("blb_sd(x)", [3] * 4, 0, "no interval can be estimated"),
        ("blb_mean(x)", [], None, "no data"),
        ("blb_median(x)", [None], None, "no data"),
        ("blb_mean(x)", [1, math.inf], None, "infinite"),
        ("blb_median(x)", [1, 2, math.nan], None, "NaN"),
        ("blb_sum(x)", [1e308, 1.5e308], None, "too large"),
        ("blb_sd(x)", [3], None, "needs two rows"),
        ("blb_ratio(x, x - 2)", [1, 2, 3], None, "adds up to zero"),
        ("blb_corr(x, 0.1)", [1, 2, 3, 4, 5], None, "does not vary"),
        ("blb_diff(x, true)", [1, 2, 3], None, "both treated and untreated"),
        ("blb_diff(x, x = 9)", [1, 2, 3, 9], 7, "too few"),
    ],
)
def test_a_group_without_an_interval_has_nulls_and_the_reason(any_db, call, values, estimate, note):
    result = fetch_for_values(any_db, call, values)

    assert (result["estimate"], result["std_error"], result["lower"], result["upper"]) == (estimate, None, None, None)
    assert note in result["note"]


def test_a_few_rows_get_the_textbook_upper_bounds(any_db):
    # For 1 to 5, the standard deviation is sqrt(2.5); Student's t(4) is 2.776, and chi-square(4) starts at 0.4844.
    mean, sd = fetch_for_values(any_db, "[blb_mean(x), blb_sd(x)]", [1, 2, 3, 4, 5])

    assert mean["std_error"] == pytest.approx(0.5**0.5)
    assert mean["upper"] == pytest.approx(3 + 2.776 * 0.5**0.5, abs=0.15)
    assert sd["upper"] == pytest.approx((2.5 * 4 / 0.4844) ** 0.5, rel=2e-3)


def test_a_value_that_dominates_is_noted(db):
    assert "extreme" in fetch_for_values(db, "blb_mean(x)", [*range(100), 1e6])["note"]


def test_a_rates_interval_stays_between_0_and_1(any_db):
    result = fetch_for_values(any_db, "blb_mean(x)", [1] + [0] * 39)

    assert result["lower"] == 0 and 0.1 < result["upper"] < 1


@each_call
def test_null_rows_are_skipped_and_a_failed_group_affects_no_other(mixed, call):
    null_rows = (
        "SELECT * REPLACE (NULL AS x) FROM t, range(2) UNION ALL BY NAME SELECT * REPLACE (NULL AS user_id) FROM t"
    )
    padded = (
        f"(FROM t UNION ALL BY NAME {null_rows} UNION ALL BY NAME SELECT * REPLACE (9 AS g, 'NaN'::DOUBLE AS x) FROM t)"
    )

    *results, failed = fetch_groups(mixed, call + ", cluster := user_id", padded)

    assert results == approx_nested(fetch_groups(mixed, call + ", cluster := user_id"), rel=1e-9)
    assert failed["estimate"] is None


def test_a_null_in_either_column_skips_the_row(mixed):
    null_rows = "(SELECT * REPLACE (CASE WHEN treated THEN y END AS y) FROM t)"

    assert fetch_groups(mixed, "blb_ratio(x, y", null_rows) == approx_nested(
        fetch_groups(mixed, "blb_ratio(x, y", "(FROM t WHERE treated)"), rel=1e-9
    )


@pytest.mark.parametrize("name", ["blb_mean", "blb_median"])
def test_repeating_each_users_row_adds_no_information(db, name):
    create_table(db, x=stats.norm.ppf((np.arange(50) + 0.5) / 50), user_id=[f"user {number}" for number in range(50)])
    once = fetch_scalar(db, f"SELECT {name}(x) FROM t")

    repeated = fetch_scalar(db, f"SELECT {name}(x, cluster := user_id) FROM t, range(10)")

    assert repeated["std_error"] == pytest.approx(once["std_error"], rel=0.12)
    assert repeated["n"] == 500


@pytest.mark.parametrize("call", ["mean(x", "median(x", "corr(x, y", "diff(x, cluster_id % 2 = 0"])
@pytest.mark.slow
def test_intervals_cover_where_one_cluster_has_most_of_the_rows(db, call):
    generator, replications = np.random.default_rng(0), 600
    cluster_id = np.repeat(np.arange(30 * replications), np.tile([200] + [3] * 29, replications))
    x, y = generator.normal(size=(2, 30 * replications))[:, cluster_id] + generator.normal(size=(2, len(cluster_id)))
    db.register("clusters", pa.table({"cluster_id": cluster_id, "x": x, "y": y}))

    [(covered,)] = db.execute(
        f"""SELECT avg((coalesce(r.lower < 0, true) AND coalesce(r.upper > 0, true))::INT)
            FROM (SELECT blb_{call}, cluster := cluster_id) AS r FROM clusters GROUP BY cluster_id // 30)"""
    ).fetchall()

    assert covered > 0.91


def test_a_mean_of_unequal_clusters_has_the_jackknifes_error(db):
    generator, cluster_id = np.random.default_rng(0), np.maximum(np.arange(15_000) - 10_000, 0)
    x = generator.normal(size=5_000)[cluster_id] + 2 * (cluster_id == 0)
    db.register("clusters", pa.table({"cluster_id": cluster_id, "x": x}))
    left_out = (x.sum() - np.bincount(cluster_id, x)) / (len(x) - np.bincount(cluster_id))

    errors = db.execute(
        """SELECT blb_mean(x, cluster := cluster_id).std_error FROM clusters
           UNION ALL SELECT std_error FROM blb_summary('clusters', 'x', cluster := 'cluster_id')"""
    ).fetchall()

    assert np.ravel(errors) == pytest.approx(np.sqrt(((left_out - x.mean()) ** 2).sum() * 4_999 / 5_000))


def test_options_may_differ_between_groups(mixed):
    results = fetch_groups(mixed, "blb_mean(x, level := 0.5 + g / 10, seed := g")

    assert results == approx_nested(
        [fetch_groups(mixed, f"blb_mean(x, level := {0.5 + g / 10}, seed := {g}")[g] for g in range(5)], rel=1e-9
    )


@pytest.mark.parametrize("option", ["seed := -1", "subsets := 20", "subset_size := 50", "resamples := 3000"])
def test_other_resamples_give_another_but_a_similar_interval(mixed, option):
    default, other = fetch_groups(mixed, "blb_mean(x")[-1], fetch_groups(mixed, f"blb_mean(x, {option}")[-1]

    assert 0 < abs(other["upper"] - default["upper"]) < 0.1 * (default["upper"] - default["lower"])


@pytest.mark.parametrize("level", [0.5, 0.9, 0.999])
def test_level_sets_the_width(any_db, level):
    x = stats.norm.ppf((np.arange(400) + 0.5) / 400)

    result = fetch_for_values(any_db, f"blb_mean(x, level := {level})", x.tolist())

    assert result["upper"] - result["lower"] == pytest.approx(2 * stats.t.ppf((1 + level) / 2, 399) / 20, rel=0.08)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("blb_mean(1, level := 95)", "blb_mean: level must be between 0 and 1; got 95. For 95%, pass 0.95."),
        ("blb_quantile(1, 90)", "blb_quantile: q must be between 0 and 1; got 90"),
        ("blb_sd(1, seed := 0.5)", "blb_sd: seed must be an integer; got 0.5"),
        ("blb_sum(1, subsets := 0)", "blb_sum: subsets must be an integer from 1 to 1,000; got 0"),
        ("blb_mean(1, resamples := 1e9)", "resamples must be an integer from 20 to 100,000"),
        ("blb_mean(1, subset_size := 1)", "subset_size must be an integer from 10 to"),
        ("blb_mean(1, subsets := 1000, resamples := 5000)", "at most a million.*got 1000 x 5000"),
        ("blb_diff(1, 2)", "blb_diff: treated must be true or false, or 1 or 0; got 2. Pass a condition"),
        ("blb_diff(1, 'new')", "treated must be true or false"),
        ("blb_mean(DATE '2024-01-01')", r"blb_mean: x must be a number; got DATE. .* epoch\(x\)"),
        ("blb_median(INTERVAL 1 DAY)", "blb_median: x must be a number; got INTERVAL"),
        ("blb_ratio(1, now())", "blb_ratio: y must be a number; got TIMESTAMP WITH TIME ZONE"),
    ],
)
def test_impossible_arguments_are_rejected(any_db, call, message):
    with pytest.raises(duckdb.Error, match=message):
        any_db.execute(f"SELECT {call}").fetchall()


def test_a_total_allows_for_a_random_count_unless_it_is_fixed(any_db):
    # Of a Poisson number of orders, the variance of the total is the sum of their squares.
    random, fixed = fetch_for_values(any_db, "[blb_sum(x), blb_sum(x, fixed_count := true)]", [49, 51] * 100)

    assert (random["estimate"], random["std_error"]) == pytest.approx((10_000, math.sqrt(200 * 2_501)))
    assert (random["upper"] - random["lower"]) / 2 == pytest.approx(1_390, rel=0.04)
    assert fixed["std_error"] == pytest.approx(200 / math.sqrt(199))


@pytest.mark.slow
@pytest.mark.parametrize(
    "call",
    ["mean(x)", "mean(-x)", "sum(x)", "ratio(x, 2 + sin(x))", "diff(x, hash(x) % 3 = 0)", "sd(x)", "corr(x, ln(x))"],
)
def test_a_tail_with_no_finite_mean_gives_a_null_bound(any_db, call):
    pareto = stats.pareto(0.8).ppf((np.arange(1_000) + 0.5) / 1_000)

    result = fetch_for_values(any_db, f"blb_{call}", pareto.tolist())

    assert result["lower" if "-x" in call else "upper"] is None
    assert "tail is too heavy" in result["note"]


@pytest.mark.parametrize("cluster", ["NULL", "x"])
def test_a_pareto_sample_that_lacks_its_largest_values_still_covers_the_mean(any_db, cluster):
    values = stats.pareto(1.5).ppf((np.arange(998) + 0.5) / 1_000)

    result = fetch_for_values(any_db, f"blb_mean(x, cluster := {cluster})", values.tolist())

    assert values.mean() + 2.5 * stats.sem(values) < stats.pareto(1.5).mean() < result["upper"]
    assert "tail is heavy" in result["note"]


def test_two_modes_are_not_taken_for_a_heavy_tail(any_db):
    values = stats.norm.ppf((np.arange(2_000) + 0.5) / 2_000) + 500 * (np.arange(2_000) % 150 == 0)

    result = fetch_for_values(any_db, "blb_mean(x)", values.tolist())

    assert result["note"] is None and result["upper"] < values.mean() + 3 * stats.sem(values)


def test_a_ratio_whose_denominator_could_be_zero_has_no_bounds(any_db):
    result = fetch_for_values(any_db, "blb_ratio(5 + cos(x), sin(x) + 0.05)", list(range(100)))

    assert (result["lower"], result["upper"]) == (None, None) and "could be zero" in result["note"]


def test_a_ratio_to_a_few_events_follows_the_poisson_interval(any_db):
    # The exact interval for 20 events is 12.2 to 30.9.
    result = fetch_scalar(any_db, "SELECT blb_ratio(1, (i < 20)::INT) FROM range(3000) r(i)")

    assert (3_000 / result["upper"], 3_000 / result["lower"]) == pytest.approx((12.2, 30.9), abs=1.5)


def test_a_small_arm_without_events_is_no_evidence_of_a_difference(any_db):
    # For 0 of 100, Wilson's upper bound is 3.7%.
    result = fetch_scalar(any_db, "SELECT blb_diff((i < 10)::INT, i >= 20000) FROM range(20100) r(i)")

    assert result["lower"] < 0 and result["upper"] == pytest.approx(0.037, abs=0.003)


@pytest.mark.slow
@each_call
@with_and_without_clusters
def test_the_stored_form_agrees_with_the_native_one(mixed, stored_db, call, cluster):
    stored_db.register("t", mixed.table("t").to_arrow_table())
    native = fetch_groups(mixed, call + cluster)

    stored = fetch_groups(stored_db, call + cluster)

    stored_db.unregister("t")
    for result in native:
        tolerance = (1e-9 if "median" in call or "quantile" in call else 0.05) * (result["upper"] - result["lower"])
        result.update({bound: pytest.approx(result[bound], abs=tolerance) for bound in ("lower", "upper")})
    assert stored == approx_nested(native, rel=1e-7)


@pytest.mark.parametrize("value", ["x + 1e9", "x * 1e100", "x * 1e-100"])
def test_the_stored_mean_survives_cancellation_and_overflow_in_its_power_sums(stored_db, value):
    values = stats.expon.ppf((np.arange(300) + 0.5) / 300).tolist()

    results = fetch_for_values(stored_db, f"[blb_mean(x), blb_mean({value})]", values)

    expected, actual = ((result["upper"] - result["estimate"]) / result["std_error"] for result in results)
    assert actual == pytest.approx(expected, rel=0.01)


def test_a_stored_quantile_is_exact_where_its_systematic_sample_misleads(stored_db):
    # Every 20th value is sampled, and all of those are negative.
    stored_db.execute("CREATE VIEW v AS SELECT CASE WHEN i % 20 = 0 THEN -i ELSE i END AS x FROM range(64000) r(i)")

    actual, expected = fetch_scalar(stored_db, "SELECT [blb_median(x).estimate, median(x)] FROM v")

    assert actual == expected


@pytest.mark.slow
@pytest.mark.parametrize("call", ["blb_sum(x", "blb_median(x", "blb_diff(x, treated"])
@with_and_without_clusters
def test_a_window_equals_the_aggregate_of_its_frame(any_db, call, cluster):
    any_db.execute("CREATE VIEW t AS SELECT i, exp(sin(i)) AS x, i % 3 = 0 treated, i // 2 user_id FROM range(70) r(i)")
    frames = "(FROM t, range(70) r(g) WHERE i BETWEEN g - 39 AND g)"

    results = fetch_rows(any_db, f"SELECT {call}{cluster}) OVER (ORDER BY i ROWS 39 PRECEDING) AS r FROM t ORDER BY i")

    assert [row["r"] for row in results] == approx_nested(fetch_groups(any_db, call + cluster, frames), rel=1e-8)


@pytest.mark.slow
def test_a_window_merges_sketches_without_changing_them(db):
    db.execute("CREATE VIEW t AS SELECT i, exp(sin(i)) AS x FROM range(300) r(i)")
    call = "blb_mean(x, subset_size := 10, subsets := 2"
    frames = "(FROM t, range(300) r(g) WHERE i <= g)"

    results = fetch_rows(db, f"SELECT {call}) OVER (ORDER BY i) AS r FROM t ORDER BY i")

    assert [row["r"] for row in results] == approx_nested(fetch_groups(db, call, frames), rel=1e-8)


@pytest.mark.parametrize("call", ["blb_median(i)", "blb_mean(i, cluster := i)"])
def test_an_aggregate_that_holds_its_rows_stops_at_the_memory_limit(db, call):
    db.execute("SET memory_limit = '50MB'")

    with pytest.raises(duckdb.Error, match=r"exceed memory_limit.*blb_summary"):
        db.execute(f"SELECT {call} FROM range(100000000) r(i)").fetchall()


def test_the_t_quantile_approximation_is_within_two_percent(stored_db):
    rows = stored_db.execute(
        """SELECT level, df, _bq_approximate_t_quantile(_bq_approximate_normal_score(level), df)
           FROM unnest([0.5e0, 0.9, 0.95, 0.99]) l(level), unnest([2e0, 2.5, 4, 10, 100, 1e9]) d(df)"""
    ).fetchall()

    level, df, actual = np.transpose(rows)
    np.testing.assert_allclose(actual, stats.t.ppf((1 + level) / 2, df), rtol=0.02)
    np.testing.assert_allclose(actual[df >= 10], stats.t.ppf((1 + level) / 2, df)[df >= 10], rtol=2e-4)


def test_the_ranks_of_a_rare_quantile_among_a_billion_rows_follow_the_gamma_distribution(stored_db):
    positions = fetch_scalar(stored_db, "SELECT _bq_compute_quantile_positions(999999999, 1e-6, 0.95e0)")

    np.testing.assert_allclose(np.add(positions[1:3], 1), stats.gamma.interval(0.95, 1000), rtol=1e-5)

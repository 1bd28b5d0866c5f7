"""The bootstrap aggregates and blb_summary, on skewed data."""

from collections.abc import Iterator
from functools import cache

import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection
from scipy import stats

import bayesql
from benchmarks.harness import Result, Timing, compare_overhead, compare_speed, report_measurement, time_call
from benchmarks.memory import measure_peak_memory

ROW_COUNT = 20_000_000
PEER_RESAMPLES = 1000
# The standard deviation of a 2.5% quantile of that many normal resamples, as a percentage of the interval's width.
PEER_NOISE = 100 * (0.025 * 0.975 / PEER_RESAMPLES) ** 0.5 / stats.norm.pdf(1.96) / 3.92


@cache
def open_database() -> DuckDBPyConnection:
    con = bayesql.connect()
    con.register(
        "columns", pa.table({"id": np.arange(ROW_COUNT), "x": np.random.default_rng(0).lognormal(size=ROW_COUNT)})
    )
    con.execute("CREATE TABLE t AS SELECT *, (id % 100)::INT AS few, (id % 100000)::INT AS many FROM columns")
    con.unregister("columns")
    con.execute("SELECT blb_mean(1), blb_median(1)").fetchall()  # loads the kernels, as the peer was imported above
    return con


def run_query(query: str) -> pa.Table:
    return open_database().sql(query).to_arrow_table()


def time_query(query: str, is_stored: bool = False) -> Timing:
    """Time `query`. A cursor has only the stored macros, as the stock shell does."""
    con = open_database().cursor() if is_stored else open_database()
    return time_call(lambda: con.sql(query).to_arrow_table())


def compare_with_builtin(
    label: str, call: str, builtin: str, key: str, at_most: float, is_stored: bool = False
) -> Result:
    ours = time_query(f"SELECT {key}, unnest({call}) FROM t GROUP BY {key}", is_stored)
    bare = time_query(f"SELECT {key}, {builtin} AS estimate FROM t GROUP BY {key}")
    np.testing.assert_allclose(*(timing.result.sort_by(key)["estimate"] for timing in (ours, bare)), rtol=1e-12)
    return compare_overhead(label, ours, builtin.partition("(")[0], bare, at_most)


def compare_with_scipy(key: str, group_count: int, peer_group_count: int) -> Iterator[Result]:
    open_database().execute(f"CREATE OR REPLACE TABLE part AS FROM t WHERE {key} < {peer_group_count}")
    ours = time_query(f"SELECT {key}, unnest(blb_mean(x)) FROM t GROUP BY {key}")
    samples = np.array(run_query(f"SELECT list(x) AS x FROM part GROUP BY {key} ORDER BY {key}")["x"].to_pylist())
    # The percentile method is SciPy's fastest, and its default, BCa, cannot handle groups of 200,000.
    options = {"n_resamples": PEER_RESAMPLES, "method": "percentile", "batch": 2**22 // samples.shape[1], "rng": 0}
    peer = time_call(lambda: [stats.bootstrap((x,), np.mean, **options).standard_error for x in samples])
    errors = ours.result.sort_by(key)["std_error"].to_numpy()[:peer_group_count]
    assert abs(np.mean(errors / peer.result) - 1) < 0.07
    name = f"scipy.stats.bootstrap, scaled from {peer_group_count} of the groups"
    label = f"blb_mean, 20M rows, {group_count:,} groups"
    yield compare_speed(label, ours, name, peer.scaled(group_count / peer_group_count), 150)

    query = "SELECT {key}, unnest(blb_mean(x, seed := {seed})) FROM part GROUP BY {key}"
    runs = [run_query(query.format(key=key, seed=seed)).sort_by(key) for seed in range(40)]
    lower, upper = (np.array([result[bound].to_numpy() for result in runs]) for bound in ("lower", "upper"))
    noise = max(np.mean(bound.std(axis=0, ddof=1) / (upper - lower).mean(axis=0)) for bound in (lower, upper))
    yield report_measurement(f"{label}: a bound's sd over seeds", 100 * noise, "% of the width", round(PEER_NOISE, 2))


def case_mean_100_groups() -> Iterator[Result]:
    yield compare_with_builtin("blb_mean, 20M rows, 100 groups", "blb_mean(x)", "avg(x)", "few", 4)
    yield from compare_with_scipy("few", 100, 1)


def case_mean_100000_groups() -> Iterator[Result]:
    yield from compare_with_scipy("many", 100_000, 300)


def case_quantile() -> Iterator[Result]:
    for key, groups in (("few", "100"), ("many", "100,000")):
        label = f"blb_quantile, 20M rows, {groups} groups"
        yield compare_with_builtin(label, "blb_quantile(x, 0.9)", "quantile_cont(x, 0.9)", key, 2)


def case_summary() -> Iterator[Result]:
    ours = time_query("FROM blb_summary('t', 'x', group_by := ['few']) ORDER BY few")
    bare = time_query("SELECT few, avg(x) AS estimate FROM t GROUP BY few ORDER BY few")
    np.testing.assert_allclose(ours.result["estimate"], bare.result["estimate"], rtol=1e-12)
    yield compare_overhead("blb_summary of a mean, 20M rows, 100 groups", ours, "avg", bare, 10)


def case_stored() -> Iterator[Result]:
    for name, builtin, at_most in (("blb_mean", "avg(x)", 4), ("blb_median", "quantile_cont(x, 0.5)", 2.5)):
        yield compare_with_builtin(f"stored {name}, 20M rows, 100 groups", f"{name}(x)", builtin, "few", at_most, True)


def case_twenty_calls() -> Iterator[Result]:
    calls = ", ".join(f"unnest(blb_mean(x + {shift}))" for shift in range(20))
    for is_stored in (False, True):
        timing = time_query(f"SELECT {calls} FROM (FROM t LIMIT 3000)", is_stored)
        label = f"twenty unnested {'stored ' * is_stored}blb_mean calls, 3,000 rows"
        yield report_measurement(label, timing.seconds, "s", 1)


def case_rolling_mean() -> Iterator[Result]:
    window = "OVER (PARTITION BY few ORDER BY id ROWS 29 PRECEDING)"
    timing = time_query(f"SELECT (blb_mean(x) {window}).estimate, avg(x) {window} FROM t WHERE id < 100000")
    np.testing.assert_allclose(*timing.result.columns, rtol=1e-12)
    yield report_measurement("30-day rolling blb_mean, 1,000 days, 100 groups", timing.seconds, "s", 5)


def case_aggregate_memory() -> Iterator[Result]:
    yield measure_peak_memory(
        "blb_mean, blb_sd, blb_ratio and blb_diff together, 200M rows, 100 groups",
        """CREATE VIEW t AS SELECT i % 100 AS g, (hash(i) >> 11)::BIGINT / 2 ** 53 AS x, i FROM range(200_000_000) r(i);
           SELECT max(abs(mean.estimate - 0.5) + abs(sd.estimate - 12 ** -0.5) + abs(ratio.estimate - 0.25)
               + abs(diff.estimate)) < 0.01
           FROM (
               SELECT blb_mean(x) AS mean, blb_sd(x) AS sd, blb_ratio(x, 2) AS ratio, blb_diff(x, i % 3 = 0) AS diff
               FROM t GROUP BY g
           )""",
    )

"""beta_posterior on 20M rows, beside the bare GROUP BY and pandas."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from scipy import stats

import bayesql
from bayesql.udfs.posteriors import beta_interval
from benchmarks.harness import compare_overhead, compare_speed, time_call

ROWS = 20_000_000
EVENTS = f"""CREATE TABLE events AS
    SELECT (hash(i) % $groups)::INTEGER AS g, hash(hash(i, 1)) % 1000 < 50 + 4 * (g % 100) AS late
    FROM range({ROWS}) t(i)"""
BARE = "SELECT g, count(late) AS n, sum(late::INTEGER)::BIGINT AS successes FROM events GROUP BY g"
OURS = "SELECT g, unnest(beta_posterior(late)) FROM events GROUP BY g"


def run_pandas(frame):
    totals = frame.groupby("g")["late"].agg(["sum", "count"])
    return stats.beta.interval(0.95, 1 + totals["sum"], 1 + totals["count"] - totals["sum"])


def compare_groups(groups, at_most):
    with bayesql.connect() as con:
        con.execute(EVENTS, {"groups": groups})

        def run_with_empty_cache():
            beta_interval._cache[:] = 0
            return con.sql(OURS).to_arrow_table()

        ours, bare = time_call(run_with_empty_cache), time_call(lambda: con.sql(BARE).to_arrow_table())
        peer = time_call(partial(run_pandas, con.sql("FROM events").to_arrow_table().to_pandas()))
    result = ours.result.sort_by("g")
    np.testing.assert_allclose([result["lower"], result["upper"]], peer.result, rtol=1e-8)
    case = f"beta_posterior, 20M rows, {groups:,} groups"
    yield compare_overhead(case, ours, "count and sum", bare, at_most)
    yield compare_speed(case, ours, "pandas + scipy.stats", peer)


def case_few_groups():
    yield from compare_groups(100, at_most=1.25)


def case_many_groups():
    yield from compare_groups(1_000_000, at_most=1.5)


def case_stock_shell():
    def run_shell(path, query):
        command = [Path(sys.executable).parent / "duckdb", "-readonly", "-csv", "-noheader", path, query]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip().split(",")

    for groups in 100, 1_000_000:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "events.duckdb")
            with bayesql.connect(path) as con:
                con.execute(EVENTS, {"groups": groups})
                expected = con.execute(f"SELECT sum(n), sum(upper - lower) FROM ({OURS})").fetchall()[0]
            ours = time_call(partial(run_shell, path, f"SELECT sum(n), sum(upper - lower) FROM ({OURS})"))
            bare = time_call(partial(run_shell, path, f"SELECT sum(n), sum(successes) FROM ({BARE})"))
        np.testing.assert_allclose(np.array(ours.result, float), expected, rtol=1e-8)
        yield compare_overhead(
            f"beta_posterior in the stock shell, 20M rows, {groups:,} groups", ours, "count and sum", bare
        )

"""Distribution functions beside SciPy, tables and grids beside pandas, and the planning time of the stored forms."""

import time
from contextlib import contextmanager
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import special, stats

import bayesql
from bayesql import catalog
from benchmarks.harness import compare_overhead, compare_speed, report_measurement, time_call

ROWS = 100_000
ROW_GROUP = 122_880  # DuckDB shares work among threads in units of this many rows
BARE_POSTERIOR = """
    WITH points AS NOT MATERIALIZED (SELECT x, fit, {'y': y} AS key FROM inputs),
    peaks AS (SELECT key AS peak_key, max(fit) AS peak FROM points GROUP BY key),
    totals AS (
        SELECT peak_key, peak, sum(exp(fit - peak)) AS total
        FROM points JOIN peaks ON key IS NOT DISTINCT FROM peak_key GROUP BY ALL
    )
    SELECT sum(x * exp(fit - peak) / total) FROM points JOIN totals ON key IS NOT DISTINCT FROM peak_key"""


@contextmanager
def connect_stored():
    """A cursor does not share its connection's TEMP macros, so it runs the SQL that other clients do."""
    with bayesql.connect() as con, con.cursor() as cursor:
        yield cursor


def create_inputs(con, **columns):
    con.register("arrays", pa.table(columns))
    con.execute("CREATE OR REPLACE TABLE inputs AS FROM arrays")


def fetch_values(con, expression):
    return con.sql(f"SELECT {expression} AS result FROM inputs").to_arrow_table()["result"].to_numpy()


def case_stored_beta_quantile():
    generator = np.random.default_rng(0)
    trials = np.ceil(10 ** generator.uniform(1, 5, ROWS))
    successes = generator.binomial(trials.astype(int), generator.uniform(0.01, 0.5, ROWS))
    shapes = {
        "posteriors of 10 to 100,000 trials": (1 + successes, 1 + trials - successes),
        "whole shapes below 20": generator.integers(1, 20, (2, ROWS)),
        "shapes from 0.01 to 1e9": 10 ** generator.uniform(-2, 9, (2, ROWS)),
    }
    with connect_stored() as con:
        con.execute("SET threads = 1")
        for name, (a, b) in shapes.items():
            q = generator.choice([0.025, 0.975], ROWS)
            create_inputs(con, q=q, a=a * 1.0, b=b * 1.0)
            ours = time_call(partial(fetch_values, con, "beta_quantile(q, a, b)"))
            peer = time_call(partial(special.betaincinv, a, b, q))
            # SciPy's inverse is wrong at scattered shapes.
            assert np.isclose(ours.result, peer.result, rtol=1e-8, atol=1e-300).mean() > 0.999
            yield compare_overhead(
                f"stored beta_quantile, one thread, 100,000 {name}", ours, "betaincinv", peer, at_most=4
            )


def case_python_forms():
    generator, size = np.random.default_rng(0), 4 * ROW_GROUP
    x, a, b = generator.random(size), *generator.uniform(1, 100, (2, size))
    k = np.floor(a)
    peers = {
        "beta_quantile(x, a, b)": lambda: stats.beta.ppf(x, a, b),
        "beta_cdf(x, a, b)": lambda: stats.beta.cdf(x, a, b),
        "gamma_quantile(x, a, 1)": lambda: stats.gamma.ppf(x, a),
        "student_t_cdf(x, a)": lambda: stats.t.cdf(x, a),
        "beta_logpdf(x, a, b)": lambda: stats.beta.logpdf(x, a, b),
        "normal_logpdf(x, a, b)": lambda: stats.norm.logpdf(x, a, b),
        "normal_cdf(x, a, b)": lambda: stats.norm.cdf(x, a, b),
        "normal_quantile(x, a, b)": lambda: stats.norm.ppf(x, a, b),
        "binomial_logpmf(k, 200, x)": lambda: stats.binom.logpmf(k, 200, x),
        "poisson_quantile(x, a)": lambda: stats.poisson.ppf(x, a),
    }
    timings = {call: time_call(function) for call, function in peers.items()}
    with bayesql.connect() as con:
        for times, peer_name in (1, "scipy.stats"), (4, "scipy.stats (a quarter, scaled)"):
            create_inputs(
                con, **{name: np.tile(column, times) for name, column in {"x": x, "a": a, "b": b, "k": k}.items()}
            )
            for call, peer in timings.items():
                ours = time_call(partial(fetch_values, con, call))
                np.testing.assert_allclose(ours.result[:size], peer.result, 1e-8, 1e-11 if "log" in call else 1e-300)
                yield compare_speed(
                    f"{call.partition('(')[0]}, {times * size:,} rows", ours, peer_name, peer.scaled(times)
                )


def case_tables():
    generator, size = np.random.default_rng(0), 50 * ROWS
    frame = pd.DataFrame({"x": generator.integers(0, 20, size), "y": generator.integers(0, 1000, size)})
    frame["fit"] = generator.normal(-1000, 5, size)

    def compute_chi_square():
        return stats.chi2_contingency(frame.groupby(["x", "y"]).size().unstack(fill_value=0)).statistic

    def compute_posterior_mean():
        weights = np.exp(frame["fit"] - frame.groupby("y")["fit"].transform("max"))
        return (frame["x"] * weights / weights.groupby(frame["y"]).transform("sum")).sum()

    queries = {
        "independence_test": ("SELECT chi_square FROM independence_test('inputs', 'x', 'y')", compute_chi_square),
        "grid_posterior": (
            "SELECT sum(x * probability) FROM grid_posterior('inputs', 'fit', group_by := ['y'])",
            compute_posterior_mean,
        ),
    }
    with bayesql.connect() as con:
        create_inputs(con, **frame)
        for name, (query, function) in queries.items():
            ours, peer = time_call(lambda query=query: con.execute(query).fetchall()[0][0]), time_call(function)
            np.testing.assert_allclose(ours.result, peer.result, rtol=1e-8)
            yield compare_speed(f"{name}, 5M rows", ours, "pandas", peer)
        bare = time_call(lambda: con.execute(BARE_POSTERIOR).fetchall()[0][0])
        np.testing.assert_allclose(ours.result, bare.result, rtol=1e-8)
        yield compare_overhead("grid_posterior, 5M rows", ours, "its three passes, on a STRUCT key", bare)


def case_planning():
    calls = [
        f"{macro.name}({', '.join('x' for part in macro.signature.split(',') if ':=' not in part)})"
        for macro in catalog.load().public
        if macro.topic == "distributions"
    ]
    families = {
        "the slowest distribution function": calls,
        "unnest(beta_posterior)": ["unnest(beta_posterior(x > 0))"],
        "unnest(beta_hdi)": ["unnest(beta_hdi(x, x))"],
        "unnest(grid_summary)": ["unnest(grid_summary(x, x))"],
    }
    with connect_stored() as con:
        con.execute("CREATE TABLE inputs AS SELECT 1e0 * i AS x FROM range(3) t(i)")

        def time_planning(call):
            start = time.perf_counter()
            con.execute(f"PREPARE planned AS SELECT {call} FROM inputs")
            return 1000 * (time.perf_counter() - start)

        for name, group in families.items():
            slowest = max(min(time_planning(call) for _ in range(3)) for call in group)
            yield report_measurement(f"planning {name}, stored", slowest, "ms", at_most=100)

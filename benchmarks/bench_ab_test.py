"""ab_test, ab_scorecard and the conjugate posteriors."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import tea_tasting as tt
from bayesian_testing.experiments import BinaryDataTest
from statsmodels.stats.power import NormalIndPower, TTestIndPower
from statsmodels.stats.proportion import proportion_effectsize

import bayesql
from benchmarks.harness import Result, compare_overhead, compare_speed, report_measurement, time_call

SEGMENTS = 1000
PEER_SEGMENTS = 200
ROWS = 20_000_000


def _time_query(con: duckdb.DuckDBPyConnection, sql: str) -> Any:
    return time_call(lambda: con.sql(sql).to_arrow_table())


def _compare_segments(name: str, users: Any, successes: Any) -> Result:
    def run_peer() -> list[float]:
        probabilities = []
        for segment in range(PEER_SEGMENTS):
            test = BinaryDataTest()
            for arm in range(3):
                n, k = int(users[segment, arm]), int(successes[segment, arm])
                test.add_variant_data_agg(str(arm), totals=n, positives=k, a_prior=1, b_prior=1)
            probabilities += [arm["prob_being_best"] for arm in test.evaluate(seed=segment)]
        return probabilities

    segments, arms = np.indices(users.shape).reshape(2, -1)
    with bayesql.connect() as con:
        con.register("input", pa.table({"segment": segments, "arm": arms, "n": users.ravel(), "k": successes.ravel()}))
        con.execute("CREATE TABLE totals AS FROM input")
        ours = _time_query(
            con, "FROM ab_test('totals', 'arm', 'k', 'n', control := 0, group_by := ['segment'], prior_alpha := 1)"
        )
    theirs = time_call(run_peer)
    np.testing.assert_allclose(ours.result["prob_best"][: 3 * PEER_SEGMENTS], theirs.result, atol=0.016)
    return compare_speed(
        f"ab_test, 1,000 segments of 3 arms, {name}",
        ours,
        "bayesian-testing, 20,000 draws, no lift (a fifth, times 5)",
        theirs.scaled(SEGMENTS / PEER_SEGMENTS),
        at_least=10,
    )


def case_ab_test() -> Iterator[Result]:
    rng = np.random.default_rng(0)
    for name, min_users, max_users in (
        ("500 to 20,000 users an arm", 500, 20_000),
        ("20 to 200 users an arm", 20, 200),
    ):
        users = rng.binomial(2 * rng.integers(min_users, max_users, (SEGMENTS, 1)), 0.5, (SEGMENTS, 3))
        yield _compare_segments(
            name, users, rng.binomial(users, rng.uniform(0.02, 0.2, (SEGMENTS, 1)) * [1, 1.05, 0.97])
        )


def case_planning() -> Iterator[Result]:
    queries = {
        f"ab_test, {model}": f"FROM ab_test('t', 'arm', 'y', model := '{model}', control := 0, group_by := ['g'])"
        for model in ("rate", "count", "mean", "revenue")
    } | {
        f"{name}_posterior": f"SELECT g, unnest({name}_posterior(y)) FROM t GROUP BY g"
        for name in ("poisson", "normal", "dirichlet", "rating")
    }
    metrics = [
        {"name": f"m{index}", "outcome": "y", "model": "mean", "cap": 0.99 if index < 2 else None}
        for index in range(10)
    ]
    queries["ab_scorecard, ten metrics"] = f"FROM ab_scorecard('t', 'arm', {str(metrics).replace('None', 'NULL')}, 0)"
    queries["beta_prob_greater"] = "SELECT beta_prob_greater(y, 2, 3, y) FROM t"
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "stored.duckdb")
        with bayesql.connect(path) as con:
            con.execute("CREATE TABLE t AS SELECT i % 2 AS arm, i % 3 AS g, 1 + i % 5 AS y FROM range(100) AS r(i)")
        with duckdb.connect(path) as stored:
            for name, query in queries.items():
                planning = time_call(lambda query=query: stored.execute(f"PREPARE plan AS {query}"))
                limit = 300 if name.startswith("ab_") else 100
                yield report_measurement(f"planning {name}, stored", 1000 * planning.seconds, "ms", at_most=limit)


def case_rows() -> Iterator[Result]:
    with bayesql.connect() as con:
        con.execute(
            f"""CREATE TABLE t AS SELECT ['old', 'blue', 'green'][1 + i % 3] AS arm,
                    (hash(i) % 5 + 1)::INT AS k, k = 1 AS won, random() AS x FROM range({ROWS}) AS r(i)"""
        )
        for call, bare in (
            ("poisson_posterior(k)", "count(k), sum(k), var_pop(k)"),
            ("normal_posterior(x)", "count(x), avg(x), var_pop(x)"),
            ("rating_posterior(k)", "count(k), avg(k), var_pop(k)"),
            ("dirichlet_posterior(k)", "histogram(k)"),
        ):
            ours, floor = (
                _time_query(con, f"SELECT arm, {aggregates} FROM t GROUP BY arm") for aggregates in (call, bare)
            )
            yield compare_overhead(f"{call}, 20M rows", ours, bare, floor)
        for model, outcome, bare in (
            ("rate", "won", "count(*), count_if(won)"),
            ("revenue", "x", "avg(x), var_pop(x)"),
        ):
            ours = _time_query(con, f"FROM ab_test('t', 'arm', '{outcome}', model := '{model}', control := 'old')")
            yield compare_overhead(
                f"ab_test, {model}, 20M rows", ours, bare, _time_query(con, f"SELECT arm, {bare} FROM t GROUP BY arm")
            )


def case_scorecard() -> Iterator[Result]:
    metrics = [
        {"outcome": "bought"},
        {"outcome": "sessions", "model": "mean"},
        {"outcome": "spend", "model": "mean"},
        {"outcome": "orders", "per": "sessions"},
        {"name": "adjusted", "outcome": "spend", "covariate": "past"},
    ]
    experiment = tt.Experiment(
        bought=tt.Mean("bought"),
        sessions=tt.Mean("sessions"),
        spend=tt.Mean("spend"),
        ratio=tt.RatioOfMeans("orders", "sessions"),
        adjusted=tt.Mean("spend", "past"),
    )
    with bayesql.connect() as con:
        con.execute(
            f"""CREATE TABLE users AS SELECT (hash(i) % 2)::INT AS variant, (1 + hash(i, 1) // 7 % 5)::INT AS sessions,
                    (hash(i, 2) // 11 % sessions::UBIGINT)::INT AS orders, (orders > 0)::INT AS bought,
                    25 + 25 * sin(i) AS past, orders * (past + 10 + 10 * cos(7 * i)) AS spend
                FROM range({ROWS}) AS r(i)"""
        )
        ours = _time_query(con, f"FROM ab_scorecard('users', 'variant', {metrics}, 0) WHERE arm = 1")
        frame = con.table("users").pl()
    theirs = time_call(lambda: experiment.analyze(frame))
    np.testing.assert_allclose(ours.result["diff"], [result.effect_size for result in theirs.result.values()], 1e-6)
    yield compare_speed("ab_scorecard, five metrics, 20M rows", ours, "tea-tasting on Polars", theirs)


def case_segment_filter() -> Iterator[Result]:
    with bayesql.connect() as con:
        con.execute(
            """CREATE TABLE t AS SELECT i // 2 AS g, i % 2 AS arm, 60 + hash(i) % 40 AS k, 1000 AS n
                   FROM range(200000) r(i);
               CREATE VIEW v AS FROM ab_test('t', 'arm', 'k', 'n', control := 0, group_by := ['g'])"""
        )
        one, every = _time_query(con, "FROM v WHERE g = 5"), _time_query(con, "FROM v")
    np.testing.assert_allclose(one.result["prob_best"], every.result["prob_best"][10:12])
    yield compare_speed("ab_test, a filter on one of 100,000 segments", one, "all of them", every, at_least=5)


def case_sample_size() -> Iterator[Result]:
    errors = []
    with bayesql.connect() as con:
        for baseline, lift in (0.005, 0.3), (0.05, 0.1), (0.2, 0.02), (0.6, 0.1):
            [(rate_size, mean_size)] = con.execute(
                "SELECT ab_sample_size($1, $2), ab_sample_size($1, $2, sd := $1)", [baseline, lift]
            ).fetchall()
            effect_size = proportion_effectsize(baseline * (1 + lift), baseline)
            errors.append(rate_size / NormalIndPower().solve_power(effect_size, alpha=0.05, power=0.8) - 1)
            errors.append(mean_size / TTestIndPower().solve_power(lift, alpha=0.05, power=0.8) - 1)
    yield report_measurement("ab_sample_size, largest distance from statsmodels", 100 * np.abs(errors).max(), "%", 1)

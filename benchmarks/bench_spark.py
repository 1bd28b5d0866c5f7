"""bayesql on Spark beside what Spark itself offers, on one cluster of two executors and 20M rows of Parquet."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
from pyspark.ml import Pipeline
from pyspark.ml.classification import NaiveBayes
from pyspark.ml.feature import VectorAssembler
from pyspark.sql import SparkSession
from scipy import stats

import bayesql.spark
from benchmarks.harness import Result, Timing, compare_overhead, compare_speed, time_call
from tests.spark_cluster import start_spark

MASTER = "local-cluster[2,1,1024]"
ROWS = 20_000_000
GROUPS = 10
FEATURES = [f"x{index}" for index in range(10)]
RESAMPLES = 100
PEER_FRACTION = 4


def case_cluster() -> Iterator[Result]:
    """One case, as starting the cluster takes longer than any job."""
    with tempfile.TemporaryDirectory() as directory, start_spark(Path(directory), MASTER) as spark:
        yield _compare_bootstrap(spark, Path(directory, "values.parquet"))
        yield _compare_naive_bayes(spark, Path(directory, "features.parquet"))
        yield _compare_posterior(spark, Path(directory, "outcomes.parquet"))


def _compare_bootstrap(spark: SparkSession, path: Path) -> Result:
    _create_events(spark, path, f"i % {GROUPS} AS g, -ln(random()) AS x")
    query = "FROM blb_summary('events', 'x', group_by := ['g']) ORDER BY g"
    ours = _time_after_warm_up(lambda: bayesql.spark.sql(spark, query).toArrow())
    _run_poisson_bootstrap(spark, 2)
    peer = time_call(lambda: _run_poisson_bootstrap(spark, RESAMPLES)).scaled(PEER_FRACTION)
    # A standard error from 100 resamples is itself uncertain by 7%.
    errors = peer.result["std_error"].to_numpy() / PEER_FRACTION**0.5
    np.testing.assert_allclose(errors, ours.result["std_error"], rtol=0.3)
    peer_name = f"{RESAMPLES} Poisson resamples in Spark SQL (timed on 1/{PEER_FRACTION} of the rows)"
    return compare_speed(f"blb_summary, 20M rows, {GROUPS} groups", ours, peer_name, peer, 10)


def _compare_naive_bayes(spark: SparkSession, path: Path) -> Result:
    columns = ", ".join(f"round(random() + i % 2 / 10, 4) AS {name}" for name in FEATURES)
    _create_events(spark, path, f"(i % 2)::INT AS label, {columns}")
    query = "FROM nb_fit('events', 'label') WHERE distribution = 'gaussian' ORDER BY class_label, feature"
    ours = _time_after_warm_up(lambda: bayesql.spark.sql(spark, query).toArrow())
    stages = [VectorAssembler(inputCols=FEATURES, outputCol="features"), NaiveBayes(modelType="gaussian")]
    Pipeline(stages=stages).fit(spark.table("events").where("x0 < 0.02"))
    peer = time_call(lambda: Pipeline(stages=stages).fit(spark.table("events")).stages[-1])
    np.testing.assert_allclose(peer.result.theta.toArray().ravel(), ours.result["mean"], rtol=1e-9)
    # MLlib divides by n, not n - 1.
    np.testing.assert_allclose(peer.result.sigma.toArray().ravel(), ours.result["variance"], rtol=20 / ROWS)
    return compare_speed("nb_fit, 20M rows, 10 features", ours, "MLlib's VectorAssembler and NaiveBayes", peer)


def _compare_posterior(spark: SparkSession, path: Path) -> Result:
    _create_events(spark, path, f"i % {GROUPS} AS g, random() < 0.1 AS y")
    query = "SELECT g, unnest(beta_posterior(y)) FROM events GROUP BY g ORDER BY g"
    ours = _time_after_warm_up(lambda: bayesql.spark.sql(spark, query).toArrow())
    counts = "SELECT g, count(y) AS n, count_if(y) AS successes FROM events GROUP BY g ORDER BY g"
    floor = _time_after_warm_up(lambda: spark.sql(counts).toArrow())
    np.testing.assert_array_equal(floor.result["successes"], ours.result["successes"])
    return compare_overhead(f"beta_posterior, 20M rows, {GROUPS} groups", ours, "Spark's own counts", floor)


def _create_events(spark: SparkSession, path: Path, columns: str) -> None:
    duckdb.sql(f"SELECT {columns} FROM range({ROWS}) AS rows(i)").write_parquet(str(path))
    spark.read.parquet(str(path)).createOrReplaceTempView("events")


def _time_after_warm_up(call: Callable[[], Any]) -> Timing:
    """The first run pays for starting the executors' Python and compiling the JVM's code."""
    call()
    return min(time_call(call), time_call(call), key=lambda timing: timing.seconds)


def _run_poisson_bootstrap(spark: SparkSession, resamples: int) -> pa.Table:
    # Counting the steps of the distribution function that lie below a uniform draw gives a Poisson(1) weight.
    weight = " + ".join(f"int(u > {step}d)" for step in stats.poisson.cdf(range(8), 1))
    return spark.sql(
        f"""SELECT g, stddev(mean) AS std_error, percentile(mean, array(0.025, 0.975)) AS bounds
        FROM (
            SELECT g, sum(w * x) / sum(w) AS mean
            FROM (
                SELECT g, x, resample, {weight} AS w
                FROM (
                    SELECT *, rand(1) AS u
                    FROM (SELECT * FROM events TABLESAMPLE (BUCKET 1 OUT OF {PEER_FRACTION}))
                    LATERAL VIEW explode(sequence(1, {resamples})) AS resample
                )
            )
            GROUP BY g, resample
        )
        GROUP BY g ORDER BY g"""
    ).toArrow()

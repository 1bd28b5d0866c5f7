"""Input past each stated limit, on 5M rows, in a process with little time or memory. The error must say why."""

import re
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import get_context
from pathlib import Path

import duckdb

import bayesql
from benchmarks.harness import Result, report_measurement

MAX_BYTES = 2 << 30
MAX_CPU_SECONDS = 30
TARGET_SECONDS = 5

TABLE = """
    CREATE TABLE t AS
    SELECT i AS serial, hash(i) / 2 ^ 64 AS x, hash(hash(i)) / 2 ^ 64 AS z, hash(i) % 3 = 0 AS y, 'name ' || i AS name,
        (i % 9000)::VARCHAR AS a, (i % 8999)::VARCHAR AS b, (i % 900)::VARCHAR AS c, (i % 899)::VARCHAR AS d
    FROM range(5_000_000) r(i)"""

# What is too large, a query that asks for it, and a pattern of the error that must reject it.
CASES = {
    "resamples": ("SELECT blb_mean(x, resamples := 1e9) FROM t", "resamples must"),
    "subsets": ("FROM blb_summary('t', 'x', subsets := 1e9)", "subsets must"),
    "grid points": ("SELECT count(*) FROM param_grid(0, 1, 1e-12)", "at most 100,000,000"),
    "categories": ("SELECT dirichlet_posterior(name) FROM t", "at most 10,000"),
    "stars": ("SELECT rating_posterior(serial, 1e9) FROM t", "max_stars must"),
    "arms": ("FROM ab_test('t', 'name', 'y')", "at most 1,000 arms"),
    "classes, naive Bayes": ("FROM nb_fit('t', 'x', ['z', 'c'])", "at most 10,?000 classes"),
    "classes, cross-validation": ("FROM nb_cross_validate('t', 'x', ['z', 'c'])", "at most 10,?000 classes"),
    "levels, naive Bayes": ("FROM nb_fit('t', 'y', ['name'])", "looks like an identifier"),
    "rows of a model": ("FROM nb_fit('t', 'a', ['b'])", "at most 50 million"),
    "folds": ("FROM nb_cross_validate('t', 'y', ['x'], folds := 1e6)", "folds must"),
    "classes, confusion matrix": ("FROM confusion_matrix('t', 'y', 'x')", "at most 2,?000"),
    "levels of a factor": ("FROM blb_lm('t', 'x ~ name')", "1,000|500,000"),
    "terms": ("FROM blb_lm('t', 'x ~ c * d')", "1,000|500,000"),
    "trees": ("FROM blb_forest('t', 'y ~ x', trees := 1e7)", "trees must"),
    "classes, forest": ("FROM blb_forest('t', 'name ~ x')", "100"),
    "classes, feature scores": ("FROM feature_scores('t', 'name', features := ['x'])", "at most 1,000"),
    "Relief's sample": ("FROM feature_scores('t', 'y', 'relieff', ['x'], sample_size := 5e6)", "sample_size must"),
    "lags": ("FROM lag_embed('t', 'x', 'serial', 1e6)", "dimension must"),
    "neighbours": ("FROM spatial_lag('t', 'x', 'x', 'z', 1e6)", "k must"),
    "n-grams": ("FROM bag_of_pattern('t', 'serial', 'name', n := 1e6)", "n must"),
}


def case_rejections():
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "limits.duckdb")
        with bayesql.connect(path) as con:
            con.execute(TABLE)
        for what, (query, pattern) in CASES.items():
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                try:
                    seconds, message = process.submit(_run_with_limits, path, query).result()
                except BrokenProcessPool:
                    seconds, message = None, "stopped at a cap"
            if seconds and re.search(pattern, message):
                yield report_measurement(f"too many: {what}", seconds, "s of CPU", TARGET_SECONDS)
            else:
                yield Result(f"too many: {what}", message[:200].splitlines()[0], met=False)


def _run_with_limits(path: Path, query: str) -> tuple[float, str]:
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_BYTES, MAX_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (MAX_CPU_SECONDS, MAX_CPU_SECONDS))
    with bayesql.connect(path, read_only=True, config={"memory_limit": "1GB"}) as con:
        con.execute("SET enable_progress_bar = false")
        start = time.process_time()
        try:
            con.execute(query).fetchall()
            message = "not rejected"
        except duckdb.Error as error:
            message = str(error)
        return time.process_time() - start, message

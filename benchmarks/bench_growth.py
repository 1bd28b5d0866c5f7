"""Ten times the rows, groups, features or classes: the CPU time and memory of each job, before and after.

Each query runs in a process of its own, after a small run has loaded its kernels.
"""

import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from multiprocessing import get_context
from pathlib import Path

import duckdb

import bayesql
from benchmarks.harness import Result
from benchmarks.memory import read_megabytes

TOLERANCE = 1.5  # for caches, hash tables and the log factor of a sort
FIXED_MEGABYTES = 30


@dataclass(frozen=True)
class Size:
    rows: int
    groups: int = 1
    features: int = 2
    classes: int = 2

    def create(self, path: Path) -> None:
        features = ", ".join(f"hash(hash(i, {index})) / 2 ^ 64 + y % 2 AS x{index}" for index in range(self.features))
        with bayesql.connect(path) as con:
            con.execute(f"""
                CREATE TABLE t AS SELECT i AS id, i % {self.groups} AS g, y, 'level ' || hash(i) % 3 AS c, {features}
                FROM (SELECT i, (hash(hash(i, 'y')) % {self.classes})::INT AS y FROM range({self.rows}) r(i))""")

    def build_statements(self, job: str) -> list[str]:
        """All but the last make models."""
        names = [f"x{index}" for index in range(self.features)]
        *models, query = job.format(all=names, sum=" + ".join(names), by="group_by := ['g']").split(";")
        return [*(f"CREATE TEMP TABLE m AS {model}" for model in models), f"CREATE TEMP TABLE result AS {query}"]


JOBS = {
    "nb_fit": "FROM nb_fit('t', 'y', {all} || ['c'], {by})",
    "nb_predict": "FROM nb_fit('t', 'y', {all} || ['c'], {by}); SELECT predicted FROM nb_predict('t', 'm', {by})",
    "nb_explain": "FROM nb_fit('t', 'y', {all} || ['c'], {by}); SELECT contributions FROM nb_explain('t', 'm', {by})",
    "nb_cross_validate": "FROM nb_cross_validate('t', 'y', {all} || ['c'], key := 'id', {by})",
    "select_features": "FROM select_features('t', 'y', {all} || ['c'], max_features := 2, key := 'id', {by})",
    "feature_scores": "FROM feature_scores('t', 'y', features := {all}, {by})",
    "screen_features": "FROM screen_features('t', features := {all}, {by})",
    "standardize": "FROM standardize('t', {all}, {by})",
    "pca_fit": "FROM pca_fit('t', {all}, 2, {by})",
    "pca_transform": "FROM pca_fit('t', {all}, 2, {by}); FROM pca_transform('t', 'm', {by})",
    "blb_lm": "FROM blb_lm('t', 'id ~ {sum}', {by})",
    "blb_glm": "FROM blb_glm('t', 'y ~ c', key := 'id', {by})",
    "blb_predict": "FROM blb_lm('t', 'id ~ {sum}', {by}); FROM blb_predict('t', 'm', {by})",
    "blb_forest": "FROM blb_forest('t', 'y ~ {sum}', trees := 10, key := 'id', {by})",
    "blb_summary": "FROM blb_summary('t', 'x0', key := 'id', {by})",
    "ab_test": "WITH a AS (SELECT *, x0 % 1 > 0.5 AS won FROM t) FROM ab_test('a', 'y', 'won', {by})",
    "dirichlet_posterior": "SELECT g, dirichlet_posterior(y) FROM t GROUP BY g",
    "info_gain": "SELECT g, info_gain(y, c) FROM t GROUP BY g",
    "classification_report": "FROM classification_report('t', 'y', 'y', {by})",
    "independence_test": "FROM independence_test('t', 'c', 'y', {by})",
}
NAIVE_BAYES = ["nb_fit", "nb_predict", "stored nb_predict", "nb_explain", "stored nb_explain", "nb_cross_validate"]
ON_FEATURES = [*NAIVE_BAYES, "select_features", "feature_scores", "standardize", "pca_transform", "blb_forest"]
# These fill a table of every pair of features.
ON_PAIRS = ["screen_features", "pca_fit", "blb_lm", "blb_predict"]
ON_COUNTS = ["dirichlet_posterior", "info_gain", "classification_report", "independence_test"]


def case_rows():
    jobs = [*ON_FEATURES, *ON_PAIRS, "blb_glm"]
    yield from _compare("rows", Size(200_000), Size(2_000_000), jobs)


def case_groups():
    jobs = [*ON_FEATURES, *ON_PAIRS, *ON_COUNTS, "blb_glm", "blb_summary", "ab_test"]
    yield from _compare("groups", Size(40_000, groups=2_000), Size(400_000, groups=20_000), jobs)


def case_features():
    small = Size(20_000, features=50)
    yield from _compare("features", small, replace(small, features=500), ON_FEATURES)
    small = Size(20_000, features=20)
    yield from _compare("features", small, replace(small, features=200), ON_PAIRS, needed=100)


def case_classes():
    small = Size(200_000, classes=10)
    jobs = [*NAIVE_BAYES, "select_features", "feature_scores", "ab_test"]
    yield from _compare("classes", small, replace(small, classes=100), jobs)
    yield from _compare("classes", replace(small, classes=900), replace(small, classes=9_000), ON_COUNTS)


def _compare(what: str, small: Size, large: Size, jobs: list[str], needed: float = 10) -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as directory:
        paths = {size: Path(directory, f"{index}.duckdb") for index, size in enumerate([small, large])}
        for size, path in paths.items():
            size.create(path)
        for job in jobs:
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                (seconds, memory), (more_seconds, more_memory) = process.submit(_measure_costs, job, paths).result()
            growth = more_seconds / seconds, (more_memory + FIXED_MEGABYTES) / (memory + FIXED_MEGABYTES)
            yield Result(
                f"{job}, {getattr(large, what):,} {what}",
                f"{more_seconds:.2f} s, {more_memory:,.0f} MB",
                f"a tenth: {seconds:.2f} s, {memory:,.0f} MB",
                f"{growth[0]:.1f}x the time",
                f"{TOLERANCE * needed:g}x",
                max(growth) <= TOLERANCE * needed,
            )


def _measure_costs(job: str, paths: dict[Size, Path]) -> list[tuple[float, float]]:
    costs = []
    for size in [next(iter(paths)), *paths]:
        with bayesql.connect(paths[size], read_only=True) as con:
            *models, query = size.build_statements(JOBS[job.removeprefix("stored ")])
            # A cursor has the stored forms only.
            client: duckdb.DuckDBPyConnection = con.cursor() if job.startswith("stored") else con
            for statement in ["SET enable_progress_bar = false", *models]:
                client.execute(statement)
            Path("/proc/self/clear_refs").write_text("5")  # resets the peak
            before, start = read_megabytes("VmRSS"), time.process_time()
            client.execute(query)
            costs.append((time.process_time() - start, read_megabytes("VmHWM") - before))
    return costs[1:]

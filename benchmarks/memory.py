"""Runs SQL under a 500 MB memory limit, in a process of its own so that the peak is that job's."""

import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import bayesql
from benchmarks.harness import Result, report_measurement

# DuckDB's limit leaves out Python, its libraries and the kernels.
MAX_MEGABYTES = 1000


def measure_peak_memory(case: str, sql: str) -> Result:
    """The last statement checks the result, and must return true."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        seconds, megabytes = process.submit(_run, sql).result()
    return report_measurement(f"{case}, in {seconds:.3g} s", megabytes, "MB peak", MAX_MEGABYTES)


def read_megabytes(field: str) -> float:
    """VmRSS or VmHWM of this process. The peak from getrusage would count the parent's memory at the fork."""
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def _run(sql: str) -> tuple[float, float]:
    with (
        tempfile.TemporaryDirectory() as spill,
        bayesql.connect(config={"memory_limit": "500MB", "temp_directory": spill}) as con,
    ):
        con.execute("SET enable_progress_bar = false")
        start = time.perf_counter()
        assert con.execute(sql).fetchall() == [(True,)], sql
        return time.perf_counter() - start, read_megabytes("VmHWM")

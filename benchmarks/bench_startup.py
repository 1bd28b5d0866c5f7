"""Start-up time: of the command, of connections, and of the first compilation of kernels."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import bayesql
from bayesql import catalog
from benchmarks.harness import compare_overhead, report_measurement, time_call


def run_command(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def case_query():
    command = shutil.which("bayesql", path=Path(sys.executable).parent)
    ours = time_call(lambda: run_command(command, "query", "SELECT beta_posterior(13, 100)"))
    imports = time_call(lambda: run_command(sys.executable, "-c", "import duckdb, numpy, pyarrow"))
    assert str(14 / 102) in ours.result
    yield compare_overhead(
        '`bayesql query "SELECT beta_posterior(13, 100)"`', ours, "importing DuckDB, NumPy, PyArrow", imports, 2
    )


def case_connect():
    catalog.load()
    yield report_measurement(
        "`connect()`, which creates every macro", time_call(lambda: bayesql.connect().close()).seconds, "s", 1
    )
    with tempfile.TemporaryDirectory() as directory:
        bayesql.connect(path := Path(directory, "stored.duckdb")).close()
        yield report_measurement(
            "`connect(file)`, functions stored", time_call(lambda: bayesql.connect(path).close()).seconds, "s", 0.25
        )


TIME_CONNECT = """
import time, duckdb
{}
start = time.perf_counter()
duckdb.connect()
print(time.perf_counter() - start)"""


def case_plain_connect():
    plain, imported = (
        min(float(run_command(sys.executable, "-c", TIME_CONNECT.format(line))) for _ in range(5))
        for line in ("", "import bayesql")
    )
    yield report_measurement("added to `duckdb.connect()` by `import bayesql`", 1000 * (imported - plain), "ms", 20)


TIME_COMPILATION = """
import sys, time, bayesql
con = bayesql.connect()
con.execute("CREATE TABLE t AS SELECT i % 3 = 0 AS y, sin(i) AS x, cos(i) AS z, 1 + i % 5 AS k FROM range(9000) r(i)")
start = time.perf_counter()
con.execute(sys.argv[1]).fetchall()
print(time.perf_counter() - start)"""


def case_first_compilation():
    queries = {
        "beta_posterior": "SELECT beta_posterior(y) FROM t",
        "blb_mean": "SELECT blb_mean(x) FROM t",
        "blb_median": "SELECT blb_median(x) FROM t",
        "ab_test": "FROM ab_test('t', 'k', 'y')",
        "blb_lm": "FROM blb_lm('t', 'x ~ z')",
        "blb_forest": "FROM blb_forest('t', 'y ~ x', trees := 10)",
        "eb_shrink": "FROM eb_shrink('t', 'y', 'k')",
        "nb_fit": "FROM nb_fit('t', 'y')",
        "pca_fit": "FROM pca_fit('t')",
    }
    for name, query in queries.items():
        with tempfile.TemporaryDirectory() as empty_cache:
            environment = os.environ | {"NUMBA_CACHE_DIR": empty_cache}
            seconds = float(run_command(sys.executable, "-c", TIME_COMPILATION, query, env=environment))
        yield report_measurement(f"first `{name}` after installation", seconds, "s", 10)

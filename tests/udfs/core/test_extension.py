"""Native kernels reach every kind of connection and process."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

# A native scalar function and a native aggregate. Beta(2, 1) has the CDF x^2, and 0, 2, 4 have variance 8/3.
QUERY = """
    WITH t AS (SELECT range % 2 AS g, range AS x FROM range(6))
    SELECT round(beta_cdf(0.5, 2 + g, 1), 12), round(sd * sd * 3, 12)
    FROM pca_fit('t', group_by := ['g']) WHERE g = 0"""
EXPECTED = "[(0.25, 8.0)]"

PROGRAMS = {
    "opened before the import": """
import duckdb
con = duckdb.connect()
import bayesql
print(bayesql.register(bayesql.register(con)).sql(QUERY).fetchall())""",
    "cursor of a file opened before the import": """
import duckdb
con = duckdb.connect("early.duckdb")
import bayesql
bayesql.install(con)
print(bayesql.register(con.cursor()).sql(QUERY).fetchall())""",
    "external access disabled": """
import bayesql
print(bayesql.connect(config={"enable_external_access": False}).sql(QUERY).fetchall())""",
    "forked after loading the kernels": """
import os, warnings, bayesql
with bayesql.connect() as con:
    con.sql(QUERY).fetchall()
warnings.simplefilter("ignore", DeprecationWarning)
if os.fork() == 0:
    print(bayesql.connect().sql(QUERY).fetchall(), flush=True)
    os._exit(0)
os.wait()""",
}


def run_program(program, directory):
    command = [sys.executable, "-c", f"QUERY = {QUERY!r}\n{program}"]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=120)
    assert (process.returncode, process.stderr) == (0, "")
    return process.stdout.splitlines()[-1]  # after any progress bar


@pytest.mark.parametrize("name", PROGRAMS)
def test_kernels_run(name, tmp_path):
    assert run_program(PROGRAMS[name], tmp_path) == EXPECTED


def test_a_window_runs_on_a_connection_opened_before_the_import(tmp_path):
    program = """
import duckdb
con = duckdb.connect()
import bayesql
query = "SELECT (blb_mean(range) OVER (ORDER BY range ROWS 1 PRECEDING)).estimate FROM range(3) ORDER BY range"
print(bayesql.register(con).sql(query).fetchall())"""

    assert run_program(program, tmp_path) == "[(0.0,), (0.5,), (1.5,)]"


def test_the_import_loads_no_compiler_and_leaves_files_unlocked(tmp_path):
    program = """
import subprocess, sys, bayesql, duckdb
duckdb.connect("plain.duckdb").close()
subprocess.run([sys.executable, "-c", "import duckdb; duckdb.connect('plain.duckdb')"], check=True)
print(sorted({"numba", "numpy", "pyarrow"} & sys.modules.keys()))"""

    assert run_program(program, tmp_path) == "[]"

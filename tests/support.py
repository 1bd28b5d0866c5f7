"""Paths, and the other DuckDB clients that stored functions must work in."""

import json
import os
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

ROOT = Path(__file__).parent.parent
DATA = ROOT / "examples" / "data"
REFERENCE = ROOT / "tests" / "reference"
EXTRA_DATA = Path(os.environ.get("BAYESQL_EXTRA_DATA", ROOT.parent / "shared" / "data"))
SCRIPTS = Path(sys.executable).parent
OLD_SHELL = ROOT / ".venv-duckdb15" / "bin" / "duckdb"

SAMPLES = {
    "air_passengers": "AirPassengers.csv",
    "flights": "flights.csv.gz",
    "iris": "iris.csv",
    "penguins": "penguins.csv",
    "planes": "planes.csv",
    "titanic": "Titanic.csv",
    "trees": "trees.csv",
}


def get_extra_data(name):
    """A data set that the repository may not hold; the test skips without it."""
    if not (EXTRA_DATA / name).exists():
        pytest.skip(f"{name} is not in {EXTRA_DATA}")
    return EXTRA_DATA / name


def fetch_rows(con, query, params=None):
    """The result as a list of dicts."""
    return con.sql(query, params=params).to_dicts()


def fetch_scalar(con, query, params=None):
    """The only value of the result."""
    [(value,)] = con.execute(query, params).fetchall()
    return value


def approx_nested(value, **tolerance):
    """pytest.approx for the floats in nested lists and dicts; anything else must be equal."""
    if isinstance(value, dict):
        return {key: approx_nested(item, **tolerance) for key, item in value.items()}
    if isinstance(value, list):
        return [approx_nested(item, **tolerance) for item in value]
    return pytest.approx(value, **tolerance) if isinstance(value, float) else value


class ShellError(Exception):
    """A query failed in the stock DuckDB shell."""


def run_shell(database, script, old=False):
    """Return the JSON output of the stock duckdb shell, read-only: 2.0, or with old=True 1.5."""
    if old and not OLD_SHELL.exists():
        pytest.skip("DuckDB 1.5 is not set up; make test does that")
    shell = OLD_SHELL if old else SCRIPTS / "duckdb"
    command = [shell, "-readonly", "-json", "-bail", "-init", os.devnull, database]
    process = subprocess.run(command, input=script, capture_output=True, text=True)
    if process.returncode:
        raise ShellError(process.stderr)
    return process.stdout


def fetch_shell_rows(database, query, old=False):
    """Return the result of the last statement in the stock shell, as a list of dicts."""
    return json.loads(run_shell(database, query, old) or "[]")


def run_cli(*arguments, **options):
    """Run the bayesql command in a process of its own."""
    return subprocess.run([SCRIPTS / "bayesql", *map(str, arguments)], capture_output=True, text=True, **options)


def dump_database(database):
    """Every table's rows and every macro's name, to compare before and after."""
    with duckdb.connect(database, read_only=True) as con:
        tables = [name for (name,) in con.execute("SHOW TABLES").fetchall()]
        macros = con.execute("SELECT function_name FROM duckdb_functions() WHERE NOT internal ORDER BY 1").fetchall()
        return {name: con.table(name).order("ALL").fetchall() for name in tables}, macros

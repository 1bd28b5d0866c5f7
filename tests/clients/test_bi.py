"""A published file, through the drivers that BI tools use, each in a process with no bayesql in it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import bayesql
from support import run_cli

pytestmark = pytest.mark.slow

CLIENT_DIRECTORY = Path(__file__).parent
LIVE_QUERY = "SELECT arm, unnest(beta_posterior(bought)) FROM visits WHERE arm = 'a' GROUP BY arm"
SCORING_QUERY = "SELECT DISTINCT arm, predicted FROM nb_predict('visits', 'model') ORDER BY arm"


@pytest.fixture(scope="module")
def published_file(installed_file, tmp_path_factory):
    directory = tmp_path_factory.mktemp("bi")
    (directory / "make.sql").write_text(
        """CREATE TABLE visits AS FROM (VALUES ('a', true), ('b', false), ('b', false)) AS t(arm, bought);
           CREATE TABLE model AS FROM nb_fit('visits', 'bought', laplace := 0.01);
           CREATE VIEW rates AS SELECT arm, unnest(beta_posterior(bought)) FROM visits GROUP BY arm;"""
    )
    work = shutil.copy(installed_file, directory / "work.duckdb")
    run_cli("run", directory / "make.sql", "--db", work, "--publish", directory / "dashboard.duckdb", check=True)
    return directory / "dashboard.duckdb"


def run_json_command(*command):
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(process.stderr)
    return json.loads(process.stdout)


def query_sqlalchemy(python, file, query):
    """Return the JSON result of `query` on `file`, through duckdb-engine in the interpreter `python`."""
    if (
        not Path(python).exists()
        or subprocess.run([python, "-c", "import duckdb_engine"], capture_output=True).returncode
    ):
        pytest.skip(f"{python} has no duckdb-engine; make test sets that up")
    return run_json_command(python, CLIENT_DIRECTORY / "superset_like.py", file, query)


def query_node(package, file, query):
    """Return the rows of `query` on `file`, through the Node.js client `package`."""
    if not (shutil.which("node") and (CLIENT_DIRECTORY / "node" / "node_modules" / package).exists()):
        pytest.skip("DuckDB's Node client is not set up; make test does that where npm is installed")
    return {"rows": run_json_command("node", CLIENT_DIRECTORY / "node" / "query.js", package, file, query)}


@pytest.fixture(
    params=[
        (query_sqlalchemy, sys.executable),
        (query_node, "duckdb-2"),
        (query_node, "duckdb-1"),
    ],
    ids=["sqlalchemy", "node-2.0", "node-1.5"],
)
def run_query(request, published_file):
    driver, variant = request.param
    return lambda query: driver(variant, published_file, query)["rows"]


def test_views_and_live_calls_work(run_query):
    view, live = run_query(f"FROM rates WHERE arm = 'a' UNION ALL {LIVE_QUERY}")

    # One success: the posterior is Beta(2, 1), whose CDF is x squared.
    assert view == live
    assert (live["lower"], live["upper"]) == pytest.approx((0.025**0.5, 0.975**0.5))


def test_stored_model_scores(run_query):
    assert [row["predicted"] for row in run_query(SCORING_QUERY)] in ([True, False], ["true", "false"])


def test_python_function_reports_that_it_needs_python(run_query):
    with pytest.raises(RuntimeError, match="blb_lm: this call needs Python"):
        run_query("FROM blb_lm('visits', 'bought ~ arm')")


def test_superset_can_list_tables_and_columns(published_file):
    columns = query_sqlalchemy(sys.executable, published_file, "SELECT 1")["columns"]

    assert columns["visits"] == ["arm", "bought"]
    assert columns["rates"][:2] == ["arm", "estimate"]


def test_sqlalchemy_pool_can_have_the_python_functions(published_file):
    sqlalchemy = pytest.importorskip("sqlalchemy")
    engine = sqlalchemy.create_engine(f"duckdb:///{published_file}", connect_args={"read_only": True})
    sqlalchemy.event.listen(engine, "connect", lambda con, _: bayesql.register(con.duplicate()))

    with engine.connect() as first, engine.connect() as second:
        alphas = [
            con.exec_driver_sql("SELECT beta_prior_fit(1, 10).alpha FROM range(2)").scalar() for con in (first, second)
        ]
    engine.dispose()

    assert alphas == pytest.approx([2, 2])

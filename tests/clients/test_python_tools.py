"""Integration with data frames, JupySQL and dbt."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from support import ROOT, fetch_rows, fetch_scalar, fetch_shell_rows

DBT = ROOT / ".venv-dbt" / "bin" / "dbt"
NO_TELEMETRY = {"DO_NOT_TRACK": "1", "DBT_SEND_ANONYMOUS_USAGE_STATS": "false", "PLOOMBER_STATS_ENABLED": "false"}
COLUMNS = {"g": ["a", "a", "a", "b", "b", "b"], "x": [1.0, 3.0, None, 10.0, 11.0, 12.0]}
FRAMES = {
    "pandas": lambda: pd.DataFrame(COLUMNS),  # its missing number is a NaN
    "pandas categories": lambda: pd.DataFrame(COLUMNS).astype({"g": "category"}),
    "polars": lambda: pl.DataFrame(COLUMNS),
    "polars lazy": lambda: pl.LazyFrame(COLUMNS),
    "arrow": lambda: pa.table(COLUMNS),
}


@pytest.fixture(params=FRAMES)
def frame(request):
    return FRAMES[request.param]()


def test_frame_is_found_by_its_variable(db, frame):
    result = db.sql("SELECT g, unnest(blb_mean(x)) FROM frame GROUP BY g ORDER BY g").to_dicts()

    assert [(row["estimate"], row["n"]) for row in result] == [(2, 2), (11, 3)]


def test_table_functions_take_a_frame_by_its_variable(db, frame):
    model = db.sql("FROM nb_fit('frame', 'g')").to_arrow_table()  # noqa: F841 (the query reads it)

    predicted = db.sql("SELECT predicted::VARCHAR FROM nb_predict('frame', 'model') WHERE x > 0").fetchall()

    assert sorted(predicted) == [("a",)] * 2 + [("b",)] * 3


def test_table_functions_take_a_registered_frame(db, frame):
    db.register("registered", frame)
    db.execute("CREATE TABLE model AS FROM nb_fit('registered', 'g')")

    assert fetch_scalar(db, "SELECT count(*) FROM nb_predict('registered', 'model') WHERE predicted = g AND x > 0") == 5


def test_results_become_frames(db):
    query = "SELECT unnest(beta_posterior(13, 100))"
    [expected] = fetch_rows(db, query)

    assert db.sql(query).df()["lower"][0] == db.sql(query).pl()["lower"][0] == expected["lower"]


NOTEBOOK = """
from IPython.core.interactiveshell import InteractiveShell

shell = InteractiveShell.instance()
for cell in [
    "import bayesql, pandas; frame = pandas.DataFrame({'g': list('aabb'), 'x': [1, 3, 10, 12]})",
    "con = bayesql.connect(); con.execute('CREATE TABLE sales AS FROM frame');",
    "%load_ext sql",
    "%sql con",
    "%%sql means <<\\nSELECT g, unnest(blb_mean(x, level := 0.9)) FROM sales GROUP BY g ORDER BY g",
    "%%sql\\nCREATE TABLE line AS FROM blb_lm('sales', 'x ~ g')",
    "%%sql\\nCREATE TABLE model AS FROM nb_fit('sales', 'g', features := ['x'])",
    "%%sql scored <<\\nSELECT predicted FROM nb_predict('sales', 'model') ORDER BY x",
    "print([row.estimate for row in means.DataFrame().itertuples()], ''.join(scored.DataFrame().predicted))",
]:
    shell.run_cell(cell).raise_error()
"""


@pytest.mark.slow
def test_jupysql_cells_use_a_bayesql_connection(tmp_path):
    if not find_spec("ploomber_core"):
        pytest.skip("JupySQL is not installed")
    env = os.environ | NO_TELEMETRY | {"HOME": str(tmp_path), "PLOOMBER_VERSION_CHECK_DISABLED": "true"}

    process = subprocess.run([sys.executable, "-c", NOTEBOOK], cwd=tmp_path, env=env, capture_output=True, text=True)

    assert process.returncode == 0, process.stdout + process.stderr
    assert "[2.0, 11.0] aabb" in process.stdout.splitlines()


DBT_PROJECT = {
    "dbt_project.yml": json.dumps({"name": "shop", "profile": "shop"}),
    "profiles.yml": """
shop:
  target: dev
  outputs:
    dev:
      type: duckdb
      path: shop.duckdb
      threads: 2
      plugins:
        - module: bayesql.dbt
""",
    "seeds/orders.csv": "g,x\na,1\na,3\nb,10\nb,12\n",
    "models/rates.sql": "SELECT g, unnest(beta_posterior(x > 2)) FROM {{ ref('orders') }} GROUP BY g",
    "models/means.sql": """{{ config(materialized='table', schema='marts') }}
                           SELECT g, unnest(blb_mean(x)) FROM {{ ref('orders') }} GROUP BY g""",
    "models/model.sql": "{{ config(materialized='table') }} FROM nb_fit('{{ ref('orders') }}', 'g')",
    "models/line.sql": "{{ config(materialized='table') }} FROM blb_lm('{{ ref('orders') }}', 'x ~ g')",
    "models/scored.sql": "FROM nb_predict('{{ ref('orders') }}', '{{ ref('model') }}')",
    "tests/all_predictions_match.sql": "FROM {{ ref('scored') }} WHERE predicted IS DISTINCT FROM g",
}


@pytest.mark.slow
def test_dbt_builds_models_that_an_old_client_reads(tmp_path):
    if not DBT.exists():
        pytest.skip("dbt-duckdb is not installed")
    for name, text in DBT_PROJECT.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    process = subprocess.run(
        [DBT, "build"], cwd=tmp_path, env=os.environ | NO_TELEMETRY, capture_output=True, text=True
    )

    assert process.returncode == 0, process.stdout + process.stderr
    query = (
        "SELECT means.estimate AS mean, rates.estimate AS rate FROM main_marts.means JOIN rates USING (g) ORDER BY g"
    )
    assert fetch_shell_rows(tmp_path / "shop.duckdb", query, old=True) == [
        {"mean": 2, "rate": 0.5},
        {"mean": 11, "rate": 0.75},
    ]

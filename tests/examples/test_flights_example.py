"""The flights example, from its CSV files to the clients that read its database."""

import sys

import duckdb
import pandas as pd
import pytest
from scipy import stats

import bayesql
from support import DATA, ROOT, approx_nested, fetch_rows, fetch_scalar, fetch_shell_rows, run_cli
from tests.clients.test_bi import query_node, query_sqlalchemy

pytestmark = pytest.mark.slow
CLIENTS = pytest.mark.parametrize("old", [False, True], ids=["duckdb2.0", "duckdb1.5"])


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    path = tmp_path_factory.mktemp("flights") / "flights.duckdb"
    process = run_cli("run", "examples/flights", "--db", path, "--publish", path.with_stem("dashboard"), cwd=ROOT)
    assert (process.returncode, process.stderr) == (0, "")
    return path


@pytest.fixture(scope="module")
def published(example):
    path = example.with_stem("dashboard")
    with duckdb.connect(path, read_only=True) as con:
        assert fetch_scalar(con, "SELECT count(*) FROM duckdb_views() WHERE view_name = 'delay_by_origin'") == 1
    return path


@pytest.fixture(scope="module")
def arrivals():
    return pd.read_csv(DATA / "flights.csv.gz").dropna(subset="arr_delay")


def test_the_tables_match_pandas(example, arrivals):
    with duckdb.connect(example, read_only=True) as con:
        assert fetch_scalar(con, "SELECT count(*) FROM flights") == 336_776
        assert fetch_scalar(con, "SELECT [sum(successes), sum(n)] FROM late_by_destination") == [77_630, 327_346]
        delays = con.table("delay_by_carrier").df().set_index("carrier")
        by_risk = con.table("late_by_risk").order("fifth").df()
        charted = ("late_by_destination", "delay_by_carrier", "december_risk", "late_by_risk")
        types = {column.id for table in charted for column in con.table(table).types}

    assert delays.estimate.to_dict() == pytest.approx(arrivals.groupby("carrier").arr_delay.mean().to_dict())
    assert ((delays.lower < delays.estimate) & (delays.estimate < delays.upper)).all()
    assert by_risk.n.sum() == (arrivals.month == 12).sum()
    assert by_risk.lower.iloc[-1] > by_risk.upper.iloc[0]
    assert types.isdisjoint({"struct", "map", "list"})


@CLIENTS
def test_other_clients_read_the_tables_and_run_posteriors_live(example, arrivals, old):
    late = arrivals.query("origin == 'JFK' and month == 1").arr_delay > 15
    query = (
        "SELECT month, unnest(beta_posterior(late)) FROM arrivals WHERE origin = 'JFK' GROUP BY month ORDER BY month"
    )

    january = fetch_shell_rows(example, query, old)[0]

    expected = stats.beta(1 + late.sum(), 1 + (~late).sum()).interval(0.95)
    assert (january["lower"], january["upper"]) == pytest.approx(expected, rel=1e-8)
    assert len(fetch_shell_rows(example, "FROM delay_by_carrier", old)) == arrivals.carrier.nunique()


@CLIENTS
def test_other_clients_score_live(example, old):
    query = """
        WITH to_boston AS (FROM december WHERE dest = 'BOS')
        SELECT carrier, avg(probabilities['true']) AS risk
        FROM nb_predict('to_boston', 'late_model', group_by := ['origin']) GROUP BY carrier ORDER BY carrier"""
    with bayesql.connect(example, read_only=True) as con:
        in_python = fetch_rows(
            con, "SELECT carrier, avg(risk) AS risk FROM december_risk WHERE dest = 'BOS' GROUP BY 1 ORDER BY 1"
        )

    assert in_python
    assert fetch_shell_rows(example, query, old) == approx_nested(in_python, rel=1e-9)


@pytest.mark.parametrize(
    ("query", "driver"),
    [(query_sqlalchemy, sys.executable), (query_node, "duckdb-2"), (query_node, "duckdb-1")],
    ids=["sqlalchemy", "node-2.0", "node-1.5"],
)
def test_bi_drivers_read_a_live_median_and_clustered_mean(published, arrivals, query, driver):
    flights = arrivals.query("origin == 'JFK'")
    days = flights.groupby(["month", "day"]).arr_delay.agg(["sum", "count"])
    omitted = (days["sum"].sum() - days["sum"]) / (days["count"].sum() - days["count"])
    jackknife_error = (((omitted - flights.arr_delay.mean()) ** 2).sum() * (1 - 1 / len(days))) ** 0.5

    mean, median = query(driver, published, "FROM delay_by_origin WHERE origin = 'JFK' ORDER BY statistic")["rows"]

    assert (mean["estimate"], mean["std_error"]) == pytest.approx((flights.arr_delay.mean(), jackknife_error))
    assert mean["upper"] - mean["lower"] == pytest.approx(3.92 * jackknife_error, rel=0.1)
    assert median["lower"] <= median["estimate"] == flights.arr_delay.median() <= median["upper"]

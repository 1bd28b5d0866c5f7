import duckdb
import pytest

import bayesql
from support import fetch_scalar


@pytest.fixture(scope="module")
def shared_connection():
    with bayesql.register(duckdb.connect()) as con:
        yield con


@pytest.fixture
def con(shared_connection):
    yield shared_connection
    shared_connection.execute("DROP TABLE IF EXISTS t")


def test_directory_runs_in_name_order_and_returns_results(con, tmp_path):
    (tmp_path / "2.sql").write_text("INSERT INTO t VALUES (2); SELECT sum(x) FROM t; -- done")
    (tmp_path / "1.sql").write_text("\ufeffCREATE TABLE t AS SELECT 1 AS x;\r\nFROM t;\r\n")
    (tmp_path / "notes.txt").write_text("not SQL")

    assert [result.fetchall() for result in bayesql.run(con, tmp_path)] == [[(1,)], [(3,)]]


def test_parameters_are_bound(con, tmp_path):
    text = "'); DROP TABLE t; --"
    (tmp_path / "a.sql").write_text("CREATE TABLE t AS SELECT $name AS name; SELECT name, $Other, '$name' FROM t")

    [result] = bayesql.run(con, tmp_path / "a.sql", {"name": text, "other": 2, "unused": 3})

    assert result.fetchall() == [(text, 2, "$name")]


@pytest.mark.parametrize(
    ("invalid_sql", "message"),
    [
        ("SELECT 1,\n2 3 4;", r"a\.sql:5: Parser Error: syntax error"),
        ("CREATE TABLE u AS\nSELECT y FROM t;", r'a\.sql:5: Binder Error: Referenced column "y"'),
        ("FROM missing_table;", r"a\.sql:4: Catalog Error"),
        ("SELECT beta_posterior(x, level := 95) FROM t;", r"a\.sql:4: beta_posterior: level must .* pass 0\.95\.$"),
        ("SELECT $month;", r"a\.sql:4: .*month\. Pass each as --param"),
    ],
)
def test_error_has_its_line_and_rolls_back(con, tmp_path, invalid_sql, message):
    (tmp_path / "a.sql").write_text(f"CREATE TABLE t AS SELECT 1 AS x;\n\n-- é;\n{invalid_sql}\n", encoding="utf-8")

    with pytest.raises(bayesql.BayesqlError, match=message):
        bayesql.run(con, tmp_path)

    assert fetch_scalar(con, "SELECT count(*) FROM duckdb_tables()") == 0


@pytest.mark.parametrize("statement", ["COMMIT", "begin", "/* flush */ CHECKPOINT", "CALL force_checkpoint()"])
def test_transaction_control_is_rejected_before_any_statement_runs(con, tmp_path, statement):
    (tmp_path / "a.sql").write_text(f"COPY (SELECT 1) TO '{tmp_path}/early.csv';\n{statement};")

    with pytest.raises(bayesql.BayesqlError, match=r"a\.sql:2: .* cannot run here"):
        bayesql.run(con, tmp_path)

    assert not (tmp_path / "early.csv").exists()


def test_run_joins_the_callers_transaction(con, tmp_path):
    (tmp_path / "a.sql").write_text("CREATE TABLE t AS SELECT 1")

    con.begin()
    bayesql.run(con, tmp_path)
    con.rollback()

    with pytest.raises(duckdb.CatalogException):
        con.execute("FROM t")


def test_unreadable_paths_are_named(con, tmp_path):
    with pytest.raises(bayesql.BayesqlError, match=r"no \.sql files in"):
        bayesql.run(con, tmp_path)
    with pytest.raises(bayesql.BayesqlError, match=r"no file or directory .*a\.sql"):
        bayesql.run(con, tmp_path / "a.sql")
    (tmp_path / "a.sql").write_bytes(b"SELECT 1;\nSELECT 'caf\xe9';")
    with pytest.raises(bayesql.BayesqlError, match=r"a\.sql:2: this is not UTF-8"):
        bayesql.run(con, tmp_path)

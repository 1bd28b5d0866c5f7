import lzma
import shutil
import subprocess

import duckdb
import pytest

import bayesql
from support import ROOT, SCRIPTS, approx_nested, dump_database, fetch_rows, fetch_scalar, fetch_shell_rows

pytestmark = pytest.mark.slow

SETUP = """CREATE TABLE t AS SELECT i AS x, 2 * i AS y, i < 3 AS hit FROM range(50) r(i);
           CREATE VIEW rate AS SELECT beta_posterior(hit).alpha AS alpha FROM t;"""
SLOPE = "SELECT round(estimate) FROM blb_lm('t', 'y ~ x') WHERE term = 'x'"


def run_stock_shell(database, query):
    return subprocess.run([SCRIPTS / "duckdb", "-bail", database, query], capture_output=True, text=True)


def export_database(database, setup, directory):
    with bayesql.connect(database) as con:
        con.execute(setup)
    # In a new process, DuckDB no longer knows the order of creation.
    assert run_stock_shell(database, f"EXPORT DATABASE '{directory}' (FORMAT parquet)").stderr == ""


def test_stock_shell_restores_tables_views_and_functions(database_file, tmp_path, recwarn):
    restored = tmp_path / "restored.duckdb"
    export_database(database_file, SETUP, tmp_path / "backup")

    assert run_stock_shell(restored, f"IMPORT DATABASE '{tmp_path}/backup'").stderr == ""

    assert fetch_shell_rows(restored, "FROM rate") == [{"alpha": 4}]
    with bayesql.connect(restored) as con:
        assert fetch_scalar(con.cursor(), SLOPE) == 2
    assert dump_database(restored) == dump_database(database_file)
    assert [str(warning.message) for warning in recwarn] == []


def test_bayesql_restores_what_the_stock_shell_cannot(database_file, tmp_path, call_cli):
    views = f"CREATE VIEW slope AS {SLOPE}; CREATE VIEW a_summary AS FROM rate, slope"
    export_database(database_file, SETUP + views, tmp_path / "backup")
    shutil.move(tmp_path / "backup", tmp_path / "it's moved")
    statement = "IMPORT DATABASE 'it''s moved'"

    assert "rate does not exist" in run_stock_shell("stock.duckdb", statement).stderr
    assert call_cli("query", statement, "--db", "restored.duckdb").stderr == ""

    with bayesql.connect("restored.duckdb") as con:
        assert con.execute("FROM a_summary").fetchall() == [(4, 2)]
    assert "already exists" in call_cli("query", statement, "--db", "restored.duckdb").stderr


def test_user_macro_with_the_name_of_a_function_is_restored(tmp_path, call_cli):
    duckdb.connect("own.duckdb").execute("CREATE MACRO tokens(x) AS 'mine'").close()
    with pytest.warns(UserWarning, match="its own tokens"):
        export_database("own.duckdb", SETUP, "backup")

    assert call_cli("query", "IMPORT DATABASE 'backup'", "--db", "restored.duckdb").returncode == 0

    assert fetch_shell_rows("restored.duckdb", "SELECT tokens('a') AS t, alpha FROM rate") == [
        {"t": "mine", "alpha": 4}
    ]


def test_export_of_an_earlier_release_is_restored(tmp_path):
    (old := tmp_path / "old.duckdb").write_bytes(
        lzma.decompress((ROOT / "tests/releases/0.2.0.duckdb.xz").read_bytes())
    )
    run_stock_shell(old, f"EXPORT DATABASE '{tmp_path}/backup' (FORMAT parquet)")
    (tmp_path / "restore.sql").write_text(f"IMPORT DATABASE '{tmp_path}/backup'")

    with bayesql.connect() as con:
        bayesql.run(con, tmp_path / "restore.sql")
        expected = fetch_rows(con, "FROM saved_classes ORDER BY 1")
        assert expected and fetch_rows(con, "FROM live_classes ORDER BY 1") == approx_nested(expected, rel=1e-8)

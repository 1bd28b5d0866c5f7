import gc
import itertools
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest

import bayesql
from bayesql import catalog
from bayesql.calls import get_parameters
from bayesql.connection import open_database
from support import ShellError, dump_database, fetch_scalar, fetch_shell_rows

pytestmark = pytest.mark.slow

# One function that runs everywhere, and one that needs Python. Beta(2, 1) has the CDF x squared, and the prior that is
# fitted to similar items has their total successes as alpha.
BOTH_KINDS = "SELECT [beta_posterior(nullif(i, 1) = 0).lower, beta_prior_fit(i + 3, 10).alpha] FROM range(2) t(i)"
EXPECTED = pytest.approx([0.025**0.5, 7])


def test_cursors_have_every_function():
    with bayesql.connect() as con:
        assert isinstance(con, duckdb.DuckDBPyConnection)
        assert fetch_scalar(con.cursor().cursor(), BOTH_KINDS) == EXPECTED


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_connections_to_one_file_close_in_any_order(database_file, order):
    connections = {0: bayesql.connect(database_file), 1: duckdb.connect(database_file)}
    connections[2] = bayesql.connect(database_file)
    for index in order:
        assert [fetch_scalar(con, BOTH_KINDS) for con in connections.values()] == [EXPECTED] * len(connections)
        connections.pop(index).close()
        gc.collect()

    with bayesql.connect(database_file) as reopened:
        assert fetch_scalar(reopened, BOTH_KINDS) == EXPECTED


def test_threads_may_open_one_new_file_at_once(tmp_path):
    with ThreadPoolExecutor(3) as pool:
        connections = list(pool.map(bayesql.connect, [tmp_path / "pool.duckdb"] * 3))

    assert [fetch_scalar(con, BOTH_KINDS) for con in connections] == [EXPECTED] * 3


def test_read_only_file_without_functions_gets_them(tmp_path):
    duckdb.connect(path := tmp_path / "bare.duckdb").close()

    with bayesql.connect(path, read_only=True) as con:
        assert fetch_scalar(con, BOTH_KINDS) == EXPECTED
        assert fetch_scalar(bayesql.register(con.cursor()), BOTH_KINDS) == EXPECTED


def test_register_writes_nothing_and_may_be_repeated_even_after_a_rollback(tmp_path):
    duckdb.connect(path := tmp_path / "own.duckdb").close()
    before = path.read_bytes()

    with duckdb.connect(path) as con:
        con.begin()
        bayesql.register(con)
        con.rollback()
        bayesql.register(bayesql.register(con))
        assert fetch_scalar(con, BOTH_KINDS) == EXPECTED

    assert path.read_bytes() == before


def test_view_in_a_new_file_works_in_duckdb_15(tmp_path):
    with bayesql.connect(path := tmp_path / "it's 10:30.b.duckdb") as con:
        con.execute("CREATE VIEW rate AS SELECT unnest(beta_posterior(true))")

    assert fetch_shell_rows(path, "SELECT lower FROM rate", old=True) == [{"lower": pytest.approx(0.025**0.5)}]


def test_reopened_file_plans_as_a_new_database_does(database_file):
    def list_cte_names(database):
        with bayesql.connect(database) as con:
            con.execute("CREATE TABLE t AS SELECT i, i * i AS j FROM range(9) t(i)")
            [(_, text)] = con.execute("EXPLAIN (FORMAT json) FROM pca_fit('t')").fetchall()
            return re.findall(r'"CTE Name": "(\w+)"', text)

    assert list_cte_names(database_file) == list_cte_names(":memory:") != []


def test_reopening_a_current_file_changes_no_byte(database_file):
    before = database_file.read_bytes()

    bayesql.connect(database_file).close()

    assert database_file.read_bytes() == before


def test_upgrade_replaces_old_functions_and_drops_retired_ones(database_file, installed_file):
    with duckdb.connect(database_file) as con:
        con.execute("""
            CREATE OR REPLACE MACRO _bq_version() AS 'older';
            CREATE OR REPLACE MACRO beta_posterior(x) AS 0.5; COMMENT ON MACRO beta_posterior IS 'Old. [bayesql]';
            CREATE MACRO retired() AS TABLE SELECT 1; COMMENT ON MACRO TABLE retired IS 'Gone. [bayesql]'""")

    with bayesql.connect(database_file, read_only=True) as con:
        assert fetch_scalar(con, BOTH_KINDS) == EXPECTED
    with bayesql.connect(database_file) as con:
        assert fetch_scalar(con.cursor(), BOTH_KINDS) == EXPECTED
    assert dump_database(database_file) == dump_database(installed_file)


def test_user_macro_survives_install_and_removal(tmp_path):
    with duckdb.connect(database_file := tmp_path / "own.duckdb") as con:
        con.execute("CREATE MACRO tokens(text) AS 'mine'; CREATE TABLE kept AS SELECT 1")

    with pytest.warns(UserWarning, match="its own tokens, so bayesql left out .*ngrams"):
        con = bayesql.connect(database_file)
    with con:
        assert fetch_scalar(con, "SELECT tokens('a b')") == "mine"
        assert fetch_scalar(con, BOTH_KINDS) == EXPECTED
        bayesql.uninstall(con)

    assert dump_database(database_file) == ({"kept": [(1,)]}, [("tokens",)])


def test_stored_functions_have_comments(stored_db):
    comment = fetch_scalar(stored_db, "SELECT comment FROM duckdb_functions() WHERE function_name = 'beta_update'")

    assert comment == catalog.load().macros["beta_update"].summary + " [bayesql]"


def test_process_exits_silently_and_imports_lazily():
    program = f"""
import sys, bayesql
con = bayesql.connect()
assert not {{"scipy", "sqlglot", "numba", "pandas"}} & set(sys.modules)
con.sql({BOTH_KINDS!r}).fetchall()"""

    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

    assert (process.returncode, process.stdout, process.stderr) == (0, "", "")


def test_models_are_isolated_between_threads_and_databases(installed_file, tmp_path):
    def fit_and_score(number):
        cursor = bayesql.register(connections[number % 2].cursor())
        cursor.execute(
            f"CREATE TEMP TABLE t AS SELECT i AS x, i * {number} AS y, '{number}' AS label FROM range(50) t(i)"
        )
        cursor.execute("CREATE TEMP TABLE line AS FROM blb_lm('t', 'y ~ x')")
        cursor.execute("CREATE TEMP TABLE classes AS FROM nb_fit('t', 'label', features := ['x'])")
        query = """SELECT predicted, estimate FROM nb_predict('t', 'classes')
                   JOIN (SELECT x, estimate FROM blb_predict('t', 'line')) USING (x) WHERE x = 1"""
        return [cursor.execute(query).fetchall() for _ in range(3)]

    connections = [bayesql.connect(shutil.copy(installed_file, tmp_path / name)) for name in ("a.duckdb", "b.duckdb")]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(fit_and_score, range(1, 7)))

    assert results == [[[(str(number), pytest.approx(number))]] * 3 for number in range(1, 7)]


def test_integer_division_does_not_affect_the_functions(tmp_path):
    query = "WITH t(a, b) AS (VALUES (1, 1), (1, 2)) SELECT max(recall), 1/2 FROM classification_report('t', 'a', 'b')"

    with bayesql.connect(tmp_path / "integer.duckdb", config={"integer_division": True}) as con:
        assert con.execute(query).fetchall() == [(0.5, 0)]


def test_locked_configuration_gets_the_functions():
    with bayesql.connect(config={"lock_configuration": True}) as con:
        assert fetch_scalar(con.cursor(), BOTH_KINDS) == EXPECTED


def test_functions_survive_use_of_another_database(database_file, call_cli):
    duckdb.connect("other.duckdb").execute("CREATE TABLE t AS SELECT true AS y").close()
    switch = "ATTACH 'other.duckdb'; USE other;"
    query = "SELECT estimate FROM (SELECT unnest(beta_posterior(y)) FROM split_rows('t'))"

    with bayesql.connect(database_file) as con:
        assert fetch_scalar(con, switch + query) == pytest.approx(2 / 3)
    output = call_cli("query", switch + query, "--db", database_file, "--format", "csv")
    assert output.stdout.split() == ["estimate", str(2 / 3)]


def test_log_of_a_deleted_database_is_discarded(tmp_path):
    path = tmp_path / "recreated.duckdb"
    with duckdb.connect(path) as con:
        con.execute(
            "CREATE TABLE t (x INT); CHECKPOINT; PRAGMA disable_checkpoint_on_shutdown; INSERT INTO t VALUES (1)"
        )
    path.unlink()
    assert (tmp_path / "recreated.duckdb.wal").exists()

    with open_database(path) as con:
        assert con.execute("SHOW TABLES").fetchall() == []


@pytest.mark.parametrize("old", [False, True], ids=["2.0", "1.5"])
def test_functions_that_need_python_say_so_in_the_stock_shell(installed_file, old):
    functions = catalog.load()
    macros = [macro for macro in functions.public if functions.needs_python(macro.name)]

    assert macros
    for macro in macros:
        required_count = list(get_parameters(macro.name).values()).count(None)
        call = f"{macro.name}({', '.join(["'x'"] * required_count)})"
        with pytest.raises(ShellError, match=f"{macro.name}: this call needs Python") as error:
            fetch_shell_rows(installed_file, f"{'FROM' if macro.kind == 'table' else 'SELECT'} {call}", old=old)
        assert "_py_" not in str(error.value) and "Did you mean" not in str(error.value)

import json
import signal
import subprocess
import time

import duckdb
import pexpect
import pytest

from bayesql import catalog
from bayesql.cli import reference
from bayesql.cli.main import build_parser
from support import ROOT, SCRIPTS, dump_database, fetch_scalar, fetch_shell_rows, run_cli

pytestmark = pytest.mark.slow

ENDLESS_QUERY = "SELECT sum(hash(i)) FROM range(1_000_000_000_000) t(i)"


@pytest.fixture
def database(database_file):
    with duckdb.connect(database_file) as con:
        con.execute("CREATE TABLE t AS SELECT 1 AS x")
    return database_file


def write_script(directory, text):
    (directory / "job.sql").write_text(text)
    return directory / "job.sql"


def assert_one_message(process, text):
    assert process.returncode == 1
    assert process.stderr.startswith("bayesql: ") and process.stderr.count("bayesql: ") == 1
    assert text in process.stderr and "Traceback" not in process.stderr


def test_run_prints_queries_and_binds_parameters(database, tmp_path):
    job = write_script(tmp_path, "CREATE TABLE u AS SELECT $zip, x + 14 >= $cut, $who FROM t; SELECT 'shown'")

    process = run_cli(
        "run", job, "--db", database, "--param", "zip=007", "--param", "cut=15.4", "--param", "who=O'Neil=1"
    )

    assert (process.returncode, process.stderr) == (0, "")
    assert "shown" in process.stdout and "Count" not in process.stdout
    assert dump_database(database)[0]["u"] == [("007", False, "O'Neil=1")]


@pytest.mark.parametrize(
    ("invalid_sql", "message"),
    [
        ("FROM read_data('absent.csv')", "absent.csv"),
        ("SELCT 1 2", "job.sql:2: Parser Error"),
        ("SELECT beta_posterior(y) FROM t", 'job.sql:2: Binder Error: Referenced column "y"'),
        ("SELECT blb_mean(x, level := 95) FROM t", "job.sql:2: blb_mean: level must be between 0 and 1; got 95."),
    ],
)
def test_failed_run_rolls_back(call_cli, database, tmp_path, invalid_sql, message):
    before = dump_database(database)

    assert_one_message(
        call_cli("run", write_script(tmp_path, f"INSERT INTO t VALUES (2);\n{invalid_sql}"), "--db", database), message
    )
    assert dump_database(database) == before


def test_failed_first_run_leaves_no_file(call_cli, tmp_path):
    assert_one_message(
        call_cli("run", write_script(tmp_path, "FROM missing_table"), "--db", tmp_path / "new.duckdb"), "missing_table"
    )
    assert [path.name for path in tmp_path.iterdir()] == ["job.sql"]


def test_locked_database_is_named(database, tmp_path):
    with duckdb.connect(database, read_only=True):
        process = run_cli("run", write_script(tmp_path, "DROP TABLE t"), "--db", database)

    assert_one_message(process, f"{database} is locked.")
    assert "--publish" in process.stderr


def test_ctrl_c_rolls_back(database, tmp_path):
    before = dump_database(database)
    job = write_script(tmp_path, f"DELETE FROM t; SELECT 'started'; CREATE TABLE u AS {ENDLESS_QUERY}")
    command = [SCRIPTS / "bayesql", "run", job, "--db", database]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
        _, stderr = process.communicate(timeout=60)

    assert (process.returncode, stderr) == (130, "bayesql: interrupted.\n")
    assert dump_database(database) == before


def test_progress_is_shown_on_a_terminal(database, tmp_path):
    job = write_script(tmp_path, f"SELECT 1;\n{ENDLESS_QUERY}")
    with pexpect.spawn(str(SCRIPTS / "bayesql"), ["run", job.name, "--db", str(database)], cwd=tmp_path) as terminal:
        assert terminal.expect(r"\[2/2\] job\.sql:2  [1-9]\d* s", timeout=60) == 0
        terminal.sendintr()
        assert terminal.expect_exact("bayesql: interrupted.") == 0


def test_read_query_does_not_modify_the_file(call_cli, tmp_path):
    with duckdb.connect(path := tmp_path / "own.duckdb") as con:
        con.execute("CREATE TABLE t AS SELECT true AS x")
    before = path.read_bytes()

    process = call_cli("query", "SELECT unnest(beta_posterior(x)) FROM t", "--db", path, "--format", "json")

    assert json.loads(process.stdout)[0]["lower"] == pytest.approx(0.025**0.5)
    assert path.read_bytes() == before


@pytest.mark.parametrize("extra_options", ["", ", APPEND"])
def test_query_that_exports_and_then_writes_exports_once(call_cli, database, tmp_path, extra_options):
    copy = f"COPY (SELECT x, x AS part FROM t) TO '{tmp_path}/out' (FORMAT parquet, PARTITION_BY part{extra_options})"

    process = call_cli("query", f"{copy}; DELETE FROM t", "--db", database)

    assert process.returncode == 0
    assert fetch_scalar(duckdb.connect(), f"SELECT count(*) FROM '{tmp_path}/out/*/*.parquet'") == 1


def test_query_that_only_exports_shares_the_file_with_other_readers(database, tmp_path):
    query = f"COPY (SELECT list_append([], x) FROM t) TO '{tmp_path}/out.csv'; SELECT 1"

    with duckdb.connect(database, read_only=True):
        assert run_cli("query", query, "--db", database).stderr == ""


def test_query_that_imports_to_a_temporary_table_and_then_writes_keeps_the_rows(call_cli, database, tmp_path):
    (tmp_path / "in.csv").write_text("x\n7\n")
    query = f"""CREATE TEMP TABLE "to"(x INT); COPY "to"(x) /* é to */ FROM '{tmp_path}/in.csv' (HEADER);
                INSERT INTO t FROM "to";"""

    assert call_cli("query", query, "--db", database).stderr == ""
    assert dump_database(database)[0] == {"t": [(1,), (7,)]}


def test_write_query_is_atomic(call_cli, database):
    assert_one_message(
        call_cli("query", "INSERT INTO t VALUES (3); FROM missing_table", "--db", database), "missing_table"
    )
    assert call_cli("query", "INSERT INTO t VALUES (2)", "--db", database).returncode == 0
    assert dump_database(database)[0] == {"t": [(1,), (2,)]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["FROM t", "--db", "absent.duckdb"], "There is no database absent.duckdb."),
        ([" -- nothing"], "The query is empty."),
        (["SELECT 1", "--output", "out.xls"], "Cannot infer a file format for out.xls"),
        (["SELECT 1", "--output", "absent/out.csv"], "there is no directory"),
        (["SELECT 1", "--db", "a.csv", "--output", "a.csv"], "would replace the database"),
    ],
)
def test_invalid_query_arguments_are_rejected(call_cli, tmp_path, arguments, message):
    assert_one_message(call_cli("query", *arguments), message)
    assert list(tmp_path.iterdir()) == []


def test_install_and_remove(call_cli, tmp_path):
    path = tmp_path / "new.duckdb"

    call_cli("install", path)
    assert fetch_shell_rows(path, "SELECT beta_update(1, 2).estimate AS e") == [{"e": 0.5}]
    call_cli("install", "--db", path, "--remove")
    assert dump_database(path) == ({}, [])


def test_functions_lists_describes_and_suggests(call_cli):
    listing = call_cli("functions").stdout

    assert all(f"  {macro.name} " in listing for macro in catalog.load().public)
    assert "needs Python" in call_cli("functions", "blb_lm").stdout
    assert "runs everywhere" in call_cli("functions", "BETA_posterior").stdout
    assert_one_message(call_cli("functions", "beta_postrior"), "Did you mean beta_posterior?")


def test_reference_page_is_current():
    assert (ROOT / "docs" / "reference.md").read_text() == reference.format_markdown(), "run make docs"


def test_every_command_and_option_is_documented():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    [commands] = build_parser()._subparsers._group_actions
    terms = {f"bayesql {name}" for name in commands.choices}
    terms |= {option for command in commands.choices.values() for option in command._option_string_actions}

    assert {term for term in terms - {"-h"} if term not in manual} == set()

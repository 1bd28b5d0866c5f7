import secrets
import shutil

import duckdb
import pytest

from support import dump_database, fetch_scalar, fetch_shell_rows, run_cli

pytestmark = pytest.mark.slow


@pytest.fixture
def copy_path(tmp_path):
    return tmp_path / "copy.duckdb"


@pytest.fixture
def publish(call_cli, database_file, copy_path, tmp_path):
    def run_and_publish(sql, *options, database=database_file, target=copy_path):
        (tmp_path / "job.sql").write_text(sql)
        return call_cli("run", "job.sql", "--db", database, "--publish", target, *options)

    return run_and_publish


def get_table_types(path):
    with duckdb.connect(path, read_only=True) as con:
        return dict(con.execute("SELECT table_name, table_type FROM information_schema.tables").fetchall())


def test_reader_does_not_block_a_refresh_or_see_part_of_it(publish, database_file, copy_path, tmp_path):
    publish("CREATE TABLE t AS SELECT true x; CREATE VIEW v AS SELECT beta_posterior(x) p FROM t")
    (tmp_path / "job.sql").write_text("INSERT INTO t VALUES (false)")

    with duckdb.connect(copy_path, read_only=True) as reader:
        run_cli("run", "job.sql", "--db", database_file, "--publish", copy_path, check=True)
        assert fetch_scalar(reader, "SELECT p.n FROM v") == 1

    assert fetch_shell_rows(copy_path, "SELECT p.n AS n FROM v", old=True) == [{"n": 2}]
    tables, macros = dump_database(database_file)
    assert dump_database(copy_path) == (tables, [("_bayesql_published",), *macros])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["copy.duckdb", "job.sql", "test.duckdb"]


def test_copy_has_no_dropped_data(publish, database_file, copy_path):
    secret = secrets.token_hex(16)
    with duckdb.connect(database_file) as con:
        con.execute("SET force_compression = 'uncompressed'")
        con.execute("CREATE TABLE staging AS SELECT ? || i FROM range(100_000) t(i)", [secret])
        con.execute("CHECKPOINT; CREATE TABLE kept AS FROM range(100_000)")

    publish("DROP TABLE staging")

    assert secret.encode() in database_file.read_bytes()
    assert secret.encode() not in copy_path.read_bytes()


@pytest.mark.parametrize(
    ("existing", "target", "message"),
    [
        ("data.csv", "data.csv", "not a DuckDB database"),
        ("copy.duckdb.wal", "copy.duckdb", "a program is writing to it"),
        ("copy.duckdb.wal", "link.duckdb", "a program is writing to it"),
        ("other", "test.duckdb", "would replace the database"),
        ("other", "test.duckdb.wal", "write-ahead log"),
        ("other", "absent/copy.duckdb", "there is no directory"),
    ],
)
def test_unsafe_target_is_rejected_before_the_run(publish, database_file, tmp_path, existing, target, message):
    (tmp_path / existing).write_text("original")
    (tmp_path / "link.duckdb").symlink_to("copy.duckdb")

    process = publish("CREATE TABLE t AS SELECT 1", "--force", target=target)

    assert process.returncode == 1 and message in process.stderr
    assert (tmp_path / existing).read_text() == "original"
    assert dump_database(database_file)[0] == {}


def test_unmarked_database_is_replaced_only_with_force(publish, copy_path):
    with duckdb.connect(copy_path) as con:
        con.execute("CREATE TABLE original AS SELECT 1")

    assert "pass --force once" in publish("CREATE TABLE t AS SELECT 2").stderr
    assert dump_database(copy_path)[0] == {"original": [(1,)]}
    assert publish("CREATE TABLE t AS SELECT 2", "--force").returncode == 0
    assert publish("INSERT INTO t VALUES (3)").returncode == 0
    assert dump_database(copy_path)[0] == {"t": [(2,), (3,)]}


def test_copy_of_another_database_or_with_added_tables_is_kept(publish, copy_path, tmp_path):
    publish("CREATE TABLE t AS SELECT 1")

    assert "published from a database other than tset.duckdb" in publish("SELECT 1", database="tset.duckdb").stderr
    assert not (tmp_path / "tset.duckdb").exists()

    with duckdb.connect(copy_path) as con:
        con.execute("CREATE TABLE notes AS SELECT 2")
    assert "added after it was published: notes" in publish("SELECT 1").stderr
    assert dump_database(copy_path)[0] == {"t": [(1,)], "notes": [(2,)]}


def test_view_that_needs_python_becomes_a_table(publish, copy_path):
    process = publish("""
        CREATE TABLE t AS SELECT i AS x, 2 * i AS y FROM range(50) r(i);
        CREATE VIEW fit AS SELECT 'x' AS term, 0 AS estimate;
        CREATE VIEW slope AS SELECT round(estimate) AS value FROM fit WHERE term = 'x';
        CREATE MACRO fit_line() AS TABLE FROM blb_lm('t', 'y ~ x');
        CREATE OR REPLACE VIEW fit AS FROM fit_line();
        CREATE TABLE dropped (x INT); CREATE VIEW broken AS FROM dropped; DROP TABLE dropped""")

    assert process.stderr == ""
    assert fetch_shell_rows(copy_path, "SELECT value, count(*) AS n FROM slope, t GROUP BY 1", old=True) == [
        {"value": 2, "n": 50}
    ]
    views = {name for name, table_type in get_table_types(copy_path).items() if table_type == "VIEW"}
    assert views == {"slope", "broken"}


def test_view_that_needs_python_only_for_its_model_becomes_a_table(publish, copy_path):
    process = publish("""
        CREATE TABLE t AS SELECT i AS x, 2 * i AS y FROM range(50) r(i);
        CREATE TABLE line AS FROM blb_lm('t', 'y ~ x');
        CREATE TABLE forest AS FROM blb_forest('t', 'y ~ x', trees := 40);
        CREATE VIEW line_scores AS FROM blb_predict('t', 'line');
        CREATE VIEW forest_scores AS FROM blb_predict('t', 'forest')""")

    assert process.stderr == ""
    query = "SELECT count(estimate) AS n FROM (FROM line_scores UNION ALL BY NAME FROM forest_scores)"
    assert fetch_shell_rows(copy_path, query) == [{"n": 100}]
    assert get_table_types(copy_path)["line_scores"] == "VIEW"


def test_copy_keeps_the_schema_but_for_self_references(publish, copy_path):
    process = publish("""
        CREATE SCHEMA "h r"; CREATE SEQUENCE ids; CREATE TYPE grade AS ENUM ('b', 'a');
        CREATE TABLE "h r".staff (id INT PRIMARY KEY, twice INT AS (2 * id), boss INT REFERENCES "h r".staff (id));
        INSERT INTO "h r".staff VALUES (1, NULL); INSERT INTO "h r".staff VALUES (2, 1);
        CREATE TABLE "h r".pay (id INT REFERENCES "h r".staff (id), g grade, k INT DEFAULT nextval('ids'));
        INSERT INTO "h r".pay (id, g) VALUES (2, 'a');
        CREATE INDEX by_grade ON "h r".pay (g);
        COMMENT ON TABLE "h r".pay IS 'it''s monthly'; COMMENT ON COLUMN "h r".pay.g IS 'grade'""")

    assert process.stderr == ""
    assert fetch_shell_rows(
        copy_path,
        """SELECT twice, boss, enum_code(g) AS code,
               (SELECT max(comment) FROM duckdb_tables()) AS table_comment,
               (SELECT max(comment) FROM duckdb_columns()) AS column_comment,
               (SELECT index_name FROM duckdb_indexes()) AS index_name,
               (SELECT table_name FROM duckdb_constraints() WHERE constraint_type = 'FOREIGN KEY') AS child
           FROM "h r".staff JOIN "h r".pay USING (id)""",
        old=True,
    ) == [
        {
            "twice": 4, "boss": 1, "code": 1, "table_comment": "it's monthly", "column_comment": "grade",
            "index_name": "by_grade", "child": "pay",
        }
    ]  # fmt: skip


def test_publish_tables_leaves_no_trace_of_the_others(publish, copy_path):
    process = publish(
        """CREATE TYPE customer AS ENUM ('hidden_value');
           CREATE TABLE hidden_table (id INT PRIMARY KEY, hidden_column customer);
           INSERT INTO hidden_table VALUES (7, 'hidden_value');
           CREATE TABLE orders (id INT REFERENCES hidden_table (id)); INSERT INTO orders VALUES (7);
           CREATE VIEW hidden_view AS FROM hidden_table;
           CREATE VIEW totals AS SELECT count(*) AS n FROM hidden_view;
           CREATE VIEW rates AS SELECT beta_posterior(id = 7).alpha AS alpha FROM orders""",
        *["--publish-tables", "Orders,totals", "--publish-tables", "main.rates"],
    )

    assert process.stderr == ""
    assert get_table_types(copy_path) == {"orders": "BASE TABLE", "totals": "BASE TABLE", "rates": "VIEW"}
    assert fetch_shell_rows(copy_path, "FROM orders, totals, rates") == [{"id": 7, "n": 1, "alpha": 2}]
    assert b"hidden_" not in copy_path.read_bytes()
    assert "no table or view ordres. Did you mean orders?" in publish("SELECT 1", "--publish-tables", "ordres").stderr


def test_copy_of_a_private_database_is_private(publish, database_file, copy_path, tmp_path):
    database_file.chmod(0o600)
    publish("SELECT 1")
    assert copy_path.stat().st_mode & 0o777 == 0o600

    # The mark still matches after both files move.
    (directory := tmp_path / "moved").mkdir()
    database, target = (shutil.move(path, directory) for path in (database_file, copy_path))
    assert publish("SELECT 1", database=database, target=target).stderr == ""

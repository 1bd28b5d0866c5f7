"""export-sql: the query runs on PostgreSQL, SQLite and DuckDB, and gives what nb_predict and blb_predict give."""

import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import pytest
import sqlglot
from sklearn.naive_bayes import BernoulliNB, MultinomialNB

from bayesql.errors import BayesqlError
from bayesql.export import DIALECTS, scoring_sql
from bayesql.udfs.core.quoting import quote_identifier
from support import REFERENCE, approx_nested, fetch_rows, run_cli

pytestmark = pytest.mark.slow


@pytest.fixture(params=["postgres", "sqlite", "duckdb"])
def score_exported(request, db):
    """Copies a table to another database, and scores it there with the table called model."""

    def copy_and_score(con, table):
        columns = [(name, kind) for name, kind, *_ in db.execute(f"DESCRIBE {table}").fetchall()]
        definitions = ", ".join(
            f"{quote_identifier(name)} {kind.replace('DOUBLE', 'FLOAT8')}" for name, kind in columns
        )
        marks = ", ".join(f"{'?' if request.param == 'sqlite' else '$'}{n}" for n in range(1, len(columns) + 2))
        con.execute(f"CREATE TABLE source (i INTEGER, {definitions})")
        data = [(i, *row) for i, row in enumerate(db.execute(f"FROM {table}").fetchall())]
        con.executemany(f"INSERT INTO source VALUES ({marks})", data)
        con.execute(f"SELECT * FROM ({scoring_sql(db, 'model', dialect=request.param)}) AS scored ORDER BY i")
        names = [column[0] for column in con.description]
        return [dict(zip(names, row, strict=True)) for row in con.fetchall()]

    if request.param == "postgres":
        server = request.getfixturevalue("postgres")
        yield lambda table: copy_and_score(server.cursor(), table)
        server.rollback()
    else:
        with closing((sqlite3 if request.param == "sqlite" else duckdb).connect(":memory:")) as con:
            yield lambda table: copy_and_score(con.cursor(), table)


def get_probabilities(result):
    return np.array(
        [[value for name, value in row.items() if name.startswith("probability_")] for row in result], float
    )


def test_penguins_match_e1071(db, score_exported):
    db.execute("CREATE TABLE model AS FROM nb_fit('penguins', 'species')")

    expected = np.loadtxt(REFERENCE / "nb_penguins_laplace1.csv", delimiter=",", skiprows=1)[:, 1:]
    assert get_probabilities(score_exported("penguins")) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(("option", "peer"), [("multinomial", MultinomialNB), ("bernoulli", BernoulliNB)])
def test_counts_match_scikit_learn(db, score_exported, option, peer):
    db.execute(f"""CREATE TABLE t AS SELECT (i % 3)::INT AS y, (hash(i, 1) % (2 + y))::INT AS a,
            (hash(hash(i)) % 4)::DOUBLE AS b, i % 5 > y AS c FROM range(50) r(i);
        CREATE TABLE model AS FROM nb_fit('t', 'y', {option} := ['*'])""")
    table = np.array(db.execute("FROM t").fetchall())

    expected = peer().fit(table[:, 1:], table[:, 0]).predict_proba(table[:, 1:])
    assert get_probabilities(score_exported("t")) == pytest.approx(expected, abs=1e-9)


EDGE_CASES = r"""
    CREATE TABLE t AS SELECT
        ['it''s', 'a\', '"; DROP TABLE source; --'][i % 3 + 1] AS y,
        [true, false, NULL][i % 5 + 1] AS "the ""key",
        ['\''); --', '100%s?', '', 'é' || chr(10), '$1'][i % 4 + i % 3 + 1] AS "a'b""c",
        (i % 7 + i % 3)::DOUBLE AS "select",
        (i % 4 / 2)::DOUBLE AS half, i % 6 > 1 AS flag, (i % 5 + i % 3)::INT AS calls
    FROM range(60) r(i) WHERE "the ""key" IS NOT false OR i % 3 > 0;
    CREATE TABLE model AS FROM nb_fit('t', 'y', categorical := ['half'], poisson := ['calls'],
        group_by := ['the "key']);
    DELETE FROM model WHERE "the ""key";
    INSERT INTO t VALUES (NULL, NULL, 'unseen', 1e3, 7, NULL, -1),
        (NULL, false, NULL, NULL, NULL, NULL, NULL),
        (NULL, NULL, '', 'inf', 0, true, 0), (NULL, NULL, '', -1e300, 0, true, 0),
        (NULL, NULL, '', 1e-300, 0, true, 0)"""


def test_groups_nulls_outliers_and_quotes_match_nb_predict(db, score_exported):
    db.execute(f"{EDGE_CASES}; CREATE VIEW numbered AS SELECT *, rowid AS i FROM t")
    expected = fetch_rows(db, """FROM nb_predict('numbered', 'model', ['the "key']) ORDER BY i""")
    classes = sorted({row["y"] for row in expected} - {None})

    result = score_exported("t")

    assert [row["predicted"] for row in result] == [row["predicted"] for row in expected]
    assert {row["predicted"] for row in result} == {*classes, None}
    by_class = np.array([[(row["probabilities"] or {}).get(name) for name in classes] for row in expected], float)
    assert get_probabilities(result) == pytest.approx(by_class, abs=1e-9, nan_ok=True)


@pytest.mark.parametrize(
    ("fit", "columns"),
    [
        ("blb_lm('t', 'body_mass_g ~ bill_length_mm * sex + species + twice', group_by := ['island'])", 3),
        ("blb_glm('t', 'sex ~ body_mass_g + species + late', level := 0.8)", 5),
        ("blb_glm('t', 'flipper_length_mm ~ bill_depth_mm', family := 'poisson')", 3),
        (
            "blb_glm('t', 'flipper_length_mm ~ poly(bill_depth_mm, 2) + I(bill_length_mm / 3) + factor(year)"
            " + offset(log(body_mass_g))', family := 'poisson')",
            3,
        ),
    ],
    ids=["linear", "logistic", "poisson", "functions"],
)
def test_regressions_match_blb_predict(db, score_exported, fit, columns):
    db.execute(f"""CREATE TABLE t AS SELECT * REPLACE (species || '''s' AS species), 2 * bill_length_mm AS twice,
            year > 2007 AS late FROM penguins;
        CREATE TABLE model AS FROM {fit};
        UPDATE t SET species = 'unseen' WHERE rowid = 0;
        UPDATE t SET island = 'unseen' WHERE rowid = 1;
        UPDATE t SET body_mass_g = -1e9 WHERE rowid = 2;
        UPDATE t SET twice = 0 WHERE rowid = 4;
        CREATE VIEW numbered AS SELECT *, rowid AS i FROM t""")
    names = ["estimate", "lower", "upper", "predicted", "predicted_probability"][:columns]
    group_by = ["island"] if "group_by" in fit else []
    expected = fetch_rows(db, f"SELECT COLUMNS({names}) FROM blb_predict('numbered', 'model', {group_by}) ORDER BY i")

    result = [{name: row[name] for name in names} for row in score_exported("t")]

    assert result == approx_nested(expected, rel=1e-9, abs=1e-12)
    assert sum(row["lower"] is not None for row in result) > 300


def test_unseen_interaction_cell_is_null(db, score_exported):
    db.execute("""CREATE TABLE cells AS SELECT 'f' || i % 2 AS f, 'g' || i // 2 AS g, i AS y FROM range(4) r(i);
        CREATE VIEW t AS SELECT cells.* FROM cells, range(3) WHERE y <> 2;
        CREATE TABLE model AS FROM blb_lm('t', 'y ~ f * g')""")

    assert [row["estimate"] for row in score_exported("cells")] == approx_nested([0.0, 1.0, None, 3.0], abs=1e-12)


def test_levels_that_are_very_large_or_small_numbers_are_known(db, score_exported):
    db.execute("""CREATE TABLE t AS SELECT i % 4 AS y, [1e15, 2.5e20, 1e-5, 100][i % 4 + 1] AS x FROM range(8) r(i);
        CREATE TABLE model AS FROM nb_fit('t', 'y', categorical := ['x'])""")

    # Each level has two rows in its own class and none in the other three: (2 + 1) / (3 + 1 + 1 + 1).
    assert [row["predicted_probability"] for row in score_exported("t")] == pytest.approx([0.5] * 8)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_query_size_is_linear_in_the_classes(db, dialect):
    db.execute("""CREATE TABLE t AS SELECT i % 16 AS y, i::DOUBLE AS x FROM range(64) r(i);
        CREATE TABLE model AS FROM nb_fit('t', 'y')""")

    assert scoring_sql(db, "model", dialect=dialect).upper().count("COALESCE") == 2 * 16


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_parses_back_with_its_text_intact(db, dialect):
    db.execute(EDGE_CASES)

    [query] = sqlglot.parse(scoring_sql(db, "model", "sales.orders", dialect, prefix="nb_"), dialect)

    texts = {literal.name for literal in query.find_all(sqlglot.exp.Literal) if literal.is_string}
    assert texts >= {"it's", "a\\", '"; DROP TABLE source; --', "\\'); --", "é\n"}
    assert [(table.db, table.name) for table in query.find_all(sqlglot.exp.Table)] == [("sales", "orders")]
    assert query.named_selects[-1].lower() == "nb_probability_it_s"


@pytest.mark.parametrize(
    ("model", "table", "message"),
    [
        ("FROM iris", "t", "model is none of these"),
        ("FROM nb_fit('iris', 'Sepal.Width', [], text := ['Species'])", "t", "got the text feature Species"),
        ("SELECT * REPLACE (99 AS format_version) FROM nb_fit('iris', 'Species')", "t", "has format_version 99"),
        ("FROM nb_fit('iris', 'Species')", "t; DROP TABLE t", "--table must be a table's name"),
        ("FROM nb_fit('planes', 'model', [], categorical := ['tailnum'])", "t", "at most 100,000 numbers"),
    ],
)
def test_unsupported_model_or_table_is_rejected(db, model, table, message):
    db.execute(f"CREATE TABLE model AS {model}")

    with pytest.raises(BayesqlError, match=message):
        scoring_sql(db, "model", table)


def test_command_prints_a_query_that_needs_no_functions(database_file):
    with duckdb.connect(database_file) as con:
        con.execute("""CREATE TABLE t AS FROM (VALUES (true, 'p'), (true, 'p'), (false, 'q')) t(y, x);
            CREATE TABLE model AS FROM nb_fit('t', 'y')""")

    process = run_cli("export-sql", "model", "--db", database_file, "--dialect", "duckdb", "--table", "fresh")
    missing = run_cli("export-sql", "modle", "--db", database_file, "--dialect", "duckdb")

    with duckdb.connect() as con:
        [row] = fetch_rows(con, f"WITH fresh AS (SELECT 'p' AS x) FROM ({process.stdout})")
    assert (row["predicted"], row["probability_true"]) == (True, pytest.approx(9 / 11))
    assert missing.returncode == 1
    assert "modle" in missing.stderr and "Traceback" not in missing.stderr

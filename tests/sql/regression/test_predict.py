"""blb_predict with regressions."""

import duckdb
import numpy as np
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import bayesql
from support import DATA, approx_nested, fetch_rows, fetch_scalar, fetch_shell_rows
from tests.sql.regression.helpers import fetch_frame, fetch_model

pytestmark = pytest.mark.slow


def test_means_and_their_errors_match_statsmodels(db):
    formula = "body_mass_g ~ bill_length_mm * species + sex"
    db.execute("CREATE TABLE known AS FROM penguins WHERE sex IS NOT NULL")
    db.execute(f"CREATE TABLE model AS FROM blb_lm('known', '{formula}')")
    actual = fetch_frame(db, "FROM blb_predict('known', 'model')")
    expected = smf.ols(formula, actual).fit(cov_type="HC3").get_prediction(actual)

    assert list(actual.estimate) == pytest.approx(list(expected.predicted_mean))
    # The ratio is a t quantile, on the 20 or more degrees of freedom that each term has.
    critical = (actual.upper - actual.estimate) / expected.se_mean / (1 - 7 / len(actual)) ** 0.5
    assert stats.norm.ppf(0.975) < critical.min() < critical.max() < stats.t.ppf(0.975, 20)
    assert actual.predicted.isna().all()


def test_probabilities_match_statsmodels_and_follow_the_modelled_class(db):
    db.execute("CREATE TABLE known AS SELECT *, (sex = 'female')::INT AS y FROM penguins WHERE sex IS NOT NULL")
    db.execute("CREATE TABLE model AS FROM blb_glm('known', 'sex ~ body_mass_g + species', modelled_class := 'female')")
    expected = smf.logit("y ~ body_mass_g + species", fetch_frame(db, "FROM known")).fit(disp=0).predict()

    actual = fetch_rows(db, "FROM blb_predict('known', 'model')")

    assert [row["estimate"] for row in actual] == pytest.approx(list(expected), rel=1e-6)
    for row in actual:
        assert 0 < row["lower"] < row["estimate"] < row["upper"] < 1
        assert row["probabilities"] == pytest.approx({"female": row["estimate"], "male": 1 - row["estimate"]})
        assert row["predicted_probability"] == row["probabilities"][row["predicted"]] >= 0.5


def test_a_poisson_rate_is_the_mean_count(db):
    db.execute("CREATE TABLE model AS FROM blb_glm('planes', 'seats ~ type', family := 'poisson')")

    rates = db.execute("SELECT DISTINCT type, estimate FROM blb_predict('planes', 'model')").fetchall()

    means = db.execute("SELECT type, avg(seats) FROM planes GROUP BY type").fetchall()
    assert len(rates) == 3
    assert dict(rates) == pytest.approx(dict(means))


def test_a_shifted_predictor_keeps_its_interval(db):
    db.execute("CREATE VIEW moved AS SELECT Girth + 1e9 AS Girth, Volume FROM trees")
    query = (
        "WITH m AS (FROM blb_lm('{0}', 'Volume ~ Girth')) SELECT lower, upper FROM blb_predict('{0}', 'm') ORDER BY 1"
    )

    assert fetch_rows(db, query.format("moved")) == approx_nested(fetch_rows(db, query.format("trees")), rel=1e-4)


def test_each_group_has_its_own_model_and_unscorable_rows_are_kept(db):
    db.execute(
        """CREATE TABLE t AS
           SELECT g, range AS x, ['a', 'b'][range % 2 + 1] AS f, slope * x + 100 * (range % 2) AS y
           FROM range(10), (VALUES ('up', 1), (NULL, -1)) v(g, slope);
           CREATE TABLE model AS FROM blb_lm('t', 'y ~ x + f', group_by := ['g']);
           CREATE TABLE new AS FROM (VALUES (1, 'b', 5, 'up'), (2, 'a', 5, NULL), (3, 'a', 5, 'other'),
               (4, 'z', 5, 'up'), (5, NULL, 5, 'up'), (6, 'a', NULL, 'up')) v(id, F, X, g)"""
    )

    actual = fetch_rows(db, "FROM blb_predict('new', 'model', group_by := ['g'], prefix := 'y_') ORDER BY id")

    assert [row["y_estimate"] for row in actual] == approx_nested([105.0, -5.0, None, None, None, None])
    assert [row["y_note"] for row in actual] == [
        None,
        None,
        "the model has no fit for this group",
        "a level that the fit did not see",
        *["a column that the model uses is NULL or not finite"] * 2,
    ]


def test_a_separated_level_affects_only_its_own_rows(db):
    db.execute("CREATE TABLE t AS SELECT range < 4 AS few, NOT few AND range % 4 = 0 AS y FROM range(44)")
    db.execute("CREATE TABLE model AS FROM blb_glm('t', 'y ~ few')")

    actual = fetch_rows(db, "SELECT DISTINCT few, estimate FROM blb_predict('t', 'model') ORDER BY few")

    assert [row["estimate"] for row in actual] == approx_nested([0.25, None])


@pytest.mark.parametrize("call", ["blb_lm('t', '{}'", "blb_glm('t', '{}', family := 'poisson'"])
@pytest.mark.parametrize(
    ("formula", "unseen", "is_estimable"),
    [
        ("y ~ f * g", "f = '0' AND g = '1'", False),
        ("y ~ f * g", "f = '0' AND g = '0' OR f = '2' AND g = '1'", False),
        ("y ~ x + f:g", "f = '1' AND g = '0'", False),
        ("y ~ x * f * g", "f = '1' AND g = '0'", False),
        ("y ~ f + g", "(f = '0') <> (g = '0')", False),
        ("y ~ f + g", "f = '0' AND g = '1'", True),
    ],
)
def test_an_unseen_cell_is_scored_only_if_it_is_estimable(db, call, formula, unseen, is_estimable):
    db.execute(
        f"""CREATE TABLE cells AS SELECT *, {unseen} AS unseen FROM (
                SELECT (range % 3)::VARCHAR AS f, (range % 2)::VARCHAR AS g, 1000 + range % 7 AS x, range % 11 AS y
                FROM range(1200)
            );
            CREATE VIEW t AS FROM cells WHERE NOT unseen;
            CREATE TABLE model AS FROM {call.format(formula)})"""
    )

    actual = fetch_frame(db, "FROM blb_predict('cells', 'model')")

    assert list(actual.estimate.isna()) == list(actual.upper.isna()) == list(actual.unseen & (not is_estimable))


@pytest.mark.parametrize("formula", ["Volume ~ a + b + same", "Volume ~ same + b + a"])
@pytest.mark.parametrize("shift", [0, 1.7e9])
def test_a_row_that_breaks_a_collinearity_is_not_estimable(db, formula, shift):
    db.execute(f"CREATE VIEW v AS SELECT Volume, Height + {shift} AS a, a AS b, 5 AS same FROM trees")
    db.execute(f"CREATE TABLE model AS FROM blb_lm('v', '{formula}')")
    db.execute(
        f"""CREATE TABLE new AS SELECT id, a + {shift} AS a, b + {shift} AS b, same
            FROM (VALUES (1, 10, 10, 5), (2, 10, 150, 5), (3, 10, 10, 6)) v(id, a, b, same)"""
    )
    expected = smf.ols("Volume ~ Height", fetch_frame(db, "FROM trees")).fit().params @ [1, 10]

    rows = db.execute("SELECT estimate, note[:13] FROM blb_predict('new', 'model') ORDER BY id").fetchall()

    assert rows == [(pytest.approx(expected, rel=1e-5), None), (None, "not estimable"), (None, "not estimable")]


def test_the_prediction_at_the_origin_is_the_intercept(db):
    db.execute("CREATE TABLE t AS SELECT sin(i) AS x, (i % 20 = 0)::INT * exp(i / 50) AS y FROM range(200) r(i)")
    db.execute("CREATE TABLE model AS FROM blb_lm('t', 'y ~ x'); CREATE TABLE origin AS SELECT 0 AS x")
    intercept = fetch_model(db, "model")["(Intercept)"]

    [row] = fetch_rows(db, "SELECT estimate, lower, upper FROM blb_predict('origin', 'model')")

    assert row == pytest.approx({name: intercept[name] for name in row}, rel=1e-9)
    assert row["upper"] - row["estimate"] > 1.5 * (row["estimate"] - row["lower"])


def test_formula_functions_and_offsets_apply_to_new_rows(db, data):
    formula = "visits ~ {}log(b) * f + I((a - 1) {} 2) + {}sqrt(b):g + I(-a / (b + 1)) + {}exp(a / 4)"
    bayesql_formula = formula.format("", "^", "", "") + " + offset(log(shop + 1))"
    db.execute(f"CREATE TABLE model AS FROM blb_glm('t', '{bayesql_formula}', family := 'poisson')")
    expected = smf.poisson(formula.format("np.", "**", "np.", "np."), data, exposure=data.shop + 1).fit(disp=0)

    actual = fetch_frame(db, "FROM blb_predict('t', 'model') ORDER BY y")

    assert list(actual.estimate) == pytest.approx(list(expected.predict()[data.y.argsort()]), rel=1e-6)


def test_an_orthogonal_polynomial_keeps_each_groups_basis(db, data):
    db.execute("CREATE TABLE new AS FROM (VALUES ('u', 2.5), ('v', -4)) v(g, a)")
    query = "WITH m AS (FROM blb_lm('t', '{}', ['g'])) SELECT estimate FROM blb_predict('new', 'm', ['g']) ORDER BY g"
    expected = [
        np.polyval(np.polyfit(part.a, part.y, 3), a) for a, (_, part) in zip([2.5, -4], data.groupby("g"), strict=True)
    ]

    assert [row["estimate"] for row in fetch_rows(db, query.format("y ~ poly(a, 3)"))] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("fitted", "scored"),
    [
        ("i % 2 = 0", "(i % 2 = 0)::INT"),
        ("(i % 2 / 2)::DECIMAL(6, 2)", "i % 2 / 2"),
        ("DATE '2024-01-01' + (i % 2)::INT", "TIMESTAMP '2024-01-01' + to_days(i % 2)"),
        ("(i % 2)::VARCHAR::ENUM('1', '0')", "(i % 2)::VARCHAR"),
    ],
)
def test_levels_match_by_value(db, fitted, scored):
    db.execute(f"CREATE TABLE t AS SELECT {fitted} AS f, 10 * (i % 2) AS y FROM range(20) r(i)")
    db.execute(f"CREATE TABLE new AS SELECT i, {scored} AS f FROM range(2) r(i)")

    rows = fetch_rows(db, "WITH m AS (FROM blb_lm('t', 'y ~ factor(f)')) FROM blb_predict('new', 'm') ORDER BY i")

    assert [row["estimate"] for row in rows] == pytest.approx([0, 10], abs=1e-12)


@pytest.mark.parametrize("container", ["pandas", "json"])
def test_a_model_survives_a_serialization_round_trip(db, data, container, tmp_path):
    db.execute("CREATE TABLE model AS FROM blb_glm('t', 'won ~ log(b) + f', group_by := ['g'])")
    if container == "pandas":
        db.from_df(db.sql("FROM model").df()).create("restored")
    else:
        db.execute(f"COPY model TO '{tmp_path}/model.json'; CREATE TABLE restored AS FROM '{tmp_path}/model.json'")
    query = "SELECT predicted, estimate, lower, upper FROM blb_predict('t', '{}', ['g']) ORDER BY y LIMIT 50"

    assert fetch_rows(db, query.format("restored")) == approx_nested(fetch_rows(db, query.format("model")))


def test_format_1_gives_no_interval_for_a_collinear_number(db):
    db.execute(
        """CREATE VIEW v AS SELECT *, 2 * Girth AS twice FROM trees;
           CREATE TABLE model AS SELECT * EXCLUDE (number_expression, lower_stretch)
               REPLACE (1 AS format_version, NULL::DOUBLE[] AS dependence) FROM blb_lm('v', 'Volume ~ Girth + twice')"""
    )
    expected = smf.ols("Volume ~ Girth", fetch_frame(db, "FROM trees")).fit().params @ [1, 8.3]

    rows = db.execute("SELECT estimate, upper, note[:11] FROM blb_predict('v', 'model') WHERE Girth = 8.3").fetchall()

    assert rows == [(pytest.approx(expected), None, "no interval")]


@pytest.mark.parametrize("old", [False, True], ids=["2.0", "1.5"])
def test_the_stock_shell_gives_the_same_predictions(database_file, old):
    functions = "log(b) + log2(b + 1) + log10(b + 2) + log1p(a) + sqrt(b) + exp(a) + abs(a) + logit(b) + I(-a / b^0.5)"
    columns = "estimate, lower, upper, predicted, note"
    query = " UNION ALL ".join(
        f"SELECT {index} AS model, i, {columns} FROM blb_predict('new', '{name}', ['g'], level := {level})"
        for index, (name, level) in enumerate([("linear", "NULL"), ("logistic", 0.8)])
    )
    with bayesql.connect(database_file) as con:
        con.execute(
            f"""CREATE TABLE new AS SELECT i, i % 3 AS g, 1.05 * sin(i) AS a, (i % 13) / 12 AS b,
                    a + (i = 7)::INT AS twin,
                    CASE WHEN i <> 9 THEN chr((97 + i % 5)::INT) END AS f, f = 'b' AS is_b, [i] AS unused,
                    exp(2 * cos(i * i)) AS y, f <> 'd' AND i % 7 < 3 AS won FROM range(240) r(i);
                CREATE VIEW t AS FROM new WHERE g < 2 AND f <> 'e' AND i <> 7;
                CREATE TABLE linear AS FROM blb_lm('t', 'y ~ {functions} + offset(a) + is_b', ['g']);
                CREATE TABLE logistic AS FROM blb_glm('t', 'won ~ a + twin + f', group_by := ['g'])"""
        )
        expected = fetch_rows(con, f"{query} ORDER BY 1, 2")

    actual = fetch_shell_rows(database_file, f"{query} ORDER BY 1, 2", old)

    assert len({row["note"] for row in expected}) == 7
    assert actual == approx_nested(expected, rel=1e-7)


def test_a_forest_needs_python_but_runs_on_a_cursor(database_file):
    query = "SELECT count(predicted) FROM blb_predict('t', 'model')"
    with bayesql.connect(database_file) as con:
        con.execute("CREATE TABLE t AS SELECT i AS x, i < 20 AS y FROM range(40) r(i)")
        con.execute("CREATE TABLE model AS FROM blb_forest('t', 'y ~ x', 10)")

        assert fetch_scalar(con.cursor(), query) == 40
    with duckdb.connect(database_file) as con, pytest.raises(duckdb.Error, match="a forest needs Python"):
        con.execute(query)


@pytest.mark.parametrize("fit", ["blb_glm('t', 'sex ~ body_mass_g + species')", "blb_forest('t', 'sex ~ island', 10)"])
def test_arrow_string_views_change_nothing(database_file, fit):
    query = f"WITH m AS (FROM {fit}) SELECT DISTINCT predicted, round(upper, 6) FROM blb_predict('t', 'm') ORDER BY ALL"
    with bayesql.connect(database_file) as con:
        con.execute("CREATE TABLE t AS FROM read_data(?)", [str(DATA / "penguins.csv")])
        expected = con.execute(query).fetchall()
        con.execute("SET arrow_output_version = '1.5'; SET produce_arrow_string_view = true")

        assert con.execute(query).fetchall() == expected


def test_level_is_the_models_unless_given(db):
    db.execute("CREATE TABLE model AS FROM blb_lm('trees', 'Volume ~ Girth', level := 0.8)")
    widths = [
        fetch_scalar(db, f"SELECT avg(upper - lower) FROM blb_predict('trees', 'model'{more})")
        for more in ("", ", level := 0.8", ", level := 0.95")
    ]

    assert widths[0] == widths[1] < widths[2]


def test_a_changed_model_is_read_again(db):
    db.execute("CREATE TABLE t AS SELECT range AS x, 2 * x AS y FROM range(5000)")
    db.execute("CREATE TABLE model AS FROM blb_lm('t', 'y ~ x')")
    before = fetch_frame(db, "FROM blb_predict('t', 'model') ORDER BY x").estimate
    db.execute("UPDATE model SET coefficient = 3 WHERE term = 'x'")

    np.testing.assert_allclose(before, 2 * np.arange(5000), atol=1e-6)
    after = fetch_frame(db, "FROM blb_predict('t', 'model') ORDER BY x").estimate
    np.testing.assert_allclose(after, 1.5 * before, atol=1e-6)


@pytest.mark.parametrize(
    ("source", "model", "message"),
    [
        ("SELECT Height FROM trees", "FROM fit", "it lacks Girth"),
        ("SELECT 'wide' AS Girth", "FROM fit", "Girth must be a number"),
        ("SELECT *, 1 AS estimate FROM trees", "FROM fit", "has a column named estimate.*prefix"),
        ("FROM trees", "SELECT * REPLACE (3 AS format_version) FROM fit", "format_version 3.*up to 2"),
        ("FROM trees", "SELECT term, estimate FROM fit", "must name a table made by blb_lm"),
        ("FROM trees", "FROM fit WHERE term <> 'Girth'", "is incomplete"),
        ("FROM trees", "FROM fit UNION ALL FROM fit", "is incomplete"),
        ("FROM trees", "FROM blb_lm('trees', 'Volume ~ Girth | Height')", "absorbed effects cannot predict"),
        ("SELECT 'Yes' AS tall", "FROM blb_lm('tall', 'Volume ~ tall')", "tall has type BOOLEAN.*got VARCHAR"),
        ("FROM trees", "FROM fit LIMIT 0", "got an empty table"),
        ("FROM trees", "FROM blb_lm('trees', 'Volume ~ Girth', group_by := ['Height'])", r"group_by := \['Height'\]"),
    ],
)
def test_a_mismatch_is_named(db, source, model, message):
    db.execute("CREATE VIEW tall AS SELECT Volume, Height > 75 AS tall FROM trees")
    db.execute("CREATE TABLE fit AS FROM blb_lm('trees', 'Volume ~ Girth')")

    with pytest.raises(duckdb.Error, match=message):
        fetch_rows(db, f"WITH new AS ({source}), model AS ({model}) FROM blb_predict('new', 'model')")

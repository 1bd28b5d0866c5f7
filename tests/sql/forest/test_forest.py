"""blb_forest, forest_importance, and blb_predict with forests."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from statsmodels.stats.proportion import proportion_confint

from support import fetch_rows, fetch_scalar

pytestmark = pytest.mark.slow


def simulate_xor(seed, n):
    generator = np.random.default_rng(seed)
    frame = pd.DataFrame(generator.uniform(-1, 1, (n, 3)), columns=["a", "b", "noise"])
    return frame.assign(y=np.where(frame.a * frame.b + generator.normal(size=n) / 10 > 0, "yes", "no"))


@pytest.fixture
def data(db):
    training, new = simulate_xor(0, 600), simulate_xor(1, 200)
    db.register("frame", pd.concat([training, new], keys=["t", "new"], names=["part"]).reset_index(0))
    for name in ("t", "new"):
        db.execute(f"CREATE TABLE {name} AS SELECT * EXCLUDE (part) FROM frame WHERE part = '{name}'")
    db.unregister("frame")
    return training, new


def fit_and_predict(db, fit, source="new", options=""):
    return fetch_rows(db, f"WITH model AS (FROM blb_forest({fit})) FROM blb_predict('{source}', 'model'{options})")


def fetch_estimates(db, *arguments):
    return [row["estimate"] for row in fit_and_predict(db, *arguments)]


def test_one_subset_matches_scikit_learn(db, data):
    training, new = data
    peer = RandomForestClassifier(300, random_state=0).fit(training.drop(columns="y"), training.y)
    db.execute("CREATE TABLE model AS FROM blb_forest('t', 'y ~ .', trees := 300)")

    result = [row["estimate"] for row in fetch_rows(db, "FROM blb_predict('new', 'model')")]
    scores = {row["feature"]: row["score"] for row in fetch_rows(db, "FROM forest_importance('model')")}

    # Two forests of 300 trees differ by at most sqrt(2 * 0.25 / 300) = 0.04 in standard deviation.
    assert np.std(result - peer.predict_proba(new.drop(columns="y"))[:, 1]) < 0.04
    assert scores == pytest.approx(dict(zip(peer.feature_names_in_, peer.feature_importances_, strict=True)), abs=0.02)
    assert list(scores)[-1] == "noise"


def test_intervals_hold_the_estimate_stay_in_bounds_and_honor_level(db):
    narrow, wide = (
        fit_and_predict(db, "'iris', 'Species ~ .', 100", "iris", f", level := {level}") for level in (0.8, 0.99)
    )

    assert np.mean([row["predicted"] == row["Species"] for row in narrow]) > 0.95
    for row, wider in zip(narrow, wide, strict=True):
        assert sum(row["probabilities"].values()) == pytest.approx(1)
        assert row["estimate"] == row["predicted_probability"] == max(row["probabilities"].values())
        for name, probability in row["probabilities"].items():
            inner, outer = row["intervals"][name], wider["intervals"][name]
            assert 0 <= outer["lower"] <= inner["lower"] <= probability <= inner["upper"] <= outer["upper"] <= 1
            assert outer["upper"] - outer["lower"] > inner["upper"] - inner["lower"]


def test_intervals_describe_the_averaged_prediction(db, data):
    samples = pd.concat([simulate_xor(seed, 300).assign(copy=seed) for seed in range(2, 22)])
    db.register("frame", samples)
    db.execute(
        "CREATE TABLE samples AS FROM frame; CREATE VIEW points AS FROM (FROM new LIMIT 50), range(2, 22) r(copy)"
    )
    db.unregister("frame")
    fit = "'samples', 'y ~ .', trees := 100, subsets := 3, group_by := ['copy']"
    result = pd.DataFrame(fit_and_predict(db, fit, "points", ", group_by := ['copy']"))

    # The target is what the same method gives on average over fresh training sets.
    target = result.groupby("a").estimate.transform("mean")
    ratio = ((result.upper - result.lower) / 3.92).mean() / result.groupby("a").estimate.std().mean()
    assert target.between(result.lower, result.upper).mean() > 0.92
    assert 0.9 < ratio < 1.6


def test_subsets_are_as_requested(db, data):
    query = "SELECT subset, count(*) AS trees, max(subset_size) AS size, max(n) AS n FROM {} GROUP BY 1 ORDER BY 1"

    assert fetch_rows(db, query.format("blb_forest('t', 'y ~ .', trees := 20, subsets := 2, subset_size := 50)")) == [
        {"subset": subset, "trees": 20, "size": 50, "n": 600} for subset in (1, 2)
    ]


def test_row_order_threads_and_units_do_not_matter_but_the_seed_does(db, data):
    db.execute("SET threads = 1")
    first = fetch_estimates(db, "'t', 'y ~ .', 30, subsets := 3")
    db.execute("SET threads = 2")
    for name, order in (("t", "ORDER BY noise"), ("new", "")):
        db.execute(f"CREATE TABLE moved_{name} AS SELECT a + 1e9 AS a, b * 1e-12 AS b, noise, y FROM {name} {order}")

    assert fetch_estimates(db, "'moved_t', 'y ~ .', 30, subsets := 3", "moved_new") == first
    assert fetch_estimates(db, "'t', 'y ~ .', 30, subsets := 3, seed := 1") != first


def test_repeated_rows_in_clusters_do_not_narrow_the_intervals(db, data):
    db.execute("CREATE TABLE once AS SELECT *, row_number() OVER () AS person FROM t LIMIT 100")
    db.execute("CREATE VIEW repeated AS SELECT once.* FROM once, range(5)")
    widths = [
        np.mean(
            [row["upper"] - row["lower"] for row in fit_and_predict(db, f"'{name}', 'y ~ .', 200, cluster := 'person'")]
        )
        for name in ("once", "repeated")
    ]

    # Rounding breaks ties between splits differently, so the forests differ as two seeds' do.
    assert widths[1] == pytest.approx(widths[0], rel=0.1)


def test_factors_give_their_class_proportions_and_new_levels_are_scored(db):
    db.execute(
        """CREATE TABLE t AS SELECT ['x', 'it''s'][range // 400 + 1] AS "a ""b",
               (range % 4 < 1 + 2 * (range // 400))::INT AS y
           FROM range(800);
           CREATE TABLE new AS SELECT unnest(['x', 'it''s', 'unseen', NULL]) AS "a ""b" """
    )

    by_level = {row['a "b']: row for row in fit_and_predict(db, "'t', 'y ~ .', 200")}

    low, high, unseen, null = (by_level[level] for level in ("x", "it's", "unseen", None))
    assert (low["estimate"], high["estimate"]) == pytest.approx((0.25, 0.75), abs=0.01)
    assert (low["predicted"], high["predicted"], null["predicted"]) == ("0", "1", None)
    assert 0.25 < unseen["estimate"] < 0.75
    assert low["note"] is None and "not in the training data" in unseen["note"] and "NULL" in null["note"]


def test_a_rare_class_is_covered(db):
    db.execute(
        """CREATE TABLE t AS SELECT i // 1100 AS g, i % 1100 < 1000 AS is_training, hash(i, 1) / 2 ** 64 AS a,
               hash(hash(i), 2) / 2 ** 64 AS b, hash(hash(hash(i)), 3) % 50 = 0 AS y FROM range(22000) AS r(i);
           CREATE VIEW training AS FROM t WHERE is_training; CREATE VIEW new AS FROM t WHERE NOT is_training"""
    )

    result = fit_and_predict(db, "'training', 'y ~ a + b', 200, group_by := ['g']", "new", ", group_by := ['g']")

    assert np.mean([row["lower"] <= 0.02 <= row["upper"] for row in result]) > 0.935
    assert np.median([row["upper"] for row in result]) < 0.3


def test_the_interval_is_wilsons_for_the_jackknife_variance(db, data):
    # With one split a tree and many trees, the votes can be read from the model, and the corrections are small.
    db.execute("CREATE TABLE model AS FROM blb_forest('t', 'y ~ a', trees := 3000, min_leaf := 150)")
    trees = fetch_rows(db, "FROM model ORDER BY tree")
    assert all(len(tree["split_feature"]) == 3 for tree in trees)
    votes = np.array([tree["leaf_shares"][1 if tree["threshold"][0] >= 0.9 else 3] for tree in trees])
    is_out_of_bag = np.array([np.unpackbits(np.frombuffer(tree["out_of_bag"], np.uint8)) for tree in trees])
    variance = np.sum((votes @ is_out_of_bag / is_out_of_bag.sum(axis=0) - votes.mean()) ** 2)
    variance -= (np.e - 1) * 600 / 3000 * votes.var()  # Wager, Hastie and Efron (2014), equation 11
    row_count = votes.mean() * (1 - votes.mean()) / variance

    [result] = fetch_rows(db, "WITH point AS (SELECT 0.9 AS a) FROM blb_predict('point', 'model')")

    assert result["estimate"] == pytest.approx(votes.mean())
    expected = proportion_confint(votes.mean() * row_count, row_count, method="wilson")
    assert (result["lower"], result["upper"]) == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize("is_format_1", [False, True])
@pytest.mark.parametrize(
    ("replacement", "message"),
    [("if(flag, 'Yes', 'No') AS flag", "flag has type BOOLEAN"), ("x::VARCHAR AS x", "x has type DOUBLE")],
)
def test_levels_match_by_value_or_are_rejected(db, is_format_1, replacement, message):
    db.execute(
        """CREATE TABLE t AS SELECT i % 2 = 0 AS flag, (i % 2)::DOUBLE AS x, flag AS y FROM range(60) AS r(i);
           CREATE TABLE model AS FROM blb_forest('t', 'y ~ flag + x', 20)"""
    )
    if is_format_1:
        db.execute(
            """CREATE OR REPLACE TABLE model AS
               SELECT * EXCLUDE (feature_types, leaf_units, tree_count) REPLACE (1 AS format_version) FROM model"""
        )
    query = """WITH new AS (SELECT * REPLACE ({}) FROM t)
               SELECT avg((predicted = y::VARCHAR)::INT), max(note) FROM blb_predict('new', 'model')"""

    assert db.execute(query.format("flag::INTEGER AS flag")).fetchall() == [(1, None)]
    with pytest.raises(duckdb.Error, match=rf"{message}.*got VARCHAR"):
        db.execute(query.format(replacement)).fetchall()


def test_a_model_scores_the_same_after_pandas_and_json(db, tmp_path):
    db.execute("CREATE TABLE model AS FROM blb_forest('penguins', 'species ~ island + body_mass_g', 10, subsets := 2)")
    db.register("from_pandas", db.table("model").df())
    db.execute(f"COPY model TO '{tmp_path}/m.json'; CREATE VIEW from_json AS FROM '{tmp_path}/m.json'")
    query = "SELECT probabilities, intervals FROM blb_predict('penguins', '{}') ORDER BY island, body_mass_g"

    expected = fetch_rows(db, query.format("model"))

    assert fetch_rows(db, query.format("from_pandas")) == fetch_rows(db, query.format("from_json")) == expected


def test_a_group_of_one_class_is_noted_and_the_others_are_fitted(db):
    db.execute("CREATE TABLE model AS FROM blb_forest('penguins', 'species ~ body_mass_g', 20, group_by := ['island'])")

    assert fetch_scalar(db, "SELECT note FROM model WHERE island = 'Torgersen'").endswith("has the class Adelie")
    assert fetch_rows(
        db,
        """SELECT island, any_value(map_keys(probabilities)) AS classes
           FROM blb_predict('penguins', 'model', group_by := ['island']) GROUP BY 1 ORDER BY 1""",
    ) == [
        {"island": "Biscoe", "classes": ["Adelie", "Gentoo"]},
        {"island": "Dream", "classes": ["Adelie", "Chinstrap"]},
        {"island": "Torgersen", "classes": None},
    ]
    assert fetch_scalar(db, "SELECT list(score) FROM forest_importance('model', group_by := ['island'])") == [1, 1]


def test_work_of_several_rounds_loses_no_tree(db):
    db.execute(
        """SET threads = 1; CREATE TABLE t AS SELECT range % 10 AS g, range AS x, x < 10000 AS y FROM range(20000)"""
    )

    assert (
        fetch_scalar(db, "SELECT count(DISTINCT (g, tree)) FROM blb_forest('t', 'y ~ x', 800, group_by := ['g'])")
        == 8000
    )


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("FROM blb_forest('iris', 'Species ~ Petal.Width * Sepal.Width')", "must have no interactions"),
        ("FROM blb_forest('iris', 'Species ~ 1')", "must name a feature"),
        ("FROM blb_forest('iris', 'Petal.Width ~ .')", "the response must be a class; got 0.1"),
        ("FROM blb_forest('planes', 'model ~ seats')", "up to 100 classes; got 127"),
        ("FROM blb_forest('iris', 'Species ~ .', trees := 1e9)", "trees must be an integer from 10 to 5,000"),
        (
            """WITH t AS (SELECT range AS x, x % 2 AS y FROM range(101000))
               FROM blb_forest('t', 'y ~ x', 5000, key := 'x', subsets := 1, subset_size := 101000)""",
            "times trees may be up to 500,000,000",
        ),
        ("FROM blb_forest('planes', 'engines ~ seats + tailnum')", "tailnum looks like an identifier"),
        ("WITH m AS (FROM fit WHERE tree > 1) FROM blb_predict('iris', 'm')", "incomplete"),
        ("WITH m AS (FROM fit WHERE tree < 6) FROM blb_predict('iris', 'm')", "incomplete"),
        ("WITH m AS (FROM fit WHERE tree < 6) FROM forest_importance('m')", "incomplete"),
        ("WITH m AS (FROM fit UNION ALL FROM fit) FROM blb_predict('iris', 'm')", "incomplete"),
        ("FROM blb_predict('trees', 'fit')", "it lacks Sepal.Length"),
        (
            """WITH m AS (SELECT * REPLACE (list_reverse(right_child) AS right_child) FROM fit)
               FROM blb_predict('iris', 'm')""",
            "altered",
        ),
        ("WITH m AS (SELECT * REPLACE (3 AS format_version) FROM fit) FROM forest_importance('m')", "format_version 3"),
        ("WITH m AS (SELECT * REPLACE (['g'] AS group_by) FROM fit) FROM forest_importance('m')", r":= \['g'\]"),
    ],
)
def test_bad_calls_are_rejected(db, query, message):
    db.execute("CREATE TABLE fit AS FROM blb_forest('iris', 'Species ~ .', trees := 10)")

    with pytest.raises(duckdb.Error, match=message):
        fetch_rows(db, query)

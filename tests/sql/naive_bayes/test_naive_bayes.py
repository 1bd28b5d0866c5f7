"""nb_fit and nb_predict: expected values from e1071, scikit-learn and closed forms."""

import math

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from scipy import special, stats
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import BernoulliNB, MultinomialNB

from support import REFERENCE, approx_nested, fetch_rows, fetch_scalar, fetch_shell_rows, get_extra_data


def fit_model(con, source, arguments="'y'"):
    con.execute(f"CREATE OR REPLACE TABLE model AS FROM nb_fit('{source}', {arguments})")


def fetch_probabilities(con, source, arguments=""):
    result = con.execute(f"SELECT map_values(probabilities) FROM nb_predict('{source}', 'model'{arguments})")
    return np.array([row for (row,) in result.fetchall()])


def fit_and_predict(con, training, scored, arguments="'y'"):
    """Predictions for the values of x in scored, from VALUES of (y, x)."""
    con.execute(f"CREATE OR REPLACE TABLE training AS FROM (VALUES {training}) t(y, x)")
    con.execute(f"CREATE OR REPLACE TABLE scored AS SELECT unnest({scored}) AS x")
    fit_model(con, "training", arguments)
    return fetch_rows(con, "FROM nb_predict('scored', 'model')")


def load_e1071(name):
    return np.loadtxt(REFERENCE / f"nb_{name}.csv", delimiter=",", skiprows=1)[:, 1:]


def approx_array(expected, tolerance=1e-9):
    return pytest.approx(np.asarray(expected), abs=tolerance, rel=0)


def create_table(con, name, **columns):
    con.register("arrow_columns", pa.table(columns))
    con.execute(f"CREATE TABLE {name} AS FROM arrow_columns")
    con.unregister("arrow_columns")


@pytest.mark.parametrize(
    ("table", "label", "laplace"), [("iris", "Species", 0), ("iris", "Species", 1), ("penguins", "species", 1)]
)
def test_probabilities_match_e1071(any_db, table, label, laplace):
    fit_model(any_db, table, f"'{label}', laplace := {laplace}")

    assert fetch_probabilities(any_db, table) == approx_array(load_e1071(f"{table}_laplace{laplace}"))


@pytest.mark.slow
def test_house_votes_with_missing_cells_match_e1071(any_db):
    any_db.execute("CREATE TABLE votes AS FROM read_csv(?, nullstr = 'NA')", [str(get_extra_data("HouseVotes84.csv"))])
    fit_model(any_db, "votes", "'Class'")

    assert fetch_probabilities(any_db, "votes") == approx_array(load_e1071("HouseVotes84_laplace1"))


@pytest.mark.parametrize("old", [False, True], ids=["duckdb2.0", "duckdb1.5"])
@pytest.mark.slow
def test_stock_shells_match_e1071(samples_file, old):
    query = """WITH model AS (FROM nb_fit('penguins', 'species'))
        SELECT probabilities['Adelie'] AS a, probabilities['Chinstrap'] AS c, probabilities['Gentoo'] AS g
        FROM nb_predict('penguins', 'model')"""

    result = [list(row.values()) for row in fetch_shell_rows(samples_file, query, old)]

    assert np.array(result) == approx_array(load_e1071("penguins_laplace1"))


@pytest.mark.parametrize(("option", "peer"), [("multinomial", MultinomialNB), ("bernoulli", BernoulliNB)])
@pytest.mark.parametrize("weighted", [False, True])
def test_count_features_match_scikit_learn(any_db, option, peer, weighted):
    random = np.random.default_rng(0)
    y = random.integers(0, 4, 300)
    x = random.poisson(random.gamma(1, 1, (4, 12))[y])
    w = random.gamma(2, 1, 300)
    create_table(any_db, "counts", y=y, **{f"x{j}": x[:, j] for j in range(12)}, **({"w": w} if weighted else {}))
    fit_model(any_db, "counts", f"'y', {option} := ['*'], laplace := 0.5" + (", weight := 'w'" if weighted else ""))

    expected = peer(alpha=0.5).fit(x, y, sample_weight=w if weighted else None).predict_proba(x)
    assert fetch_probabilities(any_db, "counts") == approx_array(expected)


def test_text_matches_count_vectorizer_and_multinomial_nb(any_db):
    random = np.random.default_rng(1)
    y = random.integers(0, 3, 400)
    texts = [" ".join(f"W{word + 5 * k}," for word in random.zipf(1.5, random.integers(0, 12))) for k in y]
    create_table(any_db, "seen", y=y[:300], body=texts[:300])
    create_table(any_db, "unseen", body=texts[300:])
    fit_model(any_db, "seen", "'y', text := ['body']")

    words = CountVectorizer().fit(texts[:300])
    peer = MultinomialNB().fit(words.transform(texts[:300]), y[:300])
    assert fetch_probabilities(any_db, "unseen") == approx_array(peer.predict_proba(words.transform(texts[300:])))


MIXED_TABLES = """
    CREATE TABLE mixed AS FROM (VALUES
        ('a', 1.0, 'red', true, 0, 2, 0, 'Cheap pills', 'hi'), ('a', 3.0, 'red', true, 2, 1, 1, 'cheap, cheap!', NULL),
        ('b', 4.0, 'blue', false, 3, 0, 2, 'lunch?', 'cheap'), ('b', 8.0, 'red', NULL, 5, 1, 4, NULL, 'hi hi')
    ) t(y, size, colour, flag, calls, m1, m2, body, title);
    CREATE TABLE new_rows AS SELECT 2.5 AS size, 'red' AS colour, true AS flag, 2 AS calls, 1 AS m1, 2 AS m2,
        'cheap lunch today' AS body, 'Cheap' AS title"""
MIXED_OPTIONS = "bernoulli := ['flag'], poisson := ['calls'], multinomial := ['m1', 'm2'], text := ['body', 'title']"
# Closed forms, with laplace 1: size, colour, flag, calls, m1 and m2, body, title.
MIXED_LIKELIHOODS = [
    [stats.norm.pdf(2.5, 2, 2**0.5), 3 / 4, 3 / 4, stats.poisson.pmf(2, 3 / 2), 4 / 6 * (2 / 6) ** 2, 4 / 49, 1 / 3],
    [stats.norm.pdf(2.5, 6, 8**0.5), 2 / 4, 1 / 3, stats.poisson.pmf(2, 9 / 2), 2 / 9 * (7 / 9) ** 2, 2 / 16, 2 / 5],
]


def test_every_distribution_in_one_model(any_db):
    any_db.execute(MIXED_TABLES)
    fit_model(any_db, "mixed", f"'y', {MIXED_OPTIONS}")

    assert fetch_probabilities(any_db, "new_rows") == approx_array(
        [special.softmax(np.log(MIXED_LIKELIHOODS).sum(axis=1))]
    )


@pytest.mark.parametrize("weight", ["NULL", "'one'"])
@pytest.mark.slow
def test_every_distribution_on_duckdb_1_5(database_file, weight):
    with duckdb.connect(database_file) as con:
        con.execute(MIXED_TABLES + "; ALTER TABLE mixed ADD one INT DEFAULT 1")
    query = f"""WITH model AS (FROM nb_fit('mixed', 'y', ['size', 'colour'], {MIXED_OPTIONS}, weight := {weight}))
        SELECT probabilities['a'] AS a FROM nb_predict('new_rows', 'model')"""

    [row] = fetch_shell_rows(database_file, query, old=True)

    assert row["a"] == pytest.approx(special.softmax(np.log(MIXED_LIKELIHOODS).sum(axis=1))[0])


@pytest.mark.slow
def test_class_with_zero_variance(any_db):
    result = fit_and_predict(any_db, "('a', 2), ('a', 2), ('a', 2), ('b', 4), ('b', 5), ('b', 6)", "[2, 5]")

    assert [row["predicted"] for row in result] == ["a", "b"]
    assert [sum(row["probabilities"].values()) for row in result] == pytest.approx([1, 1])


@pytest.mark.slow
def test_single_row_class_uses_pooled_variance_with_note(any_db):
    [row] = fit_and_predict(any_db, "('a', 1), ('a', 2), ('a', 3), ('b', 10)", "[10]")

    assert row["predicted"] == "b"
    assert fetch_rows(any_db, "SELECT class_label, variance, note FROM model WHERE note IS NOT NULL") == [
        {"class_label": "b", "variance": pytest.approx(1), "note": "zero variance in this class: fallback variance"}
    ]


@pytest.mark.parametrize("x", ["0.1::DOUBLE", "NULL::DOUBLE", "NULL::VARCHAR", "'NaN'::DOUBLE"])
@pytest.mark.slow
def test_a_constant_or_empty_feature_leaves_the_priors(any_db, x):
    any_db.execute(f"CREATE TABLE t AS SELECT i % 4 = 0 AS y, {x} AS x FROM range(1000) r(i)")
    any_db.execute("CREATE TABLE scored AS SELECT 7 AS x")
    fit_model(any_db, "t")

    assert fetch_probabilities(any_db, "scored") == approx_array([[0.75, 0.25]])
    assert fetch_scalar(any_db, "SELECT bool_and(note LIKE '%ignored') FROM model WHERE feature = 'x'")


@pytest.mark.slow
def test_a_class_with_no_values_of_a_feature_gets_no_evidence_from_it(any_db):
    [row] = fit_and_predict(any_db, "('a', 1), ('a', 2), ('a', 3), ('b', NULL)", "[9]")

    assert row["probabilities"] == pytest.approx({"a": 0.75, "b": 0.25})


@pytest.mark.parametrize("change", ["* 1e9", "* 1e-9", "+ 1e9"])
@pytest.mark.parametrize("weight", ["NULL", "'w'"])
@pytest.mark.slow
def test_probabilities_are_invariant_to_units(any_db, change, weight):
    any_db.execute("""CREATE TABLE t AS SELECT Species AS y, round("Sepal.Length" * 10) AS x, "Sepal.Width" AS z,
        "Petal.Width" AS w FROM iris UNION ALL SELECT 'singleton', 60, 3, 1""")
    any_db.execute(f"CREATE TABLE changed AS SELECT * REPLACE (x {change} AS x) FROM t")
    fit_model(any_db, "t", f"'y', weight := {weight}")
    expected = fetch_probabilities(any_db, "t")
    fit_model(any_db, "changed", f"'y', weight := {weight}")

    assert fetch_probabilities(any_db, "changed") == approx_array(expected, 1e-6 if "+" in change else 1e-12)


@pytest.mark.slow
def test_distant_classes_lose_no_precision(any_db):
    [row] = fit_and_predict(any_db, "('a', -1), ('a', 1), ('b', 0), ('b', 2), ('c', 1e9), ('c', 1e9 + 2)", "[0.25]")

    assert row["probabilities"]["a"] == pytest.approx(special.expit((0.75**2 - 0.25**2) / 4), abs=1e-14)


def test_an_unseen_level_or_null_leaves_the_priors(any_db):
    result = fit_and_predict(any_db, "('a', 'red'), ('a', 'red'), ('a', 'red'), ('b', 'blue')", "['green', NULL]")

    assert [row["probabilities"] for row in result] == [pytest.approx({"a": 0.75, "b": 0.25})] * 2


@pytest.mark.slow
def test_laplace_counts_levels_seen_in_any_class(any_db):
    fit_and_predict(any_db, "('a', 'p'), ('a', 'p'), ('a', 'q'), ('b', 'r')", "['p']")

    query = "SELECT list(probability ORDER BY feature_level) FROM model WHERE feature = 'x' AND class_label = 'a'"
    assert fetch_scalar(any_db, query) == pytest.approx([1 / 2, 1 / 3, 1 / 6])


@pytest.mark.slow
def test_a_row_impossible_in_every_class_stays_finite(any_db):
    any_db.execute("CREATE TABLE t AS FROM (VALUES ('a', 'p', 'p'), ('b', 'q', 'q'), ('b', 'q', 'q')) t(y, u, v)")
    any_db.execute("CREATE TABLE scored AS FROM (VALUES ('p', 'q'), ('p', 'p')) t(u, v)")
    fit_model(any_db, "t", "'y', laplace := 0")

    assert fetch_probabilities(any_db, "scored") == approx_array([[1 / 3, 2 / 3], [1, 0]])


@pytest.mark.slow
def test_far_outliers_go_to_the_wider_class_and_infinity_is_skipped(any_db):
    result = fit_and_predict(
        any_db, "('a', 1), ('a', 2), ('b', 0), ('b', 9)", "[1e6, -1e308, 'inf'::DOUBLE, 'nan'::DOUBLE]"
    )

    assert [row["probabilities"]["b"] for row in result] == [1, 1, 0.5, 0.5]


@pytest.mark.slow
def test_a_tie_goes_to_the_class_that_sorts_first(any_db):
    [row] = fit_and_predict(any_db, "(10, 'p'), (9, 'p')", "['p']")

    assert row == {"x": "p", "predicted": 9, "predicted_probability": 0.5, "probabilities": {"9": 0.5, "10": 0.5}}


@pytest.mark.slow
def test_features_are_found_by_name_in_any_order_and_case(any_db):
    fit_model(any_db, "penguins", "'SPECIES'")
    any_db.execute("""CREATE VIEW shuffled AS SELECT [1] AS extra, year AS "YEAR", sex, now() AS loaded,
        * EXCLUDE (year, sex, species) FROM penguins""")

    assert fetch_probabilities(any_db, "shuffled") == approx_array(load_e1071("penguins_laplace1"))


@pytest.mark.parametrize(
    "values",
    [
        "[1, 2, 3]",
        "[0.1, 0.2, 0.3]::FLOAT[]",
        "[0.1, 0.2, 0.3]::DECIMAL(9, 3)[]",
        "['p', '', 'it''s']::ENUM('it''s', 'p', '', 'unused')[]",
        "[true, false, NULL]",
        "[DATE '2024-01-01', DATE '2024-01-02', DATE '2024-01-03']",
    ],
)
@pytest.mark.slow
def test_any_type_can_be_categorical(any_db, values):
    training = f"('a', ({values})[1]), ('a', ({values})[1]), ('b', ({values})[2]), ('b', ({values})[1])"

    result = fit_and_predict(any_db, training, values, "'y', categorical := ['x']")

    assert [row["probabilities"]["a"] for row in result] == pytest.approx([3 / 5, 1 / 3, 1 / 2])


@pytest.mark.parametrize("options", ["", ", weight := 'w'"])
@pytest.mark.slow
def test_collation_is_ignored(any_db, options):
    any_db.execute("""CREATE TABLE plain AS FROM (VALUES ('a', 'Red', 1), ('b', 'red', 1), ('b', 'Blue', 1)) t(y, x, w);
        CREATE TABLE folded(y VARCHAR, x VARCHAR COLLATE NOCASE, w INT); INSERT INTO folded FROM plain""")
    fit_model(any_db, "plain", "'y', ['x']")
    expected = fetch_probabilities(any_db, "plain")

    fit_model(any_db, "folded", "'y', ['x']" + options)

    assert fetch_probabilities(any_db, "folded") == approx_array(expected)


@pytest.mark.slow
def test_column_type_determines_distribution(any_db):
    any_db.execute("""CREATE TABLE t AS SELECT 1 AS y, 1.5 AS a, 2::HUGEINT AS b, 3::UTINYINT AS c, true AS d,
        'p'::ENUM('p') AS e, '4' AS f""")
    fit_model(any_db, "t")

    assert fetch_scalar(any_db, "SELECT list(distribution ORDER BY feature) FROM model") == [
        *["gaussian"] * 3,
        *["categorical"] * 3,
        "prior",
    ]


@pytest.mark.slow
def test_weights_count_as_repeated_rows(any_db):
    any_db.execute("""CREATE TABLE t AS SELECT *, (year - 2007)::INT AS w, island || ' ' || sex AS body FROM penguins;
        CREATE TABLE repeated AS SELECT * EXCLUDE (w, i) FROM t, range(2) r(i) WHERE i < w""")
    options = "'species', text := ['body'], poisson := ['body_mass_g']"
    fit_model(any_db, "repeated", options)
    expected = fetch_probabilities(any_db, "t")
    fit_model(any_db, "t", f"{options}, weight := 'w'")

    assert fetch_probabilities(any_db, "t") == approx_array(expected)


@pytest.mark.parametrize(
    ("priors", "expected"), [("'uniform'", 0.5), ("MAP {'a': 1, 'b': 9}", 0.1), ("{'b': 0.8, 'a': 0.2}", 0.2)]
)
@pytest.mark.slow
def test_class_priors(any_db, priors, expected):
    [row] = fit_and_predict(any_db, "('a', 'p'), ('a', 'p'), ('b', 'p')", "['p']", f"'y', class_priors := {priors}")

    assert row["probabilities"]["a"] == pytest.approx(expected)


@pytest.mark.slow
def test_grouped_equals_one_group_at_a_time_null_key_included(any_db):
    # The groups differ in their classes and levels.
    any_db.execute("""CREATE TABLE t AS SELECT * REPLACE (nullif(island, 'Dream') AS island), row_number() OVER () AS i,
        sex || ' ' || year AS body FROM penguins""")
    options = "'species', ['sex', 'bill_depth_mm'], text := ['body']"
    fit_model(any_db, "t", f"{options}, group_by := ['island']")
    grouped = dict(any_db.execute("SELECT i, probabilities FROM nb_predict('t', 'model', ['ISLAND'])").fetchall())

    for island in ["'Biscoe'", "'Torgersen'", "NULL"]:
        any_db.execute(f"CREATE OR REPLACE VIEW part AS FROM t WHERE island IS NOT DISTINCT FROM {island}")
        fit_model(any_db, "part", options)
        for i, ungrouped in any_db.execute("SELECT i, probabilities FROM nb_predict('part', 'model')").fetchall():
            assert grouped.pop(i) == pytest.approx(ungrouped, abs=1e-12)
    assert not grouped


@pytest.mark.slow
def test_groups_with_different_classes_match_scikit_learn(any_db):
    generator = np.random.default_rng(0)
    classes = [["a", "b"], ["b", "c", "d"], ["a", "b"], ["z"], ["a", "c", "d", "e"]]
    g = generator.integers(len(classes), size=3000)
    y = np.array([generator.choice(classes[group]) for group in g])
    x = generator.poisson(np.array([[ord(label) % 5 + 1, 3] for label in y]))
    create_table(any_db, "t", id=np.arange(len(g)), g=g, y=y, u=x[:, 0], v=x[:, 1])
    fit_model(any_db, "t", "'y', [], multinomial := ['u', 'v'], group_by := ['g']")

    for group, labels in enumerate(classes):
        result = fetch_rows(any_db, f"FROM nb_predict('t', 'model', ['g']) WHERE g = {group} ORDER BY id")

        peer = MultinomialNB().fit(x[g == group], y[g == group])
        assert [row["predicted"] for row in result] == list(peer.predict(x[g == group]))
        by_class = [[row["probabilities"][label] for label in labels] for row in result]
        assert np.array(by_class) == approx_array(peer.predict_proba(x[g == group]))


def test_a_row_with_no_model_is_kept(any_db):
    any_db.execute("CREATE TABLE t AS FROM (VALUES (1, 'a', 1), (2, NULL, 1)) t(g, y, x)")
    any_db.execute("CREATE TABLE scored AS SELECT g, 1 AS x FROM range(1, 4) r(g)")
    fit_model(any_db, "t", "'y', group_by := ['g']")

    result = any_db.execute("SELECT * EXCLUDE (x) FROM nb_predict('scored', 'model', ['g']) ORDER BY g").fetchall()

    assert result == [(1, "a", 1, {"a": 1}), (2, None, None, None), (3, None, None, None)]
    assert fetch_scalar(any_db, "SELECT note FROM model WHERE g = 2") == "no labelled rows"


@pytest.mark.parametrize("options", ["", ", group_by := ['island']", ", weight := 'year'"])
@pytest.mark.slow
def test_a_fit_scans_its_source_once(any_db, options):
    [(_, plan)] = any_db.execute(f"EXPLAIN (FORMAT json) FROM nb_fit('penguins', 'species'{options})").fetchall()

    assert plan.count('.penguins"') == 1


@pytest.mark.parametrize(
    ("extra_count", "options"), [(0, ""), (0, ", weight := 'x'"), (0, ", text := ['body']"), (64, "")]
)
@pytest.mark.slow
def test_a_fit_keeps_no_copy_of_the_rows(db, extra_count, options):
    columns = "".join(f", i % 9 AS x{j}" for j in range(extra_count))
    db.execute(f"""SET threads = 1; SET memory_limit = '150MB'; SET max_temp_directory_size = '0B';
        CREATE VIEW t AS SELECT i % 3 AS y, 1 + i / 7 AS x {columns}, repeat('w', 4000) || i % 5 AS body
        FROM range(50_000) r(i)""")

    assert fetch_scalar(db, f"SELECT count(DISTINCT feature_level) FROM nb_fit('t', 'y'{options})") == 5


@pytest.mark.slow
def test_no_rows(any_db):
    any_db.execute("CREATE VIEW empty AS FROM iris WHERE false")
    fit_model(any_db, "empty", "'Species'")
    assert fetch_scalar(any_db, "SELECT count(*) - count(predicted) FROM nb_predict('iris', 'model')") == 150

    fit_model(any_db, "iris", "'Species'")
    assert fetch_rows(any_db, "FROM nb_predict('empty', 'model')") == []


@pytest.mark.slow
def test_fit_is_invariant_to_row_order_and_thread_count(db):
    options = "'origin', ['carrier', 'distance', 'dep_delay'], group_by := ['month']"
    db.execute("CREATE TABLE shuffled AS FROM flights ORDER BY hash(flight, dep_time)")
    first = fetch_rows(db, f"FROM nb_fit('flights', {options})")
    db.execute("SET threads = 1")

    second = fetch_rows(db, f"FROM nb_fit('shuffled', {options})")

    assert second == approx_nested(first, rel=1e-10)


@pytest.mark.parametrize("source", ["counts", "source", "model_rows", "statistics"])
@pytest.mark.slow
def test_unusual_names_are_quoted(any_db, source):
    any_db.execute(f"""CREATE TABLE {source} AS FROM (VALUES ('it''s', 1, 'a''); --', 'x y', 1, 2),
        ('"', 5, 'b', 'z', 1, 3))
        t(label, "a"";'b", text, "all", "group by", weight)""")
    fit_model(any_db, source, """'label', text := ['all'], group_by := ['group by'], weight := 'weight'""")

    result = fetch_rows(any_db, f"FROM nb_predict('{source}', 'model', ['group by'], prefix := 'p_')")

    assert {row["label"]: row["p_predicted"] for row in result} == {"it's": "it's", '"': '"'}


@pytest.mark.slow
def test_tweets_with_2213_features(db):
    db.execute("CREATE TABLE tweets AS FROM read_csv(?)", [str(get_extra_data("tweet1.csv"))])
    fit_model(db, "tweets", "'airline_sentiment'")
    assert fetch_probabilities(db, "tweets").sum(axis=1) == approx_array(np.ones(100))

    fit_model(db, "tweets", "'airline_sentiment', multinomial := ['*']")
    table = db.execute("FROM tweets").fetchall()
    x, y = [row[1:] for row in table], [row[0] for row in table]
    assert fetch_probabilities(db, "tweets") == approx_array(MultinomialNB().fit(x, y).predict_proba(x))


@pytest.mark.parametrize(("named", "weight"), [(False, "NULL"), (True, "'w'")])
@pytest.mark.slow
def test_overflow_features_match_slot_features(any_db, named, weight):
    kinds = ["body_mass_g", "island", "sex = 'male'", "year", "bill_depth_mm", *["year - 2007"] * 2, "NULL::TEXT"]
    kinds.append("flipper_length_mm - 180 > 9")
    columns = ", ".join(f"{kinds[j % 9]} AS x{j}" for j in range(81))
    any_db.execute(f"CREATE TABLE t AS SELECT species AS y, {columns}, year / 1e4 % 0.1 AS w FROM penguins")
    features = [f"x{j}" for j in range(81)] if named else "NULL"
    listed = "categorical := ['x3', 'x75'], bernoulli := ['x5', 'x8', 'x77', 'x80'], poisson := ['x6', 'x78']"
    fit_model(any_db, "t", f"'y', {features}, {listed}, weight := {weight}")

    query = "SELECT * EXCLUDE (feature) FROM model WHERE feature = ?"
    for j in range(9):
        assert fetch_rows(any_db, query, [f"x{72 + j}"]) == approx_nested(
            fetch_rows(any_db, query, [f"x{j}"]), rel=1e-10
        )


@pytest.mark.parametrize("options", ["", ", categorical := ['*']", ", poisson := ['*']"])
@pytest.mark.slow
def test_columns_of_bare_nulls_hide_no_later_feature(db, options):
    nulls = ", ".join(f"NULL AS x{j}" for j in range(66))
    source = f"WITH t AS (SELECT species, {nulls}, year FROM penguins)"

    counted = fetch_scalar(db, f"{source} SELECT sum(n) FROM nb_fit('t', 'species'{options}) WHERE feature = 'year'")

    assert counted == 344


@pytest.mark.slow
def test_model_without_features_has_class_frequencies(any_db):
    priors = fetch_scalar(
        any_db, "SELECT list(probability ORDER BY class_label) FROM nb_fit('penguins', 'species', [])"
    )

    assert priors == pytest.approx([152 / 344, 68 / 344, 124 / 344])


@pytest.mark.parametrize(
    ("arguments", "features"),
    [
        ("'Species ~ .'", ["Petal Width", "Petal.Length", "Sepal.Length", "Sepal.Width"]),
        ("'Species~Sepal.Width+`Petal Width`'", ["Petal Width", "Sepal.Width"]),
        ("""'"Species" ~ . - sepal.width - "Petal Width"'""", ["Petal.Length", "Sepal.Length"]),
        ("'Species ~ 1'", []),
        ("'Species', exclude := ['Sepal.Width', 'petal width']", ["Petal.Length", "Sepal.Length"]),
    ],
)
@pytest.mark.slow
def test_formula_and_exclude_select_features(stored_db, arguments, features):
    stored_db.execute("""CREATE VIEW flowers AS SELECT * RENAME ("Petal.Width" AS "Petal Width") FROM iris""")

    rows = stored_db.execute(f"SELECT DISTINCT feature FROM nb_fit('flowers', {arguments}) ORDER BY 1").fetchall()

    assert [name for (name,) in rows] == [*features, "Species"]


@pytest.mark.slow
def test_views_work_as_source_and_model(any_db):
    any_db.execute("""CREATE VIEW model AS FROM nb_fit('iris', 'Species');
        CREATE VIEW scored AS FROM nb_cross_predict('iris', 'Species', prefix := 'first_')""")

    assert fetch_probabilities(any_db, "scored").sum(axis=0) == approx_array(load_e1071("iris_laplace1").sum(axis=0))


@pytest.mark.slow
def test_long_class_names_are_map_keys_in_every_chunk(db):
    db.execute("""CREATE TABLE t AS SELECT i % 5 AS g, 'a class with a long name ' || (i % 3 + g) AS y, y AS x
        FROM range(5000) r(i)""")
    fit_model(db, "t", "'y', laplace := 0, group_by := ['g']")

    query = "SELECT sum(probabilities[y]), max(cardinality(probabilities)) FROM nb_predict('t', 'model', ['g'])"
    assert db.execute(query).fetchall() == [(5000, 3)]


@pytest.mark.parametrize("labels", [("false", "true"), ("0", "1"), ("'true'", "'zero'")])
@pytest.mark.slow
def test_two_classes_are_keyed_by_their_text(any_db, labels):
    first, second = labels

    [row] = fit_and_predict(any_db, f"({first}, 'p'), ({second}, 'p'), ({second}, 'p'), ({second}, 'p')", "['p']")

    assert row["probabilities"] == pytest.approx({first.strip("'"): 0.25, second.strip("'"): 0.75})


@pytest.mark.slow
def test_a_model_with_rows_filtered_out_is_the_model_of_the_other_features(db):
    fit_model(db, "penguins", "'species', ['island', 'year']")
    expected = fetch_probabilities(db, "penguins")
    fit_model(db, "penguins", "'species'")
    db.execute("DELETE FROM model WHERE feature NOT IN ('species', 'island', 'year')")

    assert fetch_probabilities(db, "penguins") == approx_array(expected)
    assert not math.isclose(expected[0, 0], load_e1071("penguins_laplace1")[0, 0], abs_tol=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("'flights', 'origin', ['hour'], group_by := ['mnth']", '(?s)"mnth" not found.*"month"'),
        ("'flights', 'origin', ['distanse']", '(?s)"distanse" not found.*"distance"'),
        ("'flights', 'origin', poisson := ['distanse']", "distanse"),
        ("'flights', 'orign', ['hour']", '(?s)"orign" not found.*"origin"'),
        ("'flights', NULL", "nb_fit: label must name a column"),
        ("'flights', 'origin'", "got time_hour, a TIMESTAMP.*list it in categorical"),
        ("'planes', 'engine'", "tailnum looks like an identifier or free text, with 3322 values in 3322 rows"),
        ("'t', 'y'", "user_id looks like an identifier"),
        ("'t', 'y', ['x'], group_by := ['n']", "group_by has a column named n, and so does the result"),
        ("'t', 'y', ['x', 'Y']", "only one role; got y twice"),
        ("'t', 'y', [], poisson := ['x'], bernoulli := ['x']", "only one role; got x twice"),
        ("'t', 'y', 'x'", r"features must be a list; got 'x'. Pass \['x'\]"),
        ("'t', 'y', [], poisson := ['x']", "a poisson feature cannot be negative; got a negative value in x"),
        ("'t', 'y', [], bernoulli := ['x'], weight := 'n'", "a bernoulli feature cannot be negative"),
        ("'iris', 'Sepal.Width', [], multinomial := ['Species']", "must be a number or a boolean; got Species"),
        ("'t', 'y', [], text := ['x']", "a text feature must be text; got x"),
        ("'t', 'y', ['n'], weight := 'x'", "a weight must be a finite number, 0 or more; got -1"),
        ("'t', 'y', ['x'], laplace := -1", "laplace must be 0 or more; got -1"),
        ("'t', 'y', ['x'], class_priors := MAP {'b': 1}", "a positive number for every class.*none for 'a'"),
        ("'t', 'y', exclude := ['user']", "user"),
        ("'t', 'y', ['x'], exclude := ['usr']", "the source has no column usr"),
        ("'t', 'y', ['x'], exclude := ['x']", "exclude must not name a column that is listed as a feature"),
        ("'t', 'y ~ x * n'", r"only add and remove columns.*nb_fit\('the_view', 'y', features"),
        ("'t', 'y ~ log(x)'", "only add and remove columns"),
        ("'t', 'y ~ x', ['n']", "pass features or a formula, not both"),
        ("'many', 'i', ['x']", "at most 10000 classes"),
    ],
)
@pytest.mark.slow
def test_fit_rejects_invalid_input(db, arguments, message):
    db.execute("CREATE TABLE t AS SELECT 'a' AS y, -1 AS x, 1 AS n, 7 AS user_id")
    db.execute("CREATE VIEW many AS SELECT i, 1 AS x FROM range(10001) r(i)")

    with pytest.raises(duckdb.Error, match=message):
        fetch_rows(db, f"FROM nb_fit({arguments})")


@pytest.mark.parametrize(
    ("source", "model", "group_by", "message"),
    [
        ("FROM penguins", "FROM fitted", "[]", r"has a model for each year. Pass group_by := \['year'\]"),
        ("FROM penguins", "SELECT * EXCLUDE (year) FROM fitted WHERE year = 2007", "['year']", "year"),
        ("SELECT * EXCLUDE (sex) FROM penguins", "FROM fitted", "['year']", "the source has no column sex"),
        ("SELECT *, 1 AS predicted FROM penguins", "FROM fitted", "['year']", "has a column named predicted"),
        ("SELECT * REPLACE ('x' AS body_mass_g) FROM penguins", "FROM fitted", "['year']", "has type DOUBLE"),
        ("FROM penguins", "SELECT * REPLACE (3 AS format_version) FROM fitted", "['year']", "m has format_version 3"),
        ("FROM penguins", "FROM fitted LIMIT 20", "['year']", "m is incomplete"),
        ("FROM penguins", "FROM fitted WHERE feature_level IS DISTINCT FROM 'Dream'", "['year']", "m is incomplete"),
        ("FROM penguins", "FROM fitted", "NULL", "has a model for each year"),
        ("FROM penguins", "FROM iris", "[]", "must name a table made by nb_fit; got m"),
        ("FROM penguins", "FROM fitted UNION ALL FROM fitted", "['year']", "m is incomplete"),
    ],
)
@pytest.mark.slow
def test_predict_rejects_invalid_input(any_db, source, model, group_by, message):
    any_db.execute("CREATE TABLE fitted AS FROM nb_fit('penguins', 'species', group_by := ['year'])")

    with pytest.raises(duckdb.Error, match=message):
        fetch_rows(
            any_db, f"WITH s AS ({source}), m AS ({model}) SELECT count(*) FROM nb_predict('s', 'm', {group_by})"
        )

import csv
import math

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import entropy
from sklearn.metrics import mutual_info_score
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from support import REFERENCE, fetch_rows, fetch_scalar, fetch_shell_rows

pytestmark = pytest.mark.slow

with (REFERENCE / "attreval_iris.csv").open() as file:
    CORELEARN = list(csv.DictReader(file))
IRIS_FEATURES = [row["feature"] for row in CORELEARN]
CLASS_METHODS = ["info_gain", "gain_ratio", "gini", "mdl", "relief", "relieff"]
NUMERIC_METHODS = ["correlation", "mse", "rrelieff"]


def fetch_scores(db, arguments):
    return {row["feature"]: row["score"] for row in fetch_rows(db, f"FROM feature_scores({arguments})")}


def load_iris(db):
    data = db.execute("FROM iris").fetchall()
    return np.array([row[:4] for row in data]), np.array([row[4] for row in data])


def load_table(db, x, y):
    db.register("loaded", pa.table({f"x{index}": column for index, column in enumerate(x.T)} | {"y": y}))
    db.execute("CREATE TABLE t AS FROM loaded")
    db.unregister("loaded")


def compute_ramp_diffs(x):
    return np.clip((np.abs(x[:, None] - x[None]) / np.ptp(x, axis=0) - 0.04) / 0.06, 0, 1)


def weigh_nearest(distance, allowed, k, share_ties):
    distance = np.where(allowed, distance.round(9) if share_ties else distance, np.inf)
    if not share_ties:
        return np.isin(np.arange(len(distance)), distance.argsort(kind="stable")[:k]) / k
    radius = np.sort(distance)[k - 1]
    nearer, tied = distance < radius, distance == radius
    return (nearer + tied * (k - nearer.sum()) / tied.sum()) / k


def compute_textbook_relief(x, y, method, share_ties=True):
    diffs, total, k = compute_ramp_diffs(x), 0, 1 if method == "relief" else 10
    for row, diff in enumerate(diffs):
        distance, hits = diff.sum(axis=1), y == y[row]
        total -= weigh_nearest(distance, hits & (np.arange(len(y)) != row), k, share_ties) @ diff
        for misses in [~hits] if method == "relief" else [y == other for other in set(y) - {y[row]}]:
            total += misses.sum() / (~hits).sum() * weigh_nearest(distance, misses, k, share_ties) @ diff
    return total / len(y)


@pytest.mark.parametrize(
    ("method", "column"), [("info_gain", "InfGain"), ("gain_ratio", "GainRatio"), ("gini", "Gini"), ("mdl", "MDL")]
)
def test_iris_matches_corelearn(db, method, column):
    expected = {row["feature"]: float(row[column]) for row in CORELEARN}

    assert fetch_scores(db, f"'iris', 'Species', '{method}'") == pytest.approx(expected, abs=1e-11)


def test_the_textbook_relief_gives_corelearns_scores_when_ties_go_to_the_first_row(db):
    expected = [float(row["Relief"]) for row in CORELEARN]

    assert compute_textbook_relief(*load_iris(db), "relief", share_ties=False) == pytest.approx(expected, abs=1e-12)


def test_relieff_on_iris_is_within_tie_breaking_of_corelearn(db):
    expected = {row["feature"]: float(row["ReliefFequalK"]) for row in CORELEARN}

    assert fetch_scores(db, "'iris', 'Species', 'relieff'") == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("method", ["relief", "relieff"])
def test_relief_on_iris_shares_ties(db, method):
    expected = dict(zip(IRIS_FEATURES, compute_textbook_relief(*load_iris(db), method), strict=True))

    assert fetch_scores(db, f"'iris', 'Species', '{method}'") == pytest.approx(expected, abs=1e-12)


def test_relieff_weighs_unequal_classes_by_their_size(db):
    rng = np.random.default_rng(0)
    y = rng.choice(3, 300, p=[0.6, 0.3, 0.1])
    x = rng.normal(size=(300, 6)) + np.outer(y, np.arange(6) / 3)
    load_table(db, x, y)

    result = fetch_scores(db, "'t', 'y', 'relieff'")

    assert [result[f"x{index}"] for index in range(6)] == pytest.approx(
        compute_textbook_relief(x, y, "relieff"), abs=1e-12
    )


def test_rrelieff_is_the_published_formula(db):
    rng = np.random.default_rng(1)
    x = rng.random((200, 4))
    y = x[:, 0] * x[:, 1]
    load_table(db, x, y)
    diffs, target = compute_ramp_diffs(x), compute_ramp_diffs(y[:, None])[..., 0]
    weights = np.array([weigh_nearest(diffs[row].sum(axis=1), np.arange(200) != row, 10, True) for row in range(200)])
    n_c, n_a = (weights * target).sum(), np.einsum("ij,ijf->f", weights, diffs)
    n_ca = np.einsum("ij,ijf->f", weights * target, diffs)

    result = fetch_scores(db, "'t', 'y', 'rrelieff'")

    assert [result[f"x{index}"] for index in range(4)] == pytest.approx(n_ca / n_c - (n_a - n_ca) / (200 - n_c))


@pytest.mark.parametrize("size", [8, 20, 400])
def test_relieff_detects_both_inputs_of_xor(db, size):
    db.execute(f"""CREATE TABLE t AS SELECT i % 2 AS a, (i // 2 % 2)::VARCHAR AS b, 7 AS same,
                   CASE WHEN i < {size} THEN xor(i % 2, i // 2 % 2) END AS y FROM range({size} + 1) AS r(i)""")

    result = fetch_scores(db, "'t', 'y', 'relieff'")

    assert result["a"] > 0.4 and result["b"] > 0.4 and result["same"] == 0
    assert fetch_scores(db, "'t', 'y'") == pytest.approx({"a": 0, "b": 0, "same": 0}, abs=1e-12)


@pytest.mark.parametrize(
    ("method", "label", "expected"),
    [
        # A row of the likelier class has 450 - 1 equal hits, and 50, 450 and 450 that differ in a, b and c. Its misses
        # number 50, 450, 50 and 50. For the other tenth of the rows, hits and misses are swapped.
        ("relieff", "xor(a, (i // 8 % 10 = 0)::INT)", 0.9 * (450 / 600 - 50 / 1399) + 0.1 * (50 / 1400 - 450 / 599)),
        ("rrelieff", "10.5 * a", 1),
    ],
)
def test_relief_skips_rows_that_are_equal_in_every_feature(db, method, label, expected):
    db.execute(f"""CREATE TABLE t AS SELECT i % 2 AS a, i // 2 % 2 AS b, i // 4 % 2 AS c, {label} AS y
                   FROM range(4000) AS r(i)""")

    result = fetch_scores(db, f"'t', 'y', '{method}'")

    assert result["a"] == pytest.approx(expected) and result["b"] < 0 and result["c"] < 0


@pytest.mark.parametrize("size", [60, 5000])
def test_splits_are_those_of_a_depth_one_tree(db, size):
    rng = np.random.default_rng(size)
    x = rng.normal(size=(size, 1)).round(2)
    y = (x[:, 0] + rng.normal(size=size)).round().clip(-2, 2)
    load_table(db, x, y)

    def compute_impurities(model):
        tree = model.fit(x, y).tree_
        return tree.impurity[0], tree.impurity[1:] @ tree.n_node_samples[1:] / size

    for method, criterion in [("info_gain", "entropy"), ("gini", "gini")]:
        before, after = compute_impurities(DecisionTreeClassifier(criterion=criterion, max_depth=1))
        assert fetch_scores(db, f"'t', 'y', '{method}'")["x0"] == pytest.approx(before - after)
    assert fetch_scores(db, "'t', 'y', 'mse'")["x0"] == pytest.approx(
        -compute_impurities(DecisionTreeRegressor(max_depth=1))[1]
    )


def test_categories_split_by_level_and_the_aggregates_agree(db, stored_db):
    species, sex = zip(
        *db.execute("SELECT species, island FROM penguins WHERE sex IS NOT NULL").fetchall(), strict=True
    )
    gain = mutual_info_score(species, sex) / math.log(2)
    bits = [entropy(np.unique(column, return_counts=True)[1], base=2) for column in (species, sex)]
    with_nulls = "WITH t AS (SELECT species AS y, CASE WHEN sex IS NOT NULL THEN island END AS x FROM penguins)"

    assert fetch_scalar(db, f"{with_nulls} SELECT score FROM feature_scores('t', 'y')") == pytest.approx(gain)
    assert fetch_scalar(db, f"{with_nulls} SELECT score FROM feature_scores('t', 'y', 'gain_ratio')") == pytest.approx(
        gain / bits[1]
    )
    assert fetch_scalar(
        stored_db, f"{with_nulls} SELECT [info_gain(y, x), gain_ratio(y, x), conditional_entropy(y, x)] FROM t"
    ) == pytest.approx([gain, gain / bits[1], bits[0] - gain])


def test_entropy_aggregates_of_no_rows_and_of_a_constant(any_db):
    query = "SELECT [info_gain(i, 1), gain_ratio(i, 1), conditional_entropy(i, 1)] FROM range({}) AS r(i)"

    assert fetch_scalar(any_db, query.format(0)) == [None, None, None]
    assert fetch_scalar(any_db, query.format(4)) == pytest.approx([0, 0, 2])


@pytest.mark.parametrize("function", ["info_gain", "gain_ratio", "conditional_entropy"])
def test_entropy_aggregates_are_window_functions(db, function):
    db.execute("CREATE TABLE t AS SELECT i, i % 3 AS y, hash(i) % 4 AS x FROM range(30) AS r(i)")

    windows = db.execute(f"SELECT {function}(y, x) OVER (ORDER BY i ROWS 9 PRECEDING) FROM t ORDER BY i").fetchall()

    assert windows[19][0] == pytest.approx(fetch_scalar(db, f"SELECT {function}(y, x) FROM t WHERE i // 10 = 1"))


def test_entropy_aggregates_run_on_duckdb_1_5(installed_file):
    query = "SELECT info_gain(i % 2, i) AS gain, gain_ratio(i % 2, i) AS ratio FROM range(4) AS r(i)"

    assert fetch_shell_rows(installed_file, query, old=True) == [{"gain": 1, "ratio": 0.5}]


def test_correlation_keeps_its_sign_and_a_category_gets_the_ratio(db):
    result = fetch_scores(db, "'iris', 'Sepal.Length', 'correlation'")

    assert result["Sepal.Width"] == pytest.approx(
        fetch_scalar(db, 'SELECT corr("Sepal.Length", "Sepal.Width") FROM iris')
    )
    # R: summary(lm(Sepal.Length ~ Species, iris))$r.squared
    assert result["Species"] ** 2 == pytest.approx(0.6187057, abs=1e-7)


@pytest.mark.parametrize("method", ["info_gain", "mdl", "mse", "correlation"])
def test_rows_missing_a_feature_are_left_out_of_its_score_alone(db, method):
    db.execute("""CREATE TABLE t AS SELECT year AS y, body_mass_g AS whole,
                  CASE sex WHEN 'male' THEN bill_depth_mm WHEN 'female' THEN 'inf'::DOUBLE END AS part FROM penguins;
                  CREATE TABLE known AS FROM t WHERE isfinite(part)""")

    result = fetch_scores(db, f"'t', 'y', '{method}'")

    assert result["part"] == pytest.approx(fetch_scores(db, f"'known', 'y', '{method}'")["part"])
    assert result["whole"] == pytest.approx(fetch_scores(db, f"'t', 'y', '{method}', ['whole']")["whole"])


def test_mdl_does_not_code_a_class_that_lacks_the_feature(db):
    db.execute("CREATE TABLE t AS SELECT i % 3 AS y, nullif(y, 2) AS x FROM range(30) AS r(i)")

    # Kononenko's code for 10 and 10 rows, less that for two pure branches of 10.
    assert fetch_scores(db, "'t', 'y', 'mdl'")["x"] == pytest.approx(math.log2(math.comb(20, 10) * 21 / 11**2) / 20)


@pytest.mark.parametrize(
    "x", ["1700000000000000000 + i", "-9223372036854775808 + i", "to_seconds(i)", "TIME '01:00' + to_seconds(i)"]
)
def test_long_integers_durations_and_times_of_day_are_exact_numbers(db, x):
    db.execute("CREATE TABLE t AS SELECT nullif(i, 7) AS i, i // 50 AS y FROM range(100) AS r(i)")
    db.execute(f"CREATE TABLE coded AS SELECT {x} AS i, y FROM t")

    for method in ["gain_ratio", "correlation"]:
        assert fetch_scores(db, f"'coded', 'y', '{method}'") == pytest.approx(fetch_scores(db, f"'t', 'y', '{method}'"))


@pytest.mark.parametrize("pair", ["0::HUGEINT, -1", "INTERVAL 1 DAY, INTERVAL 1 MONTH", "[0], [0, 0]"])
def test_levels_that_duckdb_hashes_equally_stay_distinct(db, pair):
    db.execute(f"CREATE TABLE t AS SELECT [{pair}][i % 2 + 1] AS y, y AS x FROM range(10) AS r(i)")

    assert fetch_scores(db, "'t', 'y'") == pytest.approx({"x": 1})
    assert fetch_scalar(db, "SELECT info_gain(y, x) FROM t") == pytest.approx(1)
    assert fetch_scalar(db, "SELECT count(*) FROM sample_rows('t', 1, cluster := 'y')") == 5


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_a_correlation_that_cannot_be_squared_is_null(db, unit):
    db.execute(f"CREATE TABLE t AS SELECT i AS y, i * {unit} AS x FROM range(10) AS r(i)")

    [result] = fetch_rows(db, "FROM feature_scores('t', 'y', 'correlation')")

    assert result["score"] is None and "rescale" in result["note"]


def test_relief_does_not_dilute_a_feature_for_its_nulls(db):
    db.execute("CREATE TABLE t AS SELECT i % 2 AS y, CASE WHEN i < 100 THEN y END AS x FROM range(200) AS r(i)")

    assert fetch_scores(db, "'t', 'y', 'relieff'") == pytest.approx({"x": 1})


@pytest.mark.parametrize("method", CLASS_METHODS + NUMERIC_METHODS)
def test_groups_row_order_and_units_do_not_matter(db, method):
    db.execute("""CREATE TABLE t AS SELECT sex, year AS y, island, bill_depth_mm AS x FROM penguins;
                  CREATE TABLE other AS SELECT * REPLACE (x * 1000 + 1e6 AS x) FROM t ORDER BY hash(x)""")

    grouped = fetch_rows(db, f"FROM feature_scores('other', 'y', '{method}', group_by := ['sex'])")

    for sex in ["male", None]:
        db.execute(
            "CREATE OR REPLACE TABLE part AS SELECT * EXCLUDE sex FROM t WHERE sex IS NOT DISTINCT FROM ?", [sex]
        )
        result = {row["feature"]: row["score"] for row in grouped if row["sex"] == sex}
        assert result.keys() == {"island", "x"}
        assert result == pytest.approx(fetch_scores(db, f"'part', 'y', '{method}'"), abs=1e-9)


def test_relief_samples_a_large_group_by_seed(db):
    db.execute("CREATE TABLE t AS SELECT hash(i) % 100 AS x, (x + hash(-i) % 50) // 75 AS y FROM range(5000) AS r(i)")
    query = "FROM feature_scores('t', 'y', 'relieff', sample_size := 300, seed := {})"

    [first], [again], [other] = (fetch_rows(db, query.format(seed)) for seed in (1, 1, 2))

    assert first["n"] == 300
    assert first["score"] == pytest.approx(again["score"]) != other["score"]


def test_a_groups_sample_does_not_depend_on_equal_rows_in_another(db):
    db.execute("""CREATE TABLE t AS SELECT i // 500 AS g, i % 3 AS y, hash(i) % 4 + y AS x FROM range(1000) AS r(i);
                  CREATE TABLE last AS FROM t WHERE g = 1""")
    query = "SELECT score FROM feature_scores('{}', 'y', 'relieff', sample_size := 50, group_by := ['g']) WHERE g = 1"

    assert fetch_scalar(db, query.format("t")) == pytest.approx(fetch_scalar(db, query.format("last")))


@pytest.mark.parametrize("method", CLASS_METHODS + NUMERIC_METHODS)
def test_groups_that_cannot_be_scored_get_a_note(db, method):
    db.execute("""CREATE TABLE t AS FROM (VALUES (1, 1, 1), (2, 1, 1), (2, 2, 1), (3, NULL, 1), (3, NULL, 2),
                  (4, 5, 1), (4, 5, 2), (5, 1, NULL)) AS v(g, "x"";", y)""")

    result = fetch_rows(db, f"FROM feature_scores('t', 'y', '{method}', group_by := ['g'])")

    too_few = (None, "needs at least two rows with this feature and the label")
    constant = (-0.25 if method == "mse" else 0, "the feature is constant")
    assert [(row["score"], row["note"]) for row in result] == [
        too_few,
        (None, "the label is constant"),
        too_few,
        constant,
        too_few,
    ]
    assert fetch_rows(db, f"WITH none AS (FROM t LIMIT 0) FROM feature_scores('none', 'y', '{method}')") == []


@pytest.mark.parametrize("method", CLASS_METHODS + NUMERIC_METHODS)
@pytest.mark.parametrize("row_count", [12, 400])
def test_an_identifier_gets_null_and_ranks_last(db, method, row_count):
    db.execute(f"CREATE TABLE t AS SELECT 'user' || i AS id, i % 2 AS y, y + i % 3 AS x FROM range({row_count}) r(i)")

    feature, identifier = fetch_rows(db, f"FROM feature_scores('t', 'y', '{method}')")

    assert (feature["feature"], identifier["score"]) == ("x", None)
    assert "identifier" in identifier["note"]


@pytest.mark.parametrize("method", ["info_gain", "gain_ratio", "gini", "correlation", "mse"])
def test_a_category_with_few_rows_per_level_is_scored_only_above_the_noise_level(db, method):
    db.execute("""CREATE TABLE t AS SELECT (i // 3)::VARCHAR AS informative, (hash(i) % 200)::VARCHAR AS noise,
                  i // 3 % 2 AS y FROM range(600) AS r(i)""")

    informative, noise = fetch_rows(db, f"FROM feature_scores('t', 'y', '{method}')")

    assert informative["feature"] == "informative" and informative["score"] is not None
    assert noise["score"] is None and "too many levels" in noise["note"]


def test_too_many_classes_are_rejected_after_the_first_rows_too(db):
    db.execute("CREATE TABLE t AS SELECT i AS x, greatest(i, 30000) AS y FROM range(32000) AS r(i)")

    with pytest.raises(duckdb.Error, match="at most 1,000 classes; got 2,000"):
        fetch_scores(db, "'t', 'y'")


@pytest.mark.parametrize(
    "call", ["feature_scores('iris', 'Species'", "select_features('iris', 'Species'", "screen_features('iris'"]
)
def test_exclude_leaves_features_out(db, call):
    result = fetch_rows(db, f"FROM {call}, exclude := ['petal.width', 'Petal.Length'])")

    assert {row["feature"] for row in result} - {"Species"} == {"Sepal.Length", "Sepal.Width"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("'iris', 'Species', 'infogain'", "Did you mean 'info_gain'"),
        ("'iris', 'Specie'", '(?s)"Specie" not found.*"Species"'),
        ("'iris', 'Species', features := ['Petal.Lenght']", '(?s)not found.*"Petal.Length"'),
        ("'iris', 'Species', features := ['species']", "another role"),
        ("'iris', 'Species', features := []", "must name a column"),
        ("'iris', NULL", "needs the name of a column"),
        ("'iris', 'Species', 'rrelieff'", r"needs a numeric label; got Species \(VARCHAR\).*'relieff'"),
        ("'iris', 'Sepal.Width', 'gini'", "needs classes.*'mse'"),
        ("'planes', 'tailnum'", "at most 1,000 classes; got 3,322"),
        ("'iris', 'Species', 'relieff', neighbors := 0", "neighbors must be an integer from 1 to 1,000; got 0"),
        ("'iris', 'Species', 'relief', sample_size := 1e9", "sample_size must be an integer from 2 to 50,000"),
    ],
)
def test_bad_arguments_are_rejected(db, arguments, message):
    with pytest.raises(duckdb.Error, match=message):
        fetch_scores(db, arguments)

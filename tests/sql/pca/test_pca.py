import duckdb
import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA

import bayesql
from support import REFERENCE, fetch_rows, fetch_scalar, fetch_shell_rows

pytestmark = pytest.mark.slow

IRIS = "['Sepal.Length', 'Sepal.Width', 'Petal.Length', 'Petal.Width']"


def read_reference(name):
    return np.loadtxt(REFERENCE / name, delimiter=",", skiprows=1)[:, 1:]


def fit_pca(db, arguments, where="true"):
    """The loadings by component and feature, and each component's sd and proportion."""
    model = fetch_rows(db, f"FROM pca_fit({arguments}) WHERE {where}")
    table = np.array([[row["loading"], row["sd"], row["proportion"]] for row in model])
    table = table.reshape(model[-1]["component"], -1, 3)
    return table[..., 0], table[:, 0, 1], table[:, 0, 2]


def create_table(db, x):
    db.register("loaded", pa.table({f"x{index}": column for index, column in enumerate(x.T)}))
    db.execute("CREATE OR REPLACE TABLE t AS FROM loaded")
    db.unregister("loaded")


def orient_axes(axes):
    return axes * np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)])[:, None]


@pytest.mark.parametrize(("scale", "name"), [(False, "princomp_iris.csv"), (True, "princomp_cor_iris.csv")])
def test_iris_matches_princomp(db, scale, name):
    expected = read_reference(name)

    loadings, sd, proportion = fit_pca(db, f"'iris', {IRIS}, scale := {scale}")

    assert_allclose(np.column_stack([sd, proportion]), expected[:, :2], atol=1e-12)
    assert_allclose(loadings, orient_axes(expected[:, 2:]), atol=1e-12)


def test_iris_scores_match_princomp_with_the_columns_in_any_order(db):
    db.execute(f"""CREATE TABLE model AS FROM pca_fit('iris', {IRIS});
                   CREATE TABLE t AS SELECT Species, "Petal.Width" AS "PETAL.WIDTH", * EXCLUDE (Species, "Petal.Width"),
                   rowid AS id FROM iris""")
    expected = read_reference("princomp_iris_scores.csv")

    scores = np.array(fetch_scalar(db, "SELECT list(scores ORDER BY id) FROM pca_transform('t', 'model')"))

    assert_allclose(scores * np.sign(scores[0] * expected[0]), expected, atol=1e-12)


@pytest.mark.parametrize("order", ["x", "x DESC", "x % 2"])
def test_the_sign_does_not_depend_on_row_order(db, order):
    db.execute(f"CREATE TABLE t AS SELECT x, 2 * x FROM range(1, 4) AS r(x) ORDER BY {order}")

    assert_allclose(fit_pca(db, "'t'")[0], np.array([[1, 2], [2, -1]]) / 5**0.5)


def test_directions_of_equal_variance_follow_the_features(db):
    db.execute("CREATE TABLE t AS SELECT i % 2 / 10, i // 2 % 2 / 7, i // 4 % 2 / 3, 0.1, 0.7 FROM range(8000) AS r(i)")

    loadings, sd, _ = fit_pca(db, "'t', scale := true")

    assert_allclose(loadings, np.eye(5), atol=1e-9)
    assert_allclose(sd, [1, 1, 1, 0, 0], atol=1e-12)


@pytest.mark.parametrize("shape", [(10_000, 8), (10_000, 9), (5, 8), (12, 300)])
def test_tall_and_wide_tables_match_scikit_learn(db, shape):
    x = np.random.default_rng(0).normal(size=shape).cumsum(axis=1)
    create_table(db, x)
    peer = PCA(min(shape[0] - 1, shape[1]), svd_solver="full").fit(x)

    loadings, _, proportion = fit_pca(db, "'t'")

    assert_allclose(loadings, orient_axes(peer.components_), atol=1e-10)
    assert_allclose(proportion, peer.explained_variance_ratio_)


@pytest.mark.parametrize("width", [3, 9])
def test_a_huge_offset_or_unit_costs_no_accuracy(db, width):
    x = np.random.default_rng(1).integers(0, 100, (9000, width)).cumsum(axis=1).astype(float)
    create_table(db, x)
    unshifted = fit_pca(db, "'t'")
    create_table(db, x + 1e9)
    assert_allclose(fit_pca(db, "'t'")[0], unshifted[0], atol=1e-9)

    # The last component is then what regression on the huge columns leaves of the small one.
    create_table(db, x * [1, *[1e9] * (width - 1)])
    assert fit_pca(db, "'t'")[1][-1] == pytest.approx(np.linalg.inv(np.cov(x.T, bias=True))[0, 0] ** -0.5, rel=1e-5)


def test_a_total_variance_that_overflows_still_has_its_proportions(db):
    create_table(db, np.outer([0, 5e153, 1e154], np.ones(15)))

    assert fit_pca(db, "'t', components := 1")[2] == pytest.approx([1])


def test_groups_match_one_at_a_time_and_skip_incomplete_rows(db):
    features = "['dep_delay', 'arr_delay', 'distance']"
    db.execute("CREATE TABLE t AS SELECT * REPLACE (nullif(dest, 'ATL') AS dest) FROM flights WHERE month = 1")
    db.execute(f"CREATE TABLE model AS FROM pca_fit('t', {features}, 2, true, group_by := ['dest'])")

    for dest in [None, "AVL", "MTJ", "LAX"]:
        db.execute("CREATE OR REPLACE TABLE part AS FROM t WHERE dest IS NOT DISTINCT FROM ?", [dest])
        ungrouped = fetch_rows(
            db, f"WITH known AS (FROM part WHERE arr_delay IS NOT NULL) FROM pca_fit('known', {features}, 2, true)"
        )
        grouped = fetch_rows(db, "FROM model WHERE dest IS NOT DISTINCT FROM ?", [dest])
        assert [row["loading"] for row in grouped] == pytest.approx([row["loading"] for row in ungrouped], abs=1e-10)
        assert (grouped[0]["n"], grouped[0]["n_missing"]) == fetch_scalar(
            db, "SELECT (count(arr_delay), count(*) - count(arr_delay)) FROM part"
        )
    score_sd = fetch_scalar(
        db, "SELECT stddev_pop(scores[1]) FROM pca_transform('t', 'model', group_by := ['dest']) WHERE dest IS NULL"
    )
    assert score_sd == pytest.approx(fetch_scalar(db, "SELECT max(sd) FROM model WHERE dest IS NULL"))


@pytest.mark.parametrize("width", [3, 16, 17])
def test_groups_of_every_size_match_scikit_learn(db, width):
    generator = np.random.default_rng(width)
    sizes = [1, 2, 3, 3, width, width + 1, width + 2, 40, 40, 5000]
    group = generator.permutation(np.repeat(np.arange(len(sizes)), sizes))
    x = generator.normal(size=(len(group), width)).cumsum(axis=1)
    x[:, 0] = 0.1
    x[(group > 6) & (generator.random(len(x)) < 0.1), 1] = np.inf
    create_table(db, np.column_stack([x, group]))
    db.execute(f"CREATE TABLE model AS FROM pca_fit('t', group_by := ['x{width}'])")

    for index in range(1, len(sizes)):
        complete = x[(group == index) & np.isfinite(x[:, 1])]
        peer = PCA(min(len(complete), width) - 1, svd_solver="full").fit(complete)
        model = fetch_rows(db, f"FROM model WHERE x{width} = {index} AND sd > 0 ORDER BY component, feature[2:]::INT")
        assert_allclose([row["loading"] for row in model], orient_axes(peer.components_).ravel(), atol=1e-8)
        assert_allclose([row["proportion"] for row in model[::width]], peer.explained_variance_ratio_)
        assert (model[0]["n"], model[0]["n_missing"]) == (len(complete), sizes[index] - len(complete))


def test_groups_that_cannot_be_fitted_say_why_and_their_rows_are_kept(db):
    db.execute("""CREATE TABLE t AS FROM (VALUES (1, 1), (2, 0.1), (2, 0.1), (2, 0.1), (3, NULL), (4, 1e200), (4, 0),
                  (5, 1), (5, 3), (5, 'NaN'::DOUBLE)) AS v(g, x);
                  CREATE TABLE model AS FROM pca_fit('t', group_by := ['g']) ORDER BY g""")

    assert db.execute("SELECT loading, note FROM model").fetchall() == [
        (None, "needs at least two complete rows"),
        (None, "every feature is constant"),
        (None, "needs at least two complete rows"),
        (None, "a feature is too large to square: rescale it"),
        (1, None),
    ]
    scores = fetch_scalar(db, "SELECT list(scores ORDER BY g, x) FROM pca_transform('t', 'model', group_by := ['g'])")
    assert scores == [None] * 7 + [[-1], [1], None]


@pytest.mark.parametrize("old", [False, True])
def test_a_stored_model_scores_in_the_stock_shell(database_file, old):
    with bayesql.connect(database_file) as con:
        con.execute("""CREATE TABLE t AS SELECT 'a' AS g, 3 * i AS "x"";\\1", 4 * i AS scale FROM range(3) AS r(i);
                       CREATE TABLE model AS FROM pca_fit('t', components := 1, group_by := ['g'])""")

    result = fetch_shell_rows(
        database_file, "SELECT scores[1] AS s FROM pca_transform('t', 'model', ['g']) ORDER BY scale", old
    )

    assert [row["s"] for row in result] == pytest.approx([-5, 0, 5])


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("FROM pca_fit('iris')", r"got Species \(VARCHAR\). Pass features := \['Sepal.Length'"),
        ("FROM pca_fit('trees', [])", "features must name a column"),
        ("FROM pca_fit('trees', components := 0)", "components must be an integer"),
        ("FROM pca_transform('iris', 'model')", r"Pass group_by := \['Species'\]"),
        (
            "WITH t AS (SELECT Species, 1 AS petalwidth FROM iris) FROM pca_transform('t', 'model', ['species'])",
            "lacks 'Petal.Width'. The nearest name is 'petalwidth'",
        ),
        (
            "WITH t(species, \"Petal.Width\") AS (SELECT '', '') FROM pca_transform('t', 'model', ['species'])",
            "must be a column of numbers",
        ),
        ("WITH t AS (SELECT *, 1 AS scores FROM iris) FROM pca_transform('t', 'model', ['species'])", "named scores"),
        (
            "WITH m AS (SELECT * REPLACE (2 AS format_version) FROM model)"
            " FROM pca_transform('iris', 'm', ['species'])",
            "has format_version 2, and this release reads up to 1",
        ),
        (
            "WITH m AS (SELECT * EXCLUDE Species FROM model) FROM pca_transform('iris', 'm')",
            "has rows of several models",
        ),
    ],
)
def test_bad_arguments_are_rejected(db, query, message):
    db.execute("CREATE TABLE model AS FROM pca_fit('iris', ['Petal.Width'], group_by := ['Species'])")

    with pytest.raises(duckdb.Error, match=message):
        fetch_rows(db, query)


@pytest.mark.parametrize(
    "kept", ["feature <> 'Sepal.Width'", "component > 1", "component > 1 OR feature <> 'Sepal.Width'"]
)
def test_an_incomplete_model_is_rejected(any_db, kept):
    loadings = read_reference("princomp_iris.csv")[:2, 2:]
    any_db.execute(
        f"""CREATE TABLE model AS
            SELECT component, {IRIS}[feature] AS feature, $loadings[component][feature] AS loading, 0 AS center,
                1 AS scale, 1 AS format_version
            FROM range(1, 3) AS c(component), range(1, 5) AS f(feature)""",
        {"loadings": loadings.tolist()},
    )
    assert fetch_scalar(any_db, "SELECT count(scores) FROM pca_transform('iris', 'model')") == 150

    with pytest.raises(duckdb.Error, match="pca_transform: part is incomplete"):
        fetch_rows(any_db, f"WITH part AS (FROM model WHERE {kept}) FROM pca_transform('iris', 'part')")


def test_exclude_leaves_out_columns(db):
    assert_allclose(fit_pca(db, "'iris', exclude := ['Species']")[1], read_reference("princomp_iris.csv")[:, 0])


@pytest.mark.parametrize("chunk_count", [2, 7, 40])
def test_merged_states_match_numpy(db, chunk_count):
    """Chunks of 40 rows by 6 hold moments, rows, or a mixture of the two."""
    x = np.random.default_rng(0).normal(1e6, 1, size=(40, 6)).cumsum(axis=1)
    create_table(db, x)

    state = fetch_scalar(
        db,
        f"""SELECT _py_pca_moments_merge(state) FROM (
                SELECT _py_pca_moments_state(row(x0, x1, x2, x3, x4, x5)) AS state
                FROM t GROUP BY hash(rowid) % {chunk_count}
            )""",
    )

    assert_allclose(state[:9], [40, 0, 6, *x.mean(axis=0)], rtol=1e-14)
    assert_allclose(state[9:], 40 * np.cov(x.T, bias=True)[np.tri(6, dtype=bool)], rtol=1e-7)

import duckdb
import pytest

from support import fetch_rows, fetch_scalar

pytestmark = pytest.mark.slow


def fetch_rejections(db, arguments):
    return {row["feature"]: row["note"] for row in fetch_rows(db, f"FROM screen_features({arguments}) WHERE NOT keep")}


def test_screening_names_each_kind_of_uninformative_column(db):
    db.execute("""CREATE TABLE t AS SELECT i * 3 AS id, 'user' || i AS name, 0.1 AS same, NULL::INT AS empty,
                  sin(i) AS measured, 1e9 - 2 * sin(i) AS "it's", cos(i) AS other, hash(i) % 1000000000 AS cents,
                  i % 3 AS few FROM range(200) AS r(i)""")

    assert fetch_rejections(db, "'t'") == {
        "id": "identifier-like: integers that never repeat",
        "name": "identifier-like: 200 distinct values in 200 rows",
        "same": "constant",
        "empty": "always NULL",
        "it's": "correlation -1 with measured",
    }


def test_the_first_of_two_redundant_columns_stays(db):
    # R: cor(iris$Petal.Length, iris$Petal.Width) is 0.9628654.
    assert fetch_rejections(db, "'iris'") == {"Petal.Width": "correlation 0.9629 with Petal.Length"}
    assert list(fetch_rejections(db, "'iris', features := ['Petal.Width', 'Petal.Length']")) == ["Petal.Length"]
    assert fetch_rejections(db, "'iris', 0.963") == {}
    assert fetch_rejections(db, "'iris', group_by := ['Species']") == {}


def test_correlations_use_the_rows_that_have_both_and_a_sparse_column_displaces_nothing(db):
    db.execute("""CREATE TABLE t AS SELECT CASE WHEN i < 30 THEN sin(i) END AS sparse, sin(i) AS whole,
                  CASE WHEN i % 9 > 0 THEN sin(i) + cos(7 * i) / 5 END AS with_nulls FROM range(300000) AS r(i)""")

    assert fetch_rejections(db, "'t'") == {
        "with_nulls": f"correlation {fetch_scalar(db, 'SELECT corr(whole, with_nulls) FROM t'):.4g} with whole"
    }


def test_screening_handles_extreme_values(db):
    db.execute("""CREATE TABLE t AS SELECT 1700000000000000000 + i AS id, sin(i) AS x, x * 1e-200 AS tiny,
                  x * 1e200 AS huge FROM range(50) AS r(i)""")

    assert fetch_rejections(db, "'t'") == {
        "id": "identifier-like: integers that never repeat",
        "tiny": "correlation 1 with x",
        "huge": "correlation 1 with x",
    }


def test_groups_of_many_sizes_are_screened_as_if_alone(db):
    db.execute("""CREATE TABLE t AS SELECT floor(sqrt(i)) AS g, sin(i) AS x, x + cos(7 * i) * g / 40 AS near,
                  CASE WHEN i % 7 > 0 THEN -x END AS with_nulls, i % 20 AS k, (i % 17)::VARCHAR AS c, i // 50 AS step
                  FROM range(400) AS r(i)""")

    grouped = fetch_rows(db, "FROM screen_features('t', group_by := ['g'])")

    for group in [0, 1, 4, 7, 8, 15, 19]:
        alone = fetch_rows(
            db, f"WITH part AS (FROM t WHERE g = {group}) FROM screen_features('part', group_by := ['g'])"
        )
        assert len(alone) == 6
        assert [row for row in grouped if row["g"] == group] == alone


def test_each_step_is_the_best_by_cross_validation(db):
    db.execute("CREATE TABLE t AS SELECT species, island, sex, bill_length_mm, body_mass_g FROM penguins")

    def compute_loss(features):
        return fetch_scalar(
            db, f"SELECT log_loss FROM nb_cross_validate('t', 'species', features := {features}, seed := 3)"
        )

    steps = fetch_rows(db, "FROM select_features('t', 'species', max_features := 2, seed := 3)")

    chosen = []
    for step in steps:
        losses = {
            name: compute_loss([*chosen, name])
            for name in {"island", "sex", "bill_length_mm", "body_mass_g"} - {*chosen}
        }
        chosen.append(min(losses, key=losses.get))
        assert (step["feature"], step["log_loss"]) == (chosen[-1], pytest.approx(min(losses.values())))
    assert [step["step"] for step in steps] == [1, 2]


def test_selection_is_by_group_and_stops_before_noise(db):
    db.execute("""CREATE TABLE t AS SELECT * EXCLUDE i, [a, b, 0, 0][g + 1] + normal_random(0, 1, i, 4) > 0 AS y FROM (
                  SELECT i, CASE WHEN i < 6000 THEN i % 3 ELSE 3 END AS g, normal_random(0, 1, i, 1) AS a,
                  normal_random(0, 1, i, 2) AS b, normal_random(0, 1, i, 3) AS noise FROM range(6001) AS r(i))""")
    db.execute("INSERT INTO t (g) VALUES (4)")

    result = fetch_rows(db, "FROM select_features('t', 'y', sample_size := 1500, group_by := ['g'])")

    assert [(row["g"], row["step"], row["feature"], row["n"]) for row in result] == [
        (0, 1, "a", 1500),
        (1, 1, "b", 1500),
        (2, 0, None, 1500),
        (3, 0, None, 0),
        (4, 0, None, 0),
    ]
    assert "class proportions" in result[2]["note"] and "too few" in result[3]["note"]


def test_pure_noise_is_rarely_selected(db):
    noise = ", ".join(f"hash(hash(i, {index})) / 2 ** 64 AS x{index}" for index in range(10))
    db.execute(f"CREATE TABLE t AS SELECT i // 150 AS g, i % 2 AS y, {noise} FROM range(15000) AS r(i)")

    assert (
        fetch_scalar(db, "SELECT count(DISTINCT g) FROM select_features('t', 'y', group_by := ['g']) WHERE step > 0")
        <= 10
    )


def test_a_class_that_only_one_fold_has_costs_what_it_does_in_cross_validation(db):
    db.execute("CREATE TABLE t AS SELECT Species, \"Petal.Width\" FROM iris UNION ALL SELECT 'a stray', 1")

    assert fetch_scalar(db, "SELECT log_loss FROM select_features('t', 'Species')") == pytest.approx(
        fetch_scalar(db, "SELECT log_loss FROM nb_cross_validate('t', 'Species')")
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("screen_features('iris', 95)", "max_correlation must be between 0 and 1; got 95"),
        ("select_features('iris', 'Species', max_features := 0)", "max_features must be an integer"),
        ("select_features('iris', 'Species', folds := 1)", "select_features: folds must be"),
        ("select_features('iris', 'Species', ['Petal.Widht'])", '"Petal.Width"'),
    ],
)
def test_bad_arguments_are_rejected(db, call, message):
    with pytest.raises(duckdb.Error, match=message):
        fetch_rows(db, f"FROM {call}")

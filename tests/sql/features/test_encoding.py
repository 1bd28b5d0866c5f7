import duckdb
import pytest

from support import approx_nested, fetch_rows, fetch_scalar, fetch_shell_rows


def test_each_group_gets_mean_zero_and_deviation_one(any_db):
    result = any_db.execute("""
        SELECT avg(body_mass_g), stddev(body_mass_g), avg(year), stddev(year)
        FROM standardize('penguins', ['BODY_MASS_G', 'year'], group_by := ['sex']) GROUP BY sex""").fetchall()

    assert result == [pytest.approx((0, 1, 0, 1), abs=1e-9)] * 3


def test_new_rows_take_the_training_statistics(any_db):
    any_db.execute("""
        CREATE TABLE training AS FROM (VALUES (1, 1e9), (1, 1e9 + 2), (1, 1e9 + 4), (1, 'inf'),
            (2, 0.1), (2, 0.1), (2, 0.1)) AS v(g, "{at} ""x'");
        CREATE TABLE fresh AS FROM (VALUES (1, 1e9 + 6), (2, 0.1), (3, 5), (1, NULL)) AS v(g, "{at} ""x'")""")

    result = fetch_rows(
        any_db, """FROM standardize('fresh', ['{at} "x'''], 'training', ['g'], prefix := 'z ') ORDER BY 1, 2"""
    )

    assert list(result[0]) == ["g", "{at} \"x'", "z {at} \"x'"]
    assert [row["z {at} \"x'"] for row in result] == [2, None, 0, None]


@pytest.mark.parametrize("old", [False, True])
def test_features_of_any_numeric_type_become_doubles_in_the_same_column_order(database_file, old):
    types = ["BOOLEAN", "INTEGER", "UHUGEINT", "BIGNUM", "FLOAT", "DECIMAL(38, 2)"]
    columns = ", ".join(f"i::{type_name} AS x{at}" for at, type_name in enumerate(types))
    query = f"""WITH t AS (SELECT {columns}, 'a' AS last FROM range(2) AS r(i))
                FROM standardize('t', {[f"x{at}" for at in reversed(range(len(types)))]}) ORDER BY x0"""

    low, high = (list(row.values()) for row in fetch_shell_rows(database_file, query, old))

    assert [low, high] == approx_nested([[-(0.5**0.5)] * 6 + ["a"], [0.5**0.5] * 6 + ["a"]], rel=1e-14)


@pytest.mark.parametrize("old", [False, True])
def test_hundreds_of_features_keep_their_own_moments(database_file, old):
    names = [f"x{at}" for at in range(1, 202)]
    columns = ", ".join(f"nullif(i, 5) * {at} AS {name}" for at, name in enumerate(names))
    query = f"""WITH t AS (SELECT i, i // 3 AS g, {columns} FROM range(6) AS r(i))
                SELECT x1, x2, x201 FROM standardize('t', {names}, group_by := ['g']) ORDER BY i"""

    result = fetch_shell_rows(database_file, query, old)

    scaled = [-1.0, 0.0, 1.0, -(0.5**0.5), 0.5**0.5]
    expected = [{"x1": 0, "x2": z, "x201": z} for z in scaled]
    assert result == approx_nested([*expected, {"x1": None, "x2": None, "x201": None}])


def test_values_too_small_to_square_give_null(any_db):
    any_db.execute("CREATE TABLE t AS SELECT i * 1e-200 AS x FROM range(3) AS r(i)")

    assert fetch_scalar(any_db, "SELECT list(x) FROM standardize('t', ['x'])") == [None] * 3


def test_a_fractional_level_matches_no_integer(any_db):
    any_db.execute("CREATE TABLE t AS SELECT unnest([1, 2, NULL]) AS whole, whole + 0.5 AS half")
    query = """SELECT list("{0}_1.5") FROM one_hot('t', '{0}', [1.5])"""

    assert fetch_scalar(any_db, query.format("whole")) == [0, 0, None]
    assert fetch_scalar(any_db, query.format("half")) == [1, 0, None]


def test_one_hot_has_a_column_for_each_listed_level(any_db):
    any_db.execute("CREATE TABLE t AS SELECT unnest(['a', 'it''s \";', 'other', NULL]) AS x")

    result = any_db.sql("FROM one_hot('t', 'x', ['a', 'it''s \";', 'unseen'])")

    assert result.columns == ["x", "x_a", "x_it's \";", "x_unseen"]
    assert [row[1:] for row in result.fetchall()] == [(1, 0, 0), (0, 1, 0), (0, 0, 0), (None, None, None)]


def test_levels_may_be_numbers(any_db):
    assert (
        fetch_scalar(any_db, "SELECT sum(is_year_2007) FROM one_hot('penguins', 'year', [2007], prefix := 'is_')")
        == 110
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            "standardize('iris', ['Species', 'Petal.Width'])",
            r"got Species \(VARCHAR\). Pass features := \['Petal.Width'\]",
        ),
        ("standardize('trees', ['Grith'])", '(?s)not found.*"Girth"'),
        ("standardize('trees', 'Girth')", r"Pass \['Girth'\]"),
        ("standardize('trees', NULL)", "features must name a column"),
        ("one_hot('iris', 'Species', [])", "levels must list 1 to 5,000 values"),
        ("one_hot('iris', 'Species', 'setosa')", "levels must be a list"),
        ("one_hot('penguins', 'bill', ['depth_mm'])", "not found"),
    ],
)
def test_bad_arguments_are_rejected(any_db, call, message):
    with pytest.raises(duckdb.Error, match=message):
        fetch_rows(any_db, f"FROM {call}")

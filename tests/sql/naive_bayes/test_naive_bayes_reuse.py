"""nb_merge, nb_explain, nb_cross_validate and nb_cross_predict."""

import math

import duckdb
import numpy as np
import pytest
from sklearn.metrics import log_loss
from sklearn.model_selection import LeaveOneGroupOut, LeaveOneOut, cross_val_predict
from sklearn.naive_bayes import MultinomialNB

from support import approx_nested, fetch_rows, fetch_scalar

pytestmark = pytest.mark.slow

BIRDS = """CREATE TABLE birds AS SELECT *, island || ' ' || sex || ' ' || year || ' ' || sex AS body,
    bill_depth_mm > 17 AS deep, (bill_length_mm / 10)::INT AS m1, (body_mass_g / 999)::INT AS m2 FROM penguins"""
OPTIONS = "text := ['body'], bernoulli := ['deep'], multinomial := ['m1', 'm2'], poisson := ['flipper_length_mm']"


def approx_rows(table):
    return approx_nested(table, rel=1e-10)


@pytest.mark.parametrize(
    ("split", "options"),
    [
        ("year = 2007", ""),
        ("species = 'Gentoo'", ", class_priors := 'uniform', laplace := 0.5"),
        ("sex IS NULL", ", weight := 'year'"),
        ("island = 'Dream' OR year = 2009", ", group_by := ['island', 'sex']"),
        ("false", ""),
    ],
)
def test_merging_equals_fitting_both(db, split, options):
    db.execute(f"{BIRDS}; CREATE VIEW a AS FROM birds WHERE {split}; CREATE VIEW b AS FROM birds WHERE NOT ({split})")
    for source in ["a", "b", "birds"]:
        db.execute(f"CREATE TABLE {source}_model AS FROM nb_fit('{source}', 'species', {OPTIONS}{options})")

    assert fetch_rows(db, "FROM nb_merge('a_model', 'b_model')") == approx_rows(fetch_rows(db, "FROM birds_model"))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("'species', ['island'], laplace := 2", "laplace 1.0 and 2.0"),
        ("'species', ['island', 'year']", "year as gaussian in only one"),
        ("'sex', ['island']", "sex as the label in only one"),
        ("'species', ['island'], class_priors := 'uniform'", "different class_priors"),
        ("'species', ['island'], group_by := ['year']", r"the keys \[\] and \[year\]"),
    ],
)
def test_merge_rejects_incompatible_models(db, other, message):
    models = f"WITH a AS (FROM nb_fit('penguins', 'species', ['island'])), b AS (FROM nb_fit('penguins', {other}))"

    with pytest.raises(duckdb.Error, match=f"nb_merge: .*got {message}"):
        fetch_rows(db, f"{models} FROM nb_merge('a', 'b')")


def test_contributions_match_closed_form(any_db):
    any_db.execute("""
        CREATE TABLE t AS FROM (VALUES ('a', 0, 'red', 'win cash'), ('a', 2, 'red', 'win'), ('a', 1, 'red', ''),
            ('b', 3, 'blue', 'lunch'), ('b', 5, 'red', NULL), ('b', 4, 'red', NULL), ('b', NULL, NULL, NULL))
            t(y, x, colour, body);
        CREATE TABLE model AS FROM nb_fit('t', 'y', text := ['body']);
        CREATE TABLE new_rows AS SELECT 1 AS x, NULL::VARCHAR AS colour, 'Win win lunch now' AS body""")

    [row] = fetch_rows(any_db, "FROM nb_explain('new_rows', 'model')")

    win, lunch = 2 * math.log((3 / 6) / (1 / 4)), math.log((1 / 6) / (2 / 4))
    assert row["contributions"] == pytest.approx({"x": 3**2 / 2, "colour": 0, "body": win + lunch})
    assert (row["explained_class"], row["runner_up"]) == ("a", "b")
    assert row["prior_log_odds"] == pytest.approx(math.log(3 / 4))
    assert row["word_contributions"] == approx_rows(
        [{"log_odds": win, "word": "win", "feature": "body"}, {"log_odds": lunch, "word": "lunch", "feature": "body"}]
    )


def test_contributions_add_up_to_the_predicted_log_odds(db):
    db.execute(f"""{BIRDS}; CREATE TABLE model AS FROM nb_fit('birds', 'species', {OPTIONS}, group_by := ['sex']);
        CREATE TABLE scored AS FROM nb_predict('birds', 'model', ['sex'])""")

    result = fetch_rows(db, "FROM nb_explain('scored', 'model', ['sex'])")

    assert len(result) == 344
    for row in result:
        second, best = sorted(row["probabilities"].values())[-2:]
        assert row["explained_class"] == row["predicted"]
        assert row["probabilities"][row["runner_up"]] == second
        assert sum(row["contributions"].values()) + row["prior_log_odds"] == pytest.approx(math.log(best / second))


def test_stored_explain_matches_kernel_when_groups_differ(db, stored_db):
    query = f"""
        WITH full_model AS (FROM nb_fit('birds', 'species', {OPTIONS}, group_by := ['sex'])),
        model AS (
            FROM full_model
            WHERE NOT (sex = 'male' AND distribution = 'gaussian' OR sex = 'female' AND class_label = 'Gentoo')
        )
        SELECT map_keys(contributions), map_values(contributions), prior_log_odds, runner_up, word_contributions
        FROM nb_explain('birds', 'model', ['sex']) ORDER BY round(list_sum(map_values(contributions)), 6), 3, 4"""

    python, stored = (fetch_rows(con.execute(BIRDS), query) for con in (db, stored_db))

    assert len({len(next(iter(row.values())) or []) for row in python}) > 1
    assert python == approx_nested(stored, rel=1e-9, abs=1e-12)


def test_explain_is_null_with_one_class_or_no_model(db):
    db.execute("""CREATE VIEW t AS FROM penguins WHERE island = 'Torgersen';
        CREATE TABLE model AS FROM nb_fit('t', 'species', group_by := ['island'])""")

    query = "SELECT DISTINCT explained_class, contributions FROM nb_explain('penguins', 'model', ['island']) ORDER BY 1"
    assert db.execute(query).fetchall() == [("Adelie", None), (None, None)]


@pytest.mark.parametrize("clustered", [False, True])
def test_cross_validation_matches_scikit_learn(any_db, clustered):
    # With a fold for each row, or for each cluster, the folds do not depend on the seed.
    any_db.execute("""CREATE TABLE t AS SELECT i % 3 AS y, i % 7 AS user_key, hash(i, 1) % (2 + y) AS a,
        hash(hash(i)) % 4 AS b, i FROM range(60) r(i)""")
    y, user_key, *x = np.array(any_db.execute("SELECT * EXCLUDE (i) FROM t").fetchall()).T
    splits = LeaveOneGroupOut().split(y, groups=user_key) if clustered else LeaveOneOut()
    expected = cross_val_predict(MultinomialNB(), np.transpose(x), y, cv=splits, method="predict_proba")

    options = "folds := 7, cluster := 'user_key'" if clustered else "folds := 60"
    [row] = fetch_rows(any_db, f"FROM nb_cross_validate('t', 'y', [], multinomial := ['a', 'b'], {options})")

    assert row["log_loss"] == pytest.approx(log_loss(y, expected), abs=1e-12)
    assert row["accuracy"] == pytest.approx(np.mean(expected.round(12).argmax(axis=1) == y))
    assert row["n"] == 60
    query = f"""SELECT map_values(probabilities)
        FROM nb_cross_predict('t', 'y', [], multinomial := ['a', 'b'], {options}) ORDER BY i"""
    assert np.array([row for (row,) in any_db.execute(query).fetchall()]) == pytest.approx(expected, abs=1e-12)


def test_cross_predict_keeps_every_row_and_draws_the_folds_of_cross_validate(db):
    db.execute("CREATE TABLE t AS SELECT *, year - 2007 AS w FROM penguins")
    arguments = "('t', 'sex', exclude := ['year'], weight := 'w', seed := 3)"
    db.execute(f"CREATE TABLE scored AS FROM nb_cross_predict{arguments}")

    counts = db.execute("SELECT count(year), count(predicted), list_sort(list(DISTINCT fold)) FROM scored").fetchall()

    assert counts == [(344, 344, [1, 2, 3, 4, 5])]
    assert fetch_scalar(db, "SELECT weighted_avg(-ln(probabilities[sex]), w) FROM scored") == pytest.approx(
        fetch_scalar(db, f"SELECT log_loss FROM nb_cross_validate{arguments}")
    )


def test_cross_validation_does_not_leak(db):
    # Each level occurs once, so it predicts its own row perfectly and no other.
    db.execute("CREATE TABLE t AS SELECT i % 4 = 0 AS y, i AS x FROM range(200) r(i)")

    [row] = fetch_rows(db, "FROM nb_cross_validate('t', 'y', categorical := ['x'])")

    assert (row["accuracy"], row["log_loss"]) == pytest.approx((0.75, -0.75 * math.log(0.75) - 0.25 * math.log(0.25)))


def test_equal_rows_are_distributed_over_folds(db):
    db.execute("CREATE TABLE t AS SELECT i % 2 AS y, y = 1 AS x FROM range(100) r(i)")

    assert fetch_scalar(db, "SELECT accuracy FROM nb_cross_validate('t', 'y')") == 1


@pytest.mark.parametrize("option", ["", ", key := 'i'", ", cluster := 'i', weight := 'year'"])
def test_folds_follow_the_seed_and_not_row_order_or_other_groups(db, option):
    db.execute("""CREATE TABLE t AS SELECT *, row_number() OVER () AS i FROM penguins;
        CREATE TABLE part AS FROM t WHERE island = 'Dream' ORDER BY hash(i)""")
    arguments = f"'sex', ['body_mass_g', 'species']{option}"

    [grouped] = fetch_rows(
        db,
        f"""SELECT * EXCLUDE (island) FROM nb_cross_validate('t', {arguments}, group_by := ['island'])
            WHERE island = 'Dream'""",
    )

    assert fetch_rows(db, f"FROM nb_cross_validate('part', {arguments})") == approx_rows([grouped])
    assert grouped["n_missing"] == 1
    assert (
        fetch_scalar(db, f"SELECT log_loss FROM nb_cross_validate('part', {arguments}, seed := 1)")
        != grouped["log_loss"]
    )


def test_groups_too_small_to_validate_get_a_note(db):
    db.execute("CREATE TABLE t AS FROM (VALUES (1, 'a', 1), (2, 'a', 1), (2, 'a', 2), (2, 'b', 3)) t(g, y, x)")

    single_row, rare = fetch_rows(db, "FROM nb_cross_validate('t', 'y', group_by := ['g']) ORDER BY g")

    assert (single_row["accuracy"], single_row["n"], single_row["note"][:7]) == (None, 0, "too few")
    assert (rare["n"], rare["note"][:26]) == (3, "a class occurs in one fold")


@pytest.mark.parametrize("folds", ["1", "2.5", "201", "NULL"])
def test_invalid_fold_count_is_rejected(db, folds):
    with pytest.raises(duckdb.Error, match=f"folds must be an integer from 2 to 200; got {folds}"):
        fetch_rows(db, f"FROM nb_cross_validate('iris', 'Species', folds := {folds})")


def test_held_out_evidence_gives_the_cross_validated_loss(db):
    plan = "_bq_nb_build_plan('test', 'species', [], NULL, [], [], [], [], [], [])"
    held_out = fetch_rows(
        db, f"FROM _bq_nb_compute_held_out_evidence('test', 'penguins', 'species', {plan}, [], 5, NULL, NULL, 0, 1)"
    )

    scores = np.array([np.add(row["log_prior"], row["evidence"][row["features"].index("island")]) for row in held_out])
    probabilities = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)

    expected = fetch_scalar(db, "SELECT log_loss FROM nb_cross_validate('penguins', 'species', ['island'])")
    assert log_loss([row["actual"] for row in held_out], probabilities) == pytest.approx(expected)

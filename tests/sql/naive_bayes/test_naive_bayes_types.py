"""Levels match by value when a feature's type or the time zone differs from that of the fit."""

import duckdb
import pytest

from support import fetch_rows, fetch_scalar

pytestmark = pytest.mark.slow

DATES = "DATE '2024-01-01' + i % 2"
INSTANTS = "TIMESTAMPTZ '2024-01-01 23:30:00+00' + to_hours(i % 2)"


def create_rows(con, name, value):
    con.execute(f"CREATE TABLE {name} AS SELECT i % 2 = 1 AS y, {value} AS x FROM unnest([0, 1, 2, 3, 4, 5]) r(i)")


def fit_model(con, name, value):
    create_rows(con, f"{name}_rows", value)
    con.execute(f"CREATE TABLE {name} AS FROM nb_fit('{name}_rows', 'y', categorical := ['x'])")


@pytest.fixture
def zoned_db(any_db):
    any_db.execute("SET TimeZone = 'Asia/Tokyo'")
    yield any_db
    any_db.rollback()
    any_db.execute("RESET TimeZone")
    any_db.begin()


@pytest.mark.parametrize(
    ("fitted", "scored"),
    [
        (INSTANTS, INSTANTS),
        (DATES, f"({DATES})::TIMESTAMP_NS"),
        ("i % 2 = 1", "i % 2"),
        ("(i % 2 + 0.5)::DECIMAL(6, 2)", "(i % 2 + 0.5)::DOUBLE"),
    ],
)
def test_levels_match_by_value(zoned_db, fitted, scored):
    fit_model(zoned_db, "model", fitted)
    zoned_db.execute("SET TimeZone = 'America/Lima'")
    create_rows(zoned_db, "scored", scored)
    zoned_db.execute("CREATE TABLE other AS FROM nb_fit('scored', 'y', categorical := ['x'])")
    query = "SELECT min(probabilities[y::VARCHAR]) FROM nb_predict('scored', '{}')"

    assert fetch_scalar(zoned_db, query.format("model")) == pytest.approx((3 + 1) / (3 + 2))
    zoned_db.execute("CREATE TABLE merged AS FROM nb_merge('model', 'other')")
    assert fetch_scalar(zoned_db, query.format("merged")) == pytest.approx((6 + 1) / (6 + 2))


@pytest.mark.parametrize("call", ["nb_predict('other_rows', 'model')", "nb_merge('other', 'model')"])
@pytest.mark.parametrize(
    ("fitted", "scored", "message"),
    [
        ("i % 2 = 1", "['No', 'Yes'][i % 2 + 1]", "x has type BOOLEAN.*got VARCHAR"),
        (INSTANTS, f"({INSTANTS})::TIMESTAMP", "x has type TIMESTAMP WITH TIME ZONE.*got TIMESTAMP"),
    ],
)
def test_type_that_cannot_match_is_rejected(db, call, fitted, scored, message):
    fit_model(db, "model", fitted)
    fit_model(db, "other", scored)

    with pytest.raises(duckdb.Error, match=message):
        fetch_rows(db, f"FROM {call}")


def test_merge_rejects_labels_of_different_types(db):
    fit_model(db, "model", "1")
    db.execute("""CREATE VIEW renamed AS SELECT ['No', 'Yes'][y::INT + 1] AS y, x FROM model_rows;
        CREATE TABLE other AS FROM nb_fit('renamed', 'y', categorical := ['x'])""")

    with pytest.raises(duckdb.Error, match="class_label has type BOOLEAN in the model; got VARCHAR"):
        fetch_rows(db, "FROM nb_merge('model', 'other')")


def test_format_1_level_with_a_time_zone_offset_matches(db):
    create_rows(db, "scored", INSTANTS)
    db.execute("""CREATE TABLE model AS
        SELECT * EXCLUDE (feature_type) REPLACE (1 AS format_version, CASE feature_level
            WHEN '2024-01-01 23:30:00+00' THEN '2024-01-02 08:30:00+09'
            WHEN '2024-01-02 00:30:00+00' THEN '2024-01-02 09:30:00+09'
        END AS feature_level) FROM nb_fit('scored', 'y', categorical := ['x'])""")

    query = "SELECT min(probabilities[y::VARCHAR]) FROM nb_predict('scored', 'model')"
    assert fetch_scalar(db, query) == pytest.approx(4 / 5)

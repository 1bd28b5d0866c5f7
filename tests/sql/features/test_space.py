import math

import duckdb
import numpy as np
import pytest
from sklearn.metrics.pairwise import haversine_distances

from support import fetch_rows, fetch_scalar

RADIUS = 6371.0088


@pytest.mark.parametrize(
    ("points", "degrees"),
    [
        ("0, 0, 90, 0", 90),
        ("179.5, 0, -179.5, 0", 1),
        ("10, 89, -170, 89", 2),
        ("5, 5, 5, 5", 0),
        ("0, 0, 0, 1e-7", 1e-7),
    ],
)
def test_distance_along_a_great_circle(any_db, points, degrees):
    assert fetch_scalar(any_db, f"SELECT haversine_km({points})") == pytest.approx(
        RADIUS * math.radians(degrees), rel=1e-9
    )


def test_antipodes_and_nulls(any_db):
    query = "SELECT list(haversine_km(i / 7, i / 11, i / 7 - 180, -i / 11)) FROM range(900) AS r(i)"

    assert fetch_scalar(any_db, query) == pytest.approx([math.pi * RADIUS] * 900, rel=1e-7)
    assert fetch_scalar(any_db, "SELECT [haversine_km(NULL, 0, 0, 0), haversine_km(0, 'NaN', 0, 0)]") == [None, None]


def test_bbox_skips_points_that_lack_a_coordinate(any_db):
    points = "(VALUES (1, 5), (-3, 2), (100, NULL), ('NaN'::DOUBLE, 80)) AS v(lon, lat)"

    assert fetch_scalar(any_db, f"SELECT bbox(lon, lat) FROM {points}") == {
        "west": -3,
        "south": 2,
        "east": 1,
        "north": 5,
    }


@pytest.mark.parametrize("k", [1, 4, 30])
@pytest.mark.parametrize("lattice", [1, 30], ids=["scattered", "tied"])
def test_spatial_lag_matches_brute_force(db, k, lattice):
    db.execute(f"""CREATE TABLE t AS SELECT i, nullif(i % 3, 0) AS g,
                   (hash(i) % 361 // {lattice} * {lattice})::INT - 180 AS lon,
                   (hash(-i) % 181 // {lattice} * {lattice})::INT - 90 AS lat, CASE WHEN i % 7 > 0 THEN sin(i) END AS x
                   FROM range(450) AS r(i)""")
    result = fetch_rows(db, f"FROM spatial_lag('t', 'x', 'lon', 'lat', {k}, group_by := ['g'])")
    x, group = np.array([[row["x"], row["g"] or 0] for row in result], float).T
    distances = haversine_distances(np.radians([[row["lat"], row["lon"]] for row in result])).round(7)
    distances[(group[:, None] != group) | np.isnan(x) | np.eye(450, dtype=bool)] = np.inf

    reach = np.sort(distances)[:, [k - 1]]
    nearer, tied = distances < reach, distances == reach
    weights = nearer + tied * ((k - nearer.sum(axis=1)) / tied.sum(axis=1))[:, None]

    assert [row["neighbor_mean"] for row in result] == pytest.approx(weights @ np.nan_to_num(x) / k, abs=1e-9)


def test_a_huge_value_does_not_cancel_the_others_at_its_location(db):
    db.execute("""CREATE TABLE t AS SELECT unnest([-1e20, 1, 2, 5]) AS x, unnest([0, 0, 0, 9]) AS lat, 0 AS lon""")

    result = db.execute("SELECT neighbor_mean FROM spatial_lag('t', 'x', 'lon', 'lat', 2) ORDER BY x").fetchall()

    assert [mean for (mean,) in result] == pytest.approx([1.5, -1e20 / 2, -1e20 / 2, -1e20 / 3])


def test_rows_without_a_location_or_enough_neighbours_are_kept(db):
    db.execute("CREATE TABLE t AS FROM (VALUES (1, 0, 1), (2, 1, 3), (3, 2, NULL), (4, NULL, 9)) AS v(i, lat, x)")
    query = "SELECT neighbor_mean, note FROM spatial_lag('t', 'x', 'i', 'lat', 2{}) ORDER BY i"

    too_few = (None, "fewer than k other rows have a value")
    assert db.execute(query.format("")).fetchall() == [too_few, too_few, (2, None), (None, "no location")]
    db.execute("UPDATE t SET x = NULL")
    assert db.execute(query.format("")).fetchall()[:3] == [too_few] * 3


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT haversine_km(40, -120, 0, 0)", "latitude must be between -90 and 90; got -120. Longitude comes first"),
        ("SELECT bbox(500000, 1)", "bbox: longitude must be between"),
        ("FROM spatial_lag('trees', 'Volume', 'Girth', 'Height', 0)", "k must be an integer from 1 to 1,000"),
        ("FROM spatial_lag('iris', 'Species', 'Petal.Width', 'Sepal.Width', 3)", "value must be a column of numbers"),
    ],
)
def test_bad_arguments_are_rejected(db, query, message):
    with pytest.raises(duckdb.Error, match=message):
        fetch_rows(db, query)

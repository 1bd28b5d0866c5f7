"""A user's own weighted statistic."""

import duckdb
import numpy as np
import pytest

import bayesql
from bayesql.errors import BayesqlError
from support import approx_nested, fetch_scalar

pytestmark = pytest.mark.slow


@pytest.fixture
def con(database_file):
    with bayesql.connect(database_file) as connection:
        connection.execute(
            """CREATE TABLE t AS SELECT i, i // 4 AS user_id, -ln((hash(i) % 9999 + 1) / 10000) AS x, 1 + i % 3 AS y
               FROM range(60000) r(i)"""
        )
        yield connection


def compute_mean(x, weights):
    return np.average(x, weights=weights)


@pytest.mark.parametrize("cluster", ["", ", cluster := user_id"])
def test_a_weighted_mean_gives_the_built_in_result(con, cluster):
    bayesql.blb_statistic(con, "my mean", compute_mean)

    custom = fetch_scalar(con, f'SELECT "my mean"(x{cluster}) FROM t WHERE i < 200')

    built_in = fetch_scalar(con, f"SELECT blb_mean(x{cluster}) FROM t WHERE i < 200")
    assert (custom["estimate"], custom["n"], custom["note"]) == (
        pytest.approx(built_in["estimate"]),
        200,
        built_in["note"],
    )
    for field in ("std_error", "lower", "upper"):
        assert custom[field] == pytest.approx(built_in[field], abs=0.2 * built_in["std_error"])


def test_subsets_of_a_large_group_are_weighted_up_to_its_size(con):
    bayesql.blb_statistic(con, "total", lambda x, weights: weights @ x, vectorized=True)

    custom, built_in = fetch_scalar(con, "SELECT [total(x, resamples := 100), blb_sum(x, fixed_count := true)] FROM t")

    assert custom["estimate"] == pytest.approx(built_in["estimate"])
    assert custom["std_error"] == pytest.approx(built_in["std_error"], rel=0.07)
    assert custom["upper"] == pytest.approx(built_in["upper"], abs=0.4 * built_in["std_error"])


def test_several_columns_stay_paired_in_any_row_order(con):
    bayesql.blb_statistic(con, "f", lambda x, y, z, weights: weights @ (x * z) / (weights @ y), vectorized=True)
    source = "SELECT *, nullif(y, 3) AS z FROM t WHERE i < 300"

    custom = fetch_scalar(con, f"SELECT f(x, y, z) FROM ({source})")

    assert custom["std_error"] == pytest.approx(
        fetch_scalar(con, f"SELECT blb_ratio(x * z, y) FROM ({source})")["std_error"], 0.07
    )
    assert custom == approx_nested(fetch_scalar(con, f"SELECT f(x, y, z) FROM ({source} ORDER BY hash(i))"), rel=1e-9)
    assert custom["n"] == 200


@pytest.mark.parametrize(
    ("function", "count", "note"),
    [
        (compute_mean, 0, "no data"),
        (compute_mean, 1, "too few"),
        (lambda x, weights: np.nan, 9, "no value for this group"),
        (lambda x, weights: 1 if weights.all() else np.nan, 9, "% of resamples"),
    ],
)
def test_a_group_without_an_interval_has_the_reason(con, function, count, note):
    bayesql.blb_statistic(con, "f", function)

    result = fetch_scalar(con, f"SELECT f(x) FROM t WHERE i < {count}")

    assert result["lower"] is None and note in result["note"]


def test_a_statistic_can_be_redefined_and_leaves_nothing_in_the_file(con):
    bayesql.blb_statistic(con, "f", compute_mean)
    bayesql.blb_statistic(con, "f", lambda x, weights: 2 * compute_mean(x, weights))

    assert fetch_scalar(con, "SELECT f(x) FROM (VALUES (1), (2)) v(x)")["estimate"] == 3
    assert fetch_scalar(con, "SELECT list(database_name) FROM duckdb_functions() WHERE function_name = 'f'") == ["temp"]


def test_works_on_a_plain_connection():
    with duckdb.connect() as plain:
        bayesql.blb_statistic(plain, "f", compute_mean)

        assert fetch_scalar(plain, "SELECT f(range) FROM range(11)")["estimate"] == 5


@pytest.mark.parametrize(
    ("name", "function", "message"),
    [
        ("SUM", compute_mean, "already a function named SUM"),
        ("blb_mean", compute_mean, "already"),
        ("f", np.mean, "then the weights"),
    ],
)
def test_a_bad_definition_is_rejected(con, name, function, message):
    with pytest.raises(BayesqlError, match=message):
        bayesql.blb_statistic(con, name, function)


def test_a_function_must_return_one_number(con):
    bayesql.blb_statistic(con, "f", lambda x, weights: x * weights)

    with pytest.raises(duckdb.Error, match="must return one number"):
        fetch_scalar(con, "SELECT f(x) FROM t WHERE i < 9")


def test_a_statistic_takes_a_window(con):
    bayesql.blb_statistic(con, "f", lambda x, weights: weights @ x / weights.sum(axis=1), vectorized=True)

    windowed = fetch_scalar(con, "SELECT f(x) OVER (ORDER BY i ROWS 9 PRECEDING) FROM t WHERE i < 15 QUALIFY i = 14")

    assert windowed == approx_nested(fetch_scalar(con, "SELECT f(x) FROM t WHERE i BETWEEN 5 AND 14"))

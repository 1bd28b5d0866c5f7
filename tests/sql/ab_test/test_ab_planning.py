"""ab_sample_size and ab_min_detectable_lift."""

import duckdb
import numpy as np
import pytest
from scipy import stats

from support import fetch_scalar


@pytest.mark.parametrize(("baseline", "lift", "power", "level"), [(0.05, 0.1, 0.8, 0.95), (0.6, -0.25, 0.9, 0.99)])
def test_the_size_for_a_rate_matches_fleiss_formula(any_db, baseline, lift, power, level):
    rates = baseline * np.array([1, 1 + lift])
    pooled_sd, sd = np.sqrt(2 * rates.mean() * (1 - rates.mean())), np.sqrt(rates @ (1 - rates))
    expected = ((stats.norm.ppf((1 + level) / 2) * pooled_sd + stats.norm.ppf(power) * sd) / (baseline * lift)) ** 2

    size = fetch_scalar(any_db, f"SELECT ab_sample_size({baseline}, {lift}, power := {power}, level := {level})")

    assert size == np.ceil(expected)


@pytest.mark.parametrize(("baseline", "lift", "sd"), [(10, 0.05, 5), (-20, 0.25, 10), (10, 0.8, 10)])
def test_the_size_for_a_mean_is_the_first_at_which_students_test_has_the_power(db, baseline, lift, sd):
    size = fetch_scalar(db, f"SELECT ab_sample_size({baseline}, {lift}, {sd})")

    n = np.array([size - 1, size])
    powers = stats.nct.sf(stats.t.ppf(0.975, 2 * n - 2), 2 * n - 2, abs(baseline * lift) / sd * np.sqrt(n / 2))
    assert powers[0] < 0.8 <= powers[1]


@pytest.mark.parametrize("options", ["", ", sd := 2", ", sequential := true, comparisons := 10"])
def test_the_detectable_lift_inverts_the_size(any_db, options):
    lift = fetch_scalar(any_db, f"SELECT ab_min_detectable_lift(0.2, ab_sample_size(0.2, 0.03{options}){options})")

    assert lift == pytest.approx(0.03, rel=1e-4)


@pytest.mark.parametrize(("factor", "decision"), [(1.01, "better"), (0.99, "inconclusive")])
def test_a_sequential_plan_at_half_power_is_where_the_decision_changes(db, factor, decision):
    size = round(factor * fetch_scalar(db, "SELECT ab_sample_size(0.2, 0.02, power := 0.5, sequential := true)"), -3)

    query = f"""WITH t(arm, k, n) AS (VALUES (0, {size} * 0.2, {size}), (1, {size} * 0.204, {size}))
                SELECT max(decision) FROM ab_test('t', 'arm', 'k', 'n', control := 0)"""
    assert fetch_scalar(db, query) == decision


def test_null_and_undetectable_plans_are_null(any_db):
    query = "SELECT [ab_sample_size(NULL, 0.1), ab_min_detectable_lift(0.5, NULL), ab_min_detectable_lift(0.9, 5)]"

    assert fetch_scalar(any_db, query) == [None] * 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("ab_sample_size(5, 0.1)", "baseline must be a rate between 0 and 1.*got 5.*pass its standard deviation as sd"),
        ("ab_sample_size(0.2, 10)", "lift must be a relative change.*got 10.*For 10%, pass 0.1"),
        ("ab_sample_size(0.2, 0)", "lift must be a relative change other than 0"),
        ("ab_sample_size(0.2, 0.1, power := 80)", "power must be at least 0.5 and under 1; got 80"),
        ("ab_sample_size(0.2, 0.1, level := 95)", "level must be between 0 and 1"),
        ("ab_min_detectable_lift(0.2, 0)", "n must be a positive number"),
    ],
)
def test_invalid_arguments_are_rejected(db, call, message):
    with pytest.raises(duckdb.Error, match=f"{call.split('(')[0]}: {message}"):
        fetch_scalar(db, f"SELECT {call}")

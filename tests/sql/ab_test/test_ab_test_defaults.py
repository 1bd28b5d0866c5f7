"""Data on which a textbook analysis is confidently wrong: dependent trials, unequal arms, outliers, negative means."""

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

from support import fetch_rows

pytestmark = pytest.mark.slow


def compare(con, arms, options="", trials=None):
    """Return ab_test's rows for each arm's outcomes and, optionally, trials. Arm 0 is the control."""
    columns = {"arm": np.repeat(np.arange(len(arms)), [len(arm) for arm in arms]), "y": np.concatenate(arms)}
    con.register("units", pa.table(columns | ({"t": np.concatenate(trials)} if trials else {})))
    return fetch_rows(con, f"FROM ab_test('units', 'arm', 'y', {"'t'" if trials else 'NULL'}, control := 0{options})")


def build_outcomes(event_count, row_count, value=1):
    return np.pad(np.full(event_count, value), (0, row_count - event_count))


@pytest.mark.parametrize("heavy_users", [(1, 2), (0, 1), (0, 3)], ids=str)
def test_a_few_heavy_users_leave_the_decision_inconclusive(any_db, heavy_users):
    _, arm = compare(any_db, [build_outcomes(k, 50, 100) for k in heavy_users], trials=[[100] * 50] * 2)

    assert 0.5 <= arm["prob_beats_control"] < 0.9
    assert arm["decision"] == "inconclusive"


def test_independent_trials_gives_the_textbook_comparison(db):
    clicks = [build_outcomes(k, 50, 100) for k in (1, 2)]

    _, arm = compare(db, clicks, ", independent_trials := true", trials=[[100] * 50] * 2)

    assert (arm["lower"], arm["upper"]) == pytest.approx(stats.beta(200, 4800).interval(0.95))
    assert arm["prob_beats_control"] > 0.999999


DAYS = np.tile([1000, 1100, 1050, 980, 900, 600, 650], 2)


@pytest.mark.parametrize(
    ("trials", "options", "sizes"),
    [
        pytest.param([[10] * 100, [12] * 100], "", [100, 100], id="users who view more"),
        pytest.param([[10] * 1200, [12] * 1000], "", [1200, 1000], id="lost users"),
        pytest.param([DAYS, DAYS * 9 // 10], "", [DAYS.sum(), DAYS.sum() * 0.9], id="daily totals"),
        pytest.param([DAYS * 10, DAYS[1:] * 10], "", [DAYS.sum() * 10, DAYS[1:].sum() * 10], id="a lost day"),
        pytest.param([[10] * 100, [12] * 100], ", independent_trials := true", [1000, 1200], id="declared totals"),
        pytest.param([DAYS, DAYS * 2], ", independent_trials := false", [14, 14], id="declared units"),
    ],
)
def test_the_sample_ratio_test_counts_randomised_units(db, trials, options, sizes):
    result = compare(db, [np.array(arm) // 10 for arm in trials], options, trials)

    assert result[0]["srm_p_value"] == pytest.approx(stats.chisquare(sizes).pvalue)


def test_many_small_totals_fit_an_unequal_allocation(db):
    result = compare(db, [[1] * 500, [0] * 400], ", allocation := MAP {0: 9, 1: 1}", [[36] * 500, [5] * 400])

    assert result[0]["srm_p_value"] == pytest.approx(1)


def test_one_unit_in_a_tiny_arm_is_no_mismatch(db):
    result = compare(db, [[0] * 49, [0]], ", allocation := MAP {0: 999, 1: 1}")

    expected = stats.power_divergence([49, 1], [49.95, 0.05], lambda_="log-likelihood").pvalue
    assert result[0]["srm_p_value"] == pytest.approx(expected)


def test_an_arm_with_zero_allocation_is_left_out_unless_it_has_units(any_db):
    allocation = ", allocation := MAP {0: 50, 1: 50, 2: 0}"

    closed = compare(any_db, [[100], [100]], allocation, [[1000], [1010]])
    leaking = compare(any_db, [[100], [100], [0]], allocation, [[1000], [1010], [1]])

    assert [row["srm_p_value"] for row in closed] == pytest.approx([0.8235] * 2, abs=5e-5)
    assert [row["srm_p_value"] for row in leaking] == [0] * 3


@pytest.mark.parametrize("model", ["rate", "count", "revenue"])
def test_the_default_prior_does_not_favour_the_smaller_arm(db, model):
    def compare_counts(*totals):
        return compare(db, [build_outcomes(*arm) for arm in totals], f", model := '{model}'")[1]

    tiny, proportional = compare_counts((10, 100_000), (0, 100)), compare_counts((9, 9000), (1, 1000))

    assert 0.3 < tiny["prob_beats_control"] < 0.7
    assert tiny["lift"] == pytest.approx(0, abs=0.01)
    assert "rests on the pooled rate" in tiny["note"]
    assert proportional["lift"] == pytest.approx(0, abs=1e-9)
    assert compare_counts((0, 9000), (0, 1000))["lift"] is None


def test_the_default_prior_does_not_hide_a_small_arm_that_differs(db):
    _, arm = compare(db, [[100], [30]], trials=[[1_000_000], [100]])

    assert (arm["lower"], arm["upper"]) == pytest.approx(stats.beta(30, 70).interval(0.95))


def test_lift_has_the_sign_of_the_difference_under_a_negative_control(any_db):
    _, arm = compare(any_db, [[-21, -19] * 50, [-16, -14] * 50], ", model := 'mean'")

    assert (arm["lift"], arm["diff"]) == pytest.approx((0.25, 5))
    assert 0.23 < arm["lift_lower"] < 0.25 < arm["lift_upper"] < 0.27


@pytest.mark.parametrize("model", ["mean", "revenue", "count"])
@pytest.mark.parametrize("outlier_count", [1, 3])
def test_outliers_in_a_third_arm_do_not_change_a_comparison(db, model, outlier_count):
    control = np.arange(40_000) % 100
    treatment = control + (1 if model == "count" else 0.8)
    outliers = np.concatenate([[50_000] * outlier_count, control[outlier_count:]])

    _, alone = compare(db, [control, treatment], f", model := '{model}'")
    _, beside, _ = compare(db, [control, treatment, outliers], f", model := '{model}'")

    names = ["prob_beats_control", "lift", "lift_lower", "lift_upper", "diff_lower", "diff_upper"]
    assert [beside[name] for name in names] == pytest.approx([alone[name] for name in names], rel=1e-9)
    assert beside["prob_beats_control"] > 0.9999
    assert model != "mean" or (beside["lower"], beside["upper"]) == pytest.approx((alone["lower"], alone["upper"]))

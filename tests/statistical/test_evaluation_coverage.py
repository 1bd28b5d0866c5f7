"""A quick, seeded part of the coverage study; python -m benchmarks.coverage evaluation runs all of it."""

import pytest

from tests.statistical.studies_evaluation import create_study, measure_calibration_error

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("design", "n"), [("independent", 150), ("unequal clusters", 1000)])
def test_calibration_curve_covers_the_rate(db, design, n):
    assert 0.935 <= create_study(design, 0.02, n).measure_coverage(db, 1000) <= 0.995


def test_recalibration_corrects_correlated_features(db):
    assert measure_calibration_error(db, 0.7, is_recalibrated=False) > 0.1
    assert measure_calibration_error(db, 0.7, is_recalibrated=True) < 0.015

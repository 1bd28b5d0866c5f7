"""A quick, seeded part of the regressions' coverage study."""

import pytest

from tests.statistical.studies_regression import list_studies, measure_rare_event_coverage

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "label",
    [
        "linear slope, heteroscedastic, n=30",
        "linear sigma, normal, n=30",
        "linear intercept, clustered, n=200",
        "logistic slope, balanced, n=200",
        "linear prediction at 0, 95% zero, n=200",
        "linear prediction at a baseline, 5 rows in it, n=200",
        "weighted slope, sampling weights, n=200",
        "slope with absorbed effects, clustered panel, n=600",
        "slope with two-way clusters, panel, n=600",
    ],
)
def test_intervals_cover(db, label):
    [study] = [study for study in list_studies() if study.label == label]

    # Three binomial standard errors either side of 95%.
    assert 0.92 < study.measure_coverage(db, 500) < 0.98


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_slopes_cover_with_three_expected_events(db, family):
    assert measure_rare_event_coverage(db, family, 3, replications=400) > 0.935

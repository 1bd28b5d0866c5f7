"""A quick, seeded part of the coverage study; python -m benchmarks.coverage runs all of it."""

import pytest

from tests.statistical import studies_ab_test, studies_posteriors

pytestmark = pytest.mark.slow

CELLS = {cell.label: cell for cell in studies_ab_test.list_studies() + studies_posteriors.list_studies()}


@pytest.mark.parametrize(
    "label",
    [
        "A/A winners: rate, 50:50 users",
        "A/A winners: count 0.0001, totals of 30,000,000:30,000",
        "A/A winners: revenue, 0.0001 buy, 1,000,000:100,000 users",
        "false sample-ratio alarms: 20:20 users",
        "power lost: rate, totals",
        "A/A calls that ever decide in 30 looks: segments 50, daily users 5,000",
    ],
)
def test_error_rate_is_within_its_limits(db, label):
    assert CELLS[label].minimum <= CELLS[label].measure(db) <= CELLS[label].maximum


def test_beta_posterior_covers_the_rate_of_users_who_differ(db):
    assert 0.935 <= CELLS["beta_posterior, users who differ, n=300"].measure_coverage(db, 2000) <= 0.965

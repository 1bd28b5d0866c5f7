"""A quick, seeded part of the study in studies_empirical_bayes.py."""

import pytest

from tests.statistical.studies_empirical_bayes import list_studies

CHECKS = [check for check in list_studies() if ", 100 items" in check.label and "at 1%" not in check.label]


@pytest.mark.slow
@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.label)
def test_rate_is_within_its_limits(db, check):
    assert check.minimum <= check.measure(db) <= check.maximum

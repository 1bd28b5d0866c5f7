"""A quick, seeded part of the coverage study; python -m benchmarks.coverage runs all of it."""

import pytest

from tests.statistical.studies_bootstrap import build_pareto_checks, build_random_count_study, build_study

pytestmark = pytest.mark.slow

# At 2,000 replications, the 1.5 points allowed on either side are three standard errors.
STUDIES = [
    build_study("mean", "normal", 30),
    build_study("mean", "lognormal", 150),
    build_study("sum", "mostly zero", 1000),
    build_study("sd", "heteroscedastic", 150),
    build_study("median", "lognormal", 30),
    build_study("quantile", "clustered", 1000),
    build_study("ratio", "clustered", 150),
    build_study("corr", "normal", 30),
    build_study("diff", "heteroscedastic", 150),
    build_study("mean", "mostly zero", 5000, table_form=True),
    build_random_count_study("49 or 51", 200),
]


@pytest.mark.parametrize("study", STUDIES, ids=lambda study: study.label)
def test_95_percent_intervals_have_nominal_coverage(db, study):
    assert 0.935 <= study.measure_coverage(db, study.replications) <= 0.965


@pytest.mark.parametrize("check", build_pareto_checks(1.5, 1000), ids=lambda check: check.label)
def test_a_pareto_mean_is_covered_or_has_a_note(db, check):
    assert check.minimum <= check.measure(db) <= check.maximum

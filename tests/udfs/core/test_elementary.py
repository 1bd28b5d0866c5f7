import numpy as np
import pytest

from bayesql.udfs.core.elementary import compute_exp, compute_log

pytestmark = pytest.mark.slow

SPECIAL = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, 5e-324, 1e-310, 709.78, 709.79, -745.1, -745.2, 1.7e308]


@pytest.mark.parametrize(("function", "reference"), [(compute_exp, np.exp), (compute_log, np.log)])
def test_results_match_numpy(function, reference):
    generator = np.random.default_rng(0)
    points = np.concatenate(
        [
            SPECIAL,
            generator.uniform(-750, 710, 5000),
            10 ** generator.uniform(-320, 308, 5000),
            generator.random(5000) * 2,
        ]
    )

    with np.errstate(all="ignore"):
        np.testing.assert_allclose([function(x) for x in points], reference(points), rtol=5e-16, atol=5e-324)

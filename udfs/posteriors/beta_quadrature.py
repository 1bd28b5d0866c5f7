"""Quantiles of a few Beta distributions in NumPy alone, so that a small query loads neither Numba nor SciPy.

The variable is v, the distance of logit(x) from its mode. Its density is log-concave, so Newton's method on the
logarithm of a tail converges from any start. Tails are integrated by a double-exponential rule.
"""

import numpy as np

from bayesql.udfs.core.arrays import Floats

MIN_SHAPE = 0.5  # from here up, the rule is accurate to about 1e-12

_MAX_STEP = 6  # a longer step could reach where the density underflows
_GRID = np.arange(-3.5, 4.8, 1 / 16)
_NODES = np.exp(_GRID - np.exp(-_GRID))  # on (0, inf)
_WEIGHTS = _NODES * (1 + np.exp(-_GRID)) / 16


def find_lower_logits(p: Floats, a: Floats, b: Floats) -> Floats:
    """Return the logit of the `p`-quantile of Beta(a, b), for p up to 1/2. NaN gives NaN."""
    v = np.zeros(len(p))
    with np.errstate(over="ignore", invalid="ignore"):
        log_target = np.log(p * (_compute_tail_ratio(v, a, b) + _compute_tail_ratio(v, b, a)))
        for _ in range(100):
            ratio = _compute_tail_ratio(v, a, b)
            residual = np.log(ratio) + _compute_log_density(v, a, b) - log_target
            v -= np.minimum(residual * ratio, _MAX_STEP)
            if not (np.abs(residual) > 1e-7).any():
                break
    return np.asarray(v + np.log(a / b))


def _compute_log_density(v: Floats, a: Floats, b: Floats) -> Floats:
    """Return the log density at `v`, less that at the mode. The smaller shape is taken first, for accuracy."""
    v = np.where(a > b, -v, v)
    smaller = np.minimum(a, b)
    return np.asarray(smaller * v - (a + b) * np.log1p(smaller / (a + b) * np.expm1(v)))


def _compute_tail_ratio(v: Floats, a: Floats, b: Floats) -> Floats:
    """Return the probability below `v` over the density at `v`."""
    slope = -np.expm1(v) / (1 / a + np.exp(v) / b)
    curvature = (1 / a + 1 / b) * np.exp(v) / (1 / a + np.exp(v) / b) ** 2
    scale = 1 / (np.abs(slope) + np.sqrt(curvature))
    log_ratios = _compute_log_density(v - scale * _NODES[:, None], a, b) - _compute_log_density(v, a, b)
    return np.asarray(scale * (_WEIGHTS @ np.exp(log_ratios)))

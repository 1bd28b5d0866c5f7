"""The root search of sql/posteriors/beta_hdi.sql, compiled."""

from math import exp, isnan, nan

import numpy as np

from bayesql.udfs.core.jit import jit
from bayesql.udfs.core.vectors import Chunk, Vector, get_argument, read_floats, write_floats
from bayesql.udfs.distributions.incomplete_beta import compute_log1p, compute_logit_quantile


@jit()
def find_split(chunk: Chunk, result: Vector) -> None:
    """Write ln(lower tail / upper tail) of the shortest interval, for the arguments a, b and tail_mass; 1 < a <= b."""
    arguments = [read_floats(get_argument(chunk, index)) for index in range(3)]
    splits = np.empty(chunk.row_count)
    for row in range(chunk.row_count):
        splits[row] = _find_root(arguments[0][row], arguments[1][row], arguments[2][row])
    write_floats(result, splits)


@jit()
def _find_root(a: float, b: float, tail_mass: float) -> float:
    """Return the split s at which the bounds have equal density, by the Illinois method."""
    s = 0.0
    previous_s = previous_residual = nan
    far_s = -600.0
    far_residual = far_s * (a - 1) / a
    for _ in range(39):
        low = compute_logit_quantile(tail_mass / (1 + exp(-s)), a, b)
        high = compute_logit_quantile(tail_mass / (1 + exp(s)), b, a)
        residual = (a - 1) * (_compute_softplus(high) - _compute_softplus(-low))
        residual += (b - 1) * (_compute_softplus(-high) - _compute_softplus(low))
        if s == 0 and residual <= 0:
            break
        if residual * previous_residual < 0:
            far_s = previous_s
            far_residual = previous_residual
        elif not isnan(previous_s):
            far_residual /= 2
        step = (far_s - s) * residual / (residual - far_residual)
        if not abs(step) >= 1e-9:
            break
        previous_s = s
        previous_residual = residual
        s += step
    return s


@jit()
def _compute_softplus(t: float) -> float:
    return max(t, 0.0) + compute_log1p(exp(-abs(t)))

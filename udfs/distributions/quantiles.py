"""Native kernels for quantiles, which also give the random draws."""

from math import exp, inf, isnan, log, nan, sqrt

import numpy as np

from bayesql.udfs.core.arrays import Floats
from bayesql.udfs.core.jit import jit
from bayesql.udfs.core.vectors import Chunk, Vector, get_argument, read_floats, view_floats, write_floats
from bayesql.udfs.distributions.incomplete_beta import (
    INFINITE_SHAPE,
    approximate_normal_deviate,
    compute_beta_quantile,
    find_root,
    split_logit_quantile,
)
from bayesql.udfs.distributions.tails import compute_binomial_tail

_TAIL_CACHE_LENGTH = 512


@jit()
def _compute_gamma_quantile(q: float, shape: float) -> float:
    t, step = split_logit_quantile(q, shape, INFINITE_SHAPE)
    return exp(t) * INFINITE_SHAPE * exp(step) if t > -600 else exp(t + step + log(INFINITE_SHAPE))


@jit()
def _compute_student_t_quantile(q: float, df: float) -> float:
    if isnan(q + df):
        return nan
    both_tails = 2 * min(q, 1 - q)
    start = nan
    if df > 2 and 1e-4 < both_tails < 0.9:  # Fisher's expansion
        z = approximate_normal_deviate(log(both_tails / 2))
        start = log(df) - 2 * log(z * (1 + (z * z + 1 + (z * z + 3) * (5 * z * z + 1) / (24 * df)) / (4 * df)))
    if both_tails <= 0.5:
        t, step = find_root(both_tails, df / 2, 0.5, start)
        power = -0.5
    else:
        t, step = find_root(1 - both_tails, 0.5, df / 2, -start)
        power = 0.5
    size = sqrt(df) * exp(power * t / 2) * exp(power * (t / 2 + step))
    return -size if q < 0.5 else size


@jit()
def _compute_binomial_quantile(q: float, n: float, p: float, cache: Floats) -> float:
    """Return the first count whose lower tail reaches q, within the tolerance of _bq_binomial_goal.

    Each row of `cache` is (k, n, p, tail), for a tail computed earlier. Draws with constant n and p mostly find theirs.
    """
    if isnan(q + n + p):
        return nan
    if q == 0 or p == 0 or q == 1:
        return 0.0 if q == 0 or p == 0 else inf if n == INFINITE_SHAPE else n
    target, sign = (q, 1.0) if q <= 0.5 else (1 - q, -1.0)
    goal = (sign - 1e-11) * target - (min(1e-16, target / 1e6) if sign < 0 else 0.0)
    z = -sign * approximate_normal_deviate(log(target))
    guess = n * p + z * sqrt(n * p * (1 - p)) + (z * z - 1) * (1 - 2 * p) / 6  # Cornish-Fisher
    k = min(max(np.floor(guess + 0.5), 0.0), n - 1)
    # The quantile is above low and at most high. The stride doubles until it is bracketed, and bisection follows.
    low = -1.0
    high = n
    stride = 1.0
    while high - low > 1:
        slot = (2 * int(k) + (sign < 0)) % _TAIL_CACHE_LENGTH
        if cache[slot, 0] != k or cache[slot, 1] != n or cache[slot, 2] != p:
            cache[slot, 0] = k
            cache[slot, 1] = n
            cache[slot, 2] = p
            cache[slot, 3] = compute_binomial_tail(k, n, p, sign)
        low, high = (low, k) if sign * cache[slot, 3] >= goal else (k, high)
        k = min(max(np.floor((low + high) / 2), k - stride), k + stride)
        stride *= 2
    return high


@jit()
def write_beta(chunk: Chunk, result: Vector) -> None:
    """Write the q-quantile of Beta(a, b)."""
    q = read_floats(get_argument(chunk, 0))
    a = read_floats(get_argument(chunk, 1))
    b = read_floats(get_argument(chunk, 2))
    output = view_floats(result)
    for row in range(chunk.row_count):
        output[row] = compute_beta_quantile(q[row], a[row], b[row])
    write_floats(result, output)


@jit()
def write_gamma(chunk: Chunk, result: Vector) -> None:
    """Write the q-quantile of Gamma(shape, 1)."""
    q = read_floats(get_argument(chunk, 0))
    shape = read_floats(get_argument(chunk, 1))
    output = view_floats(result)
    for row in range(chunk.row_count):
        output[row] = _compute_gamma_quantile(q[row], shape[row])
    write_floats(result, output)


@jit()
def write_student_t(chunk: Chunk, result: Vector) -> None:
    """Write the q-quantile of Student's t with df degrees of freedom."""
    q = read_floats(get_argument(chunk, 0))
    df = read_floats(get_argument(chunk, 1))
    output = view_floats(result)
    for row in range(chunk.row_count):
        output[row] = _compute_student_t_quantile(q[row], df[row])
    write_floats(result, output)


@jit()
def write_binomial(chunk: Chunk, result: Vector) -> None:
    """Write the q-quantile of Binomial(n, p), or of Poisson(n p) for n = INFINITE_SHAPE."""
    q = read_floats(get_argument(chunk, 0))
    n = read_floats(get_argument(chunk, 1))
    p = read_floats(get_argument(chunk, 2))
    output = view_floats(result)
    cache = np.zeros((_TAIL_CACHE_LENGTH, 4))  # p = 0 matches no search
    for row in range(chunk.row_count):
        output[row] = _compute_binomial_quantile(q[row], n[row], p[row], cache)
    write_floats(result, output)

"""Native kernels for log densities. Each is computed relative to the density at the mean, so nothing large cancels."""

from math import inf, isnan, log, nan, pi

import numpy as np

from bayesql.udfs.core.jit import jit
from bayesql.udfs.core.vectors import Chunk, Vector, get_argument, read_floats, view_floats, write_floats
from bayesql.udfs.distributions.incomplete_beta import (
    compute_log1p,
    compute_log_drop,
    compute_log_peak,
    compute_stirling_remainder,
)


@jit()
def _compute_edge_limit(shape: float, if_flat: float) -> float:
    """Return the limit at x = 0 of a log density that behaves as (shape - 1) ln(x)."""
    return if_flat if shape == 1 else (1 - shape) * inf


@jit()
def _compute_beta_logpdf(x: float, a: float, b: float) -> float:
    if isnan(x + a + b):
        return nan
    if x == 0 or x == 1:
        return _compute_edge_limit(a, log(b)) if x == 0 else _compute_edge_limit(b, log(a))
    if not 0 < x < 1:
        return -inf
    odds = x / (1 - x)
    t = 0.0 if odds > 1e-290 else log(odds)
    log_drop = compute_log_drop(1 / odds, -t, b, a) if odds * b > a else compute_log_drop(odds, t, a, b)
    return compute_log_peak(a, b) + log_drop - log(x * (1 - x))


@jit()
def _compute_gamma_logpdf(x: float, shape: float) -> float:
    if isnan(x + shape):
        return nan
    if not 0 < x < inf:
        return _compute_edge_limit(shape, 0.0) if x == 0 else -inf
    log_shape = log(shape)
    log_ratio = compute_log1p((x - shape) / shape) if abs(x - shape) < shape / 2 else log(x) - log_shape
    return (shape - 1) * log_ratio - (x - shape) - 0.5 * log_shape - compute_stirling_remainder(shape)


@jit()
def _compute_student_t_logpdf(t: float, df: float) -> float:
    remainders = compute_stirling_remainder((df + 1) / 2) - compute_stirling_remainder(df / 2)
    log_peak = remainders + df / 2 * compute_log1p(1 / df) - 0.5 - 0.5 * log(2 * pi)
    log_base = 2 * log(abs(t)) - log(df) if abs(t) > 1e100 else compute_log1p(t * t / df)
    return log_peak - (df + 1) / 2 * log_base


@jit()
def _compute_binomial_logpmf(k: float, n: float, p: float) -> float:
    if isnan(k + n + p):
        return nan
    if 0 < k < n and k == np.floor(k):
        return _compute_beta_logpdf(p, k + 1, n - k + 1) - log(n + 1)
    if k == 0 and p < 1:
        return n * compute_log1p(-p)
    return n * log(p) if k == n and p > 0 else -inf


@jit()
def _compute_poisson_logpmf(k: float, rate: float) -> float:
    if isnan(k + rate):
        return nan
    if k == 0:
        return -rate
    return _compute_gamma_logpdf(rate, k + 1) if 0 < k <= 1e18 and k == np.floor(k) else -inf


@jit()
def write_beta(chunk: Chunk, result: Vector) -> None:
    """Write the log density of Beta(a, b) at x."""
    x = read_floats(get_argument(chunk, 0))
    a = read_floats(get_argument(chunk, 1))
    b = read_floats(get_argument(chunk, 2))
    output = view_floats(result)
    for row in range(chunk.row_count):
        output[row] = _compute_beta_logpdf(x[row], a[row], b[row])
    write_floats(result, output)


@jit()
def write_gamma(chunk: Chunk, result: Vector) -> None:
    """Write the log density of Gamma(shape, 1) at x."""
    x = read_floats(get_argument(chunk, 0))
    shape = read_floats(get_argument(chunk, 1))
    output = view_floats(result)
    for row in range(chunk.row_count):
        output[row] = _compute_gamma_logpdf(x[row], shape[row])
    write_floats(result, output)


@jit()
def write_student_t(chunk: Chunk, result: Vector) -> None:
    """Write the log density of Student's t with df degrees of freedom."""
    t = read_floats(get_argument(chunk, 0))
    df = read_floats(get_argument(chunk, 1))
    output = view_floats(result)
    for row in range(chunk.row_count):
        output[row] = _compute_student_t_logpdf(t[row], df[row])
    write_floats(result, output)


@jit()
def write_binomial(chunk: Chunk, result: Vector) -> None:
    """Write the log probability of k under Binomial(n, p)."""
    k = read_floats(get_argument(chunk, 0))
    n = read_floats(get_argument(chunk, 1))
    p = read_floats(get_argument(chunk, 2))
    output = view_floats(result)
    for row in range(chunk.row_count):
        output[row] = _compute_binomial_logpmf(k[row], n[row], p[row])
    write_floats(result, output)


@jit()
def write_poisson(chunk: Chunk, result: Vector) -> None:
    """Write the log probability of k under Poisson(rate)."""
    k = read_floats(get_argument(chunk, 0))
    rate = read_floats(get_argument(chunk, 1))
    output = view_floats(result)
    for row in range(chunk.row_count):
        output[row] = _compute_poisson_logpmf(k[row], rate[row])
    write_floats(result, output)

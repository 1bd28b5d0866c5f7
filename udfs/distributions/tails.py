"""Native kernels for tail probabilities. A `sign` of 1 selects P(X <= x), and -1 selects P(X > x)."""

from math import isnan, log, nan

from bayesql.udfs.core.jit import jit
from bayesql.udfs.core.vectors import Chunk, Vector, get_argument, read_floats, view_floats, write_floats
from bayesql.udfs.distributions.incomplete_beta import (
    INFINITE_SHAPE,
    compute_beta_tail,
    compute_gamma_tail,
    compute_tail,
)


@jit()
def _compute_student_t_cdf(t: float, df: float) -> float:
    size = max(abs(t), 1e-100)
    odds = df / size / size
    log_odds = 0.0 if odds > 1e-290 else log(df) - 2 * log(size)
    both_tails = compute_tail(odds, log_odds, df / 2, 0.5, 1.0)
    return nan if isnan(t) else 1 - both_tails / 2 if t > 0 else both_tails / 2


@jit()
def compute_binomial_tail(k: float, n: float, p: float, sign: float) -> float:
    """Return a tail of Binomial(n, p) at the integer k. For n = INFINITE_SHAPE it is that of Poisson(n p)."""
    if isnan(k + n + p):
        return nan
    if k < 0 or k >= n:
        return (1 - sign) / 2 if k < 0 else (1 + sign) / 2
    if n == INFINITE_SHAPE:
        return compute_gamma_tail(n * p, min(k, 1e18) + 1, -sign)
    return compute_beta_tail(p, k + 1, n - k, -sign)


@jit()
def write_beta(chunk: Chunk, result: Vector) -> None:
    """Write a tail of Beta(a, b) at x."""
    x = read_floats(get_argument(chunk, 0))
    a = read_floats(get_argument(chunk, 1))
    b = read_floats(get_argument(chunk, 2))
    sign = read_floats(get_argument(chunk, 3))
    output = view_floats(result)
    for row in range(chunk.row_count):
        output[row] = compute_beta_tail(x[row], a[row], b[row], sign[row])
    write_floats(result, output)


@jit()
def write_gamma(chunk: Chunk, result: Vector) -> None:
    """Write a tail of Gamma(shape, 1) at x."""
    x = read_floats(get_argument(chunk, 0))
    shape = read_floats(get_argument(chunk, 1))
    sign = read_floats(get_argument(chunk, 2))
    output = view_floats(result)
    for row in range(chunk.row_count):
        output[row] = compute_gamma_tail(x[row], shape[row], sign[row])
    write_floats(result, output)


@jit()
def write_student_t(chunk: Chunk, result: Vector) -> None:
    """Write the lower tail of Student's t with df degrees of freedom."""
    t = read_floats(get_argument(chunk, 0))
    df = read_floats(get_argument(chunk, 1))
    output = view_floats(result)
    for row in range(chunk.row_count):
        output[row] = _compute_student_t_cdf(t[row], df[row])
    write_floats(result, output)


@jit()
def write_binomial(chunk: Chunk, result: Vector) -> None:
    """Write a tail of Binomial(n, p) at the integer k."""
    k = read_floats(get_argument(chunk, 0))
    n = read_floats(get_argument(chunk, 1))
    p = read_floats(get_argument(chunk, 2))
    sign = read_floats(get_argument(chunk, 3))
    output = view_floats(result)
    for row in range(chunk.row_count):
        output[row] = compute_binomial_tail(k[row], n[row], p[row], sign[row])
    write_floats(result, output)

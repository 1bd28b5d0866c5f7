"""The regularised incomplete beta function and its inverse, for compiled code. NaN arguments give NaN.

The method is that of sql/distributions/incomplete_beta.sql and beta_root.sql, carried on to full precision, and
docs/methods/distributions.md derives it. A point x is given by its odds, x / (1 - x), and by t = ln(odds), which
is still finite where the odds underflow. A `sign` of 1 selects the lower tail, and -1 the upper.
"""

from math import exp, expm1, inf, isnan, lgamma, log, nan, sqrt

import numpy as np

from bayesql.udfs.core.arrays import Floats
from bayesql.udfs.core.elementary import evaluate_polynomial
from bayesql.udfs.core.jit import jit

# A Gamma variable is the odds of a Beta with this second shape, times this; a Poisson count is a binomial count of
# this many trials. The difference is far below rounding error.
INFINITE_SHAPE = 1e30

_MAX_TINY_SHAPE = 0.05
_MIN_QUADRATURE_SHAPE = 1_000
_STIRLING_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(22)


@jit()
def compute_log1p(x: float) -> float:
    """Return ln(1 + x), twice as fast as the C library. The second term corrects the rounding of 1 + x."""
    return log(1 + x) + (x - ((1 + x) - 1)) / (1 + x)


@jit()
def compute_stirling_remainder(a: float) -> float:
    """Return lgamma(a) - (a - 1/2) ln(a) + a."""
    if a == 0.5:  # the second shape of Student's t
        return 1.0723649429247002
    if a < 10:
        return lgamma(a) - (a - 0.5) * log(a) + a
    inverse = 1 / a
    return 0.9189385332046728 + inverse * evaluate_polynomial(_STIRLING_SERIES, inverse * inverse)


@jit()
def compute_log_peak(a: float, b: float) -> float:
    """Return the log density of t at the mean of x, where it is highest."""
    if a + b >= INFINITE_SHAPE:
        return 0.5 * log(min(a, b)) - compute_stirling_remainder(min(a, b))
    remainders = compute_stirling_remainder(a + b) - compute_stirling_remainder(a) - compute_stirling_remainder(b)
    return remainders + 0.5 * log(a * b / (a + b))


@jit()
def compute_log_drop(odds: float, t: float, a: float, b: float) -> float:
    """Return the log density of t, minus compute_log_peak(a, b)."""
    slope = (a - b * odds) / (1 + odds)
    if odds * (a + b + b) > a:
        return a * compute_log1p(-slope / a) + b * compute_log1p(slope / b)
    growth = (1 + b / a) / (1 + odds)
    return a * (log(odds * growth) if odds > 1e-290 else t + log(growth)) + b * compute_log1p(slope / b)


@jit()
def _evaluate_continued_fraction(odds: float, a: float, b: float) -> float:
    """Return the integral of (1 - u)^(a - 1) (1 + odds u)^(b - 1) from 0 to 1, by Gauss's continued fraction."""
    numerator = denominator = previous_denominator = change = 1.0
    previous_numerator = j = 0.0
    while abs(change) > 1e-15 * abs(numerator * previous_denominator) and j < 500:
        c = a + j + j
        scale = odds / (c * (c + 1) * (c + 2))
        odd_term = (a + j) * (j + 1 - b) * (c + 2) * scale
        even_term = (j + 1) * (a + b + j) * c * scale
        previous_numerator = numerator + odd_term * previous_numerator
        previous_denominator = denominator + odd_term * previous_denominator
        numerator = previous_numerator + even_term * numerator
        denominator = previous_denominator + even_term * denominator
        change *= odd_term * even_term
        j += 1
    return numerator / (a * denominator)


@jit()
def _integrate_by_quadrature(odds: float, a: float, b: float) -> float:
    """Return the same integral for large shapes, over the range in which its integrand is above rounding error."""
    slope = a - b * odds
    half_width = 36 / (slope + sqrt(slope * slope + 72 * (a + b * odds * odds)))
    total = 0.0
    for index in range(len(_NODES)):
        u = half_width * (1 + _NODES[index])
        total += _WEIGHTS[index] * exp((a - 1) * compute_log1p(-u) + (b - 1) * compute_log1p(odds * u))
    return half_width * total


@jit()
def _compute_tail_ratio(odds: float, a: float, b: float) -> float:
    """Return the lower tail divided by the density of t, for odds of at most (a + 2) / (b + 2)."""
    if min(a, b) > _MIN_QUADRATURE_SHAPE:
        return (1 + odds) * _integrate_by_quadrature(odds, a, b)
    return (1 + odds) * _evaluate_continued_fraction(odds, a, b)


@jit()
def _compute_log_pochhammer(start: float, step: float) -> float:
    """Return lgamma(start + step) - lgamma(start), to full relative precision however small `step` is."""
    total = 0.0
    while start < 100:
        total -= compute_log1p(step / start)
        start += 1
    product = start * (start + step)
    remainder = step / product * (1 / (120 * product) - 1 / 12)
    return total + (start - 0.5) * compute_log1p(step / start) + step * (log(start + step) - 1) + remainder


@jit()
def _compute_tiny_shape_complement(odds: float, t: float, a: float, b: float) -> float:
    """Return the upper tail by a power series in x. It is about as small as a, so 1 - lower tail would cancel."""
    x = odds / (1 + odds)
    term = 1.0
    series = 0.0
    for j in range(1, 60):
        term *= (j - b) * x / j
        series += term / (a + j)
    log_normalizer = _compute_log_pochhammer(b, a) - _compute_log_pochhammer(1.0, a)
    return -expm1(a * (t - compute_log1p(odds)) + log_normalizer + compute_log1p(a * series))


@jit()
def compute_tail(odds: float, t: float, a: float, b: float, sign: float) -> float:
    """Return a tail of Beta(a, b) at the point with these `odds`. `t` is read only for odds beyond 1e-290 or 1e290."""
    if isnan(odds + a + b):
        return nan
    if odds * (b + 2) > a + 2:
        odds, t, a, b, sign = 1 / odds, -t, b, a, -sign
    if sign < 0 and a < _MAX_TINY_SHAPE:
        return _compute_tiny_shape_complement(odds, log(odds) if odds > 1e-290 else t, a, b)
    log_density = compute_log_peak(a, b) + compute_log_drop(odds, t, a, b)
    ratio = _compute_tail_ratio(odds, a, b)
    lower_tail = exp(log_density) * ratio if log_density > -600 else exp(log_density + log(ratio))
    return min(lower_tail, 1.0) if sign > 0 else 1 - lower_tail


@jit()
def compute_beta_tail(x: float, a: float, b: float, sign: float) -> float:
    """Return a tail of Beta(a, b) at x."""
    odds = 0.0 if x <= 0 else inf if x >= 1 else x / (1 - x)
    return compute_tail(odds, 0.0 if 1e-290 < odds < inf else log(odds), a, b, sign)


@jit()
def compute_gamma_tail(x: float, shape: float, sign: float) -> float:
    """Return a tail of Gamma(shape, 1) at x."""
    x = 0.0 if x <= 0 else x
    t = 0.0 if 1e-250 < x < inf else log(x) - log(INFINITE_SHAPE)
    return compute_tail(x / INFINITE_SHAPE, t, shape, INFINITE_SHAPE, sign)


@jit()
def approximate_normal_deviate(log_p: float) -> float:
    """Return the z with P(Z > z) = exp(log_p), within 0.002."""
    w = sqrt(-log_p)
    return 1.4142136 * w - (2.4091221 + w * (0.7679881 + w * 0.003386)) / (1 + w * (1.7239364 + w * 0.2283828))


@jit()
def _guess_root(log_p: float, a: float, b: float) -> float:
    """Return a start for find_root: Abramowitz and Stegun's 26.5.22, or a bound for small shapes and far tails."""
    guess = -inf
    if min(a, b) >= 1:
        z = approximate_normal_deviate(log_p)
        inverse_a = 1 / (a - 0.5)
        inverse_b = 1 / (b - 0.5)
        h = 4 / (inverse_a + inverse_b)
        guess = log(a / b) + (inverse_b - inverse_a) * (z * z + 2 - 4 / h) / 6 - 2 * z * sqrt(h + (z * z - 3) / 6) / h
        if log_p > -2 * a:
            return guess
    return max(guess, (log_p + lgamma(a + 1)) / a - log(b + sqrt(-2 * b * log_p) - log_p))


@jit()
def find_root(p: float, a: float, b: float, start: float) -> tuple[float, float]:
    """Return the quantile of t for p <= 1/2, as (t, step). Their sum is more precise than one float can hold.

    `start` is a first guess, or NaN. The steps are those of _bq_beta_root_step.
    """
    if p == 0:
        return -inf, 0.0
    log_p = log(p)
    log_peak = compute_log_peak(a, b)
    split = log((a + 2) / (b + 2))
    t = _guess_root(log_p, a, b) if isnan(start) else start
    low = -inf
    high = inf
    for _ in range(100):
        # ratio is the lower tail divided by the density, and slope the derivative of the log density.
        if t <= split:
            odds = exp(t)
            ratio = _compute_tail_ratio(odds, a, b)
            log_tail = log_peak + compute_log_drop(odds, t, a, b) + log(ratio)
            slope = (a - b * odds) / (1 + odds)
        else:
            odds = exp(-t)
            log_density = log_peak + compute_log_drop(odds, -t, b, a)
            if b < _MAX_TINY_SHAPE:
                tail = _compute_tiny_shape_complement(odds, -t, b, a)
            else:
                tail = 1 - exp(log_density) * _compute_tail_ratio(odds, b, a)
            ratio = tail * exp(min(-log_density, 200))
            log_tail = log(tail)
            slope = (a * odds - b) / (1 + odds)
        newton_step = (log_p - log_tail) * ratio
        decay = min(slope - 1 / ratio, -1e-30)  # the log tail's second derivative divided by its first
        curvature = (a + b) * odds / ((1 + odds) * (1 + odds))
        if abs(newton_step) * (1 - decay + sqrt(curvature)) < 5e-4:
            cubic_term = newton_step * newton_step * ((slope - decay) * decay + curvature) / 6
            return t, newton_step * (0.25 + 1.125 / (1.5 + newton_step * decay) + cubic_term)
        low, high = (t, high) if newton_step > 0 else (low, t)
        t += compute_log1p(max(newton_step * decay, -0.9)) / decay
        if not low < t < high and high - low < inf:
            t = (low + high) / 2
    return t, 0.0


@jit()
def split_logit_quantile(p: float, a: float, b: float) -> tuple[float, float]:
    """Return the p-quantile of t as find_root does, for any p."""
    if isnan(p + a + b):
        return nan, nan
    is_lower = p <= 0.5
    t, step = find_root(min(p, 1 - p), a if is_lower else b, b if is_lower else a, nan)
    return (t, step) if is_lower else (-t, -step)


@jit()
def compute_logit_quantile(p: float, a: float, b: float) -> float:
    """Return the p-quantile of t."""
    t, step = split_logit_quantile(p, a, b)
    return t + step


@jit()
def compute_beta_quantile(p: float, a: float, b: float) -> float:
    """Return the p-quantile of Beta(a, b)."""
    t, step = split_logit_quantile(p, a, b)
    odds = exp(-abs(t)) * exp(step if t < 0 else -step)
    return odds / (1 + odds) if t < 0 else 1 / (1 + odds)


@jit()
def compute_beta_quantiles(p: Floats, a: Floats, b: Floats) -> Floats:
    """Return compute_beta_quantile of three arrays of one length. SciPy's is wrong for shapes such as 1,000 and 1e8."""
    quantiles = np.empty(len(p))
    for index in range(len(p)):
        quantiles[index] = compute_beta_quantile(p[index], a[index], b[index])
    return quantiles

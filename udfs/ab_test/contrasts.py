"""Quantiles of the difference or ratio of two posteriors: the compiled form of sql/ab_test/contrasts.sql."""

from math import exp, inf, isnan, log, nan, sinh, sqrt

import numpy as np

from bayesql.udfs.ab_test.cdf_tables import (
    CdfTable,
    build_nodes,
    evaluate_cell,
    evaluate_table,
    merge_sorted,
)
from bayesql.udfs.core.arrays import Floats, Integer
from bayesql.udfs.core.elementary import compute_exp, compute_log
from bayesql.udfs.core.jit import jit

SHIFT, PRODUCT, LOGIT_RATIO, LOG_DIFFERENCE, LOGIT_DIFFERENCE = range(5)  # the kinds of contrast

_BELOW_EVERY_TABLE = -1e150


@jit()
def _apply_contrast(kind: Integer, points: Floats, contrast: float) -> Floats:
    """Return the first posterior's u at this value of the contrast, for each u of the second in `points`."""
    mapped = np.empty(len(points))
    if kind < LOGIT_RATIO:
        for index in range(len(points)):
            mapped[index] = points[index] + contrast if kind == SHIFT else points[index] * contrast
        return mapped
    ratio = exp(contrast)
    for index in range(len(points)):
        inverse_odds = compute_exp(min(-points[index], 700.0))
        if kind == LOGIT_RATIO:
            numerator = ratio
            denominator = 1 - ratio + inverse_odds
        elif kind == LOG_DIFFERENCE:
            numerator = 1 / inverse_odds + contrast
            denominator = 1.0
        else:
            numerator = 1 + contrast * (1 + inverse_odds)
            denominator = inverse_odds - contrast * (1 + inverse_odds)
        u = compute_log(numerator / denominator)
        mapped[index] = _BELOW_EVERY_TABLE if numerator <= 0 else -_BELOW_EVERY_TABLE if denominator <= 0 else u
    return mapped


@jit()
def build_piecewise_nodes(kind: Integer, first: CdfTable, second: CdfTable, contrast: float) -> tuple[Floats, Floats]:
    """Return the points and weights that average over `second`, split wherever either table has an edge."""
    mapped = _apply_contrast(kind, first.edges, 1 / contrast if kind == PRODUCT else -contrast)
    inside = np.empty(len(mapped))
    size = 0
    for index in range(len(mapped)):
        inside[size] = mapped[len(mapped) - 1 - index if kind == PRODUCT and contrast < 0 else index]
        size += second.edges[0] < inside[size] < second.edges[-1]
    breakpoints = merge_sorted(second.edges, inside[:size])
    if kind == PRODUCT and second.edges[0] < 0 < second.edges[-1]:
        breakpoints = merge_sorted(breakpoints, np.zeros(1))
    points, weights = build_nodes(breakpoints)
    densities = evaluate_table(second, points)[1]
    for index in range(len(points)):
        weights[index] *= densities[index]
    return points, weights


@jit()
def _build_midpoint_nodes(second: CdfTable) -> tuple[Floats, Floats]:
    points = np.empty(2 * len(second.cells))
    weights = np.empty(len(points))
    size = 0
    for index in range(len(points)):
        weights[size] = evaluate_cell(second.cells, index // 2, index % 2 / 2 + 0.25)[1] / 2
        if weights[size] > 1e-11:
            points[size] = second.center + second.scale * sinh((second.first + index / 2 + 0.25) / 3)
            size += 1
    return points[:size], weights[:size]


@jit()
def integrate_tail(
    kind: Integer, first: CdfTable, nodes: tuple[Floats, Floats], contrast: float, is_upper: bool | np.bool_
) -> float:
    """Return the probability that the contrast is above (`is_upper`) or below the value `contrast`."""
    points, weights = nodes
    cdfs = evaluate_table(first, _apply_contrast(kind, points, contrast))[0]
    tail = 0.0
    for index in range(len(points)):
        tail += weights[index] * abs((is_upper != (kind == PRODUCT and points[index] < 0)) - cdfs[index])
    return tail


@jit()
def _approximate_probit(p: float) -> float:
    return 4.91 * ((exp(0.14 * log(p)) if p > 0 else 0.0) - (exp(0.14 * log(1 - p)) if p < 1 else 0.0))


@jit()
def find_contrast_bound(
    kind: int, first: CdfTable, second: CdfTable, x: Floats, y: Floats, is_near_gaussian: bool, p: float
) -> float:
    """Return the `p`-quantile of the contrast of `first` to `second`, by a bracketed secant search.

    Args:
        x, y: The lower bound, median and upper bound of `first` and of `second`, on the scale of the contrast.
        is_near_gaussian: Whether the midpoint rule over `second` applies.
    """
    side = 1 if p > 0.5 else -1
    z = _approximate_probit(p)
    median = x[1] / y[1] if kind == PRODUCT else x[1] - y[1]
    x_width = x[1 + side] - x[1]
    y_width = (y[1 - side] - y[1]) * (median if kind == PRODUCT else 1.0)
    half_width = side * sqrt(x_width * x_width + y_width * y_width) / (abs(y[1]) if kind == PRODUCT else 1.0)
    contrast: float = median + half_width
    slope = max_step = half_width / z
    previous = previous_residual = nan
    low = -inf
    high = inf
    nodes = _build_midpoint_nodes(second)
    for step in range(9 if is_near_gaussian else 47):
        if not is_near_gaussian:
            nodes = build_piecewise_nodes(kind, first, second, contrast)
        residual = -side * _approximate_probit(integrate_tail(kind, first, nodes, contrast, side > 0)) - z
        has_secant = step > 0 and residual != previous_residual
        secant = contrast - residual * ((contrast - previous) / (residual - previous_residual) if has_secant else slope)
        if residual < 0:
            low = contrast
        else:
            high = contrast
        minimum = high - max_step if low == -inf else low
        maximum = low + max_step if high == inf else high
        previous = contrast
        if minimum <= secant <= maximum and (step < 8 or abs(residual) < abs(previous_residual) / 4):
            contrast = secant
        elif abs(residual) >= 1e-7:
            contrast = maximum if high == inf else minimum if low == -inf else (low + high) / 2
        if abs(residual * (1.0 if isnan(previous_residual) else previous_residual)) < 1e-7 and low <= secant <= high:
            break
        previous_residual = residual
        max_step *= 2
    return contrast

"""Computes a smooth statistic's summary, from its units or from its sketches.

sql/bootstrap/influence.sql has the same formulas, and sql/bootstrap/interval.sql describes the summary's fields.
"""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from bayesql.udfs.bootstrap.sketch import (
    CENTER,
    COLUMN_LENGTH,
    HIGHEST,
    LOWEST,
    MIN_SCALE,
    MOMENT_COUNT,
    SCALE,
    SKETCH_LENGTH,
    STRIDE,
    TOTAL,
)
from bayesql.udfs.bootstrap.tails import EXTREME_COUNT, fit_tail
from bayesql.udfs.bootstrap.unit_table import SIZE, XX, XY, YY, X, Y
from bayesql.udfs.core.arrays import Floats
from bayesql.udfs.core.jit import jit


class Statistic(IntEnum):
    """In the order of the list in _bq_blb_pack_options. Those from RATIO on have a second column."""

    MEAN = 1
    SUM = 2
    FIXED_SUM = 3
    SD = 4
    RATIO = 5
    CORR = 6
    DIFF = 7


# Indices in a summary, which is a flat array: the fields of the result STRUCT, then those of its two components.
N, UNIT_COUNT, IS_FINITE, ESTIMATE, STD_ERROR, SQUARES, CUBES, FOURTHS, MINIMUM, MAXIMUM = range(10)
MINIMUM_Y, MAXIMUM_Y, LOWER_SCORE, UPPER_SCORE, FIRST = range(10, 15)
COMPONENT_LENGTH = 6  # unit_count, squares, cubes, fourths, tail_index, tail_scale
SUMMARY_LENGTH = FIRST + 2 * COMPONENT_LENGTH

_MAX_LEVERAGE = 0.99
_MAX_CANCELLATION = 1e9

# The rows of a matrix of coefficients. Its columns multiply a unit's 1 (_CONSTANT), SIZE, and sums of X to YY.
_INFLUENCE = 2
_CONSTANT = 0


class Totals(NamedTuple):
    """A group's sums. xx, xy and yy are those of products of deviations, divided by the scales."""

    n: float
    unit_count: float
    total_x: float
    total_y: float
    mean_x: float
    mean_y: float
    scale_x: float
    scale_y: float
    xx: float
    xy: float
    yy: float


@jit()
def compute_leverage_factor(fraction: float, unit_count: float) -> float:
    """Return the factor for the influence of a unit with this fraction of the rows: _bq_blb_compute_leverage_factor."""
    return (1 - min(1 / unit_count, _MAX_LEVERAGE)) / (1 - min(fraction, _MAX_LEVERAGE))


@jit()
def _linearize(statistic: int, totals: Totals, summary: Floats) -> Floats:
    """Return the coefficients of the two components and of the influence value, of shape (3, 7).

    This also writes the counts and the estimate to `summary`, and the scale of the influence values to its STD_ERROR.
    """
    n, unit_count, total_x, total_y, mean_x, mean_y, scale_x, _, xx, xy, yy = totals
    coefficients = np.empty((3, YY + 1))
    coefficients.fill(0)
    coefficients[0, X] = 1
    estimate = total_x
    scale = scale_x
    if statistic == Statistic.MEAN:
        estimate = mean_x
        scale = scale_x / n
    elif statistic == Statistic.SD:
        estimate = scale_x * math.sqrt(xx / (n - 1))
        scale = estimate / 2
        coefficients[_INFLUENCE, XX] = 1 / xx
        coefficients[_INFLUENCE, SIZE] = -1 / n
    elif statistic == Statistic.CORR:
        estimate = max(-1.0, min(1.0, xy / math.sqrt(xx * yy))) if xx * yy > 0 else np.nan
        scale = 1.0
        coefficients[1, Y] = 1
        coefficients[_INFLUENCE, XY] = 1 / math.sqrt(xx * yy)
        coefficients[_INFLUENCE, XX] = -estimate / 2 / xx
        coefficients[_INFLUENCE, YY] = -estimate / 2 / yy
    elif statistic == Statistic.DIFF:
        estimate = scale_x * xy / yy if yy > 0 else np.nan
        for arm in range(2):
            arm_size = n - total_y if arm else total_y
            coefficients[arm, XY] = 1 / arm_size
            coefficients[arm, X] = (mean_y - arm) / arm_size
            coefficients[arm, Y] = (2 * arm - 1) * xy / (arm_size * arm_size)
            coefficients[arm, SIZE] = -xy / (n * arm_size)
    else:
        sign = -1.0 if total_y < 0 else 1.0
        coefficients[0, X] = sign
        coefficients[0, SIZE] = sign * mean_x / scale_x
        coefficients[0, _CONSTANT] = -sign * total_x / unit_count / scale_x
        if statistic == Statistic.SUM:
            coefficients[_INFLUENCE, _CONSTANT] = total_x / unit_count / scale_x
        elif statistic == Statistic.RATIO:
            estimate = total_x / total_y if total_y != 0 else np.nan
            scale = scale_x / abs(total_y)
            slope = -sign * estimate / scale_x
            coefficients[1, Y] = slope * totals.scale_y
            coefficients[1, SIZE] = slope * mean_y
            coefficients[1, _CONSTANT] = -slope * total_y / unit_count
    if statistic != Statistic.SD and statistic != Statistic.CORR:
        for column in range(YY + 1):
            coefficients[_INFLUENCE, column] += coefficients[0, column] + coefficients[1, column]
    summary[N] = n
    summary[UNIT_COUNT] = unit_count
    summary[IS_FINITE] = math.isfinite(total_x + total_y)
    summary[ESTIMATE] = estimate
    summary[STD_ERROR] = scale / math.sqrt(1.0 if statistic == Statistic.SUM else 1 - 1 / unit_count)
    return coefficients


@jit(fastmath={"contract"})
def _evaluate_units(statistic: int, units: Floats, totals: Totals, coefficients: Floats) -> Floats:
    """Return the linear form `coefficients` of each unit, times its leverage factor."""
    values = np.empty(units.shape[1])
    inverse_x = 1 / totals.scale_x
    inverse_y = 1 / totals.scale_y
    constant, of_size, of_x, of_y = coefficients[_CONSTANT], coefficients[SIZE], coefficients[X], coefficients[Y]
    of_xx, of_xy, of_yy = coefficients[XX], coefficients[XY], coefficients[YY]
    for index in range(len(values)):
        dx = (units[X, index] - totals.mean_x) * inverse_x
        dy = (units[Y, index] - totals.mean_y) * inverse_y
        values[index] = constant + units[SIZE, index] * (
            of_size + dx * (of_x + of_xx * dx + of_xy * dy) + dy * (of_y + of_yy * dy)
        )
    if len(units) > XX:
        for index in range(len(values)):
            values[index] += (
                units[XX, index] * inverse_x * inverse_x * of_xx
                + units[XY, index] * inverse_x * inverse_y * of_xy
                + units[YY, index] * inverse_y * inverse_y * of_yy
            )
    is_total = statistic == Statistic.SUM or statistic == Statistic.FIXED_SUM
    if statistic == Statistic.DIFF or (totals.unit_count < totals.n and not is_total):
        for index in range(len(values)):
            fraction = 1 / totals.n
            if statistic == Statistic.DIFF:
                fraction = max(units[Y, index] / totals.total_y, (1 - units[Y, index]) / (totals.n - totals.total_y))
            values[index] *= compute_leverage_factor(units[SIZE, index] * fraction, totals.unit_count)
    return values


@jit(_nrt=False, fastmath={"reassoc"})
def _sum_powers(values: Floats) -> tuple[float, float, float]:
    squares = cubes = fourths = 0.0
    for index in range(len(values)):
        square = values[index] * values[index]
        squares += square
        cubes += square * values[index]
        fourths += square * square
    return squares, cubes, fourths


@jit()
def _write_component(
    summary: Floats, component: int, values: Floats, count: float, sums: tuple[float, float, float]
) -> None:
    """Fit a component's tail to its extreme `values`, and write it with its `count` and power `sums` to `summary`."""
    fields = summary[FIRST + component * COMPONENT_LENGTH :]
    fields[0] = count
    fields[1], fields[2], fields[3] = sums
    fields[4], fields[5] = fit_tail(values, count, sums[0], sums[1])


@jit()
def summarize_units(statistic: int, units: Floats, total_x: float, total_y: float, summary: Floats) -> Floats:
    """Fill `summary` but for its scores, and return the units' influence values.

    `units` has shape (4 or 7, unit_count): the columns of a unit table, as rows.
    """
    n = 0.0
    min_x = max_x = units[X, 0]
    min_y = max_y = units[Y, 0]
    for index in range(units.shape[1]):
        n += units[SIZE, index]
        min_x = min(min_x, units[X, index])
        max_x = max(max_x, units[X, index])
        min_y = min(min_y, units[Y, index])
        max_y = max(max_y, units[Y, index])
    mean_x = max(min_x, min(max_x, total_x / n))
    mean_y = max(min_y, min(max_y, total_y / n))
    scale_x = max(max(-min_x, max_x), MIN_SCALE)
    scale_y = 1.0 if statistic == Statistic.DIFF else max(max(-min_y, max_y), MIN_SCALE)
    xx = xy = yy = 0.0
    for index in range(units.shape[1] if statistic >= Statistic.SD else 0):
        dx = (units[X, index] - mean_x) / scale_x
        dy = (units[Y, index] - mean_y) / scale_y
        xx += units[SIZE, index] * dx * dx
        xy += units[SIZE, index] * dx * dy
        yy += units[SIZE, index] * dy * dy
        if len(units) > XX:
            xx += units[XX, index] / scale_x / scale_x
            xy += units[XY, index] / scale_x / scale_y
            yy += units[YY, index] / scale_y / scale_y
    totals = Totals(n, float(units.shape[1]), total_x, total_y, mean_x, mean_y, scale_x, scale_y, xx, xy, yy)
    coefficients = _linearize(statistic, totals, summary)
    summary[MINIMUM] = min_x
    summary[MAXIMUM] = max_x
    summary[MINIMUM_Y] = min_y
    summary[MAXIMUM_Y] = max_y

    influence = _evaluate_units(statistic, units, totals, coefficients[_INFLUENCE])
    summary[SQUARES], summary[CUBES], summary[FOURTHS] = _sum_powers(influence)
    for component in range(2 if statistic >= Statistic.RATIO else 1):
        values = influence
        if statistic != Statistic.MEAN:
            values = _evaluate_units(statistic, units, totals, coefficients[component])
        if statistic == Statistic.DIFF:  # an arm's component exists only in the units that have rows of that arm
            count = 0
            for index in range(len(values)):
                values[count] = values[index]
                count += units[SIZE, index] * abs(units[Y, index] - component) > 0.5
            values = values[:count]
        _write_component(summary, component, values, float(len(values)), _sum_powers(values))
    return influence


@jit()
def summarize_sketches(statistic: int, sketches: Floats, sample: Floats, counts: Floats, summary: Floats) -> Floats:
    """Fill `summary` but for its scores, and return the influence values of the sampled rows.

    `sketches` is two sketches, end to end: one for each arm of a difference, or else one and an empty one.
    `sample` has the layout of `units` in summarize_units, and `counts` the number of rows that equal each.
    """
    sketch = sketches
    control = sketches[SKETCH_LENGTH:]
    n = sketch[0] + control[0]
    total_x = sketch[TOTAL] + control[TOTAL]
    if statistic == Statistic.DIFF:
        scale_x = max(sketch[SCALE], control[SCALE])
        yy = sketch[0] * control[0] / n
        xy = (sketch[CENTER] - control[CENTER]) / scale_x * yy
        totals = Totals(n, n, total_x, sketch[0], total_x / n, sketch[0] / n, scale_x, 1.0, 0.0, xy, yy)
    else:
        y = sketch[COLUMN_LENGTH:]
        totals = Totals(
            n, n, total_x, y[TOTAL], sketch[CENTER], y[CENTER], sketch[SCALE], max(y[SCALE], MIN_SCALE),
            sketch[2 * STRIDE], sketch[STRIDE + 1], sketch[2],
        )  # fmt: skip
    coefficients = _linearize(statistic, totals, summary)
    summary[MINIMUM] = sketch[LOWEST]
    summary[MAXIMUM] = -sketch[HIGHEST]
    summary[MINIMUM_Y] = sketch[COLUMN_LENGTH + LOWEST]
    summary[MAXIMUM_Y] = -sketch[COLUMN_LENGTH + HIGHEST]
    influence = _evaluate_units(statistic, sample, totals, coefficients[_INFLUENCE])

    summary[SQUARES] = summary[CUBES] = summary[FOURTHS] = 0
    for component in range(2 if statistic >= Statistic.RATIO else 1):
        sketch = control if component and statistic == Statistic.DIFF else sketches
        column = 0 if statistic == Statistic.DIFF else component
        count = sketch[0]
        factor = coefficients[component, X + column]
        if statistic == Statistic.DIFF:
            factor = (1 - 2 * component) * sketch[SCALE] / totals.scale_x / count
            factor *= compute_leverage_factor(1 / count, n)
        description = sketch[column * COLUMN_LENGTH :]
        extremes = np.empty(int(min(count, 2.0 * EXTREME_COUNT)))  # no row comes twice
        for index in range(len(extremes)):
            value = description[LOWEST + index] * (1 if index < EXTREME_COUNT else -1)
            extremes[index] = (value - description[CENTER]) / description[SCALE] * factor
        step = 1 if column else STRIDE
        squares = sketch[2 * step] * factor * factor
        cubes = sketch[3 * step] * factor * factor * factor
        fourths = sketch[4 * step] * factor * factor * factor * factor
        _write_component(summary, component, extremes, count, (squares, cubes, fourths))
        summary[SQUARES] += squares
        summary[CUBES] += cubes
        summary[FOURTHS] += fourths
    if statistic != Statistic.DIFF:
        _sum_polynomial_powers(coefficients[_INFLUENCE], sketch[:MOMENT_COUNT], influence, counts, summary)
    return influence


@jit()
def _sum_polynomial_powers(
    coefficients: Floats, moments: Floats, influence: Floats, counts: Floats, summary: Floats
) -> None:
    """Write the power sums of the influence values, a polynomial in dx and dy, from the moments.

    Where its terms cancel, as when x is almost proportional to y, the sample gives the sum instead.
    """
    offsets = (0, 0, STRIDE, 1, 2 * STRIDE, STRIDE + 1, 2)  # of each coefficient's monomial among the moments
    polynomial = np.zeros(len(moments))
    polynomial[0] = 1
    for power in range(1, 5):
        product = np.zeros(len(moments))
        for index in range(len(moments)):
            for term in range(len(offsets) if polynomial[index] != 0 else 0):
                product[index + offsets[term]] += polynomial[index] * coefficients[term]
        polynomial = product
        total = 0.0
        magnitude = 0.0
        for index in range(len(moments)):
            if polynomial[index] != 0:
                total += polynomial[index] * moments[index]
                magnitude += abs(polynomial[index] * moments[index])
        if power > 1 and magnitude > _MAX_CANCELLATION * (summary[SQUARES] ** 1.5 if power == 3 else total):
            total = 0.0
            sample_size = 0.0
            for index in range(len(influence)):
                total += counts[index] * influence[index] ** float(power)
                sample_size += counts[index]
            total *= moments[0] / sample_size
        if power > 1:
            summary[SQUARES + power - 2] = total

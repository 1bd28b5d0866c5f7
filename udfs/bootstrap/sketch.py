"""A mergeable summary of one or two columns, of fixed size: their central moments and their extreme values.

A sketch is a float64 array of SKETCH_LENGTH. At i * STRIDE + j it holds the sum of dx^i * dy^j, where
dx = (x - CENTER) / SCALE, so its first entry is the number of rows. A description of each column follows.
All zeros is the empty sketch.
"""

import numpy as np

from bayesql.udfs.bootstrap.selection import sort_smallest
from bayesql.udfs.bootstrap.tails import EXTREME_COUNT
from bayesql.udfs.core.arrays import Floats, Integer
from bayesql.udfs.core.jit import jit

STRIDE = 9  # the highest degree is 8
MOMENT_COUNT = STRIDE * STRIDE

# The description of x. That of y is COLUMN_LENGTH further on.
TOTAL = MOMENT_COUNT
CENTER = TOTAL + 1
SCALE = TOTAL + 2  # the largest absolute value
LOWEST = TOTAL + 3  # the lowest values, ascending; inf where there are too few
HIGHEST = LOWEST + EXTREME_COUNT  # the same for -x
COLUMN_LENGTH = 3 + 2 * EXTREME_COUNT
SKETCH_LENGTH = MOMENT_COUNT + 2 * COLUMN_LENGTH

MIN_SCALE = 1e-300


@jit(fastmath={"reassoc", "contract"})
def add_columns(sketch: Floats, x: Floats, y: Floats, max_y_degree: Integer) -> None:
    """Add rows to the sketch. `y` is empty if it has one column. Both columns are overwritten."""
    if len(x) == 0:
        return
    batch = np.zeros(SKETCH_LENGTH)
    column_count = 2 if len(y) else 1
    for column in range(column_count):
        values = y if column else x
        start = column * COLUMN_LENGTH
        _add_extremes(sketch, start + LOWEST, values, 1.0)
        _add_extremes(sketch, start + HIGHEST, values, -1.0)
        total = 0.0
        for row in range(len(values)):
            total += values[row]
        center, scale = _get_center_and_scale(sketch, start, total / len(values))
        batch[start + TOTAL] = total
        batch[start + CENTER] = center
        batch[start + SCALE] = scale
        inverse_scale = 1 / scale
        for row in range(len(values)):
            values[row] = (values[row] - center) * inverse_scale

    y_powers = np.empty(len(x))
    y_powers.fill(1)
    for y_degree in range(max_y_degree + 1):
        sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = sum6 = sum7 = sum8 = 0.0
        for row in range(len(x)):
            square = x[row] * x[row]
            term = y_powers[row]
            sum0 += term
            sum1 += term * x[row]
            sum2 += term * square
            sum3 += term * square * x[row]
            term *= square * square
            sum4 += term
            sum5 += term * x[row]
            sum6 += term * square
            sum7 += term * square * x[row]
            sum8 += term * square * square
        sums = (sum0, sum1, sum2, sum3, sum4, sum5, sum6, sum7, sum8)
        for x_degree in range(STRIDE):
            batch[x_degree * STRIDE + y_degree] = sums[x_degree]
        for row in range(len(y)):
            y_powers[row] *= y[row]
    _merge_moments(sketch, batch, column_count)


@jit()
def merge_sketches(target: Floats, source: Floats) -> None:
    """Add `source` to `target`."""
    if source[0] == 0:
        return
    copy = np.empty(SKETCH_LENGTH)
    for index in range(SKETCH_LENGTH):
        copy[index] = source[index]
    column_count = 2 if source[COLUMN_LENGTH + SCALE] else 1
    for column in range(column_count):
        for side in range(2):
            start = column * COLUMN_LENGTH + LOWEST + side * EXTREME_COUNT
            _add_extremes(target, start, source[start : start + EXTREME_COUNT], 1.0)
    _merge_moments(target, copy, column_count)


@jit(_nrt=False)
def _get_center_and_scale(sketch: Floats, start: int, mean: float) -> tuple[float, float]:
    """Return `mean` clamped to the range of the column at `start`, and that column's largest absolute value."""
    minimum = sketch[start + LOWEST]
    maximum = -sketch[start + HIGHEST]
    return max(minimum, min(maximum, mean)), max(max(-minimum, maximum), MIN_SCALE)


@jit()
def _add_extremes(sketch: Floats, start: int, values: Floats, sign: float) -> None:
    """Merge sign * `values` into the EXTREME_COUNT lowest values at `start`."""
    candidates = np.empty(EXTREME_COUNT + len(values))
    for index in range(EXTREME_COUNT):
        candidates[index] = sketch[start + index] if sketch[0] else np.inf
    threshold = candidates[EXTREME_COUNT - 1]
    count = np.uint64(EXTREME_COUNT)
    for index in range(len(values)):
        if sign * values[index] < threshold:
            candidates[count] = sign * values[index]
            count += np.uint64(1)
    sort_smallest(candidates[:count], np.int64(EXTREME_COUNT))
    for index in range(EXTREME_COUNT):
        sketch[start + index] = candidates[index]


@jit(_nrt=False)
def _merge_moments(target: Floats, source: Floats, column_count: int) -> None:
    """Add the totals and moments of `source`, which is overwritten, to `target`, which has its extremes already."""
    for column in range(column_count):
        start = column * COLUMN_LENGTH
        target[start + TOTAL] += source[start + TOTAL]
        center, scale = _get_center_and_scale(target, start, target[start + TOTAL] / (target[0] + source[0]))
        step = 1 if column else STRIDE
        for side in range(2):
            sketch = source if side else target
            shift = (sketch[start + CENTER] - center) / scale
            ratio = sketch[start + SCALE] / scale
            for other_degree in range(STRIDE if column_count > 1 else 1):
                # Pass p replaces one more factor d by ratio * d + shift in each moment of degree p or more.
                for lowest_degree in range(1, STRIDE):
                    for degree in range(STRIDE - 1, lowest_degree - 1, -1):
                        index = other_degree * (STRIDE + 1 - step) + degree * step
                        sketch[index] = ratio * sketch[index] + shift * sketch[index - step]
        target[start + CENTER] = center
        target[start + SCALE] = scale
    for index in range(MOMENT_COUNT):
        target[index] += source[index]

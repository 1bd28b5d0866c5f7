"""The Pareto fit of sql/bootstrap/tails.sql, for compiled code."""

import math

import numpy as np

from bayesql.udfs.bootstrap.selection import select_value, sort_smallest
from bayesql.udfs.core.arrays import Floats
from bayesql.udfs.core.jit import jit

EXTREME_COUNT = 33  # _bq_extreme_count


@jit()
def fit_tail(deviations: Floats, unit_count: float, squares: float, cubes: float) -> tuple[float, float]:
    """Return (tail_index, tail_scale) of the side towards which a sample is skewed, as _bq_fit_tail defines them.

    Args:
        deviations: Deviations from the mean, in any order: all of them, or any subset that has the EXTREME_COUNT
            highest and lowest.
        unit_count: The size of the whole sample.
        squares: The sum of its squared deviations.
        cubes: The sum of its cubed deviations.
    """
    if unit_count < 15 or not 0 < squares < np.inf:
        return 0.0, 0.0
    side = -1.0 if cubes < 0 else 1.0
    excesses = np.empty(len(deviations))
    for index in range(len(deviations)):
        excesses[index] = -side * deviations[index]
    mean_excess = select_value(excesses, len(excesses) - min(math.ceil(unit_count / 20), 8))
    extreme_count = min(len(excesses), EXTREME_COUNT)
    sort_smallest(excesses, extreme_count)

    effective_count = 0.0
    rest_sum = unit_count * mean_excess
    rest_squares = squares + unit_count * mean_excess * mean_excess
    for index in range(extreme_count):
        excesses[index] = mean_excess - excesses[index]
        effective_count += excesses[index] > 1e-9 * excesses[0]
        rest_sum -= excesses[index]
        rest_squares -= excesses[index] * excesses[index]
    if effective_count == EXTREME_COUNT and rest_sum > 0 and rest_squares > 0:
        effective_count = min(EXTREME_COUNT + 2 * rest_sum * rest_sum / rest_squares, unit_count)
    if effective_count < 15:
        return 0.0, 0.0

    k = min(int(effective_count / 3), EXTREME_COUNT - 1)
    total = 0.0
    largest = 0.0
    for rank in range(1, k + 1):
        spacing = rank * math.log(excesses[rank - 1] / excesses[rank])
        total += spacing
        largest = max(largest, spacing)
    hill = (total - largest) / (k - math.log(k + 0.5) - 0.5772)
    reference = (1 + 1.7 / math.sqrt(k)) / (math.log(effective_count / k) + 0.8)
    tail_index = math.sqrt(max(hill * hill - reference * reference, 0.0))
    return tail_index, side * excesses[k] * float(k) ** tail_index

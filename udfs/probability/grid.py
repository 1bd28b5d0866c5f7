"""The Python form of _bq_grid_marginalize, which sorts several times faster than list_sort on STRUCTs."""

from enum import IntEnum

import numpy as np

from bayesql.udfs.core.arrays import Floats
from bayesql.udfs.core.jit import jit
from bayesql.udfs.core.vectors import (
    Chunk,
    Vector,
    check_cancelled,
    get_argument,
    get_field,
    read_flags,
    read_floats,
    read_lists,
    view_flags,
    view_floats,
    write_floats,
    write_lists,
)


class _Point(IntEnum):
    """The fields of a point. A pair has the first two."""

    VALUE = 0
    MASS = 1
    HAS_INTEGER_TYPE = 2


class _Result(IntEnum):
    """The fields of the result."""

    VALUES = 0
    CUMULATIVE = 1
    MASSES = 2
    TOTAL = 3
    MEAN = 4
    IS_INTEGER = 5
    SD = 6


@jit()
def marginalize(chunk: Chunk, result: Vector) -> None:
    """Write each list's distinct values in order, their cumulative and own masses, and its total, mean and sd."""
    points, starts, ends = read_lists(get_argument(chunk, 0))
    values = read_floats(get_field(points, _Point.VALUE.value))
    masses = read_floats(get_field(points, _Point.MASS.value))
    is_integer = read_flags(get_field(points, _Point.HAS_INTEGER_TYPE.value))
    capacity = 0
    for row in range(chunk.row_count):
        capacity += ends[row] - starts[row]
    pairs = np.empty((capacity, 2))
    lengths = np.empty(chunk.row_count, np.int64)
    end = 0
    for row in range(chunk.row_count):
        view_flags(get_field(result, _Result.IS_INTEGER.value))[row] = (
            ends[row] > starts[row] and is_integer[starts[row]]
        )
        start = end
        for point in range(starts[row], ends[row]):
            pairs[end, _Point.VALUE.value], pairs[end, _Point.MASS.value] = values[point], masses[point]
            end += not np.isnan(values[point] + masses[point])
        lengths[row] = _sort_and_combine(pairs[start:end])
        end = start + lengths[row]

    distinct_values = view_floats(write_lists(get_field(result, _Result.VALUES.value), lengths))
    cumulative = view_floats(write_lists(get_field(result, _Result.CUMULATIVE.value), lengths))
    distinct_masses = view_floats(write_lists(get_field(result, _Result.MASSES.value), lengths))
    totals = np.empty(chunk.row_count)
    means = np.empty(chunk.row_count)
    sds = np.empty(chunk.row_count)
    end = 0
    for row in range(chunk.row_count):
        start, end = end, end + lengths[row]
        total = error = moment = squares = 0.0
        for index in range(start, end):
            distinct_values[index], distinct_masses[index] = (
                pairs[index, _Point.VALUE.value],
                pairs[index, _Point.MASS.value],
            )
            term = distinct_masses[index] - error  # Kahan's compensated sum
            cumulative[index] = total + term
            error = (cumulative[index] - total) - term
            total = cumulative[index]
            moment += distinct_masses[index] * distinct_values[index]
        totals[row] = total if total > 0 else np.nan
        means[row] = moment / totals[row]
        for index in range(start, end):
            squares += (
                distinct_masses[index] * (distinct_values[index] - means[row]) * (distinct_values[index] - means[row])
            )
        sds[row] = np.sqrt(squares / totals[row])
    write_floats(get_field(result, _Result.TOTAL.value), totals)
    write_floats(get_field(result, _Result.MEAN.value), means)
    write_floats(get_field(result, _Result.SD.value), sds)


@jit()
def _sort_and_combine(pairs: Floats) -> int:
    """Merge sort the (value, mass) pairs, add up the masses of equal values at the front, and return their number."""
    source, target = pairs, np.empty((len(pairs), 2))
    width = 1
    while width < len(pairs):
        check_cancelled()
        for start in range(0, len(pairs), 2 * width):
            middle = min(start + width, len(pairs))
            end = min(start + 2 * width, len(pairs))
            left, right = start, middle
            for index in range(start, end):
                is_left = right == end or (
                    left < middle and source[left, _Point.VALUE.value] <= source[right, _Point.VALUE.value]
                )
                chosen = left if is_left else right
                target[index, _Point.VALUE.value], target[index, _Point.MASS.value] = (
                    source[chosen, _Point.VALUE.value],
                    source[chosen, _Point.MASS.value],
                )
                left += is_left
                right += not is_left
        source, target = target, source
        width *= 2
    count = 0
    for index in range(len(pairs)):
        if count > 0 and source[index, _Point.VALUE.value] == pairs[count - 1, _Point.VALUE.value]:
            pairs[count - 1, _Point.MASS.value] += source[index, _Point.MASS.value]
        else:
            pairs[count, _Point.VALUE.value], pairs[count, _Point.MASS.value] = (
                source[index, _Point.VALUE.value],
                source[index, _Point.MASS.value],
            )
            count += 1
    return count

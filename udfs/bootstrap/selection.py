"""Order statistics for compiled code. Numba's own sort and partition take seconds to compile."""

import numpy as np

from bayesql.udfs.core.arrays import Floats, Integer
from bayesql.udfs.core.jit import jit

_RANDOM_MULTIPLIER = 0x2545F4914F6CDD1D
_MAX_INSERTION_LENGTH = 48


@jit(_nrt=False)
def select_value(values: Floats, rank: int) -> float:
    """Return the value at `rank` (from 0) in ascending order, and move smaller values before it and larger after it.

    This is quickselect, with pseudo-random pivots and a branch-free partition. It terminates on NaN too.
    """
    start: Integer = 0
    end: Integer = len(values)
    random_bits = end
    while end - start > 1:
        part = values[start:end]
        random_bits = random_bits * _RANDOM_MULTIPLIER + 1
        first = part[((random_bits >> 20) & 0x7FFFFFFF) * len(part) >> 31]
        pivot = max(min(first, part[len(part) >> 1]), min(max(first, part[len(part) >> 1]), part[0]))
        smaller_count = np.uint64(0)
        for index in range(len(part)):
            value = part[index]
            part[index] = part[smaller_count]
            part[smaller_count] = value
            smaller_count += np.uint64(value < pivot)
        if smaller_count == 0:  # the pivot is the minimum, so split off the values that equal it
            for index in range(len(part)):
                value = part[index]
                part[index] = part[smaller_count]
                part[smaller_count] = value
                smaller_count += np.uint64(not value > pivot)
            if rank < start + np.int64(smaller_count):
                break
        if rank < start + np.int64(smaller_count):
            end = start + np.int64(smaller_count)
        else:
            start += np.int64(smaller_count)
    return float(values[rank])


@jit(_nrt=False)
def sort_smallest(values: Floats, count: Integer) -> None:
    """Move the `count` smallest values to the start, in ascending order. `count` should be a few dozen at most."""
    end: Integer = len(values)
    if end > _MAX_INSERTION_LENGTH:
        select_value(values, count - 1)
        end = count
    for index in range(1, end):
        value = values[index]
        position = np.uint64(index)
        while position and values[position - np.uint64(1)] > value:
            values[position] = values[position - np.uint64(1)]
            position -= np.uint64(1)
        values[position] = value

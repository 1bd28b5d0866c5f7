"""A radix sort of the integer keys of scores. It is several times as fast as Numba's quicksort."""

import numpy as np

from bayesql.udfs.core.arrays import Integer, Ints
from bayesql.udfs.core.jit import jit
from bayesql.udfs.core.vectors import check_cancelled

_MAX_INSERTION_LENGTH = 24
_MAX_RADIX_BITS = 12


@jit(forceinline=True)
def flip_negative(bits: Integer) -> Integer:
    """Return the integer that sorts as the double with these `bits` does. The function is its own inverse."""
    return bits ^ (bits >> 63 & 0x7FFFFFFFFFFFFFFF)


@jit()
def copy_keys(source: Ints, target: Ints, count: int) -> None:
    """Set target[:count] to source[:count]."""
    for index in range(count):
        target[index] = source[index]


@jit()
def sort_keys(source: Ints) -> Ints:
    """Return `source` sorted: by a radix sort from the highest differing bit, and then one pass of insertion sort."""
    keys = np.empty(len(source), np.int64)
    copy_keys(source, keys, len(keys))
    if len(keys) > _MAX_INSERTION_LENGTH:
        _partition_keys(keys)
    for index in range(1, len(keys)):
        key = keys[index]
        position = index
        while position and keys[np.uint64(position - 1)] > key:
            keys[np.uint64(position)] = keys[np.uint64(position - 1)]
            position -= 1
        keys[np.uint64(position)] = key
    return keys


@jit()
def _partition_keys(keys: Ints) -> None:
    """Reorder `keys` into ascending buckets, each of equal keys or of at most _MAX_INSERTION_LENGTH."""
    buffer = np.empty(len(keys), np.int64)
    ends = np.empty((1 << _MAX_RADIX_BITS) + 1, np.int64)
    pending = np.empty((len(keys) // _MAX_INSERTION_LENGTH, 2), np.int64)  # disjoint ranges that are too long
    pending[0, 0] = 0
    pending[0, 1] = len(keys)
    pending_count = 1
    while pending_count:
        check_cancelled()
        pending_count -= 1
        offset = pending[pending_count, 0]
        part = keys[offset : pending[pending_count, 1]]
        lowest = highest = part[0]
        for index in range(len(part)):
            lowest = min(lowest, part[index])
            highest = max(highest, part[index])
        if lowest == highest:
            continue
        shift = np.uint64(0)
        while np.uint64(highest - lowest) >> shift >= np.uint64(min(2 * len(part), 1 << _MAX_RADIX_BITS)):
            shift += np.uint64(1)
        bucket_count = np.int64(np.uint64(highest - lowest) >> shift) + 1
        ends[: bucket_count + 1].fill(0)
        for index in range(len(part)):
            ends[(np.uint64(part[index] - lowest) >> shift) + np.uint64(1)] += 1
        for bucket in range(bucket_count):
            if ends[bucket + 1] > _MAX_INSERTION_LENGTH:
                pending[pending_count, 0] = offset + ends[bucket]
                pending[pending_count, 1] = offset + ends[bucket] + ends[bucket + 1]
                pending_count += 1
            ends[bucket + 1] += ends[bucket]
        for index in range(len(part)):
            digit = np.uint64(part[index] - lowest) >> shift
            buffer[np.uint64(ends[digit])] = part[index]
            ends[digit] += 1
        copy_keys(buffer, part, len(part))

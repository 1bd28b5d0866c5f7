"""The aggregate behind threshold_curve. It has the arguments and the state of ranks.py."""

import numpy as np

from bayesql.udfs.core.arrays import Ints
from bayesql.udfs.core.jit import jit
from bayesql.udfs.core.states import States
from bayesql.udfs.core.vectors import Vector, get_field, view_floats, view_ints, write_lists
from bayesql.udfs.evaluation.ranks import merge, sort_classes, update
from bayesql.udfs.evaluation.sorting import copy_keys, flip_negative

__all__ = ["finalize", "merge", "update"]

_MIN_KEY = np.iinfo(np.int64).min  # below the key of any score


@jit()
def finalize(states: States, result: Vector) -> None:
    """Write a list of STRUCT(threshold, true_positives, false_positives) for each distinct score, highest first."""
    lengths = np.empty(1, np.int64)
    for row in range(len(states)):
        positives, negatives = sort_classes(states[row])
        output = Vector(result.handle, result.start + row, 1)
        keys, true_positives, false_positives = _count_by_threshold(positives, negatives)
        lengths[0] = len(keys)
        points = write_lists(output, lengths)
        thresholds = view_floats(get_field(points, 0)).view(np.int64)
        for index in range(len(keys)):
            thresholds[index] = flip_negative(keys[index])
        copy_keys(true_positives, view_ints(get_field(points, 1)), len(keys))
        copy_keys(false_positives, view_ints(get_field(points, 2)), len(keys))


@jit()
def _count_by_threshold(positives: Ints, negatives: Ints) -> tuple[Ints, Ints, Ints]:
    """Return the distinct keys, descending, and how many of the sorted `positives` and `negatives` reach each."""
    row_count = len(positives) + len(negatives)
    keys = np.empty(row_count, np.int64)
    true_positives = np.empty(row_count, np.int64)
    false_positives = np.empty(row_count, np.int64)
    positive_end = len(positives)
    negative_end = len(negatives)
    count = 0
    for _ in range(row_count):
        positive = positives[positive_end - 1] if positive_end else _MIN_KEY
        negative = negatives[negative_end - 1] if negative_end else _MIN_KEY
        key = max(positive, negative)
        positive_end -= positive >= negative
        negative_end -= positive < negative
        count += count == 0 or key != keys[count - 1]
        keys[count - 1] = key
        true_positives[count - 1] = len(positives) - positive_end
        false_positives[count - 1] = len(negatives) - negative_end
    return keys[:count], true_positives[:count], false_positives[:count]

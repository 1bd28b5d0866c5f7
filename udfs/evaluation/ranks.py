"""The aggregate behind roc_auc and average_precision. Its arguments are is_positive and the score.

The state holds the numbers of positives and of negatives, then the positives' sort keys, spare room, and the
negatives' sort keys, which fill it from the end.
"""

import numpy as np

from bayesql.udfs.core.arrays import Floats, Ints
from bayesql.udfs.core.jit import jit
from bayesql.udfs.core.states import State, States, get_values, resize_state
from bayesql.udfs.core.vectors import (
    Chunk,
    Vector,
    get_argument,
    get_field,
    read_flags,
    read_floats,
    read_validity,
    write_floats,
)
from bayesql.udfs.evaluation.sorting import copy_keys, flip_negative, sort_keys

_POSITIVE_COUNT, _NEGATIVE_COUNT = range(2)
_HEADER_LENGTH = 2


@jit()
def _reserve(state: State, count: int) -> Ints:
    """Return the state's values, with room for `count` more keys."""
    values = get_values(state).view(np.int64)
    length = len(values)
    required = _HEADER_LENGTH + count + (values[_POSITIVE_COUNT] + values[_NEGATIVE_COUNT] if length else 0)
    if required <= length:
        return values
    values = resize_state(state, max(required, 2 * length, 16)).view(np.int64)
    for index in range(1, values[_NEGATIVE_COUNT] + 1):
        values[len(values) - index] = values[length - index]
    return values


@jit()
def update(states: States, chunk: Chunk) -> None:
    """Append the score of each row that has no NULL or NaN, as an integer that sorts as the score does."""
    is_positive = read_flags(get_argument(chunk, 0))
    is_labelled = read_validity(get_argument(chunk, 0))
    scores = read_floats(get_argument(chunk, 1))
    for row in range(chunk.row_count):
        if is_labelled[row] and not np.isnan(scores[row]):
            values = get_values(states[row]).view(np.int64)
            if not len(values) or _HEADER_LENGTH + values[_POSITIVE_COUNT] + values[_NEGATIVE_COUNT] == len(values):
                values = _reserve(states[row], 1)
            bits = np.float64(scores[row] + 0.0).view(np.int64)  # adding 0 turns -0 into 0
            front = _HEADER_LENGTH + values[_POSITIVE_COUNT]
            back = len(values) - 1 - values[_NEGATIVE_COUNT]
            values[front if is_positive[row] else back] = flip_negative(bits)
            values[_POSITIVE_COUNT] += is_positive[row]
            values[_NEGATIVE_COUNT] += not is_positive[row]


@jit()
def merge(target: State, source: Floats) -> None:
    """Append the keys of `source` to `target`."""
    other = source.view(np.int64)
    values = _reserve(target, other[_POSITIVE_COUNT] + other[_NEGATIVE_COUNT])
    copy_keys(other[_HEADER_LENGTH:], values[_HEADER_LENGTH + values[_POSITIVE_COUNT] :], other[_POSITIVE_COUNT])
    values[_POSITIVE_COUNT] += other[_POSITIVE_COUNT]
    values[_NEGATIVE_COUNT] += other[_NEGATIVE_COUNT]
    negatives = other[len(other) - other[_NEGATIVE_COUNT] :]
    copy_keys(negatives, values[len(values) - values[_NEGATIVE_COUNT] :], len(negatives))


@jit()
def sort_classes(state: State) -> tuple[Ints, Ints]:
    """Return the keys of the positives and those of the negatives, each in ascending order."""
    values = get_values(state).view(np.int64)
    positive_count = values[_POSITIVE_COUNT] if len(values) else 0
    negative_count = values[_NEGATIVE_COUNT] if len(values) else 0
    positives = values[_HEADER_LENGTH : _HEADER_LENGTH + positive_count]
    return sort_keys(positives), sort_keys(values[len(values) - negative_count :])


@jit()
def finalize(states: States, result: Vector) -> None:
    """Write STRUCT(roc_auc, average_precision). The first needs both classes, and the second a positive."""
    areas = np.empty(len(states))
    precisions = np.empty(len(states))
    for row in range(len(states)):
        positives, negatives = sort_classes(states[row])
        areas[row], precisions[row] = _compute_areas(positives, negatives)
    write_floats(get_field(result, 0), areas)
    write_floats(get_field(result, 1), precisions)


@jit()
def _compute_areas(positives: Ints, negatives: Ints) -> tuple[float, float]:
    """Return the areas under the ROC curve and the precision-recall steps, from each class's ascending keys."""
    doubled_wins = precision_sum = 0.0
    start = lower_count = not_higher_count = 0
    while start < len(positives):
        end = start + 1
        while end < len(positives) and positives[end] == positives[start]:
            end += 1
        lower_count = not_higher_count
        while lower_count < len(negatives) and negatives[lower_count] < positives[start]:
            lower_count += 1
        not_higher_count = lower_count
        while not_higher_count < len(negatives) and negatives[not_higher_count] == positives[start]:
            not_higher_count += 1
        true_positives = len(positives) - start
        doubled_wins += float(end - start) * (lower_count + not_higher_count)
        precision_sum += (end - start) * (true_positives / (true_positives + len(negatives) - lower_count))
        start = end
    return doubled_wins / (2.0 * len(positives) * len(negatives)), precision_sum / len(positives)

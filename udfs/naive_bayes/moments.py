"""The aggregate that reduces the numeric features of a class to weighted moments.

Its arguments are the row's weight and a STRUCT of the features. The last field is skipped, as is any but a DOUBLE.
The state has a record for the class, then one for each DOUBLE feature. Sums are of x - shift, where shift is the
feature's first value, so they lose no digits to a large mean and a constant has a variance of exactly 0.
"""

import numpy as np

from bayesql.udfs.core.arrays import Floats, Ints
from bayesql.udfs.core.c_api import TypeId
from bayesql.udfs.core.jit import jit
from bayesql.udfs.core.states import State, States, get_values, group_rows, resize_state
from bayesql.udfs.core.vectors import (
    Chunk,
    Vector,
    count_fields,
    get_argument,
    get_field,
    get_type_id,
    read_floats,
    view_flags,
    view_floats,
    view_ints,
    write_floats,
    write_lists,
)
from bayesql.udfs.naive_bayes.model import clamp_number

# The fields of a record.
_FEATURE_INDEX, _WEIGHT, _SHIFT, _SUM, _SUM_SQUARES, _NEGATIVE_COUNT = range(6)
_RECORD_LENGTH = 6


@jit()
def update(states: States, chunk: Chunk) -> None:
    """Add a chunk's rows to their states, a feature at a time."""
    fields = get_argument(chunk, 1)
    feature_count = count_fields(fields) - 1
    is_numeric = np.empty(feature_count, np.bool_)
    record_count = 1
    for index in range(feature_count):
        is_numeric[index] = get_type_id(get_field(fields, index)) == TypeId.DOUBLE.value
        record_count += is_numeric[index]

    rows, offsets = group_rows(states)
    weights = np.empty(chunk.row_count)
    values = np.zeros(chunk.row_count)
    _gather(read_floats(get_argument(chunk, 0)), rows, weights)
    group_states = np.empty(len(offsets) - 1, np.int64)
    for group in range(len(group_states)):
        group_states[group] = states[rows[offsets[group]]]
        if not len(get_values(group_states[group])):
            resize_state(group_states[group], record_count * _RECORD_LENGTH)

    record_index = 0
    for feature_index in range(feature_count + 1):  # 0 is the class, whose values are all 0
        if feature_index == 0 or is_numeric[feature_index - 1]:
            if feature_index:
                _gather(read_floats(get_field(fields, feature_index - 1)), rows, values)
            _add_feature(group_states, offsets, values, weights, record_index, feature_index)
            record_index += 1


@jit()
def _gather(source: Floats, rows: Ints, target: Floats) -> None:
    for index in range(len(rows)):
        target[index] = source[np.uint64(rows[index])]


@jit(fastmath={"reassoc", "contract"})
def _add_feature(
    states: States, offsets: Ints, values: Floats, weights: Floats, record_index: int, feature_index: int
) -> None:
    """Add the finite values[offsets[i]:offsets[i + 1]] to the record of states[i]."""
    for group in range(len(states)):
        record = get_values(states[group])[record_index * _RECORD_LENGTH :]
        start = np.uint64(offsets[group])
        end = np.uint64(offsets[group + 1])
        if record[_WEIGHT] == 0:
            record[_FEATURE_INDEX] = feature_index
            for index in range(start, end):
                if abs(values[index]) < np.inf:
                    record[_SHIFT] = clamp_number(values[index])
                    break
        shift = record[_SHIFT]
        weight_sum = value_sum = sum_squares = negative_count = 0.0
        for index in range(start, end):
            is_finite = abs(values[index]) < np.inf
            weight = weights[index] if is_finite else 0.0
            deviation = _subtract(clamp_number(values[index]), shift) if is_finite else 0.0
            weight_sum += weight
            value_sum += weight * deviation
            sum_squares += weight * deviation * deviation
            negative_count += 1.0 if is_finite & (values[index] < 0) else 0.0
        record[_WEIGHT] += weight_sum
        record[_SUM] += value_sum
        record[_SUM_SQUARES] += sum_squares
        record[_NEGATIVE_COUNT] += negative_count


@jit(forceinline=True, fastmath=False)
def _subtract(value: float, shift: float) -> float:
    """Return value - shift, which the caller's fastmath must not reassociate."""
    return value - shift


@jit()
def merge(target: State, source: Floats) -> None:
    """Add the sums of `source` to `target`, after moving them to its shifts."""
    if len(source) != len(get_values(target)):
        raise ValueError("nb_fit: cannot merge states with different numbers of features")
    for start in range(0, len(source), _RECORD_LENGTH):
        record = get_values(target)[start:]
        other = source[start:]
        if record[_WEIGHT] == 0:
            record[_SHIFT] = other[_SHIFT]
        distance = other[_SHIFT] - record[_SHIFT]
        record[_SUM_SQUARES] += other[_SUM_SQUARES] + distance * (2 * other[_SUM] + other[_WEIGHT] * distance)
        record[_SUM] += other[_SUM] + other[_WEIGHT] * distance
        record[_WEIGHT] += other[_WEIGHT]
        record[_NEGATIVE_COUNT] += other[_NEGATIVE_COUNT]


@jit()
def finalize(states: States, result: Vector) -> None:
    """Write each state as a list of STRUCT(feature_index, n, mean, variance, has_negative). variance has divisor n."""
    lengths = np.empty(len(states), np.int64)
    for row in range(len(states)):
        lengths[row] = len(get_values(states[row])) // _RECORD_LENGTH
    elements = write_lists(result, lengths)
    feature_indices = view_ints(get_field(elements, 0))
    weights = view_floats(get_field(elements, 1))
    means = np.empty(elements.row_count)
    variances = np.empty(elements.row_count)
    has_negative = view_flags(get_field(elements, 4))
    index = 0
    for row in range(len(states)):
        for record_index in range(lengths[row]):
            record = get_values(states[row])[record_index * _RECORD_LENGTH :]
            mean_deviation = record[_SUM] / record[_WEIGHT] if record_index else np.nan
            variance = record[_SUM_SQUARES] / record[_WEIGHT] - mean_deviation * mean_deviation
            feature_indices[index] = np.int64(record[_FEATURE_INDEX])
            weights[index] = record[_WEIGHT]
            means[index] = record[_SHIFT] + mean_deviation
            variances[index] = 0.0 if variance < 0 else variance
            has_negative[index] = record[_NEGATIVE_COUNT] > 0
            index += 1
    write_floats(get_field(elements, 2), means)
    write_floats(get_field(elements, 3), variances)

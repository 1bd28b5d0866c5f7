"""Scores rows with packed forests. docs/methods/forests.md gives the method of the intervals."""

from enum import IntEnum
from math import erfc, exp, pi, sqrt

import numpy as np
from numpy.typing import NDArray

from bayesql.udfs.core.arrays import Floats, Ints
from bayesql.udfs.core.jit import jit
from bayesql.udfs.core.states import group_rows
from bayesql.udfs.core.vectors import (
    Chunk,
    Vector,
    check_cancelled,
    get_argument,
    get_bytes,
    get_field,
    read_floats,
    read_strings,
    view_floats,
    write_bytes,
    write_floats,
    write_lists,
    write_null,
)
from bayesql.udfs.forest.layout import MISSING_FEATURE, NOTES, UNKNOWN_LEVEL, Section

type Bytes = NDArray[np.uint8]
type Singles = NDArray[np.float32]
type Indices = NDArray[np.uint32]

# Sums over the subsets, for each class and row.
_MEAN_VOTE, _JACKKNIFE, _JACKKNIFE_NOISE, _TREE_VARIANCE = range(4)
_NOTE_COUNT = len(NOTES)
_NO_NOTE = -1
_LEAF_WEIGHT_FACTOR = 1.5  # trees grow leaves around the units of one class, which makes them larger than by chance
_MIN_LOCAL_WEIGHT = 0.015  # for a rare class, whose leaves are the largest where its units happen to be absent
_TILE_ROWS = 64  # their votes stay in cache during the quadratic form

# These shorten compilation: LLVM optimizes a function again in each caller, and Python calls none of them.
_inline = jit(inline="always")
_helper = jit(no_cpython_wrapper=True)


class _Entry(IntEnum):
    KEY = 0
    VALUE = 1


class _Interval(IntEnum):
    LOWER = 0
    UPPER = 1


class _Result(IntEnum):
    """The fields of the result."""

    ESTIMATE = 0
    LOWER = 1
    UPPER = 2
    PREDICTED = 3
    PREDICTED_PROBABILITY = 4
    PROBABILITIES = 5
    INTERVALS = 6
    NOTE = 7


@jit()
def score_rows(chunk: Chunk, result: Vector) -> None:
    """Write the prediction of the forests in argument 0 for the STRUCT of DOUBLEs in argument 1."""
    blobs = read_strings(get_argument(chunk, 0))
    class_counts = np.zeros(chunk.row_count, np.int64)
    max_class_count = 0
    for row in range(chunk.row_count):
        if blobs.lengths[row]:
            class_counts[row] = len(_get_floats(get_bytes(blobs, row), Section.UNIT_WEIGHTS.value))
            max_class_count = max(max_class_count, class_counts[row])
    predictions = np.empty((chunk.row_count, max_class_count, 3))  # probability, lower, upper
    notes = np.empty(chunk.row_count, np.int64)

    rows, offsets = group_rows(blobs.addresses)
    for group in range(len(offsets) - 1):
        own_rows = rows[offsets[group] : offsets[group + 1]]
        if class_counts[own_rows[0]]:
            forests = get_bytes(blobs, own_rows[0])
            values = _encode_features(forests, get_argument(chunk, 1), own_rows, notes)
            sums, leaf_weights = _sum_subsets(forests, values)
            _compute_intervals(forests, sums, leaf_weights, own_rows, predictions)

    for row in range(chunk.row_count):
        if class_counts[row] == 0 or notes[row] == _NO_NOTE:
            write_null(get_field(result, _Result.NOTE.value), row)
        else:
            write_bytes(get_field(result, _Result.NOTE.value), row, _get_text(get_bytes(blobs, row), notes[row]))
            class_counts[row] *= notes[row] != MISSING_FEATURE
    _write_predictions(chunk, predictions, class_counts, result)


@_helper
def _get_section(forests: Bytes, section: int) -> Bytes:
    bounds = forests[16 * section : 16 * section + 16].view(np.int64)
    return forests[bounds[0] : bounds[1]]


@_helper
def _get_floats(forests: Bytes, section: int) -> Floats:
    return _get_section(forests, section).view(np.float64)


@_helper
def _get_text(forests: Bytes, index: int) -> Bytes:
    offsets = _get_section(forests, Section.TEXT_OFFSETS.value).view(np.int64)
    return _get_section(forests, Section.TEXTS.value)[offsets[index] : offsets[index + 1]]


@_inline
def _encode_features(forests: Bytes, source: Vector, rows: Ints, notes: Ints) -> Floats:
    """Return the values that the trees compare, (feature_count, len(rows)), with NaN for an unknown level."""
    field_indices = _get_section(forests, Section.FIELD_INDICES.value).view(np.int64)
    level_offsets = _get_section(forests, Section.LEVEL_OFFSETS.value).view(np.int64)
    codes = _get_floats(forests, Section.LEVEL_CODES.value)
    level_indices = _get_floats(forests, Section.LEVEL_INDICES.value)
    values = np.empty((len(field_indices), len(rows)))
    for row in rows:
        notes[row] = _NO_NOTE
    for feature in range(len(field_indices)):
        column = read_floats(get_field(source, field_indices[feature]))
        for index in range(len(rows)):
            value = column[rows[index]]
            low = level_offsets[feature]
            high = level_offsets[feature + 1]
            if not np.isfinite(value):
                notes[rows[index]] = MISSING_FEATURE
            elif low < high:
                while high - low > 1:
                    middle = (low + high) // 2
                    low, high = (middle, high) if codes[middle] <= value else (low, middle)
                value = level_indices[low] if codes[low] == value else np.nan
                if np.isnan(value) and notes[rows[index]] == _NO_NOTE:
                    notes[rows[index]] = UNKNOWN_LEVEL
            values[feature, index] = value
    return values


@_inline
def _find_leaves(forests: Bytes, values: Floats, roots: Ints, leaves: Indices) -> None:
    """Write the leaf that each row reaches in each tree to leaves, (len(roots), row_count).

    All rows descend together: a node partitions its rows without a branch, which is faster than a walk for each row.
    """
    features = _get_section(forests, Section.FEATURES.value).view(np.int16)
    thresholds = _get_floats(forests, Section.THRESHOLDS.value)
    successors = _get_section(forests, Section.SUCCESSORS.value).view(np.uint32)
    unknown_goes_left = _get_section(forests, Section.UNKNOWN_GOES_LEFT.value)
    row_count = values.shape[1]
    rows = np.empty(row_count, np.uint32)
    right_rows = np.empty(row_count, np.uint32)
    stack = np.empty((row_count + 1, 3), np.uint64)  # a node and its span of rows, which is never empty
    for tree in range(len(roots)):
        check_cancelled()
        for row in range(row_count):
            rows[row] = row
        stack[0, 0], stack[0, 1], stack[0, 2] = roots[tree], 0, row_count
        depth = 1
        while depth:
            depth -= 1
            node = stack[depth, 0]
            start = stack[depth, 1]
            end = stack[depth, 2]
            while features[node] >= 0:
                feature = np.uint64(features[node])
                threshold = thresholds[node]
                is_unknown_left = unknown_goes_left[node] != 0
                middle = start
                right_count = np.uint64(0)
                for index in range(start, end):
                    row_index = rows[index]
                    value = values[feature, row_index]
                    goes_left = (not value > threshold) if is_unknown_left else value <= threshold
                    rows[middle] = right_rows[right_count] = row_index
                    middle += np.uint64(goes_left)
                    right_count += np.uint64(not goes_left)
                for index in range(right_count):
                    rows[middle + index] = right_rows[index]
                if middle == start:
                    node = np.uint64(successors[node])
                    continue
                if middle < end:
                    stack[depth, 0], stack[depth, 1], stack[depth, 2] = successors[node], middle, end
                    depth += 1
                node += np.uint64(1)
                end = middle
            for index in range(start, end):
                leaves[tree, rows[index]] = successors[node]


@_inline
def _sum_subsets(forests: Bytes, values: Floats) -> tuple[Floats, Floats]:
    """Return the four sums over the subsets, (class_count, row_count, 4), and each row's sum of leaf weights.

    Of two classes, only the second has sums.
    """
    weights = _get_section(forests, Section.LEAF_WEIGHTS.value).view(np.float32)
    roots = _get_section(forests, Section.ROOTS.value).view(np.int64)
    shares = _get_section(forests, Section.LEAF_SHARES.value).view(np.float32)
    triangles = _get_section(forests, Section.JACKKNIFE.value).view(np.float32)
    norms = _get_floats(forests, Section.JACKKNIFE_NORMS.value)
    class_count = len(_get_floats(forests, Section.UNIT_WEIGHTS.value))
    tree_count = len(roots) // len(norms)
    row_count = values.shape[1]
    sums = np.zeros((class_count, row_count, 4))
    leaf_weights = np.zeros(row_count)
    leaves = np.empty((tree_count, row_count), np.uint32)
    for subset in range(len(norms)):
        _find_leaves(forests, values, roots[subset * tree_count : (subset + 1) * tree_count], leaves)
        for tree in range(tree_count):
            for row in range(row_count):
                leaf_weights[row] += weights[leaves[tree, row]]
        triangle = triangles[subset * len(triangles) // len(norms) :]
        for label in range(class_count == 2, class_count):
            class_shares = shares[label * len(shares) // class_count :]
            for start in range(0, row_count, _TILE_ROWS):
                check_cancelled()
                _add_votes(
                    leaves, start, class_shares, triangle, norms[subset], sums[label, start : start + _TILE_ROWS]
                )
    return sums, leaf_weights


@jit(fastmath={"contract"}, no_cpython_wrapper=True)
def _add_votes(leaves: Indices, start: int, shares: Singles, triangle: Singles, norm: float, sums: Floats) -> None:
    """Add one subset's statistics for one class to sums, which describes the rows from start."""
    tree_count = len(leaves)
    row_count = len(sums)
    votes = np.empty((tree_count, row_count), np.float32)
    means = np.zeros(row_count)
    for tree in range(tree_count):
        for row in range(row_count):
            votes[tree, row] = shares[leaves[tree, np.uint64(start + row)]]
            means[row] += votes[tree, row]
    for row in range(row_count):
        means[row] /= tree_count
    squares = np.zeros(row_count)
    jackknife = np.zeros(row_count)
    products = np.empty(row_count, np.float32)
    for tree in range(tree_count):
        k = triangle[tree * (tree - 1) // 2 :]
        for row in range(row_count):
            votes[tree, row] -= means[row]
            products[row] = 0
        for j in range(0, tree - 3, 4):
            k0 = k[j]
            k1 = k[j + 1]
            k2 = k[j + 2]
            k3 = k[j + 3]
            v0 = votes[j]
            v1 = votes[j + 1]
            v2 = votes[j + 2]
            v3 = votes[j + 3]
            for row in range(row_count):
                products[row] = products[row] + k0 * v0[row] + k1 * v1[row] + k2 * v2[row] + k3 * v3[row]
        for j in range(tree - tree % 4, tree):
            for row in range(row_count):
                products[row] += k[j] * votes[j, row]
        for row in range(row_count):
            jackknife[row] += 2 * products[row] * votes[tree, row]
            squares[row] += votes[tree, row] * votes[tree, row]
    for row in range(row_count):
        variance = squares[row] / (tree_count - 1)
        sums[row, _MEAN_VOTE] += means[row]
        sums[row, _JACKKNIFE] += jackknife[row]
        sums[row, _JACKKNIFE_NOISE] += sqrt(2) * norm * variance
        sums[row, _TREE_VARIANCE] += variance


@_inline
def _compute_intervals(forests: Bytes, sums: Floats, leaf_weights: Floats, rows: Ints, predictions: Floats) -> None:
    """Write each class's probability and bounds to these rows of predictions."""
    z_squared = _get_floats(forests, Section.Z_SQUARED.value)[0]
    unit_weights = _get_floats(forests, Section.UNIT_WEIGHTS.value)
    subset_count = len(_get_floats(forests, Section.JACKKNIFE_NORMS.value))
    tree_count = len(_get_floats(forests, Section.ROOTS.value))
    class_count = len(sums)
    for index in range(len(rows)):
        total = 0.0
        for label in range(class_count):
            total += sums[label, index, _MEAN_VOTE]
        for label in range(class_count):
            own = sums[1 if class_count == 2 else label, index]
            probability = own[_MEAN_VOTE] / (subset_count if class_count == 2 else total)
            if class_count == 2 and label == 0:
                probability = 1 - probability
            jackknife = _compute_positive_mean(
                own[_JACKKNIFE] / subset_count / subset_count,
                own[_JACKKNIFE_NOISE] / subset_count / subset_count / sqrt(subset_count),
            )
            tree_variance = own[_TREE_VARIANCE] / subset_count
            variance = min(jackknife, tree_variance / subset_count) + tree_variance / tree_count
            # The typical weight is an average over the feature space; it is too high for a row in large leaves.
            local_weight = _LEAF_WEIGHT_FACTOR * leaf_weights[index] / tree_count / subset_count
            weight = min(unit_weights[label], max(local_weight, _MIN_LOCAL_WEIGHT))
            output = predictions[rows[index], label]
            output[0] = probability
            output[1] = _compute_lower_bound(probability, variance, weight, z_squared)
            output[2] = 1 - _compute_lower_bound(1 - probability, variance, weight, z_squared)


@_helper
def _compute_positive_mean(estimate: float, std_error: float) -> float:
    """Return the mean of Normal(estimate, std_error^2) given that it is positive."""
    if not std_error > 0:
        return max(estimate, 0.0)
    z = estimate / std_error
    if z < -30:
        return -std_error / z
    return estimate + std_error * sqrt(2 / pi) * exp(-z * z / 2) / erfc(-z / sqrt(2))


@_helper
def _compute_lower_bound(probability: float, variance: float, unit_weight: float, z_squared: float) -> float:
    """Return Wilson's lower bound, for the number of independent rows that would give this variance."""
    # The jackknife sees only the classes that neighboring units have. If all had this one, Wilson's bound would be:
    bound = min(probability, 1 / (1 + z_squared * unit_weight))
    if variance < 1e-12:
        return bound
    row_count = max(probability * (1 - probability) / variance, 1.0)
    if probability * row_count < min(1.0, row_count / 2):  # the class rests on less than one row
        return 0.0
    pseudo = z_squared / row_count
    half_width = sqrt(pseudo * (probability * (1 - probability) + pseudo / 4))
    return max(min((probability + pseudo / 2 - half_width) / (1 + pseudo), bound), 0.0)


@_inline
def _write_predictions(chunk: Chunk, predictions: Floats, class_counts: Ints, result: Vector) -> None:
    """Write every field but the note. A row with no classes gets NULLs."""
    blobs = read_strings(get_argument(chunk, 0))
    probabilities = write_lists(get_field(result, _Result.PROBABILITIES.value), class_counts)
    intervals = write_lists(get_field(result, _Result.INTERVALS.value), class_counts)
    probability_values = view_floats(get_field(probabilities, _Entry.VALUE.value))
    lowers = view_floats(get_field(get_field(intervals, _Entry.VALUE.value), _Interval.LOWER.value))
    uppers = view_floats(get_field(get_field(intervals, _Entry.VALUE.value), _Interval.UPPER.value))
    scalars = np.empty((_Result.PREDICTED_PROBABILITY.value + 1, chunk.row_count))
    scalars.fill(np.nan)
    entry = 0
    for row in range(chunk.row_count):
        if class_counts[row] == 0:
            for field in (_Result.PREDICTED.value, _Result.PROBABILITIES.value, _Result.INTERVALS.value):
                write_null(get_field(result, field), row)
            continue
        best = 0  # a tie goes to the earlier class
        for label in range(class_counts[row]):
            name = _get_text(get_bytes(blobs, row), _NOTE_COUNT + label)
            write_bytes(get_field(probabilities, _Entry.KEY.value), entry, name)
            write_bytes(get_field(intervals, _Entry.KEY.value), entry, name)
            probability_values[entry] = predictions[row, label, 0]
            lowers[entry] = predictions[row, label, 1]
            uppers[entry] = predictions[row, label, 2]
            entry += 1
            if predictions[row, label, 0] > predictions[row, best, 0]:
                best = label
        write_bytes(
            get_field(result, _Result.PREDICTED.value), row, _get_text(get_bytes(blobs, row), _NOTE_COUNT + best)
        )
        scalars[_Result.PREDICTED_PROBABILITY.value, row] = predictions[row, best, 0]
        for field in range(_Result.UPPER.value + 1):
            scalars[field, row] = predictions[row, 1 if class_counts[row] == 2 else best, field]
    for field in (
        _Result.ESTIMATE.value,
        _Result.LOWER.value,
        _Result.UPPER.value,
        _Result.PREDICTED_PROBABILITY.value,
    ):
        write_floats(get_field(result, field), scalars[field])

"""Relief (Kira and Rendell 1992), ReliefF (Kononenko 1994) and RReliefF (Robnik-Sikonja and Kononenko 1997)."""

from enum import IntEnum

import numpy as np

from bayesql.udfs.core.arrays import Flags, Floats, Ints, compute_offsets
from bayesql.udfs.core.jit import jit
from bayesql.udfs.core.threads import map_in_parallel

# Two numbers count as equal within the first fraction of their range, and as different past the second.
_MAX_EQUAL_FRACTION, _MIN_DIFFERENT_FRACTION = 0.04, 0.10
_RAMP_START = _MAX_EQUAL_FRACTION / (_MIN_DIFFERENT_FRACTION - _MAX_EQUAL_FRACTION)

_DEFAULT_NEIGHBORS = 10
_TOLERANCE = 1e-9  # distances this close differ by rounding alone
_ROWS_PER_TASK = 250


class _Method(IntEnum):
    RELIEF = 0
    RELIEFF = 1
    RRELIEFF = 2


def compute_relief_scores(
    values: Floats, is_category: Flags, target: Floats, sizes: Ints, method: str, neighbor_count: int, thread_count: int
) -> Floats:
    """Return the scores, of shape (group_count, feature_count).

    Args:
        values: Of shape (feature_count, row_count), with the groups concatenated.
        is_category: For each feature, whether its values are levels.
        target: The label of each row.
        sizes: The number of rows in each group.
        method: relief, relieff or rrelieff.
        neighbor_count: The number of nearest hits and misses, or 0 for the default.
        thread_count: The maximum number of threads.
    """
    offsets = compute_offsets(sizes)
    group = np.repeat(np.arange(len(sizes)), sizes)
    order = np.lexsort((target, group))
    points = _scale_to_ramp(values[:, order], is_category, sizes)
    target = target[order]
    if method == "rrelieff":
        classes, [target] = offsets, _scale_to_ramp(target[None, :], np.array([False]), sizes)
    else:
        classes = np.union1d(offsets, np.flatnonzero(target[1:] != target[:-1]) + 1)
    first_classes = np.searchsorted(classes, offsets)
    # A neighborhood that includes most of a class is not local, and misses interactions.
    default = np.clip(sizes // np.diff(first_classes) // 5, 1, 1 if method == "relief" else _DEFAULT_NEIGHBORS)
    k = np.full_like(sizes, neighbor_count) if neighbor_count else default

    def compare_block(start: int) -> tuple[slice, Floats]:
        end = min(start + _ROWS_PER_TASK, len(target))
        groups = np.arange(group[start], group[end - 1] + 1)
        block_sums = _compare_groups(
            points, target, classes, first_classes, _Method[method.upper()], k, groups, start, end
        )
        return slice(groups[0], groups[-1] + 1), block_sums

    sums = np.zeros((len(sizes), 4, len(points)))
    for groups, block_sums in map_in_parallel(compare_block, range(0, len(target), _ROWS_PER_TASK), thread_count):
        sums[groups] += block_sums
    hit_sum, hit_weight, miss_sum, miss_weight = sums.swapaxes(0, 1)
    return _divide_by_weight(miss_sum, miss_weight) - _divide_by_weight(hit_sum, hit_weight)


def _divide_by_weight(total: Floats, weight: Floats) -> Floats:
    return np.where(weight > _TOLERANCE, total / weight, 0)


def _scale_to_ramp(values: Floats, is_category: Flags, sizes: Ints) -> Floats:
    """Return the values in units of their group's ramp, with levels further apart than its width. NaN stays NaN."""
    starts = compute_offsets(sizes)[:-1]
    points: Floats = values - np.fmin.reduceat(values, starts, axis=1).repeat(sizes, axis=1)
    width = np.fmax.reduceat(points, starts, axis=1) * (_MIN_DIFFERENT_FRACTION - _MAX_EQUAL_FRACTION)
    points /= np.where(width > 0, width, 1).repeat(sizes, axis=1)
    for feature in np.flatnonzero(is_category):
        levels = np.unique(values[feature], return_inverse=True)[1]
        points[feature] = np.where(np.isnan(points[feature]), np.nan, levels * (_RAMP_START + 2))
    return np.ascontiguousarray(points)


@jit(inline="always")
def _compute_diff(a: float, b: float) -> float:
    return min(max(abs(a - b) - _RAMP_START, 0.0), 1.0)


@jit()
def _add_diffs(distance: Floats, column: Floats, value: float) -> None:
    for other in range(len(column)):
        distance[other] += _compute_diff(column[other], value)


@jit()
def _add_diffs_with_missing(distance: Floats, column: Floats, value: float) -> None:
    """Add each row's diff from value. A missing value is as far from it as the known values are on average."""
    if np.isnan(value):
        return
    total, known_count = 0.0, 0
    for other in range(len(column)):
        if not np.isnan(column[other]):
            total = total + _compute_diff(column[other], value)
            known_count = known_count + 1
    average = total / known_count
    for other in range(len(column)):
        distance[other] += average if np.isnan(column[other]) else _compute_diff(column[other], value)


@jit()
def _find_nearest(distance: Floats, k: int, indices: Ints, weights: Floats) -> int:
    """Write the k nearest rows and their weights, which sum to 1, and return their number. Ties divide the weight."""
    smallest = np.full(k, np.inf)
    candidate_count, limit = 0, np.inf
    for other in range(len(distance)):
        if distance[other] < limit:
            indices[candidate_count] = other
            candidate_count += 1
            if distance[other] < smallest[-1]:
                position = k - 1
                while position > 0 and smallest[position - 1] > distance[other]:
                    smallest[position] = smallest[position - 1]
                    position -= 1
                smallest[position] = distance[other]
                limit = smallest[-1] + _TOLERANCE
    k = min(k, candidate_count)
    radius = smallest[k - 1]
    count, nearer_count = 0, 0
    for other in indices[:candidate_count]:
        if distance[other] < radius + _TOLERANCE:
            indices[count] = other
            count = count + 1
            nearer_count = nearer_count + (distance[other] <= radius - _TOLERANCE)
    for index in range(count):
        weights[index] = (
            1.0 if distance[indices[index]] <= radius - _TOLERANCE else (k - nearer_count) / (count - nearer_count)
        ) / k
    return count


@jit()
def _skip_duplicates(distance: Floats, own_class_distance: Floats, k: int) -> None:
    """If a row's hits and misses would all be its duplicates, tie them with the next nearest rows."""
    duplicate_hits = _count_duplicates(own_class_distance)
    if duplicate_hits < k or (
        len(own_class_distance) < len(distance) and _count_duplicates(distance) - duplicate_hits < k
    ):
        return
    next_distance = np.inf
    for other in distance:
        if other >= _TOLERANCE:
            next_distance = min(next_distance, other)
    if next_distance < np.inf:
        np.maximum(distance, max(next_distance, 1.0), distance)


@jit()
def _count_duplicates(distance: Floats) -> int:
    count = 0
    for other in range(len(distance)):
        count += distance[other] < _TOLERANCE
    return count


@jit()
def _add_pair(sums: Floats, points: Floats, features: Ints, row: int, other: int, weight: float, miss: float) -> None:
    """Add a pair of rows to the hits and the misses. A numeric target makes it partly each."""
    for feature in features:
        diff = _compute_diff(points[feature, row], points[feature, other])
        sums[0, feature] += weight * (1 - miss) * diff
        sums[1, feature] += weight * (1 - miss)
        sums[2, feature] += weight * miss * diff
        sums[3, feature] += weight * miss


@jit()
def _add_neighbors(
    sums: Floats,
    points: Floats,
    features: Ints,
    row: int,
    distance: Floats,
    target: Floats,
    classes: Ints,
    method: _Method,
    k: int,
) -> None:
    """Add a row's nearest hits and misses to the sums of these features."""
    n = len(target)
    own_label = np.searchsorted(classes, row, "right") - 1
    indices, weights = np.empty(n, np.int64), np.empty(n)
    low, high = classes[own_label], classes[own_label + 1]
    for index in range(_find_nearest(distance[low:high], k, indices, weights)):
        other = low + indices[index]
        miss = _compute_diff(target[row], target[other]) if method == _Method.RRELIEFF else 0.0
        _add_pair(sums, points, features, row, other, weights[index], miss)
    if method == _Method.RELIEF:  # the misses come from all other classes as one
        distance[low:high] = np.inf
        for index in range(_find_nearest(distance, k, indices, weights)):
            _add_pair(sums, points, features, row, indices[index], weights[index], 1.0)
        return
    for label in range(len(classes) - 1):
        if label != own_label:
            fraction = (classes[label + 1] - classes[label]) / (n - (high - low))
            for index in range(_find_nearest(distance[classes[label] : classes[label + 1]], k, indices, weights)):
                _add_pair(sums, points, features, row, classes[label] + indices[index], weights[index] * fraction, 1.0)


@jit()
def _compare_rows(
    sums: Floats, points: Floats, target: Floats, classes: Ints, method: _Method, k: int, rows: range
) -> None:
    """Add, for these rows of one group and each feature: the hits' weighted diff and weight, then the misses'."""
    has_missing = np.empty(len(points), np.bool_)
    known_distance = np.empty(len(target))
    for index, column in enumerate(points):
        has_missing[index] = np.isnan(column.sum())
    complete_features = np.flatnonzero(~has_missing)
    incomplete_features = np.flatnonzero(has_missing)
    for row in rows:
        distance = np.zeros(len(target))
        for feature in complete_features:
            _add_diffs(distance, points[feature], points[feature, row])
        for feature in incomplete_features:
            _add_diffs_with_missing(distance, points[feature], points[feature, row])
        distance[row] = np.inf
        own_label = np.searchsorted(classes, row, "right") - 1
        _skip_duplicates(distance, distance[classes[own_label] : classes[own_label + 1]], k)
        # A feature with missing values needs its own neighbors, because all of the nearest rows might lack it.
        for index, feature in enumerate(incomplete_features):
            if not np.isnan(points[feature, row]):
                for other in range(len(target)):
                    known_distance[other] = np.inf if np.isnan(points[feature, other]) else distance[other]
                _add_neighbors(
                    sums,
                    points,
                    incomplete_features[index : index + 1],
                    row,
                    known_distance,
                    target,
                    classes,
                    method,
                    k,
                )
        _add_neighbors(sums, points, complete_features, row, distance, target, classes, method, k)


@jit()
def _compare_groups(
    points: Floats,
    target: Floats,
    classes: Ints,
    first_classes: Ints,
    method: _Method,
    k: Ints,
    groups: Ints,
    start: int,
    end: int,
) -> Floats:
    """Return the sums of each of these groups, over its rows from start to end."""
    sums = np.zeros((len(groups), 4, len(points)))
    for index, group in enumerate(groups):
        bounds = classes[first_classes[group] : first_classes[group + 1] + 1]
        low, high = bounds[0], bounds[-1]
        rows = range(max(start, low) - low, min(end, high) - low)
        _compare_rows(sums[index], points[:, low:high].copy(), target[low:high], bounds - low, method, k[group], rows)
    return sums

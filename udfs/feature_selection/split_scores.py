"""Scores of a feature's best split in two, or of its split by level, for many groups that are concatenated.

Gain ratio is Quinlan's (1986), Gini gain Breiman's (1984), and MDL Kononenko's (1995).
"""

import math
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
from scipy.special import gammaln

from bayesql.udfs.core.arrays import Floats, Ints
from bayesql.udfs.core.jit import jit

# NumPy's vectorised sort is several times faster than Numba's, on a segment of at least this length.
_MIN_LONG_SEGMENT = 100
_MIN_SQUARE = 1e-290  # below this, underflow costs digits
MAX_CLASSES = 1000


class Criterion(IntEnum):
    INFO_GAIN = 0
    GAIN_RATIO = 1
    GINI = 2
    MDL = 3


class TooManyClassesError(Exception):
    """A label has more classes than the split scores support."""


@dataclass(frozen=True)
class Classes:
    """The rows, ordered by group and class. A segment is one class of one group."""

    order: Ints
    segments: Ints  # where each segment starts, then the end
    first_segments: Ints  # each group's first segment, then the end

    @classmethod
    def from_labels(cls, target: Floats, offsets: Ints) -> Classes:
        order, segments = _sort_rows_by_class(target, offsets)
        return cls(order, segments, np.searchsorted(segments, offsets))

    @cached_property
    def class_counts(self) -> Ints:
        return np.diff(self.first_segments)

    @cached_property
    def _integers(self) -> Floats:
        return np.arange(np.diff(self.segments[self.first_segments]).max() + self.class_counts.max() + 1.0)

    @cached_property
    def _n_log_n(self) -> Floats:
        return self._integers * np.log2(np.maximum(self._integers, 1))

    @cached_property
    def _log_factorial(self) -> Floats:
        return gammaln(self._integers + 1) / math.log(2)

    def compute_scores(self, feature: Floats, is_category: bool, method: str) -> tuple[Floats, Ints]:
        """Return each group's score and number of distinct values. A method that is not a Criterion gets INFO_GAIN."""
        # Sorting each class and merging them in one pass takes a third of the time of an argsort.
        values = _gather_and_sort_short(feature, self.order, self.segments)
        for segment in np.flatnonzero(np.diff(self.segments) >= _MIN_LONG_SEGMENT):
            values[self.segments[segment] : self.segments[segment + 1]].sort()
        bits = self._log_factorial if method == "mdl" else self._n_log_n
        criterion = Criterion.__members__.get(method.upper(), Criterion.INFO_GAIN)
        return _compute_class_scores(values, self.segments, self.first_segments, is_category, criterion, bits)


def compute_numeric_scores(
    feature: Floats, is_category: bool, target: Floats, offsets: Ints, method: str
) -> tuple[Floats, Ints]:
    """Return each group's score, and its number of distinct values if the feature is a category.

    The score is Pearson's correlation (the correlation ratio for a category), or minus the MSE after the split.
    """
    if method == "correlation" and not is_category:
        return _compute_correlations(feature, target, offsets), np.zeros(len(offsets) - 1, np.int64)
    values = np.where(np.isfinite(feature), feature, np.inf)  # a NaN would make argsort slow
    order = _argsort_short(values, offsets)
    for group in np.flatnonzero(np.diff(offsets) >= _MIN_LONG_SEGMENT):
        start, end = offsets[group : group + 2]
        np.add(values[start:end].argsort(), start, out=order[start:end])
    total, explained, level_counts = _compute_variances(values[order], target[order], offsets, is_category)
    explained = np.minimum(explained, total)
    return explained - total if method == "mse" else np.sqrt(explained / total), level_counts


@jit()
def summarize_feature(feature: Floats, target: Floats, offsets: Ints) -> Ints:
    """Return, over each group's rows that have the feature, their number and whether it and the target vary."""
    summary = np.zeros((3, len(offsets) - 1), np.int64)
    for group in range(len(offsets) - 1):
        start, end = offsets[group], offsets[group + 1]
        while start < end and not np.isfinite(feature[start]):
            start += 1
        n = 0
        feature_varies = False
        target_varies = False
        for row in range(start, end):
            is_present = np.isfinite(feature[row])
            n += is_present
            feature_varies |= is_present & (feature[row] != feature[start])
            target_varies |= is_present & (target[row] != target[start])
        summary[0, group], summary[1, group], summary[2, group] = n, feature_varies, target_varies
    return summary


@jit()
def _sort_rows_by_class(target: Floats, offsets: Ints) -> tuple[Ints, Ints]:
    """Return Classes.order and Classes.segments, by a counting sort within each group."""
    order = np.empty(len(target), np.int64)
    classes = np.empty(len(target), np.int64)
    segments = [0]
    for group in range(len(offsets) - 1):
        class_indices = {0.0: 0}
        class_indices.clear()
        rows = range(offsets[group], offsets[group + 1])
        for row in rows:
            classes[row] = class_indices.setdefault(target[row] + 0.0, len(class_indices))
            if classes[row] == MAX_CLASSES:
                raise TooManyClassesError
        positions = np.zeros(len(class_indices), np.int64)
        for row in rows:
            positions[classes[row]] += 1
        for class_index in range(len(positions)):
            segments.append(segments[-1] + positions[class_index])
            positions[class_index] = segments[-2]
        for row in rows:
            order[positions[classes[row]]] = row
            positions[classes[row]] += 1
    return order, np.array(segments)


@jit()
def _gather_and_sort_short(feature: Floats, order: Ints, segments: Ints) -> Floats:
    """Return feature[order] with each short segment sorted. A missing value becomes infinite, so it sorts last."""
    values = np.empty(len(order))
    for segment in range(len(segments) - 1):
        start, end = segments[segment], segments[segment + 1]
        for row in range(start, end):
            value = feature[order[row]] if np.isfinite(feature[order[row]]) else np.inf
            index = row
            while end - start < _MIN_LONG_SEGMENT and index > start and values[index - 1] > value:
                values[index] = values[index - 1]
                index -= 1
            values[index] = value
    return values


@jit()
def _argsort_short(values: Floats, offsets: Ints) -> Ints:
    order = np.empty(len(values), np.int64)
    for group in range(len(offsets) - 1):
        start, end = offsets[group], offsets[group + 1]
        for row in range(start, end if end - start < _MIN_LONG_SEGMENT else start):
            index = row
            while index > start and values[order[index - 1]] > values[row]:
                order[index] = order[index - 1]
                index -= 1
            order[index] = row
    return order


@jit(inline="always")
def _compute_cost(low: Ints, high: Ints, criterion: Criterion, bits: Floats) -> float:
    """Return the impurity of a branch, times its size. It holds high - low rows of each class."""
    n, purity = 0, 0.0
    for label in range(len(low)):
        count = high[label] - low[label]
        n += count
        purity += float(count) * count if criterion == Criterion.GINI else bits[count]
    if criterion == Criterion.GINI:
        return n - purity / n
    if criterion == Criterion.MDL:  # the class counts, and then which row has which class
        return float(bits[n + len(low) - 1] - bits[len(low) - 1] - purity)
    return float(bits[n] - purity)


@jit()
def _compute_class_scores(
    values: Floats, segments: Ints, first_segments: Ints, is_category: bool, criterion: Criterion, bits: Floats
) -> tuple[Floats, Ints]:
    scores = np.zeros(len(first_segments) - 1)
    level_counts = np.zeros(len(scores), np.int64)
    buffers = np.empty((4, MAX_CLASSES), np.int64)
    for group in range(len(scores)):
        class_count = n = 0
        level = np.inf
        for segment in range(first_segments[group], first_segments[group + 1]):
            start, end = segments[segment], segments[segment + 1]
            while end > start and values[end - 1] == np.inf:
                end -= 1
            if end > start:  # a class that lacks the feature must not count in MDL's code
                buffers[0, class_count] = buffers[2, class_count] = start
                buffers[1, class_count] = end
                class_count += 1
                n += end - start
                level = min(level, values[start])
        starts = buffers[0, :class_count]
        ends = buffers[1, :class_count]
        heads = buffers[2, :class_count]
        level_starts = buffers[3, :class_count]
        root_cost = _compute_cost(starts, ends, criterion, bits)
        left_count = level_count = 0
        cost_by_level = level_bits = 0.0
        best = -np.inf
        while level < np.inf:
            next_level, size = np.inf, 0
            for label in range(len(starts)):
                head = level_starts[label] = heads[label]
                while head < ends[label] and values[head] == level:
                    head += 1
                if head < ends[label]:
                    next_level = min(next_level, values[head])
                size += head - heads[label]
                heads[label] = head
            level = next_level
            left_count += size
            level_count += 1
            if is_category:
                cost_by_level += _compute_cost(level_starts, heads, criterion, bits)
                level_bits += bits[size]
            elif left_count < n:
                gain = (
                    root_cost
                    - _compute_cost(starts, heads, criterion, bits)
                    - _compute_cost(heads, ends, criterion, bits)
                )
                best = max(
                    best,
                    gain
                    / (bits[n] - bits[left_count] - bits[n - left_count] if criterion == Criterion.GAIN_RATIO else n),
                )
        if is_category:
            best = (root_cost - cost_by_level) / (bits[n] - level_bits if criterion == Criterion.GAIN_RATIO else n)
        if level_count > 1:
            best = min(best, 1.0) if criterion == Criterion.GAIN_RATIO else best
            scores[group] = best if criterion == Criterion.MDL else max(best, 0.0)
        level_counts[group] = level_count
    return scores, level_counts


@jit()
def _compute_variances(values: Floats, target: Floats, offsets: Ints, is_category: bool) -> tuple[Floats, Floats, Ints]:
    """Return, for each sorted group, the target's variance, the part that the split explains, and the level count."""
    level_counts = np.zeros(len(offsets) - 1, np.int64)
    total = np.zeros(len(offsets) - 1)
    explained = np.zeros(len(offsets) - 1)
    for group in range(len(total)):
        start, end = offsets[group], offsets[group + 1]
        while end > start and values[end - 1] == np.inf:
            end -= 1
        n, mean_offset = end - start, 0.0
        for row in range(start, end):
            mean_offset += target[row] - target[start]
        mean_offset /= n
        size = 0
        branch_sum = squares = between_squares = 0.0
        for row in range(start, end):
            deviation = target[row] - target[start] - mean_offset
            branch_sum += deviation
            size += 1
            squares += deviation**2
            if row + 1 == end or values[row + 1] != values[row]:
                level_counts[group] += 1
                if is_category:
                    between_squares += branch_sum**2 / size
                    branch_sum, size = 0.0, 0
                elif size < n:
                    between_squares = max(between_squares, branch_sum**2 * n / (float(size) * (n - size)))
        total[group], explained[group] = squares / n, between_squares / n
    return total, explained, level_counts


@jit()
def _compute_correlations(feature: Floats, target: Floats, offsets: Ints) -> Floats:
    correlations = np.full(len(offsets) - 1, np.nan)
    for group in range(len(correlations)):
        start, end = offsets[group], offsets[group + 1]
        while start < end and not np.isfinite(feature[start]):
            start += 1
        n = 0
        mean_x = mean_y = xx = xy = yy = 0.0
        for row in range(start, end):
            if np.isfinite(feature[row]):
                n += 1
                mean_x += feature[row] - feature[start]
                mean_y += target[row] - target[start]
        mean_x, mean_y = mean_x / n, mean_y / n
        for row in range(start, end):
            if np.isfinite(feature[row]):
                x = feature[row] - feature[start] - mean_x
                y = target[row] - target[start] - mean_y
                xx += x * x
                xy += x * y
                yy += y * y
        if min(xx, yy) > _MIN_SQUARE and np.isfinite(xx + yy):
            correlations[group] = max(-1.0, min(1.0, xy / np.sqrt(xx) / np.sqrt(yy)))
    return correlations

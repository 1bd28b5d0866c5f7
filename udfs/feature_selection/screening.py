"""Finds constant, identifier-like and redundant columns.

Groups within a factor of two in size are screened together: each column is a matrix, with a row for each group,
padded with NaN.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from bayesql.udfs.core.arrays import Flags, Floats, Ints, batch_groups
from bayesql.udfs.core.arrow import Notes
from bayesql.udfs.core.threads import map_in_parallel
from bayesql.udfs.feature_selection.columns import MAX_BATCH_VALUES, Kind, nest_by_group, read_columns, read_kinds

_MIN_IDENTIFIER_FRACTION = 0.95
# Integers that would repeat this often by chance, and never do, are probably row numbers.
_MIN_EXPECTED_REPEATS = 3
# Few common rows correlate strongly by chance. This applies only where values are missing.
_MIN_COMMON_ROWS = 10
# A column replaces another only if it is known in this fraction of the other's rows.
_MIN_COMMON_FRACTION = 0.8
_TOLERANCE = 1e-10


def screen_features(
    columns: pa.Array, kind_names: pa.Array, names: pa.Array, max_correlations: Floats, thread_counts: Ints
) -> pa.Array:
    """Return keep and note for each feature of each group."""
    kinds = read_kinds(kind_names)
    features, offsets = read_columns(columns)
    sizes = np.diff(offsets)
    feature_names = names[0].as_py()
    thread_count = int(thread_counts[0])
    keep = np.empty((len(sizes), len(features)), bool)
    notes = np.empty(keep.shape, object)

    def screen_batch(groups: Ints) -> None:
        values = _pad_groups(features, offsets[groups], sizes[groups])
        for index, kind in enumerate(kinds):
            keep[groups, index], notes[groups, index] = _check_column(values[index], sizes[groups], kind)
        numbers = np.flatnonzero(keep[groups].any(axis=0) & (kinds != Kind.CATEGORY))
        if len(numbers) < 2:
            return
        correlations = _compute_correlations([values[index] for index in numbers], sizes[groups], thread_count)
        for index, dropping, closest, correlation in _find_redundant(
            correlations, keep[groups][:, numbers], max_correlations[0]
        ):
            keep[groups[dropping], numbers[index]] = False
            notes[groups[dropping], numbers[index]] = [
                f"correlation {r:.4g} with {feature_names[other]}"
                for r, other in zip(correlation.tolist(), numbers[closest].tolist(), strict=True)
            ]

    batches = batch_groups(np.frexp(sizes)[1], len(features) * np.maximum(sizes, len(features)), MAX_BATCH_VALUES)
    # A large group makes better use of the threads itself.
    map_in_parallel(screen_batch, batches, thread_count if sizes.max() < MAX_BATCH_VALUES else 1)
    return nest_by_group({"keep": keep.ravel(), "note": notes}, len(sizes))


def _pad_groups(features: list[Floats], starts: Ints, sizes: Ints) -> list[Floats]:
    if len(starts) == 1:  # it may be too large to copy
        return [feature[None, starts[0] : starts[0] + sizes[0]] for feature in features]
    steps = np.arange(sizes.max())
    rows = starts[:, None] + steps
    is_real = steps < sizes[:, None]
    return [np.where(is_real, feature.take(rows, mode="clip"), np.nan) for feature in features]


def _compute_range(column: Floats) -> Floats:
    """Return each group's maximum minus its minimum."""
    return np.asarray(np.fmax.reduce(column, axis=1) - np.fmin.reduce(column, axis=1))


def _check_column(column: Floats, sizes: Ints, kind: int) -> tuple[Flags, Notes]:
    """Return, for each group, whether to keep the column, and a note."""
    n = np.isfinite(column).sum(axis=1)
    value_range = _compute_range(column)
    # Fewer possible values than rows means repeats, and saves the sort.
    may_be_unique = (kind != Kind.MEASUREMENT) & (n >= 3) & (value_range > 0) & (value_range + 1 >= n)
    distinct_counts = np.zeros_like(n)
    distinct_counts[may_be_unique] = 1 + (np.diff(np.sort(column[may_be_unique])) > 0).sum(axis=1)
    is_unique = may_be_unique & (distinct_counts == n)
    is_identifier = may_be_unique & (kind == Kind.CATEGORY) & (distinct_counts >= _MIN_IDENTIFIER_FRACTION * n)
    is_dense = (value_range + 1 == n) | (n * (n - 1) / 2 / (value_range + 1) >= _MIN_EXPECTED_REPEATS)

    notes = np.full(len(n), None, object)
    notes[is_unique] = "never repeats: check that it is not an identifier"
    notes[is_unique & is_dense] = "identifier-like: integers that never repeat"
    notes[is_identifier] = [
        f"identifier-like: {values:,} distinct values in {rows:,} rows"
        for values, rows in zip(distinct_counts[is_identifier].tolist(), n[is_identifier].tolist(), strict=True)
    ]
    notes[value_range == 0] = "constant apart from NULLs"
    notes[(value_range == 0) & (n == sizes)] = "constant"
    notes[n == 0] = "always NULL"
    return (value_range > 0) & ~is_identifier & ~(is_unique & is_dense), notes


def _compute_correlations(columns: list[Floats], sizes: Ints, thread_count: int) -> Floats:
    """Return Pearson's r over the rows that have both columns; 0 at [group, i, j] if j cannot replace i."""
    (groups, rows), width = columns[0].shape, len(columns)
    # Centering avoids cancellation, and scaling keeps the squares in range.
    centers = np.stack([column.sum(axis=1) / rows for column in columns], axis=1)[..., None]
    scales = np.stack([_compute_range(column) for column in columns], axis=1)[..., None]
    incomplete = np.flatnonzero(np.isnan(centers).any(axis=(0, 2)))
    for index in incomplete:
        centers[:, index, 0] = np.nansum(columns[index], axis=1) / np.isfinite(columns[index]).sum(axis=1)
    scales[~(scales > 0)] = 1
    block = max(MAX_BATCH_VALUES // width, 4 * width)

    def sum_blocks(starts: range) -> Floats:
        sums = np.zeros((4, groups, width, width))
        for start in starts:
            x = np.stack([column[:, start : start + block] for column in columns], axis=1)
            x -= centers
            x *= 1 / scales
            if len(incomplete):
                is_present = np.isfinite(x)
                x[~is_present] = 0
                mask = is_present.astype(float)
                sums += [left @ right.swapaxes(1, 2) for left, right in [(mask, mask), (x, mask), (x**2, mask), (x, x)]]
            else:
                products = x @ x.swapaxes(1, 2)
                sums[0] += x.shape[2]
                sums[1] += x.sum(axis=2, keepdims=True)
                sums[2] += _get_diagonal(products)
                sums[3] += products
        return sums

    starts = range(0, rows, block)
    tasks = [starts[task::thread_count] for task in range(min(thread_count, len(starts)))]
    n, total, squares, products = np.sum(map_in_parallel(sum_blocks, tasks, thread_count), axis=0)
    scatter = squares - total**2 / n
    norms = np.sqrt(np.where(scatter > _TOLERANCE * squares, scatter, np.nan))
    correlations = (products - total * total.swapaxes(1, 2) / n) / norms / norms.swapaxes(1, 2)
    is_covered = (n >= np.minimum(_MIN_COMMON_ROWS, sizes)[:, None, None]) & (
        n >= _MIN_COMMON_FRACTION * _get_diagonal(n)
    )
    return np.where(np.isfinite(correlations) & is_covered, correlations.clip(-1, 1), 0)


def _get_diagonal(matrices: Floats) -> Floats:
    return matrices.diagonal(axis1=1, axis2=2)[..., None]


def _find_redundant(
    correlations: Floats, is_kept: Flags, max_correlation: float
) -> Iterator[tuple[int, Ints, Ints, Floats]]:
    """Yield each column, the groups that drop it, their most correlated earlier kept column, and that correlation."""
    for column in range(1, is_kept.shape[1]):
        strength = np.abs(correlations[:, column, :column]) * is_kept[:, :column]
        strongest = strength.max(axis=1, keepdims=True)
        groups = np.flatnonzero(is_kept[:, column] & (strongest[:, 0] > max_correlation + _TOLERANCE))
        is_kept[groups, column] = False
        closest = (strength[groups] >= strongest[groups] - _TOLERANCE).argmax(axis=1)
        yield column, groups, closest, correlations[groups, column, closest]

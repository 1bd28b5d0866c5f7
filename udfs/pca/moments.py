"""The native aggregate that reduces rows to their mean and scatter matrix. It takes a STRUCT of DOUBLE features.

The state starts with n (complete rows), n_missing and the width. What follows depends on n:
- while n <= width, the rows themselves, end to end, since a table may be far wider than it is long;
- after that, the mean, then the lower triangle of sum((x - mean)(x - mean)'), row by row.

Deviations are taken from the running mean (Chan, Golub and LeVeque 1983), so a large offset costs no precision and a
constant column has a scatter of exactly zero.
"""

import numpy as np

from bayesql.udfs.core.arrays import Floats, Ints
from bayesql.udfs.core.jit import jit
from bayesql.udfs.core.states import State, States, get_values, group_rows, resize_state
from bayesql.udfs.core.vectors import Chunk, check_cancelled, count_fields, get_argument, get_field, read_floats

COUNT = 0
MISSING_COUNT = 1
WIDTH = 2
HEADER_LENGTH = 3

_TILE_ROWS = 256
_TILE_STRIDE = _TILE_ROWS + 8  # a power of two would map every column to the same cache sets
_MIN_TILE_ROWS = 12  # fewer rows are faster one at a time


@jit()
def update(states: States, chunk: Chunk) -> None:
    features = get_argument(chunk, 0)
    width = count_fields(features)
    columns = np.empty((width, chunk.row_count))
    is_complete = np.ones(chunk.row_count, np.bool_)
    for feature in range(width):
        values = read_floats(get_field(features, feature))
        for row in range(chunk.row_count):
            columns[feature, row] = values[row]
            is_complete[row] &= abs(values[row]) < np.inf

    tile = np.zeros((width + 4, _TILE_STRIDE))
    rows, offsets = group_rows(states)
    for group in range(len(offsets) - 1):
        state = states[rows[offsets[group]]]
        end = start = offsets[group]
        for index in range(start, offsets[group + 1]):
            rows[end] = rows[index]
            end += is_complete[rows[index]]
        if not len(get_values(state)):
            resize_state(state, HEADER_LENGTH)[WIDTH] = width
        get_values(state)[MISSING_COUNT] += offsets[group + 1] - end
        _add_rows(state, columns, rows[start:end], tile)


@jit()
def merge(target: State, source: Floats) -> None:
    width = int(source[WIDTH])
    get_values(target)[MISSING_COUNT] += source[MISSING_COUNT]
    tile = np.zeros((width + 4, _TILE_STRIDE if get_values(target)[COUNT] <= width or source[COUNT] <= width else 0))
    if source[COUNT] <= width:
        _add_rows(target, _transpose_rows(source), np.arange(int(source[COUNT])), tile)
        return
    values = _convert_to_moments(target, tile)
    total_count = values[COUNT] + source[COUNT]
    difference = np.empty(width)
    for feature in range(width):
        difference[feature] = source[HEADER_LENGTH + feature] - values[HEADER_LENGTH + feature]
        values[HEADER_LENGTH + feature] += difference[feature] * (source[COUNT] / total_count)
    for index in range(HEADER_LENGTH + width, len(values)):
        values[index] += source[index]
    _add_outer_product(values[HEADER_LENGTH + width :], difference, values[COUNT] * source[COUNT] / total_count)
    values[COUNT] = total_count


@jit()
def _add_rows(state: State, columns: Floats, rows: Ints, tile: Floats) -> None:
    """Add columns[:, rows] to the state. `rows` ascends, and `tile` is working memory."""
    width = len(columns)
    values = get_values(state)
    count = int(values[COUNT])
    if count + len(rows) > width:
        _accumulate(_convert_to_moments(state, tile), columns, rows, tile)
        return
    if len(values) < HEADER_LENGTH + width * (count + len(rows)):
        values = resize_state(state, HEADER_LENGTH + width * min(2 * (count + len(rows)), width))
    for index in range(len(rows)):
        for feature in range(width):
            values[HEADER_LENGTH + width * (count + index) + feature] = columns[feature, rows[index]]
    values[COUNT] += len(rows)


@jit()
def _transpose_rows(values: Floats) -> Floats:
    """Return the rows that a state holds, in shape (width, n)."""
    columns = np.empty((int(values[WIDTH]), int(values[COUNT])))
    for feature in range(len(columns)):
        for row in range(columns.shape[1]):
            columns[feature, row] = values[HEADER_LENGTH + len(columns) * row + feature]
    return columns


@jit()
def _convert_to_moments(state: State, tile: Floats) -> Floats:
    """Return the state's values, after replacing any rows that it holds by their moments."""
    values = get_values(state)
    width = int(values[WIDTH])
    if values[COUNT] <= width:
        columns = _transpose_rows(values)
        values = resize_state(state, HEADER_LENGTH + width + width * (width + 1) // 2)
        values[HEADER_LENGTH:].fill(0)
        values[COUNT] = 0
        _accumulate(values, columns, np.arange(columns.shape[1]), tile)
    return values


@jit()
def _accumulate(values: Floats, columns: Floats, rows: Ints, tile: Floats) -> None:
    """Add columns[:, rows] to a state of moments."""
    width = len(columns)
    mean = values[HEADER_LENGTH : HEADER_LENGTH + width]
    scatter = values[HEADER_LENGTH + width :]
    sums = tile[width + 3, :width] if width <= _TILE_STRIDE else np.empty(width)
    start = 0
    while start < len(rows):
        size = 1 if values[COUNT] == 0 or len(rows) - start < _MIN_TILE_ROWS else min(_TILE_ROWS, len(rows) - start)
        values[COUNT] += size
        if size == 1:
            for feature in range(width):
                sums[feature] = columns[feature, rows[start]] - mean[feature]
            if values[COUNT] > 1:
                _add_outer_product(scatter, sums, 1 - 1 / values[COUNT])
        else:
            check_cancelled()
            for feature in range(width):
                sums[feature] = _center(columns[feature], rows[start : start + size], mean[feature], tile[feature])
            _add_cross_products(scatter, tile, width, size)
            _add_outer_product(scatter, sums, -1 / values[COUNT])
        for feature in range(width):
            mean[feature] += sums[feature] / values[COUNT]
        start += size


@jit()
def _center(column: Floats, rows: Ints, mean: float, deviations: Floats) -> float:
    """Fill `deviations` with column[rows] - mean, and return their sum."""
    if rows[-1] - rows[0] == len(rows) - 1:
        run = column[rows[0] :]
        for index in range(len(rows)):
            deviations[index] = run[index] - mean
    else:
        for index in range(len(rows)):
            deviations[index] = column[np.uint64(rows[index])] - mean
    return _sum_values(deviations, len(rows))


@jit(fastmath={"reassoc"})
def _sum_values(values: Floats, count: int) -> float:
    total = 0.0
    for index in range(count):
        total += values[index]
    return total


@jit()
def _add_outer_product(scatter: Floats, vector: Floats, weight: float) -> None:
    """Add weight * vector vector' to the lower triangle."""
    for i in range(len(vector)):
        cells = scatter[i * (i + 1) // 2 :]
        for j in range(i + 1):
            cells[j] += weight * vector[i] * vector[j]


@jit(fastmath={"reassoc", "contract"})
def _add_cross_products(scatter: Floats, tile: Floats, width: int, size: int) -> None:
    """Add tile tile' to the lower triangle, in blocks of 2 by 4 that reuse each load. The tile has padding rows."""
    for i in range(0, width, 2):
        for j in range(0, i + 2, 4):
            s00 = s01 = s02 = s03 = s10 = s11 = s12 = s13 = 0.0
            for row in range(size):
                s00 += tile[i, row] * tile[j, row]
                s01 += tile[i, row] * tile[j + 1, row]
                s02 += tile[i, row] * tile[j + 2, row]
                s03 += tile[i, row] * tile[j + 3, row]
                s10 += tile[i + 1, row] * tile[j, row]
                s11 += tile[i + 1, row] * tile[j + 1, row]
                s12 += tile[i + 1, row] * tile[j + 2, row]
                s13 += tile[i + 1, row] * tile[j + 3, row]
            block = (s00, s01, s02, s03, s10, s11, s12, s13)
            for cell in range(8):
                first = i + cell // 4
                second = j + cell % 4
                if second <= first < width:
                    scatter[first * (first + 1) // 2 + second] += block[cell]

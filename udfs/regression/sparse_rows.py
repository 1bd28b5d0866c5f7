"""Working rows of a batch of regressions, and their compiled linear algebra."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types

from bayesql.udfs.core.arrays import Flags, Floats, Ints
from bayesql.udfs.core.jit import Definition, declare_intrinsic, jit
from bayesql.udfs.regression.householder import fold_block

_SUSPECT_PIVOT = 1e-3  # relative to the column's norm; only a smaller pivot is tested for collinearity
_BLOCK_ROWS = 256


class SparseRows(NamedTuple):
    """Row i has values[i, j] in design column columns[cells[i], j], unless that is -1. All arrays are contiguous."""

    values: Floats  # (row_count, monomial_count)
    residuals: Floats  # (row_count,)
    cells: Ints  # (row_count,)
    columns: Ints  # (cell_count, monomial_count)
    offsets: Ints  # group g has rows offsets[g]:offsets[g + 1]


def create_dense_rows(values: Floats, residuals: Floats, offsets: Ints) -> SparseRows:
    """Return rows whose `values` are the design's columns themselves."""
    return SparseRows(values, residuals, np.zeros(len(values), np.int64), np.arange(values.shape[1])[None], offsets)


def multiply_rows(rows: SparseRows, matrices: Floats) -> Floats:
    """Return each row times its group's matrix. `matrices` has shape (group_count, term_count, any)."""
    row_count = len(rows.values)
    return sum_row_products(rows, matrices, np.ones(row_count), np.arange(row_count), row_count)


def sum_row_products(rows: SparseRows, matrices: Floats, factors: Floats, targets: Ints, target_count: int) -> Floats:
    """Return, for each target, the sum over its rows of factor * row * the group's matrix."""
    sums = np.zeros((target_count, matrices.shape[2]))
    _add_row_products(rows, np.require(matrices, requirements=["C", "W"]), factors, targets, sums)
    return sums


@jit(fastmath={"contract"})
def _add_row_products(rows: SparseRows, matrices: Floats, factors: Floats, targets: Ints, sums: Floats) -> None:
    values, _, cells, columns, offsets = rows
    for group in range(len(matrices)):
        for row in range(offsets[group], offsets[group + 1]):
            target = np.uint64(targets[row])
            for monomial in range(values.shape[1]):
                column = columns[cells[row], monomial]
                if column >= 0:
                    value = factors[row] * values[row, monomial]
                    for index in range(sums.shape[1]):
                        sums[target, index] += value * matrices[group, column, index]


class Factorization(NamedTuple):
    """The triangular factor of each group's rows, and its collinear columns."""

    triangles: Floats  # (group_count, term_count + 1, term_count + 1): R of [X, residual], 0 in excluded rows
    is_excluded: Flags  # (group_count, term_count)
    dependences: Floats  # row j of a column found collinear: weights d, with d[j] = 1 and X d = 0


def factor_rows(rows: SparseRows, is_excluded: Flags, tolerance: float) -> Factorization:
    """Return the QR factor of each group's rows, without the columns that earlier ones explain.

    It is the Cholesky factor of the cross products, which are formed and factored in double-double precision. That is
    as accurate as QR in double precision, and costs only the square of a row's nonzero values.

    Args:
        rows: The rows of every group.
        is_excluded: Of shape (group_count, term_count): columns to leave out from the start.
        tolerance: Column j is collinear if |X d| <= tolerance * sum(|d[k]| * |X[:, k]|), which rounding can explain.
    """
    group_count, term_count = is_excluded.shape
    result = Factorization(
        np.zeros((group_count, term_count + 1, term_count + 1)),
        is_excluded.copy(),
        np.zeros((group_count, term_count, term_count)),
    )
    _factor_groups(rows, tolerance, np.empty((2, term_count + 1, term_count + 1)), *result)
    return result


@declare_intrinsic
def _multiply_add(_: Any, first: Any, second: Any, addend: Any) -> Definition[float]:
    """first * second + addend, rounded once."""
    signature = types.float64(types.float64, types.float64, types.float64)
    return signature, lambda context, builder, _, arguments: builder.fma(*arguments)


@jit(forceinline=True)
def _add_product(
    high: float, low: float, first_high: float, first_low: float, second_high: float, second_low: float
) -> tuple[float, float]:
    """Return (high, low) + first * second. A double-double number is the exact sum of its two parts."""
    product = first_high * second_high
    error = _multiply_add(first_high, second_high, -product)
    error += first_high * second_low + first_low * second_high
    total = high + product
    rounded_product = total - high
    error += (high - (total - rounded_product)) + (product - rounded_product) + low
    result = total + error
    return result, error - (result - total)


@jit()
def _factor_groups(
    rows: SparseRows, tolerance: float, products: Floats, triangles: Floats, is_excluded: Flags, dependences: Floats
) -> None:
    high = products[0]
    low = products[1]
    size = len(high)
    norms = np.empty(size)
    for group in range(len(triangles)):
        products.fill(0)
        _add_cross_products(rows, group, high, low)
        for column in range(size):
            norms[column] = math.sqrt(high[column, column])
        triangle = triangles[group]
        for column in range(size - 1):
            if is_excluded[group, column]:
                continue
            pivot = math.sqrt(high[column, column]) if high[column, column] > 0 else 0.0
            if pivot <= _SUSPECT_PIVOT * norms[column]:
                magnitude = _regress_column(triangle, column, norms, dependences[group, column])
                is_excluded[group, column] = pivot <= tolerance * magnitude
                if is_excluded[group, column]:
                    continue
            for later in range(column, size):
                triangle[column, later] = high[column, later] / pivot
            _eliminate_column(high, low, column)
        triangle[-1, -1] = math.sqrt(high[-1, -1]) if high[-1, -1] > 0 else 0.0


@jit()
def _add_cross_products(rows: SparseRows, group: int, high: Floats, low: Floats) -> None:
    """Add the group's cross products to the upper triangles of `high` and `low`. The residual is the last column."""
    values, residuals, cells, columns, offsets = rows
    nonzero_values = np.empty(values.shape[1] + 1)
    nonzero_columns = np.empty(values.shape[1] + 1, np.int64)
    for row in range(offsets[group], offsets[group + 1]):
        count = 0
        for monomial in range(values.shape[1]):
            nonzero_values[count] = values[row, monomial]
            nonzero_columns[count] = columns[cells[row], monomial]
            count += nonzero_columns[count] >= 0 and nonzero_values[count] != 0
        nonzero_values[count] = residuals[row]
        nonzero_columns[count] = len(high) - 1
        for first in range(count + 1):
            for second in range(first, count + 1):
                top = min(nonzero_columns[first], nonzero_columns[second])
                side = max(nonzero_columns[first], nonzero_columns[second])
                high[top, side], low[top, side] = _add_product(
                    high[top, side], low[top, side], nonzero_values[first], 0.0, nonzero_values[second], 0.0
                )


@jit()
def _regress_column(triangle: Floats, column: int, norms: Floats, weights: Floats) -> float:
    """Set `weights` to `column` less its regression on the earlier columns, and return sum(|weights| * norms)."""
    weights[column] = 1
    magnitude = norms[column]
    for earlier in range(column - 1, -1, -1):
        if triangle[earlier, earlier] > 0:
            total = 0.0
            for other in range(earlier + 1, column + 1):
                total += triangle[earlier, other] * weights[other]
            weights[earlier] = -total / triangle[earlier, earlier]
            magnitude += abs(weights[earlier]) * norms[earlier]
    return float(magnitude)


@jit()
def _eliminate_column(high: Floats, low: Floats, column: int) -> None:
    """Replace the cross products of the later columns by their Schur complement."""
    pivot_high = high[column, column]
    pivot_low = low[column, column]
    for later in range(column + 1, len(high)):
        if high[column, later] == 0:
            continue
        ratio_high = high[column, later] / pivot_high
        remainder, _ = _add_product(high[column, later], low[column, later], -ratio_high, 0.0, pivot_high, pivot_low)
        ratio_low = remainder / pivot_high
        source_high = high[column][later:]
        source_low = low[column][later:]
        target_high = high[later][later:]
        target_low = low[later][later:]
        for index in range(len(target_high)):
            target_high[index], target_low[index] = _add_product(
                target_high[index], target_low[index], -ratio_high, -ratio_low, source_high[index], source_low[index]
            )


def triangularize_groups(rows: SparseRows) -> SparseRows:
    """Return a few rows for each group that have the same cross products as its dense `rows`."""
    width = rows.values.shape[1] + 1
    factors = np.zeros((len(rows.offsets) - 1, width * width))
    _triangularize_groups(rows, factors)
    factors = factors.reshape(-1, width)
    return create_dense_rows(factors[:, :-1].copy(), factors[:, -1].copy(), width * np.arange(len(rows.offsets)))


@jit()
def _triangularize_groups(rows: SparseRows, factors: Floats) -> None:
    values, residuals, _, _, offsets = rows
    for group in range(len(factors)):
        for start in range(offsets[group], offsets[group + 1], _BLOCK_ROWS):
            block = np.empty((values.shape[1] + 1, min(_BLOCK_ROWS, offsets[group + 1] - start)))
            for row in range(block.shape[1]):
                for column in range(values.shape[1]):
                    block[column, row] = values[start + row, column]
                block[-1, row] = residuals[start + row]
            fold_block(factors[group], block)

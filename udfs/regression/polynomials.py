"""The constants of R's orthogonal polynomials, poly(x, degree), from the moments of x in a group."""

import numpy as np

from bayesql.udfs.core.arrays import Floats, Ragged

_MIN_NORM_RATIO = 1e-12


def compute_constants(summaries: Ragged) -> Ragged:
    """Return, for each group, the scale and then the k roots of the polynomial of each degree k, from 1 up.

    The polynomials are orthonormal over the group's rows. The three-term recurrence comes from the moments by
    Chebyshev's algorithm, and the roots are the eigenvalues of its Jacobi matrix.

    Args:
        summaries: For each group, the row count, the mean of x, and its central moments of order 1 to 2 * degree.
    """
    table = summaries.values.reshape(len(summaries), -1)
    row_counts, means = table[:, 0], table[:, 1]
    degree = table.shape[1] // 2 - 1
    scales = np.where(table[:, 3] > 0, np.sqrt(table[:, 3]), 1)
    moments = np.column_stack([np.ones(len(table)), table[:, 2:] / scales[:, None] ** np.arange(1, 2 * degree + 1)])

    jacobi = np.zeros((len(table), degree + 1, degree + 1))
    previous = np.zeros_like(moments)  # like moments: the mean of x^j times the monic polynomial of one degree
    previous_ratio = previous_norm_ratio = np.zeros(len(table))
    is_defined = np.isfinite(moments).all(axis=1)
    constants: list[Floats] = []
    for index in range(degree):
        ratio = moments[:, index + 1] / moments[:, index]
        jacobi[:, index, index] = ratio - previous_ratio
        following = np.roll(moments, -1, axis=1) - jacobi[:, index, index, None] * moments
        following -= previous_norm_ratio[:, None] * previous
        norm_ratio = following[:, index + 1] / moments[:, index]
        jacobi[:, index + 1, index] = np.sqrt(norm_ratio)
        # With too few distinct values, a plain power replaces the polynomial, and the fit finds it collinear.
        is_defined &= norm_ratio > _MIN_NORM_RATIO
        roots = np.linalg.eigvalsh(np.where(is_defined[:, None, None], jacobi[:, : index + 1, : index + 1], 0))
        norms = np.where(is_defined, np.sqrt(row_counts * following[:, index + 1]), 1)
        constants += [1 / (norms * scales ** (index + 1)), means[:, None] + scales[:, None] * roots]
        previous, moments = moments, following
        previous_ratio, previous_norm_ratio = ratio, norm_ratio
    matrix = np.column_stack(constants)
    return Ragged.from_lengths(matrix.ravel(), np.full(len(matrix), matrix.shape[1]))

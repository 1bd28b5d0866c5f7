"""The units of a batch of regressions, rows or clusters, and what each contributes to a term's estimate.

With B the inverse information, x a working row, r its residual and s its weight's root, a term's a = (B x)[term].
Summed over a unit's rows, a * r is its influence, a^2 its information, and a * s its loading: how far the estimate
follows a shift in the unit's responses.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesql.udfs.core.arrays import Floats, Ints, Ragged
from bayesql.udfs.core.jit import jit
from bayesql.udfs.regression.sparse_rows import SparseRows, create_dense_rows, multiply_rows, sum_row_products
from bayesql.udfs.regression.working_rows import MAX_LEVERAGE

_MAX_VARIANCE_INFLATION = 1e10  # B x loses as many digits
_MAX_CLUSTER_LEVERAGE = 0.9


class Basis(NamedTuple):
    """Working rows in coordinates in which their products with B are accurate."""

    rows: SparseRows
    root_weights: Floats  # s
    responses: Floats  # x . coefficients + r
    metrics: Floats  # (group_count, term_count, term_count): B in these coordinates
    directions: Floats  # (group_count, statistic_count, term_count): a = directions[group, statistic] . row


def choose_basis(rows: SparseRows, coefficients: Floats, inverse_factors: Floats, centres: Floats) -> Basis:
    """Keep the rows sparse or, if a design is ill-conditioned, make its columns orthonormal.

    The statistics are the terms, and then the fitted value at `centres`, of shape (group_count, term_count).
    """
    root_weights = rows.values[:, 0].copy()
    responses = rows.residuals + multiply_rows(rows, coefficients[..., None])[:, 0]
    diagonals = np.diagonal(inverse_factors, axis1=1, axis2=2)
    if (np.vecdot(inverse_factors, inverse_factors) > _MAX_VARIANCE_INFLATION * diagonals**2).any():
        return create_orthonormal_basis(rows, root_weights, responses, inverse_factors, centres)
    directions = _normalize_directions(inverse_factors, centres) @ inverse_factors.mT
    return Basis(rows, root_weights, responses, inverse_factors @ inverse_factors.mT, directions)


def create_orthonormal_basis(
    rows: SparseRows, root_weights: Floats, responses: Floats, inverse_factors: Floats, centres: Floats
) -> Basis:
    """Return dense rows whose cross products are the identity."""
    orthonormal = create_dense_rows(multiply_rows(rows, inverse_factors), rows.residuals, rows.offsets)
    identities = np.broadcast_to(np.eye(inverse_factors.shape[1]), inverse_factors.shape)
    return Basis(orthonormal, root_weights, responses, identities, _normalize_directions(inverse_factors, centres))


def _normalize_directions(inverse_factors: Floats, centres: Floats) -> Floats:
    """Give each statistic a model-based variance of 1, so that fourth powers stay finite. Only its shape is used."""
    directions = np.concatenate([inverse_factors, centres[:, None] @ inverse_factors], axis=1)
    norms = np.linalg.norm(directions, axis=2, keepdims=True)
    return np.asarray(directions / np.where(norms > 0, norms, 1))


@dataclass(frozen=True, eq=False)
class Units:
    """The independent units of each group, which are its rows or its clusters."""

    basis: Basis
    indices: Ints  # the unit of each row of the basis
    multiplicities: Ragged  # each group's units: how many units of the source each stands for
    row_counts: Floats  # how many rows of the source are in each unit
    leverages: Floats

    def sum_rows(self, values: Floats) -> Floats:
        """Return each unit's sum of `values`, which has one for each row of the basis."""
        return np.bincount(self.indices, values, len(self.row_counts)).astype(np.float64, copy=False)

    def sum_units(self, values: Floats) -> Floats:
        """Return each group's sum of `values`, which has one for each unit, weighted by the multiplicities."""
        return self.multiplicities.reduce(np.add, self.multiplicities.values * values)

    @cached_property
    def counts(self) -> Floats:
        return self.multiplicities.reduce(np.add)

    @cached_property
    def weights(self) -> Floats:
        return self.sum_rows(self.basis.root_weights**2)

    @cached_property
    def squared_residuals(self) -> Floats:
        return self.sum_rows(self.basis.rows.residuals**2)

    @cached_property
    def mean_squares(self) -> Floats:
        return self.sum_units(self.squared_residuals) / self.sum_units(self.row_counts)

    @cached_property
    def variance_influence(self) -> Floats:
        """What each unit adds to the residual sum of squares beyond its rows' average."""
        mean_squares: Floats = self.multiplicities.broadcast(self.mean_squares)
        return self.squared_residuals - self.row_counts * mean_squares

    @cached_property
    def corrections(self) -> Floats:
        """The factor 1 / (1 - leverage) of each unit's influence; 0 for a row that fits itself."""
        return np.where(self.leverages > MAX_LEVERAGE, 0, 1 / (1 - self.leverages))


def create_row_units(basis: Basis, multiplicities: Floats, leverages: Floats) -> Units:
    """Return a unit for each row of `basis`."""
    row_count = len(leverages)
    return Units(basis, np.arange(row_count), Ragged(multiplicities, basis.rows.offsets), np.ones(row_count), leverages)


def create_cluster_units(basis: Basis, clusters: Ints, row_counts: Ragged) -> Units:
    """Return a unit for each cluster, with its leverage in the direction in which it moves the estimate.

    Args:
        basis: The working rows.
        clusters: The index of each row's cluster in row_counts.values.
        row_counts: For each group, the number of source rows in each of its clusters.
    """
    rows = basis.rows
    cluster_count = len(row_counts.values)
    moves = sum_row_products(rows, basis.metrics, rows.residuals, clusters, cluster_count)
    numerators, denominators = np.zeros((2, cluster_count))
    _add_leverage_terms(rows, clusters, moves, numerators, denominators)
    leverages = np.clip(np.nan_to_num(numerators / denominators, posinf=0), 0, _MAX_CLUSTER_LEVERAGE)
    return Units(basis, clusters, Ragged(np.ones(cluster_count), row_counts.offsets), row_counts.values, leverages)


@jit()
def _add_leverage_terms(rows: SparseRows, clusters: Ints, moves: Floats, squares: Floats, products: Floats) -> None:
    """With d = x . moves[cluster], add d^2 and d * r to each cluster's sums."""
    values, residuals, cells, columns, _ = rows
    for row in range(len(values)):
        change = 0.0
        for monomial in range(values.shape[1]):
            if columns[cells[row], monomial] >= 0:
                change += values[row, monomial] * moves[clusters[row], columns[cells[row], monomial]]
        squares[clusters[row]] += change * change
        products[clusters[row]] += change * residuals[row]

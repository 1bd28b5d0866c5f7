"""Fits linear models with absorbed effects. Absorption iterates over the rows, so these fits hold them in memory."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bayesql.udfs.core.arrays import Flags, Floats, Ints, Ragged, compute_offsets
from bayesql.udfs.core.arrow import get_list_offsets, to_floats, to_ints, wrap_array
from bayesql.udfs.core.threads import map_in_parallel
from bayesql.udfs.regression.absorption import Absorber, count_parameters, find_singletons, is_nested
from bayesql.udfs.regression.groups import Groups
from bayesql.udfs.regression.intervals import (
    Sandwich,
    Solution,
    build_cluster_sandwich,
    compute_intervals,
    sum_outer_products,
)
from bayesql.udfs.regression.newton import solve_least_squares
from bayesql.udfs.regression.sparse_rows import create_dense_rows, multiply_rows, triangularize_groups
from bayesql.udfs.regression.table import Fit
from bayesql.udfs.regression.units import Basis, create_cluster_units, create_orthonormal_basis, create_row_units
from bayesql.udfs.regression.working_rows import MAX_LEVERAGE

_COLLINEARITY_TOLERANCE = 1e-7  # above the error of absorption
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D


class _GroupRows:
    """The rows of a batch, without singletons, from lists of the STRUCTs of _bq_regression_finish_absorbed."""

    def __init__(self, row_lists: pa.Array) -> None:
        self._fields = row_lists.flatten()
        self._kept: Flags | slice = slice(None)
        self.offsets = get_list_offsets(row_lists)
        self.row_groups = np.repeat(np.arange(len(row_lists)), np.diff(self.offsets))
        names = [name for name in self._fields.type.names if name.startswith("_bq_effect")]
        self.effects = [self.encode(self.read_ints(name)) for name in names]
        if (is_singleton := find_singletons(self.effects)).any():
            self._kept = ~is_singleton
            self.effects = [codes[self._kept] for codes in self.effects]
            self.row_groups = self.row_groups[self._kept]
            self.offsets = self.row_groups.searchsorted(np.arange(len(self.offsets)))

    def read_floats(self, name: str) -> Floats:
        return to_floats(self._fields.field(name))[self._kept]

    def read_ints(self, name: str) -> Ints:
        return to_ints(self._fields.field(name).view(pa.int64()))[self._kept]

    def encode(self, hashes: Ints) -> Ints:
        """Number the distinct hashes of each group from 0, in order of appearance: group by group."""
        keys = hashes + self.row_groups * _HASH_MULTIPLIER if len(self.offsets) > 2 else hashes
        return np.array(to_ints(wrap_array(keys).dictionary_encode().indices))

    def sum_groups(self, values: NDArray[np.floating]) -> Floats:
        return Ragged(values, self.offsets).reduce(np.add)

    def broadcast(self, per_group: Floats) -> Floats:
        return per_group if len(per_group) == 1 else per_group[self.row_groups]

    def read_columns(self, groups: Groups) -> Floats:
        """Return the design's columns and then y - offset, of shape (term_count + 1, row_count)."""
        columns = np.zeros((groups.design.term_count + 1, len(self.row_groups)))
        has_cells = len(groups.cells) > len(groups) or groups.request.formula.response.is_factor
        cells = groups.locate_cells(self.read_ints("_bq_cell")) if has_cells else np.zeros(1, np.int64)
        monomials = [name for name in self._fields.type.names if name.startswith("_bq_z")]
        for name, targets in zip(monomials, groups.cell_columns.T, strict=True):
            if (targets != targets[0]).any():
                columns[targets[cells], np.arange(len(cells))] = self.read_floats(name)
            elif targets[0] >= 0:
                columns[targets[0]] = self.read_floats(name)
        # A baseline's -1 has written to this last column too.
        columns[-1] = self.read_floats("_bq_y") * groups.labels[cells] - self.read_floats("_bq_offset")
        return columns


def fit_absorbed(groups: Groups, row_lists: pa.Array) -> Fit:
    """Return the fit of each group, from a list of its rows."""
    if (to_ints(row_lists.value_lengths()) != groups.row_counts).any():
        raise groups.request.build_source_changed_error()
    rows = _GroupRows(row_lists)
    weights = np.array(rows.read_floats("_bq_row_weight"))
    columns = rows.read_columns(groups)
    absorber = Absorber(rows.effects, weights)
    total_weights = rows.sum_groups(weights)
    root_weights = np.sqrt(weights)

    def absorb_column(column: Floats) -> tuple[Floats, bool]:
        """Return the column's centred sum of squares in each group, and whether its absorption converged."""
        column -= rows.broadcast(rows.sum_groups(weights * column) / total_weights)
        squares = rows.sum_groups(weights * column * column)
        norms = np.sqrt(np.where(squares > 0, squares, 1))
        column /= rows.broadcast(norms)  # so that the tolerance holds in every group
        is_converged = absorber.absorb(column)
        column *= root_weights
        column *= rows.broadcast(norms * (rows.sum_groups(column * column) > _COLLINEARITY_TOLERANCE**2))
        return squares, is_converged

    squares, is_converged = zip(
        *map_in_parallel(absorb_column, list(columns), groups.request.options["threads"]), strict=True
    )
    design = create_dense_rows(columns[:-1].T.copy(), columns[-1], rows.offsets)
    factors = triangularize_groups(design)
    search, inverse_factors = solve_least_squares(factors, len(columns) - 1, _COLLINEARITY_TOLERANCE)
    search.null_loss = squares[-1]
    design = design._replace(residuals=columns[-1] - multiply_rows(design, search.coefficients[..., None])[:, 0])

    row_counts = np.diff(rows.offsets)
    term_df = row_counts - (~search.is_collinear).sum(axis=1)
    residual_df = term_df - count_parameters(rows.effects, rows.row_groups, len(groups))
    solution = Solution(search, inverse_factors, row_counts, residual_df)
    basis = create_orthonormal_basis(
        design, root_weights, columns[-1], inverse_factors, np.zeros_like(search.coefficients)
    )
    if groups.request.cluster_count:
        sandwiches = _build_cluster_sandwiches(groups, rows, basis, solution)
    else:
        sandwiches = [_build_row_sandwich(basis, solution, rows.effects)]
    intervals = compute_intervals(groups, solution, sandwiches)
    return Fit(solution, intervals, factors, _COLLINEARITY_TOLERANCE, np.full(len(groups), all(is_converged)))


def _build_row_sandwich(basis: Basis, solution: Solution, effects: list[Ints]) -> Sandwich:
    """The effects' leverage is exact for one effect, and for several if they are orthogonal."""
    rows = basis.rows
    weights = basis.root_weights**2
    unexplained = np.prod([1 - weights / np.bincount(codes, weights)[codes] for codes in effects], axis=0)
    leverages = np.vecdot(rows.values, rows.values) + 1 - unexplained
    units = create_row_units(basis, np.ones(len(leverages)), leverages)
    pooled = units.multiplicities.broadcast(np.sqrt(solution.search.loss / solution.residual_df))
    factors = np.where(leverages > MAX_LEVERAGE, pooled, rows.residuals * units.corrections)
    meats = sum_outer_products(Ragged(rows.values * factors[:, None], rows.offsets))
    meats *= (units.sum_units(1 - leverages) ** 2 / solution.row_counts / solution.residual_df)[:, None, None]
    return Sandwich(units, meats, units.sum_units(units.variance_influence**2))


def _build_cluster_sandwiches(groups: Groups, rows: _GroupRows, basis: Basis, solution: Solution) -> list[Sandwich]:
    hashes = [rows.read_ints(name) for name in ("_bq_unit", "_bq_second_unit")[: groups.request.cluster_count]]
    clusterings = [rows.encode(values) for values in hashes]

    # Effects that are nested in clusters cost no degrees of freedom, as each cluster's scores are summed anyway.
    is_nested_by_group = [
        np.logical_or.reduce([rows.sum_groups(1.0 - is_nested(codes, clusters)) == 0 for clusters in clusterings])
        for codes in rows.effects
    ]
    level_counts = [count_parameters([codes], rows.row_groups, len(groups)) - 1 for codes in rows.effects]
    term_df = solution.row_counts - (~solution.search.is_collinear).sum(axis=1)
    crossed_count = np.sum(level_counts, axis=0, where=~np.array(is_nested_by_group))
    inflation = (term_df - 1) / np.maximum(term_df - 1 - crossed_count, solution.residual_df)

    if len(hashes) > 1:
        clusterings.append(rows.encode(hashes[0] * _HASH_MULTIPLIER + hashes[1]))
    sandwiches = []
    for clusters in clusterings:
        cluster_groups = np.zeros(clusters.max(initial=-1) + 1, np.int64)
        cluster_groups[clusters] = rows.row_groups
        offsets = compute_offsets(np.bincount(cluster_groups, minlength=len(groups)))
        units = create_cluster_units(basis, clusters, Ragged(np.bincount(clusters).astype(np.float64), offsets))
        sandwich = build_cluster_sandwich(units, basis.rows, basis.metrics)
        sandwiches.append(replace(sandwich, meats=sandwich.meats * inflation[:, None, None]))
    return sandwiches

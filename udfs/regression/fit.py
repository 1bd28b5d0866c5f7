"""The kernels of blb_lm and blb_glm that run between the passes. sql/regression/steps.sql says when each is called."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from bayesql.udfs.core.arrays import Floats, Ints, Ragged, compute_offsets
from bayesql.udfs.core.arrow import pack_blobs, to_arrow, to_ints
from bayesql.udfs.core.nested import nest_values, take_values, to_matrix
from bayesql.udfs.core.threads import map_in_parallel
from bayesql.udfs.regression.absorbed_fit import fit_absorbed
from bayesql.udfs.regression.groups import Groups, read_batches
from bayesql.udfs.regression.intervals import Sandwich, Solution, build_cluster_sandwich, compute_intervals
from bayesql.udfs.regression.newton import (
    COLLINEARITY_TOLERANCE,
    MAX_STEPS,
    Search,
    advance_search,
    compute_deviances,
    start_search,
)
from bayesql.udfs.regression.row_sums import Slot
from bayesql.udfs.regression.sparse_rows import factor_rows
from bayesql.udfs.regression.table import Fit, build_fitted_rows, build_unfitted_rows
from bayesql.udfs.regression.units import choose_basis, create_cluster_units, create_row_units
from bayesql.udfs.regression.working_rows import STRATUM_COUNT, Parameter, Total

_MIN_SAMPLE_SIZE = 512
_MAX_SAMPLE_SIZE = 4096
_MAX_SLAB_ELEMENTS = 2**21
_MAX_CLUSTER_PIECES = 50_000  # with more, clusters are merged at random
_MAX_CLUSTER_ELEMENTS = 2**23  # clusters times terms
_CLUSTERING_COUNT = 4  # a piece's unit is 4 * its cluster's hash + the index of the clustering


def start(requests: pa.Array, summaries: pa.Array) -> pa.Array:
    """Return each group's state after the first pass."""
    return _map_batches(requests, summaries, lambda groups: _pack_states(groups, *start_search(groups)), _pack_unfitted)


def step(requests: pa.Array, summaries: pa.Array, searches: pa.Array, piece_lists: pa.Array) -> pa.Array:
    """Return each group's state after a Newton step."""

    def advance(groups: Groups) -> pa.Array:
        search = Search.unpack(to_matrix(groups.select_rows(searches)), groups.design.term_count)
        inverse_factors = advance_search(groups, search, groups.read_pieces(groups.select_rows(piece_lists)))
        return _pack_states(groups, search, inverse_factors)

    return _map_batches(requests, summaries, advance, _pack_unfitted)


def finish(
    requests: pa.Array,
    summaries: pa.Array,
    searches: pa.Array,
    inverse_factor_lists: pa.Array,
    piece_lists: pa.Array,
    row_lists: pa.Array,
) -> pa.Array:
    """Return each group's terms: from its finished search and last pass or, with absorbed effects, from its rows."""

    def finish_batch(groups: Groups) -> pa.Array:
        if groups.request.formula.parsed.absorbed:
            return build_fitted_rows(groups, fit_absorbed(groups, groups.select_rows(row_lists)))
        term_count = groups.design.term_count
        search = Search.unpack(to_matrix(groups.select_rows(searches)), term_count)
        inverse_factors = to_matrix(groups.select_rows(inverse_factor_lists)).reshape(-1, term_count, term_count)
        solution = _create_solution(groups, search, inverse_factors)
        build = _build_cluster_sandwiches if groups.request.cluster_count else _build_row_sandwiches
        intervals = compute_intervals(groups, solution, build(groups, solution, groups.select_rows(piece_lists)))
        is_converged = search.step_count < MAX_STEPS
        return build_fitted_rows(
            groups, Fit(solution, intervals, groups.first_pass_rows, COLLINEARITY_TOLERANCE, is_converged)
        )

    return _map_batches(requests, summaries, finish_batch, build_unfitted_rows)


def _map_batches(
    requests: pa.Array,
    summaries: pa.Array,
    process_fitted: Callable[[Groups], pa.Array],
    process_unfitted: Callable[[Groups], pa.Array],
) -> pa.Array:
    batches = list(read_batches(requests, summaries))
    results = map_in_parallel(
        lambda batch: (process_fitted if batch[1] else process_unfitted)(batch[0]),
        batches,
        batches[0][0].request.options["threads"],
    )
    if len(results) == 1:
        return results[0]
    return take_values(pa.concat_arrays(results), np.concatenate([groups.indices for groups, _ in batches]).argsort())


def _create_solution(groups: Groups, search: Search, inverse_factors: Floats) -> Solution:
    return Solution(search, inverse_factors, groups.row_counts, groups.row_counts - (~search.is_collinear).sum(axis=1))


def _pack_states(groups: Groups, search: Search, inverse_factors: Floats) -> pa.Array:
    """Return each group's search, and the parameters of each of its cells for the next pass."""
    cell_groups = groups.cell_codes.list_indices
    first_cells = groups.locate_cells(groups.cell_ids)
    cells = np.flatnonzero(first_cells == np.arange(len(first_cells)))
    columns = groups.cell_columns[cells]
    owners = cell_groups[cells]
    parameters = np.zeros((len(cells), Parameter.COEFFICIENTS))
    parameters[:, Parameter.LABEL] = groups.labels[cells]
    coefficients = np.where(columns >= 0, search.coefficients[owners[:, None], columns], 0)
    is_sandwich = search.is_done[owners] & (groups.request.cluster_count == 0)
    roots = np.zeros((len(cells), columns.shape[1] ** 2 * is_sandwich.any()))
    if is_sandwich.any():
        solution = _create_solution(groups, search, inverse_factors)
        row_counts = np.bincount(first_cells, groups.cell_totals[:, Total.ROW_COUNT])[cells]
        _plan_samples(groups, solution, owners, row_counts, parameters)
        parameters[:, Parameter.SLOT_COUNT] *= is_sandwich
        roots[is_sandwich] = _compute_leverage_roots(inverse_factors, owners[is_sandwich], columns[is_sandwich])
    table = np.column_stack([parameters, coefficients, roots])
    lengths = table.shape[1] - np.where(is_sandwich, 0, roots.shape[1])

    # Sums of independent clusters are independent, so merging them at random leaves the variance unbiased.
    max_clusters = min(_MAX_CLUSTER_PIECES, _MAX_CLUSTER_ELEMENTS // groups.design.term_count)
    piece_counts = groups.cell_codes.reduce(np.add, to_ints(groups.cells.field("cluster_count")))
    bucket_counts = np.where(piece_counts > max_clusters, max_clusters // 3, 2**60)
    cell_fields = {
        "cell": groups.cell_ids[cells],
        "parameters": pack_blobs(Ragged.from_lengths(table[np.arange(table.shape[1]) < lengths[:, None]], lengths)),
        "bucket_count": bucket_counts[owners],
    }
    packed = search.pack()
    return to_arrow(
        {
            "is_done": search.is_done,
            "search": nest_values(packed.ravel(), np.full(len(packed), packed.shape[1])),
            "inverse_factor": nest_values(
                inverse_factors[search.is_done].ravel(), search.is_done * inverse_factors[0].size
            ),
            "cells": nest_values(cell_fields, np.bincount(owners, minlength=len(groups))),
        }
    )


def _pack_unfitted(groups: Groups) -> pa.Array:
    lengths = np.zeros(len(groups), np.int64)
    cell_fields = {
        "cell": lengths[:0],
        "parameters": pack_blobs(Ragged.from_lengths(np.empty(0), [])),
        "bucket_count": lengths[:0],
    }
    empty_lists = nest_values(np.empty(0), lengths)
    return to_arrow(
        {
            "is_done": lengths == 0,
            "search": empty_lists,
            "inverse_factor": empty_lists,
            "cells": nest_values(cell_fields, lengths),
        }
    )


def _plan_samples(groups: Groups, solution: Solution, owners: Ints, row_counts: Floats, parameters: Floats) -> None:
    """Set the sampling plan in the `parameters` of cells with these groups and `row_counts`."""
    options = groups.request.options
    group_counts = groups.row_counts[owners]
    sample_sizes = np.clip(group_counts**2 / 65536, _MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE)
    if options["subset_size"]:
        sample_sizes = options["subset_size"] * (options["subsets"] or 10)
    slot_counts = STRATUM_COUNT * np.ceil(sample_sizes * row_counts / group_counts / STRATUM_COUNT)
    dispersions = compute_deviances(groups, solution.search.loss) / np.maximum(solution.residual_df, 1)
    parameters[:, Parameter.SLOT_COUNT] = np.minimum(slot_counts, row_counts)
    parameters[:, Parameter.IS_STRATIFIED] = slot_counts < row_counts
    parameters[:, Parameter.RESIDUAL_SCALE] = np.sqrt(dispersions)[owners]
    parameters[:, Parameter.LEVERAGE_SCALE] = 1 / row_counts + len(groups.request.formula.terms) / group_counts


def _compute_leverage_roots(inverse_factors: Floats, owners: Ints, columns: Ints) -> Floats:
    """Return, for each cell, a flattened square T with T' T the inverse information of its monomials' `columns`."""
    monomial_count = columns.shape[1]
    padded = np.pad(inverse_factors, ((0, 0), (0, 1), (0, max(0, monomial_count - inverse_factors.shape[2]))))
    slab_length = max(1, _MAX_SLAB_ELEMENTS // (monomial_count * padded.shape[2]))
    slabs = (slice(start, start + slab_length) for start in range(0, len(columns), slab_length))
    roots = [np.linalg.qr(padded[owners[slab, None], columns[slab]].mT, mode="r") for slab in slabs]
    return np.concatenate(roots).reshape(len(columns), -1)


def _build_row_sandwiches(groups: Groups, solution: Solution, piece_lists: pa.Array) -> list[Sandwich]:
    pieces = groups.read_pieces(piece_lists)
    sample, slots = pieces.read_sample()
    basis = choose_basis(sample, solution.search.coefficients, solution.inverse_factors, groups.centres)
    units = create_row_units(basis, slots[:, Slot.MULTIPLICITY].copy(), slots[:, Slot.LEVERAGE])
    scores, _ = pieces.read_factor_rows()
    roots = factor_rows(scores, solution.search.is_collinear, 1e-15).triangles[:, :-1, :-1] @ solution.inverse_factors
    meats = roots.mT @ roots * (solution.residual_df / solution.row_counts)[:, None, None]
    return [Sandwich(units, meats, pieces.sum_total(Total.LOSS) - solution.search.loss**2 / solution.row_counts)]


def _build_cluster_sandwiches(groups: Groups, solution: Solution, piece_lists: pa.Array) -> list[Sandwich]:
    all_pieces = piece_lists.flatten()
    all_units = Ragged.from_lengths(to_ints(all_pieces.field("unit")), to_ints(piece_lists.value_lengths()))
    sandwiches = []
    for clustering in range(2 * groups.request.cluster_count - 1):
        chosen = np.flatnonzero(all_units.values % _CLUSTERING_COUNT == clustering)
        chosen = chosen[np.lexsort((all_units.values[chosen], all_units.list_indices[chosen]))]
        owners = all_units.list_indices[chosen]
        pieces = groups.read_pieces(
            nest_values(take_values(all_pieces, chosen), np.bincount(owners, minlength=len(groups)))
        )
        is_first = (np.diff(all_units.values[chosen], prepend=-1) != 0) | (np.diff(owners, prepend=-1) != 0)
        clusters = np.cumsum(is_first) - 1
        row_counts = Ragged(
            np.bincount(clusters, pieces.totals[:, Total.ROW_COUNT]), compute_offsets(np.bincount(owners[is_first]))
        )
        rows, row_pieces = pieces.read_factor_rows()
        basis = choose_basis(rows, solution.search.coefficients, solution.inverse_factors, groups.centres)
        units = create_cluster_units(basis, clusters[row_pieces], row_counts)
        sandwiches.append(build_cluster_sandwich(units, rows, solution.inverse_factors))
    return sandwiches

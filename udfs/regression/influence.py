"""Compiled loops over the units of each statistic: power sums of their contributions, and the bootstrap.

A group's statistics are its terms, then the fitted value at Groups.centres, then the residual variance.
units.py defines influence, information and loading.
"""

from enum import IntEnum, auto
from typing import Any, NamedTuple

import numpy as np

from bayesql.udfs.bootstrap.scores import resample_scores
from bayesql.udfs.core import cancellation
from bayesql.udfs.core.arrays import Flags, Floats, Integer, Ints
from bayesql.udfs.core.jit import jit
from bayesql.udfs.regression.sparse_rows import SparseRows
from bayesql.udfs.regression.units import Units

CENTRE = -2
RESIDUAL_VARIANCE = -1
_STATISTICS_PER_CALL = 256  # between checks for Ctrl-C


class PowerSum(IntEnum):
    """Sums over a group's units. All but the first leave out rows that fit themselves."""

    TOTAL_INFORMATION = 0
    INFORMATION = auto()
    INFORMATION_SQUARED = auto()
    INFORMATION_BY_LOADING_SQUARED = auto()
    LOADING_SQUARED = auto()
    LOADING_CUBED = auto()
    ABSOLUTE_LOADING_CUBED = auto()
    LOADING_FOURTH = auto()
    INFLUENCE_SQUARED = auto()
    INFLUENCE_CUBED = auto()
    INFLUENCE_FOURTH = auto()


class _UnitArrays(NamedTuple):
    rows: SparseRows
    root_weights: Floats
    directions: Floats  # (group_count, term_count + 1, term_count), the centre's included
    indices: Ints
    offsets: Ints  # of each group's units
    multiplicities: Floats
    corrections: Floats
    variance_influence: Floats


def _collect_arrays(units: Units) -> _UnitArrays:
    basis = units.basis
    return _UnitArrays(
        basis.rows,
        basis.root_weights,
        basis.directions,
        units.indices,
        units.multiplicities.offsets,
        units.multiplicities.values,
        units.corrections,
        units.variance_influence / units.multiplicities.broadcast(units.mean_squares),
    )


def compute_power_sums(units: Units) -> Floats:
    """Return each PowerSum, of shape (len(PowerSum), group_count, term_count + 2)."""
    group_count, _, term_count = units.basis.directions.shape
    sums = np.zeros((group_count, term_count + 2, len(PowerSum)))
    _add_power_sums(_collect_arrays(units), np.empty((3, units.multiplicities.lengths.max())), sums)
    return np.moveaxis(sums, 2, 0)


def resample_statistics(
    units: Units, is_chosen: Flags, accelerations: Floats, normal_quantile: float, options: dict[str, Any]
) -> Floats:
    """Return the BCa bounds, in standard errors, of the chosen statistics: shape (chosen_count, 2).

    A resample moves a statistic by the weighted sum of the units' influence: one Newton step from the full fit.

    Args:
        units: The sample of each group.
        is_chosen: Of shape (group_count, term_count + 2).
        accelerations: Of the same shape.
        normal_quantile: That of the interval's upper bound.
        options: The STRUCT of _bq_blb_check_options.
    """
    arrays = _collect_arrays(units)
    groups, statistics = (indices.copy() for indices in np.nonzero(is_chosen))
    chosen_accelerations = accelerations[is_chosen]
    sizes = tuple(options[name] or 0 for name in ("subsets", "subset_size", "resamples"))
    scratch = np.empty((3, units.multiplicities.lengths.max()))
    bounds = np.empty((len(groups), 2))
    for start in range(0, len(groups), _STATISTICS_PER_CALL):
        cancellation.check()
        part = slice(start, start + _STATISTICS_PER_CALL)
        _resample(
            arrays, scratch, groups[part], statistics[part], chosen_accelerations[part],
            normal_quantile, options["seed"] >> 1, sizes, bounds[part],
        )  # fmt: skip
    return bounds


@jit()
def _compute_contributions(arrays: _UnitArrays, group: int, statistic: int, output: Floats) -> None:
    """Write the influence, the information and the loading of the group's units in the three rows of `output`."""
    values, residuals, cells, columns, row_offsets = arrays.rows
    start = arrays.offsets[group]
    is_variance = statistic == arrays.directions.shape[1]
    unit: Integer
    for unit in range(arrays.offsets[group + 1] - start):
        output[0, unit] = arrays.variance_influence[start + unit] if is_variance else 0
        output[1, unit] = output[2, unit] = 0
    if is_variance:
        return
    direction = arrays.directions[group, statistic]
    for row in range(np.uint64(row_offsets[group]), np.uint64(row_offsets[group + 1])):
        cell = np.uint64(cells[row])
        projection = 0.0
        for monomial in range(values.shape[1]):
            if columns[cell, monomial] >= 0:
                projection += values[row, monomial] * direction[np.uint64(columns[cell, monomial])]
        unit = np.uint64(arrays.indices[row] - start)
        output[0, unit] += projection * residuals[row] * arrays.corrections[np.uint64(arrays.indices[row])]
        output[1, unit] += projection * projection
        output[2, unit] += projection * arrays.root_weights[row]


@jit(fastmath={"reassoc", "contract"})
def _add_power_sums(arrays: _UnitArrays, scratch: Floats, sums: Floats) -> None:
    for group in range(len(sums)):
        multiplicities = arrays.multiplicities[arrays.offsets[group] : arrays.offsets[group + 1]]
        corrections = arrays.corrections[arrays.offsets[group] :]
        for statistic in range(sums.shape[1]):
            _compute_contributions(arrays, group, statistic, scratch)
            totals = sums[group, statistic]
            for unit in range(len(multiplicities)):
                influence = scratch[0, unit]
                information = scratch[1, unit]
                loading = scratch[2, unit]
                totals[PowerSum.TOTAL_INFORMATION.value] += multiplicities[unit] * information
                count = multiplicities[unit] if corrections[unit] else 0.0
                loading_squared = count * loading * loading
                influence_squared = count * influence * influence
                totals[PowerSum.INFORMATION.value] += count * information
                totals[PowerSum.INFORMATION_SQUARED.value] += count * information * information
                totals[PowerSum.INFORMATION_BY_LOADING_SQUARED.value] += information * loading_squared
                totals[PowerSum.LOADING_SQUARED.value] += loading_squared
                totals[PowerSum.LOADING_CUBED.value] += loading_squared * loading
                totals[PowerSum.ABSOLUTE_LOADING_CUBED.value] += loading_squared * abs(loading)
                totals[PowerSum.LOADING_FOURTH.value] += loading_squared * loading * loading
                totals[PowerSum.INFLUENCE_SQUARED.value] += influence_squared
                totals[PowerSum.INFLUENCE_CUBED.value] += influence_squared * influence
                totals[PowerSum.INFLUENCE_FOURTH.value] += influence_squared * influence * influence


@jit()
def _resample(
    arrays: _UnitArrays,
    scratch: Floats,
    groups: Ints,
    statistics: Ints,
    accelerations: Floats,
    normal_quantile: float,
    seed: int,
    sizes: tuple[int, ...],
    bounds: Floats,
) -> None:
    for index in range(len(groups)):
        group = groups[index]
        _compute_contributions(arrays, group, statistics[index], scratch)
        counts = arrays.multiplicities[arrays.offsets[group] : arrays.offsets[group + 1]]
        influence = scratch[0][: len(counts)]
        unit_count = 0.0
        for count in counts:
            unit_count += count
        bounds[index, 0], bounds[index, 1] = resample_scores(
            influence, counts[: 0 if unit_count == len(counts) else len(counts)], unit_count, accelerations[index],
            normal_quantile, seed, sizes[0], sizes[1], sizes[2],
        )  # fmt: skip

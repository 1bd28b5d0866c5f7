"""Applies the bootstrap's rule for heavy tails (sql/bootstrap/tails.sql) to the residuals of each group."""

import numpy as np

from bayesql.udfs.bootstrap.tails import EXTREME_COUNT, fit_tail
from bayesql.udfs.core.arrays import Floats, Ragged
from bayesql.udfs.regression.units import Units

_MIN_SKEWNESS = 1.0  # a sample that is more symmetric has no heavy tail on one side


def compute_tail_extensions(units: Units) -> tuple[Floats, Floats]:
    """Return how many standard errors a heavy tail moves one bound of a mean, signed, and of the residual variance.

    The values are those of _bq_compute_tail_extension, which is infinite if the statistic may have no expected value.
    """
    residuals = units.sum_rows(units.basis.rows.residuals * units.basis.root_weights)
    deviations = Ragged(
        residuals - units.multiplicities.broadcast(units.sum_units(residuals) / units.counts),
        units.multiplicities.offsets,
    )
    squared = deviations.values * deviations.values
    squares, cubes, fourths = (units.sum_units(squared * factor) for factor in (1, deviations.values, squared))
    responses = Ragged(
        units.sum_rows(units.basis.responses * units.basis.root_weights) / units.weights, deviations.offsets
    )
    tails = np.zeros((len(squares), 2))
    for group in np.flatnonzero(np.abs(cubes) * np.sqrt(units.counts) > _MIN_SKEWNESS * squares**1.5):
        # Rows with the extreme response, such as zeros, are one point mass, although their residuals differ.
        side = np.sign(cubes[group])
        own_responses = side * responses[group]
        is_at_origin = own_responses - own_responses.min() <= 1e-9 * np.ptp(own_responses)
        values = np.where(is_at_origin, side * np.min(side * deviations[group]), deviations[group])
        multiplicities = units.multiplicities[group]
        values -= multiplicities @ values / units.counts[group]
        sample = np.repeat(values, np.minimum(multiplicities, EXTREME_COUNT).astype(np.int64))
        tails[group] = fit_tail(sample, units.counts[group], multiplicities @ values**2, cubes[group])
    indices, scales = tails.T

    def compute_extension(power: int, variances: Floats) -> Floats:
        factors = 4.5 / (1 - np.clip(power * indices, 0.25, 0.85)) - 6
        factors[(units.counts >= 100) & (indices >= 0.3 + 0.6 / power)] = np.inf
        return np.where(factors > 0, scales**power * factors / np.sqrt(variances), 0)

    return compute_extension(1, squares), compute_extension(2, fourths - squares**2 / units.counts)

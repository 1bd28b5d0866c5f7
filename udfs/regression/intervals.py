"""Covariances and intervals of regression terms. docs/methods/regression.md gives the method.

A "meat" is the sandwich's sum of the scores' outer products, in coordinates in which the information is the identity.
Leading axes are groups.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from bayesql.udfs.core.arrays import Flags, Floats, Ints, Ragged
from bayesql.udfs.regression.groups import Groups
from bayesql.udfs.regression.heavy_tails import compute_tail_extensions
from bayesql.udfs.regression.influence import (
    CENTRE,
    RESIDUAL_VARIANCE,
    PowerSum,
    compute_power_sums,
    resample_statistics,
)
from bayesql.udfs.regression.newton import Search
from bayesql.udfs.regression.sparse_rows import SparseRows, sum_row_products
from bayesql.udfs.regression.units import Units
from bayesql.udfs.regression.working_rows import Family, Total

_MIN_EFFECTIVE_CLUSTERS = 2.5  # with a term for each cluster the count is 2 at most
# With at most this effective number of events the sandwich is floored at the model-based covariance: in the standard
# errors, and in the intervals.
_FEW_EVENTS_FOR_ERRORS = 3
_FEW_EVENTS_FOR_INTERVALS = 10
_MAX_ORIGIN_LEVERAGE = 4  # times the intercept's df; beyond it the origin lies outside the data
_MIN_RESAMPLED_STRETCH = 0.02  # a smaller stretch is below the Monte Carlo error, so its closed form is used
_MIN_TAIL_FRACTION = 0.25  # in a term that is less one-sided, a heavy tail's values cancel
_TWO_WAY_FLOOR = 0.05  # of the sum of the one-way meats
_TERMS = slice(CENTRE)


@dataclass(frozen=True)
class Solution:
    """A finished search, with what its covariance needs."""

    search: Search
    inverse_factors: Floats
    row_counts: Ints
    residual_df: Ints


@dataclass(frozen=True)
class Sandwich:
    """One way of dividing the rows into independent units."""

    units: Units
    meats: Floats
    squared_variance_influence: Floats  # the sum over the source's units


@dataclass(frozen=True)
class Intervals:
    """The covariance, degrees of freedom and interval margins of each group's coefficients."""

    roots: Floats  # (group_count, term_count, term_count): times its transpose, the covariance
    df: Floats  # (group_count, term_count)
    stretches: Floats  # (group_count, term_count, 2): the lower and upper margins over Student's quantile
    has_few_clusters: Flags
    has_one_deciding_row: Flags
    variance_errors: Floats  # (group_count,): the standard error of the residual sum of squares
    variance_margins: Floats  # (group_count, 2), in those standard errors


@dataclass(frozen=True)
class _Shape:
    """What the units say of each statistic's distribution. Shapes are (group_count, term_count + 2)."""

    df: Floats
    one_sidedness: Floats  # 1 for a statistic like a mean, -1 for its negative, and 0 for a slope on symmetric values
    accelerations: Floats
    kurtosis_df: Floats  # Satterthwaite's, from the influence values
    has_few_clusters: Flags
    has_one_deciding_row: Flags


def sum_outer_products(vectors: Ragged) -> Floats:
    """Return V' V for each group's matrix V."""
    return np.stack([vectors.values[rows].T @ vectors.values[rows] for rows in vectors.iterate_slices()])


def build_cluster_sandwich(units: Units, rows: SparseRows, inverse_factors: Floats) -> Sandwich:
    """Return the sandwich of `units`, which are every cluster of `rows`, with scores corrected for leverage."""
    scores = sum_row_products(rows, inverse_factors, rows.residuals, units.indices, len(units.leverages))
    scores *= units.corrections[:, None]
    meats = sum_outer_products(Ragged(scores, units.multiplicities.offsets))
    meats *= (1 - units.sum_units(units.leverages) / units.counts)[:, None, None]
    return Sandwich(units, meats, units.sum_units(units.variance_influence**2))


def compute_intervals(groups: Groups, solution: Solution, sandwiches: list[Sandwich]) -> Intervals:
    """Return the intervals of each group's terms.

    Args:
        groups: The batch.
        solution: Its fit.
        sandwiches: One by row or by cluster; or, for two-way clusters, by the first, by the second and by both.
    """
    request = groups.request
    one_way = sandwiches[:2]
    shapes = [_describe_statistics(groups, solution, sandwich.units) for sandwich in one_way]
    df = np.minimum.reduce([shape.df[:, _TERMS] for shape in shapes])
    meats = sandwiches[0].meats * (solution.search.loss != 0)[:, None, None]
    interval_meats = []  # each interval contains those that these would give
    if len(sandwiches) > 1:
        interval_meats = [meats, sandwiches[1].meats]
        total = meats + sandwiches[1].meats
        meats = (total - sandwiches[2].meats) * (solution.search.loss != 0)[:, None, None]
        meats += _transform_eigenvalues(_TWO_WAY_FLOOR * total - meats, 1)
    floor_fractions = np.zeros(len(groups))
    if request.family is not Family.GAUSSIAN:
        dispersions = _compute_model_dispersions(groups)
        event_counts = _count_effective_events(solution.search, one_way, shapes, dispersions)
        shortfalls = _transform_eigenvalues(dispersions[:, None, None] * np.eye(meats.shape[1]) - meats, 1)
        floor_fractions = np.minimum(_FEW_EVENTS_FOR_INTERVALS / event_counts, 1) ** 2
        interval_meats.append(meats + floor_fractions[:, None, None] * shortfalls)
        meats = meats + np.minimum(_FEW_EVENTS_FOR_ERRORS / event_counts, 1)[:, None, None] ** 4 * shortfalls
    roots = solution.inverse_factors @ _transform_eigenvalues(meats, 0.5)

    margins = np.maximum.reduce(
        [_compute_margins(groups, solution, *pair, 1 - floor_fractions) for pair in zip(one_way, shapes, strict=True)]
    )
    stretches = margins[:, _TERMS] / stdtrit(df, (1 + request.options["level"]) / 2)[..., None]
    for wider_meats in interval_meats:
        variances = np.vecdot(solution.inverse_factors @ wider_meats, solution.inverse_factors)
        stretches = np.fmax(stretches, np.nan_to_num(np.sqrt(variances / np.vecdot(roots, roots)), posinf=1)[..., None])
    counts = np.minimum.reduce([sandwich.units.counts for sandwich in one_way])
    squares = np.maximum.reduce([sandwich.squared_variance_influence for sandwich in one_way])
    return Intervals(
        roots,
        df,
        np.fmax(stretches, 1),
        np.logical_or.reduce([shape.has_few_clusters[:, _TERMS] for shape in shapes]) & ~solution.search.is_collinear,
        shapes[0].has_one_deciding_row[:, _TERMS],
        np.sqrt(np.maximum(squares, 0) * counts / (counts - 1)),
        # Few units understate the kurtosis on which a variance's error rests. The 3 was chosen by simulation.
        margins[:, RESIDUAL_VARIANCE] * (counts / np.maximum(counts - 3, counts / 2))[:, None],
    )


def _describe_statistics(groups: Groups, solution: Solution, units: Units) -> _Shape:
    sums = compute_power_sums(units)
    counts = units.counts[:, None]
    information = sums[PowerSum.INFORMATION]
    df = sums[PowerSum.TOTAL_INFORMATION] ** 2 / sums[PowerSum.INFORMATION_SQUARED]
    has_few_clusters = ~(df >= _MIN_EFFECTIVE_CLUSTERS) & bool(groups.request.cluster_count)
    if groups.request.cluster_count:
        # The shares of the variance, if each cluster adds one random shift to its rows' own noise.
        residuals = units.sum_rows(units.basis.rows.residuals * units.basis.root_weights)
        excess = units.sum_units(residuals**2) / units.mean_squares - units.sum_units(units.weights)
        ratios = np.fmax(excess / units.sum_units(units.weights**2), 0)[:, None]
        cross_terms = 2 * sums[PowerSum.INFORMATION_BY_LOADING_SQUARED] + ratios * sums[PowerSum.LOADING_FOURTH]
        squared_shares = sums[PowerSum.INFORMATION_SQUARED] + ratios * cross_terms
        df = np.fmin((information + ratios * sums[PowerSum.LOADING_SQUARED]) ** 2 / squared_shares, counts - 1)
    else:
        # The shares of the variance if weights are sampling weights, and not precisions.
        # A Poisson row's loading grows with its rate too, so it says nothing of the weights.
        family = groups.request.family
        weight_ratios = groups.sum_total(Total.SQUARED_WEIGHT) * groups.row_counts / groups.sum_total(Total.WEIGHT) ** 2
        is_weighted = (family is Family.GAUSSIAN) | ((family is Family.BINOMIAL) & (weight_ratios > 1 + 1e-9))
        weighted_df = sums[PowerSum.LOADING_SQUARED] ** 2 / sums[PowerSum.LOADING_FOURTH]
        df = np.fmin(np.fmin(df, np.where(is_weighted[:, None], weighted_df, np.inf)), solution.residual_df[:, None])
    squares = sums[PowerSum.INFLUENCE_SQUARED]
    unevenness = np.maximum(sums[PowerSum.INFLUENCE_FOURTH] / squares**2 - 1 / counts, 0)
    return _Shape(
        df,
        np.nan_to_num(sums[PowerSum.LOADING_CUBED] / sums[PowerSum.ABSOLUTE_LOADING_CUBED]),
        np.nan_to_num(sums[PowerSum.INFLUENCE_CUBED] / squares**1.5 / 6, posinf=0, neginf=0),
        np.maximum(np.fmin(2 / unevenness, counts - 1), 1) * np.where(squares > 0, 1, np.nan),
        has_few_clusters,
        information < 0.9 * sums[PowerSum.TOTAL_INFORMATION],
    )


def _compute_margins(
    groups: Groups, solution: Solution, sandwich: Sandwich, shape: _Shape, skew_fractions: Floats
) -> Floats:
    """Return how many standard errors each interval extends below and above: (group_count, term_count + 2, 2).

    A term has a t interval, stretched towards the bootstrap's bounds by its squared one-sidedness times
    `skew_fractions`. A margin is infinite if the statistic may have no expected value.
    """
    request = groups.request
    probability = (1 + request.options["level"]) / 2
    normal_quantile = float(ndtri(probability))
    symmetric = stdtrit(shape.df, probability)[..., None]
    widening = stdtrit(shape.kurtosis_df, probability)[..., None] / normal_quantile
    fractions = (shape.one_sidedness**2 * skew_fractions[:, None])[..., None]
    if request.formula.has_intercept:
        # Far from the data the intercept's skew is that of the slopes, which a prediction takes from those.
        units = sandwich.units
        variances = np.vecdot(solution.inverse_factors[:, 0], solution.inverse_factors[:, 0])
        leverages = variances * units.sum_units(units.weights) / units.counts
        fractions[:, 0, 0] *= leverages * shape.df[:, 0] < _MAX_ORIGIN_LEVERAGE
    fractions[:, RESIDUAL_VARIANCE] = request.family is Family.GAUSSIAN
    symmetric[:, RESIDUAL_VARIANCE] = 0

    # The limit of the BCa bounds (DiCiccio and Efron 1992).
    shifted = shape.accelerations[..., None] + [-normal_quantile, normal_quantile]
    bounds = shifted / np.maximum(1 - shape.accelerations[..., None] * shifted, 0.5) ** 2
    stretch = fractions * (np.abs(bounds) * widening - symmetric)
    is_resampled = (stretch > _MIN_RESAMPLED_STRETCH * symmetric).any(axis=2)
    bounds[is_resampled] = resample_statistics(
        sandwich.units, is_resampled, shape.accelerations, normal_quantile, request.options
    )
    margins = symmetric + fractions * np.fmax(bounds * [-1, 1] * widening - symmetric, 0)
    if request.family is Family.GAUSSIAN:
        mean_extensions, variance_extensions = compute_tail_extensions(sandwich.units)
        extensions = mean_extensions[:, None] * np.sign(shape.one_sidedness)
        extensions[:, RESIDUAL_VARIANCE] = variance_extensions
        margins += np.where(fractions > _MIN_TAIL_FRACTION, fractions * np.fmax(extensions[..., None] * [-1, 1], 0), 0)
    if request.formula.has_intercept:
        # Every prediction takes the intercept's margins, wherever the origin of the predictors lies.
        margins[:, 0] = np.fmax(margins[:, 0], margins[:, CENTRE])
    return np.asarray(margins)


def _compute_model_dispersions(groups: Groups) -> Floats:
    """Return the meat's expected diagonal if the response counts events, or 0 if it does not.

    A row is one draw of the family if y is an integer, and as many draws as its weight if only w * y is.
    """
    single_draws = groups.sum_total(Total.SQUARED_WEIGHT) / groups.sum_total(Total.WEIGHT)
    has_integer_products = groups.sum_total(Total.FRACTIONAL_PRODUCT_COUNT) == 0
    return np.where(groups.sum_total(Total.FRACTIONAL_RESPONSE_COUNT) == 0, single_draws, has_integer_products)


def _count_effective_events(
    search: Search, sandwiches: list[Sandwich], shapes: list[_Shape], dispersions: Floats
) -> Floats:
    """Return the smallest effective number of events behind any term: its df times a unit's mean variance."""
    event_counts = np.full(len(dispersions), np.inf)
    for sandwich, shape in zip(sandwiches, shapes, strict=True):
        units = sandwich.units
        is_estimated = ~(search.is_collinear | search.is_separated)
        unit_counts = np.min(shape.df[:, _TERMS], axis=1, where=is_estimated, initial=np.inf)
        event_counts = np.fmin(event_counts, unit_counts * units.sum_units(units.weights) / units.counts / dispersions)
    return event_counts


def _transform_eigenvalues(matrices: Floats, power: float) -> Floats:
    """Return a power of the positive part of each symmetric matrix."""
    eigenvalues, vectors = np.linalg.eigh(np.nan_to_num(matrices, posinf=0, neginf=0))
    is_positive = eigenvalues > 1e-14 * np.abs(eigenvalues).max(axis=1, keepdims=True)
    return np.asarray(vectors * (np.where(is_positive, eigenvalues, 0) ** power)[:, None] @ vectors.mT)

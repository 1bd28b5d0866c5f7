"""Items' posteriors, each a mixture of Beta distributions."""

from math import exp, lgamma, log, log1p
from typing import NamedTuple

import numpy as np

from bayesql.udfs.core.arrays import Floats
from bayesql.udfs.core.jit import jit
from bayesql.udfs.distributions.incomplete_beta import compute_beta_quantile, compute_beta_tail

_MIN_WEIGHT = 1e-6
_MAX_ITERATIONS = 60
_TOLERANCE = 1e-5  # of a quantile's probability, relative to its tail


class BetaMixture(NamedTuple):
    """Each field has shape (component_count, item_count). An item whose weights are NaN has no posterior."""

    weights: Floats
    alpha: Floats
    beta: Floats


def match_components(weights: Floats, mean: Floats, variance: Floats) -> BetaMixture:
    """Return the mixture whose components have these moments. A negligible or undefined one gets weight 0."""
    size = mean * (1 - mean) / variance - 1
    is_used = (weights > _MIN_WEIGHT) & (size > 0) & np.isfinite(size)
    weights = np.where(is_used, weights, 0)
    return BetaMixture(
        weights / weights.sum(axis=0), np.where(is_used, mean * size, 1), np.where(is_used, (1 - mean) * size, 1)
    )


def match_beta(mixture: BetaMixture) -> tuple[Floats, Floats]:
    """Return alpha and beta of the Beta with each item's mean and variance."""
    weights, alpha, beta = mixture
    if len(weights) == 1:
        return alpha[0] * weights[0], beta[0] * weights[0]
    means = alpha / (alpha + beta)
    mean = (weights * means).sum(axis=0)
    variance = (weights * (means * (1 - means) / (alpha + beta + 1) + (means - mean) ** 2)).sum(axis=0)
    size = mean * (1 - mean) / variance - 1
    return mean * size, (1 - mean) * size


@jit()
def write_cdf(mixture: BetaMixture, x: float, start: int, end: int, output: Floats) -> None:
    """Write the probability that the rate is at most x to output, for the items from start to end."""
    for item in range(start, end):
        output[item] = _compute_cdf(mixture, item, x)


@jit()
def write_quantiles(
    mixture: BetaMixture, alpha: Floats, beta: Floats, probability: float, start: int, end: int, output: Floats
) -> None:
    """Write a quantile of the items from start to end to output. alpha and beta are those of match_beta."""
    for item in range(start, end):
        x = compute_beta_quantile(probability, alpha[item], beta[item]) if alpha[item] > 0 else np.nan
        component_count = 0
        for weight in mixture.weights[:, item]:
            component_count += weight > 0
        # Newton's method, with bisection where a step would leave the bracket.
        low, high = 0.0, 1.0
        for _ in range(_MAX_ITERATIONS if component_count > 1 else 0):
            excess = _compute_cdf(mixture, item, x) - probability
            if abs(excess) < _TOLERANCE * min(probability, 1 - probability):
                break
            low, high = (x, high) if excess < 0 else (low, x)
            x -= excess / _compute_pdf(mixture, item, x)
            if not low < x < high:
                x = (low + high) / 2
        output[item] = x


@jit()
def _compute_cdf(mixture: BetaMixture, item: int, x: float) -> float:
    total = 0.0
    for component in range(len(mixture.weights)):
        weight = mixture.weights[component, item]
        if weight != 0:
            total += weight * compute_beta_tail(x, mixture.alpha[component, item], mixture.beta[component, item], 1.0)
    return total


@jit()
def _compute_pdf(mixture: BetaMixture, item: int, x: float) -> float:
    total = 0.0
    for component in range(len(mixture.weights)):
        weight = mixture.weights[component, item]
        if weight != 0:
            a = mixture.alpha[component, item]
            b = mixture.beta[component, item]
            total += weight * exp((a - 1) * log(x) + (b - 1) * log1p(-x) + lgamma(a + b) - lgamma(a) - lgamma(b))
    return total

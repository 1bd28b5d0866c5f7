"""Items' posterior moments, averaged over the priors that their group's data allow.

ln(strength) is integrated out by the trapezoid rule, in both directions from the fit, and at each node the coefficients
are integrated out by Laplace's method. The hyperpriors are uniform on the prior's mean and on 1 / sqrt(strength + 1),
which is the standard deviation of the rates as a fraction of its maximum.
"""

from math import exp
from typing import NamedTuple

import numpy as np

from bayesql.udfs.core.arrays import Floats, Ints
from bayesql.udfs.core.jit import jit
from bayesql.udfs.empirical_bayes.items import Items
from bayesql.udfs.empirical_bayes.likelihood import compute_likelihood
from bayesql.udfs.empirical_bayes.prior import MAX_STEP

_NODE_SPACING = 1.5  # in standard errors of ln(strength), and at most this
_MAX_NODES = 30  # in each direction
_MAX_LOG_WEIGHT_DROP = 4.0  # the integration stops this far below the largest log weight
_NEGLIGIBLE_STD_ERROR = 0.02  # of ln(strength); under it, one node is enough
_NEGLIGIBLE_STEP_GAIN = 0.5  # under it, the quadratic approximation gives the likelihood after a Newton step


class _Node(NamedTuple):
    parameters: Floats
    covariance_root: Floats  # of the coefficients
    log_weight: Floats
    information: Floats  # on ln(strength)


def compute_posterior_moments(items: Items, fitted_items: Items, parameters: Floats) -> tuple[Floats, Floats]:
    """Return the posterior mean and variance of each item's rate.

    Args:
        items: The items to describe, with or without trials.
        fitted_items: The weighted items of the same groups to which the priors were fitted.
        parameters: The fitted priors, of shape (group_count, parameter_count).
    """
    moments = np.zeros((len(items.trials), 3))

    def add_node(groups: Ints, node: _Node, weights: Floats) -> None:
        _accumulate_moments(
            items.successes, items.trials, items.design, items.groups.starts[groups], items.sizes[groups],
            node.parameters, node.covariance_root, weights, moments,
        )  # fmt: skip

    groups = np.arange(len(parameters))
    center = _evaluate_node(fitted_items, groups, parameters)
    add_node(groups, center, np.ones(len(groups)))
    std_error = 1 / np.sqrt(np.fmax(center.information, 1))
    max_log_weight = center.log_weight.copy()
    for direction in (-1, 1):
        position = center.parameters.copy()
        active = groups[std_error > _NEGLIGIBLE_STD_ERROR]
        for _ in range(_MAX_NODES):
            if not len(active):
                break
            position[:, -1] += direction * _NODE_SPACING * std_error
            node = _evaluate_node(fitted_items, active, position[active])
            position[active] = node.parameters
            add_node(active, node, np.exp(np.minimum(node.log_weight - center.log_weight[active], 100)))
            max_log_weight[active] = np.maximum(max_log_weight[active], node.log_weight)
            active = active[node.log_weight > max_log_weight[active] - _MAX_LOG_WEIGHT_DROP]
    return moments[:, 1], moments[:, 2] / moments[:, 0]


def _evaluate_node(items: Items, groups: Ints, parameters: Floats) -> _Node:
    """Take a Newton step in the coefficients at a fixed strength, and apply Laplace's method there."""
    value, gradient, hessian = compute_likelihood(items, groups, parameters, with_mean_prior=True)
    curvatures, axes = np.linalg.eigh(np.nan_to_num(hessian[:, :-1, :-1]))
    curvatures = np.abs(curvatures)
    is_identified = curvatures > 1e-12 * curvatures.max(axis=1, keepdims=True)  # a constant covariate's axis is not
    curvatures[~is_identified] = 1
    root = np.ascontiguousarray(axes * (is_identified / np.sqrt(curvatures))[:, None, :])

    step = np.einsum("gij,gj->gi", root, np.einsum("gij,gi->gj", root, gradient[:, :-1]))
    gain = (step * gradient[:, :-1]).sum(axis=1)
    shift = items.compute_max_shift(groups, step)
    moved = parameters.copy()
    moved[:, :-1] += step * (MAX_STEP / np.maximum(shift, MAX_STEP))[:, None]
    value += gain / 2
    is_far = (gain > _NEGLIGIBLE_STEP_GAIN) | (shift > MAX_STEP)
    value[is_far] = compute_likelihood(items, groups[is_far], moved[is_far], with_mean_prior=True).value

    log_strength = moved[:, -1]
    log_weight = value + log_strength - 1.5 * np.logaddexp(0, log_strength) - np.log(curvatures).sum(axis=1) / 2
    return _Node(moved, root, np.nan_to_num(log_weight, nan=-np.inf), -hessian[:, -1, -1])


@jit()
def _accumulate_moments(
    successes: Floats, trials: Floats, design: Floats, starts: Ints, sizes: Ints,
    parameters: Floats, roots: Floats, weights: Floats, moments: Floats,
) -> None:  # fmt: skip
    """Merge each item's mean and variance at one more node into its total weight, mean and sum of squares."""
    last = design.shape[1]
    for group in range(len(starts)):
        strength = exp(parameters[group, last])
        weight = weights[group]
        for item in range(starts[group], starts[group] + sizes[group]):
            log_odds = log_odds_variance = 0.0
            for axis in range(last):
                log_odds += design[item, axis] * parameters[group, axis]
                projection = 0.0
                for i in range(last):
                    projection += design[item, i] * roots[group, i, axis]
                log_odds_variance += projection * projection
            odds_against = exp(-log_odds)
            prior_mean = 1 / (1 + odds_against)
            bernoulli_variance = prior_mean / (1 + 1 / odds_against)
            size = strength + trials[item]
            mean = (strength * prior_mean + successes[item]) / size
            # The prior's mean is taken as a Beta with that variance in its log odds, which bounds its own variance.
            slope = bernoulli_variance * strength / size
            mean_variance = slope * slope / (bernoulli_variance + 1 / log_odds_variance)
            variance = (mean * (1 - mean) + size * mean_variance) / (size + 1)
            previous_weight = moments[item, 0]
            difference = mean - moments[item, 1]
            fraction = weight / (previous_weight + weight)
            moments[item, 0] += weight
            moments[item, 1] += fraction * difference
            moments[item, 2] += weight * variance + previous_weight * fraction * difference * difference

"""The beta-binomial log likelihood of many groups of items, and its derivatives.

An item's prior is Beta(mean * strength, (1 - mean) * strength), where logit(mean) is linear in its covariates.
A group's parameters are those coefficients, then ln(strength).
"""

from math import exp, log, log1p
from typing import NamedTuple

import numpy as np

from bayesql.udfs.core.arrays import Floats, Ints
from bayesql.udfs.core.jit import jit
from bayesql.udfs.empirical_bayes.items import Items

_MAX_TABULATED_COUNT = 256


# The columns of the item terms: the log likelihood without the binomial coefficient; its derivatives in
# m = logit(mean) and s = ln(strength); the prior's mean, and 1 minus that.
VALUE, _D_M, _D_S, _D_MM, _D_MS, _D_SS, _MEAN, _COMPLEMENT = range(8)


class Likelihood(NamedTuple):
    value: Floats  # (group_count,)
    gradient: Floats  # (group_count, parameter_count)
    hessian: Floats  # (group_count, parameter_count, parameter_count); the lower triangle only


def compute_likelihood(items: Items, groups: Ints, parameters: Floats, *, with_mean_prior: bool = False) -> Likelihood:
    """Return the log likelihood of each of these groups at its row of parameters."""
    return sum_item_terms(items, groups, compute_item_terms(items, groups, parameters), with_mean_prior=with_mean_prior)


def compute_item_terms(items: Items, groups: Ints, parameters: Floats) -> Floats:
    """Return the unweighted terms of these groups' items, in order, with shape (their number, 8)."""
    sizes = items.sizes[groups]
    terms = np.empty((sizes.sum(), 8))
    parameters = np.ascontiguousarray(parameters)
    _write_item_terms(
        items.successes, items.trials, items.design, items.groups.starts[groups], sizes, parameters, terms
    )
    return terms


def sum_item_terms(items: Items, groups: Ints, terms: Floats, *, with_mean_prior: bool) -> Likelihood:
    """Return the weighted sums of the result of compute_item_terms.

    with_mean_prior adds a uniform prior on the mean: one success and one failure, divided among the group's items.
    """
    shape = (len(groups), items.design.shape[1] + 1)
    result = Likelihood(np.zeros(len(groups)), np.zeros(shape), np.zeros((*shape, shape[1])))
    prior_weights = with_mean_prior / items.total_weights[groups]
    starts = items.groups.starts[groups]
    _add_item_terms(terms, items.weights, items.design, starts, items.sizes[groups], prior_weights, *result)
    return result


def compute_prior_shapes(items: Items, parameters: Floats) -> tuple[Floats, Floats]:
    """Return alpha and beta of each item's prior, from parameters of shape (group_count, parameter_count)."""
    odds = np.exp(items.compute_log_odds(parameters[:, :-1]))
    strength = items.groups.broadcast(np.exp(parameters[:, -1]))
    return strength / (1 + 1 / odds), strength / (1 + odds)


@jit()
def _compute_stirling_terms(x: float) -> tuple[float, float, float]:
    """Return lgamma(x) - (x - 1/2) ln(x) + x - ln(2 pi) / 2, digamma(x) - ln(x) and trigamma(x), for x >= 12."""
    inverse = 1 / x
    r = inverse * inverse
    return (
        inverse * (1 / 12 - r * (1 / 360 - r * (1 / 1260 - r * (1 / 1680)))),
        -inverse / 2 - r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r * (1 / 240)))),
        inverse + r * (0.5 + inverse * (1 / 6 - r * (1 / 30 - r * (1 / 42)))),
    )


@jit()
def _compute_log_pochhammer(shape: float, count: float) -> tuple[float, float, float]:
    """Return lgamma(shape + count) - lgamma(shape) for an integer count, and its first two derivatives in shape."""
    # The first factors of shape (shape + 1) (shape + 2) ... are multiplied out, with the product's derivatives.
    factor_count = int(count) if count <= 12 else 12 if shape < 12 else 0
    product = 1.0
    slope = 0.0
    curvature = 0.0
    for index in range(factor_count):
        factor = shape + index
        curvature = curvature * factor + 2 * slope
        slope = slope * factor + product
        product *= factor
    value = log(product) if factor_count else 0.0
    first = slope / product
    second = curvature / product - first * first
    if count > factor_count:
        start = shape + factor_count
        count -= factor_count
        at_start = _compute_stirling_terms(start)
        at_end = _compute_stirling_terms(start + count)
        log_ratio = log1p(count / start)
        value += (start - 0.5) * log_ratio + count * (log(start + count) - 1) + (at_end[0] - at_start[0])
        first += log_ratio + (at_end[1] - at_start[1])
        second += at_end[2] - at_start[2]
    return value, first, second


@jit()
def _tabulate_log_pochhammer(table: Floats, shape: float, max_count: float) -> None:
    """Write _compute_log_pochhammer(shape, count) to table[count], for each count up to max_count."""
    for count in range(int(max_count)):
        inverse = 1 / (shape + count)
        table[count + 1, 0] = table[count, 0] + log(shape + count)
        table[count + 1, 1] = table[count, 1] + inverse
        table[count + 1, 2] = table[count, 2] - inverse * inverse


@jit()
def _write_item_terms(
    successes: Floats, trials: Floats, design: Floats, starts: Ints, sizes: Ints, parameters: Floats, terms: Floats
) -> None:
    last = design.shape[1]
    row = 0
    tables = np.zeros((3, _MAX_TABULATED_COUNT + 1, 3))
    for group in range(len(starts)):
        strength = exp(parameters[group, last])
        items = range(starts[group], starts[group] + sizes[group])
        max_successes = max_failures = max_trials = 0.0
        for item in items:
            max_successes = max(max_successes, successes[item])
            max_failures = max(max_failures, trials[item] - successes[item])
            max_trials = max(max_trials, trials[item])
        # With no covariates the items have the same shapes, and a table is faster for small counts.
        is_tabulated = last == 1 and max_trials <= min(4 * sizes[group], _MAX_TABULATED_COUNT)
        if is_tabulated:
            _tabulate_log_pochhammer(tables[0], strength / (1 + exp(-parameters[group, 0])), max_successes)
            _tabulate_log_pochhammer(tables[1], strength / (1 + exp(parameters[group, 0])), max_failures)
            _tabulate_log_pochhammer(tables[2], strength, max_trials)
        previous_log_odds = np.nan
        mean = complement = 0.0
        for item in items:
            log_odds = 0.0
            for i in range(last):
                log_odds += design[item, i] * parameters[group, i]
            if log_odds != previous_log_odds:
                previous_log_odds = log_odds
                mean = 1 / (1 + exp(-log_odds))
                complement = 1 / (1 + exp(log_odds))
            alpha, beta = strength * mean, strength * complement
            k, n = successes[item], trials[item]
            if is_tabulated:
                a0 = tables[0, int(k), 0]
                a1 = tables[0, int(k), 1]
                a2 = tables[0, int(k), 2]
                b0 = tables[1, int(n - k), 0]
                b1 = tables[1, int(n - k), 1]
                b2 = tables[1, int(n - k), 2]
                s0 = tables[2, int(n), 0]
                s1 = tables[2, int(n), 1]
                s2 = tables[2, int(n), 2]
            else:
                a0, a1, a2 = _compute_log_pochhammer(alpha, k)
                b0, b1, b2 = _compute_log_pochhammer(beta, n - k)
                s0, s1, s2 = _compute_log_pochhammer(strength, n)
            slope = alpha * complement  # d alpha / dm
            d_m = slope * (a1 - b1)
            d_s = alpha * a1 + beta * b1 - strength * s1
            terms[row, VALUE] = a0 + b0 - s0
            terms[row, _D_M] = d_m
            terms[row, _D_S] = d_s
            terms[row, _D_MM] = d_m * (complement - mean) + slope * slope * (a2 + b2)
            terms[row, _D_MS] = d_m + slope * (alpha * a2 - beta * b2)
            terms[row, _D_SS] = d_s + alpha * alpha * a2 + beta * beta * b2 - strength * strength * s2
            terms[row, _MEAN] = mean
            terms[row, _COMPLEMENT] = complement
            row += 1


@jit()
def _add_item_terms(
    terms: Floats, weights: Floats, design: Floats, starts: Ints, sizes: Ints, prior_weights: Floats,
    values: Floats, gradients: Floats, hessians: Floats,
) -> None:  # fmt: skip
    last = design.shape[1]
    row = 0
    for group in range(len(starts)):
        prior_weight = prior_weights[group]
        previous_variance = np.nan
        log_prior = 0.0
        for item in range(starts[group], starts[group] + sizes[group]):
            mean = terms[row, _MEAN]
            complement = terms[row, _COMPLEMENT]
            if prior_weight != 0 and mean * complement != previous_variance:
                previous_variance = mean * complement
                log_prior = prior_weight * log(previous_variance)
            weight = weights[item]
            values[group] += weight * (terms[row, VALUE] + log_prior)
            gradients[group, last] += weight * terms[row, _D_S]
            hessians[group, last, last] += weight * terms[row, _D_SS]
            d_m = terms[row, _D_M] + prior_weight * (complement - mean)
            d_mm = terms[row, _D_MM] - 2 * prior_weight * mean * complement
            for i in range(last):
                weighted = weight * design[item, i]
                gradients[group, i] += weighted * d_m
                hessians[group, last, i] += weighted * terms[row, _D_MS]
                for j in range(i + 1):
                    hessians[group, i, j] += weighted * design[item, j] * d_mm
            row += 1

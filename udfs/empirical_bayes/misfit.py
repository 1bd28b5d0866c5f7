"""Score tests of a fitted Beta prior, which decide the groups that need a costlier model."""

from dataclasses import replace
from math import sqrt

import numpy as np

from bayesql.udfs.core.arrays import Floats, Ints
from bayesql.udfs.core.jit import jit
from bayesql.udfs.empirical_bayes.items import Items
from bayesql.udfs.empirical_bayes.likelihood import VALUE, compute_item_terms, compute_prior_shapes

# Tests and mixtures treat a larger group as this many items, so that a negligible misfit does not count.
MAX_EFFECTIVE_ITEMS = 5000
_MAX_DEGREE = 8
_NEGLIGIBLE_FRACTION = 0.002


def compute_shape_misfit(items: Items, parameters: Floats) -> tuple[Floats, Floats]:
    """Return Neyman's smooth statistic of each group's prior, and each item's standardized residual.

    The alternative multiplies the prior's density by a polynomial. An item's score for degree j is sqrt(lambda_j) H_j,
    where H_j is the orthonormal Hahn polynomial of its beta-binomial distribution, and its variance is
    lambda_j = prod((n - i) / (n + strength + i), i < j). The statistic adds the squared standardized totals.
    """
    alpha, beta = compute_prior_shapes(items, parameters)
    scores, variances = np.zeros((2, len(items.sizes), _MAX_DEGREE))
    _accumulate_scores(
        items.successes, items.trials, items.weights, alpha, beta, items.groups.list_indices, scores, variances
    )
    strength = alpha + beta
    residuals = (items.successes * strength - items.trials * alpha) / np.sqrt(
        items.trials * alpha * beta * (strength + items.trials) / (strength + 1)
    )
    return np.nansum(scores**2 / variances, axis=1) * _compute_discount(items), np.nan_to_num(residuals)


def compute_trial_dependence(items: Items, parameters: Floats) -> Floats:
    """Return each group's chi-square(1) score statistic for ln(1 + trials) as a further covariate."""
    alpha, beta = compute_prior_shapes(items, parameters)
    strength = alpha + beta
    information = items.trials / (items.trials + strength)
    log_trials = np.log1p(items.trials)
    log_trials -= items.groups.broadcast(items.sum_by_group(information * log_trials) / items.sum_by_group(information))
    scores = information * (items.successes / items.trials - alpha / strength) * log_trials
    has_unequal_trials = items.sum_by_group(np.abs(log_trials) > 1e-9) > 0
    statistics = items.sum_by_group(scores) ** 2 / items.sum_by_group(scores**2)
    return np.where(has_unequal_trials, statistics * _compute_discount(items), 0)


def compute_prob_zero_rate(items: Items, parameters: Floats) -> Floats:
    """Return the probability that an item's rate is 0, if that explains its group's excess of items with no success."""
    has_no_success = items.successes == 0
    is_tested = items.sum_by_group(has_no_success & (items.trials > 0)) > 0
    all_failures = replace(items, successes=np.zeros(len(items.trials)))
    terms = compute_item_terms(all_failures, np.flatnonzero(is_tested), parameters[is_tested])
    expected = np.ones(len(items.trials))
    expected[items.groups.broadcast(is_tested)] = np.exp(terms[:, VALUE])
    excess = items.sum_by_group(has_no_success - expected) / items.sum_by_group(1 - expected)
    fraction = items.groups.broadcast(np.where(excess > _NEGLIGIBLE_FRACTION, excess, 0))
    return np.where(has_no_success, fraction / (fraction + (1 - fraction) * expected), 0)


def _compute_discount(items: Items) -> Floats:
    return np.minimum(1, MAX_EFFECTIVE_ITEMS / items.total_weights)


@jit()
def _accumulate_scores(
    successes: Floats, trials: Floats, weights: Floats, alphas: Floats, betas: Floats, groups: Ints,
    scores: Floats, variances: Floats,
) -> None:  # fmt: skip
    for item in range(len(trials)):
        k = successes[item]
        n = trials[item]
        a = alphas[item]
        b = betas[item]
        s = a + b
        # The three-term recurrence of the Hahn polynomials, with coefficients A_j (up) and C_j (down).
        up = a * n / s
        down = previous = previous_norm = 0.0
        current = variance = 1.0
        for j in range(int(min(n, _MAX_DEGREE))):
            next_down = (j + 1) * (j + s + n) * (j + b) / ((2 * j + s) * (2 * j + s + 1))
            norm = sqrt(up * next_down)
            previous, current = current, ((k - up - down) * current - previous_norm * previous) / norm
            variance *= (n - j) / (n + s + j)
            scores[groups[item], j] += weights[item] * sqrt(variance) * current
            variances[groups[item], j] += weights[item] * variance
            up = (j + s) * (j + 1 + a) * (n - j - 1) / ((2 * j + s + 1) * (2 * j + s + 2))
            down = next_down
            previous_norm = norm

"""Maximum-likelihood beta-binomial priors, by Newton's method on many groups at once."""

from dataclasses import dataclass

import numpy as np

from bayesql.udfs.core.arrays import Flags, Floats, Ints
from bayesql.udfs.core.arrow import Notes, select_first_note
from bayesql.udfs.empirical_bayes.items import Items
from bayesql.udfs.empirical_bayes.likelihood import compute_likelihood

MAX_STEP = 2.0  # in an item's logit(mean), and in ln(strength)
_MAX_ITERATIONS = 200  # halvings included
# A gain is twice the increase in log likelihood that a Newton step predicts. Under _UNCHECKED_GAIN the step is always
# accepted, because rounding in a sum of log-gammas can exceed the gain.
_UNCHECKED_GAIN = 1e-2
_CONVERGED_GAIN = 1e-8

TOO_FEW_ITEMS = "a prior needs more items with trials than it has coefficients, and at least 2"
_ONE_OUTCOME = "every trial had the same outcome, so the items are pooled under a uniform prior"
_NO_MIXED_ITEM = "no item has both a success and a failure, so the variance of the rates cannot be estimated"
_SEPARATED = "the covariates separate items with no successes, or no failures, so no prior fits"
_POOLED = "the items vary no more than binomial sampling explains, so they are pooled"


@dataclass(frozen=True)
class BetaPriors:
    """One Beta prior for each group."""

    parameters: Floats  # (group_count, parameter_count); NaN where no prior fits
    is_pooled: Flags  # the prior then includes every item's counts
    notes: Notes


def fit_beta_priors(items: Items) -> BetaPriors:
    """Return each group's maximum-likelihood prior. Every item must have trials, and standardized covariates."""
    successes = items.sum_by_group(items.successes)
    trials = items.sum_by_group(items.trials)
    has_enough_items = items.total_weights > items.design.shape[1]
    has_mixed_item = items.sum_by_group((items.successes > 0) & (items.successes < items.trials)) > 0
    has_one_outcome = has_enough_items & ((successes == 0) | (successes == trials))

    parameters = np.zeros((len(trials), items.design.shape[1] + 1))
    parameters[:, 0] = np.log((successes + 1) / (trials - successes + 1))
    parameters[:, -1] = np.log(trials + 2)
    is_pooled = has_one_outcome.copy()
    is_separated = np.zeros(len(trials), bool)
    if (is_fitted := has_enough_items & has_mixed_item).any():
        parameters[is_fitted], is_pooled[is_fitted], is_separated[is_fitted] = _fit(items.select_groups(is_fitted))
    parameters[is_separated | ~(is_fitted | has_one_outcome)] = np.nan
    reasons = {
        TOO_FEW_ITEMS: ~has_enough_items,
        _ONE_OUTCOME: has_one_outcome,
        _NO_MIXED_ITEM: ~has_mixed_item,
        _SEPARATED: is_separated,
        _POOLED: is_pooled,
    }
    return BetaPriors(parameters, is_pooled, select_first_note(reasons.items()))


def compute_newton_step(items: Items, groups: Ints, gradient: Floats, hessian: Floats) -> tuple[Floats, Floats, Floats]:
    """Return an ascent step of at most MAX_STEP, and the gain and the shift in log odds of the unlimited step."""
    # Absolute eigenvalues give an ascent where the likelihood is convex; the floor absorbs collinear covariates.
    curvatures, axes = np.linalg.eigh(np.nan_to_num(hessian))
    step = np.einsum("gij,gj->gi", axes, np.einsum("gij,gi->gj", axes, gradient) / (np.abs(curvatures) + 1e-9))
    shift = items.compute_max_shift(groups, step[:, :-1])
    length = np.maximum(np.maximum(shift, np.abs(step[:, -1])), MAX_STEP)
    return step * (MAX_STEP / length)[:, None], (step * gradient).sum(axis=1), shift


def estimate_by_moments(items: Items) -> Floats:
    """Return starting parameters. The strength is at most the mean trials, so that ascent finds the first maximum."""
    weights = items.total_weights
    rates = items.successes / items.trials
    mean_trials = items.sum_by_group(items.trials) / weights
    margin = 0.5 / (1 + mean_trials * weights)
    mean = np.clip(items.sum_by_group(rates) / weights, margin, 1 - margin)
    variance = items.sum_by_group((rates - items.groups.broadcast(mean)) ** 2) / weights
    parameters = np.zeros((len(weights), items.design.shape[1] + 1))
    parameters[:, 0] = np.log(mean / (1 - mean))
    parameters[:, -1] = np.log(np.minimum(mean * (1 - mean) / variance, mean_trials))
    return parameters


def _fit(items: Items) -> tuple[Floats, Flags, Flags]:
    """Return the parameters, whether each group is pooled, and whether its covariates separate it."""
    # A prior cannot be stronger than all of the trials together. At that limit, the items are pooled.
    successes = items.sum_by_group(items.successes)
    trials = items.sum_by_group(items.trials)
    max_log_strength = np.log(trials)
    parameters, log_likelihoods, is_separated = _maximize_likelihood(items, max_log_strength)

    pooled = np.column_stack([parameters[:, :-1], max_log_strength])
    has_no_covariate = ~items.groups.reduce(np.logical_or, items.design[:, 1:].any(axis=1))
    pooled[has_no_covariate, 0] = np.log(successes / (trials - successes))[has_no_covariate]
    is_pooled = parameters[:, -1] >= max_log_strength
    others = np.flatnonzero(~is_pooled)
    is_pooled[others] = compute_likelihood(items, others, pooled[others]).value > log_likelihoods[others]
    parameters[is_pooled] = pooled[is_pooled]
    return parameters, is_pooled, is_separated


def _maximize_likelihood(items: Items, max_log_strength: Floats) -> tuple[Floats, Floats, Flags]:
    """Return the best parameters, the log likelihood before the last step, and whether the coefficients diverge."""
    best = estimate_by_moments(items)
    steps = np.zeros_like(best)
    log_likelihoods, gains = np.zeros((2, len(best)))
    is_diverging = np.zeros(len(best), bool)
    active = np.arange(len(best))

    def apply_steps(groups: Ints | slice) -> Floats:
        candidate: Floats = best[groups] + steps[groups]
        candidate[:, -1] = np.minimum(candidate[:, -1], max_log_strength[groups])
        return candidate

    for _ in range(_MAX_ITERATIONS):
        candidate = apply_steps(active)
        value, gradient, hessian = compute_likelihood(items, active, candidate)
        is_accepted = (gains[active] <= _UNCHECKED_GAIN) | (value >= log_likelihoods[active])
        rejected = active[~is_accepted]
        accepted = active[is_accepted]
        steps[rejected] /= 2
        gains[rejected] /= 2
        best[accepted] = candidate[is_accepted]
        log_likelihoods[accepted] = value[is_accepted]
        is_at_limit = (candidate[:, -1] >= max_log_strength[active]) & (gradient[:, -1] > 0)
        gradient[is_at_limit, -1] = hessian[is_at_limit, -1, :] = 0
        steps[accepted], gains[accepted], shift = compute_newton_step(
            items, accepted, gradient[is_accepted], hessian[is_accepted]
        )
        is_diverging[accepted] = shift > 0.1
        active = active[gains[active] > _CONVERGED_GAIN]
        if not len(active):
            break
    return apply_steps(slice(None)), log_likelihoods, is_diverging

"""Mixtures of Beta priors, for the groups that one Beta does not fit.

The component with the largest misfit is split in two, and EM refits them all, while that clearly raises the likelihood.
A component is a weighted copy of its group, so it is fitted by the same code as a single prior.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayesql.udfs.core import cancellation
from bayesql.udfs.core.arrays import Flags, Floats, Ints
from bayesql.udfs.empirical_bayes.items import Items
from bayesql.udfs.empirical_bayes.likelihood import VALUE, compute_item_terms, sum_item_terms
from bayesql.udfs.empirical_bayes.misfit import MAX_EFFECTIVE_ITEMS, compute_shape_misfit
from bayesql.udfs.empirical_bayes.prior import compute_newton_step, estimate_by_moments

_MIN_ITEMS = 8  # and two more for each covariate
_ITERATIONS_PER_ROUND = 4
_FINAL_ROUNDS = 8  # from the best start, after one round from each
_TAIL_RESIDUAL = 1.5
_MIN_RESPONSIBILITY = 1e-12
_MAX_INITIAL_LOSS = 0.01  # for each item: in a large group, one round can end far below the maximum


class SplitRule(NamedTuple):
    min_misfit: float  # the smooth statistic at which a split is tried, for up to 20 items
    min_gain: float  # in log likelihood, for a split to be kept; and 1.5 more for each covariate
    max_components: int

    def compute_min_misfit(self, items: Items) -> Floats:
        """Return each group's threshold. It grows with the items, as the power of the test does."""
        return self.min_misfit * (1 + np.log(np.clip(items.total_weights, 20, MAX_EFFECTIVE_ITEMS) / 20) / 4)


OBVIOUS = SplitRule(min_misfit=16, min_gain=4, max_components=2)
SIGNIFICANT = SplitRule(min_misfit=8, min_gain=4, max_components=5)
PLAUSIBLE = SplitRule(min_misfit=4, min_gain=1, max_components=2)


@dataclass(frozen=True)
class Mixtures:
    """The priors of some groups, all with the same number of components."""

    groups: Ints
    items: Items  # those that the priors are fitted to
    parameters: Floats  # (component_count, group_count, parameter_count)
    responsibilities: Floats  # (component_count, item_count): the probability that an item is from a component

    @property
    def components(self) -> Items:
        return self.items.split_into_components(self.responsibilities)

    @property
    def component_parameters(self) -> Floats:
        return self.parameters.reshape(-1, self.parameters.shape[2])

    def select_groups(self, is_selected: Flags) -> Mixtures:
        return Mixtures(
            self.groups[is_selected],
            self.items.select_groups(is_selected),
            self.parameters[:, is_selected],
            self.responsibilities[:, self.items.groups.broadcast(is_selected)],
        )

    def compute_terms(self, items: Items) -> Floats:
        """Return compute_item_terms for these items of the same groups, under each component in turn."""
        groups = np.arange(len(self.groups))
        return np.concatenate([compute_item_terms(items, groups, parameters) for parameters in self.parameters])

    def classify(self, items: Items, terms: Floats) -> tuple[Floats, Floats]:
        """Return the items' responsibilities, and each group's log likelihood, from the result of compute_terms."""
        proportions = self.items.sum_by_group(self.responsibilities) + 0.5
        log_proportions = np.log(proportions / proportions.sum(axis=0)).repeat(items.sizes, axis=1)
        log_joint = np.fmax(terms[:, VALUE].reshape(log_proportions.shape) + log_proportions, -np.inf)
        largest = log_joint.max(axis=0)
        joint = np.exp(log_joint - largest)
        total = joint.sum(axis=0)
        return np.fmax(joint / total, _MIN_RESPONSIBILITY), items.sum_by_group(largest + np.log(total))


def fit_mixtures(items: Items, parameters: Floats, rule: SplitRule) -> Iterator[Mixtures]:
    """Yield the groups that need two or more components, given their single Betas. NaN parameters skip a group."""
    misfit, residuals = compute_shape_misfit(items, parameters)
    covariate_count = items.design.shape[1] - 1
    is_suspect = (misfit > rule.compute_min_misfit(items)) & (items.total_weights >= _MIN_ITEMS + 2 * covariate_count)
    if not is_suspect.any():
        return
    sample = _draw_sample(items.select_groups(is_suspect), residuals[items.groups.broadcast(is_suspect)])
    current = Mixtures(
        np.flatnonzero(is_suspect), sample, parameters[None, is_suspect], np.ones((1, len(sample.trials)))
    )
    while len(current.groups):
        larger = _add_component(current, rule._replace(min_gain=rule.min_gain + 1.5 * covariate_count))
        is_final = ~np.isin(current.groups, larger.groups)
        if len(current.parameters) > 1 and is_final.any():
            yield current.select_groups(is_final)
        current = larger


def _draw_sample(items: Items, residuals: Floats) -> Items:
    """Reduce each larger group to a systematic sample that weighs MAX_EFFECTIVE_ITEMS and favors outliers."""
    is_large = items.total_weights > MAX_EFFECTIVE_ITEMS
    indices = np.arange(len(residuals))
    weights = items.weights.copy()
    for start, size in zip(items.groups.starts[is_large], items.sizes[is_large], strict=True):
        span = slice(start, start + size)
        indices[span] = order = start + np.lexsort((items.trials[span], residuals[span].round(6)))
        original = items.weights[order]
        expected_draws = original * (1 + np.minimum(residuals[order] ** 2, 100))
        expected_draws *= MAX_EFFECTIVE_ITEMS / expected_draws.sum()
        draws = np.diff(np.round(expected_draws.cumsum()), prepend=0)
        weights[order] = draws / expected_draws * original * MAX_EFFECTIVE_ITEMS / original.sum()
    return replace(items, weights=weights).take_items(indices[weights[indices] > 0])


def _add_component(current: Mixtures, rule: SplitRule) -> Mixtures:
    """Return the mixtures of those groups whose log likelihood one more component raises by rule.min_gain."""
    count = len(current.parameters)
    misfit, residuals = compute_shape_misfit(current.components, current.component_parameters)
    misfit = misfit.reshape(count, -1)
    is_suspect = (misfit.max(axis=0) > rule.compute_min_misfit(current.items)) & (count < rule.max_components)
    residuals = residuals.reshape(count, -1)[:, current.items.groups.broadcast(is_suspect)]
    current = current.select_groups(is_suspect)
    if not is_suspect.any():
        return current
    items = current.items
    is_split = np.arange(count)[:, None] == items.groups.broadcast(misfit.argmax(axis=0)[is_suspect])
    baseline = current.classify(items, current.compute_terms(items))[1]

    def split_component(is_moved: Flags) -> tuple[Mixtures, Floats]:
        moved = current.responsibilities * (is_split & is_moved)
        responsibilities = np.vstack([current.responsibilities - moved, moved.sum(axis=0)]) + _MIN_RESPONSIBILITY
        start = estimate_by_moments(items.split_into_components(responsibilities))
        start = start.reshape(count + 1, len(items.sizes), -1)
        if items.design.shape[1] > 1:
            start[..., 1:-1] = current.parameters[0, :, 1:-1]
        return _run_em(Mixtures(current.groups, items, start, responsibilities))

    starts = [
        residuals > 0,
        (residuals < -_TAIL_RESIDUAL) | (items.successes == 0),
        (residuals > _TAIL_RESIDUAL) | (items.successes == items.trials),
    ]
    candidates, log_likelihoods = zip(*map(split_component, starts), strict=True)
    gains = np.nan_to_num(log_likelihoods - baseline, nan=-np.inf)
    choice = gains.argmax(axis=0)
    best: Mixtures = replace(
        candidates[0],
        parameters=np.choose(choice[:, None], [candidate.parameters for candidate in candidates]),
        responsibilities=np.choose(
            items.groups.broadcast(choice), [candidate.responsibilities for candidate in candidates]
        ),
    )
    # A group is abandoned once its rate of improvement would not reach the gain in the remaining rounds.
    shortfall = rule.min_gain - gains.max(axis=0)
    target = baseline + rule.min_gain
    is_kept = shortfall < rule.min_gain + _MAX_INITIAL_LOSS * items.total_weights - 1
    for remaining_rounds in reversed(range(_FINAL_ROUNDS)):
        best = best.select_groups(is_kept)
        target = target[is_kept]
        shortfall = shortfall[is_kept]
        if not is_kept.any():
            return best
        best, log_likelihood = _run_em(best)
        improvement = np.maximum(shortfall - (target - log_likelihood), 0)
        shortfall = target - log_likelihood
        is_kept = shortfall < improvement * remaining_rounds
    return best.select_groups(is_kept)


def _run_em(mixtures: Mixtures) -> tuple[Mixtures, Floats]:
    """Return the mixtures after a round of EM, with one Newton step an iteration (Lange 1995), and their likelihoods.

    The parameters have the hyperpriors of posterior.py, which keep a component of equal rates finite.
    """
    components = mixtures.components
    groups = np.arange(len(components.sizes))
    terms = mixtures.compute_terms(mixtures.items)
    for _ in range(_ITERATIONS_PER_ROUND):
        cancellation.check()
        parameters = mixtures.component_parameters
        _, gradient, hessian = sum_item_terms(components, groups, terms, with_mean_prior=True)
        logistic = 1 / (1 + np.exp(-parameters[:, -1]))
        gradient[:, -1] += 1 - 1.5 * logistic
        hessian[:, -1, -1] -= 1.5 * logistic * (1 - logistic)
        step = compute_newton_step(components, groups, gradient, hessian)[0]
        mixtures = replace(mixtures, parameters=(parameters + step).reshape(mixtures.parameters.shape))
        terms = mixtures.compute_terms(mixtures.items)
        responsibilities, log_likelihood = mixtures.classify(mixtures.items, terms)
        mixtures = replace(mixtures, responsibilities=responsibilities)
        components = replace(components, weights=(responsibilities * mixtures.items.weights).ravel())
    return mixtures, log_likelihood

"""The kernels of eb_shrink and beta_prior_fit. docs/methods/empirical-bayes.md describes the method."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from bayesql.udfs.core.arrays import Flags, Floats, Ints, Ragged
from bayesql.udfs.core.arrow import Notes
from bayesql.udfs.core.nested import nest_values
from bayesql.udfs.core.threads import map_in_parallel
from bayesql.udfs.empirical_bayes.beta_mixture import (
    BetaMixture,
    match_beta,
    match_components,
    write_cdf,
    write_quantiles,
)
from bayesql.udfs.empirical_bayes.items import Items
from bayesql.udfs.empirical_bayes.likelihood import compute_prior_shapes
from bayesql.udfs.empirical_bayes.misfit import compute_prob_zero_rate, compute_trial_dependence
from bayesql.udfs.empirical_bayes.mixture import OBVIOUS, PLAUSIBLE, SIGNIFICANT, Mixtures, fit_mixtures
from bayesql.udfs.empirical_bayes.posterior import compute_posterior_moments
from bayesql.udfs.empirical_bayes.prior import TOO_FEW_ITEMS, BetaPriors, fit_beta_priors

type Columns = dict[str, Floats]

_MIN_TRIAL_DEPENDENCE = 10.0  # chi-square(1), so p = 0.002
# Which items belong to a component is uncertain, so each counts this much in the integration over its parameters.
_COMPONENT_INFORMATION = 0.5
_ITEMS_PER_TASK = 20_000
_FIELDS = ("prior_alpha", "prior_beta", "alpha", "beta", "lower", "upper", "prob_below")

_MIXTURE = "one Beta does not fit the rates, so the prior is a mixture"
_MISFIT = "one Beta does not fit the rates; eb_shrink fits a mixture"
_TRIAL_DEPENDENCE = "the rates are correlated with trials, so the intervals allow for ln(trials) as a covariate"


@dataclass(frozen=True)
class _Options:
    threshold: float  # NaN if there is none
    tail: float  # (1 - level) / 2
    thread_count: int


def fit_prior(rows: Ragged, invalid_count_notes: pa.Array) -> dict[str, Any]:
    """Return each group's maximum-likelihood Beta. rows holds successes, trials, and 1 if they are valid or else 0."""
    all_items = Items.from_lists(rows, 0)
    is_invalid = all_items.take_items(np.flatnonzero(all_items.weights == 0)).sizes > 0
    tried = all_items.take_items(np.flatnonzero(all_items.trials > 0))
    shapes = np.full((2, len(rows)), np.nan)
    notes = np.full(len(rows), TOO_FEW_ITEMS, object)
    notes[is_invalid] = invalid_count_notes[0].as_py()
    if (is_fitted := (tried.sizes > 0) & ~is_invalid).any():
        items = _merge_equal_items(tried.select_groups(is_fitted))
        priors = fit_beta_priors(items)
        for mixtures in fit_mixtures(items, priors.parameters, OBVIOUS):
            priors.notes[mixtures.groups] = _MISFIT
        shapes[:, is_fitted] = [shape[items.groups.starts] for shape in compute_prior_shapes(items, priors.parameters)]
        notes[is_fitted] = priors.notes
    return {"alpha": shapes[0], "beta": shapes[1], "n": tried.sizes, "note": notes}


def shrink_items(
    rows: Ragged, covariate_counts: Ints, thresholds: Floats, levels: Floats, thread_counts: Ints
) -> dict[str, Any]:
    """Return each group's note, and _FIELDS for each of its items. rows is laid out as Items.from_lists reads it."""
    options = _Options(thresholds[0], (1 - levels[0]) / 2, int(thread_counts[0]))
    all_items = Items.from_lists(rows, int(covariate_counts[0]))
    columns = np.full((len(_FIELDS), len(all_items.trials)), np.nan)
    notes = np.full(len(rows), TOO_FEW_ITEMS, object)
    if (has_trials := all_items.drop_untried().sizes > 0).any():
        results, notes[has_trials] = _shrink_with_trial_dependence(all_items.select_groups(has_trials), options)
        columns[:, all_items.groups.broadcast(has_trials)] = [results[field] for field in _FIELDS]
    return {"items": nest_values(dict(zip(_FIELDS, columns, strict=True)), all_items.sizes), "note": notes}


def _shrink_with_trial_dependence(items: Items, options: _Options) -> tuple[Columns, Notes]:
    """Return _FIELDS for each item, and each group's note. Every group must have an item with trials.

    Better items may get more trials, or trials may stop depending on their outcomes. The first requires ln(trials) as
    a covariate and the second forbids it. The counts cannot distinguish them, so the bounds must hold under both.
    """
    items = items.standardize_covariates()
    results, priors = _shrink(items, options)
    is_dependent = compute_trial_dependence(items.drop_untried(), priors.parameters) > _MIN_TRIAL_DEPENDENCE
    if is_dependent.any():
        rows = items.groups.broadcast(is_dependent)
        items = items.select_groups(is_dependent)
        items = replace(items, design=np.column_stack([items.design, np.log1p(items.trials)]))
        alternative = _shrink(items.standardize_covariates(), options)[0]
        for field, widen in (("lower", np.fmin), ("upper", np.fmax), ("prob_below", np.fmax)):
            results[field][rows] = widen(results[field][rows], alternative[field])
        priors.notes[is_dependent] = [
            f"{_MIXTURE}; {_TRIAL_DEPENDENCE}" if note == _MIXTURE else _TRIAL_DEPENDENCE
            for note in priors.notes[is_dependent]
        ]
    return results, priors.notes


def _shrink(items: Items, options: _Options) -> tuple[Columns, BetaPriors]:
    """Return _FIELDS for each item under a prior that does not depend on its trials, and the single Betas."""
    tried = items.drop_untried()
    priors = fit_beta_priors(tried)
    results = {field: np.full(len(items.trials), np.nan) for field in _FIELDS}
    results["prior_alpha"], results["prior_beta"] = compute_prior_shapes(items, priors.parameters)
    is_counted = ~items.groups.broadcast(priors.is_pooled)
    results["alpha"] = results["prior_alpha"] + is_counted * items.successes
    results["beta"] = results["prior_beta"] + is_counted * (items.trials - items.successes)

    is_single = np.isfinite(priors.parameters[:, -1])
    for mixtures in fit_mixtures(tried, priors.parameters, SIGNIFICANT):
        rows, posteriors = _compute_mixture_posteriors(items, mixtures)
        results["alpha"][rows], results["beta"][rows] = match_beta(posteriors)
        _summarize(posteriors, items, options, results, rows)
        is_single[mixtures.groups] = False
        priors.notes[mixtures.groups] = _MIXTURE
    if is_single.any():
        selected = items.select_groups(is_single)
        mean, variance = compute_posterior_moments(selected, selected.drop_untried(), priors.parameters[is_single])
        posteriors = match_components(np.ones((1, len(mean))), mean[None], variance[None])
        _summarize(posteriors, items, options, results, items.groups.broadcast(is_single))

    # Tail probabilities depend on the prior's shape more than intervals do, so a plausible mixture can lower them.
    if not np.isnan(options.threshold):
        for mixtures in fit_mixtures(tried, np.where(is_single[:, None], priors.parameters, np.nan), PLAUSIBLE):
            rows, posteriors = _compute_mixture_posteriors(items, mixtures)
            alternative = np.empty(rows.sum())
            write_cdf(posteriors, options.threshold, 0, len(alternative), alternative)
            results["prob_below"][rows] = np.fmax(results["prob_below"][rows], alternative)

    # A few rates of exactly 0 or 1 can escape the test for a mixture, and a Beta's interval would miss all of them.
    failures = replace(items, successes=items.trials - items.successes)
    reflected = np.column_stack([-priors.parameters[:, :-1], priors.parameters[:, -1]])
    results["lower"][compute_prob_zero_rate(items, priors.parameters) > options.tail] = 0
    results["upper"][compute_prob_zero_rate(failures, reflected) > options.tail] = 1
    return results, priors


def _compute_mixture_posteriors(items: Items, mixtures: Mixtures) -> tuple[Flags, BetaMixture]:
    """Return which of the items belong to the groups of mixtures, and their posteriors."""
    is_selected = np.isin(np.arange(len(items.sizes)), mixtures.groups)
    selected = items.select_groups(is_selected)
    weights = mixtures.classify(selected, mixtures.compute_terms(selected))[0]
    mean, variance = compute_posterior_moments(
        selected.split_into_components(weights),
        mixtures.items.split_into_components(mixtures.responsibilities * _COMPONENT_INFORMATION),
        mixtures.component_parameters,
    )
    posteriors = match_components(weights, mean.reshape(weights.shape), variance.reshape(weights.shape))
    return items.groups.broadcast(is_selected), posteriors


def _summarize(posteriors: BetaMixture, items: Items, options: _Options, results: Columns, rows: Flags) -> None:
    """Write lower, upper and prob_below to those rows of results that posteriors describes."""

    shapes = match_beta(posteriors)
    lower, upper, prob_below = np.full((3, len(shapes[0])), np.nan)

    def summarize_block(start: int) -> None:
        end = min(start + _ITEMS_PER_TASK, len(lower))
        write_quantiles(posteriors, *shapes, options.tail, start, end, lower)
        write_quantiles(posteriors, *shapes, 1 - options.tail, start, end, upper)
        if not np.isnan(options.threshold):
            write_cdf(posteriors, options.threshold, start, end, prob_below)

    map_in_parallel(summarize_block, range(0, len(lower), _ITEMS_PER_TASK), options.thread_count)
    results["prob_below"][rows] = prob_below
    # An equal-tailed interval would exclude a rate of exactly 0 or 1 even where that is the most probable one.
    weights, alpha, beta = posteriors
    may_be_zero = (items.successes == 0)[rows] & (weights.sum(axis=0, where=alpha <= 1) > options.tail)
    may_be_one = (items.successes == items.trials)[rows] & (weights.sum(axis=0, where=beta <= 1) > options.tail)
    results["lower"][rows] = np.where(may_be_zero, 0, lower)
    results["upper"][rows] = np.where(may_be_one, 1, upper)


def _merge_equal_items(items: Items) -> Items:
    """Merge the items of a group that have equal counts. There must be no covariates."""
    items = items.take_items(np.lexsort((items.successes, items.trials, items.groups.list_indices)))
    is_new = (np.diff(items.successes) != 0) | (np.diff(items.trials) != 0) | (np.diff(items.groups.list_indices) != 0)
    firsts = np.flatnonzero(np.concatenate([[True], is_new]))
    return replace(items.take_items(firsts), weights=np.add.reduceat(items.weights, firsts))

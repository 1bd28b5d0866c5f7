"""Greedy forward selection over held-out naive Bayes evidence, which adds up across features.

Groups within a factor of two in size are searched together, padded with rows of zero loss.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bayesql.udfs.core.arrays import Flags, Floats, Ints, Ragged, batch_groups
from bayesql.udfs.core.arrow import select_first_note, to_float_lists
from bayesql.udfs.core.nested import nest_values, take_values
from bayesql.udfs.core.threads import map_in_parallel
from bayesql.udfs.feature_selection.columns import MAX_BATCH_VALUES

_MAX_LOSS = -np.log(np.finfo(float).eps)  # as in log_loss
_MIN_RELATIVE_GAIN = 1e-3  # as a fraction of the loss with no features
_FALSE_SELECTION_RATE = 0.05  # the probability that a step selects any uninformative feature
_TOLERANCE = 1e-12


class Steps(NamedTuple):
    """One step of each of some groups."""

    groups: Ints
    steps: Ints
    positions: Ints  # of the selected feature, from 1
    losses: Floats
    gains: Floats


def select_features(
    actual: Ragged, priors: pa.Array, evidence: pa.Array, max_features: Ints, thread_counts: Ints
) -> pa.Array:
    """Return each group's steps, from each row's class position, log priors, and evidence by feature and class."""
    sizes = np.diff(actual.offsets)
    value_counts, classes = (
        np.diff(to_float_lists(lists.flatten()).offsets[actual.offsets]) for lists in (evidence, priors)
    )

    def search_batch(groups: Ints) -> list[Steps]:
        if sizes[groups[0]] == 0:
            return [_build_empty_steps(groups, np.full(len(groups), np.nan))]
        is_row = np.arange(sizes[groups].max()) < sizes[groups, None]
        true_labels = np.zeros(is_row.shape)
        true_labels[is_row] = np.concatenate([actual[group] for group in groups])
        odds = _compute_log_odds(true_labels, is_row, _take_groups(priors, groups), _take_groups(evidence, groups))
        return list(_search_steps(groups, *odds, is_row, int(max_features[0]), int(thread_counts[0])))

    shapes = value_counts // np.maximum(classes, 1) * 64 + np.frexp(sizes)[1]
    results = map_in_parallel(search_batch, batch_groups(shapes, value_counts + 1, MAX_BATCH_VALUES), 1)
    columns = [np.concatenate(column) for column in zip(*(steps for batch in results for steps in batch), strict=True)]
    order = columns[0].argsort(kind="stable")
    group, step, position, loss, gain = (column[order] for column in columns)
    reasons = {
        "too few labeled rows or clusters for two folds": sizes[group] == 0,
        "no feature does clearly better than the class proportions alone": step == 0,
    }
    note = select_first_note(reasons.items())
    return nest_values(
        {"step": step, "position": position, "log_loss": loss, "gain": gain, "note": note}, np.bincount(group)
    )


def _take_groups(lists: pa.Array, groups: Ints) -> Ragged:
    """Return the lists of these groups' rows. A single group is not copied, because it may be large."""
    return to_float_lists((lists.slice(groups[0], 1) if len(groups) == 1 else take_values(lists, groups)).flatten())


def _build_empty_steps(groups: Ints, loss: Floats) -> Steps:
    return Steps(groups, np.zeros_like(groups), np.zeros_like(groups), loss, np.full(len(groups), np.nan))


def _compute_log_odds(true_labels: Floats, is_row: Flags, priors: Ragged, evidence: Ragged) -> tuple[Floats, Floats]:
    """Return log odds against the true class: the priors by group, class and row, and the evidence by feature too.

    A class that a fold's model lacks is impossible. If that is the true one, the odds are NaN.
    """
    classes = np.ones(is_row.shape, int)
    classes[is_row] = np.diff(priors.offsets)
    is_class = np.arange(classes.max())[:, None] < classes[:, None]
    is_given = (is_class & is_row[:, None]).swapaxes(1, 2)
    prior = np.where(is_class, 0, -np.inf)
    prior.swapaxes(1, 2)[is_given] = priors.values
    by_feature = np.zeros((len(evidence.values) // len(priors.values), *prior.shape))
    by_row = by_feature.transpose(1, 3, 0, 2)
    by_row[np.broadcast_to(is_given[:, :, None], by_row.shape)] = evidence.values

    true_class = np.where(true_labels > 0, true_labels - 1, 0).astype(int)[:, None]
    by_feature -= np.take_along_axis(by_feature, true_class[None], axis=2)
    prior -= np.where(np.isnan(true_labels[:, None]), np.nan, np.take_along_axis(prior, true_class, axis=1))
    return prior, by_feature


def _compute_losses(log_odds: Floats) -> Floats:
    losses: Floats = np.fmin(np.log(np.exp(log_odds).sum(axis=-2)), _MAX_LOSS)
    return losses


def _compute_mean_losses(odds: Floats, evidence: Floats, features: Ints, n: Ints, thread_count: int) -> Floats:
    """Return, by feature and group, the loss if that feature were added."""
    tasks = np.array_split(features, min(len(features), len(features) * odds.size // MAX_BATCH_VALUES + 1))
    return np.concatenate(
        map_in_parallel(lambda task: _compute_losses(odds + evidence[task]).sum(axis=2) / n, tasks, thread_count)
    )


def _search_steps(
    groups: Ints, odds: Floats, evidence: Floats, is_row: Flags, max_features: int, thread_count: int
) -> Iterator[Steps]:
    current, n = _compute_losses(odds), is_row.sum(axis=1)
    baseline = current.sum(axis=1) / n
    group_indices = np.arange(len(groups))
    is_unused = np.ones(evidence.shape[:2], bool)
    is_active = np.ones(len(groups), bool)
    has_step = np.zeros(len(groups), bool)
    for step in range(1, min(max_features, len(evidence)) + 1):
        unused = np.flatnonzero(is_unused.any(axis=1))
        means = np.where(is_unused[unused], _compute_mean_losses(odds, evidence, unused, n, thread_count), np.inf)
        best = unused[(means <= means.min(axis=0) + _TOLERANCE).argmax(axis=0)]
        odds += evidence[best, group_indices]
        is_unused[best, group_indices] = False
        candidate = _compute_losses(odds)
        gain = (current - candidate).sum(axis=1) / n
        gain_std = (current - candidate).std(axis=1, where=is_row)
        # The best uninformative feature rarely has a held-out log likelihood ratio, or twice a squared t, this high.
        bound = np.log((len(evidence) - step + 1) / _FALSE_SELECTION_RATE)
        is_active &= gain > np.maximum(
            np.maximum(bound / n, gain_std * np.sqrt(bound / 2 / n)), _MIN_RELATIVE_GAIN * baseline
        )
        if not is_active.any():
            break
        current, loss = candidate, candidate.sum(axis=1) / n
        yield Steps(
            groups[is_active], np.full(is_active.sum(), step), best[is_active] + 1, loss[is_active], gain[is_active]
        )
        has_step |= is_active
    yield _build_empty_steps(groups[~has_step], baseline[~has_step])

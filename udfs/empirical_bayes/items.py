"""The items of many groups, as the empirical Bayes kernels receive them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bayesql.udfs.core.arrays import Flags, Floats, Ints, Ragged


@dataclass(frozen=True)
class Items:
    """Distinct items, sorted by group. Sums by group require every group to have an item."""

    successes: Floats
    trials: Floats
    weights: Floats  # the number of equal items; fractional in a mixture component
    design: Floats  # (item_count, coefficient_count); the first column is 1
    sizes: Ints  # the number of distinct items in each group

    @classmethod
    def from_lists(cls, rows: Ragged, covariate_count: int) -> Self:
        """Read lists that each hold a group's items in turn: successes, trials, weight, then the covariates."""
        table = rows.values.reshape(-1, 3 + covariate_count)
        successes, trials, weights = table[:, :3].T.copy()
        design = np.column_stack([np.ones(len(table)), table[:, 3:]])
        return cls(successes, trials, weights, design, rows.lengths // table.shape[1])

    @cached_property
    def groups(self) -> Ragged:
        return Ragged.from_lengths(self.weights, self.sizes)

    @cached_property
    def total_weights(self) -> Floats:
        return self.groups.reduce(np.add)

    def sum_by_group(self, values: NDArray[Any]) -> Floats:
        """Return each group's weighted sum over the last axis of values."""
        return np.add.reduceat(self.weights * values, self.groups.starts, axis=-1)

    def take_items(self, indices: Ints) -> Items:
        """Return the items at indices, which must keep the groups in order."""
        sizes = np.bincount(self.groups.list_indices[indices], minlength=len(self.sizes))
        return Items(self.successes[indices], self.trials[indices], self.weights[indices], self.design[indices], sizes)

    def drop_untried(self) -> Items:
        return self if self.trials.all() else self.take_items(np.flatnonzero(self.trials))

    def select_groups(self, is_selected: Flags) -> Items:
        if is_selected.all():
            return self
        return replace(
            self.take_items(np.flatnonzero(self.groups.broadcast(is_selected))), sizes=self.sizes[is_selected]
        )

    def split_into_components(self, responsibilities: Floats) -> Items:
        """Return all the groups once for each row of responsibilities, (component_count, item_count), so weighted."""
        count = len(responsibilities)
        return Items(
            np.tile(self.successes, count),
            np.tile(self.trials, count),
            (responsibilities * self.weights).ravel(),
            np.tile(self.design, (count, 1)),
            np.tile(self.sizes, count),
        )

    def standardize_covariates(self) -> Items:
        """Give each covariate mean 0 and variance 1 over each group's items with trials. A constant one becomes 0."""
        if self.design.shape[1] == 1:
            return self
        tried = self.drop_untried()
        design = self.design.copy()
        for index, column in enumerate(tried.design.T[1:], 1):
            mean = tried.sum_by_group(column) / tried.total_weights
            variance = tried.sum_by_group((column - tried.groups.broadcast(mean)) ** 2) / tried.total_weights
            is_varying = tried.groups.reduce(np.maximum, column) > tried.groups.reduce(np.minimum, column)
            design[:, index] -= self.groups.broadcast(mean)
            design[:, index] *= self.groups.broadcast(np.where(is_varying, variance**-0.5, 0))
        return replace(self, design=design)

    def compute_log_odds(self, coefficients: Floats) -> Floats:
        """Return each item's linear predictor, from coefficients of shape (group_count, coefficient_count)."""
        return np.asarray(np.einsum("ij,ij->i", self.design, self.groups.broadcast(coefficients)))

    def compute_max_shift(self, groups: Ints, step: Floats) -> Floats:
        """Return the largest change in an item's log odds that a step in each of these groups' coefficients causes."""
        if step.shape[1] == 1:
            return np.abs(step[:, 0])
        steps = np.zeros((len(self.sizes), step.shape[1]))
        steps[groups] = step
        return self.groups.reduce(np.maximum, np.abs(self.compute_log_odds(steps)))[groups]

"""Absorbs fixed effects: replaces each column by its residual from a weighted regression on their indicators."""

import numpy as np
from numpy.typing import NDArray

from bayesql.udfs.core import cancellation
from bayesql.udfs.core.arrays import Flags, Floats, Integer, Ints
from bayesql.udfs.core.jit import jit

_TOLERANCE = 1e-9  # the norm of what the effects could still explain, over that of the column
_MAX_ITERATIONS = 10_000
_MAX_SINGLETON_ROUNDS = 100  # singletons that remain fit themselves, and change no estimate


def find_singletons(effects: list[Ints]) -> Flags:
    """Return which rows are alone in a level of some effect, or become so as such rows are removed."""
    is_singleton = np.zeros(len(effects[0]), bool)
    counts = [np.bincount(codes) for codes in effects]
    for _ in range(_MAX_SINGLETON_ROUNDS):
        masks = [(count == 1)[codes] for codes, count in zip(effects, counts, strict=True) if (count == 1).any()]
        if not masks:
            break
        is_new = np.logical_or.reduce(masks) & ~is_singleton
        is_singleton |= is_new
        for codes, count in zip(effects, counts, strict=True):
            count -= np.bincount(codes[is_new], minlength=len(count))
    return is_singleton


class Absorber:
    """Solves the normal equations of the effects by conjugate gradients, preconditioned by their diagonal."""

    def __init__(self, effects: list[Ints], weights: Floats) -> None:
        """`effects` has, for each effect, the code of every row's level, from 0."""
        starts = np.cumsum([0, *(codes.max(initial=0) + 1 for codes in effects)])
        self._levels = np.empty((len(weights), len(effects)), np.uint32)
        for index, codes in enumerate(effects):
            np.add(codes, starts[index], out=self._levels[:, index], casting="unsafe")
        self._weights = weights
        diagonal = np.concatenate([np.bincount(codes, weights, 1) for codes in effects])
        self._preconditioner = np.where(diagonal > 0, 1 / diagonal, 0)

    def absorb(self, column: Floats) -> bool:
        """Subtract the fitted effects from `column` in place, and return whether the iteration converged."""
        threshold = _TOLERANCE**2 * np.vecdot(column * self._weights, column)
        effects = np.zeros(len(self._preconditioner))
        gradient = _apply_effects(self._levels, self._weights, effects, column)
        direction = gradient * self._preconditioner
        decrement = gradient @ direction
        for _ in range(_MAX_ITERATIONS):
            if decrement <= threshold:
                break
            cancellation.check()
            product = _apply_effects(self._levels, self._weights, direction, column[:0])
            step = decrement / (direction @ product)
            effects += step * direction
            gradient -= step * product
            previous_decrement = decrement
            decrement = gradient @ (gradient * self._preconditioner)
            direction = gradient * self._preconditioner + decrement / previous_decrement * direction
        _apply_effects(self._levels, self._weights, -effects, column)
        return bool(decrement <= threshold)


@jit()
def _apply_effects(levels: NDArray[np.uint32], weights: Floats, effects: Floats, column: Floats) -> Floats:
    """Return D' W (column + D effects), for the indicators D. Unless `column` is empty, it receives that sum."""
    totals = np.zeros(len(effects))
    for row in range(len(levels)):
        value = column[row] if len(column) else 0.0
        for effect in range(levels.shape[1]):
            value += effects[levels[row, effect]]
        if len(column):
            column[row] = value
        value *= weights[row]
        for effect in range(levels.shape[1]):
            totals[levels[row, effect]] += value
    return totals


def count_parameters(effects: list[Ints], row_groups: Ints, group_count: int) -> Ints:
    """Return the rank of the effects' indicators in each group: exact for two effects, and an upper bound for more.

    Each effect adds its levels, less the connected components of its graph with the earlier effect that has most.
    """

    def count_by_group(codes: Ints, is_counted: Flags | bool) -> Ints:
        level_groups = np.full(codes.max(initial=0) + 1, -1)
        level_groups[codes] = row_groups
        return np.bincount(level_groups[(level_groups >= 0) & is_counted], minlength=group_count)

    counts = np.zeros(group_count, np.int64)
    for index, codes in enumerate(effects):
        sizes = [other.max(initial=0) + 1 for other in effects[: index + 1]]
        components = [
            count_by_group(codes, _find_roots(codes, earlier, sizes[-1], size))
            for earlier, size in zip(effects[:index], sizes, strict=False)
        ]
        counts += count_by_group(codes, True) - (np.max(components, axis=0) if components else 0)
    return counts


@jit()
def _find_roots(codes: Ints, other_codes: Ints, level_count: Integer, other_level_count: Integer) -> Flags:
    """Return, for each level of `codes`, whether it is the first in its connected component, by union-find."""
    parents = np.arange(level_count + other_level_count)
    for row in range(len(codes)):
        first = codes[row]
        second = level_count + other_codes[row]
        while parents[first] != parents[second]:
            if parents[first] < parents[second]:
                first, second = second, first
            following = parents[first]
            parents[first] = parents[second]
            first = following
    is_root = np.empty(level_count, np.bool_)
    for level in range(level_count):
        is_root[level] = parents[level] == level
    return is_root


def is_nested(codes: Ints, clusters: Ints) -> Flags:
    """Return, for each row, whether its cluster is that of the last row with its level."""
    level_clusters = np.zeros(codes.max(initial=0) + 1, np.int64)
    level_clusters[codes] = clusters
    return np.asarray(level_clusters[codes] == clusters)

"""Chooses a group's subsets, and the weights that resample them, for a statistic that is evaluated in Python.

A unit is what gets resampled: a row, or a whole cluster. Callers put units in an order that depends on their content
alone, so that no result depends on the order in which rows arrived.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa

from bayesql.udfs.core import cancellation
from bayesql.udfs.core.arrays import Floats, Ints

# The subsets give the standard error too, so they must be large enough to contain the rare values.
_DEFAULT_SUBSETS = 10
_SUBSET_EXPONENT = 0.7  # Kleiner, Talwalkar, Sarkar and Jordan (2014)
_MIN_DEFAULT_SIZE = 5_000
_MAX_DEFAULT_SIZE = 200_000
_DEFAULT_RESAMPLES = 2_000  # of all subsets together, at a level of 95%; a higher level gets more
_MIN_DEFAULT_RESAMPLES = 100
_MAX_DEFAULT_RESAMPLES = 100_000

_TABLE_LENGTH = 2**16
_BLOCK_LENGTH = 2**19


@dataclass(frozen=True)
class Options:
    """The fields of _bq_blb_check_options. None selects the default."""

    level: float = 0.95
    seed: int = 0
    subsets: int | None = None
    subset_size: int | None = None
    resamples: int | None = None
    threads: int = 1


def read_options(column: pa.Array) -> list[Options]:
    """Return the Options of each row of a column of _bq_blb_check_options."""
    if len(column) and column[1:].equals(column[:-1]):
        return [Options(**column[0].as_py())] * len(column)
    return [Options(**fields) for fields in column.to_pylist()]


@dataclass(frozen=True)
class Plan:
    """`subset_count` subsets of `size` of a group's units, each resampled `resample_count` times."""

    unit_count: int
    subset_count: int
    size: int
    resample_count: int
    seed: int

    @property
    def is_whole(self) -> bool:
        """Whether this is the ordinary bootstrap: one subset, of every unit."""
        return self.size == self.unit_count

    def draw_subsets(self) -> Ints:
        """Return unit indices of shape (subset_count, size). Subsets are disjoint until the units run out."""
        if self.is_whole:
            return np.arange(self.size)[None]
        generator = np.random.default_rng(self.seed)
        per_round = min(self.unit_count // self.size, self.subset_count)
        rounds = range(math.ceil(self.subset_count / per_round))
        subsets = [generator.choice(self.unit_count, (per_round, self.size), replace=False) for _ in rounds]
        return np.concatenate(subsets)[: self.subset_count]

    def iterate_weights(self) -> Iterator[Floats]:
        """Yield blocks of Poisson weights, of shape (some resamples, size). A row adds up to about unit_count."""
        table = _build_poisson_table(self.unit_count / self.size)
        block_height = max(1, _BLOCK_LENGTH // self.size)
        for start in range(0, self.resample_count, block_height):
            cancellation.check()
            count = min(block_height, self.resample_count - start) * self.size
            # Looking weights up by 16 random bits is over ten times as fast as Generator.poisson.
            bits = np.random.PCG64([self.seed, 1, start]).random_raw(count // 4 + 1).view(np.uint16)
            yield table.take(bits[:count], mode="wrap").reshape(-1, self.size)


def create_plan(unit_count: int, options: Options) -> Plan:
    """Return the plan for a group of `unit_count` units."""
    subset_count = options.subsets or _DEFAULT_SUBSETS
    default_size = min(max(math.ceil(unit_count**_SUBSET_EXPONENT), _MIN_DEFAULT_SIZE), _MAX_DEFAULT_SIZE)
    size = options.subset_size or (unit_count if unit_count <= subset_count * default_size else default_size)
    total = min(round(_DEFAULT_RESAMPLES * max(1, 0.05 / (1 - options.level))), _MAX_DEFAULT_RESAMPLES)
    if size >= unit_count:
        return Plan(unit_count, 1, unit_count, (options.resamples or 0) * subset_count or total, options.seed)
    resample_count = options.resamples or max(math.ceil(total / subset_count), _MIN_DEFAULT_RESAMPLES)
    return Plan(unit_count, subset_count, size, resample_count, options.seed)


@lru_cache(maxsize=8)
def _build_poisson_table(rate: float) -> Floats:
    """Return _TABLE_LENGTH evenly spaced quantiles of Poisson(rate)."""
    half_width = 6 * math.sqrt(rate) + 6
    counts = np.arange(max(0, math.floor(rate - half_width)), rate + half_width, dtype=np.float64)
    log_mass = np.cumsum(np.log(rate / np.maximum(counts, 1)))
    cumulative = np.cumsum(np.exp(log_mass - log_mass.max()))
    edges = np.rint(cumulative / cumulative[-1] * _TABLE_LENGTH).astype(np.int64)
    return np.repeat(counts, np.diff(edges, prepend=0))

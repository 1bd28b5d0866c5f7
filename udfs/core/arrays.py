"""Array types that kernels share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
type Integer = int | np.integer[Any]  # Numba compiles int and np.int64 to the same type


def compute_offsets(lengths: NDArray[Any] | Sequence[int]) -> Ints:
    """Return 0 and the cumulative sums of `lengths`."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


@dataclass(frozen=True, eq=False)
class Ragged:
    """Lists of different lengths, end to end: list i is values[offsets[i]:offsets[i + 1]]. A list may be empty.

    Methods that take `values` apply the same offsets to another array with as many elements along its first axis.
    """

    values: NDArray[Any]
    offsets: Ints

    @staticmethod
    def from_lengths(values: NDArray[Any], lengths: NDArray[Any] | Sequence[int]) -> Ragged:
        return Ragged(values, compute_offsets(lengths))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: Integer) -> NDArray[Any]:
        return self.values[self.offsets[index] : self.offsets[index + 1]]

    @cached_property
    def lengths(self) -> Ints:
        return np.diff(self.offsets)

    @property
    def starts(self) -> Ints:
        return self.offsets[:-1]

    @cached_property
    def list_indices(self) -> Ints:
        """The index of each element's list."""
        return self.broadcast(np.arange(len(self)))

    def iterate_slices(self) -> Iterator[slice]:
        return (slice(start, end) for start, end in pairwise(self.offsets.tolist()))

    def broadcast(self, per_list: NDArray[Any]) -> NDArray[Any]:
        """Repeat each list's entry of `per_list` once for each of its elements."""
        return np.repeat(per_list, self.lengths, axis=0)

    def reduce(self, operation: np.ufunc, values: NDArray[Any] | None = None) -> NDArray[Any]:
        """Return `operation`, such as np.add, applied over each list; 0 for an empty list."""
        values = self.values if values is None else values
        has_elements = self.lengths > 0
        results = np.zeros((len(self), *values.shape[1:]), values.dtype)
        results[has_elements] = operation.reduceat(values, self.starts[has_elements])
        return results

    def locate_elements(self, indices: Ints) -> Ints:
        """Return the indices in `values` of the elements of the lists at `indices`."""
        lengths = self.lengths[indices]
        shifts = self.starts[indices] - compute_offsets(lengths)[:-1]
        return np.repeat(shifts, lengths) + np.arange(lengths.sum())

    def take(self, indices: Ints) -> Ragged:
        """Return the lists at `indices`."""
        return Ragged.from_lengths(self.values.take(self.locate_elements(indices), axis=0), self.lengths[indices])

    def pad(self, fill_value: Any, values: NDArray[Any] | None = None) -> tuple[NDArray[Any], Flags]:
        """Return a matrix with a row for each list, padded with `fill_value`, and the mask of its real elements."""
        values = self.values if values is None else values
        is_element = np.arange(self.lengths.max(initial=0)) < self.lengths[:, None]
        matrix = np.full(is_element.shape + values.shape[1:], fill_value, values.dtype)
        matrix[is_element] = values
        return matrix, is_element


def batch_groups(keys: NDArray[Any], costs: NDArray[Any], max_cost: int) -> list[Ints]:
    """Split the groups into batches that one array operation can process, and return each batch's group indices.

    Args:
        keys: Of shape (group_count,). Only groups with equal keys share a batch.
        costs: The size of each group, such as its number of array elements.
        max_cost: The limit on a batch's length times its largest cost. A larger group is a batch of its own.
    """
    order = np.argsort(keys, kind="stable")
    batches: list[Ints] = []
    for indices in np.split(order, np.flatnonzero(keys[order][1:] != keys[order][:-1]) + 1) if len(keys) else []:
        batch_length = max(1, max_cost // max(1, int(costs[indices].max())))
        batches += np.split(indices, range(batch_length, len(indices), batch_length))
    return batches

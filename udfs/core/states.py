"""The states of a native aggregate, for compiled code.

A state is a float64 array that starts empty and can grow. Its memory is outside DuckDB's memory_limit and cannot
spill, so a kernel must bound it. Keep integers in a slice of it through .view(np.int64).
"""

import ctypes

import numpy as np
from numba import types

from bayesql.udfs.core.arrays import Floats, Integer, Ints
from bayesql.udfs.core.jit import jit
from bayesql.udfs.core.pointers import declare_api, declare_counter, view_memory
from bayesql.udfs.core.vectors import Vector, view_floats, write_bytes, write_lists

type State = int  # a handle
type States = Ints  # a handle for each row of a chunk, or for each group of a result

_allocate = declare_api("malloc", 1)
_free = declare_api("free", 1, types.void)
_allocated_bytes = ctypes.c_int64(0)
_add_allocated_bytes = declare_counter("bayesql_state_bytes", _allocated_bytes)
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D
_MIN_COUNTED_LENGTH = 128  # threads would contend for the counter if every small state changed it


@jit()
def get_allocated_bytes() -> int:
    """Return the memory that the process holds in states of 1 kB or more, to compare with a limit before growing."""
    return int(_add_allocated_bytes(0))


@jit()
def _view_header(state: State) -> Ints:
    """Return the address and the length of the state's values."""
    return view_memory(state, 2, np.int64)


@jit()
def get_values(state: State) -> Floats:
    """Return the state's values, to read or change in place."""
    header = _view_header(state)
    return view_memory(header[0], header[1], np.float64)


@jit()
def clear_state(state: State) -> None:
    """Free the state's memory, which leaves it empty."""
    header = _view_header(state)
    _free(header[0])
    if header[1] >= _MIN_COUNTED_LENGTH:
        _add_allocated_bytes(-8 * header[1])
    header[0] = header[1] = 0


@jit()
def resize_state(state: State, length: Integer) -> Floats:
    """Return the state's values, cut or padded with zeros to `length`. Arrays from earlier calls become invalid."""
    address = _allocate(8 * max(length, 1)) if 0 <= length < 1 << 56 else 0
    if not address:
        raise MemoryError("bayesql: Out of Memory for the state of an aggregate")
    previous = get_values(state)
    values: Floats = view_memory(address, length, np.float64)
    values.fill(0)
    for index in range(min(length, len(previous))):
        values[index] = previous[index]
    clear_state(state)
    header = _view_header(state)
    header[0] = address
    header[1] = length
    if length >= _MIN_COUNTED_LENGTH:
        _add_allocated_bytes(8 * length)
    return values


@jit()
def copy_state(target: State, source: Floats) -> None:
    """Replace the values of `target` by a copy of `source`, which must not be a view of them."""
    values = resize_state(target, len(source))
    for index in range(len(source)):
        values[index] = source[index]


@jit()
def group_rows(keys: Ints) -> tuple[Ints, Ints]:
    """Return (rows, offsets): the rows of the i-th distinct key are rows[offsets[i]:offsets[i + 1]], ascending.

    `keys` are a chunk's states, or the addresses of its models. A kernel can then treat each group's rows at once.
    """
    row_count = len(keys)
    rows = np.empty(row_count, np.int64)
    offsets = np.zeros(row_count + 2, np.int64)
    difference = 0
    for row in range(row_count):
        rows[row] = row
        difference |= keys[row] ^ keys[0]
    if not difference:
        offsets[1] = row_count
        return rows, offsets[: 1 + min(row_count, 1)]

    slot_count = 2
    while slot_count < 2 * row_count:
        slot_count *= 2
    first_rows = np.zeros(slot_count, np.int32)  # an open-addressing table of 1 + each key's first row
    groups = np.empty(row_count, np.int64)
    group_count = 0
    for row in range(row_count):
        slot = (keys[row] * _HASH_MULTIPLIER >> 32) & (slot_count - 1)
        while first_rows[slot] and keys[first_rows[slot] - 1] != keys[row]:
            slot = (slot + 1) & (slot_count - 1)
        if not first_rows[slot]:
            first_rows[slot] = row + 1
            groups[row] = group_count
            group_count += 1
        groups[row] = groups[first_rows[slot] - 1]
        offsets[groups[row] + 2] += 1
    for group in range(group_count):
        offsets[group + 2] += offsets[group + 1]
    for row in range(row_count):
        rows[offsets[groups[row] + 1]] = row
        offsets[groups[row] + 1] += 1
    return rows, offsets[: group_count + 1]


@jit()
def write_states_as_blobs(states: States, result: Vector) -> None:
    """The finalize of an aggregate that returns its state as a BLOB."""
    for row in range(len(states)):
        write_bytes(result, row, get_values(states[row]))


@jit()
def write_states_as_lists(states: States, result: Vector) -> None:
    """The finalize of an aggregate that returns its state as a DOUBLE[]. NaN stays NaN."""
    lengths = np.empty(len(states), np.int64)
    for row in range(len(states)):
        lengths[row] = len(get_values(states[row]))
    output = view_floats(write_lists(result, lengths))
    end = 0
    for state in states:
        for value in get_values(state):
            output[end] = value
            end += 1

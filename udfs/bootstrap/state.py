"""What the native bootstrap aggregates share: the start of a state's header, and the limit on its memory.

Entries 0 and 1 of a state belong to the aggregate. Its options follow, the first of which is DuckDB's memory_limit.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from bayesql.udfs.core.arrays import Flags, Floats, Integer
from bayesql.udfs.core.jit import Definition, declare_intrinsic, jit
from bayesql.udfs.core.states import State, States, get_allocated_bytes, get_values, resize_state
from bayesql.udfs.core.vectors import Chunk, get_argument, has_nulls, read_validity

_MEMORY_LIMIT = 2
_PREFETCH_DISTANCE = np.uint64(12)  # in rows


@declare_intrinsic
def _prefetch(typing_context: Any, values: Any, index: Any) -> Definition[None]:
    """Ask the processor to load values[index] into its cache. An index out of bounds is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.gep(context.make_array(values)(context, builder, arguments[0]).data, [arguments[1]])
        function_type = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, *map(cgutils.int32_t, (1, 3, 1))])  # for writing, every level, data

    return types.void(values, types.int64), generate


@jit(_nrt=False, forceinline=True)
def prefetch_states(states: States, row: int) -> None:
    """Prefetch the states of later rows: one's header, and a nearer one's next free entry, whose index is entry 0."""
    if row + _PREFETCH_DISTANCE + _PREFETCH_DISTANCE < np.uint64(len(states)):
        _prefetch(get_values(states[row + _PREFETCH_DISTANCE + _PREFETCH_DISTANCE]), 0)
        values = get_values(states[row + _PREFETCH_DISTANCE])
        if len(values):
            _prefetch(values, int(values[0]))


@jit()
def read_complete_rows(chunk: Chunk, argument_count: Integer) -> Flags:
    """Return, for each row, whether none of the first `argument_count` arguments is NULL."""
    is_complete = read_validity(get_argument(chunk, np.int64(0)))
    for index in range(1, argument_count):
        if has_nulls(get_argument(chunk, index)):
            is_valid = read_validity(get_argument(chunk, index))
            for row in range(len(is_valid)):
                is_complete[row] &= is_valid[row]
    return is_complete


@jit()
def start_state(state: State, options: Floats, length: Integer) -> Floats:
    """Give an empty state `length` zeros with `options` among them, and return its values."""
    values = resize_state(state, length)
    for index in range(min(len(options), length - _MEMORY_LIMIT)):
        values[_MEMORY_LIMIT + index] = options[index]
    return values


@jit()
def grow_state(state: State, length: int) -> Floats:
    """Return the state's values, padded with zeros to `length`, or fail if all states would exceed memory_limit."""
    if get_allocated_bytes() + 8 * length > get_values(state)[_MEMORY_LIMIT]:
        raise MemoryError(
            "Out of Memory: the states of a blb_ aggregate exceed memory_limit. For a quantile or clusters, use the "
            "table function blb_summary. Otherwise each group holds up to 4,000 rows: query fewer groups at a time."
        )
    return resize_state(state, length)

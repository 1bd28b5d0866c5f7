"""The compiled callbacks through which DuckDB runs native kernels.

They are the same for every kernel. Each finds the kernel's functions in a table of addresses, which is the SQL
function's extra info, so a kernel is compiled once and on its own.
"""

import pkgutil
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.core.ccallback import CFunc

from bayesql.udfs.core.arrays import Floats, Ints
from bayesql.udfs.core.extension import ADDRESS_TABLE_LENGTH, STATE_BYTES, Declaration, Role
from bayesql.udfs.core.jit import enable_cache, jit
from bayesql.udfs.core.pointers import ADDRESS, call_kernel, declare_api, view_memory
from bayesql.udfs.core.states import (
    State,
    clear_state,
    copy_state,
    get_values,
    write_states_as_blobs,
    write_states_as_lists,
)
from bayesql.udfs.core.vectors import Chunk, Vector, get_argument, get_packed, read_strings

_CHUNK = types.NamedUniTuple(ADDRESS, 2, Chunk)
_VECTOR = types.NamedUniTuple(ADDRESS, 3, Vector)
_STATES = ADDRESS[::1]
_VALUES = types.float64[::1]

# Indices in the table of addresses.
_SCALAR = _UPDATE = 0
_MERGE = 1
_COPY = 2
_FINALIZE = 3

_count_rows = declare_api("data_chunk_get_size", 1)
_get_scalar_table = declare_api("scalar_function_get_extra_info", 1)
_set_scalar_error = declare_api("scalar_function_set_error", 2, types.void)
_get_aggregate_table = declare_api("aggregate_function_get_extra_info", 1)
_set_aggregate_error = declare_api("aggregate_function_set_error", 2, types.void)


def load_callbacks(declaration: Declaration, table: Any) -> dict[str, int]:
    """Compile or load the declared kernel, put its addresses in `table`, and return those of its callbacks."""
    kernel = pkgutil.resolve_name(f"bayesql.udfs.{declaration.path}")  # a function, or an aggregate's module
    if declaration.role is Role.SCALAR:
        table[_SCALAR] = _compile_kernel(kernel, _CHUNK, _VECTOR)
        return {"call": _compile_callback(_call_scalar)}
    if declaration.role is not Role.MERGE:
        table[_UPDATE] = _compile_kernel(kernel.update, _STATES, _CHUNK)
    table[_MERGE] = _compile_kernel(kernel.merge, ADDRESS, _VALUES)
    table[_COPY] = _compile_kernel(copy_state, ADDRESS, _VALUES)
    finalize = write_states_as_blobs if declaration.returns == "BLOB" else write_states_as_lists
    if declaration.role is not Role.STATE:
        finalize = getattr(kernel, "finalize", finalize)
    table[_FINALIZE] = _compile_kernel(finalize, _STATES, _VECTOR)
    return {
        "initialize": _compile_callback(_initialize_state),
        "update": _compile_callback(_merge_blobs if declaration.role is Role.MERGE else _update_states),
        "merge": _compile_callback(_merge_states),
        "finalize": _compile_callback(_finalize_states),
        "destroy": _compile_callback(_destroy_states),
    }


def _compile_kernel(dispatcher: Any, *argument_types: Any) -> int:
    compiled = dispatcher.get_compile_result(types.none(*argument_types))
    if compiled.signature.return_type != types.none:
        raise TypeError(f"the kernel {dispatcher.__name__} must return None")
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


def _compile_callback(function: Callable[..., None]) -> int:
    return int(_create_cfunc(function).address)


@cache
def _create_cfunc(function: Callable[..., None]) -> Any:
    signature = ((ADDRESS,) * function.__code__.co_argcount, types.void)
    callback: Any = CFunc(function, signature, locals={}, options={})
    enable_cache(callback, function)
    callback.compile()
    return callback


@jit()
def _view_addresses(address: int, count: int) -> Ints:
    return view_memory(address, count, np.int64)


@jit()
def _get_kernel(info: int, index: int) -> int:
    return int(_view_addresses(_get_aggregate_table(info), ADDRESS_TABLE_LENGTH)[index])


def _call_scalar(info: int, chunk: int, result: int) -> None:
    row_count = _count_rows(chunk)
    if row_count:
        kernel = _view_addresses(_get_scalar_table(info), ADDRESS_TABLE_LENGTH)[_SCALAR]
        call_kernel(kernel, (Chunk(chunk, row_count), Vector(result, 0, row_count)), _set_scalar_error, info)


def _initialize_state(info: int, state: int) -> None:
    _view_addresses(state, STATE_BYTES // 8).fill(0)


def _update_states(info: int, chunk: int, states: int) -> None:
    row_count = _count_rows(chunk)
    if row_count:
        arguments = (_view_addresses(states, row_count), Chunk(chunk, row_count))
        call_kernel(_get_kernel(info, _UPDATE), arguments, _set_aggregate_error, info)


@jit()
def _merge_values(info: int, target: State, source: Floats) -> bool:
    """Merge `source` into `target`, and return whether that succeeded. The kernel never sees an empty state."""
    kernel = _get_kernel(info, _MERGE if len(get_values(target)) else _COPY)
    return len(source) == 0 or call_kernel(kernel, (target, source), _set_aggregate_error, info)


def _merge_states(info: int, sources: int, targets: int, count: int) -> None:
    for index in range(count):
        source = get_values(_view_addresses(sources, count)[index])
        if not _merge_values(info, _view_addresses(targets, count)[index], source):
            return


def _merge_blobs(info: int, chunk: int, states: int) -> None:
    row_count = _count_rows(chunk)
    blobs = read_strings(get_argument(Chunk(chunk, row_count), 0))
    for row in range(row_count):
        if not _merge_values(info, _view_addresses(states, row_count)[row], get_packed(blobs, row)):
            return


def _finalize_states(info: int, states: int, result: int, count: int, offset: int) -> None:
    if count:
        arguments = (_view_addresses(states, count), Vector(result, offset, count))
        call_kernel(_get_kernel(info, _FINALIZE), arguments, _set_aggregate_error, info)


def _destroy_states(states: int, count: int) -> None:
    for state in _view_addresses(states, count):
        clear_state(state)

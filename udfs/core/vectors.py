"""Reads a native kernel's arguments as arrays, and writes its results. Every function here is for compiled code.

An array that is read may be DuckDB's own memory: do not change it, or keep it after the kernel returns.
Each function checks the vector's SQL type and length, so a mismatch fails the query and not the process.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from bayesql.udfs.core import cancellation
from bayesql.udfs.core.arrays import Flags, Floats, Integer, Ints
from bayesql.udfs.core.c_api import TypeId
from bayesql.udfs.core.jit import jit
from bayesql.udfs.core.pointers import declare_api, declare_counter, store_on_stack, view_memory

_STRING_BYTES = 16  # duckdb_string_t: a 32-bit length, then the text itself, or its prefix and its address
_MAX_INLINE_LENGTH = 12

_count_columns = declare_api("data_chunk_get_column_count", 1)
_get_vector = declare_api("data_chunk_get_vector", 2)
_get_data = declare_api("vector_get_data", 1)
_get_validity = declare_api("vector_get_validity", 1)
_allocate_validity = declare_api("vector_ensure_validity_writable", 1, types.void)
_get_type = declare_api("vector_get_column_type", 1)
_get_type_id = declare_api("get_type_id", 1, types.int32)
_destroy_type = declare_api("destroy_logical_type", 1, types.void)
_count_children = declare_api("struct_type_child_count", 1)
_get_struct_child = declare_api("struct_vector_get_child", 2)
_get_list_child = declare_api("list_vector_get_child", 1)
_get_list_size = declare_api("list_vector_get_size", 1)
_set_list_size = declare_api("list_vector_set_size", 2, types.int32)
_reserve_list = declare_api("list_vector_reserve", 2, types.int32)
_assign_string = declare_api("vector_assign_string_element_len", 4, types.void)
_add_to_requests = declare_counter("bayesql_cancellation_requested", cancellation.requested)


class Chunk(NamedTuple):
    """Up to 2,048 rows of a kernel's arguments."""

    handle: int
    row_count: int


class Vector(NamedTuple):
    """The `row_count` values of one argument, result, field or list child, from index `start` of DuckDB's vector."""

    handle: int
    start: int
    row_count: int


@jit()
def check_cancelled() -> None:
    """Fail the query if Ctrl-C was pressed. Call it in any loop that can run for more than 0.1 s."""
    if _add_to_requests(0):
        raise InterruptedError("interrupted")


@jit()
def get_argument(chunk: Chunk, index: Integer) -> Vector:
    """Return the argument at `index`, from 0."""
    if not 0 <= index < _count_columns(chunk.handle):
        raise IndexError("bayesql: a kernel read an argument that is not declared")
    return Vector(_get_vector(chunk.handle, index), 0, chunk.row_count)


@jit()
def get_type_id(vector: Vector) -> int:
    """Return the value of the vector's TypeId."""
    logical_type = _get_type(vector.handle)
    type_id: int = _get_type_id(logical_type)
    _destroy_type(store_on_stack(logical_type))
    return type_id


@jit()
def count_fields(vector: Vector) -> int:
    """Return the number of fields of a STRUCT, or 0 for any other type."""
    logical_type = _get_type(vector.handle)
    count: int = _count_children(logical_type)
    _destroy_type(store_on_stack(logical_type))
    return count


@jit()
def get_field(vector: Vector, index: Integer) -> Vector:
    """Return the STRUCT's field at `index`, from 0. The elements of a MAP have two fields, key and value."""
    if not 0 <= index < count_fields(vector):
        raise IndexError("bayesql: a kernel used a STRUCT field that does not exist")
    return Vector(_get_struct_child(vector.handle, index), vector.start, vector.row_count)


@jit()
def _locate_data(vector: Vector, item_size: int, type_id: int, other_type_id: int) -> int:
    actual = get_type_id(vector)
    if actual != type_id and actual != other_type_id:
        raise TypeError("bayesql: a kernel got a vector of another SQL type than it expects")
    address: int = _get_data(vector.handle)
    return address + item_size * vector.start


@jit()
def view_floats(vector: Vector) -> Floats:
    """Return the memory of a DOUBLE vector, to fill a result in place. The value of a NULL is arbitrary."""
    address = _locate_data(vector, 8, TypeId.DOUBLE.value, TypeId.DOUBLE.value)
    return view_memory(address, vector.row_count, np.float64)


@jit()
def view_ints(vector: Vector) -> Ints:
    """Return the memory of a BIGINT or UBIGINT vector, to fill a result in place. The value of a NULL is arbitrary."""
    address = _locate_data(vector, 8, TypeId.BIGINT.value, TypeId.UBIGINT.value)
    return view_memory(address, vector.row_count, np.int64)


@jit()
def view_flags(vector: Vector) -> Flags:
    """Return the memory of a BOOLEAN vector, to fill a result in place. The value of a NULL is arbitrary."""
    address = _locate_data(vector, 1, TypeId.BOOLEAN.value, TypeId.BOOLEAN.value)
    return view_memory(address, vector.row_count, np.bool_)


@jit()
def _view_validity(vector: Vector) -> Ints:
    """Return one bit for each index of DuckDB's vector, set unless it is NULL. It may be empty if none is NULL."""
    address = _get_validity(vector.handle)
    word_count = (vector.start + vector.row_count + 63) >> 6 if address else 0
    return view_memory(address, word_count, np.int64)


@jit()
def has_nulls(vector: Vector) -> bool:
    """Return False only if no value is NULL."""
    words = _view_validity(vector)
    for index in range(vector.start >> 6, len(words)):
        unused_bits = max(64 * (index + 1) - vector.start - vector.row_count, 0)
        if ~words[index] << unused_bits:
            return True
    return False


@jit()
def is_null(vector: Vector, row: int) -> bool:
    """Return whether the value at `row` is NULL. For every row, read_validity is faster."""
    words = _view_validity(vector)
    index = vector.start + row
    return len(words) > 0 and not words[index >> 6] >> (index & 63) & 1


@jit()
def _replace_nulls(vector: Vector, values: NDArray[Any], replacement: Any) -> NDArray[Any]:
    if not has_nulls(vector):
        return values
    words = _view_validity(vector)
    replaced = np.empty(len(values), values.dtype)
    for row in range(len(values)):
        index = np.uint64(vector.start + row)
        is_valid = words[index >> np.uint64(6)] >> np.int64(index & np.uint64(63)) & 1
        replaced[row] = values[row] if is_valid else replacement
    return replaced


@jit()
def read_floats(vector: Vector) -> Floats:
    """Return a DOUBLE vector, with NaN for NULL. It is copied only if it has a NULL."""
    return _replace_nulls(vector, view_floats(vector), np.nan)


@jit()
def read_ints(vector: Vector, null: Integer = 0) -> Ints:
    """Return a BIGINT vector, or the bits of a UBIGINT vector, with `null` for NULL."""
    return _replace_nulls(vector, view_ints(vector), np.int64(null))


@jit()
def read_flags(vector: Vector) -> Flags:
    """Return a BOOLEAN vector, with False for NULL."""
    return _replace_nulls(vector, view_flags(vector), np.bool_(False))


@jit()
def read_validity(vector: Vector) -> Flags:
    """Return, for each row of a vector of any type, whether its value is not NULL."""
    is_valid = np.empty(vector.row_count, np.bool_)
    is_valid.fill(True)
    return _replace_nulls(vector, is_valid, np.bool_(False))


@jit()
def _view_list_entries(vector: Vector) -> Ints:
    """Return the offset and the length of each list, interleaved."""
    address = _locate_data(vector, 16, TypeId.LIST.value, TypeId.MAP.value)
    return view_memory(address, 2 * vector.row_count, np.int64)


@jit()
def read_lists(vector: Vector) -> tuple[Vector, Ints, Ints]:
    """Return (elements, starts, ends) of a LIST or MAP: row i is elements[starts[i]:ends[i]]. A NULL list is empty."""
    entries = _view_list_entries(vector)
    is_valid = read_validity(vector)
    starts = np.empty(vector.row_count, np.int64)
    ends = np.empty(vector.row_count, np.int64)
    for row in range(vector.row_count):
        starts[row] = entries[2 * row] if is_valid[row] else 0
        ends[row] = starts[row] + entries[2 * row + 1] if is_valid[row] else 0
    return Vector(_get_list_child(vector.handle), 0, _get_list_size(vector.handle)), starts, ends


class Strings(NamedTuple):
    """The values of a VARCHAR or BLOB vector, for get_bytes and get_packed."""

    addresses: Ints  # rows with equal addresses and lengths hold the same value
    lengths: Ints  # in bytes; 0 for NULL


@jit()
def read_strings(vector: Vector) -> Strings:
    """Return a VARCHAR or BLOB vector, without copying its values. A NULL is empty."""
    address = _locate_data(vector, _STRING_BYTES, TypeId.VARCHAR.value, TypeId.BLOB.value)
    words = view_memory(address, 2 * vector.row_count, np.int64)
    is_valid = read_validity(vector)
    addresses = np.empty(vector.row_count, np.int64)
    lengths = np.empty(vector.row_count, np.int64)
    for row in range(vector.row_count):
        lengths[row] = words[2 * row] & 0xFFFFFFFF if is_valid[row] else 0
        is_inline = lengths[row] <= _MAX_INLINE_LENGTH
        addresses[row] = address + _STRING_BYTES * row + 4 if is_inline else words[2 * row + 1]
    return Strings(addresses, lengths)


@jit()
def get_bytes(strings: Strings, row: Integer) -> NDArray[np.uint8]:
    """Return the bytes of the value at `row`."""
    return view_memory(strings.addresses[row], strings.lengths[row], np.uint8)


@jit()
def get_packed(strings: Strings, row: Integer) -> Floats:
    """Return the BLOB at `row` as the float64 values that were packed in it: a state, or a model."""
    length = strings.lengths[row] >> 3
    return view_memory(strings.addresses[row], length, np.float64)


@jit()
def _check_row(vector: Vector, row: int) -> None:
    if not 0 <= row < vector.row_count:
        raise IndexError("bayesql: a kernel wrote outside its result")


@jit()
def _clear_validity(vector: Vector, row: int) -> None:
    _allocate_validity(vector.handle)
    index = vector.start + row
    _view_validity(vector)[index >> 6] &= ~(1 << (index & 63))


@jit()
def write_null(vector: Vector, row: int) -> None:
    """Make the result at `row` NULL. For a STRUCT that includes its fields, but not the fields of those."""
    _check_row(vector, row)
    _clear_validity(vector, row)
    for index in range(count_fields(vector)):
        _clear_validity(get_field(vector, index), row)


@jit()
def write_floats(vector: Vector, values: Floats) -> None:
    """Fill a DOUBLE result with `values`, one for each row. NaN becomes NULL."""
    output = view_floats(vector)
    if len(values) != len(output):
        raise IndexError("bayesql: a kernel wrote the wrong number of results")
    nan_count = 0
    for row in range(len(output)):
        output[row] = values[row]
        nan_count += np.isnan(values[row])
    if nan_count:
        _allocate_validity(vector.handle)
        words = _view_validity(vector)
        for row in range(len(output)):
            index = vector.start + row
            words[index >> 6] &= ~(np.int64(np.isnan(output[row])) << (index & 63))


@jit()
def write_lists(vector: Vector, lengths: Ints) -> Vector:
    """Give each row of a LIST or MAP result its length, and return their elements, end to end, to be filled."""
    entries = _view_list_entries(vector)
    if len(lengths) != vector.row_count:
        raise IndexError("bayesql: a kernel wrote the wrong number of lists")
    start = end = _get_list_size(vector.handle)
    for row in range(vector.row_count):
        entries[2 * row] = end
        entries[2 * row + 1] = lengths[row]
        end += lengths[row]
    if _reserve_list(vector.handle, end) or _set_list_size(vector.handle, end):
        raise MemoryError("bayesql: out of memory for a kernel's list result")
    return Vector(_get_list_child(vector.handle), start, end - start)


@jit()
def write_bytes(vector: Vector, row: int, values: NDArray[Any]) -> None:
    """Set a BLOB or VARCHAR result at `row` to a copy of the memory of the contiguous array `values`."""
    _check_row(vector, row)
    _locate_data(vector, _STRING_BYTES, TypeId.VARCHAR.value, TypeId.BLOB.value)
    if values.nbytes >> 32:
        raise MemoryError("bayesql: a kernel's result is larger than a BLOB's limit of 4 GB")
    _assign_string(vector.handle, vector.start + row, np.int64(values.ctypes.data), values.nbytes)


@jit()
def repeat_strings(vector: Vector, indices: Ints) -> None:
    """Set each row of a VARCHAR result to the value at row indices[row], which write_bytes has written already.

    The rows then share its memory. This fills the keys of MAPs without copying their text.
    """
    address = _locate_data(vector, _STRING_BYTES, TypeId.VARCHAR.value, TypeId.BLOB.value)
    words = view_memory(address, 2 * vector.row_count, np.int64)
    for row in range(vector.row_count):
        words[2 * row] = words[2 * indices[row]]
        words[2 * row + 1] = words[2 * indices[row] + 1]

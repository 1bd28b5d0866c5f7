"""Adapts kernels to DuckDB's Arrow UDFs.

A kernel's annotations say how each argument arrives: as Floats (NULL is NaN), Ints, Ragged (a DOUBLE[]),
or as the pyarrow.Array itself. It returns an array (NaN is NULL), Ragged, Notes, a list of str or None,
a pyarrow.Array, or a dict of these for a STRUCT. Arrays are built from buffers: pyarrow.array() imports pandas.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bayesql.udfs.core.arrays import Floats, Ints, Ragged, compute_offsets

Notes = NDArray[np.object_]  # of str or None, with few distinct values


# Adapters hold the GIL for every 2,048 rows, so each microsecond in them counts.
_get_arrow_type: Callable[[Any], pa.DataType] = cache(pa.from_numpy_dtype)


def _read_values(array: pa.Array, dtype: type[np.generic], null: float) -> NDArray[Any]:
    arrow_type = _get_arrow_type(dtype)
    if array.type != arrow_type:
        array = array.cast(arrow_type)
    if len(array) == 0:
        return np.empty(0, dtype)
    validity, data = array.buffers()
    rows = slice(array.offset, array.offset + len(array))
    values = np.frombuffer(data, dtype, rows.stop)[rows]
    if array.null_count:
        return np.where(np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")[rows], values, null)
    return values


def to_floats(array: pa.Array) -> Floats:
    """Return the values as float64, with NaN for NULL."""
    return _read_values(array, np.float64, np.nan)


def to_ints(array: pa.Array) -> Ints:
    """Return the values as int64, with 0 for NULL."""
    return _read_values(array, np.int64, 0)


def pack_blobs(lists: Ragged) -> pa.Array:
    """Return each list's memory as a BLOB, which a native kernel reads with get_packed."""
    values = np.ascontiguousarray(lists.values)
    buffers = [None, pa.py_buffer(lists.offsets * values.strides[0]), pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.large_binary(), len(lists), buffers)


def get_list_offsets(lists: pa.Array) -> Ints:
    """Return the offset of each list in lists.flatten(), and the end of the last. A NULL list is empty."""
    return compute_offsets(to_ints(lists.value_lengths()))


def to_float_lists(array: pa.Array) -> Ragged:
    """Return a DOUBLE[] column, with NaN for a NULL element. A NULL list is empty."""
    return Ragged(to_floats(array.flatten()), get_list_offsets(array))


def wrap_array(values: NDArray[Any], validity: pa.Buffer | None = None) -> pa.Array:
    """Return contiguous numbers as an Arrow array, without copying them."""
    return pa.Array.from_buffers(_get_arrow_type(values.dtype), len(values), [validity, pa.py_buffer(values)])


def to_arrow(result: Any) -> pa.Array:
    """Return a kernel's result, of any type that this module's docstring lists, as an Arrow array."""
    if isinstance(result, dict):
        return pa.StructArray.from_arrays([to_arrow(field) for field in result.values()], list(result))
    if isinstance(result, Ragged):
        return pa.LargeListArray.from_arrays(to_arrow(result.offsets), to_arrow(result.values))
    if isinstance(result, list):
        encoded = [(text or "").encode() for text in result]
        offsets = compute_offsets(list(map(len, encoded)))
        buffers = [
            _pack_bits([text is not None for text in result]),
            pa.py_buffer(offsets),
            pa.py_buffer(b"".join(encoded)),
        ]
        return pa.Array.from_buffers(pa.large_string(), len(result), buffers)
    if isinstance(result, np.ndarray) and result.dtype.kind == "O":
        notes = result.ravel().tolist()
        numbers = {note: number for number, note in enumerate(set(notes))}
        return to_arrow(list(numbers)).take(wrap_array(np.fromiter(map(numbers.get, notes), np.int64)))
    if isinstance(result, np.ndarray) and result.dtype.kind == "b":
        return pa.Array.from_buffers(pa.bool_(), len(result), [None, _pack_bits(result)])
    if isinstance(result, np.ndarray):
        has_nulls = result.dtype.kind == "f" and math.isnan(result.min(initial=0))
        return wrap_array(np.ascontiguousarray(result), _pack_bits(~np.isnan(result)) if has_nulls else None)
    return result


def select_first_note(reasons: Iterable[tuple[str, Any]]) -> Notes:
    """Return for each element the text of the first (text, condition) that holds, or None. Conditions broadcast."""
    texts, conditions = zip(*reasons, strict=True)
    return np.array([*texts, None], object).take(np.select(conditions, range(len(texts)), -1))


def _pack_bits(flags: Any) -> pa.Buffer:
    return pa.py_buffer(np.packbits(np.asarray(flags, bool), bitorder="little"))


_READERS: dict[Any, Callable[[pa.Array], Any]] = {
    Floats: to_floats,
    Ints: to_ints,
    Ragged: to_float_lists,
    pa.Array: lambda array: array,
}


def adapt_kernel(kernel: Callable[..., Any]) -> Callable[..., pa.Array]:
    """Return `kernel` as a function from Arrow columns to an Arrow array."""
    parameters = inspect.signature(kernel, eval_str=True).parameters.values()
    readers = [_READERS[parameter.annotation] for parameter in parameters]

    def call_kernel(*columns: pa.ChunkedArray) -> pa.Array:
        # combine_chunks() copies even a single chunk.
        arrays = (column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in columns)
        with np.errstate(all="ignore"):
            return to_arrow(kernel(*(read(array) for read, array in zip(readers, arrays, strict=True))))

    return call_kernel

"""Arrow lists of any element, for kernels that pass whole tables. Like arrow.py, it avoids pyarrow.array()."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from bayesql.udfs.core.arrays import Floats, Ints, compute_offsets
from bayesql.udfs.core.arrow import get_list_offsets, to_arrow, to_floats


def flatten_lists(lists: pa.Array) -> tuple[pa.Array, list[slice]]:
    """Return the elements of all lists, and each list's slice of them."""
    offsets = get_list_offsets(lists).tolist()
    return lists.flatten(), list(map(slice, offsets, offsets[1:], strict=False))


def to_matrix(lists: pa.Array) -> Floats:
    """Return lists of one length as the rows of a matrix."""
    return to_floats(lists.flatten()).reshape(len(lists), -1 if len(lists) else 0)


def nest_values(values: Any, lengths: Ints | Sequence[int], is_null: Any = None) -> pa.Array:
    """Return consecutive runs of `values` as lists of these `lengths`, which are NULL where `is_null`."""
    mask = None if is_null is None else to_arrow(is_null)
    return pa.LargeListArray.from_arrays(to_arrow(compute_offsets(lengths)), to_arrow(values), mask=mask)


def nest_rows(rows: Floats) -> pa.Array:
    """Return each row of a matrix as a list. A row that is all NaN becomes NULL."""
    return nest_values(rows.ravel(), np.full(len(rows), rows.shape[1]), np.isnan(rows).all(axis=1))


def nest_texts(lists: Sequence[Sequence[str]]) -> pa.Array:
    """Return lists of strings as a VARCHAR[] column."""
    return nest_values([text for texts in lists for text in texts], [len(texts) for texts in lists])


def take_values(values: Any, indices: Ints) -> pa.Array:
    """Return the values at `indices`, and NULL at a negative index."""
    validity = pa.py_buffer(np.packbits(indices >= 0, bitorder="little"))
    data = pa.py_buffer(np.ascontiguousarray(np.maximum(indices, 0), np.int64))
    array = to_arrow(values)
    if "_view" in str(array.type):
        array = array.cast(_replace_view_types(array.type))
    return array.take(pa.Array.from_buffers(pa.int64(), len(indices), [validity, data]))


def _replace_view_types(kind: pa.DataType) -> pa.DataType:
    """Some of DuckDB's settings make it send text as views, which Arrow cannot take from."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_replace_view_types(field.type)) for field in kind])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.large_list(_replace_view_types(kind.value_type))
    return {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}.get(kind, kind)

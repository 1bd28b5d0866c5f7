"""Reads the columns that sql/feature_selection/gather.sql passes to a kernel, and builds a result for each feature."""

from enum import IntEnum
from typing import Any

import numpy as np
import pyarrow as pa

from bayesql.udfs.core.arrays import Floats, Ints, Ragged
from bayesql.udfs.core.arrow import get_list_offsets, to_arrow, to_floats, to_ints
from bayesql.udfs.core.nested import nest_values

MAX_BATCH_VALUES = 1 << 18
_MAX_EXACT_INTEGER = 2**53


class Kind(IntEnum):
    """The type of a feature, which determines how it is screened and scored."""

    MEASUREMENT = 0
    INTEGER = 1
    CATEGORY = 2


def read_kinds(kinds: pa.Array) -> Ints:
    """Return each feature's Kind, from the names that _bq_features_get_kinds lists."""
    return np.array([Kind[name.upper()] for name in kinds[0].as_py()])


def read_columns(columns: pa.Array) -> tuple[list[Floats], Ints]:
    """Return each column with its groups concatenated, and the groups' offsets. A non-finite value becomes NaN."""
    lists = columns.flatten()
    offsets = get_list_offsets(lists[0])
    return [_convert_to_floats(column.flatten(), offsets) for column in lists], offsets


def _convert_to_floats(values: pa.Array, offsets: Ints) -> Floats:
    numbers = to_floats(values.cast(pa.float64(), safe=False))
    if pa.types.is_floating(values.type):
        is_infinite = np.isinf(numbers)
        return np.where(is_infinite, np.nan, numbers) if is_infinite.any() else numbers
    if not (np.abs(numbers) >= _MAX_EXACT_INTEGER).any():
        return numbers
    # Floats cannot distinguish such integers, as with nanosecond times. No score depends on the origin, so move it.
    groups = Ragged(numbers, offsets)
    nearest_to_zero = np.clip(0, groups.reduce(np.fmin), groups.reduce(np.fmax))
    origins = np.nan_to_num(np.nextafter(nearest_to_zero, 0)).astype(np.int64)
    return np.where(np.isnan(numbers), np.nan, to_ints(values) - groups.broadcast(origins))


def nest_by_group(fields: dict[str, Any], group_count: int) -> pa.Array:
    """Return a list of STRUCTs for each group, from fields that have each group's features in turn."""
    features = to_arrow(fields)
    return nest_values(features, np.full(group_count, len(features) // group_count))

"""Kernels that use every part of the native binding, each the equivalent of a built-in function."""

import numpy as np

from bayesql.udfs.core.jit import jit
from bayesql.udfs.core.states import get_values, group_rows, resize_state
from bayesql.udfs.core.vectors import (
    check_cancelled,
    get_argument,
    get_bytes,
    get_field,
    read_flags,
    read_floats,
    read_ints,
    read_lists,
    read_strings,
    read_validity,
    repeat_strings,
    view_flags,
    view_floats,
    view_ints,
    write_bytes,
    write_floats,
    write_lists,
    write_null,
)


@jit()
def update(states, chunk):
    """Collect the values of argument 0 that are not NULL. The state is their count, then the values and spare room."""
    values = read_floats(get_argument(chunk, 0))
    rows, offsets = group_rows(states)
    for group in range(len(offsets) - 1):
        for row in rows[offsets[group] : offsets[group + 1]]:
            if values[row] == -999:
                raise ValueError("the sample kernel rejects -999")
            if not np.isnan(values[row]):
                append_value(states[rows[offsets[group]]], values[row])


@jit()
def append_value(state, value):
    values = get_values(state)
    count = int(values[0]) + 1 if len(values) else 1
    if count >= len(values):
        values = resize_state(state, 2 * count)
    values[0] = count
    values[count] = value


@jit()
def merge(target, source):
    for index in range(int(source[0])):
        append_value(target, source[1 + index])


@jit()
def finalize(states, result):
    """Write STRUCT(total DOUBLE, elements DOUBLE[]), which is NULL for no values."""
    lengths = np.zeros(len(states), np.int64)
    for row in range(len(states)):
        lengths[row] = get_values(states[row])[0] if len(get_values(states[row])) else 0
    totals = view_floats(get_field(result, 0))
    elements = view_floats(write_lists(get_field(result, 1), lengths))
    end = 0
    for row in range(len(states)):
        totals[row] = 0
        for value in get_values(states[row])[1 : 1 + lengths[row]]:
            totals[row] += value
            elements[end] = value
            end += 1
        if lengths[row] == 0:
            write_null(result, row)


@jit()
def copy_fields(chunk, result):
    """Copy a STRUCT(DOUBLE, BIGINT, BOOLEAN, VARCHAR, DOUBLE[]). A NULL of the last four becomes 0, false or empty."""
    source = get_argument(chunk, 0)
    write_floats(get_field(result, 0), read_floats(get_field(source, 0)))
    integers = read_ints(get_field(source, 1))
    flags = read_flags(get_field(source, 2))
    strings = read_strings(get_field(source, 3))
    child, starts, ends = read_lists(get_field(source, 4))
    elements = read_floats(child)
    output = write_lists(get_field(result, 4), ends - starts)
    copied = np.empty(output.row_count)
    end = 0
    for row, is_valid in enumerate(read_validity(source)):
        view_ints(get_field(result, 1))[row] = integers[row]
        view_flags(get_field(result, 2))[row] = flags[row]
        write_bytes(get_field(result, 3), row, get_bytes(strings, row))
        for index in range(starts[row], ends[row]):
            copied[end] = elements[index]
            end += 1
        if not is_valid:
            write_null(result, row)
    write_floats(output, copied)


@jit()
def build_map(chunk, result):
    """Write MAP {key: value} for a constant key."""
    check_cancelled()
    entries = write_lists(result, np.ones(chunk.row_count, np.int64))
    write_bytes(get_field(entries, 0), 0, get_bytes(read_strings(get_argument(chunk, 0)), 0))
    repeat_strings(get_field(entries, 0), np.zeros(chunk.row_count, np.int64))
    write_floats(get_field(entries, 1), read_floats(get_argument(chunk, 1)))

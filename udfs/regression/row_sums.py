"""The aggregate that reduces the rows of one cell, or of one cluster within it, in every pass of a regression.

It buffers rows, and reduces a full buffer at once, so its arithmetic is vectorised however the groups are interleaved.
The working rows (see working_rows.py) are folded into a triangular QR factor. That has their cross products, so it
stands for them in any least-squares problem, and no cross product is ever formed in double precision.

A state is a header, the cell's parameters, a summary and the buffer. The summary is empty until the first reduction.
Then it has the totals, the triangle and the sample.
"""

from enum import IntEnum, auto

import numpy as np

from bayesql.udfs.core.arrays import Floats, Integer
from bayesql.udfs.core.jit import jit
from bayesql.udfs.core.states import State, States, get_values, resize_state
from bayesql.udfs.core.vectors import (
    Chunk,
    Vector,
    count_fields,
    get_argument,
    get_field,
    get_packed,
    read_floats,
    read_ints,
    read_strings,
    write_bytes,
)
from bayesql.udfs.regression.householder import fold_block
from bayesql.udfs.regression.working_rows import (
    TOTAL_COUNT,
    Input,
    Parameter,
    Total,
    offer_row,
    sample_block,
    transform_block,
)


class _Header(IntEnum):
    """Indices in a state. The parameters start after the last."""

    BUFFER_END = 0
    BUFFER_START = auto()
    SUMMARY_START = auto()
    WIDTH = auto()  # of a working row
    FAMILY = auto()


class Slot(IntEnum):
    """Indices in a row of the sample that finalize writes."""

    STRATUM = 0  # the slot's index, or -1 if the sample is not stratified
    MULTIPLICITY = auto()  # the number of rows that it stands for
    PRIORITY = auto()
    WORKING_ROW = auto()
    LEVERAGE = -1


_HEADER_LENGTH = len(_Header)
_EXTRA_INPUTS = -1 - Input.RESPONSE.value  # the length of an input row, less that of a working row
_MIN_BUFFERED_ROWS = 64
_MAX_BUFFERED_ROWS = 256  # for a state that has had 64 times as many
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D


@jit()
def update(states: States, chunk: Chunk) -> None:
    """Arguments: a STRUCT of the monomials, y, offset and weight; the family; the parameters; a hash of the row."""
    fields = get_argument(chunk, np.int64(0))
    input_length = count_fields(fields) + 1
    family = read_ints(get_argument(chunk, np.int64(1)), np.int64(0))[0]
    blobs = read_strings(get_argument(chunk, np.int64(2)))
    hashes = read_ints(get_argument(chunk, np.int64(3)), np.int64(0))
    inputs = np.empty(len(states) * input_length)
    for index in range(input_length - 1):
        values = read_floats(get_field(fields, index))
        for row in range(len(states)):
            inputs[np.uint64(row * input_length + index)] = values[row]
    for row in range(len(states)):
        priority = (hashes[row] * _HASH_MULTIPLIER >> 33 & 0x7FFFFFFF) / 2.0**31
        inputs[np.uint64((row + 1) * input_length - 1)] = priority

    blocked_row = _append_rows(states, inputs, input_length, np.int64(0))
    while blocked_row < len(states):
        if len(get_values(states[blocked_row])):
            _make_room(states[blocked_row])
        else:
            _initialize_state(states[blocked_row], input_length - _EXTRA_INPUTS, family, get_packed(blobs, blocked_row))
        blocked_row = _append_rows(states, inputs, input_length, blocked_row)


@jit()
def _append_rows(states: States, inputs: Floats, input_length: int, row: Integer) -> Integer:
    """Buffer the input rows from `row` on, and return the index of the first whose state has no room."""
    while row < len(states):
        state = get_values(states[np.uint64(row)])
        end = int(state[_Header.BUFFER_END.value]) if len(state) else 0
        if end == len(state):
            break
        start = row * input_length
        length = input_length
        row += 1
        while row < len(states) and states[np.uint64(row)] == states[np.uint64(row - 1)] and end + length < len(state):
            length += input_length
            row += 1
        for index in range(length):
            state[np.uint64(end + index)] = inputs[np.uint64(start + index)]
        state[_Header.BUFFER_END.value] = end + length
    return row


@jit()
def _initialize_state(handle: State, width: int, family: int, parameters: Floats) -> Floats:
    is_sandwich = len(parameters) > 1 and parameters[Parameter.SLOT_COUNT.value] > 0
    expected_length = Parameter.COEFFICIENTS.value + (width - 1) * (1 + is_sandwich * (width - 1))
    if len(parameters) not in (0, expected_length):
        raise ValueError("bayesql: a regression's parameters do not match its formula")
    start = _HEADER_LENGTH + len(parameters)
    state = resize_state(handle, start + 4 * (width + _EXTRA_INPUTS))
    state[_Header.BUFFER_END.value] = state[_Header.BUFFER_START.value] = state[_Header.SUMMARY_START.value] = start
    state[_Header.WIDTH.value] = width
    state[_Header.FAMILY.value] = family
    for index in range(len(parameters)):
        state[_HEADER_LENGTH + index] = parameters[index]
    return state


@jit()
def _count_slots(state: Floats) -> int:
    has_parameters = state[_Header.SUMMARY_START.value] > _HEADER_LENGTH
    return int(state[_HEADER_LENGTH + Parameter.SLOT_COUNT.value]) if has_parameters else 0


@jit()
def _measure_summary(state: Floats) -> int:
    width = int(state[_Header.WIDTH.value])
    return TOTAL_COUNT + width * width + _count_slots(state) * (width + 3)


@jit()
def _view_summary(state: Floats) -> Floats:
    return state[int(state[_Header.SUMMARY_START.value]) : int(state[_Header.BUFFER_START.value])]


@jit()
def _make_room(handle: State) -> Floats:
    """Grow a full buffer, or reduce it. Return the state's values."""
    state = get_values(handle)
    start = int(state[_Header.BUFFER_START.value])
    capacity = (len(state) - start) // (int(state[_Header.WIDTH.value]) + _EXTRA_INPUTS)
    summary = _view_summary(state)
    row_count = summary[Total.ROW_COUNT.value] if len(summary) else 0.0
    if capacity < (_MAX_BUFFERED_ROWS if row_count > 64 * _MAX_BUFFERED_ROWS else _MIN_BUFFERED_ROWS):
        return resize_state(handle, start + 4 * (len(state) - start))
    state = _allocate_summary(handle)
    _reduce_buffer(state, _view_summary(state), np.int64(0))
    state[_Header.BUFFER_END.value] = state[_Header.BUFFER_START.value]
    return state


@jit()
def _allocate_summary(handle: State) -> Floats:
    """Insert a summary of zeros if the state has none, and return the state's values."""
    state = get_values(handle)
    if len(_view_summary(state)):
        return state
    length = _measure_summary(state)
    state = resize_state(handle, len(state) + length)
    for index in range(int(state[_Header.BUFFER_END.value]) - 1, int(state[_Header.BUFFER_START.value]) - 1, -1):
        state[index + length] = state[index]
        state[index] = 0
    state[_Header.BUFFER_START.value] += length
    state[_Header.BUFFER_END.value] += length
    return state


@jit()
def _reduce_buffer(state: Floats, summary: Floats, max_unfolded_rows: Integer) -> int:
    """Add the buffered rows to `summary`, and return how many rows of its triangle are in use.

    If the summary is new, up to `max_unfolded_rows` rows are stored as they are, in place of a triangle.
    """
    width = int(state[_Header.WIDTH.value])
    input_length = width + _EXTRA_INPUTS
    start = int(state[_Header.BUFFER_START.value])
    row_count = (int(state[_Header.BUFFER_END.value]) - start) // input_length
    block = np.empty((input_length, row_count))
    for index in range(input_length):
        for row in range(row_count):
            block[index, row] = state[np.uint64(start + row * input_length + index)]
    parameters = state[_HEADER_LENGTH : int(state[_Header.SUMMARY_START.value])]
    loss = summary[Total.LOSS.value]
    transform_block(block, int(state[_Header.FAMILY.value]), parameters, summary)
    if _count_slots(state):
        summary[Total.LOSS.value] = loss
        sample_block(block, parameters, summary, summary[TOTAL_COUNT + width * width :])
    summary[Total.ROW_COUNT.value] += row_count
    if summary[Total.ROW_COUNT.value] > min(row_count, max_unfolded_rows):
        fold_block(summary[TOTAL_COUNT:], block[:width])
        return width
    for row in range(row_count):
        for index in range(width):
            summary[TOTAL_COUNT + row * width + index] = block[index, row]
    return row_count


@jit()
def merge(target: State, source: Floats) -> None:
    state = get_values(target)
    width = int(state[_Header.WIDTH.value])
    if source[_Header.WIDTH.value] != width or _count_slots(source) != _count_slots(state):
        raise ValueError("bayesql: states of different regressions cannot be merged")
    if len(_view_summary(source)):
        state = _allocate_summary(target)
        _merge_summaries(state, _view_summary(state), _view_summary(source))
    for index in range(int(source[_Header.BUFFER_START.value]), int(source[_Header.BUFFER_END.value])):
        if state[_Header.BUFFER_END.value] == len(state):
            state = _make_room(target)
        state[int(state[_Header.BUFFER_END.value])] = source[index]
        state[_Header.BUFFER_END.value] += 1


@jit()
def _merge_summaries(state: Floats, summary: Floats, other: Floats) -> None:
    width = int(state[_Header.WIDTH.value])
    slot_count = _count_slots(state)
    sample = summary[TOTAL_COUNT + width * width :]
    other_sample = other[TOTAL_COUNT + width * width :]
    is_stratified = slot_count > 0 and state[_HEADER_LENGTH + Parameter.IS_STRATIFIED.value] != 0
    shift = 0 if is_stratified else int(summary[Total.ROW_COUNT.value])
    for slot in range(slot_count - shift):
        start = 2 * slot_count + slot * (width + 1)
        multiplicity = other_sample[2 * slot]
        priority = other_sample[2 * slot + 1]
        residual = other_sample[start + width - 1]
        if multiplicity and offer_row(sample, slot_count, slot + shift, priority, multiplicity, residual):
            for index in range(start, start + width + 1):
                sample[index + shift * (width + 1)] = other_sample[index]
    for index in range(TOTAL_COUNT):
        summary[index] += other[index]
    block = np.empty((width, width))
    for row in range(width):
        for index in range(width):
            block[index, row] = other[TOTAL_COUNT + row * width + index]
    fold_block(summary[TOTAL_COUNT:], block)


@jit()
def finalize(states: States, result: Vector) -> None:
    """Write a STRUCT of three BLOBs of DOUBLEs: the totals, the factor's rows, and the sample's occupied slots."""
    totals_vector = get_field(result, np.int64(0))
    factor_vector = get_field(result, np.int64(1))
    sample_vector = get_field(result, np.int64(2))
    for row in range(len(states)):
        state = get_values(states[row])
        if len(state) == 0:
            raise ValueError("bayesql: a regression's cell has no rows")
        width = int(state[_Header.WIDTH.value])
        summary = np.empty(_measure_summary(state))
        stored = _view_summary(state)
        for index in range(len(summary)):
            summary[index] = stored[index] if len(stored) else 0
        factor_row_count = _reduce_buffer(state, summary, width)
        write_bytes(totals_vector, row, summary[:TOTAL_COUNT])
        write_bytes(factor_vector, row, summary[TOTAL_COUNT : TOTAL_COUNT + factor_row_count * width])

        slot_count = _count_slots(state)
        sample = summary[TOTAL_COUNT + width * width :]
        slots = np.empty(slot_count * (Slot.WORKING_ROW.value + width + 1))
        end = 0
        for slot in range(slot_count):
            if sample[2 * slot]:
                slots[end + Slot.STRATUM.value] = slot if state[_HEADER_LENGTH + Parameter.IS_STRATIFIED.value] else -1
                slots[end + Slot.MULTIPLICITY.value] = sample[2 * slot]
                slots[end + Slot.PRIORITY.value] = sample[2 * slot + 1]
                for index in range(width + 1):
                    slots[end + Slot.WORKING_ROW.value + index] = sample[2 * slot_count + slot * (width + 1) + index]
                end += Slot.WORKING_ROW.value + width + 1
        write_bytes(sample_vector, row, slots[:end])

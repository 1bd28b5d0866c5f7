"""The native aggregate of the mean, sum, standard deviation, ratio, correlation and difference.

Its arguments are x, y, the hash of the cluster, and the options. smooth_state.py describes its state. Its result is the
summary that sql/bootstrap/interval.sql describes.
"""

import math

import numpy as np
from numba import float64, int64

from bayesql.udfs.bootstrap import influence, scores
from bayesql.udfs.bootstrap.influence import Statistic
from bayesql.udfs.bootstrap.sketch import SKETCH_LENGTH, merge_sketches
from bayesql.udfs.bootstrap.smooth_state import (
    CAPACITY,
    END,
    HEADER_LENGTH,
    INITIAL_BUFFER_LENGTH,
    IS_CLUSTERED,
    RESAMPLES,
    SEED,
    STATISTIC,
    SUBSET_SIZE,
    SUBSETS,
    TOTAL_X,
    TOTAL_Y,
    Z,
    count_columns,
    extend_buffer,
    flush_buffer,
    grow_clusters,
    merge_samples,
    view_clusters,
    view_sample,
    view_sketches,
)
from bayesql.udfs.bootstrap.state import prefetch_states, read_complete_rows, start_state
from bayesql.udfs.bootstrap.unit_table import NO_KEY, SIZE, XX, UnitTable, X, Y, add_rows, get_key, merge_tables
from bayesql.udfs.core.arrays import Flags, Floats, Integer, Ints
from bayesql.udfs.core.jit import jit
from bayesql.udfs.core.linking import link_separately
from bayesql.udfs.core.states import State, States, get_values
from bayesql.udfs.core.vectors import (
    Chunk,
    Vector,
    check_cancelled,
    get_argument,
    get_field,
    read_lists,
    view_floats,
    view_ints,
    write_floats,
)

_VECTOR = float64[::1]
_MATRIX = float64[:, ::1]
summarize_units = link_separately(int64, _MATRIX, float64, float64, _VECTOR)(influence.summarize_units)
summarize_sketches = link_separately(int64, _VECTOR, _MATRIX, _VECTOR, _VECTOR)(influence.summarize_sketches)
resample_scores = link_separately(*[_VECTOR] * 2, *[float64] * 3, *[int64] * 4)(scores.resample_scores)


@jit()
def update(states: States, chunk: Chunk) -> None:
    """Add each complete row to its group's state."""
    is_complete = read_complete_rows(chunk, np.int64(3))
    x = view_floats(get_argument(chunk, np.int64(0)))
    y = view_floats(get_argument(chunk, np.int64(1)))
    clusters = view_ints(get_argument(chunk, np.int64(2)))
    row = _add_rows(states, is_complete, x, y, clusters, np.int64(0))
    if row == len(states):
        return
    elements, starts, ends = read_lists(get_argument(chunk, np.int64(3)))
    options = view_floats(elements)
    while row < len(states):
        if len(get_values(states[row])) == 0:
            length = np.int64(HEADER_LENGTH + INITIAL_BUFFER_LENGTH)
            values = start_state(states[row], options[starts[row] : ends[row]], length)
            if not clusters[row]:
                values[END] = HEADER_LENGTH
                values[CAPACITY] = length
        elif clusters[row]:
            grow_clusters(states[row], 1.0)
        else:
            extend_buffer(states[row], 1)
        row = _add_rows(states, is_complete, x, y, clusters, row)


@jit(_nrt=False)  # counting references would take longer than the loop
def _add_rows(states: States, is_complete: Flags, x: Floats, y: Floats, clusters: Ints, start: Integer) -> Integer:
    """Add the rows from `start` on, and return the index of the first whose state has no room, or their number."""
    for row in range(np.uint64(start), np.uint64(len(states))):
        prefetch_states(states, row)
        if not is_complete[row]:
            continue
        values = get_values(states[row])
        if len(values) == 0:
            return np.int64(row)
        if clusters[row]:
            if 2 * values[END] >= values[CAPACITY]:
                return np.int64(row)
            values[END] += add_rows(view_clusters(values), get_key(clusters[row]), 1.0, x[row], y[row])[1]
            values[TOTAL_X] += x[row]
            values[TOTAL_Y] += y[row]
            continue
        if values[END] >= values[CAPACITY]:
            return np.int64(row)
        end = np.uint64(np.int64(values[END]))
        values[end] = x[row]
        if values[STATISTIC] >= Statistic.RATIO.value:
            values[end + np.uint64(1)] = y[row]
            values[END] += 2
        else:
            values[END] += 1
    return len(states)


@jit()
def merge(target: State, source: Floats) -> None:
    """Add the state `source` to `target`."""
    values = get_values(target)
    if source[IS_CLUSTERED]:
        if 2 * (values[END] + source[END]) > values[CAPACITY]:
            grow_clusters(target, source[END])
            values = get_values(target)
        values[END] += merge_tables(view_clusters(values), view_clusters(source), NO_KEY)
        values[TOTAL_X] += source[TOTAL_X]
        values[TOTAL_Y] += source[TOTAL_Y]
        return
    start = HEADER_LENGTH
    while start < source[END]:
        if values[END] >= values[CAPACITY]:
            extend_buffer(target, int(source[END]) - start)
            values = get_values(target)
        count = int(min(values[CAPACITY] - values[END], source[END] - start))
        destination = values[int(values[END]) :]
        rows = source[start : start + count]
        for index in range(count):
            destination[index] = rows[index]
        values[END] += count
        start += count
    if len(source) > source[CAPACITY]:
        while len(values) == values[CAPACITY]:
            extend_buffer(target, len(source))
            values = get_values(target)
        for start in range(0, 2 * SKETCH_LENGTH, SKETCH_LENGTH):
            merge_sketches(view_sketches(values)[start:], view_sketches(source)[start:])
        merge_samples(values, source)


@jit()
def _list_units(table: UnitTable) -> Floats:
    """Return the table's units as the columns of a matrix of at least XX rows."""
    unit_count = 0
    for slot in range(table.slot_count):
        unit_count += table.cells[slot * table.width + SIZE] != 0
    units = np.empty((max(table.width, XX), unit_count))
    units.fill(0)
    index = 0
    for slot in range(table.slot_count):
        if table.cells[slot * table.width + SIZE] != 0:
            for field in range(table.width):
                units[field, index] = table.cells[slot * table.width + field]
            index += 1
    return units


@link_separately(_VECTOR, _VECTOR)
@jit()
def _summarize_state(values: Floats, summary: Floats) -> None:
    statistic = int(values[STATISTIC])
    counts = np.empty(0)
    if values[IS_CLUSTERED]:
        units = _list_units(view_clusters(values))
        influences = summarize_units(statistic, units, values[TOTAL_X], values[TOTAL_Y], summary)
    elif len(values) > values[CAPACITY]:
        copy = np.empty(len(values))
        for index in range(len(values)):
            copy[index] = values[index]
        flush_buffer(copy)
        units = _list_units(view_sample(copy))
        counts = np.empty(units.shape[1])
        for index in range(len(counts)):
            counts[index] = units[SIZE, index]
            units[SIZE, index] = 1
        influences = summarize_sketches(statistic, view_sketches(copy), units, counts, summary)
    else:
        rows = values[HEADER_LENGTH : int(values[END])]
        width = count_columns(values)
        units = np.empty((XX, len(rows) // width))
        total_x = 0.0
        total_y = 0.0
        for index in range(units.shape[1]):
            units[SIZE, index] = 1
            units[X, index] = rows[width * index]
            units[Y, index] = rows[2 * index + 1] if width > 1 else 0.0
            total_x += units[X, index]
            total_y += units[Y, index]
        influences = summarize_units(statistic, units, total_x, total_y, summary)

    squares = summary[influence.SQUARES]
    summary[influence.STD_ERROR] *= math.sqrt(squares)
    acceleration = summary[influence.CUBES] / (6 * squares * math.sqrt(squares))
    if math.isfinite(acceleration) and len(influences):
        summary[influence.LOWER_SCORE], summary[influence.UPPER_SCORE] = resample_scores(
            influences, counts, summary[influence.UNIT_COUNT], acceleration, values[Z],
            int(values[SEED]), int(values[SUBSETS]), int(values[SUBSET_SIZE]), int(values[RESAMPLES]),
        )  # fmt: skip


@jit()
def finalize(states: States, result: Vector) -> None:
    """Write each group's summary."""
    fields = np.empty((influence.SUMMARY_LENGTH, len(states)))
    summary = np.empty(influence.SUMMARY_LENGTH)
    for row in range(len(states)):
        check_cancelled()
        summary.fill(np.nan)
        if len(get_values(states[row])):
            _summarize_state(get_values(states[row]), summary)
        for index in range(len(summary)):
            fields[index, row] = summary[index]
    for index in range(len(fields)):
        component, field = divmod(index - influence.FIRST, influence.COMPONENT_LENGTH)
        vector = get_field(result, index if component < 0 else influence.FIRST + component)
        write_floats(vector if component < 0 else get_field(vector, field), fields[index])

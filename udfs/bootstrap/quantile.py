"""The native aggregate of quantiles, the compiled form of sql/bootstrap/quantiles.sql.

Its arguments are x, the hash of the cluster, and the options. After a header, the state holds every row: x and, with
clusters, the cluster's key. A resampled quantile is an order statistic at a random rank, so nothing is simulated.
"""

import math

import numpy as np

from bayesql.udfs.bootstrap.influence import compute_leverage_factor
from bayesql.udfs.bootstrap.scores import approximate_t_quantile, compute_degrees_of_freedom
from bayesql.udfs.bootstrap.selection import select_value
from bayesql.udfs.bootstrap.state import grow_state, prefetch_states, read_complete_rows, start_state
from bayesql.udfs.bootstrap.unit_table import NO_KEY, SIZE, UnitTable, X, add_rows, get_key, merge_tables
from bayesql.udfs.core.arrays import Flags, Floats, Integer, Ints
from bayesql.udfs.core.jit import jit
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
from bayesql.udfs.distributions.incomplete_beta import compute_beta_quantile

# The header. Its options are in the order of _bq_blb_pack_quantile_options.
_END = 0  # of the rows
_IS_CLUSTERED, _Q, _LEVEL, _Z, _ERROR_Z = range(3, 8)
_HEADER_LENGTH = 8
_INITIAL_LENGTH = 22

# The fields of the result. The values are the estimate, its bounds, and its bounds at _ERROR_LEVEL.
_N, _IS_FINITE, _VALUES = range(3)
_VALUE_COUNT = 5
_ERROR_LEVEL = 0.95


@jit()
def update(states: States, chunk: Chunk) -> None:
    """Append each complete row to its group's state."""
    is_complete = read_complete_rows(chunk, np.int64(2))
    x = view_floats(get_argument(chunk, np.int64(0)))
    clusters = view_ints(get_argument(chunk, np.int64(1)))
    row = _append_rows(states, is_complete, x, clusters, np.int64(0))
    if row == len(states):
        return
    elements, starts, ends = read_lists(get_argument(chunk, np.int64(2)))
    options = view_floats(elements)
    while row < len(states):
        length = len(get_values(states[row]))
        if length:
            grow_state(states[row], 6 * length if length == _INITIAL_LENGTH else 2 * length)
        else:
            start_state(states[row], options[starts[row] : ends[row]], np.int64(_INITIAL_LENGTH))[_END] = _HEADER_LENGTH
        row = _append_rows(states, is_complete, x, clusters, row)


@jit(_nrt=False)  # counting references would take longer than the loop
def _append_rows(states: States, is_complete: Flags, x: Floats, clusters: Ints, start: Integer) -> Integer:
    """Append the rows from `start` on, and return the index of the first whose state has no room, or their number."""
    for row in range(np.uint64(start), np.uint64(len(states))):
        prefetch_states(states, row)
        if is_complete[row]:
            values = get_values(states[row])
            if len(values) == 0 or values[_END] + 2 > len(values):
                return np.int64(row)
            end = int(values[_END])
            values[np.uint64(end)] = x[row]
            values[_END] += 1
            if clusters[row]:
                values[end + 1] = get_key(clusters[row])
                values[_END] += 1
    return len(states)


@jit()
def merge(target: State, source: Floats) -> None:
    """Append the rows of the state `source` to `target`."""
    values = get_values(target)
    rows = source[_HEADER_LENGTH : int(source[_END])]
    end = int(values[_END])
    if end + len(rows) > len(values):
        values = grow_state(target, max(end + len(rows), 3 * end // 2))
    destination = values[end:]
    for index in range(len(rows)):
        destination[index] = rows[index]
    values[_END] += len(rows)


@jit()
def finalize(states: States, result: Vector) -> None:
    """Write each group's number of rows, whether they are finite, and its five values."""
    fields = np.empty((_VALUES + _VALUE_COUNT, len(states)))
    fields.fill(np.nan)
    positions = np.empty(_VALUE_COUNT)
    solved = (0.0, 0.0, 0.0, 0.0)  # the problem that `fractions` answers, since neighboring groups often share one
    fractions = (0.0, 0.0)
    for row in range(len(states)):
        check_cancelled()
        values = get_values(states[row])
        if len(values) == 0:
            continue
        rows = values[_HEADER_LENGTH : int(values[_END])]
        width = 2 if values[_IS_CLUSTERED] else 1
        x = np.empty(len(rows) // width)
        is_finite = True
        for index in range(len(x)):
            x[index] = rows[np.uint64(width * index)]
            is_finite &= abs(x[index]) < np.inf
        n = fields[_N, row] = float(len(x))
        fields[_IS_FINITE, row] = is_finite
        if not is_finite:
            continue

        positions[0] = (n - 1) * values[_Q]
        unit_count, design_effect, df = n, 0.0, 0.0
        if width > 1:
            unit_count, design_effect, df = _measure_clustering(rows, _interpolate_value(x, positions[0]))
        for side in range(2):
            level = _ERROR_LEVEL if side else values[_LEVEL]
            z = values[_ERROR_Z if side else _Z]
            size = n
            if width > 1:
                size /= max(
                    design_effect * (approximate_t_quantile(z, df) / approximate_t_quantile(z, n - 1)) ** 2.0, 1.0
                )
            if solved != (size, values[_Q], level, unit_count):
                solved = (size, values[_Q], level, unit_count)
                fractions = _compute_fractions(size, values[_Q], level) if unit_count > 1 else (np.nan, np.nan)
            positions[1 + 2 * side] = np.minimum(np.maximum(fractions[0] * (n + 1) - 1, 0.0), positions[0])
            positions[2 + 2 * side] = np.maximum(np.minimum(fractions[1] * (n + 1) - 1, n - 1), positions[0])

        first = last = positions[0]
        for position in positions:
            first = position if position < first else first
            last = position if position > last else last
        start = int(first)
        select_value(x, start)
        select_value(x[start:], math.ceil(last) - start)
        for index in range(_VALUE_COUNT):
            if not math.isnan(positions[index]):
                fields[_VALUES + index, row] = _interpolate_value(
                    x[start : math.ceil(last) + 1], positions[index] - start
                )
    for index in range(len(fields)):
        write_floats(get_field(result, index), fields[index])


@jit()
def _interpolate_value(x: Floats, position: float) -> float:
    """Return what `x` would hold at the fractional `position` if it were sorted. This reorders it."""
    rank = int(position)
    low = select_value(x, rank)
    if rank == position:
        return low
    high = np.inf
    for value in x[rank + 1 :]:
        high = min(high, value)
    return low + (position - rank) * (high - low)


@jit()
def _measure_clustering(rows: Floats, estimate: float) -> tuple[float, float, float]:
    """Return the number of clusters, the design effect of the fraction below `estimate`, and its degrees of freedom."""
    table = UnitTable(np.zeros(64 * (X + 1)), 64, X + 1)
    cluster_count = 0
    n = len(rows) // 2
    side_total = 0.0
    side_squares = 0.0
    for row in range(n):
        if 2 * cluster_count >= table.slot_count:
            previous = table
            table = UnitTable(np.zeros(4 * len(table.cells)), 4 * table.slot_count, table.width)
            merge_tables(table, previous, NO_KEY)
        side = np.sign(rows[2 * row] - estimate)
        side_total += side
        side_squares += side * side
        cluster_count += add_rows(table, rows[2 * row + 1], 1.0, side, 0.0)[1]
    squares = 0.0
    fourths = 0.0
    for start in range(0, len(table.cells), table.width):
        size = table.cells[start + SIZE]
        factor = compute_leverage_factor(size / n, float(cluster_count))
        influence = (math.floor(size * table.cells[start + X] + 0.5) - size * side_total / n) * factor
        squares += influence * influence
        fourths += influence * influence * influence * influence
    row_squares = side_squares - side_total * side_total / n
    design_effect = (squares / row_squares if row_squares > 0 else 1.0) * cluster_count / (cluster_count - 1)
    return float(cluster_count), design_effect, compute_degrees_of_freedom(squares, fourths, float(cluster_count))


@jit()
def _compute_fractions(size: float, q: float, level: float) -> tuple[float, float]:
    """Return the fractions of n + 1 at which Hutson's bounds lie, or NaN for a bound beyond the data."""
    allowed = 1 - level
    misses = ((1 - q) ** size, q**size)  # the probabilities that the smallest and the largest value miss
    lower = upper = np.nan
    for side in range(2):
        other = misses[1 - side]
        if misses[side] < allowed and not (misses[side] + other >= allowed > other):
            tail = allowed - other if allowed / 2 < other < allowed else allowed / 2
            fraction = compute_beta_quantile(1 - tail if side else tail, q * (size + 1), (1 - q) * (size + 1))
            lower, upper = (lower, fraction) if side else (fraction, upper)
    return lower, upper

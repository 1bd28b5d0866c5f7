"""The state of the aggregate in smooth.py, and the operations that enlarge it.

After a header, a state holds one of:
- the rows, while there are few enough to resample whole;
- a buffer of that many rows, then two sketches and a sample of the distinct rows, into which a full buffer is flushed;
- with clusters, a table with a unit for each.
"""

import numpy as np
from numba import float64, int64

from bayesql.udfs.bootstrap.influence import Statistic
from bayesql.udfs.bootstrap.scores import DEFAULT_SUBSET_SIZE, DEFAULT_SUBSETS, MAX_WHOLE_UNITS, mix_bits
from bayesql.udfs.bootstrap.sketch import SKETCH_LENGTH, add_columns
from bayesql.udfs.bootstrap.state import grow_state
from bayesql.udfs.bootstrap.unit_table import (
    KEY,
    NO_KEY,
    SIZE,
    YY,
    UnitTable,
    X,
    Y,
    add_rows,
    count_slots,
    extract_units,
    merge_tables,
)
from bayesql.udfs.core.arrays import Floats, Ints
from bayesql.udfs.core.jit import jit
from bayesql.udfs.core.linking import link_separately
from bayesql.udfs.core.states import State, get_values

# The header. Its options are in the order of _bq_blb_pack_options.
END = 0  # of the buffered rows; with clusters, their number
CAPACITY = 1  # the end of the buffer; with clusters, the number of slots
IS_CLUSTERED, STATISTIC, Z, SEED, SUBSETS, SUBSET_SIZE, RESAMPLES, TOTAL_X, TOTAL_Y = range(3, 12)
HEADER_LENGTH = 12
INITIAL_BUFFER_LENGTH = 10  # at most the smallest subset_size

# The part after the buffer.
_MAX_KEY = 0  # the sample has the distinct rows whose hash is below it
_SAMPLE_LENGTH = 1
_SKETCHES = 2
_SAMPLE = _SKETCHES + 2 * SKETCH_LENGTH

_MAX_SAMPLE_LENGTH = 2.0**16


@jit(_nrt=False)
def count_columns(values: Floats) -> int:
    """Return the number of values in a buffered row."""
    return 2 if values[STATISTIC] >= Statistic.RATIO.value else 1


@jit(_nrt=False)
def view_clusters(values: Floats) -> UnitTable:
    """Return the table of a state with clusters. `values` must be the state's own memory, which has no refcount."""
    width = X + 1 if values[STATISTIC] < Statistic.SD.value else YY + 1
    width = Y + 1 if values[STATISTIC] == Statistic.RATIO.value else width
    return UnitTable(values[HEADER_LENGTH:], int(values[CAPACITY]), width)


@jit(inline="always")
def view_sample(values: Floats) -> UnitTable:
    """Return the sample of a state with sketches. A unit's SIZE is the number of rows that equal it."""
    cells = values[int(values[CAPACITY]) + _SAMPLE :]
    width = X + count_columns(values)
    return UnitTable(cells, len(cells) // width, width)


@jit(inline="always")
def view_sketches(values: Floats) -> Floats:
    """Return the two sketches, end to end."""
    return values[int(values[CAPACITY]) + _SKETCHES : int(values[CAPACITY]) + _SAMPLE]


@jit(_nrt=False)
def _get_max_sample_length(values: Floats) -> float:
    length = (values[SUBSETS] or DEFAULT_SUBSETS) * (values[SUBSET_SIZE] or DEFAULT_SUBSET_SIZE)
    return float(min(length, _MAX_SAMPLE_LENGTH))


@link_separately(int64, float64)
@jit()
def grow_clusters(state: State, extra_count: float) -> None:
    """Enlarge the table of clusters to hold `extra_count` more."""
    values = get_values(state)
    previous = extract_units(view_clusters(values), NO_KEY)
    slot_count = count_slots(values[END] + extra_count)
    values = grow_state(state, HEADER_LENGTH + slot_count * previous.width)
    values[CAPACITY] = slot_count
    merge_tables(view_clusters(values), previous, NO_KEY)


@link_separately(float64[::1], float64)
@jit()
def _shrink_sample(values: Floats, max_key: float) -> None:
    """Lower the sample's key limit to `max_key`, and drop the rows whose key is not below it."""
    header = values[int(values[CAPACITY]) :]
    header[_MAX_KEY] = max_key
    header[_SAMPLE_LENGTH] = merge_tables(view_sample(values), extract_units(view_sample(values), max_key), max_key)


@jit(_nrt=False, forceinline=True)
def _add_to_sample(values: Floats, sample: UnitTable, key: float, count: float, x: float, y: float) -> None:
    """Add `count` equal rows, and halve the key limit until the sample fits. Row order cannot affect that limit."""
    header = values[int(values[CAPACITY]) :]
    if add_rows(sample, key, count, x, y)[1]:
        header[_SAMPLE_LENGTH] += 1
        while header[_SAMPLE_LENGTH] > _get_max_sample_length(values):
            _shrink_sample(values, header[_MAX_KEY] / 2)


@jit()
def merge_samples(values: Floats, source: Floats) -> None:
    """Add the sample of the state `source`."""
    header = values[int(values[CAPACITY]) :]
    if source[int(source[CAPACITY]) + _MAX_KEY] < header[_MAX_KEY]:
        _shrink_sample(values, source[int(source[CAPACITY]) + _MAX_KEY])
    sample = view_sample(values)
    cells = view_sample(source).cells
    for start in range(0, len(cells), sample.width):
        if cells[start + SIZE] != 0 and cells[start + KEY] < header[_MAX_KEY]:
            y = cells[start + sample.width - 1]
            _add_to_sample(values, sample, cells[start + KEY], cells[start + SIZE], cells[start + X], y)


@jit(_nrt=False)
def _sample_rows(values: Floats, sample: UnitTable, x: Floats, y: Floats, x_bits: Ints, y_bits: Ints) -> None:
    header = values[int(values[CAPACITY]) :]
    seed = int(values[SEED])
    max_key = int(header[_MAX_KEY])
    has_y = sample.width > Y
    for row in range(len(x)):
        key = mix_bits((mix_bits(y_bits[row] + seed) if has_y else seed) + x_bits[row])
        if key < max_key:
            _add_to_sample(values, sample, float(key), 1.0, x[row], y[row])
            max_key = int(header[_MAX_KEY])


@link_separately(float64[::1])
@jit()
def flush_buffer(values: Floats) -> None:
    """Move the buffered rows into the sketches and the sample."""
    rows = values[HEADER_LENGTH : int(values[END])]
    values[END] = HEADER_LENGTH
    for index in range(len(rows)):
        rows[index] += 0.0  # -0.0 must hash as 0.0 does
    x = y = rows
    has_y = count_columns(values) > 1
    if has_y:
        x = np.empty(len(rows) // 2)
        y = np.empty(len(x))
        for row in range(len(x)):
            x[row] = rows[2 * row]
            y[row] = rows[2 * row + 1]
    _sample_rows(values, view_sample(values), x, y, x.view(np.int64), y.view(np.int64))

    sketches = view_sketches(values)
    if values[STATISTIC] == Statistic.DIFF.value:
        treated_count = 0
        for row in range(len(x)):  # partitions x, with the treated rows first
            value = x[row]
            x[row] = x[treated_count]
            x[treated_count] = value
            treated_count += y[row] != 0
        add_columns(sketches[SKETCH_LENGTH:], x[treated_count:], y[:0], np.int64(0))
        x = x[:treated_count]
        has_y = False
    max_y_degree = 8 if values[STATISTIC] == Statistic.CORR.value else 4 * has_y
    add_columns(sketches, x, y if has_y else y[:0], max_y_degree)


@link_separately(int64, int64)
@jit()
def extend_buffer(state: State, extra_length: int) -> None:
    """Make room in the buffer. It grows, by at least `extra_length` if it may, or at its largest size is flushed."""
    values = get_values(state)
    width = count_columns(values)
    max_capacity = HEADER_LENGTH + width * int(values[SUBSET_SIZE] or MAX_WHOLE_UNITS)
    if len(values) < max_capacity:
        length = len(values) - HEADER_LENGTH
        length = max(10 * length if length == INITIAL_BUFFER_LENGTH else 2 * length, length + extra_length + 1 & -2)
        capacity = min(HEADER_LENGTH + length, max_capacity)
        grow_state(state, capacity)[CAPACITY] = capacity
        return
    if len(values) == max_capacity:
        values = grow_state(state, max_capacity + _SAMPLE + count_slots(_get_max_sample_length(values)) * (X + width))
        values[max_capacity + _MAX_KEY] = NO_KEY
    flush_buffer(values)

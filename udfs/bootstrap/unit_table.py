"""An open-addressing hash table of units, in a slice of an aggregate's state."""

from typing import NamedTuple

import numpy as np

from bayesql.udfs.core.arrays import Floats
from bayesql.udfs.core.jit import jit

KEY = 0  # a hash of 53 bits, which a float holds exactly
SIZE = 1  # the unit's number of rows; 0 in an empty slot
X = 2  # its means
Y = 3
XX = 4  # the sums of products of the deviations within it
XY = 5
YY = 6

NO_KEY = 2.0**53  # above every key


class UnitTable(NamedTuple):
    """`slot_count` slots, a power of two, of the first `width` fields above. The caller keeps about half empty."""

    cells: Floats
    slot_count: int
    width: int


@jit(_nrt=False)
def get_key(cluster_hash: int) -> float:
    """Return the key of a cluster: the upper 53 bits of its hash."""
    return float(cluster_hash >> 11 & 2**53 - 1)


@jit(_nrt=False, forceinline=True)
def add_rows(table: UnitTable, key: float, size: float, x: float, y: float) -> tuple[int, bool]:
    """Add `size` rows with means `x` and `y` to the unit `key`, and return (its first cell, whether it is new)."""
    slot = int(key) & table.slot_count - 1
    while table.cells[slot * table.width + KEY] != key and table.cells[slot * table.width + SIZE] != 0:
        slot = slot + 1 & table.slot_count - 1
    unit = table.cells[slot * table.width :]
    previous_size = unit[SIZE]
    fraction = size / (previous_size + size)
    unit[KEY] = key
    unit[SIZE] = previous_size + size
    x_shift = x - unit[X]
    unit[X] += x_shift * fraction
    if table.width > Y:
        y_shift = y - unit[Y]
        unit[Y] += y_shift * fraction
        if table.width > XX:
            unit[XX] += previous_size * fraction * x_shift * x_shift
            unit[XY] += previous_size * fraction * x_shift * y_shift
            unit[YY] += previous_size * fraction * y_shift * y_shift
    return slot * table.width, previous_size == 0


@jit(_nrt=False)
def merge_tables(target: UnitTable, source: UnitTable, max_key: float) -> int:
    """Add the units of `source` whose key is below `max_key` to `target`, and return how many of them are new."""
    new_count = 0
    for slot in range(source.slot_count):
        unit = source.cells[slot * source.width :]
        if unit[SIZE] != 0 and unit[KEY] < max_key:
            start, is_new = add_rows(target, unit[KEY], unit[SIZE], unit[X], unit[Y] if source.width > Y else 0.0)
            new_count += is_new
            if source.width > XX:
                target.cells[start + XX] += unit[XX]
                target.cells[start + XY] += unit[XY]
                target.cells[start + YY] += unit[YY]
    return new_count


@jit()
def extract_units(table: UnitTable, max_key: float) -> UnitTable:
    """Empty `table`, and return its units whose key is below `max_key`, with no gaps, as a source for merge_tables."""
    starts = np.empty(table.slot_count + 1, np.int64)
    unit_count = 0
    for start in range(0, table.slot_count * table.width, table.width):
        starts[unit_count] = start
        unit_count += (table.cells[start + SIZE] != 0) & (table.cells[start + KEY] < max_key)
    cells = np.empty(unit_count * table.width)
    for index in range(unit_count):
        for field in range(table.width):
            cells[index * table.width + field] = table.cells[starts[index] + field]
    table.cells.fill(0)
    return UnitTable(cells, unit_count, table.width)


@jit(_nrt=False)
def count_slots(unit_count: float) -> int:
    """Return the number of slots for a table of up to `unit_count` units."""
    slot_count = 16
    while slot_count < 2 * unit_count:
        slot_count *= 2
    return slot_count

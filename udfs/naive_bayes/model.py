"""One group's model, packed into a BLOB for the kernels that score with it. The BLOB never outlives its query."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from bayesql.udfs.core.arrays import Floats, Integer, Ints
from bayesql.udfs.core.jit import jit
from bayesql.udfs.core.vectors import (
    Chunk,
    Vector,
    get_argument,
    get_field,
    read_flags,
    read_floats,
    read_ints,
    read_lists,
    write_bytes,
)


class Kind(IntEnum):
    """A term's distribution, numbered as in _bq_nb_get_kind."""

    PRIOR = 1
    GAUSSIAN = 2
    POISSON = 3
    MULTINOMIAL = 4
    BERNOULLI = 5
    CATEGORICAL = 6
    TEXT = 7


FEATURE_LENGTH = 3
KIND, COLUMN, ENTRY = range(FEATURE_LENGTH)
_HEADER_LENGTH = 3  # the numbers of classes, features and slots
_MAX_MAGNITUDE = 1e150


class Model(NamedTuple):
    """Views of a packed model. The features are the prior, then the numeric, categorical and text ones, by column.

    The entry of the prior or a numeric feature is (base, slope, center) for each class. That of a level or word is the
    index of its feature, then a base for each class. Entry 0 is zeros, for unseen levels.
    """

    class_count: int
    feature_count: int
    features: Ints  # for each feature: KIND, COLUMN (from 1), and ENTRY, an index in entries
    slots: Ints  # an open-addressing table of (key, entry) for the levels and words; entry 0 marks a free slot
    entries: Floats


@jit(forceinline=True)
def clamp_number(x: float) -> float:
    """Return x, limited in magnitude so that its square is finite."""
    x = _MAX_MAGNITUDE if x > _MAX_MAGNITUDE else x
    return -_MAX_MAGNITUDE if x < -_MAX_MAGNITUDE else x


@jit(forceinline=True)
def unpack_model(packed: Floats) -> Model:
    """Return views of the result of pack_models. An empty array, for a group with no model, has no classes."""
    integers = packed.view(np.int64)
    if not len(packed):
        return Model(0, 0, integers, integers, packed)
    slots_start = _HEADER_LENGTH + FEATURE_LENGTH * integers[1]
    entries_start = slots_start + 2 * integers[2]
    return Model(
        integers[0],
        integers[1],
        integers[_HEADER_LENGTH:slots_start],
        integers[slots_start:entries_start],
        packed[entries_start:],
    )


@jit(forceinline=True)
def find_slot(slots: Ints, column: int, code: float) -> tuple[Integer, np.uint64]:
    """Return a level's key, and the index in `slots` of its entry. An unseen level gets a free slot.

    A word has column 0, since its code covers its column.
    """
    bits = np.float64(code + 0.0).view(np.int64)  # adding 0 turns -0 into 0
    key = ((bits ^ (bits >> 32 & 0xFFFFFFFF)) + column * 0x1E3779B97F4A7C15) * 0x56E8FEB86659FD93
    mask = len(slots) - 2
    slot = (key >> 32 ^ key >> 48) & mask
    while (slots[np.uint64(slot)] != key) & (slots[np.uint64(slot + 1)] != 0):
        slot = (slot + 2) & mask
    return key, np.uint64(slot + 1)


class _Terms(NamedTuple):
    kinds: Ints
    columns: Ints
    class_indices: Ints
    codes: Floats
    bases: Floats
    slopes: Floats
    centers: Floats


@jit()
def pack_models(chunk: Chunk, result: Vector) -> None:
    """Write a BLOB for each list of terms, in any order, of argument 0. Argument 1 is true for a grouped model."""
    elements, starts, ends = read_lists(get_argument(chunk, 0))
    is_grouped = read_flags(get_argument(chunk, 1))
    ranks = read_ints(get_field(elements, 2))
    terms = _Terms(
        read_ints(get_field(elements, 0)),
        read_ints(get_field(elements, 1)),
        np.empty(elements.row_count, np.int64),
        read_floats(get_field(elements, 3)),
        read_floats(get_field(elements, 4)),
        read_floats(get_field(elements, 5)),
        read_floats(get_field(elements, 6)),
    )
    for row in range(chunk.row_count):
        class_count = _renumber(ranks, starts[row], ends[row], terms.class_indices)
        write_bytes(result, row, _pack_model(terms, starts[row], ends[row], class_count, is_grouped[row]))


@jit()
def _renumber(values: Ints, start: int, end: int, indices: Ints) -> int:
    """Set indices[start:end] to the dense ranks, from 0, of values[start:end], and return the number of ranks."""
    lowest = highest = values[start] if start < end else 0
    for index in range(start, end):
        lowest = min(lowest, values[index])
        highest = max(highest, values[index])
    ranks = np.zeros(highest - lowest + 2, np.int64)
    for index in range(start, end):
        ranks[values[index] - lowest + 1] = 1
    for index in range(1, len(ranks)):
        ranks[index] += ranks[index - 1]
    for index in range(start, end):
        indices[index] = ranks[values[index] - lowest]
    return int(ranks[-1])


@jit()
def _pack_model(terms: _Terms, start: int, end: int, class_count: int, is_grouped: bool) -> Floats:
    column_count = 1
    level_count = 0
    for term in range(start, end):
        column_count = max(column_count, terms.columns[term] + 1)
        level_count += not np.isnan(terms.codes[term])
    feature_indices = np.empty(end - start, np.int64)
    for term in range(start, end):
        section = max(terms.kinds[term] - Kind.BERNOULLI.value, 0)
        feature_indices[term - start] = section * column_count + terms.columns[term]
    feature_count = _renumber(feature_indices, 0, end - start, feature_indices)

    # Collisions cost branch mispredictions, so a single small model gets a sparse table.
    level_count //= max(class_count, 1)
    slot_count = 1
    while slot_count <= max(2 * level_count, 0 if is_grouped else min(32 * level_count, 4096)):
        slot_count *= 2
    entry_length = 3 * class_count * feature_count + (1 + class_count) * (1 + level_count)
    packed = np.zeros(_HEADER_LENGTH + FEATURE_LENGTH * feature_count + 2 * slot_count + entry_length)
    header = packed.view(np.int64)
    header[0] = class_count
    header[1] = feature_count
    header[2] = slot_count
    model = unpack_model(packed)

    next_entry = 1 + class_count + 3 * class_count * feature_count
    for term in range(start, end):
        feature_index = feature_indices[term - start]
        feature = model.features[FEATURE_LENGTH * feature_index :]
        feature[KIND] = terms.kinds[term]
        feature[COLUMN] = terms.columns[term]
        feature[ENTRY] = 1 + class_count + 3 * class_count * feature_index
        if np.isnan(terms.codes[term]):
            entry = feature[ENTRY] + 3 * terms.class_indices[term]
            model.entries[entry] = terms.bases[term]
            model.entries[entry + 1] = terms.slopes[term]
            model.entries[entry + 2] = terms.centers[term]
            continue
        key, slot = find_slot(
            model.slots, 0 if feature[KIND] == Kind.TEXT.value else feature[COLUMN], terms.codes[term]
        )
        if not model.slots[slot]:
            if next_entry == entry_length:
                raise ValueError("nb_predict: the model must have one row for each class of each level")
            model.slots[np.int64(slot) - 1] = key
            model.slots[slot] = next_entry
            model.entries[next_entry] = feature_index
            next_entry += 1 + class_count
        model.entries[model.slots[slot] + 1 + terms.class_indices[term]] = terms.bases[term]
    return packed

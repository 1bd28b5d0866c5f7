"""The log likelihoods of a chunk's rows, for the kernels that classify and explain.

Those kernels share their first arguments, which sql/naive_bayes/match.sql builds: the row's packed model, a STRUCT
with a code for each column, and the list of the codes of its words.
"""

from typing import NamedTuple

import numpy as np

from bayesql.udfs.core.arrays import Floats, Ints
from bayesql.udfs.core.jit import jit
from bayesql.udfs.core.states import group_rows
from bayesql.udfs.core.vectors import (
    Chunk,
    Strings,
    get_argument,
    get_field,
    get_packed,
    read_floats,
    read_lists,
    read_strings,
)
from bayesql.udfs.naive_bayes.model import (
    COLUMN,
    ENTRY,
    FEATURE_LENGTH,
    KIND,
    Kind,
    clamp_number,
    find_slot,
    unpack_model,
)

MIN_SCORE = -1e300
_ROW_PADDING = 8  # a stride of 2,048 values would map every class to the same cache sets


class Scores(NamedTuple):
    """A chunk's log likelihoods. Its rows are reordered so that those of one model are consecutive."""

    values: Floats  # (features or 1, classes, positions)
    rows: Ints  # the row at each position
    class_counts: Ints  # by row; 0 if it has no model
    feature_counts: Ints  # by row, with the prior
    models: Strings  # by row


@jit()
def compute_scores(chunk: Chunk, is_by_feature: bool | np.bool_) -> Scores:
    """Return what each feature adds to each class's log likelihood or, unless `is_by_feature`, their sum."""
    models = read_strings(get_argument(chunk, 0))
    rows, offsets = group_rows(models.addresses)
    class_counts = np.empty(chunk.row_count, np.int64)
    feature_counts = np.empty(chunk.row_count, np.int64)
    max_class_count = max_feature_count = 1
    for group in range(len(offsets) - 1):
        model = unpack_model(get_packed(models, rows[offsets[group]]))
        max_class_count = max(max_class_count, model.class_count)
        max_feature_count = max(max_feature_count, model.feature_count)
        for position in range(offsets[group], offsets[group + 1]):
            class_counts[rows[position]] = model.class_count
            feature_counts[rows[position]] = model.feature_count
    values = np.zeros((max_feature_count if is_by_feature else 1, max_class_count, chunk.row_count + _ROW_PADDING))
    scores = Scores(values, rows, class_counts, feature_counts, models)
    for feature_index in range(max_feature_count):
        _add_feature(chunk, scores, offsets, feature_index, values[feature_index if is_by_feature else 0])
    _add_words(chunk, scores, is_by_feature)
    return scores


@jit()
def _read_codes(chunk: Chunk, column: int, rows: Ints, is_reordered: bool) -> Floats:
    codes = read_floats(get_field(get_argument(chunk, 1), column - 1))
    if not is_reordered:
        return codes
    reordered = np.empty(len(rows))
    for position in range(len(rows)):
        reordered[position] = codes[np.uint64(rows[position])]
    return reordered


@jit()
def _add_feature(chunk: Chunk, scores: Scores, offsets: Ints, feature_index: int, totals: Floats) -> None:
    """Add each model's feature at `feature_index`, unless it is text, to `totals` (classes, positions)."""
    codes = np.empty(0)
    codes_column = 0
    entries = np.empty(chunk.row_count, np.uint64)
    for group in range(len(offsets) - 1):
        model = unpack_model(get_packed(scores.models, scores.rows[offsets[group]]))
        if feature_index >= model.feature_count:
            continue
        feature = model.features[FEATURE_LENGTH * feature_index :]
        kind = feature[KIND]
        column = feature[COLUMN]
        if kind == Kind.TEXT.value:
            continue
        if column != codes_column:
            codes = _read_codes(chunk, column, scores.rows, len(offsets) > 2)
            codes_column = column
        start = np.uint64(offsets[group])
        end = np.uint64(offsets[group + 1])
        if kind == Kind.CATEGORICAL.value:
            for position in range(start, end):
                entries[position] = model.slots[find_slot(model.slots, column, codes[position])[1]]
        for class_index in range(model.class_count):
            entry = feature[ENTRY] + 3 * class_index
            base = model.entries[entry]
            slope = model.entries[entry + 1]
            center = model.entries[entry + 2]
            if kind == Kind.GAUSSIAN.value:
                # The square is about the class's own center: expanded, it loses digits where classes lie far apart.
                for position in range(start, end):
                    distance = clamp_number(codes[position]) - center
                    term = base + slope * (distance * distance)
                    totals[class_index, position] += term if abs(codes[position]) < np.inf else 0.0
            elif kind == Kind.CATEGORICAL.value:
                for position in range(start, end):
                    totals[class_index, position] += model.entries[entries[position] + np.uint64(1 + class_index)]
            elif kind == Kind.PRIOR.value:
                for position in range(start, end):
                    totals[class_index, position] += base
            else:
                for position in range(start, end):
                    x = codes[position]
                    count = (1.0 if x > 0 else 0.0) if kind == Kind.BERNOULLI.value else clamp_number(x)
                    totals[class_index, position] += base + slope * count if (x >= 0) & (x < np.inf) else 0.0


@jit()
def _add_words(chunk: Chunk, scores: Scores, is_by_feature: bool | np.bool_) -> None:
    elements, starts, ends = read_lists(get_argument(chunk, 2))
    if not elements.row_count:
        return
    codes = read_floats(elements)
    for position in range(chunk.row_count):
        row = scores.rows[position]
        model = unpack_model(get_packed(scores.models, row))
        for word in range(starts[row], ends[row] if model.class_count else 0):
            entry = model.slots[find_slot(model.slots, 0, codes[word])[1]]
            feature_index = int(model.entries[entry]) if is_by_feature else 0
            for class_index in range(model.class_count):
                scores.values[feature_index, class_index, position] += model.entries[entry + 1 + class_index]


@jit()
def compute_starts(lengths: Ints) -> Ints:
    """Return the index at which each list starts, if lists of these `lengths` are put end to end."""
    starts = np.empty(len(lengths), np.int64)
    total = 0
    for index in range(len(lengths)):
        starts[index] = total
        total += lengths[index]
    return starts

"""The kernels of nb_predict: class probabilities, and their MAP."""

import numpy as np

from bayesql.udfs.core.arrays import Floats, Ints
from bayesql.udfs.core.elementary import compute_exp
from bayesql.udfs.core.jit import jit
from bayesql.udfs.core.vectors import (
    Chunk,
    Vector,
    get_argument,
    get_bytes,
    get_field,
    read_floats,
    read_ints,
    read_lists,
    read_strings,
    repeat_strings,
    view_floats,
    view_ints,
    write_bytes,
    write_lists,
    write_null,
)
from bayesql.udfs.naive_bayes.scores import MIN_SCORE, compute_scores, compute_starts


@jit()
def classify(chunk: Chunk, result: Vector) -> None:
    """Write STRUCT(probabilities, highest, best): the softmax of each row's scores, its maximum, and its argmax."""
    scores = compute_scores(chunk, np.bool_(False))
    odds = scores.values[0]
    class_counts = np.empty(chunk.row_count, np.int64)
    for position in range(chunk.row_count):
        class_counts[position] = scores.class_counts[np.uint64(scores.rows[position])]
    best_indices, totals = _exponentiate(odds, class_counts)

    probabilities = view_floats(write_lists(get_field(result, 0), scores.class_counts))
    highest = view_floats(get_field(result, 1))
    best = view_ints(get_field(result, 2))
    starts = compute_starts(scores.class_counts)
    for position in range(chunk.row_count):
        row = np.uint64(scores.rows[position])
        scale = 1 / totals[position]
        highest[row] = scale
        best[row] = best_indices[position] + 1
        for class_index in range(class_counts[position]):
            probabilities[np.uint64(starts[row] + class_index)] = odds[class_index, position] * scale
    write_nulls_if_empty(result, scores.class_counts)


@jit()
def _exponentiate(scores: Floats, class_counts: Ints) -> tuple[Ints, Floats]:
    """Replace `scores` (classes, rows) by exp(score - the row's maximum). Return each row's argmax and sum."""
    row_count = len(class_counts)
    max_scores = np.empty(row_count)
    max_scores.fill(MIN_SCORE)
    best_indices = np.zeros(row_count, np.int64)
    totals = np.zeros(row_count)
    for class_index in range(len(scores)):
        for row in range(row_count):
            score = scores[class_index, row]
            is_higher = (score > max_scores[row]) & (class_index < class_counts[row])
            best_indices[row] = class_index if is_higher else best_indices[row]
            max_scores[row] = score if is_higher else max_scores[row]
    for class_index in range(len(scores)):
        for row in range(row_count):
            score = scores[class_index, row]
            odds = compute_exp((score if score > MIN_SCORE else MIN_SCORE) - max_scores[row])
            scores[class_index, row] = odds
            totals[row] += odds if class_index < class_counts[row] else 0.0
    return best_indices, totals


@jit()
def write_nulls_if_empty(result: Vector, lengths: Ints) -> None:
    """Make `result` NULL in each row whose entry of `lengths` is 0."""
    for row in range(len(lengths)):
        if not lengths[row]:
            write_null(result, row)


@jit()
def write_keys(keys: Vector, names: Vector, name_indices: Ints) -> None:
    """Set the i-th of `keys` to names[name_indices[i]]. Each name's text is copied once."""
    strings = read_strings(names)
    first_keys = np.zeros(names.row_count, np.int64)  # 1 + the index of each name's first key
    sources = np.empty(keys.row_count, np.int64)
    for index in range(keys.row_count):
        name = np.uint64(name_indices[index])
        if name >= np.uint64(names.row_count):
            raise IndexError("nb_predict: a MAP has more values than names")
        if not first_keys[name]:
            first_keys[name] = index + 1
            write_bytes(keys, index, get_bytes(strings, np.int64(name)))
        sources[index] = first_keys[name] - 1
    repeat_strings(keys, sources)


@jit()
def build_class_map(chunk: Chunk, result: Vector) -> None:
    """Write the MAP of _bq_nb_build_class_map(names, class_offset, probabilities)."""
    names, name_starts, _ = read_lists(get_argument(chunk, 0))
    class_offsets = read_ints(get_argument(chunk, 1))
    elements, starts, ends = read_lists(get_argument(chunk, 2))
    probabilities = read_floats(elements)
    lengths = np.empty(chunk.row_count, np.int64)
    for row in range(chunk.row_count):
        lengths[row] = ends[row] - starts[row]
    entries = write_lists(result, lengths)
    values = view_floats(get_field(entries, 1))
    name_indices = np.empty(entries.row_count, np.int64)
    index = 0
    for row in range(chunk.row_count):
        for class_index in range(lengths[row]):
            values[index] = probabilities[np.uint64(starts[row] + class_index)]
            name_indices[index] = name_starts[row] + class_offsets[row] + class_index
            index += 1
    write_keys(get_field(entries, 0), names, name_indices)
    write_nulls_if_empty(result, lengths)

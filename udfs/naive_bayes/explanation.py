"""The kernels that split a row's scores among its features, for nb_explain and select_features."""

import numpy as np

from bayesql.udfs.core.arrays import Floats, Ints
from bayesql.udfs.core.jit import jit
from bayesql.udfs.core.states import group_rows
from bayesql.udfs.core.vectors import (
    Chunk,
    Vector,
    get_argument,
    get_field,
    get_packed,
    read_floats,
    read_lists,
    view_floats,
    view_ints,
    write_floats,
    write_lists,
    write_null,
)
from bayesql.udfs.naive_bayes.model import COLUMN, FEATURE_LENGTH, find_slot, unpack_model
from bayesql.udfs.naive_bayes.prediction import write_keys, write_nulls_if_empty
from bayesql.udfs.naive_bayes.scores import MIN_SCORE, Scores, compute_scores, compute_starts


@jit()
def _list_columns(scores: Scores, lengths: Ints, columns: Ints) -> None:
    """Fill `columns` with the column of each of the first lengths[row] features after the prior, row by row."""
    index = 0
    for row in range(len(lengths)):
        features = unpack_model(get_packed(scores.models, row)).features
        for feature_index in range(1, 1 + lengths[row]):
            columns[index] = features[FEATURE_LENGTH * feature_index + COLUMN]
            index += 1


@jit()
def compute_evidence(chunk: Chunk, result: Vector) -> None:
    """Write STRUCT(log_prior, columns, evidence), as _bq_nb_compute_evidence describes."""
    scores = compute_scores(chunk, np.bool_(True))
    lengths = np.empty(chunk.row_count, np.int64)
    positions = np.empty(chunk.row_count, np.int64)
    for row in range(chunk.row_count):
        lengths[row] = max(scores.feature_counts[row] - 1, 0)
        positions[scores.rows[row]] = row
    _list_columns(scores, lengths, view_ints(write_lists(get_field(result, 1), lengths)))
    by_feature = write_lists(get_field(result, 2), lengths)
    class_counts = np.empty(by_feature.row_count, np.int64)
    starts = compute_starts(lengths)
    for row in range(chunk.row_count):
        class_counts[starts[row] : starts[row] + lengths[row]].fill(scores.class_counts[row])
    log_priors = view_floats(write_lists(get_field(result, 0), scores.class_counts))
    evidence = view_floats(write_lists(by_feature, class_counts))
    prior_index = evidence_index = 0
    for row in range(chunk.row_count):
        for class_index in range(scores.class_counts[row]):
            log_priors[prior_index] = scores.values[0, class_index, positions[row]]
            prior_index += 1
        for feature_index in range(1, 1 + lengths[row]):
            for class_index in range(scores.class_counts[row]):
                evidence[evidence_index] = max(scores.values[feature_index, class_index, positions[row]], MIN_SCORE)
                evidence_index += 1


@jit()
def explain(chunk: Chunk, result: Vector) -> None:
    """Write STRUCT(best, second, prior_log_odds, contributions, word_log_odds), as _bq_nb_explain_rows describes.

    Argument 3 lists the names of the source's columns.
    """
    scores = compute_scores(chunk, np.bool_(True))
    best = view_ints(get_field(result, 0))
    second = view_ints(get_field(result, 1))
    _rank_classes(scores, best, second)
    lengths = np.empty(chunk.row_count, np.int64)
    for row in range(chunk.row_count):
        lengths[row] = scores.feature_counts[row] - 1 if second[row] else 0

    entries = write_lists(get_field(result, 3), lengths)
    contributions = view_floats(get_field(entries, 1))
    prior_log_odds = np.empty(chunk.row_count)
    prior_log_odds.fill(np.nan)
    starts = compute_starts(lengths)
    for position in range(chunk.row_count):
        row = scores.rows[position]
        for feature_index in range(scores.feature_counts[row] if second[row] else 0):
            terms = scores.values[feature_index]
            log_odds = terms[best[row] - 1, position] - terms[second[row] - 1, position]
            if feature_index:
                contributions[starts[row] + feature_index - 1] = log_odds
            else:
                prior_log_odds[row] = log_odds
    write_floats(get_field(result, 2), prior_log_odds)

    names, name_starts, _ = read_lists(get_argument(chunk, 3))
    name_indices = np.empty(entries.row_count, np.int64)
    _list_columns(scores, lengths, name_indices)
    for row in range(chunk.row_count):
        for index in range(starts[row], starts[row] + lengths[row]):
            name_indices[index] += name_starts[row] - 1
    write_keys(get_field(entries, 0), names, name_indices)

    _write_word_log_odds(chunk, scores, best, second, get_field(result, 4))
    write_nulls_if_empty(get_field(result, 0), best)
    for row in range(chunk.row_count):
        if not second[row]:
            write_null(get_field(result, 1), row)
            write_null(get_field(result, 3), row)


@jit()
def _rank_classes(scores: Scores, best: Ints, second: Ints) -> None:
    """Floor the scores, and set each row's two most probable classes, from 1; 0 if there is no such class."""
    feature_count, max_class_count, position_count = scores.values.shape
    totals: Floats = np.zeros((max_class_count, position_count))
    for feature_index in range(feature_count):
        for class_index in range(max_class_count):
            for position in range(position_count):
                term = scores.values[feature_index, class_index, position]
                term = term if term > MIN_SCORE else MIN_SCORE
                scores.values[feature_index, class_index, position] = term
                totals[class_index, position] += term
    for position in range(len(scores.rows)):
        row = scores.rows[position]
        best_class = second_class = 0
        best_total = second_total = -np.inf
        for class_index in range(scores.class_counts[row]):
            total = totals[class_index, position]
            if total > best_total:
                second_class, second_total = best_class, best_total
                best_class, best_total = class_index + 1, total
            elif total > second_total:
                second_class, second_total = class_index + 1, total
        best[row] = best_class
        second[row] = second_class


@jit()
def _write_word_log_odds(chunk: Chunk, scores: Scores, best: Ints, second: Ints, result: Vector) -> None:
    """Write a STRUCT(log_odds, word_index, column_index) for each distinct word of a row that the model has seen."""
    elements, starts, ends = read_lists(get_argument(chunk, 2))
    codes = read_floats(elements)
    max_word_count = 0
    for row in range(chunk.row_count):
        max_word_count += ends[row] - starts[row]
    keys = np.empty(max_word_count, np.int64)  # entry * row_count + row
    word_indices = np.empty(max_word_count, np.int64)
    word_count = 0
    for row in range(chunk.row_count):
        for word in range(starts[row], ends[row] if second[row] else 0):
            slots = unpack_model(get_packed(scores.models, row)).slots
            entry = slots[find_slot(slots, 0, codes[word])[1]]
            if entry:
                keys[word_count] = entry * chunk.row_count + row
                word_indices[word_count] = word - starts[row] + 1
                word_count += 1

    words, offsets = group_rows(keys[:word_count])
    lengths = np.zeros(chunk.row_count, np.int64)
    for group in range(len(offsets) - 1):
        row = keys[words[offsets[group]]] % chunk.row_count
        lengths[row] += 1
    output = write_lists(result, lengths)
    log_odds = view_floats(get_field(output, 0))
    first_indices = view_ints(get_field(output, 1))
    columns = view_ints(get_field(output, 2))
    for group in range(len(offsets) - 1):
        word = words[offsets[group]]
        row = keys[word] % chunk.row_count
        model = unpack_model(get_packed(scores.models, row))
        bases = model.entries[keys[word] // chunk.row_count :]
        log_odds[group] = (offsets[group + 1] - offsets[group]) * (bases[best[row]] - bases[second[row]])
        first_indices[group] = word_indices[word]
        columns[group] = model.features[FEATURE_LENGTH * int(bases[0]) + COLUMN]

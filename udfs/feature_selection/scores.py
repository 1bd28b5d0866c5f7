"""The kernel of feature_scores."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bayesql.udfs.core.arrays import Flags, Floats, Ints, Ragged, batch_groups, compute_offsets
from bayesql.udfs.core.arrow import select_first_note
from bayesql.udfs.core.errors import BayesqlError
from bayesql.udfs.core.threads import map_in_parallel
from bayesql.udfs.feature_selection.columns import MAX_BATCH_VALUES, Kind, nest_by_group, read_columns, read_kinds
from bayesql.udfs.feature_selection.relief import compute_relief_scores
from bayesql.udfs.feature_selection.split_scores import (
    MAX_CLASSES,
    Classes,
    TooManyClassesError,
    compute_numeric_scores,
    summarize_feature,
)

_NUMERIC_METHODS = ("correlation", "mse", "rrelieff")
_MIN_IDENTIFIER_LEVELS = 10
_MIN_IDENTIFIER_FRACTION = 0.95  # of distinct values
# A category is tested for overfitting from this many levels, and this fraction of variance explained by noise.
_MIN_OVERFIT_LEVELS = 20
_MIN_NULL_FRACTION = 0.05


def score_features(
    columns: pa.Array, kinds: pa.Array, methods: pa.Array, neighbor_counts: Ints, thread_counts: Ints
) -> pa.Array:
    """Return score, n and note for each feature of each group. The first column is the label, and the rest features."""
    (target, *features), offsets = read_columns(columns)
    method = methods[0].as_py()
    is_category = read_kinds(kinds) == Kind.CATEGORY
    thread_count = int(thread_counts[0])
    is_labeled = np.isfinite(target)
    if not is_labeled.all():
        target = target[is_labeled]
        features = [feature[is_labeled] for feature in features]
        offsets = compute_offsets(is_labeled)[offsets]
    classes = None if method in _NUMERIC_METHODS else _sort_by_class(target, offsets, method)

    def score_feature(index: int) -> tuple[NDArray[Any], ...]:
        feature = features[index]
        summary = summarize_feature(feature, target, offsets)
        if "relief" in method and not is_category[index]:
            return *summary, *np.zeros((3, len(offsets) - 1))
        if classes:
            scores, level_counts = classes.compute_scores(feature, bool(is_category[index]), method)
        else:
            scores, level_counts = compute_numeric_scores(feature, bool(is_category[index]), target, offsets, method)
        level_counts *= is_category[index]
        is_overfit = _find_overfit(feature, target, offsets, classes, level_counts, summary[0], method)
        return *summary, scores, level_counts, is_overfit

    results = np.array(map_in_parallel(score_feature, range(len(features)), thread_count)).transpose(1, 2, 0)
    n, is_feature_varying, is_target_varying, scores, level_counts, is_overfit = results
    if "relief" in method:
        scores = _score_by_relief(features, is_category, target, offsets, method, int(neighbor_counts[0]), thread_count)
    if method == "correlation":
        scores[is_feature_varying == 0] = 0

    null_reasons = {
        "needs at least two rows with this feature and the label": n < 2,
        "the label is constant": is_target_varying == 0,
        "the feature looks like an identifier: nearly every value is distinct": (level_counts >= _MIN_IDENTIFIER_LEVELS)
        & (level_counts > _MIN_IDENTIFIER_FRACTION * n),
        "the feature has too many levels for its rows: most of its score would be chance": is_overfit > 0,
        "the values are too large or too small to square: rescale them": ~np.isfinite(scores),
    }
    other_reasons = {
        "the feature is constant": is_feature_varying == 0,
        "a category: this is the correlation ratio": is_category & (method == "correlation"),
    }
    scores = np.where(np.any(list(null_reasons.values()), axis=0), np.nan, scores + 0.0)
    notes = select_first_note((null_reasons | other_reasons).items())
    return nest_by_group({"score": scores.ravel(), "n": n.astype(np.int64).ravel(), "note": notes}, len(n))


def _find_overfit(
    feature: Floats, target: Floats, offsets: Ints, classes: Classes | None, level_counts: Ints, n: Ints, method: str
) -> Flags:
    """Return, for each group, whether noise accounts for most of the label's variance that a category explains.

    With no association, the expected fraction explained is (levels - 1) / (n - 1): for a number, the squared
    correlation ratio; for classes, the relative Gini gain (Light and Margolin 1971).
    """
    null_fraction = (level_counts - 1) / (n - 1)
    is_tested: Flags = (level_counts >= _MIN_OVERFIT_LEVELS) & (null_fraction > _MIN_NULL_FRACTION)
    if method == "mdl" or "relief" in method or not is_tested.any():  # those methods do not reward more levels
        return np.zeros(len(n), bool)
    if classes:
        perfect_feature = np.where(np.isnan(feature), np.nan, target)
        gain, max_gain = (classes.compute_scores(values, True, "gini")[0] for values in (feature, perfect_feature))
        explained = gain / max_gain
    else:
        explained = compute_numeric_scores(feature, True, target, offsets, "correlation")[0] ** 2
    return is_tested & (explained < np.minimum(2 * null_fraction, (1 + null_fraction) / 2))


def _sort_by_class(target: Floats, offsets: Ints, method: str) -> Classes:
    try:
        return Classes.from_labels(target, offsets)
    except TooManyClassesError:
        class_count = max(len(np.unique(group)) for group in np.split(target, offsets[1:-1]))
        raise BayesqlError(
            f"feature_scores: the label may have at most {MAX_CLASSES:,} classes; got {class_count:,}."
            f" For numbers, pass method := '{'rrelieff' if 'relief' in method else 'mse'}'."
        ) from None


def _score_by_relief(
    features: list[Floats], is_category: Flags, target: Floats, offsets: Ints, method: str, neighbor_count: int,
    thread_count: int,
) -> Floats:  # fmt: skip
    groups = Ragged(target, offsets)
    sizes = groups.lengths
    scores = np.zeros((len(sizes), len(features)))
    for batch in batch_groups(np.frexp(sizes)[1], len(features) * (sizes + 1), MAX_BATCH_VALUES):
        if sizes[batch[0]] > 1:
            rows = groups.locate_elements(batch)
            values = np.array([feature[rows] for feature in features])
            scores[batch] = compute_relief_scores(
                values, is_category, target[rows], sizes[batch], method, neighbor_count, thread_count
            )
    return scores

"""Validates each group's rows of a blb_forest model, and packs them for scoring.py."""

from functools import cache
from statistics import NormalDist
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bayesql.udfs.core import cancellation
from bayesql.udfs.core.arrays import Flags, Floats, Ints, Ragged, compute_offsets
from bayesql.udfs.core.arrow import get_list_offsets, pack_blobs, to_ints
from bayesql.udfs.core.errors import BayesqlError, suggest_name
from bayesql.udfs.core.jit import jit
from bayesql.udfs.core.nested import flatten_lists, take_values
from bayesql.udfs.forest.layout import NOTES, Section

type Sections = dict[Section, NDArray[Any]]

_IN_BAG_FRACTION = 1 - np.exp(-1)
_LEAVES_PER_CLASS_LEAF = 4  # about this many leaves result from isolating one unit of a rare class
_NODE_FIELDS: dict[str, Any] = {
    "split_feature": np.int16,
    "threshold": np.float64,
    "right_child": np.int32,
    "unknown_goes_left": np.uint8,
}
_LEAF_FIELDS: dict[str, Any] = {"leaf_shares": np.float32, "leaf_units": np.int32}


def pack_forests(
    trees: pa.Array, classes: pa.Array, features: pa.Array, source_names: pa.Array, levels: Floats
) -> pa.Array:
    """Return a BLOB for each group, from the lists that _bq_forest_pack builds."""
    rows, spans = flatten_lists(trees)
    subsets, tree_numbers, unit_counts = (to_ints(rows.field(name)) for name in ("subset", "tree", "units"))
    nodes = {name: _read_lists(rows.field(name), dtype) for name, dtype in (_NODE_FIELDS | _LEAF_FIELDS).items()}
    blobs = []
    for span, own_classes, own_features, level in zip(
        spans, classes.to_pylist(), features.to_pylist(), levels, strict=True
    ):
        cancellation.check()
        order = span.start + np.lexsort((tree_numbers[span], subsets[span]))
        _check_unaltered(own_classes and own_features and tree_numbers[order[0]] == 1)
        texts = [text.encode() for text in (*NOTES, *own_classes)]
        subset_units = unit_counts[order[tree_numbers[order] == 1]]
        sections = {
            Section.Z_SQUARED: np.array([NormalDist().inv_cdf((1 + level) / 2) ** 2]),
            Section.TEXT_OFFSETS: compute_offsets([len(text) for text in texts]),
            Section.TEXTS: np.frombuffer(b"".join(texts), np.uint8),
            **_pack_features(own_features, source_names),
            **_pack_trees(
                {name: _slice_lists(lists, span) for name, lists in nodes.items()},
                order - span.start,
                subset_units,
                len(own_features),
                len(own_classes),
            ),
            **_pack_jackknife(take_values(rows.field("out_of_bag"), order).to_pylist(), subset_units),
        }
        blobs.append(_concatenate_sections(sections))
    return pack_blobs(
        Ragged.from_lengths(np.concatenate(blobs) if len(blobs) > 1 else blobs[0], [len(blob) for blob in blobs])
    )


def _check_unaltered(condition: Any) -> None:
    if not condition:
        raise BayesqlError("blb_predict: the model's trees are altered. Pass the table as blb_forest returned it.")


def _read_lists(lists: pa.Array, dtype: type[np.generic]) -> Ragged:
    values = lists.flatten().cast(pa.from_numpy_dtype(dtype))
    _check_unaltered(not values.null_count)
    if not len(values):
        return Ragged(np.empty(0, dtype), get_list_offsets(lists))
    array = np.frombuffer(values.buffers()[1], dtype, values.offset + len(values))
    return Ragged(array[values.offset :], get_list_offsets(lists))


def _pack_features(features: list[dict[str, Any]], source_names: pa.Array) -> Sections:
    for feature in features:
        if feature["position"] is None:
            raise BayesqlError(
                f"blb_predict: the source must have every column that the model uses; it lacks {feature['name']}."
                + suggest_name(feature["name"], source_names[0].as_py())
            )
    codes = [np.array(feature["codes"] or [], np.float64) for feature in features]
    return {
        Section.FIELD_INDICES: np.array([feature["position"] - 1 for feature in features]),
        Section.LEVEL_OFFSETS: compute_offsets([len(own_codes) for own_codes in codes]),
        Section.LEVEL_CODES: np.concatenate([np.sort(own_codes) for own_codes in codes]),
        Section.LEVEL_INDICES: np.concatenate([own_codes.argsort() for own_codes in codes], dtype=np.float64),
    }


def _slice_lists(lists: Ragged, span: slice) -> Ragged:
    offsets = lists.offsets[span.start : span.stop + 1]
    return Ragged(lists.values[offsets[0] : offsets[-1]], offsets - offsets[0])


def _pack_trees(
    nodes: dict[str, Ragged], order: Ints, unit_counts: Ints, feature_count: int, class_count: int
) -> Sections:
    """Return the sections of a group's trees. order sorts them by subset; unit_counts is for each subset."""
    trees = nodes["split_feature"]
    leaf_units = nodes["leaf_units"]  # its lists are empty in format 1
    leaf_counts = (trees.lengths + 1) // 2
    successors = np.empty(len(trees.values), np.uint32)
    _check_unaltered(
        all(np.array_equal(nodes[name].offsets, trees.offsets) for name in _NODE_FIELDS)
        and np.array_equal(nodes["leaf_shares"].lengths, leaf_counts * class_count)
        and (not len(leaf_units.values) or np.array_equal(leaf_units.lengths, leaf_counts))
        and _link_nodes(trees.values, nodes["right_child"].values, trees.offsets, feature_count, successors)
    )
    shares = np.ascontiguousarray(nodes["leaf_shares"].values.reshape(-1, class_count).T)
    starts = compute_offsets(leaf_counts)[:-1]
    with_class = np.add.reduceat(shares > 0, starts, axis=1, dtype=np.int32)
    with_other = np.add.reduceat(shares < 1, starts, axis=1, dtype=np.int32)
    relevant_leaves = np.minimum(leaf_counts, 1 + _LEAVES_PER_CLASS_LEAF * np.minimum(with_class, with_other))
    in_bag_units = _IN_BAG_FRACTION * unit_counts.repeat(len(order) // len(unit_counts))
    unit_weights = (relevant_leaves[:, order] / in_bag_units).mean(axis=1) / len(unit_counts)
    return {
        Section.ROOTS: trees.starts[order],
        Section.FEATURES: trees.values - 1,
        Section.THRESHOLDS: nodes["threshold"].values,
        Section.SUCCESSORS: successors,
        Section.UNKNOWN_GOES_LEFT: nodes["unknown_goes_left"].values,
        Section.LEAF_SHARES: shares.ravel(),
        Section.UNIT_WEIGHTS: np.maximum(unit_weights, 1 / min(len(order), int(unit_counts.sum()))),
        Section.LEAF_WEIGHTS: (
            np.reciprocal(leaf_units.values, dtype=np.float32) if len(leaf_units.values) else np.ones_like(shares[0])
        ),
    }


@jit()
def _link_nodes(
    features: NDArray[np.int16], right_children: NDArray[np.int32], offsets: Ints, feature_count: int,
    successors: NDArray[np.uint32],
) -> bool:  # fmt: skip
    """Fill Section.SUCCESSORS, and return whether every index is valid. Scoring follows them without checks."""
    leaf = 0
    is_valid = True
    for tree in range(len(offsets) - 1):
        start, end = offsets[tree], offsets[tree + 1]
        expected_leaf = leaf + (end - start + 1) // 2
        for node in range(start, end):
            is_leaf = features[node] == 0
            right_child = start + right_children[node] - 1
            is_valid &= is_leaf | (features[node] > 0) & (right_child > node) & (right_child < end)
            is_valid &= features[node] <= feature_count
            successors[node] = leaf if is_leaf else right_child
            leaf += is_leaf
        is_valid &= (end > start) & (leaf == expected_leaf)
    return is_valid


def _pack_jackknife(out_of_bag: list[bytes], unit_counts: Ints) -> Sections:
    """Return each subset's matrix K, for which the jackknife variance is t' K t, where t are the trees' centered votes.

    The diagonal is the Monte Carlo bias (Wager, Hastie and Efron 2014), so it is left out.
    """
    tree_count = len(out_of_bag) // len(unit_counts)
    triangles = []
    for subset, unit_count in enumerate(unit_counts):
        bitmaps = out_of_bag[subset * tree_count : (subset + 1) * tree_count]
        _check_unaltered(all(bitmap and len(bitmap) == (unit_count + 7) // 8 for bitmap in bitmaps))
        packed = np.frombuffer(b"".join(bitmaps), np.uint8).reshape(tree_count, -1)
        bits = np.unpackbits(packed, axis=1, count=unit_count)
        contrasts = bits[:, bits.any(axis=0)].astype(np.float32)
        contrasts /= contrasts.sum(axis=0)
        contrasts -= 1 / tree_count
        triangles.append((contrasts @ contrasts.T)[_build_triangle_mask(tree_count)] * np.float32(1 - 1 / unit_count))
    return {
        Section.JACKKNIFE: np.concatenate(triangles),
        Section.JACKKNIFE_NORMS: np.sqrt([2 * float(triangle @ triangle) for triangle in triangles]),
    }


@cache
def _build_triangle_mask(size: int) -> Flags:
    return np.tri(size, k=-1, dtype=bool)


def _concatenate_sections(sections: Sections) -> NDArray[np.uint8]:
    """Return the start and end of each section in bytes, then the sections, each aligned to 8 bytes."""
    contents = [sections[section].view(np.uint8) for section in Section]
    offsets = 16 * len(contents) + compute_offsets([-(-len(content) // 8) * 8 for content in contents])
    blob = np.zeros(offsets[-1], np.uint8)
    for index, (start, content) in enumerate(zip(offsets, contents, strict=False)):
        blob.view(np.int64)[2 * index : 2 * index + 2] = start, start + len(content)
        blob[start : start + len(content)] = content
    return blob

"""Grows a subset's trees, and returns them as the lists that docs/methods/forests.md describes."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bayesql.udfs.bootstrap.resampling import read_options
from bayesql.udfs.core.arrays import Floats, Ints, Ragged, compute_offsets
from bayesql.udfs.core.arrow import get_list_offsets, pack_blobs, to_float_lists, to_ints
from bayesql.udfs.core.nested import nest_values
from bayesql.udfs.core.threads import map_in_parallel
from bayesql.udfs.forest.trees import Indices, Trees, grow_trees


def grow_forests(
    subsets: pa.Array, first_trees: Ints, tree_counts: Ints, min_leaves: Ints, options: pa.Array
) -> pa.Array:
    """Return, for each task, `tree_count` trees of its subset, numbered from `first_tree`."""
    resampling = read_options(options)[0]
    values = to_float_lists(subsets.field("values"))
    labels, units = (
        Ragged(to_ints(lists.flatten()), get_list_offsets(lists)) for lists in map(subsets.field, ("labels", "units"))
    )
    subset_numbers = to_ints(subsets.field("subset"))
    class_counts = to_ints(subsets.field("classes").value_lengths())

    def grow_task(task: int) -> tuple[Trees, Floats]:
        ranks, distinct = _rank_values(values[task].reshape(len(labels[task]), -1).T)
        generator = np.random.default_rng([resampling.seed, subset_numbers[task], first_trees[task]])
        trees = grow_trees(
            ranks, labels[task], units[task], class_counts[task], tree_counts[task], min_leaves[task], generator
        )
        below, above = (distinct[trees.features - 1, trees.cuts + side] for side in (0, 1))
        middle = below / 2 + above / 2  # between adjacent floats, this may round up
        thresholds = np.where(trees.features == 0, 0, np.where(middle < above, middle, below))
        return trees, thresholds

    forests, thresholds = zip(*map_in_parallel(grow_task, range(len(subsets)), resampling.threads), strict=True)

    def concatenate(field: str) -> NDArray[Any]:
        return np.concatenate([getattr(trees, field) for trees in forests], axis=None)

    node_counts = concatenate("sizes")
    leaf_counts = (node_counts + 1) // 2
    unit_counts = np.repeat([trees.is_out_of_bag.shape[1] for trees in forests], tree_counts)
    bitmaps = np.concatenate([np.packbits(trees.is_out_of_bag, axis=1) for trees in forests], axis=None)
    tree_numbers = np.arange(len(node_counts)) + np.repeat(first_trees - compute_offsets(tree_counts)[:-1], tree_counts)
    fields = {
        "tree": tree_numbers.astype(np.int32),
        "split_feature": nest_values(concatenate("features"), node_counts),
        "threshold": nest_values(np.concatenate(thresholds), node_counts),
        "right_child": nest_values(concatenate("right_children"), node_counts),
        "unknown_goes_left": nest_values(concatenate("is_left_larger"), node_counts),
        "leaf_shares": nest_values(concatenate("leaf_shares"), leaf_counts * np.repeat(class_counts, tree_counts)),
        "leaf_units": nest_values(concatenate("leaf_units"), leaf_counts),
        "importance": nest_values(
            concatenate("importances"), np.full(len(node_counts), forests[0].importances.shape[1])
        ),
        "out_of_bag": pack_blobs(Ragged.from_lengths(bitmaps, (unit_counts + 7) // 8)),
        "units": unit_counts.astype(np.int32),
    }
    return nest_values(fields, tree_counts)


def _rank_values(values: Floats) -> tuple[Indices, Floats]:
    """Return each feature's ranks among its distinct values, and the value of each rank."""
    order = values.argsort(axis=1)
    ordered = np.take_along_axis(values, order, axis=1)
    ascending = np.cumsum(np.diff(ordered, axis=1, prepend=ordered[:, :1]) != 0, axis=1)
    ranks = np.empty(values.shape, np.uint32)
    distinct = np.zeros((len(values), values.shape[1] + 1))
    np.put_along_axis(ranks, order, ascending, axis=1)
    np.put_along_axis(distinct, ascending, ordered, axis=1)
    return ranks, distinct

"""Classification trees by Gini impurity, compiled. Features are ranks, so a node is split by counting, not sorting.

A tree's nodes are in depth-first order, so a node's left child is the next one.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesql.udfs.core.arrays import Ints
from bayesql.udfs.core.jit import jit

# Unsigned indices avoid Numba's test for negative ones.
Indices = NDArray[np.uint32]
Bits = NDArray[np.uint64]

# A packed count holds a sum of weights in its high bits and a row count in its low bits: one addition updates both.
_WEIGHT_SHIFT, _ROW_MASK = 32, 2**32 - 1
_ZERO, _ONE, _SIX, _LOW_SIX = (np.uint64(number) for number in (0, 1, 6, 63))


class Trees(NamedTuple):
    """The nodes of all the trees, concatenated."""

    sizes: Ints
    features: NDArray[np.int16]  # from 1; 0 for a leaf
    cuts: NDArray[np.int32]  # a rank up to this goes left
    right_children: NDArray[np.int32]  # from 1, within the tree
    is_left_larger: NDArray[np.bool_]
    leaf_shares: NDArray[np.float32]  # (leaves, classes)
    leaf_units: NDArray[np.int32]  # the number of distinct in-bag units in each leaf
    importances: NDArray[np.float32]  # (trees, features)
    is_out_of_bag: NDArray[np.bool_]  # (trees, units)


def grow_trees(
    ranks: Indices,
    labels: Ints,
    units: Ints,
    class_count: int,
    tree_count: int,
    min_leaf: int,
    generator: np.random.Generator,
) -> Trees:
    """Grow `tree_count` trees, each on a bootstrap sample of the units.

    Args:
        ranks: Each value's rank among the distinct values of its feature, of shape (feature_count, row_count).
        labels: Each row's class index.
        units: Each row's resampling unit, from 0.
        class_count: The number of classes.
        tree_count: The number of trees.
        min_leaf: The minimum number of distinct rows in a leaf.
        generator: The source of the samples and of the candidate features.
    """
    max_leaves = tree_count * max(1, len(labels) // min_leaf)
    trees = Trees(
        np.zeros(tree_count, np.int64),
        np.zeros(2 * max_leaves, np.int16),
        np.zeros(2 * max_leaves, np.int32),
        np.zeros(2 * max_leaves, np.int32),
        np.zeros(2 * max_leaves, bool),
        np.empty((max_leaves, class_count), np.float32),
        np.zeros(max_leaves, np.int32),
        np.zeros((tree_count, len(ranks)), np.float32),
        np.empty((tree_count, units.max() + 1), bool),
    )
    _grow_trees(ranks, labels.astype(np.uint32), units.astype(np.uint32), min_leaf, generator, trees)
    node_count = trees.sizes.sum()
    return trees._replace(
        features=trees.features[:node_count],
        cuts=trees.cuts[:node_count],
        right_children=trees.right_children[:node_count],
        is_left_larger=trees.is_left_larger[:node_count],
        leaf_shares=trees.leaf_shares[: (node_count + tree_count) // 2],
        leaf_units=trees.leaf_units[: (node_count + tree_count) // 2],
    )


@jit()
def _grow_trees(
    ranks: Indices, labels: Indices, units: Indices, min_leaf: int, generator: np.random.Generator, trees: Trees
) -> None:
    feature_count, row_count = ranks.shape
    class_count = trees.leaf_shares.shape[1]
    unit_count = trees.is_out_of_bag.shape[1]
    draws = np.empty(unit_count, np.int64)
    packed_counts = np.empty(row_count, np.int64)
    rows = np.empty(row_count, np.uint32)
    totals = np.empty(class_count, np.int64)
    left = np.empty(class_count, np.int64)
    histogram = np.zeros((row_count, class_count), np.int64)
    occupied = np.zeros(row_count // 32 + 2, np.uint64)
    block_shift = _SIX
    while np.uint64(row_count - 1) >> block_shift > _LOW_SIX:
        block_shift += _ONE
    candidates = np.arange(feature_count)
    stack = np.empty((row_count + 1, 3), np.int64)
    last_leaves = np.zeros(unit_count, np.int64)  # the last leaf that counted each unit, from 1
    node = leaf = 0
    for tree in range(len(trees.sizes)):
        draws[:] = 0
        for _ in range(unit_count):
            draws[int(generator.random() * unit_count)] += 1
        for unit in range(unit_count):
            trees.is_out_of_bag[tree, unit] = draws[unit] == 0
        in_bag = tree_weight = 0
        for row in range(row_count):
            weight = draws[units[row]]
            rows[in_bag], packed_counts[row] = row, (weight << _WEIGHT_SHIFT) + 1
            in_bag += weight > 0
            tree_weight += weight

        # Each node on the stack has its span of `rows` and, if it is a right child, its parent.
        root, depth = node, 1
        stack[0, 0], stack[0, 1], stack[0, 2] = 0, in_bag, -1
        while depth:
            depth -= 1
            start = stack[depth, 0]
            stop = stack[depth, 1]
            parent = stack[depth, 2]
            if parent >= 0:
                trees.right_children[parent] = node - root + 1
            node_rows = rows[start:stop]
            totals[:] = 0
            for row in node_rows:
                totals[labels[row]] += packed_counts[row]
            weight = squares = 0
            for label in range(class_count):
                weight += totals[label] >> _WEIGHT_SHIFT
                squares += (totals[label] >> _WEIGHT_SHIFT) ** 2

            best = 0.0
            best_feature = -1
            best_cut = 0
            tried_count = 0
            has_varying_feature = False
            if len(node_rows) >= 2 * min_leaf and squares < weight * weight:
                # The square root of the number of features, and more until one varies.
                while tried_count < feature_count and (
                    (tried_count + 1) ** 2 <= feature_count or not has_varying_feature
                ):
                    drawn = tried_count + int(generator.random() * (feature_count - tried_count))
                    feature = candidates[drawn]
                    candidates[drawn], candidates[tried_count] = candidates[tried_count], feature
                    tried_count += 1
                    blocks = _fill_histogram(
                        ranks[feature], node_rows, labels, packed_counts, histogram, occupied, block_shift
                    )
                    score, cut, is_varying = _find_best_cut(
                        histogram, occupied, blocks, block_shift, totals, left, min_leaf
                    )
                    has_varying_feature |= is_varying
                    if score > best:
                        best = score
                        best_feature = feature
                        best_cut = cut

            if best_feature < 0:
                for label in range(class_count):
                    trees.leaf_shares[leaf, label] = (totals[label] >> _WEIGHT_SHIFT) / weight
                for row in node_rows:
                    trees.leaf_units[leaf] += last_leaves[units[row]] != leaf + 1
                    last_leaves[units[row]] = leaf + 1
                leaf += 1
            else:
                middle = start + _partition_rows(node_rows, ranks[best_feature], best_cut)
                trees.features[node], trees.cuts[node] = best_feature + 1, best_cut
                trees.is_left_larger[node] = middle - start > stop - middle
                trees.importances[tree, best_feature] += max(best - squares / weight, 0.0) / tree_weight
                stack[depth, 0], stack[depth, 1], stack[depth, 2] = middle, stop, node
                stack[depth + 1, 0], stack[depth + 1, 1], stack[depth + 1, 2] = start, middle, -1
                depth += 2
            node += 1
        trees.sizes[tree] = node - root


@jit(inline="always")
def _fill_histogram(
    ranks: Indices,
    rows: Indices,
    labels: Indices,
    packed_counts: Ints,
    histogram: Ints,
    occupied: Bits,
    block_shift: np.uint64,
) -> np.uint64:
    """Count the rows by rank and class, and set a bit of `occupied` for each rank that occurs.

    Return a bit for each occupied block of 2^block_shift ranks, so that a small node need not scan every rank.
    """
    blocks = _ZERO
    for row in rows:
        rank = np.uint64(ranks[row])
        histogram[rank, labels[row]] += packed_counts[row]
        occupied[rank >> _SIX] |= _ONE << (rank & _LOW_SIX)
        blocks |= _ONE << (rank >> block_shift)
    return blocks


@jit(inline="always")
def _find_best_cut(
    histogram: Ints, occupied: Bits, blocks: np.uint64, block_shift: np.uint64, totals: Ints, left: Ints, min_leaf: int
) -> tuple[float, int, bool]:
    """Return the best score, its cut, and whether there are two ranks. Clear `histogram` and `occupied`.

    The score is the sum over both sides of sum(w^2) / sum(w), where w are the classes' weights. Higher is purer.
    """
    total = 0
    for label in range(len(totals)):
        left[label] = 0
        total += totals[label]
    best = 0.0
    numerator = 0.0
    denominator = 1.0
    best_cut = last = np.int64(0)
    left_total = rank_count = 0
    while blocks:
        first_word = _find_lowest_bit(blocks) << (block_shift - _SIX)
        blocks &= blocks - _ONE
        for word in range(first_word, first_word + (_ONE << (block_shift - _SIX))):
            bits, occupied[word] = occupied[word], _ZERO
            while bits:
                rank = (np.uint64(word) << _SIX) + _find_lowest_bit(bits)
                bits &= bits - _ONE
                # The fraction is the score of a cut just below this rank.
                if (
                    numerator > best * denominator
                    and min(left_total & _ROW_MASK, (total - left_total) & _ROW_MASK) >= min_leaf
                ):
                    best = numerator / denominator
                    best_cut = (last + np.int64(rank)) // 2
                left_squares = right_squares = 0
                for label in range(len(totals)):
                    left_total += histogram[rank, label]
                    left[label] += histogram[rank, label]
                    histogram[rank, label] = 0
                    left_squares += (left[label] >> _WEIGHT_SHIFT) ** 2
                    right_squares += ((totals[label] - left[label]) >> _WEIGHT_SHIFT) ** 2
                left_weight = float(left_total >> _WEIGHT_SHIFT)
                right_weight = float((total - left_total) >> _WEIGHT_SHIFT)
                numerator = left_squares * right_weight + right_squares * left_weight
                denominator = left_weight * right_weight
                last = np.int64(rank)
                rank_count = rank_count + 1
    return best, int(best_cut), rank_count > 1


@jit(inline="always")
def _find_lowest_bit(bits: np.uint64) -> np.uint64:
    """Return the index of the lowest set bit, which is the exponent of that bit alone as a float."""
    return (np.float64(bits & ~(bits - _ONE)).view(np.uint64) >> np.uint64(52)) - np.uint64(1023)


@jit(inline="always")
def _partition_rows(rows: Indices, ranks: Indices, cut: int) -> int:
    """Move the rows whose rank is at most `cut` to the front, and return their number."""
    count = 0
    for index in range(len(rows)):
        row = rows[index]
        rows[index], rows[count] = rows[count], row
        count += ranks[row] <= cut
    return count

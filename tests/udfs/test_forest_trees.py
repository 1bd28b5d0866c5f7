"""With one feature and one unit, a tree is deterministic, so it must equal scikit-learn's."""

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

from bayesql.udfs.forest.trees import grow_trees


# Past 4,096 ranks, a bit represents more than one word of them.
@pytest.mark.parametrize(("size", "classes", "min_leaf"), [(500, 2, 40), (3_000, 5, 100), (40_000, 3, 500)])
def test_a_tree_matches_scikit_learn(size, classes, min_leaf):
    generator = np.random.default_rng(0)
    ranks = np.unique(generator.integers(size // 2, size=size), return_inverse=True)[1].astype(np.uint32)
    labels = (ranks * 20 / size + generator.normal(size=size)).astype(int) % classes
    expected = DecisionTreeClassifier(min_samples_leaf=min_leaf).fit(ranks[:, None], labels).tree_
    is_leaf = expected.feature < 0

    tree = grow_trees(ranks[None], labels, np.zeros(size, int), classes, 1, min_leaf, generator)

    assert list(tree.features == 0) == list(is_leaf)
    assert list(tree.cuts[~is_leaf]) == list(expected.threshold[~is_leaf].astype(int))
    assert list(tree.right_children[~is_leaf] - 1) == list(expected.children_right[~is_leaf])
    assert tree.leaf_shares == pytest.approx(expected.value[is_leaf, 0])
    assert set(tree.leaf_units) == {1}
    assert tree.importances[0] == pytest.approx(expected.compute_feature_importances(normalize=False), rel=1e-5)

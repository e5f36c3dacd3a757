import numpy as np
import pytest

from shoal.core.checks import as_rows
from shoal.core.neighbours.kdtree import FAN, LEAF, build_tree


@pytest.mark.parametrize("n", [1, 16, 17, 1000, 20_000])
@pytest.mark.parametrize("levels", [2, 10**9])
def test_tree_boxes_are_tight_and_siblings_lie_apart(n, levels):
    X = as_rows(np.random.default_rng(0).integers(levels, size=(n, 3)).astype(float))
    tree = build_tree(X)
    assert sorted(tree.order) == list(range(n))
    np.testing.assert_array_equal(tree.leaves.transpose(0, 2, 1).reshape(-1, 3)[:n], X[tree.order])
    low, high = (side.transpose(0, 2, 1).reshape(-1, 3) for side in np.split(tree.boxes, [FAN], 2))
    for node in range(1, 2 * tree.first_leaf):
        size = LEAF * tree.first_leaf >> node.bit_length() - 1
        inside = X[tree.order[node * size - LEAF * tree.first_leaf :][:size]]
        assert (low[node] == inside.min(axis=0, initial=np.inf)).all()
        assert (high[node] == inside.max(axis=0, initial=-np.inf)).all()
    assert (high[2::2] <= low[3::2]).any(axis=1).all()

import pickle
import re

import numpy as np
import pytest
from naive import same_partition
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist

from shoal import Dendrogram, InputError, linkage
from shoal.plots.style import colour

GRID = np.indices((9, 9)).reshape(2, -1).T


def tree_of(X, method):
    return Dendrogram.from_scipy(linkage(X, method))


@pytest.mark.parametrize("method", ["single", "average", "centroid"])
def test_a_cut_gives_exactly_k_among_ties_and_inversions(blobs, method):
    for X in (GRID, blobs):
        tree = tree_of(X, method)
        for k in range(1, 82):
            labels, firsts = np.unique(tree.cut(k), return_index=True)
            assert labels.tolist() == list(range(k))
            assert (np.diff(firsts) > 0).all()


@pytest.mark.parametrize("method", ["average", "centroid"])
def test_scipy_takes_the_matrix_and_cuts_alike(blobs, method):
    tree = tree_of(blobs, method)
    matrix = tree.to_scipy()
    assert hierarchy.is_monotonic(matrix) == (method == "average")
    assert hierarchy.dendrogram(matrix, no_plot=True)["leaves"] == tree.layout.order.tolist()
    for height in [-1, *tree.heights, np.inf]:
        assert same_partition(
            tree.cut(height=height), hierarchy.fcluster(matrix, height, "distance")
        )
    expected = hierarchy.cophenet(matrix, pdist(blobs))[0]
    assert tree.cophenetic_correlation(blobs) == pytest.approx(expected)
    assert tree.cophenetic_correlation(pdist(blobs) * 1e200) == pytest.approx(expected)


def test_a_tree_keeps_its_own_arrays():
    children = np.asfortranarray([[1, 0], [2, 3]])
    tree = Dendrogram(children, [1, 2], [2, 3])
    children[:] = 99
    for copy in (tree, pickle.loads(pickle.dumps(tree))):
        assert copy.layout.order.tolist() == [2, 1, 0]
        assert not copy.children.flags.writeable


def test_the_cophenetic_correlation_of_constants_is_nan():
    assert np.isnan(tree_of(GRID, "single").cophenetic_correlation(GRID))
    assert np.isnan(tree_of(GRID[:4], "average").cophenetic_correlation(np.full(6, 0.1)))


def test_newick_quotes_names_and_keeps_lengths():
    tree = tree_of([[0], [2], [7], [20]], "complete")
    text = tree.to_newick(["it's", "a, b", "(c):1;", 4])
    assert text == "('4':20.0,('(c):1;':7.0,('it''s':2.0,'a, b':2.0):5.0):13.0);"
    assert tree_of([[1]], "single").to_newick() == "'0';"


def test_a_chain_of_a_hundred_thousand_merges_needs_no_recursion():
    n = 100_001
    tree = tree_of(np.arange(n)[:, None] ** 2.0, "single")
    assert np.bincount(tree.cut(3)).tolist() == [n - 2, 1, 1]
    text = tree.to_newick()
    assert len(re.findall(r"'\d+'", text)) == n
    assert text.endswith("):2.0);")
    assert tree.plot(3).layout.xaxis.ticktext[-1] == f"{n - 59:,} rows"


def test_the_plot_is_coloured_by_cluster_and_folded(blobs):
    figure = tree_of(blobs, "ward").plot(3, max_leaves=20)
    assert [trace.line.color for trace in figure.data[:-1]] == [colour(j) for j in (-1, 0, 1, 2)]
    texts = figure.layout.xaxis.ticktext
    assert len(texts) == 20
    assert sum(int(text.split()[0]) if "rows" in text else 1 for text in texts) == 300
    assert len(figure.layout.shapes) == 1


def test_names_in_a_plot_stay_text():
    figure = tree_of([[0], [1]], "single").plot(names=["<b>a</b>", "b"])
    assert figure.layout.xaxis.ticktext == ("&lt;b&gt;a&lt;/b&gt;", "b")
    assert tree_of([[0]], "single").plot().layout.xaxis.ticktext == ("0",)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda tree: tree.cut(), "either"),
        (lambda tree: tree.cut(2, height=1), "either"),
        (lambda tree: tree.cut(0), "1 or more"),
        (lambda tree: tree.cut(82), "more clusters than rows"),
        (lambda tree: tree.cut(height=np.nan), "must be a number"),
        (lambda tree: tree.to_newick("ab"), "2 names"),
        (lambda tree: tree.cophenetic_correlation(GRID[:5]), "X has 5"),
        (lambda _: Dendrogram.from_scipy([[0, 0, 1, 2]]), "each node once"),
        (lambda _: Dendrogram.from_scipy([[0, 5, 1, 3], [1, 2, 1, 2], [3, 4, 1, 4]]), "after"),
        (lambda _: Dendrogram.from_scipy([[0, 1, 1, 5]]), "count"),
        (lambda _: Dendrogram([[0, 10**6]], [1.0], [2]), r"nodes \[0, 1000000\]"),
        (lambda _: Dendrogram([[-1, 1]], [1.0], [2]), "Merge 0"),
        (lambda _: Dendrogram([[0, 2**32 + 1]], [1.0], [2]), "whole numbers"),
        (lambda _: Dendrogram([[0, 0.5]], [1.0], [2]), "whole numbers"),
        (lambda _: Dendrogram([[0, 1]], [1.0, 2.0], [2]), "for each merge"),
        (lambda _: Dendrogram([[0, 1]], [np.nan], [2]), "NaN"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises(InputError, match=words):
        call(tree_of(GRID, "single"))

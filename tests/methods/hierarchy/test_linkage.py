from itertools import product

import naive
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.cluster import hierarchy
from scipy.sparse import csr_array
from scipy.spatial.distance import pdist, squareform

from shoal import Dendrogram, InputError, linkage, set_threads
from shoal.core import memory
from shoal.core.checks import as_rows
from shoal.core.pairwise.tile import SquaredL2
from shoal.methods.hierarchy.agglomerative import choose, reciprocal_nn
from shoal.methods.hierarchy.dendrogram import from_edges
from shoal.methods.hierarchy.foreign import SCIPY_METRICS
from shoal.methods.hierarchy.lance_williams import LINKAGES
from shoal.methods.hierarchy.mst.boruvka import boruvka
from shoal.methods.hierarchy.mst.choose import matrix_tree, spanning_tree

PAIRWISE, CENTRES = ("complete", "average", "weighted"), ("ward", "centroid", "median")
PATHS = [
    *((method, path) for method in LINKAGES for path in ("usual", "_on_matrix")),
    ("single", "boruvka"),
    *((method, "_on_point_lists") for method in PAIRWISE),
    *((method, path) for method in CENTRES for path in ("_on_centroid_list", "_on_centroid_tree")),
]


def linkage_by(path, X, method, metric="euclidean", p=None):
    """`linkage` by an algorithm that is otherwise kept for more rows."""
    with pytest.MonkeyPatch.context() as patch:
        if path != "usual":
            X = np.pad(X, ((0, 0), (0, int(X.shape[1] == 1 and path != "one_dimension"))))
        if path == "boruvka":
            patch.setattr(choose, "spanning_tree", lambda *given: boruvka(*given, None))
        elif path not in ("usual", "one_dimension"):
            patch.setattr(choose, "_choose_algorithm", lambda *_: getattr(choose, path))
            patch.setattr(choose, "_CLUSTERS_FOR_MATRIX", 8)
        return linkage(X, method, metric, p)


def noise(n, d):
    return np.random.default_rng(n + d).normal(size=(n, d))


def assert_same(found, expected, rtol=1e-9):
    np.testing.assert_array_equal(found[:, [0, 1, 3]], expected[:, [0, 1, 3]])
    np.testing.assert_allclose(found[:, 2], expected[:, 2], rtol)


@pytest.mark.parametrize(
    ("method", "heights"),
    [("single", [2, 5, 13]), ("complete", [2, 7, 20]), ("average", [2, 6, 17])],
)
def test_four_points_on_a_line(method, heights):
    assert linkage([[0], [2], [7], [20]], method)[:, 2].tolist() == pytest.approx(heights)


@pytest.mark.parametrize(("method", "path"), PATHS)
@settings(max_examples=25)
@given(
    arrays(
        float,
        st.tuples(st.integers(4, 40), st.integers(1, 3)),
        elements=st.integers(0, 5),
        fill=st.nothing(),
    )
)
def test_each_merge_takes_a_nearest_pair_among_ties_and_duplicates(method, path, X):
    assert naive.follows_merge_loop(linkage_by(path, X, method), squareform(pdist(X)), method)


@pytest.mark.parametrize(("method", "path"), PATHS)
@pytest.mark.parametrize("shape", [(2, 1), (33, 5), (1100, 2), (700, 9)])
def test_the_matrix_is_scipys(method, path, shape):
    X = noise(*shape)
    assert_same(linkage_by(path, X, method), hierarchy.linkage(X, method))


@pytest.mark.parametrize("method", LINKAGES)
@pytest.mark.parametrize("shape", [(4000, 2), (300, 70)])
def test_the_usual_choice_for_long_or_wide_rows(method, shape):
    X = noise(*shape)
    assert_same(linkage(X, method), hierarchy.linkage(X, method))


@pytest.mark.parametrize(("method", "path"), PATHS)
def test_rows_whose_gaps_grow_steadily_make_one_long_chain(method, path):
    X = np.cumsum(1.03 ** np.arange(700))[::-1, None]
    assert_same(linkage_by(path, X, method), hierarchy.linkage(X, method))


@pytest.mark.parametrize("method", LINKAGES)
@pytest.mark.parametrize("n", [2, 200, 900])
def test_condensed_and_square_distances(method, n):
    distances = pdist(noise(n, 3))
    expected, before = hierarchy.linkage(distances, method), distances.copy()
    assert_same(linkage(distances, method), expected)
    assert_same(linkage(squareform(distances), method, "precomputed"), expected)
    assert_same(linkage(distances * 1e200, method) / [1, 1, 1e200, 1], expected)
    np.testing.assert_array_equal(distances, before)


@pytest.mark.parametrize(
    ("method", "path", "metric", "p"),
    [
        ("average", "usual", "cosine", None),
        ("average", "_on_point_lists", "cosine", None),
        ("average", "_on_centroid_list", "cosine", None),
        ("weighted", "_on_centroid_list", "correlation", None),
        ("complete", "_on_point_lists", "correlation", None),
        ("ward", "usual", "mahalanobis", None),
        ("average", "_on_point_lists", "cityblock", None),
        ("complete", "_on_point_lists", "cityblock", None),
        ("single", "boruvka", "chebyshev", None),
        ("single", "usual", "minkowski", 3),
    ],
)
def test_other_metrics(method, path, metric, p):
    X = noise(400, 4) * [1, 2, 3, 4]
    expected = hierarchy.linkage(pdist(X, metric, **({"p": p} if p else {})), method)
    assert_same(linkage_by(path, X, method, metric, p), expected, 1e-7)


@pytest.mark.parametrize(
    ("method", "path"),
    [*(row for row in PATHS if row[0] not in CENTRES), ("average", "_on_centroid_list")],
)
def test_rows_of_zeros_are_at_cosine_distance_one_from_all(method, path):
    X = noise(30, 3)
    X[[0, 7, 8, 29]] = 0
    table = squareform(np.nan_to_num(pdist(X, "cosine"), nan=1))
    assert naive.follows_merge_loop(linkage_by(path, X, method, "cosine"), table, method)


@pytest.mark.parametrize("method", ["complete", "weighted"])
def test_few_distinct_rows_break_ties_as_scipy_does(method):
    X = np.random.default_rng(0).permutation(list(product(range(7), repeat=3)))[:200]
    assert_same(linkage(X, method, "cityblock"), hierarchy.linkage(X, method, "cityblock"))


@pytest.mark.parametrize(("method", "path"), PATHS)
def test_scale_and_offset_change_nothing(blobs, method, path):
    expected = linkage_by(path, blobs, method)
    for scale in (1e160, 1e-170):
        assert_same(linkage_by(path, blobs * scale, method) / [1, 1, scale, 1], expected)
    far = blobs + 1.7e9
    assert_same(linkage_by(path, far, method), linkage_by(path, far - 1.7e9, method))
    for X in (blobs * 1e-3 + [48.85, 2.35], np.vstack([blobs, blobs + 1e5])):
        X = X.astype(np.float32)
        found, k = Dendrogram.from_scipy(linkage_by(path, X, method)), len(X) // 100
        assert naive.same_partition(found.cut(k), np.arange(len(X)) // 100)


@pytest.mark.parametrize("method", ["single", "ward", "average", "complete", "centroid"])
def test_threads_change_nothing_on_a_grid_with_duplicates(method):
    X, found = np.random.default_rng(0).integers(150, size=(12_000, 2)), []
    for threads in (1, 7, None):
        set_threads(threads)
        found.append(linkage(X, method))
    np.testing.assert_array_equal(found[0], found[1])
    assert hierarchy.is_valid_linkage(found[0])


@pytest.mark.parametrize("method", LINKAGES)
def test_one_row_and_many_equal_rows(method):
    assert linkage([[1.0, 2.0]], method).shape == (0, 4)
    X = np.repeat([[0.0, 1], [4, 4], [9, 0]], 10_000, axis=0)
    tree = Dendrogram.from_scipy(linkage(X, method))
    assert tree.n_distinct == 3
    assert naive.same_partition(tree.cut(3), X[:, 0])


def test_any_layout_gives_the_same_and_is_not_changed(blobs):
    X = (blobs * 100).round()
    expected, before = linkage(X, "average"), X.copy()
    strided = np.repeat(X, 2, axis=0)[::2]
    for other in (np.asfortranarray(X), strided, X.astype(int), X.tolist(), csr_array(X)):
        np.testing.assert_array_equal(linkage(other, "average"), expected)
    np.testing.assert_array_equal(X, before)


@pytest.mark.parametrize("method", LINKAGES)
@settings(max_examples=25)
@given(
    arrays(
        float,
        st.tuples(st.integers(2, 40), st.just(1)),
        elements=st.integers(0, 12),
        fill=st.nothing(),
    )
)
def test_one_column_takes_a_nearest_pair_among_ties_and_duplicates(method, X):
    assert naive.follows_merge_loop(
        linkage_by("one_dimension", X, method), squareform(pdist(X)), method
    )


@pytest.mark.parametrize("method", LINKAGES)
def test_one_column_is_scipys_at_any_offset(method):
    X = np.exp(2 * noise(1500, 1)) + 1e3
    assert_same(linkage(X, method), hierarchy.linkage(X, method))


@pytest.mark.parametrize("method", PAIRWISE)
@pytest.mark.parametrize("max_left", [0, 10**6])
def test_large_merges_are_deferred_when_tails_are_heavy(method, max_left, monkeypatch):
    monkeypatch.setattr(reciprocal_nn, "_MAX_CLUSTERS_LEFT", max_left)
    monkeypatch.setattr(choose, "MAX_ROWS_WITHOUT_KDTREE", 0)
    monkeypatch.setattr(choose, "_CLUSTERS_FOR_MATRIX", 128)
    X = noise(2500, 3) * np.exp(4 * noise(2500, 1))
    assert_same(linkage(X, method), hierarchy.linkage(X, method))


@pytest.mark.parametrize("method", PAIRWISE)
@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "chebyshev"])
def test_long_lists_with_copies_and_one_giant_cluster(method, metric, monkeypatch):
    """Lists long enough to be cut into runs, and generic rounds that keep the largest cluster."""
    monkeypatch.setattr(reciprocal_nn, "_MAX_CLUSTERS_LEFT", 0)
    monkeypatch.setattr(reciprocal_nn, "_CLUSTERS_PER_PAIR", 8)
    monkeypatch.setattr(choose, "MAX_ROWS_WITHOUT_KDTREE", 0)
    monkeypatch.setattr(choose, "_CLUSTERS_FOR_MATRIX", 4)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2400, 3)) / rng.normal(size=(2400, 1))
    X = np.vstack([X, X[:300], X[:40]])
    ours = linkage(X, method, metric=metric)
    theirs = hierarchy.linkage(X, method, metric=metric)
    np.testing.assert_allclose(hierarchy.cophenet(ours), hierarchy.cophenet(theirs), rtol=1e-9)


@pytest.mark.parametrize("method", LINKAGES)
def test_wide_rows_with_duplicates(method):
    X = noise(200, 40)[np.random.default_rng(0).integers(200, size=1100)]
    expected = hierarchy.linkage(X, method)[:, 2]
    np.testing.assert_allclose(linkage(X, method)[:, 2], expected, 1e-9, 1e-6)


@pytest.mark.parametrize("metric", [*SCIPY_METRICS, lambda u, v: np.abs(u - v).sum() ** 0.5])
def test_scipys_other_metrics_and_functions(metric):
    X = np.abs(noise(40, 30)) * (noise(40, 30) > 0)
    for_sets = "dice", "jaccard", "rogerstanimoto", "russellrao", "sokalsneath", "yule"
    X = X > 0 if metric in for_sets else X
    assert_same(linkage(X, "complete", metric), hierarchy.linkage(X, "complete", metric))
    # Tied merges may come in any order, but single linkage's cophenetic distances are unique.
    found, expected = (
        linkage(csr_array(X), "single", metric),
        hierarchy.linkage(X, "single", metric),
    )
    np.testing.assert_allclose(hierarchy.cophenet(found), hierarchy.cophenet(expected), 1e-9)


@pytest.mark.parametrize("metric", ["jaccard", "hamming"])
@pytest.mark.parametrize("d", [3, 64, 130])
def test_rows_of_bits_have_scipys_distances(metric, d):
    X = np.asfortranarray(noise(90, d) > 1)
    assert_same(linkage(X, "complete", metric), hierarchy.linkage(X, "complete", metric))


def path_length(matrix, table):
    order = hierarchy.leaves_list(matrix)
    return table[order[:-1], order[1:]].sum()


@pytest.mark.parametrize("method", ["single", "average", "centroid"])
@pytest.mark.parametrize("n", [2, 3, 7, 10])
def test_the_optimal_order_is_the_best_of_all(method, n):
    X = noise(n, 3)
    plain, table = linkage(X, method), squareform(pdist(X))
    costs = []
    for turns in product([False, True], repeat=n - 1):
        turned = np.where(np.array(turns)[:, None], plain[:, [1, 0, 2, 3]], plain)
        costs.append(path_length(turned, table))
    assert path_length(linkage(X, method, optimal_ordering=True), table) == pytest.approx(
        min(costs)
    )


@pytest.mark.parametrize("method", ["single", "ward"])
def test_the_optimal_order_keeps_the_merges_and_is_no_longer_than_scipys(blobs, method):
    found, table = linkage(blobs, method, optimal_ordering=True), squareform(pdist(blobs))
    np.testing.assert_array_equal(np.sort(found[:, :2]), linkage(blobs, method)[:, :2])
    assert (
        Dendrogram.from_scipy(found).layout.order.tolist() == hierarchy.leaves_list(found).tolist()
    )
    theirs = hierarchy.linkage(blobs, method, optimal_ordering=True)
    assert path_length(found, table) <= path_length(theirs, table) * (1 + 1e-12)
    assert_same(linkage(pdist(blobs), method, optimal_ordering=True), found)
    line = linkage(blobs[:, :1], method, optimal_ordering=True)
    assert path_length(line, squareform(pdist(blobs[:, :1]))) == pytest.approx(np.ptp(blobs[:, 0]))


@pytest.mark.parametrize("levels", [5, 10**6])
def test_spanning_trees_respect_core_distances(levels):
    rng = np.random.default_rng(0)
    X = as_rows(rng.integers(levels, size=(1200, 3)).astype(float))
    squares, cores = pdist(X, "sqeuclidean"), rng.random(1200) * levels**2 / 20
    reach = np.maximum(np.maximum(squareform(squares), cores), cores[:, None])
    expected = hierarchy.linkage(squareform(reach, checks=False))[:, 2]
    for edges in (
        spanning_tree(SquaredL2(), X, cores),
        boruvka(SquaredL2(), X, cores),
        matrix_tree(squares, 1200, cores),
    ):
        np.testing.assert_array_equal(reach[edges.first, edges.second], edges.values)
        np.testing.assert_array_equal(from_edges(*edges).heights, expected)


@pytest.mark.parametrize("d", [2, 4])
def test_boruvka_bridges_groups_that_lie_far_apart(d):
    X = noise(9000, d) + 30 * noise(9, d).repeat(1000, axis=0)
    assert_same(linkage_by("boruvka", X, "single"), hierarchy.linkage(X))


def test_a_hub_that_is_nearest_to_every_row():
    X = np.vstack([np.eye(400) * (1 + np.arange(400) / 1e3), np.zeros(400)])
    assert_same(linkage(X), hierarchy.linkage(X))


def test_a_matrix_that_wont_fit_is_refused_with_its_size_and_a_way_out(monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: 2**30)
    with pytest.raises(InputError, match=r"200,000 rows, .* 298\.0 GiB .* Ward and single"):
        linkage(noise(200_000, 20), "average")


@pytest.mark.parametrize(
    ("X", "options", "words"),
    [
        ([[0, 1], [2, np.nan], [1, 1]], {}, "Row 1, column 1 holds NaN"),
        (np.empty((0, 2)), {}, "no rows"),
        ([1.0, 2.0], {}, "no number of rows has 2 pairs"),
        ([1, 2, 3, 4, np.inf, 6], {}, "rows 1 and 3 is inf"),
        ([1, -2, 3], {}, "rows 0 and 2 is -2"),
        ([["a", "b"], ["c", "d"]], {}, "Row 0, column 0 holds the text"),
        ([[0, 1, 2], [1, 0, 3], [2, 3, 0]], {}, 'metric="precomputed"'),
        ([[0, 1, 2], [1, 0, 3]], {"metric": "precomputed"}, "square"),
        ([[1, 2], [3, 4]], {"method": "nearest"}, "method must be one of"),
        ([[1, 2], [3, 4]], {"method": "ward", "metric": "cosine"}, "Use average or complete"),
        ([[1, 2, 3], [3, 4, 5]], {"method": "ward", "metric": "l1"}, "Use average or complete"),
        ([[1, 2], [3, 4]], {"method": "ward", "metric": "hamming"}, "Use average or complete"),
        ([[1, 2], [3, 4]], {"metric": "nearest"}, "a function or one of .*'jaccard'"),
        ([[1, 2], [3, 4]], {"metric": "hamming", "p": 3}, "no meaning"),
        ([[1, 2], [3, np.nan]], {"metric": "hamming"}, "Row 1, column 1 holds NaN"),
        ([[1, 2], [3, 4]], {"metric": lambda u, v: -1}, "rows 0 and 1 is -1"),
    ],
)
def test_bad_input_names_its_cause(X, options, words):
    with pytest.raises(InputError, match=words):
        linkage(X, **options)

from functools import partial

import naive
import numpy as np
import pytest
from scipy.cluster.hierarchy import is_monotonic, is_valid_linkage
from scipy.sparse import csr_array
from scipy.spatial.distance import pdist, squareform
from sklearn.cluster import BisectingKMeans

from shoal import DivisiveClustering, InputError, set_threads


def clusters(tree):
    """The height of each merge, by its set of rows."""
    order, starts, _ = tree.layout
    spans = zip(starts[tree.n_leaves :], tree.sizes, tree.heights, strict=True)
    return {frozenset(order[at : at + size].tolist()): height for at, size, height in spans}


def sample(kind, n, d):
    rng = np.random.default_rng(n + d)
    X = rng.normal(size=(n, d))
    if kind == "tails":
        return X * np.exp(3 * rng.normal(size=(n, 1)))
    if kind == "outliers":
        X[:3] *= [[1e12], [1e8], [1e4]]
    return X


@pytest.mark.parametrize("kind", ["noise", "tails", "outliers"])
@pytest.mark.parametrize(
    ("metric", "n", "d"),
    [
        ("euclidean", 3, 2),
        ("euclidean", 300, 2),
        ("euclidean", 100, 80),
        ("cosine", 90, 4),
        ("precomputed", 150, 5),
    ],
)
def test_diana_is_its_definition(kind, metric, n, d):
    X = sample(kind, n, d)
    table = squareform(pdist(X, metric.replace("precomputed", "sqeuclidean")))
    model = DivisiveClustering(metric=metric).fit(table if metric == "precomputed" else X)
    assert clusters(model.dendrogram_) == pytest.approx(naive.diana(table), rel=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_diana_among_ties_and_duplicates(seed):
    X = np.random.default_rng(seed).integers(4, size=(70, 2)).astype(float)
    table = squareform(pdist(X))
    tree = DivisiveClustering().fit(X).dendrogram_
    assert is_valid_linkage(tree.to_scipy())
    assert is_monotonic(tree.to_scipy())
    assert tree.n_distinct == len(np.unique(X, axis=0))
    for rows, height in clusters(tree).items():
        assert height == pytest.approx(table[np.ix_([*rows], [*rows])].max())


@pytest.mark.parametrize("n", [70, 200], ids=["measured on demand", "in a matrix"])
def test_diana_keeps_cosines_zero_rows_apart(n):
    X = np.abs(sample("noise", n, 80))
    X[[3, 9, 20]] = 0
    heights = DivisiveClustering(metric="cosine").fit(X).distances_
    np.testing.assert_allclose(heights[-3:], 1)
    assert heights[0] > 0


@pytest.mark.parametrize("kind", ["noise", "tails", "outliers"])
@pytest.mark.parametrize(("n", "d"), [(3, 1), (400, 3), (300, 250)])
def test_a_kmeans_split_is_as_high_as_the_root_of_twice_the_sum_of_squares(kind, n, d):
    X = sample(kind, n, d)
    tree = DivisiveClustering(split="kmeans", random_state=0).fit(X).dendrogram_
    assert is_valid_linkage(tree.to_scipy())
    assert is_monotonic(tree.to_scipy())
    for rows, height in clusters(tree).items():
        assert height**2 == pytest.approx(2 * len(rows) * X[[*rows]].var(axis=0).sum())


def test_bisecting_is_as_tight_as_scikit_learns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 5)) + 4 * rng.normal(size=(12, 5))[rng.integers(12, size=6000)]
    labels = DivisiveClustering(12, split="kmeans", random_state=0).fit_predict(X)
    cost = sum((labels == j).sum() * X[labels == j].var(axis=0).sum() for j in range(12))
    peers = [BisectingKMeans(12, random_state=seed).fit(X).inertia_ for seed in range(5)]
    assert cost <= 1.01 * np.median(peers)


def test_bisecting_is_the_same_on_any_number_of_threads_and_keeps_duplicates_together():
    X = np.random.default_rng(0).integers(30, size=(50_000, 3))
    trees = []
    for threads in (1, 7, None):
        set_threads(threads)
        trees.append(DivisiveClustering(split="kmeans", random_state=0).fit(X).dendrogram_)
    np.testing.assert_array_equal(trees[0].to_scipy(), trees[1].to_scipy())
    assert trees[0].n_distinct == len(np.unique(X, axis=0))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("kind", ["grid", "noise", "tails"])
@pytest.mark.parametrize(("n", "d"), [(60, 2), (1500, 37)])
def test_the_top_splits_are_the_whole_trees_and_predict_follows_them(metric, kind, n, d):
    X = sample(kind, n, d).round() if kind == "grid" else sample(kind, n, d)
    model = DivisiveClustering(split="kmeans", metric=metric, random_state=0)
    tree = model.fit(X).dendrogram_
    for k in (1, 2, 9, min(tree.n_distinct, 200)):
        np.testing.assert_array_equal(model.set_params(n_clusters=k).fit_predict(X), tree.cut(k))
        if kind != "grid" or metric != "cosine":  # its parallel rows differ by rounding alone
            np.testing.assert_array_equal(model.predict(X), model.labels_)
    for height in (0, tree.heights[-5], np.inf):
        model.set_params(n_clusters=None, distance_threshold=height).fit(X)
        np.testing.assert_array_equal(model.labels_, tree.cut(height=np.nextafter(height, -1)))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sparse_rows_are_split_as_their_dense_form_is(metric):
    X = sample("noise", 300, 40) * (sample("noise", 301, 40)[1:] > 1)
    X[:9], X[20:26] = 0, X[30]
    model = partial(DivisiveClustering, 12, split="kmeans", metric=metric, random_state=0)
    sparse, dense = model().fit(csr_array(X)), model().fit(X)
    np.testing.assert_array_equal(sparse.labels_, dense.labels_)
    np.testing.assert_allclose(sparse.distances_[-40:], dense.distances_[-40:])
    assert sparse.dendrogram_.n_distinct == dense.dendrogram_.n_distinct
    for fitted, rows in [(sparse, X), (sparse, csr_array(X)), (dense, csr_array(X))]:
        np.testing.assert_array_equal(fitted.predict(rows), dense.labels_)
    X[4, 2] = np.nan
    with pytest.raises(InputError, match="Row 4, column 2 holds NaN"):
        sparse.predict(csr_array(X))


def test_sparse_rows_too_wide_to_be_made_dense():
    groups = np.arange(30_000) % 3
    X = csr_array((np.ones(30_000), (np.arange(30_000), groups * 10**4)), (30_000, 10**5))
    labels = DivisiveClustering(3, split="kmeans", random_state=0).fit_predict(X)
    np.testing.assert_array_equal(labels, groups)


@pytest.mark.parametrize("metric", ["manhattan", "precomputed", "hamming"])
def test_kmeans_needs_means(metric):
    X = [[0, 1], [1, 0]] if metric == "precomputed" else [[1, 2], [3, 4]]
    with pytest.raises(InputError, match="DIANA takes any"):
        DivisiveClustering(split="kmeans", metric=metric).fit(X)

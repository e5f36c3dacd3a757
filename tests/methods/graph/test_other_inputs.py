"""HDBSCAN and spectral clustering on NaN and inf, sparse distances, and SciPy's metrics."""

import numpy as np
import pytest
import sklearn.cluster
from hypothesis import given, settings
from hypothesis import strategies as st
from naive import same_partition
from scipy.sparse import coo_array, csr_array
from scipy.spatial.distance import cdist
from subjects import TRUTH

from shoal import DBSCAN, HDBSCAN, InputError, NearestNeighbors, SpectralClustering

pytestmark = pytest.mark.filterwarnings("error")


def stored(table, is_kept):
    return coo_array((table[is_kept], np.nonzero(is_kept)), table.shape)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "canberra"])
@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_rows_with_nan_or_inf_are_left_out(blobs, form, metric):
    X = np.hstack([blobs + 5, np.zeros((300, 30))])
    X[3, 0], X[50, 1], X[299, :2] = np.nan, -np.inf, (np.inf, np.nan)
    bad = [3, 50, 299]
    model = HDBSCAN(15, metric=metric, store_centers="both").fit(form(X))
    clean = HDBSCAN(15, metric=metric, store_centers="both").fit(form(np.delete(X, bad, axis=0)))
    for labels, wanted in [
        (model.labels_, clean.labels_),
        (model.predict(form(X)), clean.labels_),
        (model.dbscan_clustering(0.5), clean.dbscan_clustering(0.5)),
    ]:
        assert labels[bad].tolist() == [-3, -2, -3]
        assert (np.delete(labels, bad) == wanted).all()
    assert model.probabilities_[bad] == pytest.approx([np.nan, 0, np.nan], nan_ok=True)
    assert (model.medoids_ == clean.medoids_).all()
    assert model.predict(form(X[bad])).tolist() == [-3, -2, -3]
    assert len(model.fit(blobs).dbscan_clustering(0.5)) == 300


@settings(max_examples=20)
@given(seed=st.integers(0, 999), min_samples=st.integers(1, 6), alpha=st.sampled_from([1, 1.5]))
def test_sparse_distances_that_hold_the_tree_give_the_dense_result(seed, min_samples, alpha):
    X = np.random.default_rng(seed).normal(size=(60, 2))
    X[:3] = X[3]  # stored zeros
    table = cdist(X, X)
    options = {"min_samples": min_samples, "alpha": alpha, "metric": "precomputed"}
    dense = HDBSCAN(**options).fit(table)
    is_near = table <= 1.001 * alpha * dense.dendrogram_.heights.max()
    for is_kept in is_near, is_near & ~np.eye(60, dtype=bool):
        model = HDBSCAN(**options).fit(stored(table, is_kept))
        assert model.dendrogram_.heights == pytest.approx(dense.dendrogram_.heights)
    assert (dense.predict(stored(table, is_near)) == dense.predict(table)).all()
    assert dense.predict(csr_array((2, 60))).tolist() == [-1, -1]


def test_sparse_distances_that_do_not_suffice_are_refused(blobs):
    search = NearestNeighbors().fit(blobs)
    model = HDBSCAN(metric="precomputed")
    with pytest.raises(InputError, match="3 other rows, but min_samples=5 needs 4"):
        model.fit(search.kneighbors_graph(None, 3, "distance"))
    with pytest.raises(InputError, match="in 3 parts"):
        model.fit(search.kneighbors_graph(None, 10, "distance"))
    with pytest.raises(InputError, match="can't be negative"):
        model.fit(-search.kneighbors_graph(None, 10, "distance"))
    with pytest.raises(InputError, match="square"):
        model.fit(search.kneighbors_graph(blobs[:20], 10, "distance"))


def test_an_infinite_distance_keeps_a_pair_apart(blobs):
    table = cdist(blobs, blobs)
    table[(TRUTH[:, None] != TRUTH)] = np.inf
    model = HDBSCAN(60, metric="precomputed").fit(table + 1e-3)  # nor is the diagonal read
    assert same_partition(model.labels_, TRUTH)
    assert (model.predict(table) == model.labels_).all()
    assert model.predict(np.full((1, 300), np.inf)).tolist() == [-1]
    with pytest.raises(InputError, match="distance from itself"):
        model.fit(np.exp(-table))
    for value, cause in (np.nan, "NaN"), (-0.1, "negative"), (table[0, 1] + 0.1, "other way"):
        flawed = table.copy()
        flawed[0, 1] = value
        with pytest.raises(InputError, match=cause):
            model.fit(flawed)


@pytest.mark.parametrize(
    ("metric", "keywords"),
    [
        ("canberra", {}),
        ("seuclidean", {}),
        ("seuclidean", {"V": [1, 4]}),
        ("mahalanobis", {"VI": [[2, 1], [1, 3]]}),
        ("minkowski", {"p": 3, "w": [1, 2]}),
        (lambda a, b, scale: scale * abs(a - b).sum(), {"scale": 2}),
    ],
)
def test_other_metrics_are_as_their_matrix(blobs, metric, keywords):
    X, new = blobs[::3] + 9, blobs[1::9] * 1.5 + 9
    model = HDBSCAN(10, metric=metric, metric_params=keywords).fit(X)
    if metric == "seuclidean":
        keywords = {"V": X.var(axis=0, ddof=1)} | keywords
    table = cdist(X, X, metric, **keywords)
    wanted = HDBSCAN(10, metric="precomputed").fit(table)
    assert (model.labels_ == wanted.labels_).all()
    assert (model.predict(new) == wanted.predict(cdist(new, X, metric, **keywords))).all()


def test_a_given_covariance_means_what_it_does_in_scikit_learn(blobs):
    options = {"metric": "mahalanobis", "metric_params": {"V": np.array([[2.0, 1], [1, 3]])}}
    ours = HDBSCAN(15, **options).fit(blobs)
    theirs = sklearn.cluster.HDBSCAN(15, copy=True, **options).fit(blobs)
    assert same_partition(ours.labels_, theirs.labels_)
    assert ours.probabilities_ == pytest.approx(theirs.probabilities_)
    with pytest.raises(InputError, match="No kd_tree can search by the canberra"):
        HDBSCAN(metric="canberra", algorithm="kd_tree").fit(blobs)
    with pytest.raises(InputError, match="metric_params"):
        HDBSCAN(metric="canberra", metric_params={"colour": 1}).fit(blobs)


@pytest.mark.parametrize("k", [2, 3, 4])
def test_spectral_clustering_takes_a_graph_of_neighbours(blobs, k):
    graph = NearestNeighbors(20).fit(blobs).kneighbors_graph(blobs, mode="distance")
    model = SpectralClustering(k, affinity="precomputed_nearest_neighbors", n_neighbors=11)
    labels = model.set_params(random_state=0).fit_predict(graph)
    assert len(set(labels)) == k
    assert len(set(zip(labels, TRUTH, strict=True))) == max(k, 3)
    assert (model.predict(graph) == labels).all()
    by_metric = SpectralClustering(k, metric="precomputed", random_state=0)
    assert (by_metric.fit_predict(graph) == labels).all()
    with pytest.raises(InputError, match="n_neighbors needs 20"):
        model.set_params(n_neighbors=21).fit(graph)


def test_two_different_powers_are_warned_of(blobs):
    with pytest.warns(SyntaxWarning, match="p=2 is ignored"):
        DBSCAN(metric="minkowski", p=2, metric_params={"p": 1}).fit(blobs)
    DBSCAN(metric="minkowski", p=3).fit(blobs)

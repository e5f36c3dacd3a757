import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from naive import same_partition
from scipy.cluster.hierarchy import linkage
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist, squareform
from sklearn import cluster
from sklearn.metrics import adjusted_rand_score

from shoal import HDBSCAN, InputError
from shoal.methods import table


def scattered(seed, n=400, d=2):
    """Groups of unequal spread, among noise."""
    rng = np.random.default_rng(seed)
    groups = rng.integers(6, size=n)
    spreads = np.array([0.2, 0.3, 0.5, 0.7, 1, 6])[groups, None]
    return 4 * rng.normal(size=(6, d))[groups] + spreads * rng.normal(size=(n, d))


@pytest.mark.parametrize(
    ("n", "metric", "alpha"),
    [(200, "euclidean", 1), (200, "cityblock", 1.3), (200, "cosine", 0.7), (4700, "euclidean", 2)],
)
def test_the_tree_is_single_linkage_on_reachability(n, metric, alpha):
    X = scattered(0, n, 3)
    X[n // 2 :: 3] = X[7]
    X[n // 2 + 1 :: 3] = X[: len(X[n // 2 + 1 :: 3])]
    distances = cdist(X, X, metric)
    cores = np.partition(distances, 6, axis=1)[:, 6]
    reach = np.maximum(np.maximum(distances / alpha, cores), cores[:, None])
    heights = HDBSCAN(min_samples=7, metric=metric, alpha=alpha).fit(X).dendrogram_.heights
    np.testing.assert_allclose(heights, linkage(squareform(reach, checks=False))[:, 2], 1e-8, 1e-15)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cluster_selection_method": "leaf"},
        {"max_cluster_size": 50},
        {"allow_single_cluster": True},
        {"metric": "manhattan"},
    ],
)
@pytest.mark.parametrize("seed", range(4))
def test_without_ties_it_is_scikit_learn(options, seed):
    """With `min_samples=2` no two edges are equally long, so there is one right answer."""
    X = scattered(seed)
    ours, theirs = (
        make(min_cluster_size=8, min_samples=2, copy=True, store_centers="centroid", **options).fit(
            X
        )
        for make in (HDBSCAN, cluster.HDBSCAN)
    )
    assert same_partition(ours.labels_, theirs.labels_)
    assert ((ours.labels_ < 0) == (theirs.labels_ < 0)).all()
    np.testing.assert_allclose(ours.probabilities_, theirs.probabilities_, 1e-9)
    np.testing.assert_allclose(np.sort(ours.centroids_, 0), np.sort(theirs.centroids_, 0))
    assert same_partition(ours.dbscan_clustering(0.5), theirs.dbscan_clustering(0.5))


@pytest.mark.parametrize("seed", range(4))
def test_with_ties_it_is_close_to_scikit_learn(seed):
    X = scattered(seed, 1000)
    found = (make(20, copy=True).fit_predict(X) for make in (HDBSCAN, cluster.HDBSCAN))
    assert adjusted_rand_score(*found) > 0.98


@pytest.mark.parametrize("seed", range(4))
def test_splits_below_epsilon_are_undone(seed):
    options = {"cluster_selection_method": "leaf", "allow_single_cluster": True}
    X, counts = scattered(seed), []
    for epsilon in (0.1, 0.3, 0.6, 99):
        model = HDBSCAN(8, 3, epsilon, **options).fit(X)
        wanted = model.dbscan_clustering(epsilon, 8)
        assert same_partition(model.labels_[wanted >= 0], wanted[wanted >= 0])
        counts.append(model.labels_.max() + 1)
    assert counts[0] > counts[2] >= counts[3] == 1
    assert HDBSCAN(8, 3, 99).fit_predict(X).max() == 1


@given(st.integers(0, 2**32), st.integers(2, 8), st.integers(1, 8), st.booleans())
def test_the_order_of_rows_changes_only_border_rows(seed, least, samples, leaf):
    X = np.unique(np.round(scattered(seed, 150) * 4), axis=0)
    order = np.random.default_rng(seed).permutation(len(X))
    model = HDBSCAN(least, samples, cluster_selection_method="leaf" if leaf else "eom")
    shuffled = model.fit_predict(X[order])[order.argsort()]
    labels, is_core = model.fit_predict(X), model.probabilities_ == 1
    assert labels.max() == shuffled.max()
    assert same_partition(labels[is_core], shuffled[is_core])
    assert (np.bincount(labels + 1)[1:] >= least).all()
    assert (model.predict(X) == labels).all()
    assert ((model.probabilities_ > 0) == (labels >= 0)).all()


def by_definition(reach, least):
    """The clusters if equally long edges all go at once, as Campello and others define them."""

    def below(rows, birth):
        stability, alive = 0.0, rows
        for height in np.unique(reach[np.ix_(rows, rows)])[::-1]:
            count, parts = connected_components(reach[np.ix_(alive, alive)] < height)
            large = [
                alive[parts == part] for part in range(count) if (parts == part).sum() >= least
            ]
            staying = large[0] if len(large) == 1 else []
            stability += (len(alive) - len(staying)) * (1 / height - 1 / birth)
            if len(large) != 1:
                break
            alive = staying
        found = [below(part, height) for part in large]
        theirs = sum(value for value, _ in found)
        if birth < np.inf and stability >= theirs:
            return stability, [rows]
        return theirs, [part for _, chosen in found for part in chosen]

    return below(np.arange(len(reach)), np.inf)[1]


@pytest.mark.parametrize("seed", range(12))
def test_with_ties_the_clusters_are_those_of_the_definition(seed):
    X = np.unique(np.round(scattered(seed, 150) * 4), axis=0)
    distances, least = cdist(X, X), 3 + seed % 4
    cores = np.sort(distances)[:, least - 1]
    wanted = by_definition(np.maximum(np.maximum(distances, cores), cores[:, None]), least)
    labels = HDBSCAN(least).fit_predict(X)
    assert sorted(labels[rows].min() for rows in wanted) == list(range(labels.max() + 1))
    assert all(np.ptp(labels[rows]) == 0 for rows in wanted)


def test_an_even_grid_has_no_clusters():
    grid = np.indices((60, 60)).reshape(2, -1).T * 0.1
    assert (HDBSCAN().fit_predict(grid) == -1).all()
    assert (HDBSCAN(allow_single_cluster=True).fit_predict(grid) == 0).sum() >= 58 * 58


def test_duplicates_stay_together():
    X = np.repeat([[0.1, 0.7], [5.3, 1.1], [2.2, 9.9]], 50, axis=0)
    model = HDBSCAN().fit(X)
    assert same_partition(model.labels_, np.repeat(range(3), 50))
    assert (model.probabilities_ == 1).all()
    assert (HDBSCAN().fit_predict(X[:50]) == -1).all()
    assert (HDBSCAN(allow_single_cluster=True).fit(X[:50]).predict(X)[49:51] == [0, -1]).all()


def test_a_long_chain_is_all_noise():
    model = HDBSCAN().fit(np.arange(100_000.0)[:, None] ** 2)
    assert (model.labels_ == -1).all()
    assert model.dendrogram_.n_leaves == 100_000


def test_a_far_new_row_is_noise(blobs):
    model = HDBSCAN(15).fit(blobs)
    assert model.predict([[0, 0], [10, 0], [50, 50]]).tolist() == [*model.labels_[[0, 100]], -1]


def test_precomputed_distances_give_the_same_clusters(blobs):
    distances, new = cdist(blobs, blobs), blobs[::7] * 1.5
    model, wanted = HDBSCAN(15, metric="precomputed").fit(distances), HDBSCAN(15).fit(blobs)
    assert same_partition(model.labels_, wanted.labels_)
    assert same_partition(model.predict(cdist(new, blobs)), wanted.predict(new))
    assert (distances == cdist(blobs, blobs)).all()


def test_medoids_minimise_the_weighted_sum_of_distances(blobs):
    model = HDBSCAN(15, store_centers="medoid").fit(blobs)
    for label, medoid in enumerate(model.medoids_):
        inside, weights = (x[model.labels_ == label] for x in (blobs, model.probabilities_))
        assert (medoid == inside[(cdist(inside, inside) @ weights).argmin()]).all()


@pytest.mark.parametrize(("k", "found"), [(None, 3), (1, 1), (2, 2), (3, 3), (4, 4)])
def test_the_method_table_finds_k_or_is_told(blobs, k, found):
    fit = table.fit("hdbscan", blobs, k)
    assert fit.labels.max() + 1 == found
    assert (fit.model.predict(blobs) == fit.labels).all()
    assert not fit.notes


def test_the_method_table_says_what_it_did_not_find(blobs):
    assert "not 200" in table.fit("hdbscan", blobs, 200).notes[0]
    fit = table.fit("hdbscan", np.arange(50.0)[:, None], None)
    assert (fit.labels == 0).all()
    assert "no separate dense groups" in fit.notes[0]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"min_cluster_size": 1}, "2 or more"),
        ({"min_samples": 301}, "too few rows"),
        ({"alpha": 0}, "above 0"),
        ({"cluster_selection_method": "best"}, "'eom', 'leaf'"),
        ({"store_centers": "both", "metric": "precomputed"}, "needs rows"),
    ],
)
def test_bad_parameters(blobs, options, words):
    with pytest.raises(InputError, match=words):
        HDBSCAN(**options).fit(blobs)

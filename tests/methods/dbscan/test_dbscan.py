"""DBSCAN gives scikit-learn's core rows and labels on every path, and the command chooses eps."""

import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from naive import same_partition
from scipy.sparse import csr_array
from scipy.sparse import random as sparse_random
from scipy.spatial.distance import cdist
from sklearn import cluster, datasets, neighbors
from sklearn.metrics import adjusted_rand_score, pairwise_distances
from subjects import TRUTH

import shoal
from shoal import DBSCAN, InputError
from shoal.core import progress
from shoal.methods.dbscan import sweep

#: One number of columns for the kd-tree, and one for tiles.
WIDTHS = [3, 40]


def lumps(n, d, seed=0):
    """Groups that fill about three dimensions, and touch."""
    rng = np.random.default_rng(seed)
    latent = rng.normal(size=(n, 3)) + 3 * rng.normal(size=(6, 3))[rng.integers(6, size=n)]
    return latent @ rng.normal(size=(3, d)) + 0.01 * rng.normal(size=(n, d))


def usual_eps(table):
    """One that leaves core rows, border rows and noise, and is no pair's distance."""
    return float(np.median(np.sort(table)[:, 4])) * 1.0001


def by_definition(table, eps, min_samples, weights):
    """Each core row takes the lowest number that it can reach, and a border row the lowest near."""
    n = len(table)
    near = table <= eps
    is_core = near @ weights >= min_samples
    lowest = np.where(is_core, np.arange(n), n)
    while True:
        reached = np.where(near & is_core, lowest, n).min(axis=1)
        if np.array_equal(reached, lowest):
            break
        lowest = reached
    return np.where(lowest < n, np.unique(lowest, return_inverse=True)[1], -1), is_core


def assert_same(X, eps, peer_X=None, sample_weight=None, peer=None, **options):
    model = DBSCAN(eps, **options).fit(X, sample_weight=sample_weight)
    wanted = cluster.DBSCAN(eps, **options | (peer or {}))
    wanted.fit(X if peer_X is None else peer_X, sample_weight=sample_weight)
    np.testing.assert_array_equal(model.core_sample_indices_, wanted.core_sample_indices_)
    np.testing.assert_array_equal(model.labels_, wanted.labels_)
    return model


@settings(max_examples=60)
@given(
    seed=st.integers(0, 9999),
    n=st.integers(1, 300),
    d=st.sampled_from([1, 2, 3, 7, 40]),
    eps=st.sampled_from([0.5, 1, 1.5, 2, 3, 1e200]),
    min_samples=st.integers(1, 20),
    weighted=st.booleans(),
    threads=st.sampled_from([1, 2, 7]),
)
def test_the_definition_on_a_grid(seed, n, d, eps, min_samples, weighted, threads):
    rng = np.random.default_rng(seed)
    X = np.ones((n, d))
    X[:, :3] = rng.integers(1, 12, size=(n, d))[:, :3]
    weights = np.append(1, rng.integers(0, 9, n - 1) / 4) if weighted else None
    shoal.set_threads(threads)
    model = DBSCAN(eps, min_samples=min_samples).fit(X, sample_weight=weights)
    labels, is_core = by_definition(cdist(X, X), eps, min_samples, weights if weighted else [1] * n)
    np.testing.assert_array_equal(model.labels_, labels)
    np.testing.assert_array_equal(model.components_, X[is_core])
    np.testing.assert_array_equal(model.predict(X), labels)


@pytest.mark.parametrize("threads", [1, 7])
@pytest.mark.parametrize(("n", "d", "eps"), [(30_000, 2, 0.06), (8000, 6, 0.8), (4000, 40, 2.5)])
def test_many_rows_on_any_threads(n, d, eps, threads):
    shoal.set_threads(threads)
    model = assert_same(lumps(n, d), eps)
    assert model.labels_.max() > 3


@pytest.mark.parametrize("d", WIDTHS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "metric", ["euclidean", "manhattan", "chebyshev", "cosine", "correlation", "canberra"]
)
def test_metrics(metric, dtype, d):
    X = lumps(900, d).astype(dtype)
    table = pairwise_distances(X.astype(float), metric=metric)
    model = assert_same(X, usual_eps(table), table, metric=metric, peer={"metric": "precomputed"})
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.labels_)


@pytest.mark.parametrize("d", WIDTHS)
def test_metrics_with_parameters(d):
    X = lumps(900, d)
    assert_same(X, usual_eps(cdist(X, X, "minkowski", p=3)), metric="minkowski", p=3)
    assert_same(
        X * 1e3,
        1e3,
        cdist(X / 8, X / 8, "minkowski", p=200) * 8e3,
        metric="minkowski",
        p=200,
        peer={"metric": "precomputed"},
    )
    variances = {"V": np.linspace(1, 2, d)}
    eps = usual_eps(cdist(X, X, "seuclidean", **variances))
    assert_same(X, eps, metric="seuclidean", metric_params=variances)
    assert_same(X[:60], 9.0, metric=lambda a, b: np.abs(a - b).sum())


@pytest.mark.parametrize(("metric", "eps"), [("jaccard", 0.25), ("dice", 0.2), ("sqeuclidean", 3)])
def test_sets_whose_distances_tie_with_eps(metric, eps):
    X = np.random.default_rng(0).random((600, 16)) < 0.4
    model = assert_same(X, eps, cdist(X, X, metric), metric=metric, peer={"metric": "precomputed"})
    np.testing.assert_array_equal(model.predict(X), model.labels_)


def test_components_of_given_distances_follow_each_fit(blobs):
    model = DBSCAN(metric="precomputed")
    assert not hasattr(model, "components_")
    for X in blobs, blobs[:200]:
        table = cdist(X, X)
        model.fit(table)
        np.testing.assert_array_equal(model.components_, table[model.core_sample_indices_])


def test_haversine():
    X = lumps(900, 2) / 30
    assert_same(X, 0.006, metric="haversine")


@pytest.mark.parametrize("eps", [0.1, 0.2, 0.3, 0.5, 0.7])
def test_decimal_rows_that_are_eps_apart_round_as_in_scikit_learn(eps):
    X = np.random.default_rng(0).integers(40 * eps + 12, size=(500, 3)) / 10
    assert_same(X, eps, min_samples=3)
    assert_same(datasets.load_iris().data, eps)


@pytest.mark.parametrize("form", ["narrow", "wide", "sparse"])
@pytest.mark.parametrize("eps", [0.3, 1.2])
def test_zero_rows_are_at_cosine_distance_one(form, eps):
    X = sparse_random(
        300, 3 if form == "narrow" else 300, 0.004 * (1, 90)[form == "narrow"], random_state=0
    )
    table = pairwise_distances(X, metric="cosine")
    rows = X.tocsr() if form == "sparse" else X.toarray()
    model = assert_same(rows, eps, table, metric="cosine", peer={"metric": "precomputed"})
    np.testing.assert_array_equal(model.predict(rows), model.labels_)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_sparse_rows(metric):
    X = sparse_random(1500, 500, 0.008, "csr", random_state=0)
    X = X[np.diff(X.indptr) > 0]
    model = assert_same(X, usual_eps(pairwise_distances(X, metric=metric)), metric=metric)
    assert (model.components_ != X[model.core_sample_indices_]).nnz == 0
    np.testing.assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.filterwarnings("ignore:Precomputed sparse input")
@pytest.mark.parametrize("form", ["dense", "radius", "nearest", "nearly full"])
def test_precomputed(form):
    X = lumps(900, 3)
    X[:3] = X[3]  # a stored zero is a distance
    table = cdist(X, X)
    eps = usual_eps(table)
    given = {
        "dense": lambda: table,
        "radius": lambda: neighbors.radius_neighbors_graph(
            X, 2 * eps, mode="distance", include_self=True
        ),
        "nearest": lambda: neighbors.kneighbors_graph(X, 5, mode="distance"),
        "nearly full": lambda: csr_array(np.where(table < np.quantile(table, 0.95), table, 0)),
    }[form]()
    weights = np.random.default_rng(0).integers(3, size=900)
    model = assert_same(given, eps, sample_weight=weights, metric="precomputed")
    if form in ("dense", "radius"):
        np.testing.assert_array_equal(model.predict(given), model.labels_)


def test_pairs_that_do_not_fit_are_measured_again(monkeypatch):
    monkeypatch.setattr(sweep, "_KEPT_PAIRS_PER_ROW", 1)
    assert_same(lumps(1500, 40), 6.0, min_samples=30)


@pytest.mark.parametrize("d", WIDTHS)
@pytest.mark.parametrize(("shift", "scale"), [(1.7e9, 1), (0, 1e160), (0, 1e-170)])
def test_far_huge_and_tiny_rows(shift, scale, d):
    X = lumps(900, d) + shift
    eps = usual_eps(cdist(X, X))
    assert_same(
        X * scale, eps * scale, cdist(X, X) / eps * eps * scale, peer={"metric": "precomputed"}
    )


def test_groups_of_groups_far_apart_in_float32():
    X = np.vstack([lumps(500, 40), lumps(500, 40) + 1e5]).astype(np.float32)
    assert_same(X, 4.0, cdist(X, X), peer={"metric": "precomputed"})


@pytest.mark.parametrize("d", WIDTHS)
def test_integer_weights_are_repeats(d):
    X = lumps(900, d)
    counts = np.random.default_rng(0).integers(4, size=900).clip(1)
    eps = usual_eps(cdist(X, X))
    weighted = DBSCAN(eps, min_samples=8).fit_predict(X, sample_weight=counts)
    repeated = DBSCAN(eps, min_samples=8).fit_predict(X.repeat(counts, axis=0))
    np.testing.assert_array_equal(weighted.repeat(counts), repeated)


@pytest.mark.parametrize("d", WIDTHS)
def test_memory_does_not_grow_with_eps(d):
    X = lumps(20_000, d)
    DBSCAN(1e6).fit(X[:1000])
    tracemalloc.start()
    labels = DBSCAN(1e6).fit_predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not labels.any()
    assert peak < 2e8  # the neighbourhoods would take 1.6 GB


@pytest.mark.parametrize("d", WIDTHS)
def test_no_core_row_and_progress(d):
    X, tasks = lumps(900, d), set()
    with progress.listening(lambda task, *_: tasks.add(task)):
        model = DBSCAN(1e-9).fit(X)
    assert "DBSCAN" in tasks
    assert model.components_.shape == (0, d)
    assert set(model.labels_) == set(model.predict(X)) == {-1}


def test_bad_input(blobs):
    for options in {"eps": 0}, {"eps": np.nan}, {"min_samples": 0}, {"metric": "far"}:
        with pytest.raises(InputError, match=next(iter(options))):
            DBSCAN(**options).fit(blobs)
    with pytest.raises(InputError, match="not negative"):
        DBSCAN().fit(blobs, sample_weight=-np.ones(300))
    with pytest.raises(InputError, match="square"):
        DBSCAN(metric="precomputed").fit(csr_array(np.eye(3, 4)))
    with pytest.raises(InputError, match="negative"):
        DBSCAN(metric="precomputed").fit(csr_array(-np.eye(9, k=1)))


@pytest.mark.parametrize("n", [400, 12_000])
@pytest.mark.parametrize("min_samples", [None, 5])
def test_eps_is_chosen(n, min_samples):
    X, truth = datasets.make_moons(n, noise=0.05, random_state=0)
    found = shoal.cluster(X, method="dbscan", min_samples=min_samples)
    assert adjusted_rand_score(truth, found.labels) > 0.97
    assert "eps was chosen" in str(found.summary)


def test_eps_is_chosen_for_k_and_for_copies(blobs):
    nested = np.vstack([blobs, blobs + 100])
    assert shoal.cluster(nested, 6, "dbscan").k == 6
    copies = np.repeat(blobs[::100], 100, axis=0)
    assert same_partition(shoal.cluster(copies, method="dbscan").labels, TRUTH)


def test_a_given_eps(blobs):
    found = shoal.cluster(blobs, method="dbscan", eps=0.9, min_samples=7)
    assert same_partition(found.labels, cluster.DBSCAN(0.9, min_samples=7).fit_predict(blobs))
    with pytest.raises(InputError, match="either k or eps"):
        shoal.cluster(blobs, 3, "dbscan", eps=1.0)
    with pytest.raises(InputError, match="Raise --eps"):
        shoal.cluster(blobs, method="dbscan", eps=1e-6)


def test_groups_that_vanish_in_a_resample_are_unstable(blobs):
    X = np.vstack([blobs, np.repeat([[30, 30], [40, 40]], 5, axis=0)])
    found = shoal.cluster(X, method="dbscan", eps=1e-6)
    assert found.k == 2
    assert "unstable" in str(found.summary)

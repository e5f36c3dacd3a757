"""Linkages, HDBSCAN and spectral clustering on the neighbour graph, against their exact forms."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
from scipy.cluster.hierarchy import is_monotonic, is_valid_linkage, linkage
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

import shoal
from shoal import HDBSCAN, AgglomerativeClustering, InputError, SpectralClustering
from shoal.core.checks import as_rows
from shoal.core.metrics import metric_for
from shoal.core.neighbours import graph as graph_module
from shoal.core.neighbours.index import fit_index
from shoal.methods import table
from shoal.methods.hierarchy import approximation
from shoal.methods.hierarchy.agglomerative import approximate

LINKAGES = ["ward", "average", "single"]
MAKERS = {
    **{rule: partial(AgglomerativeClustering, 6, linkage=rule) for rule in LINKAGES},
    "hdbscan": partial(HDBSCAN, 20),
    "spectral": partial(SpectralClustering, 6, random_state=0),
}


def blobs(n, n_blobs, apart, d=12):
    rng = np.random.default_rng(0)
    truth = np.arange(n) % n_blobs
    return apart * rng.normal(size=(n_blobs, d))[truth] + rng.normal(size=(n, d)), truth


def index_of(X, metric="euclidean"):
    return fit_index(as_rows(X), metric_for(metric))


@pytest.fixture
def small_matrix(monkeypatch):
    """So that few rows go through several graphs."""
    monkeypatch.setattr(approximate, "MAX_EXACT_ROWS", 6)


@pytest.mark.parametrize(("rule", "metric"), [("ward", "euclidean"), ("average", "cosine")])
@pytest.mark.parametrize("seed", range(5))
def test_a_complete_graph_gives_the_exact_tree(rule, metric, seed, small_matrix):
    X = np.random.default_rng(seed).normal(size=(16, 8))
    tree = approximate.approximate_linkage(index_of(X, metric), rule)
    np.testing.assert_allclose(tree.to_scipy(), linkage(X, rule, metric))


@pytest.mark.parametrize("k", [1, 3, 15, 40])
@pytest.mark.parametrize("rule", LINKAGES)
def test_any_graph_gives_a_whole_tree(rule, k, small_matrix, monkeypatch):
    X, truth = blobs(600, 20, apart=30)
    monkeypatch.setattr(approximate, "N_NEIGHBOURS", k)
    tree = approximate.approximate_linkage(index_of(X), rule)
    assert is_valid_linkage(tree.to_scipy())
    assert is_monotonic(tree.to_scipy())
    assert adjusted_rand_score(tree.cut(20), truth) == 1


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32, np.float64])
@pytest.mark.parametrize("name", MAKERS)
def test_separate_groups_are_found(name, dtype):
    X, truth = blobs(3000, 6, apart=5)
    X *= 4
    model = MAKERS[name](algorithm="approximate").fit(X.astype(dtype))
    assert adjusted_rand_score(model.labels_, truth) == 1
    np.testing.assert_array_equal(model.predict(X[:50]), model.labels_[:50])


@pytest.mark.parametrize("name", [*LINKAGES, "hdbscan"])
@pytest.mark.parametrize(("n_blobs", "apart"), [(1, 0), (150, 10)])
def test_heights_are_near_the_exact_ones(name, n_blobs, apart):
    X, _ = blobs(4500, n_blobs, apart)
    exact = MAKERS[name]().fit(X).dendrogram_.heights
    heights = MAKERS[name](algorithm="approximate").fit(X).dendrogram_.heights
    assert heights.sum() == pytest.approx(exact.sum(), rel=0.01)
    if name in ("single", "hdbscan"):
        assert (heights >= exact * (1 - 1e-6)).all()


@pytest.mark.parametrize("name", MAKERS)
@pytest.mark.parametrize("n_distinct", [1, 8, 2500])
@pytest.mark.filterwarnings("ignore:Only")
def test_equal_rows_stay_together(name, n_distinct):
    X, _ = blobs(n_distinct, 6, apart=5)
    picked = np.append(np.arange(n_distinct), np.arange(2500) % min(n_distinct, 30))
    labels = MAKERS[name](algorithm="approximate").fit_predict(X[picked])
    np.testing.assert_array_equal(labels, labels[picked])
    assert adjusted_rand_score(labels, MAKERS[name]().fit_predict(X[picked])) > 0.99


@pytest.mark.parametrize("name", ["average", "single", "hdbscan"])
def test_zero_rows_are_at_cosine_distance_1(name):
    X, _ = blobs(2500, 1, apart=0)
    X = np.abs(X) + 1
    X[:30] = 0
    tree = MAKERS[name](metric="cosine", algorithm="approximate").fit(X).dendrogram_
    assert tree.heights[-30:] == pytest.approx(1)
    assert tree.heights[-31] < 0.5


@pytest.mark.parametrize("name", MAKERS)
def test_few_rows_get_the_exact_result(name):
    X = blobs(300, 6, apart=2)[0].astype(np.float16)
    labels = MAKERS[name](algorithm="approximate").fit_predict(X)
    np.testing.assert_array_equal(labels, MAKERS[name]().fit_predict(X))


def test_many_samples_take_their_core_distances_from_a_sample():
    X, truth = blobs(3000, 6, apart=5)
    model = HDBSCAN(300, algorithm="approximate").fit(X)
    assert adjusted_rand_score(model.labels_, truth) == 1
    cores = np.sort(cdist(X[:500], X), axis=1)[:, 299]
    assert np.median(model.dendrogram_.heights) == pytest.approx(np.median(cores), rel=0.05)


def test_spectral_clustering_joins_parts_to_the_nearest():
    X, truth = blobs(3000, 6, apart=5)
    X[:, 0] += 1000 * (truth % 2)
    labels = SpectralClustering(2, algorithm="approximate").fit_predict(X)
    assert adjusted_rand_score(labels, truth % 2) == 1


@pytest.mark.parametrize("rule", LINKAGES)
def test_the_tree_does_not_depend_on_the_threads(rule):
    X, _ = blobs(5000, 40, apart=2, d=64)
    trees = []
    try:
        for threads in 1, 3:
            shoal.set_threads(threads)
            trees.append(MAKERS[rule](algorithm="approximate").fit(X).dendrogram_.to_scipy())
    finally:
        shoal.set_threads()
    np.testing.assert_array_equal(*trees)


@pytest.mark.parametrize("name", MAKERS)
def test_the_command_approximates_a_slow_job_and_says_so(name, monkeypatch):
    X, truth = blobs(2400, 6, apart=5)

    def says_so(**options):
        fit = table.fit(name, X, 6, options=options)
        assert adjusted_rand_score(fit.labels, truth) == 1
        return any("approximate" in note for note in fit.notes)

    assert not says_so()
    assert says_so(algorithm="approximate")
    monkeypatch.setattr(approximation, "_SLOW_TERMS", 1e6)
    assert says_so()
    assert not says_so(algorithm="exact")


def test_the_command_approximates_where_a_matrix_would_be_refused(monkeypatch):
    monkeypatch.setattr(approximation, "fits_in_memory", lambda size: False)
    notes = table.fit("average", blobs(2400, 6, apart=5)[0], 6).notes
    assert "approximate" in notes[0]


@pytest.mark.parametrize("options", [{"linkage": "complete"}, {"connectivity": np.ones((9, 9))}])
def test_what_cannot_be_approximated_is_refused(options):
    with pytest.raises(InputError, match="approximate"):
        AgglomerativeClustering(algorithm="approximate", **options).fit(np.eye(9, 3))


@pytest.fixture(scope="module")
def embeddings():
    """Enough float16 rows for the search to be approximate, and their groups."""
    latent, truth = blobs(13_000, 6, apart=5)
    return (latent @ np.random.default_rng(1).normal(size=(12, 768))).astype(np.float16), truth


@pytest.mark.parametrize("name", ["single", "hdbscan", "spectral"])
def test_float16_rows_are_not_widened_whole(name, embeddings):
    X, _ = embeddings
    model = MAKERS[name](algorithm="approximate").fit(X)  # compiling takes memory too
    shoal.set_threads(1)
    tracemalloc.start()
    try:
        model.fit(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        shoal.set_threads()
    assert peak < X.size * np.dtype(np.float32).itemsize


@pytest.mark.parametrize("name", ["ward", "hdbscan", "spectral"])
def test_many_new_rows_are_searched_as_the_fitted_ones_were(name, embeddings, monkeypatch):
    X, _ = embeddings
    model = MAKERS[name](algorithm="approximate").fit(X[:9000])
    exact = model._model.predict(X[9000:])
    monkeypatch.setattr(graph_module, "_MOMENT_SECONDS", 0)
    assert np.mean(model.predict(X[9000:]) == exact) > 0.99
    assert vars(model._model._index)["approximate"].last_recall >= 0.95
    model.set_params(algorithm="exact").fit(X[:300]).predict(X[9000:])
    assert "approximate" not in vars(model._model._index)

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist
from sklearn import neighbors

from shoal import InputError, NearestNeighbors
from shoal.core.checks import as_rows
from shoal.core.metrics import metric_for
from shoal.core.neighbours.brute import brute_engine
from shoal.core.neighbours.brute_prefiltered import PrefilterEngine
from shoal.core.neighbours.index import fit_index
from shoal.core.neighbours.kdtree_single import TreeEngine, tree_engine
from shoal.core.neighbours.radius import radius_graph

ENGINES = {
    "tree": lambda index: tree_engine(index.measure.inner, index.points64),
    "prefilter": lambda index: PrefilterEngine(index.points),
    "brute": lambda index: brute_engine(index.measure.inner, index.points64),
}


def naive(X, queries, k, metric="euclidean", **options):
    table = cdist(X if queries is None else queries, X, metric, **options)
    if queries is None:
        np.fill_diagonal(table, np.inf)
    order = np.argsort(table, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(table, order, axis=1), order


def check(found, wanted, tolerance=1e-12):
    np.testing.assert_allclose(found[0], wanted[0], tolerance)
    np.testing.assert_array_equal(found[1], wanted[1])


def check_within(found, X, queries, radius, metric="euclidean", **options):
    distances, rows = naive(X, queries, len(X) - (queries is None), metric, **options)
    inside = distances <= radius
    check(found, (distances[inside], rows[inside]))
    np.testing.assert_array_equal(np.diff(found.starts), inside.sum(axis=1))


def forced(engine, X):
    index = fit_index(as_rows(X), metric_for("euclidean"), frugal=False)
    vars(index)["engine"] = ENGINES[engine](index)
    return index


@pytest.mark.parametrize("engine", ENGINES)
@given(
    seed=st.integers(0, 2**32),
    n=st.sampled_from([2, 15, 16, 17, 129, 300, 530]),
    d=st.sampled_from([1, 2, 3, 9, 30, 100]),
    k=st.sampled_from([1, 2, 7, 15, 16, 17, 40, 200, 500]),
    m=st.sampled_from([None, 1, 3, 70, 290]),
    levels=st.sampled_from([None, 1, 2, 5]),
)
def test_every_search_matches_the_definition(engine, seed, n, d, k, m, levels):
    rng, k = np.random.default_rng(seed), min(k, n - 1)
    shape = n + (m or 0), d
    rows = rng.normal(size=shape) if levels is None else rng.integers(levels, size=shape)
    X, queries = rows[:n].astype(np.float32), m and as_rows(rows[n:].astype(np.float32))
    index = forced(engine, X)
    check(index.nearest(queries, k), naive(X, queries, k))
    radius = np.median(naive(X, queries, k)[0]) * (1 if levels else 1 + 1e-9)
    check_within(radius_graph(index, queries, radius), X, queries, radius)
    np.testing.assert_allclose(index.core_rdist(k), np.square(naive(X, X, k)[0][:, -1]), 1e-12)


@pytest.mark.parametrize("engine", ENGINES)
def test_many_duplicates_of_few_rows(engine):
    X = np.eye(9, dtype=np.float32)[np.random.default_rng(0).zipf(2, 600) % 9]
    for queries in (None, as_rows(X[:300] + 100)):
        check(forced(engine, X).nearest(queries, 12), naive(X, queries, 12))


@pytest.mark.parametrize("d", [16, 130])
@pytest.mark.parametrize(
    "move",
    [
        lambda X: X + 1e5 * (np.arange(len(X)) % 2)[:, None],
        lambda X: X * 3e-4 + 48.85,
        lambda X: X * np.logspace(-12, 8, len(X))[:, None],
        lambda X: np.vstack([X[:-1], X[-1] * 1e30]),
        lambda X: np.vstack([np.ones(X.shape[1]), X[1:] * 1e-30]),
    ],
)
def test_the_prefilter_never_loses_a_neighbour(move, d):
    rows = move(np.random.default_rng(0).normal(size=(700, d))).astype(np.float32)
    X, queries = rows[:600], as_rows(rows[600:])
    for asked in (queries, queries[-2:]):
        found = forced("prefilter", X).nearest(asked, 5)[0]
        np.testing.assert_allclose(found, naive(X, asked, 5)[0], 1e-12)


@pytest.mark.parametrize(
    ("metric", "p", "d"),
    [
        ("cityblock", 2, 3),
        ("cityblock", 2, 70),
        ("chebyshev", 2, 5),
        ("minkowski", 3, 5),
        ("cosine", 2, 3),
        ("correlation", 2, 4),
        ("mahalanobis", 2, 3),
    ],
)
def test_metrics(metric, p, d):
    X, queries = np.split(np.random.default_rng(0).gamma(2, size=(250, d)), [200])
    options = {"minkowski": {"p": p}, "mahalanobis": {"VI": np.linalg.inv(np.cov(X.T))}}
    model = NearestNeighbors(6, metric=metric, p=p).fit(X)
    for asked in (queries, None):
        check(model.kneighbors(asked), naive(X, asked, 6, metric, **options.get(metric, {})), 1e-8)


@pytest.mark.parametrize("k", [3, 299])
def test_precomputed(blobs, k):
    model = NearestNeighbors(k, metric="precomputed").fit(cdist(blobs, blobs))
    check(model.kneighbors(), naive(blobs, None, k))
    check(model.kneighbors(cdist(blobs[:9] + 1, blobs)), naive(blobs, blobs[:9] + 1, k))
    with pytest.raises(InputError, match="Row 0, column 0 holds -1, and a distance can't be"):
        model.kneighbors(-np.ones((1, 300)))


@pytest.mark.parametrize("k", [65, 700, 1500])
@pytest.mark.parametrize("decimals", [0, 9])
def test_core_distances_for_many_neighbours(k, decimals):
    X = np.random.default_rng(0).standard_t(2, size=(1500, 2)).round(decimals)
    wanted = np.partition(cdist(X, X, "sqeuclidean"), k - 1)[:, k - 1]
    np.testing.assert_allclose(forced("tree", X).core_rdist(k), wanted, 1e-12)


@pytest.mark.parametrize("d", [2, 100])
def test_long_lists_and_wide_radii(d):
    X = np.random.default_rng(0).integers(9, size=(2100, d)).astype(np.float32)
    index, queries = fit_index(as_rows(X), metric_for("l2"), frugal=False), as_rows(X[:300] + 1)
    check(index.nearest(queries, 250), naive(X, queries, 250))
    check_within(radius_graph(index, queries, 4 * d**0.5), X, queries, 4 * d**0.5)


@pytest.mark.parametrize("form", ["sorted", "few values", "heavy tails"])
def test_large_trees_and_many_queries(form):
    rng = np.random.default_rng(0)
    X = rng.standard_cauchy((70_001, 2)) if form == "heavy tails" else rng.normal(size=(70_001, 2))
    X = np.sort(X, axis=0) if form == "sorted" else X.round(1 if form == "few values" else 9)
    for fitted, queries in ((X, X[:500] + 0.01), (X[:500], X)):
        model = NearestNeighbors(3).fit(fitted)
        wanted = cKDTree(fitted).query(queries, 3)[0]
        np.testing.assert_allclose(model.kneighbors(queries)[0], wanted, 1e-12)
        assert model._index.engine.mean_visits(model._index.points64) < 25


def test_a_high_power_does_not_overflow():
    model = NearestNeighbors(1, p=200).fit([[100, 50]])
    assert model.kneighbors([[0, 0]])[0].item() == pytest.approx(100)


def test_a_row_of_zeros_is_at_cosine_distance_one_from_all():
    model = NearestNeighbors(3, metric="cosine").fit([[0, 0], [1, 0], [0, 0], [2, 0]])
    distances, rows = model.kneighbors()
    assert distances.tolist() == [[1, 1, 1], [0, 1, 1], [1, 1, 1], [0, 1, 1]]
    assert rows.tolist() == [[1, 2, 3], [3, 0, 2], [0, 1, 3], [1, 0, 2]]


def test_mahalanobis_ignores_constant_and_repeated_columns(blobs):
    padded = np.column_stack([blobs, blobs[:, 0], np.full(300, 7.0)])
    found, wanted = (NearestNeighbors(metric="mahalanobis").fit(X) for X in (padded, blobs))
    check(found.kneighbors(), wanted.kneighbors(), 1e-7)


@pytest.mark.parametrize("factor", [1e160, 1e-170])
def test_huge_and_tiny_rows(blobs, factor):
    distances, rows = NearestNeighbors().fit(blobs * factor).kneighbors(blobs[::-1] * factor)
    check((distances / factor, rows), naive(blobs, blobs[::-1], 5), 1e-10)


def test_rows_far_from_the_origin(blobs):
    for X in (blobs + 1.7e9, (blobs * 3e-4 + [48.85, 2.35]).astype(np.float32)):
        check(NearestNeighbors().fit(X).kneighbors(), naive(X, None, 5))


@pytest.mark.parametrize("d", [2, 130])
def test_a_row_alone_or_in_a_batch(d):
    X = np.random.default_rng(0).normal(size=(600, d)).astype(np.float32)
    model = NearestNeighbors().fit(X[:300])
    alone = [model.kneighbors(row[None]) for row in X[300::20]]
    check(
        [np.vstack(x) for x in zip(*alone, strict=True)],
        [x[::20] for x in model.kneighbors(X[300:])],
        0,
    )


def test_the_search_suits_the_rows():
    rng = np.random.default_rng(0)
    plane = rng.normal(size=(30_000, 2)) @ rng.normal(size=(2, 16))
    for X, engine in [
        (plane, TreeEngine),
        (rng.normal(size=(30_000, 48)).astype("f4"), PrefilterEngine),
    ]:
        assert isinstance(NearestNeighbors().fit(X)._index.engine, engine)


def test_many_equal_rows_are_not_all_visited():
    X = as_rows(np.zeros((100_000, 2)))
    assert forced("tree", X).engine.mean_visits(X) < 100


@pytest.mark.parametrize("asked", [None, slice(40)])
@pytest.mark.parametrize("mode", ["connectivity", "distance"])
def test_graphs_and_radii_match_scikit_learn(blobs, mode, asked):
    queries = asked and blobs[asked] + 0.3
    ours, theirs = (
        make(n_neighbors=4, radius=2.0).fit(blobs)
        for make in (NearestNeighbors, neighbors.NearestNeighbors)
    )
    for name in ("kneighbors_graph", "radius_neighbors_graph"):
        found, wanted = (getattr(model, name)(queries, mode=mode) for model in (ours, theirs))
        np.testing.assert_allclose(found.toarray(), wanted.toarray(), 1e-12)
    found, wanted = (model.radius_neighbors(queries, sort_results=True) for model in (ours, theirs))
    check([np.concatenate(x) for x in found], [np.concatenate(x) for x in wanted])
    assert [len(x) for x in ours.radius_neighbors(blobs[:2], np.inf, False)] == [300, 300]
    assert len(ours.radius_neighbors([[99, 99]], return_distance=False)[0]) == 0


def test_sparse_rows_as_they_come():
    X = csr_array(([1.0, 2, 3, 4, 5, 6], np.array([7, 2, 2, 0, 19, 2]), np.array([0, 3, 4, 4, 6])))
    check(NearestNeighbors(2).fit(X).kneighbors(X), naive(X.toarray(), X.toarray(), 2))


def words(seed, n=300, d=400):
    """Sparse counts, with empty rows, duplicates and a stored zero."""
    rng = np.random.default_rng(seed)
    X = rng.integers(1, 4, (n, d)) * (rng.random((n, d)) < 0.4 / np.arange(1, d + 1) ** 0.8)
    X[[3, 50]], X[60:70] = 0, X[7]
    X = csr_array(X.astype(float))
    X.data[-1] = 0
    return X


@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
@pytest.mark.parametrize("k", [1, 7, 150])
def test_sparse_rows_are_searched_sparse(metric, k):
    X, queries = words(0), words(1, 80)
    model, dense = NearestNeighbors(k, metric=metric).fit(X), X.toarray()
    assert model._index.is_sparse
    check(model.kneighbors(), naive(dense, None, k, metric))
    for asked in (queries, queries.toarray()):
        check(model.kneighbors(asked), naive(dense, queries.toarray(), k, metric))
    check_within(radius_graph(model._index, None, 3), dense, None, 3, metric)


@pytest.mark.parametrize(("metric", "p"), [("cosine", 2), ("minkowski", 2.5)])
@pytest.mark.parametrize("factor", [1, 1e160])
def test_sparse_rows_have_the_distances_of_their_dense_form(metric, p, factor):
    X = words(0) * factor
    found, wanted = (fit_index(as_rows(rows), metric_for(metric, p)) for rows in (X, X.toarray()))
    assert found.is_sparse
    for call in (
        lambda index: index.distances(np.arange(100)),
        lambda index: index.nearest(None, 9)[0],
        lambda index: radius_graph(index, None, 0.41 * factor).distances,
    ):
        np.testing.assert_allclose(call(found), call(wanted), 1e-10, 1e-15)
    assert (found.firsts == wanted.firsts).all()


def test_sparse_rows_far_from_the_origin_lose_nothing():
    X = words(0).toarray()
    X[:, 5] = 1.7e9 + np.arange(300) % 7
    check(NearestNeighbors().fit(csr_array(X)).kneighbors(), naive(X, None, 5))


def test_sparse_rows_that_could_not_be_made_dense():
    X = csr_array(([1.0, 2, 2, 5], [0, 2**30, 2**30, 7], [0, 2, 3, 4]), (3, 2**30 + 1))
    assert NearestNeighbors(1).fit(X).kneighbors(X[[1]], 2)[0].tolist() == [[0, 1]]


def test_a_pickle_holds_only_the_rows(blobs):
    model = NearestNeighbors().fit(blobs)
    wanted, saved = model.kneighbors(blobs), pickle.dumps(model)
    assert len(saved) < 1.3 * blobs.nbytes
    check(pickle.loads(saved).kneighbors(blobs), wanted, 0)


def test_core_distances_hold_no_table_of_neighbours():
    index = forced("tree", np.random.default_rng(0).normal(size=(10_000, 2)))
    index.core_rdist(100)
    tracemalloc.start()
    index.core_rdist(100)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000 * 100


def test_bad_input_is_named(blobs):
    frame = pd.DataFrame(blobs, columns=["x", "y"])
    model = NearestNeighbors().fit(frame)
    frame.loc[17, "y"] = 1e200
    for call, words in [
        (lambda: model.kneighbors(frame), "Row 17 is too far"),
        (lambda: model.kneighbors(n_neighbors=300), "not its own neighbour"),
        (lambda: model.kneighbors(n_neighbors=0), "1 or more"),
        (lambda: model.radius_neighbors(radius=-1), "0 or more"),
        (lambda: NearestNeighbors(metric_params={"VI": 1}).fit(blobs), "not 'VI'"),
        (lambda: NearestNeighbors().fit(np.arange(1e6)[:, None]).kneighbors(None, 900_000), "GiB"),
    ]:
        with pytest.raises(InputError, match=words):
            call()

"""The approximate search beside the exact one."""

import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

import shoal
from shoal.core import progress
from shoal.core.checks import as_rows
from shoal.core.errors import InputError
from shoal.core.metrics import METRICS
from shoal.core.neighbours.approximate import choose, search
from shoal.core.neighbours.approximate.cells import build_cells
from shoal.core.neighbours.approximate.points import loaded, plain_points
from shoal.core.neighbours.graph import nearest_rows, neighbour_graph
from shoal.core.neighbours.index import fit_index

N = 9000
CHECKED = np.arange(0, N, 15)


@pytest.fixture(autouse=True)
def _approximate_in_few_columns(monkeypatch):
    """Rows that are narrow enough for a quick test would otherwise be searched exactly."""
    monkeypatch.setattr(choose, "_APPROXIMATE_CYCLES", 0)


def latent(n=N, d=43, dimensions=10, seed=0):
    axes = np.random.default_rng(d).standard_normal((dimensions, d))
    return np.random.default_rng(seed).standard_normal((n, dimensions)) @ axes


def fitted(X, k=10, metric="euclidean", seed=0):
    return shoal.NearestNeighbors(k, metric=metric, algorithm="approximate", random_state=seed).fit(
        X
    )


def true_recall(X, queries, found, metric="euclidean"):
    """Check all that must hold of any result, and give the recall by SciPy's distances."""
    distances, rows = found
    assert (np.diff(distances) >= 0).all()
    assert (np.diff(np.sort(rows)) > 0).all()
    assert rows.min() >= 0
    if queries is None:
        assert (rows != np.arange(len(X))[:, None]).all()
        distances, rows = distances[CHECKED], rows[CHECKED]
    sources = X[CHECKED] if queries is None else queries
    table = np.nan_to_num(cdist(sources.astype(float), X.astype(float), metric), nan=1.0)
    tolerance = 0 if metric == "euclidean" else 1e-12
    np.testing.assert_allclose(distances, np.take_along_axis(table, rows, 1), 1e-9, tolerance)
    if queries is None:
        table[np.arange(len(CHECKED)), CHECKED] = np.inf
    kth = np.partition(table, rows.shape[1] - 1)[:, rows.shape[1] - 1]
    return (distances <= kth[:, None] * (1 + 1e-9) + tolerance).mean()


@pytest.mark.parametrize(
    ("metric", "dtype"),
    [
        ("euclidean", "f4"),
        ("cosine", "f2"),
        ("correlation", "f8"),
        ("euclidean", "i1"),
        ("cosine", "u1"),
    ],
)
def test_the_recall_is_met_and_reported(metric, dtype):
    X = (6 * latent(N + 600)).clip(-120, 120) + 128 * (dtype == "u1")
    X, new = np.split(X.astype(dtype), [N])
    model = fitted(X, metric=metric)
    assert 0.95 <= model.recall_ < 1
    for queries in None, new:
        recall = true_recall(X, queries, model.kneighbors(queries), metric)
        assert 0.95 <= recall < 1
        assert model.recall_ == pytest.approx(recall, abs=0.02)
    assert "points" not in vars(model._index) or dtype == "f4"


def _clumps(size, apart):
    return np.repeat(latent(N // size), size, axis=0) * apart + latent(seed=1)


def _with_outlier():
    X = latent()
    X[15] = 1e12
    return X


AWKWARD = {
    "noise": lambda: latent(dimensions=400),
    "far offset": lambda: latent() + 1e9,
    "huge": lambda: latent() * 1e100,
    "tiny": lambda: (latent() * 1e-30).astype("f4"),
    "small tight clumps": lambda: _clumps(30, 1e4),
    "clumps finer than float32": lambda: _clumps(3000, 1e11),
    "one wide column": lambda: latent() * np.append(1e5, np.ones(42)),
    "an outlier": _with_outlier,
    "half equal": lambda: np.vstack([latent(), np.ones((N, 43))])[np.arange(2 * N) * 7 % (2 * N)],
    "pairs": lambda: np.repeat(latent(), 2, axis=0),
    "few distinct": lambda: np.tile(latent(9), (N // 9, 1)),
    "all equal": lambda: np.zeros((N, 43)),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_rows(name):
    X = AWKWARD[name]()
    model = fitted(X)
    assert true_recall(X, None, model.kneighbors()) >= 0.95
    assert true_recall(X, X[:N:40], model.kneighbors(X[:N:40])) >= 0.95


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
@pytest.mark.parametrize("others", [0, 6, N])
def test_zero_rows_are_at_distance_one(metric, others):
    X = np.full((N + 900, 43), 3.0 * (metric == "correlation"))
    X[np.random.default_rng(0).permutation(len(X))[:others]] = latent(others)
    model = fitted(X, metric=metric)
    assert true_recall(X, None, model.kneighbors(), metric) >= 0.95
    queries = np.vstack([X[:50], latent(50, seed=1)])
    assert true_recall(X, queries, model.kneighbors(queries), metric) >= 0.95


@pytest.mark.parametrize("k", [1, 60, 200])
def test_any_number_of_neighbours(k):
    X = latent()
    assert true_recall(X, None, fitted(X, k).kneighbors()) >= 0.95


@pytest.mark.parametrize("dimensions", [16, 30])
def test_nn_descent_adds_what_the_probes_missed(dimensions, monkeypatch):
    # In 30 dimensions it stalls from so poor a start, and more probes must follow.
    monkeypatch.setattr(search, "_DESCENT_STAGES", [(0, 0.3)])
    X = latent(dimensions=dimensions).astype("f4")
    tasks = set()
    with progress.listening(lambda task, *_: tasks.add(task)):
        found = fitted(X).kneighbors()
    assert "Improving the neighbours" in tasks
    assert true_recall(X, None, found) >= 0.95
    shoal.set_threads(3)
    try:
        np.testing.assert_array_equal(fitted(X).kneighbors(), found)
    finally:
        shoal.set_threads()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_multiples_of_one_row_do_not_force_the_exact_search(dtype):
    X = latent(2 * N).astype(dtype)
    X[::3] = X[1] * np.random.default_rng(0).uniform(1, 9, (2 * N // 3, 1))
    model = fitted(X, metric="cosine")
    assert true_recall(X, None, model.kneighbors(), "cosine") >= 0.95
    assert model.recall_ < 0.995


def test_queries_unlike_the_fitted_rows_get_their_own_effort():
    X = _clumps(100, 3)
    queries = 9 * latent(1000, dimensions=43)
    assert true_recall(X, queries, fitted(X).kneighbors(queries)) >= 0.95


def test_one_query_gets_the_answer_of_a_small_batch():
    model, queries = fitted(latent()), latent(20, seed=1)
    alone = [model.kneighbors([query], return_distance=False)[0] for query in queries]
    np.testing.assert_array_equal(alone, model.kneighbors(queries)[1])


def test_threads_and_pickling_change_nothing():
    X = latent()
    try:
        shoal.set_threads(1)
        model = fitted(X)
        graph, answers = model.kneighbors(), model.kneighbors(X[:700])
        shoal.set_threads(3)
        for other in fitted(X), pickle.loads(pickle.dumps(model)):
            np.testing.assert_array_equal(other.kneighbors(X[:700]), answers)
            np.testing.assert_array_equal(other.kneighbors(), graph)
    finally:
        shoal.set_threads()


@pytest.mark.parametrize(
    ("make", "metric"),
    [
        (lambda: latent(500).astype("f2"), "cosine"),
        (lambda: latent(12).astype("i1"), "manhattan"),
        (lambda: latent(200, 8).astype("f2"), "mahalanobis"),
        (lambda: csr_array(latent(300, 200) > 8, dtype=float), "cosine"),
        (lambda: latent(N, 33) * 1e-200, "cosine"),
    ],
)
def test_what_it_cannot_speed_up_is_exact(make, metric):
    X = make()
    model, exact = fitted(X, metric=metric), shoal.NearestNeighbors(10, metric=metric).fit(X)
    np.testing.assert_array_equal(model.kneighbors(X[:9]), exact.kneighbors(X[:9]))
    assert model.recall_ == exact.recall_ == 1
    assert (model.radius_neighbors_graph(X[:9]) != exact.radius_neighbors_graph(X[:9])).nnz == 0


@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_bad_input_is_refused(dtype):
    X = latent().astype(dtype)
    model = fitted(X)
    bad = X.copy()
    bad[8500, 2] = np.inf
    for call in fitted, model.kneighbors:
        with pytest.raises(InputError, match=r"8,?500"):
            call(bad)
    with pytest.raises(InputError, match="too far"):
        model.kneighbors(np.full((1, 43), 1e300))
    with pytest.raises(InputError, match="too few rows"):
        model.kneighbors(n_neighbors=N)


def test_float16_is_not_widened():
    X = latent(30_000, 512).astype("f2")
    fitted(latent().astype("f2"), metric="cosine").kneighbors()
    shoal.set_threads(1)
    tracemalloc.start()
    try:
        graph = fitted(X, metric="cosine").kneighbors()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        shoal.set_threads()
    assert peak < X.nbytes + sum(array.nbytes for array in graph)


def test_an_interrupt_leaves_the_model_usable():
    X = latent()
    model = fitted(X)

    def interrupt(*_):
        raise KeyboardInterrupt

    with progress.listening(interrupt), pytest.raises(KeyboardInterrupt):
        model.kneighbors()
    np.testing.assert_array_equal(model.kneighbors(), fitted(X).kneighbors())


def test_the_graph_for_other_methods():
    X = latent()
    index = fit_index(as_rows(X), METRICS["euclidean"])
    assert neighbour_graph(index, 10, "auto").recall == 1
    graph = neighbour_graph(index, 10, "approximate")
    assert 0.95 <= graph.recall < 1
    assert true_recall(X, None, (graph.distances, graph.neighbours)) >= 0.95
    queries = as_rows(latent(300, seed=1))
    assert true_recall(X, queries, nearest_rows(index, queries, 3, "approximate")[:2]) >= 0.95
    assert neighbour_graph(index.subset(np.arange(4)), 10, "approximate").neighbours.shape == (4, 3)


def test_the_estimate_of_the_exact_search(monkeypatch):
    monkeypatch.undo()

    def index(n, d):
        rows = np.broadcast_to(np.int8(0), (n, d))
        return fit_index(rows, METRICS["cosine"])

    assert choose.exact_seconds(index(1_000_000, 384)) > 120
    assert choose.exact_seconds(index(30_000, 384)) < 120
    assert choose.approximation_pays(index(1_000_000, 384))
    assert choose.approximation_pays(index(50_000, 64))
    assert not choose.approximation_pays(
        fit_index(as_rows(latent(50_000, 3)), METRICS["euclidean"])
    )


def test_every_finite_float16_is_read_exactly():
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    rows = values[np.isfinite(values)].reshape(-1, 31)
    read = loaded(plain_points(rows), np.arange(len(rows), dtype=np.int32))
    np.testing.assert_array_equal(read[:, :31], rows)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 1500), st.integers(1, 70), st.integers(1, 40), st.integers(0, 99))
def test_a_scan_of_all_codes_ranks_nearly_as_the_distances_do(n, d, length, seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d), np.float32)
    points, everything = plain_points(X), np.arange(n, dtype=np.int32)
    queries = loaded(points, everything[:7])
    cells = build_cells(points, everything, np.zeros(queries.shape[1]), rng)
    np.testing.assert_array_equal(np.sort(cells.order), everything)
    rows = cells.nearest(queries, length, len(cells))
    assert (rows[:, n:] == -1).all()
    table = cdist(X[:7], X)
    found = np.take_along_axis(table, rows[:, :n], 1)
    np.testing.assert_allclose(found, np.sort(table)[:, :length], atol=0.02 * d**0.5)

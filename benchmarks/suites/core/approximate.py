"""The approximate search beside its peers, with the recall of each."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import shoal
from benchmarks import data
from benchmarks.harness import Race, Section, Workload, duration, measure
from shoal.core.pool import get_threads

K = 15
_CHECKED_ROWS = 1000
_WARM_UP_ROWS = 9000
_QUERIES = 5000
_TARGET_RECALL = 0.95

Search = Callable[[np.ndarray], np.ndarray]


def _sentences() -> np.ndarray:
    X = np.concatenate([data.sentence_vectors(name)[0] for name in data.CORPORA])
    return np.random.default_rng(0).permutation(X)


def _half_equal() -> np.ndarray:
    X = _sentences()
    X[::2] = X[np.arange(len(X[::2])) % 20]
    return X


def _generated(n: int, d: int) -> np.ndarray:
    """100 overlapping groups in 32 dimensions of falling spread, turned into `d` noisy columns."""
    rng = np.random.default_rng(0)
    latent = rng.standard_normal((n, 32), np.float32)
    latent += rng.standard_normal((100, 32), np.float32)[rng.integers(100, size=n)]
    latent *= np.arange(1, 33) ** -0.5
    X = rng.standard_normal((n, d), np.float32)
    X *= 0.1
    X += latent @ rng.standard_normal((32, d), np.float32)
    return X


def _recall(X: np.ndarray, queries: np.ndarray, k: int) -> Callable[[np.ndarray], float]:
    """A function of the rows found for the first queries. A tie with the true k-th is a hit."""
    queries = queries[:_CHECKED_ROWS]
    kth = shoal.NearestNeighbors(k).fit(X).kneighbors(queries)[0][:, -1:]

    def recall(rows: np.ndarray) -> float:
        rows = rows[:_CHECKED_ROWS, -K:]
        distances = np.linalg.norm(X[rows] - queries[:, None], axis=2)
        return float(((distances <= kth * (1 + 1e-5)) & (rows >= 0)).mean())

    return recall


def _check(recall: Callable[[np.ndarray], float]) -> Callable[[Any, Any], str]:
    return lambda ours, theirs: f"recall {recall(ours):.3f} / {recall(theirs):.3f}"


def _fitted(X: np.ndarray) -> Any:
    return shoal.NearestNeighbors(K, algorithm="approximate", random_state=0).fit(X)


def _shoal(X: np.ndarray) -> np.ndarray:
    return _fitted(X).kneighbors()[1]


def _exact(X: np.ndarray) -> np.ndarray:
    return shoal.NearestNeighbors(K).fit(X).kneighbors()[1]


def _pynndescent(X: np.ndarray) -> np.ndarray:
    from pynndescent import NNDescent

    return NNDescent(X, n_neighbors=K + 1, n_jobs=get_threads()).neighbor_graph[0]


def _rinnd(X: np.ndarray) -> np.ndarray:
    from rinnd import RINND

    return RINND(X, n_neighbors=K + 1, graph_only=True, n_jobs=get_threads()).neighbor_graph[0]


def _hnswlib(X: np.ndarray, build_width: int) -> Callable[[np.ndarray, int, int], np.ndarray]:
    import hnswlib

    index = hnswlib.Index("l2", X.shape[1])
    index.init_index(len(X), M=16, ef_construction=build_width)
    index.set_num_threads(get_threads())
    index.add_items(X)

    def search(queries: np.ndarray, k: int, width: int) -> np.ndarray:
        index.set_ef(width)
        return index.knn_query(queries, k)[0].astype(np.int64)

    return search


def _faiss(X: np.ndarray, build_width: int) -> Callable[[np.ndarray, int, int], np.ndarray]:
    import faiss

    index = faiss.IndexHNSWFlat(X.shape[1], 16)
    index.hnsw.efConstruction = build_width
    index.add(X)

    def search(queries: np.ndarray, k: int, width: int) -> np.ndarray:
        index.hnsw.efSearch = width
        return index.search(queries, k)[1]

    return search


DESCENTS: dict[str, Search] = {"pynndescent": _pynndescent, "rinnd": _rinnd}
ALL_PEERS: dict[str, Search] = DESCENTS | {
    "hnswlib": lambda X: _hnswlib(X, 40)(X, K + 1, 32),
    "faiss": lambda X: _faiss(X, 40)(X, K + 1, 32),
}


def graph_race(make: Callable[[], np.ndarray], peers: dict[str, Search]) -> Race:
    X = make()
    return Race(
        partial(_shoal, X),
        {name: partial(peer, X) for name, peer in peers.items()},
        _check(_recall(X, X, K + 1)),
        [partial(_shoal, X[:50_000])] + [partial(p, X[:_WARM_UP_ROWS]) for p in peers.values()],
    )


def _queries(make: Callable[[], np.ndarray], one_by_one: bool) -> Race:
    queries, X = np.split(make(), [_CHECKED_ROWS if one_by_one else _QUERIES])
    recall = _recall(X, queries, K)
    model = _fitted(X)
    searches: dict[str, Search] = {"shoal": lambda rows: model.kneighbors(rows)[1]}
    for name, build in ("hnswlib", _hnswlib), ("faiss", _faiss):
        search = build(X, 100)
        width = K + 1
        while recall(search(queries[:_CHECKED_ROWS], K, width)) < _TARGET_RECALL and width < 1000:
            width += width // 4
        searches[name] = partial(search, k=K, width=width)

    def run(search: Search) -> np.ndarray:
        return np.vstack([search(row[None]) for row in queries]) if one_by_one else search(queries)

    calls = {name: partial(run, search) for name, search in searches.items()}
    return Race(calls.pop("shoal"), calls, _check(recall))


def _growth() -> Iterator[list[str]]:
    yield ["rows", "dtype", "input, MB", "graph, MB", "added at the peak, MB", "time", "recall_"]

    def build(X: np.ndarray) -> tuple[int, float]:
        model = _fitted(X)
        return sum(array.nbytes for array in model.kneighbors()), model.recall_

    for n, dtype in (50_000, "f4"), (500_000, "f4"), (500_000, "f2"), (500_000, "i1"):
        X = (10 * _generated(n, 384)).clip(-127, 127).astype(dtype)
        build(X[:50_000])
        (graph_bytes, recall), seconds, megabytes = measure(partial(build, X))
        sizes = (f"{size:.0f}" for size in (X.nbytes / 1e6, graph_bytes / 1e6, megabytes))
        yield [f"{n:,} × 384", X.dtype.name, *sizes, duration(seconds), f"{recall:.3f}"]


def _generated_graph(n: int, d: int) -> Workload:
    return Workload(
        f"generated, {n:,} × {d:,}", partial(graph_race, partial(_generated, n, d), DESCENTS), 2
    )


_mnist = partial(data.rows, "mnist_test", dtype="f4")
_noise = partial(data.rows, "noise", 30_000, 256, dtype="f4")
_SENTENCES = "sentence vectors, 55,578 × 384"

SECTIONS = [
    Section(
        "approximate",
        "The graph of 15 neighbours",
        "Building the index and finding every row's neighbours. pynndescent and rinnd have their "
        "defaults. On the first two sets hnswlib and faiss's HNSW also run, with M = 16 and widths "
        "of 40 to build and 32 to search. Recall is shoal's, then the peer's, on 1,000 rows.",
        [
            Workload(_SENTENCES, partial(graph_race, _sentences, ALL_PEERS), 2),
            Workload("MNIST, 10,000 × 784", partial(graph_race, _mnist, ALL_PEERS), 2),
            Workload("sentence vectors, half equal", partial(graph_race, _half_equal, DESCENTS), 2),
            _generated_graph(100_000, 64),
            _generated_graph(50_000, 1536),
        ],
    ),
    Section(
        "approximate-exact",
        "Beside shoal's exact search",
        "On rows with no structure every cell must be scanned, so little can be saved.",
        [
            Workload("noise, 30,000 × 256", partial(graph_race, _noise, {"exact": _exact}), 1),
            Workload("MNIST, 10,000 × 784", partial(graph_race, _mnist, {"exact": _exact}), 1),
        ],
    ),
    Section(
        "approximate-queries",
        "New rows",
        "Only the queries are timed, not the building of the index. hnswlib and faiss's HNSW "
        "search with the least width that gives a recall of 0.95.",
        [
            Workload("sentence vectors, 5,000 queries", partial(_queries, _sentences, False), 2),
            Workload(
                "sentence vectors, 1,000 calls of one", partial(_queries, _sentences, True), 2
            ),
        ],
    ),
    Section(
        "approximate-large",
        "Millions of rows",
        "The graph of 15 neighbours, as above.",
        [_generated_graph(500_000, 384), _generated_graph(2_000_000, 64)],
    ),
    Section(
        "approximate-growth-large",
        "Memory and growth",
        "The graph of 15 neighbours of generated rows.",
        table=_growth,
    ),
]

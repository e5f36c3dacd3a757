"""Leiden beside igraph, and the methods on the approximate graph beside the exact ones."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array, triu

import shoal
from benchmarks import data
from benchmarks.harness import ROUNDS, Race, Section, Workload, duration, measure

CORPORA = "banking77", "clinc150", "stackoverflow"
LINKAGES = "ward", "average", "single"


def _sentences() -> np.ndarray:
    return np.vstack([data.sentence_vectors(name)[0] for name in CORPORA])


def neighbour_graph(X: np.ndarray) -> csr_array:
    search = shoal.NearestNeighbors(15, algorithm="approximate").fit(X)
    directed = csr_array(search.kneighbors_graph())
    return directed + directed.T


def _graph_of_pairs(first: np.ndarray, second: np.ndarray) -> csr_array:
    n = max(first.max(), second.max()) + 1
    directed = csr_array(((first != second).astype(float), (first, second)), (n, n))
    return directed + directed.T


def _planted(n: int = 50_000, groups: int = 100) -> csr_array:
    rng = np.random.default_rng(0)
    first, anywhere = rng.integers(n, size=(2, 8 * n))
    inside = first % groups + groups * rng.integers(n // groups, size=len(first))
    return _graph_of_pairs(first, np.where(rng.random(len(first)) < 0.4, anywhere, inside))


def _power_law(n: int = 30_000) -> csr_array:
    weights = np.arange(1, n + 1) ** -0.6
    return _graph_of_pairs(
        *np.random.default_rng(0).choice(n, (2, 5 * n), p=weights / weights.sum())
    )


def _noise(n: int, d: int) -> csr_array:
    return neighbour_graph(np.random.default_rng(0).normal(size=(n, d)))


GRAPHS: dict[str, Callable[[], csr_array]] = {
    "sentence vectors, 55,000 nodes": lambda: neighbour_graph(_sentences()),
    "mnist_test, 10,000 nodes": lambda: neighbour_graph(data.labelled("mnist_test")[0]),
    "sipu_birch1, 100,000 nodes": lambda: neighbour_graph(data.labelled("sipu_birch1")[0]),
    "noise in 16 columns, 20,000 nodes": partial(_noise, 20_000, 16),
    "noise in 5 columns, 1,000 nodes": partial(_noise, 1000, 5),
    "100 planted groups, 50,000 nodes": _planted,
    "random, with degrees by a power law, 30,000 nodes": _power_law,
}


def leiden_race(make_graph: Callable[[], csr_array]) -> Race:
    import igraph

    graph = make_graph()
    graph.sort_indices()
    edges = triu(graph).tocoo()
    peer = igraph.Graph(graph.shape[0], np.column_stack(edges.coords))
    weights = edges.data.tolist()

    def check(labels: np.ndarray, theirs: Any) -> str:
        values = (peer.modularity(found, weights) for found in (labels, theirs.membership))
        return "modularity {:.4f} against {:.4f}".format(*values)

    ours = partial(shoal.Leiden(affinity="precomputed", random_state=0).fit_predict, graph)
    return Race(ours, {"igraph": partial(peer.community_leiden, "modularity", weights)}, check)


def _methods(k: int, algorithm: str) -> dict[str, Any]:
    linkage = partial(shoal.AgglomerativeClustering, k, algorithm=algorithm)
    return {
        **{f"{rule} linkage": linkage(linkage=rule) for rule in LINKAGES},
        "HDBSCAN": shoal.HDBSCAN(15, algorithm=algorithm),
        f"spectral, k = {k}": shoal.SpectralClustering(k, algorithm=algorithm, random_state=0),
    }


def _beside_exact(names: tuple[str, ...]) -> Iterator[list[str]]:
    from sklearn.metrics import adjusted_rand_score

    yield ["rows", "method", "exact", "approximate", "ARI, exact", "ARI, approximate"]
    for name in names:
        X, truth = data.sentence_vectors(name) if name in CORPORA else data.labelled(name)
        assert truth is not None
        chosen = np.random.default_rng(0).permutation(len(X))[:20_000]
        X, truth = X[chosen].astype(np.float32), truth[chosen]
        k = len(np.unique(truth))
        for method, approximate in _methods(k, "approximate").items():
            times, scores = [], []
            for model in _methods(k, "exact")[method], approximate:
                model.fit(X[:4000])
                labels, seconds, _ = measure(partial(model.fit_predict, X))
                times.append(duration(seconds))
                scores.append(f"{adjusted_rand_score(truth, labels):.3f}")
            yield [f"{name}, {len(X):,}", method, *times, *scores]


def _beside_graph(n: int = 100_000) -> Iterator[list[str]]:
    yield ["method", "time", "times the graph's", "added at the peak, MB"]
    real = _sentences()
    rng = np.random.default_rng(0)
    moved = real[rng.integers(len(real), size=n - len(real))]
    moved += 0.03 * rng.standard_normal(moved.shape, np.float32)
    X = np.vstack([real, moved / np.linalg.norm(moved, axis=1, keepdims=True)])
    search = shoal.NearestNeighbors(15, algorithm="approximate")
    models = _methods(20, "approximate") | _methods(100, "approximate")
    calls = {
        "the graph of 15 neighbours": lambda X: search.fit(X).kneighbors(),
        "Leiden": shoal.Leiden(random_state=0).fit,
        **{name: model.fit for name, model in models.items()},
    }
    graph_seconds = None
    for name, call in calls.items():
        call(X[:20_000])
        runs = [measure(partial(call, X))[1:] for _ in range(ROUNDS)]
        seconds, megabytes = map(statistics.median, zip(*runs, strict=True))
        graph_seconds = graph_seconds or seconds
        yield [name, duration(seconds), f"{seconds / graph_seconds:.1f}", f"{megabytes:.0f}"]


_EXACT_METHOD = (
    "One fit of each, on at most 20,000 rows, with as many clusters as there are labels and "
    "`min_cluster_size=15`. The ARI is against the labels."
)

SECTIONS = [
    Section(
        "leiden",
        "Leiden",
        "`Leiden` on a given sparse matrix, checks included, beside igraph's `community_leiden` "
        "with its two iterations, on a graph that is already built. The resolution is 1. Rows "
        "are joined to 15 neighbours. igraph computes both modularities.",
        [Workload(name, partial(leiden_race, make), 4) for name, make in GRAPHS.items()],
    ),
    Section(
        "on-graph",
        "Approximate methods beside their graph",
        'Whole fits with `algorithm="approximate"`, graph included, of 100,000 float32 rows of 384 '
        "columns (154 MB): 55,000 sentence vectors, and copies of some with noise added. The goal "
        "is under 3 times the graph's time.",
        table=_beside_graph,
    ),
    Section(
        "on-graph-quality",
        "Approximate methods beside the exact ones",
        _EXACT_METHOD,
        table=partial(_beside_exact, ("stackoverflow", "mnist_test")),
    ),
    Section(
        "on-graph-quality-large",
        "The same, with many clusters",
        _EXACT_METHOD,
        table=partial(_beside_exact, ("banking77", "clinc150")),
    ),
]

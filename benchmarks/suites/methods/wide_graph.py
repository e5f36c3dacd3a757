"""Every call of neighbours, HDBSCAN and spectral clustering, on inputs chosen to find losses."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix, issparse
from scipy.spatial import cKDTree

import shoal
from benchmarks import awkward
from benchmarks.harness import Race, Section, Workload
from shoal.core.pool import get_threads

_POWERS = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf, "minkowski": 3}


def _rows(n: int, d: int, *forms: str) -> Any:
    """With the form "text", 40 words a row on ten topics, as frequent as Zipf's law has them."""
    if forms != ("text",):
        return awkward.rows(n, d, *forms)
    from sklearn.feature_extraction.text import TfidfTransformer

    rng = np.random.default_rng(0)
    words = (d ** rng.random((n, 40))).astype(int)
    words[:, :20] = (words[:, :20] + d // 10 * rng.integers(10, size=(n, 1))) % d
    counts = csr_matrix((np.ones(words.size), (np.arange(n).repeat(40), words.ravel())), (n, d))
    return TfidfTransformer().fit_transform(counts)


def _split(n: int, m: int, d: int, forms: tuple[str, ...]) -> tuple[Any, Any]:
    X = _rows(n + m, d, *forms)
    if not (isinstance(X, np.ndarray) or issparse(X)):
        return X[:n], X[n:]
    asked = np.random.default_rng(0).permutation(n + m) < m
    if "Fortran" in forms:
        return np.asfortranarray(X[~asked]), np.asfortranarray(X[asked])
    return X[~asked], X[asked]


def _options(metric: str) -> dict[str, Any]:
    return {"metric": metric, "p": 3} if metric == "minkowski" else {"metric": metric}


def _scikit(X: Any, metric: str) -> Any:
    from sklearn.neighbors import NearestNeighbors

    options = _options(metric)
    if metric == "mahalanobis":
        options["metric_params"] = {"VI": np.linalg.inv(np.cov(X.T))}
    return NearestNeighbors(n_jobs=get_threads(), **options).fit(X)


def _searchers(n: int, d: int, metric: str, forms: tuple[str, ...]) -> dict[str, Any]:
    """The peers that may be fastest. Each fits rows, and gives a call of queries and k."""

    def pykdtree(X: Any) -> Any:
        from pykdtree.kdtree import KDTree

        tree = KDTree(np.ascontiguousarray(X))
        return lambda Q, k: tree.query(np.ascontiguousarray(Q), k)

    def faiss(X: Any) -> Any:
        from faiss import IndexFlatL2

        index = IndexFlatL2(d)
        index.add(X)
        return lambda Q, k: (np.sqrt(index.search(Q, k)[0].clip(0)),)

    def scipy(X: Any) -> Any:
        return partial(cKDTree(X).query, p=_POWERS[metric], workers=get_threads())

    scikit = {"scikit-learn": lambda X: _scikit(X, metric).kneighbors}
    if metric not in _POWERS or {"sparse", "text"} & set(forms):
        return scikit
    if d > 16:
        return scikit | ({"faiss": faiss} if metric == "euclidean" else {})
    return {"cKDTree": scipy} | ({"pykdtree": pykdtree} if metric == "euclidean" else {})


def _same_distances(ours: Any, theirs: Any) -> str:
    gaps = abs(ours[0].ravel() - np.ravel(theirs[0]))
    return f"distances differ by {gaps.max() / (ours[0].max() or 1):.0e}"


def _search(
    n: int, d: int, k: int, m: int, *forms: str, metric: str = "euclidean", fitted: bool = False
) -> Workload:
    def race() -> Race:
        X, Q = _split(n, m, d, forms)

        def ours(X: Any) -> Any:
            return shoal.NearestNeighbors(**_options(metric)).fit(X).kneighbors

        def call(fit: Callable[[Any], Any]) -> Callable[[], Any]:
            return partial(fit(X), Q, k) if fitted else lambda: fit(X)(Q, k)

        peers = {name: call(fit) for name, fit in _searchers(n, d, metric, forms).items()}
        return Race(call(ours), peers, _same_distances)

    asked = f"k = {k:,}", f"{m:,} {'query' if m == 1 else 'queries'}"
    call = "kneighbors" if fitted else "fit and kneighbors"
    return Workload(awkward.name(call, n, d, *asked, *_details(forms, metric)), race, 1)


def _details(forms: tuple[str, ...], metric: str) -> tuple[str, ...]:
    return forms if metric == "euclidean" else (*forms, metric)


def _own(call: str, n: int, d: int, k: int, *forms: str, metric: str = "euclidean") -> Workload:
    """A search for the fitted rows themselves. A radius is that which holds about `k` rows."""

    def race() -> Race:
        X = _rows(n, d, *forms)
        size = k
        if call.startswith("radius"):
            size = np.median(_scikit(X, metric).kneighbors(X[:: n // 20], k)[0][:, -1]) * 1.0001

        def check(ours: Any, theirs: Any) -> str:
            counts = (x.nnz if issparse(x) else sum(map(len, x[0])) for x in (ours, theirs))
            return "{:,} and {:,} pairs".format(*counts)

        def scipy() -> Any:
            if call == "radius_neighbors":
                return (cKDTree(X).query_ball_point(X, size, workers=get_threads()),)
            pairs = cKDTree(X).query_pairs(size, output_type="ndarray")
            half = csr_matrix((np.ones(len(pairs)), pairs.T), (n, n))
            return half + half.T

        asked = X if call == "radius_neighbors" else None
        peers = {"scikit-learn": lambda: getattr(_scikit(X, metric), call)(asked, size)}
        if d <= 8 and call.startswith("radius"):
            peers["cKDTree"] = scipy
        model = shoal.NearestNeighbors(metric=metric)
        return Race(lambda: getattr(model.fit(X), call)(asked, size), peers, check)

    details = f"about {k:,} each" if call.startswith("radius") else f"k = {k:,}"
    return Workload(awkward.name(call, n, d, details, *_details(forms, metric)), race, 1)


def _agreement(ours: np.ndarray, theirs: np.ndarray) -> str:
    from sklearn.metrics import adjusted_rand_score

    score = adjusted_rand_score(ours, theirs)
    return f"{ours.max() + 1:,} and {theirs.max() + 1:,} clusters, ARI {score:.2f}"


def _density(n: int, d: int, least: int, *forms: str, metric: str = "euclidean") -> Workload:
    def race() -> Race:
        import fast_hdbscan
        from sklearn import cluster, metrics

        X, peers = _rows(n, d, *forms), {}
        if metric == "precomputed":
            X = metrics.pairwise_distances(X)
        if metric == "euclidean" and not issparse(X) and d <= 64:
            # fast_hdbscan does not count a row among its own neighbours.
            peers["fast_hdbscan"] = fast_hdbscan.HDBSCAN(
                min_cluster_size=least, min_samples=least - 1
            )
        if not peers or n <= 1000:
            peers["scikit-learn"] = cluster.HDBSCAN(least, metric=metric, copy=True)
        plain = X if issparse(X) else np.ascontiguousarray(X)  # fast_hdbscan fails on a frame
        calls = {name: partial(model.fit_predict, plain) for name, model in peers.items()}
        return Race(partial(shoal.HDBSCAN(least, metric=metric).fit_predict, X), calls, _agreement)

    details = f"least size {least:,}", *_details(forms, metric)
    return Workload(awkward.name("HDBSCAN.fit", n, d, *details), race, 1)


def _spectral(
    n: int, d: int, k: int, *forms: str, solver: str = "arpack", **options: Any
) -> Workload:
    def race() -> Race:
        from sklearn import cluster

        X = _rows(n, d, *forms)
        shared = {"affinity": "nearest_neighbors", "random_state": 0} | options
        if shared["affinity"] == "precomputed":
            X = _scikit(X, "euclidean").kneighbors_graph(None, 10)
            X = X + X.T
        theirs = cluster.SpectralClustering(k, eigen_solver=solver, **shared)
        peers = {f"scikit-learn {solver}": partial(theirs.fit_predict, X)}
        return Race(
            partial(shoal.SpectralClustering(k, **shared).fit_predict, X), peers, _agreement
        )

    details = f"k = {k:,}", *forms, *(f"{name} {value}" for name, value in options.items())
    return Workload(awkward.name("SpectralClustering.fit", n, d, *details), race, 1)


def _predict(method: str, n: int, d: int, m: int, *forms: str) -> Workload:
    """No peer labels new rows, so it is the label of the nearest row by a peer's search."""

    def race() -> Race:
        X, Q = _split(n, m, d, forms)
        model = getattr(shoal, method)(15).fit(X)
        search = cKDTree(X).query
        peers = {"cKDTree": lambda: model.labels_[search(Q, workers=get_threads())[1]]}
        return Race(partial(model.predict, Q), peers, lambda a, b: f"{(a == b).mean():.0%} agree")

    asked = f"{m:,} new {'row' if m == 1 else 'rows'}"
    return Workload(awkward.name(f"{method}.predict", n, d, asked, *forms), race, 1)


def _alone(workload: Workload) -> Workload:
    workload.threads = 1
    return workload


WORKLOADS = [
    _search(100, 2, 3, 100),
    _search(100, 2_000, 5, 100),
    _search(1_000_000, 3, 5, 1, "float32"),
    _search(100_000, 3, 5, 1, fitted=True),
    _search(20_000, 128, 10, 1, "float32", fitted=True),
    _search(20_000, 128, 10, 10, "float32"),
    _search(1_000, 2, 1, 2_000_000),
    _alone(_search(1_000_000, 1, 2, 300_000, "sorted")),
    _search(80_000, 2, 10, 20_000, "duplicates"),
    _search(100_000, 4, 10, 30_000, "heavy tails", "Fortran"),
    _search(50_000, 3, 2_000, 400),
    _alone(_search(10_000, 64, 2_000, 500, "float32")),
    _search(5_000, 2_000, 10, 500, "bytes"),
    _search(20_000, 100, 10, 1_000, "heavy tails"),
    _search(20_000, 100, 10, 1_000, "duplicates"),
    _search(5_000, 6, 5, 1_000, "pandas"),
    _search(50_000, 3, 5, 20_000, "integers", "Polars"),
    _search(10_000, 100, 5, 500, metric="manhattan"),
    _alone(_search(50_000, 6, 5, 10_000, metric="chebyshev")),
    _search(20_000, 4, 5, 10_000, metric="minkowski"),
    _search(20_000, 300, 10, 500, "float32", metric="cosine"),
    _search(5_000, 50, 5, 500, metric="correlation"),
    _search(5_000, 10, 5, 200, metric="mahalanobis"),
    _search(20_000, 50_000, 10, 1_000, "text", metric="cosine"),
    _alone(_search(10_000, 2_000, 10, 1_000, "sparse")),
    _own("kneighbors_graph", 100_000, 2, 10, "sorted"),
    _own("kneighbors_graph", 2_000, 20_000, 10, "text", metric="manhattan"),
    _own("radius_neighbors", 50_000, 2, 20),
    _own("radius_neighbors_graph", 5_000, 3, 500, "heavy tails"),
    _own("radius_neighbors_graph", 5_000, 100, 50),
    _density(100, 2, 5),
    _alone(_density(50_000, 1, 15, "sorted")),
    _density(20_000, 3, 15, "duplicates"),
    _density(20_000, 5, 15, "heavy tails", "pandas"),
    _density(10_000, 2, 1_000),
    _density(500, 2_000, 5, "float32"),
    _density(3_000, 20_000, 5, "text", metric="cosine"),
    _density(3_000, 2, 5, metric="precomputed"),
    _predict("HDBSCAN", 20_000, 2, 1),
    _predict("SpectralClustering", 5_000, 3, 1_000_000),
    _spectral(100, 2, 2),
    _alone(_spectral(20_000, 1, 5, "sorted")),
    _spectral(10_000, 3, 8, "heavy tails", solver="amg"),
    _spectral(4_000, 2, 100),
    _spectral(2_000, 20_000, 10, "text", solver="lobpcg"),
    _spectral(2_000, 4, 5, affinity="rbf", gamma=1.0, solver="lobpcg"),
    _spectral(10_000, 3, 10, affinity="precomputed", solver="amg"),
]

SECTIONS = [
    Section(
        "wide-graph",
        "Neighbours, HDBSCAN and spectral clustering: awkward inputs",
        "Each call beside the fastest peer for it. The rows are generated. No peer has `predict`, "
        "so that races a search for the nearest fitted row. The ARI is between the two results.",
        WORKLOADS,
    )
]

"""Every call of the hierarchies, on inputs of many shapes and forms."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform
from sklearn import cluster, neighbors

import shoal
from benchmarks import awkward
from benchmarks.harness import Call, Race, Section, Workload
from benchmarks.suites.methods.hierarchy import same_heights

_SHAPES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "grid": lambda X: np.stack(np.divmod(np.arange(len(X)), int(len(X) ** 0.5)), axis=1),
    "geometric spacing": lambda X: (
        np.geomspace(1, 1e12, len(X))[:, None] * np.arange(1, X.shape[1] + 1)
    ),
    "log-normal radii": lambda X: X * np.exp(6 * np.roll(X[:, :1], 1)),
    "binary": lambda X: X > 1,
    "condensed": pdist,
    "square": lambda X: squareform(pdist(X)),
}


def _rows(n: int, d: int, forms: tuple[str, ...]) -> Any:
    X = awkward.rows(n, d, *(form for form in forms if form not in _SHAPES))
    for form in filter(_SHAPES.__contains__, forms):
        X = _SHAPES[form](X)
    return X


def _workload(
    call: str, race: Callable[[Any], Race], n: int, d: int, *forms: str, threads: int | None = None
) -> Workload:
    return Workload(awkward.name(call, n, d, *forms), lambda: race(_rows(n, d, forms)), 1, threads)


def _linkage(
    method: str, n: int, d: int, *forms: str, metric: str = "euclidean", **more: Any
) -> Workload:
    def race(X: Any) -> Race:
        import fastcluster
        import quitefastmst

        peers: dict[str, Call] = {}
        vector = method in ("single", "ward", "centroid", "median") and "condensed" not in forms
        if n <= 2000 or not vector or d > 16:
            peers["fastcluster"] = partial(fastcluster.linkage, X, method, metric)
        if vector and n <= 20_000 and d <= 100:
            peers["fastcluster, vector"] = partial(fastcluster.linkage_vector, X, method, metric)
        if method == "single" and n > 2000 and d <= 20 and "condensed" not in forms:
            # It has no kd-tree for one column, and a second one of zeros costs it little.
            peers["quitefastmst"] = partial(
                quitefastmst.mst_euclid, np.pad(X * 1.0, ((0, 0), (0, int(d == 1))))
            )
        return Race(partial(shoal.linkage, X, method, metric), peers, same_heights)

    call = ", ".join(["linkage", method, *[metric] * (metric != "euclidean")])
    return _workload(call, race, n, d, *forms, **more)


def _ordered(X: Any) -> Race:
    def walk(matrix: np.ndarray) -> float:
        return np.linalg.norm(np.diff(X[hierarchy.leaves_list(matrix)], axis=0), axis=1).sum()

    ours, theirs = (
        partial(library.linkage, X, "ward", optimal_ordering=True) for library in (shoal, hierarchy)
    )
    return Race(
        ours, {"SciPy": theirs}, lambda a, b: f"walk over the leaves {walk(a) / walk(b) - 1:+.1%}"
    )


def _agglomerative(
    k: int, linkage: str, n: int, d: int, *forms: str, graph: bool = False
) -> Workload:
    def race(X: Any) -> Race:
        options = {"linkage": linkage, "compute_distances": True}
        options["metric"] = "precomputed" if "square" in forms else "euclidean"
        options["connectivity"] = neighbors.kneighbors_graph(X, 10) if graph else None
        ours, theirs = (
            partial(module.AgglomerativeClustering(k, **options).fit, X)
            for module in (shoal, cluster)
        )
        return Race(
            ours,
            {"scikit-learn": theirs},
            lambda a, b: same_heights((a.distances_,), (b.distances_,)),
        )

    call = f"AgglomerativeClustering.fit, {linkage}, k = {k:,}" + ", connectivity" * graph
    return _workload(call, race, n, d, *forms)


def _nearest_row(X: Any) -> Race:
    fitted, model = X[:5000], shoal.AgglomerativeClustering(20).fit(X[:5000])
    peer = neighbors.KNeighborsClassifier(1).fit(fitted, model.labels_)
    peers = {"scikit-learn, 1 neighbour": partial(peer.predict, X)}
    return Race(partial(model.predict, X), peers, lambda a, b: f"{np.mean(a == b):.1%} equal")


def _diana(X: Any) -> Race:
    peers = {"SciPy, average": partial(hierarchy.linkage, X, "average")}
    return Race(partial(shoal.DivisiveClustering().fit, X), peers)


def _bisecting(call: str, k: int, n: int, d: int, *forms: str, **more: Any) -> Workload:
    def race(X: Any) -> Race:
        def cost(result: Any) -> float:
            labels = getattr(result, "labels_", result)
            dense = X.toarray() if "sparse" in forms else np.asarray(X, np.float64)
            return sum(
                dense[labels == j].var(axis=0).sum() * np.sum(labels == j)
                for j in np.unique(labels)
            )

        models = [
            shoal.DivisiveClustering(k, split="kmeans", random_state=0),
            cluster.BisectingKMeans(k, random_state=0),
        ]
        ours, theirs = (
            partial(model.fit if call == "fit" else model.fit(X).predict, X) for model in models
        )
        return Race(
            ours,
            {"BisectingKMeans": theirs},
            lambda a, b: f"sum of squares {cost(a) / cost(b) - 1:+.1%}",
        )

    return _workload(f"DivisiveClustering.{call}, k-means, k = {k:,}", race, n, d, *forms, **more)


def _newick(matrix: np.ndarray) -> str:
    """SciPy has no writer, so this is the usual recipe on its tree of nodes."""

    def text(node: Any, above: float) -> str:
        inner = (
            f"'{node.id}'"
            if node.is_leaf()
            else f"({text(node.left, node.dist)},{text(node.right, node.dist)})"
        )
        return f"{inner}:{above - node.dist}"

    return text(hierarchy.to_tree(matrix), matrix[-1, 2]) + ";"


def _drawn(matrix: np.ndarray) -> Any:
    from matplotlib.figure import Figure

    return hierarchy.dendrogram(matrix, 60, "lastp", ax=Figure().subplots())


# Each takes the tree, its matrix and the rows: shoal's call, and SciPy's.
_USES: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "cut, k = 20": (
        lambda tree, Z, X: tree.cut(20),
        lambda tree, Z, X: hierarchy.fcluster(Z, 20, "maxclust"),
    ),
    "cut, by height": (
        lambda tree, Z, X: tree.cut(height=1),
        lambda tree, Z, X: hierarchy.fcluster(Z, 1, "distance"),
    ),
    "from_scipy, to_scipy": (
        lambda tree, Z, X: tree.from_scipy(Z).to_scipy(),
        lambda tree, Z, X: hierarchy.is_valid_linkage(Z),
    ),
    "to_newick": (lambda tree, Z, X: tree.to_newick(), lambda tree, Z, X: _newick(Z)),
    "plot": (lambda tree, Z, X: tree.plot(5), lambda tree, Z, X: _drawn(Z)),
    "cophenetic_correlation": (
        lambda tree, Z, X: tree.cophenetic_correlation(X),
        lambda tree, Z, X: hierarchy.cophenet(Z, pdist(X)),
    ),
}


def _use(name: str, n: int, d: int) -> Workload:
    def race(X: Any) -> Race:
        matrix = shoal.linkage(X, "ward")
        ours, theirs = (
            partial(use, shoal.Dendrogram.from_scipy(matrix), matrix, X) for use in _USES[name]
        )
        return Race(ours, {"SciPy": theirs})

    return _workload(f"Dendrogram.{name}", race, n, d)


SECTIONS = [
    Section(
        "wide-hierarchy",
        "Hierarchies on awkward inputs",
        "Where distances tie, more than one tree is right, and heights may differ. DIANA has no "
        "fast peer, so its whole tree is set beside an agglomerative one. `predict` of an "
        "agglomerative model knows 5,000 rows.",
        [
            _linkage("single", 100, 4),
            _linkage("ward", 100, 1),
            _linkage("centroid", 100, 4, "integers"),
            _linkage("average", 100, 10, metric="cosine"),
            _linkage("median", 100, 4, "condensed"),
            _linkage("complete", 100, 2000, "Fortran"),
            _linkage("ward", 500, 2, "pandas"),
            _linkage("centroid", 600, 2, "sorted"),
            _linkage("weighted", 1000, 20, "Polars", metric="cityblock"),
            _linkage("ward", 1200, 2000, "float32", threads=1),
            _linkage("average", 2000, 50, "binary", metric="jaccard"),
            _linkage("complete", 3000, 30, "duplicates", metric="correlation"),
            _linkage("centroid", 2500, 10, "condensed", threads=1),
            _linkage("single", 2500, 10, "condensed", threads=1),
            _linkage("average", 5000, 1, "sorted"),
            _linkage("average", 5000, 5, "log-normal radii", threads=1),
            _linkage("complete", 5000, 2, "geometric spacing"),
            _linkage("weighted", 4900, 2, "grid", metric="chebyshev"),
            _linkage("ward", 10_000, 2, "geometric spacing"),
            _linkage("median", 6000, 12, "heavy tails"),
            _linkage("single", 1_000_000, 1),
            _linkage("single", 250_000, 2, "grid"),
            _linkage("single", 200_000, 2, "sorted", threads=1),
            _linkage("single", 100_000, 3, "heavy tails"),
            _linkage("single", 30_000, 8, "duplicates"),
            _workload("linkage, optimal_ordering", _ordered, 600, 10),
            _agglomerative(3, "ward", 100, 4, "pandas"),
            _agglomerative(2000, "complete", 4000, 10, "bytes"),
            _agglomerative(10, "average", 3000, 10, "square"),
            _agglomerative(10, "ward", 10_000, 3, graph=True),
            _agglomerative(10, "average", 10_000, 3, graph=True),
            _workload("AgglomerativeClustering.predict", _nearest_row, 50_000, 30),
            _workload("DivisiveClustering.fit, DIANA", _diana, 100, 4),
            _workload("DivisiveClustering.fit, DIANA", _diana, 4000, 2, "geometric spacing"),
            _bisecting("fit", 8, 100, 4),
            _bisecting("fit", 2, 1_000_000, 10, "float32"),
            _bisecting("fit", 2000, 20_000, 2, "heavy tails", threads=1),
            _bisecting("fit", 8, 5000, 2000),
            _bisecting("fit", 8, 20_000, 500, "sparse"),
            _bisecting("predict", 50, 100_000, 30, "Fortran"),
            _use("cut, k = 20", 100, 2),
            _use("cut, by height", 1_000_000, 1),
            _use("from_scipy, to_scipy", 1_000_000, 1),
            _use("to_newick", 50_000, 2),
            _use("plot", 100, 2),
            _use("cophenetic_correlation", 3000, 50),
        ],
    )
]

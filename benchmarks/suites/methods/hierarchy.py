"""Linkages against fastcluster and quitefastmst, and DIANA against SciPy's average linkage."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist

import shoal
from benchmarks.data import rows
from benchmarks.harness import Call, Race, Section, Workload, duration, measure

_TITLES = {"sipu_birch1": "birch1", "glove_twitter_25d": "GloVe", "mnist_test": "MNIST"}


def _heights(result: np.ndarray | tuple) -> np.ndarray:
    return np.sort(result[0] if isinstance(result, tuple) else result[:, 2])


def same_heights(ours: np.ndarray, theirs: np.ndarray | tuple) -> str:
    found, expected = _heights(ours), _heights(theirs)
    same = np.allclose(found, expected, rtol=1e-8, atol=1e-12 * expected[-1])
    return (
        "equal heights"
        if same
        else f"heights differ, in sum by {found.sum() / expected.sum() - 1:.1e}"
    )


def _peers(X: np.ndarray, method: str, metric: str) -> dict[str, Call]:
    """Those that can be fastest. SciPy takes fastcluster's steps, and longer."""
    import fastcluster
    import quitefastmst

    peers, vector = {}, X.ndim == 2 and method in ("single", "ward", "centroid", "median")
    if vector and (X.shape[1] < 100 or method == "single") and len(X) <= 20_000:
        peers["fastcluster, vector"] = partial(fastcluster.linkage_vector, X, method, metric)
    if not vector or (method != "single" and X.shape[1] > 16) or len(X) <= 2000:
        peers["fastcluster"] = partial(fastcluster.linkage, X, method, metric)
    if vector and method == "single":
        peers["quitefastmst"] = partial(quitefastmst.mst_euclid, X)
    return peers


def _workload(
    method: str, source: str, n: int, d: int, goal: float, metric: str = "euclidean"
) -> Workload:
    def make() -> Race:
        X, name = rows(source, n, d), metric.replace("condensed", "euclidean")
        X, few = (pdist(X), pdist(X[:100])) if metric == "condensed" else (X, X[:100])
        ours = partial(shoal.linkage, X, method, name)
        return Race(
            ours, _peers(X, method, name), same_heights, [ours, *_peers(few, method, name).values()]
        )

    about = "" if metric == "euclidean" else f", {metric}"
    return Workload(f"{method}, {_TITLES.get(source, source)} {n:,} × {d}{about}", make, goal)


def _diana() -> Race:
    X = rows("noise", 10_000, 10)
    ours = partial(shoal.DivisiveClustering().fit, X)
    peers = {"SciPy, average": partial(hierarchy.linkage, X, "average")}
    return Race(ours, peers, lambda model, _: f"{len(model.distances_):,} splits", [ours])


def _branch_is_exact(X: np.ndarray, matrix: np.ndarray, method: str) -> str:
    """A branch of the tree must be the tree of its own rows, which a peer can check."""
    import fastcluster

    tree, n = shoal.Dendrogram.from_scipy(matrix), len(X)
    order, starts, between = tree.layout
    merge = np.where(tree.sizes <= 4000, tree.sizes, 0).argmax()
    start, size = starts[n + merge], tree.sizes[merge]
    expected = fastcluster.linkage(X[order[start : start + size]], method)
    verdict = same_heights(matrix[between[start : start + size - 1]], expected)
    return f"{verdict} on a branch of {size:,} rows"


def _large() -> Iterator[list[str]]:
    import fastcluster

    yield ["workload", "shoal", "MB", "goal", "answer"]
    average = 9 * measure(partial(hierarchy.linkage, rows("noise", 20_000), "average"))[1]
    ward = measure(partial(fastcluster.linkage_vector, rows("noise", 50_000), "ward"))[1]
    goals = {
        "average": f"{duration(average)}: 9 × SciPy's average linkage on 20,000",
        "ward": f"{duration(ward)}: fastcluster's Ward on 50,000",
    }
    for method, n, goal in [
        *((method, 300_000, "average") for method in ("single", "ward", "average", "complete")),
        *((method, 1_000_000, "ward") for method in ("single", "ward")),
        *((method, 1_000_000, "") for method in ("centroid", "complete")),
    ]:
        X = rows("noise", n)
        shoal.linkage(X[:10_000], method)
        matrix, seconds, megabytes = measure(partial(shoal.linkage, X, method))
        cells = duration(seconds), f"{megabytes:.0f}", goals.get(goal, "")
        yield [f"{method}, noise {n:,} × 2", *cells, _branch_is_exact(X, matrix, method)]
    model = shoal.DivisiveClustering(split="kmeans", random_state=0).fit(X[:10_000])
    _, seconds, megabytes = measure(partial(model.fit, X))
    yield [
        f"bisecting k-means, noise {n:,} × 2",
        duration(seconds),
        f"{megabytes:.0f}",
        "",
        "whole tree",
    ]


def _tails() -> Iterator[list[str]]:
    yield ["workload", "50,000 rows", "200,000 rows", "growth", "MB", "answer"]
    for method, tails in product(("complete", "average"), ("light", "heavy")):
        rng = np.random.default_rng(1)
        X = rng.normal(size=(200_000, 5))
        if tails == "heavy":
            X /= rng.normal(size=(len(X), 1))
        shoal.linkage(X[:20_000], method)
        _, short, _ = measure(partial(shoal.linkage, X[:50_000], method))
        matrix, long, megabytes = measure(partial(shoal.linkage, X, method))
        cells = duration(short), duration(long), f"{long / short:.1f}×", f"{megabytes:.0f}"
        yield [f"{method}, {tails} tails", *cells, _branch_is_exact(X, matrix, method)]


_METHOD = "`shoal.linkage` on float64 rows. Sorted heights are compared to 1e-8."

SECTIONS = [
    Section(
        "linkage-narrow",
        "Linkages on few columns",
        _METHOD,
        [
            _workload("ward", "sipu_birch1", 20_000, 2, 10),
            _workload("ward", "noise", 20_000, 4, 10),
            _workload("average", "noise", 20_000, 4, 10),
            _workload("complete", "blobs", 20_000, 2, 10),
            _workload("centroid", "noise", 20_000, 2, 3),
            _workload("median", "blobs", 20_000, 4, 3),
        ],
    ),
    Section(
        "linkage-wide",
        "Linkages on many columns, and other metrics",
        _METHOD,
        [
            _workload("ward", "noise", 10_000, 10, 3),
            _workload("average", "noise", 10_000, 10, 3),
            _workload("complete", "noise", 10_000, 10, 3, "cityblock"),
            _workload("centroid", "noise", 10_000, 16, 3),
            _workload("median", "glove_twitter_25d", 10_000, 25, 3),
            _workload("average", "glove_twitter_25d", 10_000, 25, 3, "cosine"),
            _workload("complete", "blobs", 10_000, 64, 3),
            _workload("average", "glove_twitter_25d", 10_000, 25, 3),
            _workload("ward", "mnist_test", 4000, 784, 3),
            _workload("average", "mnist_test", 4000, 784, 3),
        ],
    ),
    Section(
        "linkage-single",
        "Single linkage",
        f"{_METHOD} quitefastmst gives only the spanning tree, and shoal the dendrogram too.",
        [
            _workload("single", "noise", 100_000, 2, 1.2),
            _workload("single", "sipu_birch1", 100_000, 2, 1.2),
            _workload("single", "blobs", 100_000, 3, 1.2),
            _workload("single", "noise", 100_000, 5, 1.2),
            _workload("single", "glove_twitter_25d", 10_000, 25, 2),
            _workload("single", "mnist_test", 4000, 784, 2),
        ],
    ),
    Section(
        "linkage-other",
        "Small inputs, given distances and DIANA",
        f"{_METHOD} DIANA has no fast peer, so its whole tree is set beside an agglomerative one.",
        [
            _workload("ward", "blobs", 150, 4, 1),
            _workload("average", "blobs", 150, 4, 1),
            _workload("ward", "blobs", 2000, 10, 2),
            _workload("average", "blobs", 2000, 10, 2),
            _workload("single", "noise", 6000, 10, 2, "condensed"),
            _workload("average", "noise", 6000, 10, 2, "condensed"),
            _workload("ward", "noise", 6000, 10, 2, "condensed"),
            Workload("DIANA, noise 10,000 × 10", _diana, 1),
        ],
    ),
    Section(
        "linkage-large",
        "Hierarchies of many rows",
        "Each is timed once. The goals are the times of peers on far fewer rows.",
        table=_large,
    ),
    Section(
        "linkage-tails",
        "Heavy tails",
        "Five columns of Gaussian or multivariate Cauchy rows, timed once. No peer has the memory "
        "for these. Quadratic time would grow 16×.",
        table=_tails,
    ),
]

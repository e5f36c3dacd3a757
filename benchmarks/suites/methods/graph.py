"""Nearest neighbours, HDBSCAN and spectral clustering beside their fastest peers."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import shoal
from benchmarks import data
from benchmarks.harness import Race, Section, Workload, duration, measure
from benchmarks.suites.methods.kmeans import Case

# Here k is the number of neighbours. The second number is that of the queries.
NARROW = [
    (Case("noise", 150, 4, 5, "f8"), 150),
    (Case("sipu_s3", 2_500, 2, 5, "f8"), 2_500),
    (Case("noise", 100_000, 2, 1, "f8"), 100_000),
    (Case("noise", 100_000, 2, 10, "f4"), 100_000),
    (Case("noise", 100_000, 3, 10, "f8"), 1_000),
    (Case("noise", 50_000, 3, 100, "f8"), 20_000),
    (Case("uci_skin", 150_000, 3, 10, "f8"), 50_000),
    (Case("noise", 100_000, 5, 10, "f4"), 20_000),
    (Case("noise", 50_000, 8, 10, "f8"), 5_000),
    (Case("uci_pendigits", 8_000, 16, 5, "f8"), 2_900),
    (Case("uci_letter", 15_000, 16, 10, "f4"), 5_000),
    (Case("noise", 30_000, 16, 10, "f4"), 1_000),
]
WIDE = [
    (Case("glove_twitter_25d", 9_000, 25, 10, "f4"), 2_900),
    (Case("embeddings", 50_000, 128, 10, "f4"), 1_000),
    (Case("mnist_test", 8_000, 784, 10, "f4"), 2_000),
    (Case("mnist_test", 8_000, 784, 100, "f4"), 2_000),
    (Case("mnist_test", 8_000, 784, 1, "f8"), 2_000),
    (Case("noise", 20_000, 784, 10, "f4"), 1_000),
]
# Here k is `min_cluster_size`.
DENSITY = [
    Case("overlapping", 150, 4, 5, "f8"),
    Case("sipu_s3", 5_000, 2, 15, "f8"),
    Case("sipu_worms_2", 100_000, 2, 15, "f8"),
    Case("sipu_birch1", 100_000, 2, 50, "f8"),
    Case("blobs", 100_000, 2, 15, "f4"),
    Case("blobs", 20_000, 2, 300, "f8"),
    Case("noise", 100_000, 2, 5, "f8"),
    Case("uci_pendigits", 10_992, 16, 15, "f8"),
]
# The solvers that are left out take several times as long.
SPECTRAL = [
    (Case("moons", 10_000, 2, 2, "f8"), ("arpack", "amg")),
    (Case("moons", 100_000, 2, 2, "f8"), ("arpack", "amg")),
    (Case("sipu_worms_2", 20_000, 2, 35, "f8"), ("arpack", "amg")),
    (Case("overlapping", 10_000, 3, 5, "f4"), ("arpack", "lobpcg", "amg")),
    (Case("overlapping", 100_000, 3, 5, "f8"), ("amg",)),
    (Case("uci_pendigits", 10_992, 16, 10, "f8"), ("arpack", "lobpcg", "amg")),
    (Case("mnist_test", 10_000, 784, 10, "f4"), ("lobpcg", "amg")),
]


def _name(case: Case, word: str) -> str:
    return str(case).replace("k =", word)


def _labelled(case: Case) -> tuple[np.ndarray, np.ndarray]:
    from sklearn.datasets import make_moons

    rng = np.random.default_rng(0)
    if case.source == "moons":
        X, truth = make_moons(case.n, noise=0.08, random_state=0)
    elif case.source == "overlapping":
        truth = rng.integers(case.k, size=case.n)
        X = rng.normal(size=(case.n, case.d)) + 3 * rng.normal(size=(case.k, case.d))[truth]
    else:
        X, truth = data.labelled(case.source)
        chosen = rng.permutation(len(X))[: case.n]
        X, truth = X[chosen], truth[chosen]
    return X.astype(case.dtype), truth


def _neighbours(case: Case, count: int) -> Race:
    X, queries = np.split(case._replace(n=case.n + count, k=20).rows(), [case.n])

    def ours(X: np.ndarray) -> np.ndarray:
        return shoal.NearestNeighbors(case.k).fit(X).kneighbors(queries)[0]

    def flat(X: np.ndarray) -> np.ndarray:
        import faiss

        index = faiss.IndexFlatL2(case.d)
        index.add(X)
        return np.sqrt(index.search(queries, case.k)[0])

    def brute(X: np.ndarray) -> np.ndarray:
        from sklearn.neighbors import NearestNeighbors

        return NearestNeighbors(n_neighbors=case.k, algorithm="brute").fit(X).kneighbors(queries)[0]

    def pykdtree(X: np.ndarray) -> np.ndarray:
        from pykdtree.kdtree import KDTree

        return KDTree(X).query(queries, case.k)[0]

    def scipy(X: np.ndarray) -> np.ndarray:
        from scipy.spatial import cKDTree

        return cKDTree(X).query(queries, case.k, workers=-1)[0]

    def check(found: np.ndarray, theirs: np.ndarray) -> str:
        return f"distances differ by {abs(found.ravel() - theirs.ravel()).max() / found.mean():.0e}"

    peers = {"pykdtree": pykdtree, "cKDTree": scipy}
    if case.d > 16:
        peers = {"faiss": flat, "scikit-learn": brute}
    warm_up = [partial(ours, X), *(partial(peer, X[:150]) for peer in peers.values())]
    return Race(warm_up[0], {name: partial(f, X) for name, f in peers.items()}, check, warm_up)


def _density(case: Case) -> Race:
    from fast_hdbscan import HDBSCAN
    from sklearn.metrics import adjusted_rand_score

    X = case._replace(k=20).rows()
    # fast_hdbscan does not count a row among its own neighbours.
    ours, theirs = shoal.HDBSCAN(case.k), HDBSCAN(min_cluster_size=case.k, min_samples=case.k - 1)

    def check(found: np.ndarray, wanted: np.ndarray) -> str:
        agreement = adjusted_rand_score(found, wanted)
        return f"{found.max() + 1:,} and {wanted.max() + 1:,} clusters, ARI {agreement:.3f}"

    warm_up = [partial(ours.fit, X), partial(theirs.fit, X[:5000])]
    peers = {"fast_hdbscan": partial(theirs.fit_predict, X)}
    return Race(partial(ours.fit_predict, X), peers, check, warm_up)


def _spectral(case: Case, solvers: tuple[str, ...]) -> Race:
    from sklearn.cluster import SpectralClustering
    from sklearn.metrics import adjusted_rand_score

    X, truth = _labelled(case)
    options: dict[str, Any] = {"affinity": "nearest_neighbors", "random_state": 0, "n_jobs": -1}
    ours = partial(shoal.SpectralClustering(case.k, **options).fit_predict, X)
    models = {name: SpectralClustering(case.k, eigen_solver=name, **options) for name in solvers}

    def check(*found: np.ndarray) -> str:
        return "ARI {:.2f} against {:.2f}".format(*(adjusted_rand_score(truth, x) for x in found))

    warm_up = [ours, *(partial(model.fit, X[:400]) for model in models.values())]
    peers = {
        f"scikit-learn {name}": partial(model.fit_predict, X) for name, model in models.items()
    }
    return Race(ours, peers, check, warm_up)


def _growth() -> Iterator[list[str]]:
    yield ["method", "workload", "input, MB", "added at the peak, MB", "time"]
    calls = {
        "NearestNeighbors": lambda X: shoal.NearestNeighbors().fit(X).kneighbors(),
        "HDBSCAN": shoal.HDBSCAN().fit,
        "SpectralClustering": shoal.SpectralClustering(5, random_state=0).fit,
    }
    for name, call in calls.items():
        for n in (50_000, 500_000):
            case = Case("overlapping", n, 3, 5, "f8")
            X = _labelled(case)[0]
            call(X[:30_000])
            _, seconds, megabytes = measure(partial(call, X))
            yield [name, str(case), f"{X.nbytes / 1e6:.0f}", f"{megabytes:.0f}", duration(seconds)]


def _searches(cases: list[tuple[Case, int]], goal: float) -> list[Workload]:
    return [
        Workload(f"{case}, {count:,} queries", partial(_neighbours, case, count), goal)
        for case, count in cases
    ]


SECTIONS = [
    Section(
        "neighbours",
        "Nearest neighbours: up to 16 columns",
        "Building the index and finding k neighbours for each query, beside pykdtree and SciPy's "
        "`cKDTree` on all cores. The greatest difference is a share of the mean distance.",
        _searches(NARROW, 2),
    ),
    Section(
        "neighbours-wide",
        "Nearest neighbours: many columns",
        "The same, beside faiss's flat index and scikit-learn's brute force.",
        _searches(WIDE, 1.2),
    ),
    Section(
        "hdbscan",
        "HDBSCAN",
        "`min_samples` equals the least size. The ARI is between the two results. fast_hdbscan "
        "removes equally long edges one by one, so its clusters can change with the order of the "
        "rows, as they do on worms. shoal removes them at once.",
        [Workload(_name(case, "least size"), partial(_density, case), 2) for case in DENSITY],
    ),
    Section(
        "spectral",
        "Spectral clustering",
        "Each on its own graph of 10 neighbours, beside the fastest of scikit-learn's solvers. "
        "The ARI is against the true labels.",
        [Workload(str(row[0]), partial(_spectral, *row), 3) for row in SPECTRAL],
    ),
    Section(
        "graph-growth",
        "Neighbours, HDBSCAN and spectral clustering: memory and growth",
        "The defaults, on n rows and on ten times as many.",
        table=_growth,
    ),
]

"""k-means beside scikit-learn, scikit-learn-intelex, faiss and SuperKMeans."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

import shoal
from benchmarks import data
from benchmarks.harness import Race, Section, Workload, duration, measure
from shoal.core.pool import get_threads

STEPS = 20
INDEX_STEPS = 10  # as a vector index is trained


class Case(NamedTuple):
    source: str
    n: int
    d: int
    k: int
    dtype: str

    def rows(self) -> np.ndarray:
        if self.source == "sentences":
            return np.vstack([data.sentence_vectors(name)[0] for name in data.CORPORA])
        return data.rows(*self)

    def __str__(self) -> str:
        name = self.source.removeprefix("sipu_").removeprefix("uci_").split("_")[0]
        return f"{name} {self.n:,} × {self.d}, k = {self.k:,}, {np.dtype(self.dtype)}"


LLOYD = [
    Case("overlapping", 150, 4, 3, "f8"),
    Case("overlapping", 150, 4, 3, "f4"),
    Case("noise", 2_000, 56, 12, "f4"),
    Case("sipu_s3", 5_000, 2, 15, "f8"),
    Case("glove_twitter_25d", 11_925, 25, 100, "f4"),
    Case("uci_covertype_sample", 15_120, 54, 7, "f8"),
    Case("uci_letter", 20_000, 16, 26, "f8"),
    Case("sipu_birch1", 100_000, 2, 100, "f8"),
    Case("uci_skin", 245_057, 3, 32, "f8"),
    Case("noise", 100_000, 8, 1_000, "f4"),
    Case("noise", 150_000, 40, 50, "f8"),
    Case("noise", 200_000, 64, 5, "f4"),
    Case("overlapping", 700_000, 11, 20, "f4"),
    Case("overlapping", 200_000, 8, 8, "f4"),
    Case("overlapping", 2_000_000, 8, 8, "f4"),
    Case("mnist_test", 10_000, 784, 10, "f4"),
    Case("mnist_test", 10_000, 784, 48, "f4"),
    Case("noise", 10_000, 784, 48, "f4"),
    Case("embeddings", 60_000, 256, 300, "f4"),
    Case("embeddings", 30_000, 128, 1_000, "f4"),
]
PREDICT = [
    Case("overlapping", 2_000_000, 2, 3, "f8"),
    Case("overlapping", 2_000_000, 8, 8, "f4"),
    Case("sipu_birch1", 100_000, 2, 100, "f8"),
    Case("noise", 200_000, 16, 1_000, "f4"),
    Case("noise", 500_000, 32, 50, "f8"),
    Case("noise", 500_000, 64, 10, "f4"),
    Case("noise", 200_000, 64, 256, "f4"),
    Case("embeddings", 60_000, 256, 300, "f4"),
    Case("mnist_test", 10_000, 784, 48, "f4"),
]
DEFAULT = [
    Case("overlapping", 150, 4, 3, "f8"),
    Case("uci_wine", 178, 13, 8, "f8"),
    Case("uci_yeast", 1_484, 8, 10, "f8"),
    Case("noise", 2_000, 56, 12, "f4"),
    Case("sipu_s4", 5_000, 2, 15, "f8"),
    Case("sipu_a3", 7_500, 2, 50, "f8"),
    Case("uci_pendigits", 10_992, 16, 10, "f8"),
    Case("glove_twitter_25d", 11_925, 25, 100, "f4"),
    Case("uci_letter", 20_000, 16, 26, "f8"),
    Case("sipu_birch1", 100_000, 2, 100, "f8"),
    Case("uci_skin", 245_057, 3, 8, "f8"),
    Case("noise", 30_000, 40, 20, "f4"),
    Case("overlapping", 2_000_000, 8, 5, "f4"),
    Case("overlapping", 20_000, 4, 1_000, "f4"),
    Case("mnist_test", 10_000, 784, 10, "f4"),
    Case("embeddings", 20_000, 128, 100, "f4"),
]
MANY_CENTRES = [
    Case("sentences", 55_583, 384, 1_000, "f4"),
    Case("sentences", 55_583, 384, 4_000, "f4"),
    Case("mnist_test", 10_000, 784, 1_000, "f4"),
    Case("noise", 20_000, 256, 1_000, "f4"),
]


def objective(X: np.ndarray, centres: np.ndarray) -> float:
    """The sum of squared distances to the nearest centres, by scikit-learn, in float64."""
    from sklearn.metrics import pairwise_distances_argmin_min

    mean = X.mean(axis=0, dtype=np.float64)
    return float(np.square(pairwise_distances_argmin_min(X - mean, centres - mean)[1]).sum())


def _compare(X: np.ndarray, ours: Any, theirs: Any) -> str:
    first, second = (objective(X, getattr(m, "cluster_centers_", m)) for m in (ours, theirs))
    return f"objective {first / second - 1:+.3%}"


def start_rows(X: np.ndarray, k: int) -> np.ndarray:
    drawn = np.unique(X[np.random.default_rng(1).permutation(len(X))[: 4 * k]], axis=0)
    return np.random.default_rng(2).permutation(drawn)[:k]


def estimators() -> dict[str, Any]:
    from sklearn.cluster import KMeans

    found = {"scikit-learn": KMeans}
    if find_spec("sklearnex"):
        from sklearnex.cluster import KMeans as IntelKMeans

        found["intelex"] = IntelKMeans
    return found


def _faiss_lloyd(X: np.ndarray, start: np.ndarray, steps: int) -> np.ndarray:
    import faiss

    limits = {"max_points_per_centroid": len(X), "min_points_per_centroid": 1}
    model = faiss.Kmeans(X.shape[1], len(start), niter=steps, **limits)
    model.train(X, init_centroids=start)
    model.index.search(X, 1)  # the others return labels too
    return model.centroids


def _lloyd(case: Case) -> Race:
    X, k = case.rows(), case.k
    start, makers = start_rows(X, k), estimators()
    options = {"init": start, "n_init": 1, "max_iter": STEPS, "tol": 0}
    peers = {name: lambda make=make: make(k, **options).fit(X) for name, make in makers.items()}
    if len(X) * k <= 5_000_000:
        elkan = partial(makers["scikit-learn"], k, algorithm="elkan", **options)
        peers["scikit-learn elkan"] = lambda: elkan().fit(X)
    if X.dtype == np.float32:
        peers["faiss"] = partial(_faiss_lloyd, X, start, peers["scikit-learn"]().n_iter_)
    return Race(
        lambda: shoal.KMeans(k, refine=False, **options).fit(X), peers, partial(_compare, X)
    )


def _predict(case: Case) -> Race:
    import faiss

    X = case.rows()
    centres = shoal.KMeans(case.k, refine=False, random_state=0).fit(X[:20_000]).cluster_centers_
    copies = centres.repeat(4, axis=0)  # intelex hands a fit on only k rows to scikit-learn
    makers = {"shoal": partial(shoal.KMeans, refine=False), **estimators()}
    calls = {
        name: partial(make(case.k, init=centres, n_init=1).fit(copies).predict, X)
        for name, make in makers.items()
    }
    if X.dtype == np.float32:
        index = faiss.IndexFlatL2(case.d)
        index.add(centres)
        calls["faiss"] = lambda: index.search(X, 1)[1].ravel()
    return Race(calls.pop("shoal"), calls, lambda a, b: f"{np.count_nonzero(a != b)} labels differ")


def _default(case: Case) -> Race:
    from sklearn.cluster import KMeans

    X = case.rows()
    ours, theirs = shoal.KMeans(case.k, random_state=0), KMeans(case.k, n_init=10, random_state=0)
    warm_up = [partial(ours.fit, X), partial(KMeans(3).fit, X[:2000])]
    peers = {"scikit-learn": partial(theirs.fit, X)}
    return Race(partial(ours.fit, X), peers, partial(_compare, X), warm_up)


def _ten_steps(k: int) -> shoal.KMeans:
    return shoal.KMeans(k, init="random", refine=False, max_iter=INDEX_STEPS, tol=0, random_state=0)


def _superkmeans(X: np.ndarray, k: int) -> np.ndarray:
    from superkmeans import SuperKMeans

    all_rows = {"hierarchical": False, "sampling_fraction": 1.0, "max_points_per_cluster": len(X)}
    steps = {"iters": INDEX_STEPS, "early_termination": False}
    model = SuperKMeans(k, X.shape[1], n_threads=get_threads(), **all_rows, **steps)
    centres = model.train(X)
    model.assign(X, centres)  # shoal returns labels too
    return centres


def _faiss_superkmeans(X: np.ndarray, k: int) -> np.ndarray:
    import faiss

    limits = {"max_points_per_centroid": len(X), "min_points_per_centroid": 1}
    model = faiss.SuperKmeans(X.shape[1], k, niter=INDEX_STEPS, **limits)
    model.train(X)
    faiss.knn(X, model.centroids, 1)
    return model.centroids


def _many_centres(case: Case) -> Race:
    X, k = case.rows(), case.k
    fits = {"superkmeans": _superkmeans, "faiss.SuperKmeans": _faiss_superkmeans}
    ours = partial(_ten_steps(k).fit, X)
    warm_up = [ours, *(partial(fit, X[:4000], 300) for fit in fits.values())]
    peers = {name: partial(fit, X, k) for name, fit in fits.items()}
    return Race(ours, peers, partial(_compare, X), warm_up)


def _many_centres_default(case: Case) -> Race:
    X = case.rows()
    ours = partial(shoal.KMeans(case.k, random_state=0).fit, X)
    peers = {"ten plain steps": partial(_ten_steps(case.k).fit, X)}
    return Race(ours, peers, partial(_compare, X))


def _missed(centres: np.ndarray, truth: np.ndarray) -> int:
    """The centroid index of Fränti, Rezaei and Zhao: true clusters with no centre of their own."""
    table = np.square(centres[:, None] - truth).sum(axis=2)
    return max(len(truth) - len(set(table.argmin(axis=axis))) for axis in (0, 1))


def _true_clusters() -> Iterator[list[str]]:
    from sklearn.cluster import KMeans

    yield ["set", "k", "shoal", "scikit-learn's default"]
    for name in ["s1", "s2", "s3", "s4", "a1", "a2", "a3", "d31", "unbalance", "birch1", "birch2"]:
        X, y = data.labelled(f"sipu_{name}")
        truth = np.array([X[y == group].mean(axis=0) for group in np.unique(y)])
        cells = [name, str(len(truth))]
        for make in (shoal.KMeans, KMeans):
            fits = (make(len(truth), random_state=seed).fit(X) for seed in range(10))
            cells.append(f"{sum(_missed(fit.cluster_centers_, truth) == 0 for fit in fits)} of 10")
        yield cells


def _growth() -> Iterator[list[str]]:
    yield ["workload", "input, MB", "added by `fit`, MB", "time"]
    for d, k, dtype, n in [
        (2, 20, "f4", 1_000_000),
        (32, 50, "f8", 200_000),
        (256, 300, "f4", 20_000),
    ]:
        for case in (Case("overlapping", size, d, k, dtype) for size in (n, 10 * n)):
            X, model = case.rows(), shoal.KMeans(k, random_state=0)
            model.fit(X[:n])
            _, seconds, megabytes = measure(partial(model.fit, X))
            yield [str(case), f"{X.nbytes / 1e6:.0f}", f"{megabytes:.0f}", duration(seconds)]


SECTIONS = [
    Section(
        "lloyd",
        "k-means: Lloyd's steps",
        f"`KMeans(refine=False, tol=0, max_iter={STEPS})` from the same rows as a start, beside "
        "scikit-learn (lloyd, and elkan where its table is small), intelex and, in float32, faiss "
        "on all rows. Objectives are recomputed in float64.",
        [Workload(str(case), partial(_lloyd, case), 2) for case in LLOYD],
    ),
    Section(
        "predict",
        "k-means: predict",
        "The nearest of the same centres. Where labels differ, it is a near tie that the peer's "
        "arithmetic does not resolve, or an exact one.",
        [Workload(str(c), partial(_predict, c), 2 if c.d <= 64 else 1) for c in PREDICT],
    ),
    Section(
        "default",
        "k-means: the default fit",
        "`KMeans(k)` beside scikit-learn's with `n_init=10`. The goal for the objective is at most "
        "+0.1%.",
        [Workload(str(case), partial(_default, case), 3) for case in DEFAULT],
    ),
    Section(
        "many-centres",
        "k-means: many centres",
        "Ten steps from random rows, on all rows, and then the labels, beside SuperKMeans and "
        "`faiss.SuperKmeans`. Each draws its own start. The goal for the objective is at most "
        "+0.2%. The sentences are real ones, embedded by all-MiniLM-L6-v2.",
        [Workload(str(case), partial(_many_centres, case), 2) for case in MANY_CENTRES],
    ),
    Section(
        "many-centres-default",
        "k-means: the default fit with many centres",
        "`KMeans(k)` beside shoal's own ten plain steps. The goal is at most four times their "
        "time, and a lower objective.",
        [Workload(str(case), partial(_many_centres_default, case), 0.25) for case in MANY_CENTRES],
    ),
    Section(
        "true-clusters",
        "k-means: finding every true cluster",
        "The seeds, of ten, from which a default fit gives each true cluster a centre of its own.",
        table=_true_clusters,
    ),
    Section(
        "growth",
        "k-means: memory and growth",
        "One default fit, on n rows and on ten times as many.",
        table=_growth,
    ),
]

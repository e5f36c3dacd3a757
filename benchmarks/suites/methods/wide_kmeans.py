"""`KMeans` and `ExactKMeans` on inputs that nothing was tuned to."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

import shoal
from benchmarks import awkward
from benchmarks.harness import Race, Section, Workload
from benchmarks.suites.methods.kmeans import estimators


class Job(NamedTuple):
    """A call, and its input: `forms` are those of `awkward.rows`, or "weights"."""

    call: str
    n: int
    d: int
    k: int
    forms: tuple[str, ...] = ()
    source: str = "overlapping"
    threads: int | None = None

    def rows(self) -> Any:
        forms = (form for form in self.forms if form != "weights")
        return awkward.rows(self.n, self.d, *forms, source=self.source)

    def weights(self) -> np.ndarray | None:
        return awkward.weights(self.n) if "weights" in self.forms else None

    def __str__(self) -> str:
        source = [] if self.source == "overlapping" else [self.source.split("_")[-1]]
        return awkward.name(self.call, self.n, self.d, f"k = {self.k:,}", *source, *self.forms)


def _cost(X: Any, weights: Any, labels: np.ndarray) -> float:
    """The sum of squares of a partition about its means, in float64."""
    from scipy.sparse import csr_array

    n = len(labels)
    weights = np.ones(n) if weights is None else weights
    X = csr_array(X, dtype=np.float64) if issparse(X) else np.asarray(X, np.float64)
    members = csr_array((weights, (labels, np.arange(n))))
    sums, totals = members @ X, np.maximum(members.sum(axis=1), 1e-300)
    return float(weights @ (X * X).sum(axis=1) - ((sums * sums).sum(axis=1) / totals).sum())


def _objectives(X: Any, weights: Any, ours: np.ndarray, theirs: np.ndarray) -> str:
    return f"objective {_cost(X, weights, ours) / _cost(X, weights, theirs) - 1:+.2%}"


def _labels(model: Any, X: Any, weights: Any = None) -> np.ndarray:
    return model.fit(X, sample_weight=weights).labels_


def _fit(job: Job, make: Any = shoal.KMeans, n_init: int = 1, intelex: bool = False) -> Race:
    X, weights = job.rows(), job.weights()
    peers = {
        name: partial(_labels, peer(job.k, n_init=n_init, random_state=0), X, weights)
        for name, peer in estimators().items()
        if intelex or name == "scikit-learn"
    }
    ours = partial(_labels, make(job.k, random_state=0), X, weights)
    return Race(ours, peers, partial(_objectives, X, weights))


def _metric(job: Job, metric: str) -> Race:
    """The peer gets the same distance from a change of coordinates, which is timed too."""
    from sklearn.cluster import KMeans
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import Normalizer

    X, change = job.rows(), Normalizer() if metric == "cosine" else PCA(whiten=True)
    ours = partial(_labels, shoal.KMeans(job.k, metric=metric, random_state=0), X)
    theirs = KMeans(job.k, random_state=0)
    peers = {"scikit-learn": lambda: _labels(theirs, change.fit_transform(X))}
    return Race(ours, peers, partial(_objectives, change.fit_transform(X), None))


def _apply(job: Job) -> Race:
    X, call = job.rows(), job.call.removeprefix("KMeans.")
    fitted = job._replace(n=max(4 * job.k, 2_000)).rows()
    start = shoal.KMeans(job.k, refine=False, random_state=0).fit(fitted).cluster_centers_
    makers = {"shoal": partial(shoal.KMeans, refine=False), **estimators()}
    models = {name: new(job.k, init=start, max_iter=1).fit(fitted) for name, new in makers.items()}
    calls = {name: partial(getattr(model, call), X) for name, model in models.items()}
    return Race(calls.pop("shoal"), calls)


def _fit_transform(job: Job) -> Race:
    X = job.rows()
    ours, theirs = (
        partial(make(job.k, random_state=0).fit_transform, X)
        for make in (shoal.KMeans, estimators()["scikit-learn"])
    )

    def check(*tables: np.ndarray) -> str:
        return _objectives(X, None, *(table.argmin(axis=1) for table in tables))

    return Race(ours, {"scikit-learn": theirs}, check)


def _breathing(job: Job) -> Race:
    from bkmeans import BKMeans

    X = job.rows()
    ours = partial(_labels, shoal.KMeans(job.k, random_state=0), X)
    peers = {"bkmeans": lambda: BKMeans(n_clusters=job.k, random_state=0).fit(X).predict(X)}
    return Race(ours, peers, partial(_objectives, X, None))


def _quantiser(job: Job) -> Race:
    """Ten steps from random rows, on all rows, as a vector index is trained."""
    import faiss
    from superkmeans import SuperKMeans

    X, k = job.rows(), job.k

    def with_faiss() -> np.ndarray:
        model = faiss.Kmeans(job.d, k, niter=10, min_points_per_centroid=1)
        model.train(X)
        return model.index.search(X, 1)[1].ravel()

    def with_superkmeans() -> np.ndarray:
        options = {"sampling_fraction": 1.0, "early_termination": False}
        model = SuperKMeans(k, job.d, n_threads=faiss.omp_get_max_threads(), **options)
        return model.assign(X, model.train(X))

    ours = shoal.KMeans(k, init="random", refine=False, max_iter=10, tol=0, random_state=0)
    peers = {"faiss": with_faiss, "superkmeans": with_superkmeans}
    return Race(partial(_labels, ours, X), peers, partial(_objectives, X, None))


_RACES = {
    "KMeans.fit": _fit,
    "KMeans.fit, plain": partial(_fit, make=partial(shoal.KMeans, refine=False), intelex=True),
    "KMeans.fit, cosine": partial(_metric, metric="cosine"),
    "KMeans.fit, Mahalanobis": partial(_metric, metric="mahalanobis"),
    "KMeans.fit, beside breathing": _breathing,
    "KMeans.fit, ten steps": _quantiser,
    "KMeans.fit_transform": _fit_transform,
    "KMeans.predict": _apply,
    "KMeans.transform": _apply,
    "KMeans.score": _apply,
    "ExactKMeans.fit": partial(_fit, make=shoal.ExactKMeans, n_init=10),
}

JOBS = [
    Job("KMeans.fit", 100, 2, 3),
    Job("KMeans.fit", 100, 2_000, 5),
    Job("KMeans.fit", 400, 30_000, 8),
    Job("KMeans.fit", 1_000, 10, 8, ("pandas",)),
    Job("KMeans.fit", 1_484, 8, 10, (), "uci_yeast", 1),
    Job("KMeans.fit", 5_000, 2, 15, (), "sipu_s1"),
    Job("KMeans.fit", 5_000, 2_000, 10, ("float32",)),
    Job("KMeans.fit", 5_000, 784, 10, ("float32",), "mnist_test"),
    Job("KMeans.fit", 8_000, 4, 2_000),
    Job("KMeans.fit", 10_000, 2_000, 20, ("sparse",)),
    Job("KMeans.fit", 20_000, 30, 50, ("heavy tails",)),
    Job("KMeans.fit", 50_000, 50, 10, ("Fortran",), "blobs"),
    Job("KMeans.fit", 100_000, 8, 30, ("duplicates",), threads=1),
    Job("KMeans.fit", 100_000, 12, 8, ("weights", "Polars")),
    Job("KMeans.fit", 1_000_000, 1, 2, ("sorted",)),
    Job("KMeans.fit", 1_000_000, 3, 16, ("bytes",)),
    Job("KMeans.fit, plain", 100, 2_000, 5),
    Job("KMeans.fit, plain", 400, 30_000, 8),
    Job("KMeans.fit, plain", 20_000, 4, 2_000, ("float32",)),
    Job("KMeans.fit, plain", 20_000, 2_000, 50, ("sparse",)),
    Job("KMeans.fit, plain", 100_000, 30, 20, ("heavy tails",), threads=1),
    Job("KMeans.fit, plain", 2_000_000, 4, 2, ("integers", "sorted")),
    Job("KMeans.fit, cosine", 20_000, 256, 20, ("float32",), "embeddings"),
    Job("KMeans.fit, cosine", 10_000, 2_000, 8, ("sparse",)),
    Job("KMeans.fit, Mahalanobis", 20_000, 200, 8),
    Job("KMeans.fit, beside breathing", 7_500, 2, 50, (), "sipu_a3"),
    Job("KMeans.fit, beside breathing", 3_000, 25, 100, (), "glove_twitter_25d"),
    Job("KMeans.fit, ten steps", 12_000, 768, 500, ("float32",), "embeddings"),
    Job("KMeans.fit, ten steps", 10_000, 784, 500, ("float32",), "mnist_test"),
    Job("KMeans.fit_transform", 200_000, 10, 50, ("float32",)),
    Job("KMeans.predict", 100, 10, 8, ("pandas",)),
    Job("KMeans.predict", 100, 2_000, 100),
    Job("KMeans.predict", 2_000_000, 1, 2),
    Job("KMeans.predict", 500_000, 20, 8, ("Fortran",), threads=1),
    Job("KMeans.predict", 20_000, 2_000, 100, ("sparse",)),
    Job("KMeans.transform", 100, 10, 8),
    Job("KMeans.transform", 1_000_000, 2, 3, ("integers",)),
    Job("KMeans.transform", 10_000, 16, 2_000, ("float32",)),
    Job("KMeans.transform", 5_000, 2_000, 100, ("float32",)),
    Job("KMeans.transform", 10_000, 500, 200, threads=1),
    Job("KMeans.transform", 20_000, 2_000, 100, ("sparse",)),
    Job("KMeans.score", 1_000_000, 8, 8, ("Polars",)),
    Job("KMeans.score", 5_000, 2_000, 10, ("float32",)),
    Job("ExactKMeans.fit", 100, 2, 3),
    Job("ExactKMeans.fit", 200_000, 1, 8, ("heavy tails", "weights")),
    Job("ExactKMeans.fit", 50_000, 10, 10, (), "blobs"),
]

SECTIONS = [
    Section(
        "wide-kmeans",
        "k-means: wide inputs",
        "`KMeans.fit` is the default fit, with its search, beside scikit-learn's default of one "
        "start. A plain fit has `refine=False`, and is also raced against intelex, as are "
        "`predict`, `transform` and `score`. Ten steps start from random rows, beside faiss and "
        "SuperKMeans on all rows. `ExactKMeans` proves its answer, beside scikit-learn's ten "
        "starts. Objectives are those of the partitions, in float64.",
        [Workload(str(job), partial(_RACES[job.call], job), 1, job.threads) for job in JOBS],
    )
]

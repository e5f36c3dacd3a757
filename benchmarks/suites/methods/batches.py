"""`MiniBatchKMeans` and `BisectingKMeans` beside scikit-learn's."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import shoal
from benchmarks import data
from benchmarks.harness import Race, Section, Workload

_SEEDS = range(3)
_BATCH_ROWS = 1024
_BATCHES = 60


def _words() -> Any:
    import polars as pl
    from sklearn.feature_extraction.text import TfidfVectorizer

    path = data.FOLDER / "text" / "stackoverflow.csv.gz"
    if not path.exists():
        raise data.MissingData(f"{path.name} is not there")
    return TfidfVectorizer().fit_transform(pl.read_csv(path, infer_schema=False)["text"].to_list())


#: Each input, and its number of clusters.
_INPUTS: dict[str, tuple[Callable[[], Any], int]] = {
    "blobs 150 × 4": (partial(data.rows, "blobs", 150, 4, 3), 3),
    "overlapping 5,000 × 10": (partial(data.rows, "overlapping", 5000, 10, 8), 8),
    "blobs 200,000 × 10": (partial(data.rows, "blobs", 200_000, 10, 20), 20),
    "noise 100,000 × 16, float32": (partial(data.rows, "noise", 100_000, 16, dtype="f4"), 20),
    "sipu_birch1": (partial(data.rows, "sipu_birch1"), 100),
    "mnist_test, float32": (partial(data.rows, "mnist_test", dtype="f4"), 10),
    "banking77's sentence vectors": (lambda: data.sentence_vectors("banking77")[0], 77),
    "stackoverflow's tf-idf, sparse": (_words, 20),
}


def batches_race(name: str, make: Callable[[], Any], k: int, streamed: bool) -> Race:
    from sklearn import cluster

    X = make()
    drawn = np.random.default_rng(0).integers(X.shape[0], size=(_BATCHES, _BATCH_ROWS))
    batches = [X[rows] for rows in drawn] if streamed else []

    def fit(library: Any) -> list[Any]:
        models = [getattr(library, name)(k, random_state=seed) for seed in _SEEDS]
        for model in models:
            if streamed:
                for batch in batches:
                    model.partial_fit(batch)
            else:
                model.fit(X)
        return models

    def objective(model: Any) -> float:
        centres = model.cluster_centers_.astype(np.float64)
        labels = model.predict(X)
        rows = X.astype(np.float64)
        products = (rows @ centres.T)[np.arange(len(labels)), labels]
        squares = np.square(rows if isinstance(rows, np.ndarray) else rows.data).sum()
        return float(squares - 2 * products.sum() + np.square(centres).sum(axis=1)[labels].sum())

    def check(ours: list[Any], theirs: list[Any]) -> str:
        return f"objective {sum(map(objective, ours)) / sum(map(objective, theirs)) - 1:+.2%}"

    return Race(partial(fit, shoal), {"scikit-learn": partial(fit, cluster)}, check)


def _workloads(name: str, streamed: bool = False) -> list[Workload]:
    return [
        Workload(f"{title}, k = {k}", partial(batches_race, name, make, k, streamed), 2)
        for title, (make, k) in _INPUTS.items()
    ]


_METHOD = (
    "Both have their defaults. A time is that of three fits with different seeds. The objective is "
    "their mean on all rows, in float64, beside scikit-learn's."
)

SECTIONS = [
    Section("minibatch", "MiniBatchKMeans.fit", _METHOD, _workloads("MiniBatchKMeans")),
    Section(
        "partial-fit",
        "MiniBatchKMeans.partial_fit",
        f"A fit is {_BATCHES} batches of {_BATCH_ROWS:,} random rows. {_METHOD}",
        _workloads("MiniBatchKMeans", streamed=True),
    ),
    Section("bisecting", "BisectingKMeans", _METHOD, _workloads("BisectingKMeans")),
]

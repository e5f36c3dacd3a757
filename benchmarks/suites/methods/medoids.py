"""k-medoids beside FasterPAM, and the Gower and Hamming distances beside their peers."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import shoal
from benchmarks import data
from benchmarks.harness import Race, Section, Workload, duration, measure
from shoal.core.pool import get_threads

_NEIGHBOURS = 10


def medoids_race(make_rows: Callable[[], np.ndarray], k: int, metric: str = "euclidean") -> Race:
    from kmedoids import fasterpam
    from sklearn.metrics import pairwise_distances

    X = make_rows()

    def ours(X: np.ndarray) -> Any:
        return shoal.KMedoids(k, metric=metric, random_state=0).fit(X).medoid_indices_

    def peer(X: np.ndarray) -> Any:
        matrix = pairwise_distances(X, metric=metric)
        return fasterpam(matrix, k, random_state=0, n_cpu=get_threads()).medoids

    def check(*found: np.ndarray) -> str:
        losses = [pairwise_distances(X, X[rows], metric).min(axis=1).sum() for rows in found]
        return f"loss {losses[0] / losses[1]:.4f} of the peer's"

    warm_up: list[Any] = [partial(ours, X[:2000]), partial(peer, X[:2000])]
    return Race(partial(ours, X), {"FasterPAM": partial(peer, X)}, check, warm_up)


def _million() -> Iterator[list[str]]:
    from sklearn.metrics import pairwise_distances_argmin_min

    yield ["rows", "time", "added at the peak, MB", "sample", "loss, over that of k-means' centres"]
    for source in "blobs", "noise":
        X = data.rows(source, 1_000_000, 7, 10)
        fit = shoal.KMedoids(10, random_state=0).fit
        fit(X[:2000])
        model, seconds, megabytes = measure(partial(fit, X))
        centres = shoal.KMeans(10, random_state=0).fit(X).cluster_centers_
        ratio = model.inertia_ / pairwise_distances_argmin_min(X, centres)[1].sum()
        cells = duration(seconds), f"{megabytes:.0f}", f"{model.sample_size_:,}", f"{ratio:.3f}"
        yield [f"{source}, 1,000,000 × 7", *cells]


def _real_table(name: str, n: int | None = None) -> Any:
    import pandas as pd

    path = data.FOLDER / "mixed" / f"{name}.csv"
    if not path.exists():
        raise data.MissingData(f"{path.name} is not there")
    # The peers have no rule for missing cells.
    return pd.read_csv(path).drop(columns="label").dropna()[:n]


def _generated_table(n: int) -> Any:
    import pandas as pd

    rng = np.random.default_rng(0)
    numbers = {f"x{i}": rng.gamma(2, size=n) for i in range(6)}
    return pd.DataFrame(numbers | {f"c{i}": rng.choice(list("abcde"), n) for i in range(4)})


def _neighbour_distances(X: Any, metric: str) -> np.ndarray:
    return shoal.NearestNeighbors(_NEIGHBOURS, metric=metric).fit(X).kneighbors(X)[0]


def _largest_difference(ours: np.ndarray, theirs: np.ndarray) -> str:
    return f"distances within {np.abs(ours - theirs).max():.0e}"


def gower_race(make_table: Callable[[], Any]) -> Race:
    from gower import gower_matrix

    table = make_table()
    is_category = [dtype.kind not in "iuf" for dtype in table.dtypes]

    def peer(table: Any) -> np.ndarray:
        matrix = gower_matrix(table, cat_features=is_category)
        return np.sort(np.partition(matrix, _NEIGHBOURS)[:, :_NEIGHBOURS])

    ours = partial(_neighbour_distances, table, "gower")
    warm_up: list[Any] = [ours, partial(peer, table[:50])]
    return Race(ours, {"gower": partial(peer, table)}, _largest_difference, warm_up)


def _hamming(make_codes: Callable[[], np.ndarray]) -> Race:
    from sklearn.neighbors import NearestNeighbors

    X = make_codes()

    def peer(X: np.ndarray) -> np.ndarray:
        search = NearestNeighbors(
            n_neighbors=_NEIGHBOURS, algorithm="ball_tree", metric="hamming", n_jobs=-1
        )
        return search.fit(X).kneighbors(X)[0]

    ours = partial(_neighbour_distances, X, "hamming")
    warm_up: list[Any] = [ours, partial(peer, X[:50])]
    return Race(ours, {"ball tree": partial(peer, X)}, _largest_difference, warm_up)


def _real_codes(name: str) -> np.ndarray:
    return _real_table(name).apply(lambda column: column.factorize()[0]).to_numpy()


def _generated_codes(n: int, d: int) -> np.ndarray:
    return np.random.default_rng(0).integers(4, size=(n, d))


_FITS: dict[str, tuple[Any, ...]] = {
    "overlapping, 9,000 × 7, k = 10": (partial(data.rows, "overlapping", 9000, 7, 10), 10),
    "noise, 6,000 × 7, k = 100": (partial(data.rows, "noise", 6000, 7), 100),
    "noise, 1,000 × 7, k = 10": (partial(data.rows, "noise", 1000, 7), 10),
    "sipu_a3, 7,500 × 2, k = 50": (partial(data.rows, "sipu_a3"), 50),
    "mnist_test, 5,000 × 784, k = 10": (partial(data.rows, "mnist_test", 5000), 10),
    "glove, 6,000 × 25, k = 20, cosine": (
        partial(data.rows, "glove_twitter_25d", 6000),
        20,
        "cosine",
    ),
    "blobs, 6,000 × 20, k = 8, manhattan": (
        partial(data.rows, "blobs", 6000, 20, 8),
        8,
        "manhattan",
    ),
}
_TABLES = {
    "credit_a, 653 × 15": partial(_real_table, "credit_a"),
    "mushroom, 2,000 × 22": partial(_real_table, "mushroom", 2000),
    "generated, 2,000 × 10": partial(_generated_table, 2000),
}
_CODES = {
    "mushroom, 5,644 × 22": partial(_real_codes, "mushroom"),
    "splice, 3,190 rows": partial(_real_codes, "splice"),
    "noise, 10,000 × 12": partial(_generated_codes, 10_000, 12),
}

SECTIONS = [
    Section(
        "medoids",
        "k-medoids",
        "`KMedoids.fit` beside one run of `kmedoids.fasterpam`, with scikit-learn's "
        "`pairwise_distances` for its matrix. scikit-learn computes both losses.",
        [Workload(name, partial(medoids_race, *job), 3) for name, job in _FITS.items()],
    ),
    Section(
        "medoids-million",
        "k-medoids on a million rows",
        "One fit with k = 10. FasterPAM's matrix would take 8 TB, so the yardstick is the sum of "
        "distances to the centres of k-means, which need not be rows.",
        table=_million,
    ),
    Section(
        "gower",
        "The Gower distance",
        "Every row's 10 nearest rows in a frame with no missing cell, beside `gower_matrix` and a "
        "partial sort. Both measure all pairs. The peer's distances are float32.",
        [Workload(name, partial(gower_race, make), 5) for name, make in _TABLES.items()],
    ),
    Section(
        "hamming",
        "The Hamming distance",
        "Every row's 10 nearest rows, beside scikit-learn's ball tree on all cores.",
        [Workload(name, partial(_hamming, make), 5) for name, make in _CODES.items()],
    ),
]

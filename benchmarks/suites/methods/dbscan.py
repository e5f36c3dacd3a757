"""DBSCAN beside the dbscan package and scikit-learn, and haversine beside a ball tree."""

from functools import partial
from typing import Any

import numpy as np

import shoal
from benchmarks import data
from benchmarks.harness import Race, Section, Workload

MIN_SAMPLES = 10
#: The source, rows and columns, and a multiple of the usual eps.
NARROW = [
    ("overlapping", 150, 4, 1),
    ("blobs", 200_000, 2, 1),
    ("blobs", 200_000, 2, 10),
    ("noise", 200_000, 2, 1),
    ("sipu_worms_2", 100_000, 2, 1),
    ("uci_skin", 100_000, 3, 1),
    ("blobs", 50_000, 5, 1),
    ("noise", 15_000, 8, 1),
    ("uci_pendigits", 10_992, 16, 1),
    ("blobs", 20_000, 20, 1),
]
#: The source, rows and columns, the metric and the dtype.
ANY = [
    ("overlapping", 150, 4, "euclidean", "f8"),
    ("sipu_worms_2", 100_000, 2, "euclidean", "f8"),
    ("places", 30_000, 2, "haversine", "f8"),
    ("blobs", 20_000, 5, "chebyshev", "f4"),
    ("uci_pendigits", 5_000, 16, "manhattan", "f8"),
    ("noise", 5_000, 5, "minkowski", "f8"),
    ("glove_twitter_25d", 11_925, 25, "euclidean", "f4"),
    ("blobs", 20_000, 64, "euclidean", "f8"),
    ("noise", 15_000, 64, "euclidean", "f8"),
    ("noise", 5_000, 64, "manhattan", "f8"),
    ("embeddings", 10_000, 128, "cosine", "f4"),
    ("mnist_test", 10_000, 784, "euclidean", "f4"),
    ("words", 8_000, 20_000, "cosine", "f8"),
    ("blobs", 5_000, 5, "precomputed", "f8"),
]
LARGE = [("blobs", 2_000_000, 2, 1), ("noise", 1_000_000, 3, 1), ("blobs", 100_000, 10, 1)]
_POWER = 3


def _rows(source: str, n: int, d: int, dtype: str = "f8") -> Any:
    rng = np.random.default_rng(0)
    if source == "places":  # towns of many sizes, all over the globe
        towns = np.column_stack([np.arcsin(rng.uniform(-0.9, 0.9, 500)), rng.uniform(-3, 3, 500)])
        return towns[rng.zipf(1.2, n) % 500] + rng.normal(0, 0.01, (n, 2))
    if source == "words":  # 30 words a row, each topic with its own common ones
        from scipy.sparse import coo_array

        words = (rng.zipf(1.1, (n, 30)) + 400 * rng.integers(50, size=(n, 1))) % d
        cells = np.arange(n, dtype=np.int32).repeat(30), words.ravel().astype(np.int32)
        return coo_array((np.ones(30 * n), cells), (n, d)).tocsr()
    return data.rows(source, n, d, dtype=dtype)


def usual_eps(X: Any, **metric: Any) -> float:
    """One at which four rows in five are core, and which is no pair's distance."""
    search = shoal.NearestNeighbors(MIN_SAMPLES, **metric).fit(X)
    return float(np.quantile(search.kneighbors(X[:500])[0][:, -1], 0.8)) * 1.0001


def _narrow(source: str, n: int, d: int, multiple: float) -> Race:
    import dbscan
    from scipy.spatial import cKDTree
    from sklearn.metrics import adjusted_rand_score

    X = _rows(source, n, d)
    eps = multiple * usual_eps(X)

    def check(ours: Any, theirs: Any) -> str:
        labels, is_core = theirs
        disputed = np.setxor1d(ours.core_sample_indices_, np.flatnonzero(is_core))
        words = f"ARI {adjusted_rand_score(ours.labels_, labels):.4f}"
        if not len(disputed):
            return f"the same core rows; {words}"
        counts = cKDTree(X).query_ball_point(X[disputed], eps, return_length=True)
        wrong = np.count_nonzero((counts >= MIN_SAMPLES) != is_core[disputed])
        return f"of {len(disputed):,} disputed core rows, the peer has {wrong:,} wrong; {words}"

    return Race(
        lambda: shoal.DBSCAN(eps, min_samples=MIN_SAMPLES).fit(X),
        {"dbscan": lambda: dbscan.DBSCAN(X, eps, MIN_SAMPLES)},
        check,
    )


def _any(source: str, n: int, d: int, metric: str, dtype: str) -> Race:
    from sklearn import cluster, metrics

    X = _rows(source, n, d, dtype)
    options: dict[str, Any] = {"metric": metric, **({"p": _POWER} if metric == "minkowski" else {})}
    if metric == "precomputed":
        X = metrics.pairwise_distances(X)
    eps = usual_eps(X, **options)
    options |= {"eps": eps, "min_samples": MIN_SAMPLES}

    def check(ours: Any, theirs: Any) -> str:
        unequal = np.count_nonzero(ours != theirs)
        return f"{unequal:,} labels differ" if unequal else "the same labels"

    peers = {"scikit-learn": partial(cluster.DBSCAN(**options, n_jobs=-1).fit_predict, X)}
    if n < 1000:  # its threads take longer to start than such a fit
        peers = {"scikit-learn": partial(cluster.DBSCAN(**options).fit_predict, X)}
    return Race(partial(shoal.DBSCAN(**options).fit_predict, X), peers, check)


def _haversine(n: int, k: int) -> Race:
    from sklearn import neighbors

    X = _rows("places", n, 2)
    peer = neighbors.NearestNeighbors(
        n_neighbors=k, metric="haversine", algorithm="ball_tree", n_jobs=-1 if n > 1000 else None
    )
    return Race(
        lambda: shoal.NearestNeighbors(k, metric="haversine").fit(X).kneighbors(X)[0],
        {"scikit-learn": lambda: peer.fit(X).kneighbors(X)[0]},
        lambda ours, theirs: f"distances within {np.abs(ours - theirs).max():.0e}",
    )


def _narrow_workloads(cases: list[tuple[str, int, int, int]]) -> list[Workload]:
    return [
        Workload(
            f"{source}, {n:,} × {d}" + (f", {multiple} × eps" if multiple > 1 else ""),
            partial(_narrow, source, n, d, multiple),
            2,
        )
        for source, n, d, multiple in cases
    ]


_SETTINGS = f"`min_samples` is {MIN_SAMPLES}, and `eps` makes four rows in five core."
_DISPUTES = (
    "Where the two disagree on a core row, SciPy's kd-tree counts its neighbours. The peer may "
    "give a row on the border of two clusters to the other one, which lowers the ARI."
)
SECTIONS = [
    Section(
        "dbscan",
        "DBSCAN in up to 20 columns",
        f"{_SETTINGS} {_DISPUTES}",
        _narrow_workloads(NARROW),
    ),
    Section(
        "dbscan-any",
        "DBSCAN on any metric and width",
        f"{_SETTINGS} Minkowski's p is {_POWER}. The places and the sparse words are generated.",
        [
            Workload(f"{case[0]}, {case[1]:,} × {case[2]:,}, {case[3]}", partial(_any, *case), 5)
            for case in ANY
        ],
    ),
    Section(
        "haversine",
        "Nearest places",
        "The fit, and the k nearest of every row, on generated places.",
        [
            Workload(f"{n:,} places, k = {k}", partial(_haversine, n, k), 5)
            for n, k in [(150, 5), (30_000, 1), (30_000, 10)]
        ],
    ),
    Section(
        "dbscan-large",
        "DBSCAN on many rows",
        f"{_SETTINGS} {_DISPUTES}",
        _narrow_workloads(LARGE),
    ),
]

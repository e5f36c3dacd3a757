"""The estimators that the other wide suites leave out, on inputs chosen to find losses."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from scipy import sparse

import shoal
from benchmarks import awkward
from benchmarks.harness import Race, Section, Workload
from benchmarks.suites.core.approximate import ALL_PEERS, graph_race
from benchmarks.suites.methods import umap
from benchmarks.suites.methods.batches import batches_race
from benchmarks.suites.methods.classes import generated_classes, stepmix_race
from benchmarks.suites.methods.communities import leiden_race, neighbour_graph
from benchmarks.suites.methods.dbscan import MIN_SAMPLES, usual_eps
from benchmarks.suites.methods.medoids import gower_race, medoids_race
from benchmarks.suites.methods.sizes import sizes_race
from shoal.core.pool import get_threads

Rows = Callable[[], Any]
_TOP = 10


def _leiden(make: Rows) -> Race:
    return leiden_race(lambda: neighbour_graph(make()))


def _with_labels(make: Rows) -> tuple[np.ndarray, np.ndarray]:
    """A map is judged by how well it keeps ten k-means clusters apart."""
    X = make()
    return X, shoal.KMeans(10, random_state=0).fit_predict(X)


def _map(make: Rows) -> Race:
    return umap.fit_race(*_with_labels(make), {"umap-learn, new layout": False})


def _map_new_rows(make: Rows) -> Race:
    return umap.transform_race(*_with_labels(make))


def _approximate(make: Rows) -> Race:
    return graph_race(make, {name: ALL_PEERS[name] for name in ("rinnd", "faiss")})


def _dbscan(make: Rows, metric: str = "euclidean") -> Race:
    import dbscan
    from sklearn import cluster, metrics

    X = make()
    eps = usual_eps(X, metric=metric)
    options = {"eps": eps, "min_samples": MIN_SAMPLES, "metric": metric}
    peers = {"scikit-learn": partial(cluster.DBSCAN(**options).fit_predict, X)}
    if metric == "euclidean" and 2 <= X.shape[1] <= 20:  # all that the dbscan package takes
        peers = {"dbscan": lambda: dbscan.DBSCAN(np.ascontiguousarray(X), eps, MIN_SAMPLES)[0]}

    def check(ours: np.ndarray, theirs: np.ndarray) -> str:
        return f"ARI {metrics.adjusted_rand_score(ours, theirs):.4f} with the peer's"

    return Race(partial(shoal.DBSCAN(**options).fit_predict, X), peers, check)


def _as_places(make: Rows) -> np.ndarray:
    """Two columns as latitude and longitude in radians, on both sides of the date line."""
    north, east = make().T
    return np.column_stack([np.arctan(0.1 * north), 0.1 * east % (2 * np.pi) - np.pi])


def _dbscan_places(make: Rows) -> Race:
    return _dbscan(partial(_as_places, make), "haversine")


def _nearest_places(make: Rows) -> Race:
    from sklearn.neighbors import BallTree

    X = _as_places(make)
    return Race(
        lambda: shoal.NearestNeighbors(_TOP, metric="haversine").fit(X).kneighbors(X)[0],
        {"ball tree": lambda: BallTree(X, metric="haversine").query(X, _TOP)[0]},
        lambda ours, theirs: f"distances within {np.abs(ours - theirs).max():.0e}",
    )


def _gower(make: Rows) -> Race:
    """Every other column is cut into categories."""
    frame = make()
    categories = {name: frame[name].round().astype(str) for name in frame.columns[::2]}
    return gower_race(lambda: frame.assign(**categories))


def _on_rows(
    call: str, race: Callable[..., Race], n: int, d: int, *forms: str, **options: Any
) -> Workload:
    details = [f"{name} = {value}" for name, value in options.items()]
    make = partial(awkward.rows, n, d, *forms)
    return Workload(awkward.name(call, n, d, *details, *forms), partial(race, make, **options), 1)


def _batches(call: str, n: int, d: int, *forms: str, k: int) -> Workload:
    estimator, _, method = call.partition(".")
    race = partial(batches_race, estimator, streamed=method == "partial_fit")
    return _on_rows(call, race, n, d, *forms, k=k)


def _sizes(make: Rows, k: int, slack: float) -> Race:
    return sizes_race(make(), k, slack)


def _classes(n: int, categories: int, numbers: int, k: int, missing: float) -> Workload:
    make = partial(generated_classes, n, categories, numbers, k, missing)
    details = f"k = {k}", f"{categories} categories", f"{missing:.0%} missing"
    name = awkward.name("LatentClasses.fit", n, categories + numbers, *details)
    return Workload(name, partial(stepmix_race, make), 1)


@cache
def _recommenders(users: int, items: int) -> tuple[Any, Any, np.ndarray]:
    """shoal's default model and implicit's, and a newcomer's items, from `awkward.purchases`."""
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    pairs = awkward.purchases(users, items)
    ours = shoal.Recommender(kind="counts", random_state=0).fit(pairs)
    counts = sparse.csr_matrix((np.ones(len(pairs), np.float32), pairs.T), (users, items))
    with threadpool_limits(1, "blas"):  # as implicit advises
        peer = AlternatingLeastSquares(32, num_threads=get_threads(), random_state=0)
        peer.fit(counts, show_progress=False)
    return ours, peer, ours.items_[ours.items_ % awkward.TASTES == 0][:5]


def _of_the_taste(asked: Any, ours: Any, theirs: Any) -> str:
    taste = np.reshape(asked, (-1, 1)) % awkward.TASTES
    shares = (np.mean(np.asarray(found) % awkward.TASTES == taste) for found in (ours, theirs))
    return "{:.0%} against {:.0%} of the right taste".format(*shares)


def _recommend_for(users: int, items: int) -> Race:
    ours, peer, liked = _recommenders(users, items)
    row = sparse.csr_matrix((np.ones(len(liked)), (0 * liked, liked)), (1, items))
    return Race(
        lambda: ours.recommend_for(liked, n=_TOP),
        {"implicit": lambda: peer.recommend(0, row, _TOP, recalculate_user=True)[0]},
        partial(_of_the_taste, liked[0]),
    )


def _similar(users: int, items: int, count: int) -> Race:
    ours, peer, _ = _recommenders(users, items)
    asked = ours.items_[:count]
    return Race(
        lambda: ours.similar(asked, _TOP),
        {"implicit": lambda: peer.similar_items(asked, _TOP + 1)[0][:, 1:]},
        partial(_of_the_taste, asked),
    )


def _asking(users: int, items: int, count: int) -> list[Workload]:
    return [
        Workload(
            awkward.name("Recommender.recommend_for", users, items),
            partial(_recommend_for, users, items),
            1,
        ),
        Workload(
            awkward.name(f"Recommender.similar of {count:,}", users, items),
            partial(_similar, users, items, count),
            1,
        ),
    ]


WORKLOADS = [
    _on_rows("Leiden.fit", _leiden, 100, 2),
    _on_rows("Leiden.fit", _leiden, 50_000, 1, "sorted"),
    _on_rows("Leiden.fit", _leiden, 20_000, 10, "heavy tails"),
    _on_rows("approximate neighbours", _approximate, 300, 20, "float32"),
    _on_rows("approximate neighbours", _approximate, 20_000, 100, "heavy tails", "float32"),
    _on_rows("approximate neighbours", _approximate, 30_000, 40, "duplicates", "float32"),
    _on_rows("DBSCAN.fit", _dbscan, 100, 2),
    _on_rows("DBSCAN.fit", _dbscan, 100_000, 1),
    _on_rows("DBSCAN.fit", _dbscan, 300_000, 3, "heavy tails", "Fortran"),
    _on_rows("DBSCAN.fit", _dbscan, 100_000, 4, "integers"),
    _on_rows("DBSCAN.fit", _dbscan, 4000, 500, "heavy tails", "float32"),
    _on_rows("DBSCAN.fit, haversine", _dbscan_places, 20_000, 2, "heavy tails"),
    _on_rows("kneighbors, haversine", _nearest_places, 100, 2),
    _on_rows("kneighbors, haversine", _nearest_places, 8000, 2, "duplicates"),
    _on_rows("kneighbors, Gower", _gower, 100, 4, "pandas"),
    _on_rows("kneighbors, Gower", _gower, 600, 30, "heavy tails", "pandas"),
    _batches("MiniBatchKMeans.fit", 100, 2000, k=3),
    _batches("MiniBatchKMeans.fit", 100_000, 4, "sorted", k=8),
    _batches("MiniBatchKMeans.fit", 50_000, 10, "heavy tails", k=200),
    _batches("MiniBatchKMeans.partial_fit", 10_000, 20, "duplicates", k=50),
    _batches("MiniBatchKMeans.partial_fit", 5000, 2000, "sparse", k=10),
    _batches("BisectingKMeans.fit", 100, 2000, k=3),
    _batches("BisectingKMeans.fit", 300_000, 4, "sorted", k=8),
    _batches("BisectingKMeans.fit", 20_000, 50, "heavy tails", k=200),
    _batches("BisectingKMeans.fit", 5000, 2000, "sparse", k=10),
    _on_rows("KMedoids.fit", medoids_race, 100, 2, k=3),
    _on_rows("KMedoids.fit", medoids_race, 5000, 10, "heavy tails", k=8),
    _on_rows("KMedoids.fit", medoids_race, 3000, 3, "duplicates", k=100),
    _on_rows("KMedoids.fit", medoids_race, 1000, 2000, "float32", k=5),
    _on_rows("KMeans.fit with size limits", _sizes, 100, 2, k=4, slack=0),
    _on_rows("KMeans.fit with size limits", _sizes, 3000, 5, "heavy tails", k=6, slack=0.2),
    _on_rows("KMeans.fit with size limits", _sizes, 1500, 3, "duplicates", k=20, slack=0),
    _classes(100, 4, 1, 2, 0),
    _classes(500, 100, 0, 3, 0.3),
    _classes(20_000, 2, 4, 3, 0),
    *_asking(300, 200, 1),
    *_asking(20_000, 4000, 2000),
    _on_rows("UMAP.fit", _map, 200, 5, "float32"),
    _on_rows("UMAP.fit", _map, 8000, 20, "heavy tails", "float32"),
    _on_rows("UMAP.transform of a quarter", _map_new_rows, 200, 5, "float32"),
    _on_rows("UMAP.transform of a quarter", _map_new_rows, 3000, 50, "duplicates", "float32"),
]

SECTIONS = [
    Section(
        "wide-methods",
        "More estimators on awkward inputs",
        "The rows are generated, and both sides have their defaults. Each race is run and judged "
        "as on its method's own page: Leiden gets a graph that is already built, and a time of "
        "mini-batch or bisecting k-means is that of three seeds. A map's labels are ten k-means "
        "clusters. `slack` is the share by which a size may differ from the mean. A recommender's "
        "sizes are users × items, each of which has one of ten tastes; implicit has 32 factors.",
        WORKLOADS,
    )
]

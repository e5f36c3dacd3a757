"""The jobs for the estimators and functions, in a part for each family of methods."""

from itertools import product
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist, squareform

import shoal
from shoal.methods.evaluation.silhouette_dense import LEAST_COLUMNS_FOR_BLAS
from shoal.methods.factor.recommend.ratings import GRAM_FACTORS
from shoal.methods.hierarchy.agglomerative.choose import MAX_POINT_LIST_COLUMNS
from shoal.methods.hierarchy.approximation import MAX_EXACT_ROWS
from shoal.methods.hierarchy.inputs import ALWAYS_STORE_COLUMNS
from shoal.methods.hierarchy.mst.choose import MAX_ROWS_WITHOUT_KDTREE
from shoal.precompile.inputs import DTYPES, blobs, both_types, sparse

#: One for each inner operation and each change of coordinates.
_METRICS: list[dict[str, Any]] = [
    *({"metric": name} for name in ("euclidean", "manhattan", "chebyshev", "cosine")),
    *({"metric": "minkowski", "p": p} for p in (3, 20)),
    *({"metric": name} for name in ("mahalanobis", "hamming", "gower")),
]


def _use(model: Any, X: Any) -> None:
    model.fit(X)
    for call in ("predict", "predict_proba", "transform", "score", "kneighbors"):
        if hasattr(model, call):
            getattr(model, call)(X)


def kmeans() -> None:
    from shoal.methods.kmeans.fit import CACHED_VALUES, QUANTISED_COLUMNS
    from shoal.methods.kmeans.yinyang import LEAST_CENTRES, LEAST_COLUMNS, LEAST_PRODUCTS

    csr = (sparse(300, 80, dtype) for dtype in DTYPES)
    for X in [*both_types((200, 3), (20_000, 3), (600, 40), (600, 300), (40, 2000)), *csr]:
        for k, metric in product((4, min(150, X.shape[0] // 2)), ("euclidean", "cosine")):
            _use(shoal.KMeans(k, metric=metric, random_state=0), X)
    quantised = CACHED_VALUES // QUANTISED_COLUMNS.start + 1, QUANTISED_COLUMNS.start
    for X in [
        *both_types((200, 3), quantised),
        *(sparse(30_000, 200, dtype) for dtype in DTYPES),
    ]:
        for k in 4, 70:
            _use(shoal.KMeans(k, refine=False, random_state=0), X)
    for X, k in product(both_types((20_000, 40), (6000, 300)), (4, 100)):  # in several blocks
        _use(shoal.KMeans(k, refine=False, max_iter=3, random_state=0), X)
    for X in both_types((200, 3)):
        _use(shoal.KMeans(4, metric="mahalanobis", random_state=0), X)
        _use(shoal.KMeans(4, random_state=0), np.where(X.max() > X, X, X * 1e12))
    grouped = LEAST_PRODUCTS // (LEAST_CENTRES * LEAST_COLUMNS) + 1, LEAST_COLUMNS
    for dtype in DTYPES:
        noise = np.random.default_rng(0).standard_normal(grouped).astype(dtype)
        _use(shoal.KMeans(LEAST_CENTRES, random_state=0), noise)
    _batches_and_splits()
    for X in [
        *both_types((200, 3), (200, 40), (200, 300)),
        *(sparse(200, 80, dtype) for dtype in DTYPES),
    ]:
        for k in 4, 50:
            shoal.KMeans(k, size_max=200 // k, refine=False, random_state=0).fit(X)


def _batches_and_splits() -> None:
    csr = (sparse(300, 80, dtype) for dtype in DTYPES)
    for X in [*both_types((200, 3), (600, 40), (600, 300)), *csr]:
        for k in 4, 100:
            _use(model := shoal.MiniBatchKMeans(k, batch_size=50, init_size=150, random_state=0), X)
            model.partial_fit(X)
        _use(shoal.BisectingKMeans(4, random_state=0), X)


def exact() -> None:
    for X in both_types((200, 1), (100, 2), (100, 8)):
        _use(shoal.ExactKMeans(4, time_limit=1, random_state=0), X)
    # Later turns have the time that compiling took from the first.
    for _, d in product(range(3), (2, 12)):
        shoal.ExactKMeans(5, time_limit=1, random_state=0).fit(blobs(90, d, apart=0))


def medoids() -> None:
    for X, metric in product(both_types((1200, 3)), _METRICS):
        _use(shoal.KMedoids(4, random_state=0, **metric), X)


def mixtures() -> None:
    for X in both_types((200, 3), (400, 100)):
        incomplete = np.where(X > 6, np.nan, X)
        for kind, rows in product(("full", "tied", "diag", "spherical"), (X, incomplete)):
            _use(shoal.GaussianMixture(4, covariance_type=kind, max_iter=2, random_state=0), rows)
        for power in 1, 2:
            _use(shoal.SoftKMeans(4, power=power, random_state=0), X)
        for fuzziness in 1.5, 2:
            _use(shoal.FuzzyCMeans(4, fuzziness=fuzziness, random_state=0), X)
    for X in both_types((200, 3), (20_000, 3)):  # one block, and several
        _use(shoal.LatentClasses(4, random_state=0), np.hstack([X, X > 3]))


def hierarchies() -> None:
    many = MAX_ROWS_WITHOUT_KDTREE + 1  # rows: enough for a kd-tree, in few columns
    wide = ALWAYS_STORE_COLUMNS + 1  # columns: enough for a stored matrix
    shapes = (
        (20, 1),
        (MAX_ROWS_WITHOUT_KDTREE, 2),
        (many, 2),
        (many, MAX_POINT_LIST_COLUMNS + 1),
        (MAX_ROWS_WITHOUT_KDTREE // 10, wide),
    )
    for (n, d), metric in product(shapes, _METRICS):
        by_centres = ["ward", "centroid"] if metric["metric"] == "euclidean" else []
        for rule in "single", "complete", "average", *by_centres:
            shoal.linkage(blobs(n, d), rule, **metric)
    for X, metric in product(both_types((20, 3), (200, wide)), _METRICS):
        _use(model := shoal.DivisiveClustering(4, **metric), X)
        model.dendrogram_.cophenetic_correlation(X, **metric)
        shoal.linkage(X, optimal_ordering=True, **metric)
    for X in [*both_types((100, 20)), *(sparse(300, 80, dtype) for dtype in DTYPES)]:
        _use(model := shoal.DivisiveClustering(4, split="kmeans", random_state=0), X)
        model.dendrogram_.to_newick()
        _use(shoal.BisectingKMeans(4, random_state=0), X)
    shoal.HDBSCAN().fit(sparse(300, 400, np.float64))  # the spanning tree of sparse rows
    for X in both_types((20, 3), (MAX_ROWS_WITHOUT_KDTREE // 2, 3)):
        for distances in (condensed := pdist(X).astype(X.dtype)), squareform(condensed):
            for rule in "single", "average", "centroid":
                matrix = shoal.linkage(distances, rule, "precomputed", optimal_ordering=len(X) < 99)
            shoal.Dendrogram.from_scipy(matrix).cophenetic_correlation(distances, "precomputed")
        shoal.DivisiveClustering(4, metric="precomputed").fit(distances)
    shoal.linkage(np.geomspace(1, 1e9, many)[:, None] * [1, 2], "average")
    shoal.linkage(blobs(20, 3) > 1, metric="jaccard")
    for rule in "ward", "average":
        shoal.AgglomerativeClustering(linkage=rule, connectivity=np.eye(20, k=1)).fit(blobs(20, 3))
    for X, rule in product(both_types((MAX_EXACT_ROWS + 50, 20)), ("ward", "single")):
        shoal.AgglomerativeClustering(linkage=rule, algorithm="approximate").fit(X)
    for dtype in np.float16, np.int8, np.uint8:  # the spanning tree reads these as they are
        compact = blobs(MAX_EXACT_ROWS + 50, 20, dtype)
        shoal.AgglomerativeClustering(linkage="single", algorithm="approximate").fit(compact)
    shoal.Dendrogram.from_scipy([[0, 1, 2, 2], [2, 3, 1, 3]]).cut(height=1)


def neighbours() -> None:
    from shoal.core.neighbours.brute_prefiltered import LONG_ROW_COLUMNS, TWO_PASS_COLUMNS
    from shoal.core.neighbours.choose import MOST_TREE_COLUMNS, SMALL_ROWS
    from shoal.core.neighbours.reducers import MOST_SORTED

    ks = 5, MOST_SORTED + 8  # one for each reducer
    # A tree by single queries, and by packets; brute force; its prefilter; an inverted index.
    dense = both_types((100, 3), (SMALL_ROWS + 1, 3), (100, MOST_TREE_COLUMNS // 2), (400, 100))
    csr = (sparse(300, 400, dtype) for dtype in DTYPES)
    for X, metric, k in product([*dense, *csr], _METRICS, ks):
        k = min(k, X.shape[0] - 1)
        search = shoal.NearestNeighbors(k, **metric)
        _use(search, X)
        search.kneighbors(X[:1])
        search.radius_neighbors(X[:5])
        _use(shoal.HDBSCAN(k, **metric), X)
    for X in both_types((40_000, 3)):  # a tree that is built in parts
        _use(shoal.NearestNeighbors(), X)
    # The prefilter in float32, in 16 bits, and in two passes.
    widths = LONG_ROW_COLUMNS - 4, LONG_ROW_COLUMNS + 16, 2 * TWO_PASS_COLUMNS
    for d, fitted_dtype, query_dtype, k in product(widths, DTYPES, DTYPES, ks):
        search = shoal.NearestNeighbors(k).fit(blobs(3000, d, fitted_dtype, apart=0))
        for queries in blobs(1, d, query_dtype), blobs(100, d, query_dtype):
            search.kneighbors(queries)
            search.radius_neighbors(queries)
    for X in both_types((100, 3), (2000, 3)):
        _use(shoal.SpectralClustering(6, random_state=0), X)
        _use(shoal.SpectralClustering(6, affinity="rbf", random_state=0), X)
        distances = squareform(pdist(X)).astype(X.dtype)
        _use(shoal.HDBSCAN(metric="precomputed"), distances)
        shoal.NearestNeighbors(metric="precomputed").fit(distances).radius_neighbors()
    _approximate_neighbours()


def dbscan() -> None:
    for X, metric in product(both_types((100, 3), (1000, 40)), _METRICS):
        _use(shoal.DBSCAN(**metric), X)
    for dtype in DTYPES:
        _use(shoal.DBSCAN(), sparse(300, 400, dtype))
    _use(shoal.DBSCAN(metric="precomputed"), sparse(300, 300, np.float64))


def communities() -> None:
    for X in both_types((MAX_EXACT_ROWS + 50, 20)):
        _use(shoal.Leiden(n_clusters=6, random_state=0), X)
        shoal.HDBSCAN(algorithm="approximate").fit(X)
    _use(shoal.Leiden(affinity="precomputed", random_state=0), sparse(300, 300, np.float64))


def _approximate_neighbours() -> None:
    from shoal.core.neighbours.approximate.choose import LEAST_ROWS
    from shoal.core.neighbours.approximate.lists import NeighbourLists
    from shoal.core.neighbours.approximate.nn_descent import descend
    from shoal.core.neighbours.approximate.points import plain_points

    n = LEAST_ROWS + 2
    rng = np.random.default_rng(0)
    wide = rng.standard_normal((n, 4)) @ rng.standard_normal((4, 512))
    wide[0] = wide[1]
    for dtype in (*DTYPES, np.float16, np.int8, np.uint8):
        X = (8 * wide + 64).clip(0, 127).astype(dtype)
        search = shoal.NearestNeighbors(10, algorithm="approximate", random_state=0).fit(X)
        search.kneighbors(X[:1])
        distances, rows = search.kneighbors()
        # Only a far larger graph would need NN-descent.
        lists = NeighbourLists(distances**2, rows.astype(np.int32))
        descend(plain_points(X), np.arange(n, dtype=np.int32), lists, np.ones(n, bool))


def maps() -> None:
    for X in both_types((200, 3), (2000, 20)):
        shoal.UMAP(n_epochs=2, random_state=0).fit(X).transform(X[:5] + 1)


def scores() -> None:
    dense = both_types((200, 3), (200, LEAST_COLUMNS_FOR_BLAS))
    for X in [*dense, *(sparse(300, 400, t) for t in DTYPES)]:
        for metric in _METRICS:
            shoal.evaluate(X, np.arange(X.shape[0]) % 4, **metric)
    for X in both_types((200, 3)):
        shoal.evaluate(squareform(pdist(X)).astype(X.dtype), X[:, 0] > 2, metric="precomputed")


def factors() -> None:
    missing = (np.where(X > 6, np.nan, X) for X in both_types((200, 20), (600, 100)))
    csr = (sparse(300, 80, dtype) for dtype in DTYPES)
    for X in [*both_types((200, 20), (600, 300)), *missing, *csr]:
        for loss, k, alpha in product(("frobenius", "kullback-leibler"), (3, 20), (0, 0.01)):
            model = shoal.NMF(k, beta_loss=loss, alpha_W=alpha, max_iter=8, random_state=0)
            model.fit(X).transform(X)
    for kind, k, ids in product(("ratings", "counts"), (3, GRAM_FACTORS + 1), (20, 300)):
        pairs = np.random.default_rng(0).integers(ids, size=(30 * ids, 2))
        model = shoal.Recommender(k, kind=kind, random_state=0).fit(pairs, 1 + pairs.sum(1) % 5)
        model.predict(pairs), model.recommend([0], 3), model.similar([0], 3)
        model.recommend_for([0, 1], [1, 2], 3)
    shoal.factor(pairs, kind="counts", layout="long")  # Its baselines search by the factors.

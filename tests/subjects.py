"""The table of everything that takes data. `tests/faults` holds each row to the same promises."""

from functools import partial

import numpy as np
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

import shoal

TRUTH = np.repeat(range(3), 100)
LINKAGES = ["ward", "single", "complete", "average", "weighted", "centroid", "median"]
COVARIANCES = ["full", "tied", "diag", "spherical"]


def _dbscan(k, **options):
    return shoal.DBSCAN(1.5, **options)


def _hdbscan(k, **options):
    return shoal.HDBSCAN(15, **options)


def _leiden(k, **options):
    return shoal.Leiden(n_clusters=k, random_state=0, **options)


def _recommender(k, **options):
    return shoal.Recommender(k, random_state=0, **options)


def _umap(k, **options):
    return shoal.UMAP(5 * k, n_epochs=40, random_state=0, **options)


def _seeded(estimator, **options):
    return partial(estimator, random_state=0, **options)


#: Each takes the number of clusters, and any other parameters.
CLUSTERERS = {
    "kmeans": _seeded(shoal.KMeans),
    "lloyd": _seeded(shoal.KMeans, refine=False, n_init=3),
    # The search would end at a free fit that meets the limits.
    "limited": _seeded(shoal.KMeans, size_min=1, refine=False, n_init=3),
    "minibatch": _seeded(shoal.MiniBatchKMeans),
    "batches": _seeded(shoal.MiniBatchKMeans, batch_size=32),
    "bisecting-kmeans": _seeded(shoal.BisectingKMeans),
    "exact": _seeded(shoal.ExactKMeans),
    "medoids": _seeded(shoal.KMedoids),
    "soft": _seeded(shoal.SoftKMeans),
    "fuzzy": _seeded(shoal.FuzzyCMeans),
    **{kind: _seeded(shoal.GaussianMixture, covariance_type=kind) for kind in COVARIANCES},
    "classes": _seeded(shoal.LatentClasses),
    **{rule: partial(shoal.AgglomerativeClustering, linkage=rule) for rule in LINKAGES},
    "diana": shoal.DivisiveClustering,
    "bisecting": _seeded(shoal.DivisiveClustering, split="kmeans"),
    "hdbscan": _hdbscan,
    "spectral": _seeded(shoal.SpectralClustering),
    "leiden": _leiden,
}
FACTORISERS = {
    "nmf": _seeded(shoal.NMF),
    "divergence": _seeded(shoal.NMF, beta_loss="kullback-leibler"),
}
#: All that are fitted on rows.
ESTIMATORS = (
    CLUSTERERS
    | FACTORISERS
    | {
        "dbscan": _dbscan,  # its eps has units, so it can't keep the promises of a clusterer
        "umap": _umap,
        "neighbours": shoal.NearestNeighbors,
        "approximate": _seeded(shoal.NearestNeighbors, algorithm="approximate"),
    }
)
RECOMMENDERS = {"ratings": _recommender, "counts": partial(_recommender, kind="counts")}
#: Each takes rows, a label for each, and a metric, and gives numbers that don't depend on units.
FUNCTIONS = {
    "linkage": lambda X, _, **metric: shoal.linkage(X, "average", **metric)[:, 3],
    "silhouette": shoal.silhouette_samples,
    "evaluate": lambda *data, **metric: np.array(
        [getattr(shoal.evaluate(*data, **metric), score) for score in ("ratio", "silhouette")]
    ),
}
#: These differ from their exact forms only on many rows in many columns.
ON_APPROXIMATE_GRAPH = {
    f"approximate-{name}": partial(CLUSTERERS[name], algorithm="approximate")
    for name in ("ward", "hdbscan", "leiden")
}
ALL = [*ESTIMATORS, *ON_APPROXIMATE_GRAPH, *RECOMMENDERS, *FUNCTIONS, "cluster"]


def _those(test):
    return [name for name, make in ESTIMATORS.items() if test(make(3))]


TOLD_K = [name for name in CLUSTERERS if name != "hdbscan"]
WEIGHTED = [
    name
    for name, make in CLUSTERERS.items()
    if has_fit_parameter(make(3), "sample_weight") and name != "limited"  # Its limits count rows.
]
SPARSE = _those(lambda model: get_tags(model).input_tags.sparse)
WITH_HOLES = _those(lambda model: get_tags(model).input_tags.allow_nan)
ITERATIVE = _those(lambda model: "max_iter" in model.get_params())
WITH_METRIC = _those(lambda model: "metric" in model.get_params())


def applied(model, X):
    """The richest answer that a fitted estimator gives for some rows."""
    if hasattr(model, "kneighbors"):
        return np.hstack(model.kneighbors(X))
    calls = ("predict_proba", "transform", "predict")
    return next(getattr(model, call) for call in calls if hasattr(model, call))(X)


def bits(name, X):
    """All that one of `ALL` makes of some rows, as bytes."""
    if name == "cluster":
        found = shoal.cluster(X)
        return found.labels.tobytes() + repr(found.summary).encode()
    if name in FUNCTIONS:
        return FUNCTIONS[name](X, np.arange(len(X)) % 3).tobytes()
    if name in RECOMMENDERS:
        pairs = np.abs(X[:, :2] * 50).astype(int)
        model = RECOMMENDERS[name](4).fit(pairs, 1 + np.abs(X[:, -1]))
        return model.predict(pairs).tobytes() + repr(model.recommend(model.users_, 3)).encode()
    rows = np.abs(X) if name in FACTORISERS else X
    options = {"size_min": len(X) // 4} if name == "limited" else {}
    model = (ESTIMATORS | ON_APPROXIMATE_GRAPH)[name](4, **options).fit(rows)
    tree = model.dendrogram_.to_scipy() if hasattr(model, "dendrogram_") else ()
    parts = applied(model, rows), getattr(model, "embedding_", ()), tree
    return b"".join(np.asarray(part).tobytes() for part in parts)

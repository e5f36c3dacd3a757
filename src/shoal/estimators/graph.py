"""The `HDBSCAN` and `SpectralClustering` estimators.

Users' pickles name both classes by this module, so they stay in it together.
"""

import math
from typing import Any, Self

import numpy as np
from scipy.sparse import coo_array, issparse
from sklearn.neighbors import BallTree, KDTree
from sklearn.utils.validation import check_is_fitted

from shoal.core.checks import (
    as_rows,
    check_amount,
    check_choice,
    check_clusters,
    check_count,
    check_positive,
)
from shoal.core.errors import CellError, InputError
from shoal.core.memory import require_memory
from shoal.core.metrics import COLUMNWISE_METRICS, Metric, usual_name
from shoal.core.neighbours.index import Index, fit_index
from shoal.core.neighbours.model import nearest_label
from shoal.core.neighbours.stored import stored_distances
from shoal.core.pairwise.precomputed import check_square
from shoal.core.rows import Array, Csr, Rows, take, to_scipy
from shoal.core.space import Space, Sphere
from shoal.estimators.base import all_or_nothing, checked_rows, fitted_columns_named, seed_from
from shoal.estimators.by_neighbours import ByNeighbours, affinity_tags
from shoal.estimators.neighbours import checked_metric, metric_tags
from shoal.estimators.verbose import prints_progress
from shoal.methods.graph import hdbscan, spectral
from shoal.methods.graph.centres import centroids, medoids
from shoal.methods.graph.foreign_distances import ForeignLabel, foreign_rows
from shoal.methods.graph.non_finite import (
    MISSING,
    among_all_rows,
    finite_distances,
    non_finite_labels,
)
from shoal.methods.hierarchy.approximation import approximates
from shoal.methods.hierarchy.foreign import Foreign, any_metric

_KERNELS = ("laplacian", "cosine", "linear", "poly", "polynomial", "sigmoid", "chi2")
_GIVEN_NEIGHBOURS = "precomputed_nearest_neighbors"
_AFFINITIES = ("auto", "nearest_neighbors", "rbf", "precomputed", _GIVEN_NEIGHBOURS, *_KERNELS)
# The built-in metrics that SciPy computes if they are given weights or a covariance.
_TAKE_KEYWORDS = (
    "hamming",
    "minkowski",
    "euclidean",
    "chebyshev",
    "cosine",
    "correlation",
    "mahalanobis",
)
_TREES = {"kd_tree": KDTree, "ball_tree": BallTree}


def _suits_tree(metric: Foreign, algorithm: str) -> bool:
    """Whether scikit-learn takes the pair. Who asks for a tree doesn't expect a matrix of pairs."""
    name = "pyfunc" if callable(metric.metric) else metric.metric
    return name in _TREES[algorithm].valid_metrics


class HDBSCAN(ByNeighbours):
    """Dense groups of any shape and number. Rows in none of them are noise, with the label -1.

    `predict` gives a new row the label of the nearest fitted row, or -1 if it is at least as far
    from that row as the cluster is from the next. Rows that hold inf or NaN are left out, with the
    labels -2 and -3.

    Parameters
    ----------
    min_cluster_size : int, default=5
    min_samples : int, optional
        A row's core distance is that to its `min_samples`-th neighbour, counting itself. More makes
        more noise. The default is `min_cluster_size`.
    cluster_selection_epsilon : float, default=0
        Clusters that split below this distance stay whole.
    max_cluster_size : int, optional
        With "eom", larger clusters are passed over for their parts.
    metric, p
        As for `AgglomerativeClustering`. SciPy's metrics and functions need a matrix of all pairs.
        Among precomputed distances, a pair is far apart if it has inf, or a sparse matrix lacks it.
    metric_params : dict, optional
        `p`, or keywords for the function or for SciPy's metric, such as `V`, `VI` or `w`.
    alpha : float, default=1
        Distances, but not core distances, are divided by it.
    cluster_selection_method : {"eom", "leaf"}, default="eom"
        The most stable clusters, or the smallest.
    allow_single_cluster : bool, default=False
    store_centers : {"centroid", "medoid", "both"}, optional
    algorithm : str, default="auto"
        "approximate" builds the tree on approximate neighbours, which is much quicker for many rows
        in many columns. Every other value, such as scikit-learn's, gives the exact tree.
    leaf_size, n_jobs, copy
        Accepted for scikit-learn's sake, and ignored.

    Attributes
    ----------
    labels_ : array
    probabilities_ : array
        How firmly each row belongs: 1 in the heart of a cluster, 0 for noise, NaN for label -3.
    dendrogram_ : Dendrogram
        Single linkage on the mutual reachability distance, of the rows that were not left out.
    centroids_, medoids_ : array
        If asked for. Both weigh rows by their probabilities.

    Examples
    --------
    >>> from shoal import HDBSCAN
    >>> model = HDBSCAN(3).fit([[0], [1], [2], [10], [11], [12], [50]])
    >>> model.labels_.tolist(), model.predict([[3], [-30]]).tolist()
    ([0, 0, 0, 1, 1, 1, -1], [0, -1])
    """

    _non_finite: Array | None = None  # the `non_finite_labels`, if any rows were left out

    def __init__(
        self,
        min_cluster_size: int = 5,
        min_samples: int | None = None,
        cluster_selection_epsilon: float = 0.0,
        max_cluster_size: int | None = None,
        metric: Any = "euclidean",
        metric_params: Any = None,
        alpha: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 40,
        n_jobs: int | None = None,
        cluster_selection_method: str = "eom",
        allow_single_cluster: bool = False,
        store_centers: str | None = None,
        copy: bool = True,
        *,
        p: float | None = None,
    ) -> None:
        self.min_cluster_size, self.min_samples = min_cluster_size, min_samples
        self.cluster_selection_epsilon = cluster_selection_epsilon
        self.cluster_selection_method = cluster_selection_method
        self.max_cluster_size, self.allow_single_cluster = max_cluster_size, allow_single_cluster
        self.metric, self.p, self.metric_params, self.alpha = metric, p, metric_params, alpha
        self.algorithm, self.leaf_size, self.n_jobs, self.copy = algorithm, leaf_size, n_jobs, copy
        self.store_centers = store_centers

    def _settings(self, n: int) -> hdbscan.HdbscanSettings:
        least, most = (
            check_count("min_cluster_size", self.min_cluster_size, 2),
            self.max_cluster_size,
        )
        samples = (
            least if self.min_samples is None else check_count("min_samples", self.min_samples)
        )
        if n < max(samples, 2):
            raise InputError(
                f"There are too few rows: n_samples={n}, and min_samples={samples} needs "
                f"{max(samples, 2)}."
            )
        method = self.cluster_selection_method
        return hdbscan.HdbscanSettings(
            least,
            samples,
            check_positive("alpha", self.alpha),
            check_choice("cluster_selection_method", method, ("eom", "leaf")) == "leaf",
            bool(self.allow_single_cluster),
            check_amount("cluster_selection_epsilon", self.cluster_selection_epsilon),
            math.inf if most is None else check_count("max_cluster_size", most),
        )

    def _metric(self) -> tuple[Metric | Foreign, dict[str, Any]]:
        """The metric and, if it is SciPy's to compute, the keywords for that."""
        keywords = {key: v for key, v in dict(self.metric_params or {}).items() if v is not None}
        metric = any_metric(self.metric, self.p)
        if isinstance(metric, Metric):
            if keywords.keys() <= {"p"} or usual_name(self.metric) not in _TAKE_KEYWORDS:
                return checked_metric(self.metric, self.p, self.metric_params), {}
            if usual_name(self.metric) == "minkowski":
                keywords.setdefault("p", metric.p)
            metric = Foreign(usual_name(self.metric))
        if self.algorithm in _TREES and not _suits_tree(metric, self.algorithm):
            raise InputError(
                f"No {self.algorithm} can search by the {metric.name} distance. "
                'Pass algorithm="auto" to measure all pairs.'
            )
        return metric, keywords

    @all_or_nothing
    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit an array, a frame, a sparse matrix or a square matrix of distances."""
        metric, keywords = self._metric()
        is_precomputed = isinstance(metric, Metric) and not metric.has_coordinates
        if self.store_centers is not None:
            check_choice("store_centers", self.store_centers, ("centroid", "medoid", "both"))
            if is_precomputed:
                raise InputError("store_centers needs rows, not precomputed distances.")
            if usual_name(self.metric) in COLUMNWISE_METRICS:
                raise InputError(f"store_centers can't be used with the {self.metric} distance.")
        keep_compact = (
            self.algorithm == "approximate"
            and self.store_centers is None
            and isinstance(metric, Metric)
        )
        rows, _ = checked_rows(self, X, fitting=True, sparse=True, keep_compact=keep_compact)
        self._non_finite = None
        self._is_approximate = False
        with fitted_columns_named(self):
            if is_precomputed:
                self._fit_distances(stored_distances(X) if issparse(X) else rows)
                return self
            try:
                self._fit_rows(rows, metric, keywords)
            except CellError:
                non_finite = non_finite_labels(rows)
                finite = np.flatnonzero(non_finite == 0)
                if not 2 <= len(finite) < len(non_finite):
                    raise
                self._fit_rows(take(rows, finite), metric, keywords)
                self._add_left_out(non_finite)
        return self

    def _fit_distances(self, distances: Rows) -> None:
        settings = self._settings(distances.shape[0])
        if not isinstance(distances, Csr):
            try:
                check_square(distances)
            except CellError:
                distances = check_square(finite_distances(distances))
        self._keep(hdbscan.fit_hdbscan(Index(distances, None), settings))

    def _fit_rows(self, rows: Rows, metric: Metric | Foreign, keywords: dict[str, Any]) -> None:
        settings = self._settings(rows.shape[0])
        if isinstance(metric, Foreign):
            fitted = foreign_rows(rows, metric, keywords)
            index = Index(fitted.matrix(), None)
            self._keep(hdbscan.fit_hdbscan(index, settings))
            self._model = ForeignLabel(fitted, self._model)
        else:
            index = fit_index(rows, metric, frugal=False)
            if self.algorithm == "approximate":
                self._is_approximate = approximates(index, self.algorithm)
            settings = settings._replace(approximate=self._is_approximate)
            self._keep(hdbscan.fit_hdbscan(index, settings))
        if self.store_centers in ("centroid", "both"):
            space = Sphere() if metric.name == "haversine" else Space()
            means = centroids(space.enter(rows), self.labels_, self.probabilities_)
            self.centroids_ = space.leave(means)
        if self.store_centers in ("medoid", "both"):
            self.medoids_ = medoids(rows, index, self.labels_, self.probabilities_)

    def _keep(self, fit: hdbscan.HdbscanFit) -> None:
        self._model, self.labels_, self.probabilities_, self.dendrogram_ = fit

    def _add_left_out(self, non_finite: Array) -> None:
        self._non_finite = non_finite
        self.labels_ = among_all_rows(self.labels_, non_finite)
        probabilities = np.where(non_finite == MISSING, np.nan, 0.0)
        probabilities[non_finite == 0] = self.probabilities_
        self.probabilities_ = probabilities

    def _predict_rows(self, rows: Rows) -> Array:
        try:
            return super()._predict_rows(rows)
        except CellError:
            non_finite = non_finite_labels(rows)
            if not non_finite.any():
                raise
        if usual_name(self.metric) == "precomputed":
            table = np.asarray(rows)
            cells = np.nonzero(~np.isposinf(table))
            stored = stored_distances(coo_array((table[cells], cells), table.shape))
            return self._model.predict_stored(stored)
        if non_finite.all():
            return non_finite
        finite_rows = take(rows, np.flatnonzero(non_finite == 0))
        return among_all_rows(super()._predict_rows(finite_rows), non_finite)

    def dbscan_clustering(self, cut_distance: float, min_cluster_size: int = 5) -> Array:
        """The labels of DBSCAN* with `cut_distance` as its radius: DBSCAN without border rows."""
        check_is_fitted(self)
        labels = self.dendrogram_.cut(
            height=math.nextafter(check_amount("cut_distance", cut_distance), -1)
        )
        large = np.bincount(labels) >= check_count("min_cluster_size", min_cluster_size)
        labels = np.where(large, large.cumsum() - 1, -1).astype(np.int32)[labels]
        return labels if self._non_finite is None else among_all_rows(labels, self._non_finite)

    def __sklearn_tags__(self) -> Any:
        tags = metric_tags(super().__sklearn_tags__(), self.metric)
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = not tags.input_tags.pairwise
        return tags


class SpectralClustering(ByNeighbours):
    """Groups of any shape, found by cutting a graph of the rows where it is thin.

    Parameters
    ----------
    n_clusters : int, default=8
    affinity : {"auto", "nearest_neighbors", "rbf", "precomputed"} or kernel, default="auto"
        A sparse graph that is scaled to each row's own neighbours, a Gaussian on all pairs, or a
        dense or sparse square matrix of affinities. With the last, `predict` takes affinities to
        the fitted rows, and gives the label of the greatest. A function of two rows, or the name of
        another kernel, is worked out by scikit-learn's `pairwise_kernels`. "auto" is "rbf" if
        `gamma` is given, and else "nearest_neighbors". "precomputed_nearest_neighbors" is that
        with `metric="precomputed"`, where `n_neighbors` counts the row itself.
    n_neighbors : int, default=10
        How many other rows each is joined to, and takes its scale from.
    gamma : float, optional
        With "rbf", the affinity is exp(-gamma d²). The default scales it to each row's neighbours.
    metric, p
        As for `NearestNeighbors`.
    eigen_tol : float or "auto", default="auto"
        Stop when no eigenvalue falls in a step by more than this share of the next one. "auto" is
        0.0003, or 0.03 on an approximate graph.
    n_init : int, default=1
        The starts of k-means on the eigenvectors.
    random_state : int, RandomState, Generator or None, default=None
        With an int the result repeats exactly, on any number of threads.
    assign_labels : {"kmeans", "discretize", "cluster_qr"}, default="kmeans"
        How eigenvectors become labels. The last two are quicker, and draw no random numbers.
    n_components : int, optional
        How many eigenvectors k-means gets. The default is `n_clusters`.
    algorithm : {"exact", "approximate"}, default="exact"
        How the neighbours of "nearest_neighbors" are found. The second is much quicker for many
        rows in many columns.
    degree, coef0, kernel_params
        For scikit-learn's kernels.
    verbose : bool, default=False
        Whether `fit` prints its progress.
    eigen_solver, n_jobs
        Accepted for scikit-learn's sake, and ignored.

    Attributes
    ----------
    labels_ : array
    embedding_ : array of shape (n_samples, n_components)
        The lowest eigenvectors of the random-walk Laplacian. The labels are k-means on the
        directions of its rows.
    n_connected_components_ : int
        The graph's. If there are more than `n_clusters`, whole components are joined.
    sample_size_ : int or None
        How many rows chose the start of k-means, if not all.

    Examples
    --------
    >>> import numpy as np
    >>> from shoal import SpectralClustering
    >>> turn = np.exp(2j * np.pi * np.arange(100) / 100)
    >>> rings = np.append(turn, 2 * turn).view(float).reshape(-1, 2)
    >>> SpectralClustering(2).fit(rings).predict([[0.9, 0], [-1, 0.1], [0, 2.1]]).tolist()
    [0, 0, 1]
    """

    # For pickles that lack them.
    assign_labels, degree, coef0, verbose = "kmeans", 3.0, 1.0, False
    n_components: int | None = None
    kernel_params: Any = None
    algorithm = "exact"

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        affinity: Any = "auto",
        n_neighbors: int = 10,
        gamma: float | None = None,
        metric: str = "euclidean",
        p: float | None = None,
        eigen_tol: Any = "auto",
        n_init: int = 1,
        random_state: Any = None,
        eigen_solver: str | None = None,
        n_jobs: int | None = None,
        assign_labels: str = "kmeans",
        n_components: int | None = None,
        degree: float = 3.0,
        coef0: float = 1.0,
        kernel_params: Any = None,
        verbose: bool = False,
        algorithm: str = "exact",
    ) -> None:
        self.n_clusters, self.affinity, self.n_neighbors = n_clusters, affinity, n_neighbors
        self.gamma, self.metric, self.p = gamma, metric, p
        self.eigen_tol, self.n_init, self.random_state = eigen_tol, n_init, random_state
        self.eigen_solver, self.n_jobs, self.verbose = eigen_solver, n_jobs, verbose
        self.assign_labels, self.n_components = assign_labels, n_components
        self.degree, self.coef0, self.kernel_params = degree, coef0, kernel_params
        self.algorithm = algorithm

    def _settings(self, n: int) -> spectral.SpectralSettings:
        tol = None
        if self.eigen_tol != "auto":
            tol = max(check_amount("eigen_tol", self.eigen_tol), 1e-10)
        if not callable(self.affinity):
            check_choice("affinity", self.affinity, _AFFINITIES)
        check_choice("algorithm", self.algorithm, ("exact", "approximate"))
        is_rbf = self.affinity == "rbf" or (self.affinity == "auto" and self.gamma is not None)
        if self.gamma is not None:
            (check_positive if is_rbf else check_amount)("gamma", self.gamma)
        itself = int(self.affinity == _GIVEN_NEIGHBOURS)  # counted there, as in scikit-learn
        return spectral.SpectralSettings(
            check_clusters(self.n_clusters, n),
            check_count("n_neighbors", self.n_neighbors, 1 + itself) - itself,
            is_rbf,
            None if self.gamma is None else float(self.gamma),
            tol,
            check_count("n_init", self.n_init),
            seed_from(self.random_state),
            check_choice("assign_labels", self.assign_labels, spectral.ASSIGNMENTS),
            None if self.n_components is None else check_count("n_components", self.n_components),
        )

    @property
    def _metric_name(self) -> str:
        return "precomputed" if self.affinity == _GIVEN_NEIGHBOURS else self.metric

    def _kernel_table(self, rows: Rows) -> Rows:
        from sklearn.metrics import pairwise_kernels

        n, options = rows.shape[0], dict(self.kernel_params or {})
        require_memory(56 * n * n, f"A kernel on {n:,} rows", 'Use affinity="nearest_neighbors".')
        if not callable(self.affinity):
            gamma = 1.0 if self.gamma is None else self.gamma
            options |= {"gamma": gamma, "degree": self.degree, "coef0": self.coef0}
        X = to_scipy(rows) if isinstance(rows, Csr) else np.array(rows)
        table = pairwise_kernels(X, metric=self.affinity, filter_params=True, **options)
        if not (table.min() >= 0 and table.max() < math.inf):
            raise InputError("The kernel gives affinities that are negative or not finite.")
        return as_rows(table)

    @all_or_nothing
    @prints_progress
    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit an array, a frame or a sparse matrix."""
        metric = checked_metric(self._metric_name, self.p, None)
        on_neighbours = self.affinity in ("auto", "nearest_neighbors", _GIVEN_NEIGHBOURS)
        keep_compact = self.algorithm == "approximate" and on_neighbours
        rows, _ = checked_rows(self, X, fitting=True, sparse=True, keep_compact=keep_compact)
        settings = self._settings(rows.shape[0])
        with fitted_columns_named(self):
            if self.affinity == "precomputed":
                self._model, cut = spectral.fit_affinities(rows, settings)
            elif (
                issparse(X) and on_neighbours and not (metric.has_coordinates or settings.all_pairs)
            ):
                self._model, cut = spectral.fit_stored_distances(stored_distances(X), settings)
            elif callable(self.affinity) or self.affinity in _KERNELS:
                measure = fit_index(rows, metric).measure
                cut = spectral.fit_affinities(self._kernel_table(rows), settings)[1]
                self._model = nearest_label(measure, rows, cut.labels)
            else:
                index = fit_index(rows, metric, frugal=False)
                settings = settings._replace(approximate=approximates(index, self.algorithm))
                self._model, cut = spectral.fit_spectral(index, settings)
        self._is_approximate = settings.approximate
        self.labels_, self.embedding_, self.n_connected_components_, self.sample_size_ = cut
        return self

    def __sklearn_tags__(self) -> Any:
        tags = affinity_tags(super().__sklearn_tags__(), self.affinity, self._metric_name)
        tags.input_tags.sparse = True
        return tags

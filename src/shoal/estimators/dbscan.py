"""The `DBSCAN` estimator."""

import math
from functools import cached_property
from typing import Any, Self

from scipy.sparse import issparse

from shoal.core.checks import as_weights, check_count, check_positive
from shoal.core.coding import picked_cells
from shoal.core.errors import warn
from shoal.core.metrics import METRICS, usual_name
from shoal.core.neighbours.index import fit_index
from shoal.core.neighbours.stored import stored_distances
from shoal.core.rows import Array, Csr, Rows, to_scipy
from shoal.estimators.base import all_or_nothing, checked_rows, fitted_columns_named
from shoal.estimators.by_neighbours import ByNeighbours
from shoal.estimators.neighbours import checked_metric, metric_tags
from shoal.methods.dbscan.fit import DbscanSettings, fit_dbscan, fit_foreign, fit_graph
from shoal.methods.dbscan.model import CoreColumns, CoreRows
from shoal.methods.hierarchy.foreign import Foreign, any_metric


def _root_at_least(square: float) -> float:
    """A square root that is rounded so that its own square is no less."""
    root = math.sqrt(square)
    return root if root * root >= square else math.nextafter(root, math.inf)


class DBSCAN(ByNeighbours):
    """Groups of any shape that are at least so dense. Other rows are noise, with the label -1.

    The labels are scikit-learn's, and the memory is linear in the rows whatever `eps` is.

    Parameters
    ----------
    eps : float, default=0.5
        Rows up to this far apart are neighbours.
    min_samples : int, default=5
        A row is core if it has so many neighbours, or that weight of them, counting itself.
    metric : str or callable, default="euclidean"
        As for `AgglomerativeClustering`. With "precomputed", the matrix may be sparse, and then
        only its stored entries can be neighbours.
    metric_params : dict, optional
        "p", or the keywords of a function or of one of SciPy's metrics.
    p : float, optional
        The power of the Minkowski metric. Other metrics ignore it.
    algorithm, leaf_size, n_jobs
        Accepted for scikit-learn's sake, and ignored.

    Attributes
    ----------
    labels_ : array of shape (n_samples,)
    core_sample_indices_ : array
        The numbers of the core rows.
    components_ : array or sparse matrix
        A copy of those rows, which `predict` may share, so it can be read-only.

    Examples
    --------
    >>> from shoal import DBSCAN
    >>> model = DBSCAN(1.5, min_samples=3).fit([[0], [1], [2], [10], [11], [12], [50]])
    >>> model.labels_.tolist(), model.predict([[12.5], [30]]).tolist()
    ([0, 0, 0, 1, 1, 1, -1], [1, -1])
    """

    def __init__(
        self,
        eps: float = 0.5,
        *,
        min_samples: int = 5,
        metric: Any = "euclidean",
        metric_params: Any = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.eps = eps
        self.min_samples = min_samples
        self.metric = metric
        self.metric_params = metric_params
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.n_jobs = n_jobs

    @all_or_nothing
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit an array, a frame, a sparse matrix or a square matrix of distances."""
        eps = check_positive("eps", self.eps)
        min_samples = check_count("min_samples", self.min_samples)
        metric = any_metric(self.metric, None)
        if metric.name == "hamming" and self.metric_params:  # only SciPy weighs the columns
            metric = Foreign("hamming")
        if metric == Foreign("sqeuclidean") and not self.metric_params:
            metric = METRICS["euclidean"]
            eps = _root_at_least(eps)
        elif not isinstance(metric, Foreign):
            p = self.p if metric.name == "minkowski" else None
            metric = checked_metric(self.metric, p, self.metric_params)
            if p is not None and p != metric.p:
                warn(
                    f"p={p} is ignored, because metric_params gives p={metric.p:g}.", SyntaxWarning
                )
        rows = self._checked_rows(X, fitting=True)
        settings = DbscanSettings(eps, min_samples, as_weights(sample_weight, rows.shape[0]))
        with fitted_columns_named(self):
            if isinstance(metric, Foreign):
                fit = fit_foreign(rows, metric, dict(self.metric_params or {}), settings)
            elif isinstance(rows, Csr) and not metric.has_coordinates:
                fit = fit_graph(rows, settings)
            else:
                fit = fit_dbscan(fit_index(rows, metric), settings)
        self._model, self.labels_, self.core_sample_indices_ = fit
        self.__dict__.pop("_distances", None)
        if hasattr(self, "_coding"):
            self.components_ = picked_cells(X, fit.cores)
        elif isinstance(rows, Csr):
            self.components_ = to_scipy(rows)[fit.cores]
        elif isinstance(fit.model, CoreRows):
            self.components_ = fit.model.rows
        elif isinstance(fit.model, CoreColumns):
            self.__dict__.pop("components_", None)
            self._distances = rows
        else:
            self.components_ = rows.take(fit.cores, axis=0)
        return self

    @cached_property
    def components_(self) -> Any:
        """The core rows. Those of a dense matrix of distances are copied only when asked for."""
        return self._distances.take(self.core_sample_indices_, axis=0)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def predict(self, X: Any) -> Array:
        """The lowest label among the core rows within `eps` of each row, as in the fit, or -1."""
        rows = self._checked_rows(X, fitting=False)
        with fitted_columns_named(self):
            return self._model.predict(rows)

    def _checked_rows(self, X: Any, fitting: bool) -> Rows:
        rows, _ = checked_rows(self, X, fitting=fitting, sparse=True)
        if issparse(X) and usual_name(self.metric) == "precomputed":
            return stored_distances(X)
        return rows

    def __sklearn_tags__(self) -> Any:
        tags = metric_tags(super().__sklearn_tags__(), self.metric)
        tags.input_tags.sparse = True
        return tags

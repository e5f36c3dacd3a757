"""What `HDBSCAN`, `DBSCAN`, `SpectralClustering` and `Leiden` have in common."""

from typing import Any

from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClusterMixin

from shoal.core.neighbours.model import NearestLabel
from shoal.core.neighbours.stored import stored_distances
from shoal.core.rows import Array, Rows
from shoal.estimators.base import checked_rows, fitted_columns_named
from shoal.estimators.neighbours import metric_tags


class ByNeighbours(ClusterMixin, BaseEstimator):
    """The base of the estimators whose model labels a new row by the fitted rows near it."""

    _model: Any
    _is_approximate = False  # whether the fit was on approximate neighbours

    def predict(self, X: Any) -> Array:
        """The label of each row's nearest fitted row."""
        rows, _ = checked_rows(
            self, X, fitting=False, sparse=True, keep_compact=self._is_approximate
        )
        with fitted_columns_named(self):
            if issparse(X) and isinstance(self._model, NearestLabel) and self._model.rows is None:
                return self._model.predict_stored(stored_distances(X))
            return self._predict_rows(rows)

    def _predict_rows(self, rows: Rows) -> Array:
        if self._is_approximate:
            return self._model.predict(rows, approximate=True)
        return self._model.predict(rows)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")


def affinity_tags(tags: Any, affinity: Any, metric: Any) -> Any:
    """scikit-learn's tags for an estimator that takes rows, or a sparse or dense graph."""
    is_given = affinity == "precomputed"
    tags = metric_tags(tags, "precomputed" if is_given else metric)
    tags.input_tags.sparse |= is_given
    return tags

"""Fitted medoids, which label a new row by the nearest of them.

Users' pickles name these classes, so their module, names and fields must stay.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from shoal.core.checks import as_rows
from shoal.core.distances import Measure, pairwise, patch_zero_rows
from shoal.core.errors import InputError
from shoal.core.frames import CellErrorsAt
from shoal.core.pairwise.precomputed import check_query_distances
from shoal.core.pool import parallel_map, spans
from shoal.core.rows import Array, Rows, read_only, take
from shoal.methods.hierarchy.foreign import Foreign, check_foreign

# The values, of rows and their distances, that are worth a task and still fit the cache.
_TASK_VALUES = 2**18


class _Medoids:
    """What all kinds of medoids do with the distances that they measure."""

    @property
    def shape(self) -> tuple[int, int]:
        """The number of medoids, and of the columns that a new row has."""
        raise NotImplementedError

    def _distances(self, rows: Rows) -> Array:
        raise NotImplementedError

    def _each_part(self, rows: Rows, use: Any) -> None:
        k, d = self.shape
        if rows.shape[1] != d:
            raise InputError(f"The rows have {rows.shape[1]} columns, but the model has {d}.")

        def measure(span: slice) -> None:
            with CellErrorsAt(first_row=span.start):
                distances = self._distances(take(rows, np.arange(span.start, span.stop)))
            if not distances.max() < np.inf:
                row = span.start + np.isfinite(distances).all(axis=1).argmin()
                raise InputError(f"Row {row} is too far from the fitted rows to measure.")
            use(span, distances)

        parallel_map(measure, spans(rows.shape[0], k + d, _TASK_VALUES))

    def assign(self, X: Any) -> tuple[Array, Array]:
        """Each row's nearest medoid, the first of equally near ones, and its distance from it."""
        rows = as_rows(X)
        labels = np.empty(rows.shape[0], np.int32)
        least = np.empty(rows.shape[0])

        def use(span: slice, distances: Array) -> None:
            labels[span] = distances.argmin(axis=1)
            least[span] = distances[np.arange(len(distances)), labels[span]]

        self._each_part(rows, use)
        return labels, least

    def predict(self, X: Any) -> Array:
        """Each row's nearest medoid."""
        return self.assign(X)[0]

    def transform(self, X: Any, dtype: Any = np.float64) -> Array:
        """The distance from each row to each medoid."""
        rows = as_rows(X)
        table = np.empty((rows.shape[0], self.shape[0]), dtype)
        self._each_part(rows, table.__setitem__)
        return table


@dataclass(frozen=True, eq=False)
class MedoidModel(_Medoids):
    """Medoids under one of shoal's metrics: dense float64 copies of fitted rows."""

    measure: Measure
    rows: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.shape[0], self.rows.shape[1]

    def _distances(self, rows: Rows) -> Array:
        measure = self.measure
        points = measure.points(rows)
        rdist = pairwise(measure.inner, False, points, measure.points(read_only(self.rows)))
        patch_zero_rows(rdist, measure.zero_rows(points))
        return measure.distances(rdist)


@dataclass(frozen=True, eq=False)
class GivenMedoids(_Medoids):
    """Medoids of precomputed distances. A new row is its distances to the `n` fitted rows."""

    indices: Array
    n: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.indices), self.n

    def _distances(self, rows: Rows) -> Array:
        return np.maximum(check_query_distances(rows)[:, self.indices], 0, dtype=np.float64)


@dataclass(frozen=True, eq=False)
class ForeignMedoids(_Medoids):
    """Medoids under one of SciPy's other metrics, or the user's function."""

    foreign: Foreign
    rows: Array
    variances: Array | None

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.shape[0], self.rows.shape[1]

    def _distances(self, rows: Rows) -> Array:
        distances = self.foreign.between(self.foreign.dense(rows), self.rows, self.variances)
        return check_foreign(self.foreign, distances)


AnyMedoids = MedoidModel | GivenMedoids | ForeignMedoids

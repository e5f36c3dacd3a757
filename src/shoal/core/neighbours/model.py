"""The nearest-neighbour classifier: how methods that have no centres label new rows."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from shoal.core.checks import as_rows
from shoal.core.distances import Measure
from shoal.core.errors import InputError
from shoal.core.neighbours.graph import nearest_rows
from shoal.core.neighbours.index import Index
from shoal.core.neighbours.stored import nearest_stored
from shoal.core.pairwise.precomputed import check_query_distances
from shoal.core.rows import Array, Csr, Rows


def reduced_to_fields(model: Any) -> tuple[type, tuple[Any, ...]]:
    """A dataclass's `__reduce__`, which leaves its cached index out of a pickle."""
    return type(model), tuple(getattr(model, field.name) for field in fields(model))


@dataclass(frozen=True, eq=False)
class NearestLabel:
    """Fitted rows as they were given, and their labels.

    For precomputed distances there is no `measure` and there are no `rows`. New rows are then
    given by their distances to the fitted ones.
    """

    measure: Measure | None
    rows: Rows | None
    labels: Array
    #: For each label, a new row at least this far from the nearest fitted row is noise, if given.
    reach: Array | None = None

    def __reduce__(self) -> Any:
        return reduced_to_fields(self)

    @cached_property
    def _index(self) -> Index:
        assert self.rows is not None
        return Index(self.rows, self.measure)

    def predict(self, X: Any, approximate: bool = False) -> Array:
        """The label of each row's nearest fitted row; of equally near ones, the first.

        With `approximate`, the search is so wherever an exact one would take long.
        """
        rows = as_rows(X, keep_compact=approximate)
        columns = len(self.labels) if self.rows is None else self.rows.shape[1]
        if rows.shape[1] != columns:
            raise InputError(f"The rows have {rows.shape[1]} columns, but the model has {columns}.")
        if self.rows is None:
            table = check_query_distances(rows)
            distances = table.min(axis=1)
            nearest = table.argmin(axis=1)
        elif approximate:
            distances, nearest, _ = nearest_rows(self._index, rows, 1, "auto")
        else:
            distances, nearest = self._index.nearest(rows, 1)
        return self._labels_of(distances, nearest)

    def predict_stored(self, stored: Csr) -> Array:
        """The same from sparse distances to the fitted rows. A row that stores none gets -1."""
        distances, nearest = nearest_stored(stored, 1)
        labels = self._labels_of(distances, nearest)
        labels[distances.ravel() == np.inf] = -1
        return labels

    def _labels_of(self, distances: Array, nearest: Array) -> Array:
        labels = self.labels.take(nearest.ravel())
        if self.reach is not None and len(self.reach):
            labels[distances.ravel() >= self.reach.take(labels)] = -1
        return labels


def nearest_label(
    measure: Measure | None, rows: Rows, labels: Array, reach: Array | None = None
) -> NearestLabel:
    """A model with its own copy of the rows, which the caller may go on to change."""
    if measure is None:
        return NearestLabel(None, None, labels.copy(), reach)
    if isinstance(rows, Csr):
        rows = rows._replace(
            values=rows.values.copy(), columns=rows.columns.copy(), starts=rows.starts.copy()
        )
    else:
        rows = np.array(rows)
    return NearestLabel(measure, rows, labels.copy(), reach)

"""DBSCAN's models. A new row gets the lowest label among the core rows within `eps`, or -1.

That is the rule for the fitted rows too, so `predict` gives them the labels of the fit. Users'
pickles name these classes, so their module, names and fields must stay.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from shoal.core.checks import as_rows
from shoal.core.distances import ZERO_ROW_RDIST, Measure
from shoal.core.errors import InputError
from shoal.core.neighbours.index import Index, as_float64
from shoal.core.neighbours.kdtree import KDTree, build_tree
from shoal.core.neighbours.model import reduced_to_fields
from shoal.core.neighbours.radius import radius_graph
from shoal.core.neighbours.reducers import EMPTY_RDIST
from shoal.core.pairwise.precomputed import check_query_distances
from shoal.core.pool import spans
from shoal.core.rows import Array, Csr, Rows, entries, row_range
from shoal.methods.dbscan.forest import UNLABELLED
from shoal.methods.dbscan.graph import check_graph
from shoal.methods.dbscan.tree import lowest_labels
from shoal.methods.hierarchy.foreign import Foreign, check_foreign

#: Up to this many columns the kd-tree is quicker than tiles. Set by the benchmark `dbscan`.
MOST_TREE_COLUMNS = 20
# Distances, or pairs of neighbours, held at once. More need fewer calls, and more memory.
_PAIRS_AT_ONCE = 2**23
# Mapping a distance to an rdist and back is off by no more than this many floats.
_ROUNDING_STEPS = 4
# With fewer columns, float32 holds the sizes of two sets exactly.
_EXACT_COUNTS = 2**23


def rdist_limit(index: Index, eps: float) -> float:
    """The rdist up to which rows are neighbours."""
    limit = min(index.to_rdist(eps), EMPTY_RDIST)
    if index.measure is None:
        return limit
    if index.measure.metric.unit or index.measure.metric.geographic:
        # Points are rounded, but rows in one direction, or at right angles, must count as such.
        return min(limit * (1 + index.rows.shape[1] * 2 * math.ulp(1.0)), EMPTY_RDIST)
    if index.measure.rdist_power == 1:
        for _ in range(_ROUNDING_STEPS):
            larger = math.nextafter(limit, EMPTY_RDIST)
            if index.measure.distances(np.array(larger)) <= eps:
                limit = larger
    return limit


def with_noise(labels: Array) -> Array:
    """Labels with -1 in place of `UNLABELLED`."""
    result = labels.astype(np.intp)
    result[labels == UNLABELLED] = -1
    return result


def _lowest_in_rows(labels: Array, starts: Array) -> Array:
    """The lowest in each row of a CSR matrix of labels."""
    lowest = np.minimum.reduceat(np.append(labels, UNLABELLED), starts[:-1])
    return np.where(np.diff(starts) > 0, lowest, UNLABELLED)


def _lowest_in_table(distances: Array, eps: float, labels: Array) -> Array:
    is_near = distances <= np.float64(eps)
    return np.where(is_near, labels, UNLABELLED).min(axis=1, initial=UNLABELLED)


def _rows_of_width(X: Any, columns: int) -> Rows:
    rows = X if isinstance(X, Csr) else as_rows(X)
    if rows.shape[1] != columns:
        raise InputError(f"The rows have {rows.shape[1]} columns, but the model has {columns}.")
    return rows


@dataclass(frozen=True, eq=False)
class CoreRows:
    """The core rows as they were given, and their int32 labels."""

    measure: Measure
    rows: Rows
    labels: Array
    eps: float

    def __reduce__(self) -> Any:
        return reduced_to_fields(self)

    @cached_property
    def _index(self) -> Index:
        return Index(self.rows, self.measure, frugal=False)

    @cached_property
    def _tree(self) -> KDTree:
        return build_tree(self._index.points64)

    def predict(self, X: Any) -> Array:
        """The cluster of each row, or -1."""
        rows = _rows_of_width(X, self.rows.shape[1])
        index = self._index
        points = index.to_points(rows)
        m = rows.shape[0]
        labels = np.full(m, UNLABELLED, np.int32)
        if not len(self.labels):
            return with_noise(labels)
        if index.is_sparse or self.measure.metric.columnwise or rows.shape[1] > MOST_TREE_COLUMNS:
            for span in spans(m, len(self.labels), _PAIRS_AT_ONCE):
                band = row_range(rows, span.start, span.stop)
                graph = radius_graph(index, band, self.eps, sort=False)
                labels[span] = _lowest_in_rows(self.labels[graph.points], graph.starts)
            return with_noise(labels)
        limit = rdist_limit(index, self.eps)
        queries = build_tree(as_float64(points))
        labels = lowest_labels(self.measure.inner, self._tree, limit, self.labels, queries)
        if limit < ZERO_ROW_RDIST:
            labels[index.zero_rows(points)] = UNLABELLED
        return with_noise(labels)


@dataclass(frozen=True, eq=False)
class CoreColumns:
    """For precomputed distances: a new row is given by its distances to the fitted rows."""

    labels: Array  # of each fitted row; `UNLABELLED` unless it is core
    eps: float

    def predict(self, X: Any) -> Array:
        """The cluster of each row, or -1."""
        table = _rows_of_width(X, len(self.labels))
        if isinstance(table, Csr):
            check_graph(table)
            columns = table.columns[table.starts[0] : table.starts[-1]]
            is_near = entries(table) <= np.float64(self.eps)
            labels = np.where(is_near, self.labels[columns], UNLABELLED)
            return with_noise(_lowest_in_rows(labels, table.starts - table.starts[0]))
        table = check_query_distances(table)
        bands = spans(len(table), len(self.labels), _PAIRS_AT_ONCE)
        found = [_lowest_in_table(table[band], self.eps, self.labels) for band in bands]
        return with_noise(np.concatenate(found))


@dataclass(frozen=True, eq=False)
class ForeignCores:
    """For a metric that SciPy computes."""

    foreign: Foreign
    options: dict[str, Any]  # for `cdist`
    rows: Array  # the core rows, from `Foreign.dense`
    labels: Array
    eps: float

    def predict(self, X: Any) -> Array:
        """The cluster of each row, or -1."""
        queries = self.foreign.dense(_rows_of_width(X, self.rows.shape[1]))
        labels = np.empty(len(queries), np.int32)
        for span in spans(len(queries), len(self.rows), _PAIRS_AT_ONCE):
            table = foreign_distances(self.foreign, self.options, queries[span], self.rows)
            labels[span] = _lowest_in_table(table, self.eps, self.labels)
        return with_noise(labels)


def _set_distances(a: Array, b: Array, jaccard: bool) -> Array:
    """The Jaccard or Dice distances of boolean rows. A product counts their intersections."""
    shared = a.astype(np.float32) @ b.astype(np.float32).T
    totals = a.sum(axis=1, dtype=np.float32)[:, None] + b.sum(axis=1, dtype=np.float32)
    if jaccard:
        totals -= shared
    else:
        shared *= 2
    return np.divide(totals - shared, np.maximum(totals, 1), dtype=np.float64)


def foreign_distances(foreign: Foreign, options: dict[str, Any], a: Array, b: Array) -> Array:
    """The table of distances between two sets of rows."""
    from scipy.spatial.distance import cdist

    if foreign.metric in ("jaccard", "dice") and not options and a.shape[1] < _EXACT_COUNTS:
        return _set_distances(a, b, foreign.metric == "jaccard")
    return check_foreign(foreign, np.asarray(cdist(a, b, foreign.metric, **options)))

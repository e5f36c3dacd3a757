"""The distances that the search for medoids reads: from a panel of candidates to all rows.

They are float32, and only proportional to the metric's.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from shoal.core.distances import fill_table
from shoal.core.neighbours.index import Index
from shoal.core.pairwise.tile import panels_of
from shoal.core.rows import Array
from shoal.methods.hierarchy.foreign import Foreign, check_foreign
from shoal.methods.medoids.swaps import PANEL

# Rough costs of one distance, counted in the terms of an inner operation: a root and a store; a
# cell of a float64 table that is then transposed; a column in SciPy; a call of a Python function.
_RESULT_COST = 8
_TABLE_COST = 30
_SCIPY_COLUMN_COST = 20
_PYTHON_COST = 50_000
# Distances are scaled to about 1, and cut off here, so that float32 sums of them stay finite.
_FARTHEST = 1e30


class Distances(NamedTuple):
    """Some rows, and the way to measure them."""

    fill: Callable[[Array, Array], None]  # from `PANEL` row numbers, to an array (row, lane)
    n: int
    distinct: Array  # the rows that are no copy of an earlier one
    cost: float  # of one distance


def index_distances(index: Index) -> Distances:
    """The distances between the rows of an index."""
    n, d = index.points.shape
    distinct = np.flatnonzero(index.firsts == np.arange(n))
    measure = index.measure
    if measure is None:
        return _from_tables(index.distances, n, distinct, _TABLE_COST)
    if index.is_sparse:
        return _from_tables(
            index.distances, n, distinct, _TABLE_COST + len(index.points.values) / n
        )
    if measure.metric.geographic or len(index.zero_rows(index.points)):
        return _from_tables(index.distances, n, distinct, _TABLE_COST + d)
    points = index.points64
    takes_root = not measure.metric.unit  # the cosine distance is half the rdist

    def fill(candidates: Array, out: Array) -> None:
        panels = panels_of(points, candidates.astype(np.int32))
        fill_table(measure.inner, takes_root, panels, PANEL, points, PANEL, out.reshape(-1))

    return Distances(fill, n, distinct, _RESULT_COST + d)


def foreign_distances(foreign: Foreign, rows: Array, variances: Array | None) -> Distances:
    """SciPy's distances between rows from `Foreign.dense`."""
    n, d = rows.shape

    def table(picked: Array) -> Array:
        distances = foreign.between(rows[picked], rows, variances)
        distances[np.arange(len(picked)), picked] = 0  # as in a matrix made by `pdist`
        return check_foreign(foreign, distances)

    cost = _PYTHON_COST if callable(foreign.metric) else _SCIPY_COLUMN_COST * d
    return _from_tables(table, n, np.arange(n), _TABLE_COST + cost)


def _from_tables(
    table: Callable[[Array], Array], n: int, distinct: Array, cost: float
) -> Distances:
    """`table` gives the float64 distances from some rows to all."""
    _, exponent = math.frexp(table(distinct[:1]).max())
    scale = math.ldexp(1.0, min(-exponent, 1000))

    def fill(candidates: Array, out: Array) -> None:
        with np.errstate(over="ignore"):
            np.multiply(table(candidates).T, scale, out=out)
        np.clip(out, 0, _FARTHEST, out=out)

    return Distances(fill, n, distinct, cost)

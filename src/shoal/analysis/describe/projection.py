"""A flat map of the rows: their first two principal components or, if those hide the groups, UMAP.

Principal components come first, because their axes have a meaning. A group's *mixing* is the share
of its rows' nearest neighbours that belong to other groups. Two components hide the groups if the
groups' mean mixing is high on them, and clearly lower in all columns.

UMAP starts from the components. On public tables that gives as good a map as its spectral start,
which would load SciPy.
"""

from dataclasses import dataclass

import numpy as np

from shoal.core.checks import as_rows
from shoal.core.duplicates import first_occurrences
from shoal.core.linalg import leading_axes
from shoal.core.metrics import Metric
from shoal.core.neighbours.graph import NeighbourGraph, neighbour_graph
from shoal.core.neighbours.index import fit_index
from shoal.core.pool import parallel_map, spans

MOST_POINTS = 4000
_MOST_CELLS = 20_000_000
_MIXING_NEIGHBOURS = 5
# Two components hide the groups if their mixing is so high, and so much above that in all columns.
# Lower values give up the axes' meaning sooner. These were set by looking at maps of public tables.
_LEAST_MIXING = 0.15
_LEAST_GAIN = 0.1
_MIXING_ROWS = 150  # of a group, at least. They give its mixing to within 0.03.
_LEAST_UMAP_ROWS = 50  # fewer can be told apart by eye, and would be all in a few neighbourhoods


@dataclass(frozen=True)
class Projection:
    rows: np.ndarray
    """The rows that are drawn: all of them, or a sample that leaves out no large group."""
    points: np.ndarray
    shares: np.ndarray
    """The share of the variance along each axis."""
    loadings: np.ndarray
    """Axes by features."""


def project(matrix: np.ndarray, groups: list[np.ndarray], seed: int) -> Projection:
    """Map the rows of `matrix`. `groups` holds the rows of each group that must be seen."""
    rng = np.random.default_rng(seed)
    height, width = matrix.shape
    size = min(MOST_POINTS, max(500, _MOST_CELLS // width))
    size = height if height <= 1.25 * size else size
    chance = np.full(height, min(1.0, size / height))
    for members in groups:
        chance[members] = min(1.0, max(size / height, 15 / len(members)))
    rows = np.flatnonzero(rng.random(height) < chance)
    weights = 1 / chance[rows]
    # Wide rows take tens of megabytes, so one copy of them is changed in place.
    weighted = matrix[rows].astype(np.float64, copy=False)
    weighted -= np.einsum("i,ij->j", weights / weights.sum(), weighted)
    weighted /= max(weighted.max(), -weighted.min()) or 1.0
    roots = np.sqrt(weights)[:, None]
    weighted *= roots
    loadings = leading_axes(weighted, 2, rng)
    scores = weighted @ loadings.T
    shares = (scores**2).sum(axis=0) / (np.einsum("ij,ij", weighted, weighted) or 1.0)
    return Projection(rows, scores / roots, shares, loadings)


def umap_if_hidden(
    projection: Projection,
    matrix: np.ndarray,
    labels: np.ndarray,
    metric: Metric,
    seed: int,
    graph: NeighbourGraph | None = None,
) -> np.ndarray | None:
    """UMAP's points for the projection's rows, or None if the projection shows the groups.

    `labels` has each row's group, or -1. A `graph` of the whole matrix spares a search, if all its
    rows are drawn and none repeats.
    """
    rows = projection.rows
    if matrix.shape[1] <= 2 or labels.max() < 1:
        return None
    drawn, places = np.unique(first_occurrences(matrix[rows]), return_inverse=True)
    if len(drawn) < _LEAST_UMAP_ROWS:
        return None
    rows = rows[drawn]
    points = projection.points[drawn]
    labels = labels[rows]
    asked = _spread_over_groups(labels)
    flat_mixing = _mixing(labels[asked], labels[_flat_neighbours(points, asked)])
    if flat_mixing < _LEAST_MIXING:
        return None

    from shoal.methods.umap.fit import UmapSettings, layout

    settings = UmapSettings(seed=seed)
    if graph is None or not len(graph.neighbours) == len(rows) == len(matrix):
        index = fit_index(as_rows(matrix[rows]), metric, any_square=True)
        graph = neighbour_graph(index, settings.n_neighbors - 1, "exact")
    if flat_mixing - _mixing(labels[asked], labels[graph.neighbours[asked]]) < _LEAST_GAIN:
        return None
    return layout(graph, settings, start=points)[places].astype(np.float64)


def _spread_over_groups(labels: np.ndarray) -> np.ndarray:
    """Evenly spaced rows of each group."""
    groups = (np.flatnonzero(labels == label) for label in np.unique(labels))
    return np.concatenate([rows[:: max(1, len(rows) // _MIXING_ROWS)] for rows in groups])


def _flat_neighbours(points: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """Some points' nearest others. NumPy finds them, so that a first run compiles no search."""
    x, y = points.T.astype(np.float32, order="C")

    def nearest(span: slice) -> np.ndarray:
        own = asked[span]
        squares = np.square(x - x[own, None]) + np.square(y - y[own, None])
        squares[np.arange(len(own)), own] = np.inf
        return squares.argpartition(_MIXING_NEIGHBOURS)[:, :_MIXING_NEIGHBOURS].copy()

    return np.vstack(parallel_map(nearest, spans(len(asked), len(x))))


def _mixing(labels: np.ndarray, neighbours_labels: np.ndarray) -> float:
    """The groups' mean mixing. Each counts the same, so that a small one is not overlooked."""
    shares = (neighbours_labels[:, :_MIXING_NEIGHBOURS] != labels[:, None]).mean(axis=1)
    sizes = np.bincount(labels + 1)[1:]
    sums = np.bincount(labels + 1, shares)[1:]
    return float(np.mean(sums[sizes > 0] / sizes[sizes > 0])) if sizes.any() else 0.0

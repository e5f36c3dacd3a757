"""UMAP, from a neighbour graph to a layout.

McInnes, Healy and Melville, "UMAP: uniform manifold approximation and projection for dimension
reduction", 2018. The edges of the neighbour graph get weights (`memberships.py`). The rows start at
the graph's eigenvectors (`init.py`), and then move so that heavy edges are short and other pairs
are long (`descent.py`). The weights are the paper's. The optimiser is not, and it pushes harder.

The descent works in units of `spread`, so that its steps suit any.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from shoal.core import progress
from shoal.core.checks import as_rows
from shoal.core.distances import Measure
from shoal.core.errors import InputError
from shoal.core.memory import require_memory
from shoal.core.neighbours.graph import Algorithm, NeighbourGraph, nearest_rows, neighbour_graph
from shoal.core.neighbours.index import Index
from shoal.core.neighbours.model import reduced_to_fields
from shoal.core.pairwise.precomputed import check_query_distances
from shoal.core.rows import Array, Rows, take, to_scipy
from shoal.methods.graph.distinct import distinct_index
from shoal.methods.umap.descent import TASK, Forces, descend
from shoal.methods.umap.memberships import directed_graph, fuzzy_graph, memberships

# These were set on the sets of the benchmark `umap`.
EPOCHS = 300  # more tidy the map very little
# The first step; they fall evenly to 0. Longer ones free more rows that are stuck in the wrong
# place, and keep less of the start.
_FIRST_STEP = 1.5
_START_WIDTH = 10.0
# Early exaggeration, as in t-SNE: a stronger pull at first gathers groups that the start has split.
_EXAGGERATION = 12.0
_EXAGGERATED_SHARE = 0.25
# A new row starts beside its nearest neighbour, and needs fewer and shorter steps.
_NEW_ROW_EPOCH_SHARE = 0.25
_NEW_ROW_STEP = 0.5

_BYTES_PER_NEIGHBOUR = 100  # at the peak of the spectral start
_BYTES_PER_COORDINATE = 40
_MOST_COORDINATES = 2**31 - 2**20  # kernels find a coordinate by a 32-bit offset


class UmapSettings(NamedTuple):
    """The parameters of `UMAP`, already checked. Users' pickles hold it, so its fields stay."""

    n_components: int = 2
    n_neighbors: int = 15  # with the row itself
    a: float = 1.577  # this and `b` are `similarity_curve(0.1)`, in units of `spread`
    b: float = 0.895
    spread: float = 1.0
    n_epochs: int = EPOCHS
    learning_rate: float = 1.0
    local_connectivity: float = 1.0
    set_op_mix_ratio: float = 1.0
    repulsion_strength: float = 1.0
    negative_sample_rate: int = 5
    algorithm: Algorithm = "auto"
    seed: int = 0

    @property
    def forces(self) -> Forces:
        return Forces(self.a, self.b, self.repulsion_strength, self.negative_sample_rate)


@lru_cache
def similarity_curve(min_dist: float) -> tuple[float, float]:
    """The a and b for which 1 / (1 + a d²ᵇ) is nearest to exp(-max(d - min_dist, 0)), up to 3."""
    from scipy.optimize import curve_fit

    distances = np.linspace(0, 3, 300)[1:]
    wanted = np.exp(-np.maximum(distances - min_dist, 0))
    a, b = curve_fit(lambda d, a, b: 1 / (1 + a * d ** (2 * b)), distances, wanted)[0]
    return float(a), float(b)


def layout(
    graph: NeighbourGraph,
    settings: UmapSettings,
    index: Index | None = None,
    start: Array | None = None,
) -> Array:
    """The float32 position of each row. A graph may have more neighbours than the settings use.

    `index` holds the graph's rows, and serves to put similar components side by side. A `start`, in
    any units, takes the place of the spectral one.
    """
    n = len(graph.neighbours)
    dimensions = settings.n_components
    if n == 1:
        return np.zeros((1, dimensions), np.float32)
    progress.report(TASK)
    used = np.s_[:, : settings.n_neighbors - 1]
    graph = graph._replace(neighbours=graph.neighbours[used], distances=graph.distances[used])
    weights = fuzzy_graph(graph, settings.local_connectivity, settings.set_op_mix_ratio)
    if start is None:
        from shoal.methods.umap.init import spectral_start  # It loads SciPy.

        start = spectral_start(to_scipy(weights).sorted_indices(), dimensions, settings.seed, index)
    start = start / (np.abs(start).max() or 1)
    start -= start.mean(axis=0)
    start *= _START_WIDTH / (np.ptp(start, axis=0).max() or 1)
    # Rows that start at one place, or on one line, would never leave it.
    start += np.random.default_rng(settings.seed).normal(scale=1e-4, size=start.shape)

    elapsed = np.linspace(0, 1, settings.n_epochs, endpoint=False)
    steps = _FIRST_STEP * settings.learning_rate * (1 - elapsed)
    exaggerations = np.where(elapsed < _EXAGGERATED_SHARE, _EXAGGERATION, 1.0)
    positions = descend(weights, start, settings.forces, steps, exaggerations, settings.seed)
    return positions * np.float32(settings.spread)


@dataclass(frozen=True, eq=False)
class UmapModel:
    """The distinct fitted rows and their positions. Precomputed distances leave no `rows`."""

    measure: Measure | None
    rows: Rows | None
    positions: Array
    settings: UmapSettings

    def __reduce__(self) -> Any:
        return reduced_to_fields(self)

    @cached_property
    def _index(self) -> Index:
        assert self.rows is not None
        return Index(self.rows, self.measure, frugal=False)

    def _nearest_rows(self, rows: Rows, k: int) -> tuple[Array, Array]:
        index = self._index
        algorithm, seed = self.settings.algorithm, self.settings.seed
        distances, neighbours, _ = nearest_rows(index, rows, k, algorithm, seed)
        # Zero rows are at cosine distance 1 from each other, but as equal rows they share a place.
        far = np.flatnonzero(distances[:, 0] == 1)
        if len(far):
            zero_rows = far[index.zero_rows(index.to_points(take(rows, far)))]
            if len(zero_rows) and len(fitted_zero_rows := index.zero_rows(index.points)):
                distances[zero_rows, 0] = 0
                neighbours[zero_rows, 0] = fitted_zero_rows[0]
        return distances, neighbours

    def _nearest(self, rows: Rows, k: int) -> tuple[Array, Array]:
        if self.rows is not None:
            return self._nearest_rows(rows, k)
        table = check_query_distances(as_rows(rows))
        neighbours = np.array([np.argsort(row, kind="stable")[:k].copy() for row in table])
        return np.take_along_axis(table, neighbours, axis=1), neighbours

    def transform(self, rows: Rows) -> Array:
        """Each new row's position, with the fitted rows held still. A fitted row gets its own."""
        settings = self.settings
        n = len(self.positions)
        distances, neighbours = self._nearest(rows, min(settings.n_neighbors, n))
        positions = self.positions[neighbours[:, 0]]
        is_new = distances[:, 0] > 0
        if not is_new.any():
            return positions
        weights = memberships(distances[is_new], settings.local_connectivity)
        graph = directed_graph(neighbours[is_new], weights, n)
        epochs = int(np.ceil(_NEW_ROW_EPOCH_SHARE * settings.n_epochs))
        steps = np.linspace(_NEW_ROW_STEP * settings.learning_rate, 0, epochs, endpoint=False)
        spread = np.float32(settings.spread)
        start = positions[is_new] / spread
        fixed = self.positions / spread
        moved = descend(graph, start, settings.forces, steps, np.ones(epochs), settings.seed, fixed)
        positions[is_new] = moved * spread
        return positions


class UmapFit(NamedTuple):
    model: UmapModel
    embedding: Array  # for all rows
    recall: float  # of the neighbour graph


def fit_umap(index: Index, settings: UmapSettings, start: Array | None = None) -> UmapFit:
    """Fit rows, or distances. Duplicates count once, or they would be each other's neighbours."""
    n = len(index)
    size = _BYTES_PER_NEIGHBOUR * min(settings.n_neighbors, n)
    size += _BYTES_PER_COORDINATE * settings.n_components
    require_memory(n * size, f"A map of {n:,} rows", "Lower n_neighbors or n_components.")
    if n * settings.n_components > _MOST_COORDINATES:
        raise InputError(f"A map holds at most {_MOST_COORDINATES:,} numbers. Lower n_components.")
    distinct, places = distinct_index(index)
    if start is not None:
        start = start[np.unique(places, return_index=True)[1]]
    graph = neighbour_graph(distinct, settings.n_neighbors - 1, settings.algorithm, settings.seed)
    positions = layout(graph, settings, distinct, start)
    if index.measure is None:
        rows = None
    elif distinct is index:
        rows = take(index.rows, np.arange(n))  # a copy, since the caller may go on to change them
    else:
        rows = distinct.rows
    model = UmapModel(index.measure, rows, positions, settings)
    return UmapFit(model, positions[places], graph.recall)

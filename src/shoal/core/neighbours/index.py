"""Fitted rows that can be searched for neighbours. The engine is built at the first search."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from shoal.core.blocks import ArrayBlocks, Block
from shoal.core.checks import as_rows, cell_of, check_finite, check_finite_compact, is_compact
from shoal.core.distances import Measure, fit_measure, pairwise, patch_zero_rows
from shoal.core.duplicates import first_occurrences
from shoal.core.errors import InputError
from shoal.core.memory import require_memory
from shoal.core.metrics import Metric
from shoal.core.neighbours import choose
from shoal.core.neighbours.batches import (
    DenseEngine,
    Engine,
    map_batches,
    search_in_batches,
    search_in_packets,
)
from shoal.core.neighbours.brute import BruteEngine, PrecomputedEngine, brute_engine
from shoal.core.neighbours.brute_prefiltered import PrefilterEngine
from shoal.core.neighbours.deduplicated import search_deduplicated
from shoal.core.neighbours.inverted_index import (
    InvertedIndex,
    inverted_index,
    sparse_first_occurrences,
    sparse_points,
    sparse_zero_rows,
)
from shoal.core.neighbours.kdtree_single import TreeEngine, tree_engine
from shoal.core.neighbours.kth_distance import fill_kth_rdist
from shoal.core.neighbours.reducers import KnnTable, new_knn_table
from shoal.core.pairwise.precomputed import check_query_distances, check_square, refuse_distances
from shoal.core.pool import parallel_map, spans
from shoal.core.rows import Array, Csr, Rows, entries, read_only, take
from shoal.core.space import Space, fit_space

# A smaller table of neighbours isn't worth the time that it takes to ask for the free memory.
_UNCHECKED_NEIGHBOURS = 2**20
_BYTES_PER_NEIGHBOUR = 16
# Values that are mapped from rdist to distances at a time, so that the temporaries stay in cache.
_MAPPED_VALUES = 2**16
# The first point of a batch has no guess at its k-th distance, but a batch must be soon over.
_KTH_BATCH = 1024
# An rdist up to this leaves float64 room for rounding and for the other point's share.
_LARGEST_RDIST = 1e306
_NO_ROWS = read_only(np.empty(0, np.int64))


@dataclass(frozen=True, eq=False)
class Index:
    """Rows and their metric. With no `measure`, the rows are a square matrix of distances.

    A `frugal` index keeps to the tree on small jobs, which spares a first run some compiling.
    """

    rows: Rows
    measure: Measure | None
    frugal: bool = True

    def __reduce__(self) -> Any:
        # What is cached suits this machine's vectors, and is quicker to make again than to load.
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    def __len__(self) -> int:
        return self.rows.shape[0]

    @cached_property
    def is_sparse(self) -> bool:
        """Whether the points are a `Csr`. Sparse rows are made dense where that is quicker."""
        return self.measure is not None and choose.stays_sparse(self.rows, self.measure.metric)

    @cached_property
    def points(self) -> Any:
        """The rows in the coordinates of the metric. Float32 is kept where nothing changes."""
        return self.to_points(self.rows)

    @cached_property
    def points64(self) -> Array:
        """Dense points in float64."""
        return as_float64(self.points)

    @cached_property
    def firsts(self) -> Array:
        """For each fitted row, the number of the first whose point is the same."""
        if self.measure is None:
            return np.arange(len(self))
        if self.is_sparse:
            return sparse_first_occurrences(self.points)
        if "points" in vars(self) or not self.can_spare_points:
            return first_occurrences(self.points)
        # Float64 points would take several times the rows' memory. Make only those that may repeat.
        firsts = first_occurrences(read_only(self.float32_points()))
        repeated = np.flatnonzero(np.bincount(firsts)[firsts] > 1)
        if len(repeated):
            points = self.to_points(take(self.rows, repeated))
            firsts[repeated] = repeated[first_occurrences(points)]
        return firsts

    def float32_points(self) -> Array:
        """A new array of the points of dense rows, made a few rows at a time."""
        rows: Any = self.rows
        points = np.empty((len(rows), self.to_points(rows[:1]).shape[1]), np.float32)

        def fill(span: slice) -> None:
            points[span] = self.to_points(rows[span])

        parallel_map(fill, spans(*rows.shape))
        return points

    @property
    def can_spare_points(self) -> bool:
        """Whether dense points would be wider than the rows, and float32 would nearly hold them."""
        if self.measure is None or isinstance(self.rows, Csr) or self.rows.dtype == np.float64:
            return False
        return self.measure.metric.unit or is_compact(self.rows)

    def zero_rows_among(self, picked: Array) -> Array:
        """As `zero_rows`, of some fitted rows only."""
        if self.measure is None or not self.measure.metric.unit or not len(picked):
            return _NO_ROWS
        return picked[self.zero_rows(self.to_points(take(self.rows, picked)))]

    @cached_property
    def engine(self) -> Engine:
        """The engine that suits the points. It never depends on the queries."""
        n, d = self.points.shape
        if self.measure is None:
            return PrecomputedEngine(n)
        if self.is_sparse:
            return inverted_index(self.measure, self.points)
        if self.measure.metric.columnwise:
            return self._brute_engine
        inner = self.measure.inner
        if choose.tree_is_sure(n, d, self.frugal):
            return tree_engine(inner, self.points64)
        if choose.tree_is_worth_a_trial(n, d):
            tree = tree_engine(inner, self.points64)
            if choose.tree_wins_trial(tree, self.points64):
                return tree
        if choose.prefilter_suits(inner, n, d):
            return PrefilterEngine(read_only(self.points))
        return self._brute_engine

    @cached_property
    def _brute_engine(self) -> BruteEngine:
        assert self.measure is not None
        return brute_engine(self.measure.inner, self.points64)

    @cached_property
    def _largest_coordinate(self) -> float:
        """From this absolute value on, a point's rdist could overflow."""
        assert self.measure is not None
        return float((_LARGEST_RDIST / self.rows.shape[1]) ** (1 / self.measure.rdist_power))

    def nearest(self, queries: Rows | None, k: int) -> tuple[Array, Array]:
        """As `search`, with distances in the metric's units."""
        rdist, neighbours = self.search(queries, k)
        return self.to_distances(rdist), neighbours

    def search(self, queries: Rows | None, k: int) -> tuple[Array, Array]:
        """The rdist to each query's `k` nearest rows, and their numbers. Ties go to the first row.

        With no queries, each fitted row's nearest others. There must be as many as `k`.
        """
        exclude_self = queries is None
        points = self.points if queries is None else self.to_points(queries)
        m = points.shape[0]
        require_room_for_neighbours(m, k)
        table = new_knn_table(k + exclude_self, exclude_self, (m, k))
        self._fill(table, points)
        patch_zero_queries(table.rdist, table.points, self.zero_rows(points), exclude_self)
        return table.rdist, table.points

    def core_rdist(self, k: int) -> Array:
        """The rdist from each fitted row to its `k`-th nearest, counting itself."""
        engine = self.engine
        if isinstance(engine, TreeEngine) and choose.shells_pay(k):
            rdist = np.empty(len(self))

            def fill(picked: Array) -> None:
                fill_kth_rdist(engine, self.points64, picked, k, rdist)

            map_batches(fill, engine, self.points64, is_self_query=True, most=_KTH_BATCH)
        else:
            table = new_knn_table(k, shape=(len(self), 1))
            self._fill(table, self.points)
            rdist = table.rdist[:, 0]
        patch_zero_rows(rdist, self.zero_rows(self.points))
        return rdist

    def distances(self, picked: Array) -> Array:
        """A float64 table of the distances from some fitted rows to all."""
        if self.measure is None:
            return self.points[picked].astype(np.float64, copy=False)
        picked = np.asarray(picked, np.int32)
        if self.is_sparse:
            assert isinstance(self.engine, InvertedIndex)
            rdist = self.engine.rdist_table(self.points, picked)
        else:
            targets = as_float64(self.points[picked])
            rdist = pairwise(self.measure.inner, False, targets, self.points64)
        patch_zero_rows(rdist, self.zero_rows(self.points), picked, to_all_rows=True)
        return self.to_distances(rdist)

    def zero_rows(self, points: Any) -> Array:
        """The numbers of the zero rows, if the metric needs a direction. See `patch_zero_rows`."""
        if self.measure is None or not self.measure.metric.unit:
            return _NO_ROWS
        return sparse_zero_rows(points) if self.is_sparse else self.measure.zero_rows(points)

    def to_distances(self, rdist: Array) -> Array:
        """The metric's distances, from rdist, which may be overwritten."""
        measure = self.measure
        if measure is None:
            return rdist
        if rdist.size <= _MAPPED_VALUES:
            return measure.distances(rdist)
        flat = rdist.reshape(-1)

        def map_in_place(span: slice) -> None:
            flat[span] = measure.distances(flat[span])

        parallel_map(map_in_place, spans(len(flat), 1, _MAPPED_VALUES))
        return rdist

    def to_rdist(self, distance: float) -> float:
        """The rdist of one distance. It may overflow to inf."""
        if self.measure is None:
            return distance
        with np.errstate(over="ignore"):
            return float(self.measure.rdist(np.array(distance, np.float64)))

    def stretched(self, rdist: Array, factor: float) -> Array:
        """The rdist of distances that are `factor` times as long."""
        measure = self.measure
        if measure is None or measure.metric.unit or factor == 1:
            return rdist * factor
        if measure.metric.geographic:
            return measure.rdist(measure.distances(rdist) * factor)
        return rdist * factor**measure.rdist_power

    def to_points(self, rows: Rows) -> Any:
        """New rows as points. NaN, inf and values whose rdist would overflow are refused."""
        rows = as_rows(rows) if is_compact(rows) else rows
        if self.measure is None:
            return check_query_distances(rows)
        largest = check_finite(Block(rows))
        if self.is_sparse:
            points: Rows = sparse_points(self.measure, rows)
        elif isinstance(rows, Csr) or not self.measure.space.is_identity:
            points = self.measure.points(rows)
        else:
            points = rows
        if self.measure.metric.unit:
            return points
        if points is not rows:
            largest = max(entries(points).max(initial=0), -entries(points).min(initial=0))
        if not largest < self._largest_coordinate:
            row, _ = cell_of(Block(points), int(np.abs(entries(points)).argmax()))
            raise InputError(f"Row {row} is too far from the fitted rows to measure.")
        return points

    def subset(self, picked: Array) -> "Index":
        """An index of some rows, with the same metric."""
        if self.measure is None:
            return Index(read_only(self.points[np.ix_(picked, picked)]), None, self.frugal)
        return Index(take(self.rows, picked), self.measure, self.frugal)

    def _fill(self, table: KnnTable, queries: Any) -> None:
        """Search for some points, in the way that suits their number and k."""
        engine = self.engine
        is_self_query = queries is self.points
        n = len(self)
        m, d = queries.shape
        k = table.k
        if isinstance(engine, TreeEngine):
            queries = self.points64 if is_self_query else as_float64(queries)
            if choose.packets_pay(n, m, d, k, is_self_query, self.frugal):
                search_in_packets(engine, queries, is_self_query, table)
                return
        elif isinstance(engine, PrefilterEngine) and choose.prefilter_rules_out_too_little(n, k):
            engine = self._brute_engine
        if (
            isinstance(engine, DenseEngine)
            and choose.duplicates_are_worth_finding(m, d)
            and choose.deduplicating_pays(self.firsts, k)
        ):
            search_deduplicated(engine, self.points, self.firsts, queries, table)
        else:
            search_in_batches(engine, queries, is_self_query, table)


def require_room_for_neighbours(m: int, k: int) -> None:
    """Refuse a table of `k` neighbours for `m` queries that won't fit in memory."""
    if m * k > _UNCHECKED_NEIGHBOURS:
        what = f"A table of {k:,} neighbours for {m:,} rows"
        require_memory(_BYTES_PER_NEIGHBOUR * m * k, what, "Ask for fewer.")


def patch_zero_queries(
    rdist: Array, neighbours: Array, zero_rows: Array, exclude_self: bool
) -> None:
    """Give the queries that are zero rows the first k rows as neighbours, since all rows tie."""
    if len(zero_rows):
        patch_zero_rows(rdist, zero_rows)
        first_k = np.arange(neighbours.shape[1])
        neighbours[zero_rows] = first_k
        if exclude_self:
            neighbours[zero_rows] += first_k >= zero_rows[:, None]


def as_float64(points: Array) -> Array:
    """Dense points as read-only float64."""
    points = np.asarray(points, np.float64)
    return read_only(points) if points.flags.writeable else points


def fit_index(rows: Rows, metric: Metric, frugal: bool = True, any_square: bool = False) -> Index:
    """Check the rows and fit the metric, as `fit_measure` does. The rows are kept, not copied.

    They may be compact (`checks.is_compact`), and are then widened only for an exact search.
    """
    if is_compact(rows):
        n, d = rows.shape
        keeps_columns = metric.has_coordinates and not (metric.whitened or metric.geographic)
        if keeps_columns and (any_square or n != d):
            check_finite_compact(rows)
            # No compact value is so large or small that it needs rescaling.
            space = Space(unit=metric.unit, centred=metric.centred)
            return Index(rows, Measure(metric, space), frugal)
        rows = as_rows(rows)
    if not metric.has_coordinates:
        return _with_points(Index(check_square(rows), None), rows)
    is_sparse = choose.stays_sparse(rows, metric)
    needs_float64_copy = isinstance(rows, Csr) or metric.whitened or metric.geographic
    points: Rows
    if needs_float64_copy and not is_sparse:
        measure, points = fit_measure(rows, metric, any_square)
    else:
        if not any_square:
            refuse_distances(rows)
        measure = Measure(metric, fit_space(ArrayBlocks(Block(rows)), metric.name))
        if metric.unit and not is_sparse:  # the approximate search needs no float64 points
            return Index(rows, measure, frugal)
        points = sparse_points(measure, rows) if is_sparse else measure.space.enter(rows)
    return _with_points(Index(rows, measure, frugal), points)


def _with_points(index: Index, points: Rows) -> Index:
    """Set the cached properties that fitting has already worked out."""
    vars(index).update(points=points, is_sparse=isinstance(points, Csr))
    return index

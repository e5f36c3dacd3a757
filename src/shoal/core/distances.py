"""Exact float64 distances for every metric, from differences, so that nothing cancels.

A distance is found in three steps:

1. `fit_measure` changes the coordinates (`core/space.py`). Rows in the new ones are called points.
2. An inner operation (`core/pairwise/tile.py`) adds up a term for each column of two points, such
   as (x - y)². The sum is their rdist, or reduced distance: it ranks pairs as the metric does.
3. `Measure.distances` maps rdist to the metric's units, for example by a square root.

For the cosine distance the points are unit vectors, for which 1 - x·y = ‖x - y‖² / 2. The haversine
distance is the arc over the chord ‖x - y‖. It alone is not proportional to a norm or an rdist, so
whatever adds up distances must map each of them first.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from shoal.core.blocks import ArrayBlocks, Block
from shoal.core.checks import largest_value
from shoal.core.errors import InputError
from shoal.core.jit.compile import inline, kernel
from shoal.core.memory import require_memory
from shoal.core.metrics import Metric
from shoal.core.pairwise.precomputed import refuse_distances
from shoal.core.pairwise.tile import (
    STRIP,
    Gower,
    Hamming,
    Inner,
    PoweredLp,
    SquaredL2,
    inner_for,
    pack,
    padded,
    panels_of,
    pick_range,
    rdist_to_norm,
    scratch,
    strip,
)
from shoal.core.pool import parallel_map, spans
from shoal.core.rows import Array, Csr, Rows, read_only, to_scipy
from shoal.core.simd.intrinsics import convert, full, store, store_partial, width
from shoal.core.simd.vector import LANES
from shoal.core.space import Space, arcs, fit_space

#: Points in a float64 panel.
WIDTH = LANES // 2
#: The rdist from a zero row to every other row, zero or not. It is that of two unit vectors at
#: right angles, and so a cosine distance of 1.
ZERO_ROW_RDIST = 2.0

# Panels of this many values stay in the second-level cache while all targets are measured.
_CACHED_VALUES = 2**15
# A task of `pairwise` has enough terms to be worth a thread, and enough targets to reuse the cached
# panels, but never so many terms that Ctrl-C would have to wait.
_TASK_TERMS = 2**21
_TASK_TARGETS = 32
_MOST_TASK_TERMS = 2**28
# Taking a root and storing it costs about as much as this many terms.
_TERMS_PER_RESULT = 8

_inner_for = lru_cache(inner_for)


class Measure(NamedTuple):
    """A metric, with the change of coordinates that was fitted for it."""

    metric: Metric
    space: Space

    @property
    def inner(self) -> Inner:
        """The inner operation that gives the rdist of two points."""
        if self.metric.columnwise:
            return Gower() if self.metric.name == "gower" else Hamming()
        return _inner_for(self.metric.p)

    @property
    def rdist_power(self) -> float:
        """The rdist of two points is the norm of their difference to this power."""
        return self.metric.p if isinstance(self.inner, (SquaredL2, PoweredLp)) else 1.0

    def points(self, rows: Rows) -> Array:
        """New rows as points. They are checked for NaN and inf."""
        dense = dense_rows(rows)
        largest_value(ArrayBlocks(Block(dense)))
        return _to_points(self.space, dense)

    def zero_rows(self, points: Array) -> Array:
        """The numbers of the zero rows, if the metric needs a direction. See `patch_zero_rows`."""
        return points[:, -1].nonzero()[0] if self.metric.unit else np.empty(0, np.intp)

    def distances(self, rdist: Array) -> Array:
        """The metric's distances, from rdist."""
        power = self.rdist_power
        if self.metric.unit or power == 1:
            return self.rescaled(rdist)
        return self.rescaled(np.sqrt(rdist) if power == 2 else rdist ** (1 / power))

    def rdist(self, distances: Array) -> Array:
        """The inverse of `distances`."""
        if self.metric.unit:
            return distances * 2
        if self.metric.geographic:
            return np.square(2 * np.sin(np.minimum(distances, np.pi) / 2))
        return np.ldexp(distances, self.space.length_exponent) ** self.rdist_power

    def rescaled(self, values: Array) -> Array:
        """The metric's distances, from the norms of points' differences; for cosine, from rdist."""
        if self.metric.unit:
            return values / 2
        if self.metric.geographic:
            return arcs(values)
        exponent = self.space.length_exponent
        return np.ldexp(values, -exponent) if exponent else values


def patch_zero_rows(
    rdist: Array, zero_rows: Array, rows: Array | None = None, *, to_all_rows: bool = False
) -> None:
    """Apply, in place, the rule that a zero row is at cosine distance 1 from every other row.

    A row of zeros (for correlation, a constant row) has no direction. As a point it lies on an
    extra axis, which puts it at the right distance from every row that has one. But two zero rows
    coincide there, so whatever measures pairs of points must call this on the result.

    `rdist[i]` is one value, or a row of values, measured from the row `rows[i]`; without `rows`,
    from row `i`. `zero_rows` holds row numbers. With `to_all_rows`, `rdist` has a column for every
    row, and a zero row stays at distance 0 from itself.
    """
    if not len(zero_rows):
        return
    patched = zero_rows if rows is None else np.flatnonzero(np.isin(rows, zero_rows))
    rdist[patched] = ZERO_ROW_RDIST
    if to_all_rows:
        rdist[patched, patched if rows is None else rows[patched]] = 0.0


def fit_measure(rows: Rows, metric: Metric, any_square: bool = False) -> tuple[Measure, Array]:
    """Check the rows, fit a metric on them, and give them as read-only float64 points.

    Rows that look like a matrix of distances are refused, unless `any_square`.
    """
    if not metric.has_coordinates:
        raise InputError("This needs rows, and can't work on precomputed distances.")
    if not any_square:
        refuse_distances(rows)
    # Not yet float64: whitening judges the rank by the rounding of the values as they were given.
    dense = dense_rows(rows)
    space = fit_space(ArrayBlocks(Block(dense)), metric.name)
    return Measure(metric, space), _to_points(space, dense)


def dense_rows(rows: Rows) -> Array:
    """Any rows as dense, read-only ones. Sparse rows are refused if that won't fit in memory."""
    if isinstance(rows, Csr):
        n, d = rows.shape
        needed = 2 * 8 * n * d  # float64 rows, and their points
        require_memory(needed, "Making the sparse rows dense", "Reduce their columns first.")
        rows = to_scipy(rows).astype(np.float64, copy=False).toarray()
    return read_only(rows)


def _to_points(space: Space, dense: Array) -> Array:
    """Float64 points. Unit vectors get one more column, which is 1 for a zero row and else 0."""

    def enter(rows: Array) -> Array:
        return np.asarray(space.enter(read_only(np.asarray(rows, np.float64))))

    if not space.unit:
        return enter(dense)
    n, d = dense.shape
    points = np.empty((n, d + 1))

    def fill(span: slice) -> None:
        unit = enter(dense[span])
        points[span, :d] = unit
        points[span, d] = np.einsum("ij,ij->i", unit, unit) == 0

    parallel_map(fill, spans(n, d))
    return read_only(points)


@inline
def cached_panels(d: int) -> int:
    """How many float64 panels of `d` columns to measure against all targets before the next."""
    return max(_CACHED_VALUES // (d * WIDTH), 1)


@inline
def strip_rdist(inner: Inner, panel: Array, targets: Array, first: int, stop: int) -> Any:
    """Four vectors: the rdist from a float64 panel to each of the targets from `first` on.

    If fewer than four come before `stop`, the last of them repeats.
    """
    last = stop - 1
    chosen = (first, min(first + 1, last), min(first + 2, last), min(first + 3, last))
    zero = full(0.0, np.float64, WIDTH)
    return strip(inner, panel, targets, chosen, (zero, zero, zero, zero))


@kernel
def fill_table(
    inner: Inner, root: bool, panels: Array, n: int, targets: Array, stride: int, out: Array
) -> None:
    """Write the rdist, or with `root` the norm, from each target to the `n` points in `panels`.

    The targets' rows start `stride` apart in the flat `out`.
    """
    m, d = targets.shape
    group = cached_panels(d)
    for first_panel in range(0, len(panels), group):
        for first_target in range(0, m, STRIP):
            for panel in range(first_panel, min(first_panel + group, len(panels))):
                rdist = strip_rdist(inner, panels[panel], targets, first_target, m)
                column = panel * WIDTH
                for i in range(min(STRIP, m - first_target)):
                    values = rdist_to_norm(inner, rdist[i]) if root else rdist[i]
                    at = (first_target + i) * stride + column
                    store_partial(out, at, convert(values, out), n - column)


def pairwise(inner: Inner, root: bool, targets: Array, points: Array) -> Array:
    """The rdist, or with `root` the norms: a row for each target and a column for each point."""
    n, d = points.shape
    panels = panels_of(points)
    out = np.empty((len(targets), n))
    worth_a_task = max(_TASK_TERMS // (n * (d + _TERMS_PER_RESULT)), _TASK_TARGETS)
    soon_over = max(_MOST_TASK_TERMS // (n * d), 1)
    step = padded(min(worth_a_task, soon_over))

    def fill(first: int) -> None:
        span = slice(first, first + step)
        fill_table(inner, root, panels, n, targets[span], n, out[span].reshape(-1))

    parallel_map(fill, range(0, len(targets), step))
    return out


@kernel
def _fill_squared_distances(
    rows: Array,
    centres: Array,
    origin: Array,
    picked: Array,
    panel: Array,
    transposed: Array,
    out: Array,
) -> None:
    """Measure a panel of rows at a time into `transposed`, (centre, lane), and copy it to `out`."""
    n, k = out.shape
    lanes = width(panel)
    for start in range(0, n, lanes):
        pick_range(picked, start, n)
        pack(rows, picked, origin, panel)
        for j in range(0, k, STRIP):
            rdist = strip_rdist(SquaredL2(0), panel, centres, j, k)
            for i in range(STRIP):
                store(transposed, (j + i) * lanes, rdist[i])
        for lane in range(min(lanes, n - start)):
            for j in range(k):
                out[start + lane, j] = transposed[j * lanes + lane]


def squared_distances(rows: Array, centres: Array) -> Array:
    """Squared Euclidean distances, with a row for each row and a column for each float64 centre."""
    k, d = centres.shape
    origin = np.zeros(padded(d), rows.dtype)
    picked = scratch("picked", LANES, np.int32)
    panel = scratch("panel64", padded(d) * LANES, np.float64)
    transposed = scratch("found64", padded(k) * LANES, np.float64)
    out = np.empty((rows.shape[0], k))
    _fill_squared_distances(rows, read_only(centres), origin, picked, panel, transposed, out)
    return out

"""Lloyd's algorithm ("Least Squares Quantization in PCM", 1982) on any source of blocks.

Each step assigns every row to its nearest centre, and moves every centre to the mean of its rows.
Neither can raise the cost, Σ w ‖x - nearest centre‖². Each block is assigned on its own, by the
kernels of `hamerly.py`, and the centres move by the sum of the blocks' moments. A single block
takes many steps in one call. An empty cluster is given the row that is farthest from its centre.

With many centres in many columns, `YinyangSolver` takes the same steps by way of `yinyang.py`.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from shoal.core.blocks import Block, Blocks
from shoal.core.driver import iterate
from shoal.core.jit.compile import kernel
from shoal.core.moments import Moments, add_row, anchors_for, mean_of, zero_moments
from shoal.core.pairwise.argmin import Assignment, assign_block
from shoal.core.pairwise.packed_centres import (
    FixedOriginCentres,
    PackedCentres,
    pack_centres,
    pack_with_fixed_origin,
)
from shoal.core.pairwise.prefilter import QuantisedWorkspace, prefilter_workspace, quantise_rows
from shoal.core.pairwise.tile import padded
from shoal.core.pool import parallel_map, spans
from shoal.core.rows import Array, Csr, Rows, dense_points, weight_of
from shoal.core.simd.vector import LANES
from shoal.methods.kmeans.hamerly import (
    EMPTY_CLUSTER,
    MOVED,
    STALE_SUMS,
    BlockState,
    LloydOptions,
    MovingCentres,
    lloyd_steps,
    update_centres,
)
from shoal.methods.kmeans.yinyang import GroupFilter

# More steps in one call save a little Python, and make Ctrl-C wait longer.
_STEPS_IN_ONE_CALL = 200
# The means of sparse rows are exact only to rounding. A row whose squared distance is below this
# share of its centre's squared norm counts as lying on it.
_SPARSE_ROUNDING = 1e-26
# Each task of `move_rows` reads all labels, and so is given this many values to add for each. It
# also has enough to pay for handing it to a thread.
_VALUES_PER_LABEL = 64
_LEAST_VALUES = 2**19


class Solution(NamedTuple):
    """Centres, with the cost and cluster sizes of giving each row its nearest."""

    centres: Array
    cost: float
    members: Array


class Spread(NamedTuple):
    """All rows as one cluster."""

    mean: Array  # (1, d)
    weight: float
    scatter: float  # Σ w ‖x - mean‖²


class _Steps(NamedTuple):
    """What to ask of a block. By default it is only assigned."""

    moving: MovingCentres
    max_steps: int = 0
    tol: float = 0.0
    with_cost: bool = False


class _FarRow(NamedTuple):
    """A row that may be moved into an empty cluster."""

    rdist: float
    label: int
    weight: float
    point: Array


def spread_of(data: Blocks) -> Spread:
    """The mean, weight and scatter of all rows."""
    mean, weight = mean_of(data)
    packed = pack_centres(data.template, mean)
    costs = data.collect(lambda block: block.weighted(assign_block(block, packed).rdist).sum())
    return Spread(mean, weight, float(sum(costs)))


def new_moving_centres(rows: Rows, packed: PackedCentres, options: LloydOptions) -> MovingCentres:
    """Centres that have not moved yet, for rows of this format."""
    k, d = packed.centres.shape
    anchors = anchors_for(rows, packed.centres)
    slack_loss = np.zeros(k + 1, np.float32)
    return MovingCentres(options, packed, anchors, np.empty((k, d)), np.zeros(k), slack_loss)


def _new_block_state(block: Block, packed: PackedCentres) -> BlockState:
    k, d = packed.centres.shape
    labels = np.empty(padded(block.size, LANES), np.int32)
    labels.fill(k)
    quantised = None
    if isinstance(packed, FixedOriginCentres):
        quantised = quantise_rows(np.asarray(block.rows), packed)
    return BlockState(labels, np.zeros(len(labels), np.float32), zero_moments(k, d), quantised)


def _step_block(
    block: Block, asked: _Steps, state: BlockState | None
) -> tuple[tuple[int, int, float, float], BlockState]:
    moving, max_steps, tol, with_cost = asked
    if state is None:
        state = _new_block_state(block, moving.packed)
    workspace: Any = prefilter_workspace(block.rows, len(moving.anchors))
    if state.quantised is not None:
        workspace = QuantisedWorkspace._make((*workspace, state.quantised))
    result = lloyd_steps(
        block.rows, block.weights, moving, state, workspace, max_steps, float(tol), with_cost
    )
    return result, state


def _block_moments(
    block: Block, moving: MovingCentres, state: BlockState | None
) -> tuple[Moments, BlockState]:
    _, state = _step_block(block, _Steps(moving), state)
    return state.moments, state


def _block_cost(
    block: Block, moving: MovingCentres, state: BlockState | None
) -> tuple[tuple[float, Array], BlockState]:
    (*_, cost), state = _step_block(block, _Steps(moving, with_cost=True), state)
    return (cost, state.moments.members), state


def _block_labels(
    block: Block, moving: MovingCentres, state: BlockState | None
) -> tuple[Array, BlockState]:
    if state is None:
        _, state = _step_block(block, _Steps(moving), None)
    return state.labels[: block.size], state


def _farthest_rows(
    block: Block, asked: tuple[PackedCentres, int], _: None
) -> tuple[list[_FarRow], None]:
    packed, count = asked
    return farthest_of(block, assign_block(block, packed), packed, count), None


def farthest_of(
    block: Block, found: Assignment, packed: PackedCentres, count: int
) -> list[_FarRow]:
    """The rows farthest from their centres, each at another distance and so no two the same."""
    weights = block.weighted(np.ones(block.size))
    rdist = found.rdist * (weights > 0)
    if isinstance(block.rows, Csr):
        rdist[rdist < _SPARSE_ROUNDING * packed.norms[found.labels]] = 0
    farthest: list[_FarRow] = []
    while len(farthest) < count and rdist.max(initial=0) > 0:
        i = rdist.argmax()
        point = dense_points(block.rows, np.array([i]))[0]
        farthest.append(_FarRow(rdist[i], found.labels[i], weights[i], point))
        rdist[rdist == rdist[i]] = 0
    return farthest


class LloydSolver:
    """Lloyd's algorithm from one start. It can be run further after it has stopped.

    With `quantise`, it keeps a 16-bit copy of the rows, which must be dense, for the prefilter.
    """

    def __init__(
        self, data: Blocks, start: Array, options: LloydOptions, quantise: bool = False
    ) -> None:
        self._data = data
        self._options = options
        self.centres = start.astype(np.float32 if options.float32 else np.float64).astype(float)
        pack = pack_with_fixed_origin if quantise else pack_centres
        self._packed = pack(data.template, self.centres)
        self._reset()

    def _reset(self) -> None:
        """Forget the bounds and sums."""
        self._moving = new_moving_centres(self._data.template, self._packed, self._options)
        self._states: Any = None
        self._solution: Solution | None = None

    def run(self, max_iter: int, tol: float, task: str | None = None) -> int:
        """Step until the change is at most `tol`. Return the number of steps."""
        return iterate(lambda max_steps: self._advance(max_steps, tol), max_iter, tol, task)

    def solution(self) -> Solution:
        """Assign the rows to the centres as they are now."""
        if self._solution is not None:
            return self._solution
        parts, self._states = self._data.run(_block_cost, self._moving, self._states)
        cost, members = parts[0]
        for block_cost, block_members in parts[1:]:
            cost += block_cost
            members = members + block_members
        return Solution(self.centres, cost, members)

    def labels(self) -> Array:
        """The labels of the last `solution`."""
        parts, _ = self._data.run(_block_labels, self._moving, self._states)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _advance(self, max_steps: int, tol: float) -> tuple[int, float]:
        data = self._data
        if data.is_single:
            asked = _Steps(self._moving, min(max_steps, _STEPS_IN_ONE_CALL), tol, with_cost=True)
            [result], self._states = data.run(_step_block, asked, self._states)
            steps, status, change, cost = result
            moments = self._states[0].moments
            solution = Solution(self.centres, cost, moments.members)
            self._solution = solution if status == MOVED else None
        else:
            moments, self._states = data.sweep(_block_moments, self._moving, self._states)
            steps = 1
            status, change = update_centres(data.template, moments, self._moving, tol, False)
        return steps, self._repaired(status, change, moments)

    def _repaired(self, status: int, change: float, moments: Moments) -> float:
        """The change of an update step, after dealing with empty clusters and stale sums."""
        if status == EMPTY_CLUSTER:
            status, change = self._relocate_empty(moments)
        if status == STALE_SUMS:
            self._reset()
            change = math.inf
        return change

    def _far_rows(self, count: int) -> list[_FarRow]:
        """At least the `count` rows that are farthest from their centres."""
        return self._data.sweep(_farthest_rows, (self._packed, count))[0]

    def _relocate_empty(self, moments: Moments) -> tuple[int, float]:
        """The update step, with one of the farthest rows moved into each empty cluster."""
        empty = np.flatnonzero(moments.members == 0)
        distinct = {row.rdist: row for row in self._far_rows(len(empty))}.values()
        farthest = sorted(distinct, key=lambda row: row.rdist, reverse=True)
        for j, row in zip(empty, farthest, strict=False):
            donor = row.label
            taken = min(row.weight, 1.0)  # a row of weight 3 acts as three rows would
            if taken == row.weight:
                moments.members[donor] -= 1
            moments.weight[donor] -= taken
            moments.total[donor] -= taken * (row.point - self._moving.anchors[donor])
            self.centres[j] = row.point
        status, change = update_centres(self._data.template, moments, self._moving, math.inf, True)
        return (STALE_SUMS if farthest else status), change


@kernel
def _move_rows(
    rows: Rows,
    weights: Array,
    old: Array,
    new: Array,
    anchors: Array,
    moments: Moments,
    first: int,
    last: int,
) -> None:
    """`move_rows` for the clusters from `first` to `last`."""
    for i in range(len(new)):
        if old[i] != new[i]:
            if first <= old[i] < last:
                add_row(moments, old[i], anchors, rows, i, -weight_of(weights, i))
            if first <= new[i] < last:
                add_row(moments, new[i], anchors, rows, i, weight_of(weights, i))


def move_rows(block: Block, old: Array, new: Array, anchors: Array, moments: Moments) -> None:
    """Bring the moments from the `old` labels, where -1 is none, to the `new` ones."""
    k, d = anchors.shape
    move = partial(_move_rows, block.rows, block.weights, old, new, anchors, moments)
    row_values = block.rows.longest if isinstance(block.rows, Csr) else d
    values = np.count_nonzero(old != new) * row_values
    tasks = spans(k, values / k, max(_VALUES_PER_LABEL * block.size, _LEAST_VALUES))
    parallel_map(lambda clusters: move(clusters.start, clusters.stop), tasks)


class YinyangSolver(LloydSolver):
    """Lloyd's algorithm on rows in memory, which a `GroupFilter` assigns."""

    def __init__(
        self, data: Blocks, start: Array, options: LloydOptions, group_filter: GroupFilter
    ) -> None:
        self._block = data.gathered()
        self._filter = group_filter
        super().__init__(data, start, options)

    def _reset(self) -> None:
        """Forget the sums. The bounds hold however the centres move."""
        super()._reset()
        self._moments = zero_moments(*self.centres.shape)
        self._summed_labels = np.full(self._block.size, -1, np.int32)

    def solution(self) -> Solution:
        self._found = found = self._filter.assign(self.centres)
        members = np.bincount(found.labels, minlength=len(self.centres))
        return Solution(self.centres, float(self._block.weighted(found.rdist).sum()), members)

    def labels(self) -> Array:
        return self._found.labels

    def _advance(self, max_steps: int, tol: float) -> tuple[int, float]:
        self._found = self._filter.assign(self.centres)
        labels = self._found.labels
        move_rows(self._block, self._summed_labels, labels, self._moving.anchors, self._moments)
        self._summed_labels = labels
        status, change = update_centres(
            self._data.template, self._moments, self._moving, tol, False
        )
        return 1, self._repaired(status, change, self._moments)

    def _far_rows(self, count: int) -> list[_FarRow]:
        return farthest_of(self._block, self._found, self._packed, count)

"""Average linkage's distances to the largest cluster, while it takes in the others one by one.

With heavy tails one cluster holds most points, and each of its merges makes its neighbours measure
it again. So it stays packed, and new points are appended. Every other cluster remembers its sum of
distances to the panels that it has met, and measures only those that have come since.

The sums are written during a search, so only the generic algorithm, on one thread, keeps them.
"""

from typing import Any, NamedTuple

import numpy as np

from shoal.core.jit.compile import inline, kernel, routine
from shoal.core.rows import Array
from shoal.core.simd.intrinsics import as_int
from shoal.methods.hierarchy.agglomerative.list_distances import (
    LANES,
    packing_space,
    place_of,
    weighted_sum,
)
from shoal.methods.hierarchy.agglomerative.point_lists import PointLists

_STATE = np.dtype([("slot", np.int64), ("count", np.int64)])


class LargestCluster(NamedTuple):
    """One cluster's packed points, and the other clusters' sums, by their first points."""

    state: Array  # one `_STATE`: its slot, or -1 if none is kept; how many points are packed
    packed: Array
    sums: Array  # the `weighted_sum` to the first values of `packed`
    covered: Array  # how many values that is


def no_largest_cluster() -> LargestCluster:
    """The record that keeps no cluster."""
    return LargestCluster(
        np.array([(-1, 0)], _STATE), np.zeros(0), np.zeros(0), np.zeros(0, np.int64)
    )


def keep_largest_cluster(lists: PointLists, slot: int, first: int) -> LargestCluster:
    """The record of the cluster in `slot`, whose list starts at `first`."""
    n = len(lists.points)
    packed = np.zeros_like(packing_space(lists, n))  # the padding has weight 0
    state = np.array([(slot, 0)], _STATE)
    largest = LargestCluster(state, packed, np.zeros(n), np.zeros(n, np.int64))
    _append(largest, lists, first)
    return largest


@kernel
def _append(largest: LargestCluster, lists: PointLists, first: int) -> None:
    d = lists.points.shape[1]
    state = largest.state[0]
    point = first
    while point >= 0:
        at = place_of(state.count, d)
        for column in range(d):
            largest.packed[at + column * LANES] = lists.points[point, column]
        largest.packed[at + d * LANES] = lists.weights[point]
        state.count += 1
        point = lists.next_points[point]


@inline
def largest_slot(largest: LargestCluster) -> int:
    """The slot of the cluster that is kept, or -1."""
    return as_int(largest.state[0].slot)


@inline
def has_met_largest(largest: LargestCluster, first: int) -> bool:
    """Whether the list that starts at `first` has a sum, and so is cheap to measure again."""
    return bool(largest_slot(largest) >= 0 and largest.covered[first] > 0)


@inline
def record_merge(
    inner: Any,
    largest: LargestCluster,
    lists: PointLists,
    first_points: Array,
    kept: int,
    removed: int,
) -> None:
    """Call this before the lists of two slots are joined."""
    state = largest.state[0]
    if state.slot == kept or state.slot == removed:
        _append(largest, lists, as_int(first_points[removed if state.slot == kept else kept]))
        state.slot = kept
    elif state.slot >= 0:
        first = as_int(first_points[kept])
        second = as_int(first_points[removed])
        covered = max(largest.covered[first], largest.covered[second])
        first_sum = _extend_sum(inner, largest, lists, first, covered)
        largest.sums[first] = first_sum + _extend_sum(inner, largest, lists, second, covered)


@routine
def _extend_sum(
    inner: Any, largest: LargestCluster, lists: PointLists, first: int, covered: int
) -> float:
    """Bring a list's sum up to that many packed values, and return it."""
    if covered > largest.covered[first]:
        new_panels = largest.packed[largest.covered[first] : covered]
        largest.sums[first] += weighted_sum(inner, lists, new_panels, first)
        largest.covered[first] = covered
    return largest.sums[first]


@routine
def sum_to_largest(inner: Any, largest: LargestCluster, lists: PointLists, first: int) -> float:
    """The `weighted_sum` between the largest cluster and the list that starts at `first`."""
    stride = (lists.points.shape[1] + 1) * LANES
    whole = largest.state[0].count // LANES * stride  # the panel after these may still fill up
    to_last_panel = weighted_sum(inner, lists, largest.packed[whole : whole + stride], first)
    return _extend_sum(inner, largest, lists, first, whole) + to_last_panel

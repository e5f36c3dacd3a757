"""The distance between two lists of points, of which one is packed into panels.

`point_lists.py` has the definitions. Points that follow each other in a list were merged early, so
they lie together. A long list is therefore cut into runs, and each run's centre c bounds its
distances to a point y:

    complete            d(x, y) ≤ d(c, y) + the run's radius, so most runs can be skipped
    average, weighted   the mean of d(x, y) ≥ d(c, y), so the centres rule out most clusters
"""

from typing import Any

import numpy as np

from shoal.core.jit.compile import inline, routine
from shoal.core.pairwise.tile import accumulate, rdist_to_norm
from shoal.core.rows import Array
from shoal.core.simd.bitset import set_bits
from shoal.core.simd.intrinsics import as_int, bitmask, full, item, load, reduce_max, reduce_sum
from shoal.core.simd.vector import Vec, maximum
from shoal.methods.hierarchy.agglomerative.point_lists import PointLists
from shoal.methods.hierarchy.lance_williams import Rule

LANES = 8  # points in a panel. Most clusters are small, so a wider one would be mostly padding.
_RUN = 4  # panels in a run. Shorter runs give tighter bounds, and more of them to compute.
_MIN_PANELS_FOR_RUNS = 12  # in a shorter list, the bounds cost more than they save


def packing_space(lists: PointLists, count: int) -> Array:
    """An array in which `pack_list` and `pack_runs` can put that many points."""
    return np.empty((count + count // _RUN + 2 * LANES) * (lists.points.shape[1] + 1))


@inline
def place_of(position: int, d: int) -> int:
    """Where the first column of a packed point is. The others follow, `LANES` apart."""
    return position // LANES * (d + 1) * LANES + position % LANES


@inline
def pack_list(lists: PointLists, first: int, packed: Array) -> int:
    """Write a list as panels of d columns and the weights. Return the number of values written.

    The last panel is padded with the last point, at weight 0.
    """
    d = lists.points.shape[1]
    point = as_int(first)
    source = point
    count = 0
    while point >= 0 or count % LANES:
        weight = 0.0
        if point >= 0:
            source = point
            weight = lists.weights[point]
            point = as_int(lists.next_points[point])
        at = place_of(count, d)
        for column in range(d):
            packed[at + column * LANES] = lists.points[source, column]
        packed[at + d * LANES] = weight
        count += 1
    return count * (d + 1)


@routine
def pack_runs(inner: Any, rule: Rule, d: int, packed: Array, runs: Array) -> int:
    """Write the centres of a long packed list's runs as panels. Return the number of values.

    In place of a weight, each has its run's radius for complete linkage, and else its total weight.
    """
    stride = (d + 1) * LANES
    if len(packed) < _MIN_PANELS_FOR_RUNS * stride:
        return 0
    count = 0
    while count * _RUN * stride < len(packed) or count % LANES:
        start = count * _RUN * stride
        stop = min(start + _RUN * stride, len(packed))  # a run of the padding is empty
        place = place_of(count, d)
        weight = 0.0
        for at in range(start, stop, stride):
            weight += reduce_sum(load(packed, at + d * LANES, LANES))
        for column in range(d):
            # Offsets from a point keep the centre among the points, even if the weights underflow.
            anchor = item(packed, min(start, len(packed) - stride) + column * LANES)
            offsets = full(0.0, np.float64, LANES)
            for at in range(start, stop, stride):
                x = load(packed, at + column * LANES, LANES)
                offsets += (x - anchor) * load(packed, at + d * LANES, LANES)
            shift = reduce_sum(offsets) / weight if weight > 0 else 0.0
            runs[place + column * LANES] = anchor + shift
        if rule.farthest:
            greatest = full(0.0, np.float64, LANES)
            for at in range(start, stop, stride):
                greatest = maximum(greatest, _rdist(inner, d, packed, at, runs, place, LANES))
            weight = reduce_max(rdist_to_norm(inner, greatest))
        runs[place + d * LANES] = weight
        count += 1
    return count * (d + 1)


@inline
def _rdist(inner: Any, d: int, packed: Array, at: int, other: Array, first: int, step: int) -> Vec:
    """From the panel at `at` to the point whose columns are `step` apart in `other`."""
    rdist = full(0.0, np.float64, LANES)
    for column in range(d):
        x = load(packed, at + column * LANES, LANES)
        rdist = accumulate(inner, rdist, x, item(other, first + column * step))
    return rdist


@inline
def weighted_sum(inner: Any, lists: PointLists, packed: Array, first: int) -> float:
    """The sum of weight(x) weight(y) d(x, y) over the packed x and the y of a list."""
    d = lists.points.shape[1]
    total = full(0.0, np.float64, LANES)
    point = first
    while point >= 0:
        weight = item(lists.weights, point)
        for at in range(0, len(packed), (d + 1) * LANES):
            rdist = _rdist(inner, d, packed, at, lists.points, point * d, 1)
            distances = rdist_to_norm(inner, rdist) if lists.root else rdist
            total += distances * (load(packed, at + d * LANES, LANES) * weight)
        point = item(lists.next_points, point)
    return reduce_sum(total)


@inline
def _greatest_rdist(
    inner: Any, lists: PointLists, packed: Array, runs: Array, first: int, limit: float
) -> float:
    d = lists.points.shape[1]
    stride = (d + 1) * LANES
    run_length = _RUN * stride if len(runs) else len(packed)  # a short list is one run
    greatest = full(0.0, np.float64, LANES)
    to_beat = 0.0  # the greatest so far, as a norm
    point = first
    while point >= 0:
        for panel in range(max(len(runs) // stride, 1)):
            lanes = 1
            if len(runs):
                to_centres = _rdist(inner, d, runs, panel * stride, lists.points, point * d, 1)
                radii = load(runs, panel * stride + d * LANES, LANES)
                lanes = as_int(bitmask(rdist_to_norm(inner, to_centres) + radii > to_beat))
            for lane in set_bits(lanes):
                start = (panel * LANES + lane) * run_length
                for at in range(start, min(start + run_length, len(packed)), stride):
                    rdist = _rdist(inner, d, packed, at, lists.points, point * d, 1)
                    greatest = maximum(greatest, rdist)
            if lanes and bitmask(greatest >= limit):
                return reduce_max(greatest)
            if lanes and len(runs):
                to_beat = reduce_max(rdist_to_norm(inner, greatest))
        point = item(lists.next_points, point)
    return reduce_max(greatest)


@inline
def distance_to_list(
    inner: Any, rule: Rule, lists: PointLists, packed: Array, runs: Array, first: int, limit: float
) -> float:
    """The greatest or the `weighted_sum` of the distances from a packed list to another list.

    If that is `limit` or more, the result may be any number that is too.
    """
    if rule.farthest:
        return _greatest_rdist(inner, lists, packed, runs, first, limit)
    if len(runs) and weighted_sum(inner, lists, runs, first) >= limit:
        return np.inf
    return weighted_sum(inner, lists, packed, first)

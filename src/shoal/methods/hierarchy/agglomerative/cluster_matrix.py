"""The matrix of distances between the clusters that the rounds leave, from their lists of points.

`point_lists.py` has the definitions. An exact mean needs every pair of points, so this is the
quadratic part of average and weighted linkage. Complete linkage skips most pairs between large
clusters (`complete_pruning.py`).
"""

from typing import Any, NamedTuple

import numpy as np

from shoal.core import progress
from shoal.core.distances import WIDTH
from shoal.core.jit.compile import kernel
from shoal.core.pairwise.tile import accumulate, panels_of, rdist_to_norm
from shoal.core.pool import parallel_map
from shoal.core.rows import Array, read_only
from shoal.core.simd.intrinsics import full, item, load, store, unsigned
from shoal.core.simd.vector import maximum
from shoal.methods.hierarchy.agglomerative.complete_pruning import fill_farthest_rdist
from shoal.methods.hierarchy.agglomerative.point_lists import PointLists
from shoal.methods.hierarchy.distance_matrix import mirror_upper
from shoal.methods.hierarchy.distance_rows import whole_panels
from shoal.methods.hierarchy.lance_williams import Rule

# One cluster's points in a kernel call. More spread the cost of adding up each panel's results.
# Fewer stay in the first-level cache, and end the call sooner for Ctrl-C.
_MIN_POINTS_PER_CALL = 8
_MAX_POINTS_PER_CALL = 512
_MAX_PAIRS_PER_CALL = 2**28
# Up to this many points in a cluster, pruning costs more than the pairs that it skips.
_MAX_POINTS_UNPRUNED = 12


class GroupedPoints(NamedTuple):
    """All points, ordered by cluster."""

    points: Array
    panels: Array  # the same points, packed
    weights: Array  # adding up to 1 in each cluster
    labels: Array  # the cluster of each
    root: bool  # distances are norms, and not rdist


@kernel
def _flatten_lists(next_points: Array, first_points: Array, order: Array, labels: Array) -> None:
    position = 0
    for cluster in range(len(first_points)):
        point = first_points[cluster]
        while point >= 0:
            order[position] = point
            labels[position] = cluster
            position += 1
            point = next_points[point]


@kernel
def _accumulate_row(
    inner: Any,
    farthest: bool,
    grouped: GroupedPoints,
    span: tuple[int, int],
    first_target: int,
    by_lane: Array,
    row: Array,
) -> None:
    """Add to a cluster's `row` the pairs of a span of its points and all from `first_target` on."""
    n, d = grouped.points.shape
    start, stop = span
    for panel in range(first_target // WIDTH, len(grouped.panels)):
        result = full(0.0, np.float64, WIDTH)
        for point in range(start, stop):
            rdist = full(0.0, np.float64, WIDTH)
            for column in range(d):
                x = load(grouped.panels, (panel * d + column) * WIDTH, WIDTH)
                rdist = accumulate(inner, rdist, x, item(grouped.points, point * d + column))
            if farthest:
                result = maximum(result, rdist)
            else:
                distances = rdist_to_norm(inner, rdist) if grouped.root else rdist
                result += distances * item(grouped.weights, point)
        store(by_lane, 0, result)
        first = panel * WIDTH
        for target in range(max(first, first_target), min(first + WIDTH, n)):
            value = item(by_lane, target - first)
            cluster = unsigned(item(grouped.labels, target))
            if farthest:
                row[cluster] = max(row[cluster], value)
            else:
                row[cluster] += value * item(grouped.weights, target)


def _fill_from_all_pairs(
    inner: Any, rule: Rule, grouped: GroupedPoints, starts: Array, first_column: int, square: Array
) -> None:
    """Fill the upper triangle from `first_column` on. Cluster i's points begin at `starts[i]`."""
    n = len(grouped.points)
    per_call = min(max(_MAX_PAIRS_PER_CALL // n, _MIN_POINTS_PER_CALL), _MAX_POINTS_PER_CALL)

    first_targets = starts[np.maximum(np.arange(1, len(starts)), first_column)]
    tally = progress.Tally("Comparing the clusters", int(np.diff(starts) @ (n - first_targets)))

    def fill_row(cluster: int) -> None:
        stop = int(starts[cluster + 1])
        first_target = int(first_targets[cluster])
        by_lane = np.empty(WIDTH)
        row = square[cluster]
        for start in range(starts[cluster], stop, per_call):
            span = start, min(start + per_call, stop)
            _accumulate_row(inner, rule.farthest, grouped, span, first_target, by_lane, row)
            tally.add((span[1] - start) * (n - first_target))

    parallel_map(fill_row, range(len(square)))


def cluster_distances(inner: Any, rule: Rule, lists: PointLists, first_points: Array) -> Array:
    """The square matrix, padded to whole panels, of lists that hold all points, largest first."""
    n = len(lists.points)
    m = len(first_points)
    order = np.empty(n, np.int32)
    labels = np.empty(n, np.int32)
    _flatten_lists(lists.next_points, first_points, order, labels)
    points = read_only(lists.points.take(order, axis=0))
    starts = np.searchsorted(labels, np.arange(m + 1))
    square = np.zeros((m, whole_panels(m)))
    pruned = int(np.count_nonzero(np.diff(starts) > _MAX_POINTS_UNPRUNED)) if rule.farthest else 0
    if pruned:
        fill_farthest_rdist(inner, points[: starts[pruned]], starts[: pruned + 1], square)
    if pruned < m:
        weights = lists.weights[order]
        weights /= np.bincount(labels, weights)[labels]
        grouped = GroupedPoints(points, panels_of(points), weights, labels, lists.root)
        _fill_from_all_pairs(inner, rule, grouped, starts, pruned, square)
    mirror_upper(square)
    return square

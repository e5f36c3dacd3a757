"""Each cluster's points as a linked list, for average, weighted and complete linkage.

These distances are defined on the pairs of points x in A and y in B:

    complete            the greatest d(x, y)
    average, weighted   the mean of d(x, y), in which a pair counts weight(x) weight(y)

Under average linkage a point's weight is its number of rows. Under weighted linkage the weights in
a cluster add up to 1, and each merge halves them. `list_distances.py` computes the distances.
"""

from typing import NamedTuple

import numpy as np

from shoal.core.jit.compile import inline
from shoal.core.rows import Array
from shoal.methods.hierarchy.lance_williams import Rule


class PointLists(NamedTuple):
    """A list is known by its first point."""

    points: Array
    weights: Array  # by point
    next_points: Array  # by point: the next in its list, or -1
    root: bool  # distances are norms, and not rdist


def new_point_lists(rule: Rule, points: Array, sizes: Array, root: bool) -> PointLists:
    """Each point, which stands for `sizes` rows, in a list of its own."""
    n = len(points)
    weights = np.ones(n) if rule.ignores_sizes else sizes.copy()
    return PointLists(points, weights, np.full(n, -1, np.int32), root)


@inline
def _last_point(lists: PointLists, first: int) -> int:
    point = first
    while lists.next_points[point] >= 0:
        point = lists.next_points[point]
    return point


@inline
def join_lists(
    rule: Rule, lists: PointLists, first: int, second: int, second_is_shorter: bool
) -> None:
    """Join the second list to the first. Unless the weights change, only the shorter is read.

    Its points come first. They tend to be the outer ones, which soonest rule a cluster out under
    complete linkage.
    """
    if second_is_shorter:
        lists.next_points[_last_point(lists, second)] = lists.next_points[first]
        lists.next_points[first] = second
    else:
        lists.next_points[_last_point(lists, first)] = second
    if rule.ignores_sizes:
        point = first
        while point >= 0:
            lists.weights[point] /= 2
            point = lists.next_points[point]

"""A store of clusters as a kd-tree of their centres, for few columns, in linear memory.

For Ward, centroid and median linkage, with w from `lance_williams.ward_weight`,

    d(A, B) = ‖centre(A) - centre(B)‖² / (w(A) + w(B)).

So the distance to a node's box, with the greatest w under that node, is a lower bound for all its
clusters, and the search skips a node whose bound is no better than the nearest cluster so far.

For average, weighted and complete linkage, the distance between the centres is itself a lower
bound, because a norm is convex. Each cluster that passes it is then measured from its members
(`list_distances.py`).

A cluster's number is its slot in the tree. Some functions take `members` beside the store that
holds it, because Numba drops the branches for None only when it is an argument.
"""

from typing import Any, NamedTuple

import numpy as np

from shoal.core.jit.compile import inline, kernel, routine
from shoal.core.neighbours.kdtree import (
    FAN,
    LEAF,
    STACK,
    KDTree,
    fan_bounds,
    fit_box,
    leaf_rdist,
    packet_bounds,
    packet_rdist,
    push_children,
    start_bottom_up,
)
from shoal.core.pairwise.tile import STRIP, rdist_to_norm
from shoal.core.rows import Array
from shoal.core.simd.bitset import lowest_bit, set_bits
from shoal.core.simd.intrinsics import (
    as_int,
    bitmask,
    extract_lane,
    full,
    gather,
    item,
    load,
    store,
    unsigned,
    where,
)
from shoal.core.simd.vector import Vec
from shoal.methods.hierarchy.agglomerative.centres import merge_centres
from shoal.methods.hierarchy.agglomerative.largest_cluster import (
    LargestCluster,
    has_met_largest,
    largest_slot,
    record_merge,
    sum_to_largest,
)
from shoal.methods.hierarchy.agglomerative.list_distances import (
    distance_to_list,
    pack_list,
    pack_runs,
    packing_space,
)
from shoal.methods.hierarchy.agglomerative.point_lists import PointLists, join_lists
from shoal.methods.hierarchy.lance_williams import Rule, ward_weight

Neighbour = tuple[int, float]  # a slot, and the distance to it

_ALL_LANES = (1 << FAN) - 1


class CentroidTree(NamedTuple):
    """The clusters, and the kd-tree of their centres."""

    inner: Any  # the metric's inner operation
    rule: Rule
    tree: KDTree
    centres: Array  # by slot
    sizes: Array  # by slot; 0 once it is removed
    first_points: Array  # by slot: one of its points, which heads its list of members
    weights: Array  # by slot: its Ward weight
    max_weights: Array  # by node: no weight under it is greater. Merges only lower the weights.
    members: PointLists | None  # None if the rule uses centres
    largest: LargestCluster
    max_size: float  # no merge may have more rows than this


class CentroidTreeWorkspace(NamedTuple):
    """One thread's scratch arrays."""

    stack: Array  # the nodes yet to be visited
    bounds: Array  # the lower bound of each of those
    query: Array  # a packet of centres, or one cluster's packed members and their runs


def new_workspace(clusters: CentroidTree, max_points: int) -> CentroidTreeWorkspace:
    """A workspace to search for the neighbours of clusters of up to that many points."""
    if clusters.members is None:
        query = np.empty(clusters.centres.shape[1] * LEAF)
    else:
        query = packing_space(clusters.members, max_points)
    return CentroidTreeWorkspace(np.empty(STACK, np.int64), np.empty(STACK), query)


@kernel
def fill_weights(rule: Rule, sizes: Array, weights: Array, max_weights: Array) -> None:
    """Compute the Ward weights by slot, and their maxima by node, which must come as zeros."""
    first_leaf = len(max_weights) // 2
    for slot in range(len(sizes)):
        weights[slot] = ward_weight(rule, sizes[slot])
        leaf = first_leaf + slot // LEAF
        max_weights[leaf] = max(max_weights[leaf], weights[slot])
    for node in range(first_leaf - 1, 0, -1):
        max_weights[node] = max(max_weights[2 * node], max_weights[2 * node + 1])


@inline
def _search_packet(
    clusters: CentroidTree, slots: Vec, packet: Array, stack: Array
) -> tuple[Vec, Vec]:
    """The nearest neighbour of the cluster in each lane, and its distance."""
    tree = clusters.tree
    own_weights = gather(clusters.weights, slots)
    neighbours = slots
    # The best distance is kept as the fraction best_rdist / best_weights, to save divisions.
    best_rdist = full(np.inf, own_weights, LEAF)
    best_weights = full(1.0, own_weights, LEAF)
    middle_leaf = tree.first_leaf + extract_lane(slots, LEAF // 2) // LEAF
    top = start_bottom_up(middle_leaf, stack)
    while top:
        top -= 1
        node = item(stack, top)
        bounds = packet_bounds(clusters.inner, tree, node, packet)
        max_weights = own_weights + item(clusters.max_weights, node)
        lanes = bitmask(bounds * best_weights < best_rdist * max_weights)
        if not lanes:
            continue
        if node < tree.first_leaf:
            top = push_children(tree, node, packet, lowest_bit(lanes), stack, top)
            continue
        first = (node - tree.first_leaf) * LEAF
        for slot in range(first, first + LEAF, STRIP):
            rdist = packet_rdist(clusters.inner, tree, slot, packet)
            for i in range(STRIP):
                weights = own_weights + item(clusters.weights, slot + i)
                nearer = (rdist[i] * best_weights < best_rdist * weights) & (slots != slot + i)
                best_rdist = where(nearer, rdist[i], best_rdist)
                best_weights = where(nearer, weights, best_weights)
                neighbours = where(nearer, slot + i, neighbours)
    return neighbours, best_rdist / best_weights


@kernel
def search_in_packets(
    clusters: CentroidTree,
    workspace: CentroidTreeWorkspace,
    queries: Array,
    neighbours: Array,
    distances: Array,
) -> None:
    """Find the nearest neighbours of the slots in `queries`, which must fill whole packets.

    Only for the rules that use centres.
    """
    d = clusters.centres.shape[1]
    for at in range(0, len(queries), LEAF):
        for lane in range(LEAF):
            for column in range(d):
                value = item(clusters.centres, item(queries, at + lane) * d + column)
                workspace.query[unsigned(column * LEAF + lane)] = value
        slots = load(queries, at, LEAF)
        found, values = _search_packet(clusters, slots, workspace.query, workspace.stack)
        store(neighbours, at, found)
        store(distances, at, values)


@inline
def _lower_bounds(
    clusters: CentroidTree, members: PointLists | None, slot: int, rdist: Vec, weights: Vec
) -> Vec:
    """Bounds on the distances from `slot` to clusters whose centres are at least `rdist` away."""
    if members is None:
        return rdist / (weights + item(clusters.weights, slot)) if clusters.rule.ward else rdist
    return rdist_to_norm(clusters.inner, rdist) if members.root else rdist


@inline
def _from_members(
    clusters: CentroidTree,
    members: PointLists,
    slot: int,
    packed: Array,
    runs: Array,
    other: int,
    limit: float,
) -> float:
    """The distance between two clusters or, if that is `limit` or more, any number that is too."""
    rule = clusters.rule
    first = as_int(clusters.first_points[other])
    weight = 1.0  # of all pairs together
    if not (rule.farthest or rule.ignores_sizes):
        weight = item(clusters.sizes, slot) * item(clusters.sizes, other)
    largest = largest_slot(clusters.largest)
    if slot == largest or other == largest:
        smaller = first if slot == largest else as_int(clusters.first_points[slot])
        return sum_to_largest(clusters.inner, clusters.largest, members, smaller) / weight
    total = distance_to_list(clusters.inner, rule, members, packed, runs, first, limit * weight)
    return total / weight


@inline
def _search_leaf(
    clusters: CentroidTree,
    members: PointLists | None,
    slot: int,
    packed: Array,
    runs: Array,
    leaf: int,
    best: Neighbour,
) -> Neighbour:
    """Improve on the `best` neighbour of `slot`, whose members are `packed`, within one leaf."""
    neighbour, limit = best
    rdist = leaf_rdist(clusters.inner, clusters.tree, leaf, clusters.centres[slot])
    weights = load(clusters.weights, leaf * LEAF, LEAF)
    bounds = _lower_bounds(clusters, members, slot, rdist, weights)
    for lane in set_bits(bitmask(bounds < limit)):
        other = leaf * LEAF + lane
        distance = extract_lane(bounds, lane)  # exact, if the rule uses centres
        if other != slot and distance < limit:
            if members is not None:
                distance = _from_members(clusters, members, slot, packed, runs, other, limit)
            if distance < limit:
                neighbour = other
                limit = distance
    return neighbour, limit


@inline
def _other_lanes_of_level(node: int) -> int:
    """In the fan that holds a node, the lanes of the other nodes of its level.

    The first fan holds three levels: the root, the nodes 2 and 3, and the nodes 4 to 7.
    """
    if node >= FAN:
        level = _ALL_LANES
    elif node >= 4:
        level = 0b11110000
    elif node >= 2:
        level = 0b00001100
    else:
        level = 0
    own_lane = 1 << (node & (FAN - 1))
    return level & ~own_lane


@routine
def nearest(
    clusters: CentroidTree, members: PointLists | None, workspace: CentroidTreeWorkspace, slot: int
) -> Neighbour:
    """The nearest neighbour of one cluster, searching outwards from its own leaf."""
    tree = clusters.tree
    packed = workspace.query
    runs = workspace.query
    neighbour = slot
    distance = np.inf
    if members is not None:
        first = as_int(clusters.first_points[slot])
        largest = largest_slot(clusters.largest)
        length = 0 if slot == largest else pack_list(members, first, packed)
        packed, runs = packed[:length], runs[length:]
        d = members.points.shape[1]
        runs = runs[: pack_runs(clusters.inner, clusters.rule, d, packed, runs)]
        if slot != largest and has_met_largest(clusters.largest, first):  # likely still nearest
            neighbour = largest
            distance = _from_members(clusters, members, slot, packed, runs, largest, np.inf)
    ancestor = tree.first_leaf + slot // LEAF  # all under it is searched, or on the stack
    workspace.stack[0] = ancestor
    workspace.bounds[0] = 0.0
    top = 1
    while top or ancestor > 1:
        if top:
            top -= 1
            node = item(workspace.stack, top)
            if item(workspace.bounds, top) >= distance:
                continue
            if node >= tree.first_leaf:
                leaf = node - tree.first_leaf
                best = neighbour, distance
                neighbour, distance = _search_leaf(
                    clusters, members, slot, packed, runs, leaf, best
                )
                continue
            lanes = _ALL_LANES
        else:  # go up by one fan
            lanes = _other_lanes_of_level(ancestor)
            ancestor //= FAN
            node = ancestor
        rdist = fan_bounds(clusters.inner, tree, node, clusters.centres[slot])
        max_weights = load(clusters.max_weights, node * FAN, FAN)
        bounds = _lower_bounds(clusters, members, slot, rdist, max_weights)
        for lane in set_bits(lanes & bitmask(bounds < distance)):
            workspace.stack[unsigned(top)] = node * FAN + lane
            workspace.bounds[unsigned(top)] = extract_lane(bounds, lane)
            top += 1
    return neighbour, distance


@kernel
def search_one_by_one(
    clusters: CentroidTree,
    workspace: CentroidTreeWorkspace,
    queries: Array,
    neighbours: Array,
    distances: Array,
) -> None:
    """Find the nearest neighbours of the slots in `queries`, under any rule."""
    for at in range(len(queries)):
        slot = as_int(queries[at])
        neighbours[at], distances[at] = nearest(clusters, clusters.members, workspace, slot)


@inline
def too_large(clusters: CentroidTree, one: int, other: int) -> bool:
    """Whether the merge of two clusters must be deferred for its size."""
    return bool(item(clusters.sizes, one) + item(clusters.sizes, other) > clusters.max_size)


@routine
def merge(clusters: CentroidTree, members: PointLists | None, kept: int, removed: int) -> None:
    """Merge two clusters. Before another search, the tree must be refitted or built again."""
    rule = clusters.rule
    a, b = clusters.sizes[kept], clusters.sizes[removed]
    merge_centres(rule, clusters.centres, clusters.sizes, kept, removed)
    clusters.weights[kept] = ward_weight(rule, a + b)
    if members is not None:
        first = as_int(clusters.first_points[kept])
        second = as_int(clusters.first_points[removed])
        record_merge(
            clusters.inner, clusters.largest, members, clusters.first_points, kept, removed
        )
        join_lists(rule, members, first, second, b < a)


@routine
def refit_slot(clusters: CentroidTree, slot: int) -> None:
    """Update the tree's leaf and boxes for a cluster that has moved or been removed."""
    tree = clusters.tree
    is_active = clusters.sizes[slot] > 0
    for column in range(clusters.centres.shape[1]):
        value = clusters.centres[slot, column] if is_active else np.inf
        tree.leaves[slot // LEAF, column, slot % LEAF] = value
    node = tree.first_leaf + slot // LEAF
    while node and fit_box(tree, node):
        node //= 2

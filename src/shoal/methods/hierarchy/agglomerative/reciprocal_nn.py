"""Agglomeration by rounds of reciprocal nearest neighbours, on a kd-tree, in linear memory.

This is like Yu, Wang, Gu, Dhulipala and Shun, "ParChain: a framework for parallel hierarchical
agglomerative clustering using nearest-neighbor chain", 2021. Under a reducible linkage, two
clusters that are each other's nearest neighbours may merge at any time. So each round

1. builds a kd-tree of the clusters' centres (`centroid_tree.py`),
2. finds, in parallel, the nearest neighbour of each cluster that lost its own in the last round,
3. merges all reciprocal pairs.

shoal adds two things. If the linkage is not reducible, or few pairs are reciprocal, step 3 is the
generic algorithm instead, on the same tree, until half of the clusters are gone.

And where distances come from the clusters' members, a giant cluster would be read again for each
outlier that it takes in, as happens with heavy tails. So merges above a size are deferred, and the
caller finishes the job on a matrix of the clusters that are left.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from shoal.core import progress
from shoal.core.cancellable import is_cancelled, run_cancellable
from shoal.core.jit.compile import kernel
from shoal.core.memory import fits_in_memory
from shoal.core.neighbours.kdtree import LEAF, build_tree
from shoal.core.pool import parallel_map
from shoal.core.rows import Array, read_only
from shoal.core.simd.intrinsics import as_int, unsigned
from shoal.methods.hierarchy.agglomerative.centres import initial_centres
from shoal.methods.hierarchy.agglomerative.centroid_tree import (
    CentroidTree,
    fill_weights,
    merge,
    new_workspace,
    search_in_packets,
    search_one_by_one,
    too_large,
)
from shoal.methods.hierarchy.agglomerative.generic import merge_nearest_pairs, new_heap
from shoal.methods.hierarchy.agglomerative.largest_cluster import (
    keep_largest_cluster,
    no_largest_cluster,
)
from shoal.methods.hierarchy.agglomerative.point_lists import PointLists
from shoal.methods.hierarchy.lance_williams import RULES, Rule
from shoal.methods.hierarchy.union_find import (
    TASK,
    Edges,
    concatenate_edges,
    new_edges,
    renumber_edges,
    write_edge,
)

# With no more than one reciprocal pair for this many clusters, a round does not pay for its tree.
_CLUSTERS_PER_PAIR = 128
# Up to this many clusters, the generic algorithm finishes the job: a new tree would save less.
_MAX_CLUSTERS_TO_FINISH = 512

# The size limit starts at this multiple of the mean size of the clusters that are to be left, and
# grows by it whenever it stalls a round. A higher limit defers less, and reads large lists more.
_SIZE_LIMIT_FACTOR = 4
# After a stall, the rounds stop early if the matrix is small enough: at most this many clusters
# (512 MiB), and at most this fraction of the points. A larger one trades memory for time.
_MAX_CLUSTERS_LEFT = 8192
_MAX_FRACTION_LEFT = 0.25

# A round's searches are cut into this many tasks, to balance the threads. But a task must be worth
# a thread where the tree prunes well, and end soon, for Ctrl-C, where it can't prune at all.
_TASKS = 32
_MIN_VALUES_PER_TASK = 2**11
_MAX_OPERATIONS_PER_TASK = 2**28

# For the progress bar, as timed on Gaussian rows of 3 to 384 columns: all later rounds cost about
# this many searches for each cluster, and a generic round this share of what is left.
_LATER_SEARCHES = 2.4
_GENERIC_SHARE = 0.6


class RoundState(NamedTuple):
    """The clusters, by slot of the latest tree, which shares the first three arrays."""

    centres: Array
    sizes: Array  # 0 once it is removed
    first_points: Array  # one of its points
    neighbours: Array  # the slot of its nearest neighbour, or -1 if that is not known
    distances: Array  # to that neighbour


def _rebuild(
    inner: Any, rule: Rule, members: PointLists | None, old: RoundState, max_size: float
) -> tuple[CentroidTree, RoundState]:
    """A new tree of the clusters that are left, and their state by its slots."""
    active = np.flatnonzero(old.sizes > 0)
    centres = old.centres.take(active, axis=0)
    tree = build_tree(read_only(centres))
    old_slots = active[tree.order]
    new_slots = np.full(len(old.sizes) + 1, -1, np.int32)  # the extra one maps -1 to -1
    new_slots[old_slots] = np.arange(len(old_slots), dtype=np.int32)
    state = RoundState(
        centres=centres.take(tree.order, axis=0),
        sizes=old.sizes[old_slots],
        first_points=old.first_points[old_slots],
        neighbours=new_slots[old.neighbours[old_slots]],
        distances=old.distances[old_slots],
    )
    weights = np.ones(len(tree.leaves) * LEAF)
    max_weights = np.zeros(2 * tree.first_leaf)
    fill_weights(rule, state.sizes, weights, max_weights)
    clusters = CentroidTree(
        inner=inner,
        rule=rule,
        tree=tree,
        centres=state.centres,
        sizes=state.sizes,
        first_points=state.first_points,
        weights=weights,
        max_weights=max_weights,
        members=members,
        largest=no_largest_cluster(),
        max_size=max_size,
    )
    return clusters, state


def _find_neighbours(clusters: CentroidTree, state: RoundState) -> None:
    """Fill in the nearest neighbours that are not known."""
    m, d = state.centres.shape
    queries = np.flatnonzero(state.neighbours < 0).astype(np.int32)
    if clusters.members is None:
        search = search_in_packets
        max_points = 0
        padding = queries[-1:].repeat(-len(queries) % LEAF)
        queries = np.append(queries, padding)
    else:
        search = search_one_by_one
        max_points = int(state.sizes.max())
    neighbours = np.empty_like(queries)
    distances = np.empty(len(queries))
    per_task = max(len(queries) // _TASKS, _MIN_VALUES_PER_TASK // (d + max_points))
    per_task = min(per_task, _MAX_OPERATIONS_PER_TASK // (m * d))
    per_task += LEAF - per_task % LEAF

    tally = progress.Tally(TASK, len(queries))

    def search_span(flags: Array, first: int) -> None:
        if not is_cancelled(flags):
            span = slice(first, first + per_task)
            workspace = new_workspace(clusters, max_points)
            search(clusters, workspace, queries[span], neighbours[span], distances[span])
            tally.add(len(queries[span]))

    def search_all(flags: Array) -> None:
        parallel_map(partial(search_span, flags), range(0, len(queries), per_task))

    run_cancellable(search_all, TASK, m, max_points**2)
    state.neighbours[queries] = neighbours
    state.distances[queries] = distances


@kernel
def _match_pairs(
    clusters: CentroidTree, neighbours: Array, distances: Array, matched: Array, edges: Edges
) -> int:
    """Write disjoint reciprocal pairs to `edges`, and return their number.

    Among ties, a neighbour need not point back: it is enough that it has nothing nearer.
    """
    count = 0
    for slot in range(len(neighbours)):
        other = unsigned(neighbours[slot])
        is_pair = (distances[other] >= distances[slot]) & ~matched[slot] & ~matched[other]
        if is_pair and not too_large(clusters, slot, neighbours[slot]):
            matched[slot] = True
            matched[other] = True
            write_edge(edges, count, slot, neighbours[slot], distances[slot])
            count += 1
    return count


@kernel
def _merge_pairs(clusters: CentroidTree, edges: Edges) -> None:
    for pair in range(len(edges.values)):
        merge(clusters, clusters.members, as_int(edges.first[pair]), as_int(edges.second[pair]))


def _first_edges(edges: Edges, count: int) -> Edges:
    return Edges(*(array[:count] for array in edges))


def _reciprocal_round(clusters: CentroidTree, state: RoundState) -> Edges | None:
    """Merge all reciprocal pairs, or none if they are too few."""
    m = len(state.sizes)
    matched = np.zeros(m, np.bool_)
    edges = new_edges(m // 2)
    count = _match_pairs(clusters, state.neighbours, state.distances, matched, edges)
    if count <= m // _CLUSTERS_PER_PAIR:
        return None
    edges = _first_edges(edges, count)
    _merge_pairs(clusters, edges)
    # By reducibility, every other cluster keeps its nearest neighbour.
    state.neighbours[matched | matched[state.neighbours]] = -1
    return edges


def _generic_round(clusters: CentroidTree, state: RoundState, n_points: int) -> Edges:
    """Run the generic algorithm until half of the clusters are gone, or all merges are deferred."""
    m, d = state.centres.shape
    if clusters.members is not None and clusters.rule == RULES["average"]:
        slot = int(state.sizes.argmax())
        largest = keep_largest_cluster(clusters.members, slot, int(state.first_points[slot]))
        clusters = clusters._replace(largest=largest)
    heap = new_heap(state.distances, state.neighbours)
    edges = new_edges(m // 2 if m > _MAX_CLUSTERS_TO_FINISH else m - 1)
    run = partial(merge_nearest_pairs, clusters, new_workspace(clusters, n_points), heap, edges)
    operations = m * m * d if clusters.members is None else n_points * n_points
    count = run_cancellable(run, TASK, len(edges.values), operations)
    state.neighbours[:] = -1
    return _first_edges(edges, count)


def merge_in_rounds(
    inner: Any, rule: Rule, members: PointLists | None, points: Array, sizes: Array, target: int
) -> tuple[Edges, Array, Array]:
    """Merge distinct points, each of `sizes` rows, until about `target` clusters are left.

    Return the merges, and the first point and the size of each cluster that is left.
    """
    n = len(points)
    state = RoundState(
        centres=initial_centres(points),
        sizes=sizes,
        first_points=np.arange(n, dtype=np.int32),
        neighbours=np.full(n, -1, np.int32),
        distances=np.zeros(n),
    )
    max_size = np.inf if members is None else _SIZE_LIMIT_FACTOR * sizes.sum() / target
    max_left = min(_MAX_CLUSTERS_LEFT, _MAX_FRACTION_LEFT * n)
    has_stalled = False
    rounds = [new_edges(0)]
    m = n  # the clusters that are left
    done = 0.0  # the share of the time that has passed, estimated
    while m > target:
        clusters, state = _rebuild(inner, rule, members, state, max_size)
        if members is None:
            searches = int(np.count_nonzero(state.neighbours < 0))
            searched = done + (1 - done) * searches / (searches + _LATER_SEARCHES * m)
            merged = searched + (1 - searched) * _GENERIC_SHARE
        else:  # the lists grow as the clusters get fewer, so each halving takes about as long
            done = searched = merged = math.log(n / m) / math.log(n / target)
        with progress.portion(TASK, done, searched):
            _find_neighbours(clusters, state)
        done = searched
        edges = _reciprocal_round(clusters, state) if rule.reducible else None
        if edges is None:
            with progress.portion(TASK, done, merged):
                edges = _generic_round(clusters, state, n)
            done = merged
            if len(edges.values) < m // 2:  # the size limit stopped it
                has_stalled = True
                max_size *= _SIZE_LIMIT_FACTOR
        rounds.append(renumber_edges(edges, state.first_points))
        m -= len(edges.values)
        if has_stalled and m <= max_left and fits_in_memory(8 * m * m):
            break
    active = state.sizes > 0
    return concatenate_edges(*rounds), state.first_points[active], state.sizes[active]

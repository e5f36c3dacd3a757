"""Ward, average and single linkage on the neighbour graph. Single linkage is `mst/approximate.py`.

For the others, the generic algorithm runs on `candidate_lists.py` until a fraction of the clusters
is left. A new graph of their centres gives new lists, and so on. The last clusters are linked
exactly, on a matrix. So the top of the tree needs no edges, and a graph in many parts gives a whole
tree.

Average linkage under the Euclidean metric is approximate in a second way. Until the matrix, the
root of the mean squared distance stands for the mean distance, which it slightly exceeds.
"""

import math

import numpy as np

from shoal.core.distances import Measure, patch_zero_rows
from shoal.core.metrics import metric_for
from shoal.core.neighbours.approximate.distinct import first_equal_rows
from shoal.core.neighbours.graph import NeighbourGraph, neighbour_graph
from shoal.core.neighbours.index import Index, as_float64, fit_index
from shoal.core.pairwise.tile import SquaredL2
from shoal.core.rows import Array, read_only
from shoal.methods.hierarchy.agglomerative.candidate_lists import (
    CAPACITY,
    Clusters,
    new_candidate_lists,
)
from shoal.methods.hierarchy.agglomerative.centres import initial_centres
from shoal.methods.hierarchy.agglomerative.choose import link_matrix
from shoal.methods.hierarchy.agglomerative.generic import generic_linkage
from shoal.methods.hierarchy.approximation import MAX_EXACT_ROWS, N_NEIGHBOURS
from shoal.methods.hierarchy.dendrogram import Dendrogram, from_edges, from_order
from shoal.methods.hierarchy.distance_matrix import square_of_points
from shoal.methods.hierarchy.distance_rows import points_source
from shoal.methods.hierarchy.duplicate_rows import tree_with_duplicates
from shoal.methods.hierarchy.inputs import MeasuredRows
from shoal.methods.hierarchy.lance_williams import RULES, Rule, ward_weight
from shoal.methods.hierarchy.mst.approximate import graph_spanning_tree
from shoal.methods.hierarchy.traversals import make_monotone
from shoal.methods.hierarchy.union_find import Edges, concatenate_edges, renumber_edges

# One graph serves until the clusters are this many times fewer. A higher factor needs fewer graphs,
# and makes more merges from lists that have run short.
_SHRINKAGE = 8


def approximate_linkage(index: Index, method: str, seed: int = 0) -> Dendrogram:
    """The tree of one of `APPROXIMATE_LINKAGES`, for dense rows and a metric whose p is 2."""
    assert index.measure is not None
    measure = index.measure

    def tree_of_distinct(rows: Array, counts: Array) -> Edges:
        distinct = index if len(rows) == len(index) else index.subset(rows)
        graph = neighbour_graph(distinct, N_NEIGHBOURS, "approximate", seed)
        return _merges(distinct, graph, method, counts, seed)

    rdist = np.zeros(len(index))
    firsts = first_equal_rows(index)
    duplicates = np.flatnonzero(firsts != np.arange(len(index)))
    patch_zero_rows(rdist, index.zero_rows_among(duplicates))
    return from_edges(*tree_with_duplicates(firsts, measure.distances(rdist), tree_of_distinct))


def _merges(index: Index, graph: NeighbourGraph, method: str, counts: Array, seed: int) -> Edges:
    """All merges, none lower than one that it contains, for rows that occur `counts` times."""
    if method == "single":
        return graph_spanning_tree(index, graph, seed=seed)
    rule = RULES[method]
    measure = index.measure
    assert measure is not None
    n = len(index)
    clusters = Clusters(_own_points(index), counts.astype(np.float64), np.zeros(n))
    rows = np.arange(n, dtype=np.int32)  # one of each cluster
    # Under cosine the distance is itself a squared one, so its mean is exact.
    takes_root = rule.averages and not measure.metric.unit
    stages: list[Edges] = []
    while len(rows) > MAX_EXACT_ROWS:
        if stages:
            centres = read_only(clusters.centres)
            index = fit_index(centres, metric_for("euclidean"), frugal=False, any_square=True)
            graph = neighbour_graph(index, N_NEIGHBOURS, "auto", seed)
        # A cluster runs out of candidates only once it holds a row and all its neighbours.
        shrinkage = min(_SHRINKAGE, min(graph.neighbours.shape[1], CAPACITY) + 1)
        n_left = max(math.ceil(len(rows) / shrinkage), MAX_EXACT_ROWS)
        # The graph of the rows has their distances. That of the centres is small enough to measure.
        rdist = None if stages else measure.rdist(graph.distances[:, :CAPACITY])
        store = new_candidate_lists(rule, clusters, graph.neighbours, rdist)
        merges = generic_linkage(store, len(rows), n_left)
        if takes_root:
            np.sqrt(merges.values, out=merges.values)
        stages.append(renumber_edges(merges, rows))
        left = np.flatnonzero(clusters.sizes)
        clusters = Clusters(*(values[left] for values in clusters))
        rows = rows[left]
    stages.append(renumber_edges(_link_exactly(clusters, rule, takes_root), rows))
    return _with_heights(concatenate_edges(*stages), measure, rule)


def _own_points(index: Index) -> Array:
    """Points that may be overwritten."""
    if index.can_spare_points:
        return index.float32_points()
    points = read_only(index.points)
    assert index.measure is not None
    return points.copy() if index.measure.metric.unit else initial_centres(points)


def _link_exactly(clusters: Clusters, rule: Rule, takes_root: bool) -> Edges:
    """The merges of a few clusters, from the lowest up."""
    n = len(clusters.sizes)
    centres = as_float64(clusters.centres)
    square = square_of_points(SquaredL2(0), False, centres)
    distances = square[:, :n]
    if rule.ward:
        weights = ward_weight(rule, clusters.sizes)
        distances /= np.add.outer(weights, weights)
    else:
        distances += np.add.outer(clusters.variances, clusters.variances)
    if takes_root:
        np.sqrt(distances, out=distances)
    unused_source = points_source(SquaredL2(0), centres[:0])  # every row is in `square`
    merges = link_matrix(unused_source, rule, clusters.sizes, square)
    order = np.argsort(merges.values, kind="stable")
    return Edges(*(values[order] for values in merges))


def _with_heights(merges: Edges, measure: Measure, rule: Rule) -> Edges:
    """In the metric's units. A pair that the lists missed merges late, and is raised to fit."""
    n = len(merges.values) + 1
    heights = MeasuredRows(measure, np.empty(0)).heights(merges.values, rule.averages)
    make_monotone(from_order(merges, np.arange(n - 1), n).children, heights)
    return merges._replace(values=heights)

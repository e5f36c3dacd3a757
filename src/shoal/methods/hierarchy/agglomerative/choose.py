"""Agglomerative clustering: the choice of an algorithm and a store for a linkage and its input.

All give the same tree, up to ties and rounding. They differ in time and memory.

    one column                                  one_dimension
    single linkage                              a minimum spanning tree, from ../mst
    Ward, centroid, median; few columns         reciprocal_nn on centroid_tree
    the same; tens of columns, or few rows      generic on centroid_scan
    average or weighted by cosine               generic on centroid_scan
    average, weighted, complete; few columns    reciprocal_nn with point_lists, then a matrix
    all else, and given distances               nn_chain on lazy_matrix; generic if not reducible
"""

from collections.abc import Callable

import numpy as np

from shoal.core.distances import patch_zero_rows
from shoal.core.duplicates import first_occurrences
from shoal.core.memory import fits_in_memory, require_memory
from shoal.core.neighbours.kdtree import build_tree
from shoal.core.rows import Array, read_only
from shoal.methods.hierarchy.agglomerative.centres import initial_centres
from shoal.methods.hierarchy.agglomerative.centroid_scan import new_centroid_list
from shoal.methods.hierarchy.agglomerative.cluster_matrix import cluster_distances
from shoal.methods.hierarchy.agglomerative.generic import generic_linkage
from shoal.methods.hierarchy.agglomerative.lazy_matrix import lazy_matrix_bytes, new_lazy_matrix
from shoal.methods.hierarchy.agglomerative.nn_chain import nn_chain_linkage
from shoal.methods.hierarchy.agglomerative.one_dimension import one_column_linkage
from shoal.methods.hierarchy.agglomerative.point_lists import new_point_lists
from shoal.methods.hierarchy.agglomerative.reciprocal_nn import merge_in_rounds
from shoal.methods.hierarchy.dendrogram import Dendrogram, from_edges, from_order
from shoal.methods.hierarchy.distance_matrix import square_bytes
from shoal.methods.hierarchy.distance_rows import DistanceSource, points_source
from shoal.methods.hierarchy.duplicate_rows import tree_with_duplicates
from shoal.methods.hierarchy.inputs import GivenDistances, HierarchyInput, MeasuredRows
from shoal.methods.hierarchy.lance_williams import RULES, Rule, check_metric, ward_weight
from shoal.methods.hierarchy.mst.choose import MAX_ROWS_WITHOUT_KDTREE, matrix_tree, spanning_tree
from shoal.methods.hierarchy.union_find import Edges, concatenate_edges, renumber_edges

#: Average, weighted and complete linkage need no matrix up to this many columns. With more, the
#: centres rule out too few clusters.
MAX_POINT_LIST_COLUMNS = 6

# A kd-tree prunes well only with many rows for each of the 2^d orthants. It pays from this many.
_ROWS_PER_ORTHANT_FOR_CENTRES = 2**7
_ROWS_PER_ORTHANT_FOR_POINT_LISTS = 2**8
# The rounds on point lists leave this many clusters. More make the final matrix larger; fewer make
# the last rounds measure large clusters again and again.
_CLUSTERS_FOR_MATRIX = 512
# Up to this many columns, single linkage spends more on finding duplicates than it saves.
_MAX_COLUMNS_TO_KEEP_DUPLICATES = 3

# The float32 values that a scan of centres can keep in the cache. Past that it waits for memory,
# and past half of it a matrix can be quicker.
_CACHED_VALUES = 2**20
# A matrix computes each distance once, in d steps, but then waits for memory as n grows. For the
# rules that use centres it can pay only past this many columns, and with few rows for each column.
_MANY_COLUMNS = 32
_MAX_ROWS_PER_COLUMN_FOR_MATRIX = 400
_MAX_ROWS_PER_COLUMN_FOR_MATRIX_IF_CACHED = 16

#: From distinct points, a rule and the number of rows at each point, to merges in working values.
Algorithm = Callable[[MeasuredRows, Rule, Array], Edges]


def agglomerate(data: HierarchyInput, method: str) -> Dendrogram:
    """The tree of one of `LINKAGES`."""
    rule = RULES.get(method)
    if isinstance(data, GivenDistances):
        edges = _link_given(data, rule, method)
    else:
        check_metric(method, data.measure.metric)
        if data.points.shape[1] == 1 and not data.measure.metric.columnwise:
            edges = one_column_linkage(data.points[:, 0], rule)
            return from_edges(edges.first, edges.second, data.measure.rescaled(edges.values))
        edges = _link_points(data, rule, method)
    if rule is None or rule.reducible:
        return from_edges(*edges)  # sorted by height
    return from_order(edges, np.arange(data.n - 1), data.n)  # as merged, with any inversions


def single_linkage_edges(data: HierarchyInput) -> Edges:
    """The minimum spanning tree, in the metric's units."""
    if isinstance(data, GivenDistances):
        edges = matrix_tree(data.values, data.n)
        return edges._replace(values=np.maximum(edges.values, 0))
    edges = spanning_tree(data.measure.inner, data.points)
    return edges._replace(values=data.measure.distances(edges.values))


def _with_heights(data: HierarchyInput, rule: Rule, edges: Edges) -> Edges:
    """Merges in working values, as merges in the metric's units."""
    return edges._replace(values=data.heights(edges.values, rule.averages, rule.uses_centres))


def _matrix_bytes(n: int, is_square: bool) -> int:
    return square_bytes(n) if is_square else lazy_matrix_bytes(n)


def _require_matrix(n: int, is_square: bool, method: str, advice: str) -> None:
    job = f"{method.capitalize()} linkage of {n:,} rows, on a matrix of distances,"
    require_memory(_matrix_bytes(n, is_square), job, advice)


def _link_given(data: GivenDistances, rule: Rule | None, method: str) -> Edges:
    if rule is None:
        return single_linkage_edges(data)
    is_square = data.prefers_square and fits_in_memory(square_bytes(data.n))
    advice = "Single linkage needs none, nor does Ward linkage on the rows themselves."
    _require_matrix(data.n, is_square, method, advice)
    square = data.square(rule.averages, rule.uses_centres) if is_square else None
    source = data.source(rule.averages, rule.uses_centres)
    return _with_heights(data, rule, link_matrix(source, rule, np.ones(data.n), square))


def _link_points(data: MeasuredRows, rule: Rule | None, method: str) -> Edges:
    """Set the duplicates aside, and link the distinct points."""
    n, d = data.points.shape
    if rule is None and d <= _MAX_COLUMNS_TO_KEEP_DUPLICATES and not data.measure.metric.unit:
        return single_linkage_edges(data)
    firsts = first_occurrences(data.points)
    if np.array_equal(firsts, np.arange(n)):
        return _link_distinct(data, rule, method, np.ones(n))

    def tree_of_distinct(rows: Array, counts: Array) -> Edges:
        distinct = data._replace(points=read_only(data.points.take(rows, axis=0)))
        return _link_distinct(distinct, rule, method, counts.astype(np.float64))

    # Duplicates join at 0, except that zero rows are as far from each other as from the rest.
    rdist = np.zeros(n)
    patch_zero_rows(rdist, data.measure.zero_rows(data.points))
    return tree_with_duplicates(firsts, data.measure.distances(rdist), tree_of_distinct)


def _link_distinct(data: MeasuredRows, rule: Rule | None, method: str, sizes: Array) -> Edges:
    if rule is None:
        return single_linkage_edges(data)
    is_square = _needs_square(data, rule)
    matrix_fits = fits_in_memory(_matrix_bytes(data.n, is_square))
    algorithm = _choose_algorithm(data, rule, matrix_fits)
    if algorithm is _on_matrix:
        advice = (
            "Ward and single linkage need no matrix, nor does divisive clustering by k-means. "
            f"Or reduce the data to {MAX_POINT_LIST_COLUMNS} columns, or take a sample."
        )
        if data.takes_arcs(rule.averages):
            advice = "Single and complete linkage need no matrix."
        elif method == "average" and data.measure.metric.p == 2:
            advice = f'algorithm="approximate" needs no matrix. {advice}'
        if data.measure.metric.columnwise:
            advice = "Single linkage and k-medoids need no matrix."
        _require_matrix(data.n, is_square, method, advice)
    return _with_heights(data, rule, algorithm(data, rule, sizes))


def _needs_square(data: MeasuredRows, rule: Rule) -> bool:
    """Whether `_on_matrix` computes all distances beforehand."""
    return data.prefers_square or rule.uses_centres


def _choose_algorithm(data: MeasuredRows, rule: Rule, matrix_fits: bool) -> Algorithm:
    """An algorithm in linear memory, unless a matrix is quicker or the only way."""
    n, d = data.points.shape
    is_cosine = data.measure.metric.unit
    if is_cosine:
        d -= 1  # the column that marks the zero rows
    is_well_cached = n * d <= _CACHED_VALUES // 2

    def tree_pays(rows_per_orthant: int) -> bool:
        return n > MAX_ROWS_WITHOUT_KDTREE and n > rows_per_orthant << d

    if data.takes_arcs(rule.averages) or data.measure.metric.columnwise:
        return _on_matrix
    if not rule.uses_centres:
        if d <= MAX_POINT_LIST_COLUMNS and (
            tree_pays(_ROWS_PER_ORTHANT_FOR_POINT_LISTS) or not matrix_fits
        ):
            return _on_point_lists
        if rule.averages and is_cosine and is_well_cached:
            return _on_centroid_list
        return _on_matrix

    has_many_columns = d > _MANY_COLUMNS
    rows_per_column = (
        _MAX_ROWS_PER_COLUMN_FOR_MATRIX_IF_CACHED
        if is_well_cached
        else _MAX_ROWS_PER_COLUMN_FOR_MATRIX
    )
    if has_many_columns and n < rows_per_column * d and matrix_fits:
        return _on_matrix
    # Out of the cache, the tree is quicker even where it prunes little, since a packet of queries
    # shares each load. But only Ward's rounds do most of their searches in packets.
    scan_is_quick = n * d <= _CACHED_VALUES or (has_many_columns and not rule.ward)
    if scan_is_quick and not tree_pays(_ROWS_PER_ORTHANT_FOR_CENTRES):
        return _on_centroid_list
    return _on_centroid_tree


def link_matrix(source: DistanceSource, rule: Rule, sizes: Array, square: Array | None) -> Edges:
    """The merges of clusters of these sizes, whose distances are in `square` or else `source`."""
    n = len(sizes)
    matrix = new_lazy_matrix(source, rule, sizes, square)
    if rule.reducible:
        return nn_chain_linkage(matrix, scipy_order=n <= MAX_ROWS_WITHOUT_KDTREE)
    return generic_linkage(matrix, n)


def _on_matrix(data: MeasuredRows, rule: Rule, sizes: Array) -> Edges:
    square = data.square(rule.averages) if _needs_square(data, rule) else None
    if square is not None and rule.ward and sizes.max() > 1:
        # A point that stands for several rows is a cluster already, with Ward's factor.
        weights = ward_weight(rule, sizes)
        for row, weight in zip(square, weights, strict=True):
            row[: data.n] /= weights + weight
    return link_matrix(data.source(rule.averages), rule, sizes, square)


def _on_centroid_list(data: MeasuredRows, rule: Rule, sizes: Array) -> Edges:
    return generic_linkage(new_centroid_list(rule, initial_centres(data.points), sizes), data.n)


def _on_centroid_tree(data: MeasuredRows, rule: Rule, sizes: Array) -> Edges:
    edges, _, _ = merge_in_rounds(data.measure.inner, rule, None, data.points, sizes, target=1)
    return edges


def _on_point_lists(data: MeasuredRows, rule: Rule, sizes: Array) -> Edges:
    """Rounds on the tree until few clusters are left, and then a matrix of those."""
    inner = data.measure.inner
    order = build_tree(data.points).order  # so that a cluster's points lie together in memory
    points = read_only(data.points.take(order, axis=0))
    lists = new_point_lists(rule, points, sizes[order], data.takes_root(rule.averages))
    early_merges, first_points, sizes = merge_in_rounds(
        inner, rule, lists, points, sizes[order], target=_CLUSTERS_FOR_MATRIX
    )
    largest_first = np.argsort(-sizes, kind="stable")
    first_points = first_points[largest_first]
    square = cluster_distances(inner, rule, lists, first_points)
    unused_source = points_source(inner, points[:0])  # every row is in `square`
    late_merges = link_matrix(unused_source, rule, sizes[largest_first], square)
    return renumber_edges(
        concatenate_edges(early_merges, renumber_edges(late_merges, first_points)), order
    )

"""Spectral clustering: k-means on the rows of a graph's lowest eigenvectors.

Ng, Jordan and Weiss, "On spectral clustering: analysis and an algorithm", 2001. For edge weights W
(`affinity.py`) and their row sums D, take the k lowest eigenvectors (`lobpcg.py`) of the normalised
Laplacian

    L = I - D^(-1/2) W D^(-1/2).

Scale each row of those vectors to length 1, and cluster the rows by k-means, or by `discretize.py`.

Here the default graph joins only near neighbours, and duplicates count once. In the graph of all
pairs they are one node with the weight of all. A graph with k or more connected components needs no
eigenvectors: its clusters are whole components (`components.py`). An isolated node is no cluster.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array
from scipy.sparse.csgraph import connected_components

from shoal.core.blocks import Block
from shoal.core.errors import InputError, warn
from shoal.core.memory import require_memory
from shoal.core.neighbours.graph import NeighbourGraph, neighbour_graph
from shoal.core.neighbours.index import Index
from shoal.core.neighbours.kdtree_single import TreeEngine
from shoal.core.neighbours.model import NearestLabel, nearest_label
from shoal.core.neighbours.stored import stored_neighbours
from shoal.core.pool import parallel_map, spans
from shoal.core.rows import Array, Csr, Rows, read_only
from shoal.methods.evaluation.labels import by_first_appearance
from shoal.methods.graph import affinity, components, discretize
from shoal.methods.graph.distinct import distinct_index
from shoal.methods.graph.lobpcg import lowest_eigenvectors
from shoal.methods.kmeans import fit as kmeans

#: The default for `lowest_eigenvectors`. A lower one gives truer vectors, in more steps.
TOLERANCE = 3e-4
#: The default on an approximate graph. On sentence vectors and digits it takes as little as a third
#: of the time, and moves the ARI by under 0.01.
APPROXIMATE_TOLERANCE = 0.03
ASSIGNMENTS = ("kmeans", "discretize", "cluster_qr")

_BYTES_PER_NEIGHBOUR = 96  # at the peak of building the graph and its Laplacian
_MIN_LENGTH = 1e-150  # of a row that is scaled to length 1
_SAME_ORDER = slice(None)  # each row is the node of its own number


class SpectralSettings(NamedTuple):
    """The parameters of `SpectralClustering`, already checked."""

    k: int
    n_neighbors: int = 10
    all_pairs: bool = False
    gamma: float | None = None
    tol: float | None = None
    n_init: int = 1
    seed: int = 0
    assign: str = "kmeans"
    n_vectors: int | None = None
    approximate: bool = False  # whether the neighbours are


@dataclass(frozen=True, eq=False)
class StrongestLabel:
    """The model for precomputed affinities. Users' pickles name it, so it stays in this module."""

    labels: Array

    def predict(self, X: Rows) -> Array:
        """For affinities to the fitted rows, the label of the greatest; -1 if all are zero."""
        if X.shape[1] != len(self.labels):
            raise InputError(
                f"The rows have {X.shape[1]} columns, but the model has {len(self.labels)}."
            )
        matrix = affinity.checked_affinities(X)
        labels = self.labels[np.ravel(matrix.argmax(axis=1))]
        labels[matrix.sum(axis=1) == 0] = -1
        return labels


class Cut(NamedTuple):
    """The clusters of a graph."""

    labels: Array
    embedding: Array  # D^(-1/2) times the eigenvectors
    components: int  # how many the graph has
    sample_size: int | None = None  # the rows that chose the start of k-means, if not all


def fit_spectral(index: Index, settings: SpectralSettings) -> tuple[NearestLabel, Cut]:
    """Fit rows, or distances. Duplicates are one node, or they'd be each other's neighbours."""
    distinct, positions = distinct_index(index)
    if distinct is index:
        cut = _cut_distinct_rows(index, settings)
    else:
        cut = _cut_distinct_rows(distinct, settings, np.bincount(positions))
        cut = cut._replace(labels=cut.labels[positions], embedding=cut.embedding[positions])
    del distinct  # before the model makes its own copy of the rows
    cut = _renumbered(cut)
    return nearest_label(index.measure, index.rows, cut.labels), cut


def fit_affinities(rows: Rows, settings: SpectralSettings) -> tuple[StrongestLabel, Cut]:
    """Fit a square matrix of affinities."""
    cut = _renumbered(_cut_any_graph(affinity.given_graph(rows), settings, None))
    return StrongestLabel(cut.labels.copy()), cut


def fit_stored_distances(stored: Csr, settings: SpectralSettings) -> tuple[NearestLabel, Cut]:
    """Fit `stored_distances`, which hold at least each row's `n_neighbors` nearest other rows."""
    graph = affinity.self_tuning_graph(
        *stored_neighbours(stored, settings.n_neighbors, "n_neighbors")
    )
    cut = _renumbered(_cut_any_graph(graph, settings, None))
    return nearest_label(None, stored, cut.labels), cut


def _renumbered(cut: Cut) -> Cut:
    labels, _ = by_first_appearance(cut.labels)
    return cut._replace(labels=labels)


def _cut_distinct_rows(
    index: Index, settings: SpectralSettings, counts: Array | None = None
) -> Cut:
    """Build the graph of distinct rows, which occur `counts` times, and cut it."""
    n, k = len(index), settings.k
    if n < k:
        warn(f"Only {n} of the {k} clusters have rows, because there are only {n} distinct rows.")
    if n <= k:
        return Cut(np.arange(n), np.eye(n, k), n)
    n_neighbors = min(settings.n_neighbors, n - 1)
    if settings.all_pairs:
        graph = affinity.gaussian_graph(index, n_neighbors, settings.gamma)
        if counts is not None:
            graph = affinity.with_copies(graph, counts)
        return _cut_any_graph(graph, settings, index, counts)
    what = f"A graph of {n_neighbors:,} neighbours a row"
    require_memory(_BYTES_PER_NEIGHBOUR * n * n_neighbors, what, "Lower n_neighbors.")
    if settings.approximate:
        found = neighbour_graph(index, n_neighbors, "approximate", settings.seed)
        weights = affinity.self_tuning_graph(found.distances, found.neighbours)
        return _cut_graph(weights, settings, index, neighbours=found)
    distances, neighbours = index.nearest(None, n_neighbors)
    if not isinstance(index.engine, TreeEngine):
        return _cut_graph(affinity.self_tuning_graph(distances, neighbours), settings, index)
    # With the nodes in the order of the kd-tree, a node's neighbours lie near it in memory.
    order = index.engine.tree.order
    nodes = np.empty(n, np.int32)
    nodes[order] = np.arange(n)
    distances = distances.take(order, 0)
    neighbours = nodes.take(neighbours.take(order, 0))
    return _cut_graph(affinity.self_tuning_graph(distances, neighbours), settings, index, nodes)


def _cut_any_graph(
    graph: csr_array, settings: SpectralSettings, index: Index | None, counts: Array | None = None
) -> Cut:
    """Cut a graph without its isolated nodes, which would each take a cluster for themselves.

    Such a node then gets the label of its nearest row or, with no rows, of the largest cluster.
    """
    has_edge = graph.sum(axis=1) > 0
    linked = np.flatnonzero(has_edge)
    isolated = np.flatnonzero(~has_edge)
    if not len(isolated) or len(linked) <= settings.k:
        return _cut_graph(graph, settings, index, counts=counts)
    linked_index = None if index is None else index.subset(linked)
    linked_counts = None if counts is None else counts[linked]
    cut = _cut_graph(graph[linked][:, linked], settings, linked_index, counts=linked_counts)
    labels = np.full(len(has_edge), np.bincount(cut.labels).argmax())
    labels[linked] = cut.labels
    if index is not None:
        for span in spans(len(isolated), len(index)):
            nearest = index.distances(isolated[span])[:, linked].argmin(axis=1)
            labels[isolated[span]] = cut.labels[nearest]
    embedding = np.zeros((len(has_edge), cut.embedding.shape[1]))
    embedding[linked] = cut.embedding
    warn(
        f"The graph is not connected: {len(isolated):,} of the rows have no affinity to any other. "
        f"Each was put in the {'largest' if index is None else 'nearest'} cluster."
    )
    return Cut(labels, embedding, cut.components + len(isolated), cut.sample_size)


def _cut_graph(
    graph: csr_array,
    settings: SpectralSettings,
    index: Index | None,
    nodes: Array | slice = _SAME_ORDER,
    counts: Array | None = None,
    neighbours: NeighbourGraph | None = None,
) -> Cut:
    """Cut a graph, whose weights are overwritten.

    `nodes` gives the node of each row, and `counts` how many equal rows each node stands for.
    With `neighbours`, components are joined without an exact search.
    """
    k = settings.k
    degrees = graph.sum(axis=1)
    root_degrees = np.sqrt(np.where(degrees > 0, degrees, 1))
    n_components, node_components = connected_components(graph, connection="strong")
    if n_components >= k:
        labels = node_components[nodes]
        if n_components > k > 1 and index is not None:
            labels = components.join_nearest(index, labels, k, neighbours)
        elif n_components > k:
            labels = components.join_evenly(labels, k)
        return Cut(labels, _indicator_embedding(labels, root_degrees[nodes], k), n_components)

    _normalise(graph, root_degrees)
    laplacian = diags_array(np.sign(degrees), format="csr") - graph  # 0 for an isolated node
    fewest_vectors = n_components + 1 if settings.assign == "kmeans" else k
    n_vectors = min(max(settings.n_vectors or k, fewest_vectors), len(degrees))
    tol = settings.tol or (APPROXIMATE_TOLERANCE if settings.approximate else TOLERANCE)
    vectors = lowest_eigenvectors(laplacian, root_degrees, n_vectors, tol, settings.seed)
    if counts is None:
        labels, sample_size = _assign_labels(vectors, root_degrees, settings)
    else:
        copies = np.arange(len(counts)).repeat(counts)
        labels, sample_size = _assign_labels(vectors[copies], root_degrees[copies], settings)
        labels = labels[counts.cumsum() - 1]
    embedding = vectors / root_degrees[:, None]
    return Cut(labels[nodes], embedding[nodes], n_components, sample_size)


def _indicator_embedding(labels: Array, root_degrees: Array, k: int) -> Array:
    """The exact embedding of clusters with no edge between them: indicators over √volume."""
    volumes = np.bincount(labels, np.square(root_degrees))
    embedding = np.zeros((len(labels), k))
    embedding[np.arange(len(labels)), labels] = volumes[labels] ** -0.5
    return embedding


def _normalise(graph: csr_array, root_degrees: Array) -> None:
    """Replace W by D^(-1/2) W D^(-1/2)."""
    n = len(root_degrees)

    def divide(span: slice) -> None:
        starts = graph.indptr[span.start : span.stop + 1]
        entries = slice(starts[0], starts[-1])
        weights = graph.data[entries]
        weights /= root_degrees.take(graph.indices[entries])
        weights /= root_degrees[span].repeat(np.diff(starts))

    parallel_map(divide, spans(n, graph.nnz / n))


def _assign_labels(
    vectors: Array, root_degrees: Array, settings: SpectralSettings
) -> tuple[Array, int | None]:
    """Each node's label, and the size of any sample that k-means drew."""
    k = settings.k
    if settings.assign == "kmeans":
        kmeans_settings = kmeans.KMeansSettings(k, n_init=settings.n_init, seed=settings.seed)
        fit = kmeans.fit_kmeans(Block(_unit_rows(vectors)), kmeans_settings)
        return fit.labels, fit.sample_size
    vectors = vectors[:, :k]
    labels = discretize.cluster_qr(vectors / root_degrees[:, None])
    if settings.assign == "discretize":
        labels = discretize.discretize(_unit_rows(vectors), labels)
    n_filled = np.count_nonzero(np.bincount(labels))
    if n_filled < k:
        warn(f'Only {n_filled} of the {k} clusters have rows. Try assign_labels="kmeans".')
    return labels, None


def _unit_rows(vectors: Array) -> Array:
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return read_only(vectors / np.maximum(lengths, _MIN_LENGTH)[:, None])

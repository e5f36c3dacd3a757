"""Candidate groupings from five families of methods, all on one graph or on its rows."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from shoal.analysis.choice.graph import NARROW_COLUMNS, RowGraph, adjacency
from shoal.analysis.trust.sample import Sample
from shoal.core.blocks import Block
from shoal.core.linalg import leading_axes
from shoal.core.rows import Array, read_only
from shoal.methods import table
from shoal.methods.evaluation.labels import by_first_appearance
from shoal.methods.graph import condensed_tree
from shoal.methods.graph.leiden.communities import Partition, leiden, merged, singletons
from shoal.methods.graph.leiden.network import contract
from shoal.methods.graph.leiden.search import merge_down
from shoal.methods.kmeans.fit import KMeansSettings, fit_kmeans
from shoal.methods.options import Options

# k-means on wide rows runs in their leading principal axes, and searches only on so few rows.
_PROJECTED_ROWS = 10_000
_ROUGH_ROWS = 3000
_ROWS_A_CENTRE = 15  # at least
_ROUGH_STEPS = 8
_AXES_ROWS = 2000  # that find those axes
# A mixture's time grows with its components, and beyond these k-means does as well.
_MOST_COMPONENTS = 10
# Spectral clustering works on small communities in place of rows, so that one dense
# eigendecomposition serves every k.
_SPECTRAL_CELLS = 200
_MOST_EIGENVECTORS = 40
_SPECTRAL_STARTS = 3
# In up to this many columns a component may be a ring or a curve, whose centre says little.
_SHAPE_COLUMNS = 10
_DENSITY_ROWS = 5000  # The density takes all pairs of these.
_MOST_DENSE_GROUPS = 12
_SMALLEST_DENSE_SHARE = 0.01
_SMALLEST_DENSE_GROUP = 5
# Islands that hold less of the rows are only the peaks of groups that touch.
_ISLAND_COVER = 0.6


@dataclass(frozen=True, eq=False)
class Candidate:
    """A grouping of the graph's rows."""

    method: str
    labels: Array
    """int32, from 0 to k - 1 with none unused; or -1 for noise, under a method that was named."""
    options: Options = field(default_factory=dict)
    is_plain_fit: bool = False
    """Whether the method table gives just these labels for these rows, options and seed."""
    is_islands: bool = False
    """Whether a test of the density has shown that emptier space parts all of its groups."""
    bic: float | None = None
    """Of a named method that models categories."""

    @cached_property
    def sizes(self) -> Array:
        return np.bincount(self.labels[self.labels >= 0])

    @cached_property
    def k(self) -> int:
        return len(self.sizes)

    @cached_property
    def partition(self) -> bytes:
        """The same for candidates that have the same groups, whatever their numbers."""
        return hashlib.sha1(by_first_appearance(self.labels + 1)[0].tobytes()).digest()


class Families:
    """Each family's candidates at any k. A family that can't make that many groups gives none."""

    def __init__(self, graph: RowGraph) -> None:
        self.graph = graph
        assert graph.index.measure is not None
        self._metric = graph.index.measure.metric
        self._fits_rows = graph.is_narrow and self._metric.name == "euclidean"

    @property
    def all(self) -> list[Callable[[int], Iterator[Candidate]]]:
        """From the simplest to explain, which wins a tie."""
        return [self.k_means, self.mixtures, self.leiden, self.spectral, self.dense_regions]

    def prepare(self) -> list[Callable[[], Any]]:
        """The work that several values of k share, for threads to do first."""
        return [lambda: self._density, lambda: (self._projected, self._eigenvectors)]

    def candidate(self, method: str, labels: Array, **fields: Any) -> Candidate:
        """With equal rows in one group, and the groups numbered without a gap."""
        labels = labels[self.graph.firsts]
        numbers = (np.bincount(labels + 1)[1:] > 0).cumsum(dtype=np.int32) - 1
        return Candidate(method, np.append(numbers, np.int32(-1))[labels], **fields)

    def k_means(self, k: int) -> Iterator[Candidate]:
        if self._fits_rows:
            labels = table.fit("kmeans", self.graph.rows, k, seed=self.graph.seed).labels
            yield self.candidate("kmeans", labels, is_plain_fit=True)
        elif len(self.graph) <= _PROJECTED_ROWS:
            yield self._projected_k_means(KMeansSettings(k), _PROJECTED_ROWS)
        else:
            yield from self.rough_k_means(k)

    def rough_k_means(self, k: int) -> Iterator[Candidate]:
        """A few of Lloyd's steps, which are enough for a survey."""
        settings = KMeansSettings(k, refine=False, max_iter=_ROUGH_STEPS, tol=0)
        yield self._projected_k_means(settings, _ROUGH_ROWS)

    def _projected_k_means(self, settings: KMeansSettings, most: int) -> Candidate:
        points = self._projected
        step = -(-len(points) // max(most, _ROWS_A_CENTRE * settings.k))
        some = Block(read_only(np.ascontiguousarray(points[::step])))
        model = fit_kmeans(some, settings._replace(seed=self.graph.seed)).model
        return self.candidate("kmeans", model.predict(points))

    @cached_property
    def _projected(self) -> Array:
        """The points, in their leading principal axes if they are wide."""
        points = self.graph.index.points
        if self.graph.is_narrow:
            return points
        some = points[:: -(-len(points) // _AXES_ROWS)]
        centre = some.mean(axis=0)
        rng = np.random.default_rng(self.graph.seed)
        axes = leading_axes(some - centre, min(NARROW_COLUMNS, len(some)), rng).astype(some.dtype)
        return read_only((points - centre) @ axes.T)

    def mixtures(self, k: int) -> Iterator[Candidate]:
        """Gaussians with their own covariances, and with one for all."""
        rows = self.graph.rows
        n, d = rows.shape
        if not self._fits_rows or k > _MOST_COMPONENTS:
            return
        for covariance_type, matrices in ("full", k), ("tied", 1):
            if n >= 2 * matrices * (d + 2):
                options = {"covariance_type": covariance_type}
                fit: Any = table.fit("gaussian", rows, k, seed=self.graph.seed, options=options)
                has_collapsed = fit.model.widened() is not fit.model
                if not has_collapsed:
                    yield self.candidate("gaussian", fit.labels, options=options, is_plain_fit=True)

    def leiden(self, k: int) -> Iterator[Candidate]:
        """The ladder's partition or, between its rungs, a finer one merged down to k."""
        graph = self.graph
        finer = (partition for partition in graph.ladder if partition.n_communities >= k)
        partition = next(finer, None)
        if partition is None:
            partition = singletons(graph.network, graph.ladder[-1].resolution)
        partition = self._merged_to(partition, k)
        # The ladder has moved only whole communities, so let single rows move too.
        improved = leiden(graph.network, partition.resolution, graph.seed, partition.labels, 1)
        if improved.n_communities >= k:
            partition = self._merged_to(improved, k)
        yield self.candidate("leiden", partition.labels)

    def _merged_to(self, partition: Partition, k: int) -> Partition:
        """`k` communities, even if the graph has more components than that."""
        partition = merge_down(partition, k)
        if partition.n_communities <= k:
            return partition
        if self.graph.rows.shape[1] <= _SHAPE_COLUMNS:  # The smallest become one.
            ranks = np.argsort(np.argsort(-partition.contracted.degrees, kind="stable"))
            return merged(partition, np.minimum(ranks, k - 1))
        # Near-copies, as of texts, make many components. Those whose centres are close become one.
        points = self._projected
        sums = np.zeros((partition.n_communities, points.shape[1]))
        np.add.at(sums, partition.labels, points)
        centres = read_only(sums / np.bincount(partition.labels)[:, None])
        labels = fit_kmeans(Block(centres), KMeansSettings(k, seed=self.graph.seed)).labels
        return merged(partition, np.unique(labels, return_inverse=True)[1])

    def rough_leiden(self, k: int) -> Iterator[Candidate]:
        """A rung of the ladder as it is."""
        for partition in self.graph.ladder:
            if partition.n_communities == k:
                yield self.candidate("leiden", partition.labels)

    def spectral(self, k: int) -> Iterator[Candidate]:
        """k-means on the directions of the lowest eigenvectors (Ng, Jordan and Weiss, 2001)."""
        cells, vectors = self._eigenvectors
        if k <= min(_MOST_EIGENVECTORS, len(vectors) // 2):
            lengths = np.linalg.norm(vectors[:, :k], axis=1, keepdims=True)
            directions = np.ascontiguousarray(vectors[:, :k] / np.maximum(lengths, 1e-12))
            settings = KMeansSettings(
                k, n_init=_SPECTRAL_STARTS, refine=False, seed=self.graph.seed
            )
            labels = fit_kmeans(Block(read_only(directions)), settings).labels
            yield self.candidate("spectral", labels[cells])

    @cached_property
    def _eigenvectors(self) -> tuple[Array, Array]:
        """Each row's cell, and the eigenvectors of the cells' normalised Laplacian."""
        graph = self.graph
        count = min(_SPECTRAL_CELLS, graph.ladder[-1].n_communities)
        cells = graph.cells(count if len(graph) > _SPECTRAL_CELLS else len(graph))
        network = contract(graph.network, cells, int(cells.max()) + 1)
        if network.n_nodes > 4 * _SPECTRAL_CELLS:  # The graph has that many components.
            return cells, np.empty((0, 0))
        weights = adjacency(network)
        roots = np.sqrt(network.degrees)
        laplacian = (np.diag(weights.sum(axis=1)) - weights) / roots / roots[:, None]
        return cells, np.linalg.eigh(laplacian)[1]

    def dense_regions(self, k: int) -> Iterator[Candidate]:
        """The islands, and HDBSCAN's k most stable clusters. Noise joins its neighbours' group."""
        if self._density is None:
            return
        observed, islands, tree = self._density
        if k == self.n_islands:
            yield self.candidate("hdbscan", self._spread(observed, islands), is_islands=True)
        n_leaves = (len(tree.parents) + 1) // 2
        if k <= min(n_leaves, _MOST_DENSE_GROUPS):
            selected = condensed_tree.most_stable_k(tree, k)
            ancestors = condensed_tree.selected_ancestors(tree, selected)
            labels = ancestors[tree.last_clusters[: len(observed)]]
            yield self.candidate("hdbscan", self._spread(observed, labels))

    @property
    def n_islands(self) -> int:
        """0 unless islands hold most of the rows."""
        if self._density is None:
            return 0
        islands = self._density[1]
        return int(islands.max()) + 1 if np.mean(islands >= 0) > _ISLAND_COVER else 0

    @cached_property
    def _density(self) -> tuple[Array, Array, condensed_tree.CondensedTree] | None:
        """The rows whose density was measured, their islands, and their condensed tree."""
        graph = self.graph
        if not graph.is_narrow:
            return None
        sample = Sample.of(graph.rows, _DENSITY_ROWS, self._metric.name, self._metric.p, graph.seed)
        landscape = sample.landscape
        if landscape.tree is None:
            return None
        observed = sample.picked[sample.observed]
        smallest = max(_SMALLEST_DENSE_GROUP, round(_SMALLEST_DENSE_SHARE * len(observed)))
        return observed, landscape.islands, condensed_tree.condense(landscape.tree, smallest)

    def _spread(self, rows: Array, labels: Array) -> Array:
        """Labels for all rows: one without takes that of its nearest neighbour that has one."""
        neighbours = self.graph.neighbours.neighbours
        spread = np.full(len(neighbours), -1)
        spread[rows] = labels
        while len(waiting := np.flatnonzero(spread < 0)):
            offered = spread[neighbours[waiting]]
            spread[waiting] = offered[np.arange(len(waiting)), (offered >= 0).argmax(axis=1)]
            if spread[waiting].max() < 0:  # No labelled row is linked to these.
                spread[waiting] = spread.max() + 1
        return spread

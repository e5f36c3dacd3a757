"""The Leiden algorithm, which finds connected communities of high modularity.

Traag, Waltman and van Eck, "From Louvain to Leiden: guaranteeing well-connected communities", 2019.
With the resolution γ, the modularity of a partition is

    1 - the share of the edges' weight that it cuts - γ Σ (a community's share of all degrees)².

An iteration moves nodes between communities, splits each community into connected pieces
(`moves.py`), contracts the pieces to nodes (`network.py`), and repeats until no pieces form. The
nodes that are left are the communities, so each is connected.

Unlike the paper's, the refinement here is greedy, and asks only that a merge raise the modularity.
Time is also moved from the first moves, which are cut short, to repeats on the contracted networks.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shoal.core import progress
from shoal.core.rows import Array
from shoal.methods.evaluation.labels import by_first_appearance
from shoal.methods.graph.leiden.moves import TASK, move_nodes, refine
from shoal.methods.graph.leiden.network import Network, contract

# Each iteration takes less time than the one before, and gains much less.
_ITERATIONS = 2
# A small network gets more, while they visit no more than this many edges: a few milliseconds.
_MOST_ITERATIONS = 6
_EDGES_FOR_ITERATIONS = 150_000
# Once a network is contracted to this share of its edges, more iterations on it cost little.
_COARSE_SHARE = 0.25
_COARSE_ITERATIONS = 3
# The first moves would settle after about seven passes over the nodes. Later ones do that for less.
_FIRST_PASSES = 2
# Nodes are visited in runs, in a random order of this many. Longer runs read memory in sequence;
# shorter ones depend less on the order of the rows.
_RUNS = 4096


class Partition(NamedTuple):
    """The communities of a network, numbered in order of first appearance."""

    labels: Array  # int32
    resolution: float
    contracted: Network  # with one node for each community

    @property
    def n_communities(self) -> int:
        return self.contracted.n_nodes

    @property
    def cut_share(self) -> float:
        """The share of the edges' weight that lies between communities."""
        return float(self.contracted.weights.sum() / (self.contracted.degrees.sum() or 1))

    @property
    def modularity(self) -> float:
        """At the partition's resolution. That of a network without edges is 0."""
        degrees = self.contracted.degrees
        if not degrees.any():
            return 0.0
        expected = float(np.square(degrees / degrees.sum()).sum())
        return 1 - self.cut_share - self.resolution * expected


def leiden(
    network: Network,
    resolution: float = 1.0,
    seed: int = 0,
    start: Array | None = None,
    n_iterations: int | None = None,
) -> Partition:
    """The communities at one resolution, from single nodes or from the labels `start`."""
    if n_iterations is None:
        affordable = _EDGES_FOR_ITERATIONS // max(len(network.ends), 1)
        n_iterations = min(max(affordable, _ITERATIONS), _MOST_ITERATIONS)
    generator = np.random.default_rng(seed)
    labels = np.arange(network.n_nodes) if start is None else start
    for iteration in range(n_iterations):
        progress.report(TASK, iteration, n_iterations)
        passes = _FIRST_PASSES if iteration == 0 else math.inf
        partition = _iterate(network, labels, resolution, generator, passes, repeats_coarse=True)
        labels = partition.labels
    return partition


def leiden_ladder(network: Network, resolutions: Sequence[float], seed: int = 0) -> list[Partition]:
    """The communities at each resolution, in the order given, for little more than the cost of one.

    The highest is found first, and each lower one on the contracted network of the last, so the
    partitions are nested. `leiden(..., start=partition.labels)` improves one that is chosen.
    """
    partitions = {}
    labels = np.arange(network.n_nodes, dtype=np.int32)
    for resolution in sorted(set(resolutions), reverse=True):
        partition = leiden(network, resolution, seed, n_iterations=_ITERATIONS)
        labels = partition.labels[labels]
        network = partition.contracted
        partitions[resolution] = partition._replace(labels=labels)
    return [partitions[resolution] for resolution in resolutions]


def singletons(network: Network, resolution: float) -> Partition:
    """Each node as a community."""
    return Partition(np.arange(network.n_nodes, dtype=np.int32), resolution, network)


def merged(partition: Partition, groups: Array) -> Partition:
    """The partition whose communities are groups of the given one's."""
    groups, firsts = by_first_appearance(groups)
    contracted = contract(partition.contracted, groups, len(firsts))
    return Partition(groups[partition.labels], partition.resolution, contracted)


def _iterate(
    network: Network,
    start: Array,
    resolution: float,
    generator: np.random.Generator,
    passes: float = math.inf,
    repeats_coarse: bool = False,
) -> Partition:
    """One iteration from the labels `start`. `passes` limits the moves on the network itself."""
    penalty = float(resolution / (network.degrees.sum() or 1))
    coarse_edges = _COARSE_SHARE * len(network.ends) if repeats_coarse else 0
    communities = start.astype(np.int32)
    labels = np.arange(network.n_nodes, dtype=np.int32)
    while len(network.ends) >= coarse_edges:
        order = _random_order(network.n_nodes, generator)
        move_nodes(network, communities, penalty, order, passes)
        pieces, communities = refine(network, communities, penalty, order)
        if len(communities) == network.n_nodes:
            # No two nodes of a community gain by being together, so they are best left apart.
            return Partition(labels, resolution, network)
        labels = pieces[labels]
        network = contract(network, pieces, len(communities))
        passes = math.inf
    for _repeat in range(_COARSE_ITERATIONS):
        coarse = _iterate(network, communities, resolution, generator)
        communities = coarse.labels
    return coarse._replace(labels=communities[labels])


def _random_order(n: int, generator: np.random.Generator) -> Array:
    if n <= _RUNS:
        return generator.permutation(n).astype(np.int32)
    length = -(-n // _RUNS)
    order = (generator.permutation(-(-n // length))[:, None] * length + np.arange(length)).ravel()
    return order[order < n].astype(np.int32)

"""HDBSCAN's dendrogram from a graph: the user's, or that of dense rows' neighbours where p is 2.

The graph gives both the core distances and the spanning tree (`hierarchy/mst/approximate.py`).
"""

from typing import cast

import numpy as np

from shoal.core.errors import InputError
from shoal.core.neighbours.graph import NeighbourGraph, neighbour_graph
from shoal.core.neighbours.index import Index
from shoal.core.neighbours.stored import row_numbers, stored_neighbours
from shoal.core.rows import Array, Csr
from shoal.methods.graph.distinct import distinct_index
from shoal.methods.hierarchy.approximation import N_NEIGHBOURS
from shoal.methods.hierarchy.dendrogram import Dendrogram, from_edges
from shoal.methods.hierarchy.duplicate_rows import tree_with_duplicates
from shoal.methods.hierarchy.mst.approximate import graph_spanning_tree, raised, spanning_forest
from shoal.methods.hierarchy.union_find import Edges

# For a larger `min_samples`, a graph would cost too much, and core distances come from a sample.
_MOST_NEIGHBOURS = 128
# The rank of a core distance in that sample. A higher one is steadier, and needs a larger sample.
_SAMPLED_RANK = 32


def approximate_reachability_tree(
    index: Index, min_samples: int, alpha: float = 1.0, seed: int = 0
) -> Dendrogram:
    """As `hdbscan.reachability_tree`, on an approximate graph of the distinct rows."""
    distinct, positions = distinct_index(index)
    k = max(min_samples - 1, N_NEIGHBOURS) if min_samples <= _MOST_NEIGHBOURS else N_NEIGHBOURS
    graph = neighbour_graph(distinct, k, "approximate", seed)
    # max(cores, distance / alpha) is max(alpha × cores, distance) / alpha.
    cores = alpha * _core_distances(distinct, graph, np.bincount(positions), min_samples, seed)
    first, second, lengths = tree_with_duplicates(
        index.firsts, cores[positions], lambda *_: graph_spanning_tree(distinct, graph, cores, seed)
    )
    return from_edges(first, second, lengths / alpha)


def stored_reachability_tree(index: Index, min_samples: int, alpha: float = 1.0) -> Dendrogram:
    """The same on `stored_distances`. A pair need be stored only one way."""
    stored = cast(Csr, index.rows)
    n = len(index)
    least, _ = stored_neighbours(stored, min_samples - 1, f"min_samples={min_samples}")
    cores = least.max(axis=1, initial=0)
    edges = Edges(row_numbers(stored), stored.columns.copy(), stored.values / alpha)
    tree, roots = spanning_forest(raised(edges, cores), n)
    if len(roots) > 1:
        raise InputError(
            f"The stored distances leave the rows in {len(roots):,} parts: no path joins rows "
            f"{roots[0]} and {roots[1]}. Store more of them, or fit each part on its own."
        )
    return from_edges(*tree)


def _core_distances(
    index: Index, graph: NeighbourGraph, counts: Array, min_samples: int, seed: int
) -> Array:
    """The radius about each row that holds `min_samples`, for rows that occur `counts` times."""
    n, k = graph.neighbours.shape
    if k < min(min_samples, n) - 1:
        cores = _sampled_core_distances(index, counts, min_samples, seed)
    else:
        held = counts[graph.neighbours[:, : min_samples - 1]].cumsum(axis=1) + counts[:, None]
        places = np.count_nonzero(held < min_samples, axis=1)
        sparse = np.flatnonzero(counts < min_samples)
        cores = np.zeros(n)
        cores[sparse] = graph.distances[sparse, places[sparse]]
    cores[index.zero_rows_among(np.flatnonzero(counts > 1))] = 1  # even from their duplicates
    return cores


def _sampled_core_distances(index: Index, counts: Array, min_samples: int, seed: int) -> Array:
    """The r-th nearest in a share s of all rows is about as far as the (r / s)-th of all."""
    rank = min(_SAMPLED_RANK, min_samples)
    rows = np.arange(len(index)).repeat(counts)
    sample = np.random.default_rng(seed).choice(rows, len(rows) * rank // min_samples, False)
    distances, _ = index.subset(np.sort(sample)).nearest(index.rows, rank)
    return distances[:, -1].copy()

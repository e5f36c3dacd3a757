"""The neighbour graph of the rows that the choice works on, and its Leiden communities."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shoal.analysis.indicators import sparse_if_large
from shoal.analysis.trust.sample import dithered
from shoal.core.checks import as_rows
from shoal.core.duplicates import first_occurrences
from shoal.core.metrics import Metric
from shoal.core.neighbours.graph import NeighbourGraph, neighbour_graph
from shoal.core.neighbours.index import Index, fit_index
from shoal.core.rows import Array, read_only
from shoal.methods.graph.leiden.communities import Partition, leiden_ladder
from shoal.methods.graph.leiden.network import Network, contract

NARROW_COLUMNS = 64
"""A table of up to this many columns is narrow. Densities and covariances mean little beyond it."""

_NEIGHBOURS = 15
_ROWS_A_NEIGHBOUR = 4  # so that the neighbours of a row in a tiny table are still near it
# The ladder of resolutions runs from communities of a few rows down to whole components. Closer
# rungs meet more values of k, and cost more to score.
_ROWS_A_RESOLUTION = 12
_LOWEST_RESOLUTION = 0.003
_RUNG = 0.78


@dataclass(frozen=True)
class RowGraph:
    """Some rows, and the graph of their nearest neighbours."""

    rows: Array
    index: Index
    """Of the rows or, if they are narrow, of the rows with their ties dithered."""
    neighbours: NeighbourGraph
    seed: int

    @classmethod
    def of(cls, rows: Array, metric: Metric, seed: int, is_sparse: bool = False) -> "RowGraph":
        """The graph of two or more rows. If they are mostly zeros, the search can skip those."""
        searched = rows
        if rows.shape[1] <= NARROW_COLUMNS and not metric.geographic:
            # On a grid, each value's rows would be each other's only neighbours.
            searched = dithered(rows, np.random.default_rng(seed))
        index = fit_index(read_only(searched), metric, any_square=True)
        k = min(_NEIGHBOURS, max(len(rows) // _ROWS_A_NEIGHBOUR, 1))
        if is_sparse and searched is rows and (sparse := sparse_if_large(rows)) is not rows:
            return cls(rows, index, neighbour_graph(fit_index(as_rows(sparse), metric), k), seed)
        return cls(rows, index, neighbour_graph(index, k, seed=seed), seed)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def is_narrow(self) -> bool:
        return self.rows.shape[1] <= NARROW_COLUMNS

    @cached_property
    def firsts(self) -> Array:
        """For each row, the first that equals it."""
        return first_occurrences(self.rows)

    @cached_property
    def n_distinct(self) -> int:
        return int(np.count_nonzero(self.firsts == np.arange(len(self))))

    @cached_property
    def network(self) -> Network:
        """Each row is linked to its r-th neighbour with weight 1/√r. The two directions add up."""
        neighbours = self.neighbours.neighbours
        n, k = neighbours.shape
        sources = np.arange(n, dtype=np.int32).repeat(k)
        weights = np.tile(1 / np.sqrt(np.arange(1, k + 1)), 2 * n)
        owners = np.concatenate([sources, neighbours.ravel()])
        ends = np.concatenate([neighbours.ravel(), sources])
        # NumPy sorts 16-bit integers by radix, which is several times quicker.
        order = np.argsort(owners.astype(np.min_scalar_type(n)), kind="stable")
        starts = np.append(0, np.bincount(owners).cumsum())
        twice = Network(starts, ends[order], weights[order], np.bincount(owners, weights))
        return contract(twice, np.arange(n, dtype=np.int32), n)

    @cached_property
    def _partitions(self) -> list[Partition]:
        highest = max(len(self) / _ROWS_A_RESOLUTION, 1)
        count = math.ceil(math.log(_LOWEST_RESOLUTION / highest, _RUNG))
        resolutions = [highest * _RUNG**rung for rung in range(count)]
        return leiden_ladder(self.network, resolutions, self.seed)[::-1]

    @cached_property
    def ladder(self) -> list[Partition]:
        """Nested Leiden partitions, from coarse to fine, with no k twice."""
        return list({partition.n_communities: partition for partition in self._partitions}.values())

    @property
    def rungs(self) -> list[tuple[int, bool]]:
        """Each k of the ladder, and whether several resolutions gave it."""
        counts = Counter(partition.n_communities for partition in self._partitions)
        return [(k, count > 1) for k, count in counts.items()]

    def cells(self, count: int) -> Array:
        """Labels of at least `count` small communities. In a small graph they are single rows."""
        for partition in self.ladder:
            if partition.n_communities >= count:
                return partition.labels
        if len(self) <= _ROWS_A_RESOLUTION * count // 2:
            return np.arange(len(self), dtype=np.int32)
        return self.ladder[-1].labels


def adjacency(network: Network, first: int = 0, stop: int | None = None) -> Array:
    """The dense weights among the nodes from `first` to `stop`, with a zero diagonal."""
    stop = network.n_nodes if stop is None else stop
    starts = network.starts[first : stop + 1]
    edges = slice(starts[0], starts[-1])
    owners = np.arange(stop - first).repeat(starts[1:] - starts[:-1])
    ends = network.ends[edges]
    inside = (ends >= first) & (ends < stop)
    weights = np.zeros((stop - first, stop - first))
    weights[owners[inside], ends[inside] - first] = network.weights[edges][inside]
    return weights

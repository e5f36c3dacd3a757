"""UMAP's weighted graph, which its paper calls a fuzzy simplicial set.

Row i's edge to a neighbour at distance d has the membership exp(-max(d - ρᵢ, 0) / σᵢ). ρᵢ is the
distance to its nearest distinct neighbour, and σᵢ makes its memberships add up to log₂ of the
neighbourhood's size, which counts the row itself. The two directions of an edge are then joined as
the probability that either holds.
"""

import math

import numpy as np

from shoal.core.jit.compile import kernel
from shoal.core.neighbours.graph import NeighbourGraph
from shoal.core.pool import parallel_map, spans
from shoal.core.rows import Array, Csr

# σ is at least this share of the mean distance. Without a floor, ties at ρ would drive it to zero.
_LEAST_SIGMA = 1e-3
_NEWTON_STEPS = 30
_TOLERANCE = 1e-3  # of the logarithm of a row's sum
_LARGEST_EXPONENT = 30.0  # keeps the product of two memberships clear of the slow subnormal numbers
# A lighter edge is dropped: it hardly pulls, but would cost as much time as any other.
_LEAST_WEIGHT = 2e-3


@kernel
def _fill_memberships(distances: Array, local_connectivity: float, found: Array) -> None:
    k = distances.shape[1]
    log_target = math.log(math.log2(k + 1))
    rank = int(local_connectivity)
    fraction = local_connectivity - rank
    for i in range(len(distances)):
        row = distances[i]
        weights = found[i]
        zeros = 0
        mean = 0.0
        for j in range(k):
            zeros += row[j] == 0
            mean += row[j] / k
        rho = fraction * row[min(zeros + rank, k - 1)]
        if rank > 0:
            rho += (1 - fraction) * row[min(zeros + rank, k) - 1]
        # The logarithm of the sum is convex in 1 / σ, so Newton's method from 0 never overshoots.
        rate = 0.0  # the mean distance over σ
        for _ in range(_NEWTON_STEPS):
            total = 0.0
            slope = 0.0
            for j in range(k):
                excess = (row[j] - rho) / mean if row[j] > rho else 0.0
                weight = math.exp(-min(excess * rate, _LARGEST_EXPONENT))
                weights[j] = weight
                total += weight
                slope += weight * excess
            error = math.log(total) - log_target
            if error < _TOLERANCE or rate == 1 / _LEAST_SIGMA:
                break
            rate = min(rate + error * total / slope, 1 / _LEAST_SIGMA)


def memberships(distances: Array, local_connectivity: float = 1.0) -> Array:
    """The float32 membership of each row's neighbours, from their ascending distances.

    ρ is the distance to the neighbour of rank `local_connectivity`, which may be interpolated.
    """
    n, k = distances.shape
    found = np.empty((n, k), np.float32)
    rank = float(min(local_connectivity, k))

    def fill(span: slice) -> None:
        _fill_memberships(np.array(distances[span], np.float64, order="C"), rank, found[span])

    parallel_map(fill, spans(n, k))
    return found


def directed_graph(neighbours: Array, weights: Array, columns: int) -> Csr:
    """A sparse row for each row of `neighbours`, whose columns keep their order."""
    n, k = neighbours.shape
    ends = neighbours.astype(np.int32).ravel()
    return Csr(weights.ravel(), ends, np.arange(n + 1) * k, (n, columns), k)


@kernel
def _join_edges(
    neighbours: Array, weights: Array, mix: float, filled: Array, columns: Array, values: Array
) -> None:
    """Put each edge in the rows of both its ends. `filled` has each row's next free entry."""
    n, k = neighbours.shape
    for row in range(n):
        for rank in range(k):
            other = neighbours[row, rank]
            forward = weights[row, rank]
            backward = 0.0
            for place in range(k):
                if neighbours[other, place] == row:
                    backward = weights[other, place]
            joined = mix * (forward + backward) + (1 - 2 * mix) * forward * backward
            columns[filled[row]] = other
            values[filled[row]] = joined
            filled[row] += 1
            if backward == 0:  # If not, the other row has the edge too.
                columns[filled[other]] = row
                values[filled[other]] = joined
                filled[other] += 1


def fuzzy_graph(
    graph: NeighbourGraph, local_connectivity: float = 1.0, set_op_mix_ratio: float = 1.0
) -> Csr:
    """The symmetric graph: a mix of the union u + v - uv and the intersection uv of each edge.

    A row's columns are in no order. SciPy could join the edges, but takes longer to import than a
    report's map takes to lay out.
    """
    weights = memberships(graph.distances, local_connectivity)
    n, k = weights.shape
    neighbours = np.array(graph.neighbours, np.int32, order="C")
    starts = np.append(0, (k + np.bincount(neighbours.ravel(), minlength=n)).cumsum())
    columns = np.empty(starts[-1], np.int32)
    values = np.zeros(starts[-1], np.float32)
    _join_edges(neighbours, weights, float(set_op_mix_ratio), starts.copy(), columns, values)
    kept = np.flatnonzero(values >= _LEAST_WEIGHT)
    starts = np.searchsorted(kept, starts)
    return Csr(values[kept], columns[kept], starts, (n, n), int(np.diff(starts).max()))

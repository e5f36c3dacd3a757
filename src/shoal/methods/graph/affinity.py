"""The weighted graphs of spectral clustering: symmetric SciPy arrays with an empty diagonal.

Unless the user gives a width, an edge is weighed by a Gaussian on the local scales of its ends,
after Zelnik-Manor and Perona ("Self-tuning spectral clustering", 2004). Here a row's scale comes
from its mean distance to its neighbours, not from the distance to one of them.
"""

import numpy as np
from scipy.sparse import csr_array, diags_array

from shoal.core.blocks import ArrayBlocks, Block
from shoal.core.checks import largest_value
from shoal.core.errors import CellError, InputError
from shoal.core.memory import require_memory
from shoal.core.neighbours.index import Index
from shoal.core.pool import parallel_map, spans
from shoal.core.rows import Array, Csr, Rows, to_scipy

# A row's scale is this many times its mean distance to its neighbours. A smaller one follows thin
# shapes more closely, and breaks them more easily.
_SCALE_FACTOR = 1.5
# The weight of an edge that only one end has chosen, against a mutual one. Such edges hold outliers
# to their groups, but they also join one group to the next.
_ONE_WAY_WEIGHT = 0.05
# No edge counts as longer than this many scales, or outliers would be clusters of their own.
_MAX_SCALES = 3.5
# The share of the neighbour graph that is added to that of all pairs, for the same reason.
_NEIGHBOUR_SHARE = 1e-3
# A pair is dropped if its weight is under 1e-12 of the greatest at both its ends, or under 1e-200.
_NEGLIGIBLE_EXPONENT = 27.6
_UNDERFLOW_EXPONENT = 460
_UNDERFLOW = 1e-200
_MIN_SCALE = 1e-300

_BYTES_PER_PAIR = 48  # at the peak of building a graph of all pairs
# Tasks are small enough for NumPy's temporary arrays to stay in the cache, yet worth their calls.
_EDGES_PER_TASK = 2**15
_MIN_TASK_ROWS = 16


def _local_scales(distances: Array) -> Array:
    sums = np.einsum("ij->i", distances)
    return np.maximum(sums * (_SCALE_FACTOR / distances.shape[1]), _MIN_SCALE)


def _index_dtype(n_entries: int) -> type[np.signedinteger]:
    return np.int32 if n_entries < 2**31 else np.int64


def self_tuning_graph(distances: Array, neighbours: Array) -> csr_array:
    """Each row joined to its neighbours by exp(-(d / s)²), for the smaller scale s of the two."""
    n, k = neighbours.shape
    scales = _local_scales(distances)
    kth_distances = distances[:, -1].copy()
    weights = np.empty((n, k))

    def weigh(span: slice) -> None:
        lengths = distances[span]
        ends = neighbours[span]
        scale = np.minimum(scales[ends], scales[span, None])
        scaled = np.minimum(lengths, _MAX_SCALES * scale) / scale
        is_mutual = lengths <= kth_distances[ends]
        share = np.where(is_mutual, 0.5, _ONE_WAY_WEIGHT)  # a mutual edge is added from both ends
        np.multiply(np.exp(-scaled * scaled), share, out=weights[span])

    parallel_map(weigh, spans(n, k, _EDGES_PER_TASK))
    dtype = _index_dtype(2 * n * k)
    starts = np.arange(0, n * k + 1, k, dtype=dtype)
    directed = csr_array((weights.ravel(), neighbours.astype(dtype).ravel(), starts), (n, n))
    return directed + directed.T


def gaussian_graph(index: Index, n_neighbors: int, gamma: float | None) -> csr_array:
    """All pairs, by exp(-gamma d²) or, with no `gamma`, by exp(-d² / (m_i m_j)).

    m_i is row i's mean distance to its neighbours.
    """
    n = len(index)
    what = f"An affinity for every pair of {n:,} rows"
    require_memory(_BYTES_PER_PAIR * n * n, what, 'Use affinity="nearest_neighbors".')
    distances, neighbours = index.nearest(None, n_neighbors)
    # Either way, the exponent is (d / (r_i r_j))² for these r.
    if gamma is None:
        root_scales = np.sqrt(_local_scales(distances) / _SCALE_FACTOR)
    else:
        root_scales = np.full(n, gamma**-0.25)
    with np.errstate(over="ignore"):
        to_nearest = np.square(distances[:, 0] / root_scales / root_scales[neighbours[:, 0]])
    limits = np.minimum(to_nearest + _NEGLIGIBLE_EXPONENT, _UNDERFLOW_EXPONENT)
    tasks = spans(n, n, least=_MIN_TASK_ROWS)
    all_columns = np.tile(np.arange(n, dtype=np.int32), (tasks[0].stop, 1))

    def weigh(span: slice) -> tuple[Array, Array, Array]:
        """The weights and columns of some rows' edges, and their number in each row."""
        rows = np.arange(span.start, span.stop)
        with np.errstate(over="ignore"):
            exponents = np.square(index.distances(rows) / (root_scales * root_scales[rows, None]))
        kept = exponents < np.maximum(limits, limits[rows, None])
        kept[rows - span.start, rows] = False
        counts = np.count_nonzero(kept, axis=1)
        return np.exp(-exponents[kept]), all_columns[: len(rows)][kept], counts

    weights, columns, counts = map(np.concatenate, zip(*parallel_map(weigh, tasks), strict=True))
    starts = np.append(0, counts.cumsum()).astype(_index_dtype(len(columns)))
    graph = csr_array((weights, columns, starts), (n, n))
    if index.measure is None:
        graph = graph.maximum(graph.T)  # given distances are symmetric only to rounding
    if gamma is None:
        graph = graph + _NEIGHBOUR_SHARE * self_tuning_graph(distances, neighbours)
    return graph


def with_copies(graph: csr_array, counts: Array) -> csr_array:
    """The graph in which each node sums the edges of `counts` equal rows, whose affinity is 1.

    The edges among those rows become a loop, so this graph alone has a diagonal.
    """
    weights = counts.astype(np.float64)
    graph.data *= weights.repeat(np.diff(graph.indptr))
    graph.data *= weights[graph.indices]
    return graph + diags_array(weights * (weights - 1), format="csr")


def checked_affinities(rows: Rows) -> csr_array:
    """The user's affinities, finite and not negative, scaled so that the greatest is 1."""
    largest = largest_value(ArrayBlocks(Block(rows)))
    matrix = csr_array(to_scipy(rows) if isinstance(rows, Csr) else rows, dtype=float, copy=True)
    negative = matrix.data < 0
    if negative.any():
        at = int(negative.argmax())
        row = int(np.searchsorted(matrix.indptr, at, side="right")) - 1
        found = f"{matrix.data[at]:g}, and an affinity can't be negative"
        raise CellError(found, row, int(matrix.indices[at]))
    matrix.data /= largest or 1
    return matrix


def given_graph(rows: Rows) -> csr_array:
    """The graph of a square matrix of affinities A: A + Aᵀ, whose scale doesn't matter."""
    if rows.shape[0] != rows.shape[1]:
        raise InputError(f"Precomputed affinities must be a square matrix, not {rows.shape}.")
    matrix = checked_affinities(rows)
    matrix = matrix - diags_array(matrix.diagonal())
    matrix.data[matrix.data < _UNDERFLOW] = 0
    return csr_array(matrix + matrix.T)

"""The centroids and medoids of HDBSCAN's clusters. Rows are weighted by their probabilities."""

import numpy as np

from shoal.core.neighbours.index import Index
from shoal.core.pool import serial_blas
from shoal.core.rows import Array, Csr, Rows, dense_points, to_scipy
from shoal.methods.evaluation.labels import rows_by_label

# Distances held at once in the search for a medoid. More need fewer calls, and more memory.
_DISTANCES_AT_ONCE = 2**21


def centroids(data: Rows, labels: Array, weights: Array) -> Array:
    """The weighted mean of each cluster's rows."""
    rows = to_scipy(data) if isinstance(data, Csr) else data
    _noise, *clusters = rows_by_label(labels + 1)
    with serial_blas():
        means = [weights[ids] @ rows[ids] / weights[ids].sum() for ids in clusters]
    return np.reshape(means, (-1, data.shape[1]))


def medoids(data: Rows, index: Index, labels: Array, weights: Array) -> Array:
    """The row of each cluster with the least weighted sum of distances, as `index` has them."""
    chosen = []
    _noise, *clusters = rows_by_label(labels + 1)
    for rows in clusters:
        cluster = index.subset(rows)
        size = len(rows)
        blocks = np.array_split(np.arange(size), min(1 + size * size // _DISTANCES_AT_ONCE, size))
        costs = [np.einsum("ij,j->i", cluster.distances(block), weights[rows]) for block in blocks]
        chosen.append(rows[np.concatenate(costs).argmin()])
    return dense_points(data, np.array(chosen, np.int64))

"""Item weights by a ridge regression of each item on its nearest items.

EASE (Steck 2019, "Embarrassingly shallow autoencoders for sparse data") regresses each item on all
the others: with P = (XᵀX + Λ)⁻¹, item i gives item j the weight -Pᵢⱼ / Pⱼⱼ. Here each column of P
comes from the inverse within one item's neighbourhood, and P is then averaged with its transpose.
Time and memory are linear in the entries and the items. Where every neighbourhood holds all the
items, the weights are EASE's.

X holds preferences, with active users weighted down. An item's ridge grows with its popularity.
The constants were set on the data of the benchmark `ranking`, with other entries held out.
"""

from itertools import pairwise
from typing import Any

import numpy as np

from shoal.core import progress
from shoal.core.rows import Array, Csr, from_scipy, read_only, to_scipy
from shoal.methods.factor.rank.cholesky import inverse_columns
from shoal.methods.factor.rank.gram import Interactions, neighbourhoods, submatrices, triangle_sizes
from shoal.methods.factor.rank.weights import ItemWeights
from shoal.methods.factor.recommend.counting_sort import row_numbers, sort_by_row, transposed

# Ratings, in standard deviations from their mean, and the preference at each. A lower first
# preference makes a low rating count for more against; but people also rate what they would choose.
_KNOTS = -2.25, -1.25, 0.75
_PREFERENCES = -0.3, 0.0, 1.0
# An item's ridge is the first, plus the second times its sum of squares. More of the first favours
# popular items. More of the second shares the weight among items that go with each other.
_RIDGE = 35.0
_RELATIVE_RIDGE = 0.4
# A user's weight is their number of entries to this power. Lower favours the small baskets.
_USER_POWER = -0.5
# An item has so many neighbours for each of its users, within these limits: time against hits.
_NEIGHBOURS_PER_USER = 4
_FEWEST_NEIGHBOURS = 16
_MOST_NEIGHBOURS = 64
# Neighbours are chosen by their product with the item, over their own diagonal entry to this
# power. Higher chooses rarer items, which are more particular and more often there by chance.
_NEIGHBOUR_POWER = 0.65
# A weight is estimated in its target's neighbourhood and in its source's. This is the first one's
# share. The second is less exact, but gives a rare item weights of its own.
_TARGET_SHARE = 0.7
# The weights that an item keeps: the time of a recommendation against hits on rare items.
_MOST_WEIGHTS = 128
# A user with more entries is split at random into several. The time is at most this for each entry.
_LONGEST_ROW = 1000
# The greatest prior. It is small, so that priors order only the items that weights don't.
_PRIOR = 1e-5
# Values of the neighbourhoods' matrices that are held at once: memory against passes over XᵀX.
_BATCH_VALUES = 2**27


def _preference_curve(values: Array, kind: str) -> tuple[Array, Array]:
    """The knots and preferences of `ItemWeights`."""
    low, high = float(values.min()), float(values.max())
    if kind == "counts" or low == high:
        return np.zeros(1), np.ones(1)
    mean = values.mean(dtype=np.float64)
    knots = mean + values.std(dtype=np.float64) * np.array(_KNOTS)
    # On any scale, even one of two values, the lowest counts against and the highest counts fully.
    least = low, (low + mean) / 2, mean
    return np.clip(knots, least, high), np.array(_PREFERENCES)


def _priors(by_user: Csr, kind: str) -> Array:
    """By each item's number of users or, for ratings, its sum of their excess over the mean."""
    n_items = by_user.shape[1]
    values = by_user.values
    excess = None
    if kind == "ratings" and values.min() < values.max():
        excess = values - values.mean(dtype=np.float64)
    appeal = np.bincount(by_user.columns, excess, n_items)
    return (_PRIOR * appeal / (abs(appeal).max() or 1)).astype(np.float32)


def _split_users(sizes: Array) -> tuple[Array, int]:
    """Each entry's row, once the longest rows are split, and the number of rows."""
    parts = np.maximum(-(-sizes // _LONGEST_ROW), 1)
    rows = (parts.cumsum() - parts).astype(np.int32).repeat(sizes)
    is_split = parts > 1
    draws = np.random.default_rng(0).integers(parts[is_split].repeat(sizes[is_split]))
    rows[is_split.repeat(sizes)] += draws
    return rows, int(parts.sum())


def _interactions(by_user: Csr, preferences: Array, ranks: Array) -> Interactions:
    """X, with the items renumbered by `ranks`. The average entry has the weight 1."""
    sizes = np.diff(by_user.starts)
    user_weights = sizes.clip(1) ** _USER_POWER
    user_weights /= np.average(user_weights, weights=sizes)
    values = preferences * np.sqrt(user_weights, dtype=np.float32).repeat(sizes)
    users, n_users = _split_users(sizes)

    def users_and_values(start: int, stop: int) -> tuple[Array, Array]:
        return users[start:stop], values[start:stop]

    items = read_only(ranks[by_user.columns])
    by_item = sort_by_row(items, len(ranks), users_and_values).frozen(n_users)
    return Interactions.of(transposed(by_item).frozen(len(ranks)), by_item)


def _precision(X: Interactions) -> Any:
    """A SciPy array whose row i is item i's estimate of its column of P."""
    counts = np.diff(X.by_item.starts)
    squares = np.bincount(row_numbers(X.by_item), np.square(X.by_item.values), len(counts))
    diagonal = ((1 + _RELATIVE_RIDGE) * squares + _RIDGE).astype(np.float32)
    sizes = np.clip(_NEIGHBOURS_PER_USER * counts, _FEWEST_NEIGHBOURS, _MOST_NEIGHBOURS)
    progress.report("Finding what goes with what")
    sets = neighbourhoods(X, diagonal[counts > 1] ** -_NEIGHBOUR_POWER, sizes)
    batches = triangle_sizes(sets).cumsum() // _BATCH_VALUES
    edges = [*np.unique(batches, return_index=True)[1].tolist(), len(counts)]
    columns = []
    for first, stop in pairwise(edges):
        progress.report("Weighing what goes with what", first, len(counts))
        batch = from_scipy(to_scipy(sets)[first:stop])
        columns.append(inverse_columns(batch, submatrices(X, batch), diagonal, first))
    return to_scipy(sets._replace(values=np.concatenate(columns)))


def _keep_largest(B: Any) -> None:
    """Drop all but the largest weights in each row of a SciPy array."""
    for row in np.flatnonzero(np.diff(B.indptr) > _MOST_WEIGHTS):
        weights = B.data[B.indptr[row] : B.indptr[row + 1]]
        sizes = abs(weights)
        weights[sizes < np.partition(sizes, -_MOST_WEIGHTS)[-_MOST_WEIGHTS]] = 0
    B.eliminate_zeros()


def fit_weights(by_user: Csr, kind: str) -> ItemWeights:
    """The weights, from a row of ratings or counts for each user."""
    knots, preferences = _preference_curve(by_user.values, kind)
    counts = np.bincount(by_user.columns, minlength=by_user.shape[1])
    order = np.argsort(-counts, kind="stable").astype(np.int32)
    ranks = np.argsort(order).astype(np.int32)
    liking = np.interp(by_user.values, knots, preferences).astype(np.float32)
    P = _precision(_interactions(by_user, liking, ranks))
    B = (1 - _TARGET_SHARE) * P + _TARGET_SHARE * P.T
    B.setdiag(0)
    B.data /= -P.diagonal()[B.indices]
    _keep_largest(B)
    B = B[ranks]
    starts = B.indptr.astype(np.int64)
    priors = _priors(by_user, kind)
    return ItemWeights(starts, order[B.indices], B.data, priors, knots, preferences)

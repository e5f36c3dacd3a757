"""Sparse weights between items, and the best items for queries that are rows of entries.

A query's scores are added up in one array over all items, which is then compared, a vector at a
time, with the n-th best so far. No table of queries by items is made.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shoal.core.jit.compile import inline, kernel
from shoal.core.pool import parallel_map, spans
from shoal.core.rows import Array, Csr, read_only
from shoal.core.simd.intrinsics import item, load, store, unsigned
from shoal.core.simd.vector import LANES
from shoal.methods.factor.rank.selection import Selection, clear, offer_all
from shoal.methods.factor.recommend.heap import (
    Ranked,
    pop_all,
)
from shoal.methods.factor.recommend.top_n import kernel_array

# Additions in one task: enough to pay for handing it out, and few enough to share evenly.
_TASK_COST = 4_000_000


@dataclass(frozen=True)
class ItemWeights:
    """An item's score is its prior plus, for each of a user's items, preference times weight."""

    #: Item i gives `values[starts[i] : starts[i + 1]]` to the items in that span of `targets`.
    starts: Array
    targets: Array
    values: Array
    #: Each item's score for a user with no entries: how popular and well liked it is.
    priors: Array
    #: The preference for an entry's value is interpolated between those at the ascending knots.
    knots: Array
    preferences: Array

    def preference(self, values: Array) -> Array:
        """How much each rating or count speaks for an item: 1 if liked, below 0 if disliked."""
        return np.interp(values, self.knots, self.preferences).astype(np.float32)

    def towards(self, sources: Array, target: int) -> Array:
        """The weight that each of the `sources` gives the target."""
        positions, starts = spans_of(self.starts, sources)
        found = np.flatnonzero(self.targets[positions] == target)
        weights = np.zeros(len(sources), np.float32)
        weights[starts.searchsorted(found, "right") - 1] = self.values[positions[found]]
        return weights


def spans_of(starts: Array, rows: Array) -> tuple[Array, Array]:
    """The positions of some sparse rows' entries, and where each row starts. Row -1 has none."""
    sizes = np.where(rows < 0, 0, starts[rows + 1] - starts[rows])
    new_starts = np.concatenate([[0], sizes.cumsum()])
    return np.arange(new_starts[-1]) + (starts[rows] - new_starts[:-1]).repeat(sizes), new_starts


class Leanings(NamedTuple):
    """A further term of the scores: the product of a query's vector and an item's."""

    vectors: Array  # one for each query that is asked
    panels: Array  # the items', as in a `Catalogue`

    @classmethod
    def none(cls, queries: int) -> "Leanings":
        return cls(np.empty((queries, 0)), read_only(np.empty((0, 1, LANES), np.float32)))


class _SparseRows(NamedTuple):
    values: Array
    columns: Array
    starts: Array

    @classmethod
    def of(cls, values: Array, columns: Array, starts: Array) -> "_SparseRows":
        return cls(
            kernel_array(values, np.float32),
            kernel_array(columns, np.int32),
            kernel_array(starts, np.int64),
        )


@inline
def _start_scores(priors: Array, leanings: Leanings, q: int, scores: Array) -> None:
    k = leanings.vectors.shape[1]
    for first in range(0, len(scores), LANES):
        total = load(priors, first, LANES)
        for f in range(k):
            factors = load(leanings.panels, first * (k + 1) + f * LANES, LANES)
            total += factors * item(leanings.vectors, q * k + f)
        store(scores, first, total)


@inline
def _add_weights(weights: _SparseRows, queries: _SparseRows, q: int, scores: Array) -> None:
    for entry in range(queries.starts[q], queries.starts[q + 1]):
        source = item(queries.columns, entry)
        preference = item(queries.values, entry)
        scores[unsigned(source)] = -np.inf
        for at in range(item(weights.starts, source), item(weights.starts, source + 1)):
            scores[unsigned(item(weights.columns, at))] += preference * item(weights.values, at)


@kernel
def _search_weights(
    weights: _SparseRows,
    priors: Array,
    queries: _SparseRows,
    leanings: Leanings,
    codes: Array,
    items: Array,
    score_bits: Array,
    best: Selection,
) -> None:
    for q in range(len(items)):
        _start_scores(priors, leanings, q, best.scores)
        _add_weights(weights, queries, q, best.scores)
        clear(best, -np.inf)
        offer_all(best)
        pop_all(best.heap, codes, items[q], score_bits[q])


def best_by_weights(
    weights: ItemWeights, priors: Array, entries: Csr, asked: Array, leanings: Leanings, n: int
) -> Ranked:
    """The best items that each of the `asked` rows lacks. A prior of -inf never wins."""
    n_items = len(priors)
    n = min(n, n_items)
    out = Ranked.empty(len(asked), n)
    padded = np.full(-(-n_items // LANES) * LANES, -np.inf, np.float32)
    padded[:n_items] = priors
    codes = read_only(np.arange(n_items, dtype=np.int32))
    rows = _SparseRows.of(weights.values, weights.targets, weights.starts)

    def search_span(span: slice) -> None:
        positions, starts = spans_of(entries.starts, asked[span])
        preferences = weights.preference(entries.values[positions])
        queries = _SparseRows.of(preferences, entries.columns[positions], starts)
        best = Selection.of(len(padded), n)
        score_bits = out.scores[span].view(np.int32)
        own = leanings._replace(vectors=kernel_array(leanings.vectors[span], np.float32))
        _search_weights(
            rows, read_only(padded), queries, own, codes, out.items[span], score_bits, best
        )

    additions = len(entries.values) / entries.shape[0] * len(weights.values) / n_items
    parallel_map(search_span, spans(len(asked), additions + n_items + 100 * n, _TASK_COST))
    return out

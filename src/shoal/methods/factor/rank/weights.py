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
from shoal.core.simd.bitset import set_bits
from shoal.core.simd.intrinsics import as_int, bitmask, item, load, store, unsigned
from shoal.core.simd.vector import LANES
from shoal.methods.factor.recommend.heap import (
    EMPTY,
    Ranked,
    key_of,
    pop_all,
    replace_least,
    score_bits_of,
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


class _SearchWorkspace(NamedTuple):
    scores: Array  # of every item for one query, padded to whole vectors
    score_bits: Array  # the same memory, as integers
    heap: Array
    threshold: Array  # one number: the score of the heap's least key
    threshold_bits: Array  # the same memory, as an integer


@inline
def _add_up_scores(
    weights: _SparseRows, priors: Array, queries: _SparseRows, q: int, scores: Array
) -> None:
    for first in range(0, len(scores), LANES):
        store(scores, first, load(priors, first, LANES))
    for entry in range(queries.starts[q], queries.starts[q + 1]):
        source = item(queries.columns, entry)
        preference = item(queries.values, entry)
        scores[unsigned(source)] = -np.inf
        for at in range(item(weights.starts, source), item(weights.starts, source + 1)):
            scores[unsigned(item(weights.columns, at))] += preference * item(weights.values, at)


@inline
def _fill_heap(workspace: _SearchWorkspace) -> None:
    heap = workspace.heap
    heap[:] = EMPTY
    workspace.threshold[0] = -np.inf
    for first in range(0, len(workspace.scores), LANES):
        better = bitmask(load(workspace.scores, first, LANES) > item(workspace.threshold, 0))
        if better:
            for lane in set_bits(better):
                key = key_of(as_int(item(workspace.score_bits, first + lane)), first + lane)
                if key > heap[0]:
                    replace_least(heap, len(heap), key)
            workspace.threshold_bits[0] = score_bits_of(heap[0])


@kernel
def _search_weights(
    weights: _SparseRows,
    priors: Array,
    queries: _SparseRows,
    codes: Array,
    items: Array,
    score_bits: Array,
    workspace: _SearchWorkspace,
) -> None:
    for q in range(len(items)):
        _add_up_scores(weights, priors, queries, q, workspace.scores)
        _fill_heap(workspace)
        pop_all(workspace.heap, codes, items[q], score_bits[q])


def best_by_weights(
    weights: ItemWeights, priors: Array, entries: Csr, asked: Array, n: int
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
        scores = np.empty_like(padded)
        threshold = np.empty(1, np.float32)
        workspace = _SearchWorkspace(
            scores,
            scores.view(np.int32),
            np.empty(n, np.int64),
            threshold,
            threshold.view(np.int32),
        )
        score_bits = out.scores[span].view(np.int32)
        _search_weights(
            rows, read_only(padded), queries, codes, out.items[span], score_bits, workspace
        )

    additions = len(entries.values) / entries.shape[0] * len(weights.values) / n_items
    parallel_map(search_span, spans(len(asked), additions + n_items + 100 * n, _TASK_COST))
    return out

"""Exact top-n inner-product search: each query's best items, with some items excluded for each.

Every item is scored, a panel of them for a strip of queries at a time. Scores are compared with the
query's n-th best so far while they are in registers, so no table of queries by items is ever made.
The few that pass go into a min-heap of n keys. Likely winners come first, so few pass later.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from shoal.core.jit.compile import inline, kernel, routine
from shoal.core.pairwise.tile import STRIP, DotProduct, aligned, strip
from shoal.core.pool import parallel_map
from shoal.core.rows import Array, read_only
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

# Queries that share a panel while it is in the cache. Their heaps must stay there too.
_GROUP = 32
# Multiplications in one task: enough to pay for handing it out, and few enough to share evenly.
_TASK_COST = 30_000_000
# What the heap costs for each of a query's n items, in multiplications.
_HEAP_COST = 2000


def kernel_array(array: Array, dtype: type) -> Array:
    """The array in the one form for which kernels are compiled: contiguous and read-only."""
    return read_only(np.ascontiguousarray(array, dtype))


class Catalogue(NamedTuple):
    """Items in panels, one in each vector lane."""

    panels: Array  # each has k rows of factors and one of biases
    items: Array  # the item at each position
    positions: Array  # the position of each item
    fallback: Array  # the items, best first, for a query about which nothing is known

    @classmethod
    def of(cls, factors: Array, biases: Array, order: Array, fallback: Array) -> "Catalogue":
        """Pack the items in `order`, which also breaks ties. A bias of -inf never wins."""
        n, k = factors.shape
        count = -(-n // LANES)
        rows = np.zeros((count * LANES, k + 1), np.float32)
        rows[:n, :k] = factors[order]
        rows[:n, k] = biases[order]
        rows[n:, k] = -np.inf
        panels = aligned(rows.size, np.float32).reshape(count, k + 1, LANES)
        panels[:] = rows.reshape(count, LANES, k + 1).transpose(0, 2, 1)
        positions = np.empty(n, np.int32)
        positions[order] = np.arange(n)
        fallback = np.where(biases[fallback] > -np.inf, fallback, -1)
        return cls(
            read_only(panels),
            kernel_array(order, np.int32),
            kernel_array(positions, np.int32),
            kernel_array(fallback, np.int32),
        )

    def only(self, allowed: Array | None) -> "Catalogue":
        """The catalogue in which only the items of a mask can win. None allows all."""
        if allowed is None:
            return self
        panels = aligned(self.panels.size, np.float32).reshape(self.panels.shape)
        panels[:] = self.panels
        panel, lane = np.divmod(self.positions[~allowed], LANES)
        panels[panel, -1, lane] = -np.inf
        kept = self.fallback[(self.fallback >= 0) & allowed[self.fallback]]
        fallback = np.pad(kept, (0, len(allowed) - len(kept)), constant_values=-1)
        return self._replace(panels=read_only(panels), fallback=read_only(fallback))


class Queries(NamedTuple):
    """Query q is `vectors[q]`, and must not get `excluded[starts[q] : starts[q + 1]]`.

    Nothing is known about query -1, or about one that excludes no item.
    """

    vectors: Array
    excluded: Array
    starts: Array

    @classmethod
    def of(cls, vectors: Array, excluded: Array, starts: Array) -> "Queries":
        return cls(
            kernel_array(vectors, np.float32),
            kernel_array(excluded, np.int32),
            kernel_array(starts, np.int64),
        )


class _TopNWorkspace(NamedTuple):
    """The state of a group of queries. `member` is a query's index in its group."""

    heaps: Array  # for each member, the keys of its best items so far
    excluded: Array  # for each member and panel, a bit for each lane
    thresholds: Array  # for each member, the score of its heap's least key
    threshold_bits: Array  # the same memory, as integers
    scores: Array  # of one panel for one member
    score_bits: Array  # the same memory, as integers


@routine
def _push(lanes: int, panel: int, workspace: _TopNWorkspace, member: int) -> None:
    """Offer a member's heap the set `lanes` of a panel, whose scores are in the workspace."""
    heap = workspace.heaps[member]
    for lane in set_bits(lanes & ~workspace.excluded[member, panel]):
        key = key_of(as_int(item(workspace.score_bits, lane)), panel * LANES + lane)
        if key > heap[0]:
            replace_least(heap, len(heap), key)
    workspace.threshold_bits[member] = score_bits_of(heap[0])


@inline
def _begin_query(
    catalogue: Catalogue, queries: Queries, q: int, workspace: _TopNWorkspace, member: int
) -> None:
    workspace.heaps[member] = EMPTY
    workspace.thresholds[member] = -np.inf
    workspace.excluded[member] = 0
    for at in range(queries.starts[q], queries.starts[q + 1]):
        position = item(catalogue.positions, item(queries.excluded, at))
        workspace.excluded[member, unsigned(position // LANES)] |= 1 << (position % LANES)


@inline
def _scan_group(
    catalogue: Catalogue, vectors: Array, group: Array, workspace: _TopNWorkspace
) -> None:
    """Score every item for a group of queries. A short strip repeats the last query."""
    k = vectors.shape[1]
    last = len(group) - 1
    for p in range(len(catalogue.panels)):
        panel = catalogue.panels[p]
        bias = load(panel, k * LANES, LANES)
        for first in range(0, len(group), STRIP):
            rows = (
                max(item(group, first), 0),
                max(item(group, min(first + 1, last)), 0),
                max(item(group, min(first + 2, last)), 0),
                max(item(group, min(first + 3, last)), 0),
            )
            scores = strip(DotProduct(0), panel, vectors, rows, (bias, bias, bias, bias))
            for i in range(STRIP):
                better = bitmask(scores[i] > item(workspace.thresholds, first + i))
                if better and first + i <= last:
                    store(workspace.scores, 0, scores[i])
                    _push(better, p, workspace, first + i)


@inline
def _scan_one(catalogue: Catalogue, vectors: Array, q: int, workspace: _TopNWorkspace) -> None:
    """The same for one query, which a strip would work out four times."""
    k = vectors.shape[1]
    for p in range(len(catalogue.panels)):
        panel = catalogue.panels[p]
        scores = load(panel, k * LANES, LANES)
        for f in range(k):
            scores += load(panel, f * LANES, LANES) * item(vectors, q * k + f)
        better = bitmask(scores > item(workspace.thresholds, 0))
        if better:
            store(workspace.scores, 0, scores)
            _push(better, p, workspace, 0)


@kernel
def _search(
    catalogue: Catalogue,
    queries: Queries,
    asked: Array,
    out: Array,
    score_bits: Array,
    workspace: _TopNWorkspace,
) -> None:
    for first in range(0, len(asked), _GROUP):
        # Query -1 is scanned as query 0, and its result is then passed over.
        group = asked[first : first + _GROUP]
        for member in range(len(group)):
            _begin_query(catalogue, queries, max(group[member], 0), workspace, member)
        if len(group) == 1:
            _scan_one(catalogue, queries.vectors, max(group[0], 0), workspace)
        else:
            _scan_group(catalogue, queries.vectors, group, workspace)
        for member in range(len(group)):
            q = group[member]
            items = out[first + member]
            if q >= 0 and queries.starts[q] < queries.starts[q + 1]:
                pop_all(workspace.heaps[member], catalogue.items, items, score_bits[first + member])
            else:
                for at in range(len(items)):
                    items[at] = catalogue.fallback[at]
                    score_bits[first + member, at] = 0 if items[at] >= 0 else score_bits_of(EMPTY)


def best_items(catalogue: Catalogue, queries: Queries, asked: ArrayLike, n: int) -> Ranked:
    """The items for each of the `asked` queries. Those of the fallback have the score 0."""
    query_ids = np.array(asked, np.int64)
    n = min(n, len(catalogue.items))
    out = Ranked.empty(len(query_ids), n)
    members = min(len(query_ids), _GROUP)
    group_cost = _GROUP * (catalogue.panels.size + _HEAP_COST * n)
    size = _GROUP * -(-_TASK_COST // group_cost)

    def search_span(start: int) -> None:
        thresholds = np.empty(_GROUP, np.float32)
        scores = np.empty(LANES, np.float32)
        workspace = _TopNWorkspace(
            heaps=np.empty((members, n), np.int64),
            excluded=np.empty((members, len(catalogue.panels)), np.int64),
            thresholds=thresholds,
            threshold_bits=thresholds.view(np.int32),
            scores=scores,
            score_bits=scores.view(np.int32),
        )
        span = slice(start, start + size)
        score_bits = out.scores[span].view(np.int32)
        _search(catalogue, queries, query_ids[span], out.items[span], score_bits, workspace)

    parallel_map(search_span, range(0, len(query_ids), size))
    return out

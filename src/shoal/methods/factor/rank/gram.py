"""Parts of the items' Gram matrix G = XᵀX, which is never held whole.

A row of G is added up from the rows of the item's users (Gustavson's sparse product). One pass over
the rows finds each item's neighbourhood, and a second copies out G within each neighbourhood.
Items are numbered by falling popularity, and each user's are in that order.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from shoal.core.jit.compile import inline, kernel, routine
from shoal.core.pool import parallel_map
from shoal.core.rows import Array, Csr, read_only
from shoal.core.simd.intrinsics import item, load, store, unsigned
from shoal.core.simd.vector import LANES
from shoal.methods.factor.rank.selection import Selection, clear, offer, offer_all, with_room_for
from shoal.methods.factor.recommend.counting_sort import CsrArrays, row_numbers, transposed
from shoal.methods.factor.recommend.heap import EMPTY, position_of

# Additions in one task: enough to pay for handing it out, and few enough to share evenly.
_TASK_COST = 5_000_000
# What an item costs besides its additions, in additions.
_ITEM_COST = 5000
# A row of G is revisited through its users, and not scanned, if it has this many cells for each
# addition. That keeps the time linear in the number of items.
_SPARSE_ROW = 8


class Interactions(NamedTuple):
    """X twice."""

    by_user: Csr
    by_item: Csr
    #: The edges that cut the items into tasks of about one cost.
    tasks: Array

    @classmethod
    def of(cls, by_user: Csr, by_item: Csr) -> "Interactions":
        n = by_item.shape[0]
        sizes = np.diff(by_user.starts)[by_item.columns]
        costs = np.bincount(row_numbers(by_item), sizes, n) + _ITEM_COST
        firsts = np.unique(costs.cumsum() // _TASK_COST, return_index=True)[1]
        return cls(by_user, by_item, np.append(firsts, n))


def _item_spans(X: Interactions) -> list[slice]:
    return [slice(first, stop) for first, stop in pairwise(X.tasks.tolist())]


@routine
def _add_row(X: Interactions, i: int, stop: int, row: Array) -> int:
    """Add G[i, :stop] to `row`, and return the number of additions."""
    columns, values, starts = X.by_user.columns, X.by_user.values, X.by_user.starts
    additions = 0
    for entry in range(X.by_item.starts[i], X.by_item.starts[i + 1]):
        user = item(X.by_item.columns, entry)
        value = item(X.by_item.values, entry)
        for at in range(item(starts, user), item(starts, user + 1)):
            other = item(columns, at)
            if other >= stop:
                break
            row[unsigned(other)] += value * item(values, at)
            additions += 1
    return additions


@inline
def _offer_through_users(
    X: Interactions, i: int, scales: Array, row: Array, best: Selection
) -> None:
    """Offer the cells of a sparse row of G, and zero them."""
    for entry in range(X.by_item.starts[i], X.by_item.starts[i + 1]):
        user = X.by_item.columns[entry]
        for at in range(X.by_user.starts[user], X.by_user.starts[user + 1]):
            other = item(X.by_user.columns, at)
            if other < len(row) and item(row, other) != 0:
                best.scores[other] = abs(item(row, other)) * item(scales, other)
                row[other] = 0
                offer(best, other)


@inline
def _offer_by_scan(scales: Array, row: Array, best: Selection) -> None:
    """Offer all cells of a row of G, and zero them."""
    for first in range(0, len(row), LANES):
        store(best.scores, first, abs(load(row, first, LANES)) * load(scales, first, LANES))
    row[:] = 0
    offer_all(best)


@kernel
def _find_neighbours(
    X: Interactions,
    scales: Array,
    first: int,
    sizes: Array,
    out: Array,
    row: Array,
    workspace: Selection,
) -> None:
    for at in range(len(out)):
        i = first + at
        best = with_room_for(workspace, sizes[at])
        clear(best, 0.0)
        additions = _add_row(X, i, len(row), row)
        if i < len(row):
            row[i] = 0
        if additions * _SPARSE_ROW < len(row):
            _offer_through_users(X, i, scales, row, best)
        else:
            _offer_by_scan(scales, row, best)
        out[at, 0] = i
        for slot in range(len(best.heap)):
            if best.heap[slot] > EMPTY:
                out[at, slot + 1] = position_of(best.heap[slot])


def neighbourhoods(X: Interactions, scales: Array, sizes: Array) -> Csr:
    """A row for each item i: itself, and the `sizes[i]` others j with the largest |Gᵢⱼ| scalesⱼ.

    Only the first `len(scales)` items can be neighbours. A value is the entry's place in its row.
    """
    n = X.by_item.shape[0]
    padded = read_only(np.pad(scales.astype(np.float32), (0, -len(scales) % LANES)))
    table = np.full((n, sizes.max() + 1), n, np.int32)

    def search_span(span: slice) -> None:
        row = np.zeros(len(padded), np.float32)
        best = Selection.of(len(padded), table.shape[1])
        _find_neighbours(X, padded, span.start, sizes[span], table[span], row, best)
        table[span].sort(axis=1)

    parallel_map(search_span, _item_spans(X))
    is_found = table < n
    places = np.broadcast_to(np.arange(table.shape[1], dtype=np.float32), table.shape)
    starts = np.concatenate([[0], is_found.sum(axis=1).cumsum()])
    return CsrArrays(places[is_found], table[is_found], starts).frozen(n)


class Triangles(NamedTuple):
    """For each neighbourhood, G below its diagonal, row after row."""

    values: Array
    starts: Array


@inline
def _zero_through_users(X: Interactions, i: int, row: Array) -> None:
    for entry in range(X.by_item.starts[i], X.by_item.starts[i + 1]):
        user = X.by_item.columns[entry]
        for at in range(X.by_user.starts[user], X.by_user.starts[user + 1]):
            row[unsigned(item(X.by_user.columns, at))] = 0


@kernel
def _copy_rows(
    X: Interactions, sets: Csr, memberships: Csr, first: int, stop: int, row: Array, out: Triangles
) -> None:
    for i in range(first, stop):
        if memberships.starts[i] == memberships.starts[i + 1]:
            continue
        additions = _add_row(X, i, i, row)
        for membership in range(memberships.starts[i], memberships.starts[i + 1]):
            owner = item(memberships.columns, membership)
            place = int(item(memberships.values, membership))
            members = item(sets.starts, owner)
            target = item(out.starts, owner) + place * (place - 1) // 2
            for earlier in range(place):
                out.values[unsigned(target + earlier)] = item(
                    row, item(sets.columns, members + earlier)
                )
        if additions * _SPARSE_ROW < i:
            _zero_through_users(X, i, row)
        else:
            row[:i] = 0


def triangle_sizes(sets: Csr) -> Array:
    sizes = np.diff(sets.starts)
    return sizes * (sizes - 1) // 2


def submatrices(X: Interactions, sets: Csr) -> Triangles:
    """G within each of some rows of `neighbourhoods`."""
    starts = np.concatenate([[0], triangle_sizes(sets).cumsum()])
    out = Triangles(np.empty(starts[-1], np.float32), starts)
    memberships = transposed(sets).frozen(sets.shape[0])

    def copy_span(span: slice) -> None:
        row = np.zeros(sets.shape[1], np.float32)
        _copy_rows(X, sets, memberships, span.start, span.stop, row, out)

    parallel_map(copy_span, _item_spans(X))
    return out

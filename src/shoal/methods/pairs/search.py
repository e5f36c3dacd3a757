"""Count the baskets that each pair of items shares, and keep the pairs that chance can't explain.

The counts are the product XᵀX, made a row at a time (Gustavson's algorithm) and never stored. Each
pair has Fisher's exact test, in a population that is shrunk until the pair's mean count is that of
`null_model.py`. It is never enlarged, so a kept pair has a lift above 1. The procedure of Benjamini
and Hochberg (1995, "Controlling the false discovery rate") then allows for the number of pairs.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from shoal.core import progress
from shoal.core.jit.compile import kernel
from shoal.core.rows import Array, Csr, take
from shoal.core.simd.intrinsics import unsigned
from shoal.methods.factor.recommend.counting_sort import transposed
from shoal.methods.pairs.fisher import log_factorials, log_upper_tail
from shoal.methods.pairs.null_model import fit_null_model

#: The share of the kept pairs that may be due to chance.
FALSE_DISCOVERY_RATE = 0.01
#: Only so many are kept, those with the least p-values.
MOST_PAIRS = 100_000
# The null model's count is raised by this share, since real baskets never quite follow it and a
# large file would show that. More loses weak pairs of popular items.
_TOLERANCE = 0.05
# Fewer shared baskets are an anecdote, whatever their p-value.
_LEAST_COUNT = 3
# The search is among as many of the most popular items as these allow: time against rare pairs.
# A step adds one to one pair's count, so a basket of s items takes s² / 2.
_MOST_ITEMS = 50_000
_FREE_STEPS = 10**9
_STEPS_PER_ENTRY = 200
# A count fewer standard deviations than this above its mean can't pass, and is not tested.
_LEAST_DEVIATIONS = 2.0
# Pairs in one call of the kernel, at most: memory against the number of calls.
_CALL_PAIRS = 2**20


class Pairs(NamedTuple):
    """Pairs of items, the surest first. An item is in no more baskets than its partner."""

    items: Array
    partners: Array
    counts: Array
    """The baskets that hold both."""
    item_counts: Array
    """The baskets that hold each item of the catalogue."""
    baskets: int
    passed_over: int
    """How many items were left out of the search, to bound its time."""

    @property
    def confidence(self) -> Array:
        """The share of the item's baskets that hold its partner."""
        return self.counts / self.item_counts[self.items]

    @property
    def lift(self) -> Array:
        """The confidence, over the share of all baskets that hold the partner."""
        return self.confidence * self.baskets / self.item_counts[self.partners]


class _Tested(NamedTuple):
    """Pairs of items, which go by their ranks in popularity."""

    items: Array
    partners: Array
    counts: Array
    log_p: Array

    def among(self, chosen: Array) -> "_Tested":
        return _Tested(*(field[chosen] for field in self))


def find_pairs(by_basket: Csr) -> Pairs:
    """The pairs among the columns of these rows. Values don't matter."""
    n_baskets, n_items = by_basket.shape
    by_item = transposed(by_basket).frozen(n_baskets)
    item_counts = np.diff(by_item.starts)
    order = np.argsort(-item_counts, kind="stable")
    frequent = int(np.count_nonzero(item_counts >= _LEAST_COUNT))
    if frequent < 2:
        none = np.zeros(0, np.int64)
        return Pairs(none, none, none, item_counts, n_baskets, 0)
    by_rank = take(by_item, order[: np.count_nonzero(item_counts)])
    assert isinstance(by_rank, Csr)
    del by_item
    ranks_by_basket = transposed(by_rank).frozen(n_items)
    searched = min(frequent, _affordable_items(ranks_by_basket))
    tests = searched * (searched - 1) // 2
    kept = _discoveries(_test_pairs(by_rank, ranks_by_basket, searched), tests)
    items = order[kept.items]
    partners = order[kept.partners]
    return Pairs(items, partners, kept.counts, item_counts, n_baskets, frequent - searched)


def _affordable_items(ranks_by_basket: Csr) -> int:
    """How many of the most popular items can be searched. Their counts are then still exact."""
    starts = ranks_by_basket.starts
    # An entry takes a step for each entry before it in its basket.
    positions = np.arange(starts[-1], dtype=np.float64)
    positions -= starts[:-1].repeat(np.diff(starts))
    steps = np.bincount(ranks_by_basket.columns, positions).cumsum()
    budget = max(_FREE_STEPS, _STEPS_PER_ENTRY * len(positions))
    return min(int(steps.searchsorted(budget, "right")), _MOST_ITEMS)


def _test_pairs(by_rank: Csr, ranks_by_basket: Csr, searched: int) -> Iterator[_Tested]:
    """Test each item with all that are more popular, a few items of equal count at a time."""
    sizes = np.diff(ranks_by_basket.starts)
    sizes = sizes[sizes > 0]
    negated, class_sizes = np.unique(-np.diff(by_rank.starts), return_counts=True)
    class_counts = -negated
    class_of = np.arange(len(class_sizes)).repeat(class_sizes)
    null_model = fit_null_model(sizes, class_counts, class_sizes)
    table = log_factorials(len(sizes))
    tally = np.empty(searched, np.int32)
    found = np.empty((_CALL_PAIRS, 3), np.int32)
    start = 0
    while start < searched:
        progress.report("Finding the pairs", start, searched)
        own_class = int(class_of[start])
        stop = min(int(class_of.searchsorted(own_class, "right")), searched)
        stop = min(stop, start + _CALL_PAIRS // stop)
        own = class_counts[own_class]
        others = class_counts[: own_class + 1]
        expected = np.maximum(null_model.expected(own_class), own * others / len(sizes))
        expected += _TOLERANCE * np.minimum(expected, own - expected)
        totals = np.maximum(np.rint(own * others / expected).astype(np.int64), others)
        least = _least_counts(own, others, totals)[class_of[:stop]]
        n = _count_pairs(by_rank, ranks_by_basket, start, stop, least, tally, found)
        items, partners, counts = found[:n].T.astype(np.int64)
        classes = class_of[partners]
        log_p = log_upper_tail(counts, own, others[classes], totals[classes], table)
        yield _Tested(items, partners, counts, log_p)
        start = stop


def _least_counts(own: int, others: Array, totals: Array) -> Array:
    """The counts from which pairs are worth a test."""
    means = own * others / totals
    deviations = np.sqrt(means * (1 - own / totals) * (1 - others / totals))
    return np.maximum(means + _LEAST_DEVIATIONS * deviations + 1, _LEAST_COUNT).astype(np.int32)


@kernel
def _count_pairs(
    by_rank: Csr, by_basket: Csr, start: int, stop: int, least: Array, tally: Array, found: Array
) -> int:
    """Put (item, partner, count) in `found` wherever the count is the partner's `least` or more."""
    n = 0
    for item in range(start, stop):
        for partner in range(item):
            tally[partner] = 0
        for at in range(by_rank.starts[item], by_rank.starts[item + 1]):
            # The basket is sorted and holds the item, which ends the loop.
            entry = by_basket.starts[by_rank.columns[unsigned(at)]]
            while by_basket.columns[unsigned(entry)] < item:
                tally[np.uint32(by_basket.columns[unsigned(entry)])] += 1
                entry += 1
        for partner in range(item):
            if tally[partner] >= least[partner]:
                found[n, 0] = item
                found[n, 1] = partner
                found[n, 2] = tally[partner]
                n += 1
    return n


def _discoveries(batches: Iterator[_Tested], tests: int) -> _Tested:
    """The pairs that pass Benjamini and Hochberg's procedure, among the `MOST_PAIRS` surest."""
    log_step = math.log(FALSE_DISCOVERY_RATE / tests)
    cutoff = log_step + math.log(min(MOST_PAIRS, tests))
    held: list[_Tested] = []
    n_held = 0
    for batch in batches:
        held.append(batch.among(batch.log_p <= cutoff))
        n_held += len(held[-1].log_p)
        if n_held > 2 * MOST_PAIRS:
            held = [_surest(held)]
            n_held = MOST_PAIRS
            cutoff = held[0].log_p[-1]
    surest = _surest(held)
    ranks = np.arange(1, len(surest.log_p) + 1)
    last = ranks[surest.log_p <= log_step + np.log(ranks)].max(initial=0)
    return surest.among(ranks <= last)


def _surest(batches: list[_Tested]) -> _Tested:
    joined = _Tested(*map(np.concatenate, zip(*batches, strict=True)))
    return joined.among(np.argsort(joined.log_p, kind="stable")[:MOST_PAIRS])

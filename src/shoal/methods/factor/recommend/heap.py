"""A min-heap of the best n items so far, and the lists that come of it.

A *key* is one int64 that orders items by score and then by earlier position in the catalogue. Its
upper half is the float32 score, as an integer that sorts alike, and its lower half is
`_INT32_MAX - position`.
"""

from typing import NamedTuple

import numpy as np

from shoal.core.jit.compile import inline
from shoal.core.rows import Array
from shoal.core.simd.intrinsics import item, unsigned

_INT32_MAX = 0x7FFFFFFF


class Ranked(NamedTuple):
    """A row of items for each query, best first. One that runs out ends in -1, scored -inf."""

    items: Array
    scores: Array

    @classmethod
    def empty(cls, queries: int, n: int) -> "Ranked":
        return cls(np.empty((queries, n), np.int32), np.empty((queries, n), np.float32))


@inline
def _flip_if_negative(bits: int) -> int:
    """Between a float32's bits and an integer that sorts as the float does, in both directions.

    Negative floats sort in the reverse order of their bits, so all but their sign is inverted.
    """
    return bits ^ ((bits >> 31) & _INT32_MAX)


@inline
def key_of(score_bits: int, position: int) -> int:
    return (_flip_if_negative(score_bits) << 32) | (_INT32_MAX - position)


@inline
def score_bits_of(key: int) -> int:
    return _flip_if_negative(key >> 32)


@inline
def position_of(key: int) -> int:
    return _INT32_MAX - (key & _INT32_MAX)


# The key of no item: it has the score -inf.
EMPTY = key_of(int(np.float32(-np.inf).view(np.int32)), 0)


@inline
def replace_least(heap: Array, size: int, key: int) -> None:
    """Put `key` in place of the root of a min-heap, and sift it down."""
    at = 0
    child = 1
    while child < size:
        # Take the smaller child, without a branch that would be mispredicted.
        child += int(item(heap, min(child + 1, size - 1)) < item(heap, child))
        if key <= item(heap, child):
            break
        heap[unsigned(at)] = item(heap, child)
        at = child
        child = 2 * child + 1
    heap[unsigned(at)] = key


@inline
def pop_all(heap: Array, item_at: Array, items: Array, score_bits: Array) -> None:
    """Heapsort: write out a heap's items and scores, best first. `item_at` maps positions."""
    for size in range(len(heap) - 1, -1, -1):
        items[size] = item(item_at, position_of(heap[0])) if heap[0] > EMPTY else -1
        score_bits[size] = score_bits_of(heap[0])
        replace_least(heap, size, heap[size])

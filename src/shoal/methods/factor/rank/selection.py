"""The largest few of an array of scores, by a heap that most scores are too small to reach."""

from typing import NamedTuple

import numpy as np

from shoal.core.jit.compile import inline, routine
from shoal.core.rows import Array
from shoal.core.simd.bitset import set_bits
from shoal.core.simd.intrinsics import as_int, bitmask, item, load
from shoal.core.simd.vector import LANES
from shoal.methods.factor.recommend.heap import EMPTY, key_of, replace_least, score_bits_of


class Selection(NamedTuple):
    scores: Array  # as many as fill whole vectors
    score_bits: Array  # the same memory, as integers
    heap: Array
    least: Array  # one number, which a score must exceed to enter the heap
    least_bits: Array  # the same memory, as an integer

    @classmethod
    def of(cls, length: int, kept: int) -> "Selection":
        scores = np.empty(length, np.float32)
        least = np.empty(1, np.float32)
        heap = np.empty(kept, np.int64)
        return cls(scores, scores.view(np.int32), heap, least, least.view(np.int32))


@inline
def with_room_for(best: Selection, kept: int) -> Selection:
    return Selection(best.scores, best.score_bits, best.heap[:kept], best.least, best.least_bits)


@inline
def clear(best: Selection, least: float) -> None:
    """Empty the heap. Only scores above `least` will enter it."""
    best.heap[:] = EMPTY
    best.least[0] = least


@inline
def offer(best: Selection, position: int) -> None:
    if item(best.scores, position) > best.least[0]:
        key = key_of(as_int(item(best.score_bits, position)), position)
        replace_least(best.heap, len(best.heap), key)
        if best.heap[0] > EMPTY:
            best.least_bits[0] = score_bits_of(best.heap[0])


@routine
def offer_all(best: Selection) -> None:
    for first in range(0, len(best.scores), LANES):
        for lane in set_bits(bitmask(load(best.scores, first, LANES) > item(best.least, 0))):
            offer(best, first + lane)

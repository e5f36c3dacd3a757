"""How one number column is put on the common scale.

Logarithms and clipping keep long tails and stray values from deciding the groups. Neither may
erase a small group that really lies far out, so such a group is looked for first.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

Scale = Literal["robust", "standard", "none", "common", "range"]
"""`common` is `none` for columns that were found to be in one unit. `range` is Gower's."""
UNSCALED = ("none", "common")

CLIP = 4.0
SKEW = 2.0
SMALLEST_GROUP = 5
FEW_NEGATIVES = 0.15
"""The share of negative values, such as overdrafts, that a column may have and still get a log."""
# How far a marked fill lies from the median, as a share of the values' usual distance from it.
_MARK = math.pi * 1e-7
_NOTICEABLE = 0.1  # spreads, by which a limit must move to be moved at all
_STRETCH = 2**15  # values, few enough to stay in the cache


@dataclass(frozen=True)
class Scaling:
    """`clip((log1p(x / knee) - centre) / spread, low, high)`, with `fill` for a missing x.

    The logarithm is mirrored below zero.
    """

    fill: float
    centre: float = 0.0
    spread: float = 1.0
    knee: float | None = None
    low: float = -np.inf
    high: float = np.inf

    def apply(self, values: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        values = np.asarray(values, np.float64)
        if (missing := np.isnan(values)).any():
            values = np.where(missing, self.fill, values)
        if self.knee is not None:
            values = _signed_log(values, self.knee)
        scaled = np.subtract(values, self.centre, out=out)
        scaled /= self.spread
        return scaled.clip(self.low, self.high, out=scaled)

    def widened(self, values: np.ndarray) -> "Scaling":
        """With room for other `values`, as far as their own robust limits would give it."""
        if self.clipped(values) < SMALLEST_GROUP:
            return self
        scaled = replace(self, low=-np.inf, high=np.inf).apply(values[~np.isnan(values)])
        ordered = np.sort(scaled[np.isfinite(scaled)])
        if not len(ordered) or ordered[0] == ordered[-1]:
            return self
        _, _, low, high = _limits(ordered)
        low = low if low < self.low - _NOTICEABLE else self.low
        high = high if high > self.high + _NOTICEABLE else self.high
        return replace(self, low=low, high=high)

    def clipped(self, values: np.ndarray) -> int:
        """How many of `values` lie beyond the limits."""
        limits = self.centre + self.spread * (1 + 1e-9) * np.array([self.low, self.high])
        if self.knee is not None:
            limits = self.knee * np.copysign(np.expm1(np.abs(limits)), limits)
        low, high = limits
        return int(np.count_nonzero(values < low) + np.count_nonzero(values > high))


def _signed_log(values: np.ndarray, knee: float) -> np.ndarray:
    return np.copysign(np.log1p(np.abs(values) / knee), values)


def fit_scaling(values: np.ndarray, scale: Scale) -> Scaling:
    ordered = np.sort(np.asarray(values, np.float64))
    ordered = ordered[: np.searchsorted(ordered, np.inf)]
    fill = middle(ordered) if len(ordered) else 0.0
    if scale in UNSCALED or len(ordered) == 0 or ordered[0] == ordered[-1]:
        return Scaling(fill)
    if scale == "standard":
        return Scaling(fill, *centre_and_spread(ordered))
    levels = _levels(ordered, 11)
    if levels == 2:
        return Scaling(fill, float(ordered[0]), float(ordered[-1] - ordered[0]))
    knee = None
    positive = ordered[-1] > 0 and np.searchsorted(ordered, 0) <= FEW_NEGATIVES * len(ordered)
    if positive and levels > 10 and _skew(ordered[: _far_group(ordered)[0]]) > SKEW:
        knee = middle(ordered[ordered > 0])
        ordered = _signed_log(ordered, knee)
    centre, spread, low, high = _limits(ordered)
    return Scaling(fill, centre, spread, knee, (low - centre) / spread, (high - centre) / spread)


def fit_range(values: np.ndarray, length: float) -> Scaling:
    """The scaling that gives a column's range that length. New values may go as far again."""
    ordered = np.sort(np.asarray(values[np.isfinite(values)], np.float64))
    if not len(ordered):
        return Scaling(0.0)
    spread = float(ordered[-1] - ordered[0]) / length or 1.0
    return Scaling(middle(ordered), float(ordered[0]), spread, None, -length, 2 * length)


def with_marked_fill(scaling: Scaling, values: np.ndarray, dtype: str) -> Scaling:
    """The fill moved just off the median, so that a filled cell can be told from any other."""
    gaps = np.abs(values - scaling.fill)
    gaps = np.sort(gaps[gaps > 0])
    rounding = 4 * np.spacing(np.abs(np.array(scaling.fill, dtype)))
    shift = max(_MARK * (middle(gaps) if len(gaps) else 1.0), float(rounding))
    return replace(scaling, fill=scaling.fill + shift)


def centre_and_spread(ordered: np.ndarray) -> tuple[float, float]:
    """The mean and standard deviation of sorted values, at any magnitude."""
    size = math.ldexp(1.0, max(math.frexp(max(-ordered[0], ordered[-1]))[1] - 1, -1000))
    origin, total, squares = middle(ordered) / size, 0.0, 0.0
    for start in range(0, len(ordered), _STRETCH):
        gaps = ordered[start : start + _STRETCH] * (1 / size)
        gaps -= origin  # The median is within a deviation of the mean, so little cancels.
        total, squares = total + float(gaps.sum()), squares + float(np.einsum("i,i", gaps, gaps))
    shift = total / len(ordered)
    return (origin + shift) * size, math.sqrt(max(squares / len(ordered) - shift**2, 0)) * size


def middle(ordered: np.ndarray) -> float:
    """The median of sorted values."""
    return float(ordered[(len(ordered) - 1) // 2] / 2 + ordered[len(ordered) // 2] / 2)


def _levels(ordered: np.ndarray, most: int) -> int:
    """How many different values there are, or `most` if there are more."""
    found = at = 0
    while at < len(ordered) and found < most:
        found, at = found + 1, int(ordered.searchsorted(ordered[at], "right"))
    return found


def _skew(ordered: np.ndarray) -> float:
    centre, spread = centre_and_spread(ordered)
    scores = ordered - centre
    scores /= spread or 1.0
    return float(np.einsum("i,i,i", scores, scores, scores)) / len(scores)


def _limits(ordered: np.ndarray) -> tuple[float, float, float, float]:
    """The centre, the spread and the two clipping limits, none of them set by strays."""
    size, (centre, spread) = len(ordered), centre_and_spread(ordered)
    if centre - CLIP * spread <= ordered[0] and ordered[-1] <= centre + CLIP * spread:
        return centre, spread, centre - CLIP * spread, centre + CLIP * spread
    top, bottom = _far_group(ordered)[1], -_far_group(ordered[::-1], -1.0)[1]
    while True:
        low, high = min(centre - CLIP * spread, bottom), max(centre + CLIP * spread, top)
        inside = ordered[np.searchsorted(ordered, low) : np.searchsorted(ordered, high, "right")]
        if len(inside) == len(ordered) or inside[0] == inside[-1]:
            return centre, spread, low, high
        inner = centre_and_spread(inside)
        # Strays are few, or else far out. The lower steps of a short scale are neither.
        few = size - len(inside) < max(SMALLEST_GROUP, size / 100)
        if inner[1] > (0.8 if few else 0.25) * spread:
            return centre, spread, low, high
        ordered, (centre, spread) = inside, inner


def _far_group(ordered: np.ndarray, sign: float = 1.0) -> tuple[int, float]:
    """Where a tight group far above the other values starts, and how high it reaches.

    Without one, the length of the column and minus infinity. The values are `sign * ordered`.
    """
    size = len(ordered)
    first, last = size - size // 4, size - SMALLEST_GROUP
    if first <= last:
        gaps = np.abs(np.diff(ordered[first - 1 : last + 1]))
        start, gap = first + int(gaps.argmax()), gaps.max()
        quarter = (size - start) // 4
        lower, upper, top = sign * ordered[[start + quarter, -1 - quarter, -1]]
        if gap > max(upper - lower, abs(ordered[start - 1] - middle(ordered)) / 4):
            steps = np.abs(np.diff(ordered))
            if gap > 2 * steps[steps > 0].min():  # Counts have a gap between any two values.
                return start, float(min(top, upper + 3 * (upper - lower)))
    return size, -np.inf

"""Quantiles by the inverse of the distribution function, averaged at its steps.

This is definition 2 of Hyndman and Fan (1996), "Sample quantiles in statistical packages". It gives
the usual median, and with whole weights the quantiles of the values so often repeated.
"""

from collections.abc import Sequence

import numpy as np

_TIE = 1e-12  # Shares that differ by less are equal but for rounding.
_MANY_VALUES = 10_000  # Fewer are sorted sooner than a few of them could be selected.


def quantiles(
    values: np.ndarray, shares: Sequence[float], weights: np.ndarray | None = None
) -> list[float]:
    """Of the values that are known and have weight; NaN if there are none."""
    counted = ~np.isnan(values) if weights is None else ~np.isnan(values) & (weights > 0)
    values = (values if counted.all() else values[counted]).astype(np.float64)
    if not len(values):
        return [np.nan] * len(shares)
    if weights is None:
        lower, upper = places_in_order(np.array(len(values)), np.array(shares))
        _put_in_place(values, sorted({*lower.tolist(), *upper.tolist()}))
    else:
        order = np.argsort(values)
        values = values[order]
        below = np.cumsum(weights[counted][order])
        steps = np.add.outer([-_TIE, _TIE], shares) * below[-1]
        lower, upper = np.searchsorted(below, steps).clip(max=len(values) - 1)
    return list((values[lower] / 2 + values[upper] / 2).tolist())


def _put_in_place(values: np.ndarray, places: list[int]) -> None:
    """Reorder the values so that those rising places hold what sorting would put there."""
    if len(values) < _MANY_VALUES:
        values.sort()
        return
    start = 0
    for place in places:  # Asked for several places at once, NumPy is slower than its sort.
        rest = values[start:]
        if place in (start, len(values) - 1):
            found = start + int(rest.argmin() if place == start else rest.argmax())
            values[[place, found]] = values[[found, place]]
        else:
            rest.partition(place - start)
        start = place + 1


def places_in_order(counts: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Among so many sorted values, the two whose mean is the quantile. They are often the same."""
    last = np.maximum(counts - 1, 0)
    lower = np.ceil(counts * (shares - _TIE)).astype(np.intp) - 1
    upper = np.floor(counts * (shares + _TIE)).astype(np.intp)
    return lower.clip(0, last), upper.clip(0, last)

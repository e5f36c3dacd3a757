"""Each group's histogram of each column. Fitted and new rows are counted in the same way.

Counts have a first axis of *powers*: the number of rows and, if there are weights, the sums of
the weights and of their squares. Their last axis is the bins, of which the last is for missing
cells.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from shoal.analysis.privacy import FEWEST, shown_levels
from shoal.core.rows import Array
from shoal.tables.columns.answers import is_no_answer
from shoal.tables.columns.classify import category
from shoal.tables.columns.prepare import level_key
from shoal.tables.wording import amount

QUANTILES = np.array([1, 3, 7, 14, 23, 32, 41, 50, 59, 68, 77, 86, 93, 97, 99]) / 100
"""Where a number column is cut. Rank tests on these bins keep 99% of their efficiency."""
NUMBER_BINS = len(QUANTILES) + 2
_ROUNDING = 1e-6  # of a value, by which another program may save it differently


@dataclass(frozen=True)
class Strata:
    """Which histogram each row is counted in: its group's, or a last one for all other rows."""

    places: Array
    count: int
    weights: Array | None

    @classmethod
    def of(cls, labels: Array, groups: Array, weights: Array | None) -> "Strata":
        places = np.full(max(labels.max(initial=0), groups.max(initial=0)) + 2, len(groups))
        places[groups] = np.arange(len(groups))
        if weights is not None and weights.any():
            weights = weights / weights.mean()
        return cls(places[labels], len(groups) + 1, weights)

    def sizes(self) -> Array:
        """Powers by strata."""
        return self.counts(np.zeros((1, len(self.places)), np.intp), 1)[:, :, 0, 0]

    def counts(self, bins: Array, width: int) -> Array:
        """Powers by strata by columns by bins, from the `bins` of columns by rows."""
        columns = len(bins)
        cells = (bins + width * (np.arange(columns)[:, None] + columns * self.places)).ravel()
        powers: list[Array | None] = [None]
        if self.weights is not None:
            powers += [np.tile(self.weights, columns), np.tile(self.weights**2, columns)]
        shape = self.count, columns, width
        counts = [np.bincount(cells, power, int(np.prod(shape))) for power in powers]
        return np.array(counts, np.float32).reshape(len(powers), *shape)


@dataclass(frozen=True)
class NumberHistograms:
    """Of all number columns."""

    names: tuple[str, ...]
    edges: Array
    """Columns by `QUANTILES`. Equal edges leave empty bins."""
    counts: Array
    """Powers by strata by columns by bins."""
    medians: Array
    """Strata by columns, but the last row is of all rows. 0 if under `FEWEST` have a value."""
    means: Array

    @classmethod
    def of(
        cls, names: Sequence[str], values: Array, strata: Strata, edges: Array | None = None
    ) -> "NumberHistograms":
        """From `values` as columns by rows, with their own quantiles for edges by default."""
        edges = _edges(values) if edges is None else edges
        bins = np.zeros(values.shape, np.int8)
        for edge in edges.T:
            bins += values > edge[:, None]
        bins[np.isnan(values)] = NUMBER_BINS - 1
        members = [np.flatnonzero(strata.places == place) for place in range(strata.count - 1)]
        members.append(np.arange(values.shape[1]))
        typical = np.array([_median_and_mean(values, rows, strata.weights) for rows in members])
        counts = strata.counts(bins, NUMBER_BINS)
        return cls(tuple(names), edges, counts, typical[:, 0], typical[:, 1])


def _edges(values: Array) -> Array:
    """Just above each quantile. A value that holds several gets a bin of its own."""
    ordered = np.sort(values, axis=1)
    last = np.maximum(np.count_nonzero(~np.isnan(values), axis=1) - 1, 0)[:, None]
    inset = np.minimum(FEWEST - 1, last // 2)  # The extremes are single rows' values.
    ranks = np.clip((QUANTILES * last).round().astype(np.intp), inset, last - inset)
    quantiles = np.nan_to_num(np.take_along_axis(ordered, ranks, axis=1))
    span = np.ptp(quantiles, axis=1, keepdims=True)
    margins = _ROUNDING * np.maximum(np.abs(quantiles), _ROUNDING * span)
    margins = np.maximum(np.minimum(margins, np.where(span > 0, span / 1000, np.inf)), 1e-300)
    is_tied = np.diff(quantiles, axis=1) == 0
    starts_tie = np.pad(is_tied, ((0, 0), (0, 1))) & ~np.pad(is_tied, ((0, 0), (1, 0)))
    return np.sort(quantiles + np.where(starts_tie, -margins, margins), axis=1)


def edge_text(edges: Array, at: int) -> str:
    """The quantile that an edge of one column lies beside."""
    is_zero = abs(edges[at]) <= 3 * _ROUNDING**2 * np.abs(edges).max() + 1e-299
    return amount(0 if is_zero else edges[at], 5)


def bin_text(edges: Array, first: int, last: int | None = None) -> str:
    """The values in one of a column's bins, or in a run of them."""
    last = first if last is None else last

    def is_below(at: int) -> bool:
        is_tied = at + 1 < len(edges) and edge_text(edges, at) == edge_text(edges, at + 1)
        return is_tied and edges[at] < edges[at + 1]

    parts = []
    if first > 0:
        parts.append(("from" if is_below(first - 1) else "over", edge_text(edges, first - 1)))
    if last < len(edges):
        parts.append(("under" if is_below(last) else "up to", edge_text(edges, last)))
    if len(parts) == 2 and parts[0][1] == parts[1][1]:
        return f"equal to {parts[0][1]}"
    return ", ".join(map(" ".join, parts))


def _median_and_mean(values: Array, rows: Array, weights: Array | None) -> Array:
    is_enough = np.count_nonzero(~np.isnan(values[:, rows]), axis=1) >= FEWEST
    if not is_enough.any():
        return np.zeros((2, len(values)))
    if weights is not None and weights[rows].any():
        from shoal.analysis.weights import resample

        rows = rows[resample(weights[rows], len(rows))]
    ordered = np.sort(values[:, rows], axis=1)
    known = np.maximum(np.count_nonzero(~np.isnan(ordered), axis=1), 1)[:, None]
    middles = np.take_along_axis(ordered, np.hstack([(known - 1) // 2, known // 2]), axis=1)
    typical = [(middles / 2).sum(axis=1), np.nansum(ordered / known, axis=1)]
    return np.where(is_enough, np.nan_to_num(typical), 0)


@dataclass(frozen=True)
class CategoryHistogram:
    """Its bins are the `levels`, then all other values, then missing cells."""

    name: str
    levels: tuple[str, ...]
    counts: Array
    """Powers by strata by bins."""

    @classmethod
    def of(
        cls, name: str, levels: tuple[str, ...], bins: Array, strata: Strata
    ) -> "CategoryHistogram":
        return cls(name, levels, strata.counts(bins[None], len(levels) + 2)[:, :, 0])

    @classmethod
    def fitted(cls, name: str, cells: pl.Series, strata: Strata) -> "CategoryHistogram":
        """Its levels are those that are neither rare nor private."""
        found, places = _levels(cells)
        sizes = np.bincount(places + 1, minlength=len(found) + 1)[1:]
        candidates = zip(found, shown_levels(name, found), sizes, strict=True)
        kept = {
            level_key(level): level
            for level, shown, size in candidates
            if level == shown and size >= FEWEST and not is_no_answer(level)
        }
        levels = tuple(kept.values())
        return cls.of(name, levels, _bins(levels, found)[places], strata)

    def bins(self, cells: pl.Series) -> Array:
        found, places = _levels(cells)
        return _bins(self.levels, found)[places]


def _levels(cells: pl.Series) -> tuple[tuple[str, ...], Array]:
    column = category("", cells.fill_nan(None) if cells.dtype.is_float() else cells)
    return column.levels, column.values


def _bins(levels: tuple[str, ...], found: tuple[str, ...]) -> Array:
    """The bin of each level that was `found`, and then that of a blank."""
    known = {level_key(level): place for place, level in enumerate(levels)}
    other = len(levels)
    missing = other + 1
    bins = [missing if is_no_answer(one) else known.get(level_key(one), other) for one in found]
    return np.array([*bins, missing])

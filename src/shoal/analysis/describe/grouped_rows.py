"""Each group's figures in one column of numbers or categories, weighted if the rows are.

Every array has an entry for each group and a last one for the rows in none, as in `Totals`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, pairwise

import numpy as np

from shoal.analysis.describe.quantiles import places_in_order, quantiles
from shoal.core.pool import parallel_map
from shoal.core.rows import Array

SHARES = (0.1, 0.5, 0.9)
_BLOCK_CELLS = 1_000_000  # More spare a wide table calls to NumPy, and take 16 bytes each.


def ratio(top: Array | float, bottom: Array | float) -> Array:
    """NaN where there is nothing to divide by."""
    return np.asarray(top / np.where(bottom != 0, bottom, np.nan))


def shares_of_total(sums: Array) -> Array:
    """NaN where totals of both signs make a share meaningless."""
    with np.errstate(over="ignore", invalid="ignore"):
        return ratio(sums, 0.0 if sums.min() < 0 < sums.max() else sums.sum())


def rows_by_label(labels: Array) -> list[Array]:
    """The rising row numbers of each label, from -1 to the highest."""
    counts = np.bincount(labels + 1)
    # Small integers are sorted by radix, which is several times faster.
    order = np.argsort(labels.astype(np.min_scalar_type(-len(counts))), kind="stable")
    return np.split(order, counts.cumsum()[:-1])


@dataclass(frozen=True)
class NumberFigures:
    quantiles: Array
    """Groups by `SHARES`."""
    sums: Array
    known: Array
    """The weight of the rows that have a value."""
    is_zero_or_one: bool


@dataclass(frozen=True)
class GroupedRows:
    labels: Array
    k: int
    """One more than the highest label. After a refit, some below it may have no rows."""
    weights: Array | None
    _known: dict[int, tuple[Array, NumberFigures]] = field(default_factory=dict)
    """The figures so far, by the `id` of their column, which is kept beside them."""

    def head(self, rows: int) -> "GroupedRows":
        if rows == len(self.labels):
            return self
        weights = None if self.weights is None else self.weights[:rows]
        return GroupedRows(self.labels[:rows], self.k, weights)

    @cached_property
    def _bins(self) -> Array:
        # Small integers are sorted by radix, which is several times faster.
        return np.where(self.labels < 0, self.k, self.labels).astype(np.min_scalar_type(self.k))

    @cached_property
    def _order(self) -> Array:
        return np.argsort(self._bins, kind="stable")

    @cached_property
    def _edges(self) -> Array:
        return np.append(0, np.bincount(self._bins, minlength=self.k + 1).cumsum())

    @cached_property
    def members(self) -> list[Array]:
        return np.split(self._order, self._edges[1:-1])

    @cached_property
    def masses(self) -> Array:
        """Each group's weight, or its number of rows."""
        return np.bincount(self._bins, self.weights, self.k + 1)

    def level_counts(self, codes: Array, levels: int) -> Array:
        """Groups by levels, with a last column for the blanks."""
        width = levels + 1
        cells = self._bins.astype(np.intp) * width + codes % width
        return np.bincount(cells, self.weights, (self.k + 1) * width).reshape(-1, width)

    def numbers(self, columns: Sequence[Array]) -> list[NumberFigures]:
        """For columns of floats, which are NaN where missing."""
        new = [one for one in columns if self._known.get(id(one), [None])[0] is not one]
        step = max(_BLOCK_CELLS // len(self.labels), 1)
        blocks = [new[first : first + step] for first in range(0, len(new), step)]
        _ = self.members  # The threads share it.
        found = parallel_map(lambda block: list(self._of_block(block)), blocks)
        for column, figures in zip(new, chain.from_iterable(found), strict=True):
            self._known[id(column)] = column, figures
        return [self._known[id(column)][1] for column in columns]

    def _of_block(self, columns: Sequence[Array]) -> Iterator[NumberFigures]:
        block = np.array(columns, np.float64).take(self._order, axis=1)
        is_known = ~np.isnan(block)
        filled = block if is_known.all() else np.where(is_known, block, 0)
        is_zero_or_one = ((filled == 0) | (filled == 1)).all(axis=1)
        if self.weights is None:
            sums, known = self._add_up(filled), self._count(is_known)
            found = self._quantiles(block, known)
        else:
            weights = self.weights[self._order]
            sums, known = self._add_up(filled * weights), self._add_up(is_known * weights)
            parts = [slice(*ends) for ends in pairwise(self._edges)]
            found = np.array(
                [[quantiles(line[part], SHARES, weights[part]) for part in parts] for line in block]
            )
        return map(NumberFigures, found, sums, known, is_zero_or_one.tolist())

    def _count(self, is_known: Array) -> Array:
        if is_known.all():
            return np.tile(self.masses.astype(np.float64), (len(is_known), 1))
        return self._add_up(is_known)

    def _add_up(self, block: Array) -> Array:
        """Columns by groups, from columns by ordered rows."""
        has_rows = np.diff(self._edges) > 0
        sums = np.zeros((len(block), self.k + 1))
        with np.errstate(over="ignore", invalid="ignore"):  # Such a total is left out.
            sums[:, has_rows] = np.add.reduceat(block, self._edges[:-1][has_rows], 1, np.float64)
        return sums

    def _quantiles(self, block: Array, known: Array) -> Array:
        """Columns by groups by `SHARES`. Each group's part of the block is sorted in place."""
        for start, end in pairwise(self._edges):
            block[:, start:end].sort(axis=1)  # NaN goes last.
        lines = np.arange(len(block))[:, None, None]
        starts = self._edges[:-1, None].clip(max=block.shape[1] - 1)
        lower, upper = places_in_order(known.astype(np.intp)[..., None], np.array(SHARES))
        middle = block[lines, starts + lower] / 2 + block[lines, starts + upper] / 2
        return np.where(known[..., None] > 0, middle, np.nan)

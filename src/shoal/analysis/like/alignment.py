"""A column that has moved as a whole, as with new prices or a new unit, takes every group along.

The old groups would then all seem to be gone. They are recognised with that move undone, if undoing
it makes nearly all rows fit again. The fit itself is of the rows as they are.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from shoal.analysis.compare.histograms import QUANTILES
from shoal.analysis.saved_clustering import SavedClustering
from shoal.core.rows import Array

# The shares of misfits before and after. One new segment can't reach the first and be taken for a
# move, unless it outweighs the old groups.
_MANY_MISFITS = 0.35
_FEW_MISFITS = 0.1
_ENDS = np.searchsorted(QUANTILES, [0.07, 0.93])
_MOST_TRIED = 5  # columns, those that moved furthest


class _Move(NamedTuple):
    distance: float
    column: str
    place: int
    """In the prepared rows."""
    undone: Array


def is_misfit(old: SavedClustering, rows: Array, labels: Array) -> Array:
    """For prepared rows, and a model that has extents."""
    assert old.reference is not None
    assert old.reference.extents is not None
    return (old.reference.extents.remoteness(old.model, rows, labels) > 1) | (labels < 0)


def aligned(old: SavedClustering, rows: Array) -> tuple[Array, str | None]:
    """The prepared rows, with any such move undone, and the column's name."""
    if old.reference is None or old.reference.extents is None:
        return rows, None

    def misfits(some: Array) -> float:
        return float(is_misfit(old, some, old.groups_of(some)).mean())

    if misfits(rows) < _MANY_MISFITS:
        return rows, None
    for move in sorted(_moves(old, rows), key=lambda move: -move.distance)[:_MOST_TRIED]:
        undone = rows.copy()
        undone[:, move.place] = move.undone
        if misfits(undone) <= _FEW_MISFITS:
            return undone, move.column
    return rows, None


def _moves(old: SavedClustering, rows: Array) -> Iterator[_Move]:
    """For each number column, the straight line that takes two quantiles to the fitted ones."""
    assert old.reference is not None
    if (numbers := old.reference.numbers) is None:
        return
    edges = dict(zip(numbers.names, numbers.edges, strict=True))
    steps = old.preparation.steps
    for step, place in zip(steps, np.cumsum([0, *(step.width for step in steps)]), strict=False):
        if step.scaling is None:
            continue
        before = step.scaling.apply(edges[step.name][_ENDS])
        after = np.quantile(rows[:, place], QUANTILES[_ENDS])
        if np.ptp(before) > 0 and np.ptp(after) > 0:
            undone = before[0] + (rows[:, place] - after[0]) * (np.ptp(before) / np.ptp(after))
            yield _Move(np.abs(after - before).max() / np.ptp(before), step.name, place, undone)

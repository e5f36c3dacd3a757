"""The comparison of new rows with a model's fitted ones, and the record of what it found."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from shoal.analysis.compare.extents import TAIL
from shoal.analysis.compare.histograms import CategoryHistogram, NumberHistograms
from shoal.analysis.compare.medians import median_shifts, with_medians
from shoal.analysis.compare.moves import Ids, Moves, OldLabels
from shoal.analysis.compare.new_rows import NewRows
from shoal.analysis.compare.reference import Reference
from shoal.analysis.compare.shifts import Pair, Shift, column_shifts, has_risen, size_changes
from shoal.analysis.compare.significance import masses, shares
from shoal.analysis.saved_clustering import SavedClustering
from shoal.core.rows import Array
from shoal.tables.columns.prepare import TextStep
from shoal.tables.table import Reading

_FEW_ROWS = 30
# A fit draws its borders where its own rows happen to leave room, so those rows' statistics in a
# group are further from new rows' than sampling alone explains. Variances are multiplied by this.
_FIT_INFLATION = 1.5
_OVERFITTED = 3  # parameters for each row, from which the user is told
_OLDER_MODEL = (
    "This model is from before release 0.4, and holds no histograms. So only the sizes and the "
    "overall medians of the numbers that formed the groups are compared: not categories, missing "
    "cells, columns within groups, or how far rows lie from their groups. To get those, run "
    "shoal cluster on the fitted file with --like and this model."
)


@dataclass(frozen=True)
class GroupChange:
    number: int
    name: str
    fitted_size: int
    fitted_share: float
    size: int
    share: float
    """Of all rows, or of their weight."""
    direction: int
    """1 if its share has risen by more than chance, -1 if it has fallen, and else 0."""
    misfits: int
    shifts: list[Shift]


@dataclass(frozen=True)
class Misfits:
    """The rows that have values but fit no group: noise, or beyond their group's radius."""

    rows: int
    share: float
    fitted_share: float
    has_risen: bool
    listed: pl.DataFrame
    """`row`, `id`, `cluster` and `remoteness`, the furthest first."""


@dataclass(frozen=True)
class Changes:
    saved: SavedClustering
    path: Path | None
    rows: int
    fitted_rows: int
    is_weighted: bool
    groups: list[GroupChange]
    compared: list[str]
    """The columns, in the fitted table's order."""
    shifts: list[Shift]
    """Among all rows, the strongest first."""
    histograms: Pair | None
    """None for a model that has no reference."""
    misfits: Misfits
    id: str | None
    moves: Moves | None
    notes: list[str]

    @cached_property
    def texts(self) -> list[str]:
        """The columns of free text."""
        return [step.name for step in self.saved.preparation.steps if isinstance(step, TextStep)]

    @cached_property
    def has_other_subjects(self) -> bool:
        """Whether texts alone formed the groups, and now fall otherwise among them."""
        is_all_text = len(self.texts) == len(self.saved.preparation.steps)
        return is_all_text and (self.misfits.has_risen or any(g.direction for g in self.groups))

    @cached_property
    def moves_borders(self) -> bool:
        """Whether a column that forms the groups has shifted, and so sends rows to other groups."""
        forming = {step.name for step in self.saved.preparation.steps}
        return any(shift.column in forming for shift in self.shifts)

    @cached_property
    def shifted(self) -> list[str]:
        """The columns that moved by more than chance, the clearest first.

        Rows that change groups take all their values along. So a shift within a group counts only
        if no forming column has shifted overall to explain it.
        """
        within = [] if self.moves_borders else [s for group in self.groups for s in group.shifts]
        within.sort(key=lambda shift: -shift.strength)
        names = [shift.column for shift in (*self.shifts, *within)]
        return list(dict.fromkeys(names + self.texts * self.has_other_subjects))

    @property
    def has_changed(self) -> bool:
        return bool(self.shifted) or self.misfits.has_risen or any(g.direction for g in self.groups)


def find_changes(
    saved: SavedClustering,
    data: Any,
    reading: Reading,
    old_labels: OldLabels | None = None,
    id_column: str | int | None = None,
) -> Changes:
    """`data` is a file's `Path`, which is read in pieces if it is large, or rows in memory."""
    path = data if isinstance(data, Path) else None
    pieces = saved.label_file(path, reading) if path else [saved.label(data, reading)]
    ids = Ids(saved, old_labels, id_column)
    new = NewRows(saved, reading, ids).read(pieces)
    pair = None
    if saved.reference is None:
        compared = set(with_medians(saved))
        shifts = sorted(median_shifts(saved, new.values), key=lambda shift: -shift.strength)
    else:
        compared = set(new.values)
        pair = _histograms(saved.reference, new)
        shifts = column_shifts(pair, _inflation(saved))
    moves = ids.moves()
    return Changes(
        saved=saved,
        path=path,
        rows=new.rows,
        fitted_rows=_fitted_rows(saved),
        is_weighted=new.is_weighted,
        groups=_groups(saved, new, shifts),
        compared=[name for name in saved.preparation.names if name in compared],
        shifts=[shift for shift in shifts if shift.group is None],
        histograms=pair,
        misfits=_misfits(saved, new),
        id=ids.name,
        moves=moves,
        notes=[*_limits(saved, new), *new.notes, *ids.notes],
    )


def _fitted_rows(saved: SavedClustering) -> int:
    return max(saved.recorded("rows", 0), sum(saved.summary["sizes"]), 1)


def _parameters_a_row(saved: SavedClustering) -> float:
    """Of a mixture, whose components mould themselves to their rows. Centres do so far less."""
    model = saved.model
    if (covariances := getattr(getattr(model, "parts", None), "covariances", None)) is not None:
        own = covariances[:1] if model.parts.pooled else covariances  # type: ignore[attr-defined]
        return own.size / (covariances.ndim - 1) / _fitted_rows(saved)
    return np.size(getattr(model, "probabilities", ())) / _fitted_rows(saved)


def _inflation(saved: SavedClustering) -> float:
    return _FIT_INFLATION * (1 + _parameters_a_row(saved))


def _limits(saved: SavedClustering, new: NewRows) -> Iterable[str]:
    if saved.reference is None:
        yield _OLDER_MODEL
    if min(new.rows, _fitted_rows(saved)) < _FEW_ROWS:
        yield "With so few rows, only a very large change can be told from chance."
    if _parameters_a_row(saved) > _OVERFITTED:
        yield (
            "The model has more parameters than its rows could settle, so any new rows fall "
            "otherwise among its groups. Only large changes in sizes and within groups are named."
        )
    if len(new.labels) < new.rows:
        yield (
            f"The columns were compared on a random sample of {len(new.labels):,} rows. "
            f"The other counts are of all {new.rows:,}."
        )


def _histograms(reference: Reference, new: NewRows) -> Pair:
    strata = new.strata(reference.groups)
    powers = len(new.sizes)
    numbers = None
    if (old := reference.numbers) and (
        at := [p for p, n in enumerate(old.names) if n in new.values]
    ):
        names = tuple(old.names[place] for place in at)
        counts = old.counts[:powers, :, at]
        old = NumberHistograms(names, old.edges[at], counts, old.medians[:, at], old.means[:, at])
        values = np.array([new.values[name] for name in names], np.float64)
        numbers = old, NumberHistograms.of(names, values, strata, old.edges)
    categories = [
        (
            replace(one, counts=one.counts[:powers]),
            CategoryHistogram.of(one.name, one.levels, new.values[one.name], strata),
        )
        for one in reference.categories
        if one.name in new.values
    ]
    return Pair(numbers, categories, reference.groups.tolist())


def _fitted_sizes(saved: SavedClustering, new: NewRows) -> Array:
    """As `NewRows.sizes`."""
    sizes = np.zeros_like(new.sizes)
    if saved.reference is not None:
        own = saved.reference.sizes[: len(sizes)]
    else:
        rows = np.array(saved.summary["sizes"], np.float64)
        own = np.append(rows, _fitted_rows(saved) - rows.sum())[None]
    sizes[:, : own.shape[1] - 1] = own[:, :-1]
    sizes[:, -1] = own[:, -1]
    return sizes


def _groups(saved: SavedClustering, new: NewRows, shifts: list[Shift]) -> list[GroupChange]:
    fitted = _fitted_sizes(saved, new)
    directions = size_changes(fitted[:, :-1], new.sizes[:, :-1], _inflation(saved))
    sizes = saved.summary["sizes"]
    # The reference may be of a sample, or of groups without their size limits.
    before = shares(fitted) if new.is_weighted else np.array(sizes) / _fitted_rows(saved)
    return [
        GroupChange(
            number=number,
            name=saved.names[number],
            fitted_size=sizes[number],
            fitted_share=float(before[number]),
            size=int(new.sizes[0, number]),
            share=float(shares(new.sizes)[number]),
            direction=int(directions[number]),
            misfits=int(new.misfit_counts[number]),
            shifts=[shift for shift in shifts if shift.group == number],
        )
        for number in saved.numbers
    ]


def _misfits(saved: SavedClustering, new: NewRows) -> Misfits:
    sizes = masses(_fitted_sizes(saved, new)[:1])
    fitted = max(float(sizes.sum()), 1)
    share = sizes[-1] / fitted
    allowed = share * fitted
    if saved.reference and (extents := saved.reference.extents):
        # A new row also has about one chance in a group's size to lie beyond all of its rows.
        allowed += TAIL * fitted + len(saved.numbers)
        share += (1 - share) * extents.beyond
    rows = int(new.misfit_counts.sum())
    is_more = has_risen(allowed, fitted, rows, new.rows, _inflation(saved))
    return Misfits(rows, rows / new.rows, float(share), is_more, new.misfits)

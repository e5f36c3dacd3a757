"""One pass over new rows, a piece at a time. It counts all, and keeps a sample of their values."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from shoal.analysis.compare.histograms import Strata
from shoal.analysis.compare.moves import Ids
from shoal.analysis.compare.reference import as_numbers
from shoal.analysis.saved_clustering import Labelled, SavedClustering
from shoal.analysis.weights import read_weights
from shoal.core.errors import InputError
from shoal.core.progress import report
from shoal.core.rows import Array
from shoal.tables.columns.prepare import Preparation
from shoal.tables.table import Reading, Table
from shoal.tables.wording import listing, quote

# The fitted side has at most a fifth of these rows, so more would show little more.
_MOST_ROWS = 100_000
_LEAST_ROWS = 2000
_MOST_CELLS = 4_000_000
MOST_MISFITS = 100_000
"""The rows that fit no group are all counted, but only the furthest so many are listed."""


@dataclass
class NewRows:
    saved: SavedClustering
    reading: Reading
    ids: Ids
    is_weighted: bool = False
    sizes: Array = field(default_factory=lambda: np.zeros(()))
    """Powers by group numbers; the last is for no group."""
    blank: int = 0
    misfit_counts: Array = field(default_factory=lambda: np.zeros((), np.int64))
    """By the nearest group, likewise."""
    misfits: pl.DataFrame = field(default_factory=pl.DataFrame)
    labels: Array = field(default_factory=lambda: np.empty(0, np.int32))
    """Of the sample, as are the next two."""
    weights: Array = field(default_factory=lambda: np.empty(0))
    values: dict[str, Array] = field(default_factory=dict)
    """A number column's values, or a category's bins."""
    unusable: dict[str, str] = field(default_factory=dict)
    """Why a column that formed no groups can't be compared."""
    notes: dict[str, None] = field(default_factory=dict)
    _keys: Array = field(default_factory=lambda: np.empty(0))
    _rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def read(self, pieces: Iterable[Labelled]) -> "NewRows":
        for place, piece in enumerate(pieces):
            report("Comparing the rows")
            self.notes |= dict.fromkeys(piece.notes)
            if place == 0:
                self._look_for_weights(piece.table)
            weights = self._weights(piece.table)
            self._count(piece, weights)
            self._find_misfits(piece, self.ids.add(piece.table, piece.labels))
            self._sample(piece, weights)
        if self.is_weighted and not self.sizes[1].any():
            raise InputError("Every new row has the weight 0, so there is nothing to compare.")
        for reason in dict.fromkeys(self.unusable.values()):
            names = [quote(name) for name, own in self.unusable.items() if own == reason]
            self.notes[f"Not compared, {reason}: {listing(names)}."] = None
        return self

    @property
    def rows(self) -> int:
        return int(self.sizes[0].sum())

    def strata(self, groups: Array) -> Strata:
        return Strata.of(self.labels, groups, self.weights if self.is_weighted else None)

    def _look_for_weights(self, table: Table) -> None:
        if (name := self.saved.weight_column) is None:
            return
        self.is_weighted = self.saved.column_in(table, name) is not None
        if not self.is_weighted:
            text = f"The new rows lack the weights, {quote(name)}, so every row counts once"
            self.notes[f"{text}, among the fitted rows too."] = None

    def _weights(self, table: Table) -> Array | None:
        if not self.is_weighted:
            return None
        name = self.saved.column_in(table, str(self.saved.weight_column))
        return read_weights(table, str(name), self.reading)

    def _count(self, piece: Labelled, weights: Array | None) -> None:
        slots = len(self.saved.ranks) + 1
        powers = [None] if weights is None else [None, weights, weights**2]
        counts = [np.bincount(piece.labels % slots, power, slots) for power in powers]
        self.sizes = self.sizes + np.array(counts)
        self.blank += len(piece.blank)

    def _find_misfits(self, piece: Labelled, ids: pl.Series | None) -> None:
        labels, table = piece.labels, piece.table
        remoteness = np.zeros(len(labels))
        if self.saved.reference and (extents := self.saved.reference.extents):
            remoteness = extents.remoteness(self.saved.model, piece.matrix, labels)
        is_misfit = (remoteness > 1) | (labels < 0)
        is_misfit[piece.blank] = False
        rows = np.flatnonzero(is_misfit)
        slots = len(self.saved.ranks) + 1
        self.misfit_counts = self.misfit_counts + np.bincount(labels[rows] % slots, None, slots)
        found = pl.DataFrame(
            {
                "row": pl.Series(map(table.row_number, rows.tolist()), dtype=pl.Int64),
                "id": pl.repeat(None, len(rows), dtype=pl.String, eager=True)
                if ids is None
                else ids.gather(rows),
                "cluster": labels[rows],
                "remoteness": pl.Series(remoteness[rows].clip(0, 1e100).round(2)).replace(0, None),
            }
        )
        every = pl.concat([self.misfits, found]) if self.misfits.width else found
        self.misfits = every.sort("remoteness", descending=True, maintain_order=True)[:MOST_MISFITS]

    def _sample(self, piece: Labelled, weights: Array | None) -> None:
        """Every row draws a random key, and those with the lowest are kept."""
        values = self._values(piece)
        most = int(np.clip(_MOST_CELLS // max(len(values), 1), _LEAST_ROWS, _MOST_ROWS))
        keys = np.append(self._keys, self._rng.random(len(piece.labels)))
        kept = np.sort(np.argsort(keys)[:most]) if len(keys) > most else np.arange(len(keys))
        old = kept[kept < len(self._keys)]
        new = kept[len(old) :] - len(self._keys)
        self._keys = keys[kept]
        self.labels = np.append(self.labels[old], piece.labels[new])
        if weights is not None:
            self.weights = np.append(self.weights[old], weights[new])
        for name, column in values.items():
            fresh = column[new] if column.dtype.kind in "iu" else as_numbers([column[new]])[0]
            self.values[name] = np.append(self.values.get(name, fresh[:0])[old], fresh)

    def _values(self, piece: Labelled) -> dict[str, Array]:
        """Of every column that can be compared."""
        saved, table = self.saved, piece.table
        values = {s.name: own for s, own in zip(saved.preparation.steps, piece.values, strict=True)}
        if saved.reference is None:
            return values
        for step in saved.reference.steps:
            if self._present(table, step.name) is None:
                continue
            with suppress(InputError):
                alone = Preparation((step,), saved.preparation.names)
                [values[step.name]], _ = alone.read(table, self.reading)
                continue
            self.unusable[step.name] = "since the cells are not numbers as before"
        for histogram in saved.reference.categories:
            if (name := self._present(table, histogram.name)) is not None:
                values[histogram.name] = histogram.bins(table.cells[name])
        for name in self.unusable:
            values.pop(name, None)
            self.values.pop(name, None)
        return values

    def _present(self, table: Table, name: str) -> str | None:
        found = self.saved.column_in(table, name)
        if found is None or table.cells[found].dtype.is_nested():
            self.unusable[name] = "since the new rows lack the column"
        return None if name in self.unusable else found

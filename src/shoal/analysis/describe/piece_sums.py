"""Each group's sums of the number columns of a large file, added up over its pieces.

A sample would miss the few rows that make much of a total such as revenue. The command adds up each
piece while it writes its labels, so the file is not read once more.
"""

import operator
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from shoal.analysis.label_counts import groups_of
from shoal.analysis.weights import read_weights, weight_column
from shoal.core.errors import InputError
from shoal.core.rows import Array
from shoal.tables.columns.classify import Column
from shoal.tables.columns.prepare import Preparation, step_of
from shoal.tables.columns.scaling import fit_scaling
from shoal.tables.large.source import Piece
from shoal.tables.table import Reading, Table

if TYPE_CHECKING:
    from shoal.analysis.findings import Findings


@dataclass(frozen=True)
class Sums:
    """The arrays end with a place for the rows in no group."""

    names: tuple[str, ...]
    masses: Array
    """Each group's weight, or its number of rows."""
    sums: Array
    """Columns by groups. NaN for a column that some piece holds other things than numbers in."""
    known: Array
    """Columns by groups: the weight of the rows that have a value."""

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(
            self.names, self.masses + other.masses, self.sums + other.sums, self.known + other.known
        )


def added_up(parts: Iterable[Sums]) -> Sums:
    with np.errstate(over="ignore", invalid="ignore"):  # Such a total is left out.
        return reduce(operator.add, parts)


@dataclass(frozen=True)
class SumsReader:
    """Adds up one piece. It travels to the workers, so it holds no findings."""

    preparation: Preparation
    """Its steps read the columns as the sample's were read."""
    reading: Reading
    weights: str | None
    ranks: Array
    k: int
    """One more than the highest group number."""

    @classmethod
    def of(cls, findings: "Findings", numbers: Sequence[Column]) -> "SumsReader":
        request, fitted = findings.request, {s.name: s for s in findings.preparation.steps}
        steps = tuple(
            fitted.get(column.name) or step_of(column, fit_scaling(column.values, "robust"))
            for column in numbers
        )
        return cls(
            Preparation(steps, findings.preparation.names),
            request.reading,
            None if request.weights is None else weight_column(findings.table, request),
            findings.ranks,
            len(findings.profiles.sizes),
        )

    def of_piece(self, piece: Piece, assignments: Array) -> Sums:
        return self.of_table(piece.read(), assignments)

    def of_table(self, table: Table, assignments: Array) -> Sums:
        size = self.k + 1
        bins = groups_of(self.ranks, assignments).astype(np.intp) % size
        names = tuple(step.name for step in self.preparation.steps)
        sums = np.zeros((len(names), size))
        if not table.height:
            return Sums(names, np.zeros(size), sums, sums)
        weights = None if self.weights is None else read_weights(table, self.weights, self.reading)
        masses = np.bincount(bins, weights, size)
        known = np.tile(masses.astype(np.float64), (len(names), 1))
        for place, values in enumerate(self._values(table) if names else ()):
            if values is None:
                sums[place] = np.nan
                continue
            weighted = values if weights is None else values * weights
            sums[place] = np.bincount(bins, weighted, size)
            if np.isnan(sums[place]).any():
                is_known = ~np.isnan(values)
                sums[place] = np.bincount(bins, np.where(is_known, weighted, 0), size)
                own = is_known if weights is None else is_known * weights
                known[place] = np.bincount(bins, own, size)
        return Sums(names, masses, sums, known)

    def _values(self, table: Table) -> Sequence[Array | None]:
        """A column that formed no groups must not stop the run, whatever it turns out to hold."""
        with suppress(InputError):
            return self.preparation.read(table, self.reading)[0]
        found: list[Array | None] = []
        for step in self.preparation.steps:
            try:
                found += replace(self.preparation, steps=(step,)).read(table, self.reading)[0]
            except InputError:
                found.append(None)
        return found

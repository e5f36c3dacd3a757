"""Each group's total weight, and its totals in the columns that `--describe` names.

These columns are set aside before the others are prepared, so no kind of table need know of them.
A large file's totals are added up over its pieces, and so are those of all its rows.
"""

import operator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import TYPE_CHECKING

import numpy as np

from shoal.analysis.blank_rows import Assignments
from shoal.analysis.label_counts import LabelCounts, ranks_by_size
from shoal.analysis.privacy import shown_column, unless_account
from shoal.analysis.weights import read_weights, weight_column
from shoal.core.errors import InputError
from shoal.core.rows import Array
from shoal.tables.columns.classify import Column, category, read_columns
from shoal.tables.columns.prepare import more_values
from shoal.tables.large.source import Piece
from shoal.tables.table import Reading, Table

if TYPE_CHECKING:
    from shoal.analysis.request import Request

_TOTALLED = ("number", "category")


@dataclass(frozen=True)
class Totals:
    """Every array has a row for each group, and a last one for the rows in none."""

    columns: list[Column]
    weights: Array
    """Without weights, each row counts 1."""
    sums: list[Array]
    """For each column: of its values, or for each of its levels."""
    known: list[Array]
    """For each column, the weight of the rows that have a value."""

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(
            self.columns,
            self.weights + other.weights,
            list(map(operator.add, self.sums, other.sums)),
            list(map(operator.add, self.known, other.known)),
        )

    def of_groups(self, order: Array) -> "Totals":
        """With those groups alone, in that order."""
        rows = np.append(order, -1)
        sums = [one[rows] for one in self.sums]
        return Totals(self.columns, self.weights[rows], sums, [one[rows] for one in self.known])


def _as_answered(column: Column, table: Table) -> Column:
    """Worded answers as a category, since a total of their scores would mean nothing."""
    if not column.scores:
        return column
    return replace(category(column.name, table.cells[column.name]), short_name=column.short_name)


@dataclass(frozen=True)
class Aside:
    """The columns that form no groups because the user gave them another job."""

    described: list[Column]
    weights: str | None
    reading: Reading

    @classmethod
    def of(cls, table: Table, request: "Request") -> "Aside":
        reading = request.reading_of(table)
        weights = None if request.weights is None else weight_column(table, request)
        hidden = set(table.find(request.ignore, True))
        names = [n for n in dict.fromkeys(table.find(request.describe, True)) if n not in hidden]
        others = set(table.cells) - set(names)
        read = {c.name: c for c in read_columns(table, reading, (), others)} if names else {}
        described = [_as_answered(unless_account(read[name], table), table) for name in names]
        for column in described:
            if column.role not in (*_TOTALLED, "date", "text"):
                name = table.quoted(column.name)
                raise InputError(f"Column {name} can't be described: {column.reason}.")
        return cls(described, weights, reading)

    def for_the_rest(self, request: "Request") -> "Request":
        """The request by which the other columns are prepared."""
        names = [column.name for column in self.described]
        names += [] if self.weights is None else [self.weights]
        return replace(request, ignore=[*request.ignore, *names], describe=(), weights=None)

    def among(self, columns: list[Column]) -> list[Column]:
        """All columns, with these in their roles. Dates and text are described as any others."""
        reason = "--describe names it"
        own = {
            c.name: Column(c.name, "described", reason, notes=c.notes, plain=c.plain)
            if c.role in _TOTALLED
            else c
            for c in self.described
        }
        if self.weights is not None:
            own[self.weights] = Column(self.weights, "weight", "it holds the weights")
        return [
            replace(own[c.name], short_name=c.short_name)
            if c.name in own and c.role != "truth"
            else c
            for c in columns
        ]

    def row_weights(self, table: Table) -> Array | None:
        return None if self.weights is None else read_weights(table, self.weights, self.reading)

    def totals(self, table: Table, labels: Array) -> Totals:
        """Of the table from which the columns were read."""
        values = [column.values for column in self._totalled]
        found = self._add_up(values, self.row_weights(table), labels, int(labels.max()) + 1)
        return self._shown(found, table)

    def of_all_rows(
        self, sample: Table, counts: LabelCounts, assignments: Assignments
    ) -> tuple[LabelCounts, Totals]:
        """A large file's counts, with the groups numbered by weight, and its totals."""
        k = len(counts.ranks) - 1
        found = reduce(operator.add, assignments.each("Adding up", partial(self._of_piece, k)))
        ranks = ranks_by_size(found.weights[:-1], counts.ranks[:-1])
        order = np.argsort(ranks[:-1])[: len(counts.sizes)]
        counts = counts._replace(ranks=ranks, sizes=counts.sizes[counts.ranks[order]])
        return counts, self._shown(found.of_groups(order), sample)

    @property
    def _totalled(self) -> list[Column]:
        return [column for column in self.described if column.role in _TOTALLED]

    def _shown(self, totals: Totals, table: Table) -> Totals:
        return replace(totals, columns=[shown_column(one, table) for one in self._totalled])

    def _of_piece(self, k: int, piece: Piece, assignments: Array) -> Totals:
        table = piece.read()
        if not table.height:
            return self._add_up([c.values[:0] for c in self._totalled], None, np.empty(0, int), k)
        values = [more_values(column, table, self.reading) for column in self._totalled]
        return self._add_up(values, self.row_weights(table), assignments["label"], k)

    def _add_up(self, values: list[Array], weights: Array | None, labels: Array, k: int) -> Totals:
        bins = labels.astype(np.intp) % (k + 1)
        weights = np.ones(len(bins)) if weights is None else weights
        in_all = np.bincount(bins, weights, k + 1)
        sums, known = [], []
        for column, cells in zip(self._totalled, values, strict=True):
            if column.role == "number":
                filled = ~np.isnan(cells)
                sums.append(np.bincount(bins, np.where(filled, cells, 0) * weights, k + 1)[:, None])
                known.append(np.bincount(bins, filled * weights, k + 1))
            else:
                width = len(column.levels) + 1  # The last is for blanks.
                table = np.bincount(bins * width + cells % width, weights, (k + 1) * width)
                sums.append(table.reshape(k + 1, width)[:, :-1])
                is_tick_box = len(column.levels) == 1  # Its blanks are answers.
                known.append(in_all if is_tick_box else sums[-1].sum(axis=1))
        return Totals([], in_all, sums, known)

"""The table of groups.csv and `Clustering.profile`: a row for each group, in the user's units.

docs/hand-over.md lists its columns. A large file's sums are those of all rows, from `Sums` or
`Totals`. Its other figures are those of the sample, scaled to the groups' true sizes.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from shoal.analysis.describe.given_names import numbers_in
from shoal.analysis.describe.grouped_rows import GroupedRows, NumberFigures, ratio, shares_of_total
from shoal.analysis.describe.profiles import yes_level
from shoal.analysis.privacy import (
    FEWEST,
    is_named_private,
    shown_column,
    shown_texts,
    unless_account,
)
from shoal.core.errors import InputError
from shoal.core.rows import Array
from shoal.tables.columns.classify import Column, category, read_columns
from shoal.tables.table import distinct_names

if TYPE_CHECKING:
    from shoal.analysis.describe.piece_sums import Sums, SumsReader
    from shoal.analysis.findings import Findings

Cells = dict[str, list[Any]]
"""By heading, a number, a text or None for each group. The names are kept elsewhere."""
_Figures = Mapping[str, Array | list[str | None]]
"""Of one column, by what follows its name in the heading, and then by a group's number."""

_MOST_LEVELS = 12  # of a category, which get a column each
_MOST_DETAILED = 3000  # number columns. With five figures for each, they fill a spreadsheet.
_DATE_ROWS = 50_000  # Reading a date takes as long as sorting a hundred numbers.
_TEXT_COLUMNS = 10
_LONG_NUMBER = 1e6  # A constant of more digits may be an account's number.
_DIGITS = 10  # significant ones, which hide the rounding of sums
_OF_THE_GROUP = ("cluster", "size", "weight", "share")


@dataclass(frozen=True)
class GroupTable:
    cells: Cells
    unsaved: frozenset[str]
    """The headings of free text, of columns that `--columns` left out, and of any shares of totals
    whose remainder is that of a few rows."""

    def for_model(self) -> Cells:
        """What a model may hold of it. The figures of a small group would give its rows away."""
        is_saved = [size >= FEWEST for size in self.cells["size"]]
        return {
            heading: cells
            if heading in _OF_THE_GROUP or all(is_saved)
            else [cell if saved else None for cell, saved in zip(cells, is_saved, strict=True)]
            for heading, cells in self.cells.items()
            if heading not in self.unsaved
        }


def as_frame(cells: Cells, names: Sequence[str]) -> pl.DataFrame:
    """The table, with each group's name after its number."""

    def typed(heading: str, own: list[Any]) -> pl.Series:
        if heading in ("cluster", "size"):
            return pl.Series(heading, own, pl.Int64)
        is_text = any(isinstance(cell, str) for cell in own)
        return pl.Series(heading, own, pl.String if is_text else pl.Float64)

    named = {"cluster": [], "name": [names[group] for group in cells["cluster"]]} | cells
    return pl.DataFrame([typed(heading, own) for heading, own in named.items()])


def sizes_in(summary: Mapping[str, Any]) -> Cells:
    """As much of the table as a model of release 0.3 or before has: the groups' sizes."""
    numbers = numbers_in(summary)
    shares = {entry["cluster"]: entry.get("share") for entry in summary.get("groups", ())}
    cells: Cells = {"cluster": numbers, "size": [summary["sizes"][group] for group in numbers]}
    if all(isinstance(shares.get(group), float) for group in cells["cluster"]):
        cells["share"] = [shares[group] for group in cells["cluster"]]
    return cells


def sums_reader(findings: "Findings") -> "SumsReader":
    """For a large file. The columns of an array have no totals that would repay adding them up."""
    from shoal.analysis.describe.piece_sums import SumsReader

    left_out = _read_afresh(findings, set(findings.left_out))
    columns = (left_out.get(column.name, column) for column in findings.columns)
    numbers = [column for column in columns if column.role == "number"]
    is_wanted = findings.table.kind != "array" and len(numbers) <= _MOST_DETAILED
    return SumsReader.of(findings, numbers if is_wanted else [])


def group_table(findings: "Findings", sums: "Sums | None" = None) -> GroupTable:
    """A large file is read once more, unless its `sums` are given."""
    if findings.all_rows and sums is None and (reader := sums_reader(findings)).preparation.steps:
        from shoal.analysis.describe.piece_sums import added_up

        sums = added_up(findings.all_rows.assignments.each("Adding up", reader.of_piece))
    profiles = findings.profiles
    groups = np.flatnonzero(profiles.sizes)
    cells: Cells = {"cluster": groups.tolist(), "size": profiles.sizes[groups].tolist()}
    if findings.weights is not None and findings.totals is not None:
        cells["weight"] = _plain(findings.totals.weights[groups])
    cells["share"] = _plain(profiles.shares[groups])

    left_out = _read_afresh(findings, set(findings.left_out))
    described = {one.name: one for one in findings.totals.columns} if findings.totals else {}
    replaced = left_out | _with_new_levels(findings) | described
    columns = [replaced.get(column.name, column) for column in findings.columns]
    measurer = _Measurer(findings, columns, sums)
    unsaved_rows = findings.rows - profiles.sizes[profiles.sizes >= FEWEST].sum()
    found = [_Entry(heading, values, True) for heading, values in measurer.distances.items()]
    for column, name in zip(columns, shown_texts([c.name for c in columns]), strict=True):
        is_saved = column.name not in left_out and (column.role != "text" or bool(column.encoder))
        figures = measurer.figures(column)
        for ending, values in figures.items():
            is_revealing = 0 < unsaved_rows < FEWEST and ending.endswith(" share of total")
            found.append(_Entry(name + ending, values, is_saved and not is_revealing))
    entries = dict(zip(distinct_names([entry.heading for entry in found]), found, strict=True))
    for heading, (_, values, _) in entries.items():
        cells[heading] = (
            [values[g] for g in groups] if isinstance(values, list) else _plain(values[groups])
        )
    return GroupTable(cells, frozenset(h for h, entry in entries.items() if not entry.is_saved))


class _Entry(NamedTuple):
    heading: str
    values: Array | list[str | None]
    is_saved: bool


def _plain(values: Array) -> list[float | None]:
    """None for what JSON has no number for."""
    return [float(f"{x:.{_DIGITS}g}") if abs(x) < 1e308 else None for x in values.tolist()]


def _with_new_levels(findings: "Findings") -> dict[str, Column]:
    """A refit's categories with their new levels, which the preparation takes for blanks."""
    if findings.lineage is None:
        return {}
    names = {column.name for column in findings.used if column.levels and column.values.min() < 0}
    return {name: column for name, column in _read_afresh(findings, names).items() if column.levels}


def _read_afresh(findings: "Findings", names: set[str]) -> dict[str, Column]:
    table, request = findings.table, findings.request
    if not names:
        return {}
    reading = request.reading_of(table)
    with suppress(InputError):  # The user may have left them out because they can't be read.
        read = read_columns(table, reading, (), set(table.cells) - names)
        return {
            column.name: shown_column(unless_account(column, table), table)
            for column in read
            if column.name in names
        }
    return {}


class _Measurer:
    """Gives each sort of column its figures."""

    def __init__(self, findings: "Findings", columns: list[Column], sums: "Sums | None") -> None:
        self.findings = findings
        self.table = findings.table
        self.rows = findings.grouped
        self.scales = np.ones(self.rows.k + 1)
        """What each group's rows in hand stand for."""
        if findings.all_rows:
            shares = findings.profiles.shares
            self.scales = np.nan_to_num(
                ratio(np.append(shares, max(1 - shares.sum(), 0)), self.rows.masses)
            )
        self.sums = sums
        self.summed = {name: at for at, name in enumerate(sums.names)} if sums else {}
        totals = findings.totals
        self.totalled = {c.name: at for at, c in enumerate(totals.columns)} if totals else {}
        self.texts = [c.name for c in columns if c.role == "text"][:_TEXT_COLUMNS]
        self.places: dict[str, _Figures] = {}
        self.distances: _Figures = {}
        if findings.kind == "places":
            from shoal.analysis.kinds.describe import place_figures

            *degrees, self.distances = place_figures(findings, self.rows)
            self.places = {c.name: one for c, one in zip(findings.used, degrees, strict=True)}
        done = {*self.totalled, *self.places}
        numbers = {c.name: c.values for c in columns if c.role == "number" and c.name not in done}
        self.numbers = dict(zip(numbers, self.rows.numbers(list(numbers.values())), strict=True))

    def figures(self, column: Column) -> _Figures:
        name = column.name
        if name in self.places:
            return self.places[name]
        if name in self.totalled:
            return self._described(column)
        if name in self.numbers and len(self.numbers) > _MOST_DETAILED:
            return {" median": self.numbers[name].quantiles[:, 1]}
        if name in self.numbers:
            return self._summed(column, self.numbers[name])
        if column.levels:
            counts = self.rows.level_counts(column.values, len(column.levels))
            return self._category(column, counts, self.scales)
        if column.role == "constant":
            return self._constant(self.table.cells[name])
        if column.role == "date":
            return self._dates(self.table.cells[name])
        return self._words(column) if column.role == "text" else {}

    def _summed(self, column: Column, found: NumberFigures) -> _Figures:
        """With the sums of all rows, where those in hand are a sample."""
        sums, at = self.sums, self.summed.get(column.name)
        if sums is None or at is None or np.isnan(sums.sums[at]).any():
            return self._number(column, found, self.rows.masses, self.scales)
        found = replace(found, sums=sums.sums[at], known=sums.known[at])
        return self._number(column, found, sums.masses, np.ones(len(sums.masses)))

    def _described(self, column: Column) -> _Figures:
        """With its totals, which are those of all rows."""
        totals, at = self.findings.totals, self.totalled[column.name]
        assert totals is not None
        sums, known, as_they_are = totals.sums[at], totals.known[at], np.ones(len(totals.weights))
        if column.levels:
            blanks = (totals.weights - sums.sum(axis=1)).round(9)
            return self._category(column, np.column_stack([sums, blanks]), as_they_are)
        # A sample may have gained rows since the column was read.
        (found,) = self.rows.head(len(column.values)).numbers([column.values])
        found = replace(found, sums=sums[:, 0], known=known)
        return {**self._number(column, found, totals.weights, as_they_are), " total": found.sums}

    def _number(
        self, column: Column, found: NumberFigures, masses: Array, scales: Array
    ) -> _Figures:
        means = ratio(found.sums, found.known)
        figures: dict[str, Any] = {" share": means}
        if not found.is_zero_or_one or column.unit or column.in_one_unit or column.scores:
            low, median, high = found.quantiles.T
            figures = {" median": median, " mean": means, " p10": low, " p90": high}
        if column.scores:
            answers = shown_column(category(column.name, self.table.cells[column.name]), self.table)
            counts = self.rows.level_counts(answers.values, len(answers.levels))
            figures[" commonest"] = _commonest(answers, counts[:, :-1])
        elif column.unit != "%":
            figures[" share of total"] = shares_of_total(found.sums * scales)
        return figures | _missing(masses - found.known, masses)

    def _category(self, column: Column, counts: Array, scales: Array) -> _Figures:
        """`counts` are of groups by levels, and last of the blanks."""
        if all(level.startswith("[") and "] #" in level for level in column.levels):
            return {}  # Its levels are contact details.
        masses, blanks, counts = counts.sum(axis=1), counts[:, -1], counts[:, :-1]
        if len(column.levels) == 1:  # A tick box, whose blanks are answers.
            ticks = counts[:, 0]
            return {
                " share": ratio(ticks, masses),
                " share of total": shares_of_total(ticks * scales),
            }
        shares = ratio(counts, counts.sum(axis=1, keepdims=True))
        figures: dict[str, Any] = {" commonest": _commonest(column, counts)}
        if (yes := yes_level(column)) is not None:
            figures[f": {column.levels[yes]} share"] = shares[:, yes]
            figures[f": {column.levels[yes]} share of total"] = shares_of_total(
                counts[:, yes] * scales
            )
        else:
            figures[" commonest share"] = shares.max(axis=1)
            rows = np.bincount(column.values + 1, minlength=len(column.levels) + 1)[1:]
            for level in np.flatnonzero(rows >= FEWEST)[:_MOST_LEVELS]:
                figures[f": {column.levels[level]} share"] = shares[:, level]
        return figures | _missing(blanks, masses)

    def _constant(self, cells: pl.Series) -> _Figures:
        """Only a number, since the one value of a text may be private."""
        with suppress(ValueError):
            if abs(value := float(str(next(iter(cells.drop_nulls().head(1)), "")))) < _LONG_NUMBER:
                return {" median": np.full(self.rows.k, value)}
        return {}

    def _dates(self, cells: pl.Series) -> _Figures:
        from shoal.tables.columns.dates import read_days

        rng, room = np.random.default_rng(0), max(_DATE_ROWS // self.rows.k, 100)
        parts = [
            rows if len(rows) <= room else rng.choice(rows, room, replace=False)
            for rows in self.rows.members
        ]
        picked = np.concatenate(parts)
        if (days := read_days(sample := cells.gather(picked))) is None:
            return {}
        weights = None if self.rows.weights is None else self.rows.weights[picked]
        rows = GroupedRows(self.rows.labels[picked], self.rows.k, weights)
        found: Iterable[Any]
        years = sample.cast(pl.String).cast(pl.Float64, strict=False).to_numpy()
        if ((years > 0) & (years < 3000)).sum() > sample.count() / 2:
            found = rows.numbers([years])[0].quantiles.T
        else:
            found = map(_as_dates, rows.numbers([days])[0].quantiles.T)
        low, median, high = found
        return {" median": median, " p10": low, " p90": high}

    def _words(self, column: Column) -> _Figures:
        """For the groups that are described."""
        groups = self.findings.profiles.groups
        if column.encoder:
            from shoal.analysis.text.naming import telling_terms

            told = telling_terms(column.values, [group.rows for group in groups])
            words = [[term.text for term in one.terms] for one in told]
        else:
            cells = self.table.cells[column.name]
            is_worded = cells.dtype == pl.String and not is_named_private(column.name, cells)
            if len(groups) < 2 or column.name not in self.texts or not is_worded:
                return {}
            from shoal.analysis.describe.supplementary import telling_words

            words = telling_words(cells, groups)
        joined = {group.number: ", ".join(own) for group, own in zip(groups, words, strict=True)}
        return {" words": [joined.get(group) or None for group in range(self.rows.k)]}


def _missing(blanks: Array, masses: Array) -> dict[str, Array]:
    shares = ratio(blanks, masses).round(9) + 0.0  # Sums of weights differ in their last digits.
    return {" missing": shares} if (shares > 0).any() else {}


def _commonest(column: Column, counts: Array) -> list[str | None]:
    return [column.levels[own.argmax()] if own.any() else None for own in counts]


def _as_dates(days: Array) -> list[str | None]:
    return [str(np.datetime64(int(day), "D")) if abs(day) < 1e7 else None for day in np.floor(days)]

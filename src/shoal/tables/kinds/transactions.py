"""From transactions to a row for each unit: recency, frequency and monetary value (RFM), and more.

Each piece of a file gives totals by unit, which are merged as they come. Only the number of
different receipts can't be merged so. Their hashes go to disk in buckets, and are counted a bucket
at a time. Memory therefore grows with the units, and not with the rows.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from shoal.sources.scratch import Scratch
from shoal.tables.columns.classify import category
from shoal.tables.kinds.times import whole_days
from shoal.tables.kinds.units import (
    NumberColumn,
    Pieces,
    carried,
    cells_of,
    derived,
    distinct,
    ids_of,
    in_order,
    left_out,
    money,
)
from shoal.tables.table import Note, Origin, Reading, Table, fold
from shoal.tables.wording import count, quote

_MOST_BUCKETS = 128  # More would take less memory, but more and smaller reads.


@dataclass(frozen=True)
class Mix:
    """A category, and the levels that each get a column of shares."""

    name: str
    levels: tuple[str, ...]

    def places(self, table: Table) -> np.ndarray:
        """Each row's place in `levels`, or -1."""
        found = category(self.name, cells_of(table, self.name))
        known = {fold(level): place for place, level in enumerate(self.levels)}
        return np.array([*(known.get(fold(one), -1) for one in found.levels), -1])[found.values]


class _Tally(NamedTuple):
    """What one piece adds."""

    totals: pl.DataFrame
    receipts: np.ndarray
    """The hashes of a unit and a receipt, for each different pair."""
    without_unit: int
    without_spend: int
    without_date: int


@dataclass(frozen=True)
class Transactions:
    """Which columns of a file are what. With it, a new file gives the same columns."""

    by: str
    date: str | None
    day_first: bool
    receipt: str | None
    factors: tuple[NumberColumn, ...]
    """A row's spend is their product: a quantity and a price, or one amount, or nothing."""
    is_negated: bool
    """Whether spending is written as negative, as on a bank statement."""
    mixes: tuple[Mix, ...]
    averaged: tuple[NumberColumn, ...]
    kept: tuple[str, ...]
    """Columns of which each unit's first value is kept."""
    period: tuple[float, ...] = ()
    """The first and the last day of the fitted file."""

    def table(self, pieces: Pieces, reading: Reading) -> Table:
        receipts = _Receipts(pieces)
        held: list[pl.DataFrame] = []
        lacking = np.zeros(3, np.int64)
        for tally in pieces.each(partial(self._tally, reading)):
            receipts.add(tally.receipts)
            lacking += tally.without_unit, tally.without_spend, tally.without_date
            held.append(tally.totals)
            # Merging only when the rows have doubled keeps the time linear.
            if sum(map(len, held)) > 2 * len(held[0]):
                held = [_merged(pl.concat(held))]
        totals = in_order(_merged(pl.concat(held)), self.by)
        without_unit, without_spend, without_date = lacking.tolist()
        notes = left_out(without_unit, quote(self.by))
        for rows, lack in ((without_spend, "spend"), (without_date, "date")):
            if rows:
                text = f"Found no usable {lack} in {count(rows, 'row')}, which add nothing to it."
                notes.append(Note(text, notable=True))
        frequency = receipts.counts(totals["unit"].hash())
        return self._units(pieces, totals, frequency, notes)

    def _tally(self, reading: Reading, table: Table) -> _Tally:
        columns = {"unit": ids_of(table, self.by), **carried(table, self.kept)}
        spend = pl.repeat(-1.0 if self.is_negated else 1.0, table.height, eager=True)
        for factor in self.factors:
            spend = spend * factor.read(table, reading)
        columns["spend"] = spend
        if self.date is not None:
            columns["day"] = whole_days(cells_of(table, self.date), self.day_first)
        if self.receipt is not None:
            columns["receipt"] = cells_of(table, self.receipt)
        is_purchase = pl.col("spend").fill_null(0) >= 0
        bought = pl.col("spend").clip(0)
        sums = {"sum spend": pl.col("spend"), "sum bought": bought, "sum purchases": is_purchase}
        for at, mix in enumerate(self.mixes):
            columns[f"mix {at}"] = pl.Series(mix.places(table))
            for place in range(len(mix.levels)):
                sums[f"sum mix {at} {place}"] = bought * (pl.col(f"mix {at}") == place)
        for at, number in enumerate(self.averaged):
            columns[f"number {at}"] = number.read(table, reading)
            sums[f"sum number {at}"] = pl.col(f"number {at}")
            sums[f"sum known {at}"] = pl.col(f"number {at}").is_not_null()
        rows = pl.DataFrame(columns).filter(pl.col("unit").is_not_null())
        parts = {name: value.cast(pl.Float64) for name, value in sums.items()}
        if self.date is not None:
            day = pl.col("day")
            parts |= {"min day": day, "max day": day, "max bought": pl.when(is_purchase).then(day)}
        totals = _merged(rows.lazy().select("unit", pl.col("^carried .*$"), **parts))
        keys = [pl.col(name) for name in ("receipt", "day") if name in columns]
        pairs = np.empty((0, 2), np.uint64)
        if keys:
            receipt = pl.coalesce([pl.when(key.is_not_null()).then(key.hash()) for key in keys])
            hashes = rows.filter(is_purchase).select(pl.col("unit").hash(), receipt=receipt)
            pairs = hashes.drop_nulls().unique().to_numpy()
        without_date = rows["day"].null_count() if self.date is not None else 0
        without_unit = table.height - rows.height
        return _Tally(totals, pairs, without_unit, rows["spend"].null_count(), without_date)

    def _units(
        self, pieces: Pieces, totals: pl.DataFrame, frequency: pl.Series, notes: list[Note]
    ) -> Table:
        fitted, numbers = self, {}
        if self.date is not None and totals["max day"].count():
            days = totals.select(first=pl.col("min day").min(), last=pl.col("max day").max())
            first, last = days.row(0)
            notes += self._period_notes(first, last)
            fitted = replace(self, period=self.period or (first, last))
            # A few customers' rows from the fitted period are as old as they were in the fit.
            today = max(last, fitted.period[1]) if last >= fitted.period[0] else last
            latest = totals["max bought"].fill_null(totals["max day"])
            numbers["recency"] = (today - latest).cast(pl.Int64)
            numbers["tenure"] = (today - totals["min day"]).cast(pl.Int64)
        counts_rows = self.date is None and self.receipt is None
        numbers["frequency"] = totals["sum purchases"].cast(pl.Int64) if counts_rows else frequency
        bought = totals["sum bought"]
        if self.factors:
            returned = bought - totals["sum spend"]
            numbers["spend"] = money(totals["sum spend"])
            numbers["returns"] = (returned / bought).clip(0, 1).fill_nan(0).round(4)
        sources: dict[str, tuple[str, ...]] = {factor.name: ("spend",) for factor in self.factors}
        sources |= {self.date: ("recency", "tenure")} if self.date is not None else {}
        sources |= {self.receipt: ("frequency",)} if self.receipt is not None else {}
        order = ("recency", "frequency", "spend", "tenure", "returns")
        numbers = {name: numbers[name] for name in order if name in numbers}
        made: dict[str, tuple[str, ...]] = {}
        for source, names, columns in self._others(totals):
            made[source] = tuple(distinct([self.by, *numbers], names))
            numbers |= dict(zip(made[source], columns, strict=True))
        by, *kept = distinct(numbers, [self.by, *self.kept])
        cells = {by: totals["unit"], **numbers}
        cells |= {name: totals[f"carried {at}"] for at, name in enumerate(kept)}
        origin = Origin(
            fitted,
            "transactions",
            f"{count(pieces.rows, 'row')} became one for each {quote(self.by)}{self._spend_text()}",
            numbers=tuple(numbers),
            sources=sources | made,
            blocks=tuple(made[mix.name] for mix in self.mixes),
        )
        return derived(pieces.sample, cells, origin, notes)

    def _others(self, totals: pl.DataFrame) -> Iterator[tuple[str, list[str], list[pl.Series]]]:
        """Each mix and average: its column in the file, and its own columns' names and cells."""
        for at, mix in enumerate(self.mixes):
            sums = (totals[f"sum mix {at} {place}"] for place in range(len(mix.levels)))
            shares = [(one / totals["sum bought"]).fill_nan(None).round(4) for one in sums]
            yield mix.name, [f"{mix.name} {level} share" for level in mix.levels], shares
        for at, number in enumerate(self.averaged):
            mean = totals[f"sum number {at}"] / totals[f"sum known {at}"]
            yield number.name, [number.name], [mean.fill_nan(None).round_sig_figs(12)]

    def _spend_text(self) -> str:
        product = " × ".join(quote(factor.name) for factor in self.factors)
        return f"; spend is {'minus ' * self.is_negated}{product}" if product else ""

    def _period_notes(self, first: float, last: float) -> list[Note]:
        if not self.period:
            return []
        fitted, days = self.period[1] - self.period[0] + 1, last - first + 1
        if 2 / 3 <= days / fitted <= 3 / 2:
            return []
        text = (
            f"These rows span {days:,.0f} days and the fitted ones {fitted:,.0f}. Frequency and "
            "spend are totals, so give each unit's rows for a period as long as that."
        )
        return [Note(text, notable=True)]


def _merged(parts: pl.DataFrame | pl.LazyFrame) -> pl.DataFrame:
    """A row for each unit. The first word of a column's name says how it is merged."""
    merges = (
        pl.col("^sum .*$").sum(),
        pl.col("^min .*$").min(),
        pl.col("^max .*$").max(),
        pl.col("^carried .*$").drop_nulls().first(),
    )
    return parts.lazy().group_by("unit").agg(merges).collect()


class _Receipts:
    """Counts each unit's different receipts, though the lines of one may lie in many pieces."""

    def __init__(self, pieces: Pieces) -> None:
        self._scratch = Scratch(pieces.folder) if pieces.number > 1 else None
        buckets = min(pieces.number, _MOST_BUCKETS)
        self._buckets: list[list[Callable[[], np.ndarray]]] = [[] for _ in range(buckets)]

    def add(self, pairs: np.ndarray) -> None:
        if self._scratch is None:
            self._buckets[0].append(lambda: pairs)
            return
        homes = (pairs[:, 0] % len(self._buckets)).astype(np.uint8)
        ends = np.cumsum(np.bincount(homes, minlength=len(self._buckets)))
        parts = np.split(pairs[np.argsort(homes, kind="stable")], ends[:-1])
        for bucket, part in zip(self._buckets, parts, strict=True):
            if len(part):
                bucket.append(partial(self._scratch.array, self._scratch.shelve(part)))

    def counts(self, units: pl.Series) -> pl.Series:
        """For the hashes of those units."""
        counted = []
        for bucket in self._buckets:
            pairs = np.concatenate([np.empty((0, 2), np.uint64), *(load() for load in bucket)])
            frame = pl.DataFrame({"unit": pairs[:, 0], "receipt": pairs[:, 1]})
            if len(bucket) > 1:  # one piece's pairs are already distinct
                frame = frame.unique()
            counted.append(frame.group_by("unit").len())
        found = pl.concat(counted)
        return units.replace_strict(found["unit"], found["len"], default=0, return_dtype=pl.Int64)

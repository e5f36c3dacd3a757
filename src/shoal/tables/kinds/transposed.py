"""A matrix with its items in the columns, such as genes by samples, with its rows as columns."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import polars as pl

from shoal.core.errors import InputError
from shoal.tables.columns.classify import number_columns, read_columns
from shoal.tables.columns.repairs import Repairs
from shoal.tables.entries.ids import tidy_ids
from shoal.tables.kinds.units import Pieces, derived, distinct
from shoal.tables.limits import MAX_COLUMNS
from shoal.tables.table import Note, Origin, Reading, Table
from shoal.tables.wording import count, listing

_ITEM = "item"


@dataclass(frozen=True)
class Transposed:
    heading: str | None
    """The column that names the rows, if one does."""
    left_out: tuple[str, ...]
    """Columns that are no items."""
    codes: tuple[float, ...]
    """The numbers that mean missing."""

    @classmethod
    def of(
        cls, table: Table, reading: Reading, chosen: Collection[str], ignored: Collection[str]
    ) -> "Transposed":
        names = list(table.cells)
        numbers = number_columns(table, names[:5], reading.decimal)
        heading = next((name for name in numbers if numbers[name] is None), None)
        if heading is None and table.kind != "array":
            first = read_columns(table, reading, (), names[1:])[0]
            heading = first.name if first.role in ("id", "date") else None
        left_out = [name for name in names if name in ignored or (chosen and name not in chosen)]
        return cls(heading, tuple(left_out), reading.missing or ())

    def table(self, pieces: Pieces, reading: Reading) -> Table:
        table = pieces.sample
        if table.height > MAX_COLUMNS:
            raise InputError(
                f"Transposed, the table has {table.height:,} columns; the limit is {MAX_COLUMNS:,}."
            )
        heading = None if self.heading is None else table.find_each([self.heading])[0]
        names = [name for name in table.cells if name != heading and name not in self.left_out]
        read = number_columns(table, names, reading.decimal)
        items = {name: one for name, one in read.items() if one is not None}
        if not items:
            raise InputError("--transpose needs a column of numbers for each item, and found none.")
        matrix = Repairs(self.codes).apply(np.column_stack([one.values for one in items.values()]))
        labels = [f"row {row + 1}" for row in range(table.height)]
        if heading is not None:
            labels = tidy_ids(table.cells[heading]).fill_null(pl.Series(labels)).to_list()
        labels = distinct([_ITEM], labels)
        cells = {_ITEM: pl.Series(list(items))}
        cells |= {
            n: pl.Series(row, nan_to_null=True) for n, row in zip(labels, matrix, strict=True)
        }
        # A row of words, such as each sample's tissue, stays one.
        unreadable = [row for one in items.values() for row in one.unreadable]
        is_words = np.bincount(unreadable, minlength=table.height) > len(items) / 2
        for row in np.flatnonzero(is_words).tolist():
            cells[labels[row]] = pl.Series([table.cells[name][row] for name in items], strict=False)
        notes = []
        if others := [table.quoted(name) for name in names if name not in items]:
            notes.append(Note(f"Left out {listing(others)}, for holding no numbers.", notable=True))
        numbers = tuple(name for name, words in zip(labels, is_words, strict=True) if not words)
        text = f"transposed, so each of {count(len(items), 'column')} is an item to group"
        return derived(table, cells, Origin(self, "rows", text, numbers), notes)

"""What the ways of reading `--by` share. A *unit* is a value of that column, such as a customer."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from shoal.core.errors import InputError
from shoal.tables.columns.classify import number_columns
from shoal.tables.columns.repairs import Repairs
from shoal.tables.entries.ids import are_whole, clean_ids
from shoal.tables.table import Note, Origin, Reading, Table, distinct_names
from shoal.tables.wording import count, quote


@dataclass(frozen=True)
class Pieces:
    """A table that may be too large to hold."""

    sample: Table
    """All rows, or a random sample."""
    rows: int
    each: Callable[[Callable[[Table], Any]], Iterable[Any]]
    """Calls a function on each piece that has rows, in order."""
    number: int = 1
    folder: Path | None = None
    """Where temporary files may be kept."""

    @classmethod
    def whole(cls, table: Table) -> "Pieces":
        return cls(table, table.height, lambda function: [function(table)])


@dataclass(frozen=True)
class NumberColumn:
    """A column of the file, and how its numbers are written."""

    name: str
    decimal: str | None = None
    codes: tuple[float, ...] = ()
    """The numbers that mean missing."""

    def read(self, table: Table, reading: Reading) -> pl.Series:
        (name,) = table.find_each([self.name])
        usual = {name: self.decimal} if self.decimal else None
        numbers = number_columns(table, [name], reading.decimal, usual)[name]
        if numbers is not None:
            return pl.Series(Repairs(self.codes).apply(numbers.values), nan_to_null=True)
        if table.cells[name].count():
            raise InputError(
                f"Column {table.quoted(name)} must hold numbers, all in one unit, or be left out."
            )
        return pl.repeat(None, table.height, dtype=pl.Float64, eager=True)


def cells_of(table: Table, name: str) -> pl.Series:
    (found,) = table.find_each([name])
    cells = table.cells[found]
    if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object):
        raise InputError(f"Column {table.quoted(found)} must hold single values.")
    return cells


def ids_of(table: Table, name: str) -> pl.Series:
    """As text, and null where there is none."""
    return clean_ids(cells_of(table, name)).cast(pl.String)


def carried(table: Table, names: Iterable[str]) -> dict[str, pl.Series]:
    """Columns that have one value for each unit. A new file need not have them."""
    return {f"carried {place}": cells_of(table, name) for place, name in enumerate(names)}


def in_order(units: pl.DataFrame, by: str) -> pl.DataFrame:
    """Sorted by the column "unit": as numbers, if all ids are."""
    if units.is_empty():
        raise InputError(f"No row that can be used has a value in {quote(by)}.")
    ids = pl.col("unit")
    return units.sort(ids.cast(pl.Int64) if are_whole(units["unit"]) else ids)


def left_out(rows: int, lack: str) -> list[Note]:
    return [Note(f"Left out {count(rows, 'row')} with no {lack}.", notable=True)] if rows else []


def distinct(first: Iterable[str], names: Iterable[str]) -> list[str]:
    """`names`, changed where they would repeat each other or one of the `first`."""
    taken = list(first)
    return distinct_names([*taken, *names])[len(taken) :]


def derived(
    source: Table, cells: Mapping[str, pl.Series], origin: Origin, notes: list[Note]
) -> Table:
    """A table made from another, to be written in the same format."""
    return Table(
        {name: column.alias("") for name, column in cells.items()},
        "parquet" if source.kind == "parquet" else "frame",
        source.path,
        needs_bom=source.needs_bom,
        notes=(*source.notes, *notes),
        sheet=source.sheet,
        origin=origin,
    )


def money(values: pl.Series) -> pl.Series:
    """Sums without the last digits, which depend on the order in which they were added."""
    return pl.Series(np.round(values.to_numpy(), 6))

"""Tell the layouts apart, and read whichever the data has."""

import sys
from dataclasses import replace
from typing import Any

import polars as pl

from shoal.core.errors import InputError
from shoal.tables.entries.baskets import read_baskets
from shoal.tables.entries.long import find_keys, read_long
from shoal.tables.entries.records import Entries, Hints
from shoal.tables.entries.wide import read_sparse, read_wide
from shoal.tables.layout.baskets import looks_like_baskets
from shoal.tables.layout.grid import HEAD_ROWS, Grid, rows_of
from shoal.tables.layout.surveys import is_tick_box
from shoal.tables.read.sources import as_table, computed, open_source
from shoal.tables.table import Note, Table
from shoal.tables.wording import listing


def read_entries(data: Any, hints: Hints) -> Entries:
    """`data` is whatever `read_table` takes, a sparse matrix, or a list of baskets."""
    sparse = sys.modules.get("scipy.sparse")
    if sparse and sparse.issparse(data):
        return read_sparse(data, hints)
    if _is_baskets(data, hints):
        rows = [[str(item) for item in basket] for basket in data]
        return _read_lists(rows, hints, is_ordered=not isinstance(data[0], set | frozenset))
    source = open_source(_as_frame(computed(data)), hints.reading)
    return replace(_read(source, hints), path=source.path)


def _read(source: Table | Grid, hints: Hints) -> Entries:
    if hints.layout == "baskets":
        if isinstance(source, Grid):
            return read_baskets(source, hints)
        return _read_lists(rows_of([*source.cells.values()]), hints)
    unsaid = (hints.user, hints.item, hints.value, hints.layout) == (None,) * 4
    if isinstance(source, Grid) and unsaid and looks_like_baskets(source.head):
        return read_baskets(source, hints)
    table = _table(source, hints)
    ignored = set(table.find(hints.ignore))
    names = [name for name in table.cells if name not in ignored]
    if keys := None if hints.layout == "wide" else find_keys(table, names, hints):
        return read_long(table, names, keys, hints)
    if hints.layout == "long" or hints.item is not None or hints.value is not None:
        shown = listing([table.quoted(name) for name in names], 12)
        raise InputError(f"Name the columns with --user and --item. The columns are {shown}.")
    return read_wide(table, names, hints)


def _table(source: Table | Grid, hints: Hints) -> Table:
    """The table, with a first row of words taken as data if its words come again below."""
    table = as_table(source, hints.reading)
    if hints.reading.header is None and table.header and len(table.header) <= 4:
        pairs = zip(table.header, table.cells.values(), strict=True)
        again = (
            name.strip() and name in cells and not is_tick_box(name, cells.unique())
            for name, cells in pairs
            if cells.dtype == pl.String
        )
        if isinstance(source, Grid) and table.row_number(0) == 2 and any(again):
            return as_table(source, replace(hints.reading, header=0))
    return table


def _is_baskets(data: Any, hints: Hints) -> bool:
    """Whether `data` is a list of sets, or of lists that differ in length."""
    if not isinstance(data, list | tuple) or not data:
        return False
    if not all(isinstance(row, list | tuple | set | frozenset) for row in data):
        return False
    sets = isinstance(data[0], set | frozenset)
    return sets or hints.layout == "baskets" or len(set(map(len, data))) > 1


def _read_lists(rows: list[list[str]], hints: Hints, is_ordered: bool = True) -> Entries:
    grid = Grid(rows[:HEAD_ROWS], list, lambda: rows, Note("Read from a list of baskets."))
    return read_baskets(grid, hints, is_typed=False, is_ordered=is_ordered)


def _as_frame(data: Any) -> Any:
    """Rows with words as a frame, and a pandas frame's own index as its first column."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.DataFrame | pandas.Series):
        frame, index = pandas.DataFrame(data), data.index
        if any(name is not None for name in index.names) or index.dtype.kind not in "iu":
            return frame.reset_index(allow_duplicates=True)
    listed = isinstance(data, list | tuple) and data and isinstance(data[0], list | tuple)
    if listed and any(isinstance(cell, str) for cell in data[0]):
        columns = enumerate(zip(*data, strict=True))
        return pl.DataFrame({f"x{place}": list(cells) for place, cells in columns}, strict=False)
    return data

"""Basket files: a line for each basket, with as many cells as it has items."""

import numpy as np
import polars as pl

from shoal.core.errors import InputError
from shoal.tables.columns.classify import category
from shoal.tables.entries.ids import are_whole, numbered_side, side_of, tidy_ids
from shoal.tables.entries.meaning import kind_sentence
from shoal.tables.entries.records import Entries, Hints, Side
from shoal.tables.entries.titles import without_titles
from shoal.tables.layout.baskets import is_slot_header
from shoal.tables.layout.grid import Grid
from shoal.tables.limits import check_cell
from shoal.tables.table import Note, fold


def read_baskets(
    grid: Grid, hints: Hints, is_typed: bool = True, is_ordered: bool = True
) -> Entries:
    """Lines that were typed may have titles and remarks around them. Those of a list have none.

    Only an ordered basket can start with its id: what comes first in a set is chance.
    """
    if hints.kind == "ratings":
        raise InputError("Baskets hold no scores, so they can only be read as counts.")
    notes, start = [grid.note], hints.reading.header
    if start is None:
        start = next((n for n, row in enumerate(grid.head[:5], 1) if is_slot_header(row)), 0)
    if start:
        notes.append(Note(f"Took row {start} as a header.", "--header"))
    cells = _cells(grid, start)
    if cells.is_empty():
        raise InputError("The file has no baskets.")
    if is_typed:
        cells, titles = without_titles(cells, at_top=hints.reading.header is None)
        cells, remarks = _without_remarks(cells)
        notes += titles + remarks
    first = cells["line"].is_first_distinct()
    role = _role_of_first(cells, first) if is_ordered else "item"
    items = cells if role == "item" else cells.filter(~first)
    lines, codes = np.unique(items["line"].to_numpy(), return_inverse=True)
    if role == "id":
        heads = cells.filter(first)
        ids = items["line"].replace_strict(heads["line"], heads["cell"])
        users, whose = side_of(ids, "basket", in_order=True), "named by its first cell"
    else:
        numbers = np.arange(1, len(lines) + 1) if is_typed else lines
        users, whose = numbered_side(numbers, codes, "basket"), "numbered from 1"
    if role == "count":
        notes.append(Note("Set aside each line's first cell, which counts its items."))
    notes += [
        Note(f"Took each line as a basket of items, {whose}.", "--layout", notable=True),
        Note(kind_sentence("counts", ""), notable=True),
    ]
    return Entries(users, _items(items["cell"]), None, "counts", "baskets", notes)


def _cells(grid: Grid, start: int) -> pl.DataFrame:
    """Every filled cell below row `start`, with the number of its line and its place in that."""
    flat: list[str] = []
    lengths = []
    for row in grid.rows():
        flat += row
        lengths.append(len(row))
    lines = np.repeat(np.arange(1, len(lengths) + 1), lengths)
    text = pl.Series(flat, dtype=pl.String)
    places = np.arange(1, len(flat) + 1) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    if len(text):
        longest = int(text.str.len_chars().to_numpy().argmax())
        check_cell(len(flat[longest]), int(lines[longest]), int(places[longest]))
    cells = pl.DataFrame({"line": lines, "place": places, "cell": tidy_ids(text)})
    return cells.filter(pl.col("line") > start).drop_nulls()


def _without_remarks(cells: pl.DataFrame) -> tuple[pl.DataFrame, list[Note]]:
    """Set aside full columns, of dates or remarks, that stand beyond the baskets' blank padding."""
    filled = np.bincount(cells["place"].to_numpy()) / cells["line"].n_unique()
    padding = np.flatnonzero(filled[3:] < 0.5) + 3

    def has_items(place: int) -> bool:
        there = cells["place"] == place
        return cells["cell"].filter(~there).is_in(cells["cell"].filter(there).implode()).any()

    full = np.flatnonzero(filled > 0.9).tolist()
    places = [p for p in full if len(padding) and p > padding[0] and not has_items(p)]
    text = "Set aside column {}, which is full and stands apart from the baskets."
    notes = [Note(text.format(place), notable=True) for place in places]
    return cells.filter(~pl.col("place").is_in(places)), notes


def _role_of_first(cells: pl.DataFrame, first: pl.Series) -> str:
    """What the lines' first cells are: an "item", an "id", or the "count" of the items after."""
    heads, rest = cells.filter(first)["cell"], cells.filter(~first)["cell"]
    lengths = cells["line"].rle().struct.field("len") - 1
    if rest.is_empty() or len(heads) < 4:
        return "item"
    if (heads == lengths.cast(pl.String)).all():
        return "count"
    distinct = heads.n_unique()
    apart = not heads.is_in(rest.unique().implode()).any()
    return "id" if distinct == len(heads) or (apart and (lengths > 0).all()) else "item"


def _items(cells: pl.Series) -> Side:
    """Items in alphabetical order. These are typed names, so case and a full stop don't count."""
    if are_whole(cells.unique()):
        return side_of(cells, "item")
    found = category("item", cells)
    usual: dict[str, str] = {}
    names = [usual.setdefault(fold(name).removesuffix("."), name) for name in found.levels]
    return side_of(pl.Series(names).gather(found.values), "item")

"""Wide files: a row for each user and a column for each item."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from shoal.core.errors import InputError
from shoal.tables.columns.classify import code_notes, number_columns, unusable_cells
from shoal.tables.columns.counts import thins_out
from shoal.tables.columns.numbers import Numbers
from shoal.tables.columns.repairs import missing_codes, too_large
from shoal.tables.columns.roles import judge_numbers
from shoal.tables.entries import meaning
from shoal.tables.entries.ids import are_whole, clean_ids, numbered_side, side_of, typed_ids
from shoal.tables.entries.records import Entries, Hints, Side
from shoal.tables.labels import short_labels
from shoal.tables.layout.surveys import own_columns
from shoal.tables.table import Note, Table, fold
from shoal.tables.wording import count, listing, quote

_TICKS = dict.fromkeys(("true", "t", "yes", "y", "x", "✓"), 1.0) | dict.fromkeys(
    ("false", "f", "no", "n"), 0.0
)
_TOTALS = ("total", "grand total", "sum", "all")


@dataclass(frozen=True)
class _Cells:
    """The filled cells of a matrix."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    def where(self, keep: np.ndarray) -> "_Cells":
        return _Cells(self.rows[keep], self.columns[keep], self.values[keep])


def read_wide(table: Table, names: list[str], hints: Hints) -> Entries:
    notes = list(table.notes)
    numbers = number_columns(table, names, hints.reading.decimal)
    if not any(one and np.isfinite(one.values).any() for one in list(numbers.values())[1:]):
        numbers = {name: one or _ticks(name, table.cells[name]) for name, one in numbers.items()}
    key = _id_column(table, names, numbers, hints)
    own = own_columns(names)
    found = {name: one for name, one in numbers.items() if name != key and name not in own}
    columns = {name: one for name, one in found.items() if one}
    columns = {name: one for name, one in columns.items() if not _is_total(name, columns)}
    if len(columns) < max(2, 0.75 * len(found)):
        raise _unclear(names)
    if aside := [table.quoted(name) for name in names if name != key and name not in columns]:
        notes.append(Note(f"Set aside {listing(aside)}, which can't be items.", notable=True))
    if tally := _tally_column(columns):
        del columns[tally]
        notes.append(Note(f"Set aside {quote(tally)}, which counts each row's entries.", "", True))
    unusable = (unusable_cells(table, name, one) for name, one in columns.items())
    notes += [replace(note, flag="") for note in unusable if note][:10]
    cells, kind = _interpret(_filled(columns), table.height * len(columns), hints, notes)
    sizes = np.zeros(len(columns))
    np.maximum.at(sizes, cells.columns, np.abs(cells.values))
    if kind == "ratings" and sizes.max() > 10 * np.quantile(sizes, 0.25) > 0:
        text = "The columns are not on one scale, so shoal cluster may suit this table better."
        notes.append(Note(text, notable=True))
    whose = f"named by {quote(key)}" if key else "numbered by its row"
    text = f"Took each row as a user, {whose}, and {count(len(columns), 'column')} as items."
    notes.insert(len(table.notes), Note(text, "--layout, --user, --ignore", notable=True))
    users, items = _users(table, key, cells.rows), _items(table, list(columns), cells.columns)
    return Entries(users, items, cells.values, kind, "wide", notes)


def _unclear(names: list[str]) -> InputError:
    return InputError(
        "It isn't clear which columns hold the users and the items. Name them with --user and "
        "--item, or use shoal cluster for a table of measurements. "
        f"The columns are {listing([*map(quote, short_labels(names, 60).values())], 12)}."
    )


def read_sparse(matrix: Any, hints: Hints) -> Entries:
    """A SciPy sparse matrix, whose stored cells are its entries."""
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise InputError("The sparse matrix must have rows and columns of real numbers.")
    stored = matrix.tocoo()
    cells, notes = _Cells(stored.row, stored.col, stored.data.astype(float)), list[Note]()
    cells, kind = _interpret(cells.where(~np.isnan(cells.values)), np.inf, hints, notes)
    users = numbered_side(np.arange(matrix.shape[0]), cells.rows, "row")
    items = numbered_side(np.arange(matrix.shape[1]), cells.columns, "item")
    return Entries(users, items, cells.values, kind, "wide", notes)


def _id_column(
    table: Table, names: list[str], numbers: dict[str, Numbers | None], hints: Hints
) -> str | None:
    if hints.user is not None:
        return table.find([hints.user])[0]
    if table.kind == "array" or not names:
        return None
    return _first_as_id(table, names, numbers) or _later_id(table, names[1:], numbers)


def _later_id(table: Table, names: list[str], numbers: dict[str, Numbers | None]) -> str | None:
    """A column that is named as the users are, and has a different text in every row."""
    texts = [name for name in names if numbers[name] is None]
    for name in meaning.named(texts, (*meaning.USER, "id|name")):
        cells = table.cells[name]
        if not cells.dtype.is_nested() and cells.drop_nulls().n_unique() == len(cells):
            return name
    return None


def _first_as_id(table: Table, names: list[str], numbers: dict[str, Numbers | None]) -> str | None:
    first, cells = names[0], table.cells[names[0]]
    if (found := numbers[first]) is None:
        if cells.dtype.is_nested():
            return None
        if cells.drop_nulls().n_unique() < 0.9 * cells.count():
            raise _unclear(names)
        return first
    values = found.values
    if np.isnan(values).any() or cells.n_unique() < len(cells):
        return None
    blank = table.header is not None and not table.header[0].strip()
    by_name = blank or meaning.named([first], meaning.USER)
    climbs = len(values) > 10 and np.all(np.diff(values) >= 1)
    role = judge_numbers(first, cells, values, np.sort(values))[0]
    return first if by_name or climbs or role == "id" else None


def _ticks(name: str, cells: pl.Series) -> Numbers | None:
    """A column of yes and no, or of blanks and crosses or its option's name, as 1 and 0."""
    if cells.dtype not in (pl.String, pl.Boolean):
        return None
    words = cells.cast(pl.String).str.strip_chars().str.to_lowercase().replace("", None)
    option = name.strip().lower()
    ticks = dict.fromkeys((option, option.rpartition(" - ")[2]), 1.0) | _TICKS
    values = words.replace_strict(ticks, default=None, return_dtype=pl.Float64)
    return Numbers(values.to_numpy()) if values.count() == words.count() else None


def _is_total(name: str, columns: dict[str, Numbers]) -> bool:
    """Whether a column is called a total and is as large as one. "All" is also a word to count."""
    if fold(name) not in _TOTALS:
        return False
    others = [one.values[:200] for other, one in columns.items() if fold(other) not in _TOTALS]
    return bool(np.nansum(columns[name].values[:200]) >= 0.9 * np.nansum(others))


def _tally_column(columns: dict[str, Numbers]) -> str | None:
    """The first or last column, if it says how many of each row's other cells hold a value."""
    names = list(columns)
    top = np.array([one.values[:200] for one in columns.values()])
    for place in (0, -1) if len(names) > 3 else ():
        others = np.delete(top, place, axis=0)
        known = ~np.isnan(others)
        codes = (np.nan, *np.unique(others[known])[[0, -1]]) if known.any() else ()
        tallies = [(known & (others != code)).sum(axis=0) for code in (*codes, 0)]
        if np.ptp(top[place]) > 0 and any(np.array_equal(t, top[place]) for t in tallies):
            return names[place]
    return None


def _filled(columns: dict[str, Numbers]) -> _Cells:
    values = [one.values for one in columns.values()]
    rows = [np.flatnonzero(~np.isnan(x) & ~too_large(x)).astype(np.int32) for x in values]
    places = np.repeat(np.arange(len(rows), dtype=np.int32), list(map(len, rows)))
    known = [x[filled] for x, filled in zip(values, rows, strict=True)]
    return _Cells(np.concatenate(rows), places, np.concatenate(known))


def _interpret(cells: _Cells, size: float, hints: Hints, notes: list[Note]) -> tuple[_Cells, str]:
    """The entries among the cells of a matrix of `size`, and their kind."""
    if not cells.values.any():
        raise InputError("Every cell is blank or zero, so there is nothing to factorise.")
    codes = hints.reading.missing
    if codes is None:
        codes = () if hints.kind == "counts" else _unrated_codes(cells.values, size, hints)
    notes += code_notes(codes, cells.values)
    cells = cells.where(~np.isin(cells.values, codes))
    if not len(cells.values):
        raise InputError("Every cell is blank or missing, so there is nothing to factorise.")
    kind, why = (hints.kind, "") if hints.kind else _kind(cells.values, size)
    notes.append(Note(meaning.kind_sentence(kind, why), "--kind", notable=True))
    return cells.where(cells.values != 0) if kind == "counts" else cells, kind


def _unrated_codes(values: np.ndarray, size: float, hints: Hints) -> tuple[float, ...]:
    """A code that stands apart, or 0 or -1 heaped up below a rating scale that has no blanks."""
    if codes := missing_codes(np.sort(values)):
        return codes
    if len(values) < 0.98 * size or not (heap := meaning.unrated_heap(values)):
        return ()
    rest = values[values > heap[0]]
    scale = meaning.judge_kind(rest)[0] == "ratings" and rest.max() <= 10
    return heap if scale or hints.kind else ()


def _kind(values: np.ndarray, size: float) -> tuple[str, str]:
    zeros, has_blanks = np.mean(values == 0), len(values) < 0.98 * size
    if not has_blanks and zeros > 0.2 and values.min() >= 0:
        return "counts", "the cells that aren't used hold 0"
    is_whole = values.min() == 0 and np.all(values == np.floor(values))
    # A rating scale has its upper part used.
    if not has_blanks and is_whole and values.mean() < 0.4 * values.max() and thins_out(values):
        return "counts", "the values start at 0, and large ones are rare"
    if not has_blanks:
        return "ratings", "nearly every cell has a value"
    kind, why = meaning.judge_kind(values)
    if kind is None:
        raise meaning.unclear_kind(why)
    return kind, why


def _users(table: Table, key: str | None, rows: np.ndarray) -> Side:
    numbers = np.arange(table.height) + (table.path is not None)
    if key is None:
        return numbered_side(numbers, rows, "row")
    cells = table.cells[key]
    ids = clean_ids(cells).cast(pl.String).fill_null("row " + pl.Series(numbers).cast(pl.String))
    text = table.kind != "text" and not cells.dtype.is_numeric()
    side = side_of(ids, key, keep_text=text, in_order=True)
    return replace(side, codes=side.codes[rows])


def _items(table: Table, names: list[str], columns: np.ndarray) -> Side:
    if table.kind == "array":
        return numbered_side(np.array([int(name[1:]) for name in names]), columns, "item")
    if table.kind == "text" and table.header is None:
        return numbered_side(np.arange(1, len(names) + 1), columns, "item")
    ids = typed_ids(names)
    ids = ids if ids.n_unique() == len(ids) else pl.Series(names)
    return Side(ids, columns, "item", are_whole(ids))

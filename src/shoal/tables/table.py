"""A table as the user gave it, and the user's say in how it is read."""

import glob
import unicodedata
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import polars as pl

from shoal.core.errors import InputError
from shoal.tables.labels import short_labels
from shoal.tables.read.csv_raw_lines import LineCells
from shoal.tables.read.encoding import find_codec
from shoal.tables.wording import listing, quote

WIDE = 50
"""The number columns from which a table is wide: held as one matrix, and perhaps in one unit."""


@dataclass(frozen=True)
class Reading:
    """Overrides for what is otherwise worked out from the file."""

    separator: str | None = None
    header: int | None = None
    """The row that holds the column names, counted from 1; 0 if none does."""
    decimal: str | None = None
    missing: tuple[float, ...] | None = None
    """The numbers that stand for a missing value."""
    sheet: str | int | None = None
    """A workbook's sheet, by its name or its number from 1."""
    encoding: str | None = None
    legacy_encoding: str | None = None
    """The encoding of text that proves not to be Unicode, as known from a related file."""

    def __post_init__(self) -> None:
        if self.encoding is not None:
            find_codec(self.encoding)
        mark = self.separator
        if (
            mark is not None
            and mark != "::"
            and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n')
        ):
            raise InputError(f'The separator must be one character or "tab", not {quote(mark)}.')
        if self.header is not None and self.header < 0:
            raise InputError("The header must be a row number, or 0 for a file without one.")
        if not np.isfinite(self.missing or ()).all():
            raise InputError("The codes for missing values must be finite numbers.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f'The decimal mark must be "." or ",", not {self.decimal!r}.')

    def expecting(self, related: "Reading") -> "Reading":
        """For a file that may have been saved like a related one, or in Unicode."""
        if related.encoding is None or find_codec(related.encoding).name.startswith("utf"):
            return self
        return replace(self, legacy_encoding=related.encoding)


def as_reading(
    separator: str | None = None,
    header: int | None = None,
    decimal: str | None = None,
    missing: str | Iterable[float] | None = None,
    sheet: str | int | None = None,
    encoding: str | None = None,
) -> Reading:
    """From the options as a user gives them, on the command line or in Python."""
    if separator in ("tab", r"\t"):
        separator = "\t"
    codes = None if missing is None else _missing_codes(missing)
    return Reading(separator, header, decimal, codes, sheet, encoding)


def _missing_codes(missing: str | Iterable[float]) -> tuple[float, ...]:
    if isinstance(missing, str) and missing.lower() == "none":
        return ()
    try:
        return tuple(map(float, missing.split(",") if isinstance(missing, str) else missing))
    except (TypeError, ValueError):
        raise InputError(
            f'--missing takes numbers, such as -999, or "none"; not {missing!r}.'
        ) from None


@dataclass(frozen=True)
class Note:
    """Something that was done to the data, and the flag that would change it."""

    text: str
    flag: str = ""
    notable: bool = False
    """Whether it changes the result enough to be said on the terminal too."""
    cells: str = ""
    """The cells that it is about. They are kept apart, since a saved model must hold none."""
    gist: str = ""
    """The note without its counts, to be said once for all the columns that have it."""
    kind: Literal["", "skipped row", "unusable cells"] = ""
    """For code that must tell notes apart, so that none reads their text. Most have no kind."""
    row: int | None = None
    """The number of a skipped row, as the user knows it."""
    reason: str = ""
    """Why that row was skipped."""
    column: str | None = None
    """The column that it is about, if the note is shown apart from it."""

    @classmethod
    def skipped_row(cls, row: int, reason: str, **fields: Any) -> "Note":
        return cls("", kind="skipped row", reason=reason, **fields).at_row(row)

    def at_row(self, row: int) -> "Note":
        """A skipped row's note, with that number for the row."""
        return replace(self, text=f"Skipped row {row:,}, {self.reason}.", row=row)

    @property
    def _with_column(self) -> str:
        return self.text if self.column is None else f"{quote(self.column)}: {self.text}"

    @property
    def in_full(self) -> str:
        text = self._with_column
        return f"{text.removesuffix('.')}: {self.cells}." if self.cells else text

    def sentence(self, quoting: bool = False) -> str:
        """The note with its flag and, if `quoting`, its cells."""
        text = self.in_full if quoting else self._with_column
        return f"{text} To change this: {self.flag}" if self.flag else text


class MatrixCells(Mapping[str, pl.Series]):
    """The columns of a matrix of floats. Each is copied out of it only when it is asked for."""

    def __init__(self, names: Iterable[str], matrix: np.ndarray) -> None:
        self.matrix = matrix
        self.views = dict(zip(names, matrix.T, strict=True))
        self._copied: dict[str, pl.Series] = {}

    def __getitem__(self, name: str) -> pl.Series:
        if name not in self._copied:
            self._copied[name] = pl.Series(self.views[name], nan_to_null=True)
        return self._copied[name]

    def __contains__(self, name: object) -> bool:
        return name in self.views

    def __iter__(self) -> Iterator[str]:
        return iter(self.views)

    def __len__(self) -> int:
        return len(self.views)

    def __reduce__(self) -> Any:
        return type(self), (list(self.views), self.matrix)


@dataclass(frozen=True)
class Origin:
    """How a table was made from a file's own, by `--by` or `--transpose`."""

    reshaping: Any
    """The record under `tables/kinds/` that makes the same of a new file."""
    kind: str
    text: str
    """What was done, in a few words."""
    numbers: tuple[str, ...]
    """The columns that are known to be quantities."""
    sources: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For columns of the file, those that were made from them."""
    blocks: tuple[tuple[str, ...], ...] = ()
    """Columns that share a scale: a category's shares, or a value's times."""
    flags: Mapping[str, Any] = field(default_factory=dict)
    """The options that were given in terms of the file."""


@dataclass(frozen=True)
class Table:
    """The data rows. A text file's or a sheet's cells are strings as typed."""

    cells: Mapping[str, pl.Series]
    kind: Literal["text", "parquet", "frame", "array"]
    path: Path | None = None
    header: tuple[str, ...] | None = None
    """The names as typed, which may be blank or repeated; None if the source has none."""
    row_numbers: np.ndarray | None = None
    """Each row's number in a text file, as a spreadsheet would show it."""
    separator: str | None = None
    needs_bom: bool = False
    notes: tuple[Note, ...] = ()
    sheet: str | None = None
    skipped: int = 0
    """How many of the file's rows lie above, if the table is a piece of one."""
    stored: dict[str, pl.Series] = field(default_factory=dict)
    """The columns of a Parquet file whose cells were given a plainer type, as the file has them."""
    origin: Origin | None = None

    @property
    def height(self) -> int:
        if self.matrix is not None:
            return len(self.matrix)
        if isinstance(self.cells, LineCells):
            return self.cells.lines.height
        return len(next(iter(self.cells.values()), ()))

    @property
    def matrix(self) -> np.ndarray | None:
        """All cells, if the table is wide and came as one matrix."""
        return self.cells.matrix if isinstance(self.cells, MatrixCells) else None

    def floats(self, name: str) -> np.ndarray | None:
        """A column of floats in its own type, not copied. None for a column of any other type."""
        if isinstance(self.cells, MatrixCells):
            return self.cells.views[name]
        cells = self.cells[name]
        return cells.to_numpy() if cells.dtype in (pl.Float32, pl.Float64) else None

    @cached_property
    def labels(self) -> dict[str, str]:
        """What each column is called where room is short. No two are called the same."""
        return short_labels(self.cells)

    @cached_property
    def long_labels(self) -> dict[str, str]:
        """Likewise, for a sentence or a table."""
        return short_labels(self.cells, 60)

    def quoted(self, name: str) -> str:
        """A column, as a message names it."""
        return quote(self.long_labels[name])

    def row_number(self, row: int) -> int:
        """The number by which the user knows a row: from 1 in a file, from 0 in memory."""
        if self.row_numbers is not None:
            return int(self.row_numbers[row]) + self.skipped
        return row + self.skipped + (self.path is not None)

    def numbers_of(self, rows: np.ndarray | slice) -> np.ndarray:
        """`row_number` for many rows."""
        if self.row_numbers is not None:
            return self.row_numbers[rows].astype(np.int64) + self.skipped
        places = np.arange(*rows.indices(self.height)) if isinstance(rows, slice) else rows
        return places + self.row_number(0)

    def find(self, wanted: Iterable[str | int], patterns: bool = False) -> list[str]:
        """The columns meant by `wanted`, whatever their letter case and spacing.

        An item may list several names, as a user types them. With `patterns`, a `*` in a name that
        no column has stands for any text.
        """
        if not (wanted := list(wanted)):
            return []
        return self.find_each(split_names(wanted, self), patterns)

    def find_one(self, wanted: str | int, flag: str) -> str:
        """The column meant by an option that takes only one."""
        names = self.find([wanted])
        if len(names) != 1:
            raise InputError(f"{flag} names one column.")
        return names[0]

    def find_each(self, wanted: Iterable[str | int], patterns: bool = False) -> list[str]:
        """As `find`, for names that are known to be single, such as those in a model."""
        wanted = list(wanted)
        if all(str(item) in self.cells for item in wanted):  # Folding a wide table's names is slow.
            return list(map(str, wanted))
        names = list(self.cells)
        folded: dict[str, list[str]] = {}
        for name in names:
            folded.setdefault(fold(name), []).append(name)
        found = []
        for item in wanted:
            text = str(item)
            matches = [text] if text in self.cells else folded.get(fold(text), [])
            if not matches and isinstance(item, int | np.integer) and 0 <= item < len(names):
                matches = [names[item]]
            if patterns and not matches and "*" in text and (fitting := _fitting(text, names)):
                matches = fitting
            elif len(matches) != 1:
                close = matches or get_close_matches(text, names, n=1)
                hint = "Did you mean {}?" if close else "The columns are {}."
                shown = listing([self.quoted(name) for name in close or names], 12)
                raise InputError(f"There is no column {quote(text)}. {hint.format(shown)}")
            found += matches
        return found


def _fitting(pattern: str, names: list[str]) -> list[str]:
    only_stars = "*".join(map(glob.escape, fold(pattern).split("*")))
    return [name for name in names if fnmatchcase(fold(name), only_stars)]


def split_names(wanted: Iterable[str | int], table: Table) -> list[str | int]:
    """Each name in `wanted` on its own, whether or not the table has it."""
    return list(_split_lists(wanted, set(map(fold, table.cells))))


def _split_lists(items: Iterable[str | int], known: Container[str]) -> Iterator[str | int]:
    """Take `a,b` as two names, but keep together the parts of a name that has commas."""
    for item in items:
        if not isinstance(item, str) or fold(item) in known:
            yield item
            continue
        parts, start = item.split(","), 0
        while start < len(parts):
            ends = range(min(len(parts), start + 10), start, -1)
            end = next((e for e in ends if fold(",".join(parts[start:e])) in known), start + 1)
            if (name := ",".join(parts[start:end])).strip() or len(parts) == 1:
                yield name
            start = end


def fold(text: str) -> str:
    """`text` without the differences that people don't mean: case, spacing, Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def distinct_names(header: Sequence[str]) -> list[str]:
    """A usable name for each column: `column 3` for a blank one, `x (2)` for a second `x`."""
    typed = [text.strip() or f"column {place}" for place, text in enumerate(header, 1)]
    taken, repeats, names = set(typed), dict.fromkeys(typed, 0), []
    for text in typed:
        repeats[text] += 1
        name = text
        if repeats[text] > 1:
            while (name := f"{text} ({repeats[text]})") in taken:
                repeats[text] += 1
            taken.add(name)
        names.append(name)
    return names


def by_name(header: Sequence[str], columns: Iterable[pl.Series]) -> dict[str, pl.Series]:
    """The cells of a table. They lose their own names, which Polars might take for patterns."""
    return dict(zip(distinct_names(header), (cells.alias("") for cells in columns), strict=True))


def spread_sample(cells: pl.Series, size: int = 500) -> pl.Series:
    """About `size` filled cells from the whole length of a column."""
    filled = cells.drop_nulls()
    return filled.gather_every(max(1, len(filled) // size))

"""The quick way through a large, regular CSV file: its decimal numbers are parsed as it is split.

With `csv_decimals` and `csv_raw_lines`, this saves half a second or more, and 290 MB
on a million rows of 20 numbers.

The top of the file is read in the ordinary way, which gives the header, the notes and the columns
of plain decimal numbers. The rest must have a row of data on every line. If anything in it
might be read otherwise, the whole file is read in the ordinary way.
"""

from codecs import BOM_UTF8
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl

from shoal.core.errors import InputError
from shoal.core.pool import parallel_map
from shoal.tables.columns.numbers import read_plain
from shoal.tables.layout.footers import HEADER_PROOF, called_totals, footer_rows
from shoal.tables.layout.grid import Grid
from shoal.tables.layout.header import find_table
from shoal.tables.limits import check_cells
from shoal.tables.read.csv import grid_of, require_room
from shoal.tables.read.csv_raw_lines import LineCells, Lines, Piece
from shoal.tables.read.encoding import Decoder
from shoal.tables.table import Reading, Table

LARGE = 2**22  # bytes; a smaller file gains less than reading its top twice costs
_TOP = 400  # lines: all that may lie above the data, and the cells that `read_plain` goes by
_PIECE = 2**22  # bytes, few enough that the memory for one piece serves for the next
_SEPARATORS = ",", ";", "\t", "|"


class _Irregular(Exception):
    """The ordinary way must read the file."""


def read_typed(data: bytes, reading: Reading, decoder: Decoder) -> Grid | None:
    """The file's grid with its table already found, or None if it is small or not regular.

    `data` is the UTF-8 that `decoder` gave.
    """
    if len(data) >= LARGE and not data.startswith(BOM_UTF8):
        with suppress(_Irregular, InputError, pl.exceptions.PolarsError):
            return _read(data, reading, decoder)
    return None


def _read(data: bytes, reading: Reading, decoder: Decoder) -> Grid:
    top_end = _after_lines(data, _TOP)
    grid = grid_of(data[:top_end].decode(), reading.separator, decoder)
    top = find_table(grid, reading.header, is_end=False)
    if grid.separator is None or grid.separator not in _SEPARATORS or top.height == 0:
        raise _Irregular
    above = top.row_number(0) - 1
    start = _after_lines(data, above)
    _check_heading(data[:start])
    if top.height != _count_lines(data[start:top_end]):
        raise _Irregular  # Some row of the top is not data.
    number_names, decimal = _number_names(top, grid.separator)
    lines = Lines(data, grid.separator, _pieces(data, start))
    require_room(above + lines.height, len(top.cells))
    cells = _parse(lines, list(top.cells), number_names, decimal)
    _check_rows(cells)
    table = replace(top, cells=cells, row_numbers=np.arange(lines.height) + above + 1)
    whole = cache(lambda: grid_of(data.decode(), reading.separator, decoder))
    return replace(
        grid,
        columns=lambda: whole().columns(),
        rows=lambda: whole().rows(),
        unended_cells=0,
        tables={reading.header: table},
    )


def _after_lines(data: bytes, lines: int) -> int:
    """Where that many lines end, or the file does."""
    end = 0
    for _ in range(lines):
        end = data.find(b"\n", end) + 1 or len(data)
    return end


def _count(text: bytes | memoryview, character: str) -> int:
    """Several times faster than `bytes.count`, and other threads can run meanwhile."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord(character)))


def _count_lines(text: bytes | memoryview) -> int:
    return _count(text, "\n") + (text[-1:] != b"\n")


def _places(text: bytes, character: str) -> np.ndarray:
    if character.encode() not in text:
        return np.empty(0, np.intp)
    return np.flatnonzero(np.frombuffer(text, np.uint8) == ord(character))


def _are_among(text: bytes, places: np.ndarray, characters: str) -> np.ndarray:
    """Whether the text has one of the characters at each place."""
    is_wanted = np.zeros(256, bool)
    is_wanted[list(characters.encode())] = True
    return is_wanted[np.frombuffer(text, np.uint8).take(places, mode="clip")]


def _has_lone_return(text: bytes) -> bool:
    return not _are_among(text, _places(text, "\r") + 1, "\n").all()


def _check_heading(text: bytes) -> None:
    """Each row above the data must take one line."""
    if _has_lone_return(text) or any(line.count(b'"') % 2 for line in text.split(b"\n")):
        raise _Irregular


def _number_names(top: Table, separator: str) -> tuple[list[str], str]:
    """The columns of plain numbers with the usual decimal mark, and that mark.

    Whole numbers may be codes, so they stay text.
    """
    found = {name: read_plain(cells) for name, cells in top.cells.items()}
    marks = {name: one.decimal for name, one in found.items() if one and one.plain}
    decimal = max(".,".replace(separator, ""), key=list(marks.values()).count)
    names = [name for name, mark in marks.items() if mark == decimal]
    if len(names) < max(2, len(found) / 3):
        raise _Irregular  # There is little to gain.
    if next(iter(top.cells.values()))[0] is None:
        raise _Irregular  # The first column may be a margin.
    if top.header is not None:
        # A repeated header must fail to parse, so one of these columns needs a word for a name.
        pairs = list(zip(top.cells, top.header, strict=True))[:HEADER_PROOF]
        typed = [text.strip().replace(decimal, ".") or "0" for name, text in pairs if name in names]
        if not pl.Series(typed, dtype=pl.String).cast(pl.Float64, strict=False).has_nulls():
            raise _Irregular
    return names, decimal


def _pieces(data: bytes, start: int) -> list[Piece]:
    pieces, row = [], 0
    while start < len(data):
        end = data.find(b"\n", start + _PIECE) + 1 or len(data)
        lines = _count_lines(memoryview(data)[start:end])
        pieces.append(Piece(slice(start, end), slice(row, row + lines)))
        start = end
        row += lines
    return pieces


def _check_text(text: bytes, separator: str) -> None:
    """Refuse control characters."""
    if b"\0" in text or (separator != "\t" and b"\t" in text) or _has_lone_return(text):
        raise _Irregular


def _check_padding(text: bytes, separator: str) -> None:
    """Refuse the blanks that Polars would skip around a number."""
    spaces = _places(text, " ")
    if _are_among(text, np.append(spaces - 1, spaces + 1), f'{separator}"\r\n').any():
        raise _Irregular


def _quoted_separators(text: bytes, separator: str) -> int:
    """How many separators lie in quotes. A pair of those must hold one whole, filled cell."""
    quotes = _places(text, '"')
    opens, closes = quotes[0::2], quotes[1::2]
    if len(opens) != len(closes) or (closes == opens + 1).any():
        raise _Irregular
    if not _are_among(text, np.append(opens - 1, closes + 1), f"{separator}\r\n").all():
        raise _Irregular
    sizes = closes - opens
    within = np.arange(sizes.sum()) + np.repeat(closes - sizes.cumsum(), sizes)
    if _are_among(text, within, "\t\r\n").any():
        raise _Irregular
    return int(np.count_nonzero(_are_among(text, within, separator)))


def _parse(lines: Lines, names: list[str], number_names: list[str], decimal: str) -> LineCells:
    """Numbers go straight to their places, so that the memory of one piece serves for the next."""
    from shoal.tables.read.csv_decimals import take_decimals  # A small file needs no kernel.

    values = np.empty((len(number_names), lines.height))
    places = {name: place for place, name in enumerate(number_names)}
    column_places = [places.get(name, -1) for name in names]
    text_names = [name for name in names if name not in places]

    def split(text: bytes, types: Sequence[type[pl.DataType]], height: int) -> list[pl.Series]:
        _check_text(text, lines.separator)
        separators = _count(text, lines.separator) - _quoted_separators(text, lines.separator)
        columns = lines.split(text, types, decimal)
        if len(columns[0]) != height or separators != height * (len(types) - 1):
            raise _Irregular  # A line is short. Polars itself refuses a long one.
        return columns

    def parse_with_polars(piece: Piece) -> dict[str, pl.Series]:
        text = lines.text(piece)
        _check_padding(text, lines.separator)
        types = [pl.Float64 if name in places else pl.String for name in names]
        columns = dict(zip(names, split(text, types, piece.height), strict=True))
        for name, place in places.items():
            values[place, piece.rows] = columns.pop(name).to_numpy()
        if decimal == "," and b"." in text:  # Polars would take a point for a decimal mark too.
            points = (one.str.count_matches(".", literal=True).sum() for one in columns.values())
            if sum(points) != _count(text, "."):
                raise _Irregular
        return columns

    def parse(piece: Piece) -> dict[str, pl.Series]:
        columns = {}
        if (text := take_decimals(lines, piece, column_places, decimal, values)) is None:
            columns = parse_with_polars(piece)
        elif text_names:
            _, *cells = split(text, [pl.String] * (1 + len(text_names)), piece.height)
            columns = dict(zip(text_names, cells, strict=True))
        blank = np.arange(piece.rows.start, piece.rows.stop)
        for column in values:
            blank = blank[np.isnan(column[blank])]
        if len(blank):
            raise _Irregular  # A row with none of the numbers may be no row of data.
        return columns

    rest = parallel_map(parse, lines.pieces)
    values.flags.writeable = False
    texts = {name: pl.concat([piece[name] for piece in rest]).alias("") for name in rest[0]}
    numbers = dict(zip(number_names, values, strict=True))
    return LineCells(names, lines, numbers, decimal, texts)


def _check_rows(cells: LineCells) -> None:
    """No row may be a total or a footnote, nor the last be cut off."""
    data = cells.lines.data
    columns = [
        pl.Series(cells.numbers[name], nan_to_null=True) if name in cells.numbers else cells[name]
        for name in cells
    ]
    check_cells(columns, 1)
    labels = [column for column in columns[:2] if column.dtype == pl.String]
    if any(found.any() for found in parallel_map(called_totals, labels)):
        raise _Irregular
    last_line = data[data.rfind(b"\n", 0, -1) + 1 :]
    if b"nan" in last_line.lower() or any(np.isinf(one[-1]) for one in cells.numbers.values()):
        raise _Irregular  # As text, such a cell could be taken for a footer's label.
    if any(footer_rows(columns, np.arange(cells.lines.height))):
        raise _Irregular
    if data.endswith(cells.lines.separator.encode()):
        raise _Irregular

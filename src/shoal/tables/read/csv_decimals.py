"""Short decimal numbers, taken out of a large CSV file's lines in one pass.

A number of up to 15 digits is a whole number over a power of ten. A double holds both exactly, so
one division rounds it correctly (Clinger, "How to read floating point numbers accurately", 1990).
Polars reads the cells that are left, and any piece of the file with a number in another form.
"""

from collections.abc import Sequence

import numpy as np

from shoal.core.jit.compile import inline, kernel
from shoal.core.rows import Array, read_only
from shoal.core.simd.intrinsics import item, unsigned
from shoal.tables.read.csv_raw_lines import Lines, Piece

_MOST_DIGITS = 15
_POWERS_OF_TEN = np.array([float(10**power) for power in range(_MOST_DIGITS + 1)])
_ZERO, _NINE, _MINUS, _QUOTE, _NEWLINE, _RETURN = b'09-"\n\r'
_DECLINED = -1


def take_decimals(
    lines: Lines, piece: Piece, places: Sequence[int], decimal: str, values: Array
) -> bytes | None:
    """Write each column whose place isn't -1 to that row of `values`, and return the other cells.

    They come as `Lines.text` would give them, but with a blank cell before each line's own, so that
    no line is empty. The result is None if a line has another length, or a number another form.
    """
    text = np.frombuffer(lines.data, np.uint8)[piece.span]
    if text[-1] != _NEWLINE:
        text = np.append(text, np.uint8(_NEWLINE))
    rest = np.empty(len(text) + piece.height + 1, np.uint8)
    marks = ord(lines.separator), ord(decimal)
    size = _take(read_only(text), np.array(places), marks, values, piece.rows.start, rest)
    return None if size == _DECLINED else rest[:size].tobytes()


@inline
def _read_digits(text: Array, at: int, whole: int) -> tuple[int, int]:
    """Where the digits from `at` end, and `whole` with them appended."""
    while _ZERO <= item(text, at) <= _NINE:
        whole = 10 * whole + (item(text, at) - _ZERO)
        at += 1
    return at, whole


@inline
def _read_decimal(text: Array, start: int, decimal: int) -> tuple[int, float]:
    """Where a short decimal number ends, and its value. Without one: `start`, and NaN."""
    is_negative = item(text, start) == _MINUS
    first_digit = start + is_negative
    mark, whole = _read_digits(text, first_digit, 0)
    end = mark
    decimals = 0
    if item(text, mark) == decimal:
        end, whole = _read_digits(text, mark + 1, whole)
        decimals = end - mark - 1
    if mark == first_digit or mark - first_digit + decimals > _MOST_DIGITS:
        return start, np.nan
    return end, whole / _POWERS_OF_TEN[decimals] * (1 - 2 * is_negative)


@inline
def _cell_end(text: Array, at: int, separator: int) -> int:
    is_quoted = False
    while item(text, at) != _NEWLINE and item(text, at) != _RETURN:
        if item(text, at) == separator and not is_quoted:
            break
        is_quoted ^= item(text, at) == _QUOTE
        at += 1
    return at


@kernel
def _take(
    text: Array, places: Array, marks: tuple[int, int], values: Array, row: int, rest: Array
) -> int:
    """Return how many bytes of `rest` were written. `text` ends with a newline."""
    separator, decimal = marks
    rest[0] = _NEWLINE
    written = 1
    start = 0
    while start < len(text):
        for column in range(len(places)):
            place = item(places, column)
            if place >= 0:
                end, value = _read_decimal(text, start, decimal)
                values[unsigned(place), unsigned(row)] = value
            else:
                end = _cell_end(text, start, separator)
                rest[unsigned(written)] = separator
                written += 1
                for at in range(start, end):
                    rest[unsigned(written)] = item(text, at)
                    written += 1
            is_last = column == len(places) - 1
            if is_last and item(text, end) == _RETURN:
                end += 1
            if item(text, end) != (_NEWLINE if is_last else separator):
                return _DECLINED
            start = end + 1
        rest[unsigned(written)] = _NEWLINE
        written += 1
        row += 1
    return written

"""Labelled rows, copied from the lines of a large CSV file without splitting them into columns.

The bytes are those that Polars would write for the same cells: commas between them, and quotes only
around one that holds a comma. It takes a fifth of the time, or less.
"""

import numpy as np

from shoal.core.jit.compile import kernel
from shoal.core.rows import Array, read_only
from shoal.core.simd.bitset import lowest_bit
from shoal.core.simd.intrinsics import bitmask, item, load, store, unsigned
from shoal.tables.read.csv_raw_lines import Lines, Piece

_BYTES = 32  # of a vector
_COMMA, _QUOTE, _NEWLINE, _RETURN = b',"\n\r'


def extended_lines(lines: Lines, piece: Piece, width: int, more: bytes) -> memoryview:
    """The piece's lines of `width` cells, each followed by its own line of `more`."""
    text = b"".join([memoryview(lines.data)[piece.span], b"\n", bytes(_BYTES)])
    if lines.separator == "," and b'"' not in text:
        separator, needs_quotes = _NEWLINE, 0  # Each line is copied whole, like one cell.
    else:
        separator, needs_quotes = ord(lines.separator), _COMMA
    out = np.empty(len(text) + 2 * width * piece.height + len(more), np.uint8)
    size = _extend(_as_array(text), separator, needs_quotes, _as_array(more), out)
    return out[:size].data


def _as_array(text: bytes) -> Array:
    return read_only(np.frombuffer(text, np.uint8))


@kernel
def _extend(text: Array, separator: int, needs_quotes: int, more: Array, out: Array) -> int:
    """Copy a cell at a time, and return the bytes written. `text` ends with a vector to spare."""
    start = 0
    written = 0
    added = 0
    while added < len(more):
        end_mark = separator
        if item(text, start) == _QUOTE:
            end_mark = _QUOTE
            start += 1
        end = start
        marks = 0
        size = _BYTES
        while size == _BYTES:
            part = load(text, end, _BYTES)
            is_end = (part == end_mark) | (part == _NEWLINE) | (part == _RETURN)
            size = lowest_bit(bitmask(is_end) | 1 << _BYTES)
            marks |= bitmask(part == needs_quotes) & (1 << size) - 1
            end += size

        # A quote that isn't needed is written over.
        out[unsigned(written)] = _QUOTE
        written += marks != 0
        for offset in range(0, end - start, _BYTES):
            store(out, written + offset, load(text, start + offset, _BYTES))
        written += end - start
        out[unsigned(written)] = _QUOTE
        written += marks != 0
        out[unsigned(written)] = _COMMA
        written += 1

        if end_mark == _QUOTE:
            end += 1
        if item(text, end) == _RETURN:
            end += 1
        is_extending = item(text, end) == _NEWLINE
        while is_extending:
            out[unsigned(written)] = item(more, added)
            is_extending = item(more, added) != _NEWLINE
            written += 1
            added += 1
        start = end + 1
    return written

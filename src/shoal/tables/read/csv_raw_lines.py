"""The lines of a large, regular CSV file, kept in place of the text of its number columns.

Labelled rows are written from the lines, and a number's text is made only if something asks for it.
"""

import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

_SPLITTING = threading.Lock()


class Piece(NamedTuple):
    """Some whole lines: their bytes in the file, and their rows in the table."""

    span: slice
    rows: slice

    @property
    def height(self) -> int:
        return int(self.rows.stop - self.rows.start)


@dataclass(frozen=True)
class Lines:
    """UTF-8 text with one row a line. A cell may be in quotes, but holds none."""

    data: bytes
    """The whole file, so that a later change to it does no harm."""
    separator: str
    pieces: list[Piece]

    @property
    def height(self) -> int:
        return self.pieces[-1].rows.stop

    def text(self, piece: Piece) -> bytes:
        """The piece between two line ends, so that every cell has a byte on either side."""
        own = memoryview(self.data)[piece.span]
        return b"".join([b"\n", own, b"" if own[-1:] == b"\n" else b"\n"])

    def cells(self, piece: Piece, width: int) -> list[pl.Series]:
        """The cells as they were typed, by column."""
        return self.split(self.text(piece), [pl.String] * width)

    def split(
        self, text: bytes, types: Sequence[type[pl.DataType]], decimal: str = "."
    ) -> list[pl.Series]:
        """A piece's `text` as columns of those types."""
        return pl.read_csv(
            text,
            has_header=False,
            skip_lines=1,
            separator=self.separator,
            schema={f"{place}": kind for place, kind in enumerate(types)},
            quote_char='"' if b'"' in text else None,
            decimal_comma=decimal == ",",
        ).get_columns()


class LineCells(Mapping[str, pl.Series]):
    """Columns of text, like any CSV file's. Those in `numbers` are split off when first needed."""

    def __init__(
        self,
        names: list[str],
        lines: Lines,
        numbers: dict[str, np.ndarray],
        decimal: str,
        texts: dict[str, pl.Series],
    ) -> None:
        self.lines = lines
        self.numbers = numbers
        """The values of the columns that hold plain numbers with the `decimal` mark."""
        self.decimal = decimal
        self._names = dict.fromkeys(names)
        self._texts = texts

    def __getitem__(self, name: str) -> pl.Series:
        with _SPLITTING:
            if name in self.numbers and name not in self._texts:
                pieces = [self.lines.cells(piece, len(self)) for piece in self.lines.pieces]
                for other, *parts in zip(self._names, *pieces, strict=True):
                    self._texts.setdefault(other, pl.concat(parts).alias(""))
        return self._texts[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

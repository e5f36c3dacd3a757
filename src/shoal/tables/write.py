"""The user's rows, with their labels, as CSV or Parquet."""

import io
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import BinaryIO

import numpy as np
import polars as pl

from shoal.tables.read.csv_raw_lines import LineCells
from shoal.tables.table import Table, distinct_names, fold
from shoal.tables.wording import count

_LARGE_ARRAY = 10_000_000  # bytes of a .npy file, which as text would take three times as many
_FORMULA = r"^(?:[\t\r]|\s*[-=+@＝＋－＠])"
_HARMLESS = (
    r"^\s*(?:-*|[-+] ?\p{Sc}? ?[\d.,'’\s]*\d(?:[eE][-+]?\d+)? ?(?:%|\p{Sc}|\p{L}{1,3})?)\s*$"
    r"|(?i)^[-+](?:\d+[.,](?:e[-+]?\d+)?|inf|infinity|nan)$"  # The rest of what parses as a float.
)
_WRITTEN_CELLS = 2**20  # at a time

Added = Mapping[str, np.ndarray | pl.Series]
"""The new columns of labelled rows: arrays of numbers, and series of text."""


def free_name(table: Table, wanted: str) -> str:
    """`wanted`, or `wanted_2` and so on if the table has such a column already."""
    return next(free_names(table, [wanted]))


def free_names(table: Table, wanted: Iterable[str]) -> Iterator[str]:
    return free_among(table.cells, wanted)


def free_among(header: Iterable[str], wanted: Iterable[str]) -> Iterator[str]:
    taken = set(map(fold, header))
    for stem in wanted:
        name, copy = stem, 1
        while name in taken:
            copy += 1
            name = f"{stem}_{copy}"
        yield name


def write_parquet(table: Table, added: Added, file: BinaryIO) -> None:
    frame = labelled_frame(table, added)
    with as_os_error():
        frame.write_parquet(file)


@contextmanager
def as_os_error() -> Iterator[None]:
    """Polars reports a full disk under a Parquet file as an error of its own."""
    try:
        yield
    except pl.exceptions.PolarsError as error:
        raise OSError(str(error).partition("\n")[0]) from error


def labelled_frame(table: Table, added: Added) -> pl.DataFrame:
    columns = {**table.cells, **table.stored}.values()
    own = dict(zip(table.header or table.cells, columns, strict=True))
    return pl.DataFrame({**own, **added})


def is_large_array(table: Table) -> bool:
    """Whether the rows are from a .npy file that is too large to repeat as text."""
    return table.kind == "array" and bool(table.path and table.path.stat().st_size > _LARGE_ARRAY)


def _repeated(table: Table) -> Table:
    """The columns that a CSV of labelled rows repeats."""
    return replace(table, cells={}) if is_large_array(table) else table


def csv_notes(apostrophes: int, table: Table | None = None) -> list[str]:
    """How a CSV differs from the input. The functions that write one return its `apostrophes`."""
    notes = []
    if apostrophes:
        notes.append(
            f"{count(apostrophes, 'cell')} that a spreadsheet would run as a formula got a leading "
            "apostrophe. To get them as they were, as for a join, remove that first character "
            "wherever =, +, -, @ or a blank follows it."
        )
    if table is not None and is_large_array(table):
        notes.append("The array is large, so the labels are written alone, in its rows' order.")
    return notes


def write_columns(columns: list[tuple[str, pl.Series]], file: BinaryIO, bom: bool = False) -> int:
    """Write named columns of shoal's own making as CSV."""
    names = [name for name, _ in columns]
    cells = dict(zip(distinct_names(names), (cells for _, cells in columns), strict=True))
    return write_csv(Table(cells, "frame", needs_bom=bom), {}, file)


def write_csv(table: Table, added: Added, file: BinaryIO, plain: Collection[str] = ()) -> int:
    """Write UTF-8 with commas. The `plain` columns are known to hold nothing but numbers."""
    return write_csv_header(table, added, file) + write_csv_rows(table, added, file, plain)


def write_csv_header(table: Table, added: Iterable[str], file: BinaryIO) -> int:
    table = _repeated(table)
    names, apostrophes = inert_cells(pl.Series([*(table.header or table.cells), *added]))
    schema = [(f"{place}", pl.String) for place in range(len(names))]
    frame = pl.DataFrame([names.replace("", None).to_list()], orient="row", schema=schema)
    file.write(_as_csv(frame, table.needs_bom))
    return apostrophes


def write_csv_rows(table: Table, added: Added, file: BinaryIO, plain: Collection[str] = ()) -> int:
    if isinstance(table.cells, LineCells):
        return _write_lines(table.cells, added, file, plain)
    return _write_cells(_repeated(table).cells, added, file, plain)


def _write_cells(
    cells: Mapping[str, pl.Series],
    added: Added,
    file: BinaryIO,
    plain: Collection[str],
) -> int:
    own = [(column, 0) if name in plain else inert_cells(column) for name, column in cells.items()]
    own += [inert_cells(pl.Series(column)) for column in added.values()]
    frame = _frame([column for column, _ in own], {})
    for rows in frame.iter_slices(1 + _WRITTEN_CELLS // max(frame.width, 1)):
        file.write(_as_csv(rows))
    return sum(apostrophes for _, apostrophes in own)


def _write_lines(cells: LineCells, added: Added, file: BinaryIO, plain: Collection[str]) -> int:
    """Write a piece at a time: its lines as they are, unless a cell may need changing."""
    from shoal.tables.write_lines import extended_lines

    texts = (name for name in cells if name not in cells.numbers and name not in plain)
    adds_numbers = bool(added) and all(isinstance(values, np.ndarray) for values in added.values())
    as_typed = adds_numbers and not any(inert_cells(cells[name])[1] for name in texts)
    apostrophes = 0
    for piece in cells.lines.pieces:
        more = {name: values[piece.rows] for name, values in added.items()}
        if as_typed:
            file.write(extended_lines(cells.lines, piece, len(cells), _as_csv(_frame([], more))))
        else:
            own = dict(zip(cells, cells.lines.cells(piece, len(cells)), strict=True))
            apostrophes += _write_cells(own, more, file, {*plain, *cells.numbers})
    return apostrophes


def _as_csv(frame: pl.DataFrame, bom: bool = False) -> bytes:
    """The rows. If Polars wrote to the file, it would hide why that failed, as on a closed pipe."""
    text = io.BytesIO()
    frame.write_csv(text, include_header=False, include_bom=bom)
    return text.getvalue()


def _frame(own: list[pl.Series], added: Added) -> pl.DataFrame:
    columns = [*own, *map(pl.Series, added.values())]
    return pl.DataFrame({f"{place}": cells for place, cells in enumerate(columns)})


def inert_cells(cells: pl.Series) -> tuple[pl.Series, int]:
    """`cells` with an apostrophe before any that a spreadsheet would run, and their number."""
    if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object, pl.Duration):
        cells = pl.Series([None if x is None else str(x) for x in cells.to_list()], dtype=pl.String)
    elif cells.dtype in (pl.Categorical, pl.Enum):
        cells = cells.cast(pl.String)
    if cells.dtype != pl.String or (_are_floats(cells.head(20)) and _are_floats(cells)):
        return cells, 0
    if not (suspect := cells.str.contains(_FORMULA)).any():
        return cells, 0
    formula = (suspect & ~cells.str.contains(_HARMLESS)).fill_null(False)
    changed = int(formula.sum())
    return ("'" + cells).zip_with(formula, cells) if changed else cells, changed


def _are_floats(cells: pl.Series) -> bool:
    """Several times quicker than the patterns."""
    return cells.cast(pl.Float64, strict=False).null_count() == cells.null_count()

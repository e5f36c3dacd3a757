"""Paths, frames and arrays, each as a Table."""

import io
import os
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import polars as pl

from shoal.core.errors import InputError
from shoal.core.memory import require_memory
from shoal.core.progress import report
from shoal.tables.columns.repairs import too_large
from shoal.tables.large.parquet import find_parts
from shoal.tables.layout.baskets import looks_like_baskets
from shoal.tables.layout.grid import Grid
from shoal.tables.layout.header import find_table
from shoal.tables.limits import check_cells, check_width
from shoal.tables.read import workbook
from shoal.tables.read.arrow_types import any_time_zone, in_known_zones, plain
from shoal.tables.read.csv import cut_off_notes, grid_of
from shoal.tables.read.csv_typed import read_typed
from shoal.tables.read.encoding import Decoder
from shoal.tables.read.forks import require_polars
from shoal.tables.read.packed import COPIES, read_content
from shoal.tables.table import WIDE, MatrixCells, Reading, Table, by_name, distinct_names

NUMPY = b"\x93NUMPY"
PARQUET = b"PAR1\x15"


def read_table(data: Any, reading: Reading) -> Table:
    """`data` is a path, a pandas or Polars frame, or anything that NumPy makes a matrix of."""
    source = open_source(data, reading)
    head = source.head if isinstance(source, Grid) and reading.header is None else []
    if looks_like_baskets(head[: max(20, 50_000 // max([1, *map(len, head)]))], surely=True):
        raise InputError(
            "Each line of this file is a basket of items, not a row of a table. To find what "
            "goes together, use shoal factor. If it is a table, name its header with --header."
        )
    return as_table(source, reading)


def as_table(source: Table | Grid, reading: Reading) -> Table:
    if isinstance(source, Grid) and reading.header in source.tables:
        return replace(source.tables[reading.header], path=source.path)
    table = find_table(source, reading.header) if isinstance(source, Grid) else source
    if table.height == 0:
        raise InputError("The table has no rows of data.")
    if isinstance(source, Grid):
        return replace(table, notes=(*table.notes, *cut_off_notes(source, table)))
    return table


def open_source(data: Any, reading: Reading) -> Table | Grid:
    """A grid for a text file or a workbook, in which the table has yet to be found."""
    data = computed(data)
    pandas = sys.modules.get("pandas")
    if isinstance(data, Table | Grid):
        return data
    if isinstance(data, str | os.PathLike | pl.DataFrame | pl.LazyFrame | pl.Series):
        require_polars()
    if isinstance(data, str | os.PathLike):
        return _from_file(Path(data).expanduser(), reading)
    if isinstance(data, pl.DataFrame | pl.LazyFrame | pl.Series):
        frame = data.to_frame() if isinstance(data, pl.Series) else data.lazy().collect()
        return Table(_by_name(frame.columns, list(map(plain, frame.get_columns())), 0), "frame")
    if pandas and isinstance(data, pandas.DataFrame | pandas.Series):
        frame = pandas.DataFrame(data)
        check_width(frame.shape[1])
        names = [str(name) for name in frame.columns]
        if is_wide_matrix(frame):
            return Table(MatrixCells(distinct_names(names), frame.to_numpy()), "frame")
        columns = [from_pandas(column) for _, column in frame.items()]
        return Table(_by_name(names, columns, 0), "frame")
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema"):
        require_polars()
        with any_time_zone():
            frame = in_known_zones(pl.DataFrame(data).lazy()).collect()
        return open_source(frame, reading)
    return from_array(data)


def is_wide_matrix(data: Any) -> bool:
    """Whether an array or a pandas frame is wide and all of one float type: a table shares it."""
    if data.ndim != 2 or data.shape[1] < WIDE:
        return False
    types = {data.dtype} if isinstance(data, np.ndarray) else set(data.dtypes)
    return types in ({np.dtype(np.float32)}, {np.dtype(np.float64)})


def computed(data: Any) -> Any:
    """A Dask frame or series as the same in pandas. Anything else is left as it is."""
    dask = sys.modules.get("dask.dataframe")
    if dask is None or not isinstance(data, dask.DataFrame | dask.Series):
        return data
    size = int(data.memory_usage_per_partition(deep=True).compute().sum())
    advice = "Write it as Parquet and pass the folder, which is read in pieces."
    require_memory(COPIES * size, "Holding the Dask frame", advice)
    return data.compute()


def is_parquet(path: Path) -> bool:
    """Whether the file is Parquet, by its name or its first bytes. A folder is taken to be."""
    with suppress(OSError):
        if path.is_file():  # Looking into a pipe would use up its first bytes.
            with path.open("rb") as file:
                if file.read(5) == PARQUET:
                    return True
    return path.suffix.lower() == ".parquet" or os.path.isdir(path)


def _by_name(header: list[str], columns: list[pl.Series], first: int) -> dict[str, pl.Series]:
    check_width(len(columns))
    check_cells(columns, first)
    return by_name(header, columns)


def _from_file(path: Path, reading: Reading) -> Table | Grid:
    report("Reading")
    if os.path.exists(path) and is_parquet(path):
        if reading.sheet is not None:
            raise InputError(f"{path} is not a workbook, so --sheet doesn't apply.")
        return find_parts(path).table()
    data = read_content(path)
    if data.startswith(workbook.SIGNATURES):
        return replace(workbook.read_workbook(data, reading.sheet), path=path)
    if reading.sheet is not None:
        raise InputError(f"{path} is not a workbook, so --sheet doesn't apply.")
    if data.startswith(NUMPY):
        return replace(_from_npy(data, path), path=path)
    if data.startswith(PARQUET):
        raise InputError(f"{path} holds Parquet, which must be a file of its own. Unpack it first.")
    decoder = Decoder(reading.encoding, reading.legacy_encoding)
    data = decoder.as_utf8(data)
    grid = read_typed(data, reading, decoder) or grid_of(data.decode(), reading.separator, decoder)
    return replace(grid, path=path)


def _from_npy(data: bytes, path: Path) -> Table:
    try:
        array = np.load(io.BytesIO(data), allow_pickle=False)
        if names := array.dtype.names:
            return Table(_by_name(list(names), [_native(array[n]) for n in names], 1), "frame")
    except (ValueError, EOFError, SyntaxError, TokenError, MemoryError) as error:
        raise InputError(f"{path} is not a readable array of numbers: {error}.") from error
    return from_array(array)


def _native(values: np.ndarray) -> pl.Series:
    return pl.Series(values.astype(values.dtype.newbyteorder("="), copy=False))


def from_pandas(column: Any) -> pl.Series:
    """One column, without the need for PyArrow that `pl.from_pandas` has."""
    kind = column.dtype.kind
    if kind in "iu" and not column.hasnans:
        return _native(column.to_numpy())
    if kind in "iuf":
        dtype = np.float32 if column.dtype.name.lower() == "float32" else np.float64
        return pl.Series(column.to_numpy(dtype, na_value=np.nan), nan_to_null=True)
    if kind in "Mm":
        return pl.Series(column.to_numpy(f"{kind}8[us]"))
    require_polars()
    text = column.astype(str).to_numpy(object, copy=True)
    text[column.isna().to_numpy()] = None
    cells = pl.Series(text.tolist(), dtype=pl.String)
    return cells.cast(pl.Categorical) if column.dtype.name == "category" else cells


def from_array(data: Any, skipped: int = 0) -> Table:
    """An array of numbers, or a piece of one with `skipped` rows above it."""
    try:
        array = np.asarray(data)
        if array.dtype.kind not in "biufO" or array.ndim == 0:
            raise TypeError(f"got {type(data).__name__} of {array.dtype.name}")
        array = array.astype(np.float32 if array.dtype == np.float32 else np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The data must be a path, a pandas or Polars frame, or an array of numbers: {error}."
        ) from error
    if array.ndim > 2:
        raise InputError(f"The array must have rows and columns, not the shape {array.shape}.")
    if np.ma.isMaskedArray(data):
        array = np.where(np.ma.getmaskarray(data), np.nan, array)
    matrix = array[:, None] if array.ndim == 1 else array
    check_width(matrix.shape[1])
    extremes = [reduce(matrix, axis=None, initial=0) for reduce in (np.fmin.reduce, np.fmax.reduce)]
    if too_large(np.array(extremes)).any():
        row, column = np.argwhere(too_large(matrix))[0]
        raise InputError(
            f"Row {row + skipped}, column {column} is infinite or too large to add up."
        )
    names = [f"x{place}" for place in range(matrix.shape[1])]
    if is_wide_matrix(matrix):
        return Table(MatrixCells(names, matrix), "array", skipped=skipped)
    cells = {name: pl.Series(column) for name, column in zip(names, matrix.T, strict=True)}
    return Table(cells, "array", skipped=skipped)

"""Tables of categories and numbers as rows of numbers, in which a category is its level's code.

This is how `LatentClasses` reads a table. Its levels are sorted or keep a declared order, and it
refuses times. The Gower and Hamming distances take times and ignore order: see `core/coding.py`.
"""

from collections.abc import Sequence
from contextlib import suppress
from datetime import date, timedelta
from typing import Any, NamedTuple

import numpy as np

from shoal.core.checks import as_rows
from shoal.core.codes import code_objects, is_number
from shoal.core.errors import CellError, InputError
from shoal.core.frames import as_numbers
from shoal.core.rows import Array, Rows

Levels = list[Any] | None
"""A category's levels, in the order of their codes. None for a column of numbers."""


class Category(NamedTuple):
    """One column's levels, and the code of each cell: -1 if it is missing."""

    levels: list[Any]
    codes: Array
    is_ordered: bool = False


def as_mixed(X: Any, has_levels: bool) -> Any:
    """`X` if it is a frame in memory; an array, if it may hold categories; or else None."""
    if _library(X) in ("pandas", "polars"):
        if hasattr(type(X), "collect"):
            raise InputError("A LazyFrame has no rows yet. Call collect() on it.")
        if len(X.shape) != 2:
            raise InputError("Expected a 2D table, got one column. Call to_frame() on it.")
        return X
    if not isinstance(X, np.ndarray | list | tuple):
        return None
    if not isinstance(X, np.ndarray):
        X = np.array(X, dtype=object)
    if X.ndim != 2 or not (has_levels or X.dtype.kind in "OSU"):
        return None
    return np.where(X.mask, None, X.data.astype(object)) if np.ma.is_masked(X) else X  # type: ignore[attr-defined]


def _library(X: Any) -> str:
    """Also of a subclass of pandas' frame or series."""
    if hasattr(type(X), "iloc") and hasattr(type(X), "to_numpy"):
        return "pandas"
    return type(X).__module__.partition(".")[0]


def columns_of(X: Any) -> list[Any]:
    """The columns of what `as_mixed` gave."""
    if isinstance(X, np.ndarray):
        return list(X.T)
    return X.get_columns() if _library(X) == "polars" else [column for _, column in X.items()]


def _holds_numbers(column: Any) -> bool:
    """By its type alone."""
    if _library(column) == "polars":
        return bool(column.dtype.is_numeric())
    return column.dtype.kind in "iuf"


def _category(column: Any) -> Category:
    """Any column as a category, by the quickest way that its library has."""
    library = _library(column)
    if library == "pandas":
        if (is_ordered := getattr(column.dtype, "ordered", None)) is not None:
            codes, levels = column.array.factorize()
            ranks = levels.codes.argsort()
            places = np.append(ranks.argsort(), -1)
            return Category(levels[ranks].tolist(), places[codes], is_ordered)
        codes, levels = column.array.factorize()
        return Category(levels.tolist(), codes)
    if library == "polars":
        import polars as pl

        if column.dtype in (pl.String, pl.Categorical, pl.Enum):
            levels = column.unique().drop_nulls().sort().cast(pl.String)
            codes = column.cast(pl.String).cast(pl.Enum(levels)).to_physical().cast(pl.Int32)
            return Category(
                levels.to_list(), codes.fill_null(-1).to_numpy(), column.dtype == pl.Enum
            )
        return Category(*code_objects(column.to_list(), np.intp))
    return Category(*code_objects(column.tolist(), np.intp))


def read_category(column: Any, name: Any) -> Category | None:
    """The column as a category, or None if it holds numbers. Dates are refused."""
    if _holds_numbers(column):
        return None
    category = _hashed(column, name)
    for code, level in enumerate(category.levels):
        if isinstance(level, date | timedelta):
            row = int((category.codes == code).argmax())
            raise CellError(f"the time {level}, not a number or a category", row, name)
        if isinstance(level, complex):
            raise InputError(f"Complex data not supported, as in column {name!r}.")
    is_declared = hasattr(column.dtype, "ordered")
    if not is_declared and category.levels and all(map(is_number, category.levels)):
        return None
    return category


def _hashed(column: Any, name: Any) -> Category:
    try:
        return _category(column)
    except TypeError as error:
        raise TypeError(
            f"In column {name!r}, each argument must be a string or a number: {error}."
        ) from None


def in_order(levels: list[Any], is_ordered: bool) -> list[Any]:
    """Sorted, so that the order of the rows doesn't matter, unless they have their own order."""
    if not is_ordered:
        with suppress(TypeError):
            return sorted(levels)
    return levels


def coded_rows(
    columns: Sequence[Any],
    names: Sequence[Any],
    levels: Sequence[Levels],
    read: Sequence[Category | None] = (),
) -> Rows:
    """The rows, with NaN for a missing cell and an unknown level. Some may be `read` already."""
    dtype = np.float64 if None in levels else np.float32
    lines = np.empty((len(columns), len(columns[0]) if columns else 0), dtype)
    for place, (column, known) in enumerate(zip(columns, levels, strict=True)):
        if known is None:
            lines[place] = _numbers(column, names[place])
            continue
        category = (read[place] if read else None) or _hashed(column, names[place])
        code_of = {level: code for code, level in enumerate(known)}
        codes = [code_of.get(level, np.nan) for level in category.levels]
        np.array([*codes, np.nan], dtype).take(category.codes, out=lines[place], mode="wrap")
    return as_rows(lines.T)


def _numbers(column: Any, name: Any) -> Array:
    if _holds_numbers(column):
        if _library(column) == "pandas":
            return column.to_numpy(np.float64, na_value=np.nan)
        return column.cast(float).to_numpy() if _library(column) == "polars" else column
    category = _hashed(column, name)
    cells = np.array([*category.levels, np.nan], object)[category.codes]
    try:
        return as_numbers(cells[:, None])[:, 0]
    except CellError as error:
        raise CellError(error.holds, error.row, name) from None


def dask_categories(X: Any) -> list[Category | None]:
    """The levels of a Dask frame's columns, from one pass over those that aren't numbers."""
    import dask
    import pandas as pd

    places = [
        place for place, column in enumerate(columns_of(X._meta)) if not _holds_numbers(column)
    ]
    found: list[Category | None] = [None] * X.shape[1]
    if not places:
        return found
    parts = X[list(X.columns[places])].to_delayed()
    by_part = dask.compute(*map(dask.delayed(_distinct_cells), parts))
    for place, distinct in zip(places, zip(*by_part, strict=True), strict=True):
        found[place] = read_category(pd.concat(distinct), X.columns[place])
    return found


def _distinct_cells(part: Any) -> list[Any]:
    return [column.drop_duplicates() for column in columns_of(part)]


def dask_coded(X: Any, levels: Sequence[Levels]) -> Any:
    """A lazy frame of the coded rows, under the same names."""
    return X.map_partitions(_coded_partition, _Held(levels), meta=_coded_partition(X._meta, None))


class _Held:
    """Keeps Dask from searching the levels for its own keys and collections."""

    def __init__(self, levels: Sequence[Levels]) -> None:
        self.levels = levels


def _coded_partition(part: Any, held: _Held | None) -> Any:
    rows: Any = np.empty(part.shape)
    if held is not None and len(part):
        rows = np.array(coded_rows(columns_of(part), part.columns, held.levels), np.float64)
    return type(part)(rows, part.index, part.columns)

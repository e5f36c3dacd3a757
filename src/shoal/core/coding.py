"""Tables of numbers and categories as rows of numbers, for the Gower and Hamming distances.

Gower 1971, "A general coefficient of similarity and some of its properties". Both distances are a
mean of one term for each column (`core/pairwise/tile.py`). A category becomes its place among the
fitted levels, so that two different ones are at least 1 apart. For Gower's distance a number is
divided by its column's fitted range, and a missing cell becomes `MISSING`.

Users' pickles name `Coding`, `Levels` and `Range`, so their module, names and fields must stay.
"""

from collections.abc import Iterator
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from shoal.core.checks import as_rows
from shoal.core.codes import is_missing, is_number
from shoal.core.distances import dense_rows
from shoal.core.errors import CellError, InputError
from shoal.core.frames import as_numbers, columns_named, is_plain_array, unmasked
from shoal.core.metrics import COLUMNWISE_METRICS, usual_name
from shoal.core.pairwise.tile import GOWER_COLUMNS, MISSING
from shoal.core.rows import Array

_UNSEEN = -1.0  # under the Hamming distance, a new level differs from every fitted one


class Levels(NamedTuple):
    """A column of categories."""

    places: dict[Any, float]

    def encode(self, cells: Array, unseen: float) -> Array:
        """Each cell's place, or NaN if it is missing."""
        values = cells.tolist()
        places = dict.fromkeys(filter(is_missing, set(values)), np.nan) | self.places
        return np.fromiter(map(places.get, values, repeat(unseen)), np.float64, len(values))


class Range(NamedTuple):
    """A column of numbers or times. Both fields are halved, so that no range overflows."""

    low: float
    width: float

    def encode(self, values: Array) -> Array:
        """From 0 to 1 within the range. A value a whole range beyond it is as far as any can be."""
        with np.errstate(over="ignore"):
            return np.clip((values / 2 - self.low) / self.width, -1, 2)


class Coding(NamedTuple):
    """How each fitted column becomes numbers. None leaves its numbers as they are."""

    columns: tuple[Levels | Range | None, ...]
    allows_missing: bool

    def encode(self, X: Any) -> Array:
        """A table with the fitted columns, as float64 rows."""
        columns = list(_columns(X))
        if len(columns) != len(self.columns):
            raise InputError(
                f"The rows have {len(columns)} columns, but the model has {len(self.columns)}."
            )
        with columns_named(X):
            lines = [self._encode_column(place, cells) for place, cells in enumerate(columns)]
        return np.column_stack(lines)

    def _encode_column(self, place: int, cells: Array) -> Array:
        column = self.columns[place]
        if isinstance(column, Levels):
            values = column.encode(cells, np.nan if self.allows_missing else _UNSEEN)
        else:
            values = _numbers(cells, place)
            values = values if column is None else column.encode(values)
        is_nan = np.isnan(values)
        if is_nan.any() and not self.allows_missing:
            holds = 'NaN or no value. The Hamming distance needs one, but metric="gower" does not'
            raise CellError(holds, int(is_nan.argmax()), place)
        return np.where(is_nan, MISSING, values)


def _columns(X: Any) -> Iterator[Array]:
    """Each column as numbers, times or Python objects. Categories of any type are objects."""
    if hasattr(X, "__dask_graph__"):
        X = X.compute()
    if hasattr(X, "iloc") and X.ndim == 2:
        for _, series in X.items():
            if series.dtype.kind in "iuf":
                yield series.to_numpy(np.float64, na_value=np.nan)
            elif series.dtype.kind in "mM":
                yield series.to_numpy(f"{series.dtype.kind}8[us]")
            else:
                yield series.to_numpy(object, na_value=None)
    elif hasattr(X, "iter_columns"):
        for series in X.iter_columns():
            is_ordered = series.dtype.is_numeric() or series.dtype.is_temporal()
            yield series.to_numpy() if is_ordered else series.to_numpy().astype(object)
    else:
        table = np.asarray(dense_rows(as_rows(X)) if hasattr(X, "tocsr") else _cells(X))
        if table.ndim != 2:
            raise InputError(f"Expected a 2D table of rows and columns, got shape {table.shape}.")
        yield from table.T


def _cells(X: Any) -> Array:
    X = unmasked(X)
    is_ordered = isinstance(X, np.ndarray) and X.dtype.kind in "iufmM"
    return np.asarray(X, None if is_ordered else object)


def _numbers(cells: Array, place: int) -> Array:
    """Float64 values, NaN where missing. Times are in seconds."""
    if cells.dtype.kind in "mM":
        lengths = cells - np.datetime64(0, "s") if cells.dtype.kind == "M" else cells
        return np.asarray(lengths / np.timedelta64(1, "s"))
    if cells.dtype == object:
        for row, cell in enumerate(cells):
            if not (is_number(cell) or is_missing(cell)):
                raise CellError(f"{cell!r}, but the fitted column held numbers", row, place)
        cells = np.array([np.nan if is_missing(cell) else cell for cell in cells], np.float64)
    values = np.asarray(cells, np.float64)
    if (is_infinite := np.isinf(values)).any():
        row = int(is_infinite.argmax())
        raise CellError(f"{values[row]}, and this method needs finite numbers", row, place)
    return values


def _fit_levels(cells: Array, place: int, is_categorical: bool) -> Levels | None:
    """None for a column of numbers or times."""
    if cells.dtype != object:
        return None
    try:
        levels = [cell for cell in dict.fromkeys(cells.tolist()) if not is_missing(cell)]
    except TypeError as error:
        raise InputError(f"Column {place} must hold numbers or categories: {error}.") from error
    if levels and not is_categorical and all(map(is_number, levels)):
        return None
    return Levels({level: float(position) for position, level in enumerate(levels)})


def _fit_range(values: Array) -> Range | Levels:
    halves = values[~np.isnan(values)] / 2
    if not len(halves):
        return Levels({})  # every later value is unseen, and so missing
    low = float(halves.min())
    return Range(low, float(halves.max()) - low or np.inf)


def fit_coding(X: Any, metric: Any) -> tuple[Coding | None, Any]:
    """The coding of a table for a metric, and its rows. Without one, `X` comes back as it is."""
    name = usual_name(metric)
    if name not in COLUMNWISE_METRICS:
        return None, X
    is_gower = name == "gower"
    if not is_gower and (is_plain_array(X) or hasattr(X, "tocsr") or np.ndim(X) != 2):
        return None, X
    cells = list(_columns(X))
    if not cells or not len(cells[0]):
        raise InputError("The table has no rows or no columns.")
    if is_gower and len(cells) >= GOWER_COLUMNS:
        raise InputError(f"The Gower distance takes fewer than {GOWER_COLUMNS:,} columns.")
    types = list(X.dtypes) if hasattr(X, "columns") else [None] * len(cells)
    columns: list[Levels | Range | None] = []
    with columns_named(X):
        for place, (column, dtype) in enumerate(zip(cells, types, strict=True)):
            levels = _fit_levels(column, place, str(dtype) == "category")
            is_range = levels is None and is_gower
            columns.append(_fit_range(_numbers(column, place)) if is_range else levels)
    coding = Coding(tuple(columns), allows_missing=is_gower)
    rows = coding.encode(X)
    if (is_blank := (rows == MISSING).all(axis=1)).any():
        raise InputError(
            f"Row {is_blank.argmax()} has no value in any column, so it has no Gower distance. "
            "Leave it out."
        )
    return coding, rows


def as_measurable(X: Any, metric: Any) -> Any:
    """As `as_numbers`, but a table for the Gower or Hamming distance may hold categories too."""
    is_condensed = isinstance(X, np.ndarray | list) and np.ndim(X[:1]) < 2
    return as_numbers(X if is_condensed else fit_coding(X, metric)[1])


def picked_cells(X: Any, picked: Array) -> Array:
    """Some rows of a table, with the values that it holds."""
    if hasattr(X, "__dask_graph__"):
        X = X.compute()
    if hasattr(X, "iloc"):
        return np.asarray(X.iloc[picked].to_numpy())
    if hasattr(X, "iter_columns"):
        return np.array(X[picked].rows(), object).reshape(len(picked), X.width)
    return np.asarray(X.tocsr()[picked].toarray() if hasattr(X, "tocsr") else _cells(X)[picked])

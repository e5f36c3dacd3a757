"""The arguments that `cluster` and `factor` and their results share."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from shoal.core.pool import parallel_map, spans
from shoal.report.output.drafts import Writer
from shoal.report.output.files import write_one
from shoal.tables.read.sources import is_wide_matrix

Names = str | int | Iterable[str | int] | None
Where = str | os.PathLike[str]


def write_file(path: Where, writer: Writer, source: Path | None) -> Path:
    target = Path(path).expanduser()
    write_one(target, writer, source)
    return target


def snapshot(data: Any) -> Any:
    """`data`, copied if a table would share its memory: the report may be written much later."""
    pandas = sys.modules.get("pandas")
    # A wide matrix is copied by rows, as the methods want it, so that this is its only copy.
    if pandas and isinstance(data, pandas.DataFrame | pandas.Series):
        if is_wide_matrix(data):
            return pandas.DataFrame(by_rows(data.to_numpy()), columns=data.columns, copy=False)
        return data.copy()
    if isinstance(data, np.ndarray) and is_wide_matrix(data):
        return data.copy() if np.ma.isMaskedArray(data) else by_rows(data)
    # A table copies the columns of any other array, since their values don't lie side by side.
    if isinstance(data, np.ndarray) and data.ndim and data.strides[0] == data.itemsize:
        return data.copy(order="K")
    return data


def by_rows(matrix: np.ndarray) -> np.ndarray:
    """A copy in C order. It is made in pieces, which the cache holds while they are transposed."""
    copy = np.empty(matrix.shape, matrix.dtype)
    pieces = spans(len(matrix), matrix.shape[1], least=64)
    parallel_map(lambda span: np.copyto(copy[span], matrix[span]), pieces)
    return copy


def as_names(names: Names) -> tuple[str | int, ...]:
    if names is None:
        return ()
    return (names,) if isinstance(names, str | int) else tuple(names)

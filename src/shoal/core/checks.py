"""Checks on parameters and data, made once. Kernels then take clean input for granted."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from shoal.core.blocks import UNWEIGHTED, Block, Blocks
from shoal.core.errors import CellError, InputError
from shoal.core.jit.compile import kernel
from shoal.core.pool import parallel_map, spans
from shoal.core.rows import Array, Csr, Rows, entries, from_scipy, read_only
from shoal.core.simd.intrinsics import (
    bitmask,
    full,
    load,
    load_partial,
    reduce_max,
    reduce_min,
    where,
    width,
)
from shoal.core.simd.vector import isnan, maximum, minimum

_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
_COMPACT = (np.dtype(np.float16), np.dtype(np.int8), np.dtype(np.uint8))
# The bits of float16's exponent. All are set in NaN and inf.
_FLOAT16_EXPONENT = 0x7C00
# Kernels number rows and columns with 32 bits, and step a little past the end.
_MOST_ROWS = 2**31 - 2**10


def check_count(name: str, value: Any, least: int = 1) -> int:
    """A whole number of at least `least`."""
    is_integer = type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))
    if not is_integer or value < least:
        raise InputError(f"{name} must be a whole number of {least} or more, not {value!r}.")
    return int(value)


def check_amount(name: str, value: Any, least: float = 0.0) -> float:
    """A finite number of at least `least`."""
    if not isinstance(value, (float, int, Real)) or not least <= float(value) < math.inf:
        raise InputError(f"{name} must be a finite number of {least:g} or more, not {value!r}.")
    return float(value)


def check_positive(name: str, value: Any) -> float:
    """A finite number above 0."""
    if check_amount(name, value) == 0:
        raise InputError(f"{name} must be above 0.")
    return float(value)


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    """One of some words."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def check_clusters(k: Any, n: int, name: str = "n_clusters") -> int:
    """A number of clusters that `n` rows can fill."""
    if check_count(name, k) > n:
        raise InputError(f"There are more clusters than rows: {name}={k}, n_samples={n}.")
    return int(k)


def is_compact(X: Any) -> bool:
    """Whether `X` is float16 or bytes, which the approximate search reads as they are."""
    return isinstance(X, np.ndarray) and X.dtype in _COMPACT


def as_rows(X: Any, keep_compact: bool = False) -> Rows:
    """A 2-D array of numbers or a SciPy sparse matrix as rows for kernels, copied only if need be.

    Values are not looked at: see `largest_value`.
    """
    if isinstance(X, Csr):
        return X
    if X.ndim != 2:
        raise InputError(f"Expected a 2D array of rows and columns, got shape {X.shape}.")
    n, d = X.shape
    if n == 0 or d == 0:
        missing = "rows: 0 sample(s)" if n == 0 else "columns: 0 feature(s)"
        raise InputError(
            f"There are no {missing} (shape={X.shape}) while a minimum of 1 is required."
        )
    if n > _MOST_ROWS or d > _MOST_ROWS:
        raise InputError(f"shoal takes at most {_MOST_ROWS:,} rows or columns, not {X.shape}.")
    if (
        isinstance(X, np.ndarray)
        and X.dtype in _FLOATS
        and X.flags.c_contiguous
        and X.flags.aligned
    ):
        return read_only(np.asarray(X))
    if keep_compact and is_compact(X):
        return read_only(np.require(X, requirements=["C", "A", "E"]))
    if X.dtype.kind not in "biuf":
        raise InputError(f"The data must be real numbers, not {X.dtype}.")
    dtype = np.float32 if np.can_cast(X.dtype, np.float32) else np.float64
    return _copied(X, dtype) if isinstance(X, np.ndarray) else _sparse_rows(X, dtype)


def _copied(X: Array, dtype: Any) -> Array:
    rows = np.empty(X.shape, dtype)
    # In pieces, so that a transposition stays in the cache.
    parallel_map(lambda span: np.copyto(rows[span], X[span]), spans(len(X), X.shape[1], least=64))
    return read_only(rows)


def _sparse_rows(X: Any, dtype: Any) -> Rows:
    from scipy.sparse import csr_array

    matrix = csr_array(X, dtype=dtype)
    try:
        matrix.check_format(full_check=True)
    except ValueError as error:
        raise InputError(f"The sparse matrix is damaged: {error}.") from error
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    dense_bytes = math.prod(X.shape) * matrix.dtype.itemsize
    if matrix.data.nbytes + matrix.indices.nbytes >= dense_bytes:
        return read_only(matrix.toarray(order="C"))
    return from_scipy(matrix)


def as_weights(sample_weight: Any, n: int) -> Array:
    """Weights for `n` rows: finite, not negative and not all zero. None gives `UNWEIGHTED`."""
    if sample_weight is None:
        return UNWEIGHTED
    try:
        weights = np.asarray(sample_weight, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"sample_weight must be numbers: {error}.") from error
    if weights.ndim == 0:
        weights = np.full(n, weights)
    if weights.shape != (n,):
        raise InputError(f"sample_weight has shape {weights.shape}, but there are {n} rows.")
    check_weights(weights)
    if not weights.any():
        raise InputError(
            "sample_weight is zero for every row: at least one weight must be above zero."
        )
    return read_only(np.ascontiguousarray(weights))


def check_weights(weights: Array, start: int = 0) -> None:
    """Refuse a weight that is negative or not finite. The first is that of row `start`."""
    if not (valid := (weights >= 0) & (weights < np.inf)).all():
        row = int(valid.argmin())
        raise InputError(
            f"sample_weight must be finite and not negative: row {start + row} has {weights[row]}."
        )


@kernel
def _magnitudes(values: Array) -> tuple[float, float]:
    """The least absolute value above zero, and the largest, or inf if any is not finite."""
    n = len(values)
    largest = full(0.0, values, width(values))
    smallest = full(np.inf, values, width(values))
    nan_unless_finite = full(0.0, values, width(values))
    for at in range(0, n, width(values)):
        if at + width(values) <= n:
            x = abs(load(values, at, width(values)))
        else:
            x = abs(load_partial(values, at, width(values), n - at))
        largest = maximum(x, largest)
        smallest = minimum(where(x > 0.0, x, np.inf), smallest)
        nan_unless_finite += x * 0.0
    return reduce_min(smallest), np.inf if bitmask(isnan(nan_unless_finite)) else reduce_max(
        largest
    )


def check_finite(block: Block) -> float:
    """The largest absolute value in a block. Raises a `CellError` for the first NaN or inf."""
    return magnitudes(block)[1]


def check_finite_compact(rows: Any) -> None:
    """As `check_finite`, for compact rows, which it does not widen."""

    def check(span: slice) -> None:
        if (rows[span].view(np.uint16) & _FLOAT16_EXPONENT).max() == _FLOAT16_EXPONENT:
            check_finite(Block(as_rows(rows[span]), start=span.start))

    if rows.dtype == np.float16:
        parallel_map(check, spans(len(rows), rows.shape[1]))


def magnitudes(block: Block) -> tuple[float, float]:
    """The least absolute value above zero and the largest, with the check of `check_finite`."""
    values = entries(block.rows)
    smallest, largest = _magnitudes(values)
    if largest < math.inf:
        return smallest, largest
    at = int(np.isfinite(values).argmin())
    found = "NaN" if np.isnan(values[at]) else str(values[at])
    raise CellError(f"{found}, and this method needs finite numbers", *cell_of(block, at))


def cell_of(block: Block, at: int) -> tuple[int, int]:
    """The row and column of a position in the `entries` of a block."""
    rows = block.rows
    if isinstance(rows, Csr):
        row = int(np.searchsorted(rows.starts, rows.starts[0] + at, side="right")) - 1
        return block.start + row, int(rows.columns[rows.starts[0] + at])
    return block.start + at // rows.shape[1], at % rows.shape[1]


def largest_value(data: Blocks) -> float:
    """The largest absolute value of all. Raises a `CellError` for the first NaN or inf."""
    return float(max(data.collect(check_finite)))

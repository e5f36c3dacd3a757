"""Centres in the form that `prefilter.py` reads, with the bound on its rounding error.

There are four layouts. `new_packed_centres` picks the fastest for the shape of the problem, and
allocates a table to match. Numba compiles a kernel once for each type of its arguments, so the type
of the table is what selects the code, with no test at run time. `layout_of` reads it:

    layout    used for                     table                      holds
    FLOAT32   dense rows, by default       float32 (k, d)             -2 (centre - origin)
    WIDE      long rows and few centres    float32 (k, 1, d)          the same
    INT16     long rows and many centres   int32 (k, d / 2)           its direction, in 16 bits
    SPARSE    rows that are a `Csr`        float32 (d, k)             -2 centre

The middle axis of WIDE serves only to give it a type of its own. k and d are padded.
"""

from typing import Any, Literal, NamedTuple

import numpy as np

from shoal.core.jit.compile import dispatch, kernel
from shoal.core.pairwise.int16 import LENGTH
from shoal.core.pairwise.tile import aligned, padded
from shoal.core.pairwise.wide_rows import REDUCTION_DEPTH, summation_depth
from shoal.core.rows import Array, Csr, Rows, dense_distance, is_dense
from shoal.core.simd.intrinsics import HAS_INT16_DOT
from shoal.core.simd.vector import LANES, REGISTER

_FLOAT32_ROUNDOFF = 2.0**-24

# WIDE saves transposing the rows, and pays with a sum across lanes for each centre. So it needs
# many columns, both outright and for each centre, and few centres unless no panel fits the cache.
_WIDE_LEAST_COLUMNS = 48
_WIDE_COLUMNS_PER_CENTRE = 5
_WIDE_MOST_CENTRES = 24
_PANEL_MOST_COLUMNS = 4096

# INT16 halves the products, and pays by quantising each row, so it needs many products for a row.
# Its error grows as √d, and past the most columns it would leave too many near ties.
_INT16_LEAST_COLUMNS = 24
_INT16_MOST_COLUMNS = 16384
_INT16_LEAST_CENTRES = 17
_INT16_LEAST_PRODUCTS = 2048

# The origin is placed by at most so many triples of centres. More would cost time at every step.
_MOST_TRIPLES = 8

#: The rows of `PackedCentres.offsets`: a score is the bias plus the scale times a dot product. Only
#: INT16 has a scale.
BIAS, SCALE = 0, 1

Layout = Literal["FLOAT32", "WIDE", "INT16", "SPARSE"]


class PackedCentres(NamedTuple):
    """Centres made ready for the prefilter. Call `repack_centres` whenever they have changed."""

    centres: Array  # (k, d) float64
    origin: Array  # (1, d or more) in the dtype of the rows; zero for sparse rows
    table: Array  # in one of the layouts
    norms: Array  # ‖centre - origin‖² for each centre, and then the largest of them
    offsets: Array  # float32 (2, padded k): see `BIAS` and `SCALE`
    error: float  # float32 rounding moves a squared distance by at most this × (‖x‖² + ‖c‖²)
    quantum: float  # quantising moves a dot product by at most this × ‖x‖ ‖c‖; 0 unless INT16


class FixedOriginCentres(PackedCentres):
    """INT16 centres whose origin stays where it is, so that rows need be quantised only once."""

    __slots__ = ()


def layout_of(rows: Any, packed: Any) -> Layout:
    """The layout, from the Numba types of some rows and their packed centres."""
    table = packed[PackedCentres._fields.index("table")]
    if not is_dense(rows):
        return "SPARSE"
    if table.ndim == 3:
        return "WIDE"
    return "INT16" if str(table.dtype) == "int32" else "FLOAT32"


def _wide_pays(k: int, d: int) -> bool:
    is_long = d >= max(_WIDE_COLUMNS_PER_CENTRE * k, _WIDE_LEAST_COLUMNS)
    return is_long and (k <= _WIDE_MOST_CENTRES or d > _PANEL_MOST_COLUMNS)


def _int16_pays(k: int, d: int) -> bool:
    return (
        HAS_INT16_DOT
        and _INT16_LEAST_COLUMNS <= d <= _INT16_MOST_COLUMNS
        and k >= _INT16_LEAST_CENTRES
        and k * d >= _INT16_LEAST_PRODUCTS
    )


def new_packed_centres(rows: Rows, centres: Array, allow_int16: bool = True) -> PackedCentres:
    """Allocate the fastest layout for rows of this format. `repack_centres` fills it in."""
    k, d = centres.shape
    if isinstance(rows, Csr):
        transposed = np.zeros((d, padded(k, REGISTER)), np.float32)
        return _with_table(rows, centres, transposed, rows.longest)
    padded_k = padded(k)
    if _wide_pays(padded_k, d):
        stride = padded(d, REGISTER)
        table = aligned(padded_k * stride, np.float32).reshape(padded_k, 1, stride)
        return _with_table(rows, centres, table, summation_depth(d))
    if allow_int16 and _int16_pays(k, d):
        return _new_int16(rows, centres)
    return _with_table(rows, centres, np.zeros((padded_k, d), np.float32), d)


def _new_int16(rows: Rows, centres: Array) -> PackedCentres:
    k, d = centres.shape
    table = np.zeros((padded(k), (d + 1) // 2), np.int32)
    # Rounding moves each of the two directions by at most √d / 2; 2% covers the higher orders.
    quantum = 1.02 * d**0.5 / LENGTH
    # Integer sums are exact, so only the rows' norms are summed in float32.
    return _with_table(rows, centres, table, d // REGISTER + REDUCTION_DEPTH, quantum)


def _with_table(
    rows: Rows, centres: Array, table: Array, depth: int, quantum: float = 0.0
) -> PackedCentres:
    """Allocate the rest. No term of a float32 sum goes through more than `depth` additions."""
    k, d = centres.shape
    origin = np.zeros((1, d + LANES), rows.dtype)
    offsets = np.zeros((2, padded(k)), np.float32)
    # A sum is off by at most `depth` roundoffs of its terms' sizes. Those of ‖x‖² and 2 x·c come to
    # under 3 (‖x‖² + ‖c‖²). The constant covers centring, conversion and the last few operations.
    error = (3 * depth + 24) * _FLOAT32_ROUNDOFF
    return PackedCentres(centres, origin, table, np.empty(k + 1), offsets, error, quantum)


def _write_float32(rows: Array, packed: PackedCentres, j: int) -> None:
    row = packed.table[j].flat
    for column in range(rows.shape[1]):
        row[column] = -2 * (packed.centres[j, column] - packed.origin[0, column])


def _write_int16(rows: Array, packed: PackedCentres, j: int) -> None:
    length = np.sqrt(packed.norms[j])
    scale = LENGTH / length if length > 0 else 0.0
    packed.offsets[SCALE, j] = -2 * length / LENGTH
    row = packed.table[j].view(np.int16)
    for column in range(rows.shape[1]):
        row[column] = np.rint((packed.centres[j, column] - packed.origin[0, column]) * scale)


def _write_transposed(rows: Csr, packed: PackedCentres, j: int) -> None:
    for column in range(rows.shape[1]):
        packed.table[column, j] = -2 * packed.centres[j, column]


@dispatch
def _write_centre(rows: Any, packed: Any, j: Any) -> Any:
    layout = layout_of(rows, packed)
    if layout == "SPARSE":
        return _write_transposed
    return _write_int16 if layout == "INT16" else _write_float32


def _median_origin(rows: Array, packed: PackedCentres) -> None:
    """The mean of medians of three centres: central, and not dragged off by a stray centre."""
    centres = packed.centres
    k = len(centres)
    triples = min(max(k // 3, 1), _MOST_TRIPLES)
    for column in range(rows.shape[1]):
        total = 0.0
        for first in range(triples):
            a = centres[first, column]
            b = centres[first + k // 3, column]
            c = centres[first + 2 * k // 3, column]
            total += max(min(a, b), min(max(a, b), c))
        packed.origin[0, column] = total / triples


@dispatch
def _update_origin(rows: Any, packed: Any) -> Any:
    if is_dense(rows) and packed.instance_class is not FixedOriginCentres:
        return _median_origin
    return lambda rows, packed: None


@kernel
def repack_centres(rows: Rows, packed: PackedCentres) -> None:
    """Bring the other fields in line with `packed.centres`. `rows` only gives the format."""
    k = len(packed.centres)
    _update_origin(rows, packed)
    largest = 0.0
    for j in range(k):
        norm = dense_distance(packed.centres, j, packed.origin, 0)
        largest = max(largest, norm)
        packed.norms[j] = norm
        packed.offsets[BIAS, j] = norm * (1 - packed.error)
        _write_centre(rows, packed, j)
    packed.norms[k] = largest
    for j in range(k, packed.offsets.shape[1]):  # the padding is never nearest
        packed.offsets[BIAS, j] = np.inf


def pack_centres(rows: Rows, centres: Array) -> PackedCentres:
    """Float64 centres, packed for rows of this format."""
    # A loaded model's are read-only, for which every kernel would be compiled again.
    packed = new_packed_centres(rows, centres if centres.flags.writeable else centres.copy())
    repack_centres(rows, packed)
    return packed


def pack_with_fixed_origin(rows: Rows, centres: Array) -> FixedOriginCentres:
    """Float64 centres, packed about their present median for `prefilter.quantise_rows`."""
    packed = FixedOriginCentres(*_new_int16(rows, centres))
    packed.origin[0, : centres.shape[1]] = np.median(centres, axis=0)
    repack_centres(rows, packed)
    return packed

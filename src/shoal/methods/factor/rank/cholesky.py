"""One column of the inverse of each of many small matrices, by Cholesky's factorisation in float32.

Each vector lane holds another matrix, so the scalar algorithm runs on a panel of them at once. A
matrix that is smaller than the others of its panel is padded with the identity.
"""

import numpy as np

from shoal.core.jit.compile import inline, kernel
from shoal.core.pairwise.tile import aligned
from shoal.core.pool import parallel_map, spans
from shoal.core.rows import Array, Csr
from shoal.core.simd.intrinsics import item, load, store, unsigned
from shoal.core.simd.vector import LANES, Vec, sqrt
from shoal.methods.factor.rank.gram import Triangles

# Matrices in one task: enough to pay for handing it out, and few enough to share evenly.
_TASK_MATRICES = 256


@inline
def _row_start(row: int) -> int:
    """In a lower triangle that is stored row after row, with its diagonal."""
    return row * (row + 1) // 2


@inline
def _vector(panel: Array, index: int) -> Vec:
    return load(panel, index * LANES, LANES)


@inline
def _less_dot(total: Vec, first: Array, i: int, second: Array, j: int, count: int) -> Vec:
    for step in range(count):
        total -= _vector(first, i + step) * _vector(second, j + step)
    return total


@inline
def _factorise(L: Array, size: int) -> None:
    """Replace A by the L for which A = L Lᵀ, a column at a time."""
    for column in range(size):
        top = _row_start(column)
        pivot = sqrt(_less_dot(_vector(L, top + column), L, top, L, top, column))
        store(L, (top + column) * LANES, pivot)
        for row in range(column + 1, size):
            start = _row_start(row)
            rest = _less_dot(_vector(L, start + column), L, start, L, top, column)
            store(L, (start + column) * LANES, rest / pivot)


@inline
def _substitute(L: Array, size: int, x: Array) -> None:
    """Replace b by the x for which L Lᵀ x = b."""
    for row in range(size):
        start = _row_start(row)
        rest = _less_dot(_vector(x, row), L, start, x, 0, row)
        store(x, row * LANES, rest / _vector(L, start + row))
    for row in range(size - 1, -1, -1):
        start = _row_start(row)
        solved = _vector(x, row) / _vector(L, start + row)
        store(x, row * LANES, solved)
        for column in range(row):
            store(x, column * LANES, _vector(x, column) - solved * _vector(L, start + column))


@kernel
def _solve_panels(
    sets: Csr,
    triangles: Triangles,
    diagonal: Array,
    first_owner: int,
    span: tuple[int, int],
    L: Array,
    x: Array,
    out: Array,
) -> None:
    for first in range(span[0], span[1], LANES):
        lanes = min(LANES, span[1] - first)
        size = 0
        for lane in range(lanes):
            size = max(size, sets.starts[first + lane + 1] - sets.starts[first + lane])
        L[: _row_start(size) * LANES] = 0
        x[:] = 0
        for row in range(size):
            L[(_row_start(row) + row) * LANES : _row_start(row + 1) * LANES] = 1
        for lane in range(lanes):
            members = sets.starts[first + lane]
            source = triangles.starts[first + lane]
            for row in range(sets.starts[first + lane + 1] - members):
                start = _row_start(row)
                for column in range(row):
                    L[unsigned((start + column) * LANES + lane)] = item(
                        triangles.values, source + column
                    )
                source += row
                member = sets.columns[members + row]
                L[(start + row) * LANES + lane] = diagonal[member]
                x[row * LANES + lane] = member == first_owner + first + lane
        _factorise(L, size)
        _substitute(L, size, x)
        for lane in range(lanes):
            members = sets.starts[first + lane]
            for row in range(sets.starts[first + lane + 1] - members):
                out[members + row] = x[row * LANES + lane]


def inverse_columns(sets: Csr, triangles: Triangles, diagonal: Array, first_owner: int) -> Array:
    """For each set, its owner's column of the inverse, in the order of the sets' entries.

    Set s belongs to the item `first_owner + s`, and `diagonal` has a value for every item.
    """
    out = np.empty(len(sets.columns), np.float32)

    def solve_span(span: slice) -> None:
        L = aligned(_row_start(sets.longest) * LANES, np.float32)
        x = aligned(sets.longest * LANES, np.float32)
        _solve_panels(sets, triangles, diagonal, first_owner, (span.start, span.stop), L, x, out)

    parallel_map(solve_span, spans(sets.shape[0], 1, _TASK_MATRICES))
    return out

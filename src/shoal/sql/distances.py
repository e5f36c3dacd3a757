"""A metric in SQL: its change of coordinates (`core/space.py`), and its rdist."""

import math

import numpy as np

from shoal.core.space import Space, Sphere
from shoal.sql.dialects import Dialect, chain, minus, number
from shoal.sql.preparation import NEGLIGIBLE
from shoal.sql.query import Query
from shoal.sql.search import check_terms

_LEAST_POWER = 1e-300  # A lesser term of a Minkowski distance is raised to this, not to underflow.
# A distance's terms are added from left to right, as the kernels add them, so that rows which tie
# there tie here. SQLite and DuckDB allow expressions 1,000 deep.
_IN_ORDER = 400
_LARGEST_STEP = 1000  # of a power of two, so that it is a finite double


def flushed(values: np.ndarray) -> np.ndarray:
    """A model's constants, with 0 for those whose products could underflow."""
    return np.where(np.abs(values) < NEGLIGIBLE, 0.0, values)


def rescaled(query: Query, value: str, exponent: int) -> str:
    """A value times 2 to an exponent."""
    while exponent:
        part = max(-_LARGEST_STEP, min(exponent, _LARGEST_STEP))
        value = f"{value} * {number(math.ldexp(1, part))}"
        exponent -= part
    return query.let("scaled", value)


def linear(gaps: list[str], weights: np.ndarray) -> str:
    """A weighted sum."""
    pairs = zip(gaps, flushed(weights).tolist(), strict=True)
    return chain([f"{gap} * {number(weight)}" for gap, weight in pairs if weight]) or "0e0"


def projected(query: Query, row: list[str], origin: np.ndarray, matrix: np.ndarray) -> list[str]:
    """`(row - origin) @ matrix`."""
    check_terms(int(np.count_nonzero(matrix)))
    gaps = list(map(minus, row, flushed(origin).tolist()))
    return [query.let("axis", query.dialect.as_double(linear(gaps, axis))) for axis in matrix.T]


def enter(query: Query, row: list[str], space: Space) -> tuple[list[str], str | None]:
    """A row as a point of a space and, if that needs a direction, whether it is a zero row."""
    if isinstance(space, Sphere):
        latitude, longitude = row
        across = f"COS({latitude})"
        axes = f"{across} * COS({longitude})", f"{across} * SIN({longitude})", f"SIN({latitude})"
        return [query.let("axis", axis) for axis in axes], None
    row = [rescaled(query, value, space.exponent) for value in row]
    is_zero = None
    if space.centred:
        # The first value is taken off first, so that a constant row becomes exactly zero.
        row = [query.let("shifted", f"{value} - {row[0]}") for value in row]
        mean = query.let("mean", f"({chain(row)}) / {number(len(row))}")
        row = [query.let("centred", f"{value} - {mean}") for value in row]
    if space.unit:
        length = query.let("length", f"SQRT({squares(row)})")
        is_zero = query.let("zero", f"({length} = 0)")
        row = [query.let("unit", f"{x} * COALESCE(1 / NULLIF({length}, 0), 0)") for x in row]
    if space.whitening is not None:
        row = projected(query, row, space.whitening.mean, space.whitening.forward)
    return row, is_zero


def squares(values: list[str]) -> str:
    return chain([f"POWER({value}, 2)" for value in values])


def rdist(dialect: Dialect, p: float, power: float, gaps: list[str]) -> str:
    """The lp norm of the gaps, to a `power` that is p or 1."""
    if p == 2:
        return chain([f"{gap} * {gap}" for gap in gaps], longest=_IN_ORDER)
    sizes = [f"ABS({gap})" for gap in gaps]
    if p == 1:
        return chain(sizes, longest=_IN_ORDER)
    if p == math.inf:
        return dialect.greatest(sizes)
    least = number(_LEAST_POWER ** (1 / p))

    def powers(values: list[str]) -> str:
        return chain([f"POWER({dialect.greatest([one, least])}, {number(p)})" for one in values])

    if power == p:
        return powers(sizes)
    # With a high p, only gaps that are divided by the largest can be raised to it.
    check_terms(len(gaps) ** 2)
    top = dialect.greatest([*sizes, number(NEGLIGIBLE)])
    return f"{top} * POWER({powers([f'{size} / {top}' for size in sizes])}, {number(1 / p)})"

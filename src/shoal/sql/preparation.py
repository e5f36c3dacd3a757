"""A `Preparation` in SQL: from a row's cells to its row of the matrix, in the same arithmetic."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from shoal.sql.dialects import chain, minus, number
from shoal.sql.levels import read_answer, read_level
from shoal.sql.numbers import read_number
from shoal.sql.query import Query
from shoal.tables.columns.prepare import OrderedStep, Preparation, Step, WeightedStep
from shoal.tables.columns.scaling import Scaling
from shoal.tables.kinds.curves import Curves
from shoal.tables.kinds.places import Places

NEGLIGIBLE = 1e-50
"""On the model's scale, less than this counts as 0 where a product that underflows is an error."""
_WINDOW = 8  # times that one step looks along a curve. More make fewer steps, but longer ones.


class PreparedRow(NamedTuple):
    columns: list[str]
    """An expression for each column of the matrix. None is ever NULL."""
    is_blank: str | None
    """Whether the row is in no group for want of values. None if no row can be."""


def prepared_row(
    query: Query, preparation: Preparation, columns: Mapping[str, str], exponents: np.ndarray
) -> PreparedRow:
    """`columns` has the table's name for each step. The model scales by 2 to the `exponents`."""
    steps = preparation.steps
    # A column of whole numbers showed no decimal mark, and so takes that of the others.
    decimal = next((step.decimal for step in steps if step.decimal), ".")
    marked = (replace(step, decimal=step.decimal or decimal) for step in steps)
    values = [_read(query, step, query.cell(columns[step.name])) for step in marked]
    is_blank = _is_blank(query, preparation, values)
    if isinstance(preparation, Curves):
        curves = (values[one] for one in preparation.series())
        values = [one for curve in curves for one in _interpolated(query, curve, preparation.times)]
    prepared: list[str] = []
    for step, value in zip(steps, values, strict=True):
        if step.scaling is None:
            prepared += _indicators(query, step, value)
        else:
            exponent = int(exponents[len(prepared)])
            prepared.append(_scaled(query, step.scaling, value, preparation.dtype, exponent))
    return PreparedRow([query.let("x", column) for column in prepared], is_blank)


def _read(query: Query, step: Step, cell: str) -> str:
    if isinstance(step, OrderedStep):
        return read_answer(query, step, cell)
    return read_number(query, step, cell) if step.scaling else read_level(query, step, cell)


def _is_blank(query: Query, preparation: Preparation, values: list[str]) -> str | None:
    if isinstance(preparation, Places):  # `predict` refuses angles that are no place.
        latitude, longitude = values
        is_place = f"ABS({latitude}) <= 90 AND ABS({longitude}) <= 360"
        return query.let("blank", f"NOT COALESCE({is_place}, FALSE)")
    if any(len(step.levels) == 1 for step in preparation.steps):  # A tick box is never missing.
        return None
    return query.let("blank", f"({chain([f'{value} IS NULL' for value in values], 'AND')})")


def _indicators(query: Query, step: Step, level: str) -> list[str]:
    weight = number(step.weight) if isinstance(step, WeightedStep) else "1"
    cases = (f"CASE {level} WHEN {place} THEN {weight} ELSE 0 END" for place in range(step.width))
    return list(map(query.dialect.as_double, cases))


def _scaled(query: Query, scaling: Scaling, value: str, dtype: str, exponent: int) -> str:
    dialect = query.dialect
    scaled = value
    if dialect.refuses_underflow:
        with np.errstate(all="ignore"):
            least = float(np.ldexp(NEGLIGIBLE * (scaling.knee or scaling.spread), -exponent))
        scaled = f"CASE WHEN ABS({value}) < {number(least)} THEN 0 ELSE {value} END"
    if scaling.knee is not None:
        scaled = f"SIGN({value}) * LN(1 + ABS({scaled}) / {number(scaling.knee)})"
    scaled = minus(scaled, scaling.centre)
    if scaling.spread != 1:
        scaled = f"{scaled} / {number(scaling.spread)}"
    if math.isfinite(scaling.low):
        scaled = dialect.greatest([scaled, number(scaling.low)])
    if math.isfinite(scaling.high):
        scaled = dialect.least([scaled, number(scaling.high)])
    # To the last digit as `predict` has it, since latent classes know a filled cell by its value.
    with np.errstate(over="ignore"):  # It is then clipped, or else refused.
        fill = scaling.apply(np.array([np.nan])).astype(dtype).item()
    return f"CASE WHEN {value} IS NULL THEN {number(fill)} ELSE {scaled} END"


def _interpolated(query: Query, values: list[str], times: tuple[float, ...]) -> list[str]:
    """A gap is bridged by a straight line, and a curve's ends are held level."""
    known_times = [
        f"CASE WHEN {value} IS NOT NULL THEN {query.dialect.as_double(number(time))} END"
        for value, time in zip(values, times, strict=True)
    ]
    before = _carried_forward(query, values)
    after = _carried_forward(query, values[::-1])[::-1]
    starts = _carried_forward(query, known_times)
    ends = _carried_forward(query, known_times[::-1])[::-1]
    filled = []
    for time, low, high, start, end in zip(times, before, after, starts, ends, strict=True):
        line = f"({high} - {low}) / NULLIF({end} - {start}, 0) * ({number(time)} - {start}) + {low}"
        filled.append(query.let("filled", f"COALESCE({line}, {low}, {high})"))
    return filled


def _carried_forward(query: Query, values: list[str]) -> list[str]:
    """For each place, the last value up to it that isn't NULL, by a Hillis-Steele prefix scan."""
    stride = 1
    while stride < len(values):
        windows = [values[place::-stride][:_WINDOW] for place in range(len(values))]
        values = [
            query.let("near", f"COALESCE({', '.join(window)})" if window[1:] else window[0])
            for window in windows
        ]
        stride *= _WINDOW
    return values

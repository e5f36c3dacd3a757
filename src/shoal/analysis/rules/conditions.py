"""A condition on one column: its test, and its words in the user's units."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shoal.analysis.describe.profiles import Feature
from shoal.tables.columns.classify import Column
from shoal.tables.labels import short_labels
from shoal.tables.table import Table
from shoal.tables.wording import shorten

_DIGITS = 15  # so that a threshold is shown as it is


@dataclass(frozen=True, eq=False)
class Range:
    """`over < x <= up_to`. A blank is in no range."""

    column: Column
    over: float = -math.inf
    up_to: float = math.inf

    def holds(self, values: np.ndarray) -> np.ndarray:
        return (values > np.float64(self.over)) & (values <= np.float64(self.up_to))

    def fields(self) -> dict[str, Any]:
        limits = {"over": self.over, "up_to": self.up_to}
        return {name: limit for name, limit in limits.items() if math.isfinite(limit)}

    def words(self, table: Table) -> str:
        column = self.column
        feature = Feature(column)
        if column.scores and len(inside := column.values[self.holds(column.values)]):
            return self._answers(table, inside.min(), inside.max())
        if list(self.fields().values()) == [0] and feature.is_yes_no:
            return f"{column.label} is {int(self.over == 0)}"
        if self.up_to == 0 == np.nanmin(column.values):
            return f"no {column.label}"
        is_step = self.up_to - self.over == 1 and self.up_to.is_integer()
        if is_step and _are_whole(feature.values()):
            return f"{column.label} is {feature.show(self.up_to, _DIGITS)}"
        limits = self.fields().items()
        said = (f"{name.replace('_', ' ')} {feature.show(one, _DIGITS)}" for name, one in limits)
        return f"{column.label} {' and '.join(said)}"

    def _answers(self, table: Table, lowest: float, highest: float) -> str:
        """In the words of the table's own cells."""
        column = self.column
        rows = (int(np.argmax(column.values == score)) for score in (lowest, highest))
        low, high = (f"“{shorten(str(table.cells[column.name][row]))}”" for row in rows)
        if lowest == highest:
            return f"{column.label} is {low}"
        if self.up_to == math.inf:
            return f"{column.label} is {low} or higher"
        if self.over == -math.inf:
            return f"{column.label} is {high} or lower"
        return f"{column.label} is {low} to {high}"


@dataclass(frozen=True, eq=False)
class Among:
    """A category is one of some levels or, if `negated`, is anything else or blank."""

    column: Column
    levels: tuple[int, ...]
    negated: bool = False

    def holds(self, values: np.ndarray) -> np.ndarray:
        is_among = values == self.levels[0]
        for level in self.levels[1:]:
            is_among |= values == level
        return ~is_among if self.negated else is_among

    def fields(self) -> dict[str, Any]:
        named = [self.column.levels[level] for level in self.levels]
        return {"not_in" if self.negated else "in": named}

    def words(self, _: Table) -> str:
        column = self.column
        if len(column.levels) == 1:
            return f"{column.label} is {'blank' if self.negated else 'ticked'}"
        *others, last = short_labels([column.levels[level] for level in self.levels]).values()
        named = f"{', '.join(others)} or {last}" if others else last
        return f"{column.label} is {'not ' * self.negated}{named}"


Condition = Range | Among


def _are_whole(values: np.ndarray) -> bool:
    return bool((values == np.floor(values)).all())


def merged(conditions: Iterable[Condition]) -> list[Condition]:
    """The same test, with the bounds of a number joined into one range."""
    by_column: dict[str, Condition] = {}
    for one in conditions:
        other = by_column.get(one.column.name)
        if isinstance(one, Range) and isinstance(other, Range):
            one = replace(one, over=max(one.over, other.over), up_to=min(one.up_to, other.up_to))
        by_column[one.column.name] = one
    return list(by_column.values())


def roundest(low: float, high: float) -> float:
    """The number with the fewest digits in `[low, high)`, where a last 5 counts as half a digit.

    Of equally round ones it is that nearest to the middle.
    """
    if low <= 0 < high:
        return 0.0
    middle = low / 2 + high / 2
    top = math.ceil(math.log10(max(abs(low), abs(high))))
    for exponent in range(top, max(top - _DIGITS, -300), -1):
        for digit in (10, 5):
            steps = round(middle / float(f"{digit}e{exponent - 1}"))
            for near in (steps, steps - 1):
                if low <= (found := float(f"{near * digit}e{exponent - 1}")) < high:
                    return found
    return low

"""Which columns and sizes have moved by more than chance, overall and within each group."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from shoal.analysis.compare.histograms import (
    CategoryHistogram,
    NumberHistograms,
    bin_text,
    edge_text,
)
from shoal.analysis.compare.significance import (
    critical,
    masses,
    rank_deviates,
    share_deviates,
    shares,
)
from shoal.analysis.privacy import FEWEST
from shoal.core.rows import Array
from shoal.tables.wording import shorten

# The chance of a false alarm is shared out: among all columns overall; among all columns in all
# groups; and each for the groups' sizes and for the rows that fit no group. A higher one finds
# smaller shifts. The benchmark `drift` measures both.
OVERALL_ALPHA = 0.02
WITHIN_ALPHA = 0.003
COUNT_ALPHA = 0.003
_COMMON_VALUE = 0.2  # A bin with this share of a number column holds one value, such as 0.
_TAIL_BINS = 4  # on each side, which show a change of spread


class _Parts(NamedTuple):
    """How a number column's chance of a false alarm is shared among its tests."""

    location: float = 0.6
    spread: float = 0.15
    bins: float = 0.15
    missing: float = 0.1


@dataclass(frozen=True)
class Shift:
    """One way in which a column has changed."""

    column: str
    group: int | None
    """None for all rows."""
    measure: Literal["median", "mean", "share"]
    of: str
    """For a share: of which rows, such as "missing" or "over 70"."""
    before: float
    after: float
    strength: float
    """Its deviate over the one that chance is allowed, so above 1."""


class _Scope(NamedTuple):
    """All rows, or each group."""

    groups: list[int | None]
    alpha: float
    """For one column in one of them."""
    inflation: float

    @property
    def is_overall(self) -> bool:
        return self.groups == [None]

    def counts(self, counts: Array) -> Array:
        return counts.sum(axis=1, keepdims=True) if self.is_overall else counts[:, :-1]

    def strength(self, deviates: Array, part: float, tests: int = 1) -> Array:
        return np.abs(deviates) / (critical(self.alpha * part, tests) * self.inflation**0.5)


class Pair(NamedTuple):
    """The fitted rows' histograms, and the new rows'. Both have weights, or neither."""

    numbers: tuple[NumberHistograms, NumberHistograms] | None
    categories: list[tuple[CategoryHistogram, CategoryHistogram]]
    groups: list[int]


def column_shifts(pair: Pair, inflation: float) -> list[Shift]:
    """The strongest first. `inflation` multiplies the variances within groups."""
    columns = max(len(pair.categories) + (len(pair.numbers[0].names) if pair.numbers else 0), 1)
    scopes = [_Scope([None], OVERALL_ALPHA / columns, 1.0)]
    if len(pair.groups) > 1:
        alpha = WITHIN_ALPHA / columns / len(pair.groups)
        scopes.append(_Scope(list(pair.groups), alpha, inflation))
    found: list[Shift] = []
    for scope in scopes:
        found += _number_shifts(*pair.numbers, scope) if pair.numbers else ()
        for old, new in pair.categories:
            found += _category_shifts(old, new, scope)
    return sorted(found, key=lambda shift: -shift.strength)


def _missing_shifts(
    names: tuple[str, ...], old: Array, new: Array, scope: _Scope
) -> Iterator[Shift]:
    strengths = scope.strength(share_deviates(old, new)[..., -1], _Parts().missing)
    for place, column in np.argwhere(strengths > 1).tolist():
        before, after = (float(shares(one[:, place, column])[-1]) for one in (old, new))
        strength = float(strengths[place, column])
        yield Shift(names[column], scope.groups[place], "share", "missing", before, after, strength)


def _number_shifts(old: NumberHistograms, new: NumberHistograms, scope: _Scope) -> Iterator[Shift]:
    parts = _Parts()
    before, after = scope.counts(old.counts), scope.counts(new.counts)
    yield from _missing_shifts(old.names, before, after, scope)
    before, after = before[..., :-1], after[..., :-1]
    location, spread = rank_deviates(before, after)
    # A common value, such as no purchase, would hide that the other values have moved.
    overall = shares(old.counts.sum(axis=1)[..., :-1])
    is_common = (overall == overall.max(axis=-1, keepdims=True)) & (overall > _COMMON_VALUE)
    rest, _ = rank_deviates(before * ~is_common, after * ~is_common)
    location = np.where(np.abs(rest) > np.abs(location), rest, location)
    in_bins = scope.strength(share_deviates(before, after), parts.bins, before.shape[-1])
    strengths = np.array(
        [
            np.where(
                is_common.any(axis=-1),
                scope.strength(location, parts.location, 2),
                scope.strength(location, parts.location),
            ),
            scope.strength(spread, parts.spread),
            in_bins.max(axis=-1),
        ]
    )
    strengths *= np.minimum(before[0].sum(axis=-1), after[0].sum(axis=-1)) >= FEWEST
    for place, column in np.argwhere(strengths.max(axis=0) > 1).tolist():
        has_moved, has_spread, _ = strengths[:, place, column] > 1
        about = old.names[column], scope.groups[place]
        strength = float(strengths[:, place, column].max())
        at = -1 if scope.is_overall else place, column
        sign = np.sign(location[place, column])
        if has_moved and (new.medians[at] - old.medians[at]) * sign > 0:
            yield Shift(*about, "median", "", old.medians[at], new.medians[at], strength)
        elif has_moved and (new.means[at] - old.means[at]) * sign > 0:
            yield Shift(*about, "mean", "", old.means[at], new.means[at], strength)
        else:
            edges = old.edges[column]
            bins = [int(in_bins[place, column].argmax())]
            text = bin_text(edges, bins[0])
            if has_spread and not is_common[column].any():
                bins = [*range(_TAIL_BINS), *range(-_TAIL_BINS, 0)]
                text = (
                    f"outside {edge_text(edges, _TAIL_BINS - 1)} to {edge_text(edges, -_TAIL_BINS)}"
                )
            was, now = (float(shares(one[:, place, column])[bins].sum()) for one in (before, after))
            yield Shift(*about, "share", text, was, now, strength)


def _category_shifts(
    old: CategoryHistogram, new: CategoryHistogram, scope: _Scope
) -> Iterator[Shift]:
    before, after = scope.counts(old.counts), scope.counts(new.counts)
    yield from _missing_shifts((old.name,), before[:, :, None], after[:, :, None], scope)
    before, after = before[..., :-1], after[..., :-1]
    deviates = share_deviates(before, after)
    # New rows always bring values that were too rare to keep. As in Good and Turing's estimate, a
    # fitted row counts among those if its level would not have been kept without it.
    is_borderline = old.counts[0, :, :-2].sum(axis=0) <= FEWEST
    left_out = before.copy()
    left_out[..., -1] += before[..., :-1] @ is_borderline
    left_out[..., :-1] *= ~is_borderline
    cautious = share_deviates(left_out, after)[:, -1]
    deviates[:, -1] = np.where(deviates[:, -1] > 0, np.maximum(cautious, 0), deviates[:, -1])
    # Two levels have one test between them.
    tests = len(old.levels) + 1 - (len(old.levels) == 2)
    strengths = scope.strength(deviates, 1 - _Parts().missing, tests)
    names = level_texts(old)
    for place in np.flatnonzero(strengths.max(axis=1) > 1):
        risen = np.where(deviates[place] > 0, strengths[place], 0)
        level = int((risen if risen.max() > 1 else strengths[place]).argmax())
        was, now = (float(shares(one[:, place])[level]) for one in (before, after))
        strength = float(strengths[place].max())
        yield Shift(old.name, scope.groups[place], "share", names[level], was, now, strength)


def level_texts(histogram: CategoryHistogram) -> list[str]:
    """What each of a category's bins is called."""
    return [*(f"“{shorten(level)}”" for level in histogram.levels), "rare or new", "missing"]


def size_changes(old: Array, new: Array, inflation: float) -> Array:
    """From powers by groups: 1 where a group's share has risen, -1 where it has fallen, else 0."""
    deviates = share_deviates(old, new) / inflation**0.5
    groups = int(np.count_nonzero(masses(old)))
    return np.sign(deviates) * (np.abs(deviates) > critical(COUNT_ALPHA, groups))


def has_risen(before: float, fitted: float, after: float, rows: float, inflation: float) -> bool:
    """Whether `after` of the new `rows` are more than `before` of the `fitted` ones explain."""
    old = np.array([[before, max(fitted - before, 0)]])
    new = np.array([[after, rows - after]])
    return bool(share_deviates(old, new)[0] / inflation**0.5 > critical(COUNT_ALPHA, 1))

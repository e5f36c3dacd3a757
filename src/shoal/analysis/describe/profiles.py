"""What sets each group apart, in the user's own units."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from shoal.analysis.describe.grouped_rows import rows_by_label
from shoal.analysis.describe.naming import AVERAGE, NOTICEABLE, Trait, name_groups, texts_of
from shoal.analysis.describe.quantiles import quantiles
from shoal.core.pool import parallel_map
from shoal.tables.columns.classify import Column
from shoal.tables.labels import short_labels
from shoal.tables.table import fold
from shoal.tables.wording import amount, count, percent

MOST_GROUPS = 60
"""How many of the largest groups are described and drawn."""
FACTS = 3
_SHORT_NAME = 64  # characters
_YES_AND_NO = {
    "yes": "no",
    "y": "n",
    "true": "false",
    "t": "f",
    "1": "0",
    "ja": "nein",
    "oui": "non",
    "si": "no",
    "sí": "no",
}


@dataclass(frozen=True)
class Feature:
    """One column of the prepared matrix: a number column, or one level of a category."""

    column: Column
    level: int | None = None
    level_label: str = ""

    @property
    def label(self) -> str:
        column = self.column
        if self.level is None:
            return column.label
        is_tick = len(column.levels) == 1 and column.name.endswith(column.levels[0])
        return column.label if is_tick else f"{column.label}: {self.level_label}"

    @cached_property
    def is_yes_no(self) -> bool:
        """Whether its mean is a share of yeses: numbers that are all 0 or 1, or the yes of two."""
        column = self.column
        if self.level is not None:
            return self.level == yes_level(column)
        if column.unit or column.scores:
            return False
        parts = (self.values(rows) for rows in (slice(100), slice(None)))  # A few usually tell.
        return all(((values == 0) | (values == 1)).all() for values in parts)

    def ends_and_median(self, weights: np.ndarray | None) -> list[float]:
        """The least value, the median and the greatest, over all rows."""
        if weights is None:
            return self._unweighted_ends_and_median
        return quantiles(self.values(), (0, 0.5, 1), self.weights(weights))

    @cached_property
    def _unweighted_ends_and_median(self) -> list[float]:
        return quantiles(self.values(), (0, 0.5, 1))

    def values(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The known values of `rows`."""
        values = self.column.values[rows]
        if self.level is not None:
            return values == self.level
        if self.column.is_complete:
            return values
        return values[~missing] if (missing := np.isnan(values)).any() else values

    def weights(
        self, weights: np.ndarray | None, rows: np.ndarray | slice = slice(None)
    ) -> np.ndarray | None:
        """Those of all rows' `weights` that go with `values`."""
        if weights is None:
            return None
        if self.level is not None:
            return weights[rows]
        return weights[rows][~np.isnan(self.column.values[rows])]

    def show(self, value: float, digits: int = 3) -> str:
        text, unit = amount(value, digits), self.column.unit
        if self.level is not None:
            return percent(value)
        if unit in ("", "%"):
            return text + unit
        return (
            f"{text} {unit}"
            if unit[-1].isalpha()
            else f"{unit}{text}".replace(f"{unit}-", f"-{unit}")
        )


@dataclass(frozen=True)
class Fact:
    """A group's typical value of one feature, beside that of all rows."""

    label: str
    measure: str
    value: str
    overall: str
    effect: float
    """Its size is as in `Profiles.effects`, and its sign that of `value` less `overall`."""

    def __str__(self) -> str:
        return f"{self.label}: {self.measure} {self.value}, against {self.overall} overall"


@dataclass(frozen=True)
class Group:
    number: int
    traits: tuple[str, ...]
    """The parts of its generated name."""
    rows: np.ndarray
    size: int
    """More than there are `rows`, if those are a sample."""
    facts: list[Fact]
    share: float = 0.0
    """Of all rows, or of their weight."""
    weight: float | None = None
    """The total weight of its rows, if they have weights."""
    row_weights: np.ndarray | None = None
    """Those of `rows`, on a scale on which all rows have the mean 1."""
    given_name: str | None = None
    """The user's."""

    @property
    def generated_name(self) -> str:
        return ", ".join(self.traits)

    @property
    def name(self) -> str:
        return self.given_name or self.generated_name

    @property
    def short_name(self) -> str:
        """The user's name or else the first traits, whole, for a chart's legend."""
        return self.given_name or _short_name(self.traits)

    @property
    def size_text(self) -> str:
        rows = count(self.size, "row")
        return rows if self.weight is None else f"{amount(self.weight)} weighted, {rows}"

    @cached_property
    def drawn(self) -> np.ndarray:
        """The `rows`, or a resample in proportion to their weights, for quantiles and charts."""
        if self.row_weights is None or not self.row_weights.any():
            return self.rows
        from shoal.analysis.weights import resample

        return self.rows[resample(self.row_weights, len(self.rows))]


@dataclass(frozen=True)
class Profiles:
    sizes: np.ndarray
    groups: list[Group]
    """The largest groups, up to `MOST_GROUPS`."""
    features: list[Feature]
    effects: np.ndarray
    """Groups by features: how many standard deviations a group's mean lies from the average."""
    telling: np.ndarray
    """The features' places, from the one that the groups explain best to the one they do least."""
    explained: float
    """The share of the prepared rows' variance that lies between the groups."""

    shares: np.ndarray = field(default_factory=lambda: np.empty(0))
    """Each group's share of all rows, or of their weight."""

    def with_sizes(self, sizes: np.ndarray, rows: int, weights: np.ndarray | None) -> "Profiles":
        """With the groups' sizes among all `rows`. The last of the `weights` is for no group."""
        shares = sizes / rows if weights is None else weights[:-1] / weights.sum()
        groups = [
            replace(
                group,
                size=int(sizes[group.number]),
                share=float(shares[group.number]),
                weight=None if weights is None else float(weights[group.number]),
            )
            for group in self.groups
        ]
        return replace(self, sizes=sizes, groups=groups, shares=shares)


def profile(
    matrix: np.ndarray, labels: np.ndarray, used: list[Column], weights: np.ndarray | None = None
) -> Profiles:
    """Free text comes last among the `used` columns, and has no features."""
    texts = [column for column in used if column.encoder]
    features = [feature for column in used if not column.encoder for feature in features_of(column)]
    members = rows_by_label(labels)
    counts = np.array([len(rows) for rows in members])
    sizes = counts[1:]
    masses = counts if weights is None else np.bincount(labels + 1, weights)
    relative = None if weights is None else weights / weights.mean()
    effects, spreads = _effects(matrix, members, relative)
    members, effects = members[1:], effects[1:]  # The first are the rows in no group.
    between = masses[1:] @ effects**2 / masses.sum()
    variances = (spreads / (spreads.max() or 1.0)) ** 2
    effects = effects[:MOST_GROUPS, : len(features)]
    groups = _describe(members[:MOST_GROUPS], features, effects, relative)
    for place, column in enumerate(reversed(texts)):
        groups = _with_words(groups, column, keeps_name=bool(features or place))
    found = Profiles(
        sizes=sizes,
        groups=told_apart(groups),
        features=features,
        effects=effects,
        telling=np.argsort(-between[: len(features)].round(9), kind="stable"),
        explained=min(1.0, float(between @ variances / (variances.sum() or 1.0))),
    )
    return found.with_sizes(sizes, len(labels), None if weights is None else np.roll(masses, -1))


def features_of(column: Column) -> list[Feature]:
    if column.role != "category":
        return [Feature(column)]
    labels = short_labels(column.levels)
    return [Feature(column, place, labels[level]) for place, level in enumerate(column.levels)]


def yes_level(column: Column) -> int | None:
    """The place of the yes among a category's levels, if they are a yes and a no."""
    if len(column.levels) != 2:
        return None
    levels = [fold(level) for level in column.levels]
    return next((at for at in (0, 1) if _YES_AND_NO.get(levels[at]) == levels[1 - at]), None)


def told_apart(groups: list[Group]) -> list[Group]:
    """The groups, with its number in the name of each that has another's traits."""
    keys = [frozenset(map(fold, group.traits)) for group in groups]
    return [
        replace(group, traits=(*group.traits[:-1], f"{group.traits[-1]} (group {group.number})"))
        if keys.count(key) > 1
        else group
        for group, key in zip(groups, keys, strict=True)
    ]


def _effects(
    matrix: np.ndarray, members: list[np.ndarray], weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each group's mean in standard deviations from the average, and those deviations.

    Any `weights` have the mean 1.
    """
    sample = matrix[:: max(1, len(matrix) // 1000)].astype(np.float64)
    origin = sample.mean(axis=0)  # Near the mean, so that the variance doesn't cancel.
    size = np.abs(sample - origin).max() or 1.0  # Keeps the squares finite at any magnitude.
    step = max(1, 100_000 // matrix.shape[1])
    parts = [
        (g, rows[at : at + step])
        for g, rows in enumerate(members)
        for at in range(0, len(rows), step)
    ]

    def moments(part: tuple[int, np.ndarray]) -> np.ndarray:
        block = matrix.take(part[1], axis=0) - origin
        block /= size
        weighted = block if weights is None else block * weights[part[1], None]
        return np.array([np.einsum("ij->j", weighted), np.einsum("ij,ij->j", weighted, block)])

    sums = np.zeros((len(members), 2, matrix.shape[1]))
    np.add.at(sums, [group for group, _ in parts], parallel_map(moments, parts))
    mean, square = sums.sum(axis=0) / len(matrix)
    variances = square - mean**2
    spreads = np.sqrt(np.where(variances > 1e-12 * square, variances, 0))
    masses = [len(rows) if weights is None else weights[rows].sum() for rows in members]
    means = sums[:, 0] / np.array([[mass or 1] for mass in masses])
    return (means - mean) / np.where(spreads > 0, spreads, np.inf), spreads


def _describe(
    members: list[np.ndarray],
    features: list[Feature],
    effects: np.ndarray,
    weights: np.ndarray | None,
) -> list[Group]:
    names = name_groups(members, features, effects, weights)
    picks = [_telling(features, own, name) for own, name in zip(effects, names, strict=True)]

    def facts_of(place: int) -> dict[int, Fact]:
        shown = {group: rows for group, rows in enumerate(members) if place in picks[group]}
        return _facts(features[place], shown, effects[:, place], weights)

    places = list({place for picked in picks for place in picked})
    facts = dict(zip(places, parallel_map(facts_of, places), strict=True))
    return [
        Group(
            number,
            texts_of(names[number], effects[number]) if len(rows) else ("empty",),
            rows,
            len(rows),
            [facts[place][number] for place in picks[number] if number in facts[place]],
            row_weights=None if weights is None else weights[rows],
        )
        for number, rows in enumerate(members)
    ]


def _with_words(groups: list[Group], column: Column, keeps_name: bool) -> list[Group]:
    """The groups with the terms of a text column at the front of their names and facts."""
    from shoal.analysis.text.naming import telling_terms

    named = []
    found = telling_terms(column.values, [group.rows for group in groups])
    for group, (terms, coverage) in zip(groups, found, strict=True):
        traits = [term.text for term in terms]
        if traits and coverage <= 0.5:
            traits[0] = f"words like {traits[0]}"
        if keeps_name and (group.traits != (AVERAGE,) or not traits):
            traits += group.traits
        traits = traits or ["no words of its own"]
        facts = [
            Fact(f"“{term.text}”", "share", percent(term.share), percent(term.overall), 1.0)
            for term in terms
        ]
        facts += group.facts
        named.append(replace(group, traits=tuple(traits), facts=facts))
    return named


def _short_name(traits: tuple[str, ...]) -> str:
    kept = len(traits)
    while kept > 1 and len(", ".join(traits[:kept])) > _SHORT_NAME:
        kept -= 1
    return ", ".join(traits[:kept]) + ", …" * (kept < len(traits))


def _telling(features: list[Feature], effects: np.ndarray, name: list[Trait]) -> list[int]:
    """The places of a group's facts, one for each column: its name's, and then the strongest."""
    is_level = np.array([len(feature.column.levels) > 1 for feature in features])
    # "Often retired" says more than "rarely a student".
    strengths = np.where(is_level, effects, np.abs(effects)).round(9)
    picked: dict[str, int] = {}
    for place in chain((trait.place for trait in name), np.argsort(-strengths, kind="stable")):
        feature = features[place]
        if feature.level is not None and (yes := yes_level(feature.column)) is not None:
            place += yes - feature.level
        picked.setdefault(feature.column.name, int(place))
        if len(picked) == FACTS:
            break
    return list(picked.values())


class _Typical(NamedTuple):
    median: float
    mean: float
    has_two_values: bool


def _typical(feature: Feature, rows: np.ndarray | slice, weights: np.ndarray | None) -> _Typical:
    values, own = feature.values(rows), feature.weights(weights, rows)
    if own is not None:
        values, own = values[own > 0], own[own > 0]
    if not len(values):
        return _Typical(np.nan, np.nan, False)
    mean = float(np.average(values.astype(np.float64, copy=False), weights=own))
    if feature.level is not None:
        return _Typical(mean, mean, True)
    if isinstance(rows, slice):
        least, median, greatest = feature.ends_and_median(weights)
    else:
        least, median, greatest = quantiles(values, (0, 0.5, 1), own)
    return _Typical(median, mean, bool(((values == least) | (values == greatest)).all()))


def _facts(
    feature: Feature,
    members: dict[int, np.ndarray],
    effects: np.ndarray,
    weights: np.ndarray | None,
) -> dict[int, Fact]:
    """Of one feature, for those groups that have values. All get the same overall figure."""
    overall = _typical(feature, slice(None), weights)
    found = {group: _typical(feature, rows, weights) for group, rows in members.items()}
    found = {group: here for group, here in found.items() if not np.isnan(here.mean)}
    # The median resists strays, but says nothing where most rows share one value.
    has_telling_median = not overall.has_two_values and all(
        here.median != overall.median or abs(effects[group]) < NOTICEABLE
        for group, here in found.items()
    )
    values = [one.median if has_telling_median else one.mean for one in (overall, *found.values())]
    if feature.level is not None or (overall.has_two_values and feature.is_yes_no):
        measure, texts = "share", list(map(percent, values))
    else:
        measure, texts = "median" if has_telling_median else "average", _shown(feature, values)
    return {
        group: Fact(
            feature.label, measure, text, texts[0], math.copysign(effects[group], value - values[0])
        )
        for group, text, value in zip(found, texts[1:], values[1:], strict=True)
    }


def _shown(feature: Feature, values: list[float]) -> list[str]:
    """With as few digits as tell the first value from the others."""
    for digits in range(3, 8):
        texts = [feature.show(value, digits) for value in values]
        if texts[0] not in texts[1:]:
            return texts
    return [feature.show(value) for value in values]

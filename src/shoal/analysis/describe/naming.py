"""Generated names: a few traits that more than half of a group's rows have, all at once.

Each column offers a group one trait, such as "high income" (above the median of all rows) or
"job: retired". A name takes the strongest, as long as most rows still fit. Groups that would share
a name get a trait that tells them apart or, failing that, their ranges in numbers.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from shoal.analysis.describe.quantiles import quantiles
from shoal.core.pool import parallel_map

if TYPE_CHECKING:
    from shoal.analysis.describe.profiles import Feature

AVERAGE = "close to the average"
_MIXED = "mixed"
NOTICEABLE = 0.25  # standard deviations from the average
_SLIGHT = 0.75  # Below this, a group is only "slightly" high beside one that is twice as high.
_TRAITS = 2
_MANY = 12  # groups
# More columns find a trait for more groups, and each takes a pass over the group's rows.
_COLUMNS = 40
_OFFERS = 8
_ROWS = 20_000  # of a group, on which a share is within `_SAMPLING_ERROR` of the true one
_SAMPLING_ERROR = 0.015
_CLEAR = 0.7  # A level with this share needs no second one beside it.
_NEARLY_ALL = 0.9
_RANGE = (0.1, 0.9)  # Two such ranges together hold at least 60% of the rows.


@dataclass(frozen=True)
class Trait:
    text: str
    place: int
    """The feature that bears it out."""
    test: Callable[[np.ndarray], np.ndarray] = field(compare=False)
    """From a column's values to whether each has the trait."""
    effect: float = 0.0
    """How far the group lies from all rows in it, in standard deviations."""


@dataclass(frozen=True)
class _Members:
    """The rows of one group, or a sample of them."""

    features: Sequence["Feature"]
    rows: np.ndarray
    weights: np.ndarray | None
    majority: float

    @classmethod
    def of(
        cls, features: Sequence["Feature"], rows: np.ndarray, weights: np.ndarray | None
    ) -> "_Members":
        if weights is not None:
            rows = rows[weights[rows] > 0]
            return cls(features, rows, weights[rows], 0.5 + 1e-9)
        if len(rows) <= _ROWS:
            return cls(features, rows, None, 0.5)
        sample = np.sort(np.random.default_rng(0).choice(rows, _ROWS, replace=False))
        return cls(features, sample, None, 0.5 + _SAMPLING_ERROR)

    def values(self, place: int) -> np.ndarray:
        return self.features[place].column.values[self.rows]

    def share(self, *traits: Trait) -> float:
        """Of the rows that have all the traits. A row with no value has none."""
        if not len(self.rows):
            return 0.0
        fits = np.all([trait.test(self.values(trait.place)) for trait in traits], axis=0)
        return float(np.average(fits, weights=self.weights))

    def fit(self, *traits: Trait) -> bool:
        return self.share(*traits) > self.majority

    def name(self, offers: Iterable[Trait], most: int = _TRAITS) -> list[Trait]:
        """The first of the `offers` that most rows have together, one for each column."""
        traits: dict[str, Trait] = {}
        for offer in offers:
            column = self.features[offer.place].column.name
            if column not in traits and self.fit(*traits.values(), offer):
                traits[column] = offer
            if len(traits) == most:
                break
        return list(traits.values())


def name_groups(
    members: list[np.ndarray],
    features: list["Feature"],
    effects: np.ndarray,
    weights: np.ndarray | None,
) -> list[list[Trait]]:
    """Each group's traits. `effects` are as in `Profiles`. A group may have none."""
    namer = _Namer(members, features, effects, weights)
    offers = parallel_map(namer.offers, range(len(members)))
    names = [group.name(own) for group, own in zip(namer.groups, offers, strict=True)]
    for rivals in _alike(names):
        for group in rivals:
            names[group] = namer.with_difference(group, rivals, names[group], offers[group])
    untold = [[g] for g, name in enumerate(names) if not name and not _is_average(effects[g])]
    unsettled = [*untold, *_alike(names)]
    if len(names) >= _MANY and len(set(chain(*unsettled))) > len(names) / 3:
        unsettled = [list(range(len(names)))]  # "High" says little beside so many ranges.
    for rivals in unsettled:
        for group in rivals:
            names[group] = namer.in_figures(group, rivals, names[group])
    return names


def texts_of(traits: list[Trait], effects: np.ndarray) -> tuple[str, ...]:
    """The parts of a name, for a group with these traits and `effects`."""
    return tuple(trait.text for trait in traits) or (AVERAGE if _is_average(effects) else _MIXED,)


def _is_average(effects: np.ndarray) -> bool:
    return bool((np.abs(effects) < NOTICEABLE).all())


def _alike(names: list[list[Trait]]) -> list[list[int]]:
    """The sets of groups that have the same traits, in any order."""
    by_name = defaultdict(list)
    for group, traits in enumerate(names):
        by_name[frozenset(trait.text for trait in traits)].append(group)
    return [groups for groups in by_name.values() if len(groups) > 1]


@dataclass(frozen=True)
class _Spread:
    """Of a number column, over all rows."""

    least: float
    median: float
    greatest: float
    has_two_values: bool


class _Namer:
    def __init__(
        self,
        members: list[np.ndarray],
        features: list["Feature"],
        effects: np.ndarray,
        weights: np.ndarray | None,
    ) -> None:
        self.groups = [_Members.of(features, rows, weights) for rows in members]
        self.features = features
        self.effects = effects
        self.weights = weights
        self.firsts = np.flatnonzero([not feature.level for feature in features])
        """The place of each column's first feature."""
        self.spread = cache(self._spread)
        self.level_shares = cache(self._level_shares)

    def _by_column(self, scores: np.ndarray) -> list[int]:
        """The first places of the columns whose features score highest."""
        if not len(self.firsts):
            return []
        best = np.maximum.reduceat(scores, self.firsts).round(9)
        return list(self.firsts[np.argsort(-best, kind="stable")[:_COLUMNS]].tolist())

    def offers(self, group: int) -> list[Trait]:
        """The traits that most of a group has and that set it apart, the strongest first."""
        members = self.groups[group]
        scored: list[tuple[float, Trait]] = []
        for place in self._by_column(np.abs(self.effects[group])) if len(members.rows) else ():
            is_number = self.features[place].level is None
            trait = self._of_number(group, place) if is_number else self._of_category(group, place)
            if trait is None or trait.effect < NOTICEABLE:
                continue
            if (share := members.share(trait)) > members.majority:
                scored.append((round(trait.effect * share, 9), trait))
            if len(scored) == _OFFERS:
                break
        return [trait for _, trait in sorted(scored, key=lambda one: -one[0])]

    def _spread(self, place: int) -> _Spread:
        feature = self.features[place]
        values = feature.values()
        least, median, greatest = feature.ends_and_median(self.weights)
        has_two_values = bool(((values == least) | (values == greatest)).all())
        return _Spread(least, median, greatest, has_two_values)

    def _of_number(self, group: int, place: int) -> Trait | None:
        feature, effect = self.features[place], float(self.effects[group, place])
        if abs(effect) < NOTICEABLE:
            return None
        spread, members = self.spread(place), self.groups[group]
        end = spread.greatest if effect > 0 else spread.least
        at_end = replace(_equal_to(feature, place, end), effect=abs(effect))
        if spread.has_two_values and not feature.column.scores:
            return at_end
        if end == 0 and effect < 0 and members.share(at_end) >= _CLEAR:
            return replace(at_end, text=f"no {feature.label}")
        word = "high" if effect > 0 else "low"
        if abs(effect) < _SLIGHT and (self.effects[:, place] / effect).max() > 2:
            word = f"slightly {word}"
        beyond = np.greater if effect > 0 else np.less

        def test(values: np.ndarray) -> np.ndarray:
            # Where most rows have the lowest value, that is the median, and still low.
            return np.asarray(beyond(values, spread.median) | (values == end))

        return Trait(f"{word} {feature.label}", place, test, abs(effect))

    def _level_shares(self, place: int, group: int | None) -> np.ndarray:
        """Of a group's rows, or of all."""
        column = self.features[place].column
        values, weights = column.values, self.weights
        if group is not None:
            values, weights = self.groups[group].values(place), self.groups[group].weights
        counts = np.bincount(values + 1, weights, len(column.levels) + 1)
        return np.asarray(counts[1:] / (counts.sum() or 1))

    def _of_category(self, group: int, place: int) -> Trait | None:
        """Its commonest level, or two; or else the level that it lacks."""
        here, overall = self.level_shares(place, group), self.level_shares(place, None)
        common = [
            level for level in np.argsort(-here, kind="stable") if here[level] > overall[level]
        ]
        choices = [common[:1]]
        if len(here) > 2 and here[common[:1]].sum() < _CLEAR:
            choices.append(common[:2])
        traits = [
            self._in_levels(place, levels, _effect(here[levels].sum(), overall[levels].sum()))
            for levels in choices
            if here[levels].sum() > self.groups[group].majority
        ]
        if traits:
            return max(traits, key=lambda trait: trait.effect)
        lacking = int(np.argmax(overall - here))
        if len(here) == 2 or here[lacking] > 1 - _NEARLY_ALL:
            return None
        feature = self.features[place + lacking]
        effect = -_effect(here[lacking], overall[lacking])
        if len(here) == 1:  # A tick box, whose blanks are answers.
            return Trait(f"not {feature.label}", place, lambda values: values < 0, effect)
        text = f"{feature.column.label}: not {feature.level_label}"
        return Trait(text, place + lacking, lambda v: (v >= 0) & (v != lacking), effect)

    def _in_levels(self, place: int, levels: list[int], effect: float = 0.0) -> Trait:
        first, *others = (self.features[place + level] for level in levels)
        text = " or ".join([first.label, *(other.level_label for other in others)])
        return Trait(text, place + levels[0], lambda values: np.isin(values, levels), effect)

    def with_difference(
        self, group: int, rivals: list[int], name: list[Trait], offers: list[Trait]
    ) -> list[Trait]:
        """The name with one more trait, which most rows of each rival lack, if there is one."""
        others = [self.groups[rival] for rival in rivals if rival != group]
        own = (offer for offer in offers if not any(other.fit(offer) for other in others))
        return self.groups[group].name([*name, *own], len(name) + 1)

    def in_figures(self, group: int, rivals: list[int], name: list[Trait]) -> list[Trait]:
        """Its ranges or commonest levels, in the columns in which it differs from its rivals."""
        members, effects = self.groups[group], self.effects
        if not len(members.rows):
            return name
        differences = np.ptp(effects[rivals], axis=0) if len(rivals) > 1 else np.abs(effects[group])
        figures = (self._figure(group, place) for place in self._by_column(differences))
        traits = members.name(chain(filter(None, figures), name))
        return sorted(traits, key=lambda trait: trait.place)

    def _figure(self, group: int, place: int) -> Trait | None:
        feature, members = self.features[place], self.groups[group]
        if feature.level is not None:
            return self._in_levels(place, [int(np.argmax(self.level_shares(place, group)))])
        values = members.values(place)
        low, median, high = quantiles(values, (_RANGE[0], 0.5, _RANGE[1]), members.weights)
        if np.isnan(median):
            return None
        if members.share(usual := _equal_to(feature, place, median)) >= _CLEAR or low == high:
            return usual
        return None if self.spread(place).has_two_values else _between(feature, place, low, high)


def _effect(share: float, overall: float) -> float:
    """Of a share against that of all rows, in standard deviations of the latter."""
    return float((share - overall) / math.sqrt(max(overall * (1 - overall), 1e-12)))


def _equal_to(feature: "Feature", place: int, value: float) -> Trait:
    return Trait(f"{feature.label}: {feature.show(value, 7)}", place, lambda v: v == value)


def _between(feature: "Feature", place: int, low: float, high: float) -> Trait:
    """A range, rounded outwards to between a third and a thirtieth of its width."""
    exponent = math.floor(math.log10(high / 3 - low / 3 or high - low))
    step = 10.0 ** max(exponent, -300)
    start = min(math.floor(round(low / step, 6)) * step, low)
    end = max(math.ceil(round(high / step, 6)) * step, high)
    digits = max(math.floor(math.log10(max(abs(start), abs(end)))) - exponent + 1, 1)
    text = f"{feature.label}: {feature.show(start, digits)} to {feature.show(end, digits)}"
    return Trait(text, place, lambda values: (values >= start) & (values <= end))

"""What sets each group apart, in the user's own units."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from shoal.core.pool import parallel_map
from shoal.tables.columns.classify import Column
from shoal.tables.labels import short_labels
from shoal.tables.wording import amount, count, percent

MOST_GROUPS = 60
"""How many of the largest groups are described and drawn."""
FACTS = 3
_SHORT_NAME = 64  # characters
_AVERAGE = "close to the average"
_NOTICEABLE = 0.25  # standard deviations from the average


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
    counts = np.bincount(labels + 1)
    # Small integers are sorted by radix, which is several times faster.
    order = np.argsort(labels.astype(np.min_scalar_type(-len(counts))), kind="stable")
    sizes, members = counts[1:], np.split(order, np.cumsum(counts)[:-1])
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
        groups=groups,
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
    is_level = np.array([len(feature.column.levels) > 1 for feature in features])
    # "Mostly retired" says more than "rarely a student".
    strengths = np.where(is_level, effects, np.abs(effects)).round(9)
    picks = [_strongest(features, row) for row in strengths]
    names = _names(features, effects, picks)
    places = list({place for picked in picks for place in picked})
    typical = parallel_map(lambda place: _typical(features[place], slice(None), weights), places)
    overall = dict(zip(places, typical, strict=True))

    def describe(number: int) -> Group:
        rows = members[number]
        facts = [
            _fact(features[p], _typical(features[p], rows, weights), overall[p], effects[number, p])
            for p in picks[number]
        ]
        traits, known = names[number], [fact for fact in facts if fact]
        own = None if weights is None else weights[rows]
        return Group(number, tuple(traits), rows, len(rows), known, row_weights=own)

    return parallel_map(describe, range(len(members)))


def _with_words(groups: list[Group], column: Column, keeps_name: bool) -> list[Group]:
    """The groups with the terms of a text column at the front of their names and facts."""
    from shoal.analysis.text.naming import telling_terms

    named = []
    found = telling_terms(column.values, [group.rows for group in groups])
    for group, terms in zip(groups, found, strict=True):
        traits = [term.text for term in terms]
        if keeps_name and (group.name != _AVERAGE or not traits):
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


def _strongest(features: list[Feature], strength: np.ndarray) -> list[int]:
    """The places of the features that stand out most, one for each column."""
    picked: dict[str, int] = {}
    for place in np.argsort(-strength, kind="stable"):
        picked.setdefault(features[place].column.name, int(place))
        if len(picked) == FACTS:
            break
    return list(picked.values())


def _names(features: list[Feature], effects: np.ndarray, picks: list[list[int]]) -> list[list[str]]:
    """Two traits for each group, and more detail for those that would share a name."""

    def name(number: int, traits: int, graded: bool) -> list[str]:
        parts = []
        for place in picks[number][:traits]:
            effect, feature = effects[number, place], features[place]
            if abs(effect) >= _NOTICEABLE:
                grade = "very " if abs(effect) > 1.5 else "slightly " if abs(effect) < 0.6 else ""
                # "High" alone would mislead beside a group that is far higher.
                outdone = abs(effect) < 0.75 and (effects[:, place] / effect).max() > 2
                grade = "slightly " if outdone else grade if graded else ""
                word = grade + ("high" if effect > 0 else "low")
                if feature.level is None:
                    parts.append(f"{word} {feature.label}")
                else:
                    parts.append(feature.label if effect > 0 else f"not {feature.label}")
        return parts

    names = [name(number, 2, False) for number in range(len(picks))]
    for traits, graded in ((FACTS, False), (FACTS, True)):
        uses = Counter(map(frozenset, names))
        names = [
            name(n, traits, graded) if uses[frozenset(old)] > 1 else old
            for n, old in enumerate(names)
        ]
    return [parts or [_AVERAGE] for parts in names]


@dataclass(frozen=True)
class _Typical:
    median: float
    mean: float
    few_values: bool


def _typical(feature: Feature, rows: np.ndarray | slice, weights: np.ndarray | None) -> _Typical:
    values = feature.values(rows)
    if (own := feature.weights(weights, rows)) is not None:
        return _weighted_typical(values[own > 0].astype(np.float64), own[own > 0])
    if not len(values):
        return _Typical(np.nan, np.nan, False)
    values, half = values.astype(np.float64), len(values) // 2
    mean = float(values.mean())
    values.partition(half)  # NumPy's median asks for two places, which is several times slower.
    lower = values[half] if len(values) % 2 else values[:half].max()
    ends = (values == values.min()) | (values == values.max())
    return _Typical(float(lower / 2 + values[half] / 2), mean, bool(ends.all()))


def _weighted_typical(values: np.ndarray, weights: np.ndarray) -> _Typical:
    """With whole weights, that of the values so often repeated."""
    if not len(values):
        return _Typical(np.nan, np.nan, False)
    order = np.argsort(values)
    below = np.cumsum(weights[order]) / weights.sum()
    middle = values[order[np.searchsorted(below, [0.5 - 1e-12, 0.5 + 1e-12])]]
    ends = (values == values.min()) | (values == values.max())
    mean = float(np.average(values, weights=weights))
    return _Typical(float((middle / 2).sum()), mean, bool(ends.all()))


def _fact(feature: Feature, here: _Typical, overall: _Typical, effect: float) -> Fact | None:
    if np.isnan(here.median):
        return None
    # The median resists strays, but says nothing where most rows share one value.
    if overall.few_values or (here.median - overall.median) * effect <= 0:
        measure, pair = "average" if feature.level is None else "share", (here.mean, overall.mean)
    else:
        measure, pair = "median", (here.median, overall.median)
    shown = ([feature.show(value, digits) for value in pair] for digits in range(3, 8))
    texts = next((t for t in shown if t[0] != t[1]), [feature.show(value) for value in pair])
    return Fact(feature.label, measure, texts[0], texts[1], float(effect))

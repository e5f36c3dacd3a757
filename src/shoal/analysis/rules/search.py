"""The conjunction of a few conditions that best tells one group's rows from the rest.

It is a beam search, as in CN2 (Clark and Niblett 1989, "The CN2 induction algorithm"), for the
highest F score, the harmonic mean of precision and recall. Two things differ. A condition that was
added early is chosen again once others help it, and each threshold is last moved to the roundest
number that does about as well. The rows that meet a candidate are a set of bits, so one pass scores
all candidates.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from shoal.analysis.rules.conditions import Among, Condition, Range, merged, roundest
from shoal.tables.columns.classify import Column

MOST_COLUMNS = 3
"""In a rule."""
_MOST_TESTS = 4  # A range with two ends is two, so that this is enough for a box on a map.
_BEAM = 3  # Wider finds a few more rules that start badly, in proportionally more time.
# A test must add this much to F, and put right more than a row or so. Less makes longer rules,
# which describe a small group's accidents.
_LEAST_GAIN = 0.015
_LEAST_GAIN_IN_ROWS = 0.75
# What a rounder threshold may take from F: the first or, for a small group, one row's worth if that
# is under the second. More makes rounder rules, and lowers the scores in the benchmark "rules".
_ROUNDING_LOSS = 0.0075
_MOST_ROUNDING_LOSS = 0.025
_ROW_OF_F = 0.55  # One wrong row takes about a half, over the group's size, from a good rule's F.
_CUT_OFF = np.array([0, 0.01, 0.03, 0.06, 0.12, 0.2, 0.35, 0.5])  # of the group, by a first bound
_MOST_LEVELS = 3  # in one condition


@dataclass(frozen=True)
class Sample:
    """Rows of the group, and then rows of the rest."""

    rows: np.ndarray
    inside: int
    """How many are the group's."""
    weight: float
    """How many of the group's rows one of the rest counts for."""

    def f_score(self, hits: np.ndarray, strays: np.ndarray) -> np.ndarray:
        """For tests that so many rows of the group meet, and so many of the rest."""
        return 2 * hits / (hits + self.weight * strays + self.inside)


class _Rule(NamedTuple):
    score: float
    tests: tuple[int, ...]
    """Places among the candidates."""


class _Candidates:
    """The tests that are worth trying, and the rows that meet each."""

    def __init__(self, columns: list[Column], sample: Sample) -> None:
        self.sample = sample
        self.values = {column.name: column.values[sample.rows] for column in columns}
        self.tests: list[Condition] = []
        met = [np.empty((0, len(sample.rows)), bool)]
        owners = []
        for place, column in enumerate(columns):
            propose = _sets_of_levels if column.levels else _bounds
            tests, rows = propose(column, self.values[column.name], sample)
            self.tests += tests
            met.append(rows)
            owners += [place] * len(tests)
        self.owners = np.array(owners, np.intp)
        self.is_category = np.array([bool(column.levels) for column in columns])
        self.inside, self.outside = map(_bits, np.hsplit(np.vstack(met), [sample.inside]))

    def scores(self, tests: tuple[int, ...]) -> np.ndarray:
        """F with each candidate added to the `tests`; 0 if the rule would be hard to read."""
        counts = []
        for bits in (self.inside, self.outside):
            met = bits & np.bitwise_and.reduce(bits[list(tests)]) if tests else bits
            counts.append(np.bitwise_count(met).sum(axis=1, dtype=np.int32))
        is_used = np.zeros_like(self.is_category)
        is_used[self.owners[list(tests)]] = True
        is_open = is_used if is_used.sum() == MOST_COLUMNS else np.ones_like(is_used)
        is_open = is_open & ~(is_used & self.is_category)
        return self.sample.f_score(*counts) * is_open[self.owners]

    def extended(self, rule: _Rule) -> list[_Rule]:
        """The best rules with one more test, each on another column."""
        scores = self.scores(rule.tests)
        found = []
        for _ in range(_BEAM):
            if scores[best := int(scores.argmax())] > 0:
                found.append(_Rule(float(scores[best]), (*rule.tests, best)))
                scores[self.owners == self.owners[best]] = 0
        return found

    def revised(self, rule: _Rule) -> _Rule:
        """The rule with each test chosen again, given the others."""
        for place in range(len(rule.tests)):
            before, after = rule.tests[:place], rule.tests[place + 1 :]
            scores = self.scores(before + after)
            if scores[best := int(scores.argmax())] > rule.score:
                rule = _Rule(float(scores[best]), (*before, best, *after))
        return rule


def _bits(met: np.ndarray) -> np.ndarray:
    words = np.zeros((len(met), -(-met.shape[1] // 64)), np.uint64)
    packed = np.packbits(met, axis=1)
    words.view(np.uint8)[:, : packed.shape[1]] = packed
    return words


def _bounds(column: Column, values: np.ndarray, sample: Sample) -> tuple[list[Range], np.ndarray]:
    """Bounds that each cut off a little more of the group, from below and from above."""
    own = np.sort(values[: sample.inside])
    own = own[: np.searchsorted(own, np.inf)]
    places = (_CUT_OFF * len(own)).astype(np.intp) if len(own) else np.empty(0, np.intp)
    lows = np.nextafter(own[places].astype(np.float64), -np.inf)
    highs = own[-1 - places].astype(np.float64)
    tests = [Range(column, over=low) for low in lows.tolist()]
    tests += [Range(column, up_to=high) for high in highs.tolist()]
    return tests, np.vstack([values > lows[:, None], values <= highs[:, None]])


def _sets_of_levels(
    column: Column, values: np.ndarray, sample: Sample
) -> tuple[list[Among], np.ndarray]:
    """The levels that most mark the group, and the lack of those that most mark the rest."""
    parts = np.split(values + 1, [sample.inside])
    inside, outside = (np.bincount(part, minlength=len(column.levels) + 1)[1:] for part in parts)
    most = min(_MOST_LEVELS, max(len(column.levels) - 1, 1))
    excess = inside / sample.inside - outside / len(parts[1])
    tests = []
    for merit, negated in ((sample.f_score(inside, outside), False), (-excess, True)):
        best = np.argsort(-merit, kind="stable")[:most].tolist()
        tests += [Among(column, tuple(best[:count]), negated) for count in range(1, most + 1)]
    # Of tests that do equally well the first is taken, so the shortest come first.
    tests.sort(key=lambda test: len(test.levels))
    return tests, np.array([test.holds(values) for test in tests])


def best_rule(columns: list[Column], sample: Sample) -> list[Condition]:
    """No condition at all, if none does better than taking every row."""
    others = len(sample.rows) - sample.inside
    if not others or not (candidates := _Candidates(columns, sample)).tests:
        return []
    least_gain = max(_LEAST_GAIN, _LEAST_GAIN_IN_ROWS / (sample.inside + 1))
    best = _Rule(float(sample.f_score(np.array(sample.inside), np.array(others))), ())
    beam = [best]
    for length in range(1, _MOST_TESTS + 1):
        needed = best.score + least_gain * (length - len(best.tests))
        if needed >= 1:
            break
        longer = {frozenset(new.tests): new for old in beam for new in candidates.extended(old)}
        if not (beam := sorted(longer.values(), key=lambda rule: -rule.score)[:_BEAM]):
            break
        beam[0] = candidates.revised(beam[0])
        if beam[0].score > needed:
            best = beam[0]
    return merged(_rounded([candidates.tests[test] for test in best.tests], candidates))


def _rounded(tests: list[Condition], candidates: _Candidates) -> list[Condition]:
    """Each bound at the roundest threshold that is about the best. One with nothing to cut goes."""
    values = candidates.values
    kept: list[Condition] = []
    for place, test in enumerate(tests):
        if isinstance(test, Among):
            kept.append(test)
            continue
        others = [one.holds(values[one.column.name]) for one in (*kept, *tests[place + 1 :])]
        own = values[test.column.name]
        rows = np.flatnonzero(np.logical_and.reduce([~np.isnan(own), *others]))
        is_lower = test.over > -math.inf
        threshold = _threshold(
            own[rows], rows < candidates.sample.inside, is_lower, candidates.sample
        )
        if threshold is not None:
            kept.append(
                replace(test, over=threshold) if is_lower else replace(test, up_to=threshold)
            )
    return kept


def _threshold(
    values: np.ndarray, is_inside: np.ndarray, is_lower: bool, sample: Sample
) -> float | None:
    """Every cut between two values is scored. None if there is no such cut."""
    distinct, places = np.unique(values, return_inverse=True)
    if len(distinct) < 2:
        return None
    counts = []
    for side in (is_inside, ~is_inside):
        below = np.bincount(places[side], minlength=len(distinct)).cumsum()
        counts.append(below[-1] - below[:-1] if is_lower else below[:-1])
    scores = sample.f_score(*counts)
    best = int(scores.argmax())
    loss = np.clip(_ROW_OF_F / sample.inside, _ROUNDING_LOSS, _MOST_ROUNDING_LOSS)
    worse = np.flatnonzero(scores < scores[best] - loss)
    first = worse[worse < best].max(initial=-1) + 1
    end = worse[worse > best].min(initial=len(scores))
    return roundest(float(distinct[first]), float(distinct[end]))

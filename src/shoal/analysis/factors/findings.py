"""One run from ratings or baskets to their factors, and what each factor is about."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from shoal.analysis.factors import verdict
from shoal.analysis.factors.names import DESCRIBING_ITEMS, LISTED_ITEMS, name_factors
from shoal.analysis.factors.pairs import pair_notes, pairs_of
from shoal.analysis.factors.saved import Ids, SavedFactors, SavedTastes
from shoal.analysis.factors.tastes import Tastes, choose_tastes, least_liked
from shoal.analysis.privacy import Names
from shoal.core.checks import check_count
from shoal.core.errors import InputError, capture_warnings
from shoal.core.progress import report
from shoal.methods.factor.model import FactorModel
from shoal.methods.factor.rank.evaluate import RankingScores, evaluate_ranking
from shoal.methods.factor.recommend.select_rank import HeldOutCurve, factorise
from shoal.methods.pairs.search import Pairs
from shoal.tables.contacts import masked
from shoal.tables.entries.names import with_names
from shoal.tables.entries.read import read_entries
from shoal.tables.entries.records import Entries, Hints, Side
from shoal.tables.labels import short_labels
from shoal.tables.table import Note, fold
from shoal.tables.wording import amount, clip, count, percent, quote

MOST_FACTORS = 60
"""How many of the most important factors are described and drawn."""
_COLUMN_LABEL = 28  # characters: the least room that an item has anywhere
_LONGEST_TITLE = 70


@dataclass(frozen=True)
class FactorRequest:
    k: int | None = None
    hints: Hints = field(default_factory=Hints)
    names: Any = None
    seed: int = 0
    label: str | None = None
    """The column of users or of items that the report may show, whatever it holds."""


@dataclass(frozen=True)
class Factor:
    number: int
    name: str
    """No other factor has it."""
    items: list[int]
    """The places of the items that say most about it, the most telling first."""
    users: int
    """How many users have it as their strongest factor."""
    tags: list[str]
    """The genres, or else the words of titles, that are unusually common among its top items."""


@dataclass(frozen=True)
class FactorFindings:
    request: FactorRequest
    entries: Entries
    model: FactorModel
    """It recommends, and predicts ratings."""
    curve: HeldOutCurve | None
    """The test of the model's factors."""
    ranking: RankingScores | None
    """The test of its recommendations."""
    tastes: Tastes
    notes: list[Note]

    @property
    def user_noun(self) -> str:
        return "basket" if self.entries.layout == "baskets" else "user"

    @property
    def headline(self) -> str:
        users, items = len(self.entries.users.ids), len(self.entries.items.ids)
        among = f"{count(users, self.user_noun)} and {count(items, 'item')}"
        return f"{count(self.tastes.model.k, 'factor')} among {among}"

    @property
    def verdict(self) -> str:
        """How well the model did on entries that it wasn't shown."""
        text = verdict.ranking_sentence(self.ranking, self.entries.kind)
        if self.entries.kind == "ratings" and self.curve is not None:
            return f"{text} {verdict.rating_sentence(self.curve)}"
        return text

    @property
    def warning(self) -> str:
        return verdict.ranking_warning(self.ranking)

    @cached_property
    def pairs(self) -> Pairs:
        return pairs_of(self.model)

    @property
    def all_notes(self) -> list[Note]:
        return [*self.notes, *pair_notes(self.pairs)]

    @cached_property
    def factors(self) -> list[Factor]:
        model = self.tastes.model
        rows = model.top_items(DESCRIBING_ITEMS)[:MOST_FACTORS].tolist()
        tops = [[item for item in row if item >= 0] for row in rows]
        users = np.bincount(model.main_factors() + 1, minlength=model.k + 1)[1:]
        headings = name_factors(self.entries, tops, model.item_counts, self.name)
        return [
            Factor(number, name, tops[number][:LISTED_ITEMS], int(users[number]), tags)
            for number, (name, tags) in enumerate(headings)
        ]

    @cached_property
    def main_item_factors(self) -> np.ndarray:
        """The factor to which each item leans most, or -1."""
        weights = self.tastes.item_weights * (self.tastes.model.item_counts > 0)[:, None]
        return np.where(weights.any(axis=1), weights.argmax(axis=1), -1)

    def _names(self, side: Side, heading: str, cells: pl.Series) -> Names:
        if _is_label(side, self.request):
            return Names(cells)
        # "21 Jump Street" is a film, unless the column is full of streets.
        return Names.of(heading, cells, ("address",) if side is self.entries.items else ())

    @cached_property
    def _user_ids(self) -> Names:
        users = self.entries.users
        return self._names(users, users.heading, users.ids)

    @cached_property
    def _item_ids(self) -> Names:
        items = self.entries.items
        return self._names(items, items.heading, items.ids)

    @cached_property
    def _titles(self) -> Names | None:
        titles = self.entries.titles
        return None if titles is None else self._names(self.entries.items, "name", titles)

    @cached_property
    def _column_labels(self) -> dict[int, str]:
        """For the items that are a wide table's columns and have long names."""
        entries = self.entries
        if entries.layout != "wide" or entries.titles is not None or entries.items.numbered:
            return {}
        names = entries.items.ids.to_list()
        labels = short_labels(names, _COLUMN_LABEL)
        return {item: labels[name] for item, name in enumerate(names) if labels[name] != name}

    def item_id(self, item: int) -> str | None:
        """None if it is private."""
        return self._item_ids.get(item, _LONGEST_TITLE)

    def user_id(self, user: int) -> str | None:
        """None if it is private."""
        return self._user_ids.get(user)

    def name(self, item: int, limit: int = _LONGEST_TITLE) -> str:
        """An item's title or id or, if those are private, its place in factors-items.csv."""
        if title := self._titles and self._titles.get(item, limit):
            return title
        if (own := self._item_ids.get(item, limit)) is None:
            return f"item #{item + 1}"
        return f"item {own}" if self.entries.items.numbered else self._column_labels.get(item, own)

    def user_name(self, user: int) -> str:
        """A user's id or, if that is private, the user's place in factors-users.csv."""
        if (own := self.user_id(user)) is None:
            return f"{self.user_noun} #{user + 1}"
        return f"{self.user_noun} {own}" if self.entries.users.numbered else own


def _is_label(side: Side, request: FactorRequest) -> bool:
    return request.label is not None and fold(str(request.label)) == fold(side.heading)


def find_factors(data: Any, request: FactorRequest, quiet: bool = False) -> FactorFindings:
    """Read, fit and describe. If `quiet`, the method's warnings become notes."""
    k = None if request.k is None else check_count("k", request.k)
    seed = check_count("The seed", request.seed, least=0)
    entries = read_entries(data, request.hints)
    if request.names is not None:
        entries = with_names(entries, request.names, request.hints.reading)
    users, items = entries.users, entries.items
    if request.label is not None and not (_is_label(users, request) or _is_label(items, request)):
        raise InputError(
            f"--label names the column of users, {quote(users.heading)}, or that of items, "
            f"{quote(items.heading)}."
        )
    shape = len(users.ids), len(items.ids)
    size = f"{count(shape[0], 'user')} and {count(shape[1], 'item')}"
    if min(shape) < 2:
        raise InputError(f"There must be two users and two items at least, but there are {size}.")
    if k is not None and k > min(shape):
        raise InputError(f"There can't be {k:,} factors among {size}.")
    report("Finding the factors")
    with capture_warnings(quiet) as caught:
        model, curve = factorise(
            users.codes, items.codes, entries.values, shape, entries.kind, k=k, seed=seed
        )
        ranking = evaluate_ranking(model, seed)
        tastes = choose_tastes(model, curve, k, seed)
    said = dict.fromkeys(str(warning.message) for warning in caught)
    notes = [*entries.notes, *_merging_notes(model), *(Note(text, notable=True) for text in said)]
    if curve is not None and curve.sampled_users:
        notes.append(Note(f"The held-out test used a sample of {curve.sampled_users:,} users."))
    if entries.kind == "ratings":
        mean = amount(least_liked(model))
        notes.append(Note(f"An item counts as liked if its rating is at least the mean, {mean}."))
    if tastes.source == "likes":
        why = "since the ratings' own factors explain little beyond each user's and item's average"
        notes.append(Note(f"The factors shown are those of which items each user liked, {why}."))
    return FactorFindings(request, entries, model, curve, ranking, tastes, notes)


def _merging_notes(model: FactorModel) -> list[Note]:
    notes = []
    if model.skipped:
        notes.append(Note(f"Skipped {count(model.skipped, 'row')} with no value.", notable=True))
    if model.repeated:
        how = "averaged" if model.kind == "ratings" else "added up"
        repeats = count(model.repeated, "repeat")
        notes.append(Note(f"{repeats} of the same user and item {how}.", "--kind"))
    return notes


def saved_factors_of(findings: FactorFindings) -> SavedFactors:
    entries = findings.entries
    titles = None if entries.titles is None else tuple(entries.titles.fill_null("").to_list())
    users, items = Ids.of(entries.users), Ids.of(entries.items)
    fields = findings.model, users, items, titles, _summary(findings)
    if findings.tastes.source != "likes":
        return SavedFactors(*fields)
    tastes = findings.tastes.model
    return SavedTastes(*fields, tastes.user_factors, tastes.item_factors)


def _scores(findings: FactorFindings) -> dict[str, float]:
    scores: dict[str, float] = {}
    if findings.entries.kind == "ratings" and (curve := findings.curve) is not None:
        scores |= {"rmse": float(curve.score), "baseline_rmse": float(curve.baseline)}
    if (ranking := findings.ranking) is not None:
        scores |= {"hit_rate": ranking.hit_rate, "baseline_hit_rate": ranking.popular_hit_rate}
        scores |= {"ndcg": ranking.ndcg, "baseline_ndcg": ranking.popular_ndcg}
    return scores


def _summary(findings: FactorFindings) -> dict[str, Any]:
    entries = findings.entries
    model, curve, source = findings.tastes
    tried = []
    if curve is not None:
        measure = "rmse" if source == "ratings" else "hit_rate"
        tried = [
            {"k": int(k), measure: float(x)} for k, x in zip(curve.ks, curve.scores, strict=True)
        ]
    return {
        "k": int(model.k),
        "kind": entries.kind,
        "factors_of": source,
        "layout": entries.layout,
        "columns": {part: masked(name) for part, name in entries.columns.items()},
        "users": len(entries.users.ids),
        "items": len(entries.items.ids),
        "entries": int(findings.model.entries),
        "pairs": len(findings.pairs.items),
        "seed": int(findings.request.seed),
        "scores": _scores(findings),
        "warning": findings.warning or None,
        "held_out_users": 0 if findings.ranking is None else findings.ranking.held_out,
        "measure": None if curve is None else curve.measure,
        "held_out": 0 if curve is None else int(curve.held_out),
        "tried": tried,
        "factors": [
            {
                "factor": factor.number,
                "name": factor.name,
                "importance": float(model.shares[factor.number]),
                "users": factor.users,
                "items": [findings.name(item) for item in factor.items],
                "tags": list(map(masked, factor.tags)),
            }
            for factor in findings.factors
        ],
        "notes": [note.sentence() for note in findings.all_notes],
    }


def describe_factors(findings: FactorFindings, most: int = 20) -> str:
    """The finding and the main factors, in a few lines for a terminal."""
    factors, users = findings.factors[:most], len(findings.entries.users.ids)
    width = max(len("name"), *(len(factor.name) for factor in factors))
    heading = f"      {findings.user_noun + 's':>7}  {'name':<{width}}  top items"
    lines = [findings.headline, "", heading]
    for factor in factors:
        names = "; ".join(clip(findings.name(item), 30, False) for item in factor.items[:3])
        share = percent(factor.users / users)
        lines.append(f"{factor.number:>4}  {share:>7}  {factor.name:<{width}}  {names}")
    if (rest := findings.tastes.model.k - len(factors)) > 0:
        lines.append(f"      and {rest:,} more")
    lines += ["", findings.verdict]
    if findings.warning:
        lines.append(findings.warning)
    return "\n".join(lines)

"""A short name for each factor, which no other factor has.

A tag is a genre, a department or a word of the titles. It describes a factor if it is much more
common among the factor's top items than among all entries. It leads the name of one factor at most,
the one in which it stands out most. Years follow, if the top items are close in time. A factor that
has no tag of its own is named after its top items.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from shoal.analysis.factors.title_search import bare_title, year_of
from shoal.analysis.privacy import Names, without_contacts
from shoal.tables.contacts import masked
from shoal.tables.entries.records import Entries
from shoal.tables.table import fold
from shoal.tables.wording import clip

#: How many of a factor's top items are listed, and how many describe it.
LISTED_ITEMS = 8
DESCRIBING_ITEMS = 25

_SMALL_WORDS = r"\b(?:the|and|for|with|set|pack)\b"
_LEAST_TAGGED_ITEMS = 5
_LEAST_LISTED = 3  # items on the card that have a tag
# A tag's share of the top items exceeds its share of all entries by this much. Less gives more
# factors a tag, but one that fits fewer of their items.
_LEAST_EXCESS = 0.2
# A factor's period is the span of the middle 70% of its top items. It is named if it is this short,
# and either misses the median year of all entries or is this much narrower than their span.
_MIDDLE = (0.15, 0.85)
_MOST_YEARS = 20
_NARROWER = 0.75
_LONGEST_TAG = 20
_LONGEST_NAME = 36


class Heading(NamedTuple):
    name: str
    tags: list[str]
    """Up to three, the most telling first. Other factors may have them too."""


def name_factors(
    entries: Entries,
    tops: list[list[int]],
    popularity: np.ndarray,
    item_name: Callable[[int], str],
) -> list[Heading]:
    """For factors with these top items. `item_name` gives an item as a report may show it."""
    marks = _marks(entries)
    excesses = [{} for _ in tops] if marks is None else _tag_excesses(marks, tops, popularity)
    leads = _lead_tags(excesses)
    periods = _periods(entries.titles, tops, popularity)
    names: list[str] = []
    for factor, items in enumerate(tops):
        titles = [item_name(item) for item in items[:LISTED_ITEMS]]
        choices = _after_items(titles, periods[factor])
        if factor in leads:
            lead = leads[factor]
            others = [tag for tag in excesses[factor] if tag != lead]
            phrase = _phrase(lead, others, titles) if entries.tags is None else ""
            free = [tag for tag in others if tag not in leads.values()]
            shown = (clip(masked(tag), _LONGEST_TAG, False) for tag in [lead, *free[:1]])
            tags = phrase or ", ".join(shown)
            choices.insert(0, f"{tags}, {periods[factor]}" if periods[factor] else tags)
        names.append(_first_unused(choices, names, factor))
    return [Heading(name, [*excess][:3]) for name, excess in zip(names, excesses, strict=True)]


def _marks(entries: Entries) -> pl.Series | None:
    """Each item's tags."""
    titles = entries.titles
    if entries.tags is not None or titles is None or Names.of("", titles).is_private:
        return entries.tags
    words = without_contacts(titles).str.to_lowercase().str.replace_all(_SMALL_WORDS, "")
    return words.str.extract_all(r"\b\p{L}{3,20}\b").list.unique()


def _tag_excesses(
    marks: pl.Series, tops: list[list[int]], popularity: np.ndarray
) -> list[dict[str, float]]:
    """For each factor, the tags that describe it and by how much they stand out, most first."""
    frame = pl.DataFrame({"tag": marks, "weight": popularity.astype(np.int64)})
    totals = frame.explode("tag").drop_nulls().group_by("tag").sum()
    usual = dict(zip(totals["tag"], totals["weight"] / popularity.sum(), strict=True))

    def excesses(items: list[int]) -> dict[str, float]:
        if len(items) < _LEAST_TAGGED_ITEMS:
            return {}
        tags = [set(own or ()) for own in marks.gather(items).to_list()]
        # A reader checks the name against the items on the card, so the first count most.
        weights = 1 / np.sqrt(np.arange(1, len(items) + 1))
        listed = Counter(tag for own in tags[:LISTED_ITEMS] for tag in own)
        excess = {
            tag: np.average([tag in own for own in tags], weights=weights) - usual[tag]
            for tag, times in listed.items()
            if times >= _LEAST_LISTED
        }
        order = sorted(excess, key=lambda tag: (-excess[tag], tag))
        return {tag: excess[tag] for tag in order if excess[tag] >= _LEAST_EXCESS}

    return list(map(excesses, tops))


def _lead_tags(excesses: list[dict[str, float]]) -> dict[int, str]:
    """A greedy matching of factors and tags."""
    claims = [(-x, factor, tag) for factor, own in enumerate(excesses) for tag, x in own.items()]
    leads: dict[int, str] = {}
    for _, factor, tag in sorted(claims):
        if factor not in leads and tag not in leads.values():
            leads[factor] = tag
    return leads


def _phrase(lead: str, others: list[str], titles: list[str]) -> str:
    """The commonest pair like "cake cases" of the `lead` and another word, if titles repeat one."""
    found = Counter(
        pair
        for title in titles
        for pair in pairwise(re.findall(r"\w+", title.lower()))
        if lead in pair and not set(pair).isdisjoint(others)
    )
    return next((" ".join(pair) for pair, times in found.most_common(1) if times > 1), "")


def _periods(titles: pl.Series | None, tops: list[list[int]], popularity: np.ndarray) -> list[str]:
    """The years of each factor's top items, like "1993–95", or nothing if they are far apart."""
    if titles is None:
        return [""] * len(tops)
    years = year_of(titles).cast(pl.Float64).to_numpy()
    dated = ~np.isnan(years) & (popularity > 0)
    if not dated.any():
        return [""] * len(tops)
    early, late, middle = np.quantile(
        years[dated], [*_MIDDLE, 0.5], weights=popularity[dated], method="inverted_cdf"
    )

    def period(items: list[int]) -> str:
        own = years[items][dated[items]]
        if len(own) < max(_LEAST_TAGGED_ITEMS, len(items) / 2):
            return ""
        first, last = np.quantile(own, _MIDDLE, method="nearest").astype(int).tolist()
        if last - first > _MOST_YEARS:
            return f"up to {last}" if last < middle else ""
        if first <= middle <= last and last - first >= _NARROWER * (late - early):
            return ""
        if first == last:
            return str(first)
        return f"{first}–{last % 100:02}" if first // 100 == last // 100 else f"{first}–{last}"

    return list(map(period, tops))


def _after_items(titles: list[str], period: str) -> list[str]:
    """Names after each of the top items in turn, with the period or the next item if it fits."""
    bare = [bare_title(title) for title in titles]
    names = []
    for title, following in zip(bare, [*bare[1:], ""], strict=False):
        if period:
            names.append(f"{clip(title, _LONGEST_NAME - len(period) - 2, False)}, {period}")
        elif following and len(both := f"{title}, {following}") <= _LONGEST_NAME:
            names.append(both)
        else:
            names.append(clip(title, _LONGEST_NAME, False))
    return names


def _first_unused(choices: list[str], used: Sequence[str], factor: int) -> str:
    """The first name that doesn't start as an earlier one does."""
    starts = {fold(name).partition(", ")[0] for name in used}
    unused = (name for name in choices if fold(name).partition(", ")[0] not in starts)
    return next(unused, f"{choices[0]} ({factor})" if choices else f"factor {factor}")

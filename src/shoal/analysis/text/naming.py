"""A group of texts in its own words.

A term scores p log(p / q), where p is the share of the group's texts that hold it and q that of all
texts: its part in the Kullback-Leibler divergence between the two.
"""

import re
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl

from shoal.analysis.text.term_lists import TermLists
from shoal.analysis.text.terms import LEAST_TEXTS
from shoal.tables.columns.roles import UNSPACED
from shoal.tables.wording import shorten

_TERMS = 3
_TYPICAL = 3
_TYPICAL_LENGTH = 200  # characters
_ALIKE = 0.6  # the share of their words that two texts have in common
# Rows that are looked at. More would settle the order of terms that score nearly alike.
_GROUP_ROWS = 500
_OVERALL_ROWS = 10_000
_PAIR_BONUS = 1.5  # "exchange rate" says more than "rate", though fewer texts hold it.
_LEAST_LIFT = 1.2  # times as common as among all texts
_CANDIDATES = 30


class Term(NamedTuple):
    text: str
    share: float
    overall: float


class Terms(NamedTuple):
    terms: list[Term]
    coverage: float
    """The share of the group's texts that hold at least one of them."""


def telling_terms(texts: np.ndarray, members: list[np.ndarray]) -> list[Terms]:
    """For the rows of each group, the terms that set them apart most, with no word twice."""
    # Every sample is the first rows in one random order, so that few texts are read for them all.
    turns = np.random.default_rng(0).permutation(len(texts))

    def first(rows: np.ndarray, most: int) -> list[str]:
        picked = rows if len(rows) <= most else rows[np.argpartition(turns[rows], most)[:most]]
        return list(texts[picked])

    parts = [first(rows, _GROUP_ROWS) for rows in members]
    overall_part = first(np.arange(len(texts)), _OVERALL_ROWS)
    read = TermLists.of(texts)
    every = list(chain(*parts, overall_part))
    read.lists(every)

    def holding(some: list[str]) -> np.ndarray:
        """How many of the texts hold each term."""
        return np.bincount(_joined(read.lists(some)), minlength=len(read.terms))

    nameable = np.flatnonzero(holding(read.unlike(every)) >= LEAST_TEXTS)
    among_all = holding(overall_part)[nameable] / len(overall_part)
    bonus = np.where(read.is_pair[nameable], _PAIR_BONUS, 1.0)

    def terms_of(rows: np.ndarray, part: list[str]) -> Terms:
        shares = holding(part)[nameable] / max(len(part), 1)
        # A small group's terms may be missing from the sample of all texts.
        overall = np.maximum(among_all, shares * len(rows) / len(texts))
        telling = np.flatnonzero((shares > 0) & (shares >= _LEAST_LIFT * overall))
        scores = shares[telling] * np.log(shares[telling] / overall[telling]) * bonus[telling]
        is_high = scores >= np.sort(scores)[-_CANDIDATES:].min(initial=np.inf)
        ranked = sorted(
            (-score, read.terms[int(nameable[place])], place)
            for score, place in zip(scores[is_high], telling[is_high], strict=True)
        )
        picked = _without_repeats({place: term for _, term, place in ranked[:_CANDIDATES]})
        terms = [Term(text, float(shares[at]), float(overall[at])) for at, text in picked.items()]
        lists = read.lists(part)
        owners = np.arange(len(part)).repeat(list(map(len, lists)))
        covered = np.unique(owners[np.isin(_joined(lists), nameable[list(picked)])])
        return Terms(terms, len(covered) / max(len(part), 1))

    return list(map(terms_of, members, parts))


def _joined(lists: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.empty(0, np.int32), *lists])


def _without_repeats(ranked: dict[int, str]) -> dict[int, str]:
    """The first terms that share no word, as they are written."""
    picked: dict[int, str] = {}
    seen: set[str] = set()
    for place, term in ranked.items():
        words = {re.sub(r"(?<=\w{3})s$", "", word) for word in term.split()}  # nor its plural
        if len(picked) < _TERMS and not words & seen:
            picked[place] = term
            seen |= words
    written = pl.Series(list(picked.values()), dtype=pl.String).str.replace(
        rf"([{UNSPACED}]\p{{M}}*) ([{UNSPACED}])", "${1}${2}"
    )
    return dict(zip(picked, written, strict=True))


def typical_texts(texts: np.ndarray, matrix: np.ndarray, rows: np.ndarray) -> list[str]:
    """Texts of `rows` that lie nearest to their mean and are not alike, as they may be shown."""
    rows = _some(rows[texts[rows] != ""], _GROUP_ROWS)
    if not len(rows):
        return []
    points = matrix[rows]
    inward = np.argsort(np.square(points - points.mean(axis=0)).sum(axis=1), kind="stable")
    picked: dict[str, set[str]] = {}
    for text in texts[rows[inward[: len(rows) // 2 + _TYPICAL]]]:
        opening = text[: 5 * _TYPICAL_LENGTH]  # with room to know a contact that the cut divides
        words = set(re.findall(r"\w+", opening.lower()))
        if all(len(words & seen) < _ALIKE * len(words | seen) for seen in picked.values()):
            picked[opening] = words
        if len(picked) == _TYPICAL:
            break
    return [shorten(text, _TYPICAL_LENGTH, keep_end=False) for text in picked]


def _some(rows: np.ndarray, most: int) -> np.ndarray:
    if len(rows) <= most:
        return rows
    return np.random.default_rng(0).choice(rows, most, replace=False)

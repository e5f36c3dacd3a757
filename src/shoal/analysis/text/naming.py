"""A group of texts in its own words.

A term scores p log(p / q), where p is the share of the group's texts that hold it and q that of all
texts: its part in the Kullback-Leibler divergence between the two.
"""

import re
from typing import NamedTuple

import numpy as np
import polars as pl

from shoal.analysis.text.terms import LEAST_TEXTS, content_words, term_counts, words_of
from shoal.tables.columns.roles import UNSPACED
from shoal.tables.columns.texts import distinct_texts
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
    parts = [_some(rows, _GROUP_ROWS) for rows in members]
    parts.append(_some(np.arange(len(texts)), _OVERALL_ROWS))
    sizes = np.array([len(part) for part in parts])
    distinct, places = distinct_texts(texts[np.concatenate(parts)])
    words = words_of(distinct)
    is_first = words.list.join(" ").is_first_distinct()
    counts = term_counts(words)
    nameable = (
        counts.filter(pl.lit(is_first).gather(pl.col("text")))
        .group_by("term")
        .len()
        .filter(pl.col("len") >= LEAST_TEXTS)
        .select("term", words=pl.col("term").str.count_matches(" ") + 1)
        .filter(content_words(pl.col("term")) == pl.col("words"))
    )
    rows = pl.DataFrame(
        {"text": places.astype(np.uint32), "part": np.arange(len(parts)).repeat(sizes)}
    ).with_row_index("row")
    uses = counts.join(nameable, on="term").join(rows, on="text")
    shares = uses.group_by("part", "term", "words").len()
    shares = shares.with_columns(share=shares["len"] / sizes[shares["part"].to_numpy()])
    overall = shares.filter(part=len(members)).select("term", overall="share")
    share = pl.col("share")
    # A small group's terms may be missing from the sample of all texts.
    group_shares = pl.Series([len(rows) / len(texts) for rows in members], dtype=pl.Float64)
    at_least = share * pl.lit(group_shares).gather(pl.col("part"))
    lift = share / pl.col("overall")
    scored = (
        shares.filter(pl.col("part") < len(members))
        .join(overall, on="term", how="left")
        .with_columns(overall=pl.max_horizontal("overall", at_least))
        .filter(lift >= _LEAST_LIFT)
        .with_columns(score=share * lift.log() * _PAIR_BONUS ** (pl.col("words") - 1))
        .sort("score", "term", descending=[True, False])
        .group_by("part", maintain_order=True)
        .head(_CANDIDATES)
    )
    uses = uses.join(scored, on=["part", "term"], how="semi")

    def terms_of(group: int) -> Terms:
        picked = _without_repeats(scored.filter(part=group))
        holding = uses.filter(pl.col("term").is_in(list(picked)), part=group)["row"].n_unique()
        return Terms(list(picked.values()), holding / max(int(sizes[group]), 1))

    return list(map(terms_of, range(len(members))))


def _without_repeats(scored: pl.DataFrame) -> dict[str, Term]:
    joined = pl.col("term").str.replace(rf"([{UNSPACED}]\p{{M}}*) ([{UNSPACED}])", "${1}${2}")
    picked: dict[str, Term] = {}
    seen: set[str] = set()
    for term, shown, share, overall in scored.select(
        "term", joined.alias("shown"), "share", "overall"
    ).iter_rows():
        words = {re.sub(r"(?<=\w{3})s$", "", word) for word in term.split()}  # nor its plural
        if len(picked) < _TERMS and not words & seen:
            picked[term] = Term(shown, share, overall)
            seen |= words
    return picked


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

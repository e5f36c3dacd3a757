"""Supplementary variables: dates and free text that describe the groups but did not form them.

Dates are scored by the Kruskal-Wallis statistic of their ranks, and a word by how many binomial
standard errors its count in a group lies above that group's share.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from shoal.analysis.describe.profiles import Group
from shoal.analysis.privacy import without_contacts
from shoal.tables.columns.dates import read_days

_SAMPLE = 20_000  # rows, over all groups
_TEXT, _OPENING = 2_000_000, 500  # characters, in all and of one cell
_WORDS = 4


@dataclass(frozen=True)
class Timing:
    quantiles: np.ndarray
    """For each group, days since 1970: whiskers and quartiles, as for a box."""
    strength: float
    """The correlation ratio of the dates' ranks, less what chance would give."""


def _sample(
    cells: pl.Series, groups: list[Group], size: int = _SAMPLE
) -> tuple[pl.Series, np.ndarray]:
    """Some of each group's cells, and their groups."""
    room = size // len(groups)
    parts = [group.drawn[:: -(-len(group.rows) // room)] for group in groups]
    labels = np.repeat(np.arange(len(parts)), list(map(len, parts)))
    return cells.gather(np.concatenate(parts)), labels


def timing(cells: pl.Series, groups: list[Group]) -> Timing | None:
    """When each group's rows fall; None if the column's days can't be told."""
    sample, labels = _sample(cells, groups)
    if (days := read_days(sample)) is None:
        return None
    labels, days = labels[np.isfinite(days)], days[np.isfinite(days)]
    ranks = pl.Series(days).rank().to_numpy() - (len(days) + 1) / 2
    quantiles, between = np.full((len(groups), 5), np.nan), 0.0
    for group in np.unique(labels):
        quantiles[group] = np.quantile(days[labels == group], [0.05, 0.25, 0.5, 0.75, 0.95])
        between += ranks[labels == group].sum() ** 2 / np.count_nonzero(labels == group)
    freedom = len(groups) - 1
    excess = between / (ranks.var() or 1.0) - freedom - 2 * np.sqrt(2 * freedom)
    return Timing(quantiles, float(np.sqrt(max(excess, 0) / len(days))))


def telling_words(cells: pl.Series, groups: list[Group]) -> list[list[str]]:
    """For each group, the words that are far commoner in its cells than in the others'."""
    length = min(cells.estimated_size() / len(cells), _OPENING)
    sample, labels = _sample(cells, groups, min(_SAMPLE, int(_TEXT / (length + 1))))
    texts = without_contacts(sample.str.slice(0, _OPENING))
    words = texts.str.to_lowercase().str.extract_all(r"\b\p{L}{3,25}\b")
    uses = pl.DataFrame({"group": labels, "word": words.list.unique()}).explode("word").drop_nulls()
    counts = uses.group_by("group", "word").len().with_columns(all=pl.sum("len").over("word"))
    counts = counts.sort("word")
    group, here, total = (
        counts[name].to_numpy().astype(np.int64) for name in ("group", "len", "all")
    )
    share = np.bincount(labels)[group] / len(labels)
    surprise = (here - total * share) / np.sqrt(total * share * (1 - share))
    rate, elsewhere = here / (share * len(labels)), (total - here) / ((1 - share) * len(labels))
    telling = (surprise > 4) & (here >= 5) & (rate > 0.05) & (rate > 2 * elsewhere)
    found: list[list[str]] = [[] for _ in groups]
    for place in np.argsort(-surprise, kind="stable").tolist():
        if telling[place] and len(found[group[place]]) < _WORDS:
            found[group[place]].append(counts["word"][place])
    return found

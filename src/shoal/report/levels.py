"""The sections of a report that say why these groups, and what the other levels are."""

from dataclasses import replace
from typing import Any

import numpy as np

from shoal.analysis.blank_rows import with_blanks
from shoal.analysis.choice import account
from shoal.analysis.choice.result import Choice, Level
from shoal.analysis.findings import Findings, rank_groups
from shoal.analysis.grouping import form_groups
from shoal.analysis.kinds.choose import in_words_of_kind
from shoal.analysis.profiles import profile
from shoal.core.errors import warnings_suppressed
from shoal.methods.table import METHODS
from shoal.plots import judging as plots
from shoal.report.page import Section
from shoal.tables.wording import count

_NOTICEABLE = 0.15  # of a finer group's rows
_MOST_FINER_GROUPS = 30  # More are no help as a list.
_BIC_IN_WORDS = (
    "BIC, the Bayesian information criterion, weighs how well the groups fit the rows against how "
    "many groups there are. "
)


def why_this_k(findings: Findings) -> Section | None:
    choice = findings.choice
    if choice is None:
        return None
    limits = findings.request.limits
    lead = f"{account.reason(choice, limits)} {_BIC_IN_WORDS * bool(choice.k_by_bic)}"
    lead += account.SCORE_IN_WORDS
    figures = []
    if values := _curve_values(choice):
        measure = "The BIC" if choice.k_by_bic else "The best score"
        better = "lower" if choice.k_by_bic else "higher"
        caption = f"{measure} at each number of groups ({better} is better)"
        figures = [plots.curve(values, choice.chosen.k, caption)]
        is_outscored = not choice.k_by_bic and max(values.values()) > values[choice.chosen.k]
        if is_outscored and choice.chosen is choice.best:
            lead += (
                " Where the curve is higher than at the chosen result, the grouping was only tried "
                "roughly, had too small a group, or was not clearly better."
            )
    title = "Why this method" if limits.k else f"Why {count(findings.k, 'group')}"
    rows = [_row(level, choice) for level in choice.levels if level.measures is not None]
    data = {"levels": rows if len(rows) > 1 else []}
    return Section(title, lead, figures, template="levels.html", data=data)


def _row(level: Level, choice: Choice) -> dict[str, Any]:
    assert level.measures is not None
    return {
        "k": level.k,
        "title": METHODS[level.method].heading,
        "sizes": account.size_range(level),
        "score": f"{level.measures.score():.2f}",
        "chosen": level is choice.chosen,
    }


def _curve_values(choice: Choice) -> dict[int, float]:
    """At each k, what the choice went by: the lowest BIC, or else the level's or the best score."""
    values: dict[int, float] = {}
    if choice.k_by_bic:
        bics = [(one.candidate.bic, one.k) for one in choice.tried if one.candidate.bic is not None]
        values = {k + len(choice.specks): bic for bic, k in sorted(bics, reverse=True)}
    else:
        for one in sorted(choice.tried, key=lambda one: one.score):
            values[one.k + len(choice.specks)] = one.score
        values |= {level.k: level.measures.score() for level in choice.levels if level.measures}
    return values if len(values) > 1 and choice.chosen.k in values else {}


def finer_view(findings: Findings) -> Section | None:
    choice = findings.choice
    finer = account.finer_level(choice) if choice else None
    if choice is None or finer is None or finer.k > _MOST_FINER_GROUPS:
        return None
    labels = _finer_labels(findings, choice.at(finer))
    groups: list[dict[str, Any]] = []
    profiles = profile(findings.matrix, labels, findings.used, findings.weights)
    named = in_words_of_kind(replace(findings, labels=labels, profiles=profiles))
    for group in named.profiles.groups:
        shares = np.bincount(findings.labels[group.drawn] + 1)[1:] / len(group.drawn)
        homes = [(g, shares[g]) for g in np.argsort(-shares).tolist() if shares[g] >= _NOTICEABLE]
        groups.append(
            {"name": group.name, "size": len(group.rows), "share": group.share, "homes": homes}
        )
    groups.sort(key=lambda group: [home for home, _ in group["homes"][:1]])
    lead = (
        f"If {findings.k} groups are too few for your purpose, these {len(groups)} are the next "
        "finer level."
    )
    data = {"groups": groups, "flags": f"-k {finer.k}"}
    return Section("A finer view", lead, template="finer.html", data=data)


def _finer_labels(findings: Findings, choice: Choice) -> np.ndarray:
    """Of the findings' rows, numbered by size."""
    with warnings_suppressed():
        labels = form_groups(findings.judging.job, choice)[1].labels
    blank = findings.preparation.blank_rows([column.values for column in findings.used])
    labels = with_blanks(labels, blank, -1)
    return rank_groups(labels, weights=findings.weights)[labels]

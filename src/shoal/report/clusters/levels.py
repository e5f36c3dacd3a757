"""The sections of a report that say why these groups, and what the other levels are."""

from typing import Any

from shoal.analysis.choice import account
from shoal.analysis.choice.result import Choice, Level
from shoal.analysis.findings import Findings
from shoal.methods.table import METHODS
from shoal.plots import judging as plots
from shoal.report.page import Section
from shoal.tables.wording import count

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


def division(findings: Findings) -> Section | None:
    """How the groups divide from level to level. The page's script draws it."""
    if findings.choice is None or len(findings.choice.levels) < 2:
        return None
    lead = (
        "Each bar is a level, from coarse to fine, and a band joins two groups that share rows. "
        "Click a group to see it on the map."
    )
    scripts = ("explore/division.js",)
    return Section("How the groups divide", lead, template="division.html", scripts=scripts)

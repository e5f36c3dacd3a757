"""The sections that only a report on transactions, curves or places has."""

from typing import NamedTuple, cast

import numpy as np

from shoal.analysis.describe.profiles import Group
from shoal.analysis.findings import Findings
from shoal.analysis.kinds import describe
from shoal.plots import kinds as kind_plots
from shoal.report.clusters.charts import row_names
from shoal.report.page import Section, group_title
from shoal.tables.kinds.curves import Curves
from shoal.tables.wording import amount, shorten

_DRAWN_CURVES = 40  # of a group
_DRAWN_TIMES = 400
_DRAWN_VALUES = 3
_MOST_PANELS = 24


class Revenue(NamedTuple):
    group: Group
    total: str
    share: float


def revenue_lines(findings: Findings) -> list[Revenue]:
    """Of each group that is shown; none if the transactions have no amounts."""
    pairs = zip(findings.profiles.groups, describe.group_figures(findings), strict=True)
    return [
        Revenue(group, amount(one["revenue"]), one["revenue_share"])
        for group, one in pairs
        if "revenue_share" in one
    ]


def revenue(findings: Findings) -> Section | None:
    lines = revenue_lines(findings)
    if len(lines) < 2:
        return None
    lead = (
        "Each group's share of the revenue, after returns, beside its size. Recency is the days "
        "since the last purchase and tenure the days since the first. Frequency counts purchases, "
        "and returns are a share of what was bought."
    )
    largest = max(max(line.share, line.group.share) for line in lines)
    whole = "rows" if findings.weights is None else "weight"
    data = {"lines": lines, "largest": largest, "whole": whole}
    return Section("Share of revenue", lead, template="revenue.html", data=data)


def curves(findings: Findings) -> Section:
    times = np.array(cast(Curves, findings.preparation).times)
    drawn = slice(None, None, -(-len(times) // _DRAWN_TIMES))
    labels = [shorten(label, 20) for label in describe.time_labels(findings)[drawn]]
    values = zip(describe.value_names(findings), describe.filled_curves(findings), strict=True)
    groups, figures = findings.profiles.groups[:_MOST_PANELS], []
    picks = [group.rows[:: max(-(-len(group.rows) // _DRAWN_CURVES), 1)] for group in groups]
    for value, all_times in list(values)[:_DRAWN_VALUES]:
        lines = all_times[drawn]
        shown = np.nan_to_num(lines[:, np.concatenate(picks)], nan=np.nanmedian(lines))
        for group, rows in zip(groups, picks, strict=True):
            figure = kind_plots.curves(
                group.number,
                times[drawn],
                labels,
                dict(zip(row_names(findings, rows), lines[:, rows].T, strict=True)),
                describe.median_curve(lines, group.drawn),
                group_title(group),
                shorten(value),
                (float(shown.min()), float(shown.max())),
            )
            figures.append(figure)
    lead = (
        f"Up to {_DRAWN_CURVES} curves of each group, under the median of all its curves. "
        "A gap is bridged by a straight line."
    )
    return Section("The curves", lead, figures, side_by_side=True)


SECTIONS = {"transactions": revenue, "curves": curves}

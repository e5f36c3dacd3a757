"""The report's section on the columns that `--describe` names."""

from typing import Any

import numpy as np

from shoal.analysis.describe.described import figures_of, worth_showing
from shoal.analysis.describe.profiles import Group
from shoal.analysis.describe.totals import Totals
from shoal.analysis.findings import Findings
from shoal.report.page import Section
from shoal.tables.wording import percent

_MOST_LEVELS = 12  # of a column
_MOST_TABLES = 60


def described_columns(findings: Findings) -> Section | None:
    if findings.totals is None or not findings.totals.columns:
        return None
    groups = findings.profiles.groups
    tables = tables_of(findings.totals, groups)
    lead = (
        "These columns did not form the groups. Each table has a group's mean or rate, its total, "
        "and its share of the total of all rows. Blank cells are left out."
    )
    if rest := sum(len(worth_showing(one)) for one in figures_of(findings.totals)) - len(tables):
        lead += f" The summary has {rest:,} more."
    data = {"groups": groups, "tables": tables}
    return Section("Described columns", lead, template="described.html", data=data)


def tables_of(totals: Totals, groups: list[Group]) -> list[dict[str, Any]]:
    """What described.html shows."""
    columns = map(worth_showing, figures_of(totals))
    tables = []
    for one in [one for column in columns for one in column[:_MOST_LEVELS]][:_MOST_TABLES]:
        means = [one.means[group.number] for group in groups]
        top = max((mean for mean in means if mean > 0), default=1.0)
        bars = [float(mean / top) if mean > 0 else 0.0 for mean in means]
        tables.append({"figures": one, "bars": bars})
    return tables


def highlight(totals: Totals, groups: list[Group], whole: str) -> list[str]:
    """Sentences on the highest group in the first number or yes/no column in which they differ."""
    for one, *others in filter(None, map(worth_showing, figures_of(totals))):
        known = [group for group in groups if np.isfinite(one.means[group.number])]
        if others or len({one.texts(group.number)[0] for group in known}) < 2:
            continue
        top = known[int(np.argmax([one.means[group.number] for group in known]))]
        mean, total, share = one.texts(top.number)
        overall, grand_total, _ = one.texts(None)
        sentences = [
            f"Group {top.number} has the highest {one.measure} of {one.feature.label}: {mean}, "
            f"against {overall} overall."
        ]
        if share and one.total > 0:
            sentences.append(
                f"With {percent(top.share)} of the {whole} it has {share} of the total "
                f"({total} of {grand_total})."
            )
        return sentences
    return []

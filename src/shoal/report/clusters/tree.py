"""The section of a clustering's report that shows its dendrogram."""

from typing import TYPE_CHECKING

import numpy as np

from shoal.analysis.findings import Findings
from shoal.plots.dendrogram import dendrogram
from shoal.plots.turning import turned
from shoal.report.clusters.charts import row_names
from shoal.report.page import Section, group_title

if TYPE_CHECKING:
    from shoal.methods.hierarchy.dendrogram import Dendrogram

_MOST_LEAVES = 60  # A tree of more rows shows its top.
_BRANCHES = 30  # of that top, or one for each group
_LINE = 14  # pixels


def whole_tree(findings: Findings) -> "Dendrogram | None":
    """The method's tree, if it has one over all rows that were fitted."""
    found, rows = findings.fit.dendrogram, len(findings.judging.labels)
    return found if found is not None and found.n_leaves == rows > 1 else None


def leaf_rows(findings: Findings) -> np.ndarray:
    """The table's row for each leaf. Blank rows have none."""
    blank = findings.preparation.blank_rows([column.values for column in findings.used])
    return np.delete(np.arange(len(findings.labels)), blank)


def tree(findings: Findings) -> Section | None:
    if (found := whole_tree(findings)) is None:
        return None
    labels, rows = findings.judging.labels, leaf_rows(findings)
    titles = {group.number: group_title(group) for group in findings.profiles.groups}
    branches = len(rows) if len(rows) <= _MOST_LEAVES else max(_BRANCHES, len(titles))

    def names(leaves: np.ndarray) -> list[str]:
        return row_names(findings, rows[leaves])

    # It lies on its side, so that every name has a line of its own at any width.
    upright = dendrogram(found.to_scipy(), found.layout.starts, labels, names, titles, branches)
    figure = turned(upright)
    figure["layout"]["height"] = 110 + _LINE * branches
    lead = (
        "Similar rows join first, on the right. The further left two branches join, the more they "
        "differ."
    )
    if figure["layout"]["shapes"]:
        lead += " The groups are the branches that the dashed line cuts."
    if len(rows) > branches:
        lead += f" Only the top {branches} branches are drawn; a wedge stands for many rows."
    return Section("Dendrogram", lead, [figure])

"""The section of a clustering's report that shows its dendrogram."""

import numpy as np

from shoal.analysis.findings import Findings
from shoal.plots.dendrogram import dendrogram
from shoal.plots.style import room_for
from shoal.report.charts import row_names
from shoal.report.page import Section, group_title

_BRANCHES = 60


def tree(findings: Findings) -> Section | None:
    found, labels = findings.fit.dendrogram, findings.judging.labels
    rows = len(labels)
    if found is None or found.n_leaves != rows or rows < 2:
        return None
    titles = {group.number: group_title(group) for group in findings.profiles.groups}
    blank = findings.preparation.blank_rows([column.values for column in findings.used])
    fitted = np.delete(np.arange(len(findings.labels)), blank)

    def names(leaves: np.ndarray) -> list[str]:
        return row_names(findings, fitted[leaves])

    figure = dendrogram(found.to_scipy(), found.layout.starts, labels, names, titles, _BRANCHES)
    figure["layout"]["meta"] = room_for([], 12 * min(rows, _BRANCHES))
    lead = "Similar rows join low down, and the higher two branches join, the more they differ."
    if figure["layout"]["shapes"]:
        lead += " The groups are the branches that the dashed line cuts."
    if rows > _BRANCHES:
        lead += f" Only the top {_BRANCHES} branches are drawn; a wedge stands for many rows."
    return Section("Dendrogram", lead, [figure])

"""Rows that show what each group is like: typical, borderline and outlying ones."""

import numpy as np

from shoal.analysis.describe.examples import find_examples
from shoal.analysis.describe.profiles import Feature
from shoal.analysis.findings import Findings
from shoal.report.clusters.charts import row_names
from shoal.report.page import Section

_GROUPS = 20


def example_rows(findings: Findings) -> Section | None:
    groups = findings.profiles.groups
    features = findings.profiles.features
    if not groups or not features:
        return None
    found = find_examples(findings.matrix, [group.rows for group in groups], _GROUPS)

    def named(rows: list[int], remarks: list[str] | None = None) -> list[tuple[str, str]]:
        names = row_names(findings, np.array(rows, np.intp))
        return list(zip(names, remarks or [""] * len(rows), strict=True))

    lines = [
        {
            "group": group,
            "typical": named(one.typical),
            "borderline": named(
                [*one.borderline],
                [f"near group {groups[place].number}" for place in one.borderline.values()],
            ),
            "outlying": named(
                [*one.outlying],
                [
                    _oddity(features[p], row) if p < len(features) else "its text"
                    for row, p in one.outlying.items()
                ],
            ),
        }
        for group, one in zip(groups, found, strict=False)
    ]
    lead = (
        "Typical rows are nearest to their group's average. Borderline rows are about as near to "
        "another group's. Outlying rows are farthest from it, and are shown with their most "
        "unusual value."
    )
    if any(one.sampled for one in found):
        lead += " In large groups they are picked from a sample."
    return Section("Example rows", lead, template="examples.html", data={"lines": lines})


def _oddity(feature: Feature, row: int) -> str:
    values = feature.values(np.array([row]))
    if feature.level is not None:
        return feature.label if values[0] else f"not {feature.label}"
    if len(values) and feature.is_yes_no:
        return f"{feature.label}: {'yes' if values[0] else 'no'}"
    return f"{feature.label}: {feature.show(values[0]) if len(values) else 'missing'}"

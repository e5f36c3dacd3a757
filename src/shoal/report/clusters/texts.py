"""The typical texts of groups that free text formed. Only the report holds them."""

from shoal.analysis.findings import Findings
from shoal.report.page import Section


def typical(findings: Findings) -> Section | None:
    columns = [column for column in findings.used if column.encoder]
    if not columns:
        return None

    from shoal.analysis.text.naming import typical_texts

    lines = [
        (group, [t for c in columns for t in typical_texts(c.values, findings.matrix, group.rows)])
        for group in findings.profiles.groups
    ]
    lead = "These texts lie near their group's average. Contact details are masked."
    return Section("Typical texts", lead, template="texts.html", data={"lines": lines})

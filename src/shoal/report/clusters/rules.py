"""The report's section on each group's rule."""

from shoal.analysis.findings import Findings
from shoal.report.page import Section

_OPEN = 12  # rules; the rest are folded away
_ROUGH = 0.6  # A rule with less precision or recall than this is marked as only a rough guide.


def group_rules(findings: Findings) -> Section | None:
    if not any(rule.conditions for rule in findings.rules):
        return None
    lead = (
        "A few conditions that pick out each group. They come near to the groups but don't define "
        "them, so a row may meet two rules, or none. The figures are of the rows that the rules "
        "were made from. Expect less on new rows, and much less for a group of only a few dozen."
    )
    if findings.weights is not None:
        lead += " The shares are weighted, and the counts are of rows."
    if len(findings.labels) < findings.rows:
        lead += f" The counts are of a sample of {len(findings.labels):,} rows."
    lines = [
        {"group": group, "rule": rule, "is_rough": min(rule.precision, rule.recall) < _ROUGH}
        for group, rule in zip(findings.profiles.groups, findings.rules, strict=True)
    ]
    data = {"first": lines[:_OPEN], "rest": lines[_OPEN:]}
    return Section("Rules of thumb", lead, template="rules.html", data=data, styles=("rules.css",))

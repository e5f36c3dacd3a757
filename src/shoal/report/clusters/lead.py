"""The paragraph under a clustering's headline: what was found, and last how."""

from shoal.analysis.findings import Findings
from shoal.methods.table import METHODS
from shoal.tables.wording import count, listing, percent


def lead(findings: Findings) -> str:
    sentences = [findings.lineage.text] if findings.lineage else []
    if findings.k > 1:
        whole = "rows" if findings.weights is None else "weight"
        totals = _totals(findings, whole)
        sentences += totals + _differences(findings)
        if not totals:
            largest = percent(findings.profiles.shares.max())
            sentences.append(f"The largest group holds {largest} of the {whole}.")
    columns = count(len(findings.used), "column")
    sentences.append(f"Formed by {METHODS[findings.method].title} from {columns}.")
    if findings.fit.proof:
        sentences.append(findings.fit.proof.text)
    return " ".join(sentences)


def _totals(findings: Findings, whole: str) -> list[str]:
    groups, sentences = findings.profiles.groups, []
    if findings.totals is not None:
        from shoal.report.clusters.described import highlight

        sentences += highlight(findings.totals, groups, whole)
    if findings.kind == "transactions":
        from shoal.report.clusters.kinds import revenue_lines

        if lines := revenue_lines(findings):
            top = max(lines, key=lambda line: line.share)
            sentences.append(
                f"Group {top.group.number} has {percent(top.group.share)} of the {whole} and "
                f"brings {percent(top.share)} of the revenue."
            )
    return sentences


def _differences(findings: Findings) -> list[str]:
    profiles = findings.profiles
    if findings.kind == "places" or findings.judging.job.metric == "correlation":
        return []
    if any(column.encoder for column in findings.used):
        return []
    telling = (profiles.features[place].column.label for place in profiles.telling[:50])
    names = list(dict.fromkeys(telling))[:3]
    return [
        f"The groups differ most in {listing(names)}, and account for "
        f"{percent(profiles.explained)} of the variation between rows."
    ]

"""The paragraph under a clustering's headline: what was found, and last how."""

from shoal.analysis.findings import Findings
from shoal.methods.table import METHODS
from shoal.tables.wording import count, listing, percent


def lead(findings: Findings) -> str:
    sentences = [findings.lineage.text] if findings.lineage else []
    if findings.k > 1:
        whole = "rows" if findings.weights is None else "weight"
        sentences += _totals(findings, whole) + _differences(findings, whole)
    columns = count(len(findings.used), "column")
    sentences.append(f"Formed by {METHODS[findings.method].title} from {columns}.")
    if findings.fit.proof:
        sentences.append(findings.fit.proof.text)
    return " ".join(sentences)


def _totals(findings: Findings, whole: str) -> list[str]:
    groups, sentences = findings.profiles.groups, []
    if findings.totals is not None:
        from shoal.report.described import highlights

        sentences += highlights(findings.totals, groups, whole)
    if findings.kind == "transactions":
        from shoal.report.kinds import revenue_shares

        if shares := revenue_shares(findings):
            top = groups[shares.index(max(shares))]
            sentences.append(
                f"Group {top.number} has {percent(top.share)} of the {whole} and brings "
                f"{percent(max(shares))} of the revenue."
            )
    return sentences


def _differences(findings: Findings, whole: str) -> list[str]:
    profiles = findings.profiles
    if findings.kind == "places" or findings.judging.job.metric == "correlation":
        return []
    largest = f"The largest group holds {percent(profiles.shares.max())} of the {whole}."
    if any(column.encoder for column in findings.used):
        return [largest]
    telling = (profiles.features[place].column.label for place in profiles.telling[:50])
    names = list(dict.fromkeys(telling))[:3]
    differences = (
        f"The groups differ most in {listing(names)}, and account for "
        f"{percent(profiles.explained)} of the variation between rows."
    )
    return [differences, largest]

"""The report on a clustering. To add a section, write a function and put it in `SECTIONS`."""

from collections.abc import Callable

from shoal.analysis.findings import Findings
from shoal.analysis.summary import verdict
from shoal.methods.table import METHODS
from shoal.report import charts, examples, judging, levels, others, record, texts
from shoal.report.map import place_map, row_map
from shoal.report.page import Section, Toolbar, render
from shoal.report.rename import name_list
from shoal.report.tree import tree
from shoal.tables.wording import count, listing, percent

_CARDS = 12


def _cards(findings: Findings) -> Section:
    groups = findings.profiles.groups
    lead = "Each group is named after what sets it apart most. Group 0 is the largest."
    if len(groups) < findings.k:
        lead += f" This page shows the largest {len(groups)} of the {findings.k:,}."
    data = {"cards": groups[:_CARDS], "rest": groups[_CARDS:]}
    return Section("The groups", lead, template="cards.html", data=data)


def _of_its_kind(findings: Findings) -> Section | None:
    if findings.kind in ("rows", "places"):
        return None
    from shoal.report import kinds

    return kinds.SECTIONS[findings.kind](findings)


def _map(findings: Findings) -> Section | None:
    return place_map(findings) if findings.kind == "places" else row_map(findings)


def _described(findings: Findings) -> Section | None:
    if findings.totals is None:
        return None
    from shoal.report.described import described_columns

    return described_columns(findings)


SECTIONS: tuple[Callable[[Findings], Section | None], ...] = (
    _cards,
    _described,
    texts.typical,
    charts.sizes,
    _of_its_kind,
    _map,
    tree,
    charts.heat_map,
    charts.distributions,
    levels.why_this_k,
    levels.finer_view,
    judging.stability,
    examples.example_rows,
    others.other_columns,
    judging.gold_labels,
    record.how_it_was_made,
)
"""In reading order. A function returns None where its section doesn't apply."""

EACH_LEVEL = {
    _cards,
    _described,
    texts.typical,
    charts.sizes,
    _of_its_kind,
    charts.heat_map,
    charts.distributions,
    examples.example_rows,
    others.other_columns,
    judging.gold_labels,
}
"""These are also made for every other level, so they must be quick, and not ask for `trust`."""
ANY_LEVEL = {_map, levels.why_this_k, levels.finer_view}
"""These hold whichever level is shown. The page says of all the rest that they are the chosen's."""


def cluster_report(findings: Findings) -> str:
    sections = [section for make in SECTIONS if (section := make(findings))]
    path = findings.table.path
    source = path.name if path else ""
    judged = findings.trust.verdict.structure, verdict(findings)
    toolbar = Toolbar("toolbar.html", {"names": name_list(findings.profiles.groups)}, (), ())
    return render(source, findings.headline, _lead(findings), sections, judged, toolbar)


def _lead(findings: Findings) -> str:
    profiles = findings.profiles
    text = f"Formed by {METHODS[findings.method].title} from {count(len(findings.used), 'column')}."
    if findings.fit.proof:
        text += f" {findings.fit.proof.text}"
    if findings.k < 2 or findings.kind == "places" or findings.judging.job.metric == "correlation":
        return text
    whole = "rows" if findings.weights is None else "weight"
    if any(column.encoder for column in findings.used):
        return f"{text} The largest holds {percent(profiles.shares[0])} of the {whole}."
    telling = (profiles.features[place].column.label for place in profiles.telling[:50])
    names = list(dict.fromkeys(telling))[:3]
    return (
        f"{text} The groups differ most in {listing(names)}, and account for "
        f"{percent(profiles.explained)} of the variation between rows. "
        f"The largest holds {percent(profiles.shares[0])} of the {whole}."
    )

"""The report on a clustering. To add a section, write a function and put it in `SECTIONS`."""

from collections.abc import Callable

from shoal.analysis.findings import Findings
from shoal.analysis.summary import verdict
from shoal.report import charts, examples, judging, levels, others, profiles, record, texts
from shoal.report.lead import lead
from shoal.report.map import place_map, row_map
from shoal.report.page import Section, Toolbar, render
from shoal.report.rename import name_list
from shoal.report.tree import tree, whole_tree

_CARDS = 12


def _cards(findings: Findings) -> Section:
    groups = findings.profiles.groups
    text = "Each group is named after what sets it apart most."
    if len(groups) > 1 and findings.profiles.shares.argmax() == 0:
        text += " Group 0 is the largest."
    if len(groups) < findings.k:
        text += f" This page shows the largest {len(groups)} of the {findings.k:,}."
    data = {"cards": groups[:_CARDS], "rest": groups[_CARDS:]}
    return Section("The groups", text, template="cards.html", data=data)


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


def _heat_map(findings: Findings) -> Section | None:
    found = whole_tree(findings)
    if found is None or len(findings.profiles.features) < 2 or findings.kind == "places":
        return None
    from shoal.report.heat_map import heat_map

    return heat_map(findings, found)


SECTIONS: tuple[Callable[[Findings], Section | None], ...] = (
    # What was found.
    _cards,
    _described,
    _of_its_kind,
    texts.typical,
    others.other_columns,
    charts.sizes,
    profiles.profiles,
    _map,
    charts.distributions,
    examples.example_rows,
    levels.finer_view,
    # How it was found, and how far to trust it.
    tree,
    _heat_map,
    levels.why_this_k,
    judging.stability,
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
    profiles.profiles,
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
    return render(source, findings.headline, lead(findings), sections, judged, toolbar)

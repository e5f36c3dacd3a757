"""The report on a clustering. To add a section, write a function and put it in `SECTIONS`."""

from collections.abc import Callable
from dataclasses import replace

from shoal.analysis.findings import Findings
from shoal.analysis.summary import verdict
from shoal.report.clusters import charts, examples, judging, levels, others, profiles, record, texts
from shoal.report.clusters.lead import lead
from shoal.report.clusters.rules import group_rules
from shoal.report.clusters.tree import tree, whole_tree
from shoal.report.explore.explorer import explorer
from shoal.report.explore.map import map_section
from shoal.report.page import Section, fit_sections, render, room_in_page

_CARDS = 12
_SECTIONS_SHARE = 0.5  # of the page's room, at most. The rest is for rows and other levels.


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
    from shoal.report.clusters import kinds

    return kinds.SECTIONS[findings.kind](findings)


def _described(findings: Findings) -> Section | None:
    if findings.totals is None:
        return None
    from shoal.report.clusters.described import described_columns

    return described_columns(findings)


def _heat_map(findings: Findings) -> Section | None:
    found = whole_tree(findings)
    if found is None or len(findings.profiles.features) < 2 or findings.kind == "places":
        return None
    from shoal.report.clusters.heat_map import heat_map

    return heat_map(findings, found)


SECTIONS: tuple[Callable[[Findings], Section | None], ...] = (
    # What was found.
    _cards,
    _described,
    _of_its_kind,
    texts.typical,
    others.other_columns,
    group_rules,
    charts.sizes,
    profiles.profiles,
    map_section,
    charts.distributions,
    examples.example_rows,
    levels.division,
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
ANY_LEVEL = {map_section, levels.why_this_k, levels.division}
"""These hold whichever level is shown. The page says of all the rest that they are the chosen's."""


def cluster_report(findings: Findings) -> str:
    made = {make: section for make in SECTIONS if (section := make(findings))}
    numbers = {make: number for number, make in enumerate(made, 1)}
    room = room_in_page()
    sections = fit_sections(list(made.values()), int(_SECTIONS_SHARE * room))
    room -= sum(len(section.html.encode()) for section in sections)

    def level_text(level: Findings) -> tuple[str, dict[int, str]]:
        remade = {numbers[make]: make(level) for make in made if make in EACH_LEVEL}
        return lead(level), {number: one.html for number, one in remade.items() if one}

    any_level = [number for make, number in numbers.items() if make in ANY_LEVEL]
    toolbar, map_lead = explorer(findings, room, level_text, any_level)
    sections[numbers[map_section] - 1] = replace(made[map_section], lead=map_lead)
    path = findings.table.path
    source = path.name if path else ""
    judged = findings.trust.verdict.structure, verdict(findings)
    return render(source, findings.headline, lead(findings), sections, judged, toolbar)

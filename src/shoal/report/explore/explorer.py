"""What a cluster report holds for its switch between levels, its search and its map."""

from collections.abc import Callable
from typing import Any

import numpy as np

from shoal.analysis.describe.other_levels import LevelFindings, every_level
from shoal.analysis.describe.profiles import FACTS, Group
from shoal.analysis.findings import Findings
from shoal.plots.style import COLOURS, GREY
from shoal.report.explore.map import packed_map, row_map
from shoal.report.explore.packing import packed_integers
from shoal.report.explore.row_columns import row_columns
from shoal.report.explore.rows import detailed_rows, packed_rows
from shoal.report.page import Toolbar, json_size
from shoal.report.rename import name_list
from shoal.tables.wording import percent

_SCRIPTS = ("rows", "state", "switch", "find", "search")
_LEVELS_SHARE = 0.3  # of the room, at most, for the other levels' sections
_GROUP_LISTS = 60_000  # bytes for one level's list of groups
_TELLING = 5  # values of a row

LevelText = Callable[[Findings], tuple[str, dict[int, str]]]
"""For another level: the page's lead, and the HTML of each section that is made anew, by number."""


def explorer(
    findings: Findings, room: int, level_text: LevelText, any_level: list[int]
) -> tuple[Toolbar, str]:
    """The toolbar, with at most `room` bytes of data, and the lead of the map's section.

    `any_level` has the numbers of the sections that hold whichever level is shown.
    """
    others = len(findings.choice.levels) - 1 if findings.choice else 0
    room -= _GROUP_LISTS * (others + 1)
    for_level = int(_LEVELS_SHARE * room / max(others, 4))
    columns = list(row_columns(findings))
    found = row_map(findings)
    # The sections usually take about half of what they may, and the columns get what they leave.
    for_rows = room - others * for_level // 2
    rows = detailed_rows(findings, columns, found.rows, for_rows, more=found.draws_all)
    levels = every_level(findings, rows)
    texts = [_text(level, level_text, for_level) for level in levels]
    drawn, lead = packed_map(findings, found, rows)
    labels = [packed_integers(level.labels) for level in levels]
    held = packed_rows(findings, columns, rows, room - json_size([texts, drawn, labels]))
    places = {name: place for place, name in enumerate(held.columns)}
    data = {
        "rows": held.packed,
        "map": drawn,
        "levels": [
            _level(level, places) | text | {"labels": own}
            for level, text, own in zip(levels, texts, labels, strict=True)
        ],
        "anyLevel": any_level,
        "colours": COLOURS,
        "grey": GREY,
    }
    has_texts = any(column["kind"] == "text" for column in held.packed["columns"])
    shown = {
        "levels": levels,
        "names": name_list(findings.profiles.groups),
        "hint": "Find a row, a word or a group" if has_texts else "Find a row or a group",
        "reach": held.reach,
        "for_scripts": data,
    }
    scripts = tuple(f"explore/{name}.js" for name in _SCRIPTS)
    return Toolbar("toolbar.html", shown, scripts, ("explore/explore.css",)), lead


def _text(level: LevelFindings, level_text: LevelText, room: int) -> dict[str, Any]:
    """What the switch writes in the page. A section that doesn't fit stays the chosen level's."""
    if level.is_chosen:
        return {}
    found = level.findings
    lead, sections = level_text(found)
    sizes = {number: json_size(html) for number, html in sections.items()}
    while sum(sizes.values()) > room:
        del sizes[max(sizes, key=sizes.__getitem__)]
    return {
        "headline": found.headline,
        "lead": lead,
        "flag": f"-k {level.asked_k}",
        "estimatedFrom": len(found.labels) if level.is_estimate else None,
        "sections": {number: sections[number] for number in sizes},
        "names": name_list(found.profiles.groups),
    }


def _level(level: LevelFindings, places: dict[str, int]) -> dict[str, Any]:
    found = level.findings
    groups = [
        {
            "number": group.number,
            "share": round(group.share, 6),
            "size": f"{group.size_text} · {percent(group.share)}",
            "telling": _telling(found, group, places),
        }
        for group in found.profiles.groups
    ]
    return {
        "k": found.k,
        "isChosen": level.is_chosen,
        "groups": groups,
        "telling": _telling(found, None, places),
    }


def _telling(findings: Findings, group: Group | None, places: dict[str, int]) -> list[int]:
    """The columns that set a group apart most, and then those in which all groups differ most."""
    profiles = findings.profiles
    order = profiles.telling[:100].tolist()
    if group is not None:
        order = [*np.argsort(-np.abs(profiles.effects[group.number]))[:FACTS].tolist(), *order]
    names = dict.fromkeys(profiles.features[place].column.name for place in order)
    return [places[name] for name in names if name in places][:_TELLING]

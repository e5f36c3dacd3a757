"""New names for the groups in a report that is already written, with no rows at hand.

A page has the chosen level's names in three forms: a list that its scripts read, the elements that
`page.name_element` makes, and the titles that `page.group_title` puts in figures. The other levels
are stored as JSON strings, whose escaped markup none of the patterns here can match.
"""

import json
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from shoal.core.errors import InputError
from shoal.plots.style import inert
from shoal.report.page import as_json, name_element, title_of

if TYPE_CHECKING:
    from shoal.analysis.describe.profiles import Group

_LIST = re.compile(r'(<script type="application/json" id="group-names">)([^<]*)')
_FIGURE = re.compile(r'(<script type="application/json">)([^<]*)')
_ELEMENT = re.compile(r'<span data-name="(\d+)">(?:[^<]|<wbr>)*</span>')


def name_list(groups: list["Group"]) -> list[dict[str, Any]]:
    """What the page holds as `group-names`."""
    return [{"number": g.number, "name": g.name, "short": g.short_name} for g in groups]


def renamed(page: str, names: Mapping[int, str]) -> str:
    """The page with `names` for those groups of its chosen level. The others keep theirs."""
    if (found := _LIST.search(page)) is None:
        raise InputError(
            "The report is not one that shoal 0.4 or later wrote on a clustering, so its groups "
            "can't be renamed. Run shoal cluster again for a new report."
        )
    groups = json.loads(found[2])
    changed = {}
    titles = {}
    for group in groups:
        number = group["number"]
        if (name := names.get(number, group["name"])) != group["name"]:
            changed[number] = name
            titles[_in_figure(number, group["short"])] = _in_figure(number, name)
            group.update(name=name, short=name)
    if not changed:
        return page
    any_title = re.compile(rf"(?<!\d)(?:{'|'.join(map(re.escape, titles))})")

    def in_element(match: re.Match[str]) -> str:
        number = int(match[1])
        return name_element(number, changed[number]) if number in changed else match[0]

    def in_figure(match: re.Match[str]) -> str:
        return match[1] + str(as_json(_replaced(json.loads(match[2]), any_title, titles)))

    page = page[: found.start(2)] + str(as_json(groups)) + page[found.end(2) :]
    return _FIGURE.sub(in_figure, _ELEMENT.sub(in_element, page))


def _in_figure(number: int, name: str) -> str:
    return inert(title_of(number, name))


def _replaced(value: Any, pattern: re.Pattern[str], new: Mapping[str, str]) -> Any:
    """Part of a figure, with the `new` text for each match in its strings."""
    if isinstance(value, str):
        return pattern.sub(lambda match: new[match[0]], value)
    if isinstance(value, list):
        return [_replaced(item, pattern, new) for item in value]
    if isinstance(value, dict):
        return {key: _replaced(item, pattern, new) for key, item in value.items()}
    return value

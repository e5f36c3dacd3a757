"""A report of release 0.3 or before, with its groups' names marked as `rename.py` needs them."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from markupsafe import escape

from shoal.plots.style import inert
from shoal.report.page import as_json, name_element, title_of
from shoal.tables.wording import shorten

_LIST = '<script type="application/json" id="group-names">'
_FIGURE = re.compile(r'(?<=<script type="application/json">)[^<]*')
_TEXT = r"(?:[^<]|<wbr>)*"
_PLACES = re.compile(
    "|".join(
        [
            r"(?P<card><b>Group (\d+)</b>\s*<span>[^<]*</span>\s*</p>\s*<h3>)",
            r'(?P<row></span>(\d+)</td>\s*(?:<td class="tight">[^<]*</td>\s*)?<td>)',
            r'(?P<title>(?:<dt>|<td><span class="dot"></span>)(\d+) · )',
        ]
    ).join(["(?:", f")(?P<name>{_TEXT})"])
)
_CURVE_TITLE = 60  # characters, to which those releases cut the title of a group's curves


def marked(page: str, summary: Mapping[str, Any]) -> str:
    """A page that has its marks, or that is no report on groups, comes back as it is."""
    if _LIST in page or 'class="card"' not in page:
        return page
    names = {
        entry["cluster"]: entry.get("generated_name", entry["name"])
        for entry in summary.get("groups", ())
    }

    def in_text(match: re.Match[str]) -> str:
        number = int(match[2] or match[4] or match[6])
        shown = match["name"].replace("<wbr>", "")
        forms = _short_forms(names[number]) if number in names else ()
        name = next((form for form in forms if escape(form) == shown), None)
        if name is None:
            return match[0]
        return match[0].removesuffix(match["name"]) + str(name_element(number, name))

    figures = "".join(_FIGURE.findall(page))
    groups = []
    for number, name in names.items():
        drawn = (
            form for form in _short_forms(name) if _in_figure(title_of(number, form)) in figures
        )
        groups.append({"number": number, "name": name, "short": next(drawn, name)})

    def in_figure(match: re.Match[str]) -> str:
        text = match[0]
        for group in groups:
            title = title_of(group["number"], group["short"])
            text = text.replace(_in_figure(shorten(title, _CURVE_TITLE)), _in_figure(title))
        return text

    page = _FIGURE.sub(in_figure, _PLACES.sub(in_text, page))
    return page.replace("</head>", f"{_LIST}{as_json(groups)}</script>\n</head>", 1)


def _short_forms(name: str) -> Iterator[str]:
    """The name, and then its first traits as a legend may have them."""
    yield name
    for comma in re.finditer(", ", name):
        yield f"{name[: comma.start()]}, …"


def _in_figure(title: str) -> str:
    return str(as_json(inert(title)))[1:-1]

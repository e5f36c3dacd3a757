"""The page: a heading and a list of sections, with every script and style inside it."""

import html
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

from shoal.plots.style import FONT, Figure, colour
from shoal.tables.wording import count, percent, shorten

if TYPE_CHECKING:
    from shoal.analysis.describe.profiles import Group

_FOLDER = Path(__file__).with_name("templates")
_MOST_BYTES = 10**7  # Mail servers take an attachment of this size.
_OWN_BYTES = 250_000  # for the heading, the styles and shoal's scripts, and for longer names
_CUT_SHORT = " The last figures are left out, to keep the file small."


@dataclass(frozen=True)
class Section:
    title: str
    lead: str = ""
    """A sentence or two on how to read the section."""
    figures: list[Figure] = field(default_factory=list)
    side_by_side: bool = False
    template: str = ""
    """A file in templates/ for what isn't a figure. It sees `data`."""
    data: dict[str, Any] = field(default_factory=dict)
    scripts: tuple[str, ...] = ()
    """Files in templates/, which run after Plotly and figures.js."""
    styles: tuple[str, ...] = ()

    @cached_property
    def html(self) -> str:
        """What stands inside its `<section>`."""
        return _templates().get_template("section.html").render(section=self)


@dataclass(frozen=True)
class Toolbar:
    """What stands between the heading and the sections."""

    template: str
    data: dict[str, Any]
    scripts: tuple[str, ...]
    """These run before any figure is drawn."""
    styles: tuple[str, ...]


def render(
    source: str,
    headline: str,
    lead: str,
    sections: list[Section],
    verdict: tuple[str, str] | None = None,
    toolbar: Toolbar | None = None,
) -> str:
    """The whole page. A `verdict` is a structure's name and its meaning in words."""
    styles = ["page.css", *(toolbar.styles if toolbar else ())]
    styles += [name for section in sections for name in section.styles]
    scripts = ["figures.js", *(name for section in sections for name in section.scripts)]
    return (
        _templates()
        .get_template("page.html")
        .render(
            source=source,
            headline=headline,
            lead=lead,
            verdict=verdict,
            sections=sections,
            toolbar=toolbar,
            font=FONT,
            styles=_files(styles),
            scripts=[*_files(toolbar.scripts if toolbar else ()), _plotly(), *_files(scripts)],
        )
    )


def as_json(value: Any) -> Markup:
    """JSON that can stand inside a `<script>`, whatever text it holds."""
    return htmlsafe_json_dumps(value, separators=(",", ":"), ensure_ascii=False)


def json_size(value: Any) -> int:
    return len(as_json(value).encode())


def fit_sections(sections: list[Section], most: int) -> list[Section]:
    """The sections within `most` bytes. The largest loses its last figures, or else all it has."""
    sections = list(sections)
    while sum(sizes := [len(section.html.encode()) for section in sections]) > most:
        place = sizes.index(max(sizes))
        section = sections[place]
        share = 1 - (sum(sizes) - most) / sizes[place]
        lead = f"{section.lead.removesuffix(_CUT_SHORT)}{_CUT_SHORT}"
        if len(section.figures) > 1:
            kept = int(0.9 * max(share, 0.3) * len(section.figures)) or 1
            sections[place] = replace(section, lead=lead, figures=section.figures[:kept])
        else:
            sections[place] = Section(section.title, "This is left out, to keep the file small.")
    return sections


def room_in_page() -> int:
    """The bytes that sections and data may take."""
    return _MOST_BYTES - _plotly_path().stat().st_size - _OWN_BYTES


def group_title(group: "Group") -> str:
    """What a figure calls a group. `rename.py` looks for it, so it must stand there whole."""
    return title_of(group.number, group.short_name)


def title_of(number: int, name: str) -> str:
    return f"{number} · {name}"


def name_element(number: int, name: str) -> Markup:
    """A group's name in the page's text, where `rename.py` can find it."""
    return Markup('<span data-name="{}">{}</span>').format(number, _breakable(name))


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        optimized=False,  # A template is rendered few times, so folding its constants doesn't pay.
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "breakable": _breakable,
        "colour": colour,
        "counted": count,
        "name": lambda group: name_element(group.number, group.name),
        "percent": percent,
        "short": shorten,
        "short_name": lambda group: name_element(group.number, group.short_name),
        "tojson": as_json,
    }
    return environment


def _breakable(text: str) -> Markup:
    """`text` with leave to break a line after each underscore."""
    return Markup("_<wbr>").join(text.split("_"))


def framed(page: str) -> str:
    """The page for a notebook, in a frame that keeps its styles and scripts to itself."""
    return (
        f'<iframe srcdoc="{html.escape(page)}" sandbox="allow-scripts allow-downloads" '
        'title="shoal report" style="width: 100%; height: 800px; border: 0"></iframe>'
    )


def _files(names: Iterable[str]) -> list[str]:
    return [(_FOLDER / name).read_text("utf-8") for name in dict.fromkeys(names)]


def _plotly() -> str:
    return _plotly_path().read_text("utf-8")


def _plotly_path() -> Path:
    spec = find_spec("plotly")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("The report needs the plotly package.", name="plotly")
    return Path(spec.origin).parent / "package_data" / "plotly.min.js"

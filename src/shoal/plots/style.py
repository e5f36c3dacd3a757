"""What every figure shares: colours, type, and the rule that users' text stays text."""

import html
from collections.abc import Sequence
from typing import Any

import numpy as np

Figure = dict[str, Any]

# Okabe and Ito's colours, then four of Paul Tol's: both sets suit colour-blind readers.
# Each of the other fifty is the farthest in OKLab from all before it (after Glasbey and others,
# 2007), among colours that show on white.
COLOURS = (
    "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9",
    "#D55E00", "#332288", "#999933", "#882255", "#44AA99",
    "#144100", "#4BE673", "#8C46CD", "#735F41", "#5A2300", "#A58CFF", "#FF87FF", "#D2285F",
    "#004B64", "#007300", "#FFA59B", "#14E1D2", "#B9CD82", "#826491", "#73008C", "#A03200",
    "#4146CD", "#467DFF", "#46B41E", "#B42D9B", "#4B2850", "#007369", "#FF646E", "#D7AFF5",
    "#AA826E", "#C85FDC", "#698CAF", "#504B91", "#AA555F", "#FF64B4", "#A0C800", "#6E780A",
    "#6969C8", "#64C37D", "#A56E00", "#69465A", "#FF8241", "#554600", "#FF96CD", "#6E8769",
    "#820014", "#CDAA7D", "#A591C8", "#873C8C", "#419100", "#A0C8F5", "#1991DC", "#6428B4",
    "#DCC30F", "#0046A0",
)  # fmt: skip
SYMBOLS = ("circle", "square", "diamond", "triangle-up", "cross", "triangle-down", "x")
GREY, INK, GRID = "#A9B0B8", "#1F2933", "#E8EBEF"
# For a category's levels: not the groups' colours, which mean something else on the same page.
# There is a row for each of several categories that are seen together.
LEVEL_COLOURS = (
    ("#2B3A55", "#7C9CBF", "#DDCC77", "#AA4499", "#117733", "#CC6677", GREY),
    ("#5B2C83", "#B8E186", "#C2A5CF", "#4D9221", "#F1B6DA", "#8C510A", GREY),
    ("#01665E", "#DFC27D", "#80CDC1", "#8C510A", "#C51B7D", "#542788", GREY),
)
# From far below the average to far above it, and light enough to write on.
DIVERGING = ("#4F9BCB", "#A7CFE4", "#F7F7F7", "#F7B799", "#E0705A")
FAR = 2  # standard deviations
DIVERGING_WORDS = ("far below", "below", "average", "above", "far above")
FONT = "system-ui, -apple-system, 'Segoe UI', Roboto, 'Liberation Sans', Arial, sans-serif"


def colour(group: int) -> str:
    """The colour of a group; grey for -1, the rows in none."""
    return GREY if group < 0 else COLOURS[group % len(COLOURS)]


def shades(shares: np.ndarray, scale: Sequence[str]) -> list[str]:
    """The colours at `shares`, from 0 to 1, of the way along a scale."""
    stops = np.array([list(bytes.fromhex(one[1:])) for one in scale])
    along = np.linspace(0, 1, len(scale))
    mixed = np.column_stack([np.interp(shares, along, channel) for channel in stops.T])
    return [f"#{one.tobytes().hex()}" for one in mixed.round().astype(np.uint8)]


def inert(text: str) -> str:
    """`text` for a label or tooltip, where Plotly would otherwise read tags and templates."""
    return html.escape(text, quote=False).replace("%{", "%&#123;")


def rounded(values: np.ndarray) -> list[Any]:
    """`values` as short JSON numbers, finer than any screen can show; NaN becomes null."""
    values = np.asarray(values, dtype=np.float64)
    known = values[np.isfinite(values)]
    if len(known) and 1e-9 < (span := np.ptp(known)) < 1e15:
        values = values.round(5 - int(np.log10(span)))
    return np.where(np.isfinite(values), values, np.array(None)).tolist()


def axis(title: str = "", **settings: Any) -> dict[str, Any]:
    shown = {"text": inert(title), "standoff": 10, "font": {"size": 13}}
    return {"title": shown, "automargin": True, "gridcolor": GRID, "zeroline": False, **settings}


def labelled_axis(labels: list[str], title: str = "", **settings: Any) -> dict[str, Any]:
    """An axis of the places 0, 1, 2..., so that equal or number-like labels stay apart."""
    ticks = {"tickvals": list(range(len(labels))), "ticktext": [inert(text) for text in labels]}
    return axis(title, showgrid=False, fixedrange=True, ticklabelstandoff=6, **ticks, **settings)


def group_axis(numbers: Sequence[int]) -> dict[str, Any]:
    """The places 0, 1, 2... labelled with the groups' numbers, which may have gaps."""
    return labelled_axis(list(map(str, numbers)), "Group", tickangle=0)


def titled(title: str) -> dict[str, Any]:
    """The layout's settings for a title."""
    text = {"text": inert(title), "x": 0.01, "font": {"size": 14, "weight": 600}}
    return {"title": text, "margin": {"l": 10, "r": 10, "t": 44, "b": 10}}


def figure(traces: list[dict[str, Any]], height: int, **layout: Any) -> Figure:
    base = {
        "height": height,
        "font": {"family": FONT, "size": 13, "color": INK},
        "margin": {"l": 10, "r": 10, "t": 24, "b": 10},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "showlegend": False,
        "hovermode": "closest",
        "hoverlabel": {"bgcolor": "white", "align": "left", "font": {"color": INK}},
    }
    return {"data": traces, "layout": base | layout}

"""Figures that compare groups. Group i is always at place i and has colour i."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shoal.plots.style import (
    GREY,
    Figure,
    axis,
    colour,
    figure,
    inert,
    labelled_axis,
    room_for,
    rounded,
)

_DIVERGING = [
    [0, "#2166AC"],
    [0.25, "#92C5DE"],
    [0.5, "#F7F7F7"],
    [0.75, "#F4A582"],
    [1, "#B2182B"],
]
FEW = 12


def _numbers(groups: int, **settings: Any) -> dict[str, Any]:
    """An axis of group numbers, thinned where they would collide."""
    step = 1 if groups <= 25 else 2
    ticks = {"tickvals": list(range(0, groups, step)), "tickangle": 0}
    return axis("Group", showgrid=False, fixedrange=True, **ticks, **settings)


def sizes(
    counts: Sequence[float], names: list[str], notes: list[str], unit: str = "Rows"
) -> Figure:
    """A standing bar for each of many groups."""
    places, values = list(range(len(counts))), np.asarray(counts).tolist()
    bars = {
        "type": "bar",
        "x": places,
        "y": values,
        "marker": {"color": [colour(group) for group in places]},
        "hovertext": [f"{inert(a)}<br>{inert(b)}" for a, b in zip(names, notes, strict=True)],
        "hoverinfo": "text",
    }
    return figure([bars], 300, xaxis=_numbers(len(places)), yaxis=axis(unit))


def heat_map(effects: np.ndarray, labels: list[str], cells: list[list[str]]) -> Figure:
    """Features down and groups across, coloured by `effects` and written over with `cells`."""
    groups = effects.shape[1]
    text = [[inert(cell) for cell in row] for row in cells]
    trace = {
        "type": "heatmap",
        "z": rounded(effects),
        "zmin": -2,
        "zmax": 2,
        "colorscale": _DIVERGING,
        "xgap": 2,
        "ygap": 2,
        "hovertext": [
            [f"Group {group}<br>{inert(label)}: {cell}" for group, cell in enumerate(row)]
            for label, row in zip(labels, text, strict=True)
        ],
        "hoverinfo": "text",
        "colorbar": {
            "tickvals": [-2, 0, 2],
            "ticktext": ["far below", "average", "far above"],
            "thickness": 12,
            "outlinewidth": 0,
            "lenmode": "pixels",
            "len": min(200, 40 + 28 * len(labels)),
        },
    }
    across = _numbers(groups, side="top")
    if groups <= FEW:
        trace |= {"text": text, "texttemplate": "%{text}", "textfont": {"size": 12}}
        across = labelled_axis([f"Group {group}" for group in range(groups)], side="top")
    down = labelled_axis(labels, autorange="reversed")
    room = room_for(labels, groups * (44 if groups <= FEW else 16))
    return figure([trace], 80 + 28 * len(labels), xaxis=across, yaxis=down, meta=room)


def boxes(quantiles: np.ndarray, title: str, log: bool) -> Figure:
    """A box for each row of `quantiles`: low whisker, quartiles and high whisker."""
    keys = ("lowerfence", "q1", "median", "q3", "upperfence")
    traces = [
        {
            "type": "box",
            "x": [group],
            "name": f"Group {group}",
            "line": {"color": colour(group), "width": 1.5},
            "width": 0.6,
            "hoverinfo": "y",
            **{key: [value] for key, value in zip(keys, row.tolist(), strict=True)},
        }
        for group, row in enumerate(quantiles)
        if np.isfinite(row).all()
    ]
    up = axis("log scale", type="log", **_log_ticks(quantiles)) if log and traces else axis()
    return figure(traces, 290, xaxis=_numbers(len(quantiles)), yaxis=up, **_titled(title))


def _log_ticks(values: np.ndarray) -> dict[str, Any]:
    """Ticks with their full values, where Plotly would write 2 and 5 between the powers of ten."""
    low, high = np.floor(np.log10([np.nanmin(values), np.nanmax(values)])).astype(int).tolist()
    steps = (1, 2, 5) if high - low < 4 else (1,)
    ticks = [s * 10.0**e for e in range(low, high + 1, 1 + (high - low) // 8) for s in steps]
    return {"tickvals": ticks, "ticktext": [f"{tick:,.10g}" for tick in ticks]}


def date_boxes(days: np.ndarray, title: str) -> Figure:
    """`boxes` for days since 1970."""
    drawn = boxes(days.round() * 86_400_000, title, log=False)
    drawn["layout"]["yaxis"] = axis(type="date", hoverformat="%Y-%m-%d")
    return drawn


def shares(table: np.ndarray, levels: list[str], title: str) -> Figure:
    """A stacked bar for each group. `table` holds groups by levels, each row adding up to 1."""
    # Not the groups' colours, which mean something else on the same page.
    shades = ("#2B3A55", "#7C9CBF", "#DDCC77", "#AA4499", "#117733", "#CC6677", GREY)
    traces = [
        {
            "type": "bar",
            "y": rounded(table[:, place]),
            "name": inert(level),
            "marker": {"color": shades[place % len(shades)]},
            "hovertext": [
                f"Group {g}<br>{inert(level)}: {x:.0%}" for g, x in enumerate(table[:, place])
            ],
            "hoverinfo": "text",
        }
        for place, level in enumerate(levels)
    ]
    layout = {"barmode": "stack", "showlegend": True, **_titled(title)}
    up = axis(tickformat=".0%", range=[0, 1], fixedrange=True)
    return figure(traces, 290, xaxis=_numbers(len(table)), yaxis=up, **layout)


def _titled(title: str) -> dict[str, Any]:
    text = {"text": inert(title), "x": 0.01, "font": {"size": 14, "weight": 600}}
    return {"title": text, "margin": {"l": 10, "r": 10, "t": 44, "b": 10}}

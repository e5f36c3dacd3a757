"""Figures on how far to trust a clustering: curves over k, and stability."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from shoal.plots.style import GREY, Figure, axis, colour, figure, group_axis, rounded, titled

_LINE, _CHOSEN = "#52606D", "#D55E00"
_MOST_LINEAR, _MOST_WRITTEN = 30, 16


def curve(scores: Mapping[int, float], chosen: int, title: str) -> Figure:
    """A score at each k. The `chosen` k, which is one of them, is the only one that is marked."""
    ks = sorted(scores)
    line = {
        "type": "scatter",
        "mode": "lines+markers",
        "x": ks,
        "y": rounded(np.array([scores[k] for k in ks])),
        "line": {"color": _LINE, "width": 1.5},
        "marker": {"size": 5},
        "hovertemplate": "%{x} groups: %{y:,.2~f}<extra></extra>",
    }
    point = line | {"x": [chosen], "y": [scores[chosen]], "marker": {"color": _CHOSEN, "size": 12}}
    mark = {"type": "line", "x0": chosen, "x1": chosen, "yref": "paper", "y0": 0, "y1": 1}
    mark |= {"line": {"color": _CHOSEN, "width": 1, "dash": "dot"}, "layer": "below"}
    ticks: dict[str, Any] = {"dtick": 1}
    if ks[-1] > _MOST_LINEAR:
        ticks = {"type": "log", "tickvals": [2, 3, 5, 10, 20, 30, 50, 100, 200]}
    return figure(
        [line, point | {"mode": "markers", "name": f"the chosen result: {chosen} groups"}],
        250,
        xaxis=axis("Number of groups", showgrid=False, fixedrange=True, tickangle=0, **ticks),
        yaxis=axis(fixedrange=True),
        shapes=[mark],
        showlegend=True,
        **titled(title),
    )


def stability(
    numbers: list[int], scores: np.ndarray, words: list[str], limits: dict[str, float]
) -> Figure:
    """A bar from 0 to 1 for each group, with a named line at each limit."""
    bars = {
        "type": "bar",
        "y": rounded(scores),
        "marker": {"color": list(map(colour, numbers))},
        "hovertext": [
            f"Group {number}: {score:.2f}, {word}"
            for number, score, word in zip(numbers, scores, words, strict=True)
        ],
        "hoverinfo": "text",
        "width": min(0.8, 0.15 * len(scores)),
    }
    if len(scores) <= _MOST_WRITTEN:
        bars |= {"texttemplate": "%{y:.2f}", "textposition": "outside", "cliponaxis": False}
    lines = [
        {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": at, "y1": at, "layer": "below"}
        | {"line": {"color": GREY, "width": 1, "dash": "dash"}}
        for at in limits.values()
    ]
    names = [
        {"xref": "paper", "x": 1, "xanchor": "left", "y": at, "text": name, "showarrow": False}
        for name, at in limits.items()
    ]
    return figure(
        [bars],
        280,
        xaxis=group_axis(numbers),
        yaxis=axis(range=[0, 1.08], showgrid=False, fixedrange=True),
        shapes=lines,
        annotations=names,
        margin={"l": 10, "r": 90, "t": 14, "b": 10},
    )

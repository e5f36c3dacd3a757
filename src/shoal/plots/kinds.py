"""Figures for groups of curves and places."""

import numpy as np

from shoal.plots.style import (
    Figure,
    axis,
    colour,
    figure,
    inert,
    rounded,
    titled,
)

_TICKS = 5


def curves(
    group: int,
    times: np.ndarray,
    labels: list[str],
    members: dict[str, np.ndarray],
    median: np.ndarray,
    title: str,
    value: str,
    limits: tuple[float, float],
) -> Figure:
    """Some of a group's curves by name, thin, under its median."""
    common = {"type": "scatter", "mode": "lines", "x": times.tolist(), "hoverinfo": "text"}
    thin = {"line": {"color": colour(group), "width": 1}, "opacity": 0.3, "connectgaps": True}
    traces = [
        common | thin | {"y": rounded(line), "hovertext": inert(name)}
        for name, line in members.items()
    ]
    thick = {"line": {"color": colour(group), "width": 4}, "hovertext": "median"}
    traces.append(common | thick | {"y": rounded(median)})
    at = np.unique(np.linspace(0, len(times) - 1, _TICKS).round().astype(int))
    ticks = [inert(labels[place]) for place in at]
    low, high = limits
    room = (high - low) / 20
    return figure(
        traces,
        290,
        xaxis=axis(tickvals=times[at].tolist(), ticktext=ticks, tickangle=0),
        yaxis=axis(value, range=[low - room, high + room]),
        **titled(title),
    )

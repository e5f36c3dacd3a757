"""Figures for groups of transactions, curves and places."""

import numpy as np

from shoal.plots.style import (
    GREY,
    Figure,
    axis,
    colour,
    figure,
    inert,
    labelled_axis,
    rounded,
    titled,
)

_TICKS = 5


def paired_shares(names: list[str], rows: list[float], revenue: list[float], unit: str) -> Figure:
    """Two lying bars for each group: its share of the rows, and of the revenue."""
    traces = [
        {
            "type": "bar",
            "orientation": "h",
            "x": rounded(np.array(shares)),
            "name": inert(title),
            "marker": {"color": shade},
            "texttemplate": "%{x:.0%}",
            "textposition": "outside",
            "cliponaxis": False,
            "hoverinfo": "skip",
        }
        for title, shares, shade in ((unit, rows, GREY), ("revenue", revenue, "#2B3A55"))
    ]
    return figure(
        traces,
        40 + 48 * len(names),
        xaxis=axis(
            visible=False,
            fixedrange=True,
            range=[min(0, *revenue) * 1.6, 1.3 * max(*rows, *revenue)],
        ),
        yaxis=labelled_axis(names, autorange="reversed"),
        showlegend=True,
        legend={"orientation": "h", "y": 1.02, "yanchor": "bottom"},
    )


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

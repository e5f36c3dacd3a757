"""Figures that compare groups. `numbers` are the groups', in the order of the other arguments."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shoal.plots.style import Figure, axis, colour, figure, group_axis, inert, rounded, titled

FEW = 12


def sizes(
    numbers: list[int], counts: Sequence[float], names: list[str], notes: list[str], unit: str
) -> Figure:
    """A standing bar for each of many groups."""
    bars = {
        "type": "bar",
        "y": np.asarray(counts).tolist(),
        "marker": {"color": list(map(colour, numbers))},
        "hovertext": [f"{inert(a)}<br>{inert(b)}" for a, b in zip(names, notes, strict=True)],
        "hoverinfo": "text",
    }
    return figure([bars], 300, xaxis=group_axis(numbers), yaxis=axis(unit))


def boxes(numbers: list[int], quantiles: np.ndarray, title: str, log: bool) -> Figure:
    """A box for each row of `quantiles`: low whisker, quartiles and high whisker."""
    keys = ("lowerfence", "q1", "median", "q3", "upperfence")
    traces = [
        {
            "type": "box",
            "x": [place],
            "name": f"Group {number}",
            "line": {"color": colour(number), "width": 1.5},
            "width": 0.6,
            "hoverinfo": "y",
            **{key: [value] for key, value in zip(keys, row.tolist(), strict=True)},
        }
        for place, (number, row) in enumerate(zip(numbers, quantiles, strict=True))
        if np.isfinite(row).all()
    ]
    up = axis("log scale", type="log", **_log_ticks(quantiles)) if log and traces else axis()
    across = group_axis(numbers) | {"range": [-0.5, len(numbers) - 0.5]}
    return figure(traces, 260, xaxis=across, yaxis=up, **titled(title))


def _log_ticks(values: np.ndarray) -> dict[str, Any]:
    """Ticks with their full values, where Plotly would write 2 and 5 between the powers of ten."""
    low, high = np.floor(np.log10([np.nanmin(values), np.nanmax(values)])).astype(int).tolist()
    steps = (1, 2, 5) if high - low < 4 else (1,)
    ticks = [s * 10.0**e for e in range(low, high + 1, 1 + (high - low) // 8) for s in steps]
    return {"tickvals": ticks, "ticktext": [f"{tick:,.10g}" for tick in ticks]}


def date_boxes(numbers: list[int], days: np.ndarray, title: str) -> Figure:
    """`boxes` for days since 1970."""
    drawn = boxes(numbers, days.round() * 86_400_000, title, log=False)
    drawn["layout"]["yaxis"] = axis(type="date", hoverformat="%Y-%m-%d")
    return drawn


def shares(
    numbers: list[int], table: np.ndarray, levels: list[str], colours: Sequence[str], title: str
) -> Figure:
    """A stacked bar for each group. `table` holds groups by levels, each row adding up to 1."""
    traces = [
        {
            "type": "bar",
            "y": rounded(column),
            "name": inert(level),
            "marker": {"color": shade},
            "texttemplate": "%{y:.0%}",
            "textposition": "inside" if len(numbers) <= FEW else "none",
            "insidetextanchor": "middle",
            "textangle": 0,
            "textfont": {"size": 11},
            "hovertext": [
                f"Group {number}<br>{inert(level)}: {share:.0%}"
                for number, share in zip(numbers, column, strict=True)
            ],
            "hoverinfo": "text",
        }
        for column, level, shade in zip(table.T, levels, colours, strict=False)
    ]
    layout = {"barmode": "stack", "showlegend": True, **titled(title)}
    up = axis(tickformat=".0%", range=[0, 1], fixedrange=True)
    return figure(traces, 260, xaxis=group_axis(numbers), yaxis=up, **layout)

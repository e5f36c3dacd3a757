"""The map of the rows."""

from typing import Any

import numpy as np

from shoal.plots.groups import FEW
from shoal.plots.style import (
    SYMBOLS,
    Figure,
    axis,
    colour,
    figure,
    inert,
    rounded,
)


def scatter(
    points: np.ndarray,
    labels: np.ndarray,
    tips: list[str],
    names: dict[int, str],
    titles: list[str],
    ticks: bool,
) -> Figure:
    """The rows by group, each group with its number at its middle. -1 is drawn in grey."""
    traces = []
    size, opacity = (8, 0.8) if len(points) <= 600 else (5, 0.6)
    for group, name in names.items():
        rows = np.flatnonzero(labels == group)
        if not len(rows):
            continue
        marker = {"color": colour(group), "symbol": SYMBOLS[group % len(SYMBOLS)]}
        traces.append({
            "type": "scatter",
            "mode": "markers",
            "x": rounded(points[rows, 0]),
            "y": rounded(points[rows, 1]),
            "name": inert(name),
            "marker": marker | {"size": size, "opacity": opacity},
            "text": [inert(tips[row]) for row in rows],
            "hovertemplate": "%{text}" + (f"<br>Group {group}" * (group >= 0)) + "<extra></extra>",
        })  # fmt: skip
    legend = {"orientation": "h", "y": 1.02, "yanchor": "bottom", "itemsizing": "constant"}
    few = len(names) <= FEW
    return figure(
        traces,
        520 + (12 * len(names) if few else 120),
        xaxis=axis(titles[0], showticklabels=ticks),
        yaxis=axis(titles[1], showticklabels=ticks, visible=bool(titles[1])),
        annotations=_marks(points, labels),
        showlegend=few,
        legend=legend | {"maxheight": 0.4},
    )


def _marks(points: np.ndarray, labels: np.ndarray) -> list[dict[str, Any]]:
    """Each group's number at its middle, unless a larger group's number is there already."""
    room = np.ptp(points, axis=0) * [0.025, 0.04]
    marks: list[dict[str, Any]] = []
    for group in np.unique(labels[labels >= 0]).tolist():
        members = points[labels == group]
        # The median of a curved or parted group may lie in another, so take the row nearest to it.
        offsets = (members - np.median(members, axis=0)) / np.where(room > 0, room, 1)
        x, y = members[np.hypot(*offsets.T).argmin()].tolist()
        if all(abs(x - mark["x"]) >= room[0] or abs(y - mark["y"]) >= room[1] for mark in marks):
            box = {"bgcolor": "rgba(255,255,255,0.85)", "bordercolor": colour(group)}
            marks.append({"x": x, "y": y, "text": f"<b>{group}</b>", "showarrow": False, **box})
    return marks

"""Figures about factors. Factor i has colour i."""

from typing import Any

import numpy as np

from shoal.plots.style import COLOURS, GREY, SYMBOLS, Figure, axis, colour, figure, inert, rounded


def item_map(
    points: np.ndarray,
    factors: np.ndarray,
    popularity: np.ndarray,
    tips: list[list[str]],
    anchors: np.ndarray,
    names: list[str],
) -> Figure:
    """Items inside a ring of named `anchors`, coloured by their strongest factor.

    The page's factor_map.js sizes the ring and places the names, for the width that it finds.
    """
    sizes = 4 + 12 * np.sqrt(popularity / popularity.max())
    traces = []
    for factor in np.unique(factors).tolist():
        rows = np.flatnonzero(factors == factor)
        marker = {"color": colour(factor), "symbol": SYMBOLS[factor % len(SYMBOLS)], "opacity": 0.7}
        traces.append({
            "type": "scatter",
            "mode": "markers",
            "x": rounded(points[rows, 0]),
            "y": rounded(points[rows, 1]),
            "marker": marker | {"size": sizes[rows].round(1).tolist(), "line": {"width": 0}},
            "hovertext": ["<br>".join(map(inert, tips[row])) for row in rows],
            "hoverinfo": "text",
        })  # fmt: skip
    ring = {"type": "circle", "x0": -1, "y0": -1, "x1": 1, "y1": 1, "layer": "below"}
    return figure(
        traces,
        640,
        xaxis={"visible": False, "range": [-1.9, 1.9]},
        yaxis={"visible": False, "range": [-1.2, 1.2]},
        shapes=[ring | {"line": {"color": GREY, "width": 1, "dash": "dot"}}] * (len(anchors) > 2),
        annotations=[_label(f, x, y, names[f]) for f, (x, y) in enumerate(anchors.tolist())],
        margin={"l": 0, "r": 0, "t": 0, "b": 0},
        meta={"anchors": anchors.round(4).tolist()},
    )


def _label(factor: int, x: float, y: float, name: str) -> dict[str, Any]:
    side = "center" if abs(x) < 0.01 else "left" if x > 0 else "right"
    return {
        "x": 1.06 * x,
        "y": (1.14 if side == "center" else 1.06) * y,
        "xanchor": side,
        "text": f"<b>{factor}</b> {inert(name)}".strip(),
        "font": {"size": 11},
        "bordercolor": colour(factor),
        "bgcolor": "rgba(255,255,255,0.85)",
        "showarrow": False,
    }


def held_out(
    ks: np.ndarray,
    scores: np.ndarray,
    chosen: tuple[int, float],
    baseline: tuple[str, float],
    title: str,
    form: str,
) -> Figure:
    """A score against the number of factors, with the chosen point and a baseline's level."""
    order = np.argsort(ks)
    line = {
        "type": "scatter",
        "mode": "lines+markers",
        "x": ks[order].tolist(),
        "y": rounded(scores[order]),
        "line": {"color": COLOURS[0]},
        "hovertemplate": f"%{{x}} factors: %{{y:{form}}}<extra></extra>",
    }
    mark = {
        "type": "scatter",
        "mode": "markers+text",
        "x": [chosen[0]],
        "y": [chosen[1]],
        "text": [f"chosen: {chosen[0]}"],
        "textposition": "top right" if chosen[0] == ks.min() else "top left",
        "marker": {"color": COLOURS[1], "size": 14, "symbol": "diamond"},
        "hoverinfo": "skip",
        "cliponaxis": False,
    }
    level = {
        "type": "scatter",
        "mode": "lines+text",
        "x": [int(ks.min()), int(ks.max())],
        "y": [baseline[1]] * 2,
        "text": ["", inert(baseline[0])],
        "textposition": "top left",
        "line": {"color": GREY, "dash": "dash"},
        "hovertemplate": f"%{{y:{form}}}<extra></extra>",
        "cliponaxis": False,
    }
    across = axis("Factors", type="log", tickvals=[1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64])
    return figure([level, line, mark], 360, xaxis=across, yaxis=axis(title, tickformat=form))

"""A tree of merges, coloured by cluster. Only its top is drawn, however large it is."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from shoal.plots.style import INK, Figure, axis, colour, figure, inert, labelled_axis

_LONGEST_NAME = 24
_LEGEND = 12
_WEDGE = 0.35  # Half of a wedge's base, as a share of its tip's room.


@dataclass(frozen=True)
class Top:
    """The top of a tree, laid out. The arrays but `tips` and `merges` are by node."""

    tips: np.ndarray
    """The lowest nodes that are drawn, from left to right."""
    merges: np.ndarray
    sizes: np.ndarray
    heights: np.ndarray
    groups: np.ndarray
    """The label of all rows under a node, or -1 if they differ."""
    places: dict[int, float]
    lines: dict[int, list[tuple[Any, Any]]]
    """For each group, the points of its branches. None lifts the pen."""

    def traces(self, names: Mapping[int, str], width: float = 1.6) -> list[dict[str, Any]]:
        return [_branches(group, self.lines[group], names, width) for group in sorted(self.lines)]


def top_of_tree(
    matrix: np.ndarray, starts: np.ndarray, labels: np.ndarray, most: int, to_scale: bool = False
) -> Top:
    """The top `most` branches of a linkage matrix. `starts` is each node's first place.

    The tips stand at 0, 1, 2... or, `to_scale`, over their rows, of which each is 1 wide.
    """
    n = len(labels)
    top = np.arange(max(n - most, 0), n - 1)
    children = matrix[top, :2].astype(np.int64)
    tips = np.setdiff1d(children, top + n) if n > 1 else np.array([0])
    tips = tips[np.argsort(starts[tips])]
    sizes = np.append(np.ones(n, int), matrix[:, 3].astype(int))
    heights = np.append(np.zeros(n), matrix[:, 2])
    groups = _groups(labels, starts, sizes)
    middles = starts[tips] + sizes[tips] / 2 if to_scale else np.arange(len(tips), dtype=float)
    places = dict(zip(tips.tolist(), middles.tolist(), strict=True))
    lines: dict[int, list[tuple[Any, Any]]] = {int(groups[tip]): [] for tip in tips}
    for node, (left, right) in zip((top + n).tolist(), children.tolist(), strict=True):
        places[node] = (places[left] + places[right]) / 2
        for child in (left, right):
            x, y = places[child], heights[node]
            stem = [(x, heights[child]), (x, y), (None, None)]
            lines.setdefault(int(groups[child]), []).extend(stem)
            lines.setdefault(int(groups[node]), []).extend(
                [(x, y), (places[node], y), (None, None)]
            )
    for tip in tips[tips >= n].tolist():
        x, y = places[tip], heights[tip]
        half = _WEDGE * (int(sizes[tip]) if to_scale else 1)
        lines[int(groups[tip])] += [(x, y), (x - half, 0), (x + half, 0), (x, y), (None, None)]
    return Top(tips, top + n, sizes, heights, groups, places, lines)


def dendrogram(
    matrix: np.ndarray,
    starts: np.ndarray,
    labels: np.ndarray,
    row_names: Callable[[np.ndarray], list[str]],
    group_names: Mapping[int, str],
    most: int,
) -> Figure:
    """`top_of_tree`, upright. A branch has its rows' label's colour, or is grey if they differ."""
    n = len(labels)
    top = top_of_tree(matrix, starts, labels, most)
    leaves = top.tips[top.tips < n]
    names = dict(zip(leaves.tolist(), row_names(leaves), strict=True))
    nodes = np.append(top.tips, top.merges)
    texts = [names.get(node, f"{top.sizes[node]:,} rows") for node in nodes.tolist()]
    shown = [
        text if len(text) <= _LONGEST_NAME else text[:_LONGEST_NAME] + "…"
        for text in texts[: len(top.tips)]
    ]
    highest = float(top.heights.max()) or 1.0
    return figure(
        [*top.traces(group_names), _marks(top, nodes, texts, group_names)],
        520,
        xaxis=labelled_axis(shown, range=[-1, len(shown)], tickangle=-90, tickfont={"size": 10}),
        yaxis=axis("Height", range=[-0.02 * highest, 1.04 * highest]),
        shapes=_cut_line(top.heights[n:], top.groups[n:]),
        showlegend=1 < len(top.lines) - (-1 in top.lines) <= _LEGEND,
        legend={"orientation": "h", "y": 1, "yanchor": "bottom", "itemclick": False},
    )


def _groups(labels: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    listed = np.empty_like(labels)
    listed[starts[: len(labels)]] = labels
    runs = np.append(0, np.cumsum(listed[1:] != listed[:-1]))
    return np.where(runs[starts] == runs[starts + sizes - 1], listed[starts], -1)


def _branches(
    group: int, points: list[tuple[Any, Any]], names: Mapping[int, str], width: float
) -> dict[str, Any]:
    return {
        "type": "scatter",
        "mode": "lines",
        "x": [x for x, _ in points],
        "y": [None if y is None else float(y) for _, y in points],
        "line": {"color": colour(group), "width": width},
        "fill": "toself",
        "fillcolor": "rgba({}, {}, {}, 0.3)".format(*bytes.fromhex(colour(group)[1:])),
        "hoverinfo": "skip",
        "name": inert(names.get(group, f"cluster {group}")),
        "showlegend": group >= 0,
    }


def _marks(
    top: Top, nodes: np.ndarray, texts: list[str], names: Mapping[int, str]
) -> dict[str, Any]:
    """A dot on each node, which also carries its tooltip."""
    groups = top.groups[nodes].tolist()
    tooltips = [
        inert(text)
        + (f"<br>height {top.heights[node]:.4g}" if top.heights[node] else "")
        + (f"<br>{inert(names.get(group, f'cluster {group}'))}" if group >= 0 else "")
        for node, group, text in zip(nodes, groups, texts, strict=True)
    ]
    return {
        "type": "scatter",
        "mode": "markers",
        "x": [top.places[node] for node in nodes.tolist()],
        "y": top.heights[nodes].tolist(),
        "marker": {"size": 4, "color": list(map(colour, groups))},
        "hovertext": tooltips,
        "hoverinfo": "text",
        "showlegend": False,
    }


def _cut_line(heights: np.ndarray, groups: np.ndarray) -> list[dict[str, Any]]:
    """A dashed line, if one height parts the merges within clusters from those between them."""
    below, above = heights[groups >= 0].max(initial=0), heights[groups < 0].min(initial=np.inf)
    if not below < above < np.inf:
        return []
    y, line = float(below / 2 + above / 2), {"color": INK, "width": 1, "dash": "dash"}
    return [{"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": y, "y1": y, "line": line}]

"""The clustered heat map: rows by columns, each in the order of its tree, with bars of categories.

See Wilkinson and Friendly (2009), "The history of the cluster heat map". It is built with the rows
down the page, and turned if the columns' names need that side more.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shoal.plots.dendrogram import Top
from shoal.plots.style import (
    DIVERGING,
    DIVERGING_WORDS,
    FAR,
    GREY,
    INK,
    Figure,
    figure,
    inert,
    labelled_axis,
    rounded,
)
from shoal.plots.turning import turned

MOST_NAMED_ROWS = 60
_MOST_COLUMNS_ACROSS = 16  # Their names still stand side by side on a phone.
_MOST_BESIDE_NAMES = 4  # The same, if the rows' names are there too.
_LONGEST_ACROSS = 24  # characters of a name that is read sideways
_SLICES = 10  # A band's bar shows its levels' shares to a tenth.
_FONT = {"size": 10}
_LINE, _LETTER = 14, 6.5  # pixels
_MOST_IN_KEY = 12
_MISSING = "#7B8794"


@dataclass(frozen=True)
class Bar:
    """A category beside the rows."""

    title: str
    levels: list[str]
    colours: list[str]
    counts: np.ndarray
    """Rows counted by band and level."""
    marks: Sequence[str] = ()
    """For each level, what to write on a long stretch of it."""


@dataclass(frozen=True)
class Bands:
    """Runs of rows that are next to each other in the tree. In a small table each is one row."""

    edges: np.ndarray
    names: list[str]
    scores: np.ndarray
    """Bands by columns, in standard deviations from the column's average; NaN for no value."""
    texts: list[list[str]]
    """The same in the user's units."""


def is_turned(rows: int, labels: list[str]) -> bool:
    """Whether the columns run down the page. The longer list of names does."""
    if rows <= MOST_NAMED_ROWS:
        return len(labels) > max(rows, _MOST_COLUMNS_ACROSS)
    return len(labels) > _MOST_COLUMNS_ACROSS or max(map(len, labels)) > _LONGEST_ACROSS


def heat_map(
    bands: Bands, labels: list[str], bars: list[Bar], row_tree: Top, column_tree: Top | None
) -> Figure:
    rows = int(bands.edges[-1])
    row_names = bands.names if rows <= MOST_NAMED_ROWS else []
    titles = [bar.title for bar in bars]
    turn = is_turned(rows, labels)
    # Room along the columns (for the rows' tree, the bars and the cells) and along the rows (for
    # the cells and the columns' tree). Down the page it is in pixels, and across in percent.
    along_columns: list[float]
    if turn:
        pitch = min(max(400 / len(labels), _LINE), 2 * _LINE)
        along_columns = [90, 26 * len(bars), pitch * len(labels)]
        along_rows = [90, 10 if column_tree else 0]
        height = sum(along_columns) + _LETTER * max(map(len, row_names), default=0)
    else:
        along_columns = [14, 4.6 * len(bars), 86 - 4.6 * len(bars)]
        along_rows = [
            max(_LINE * len(row_names), 120) if row_names else 520,
            60 if column_tree else 0,
        ]
        height = sum(along_rows) + _LETTER * max(map(len, labels + titles))
    tree_domain, bars_domain, cells_domain = _domains(along_columns)
    rows_domain, crown_domain = _domains(along_rows)

    traces = [*_cells(bands, labels), *_bars(bands, bars), *_marks(bands, bars[0], turn)]
    traces += _tree(row_tree, "x3", "y", is_lying=True)
    layout = {
        "xaxis": _names(labels, cells_domain, tickangle=-90),
        "xaxis2": _names(titles, bars_domain, tickangle=-90, anchor="y"),
        "xaxis3": _heights(row_tree, tree_domain, -1) | {"anchor": "y"},
        "yaxis": _names(row_names, rows_domain, side="right") | {"range": [rows, 0]},
    }
    if column_tree:
        traces += _tree(column_tree, "x", "y2", is_lying=False)
        layout["yaxis2"] = _heights(column_tree, crown_domain, 1) | {"anchor": "x"}
    traces += _key("Cells", DIVERGING_WORDS, DIVERGING)
    if np.isnan(bands.scores).any():
        traces += _key("Cells", ["missing"], [_MISSING])
    for bar in bars:
        if len(bar.levels) <= _MOST_IN_KEY:
            traces += _key(bar.title, bar.levels, bar.colours)
    drawn = figure(traces, round(height) + 50, showlegend=True, **layout)
    drawn = turned(drawn) if turn else drawn
    if turn or len(labels) > _MOST_BESIDE_NAMES or len(bars) > 1:  # The dendrogram has them too.
        drawn["layout"]["meta"] = {"unlabelled_if_narrow": ["xaxis" if turn else "yaxis"]}
    return drawn


def _domains(lengths: Sequence[float]) -> list[list[float]]:
    ends = (np.cumsum([0, *lengths]) / sum(lengths)).round(4).tolist()
    return [ends[place : place + 2] for place in range(len(lengths))]


def _names(names: list[str], domain: list[float], **settings: Any) -> dict[str, Any]:
    """An axis of cells that are 1 wide."""
    return labelled_axis(names, domain=domain, tickfont=_FONT, **settings) | {
        "range": [0, len(names)],
        "tickvals": [place + 0.5 for place in range(len(names))],
        "showticklabels": bool(names),
        "ticks": "",
        "fixedrange": False,
    }


def _heights(tree: Top, domain: list[float], direction: int) -> dict[str, Any]:
    limits = [0, 1.03 * (float(tree.heights.max()) or 1.0)][::direction]
    return {"domain": domain, "range": limits, "visible": False, "fixedrange": True}


def _tree(tree: Top, across: str, up: str, is_lying: bool) -> list[dict[str, Any]]:
    return [
        trace
        | {"xaxis": across, "yaxis": up, "showlegend": False, "name": ""}
        | ({"x": trace["y"], "y": trace["x"]} if is_lying else {})
        for trace in tree.traces({}, width=1)
    ]


def _grid(bands: Bands, edges: np.ndarray, values: np.ndarray, across: str) -> dict[str, Any]:
    return {
        "type": "heatmap",
        "x": edges.round(4).tolist(),
        "y": bands.edges.tolist(),
        "z": rounded(values),
        "xaxis": across,
        "yaxis": "y",
        "showscale": False,
        "hoverinfo": "skip",
    }


def _tooltips(bands: Bands, names: list[str], texts: list[list[str]]) -> dict[str, Any]:
    """figures.js joins these for each cell, which would make the file several times larger."""
    parts = {
        "xnames": list(map(inert, names)),
        "ynames": list(map(inert, bands.names)),
        "cells": [list(map(inert, row)) for row in texts],
    }
    return {"hoverinfo": "text", "meta": parts}


def _cells(bands: Bands, labels: list[str]) -> list[dict[str, Any]]:
    """Over a grey ground, which shows where values are missing."""
    ground = _grid(bands, np.array([0, len(labels)]), np.zeros((len(bands.names), 1)), "x")
    scale = [[place / (len(DIVERGING) - 1), shade] for place, shade in enumerate(DIVERGING)]
    cells = _grid(bands, np.arange(len(labels) + 1), bands.scores.round(2), "x")
    cells |= {"zmin": -FAR, "zmax": FAR, "colorscale": scale}
    return [
        ground | {"colorscale": [[0, _MISSING], [1, _MISSING]]},
        cells | _tooltips(bands, labels, bands.texts),
    ]


def _bars(bands: Bands, bars: list[Bar]) -> list[dict[str, Any]]:
    """Each band's stretch of a bar is divided among its rows' levels, so that mixing shows."""
    traces = []
    for place, bar in enumerate(bars):
        below = np.cumsum(bar.counts, axis=1) / bar.counts.sum(axis=1, keepdims=True)
        middles = (np.arange(_SLICES) + 0.5) / _SLICES
        levels = (below[:, None, :] <= middles[:, None]).sum(axis=2)
        steps = len(bar.colours)
        scale = [[(at + end) / steps, bar.colours[at]] for at in range(steps) for end in (0, 1)]
        edges = np.linspace(place + 0.05, place + 0.85, _SLICES + 1)
        limits = {"zmin": -0.5, "zmax": steps - 0.5, "colorscale": scale}
        traces.append(_grid(bands, edges, levels, "x2") | limits)
    texts = [[_mix(bar, band) for bar in bars] for band in range(len(bands.names))]
    cover = _grid(bands, np.arange(len(bars) + 1), np.zeros((len(texts), len(bars))), "x2")
    return [*traces, cover | {"opacity": 0} | _tooltips(bands, [b.title for b in bars], texts)]


def _mix(bar: Bar, band: int) -> str:
    counts = bar.counts[band]
    commonest = int(counts.argmax())
    share = counts[commonest] / counts.sum()
    return bar.levels[commonest] + (f" ({share:.0%})" if share < 1 else "")


def _marks(bands: Bands, bar: Bar, turn: bool) -> list[dict[str, Any]]:
    """The first bar's marks, on each stretch that has room for one on a phone."""
    levels = bar.counts.argmax(axis=1)
    firsts = np.flatnonzero(np.diff(levels, prepend=-1))
    edges = np.append(bands.edges[firsts], bands.edges[-1])
    is_long = np.diff(edges) >= (0.05 * max(map(len, bar.marks)) if turn else 0.03) * edges[-1]
    marked = levels[firsts][is_long].tolist()
    is_light = [sum(bytes.fromhex(bar.colours[level][1:])) > 400 for level in marked]
    trace = {
        "type": "scatter",
        "mode": "text",
        "x": [0.45] * len(marked),
        "y": (edges[:-1] + np.diff(edges) / 2)[is_long].tolist(),
        "text": [bar.marks[level] for level in marked],
        "textfont": _FONT | {"color": [INK if light else "white" for light in is_light]},
        "xaxis": "x2",
        "yaxis": "y",
        "hoverinfo": "skip",
        "showlegend": False,
    }
    return [trace]


def _key(title: str, names: Sequence[str], colours: Sequence[str]) -> list[dict[str, Any]]:
    """Traces that only stand in the legend."""
    return [
        {
            "type": "scatter",
            "mode": "markers",
            "x": [None],
            "y": [None],
            "name": inert(name),
            "marker": {"color": shade, "symbol": "square", "size": 12, "line": {"color": GREY}},
            "legendgroup": inert(title),
            "legendgrouptitle": {"text": inert(title)},
        }
        for name, shade in zip(names, colours, strict=True)
    ]

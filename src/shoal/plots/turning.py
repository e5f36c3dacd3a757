"""A figure turned over, so that what ran from left to right runs from the top down."""

from typing import Any

from shoal.plots.style import Figure

_OTHER = {"x": "y", "y": "x"}
_SIDES = {"bottom": "right", "right": "bottom", "left": "top", "top": "left"}
_TRACE_KEYS = ("x", "y", "xaxis", "yaxis", "xgap", "ygap")
_SHAPE_KEYS = ("x0", "x1", "y0", "y1", "xref", "yref")


def turned(drawn: Figure) -> Figure:
    """Of scatters and heat maps. Every axis must have a `range`. Its labels become level."""
    layout = {key: value for key, value in drawn["layout"].items() if key[1:5] != "axis"}
    for key in drawn["layout"].keys() - layout.keys():
        layout[_other(key)] = _axis(key, drawn["layout"][key])
    layout["shapes"] = [_swapped(shape, _SHAPE_KEYS) for shape in layout.get("shapes", [])]
    return {"data": list(map(_trace, drawn["data"])), "layout": layout}


def _other(name: str) -> str:
    """`y2` for `x2`, and `xaxis` for `yaxis`."""
    return _OTHER[name[0]] + name[1:]


def _swapped(settings: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return {_other(key) if key in keys else key: value for key, value in settings.items()}


def _axis(name: str, settings: dict[str, Any]) -> dict[str, Any]:
    side = settings.get("side", "bottom" if name[0] == "x" else "left")
    start, end = settings.get("domain", (0, 1))
    return settings | {
        "range": settings["range"][::-1],
        "domain": [1 - end, 1 - start],
        "side": _SIDES[side],
        "anchor": _other(settings.get("anchor", _OTHER[name[0]])),
        "tickangle": -90 if name[0] == "y" and "ticktext" in settings else 0,
    }


def _trace(trace: dict[str, Any]) -> dict[str, Any]:
    trace = _swapped(trace, _TRACE_KEYS)
    for key in trace.keys() & {"xaxis", "yaxis"}:
        trace[key] = _other(trace[key])
    if "z" in trace:
        trace["z"] = _transposed(trace["z"])
    if "meta" in trace:
        cells = _transposed(trace["meta"]["cells"])
        trace["meta"] = _swapped(trace["meta"], ("xnames", "ynames")) | {"cells": cells}
    return trace


def _transposed(rows: list[list[Any]]) -> list[list[Any]]:
    return list(map(list, zip(*rows, strict=True)))

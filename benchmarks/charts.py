"""Speed-ups and answers as SVG charts."""

import statistics
from pathlib import Path
from typing import Any

_BLUE, _RED, _GREY = "#0072b2", "#d55e00", "#444"


def _axes(height: float, title: str) -> Any:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "shoal", "font.size": 9})
    axes = Figure(figsize=(8, height), layout="constrained").subplots()
    axes.set(title=title)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _speed_axes(height: float, title: str) -> Any:
    import matplotlib.ticker

    axes = _axes(height, title)
    axes.set(xlabel="speed-up over the fastest peer", xscale="log")
    axes.axvline(1, color=_GREY, linewidth=1)
    axes.xaxis.set_major_locator(matplotlib.ticker.LogLocator(subs=(1, 2, 5), numticks=20))
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.xaxis.set_minor_locator(matplotlib.ticker.NullLocator())
    return axes


def _save(axes: Any, path: Path) -> None:
    axes.invert_yaxis()
    axes.figure.savefig(path, metadata={"Date": None, "Creator": None})


def bars(path: Path, title: str, ratios: dict[str, float]) -> None:
    """A bar for each workload, from the peer's speed."""
    axes, values = _speed_axes(0.9 + 0.23 * len(ratios), title), list(ratios.values())
    colours = [_BLUE if value >= 1 else _RED for value in values]
    drawn = axes.barh(list(ratios), [value - 1 for value in values], left=1, color=colours)
    axes.bar_label(drawn, [f"{value:.1f}×" for value in values], padding=3)
    axes.set_xlim(min(1, *values) ** 1.5 * 0.9, max(2, *values) ** 1.15)
    axes.margins(y=0.01)
    _save(axes, path)


def strips(path: Path, title: str, jobs: dict[str, list[float]]) -> None:
    """A row for each job: a dot for each workload, and a bar to their geometric mean."""
    axes = _speed_axes(0.9 + 0.27 * len(jobs), title)
    for place, ratios in enumerate(jobs.values()):
        mean = statistics.geometric_mean(ratios)
        axes.barh(place, mean - 1, left=1, height=0.7, color=_BLUE, alpha=0.25)
        colours = [_BLUE if ratio >= 1 else _RED for ratio in ratios]
        axes.scatter(ratios, [place] * len(ratios), s=9, color=colours, linewidths=0)
        where = {"transform": axes.get_yaxis_transform(), "va": "center", "ha": "right"}
        axes.text(1.06, place, f"{mean:.1f}×", weight="bold", **where)
    axes.set_yticks(range(len(jobs)), list(jobs))
    axes.margins(y=0.02)
    _save(axes, path)


def differences(path: Path, pairs: dict[str, list[tuple[float, float]]]) -> None:
    """A row for each comparison: a dot for each set's ARI less the recipe's, and both means."""
    axes = _axes(0.9 + 0.3 * len(pairs), "")
    axes.set(xlabel="shoal's adjusted Rand index less the recipe's, with no hints")
    axes.axvline(0, color=_GREY, linewidth=1)
    for place, scores in enumerate(pairs.values()):
        gains = [ours - theirs for ours, theirs in scores]
        ours, theirs = map(statistics.mean, zip(*scores, strict=True))
        axes.barh(
            place, ours - theirs, height=0.7, color=_BLUE if ours >= theirs else _RED, alpha=0.25
        )
        colours = [_BLUE if gain >= 0 else _RED for gain in gains]
        axes.scatter(gains, [place] * len(gains), s=9, color=colours, linewidths=0)
        where = {"transform": axes.get_yaxis_transform(), "va": "center"}
        axes.text(1.01, place, f"{ours:.2f} against {theirs:.2f}", weight="bold", **where)
    axes.set_yticks(range(len(pairs)), list(pairs))
    axes.margins(y=0.03)
    _save(axes, path)

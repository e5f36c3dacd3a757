"""The totals of described columns as figures: for summary.json, the terminal and the report."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from shoal.analysis.describe.grouped_rows import ratio, shares_of_total
from shoal.analysis.describe.profiles import Feature, features_of
from shoal.analysis.describe.totals import Totals
from shoal.analysis.privacy import shown_texts
from shoal.core.rows import Array
from shoal.tables.wording import amount, percent

_YES = ("yes", "y", "true", "1", "ja", "oui", "si", "sí")
_TERMINAL_FEATURES = 12
_ACROSS = 3  # features side by side on the terminal
_CELL = 26  # characters for each


@dataclass(frozen=True)
class Figures:
    """Of a number column, or of one level of a category. The arrays are by group."""

    feature: Feature
    measure: str
    """What the `means` are: "mean" or "rate"."""
    means: Array
    totals: Array
    shares: Array
    """Of the total. They are NaN where totals of both signs make a share meaningless."""
    overall: float
    total: float

    def mean_text(self, mean: float) -> str:
        if np.isnan(mean):
            return "no data"
        return f"{mean:.1%}" if self.measure == "rate" else self.feature.show(mean)

    def total_text(self, total: float) -> str:
        if self.feature.level is not None or self.feature.column.unit == "%":
            return amount(total)
        return self.feature.show(total)

    def texts(self, group: int | None) -> tuple[str, str, str]:
        """The mean, the total and the share of a group, or of all rows."""
        if group is None:
            return self.mean_text(self.overall), self.total_text(self.total), ""
        share = "" if np.isnan(self.shares[group]) else percent(self.shares[group])
        return self.mean_text(self.means[group]), self.total_text(self.totals[group]), share


def figures_of(totals: Totals) -> list[list[Figures]]:
    """For each described column, those of its features."""

    def one(feature: Feature, sums: Array, known: Array) -> Figures:
        is_rate = feature.level is not None or bool(np.isin(feature.values(), (0, 1)).all())
        total = float(sums.sum())
        return Figures(
            feature,
            "rate" if is_rate else "mean",
            ratio(sums, known),
            sums,
            shares_of_total(sums),
            float(ratio(total, known.sum())),
            total,
        )

    return [
        [one(feature, sums[:, place], known) for place, feature in enumerate(features_of(column))]
        for column, sums, known in zip(totals.columns, totals.sums, totals.known, strict=True)
    ]


def worth_showing(figures: list[Figures]) -> list[Figures]:
    """Of two levels one says all: the yes, or else the rarer."""
    if len(figures) != 2:
        return figures
    return [next((one for one in figures if one.feature.level_label.lower() in _YES), figures[1])]


def described_summary(totals: Totals, numbers: list[int]) -> dict[str, Any]:
    def plain(value: float) -> float | None:
        return float(value) if np.isfinite(value) else None

    def entry(one: Figures) -> dict[str, Any]:
        groups = [
            {
                "cluster": group,
                one.measure: plain(one.means[group]),
                "total": plain(one.totals[group]),
                "share_of_total": plain(one.shares[group]),
            }
            for group in numbers
        ]
        return {one.measure: plain(one.overall), "total": plain(one.total), "groups": groups}

    names = shown_texts([column.name for column in totals.columns])
    return {
        name: {"levels": dict(zip(column.levels, map(entry, figures), strict=True))}
        if column.levels
        else entry(figures[0])
        for name, column, figures in zip(names, totals.columns, figures_of(totals), strict=True)
    }


def described_lines(totals: Totals, groups: list[int]) -> list[str]:
    """Tables for the terminal, of those `groups`."""
    columns = list(map(worth_showing, figures_of(totals)))
    room = max(_TERMINAL_FEATURES // max(len(columns), 1), 1)
    shown = [one for column in columns for one in column[:room]][:_TERMINAL_FEATURES]
    lines = []
    for first in range(0, len(shown), _ACROSS):
        blocks = [_block(one, groups) for one in shown[first : first + _ACROSS]]
        margin = ["", "", *map(str, groups), "all"]
        rows = zip(margin, *blocks, strict=True)
        lines += ["", *(f"{name:>4}  {'   '.join(cells)}".rstrip() for name, *cells in rows)]
    if rest := sum(map(len, columns)) - len(shown):
        lines.append(f"      and {rest:,} more in summary.json")
    return lines


def _block(one: Figures, groups: list[int]) -> list[str]:
    rows = [(one.measure, "total", "share"), *map(one.texts, [*groups, None])]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [one.feature.label, *("  ".join(map(str.rjust, row, widths)) for row in rows)]
    width = max(_CELL, *map(len, lines))
    return [line.ljust(width) for line in lines]

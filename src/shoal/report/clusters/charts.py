"""The sections of a clustering's report that are figures."""

from typing import NamedTuple

import numpy as np

from shoal.analysis.describe.profiles import Feature, Group, yes_level
from shoal.analysis.findings import Findings
from shoal.plots import groups as plots
from shoal.plots.style import GREY, LEVEL_COLOURS, Figure
from shoal.report.page import Section, group_title
from shoal.tables.columns.classify import Column
from shoal.tables.labels import short_labels
from shoal.tables.wording import percent

SMALL_PLOTS = 6
_LEVELS = len(LEVEL_COLOURS[0])
_NO = "#D5DAE0"
_BOXED_ROWS = 20_000


def numbers_of(groups: list[Group]) -> list[int]:
    return [group.number for group in groups]


def average_text(feature: Feature, value: float) -> str:
    """In the user's units, or as a percentage of yeses."""
    if np.isnan(value):
        return "no data"
    return percent(value) if feature.is_yes_no else feature.show(value)


def sizes(findings: Findings) -> Section | None:
    groups = findings.profiles.groups
    if len(groups) < 2:
        return None
    if len(groups) <= plots.FEW:
        data = {"groups": groups, "largest": max(group.share for group in groups)}
        return Section("Sizes", template="sizes.html", data=data)
    counts = [group.size if group.weight is None else group.weight for group in groups]
    notes = [f"{group.size_text} ({percent(group.share)})" for group in groups]
    unit = "Rows" if findings.weights is None else "Weight"
    figure = plots.sizes(numbers_of(groups), counts, list(map(group_title, groups)), notes, unit)
    return Section("Sizes", figures=[figure])


def row_names(findings: Findings, rows: np.ndarray) -> list[str]:
    """Each row by its number and, if it has one that may be shown, its name."""
    names, shown = findings.names, []
    for row in rows.tolist():
        number = f"row {findings.table.row_number(row):,}"
        name = names and names.get(row)
        shown.append(f"{name} ({number})" if name else number)
    return shown


def distributions(findings: Findings) -> Section | None:
    if findings.kind in ("places", "curves"):  # Their own figures show the spread.
        return None
    profiles = findings.profiles
    telling = {(c := profiles.features[place].column).name: c for place in profiles.telling}
    logged = {s.name for s in findings.preparation.steps if s.scaling and s.scaling.knee}
    figures = [
        _boxes(column, profiles.groups, column.name in logged)
        if column.role == "number"
        else share_bars(column, profiles.groups, crosstab(column, profiles.groups))
        for column in map(_as_steps, list(telling.values())[:SMALL_PLOTS])
    ]
    lead = "How the values spread within each group."
    if any(figure["data"] and figure["data"][0]["type"] == "box" for figure in figures):
        lead += (
            " A box holds the middle half of the group's rows, with a line at the median; "
            "its whiskers hold nine rows in ten."
        )
        if profiles.sizes.max() > _BOXED_ROWS:
            lead += f" Large groups are drawn from a sample of up to {_BOXED_ROWS:,} rows."
    section = Section("The most telling columns", lead, figures, len(profiles.groups) <= 16)
    return section if profiles.groups and figures else None


def _as_steps(column: Column) -> Column:
    """A number column of very few values as a category, since its boxes would be lines."""
    if column.role != "number" or len(np.unique(column.values[:1000])) >= _LEVELS:
        return column
    steps = np.unique(Feature(column).values())
    if len(steps) >= _LEVELS:
        return column
    places = np.where(np.isnan(column.values), -1, np.searchsorted(steps, column.values))
    levels = tuple(Feature(column).show(step, 6) for step in steps)
    if Feature(column).is_yes_no:
        levels = tuple("yes" if step else "no" for step in steps)
    return Column(column.name, "category", values=places, levels=levels, short_name=column.label)


def _boxes(column: Column, groups: list[Group], logged: bool) -> Figure:
    quantiles = np.full((len(groups), 5), np.nan)
    for place, group in enumerate(groups):
        rows = group.drawn[:: -(-len(group.rows) // _BOXED_ROWS)]
        if len(values := np.sort(Feature(column).values(rows))):
            places = np.array([0.05, 0.25, 0.5, 0.75, 0.95]) * (len(values) - 1)
            quantiles[place] = np.interp(places, np.arange(len(values)), values)
    low, high = np.fmin.reduce(quantiles, axis=None), np.fmax.reduce(quantiles, axis=None)
    return plots.boxes(
        numbers_of(groups), quantiles, column.label, bool(logged and 0 < 10 * low < high)
    )


def crosstab(column: Column, groups: list[Group]) -> np.ndarray:
    """Rows counted by group and level; the last level is "blank"."""
    width = len(column.levels) + 1
    return np.array(
        [np.bincount(column.values[g.rows] % width, g.row_weights, width) for g in groups]
    )


class DrawnLevels(NamedTuple):
    names: list[str]
    colours: list[str]
    places: np.ndarray
    """For each of the column's levels, and last for blank, its place in `names`."""


def drawn_levels(column: Column, counts: np.ndarray, palette: int = 0) -> DrawnLevels:
    """The levels that have rows, with the last of many as one. A yes comes first, and is dark."""
    names = [*column.levels, "(blank)"]
    labels = short_labels(names, 40)
    present = np.flatnonzero(counts).tolist()
    colours = list(LEVEL_COLOURS[palette % len(LEVEL_COLOURS)])
    if (yes := yes_level(column)) is not None:
        present.sort(key=lambda place: place != yes)
        colours[1] = _NO
    shown = [labels[names[place]] for place in present]
    if len(shown) > _LEVELS:
        shown[_LEVELS - 1 :] = ["(others)"]
    elif counts[-1]:
        colours[len(shown) - 1] = GREY
    places = np.zeros(len(names), np.intp)
    places[present] = np.arange(len(present)).clip(max=_LEVELS - 1)
    return DrawnLevels(shown, colours[: len(shown)], places)


def share_bars(column: Column, groups: list[Group], table: np.ndarray) -> Figure:
    """Of a `crosstab`."""
    shown = drawn_levels(column, table.sum(axis=0))
    table = table @ np.eye(len(shown.names))[shown.places]
    shares = table / np.maximum(table.sum(axis=1, keepdims=True), 1e-300)
    return plots.shares(numbers_of(groups), shares, shown.names, shown.colours, column.label)

"""The sections of a clustering's report that are figures."""

import numpy as np

from shoal.analysis.findings import Findings
from shoal.analysis.profiles import MOST_GROUPS, Feature, Group
from shoal.core.pool import parallel_map
from shoal.plots import groups as plots
from shoal.plots.style import Figure
from shoal.report.page import Section, group_title
from shoal.tables.columns.classify import Column
from shoal.tables.labels import short_labels
from shoal.tables.wording import percent

_HEAT_MAP_FEATURES = 30
SMALL_PLOTS = 6
_LEVELS = 7
_BOXED_ROWS = 20_000


def sizes(findings: Findings) -> Section | None:
    groups = findings.profiles.groups
    if len(groups) < 2:
        return None
    if len(groups) <= plots.FEW:
        data = {"groups": groups}
        return Section("Sizes", template="sizes.html", data=data)
    counts = [group.size if group.weight is None else group.weight for group in groups]
    notes = [f"{group.size_text} ({percent(group.share)})" for group in groups]
    unit = "Rows" if findings.weights is None else "Weight"
    figure = plots.sizes(counts, list(map(group_title, groups)), notes, unit)
    return Section("Sizes", figures=[figure])


def row_names(findings: Findings, rows: np.ndarray) -> list[str]:
    """Each row by its number and, if it has one that may be shown, its name."""
    names, shown = findings.names, []
    for row in rows.tolist():
        number = f"row {findings.table.row_number(row):,}"
        name = names and names.get(row)
        shown.append(f"{name} ({number})" if name else number)
    return shown


def heat_map(findings: Findings) -> Section | None:
    profiles = findings.profiles
    if findings.k < 2 or findings.kind == "places":  # A mean longitude fails at the date line.
        return None
    if not profiles.features:
        return None
    places = profiles.telling[:_HEAT_MAP_FEATURES]
    features = [profiles.features[place] for place in places]
    bins, shown = findings.labels.astype(np.intp) + 1, len(profiles.groups)
    sizes = np.bincount(bins, findings.weights)
    cells = parallel_map(
        lambda feature: _averages(feature, bins, sizes, findings.weights)[1 : shown + 1], features
    )
    lead = (
        "Each group's average in each column, red where the group is above the rest and blue "
        "where it is below. The columns that tell the groups apart best come first."
    )
    if len(places) < len(profiles.features):
        lead += f" These are the first {len(places)} of {len(profiles.features):,}."
    labels = [feature.label for feature in features]
    return Section("Profiles", lead, [plots.heat_map(profiles.effects.T[places], labels, cells)])


def _averages(
    feature: Feature, bins: np.ndarray, sizes: np.ndarray, weights: np.ndarray | None
) -> list[str]:
    """The feature's average in each of the first bins, which have those `sizes`."""
    values = feature.values()
    weights = feature.weights(weights)
    if len(values) < len(bins):
        bins = bins[~np.isnan(feature.column.values)]
        sizes = np.bincount(bins, weights, len(sizes))
    sums = np.bincount(bins, values if weights is None else values * weights, len(sizes))[
        : MOST_GROUPS + 1
    ]
    return [feature.show(x / n) if n else "no data" for x, n in zip(sums, sizes, strict=False)]


def distributions(findings: Findings) -> Section | None:
    if findings.kind in ("places", "curves"):  # Their own figures show the spread.
        return None
    profiles = findings.profiles
    telling = {(c := profiles.features[place].column).name: c for place in profiles.telling}
    logged = {s.name for s in findings.preparation.steps if s.scaling and s.scaling.knee}
    figures = [
        _boxes(column, profiles.groups, column.name in logged)
        if column.role == "number"
        else share_bars(column, crosstab(column, profiles.groups))
        for column in map(_as_steps, list(telling.values())[:SMALL_PLOTS])
    ]
    lead = "How the values spread within each group."
    if any(figure["data"] and figure["data"][0]["type"] == "box" for figure in figures):
        lead += (
            " A box holds the middle half of the group's rows, with a line at the median; "
            "its whiskers hold nine rows in ten."
        )
        if profiles.sizes[0] > _BOXED_ROWS:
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
    return Column(column.name, "category", values=places, levels=levels, short_name=column.label)


def _boxes(column: Column, groups: list[Group], logged: bool) -> Figure:
    quantiles = np.full((len(groups), 5), np.nan)
    for group in groups:
        rows = group.drawn[:: -(-len(group.rows) // _BOXED_ROWS)]
        if len(values := np.sort(Feature(column).values(rows))):
            places = np.array([0.05, 0.25, 0.5, 0.75, 0.95]) * (len(values) - 1)
            quantiles[group.number] = np.interp(places, np.arange(len(values)), values)
    low, high = np.fmin.reduce(quantiles, axis=None), np.fmax.reduce(quantiles, axis=None)
    return plots.boxes(quantiles, column.label, bool(logged and 0 < 10 * low < high))


def crosstab(column: Column, groups: list[Group]) -> np.ndarray:
    """Rows counted by group and level; the last level is "blank"."""
    width = len(column.levels) + 1
    return np.array(
        [np.bincount(column.values[g.rows] % width, g.row_weights, width) for g in groups]
    )


def share_bars(column: Column, table: np.ndarray) -> Figure:
    present = np.flatnonzero(table.any(axis=0))
    names = [*column.levels, "(blank)"]
    labels = short_labels(names, 22)
    levels, table = [labels[names[place]] for place in present], table[:, present]
    if len(levels) > _LEVELS:
        levels = [*levels[: _LEVELS - 1], "(others)"]
        table = np.add.reduceat(table, np.arange(_LEVELS), axis=1)
    return plots.shares(
        table / np.maximum(table.sum(axis=1, keepdims=True), 1e-300), levels, column.label
    )

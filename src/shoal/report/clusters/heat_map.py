"""The heat map of a hierarchy's rows by its columns.

Its size is bounded whatever the table's. Many rows are averaged in bands, so that every row counts
and each group takes its true share of the picture. Of many columns the most telling are drawn.
"""

import numpy as np

from shoal.analysis.findings import Findings
from shoal.methods.hierarchy.dendrogram import Dendrogram, from_matrix
from shoal.plots import heat_map as plots
from shoal.plots.dendrogram import Top, top_of_tree
from shoal.plots.style import FAR, colour
from shoal.report.clusters.charts import average_text, crosstab, drawn_levels, row_names
from shoal.report.clusters.others import association
from shoal.report.clusters.tree import leaf_rows
from shoal.report.page import Section, group_title
from shoal.tables.columns.classify import Column
from shoal.tables.labels import short_labels

_BANDS = 250  # At most about two pixels each on a desktop.
_MOST_COLUMNS = 100
_MOST_BARS = 5  # of categories. More would leave a phone no room for the cells.
_MOST_CATEGORIES = 200  # that are looked at
_BRANCHES = 120
_CORRELATED_ROWS = 5000


def heat_map(findings: Findings, tree: Dendrogram) -> Section:
    features = findings.profiles.features
    places, column_tree = _ordered_columns(findings)
    rows = leaf_rows(findings)[tree.layout.order]
    edges = band_edges(findings.labels[rows])
    bands = _bands(findings, rows, edges, places)
    categories = _categories(findings)
    titles = short_labels((column.label for column in categories[:_MOST_BARS]), 22)
    bars = [_group_bar(findings, rows, edges)]
    bars += [
        _bar(column, titles[column.label], place, rows, edges)
        for place, column in enumerate(categories[:_MOST_BARS])
    ]
    labels = [features[place].label for place in places]
    row_tree = top_of_tree(
        tree.to_scipy(), tree.layout.starts, findings.judging.labels, _BRANCHES, to_scale=True
    )

    direction = "from left to right" if plots.is_turned(len(rows), labels) else "from the top down"
    lead = f"The rows run {direction}, in the order of the dendrogram. "
    if column_tree:
        lead += "Columns that rise and fall together stand together, under a tree of their own. "
    lead += (
        f"Red is above a column's average and blue below it, fully so at {FAR} standard deviations."
    )
    if len(rows) > _BANDS:
        lead += (
            f" Each stripe is the average of up to {np.diff(edges).max():,} rows, so "
            "single rows differ more than it shows."
        )
    if len(places) < len(features):
        lead += (
            f" These are the {len(places)} of the {len(features):,} columns in which the groups "
            "differ most; in the rest they are less clear."
        )
    if len(categories) > _MOST_BARS:
        lead += (
            f" The bars show the {_MOST_BARS} of {len(categories):,} categories that follow the "
            "groups most closely."
        )
    figure = plots.heat_map(bands, labels, bars, row_tree, column_tree)
    return Section("Heat map of the rows", lead, [figure])


def band_edges(labels: np.ndarray) -> np.ndarray:
    """For rows in the tree's order. No band spans two groups, unless they are too scattered."""
    even = np.linspace(0, len(labels), _BANDS + 1).round().astype(np.intp)
    borders = np.flatnonzero(np.diff(labels)) + 1
    return np.union1d(even, borders if len(borders) <= _BANDS else borders[:0])


def _ordered_columns(findings: Findings) -> tuple[np.ndarray, Top | None]:
    """The features' places, by average linkage of 1 - their correlation. Times keep their order."""
    places = np.sort(findings.profiles.telling[:_MOST_COLUMNS])
    if findings.kind == "curves":
        return places, None
    # SciPy's, since shoal's own would add seconds of compiling for a tree of a hundred leaves.
    from scipy.cluster.hierarchy import linkage

    step = -(-len(findings.matrix) // _CORRELATED_ROWS)
    scores = np.column_stack([_standardised(findings.matrix[::step, place]) for place in places])
    distances = 1 - scores.T @ scores / len(scores)
    condensed = distances[np.triu_indices(len(places), 1)].clip(0)
    matrix = linkage(condensed, "average", optimal_ordering=True)
    layout = from_matrix(matrix).layout
    ungrouped = np.full(len(places), -1)
    return places[layout.order], top_of_tree(matrix, layout.starts, ungrouped, len(places), True)


def _standardised(values: np.ndarray) -> np.ndarray:
    values = values.astype(np.float64)
    values /= np.abs(values).max(initial=0) or 1.0  # Keeps the squares finite.
    if not len(values) or values.min() == values.max():
        return np.zeros(len(values))
    return np.asarray((values - values.mean()) / values.std())


def _bands(
    findings: Findings, rows: np.ndarray, edges: np.ndarray, places: np.ndarray
) -> plots.Bands:
    """A filled cell is left out, since nobody measured it."""
    sizes = np.diff(edges)
    band_of = np.repeat(np.arange(len(sizes)), sizes)
    scores, texts = [], []
    for place in places.tolist():
        feature = findings.profiles.features[place]
        is_known = ~np.isnan(feature.column.values[rows])
        bins, known = band_of[is_known], rows[is_known]
        counts = np.bincount(bins, minlength=len(sizes))
        counts = np.where(counts, counts, np.nan)
        scaled = _standardised(findings.matrix[known, place])
        scores.append(np.bincount(bins, scaled, len(sizes)) / counts)
        means = np.bincount(bins, feature.values(known), len(sizes)) / counts
        texts.append([average_text(feature, mean) for mean in means.tolist()])
    names = [
        name if size == 1 else f"the average of {size:,} rows"
        for name, size in zip(row_names(findings, rows[edges[:-1]]), sizes.tolist(), strict=True)
    ]
    return plots.Bands(edges, names, np.array(scores).T, np.array(texts, object).T.tolist())


def _counts(codes: np.ndarray, levels: int, edges: np.ndarray) -> np.ndarray:
    """Bands by levels."""
    band_of = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
    counts = np.bincount(band_of * levels + codes, minlength=(len(edges) - 1) * levels)
    return counts.reshape(-1, levels)


def _group_bar(findings: Findings, rows: np.ndarray, edges: np.ndarray) -> plots.Bar:
    titles = {group.number: group_title(group) for group in findings.profiles.groups}
    labels = findings.labels[rows]
    present, codes = np.unique(
        np.where(np.isin(labels, [*titles]), labels, -1), return_inverse=True
    )
    numbers = present.tolist()
    return plots.Bar(
        "Group",
        [titles.get(number, "other rows") for number in numbers],
        list(map(colour, numbers)),
        _counts(codes, len(numbers), edges),
        [str(number) if number >= 0 else "" for number in numbers],
    )


def _bar(
    column: Column, title: str, palette: int, rows: np.ndarray, edges: np.ndarray
) -> plots.Bar:
    codes = column.values[rows] % (len(column.levels) + 1)
    shown = drawn_levels(column, np.bincount(codes, minlength=len(column.levels) + 1), palette)
    counts = _counts(shown.places[codes], len(shown.names), edges)
    return plots.Bar(title, shown.names, shown.colours, counts)


def _categories(findings: Findings) -> list[Column]:
    """First those that the user named, and then those that follow the groups most closely."""
    named = [column for column in findings.columns if column.role == "truth"]
    named += findings.totals.columns if findings.totals else []
    others = [column for column in findings.columns if column.role == "category"][:_MOST_CATEGORIES]
    others.sort(key=lambda column: -association(crosstab(column, findings.profiles.groups)))
    return [column for column in (*named, *others) if column.levels]

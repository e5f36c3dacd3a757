"""The report's map of the rows."""

import numpy as np

from shoal.analysis.findings import Findings
from shoal.analysis.profiles import Feature
from shoal.analysis.projection import Projection, project, umap_if_hidden
from shoal.core.metrics import metric_for
from shoal.plots import kinds as kind_plots
from shoal.plots import map as plots
from shoal.report.charts import row_names
from shoal.report.page import Section, group_title
from shoal.tables.labels import short_labels
from shoal.tables.wording import percent


def row_map(findings: Findings) -> Section:
    groups, features = findings.profiles.groups, findings.profiles.features
    projection = project(findings.matrix, [group.rows for group in groups], findings.request.seed)
    rows = projection.rows
    labels = np.where(findings.labels < len(groups), findings.labels, -1)
    job = findings.judging.job
    metric = metric_for(job.metric, job.p)
    share = percent(min(projection.shares.sum().round(9), 1))
    graph = findings.choice.graph if findings.choice else None
    layout = umap_if_hidden(projection, findings.matrix, labels, metric, job.seed, graph)
    if own_units := _fits_on_paper(findings):
        points, titles = _own_axes(findings, rows)
        lead = "Each point is a row, at its own values, so the map shows 100% of the variation."
    elif layout is not None:
        points, titles = layout, ["UMAP 1", "UMAP 2"]
        lead = (
            "Each point is a row. This is a UMAP layout, which keeps each row beside the rows most "
            "like it. Its directions have no meaning, and the sizes of its patches and gaps have "
            "little. It is drawn because the groups overlap on the first two principal components, "
            f"which show {share} of the variation."
        )
    else:
        points, titles = projection.points, [_axis_title(projection, a, features) for a in (0, 1)]
        lead = (
            "Each point is a row, and similar rows lie close together. The map's two directions "
            f"(principal components) show {share} of the variation."
        )
        if projection.shares.sum() < 0.9:
            lead += " Groups that overlap here may be apart in the rest."
    if len(rows) < findings.rows:
        lead += f" It is drawn from a sample of {len(rows):,} of the {findings.rows:,} rows."
    names = {-1: "other rows"} | {group.number: group_title(group) for group in groups}
    figure = plots.scatter(
        points, labels[rows], row_names(findings, rows), names, titles, own_units
    )
    return Section("Map of the rows", lead, [figure])


def _fits_on_paper(findings: Findings) -> bool:
    """Whether one or two columns formed the groups, with no tail to squash a plot of them."""
    steps = findings.preparation.steps
    return len(steps) <= 2 and all(
        step.scaling
        and step.scaling.knee is None
        and np.nanmax(np.abs(column.values - step.scaling.centre), initial=0)
        <= 2 * max(step.scaling.high, -step.scaling.low) * step.scaling.spread
        for step, column in zip(steps, findings.used, strict=True)
    )


def _own_axes(findings: Findings, rows: np.ndarray) -> tuple[np.ndarray, list[str]]:
    points = np.random.default_rng(0).random((len(rows), 2))  # One column is spread out upwards.
    titles = ["", ""]
    for place, (column, step) in enumerate(
        zip(findings.used, findings.preparation.steps, strict=True)
    ):
        assert step.scaling is not None
        points[:, place] = np.nan_to_num(column.values[rows], nan=step.scaling.fill)
        titles[place] = column.label
    return points, titles


def _axis_title(projection: Projection, axis: int, features: list[Feature]) -> str:
    loadings = projection.loadings[axis]
    main = [p for p in np.argsort(-np.abs(loadings))[:2] if abs(loadings[p]) > loadings.max() / 2]
    main = [place for place in main if place < len(features)]  # The rest are of free text.
    labels = short_labels((feature.label for feature in features), 22)
    parts = [f"{'more' if loadings[p] > 0 else 'less'} {labels[features[p].label]}" for p in main]
    return f"{', '.join(parts)} → ({percent(projection.shares[axis].round(9))})" if parts else ""


def place_map(findings: Findings) -> Section:
    groups = findings.profiles.groups
    rows = project(findings.matrix, [group.rows for group in groups], findings.request.seed).rows
    latitudes, longitudes = (column.values for column in findings.used)
    rows = rows[~np.isnan(latitudes[rows] + longitudes[rows])]
    points = np.column_stack([kind_plots.unbroken(longitudes[rows]), latitudes[rows]])
    labels = np.where(findings.labels[rows] < len(groups), findings.labels[rows], -1)
    names = {-1: "other rows"} | {group.number: group_title(group) for group in groups}
    titles = [column.label for column in reversed(findings.used)]
    figure = plots.scatter(points, labels, row_names(findings, rows), names, titles, True)
    lead = "Each point is a place. North is up, and the map is to scale at its middle latitude."
    if len(rows) < findings.rows - findings.blank:
        lead += f" It is drawn from a sample of {len(rows):,} of the {findings.rows:,} rows."
    return Section("Map of the places", lead, [kind_plots.to_scale(figure, points)])

"""Where the report's map puts each row. The scripts in `templates/explore/` draw it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from shoal.analysis.describe.profiles import Feature
from shoal.analysis.describe.projection import Projection, project, umap_if_hidden
from shoal.analysis.findings import Findings
from shoal.core.metrics import metric_for
from shoal.core.pool import spans
from shoal.report.explore.packing import packed_integers, packed_numbers
from shoal.report.page import Section
from shoal.tables.labels import short_labels
from shoal.tables.wording import percent

_SCRIPTS = ("colours", "points", "labels", "view", "map", "pointer", "keys", "legend")


@dataclass(frozen=True)
class RowMap:
    rows: np.ndarray
    """Rows that must be drawn, so that every group is seen."""
    place: Callable[[np.ndarray], np.ndarray]
    """The points of any sorted rows that include those. NaN is nowhere."""
    titles: list[str]
    lead: str
    units: str = ""
    """Of the axes: "own", "degrees", or nothing if their numbers have no meaning."""
    draws_all: bool = True
    """If not, other rows are only marked, at the place of the most similar of `rows`."""


def map_section(findings: Findings) -> Section:
    """Its lead is set once the rows are known."""
    title = "Map of the places" if findings.kind == "places" else "Map of the rows"
    scripts = tuple(f"explore/{name}.js" for name in _SCRIPTS)
    return Section(title, template="map.html", scripts=scripts)


def row_map(findings: Findings) -> RowMap:
    groups, features = findings.profiles.groups, findings.profiles.features
    projection = project(findings.matrix, [group.rows for group in groups], findings.request.seed)
    rows = projection.rows
    if findings.kind == "places":
        titles = [column.label for column in reversed(findings.used)]
        lead = "Each point is a place. North is up, and the map is to scale at its middle latitude."
        return RowMap(rows, partial(_on_the_globe, findings), titles, lead, "degrees")
    if _fits_on_paper(findings):
        titles = [*(column.label for column in findings.used), ""][:2]
        lead = "Each point is a row, at its own values, so the map shows 100% of the variation."
        return RowMap(rows, partial(_at_own_values, findings), titles, lead, "own")
    last = max((group.number for group in groups), default=-1)
    labels = np.where(findings.labels <= last, findings.labels, -1)
    job = findings.judging.job
    metric = metric_for(job.metric, job.p)
    share = percent(min(projection.shares.sum().round(9), 1))
    graph = findings.choice.graph if findings.choice else None
    layout = umap_if_hidden(projection, findings.matrix, labels, metric, job.seed, graph)
    if layout is not None:
        lead = (
            "Each point is a row. This is a UMAP layout, which keeps each row beside the rows most "
            "like it. Its directions have no meaning, and the sizes of its patches and gaps have "
            "little. It is drawn because the groups overlap on the first two principal components, "
            f"which show {share} of the variation."
        )
        place = partial(_beside_the_nearest, findings, rows, layout)
        return RowMap(rows, place, ["UMAP 1", "UMAP 2"], lead, draws_all=False)
    lead = (
        "Each point is a row, and similar rows lie close together. The map's two directions "
        f"(principal components) show {share} of the variation."
    )
    if projection.shares.sum() < 0.9:
        lead += " Groups that overlap here may be apart in the rest."
    titles = [_axis_title(projection, axis, features) for axis in (0, 1)]
    return RowMap(rows, partial(_on_components, findings.matrix, projection), titles, lead)


def packed_map(findings: Findings, found: RowMap, rows: np.ndarray) -> tuple[dict[str, Any], str]:
    """The map of `rows` for the page's scripts, and the section's lead."""
    points = found.place(rows)
    is_drawn = np.isfinite(points).all(axis=1)
    if not found.draws_all:
        is_drawn &= np.isin(rows, found.rows)
    digits = 6 if found.units else 4
    x, y = (packed_numbers(axis, _decimals(axis, digits)) for axis in points.T)
    packed = {"x": x, "y": y, "drawn": packed_integers(is_drawn.astype(np.int64))}
    lead = found.lead
    if len(rows if found.draws_all else found.rows) < findings.rows:
        lead += f" It is drawn from a sample of {is_drawn.sum():,} of the {findings.rows:,} rows."
    return packed | {"titles": found.titles, "units": found.units}, lead


def _decimals(values: np.ndarray, digits: int) -> int:
    """Those that tell apart at least 10 ** `digits` places between the least and the greatest."""
    half_span = np.fmax.reduce(values) / 2 - np.fmin.reduce(values) / 2
    return digits - math.floor(math.log10(half_span) + 0.3) if half_span > 0 else digits


def _centred(matrix: np.ndarray) -> np.ndarray:
    """In units in which products stay finite."""
    centred = matrix - matrix.mean(axis=0, dtype=np.float64)
    return centred / (np.abs(centred).max() or 1.0)


def _on_components(matrix: np.ndarray, projection: Projection, rows: np.ndarray) -> np.ndarray:
    return _centred(matrix[rows]) @ projection.loadings.T


def _beside_the_nearest(
    findings: Findings, laid_out: np.ndarray, layout: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Each row at the point of the nearest row of its group that the layout has."""
    points = np.full((len(rows), 2), np.nan)
    known = np.searchsorted(rows, laid_out)
    points[known] = layout
    others = np.flatnonzero(np.isnan(points[:, 0]))
    if not len(others):
        return points
    matrix = _centred(findings.matrix[rows]).astype(np.float32)
    labels = findings.labels[rows]
    for group in np.intersect1d(labels[others], labels[known]):
        anchors = known[labels[known] == group]
        wanted = others[labels[others] == group]
        candidates = matrix[anchors]
        halved_squares = np.square(candidates).sum(axis=1) / 2
        for span in spans(len(wanted), len(anchors)):
            closeness = matrix[wanted[span]] @ candidates.T - halved_squares
            points[wanted[span]] = points[anchors[closeness.argmax(axis=1)]]
    return points


def _on_the_globe(findings: Findings, rows: np.ndarray) -> np.ndarray:
    latitudes, longitudes = (column.values[rows] for column in findings.used)
    is_known = ~np.isnan(latitudes + longitudes)
    points = np.full((len(rows), 2), np.nan)
    points[is_known] = np.column_stack([_unbroken(longitudes[is_known]), latitudes[is_known]])
    return points


def _unbroken(longitudes: np.ndarray) -> np.ndarray:
    """Longitudes with the map's edge in the widest stretch that has no place."""
    ordered = np.sort(longitudes % 360)
    west = ordered[(np.diff(ordered, append=ordered[0] + 360).argmax() + 1) % len(ordered)]
    shifted = np.where(longitudes % 360 < west, longitudes % 360 + 360, longitudes % 360)
    return shifted - 360 if west > 180 else shifted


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


def _at_own_values(findings: Findings, rows: np.ndarray) -> np.ndarray:
    points = np.random.default_rng(0).random((len(rows), 2))  # One column is spread out upwards.
    for place, (column, step) in enumerate(
        zip(findings.used, findings.preparation.steps, strict=True)
    ):
        assert step.scaling is not None
        points[:, place] = np.nan_to_num(column.values[rows], nan=step.scaling.fill)
    return points


def _axis_title(projection: Projection, axis: int, features: list[Feature]) -> str:
    loadings = projection.loadings[axis]
    main = [p for p in np.argsort(-np.abs(loadings))[:2] if abs(loadings[p]) > loadings.max() / 2]
    main = [place for place in main if place < len(features)]  # The rest are of free text.
    labels = short_labels((feature.label for feature in features), 22)
    parts = [f"{'more' if loadings[p] > 0 else 'less'} {labels[features[p].label]}" for p in main]
    return f"{', '.join(parts)} → ({percent(projection.shares[axis].round(9))})" if parts else ""

"""The table of each group's typical value in each column, shaded by how far it stands out."""

import numpy as np

from shoal.analysis.describe.grouped_rows import SHARES
from shoal.analysis.describe.profiles import Feature, Group, yes_level
from shoal.analysis.describe.quantiles import quantiles
from shoal.analysis.findings import Findings
from shoal.analysis.trust.sample import sampled_rows
from shoal.core.pool import parallel_map
from shoal.plots.style import DIVERGING, DIVERGING_WORDS, FAR, shades
from shoal.report.clusters.charts import average_text
from shoal.report.page import Section

_MOST_FEATURES = 30
_SHADED_ROWS = 4000  # Their median is within 0.02 standard deviations, which no shade shows.


def profiles(findings: Findings) -> Section | None:
    found = findings.profiles
    if findings.k < 2 or findings.kind == "places":  # A mean longitude fails at the date line.
        return None
    telling = [place for place in found.telling.tolist() if not _is_a_no(found.features[place])]
    if not telling:
        return None
    numbers = [group.number for group in found.groups]

    every = np.arange(len(findings.labels))
    shaded = [_shaded_rows(rows, findings) for rows in (*(g.rows for g in found.groups), every)]

    def row(place: int) -> dict[str, object]:
        feature = found.features[place]
        measure, (*cells, overall) = _typical_texts(feature, found.groups, findings)
        effects = found.effects[numbers, place]
        if measure == "median":
            effects = _median_effects(findings, place, shaded)
        along = 0.5 + np.nan_to_num(effects) / (2 * FAR)
        return {
            "label": feature.label,
            "remark": "" if measure == "share" else measure,
            "cells": cells,
            "shades": shades(along, DIVERGING),
            "overall": overall,
        }

    rows = parallel_map(row, telling[:_MOST_FEATURES])
    lead = "Each group's typical value in each column"
    if any(not one["remark"] for one in rows):
        lead += ", or the share of its rows with a yes or in a category"
    lead += (
        ". Red is above the figure for all rows, and blue is below it. The columns that tell the "
        "groups apart best come first."
    )
    if len(rows) < len(telling):
        lead += f" These are the first {len(rows)} of {len(telling):,}."
    key = list(zip(DIVERGING_WORDS, DIVERGING, strict=True))
    data = {"numbers": numbers, "rows": rows, "overall": True, "key": key}
    return Section("Profiles", lead, template="shaded.html", data=data)


def _is_a_no(feature: Feature) -> bool:
    """The share of yeses says all."""
    return feature.level is not None and yes_level(feature.column) not in (None, feature.level)


def _shaded_rows(rows: np.ndarray, findings: Findings) -> np.ndarray:
    """Enough of the rows to set a shade. With weights, any few of them may count for most."""
    return rows[sampled_rows(len(rows), _SHADED_ROWS, 0)] if findings.weights is None else rows


def _median_effects(findings: Findings, place: int, shaded: list[np.ndarray]) -> np.ndarray:
    """How many standard deviations each group's median lies from that of all rows.

    The means' effects would give equal medians different colours. `shaded` has some rows of each
    group, and then some of all.
    """
    own = findings.profiles.features[place].column.values
    known = [rows[~np.isnan(own[rows])] for rows in shaded]
    parts = [findings.matrix[rows, place].astype(np.float64) for rows in known]
    if not len(parts[-1]):
        return np.zeros(len(parts) - 1)
    size = np.abs(parts[-1]).max() or 1.0  # Keeps the squares finite.
    *medians, overall = (
        quantiles(part / size, [0.5], None if findings.weights is None else findings.weights[rows])[
            0
        ]
        for part, rows in zip(parts, known, strict=True)
    )
    return np.asarray((np.array(medians) - overall) / (np.std(parts[-1] / size) or 1.0))


def _typical_texts(
    feature: Feature, groups: list[Group], findings: Findings
) -> tuple[str, list[str]]:
    """The measure, and its value in each group and in all rows. Where a card has it, the card's."""
    facts = {g.number: fact for g in groups for fact in g.facts if fact.label == feature.label}
    first = next(iter(facts.values()), None)
    measure = "share" if feature.level is not None or feature.is_yes_no else "average"
    weights = findings.weights
    if measure != "share" and (first is None or first.measure == "median"):
        [measured] = findings.grouped.numbers([feature.column.values])
        numbers = [group.number for group in groups]
        medians = measured.quantiles[numbers, SHARES.index(0.5)].tolist()
        figures = [*medians, feature.ends_and_median(weights)[1]]
        # Where most rows share one value, so do most groups' medians, which then say nothing.
        if first or 2 * medians.count(figures[-1]) < len(groups):
            measure = "median"
    if measure != "median":
        selections: list[np.ndarray | slice] = [*(group.rows for group in groups), slice(None)]
        figures = [_mean(feature.values(r), feature.weights(weights, r)) for r in selections]
    *texts, overall = (average_text(feature, figure) for figure in figures)
    for place, group in enumerate(groups):
        if group.number in facts:
            texts[place] = facts[group.number].value
    return measure, [*texts, first.overall if first else overall]


def _mean(values: np.ndarray, weights: np.ndarray | None) -> float:
    if not len(values) or (weights is not None and not weights.any()):
        return np.nan
    return float(np.average(values, weights=weights))

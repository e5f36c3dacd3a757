"""The groups against the categories, dates and text that did not form them."""

from typing import Any

import numpy as np
import polars as pl

from shoal.analysis.describe.profiles import yes_level
from shoal.analysis.describe.supplementary import telling_words, timing
from shoal.analysis.findings import Findings
from shoal.analysis.privacy import is_named_private
from shoal.plots import groups as plots
from shoal.plots.style import Figure
from shoal.report.clusters.charts import SMALL_PLOTS, crosstab, numbers_of, share_bars
from shoal.report.page import Section
from shoal.tables.columns.classify import Column
from shoal.tables.wording import listing

_NOTICEABLE = 0.1
_MOST_CATEGORIES, _MOST_OTHERS = 200, 10


def other_columns(findings: Findings) -> Section | None:
    groups, used = findings.profiles.groups, {column.name for column in findings.used}
    if len(groups) < 2:
        return None
    spare = [column for column in findings.columns if column.name not in used]
    categories, dates, texts = (
        [column for column in spare if column.role == role] for role in ("category", "date", "text")
    )
    drawn = {c.name: _category(findings, c) for c in categories[:_MOST_CATEGORIES]}
    drawn |= {c.name: one for c in dates[:_MOST_OTHERS] if (one := _date(findings, c))}
    strongest = sorted(drawn, key=lambda name: -drawn[name][0])[:SMALL_PLOTS]
    shown = [name for name in strongest if drawn[name][0] >= _NOTICEABLE]
    # A sample's totals would mislead, so there a yes or no is drawn like any other category.
    is_whole = len(findings.labels) == findings.rows
    by_name = {c.name: c for c in categories if is_whole and yes_level(c) is not None}
    tables = _rates(findings, [by_name[name] for name in shown if name in by_name])
    figures = [drawn[name][1] for name in shown if name not in by_name]
    words = [
        (findings.table.long_labels[column.name], group.number, found)
        for column in texts[:_MOST_OTHERS]
        if (cells := findings.table.cells[column.name]).dtype == pl.String
        and not is_named_private(column.name, cells)
        for group, found in zip(groups, telling_words(cells, groups), strict=True)
        if found
    ]
    lead = "These columns did not form the groups, yet the groups differ in them."
    if not shown and not words:
        if not drawn:
            return None
        names = listing([findings.table.labels[name] for name in drawn])
        lead = f"The groups hardly differ in {names}, which did not form them."
    data = {"groups": groups, "tables": tables, "words": words}
    return Section("Other columns", lead, figures, len(groups) <= 16, "others.html", data)


def _rates(findings: Findings, columns: list[Column]) -> list[dict[str, Any]]:
    """Yes/no columns, as if `--describe` had named them."""
    if not columns:
        return []
    from shoal.analysis.describe.totals import Aside
    from shoal.report.clusters.described import tables_of

    weights = next((column.name for column in findings.columns if column.role == "weight"), None)
    aside = Aside(columns, weights, findings.request.reading)
    return tables_of(aside.totals(findings.table, findings.labels), findings.profiles.groups)


def _category(findings: Findings, column: Column) -> tuple[float, Figure]:
    table = crosstab(column, findings.profiles.groups)
    return association(table), share_bars(column, findings.profiles.groups, table)


def _date(findings: Findings, column: Column) -> tuple[float, Figure] | None:
    found = timing(findings.table.cells[column.name], findings.profiles.groups)
    if found is None:
        return None
    numbers = numbers_of(findings.profiles.groups)
    return found.strength, plots.date_boxes(numbers, found.quantiles, column.label)


def association(table: np.ndarray) -> float:
    """Cramér's V, less what chance alone would give."""
    table = table[table.any(axis=1)][:, table.any(axis=0)]
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    freedom = (table.shape[0] - 1) * (table.shape[1] - 1)
    excess = ((table - expected) ** 2 / expected).sum() - freedom - 2 * np.sqrt(2 * freedom)
    return float(np.sqrt(max(excess, 0) / table.sum() / max(min(table.shape) - 1, 1)))

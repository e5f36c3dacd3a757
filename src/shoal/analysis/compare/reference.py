"""What a model keeps of the fitted rows to compare new ones with: histograms, and no row."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from shoal.analysis.compare.extents import Extents
from shoal.analysis.compare.histograms import (
    NUMBER_BINS,
    CategoryHistogram,
    NumberHistograms,
    Strata,
)
from shoal.analysis.describe.profiles import MOST_GROUPS
from shoal.analysis.privacy import FEWEST
from shoal.analysis.trust.sample import sampled_rows
from shoal.core.rows import Array
from shoal.methods.table import METHODS
from shoal.tables.columns.classify import Column
from shoal.tables.columns.prepare import Step, step_of
from shoal.tables.columns.scaling import fit_scaling

if TYPE_CHECKING:
    from shoal.analysis.findings import Findings

# More rows show smaller shifts, and slow every run. 20,000 show a twentieth of a deviation.
_MOST_ROWS = 20_000
_LEAST_ROWS = 1000
_MOST_CELLS = 1_000_000
_MOST_COUNTS = 300_000  # A very wide table has histograms for fewer groups, to keep the file small.


@dataclass(frozen=True)
class Reference:
    sizes: Array
    """Powers by group numbers, as `predict` gives them; the last is for no group."""
    groups: Array
    """Those that have histograms of their own."""
    numbers: NumberHistograms | None
    """Free text is among them, by its length."""
    categories: tuple[CategoryHistogram, ...]
    steps: tuple[Step, ...]
    """How to read the number columns that formed no groups."""
    extents: Extents | None
    digest: str
    """Of the prepared rows."""


def reference_of(findings: "Findings") -> Reference:
    labels = _predicted(findings)
    weights = findings.weights
    columns = _compared_columns(findings)
    size = np.clip(_MOST_CELLS // len(columns), _LEAST_ROWS, _MOST_ROWS)
    rows = sampled_rows(len(labels), int(size), 0)
    groups = _largest_groups(labels[rows], _MOST_COUNTS // (NUMBER_BINS * len(columns)))
    if len(groups) and np.count_nonzero(is_other := ~np.isin(labels[rows], groups)) < FEWEST:
        rows = rows[~is_other]  # The histograms of all other rows would give those few away.
    strata = Strata.of(labels[rows], groups, None if weights is None else weights[rows])
    numeric = [column for column in columns if column.role == "number" or column.encoder]
    names = [column.name for column in numeric]
    values = as_numbers([column.values[rows] for column in numeric])
    forming = {column.name for column in findings.used}
    return Reference(
        sizes=Strata.of(labels, np.arange(len(findings.profiles.sizes)), weights).sizes(),
        groups=groups,
        numbers=NumberHistograms.of(names, values, strata) if names else None,
        categories=tuple(
            CategoryHistogram.fitted(column.name, findings.table.cells[column.name][rows], strata)
            for column in columns
            if column.role == "category" and not column.encoder
        ),
        steps=tuple(
            step_of(column, fit_scaling(own, "standard"))
            for column, own in zip(numeric, values, strict=True)
            if column.name not in forming
        ),
        extents=Extents.of(
            findings.fit.model, findings.matrix, labels, METHODS[findings.method].convex
        ),
        digest=findings.judging.job.digest(),
    )


def as_numbers(columns: list[Array]) -> Array:
    """Columns by rows. A text counts as its length, and a blank one as missing."""

    def numbers(values: Array) -> Array:
        if values.dtype.kind in "fiu":
            return values
        return np.array([len(text) or np.nan for text in values.tolist()])

    return np.array([numbers(values) for values in columns], np.float64)


def _predicted(findings: "Findings") -> Array:
    """Size limits bind only the fitted rows, so their groups are not those that new rows get."""
    if not findings.request.limits.bind_the_fit and not findings.request.limits.min_size:
        return findings.labels
    predicted = findings.ranks[findings.fit.model.predict(findings.matrix)]
    return np.where(findings.labels < 0, -1, predicted)


def _compared_columns(findings: "Findings") -> list[Column]:
    """Those that formed the groups, and the other numbers and categories that describe them."""
    described = {one.name: one for one in findings.totals.columns} if findings.totals else {}
    columns = (described.get(column.name, column) for column in findings.columns)
    height = len(findings.labels)
    forming = {column.name: column for column in findings.used}
    return [
        forming.get(column.name, column)
        for column in columns
        if column.name in forming
        or column.role == "category"
        or (column.role == "number" and len(column.values) == height)
    ]


def _largest_groups(labels: Array, most: int) -> Array:
    sizes = np.bincount(labels + 1)[1:]
    largest = np.argsort(-sizes, kind="stable")[: min(most, MOST_GROUPS)]
    return np.sort(largest[sizes[largest] >= FEWEST]).astype(np.int32)

"""Rows that stand for different numbers of cases, as in a survey.

A method that takes weights is fitted with them. The choice, the judging and the other methods work
on a systematic resample, in which each row has copies in proportion to its weight. Its size is
Kish's effective sample size, so that it shows no more evidence than the rows hold.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from shoal.analysis.job import ClusteringJob, WeightedRows
from shoal.core.errors import InputError
from shoal.core.rows import Array, read_only
from shoal.methods.table import METHODS, Fit, model_type
from shoal.tables.columns.classify import number_columns
from shoal.tables.table import Note, Reading, Table

if TYPE_CHECKING:
    from shoal.analysis.request import Request

_LEAST_DRAWN = 200  # More would copy heavy rows more often, and fewer would lose light ones.
_LARGEST = 1e100  # Keeps weighted sums finite.


def weight_column(table: Table, request: "Request") -> str:
    """The name of the column that `request.weights` means."""
    if not isinstance(request.weights, str | int):
        raise InputError("weights takes the name or position of a column. Add them to the table.")
    return table.find_one(request.weights, "--weights")


def read_weights(table: Table, name: str, reading: Reading) -> Array:
    """The column's numbers, each of which must be a weight."""
    numbers = number_columns(table, [name], reading.decimal)[name]
    about = f"The weights in {table.quoted(name)} must be numbers of 0 or more"
    if numbers is None and table.cells[name].count():
        raise InputError(f"{about}, but the column holds something else.")
    values = numbers.values if numbers else np.full(table.height, np.nan)
    if len(bad := np.flatnonzero(~((values >= 0) & (values < _LARGEST)))):
        value = values[bad[0]]
        fault = "has none" if np.isnan(value) else f"has {value:g}"
        raise InputError(
            f"{about}, but row {table.row_number(int(bad[0])):,} {fault}. "
            "A row that should not count needs the weight 0."
        )
    return values


def resample(weights: Array, size: int, seed: int = 0) -> Array:
    """`size` rising row numbers. Each row's copies are within one of its due."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(np.flatnonzero(weights))  # The file's order may have a period.
    ends = np.cumsum(weights[order])
    points = (np.arange(size) + 0.5) * (ends[-1] / size)
    return np.sort(order[np.searchsorted(ends, points)])


def weighted_job(job: ClusteringJob, weights: Array) -> ClusteringJob:
    """The job on a resample of its rows, which it keeps for the final fit."""
    counted = int(np.count_nonzero(weights))
    if counted < max(job.limits.fewest, 2):
        raise InputError(
            f"The weight is above 0 in {counted:,} of the rows that have values, "
            "which is too few to form the groups."
        )
    weights = weights / weights[weights > 0].mean()
    effective = round(weights.sum() ** 2 / (weights @ weights))
    size = max(effective, min(counted, max(_LEAST_DRAWN, job.limits.fewest)))
    drawn = resample(weights, size, job.seed)
    return replace(
        job,
        matrix=job.matrix[drawn],
        missing=[mask[drawn] for mask in job.missing],
        weighted=WeightedRows(job.matrix, read_only(weights), drawn),
    )


def on_all_rows(fitted: Fit, rows: WeightedRows, method: str) -> Fit:
    """A fit to the resample, with a label for every row and nothing that holds only for it."""
    model = fitted.model
    confidence = None
    if model_type(model).has_memberships:
        confidence = model.memberships(rows.matrix, greatest=True)  # type: ignore[attr-defined]
    note = (
        f"The groups were formed by {METHODS[method].title} on a resample of {len(rows.drawn):,} "
        "rows, drawn in proportion to the weights. Every row was then labelled."
    )
    return Fit(model.predict(rows.matrix), model, {}, (*fitted.notes, note), confidence)


def weighting_note(label: str, job: ClusteringJob, is_chosen: bool) -> Note:
    done = "chosen and judged" if is_chosen else "judged"
    return Note(
        f"Sizes, shares and averages are weighted by {label}. The groups were {done} on a "
        f"resample of {len(job.matrix):,} rows, drawn in proportion to the weights.",
        notable=True,
    )

"""The findings at the levels that were not chosen, at a cost that a report can bear.

Where fitting a level is quick, its findings are those that `Clustering.levels` gives. Otherwise
prototypes of the level's groups label some of the rows, and the sizes are estimated from those,
stratified by the chosen level's groups.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from shoal.analysis.choice.result import Choice, Level
from shoal.analysis.describe.profiles import profile
from shoal.analysis.findings import Findings, rank_groups
from shoal.analysis.kinds.choose import in_words_of_kind
from shoal.core.errors import warnings_suppressed
from shoal.methods.prototypes import fit_prototypes
from shoal.methods.table import METHODS, Fit
from shoal.tables.columns.classify import Column
from shoal.tables.read.csv_raw_lines import LineCells
from shoal.tables.table import MatrixCells, Table

# Up to so many rows, four more fits take well under a second: by prototypes or by a method that
# makes passes over the rows, and by one that compares all pairs.
_ROWS_FOR_PASSES = 30_000
_ROWS_FOR_PAIRS = 2000


class LevelFindings(NamedTuple):
    findings: Findings
    labels: np.ndarray
    """Of the rows that were asked for."""
    asked_k: int
    """The `-k` that gives this level."""
    is_chosen: bool = False
    is_estimate: bool = False


@dataclass(frozen=True)
class _OfSample(Findings):
    population: int = 0

    @property
    def rows(self) -> int:
        return self.population


def every_level(findings: Findings, rows: np.ndarray) -> list[LevelFindings]:
    """From coarse to fine. The sorted `rows` must be all, or a sample with some of every group."""
    chosen = LevelFindings(findings, findings.labels[rows], findings.k, is_chosen=True)
    if (choice := findings.choice) is None:
        return [chosen]
    levels = []
    sample = None
    with warnings_suppressed():
        for level in choice.levels:
            if level is choice.chosen:
                levels.append(chosen)
            elif _is_quick(findings, level):
                found = findings.at(level)
                levels.append(LevelFindings(found, found.labels[rows], level.k))
            else:
                sample = sample or _sample(findings, rows)
                found = _estimate(sample, choice.at(level))
                levels.append(LevelFindings(found, found.labels, level.k, is_estimate=True))
    return levels


def _is_quick(findings: Findings, level: Level) -> bool:
    if findings.all_rows is not None:
        return False
    method = METHODS[level.method]
    if not level.is_plain_fit or method.streams or method.models_categories:
        return findings.rows <= _ROWS_FOR_PASSES
    return findings.rows <= _ROWS_FOR_PAIRS and method.model.keeps_rows


def _estimate(sample: _OfSample, choice: Choice) -> Findings:
    job, level = sample.judging.job, choice.chosen
    model = fit_prototypes(job.matrix[choice.picked], level.labels, job.metric, job.p, job.seed)
    found = model.predict(sample.matrix)
    found[sample.preparation.blank_rows([column.values for column in sample.used])] = -1

    strata = sample.labels + 1
    in_all = np.append(sample.noise, sample.profiles.sizes)
    stands_for = in_all[strata] / np.bincount(strata)[strata]
    masses = stands_for if sample.weights is None else stands_for * sample.weights
    labels = rank_groups(found, weights=masses)[found]
    k = int(labels.max()) + 1
    bins = labels % (k + 1)  # The last is for the rows in no group.
    ends = np.bincount(bins, stands_for, k + 1).cumsum().round().astype(np.int64)
    sizes = np.diff(ends, prepend=0)[:k]  # Rounded so, they add up.
    weights = None if sample.weights is None else np.bincount(bins, masses, k + 1)

    profiles = profile(sample.matrix, labels, sample.used, sample.weights)
    profiles = profiles.with_sizes(sizes, sample.rows, weights)
    estimate = in_words_of_kind(
        replace(
            sample,
            labels=labels,
            profiles=profiles,
            choice=choice,
            method=level.method,
            fit=Fit(found, model),
        )
    )
    vars(estimate)["names"] = sample.names
    return estimate


def _sample(findings: Findings, rows: np.ndarray) -> _OfSample:
    """With only those rows. Its profiles are still the chosen level's, of all rows."""
    table = findings.table

    def cut(column: Column) -> Column:
        return replace(column, values=column.values[rows]) if len(column.values) else column

    columns = {column.name: cut(column) for column in findings.columns}
    same = {field.name: getattr(findings, field.name) for field in fields(findings)}
    sample = replace(
        _OfSample(**same, population=findings.rows),
        table=replace(
            table, cells=_SomeCells(table, rows), row_numbers=table.numbers_of(rows), skipped=0
        ),
        columns=list(columns.values()),
        used=[columns[column.name] for column in findings.used],
        matrix=findings.matrix[rows],
        labels=findings.labels[rows],
        weights=None if findings.weights is None else findings.weights[rows],
        all_rows=None,
        totals=None,
        gold=None,
        given_names={},
    )
    names = findings.names
    vars(sample)["names"] = names and replace(names, cells=names.cells.gather(rows))
    return sample


class _SomeCells(Mapping[str, pl.Series]):
    """Some rows of a table's columns. Each is copied only when it is asked for."""

    def __init__(self, table: Table, rows: np.ndarray) -> None:
        self._cells = table.cells
        self._rows = rows

    def __getitem__(self, name: str) -> pl.Series:
        cells = self._cells
        # Both kinds would make a whole column first, and lines would be split into all of theirs.
        if isinstance(cells, MatrixCells):
            return pl.Series(cells.views[name][self._rows], nan_to_null=True)
        if isinstance(cells, LineCells) and name in cells.numbers:
            return pl.Series(cells.numbers[name][self._rows], nan_to_null=True)
        return cells[name].gather(self._rows)

    def __iter__(self) -> Iterator[str]:
        return iter(self._cells)

    def __len__(self) -> int:
        return len(self._cells)

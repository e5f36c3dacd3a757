"""The rows on which a result is chosen and judged."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from shoal.analysis.choice.limits import Limits
from shoal.analysis.indicators import sparse_if_large
from shoal.analysis.trust.islands import Landscape, survey_landscape
from shoal.core.distances import Measure, fit_measure
from shoal.core.duplicates import first_occurrences
from shoal.core.linalg import gram_embedding, leading_axes
from shoal.core.metrics import metric_for
from shoal.core.rows import Array, read_only
from shoal.methods.options import Options
from shoal.methods.table import METHODS, Fit, fit
from shoal.methods.variables import Variable

_MOST_CELLS, _LEAST_ROWS = 2_000_000, 500
_MOST_AXES, _FEW_VALUES = 32, 4
_WIDE = 128
_FEW_DISTINCT, _COMMON = 50, 0.05


@dataclass(frozen=True)
class Sample:
    """All rows of a small table, or a random part of a large one, in their order."""

    picked: Array
    rows: Array
    population: int
    """The number of rows from which it was drawn."""
    metric: str
    p: float | None
    seed: int
    filled: Array | None = None
    """How many of each row's cells were missing."""
    options: Options = field(default_factory=dict)
    """The user's, as they are meant for the whole population."""
    limits: Limits = field(default_factory=Limits)
    """Likewise."""
    variables: tuple[Variable, ...] = ()
    suits_sparse_rows: bool = False

    @classmethod
    def of(cls, matrix: Array, size: int, metric: str, p: float | None, seed: int) -> "Sample":
        """At most `size` rows, and fewer if they are very wide."""
        n, d = matrix.shape
        size = min(size, max(_MOST_CELLS // d, _LEAST_ROWS))
        if n <= size:
            return cls(np.arange(n), read_only(matrix), n, metric, p, seed)
        picked = sampled_rows(n, size, seed)
        return cls(picked, read_only(matrix[picked]), n, metric, p, seed)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def is_whole(self) -> bool:
        return len(self) == self.population

    def rng(self, purpose: int) -> np.random.Generator:
        """Random numbers that don't depend on what else was drawn."""
        return _stream(self.seed, purpose)

    def rows_for(self, method: str) -> Any:
        """The rows, as sparse ones if the method gains by that."""
        if self.suits_sparse_rows and METHODS[method].takes_sparse and not self.limits.bind_the_fit:
            return self._sparse
        return self.rows

    @cached_property
    def _sparse(self) -> Any:
        return sparse_if_large(self.rows)

    def fit(
        self, method: str, k: int | None, rows: Array | None = None, seed: int | None = None
    ) -> Fit:
        """Fit the sample or some `rows` that come from it, with the options that the method has."""
        rows = self.rows_for(method) if rows is None else rows
        n = rows.shape[0]
        seed = self.seed if seed is None else seed
        options = METHODS[method].options_for_sample(self.options, n / self.population)
        sizes = None if k is None else self.limits.sizes(self.population, k)
        if sizes is not None:
            sizes = sizes.for_sample(n, self.population)
        return fit(
            method,
            rows,
            k,
            metric=self.metric,
            p=self.p,
            seed=seed,
            options=options,
            sizes=sizes,
            variables=self.variables,
        )

    @cached_property
    def rotated(self) -> Array:
        """Rows with the same distances, in no more columns than rows if there are far more."""
        n, d = self.rows.shape
        if self.metric != "euclidean" or d < max(2 * n, _WIDE):
            return self.rows
        measure, points = self.measured
        embedded = gram_embedding(points, _medians(points), accurate=True)
        return read_only(measure.rescaled(embedded.take(self._firsts, axis=0)))

    @cached_property
    def _firsts(self) -> Array:
        return first_occurrences(self.rows)

    @property
    def distinct(self) -> int:
        """The number of different rows."""
        return int(np.count_nonzero(self._firsts == np.arange(len(self))))

    @cached_property
    def observed(self) -> Array:
        """The rows that are evidence of a density: filled-in cells and copied records make spikes.

        Rows that agree because the columns have few values are no copies.
        """
        n, firsts = len(self), self._firsts
        kept = np.ones(n, bool) if self.filled is None else self.filled <= np.median(self.filled)
        if _FEW_DISTINCT <= self.distinct < n:
            levels = 1 + np.count_nonzero(np.diff(np.sort(self.rows.T)), axis=1)
            if np.log(levels).sum() > 2 * np.log(self.distinct) - 1:
                single = (np.bincount(firsts)[firsts] >= _COMMON * n) | (firsts == np.arange(n))
                kept &= single if (kept & single).any() else True
        return np.flatnonzero(kept)

    @cached_property
    def measured(self) -> tuple[Measure, Array]:
        """The metric, and the rows in its coordinates."""
        return fit_measure(self.rows, metric_for(self.metric, self.p))

    @cached_property
    def points(self) -> Array:
        """The `observed` rows as a density sees them: off their grid, in few axes, of unit size."""
        measure, points = self.measured
        rows = _unit_sized((points if measure.metric.geographic else self.rows)[self.observed])
        spread = read_only(dithered(rows, self.rng(0)))
        if measure.metric.unit or measure.metric.whitened:
            spread = fit_measure(spread, measure.metric)[1]
        return read_only(_projected(centred(spread), _MOST_AXES, self.rng(1)))

    @cached_property
    def landscape(self) -> Landscape:
        return survey_landscape(self.points)

    @cached_property
    def columns(self) -> Array:
        """The `observed` rows in the metric's coordinates, with all columns that vary."""
        return centred(self.measured[1][self.observed])


def sampled_rows(n: int, size: int, seed: int) -> Array:
    """The rising numbers of `size` random rows of `n`, or of all."""
    return np.arange(n) if n <= size else np.sort(_stream(seed, 5).choice(n, size, replace=False))


def _stream(seed: int, purpose: int) -> np.random.Generator:
    # Not the seed's own stream, from which the rows themselves may have been generated.
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(0x5A0A1, purpose)))


def _unit_sized(rows: Array) -> Array:
    return np.ldexp(rows, -np.frexp(np.abs(rows).max(initial=0))[1], dtype=np.float64)


def centred(rows: Array) -> Array:
    """The columns that vary, about their medians, and scaled together to lie within ±1."""
    varying = _unit_sized(rows).compress(np.any(rows != rows[0], axis=0), axis=1)
    return _unit_sized(varying - _medians(varying))


def _medians(rows: Array) -> Array:
    return np.sort(rows, axis=0)[len(rows) // 2]


def _projected(points: Array, axes: int, rng: np.random.Generator) -> Array:
    if points.shape[1] <= axes:
        return points
    return points @ leading_axes(points - points.mean(axis=0), axes, rng).T


def dithered(rows: Array, rng: np.random.Generator) -> Array:
    """Tied values spread over their grid's step, since the space between steps is no gap.

    A column is then shrunk by the share of its variance that is this noise.
    """
    columns = np.array(rows.T, order="C")
    tied = np.any(np.diff(np.sort(columns), axis=1) == 0, axis=1)
    for column in (columns[place] for place in np.flatnonzero(tied)):
        values, places, counts = np.unique(column, return_inverse=True, return_counts=True)
        if len(values) > 1:
            gaps = np.diff(values)
            beside = np.concatenate([[np.inf], gaps, [np.inf]])
            steps = np.minimum(gaps, 2 * np.minimum(beside[:-2], beside[2:]))  # a true gap stays
            below, above = np.append(steps[0], steps) / 2, np.append(steps, steps[-1]) / 2
            # Two draws also smooth the corners between cells, but would blur very few values.
            draws = 2 if len(values) > _FEW_VALUES else 1
            noise = rng.uniform(-below[places], above[places], (draws, len(column))).sum(axis=0)
            noise *= counts[places] > 1
            mean, signal = column.mean(), column.var()
            kept = signal / ((signal + noise.var()) or 1.0)
            column[:] = mean + (column - mean + noise) * kept
    return np.ascontiguousarray(columns.T)

"""How well a result repeats from other starts and on resampled rows (after Hennig, 2007)."""

from dataclasses import dataclass

import numpy as np

from shoal.analysis.trust.sample import Sample
from shoal.core.errors import NoGroups
from shoal.core.pool import parallel_map
from shoal.core.rows import Array
from shoal.methods.evaluation.labels import crosstab
from shoal.methods.table import METHODS

STARTS, RESAMPLES = 3, 7
STABLE, SHAKY = 0.85, 0.6
"""A score from `STABLE` up is stable, and one under `SHAKY` is unstable."""


@dataclass(frozen=True)
class Stability:
    """Scores that are 1 for a perfect repeat, and NaN where there are too few rows to tell."""

    starts: float
    """The mean adjusted Rand index of fits from other seeds."""
    resampled: float
    """The same for fits on two thirds of the rows."""
    groups: Array
    """Each group's mean Jaccard index with the most similar group of each of those fits."""
    rows: int

    @property
    def overall(self) -> float:
        return float(np.minimum(self.starts, self.resampled))


def stability_word(score: float) -> str:
    if np.isnan(score):
        return "not measured"
    return "stable" if score >= STABLE else "fairly stable" if score >= SHAKY else "unstable"


def measure_stability(sample: Sample, labels: Array, method: str, k: int | None) -> Stability:
    """Refit on a sample, and compare with the `labels` that all rows have."""
    n, groups, own = len(sample), int(labels.max()) + 1, labels[sample.picked]
    size, rng = -(-2 * n // 3), sample.rng(4)
    present = np.count_nonzero(np.bincount(labels + 1)[1:])  # A refit's numbers may have gaps.
    if present < 2 or size < 2 * (k or present):
        return Stability(np.nan, np.nan, np.full(groups, np.nan), n)
    parts = [np.arange(n)] * STARTS + [np.sort(rng.permutation(n)[:size]) for _ in range(RESAMPLES)]
    refitted = METHODS[method].stand_in or method
    needs_columns = METHODS[method].has_likelihood or METHODS[method].models_categories
    every = sample.rows_for(refitted)
    if every is sample.rows and not needs_columns:
        every = sample.rotated

    def repeat(run: int) -> tuple[float, Array]:
        try:
            again = sample.fit(refitted, k, every[parts[run]], sample.seed + 1 + run).labels
        except NoGroups:
            again = np.full(len(parts[run]), -1)
        table = crosstab(own[parts[run]] + 1, again + 1)
        return adjusted_rand(table), _best_matches(table, groups)

    indices, matches = map(np.array, zip(*parallel_map(repeat, range(len(parts))), strict=True))
    with np.errstate(invalid="ignore"):  # a small group may be in no resample
        by_group = np.nansum(matches, axis=0) / np.isfinite(matches).sum(axis=0)
    return Stability(float(indices[:STARTS].mean()), float(indices[STARTS:].mean()), by_group, n)


def adjusted_rand(table: Array) -> float:
    """The index from a table of counts. scikit-learn's would cost the command its import."""

    def pairs(counts: Array) -> float:
        return float((counts * (counts - 1.0)).sum())

    down, across = pairs(table.sum(axis=1)), pairs(table.sum(axis=0))
    chance = down * across / pairs(table.sum())
    room = (down + across) / 2 - chance
    return (pairs(table) - chance) / room if room else 1.0


def _best_matches(table: Array, groups: int) -> Array:
    """Each group's highest Jaccard index. The table's first row and column are the noise."""
    unions = table.sum(axis=1, keepdims=True) + table.sum(axis=0) - table
    best = (table / np.maximum(unions, 1))[1:, 1:].max(axis=1, initial=0)
    best[~table[1:].any(axis=1)] = np.nan
    return np.append(best, np.full(groups - len(best), np.nan))

"""Two-sample tests on histograms, each as a normal deviate.

A bin's share is tested by the likelihood ratio (the G-test), with Yates's correction. Location is
tested by Wilcoxon's rank sum and spread by Mood's test, both on the bins' midranks and with the
variance of the permutations, so that ties and heavy tails need no care. With weights, a statistic
is divided by its design effect, as Rao and Scott do.

Counts are as in `histograms.py`: powers first, and bins last.
"""

from statistics import NormalDist

import numpy as np

from shoal.core.rows import Array

_TINY = 1e-30
# A rank test is only near normal if the smaller sample should have so many rows outside the
# commonest bin.
_LEAST_VARIED = 4


def critical(alpha: float, tests: int) -> float:
    """The deviate that any of so many two-sided tests passes with chance `alpha` (Bonferroni)."""
    return -NormalDist().inv_cdf(alpha / max(tests, 1) / 2)


def masses(counts: Array) -> Array:
    """The rows in each bin, or their weight."""
    return counts[min(len(counts) - 1, 1)].astype(np.float64)


def shares(counts: Array) -> Array:
    own = masses(counts)
    return own / np.maximum(own.sum(axis=-1, keepdims=True), _TINY)


def _as_rows(counts: Array) -> tuple[Array, Array]:
    """The sums of the weights and of their squares, with weights of mean 1 in each histogram."""
    rows = counts[0].sum(axis=-1, keepdims=True, dtype=np.float64)
    if len(counts) == 1:
        return masses(counts), masses(counts)
    scale = rows / np.maximum(masses(counts).sum(axis=-1, keepdims=True), _TINY)
    return counts[1] * scale, counts[2] * scale**2


def _others(values: Array) -> Array:
    """For each bin, the sum over all other bins."""
    return np.maximum(values.sum(axis=-1, keepdims=True) - values, 0)


def share_deviates(old: Array, new: Array) -> Array:
    """For each bin: above 0 if its share has risen."""
    samples = _as_rows(old), _as_rows(new)
    (before, _), (after, _) = samples
    table = np.array([[before, _others(before)], [after, _others(after)]])
    pooled = table.sum(axis=0) / np.maximum(table.sum(axis=(0, 1)), _TINY)
    expected = table.sum(axis=1, keepdims=True) * pooled
    gaps = table - expected
    corrected = expected + np.sign(gaps) * np.maximum(np.abs(gaps) - 0.5, 0)
    ratios = np.maximum(corrected, _TINY) / np.maximum(expected, _TINY)
    statistic = np.maximum(2 * (corrected * np.log(ratios)).sum(axis=(0, 1)), 0)

    def scatter(values: Array) -> Array:
        return values * pooled[1] ** 2 + _others(values) * pooled[0] ** 2

    effects = [scatter(squares) / np.maximum(scatter(sums), _TINY) for sums, squares in samples]
    return np.sign(gaps[1, 0]) * np.sqrt(statistic / np.max(effects, axis=0, initial=1))


def rank_deviates(old: Array, new: Array) -> tuple[Array, Array]:
    """For each histogram: above 0 if the values have risen; and if they have spread out."""
    samples = _as_rows(old), _as_rows(new)
    (before, _), (after, _) = samples
    sizes = np.array([before.sum(axis=-1), after.sum(axis=-1)])
    total = np.maximum(sizes.sum(axis=0), _TINY)
    pooled = (before + after) / total[..., None]
    midranks = pooled.cumsum(axis=-1) - pooled / 2 - 0.5
    is_normal = sizes.min(axis=0) * (1 - pooled.max(axis=-1)) >= _LEAST_VARIED

    def deviate(scores: Array) -> Array:
        centred = scores - (scores * pooled).sum(axis=-1, keepdims=True)

        def scatter(values: Array) -> Array:
            return (values * centred**2).sum(axis=-1)

        effects = [scatter(squares) / np.maximum(scatter(sums), _TINY) for sums, squares in samples]
        variance = scatter(pooled) * sizes.prod(axis=0) / np.maximum(total - 1, 1)
        variance *= np.max(effects, axis=0, initial=1)
        return is_normal * (after * centred).sum(axis=-1) / np.sqrt(variance + 1e-12)

    return deviate(midranks), deviate(midranks**2)

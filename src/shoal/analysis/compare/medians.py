"""The comparison of columns for a model of release 0.3 or before, which has no histograms.

Its preparation holds each number column's median, to fill missing cells with. At most half of the
fitted values lay above it, and at most half below, which the new ones are tested against.
"""

from collections.abc import Iterator

import numpy as np

from shoal.analysis.compare.shifts import OVERALL_ALPHA, Shift
from shoal.analysis.compare.significance import critical, share_deviates
from shoal.analysis.privacy import FEWEST
from shoal.analysis.saved_clustering import SavedClustering
from shoal.core.rows import Array

_LEAST_BEHIND_A_MEDIAN = 1000  # rows, if a wide or large table was sampled for it
_ROUNDING = 1e-5  # of a median or a spread


def with_medians(saved: SavedClustering) -> dict[str, float]:
    """The columns whose fill is their median. That of a place or a category's share is not."""
    if saved.summary.get("kind") == "places":
        return {}
    is_mix = saved.summary.get("kind") == "transactions"
    return {
        step.name: step.scaling.fill
        for step in saved.preparation.steps
        if step.scaling and not (is_mix and step.name.endswith(" share"))
    }


def median_shifts(saved: SavedClustering, numbers: dict[str, Array]) -> Iterator[Shift]:
    medians = with_medians(saved)
    rows = min(sum(saved.summary["sizes"]), _LEAST_BEHIND_A_MEDIAN)
    for name, median in medians.items():
        values = numbers[name]
        known = values[~np.isnan(values)]
        if len(known) < FEWEST:
            continue
        # Scaled before the sum, which could overflow.
        margin = max(_ROUNDING * abs(median), np.abs(_ROUNDING * known - _ROUNDING * median).mean())
        beyond = max(np.sum(known > median + margin), np.sum(known < median - margin))
        fitted = rows * len(known) / len(values)  # if as many cells were missing then
        new = np.array([[beyond, len(known) - beyond]])
        deviate = share_deviates(np.full((1, 2), fitted / 2), new)[0]
        if (strength := deviate / critical(OVERALL_ALPHA, len(medians))) > 1:
            yield Shift(name, None, "median", "", median, float(np.median(known)), float(strength))

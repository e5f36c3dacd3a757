"""How many baskets two items would share by chance, given that some baskets are large.

Any two items meet in large baskets, so a test of plain independence passes nearly every pair of a
wholesaler's items. The bipartite configuration model (Saracco, Straka, Di Clemente, Gabrielli,
Caldarelli and Squartini 2017, "Inferring monopartite projections of bipartite networks: an
entropy-based approach") has an item in a basket with log-odds x + y, where x fits the basket's size
and y the item's count. Here a basket's size is then held fixed, which gives two of its items a
covariance of about -v v' / sum(v), where v = p (1 - p). In small baskets that leaves the expected
count a few percent high, which errs on the side of chance.
"""

from typing import NamedTuple

import numpy as np

from shoal.core.rows import Array

# Baskets whose sizes are within this ratio form one stratum: time against a slightly low estimate.
_STRATUM_RATIO = 1.05
_MOST_STEPS = 50
_TOL = 1e-3  # in log-odds
_EDGE = 1e-9  # keeps the log-odds of an item that is in every basket finite


class NullModel(NamedTuple):
    """Items of equal count are alike under the model, and form a class."""

    baskets: Array
    """The number of baskets in each stratum."""
    probabilities: Array
    """Classes by strata: the chance that such a basket holds such an item."""
    spreads: Array
    """Classes by strata: v over the root of sum(v)."""

    def expected(self, one: int) -> Array:
        """The baskets shared by an item of class `one` and another of each class up to that."""
        independent = self.probabilities[: one + 1] @ (self.baskets * self.probabilities[one])
        return independent - self.spreads[: one + 1] @ (self.baskets * self.spreads[one])


def fit_null_model(sizes: Array, counts: Array, items: Array) -> NullModel:
    """For baskets of these `sizes`, none empty, and classes of so many `items` with each count."""
    steps = (np.log(sizes) / np.log(_STRATUM_RATIO)).astype(np.intp)
    baskets = np.bincount(steps)
    mean_sizes = np.bincount(steps, sizes)[baskets > 0] / baskets[baskets > 0]
    baskets = baskets[baskets > 0].astype(np.float64)
    stratum_shares = baskets / baskets.sum()
    class_shares = items / items.sum()
    class_targets = _logit(counts / len(sizes))
    stratum_targets = _logit(mean_sizes / items.sum())

    # Iterative proportional fitting, on the odds.
    x = np.zeros(len(baskets))
    y = class_targets.copy()
    for _ in range(_MOST_STEPS):
        x += stratum_targets - _logit(class_shares @ _logistic(y[:, None] + x))
        change = class_targets - _logit(_logistic(y[:, None] + x) @ stratum_shares)
        y += change
        if np.abs(change).max() < _TOL:
            break
    probabilities = _logistic(y[:, None] + x)
    variances = probabilities * (1 - probabilities)
    return NullModel(baskets, probabilities, variances / np.sqrt(items @ variances + _EDGE))


def _logit(shares: Array) -> Array:
    shares = shares.clip(_EDGE, 1 - _EDGE)
    return np.log(shares / (1 - shares))


def _logistic(log_odds: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(log_odds / 2)

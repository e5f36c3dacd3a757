"""How many baskets two items would share by chance, given that some baskets are large.

Any two items meet in large baskets, so a test of plain independence passes nearly every pair of a
wholesaler's items. Here a basket is a run of independent draws, so it holds an item with
probability p = 1 - exp(-x y), where x fits the basket's size and y the item's count. That is the
null model of Saracco et al. (2017, "Inferring monopartite projections of bipartite networks: an
entropy-based approach") but for its link: with their logistic one, popular items that are drawn
independently make false pairs in large files.

A basket's size is then held fixed, which gives two of its items a covariance of about
-v v' / sum(v), where v = p (1 - p). In small baskets that leaves the expected count a few percent
high, which errs on the side of chance.
"""

from typing import NamedTuple

import numpy as np

from shoal.core.rows import Array

# Baskets whose sizes are within this ratio form one stratum: time against a slightly low estimate.
_STRATUM_RATIO = 1.05
_MOST_STEPS = 50
_TOL = 1e-3  # in log(y)
_EDGE = 1e-9  # keeps the rate of an item that is in every basket finite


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
    class_targets = _log_rate(counts / len(sizes))
    stratum_targets = _log_rate(mean_sizes / items.sum())

    # Iterative proportional fitting, of the logs of x and y.
    x = np.zeros(len(baskets))
    y = class_targets.copy()
    for _ in range(_MOST_STEPS):
        x += stratum_targets - _log_rate(class_shares @ _probability(y[:, None] + x))
        change = class_targets - _log_rate(_probability(y[:, None] + x) @ stratum_shares)
        y += change
        if np.abs(change).max() < _TOL:
            break
    probabilities = _probability(y[:, None] + x)
    variances = probabilities * (1 - probabilities)
    return NullModel(baskets, probabilities, variances / np.sqrt(items @ variances + _EDGE))


def _log_rate(shares: Array) -> Array:
    """The complementary log-log link: log(x y) for a probability."""
    return np.log(-np.log1p(-shares.clip(_EDGE, 1 - _EDGE)))


def _probability(log_rates: Array) -> Array:
    return -np.expm1(-np.exp(log_rates))

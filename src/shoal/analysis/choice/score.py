"""The one score that ranks every candidate: separation + agreement + balance.

- Separation: the groups are easier to cut apart in the neighbour graph than to cut through.
- Agreement: a method of another kind finds much the same groups.
- Balance: their sizes are even. Wide tables also lose balance for having very few groups, since a
  coarse split of them always looks clean.

The weights were fitted on labelled sets; `python -m benchmarks answers` fits them again with whole
sets held out.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from shoal.analysis.choice.candidates import Candidate
from shoal.analysis.choice.graph import NARROW_COLUMNS, RowGraph
from shoal.analysis.choice.separation import Separation, measure_separation
from shoal.analysis.trust.stability import adjusted_rand
from shoal.methods.evaluation.labels import by_first_appearance, crosstab
from shoal.methods.table import METHODS

# A convex method can't bend its borders to the chance gaps of the graph, as the others do, so its
# outer cuts count for this much. Less favours k-means and mixtures.
_CONVEX_ALLOWANCE = 0.6
_ISLAND_SEPARATION = 0.7  # More would hide finer groups that lie on one island.
# Lower limits on a clear grouping find more groups within groups, but also chance gaps in one.
_CLEAR_SEPARATION = 0.7
_CLEAR_WEAKEST = 0.5
_CLEAR_AGREEMENT = 0.9
# Candidates are compared on this many rows, and only if their k are within this factor.
_COMPARED_ROWS = 3000
COMPARED_RATIO = 1.5


class Weights(NamedTuple):
    """What each part counts for, beside 1 for the separation."""

    agreement: float = 1.0
    evenness: float = 1.5
    coarseness: float = 2.0
    """The penalty on Σ share² in a wide table. A narrow one has a share of it, by its columns."""
    fineness: float = 1.5
    """The penalty on √(k / rows), since tiny groups look clean by chance."""


class Measures(NamedTuple):
    """What the score is made from."""

    separation: float
    """The mean over the rows of their group's separation."""
    weakest: float
    """The least separation of any group."""
    agreement: float
    """The highest adjusted Rand index with a candidate of another kind."""
    concentration: float
    """Σ share²: the chance that two rows are in one group."""
    k: int
    rows: int
    columns: int

    @property
    def is_well_separated(self) -> bool:
        return self.separation >= _CLEAR_SEPARATION

    @property
    def is_clear(self) -> bool:
        """Whether all groups are well separated, and another method finds them too."""
        return (
            self.is_well_separated
            and self.weakest >= _CLEAR_WEAKEST
            and self.agreement >= _CLEAR_AGREEMENT
        )

    @property
    def evenness(self) -> float:
        """Simpson's evenness: 1 for equal sizes, and 1/k if one group has nearly all rows."""
        return 1 / (self.concentration * self.k)

    def balance(self, weights: Weights) -> float:
        width = min(self.columns / NARROW_COLUMNS, 1)
        return (
            weights.evenness * self.evenness
            - weights.coarseness * width * self.concentration
            - weights.fineness * math.sqrt(self.k / self.rows)
        )

    def parts(self, weights: Weights = Weights()) -> dict[str, float]:  # noqa: B008
        """The three terms of the score."""
        return {
            "separation": self.separation,
            "agreement": weights.agreement * self.agreement,
            "balance": self.balance(weights),
        }

    def score(self, weights: Weights = Weights()) -> float:  # noqa: B008
        return sum(self.parts(weights).values())


class Scorer:
    """Measures candidates on one graph, and remembers what it has worked out."""

    def __init__(self, graph: RowGraph) -> None:
        self._graph = graph
        n = len(graph)
        self._compared = np.arange(n)
        if n > _COMPARED_ROWS:
            self._compared = np.random.default_rng(graph.seed).permutation(n)[:_COMPARED_ROWS]
        self._separations: dict[tuple[bytes, float], Separation] = {}
        self._similarities: dict[frozenset[Candidate], float] = {}

    def measures(self, candidate: Candidate, others: Iterable[Candidate]) -> Measures:
        """Noise counts as one more group, which has no separation."""
        n, d = self._graph.rows.shape
        shares = candidate.sizes / n
        concentration = float(shares @ shares + (1 - shares.sum()) ** 2)
        mean, weakest = self._separation(candidate)
        if candidate.is_islands:
            # A test of the density has confirmed them, even where the graph crosses a narrow gap.
            mean = max(mean, _ISLAND_SEPARATION)
            agreement = 1.0
        else:
            rivals = (other for other in others if _is_independent(candidate, other))
            agreement = max((self.similarity(candidate, other) for other in rivals), default=0.0)
        return Measures(mean, weakest, agreement, concentration, candidate.k, n, d)

    def _separation(self, candidate: Candidate) -> Separation:
        allowance = _CONVEX_ALLOWANCE if METHODS[candidate.method].convex else 1.0
        key = candidate.partition, allowance
        if key not in self._separations:
            # Numbered by first rows, so that the result is that of the partition to the bit.
            labels, firsts = by_first_appearance(candidate.labels + 1)
            is_group = candidate.labels[firsts] >= 0
            shares = np.bincount(labels) / len(labels) * is_group
            self._separations[key] = measure_separation(self._graph, labels, shares, allowance)
        return self._separations[key]

    def similarity(self, first: Candidate, second: Candidate) -> float:
        """The adjusted Rand index, on some of the rows if there are many."""
        pair = frozenset([first, second])
        if pair not in self._similarities:
            labels = (candidate.labels[self._compared] + 1 for candidate in (first, second))
            self._similarities[pair] = adjusted_rand(crosstab(*labels))
        return self._similarities[pair]


def _is_independent(first: Candidate, second: Candidate) -> bool:
    """Convex methods agree on slices of a continuum too, so they count as one kind."""
    if max(first.k, second.k) > COMPARED_RATIO * min(first.k, second.k):
        return False
    both_convex = METHODS[first.method].convex and METHODS[second.method].convex
    return first.method != second.method and not both_convex

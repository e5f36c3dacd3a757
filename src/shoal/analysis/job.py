"""A prepared matrix, and what the user asked to have done with it."""

import hashlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from shoal.analysis.choice.limits import Limits
from shoal.analysis.trust.sample import Sample, sampled_rows
from shoal.core.rows import Array, read_only
from shoal.methods.options import Options
from shoal.methods.variables import Variable

if TYPE_CHECKING:
    from shoal.analysis.saved_clustering import SavedClustering
    from shoal.methods.start import Start

CHOOSING_ROWS = 5000
"""The usual sample. More rows would show smaller groups, but slow each of many fits."""
_DIGESTED_CELLS = 1_000_000
_USUAL_SHARE = 0.8  # If fewer rows are mostly known, blanks are what the table is like.


@dataclass(frozen=True)
class WeightedRows:
    """The rows of which a job's matrix is a resample."""

    matrix: Array
    weights: Array
    """Those above 0 have the mean 1."""
    drawn: Array
    """The number of each row of the resample."""


@dataclass(frozen=True, kw_only=True)
class ClusteringJob:
    """A method of None is to be chosen, and so is k unless the limits fix it."""

    matrix: Array
    missing: list[Array]
    """For each number column that has missing cells, which they are."""
    method: str | None
    limits: Limits
    metric: str
    p: float | None
    seed: int
    options: Options
    variables: tuple[Variable, ...] = ()
    """What the matrix's columns stand for, if the method models categories."""
    indicators: Array | None = None
    """Which of the matrix's columns stand for levels, if it is mostly those."""
    most_groups: int | None = None
    """The largest k to choose where the user has set no limit."""
    weighted: WeightedRows | None = None
    like: "SavedClustering | None" = None
    """The model to refit. Nothing is then chosen."""
    start: "Start | None" = None
    """The groups that the method is to go on from."""

    def digest(self) -> str:
        """Tells these rows and weights from others: in any order, unless they are very many."""
        rows = self.weighted.matrix if self.weighted else self.matrix
        some = slice(None, None, -(-rows.size // _DIGESTED_CELLS))
        weights = [self.weighted.weights[some]] if self.weighted else []
        with np.errstate(over="ignore"):  # Single precision hides most differences of rounding.
            words = np.column_stack([rows[some], *weights]).astype(np.float32).view(np.uint32)
        factors = np.random.default_rng(0).integers(2**63, size=words.shape[1], dtype=np.uint64)
        hashes = np.einsum("ij,j", words, factors)
        return f"{len(rows)}:{hashlib.sha256(np.sort(hashes).tobytes()).hexdigest()[:16]}"

    @property
    def suits_sparse_rows(self) -> bool:
        return self.indicators is not None and self.metric == "euclidean"

    def sampled_rows(self, size: int) -> Array:
        """The rising numbers of `size` random rows, or of all."""
        return sampled_rows(len(self.matrix), size, self.seed)

    def mostly_known(self, rows: Array) -> Array:
        """Without the few rows that are mostly blank. Filled in, they would look like a group."""
        filled = sum((mask[rows] for mask in self.missing), np.zeros(len(rows), int))
        is_known = 2 * filled <= self.matrix.shape[1]
        return rows[is_known] if np.mean(is_known) > _USUAL_SHARE else rows

    def sample(self, size: int) -> Sample:
        """At most `size` rows, and fewer if they are very wide."""
        return self.sample_of(Sample.of(self.matrix, size, self.metric, self.p, self.seed).picked)

    def sample_of(self, picked: Array) -> Sample:
        n = len(self.matrix)
        rows = self.matrix if len(picked) == n else self.matrix[picked]
        filled = sum((mask[picked] for mask in self.missing), np.zeros(len(picked), int))
        return Sample(
            picked,
            read_only(rows),
            n,
            self.metric,
            self.p,
            self.seed,
            filled,
            self.options,
            self.limits,
            self.variables,
            self.suits_sparse_rows,
        )

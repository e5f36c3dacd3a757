"""Metrics that are foreign to shoal's kernels: SciPy's other metrics, and the user's own functions.

SciPy's `pdist` measures all pairs, and the hierarchy is built from that condensed vector. Only the
Jaccard and Hamming distances between rows of 0 and 1 are computed here, on packed bits.

Users' pickles name `Foreign` and `NearestForeign`, so their module, names and fields must stay.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from shoal.core.blocks import Block
from shoal.core.checks import check_finite
from shoal.core.errors import InputError
from shoal.core.jit.compile import kernel
from shoal.core.memory import require_memory
from shoal.core.metrics import METRICS, Metric, metric_for, usual_name
from shoal.core.pairwise.precomputed import refuse_distances, row_start
from shoal.core.pool import parallel_map, spans
from shoal.core.rows import Array, Csr, Rows, dense_points
from shoal.core.simd.bitset import popcount
from shoal.core.simd.intrinsics import unsigned

SCIPY_METRICS = (
    *("braycurtis", "canberra", "dice", "hamming", "jaccard", "jensenshannon", "matching"),
    *("rogerstanimoto", "russellrao", "seuclidean", "sokalsneath", "sqeuclidean", "yule"),
)
# The metrics for sets, which ask only whether a value is zero.
_BINARY_METRICS = ("dice", "jaccard", "rogerstanimoto", "russellrao", "sokalsneath", "yule")

_WORDS_PER_TASK = 2**20  # more spread the cost of a call; fewer share better among threads
_DISTANCES_PER_CALL = 2**20  # more spread the cost of calling `cdist`; fewer take less memory
# One minus a cosine can round to this far under zero.
_ROUNDING = 1e-9


class Foreign(NamedTuple):
    """A metric that SciPy computes."""

    metric: Any  # one of `SCIPY_METRICS`, or a function of two rows
    is_euclidean: bool = False

    @property
    def name(self) -> str:
        """What messages call it."""
        return str(getattr(self.metric, "__name__", self.metric))

    def condensed(self, rows: Rows) -> Array:
        """The distances between all pairs of rows. They have yet to be checked."""
        from scipy.spatial.distance import pdist

        refuse_distances(rows)
        n = rows.shape[0]
        job = f"The {self.name} distance between all pairs of {n:,} rows"
        require_memory(4 * n * n, job, "Use a built-in metric, or a sample.")
        dense = self.dense(rows)
        if self.metric in ("jaccard", "hamming") and ((dense == 0) | (dense == 1)).all():
            return _binary_pdist(dense != 0, self.metric == "jaccard")
        return np.asarray(pdist(dense, self.metric))

    def dense(self, rows: Rows) -> Array:
        """A dense copy of the rows for SciPy. NaN is let through only to the user's function."""
        n, d = rows.shape
        if isinstance(rows, Csr):
            require_memory(8 * n * d, "Making the sparse rows dense", "Reduce their columns first.")
        if not callable(self.metric):
            check_finite(Block(rows))
        dense = dense_points(rows, np.arange(n))
        return dense != 0 if self.metric in _BINARY_METRICS else dense

    def variances(self, rows: Array) -> Array | None:
        """The fitted columns' variances, if the metric needs them."""
        return rows.var(axis=0, ddof=1) if self.metric == "seuclidean" else None

    def between(self, queries: Array, rows: Array, variances: Array | None) -> Array:
        """The distances from each query to each row, unchecked. Both come from `dense`."""
        from scipy.spatial.distance import cdist

        # SciPy would otherwise take the variances from the queries and rows together.
        options = {} if variances is None else {"V": variances}
        return np.asarray(cdist(queries, rows, self.metric, **options))


def check_foreign(foreign: Foreign, distances: Array) -> Array:
    """A table of SciPy's or the user's distances, if all are finite and not negative."""
    is_valid = np.isfinite(distances) & (distances >= -_ROUNDING)
    if not is_valid.all():
        raise InputError(
            f"A {foreign.name} distance is {distances[~is_valid][0]:g}, "
            "but it must be finite and not negative."
        )
    return distances


@kernel
def _compare_bits(words: Array, d: int, jaccard: bool, start: int, stop: int, out: Array) -> None:
    """Write the distances from the rows `start` to `stop` to all later rows.

    Hamming's is |a xor b| / d, and Jaccard's is |a xor b| / |a or b|.
    """
    n = len(words)
    for i in range(start, stop):
        for j in range(i + 1, n):
            unequal = 0
            union = 0
            for word in range(words.shape[1]):
                a, b = words[unsigned(i), word], words[unsigned(j), word]
                unequal += popcount(a ^ b)
                union += popcount(a | b)
            out[unsigned(row_start(n, i) + j)] = unequal / (max(union, 1) if jaccard else d)


def _binary_pdist(bits: Array, jaccard: bool) -> Array:
    """The condensed Jaccard or Hamming distances of boolean rows."""
    n, d = bits.shape
    padded = np.pad(bits, ((0, 0), (0, -d % 64)))
    words = np.packbits(padded, axis=1).view(np.int64)
    out = np.empty(n * (n - 1) // 2)

    def compare(rows: slice) -> None:
        _compare_bits(words, d, jaccard, rows.start, rows.stop, out)

    parallel_map(compare, spans(n, words.size, _WORDS_PER_TASK))
    return out


@dataclass(frozen=True, eq=False)
class NearestForeign:
    """The model for such a metric: a new row gets the label of the nearest fitted row."""

    foreign: Foreign
    rows: Array  # from `Foreign.dense`
    labels: Array

    def predict(self, rows: Rows) -> Array:
        """The label of each row's nearest fitted row; of equally near ones, the first."""
        queries = self.foreign.dense(rows)
        variances = self.foreign.variances(self.rows)
        nearest = np.empty(len(queries), np.intp)
        for span in spans(len(queries), len(self.rows), _DISTANCES_PER_CALL):
            distances = self.foreign.between(queries[span], self.rows, variances)
            has_nan = np.isnan(distances).any(axis=1)
            if has_nan.any():
                row = span.start + has_nan.argmax()
                raise InputError(f"Row {row} has a {self.foreign.name} distance that is NaN.")
            nearest[span] = distances.argmin(axis=1)
        return self.labels[nearest]


def any_metric(metric: Any, p: Any) -> Metric | Foreign:
    """The built-in metric of that name, or else SciPy's metric or the user's function."""
    name = usual_name(metric)
    if isinstance(name, str):
        if name in METRICS:
            return metric_for(metric, p)
        name = name.strip().lower()
    is_scipys = isinstance(name, str) and name in SCIPY_METRICS
    if not (is_scipys or callable(name)):
        known = ", ".join(map(repr, dict.fromkeys((*METRICS, *SCIPY_METRICS))))
        raise InputError(f"metric must be a function or one of {known}, not {metric!r}.")
    if p is not None and p != 2:
        raise InputError(f"p={p!r} has no meaning for metric={metric!r}. Use metric='minkowski'.")
    return Foreign(name)


def hierarchy_metric(metric: Any, p: Any) -> Metric | Foreign:
    """As `any_metric`, but Hamming's is SciPy's, so that its many ties fall as they do there."""
    chosen = any_metric(metric, p)
    return Foreign("hamming") if chosen == METRICS["hamming"] else chosen

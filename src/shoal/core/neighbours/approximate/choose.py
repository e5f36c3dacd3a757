"""What the exact search would cost, and when an approximate one is quicker.

The estimates count cycles and never read a clock, so a choice doesn't depend on load or threads.
"""

from shoal.core.neighbours import choose
from shoal.core.neighbours.index import Index
from shoal.core.neighbours.kdtree_single import TreeEngine
from shoal.core.rows import Csr

#: With fewer distinct rows, the cells are too few to leave many out.
LEAST_ROWS = 8192

_CYCLES_PER_SECOND = 4e9
# About what a row costs the approximate search on easy data, with the index and the sample.
_APPROXIMATE_CYCLES = 80_000
# With up to this many columns, the estimate builds the exact engine to see whether it is a tree.
_TRIED_TREE_COLUMNS = 32
# With more columns, a dot product of bytes could overflow 32 bits.
_MOST_COLUMNS = 2**15
# A list of k must leave out most rows, and an insertion into it moves k entries.
_ROWS_PER_NEIGHBOUR = 128
_MOST_NEIGHBOURS = 1024
# Comparing one given distance with a query's limit.
_PRECOMPUTED_CYCLES = 1.0


def _exact_cycles(index: Index) -> float:
    """What one query costs the exact search."""
    n, d = index.rows.shape
    if index.measure is None:
        return n * _PRECOMPUTED_CYCLES
    if isinstance(index.rows, Csr) and index.is_sparse:
        return n * choose.sparse_pair_cycles(index.rows)
    if n >= LEAST_ROWS and d <= _TRIED_TREE_COLUMNS and isinstance(index.engine, TreeEngine):
        return choose.tree_cycles(index.engine, index.points64)
    return choose.scan_cycles(index.measure.inner, n, d)


def exact_seconds(index: Index, queries: int | None = None) -> float:
    """Roughly how long one core searches exactly for so many queries; by default, for all rows."""
    return (len(index) if queries is None else queries) * _exact_cycles(index) / _CYCLES_PER_SECOND


def approximation_pays(index: Index) -> bool:
    """Whether the approximate search can take these rows and their metric, and is the quicker."""
    if index.measure is None or isinstance(index.rows, Csr):
        return False
    n, d = index.rows.shape
    metric = index.measure.metric
    is_possible = (
        metric.p == 2 and not (metric.whitened or metric.geographic) and d <= _MOST_COLUMNS
    )
    return is_possible and n >= LEAST_ROWS and _exact_cycles(index) > _APPROXIMATE_CYCLES


def cells_suit(distinct_rows: int, k: int) -> bool:
    """Whether to find `k` neighbours among so many rows by probing cells."""
    most = min(distinct_rows // _ROWS_PER_NEIGHBOUR, _MOST_NEIGHBOURS)
    return distinct_rows >= LEAST_ROWS and k <= most

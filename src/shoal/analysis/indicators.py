"""A matrix that is mostly indicators: the yes-or-no columns of categories with many levels.

Nearly all its cells are zeros. So whatever can take sparse rows is given those, and the verdict
leaves out the rare levels.
"""

from typing import Any

import numpy as np

from shoal.core.pool import parallel_map, spans
from shoal.core.rows import Array
from shoal.tables.columns.prepare import Preparation

_LEAST_CELLS = 500_000  # for which sparse rows repay the import of SciPy
_TASK_CELLS = 2**20
# The verdict spreads ties and shrinks a column by that noise, which leaves a level of this share of
# the rows a hundredth of its variance. A few levels are kept all the same, in case all are rare.
_RARE = 0.01
_FEWEST_KEPT = 16
_COUNTED_ROWS = 1000


def indicator_columns(preparation: Preparation) -> Array | None:
    """Which columns of the matrix stand for levels, if it is mostly those."""
    if not preparation.is_mostly_levels:
        return None
    steps = preparation.steps
    return np.repeat([bool(step.levels) for step in steps], [step.width for step in steps])


def sparse_if_large(rows: Array) -> Any:
    """SciPy's sparse rows, unless the rows are too few to gain."""
    if rows.size < _LEAST_CELLS:
        return rows
    from scipy.sparse import csr_array

    n, d = rows.shape

    def filled(span: slice) -> Array:
        return np.flatnonzero(rows[span] != 0) + span.start * d

    places = np.concatenate(parallel_map(filled, spans(n, d, _TASK_CELLS)))
    starts = np.searchsorted(places, np.arange(n + 1) * d)
    return csr_array((rows.take(places), places % d, starts), rows.shape)


def without_rare_levels(matrix: Array, picked: Array, indicators: Array) -> Array:
    """The `picked` rows, which are in random order, in their other columns."""
    counted = matrix[picked[:_COUNTED_ROWS]]
    counts = np.where(indicators, np.count_nonzero(counted, axis=0), 0)
    kept = ~indicators | (counts >= _RARE * len(counted))
    kept[np.argsort(-counts, kind="stable")[:_FEWEST_KEPT]] = True
    return matrix[np.ix_(picked, kept)]

"""Fisher's exact test, one-sided, for many 2 × 2 tables at once.

`scipy.stats` takes longer to import than the search for pairs takes, and sums each tail term by
term. A hypergeometric tail falls at least as fast as its first two terms do, so their geometric
series bounds it from above, and closely wherever it is small.
"""

import numpy as np

from shoal.core.rows import Array


def log_factorials(most: int) -> Array:
    """log n! for each n up to `most`."""
    return np.append(0.0, np.log(np.arange(1, most + 1)).cumsum())


def log_upper_tail(both: Array, first: Array, second: Array, total: Array, table: Array) -> Array:
    """The log of the chance that random sets of `first` and `second` share `both` or more.

    They are drawn from `total`, and `both` is above its mean. `table` is from `log_factorials`.
    """
    only_first = first - both
    only_second = second - both
    neither = total - first - only_second
    margins = table[first] + table[total - first] + table[second] + table[total - second]
    cells = table[both] + table[only_first] + table[only_second] + table[neither]
    ratio = only_first / (both + 1) * only_second / (neither + 1)
    return np.minimum(margins - cells - table[total] - np.log1p(-ratio), 0.0)

"""Python objects as the codes 0, 1, 2 and so on: the part that labels and ids have in common.

What counts as one value, and what a missing one means, differ with where the values come from:

| module | values | one value | a missing one |
|---|---|---|---|
| `methods/evaluation/labels.py` | labels | if equal, so 1 and "1" are two | is left out |
| `methods/factor/ids.py` | a program's ids | if equal; a lookup of "1" also finds 1 | is an error |
| `tables/entries/ids.py` | a file's ids, as text | after tidying, so "7.0" is "7" | is null |
| `analysis/factors/saved.py` | typed ids | as in a file, then ignoring case | is not found |

The last two work on columns of text in Polars, and do not use this module.
"""

from contextlib import suppress
from decimal import Decimal
from itertools import repeat
from numbers import Real
from typing import Any

import numpy as np

from shoal.core.rows import Array


def is_missing(value: Any) -> bool:
    """None, NaN, NaT or pandas' NA."""
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas' NA has no truth value
        return True


def is_number(value: Any) -> bool:
    """A real number of any type. A boolean is a category."""
    return isinstance(value, Real | Decimal) and not isinstance(value, bool)


def code_objects(values: Array, dtype: type) -> tuple[list[Any], Array]:
    """The distinct values, sorted if they can be, and the index of each value among them.

    None, NaN and NA get -1. A value that can't be hashed raises `TypeError`.
    """
    distinct = [value for value in dict.fromkeys(values) if not is_missing(value)]
    with suppress(TypeError):
        distinct = sorted(distinct)
    code_of = {value: code for code, value in enumerate(distinct)}
    return distinct, np.fromiter(map(code_of.get, values, repeat(-1)), dtype, len(values))

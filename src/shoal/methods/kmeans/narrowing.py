"""Sparse rows on only the columns in which they store something.

A batch or a cluster of documents uses few of all words, and a step of k-means takes time for every
column of every centre. One last column, in which the rows are 0, stands for all the others: a
centre has there the length of its values in those. So no distance from a row to a centre changes.
"""

from typing import NamedTuple

import numpy as np

from shoal.core.blocks import Block
from shoal.core.rows import Array, Csr, entries, read_only

# A sum of squares that is left with less than this share after a subtraction is added up afresh.
_CANCELLED = 1e-4
# Rows that use more than this share of the columns keep them all: renumbering would cost more than
# the narrower centres save.
_MOST_USED = 0.5


class Narrowed(NamedTuple):
    """Rows in fewer columns. Those that keep all, as dense rows do, have no `columns`."""

    block: Block
    columns: Array | None  # those that were kept
    width: int  # the number that there were

    def enter(self, centres: Array) -> Array:
        """Centres in these columns. If none was dropped, that is the same array."""
        if self.columns is None:
            return centres
        kept = centres.take(self.columns, axis=1)
        squares = np.einsum("kd,kd->k", centres, centres)
        others = squares - np.einsum("kd,kd->k", kept, kept)
        for j in np.flatnonzero(others < _CANCELLED * squares):
            others[j] = np.square(np.delete(centres[j], self.columns)).sum()
        return np.column_stack([kept, np.sqrt(others)])

    def leave(self, means: Array) -> Array:
        """Means of these rows, in all columns."""
        if self.columns is None:
            return means
        wide = np.zeros((len(means), self.width))
        self.write(means, wide)
        return wide

    def write(self, vectors: Array, wide: Array) -> None:
        """Put vectors' values in the columns that were kept, and leave the others as they are."""
        if self.columns is None:
            wide[:] = vectors
            return
        for vector, target in zip(vectors, wide, strict=True):
            target[self.columns] = vector[: len(self.columns)]


def narrowed(block: Block, unless: bool = False) -> Narrowed:
    """A block on the columns that it uses, `unless` a user's function is to see all of them."""
    rows = block.rows
    n, d = rows.shape
    if unless or not isinstance(rows, Csr):
        return Narrowed(block, None, d)
    stored_columns = rows.columns[rows.starts[0] : rows.starts[-1]].astype(np.intp)
    is_used = np.zeros(d, np.bool_)
    is_used[stored_columns] = True
    columns = np.flatnonzero(is_used)
    if len(columns) > _MOST_USED * d:
        return Narrowed(block, None, d)
    numbers = np.empty(d, np.int32)
    numbers[columns] = np.arange(len(columns))
    narrow = rows._replace(
        values=entries(rows),
        columns=read_only(numbers.take(stored_columns)),
        starts=read_only(rows.starts - rows.starts[0]),
        shape=(n, len(columns) + 1),
    )
    return Narrowed(Block(narrow, block.weights), columns, d)

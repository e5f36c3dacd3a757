"""A fitted k-means model: centres, and the space in which they are nearest."""

from typing import NamedTuple

import numpy as np

from shoal.core.blocks import UNWEIGHTED, ArrayBlocks, Block
from shoal.core.checks import as_rows, check_finite
from shoal.core.distances import patch_zero_rows
from shoal.core.errors import InputError
from shoal.core.pairwise.argmin import assign_block, write_labels
from shoal.core.pairwise.packed_centres import pack_centres
from shoal.core.pool import spans
from shoal.core.rows import Array, Csr, Rows, entries, read_only
from shoal.core.space import Space, Sphere, arcs
from shoal.methods.kmeans.transform import distance_function

# `transform` fills its table a cache-sized piece at a time, but never less than about a panel.
_LEAST_ROWS_AT_ONCE = 64


def is_zero(rows: Rows) -> Array:
    """Which rows hold only zeros."""
    if isinstance(rows, Csr):
        stored_zeros = np.flatnonzero(entries(rows) == 0)
        zeros_before_row = stored_zeros.searchsorted(rows.starts - rows.starts[0])
        return np.diff(zeros_before_row) == np.diff(rows.starts)
    return np.logical_not(rows.any(axis=1))


def enter_centres(space: Space, centres: Array) -> Array:
    """A user's float64 centres in the coordinates of a space."""
    if space.is_identity:
        return centres
    if space.unit and is_zero(centres).any():
        raise InputError("A centre is all zeros, and has no direction for the cosine distance.")
    return np.array(space.enter(read_only(centres)))


def metric_cost(space: Space, squares: float) -> float:
    """The objective in the metric's own units, from a sum of squared distances in its space."""
    if space.unit:
        return squares / 2  # between unit vectors, ‖x - c‖² = 2 (1 - cos)
    if space.length_exponent:
        with np.errstate(over="ignore"):
            return float(np.ldexp(squares, -2 * space.length_exponent))
    return squares


class KMeansModel(NamedTuple):
    """Float64 centres in the coordinates of `space`."""

    centres: Array
    space: Space

    def with_centres(self, centres: Array) -> "KMeansModel":
        """The same space with other centres, given in the coordinates of the data."""
        return self._replace(centres=enter_centres(self.space, centres))

    def predict(self, X: Array | Rows) -> Array:
        """The nearest centre of each row; of equally near ones, the first."""
        data = self._blocks(X)
        labels = np.empty(data.shape[0], np.int32)
        packed = pack_centres(self.space.enter(data.template), self.centres)

        def label_block(block: Block) -> None:
            out = labels[block.start : block.start + block.size]
            # A NaN or inf leaves a row without a label, so the values need no pass of their own.
            if not write_labels(self.space.enter(block.rows), packed, out):
                check_finite(block)
                row = block.start + out.argmin()
                raise InputError(f"Row {row} is too far from the fitted rows to measure.")

        data.collect(label_block)
        return labels

    def transform(self, X: Array | Rows, dtype: np.dtype) -> Array:
        """The distance from each row to each centre."""
        data = self._blocks(X)
        k = len(self.centres)
        table = np.empty((data.shape[0], k), dtype)
        measure = distance_function(
            self.space.enter(data.template), self.centres, root=not self.space.unit
        )

        def fill(block: Block) -> None:
            check_finite(block)
            entered = block._replace(rows=self.space.enter(block.rows))
            out = table[block.start : block.start + block.size]
            for span in spans(block.size, k, least=_LEAST_ROWS_AT_ONCE):
                rows = entered.part(span.start, span.stop).rows
                out[span] = self._in_metric_units(measure(rows), rows)

        data.collect(fill)
        return table

    def cost(self, X: Array | Rows, weights: Array) -> float:
        """The objective of these centres on other rows."""
        data = self._blocks(X, weights)
        packed = pack_centres(self.space.enter(data.template), self.centres)

        def block_cost(block: Block) -> float:
            rows = self.space.enter(block.rows)
            rdist = assign_block(Block(rows), packed).rdist
            if not rdist.max() < np.inf:  # NaN too
                check_finite(block)
            if self.space.unit:
                patch_zero_rows(rdist, np.flatnonzero(is_zero(rows)))
            if isinstance(self.space, Sphere):
                rdist = np.square(arcs(np.sqrt(rdist)))
            rdist[np.flatnonzero(block.weights == 0)] = 0  # so that inf times 0 is not NaN
            return float(block.weighted(rdist).sum())

        return metric_cost(self.space, sum(data.collect(block_cost)))

    def _in_metric_units(self, table: Array, rows: Rows) -> Array:
        """The metric's distances, from those in the space, which for cosine are squared."""
        if self.space.unit:
            patch_zero_rows(table, np.flatnonzero(is_zero(rows)))
            return table / 2
        if isinstance(self.space, Sphere):
            return arcs(table)
        if not self.space.length_exponent:
            return table
        with np.errstate(over="ignore"):  # A distance beyond the largest float is inf.
            return np.ldexp(table, -self.space.length_exponent)

    def _blocks(self, X: Array | Rows, weights: Array = UNWEIGHTED) -> ArrayBlocks:
        rows = as_rows(X)
        whitening = self.space.whitening
        columns = self.centres.shape[1] if whitening is None else len(whitening.mean)
        if isinstance(self.space, Sphere):
            columns = 2
        if rows.shape[1] != columns:
            raise InputError(f"The rows have {rows.shape[1]} columns, but the model has {columns}.")
        return ArrayBlocks(Block(rows, weights), len(self.centres))

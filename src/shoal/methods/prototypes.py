"""A nearest-prototype classifier that reproduces given labels, and holds none of the rows.

Each group is divided into cells, and a prototype is the mean of a cell. No two cells share a row,
and each has five different rows or is its whole group. The fit starts from one cell a group, and
repeats three steps, as the LBG algorithm does (Linde, Buzo and Gray 1980):

1. Find each row's nearest prototype. The row is mislabelled if that is another group's.
2. Move each row to the cell of the nearest prototype of its own group.
3. Halve the cells that hold or attract mislabelled rows, across their longest axes.

It keeps the round with the fewest mislabelled rows, after a charge for each prototype.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from shoal.core.blocks import ArrayBlocks, Block
from shoal.core.checks import as_rows
from shoal.core.distances import Measure, dense_rows, pairwise
from shoal.core.errors import InputError
from shoal.core.metrics import Metric, metric_for
from shoal.core.pool import serial_blas, spans
from shoal.core.rows import Array, read_only
from shoal.core.space import Space, fit_space
from shoal.methods.evaluation.labels import rows_by_label
from shoal.methods.kmeans.model import KMeansModel

LEAST_ROWS = 5
"""The different rows in a prototype's mean, unless that is of its whole group."""

# A prototype must put right this many rows, and this share of all rows. Lower charges follow
# borders more closely, for a larger model that is slower to fit and to use.
_CHARGE_ROWS = 0.25
_CHARGE_SHARE = 2e-5
# About this share of the mislabelled rows that a cell holds or attracts is put right by halving it.
# A cell with too few to repay the charge stays whole.
_SHARE_PUT_RIGHT = 0.2
# The fit stops after this many rounds without a gain. A spiral gains nothing from its first splits.
_PATIENCE = 4
# It also stops after a round of over so many multiplications that gains under this share of rows.
_QUICK_ROUND = 2**31
_SLOW_ROUND_GAIN = 0.005
_MOST_ROUNDS = 30
# Cells of a few rows can't be halved, so an unlucky cut may stay. A small table gets more starts.
_STARTS = 3
_FEW_VALUES = 2000
# Steps of the power method for a cell's longest axis, which need not be exact.
_POWER_STEPS = 3
# Below this many columns, a pass down each is quicker than a sum for each cell.
_FEW_COLUMNS = 12
# A table of distances from rows to all prototypes is made about this many values at a time.
_TABLE_VALUES = 2**21


class PrototypeModel(NamedTuple):
    """Float64 prototypes in the coordinates of the measure's space, and the group of each."""

    measure: Measure
    prototypes: Array
    groups: Array  # int32, ascending, with every group from 0 on

    def predict(self, X: Any) -> Array:
        """The group of each row's nearest prototype; of equally near ones, the first."""
        return self.groups.take(_nearest(self.measure, self.prototypes, dense_rows(as_rows(X))))

    def transform(self, X: Any, dtype: Any = np.float64) -> Array:
        """The distance from each row to the nearest prototype of each group."""
        rows = dense_rows(as_rows(X))
        starts = np.flatnonzero(np.diff(self.groups, prepend=-1))
        table = np.empty((len(rows), len(starts)), dtype)
        for span in spans(len(rows), len(self.groups), _TABLE_VALUES):
            distances = _distances(self.measure, self.prototypes, rows[span])
            table[span] = np.minimum.reduceat(distances, starts, axis=1)
        return table


def _distances(measure: Measure, prototypes: Array, rows: Array) -> Array:
    """The metric's distance from each row to each prototype."""
    if measure.metric.p == 2:
        return KMeansModel(prototypes, measure.space).transform(rows, np.dtype(np.float64))
    if rows.shape[1] != (columns := prototypes.shape[1]):
        raise InputError(f"The rows have {rows.shape[1]} columns, but the model has {columns}.")
    points = measure.points(rows)
    return measure.rescaled(pairwise(measure.inner, True, points, read_only(prototypes)))


def _nearest(measure: Measure, prototypes: Array, rows: Array) -> Array:
    """The number of each row's nearest prototype."""
    if measure.metric.p == 2:
        return KMeansModel(prototypes, measure.space).predict(rows)
    nearest = np.empty(len(rows), np.int32)
    for span in spans(len(rows), len(prototypes), _TABLE_VALUES):
        nearest[span] = _distances(measure, prototypes, rows[span]).argmin(axis=1)
    return nearest


def _charge(rows: int) -> float:
    """The mislabelled rows that one prototype is worth."""
    return _CHARGE_ROWS + _CHARGE_SHARE * rows


class _Cost(NamedTuple):
    lost_groups: int
    rows: float  # those mislabelled, and the charge for the prototypes


class _Round(NamedTuple):
    """Prototypes, in the order of their groups, and how well they do on the fitted rows."""

    prototypes: Array
    groups: Array
    is_kept: Array  # for each group, whether any row gets its label
    mislabelled: int
    rows: int

    @property
    def cost(self) -> _Cost:
        charge = _charge(self.rows) * len(self.groups)
        return _Cost(int(np.count_nonzero(~self.is_kept)), self.mislabelled + charge)


def fit_prototypes(
    rows: Array, labels: Array, metric: str, p: float | None = None, seed: int = 0
) -> PrototypeModel:
    """Few prototypes that give dense rows these labels, which are all of 0 to k - 1.

    Every group of the model gets some of the rows. A group that no mean can win a row for, such as
    two rows that lie within two other groups, is left out, and the later groups move down.
    """
    dense = dense_rows(as_rows(rows))
    chosen = metric_for(metric, p)
    measure = Measure(chosen, fit_space(ArrayBlocks(Block(dense)), chosen.name))
    points = np.asarray(measure.space.enter(dense))
    rng = np.random.default_rng(seed)
    found = []
    with serial_blas():
        for _ in range(_STARTS if points.size <= _FEW_VALUES else 1):
            found.append(_best(_rounds(points, np.asarray(labels), chosen, rng), points.size))
            if not found[-1].mislabelled:
                break
    best = min(found, key=lambda one: one.cost)
    kept = best.is_kept[best.groups]
    numbers = best.is_kept.cumsum(dtype=np.int32) - 1
    return PrototypeModel(measure, best.prototypes[kept], numbers[best.groups[kept]])


def _best(rounds: Iterator[_Round], values: int) -> _Round:
    """The round of least cost, among those until more prototypes have stopped paying."""
    best = next(rounds)
    idle = 0
    for found in rounds:
        gain = best.cost.rows - found.cost.rows
        idle = 0 if found.cost < best.cost else idle + 1
        best = min(best, found, key=lambda one: one.cost)
        if values * len(found.groups) < _QUICK_ROUND:
            pays = idle < _PATIENCE
        else:
            pays = gain >= _SLOW_ROUND_GAIN * found.rows
        if not pays and not best.cost.lost_groups:
            break
    return best


def _rounds(points: Array, labels: Array, metric: Metric, rng: Generator) -> Iterator[_Round]:
    """Ever more prototypes, until every row has its label or nothing changes."""
    measure = Measure(metric, Space())
    is_first = _first_copies(points, labels, rng)
    cells = labels.astype(np.intp)
    groups = np.arange(cells.max() + 1)  # of each cell
    for _ in range(_MOST_ROUNDS):
        means = read_only(_means(points, cells, len(groups)))
        prototypes = np.asarray(Space(unit=metric.unit or metric.geographic).enter(means))
        order = np.argsort(groups, kind="stable")
        nearest = order[_nearest(measure, prototypes[order], points)]
        wrong = np.flatnonzero(groups[nearest] != labels)
        is_kept = np.bincount(groups[nearest], minlength=groups.max() + 1) > 0
        yield _Round(prototypes[order], groups[order], is_kept, len(wrong), len(points))
        if not len(wrong):
            return
        wanted = nearest.copy()
        wanted[wrong] = _nearest_own(points[wrong], labels[wrong], prototypes, groups)
        moved = _moved(cells, wanted, is_first, len(groups))
        blame = np.bincount(np.append(moved[wrong], nearest[wrong]))
        least = 1 if not is_kept.all() else round(_charge(len(points)) / _SHARE_PUT_RIGHT)
        blamed = np.flatnonzero(blame >= least)
        halved, parents = _halved(points, moved, blamed, is_first, rng)
        if np.array_equal(halved, cells):
            return
        cells = halved
        groups = np.append(groups, groups[parents])


def _first_copies(points: Array, labels: Array, rng: Generator) -> Array:
    """Marks on rows, of which no two in a group are equal. Equal rows have equal projections."""
    direction = np.asarray(rng.normal(size=points.shape[1]), points.dtype)
    projections = np.einsum("ij,j->i", points, direction)  # BLAS could round equal rows unequally.
    order = np.lexsort((projections, labels))
    is_first = np.ones(len(points), bool)
    is_first[order[1:]] = (np.diff(projections[order]) != 0) | (np.diff(labels[order]) != 0)
    return is_first


def _means(points: Array, cells: Array, count: int) -> Array:
    if points.shape[1] < _FEW_COLUMNS:
        sums = np.column_stack([np.bincount(cells, column, count) for column in points.T])
    else:
        sums = np.array(
            [np.einsum("ij->j", points[rows], dtype=float) for rows in rows_by_label(cells)]
        )
    return sums / np.bincount(cells)[:, None]


def _nearest_own(points: Array, labels: Array, prototypes: Array, groups: Array) -> Array:
    """The nearest prototype of each point's own group. Means suit the Euclidean distance."""
    nearest = np.empty(len(points), np.intp)
    for rows, own in zip(rows_by_label(labels), rows_by_label(groups), strict=False):
        origin = prototypes[own[0]]
        offsets = prototypes[own] - origin
        scores = (points[rows] - origin) @ offsets.T - np.einsum("ij,ij->i", offsets, offsets) / 2
        nearest[rows] = own[scores.argmax(axis=1)]
    return nearest


def _moved(cells: Array, wanted: Array, is_first: Array, count: int) -> Array:
    """The cells that rows want, except that a cell that would be too small keeps its rows."""
    while True:
        is_small = np.bincount(wanted[is_first], minlength=count) < LEAST_ROWS
        stays = is_small[cells] & (wanted != cells)
        if not stays.any():
            return wanted
        wanted = np.where(stays, cells, wanted)


def _halved(
    points: Array, cells: Array, blamed: Array, is_first: Array, rng: Generator
) -> tuple[Array, Array]:
    """Halve the `blamed` cells that are large enough. Returns all cells, and the halved ones."""
    members = rows_by_label(cells)
    sizes = np.bincount(cells[is_first])
    parents = blamed[sizes[blamed] >= 2 * LEAST_ROWS]
    cells = cells.copy()
    for child, parent in enumerate(parents, len(members)):
        rows = members[parent]
        along = _along_longest_axis(points[rows], rng)
        order = along.argsort()
        ranks = is_first[rows[order]].cumsum()
        below = ranks[max(np.count_nonzero(along < 0) - 1, 0)]
        # A cut at a multiple of the least size lets a thin shape be divided to that size.
        cut = LEAST_ROWS * round(below / LEAST_ROWS)
        cut = min(max(cut, LEAST_ROWS), sizes[parent] - LEAST_ROWS)
        cells[rows[order[ranks > cut]]] = child
    return cells, parents


def _along_longest_axis(points: Array, rng: Generator) -> Array:
    """Where the points lie on about their first principal axis, with their mean at zero."""
    offsets = points - np.einsum("ij->j", points) / len(points)
    along = rng.standard_normal(len(points)).astype(points.dtype)
    for _ in range(_POWER_STEPS):
        along = offsets @ (np.sign(along) @ offsets)
    return along

"""The groups that a refit starts from: the old ones, less those that are gone, and any new ones.

It works on a sample, in the coordinates of the model's metric.

- A group is *new* if it gathers around a dense spot of rows that fit no old group, and the rows
  thin out between it and the rest. A group that has only stretched or slid has no such border.
- A group is *gone* if it has no rows, or only a fraction of its share with no border of their own.
- A new group that lies about where a gone one was is that one, moved.
"""

from dataclasses import dataclass

import numpy as np

from shoal.analysis.choice.limits import Limits
from shoal.analysis.compare.extents import Extents, members_of, points_of
from shoal.analysis.like import alignment
from shoal.analysis.saved_clustering import SavedClustering
from shoal.analysis.trust.margins import Margins, group_margins
from shoal.core.distances import squared_distances
from shoal.core.rows import Array, read_only
from shoal.methods.table import fit

# A new group has at least so many misfits, and this share of all rows beyond the fitted rows' share
# of misfits. Lower limits find smaller segments, and take more clumps of strays for one.
_LEAST_ROWS = 6
_LEAST_SHARE = 0.005
# The share of its rows that are misfits, if a gap parts it from the rest; and if only a valley.
_MISFITS_IF_SEPARATED = 0.2
_MISFITS_IF_TOUCHING = 0.4
_VALLEY = 0.5  # rows at the border, for each one further in
_VALLEY_DEVIATES = 2.5
_MOST_FAILURES = 8  # spots that prove to be no group, after which the search ends
_SEEDING_ROWS = 1000
_SPOT_ROWS = 30
_STEPS = 15  # of Lloyd's algorithm
_BORDER_ROWS = 1500  # on each side
# What is left of a vanished group is the tails of its neighbours, which may be up to this share of
# its former size. That is judged only if it should have had some rows.
_REMNANT = 0.25
_LEAST_EXPECTED = 8
_LEAST_SURVIVORS = 5
# A group is still the same if it has moved by less than this share of the way to its nearest
# neighbour, or by fewer of its own deviations than would leave a gap.
_FURTHEST_MOVE = 0.75
_FURTHEST_DEVIATIONS = 6


@dataclass
class Partition:
    """A label below `first_new` is an old group's number, and -1 is noise."""

    points: Array
    labels: Array
    first_new: int

    @property
    def members(self) -> dict[int, Array]:
        return members_of(self.labels)

    def add(self, rows: Array) -> None:
        self.labels[rows] = max(self.labels.max() + 1, self.first_new)

    def dissolve(self, group: int) -> None:
        """Give each of its rows to the group with the nearest mean."""
        others = self.members
        rows = others.pop(group)
        means = np.array([self.points[own].mean(axis=0) for own in others.values()])
        self.labels[rows] = np.array(list(others))[
            _squares(self.points[rows], means).argmin(axis=1)
        ]


def starting_partition(
    old: SavedClustering, rows: Array, limits: Limits, smallest: float, is_same: bool
) -> Partition:
    """For `rows` in random order, of which a group needs at least `smallest`."""
    labels = old.groups_of(rows)
    points = points_of(old.model, rows)
    origin = np.median(points, axis=0)
    size = np.abs(points - origin).max() or 1.0  # Keeps the squares finite at any magnitude.
    partition = Partition((points - origin) / size, labels.copy(), len(old.ranks))
    extents = old.reference.extents if old.reference else None
    if not is_same:
        if extents is not None:
            anchors = (extents.anchors - origin) / size
            extents = Extents(anchors, extents.groups, extents.radii / size, extents.beyond)
            least = max(_LEAST_ROWS, (_LEAST_SHARE + extents.beyond) * len(rows), smallest)
            _add_new_groups(partition, extents, alignment.is_misfit(old, rows, labels), least)
        _dissolve_remnants(partition, _fitted_shares(old))
        if extents is not None:
            _recognise_moved(partition, extents)
    _keep_within(partition, limits, smallest)
    return partition


def _fitted_shares(old: SavedClustering) -> Array:
    sizes = np.array(old.summary["sizes"], np.float64)
    if old.reference is not None:
        sizes = old.reference.sizes[min(len(old.reference.sizes) - 1, 1), :-1]
    return np.pad(sizes / (sizes.sum() or 1), (0, len(old.ranks) - len(sizes)))


def _squares(points: Array, centres: Array) -> Array:
    return squared_distances(read_only(points), read_only(np.ascontiguousarray(centres)))


def _squares_to(points: Array, centres: Array) -> Array:
    """From each point to one centre, or to a centre of its own."""
    gaps = points - centres
    return np.einsum("ij,ij->i", gaps, gaps)


def _add_new_groups(partition: Partition, extents: Extents, is_misfit: Array, least: float) -> None:
    points = partition.points
    cells = np.full(len(points), -1)  # each row's nearest anchor among its group's
    for group, rows in partition.members.items():
        if len(own := np.flatnonzero(extents.groups == group)):
            cells[rows] = own[_squares(points[rows], extents.anchors[own]).argmin(axis=1)]
    in_none = np.flatnonzero(cells < 0)
    cells[in_none] = _squares(points[in_none], extents.anchors).argmin(axis=1)
    free = np.arange(len(points))
    is_untried = is_misfit.copy()
    failures = 0
    while failures < _MOST_FAILURES and is_untried.sum() >= least:
        spot = _densest(points, np.flatnonzero(is_untried))
        rows = free[
            _gathered(points[free], cells[free], extents.anchors, points[spot].mean(axis=0))
        ]
        is_untried[spot] = False
        is_untried[rows] = False
        if is_misfit[rows].sum() >= least and _is_new(points, rows, is_misfit[rows].mean()):
            for piece in _pieces(points, rows, least, float(np.median(extents.radii))):
                partition.add(piece)
            free = np.setdiff1d(free, rows)
        else:
            failures += 1


def _densest(points: Array, rows: Array) -> Array:
    """The few of the `rows` that lie closest around one of them."""
    rows = rows[:_SEEDING_ROWS]
    count = int(np.clip(len(rows) // 4, _LEAST_ROWS, _SPOT_ROWS))
    squares = _squares(points[rows], points[rows])
    seed = np.partition(squares, count - 1, axis=1)[:, count - 1].argmin()
    return rows[np.argsort(squares[seed], kind="stable")[:count]]


def _gathered(points: Array, cells: Array, anchors: Array, centre: Array) -> Array:
    """Which points go to one more centre, under Lloyd's algorithm. No others change their cells.

    The anchors stay where they were at first, so that none is drawn to the new rows.
    """
    anchors = anchors.copy()
    to_own = _squares_to(points, anchors[cells])
    is_taken = np.zeros(len(points), bool)
    for anchors_move in (False, True):
        for _ in range(_STEPS):
            if anchors_move:
                for cell, rows in members_of(np.where(is_taken, -1, cells)).items():
                    anchors[cell] = points[rows].mean(axis=0)
                to_own = _squares_to(points, anchors[cells])
            last, is_taken = is_taken, _squares_to(points, centre) < to_own
            if not is_taken.any() or np.array_equal(last, is_taken):
                break
            centre = points[is_taken].mean(axis=0)
    return is_taken


def _margins(points: Array, rows: Array, others: Array | None = None) -> Margins | None:
    """Of the `rows`, against the nearest of the other points. None if there are too few."""
    others = np.delete(np.arange(len(points)), rows) if others is None else others
    nearest = np.argsort(_squares_to(points[others], points[rows].mean(axis=0)))[:_BORDER_ROWS]
    sides = others[np.sort(nearest)], rows[:_BORDER_ROWS]
    labels = np.repeat([0, 1], [len(side) for side in sides])
    return group_margins(points[np.concatenate(sides)], labels).get(1)


def _is_separated(points: Array, rows: Array, others: Array | None = None) -> bool:
    margins = _margins(points, rows, others)
    return margins is not None and margins.is_separated


def _is_new(points: Array, rows: Array, misfits: float) -> bool:
    if misfits < _MISFITS_IF_SEPARATED:
        return False
    margins = _margins(points, rows)
    if margins is None or margins.is_separated:  # None if no other row is left
        return True
    border, inner = margins.counts()
    is_valley = (
        border < _VALLEY * inner and inner - border > _VALLEY_DEVIATES * (inner + border) ** 0.5
    )
    return is_valley and misfits >= _MISFITS_IF_TOUCHING


def _halves(points: Array, rows: Array) -> tuple[Array, Array]:
    """By 2-means, the larger first. The second is empty if the rows are all equal."""
    if not np.ptp(points[rows], axis=0).any():
        return rows, rows[:0]
    labels = fit("kmeans", points[rows], 2).labels
    in_larger = labels == np.bincount(labels).argmax()
    return rows[in_larger], rows[~in_larger]


def _pieces(points: Array, rows: Array, least: float, radius: float) -> list[Array]:
    """Several new groups may lie on one side of the old ones, and be gathered together."""
    larger, smaller = _halves(points, rows)
    if len(smaller) >= least:
        gap = np.linalg.norm(points[larger].mean(axis=0) - points[smaller].mean(axis=0))
        if gap > radius and _is_separated(points, smaller, larger):
            return [
                one for half in (larger, smaller) for one in _pieces(points, half, least, radius)
            ]
    return [rows]


def _dissolve_remnants(partition: Partition, fitted_shares: Array) -> None:
    old = {group: rows for group, rows in partition.members.items() if group < partition.first_new}
    expected = fitted_shares * sum(map(len, old.values()))
    for group, rows in old.items():
        if expected[group] < _LEAST_EXPECTED or len(rows) >= _REMNANT * expected[group]:
            continue
        if len(rows) < _LEAST_SURVIVORS or not _is_separated(partition.points, rows):
            partition.dissolve(group)


def _recognise_moved(partition: Partition, extents: Extents) -> None:
    members = partition.members
    new = {
        g: partition.points[rows].mean(axis=0)
        for g, rows in members.items()
        if g >= partition.first_new
    }
    old = {
        int(g): extents.anchors[extents.groups == g].mean(axis=0) for g in np.unique(extents.groups)
    }
    pairs = []
    for gone in old.keys() - members.keys():
        gaps = [np.linalg.norm(old[gone] - centre) for g, centre in old.items() if g != gone]
        for group, centre in new.items():
            step = centre - old[gone]
            move = float(np.linalg.norm(step))
            spread = np.std(partition.points[members[group]] @ step) / (move or 1)
            is_nearest = all(np.linalg.norm(centre - other) >= move for other in old.values())
            is_near = is_nearest and move < _FURTHEST_DEVIATIONS * spread
            if is_near or move < _FURTHEST_MOVE * min(gaps, default=np.inf):
                pairs.append((move, gone, group))
    paired: set[int] = set()
    for _, gone, group in sorted(pairs):
        if not paired & {gone, group}:
            partition.labels[members[group]] = gone
            paired |= {gone, group}


def _ward_cost(points: Array, first: Array, second: Array) -> float:
    if not len(second):
        return 0.0
    gap = points[first].mean(axis=0) - points[second].mean(axis=0)
    return float(gap @ gap) * len(first) * len(second) / (len(first) + len(second))


def _keep_within(partition: Partition, limits: Limits, smallest: float) -> None:
    """Merge or split groups, whichever changes the sum of squares best, until k is allowed."""
    points = partition.points
    while len(members := partition.members) > limits.fewest and not limits.bind_the_fit:
        group = min(members, key=lambda group: len(members[group]))
        if len(members[group]) >= smallest:
            break
        partition.dissolve(group)
    while len(members := partition.members) > limits.most:
        groups = list(members)
        sizes = np.array([len(rows) for rows in members.values()])
        means = np.array([points[rows].mean(axis=0) for rows in members.values()])
        costs = _squares(means, means) / np.add.outer(1 / sizes, 1 / sizes)
        np.fill_diagonal(costs, np.inf)
        pair = [groups[at] for at in np.unravel_index(costs.argmin(), costs.shape)]
        # An old number outlives a new one, and else the larger group's does.
        lost, kept = sorted(pair, key=lambda g: (g < partition.first_new, len(members[g])))
        partition.labels[members[lost]] = kept
    splits: dict[int, tuple[Array, Array]] = {}
    while 0 < len(members := partition.members) < limits.fewest:
        splits |= {g: _halves(points, rows) for g, rows in members.items() if g not in splits}
        _, smaller = splits.pop(max(splits, key=lambda group: _ward_cost(points, *splits[group])))
        if not len(smaller):
            break
        partition.add(smaller)

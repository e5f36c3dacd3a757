"""How far each group's fitted rows reach, by which a new row is seen to fit no group.

A group has one anchor, its mean; or several along its length, if its shape is free. A row's
distance is that to the nearest anchor of its own group: Euclid's, in the coordinates of the
model's metric. The group's radius lies a little beyond the 99th percentile of its rows' distances.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from shoal.analysis.describe.grouped_rows import rows_by_label
from shoal.core.rows import Array, read_only
from shoal.core.space import Space
from shoal.methods.table import Model

TAIL = 0.01
"""The most of a group's fitted rows that lie beyond its radius."""
# The radius exceeds that percentile by this share of the percentile's distance from the median.
# More lets fewer ordinary rows be called out, and needs a new segment to lie further away.
_MARGIN = 0.25
_FEW_ROWS = 30  # A smaller group shows too little of its tail, and gets at least the usual radius.
_LEAST_RADIUS = 0.25  # of the usual one, for a group whose rows are nearly equal
# More rows settle a radius better, and take longer.
_MOST_ROWS_A_GROUP = 2000
_MOST_CELLS = 2_000_000
# In up to this many columns a group may be a ring or a curve. It is halved up to so many times.
_SHAPE_COLUMNS = 10
_HALVINGS = 3
_ROWS_AT_ONCE = 4096


def points_of(model: Model, rows: Any) -> Array:
    """Prepared rows, dense or sparse, in the coordinates of the model's metric."""
    space = getattr(getattr(model, "measure", model), "space", Space())
    dense = rows if isinstance(rows, np.ndarray) else rows.toarray()
    return np.asarray(space.enter(read_only(np.ascontiguousarray(dense))), np.float64)


def distances_to(points: Array, anchors: Array) -> Array:
    """Anchors by points, at any magnitude."""
    size = np.abs(anchors).max() or 1.0
    with np.errstate(over="ignore"):
        gaps = ((points - anchor) / size for anchor in anchors)
        return size * np.sqrt([np.einsum("ij,ij->i", gap, gap) for gap in gaps])


def members_of(labels: Array) -> dict[int, Array]:
    """The rows of each group that has some."""
    return {group: rows for group, rows in enumerate(rows_by_label(labels)[1:]) if len(rows)}


@dataclass(frozen=True)
class Extents:
    anchors: Array
    groups: Array
    """The group of each anchor."""
    radii: Array
    """That of each anchor's group."""
    beyond: float
    """The share of the grouped rows that lay beyond their group's radius."""

    @classmethod
    def of(cls, model: Model, matrix: Array, labels: Array, is_convex: bool) -> "Extents | None":
        """None if no row is in a group."""
        if not (members := members_of(labels)):
            return None
        d = matrix.shape[1]
        most = np.clip(_MOST_CELLS // (d * len(members)), _FEW_ROWS, _MOST_ROWS_A_GROUP)
        halvings = 0 if is_convex or d > _SHAPE_COLUMNS else _HALVINGS
        anchors, distances = [], []
        for rows in members.values():
            cells = _halved(points_of(model, matrix[rows[:: -(-len(rows) // most)]]), halvings)
            anchors.append(np.array([cell.mean(axis=0) for cell in cells]))
            distances.append(np.concatenate([_left_out(cell) for cell in cells]))
        sizes = np.array([len(rows) for rows in members.values()])
        radii = _radii(distances, sizes)
        beyond = [np.mean(own > radius) for own, radius in zip(distances, radii, strict=True)]
        counts = [len(own) for own in anchors]
        groups = np.repeat(np.array(list(members), np.int32), counts)
        share = float(np.average(beyond, weights=sizes))
        return cls(np.vstack(anchors), groups, radii.repeat(counts), share)

    def remoteness(self, model: Model, matrix: Any, labels: Array) -> Array:
        """Each row's distance over its group's radius; 0 for a row in no group."""
        found = np.zeros(len(labels))
        for group, members in members_of(labels).items():
            if not (is_own := self.groups == group).any():
                continue
            for rows in np.array_split(members, -(-len(members) // _ROWS_AT_ONCE)):
                distances = distances_to(points_of(model, matrix[rows]), self.anchors[is_own])
                with np.errstate(over="ignore"):
                    found[rows] = distances.min(axis=0) / self.radii[is_own][0]
        return np.nan_to_num(found)


def _halved(points: Array, times: int) -> list[Array]:
    """Cut at the median of the widest column, as in a kd-tree."""
    if not times or len(points) < 2 * _FEW_ROWS:
        return [points]
    order = np.argsort(points[:, np.ptp(points, axis=0).argmax()], kind="stable")
    return [cell for half in np.array_split(order, 2) for cell in _halved(points[half], times - 1)]


def _left_out(cell: Array) -> Array:
    """Each point's distance to the mean of the others, as a new row's would be."""
    return distances_to(cell, cell.mean(axis=0)[None])[0] * len(cell) / max(len(cell) - 1, 1)


def _radii(distances: list[Array], sizes: Array) -> Array:
    ordered = [np.sort(own) for own in distances]
    medians = np.array([own[len(own) // 2] for own in ordered])
    highs = np.array([own[int((1 - TAIL) * len(own))] for own in ordered])
    radii = (highs + _MARGIN * (highs - medians)) * (1 + 1e-6)
    usual = np.average(radii, weights=sizes) or 1e-6
    return np.maximum(radii, np.where(sizes < _FEW_ROWS, usual, _LEAST_RADIUS * usual))

"""Whether the data has groups at all. This knows no k, no method and no seed of the user's.

The data is distinct with a deep valley (`valleys`) or with islands (`islands`), and weak with a
shallow valley or with lumps (`gap`). A valley is graded by its depth and not only by its
significance, so that more rows of the same kind keep the verdict.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from shoal.analysis.indicators import without_rare_levels
from shoal.analysis.trust.gap import is_lumpy, rough_k_means
from shoal.analysis.trust.heaps import without_heaps
from shoal.analysis.trust.islands import survey_landscape
from shoal.analysis.trust.margins import group_margins
from shoal.analysis.trust.sample import Sample
from shoal.analysis.trust.valleys import Groups, depth, dividing_counts
from shoal.core.errors import warnings_suppressed
from shoal.core.pool import serial_blas
from shoal.core.rows import Array
from shoal.core.space import Sphere

Structure = Literal["distinct", "weak", "none"]

# More rows would show smaller groups, but the islands take time in the square of theirs.
_ROWS, _ISLAND_ROWS = 4000, 2000
_MOST_SORTED = 100_000
_SEED = 0x5A0A1
_KS = (2, 3, 5, 8, 14)
_ROWS_A_GROUP = 8
# A valley has under these shares of the rows at its emptier end. A bend alone can give 0.85.
_DEEP, _SHALLOW = 0.5, 0.75
_ERRORS = 3.5  # standard errors, for the many borders that are searched
# A few islands that hold no more than this share of the rows are only peaks of one mass. Real
# masses often have two or three, which come and go with the sample.
_COVER, _FEW_PEAKS, _MANY_ISLANDS = 2 / 3, 2, 8
_SPECKS = 0.05  # of the rows
_LEAST_BLANKS = 5
_SUMS_OVER_COLUMNS = ("euclidean", "manhattan")  # Leaving one out changes no other's part.


@dataclass(frozen=True)
class DataVerdict:
    """Whether the data has groups, and the rows on which any grouping of it is judged."""

    structure: Structure
    picked: Array
    """The row of the matrix for each of the `points`, in random order."""
    points: Array
    filled: Array
    """Which points have a filled-in cell."""


def find_structure(
    matrix: Array,
    missing: list[Array],
    metric: str = "euclidean",
    p: float | None = None,
    indicators: Array | None = None,
) -> DataVerdict:
    """`missing` has a mask of the filled-in rows for each column that has some.

    `indicators` are as in a `ClusteringJob`.
    """
    drawn = _drawn_rows(matrix)
    if indicators is not None and metric in _SUMS_OVER_COLUMNS:
        rows = without_rare_levels(matrix, drawn, indicators)
    else:
        rows = matrix[drawn]
    if metric == "haversine":  # on the sphere there is no seam, and a column can be left out
        rows = np.asarray(Sphere().enter(rows))
        metric = "euclidean"
    sample = Sample.of(rows, _ROWS, metric, p, _SEED)
    drawn = drawn[sample.picked]
    blanks = [mask[drawn] for mask in missing if mask[drawn].any()]
    with warnings_suppressed(), serial_blas():
        smooth = _smooth(_with_blanks(sample, blanks))
        structure = _density_structure(smooth)
        if structure != "distinct":
            rest = _without_blank_columns(sample, blanks)
            if rest is not None and _density_structure(_smooth(rest)) == "distinct":
                structure = "distinct"
        if structure == "none" and is_lumpy(smooth.columns, smooth.rng(3)):
            structure = "weak"
        filled = np.any([np.zeros(len(sample), bool), *blanks], axis=0)[sample.observed]
        return DataVerdict(structure, drawn[sample.observed], sample.points, filled)


def _drawn_rows(matrix: Array) -> Array:
    """Random rows in random order: the same ones however a table of a usual size is sorted."""
    n, d = matrix.shape
    rng = np.random.default_rng(_SEED)
    drawn = rng.choice(n, min(n, _ROWS), replace=False)
    if n > _MOST_SORTED:
        return drawn
    direction = (rng.uniform(-1, 1, d) / d).astype(matrix.dtype)
    return np.argsort(np.einsum("ij,j->i", matrix, direction), kind="stable")[drawn]


def _with_blanks(sample: Sample, blanks: list[Array]) -> Sample:
    return replace(sample, filled=np.sum(blanks, axis=0)) if blanks else sample


def _without_blank_columns(sample: Sample, blanks: list[Array]) -> Sample | None:
    """Rows with blanks are no evidence, so a group that has them shows only in the other columns.

    This leaves out the columns with the most blanks, which are known by their one filled-in value.
    """
    most = max((int(mask.sum()) for mask in blanks), default=0)
    if most < _LEAST_BLANKS:
        return None
    kept = np.ones(sample.rows.shape[1], bool)
    others = []
    for mask in blanks:
        if 2 * mask.sum() > most:
            kept &= np.any(sample.rows[mask] != sample.rows[mask.argmax()], axis=0)
        else:
            others.append(mask)
    if kept.sum() <= sample.measured[0].metric.unit:  # the angle of one column is only its sign
        return None
    return _with_blanks(_on_rows(sample, sample.rows.compress(kept, axis=1)), others)


def _on_rows(sample: Sample, rows: Array) -> Sample:
    return Sample.of(rows, len(rows), sample.metric, sample.p, sample.seed)


def _smooth(sample: Sample) -> Sample:
    """Without the columns that have heaps, unless that would change every angle."""
    if sample.measured[0].metric.unit:
        return sample
    rows = sample.rows[sample.observed]
    smooth = without_heaps(rows, sample.rng(2))
    return sample if smooth is rows else _on_rows(sample, smooth)


def _density_structure(sample: Sample) -> Structure:
    """What the valleys and the islands show."""
    if not sample.points.shape[1]:
        return "none"
    shallow = False
    for k in _KS:
        if 2 * k * _ROWS_A_GROUP <= len(sample.points):
            counts = _border_counts(sample.points, k)
            if _evidence(counts, _DEEP) > _ERRORS:
                return "distinct"
            shallow |= _evidence(counts, _SHALLOW) > _ERRORS
    if _has_islands(sample.points):
        return "distinct"
    return "weak" if shallow else "none"


def _has_islands(points: Array) -> bool:
    first = points[:_ISLAND_ROWS]
    islands = survey_landscape(first).islands
    if _are_groups(first, islands):
        return True
    # More than a few peaks may be the first signs of hundreds of groups, which need all points.
    look_again = islands.max() + 1 > _FEW_PEAKS and len(points) > len(first)
    return bool(look_again) and _are_groups(points, survey_landscape(points).islands)


def _are_groups(points: Array, islands: Array) -> bool:
    """Whether islands are many or hold most rows. Specks must lie well away from their mass."""
    sizes = np.bincount(islands + 1)[1:]
    if len(sizes) >= _MANY_ISLANDS:
        return True
    if sizes.sum() <= _COVER * len(islands):
        return False
    if sizes.sum() - sizes.max() > _SPECKS * len(islands):
        return True
    specks = np.where(islands == sizes.argmax(), 0, islands + 1)
    radius = np.sqrt(points[specks == 0].var(axis=0).sum())
    return any(
        speck and margins.is_separated and np.median(margins.to_other) > radius / 2
        for speck, margins in group_margins(points, specks).items()
    )


def _border_counts(points: Array, k: int) -> list[list[Array]]:
    """Fit k-means on each half of the points, and count the other half at its borders."""
    halves = points[0::2], points[1::2]
    return [
        dividing_counts(Groups.of(fitted, rough_k_means(fitted, k)), counted) or [np.zeros(3)]
        for fitted, counted in (halves, halves[::-1])
    ]


def _evidence(counts: list[list[Array]], level: float) -> float:
    """The standard errors by which all borders together, or the deepest, lie under `level`."""
    depths = [[depth(border, level) for border in half] for half in counts]
    every = np.concatenate(depths)
    return float(max(every.sum() / np.sqrt(len(every)), sum(map(max, depths)) / np.sqrt(2)))

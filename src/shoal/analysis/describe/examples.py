"""Each group's typical, borderline and outlying rows, by distance in the prepared columns."""

from dataclasses import dataclass

import numpy as np

SHOWN = 3
_MOST_CELLS = 1_000_000  # looked at, over all groups
_CLOSE = 0.75  # A row is borderline if its own centre is at least this share as far as another.


@dataclass(frozen=True)
class Examples:
    typical: list[int]
    borderline: dict[int, int]
    """Each row with the other group that it is near."""
    outlying: dict[int, int]
    """Each row with the column in which it differs most from its group."""
    sampled: bool


def find_examples(matrix: np.ndarray, groups: list[np.ndarray], most: int) -> list[Examples]:
    """Examples for the first `most` of `groups`, each of which holds some rows' numbers."""
    room = max(20, _MOST_CELLS // (len(groups) * matrix.shape[1]))
    samples = [rows[:: -(-len(rows) // room)] for rows in groups]
    origin = matrix[samples[0][0]].astype(np.float64)
    points = [matrix[rows] - origin for rows in samples]
    size = max(np.abs(part).max() for part in points) or 1.0  # Keeps the squares finite.
    centres = np.array([part.mean(axis=0) for part in points]) / size
    return [
        _pick(rows, part / size, centres, group, len(rows) < len(groups[group]))
        for group, (rows, part) in enumerate(zip(samples[:most], points, strict=False))
    ]


def _pick(
    rows: np.ndarray, points: np.ndarray, centres: np.ndarray, group: int, sampled: bool
) -> Examples:
    gaps, others = points - centres[group], centres - centres[group]
    own = np.einsum("ij,ij->i", gaps, gaps)
    squares = own[:, None] - 2 * np.einsum("ij,kj->ik", gaps, others) + (others**2).sum(axis=1)
    squares[:, group] = np.inf
    closeness = own / np.maximum(squares.min(axis=1), 1e-300)
    shown, inward = min(SHOWN, -(-len(rows) // 3)), np.argsort(own, kind="stable")
    typical = inward[:shown]
    edge = np.argsort(-closeness, kind="stable")[:shown]
    near = [at for at in edge if closeness[at] >= _CLOSE**2 and at not in typical]
    far = [at for at in inward[shown:][::-1][:shown] if own[at] > 2 * np.median(own)]
    return Examples(
        rows[typical].tolist(),
        {int(rows[at]): int(squares[at].argmin()) for at in near},
        {int(rows[at]): int(np.abs(gaps[at]).argmax()) for at in far},
        sampled,
    )

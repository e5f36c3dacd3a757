"""Groups for an iterative method to start from, in place of its own search."""

from typing import NamedTuple

import numpy as np

from shoal.core.rows import Array, read_only
from shoal.core.space import Sphere

_RIDGE = 1e-6  # of a column's variance, so that a covariance can be inverted


class Start(NamedTuple):
    """Some rows of each group, as dense float64 arrays."""

    groups: list[Array]

    @property
    def shares(self) -> Array:
        sizes = np.array([len(rows) for rows in self.groups])
        return sizes / sizes.sum()

    def centres(self, metric: str = "euclidean") -> Array:
        if metric != "haversine":
            return np.array([rows.mean(axis=0) for rows in self.groups])
        # A mean longitude is wrong across the date line.
        sphere = Sphere()
        means = [np.mean(np.asarray(sphere.enter(read_only(rows))), axis=0) for rows in self.groups]
        return sphere.leave(np.array(means))

    def precisions(self, is_full: bool) -> Array | None:
        """Each group's, as if it had one more row with the pooled scatter. None if out of range."""
        gaps = [rows - rows.mean(axis=0) for rows in self.groups]
        with np.errstate(all="ignore"):
            scatters = np.array([g.T @ g if is_full else (g * g).sum(axis=0) for g in gaps])
            variances = np.vstack(self.groups).var(axis=0)
            ridge = _RIDGE * np.where(variances > 0, variances, 1)
            pooled = scatters.sum(axis=0) / sum(map(len, gaps))
            covariances = np.array(
                [(own + pooled) / (len(g) + 1) for own, g in zip(scatters, gaps, strict=True)]
            )
            if not np.isfinite(covariances).all() or not pooled.any():
                return None
            if not is_full:
                return 1 / (covariances + ridge)
            inverses = np.linalg.inv(covariances + np.diag(ridge))
        return (inverses + inverses.transpose(0, 2, 1)) / 2

"""Rows as users really hand them over: sorted, repeated, heavy-tailed, in frames or sparse."""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks import data

TASTES = 10


def _rng() -> np.random.Generator:
    return np.random.default_rng(7)


def _sparse(X: np.ndarray) -> Any:
    """The largest 2% of the values, or about two a row if that is more."""
    from scipy.sparse import csr_matrix

    share = min(max(0.02, 2 / X.shape[1]), 0.5)
    return csr_matrix(np.where(np.quantile(X[:2000], 1 - share) < X, X, 0))


def _frame(library: str, X: np.ndarray) -> Any:
    return __import__(library).DataFrame({f"v{j}": X[:, j].copy() for j in range(X.shape[1])})


FORMS: dict[str, Callable[[np.ndarray], Any]] = {
    "float32": lambda X: X.astype(np.float32),
    "integers": lambda X: np.rint(4 * X).astype(np.int64),
    "bytes": lambda X: (128 + 16 * X).clip(0, 255).astype(np.uint8),
    "positive": np.abs,
    "sorted": lambda X: X[np.argsort(X[:, 0])],
    "duplicates": lambda X: X[_rng().zipf(1.3, len(X)) % max(len(X) // 20, 1)],
    "heavy tails": lambda X: X / np.abs(_rng().standard_normal((len(X), 1), X.dtype)).clip(1e-6),
    "Fortran": np.asfortranarray,
    "pandas": lambda X: _frame("pandas", X),
    "Polars": lambda X: _frame("polars", X),
    "sparse": _sparse,
}


def rows(n: int, d: int, *forms: str, groups: int = 10, source: str = "overlapping") -> Any:
    """Float64 rows from `data.rows`, put through some of `FORMS` in order."""
    X = data.rows(source, n, d, groups)
    for form in forms:
        X = FORMS[form](X)
    return X


def weights(n: int) -> np.ndarray:
    """Weights that differ by orders of magnitude."""
    return _rng().lognormal(0, 1.5, n)


def purchases(users: int, items: int) -> np.ndarray:
    """Twelve pairs of a user and an item for each user, with the first items the most popular.

    An id's taste is its remainder by `TASTES`. Seven purchases in ten are of the user's taste.
    """
    rng = _rng()
    user = np.arange(users).repeat(12)
    taste = np.where(rng.random(len(user)) < 0.7, user, rng.integers(TASTES, size=len(user)))
    rank = (rng.random(len(user)) ** 2 * (items // TASTES)).astype(np.int64)
    return np.column_stack([user, rank * TASTES + taste % TASTES])


def name(call: str, n: int, d: int, *details: str) -> str:
    """A workload's name, such as "KMeans.fit, 100 × 2, k = 3, sorted"."""
    return ", ".join([call, f"{n:,} × {d:,}", *details])

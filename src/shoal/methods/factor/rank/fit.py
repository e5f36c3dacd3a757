"""EASE (Steck 2019): a ridge regression of each item on all the others."""

import numpy as np

from shoal.core.pool import serial_blas
from shoal.core.rows import Array, Csr, to_scipy
from shoal.methods.factor.rank.weights import ItemWeights

_RIDGE = 100.0
_KEPT = 200
_MOST_ITEMS = 4000
_PRIOR = 1e-3


def preference_curve(values: Array, kind: str) -> tuple[Array, Array]:
    """The knots and preferences of `ItemWeights`."""
    if kind == "counts" or values.min() == values.max():
        return np.zeros(1), np.ones(1)
    mean, deviation = values.mean(dtype=np.float64), values.std(dtype=np.float64)
    return mean + deviation * np.array([-1.5, -0.5, 0.5]), np.array([-0.5, 0, 1])


def fit_weights(by_user: Csr, kind: str) -> ItemWeights:
    """The weights, from a row of ratings or counts for each user."""
    knots, preferences = preference_curve(by_user.values, kind)
    values = np.interp(by_user.values, knots, preferences).astype(np.float32)
    X = to_scipy(by_user._replace(values=values))
    totals = X.sum(axis=0)
    head = np.sort(np.argsort(-totals, kind="stable")[: min(_MOST_ITEMS, 20 + X.nnz // 50)]).astype(
        np.int32
    )
    X = X[:, head]
    with serial_blas():
        B = np.linalg.inv((X.T @ X).toarray() + _RIDGE * np.eye(len(head), dtype=np.float32))
    B /= -B.diagonal().copy()
    np.fill_diagonal(B, 0)
    kept = np.argsort(-abs(B), axis=1, kind="stable")[:, :_KEPT]
    sizes = np.zeros(len(totals) + 1, np.int64)
    sizes[head + 1] = kept.shape[1]
    mean = by_user.values.mean() if kind == "ratings" else 0
    residuals = (by_user.values - mean) / (by_user.values.std() or 1) if mean else values
    appeal = np.bincount(by_user.columns, residuals, len(totals))
    priors = (_PRIOR * appeal / abs(appeal).max().clip(1)).astype(np.float32)
    weights = np.take_along_axis(B, kept, 1).ravel()
    return ItemWeights(sizes.cumsum(), head[kept].ravel(), weights, priors, knots, preferences)

"""k-means with size limits, beside k-means-constrained and beside shoal's own free fit."""

import math
from functools import partial
from typing import Any

import numpy as np

import shoal
from benchmarks.data import rows
from benchmarks.harness import Race, Section, Workload
from shoal.core.pool import get_threads


def _limits(n: int, k: int, slack: float) -> dict[str, int]:
    """Sizes within a share of the mean size."""
    return {"size_min": int((1 - slack) * n / k), "size_max": math.ceil((1 + slack) * n / k)}


def _sizes(model: Any) -> str:
    sizes = np.bincount(model.labels_)
    return f"sizes {sizes.min():,} to {sizes.max():,}"


def sizes_race(X: np.ndarray, k: int, slack: float) -> Race:
    from k_means_constrained import KMeansConstrained

    ours = shoal.KMeans(k, random_state=0, **_limits(len(X), k, slack))

    def theirs(X: np.ndarray) -> Any:
        limits = _limits(len(X), k, slack)
        return KMeansConstrained(k, random_state=0, n_jobs=get_threads(), **limits).fit(X)

    def cost(model: Any) -> float:
        return float(np.square(X - model.cluster_centers_[model.labels_]).sum())

    def check(model: Any, peer: Any) -> str:
        return f"objective {cost(model) / cost(peer) - 1:+.2%}; {_sizes(model)}"

    warm_up = [partial(ours.fit, X), partial(theirs, X[: 2 * k])]
    return Race(partial(ours.fit, X), {"k-means-constrained": partial(theirs, X)}, check, warm_up)


def _beside_peer(source: str, n: int, d: int, k: int, slack: float) -> Race:
    return sizes_race(rows(source, n, d, k), k, slack)


def _beside_free(source: str, n: int, d: int, k: int, slack: float) -> Race:
    X = rows(source, n, d, k)
    limited = shoal.KMeans(k, random_state=0, **_limits(n, k, slack))
    free = shoal.KMeans(k, random_state=0)

    def check(model: Any, peer: Any) -> str:
        return f"objective {model.inertia_ / peer.inertia_ - 1:+.1%}; {_sizes(model)}"

    return Race(partial(limited.fit, X), {"no limits": partial(free.fit, X)}, check)


def _workload(
    race: Any, goal: float, source: str, n: int, d: int, k: int, slack: float
) -> Workload:
    sizes = f"sizes within {slack:.0%}" if slack else "equal sizes"
    name = f"{source}, {n:,} × {d}, k = {k}, {sizes}"
    return Workload(name, partial(race, source, n, d, k, slack), goal)


_METHOD = "Both with their defaults, and all cores. The objective is shoal's beside the peer's."

SECTIONS = [
    Section(
        "sizes",
        "Beside k-means-constrained",
        _METHOD,
        [
            _workload(_beside_peer, 10, "uci_wine", 178, 13, 4, 0),
            _workload(_beside_peer, 10, "uci_yeast", 1_484, 8, 10, 0.5),
            _workload(_beside_peer, 10, "sipu_s3", 5_000, 2, 10, 0),
            _workload(_beside_peer, 10, "noise", 1_000, 2, 100, 0),
            _workload(_beside_peer, 10, "overlapping", 3_000, 10, 8, 0.02),
        ],
    ),
    Section(
        "sizes-large",
        "Beside k-means-constrained, on more rows",
        _METHOD,
        [
            _workload(_beside_peer, 10, "noise", 12_000, 4, 24, 0),
            _workload(_beside_peer, 10, "uci_letter", 20_000, 16, 26, 0.1),
        ],
    ),
    Section(
        "sizes-free",
        "Beside a fit without limits",
        "Both are shoal's `KMeans`. The goal is to take at most ten times as long.",
        [
            _workload(_beside_free, 0.1, "noise", 1_000_000, 4, 24, 0),
            _workload(_beside_free, 0.1, "blobs", 1_000_000, 20, 10, 0),
            _workload(_beside_free, 0.1, "overlapping", 1_000_000, 10, 50, 0),
            _workload(_beside_free, 0.1, "uci_skin", 245_057, 3, 12, 0.2),
        ],
    ),
]

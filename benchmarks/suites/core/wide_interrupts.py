"""How soon Ctrl-C stops a long call."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import shoal
from benchmarks import data
from benchmarks.harness import Section, duration

_AFTER = 0.3, 1.5  # seconds into the call
_LIMIT = 1.0


def _fit(name: str, *arguments: Any, **options: Any) -> Callable[[np.ndarray], Any]:
    return lambda X: getattr(shoal, name)(*arguments, **options).fit(X)


def _recommend(X: np.ndarray) -> Any:
    return shoal.Recommender(64).fit((X[:, :2] * 9000).astype(int), X[:, 2])


#: Each call, with rows and columns enough to keep it busy.
CALLS: dict[str, tuple[Callable[[np.ndarray], Any], int, int]] = {
    "KMeans, k = 2,000": (_fit("KMeans", 2000), 200_000, 64),
    "ExactKMeans": (_fit("ExactKMeans", 12), 3_000, 10),
    "FuzzyCMeans, k = 200": (_fit("FuzzyCMeans", 200), 500_000, 32),
    "GaussianMixture, k = 20": (_fit("GaussianMixture", 20), 50_000, 300),
    "Ward linkage": (partial(shoal.linkage, method="ward"), 200_000, 10),
    "average linkage": (partial(shoal.linkage, method="average"), 15_000, 400),
    "single linkage": (shoal.linkage, 150_000, 30),
    "DivisiveClustering": (_fit("DivisiveClustering"), 60_000, 8),
    "HDBSCAN": (_fit("HDBSCAN"), 200_000, 20),
    "SpectralClustering, k = 60": (_fit("SpectralClustering", 60), 200_000, 3),
    "NearestNeighbors": (lambda X: shoal.NearestNeighbors().fit(X).kneighbors(), 200_000, 50),
    "silhouette_score": (lambda X: shoal.silhouette_score(X, X[:, 0] > 1), 200_000, 20),
    "NMF, k = 200": (_fit("NMF", 200), 30_000, 600),
    "Recommender, k = 64": (_recommend, 3_000_000, 3),
}


def _delay(call: Callable[[], Any], after: float) -> float:
    """The seconds from the signal until the call has raised."""
    due = time.perf_counter() + after
    threading.Timer(after, signal.raise_signal, [signal.SIGINT]).start()
    try:
        while True:
            call()
    except KeyboardInterrupt:
        return time.perf_counter() - due


def _table() -> Iterator[list[str]]:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    yield ["call", "rows", "longest wait", "at most"]
    for name, (call, n, d) in CALLS.items():
        X = np.abs(data.rows("noise", n, d))
        waits = [_delay(partial(call, X), after) for after in _AFTER]
        wait = duration(max(waits))
        yield [name, f"{n:,} × {d}", wait if max(waits) <= _LIMIT else f"**{wait}**", "1 s"]


SECTIONS = [
    Section(
        "interrupts",
        "Ctrl-C",
        f"The time until a long call raises, after a signal {_AFTER[0]} or {_AFTER[1]} s into it. "
        "Run `shoal compile` first.",
        table=_table,
    )
]

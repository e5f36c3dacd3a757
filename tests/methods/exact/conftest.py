import numpy as np
import pytest


def _ring(rng, n, d):
    """Evenly round a circle, where the relaxation is fractional unless k divides n."""
    angles = 2 * np.pi * np.arange(n) / n
    return np.c_[np.cos(angles), np.sin(angles)] @ np.linalg.qr(rng.normal(size=(d + 1, 2)))[0].T


KINDS = {
    "noise": lambda rng, n, d: rng.normal(size=(n, d)),
    "grid": lambda rng, n, d: rng.integers(3, size=(n, d)) * 1.0,
    "duplicates": lambda rng, n, d: rng.normal(size=(6, d))[np.r_[:6, rng.integers(6, size=n - 6)]],
    "collinear": lambda rng, n, d: rng.normal(size=(n, 1)) * rng.normal(size=d) + 5,
    "long tails": lambda rng, n, d: rng.normal(size=(n, d)) * 10 ** rng.uniform(-3, 3, (n, 1)),
    "far apart": lambda rng, n, d: rng.normal(size=(n, d)) + 1e7 * rng.integers(2, size=(n, 1)),
    "ring": _ring,
}


@pytest.fixture(params=KINDS)
def small_inputs(request):
    """Rows and a k that is below the number of distinct ones, few enough to enumerate."""
    rng, found = np.random.default_rng(list(KINDS).index(request.param)), []
    while len(found) < 18:
        n, d, k = rng.integers(7, 11), (1, 2, 2, 3, 5, 40)[len(found) % 6], rng.integers(2, 6)
        X = KINDS[request.param](rng, n, d)
        if len(np.unique(X, axis=0)) > k:
            found.append((X, int(k)))
    return found

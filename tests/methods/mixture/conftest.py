import numpy as np
import pytest


@pytest.fixture
def groups():
    """Make `n` rows in `k` overlapping, tilted groups."""

    def make(n, d, k, seed=0):
        rng = np.random.default_rng(seed)
        rows = rng.normal(size=(n, d)) + 1.5 * rng.normal(size=(k, d))[np.arange(n) % k]
        return rows @ (np.eye(d) + 0.3 * rng.normal(size=(d, d)) / d**0.5)

    return make

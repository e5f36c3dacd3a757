import numpy as np
from numba import njit

from shoal.core.simd.intrinsics import load, reduce_sum4, store
from shoal.core.simd.math import exp, log


@njit
def _apply(values, exps, logs):
    for at in range(0, len(values), 8):
        store(exps, at, exp(load(values, at, 8)))
        store(logs, at, log(load(values, at, 8)))


def both(values):
    results = np.empty((2, len(values)))
    _apply(np.asarray(values, np.float64), *results)
    return results


def test_exp_matches_numpy():
    x = np.concatenate([np.linspace(-600, 709, 40_000), np.linspace(-1, 1, 8_000)])
    np.testing.assert_allclose(both(x)[0], np.exp(x), rtol=1e-15)


def test_exp_at_its_ends():
    found = both([0, -601, -1e300, -np.inf, np.nan, 710, 1e300, np.inf])[0]
    assert found[:5].tolist() == [1, 0, 0, 0, 0]
    np.testing.assert_allclose(found[5:], np.exp(709))


def test_log_matches_numpy():
    x = np.concatenate([np.geomspace(1e-307, 1e308, 40_000), np.linspace(0.5, 2, 7_999), [1]])
    np.testing.assert_allclose(both(x)[1], np.log(x), rtol=1e-15)


def test_totals_adds_up_each_vector():
    @njit
    def add_up(x, out):
        store(out, 0, reduce_sum4((load(x, 0, 8), load(x, 8, 8), load(x, 16, 8), load(x, 24, 8))))

    values, found = np.arange(32.0) ** 2, np.empty(4)
    add_up(values, found)
    assert found.tolist() == values.reshape(4, 8).sum(axis=1).tolist()

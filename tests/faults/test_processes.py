"""Threads, forks and Ctrl-C."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from subjects import ALL, bits

import shoal
from shoal.core.neighbours.approximate import choose

pytestmark = [
    pytest.mark.parametrize("name", ALL),
    pytest.mark.filterwarnings("ignore::shoal.ConvergenceWarning"),
]

#: Rows enough for several blocks. These take longer, and have theirs sooner.
MANY = {"exact": 300, "cluster": 500, "diana": 1500} | dict.fromkeys(
    ["average", "weighted", "linkage", "silhouette", "evaluate"], 4000
)


@pytest.fixture(autouse=True)
def _approximate_where_asked(monkeypatch):
    """Rows that are few enough for a quick test would otherwise be searched exactly."""
    monkeypatch.setattr(choose, "_APPROXIMATE_CYCLES", 0)


def job(name, seed=0, n=None):
    rng, n, d = np.random.default_rng(seed), n or MANY.get(name, 20_000), 3
    if name.startswith("approximate"):
        n, d = choose.LEAST_ROWS, 24
    X = rng.normal(size=(n, d)) + 3 * rng.normal(size=(4, d))[rng.integers(4, size=n)]
    return bits(name, X.round(2))


def test_any_number_of_threads_gives_the_same_bits(name):
    found = set()
    for threads in 1, 2, 7:
        shoal.set_threads(threads)
        found.add(job(name))
    assert len(found) == 1


def test_four_threads_at_once_each_get_their_serial_result(name):
    def small(seed):
        return job(name, seed, min(MANY.get(name, 2000), 2000))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(small, range(4))) == list(map(small, range(4)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fit_after_a_fork(name):
    shoal.set_threads(2)
    wanted = job(name)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(job, [name]).get(timeout=120) == wanted


def test_ctrl_c_stops_the_work_and_harms_none_that_follows(name):
    def work_until_stopped():
        threading.Timer(0.02, signal.raise_signal, [signal.SIGINT]).start()
        for _ in range(1000):
            job(name)

    wanted = job(name)
    with pytest.raises(KeyboardInterrupt):
        work_until_stopped()
    assert job(name) == wanted

import numpy as np
import pytest
from distributed import Client, LocalCluster

from shoal.sources import stream


@pytest.fixture(scope="session")
def cluster():
    """Two workers, each a process with one thread, on loopback and with no dashboard."""
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=50,
    ) as running:
        yield running


@pytest.fixture
def client(cluster):
    with Client(cluster) as connected:
        connected.wait_for_workers(2, timeout=60)
        yield connected


@pytest.fixture
def small_blocks(monkeypatch):
    """Any memory map is streamed, in blocks of 256 rows of up to 8 float64 columns."""
    monkeypatch.setattr("shoal.estimators.large.STREAMED_BYTES", 0)
    monkeypatch.setattr(stream, "BLOCK_BYTES", 2**14)


@pytest.fixture(scope="session")
def rows():
    """Four overlapping groups in five positive columns, sorted by group."""
    rng = np.random.default_rng(0)
    X = np.repeat(rng.uniform(6, 11, (4, 5)), 750, axis=0) + rng.normal(size=(3000, 5))
    X.setflags(write=False)
    return X

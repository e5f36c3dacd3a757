"""What happens on the workers: threads, traffic, and the loss of one."""

import os
import pickle
import signal
import threading

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from threadpoolctl import threadpool_info

import shoal
from shoal.core import pool, progress
from shoal.core.errors import InputError
from shoal.sources import cluster as tasks
from shoal.sources.chunks import chunk_blocks


def blocks_of(X, size):
    return chunk_blocks(da.from_array(X, chunks=(size, -1)), X[:0], None)


def test_a_task_uses_one_thread(rows, client):
    def threads(block):
        pool.set_threads(4)
        used = pool.parallel_map(
            lambda _: threading.Event().wait(0.01) or threading.get_ident(), range(4)
        )
        pool.set_threads()
        blas = [one["num_threads"] for one in threadpool_info() if one["user_api"] == "blas"]
        return os.getpid(), set(used) == {threading.get_ident()} and set(blas) <= {1}

    processes, alone = zip(*blocks_of(rows, 750).collect(threads), strict=True)
    assert all(alone)
    assert os.getpid() not in processes


def test_states_stay_on_the_workers_and_only_summaries_travel(client, monkeypatch):
    X, fetched, fetch = np.random.default_rng(0).random((400_000, 8)), [], tasks.fetch

    bundles = []

    def counted(*arguments):
        results = fetch(*arguments)
        bundles.append(len(results))
        fetched.extend(len(pickle.dumps(one)) for result in results for one in result)
        return results

    monkeypatch.setattr(tasks, "fetch", counted)
    model = shoal.KMeans(4, init=X[:4], refine=False, max_iter=3, tol=0)
    model.fit(da.from_array(X, chunks=(100_000, 8)))
    assert len(fetched) == 4 * (1 + 3 + 1)
    assert max(fetched) < 1500
    assert max(bundles) <= 2


def test_workers_of_another_build_are_refused(rows, client, monkeypatch):
    monkeypatch.setattr(tasks, "_BUILD", "shoal 0")
    with pytest.raises(InputError, match="this process has shoal 0"):
        blocks_of(rows, 3000).collect(lambda block: block.size)


def test_a_cluster_with_no_workers_is_not_waited_for(monkeypatch):
    from distributed import Client, LocalCluster

    monkeypatch.setattr("shoal.sources.tasks.PATIENCE", 0.5)
    options = {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        LocalCluster(n_workers=0, host="127.0.0.1", **options) as empty,
        Client(empty),
        pytest.raises(InputError, match="no workers"),
    ):
        shoal.KMeans(2).fit(da.ones((10, 2)))


@pytest.mark.parametrize(
    ("model", "task", "name"),
    [
        (shoal.KMeans(9, refine=False, tol=0, max_iter=8), "k-means", "cluster_centers_"),
        (shoal.NMF(3, tol=0, max_iter=8), "NMF", "components_"),
    ],
)
def test_a_worker_killed_in_mid_fit(model, task, name, rows, client):
    model, killed = clone(model).set_params(random_state=0), []
    X = da.from_array(rows, chunks=(500, 5)).persist()

    def kill(heard, done, total):
        if (heard, done) == (task, 4) and not killed:
            busiest = max((held := client.has_what()), key=lambda worker: len(held[worker]))
            killed.append(client.run(os.getpid, workers=[busiest])[busiest])
            os.kill(killed[0], signal.SIGKILL)

    with progress.listening(kill):
        found = clone(model).fit(X)
    assert killed
    assert found.n_iter_ == 8
    assert_allclose(getattr(found, name), getattr(model.fit(rows), name), rtol=1e-9, atol=1e-12)

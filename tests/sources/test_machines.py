"""Dask under a low limit on open files, and with a client that is not the default."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client

import shoal


@pytest.mark.parametrize("estimator", [shoal.KMeans, shoal.GaussianMixture])
def test_many_chunks_need_few_open_files(rows, estimator):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 200, limits[1]))
    try:
        with dask.config.set(scheduler="threads"):
            model = estimator(4, random_state=0).fit(da.from_array(rows, chunks=(10, -1)))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    whole = estimator(4, random_state=0).fit(rows)
    assert model.score(rows) == pytest.approx(whole.score(rows), rel=1e-3)


def test_a_client_that_is_not_the_default(cluster, rows):
    X = da.from_array(rows, chunks=(1000, -1))
    expected = shoal.KMeans(4, init=rows[::750]).fit(rows).inertia_
    model = shoal.KMeans(4, init=rows[::750])
    at = np.arange(200)
    ratings = dd.from_pandas(pd.DataFrame({"u": at // 10, "i": at % 13, "r": at % 5 + 1.0}), 2)
    with Client(cluster, set_as_default=False) as client:
        assert model.fit(client.persist(X)).inertia_ == pytest.approx(expected)
        with dask.config.set(scheduler=client):
            assert model.fit(X).inertia_ == pytest.approx(expected)
        recommender = shoal.Recommender(2, random_state=0).fit(client.persist(ratings))
        assert len(recommender.recommend(0, 2)) == 2

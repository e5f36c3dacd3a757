"""What must hold for the neighbour search, HDBSCAN and spectral clustering alike."""

import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
from naive import same_partition
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

import shoal
from shoal import HDBSCAN, InputError, NearestNeighbors, SpectralClustering

TRUTH = np.repeat(range(3), 100)
MAKERS = {"hdbscan": lambda k: HDBSCAN(15), "spectral": partial(SpectralClustering, random_state=0)}


@pytest.fixture(params=MAKERS)
def make(request):
    return MAKERS[request.param]


def fitted_bits(make, seed, n):
    model = make(4).fit(np.random.default_rng(seed).normal(size=(n, 2)).round(2))
    other = model.probabilities_ if isinstance(model, HDBSCAN) else model.embedding_
    return model.labels_.tobytes(), other.tobytes()


def test_the_same_bits_on_any_threads(make):
    found = set()
    try:
        for threads in (1, 2, 7):
            shoal.set_threads(threads)
            found.add(fitted_bits(make, 0, 30_000))
    finally:
        shoal.set_threads()
    assert len(found) == 1


def test_bad_input_is_named(make, blobs):
    frame = pd.DataFrame(blobs.copy(), columns=["x", "y"])
    model, search = make(3).fit(frame), NearestNeighbors().fit(frame.copy())
    frame.loc[17, "y"] = np.nan
    refusing = () if isinstance(model, HDBSCAN) else (make(3).fit, model.predict)
    for call in (*refusing, search.kneighbors, search.fit):
        with pytest.raises(InputError, match="Row 17, column 'y' holds NaN"):
            call(frame)
    with pytest.raises(InputError, match='metric="precomputed"'):
        make(3).fit(cdist(blobs, blobs))


@pytest.mark.parametrize("method", MAKERS)
def test_a_saved_clustering_predicts(blobs, method, tmp_path):
    found = shoal.cluster(blobs, k=3, method=method)
    found.save(tmp_path / "model.shoal")
    assert same_partition(found.labels, TRUTH)
    assert (shoal.load(tmp_path / "model.shoal").predict(blobs) == found.labels).all()


def test_hdbscan_imports_neither_scikit_learn_nor_scipy():
    code = "import sys, shoal.methods.graph.entry; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"sklearn", "scipy.linalg", "scipy.sparse"} & set(loaded)


def topics():
    rng = np.random.default_rng(0)
    words = rng.integers(30, size=(300, 12)) + 100 * TRUTH[:, None]
    X = np.zeros((300, 900))
    np.put_along_axis(X, words, rng.uniform(1, 2, words.shape), axis=1)
    X[1] = X[0]
    return X


@pytest.mark.parametrize("metric", ["cosine", "manhattan"])
def test_sparse_rows_give_the_tree_and_centres_of_their_dense_form(metric):
    X = topics()
    found, wanted = (
        HDBSCAN(15, metric=metric, store_centers="both").fit(x) for x in (csr_array(X), X)
    )
    np.testing.assert_allclose(found.dendrogram_.heights, wanted.dendrogram_.heights, 1e-10)
    assert (found.predict(X) == found.labels_).all()
    for name in ("centroids_", "medoids_") if metric == "cosine" else ():
        np.testing.assert_allclose(*(np.sort(getattr(x, name), 0) for x in (found, wanted)))


@pytest.mark.parametrize("affinity", ["nearest_neighbors", "rbf"])
@pytest.mark.parametrize("k", [2, 3])
def test_sparse_rows_are_cut(affinity, k):
    model = SpectralClustering(k, affinity=affinity, metric="cosine", random_state=0)
    labels = model.fit_predict(csr_array(topics())).reshape(3, 100)
    assert set(labels[:, 0]) == set(range(k))
    assert (labels == labels[:, :1]).all()

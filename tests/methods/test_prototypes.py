"""The nearest-prototype model reproduces labels, and no saved centre or prototype is a row."""

import json
import pickle
import re
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import shoal
from shoal import InputError
from shoal.core.metrics import COLUMNWISE_METRICS, ROW_METRICS
from shoal.methods.prototypes import LEAST_ROWS, fit_prototypes


def blobs(d=4, n=300):
    rng = np.random.default_rng(0)
    labels = np.arange(n) % 3
    return rng.normal(size=(n, d)) + 8 * rng.normal(size=(3, d))[labels], labels


def rings():
    angle = np.linspace(0, 2 * np.pi, 600, endpoint=False)
    labels = np.arange(600) % 3
    return (1 + labels[:, None]) * np.column_stack([np.cos(angle), np.sin(angle)]), labels


def spirals():
    along = np.tile(np.sqrt(np.linspace(0.05, 1, 100)), 3)
    labels = np.repeat(range(3), 100)
    angle = 2.5 * np.pi * along + labels * 2 * np.pi / 3
    return along[:, None] * np.column_stack([np.cos(angle), np.sin(angle)]), labels


@pytest.mark.parametrize("d", [4, 40])
def test_round_groups_are_their_means(d):
    X, labels = blobs(d)
    model = fit_prototypes(X, labels, "euclidean")
    np.testing.assert_allclose(model.prototypes, [X[labels == j].mean(axis=0) for j in range(3)])


@pytest.mark.parametrize("make", [rings, spirals])
@pytest.mark.parametrize("size", [1e-200, 1, 1e200])
@pytest.mark.parametrize("seed", range(3))
def test_other_shapes_are_followed(make, size, seed):
    X, labels = make()
    model = fit_prototypes(X * size, labels, "euclidean", None, seed)
    np.testing.assert_array_equal(model.predict(X * size), labels)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", sorted({*ROW_METRICS} - {"haversine", *COLUMNWISE_METRICS}))
def test_distances_and_labels_are_those_of_the_metric(metric, dtype):
    X = np.random.default_rng(0).normal(size=(400, 5)).astype(dtype)
    labels = (X[:, 0] * X[:, 1] > 0).astype(int)
    options = {"p": 3} if metric == "minkowski" else {}
    model = fit_prototypes(X, labels, metric, options.get("p"))
    if metric == "mahalanobis":
        options["VI"] = np.linalg.inv(np.cov(X.T))
    prototypes = model.measure.space.leave(model.prototypes)
    table = cdist(X, prototypes, metric.replace("manhattan", "cityblock"), **options)
    expected = np.column_stack([table[:, model.groups == j].min(axis=1) for j in range(2)])
    np.testing.assert_allclose(model.transform(X, np.float64), expected, atol=1e-5)
    found = model.predict(X)
    np.testing.assert_array_equal(found, expected.argmin(axis=1))
    assert np.mean(found == labels) > 0.8
    assert [model.predict(row[None])[0] for row in X[:30]] == found[:30].tolist()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), found)
    with pytest.raises(InputError, match="4 columns, but the model has 5"):
        model.predict(X[:, :4])


@given(seed=st.integers(0, 10_000), distinct=st.integers(2, 120), k=st.integers(1, 4))
def test_a_prototype_is_the_mean_of_five_different_rows_or_its_whole_group(seed, distinct, k):
    """Each distinct row has a faint column of its own, which shows the means that it is in."""
    rng = np.random.default_rng(seed)
    picked = rng.integers(distinct, size=2 * distinct)
    X = np.column_stack([rng.normal(size=(distinct, 2)), 1e-3 * np.eye(distinct)])[picked]
    labels = np.unique(rng.integers(k, size=distinct)[picked], return_inverse=True)[1]
    model = fit_prototypes(X, labels, "euclidean", None, seed)
    wholes = [set(picked[labels == j]) for j in range(labels.max() + 1)]
    for prototype in model.prototypes:
        rows = set(np.flatnonzero(prototype[2:]))
        assert rows in wholes or (len(rows) >= LEAST_ROWS and any(rows <= w for w in wholes))
    assert set(model.predict(X)) == set(range(model.groups[-1] + 1))


def test_a_small_group_within_a_large_one_keeps_its_rows():
    X, _ = rings()
    X = np.vstack([X, 0.01 * X[:600:150]])
    labels = (np.arange(604) >= 600).astype(int)
    np.testing.assert_array_equal(fit_prototypes(X, labels, "euclidean").predict(X), labels)


def test_a_group_that_can_win_no_row_is_left_out():
    X = np.array([[-9.0], [9], [-9.1], [-8.9], [9.1], [8.9]])
    model = fit_prototypes(X, np.array([0, 0, 1, 1, 2, 2]), "euclidean")
    assert model.predict(X).tolist() == [0, 1, 0, 0, 1, 1]


def test_it_needs_no_more_than_k_means():
    code = """if True:
        import gc, sys, numpy as np
        from numba.core.dispatcher import Dispatcher
        from shoal.methods.table import fit
        from shoal.methods.prototypes import fit_prototypes
        def loaded():
            kernels = sum(len(x.signatures) for x in gc.get_objects() if isinstance(x, Dispatcher))
            return kernels, {name for name in sys.modules if name.startswith("scipy")}
        X = np.random.default_rng(0).normal(size=(500, 5))
        fit("kmeans", X, 3).model.predict(X)
        before = loaded()
        assert len(fit_prototypes(X, (X[:, 0] * X[:, 1] > 0) * 1, "euclidean").groups) > 2
        assert before[0] and loaded() == before
    """
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("size", [1e-200, 1])
def test_a_gaussian_mixture_gives_the_distances_to_its_means(size):
    X = blobs()[0]
    found = shoal.cluster(X * size, 3, "gaussian")
    means = [X[found.labels == j].mean(axis=0) for j in range(3)]
    np.testing.assert_allclose(found.distances(X * size) / size, cdist(X, means), rtol=1e-4)


@pytest.mark.parametrize("method", ["kmeans", "gaussian"])
@pytest.mark.parametrize("scale", ["auto", "none"])
def test_a_saved_model_holds_no_row(method, scale, tmp_path):
    """A median is one cell of a column, but no row has most of its cells among the file's."""
    X = blobs(d=8, n=301)[0]
    frame = pd.DataFrame(X).assign(name=[f"person-{row}" for row in range(301)])
    found = shoal.cluster(frame, 3, method, scale=scale)
    with zipfile.ZipFile(found.save(tmp_path / "model.shoal")) as archive:
        text = json.dumps(json.loads(archive.read("model.json")))
        arrays = [np.load(archive.open(name)) for name in archive.namelist() if ".npy" in name]
    numbers = list(map(float, re.findall(r"-?\d+\.\d+(?:e-?\d+)?", text)))
    stored = np.concatenate([numbers, *(array.ravel() for array in arrays)])
    assert "person-" not in text
    for rows in (X, found._findings.matrix):
        assert np.isin(rows, stored).sum(axis=1).max() <= 2

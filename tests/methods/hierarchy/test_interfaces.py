import _thread
import threading
from functools import partial

import numpy as np
import pytest
from naive import same_partition
from scipy.spatial.distance import cdist
from sklearn import cluster

import shoal
from shoal import AgglomerativeClustering, ConvergenceWarning, DivisiveClustering, InputError
from shoal.methods import table
from shoal.methods.hierarchy import entry
from shoal.methods.hierarchy.lance_williams import LINKAGES

TRUTH = np.arange(300) // 100


@pytest.mark.parametrize("linkage", ["ward", "single", "complete", "average"])
def test_it_stands_in_for_scikit_learns(blobs, linkage):
    heights = shoal.linkage(blobs, linkage)[:, 2]
    for options in (
        {"n_clusters": 7},
        {"n_clusters": None, "distance_threshold": heights[-9:-7].mean()},
    ):
        ours = AgglomerativeClustering(linkage=linkage, **options).fit(blobs)
        theirs = cluster.AgglomerativeClustering(linkage=linkage, compute_distances=True, **options)
        assert same_partition(ours.labels_, theirs.fit_predict(blobs))
        assert (ours.n_clusters_, ours.n_leaves_) == (theirs.n_clusters_, 300)
        np.testing.assert_array_equal(ours.children_, np.sort(theirs.children_))
        np.testing.assert_allclose(ours.distances_, theirs.distances_)


def test_clusters_at_the_threshold_are_not_merged():
    model = AgglomerativeClustering(None, linkage="single", distance_threshold=5)
    assert model.fit_predict([[0], [2], [7], [20]]).tolist() == [0, 0, 1, 2]


@pytest.mark.parametrize(
    "kind", [partial(AgglomerativeClustering, linkage="average"), DivisiveClustering]
)
def test_new_rows_go_with_the_nearest_fitted_row(blobs, kind):
    X, new = blobs * [1, 50], np.random.default_rng(1).normal(4, 5, size=(200, 2)) * [1, 50]
    model = kind(5, metric="mahalanobis").fit(X)
    nearest = cdist(new, X, "mahalanobis", VI=np.linalg.inv(np.cov(X.T))).argmin(axis=1)
    np.testing.assert_array_equal(model.predict(new), model.labels_[nearest])
    model = kind(5, metric="seuclidean").fit(X)
    nearest = cdist(new, X, "seuclidean", V=X.var(axis=0, ddof=1)).argmin(axis=1)
    np.testing.assert_array_equal(model.predict(new), model.labels_[nearest])
    model = kind(3, metric="precomputed").fit(cdist(blobs, blobs))
    np.testing.assert_array_equal(model.predict(cdist(blobs + 0.01, blobs)), model.labels_)


@pytest.mark.parametrize("kind", [AgglomerativeClustering, DivisiveClustering])
def test_more_clusters_than_distinct_rows(kind):
    X = np.repeat([[0.0, 1], [4, 4], [9, 0]], 50, axis=0)
    with pytest.warns(ConvergenceWarning, match="only 3 distinct rows"):
        model = kind(5).fit(X)
    assert model.n_clusters_ == 3
    assert (model.predict(X) == model.labels_).all()
    fit = table.fit("ward", X, 5)
    assert same_partition(fit.labels, X[:, 0])
    assert "distinct rows" in fit.notes[0]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"n_clusters": None}, "Exactly one"),
        ({"distance_threshold": 1}, "Exactly one"),
        ({"n_clusters": 301}, "more clusters than rows"),
        ({"linkage": "mean"}, "linkage must be"),
        ({"connectivity": np.eye(30)}, "there are 300 rows"),
        ({"connectivity": "grid"}, "must be a matrix"),
        ({"connectivity": np.full((300, 300), np.nan)}, "NaN"),
    ],
)
def test_bad_parameters(blobs, options, words):
    with pytest.raises(InputError, match=words):
        AgglomerativeClustering(**options).fit(blobs)


@pytest.mark.parametrize("method", [*LINKAGES, "divisive"])
def test_each_row_of_the_table_finds_the_blobs(blobs, method):
    fit = table.fit(method, blobs, 3, metric="L2")
    assert same_partition(fit.labels, TRUTH)
    np.testing.assert_array_equal(fit.model.predict(blobs), fit.labels)
    np.testing.assert_array_equal(fit.dendrogram.cut(3), fit.labels)
    assert fit.notes == ()


def test_chaining_is_named_with_a_better_choice():
    (note,) = table.fit("single", np.random.default_rng(0).normal(size=(500, 2)), 4).notes
    assert "chained" in note
    assert "--method ward" in note


def test_many_rows_are_divided_by_kmeans_and_it_says_so(blobs, monkeypatch):
    monkeypatch.setattr(entry, "DIANA_ROWS", 100)
    fit = table.fit("divisive", blobs, 3)
    assert same_partition(fit.labels, TRUTH)
    assert "by k-means" in fit.notes[0]


def test_the_report_shows_the_dendrogram_and_the_model_is_saved(blobs, tmp_path):
    found = shoal.cluster(blobs, 3, "average", metric="mahalanobis")
    found.report(tmp_path / "report.html")
    assert "<h2>Dendrogram</h2>" in (tmp_path / "report.html").read_text("utf-8")
    found.save(tmp_path / "model.shoal")
    np.testing.assert_array_equal(shoal.load(tmp_path / "model.shoal").predict(blobs), found.labels)


def test_ctrl_c_stops_a_long_kernel():
    X, before = np.random.default_rng(0).normal(size=(400_000, 2)), set(threading.enumerate())
    DivisiveClustering().fit(X[:50])
    timer = threading.Timer(0.3, _thread.interrupt_main)
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        DivisiveClustering().fit(X)
    for thread in set(threading.enumerate()) - before:
        if thread.name != "shoal":
            thread.join(10)
            assert not thread.is_alive()

import csv
import itertools
from types import SimpleNamespace

import naive
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.cluster import KMeans as PeerKMeans
from sklearn.datasets import load_iris, load_wine, make_blobs
from sklearn.preprocessing import scale

import shoal
from shoal import ConvergenceWarning, ExactKMeans, InputError
from shoal.core import progress
from shoal.methods.exact import fit, scheduler


def proven(X, k, **options):
    model = ExactKMeans(k, time_limit=600, random_state=0, **options).fit(X)
    assert model.optimal_
    assert model.inertia_ * (1 - 1e-4) <= model.lower_bound_ <= model.inertia_
    return model


@pytest.fixture
def ticking(monkeypatch):
    """A clock on which each look takes a second. Its `count` is the number of looks."""

    class Time:
        count = 0

        def monotonic(self):
            self.count += 1
            return self.count

    monkeypatch.setattr(fit, "_GUARANTEED_WORK_PER_SECOND", 0)
    monkeypatch.setattr(scheduler, "time", clock := Time())
    return clock


def test_agrees_with_enumeration(small_inputs):
    for X, k in small_inputs:
        model, least = proven(X, k), naive.least_cost(X, k)
        squares = naive.squared_distances(X, model.cluster_centers_)
        assert model.lower_bound_ <= least * (1 + 1e-14)
        assert model.inertia_ == pytest.approx(least, rel=1e-5)
        assert model.inertia_ == pytest.approx(squares[np.arange(len(X)), model.labels_].sum())
        assert len(set(model.labels_)) == k


def least_weighted_cost(X, weights, k):
    labels = np.array([(0, *rest) for rest in itertools.product(range(k), repeat=len(X) - 1)])
    shares = (labels[:, None] == np.arange(k)[:, None]) * weights
    means = shares @ X / np.maximum(shares.sum(axis=2, keepdims=True), 1e-300)
    return (shares * np.square(X - means[:, :, None]).sum(axis=3)).sum(axis=(1, 2)).min()


@pytest.mark.parametrize("d", [1, 2, 5])
@pytest.mark.parametrize("spread", [0.5, 4])
def test_weights_agree_with_enumeration(d, spread):
    rng = np.random.default_rng(d)
    for k in (2, 3, 3, 3):
        X, weights = rng.normal(size=(9, d)), rng.lognormal(-20, spread, 9) * (np.arange(9) != 4)
        model = ExactKMeans(k, random_state=0).fit(X, sample_weight=weights)
        least = least_weighted_cost(X, weights, k)
        assert model.optimal_
        assert model.lower_bound_ <= least * (1 + 1e-12)
        assert model.inertia_ == pytest.approx(least, rel=1e-5, abs=0)
        assert np.array_equal(model.labels_, model.predict(X))


@pytest.mark.parametrize("d", [1, 6])
def test_many_weighted_rows_are_proven_as_their_repeats_are(d):
    X = make_blobs(3000, d, centers=20.0 * np.eye(3, d), random_state=0)[0]
    weights = np.random.default_rng(0).integers(1, 6, 3000)
    weighted = ExactKMeans(3, random_state=0).fit(X, sample_weight=weights / 7)
    assert weighted.optimal_
    assert 7 * weighted.inertia_ == pytest.approx(proven(X.repeat(weights, axis=0), 3).inertia_)


def test_sparse_rows_are_as_their_dense_form(blobs):
    X = np.pad(blobs, ((0, 0), (30, 0)))
    assert proven(csr_array(X), 3).inertia_ == pytest.approx(proven(blobs, 3).inertia_)


@pytest.mark.parametrize("far", [1e12, -1e38])
def test_far_rows_do_not_stand_in_the_way_of_a_proof(blobs, far):
    X = np.vstack([blobs, [[0, far], [2, far], [far, far]]])
    assert proven(X, 5).inertia_ == pytest.approx(proven(blobs, 3).inertia_ + 2)


def test_the_bound_holds_whenever_time_runs_out(small_inputs, ticking):
    for (X, k), limit in itertools.product(small_inputs[:6], [0, 3, 6, 12, 25]):
        model = ExactKMeans(k, time_limit=limit, random_state=0).fit(X)
        least = naive.least_cost(X, k)
        assert 0 < model.lower_bound_ <= least * (1 + 1e-14)
        assert model.gap_ == pytest.approx(1 - model.lower_bound_ / model.inertia_, abs=1e-12)
        assert model.optimal_ == (model.gap_ <= 1e-4)


def test_a_hard_fit_ends_at_the_first_look_past_its_limit(ticking):
    X = np.random.default_rng(0).normal(size=(150, 10))
    early, late = (ExactKMeans(5, time_limit=t, random_state=0).fit(X) for t in (0, 500))
    assert ticking.count < 520
    assert not late.optimal_
    assert 0 < early.lower_bound_ < 0.9 * late.inertia_ < late.lower_bound_ < late.inertia_


def test_an_easy_problem_is_proven_though_compiling_took_the_time(blobs, monkeypatch):
    looks = itertools.count(step=100)
    monkeypatch.setattr(scheduler, "time", SimpleNamespace(monotonic=lambda: next(looks)))
    assert ExactKMeans(5, time_limit=10, random_state=0).fit(blobs).optimal_


def test_matches_the_published_optima(shared):
    for file in ("optima.csv", "optima_hard.csv"):
        for row in csv.DictReader((shared / "optima" / file).read_text().splitlines()):
            name, k = row["name"], int(row["k"])
            if (not name.startswith("glass") or k == 50) and (name, k) != ("gr202", 10):
                X = np.loadtxt(shared / "optima" / f"{name}.csv", delimiter=",")
                assert proven(X, k).inertia_ == pytest.approx(float(row["sse"]), rel=2e-5), row


def test_iris_has_its_published_optima():
    X = load_iris().data
    assert proven(X, 3).inertia_ == pytest.approx(78.851441, rel=1e-6)
    assert proven(X, 10).inertia_ == pytest.approx(25.834055, rel=1e-6)


@pytest.mark.parametrize(
    ("X", "k"),
    [
        (scale(load_wine().data), 3),
        (np.random.default_rng(0).normal(size=(300, 2)), 20),
        (np.random.default_rng(0).normal(size=(25, 700)), 3),
        (np.random.default_rng(0).lognormal(size=(20_000, 1)), 12),
        (np.random.default_rng(0).integers(5, size=(20_000, 2)), 4),
    ],
    ids=["wine", "plane", "wide", "column", "repeats"],
)
def test_is_never_beaten_by_restarts(X, k):
    peer = PeerKMeans(k, n_init=10, random_state=0).fit(X)
    assert proven(X, k).inertia_ <= peer.inertia_ * (1 + 1e-9)


@pytest.mark.parametrize("d", [2, 30])
def test_a_large_input_gets_the_cheap_bound(d, monkeypatch):
    monkeypatch.setattr(fit, "_MOST_VALUES", 10_000)
    X = np.random.default_rng(0).normal(size=(70_000, d))
    model = ExactKMeans(4, time_limit=600, random_state=0).fit(X)
    assert not model.optimal_
    assert 0.2 * model.inertia_ < model.lower_bound_ < model.inertia_


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_many_rows_in_clusters_that_lie_apart_need_no_search(dtype, monkeypatch):
    monkeypatch.setattr(fit, "_MOST_VALUES", 0)
    X, truth = make_blobs(60_000, 20, centers=6, random_state=0)
    assert naive.same_partition(proven(X.astype(dtype), 6).labels_, truth)


def test_a_quick_start_fills_clusters_that_its_sample_lacks():
    X = np.zeros((40_000, 100))
    X[:12, 0] = np.arange(1, 13)
    model = ExactKMeans(10, time_limit=0, random_state=0).fit(X)
    assert len(set(model.labels_)) == 10
    assert model.lower_bound_ <= 1.5 <= model.inertia_


def test_one_column():
    model = proven([[20], [0], [7], [2]], 2)
    assert model.cluster_centers_.tolist() == [[3], [20]]
    assert model.labels_.tolist() == [1, 0, 0, 0]
    assert model.inertia_ == 26


@pytest.mark.parametrize("columns", [1, 2])
@pytest.mark.parametrize(
    "change",
    [
        lambda X: X + 1.7e9,
        lambda X: X * 1e160,
        lambda X: X * 1e-170,
        lambda X: np.float32(X * 1e-3 + [48.85, 2.35][: X.shape[1]]),
        lambda X: np.asfortranarray(np.repeat(X, 2, axis=0))[::2],
    ],
    ids=["timestamps", "huge", "tiny", "float32 positions", "strided"],
)
def test_units_and_layout_change_nothing(blobs, columns, change):
    X = change(plain := blobs[:, :columns])
    before = X.copy()
    model = proven(X, 3)
    assert naive.same_partition(model.labels_, proven(plain, 3).labels_)
    assert (model.predict(X) == model.labels_).all()
    assert model.cluster_centers_.dtype == X.dtype
    assert (before == X).all()


def test_groups_far_apart_in_float32(blobs):
    X = np.float32(np.vstack([blobs, blobs + 1e5]))
    assert naive.same_partition(proven(X, 6).labels_, np.arange(600) // 100)


def test_mahalanobis_is_k_means_on_whitened_rows(blobs):
    X = blobs @ [[1, 0.5], [0, 100]]
    white = X @ np.linalg.cholesky(np.linalg.inv(np.cov(X.T)))
    model = proven(X, 4, metric="mahalanobis")
    assert model.inertia_ == pytest.approx(proven(white, 4).inertia_)
    assert model.score(X) == pytest.approx(-model.inertia_)


@pytest.mark.parametrize("d", [1, 2])
def test_fewer_distinct_rows_than_clusters(d):
    X = np.tile([[0.1, 0.3], [0.7, 0.2], [5.3, 1.1]], (50, 1))[:, :d]
    with pytest.warns(ConvergenceWarning, match="only 3 distinct rows") as caught:
        model = proven(X, 5)
    assert (len(caught), len(set(model.labels_)), model.inertia_) == (1, 3, 0)


@pytest.mark.parametrize("d", [1, 2])
def test_one_cluster_and_one_for_each_row(blobs, d):
    X = blobs[::20, :d]
    assert proven(X, 1).inertia_ == pytest.approx(X.var(axis=0).sum() * len(X))
    assert proven(X, len(X)).inertia_ == 0


def test_threads_change_no_bit():
    X, found = np.random.default_rng(1).normal(size=(400, 2)), set()
    try:
        for threads in (1, 2, 7):
            shoal.set_threads(threads)
            model = proven(X, 6)
            found.add((model.cluster_centers_.tobytes(), model.lower_bound_, model.n_iter_))
    finally:
        shoal.set_threads()
    assert len(found) == 1


def test_progress_shows_the_gap_closing():
    reports = []
    with progress.listening(lambda *report: reports.append(report)):
        proven(np.random.default_rng(1).normal(size=(400, 2)), 6)
    done = [done for task, done, _ in reports if task.startswith("Closing the gap")]
    assert done == sorted(done)
    assert len(set(done)) > 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": 0}, "n_clusters must be"),
        ({"n_clusters": 301}, "more clusters than rows"),
        ({"time_limit": -1}, "time_limit must be"),
        ({"time_limit": np.nan}, "time_limit must be"),
        ({"time_limit": "1 min"}, "time_limit must be"),
        ({"metric": "cosine"}, "metric must be"),
    ],
)
def test_bad_parameters(blobs, options, message):
    with pytest.raises(InputError, match=message):
        ExactKMeans(**options).fit(blobs)


@pytest.mark.parametrize("names", [["a"], ["b", "a"]])
def test_a_missing_value_is_named(blobs, names):
    frame = pd.DataFrame(blobs[:, : len(names)], columns=names)
    frame.loc[7, "a"] = np.nan
    with pytest.raises(InputError, match="Row 7, column 'a' holds NaN"):
        ExactKMeans(3).fit(frame)

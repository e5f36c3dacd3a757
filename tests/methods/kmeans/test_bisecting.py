"""`BisectingKMeans` against its definition and scikit-learn's."""

import naive
import numpy as np
import pytest
import sklearn.cluster
from hypothesis import given, settings
from hypothesis import strategies as st
from naive import same_partition
from scipy.sparse import csr_array

import shoal
from shoal import BisectingKMeans

pytestmark = pytest.mark.filterwarnings("error")


@settings(max_examples=25)
@given(
    seed=st.integers(0, 999),
    d=st.sampled_from([2, 5, 37]),
    form=st.sampled_from([np.asarray, np.float32, csr_array]),
    strategy=st.sampled_from(["biggest_inertia", "largest_cluster"]),
)
def test_centres_are_means_and_the_next_k_splits_the_right_cluster(seed, d, form, strategy):
    rng = np.random.default_rng(seed)
    X = np.float32(rng.gamma(1, size=(300, d)) * (rng.random((300, d)) < 0.3)).astype(float)
    weights = rng.uniform(0.1, 3, 300)
    coarse, fine = (
        BisectingKMeans(k, bisecting_strategy=strategy, random_state=seed).fit(
            form(X), sample_weight=weights
        )
        for k in (2, 3)
    )
    labels = coarse.labels_
    means = np.array([np.average(X[labels == j], 0, weights[labels == j]) for j in range(2)])
    table = naive.squared_distances(X, means)
    costs = np.bincount(labels, weights * table[np.arange(300), labels])
    assert coarse.cluster_centers_ == pytest.approx(means, rel=1e-6, abs=1e-12)
    assert coarse.inertia_ == pytest.approx(costs.sum())
    assert coarse.transform(form(X)) == pytest.approx(np.sqrt(table), abs=1e-5)
    assert (fine.predict(X) == fine.labels_).all()
    assert (fine.predict(csr_array(X)) == fine.labels_).all()
    sizes = costs if strategy == "biggest_inertia" else np.bincount(labels) * (costs > 1e-20)
    assert (np.where(fine.labels_ == 2, sizes.argmax(), fine.labels_) == labels).all()


def test_the_same_splits_as_scikit_learn_from_the_same_starts():
    pytest.importorskip("sklearn", "1.8", reason="it refused a function as init for bisecting")
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 3)) + 30 * rng.normal(size=(6, 3))[rng.integers(6, size=600)]

    def extremes(rows, k, random_state):
        return rows[[rows[:, 0].argmin(), rows[:, 0].argmax()]]

    ours = BisectingKMeans(5, init=extremes, tol=0).fit(X)
    theirs = sklearn.cluster.BisectingKMeans(5, init=extremes, tol=0).fit(X)
    assert same_partition(ours.labels_, theirs.labels_)
    assert ours.inertia_ == pytest.approx(theirs.inertia_)
    new = 30 * rng.normal(size=(500, 3))
    assert same_partition(ours.predict(new), theirs.predict(new))


def test_many_rows_give_the_same_on_any_threads():
    X = np.random.default_rng(0).gamma(2, size=(60_000, 8))
    fits = []
    for threads in 1, 3:
        shoal.set_threads(threads)
        fits.append(BisectingKMeans(6, random_state=0).fit(X))
    assert (fits[0].cluster_centers_ == fits[1].cluster_centers_).all()
    assert (fits[0].labels_ == fits[1].predict(X)).all()


def test_the_best_of_the_runs_is_kept():
    X = np.array([[0, 0], [0, 1], [9, 0], [9, 1]])
    starts = iter([X[[0, 1]], X[[0, 2]], X[[2, 3]]])
    model = BisectingKMeans(2, init=lambda *_, random_state: next(starts), n_init=3).fit(X)
    assert model.inertia_ == 1


def test_a_lone_row_among_many_copies_is_found():
    X = np.zeros((50_000, 2))
    X[777] = 1
    model = BisectingKMeans(2, random_state=0).fit(X)
    assert sorted(np.bincount(model.labels_)) == [1, 49_999]
    assert model.inertia_ == 0

"""Mini-batch k-means against its definition and scikit-learn's."""

import pickle

import naive
import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from hypothesis import given, settings
from hypothesis import strategies as st
from naive import same_partition
from scipy.sparse import csr_array
from subjects import TRUTH

import shoal
from shoal import InputError, MiniBatchKMeans

pytestmark = pytest.mark.filterwarnings("error")


def groups(n, d, k, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, d)) + 3 * rng.normal(size=(k, d))[rng.integers(k, size=n)]


@settings(max_examples=25)
@given(seed=st.integers(0, 999), d=st.sampled_from([1, 3, 40]), sparse=st.booleans())
def test_each_centre_is_the_mean_of_all_rows_that_it_was_given(seed, d, sparse):
    rng = np.random.default_rng(seed)
    density = rng.choice([0.01, 0.2]) if sparse else 1  # a batch uses few columns, or nearly all
    X = rng.normal(size=(200, d)) * (rng.random((200, d)) < density)
    weights = rng.integers(1, 4, 200) * (np.arange(200) % 7 != 3)
    centres = rng.normal(size=(5, d))
    model = MiniBatchKMeans(5, init=centres.copy())
    labels = np.full(200, -1)
    for batch in np.array_split(np.arange(200), 8):
        model.partial_fit(csr_array(X[batch]) if sparse else X[batch], None, weights[batch])
        labels[batch] = naive.squared_distances(X[batch], centres).argmin(axis=1)
        for j in np.unique(labels[(labels >= 0) & (weights > 0)]):
            centres[j] = np.average(X[labels == j], axis=0, weights=weights[labels == j])
        table = naive.squared_distances(X[batch], centres)
        assert model.cluster_centers_ == pytest.approx(centres, abs=1e-10)
        assert (model.labels_ == table.argmin(axis=1)).all()
        assert model.inertia_ == pytest.approx(table.min(axis=1) @ weights[batch])


def test_the_same_steps_as_scikit_learn_from_the_same_start():
    X = groups(3000, 6, 7)
    options = {"init": X[:7], "n_init": 1, "reassignment_ratio": 0}
    ours, theirs = MiniBatchKMeans(7, **options), sklearn.cluster.MiniBatchKMeans(7, **options)
    for batch in np.split(X, 10):
        ours.partial_fit(batch), theirs.partial_fit(batch)
    assert ours.cluster_centers_ == pytest.approx(theirs.cluster_centers_)
    assert ours.n_steps_ == theirs.n_steps_


@pytest.mark.parametrize("d", [4, 100])
def test_a_fit_is_as_good_as_scikit_learns_and_the_same_on_any_threads(d):
    X = groups(12_000, d, 30)
    fits = []
    for threads in 1, 3:
        shoal.set_threads(threads)
        fits.append(MiniBatchKMeans(20, random_state=0).fit(X))
    assert (fits[0].cluster_centers_ == fits[1].cluster_centers_).all()
    assert fits[0].inertia_ == pytest.approx(-fits[0].score(X))
    ours, theirs = (
        np.mean([kind(20, random_state=seed).fit(X).inertia_ for seed in range(10)])
        for kind in (MiniBatchKMeans, sklearn.cluster.MiniBatchKMeans)
    )
    assert ours < theirs


@pytest.mark.parametrize("first", ["fit", "partial_fit"])
def test_clusters_keep_their_numbers_while_the_stream_leaves_them_out(blobs, first):
    model = getattr(MiniBatchKMeans(3, batch_size=32, random_state=0), first)(blobs)
    labels = model.predict(blobs)
    for _ in range(200):
        model.partial_fit(blobs[:100])
    assert (model.predict(blobs) == labels).all()


def test_given_centres_wait_for_their_rows(blobs):
    model = MiniBatchKMeans(3, init=blobs[::100])
    for batch in np.split(blobs, 150):
        model.partial_fit(batch)
    assert (model.predict(blobs) == TRUTH).all()


def test_centres_that_have_had_no_row_go_to_far_rows(blobs):
    model = MiniBatchKMeans(3, random_state=0).partial_fit(blobs[[0, 0, 0]])
    assert same_partition(model.partial_fit(blobs[::100]).predict(blobs), TRUTH)
    start = [[0, 0], [9, 3], [1e3, 1e3]]
    assert same_partition(MiniBatchKMeans(3, init=start, batch_size=64).fit_predict(blobs), TRUTH)
    with pytest.warns(shoal.ConvergenceWarning, match="Only 2 of the 3"):
        MiniBatchKMeans(3, init=start, batch_size=64, reassignment_ratio=0).fit(blobs)


def test_an_empty_or_bad_batch_changes_nothing(blobs):
    empty = [[], blobs[:0], csr_array((0, 2)), pd.DataFrame(blobs[:0])]
    for model in MiniBatchKMeans(3), MiniBatchKMeans(3).partial_fit(blobs):
        before = pickle.dumps(model)
        for batch in empty:
            assert model.partial_fit(batch) is model
        model.partial_fit(blobs, sample_weight=np.zeros(300))
        with pytest.raises(InputError, match="Row 3, column 1 holds NaN"):
            model.partial_fit([[0, 0], [1, 1], [2, 2], [1, np.nan]])
        assert pickle.dumps(model) == before
    with pytest.raises(InputError, match="3 features"):
        model.partial_fit(np.ones((5, 3)))
    with pytest.raises(InputError, match="Row 1 is too far"):
        model.partial_fit([[0, 0], [1e200, 0]])
    assert pickle.dumps(model) == before
    with pytest.raises(InputError, match="first batch has fewer rows"):
        MiniBatchKMeans(3).partial_fit(blobs[:2])


def test_a_stream_goes_on_after_a_pickle_and_from_edited_centres(blobs):
    model = MiniBatchKMeans(3, random_state=0).partial_fit(blobs[::2])
    copy = pickle.loads(pickle.dumps(model))
    for each in model, copy:
        each.partial_fit(blobs[1::2])
    assert (copy.cluster_centers_ == model.cluster_centers_).all()
    copy.cluster_centers_ = copy.cluster_centers_[::-1]
    assert (copy.partial_fit(blobs).labels_ == 2 - model.predict(blobs)).all()


def test_centres_can_be_replaced_without_being_read(blobs):
    model = MiniBatchKMeans(3, random_state=0).partial_fit(blobs)
    model.cluster_centers_ = blobs[::100]
    assert (model.partial_fit(blobs).labels_ == TRUTH).all()
    assert not hasattr(MiniBatchKMeans(), "cluster_centers_")


@pytest.mark.parametrize("kind", [MiniBatchKMeans, shoal.BisectingKMeans])
def test_wide_sparse_rows_are_as_their_dense_form(kind):
    rng = np.random.default_rng(0)
    X = np.zeros((1500, 900))
    topics = rng.integers(4, size=(1500, 1))
    X[np.arange(1500)[:, None], 200 * topics + 5 * rng.integers(12, size=(1500, 6))] = 1
    sparse, dense = (kind(4, random_state=0).fit(rows) for rows in (csr_array(X), X))
    assert same_partition(sparse.labels_, dense.labels_)
    assert (sparse.predict(X) == sparse.labels_).all()
    assert sparse.inertia_ == pytest.approx(
        np.square(X - sparse.cluster_centers_[sparse.labels_]).sum()
    )


def test_small_steps_in_float32_are_not_rounded_away():
    model = MiniBatchKMeans(1).partial_fit(np.float32([[1e6]]), sample_weight=[1000])
    for _ in range(1000):
        model.partial_fit(np.float32([[1e6 + 8]]))
    assert model.cluster_centers_.dtype == np.float32
    assert model.cluster_centers_.item() == 1e6 + 4


def test_rows_are_drawn_by_weight():
    X = np.tile([[0.0], [1.0]], (5000, 1))
    model = MiniBatchKMeans(1, random_state=0).fit(X, sample_weight=np.tile([1, 9], 5000))
    assert model.cluster_centers_.item() == pytest.approx(0.9, abs=0.02)


def test_the_rules_for_stopping(blobs):
    def fitted(**options):
        return MiniBatchKMeans(3, batch_size=30, max_iter=20, random_state=0, **options).fit(blobs)

    unlimited = fitted(max_no_improvement=None, compute_labels=False)
    assert (unlimited.n_iter_, unlimited.n_steps_) == (20, 200)
    assert not hasattr(unlimited, "labels_")
    assert fitted().n_steps_ < 200
    assert fitted(max_no_improvement=None, tol=1e-3).n_steps_ < 200


def test_dask_rows_are_fitted_and_batches_can_follow(blobs):
    array = pytest.importorskip("dask.array")
    model = MiniBatchKMeans(3, random_state=0).fit(array.from_array(blobs, (70, 2)))
    assert same_partition(model.labels_.compute(), TRUTH)
    means = model.partial_fit(blobs + 1).cluster_centers_[model.labels_[::100]]
    assert means == pytest.approx(blobs.reshape(3, 100, 2).mean(axis=1) + 0.5)


@pytest.mark.parametrize(
    "name", ["KMeans", "MiniBatchKMeans", "BisectingKMeans", "SpectralClustering"]
)
def test_progress_is_printed_only_if_asked_for(blobs, name, capsys):
    getattr(shoal, name)(3).fit(blobs)
    assert not capsys.readouterr().out
    getattr(shoal, name)(3, verbose=1).fit(blobs)
    assert capsys.readouterr().out.startswith(f"[{name}]")


def test_parameters_that_cannot_be_followed_are_warned_of(blobs):
    for kind in shoal.KMeans, MiniBatchKMeans:
        with pytest.warns(RuntimeWarning, match="n_init=4 has no effect"):
            kind(3, init=blobs[::100], n_init=4).fit(blobs)
    with pytest.warns(RuntimeWarning, match="so 15 are used"):
        MiniBatchKMeans(5, init_size=2, batch_size=50).fit(blobs)

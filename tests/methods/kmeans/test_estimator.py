"""`KMeans` as a scikit-learn estimator, and in threads and processes."""

import pickle
import signal

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import shoal
from shoal import KMeans
from shoal.core import progress

X = np.random.default_rng(0).normal(size=(40_000, 6))


def inertia(seed):
    return KMeans(7, random_state=seed).fit(X).inertia_


def test_frames_pipelines_and_pickles():
    frame = pd.DataFrame(X[:200], columns=list("abcdef"))
    pipeline = make_pipeline(StandardScaler(), KMeans(2, random_state=0))
    pipeline.set_output(transform="pandas").fit(frame)
    copy = pickle.loads(pickle.dumps(pipeline))
    assert list(copy.transform(frame)) == ["kmeans0", "kmeans1"]
    assert np.array_equal(copy.predict(frame), pipeline[-1].labels_)
    with pytest.raises(ValueError, match="same order"):
        copy[-1].predict(frame[list("fedcba")])


def test_predict_follows_reordered_centres():
    model = KMeans(3, random_state=0).fit(X[:200])
    model.cluster_centers_ = model.cluster_centers_[::-1]
    assert np.array_equal(model.predict(X[:200]), 2 - model.labels_)


@pytest.mark.parametrize("k", [7, 60])
def test_any_number_of_threads_gives_the_same_bits(k):
    fits = set()
    try:
        for threads in 1, 2, 7:
            shoal.set_threads(threads)
            model = KMeans(k, random_state=0).fit(X)
            fits.add((model.cluster_centers_.tobytes(), model.labels_.tobytes(), model.inertia_))
    finally:
        shoal.set_threads()
    assert len(fits) == 1


@pytest.mark.parametrize("task", ["Choosing starts", "Refining", "k-means"])
def test_ctrl_c_stops_a_fit_and_the_next_one_works(task):
    expected, reported = inertia(0), []

    def interrupt(name, *_):
        reported.append(name)
        if name == task:
            signal.raise_signal(signal.SIGINT)

    with progress.listening(interrupt), pytest.raises(KeyboardInterrupt):
        inertia(0)
    assert reported.index(task) == len(reported) - 1
    assert inertia(0) == expected

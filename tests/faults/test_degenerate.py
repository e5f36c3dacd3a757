"""Too few rows, odd weights, early stops and bad cells."""

import pickle

import naive
import numpy as np
import pandas as pd
import pytest
from naive import same_partition
from subjects import (
    CLUSTERERS,
    COVARIANCES,
    ESTIMATORS,
    FACTORISERS,
    FUNCTIONS,
    ITERATIVE,
    RECOMMENDERS,
    TOLD_K,
    TRUTH,
    WEIGHTED,
    WITH_HOLES,
    applied,
)

from shoal import ConvergenceWarning, InputError

pytestmark = pytest.mark.filterwarnings("error")


def run(name, X):
    return FUNCTIONS[name](X, TRUTH[: len(X)]) if name in FUNCTIONS else ESTIMATORS[name](3).fit(X)


def started(name, centres, **options):
    key = "means_init" if name in COVARIANCES else "init"
    model = CLUSTERERS[name](len(centres), **{key: centres}, **options)
    return model.set_params(n_init=1) if name == "lloyd" else model


# A least size shares equal rows out among the clusters.
@pytest.mark.parametrize("name", [name for name in TOLD_K if name != "limited"])
def test_fewer_distinct_rows_than_clusters_give_a_cluster_each_and_one_warning(name):
    X, model = np.repeat([[0.1, 0.7], [5.3, 1.1], [2.2, 9.9]], 50, axis=0), CLUSTERERS[name](5)
    with pytest.warns(ConvergenceWarning, match="only 3 distinct rows") as caught:
        labels = model.fit_predict(X)
    assert len(caught) == 1
    assert same_partition(labels, TRUTH[::2])
    assert getattr(model, "inertia_", 0) == 0
    assert getattr(model, "n_iter_", 0) < 10


@pytest.mark.parametrize("name", TOLD_K)
def test_one_cluster_and_a_cluster_for_each_row(blobs, name):
    assert set(CLUSTERERS[name](1).fit_predict(blobs)) == {0}
    assert len(set(CLUSTERERS[name](7).fit_predict(blobs[:7]))) == 7


@pytest.mark.parametrize("name", WEIGHTED)
def test_a_far_row_of_no_weight_is_as_if_absent(blobs, name):
    weighted = CLUSTERERS[name](3).fit(np.vstack([blobs, [1e12, 0]]), sample_weight=[1] * 300 + [0])
    found, wanted = (np.sort(applied(model, blobs)) for model in (weighted, run(name, blobs)))
    assert found == pytest.approx(wanted, abs=1e-6)


# These take no given start, or draw their batches at random.
_NOT_REPEATABLE = "exact", "bisecting-kmeans", "batches", "classes"


@pytest.mark.parametrize("name", [name for name in WEIGHTED if name not in _NOT_REPEATABLE])
def test_integer_weights_are_repeats(blobs, name):
    counts, X = np.random.default_rng(2).integers(0, 5, 300), blobs / [1, 3]
    weighted = started(name, X[::100]).fit(X, sample_weight=counts)
    repeated = started(name, X[::100]).fit(X.repeat(counts, axis=0))
    found, wanted = (np.sort(applied(model, X)) for model in (weighted, repeated))
    assert found == pytest.approx(wanted, abs=1e-9)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
@pytest.mark.parametrize("name", WEIGHTED)
def test_the_scale_of_the_weights_does_not_matter(blobs, name, scale):
    labels = CLUSTERERS[name](3).fit_predict(blobs, sample_weight=[scale] * 300)
    assert same_partition(labels, TRUTH)


@pytest.mark.parametrize("name", ITERATIVE)
def test_a_stopped_fit_describes_the_model_that_it_returns(name):
    X = np.random.default_rng(0).gamma(2, size=(400, 8))
    model = ESTIMATORS[name](5, max_iter=1, tol=0)
    if name in FACTORISERS:
        assert model.fit_transform(X) == pytest.approx(model.transform(X))
    else:
        assert (model.fit_predict(X) == model.predict(X)).all()
    if hasattr(model, "inertia_"):
        table = naive.squared_distances(X, model.cluster_centers_)
        costs = (
            table[range(400), model.labels_] if name == "bisecting-kmeans" else table.min(axis=1)
        )
        assert model.inertia_ == pytest.approx(costs.sum())


def bad_tables(name, X):
    frame, bad = pd.DataFrame(X, columns=["x", "y"]), np.isin(np.arange(300), [17, 200])
    if name != "hdbscan":  # it gives such rows a label of their own
        yield "Row 17, column 'y' holds inf", frame.assign(y=frame.y.mask(bad, np.inf))
    yield "Row 0, column 'y' holds the text 'red'", frame.assign(y="red")
    yield "Row 0, column 'y' holds the time 2020", frame.assign(y=pd.Timestamp("2020"))
    if name not in WITH_HOLES:
        yield "Row 17, column 'y' holds NaN", frame.assign(y=frame.y.astype("Float64").mask(bad))


@pytest.mark.parametrize("name", [*ESTIMATORS, *FUNCTIONS])
def test_the_first_bad_cell_is_named(blobs, name):
    model = run(name, pd.DataFrame(blobs + 9, columns=["x", "y"]))
    for message, X in bad_tables(name, blobs + 9):
        if name != "classes" or "text" not in message:  # It fits text as a category.
            with pytest.raises(InputError, match=message):
                run(name, X)
        if name in ESTIMATORS:
            with pytest.raises(InputError, match=message):
                applied(model, X)
    if name not in WITH_HOLES:
        with pytest.raises(InputError, match="Row 0, column 0 holds NaN"):
            run(name, np.ma.masked_all((300, 2)))
    with pytest.raises(InputError, match=r"no rows|0 sample"):
        run(name, blobs[:0])


@pytest.mark.parametrize("name", TOLD_K)
def test_a_number_of_clusters_that_the_rows_cannot_fill(blobs, name):
    for k, cause in (0, "1 or more"), (2.5, "whole number"), (301, "more clusters than rows"):
        with pytest.raises(InputError, match=cause):
            CLUSTERERS[name](k).fit(blobs)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_failed_fit_leaves_the_estimator_as_it_was(blobs, name):
    frame = pd.DataFrame(blobs + 9, columns=["x", "y"])
    model = run(name, frame)
    before = applied(model, frame)
    with pytest.raises(InputError, match="inf"):
        model.fit(pd.DataFrame(np.full((20, 3), np.inf), columns=list("abc")))
    assert list(model.feature_names_in_) == ["x", "y"]
    assert (applied(model, frame) == before).all()


@pytest.mark.parametrize("name", CLUSTERERS | FACTORISERS)
def test_a_model_outlives_its_rows_and_a_pickle(blobs, name):
    X = blobs + 9
    model = run(name, X)
    wanted = applied(model, X)
    X[:] = 0
    assert (applied(pickle.loads(pickle.dumps(model)), blobs + 9) == wanted).all()


@pytest.mark.parametrize("name", RECOMMENDERS)
def test_a_recommender_outlives_a_failed_fit_and_a_pickle(name):
    pairs = np.random.default_rng(0).integers(20, size=(200, 2))
    model = RECOMMENDERS[name](2).fit(pairs, 1 + pairs.sum(axis=1) % 5)
    wanted = model.recommend(range(20), 3)
    with pytest.raises(InputError):
        model.fit(pairs[:0], [])
    assert pickle.loads(pickle.dumps(model)).recommend(range(20), 3) == wanted

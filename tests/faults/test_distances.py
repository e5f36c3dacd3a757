"""The corners of each metric, through everything that takes one."""

import pickle

import numpy as np
import pytest
from naive import same_partition
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances
from subjects import CLUSTERERS, ESTIMATORS, FUNCTIONS, TRUTH, WITH_METRIC, applied

import shoal
from shoal import InputError

SEARCHES = "neighbours", "approximate"
pytestmark = pytest.mark.filterwarnings("error")

MEASURED = [*WITH_METRIC, *FUNCTIONS]
#: These need means, which only some metrics have.
WITH_MEANS = {"kmeans", "lloyd", "limited", "exact", "ward", "centroid", "median", "bisecting"}
ANY_METRIC = [name for name in MEASURED if name not in WITH_MEANS]
ANGLED = [*ANY_METRIC, "kmeans", "lloyd", "limited", "bisecting"]


def answer(name, X, **metric):
    if name in FUNCTIONS:
        return FUNCTIONS[name](X, np.resize(TRUTH, len(X)), **metric)
    model = ESTIMATORS[name](3, **metric).fit(X)
    return model.labels_[:, None] == model.labels_ if name in CLUSTERERS else applied(model, X)


@pytest.mark.parametrize("name", [name for name in ANY_METRIC if name != "dbscan"])  # eps has units
def test_a_high_power_does_not_overflow(blobs, name):
    found, wanted = (answer(name, blobs * unit, metric="minkowski", p=200) for unit in (1024, 1))
    if name in SEARCHES:
        found[:, :3] /= 1024
    np.testing.assert_allclose(found, wanted)


def test_the_worked_distance_for_a_high_power():
    X, metric = [[0, 0], [100, 50]], {"metric": "minkowski", "p": 200}
    assert shoal.linkage(X, **metric)[0, 2] == pytest.approx(100)
    assert shoal.NearestNeighbors(1, **metric).fit(X).kneighbors()[0] == pytest.approx(100)


@pytest.mark.parametrize(
    "name",
    sorted({*ANY_METRIC, "ward", "centroid", "median", "bisecting"} - {*SEARCHES, "silhouette"}),
)
def test_distances_given_as_rows_are_refused(blobs, name):
    with pytest.raises(InputError, match='"precomputed"'):
        answer(name, cdist(blobs, blobs))


@pytest.mark.parametrize("name", MEASURED)
def test_mahalanobis_ignores_constant_and_repeated_columns(blobs, name):
    padded = np.column_stack([blobs, np.full(300, 7.0), blobs[:, 0]])
    found, wanted = (answer(name, X, metric="mahalanobis") for X in (padded, blobs))
    np.testing.assert_allclose(found, wanted, atol=1e-9)


@pytest.mark.parametrize("name", WITH_METRIC)
def test_mahalanobis_takes_more_columns_than_rows(name):
    X = np.random.default_rng(3).normal(size=(16, 40))
    assert np.isfinite(answer(name, X, metric="mahalanobis")).all()


@pytest.mark.parametrize("name", [name for name in WITH_METRIC if name in CLUSTERERS])
def test_mahalanobis_measures_new_rows_by_the_fitted_covariance(blobs, name):
    X = blobs * [1000, 1]
    model = CLUSTERERS[name](3, metric="mahalanobis").fit(X)
    assert same_partition(model.labels_, TRUTH)
    assert (model.predict(X[:100]) == model.labels_[:100]).all()


@pytest.mark.parametrize("name", ANGLED)
def test_a_row_of_zeros_is_at_cosine_distance_one(blobs, name):
    X = np.vstack([blobs - blobs.mean(axis=0), [0, 0]])
    found = answer(name, X, metric="cosine")
    assert np.isfinite(found).all()
    if name in ANY_METRIC and name not in ("evaluate", *SEARCHES, "spectral"):
        table = np.nan_to_num(cdist(X, X, "cosine"), nan=1) * (1 - np.eye(301))
        wanted = answer(name, table, metric="precomputed")
        if name in CLUSTERERS:  # that row is as near to one cluster as to another
            found, wanted = found[:-1, :-1], wanted[:-1, :-1]
        np.testing.assert_allclose(found, wanted, atol=1e-6)


def places(blobs):
    """Across the date line, and so far north that a degree east is half of one north."""
    X = blobs / [100, 50] + [1, 3.1]
    X[:, 1] = (X[:, 1] + np.pi) % (2 * np.pi) - np.pi
    return X, haversine_distances(X)


def answers_to_questions(blobs):
    """So many that few distances tie."""
    X = np.floor(blobs @ np.random.default_rng(0).normal(size=(2, 200)) / 3)
    return X, cdist(X, X, "hamming")


def mixed_cells(blobs):
    X = np.column_stack([blobs.astype(object), np.array(["a", "b", "c"])[TRUTH]])
    scaled = blobs / np.ptp(blobs, axis=0)
    return X, (cdist(scaled, scaled, "cityblock") + (TRUTH[:, None] != TRUTH)) / 3


TABLES = {"haversine": places, "hamming": answers_to_questions, "gower": mixed_cells}


@pytest.mark.parametrize("metric", TABLES)
@pytest.mark.parametrize("name", [name for name in ANY_METRIC if name not in ("evaluate", "umap")])
def test_a_metric_of_places_or_categories_is_as_its_matrix(blobs, name, metric):
    X, table = TABLES[metric](blobs)
    options = {"eps": np.quantile(table, 0.05) * 1.0001} if name == "dbscan" else {}

    def result(rows, metric):
        if name in FUNCTIONS or name in CLUSTERERS:
            return answer(name, rows, metric=metric)
        model = ESTIMATORS[name](3, metric=metric).set_params(**options).fit(rows)
        return applied(model, rows)

    np.testing.assert_allclose(result(X, metric), result(table, "precomputed"), atol=1e-7)


@pytest.mark.parametrize("metric", TABLES)
@pytest.mark.parametrize("name", [name for name in ANY_METRIC if name in ESTIMATORS])
def test_such_a_metric_outlives_a_pickle_and_takes_one_new_row(blobs, name, metric):
    X, _ = TABLES[metric](blobs)
    model = ESTIMATORS[name](3, metric=metric).fit(X[::2])
    wanted = applied(model, X[1::2])
    assert np.isfinite(wanted).all()
    assert (applied(pickle.loads(pickle.dumps(model)), X[1:2]) == wanted[:1]).all()


@pytest.mark.parametrize("metric", ["hamming", "gower"])
@pytest.mark.parametrize("name", sorted(WITH_MEANS))
def test_categories_have_no_means(blobs, name, metric):
    with pytest.raises(InputError, match=r"metric|distance"):
        answer(name, TABLES[metric](blobs)[0], metric=metric)

"""Numbers and degenerate data on which k-means often goes wrong."""

import naive
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

from shoal import ConvergenceWarning, InputError, KMeans

GROUPS = np.repeat([0, 1, 2], 100)
B = np.random.default_rng(0).normal(size=(300, 2)) + np.array([[0, 0], [10, 0], [5, 8.7]])[GROUPS]


@pytest.fixture(params=[True, False], ids=["refined", "plain"])
def make(request):
    return lambda k, **options: KMeans(k, refine=request.param, random_state=0, **options)


@pytest.mark.parametrize(
    "X",
    [(B * 3e-4 + [48.85, 2.35]).astype(np.float32), B + 1.7e9, B * 1e160, B * 1e-170, B * 1e300],
    ids=["positions", "timestamps", "huge", "tiny", "largest"],
)
@pytest.mark.parametrize("metric", ["euclidean", "mahalanobis"])
def test_offset_and_scale_do_not_matter(make, X, metric):
    model = make(3, metric=metric).fit(X)
    assert naive.same_partition(model.labels_, GROUPS)
    assert np.array_equal(model.predict(X), model.labels_)
    assert np.array_equal(model.transform(X).argmin(axis=1), model.labels_)


def test_a_row_gets_the_same_label_alone(make):
    X = np.random.default_rng(1).integers(3, size=(400, 64)).astype(np.float32)
    model = make(40).fit(X)
    assert [model.predict(row[None])[0] for row in X] == model.labels_.tolist()


def test_dtypes_and_layouts_work_and_are_left_unchanged(make):
    X = np.rint(B * 10)
    model = make(3).fit(X.astype(np.float32))
    frozen = X.copy()
    frozen.setflags(write=False)
    strided = X.repeat(2, axis=1)[:, ::2]
    for rows in X, X.astype(np.int16), X.astype(">f8"), np.asfortranarray(X), strided, frozen:
        assert np.array_equal(model.predict(rows), model.labels_)
        assert naive.same_partition(make(3).fit_predict(rows), GROUPS)
        assert np.array_equal(rows, np.rint(B * 10))


@pytest.mark.parametrize("init", ["k-means++", "random", "uniform"])
def test_fewer_distinct_rows_than_clusters(make, init):
    with pytest.warns(ConvergenceWarning, match="only 3 distinct rows") as caught:
        model = make(5, init=init).fit(np.tile(B[::100], (50, 1)))
    assert (len(caught), len(set(model.labels_)), model.inertia_) == (1, 3, 0)
    assert model.n_iter_ < 10


def test_integer_weights_are_repeats():
    weights = np.random.default_rng(2).integers(0, 5, 300)
    weighted = KMeans(5, init=B[:5], refine=False).fit(B, sample_weight=weights)
    repeated = KMeans(5, init=B[:5], refine=False).fit(B.repeat(weights, axis=0))
    assert weighted.cluster_centers_ == pytest.approx(repeated.cluster_centers_)
    assert weighted.inertia_ == pytest.approx(repeated.inertia_)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_the_first_bad_cell_is_named(value):
    X, model = B.copy(), KMeans(3).fit(B)
    X[[17, 200], [1, 0]] = value
    for call in KMeans(3).fit, model.predict, model.transform, model.score:
        with pytest.raises(InputError, match=r"Row 17, column 1 holds (NaN|-?inf)"):
            call(X)
    with pytest.raises(InputError, match="Row 17, column 'y'"):
        KMeans(3).fit(pd.DataFrame(X, columns=["x", "y"]))


@pytest.mark.parametrize(
    ("options", "X", "cause"),
    [
        ({}, B[:0], "no rows"),
        ({"n_clusters": 301}, B, "more clusters than rows"),
        ({"n_clusters": 0}, B, "n_clusters"),
        ({"init": B[:2]}, B, "shape"),
        ({"init": "best"}, B, "init"),
        ({"metric": "manhattan"}, B, "metric"),
        ({"tol": -1}, B, "tol"),
        ({"random_state": "x"}, B, "random_state"),
        ({"n_clusters": 1}, [[1, "two"]], "text 'two'"),
    ],
)
def test_bad_input_names_its_cause(options, X, cause):
    with pytest.raises(InputError, match=cause):
        KMeans(**options).fit(X)


def test_mahalanobis_works_in_the_space_that_the_rows_span(make):
    padded = np.column_stack([B, np.full(300, 7.0), B[:, 0]])
    model = make(3, metric="mahalanobis").fit(padded)
    assert model.inertia_ == pytest.approx(make(3, metric="mahalanobis").fit(B).inertia_)
    wide = np.random.default_rng(3).normal(size=(6, 20))
    assert make(2, metric="mahalanobis").fit(wide).inertia_ == pytest.approx(5 * 4)


def test_a_zero_row_is_at_cosine_distance_one(make):
    X = np.vstack([B + 3, [0, 0]])
    model = make(3, metric="cosine").fit(X)
    assert model.transform(X)[-1] == pytest.approx([1, 1, 1])
    assert model.inertia_ == pytest.approx(make(3, metric="cosine").fit(B + 3).inertia_ + 1)


def test_csr_with_wide_unsorted_and_repeated_indices():
    rng = np.random.default_rng(4)
    parts = rng.normal(size=1000), rng.integers(30, size=1000), np.arange(0, 1001, 5)
    matrix = csr_array(parts, (200, 30))
    matrix.indices, matrix.indptr = parts[1].astype(np.int64), parts[2].astype(np.int64)
    dense = matrix.toarray()
    start = dense.reshape(4, 50, 30).mean(axis=1)
    fits = [KMeans(4, init=start, refine=False).fit(X) for X in (matrix, dense)]
    assert np.array_equal(fits[0].labels_, fits[1].labels_)
    assert np.array_equal(matrix.indices, parts[1])

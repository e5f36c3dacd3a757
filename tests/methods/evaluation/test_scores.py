import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import metrics

import shoal
from shoal import InputError, evaluate, silhouette_samples, silhouette_score
from shoal.core.metrics import metric_for
from shoal.core.rows import read_only
from shoal.methods.evaluation.measured import ScoringRows
from shoal.methods.evaluation.scores import score_labels

THIRDS = np.repeat([0, 1, 2], 100)
UNITLESS = ("ratio", "silhouette", "calinski_harabasz", "davies_bouldin")


def plain(X, labels, **metric):
    """IV, EV and each row's silhouette, by their definitions."""
    table, names = cdist(X, X, **metric), np.unique(labels)
    iv = sum(cdist(X[labels == c], [X[labels == c].mean(axis=0)], **metric).sum() for c in names)
    widths = np.zeros(len(X))
    for i, own in enumerate(labels):
        if others := np.count_nonzero(labels == own) - 1:
            a = table[i, labels == own].sum() / others
            b = min(table[i, labels == c].mean() for c in names if c != own)
            widths[i] = (b - a) / (max(a, b) or 1)
    return iv, table[labels[:, None] != labels].sum() / len(X), widths


def assert_plain(found, X, labels, **metric):
    iv, ev, widths = plain(X, labels, **metric)
    np.testing.assert_allclose([found.iv, found.ev], [iv, ev], rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(found.silhouettes, widths, atol=1e-9)


def test_the_worked_example():
    found = evaluate([[0], [2], [7], [20]], [0, 0, 1, 1])
    assert (found.iv, found.ev, found.ratio, found.sse) == (15, 25, 0.6, 86.5)
    assert (found.k, found.noise, found.ari) == (2, 0, None)


@given(st.integers(4, 90), st.sampled_from([1, 3, 70]), st.integers(2, 40), st.integers(0, 99))
def test_small_sets_with_ties_match_the_definition(n, d, k, seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(3, size=(n // 2, d))[rng.integers(n // 2, size=n)].astype(float)
    labels = np.r_[0, 0, 1, rng.integers(k, size=n - 3)]
    assert_plain(evaluate(X, labels), X, labels)


@pytest.mark.parametrize(("n", "d", "k"), [(1700, 2, 2), (1300, 5, 600), (1100, 300, 7)])
def test_many_bands_match_scikit_learn(n, d, k):
    rng = np.random.default_rng(n)
    labels = (k * rng.random(n) ** 2).astype(int)
    X = rng.normal(size=(n, d)) + rng.normal(size=(k, d))[labels]
    found = evaluate(X, labels)
    np.testing.assert_allclose(found.silhouettes, metrics.silhouette_samples(X, labels), atol=1e-8)
    assert found.ev == pytest.approx(cdist(X, X)[labels[:, None] != labels].sum() / n, rel=1e-10)
    assert found.calinski_harabasz == pytest.approx(metrics.calinski_harabasz_score(X, labels))
    assert found.davies_bouldin == pytest.approx(metrics.davies_bouldin_score(X, labels))


@pytest.mark.parametrize(
    "metric",
    [
        {"metric": "cityblock"},
        {"metric": "minkowski", "p": 3},
        {"metric": "cosine"},
        {"metric": "correlation"},
    ],
)
def test_other_metrics(metric):
    rng = np.random.default_rng(0)
    X, labels = rng.normal(1, 1, (150, 4)), rng.integers(4, size=150)
    assert_plain(evaluate(X, labels, **metric), X, labels, **metric)


def test_mahalanobis(blobs):
    inverse = np.linalg.inv(np.cov(blobs.T))
    found = evaluate(blobs, THIRDS, metric="mahalanobis")
    assert_plain(found, blobs, THIRDS, metric="mahalanobis", VI=inverse)


def test_rows_of_zeros_are_at_cosine_distance_one_from_all_others(blobs):
    X = np.where(np.arange(300)[:, None] % 40, blobs, 0)
    theirs = metrics.silhouette_samples(X, THIRDS, metric="cosine")
    np.testing.assert_allclose(silhouette_samples(X, THIRDS, metric="cosine"), theirs, atol=1e-9)


def test_precomputed_distances(blobs):
    labels = np.where(np.arange(300) % 7, THIRDS, -1)
    found = evaluate(cdist(blobs, blobs), labels, metric="precomputed")
    np.testing.assert_allclose(found.silhouettes, evaluate(blobs, labels).silhouettes)
    assert found.ev == pytest.approx(evaluate(blobs, labels).ev)
    assert np.isnan([found.iv, found.ratio, found.sse]).all()
    with pytest.raises(InputError, match="precomputed"):
        evaluate(cdist(blobs, blobs), THIRDS)


@pytest.mark.parametrize(("unit", "origin"), [(1, 1.7e9), (1e160, 0), (1e-170, 0)])
def test_units_and_origin_do_not_matter(blobs, unit, origin):
    usual, moved = evaluate(blobs, THIRDS), evaluate(blobs * unit + origin, THIRDS)
    for name in UNITLESS:
        assert getattr(moved, name) == pytest.approx(getattr(usual, name), rel=1e-6)
    assert moved.iv / unit == pytest.approx(usual.iv)


@pytest.mark.parametrize("copies", [1, 40])
def test_float32_groups_far_from_each_other(blobs, copies):
    X = np.tile(np.r_[blobs, blobs + 1e5], copies).astype(np.float32)
    labels = np.r_[THIRDS, THIRDS + 3]
    assert_plain(evaluate(X, labels), X.astype(float), labels)


def test_every_form_of_input(blobs):
    expected = silhouette_score(blobs, THIRDS)
    wide = sparse.csr_array(np.c_[blobs, np.zeros((300, 20))])
    for X in (np.asfortranarray(blobs), pd.DataFrame(blobs), blobs.tolist(), wide):
        assert evaluate(X, THIRDS).silhouette == pytest.approx(expected)
    for labels in (np.array(list("abc"))[THIRDS], pd.Series(THIRDS * 0.5), THIRDS[:, None]):
        assert silhouette_score(blobs, labels) == expected


@pytest.mark.parametrize("labels", [np.zeros(300), np.arange(300), np.full(300, -1)])
def test_degenerate_clusterings_have_no_best_looking_score(blobs, labels):
    found = evaluate(blobs, labels, THIRDS)
    assert all(math.isnan(getattr(found, name)) for name in UNITLESS)
    assert math.isnan(silhouette_score(blobs, labels))


def test_identical_rows_have_no_best_looking_score():
    found = evaluate(np.ones((6, 2)), [0, 0, 0, 1, 1, 1])
    assert found.silhouette == 0
    assert np.isnan([found.ratio, found.calinski_harabasz, found.davies_bouldin]).all()


def test_noise_is_left_out_and_counted(blobs):
    labels = np.where(np.arange(300) % 10, THIRDS, -1)
    kept = labels >= 0
    found, without = evaluate(blobs, labels, THIRDS), evaluate(blobs[kept], labels[kept])
    assert (found.noise, found.k, found.ari, found.contingency.sum()) == (30, 3, 1, 270)
    for name in (*UNITLESS, "iv", "ev", "sse"):
        assert getattr(found, name) == pytest.approx(getattr(without, name))
    assert np.isnan(found.silhouettes[~kept]).all()
    assert silhouette_score(blobs, labels) == pytest.approx(metrics.silhouette_score(blobs, labels))


def test_gold_labels(blobs):
    truth = np.random.default_rng(0).choice(["x", "y"], 300, p=[0.3, 0.7])
    truth[:100] = "z"
    found = evaluate(blobs, THIRDS, truth)
    table = metrics.cluster.contingency_matrix(truth, THIRDS)
    np.testing.assert_array_equal(found.contingency, table)
    assert found.classes.tolist() == ["x", "y", "z"]
    assert found.ari == pytest.approx(metrics.adjusted_rand_score(truth, THIRDS))
    assert found.ami == pytest.approx(metrics.adjusted_mutual_info_score(truth, THIRDS))
    assert found.v_measure == pytest.approx(metrics.v_measure_score(truth, THIRDS))
    assert found.purity == table.max(axis=0).sum() / 300


def test_gold_labels_of_mixed_types_and_missing_ones():
    truth = [1, 1, "1", "1", (2, 3), (2, 3), None, math.nan, pd.NA]
    found = evaluate(np.arange(9)[:, None], [0, 0, 1, 1, 2, 2, 0, 1, 2], truth)
    assert (found.ari, found.contingency.tolist()) == (1, (2 * np.eye(3)).tolist())


def test_a_sample_is_scikit_learns(blobs):
    options = {"sample_size": 80, "random_state": 3}
    expected = pytest.approx(metrics.silhouette_score(blobs, THIRDS, **options))
    assert silhouette_score(blobs, THIRDS, **options) == expected
    assert (
        silhouette_score(cdist(blobs, blobs), THIRDS, metric="precomputed", **options) == expected
    )


def test_threads_do_not_change_a_bit():
    rng = np.random.default_rng(0)
    X, labels = rng.normal(size=(5000, 3)), rng.integers(5, size=5000)
    results = []
    for threads in (1, 2, 7, None):
        shoal.set_threads(threads)
        results.append(silhouette_samples(X, labels).tobytes())
    assert len(set(results)) == 1


@pytest.mark.parametrize(
    ("X", "labels", "message"),
    [
        ([[0], [math.nan], [2]], [0, 0, 1], "Row 1, column 0 holds NaN"),
        ([[0], [1], [2]], [0, 1], "one for each of the 3 rows"),
        ([[0], [1], [2]], [0, None, 1], "Row 1 has no label"),
        ([[0], [1], [2]], [{}, {}, {}], "single values"),
        ([0, 1, 2], [0, 0, 1], "2D"),
        ([["a"], ["b"]], [0, 1], "Row 0, column 0 holds the text"),
        (np.empty((0, 2)), [], "no rows"),
    ],
)
def test_bad_input(X, labels, message):
    for score in (evaluate, silhouette_score):
        with pytest.raises(InputError, match=message):
            score(X, labels)


FIELDS = ["iv", "ev", "ratio", "sse", "silhouettes", "calinski_harabasz", "davies_bouldin"]


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "chebyshev"])
def test_sparse_and_kept_distances_score_as_dense_rows_do(metric):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(203, 400)) * (rng.random((203, 400)) < 0.02)
    labels = rng.integers(-1, 5, 203)
    X[:9], labels[:6] = 0, 5
    dense = shoal.evaluate(X, labels, metric=metric)
    kept = score_labels(
        ScoringRows.of(read_only(X), metric_for(metric), many_labellings=True), labels
    )
    for found in (shoal.evaluate(sparse.csr_array(X), labels, metric=metric), kept):
        for name in FIELDS:
            np.testing.assert_allclose(getattr(found, name), getattr(dense, name), atol=1e-12)


def test_sparse_rows_stay_sparse():
    n, columns = 4000, np.arange(4000) % 2 * 999_999
    X = sparse.csr_array((np.ones(n), (np.arange(n), columns)), (n, 1_000_000))  # dense: 32 GB
    assert shoal.evaluate(X, columns).silhouette == 1


@pytest.mark.parametrize("origin", [0, 1.7e9])
def test_one_column_is_sorted_and_scores_the_same(origin):
    rng = np.random.default_rng(0)
    x, labels = rng.normal(size=(900, 1)).round(1) + origin, rng.integers(-1, 4, 900)
    labels[0] = 4
    line, pairs = (shoal.evaluate(X, labels) for X in (x, np.c_[x, 0 * x]))
    for name in FIELDS:
        np.testing.assert_allclose(getattr(line, name), getattr(pairs, name), atol=1e-12)

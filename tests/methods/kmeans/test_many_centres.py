"""Many centres in many columns: the quantised tile, the group filter, the start and the search."""

import naive
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.metrics import adjusted_rand_score

import shoal
from shoal import KMeans
from shoal.core.blocks import ArrayBlocks, Block
from shoal.core.pairwise.quantised_tile import quantise_points
from shoal.core.rows import read_only
from shoal.core.simd.intrinsics import HAS_INT16_DOT
from shoal.methods.kmeans import fit, yinyang
from shoal.methods.kmeans.batched_init import batched_plus_plus
from shoal.methods.kmeans.yinyang import FOR_SEARCH, GroupFilter, quantise_for_groups

pytestmark = pytest.mark.skipif(not HAS_INT16_DOT, reason="the CPU has no integer dot product")

K, D = 150, 100


@pytest.fixture(autouse=True, scope="module")
def groups_for_small_inputs():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(yinyang, "LEAST_CENTRES", K)
        patch.setattr(yinyang, "LEAST_PRODUCTS", 0)
        patch.setattr(fit, "FOR_STEPS", FOR_SEARCH)
        yield


def clustered(n=3000, spread=1.0, seed=0):
    rng = np.random.default_rng(seed)
    truth = np.append(np.arange(K), rng.integers(K, size=n - K))
    rng.shuffle(truth)
    return rng.normal(size=(n, D)) + spread * rng.normal(size=(K, D))[truth], truth


def as_blocks(X):
    return ArrayBlocks(Block(read_only(X.copy())), K)


def uses_groups(X):
    return quantise_for_groups(as_blocks(X), K, FOR_SEARCH) is not None


ROWS = {
    "noise": lambda rng, shape: rng.normal(size=shape),
    "tied": lambda rng, shape: rng.integers(2, size=shape) * (np.arange(shape[1]) < 9.0),
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape),
    "far from the origin": lambda rng, shape: rng.normal(size=shape) + 1e5,
    "two scales": lambda rng, shape: rng.normal(size=shape) + 1e4 * rng.integers(2, size=(400, 1)),
    "tiny": lambda rng, shape: rng.normal(size=shape) * 1e-22,
}


@pytest.mark.parametrize("kind", ROWS)
@settings(max_examples=6)
@given(
    seed=st.integers(0, 2**32 - 1),
    d=st.sampled_from([9, 64, 131]),
    k=st.sampled_from([2, 64, 201]),
    dtype=st.sampled_from(["f4", "f8"]),
)
def test_the_filter_finds_the_nearest_two_however_the_centres_move(kind, seed, d, k, dtype):
    rng = np.random.default_rng(seed)
    X = read_only(ROWS[kind](rng, (400, d)).astype(dtype))
    centres = X[:k].astype(float)
    group_filter = GroupFilter(X, quantise_points(X, X[0]), k)
    group_filter.regroup(centres)
    for reach in 1, 1, 1.3, 1, np.inf, 1:
        found = group_filter.assign(centres, reach)
        table = cdist(X, centres, "sqeuclidean")
        best, second = np.sort(table)[:, :2].T
        assert np.array_equal(found.labels, table.argmin(axis=1))
        np.testing.assert_allclose(found.rdist, best, rtol=1e-12)
        within = np.flatnonzero(second / reach < best * (1 - 1e-9))
        np.testing.assert_allclose(table[within, found.runners_up[within]], second[within])
        moved = rng.integers(k, size=3)
        share = rng.choice([1 / 64, 1 / 4, 1])  # all the way makes exact copies of other centres
        centres[moved] = (1 - share) * centres[moved] + share * X[moved + 100].astype(float)


@pytest.mark.parametrize("weighted", [False, True])
def test_each_step_is_the_textbook_one(weighted):
    X, _ = clustered(1500, spread=0.3)
    weights = np.random.default_rng(0).random(len(X)) if weighted else None
    assert uses_groups(X)
    options = {"init": X[:K], "max_iter": 4, "tol": 0}
    model = KMeans(K, **options).fit(X, sample_weight=weights)
    centres, labels, cost = naive.lloyd(X, X[:K], 4, weights)
    np.testing.assert_allclose(model.cluster_centers_, centres, atol=1e-9)
    assert np.array_equal(model.labels_, labels)
    assert model.inertia_ == pytest.approx(cost)
    peer = cluster.KMeans(K, **options).fit(X, sample_weight=weights)
    assert np.array_equal(model.labels_, peer.labels_)


def test_rows_that_quantising_would_blur_take_the_usual_way():
    X, truth = clustered()
    assert not uses_groups(X + 1e4 * (truth[:, None] % 2))
    X[7] = 1e30
    assert not uses_groups(X)


def test_the_start_is_as_good_as_scikit_learns_greedy_one():
    X, _ = clustered(spread=2)
    data = as_blocks(X)
    ours = batched_plus_plus(
        data, quantise_for_groups(data, K, FOR_SEARCH), K, np.random.default_rng(0)
    )
    theirs, _ = cluster.kmeans_plusplus(X, K, random_state=0)
    assert len(np.unique(ours, axis=0)) == K
    costs = [cdist(X, centres, "sqeuclidean").min(axis=1).sum() for centres in (ours, theirs)]
    assert costs[0] < 1.03 * costs[1]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_the_default_fit_finds_every_true_cluster(metric, init):
    X, truth = clustered(spread=1.5)
    model = KMeans(K, init=init, metric=metric, random_state=0).fit(X)
    assert adjusted_rand_score(truth, model.labels_) == 1
    assert np.array_equal(model.predict(X), model.labels_)


def test_a_sample_is_searched_and_all_rows_are_fitted():
    X, truth = clustered(32_000, spread=1.5)
    model = KMeans(K, random_state=0).fit(X.astype("f4"))
    assert model.sample_size_ < len(X)
    assert adjusted_rand_score(truth, model.labels_) == 1


def test_rows_that_are_not_in_memory():
    X, truth = clustered(spread=1.5)
    found = fit.fit_blocks(as_blocks(X).lazy(), fit.KMeansSettings(K))
    assert adjusted_rand_score(truth, found.model.predict(X)) == 1


def test_without_structure_the_search_beats_plain_steps():
    X, _ = clustered(spread=0)
    plain = KMeans(K, refine=False, random_state=0).fit(X)
    assert KMeans(K, random_state=0).fit(X).inertia_ < 0.99 * plain.inertia_


@pytest.mark.parametrize(("scale", "offset"), [(1e160, 0), (1e-170, 0), (1, 1.7e9)])
def test_units_and_origin_do_not_matter(scale, offset):
    X, truth = clustered(spread=1.5)
    X = X * scale + offset
    model = KMeans(K, random_state=0).fit(X)
    assert adjusted_rand_score(truth, model.labels_) == 1
    assert np.array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize("refine", [False, True])
@pytest.mark.parametrize("far", [1, 1e9, 1e25])
def test_empty_clusters_are_filled(far, refine):
    X, _ = clustered()
    start = X[:K].copy()
    start[:20] = X[0] * far
    model = KMeans(K, init=start, refine=refine).fit(X)
    assert len(set(model.labels_)) == K
    assert np.array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize("refine", [False, True])
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_fewer_distinct_rows_than_clusters(init, refine):
    X = np.tile(clustered()[0][:100], (9, 1))
    assert uses_groups(X)
    with pytest.warns(UserWarning, match="only 100 distinct rows"):
        model = KMeans(K, init=init, refine=refine, random_state=0).fit(X)
    assert model.inertia_ == 0


def test_as_many_clusters_as_rows():
    model = KMeans(K, random_state=0).fit(clustered()[0][:K])
    assert model.inertia_ == 0
    assert len(set(model.labels_)) == K


def test_the_result_is_the_same_on_any_number_of_threads():
    X = clustered(12_000, spread=0.3)[0].astype("f4")
    weights = np.random.default_rng(0).random(len(X))
    fits = []
    try:
        for threads in 1, 3:
            shoal.set_threads(threads)
            fits.append(KMeans(K, random_state=0).fit(X, sample_weight=weights))
    finally:
        shoal.set_threads()
    assert np.array_equal(fits[0].cluster_centers_, fits[1].cluster_centers_)
    assert np.array_equal(fits[0].predict(X), fits[0].labels_)

"""The starts, and the search past the first local optimum."""

import itertools

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from sklearn import cluster

from shoal import KMeans
from shoal.core.blocks import ArrayBlocks, Block
from shoal.core.rows import from_scipy, read_only
from shoal.methods.kmeans.coreset import importance_sample
from shoal.methods.kmeans.hartigan import hartigan
from shoal.methods.kmeans.init import greedy_plus_plus, random_rows, uniform_points
from shoal.methods.kmeans.search.gram_embedding import embed_rows
from shoal.methods.kmeans.search.randomized_pca import principal_projection

SEEDS = st.integers(0, 2**32 - 1)


def grid(side, each, seed=0):
    truth = 8.0 * np.array(list(itertools.product(range(side), repeat=2)))
    noise = np.random.default_rng(seed).normal(size=(len(truth) * each, 2))
    return truth.repeat(each, axis=0) + noise, truth


def all_found(centres, truth):
    table = naive.squared_distances(centres, truth)
    return len(set(table.argmin(axis=0))) == len(set(table.argmin(axis=1))) == len(truth)


def cost_of(X, labels):
    return sum(np.square(X[labels == j] - X[labels == j].mean(axis=0)).sum() for j in set(labels))


@pytest.mark.parametrize("init", ["k-means++", "random", "uniform"])
@pytest.mark.parametrize(("side", "each"), [(6, 40), (11, 60), (5, 2000)])
def test_every_cluster_of_a_grid_is_found_from_any_start(init, side, each):
    X, truth = grid(side, each)
    for seed in range(3):
        model = KMeans(len(truth), init=init, random_state=seed).fit(X)
        assert all_found(model.cluster_centers_, truth)


def test_a_poor_given_start_is_cured():
    X, truth = grid(5, 40)
    assert not all_found(KMeans(25, init=X[:25], refine=False).fit(X).cluster_centers_, truth)
    assert all_found(
        KMeans(25, init=X[:25], refine=True, random_state=0).fit(X).cluster_centers_, truth
    )


@pytest.mark.parametrize("name", ["s1", "s4", "a2", "a3", "d31", "unbalance", "birch1", "birch2"])
def test_every_true_cluster_of_the_public_sets(shared, name):
    with np.load(shared / "points" / f"sipu_{name}.npz") as arrays:
        X, y = arrays["X"].astype(float), arrays["y"]
    truth = np.array([X[y == group].mean(axis=0) for group in np.unique(y)])
    for seed in range(3):
        assert all_found(KMeans(len(truth), random_state=seed).fit(X).cluster_centers_, truth)


@given(seed=SEEDS)
def test_small_inputs_reach_the_optimum_of_enumeration(seed):
    X = np.random.default_rng(seed).normal(size=(8, 2))
    best = min(cost_of(X, np.array([0, *rest])) for rest in itertools.product([0, 1], repeat=7))
    assert best * (1 - 1e-9) <= KMeans(2, random_state=seed).fit(X).inertia_ <= best * 1.05


@pytest.mark.parametrize(("n", "d", "k"), [(300, 5, 7), (2000, 30, 12), (30_000, 3, 9)])
def test_as_good_as_the_best_of_ten_plain_starts(n, d, k):
    X = np.random.default_rng(0).gamma(2, size=(n, d))
    theirs = cluster.KMeans(k, n_init=10, random_state=0).fit(X).inertia_
    assert KMeans(k, random_state=0).fit(X).inertia_ <= theirs * 1.001


@pytest.mark.parametrize("n", [2000, 700_000])
def test_a_small_far_group_is_found_and_a_sample_is_reported(n):
    X = np.random.default_rng(0).normal(size=(n, 2))
    X[-5:, 0] += n**0.5
    model = KMeans(2, random_state=0).fit(X)
    assert sorted(np.bincount(model.labels_)) == [5, n - 5]
    assert (model.sample_size_ is None) == (n == 2000)


@given(seed=SEEDS)
def test_hartigan_moves_only_gain(seed):
    X = np.random.default_rng(seed).normal(size=(60, 12))
    stuck = KMeans(5, refine=False, tol=0, random_state=seed).fit(X)
    cost, centres = hartigan(ArrayBlocks(Block(read_only(X))), stuck.cluster_centers_, False)
    reached = naive.squared_distances(X, centres).min(axis=1).sum()
    assert reached <= cost * (1 + 1e-9)
    assert cost < stuck.inertia_


def test_more_starts_find_a_better_optimum():
    X, _ = grid(5, 20)
    fits = [KMeans(25, init="random", n_init=n, refine=False, random_state=1) for n in (1, 20)]
    assert fits[1].fit(X).inertia_ < fits[0].fit(X).inertia_


def test_the_starts_are_what_they_say():
    X, truth = grid(3, 50)
    rng, block = np.random.default_rng(0), Block(read_only(X))
    for start in random_rows(block, 9, rng), greedy_plus_plus(ArrayBlocks(block), 9, rng):
        assert len(set(naive.squared_distances(start, X).argmin(axis=1))) == 9
        assert not naive.squared_distances(start, X).min(axis=1).any()
    assert all_found(start, truth)
    points = uniform_points(ArrayBlocks(block), 500, rng)
    assert ((X.min(axis=0) <= points) & (points <= X.max(axis=0))).all()
    assert np.ptp(points, axis=0) == pytest.approx(np.ptp(X, axis=0), rel=0.05)


def test_a_sample_costs_about_what_all_rows_cost():
    X, truth = grid(4, 5000)  # sorted by group
    sample = importance_sample(ArrayBlocks(Block(read_only(X))), 4000, 16, np.random.default_rng(0))
    costs = [naive.squared_distances(rows, truth[:5]).min(axis=1) for rows in (sample.rows, X)]
    assert 3000 < sample.size < 5000
    assert sample.weights @ costs[0] == pytest.approx(costs[1].sum(), rel=0.08)


def topics(n, d, k=6):
    """Rows that each use a few of their own group's columns, and as many of any."""
    rng, truth = np.random.default_rng(0), np.arange(n) % k
    own = np.arange(d) % k == truth[:, None]
    return (rng.random((n, d)) < np.where(own, 0.5, 0.05)) * 1.0, truth


@pytest.mark.parametrize(("n", "d"), [(60, 1500), (1200, 300)], ids=["gram", "pca"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("form", [np.asarray, np.float32, csr_array])
def test_long_rows_are_searched_as_short_ones(n, d, metric, form):
    X, truth = topics(n, d)
    weights = np.random.default_rng(1).uniform(1e60, 2e60, n)
    model = KMeans(6, metric=metric, random_state=0).fit(form(X), sample_weight=weights)
    assert naive.same_partition(model.labels_, truth)
    assert model.inertia_ == pytest.approx(-model.score(form(X), sample_weight=weights))


@pytest.mark.parametrize(("n", "d"), [(60, 1500), (1200, 300), (3000, 36)])
@pytest.mark.parametrize("far", [1e3, 1e9, 1e60])
def test_far_rows_do_not_blind_the_search(n, d, far):
    X, truth = topics(n, d)
    X = X + 3 * np.eye(6, d)[truth] + 1e6
    X[0, 0] = far * 1e6
    assert naive.same_partition(KMeans(7, random_state=0).fit_predict(X)[1:], truth[1:])


@pytest.mark.filterwarnings("ignore::shoal.ConvergenceWarning")
@pytest.mark.parametrize(("n", "d"), [(60, 1500), (1200, 300)])
@pytest.mark.parametrize("distinct", [1, 3])
def test_long_rows_that_repeat(n, d, distinct):
    model = KMeans(5, random_state=0).fit(topics(distinct, d)[0][np.arange(n) % distinct])
    assert (len(set(model.labels_)), model.inertia_) == (distinct, 0)


def test_a_projection_never_makes_a_given_start_worse():
    X = np.random.default_rng(0).normal(size=(600, 100))
    first = KMeans(4, n_init=5, random_state=0).fit(X)
    again = KMeans(4, init=first.cluster_centers_, refine=True, random_state=1).fit(X)
    assert again.inertia_ <= first.inertia_ * (1 + 1e-9)


def test_the_embedding_keeps_distances_and_the_projection_keeps_the_groups():
    X, truth = topics(120, 1500)
    means = np.array([X[truth == group].mean(axis=0) for group in range(6)])
    for rows in read_only(X + 1e6), from_scipy(csr_array(X)):
        short = embed_rows(Block(rows), False).rows
        assert naive.squared_distances(short, short) == pytest.approx(naive.squared_distances(X, X))
    projection = principal_projection(
        ArrayBlocks(Block(read_only(X))), 6, False, np.random.default_rng(0)
    )
    assert projection.axes.T @ projection.axes == pytest.approx(np.eye(20), abs=1e-9)
    assert projection.leave(projection.enter(means)) == pytest.approx(means, abs=0.05)


@pytest.mark.parametrize("form", [np.asarray, np.float32, csr_array])
@pytest.mark.parametrize("k", [3, 70])
def test_transform_gives_the_distances(form, k):
    X = topics(200, 60)[0]
    X[:, 0] += 1e5
    model = KMeans(k, init=X[:k], refine=False, max_iter=1, tol=0).fit(X)
    expected = np.sqrt(naive.squared_distances(X, model.cluster_centers_))
    assert model.transform(form(X)) == pytest.approx(expected, rel=1e-6)

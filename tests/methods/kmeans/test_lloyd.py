"""Lloyd's steps against their definition and against scikit-learn."""

import naive
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn import cluster

from shoal import KMeans
from shoal.core.blocks import ArrayBlocks, Block, Blocks
from shoal.core.rows import read_only
from shoal.core.simd.intrinsics import HAS_INT16_DOT
from shoal.methods.kmeans.fit import KMeansSettings, fit_blocks
from shoal.methods.kmeans.hamerly import LloydOptions
from shoal.methods.kmeans.lloyd import LloydSolver

SEEDS = st.integers(0, 2**32 - 1)


def plain(start, steps=300, **options):
    return KMeans(len(start), init=start, refine=False, max_iter=steps, tol=0, **options)


def overlapping(seed, n, d):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, d)) + rng.normal(size=(7, d))[rng.integers(7, size=n)]


@given(
    seed=SEEDS,
    d=st.sampled_from([1, 2, 9, 70]),
    k=st.sampled_from([1, 3, 10, 33]),
    steps=st.integers(1, 12),
)
def test_each_step_is_the_textbook_one(seed, d, k, steps):
    X = overlapping(seed, 700, d)
    model = plain(X[:k], steps).fit(X)
    expected = naive.lloyd(X, X[:k], steps)
    assume(expected is not None)
    centres, labels, cost = expected
    assert model.cluster_centers_ == pytest.approx(centres, abs=1e-9)
    assert np.array_equal(model.labels_, labels)
    assert model.inertia_ == pytest.approx(cost)


@pytest.mark.parametrize(("n", "d", "k"), [(500, 4, 6), (60_000, 3, 70), (6_000, 80, 30)])
@pytest.mark.parametrize("weighted", [False, True])
def test_it_follows_scikit_learn(n, d, k, weighted):
    X = overlapping(1, n, d)
    weights = np.random.default_rng(0).random(n) if weighted else None
    ours = plain(X[:k], 15).fit(X, sample_weight=weights)
    theirs = cluster.KMeans(k, init=X[:k], max_iter=15, tol=0).fit(X, sample_weight=weights)
    assert np.array_equal(ours.labels_, theirs.labels_)
    assert ours.cluster_centers_ == pytest.approx(theirs.cluster_centers_)
    assert ours.inertia_ == pytest.approx(theirs.inertia_)
    assert ours.transform(X[:99]) == pytest.approx(theirs.transform(X[:99]), abs=1e-6)
    assert ours.score(X[:99]) == pytest.approx(theirs.score(X[:99]))


def test_tol_means_what_it_does_in_scikit_learn():
    X = overlapping(2, 3000, 3)
    ours = KMeans(9, init=X[:9], refine=False, tol=1e-2).fit(X)
    assert ours.n_iter_ == cluster.KMeans(9, init=X[:9], tol=1e-2).fit(X).n_iter_


@given(seed=SEEDS, over_relax=st.booleans(), spherical=st.booleans(), empty=st.integers(0, 3))
def test_no_step_raises_the_objective(seed, over_relax, spherical, empty):
    X, weights = overlapping(seed, 400, 3), np.random.default_rng(seed).random(400) + 0.1
    if spherical:
        X /= np.linalg.norm(X, axis=1, keepdims=True)
    start = X[:8].copy()
    start[:empty] = start[7]  # these start empty
    data = ArrayBlocks(Block(read_only(X), read_only(weights)), 8)
    solver = LloydSolver(data, start, LloydOptions(spherical, False, over_relax))
    costs = []
    for _ in range(25):
        costs.append(weights @ naive.squared_distances(X, solver.centres).min(axis=1))
        solver.run(1, 0.0)
    assert (np.diff(costs) <= 1e-12 * costs[0]).all()
    assert costs[-1] < costs[0]


class Forgetful(Blocks):
    """Uneven blocks that are never in memory together, and that lose their state at random."""

    def __init__(self, X, cuts):
        self.shape = X.shape
        self.template = X[:0]
        self.rng = np.random.default_rng(0)
        self.parts = [Block(X).part(a, b) for a, b in zip([0, *cuts], [*cuts, len(X)], strict=True)]

    def run(self, kernel, parameters, states=None):
        states = [s if self.rng.random() < 0.7 else None for s in states or [None] * 4]
        results = [kernel(part, parameters, s) for part, s in zip(self.parts, states, strict=True)]
        return [summary for summary, _ in results], [state for _, state in results]

    def mapped(self, change):
        raise NotImplementedError


def test_any_source_of_blocks_gives_the_same_fit():
    X = read_only(overlapping(3, 5000, 4))
    streamed = fit_blocks(
        Forgetful(X, [1, 1, 3000]), KMeansSettings(9, X[:9], refine=False, tol=0.0)
    )
    whole = plain(X[:9]).fit(X)
    assert np.array_equal(streamed.labels, whole.labels_)
    assert streamed.inertia == pytest.approx(whole.inertia_, rel=1e-12)
    refined = fit_blocks(Forgetful(X, [1, 1, 3000]), KMeansSettings(9))
    in_memory = KMeans(9, random_state=0).fit(X)
    assert naive.same_partition(refined.labels, in_memory.labels_)
    assert refined.inertia == pytest.approx(in_memory.inertia_, rel=1e-12)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sparse_rows_fit_as_their_dense_form(metric):
    X = overlapping(4, 600, 40) * (np.random.default_rng(0).random((600, 40)) < 0.2)
    start = X[:50].reshape(5, 10, 40).mean(axis=1)
    dense, sparse = (plain(start, metric=metric).fit(rows) for rows in (X, csr_array(X)))
    assert np.array_equal(sparse.labels_, dense.labels_)
    assert sparse.inertia_ == pytest.approx(dense.inertia_)
    assert sparse.transform(csr_array(X)) == pytest.approx(dense.transform(X))
    assert KMeans(5, metric=metric, random_state=0).fit(csr_array(X)).inertia_ < dense.inertia_


@pytest.mark.parametrize("refine", [False, True])
def test_cosine_against_scipy(refine):
    X = overlapping(5, 500, 6)
    model = KMeans(4, metric="cosine", refine=refine, tol=0, random_state=0).fit(X)
    table = cdist(X, model.cluster_centers_, "cosine")
    assert np.array_equal(model.labels_, table.argmin(axis=1))
    assert model.inertia_ == pytest.approx(table.min(axis=1).sum())
    assert model.transform(X) == pytest.approx(table)
    mean = (X / np.linalg.norm(X, axis=1, keepdims=True))[model.labels_ == 0].sum(axis=0)
    assert model.cluster_centers_[0] == pytest.approx(mean / np.linalg.norm(mean))


def test_mahalanobis_against_scipy_with_the_fitted_covariance():
    X, new = overlapping(6, 500, 3) * [1, 1e3, 1e-3], overlapping(7, 5, 3)
    model = KMeans(4, metric="mahalanobis", tol=0, random_state=0).fit(X)
    inverse = np.linalg.inv(np.cov(X.T))
    table = cdist(X, model.cluster_centers_, "mahalanobis", VI=inverse)
    assert np.array_equal(model.labels_, table.argmin(axis=1))
    assert model.inertia_ == pytest.approx(np.square(table.min(axis=1)).sum())
    expected = cdist(new, model.cluster_centers_, "mahalanobis", VI=inverse)
    assert model.transform(new) == pytest.approx(expected)


def test_empty_clusters_are_given_rows():
    X = overlapping(8, 300, 2)
    assert set(plain(np.full((6, 2), 1e3)).fit(X).labels_) == set(range(6))


@pytest.mark.skipif(not HAS_INT16_DOT, reason="this CPU has no 16-bit products")
@pytest.mark.parametrize(("d", "k", "offset"), [(97, 3, 0), (130, 70, 1e3)])
def test_steps_on_a_16_bit_copy_give_the_same_labels(d, k, offset):
    X = read_only(np.random.default_rng(0).integers(3, size=(3001, d)).astype(np.float32) + offset)
    found = []
    for quantise in (False, True):
        solver = LloydSolver(
            ArrayBlocks(Block(X), k), X[:k], LloydOptions(False, True, False), quantise
        )
        solver.run(6, 0)
        centres = solver.solution().centres
        found.append(solver.labels())
        assert np.array_equal(found[-1], naive.squared_distances(X, centres).argmin(axis=1))
    assert np.array_equal(*found)

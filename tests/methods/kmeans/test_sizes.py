"""k-means with size limits, against a linear programme."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog
from scipy.spatial.distance import cdist
from sklearn.base import clone

import shoal
from shoal import InputError, KMeans
from shoal.core.blocks import ArrayBlocks, Block
from shoal.core.checks import as_rows
from shoal.methods.kmeans.sizes.assignment import LimitedAssigner, Prices
from shoal.methods.kmeans.sizes.limits import SizeLimits


def least_cost(costs, least, most):
    n, k = costs.shape
    each_row = sparse.kron(sparse.eye(n), np.ones((1, k)))
    each_cluster = sparse.kron(np.ones((1, n)), sparse.eye(k))
    sizes = sparse.vstack([each_cluster, -each_cluster])
    return linprog(costs.ravel(), sizes, [most] * k + [-least] * k, each_row, np.ones(n)).fun


def assert_optimal(costs, labels, least, most):
    sizes = np.bincount(labels, minlength=costs.shape[1])
    assert least <= sizes.min() <= sizes.max() <= most
    cost = costs[np.arange(len(labels)), labels].sum()
    assert cost == pytest.approx(least_cost(costs, least, most), rel=1e-9, abs=1e-9)
    return cost


def uneven(n, d=3):
    rng = np.random.default_rng(0)
    groups = rng.choice(4, n, p=[0.6, 0.25, 0.1, 0.05])
    return rng.normal(size=(n, d)) + 5 * rng.normal(size=(4, d))[groups]


@pytest.mark.parametrize("seed", range(40))
def test_every_assignment_is_optimal_from_any_prices(seed):
    rng = np.random.default_rng(seed)
    k = int(rng.integers(1, 14))
    n = k * int(rng.integers(1, 25)) + int(rng.choice([0, rng.integers(k)]))
    X = rng.lognormal(size=(n, rng.integers(1, 5)))
    if seed % 3 == 0:
        X = X.round()  # ties and duplicates
    least = int(rng.choice([1, n // k, rng.integers(1, n // k + 1)]))
    most = int(rng.choice([n, -(-n // k), -(-n // k) + 3]))
    prices = Prices(rng.normal(size=k) * (seed % 2), float(rng.choice([0, 0.1, 100])))
    assigner = LimitedAssigner(ArrayBlocks(Block(as_rows(X)), k), SizeLimits(least, most), prices)
    centres = X[rng.integers(n, size=k)]
    for step in 0, 1, 0.1, 0.01, 0.01:
        centres = centres + step * rng.normal(size=centres.shape)
        cost = assert_optimal(
            cdist(X, centres, "sqeuclidean"), assigner.assign(centres), least, most
        )
        assert assigner.cost() == pytest.approx(cost)


@pytest.mark.filterwarnings("ignore:.*did not converge")
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "mahalanobis"])
@pytest.mark.parametrize(
    "options", [{}, {"refine": False, "n_init": 2}, {"max_iter": 1}, {"init": uneven(5)}]
)
def test_labels_and_inertia_belong_to_the_centres(metric, options):
    X = uneven(200)
    X[7] = 0
    model = KMeans(5, size_min=30, size_max=45, metric=metric, random_state=0, **options).fit(X)
    costs = model.transform(X) ** (1 if metric == "cosine" else 2)
    assert model.inertia_ == pytest.approx(assert_optimal(costs, model.labels_, 30, 45))
    assert np.array_equal(model.predict(X)[8:], costs.argmin(axis=1)[8:])


@pytest.mark.parametrize("form", [np.float32, sparse.csr_array])
def test_other_forms_of_rows(form):
    X = np.maximum(uneven(200, 10), 0).astype(np.float32).astype(float)
    model = KMeans(4, size_max=50, random_state=0).fit(form(X))
    assert_optimal(cdist(X, model.cluster_centers_, "sqeuclidean"), model.labels_, 50, 50)


@pytest.mark.parametrize("refine", [True, False])
def test_many_rows_on_any_number_of_threads(refine):
    X = uneven(90_000)
    fits = []
    try:
        for threads in 1, 3:
            shoal.set_threads(threads)
            fits.append(KMeans(6, size_max=15_000, refine=refine, random_state=0).fit(X))
    finally:
        shoal.set_threads()
    labels = fits[0].labels_
    assert np.array_equal(labels, fits[1].labels_)
    assert fits[0].inertia_ == fits[1].inertia_
    assert fits[0].sample_size_ < len(X)
    assert set(np.bincount(labels)) == {15_000}
    # Optimal if no cycle of moves gains: Floyd and Warshall's algorithm on the cheapest moves.
    costs = cdist(X, fits[0].cluster_centers_, "sqeuclidean")
    moves = np.array([(costs - costs[:, [j]])[labels == j].min(axis=0) for j in range(6)])
    for j in range(6):
        moves = np.minimum(moves, moves[:, [j]] + moves[[j]])
    assert moves.diagonal().min() > -1e-9


def test_limits_that_the_free_fit_meets_change_nothing():
    X = uneven(500)
    limited = KMeans(4, size_min=2, size_max=450, random_state=0).fit(X)
    assert np.array_equal(limited.labels_, KMeans(4, random_state=0).fit(X).labels_)


@pytest.mark.parametrize(("scale", "shift"), [(1e160, 0), (1e-170, 0), (1, 1.7e9)])
def test_units_and_origin_do_not_matter(scale, shift):
    X = uneven(120)
    moved = X * scale + shift
    expected = KMeans(4, size_max=30, init=X[:4]).fit(X).labels_
    assert np.array_equal(KMeans(4, size_max=30, init=moved[:4]).fit(moved).labels_, expected)


def test_a_far_row_leaves_the_other_clusters_optimal():
    X = uneven(200)
    X[0] = 1e10
    model = KMeans(5, size_min=35, random_state=0).fit(X)
    far = model.labels_[0]
    others = model.labels_ != far
    costs = cdist(X[others], np.delete(model.cluster_centers_, far, axis=0), "sqeuclidean")
    assert_optimal(costs, (model.labels_ - (model.labels_ > far))[others], 35, 200)


def test_equal_rows_are_shared_out():
    model = KMeans(4, size_max=25, random_state=0).fit(np.ones((100, 2)))
    assert np.bincount(model.labels_).tolist() == [25] * 4
    assert model.inertia_ == 0


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"size_min": 26}, "4 × 26 = 104 rows, but there are 100. Lower size_min to 25"),
        ({"size_max": 24}, "4 × 24 = 96 rows, but there are 100. Raise size_max to 25"),
        ({"size_min": 20, "size_max": 10}, "more than size_max"),
        ({"size_min": 0.1}, "size_min must be"),
        ({"size_max": 0}, "size_max must be"),
    ],
)
def test_impossible_limits_are_refused(limits, message):
    with pytest.raises(InputError, match=message):
        KMeans(4, **limits).fit(uneven(100))


@pytest.mark.parametrize("refine", [True, False])
def test_bad_cells_and_unequal_weights_are_refused(refine):
    X = uneven(100)
    model = KMeans(4, size_max=25, refine=refine, random_state=0)
    assert model.fit(X).inertia_ * 2 == pytest.approx(model.fit(X, None, np.full(100, 2)).inertia_)
    with pytest.raises(InputError, match="unequal weights"):
        model.fit(X, sample_weight=np.arange(100))
    X[3, 1] = np.nan
    with pytest.raises(InputError, match="Row 3, column 1"):
        model.fit(X)


def test_a_pickle_without_the_parameters_loads_clones_and_fits():
    model = KMeans(3, random_state=0).fit(uneven(50))
    del model.size_min, model.size_max
    loaded = pickle.loads(pickle.dumps(model))
    assert clone(loaded).get_params()["size_max"] is None
    assert np.array_equal(loaded.fit(uneven(50)).labels_, model.labels_)

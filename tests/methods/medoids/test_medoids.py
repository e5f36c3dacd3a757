"""k-medoids against its definition, on each kind of distance."""

from itertools import combinations

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

import shoal
from shoal import InputError, KMedoids
from shoal.core.progress import listening
from shoal.methods.medoids import fit, search


def noise(n, d=3, seed=0):
    return np.random.default_rng(seed).normal(size=(n, d))


def best_swap(table, medoids):
    """The lowest loss that one swap can reach."""
    without = (
        table[np.delete(medoids, m)].min(axis=0, initial=np.inf) for m in range(len(medoids))
    )
    return min(np.minimum(table, rest).sum(axis=1).min() for rest in without)


def check(model, table):
    own = table[:, model.medoid_indices_]
    assert own[np.arange(len(own)), model.labels_] == pytest.approx(own.min(axis=1), abs=1e-12)
    assert model.inertia_ == pytest.approx(own.min(axis=1).sum())
    assert model.swap_optimal_
    assert best_swap(table, model.medoid_indices_) >= model.inertia_ * (1 - 1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_a_small_input_reaches_the_optimum(seed):
    X, k = noise(14 + seed, seed=seed), 1 + seed % 4
    table = cdist(X, X)
    least = min(table[list(some)].min(axis=0).sum() for some in combinations(range(len(X)), k))
    assert KMedoids(k, random_state=seed).fit(X).inertia_ == pytest.approx(least)


@pytest.mark.parametrize("n", [61, 1301])
@pytest.mark.parametrize(
    "metric", ["euclidean", "cityblock", "cosine", "mahalanobis", "canberra", "seuclidean"]
)
def test_no_swap_lowers_the_loss(metric, n):
    X = noise(n)
    table = cdist(X, X, metric)
    if metric in ("mahalanobis", "seuclidean"):  # SciPy took the variances of two copies of X
        table *= np.sqrt((2 * n - 2) / (2 * n - 1))
    model = KMedoids(7, metric=metric, random_state=0).fit(X)
    check(model, table)
    assert (model.cluster_centers_ == X[model.medoid_indices_]).all()
    assert model.transform(X[:9]) == pytest.approx(table[:9, model.medoid_indices_], abs=1e-9)
    assert model.score(X) == pytest.approx(-model.inertia_)


@pytest.mark.parametrize("unit", [1e-200, 1, 1e200])
def test_given_distances_of_any_size(unit):
    table = cdist(noise(1100), noise(1100))
    model = KMedoids(5, metric="precomputed", random_state=0).fit(table * unit)
    assert (model.predict(table[:20] * unit) == model.labels_[:20]).all()
    model.inertia_ /= unit
    check(model, table)


def test_a_function_and_sparse_rows():
    X = noise(40, 300) * (noise(40, 300, seed=1) > 2)
    table = cdist(X, X, "cityblock")
    check(KMedoids(3, metric=lambda a, b: abs(a - b).sum(), random_state=0).fit(X), table)
    check(KMedoids(3, metric="manhattan", random_state=0).fit(csr_array(X)), table)
    with pytest.raises(InputError, match="distance is nan"):
        KMedoids(3, metric=lambda a, b: np.nan).fit(X)


def test_the_loss_is_no_higher_than_fasterpams():
    kmedoids = pytest.importorskip("kmedoids")
    X = noise(1500, 5)
    theirs = [kmedoids.fasterpam(cdist(X, X), 12, random_state=s, n_cpu=1).loss for s in range(3)]
    assert KMedoids(12, random_state=0).fit(X).inertia_ <= np.mean(theirs)


def test_estimates_alone_find_a_few_far_rows(monkeypatch):
    monkeypatch.setattr(search, "_EXACT_SCREENING_COST", 0)
    X = noise(5000)
    X[:2] += 1e5
    heard = []
    with listening(lambda *step: heard.append(step)):
        model = KMedoids(3, random_state=0).fit(X)
    assert model.medoid_indices_[0] < 2
    assert not model.swap_optimal_
    assert heard


def test_a_sample_is_stated_and_all_rows_are_assigned(monkeypatch):
    monkeypatch.setattr(fit, "MOST_ROWS", 200)
    X = noise(900) + 20 * (np.arange(900) % 2)[:, None]
    model = KMedoids(2, random_state=0).fit(X)
    assert (model.sample_size_, model.swap_optimal_) == (200, False)
    assert model.inertia_ == pytest.approx(cdist(X, model.cluster_centers_).min(axis=1).sum())
    assert "chosen on a random sample of 200 rows" in str(shoal.cluster(X, 2, "medoids").summary)


def test_rows_that_the_sample_missed_fill_empty_clusters(monkeypatch):
    monkeypatch.setattr(fit, "MOST_ROWS", 200)
    X = np.zeros((20_000, 2))
    X[[5, 9]] = np.eye(2)
    model = KMedoids(3, random_state=0).fit(X)
    assert (len(model.medoid_indices_), model.inertia_) == (3, 0)


def test_threads_do_not_change_the_search():
    found = []
    for threads in 1, 3:
        shoal.set_threads(threads)
        found.append(KMedoids(20, random_state=0).fit(noise(1500)).medoid_indices_.tolist())
    shoal.set_threads()
    assert found[0] == found[1]

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from naive import lloyd, squared_distances
from scipy.spatial.distance import pdist
from scipy.special import softmax
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

from shoal import FuzzyCMeans, InputError, KMeans, SoftKMeans

SIZES = st.tuples(st.integers(10, 600), st.sampled_from([1, 2, 5, 16, 35, 70]), st.integers(1, 9))


def check_steps(make, size, memberships, exponent):
    n, d, k = size
    rng = np.random.default_rng(size)
    X, weights, centres = rng.normal(size=(n, d)), rng.random(n), rng.normal(size=(k, d))
    model = make(k, init=centres, max_iter=3, tol=0).fit(X, sample_weight=weights)
    for _ in range(3):
        resp = memberships(np.sqrt(squared_distances(X, centres))).T ** exponent * weights
        centres = resp @ X / resp.sum(axis=1)[:, None]
    np.testing.assert_allclose(model.cluster_centers_, centres, atol=1e-9)
    np.testing.assert_allclose(model.predict_proba(X), memberships(model.transform(X)), atol=1e-12)
    chosen = model.transform(X)[range(n), model.labels_]
    np.testing.assert_allclose(chosen, model.transform(X).min(axis=1), 1e-12)


@given(SIZES, st.sampled_from([(1, 1), (0.3, 2), (2, 0.5), (0.05, 3)]))
def test_soft_steps_match_the_definition(size, rule):
    stiffness, power = rule

    def make(k, **options):
        return SoftKMeans(k, stiffness=stiffness, power=power, **options)

    check_steps(make, size, lambda table: softmax(-stiffness * table**power, axis=1), 1)


@given(SIZES, st.sampled_from([1.2, 2, 3.5]))
def test_fuzzy_steps_match_the_definition(size, m):
    def make(k, **options):
        return FuzzyCMeans(k, fuzziness=m, **options)

    check_steps(make, size, lambda table: softmax(-2 / (m - 1) * np.log(table + 1e-300), axis=1), m)


def test_fuzzy_matches_scikit_fuzzy(groups):
    skfuzzy = pytest.importorskip("skfuzzy")
    X = groups(500, 4, 3)
    centres, memberships, *_ = skfuzzy.cmeans(X.T, 3, 1.7, 1e-12, 1000, seed=0)
    model = FuzzyCMeans(3, init=centres + 0.1, fuzziness=1.7, tol=1e-20).fit(X)
    np.testing.assert_allclose(model.predict_proba(X), memberships.T, atol=1e-7)


@pytest.mark.parametrize("power", [1, 2, 3])
def test_soft_k_means_becomes_k_means_as_stiffness_grows(groups, power):
    X = groups(400, 3, 4)
    hard, labels, _ = lloyd(X, X[:4], 10)
    options = {"init": X[:4], "power": power, "max_iter": 10, "tol": 0}
    fits = [SoftKMeans(4, stiffness=s, **options).fit(X) for s in (0.01, 1, 100, 1e9, 1e308)]
    gaps = [np.abs(fit.cluster_centers_ - hard).max() for fit in fits]
    assert gaps[0] > gaps[1] > gaps[2]
    assert max(gaps[3:]) < 1e-12
    assert (fits[-1].predict_proba(X) == np.eye(4)[labels]).all()


def test_a_high_power_does_not_overflow(blobs):
    model = SoftKMeans(3, power=200, random_state=0).fit(blobs * 100)
    np.testing.assert_allclose(model.predict_proba(blobs * 1e4).sum(axis=1), 1)


@pytest.mark.parametrize("m", [1.01, 2, 30])
def test_a_row_on_a_fuzzy_centre_belongs_to_it_alone(blobs, m):
    model = FuzzyCMeans(3, init=blobs[[0, 100, 200]], fuzziness=m).fit(blobs)
    assert (model.predict_proba(model.cluster_centers_) == np.eye(3)).all()


@pytest.mark.parametrize("make", [SoftKMeans, FuzzyCMeans])
def test_auto_finds_the_digits(make):
    X, y = load_digits(return_X_y=True)
    assert adjusted_rand_score(y, make(10, random_state=0).fit_predict(X)) > 0.63


@pytest.mark.parametrize("make", [SoftKMeans, FuzzyCMeans])
@pytest.mark.parametrize(("d", "k"), [(1, 5), (2, 12), (10, 4), (100, 8)])
def test_auto_keeps_centres_apart_and_memberships_soft(make, d, k):
    X = np.random.default_rng(0).normal(size=(3000, d))
    soft, hard = make(k, random_state=0).fit(X), KMeans(k, random_state=0).fit(X)
    assert pdist(soft.cluster_centers_).min() > 0.5 * pdist(hard.cluster_centers_).min()
    assert soft.predict_proba(X).max(axis=1).mean() < 0.97


@pytest.mark.parametrize("power", [1, 2, 1.5])
def test_the_chosen_stiffness_is_in_the_units_of_the_data(groups, power):
    X = groups(300, 3, 3)
    near, far = (SoftKMeans(3, power=power, random_state=0).fit(X * s) for s in (1, 2.0**70))
    assert far.stiffness_ * 2 ** (70 * power) == pytest.approx(near.stiffness_)
    again = SoftKMeans(3, power=power, stiffness=far.stiffness_, random_state=0).fit(X * 2.0**70)
    np.testing.assert_allclose(again.cluster_centers_, far.cluster_centers_)


def test_memberships_follow_reordered_centres(blobs):
    model = FuzzyCMeans(3, random_state=0).fit(blobs)
    before = model.predict_proba(blobs)
    model.cluster_centers_ = model.cluster_centers_[::-1]
    np.testing.assert_allclose(model.predict_proba(blobs), before[:, ::-1])


@pytest.mark.parametrize(
    "model",
    [
        SoftKMeans(stiffness=0),
        SoftKMeans(power=-1),
        FuzzyCMeans(fuzziness=1),
        FuzzyCMeans(init="x"),
    ],
)
def test_bad_parameters(blobs, model):
    with pytest.raises(InputError, match="must be"):
        model.fit(blobs)


@pytest.mark.parametrize("origin", [0, 1e9])
def test_wide_rows_on_or_far_from_their_centres_lose_no_digits(origin):
    rng = np.random.default_rng(0)
    X = rng.integers(-9, 9, (6, 70))[np.arange(300) % 6] + 1e-5 * rng.normal(size=(300, 70))
    X[:150] += rng.normal(size=(150, 70))
    fuzzy = FuzzyCMeans(6, init=X[-6:] + origin, fuzziness=3, max_iter=1, tol=0).fit(X + origin)
    inverse = 1 / (np.sqrt(squared_distances(X, X[-6:])) + 1e-100)
    resp = (inverse.T / inverse.sum(axis=1)) ** 3
    expected = resp @ X / resp.sum(axis=1)[:, None]
    np.testing.assert_allclose(
        fuzzy.cluster_centers_ - origin, expected, atol=1e-5 if origin else 1e-11
    )

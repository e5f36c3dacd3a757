import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from naive import same_partition
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn import mixture

from shoal import ConvergenceWarning, GaussianMixture, InputError

KINDS = ["full", "tied", "diag", "spherical"]
ATTRIBUTES = ["weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"]
TRUTH = np.repeat(range(3), 100)


def given_start(X, k, kind):
    d = X.shape[1]
    precisions = {
        "full": np.tile(np.eye(d), (k, 1, 1)),
        "tied": np.eye(d),
        "diag": np.ones((k, d)),
        "spherical": np.ones(k),
    }
    return {
        "covariance_type": kind,
        "means_init": np.nan_to_num(X[:k]),
        "weights_init": np.full(k, 1 / k),
        "precisions_init": precisions[kind] / d,
        "reg_covar": 0,
        "tol": 0,
    }


def matrices(model):
    (k, d), found = model.means_.shape, model.covariances_
    if model.covariance_type in ("full", "tied"):
        return np.broadcast_to(found, (k, d, d))
    return np.eye(d) * found.reshape(k, -1, 1)


def naive_step(X, weights, means, covariances, kind):
    """Each row's log density, and the parameters after one step. NaN is missing."""
    (n, d), k = X.shape, len(means)
    logs, filled = np.tile(np.log(weights), (n, 1)), np.empty((k, n, d))
    unknown = np.zeros((k, n, d, d))
    for i, row in enumerate(X):
        o = ~np.isnan(row)
        for j, (mean, S) in enumerate(zip(means, covariances, strict=True)):
            gain = S[:, o] @ np.linalg.inv(S[o][:, o])
            filled[j, i], unknown[j, i] = mean + gain @ (row - mean)[o], S - gain @ S[o]
            logs[i, j] += multivariate_normal.logpdf(row[o], mean[o], S[o][:, o]) if o.any() else 0
    densities = logsumexp(logs, axis=1)
    resp = np.exp(logs.T - densities)
    mass = resp.sum(axis=1)
    means = np.einsum("kn,knd->kd", resp, filled) / mass[:, None]
    gaps = filled - means[:, None]
    products = gaps[..., None] * gaps[:, :, None] + unknown
    S = np.einsum("kn,knab->kab", resp, products) / mass[:, None, None]
    pooled = {
        "full": S,
        "tied": np.broadcast_to(np.average(S, axis=0, weights=mass), S.shape),
        "diag": S * np.eye(d),
        "spherical": np.einsum("kaa->k", S)[:, None, None] / d * np.eye(d),
    }
    return densities, (mass / n, means, pooled[kind])


@pytest.mark.filterwarnings("ignore:Best performing")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("n", "d", "k"), [(61, 1, 2), (300, 3, 5), (9001, 6, 9), (1500, 37, 3), (2000, 165, 2)]
)
def test_steps_match_scikit_learn(groups, kind, n, d, k):
    X = groups(n, d, k)
    options = {"max_iter": 4, **given_start(X, k, kind)}
    ours, theirs = (
        make(k, **options).fit(X) for make in (GaussianMixture, mixture.GaussianMixture)
    )
    for name in [*ATTRIBUTES, "lower_bound_"]:
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), 1e-7, 1e-9)
    for name in ["predict", "predict_proba", "score_samples", "score", "bic", "aic"]:
        np.testing.assert_allclose(getattr(ours, name)(X), getattr(theirs, name)(X), 1e-7, 1e-9)


@pytest.mark.parametrize("kind", KINDS)
def test_stops_when_scikit_learn_does(groups, kind):
    X = groups(500, 3, 3)
    options = given_start(X, 3, kind) | {"tol": 1e-4}
    ours, theirs = (
        make(3, **options).fit(X) for make in (GaussianMixture, mixture.GaussianMixture)
    )
    assert (ours.n_iter_, ours.converged_) == (theirs.n_iter_, True)


@pytest.mark.parametrize("kind", KINDS)
def test_missing_values_match_the_definition(groups, kind):
    X = groups(270, 5, 2)
    X[np.random.default_rng(1).random(X.shape) < 0.25] = X[7] = np.nan
    options = given_start(X, 2, kind)
    expected = options["weights_init"], options["means_init"], np.tile(5 * np.eye(5), (2, 1, 1))
    for _ in range(2):
        _, expected = naive_step(X, *expected, kind)
    model = GaussianMixture(2, max_iter=2, **options).fit(X)
    for found, wanted in zip(
        (model.weights_, model.means_, matrices(model)), expected, strict=True
    ):
        np.testing.assert_allclose(found, wanted, atol=1e-9)
    np.testing.assert_allclose(model.score_samples(X), naive_step(X, *expected, kind)[0], atol=1e-9)
    np.testing.assert_allclose(model.predict_proba(X[7:8])[0], model.weights_)


@pytest.mark.parametrize("kind", KINDS)
def test_finds_the_groups_despite_missing_values(blobs, kind):
    missing = np.random.default_rng(0).random(blobs.shape) < 0.3
    model = GaussianMixture(3, covariance_type=kind, random_state=0)
    assert same_partition(model.fit(np.where(missing, np.nan, blobs)).predict(blobs), TRUTH)


@given(
    st.integers(0, 99), st.integers(1, 9), st.integers(1, 5), st.sampled_from(KINDS), st.booleans()
)
def test_no_step_lowers_the_likelihood(seed, d, k, kind, missing):
    rng = np.random.default_rng(seed)
    X = rng.standard_t(4, (400, d))
    X[rng.random(X.shape) < 0.1 * missing] = np.nan
    model = GaussianMixture(k, covariance_type=kind, max_iter=8, tol=0, random_state=seed).fit(X)
    assert np.diff([*model.lower_bounds_, model.score(X)]).min() > -1e-5
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)


@pytest.mark.parametrize("kind", KINDS[:3])
@pytest.mark.parametrize("units", [[1e-4] * 3, [1, 1e3, 1e-5], [1e160, 3, 1e-170]])
@pytest.mark.parametrize("start", ["chosen", "given", "missing"])
def test_units_do_not_matter(groups, kind, units, start):
    X = np.round(3 * groups(400, 3, 4))
    if start == "missing":
        X[::7, 0] = X[::5, 2] = np.nan
    first, second = (
        GaussianMixture(
            4, covariance_type=kind, means_init=Y[:4] if start == "given" else None, random_state=0
        ).fit(Y)
        for Y in (X, X * units)
    )
    np.testing.assert_allclose(first.predict_proba(X), second.predict_proba(X * units), atol=1e-7)
    np.testing.assert_allclose(first.means_ * units, second.means_, 1e-6)
    change = (~np.isnan(X) @ np.log(units)).mean()
    assert second.score(X * units) == pytest.approx(first.score(X) - change)
    assert second.lower_bound_ == pytest.approx(first.lower_bound_ - change)


@pytest.mark.parametrize("k", [3, 6, 12])
def test_groups_along_one_column(k):
    truth = np.repeat(range(k), 100)
    X = np.random.default_rng(k).normal(size=(len(truth), 3))
    X[:, 0] += 12 * truth
    assert same_partition(GaussianMixture(k, random_state=0).fit_predict(X), truth)


def test_given_means_start_by_one_nearest_assignment(blobs):
    means = blobs[[0, 100, 200]]
    model = GaussianMixture(3, means_init=means, max_iter=0, reg_covar=0).fit(blobs)
    assert (model.means_ == means).all()
    np.testing.assert_allclose(model.weights_, 1 / 3)
    np.testing.assert_allclose(model.covariances_[1], np.cov(blobs[100:200].T, bias=True))


def test_a_mean_with_no_rows_does_no_harm(blobs):
    model = GaussianMixture(4, means_init=[*blobs[[0, 100, 200]], [1e6, 1e6]]).fit(blobs)
    assert same_partition(model.predict(blobs), TRUTH)
    assert np.isfinite(model.bic(blobs))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("criterion", ["bic", "aic"])
def test_a_collapsed_component_earns_nothing_by_it(blobs, kind, criterion):
    X = np.vstack([blobs, np.tile([40.0, 40.0], (8, 1))])
    jittered = X + np.vstack([0 * blobs, np.random.default_rng(0).normal(size=(8, 2))])

    def judged(rows, floor):
        model = GaussianMixture(4, covariance_type=kind, reg_covar=floor, random_state=0)
        return getattr(model.fit(rows), criterion)(rows)

    assert judged(X, 1e-6) == pytest.approx(judged(X, 1e-12), abs=0.01)
    assert judged(X, 1e-6) == pytest.approx(judged(jittered, 1e-6), abs=25)


def test_duplicates_within_a_group_do_not_win_a_component(blobs):
    X = np.vstack([blobs, np.tile([1.5, 1.5], (8, 1))])
    start = {
        "means_init": [[0, 0], [10, 0], [5, 8.7], [1.5, 1.5]],
        "precisions_init": np.eye(2) * np.array([1, 1, 1, 1e4])[:, None, None],
    }
    spiked, plain = GaussianMixture(4, **start).fit(X), GaussianMixture(3, random_state=0).fit(X)
    assert spiked.score(X) > plain.score(X) + 0.2
    assert spiked.bic(X) > plain.bic(X)


@pytest.mark.parametrize("kind", KINDS)
def test_constant_and_repeated_columns(blobs, kind):
    X = np.column_stack([blobs, blobs[:, 0], np.full(300, 1.7e18 + 256), np.zeros(300)])
    fits = [GaussianMixture(k, covariance_type=kind, random_state=0).fit(X) for k in (1, 2, 3)]
    assert same_partition(fits[2].predict(X), TRUTH)
    assert fits[2].bic(X) < fits[1].bic(X) < fits[0].bic(X)


def test_more_columns_than_rows(groups):
    X = groups(12, 40, 2)
    assert np.isfinite(GaussianMixture(2, reg_covar=0, random_state=0).fit(X).score(X))


@pytest.mark.parametrize("kind", KINDS)
def test_samples_follow_the_components(groups, kind):
    model = GaussianMixture(2, covariance_type=kind, random_state=0).fit(groups(200, 3, 2))
    rows, labels = model.sample(100_000)
    for j in range(2):
        assert np.mean(labels == j) == pytest.approx(model.weights_[j], abs=0.01)
        np.testing.assert_allclose(rows[labels == j].mean(axis=0), model.means_[j], atol=0.05)
        np.testing.assert_allclose(np.cov(rows[labels == j].T), matrices(model)[j], atol=0.08)


def test_warm_start_goes_on(groups):
    X, options = groups(300, 3, 3), {"tol": 0, "random_state": 0}
    warm = GaussianMixture(3, max_iter=2, warm_start=True, **options).fit(X).fit(X)
    assert (warm.means_ == GaussianMixture(3, max_iter=4, **options).fit(X).means_).all()
    with pytest.raises(InputError, match="warm_start"):
        warm.set_params(n_components=2).fit(X)


@pytest.mark.parametrize("init", ["kmeans", "k-means++", "random", "random_from_data"])
def test_more_starts_are_no_worse(groups, init):
    X = groups(600, 2, 7)
    one, many = (
        GaussianMixture(7, n_init=n, init_params=init, random_state=0).fit(X) for n in (1, 5)
    )
    assert many.score(X) >= one.score(X)


def test_one_warning_for_no_convergence(groups):
    with pytest.warns(ConvergenceWarning, match="did not converge") as caught:
        model = GaussianMixture(3, max_iter=2, tol=1e-12, n_init=3).fit(groups(300, 3, 3))
    assert (len(caught), model.converged_, model.n_iter_) == (1, False, 2)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", ["covariances_", "precisions_cholesky_"])
def test_attributes_can_be_set_by_hand(groups, kind, shape):
    X = groups(200, 3, 2)
    fitted = GaussianMixture(2, covariance_type=kind, random_state=0).fit(X)
    made = GaussianMixture(2, covariance_type=kind)
    for name in ("weights_", "means_", shape):
        setattr(made, name, getattr(fitted, name))
    np.testing.assert_allclose(made.score_samples(X), fitted.score_samples(X))
    moved = pickle.loads(pickle.dumps(fitted))
    moved.means_ += 5
    np.testing.assert_allclose(moved.score_samples(X + 5), fitted.score_samples(X))


def test_verbose_prints_progress(blobs, capsys):
    GaussianMixture(3, verbose=1).fit(blobs)
    assert "Mean log-likelihood" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"covariance_type": "round"}, "covariance_type"),
        ({"means_init": [[0, 0]]}, "means_init has shape"),
        ({"weights_init": [0.5, 0.6]}, "add up to 1"),
        ({"precisions_init": -np.ones((2, 2, 2))}, "positive definite"),
        ({"precisions_init": [[[1, 0.5], [0, 1]]] * 2}, "symmetric"),
        ({"reg_covar": -1}, "reg_covar"),
    ],
)
def test_bad_parameters(blobs, options, words):
    with pytest.raises(InputError, match=words):
        GaussianMixture(2, **options).fit(blobs)


def test_a_column_with_no_values(blobs):
    blobs[:, 1] = np.nan
    with pytest.raises(InputError, match="column 1 holds NaN, as does every row"):
        GaussianMixture(2).fit(blobs)


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize("fill", [1e9, 1e16, -1e20, 9.97e36])
@pytest.mark.parametrize("stray", [(1, 1), (1, 0)])
def test_a_fill_value_does_not_hide_the_groups(blobs, kind, fill, stray):
    X = np.vstack([np.multiply(stray, fill), blobs])
    labels = GaussianMixture(4, covariance_type=kind, random_state=0).fit_predict(X)
    assert same_partition(labels, np.repeat(range(4), [1, 100, 100, 100]))


@pytest.mark.parametrize("kind", ["full", "tied"])
@pytest.mark.parametrize(("apart", "origin"), [(0.3, 0), (3, 1e6), (1e5, 0)])
def test_many_columns_follow_the_definition(kind, apart, origin):
    """Near groups are whitened once if tied, and far ones skip each other's rows."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(700, 48)) + rng.normal(origin, apart, (4, 48))[np.arange(700) % 4]
    weights, options = rng.integers(1, 3, 700), {**given_start(X, 4, kind), "max_iter": 3}
    ours = GaussianMixture(4, **options).fit(X, sample_weight=weights)
    centred, options["means_init"] = X - origin, X[:4] - origin  # or scikit-learn's sums cancel
    with pytest.warns(Warning, match="did not converge"):
        theirs = mixture.GaussianMixture(4, **options).fit(np.repeat(centred, weights, axis=0))
    np.testing.assert_allclose(ours.means_ - origin, theirs.means_, atol=1e-6)
    digits = 1e-3 if (kind, apart) == ("tied", 1e5) else 1e-6  # as they do here in any case
    np.testing.assert_allclose(ours.covariances_, theirs.covariances_, atol=digits)
    np.testing.assert_allclose(ours.lower_bound_, theirs.lower_bound_, rtol=digits)
    np.testing.assert_allclose(ours.score_samples(X), theirs.score_samples(centred), rtol=digits)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(centred), atol=1e-6)
    X[3, 5] = np.inf
    with pytest.raises(InputError, match="Row 3, column 5"):
        ours.predict(X)


@pytest.mark.parametrize("reg_covar", [0, 1e-6])
def test_a_wide_tied_covariance_may_be_singular(reg_covar):
    rng, truth = np.random.default_rng(0), np.arange(600) % 5
    X = rng.normal(size=(600, 50)) + rng.normal(0, 2, (5, 50))[truth]
    X[:, 0], X[:, 1] = 7, X[:, 2]
    model = GaussianMixture(5, covariance_type="tied", reg_covar=reg_covar, tol=0, max_iter=5)
    assert same_partition(model.set_params(random_state=0).fit_predict(X), truth)
    assert np.isfinite(model.bic(X))
    X[::2, 9] = np.nan
    assert same_partition(model.predict(X), truth)

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import nnls
from scipy.special import kl_div
from sklearn import decomposition
from sklearn.datasets import load_digits

import shoal
from shoal import NMF, ConvergenceWarning, InputError
from shoal.core.blocks import ArrayBlocks, Block
from shoal.core.checks import as_rows
from shoal.methods.factor.gemm import matmul, padded_copy, padded_zeros
from shoal.methods.factor.nmf import NmfSettings, fit_nmf
from shoal.methods.factor.penalty import Penalty
from shoal.methods.factor.solvers import em_imputation, hals
from shoal.methods.factor.solvers.convergence import ConvergenceMonitor

either_loss = pytest.mark.parametrize("loss", ["frobenius", "kullback-leibler"])


def planted(n=200, d=60, k=4, noise=0.0):
    rng = np.random.default_rng(0)
    return rng.gamma(1, size=(n, k)) @ rng.gamma(1, size=(k, d)) + noise * rng.random((n, d))


def counts(n=300, d=200):
    rng = np.random.default_rng(0)
    return rng.poisson(rng.gamma(0.2, size=(n, 5)) @ rng.gamma(0.2, size=(5, d))).astype(float)


def error(X, model, loss):
    X = X.toarray() if sparse.issparse(X) else X
    cells = np.square(X - model) if loss == "frobenius" else 2 * kl_div(X, model + 1e-300)
    return np.sqrt(np.nansum(cells))


def fit(X, k, loss="frobenius", **options):
    model = NMF(k, beta_loss=loss, random_state=0, **options)
    return model, model.fit_transform(X)


@pytest.mark.parametrize("shape", [(1, 1, 1), (7, 3, 2), (65, 9, 17), (130, 70, 33)])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_products_equal_numpy(shape, layout):
    (n, d, k), rng = shape, np.random.default_rng(0)
    X, B = rng.random((n, d)) * (rng.random((n, d)) < 0.3), rng.random((d, k))
    sums = padded_zeros(d, k, float)
    np.testing.assert_allclose(
        matmul(as_rows(layout(X)), padded_copy(B, float), sums)[:, :k], X @ B
    )
    np.testing.assert_allclose(sums[:, :k], X.T @ X @ B)


@either_loss
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_error_is_as_defined_and_no_larger_than_scikit_learns(loss, layout):
    X = layout(counts())
    model, W = fit(X, 5, loss)
    H = model.components_
    assert min(W.min(), H.min()) >= 0
    assert model.reconstruction_err_ == pytest.approx(error(X, W @ H, loss), rel=1e-5)
    solver = "cd" if loss == "frobenius" else "mu"
    peer = decomposition.NMF(5, beta_loss=loss, solver=solver, random_state=0).fit(X)
    assert model.reconstruction_err_ <= 1.0005 * peer.reconstruction_err_
    np.testing.assert_allclose(model.transform(X), W, atol=1e-6 * W.max())
    sizes = np.linalg.norm(W, axis=0) * np.linalg.norm(H, axis=1)
    assert (np.diff(sizes) <= 0).all()


@pytest.mark.parametrize("units", [1, np.logspace(-2, 3, 60)])
def test_transform_is_exact_least_squares(units):
    X = planted(noise=1) * units
    model, W = fit(X, 7)
    best = np.array([nnls(model.components_.T, row)[0] for row in X])
    assert model.reconstruction_err_ <= np.linalg.norm(X - best @ model.components_) * (1 + 1e-6)
    np.testing.assert_allclose(model.transform(X[17:18]), W[17:18], atol=1e-6 * W.max())


@either_loss
def test_an_exact_product_is_found(loss):
    X = planted()
    model, W = fit(X, 4, loss, tol=1e-7, max_iter=3000)
    assert np.linalg.norm(X - model.inverse_transform(W)) < 2e-3 * np.linalg.norm(X)


@either_loss
@pytest.mark.parametrize("scale", [1e-8, 1e8, 1e160, 1e-170])
def test_units_do_not_matter(loss, scale):
    X = planted(noise=1)
    (one, W), (other, V) = fit(X, 4, loss), fit(X * scale, 4, loss)
    power = 1 if loss == "frobenius" else 0.5
    assert other.reconstruction_err_ / scale**power == pytest.approx(one.reconstruction_err_, 1e-4)
    np.testing.assert_allclose(V @ other.components_ / scale, W @ one.components_, rtol=1e-2)


@pytest.mark.parametrize("scale", [1, 1e-30, 1e30])
def test_float32_stays_float32(scale):
    X = planted(noise=1)
    model, W = fit((X * scale).astype(np.float32), 4)
    assert W.dtype == model.components_.dtype == np.float32
    assert model.reconstruction_err_ / scale == pytest.approx(
        fit(X, 4)[0].reconstruction_err_, 1e-2
    )
    assert model.transform(X * scale).dtype == np.float64


@either_loss
def test_nan_is_missing_and_not_zero(loss):
    truth = planted()
    X = np.where(np.random.default_rng(1).random(truth.shape) < 0.5, np.nan, truth)
    X[0] = np.nan
    model, W = fit(X, 4, loss)
    filled = model.inverse_transform(W)
    assert np.linalg.norm((filled - truth)[1:]) < 0.04 * np.linalg.norm(truth)
    assert not W[0].any()
    assert model.reconstruction_err_ == pytest.approx(error(X, filled, loss), rel=1e-4)
    np.testing.assert_allclose(model.transform(X), W, atol=1e-6 * W.max())


@pytest.mark.parametrize("missing", [0.4, 0.85])
def test_transform_is_least_squares_over_the_known_cells(missing):
    X = planted(70, 120, noise=1)
    X[np.random.default_rng(1).random(X.shape) < missing] = np.nan
    model, W = fit(X, 3)
    best = [nnls(model.components_.T[row == row], row[row == row])[0] for row in X]
    np.testing.assert_allclose(W, best, atol=1e-4 * W.max())


@either_loss
def test_sparse_with_nan_is_as_its_dense_form(loss):
    X = counts()
    X[np.random.default_rng(1).random(X.shape) < 0.03] = np.nan
    X[:, 3] = np.nan
    dense, thin = fit(X, 5, loss)[0], fit(sparse.csr_array(X), 5, loss)[0]
    assert thin.reconstruction_err_ == pytest.approx(dense.reconstruction_err_, rel=1e-4)


def test_imputing_a_few_cells_ends_where_leaving_them_out_does(monkeypatch):
    X = planted(noise=1)
    X[np.random.default_rng(1).random(X.shape) < 0.15] = np.nan
    assert em_imputation.can_impute(ArrayBlocks(Block(as_rows(X))), 4)
    assert not em_imputation.can_impute(ArrayBlocks(Block(as_rows(X * np.logspace(0, 9, 60)))), 4)
    imputed = fit(X, 4, tol=1e-5)[0]
    monkeypatch.setattr(em_imputation, "_MOST_MISSING", 0)
    exact = fit(X, 4, tol=1e-5)[0]
    assert imputed.reconstruction_err_ == pytest.approx(exact.reconstruction_err_, rel=1e-3)


def test_a_hals_update_is_the_textbook_one():
    rng = np.random.default_rng(0)
    X, W, H = rng.random((70, 9)), rng.random((70, 3)), rng.random((3, 9))
    l1, l2, sweeps, momentum = 0.3, 0.2, 2, 0.5
    rows, Ht, panels = as_rows(X), padded_copy(H.T, float), hals.to_panels(W, float)
    problem = hals.NnlsProblem(padded_copy(H @ H.T, float), Penalty(l1, l2), sweeps)
    XtW, WtW, workspace = (
        padded_zeros(9, 3, float),
        padded_zeros(3, 3, float),
        hals.hals_workspace(Ht),
    )
    explained = hals.hals_update_W(rows, rows, Ht, problem, momentum, panels, XtW, WtW, workspace)
    solution = W.copy()
    for f in [0, 1, 2] * sweeps:
        descent = (X - solution @ H) @ H[f] - l1 - l2 * solution[:, f]
        solution[:, f] = np.maximum(solution[:, f] + descent / (H[f] @ H[f] + l2), 0)
    extrapolated = np.maximum(solution + momentum * (solution - W), 0)
    np.testing.assert_allclose(hals.from_panels(panels, hals.SOLUTION)[:70], solution, atol=1e-12)
    np.testing.assert_allclose(XtW[:, :3], X.T @ extrapolated)
    np.testing.assert_allclose(WtW[:, :3], extrapolated.T @ extrapolated)
    penalty = (l1 * solution + l2 * solution**2 / 2).sum()
    objective = np.square(X - solution @ H).sum() / 2 + penalty
    assert (np.square(X).sum() - explained) / 2 == pytest.approx(objective)


def test_momentum_restarts_on_a_rise_and_the_gain_spans_four_steps():
    monitor = ConvergenceMonitor(np.float64, resolution=0.0)
    for objective in 1000, 20, 14, 12, 11, 10.5, 10:
        monitor.record(objective)
    assert monitor.last_is_best
    assert monitor.momentum == 7 / 9.5
    assert monitor.relative_gain == pytest.approx((14 - 10) / (20 - 10))
    monitor.record(10.1)
    assert not monitor.last_is_best
    assert monitor.momentum == 0


def test_untidy_csr_is_as_its_dense_form():
    X = sparse.csr_array(counts())
    halves = np.repeat(X.data / 2, 2), np.repeat(X.indices, 2).astype(np.int64)
    untidy = sparse.csr_array((*halves, 2 * X.indptr.astype(np.int64)), X.shape)
    np.testing.assert_array_equal(fit(untidy, 3)[1], fit(X, 3)[1])
    assert untidy.nnz == 2 * X.nnz


@either_loss
@pytest.mark.parametrize("ratio", [0.0, 1.0])
def test_penalties_are_scikit_learns(loss, ratio):
    X, options = counts(), {"alpha_W": 0.01, "alpha_H": 0.02, "l1_ratio": ratio}
    solver = "cd" if loss == "frobenius" else "mu"
    peer = decomposition.NMF(5, beta_loss=loss, solver=solver, max_iter=5000, **options)

    def objective(model):
        W, H = model.fit_transform(X), model.components_
        sizes = [(ratio * F + (1 - ratio) * F * F / 2).sum() for F in (W, H)]
        return error(X, W @ H, loss) ** 2 / 2 + 0.01 * 200 * sizes[0] + 0.02 * 300 * sizes[1]

    ours = NMF(5, beta_loss=loss, random_state=0, **options)
    assert objective(ours) <= 1.005 * objective(peer.set_params(random_state=0))


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array, pd.DataFrame])
@pytest.mark.parametrize("value", [-1.5, np.inf])
def test_a_bad_cell_is_named(layout, value):
    X = counts()
    X[250, 7] = value
    with pytest.raises(InputError, match=f"Row 250, column 7 holds {value}"):
        NMF(2).fit(layout(X))


@either_loss
@pytest.mark.parametrize("X", [np.zeros((5, 4)), np.ones((50, 40)), np.eye(3), np.ones((1, 1))])
def test_degenerate_matrices(loss, X):
    model, W = fit(X, 3, loss)
    np.testing.assert_allclose(model.inverse_transform(W), X, atol=0.02)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_factors_must_be_finite(value):
    with pytest.raises(ValueError, match=r"NaN|inf"):
        NMF(2).fit(np.eye(3)).inverse_transform(np.array([[value, 1]]))


@pytest.mark.parametrize(
    "options",
    [{"n_components": 0}, {"beta_loss": 0}, {"l1_ratio": 2}, {"alpha_W": -1}, {"init": "custom"}],
)
def test_bad_parameters_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        NMF(**options).fit(planted())


def test_steps_and_starts():
    X = planted(noise=1)
    with pytest.warns(ConvergenceWarning):
        fit(X, 4, max_iter=2)
    assert fit(X, 4, tol=0, max_iter=40)[0].n_iter_ == 40
    best = fit(X, 4)[0]
    again = NMF(init="custom").fit(X, H=best.components_)
    assert again.reconstruction_err_ <= 1.001 * best.reconstruction_err_
    assert fit(X, 4, init="random")[0].reconstruction_err_ <= 1.05 * best.reconstruction_err_


@either_loss
def test_threads_do_not_change_a_bit(loss):
    X, results = np.tile(load_digits().data, (2, 3)), []
    try:
        for threads in (1, 2, 7):
            shoal.set_threads(threads)
            results.append(fit(X, 6, loss)[1].tobytes())
    finally:
        shoal.set_threads()
    assert len(set(results)) == 1


class Forgetful(ArrayBlocks):
    """Uneven blocks, not known to be in memory, that lose their states now and then."""

    loses_states = True

    def __init__(self, rows):
        super().__init__(whole := Block(rows))
        self.blocks = [whole.part(*span) for span in ((0, 1), (1, 1), (1, 90), (90, 300))]
        self.in_memory, self.is_single, self.runs = None, False, 0

    def run(self, kernel, parameters, states=None):
        self.runs += 1
        return super().run(kernel, parameters, states if self.runs % 7 else None)


@either_loss
def test_any_blocks_give_the_same_fit(loss):
    rows, settings = as_rows(counts()), NmfSettings(5, loss)
    whole, parts = fit_nmf(ArrayBlocks(Block(rows)), settings), fit_nmf(Forgetful(rows), settings)
    np.testing.assert_allclose(parts.model.components, whole.model.components, atol=1e-7)
    np.testing.assert_allclose(parts.W, whole.W, atol=1e-6)

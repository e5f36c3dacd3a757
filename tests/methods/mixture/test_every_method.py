"""What must hold for soft k-means, fuzzy c-means and every kind of Gaussian mixture alike."""

import subprocess
import sys
import tracemalloc
from functools import partial

import joblib
import numpy as np
import pandas as pd
import pytest
from naive import same_partition

from shoal import ConvergenceWarning, FuzzyCMeans, GaussianMixture, InputError, SoftKMeans
from shoal.core.blocks import ArrayBlocks, Block
from shoal.core.checks import as_rows
from shoal.methods import table
from shoal.methods.mixture import gaussian

TRUTH = np.repeat(range(3), 100)
MAKERS = {"soft": SoftKMeans, "fuzzy": FuzzyCMeans} | {
    kind: partial(GaussianMixture, covariance_type=kind)
    for kind in ("full", "tied", "diag", "spherical")
}


@pytest.fixture(params=MAKERS)
def make(request):
    def estimator(k, start=None, **options):
        if start is not None:
            options["init" if request.param in ("soft", "fuzzy") else "means_init"] = start
        return MAKERS[request.param](k, random_state=0, **options)

    return estimator


@pytest.mark.parametrize(
    "move",
    [
        lambda B: B + 1.7e9,
        lambda B: B * 1e160,
        lambda B: B * 1e-170,
        lambda B: B * 1e-4,
        lambda B: (B * 3e-4 + [48.85, 2.35]).astype(np.float32),
        lambda B: (B * 1e30).astype(np.float32),
        lambda B: np.tile(B, 9) + 1.7e12,
    ],
)
@pytest.mark.filterwarnings("error")
def test_far_huge_and_tiny_rows(make, blobs, move):
    X, model = move(blobs), make(3)
    labels = model.fit_predict(X)
    assert same_partition(labels, TRUTH)
    assert (model.predict(X) == labels).all()
    assert (model.predict_proba(X).argmax(axis=1) == labels).all()


def test_a_row_alone_or_in_a_batch(make, groups):
    X = groups(300, 7, 4)
    model = make(4).fit(X)
    alone = np.vstack([model.predict_proba(X[i : i + 1]) for i in range(0, 300, 13)])
    assert (alone == model.predict_proba(X)[::13]).all()


def test_any_dtype_and_layout(make, blobs):
    X = np.round(blobs * 10)
    model = make(3).fit(X.astype(np.float32))
    assert model.predict_proba(X.astype(np.float32)).dtype == np.float32
    for other in (X.astype(np.int16), np.asfortranarray(X), np.repeat(X, 2, axis=1)[:, ::2]):
        before = other.copy()
        assert (model.predict_proba(other) == model.predict_proba(X)).all()
        assert same_partition(make(3).fit_predict(other), TRUTH)
        assert (other == before).all()


def test_weights_are_repeats(make, groups):
    X, counts = groups(200, 3, 3), np.random.default_rng(0).integers(4, size=200)
    repeated = make(3, X[:3]).fit(np.repeat(X, counts, axis=0))
    weighted = make(3, X[:3]).fit(np.vstack([X, [1e12] * 3]), sample_weight=[*counts, 0])
    np.testing.assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=1e-9)
    score = repeated.score(np.repeat(X, counts, axis=0))
    assert weighted.score(X, sample_weight=counts) == pytest.approx(score)


def test_fewer_distinct_rows_than_clusters(make):
    X = np.repeat([[0.1, 0.7], [5.3, 1.1], [2.2, 9.9]], 50, axis=0)
    with pytest.warns(ConvergenceWarning, match="only 3 distinct rows") as caught:
        model = make(5, n_init=3).fit(X)
    assert len(caught) == 1
    assert same_partition(model.predict(X), np.repeat(range(3), 50))
    assert model.n_iter_ <= 3


def test_one_cluster_and_one_row(make):
    assert make(1).fit([[3.0, 4.0]]).predict_proba([[0, 0]]).tolist() == [[1]]


def test_bad_input_is_named(make, blobs):
    frame = pd.DataFrame(blobs, columns=["x", "y"])
    model = make(3).fit(frame)
    frame.loc[17, "y"] = np.inf
    for call in (make(3).fit, model.predict, model.predict_proba, model.score):
        with pytest.raises(InputError, match="Row 17, column 'y' holds inf"):
            call(frame)
    frame.loc[17, "y"] = 1e200
    with pytest.raises(InputError, match="Row 17 is too far"):
        model.predict_proba(frame)
    for k, rows, words in [(0, blobs, "1 or more"), (4, blobs[:3], "more clusters than rows")]:
        with pytest.raises(InputError, match=words):
            make(k).fit(rows)


def test_a_start_out_of_range(make, blobs):
    with pytest.raises(InputError, match="start is too far"):
        make(2, [[1e200, 0], [0, 1e200]]).fit(blobs)


def test_fit_holds_no_table_of_rows_by_clusters(make, groups):
    X = groups(200_000, 2, 50)
    make(50, max_iter=1, tol=0).fit(X[:30_000])
    tracemalloc.start()
    model = make(50, max_iter=2, tol=0).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(X) * 50
    assert model.sample_size_ < len(X)


def test_a_model_loaded_from_a_memory_map(make, blobs, tmp_path):
    model = make(3).fit(blobs)
    joblib.dump(model, tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode="r")
    assert (loaded.predict_proba(blobs) == model.predict_proba(blobs)).all()


def test_blocks_that_are_not_in_memory_and_may_be_empty(groups):
    X = as_rows(groups(1000, 4, 3))
    pieces = ArrayBlocks(Block(X))
    pieces.blocks = [
        pieces.in_memory.part(*span) for span in [(0, 0), (0, 1), (1, 700), (700, 1000)]
    ]
    pieces.in_memory, pieces.is_single = None, False
    settings = gaussian.GaussianSettings(3, means=X[:3])
    found, wanted = (
        gaussian.fit_blocks(data, settings) for data in (pieces, ArrayBlocks(Block(X)))
    )
    np.testing.assert_allclose(found.history, wanted.history)


@pytest.mark.parametrize("method", ["soft", "fuzzy", "gaussian"])
def test_rows_of_the_method_table(blobs, method):
    fit = table.fit(method, blobs, 3)
    assert same_partition(fit.labels, TRUTH)
    assert (fit.model.predict(blobs) == fit.labels).all()
    assert (fit.confidence == fit.model.memberships(blobs).max(axis=1)).all()


def test_the_method_table_imports_neither_scikit_learn_nor_scipy():
    code = "import sys, shoal.methods.mixture.entry; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"sklearn", "scipy.linalg", "scipy.sparse", "scipy.special"} & set(loaded)

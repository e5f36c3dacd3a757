"""Memory maps and Dask collections give what the same rows give in memory."""

import pickle
import tracemalloc

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.base import clone

import shoal
from shoal.core.errors import InputError

CHUNKS = [(3000,), (0, 1, 1200, 0, 37, 1762, 0)]
MODELS = {
    "kmeans": shoal.KMeans(4, random_state=0),
    "lloyd": shoal.KMeans(4, init="uniform", refine=False, random_state=1),
    "cosine": shoal.KMeans(4, metric="cosine", random_state=0),
    "mahalanobis": shoal.KMeans(4, metric="mahalanobis", refine=False, random_state=0),
    "soft": shoal.SoftKMeans(4, random_state=0),
    "fuzzy": shoal.FuzzyCMeans(4, random_state=0),
    "gaussian": shoal.GaussianMixture(4, random_state=0),
    "nmf": shoal.NMF(3, random_state=0),
    "divergence": shoal.NMF(3, beta_loss="kullback-leibler", random_state=0),
}


def learnt(model):
    names = ("cluster_centers_", "means_", "components_")
    return next(getattr(model, name) for name in names if hasattr(model, name))


def assert_same_fit(model, X, other, **weights):
    """`other` holds the rows `X`. Returns both fits."""
    expected = clone(model).fit(X, **{name: np.asarray(w) for name, w in weights.items()})
    found = clone(model).fit(other, **weights)
    assert_allclose(learnt(found), learnt(expected), rtol=1e-7, atol=1e-9)
    assert learnt(found).dtype == learnt(expected).dtype
    assert found.n_iter_ == expected.n_iter_
    return found, expected


def assert_same_answers(found, expected, X, other):
    for name in ("predict", "transform", "predict_proba", "score_samples", "score", "bic"):
        if hasattr(expected, name):
            ours, theirs = np.asarray(getattr(found, name)(other)), getattr(expected, name)(X)
            assert_allclose(ours, theirs, rtol=1e-5, atol=1e-7, err_msg=name)
            assert ours.dtype == np.asarray(theirs).dtype
    if hasattr(expected, "labels_"):
        assert_array_equal(np.asarray(found.labels_), expected.labels_)


def mapped(X, folder):
    np.save(folder / "rows.npy", X)
    return np.load(folder / "rows.npy", mmap_mode="r")


@pytest.mark.parametrize("name", MODELS)
def test_a_memory_map(name, rows, tmp_path, small_blocks):
    other = mapped(rows, tmp_path)
    assert_same_answers(*assert_same_fit(MODELS[name], rows, other), rows, other)


@pytest.mark.parametrize(("dtype", "order"), [("i4", "C"), (">f8", "C"), ("f8", "F"), ("u8", "F")])
def test_a_memory_map_of_any_dtype_and_order(dtype, order, rows, tmp_path, small_blocks):
    X = np.array(rows * 100, dtype, order=order)
    assert_same_fit(MODELS["kmeans"], X, mapped(X, tmp_path))


@pytest.mark.parametrize("name", ["lloyd", "gaussian"])
def test_a_memory_map_is_never_held_whole(name, tmp_path, small_blocks, monkeypatch):
    monkeypatch.setattr("shoal.sources.stream.BLOCK_BYTES", 2**17)
    X = np.random.default_rng(0).integers(100, size=(16, 400_000), dtype=np.int32).T
    model, other = clone(MODELS[name]).set_params(max_iter=2, tol=0), mapped(X, tmp_path)
    model.fit(other[:30_000])
    tracemalloc.start()
    model.fit(other)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * X.size / 3


@pytest.mark.parametrize("name", MODELS)
def test_a_dask_array_on_a_cluster(name, rows, client):
    other = da.from_array(rows, chunks=(CHUNKS[1], 5))
    found, expected = assert_same_fit(MODELS[name], rows, other)
    assert_same_answers(found, expected, rows, other)


@pytest.mark.parametrize("chunks", [(3000, 5), (170, 2), (CHUNKS[1], 5)])
def test_any_chunking_with_no_cluster(chunks, rows):
    other = da.from_array(rows, chunks=chunks)
    assert_same_answers(*assert_same_fit(MODELS["kmeans"], rows, other), rows, other)


@pytest.mark.parametrize("name", ["kmeans", "gaussian"])
def test_the_sample_is_the_same_for_any_chunking(name, client, monkeypatch):
    monkeypatch.setattr("shoal.methods.kmeans.fit._LARGE_SAMPLE_ROWS", 8000)
    rng = np.random.default_rng(0)
    X = np.repeat(rng.normal(0, 9, (4, 3)), [30_000, 9000, 980, 20], axis=0)
    X += rng.normal(size=X.shape)
    other = da.from_array(X, chunks=((7, 25_000, 0, 14_993), 3))
    found, expected = assert_same_fit(MODELS[name], X, other)
    assert found.sample_size_ == expected.sample_size_ < 20_000


def test_a_dask_frame(rows, client):
    frame = pd.DataFrame(rows, columns=list("abcde")).astype({"a": int, "b": "Float64"})
    other = dd.from_pandas(frame, npartitions=4)
    frame, other = frame.loc[900:], other.map_partitions(lambda part: part.loc[900:])
    found, expected = assert_same_fit(MODELS["kmeans"], frame, other)
    assert found.feature_names_in_.tolist() == list("abcde")
    assert isinstance(found.predict(other), dd.Series)
    labelled = other.assign(cluster=found.predict(other)).compute()
    assert_array_equal(labelled["cluster"], expected.labels_)
    with pytest.raises(InputError, match="feature names"):
        found.predict(other[list("edcba")])
    with pytest.raises(InputError, match="Column 'town' holds"):
        clone(found).fit(other.assign(town="Oslo"))


@pytest.mark.parametrize("place", ["cluster", "disk"])
@pytest.mark.parametrize("origin", ["parquet", "merge"])
def test_weights_and_labels_stay_beside_their_rows(origin, place, rows, tmp_path, request):
    if place == "cluster":
        request.getfixturevalue("client")
    frame, names = pd.DataFrame(rows, columns=list("abcde")), ["a", "b"]
    frame = frame.assign(key=np.arange(3000) % 50, w=(frame["a"] > frame["a"].median()) * 2)
    other = dd.from_pandas(frame, npartitions=8)
    if origin == "parquet":
        other.to_parquet(tmp_path)
        other = dd.read_parquet(tmp_path)
    else:
        other = other.merge(dd.from_pandas(pd.DataFrame({"key": range(50)}), npartitions=4))
    model = shoal.KMeans(2, init=rows[[0, -1], :2], refine=False, tol=0)
    expected = clone(model).fit(frame[names], sample_weight=frame["w"])
    model.fit(other[names], sample_weight=other["w"])
    assert_allclose(model.cluster_centers_, expected.cluster_centers_)
    labelled = other.assign(cluster=model.predict(other[names]), own=model.labels_).compute()
    for name in ("cluster", "own"):
        assert_array_equal(labelled[name], expected.predict(labelled[names]))


def test_a_bad_cell_in_a_frame_is_named_by_its_index(rows):
    frame = pd.DataFrame(rows.copy(), columns=list("abcde"))
    model = clone(MODELS["lloyd"]).fit(frame)
    frame.loc[2500, "d"] = np.nan
    with pytest.raises(InputError, match="index 2500, column 'd' holds NaN"):
        model.predict(dd.from_pandas(frame, npartitions=3)).compute()


@pytest.mark.parametrize("place", ["cluster", "disk"])
def test_sparse_chunks(place, rows, request):
    if place == "cluster":
        request.getfixturevalue("client")
    X = np.where(rows > 9.5, rows, 0)
    other = da.from_array(X, chunks=(700, 5)).map_blocks(csr_array)
    found, expected = assert_same_fit(MODELS["lloyd"], X, other)
    assert_array_equal(found.labels_.compute(), expected.labels_)


@pytest.mark.parametrize("name", ["kmeans", "cosine", "gaussian"])
def test_weights_of_zero_and_rows_of_zeros(name, rows, client):
    X, weights = rows.copy(), np.random.default_rng(0).integers(3, size=3000)
    X[1500:1510], weights[:1201] = 0, 0
    other, lazy = da.from_array(X, chunks=(CHUNKS[1], 5)), da.from_array(weights, chunks=999)
    found, expected = assert_same_fit(MODELS[name], X, other, sample_weight=lazy)
    assert found.score(other, sample_weight=weights) == pytest.approx(
        expected.score(X, sample_weight=weights)
    )
    assert getattr(found, "inertia_", 0) == pytest.approx(getattr(expected, "inertia_", 0))


def test_predict_computes_nothing_until_asked(rows):
    def fail(chunk):
        raise RuntimeError("computed")

    other = da.from_array(rows, chunks=(1000, 5)).map_blocks(fail, meta=rows[:0])
    lazy = clone(MODELS["kmeans"]).fit(rows).transform(other)
    assert lazy.chunks == ((1000,) * 3, (4,))
    with pytest.raises(RuntimeError, match="computed"):
        lazy.compute()


def test_a_pickle_holds_no_rows(rows, client):
    model = clone(MODELS["kmeans"]).fit(da.from_array(rows, chunks=(1000, 5)).persist())
    saved = pickle.dumps(model)
    assert len(saved) < 3000
    assert_array_equal(pickle.loads(saved).predict(rows), model.labels_.compute())


def test_a_bad_cell_is_named_by_its_place_in_the_whole(rows, client, tmp_path, small_blocks):
    X, fitted = rows.copy(), clone(MODELS["kmeans"]).fit(rows)
    X[2500, 3] = X[2900, 0] = np.nan
    for other in (mapped(X, tmp_path), da.from_array(X, chunks=(1000, 5))):
        for call in (clone(fitted).fit, fitted.score, lambda X: np.asarray(fitted.predict(X))):
            with pytest.raises(InputError, match="Row 2500, column 3 holds NaN"):
                call(other)


@pytest.mark.parametrize(
    ("X", "weights", "message"),
    [
        (da.zeros((0, 3)), None, "no rows"),
        (da.zeros(9), None, "2D"),
        (da.zeros((3, 2)), None, "more clusters than rows"),
        (da.zeros((9, 2)), da.ones(8), "but there are 9 rows"),
        (da.zeros((9, 2), chunks=4), 6 - da.arange(9), "row 7 has -1"),
        (da.zeros((9, 2)), da.zeros(9), "zero for every row"),
    ],
)
def test_bad_input(X, weights, message, client):
    with pytest.raises(InputError, match=message):
        shoal.KMeans(4).fit(X, sample_weight=weights)


def test_a_method_that_holds_all_rows_refuses_at_once():
    with pytest.raises(InputError, match=r"AgglomerativeClustering needs .* GiB.*KMeans"):
        shoal.AgglomerativeClustering(3).fit(da.zeros((10**11, 100), chunks=(10**9, 100)))

"""A saved model, of any method, labels rows as the fitted one did."""

import zipfile

import numpy as np
import polars as pl
import pytest

import shoal
from shoal import InputError
from shoal.methods.table import METHODS

# Every method, and every metric with some method: a metric's record is the same for all.
METRICS = {metric: name for name, one in reversed(METHODS.items()) for metric in one.metrics}
CASES = dict.fromkeys(
    [*((name, "euclidean") for name in METHODS), *((m, x) for x, m in METRICS.items())]
)


@pytest.fixture(scope="module")
def frame():
    rng, group = np.random.default_rng(0), np.arange(45) % 3
    return pl.DataFrame({
        "id": [f"secret{n}" for n in range(45)],
        "x": 9 * (group == 0) + rng.normal(size=45),
        "y": 9 * (group == 1) + rng.normal(size=45),
        "z": [None, *(9 * (group == 2) + rng.normal(size=45))[1:]],
    })  # fmt: skip


@pytest.mark.parametrize(("method", "metric"), CASES)
def test_every_method(frame, tmp_path, method, metric):
    k, p = 3 if METHODS[method].needs_k else None, 3 if metric == "minkowski" else None
    if metric == "haversine":
        frame = frame.drop("z").with_columns(pl.col("x", "y") / 10)
    found = shoal.cluster(frame, k, method, metric=metric, p=p)
    loaded = shoal.load(path := found.save(tmp_path / "model.shoal"))
    np.testing.assert_array_equal(loaded.predict(frame[:, ::-1]), found.labels)
    moved = frame.with_columns(pl.col("x") * 0.5, pl.col("y").reverse())
    np.testing.assert_array_equal(loaded.predict(moved), found.predict(moved))
    assert (loaded.k, loaded.method, loaded.summary) == (found.k, method, found.summary)
    assert loaded.save(tmp_path / "again.shoal").read_bytes() == path.read_bytes()
    assert b"secret" not in path.read_bytes()


@pytest.mark.parametrize("method", ["kmeans", "gaussian", "fuzzy", "single"])
@pytest.mark.parametrize("unit", [1e160, 1e-170])
def test_any_magnitude(blobs, tmp_path, method, unit):
    found = shoal.cluster(blobs * unit, 3, method)
    loaded = shoal.load(found.save(tmp_path / "model.shoal"))
    np.testing.assert_array_equal(loaded.predict(blobs * unit), found.labels)


@pytest.mark.filterwarnings("ignore::shoal.ConvergenceWarning")
@pytest.mark.parametrize("method", ["kmeans", "gaussian", "soft", "fuzzy", "single"])
def test_fewer_distinct_rows_than_groups(tmp_path, method):
    rows = np.repeat([[0.0, 0], [1, 5], [7, 2]], 9, axis=0)
    found = shoal.cluster(rows, 5, method)
    loaded = shoal.load(found.save(tmp_path / "model.shoal"))
    np.testing.assert_array_equal(loaded.predict(rows), found.labels)


def test_no_cell_of_a_skipped_or_unreadable_row_is_kept(tmp_path):
    rows = [f"secret{n},{n % 7}.5,{n % 2},secret call about bill {n}" for n in range(30)]
    rows[9] = "secret9,secret,1,"
    text = "\n".join(["secret title", "", "who,x,y,note", *rows, "", "Source: secret"])
    (tmp_path / "a.csv").write_text(text)
    found = shoal.cluster(tmp_path / "a.csv", 2)
    assert "secret title" in found.report(tmp_path / "report.html").read_text("utf-8")
    assert b"secret" not in found.save(tmp_path / "model.shoal").read_bytes()


def test_the_file_is_json_and_arrays_that_numpy_opens(example, tmp_path):
    path = shoal.cluster(example, 4, "kmeans").save(tmp_path / "model.shoal")
    index, *others = zipfile.ZipFile(path).namelist()
    assert (index, others) == ("model.json", [f"arrays/{n}.npy" for n in range(len(others))])
    with np.load(path, allow_pickle=False) as arrays:
        assert arrays["arrays/0"].shape == (4, 5)


def test_a_loaded_model_says_what_it_lacks(example, tmp_path):
    loaded = shoal.load(shoal.cluster(example, 4, "kmeans").save(tmp_path / "model.shoal"))
    assert "4 groups" in repr(loaded)
    with pytest.raises(InputError, match="holds no rows"):
        loaded.report(tmp_path / "report.html")


def test_new_rows_may_be_saved_another_way(tmp_path):
    rows = [(f"{n % 2 * 7 + 1},{n + 101}", f"{n % 5}", f"0{n % 2 + 1}") for n in range(20)]
    (tmp_path / "a.csv").write_text("\n".join(map(";".join, [("x", "y", "code"), *rows])))
    found = shoal.cluster(tmp_path / "a.csv", 2, decimal=",", separator=";", ignore="y")
    loaded = shoal.load(found.save(tmp_path / "model.shoal"))
    np.testing.assert_array_equal(loaded.predict(tmp_path / "a.csv"), found.labels)
    (tmp_path / "b.csv").write_text("CODE,other,x\n02,1.5,8.25\n1,2,1.1\n")
    assert loaded.predict(tmp_path / "b.csv").tolist() == found.labels[[1, 0]].tolist()

"""Wide tables in one unit keep one scale, and the others are scaled column by column."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest

import shoal
from shoal.analysis.findings import get_ready
from shoal.analysis.request import Request
from shoal.tables.read.sources import read_table
from shoal.tables.table import Reading


def ready(data, **request):
    return get_ready(read_table(data, Reading()), Request(**request))


def vectors(n=300, d=64):
    rng = np.random.default_rng(0)
    return (rng.normal(size=(n, d)) + rng.normal(size=(3, d))[np.arange(n) % 3]).astype(np.float32)


def pixels():
    """With cells that would be codes, and columns that would be constant, in any other table."""
    rng = np.random.default_rng(0)
    X = rng.integers(0, 256, (300, 64)) * (rng.random((300, 64)) < 0.4)
    X[:, :3] = 0
    X[:3, 1] = 1, 99, 99
    return X.astype(np.uint8)


def answers():
    return np.random.default_rng(0).integers(1, 6, (300, 60)).astype(float)


@pytest.mark.parametrize("make", [vectors, pixels, answers])
@pytest.mark.parametrize("holder", [np.asfortranarray, pd.DataFrame, pl.from_numpy])
def test_a_frame_gives_what_an_array_does(make, holder):
    X = make()
    expected, found = (shoal.cluster(data, 3, "kmeans") for data in (X, holder(X)))
    matrix = found._findings.matrix
    np.testing.assert_array_equal(matrix, X)
    assert matrix.dtype == (np.float32 if X.dtype == np.float32 else np.float64)
    np.testing.assert_array_equal(found.labels, expected.labels)
    np.testing.assert_array_equal(found.predict(holder(X)), found.labels)


def test_the_summary_and_the_report_say_so(tmp_path):
    pd.DataFrame(pixels()).add_prefix("pixel").to_csv(tmp_path / "pixels.csv", index=False)
    found = shoal.cluster(tmp_path / "pixels.csv", 3, "kmeans")
    assert found.summary["scale"] == "common"
    assert any("64 columns seem to be in one unit" in note for note in found.summary["notes"])
    assert "--scale common" not in found.report(tmp_path / "report.html").read_text()
    np.testing.assert_array_equal(
        shoal.load(found.save(tmp_path / "model.shoal")).predict(pixels()), found.labels
    )


def test_labels_and_row_numbers_keep_their_roles():
    frame = pd.DataFrame(pixels()[:200]).assign(
        label=np.arange(200) % 10, n=np.arange(200), note="a"
    )
    found = ready(frame)
    assert found.scale == "common"
    assert [column.role for column in found.columns[-3:]] == ["category", "id", "constant"]
    np.testing.assert_array_equal(found.matrix, pixels()[:200])


@pytest.mark.parametrize("code", [99, -999])
@pytest.mark.parametrize("columns", [slice(5, 6), slice(None)])
def test_a_code_is_missing_as_a_blank_is(code, columns):
    coded, blank = answers(), answers()
    coded[:4, columns] = code
    blank[:4, columns] = np.nan
    found, expected = (ready(pd.DataFrame(X).assign(id=np.arange(300))) for X in (coded, blank))
    assert found.scale == expected.scale == "common"
    np.testing.assert_array_equal(found.matrix, expected.matrix)
    assert "taken to mean missing" in found.used[5].notes[0].text


def with_stray():
    X = answers()
    X[7, 7] = 44
    return X


@pytest.mark.parametrize(
    "X",
    [
        vectors() * np.geomspace(1, 300, 64),
        vectors() + 20 * np.arange(64),
        np.column_stack([vectors() / 20, np.arange(300) % 2]),
        np.column_stack([pixels(), 1000.5 * np.arange(300)]),
        with_stray(),
        vectors(d=49),
    ],
    ids=["spreads", "ranges", "a flag", "a price", "a stray", "narrow"],
)
def test_other_tables_are_scaled_by_column(X):
    found = ready(pd.DataFrame(X))
    assert (found.scale, ready(X).scale) == ("robust", "none")
    np.testing.assert_array_equal(found.matrix, ready(pd.DataFrame(X), scale="robust").matrix)


def test_a_named_scale_is_obeyed():
    for data in (vectors(), pd.DataFrame(vectors())):
        np.testing.assert_allclose(ready(data, scale="standard").matrix.std(axis=0), 1, rtol=1e-5)


def test_missing_and_infinite_cells_are_filled():
    X = vectors()
    X[0, :2] = np.nan, np.inf
    found = shoal.cluster(pd.DataFrame(X), 3, "kmeans")
    assert found._findings.scale == "common"
    np.testing.assert_allclose(found._findings.matrix[0, :2], np.median(X[1:, :2], axis=0))
    with pytest.warns(UserWarning, match="counted as missing"):
        np.testing.assert_array_equal(found.predict(pd.DataFrame(X)), found.labels)


@pytest.mark.parametrize("holder", [np.array, pd.DataFrame])
def test_a_wide_matrix_is_copied_once(holder):
    X = vectors(20_000, 128)
    data = holder(X.copy())
    shoal.cluster(data[:100], 3, "kmeans")
    tracemalloc.start()
    found = shoal.cluster(data, 3, "kmeans")
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert X.nbytes < held < 1.3 * X.nbytes
    assert not found._findings.table.cells._copied
    data[:] = 0
    np.testing.assert_array_equal(found._findings.matrix, X)

"""A category with very many levels is worked on as sparse rows, and gives the same groups."""

import numpy as np
import polars as pl
import pytest

import shoal
from shoal.analysis import indicators
from shoal.analysis.findings import find_groups
from shoal.analysis.request import Request


def shops(n=1500, apart=8):
    rng = np.random.default_rng(0)
    shop = pl.Series([f"s{number}" for number in rng.integers(600, size=n)]).scatter([3, 4], None)
    x, y = rng.normal(size=(2, n)) + apart * np.array([np.arange(n) % 2, np.arange(n) // 2 % 2])
    return pl.DataFrame({"x": x, "shop": shop, "y": y})


def test_each_row_has_a_one_in_the_column_of_its_level():
    frame = shops()
    found = find_groups(frame, Request(k=4, method="kmeans", columns=frame.columns))
    levels = found.preparation.steps[1].levels
    wanted = frame["shop"].to_numpy()[:, None] == np.array(levels, object)
    assert (found.matrix[:, 1:-1] == wanted).all()
    assert np.corrcoef(found.matrix[:, -1], frame["y"])[0, 1] > 0.999
    assert (indicators.sparse_if_large(found.matrix).toarray() == found.matrix).all()


@pytest.mark.parametrize("k", [4, None])
def test_sparse_rows_give_what_dense_ones_do(monkeypatch, k):
    frame = shops()
    sparse = shoal.cluster(frame, k, "kmeans", columns=frame.columns)
    summary = sparse.summary
    monkeypatch.setattr(indicators, "_LEAST_CELLS", np.inf)
    dense = shoal.cluster(frame, k, "kmeans", columns=frame.columns)
    assert (sparse.labels == dense.labels).all()
    assert (sparse.predict(frame) == dense.labels).all()
    assert summary["scores"] == pytest.approx(dense.summary["scores"])


@pytest.mark.parametrize(("apart", "structure"), [(8, "distinct"), (0, "none")])
def test_rare_levels_neither_make_nor_hide_structure(apart, structure):
    frame = shops(apart=apart)
    found = shoal.cluster(frame, 4, "kmeans", columns=frame.columns)
    assert found.summary["structure"] == structure


def test_only_rare_levels_are_left_out():
    rows = np.zeros((1000, 42))
    rows[0, 0] = 5  # a number that is nearly always 0
    rows[np.arange(900), 1 + np.arange(900) % 20] = 1
    rows[900 + np.arange(21), 21 + np.arange(21)] = 1
    kept = indicators.without_rare_levels(rows, np.arange(1000), np.arange(42) > 0)
    assert (kept == rows[:, :21]).all()

import json
import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import shoal
from shoal import InputError

EXAMPLE = Path(__file__).parents[2] / "examples" / "customers.csv"


@pytest.fixture(scope="module")
def found():
    return shoal.cluster(EXAMPLE, 4)


def test_the_example_has_its_four_segments(found):
    assert (found.k, found.method) == (4, "kmeans")
    assert np.bincount(found.labels).tolist() == found.summary["sizes"]
    np.testing.assert_allclose(found.summary["sizes"], [150, 110, 85, 55], atol=3)
    assert json.loads(json.dumps(found.summary)) == found.summary
    assert "4 groups among 400 rows" in repr(found)


def test_facts_are_in_the_users_units(found):
    days = pd.read_csv(EXAMPLE)["days since order"]
    group = found.summary["groups"][2]
    assert group["name"].startswith("high days since order")
    here, overall = days[found.labels == 2].median(), days.median()
    assert group["facts"][0] == f"days since order: median {here:.0f}, against {overall:g} overall"


@pytest.mark.parametrize(
    "load",
    [
        str,
        pl.read_csv,
        pl.scan_csv,
        lambda path: pl.read_csv(path).to_arrow(),
        pd.read_csv,
        lambda path: pd.read_csv(path, dtype=str),
        lambda path: pd.read_csv(path, parse_dates=["joined"]).convert_dtypes(),
        lambda path: pd.read_csv(path, dtype={"channel": "category"}).iloc[:, ::-1],
    ],
)
def test_every_source_gives_the_same_groups(found, load):
    again = shoal.cluster(load(EXAMPLE), 4)
    assert again.summary["columns"] == found.summary["columns"]
    np.testing.assert_array_equal(again.labels, found.labels)
    np.testing.assert_array_equal(found.predict(load(EXAMPLE)), found.labels)


def test_a_row_alone_gets_its_label(found):
    frame = pd.read_csv(EXAMPLE)
    for row in [0, 1, 2, *np.flatnonzero(frame["age"].isna())[:3]]:
        assert found.predict(frame.iloc[[row]]).tolist() == [found.labels[row]]
    np.testing.assert_array_equal(found.predict(frame.iloc[:, 3:].to_numpy()), found.labels)


def test_distances_are_to_the_groups_means(blobs):
    found = shoal.cluster(blobs[::-1][50:], 3, "kmeans")
    means = np.array([blobs[::-1][50:][found.labels == group].mean(axis=0) for group in range(3)])
    expected = np.linalg.norm(blobs[:, None] - means, axis=2)
    np.testing.assert_allclose(found.distances(blobs), expected)


def test_new_rows_in_other_units_are_pointed_out(found):
    frame = pd.read_csv(EXAMPLE)
    with pytest.warns(UserWarning, match='Most values of "age" lie far outside'):
        found.predict(frame.assign(age=12 * frame["age"]))


@pytest.mark.parametrize("scale", ["robust", "none"])
@pytest.mark.parametrize("wrap", [np.array, pd.DataFrame, pl.DataFrame], ids=["numpy", "pd", "pl"])
def test_fitted_rows_get_their_own_labels_again(wrap, scale):
    rng = np.random.default_rng(0)
    values = np.c_[rng.normal(size=(300, 2)), rng.lognormal(0, 2, 300), rng.integers(2, size=300)]
    values[:5, 0], values[5:9, 1], values[9, 1] = -999, np.nan, 50
    found = shoal.cluster(wrap(values), 2, "kmeans", scale=scale)
    np.testing.assert_array_equal(found.predict(wrap(values)), found.labels)
    np.testing.assert_array_equal(found.predict(wrap(values[5:20])), found.labels[5:20])


def test_a_tab_may_be_named_as_on_the_command_line(tmp_path):
    pd.read_csv(EXAMPLE).to_csv(path := tmp_path / "rows.txt", sep="\t", index=False)
    found = shoal.cluster(path, 2, "kmeans", separator="tab", missing="none")
    np.testing.assert_array_equal(found.predict(path, separator="tab"), found.labels)


def test_many_levels_are_labelled_the_same_as_sparse_rows(monkeypatch):
    rng = np.random.default_rng(0)
    towns = [None, *(f"t{n}" for n in rng.zipf(1.3, 299) % 60)]
    frame = pl.DataFrame({"town": towns, "x": rng.normal(size=300)})
    found = shoal.cluster(frame, 4, "kmeans", columns=["town", "x"])
    dense = found.distances(frame)
    monkeypatch.setattr("shoal.analysis.saved_clustering._SPARSE_CELLS", 0)
    monkeypatch.setattr("shoal.tables.columns.prepare.Preparation.encode", None)
    np.testing.assert_array_equal(found.predict(frame), found.labels)
    np.testing.assert_allclose(found.distances(frame), dense)


def test_groups_are_judged_only_when_that_is_asked_for(blobs, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("shoal.analysis.findings.judge", None)
        found = shoal.cluster(blobs, 3, "kmeans")
        assert (found.k, found.predict(blobs).tolist()) == (3, found.labels.tolist())
    blobs[:] = 0
    assert found.structure == "distinct"


@pytest.mark.parametrize("name", ["^x$", "*", "^.*$", "%"])
@pytest.mark.parametrize("parquet", [False, True])
def test_a_name_is_never_a_pattern(name, parquet, tmp_path):
    frame = pl.DataFrame({name: ["$1", "$2", "NA", "$9"], "^y$": ["a", "b"] * 2})
    frame.write_parquet(tmp_path / "a.parquet")
    found = shoal.cluster(tmp_path / "a.parquet" if parquet else frame, 2, "kmeans")
    assert found.summary["columns"] == {name: "number", "^y$": "category"}
    np.testing.assert_array_equal(found.predict(frame), found.labels)


def test_the_verdict_is_of_the_rows_as_they_were():
    rows = np.asfortranarray(np.random.default_rng(0).normal(size=(600, 2)))
    rows[::2, 0] += 6
    rows[:280, 0] = np.nan
    wanted = shoal.cluster(rows, 2, "kmeans").summary
    found = shoal.cluster(rows, 2, "kmeans")
    rows[:280, 0] = 0
    assert found.summary == wanted


FORKS_BEFORE_FIRST_USE = """
import multiprocessing, sys, polars, shoal
polars.read_csv(sys.argv[1]).group_by(polars.nth(1)).len()
child = multiprocessing.get_context("fork").Process(target=lambda: shoal.cluster(sys.argv[1]))
child.start()
child.join(60)
child.kill()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
def test_a_child_that_is_the_first_to_use_shoal_refuses_files():
    words = [sys.executable, "-c", FORKS_BEFORE_FIRST_USE, EXAMPLE]
    assert "RuntimeError: Files" in subprocess.run(words, capture_output=True, text=True).stderr


def after_a_fork(found, numbers):
    with pytest.raises(RuntimeError, match="spawn"):
        found.predict(EXAMPLE)
    return found.predict(numbers), shoal.cluster(numbers, 4, "kmeans").k


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_forked_child_takes_numbers_and_refuses_files(found):
    numbers, context = pd.read_csv(EXAMPLE).iloc[:, 3:], multiprocessing.get_context("fork")
    answers = context.Queue()
    context.Process(target=lambda: answers.put(after_a_fork(found, numbers)), daemon=True).start()
    labels, k = answers.get(timeout=120)
    assert (labels.tolist(), k) == (found.labels.tolist(), 4)


def test_predict_names_what_is_wrong(found):
    frame = pd.read_csv(EXAMPLE)
    with pytest.raises(InputError, match='no column "age"'):
        found.predict(frame.drop(columns="age"))
    with pytest.raises(InputError, match=r'"age" must hold numbers.*row 0 has "old"'):
        found.predict(frame.assign(age="old"))
    with pytest.raises(InputError, match="2 columns"):
        found.predict(np.zeros((3, 2)))


@pytest.mark.parametrize("unit", [1, 1e160, 1e-170])
def test_an_array_is_left_as_it_is(blobs, unit, tmp_path):
    data = np.c_[blobs, np.ones(300)] * unit
    data.flags.writeable = False
    result = shoal.cluster(data, 3)
    assert result.labels.tolist() == [0] * 100 + [1] * 100 + [2] * 100
    assert set(result.summary["columns"].values()) == {"number"}
    np.testing.assert_array_equal(result.predict(data), result.labels)
    assert result.report(tmp_path / "report.html").exists()


def test_scale():
    rng = np.random.default_rng(0)
    data = np.c_[np.repeat([0, 1], 100) + rng.normal(0, 0.02, 200), rng.normal(0, 1000, 200)]
    truth = [0] * 100 + [1] * 100
    assert shoal.cluster(data, 2, "kmeans").labels.tolist() != truth
    assert shoal.cluster(data, 2, "kmeans", scale=True).labels.tolist() == truth
    assert shoal.cluster(pd.DataFrame(data), 2, "kmeans").labels.tolist() == truth
    assert shoal.cluster(pd.DataFrame(data), 2, "kmeans", scale=False).labels.tolist() != truth


def test_columns_and_ignore():
    summary = shoal.cluster(EXAMPLE, 2, columns=["AGE ", "Channel"]).summary
    assert summary["used"] == ["channel", "age"]
    assert summary["columns"]["basket value"] == "ignored"
    assert "age" not in shoal.cluster(EXAMPLE, 2, ignore="age").summary["used"]
    frame = pl.DataFrame({"a, b": [1.5, 2, 9], "c": [1.5, 3, 2], "d": [0.5, 1, 7]})
    assert shoal.cluster(frame, 2, columns="a, b,d").summary["used"] == ["a, b", "d"]


def test_categories_form_groups_when_numbers_are_lacking():
    frame = pl.DataFrame({"pet": ["cat"] * 6 + ["dog"] * 4, "home": ["flat"] * 6 + ["farm"] * 4})
    result = shoal.cluster(frame, 2)
    assert result.labels.tolist() == [0] * 6 + [1] * 4
    assert result.summary["groups"][1]["name"] == "pet: dog, home: farm"
    with pytest.warns(UserWarning, match='"pet".*"newt"'):
        assert result.predict(pl.DataFrame({"home": ["FARM"], "pet": ["newt"]})).tolist() == [1]


def test_fewer_distinct_rows_than_groups():
    with pytest.warns(shoal.ConvergenceWarning):
        result = shoal.cluster(np.repeat([[0, 0], [1, 5], [7, 2]], 50, axis=0), 5)
    assert (result.k, result.summary["sizes"]) == (3, [50, 50, 50])


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (EXAMPLE, {"k": 2.5}, "whole number"),
        (EXAMPLE, {"k": 401}, "more groups than rows"),
        (EXAMPLE, {"method": "magic"}, "kmeans"),
        (EXAMPLE, {"metric": "magic"}, "euclidean"),
        (EXAMPLE, {"scale": "magic"}, "standard"),
        (EXAMPLE, {"columns": ["agee"]}, 'Did you mean "age"'),
        (EXAMPLE, {"columns": ["joined", "age"]}, '"joined" can\'t form groups'),
        (pl.DataFrame({"id": [1, 2, 3], "same": [1, 1, 1]}), {}, "No column holds numbers"),
        (pd.DataFrame(), {}, "no rows"),
        (np.empty((0, 3)), {}, "no rows"),
        ([[1, 2], [3, np.inf]], {}, "Row 1, column 1 is infinite"),
        ([[1, 2], [3]], {}, "array of numbers"),
        ({"a": 1}, {}, "array of numbers"),
        (None, {}, "array of numbers"),
        (np.zeros((2, 2, 2)), {}, "shape"),
    ],
)
def test_bad_input(data, options, message):
    with pytest.raises(InputError, match=message):
        shoal.cluster(data, **{"k": 2} | options)


@pytest.mark.parametrize("note", ["Source: our shop, 2 Jan", "\nExported by us, in January"])
def test_a_footnote_with_the_separator_in_it_is_not_a_row(tmp_path, note):
    path = tmp_path / "noted.csv"
    rows = "".join(f"n{i},{i % 7}.5,{i % 5}.25\n" for i in range(30))
    path.write_text(f"name,a,b\n{rows}{note}\n")
    assert len(shoal.cluster(path, 2, "kmeans").labels) == 30

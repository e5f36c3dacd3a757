import json
import subprocess
import sys
import warnings
from pathlib import Path
from runpy import run_path

import numpy as np
import polars as pl
import pytest
from naive import same_partition
from sklearn.metrics import adjusted_rand_score, silhouette_score

import shoal
from shoal import InputError

ROOT = Path(__file__).parents[3]
SHAPES = run_path(str(ROOT / "benchmarks" / "shapes.py"))
THIRDS = np.repeat([0, 1, 2], 100)


def made(shape, *arguments):
    return SHAPES[shape](np.random.default_rng(7), *arguments)


def test_round_groups_get_k_means_and_a_record(blobs):
    with warnings.catch_warnings(action="error"):
        found = shoal.cluster(blobs)
    assert (found.method, found.k, found.structure) == ("kmeans", 3, "distinct")
    choice, scores = found.summary["choice"], found.summary["scores"]
    best = max(choice["candidates"], key=lambda one: one["score"])
    assert best["k"] == 3
    assert best["score"] == pytest.approx(
        best["separation"] + best["agreement"] + best["balance"], abs=1e-3
    )
    methods = {one["method"] for one in choice["candidates"]}
    assert methods == {"kmeans", "gaussian", "leiden", "spectral", "hdbscan"}
    assert scores["silhouette"] == pytest.approx(silhouette_score(blobs, found.labels))
    assert "3 groups" in choice["reason"]
    assert choice["finer"]["k"] > 3
    assert json.loads(json.dumps(found.summary, allow_nan=False)) == found.summary


@pytest.mark.parametrize(
    ("shape", "arguments"),
    [
        ("moons", (400,)),
        ("rings", (600,)),
        ("face", (800,)),
        ("arcs", (600,)),
        ("stripes", (600,)),
        ("uneven", (600, 4)),
        ("stretched", (600, 4, 3, 5.5)),
        ("blobs", (1500, 2, 30, 5)),
        ("blobs", (240, 100, 4, 14)),
        ("skewed", (800, 30)),
        ("tailed", (1500, 5)),
    ],
)
def test_the_groups_are_found_with_no_hints(shape, arguments):
    X, y = made(shape, *arguments)
    found = shoal.cluster(X)
    assert found.k == y.max() + 1
    assert adjusted_rand_score(y, found.labels) > 0.95
    np.testing.assert_array_equal(found.predict(X), found.labels)


@pytest.mark.parametrize("method", ["auto", "gaussian"])
def test_groups_three_deviations_apart_in_many_columns_are_a_level(method):
    found = shoal.cluster(made("blobs", 900, 16, 6, 3)[0], method=method)
    assert found.structure == "weak"
    assert 6 in [level.k for level in found.levels]


def test_given_k_it_picks_the_method(blobs):
    X, y = made("rings", 600)
    assert same_partition(shoal.cluster(X, 2).labels, y)
    X, y = made("stripes", 600)
    assert same_partition(shoal.cluster(X, 3).labels, y)
    assert [shoal.cluster(blobs, k).k for k in (1, 2, 3, 7, 200)] == [1, 2, 3, 7, 200]
    assert shoal.cluster(blobs, 3).method == "kmeans"


@pytest.mark.parametrize("method", ["kmeans", "fuzzy", "gaussian", "ward", "spectral", "hdbscan"])
def test_given_a_method_it_picks_k(blobs, method):
    found = shoal.cluster(blobs, method=method)
    assert (found.method, found.k) == (method, 3)


def test_a_metric_that_k_means_lacks(blobs):
    assert same_partition(shoal.cluster(blobs, metric="cityblock").labels, THIRDS)


@pytest.mark.parametrize(("unit", "origin"), [(1, 1.7e9), (1e160, 0), (1e-170, 0)])
def test_units_and_origin_do_not_matter(blobs, unit, origin):
    found = shoal.cluster(blobs * unit + origin)
    assert same_partition(found.labels, THIRDS)
    assert found.structure == "distinct"


def test_groups_within_groups_are_all_found(blobs):
    assert shoal.cluster(np.r_[blobs, blobs + 1e5]).k == 6


def test_strays_do_not_decide_k_but_a_small_far_group_counts(blobs):
    rng = np.random.default_rng(0)
    strays = shoal.cluster(np.r_[blobs, [[90, 90], [-70, 80]]])
    assert same_partition(strays.labels[:300], THIRDS)
    far = shoal.cluster(np.r_[rng.normal(size=(600, 2)), rng.normal(30, 0.5, (12, 2))])
    assert far.summary["sizes"][-1] == 12
    assert far.summary["choice"]["specks"] == [12]
    assert all(level.k > 2 and level.summary["sizes"][-1] == 12 for level in far.levels)
    assert "A small group of 12 outlying rows" in repr(far)


def test_copies_of_a_far_row_do_not_win_by_likelihood(blobs):
    found = shoal.cluster(np.r_[blobs, np.full((8, 2), 40)], method="gaussian")
    assert found.summary["sizes"] == [100, 100, 100, 8]


def test_a_continuum_is_cut_into_a_few_slices():
    found = shoal.cluster(np.random.default_rng(0).integers(5, size=(500, 2)))
    assert found.structure == "none"
    assert 2 <= found.k <= 8
    assert "slices" in repr(found)


@pytest.mark.parametrize(
    ("X", "k"),
    [
        ([[1, 2]], 1),
        (np.ones((40, 3)), 1),
        ([[0, 0], [5, 5]], 2),
        ([[0], [1], [9]], 2),
        (np.repeat([[0, 0], [1, 5], [7, 2]], 50, axis=0), 3),
    ],
)
def test_few_distinct_rows(X, k, tmp_path):
    with warnings.catch_warnings(action="error"):
        found = shoal.cluster(X)
        assert found.report(tmp_path / "report.html").exists()
    assert found.k == k


def test_a_large_input_is_chosen_on_a_sample_and_labelled_whole(tmp_path):
    X, y = made("bullseye", 12_000)
    found = shoal.cluster(X)
    assert adjusted_rand_score(y, found.labels) > 0.99
    assert found.summary["choice"]["rows"] == 5000
    assert "sample of 5,000 rows" in found.summary["notes"][0]
    assert "iv" not in found.summary["scores"]
    loaded = shoal.load(found.save(tmp_path / "model.shoal"))
    assert loaded.structure == "distinct"
    np.testing.assert_array_equal(loaded.predict(X), found.labels)


def test_threads_do_not_change_the_choice():
    X, summaries = made("ellipses", 700, 3)[0], []
    for threads in (1, 7, None):
        shoal.set_threads(threads)
        summaries.append(shoal.cluster(X).summary)
    assert summaries[0] == summaries[1] == summaries[2]


def test_gold_labels_never_form_the_groups(blobs, tmp_path):
    truth = np.random.default_rng(0).integers(2, size=300) * 1000
    frame = pl.DataFrame({"x": blobs[:, 0], "y": blobs[:, 1], "Answer": truth})
    for columns in (None, "x,y,answer"):
        found = shoal.cluster(frame, truth="answer", columns=columns)
        assert same_partition(found.labels, THIRDS)
        assert found.summary["columns"]["Answer"] == "truth"
    assert found.summary["scores"]["ari"] == pytest.approx(adjusted_rand_score(truth, THIRDS))
    np.testing.assert_array_equal(found.predict(frame.drop("Answer")), found.labels)


def test_gold_labels_beside_an_array_stay_text(blobs, tmp_path):
    truth = np.array(["<script>alert(1)</script>", "b", "c"], object)[THIRDS]
    truth[150] = None
    found = shoal.cluster(blobs, truth=truth)
    assert found.summary["scores"]["ari"] == found.summary["scores"]["purity"] == 1
    page = found.report(tmp_path / "report.html").read_text("utf-8")
    for text in ("Why 3 groups", "IV/EV", "How the groups divide", "Stability", "leaves out 1 row"):
        assert text in page
    assert page.index("distinct groups") < page.index("<main>")
    assert "<script>alert" not in page
    assert "alert" not in json.dumps(found.summary)


@pytest.mark.parametrize(
    ("truth", "message"),
    [("z", "no column"), ("x0,x1", "one column"), ([1, 2], "300 rows"), ([None] * 300, "missing")],
)
def test_bad_gold_labels(blobs, truth, message):
    with pytest.raises(InputError, match=message):
        shoal.cluster(blobs, truth=truth)


def test_the_command_needs_no_options_and_no_scikit_learn(tmp_path):
    words = ["cluster", str(ROOT / "examples" / "customers.csv"), "-o", str(tmp_path)]
    command = [sys.executable, "-X", "importtime", "-m", "shoal", *words]
    for _ in range(2):  # The first run may have to compile, and Numba then imports SciPy.
        done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "4 groups among 400 rows" in done.stdout
    assert "distinct groups" in done.stdout
    assert "sklearn" not in done.stderr
    assert "scipy.linalg" not in done.stderr


def test_penguins_have_three_species(shared):
    found = shoal.cluster(shared / "tables" / "penguins.csv", truth="species")
    assert found.summary["scores"]["ari"] > 0.9


@pytest.mark.parametrize(("name", "k"), [("a1", 20), ("d31", 31)])
def test_many_groups(shared, name, k):
    assert shoal.cluster(np.load(shared / "points" / f"sipu_{name}.npz")["X"]).k == k


@pytest.mark.parametrize(("n", "d"), [(90, 600), (300, 200)])
def test_wide_rows_are_tried_in_few_axes_but_scored_in_all(n, d):
    X, y = made("blobs", n, d, 3, 25)
    found = shoal.cluster(X * 1e-100)
    assert same_partition(found.labels, y)
    assert found.summary["scores"]["silhouette"] == pytest.approx(silhouette_score(X, y))
    assert found.summary["scores"]["ratio"] == pytest.approx(shoal.evaluate(X, y).ratio)
    assert found.summary["stability"]["overall"] == 1

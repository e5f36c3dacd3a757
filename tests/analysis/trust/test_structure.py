from dataclasses import replace
from pathlib import Path
from runpy import run_path

import numpy as np
import pytest
from naive import same_partition
from sklearn.metrics import adjusted_rand_score

import shoal
from shoal.analysis.trust import islands, valleys
from shoal.analysis.trust.margins import group_margins
from shoal.analysis.trust.sample import Sample
from shoal.analysis.trust.stability import adjusted_rand
from shoal.analysis.trust.structure import find_structure
from shoal.analysis.trust.verdict import judge_groups
from shoal.methods.evaluation.labels import crosstab

SHAPES = run_path(str(Path(__file__).parents[3] / "benchmarks" / "shapes.py"))


def judged(X):
    X = np.asarray(X, float)
    blank = np.isnan(X)
    filled = np.where(blank, np.nanmedian(X, axis=0), X)
    return find_structure(filled, [mask for mask in blank.T if mask.any()])


def structure(X):
    return judged(X).structure


def test_rows_without_groups_have_no_structure():
    found = [structure(X) for _, X in SHAPES["formless"](10) if len(X) < 2000]
    assert found.count("none") >= 0.95 * len(found)


@pytest.mark.parametrize("sets", ["separated", "untidy"])
def test_separated_groups_of_any_shape_are_distinct_and_separated(sets):
    for name, (X, y) in SHAPES[sets](10):
        verdict = judge_groups(judged(X), y)
        assert verdict.structure == "distinct", name
        assert verdict.separation == "separated", name


def test_a_small_distant_group_is_distinct():
    X = np.random.default_rng(0).normal(size=(2000, 4))
    X[:20] += 8
    assert structure(X) == "distinct"


def test_the_order_of_the_rows_plays_no_part():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4500, 3))
    first, second = (find_structure(rows, []) for rows in (X, rng.permutation(X)))
    np.testing.assert_array_equal(first.points, second.points)
    assert len(first.points) < len(X)


def test_margins_are_those_of_the_definition():
    rng = np.random.default_rng(0)
    X, labels = rng.normal(size=(400, 3)), rng.choice([-1, 0, 2, 5], 400)
    distances = np.linalg.norm(X[:, None] - X, axis=2) + np.diag(np.full(400, np.inf))
    near = {g: np.sort(distances[:, labels == g])[:, :5].mean(axis=1) for g in (0, 2, 5)}
    found = group_margins(X, labels)
    assert list(found) == [0, 2, 5]
    for group, one in found.items():
        other = np.min([near[g] for g in near if g != group], axis=0)
        np.testing.assert_allclose(one.margins, (other - near[group])[labels == group], atol=1e-9)


def test_each_group_is_separated_touching_or_a_slice():
    X = np.random.default_rng(0).normal(size=(3000, 2))
    X[:, 0] += np.repeat([0, 20, 23.8, 40, 40], 600)
    labels = np.digitize(X[:, 0], [10, 21.9, 30, 40])
    verdict = judge_groups(judged(X), labels)
    assert verdict.groups == ["separated", "touching", "touching", "slices", "slices"]
    assert verdict.separation == "touching"
    assert "Group 0 is well separated. Groups 1 and 2 touch" in verdict.text
    assert "Groups 3 and 4 are slices" in verdict.text


def test_hundreds_of_groups_are_judged():
    rng = np.random.default_rng(0)
    y = np.arange(4000) % 200
    data = judged(rng.normal(0, 3, (200, 16))[y] + rng.normal(size=(4000, 16)))
    assert judge_groups(data, y).separation == "separated"
    assert judge_groups(data, rng.permutation(y)).separation == "slices"


def test_groups_are_never_further_apart_than_the_data_allows(blobs):
    data, labels = judged(blobs), shoal.KMeans(3, random_state=0).fit_predict(blobs)
    for word, wanted in [("distinct", "separated"), ("weak", "touching"), ("none", "slices")]:
        assert judge_groups(replace(data, structure=word), labels).groups == [wanted] * 3


@pytest.mark.parametrize("labels", [[0] * 300, [-1] * 300, range(300)])
def test_one_group_or_none_or_single_rows_get_no_word(blobs, labels):
    verdict = judge_groups(judged(blobs), np.array(labels))
    assert verdict.separation is None
    assert verdict.text.count(".") == 1


def test_crossing_groups_are_weak():
    assert structure(SHAPES["cross"](np.random.default_rng(0), 600)[0]) == "weak"


def test_overlapping_groups_in_many_columns_are_found():
    missed = {name for name, (X, _) in SHAPES["crowded"](10) if structure(X) == "none"}
    assert missed <= {"all 3 apart, 600 × 16"}  # a documented limit: 100 rows in each of six


@pytest.mark.parametrize("factors", [1, 3])
def test_a_continuum_under_noise_has_no_groups(factors):
    rng = np.random.default_rng(factors)
    signal = rng.normal(size=(600, factors)) @ rng.normal(0, 0.4, (factors, 16))
    assert structure(signal + rng.normal(size=signal.shape)) == "none"


def test_levels_of_one_trait_are_no_groups():
    for seed in range(6):
        X = SHAPES["FORMLESS"]["survey answers"](np.random.default_rng(seed), 200, 30)
        assert structure(X) == "none"


def test_a_valley_with_a_dense_way_round_it_divides_nothing(monkeypatch):
    groups = valleys.Groups([], np.array([[0, 0], [2, 0], [0.9, 1.9]]))
    counts = {(0, 1): [90, 90, 5], (0, 2): [90, 90, 99], (1, 2): [90, 90, 5]}
    monkeypatch.setattr(valleys, "rows_on_the_way", lambda _, pair, __: counts[*sorted(pair)])
    assert max(map(valleys.depth, valleys.dividing_counts(groups, None))) > 5
    counts[1, 2] = counts[0, 2]
    assert max(map(valleys.depth, valleys.dividing_counts(groups, None))) == 0


def test_copies_of_records_are_no_groups():
    X = np.random.default_rng(0).normal(size=(120, 3))
    assert structure(np.repeat(X, 6, axis=0)) == "none"


def test_filled_cells_are_no_group():
    X = np.random.default_rng(0).random((1500, 4))
    X[:150, :3] = X[150:300, 1:] = np.nan
    assert shoal.cluster(X, 3, "kmeans").structure == "none"


def test_groups_on_a_grid_are_distinct(blobs):
    assert structure(blobs.round()) == "distinct"


@pytest.mark.parametrize("X", [np.ones((50, 2)), [[1, 2]], [[1, 2], [3, 5]]])
def test_too_little_to_tell(X):
    assert structure(X) == "none"


def test_the_structure_is_the_datas_whatever_k_is_given(blobs):
    right, wrong = (shoal.cluster(blobs, k, "kmeans") for k in (3, 6))
    assert right.structure == wrong.structure == "distinct"
    assert "dense rows" not in right.summary["verdict"]
    assert "dense rows" in wrong.summary["verdict"]
    assert (right.summary["separation"], wrong.summary["separation"]) == ("separated", "slices")
    assert {group["separation"] for group in right.summary["groups"]} == {"separated"}
    assert right.summary["choice"] is None


def test_islands_follow_shapes():
    X, y = SHAPES["face"](np.random.default_rng(0), 800)
    found = islands.survey_landscape(Sample.of(X, 2000, "euclidean", None, 0).points).islands
    assert (found >= 0).mean() > 0.98
    assert same_partition(found[found >= 0], y[found >= 0])


def test_the_rand_index_is_scikit_learns():
    rng = np.random.default_rng(0)
    for k in (1, 2, 7):
        first = rng.integers(k, size=200)
        second = np.where(rng.random(200) < 0.7, first, rng.integers(k, size=200))
        expected = pytest.approx(adjusted_rand_score(first, second))
        assert adjusted_rand(crosstab(first, second)) == expected


def test_stability_singles_out_the_arbitrary_groups():
    rng = np.random.default_rng(0)
    X = np.r_[rng.normal(size=(400, 6)), rng.normal(20, 0.3, (60, 6))]
    found = shoal.cluster(X, 5, "kmeans")
    stability, far = found.summary["stability"], found.labels[-1]
    assert stability["groups"].pop(far) == 1
    assert max(stability["groups"]) < 0.8
    assert stability["overall"] == min(stability["starts"], stability["resampled"]) < 0.7


def test_stability_needs_a_few_rows_for_each_group(blobs):
    assert shoal.cluster(blobs, 200, "kmeans").summary["stability"]["overall"] is None


@pytest.mark.parametrize("name", ["ANSUR II FEMALE Public.csv", "ANSUR II MALE Public.csv"])
def test_bodies_of_one_sex_are_one_continuum(shared, name):
    found = shoal.cluster(shared / "tables" / name, 3, "kmeans")
    assert found.structure == "none"
    assert found.summary["stability"]["overall"] > 0.7


def test_a_golf_ball_has_no_groups(shared):
    X = np.load(shared / "points" / "fcps_golfball.npz")["X"]
    assert structure(X) == "none"


@pytest.mark.parametrize("name", ["CC GENERAL.csv", "winequality-white.csv"])
def test_one_skewed_mass_is_not_distinct(shared, name):
    assert shoal.cluster(shared / "tables" / name, 2, "kmeans").structure != "distinct"


@pytest.mark.parametrize("name", ["labelled/seeds", "points/uci_wine", "points/mnist_test"])
def test_real_classes_are_not_missed(shared, name):
    X = np.load(shared / f"{name}.npz")["X"].astype(float)
    assert structure(X if "mnist" in name else X / X.std(axis=0)) != "none"


@pytest.mark.parametrize("apart", [2.5, 3, 3.5, 4, 5, 6])
def test_two_groups_get_one_word_for_their_one_border(apart):
    rng = np.random.default_rng(1)
    X = np.r_[rng.normal(size=(900, 3)), rng.normal([apart, 0, 0], 0.6, (300, 3))]
    groups = shoal.cluster(X, 2, "kmeans").summary["groups"]
    assert groups[0]["separation"] == groups[1]["separation"]

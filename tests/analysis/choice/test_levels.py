"""Levels, limits on the choice, specks, and the model of a chosen clustering."""

from pathlib import Path
from runpy import run_path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from naive import same_partition
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components as scipy_components
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

import shoal
from shoal.analysis.choice.graph import RowGraph, adjacency
from shoal.analysis.choice.limits import as_limits
from shoal.analysis.choice.separation import least_cut, measure_separation
from shoal.core.components import connected_components
from shoal.core.metrics import metric_for

SHAPES = run_path(str(Path(__file__).parents[3] / "benchmarks" / "shapes.py"))


def made(shape, *arguments):
    return SHAPES[shape](np.random.default_rng(3), *arguments)


def continuum(n, d=4):
    return np.random.default_rng(n).normal(size=(n, d))


@pytest.mark.parametrize("X", [continuum(400), made("rings", 600)[0], made("uneven", 7000, 3)[0]])
def test_asking_for_a_listed_k_gives_that_level(X):
    found = shoal.cluster(X, seed=5)
    ks = [level.k for level in found.levels]
    assert 2 <= len(ks) <= 5
    assert ks == sorted(set(ks)) == [level["k"] for level in found.summary["levels"]]
    assert any(4 <= k <= 8 for k in ks)
    assert sum(level is found for level in found.levels) == 1
    for level in found.levels:
        assert f"-k {level.k} " in repr(found)
        assert [one["k"] for one in level.summary["levels"] if one["chosen"]] == [level.k]
        np.testing.assert_array_equal(shoal.cluster(X, level.k, seed=5).labels, level.labels)
        np.testing.assert_array_equal(level.predict(X), level.labels)


def test_a_result_that_was_not_chosen_is_its_only_level(blobs, tmp_path):
    found = shoal.cluster(blobs, 3, "ward")
    assert found.levels == [found]
    assert [level["k"] for level in found.summary["levels"]] == [3]
    loaded = shoal.load(shoal.cluster(blobs).save(tmp_path / "model.shoal"))
    assert loaded.levels == [loaded]
    assert len(loaded.summary["levels"]) > 1


@pytest.mark.parametrize("method", ["auto", "kmeans", "ward", "leiden"])
@pytest.mark.parametrize(("k", "wanted"), [((2, 6), {3}), ("4-6", {4, 5, 6})])
def test_a_range_of_k(blobs, method, k, wanted):
    found = shoal.cluster(blobs, k, method)
    assert found.k in wanted
    assert all(as_limits(k, None).allows(level.k) for level in found.levels)


@pytest.mark.parametrize("min_size", ["10%", 0.1, 62, "62"])
def test_no_level_has_a_group_below_the_smallest_size(min_size):
    X = np.r_[continuum(600, 2), np.random.default_rng(0).normal(30, 0.5, (12, 2))]
    for level in shoal.cluster(X, min_size=min_size).levels:
        assert min(level.summary["sizes"]) >= 62


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": (6, 4)}, "from low to high"),
        ({"k": "few"}, "range such as 4-6"),
        ({"k": (0, 3)}, "1 or more"),
        ({"k": (400, 500)}, "more groups than rows"),
        ({"min_size": "120%"}, "below 100%"),
        ({"min_size": 2.5}, "number of rows"),
        ({"min_size": -1}, "number of rows"),
        ({"k": 4, "min_size": "30%"}, "4 × 90 rows"),
    ],
)
def test_bad_limits(blobs, options, message):
    with pytest.raises(shoal.InputError, match=message):
        shoal.cluster(blobs, **options)


def test_a_speck_that_the_sample_misses_is_found():
    rng = np.random.default_rng(0)
    X = np.r_[rng.normal(size=(200_000, 3)), rng.normal(25, 0.5, (9, 3))]
    found = shoal.cluster(X)
    assert found.k > 2
    assert np.flatnonzero(found.labels == found.k - 1).tolist() == list(range(200_000, 200_009))


def test_a_speck_beside_several_large_groups_is_found_in_a_sample():
    rng = np.random.default_rng(0)
    large = rng.normal(size=(6600, 3)) + 10 * np.eye(3).repeat(2200, axis=0)
    found = shoal.cluster(np.r_[large, rng.normal(100, 1, (8, 3))])
    assert found.summary["choice"]["specks"] == [8]
    assert found.summary["sizes"] == [2200, 2200, 2200, 8]


@pytest.mark.parametrize("n", [1500, 7000])
def test_a_mass_is_divided_when_a_small_group_lies_near_it(n):
    rng = np.random.default_rng(0)
    near = rng.normal(size=(n // 50, 10))
    near[:, 0] += 10
    X = np.r_[rng.normal(size=(n, 10)), near]
    found = shoal.cluster(X)
    assert found.summary["choice"]["specks"] == [len(near)]
    assert found.k > 2
    assert same_partition(found.labels == found.k - 1, np.arange(len(X)) >= n)
    np.testing.assert_array_equal(shoal.cluster(X, found.k).labels, found.labels)


def test_a_range_above_the_number_of_different_rows():
    X = np.repeat([[0.0, 0], [5, 0], [0, 5]], 50, axis=0)
    with pytest.warns(UserWarning, match="3"):
        found = shoal.cluster(X, (4, 6))
    assert found.summary["k"] == 3


@pytest.mark.parametrize("d", [1, 2, 10])
def test_a_long_tail_is_no_speck(d):
    X = np.random.default_rng(d).lognormal(size=(20_000, d))
    assert shoal.cluster(X).summary["choice"]["specks"] == []


def test_hundreds_of_groups_in_many_columns():
    rng = np.random.default_rng(0)
    truth = np.arange(7500) % 250
    X = (rng.normal(size=(250, 80))[truth] + rng.normal(0, 0.7, (7500, 80))).astype(np.float32)
    assert adjusted_rand_score(truth, shoal.cluster(X).labels) > 0.98


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "mahalanobis"])
def test_a_chosen_model_holds_no_row(metric):
    X, truth = made("rings", 600)
    found = shoal.cluster(X, metric=metric)
    assert same_partition(found.labels, truth)
    model = found._predictor.model
    points = model.measure.space.enter(X)
    assert len(model.prototypes) <= len(X) / 5
    assert cdist(points, model.prototypes).min() > 1e-6
    np.testing.assert_array_equal(found.distances(X).argmin(axis=1), found.labels)


def test_the_graph_weighs_a_neighbour_by_its_rank():
    X = continuum(80)
    ranks = cdist(X, X).argsort(axis=1).argsort(axis=1)
    chosen = np.where((ranks > 0) & (ranks <= 15), np.maximum(ranks, 1) ** -0.5, 0)
    network = RowGraph.of(X, metric_for("euclidean"), 0).network
    np.testing.assert_allclose(adjacency(network), chosen + chosen.T)
    np.testing.assert_allclose(network.degrees, (chosen + chosen.T).sum(axis=1))


def test_the_least_cut_of_two_cliques_is_their_bridge():
    weights = np.kron(np.eye(2), 1 - np.eye(4))
    weights[3, 4] = weights[4, 3] = 0.5
    volumes = weights.sum(axis=1)
    assert least_cut(weights, volumes) == pytest.approx(0.5 * 2 / volumes[:4].sum())


def test_separation_tells_groups_from_slices_and_from_merged_groups(blobs):
    graph = RowGraph.of(blobs, metric_for("euclidean"), 0)
    truth = np.repeat([0, 1, 2], 100)
    left = blobs[:, 0] < np.repeat([0, 10, 5], 100)

    def separation(labels):
        return measure_separation(graph, labels, np.bincount(labels) / 300).mean

    assert separation(truth) > 0.95
    assert abs(separation(2 * truth + left)) < 0.3
    assert separation(np.minimum(truth, 1)) == pytest.approx(1 / 3 - 2 / 3, abs=0.02)


@given(st.lists(st.tuples(st.integers(0, 29), st.integers(0, 29)), min_size=1, max_size=40))
def test_connected_components_are_scipys(edges):
    first, second = np.array(edges).T
    wanted = scipy_components(coo_array((np.ones(len(first)), (first, second)), (30, 30)))[1]
    assert same_partition(connected_components(first, second, 30), wanted)


def test_red_wines_are_divided_beside_their_speck(shared):
    found = shoal.cluster(shared / "tables" / "winequality-red.csv")
    assert found.summary["choice"]["specks"] == [22]
    assert all(level["largest"] < 0.8 for level in found.summary["levels"])

"""UMAP against its definitions, against umap-learn, and on awkward rows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.sparse import csr_array, random_array
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr
from sklearn.datasets import load_digits
from sklearn.manifold import trustworthiness
from sklearn.neighbors import KNeighborsClassifier

from shoal import UMAP, InputError
from shoal.core import progress
from shoal.core.checks import as_rows
from shoal.core.metrics import metric_for
from shoal.core.neighbours.graph import neighbour_graph
from shoal.core.neighbours.index import Index, fit_index
from shoal.core.rows import from_scipy, to_scipy
from shoal.methods.umap import descent
from shoal.methods.umap.fit import UmapSettings, layout, similarity_curve
from shoal.methods.umap.memberships import fuzzy_graph, memberships

pytestmark = pytest.mark.filterwarnings("error")

DIGITS, DIGIT_LABELS = load_digits(return_X_y=True)
NOISE = np.random.default_rng(0).normal(size=(200, 5))


def mapped(X=NOISE, **options):
    return UMAP(**{"random_state": 0} | options).fit_transform(X)


def graph_of(X, k):
    return neighbour_graph(fit_index(as_rows(X), metric_for("euclidean")), k)


def nearest_other(points):
    return (cdist(points, points) + np.diag(np.full(len(points), np.inf))).argmin(axis=1)


@given(
    seed=st.integers(0, 999),
    k=st.integers(8, 40),
    rank=st.sampled_from([0, 0.5, 1, 1.5, 2]),
    unit=st.sampled_from([1e-200, 1, 1e200]),
)
def test_memberships_are_as_defined(seed, k, rank, unit):
    distances = np.cumsum(np.random.default_rng(seed).uniform(0.1, 1, k))
    excess = np.maximum(distances - np.interp(rank, range(k + 1), [0, *distances]), 0)
    sigma = brentq(lambda s: np.exp(-excess / s).sum() - np.log2(k + 1), 1e-6, 1e6)
    found = memberships(unit * distances[None], rank)[0]
    assert found == pytest.approx(np.exp(-excess / sigma), abs=2e-3)


def test_tied_and_zero_distances_have_full_membership():
    found = memberships(np.array([[0.0] * 6, [2.0] * 6, [0, 0, 1, 1, 1, 9]]))
    assert found == pytest.approx(np.array([[1] * 6, [1] * 6, [1] * 5 + [0]]), abs=1e-6)


@pytest.mark.parametrize("mix", [0, 0.3, 1])
def test_the_two_directions_of_an_edge_are_joined(mix):
    graph = graph_of(NOISE, 9)
    u = np.zeros((200, 200))
    np.put_along_axis(u, graph.neighbours, memberships(graph.distances), axis=1)
    wanted = mix * (u + u.T - u * u.T) + (1 - mix) * u * u.T
    assert to_scipy(fuzzy_graph(graph, 1, mix)).toarray() == pytest.approx(wanted, abs=2e-3)


def test_the_curve_is_umap_learns():
    defaults = UmapSettings()
    assert similarity_curve(0.1) == pytest.approx((defaults.a, defaults.b), abs=1e-3)
    # From its find_ab_params(1, 0.5).
    assert similarity_curve(0.5) == pytest.approx((0.583, 1.334), abs=1e-3)


@pytest.mark.parametrize("dimensions", [1, 2, 5])
@pytest.mark.parametrize("b", [0.8, 1.9])
def test_a_step_follows_the_force(dimensions, b):
    """With as many fixed points as samples, every one of them is drawn."""
    rng = np.random.default_rng(0)
    n_fixed = descent._SAMPLES * 5
    fixed = rng.normal(size=(n_fixed, dimensions)).astype(np.float32)
    start = rng.normal(size=(70, dimensions)).astype(np.float32)
    weights = random_array((70, n_fixed), density=0.6, random_state=rng).toarray()
    differences = fixed - start[:, None]
    squares = (differences**2).sum(axis=2, keepdims=True)
    q = 1 / (1 + 1.5 * squares**b)
    pull = np.clip(2 * b * (1 - q) / squares * differences, -4, 4)
    push = np.clip(2 * b * q / (squares + 1e-3) * differences, -4, 4)
    force = 2 * (weights[:, :, None] * pull).sum(axis=1)
    force -= descent._PUSH * 5 * weights.sum(axis=1, keepdims=True) * push.mean(axis=1)
    one = np.ones(1)
    graph = from_scipy(csr_array(weights))
    moved = descent.descend(graph, start, descent.Forces(1.5, b), one, one, 0, fixed)
    wanted = force / np.linalg.norm(force, axis=1, keepdims=True)
    assert moved - start == pytest.approx(wanted, abs=0.01)


@pytest.mark.parametrize("init", ["spectral", "pca", "random"])
def test_digits_keep_their_neighbours_and_their_kinds(init):
    points = mapped(DIGITS, init=init)
    assert trustworthiness(DIGITS, points, n_neighbors=10) > 0.98
    assert (
        KNeighborsClassifier(10).fit(points, DIGIT_LABELS).predict(None) == DIGIT_LABELS
    ).mean() > 0.98


@pytest.mark.parametrize("options", [{}, {"spread": 50, "min_dist": 5}, {"n_components": 7}])
def test_new_rows_land_among_their_kind(options):
    model = UMAP(random_state=0, **options).fit(DIGITS[::2])
    classifier = KNeighborsClassifier(10).fit(model.embedding_, DIGIT_LABELS[::2])
    assert classifier.score(model.transform(DIGITS[1::2]), DIGIT_LABELS[1::2]) > 0.96
    assert (model.transform(DIGITS[::2]) == model.embedding_).all()


def test_precomputed_distances_give_the_map_of_their_rows():
    fitted, new = NOISE[:150], NOISE[150:]
    by_rows = UMAP(random_state=0).fit(fitted)
    by_distances = UMAP(metric="precomputed", random_state=0).fit(cdist(fitted, fitted))
    assert by_distances.embedding_ == pytest.approx(by_rows.embedding_)
    assert by_distances.transform(cdist(new, fitted)) == pytest.approx(by_rows.transform(new))


def test_a_graph_with_spare_neighbours_gives_the_same_layout():
    spare, enough = (layout(graph_of(NOISE, k), UmapSettings()) for k in (30, 14))
    assert (spare == enough).all()


def test_a_curve_is_not_torn():
    t = np.linspace(0, 6 * np.pi, 600)
    points = mapped(np.column_stack([np.cos(t), np.sin(t), t / 20]), n_neighbors=8)
    assert np.linalg.norm(np.diff(points, axis=0), axis=1).max() < 0.1 * np.ptp(points)


def test_many_components_stay_whole_and_apart():
    rng = np.random.default_rng(0)
    labels = np.repeat(range(40), rng.integers(6, 80, 40))
    X = rng.normal(size=(len(labels), 6)) + 100 * rng.normal(size=(40, 6))[labels]
    assert (labels[nearest_other(mapped(X, n_neighbors=6))] == labels).mean() > 0.995


def test_similar_components_lie_side_by_side():
    rng = np.random.default_rng(0)
    places = rng.permutation(8)
    X = rng.normal(size=(8, 30, 3)) + 100 * places[:, None, None]
    centres = mapped(X.reshape(-1, 3), n_components=1).reshape(8, 30).mean(axis=1)
    assert abs(spearmanr(centres, places).statistic) > 0.9


@pytest.mark.parametrize("init", ["spectral", "pca"])
@pytest.mark.parametrize("n", [1, 2, 3, 14, 33])
@pytest.mark.parametrize("dimensions", [1, 2, 20])
def test_few_distinct_rows_each_get_one_position(init, n, dimensions):
    X = np.tile(NOISE[:n], (3, 1))
    model = UMAP(n_components=dimensions, init=init, n_epochs=20, random_state=0).fit(X)
    assert (model.embedding_.reshape(3, n, dimensions) == model.embedding_[:n]).all()
    assert len(np.unique(model.embedding_, axis=0)) == n
    assert np.isfinite(model.transform(NOISE[-3:])).all()


@pytest.mark.parametrize(
    "options",
    [
        {"n_neighbors": 2},
        {"min_dist": 0},
        {"min_dist": 1},
        {"n_epochs": 7},
        {"learning_rate": 1e6},
        {"init": np.zeros((200, 2))},
        {"local_connectivity": 0},
        {"local_connectivity": 1e9},
        {"set_op_mix_ratio": 0},
        {"repulsion_strength": 0},
        {"repulsion_strength": 1e6, "a": 1e-6, "b": 1e6},
        {"negative_sample_rate": 1},
        {"a": 1, "b": 1},
        {"metric": "minkowski", "metric_kwds": {"p": 1}},
        {"random_state": 1},
    ],
    ids=lambda options: "-".join(options),
)
def test_each_parameter_has_an_effect_and_keeps_the_map_finite(options):
    model = UMAP(**{"random_state": 0} | options).fit(NOISE)
    assert np.isfinite(model.embedding_).all()
    assert np.isfinite(model.transform(NOISE[:9] + 0.1)).all()
    assert not np.allclose(model.embedding_, mapped())


def test_spread_scales_the_map_and_min_dist_loosens_it():
    def spacing(points):
        return np.linalg.norm(points - points[nearest_other(points)], axis=1).mean()

    assert mapped(spread=4, min_dist=0.4) == pytest.approx(4 * mapped())
    assert spacing(mapped(min_dist=0.8)) > 1.5 * spacing(mapped(min_dist=0))


def test_no_epochs_give_the_start():
    start = 1e300 * NOISE[:, :2]
    points = mapped(init=start, n_epochs=0)
    assert np.corrcoef(points.T, NOISE[:, :2].T).diagonal(2) == pytest.approx(1)


def test_sparse_rows_have_principal_components():
    X = random_array((80, 300), density=0.02, random_state=0, format="csr")
    assert np.isfinite(mapped(X, init="pca", metric="cosine")).all()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"n_neighbors": 1}, "n_neighbors must be a whole number of 2"),
        ({"n_components": 0}, "n_components"),
        ({"n_components": 10**12}, "Lower n_neighbors or n_components"),
        ({"min_dist": 2}, "at most spread"),
        ({"spread": 0}, "spread"),
        ({"a": 1}, "both a and b"),
        ({"init": "tsne"}, "init must be one of"),
        ({"init": np.zeros((5, 2))}, r"shape \(200, 2\)"),
        ({"set_op_mix_ratio": 2}, "at most 1"),
        ({"algorithm": "tree"}, "algorithm"),
    ],
)
def test_a_bad_parameter_is_named(options, cause):
    with pytest.raises(InputError, match=cause):
        mapped(**options)


def test_labels_are_not_ignored_in_silence():
    with pytest.warns(UserWarning, match="y is not used"):
        UMAP(n_epochs=1).fit(NOISE, np.arange(200) % 2)


def test_each_epoch_is_reported():
    reports = []
    with progress.listening(lambda *report: reports.append(report)):
        mapped(n_epochs=3)
    assert reports[-3:] == [("UMAP", done, 3) for done in range(3)]


@pytest.mark.parametrize(("dtype", "metric"), [("f4", "cosine"), ("i1", "euclidean")])
def test_the_approximate_search_serves_without_widening_the_rows(dtype, metric, monkeypatch):
    rng = np.random.default_rng(0)
    labels = np.arange(9000) % 30
    X = (20 * rng.normal(size=(30, 600))[labels] + rng.normal(size=(9000, 600))).astype(dtype)
    X[30] = X[0]
    widened = Index.to_points

    def only_a_few(index, rows):
        assert len(rows) < 100
        return widened(index, rows)

    monkeypatch.setattr(Index, "to_points", only_a_few)
    model = UMAP(metric=metric, algorithm="approximate", n_epochs=100, random_state=0).fit(X)
    assert model.recall_ >= 0.95
    assert KNeighborsClassifier().fit(model.embedding_, labels).score(None, labels) > 0.99
    assert (model.embedding_[30] == model.embedding_[0]).all()
    assert (model.transform(X[:200]) == model.embedding_[:200]).all()


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
def test_zero_rows_share_a_place(metric):
    X = np.vstack([NOISE, np.zeros((3, 5))])
    model = UMAP(metric=metric, random_state=0).fit(X)
    assert (model.transform(X[-1:]) == model.embedding_[-3:]).all()


@pytest.mark.parametrize("dtype", ["u1", "f2"])
def test_precomputed_distances_may_be_compact(dtype):
    distances = (20 * cdist(NOISE, NOISE)).astype(dtype)
    model = UMAP(metric="precomputed", n_epochs=5).fit(distances)
    assert (model.transform(distances[:9]) == model.embedding_[:9]).all()

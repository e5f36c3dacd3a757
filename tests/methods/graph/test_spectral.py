import numpy as np
import pytest
from naive import same_partition
from scipy.sparse import block_diag, csr_array
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.datasets import load_digits, make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score

from shoal import ConvergenceWarning, InputError, NearestNeighbors, SpectralClustering
from shoal.methods import table
from shoal.methods.graph.affinity import self_tuning_graph


def fit(X, k, **options):
    return SpectralClustering(k, random_state=0, **options).fit(X)


def check_embedding(embedding, weights, slack):
    """The columns span the lowest eigenvectors of the dense normalised Laplacian."""
    weights = weights - np.diag(np.diag(weights))
    roots = np.sqrt(weights.sum(axis=1))[:, None]
    wanted = np.linalg.eigh(-weights / roots / roots.T)[1][:, : embedding.shape[1]]
    found = np.linalg.qr(embedding * roots)[0]
    assert np.linalg.norm(found - wanted @ (wanted.T @ found), 2) < slack


@pytest.mark.parametrize(("tol", "slack"), [("auto", 0.1), (1e-10, 1e-3)])
@pytest.mark.parametrize(
    ("n", "d", "k", "gap"),
    [(90, 2, 3, 0), (900, 2, 5, 0), (700, 20, 4, 0), (900, 3, 12, 40), (900, 2, 30, 0)],
)
def test_the_embedding_matches_a_dense_solver(n, d, k, gap, tol, slack):
    X = np.random.default_rng(0).uniform(size=(n, d)) * np.linspace(1, 3, d)
    X[:, 0] += gap * (np.arange(n) % 3)
    weights = self_tuning_graph(*NearestNeighbors(10).fit(X).kneighbors()).toarray()
    check_embedding(fit(X, k, eigen_tol=tol).embedding_, weights, slack)


@pytest.mark.parametrize("units", [1e-3, 1, 1e3])
@pytest.mark.parametrize("name", ["fcps_chainlink", "fcps_atom", "sipu_spiral", "sipu_jain"])
def test_public_shapes(shared, name, units):
    with np.load(shared / "points" / f"{name}.npz") as data:
        assert same_partition(fit(data["X"] * units, data["y"].max()).labels_, data["y"])


@pytest.mark.parametrize("affinity", ["nearest_neighbors", "rbf"])
@pytest.mark.parametrize("units", [1, 1000])
def test_two_rings_in_any_units(affinity, units):
    X, truth = make_circles(600, noise=0.05, factor=0.4, random_state=0)
    model = fit(X[:500] * units, 2, affinity=affinity)
    assert same_partition(model.predict(X * units), truth)


def test_moons_that_touch():
    X, truth = make_moons(20_000, noise=0.09, random_state=0)
    model = fit(X, 2)
    assert model.n_connected_components_ == 1
    assert adjusted_rand_score(model.labels_, truth) > 0.99


def test_digits_as_well_as_scikit_learn():
    X, truth = load_digits(return_X_y=True)
    theirs = cluster.SpectralClustering(10, affinity="nearest_neighbors", random_state=0, n_init=2)
    ours, theirs = (
        adjusted_rand_score(truth, model.labels_) for model in (fit(X, 10), theirs.fit(X))
    )
    assert ours > theirs - 0.01


def test_a_given_gamma_or_matrix_means_what_it_does_in_scikit_learn(blobs):
    weights = np.exp(-0.1 * cdist(blobs, blobs, "sqeuclidean"))
    wanted = cluster.SpectralClustering(3, gamma=0.1, random_state=0).fit_predict(blobs)
    for X, options in [
        (blobs, {"affinity": "rbf", "gamma": 0.1}),
        (weights * 1e-250, {"affinity": "precomputed"}),
        (csr_array(weights * (weights > 1e-7)), {"affinity": "precomputed"}),
    ]:
        model = fit(X, 3, **options)
        check_embedding(model.embedding_, weights, 0.01)
        assert same_partition(model.labels_, wanted)
        assert (model.predict(X) == model.labels_).all()


@pytest.mark.parametrize("k", range(1, 7))
def test_more_components_than_clusters(blobs, k):
    X = np.vstack(
        [blobs * 0.2 + np.repeat([[0, 0], [9, 0], [0, 9]], 100, 0) + far for far in (0, 99)]
    )
    for model in (fit(X, k), fit(cdist(X, X), k, metric="precomputed")):
        labels = model.labels_.reshape(6, 100)
        assert model.n_connected_components_ == 6
        assert (labels == labels[:, :1]).all()
        assert set(labels[:, 0]) == set(range(k))
        assert k == 1 or not set(labels[:3, 0]) & set(labels[3:, 0])


def test_a_small_far_component_does_not_take_a_cluster():
    X, truth = make_circles(2000, noise=0.02, factor=0.4, random_state=0)
    piece = np.random.default_rng(0).normal([2.2, 0], 0.01, (12, 2))
    assert same_partition(fit(np.vstack([X, piece]), 2).labels_[:2000], truth)


@pytest.mark.parametrize("k", [2, 3, 7])
def test_a_given_graph_with_components_and_isolated_nodes(k):
    pieces = [csr_array(np.ones((size, size))) for size in (90, 80, 70, 1, 1)]
    with pytest.warns(UserWarning, match="2 of the rows have no affinity"):
        labels = fit(block_diag(pieces, "csr"), k, affinity="precomputed").labels_
    assert set(labels) == set(range(k))
    assert k > 3 or all(len(set(part)) == 1 for part in np.split(labels, [90, 170, 240, 241]))


@pytest.mark.parametrize("assign", ["discretize", "cluster_qr"])
def test_other_assignments_agree_with_scikit_learn(assign):
    X = make_blobs(600, centers=[[0, 0], [4, 0], [0, 4], [4, 5]], random_state=0)[0]
    options = {"affinity": "rbf", "gamma": 0.5, "assign_labels": assign}
    wanted = cluster.SpectralClustering(4, random_state=0, **options).fit_predict(X)
    assert adjusted_rand_score(fit(X, 4, **options).labels_, wanted) > 0.98


@pytest.mark.parametrize("count", [2, 4, 999])
def test_any_number_of_eigenvectors(blobs, count):
    model = fit(blobs[:100], 3, n_components=count)
    assert model.embedding_.shape == (100, min(count, 100))
    assert set(model.labels_) == {0, 1, 2}


@pytest.mark.parametrize("affinity", ["laplacian", lambda a, b: np.exp(-abs(a - b).sum())])
def test_scikit_learns_kernels(blobs, affinity):
    X = blobs[::3]
    model = fit(X, 3, affinity=affinity)
    check_embedding(model.embedding_, np.exp(-cdist(X, X, "cityblock")), 0.01)
    assert same_partition(model.predict(blobs), np.repeat(range(3), 100))


def test_a_star():
    weights = np.zeros((400, 400))
    weights[0] = 1
    assert set(fit(weights, 3, affinity="precomputed").labels_) == {0, 1, 2}


def test_duplicates_count_once(blobs):
    counts = np.random.default_rng(0).integers(1, 30, 300)
    assert (
        fit(np.repeat(blobs, counts, 0), 5).labels_ == fit(blobs, 5).labels_.repeat(counts)
    ).all()


def test_fewer_distinct_rows_than_clusters():
    X = np.repeat([[0.0, 0.7], [5.3, 1.1], [2.2, 9.9]], 50, axis=0)
    X[0, 0] = -0.0
    with pytest.warns(ConvergenceWarning, match="only 3 distinct rows") as caught:
        assert same_partition(fit(X, 5).labels_, np.repeat(range(3), 50))
    assert len(caught) == 1


def test_the_method_table_says_that_pieces_were_joined(blobs):
    assert "3 separate pieces" in table.fit("spectral", blobs, 2).notes[0]


@pytest.mark.parametrize(
    ("X", "options", "words"),
    [
        (np.ones((9, 2)), {"affinity": "near"}, "affinity must be one of"),
        (np.eye(9, 2) - 0.2, {"affinity": "linear"}, "negative or not finite"),
        (np.ones((9, 2)), {"assign_labels": "qr"}, "assign_labels must be one of"),
        (np.ones((9, 2)), {"n_clusters": 10}, "more clusters than rows"),
        (np.ones((9, 2)), {"n_clusters": 0}, "1 or more"),
        (np.ones((9, 2)), {"affinity": "precomputed"}, "square"),
        (1 - 2 * np.eye(9, k=1), {"affinity": "precomputed"}, "Row 0, column 1 holds -1"),
        (np.arange(1e6)[:, None], {"affinity": "rbf"}, 'GiB.*affinity="nearest_neighbors"'),
    ],
)
def test_bad_input(X, options, words):
    with pytest.raises(InputError, match=words):
        SpectralClustering(**options).fit(X)

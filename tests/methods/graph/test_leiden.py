"""Leiden's communities, against the definition of modularity and against igraph."""

import random
from itertools import pairwise

import numpy as np
import pytest
from scipy.sparse import block_diag, csr_array, triu
from scipy.sparse.csgraph import connected_components
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph

import shoal
from shoal import InputError, Leiden
from shoal.core.checks import as_rows
from shoal.core.metrics import metric_for
from shoal.core.neighbours.graph import neighbour_graph
from shoal.core.neighbours.index import fit_index
from shoal.methods.graph.leiden.communities import leiden, leiden_ladder
from shoal.methods.graph.leiden.network import given_network, neighbour_network


def modularity(graph, labels, resolution=1.0):
    weights = csr_array(graph).toarray()
    degrees = weights.sum(axis=1)
    excess = weights - resolution * np.outer(degrees, degrees) / degrees.sum()
    return excess[labels[:, None] == labels].sum() / degrees.sum()


def all_connected(graph, labels):
    inside = csr_array(graph).toarray() * (labels[:, None] == labels)
    return connected_components(csr_array(inside), directed=False)[0] == len(set(labels))


def random_graph(seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(5, 120)
    weights = rng.lognormal(0, seed % 4, (n, n)) * (rng.random((n, n)) < rng.uniform(1, 9) / n)
    upper = np.triu(weights, 1)
    upper[0, 1] = 1
    return csr_array(upper + upper.T)


def graph_of(X, k=15):
    directed = csr_array(kneighbors_graph(X, k))
    return directed + directed.T


def on_graph(graph, **options):
    return Leiden(affinity="precomputed", random_state=0, **options).fit(graph)


def clique(n):
    return np.ones((n, n)) - np.eye(n)


@pytest.fixture(scope="module")
def cloud():
    return np.random.default_rng(0).normal(size=(1000, 5))


@pytest.mark.parametrize("seed", range(40))
def test_communities_are_connected_and_no_two_gain_by_merging(seed):
    graph = random_graph(seed)
    resolution = (0.3, 1, 4)[seed % 3]
    model = on_graph(graph, resolution=resolution)
    labels = model.labels_
    assert all_connected(graph, labels)
    assert model.modularity_ == pytest.approx(modularity(graph, labels, resolution), abs=1e-12)
    members = np.eye(model.n_clusters_)[labels]
    between = members.T @ graph @ members
    degrees = between.sum(axis=1)
    gains = between - resolution * np.outer(degrees, degrees) / degrees.sum()
    assert np.triu(gains, 1).max() <= 1e-9 * degrees.max()


@pytest.mark.parametrize("seed", range(12))
def test_any_number_of_communities_from_the_components_to_the_nodes(seed):
    graph = random_graph(seed)
    least = connected_components(graph)[0]
    for k in np.unique(np.geomspace(least, graph.shape[0], 6).round().astype(int)):
        model = on_graph(graph, n_clusters=k)
        assert model.n_clusters_ == k
        assert all_connected(graph, model.labels_)
        wanted = modularity(graph, model.labels_, model.resolution_)
        assert model.modularity_ == pytest.approx(wanted)


@pytest.mark.parametrize("k", [2, 3, 7])
def test_a_number_that_no_resolution_gives(k):
    star = np.zeros((40, 40))
    star[0, 1:] = star[1:, 0] = 1
    for graph in clique(40), star:
        labels = on_graph(graph, n_clusters=k).labels_
        assert len(set(labels)) == k
        assert all_connected(graph, labels)


def test_rows_give_the_documented_graph(cloud):
    model = Leiden(random_state=0).fit(cloud)
    assert model.modularity_ == pytest.approx(modularity(graph_of(cloud), model.labels_))
    np.testing.assert_array_equal(model.predict(cloud), model.labels_)
    np.testing.assert_array_equal(on_graph(graph_of(cloud)).labels_, model.labels_)


def test_the_modularity_is_as_high_as_igraph_s(cloud):
    igraph = pytest.importorskip("igraph")
    graph = graph_of(cloud)
    edges = triu(graph).tocoo()
    peer = igraph.Graph(len(cloud), np.column_stack(edges.coords))
    random.seed(0)  # igraph draws from Python's generator
    found = [peer.community_leiden("modularity", edges.data).membership for _ in range(20)]
    theirs = [peer.modularity(labels, edges.data) for labels in found]
    models = [Leiden(affinity="precomputed", random_state=seed) for seed in range(20)]
    ours = [model.fit(graph).modularity_ for model in models]
    assert np.mean(ours) >= np.mean(theirs)


def test_a_ladder_is_nested_and_nearly_as_good_as_separate_runs(cloud):
    index = fit_index(as_rows(cloud), metric_for("euclidean"))
    network = neighbour_network(neighbour_graph(index, 20))
    graph = graph_of(cloud)
    resolutions = [0.0, 0.5, 1.0, 2.0, 8.0]
    ladder = leiden_ladder(network, resolutions)
    assert ladder[0].n_communities == 1
    for coarser, finer in pairwise(ladder):
        assert len(set(zip(coarser.labels, finer.labels, strict=True))) == finer.n_communities
    for resolution, partition in zip(resolutions, ladder, strict=True):
        assert all_connected(graph, partition.labels)
        value = modularity(graph, partition.labels, resolution)
        assert partition.modularity == pytest.approx(value)
        assert value > leiden(network, resolution).modularity - 0.05
        assert leiden(network, resolution, start=partition.labels).modularity >= value - 1e-12


def test_lone_nodes_and_parts():
    graph = block_diag([clique(5), [[0]], clique(4), [[3]]]).tocsr()
    for resolution in 0, 1:
        labels = on_graph(graph, resolution=resolution).labels_
        assert labels.tolist() == [0] * 5 + [1] + [2] * 4 + [3]
    with pytest.warns(UserWarning, match="4 separate pieces"):
        labels = on_graph(graph, n_clusters=2).labels_
    assert (len(set(labels[:5])), len(set(labels[6:10])), labels[6]) == (1, 1, 1)
    empty = on_graph(csr_array((3, 3)))
    assert (empty.labels_.tolist(), empty.modularity_) == ([0, 1, 2], 0)


def test_parts_of_rows_are_joined_to_the_nearest():
    centres = np.repeat([[0], [100], [1000], [1100]], 20, axis=0)
    X = centres + np.random.default_rng(0).normal(size=(80, 2))
    with pytest.warns(UserWarning, match="4 separate pieces"):
        assert Leiden(n_clusters=2).fit_predict(X).tolist() == [0] * 40 + [1] * 40


def test_equal_rows_are_one_node(cloud):
    picked = np.append(np.arange(200), np.random.default_rng(0).integers(20, size=800))
    labels = Leiden(random_state=0).fit_predict(cloud[:200])
    np.testing.assert_array_equal(Leiden(random_state=0).fit_predict(cloud[picked]), labels[picked])


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "mahalanobis"])
@pytest.mark.parametrize("dtype", [np.float16, np.int8, np.float32])
def test_narrow_rows_give_what_their_values_do(dtype, metric, cloud):
    X = (20 * cloud[np.arange(400) % 300]).astype(dtype)
    model = Leiden(metric=metric, random_state=0).fit(X)
    wanted = Leiden(metric=metric, random_state=0).fit_predict(X.astype(np.float64))
    np.testing.assert_array_equal(model.labels_, wanted)
    np.testing.assert_array_equal(model.predict(X), wanted)


@pytest.mark.parametrize("n", [1, 2, 5])
def test_fewer_rows_than_neighbours(n, cloud):
    assert Leiden().fit_predict(cloud[:n]).tolist() == [0] * n


def test_a_new_node_joins_the_community_that_it_has_most_edges_to():
    model = on_graph(block_diag([clique(4), clique(4)]))
    edges = [[1.5, 0, 0, 0, 1, 1, 1, 0], [0, 1, 0, 0, 0, 0, 0, 0], [0] * 8]
    assert model.predict(csr_array(edges)).tolist() == [1, 0, -1]


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_the_scale_and_direction_of_weights_do_not_matter(scale):
    graph = random_graph(4)
    np.testing.assert_array_equal(on_graph(triu(graph) * scale).labels_, on_graph(graph).labels_)


@pytest.mark.parametrize("seed", range(12))
def test_a_network_is_the_matrix_plus_its_transpose_without_the_diagonal(seed):
    rng = np.random.default_rng(seed)
    weights = random_graph(seed).sign().toarray()
    i, j = rng.integers(len(weights), size=2)
    if seed % 3 == 1:
        weights[i, j] = 0.5
    elif seed % 3 == 2:
        weights *= rng.random(weights.shape) < 0.7
        weights[i, i] = 1
    starts, ends, found, degrees = given_network(csr_array(weights))
    wanted = weights + weights.T
    np.fill_diagonal(wanted, 0)
    wanted *= degrees.sum() / wanted.sum()
    assert len(ends) == np.count_nonzero(wanted)
    np.testing.assert_allclose(csr_array((found, ends, starts), wanted.shape).toarray(), wanted)
    np.testing.assert_allclose(degrees, wanted.sum(axis=1))


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        (-clique(3), {}, "negative"),
        (clique(3) * np.nan, {}, "NaN"),
        (np.ones((3, 4)), {}, "square"),
        (clique(3), {"resolution": -1}, "resolution"),
        (clique(3), {"n_clusters": 4}, "4"),
        (clique(3), {"algorithm": "fast"}, "algorithm"),
    ],
)
def test_bad_input_is_explained(graph, options, message):
    with pytest.raises(InputError, match=message):
        on_graph(graph, **options)


def test_the_command_takes_a_resolution_or_k(cloud):
    X = cloud[:300, :2]
    options = {"resolution": 0.4, "n_neighbors": 8}
    found = shoal.cluster(X, method="leiden", **options)
    assert adjusted_rand_score(found.labels, Leiden(random_state=0, **options).fit_predict(X)) == 1
    assert shoal.cluster(X, 5, "leiden").k == 5
    with pytest.raises(InputError, match="either k or resolution"):
        shoal.cluster(X, 5, "leiden", resolution=2)

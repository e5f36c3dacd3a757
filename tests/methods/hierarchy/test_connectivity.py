from functools import partial

import numpy as np
import pytest
from naive import same_partition
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.feature_extraction.image import grid_to_graph
from sklearn.neighbors import kneighbors_graph

from shoal import AgglomerativeClustering, ConvergenceWarning, InputError, linkage
from shoal.methods.hierarchy.lance_williams import LINKAGES

X = np.random.default_rng(0).normal(size=(400, 3))


def both(rows, **options):
    theirs = cluster.AgglomerativeClustering(
        6, compute_distances=True, compute_full_tree=True, **options
    )
    return AgglomerativeClustering(6, **options).fit(rows), theirs.fit(rows)


@pytest.mark.parametrize("graph", [grid_to_graph(20, 20), partial(kneighbors_graph, n_neighbors=5)])
@pytest.mark.parametrize(
    ("method", "metric"),
    [
        ("ward", "euclidean"),
        ("single", "euclidean"),
        ("average", "cosine"),
        ("complete", "manhattan"),
        ("average", "precomputed"),
    ],
)
def test_the_tree_is_scikit_learns(graph, method, metric):
    rows = cdist(X, X) if metric == "precomputed" else X
    ours, theirs = both(rows, linkage=method, metric=metric, connectivity=graph)
    np.testing.assert_allclose(ours.distances_, theirs.distances_)
    np.testing.assert_array_equal(ours.children_, np.sort(theirs.children_))
    assert same_partition(ours.labels_, theirs.labels_)


@pytest.mark.parametrize("method", LINKAGES)
def test_a_full_graph_constrains_nothing(method):
    model = AgglomerativeClustering(linkage=method, connectivity=np.ones((60, 60))).fit(X[:60])
    np.testing.assert_allclose(model.dendrogram_.to_scipy(), linkage(X[:60], method))


def test_a_function_measures_the_edges():
    graph = grid_to_graph(20, 20)
    ours = AgglomerativeClustering(linkage="average", metric="sqeuclidean", connectivity=graph)
    given = AgglomerativeClustering(linkage="average", metric="precomputed", connectivity=graph)
    np.testing.assert_allclose(ours.fit(X).distances_, given.fit(cdist(X, X) ** 2).distances_)


@pytest.mark.filterwarnings("ignore:the number of connected components")
def test_parts_are_joined_by_the_shortest_edges():
    rows = X + 50 * (np.arange(400) % 2)[:, None]
    with pytest.warns(ConvergenceWarning, match="2 parts"):
        ours, theirs = both(rows, connectivity=kneighbors_graph(rows, 6))
    np.testing.assert_allclose(ours.distances_, theirs.distances_)
    assert ours.n_connected_components_ == 2
    with pytest.warns(ConvergenceWarning, match="400 parts"):
        model = AgglomerativeClustering(linkage="single", connectivity=np.eye(400)).fit(X)
    np.testing.assert_allclose(model.distances_, linkage(X)[:, 2])


def test_ward_needs_the_rows():
    with pytest.raises(InputError, match="needs the rows"):
        AgglomerativeClustering(metric="precomputed", connectivity=np.ones((400, 400))).fit(
            cdist(X, X)
        )

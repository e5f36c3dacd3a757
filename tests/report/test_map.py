"""The report's map is a UMAP layout only where two principal components hide the groups."""

import subprocess
import sys

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

import shoal
from shoal.analysis.describe.projection import _flat_neighbours, project, umap_if_hidden
from shoal.core.checks import as_rows
from shoal.core.metrics import metric_for
from shoal.core.neighbours.graph import neighbour_graph
from shoal.core.neighbours.index import fit_index

EUCLIDEAN = metric_for("euclidean")


def corners(k, n=600):
    """Groups at the corners of a simplex, which needs k - 1 axes."""
    labels = np.arange(n) % k
    return np.random.default_rng(0).normal(size=(n, k)) + 7 * np.eye(k)[labels], labels


def layout_of(X, labels, graph=None):
    projection = project(X, [], 0)
    return projection.rows, umap_if_hidden(projection, X, labels, EUCLIDEAN, 0, graph)


@pytest.mark.parametrize("has_graph", [False, True])
def test_hidden_groups_are_apart_in_the_layout(has_graph):
    X, labels = corners(12, n=6000)
    graph = neighbour_graph(fit_index(as_rows(X), EUCLIDEAN), 15) if has_graph else None
    rows, points = layout_of(X, labels, graph)
    assert len(points) == len(rows) < len(X)
    assert (
        KNeighborsClassifier().fit(points, labels[rows]).predict(None) == labels[rows]
    ).mean() > 0.99


def test_groups_that_show_or_that_no_map_could_show_keep_their_axes():
    assert layout_of(*corners(3))[1] is None
    X, labels = corners(12)
    assert layout_of(X, np.random.default_rng(0).permutation(labels))[1] is None
    assert layout_of(X, np.full(len(X), -1))[1] is None
    assert layout_of(X[:40], labels[:40])[1] is None


def test_the_flat_neighbours_are_the_nearest():
    points = np.random.default_rng(0).normal(size=(700, 2))
    wanted = NearestNeighbors(n_neighbors=5).fit(points).kneighbors(return_distance=False)
    asked = np.arange(700)[::-2]
    assert (np.sort(_flat_neighbours(points, asked)) == np.sort(wanted[asked])).all()


def test_equal_rows_neither_hide_the_mixing_nor_part():
    X, labels = corners(12, n=240)
    _, points = layout_of(X.repeat(16, axis=0), labels.repeat(16))
    assert (points == points[::16].repeat(16, axis=0)).all()


def test_the_report_says_that_it_is_umap(tmp_path):
    page = shoal.cluster(corners(12)[0], 12).report(tmp_path / "r.html").read_text("utf-8")
    assert "This is a UMAP layout" in page


def test_the_map_takes_the_graph_of_the_choice(tmp_path, monkeypatch):
    monkeypatch.delattr("shoal.analysis.describe.projection.neighbour_graph")
    page = shoal.cluster(corners(12)[0]).report(tmp_path / "r.html").read_text("utf-8")
    assert "This is a UMAP layout" in page


def test_a_umap_layout_never_loads_scipys_sparse_arrays(tmp_path):
    np.save(tmp_path / "rows.npy", corners(12)[0])
    program = (
        "import sys, shoal; shoal.cluster('rows.npy', 12, 'kmeans').report('r.html');"
        "assert 'shoal.methods.umap.descent' in sys.modules and 'scipy.sparse' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


def test_a_table_whose_groups_show_never_loads_umap(tmp_path):
    np.save(tmp_path / "rows.npy", corners(3)[0])
    program = (
        "import sys, shoal; shoal.cluster('rows.npy').report('r.html');"
        "assert 'shoal.methods.umap.descent' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert "(principal components)" in (tmp_path / "r.html").read_text("utf-8")

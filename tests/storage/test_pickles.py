"""Estimators that an earlier release pickled still give its answers.

Run this file, with tests/ on the path, to add a pickle for each new row of the table.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.base import clone
from subjects import ESTIMATORS, RECOMMENDERS, applied

KEPT = Path(__file__).with_name("pickles")


def with_missing_cells(rows):
    return np.where(np.random.default_rng(0).random(rows.shape) < 0.1, np.nan, rows)


def with_categories(rows):
    return np.column_stack([rows.round().astype(object), np.where(rows[:, 0] > 4, "high", "low")])


def as_places(rows):
    return rows[:, :2] / 20


def as_many_wide_rows(rows):
    """Enough for an approximate graph, in bytes to keep the file small."""
    noise = np.random.default_rng(0).integers(3, size=(2100, 16))
    return (np.tile(rows, (35, 4)) + noise).astype(np.int8)


def as_sparse(rows):
    return csr_array(np.hstack([rows, np.zeros((len(rows), 200))]))


def as_distances(rows):
    return cdist(rows, rows)


def as_affinities(rows):
    return np.exp(-as_distances(rows))


#: Each case is a row of the table, its parameters, and what is done to the rows before the fit.
CASES = {
    **{name: (name, {}, np.asarray) for name in ESTIMATORS | RECOMMENDERS},
    **{
        f"{name}-{metric}": (name, {"metric": metric}, np.asarray)
        for name in ("kmeans", "average", "neighbours")
        for metric in ("cosine", "mahalanobis")
    },
    **{
        f"{name}-sparse": (name, {}, as_sparse)
        for name in ("kmeans", "bisecting", "hdbscan", "spectral", "neighbours", "nmf")
    },
    **{
        f"{name}-precomputed": (name, {"metric": "precomputed"}, as_distances)
        for name in ("average", "dbscan", "hdbscan", "neighbours")
    },
    **{f"{name}-missing": (name, {}, with_missing_cells) for name in ("full", "nmf")},
    **{
        f"average-{metric}": ("average", {"metric": metric}, np.asarray)
        for metric in ("canberra", "seuclidean")
    },
    "medoids-precomputed": ("medoids", {"metric": "precomputed"}, as_distances),
    "medoids-seuclidean": ("medoids", {"metric": "seuclidean"}, np.asarray),
    "hdbscan-canberra": ("hdbscan", {"metric": "canberra"}, np.asarray),
    "hdbscan-missing": ("hdbscan", {}, with_missing_cells),
    "dbscan-canberra": ("dbscan", {"metric": "canberra"}, np.asarray),
    "kmeans-haversine": ("kmeans", {"metric": "haversine"}, as_places),
    **{
        f"{name}-haversine": (name, {"metric": "haversine"}, as_places)
        for name in ("medoids", "dbscan", "hdbscan", "neighbours")
    },
    **{
        f"{name}-gower": (name, {"metric": "gower"}, with_categories)
        for name in ("average", "umap")
    },
    **{
        f"{name}-sparse": (name, {}, as_sparse)
        for name in ("minibatch", "dbscan", "medoids", "umap")
    },
    "kmeans-equal": ("kmeans", {"size_min": 20, "size_max": 20}, np.asarray),
    "classes-categories": ("classes", {}, with_categories),
    "classes-missing": ("classes", {}, with_missing_cells),
    "hdbscan-approximate": ("hdbscan", {"algorithm": "approximate"}, as_many_wide_rows),
    "medoids-gower": ("medoids", {"metric": "gower"}, with_categories),
    "neighbours-hamming": ("neighbours", {"metric": "hamming"}, with_categories),
    "umap-cosine": ("umap", {"metric": "cosine"}, np.asarray),
    "umap-precomputed": ("umap", {"metric": "precomputed"}, as_distances),
    "bisecting-planes": ("bisecting", {}, np.asarray),
    "ratings-ranked": ("ratings", {}, np.asarray),
    "nmf-penalty": ("nmf", {"alpha_W": 0.01, "l1_ratio": 0.5}, np.asarray),
    "spectral-precomputed": ("spectral", {"affinity": "precomputed"}, as_affinities),
    "leiden-precomputed": ("leiden", {"affinity": "precomputed"}, as_affinities),
    "spectral-rbf": ("spectral", {"affinity": "rbf", "gamma": 0.1}, np.asarray),
    "ward-connectivity": ("ward", {"connectivity": np.eye(60, k=3) + np.eye(60, k=20)}, np.asarray),
}


def answer(name, model, X):
    return model.predict(X) if name in RECOMMENDERS else applied(model, X)


@pytest.mark.parametrize("case", CASES)
def test_a_kept_pickle_answers_as_it_did(case):
    model, X, wanted = pickle.loads((KEPT / f"{case}.pickle").read_bytes())
    assert answer(CASES[case][0], model, X) == pytest.approx(wanted, rel=1e-3, abs=1e-3)
    assert repr(clone(model)) == repr(model)


@pytest.mark.parametrize(
    ("case", "wanted"),
    [
        ("ratings", [[1, 11, 4], [3, 9, 10], [1, 5, 3], [3, 9, 10], [5, 1, 11]]),
        ("counts", [[8, 1, 11], [10, 3, 7], [3, 1, 2], [0, 11, 4], [7, 5, 6]]),
    ],
)
def test_a_recommender_with_no_item_weights_gives_the_lists_that_it_gave_in_0_3(case, wanted):
    model, _, _ = pickle.loads((KEPT / f"{case}.pickle").read_bytes())
    model = pickle.loads(pickle.dumps(model))
    lists = model.recommend(["id 0", "id 5", "nobody"], 3)
    lists += [model.similar("id 1", 3), model.recommend_for(["id 2", "id 3"], [5, 1], 3)]
    assert lists == [[f"id {item}" for item in items] for items in wanted]
    for user, items in zip(("id 0", "nobody"), (lists[0], lists[2]), strict=True):
        assert model.recommend(user, 2, exclude=items[0]) == items[1:]


def test_a_kept_recommender_with_item_weights_gives_its_lists():
    model, _, _ = pickle.loads((KEPT / "ratings-ranked.pickle").read_bytes())
    assert model.recommend("id 0", 3) == ["id 1", "id 11", "id 8"]


def test_a_kept_bisecting_model_still_builds_its_whole_tree():
    model, _, _ = pickle.loads((KEPT / "bisecting-planes.pickle").read_bytes())
    pairs = set(zip(model.dendrogram_.cut(n_clusters=3), model.labels_, strict=True))
    assert len(pairs) == 3


def test_a_kept_stream_goes_on():
    model, X, _ = pickle.loads((KEPT / "minibatch.pickle").read_bytes())
    labels = model.predict(X)
    assert (model.partial_fit(X).labels_ == labels).all()


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    rows = rng.gamma(2, size=(60, 4)) + 6 * np.eye(4)[np.arange(60) % 3]
    pairs = np.char.add("id ", rng.integers(12, size=(90, 2)).astype(str))
    for case, (name, options, change) in CASES.items():
        if not (path := KEPT / f"{case}.pickle").exists():
            model = (ESTIMATORS | RECOMMENDERS)[name](3, **options)
            data = (pairs, 1 + np.arange(90) % 5) if name in RECOMMENDERS else (change(rows),)
            model.fit(*data)
            if case.endswith("ranked"):
                model.recommend([])
            path.write_bytes(pickle.dumps((model, data[0][:9], answer(name, model, data[0][:9]))))

"""The query gives `predict`'s labels, for every kind of model and on every database."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import shoal
from shoal.core.errors import InputError
from shoal.methods.prototypes import fit_prototypes
from shoal.methods.table import METHODS
from shoal.sql import search
from shoal.sql.models import PREDICTORS
from shoal.storage.file import KINDS
from shoal.storage.methods import MODELS

KEPT = Path(__file__).parents[1] / "storage" / "format-1"
NUMBERS = "age,spend,visits"
ALL = f"{NUMBERS},shop"


@cache
def customers(seed, rows, spread=1.0):
    """Three groups, with a long tail, whole numbers, a category and blanks."""
    rng = np.random.default_rng(seed)
    group = np.arange(rows) % 3
    frame = pl.DataFrame(
        {
            "age": rng.normal(30 + 15 * group, 3 * spread),
            "spend": rng.lognormal(2 + 1.5 * group, 0.7 * spread),
            "visits": rng.poisson(1 + 1.5 * group).clip(0, 6),
            "shop": np.array(["North", "East", "West", "South"])[group + (rng.random(rows) < 0.2)],
        }
    )
    return pl.DataFrame(
        [one.scatter(np.sort(rng.choice(rows, rows // 25, False)), None) for one in frame]
    )


def new_customers():
    """Spread widely, so that many lie near a border, and with the odd rows of real tables."""
    odd = [
        (None, None, None, None),
        (float("nan"), float("inf"), None, "Mars"),
        (1e6, -50.0, 0, " north "),
        (5e-324, 1e-200, 99, "EAST"),
        (0.0, 0.0, 0, None),
        (7.0, 7.0, 7, "West"),
    ]
    rows = customers(1, 150, 3.0)
    return pl.concat([rows, customers(0, 90), pl.DataFrame(odd, rows.schema, orient="row")])


FITS = {
    **{f"kmeans-{m}": ("kmeans", {"metric": m}) for m in ("euclidean", "cosine", "mahalanobis")},
    "kmeans-unscaled": ("kmeans", {"scale": "none"}),
    "soft": ("soft", {}),
    "fuzzy": ("fuzzy", {}),
    **{
        f"gaussian-{form}": ("gaussian", {"covariance_type": form})
        for form in ("full", "tied", "diag", "spherical")
    },
    "classes": ("classes", {}),
    "classes-unscaled": ("classes", {"scale": "none"}),
    **{
        f"medoids-{metric}": ("medoids", {"metric": metric})
        for metric in ("manhattan", "chebyshev", "gower")
    },
    "medoids-hamming": ("medoids", {"metric": "hamming", "columns": "visits,shop"}),
    "medoids-correlation": ("medoids", {"metric": "correlation", "columns": NUMBERS}),
    "medoids-p3": ("medoids", {"metric": "minkowski", "p": 3}),
    "medoids-p200": ("medoids", {"metric": "minkowski", "p": 200}),
    "ward": ("ward", {}),
    "average-cosine": ("average", {"metric": "cosine", "scale": "none", "columns": NUMBERS}),
    "average-hamming": ("average", {"metric": "hamming", "columns": "visits,shop"}),
    "hdbscan": ("hdbscan", {"min_cluster_size": 8, "columns": NUMBERS}),
    "dbscan": ("dbscan", {"columns": NUMBERS}),
    "dbscan-manhattan": ("dbscan", {"metric": "manhattan", "eps": 0.9}),
}


@cache
def fitted(name):
    method, options = FITS[name]
    k = 3 if METHODS[method].needs_k else None
    return shoal.cluster(customers(0, 90), k, method, **{"columns": ALL} | options)


def test_every_model_that_can_be_saved_can_be_exported():
    assert {KINDS[name].type for name in MODELS} == set(PREDICTORS)


@pytest.mark.parametrize("name", FITS)
def test_each_kind_of_model(agrees, name):
    labels = agrees(fitted(name), new_customers())
    assert {-1, 0, 1} <= set(labels)


@pytest.mark.parametrize("name", ["hdbscan", "dbscan"])
@pytest.mark.parametrize("written", [0, 1000])
def test_noise_with_points_written_out_or_scanned(agrees, monkeypatch, name, written):
    monkeypatch.setattr(search, "_MOST_WRITTEN_COORDINATES", written)
    assert agrees(fitted(name), new_customers()).count(-1) > 10


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_prototypes(agrees, metric):
    rows = np.random.default_rng(0).normal(size=(400, 2))
    ring = (np.hypot(*rows.T) > 1).astype(int)
    saved = shoal.cluster(rows, 2, "kmeans")._predictor
    model = shoal.Clustering(replace(saved, model=fit_prototypes(rows, ring, metric)))
    assert len(model._predictor.model.groups) > 4
    agrees(model, pl.DataFrame(rows * 1.1, ["x0", "x1"]))


@pytest.mark.parametrize("written", [0, 1000])
def test_a_tie_goes_to_the_models_first_point(agrees, monkeypatch, written):
    monkeypatch.setattr(search, "_MOST_WRITTEN_COORDINATES", written)
    rows = np.array([[0.0, 0], [4, 0], [4, 0], [0, 4], [0, 4], [0, 4]])
    grid = pl.DataFrame([(x, y) for x in range(5) for y in range(5)], ["x0", "x1"], orient="row")
    for method in ("kmeans", "single"):
        agrees(shoal.cluster(rows, 3, method), grid)


@pytest.mark.parametrize("size", [1e-170, 1e170])
@pytest.mark.parametrize("method", ["kmeans", "gaussian", "classes"])
def test_values_whose_squares_are_out_of_range(agrees, blobs, method, size):
    model = shoal.cluster(blobs * size, 3, method)
    assert len(set(agrees(model, pl.DataFrame((blobs + 3) * size, ["x0", "x1"])))) == 3


def test_a_float32_matrix_of_answers(agrees):
    rng = np.random.default_rng(0)
    rows = (rng.binomial(5, np.repeat([0.3, 0.7], 60)[:, None], (120, 4)) / 10).astype(np.float32)
    agrees(shoal.cluster(rows, 2, "classes"), pl.DataFrame(rows, [f"x{n}" for n in range(4)]))


def test_places(agrees, database):
    rng = np.random.default_rng(0)
    towns = np.repeat([[52.0, 13.0], [-17.0, 179.0], [40.0, -74.0]], 30, axis=0)
    places = pl.DataFrame(towns + rng.normal(0, 0.3, (90, 2)), ["latitude", "longitude"])
    model = shoal.cluster(places, 3, "kmeans")
    assert model.summary["kind"] == "places"
    anywhere = rng.uniform([-90, -180], [90, 180], (100, 2))
    anywhere[0, 0] = anywhere[1, 1] = np.nan
    assert agrees(model, pl.DataFrame(anywhere, places.columns))[:2] == [-1, -1]
    assert database.labels(model, pl.DataFrame({"latitude": [120], "longitude": [10]})) == [-1]


def test_curves_with_gaps(agrees):
    rng = np.random.default_rng(0)
    years = np.array([*range(2000, 2009), 2012, 2020])
    shapes = np.sin((years - 2000) / 3 + rng.uniform(0, 6, (120, 1)))
    model = shoal.cluster(pl.DataFrame(shapes, list(map(str, years))), 6, "kmeans", kind="curves")
    shapes[rng.random(shapes.shape) < np.linspace(0, 1, 120)[:, None]] = np.nan
    assert agrees(model, pl.DataFrame(shapes, list(map(str, years))))[-1] == -1


def kept_rows(name):
    if name == "kmeans-ordered":
        return pl.DataFrame({"age": range(20, 50), "walks": ["Never", "Sometimes", "Always"] * 10})
    if name in ("places", "kmeans-haversine"):
        return pl.read_csv(KEPT / ("degrees.csv" if name == "places" else "places.csv"))
    if name == "kmeans-unit":  # It saw no decimal mark, so it can't tell what 1,693 is.
        return pl.read_csv(KEPT / "rows.csv", separator=";", decimal_comma=True)
    return pl.read_csv(KEPT / "rows.csv", separator=";", infer_schema=False)


REFUSED = {
    "transactions": "--by or --transpose",
    "curves": "--by or --transpose",
    "transposed": "--by or --transpose",
    "text-words": "free text",
    "text-sentences": "free text",
}


OF_EARLIER_RELEASES = (
    "kmeans", "kmeans-category", "kmeans-cosine", "kmeans-haversine", "kmeans-mahalanobis",
    "kmeans-ordered", "kmeans-unit", "soft", "fuzzy", "gaussian", "classes", "medoids",
    "medoids-gower", "hdbscan", "dbscan", "leiden", "ward", "divisive", "single-chebyshev",
    "single-correlation", "single-minkowski", "prototypes", "prototypes-manhattan", "places",
)  # fmt: skip


def test_models_that_earlier_releases_wrote(real_database):
    answers = json.loads((KEPT / "answers.json").read_text())
    for name in OF_EARLIER_RELEASES:
        labels = real_database.labels(shoal.load(KEPT / f"{name}.shoal"), kept_rows(name))
        assert " ".join(map(str, labels)) == answers[name][0], name


@pytest.mark.parametrize(("name", "reason"), REFUSED.items())
def test_other_models_are_refused(name, reason):
    with pytest.raises(InputError, match=reason):
        shoal.load(KEPT / f"{name}.shoal").to_sql("data")

"""Add what format-1/ lacks: a file for each new method, and the fields of each new kind.

It never rewrites a kept file, since those stand for the files that users have stored.
"""

import dataclasses
import json
from pathlib import Path

import numpy as np
import polars as pl

import shoal
from shoal.analysis.text.sentences import DEFAULT_MODEL
from shoal.methods.prototypes import fit_prototypes
from shoal.methods.table import METHODS
from shoal.storage import fields
from shoal.storage.file import KINDS

KEPT = Path(__file__).with_name("format-1")
CLUSTERINGS = {
    **{name: {"method": name} for name in METHODS},
    "kmeans-cosine": {"method": "kmeans", "metric": "cosine"},
    "kmeans-mahalanobis": {"method": "kmeans", "metric": "mahalanobis"},
    "kmeans-category": {"method": "kmeans", "columns": "height,spend,shop", "separator": ";"},
    "kmeans-named": {"method": "kmeans"},
    "kmeans-unit": {"method": "kmeans", "columns": "height"},
    "kmeans-ordered": {"method": "kmeans"},
    "kmeans-haversine": {"method": "kmeans", "metric": "haversine"},
    "single-minkowski": {"method": "single", "metric": "minkowski", "p": 3},
    "single-chebyshev": {"method": "single", "metric": "chebyshev"},
    "single-correlation": {"method": "single", "metric": "correlation"},
    "medoids-gower": {"method": "medoids", "metric": "gower"},
    "transactions": {"method": "kmeans", "by": "who", "kind": "transactions"},
    "curves": {"method": "kmeans", "by": "who"},
    "places": {"method": "kmeans"},
    "transposed": {"method": "kmeans", "transpose": True},
    "text-words": {"method": "kmeans", "text_model": "words"},
    "text-sentences": {"method": "kmeans", "text_model": DEFAULT_MODEL},
    "comparable": {"method": "kmeans"},
    "comparable-transactions": {"method": "kmeans", "by": "who", "kind": "transactions"},
    "prototypes": {"method": "single"},
    "prototypes-manhattan": {"method": "single", "metric": "manhattan"},
}
#: The file that each kind of table is fitted to and asked about.
OWN_FILES = {
    "transactions": "long.csv",
    "comparable-transactions": "long.csv",
    "curves": "long.csv",
    "places": "degrees.csv",
    "transposed": "matrix.csv",
}
WORDED = pl.DataFrame({"age": range(20, 50), "walks": ["Never", "Sometimes", "Always"] * 10})
FACTORS = {"ratings": {"names": {n: f"Film {n}" for n in range(1, 12)}}, "counts": {}}
FACTORS |= {f"{kind}-ranked": options for kind, options in FACTORS.items()}
FACTORS["ratings-likes"] = {}
FACTORS["ratings-blended"] = {}
SURVEY = pl.DataFrame(
    [(u, i, 1 + 4 * ((u + i) % 2)) for u in range(30) for i in range(12) if (u + i) % 5],
    schema=["user", "item", "rating"],
    orient="row",
)


def form_of(field):
    """A field's type and shape, in words. Its checks are left out, since they may be improved."""
    if isinstance(field, fields.Array):
        return f"{'|'.join(field.types)} {' or '.join(map(str, field.shapes))}"
    inner = f" {form_of(field.item)}" if hasattr(field, "item") else ""
    return type(field).__name__.lower() + inner


def forms():
    return {
        name: {key: form_of(field) for key, field in kind.fields.items()}
        for name, kind in KINDS.items()
    }


def class_fields(kind):
    if dataclasses.is_dataclass(kind.type):
        return {field.name for field in dataclasses.fields(kind.type)}
    return set(kind.type._fields)


def answers(model):
    """What a kept model says about the kept rows or users."""
    if isinstance(model, shoal.Clustering):
        if "walks" in model.summary["columns"]:
            return [" ".join(map(str, model.predict(WORDED)))]
        kind = "transposed" if "item" in model.summary["columns"] else model.summary.get("kind")
        if kind in OWN_FILES:
            return [" ".join(map(str, model.predict(KEPT / OWN_FILES[kind])))]
        if "text_model" in model.summary:
            if model.summary["text_model"] != "words":  # test_real_model.py predicts.
                return [model.summary["text_model"]]
            return [" ".join(map(str, model.predict(KEPT / "texts.csv")))]
        is_of_places = model.summary["metric"] == "haversine"
        names = ("places.csv",) if is_of_places else ("rows.csv", "new.csv")
        return [" ".join(map(str, model.predict(KEPT / name))) for name in names]
    return [
        model.recommend([*model.users[:3], "nobody"], 2, titles=True),
        model.similar(model.items[0], 2),
    ]


def add_to(name, entries):
    path = KEPT / name
    kept = json.loads(path.read_text()) if path.exists() else {}
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in (entries | kept).items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def rows_for(name):
    if name in OWN_FILES:
        return KEPT / OWN_FILES[name]
    if name.startswith("text"):
        return KEPT / "texts.csv"
    if name == "kmeans-haversine":
        return KEPT / "places.csv"
    if name == "kmeans-ordered":
        return WORDED
    if name == "kmeans-unit":
        return pl.DataFrame({"height": [f"{n} cm" for n in range(150, 200, 3)]})
    return KEPT / "rows.csv"


def choosy_ratings():
    """Users rate the items of one of two kinds, and their marks say nothing more."""
    rng = np.random.default_rng(0)
    is_own = np.arange(60)[:, None] % 2 == np.arange(40) % 2
    users, items = np.nonzero(is_own & (rng.random(is_own.shape) < 0.7))
    return pl.DataFrame({"user": users, "item": items, "rating": rng.integers(2, 6, len(users))})


def as_prototypes(model):
    found = model._findings
    prototypes = fit_prototypes(found.matrix, found.fit.labels, found.request.metric)
    return shoal.Clustering(dataclasses.replace(model._saved, model=prototypes))


def main():
    found = {}
    for name, options in (CLUSTERINGS | FACTORS).items():
        if not (path := KEPT / f"{name}.shoal").exists():
            if name in FACTORS:
                entries = choosy_ratings() if name == "ratings-likes" else KEPT / "entries.csv"
                if name == "ratings-blended":
                    entries = SURVEY
                model = shoal.factor(entries, 2, kind=name.split("-")[0], **options)
            else:
                k = 3 if METHODS[options["method"]].needs_k else None
                model = shoal.cluster(rows_for(name), k, **options)
            if name.startswith("prototypes"):
                model = as_prototypes(model)
            if name.endswith("named"):
                model = model.named({1: "Savers"})
            model.save(path)
            found[name] = answers(model)
    add_to("answers.json", found)
    add_to("fields.json", forms())


if __name__ == "__main__":
    main()

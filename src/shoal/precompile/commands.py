"""The jobs for `shoal cluster`, `shoal factor` and the commands that use their models."""

import io
import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import shoal
from shoal.methods.table import METHODS
from shoal.precompile.inputs import DTYPES, blobs, both_types
from shoal.tables.read.csv_typed import LARGE
from shoal.tables.read.sources import read_table
from shoal.tables.table import Reading
from shoal.tables.write import write_csv


def command() -> None:
    """Each kind of table, with the method left open."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for data, options in _tables():
            _cluster(folder, data, **options)
        _refit()
        _label_a_large_file(folder / "large.csv")
        _factor(folder)


def methods() -> None:
    """Each method by its name. The parts of the estimators have their kernels for many rows."""
    with tempfile.TemporaryDirectory() as folder:
        for X, (name, method) in product(both_types((200, 3), (300, 80)), METHODS.items()):
            limit = {"time_limit": 1} if name == "exact" else {}
            found = _cluster(Path(folder), X, k=4 if method.needs_k else None, method=name, **limit)
            # Other noise, so that a hierarchy is cut elsewhere and the old groups are carried over.
            noise = np.random.default_rng(0).normal(size=X.shape)
            shoal.cluster((X + 2 * noise).astype(X.dtype), like=found)


def _cluster(folder: Path, data: Any, **options: Any) -> "shoal.Clustering":
    found = shoal.cluster(data, **options)
    found.report(folder / "report.html")
    saved = shoal.load(found.save(folder / "model.shoal"))
    assert isinstance(saved, shoal.Clustering)
    saved.predict(data)
    saved.compare(data)
    return found


def _tables() -> Iterator[tuple[Any, dict[str, Any]]]:
    """Each table, with its options."""
    shapes = (100, 1, 3), (300, 3, 3), (6000, 2, 9), (6000, 8, 1), (600, 100, 1)
    for (n, d, apart), dtype in product(shapes, DTYPES):
        yield blobs(n, d, dtype, apart), {}
    for dtype in DTYPES:
        corners = blobs(240, 12, apart=0) + 7 * np.eye(12)[np.arange(240) % 12]
        yield corners.astype(dtype), {"k": 12}  # groups that only a UMAP layout shows
        yield blobs(6000, 8, dtype, 1), {"metric": "cosine"}
        yield blobs(6000, 130, dtype, 0), {"metric": "cosine"}
        yield blobs(140_000, 4, dtype), {"k": 4, "method": "kmeans"}

    rng = np.random.default_rng(0)
    group = np.arange(2000) % 4
    numbers = pl.DataFrame(blobs(len(group), 2), ["x", "y"], orient="row")

    def category(name: str, levels: int) -> pl.Series:
        """Each group has so many levels, and shares one with the next."""
        codes = group * (levels - 1) + rng.integers(levels, size=len(group))
        return pl.Series(name, [f"{name}{code}" for code in codes])

    yield numbers.with_columns(category(name, 2) for name in "abc"), {}
    shops = numbers.with_columns(category("shop", 120))
    for method in "auto", "kmeans":
        yield shops, {"method": method, "columns": shops.columns}
    words = np.array(["".join(word) for word in rng.choice(list("aeilmnost"), (200, 6))])
    texts = [" ".join(words[50 * one + rng.integers(50, size=9)]) for one in group[:600]]
    yield pl.DataFrame({"message": texts}), {"text_model": "words"}
    sales = numbers.select(
        customer=pl.Series(rng.integers(300, size=len(group))),
        date=pl.Series(np.datetime64("2020-01-01") + rng.integers(300, size=len(group))),
        amount="x",
    )
    yield sales, {"by": "customer"}
    places = numbers[:300].select(latitude=40 + pl.col("x") / 9, longitude=pl.col("y") / 9)
    yield places, {}


def _refit() -> None:
    for X in both_types((300, 3), (6000, 8), (600, 100)):
        later = X.copy()
        later[::9] -= 20  # Some rows lie apart, so that a refit finds a new group.
        found = shoal.cluster(X, 4, "kmeans")
        found.compare(later)
        _ = shoal.cluster(later, like=found).summary


def _label_a_large_file(path: Path) -> None:
    line = b"1.5,2.5,3.5\n"
    path.write_bytes(b"x,y,z\n" + line * (LARGE // len(line) + 1))
    table = read_table(path, Reading())
    write_csv(table, {"cluster": np.zeros(table.height, int)}, io.BytesIO())


def _factor(folder: Path) -> None:
    entries = np.random.default_rng(0).integers(60, size=(1000, 2))
    entries = np.column_stack([entries, 1 + entries.sum(axis=1) % 5])
    for kind in "ratings", "counts":
        found = shoal.factor(entries, kind=kind, layout="long")
        found.report(folder / "report.html")
        for tastes in found, shoal.load(found.save(folder / "model.shoal")):
            assert isinstance(tastes, shoal.Factors)
            tastes.recommend(0)
            tastes.recommend_for([0, 1])
            tastes.similar(0)

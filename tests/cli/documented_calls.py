"""Calls that the manual documents, none of which may compile after `shoal compile`.

Their inputs are made here, and are on purpose not those of `precompile`.
"""

import re
import shutil
from functools import partial
from itertools import product

import numpy as np
import polars as pl
import subjects
import test_examples
from scipy.sparse import csr_array

from shoal.methods.table import METHODS

DTYPES = np.float64, np.float32
#: One column, a small table, a wide one, and one that methods sample or cut into several blocks.
SHAPES = (90, 1), (150, 4), (260, 70), (7000, 6)
_TOO_SLOW_FOR_MANY_ROWS = {"exact", "diana", "divisive"}


def rows(n, d, dtype):
    rng = np.random.default_rng(1)
    centres = rng.uniform(4, 12, (5, d))
    return np.abs(centres[rng.integers(5, size=n)] + rng.normal(size=(n, d))).astype(dtype)


def command(line):
    test_examples.run_commands(f"shoal {line}")


def estimator(name, X):
    model = subjects.ESTIMATORS[name](3)
    if "time_limit" in model.get_params():
        model.set_params(time_limit=0.2)
    model.fit(X)
    for call in "predict", "predict_proba", "transform", "score", "kneighbors":
        if hasattr(model, call):
            getattr(model, call)(X[:200])


def estimators():
    for (n, d), dtype in product(SHAPES, DTYPES):
        X = rows(n, d, dtype)
        for name in subjects.ESTIMATORS:
            if n < 1000 or name not in _TOO_SLOW_FOR_MANY_ROWS:
                yield f"{name} on {n} x {d} {X.dtype}", partial(estimator, name, X)
        for name in *subjects.FUNCTIONS, *subjects.RECOMMENDERS:
            if d > 1:
                yield f"{name} on {n} x {d} {X.dtype}", partial(subjects.bits, name, X[:3000])
    for name, dtype in product(["kmeans", "ward", "leiden", "neighbours"], DTYPES):
        X = rows(10_000, 48, dtype)
        yield f"{name} on many wide rows of {X.dtype}", partial(estimator, name, X)
    for name, dtype in product(subjects.SPARSE, DTYPES):
        X = csr_array(rows(200, 60, dtype) * (np.random.default_rng(0).random((200, 60)) < 0.1))
        yield f"{name} on sparse {X.dtype}", partial(estimator, name, X)
    for dtype in DTYPES:
        X = rows(600_000, 7, dtype)
        yield f"kmeans on many rows of {X.dtype}", partial(estimator, "kmeans", X)


def methods():
    for (n, d), dtype in product(SHAPES[1:], DTYPES):
        np.save(file := f"{n}x{d}-{dtype.__name__}.npy", rows(n, d, dtype))
        for name, method in METHODS.items():
            if n < 1000 or name not in _TOO_SLOW_FOR_MANY_ROWS:
                options = "-k 3" * method.needs_k + " --time-limit 0.2" * (name == "exact")
                yield from run_and_predict(file, f"--method {name} {options}")


def run_and_predict(file, options=""):
    for line in f"cluster {file} {options} -o out --overwrite", f"predict out {file} -o new.csv":
        yield f"{line} ({options})", partial(command, f"{line} --overwrite")


def plain_commands():
    """All that `shoal compile command` is for."""
    for (n, d), dtype in product(SHAPES, DTYPES):
        np.save(file := f"{n}x{d}-{dtype.__name__}.npy", rows(n, d, dtype))
        yield from run_and_predict(file)
    yield from run_and_predict(file, "--metric cosine")
    large = pl.DataFrame(rows(130_000, 5, np.float64).round(4), orient="row")
    large.write_csv("large.csv")
    yield from run_and_predict("large.csv", "-k 5 --method kmeans")
    shops = pl.Series("shop", [f"s{row * 7 % 500}" for row in range(2500)])
    large[:2500].with_columns(shops).write_csv("shops.csv")
    yield from run_and_predict("shops.csv", "--columns '*'")
    yield from run_and_predict("shops.csv", "--columns '*' --method kmeans")
    for name in "customers", "bodies", "survey", "tickets":
        yield from run_and_predict(f"examples/{name}.csv")
    yield from run_and_predict("examples/receipts.csv", "--by CustomerID")
    for line in (
        "cluster examples/customers.csv -o first",
        "compare first examples/customers.csv",
        "cluster examples/customers.csv --like first -o second",
        "factor examples/ratings.csv",
        "recommend ratings-factors --user 7",
        "factor examples/baskets.csv",
        "recommend baskets-factors --user 2",
        "recommend baskets-factors --item pasta --item milk",
    ):
        yield line, partial(command, line)


def manual():
    for page in test_examples.PAGES:
        yield page.name, partial(test_examples.run_page, page)
    for page in test_examples.MANUAL:
        found = re.findall(r"^(?:\$ )?shoal (cluster examples/.*)", page.read_text("utf-8"), re.M)
        for line in found:
            yield line, partial(command, f"{line.partition(' #')[0]} --overwrite")


def calls(group):
    """The name and the function of each call. They write to the working folder."""
    shutil.copytree(test_examples.ROOT / "examples", "examples", dirs_exist_ok=True)
    return globals()[group]()

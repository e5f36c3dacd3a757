"""NMF beside scikit-learn, and the recommender beside Surprise, LIBMF and implicit."""

import contextlib
import io
import resource
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import xlogy

import shoal
from benchmarks import data
from benchmarks.harness import Race, Section, Workload
from shoal.core.pool import get_threads

KL = "kullback-leibler"


class Ratings(NamedTuple):
    """Coded pairs and their values, in random order."""

    pairs: np.ndarray
    values: np.ndarray

    def split(self) -> tuple["Ratings", "Ratings"]:
        """Four fifths to fit, and the rest."""
        cut = len(self.values) * 4 // 5
        return Ratings(self.pairs[:cut], self.values[:cut]), Ratings(
            self.pairs[cut:], self.values[cut:]
        )

    def rmse(self, predicted: Any) -> float:
        return float(np.sqrt(np.mean((predicted - self.values) ** 2)))


def _file(name: str) -> Path:
    if not (path := data.FOLDER / name).exists():
        raise data.MissingData(f"{name} is not there")
    return path


def _public(name: str) -> tuple[Any, Any, Any]:
    import pandas as pd

    if name == "ml-latest-small":
        return pd.read_csv(_file("ratings/ml-latest-small/ratings.csv")).to_numpy().T[:3]
    if name == "FilmTrust":
        return np.loadtxt(_file("ratings/filmtrust/ratings.txt")).T
    if name == "Jester":
        cells = pd.read_csv(_file("ratings/jester/jester-data-1.csv.gz"), header=None).to_numpy()[
            :, 1:
        ]
        return *np.nonzero(cells != 99), cells[cells != 99]
    if name == "groceries":
        lines = _file("tables/groceries.csv").read_text().splitlines()
        pairs = [(n, item) for n, line in enumerate(lines) for item in line.split(",") if item]
        return *zip(*pairs, strict=True), np.ones(len(pairs))
    buyer = "InvoiceNo" if name == "Online Retail invoices" else "CustomerID"
    columns = [buyer, "StockCode", "Quantity"]
    path = _file("tables/online_retail.csv.gz")
    frame = pd.read_csv(path, usecols=columns, dtype={"InvoiceNo": str}).dropna()
    return (
        frame[buyer].tolist(),
        frame["StockCode"].to_numpy(str),
        frame["Quantity"].to_numpy(float),
    )


def generated(n: int) -> Ratings:
    """Rank 16 plus noise. Users have 100 ratings and items 500 on average, unevenly spread."""
    rng = np.random.default_rng(0)
    pairs, values, sides = np.empty((n, 2), np.int64), np.empty(n), []
    for size in (n // 100, n // 500):
        activity = rng.lognormal(size=size)
        draws = np.repeat(np.arange(size, dtype=np.int32), np.ceil(8 * activity).astype(int))
        sides.append((draws, rng.gamma(0.5, size=(size, 16)).astype(np.float32)))
    for at in range(0, n, 100_000):
        part = pairs[at : at + 100_000]
        for column, (draws, _) in enumerate(sides):
            part[:, column] = draws[rng.integers(len(draws), size=len(part))]
        dots = np.einsum("ij,ij->i", sides[0][1][part[:, 0]], sides[1][1][part[:, 1]])
        values[at : at + 100_000] = 2 + dots / 3 + 0.5 * rng.standard_normal(len(part))
    return Ratings(pairs, values)


def ratings(name: str) -> Ratings:
    """A public set, or so many million generated triples."""
    if name.endswith("M generated"):
        return generated(int(name.partition("M")[0]) * 10**6)
    *columns, values = _public(name)
    pairs = np.column_stack([np.unique(column, return_inverse=True)[1] for column in columns])
    order = np.random.default_rng(0).permutation(len(pairs))
    return Ratings(pairs[order], values[order])


def _matrix(name: str) -> Any:
    from sklearn.datasets import load_digits, load_wine

    rng = np.random.default_rng(0)
    if name in ("ml-latest-small", "Online Retail"):
        pairs, values = ratings(name)
        X = sparse.csr_array((values, tuple(pairs.T)))
        if name == "Online Retail":
            X.data = np.log1p(X.data.clip(0))
        return X
    return {
        "wine": lambda: load_wine().data,
        "digits": lambda: load_digits().data,
        "uci_letter": lambda: data.rows("uci_letter"),
        "mnist_test, float32": lambda: data.rows("mnist_test", 3000, dtype="f4"),
        "low rank": lambda: (
            rng.random((2000, 15)) @ rng.random((15, 500)) + rng.random((2000, 500))
        ),
        "noise": lambda: rng.random((2000, 300)),
        "sparse noise": lambda: sparse.random_array((5000, 2000), density=0.01, rng=rng).tocsr(),
        "topics, float32": lambda: sparse.csr_array(
            rng.poisson(100 * rng.dirichlet([0.1] * 20, 3000) @ rng.dirichlet([0.02] * 4000, 20)),
            dtype=np.float32,
        ),
    }[name]()


def _loss(X: Any, W: Any, H: np.ndarray, loss: str) -> float:
    X = X.toarray() if sparse.issparse(X) else np.asarray(X)
    model = np.asarray(W, np.float64) @ H
    if loss == KL:
        return float(np.sqrt(2 * np.nansum(xlogy(X, X / model.clip(1e-12)) - X + model)))
    return float(np.sqrt(np.nansum(np.square(X - model))))


def nmf_race(X: Any, k: int, loss: str, **options: Any) -> Race:
    """`fit_transform`. scikit-learn takes no missing cells, so it is given the columns' means."""
    from sklearn.decomposition import NMF

    options |= {"beta_loss": loss, "random_state": 0}
    has_holes = isinstance(X, np.ndarray) and np.isnan(X).any()
    filled = np.where(np.isnan(X), np.nanmean(X, axis=0), X) if has_holes else X

    def fit(model: Any, X: Any) -> tuple[Any, Any]:
        return model.fit_transform(X), model.components_

    def check(ours: Any, theirs: Any) -> str:
        errors = [_loss(X, *fitted, loss) for fitted in (ours, theirs)]
        if max(errors) < 1e-6 * _loss(X, 0 * ours[0], ours[1], "frobenius"):
            return "both exact"
        return f"error {errors[0] / errors[1] - 1:+.2%}"

    ours = partial(fit, shoal.NMF(k, **options), X)
    peer = partial(NMF, k, solver="mu" if loss == KL else "cd", **options)
    warm_up = [ours, partial(fit, peer(max_iter=1), filled)]
    return Race(ours, {"scikit-learn": partial(fit, peer(), filled)}, check, warm_up)


def _nmf(name: str, k: int, loss: str) -> Race:
    return nmf_race(_matrix(name), k, loss)


def libmf_fit(pairs: Any, values: Any, k: int, ridge: float) -> Callable[[], Any]:
    """A call that fits LIBMF to coded pairs. It has no biases, so no score may be negative."""
    with contextlib.redirect_stdout(io.StringIO()):
        from libmf import mf

    triples = np.column_stack([pairs, values]).astype(np.float32)
    options = {"lambda_p1": 0, "lambda_q1": 0, "lambda_p2": ridge, "lambda_q2": ridge}

    def fit() -> Any:
        peer = mf.MF(k=k, nr_iters=20, nr_threads=get_threads(), do_nmf=True, quiet=True, **options)
        peer.fit(triples)
        return peer

    return fit


def libmf_scores(peer: Any, pairs: np.ndarray) -> np.ndarray:
    """The products of LIBMF's factors, which score far better than the package's own predict."""
    fitted = peer.model
    sides = ((fitted.P, fitted.m), (fitted.Q, fitted.n))
    rows = [
        np.ctypeslib.as_array(factors, (count, fitted.k)).take(codes, axis=0, mode="clip")
        for (factors, count), codes in zip(sides, pairs.T, strict=True)
    ]
    return np.einsum("ij,ij->i", *rows)


def _libmf(name: str, ridge: float) -> Race:
    known, held = ratings(name).split()
    low = min(known.values.min(), 0)
    theirs = libmf_fit(known.pairs, known.values - low, 32, ridge)

    def check(model: Any, peer: Any) -> str:
        found = np.nan_to_num(libmf_scores(peer, held.pairs) + low, nan=known.values.mean())
        errors = model.predict(held.pairs), found.clip(known.values.min(), known.values.max())
        return "held-out RMSE {:.4f} / {:.4f}".format(*map(held.rmse, errors))

    ours = shoal.Recommender(32, random_state=0)
    warm_up = [partial(ours.fit, known.pairs[:1000], known.values[:1000])]
    return Race(partial(ours.fit, *known), {"LIBMF": theirs}, check, warm_up)


def _accuracy() -> Iterator[list[str]]:
    import pandas as pd
    import surprise

    yield ["data", "measure", "shoal", "beside", "its score", "difference"]
    for name in ("ml-latest-small", "FilmTrust", "Jester"):
        known, held = ratings(name).split()
        ours = held.rmse(shoal.Recommender(random_state=0).fit(*known).predict(held.pairs))
        frame = pd.DataFrame(known.pairs).assign(score=known.values)
        reader = surprise.Reader(rating_scale=(known.values.min(), known.values.max()))
        peer = surprise.SVD(random_state=0)
        peer.fit(surprise.Dataset.load_from_df(frame, reader).build_full_trainset())
        theirs = held.rmse([peer.predict(*pair).est for pair in held.pairs.tolist()])
        yield [
            name,
            "RMSE",
            f"{ours:.4f}",
            "Surprise's SVD",
            f"{theirs:.4f}",
            f"{ours / theirs - 1:+.1%}",
        ]


def _print_peak(millions: int) -> None:
    triples = generated(millions * 10**6)
    model = shoal.Recommender(32, random_state=0).fit(*triples)
    print(model.n_iter_, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)


def _memory() -> Iterator[list[str]]:
    yield ["triples", "passes", "GiB of input", "peak GiB of the process, input included"]
    for millions in (10, 100):
        code = f"from benchmarks.suites.methods.factor import _print_peak; _print_peak({millions})"
        passes, peak = subprocess.check_output([sys.executable, "-c", code], text=True).split()
        yield [f"{millions}M", passes, f"{24e6 * millions / 2**30:.2f}", f"{float(peak):.2f}"]


MATRICES = [
    ("wine", 4, "178 × 13"),
    ("digits", 10, "1,797 × 64"),
    ("uci_letter", 6, "20,000 × 16"),
    ("mnist_test, float32", 20, "3,000 × 784"),
    ("low rank", 15, "2,000 × 500"),
    ("noise", 10, "2,000 × 300"),
    ("ml-latest-small", 20, "sparse 610 × 9,724"),
    ("topics, float32", 20, "sparse 3,000 × 4,000"),
    ("sparse noise", 10, "5,000 × 2,000"),
]

SECTIONS = [
    Section(
        "nmf",
        "NMF",
        "`fit_transform` with each library's defaults; for the divergence (KL) scikit-learn needs "
        '`solver="mu"`. The answer compares the two errors, recomputed in float64. The libraries '
        "can end in different local optima.",
        [
            Workload(f"{name}, {shape}, k = {k}, {label}", partial(_nmf, name, k, loss), 3)
            for loss, label in (("frobenius", "squared"), (KL, "KL"))
            for name, k, shape in MATRICES
        ],
    ),
    Section(
        "recommender",
        "Recommender: speed",
        "Fits have 32 factors and take four fifths of the triples. LIBMF is the `libmf` package, "
        "which is built without LIBMF's optional SSE and AVX code, in its non-negative mode with "
        "20 passes and a ridge of 0.3 for Jester and 0.05 otherwise.",
        [
            Workload("fit, Jester", partial(_libmf, "Jester", 0.3), 2),
            Workload("fit, 10M generated", partial(_libmf, "10M generated", 0.05), 2),
        ],
    ),
    Section(
        "recommender-accuracy",
        "Recommender: accuracy",
        "Defaults on both sides, and a random fifth is held out. The data here and below are from "
        "GroupLens, Guo et al. (FilmTrust), Goldberg et al. (Jester), Chen et al. (Online Retail) "
        "and Hahsler et al. (groceries).",
        table=_accuracy,
    ),
    Section(
        "recommender-memory",
        "Recommender: memory",
        "32 factors of generated triples, given as 64-bit ids and scores.",
        table=_memory,
    ),
]

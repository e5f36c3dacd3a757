"""Exact k-means: proofs of published optima, gaps on harder inputs, and one long column."""

import csv
import statistics
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import shoal
from benchmarks.data import FOLDER, MissingData, rows
from benchmarks.harness import Race, Section, Workload, duration

SEEDS = 20
LIMIT = 10  # seconds, for the inputs that may not close

PROOFS = [
    ("ruspini", range(2, 11), "10 s"),
    ("gr202", [*range(2, 10), 15, 20, 25, 30], "60 s"),
    ("iris", range(2, 11), "60 s"),
    ("bavaria_postal", range(2, 11), "60 s"),
    *(("gr666", [k], "") for k in [*range(2, 11), 20, 50]),
    ("fl417", [4], "8.4 s"),
    ("pr299", [10], "21 s"),
    ("glass", range(30, 51, 5), ""),
]
HARDER = [
    ("sipu_s3", None, 2, 15),
    ("noise", 3_000, 2, 6),
    ("noise", 100_000, 2, 5),
    ("blobs", 200_000, 20, 8),
    ("uci_wine", None, 13, 3),
    ("noise", 100, 10, 4),
    ("uci_yeast", None, 8, 10),
    ("noise", 5_000, 10, 5),
]
COLUMNS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "long-tailed": lambda rng, n: rng.lognormal(0, 2, n),
    "seven groups, float32": lambda rng, n: np.float32(rng.normal(30 * rng.integers(7, size=n))),
}


def _instance(name: str) -> np.ndarray:
    path = FOLDER / "optima" / f"{name}.csv"
    if not path.exists():
        raise MissingData(f"{path.name} is not there")
    return np.loadtxt(path, delimiter=",")


def _published() -> dict[tuple[str, int], float]:
    texts = (path.read_text() for path in sorted((FOLDER / "optima").glob("optima*.csv")))
    lines = (line for text in texts for line in csv.DictReader(text.splitlines()))
    return {(line["name"], int(line["k"])): float(line["sse"]) for line in lines}


def _timed(X: np.ndarray, k: int, limit: float) -> tuple[Any, float]:
    start = time.perf_counter()
    model = shoal.ExactKMeans(k, time_limit=limit, random_state=0).fit(X)
    return model, time.perf_counter() - start


def _warm_up() -> None:
    """Compile every kernel: those of the cheap bounds, and of both ways of pricing."""
    for shape in ((1001, 2), (40, 40)):
        _timed(rows("noise", *shape), 3, 60)


def _proofs() -> Iterator[list[str]]:
    yield [
        *("instance", "k", "proven", "median time", "longest time", "goal"),
        *("from published", "`KMeans` hits", "its mean excess"),
    ]
    published = _published()
    for name, ks, goal in PROOFS:
        X = _instance(name)
        if name == PROOFS[0][0]:
            _warm_up()
        models, seconds = zip(*(_timed(X, k, 60) for k in ks), strict=True)
        optima = {model.n_clusters: model.inertia_ for model in models}
        errors = [abs(optima[k] / published[name, k] - 1) for k in ks if (name, k) in published]
        plain = ((shoal.KMeans(k, random_state=s).fit(X), k) for k in ks for s in range(SEEDS))
        excess = np.array([model.inertia_ / optima[k] - 1 for model, k in plain])
        yield [
            "{}, {} × {}".format(name, *X.shape),
            f"{ks[0]} to {ks[-1]}" if len(ks) > 1 else str(ks[0]),
            f"{sum(model.optimal_ for model in models)} of {len(ks)}",
            *(duration(x) for x in (statistics.median(seconds), max(seconds))),
            goal,
            f"{max(errors):.0e}" if errors else "",
            f"{(excess < 2e-5).mean():.0%}",
            f"{abs(excess.mean()):.3%}",
        ]


def _gaps() -> Iterator[list[str]]:
    yield ["input", "k", "gap with no time", "final gap", "time"]
    _warm_up()
    for source, n, d, k in HARDER:
        X = rows(source, n, d, k)
        if source.startswith("uci"):
            X = (X - X.mean(axis=0)) / X.std(axis=0)
        (cheap, _), (model, seconds) = _timed(X, k, 0), _timed(X, k, LIMIT)
        gaps = ("proven" if one.optimal_ else f"{one.gap_:.2%}" for one in (cheap, model))
        yield ["{}, {:,} × {}".format(source, *X.shape), str(k), *gaps, duration(seconds)]


def _column(kind: str, n: int, k: int) -> Race:
    import ckwrap
    import fast1dkmeans

    column = COLUMNS[kind](np.random.default_rng(0), n)
    doubles = column.astype(np.float64)

    def by_ckwrap(method: str) -> np.ndarray:
        return ckwrap.ckmeans(doubles, k, method=method).labels

    def check(model: Any, labels: np.ndarray) -> str:
        means = np.bincount(labels, doubles) / np.bincount(labels)
        excess = round(np.square(doubles - means[labels]).sum() / model.inertia_ - 1, 6) + 0.0
        return f"{'proven' if model.optimal_ else 'not proven'}; the peer costs {excess:+.4%}"

    peers = {f"ckwrap, {method}": partial(by_ckwrap, method) for method in ("linear", "loglinear")}
    if column.dtype == np.float64:
        peers["fast1dkmeans"] = partial(fast1dkmeans.cluster, doubles, k)
    ours = partial(shoal.ExactKMeans(k).fit, column[:, None])
    return Race(ours, peers, check, [ours, partial(fast1dkmeans.cluster, doubles[:100], 3)])


SECTIONS = [
    Section(
        "exact",
        "Exact k-means: proofs",
        "One fit for each k, with the default limit of 60 s. The instances are those of Ruspini, "
        "Fisher, Späth, TSPLIB and the UCI repository; gr202 is solved for k = 2 to 9, 15, 20, 25 "
        "and 30. The goals for fl417 and pr299 are the times that Sudoso and Aloise report with "
        'Gurobi, on another machine. "From published" is the greatest relative difference from '
        f"the published optima. The last columns are for the default `KMeans` with {SEEDS} seeds: "
        "how often it is within 2e-5 of the optimum, and its mean cost above it.",
        table=_proofs,
    ),
    Section(
        "exact-gaps",
        "Exact k-means: harder inputs",
        f"The gap between the inertia and the lower bound with `time_limit` 0, and {LIMIT}. "
        "The UCI sets are standardised.",
        table=_gaps,
    ),
    Section(
        "exact-column",
        "Exact k-means: one column",
        "All contestants solve the problem exactly. fast1dkmeans 0.1.2 crashes on the seven "
        "groups, and is left out there.",
        [
            Workload(f"{kind}, {n:,} × 1, k = {k}", partial(_column, kind, n, k), 2)
            for kind, n, k in [
                ("normal", 150, 3),
                ("long-tailed", 100_000, 20),
                ("seven groups, float32", 100_000, 20),
                ("normal", 1_000_000, 3),
                ("normal", 1_000_000, 8),
            ]
        ],
    ),
]

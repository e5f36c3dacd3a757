"""The silhouette's speed, and the speed and quality of the choice and the verdict."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np

import shoal
from benchmarks import data, shapes
from benchmarks.harness import Race, Section, Workload, duration, measure
from shoal.analysis.findings import get_ready
from shoal.analysis.request import Request
from shoal.analysis.trust.structure import find_structure
from shoal.tables.read.sources import read_table

_FRESH_SEEDS = (100, 101)
_TABLES = (
    "AirQualityUCI.csv", "ANSUR II FEMALE Public.csv", "ANSUR II MALE Public.csv", "bank.csv",
    "CC GENERAL.csv", "faithful.csv", "Mall_Customers.csv", "marketing_campaign.csv",
    "penguins.csv", "USArrests.csv", "Wholesale customers data.csv", "winequality-red.csv",
    "winequality-white.csv", "wo_men.csv",
)  # fmt: skip


def _labelled_rows(source: str, n: int, d: int, dtype: str) -> tuple[np.ndarray, np.ndarray]:
    X = data.rows(source, n, d, 10, dtype)
    return X, shoal.KMeans(10, refine=False, random_state=0).fit_predict(X)


def _silhouette(*case: object) -> Race:
    from sklearn.metrics import silhouette_score

    X, labels = _labelled_rows(*case)
    scores = shoal.silhouette_score, silhouette_score
    ours, theirs = (partial(score, X, labels) for score in scores)
    warm_up = [partial(score, X[:500], labels[:500]) for score in scores]
    return Race(ours, {"scikit-learn": theirs}, lambda a, b: f"{abs(a - b):.0e} apart", warm_up)


def _growth() -> Iterator[list[str]]:
    yield ["`evaluate`", "input, MB", "added, MB", "time"]
    for n in (10_000, 100_000):
        X, labels = _labelled_rows("overlapping", n, 16, "f8")
        _, seconds, megabytes = measure(partial(shoal.evaluate, X, labels))
        yield [f"{n:,} × 16", f"{X.nbytes / 1e6:.0f}", f"{megabytes:.0f}", duration(seconds)]


def usual_loop(X: np.ndarray) -> int:
    from sklearn.cluster import KMeans
    from sklearn.metrics import silhouette_score

    fits = {k: KMeans(k, random_state=0).fit_predict(X) for k in range(2, 11)}
    return max(fits, key=lambda k: silhouette_score(X, fits[k]))


def _choice(source: str) -> Race:
    X = data.rows(source, 10_000, 20, 8)
    ours, theirs = partial(shoal.cluster, X), partial(usual_loop, X)
    warm_up = [ours, partial(usual_loop, X[:300])]
    return Race(ours, {"scikit-learn": theirs}, lambda a, b: f"k = {a.k}, against {b}", warm_up)


def _structure(rows: object) -> str:
    """The verdict on the data depends on neither k nor the method, so the quickest are given."""
    return shoal.cluster(rows, 2, "kmeans").structure


def _verdicts() -> Iterator[list[str]]:
    yield ["sets", "distinct", "weak", "none"]
    found: dict[str, Counter[str]] = {}
    grouped = {
        "clearly separated": shapes.separated,
        "separated, with blanks, heaps, counts or flags": shapes.untidy,
        "touching, overlapping or among strays": shapes.blurred,
        "3 deviations apart, 8 to 40 columns": shapes.crowded,
    }
    for seed in _FRESH_SEEDS:
        sets = [(f"no groups: {name.rsplit(' ', 3)[0]}", X) for name, X in shapes.formless(seed)]
        sets += [(kind, X) for kind, make in grouped.items() for _, (X, _) in make(seed)]
        for kind, X in sets:
            found.setdefault(kind, Counter())[_structure(X)] += 1
    for name in ("fcps_golfball", "mnist_test", "uci_pendigits", "uci_statlog"):
        found[name] = Counter([_structure(data.labelled(name)[0])])
    rng, request = np.random.default_rng(_FRESH_SEEDS[0]), Request()
    for name in _TABLES:
        table = read_table(data.FOLDER / "tables" / name, request.reading)
        job = get_ready(table, request).job(request)
        parts = (rng.random(len(job.matrix)) < 0.9 for _ in range(20))
        found[f"{name}, resampled"] = Counter(
            find_structure(job.matrix[part], [mask[part] for mask in job.missing]).structure
            for part in parts
        )
    for kind, counts in found.items():
        yield [kind, *(str(counts[word]) for word in ("distinct", "weak", "none"))]


_SILHOUETTES = [
    ("overlapping", 10_000, 2, "f8"),
    ("uci_letter", 10_000, 16, "f4"),
    ("mnist_test", 10_000, 784, "f8"),
]

SECTIONS = [
    Section(
        "silhouette",
        "The exact silhouette",
        "`silhouette_score` of ten k-means clusters; then the time and memory of `evaluate`.",
        [
            Workload(
                "{}, {:,} × {}, {}".format(*case),
                partial(_silhouette, *case),
                5 if case[2] <= 16 else 2,
            )
            for case in _SILHOUETTES
        ],
        _growth,
    ),
    Section(
        "choice-speed",
        "The choice, the verdict and the stability",
        "`cluster(X)` beside scikit-learn's k-means and silhouette for k from 2 to 10. On rows "
        "without groups, every test of structure is run.",
        [Workload("noise, 10,000 × 20", partial(_choice, "noise"), 2)],
    ),
    Section(
        "structure",
        "The verdict on structure",
        "`structure` for synthetic sets of 60 to 3,000 rows and 1 to 50 columns, for public sets, "
        "and for 20 random selections of nine tenths of each public table's rows. The constants "
        "were set on other draws of the synthetic sets, and on these public sets.",
        table=_verdicts,
    ),
]

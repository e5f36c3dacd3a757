"""UMAP beside umap-learn's two pipelines, with the quality of each map."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import shoal
from benchmarks import data
from benchmarks.harness import Race, Section, Workload, duration, measure

NEIGHBOURS = 10
JUDGED_ROWS = 1000
#: umap-learn's `compatibility_layout`, by the name on the page.
PIPELINES = {"umap-learn, new layout": False, "umap-learn, original layout": True}
# From this many rows on, umap-learn takes its approximate search, which a warm-up must reach.
_WARM_UP_ROWS = 4100


def _labelled(source: str) -> tuple[np.ndarray, np.ndarray]:
    if source == "all sentences":
        parts = [data.sentence_vectors(name) for name in data.CORPORA]
        labels = [1000 * place + y for place, (_, y) in enumerate(parts)]
        return np.vstack([X for X, _ in parts]), np.concatenate(labels)
    X, labels = data.sentence_vectors(source) if source in data.CORPORA else data.labelled(source)
    return X.astype(np.float32), labels


def quality(X: np.ndarray, labels: np.ndarray, points: np.ndarray) -> tuple[float, float]:
    """The trustworthiness on a sample of rows, and the accuracy of the neighbours' vote."""
    from sklearn.neighbors import KNeighborsClassifier

    n = len(X)
    classifier = KNeighborsClassifier(NEIGHBOURS).fit(points, labels)
    neighbours = classifier.kneighbors(return_distance=False)
    squares = np.einsum("ij,ij->i", X, X)
    excess_ranks = []
    for rows in np.array_split(np.random.default_rng(0).permutation(n)[:JUDGED_ROWS], 10):
        for row, rdist in zip(rows, squares - 2 * X[rows] @ X.T, strict=True):
            ranks = (rdist < rdist[neighbours[row], None]).sum(axis=1)  # the row itself counts 1
            excess_ranks.append(np.maximum(ranks - NEIGHBOURS, 0))
    trustworthiness = 1 - 2 * np.mean(excess_ranks) / (2 * n - 3 * NEIGHBOURS - 1)
    return trustworthiness, np.mean(classifier.predict(None) == labels)


def fit_race(X: np.ndarray, labels: np.ndarray, pipelines: dict[str, bool] = PIPELINES) -> Race:
    import umap

    maps = {}

    def peer(is_original: bool, X: np.ndarray, **options: Any) -> None:
        maps[is_original] = umap.UMAP(compatibility_layout=is_original, **options).fit_transform(X)

    def check(points: np.ndarray, _: None) -> str:
        ours = quality(X, labels, points)
        best = np.max([quality(X, labels, theirs) for theirs in maps.values()], axis=0)
        return (
            f"trustworthiness {ours[0]:.3f} against {best[0]:.3f}, "
            f"accuracy {ours[1]:.3f} against {best[1]:.3f}"
        )

    ours = partial(shoal.UMAP(random_state=0).fit_transform, X)
    peers = {name: partial(peer, is_original, X) for name, is_original in pipelines.items()}
    small = X[:_WARM_UP_ROWS]
    warm_up = [partial(peer, is_original, small, n_epochs=11) for is_original in pipelines.values()]
    return Race(ours, peers, check, [ours, *warm_up])


def _fit(source: str) -> Race:
    return fit_race(*_labelled(source))


def transform_race(X: np.ndarray, y: np.ndarray) -> Race:
    import umap
    from sklearn.model_selection import train_test_split
    from sklearn.neighbors import KNeighborsClassifier

    fitted, new, labels, new_labels = train_test_split(X, y, random_state=0)
    ours = shoal.UMAP(random_state=0).fit(fitted)
    theirs = umap.UMAP(compatibility_layout=False).fit(fitted)

    def check(*placed: np.ndarray) -> str:
        scores = (
            KNeighborsClassifier(NEIGHBOURS).fit(model.embedding_, labels).score(points, new_labels)
            for model, points in zip((ours, theirs), placed, strict=True)
        )
        return "accuracy {:.3f} against {:.3f}".format(*scores)

    peers = {"umap-learn, new layout": partial(theirs.transform, new)}
    return Race(partial(ours.transform, new), peers, check)


def _transform(source: str) -> Race:
    return transform_race(*_labelled(source))


def _growth() -> Iterator[list[str]]:
    yield ["workload", "input, MB", "added at the peak, MB", "time"]
    for n in 50_000, 500_000:
        X = data.rows("overlapping", n, 5, dtype="f4")
        model = shoal.UMAP(random_state=0)
        model.fit(X[:20_000])
        _, seconds, megabytes = measure(partial(model.fit, X))
        cells = f"{X.nbytes / 1e6:.0f}", f"{megabytes:.0f}", duration(seconds)
        yield [f"overlapping, {n:,} × 5", *cells]


_METHOD = (
    "`fit_transform` with the defaults, from float32 rows, so the neighbour search is timed too. "
    "umap-learn gets no seed, which lets it use all threads. The time is its quicker pipeline's, "
    f"and each score is its better one's. Trustworthiness is at {NEIGHBOURS} neighbours, on "
    f"{JUDGED_ROWS:,} rows. Accuracy is that of a vote on each row's label by its {NEIGHBOURS} "
    "nearest on the map."
)

SECTIONS = [
    Section(
        "umap",
        "UMAP",
        _METHOD,
        [
            Workload("MNIST, 10,000 × 784", partial(_fit, "mnist_test"), 3),
            Workload("banking77 sentences, 13,083 × 384", partial(_fit, "banking77"), 3),
            Workload("pendigits, 10,992 × 16", partial(_fit, "uci_pendigits"), 3),
            Workload("statlog, 2,310 × 19", partial(_fit, "uci_statlog"), 3),
        ],
    ),
    Section(
        "umap-large",
        "UMAP on more rows",
        "As above. The table shows how shoal's time and memory grow.",
        [
            Workload("stackoverflow sentences, 20,000 × 384", partial(_fit, "stackoverflow"), 3),
            Workload("all sentences, 55,583 × 384", partial(_fit, "all sentences"), 3),
        ],
        _growth,
    ),
    Section(
        "umap-transform-large",
        "New rows on a map",
        "Three quarters of the rows are fitted, and `transform` of the rest is timed. Accuracy is "
        f"that of a vote on a new row's label by its {NEIGHBOURS} nearest fitted rows on the map.",
        [
            Workload("MNIST", partial(_transform, "mnist_test"), 2),
            Workload("banking77 sentences", partial(_transform, "banking77"), 2),
        ],
    ),
]

"""What `cluster()` finds with no hints, against the labels of public sets."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import polars as pl

import shoal
from benchmarks import data
from benchmarks.harness import Race, Section, Workload
from shoal.analysis.choice.levels import answer_among
from shoal.analysis.choice.pool import best_at_each_k
from shoal.analysis.choice.score import Measures, Weights

_UCI = "ecoli", "pendigits", "statlog", "wdbc", "wine"
_WIDE_COLUMNS = 60
_GRID = [
    Weights(*values)
    for values in product((0.5, 1, 1.5, 2), (0.5, 1, 1.5, 2), (1, 2, 3, 4), (0.5, 1.5, 2.5, 3.5))
]


class Labelled(NamedTuple):
    kind: str
    name: str
    rows: Any
    truth: np.ndarray


class Outcome(NamedTuple):
    """A set's result, and every candidate's measures and ARI."""

    kind: str
    answer: float
    best_level: float
    recipes: list[float]
    measures: list[Measures]
    candidates: list[float]


def _sets() -> Iterator[Labelled]:
    points = data.FOLDER / "points"
    real = sorted((data.FOLDER / "labelled").glob("*.npz"))
    if not real:
        raise data.MissingData("the labelled sets are not there")
    for path in [*real, *(points / f"uci_{name}.npz" for name in _UCI), points / "mnist_test.npz"]:
        with np.load(path) as arrays:
            X, y = arrays["X"], arrays["y"].ravel()
        kind = "narrow" if X.shape[1] < _WIDE_COLUMNS else "wide"
        yield Labelled(kind, path.stem.removeprefix("uci_"), pl.DataFrame(X), y)
    for name in data.CORPORA:
        yield Labelled("sentence vectors", name, *data.sentence_vectors(name))
    for path in sorted([*points.glob("sipu_*.npz"), *points.glob("fcps_*.npz")]):
        X, y = data.labelled(path.stem)
        if y is not None:
            yield Labelled("shapes", path.stem.split("_", 1)[1], X, y)


def ari(truth: np.ndarray, labels: np.ndarray) -> float:
    from sklearn.metrics import adjusted_rand_score

    return float(adjusted_rand_score(truth, labels))


def _best_silhouette(X: np.ndarray) -> np.ndarray:
    """The labels of the usual recipe: k-means for k from 2 to 20, on at most 3,000 rows."""
    sample = X[np.random.default_rng(0).permutation(len(X))[:3000]]
    models = [shoal.KMeans(k, random_state=0).fit(sample) for k in range(2, 21)]
    return max(models, key=lambda model: shoal.silhouette_score(sample, model.labels_)).predict(X)


def _hdbscan(X: np.ndarray) -> np.ndarray:
    return shoal.HDBSCAN(min_cluster_size=15).fit_predict(X)


def _leiden(X: np.ndarray) -> np.ndarray:
    return shoal.Leiden(resolution=1, random_state=0).fit_predict(X)


#: What people run when they don't know k.
_RECIPES = {"k-means": _best_silhouette, "HDBSCAN": _hdbscan, "Leiden": _leiden}


def _outcome(one: Labelled, found: shoal.Clustering) -> Outcome:
    findings = found._findings
    choice = findings.choice
    ranked = best_at_each_k(choice.tried)
    truth = one.truth[choice.picked]
    specks = choice.chosen.labels[len(ranked[0].candidate.labels) :]
    return Outcome(
        kind=one.kind,
        answer=ari(one.truth, found.labels),
        best_level=max(ari(one.truth, level.labels) for level in found.levels),
        recipes=[ari(one.truth, recipe(findings.matrix)) for recipe in _RECIPES.values()],
        measures=[scored.measures for scored in ranked],
        candidates=[ari(truth, np.append(s.candidate.labels, -1 - specks)) for s in ranked],
    )


def _held_out(outcomes: list[Outcome]) -> np.ndarray:
    """Each set's ARI under the weights that do best on all the other sets. Kinds count alike."""
    table = np.array(
        [[one.candidates[answer_among(one.measures, w)] for one in outcomes] for w in _GRID]
    )
    kinds = np.array([one.kind for one in outcomes])
    counts = np.array([np.count_nonzero(kinds == kind) for kind in kinds])
    totals = (table / counts).sum(axis=1, keepdims=True) - table / counts
    return table[totals.argmax(axis=0), np.arange(len(outcomes))]


def _answers() -> Iterator[list[str]]:
    yield ["set", "classes", "k", "method", "ARI", "held out", "best level", *_RECIPES]
    outcomes, described = [], []
    for one in _sets():
        found = shoal.cluster(one.rows)
        outcomes.append(_outcome(one, found))
        described.append([one.name, str(len(np.unique(one.truth))), str(found.k), found.method])
    columns = [(one.answer, one.best_level, *one.recipes) for one in outcomes]
    scores = np.insert(columns, 1, _held_out(outcomes), axis=1)
    for kind in dict.fromkeys(sorted((one.kind for one in outcomes), key=_ORDER.index)):
        rows = [index for index, one in enumerate(outcomes) if one.kind == kind]
        for index in rows:
            yield [*described[index], *(f"{score:.2f}" for score in scores[index])]
        means = (f"**{score:.3f}**" for score in scores[rows].mean(axis=0))
        yield [f"**{kind}: mean of {len(rows)}**", "", "", "", *means]


_ORDER = ["narrow", "wide", "sentence vectors", "shapes"]


def _embeddings(n: int | None) -> Race:
    """All the sentence vectors or, for more, points between near pairs of one topic."""
    from evoc import EVoC

    corpora = [data.sentence_vectors(name) for name in data.CORPORA]
    X = np.vstack([vectors for vectors, _ in corpora])
    truth = np.concatenate([labels + 1000 * place for place, (_, labels) in enumerate(corpora)])
    if n is not None:
        rng = np.random.default_rng(0)
        near = shoal.NearestNeighbors(30, algorithm="approximate").fit(X).kneighbors()[1]
        first = rng.integers(len(X), size=n)
        second = near[first, rng.integers(30, size=n)]
        second = np.where(truth[second] == truth[first], second, first)
        mixed = X[first] + rng.random((n, 1), np.float32) * (X[second] - X[first])
        mixed += 0.01 * rng.standard_normal(mixed.shape, np.float32)
        X, truth = mixed / np.linalg.norm(mixed, axis=1, keepdims=True), truth[first]

    def ours(rows: np.ndarray) -> np.ndarray:
        return shoal.cluster(rows).labels

    def theirs(rows: np.ndarray) -> np.ndarray:
        return EVoC().fit_predict(rows)

    return Race(
        partial(ours, X),
        {"EVoC": partial(theirs, X)},
        lambda a, b: f"ARI {ari(truth, a):.2f} against {ari(truth, b):.2f}",
        [partial(ours, X[:55_000]), partial(theirs, X[:5000])],
    )


SECTIONS = [
    Section(
        "answers",
        "The answer with no hints",
        "The adjusted Rand index of `cluster` with no options, with every row scored. Real tables "
        'are given as frames. "Held out" is the ARI of the candidate that wins when the score\'s '
        "four weights are fitted on all the other sets. The form of the score, and its other "
        "constants, were chosen with all of these sets in view, so even that flatters it a little. "
        '"Best level" is the best of the levels that are offered, and the last columns are the '
        "usual recipes, run by shoal's estimators on the same prepared rows: k-means with the best "
        "silhouette for k from 2 to 20, HDBSCAN with clusters of 15 rows or more and its noise as "
        "one group, and Leiden at resolution 1.",
        table=_answers,
    ),
    Section(
        "embeddings",
        "Labels for embeddings",
        "`cluster(X).labels` beside EVoC's `fit_predict`, on the sentence vectors of three corpora "
        "together. The ARI is against their 247 topics.",
        [Workload("sentences, 55,583 × 384", partial(_embeddings, None), 2)],
    ),
    Section(
        "embeddings-large",
        "Labels for half a million embeddings",
        "The same for rows that are generated from those vectors: each lies between two near "
        "sentences of one topic, with a little noise.",
        [Workload("500,000 × 384", partial(_embeddings, 500_000), 2)],
    ),
]

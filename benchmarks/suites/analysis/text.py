"""Free text: the groups' quality by words and by a sentence model, and the time beside UMAP."""

import statistics
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from unittest.mock import patch

import numpy as np
from sklearn.metrics import adjusted_rand_score

import shoal
from benchmarks import data
from benchmarks.harness import Race, Section, Workload, duration, measure
from shoal.analysis.text.sentences import DEFAULT_MODEL, SentenceVectors


def _by_words(name: str) -> shoal.Clustering:
    return shoal.cluster(data.corpus(name).select("text"), text_model="words")


def _by_sentences(name: str) -> shoal.Clustering:
    """As `_by_words`, with the kept vectors in place of a run of the model."""
    texts = data.corpus(name).select("text")
    kept = dict(zip(texts["text"].str.strip_chars(), data.sentence_vectors(name)[0], strict=True))

    def look_up(_: SentenceVectors, distinct: Iterable[str]) -> np.ndarray:
        return np.array([kept[text] for text in distinct])

    with patch.object(SentenceVectors, "embed", look_up):
        return shoal.cluster(texts, text_model=DEFAULT_MODEL)


def _quality(group: Callable[[str], shoal.Clustering]) -> Iterator[list[str]]:
    yield ["corpus", "texts", "labels", "groups", "ARI"]
    scores = []
    for name in data.CORPORA:
        gold = data.corpus(name)["label"]
        found = group(name)
        scores.append(adjusted_rand_score(gold, found.labels))
        yield [name, f"{len(gold):,}", str(gold.n_unique()), str(found.k), f"{scores[-1]:.2f}"]
    yield ["mean", "", "", "", f"{statistics.mean(scores):.2f}"]


def _umap_and_hdbscan(X: np.ndarray) -> np.ndarray:
    from sklearn.cluster import HDBSCAN
    from umap import UMAP

    layout = UMAP(n_components=5, min_dist=0, metric="cosine").fit_transform(X)
    return HDBSCAN(min_cluster_size=15).fit_predict(layout)


def _after_embedding(name: str) -> Race:
    X, gold = data.sentence_vectors(name)

    def ours(rows: np.ndarray) -> np.ndarray:
        found = shoal.cluster(rows)
        assert found.structure  # The groups are judged too, as by the command.
        return found.labels

    def compare(a: np.ndarray, b: np.ndarray) -> str:
        return f"ARI {adjusted_rand_score(gold, a):.2f}, against {adjusted_rand_score(gold, b):.2f}"

    warm_up = [partial(ours, X[:5000]), partial(_umap_and_hdbscan, X[:5000])]
    peers = {"umap-learn with HDBSCAN": partial(_umap_and_hdbscan, X)}
    return Race(partial(ours, X), peers, compare, warm_up)


def _growth() -> Iterator[list[str]]:
    yield ["texts", "added, MB", "time"]
    texts = data.corpus("clinc150").select("text")
    shoal.cluster(texts.head(5000), text_model="words")
    for n in (2000, 20_000):
        _, seconds, megabytes = measure(partial(shoal.cluster, texts.head(n), text_model="words"))
        yield [f"{n:,}", f"{megabytes:.0f}", duration(seconds)]


SECTIONS = [
    Section(
        "text-words",
        "Groups by words",
        '`cluster` on the text column alone, with `text_model="words"` and no other hint. ARI is '
        "the adjusted Rand index against the corpus's labels. The goal is a mean of 0.33. The "
        "terms' weights were set on these same corpora.",
        table=partial(_quality, _by_words),
    ),
    Section(
        "text-sentences",
        "Groups by the sentence model",
        "The same with the default sentence model, whose vectors are kept between runs. "
        "The goal is a mean of 0.58.",
        table=partial(_quality, _by_sentences),
    ),
    Section(
        "text-speed",
        "From sentence vectors to groups",
        "`cluster` and its verdict, beside umap-learn to 5 columns followed by scikit-learn's "
        "HDBSCAN with clusters of 15 or more. The peer's noise is scored as one group.",
        [Workload("banking77, 13,083 texts", partial(_after_embedding, "banking77"), 3)],
    ),
    Section("text-growth", "Growth with the texts", "`cluster` by words.", table=_growth),
]

"""Soft clusters, scores and the automatic choice, on inputs that nothing was tuned to."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import shoal
from benchmarks import awkward
from benchmarks.harness import Race, Section, Workload
from benchmarks.suites.analysis.judging import usual_loop
from benchmarks.suites.methods.kmeans import start_rows
from benchmarks.suites.methods.mixture import fuzzy_race, same_start

STEPS = 3
_KINDS = ("full", "tied", "diag", "spherical")
_FITTED_ROWS = 4000


def _rows(n: int, d: int, details: tuple[str, ...]) -> Any:
    return awkward.rows(n, d, *(word for word in details if word in awkward.FORMS))


def _mixtures(X: Any, k: int, details: tuple[str, ...], steps: int) -> list[Any]:
    from sklearn.mixture import GaussianMixture

    options: dict[str, Any] = {"covariance_type": next(x for x in details if x in _KINDS)}
    if "own start" not in details:
        start = same_start(np.asarray(X, float), k, options["covariance_type"])
        options = {"max_iter": steps, "tol": 0, **start}
    makers = shoal.GaussianMixture, GaussianMixture
    return [make(k, reg_covar=1e-4, random_state=0, **options) for make in makers]


def _mixture_fit(n: int, d: int, k: int, *details: str) -> Race:
    X = _rows(n, d, details)
    ours, theirs = _mixtures(X, k, details, STEPS)
    weights = awkward.weights(n) if "weights" in details else None
    fit = partial(ours.fit, X, sample_weight=weights)
    return Race(fit, {"scikit-learn": partial(theirs.fit, X)}, warm_up=[fit])


def _mixture_call(name: str, n: int, d: int, k: int, *details: str) -> Race:
    X = _rows(n, d, details)
    models = (model.fit(X[:_FITTED_ROWS]) for model in _mixtures(X[:_FITTED_ROWS], k, details, 1))
    ours, theirs = (partial(getattr(one, name), n if name == "sample" else X) for one in models)
    return Race(ours, {"scikit-learn": theirs})


def _soft_fit(n: int, d: int, k: int, *details: str) -> Race:
    X = _rows(n, d, details)
    theirs = _mixtures(X, k, (*details, "spherical"), STEPS)[1]
    ours = shoal.SoftKMeans(k, random_state=0)
    if "own start" not in details:
        ours.set_params(init=theirs.means_init, stiffness=0.5, max_iter=STEPS, tol=0)
    fit = partial(ours.fit, X, sample_weight=awkward.weights(n) if "weights" in details else None)
    return Race(fit, {"scikit-learn": partial(theirs.fit, X)}, warm_up=[fit])


def _fuzzy_fit(n: int, d: int, k: int, *details: str) -> Race:
    from skfuzzy import cmeans

    X = _rows(n, d, details)
    if "own start" not in details:
        return fuzzy_race(X, k, 1.5, STEPS)
    ours = partial(shoal.FuzzyCMeans(k, fuzziness=2, random_state=0).fit, X)
    return Race(ours, {"scikit-fuzzy": partial(cmeans, X.T, k, 2, 0.005, 300, seed=0)})


def _fuzzy_shares(n: int, d: int, k: int, *details: str) -> Race:
    from skfuzzy import cmeans_predict

    X = _rows(n, d, details)
    model = shoal.FuzzyCMeans(k, init=start_rows(X, k), fuzziness=2, max_iter=1).fit(X)
    theirs = partial(cmeans_predict, X.T, model.cluster_centers_, 2, 0, 2)
    return Race(partial(model.predict_proba, X), {"scikit-fuzzy": theirs})


def _labels(n: int, k: int, details: tuple[str, ...]) -> np.ndarray:
    labels = np.random.default_rng(0).permutation(n) % k
    if "singletons" in details:
        labels = np.minimum(np.arange(n), k - 1)
    return labels.astype(str) if "text labels" in details else labels


def _silhouette(name: str, n: int, d: int, k: int, *details: str) -> Race:
    from sklearn import metrics

    X, labels = _rows(n, d, details), _labels(n, k, details)
    metric = next((x for x in details if x in ("cosine", "manhattan", "precomputed")), "euclidean")
    if metric == "precomputed":
        X = metrics.pairwise_distances(X)
    ours, theirs = (partial(getattr(m, name), X, labels, metric=metric) for m in (shoal, metrics))
    return Race(ours, {"scikit-learn": theirs}, lambda a, b: f"{np.max(abs(a - b)):.0e} apart")


def _evaluate(n: int, d: int, k: int, *details: str) -> Race:
    from sklearn import metrics

    X, labels = _rows(n, d, details), _labels(n, k, details)
    truth = np.sort(labels) if "gold labels" in details else None

    def theirs() -> None:
        metrics.silhouette_score(X, labels)
        metrics.calinski_harabasz_score(X, labels)
        metrics.davies_bouldin_score(X, labels)
        if truth is not None:
            metrics.adjusted_rand_score(truth, labels)
            metrics.adjusted_mutual_info_score(truth, labels)
            metrics.v_measure_score(truth, labels)

    return Race(partial(shoal.evaluate, X, labels, truth), {"scikit-learn": theirs})


def _choice(n: int, d: int, _: int, *details: str) -> Race:
    X = _rows(n, d, details)
    ours, warm_up = partial(shoal.cluster, X), partial(usual_loop, X[:30])
    return Race(ours, {"scikit-learn": partial(usual_loop, X)}, warm_up=[ours, warm_up])


def _call(name: str) -> tuple[str, Callable[..., Race]]:
    return f"GaussianMixture.{name}", partial(_mixture_call, name)


_RACES: dict[tuple[str, Callable[..., Race]], list[tuple[Any, ...]]] = {
    ("GaussianMixture.fit", _mixture_fit): [
        (100, 2, 2, "full", "pandas", "own start"),
        (500_000, 1, 2, "full", "sorted"),
        (2000, 2, 1000, "full"),
        (2000, 300, 3, "full", "float32"),
        (1000, 1000, 2, "full", "one thread"),
        (2000, 300, 20, "tied", "float32"),
        (3000, 40, 300, "tied", "Fortran"),
        (2000, 2000, 20, "diag", "float32"),
        (3000, 100, 500, "diag", "weights"),
        (3000, 500, 100, "spherical", "float32", "own start"),
        (10_000, 8, 10, "full", "heavy tails", "own start"),
        (20_000, 8, 30, "diag", "duplicates", "integers", "own start"),
    ],
    _call("predict"): [(100, 4, 3, "full", "Polars"), (4000, 2000, 100, "diag", "float32")],
    _call("predict_proba"): [(5000, 3, 2000, "spherical"), (4000, 300, 10, "tied", "one thread")],
    _call("score_samples"): [(4000, 500, 4, "full", "float32")],
    _call("score"): [(2_000_000, 1, 2, "diag", "integers")],
    _call("bic"): [(1000, 300, 4, "full"), (4000, 200, 4, "full"), (100, 10, 3, "tied")],
    _call("sample"): [(1_000_000, 2, 5, "diag"), (2000, 200, 10, "tied"), (4000, 3, 1000, "full")],
    ("SoftKMeans.fit", _soft_fit): [
        (2000, 2000, 50, "float32", "weights"),
        (2000, 10, 300, "own start"),
    ],
    ("FuzzyCMeans.fit", _fuzzy_fit): [
        (100, 2, 2, "own start"),
        (500_000, 1, 2, "sorted"),
        (2000, 2000, 2, "Fortran", "one thread"),
        (2000, 5, 1000, "heavy tails"),
    ],
    ("FuzzyCMeans.predict_proba", _fuzzy_shares): [(3000, 1000, 20, "bytes")],
    ("silhouette_score", partial(_silhouette, "silhouette_score")): [
        (100, 2, 3),
        (4000, 1, 2, "duplicates"),
        (2000, 2000, 5, "float32", "one thread"),
        (3000, 200, 5, "duplicates", "cosine"),
        (2000, 10_000, 20, "sparse"),
        (3000, 8, 10, "precomputed"),
    ],
    ("silhouette_samples", partial(_silhouette, "silhouette_samples")): [
        (4000, 4, 2000, "text labels"),
        (4000, 50, 2000, "singletons", "float32"),
        (1000, 4000, 20, "sparse", "manhattan"),
    ],
    ("evaluate", _evaluate): [
        (100, 4, 3, "pandas", "gold labels"),
        (500, 2000, 10, "float32"),
        (3000, 10, 300, "heavy tails", "gold labels"),
    ],
    ("cluster", _choice): [(100, 2, 0), (3000, 1, 0), (100, 2000, 0), (1000, 1000, 0, "float32")],
}


def _workload(call: str, make: Callable[..., Race], n: int, d: int, k: int, *more: str) -> Workload:
    threads = 1 if "one thread" in more else None
    words = [word for word in more if word != "one thread"]
    name = awkward.name(call, n, d, *[f"k = {k:,}"] * (k > 0), *words)
    return Workload(name, partial(make, n, d, k, *words), 1, threads)


SECTIONS = [
    Section(
        "wide-mixture",
        "Soft clusters, scores and the choice, on awkward inputs",
        f"Fits take {STEPS} steps from the same start, unless each has its own start and defaults. "
        "The peer of `SoftKMeans` is a spherical mixture. Peers take no weights, so they fit "
        "without. The peer of `evaluate` computes the scores that it has. The peer of `cluster` is "
        "k-means and the silhouette for k from 2 to 10, with no verdict or stability.",
        [_workload(*call, *case) for call, cases in _RACES.items() for case in cases],
    )
]

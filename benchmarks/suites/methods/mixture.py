"""Gaussian mixtures beside scikit-learn, and fuzzy c-means beside scikit-fuzzy."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import shoal
from benchmarks.harness import Race, Section, Workload, duration, measure
from benchmarks.suites.methods.kmeans import Case, start_rows

STEPS = 20

MIXTURES = [
    (Case("overlapping", 150, 4, 3, "f8"), "full"),
    (Case("overlapping", 150, 4, 3, "f4"), "diag"),
    (Case("uci_yeast", 1_484, 8, 10, "f8"), "diag"),
    (Case("uci_skin", 30_000, 3, 8, "f8"), "full"),
    (Case("uci_skin", 30_000, 3, 8, "f4"), "diag"),
    (Case("overlapping", 20_000, 8, 5, "f4"), "full"),
    (Case("overlapping", 10_000, 8, 5, "f8"), "tied"),
    (Case("overlapping", 30_000, 8, 5, "f8"), "spherical"),
    (Case("uci_pendigits", 10_992, 16, 10, "f8"), "full"),
    (Case("uci_letter", 20_000, 16, 26, "f8"), "diag"),
    (Case("noise", 50_000, 16, 3, "f4"), "diag"),
    (Case("glove_twitter_25d", 5_000, 25, 10, "f4"), "full"),
    (Case("uci_covertype_sample", 15_120, 54, 7, "f8"), "diag"),
    (Case("noise", 5_000, 64, 8, "f8"), "full"),
    (Case("overlapping", 5_000, 64, 8, "f4"), "full"),
    (Case("noise", 50_000, 64, 8, "f8"), "diag"),
    (Case("overlapping", 50_000, 64, 8, "f4"), "diag"),
]
FUZZY = [
    (Case("overlapping", 150, 4, 3, "f8"), 2.0),
    (Case("sipu_s3", 5_000, 2, 15, "f8"), 2.0),
    (Case("uci_skin", 50_000, 3, 8, "f4"), 2.0),
    (Case("uci_letter", 20_000, 16, 26, "f8"), 1.3),
    (Case("noise", 20_000, 64, 8, "f4"), 1.1),
    (Case("mnist_test", 3_000, 784, 10, "f4"), 1.1),
]
APPLY = [
    (Case("overlapping", 150, 4, 3, "f8"), "full", "predict"),
    (Case("overlapping", 200_000, 3, 8, "f8"), "full", "predict"),
    (Case("overlapping", 50_000, 16, 8, "f4"), "full", "predict_proba"),
    (Case("overlapping", 200_000, 16, 8, "f8"), "diag", "predict_proba"),
    (Case("overlapping", 100_000, 64, 8, "f4"), "diag", "score"),
]
DEFAULT = [
    Case("uci_wine", 178, 13, 3, "f8"),
    Case("sipu_s4", 5_000, 2, 15, "f8"),
    Case("uci_skin", 50_000, 3, 8, "f8"),
    Case("overlapping", 20_000, 16, 8, "f4"),
]


def _likelihoods(X: np.ndarray, ours: Any, theirs: Any) -> str:
    wide = X.astype(np.float64)
    return f"mean log-likelihood {ours.score(wide) - theirs.score(wide):+.4f}"


def same_start(X: np.ndarray, k: int, kind: str) -> dict[str, Any]:
    precision = 1 / X.var(axis=0, dtype=np.float64).clip(1e-3)
    precisions = {
        "full": np.tile(np.diag(precision), (k, 1, 1)),
        "tied": np.diag(precision),
        "diag": np.tile(precision, (k, 1)),
        "spherical": np.full(k, precision.mean()),
    }
    return {
        "covariance_type": kind,
        "means_init": start_rows(X, k),
        "weights_init": np.full(k, 1 / k, X.dtype),
        "precisions_init": precisions[kind].astype(X.dtype),
    }


def _mixture(case: Case, kind: str) -> Race:
    from sklearn.mixture import GaussianMixture

    X = case.rows()
    X /= X.std(axis=0).clip(1e-3)  # so that the two covariance floors are alike
    options = {"max_iter": STEPS, "tol": 0, "reg_covar": 1e-4, **same_start(X, case.k, kind)}
    ours, theirs = (make(case.k, **options) for make in (shoal.GaussianMixture, GaussianMixture))
    warm_up = [partial(ours.fit, X), partial(GaussianMixture(2).fit, X[:100])]
    peers = {"scikit-learn": partial(theirs.fit, X)}
    return Race(partial(ours.fit, X), peers, partial(_likelihoods, X), warm_up)


def _fuzzy(case: Case, fuzziness: float) -> Race:
    return fuzzy_race(case.rows(), case.k, fuzziness, STEPS)


def fuzzy_race(X: np.ndarray, k: int, fuzziness: float, steps: int) -> Race:
    from skfuzzy import cmeans

    options = {"fuzziness": fuzziness, "tol": 0}
    first = shoal.FuzzyCMeans(k, init=start_rows(X, k), max_iter=1, **options).fit(X)
    start = first.cluster_centers_
    ours = shoal.FuzzyCMeans(k, init=start, max_iter=steps, **options)
    peer = partial(cmeans, X.T, k, fuzziness, 0, init=first.predict_proba(X).T.astype(np.float64))

    def check(model: Any, found: Any) -> str:
        return f"centres differ by {np.abs(model.cluster_centers_ - found[0]).max() / X.std():.0e}"

    peers = {"scikit-fuzzy": partial(peer, maxiter=steps)}
    return Race(partial(ours.fit, X), peers, check, [partial(peer, maxiter=2)])


def _apply(case: Case, kind: str, method: str) -> Race:
    from sklearn.mixture import GaussianMixture

    X = case.rows()
    options = {"max_iter": 5, "tol": 0, "reg_covar": 0, **same_start(X, case.k, kind)}
    ours, theirs = (
        partial(getattr(make(case.k, **options).fit(X[:5000]), method), X)
        for make in (shoal.GaussianMixture, GaussianMixture)
    )
    return Race(ours, {"scikit-learn": theirs}, lambda a, b: f"differ by {np.max(abs(a - b)):.0e}")


def _default(case: Case) -> Race:
    from sklearn.mixture import GaussianMixture

    X = case.rows()
    ours, theirs = (
        partial(make(case.k, random_state=0).fit, X)
        for make in (shoal.GaussianMixture, GaussianMixture)
    )
    warm_up = [ours, partial(GaussianMixture(2).fit, X[:100])]
    return Race(ours, {"scikit-learn": theirs}, partial(_likelihoods, X), warm_up)


def _growth() -> Iterator[list[str]]:
    yield ["method", "workload", "input, MB", "an n × k table, MB", "added by `fit`, MB", "time"]
    for make in (shoal.GaussianMixture, shoal.SoftKMeans, shoal.FuzzyCMeans):
        for n in (100_000, 1_000_000):
            case = Case("overlapping", n, 8, 30, "f8")
            X, model = case.rows(), make(case.k, max_iter=STEPS, tol=0, random_state=0)
            model.fit(X[:30_000])
            _, seconds, megabytes = measure(partial(model.fit, X))
            sizes = (f"{size:.0f}" for size in (X.nbytes / 1e6, n * case.k * 8e-6, megabytes))
            yield [make.__name__, str(case), *sizes, duration(seconds)]


SECTIONS = [
    Section(
        "mixture",
        "Gaussian mixture: EM steps",
        f"{STEPS} steps from the same weights, means and precisions, on columns of variance 1. "
        "Log-likelihoods differ where a component reaches the covariance floor, which in shoal is "
        "relative.",
        [
            Workload(f"{case}, {kind}", partial(_mixture, case, kind), 10 if case.d <= 16 else 4)
            for case, kind in MIXTURES
        ],
    ),
    Section(
        "mixture-default",
        "Gaussian mixture: the default fit",
        "`GaussianMixture(k)`, each from its own start.",
        [Workload(str(case), partial(_default, case), 2) for case in DEFAULT],
    ),
    Section(
        "mixture-apply",
        "Gaussian mixture: predict and score",
        "The same components applied to rows.",
        [Workload("{}, {}, {}".format(*row), partial(_apply, *row), 2) for row in APPLY],
    ),
    Section(
        "fuzzy",
        "Fuzzy c-means",
        f"{STEPS} steps from the same memberships. The centres' greatest difference is in standard "
        "deviations of the data.",
        [Workload(f"{case}, m = {m:g}", partial(_fuzzy, case, m), 10) for case, m in FUZZY],
    ),
    Section(
        "mixture-growth",
        "Soft clusters: memory and growth",
        f"The default start and {STEPS} steps, on n rows and on ten times as many.",
        table=_growth,
    ),
]

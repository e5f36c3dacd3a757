"""Latent classes beside StepMix and kmodes."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import adjusted_rand_score

import shoal
from benchmarks import data
from benchmarks.harness import Race, Section, Workload, duration, measure

REAL = (
    "colic", "credit_a", "heart_c", "heart_h", "hepatitis", "labor", "lymph", "mushroom", "soybean",
    "splice",
)  # fmt: skip

Labelled = tuple[Any, np.ndarray]


def _real(name: str, numbers: bool = True) -> Labelled:
    import pandas as pd

    path = data.FOLDER / "mixed" / f"{name}.csv"
    if not path.exists():
        raise data.MissingData(f"{path.name} is not there")
    frame = pd.read_csv(path)
    truth = frame.pop("label").to_numpy()
    return frame if numbers else frame.select_dtypes(exclude="number"), truth


def generated_classes(
    n: int, categories: int, numbers: int, k: int, missing: float = 0.0
) -> Labelled:
    import pandas as pd

    rng = np.random.default_rng(0)
    truth = rng.choice(k, n, p=rng.dirichlet(np.full(k, 5)))
    columns = {}
    for place in range(categories):
        limits = rng.dirichlet(np.ones(2 + place % 4), k).cumsum(axis=1)
        columns[f"c{place}"] = np.array(list("abcdef"))[(rng.random((n, 1)) > limits[truth]).sum(1)]
    for place in range(numbers):
        columns[f"x{place}"] = rng.normal(rng.normal(size=k)[truth], rng.uniform(0.5, 2, k)[truth])
    frame = pd.DataFrame(columns)
    return frame.mask(rng.random(frame.shape) < missing), truth


def _codes(frame: Any) -> Any:
    """The peers need codes, and making them is not counted in their time."""
    text = frame.select_dtypes(exclude="number")
    return frame.assign(**{name: text[name].factorize()[0] for name in text}).mask(frame.isna())


def stepmix_race(make: Callable[[], Labelled]) -> Race:
    from stepmix.stepmix import StepMix
    from stepmix.utils import get_mixed_descriptor

    frame, truth = make()
    k = len(set(truth))
    numbers = list(frame.select_dtypes("number"))
    suffix = "_nan" if frame.isna().any(axis=None) else ""
    kinds = {
        f"categorical{suffix}": [name for name in frame if name not in numbers],
        f"gaussian_diag{suffix}": numbers,
    }
    coded, model = get_mixed_descriptor(_codes(frame), **{a: b for a, b in kinds.items() if b})
    peer = partial(StepMix, k, measurement=model, random_state=0, progress_bar=0)
    ours = partial(shoal.LatentClasses(k, continuous=numbers, random_state=0).fit, frame)

    def check(mine: Any, theirs: Any) -> str:
        fits = (mine, frame), (theirs, coded)
        likelihoods = (fit.score(X) for fit, X in fits)
        agreements = (adjusted_rand_score(truth, fit.predict(X)) for fit, X in fits)
        text = "log-likelihood {:.4f} against {:.4f}; ARI {:.2f} against {:.2f}"
        return text.format(*likelihoods, *agreements)

    warm_up = [ours, lambda: peer(max_iter=1).fit(coded)]
    return Race(ours, {"StepMix": lambda: peer(n_init=3).fit(coded)}, check, warm_up)


def _kmodes(make: Callable[[], Labelled]) -> Race:
    from kmodes.kmodes import KModes
    from kmodes.kprototypes import KPrototypes

    frame, truth = make()
    k = len(set(truth))
    categories = [place for place, dtype in enumerate(frame.dtypes) if dtype.kind != "f"]
    coded = _codes(frame).fillna(-1).to_numpy()
    if len(categories) == frame.shape[1]:
        peer = partial(KModes(k, random_state=0).fit_predict, coded.astype(int))
    else:
        peer = partial(KPrototypes(k, random_state=0).fit_predict, coded, categorical=categories)

    def check(*found: np.ndarray) -> str:
        return "ARI {:.2f} against {:.2f}".format(*(adjusted_rand_score(truth, x) for x in found))

    ours = partial(shoal.LatentClasses(k, random_state=0).fit_predict, frame)
    return Race(ours, {"kmodes": peer}, check, [ours])


def _agreement() -> Iterator[list[str]]:
    yield ["table", "rows × columns", "classes", "time", "ARI"]
    means = []
    for name in REAL:
        frame, truth = _real(name)
        k = len(set(truth))
        models = [shoal.LatentClasses(k, random_state=seed) for seed in range(5)]
        runs = [measure(partial(model.fit_predict, frame)) for model in models]
        means.append(np.mean([adjusted_rand_score(truth, labels) for labels, _, _ in runs]))
        seconds = duration(np.median([seconds for _, seconds, _ in runs]))
        yield [name, "{:,} × {}".format(*frame.shape), str(k), seconds, f"{means[-1]:.2f}"]
    yield ["mean", "", "", "", f"{np.mean(means):.2f}"]


def _plain_command() -> Iterator[list[str]]:
    yield ["table", "columns used", "classes", "k chosen", "ARI, no hints", "ARI, told k"]
    scores = []
    for name in REAL:
        frame, truth = _real(name)
        k = len(set(truth))
        found = shoal.cluster(frame), shoal.cluster(frame, k)
        scores.append([adjusted_rand_score(truth, one.labels) for one in found])
        used = f"{len(found[0].summary['used'])} of {frame.shape[1]}"
        yield [name, used, str(k), str(found[0].k), *(f"{score:.2f}" for score in scores[-1])]
    yield ["mean", "", "", "", *(f"{mean:.3f}" for mean in np.mean(scores, axis=0))]


def _races(race: Callable[..., Race], inputs: dict[str, Callable[[], Labelled]]) -> list[Workload]:
    return [Workload(name, partial(race, make), 10) for name, make in inputs.items()]


def _named(*names: str) -> dict[str, Callable[[], Labelled]]:
    return {name: partial(_real, name) for name in names}


_BESIDE_STEPMIX = (
    "shoal's defaults beside the best of three starts of StepMix, with the same columns as "
    "Gaussian. shoal's time includes reading the frame's text; StepMix is given codes."
)

SECTIONS = [
    Section(
        "classes",
        "Latent classes beside StepMix",
        _BESIDE_STEPMIX,
        _races(
            stepmix_race,
            {
                **_named("hepatitis", "heart_c", "colic", "soybean"),
                "lymph, its categories": partial(_real, "lymph", numbers=False),
                "5,000 rows, 8 categories, 4 numbers, 10% missing, k = 4": partial(
                    generated_classes, 5000, 8, 4, 4, 0.1
                ),
                "20,000 rows, 12 categories, k = 3": partial(generated_classes, 20_000, 12, 0, 3),
            },
        ),
    ),
    Section(
        "classes-kmodes",
        "Latent classes beside k-modes and k-prototypes",
        "Both with their defaults, told k. kmodes is given codes, with one for a missing cell.",
        _races(
            _kmodes,
            {
                **_named("heart_c", "soybean", "splice", "mushroom"),
                "20,000 rows, 12 categories, k = 5": partial(generated_classes, 20_000, 12, 0, 5),
            },
        ),
    ),
    Section(
        "classes-agreement",
        "Latent classes on real tables",
        "The adjusted Rand index with each UCI table's classes, told k: the mean of five seeds.",
        table=_agreement,
    ),
    Section(
        "classes-plain",
        "Tables of categories, with no options",
        "The adjusted Rand index of `shoal.cluster` with each UCI table's classes, for one seed. "
        "The rule for k was chosen with these tables in view, so none is held out.",
        table=_plain_command,
    ),
    Section(
        "classes-large",
        "Latent classes on larger tables",
        _BESIDE_STEPMIX,
        _races(
            stepmix_race,
            {
                **_named("credit_a", "splice", "mushroom"),
                "200,000 rows, 12 categories, 4 numbers, k = 5": partial(
                    generated_classes, 200_000, 12, 4, 5
                ),
            },
        ),
    ),
]

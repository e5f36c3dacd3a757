"""The recommender's lists beside EASE and implicit's ALS.

`python -m benchmarks.suites.methods.ranking` searches again for the peers' best parameters.
"""

import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse
from threadpoolctl import threadpool_limits

import shoal
from benchmarks.harness import Race, Section, Workload
from benchmarks.suites.methods.factor import ratings
from shoal.core.pool import get_threads


class Ease(NamedTuple):
    ridge: float
    sees_all: bool = False  # every rated item, and not only the liked ones


class Als(NamedTuple):
    factors: int
    ridge: float
    alpha: float
    sees_all: bool = False


class Case(NamedTuple):
    source: str
    liked: float | None  # the least rating that is a liking; None for baskets
    splits: int
    ease: Ease
    als: Als


CASES = {
    "MovieLens": Case("ml-latest-small", 4, 10, Ease(100, True), Als(64, 30, 4)),
    "FilmTrust": Case("FilmTrust", 3, 10, Ease(100, True), Als(128, 30, 4, True)),
    "Online Retail by customer": Case("Online Retail", None, 2, Ease(50), Als(256, 30, 4)),
    "Online Retail by invoice": Case(
        "Online Retail invoices", None, 1, Ease(25), Als(256, 100, 32)
    ),
    "groceries": Case("groceries", None, 5, Ease(400), Als(16, 300, 2)),
}
_USUAL_ALS = Als(128, 0.01, 1)  # implicit's defaults, but for the factors


class Split(NamedTuple):
    """A table of users by items, less one `hidden` item for each of the `users`."""

    table: Any
    liked: float | None
    users: np.ndarray
    hidden: np.ndarray

    def ones(self, sees_all: bool) -> Any:
        """The table as the peers take it."""
        table = sparse.csr_matrix(self.table, dtype=np.float32, copy=True)
        table.data[:] = sees_all or self.liked is None or table.data >= self.liked
        table.eliminate_zeros()
        return table

    def best_ten(self, scores: np.ndarray) -> np.ndarray:
        scores[self.table[self.users].tocoo().coords] = -np.inf
        best = np.argpartition(scores, -10, axis=1)[:, -10:]
        return np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1)), 1)

    def measures(self, lists: Any) -> np.ndarray:
        """The hit rate and the NDCG."""
        pairs = zip(map(list, lists), self.hidden, strict=True)
        places = np.array([items.index(item) for items, item in pairs if item in items])
        return np.array([len(places), np.sum(1 / np.log2(places + 2))]) / len(self.hidden)


def hold_out(table: Any, liked: float | None, seed: int, most: int | None = None) -> Split:
    """Hide a liked item of each user who has several, or of `most` such users."""
    rng = np.random.default_rng(seed)
    candidates = np.flatnonzero(table.data >= (liked or 0))
    starts = candidates.searchsorted(table.indptr)
    users = np.sort(rng.permutation(np.flatnonzero(np.diff(starts) > 1))[:most])
    held = candidates[starts[users] + rng.integers(np.diff(starts)[users])]
    starts = table.indptr - held.searchsorted(table.indptr).astype(table.indptr.dtype)
    rest = np.delete(table.data, held), np.delete(table.indices, held), starts
    return Split(sparse.csr_array(rest, table.shape), liked, users, table.indices[held])


@cache
def _splits(name: str) -> list[Split]:
    case = CASES[name]
    pairs, values = ratings(case.source)
    coordinates = tuple(pairs.T.astype(np.int32))
    table = sparse.csr_array((values, coordinates))
    if case.liked is None:
        table.data = table.data.clip(0)
        table.eliminate_zeros()
        table = table[np.diff(table.indptr) > 0]
    else:
        table.data /= sparse.csr_array((np.ones(len(values)), coordinates)).data
    return [hold_out(table, case.liked, seed) for seed in range(case.splits)]


def _shoal(split: Split, users: Any = None) -> Any:
    entries = split.table.tocoo()
    model = shoal.Recommender(kind="counts" if split.liked is None else "ratings", random_state=0)
    model.fit(np.column_stack(entries.coords), entries.data)
    return model.recommend(split.users if users is None else users, 10)


def _popular(split: Split) -> np.ndarray:
    return split.best_ten(np.tile(split.ones(False).sum(axis=0).A1, (len(split.users), 1)))


def _ease(settings: Ease, split: Split) -> np.ndarray:
    """Unseen items' scores are -X P / diag(P). The inverse is taken on the smaller side."""
    X = split.ones(settings.sees_all)
    if X.shape[0] < X.shape[1]:
        XP = _ridge_inverse(X @ X.T, settings.ridge) @ X
        diagonal = (1 - X.multiply(XP).sum(axis=0).A1) / settings.ridge
        return split.best_ten(-XP[split.users] / diagonal)
    P = _ridge_inverse(X.T @ X, settings.ridge)
    return split.best_ten(X[split.users] @ np.ascontiguousarray(-P / P.diagonal()))


def _ridge_inverse(gram: Any, ridge: float) -> np.ndarray:
    return linalg.inv(gram.toarray() + ridge * np.eye(gram.shape[0], dtype=np.float32))


def _als(settings: Als, split: Split, users: Any = None) -> np.ndarray:
    from implicit.cpu.als import AlternatingLeastSquares

    users = split.users if users is None else users
    with threadpool_limits(1, "blas"):  # as implicit advises
        peer = AlternatingLeastSquares(*settings[:3], num_threads=get_threads(), random_state=0)
        peer.fit(split.ones(settings.sees_all), show_progress=False)
        return peer.recommend(users, sparse.csr_matrix(split.table[users]), N=10)[0]


def _mean_measures(name: str, rank: Callable[[Split], Any]) -> np.ndarray:
    return np.mean([split.measures(rank(split)) for split in _splits(name)], axis=0)


def _pair(measures: np.ndarray) -> str:
    return "{:.3f} / {:.3f}".format(*measures)


def _quality() -> Iterator[list[str]]:
    yield ["data", "most popular", "EASE", "ALS", "shoal", "shoal over the better peer"]
    ratios = []
    for name, case in CASES.items():
        rankers = _popular, partial(_ease, case.ease), partial(_als, case.als), _shoal
        popular, ease, als, ours = (_mean_measures(name, rank) for rank in rankers)
        ratios.append(ours / np.maximum(ease, als))
        yield [name, *map(_pair, (popular, ease, als, ours, ratios[-1]))]
    yield ["mean", "", "", "", "", _pair(np.mean(ratios, axis=0))]


def _speed(name: str) -> Race:
    split = _splits(name)[0]
    everyone = np.arange(split.table.shape[0])

    def check(ours: Any, theirs: Any) -> str:
        rates = (
            split.measures([lists[user] for user in split.users])[0] for lists in (ours, theirs)
        )
        return "hit rate {:.3f} / {:.3f}".format(*rates)

    theirs = partial(_als, _USUAL_ALS, split, everyone)
    return Race(partial(_shoal, split, everyone), {"implicit": theirs}, check)


def generated_baskets(n_entries: int, n_items: int, in_series: float = 0.3) -> Any:
    """A synthetic table in which users have 100 items on average, and both sides are uneven.

    Items come in series of 50 and in 50 genres. A user has three series. A draw is by popularity:
    within one of those, among all items (a fifth of the draws), or within the series' genre.
    """
    rng = np.random.default_rng(0)
    n_users = n_entries // 100
    up_to_item = np.concatenate([[0], rng.lognormal(0, 1.5, n_items).cumsum()])
    activity = rng.lognormal(0, 0.8, n_users)
    favourites = rng.integers(n_items, size=(n_users, 3))
    table = sparse.csr_array((n_users, n_items), dtype=np.float32)
    while table.nnz < n_entries:
        draws = min(n_entries - table.nnz + 1000, 2_000_000)
        users = np.arange(n_users).repeat(rng.multinomial(draws, activity / activity.sum()))
        shares = in_series, 0.8 - in_series, 0.2
        widths = rng.choice([50, n_items // 50, n_items], draws, p=shares)
        firsts = favourites[users, rng.integers(3, size=draws)] // widths * widths
        items = up_to_item.searchsorted(
            rng.uniform(up_to_item[firsts], up_to_item[firsts + widths])
        )
        coordinates = users.astype(np.int32), (items - 1).astype(np.int32)
        table += sparse.csr_array((np.ones(draws, np.float32), coordinates), table.shape)
    table.data[:] = 1
    return table


_LARGE_ALS = Als(128, 10, 4)


def _print_large(library: str, n_entries: int, n_items: int, in_series: float) -> None:
    rank = _shoal if library == "shoal" else partial(_als, _LARGE_ALS)
    rank(hold_out(generated_baskets(50_000, 2500), None, 0))  # loads the code
    split = hold_out(generated_baskets(n_entries, n_items, in_series), None, 0, 20_000)
    start = time.perf_counter()
    lists = rank(split)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{seconds:.1f}|{peak:.2f}|{_pair(split.measures(lists))}")


def _large(*runs: tuple[str, int, int, float]) -> Iterator[list[str]]:
    yield ["entries", "items", "in a series", "library", "seconds", "peak GiB", "hit rate / NDCG"]
    for run in runs:
        code = f"from {__name__} import _print_large; _print_large{run}"
        figures = subprocess.check_output([sys.executable, "-c", code], text=True).strip()
        library, n_entries, n_items, in_series = run
        yield [f"{n_entries:,}", f"{n_items:,}", f"{in_series:.0%}", library, *figures.split("|")]


def _tune(name: str) -> tuple[Ease, Als]:
    """Each peer's best parameters on the very entries that test it: ALS's by coordinate ascent."""

    @cache
    def score(settings: Ease | Als) -> float:
        rank = _ease if isinstance(settings, Ease) else _als
        return float(_mean_measures(name, partial(rank, settings)).prod())

    views = (False,) if CASES[name].liked is None else (False, True)
    ridges = 12, 25, 50, 100, 200, 400, 800, 1600
    ease = max((Ease(*each) for each in product(ridges, views)), key=score)
    grids = {
        "factors": (4, 8, 16, 32, 64, 128, 256, 512),
        "ridge": (1, 3, 10, 30, 100, 300),
        "alpha": (0.5, 1, 2, 4, 8, 16, 32, 64),
        "sees_all": views,
    }
    als = CASES[name].als
    while True:
        before = als
        for field, grid in grids.items():
            at = grid.index(getattr(als, field))
            steps = grid[max(at - 1, 0) : at + 2]
            als = max((als._replace(**{field: value}) for value in steps), key=score)
        if als == before:
            return ease, als


_GENERATED = (
    "Synthetic baskets: items come in 50 genres and in series of 50, and each user draws by "
    "popularity from three series, from their genres and from all items. One item of each of "
    "20,000 users is held out. The time is that of the fit and those users' lists. The peak is "
    "that of the whole process, the making of the data included."
)

SECTIONS = [
    Section(
        "ranking",
        "Recommendations: quality",
        "Hit rate / NDCG at 10, with one item of each user held out: for ratings a liked one (4 of "
        "5 on MovieLens latest-small, 3 of 4 on FilmTrust). Each figure is the mean of up to ten "
        "splits. shoal has its defaults, whose constants were set on other splits of these data. "
        "Each peer has the best parameters found on the test entries themselves: the ridge of "
        "EASE; the factors, ridge and confidence of implicit's ALS; and for ratings, whether it "
        "sees all rated items or only the liked ones. ALS's search ran to its end on FilmTrust and "
        "groceries, and tried up to four settings on the others.",
        table=_quality,
    ),
    Section(
        "ranking-speed",
        "Recommendations: speed",
        "A fit, and ten items for every user. shoal fits its 32 factors as well as its item "
        "weights. implicit's ALS has 128 factors and its other defaults, and of ratings it is "
        "given only the liked ones.",
        [Workload(name, partial(_speed, name), 2) for name in CASES],
    ),
    Section(
        "ranking-growth",
        "Recommendations: time and memory as the data grow",
        _GENERATED,
        table=partial(
            _large,
            ("shoal", 5_000_000, 25_000, 0.3),
            ("shoal", 5_000_000, 100_000, 0.3),
            ("shoal", 20_000_000, 25_000, 0.3),
        ),
    ),
    Section(
        "ranking-large",
        "Recommendations: a large catalogue",
        "The same synthetic baskets, beside implicit's ALS with 128 factors, which was not tuned.",
        table=partial(_large, *((name, 20_000_000, 100_000, 0.3) for name in ("shoal", "ALS"))),
    ),
]

if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        print(name, *_tune(name), flush=True)

"""Every call of NMF and the recommender, on inputs that nothing was tuned to."""

import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from threadpoolctl import ThreadpoolController

import shoal
from benchmarks import awkward
from benchmarks.harness import Race, Section, Workload
from benchmarks.suites.methods.factor import KL, Ratings, libmf_fit, libmf_scores, nmf_race
from shoal.core.pool import get_threads

SQUARED = "frobenius"


def _matrix(n: int, d: int, forms: tuple[str, ...]) -> Any:
    X = awkward.rows(n, d, "positive", *(form for form in forms if "missing" not in form))
    for form, share in (("missing", 0.1), ("half missing", 0.5)):
        if form in forms:
            X[np.random.default_rng(0).random(X.shape) < share] = np.nan
    return X


def _nmf_fit(n: int, d: int, k: int, loss: str, *forms: str) -> Race:
    return nmf_race(_matrix(n, d, forms), k, loss)


def _nmf_pair(d: int, k: int, loss: str, forms: tuple[str, ...]) -> tuple[Any, Any]:
    """shoal's NMF and scikit-learn's, holding the same components."""
    from sklearn.decomposition import NMF

    X = _matrix(max(500, 2 * k), d, forms)
    ours = shoal.NMF(k, beta_loss=loss, random_state=0).fit(X)
    peer = NMF(k, beta_loss=loss, solver="mu" if loss == KL else "cd", max_iter=1).fit(X)
    peer.set_params(max_iter=200).components_ = ours.components_
    return ours, peer


def _nmf_transform(n: int, d: int, k: int, loss: str, *forms: str) -> Race:
    (ours, peer), X = _nmf_pair(d, k, loss, forms), _matrix(max(n, 500), d, forms)[:n]
    return Race(partial(ours.transform, X), {"scikit-learn": partial(peer.transform, X)})


def _nmf_inverse(n: int, d: int, k: int, loss: str) -> Race:
    (ours, peer), W = _nmf_pair(d, k, loss, ()), _matrix(n, k, ())
    theirs = partial(peer.inverse_transform, W)
    return Race(partial(ours.inverse_transform, W), {"scikit-learn": theirs})


def _triples(n: int, users: int, items: int, *forms: str) -> Ratings:
    """Rank 4 plus noise, coded from 0 with no gaps."""
    rng = np.random.default_rng(0)
    power = 6 if "heavy tails" in forms else 1.5
    pairs = (rng.random((3 * n, 2)) ** power * [users, items]).astype(np.int64)
    pairs = pairs[np.sort(np.unique(pairs @ [items, 1], return_index=True)[1])[:n]]
    pairs = np.column_stack([np.unique(column, return_inverse=True)[1] for column in pairs.T])
    if "duplicates" in forms:
        pairs = pairs[rng.integers(n // 10, size=n)]
    left, right = (rng.random((size, 4)) for size in (users, items))
    dots = np.einsum("ij,ij->i", left[pairs[:, 0]], right[pairs[:, 1]])
    return Ratings(pairs, (1 + 2 * dots + 0.4 * rng.standard_normal(len(dots))).clip(1, 5))


def _as_given(pairs: np.ndarray, forms: tuple[str, ...]) -> Any:
    """The pairs with the ids and in the container that `forms` name."""
    columns = {"user": pairs[:, 0], "item": pairs[:, 1]}
    if "scattered ids" in forms:
        columns = {name: codes * 2654435761 % 2**40 for name, codes in columns.items()}
    if "text ids" in forms:
        columns = {name: [f"{name}-{c}" for c in codes.tolist()] for name, codes in columns.items()}
    for form, library in (("pandas", "pandas"), ("Polars", "polars")):
        if form in forms:
            return __import__(library).DataFrame(columns)
    return np.column_stack(list(columns.values()))


def _coded(given: Any) -> np.ndarray:
    """What a peer's user must do to ids that aren't codes."""
    import pandas as pd

    if isinstance(given, np.ndarray):
        return np.column_stack([pd.factorize(column)[0] for column in given.T])
    frame = given if isinstance(given, pd.DataFrame) else given.to_pandas()
    return np.column_stack([pd.factorize(frame[name])[0] for name in frame])


def _fit_ratings(n: int, users: int, items: int, k: int, *forms: str) -> Race:
    known, held = _triples(n * 5 // 4, users, items, *forms).split()
    if "sorted" in forms:
        order = np.lexsort(known.pairs.T[::-1])
        known = Ratings(known.pairs[order], known.values[order])
    given, are_codes = _as_given(known.pairs, forms), not any("ids" in form for form in forms)

    def theirs() -> Any:
        return libmf_fit(known.pairs if are_codes else _coded(given), known.values, k, 0.05)()

    def check(model: Any, peer: Any) -> str:
        if not are_codes:
            return ""
        found = np.nan_to_num(libmf_scores(peer, held.pairs), nan=known.values.mean()).clip(1, 5)
        errors = map(held.rmse, (model.predict(_as_given(held.pairs, forms)), found))
        return "held-out RMSE {:.3f} / {:.3f}".format(*errors)

    model = shoal.Recommender(k, random_state=0)
    return Race(partial(model.fit, given, known.values), {"LIBMF": theirs}, check)


def _implicit(k: int) -> Any:
    from implicit.cpu.als import AlternatingLeastSquares

    return AlternatingLeastSquares(k, num_threads=get_threads(), random_state=0)


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def _implicit_fit(pairs: np.ndarray, k: int) -> Any:
    with _blas().limit(limits=1):  # as implicit advises
        peer = _implicit(k)
        peer.fit(sparse.csr_matrix((np.ones(len(pairs), np.float32), pairs.T)), show_progress=False)
    return peer


def _fit_counts(n: int, users: int, items: int, k: int, *forms: str) -> Race:
    pairs = _triples(n, users, items, *forms).pairs
    model = shoal.Recommender(k, random_state=0)
    return Race(partial(model.fit, pairs), {"implicit": partial(_implicit_fit, pairs, k)})


@cache
def _fitted(users: int, items: int, k: int, *forms: str) -> tuple[Any, Any, Any, Any]:
    """shoal's model, implicit's with the same factors, the entries by user, and the given pairs."""
    pairs, values = _triples(10 * max(users, items), users, items)
    given, kind = _as_given(pairs, forms), "counts" if "counts" in forms else "ratings"
    model = shoal.Recommender(k, kind=kind, random_state=0).fit(given, values)
    model.recommend([])  # fits the item weights
    peer = _implicit(k)
    peer.user_factors, peer.item_factors = model.user_factors_, model.item_factors_
    return model, peer, sparse.csr_matrix((values.astype(np.float32), pairs.T)), given


def _predict(n: int, users: int, items: int, k: int, *forms: str) -> Race:
    """Beside the few lines of pandas and NumPy that a user of implicit or LIBMF writes."""
    import pandas as pd

    model, peer, _, given = _fitted(users, items, k, *forms)
    picked = np.random.default_rng(0).integers(len(given), size=n)
    asked = given.iloc[picked] if "pandas" in forms else given[picked]
    known = pd.Index(model.users_), pd.Index(model.items_)
    columns = [asked[name] for name in asked] if "pandas" in forms else asked.T

    def theirs() -> Any:
        rows, places = (ids.get_indexer(c) for ids, c in zip(known, columns, strict=True))
        return np.einsum("ij,ij->i", peer.user_factors[rows], peer.item_factors[places])

    return Race(partial(model.predict, asked), {"pandas and NumPy": theirs})


def _asking(call: str, n: int, users: int, items: int, k: int, *forms: str) -> Race:
    """`n` users or items at once. One is asked for alone, not in a list."""
    top = 1000 if "top 1,000" in forms else 10
    model, peer, seen, _ = _fitted(users, items, k, *(f for f in forms if f != "top 1,000"))
    codes: Any = np.arange(n) if n > 1 else 7
    rows, mine = seen[codes], seen[7]
    own = model.items_[mine.indices], mine.data
    ids = (model.items_ if call == "similar" else model.users_)[codes]
    ours, theirs = {
        "recommend": ((ids, top), partial(peer.recommend, codes, rows, top)),
        "similar": ((ids, top), partial(peer.similar_items, codes, top + 1)),
        "fold_in": (own, partial(peer.recalculate_user, 7, mine)),
        "recommend_for": (
            (*own, top),
            partial(peer.recommend, 7, mine, top, recalculate_user=True),
        ),
    }[call]
    return Race(partial(getattr(model, call), *ours), {"implicit": theirs})


def _from_file(n: int, users: int, items: int, k: int, layout: str) -> Race:
    """`shoal.factor` with a given k, which also tests the factors, beside a script that fits."""
    import pandas as pd

    (pairs, values), folder = _triples(n, users, items), tempfile.TemporaryDirectory()
    frame = _as_given(pairs, ("pandas", "text ids")).assign(rating=values.round())

    def path() -> Path:
        return Path(folder.name, "data.csv")

    if layout == "baskets":
        path().write_text("\n".join(frame.groupby("user")["item"].agg(",".join)))
    else:
        frame.to_csv(path(), index=False)

    def theirs() -> Any:
        if layout == "long":
            table = pd.read_csv(path())
            return libmf_fit(_coded(table[["user", "item"]]), table["rating"], k, 0.05)()
        cells = pd.Series(path().read_text().splitlines()).str.split(",").explode()
        return _implicit_fit(_coded(cells.reset_index()), k)

    peer = "pandas and " + ("LIBMF" if layout == "long" else "implicit")
    return Race(lambda: shoal.factor(path(), k), {peer: theirs})


def _on_matrix(call: str, make: Callable[..., Race], *case: Any, threads: Any = None) -> Workload:
    n, d, k, loss, *forms = case
    name = awkward.name(f"NMF.{call}", n, d, f"k = {k}", *["KL"] * (loss == KL), *forms)
    return Workload(name, partial(make, *case), 1, threads)


def _on_triples(call: str, make: Callable[..., Race], *case: Any, threads: Any = None) -> Workload:
    n, users, items, k, *forms = case
    name = awkward.name(f"{call} of {n:,}", users, items, f"k = {k}", *forms)
    return Workload(name, partial(make, *case), 1, threads)


_fit = partial(_on_matrix, "fit_transform", _nmf_fit)
_transform = partial(_on_matrix, "transform", _nmf_transform)
_ratings = partial(_on_triples, "Recommender.fit", _fit_ratings)
_counts = partial(_on_triples, "Recommender.fit", _fit_counts)


def _ask(call: str, *case: Any, threads: Any = None) -> Workload:
    return _on_triples(f"Recommender.{call}", partial(_asking, call), *case, threads=threads)


SECTIONS = [
    Section(
        "wide-factor",
        "Factors on awkward inputs",
        "Defaults on both sides. For the recommender, the sizes are the triples, users or items of "
        "the call, then the model's users × items. LIBMF makes 20 passes and implicit's ALS 15; "
        "where ids aren't codes, their times include pandas' `factorize`. scikit-learn gets the "
        "columns' means for missing cells. `shoal.factor` fits twice, since it also tests the "
        "factors on held-out entries.",
        [
            _fit(100, 5, 2, SQUARED),
            _fit(100, 5, 2, KL, "integers"),
            _fit(1_000_000, 1, 1, SQUARED),
            _fit(1_000_000, 4, 1, SQUARED, "float32", threads=1),
            _fit(100_000, 6, 3, SQUARED, "sorted", "pandas"),
            _fit(100, 2000, 5, SQUARED, "Fortran"),
            _fit(400, 300, 150, SQUARED),
            _fit(5000, 50, 8, SQUARED, "heavy tails", threads=1),
            _fit(5000, 50, 8, SQUARED, "duplicates", "Polars"),
            _fit(5000, 2000, 2, SQUARED, "sparse"),
            _fit(3000, 100, 10, SQUARED, "missing"),
            _fit(500, 200, 50, SQUARED, "missing"),
            _fit(10_000, 20, 5, SQUARED, "half missing"),
            _fit(50_000, 4, 2, KL),
            _fit(1000, 100, 1, KL, "heavy tails"),
            _fit(300, 300, 100, KL, "float32"),
            _fit(2000, 1000, 10, KL, "sparse", threads=1),
            _fit(2000, 50, 5, KL, "missing"),
            _transform(1, 50, 8, SQUARED),
            _transform(1, 50, 8, KL),
            _transform(500_000, 10, 2, SQUARED, "pandas"),
            _transform(2000, 300, 100, SQUARED),
            _transform(20_000, 2000, 20, SQUARED, "sparse"),
            _transform(20_000, 50, 8, KL, "float32"),
            _on_matrix("inverse_transform", _nmf_inverse, 100, 20, 4, SQUARED),
            _on_matrix("inverse_transform", _nmf_inverse, 200_000, 50, 8, SQUARED),
            _ratings(100, 20, 10, 2),
            _ratings(2_000_000, 20_000, 2000, 2, "sorted"),
            _ratings(300_000, 100_000, 50_000, 32, "heavy tails"),
            _ratings(50_000, 1000, 1000, 200, threads=1),
            _ratings(500_000, 5000, 1000, 8, "duplicates", "scattered ids"),
            _ratings(500_000, 5000, 1000, 8, "text ids", "pandas"),
            _ratings(500_000, 5000, 1000, 8, "text ids", "Polars"),
            _counts(100, 20, 10, 2, "counts"),
            _counts(200_000, 20_000, 2000, 32, "counts", "heavy tails"),
            _counts(30_000, 2000, 1000, 200, "counts"),
            _on_triples("Recommender.predict", _predict, 1, 20_000, 5000, 32),
            _on_triples("Recommender.predict", _predict, 1_000_000, 20_000, 5000, 32),
            _on_triples(
                "Recommender.predict", _predict, 300_000, 20_000, 5000, 32, "text ids", "pandas"
            ),
            _ask("recommend", 1, 20_000, 5000, 32),
            _ask("recommend", 1, 1000, 100, 8, "text ids", "pandas"),
            _ask("recommend", 15_000, 20_000, 5000, 32, threads=1),
            _ask("recommend", 1000, 20_000, 5000, 32, "top 1,000"),
            _ask("similar", 1, 20_000, 5000, 32),
            _ask("similar", 4000, 20_000, 5000, 32),
            _ask("fold_in", 1, 20_000, 5000, 32),
            _ask("recommend_for", 1, 20_000, 5000, 32, "counts"),
            _on_triples("shoal.factor", _from_file, 500_000, 5000, 1000, 8, "long"),
            _on_triples("shoal.factor", _from_file, 200_000, 30_000, 1000, 8, "baskets"),
        ],
    )
]

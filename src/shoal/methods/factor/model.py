"""Fitted factors of users and items, and what can be asked of them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from shoal.core.checks import check_count
from shoal.core.errors import InputError
from shoal.core.rows import Array, Csr
from shoal.methods.factor.recommend.heap import Ranked
from shoal.methods.factor.recommend.pair_scores import ScoredSide, ScoreRange, score_pairs
from shoal.methods.factor.recommend.top_n import Catalogue, Queries, best_items, kernel_array

if TYPE_CHECKING:
    from shoal.methods.factor.recommend.fold_in import FoldIn, NewUser

#: The ridge that holds biases at zero.
NO_BIASES = 1e30

# The stated limit on k, which bounds the time and memory of one user's solve.
_MOST_FACTORS = 1000
# A cosine with an item that m users have is scaled by m / (m + this). More favours popular items.
_COSINE_PRIOR_USERS = 5
# The items that describe a factor of ratings are weighted by their popularity to this power. More
# gives items that a reader knows, but that are less typical of the factor.
_POPULARITY_POWER = 0.3
_LOG_TWO = np.float32(np.log(2))
_TINY = 1e-300
# What does not depend on the users, and would take a while to make again.
_ITEM_CACHES = "_catalogue", "_fold_in", "_panels"


def check_factors(name: str, k: object) -> int:
    """A number of factors for the recommender."""
    count = check_count(name, k)
    if count > _MOST_FACTORS:
        raise InputError(f"{name} can be at most {_MOST_FACTORS:,}, not {count:,}.")
    return count


def damped(counts: Array, unit: float) -> Array:
    """√log₂(1 + count / unit): 1 for the usual count, and a few times that for a bulk order."""
    return np.sqrt(np.log1p(counts / np.float32(unit), dtype=np.float32) / _LOG_TWO)


def strongest(items: Array, contributions: Array, n: int) -> Array:
    """Up to `n` items whose contributions are above zero, the greatest first."""
    order = np.argsort(-contributions, kind="stable")[: check_count("n", n)]
    return items[order[contributions[order] > 0]]


def _appended(array: Array, more: ArrayLike) -> Array:
    return np.concatenate([array, np.asarray(more, array.dtype)])


@dataclass(frozen=True)
class FactorModel:
    """A score is `mean + user bias + item bias + user factors · item factors`.

    Users and items go by their codes, and -1 stands for one that the model has not met. Such a one
    has the centre for its factors. For counts a score ranks items, and has no unit.

    The lists here come from the factors. They serve the choice of k, and models that were stored
    with no item weights. `RankedModel` gives those of every other.
    """

    #: "ratings" or "counts".
    kind: str
    user_factors: Array
    item_factors: Array
    user_biases: Array
    item_biases: Array
    mean: float
    #: Scores are clipped to this range.
    low: float
    high: float
    #: The factors of the average user and of the average item.
    user_centre: Array
    item_centre: Array
    #: The bias of an unknown item. That of an unknown user is 0.
    unknown_bias: float
    #: Each factor's part of what all of them explain.
    shares: Array
    #: Each user's items are `seen_items[seen_starts[user] : seen_starts[user + 1]]`.
    seen_starts: Array
    seen_items: Array
    seen_values: Array
    #: How many users have each item.
    item_counts: Array
    #: How popular and well liked each item is.
    appeal: Array
    #: The regularisation of each of a user's factors: a ridge or, for counts, a prior count.
    ridges: Array
    #: The ridge on a user's bias.
    bias_ridge: float
    #: The standard deviation of ratings, or the median count.
    unit: float
    #: How many triples had the value NaN, and how many were merged into another.
    skipped: int = 0
    repeated: int = 0

    @property
    def k(self) -> int:
        return self.item_factors.shape[1]

    @property
    def entries(self) -> int:
        return len(self.seen_items)

    @property
    def has_biases(self) -> bool:
        return self.kind == "ratings" and self.bias_ridge < NO_BIASES / 2

    @property
    def seen_rows(self) -> Csr:
        """The entries, with a row for each user."""
        starts = kernel_array(self.seen_starts, np.int64)
        shape = len(starts) - 1, len(self.item_counts)
        items = kernel_array(self.seen_items, np.int32)
        return Csr(self.seen_values, items, starts, shape, int(np.diff(starts).max()))

    def with_user(self, factors: Array, bias: float, items: Array, values: Array) -> Self:
        """The model with one more user, who has these entries."""
        model = replace(
            self,
            user_factors=_appended(self.user_factors, factors[None]),
            user_biases=_appended(self.user_biases, [bias]),
            seen_starts=_appended(self.seen_starts, [self.entries + len(items)]),
            seen_items=_appended(self.seen_items, items),
            seen_values=_appended(self.seen_values, values),
        )
        vars(model).update({name: vars(self)[name] for name in _ITEM_CACHES if name in vars(self)})
        return model

    def __getstate__(self) -> dict[str, Any]:
        return self._uncached(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(self._uncached(state))

    @staticmethod
    def _uncached(state: dict[str, Any]) -> dict[str, Any]:
        # Packed items suit one CPU's vectors only.
        return {name: value for name, value in state.items() if not name.startswith("_")}

    def seen(self, user: int) -> tuple[Array, Array]:
        """A user's items and their values."""
        span = slice(*self.seen_starts[user : user + 2]) if user >= 0 else slice(0)
        return self.seen_items[span], self.seen_values[span]

    def predict(self, users: Array, items: Array) -> Array:
        """The score of each pair, kept within the range of the fitted values."""
        score_range = ScoreRange(float(self.mean), float(self.low), float(self.high))
        return score_pairs(self._scored_users, self._scored_items, users, items, score_range)

    def allowed_items(
        self, allow: ArrayLike | None = None, exclude: ArrayLike | None = None
    ) -> Array | None:
        """A mask of the items that a list may hold, or None for all. Codes of -1 are ignored."""
        if allow is None and exclude is None:
            return None
        mask = np.full(len(self.item_counts) + 1, allow is None)  # the last is for -1
        if allow is not None:
            mask[np.asarray(allow, np.int64)] = True
        if exclude is not None:
            mask[np.asarray(exclude, np.int64)] = False
        return mask[:-1]

    def recommend(self, users: ArrayLike, n: int, allowed: Array | None = None) -> Ranked:
        """Each user's best unseen items. A user with no entries gets what is popular and liked."""
        catalogue = self._catalogue.only(allowed)
        return best_items(catalogue, self._user_queries, users, check_count("n", n))

    def recommend_for(
        self, items: Array, values: Array | None, n: int, allowed: Array | None = None
    ) -> Ranked:
        """As `recommend`, for one user who is not in the model. With no values, all are liked."""
        user = self.new_user(items, values)
        query = Queries.of(user.factors[None], user.items, np.array([0, len(user.items)]))
        return best_items(self._catalogue.only(allowed), query, [0], check_count("n", n))

    def similar(self, items: ArrayLike, n: int, allowed: Array | None = None) -> Ranked:
        """Each item's nearest others by cosine.

        A cosine with an item that few users have is mostly chance, and is scaled down.
        """
        catalogue, queries = self._cosine_search
        return best_items(catalogue.only(allowed), queries, items, check_count("n", n))

    def because(self, user: int, item: int, n: int = 3) -> Array:
        """Up to `n` of the user's items that did most to raise an item's score, strongest first."""
        return self._causes(self.user_factors[user], *self.seen(user), item, n)

    def because_for(self, items: Array, values: Array | None, item: int, n: int = 3) -> Array:
        """As `because`, for the user of `recommend_for`."""
        user = self.new_user(items, values)
        return self._causes(user.factors, user.items, user.values, item, n)

    def new_user(self, items: Array, values: Array | None) -> "NewUser":
        """The factors of a user who has these entries. Unknown items are passed over."""
        return self._fold_in.new_user(np.asarray(items), self._or_liked(values, len(items)))

    def _or_liked(self, values: Array | None, count: int) -> Array:
        if values is None:
            return np.full(count, self.high if self.kind == "ratings" else 1.0)
        return np.asarray(values)

    def _causes(self, factors: Array, items: Array, values: Array, target: int, n: int) -> Array:
        if self.kind == "counts":
            contributions = self._count_contributions(factors, items, values, target)
        else:
            contributions = self._rating_contributions(items, values, target)
        return strongest(items, contributions, n)

    def _count_contributions(
        self, factors: Array, items: Array, counts: Array, target: int
    ) -> Array:
        """Each count is shared among the factors, and raises the target's score through them."""
        resp = self.item_factors[items] * factors.astype(np.float64)
        resp /= resp.sum(axis=1, keepdims=True).clip(_TINY)
        return damped(counts, self.unit) * (resp @ self.item_factors[target])

    def _rating_contributions(self, items: Array, ratings: Array, target: int) -> Array:
        """By ridge regression, a score is linear in each rating less its expectation."""
        deviations = self._item_deviations[items].astype(np.float64)
        residuals = ratings - self.predict(np.full(len(items), -1), items)
        residuals -= residuals.sum() / (len(items) + self.bias_ridge)  # the user's bias
        ridges = self.ridges * self.unit * max(len(items), 1) ** 0.5
        gram = deviations.T @ deviations + np.diag(ridges)
        weights = deviations @ np.linalg.solve(gram, self._item_deviations[target])
        return residuals.clip(0) * weights

    def top_items(self, n: int) -> Array:
        """For each factor, the items that show best what it means. Short rows end in -1.

        An item ranks by its weight in the factor, times that factor's share of all its weights.
        """
        weights = self._item_deviations.clip(0).astype(np.float64)
        relevance = weights * weights / weights.sum(axis=1, keepdims=True).clip(_TINY)
        if self.kind == "ratings":
            relevance *= self.item_counts[:, None] ** _POPULARITY_POWER
        order = np.argsort(-relevance, axis=0, kind="stable")[:n]
        return np.where(np.take_along_axis(relevance, order, 0) > 0, order, -1).T

    def main_factors(self) -> Array:
        """Each user's strongest factor, or -1 for a user with none."""
        # For counts, the prior counts would hand every small basket to the largest factor.
        baseline = self.user_centre if self.kind == "ratings" else self.ridges
        excess = self.user_factors - baseline
        has_one = (excess.max(axis=1) > 0) & (np.diff(self.seen_starts) > 0)
        return np.where(has_one, excess.argmax(axis=1), -1)

    @cached_property
    def _fold_in(self) -> "FoldIn":
        from shoal.methods.factor.recommend.fold_in import FoldIn  # which imports this module

        return FoldIn(self)

    @cached_property
    def _scored_users(self) -> ScoredSide:
        return ScoredSide.of(self.user_factors, self.user_biases, self.user_centre, 0.0)

    @cached_property
    def _scored_items(self) -> ScoredSide:
        return ScoredSide.of(
            self.item_factors, self.item_biases, self.item_centre, self.unknown_bias
        )

    @cached_property
    def _user_queries(self) -> Queries:
        return Queries.of(self.user_factors, self.seen_items, self.seen_starts)

    @cached_property
    def _by_appeal(self) -> Array:
        """The items by appeal and then by popularity, with those that nobody has last."""
        return np.lexsort((-self.item_counts, -self.appeal, self.item_counts == 0))

    @cached_property
    def _item_deviations(self) -> Array:
        return self.item_factors - (self.item_centre if self.kind == "ratings" else 0)

    @cached_property
    def _catalogue(self) -> Catalogue:
        biases = np.where(self.item_counts > 0, self.item_biases, -np.inf)
        average_scores = biases + np.einsum("ij,j->i", self.item_factors, self.user_centre)
        order = np.argsort(-average_scores, kind="stable")
        return Catalogue.of(self.item_factors, biases, order, self._by_appeal)

    @cached_property
    def _cosine_search(self) -> tuple[Catalogue, Queries]:
        """The items' directions, as a catalogue and as queries that each exclude themselves."""
        counts = self.item_counts
        deviations = self._item_deviations.astype(np.float64)
        lengths = np.linalg.norm(deviations, axis=1, keepdims=True).clip(_TINY)
        directions = (deviations / lengths).astype(np.float32)
        shrunk = directions * (counts / (counts + _COSINE_PRIOR_USERS))[:, None]
        biases = np.where(counts > 0, 0, -np.inf)
        catalogue = Catalogue.of(shrunk, biases, self._by_appeal, self._by_appeal)
        starts = np.append(0, np.cumsum(counts > 0))
        return catalogue, Queries.of(directions, np.flatnonzero(counts), starts)

"""The fitted recommender: factors that predict ratings, and item weights that make the lists."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from shoal.core.checks import check_count
from shoal.core.rows import Array, Csr
from shoal.methods.factor.model import FactorModel, strongest
from shoal.methods.factor.rank.weights import ItemWeights, Leanings, best_by_weights
from shoal.methods.factor.recommend.heap import Ranked
from shoal.methods.factor.recommend.triples import one_user, origin_for


def ranked_lists(
    weights: ItemWeights,
    item_counts: Array,
    entries: Csr,
    asked: ArrayLike,
    n: int,
    allowed: Array | None = None,
    leanings: Leanings | None = None,
) -> Ranked:
    """The best items that each of the `asked` rows lacks. Row -1 has no entries.

    One user is no evidence, so items that have only one come after all the others.
    """
    asked = np.asarray(asked, np.int64)
    n = check_count("n", n)
    counts = item_counts if allowed is None else item_counts * allowed
    vectors, panels = leanings or Leanings.none(len(asked))

    def search(among: Array, picked: Array | slice) -> Ranked:
        priors = np.where(among, weights.priors, -np.inf)
        own = Leanings(vectors[picked], panels)
        return best_by_weights(weights, priors, entries, asked[picked], own, n)

    ranked = search(counts > 1, slice(None))
    short = np.flatnonzero(ranked.items[:, -1] < 0)
    if len(short) and (counts == 1).any():
        rest = search(counts == 1, short)
        is_free = ranked.items[short] < 0
        rows, places = np.nonzero(is_free)
        from_rest = is_free[:, ::-1]  # as many places at the start of each row
        ranked.items[short[rows], places] = rest.items[from_rest]
        ranked.scores[short[rows], places] = rest.scores[from_rest]
        ranked.scores[short] = np.minimum.accumulate(ranked.scores[short], axis=1)
    return ranked


def factor_fields(model: FactorModel) -> dict[str, Any]:
    return {field.name: getattr(model, field.name) for field in fields(FactorModel)}


@dataclass(frozen=True, kw_only=True)
class RankedModel(FactorModel):
    """A `FactorModel` whose lists, and the reasons for them, come from item weights."""

    weights: ItemWeights

    def without_weights(self) -> FactorModel:
        return FactorModel(**factor_fields(self))

    def recommend(self, users: ArrayLike, n: int, allowed: Array | None = None) -> Ranked:
        return ranked_lists(self.weights, self.item_counts, self._entries, users, n, allowed)

    def recommend_for(
        self, items: Array, values: Array | None, n: int, allowed: Array | None = None
    ) -> Ranked:
        row = self._one_row(items, values)
        return ranked_lists(self.weights, self.item_counts, row, [0], n, allowed)

    def similar(self, items: ArrayLike, n: int, allowed: Array | None = None) -> Ranked:
        """For each item, the list of a user who likes it and has no other."""
        weights = self._similarities
        return ranked_lists(weights, self.item_counts, self._single_items, items, n, allowed)

    def because(self, user: int, item: int, n: int = 3) -> Array:
        items, values = self.seen(user)
        return strongest(items, self._contributions(items, values, item), n)

    def because_for(self, items: Array, values: Array | None, item: int, n: int = 3) -> Array:
        row = self._one_row(items, values)
        return strongest(row.columns, self._contributions(row.columns, row.values, item), n)

    def _contributions(self, items: Array, values: Array, target: int) -> Array:
        """A dislike can raise a score through a negative weight, but is no reason to give."""
        preferences = self.weights.preference(values).clip(0)
        return preferences * self.weights.towards(items, target)

    def _one_row(self, items: Array, values: Array | None) -> Csr:
        origin = np.float64(origin_for(self.kind, self.low, self.high))
        values = self._or_liked(values, len(items))
        row = one_user(np.asarray(items), values, len(self.item_counts), self.kind, origin)
        return row._replace(values=row.values + origin)

    @cached_property
    def _similarities(self) -> ItemWeights:
        """The weights, with those of counts raised above the priors.

        There, any weight means that two items share users. One below zero only corrects for other
        items of a basket, and should not put its item behind those that share none.
        """
        weights = self.weights
        if self.kind != "counts":
            return weights
        return replace(weights, values=np.maximum(weights.values, weights.priors.max()))

    @cached_property
    def _entries(self) -> Csr:
        return self.seen_rows

    @cached_property
    def _single_items(self) -> Csr:
        """A row for each item, in which only that item is liked."""
        n = len(self.item_counts)
        codes = np.arange(n, dtype=np.int32)
        return Csr(self._or_liked(None, n), codes, np.arange(n + 1), (n, n), 1)

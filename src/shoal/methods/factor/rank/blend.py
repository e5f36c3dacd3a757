"""Lists from item weights and factors together, for ratings that the factors explain well.

The weights learn mostly from what people chose to rate. In a survey that says nothing, and tastes
show only in the ratings. So an item's score also gets the user's predicted leaning towards it: the
product of their deviations from the average user and item. As the weights' score does, that term
grows with the share of users who have the item.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from shoal.core.rows import Array, Csr
from shoal.methods.factor.model import FactorModel
from shoal.methods.factor.rank.fit import fit_weights
from shoal.methods.factor.rank.model import RankedModel, factor_fields, ranked_lists
from shoal.methods.factor.rank.weights import Leanings
from shoal.methods.factor.recommend.heap import Ranked
from shoal.methods.factor.recommend.top_n import Catalogue

# Shares of the ratings' variance that the leanings explain, and the weight of the term at each.
# Below the first, as on MovieLens and FilmTrust, the term costs more hits than it gains.
_EXPLAINED = 0.06, 0.2
_BLEND = 0.0, 0.7


def _covariance(deviations: Array, weights: Array) -> Array:
    """By `einsum`, whose sums don't depend on the number of threads."""
    deviations = deviations.astype(np.float64)
    return np.einsum("if,ig->fg", deviations * (weights / weights.sum())[:, None], deviations)


def _user_covariance(model: FactorModel) -> Array:
    return _covariance(model.user_factors - model.user_centre, np.diff(model.seen_starts))


def _centred_items(model: FactorModel) -> Array:
    return model.item_factors - np.average(model.item_factors, 0, model.item_counts)


@dataclass(frozen=True, kw_only=True)
class BlendedModel(RankedModel):
    #: For each item, what a leaning towards it is multiplied by.
    blend: Array

    def recommend(self, users: ArrayLike, n: int, allowed: Array | None = None) -> Ranked:
        users = np.asarray(users, np.int64)
        deviations = (self.user_factors[users] - self.user_centre) * (users >= 0)[:, None]
        return self._lists(self._entries, users, deviations, n, allowed)

    def recommend_for(
        self, items: Array, values: Array | None, n: int, allowed: Array | None = None
    ) -> Ranked:
        deviations = self.new_user(items, values).factors - self.user_centre
        return self._lists(self._one_row(items, values), [0], deviations[None], n, allowed)

    def similar(self, items: ArrayLike, n: int, allowed: Array | None = None) -> Ranked:
        items = np.asarray(items, np.int64)
        deviations = self._admirers[items] * (items >= 0)[:, None]
        return self._lists(self._single_items, items, deviations, n, allowed)

    def _lists(
        self, entries: Csr, asked: ArrayLike, deviations: Array, n: int, allowed: Array | None
    ) -> Ranked:
        leanings = Leanings(deviations, self._panels)
        return ranked_lists(self.weights, self.item_counts, entries, asked, n, allowed, leanings)

    def _contributions(self, items: Array, values: Array, target: int) -> Array:
        by_factors = self.blend[target] * self._rating_contributions(items, values, target)
        is_liked = self.weights.preference(values) > 0
        return super()._contributions(items, values, target) + by_factors * is_liked

    @cached_property
    def _panels(self) -> Array:
        codes = np.arange(len(self.blend))
        vectors = _centred_items(self) * self.blend[:, None]
        return Catalogue.of(vectors, np.zeros(len(codes)), codes, codes).panels

    @cached_property
    def _admirers(self) -> Array:
        """For each item, the expected deviations of a user who rates it one `unit` above usual."""
        return np.einsum("if,fg->ig", _centred_items(self), _user_covariance(self)) / self.unit


def with_ranking(model: FactorModel, by_user: Csr) -> RankedModel:
    """The model with item weights, which are fitted to these users' entries."""
    weights = fit_weights(by_user, model.kind)
    if model.kind == "ratings":
        items = _covariance(_centred_items(model), model.item_counts)
        explained = (_user_covariance(model) * items).sum() / model.unit**2
        if strength := np.interp(explained, _EXPLAINED, _BLEND):
            blend = strength * model.item_counts / len(model.user_factors) / model.unit
            return BlendedModel(**factor_fields(model), weights=weights, blend=blend)
    return RankedModel(**factor_fields(model), weights=weights)

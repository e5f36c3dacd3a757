"""Which factors of ratings to show: those of the ratings themselves, or those of what people liked.

The factors that predict ratings fit what is left after each user's and item's average. Where people
rate few of many items, that residue is mostly noise, and what they chose to rate says far more.
"""

from typing import NamedTuple

import numpy as np

from shoal.core.rows import Csr, read_only
from shoal.methods.factor.model import FactorModel
from shoal.methods.factor.recommend.counting_sort import transposed
from shoal.methods.factor.recommend.select_rank import HeldOutCurve, fit_factors
from shoal.methods.factor.recommend.triples import Entries

# The ratings' own factors are shown if they explain this share of the residue's held-out variance.
# They explain 4% on MovieLens, where they mix all genres, and 13% on Jester.
_LEAST_EXPLAINED = 0.1
# Factors of likes are only there to be read. More than a dozen are chosen only if there are this
# many users for each: with 20 each, on MovieLens, the lesser ones are single users' lists.
_USUAL_MOST = 12
_USERS_PER_FACTOR = 100


class Tastes(NamedTuple):
    """The factors that are shown, with the curve that chose their number."""

    model: FactorModel
    curve: HeldOutCurve | None
    source: str
    """What they are factors of: "counts", "ratings" or "likes"."""

    @property
    def item_weights(self) -> np.ndarray:
        """How far each item leans to each factor. In ratings, every item has some of them all."""
        usual = self.model.item_centre if self.source == "ratings" else 0
        return np.maximum(self.model.item_factors - usual, 0)


def least_liked(model: FactorModel) -> float:
    """The rating from which on an item counts as liked: the mean of all."""
    values = model.seen_values
    return float(min(values.mean(dtype=np.float64), values.max()))


def chosen_items(model: FactorModel) -> Csr:
    """A row for each user, with a 1 for each item that the user has or, in ratings, likes."""
    columns = model.seen_rows.columns
    starts = model.seen_rows.starts
    if model.kind == "ratings":
        liked = np.flatnonzero(model.seen_values >= np.float64(least_liked(model)))
        columns = columns[liked]
        starts = liked.searchsorted(starts)
    arrays = np.ones(len(columns), np.float32), columns, starts
    values, columns, starts = map(read_only, arrays)
    return Csr(values, columns, starts, model.seen_rows.shape, int(np.diff(starts).max()))


def choose_tastes(
    model: FactorModel, curve: HeldOutCurve | None, k: int | None, seed: int
) -> Tastes:
    """The model's own, unless they explain little and those of the likes beat popularity."""
    own = Tastes(model, curve, model.kind)
    if model.kind != "ratings" or curve is None:
        return own
    if curve.score**2 <= (1 - _LEAST_EXPLAINED) * curve.baseline**2:
        return own
    by_user = chosen_items(model)
    by_item = transposed(by_user).frozen(by_user.shape[0])
    most = max(_USUAL_MOST, by_user.shape[0] // _USERS_PER_FACTOR)
    likes, likes_curve = fit_factors(Entries(by_user, by_item), "counts", k, seed, most)
    if likes_curve is None or likes_curve.score <= likes_curve.baseline:
        return own
    return Tastes(likes, likes_curve, "likes")

"""Folding in: the factors of a new user, with the items left as they are."""

from typing import NamedTuple

import numpy as np

from shoal.core.rows import Array, Csr
from shoal.methods.factor.gemm import padded_copy
from shoal.methods.factor.model import FactorModel
from shoal.methods.factor.recommend.als import AlsProblem
from shoal.methods.factor.recommend.als_gram import solve_by_gram
from shoal.methods.factor.recommend.counts import CountsFoldIn
from shoal.methods.factor.recommend.triples import one_user, origin_for

# A new user starts from the centre and must converge. The sweeps end early once that is so.
_MOST_SWEEPS = 500


class NewUser(NamedTuple):
    """A user who is not in the model."""

    factors: Array
    bias: float
    items: Array
    values: Array


class _RatingsFoldIn:
    """Finds the factors of one user at a time, as the fit's last half pass does for all.

    It returns to the fit's terms: deviations from the centres, in units of the root of `unit`.
    """

    def __init__(self, model: FactorModel, origin: float) -> None:
        self._model = model
        self._factor_unit = np.float32(model.unit**0.5)
        # Without biases, the fit solved against the items' whole factors.
        self._item_centre = model.item_centre * model.has_biases
        item_deviations = (model.item_factors - self._item_centre) / self._factor_unit
        average_user = model.user_centre.astype(np.float64)
        average_scores = model.item_factors @ average_user + model.item_biases
        floors = -model.user_centre / self._factor_unit
        self._problem = AlsProblem(
            other_factors=padded_copy(item_deviations, np.float32),
            offsets=(average_scores + (model.mean - origin)).astype(np.float32),
            ridges=padded_copy(model.ridges[None], np.float32)[0],
            floors=padded_copy(floors[None], np.float32)[0],
            scale=np.float32(1 / model.unit),
            bias_ridge=np.float32(model.bias_ridge),
            relaxation=np.float32(1),
            sweeps=_MOST_SWEEPS,
        )

    def solve(self, ratings: Csr) -> tuple[Array, float]:
        """The user's factors and bias."""
        model = self._model
        solution = np.zeros((1, len(self._problem.ridges)), np.float32)
        biases = np.zeros(1, np.float32)
        solve_by_gram(ratings, self._problem, model.k, solution, biases)
        deviations = solution[0, : model.k] * self._factor_unit
        bias = biases[0] * model.unit - deviations @ self._item_centre if model.has_biases else 0.0
        return np.maximum(deviations + model.user_centre, 0), bias


class FoldIn:
    """A model's items, made ready for any number of new users."""

    def __init__(self, model: FactorModel) -> None:
        self._kind = model.kind
        self._user_centre = model.user_centre
        self._n_items = len(model.item_factors)
        self._origin = np.float64(origin_for(model.kind, model.low, model.high))
        self._solver = (
            CountsFoldIn(model) if model.kind == "counts" else _RatingsFoldIn(model, self._origin)
        )

    def new_user(self, items: Array, values: Array) -> NewUser:
        """The user who has these entries. Unknown items are passed over."""
        row = one_user(items, values, self._n_items, self._kind, self._origin)
        values = row.values + self._origin if self._origin else row.values
        if not len(values):
            return NewUser(self._user_centre.copy(), 0.0, row.columns, values)
        return NewUser(*self._solver.solve(row), row.columns, values)

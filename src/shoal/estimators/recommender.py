"""The `Recommender` estimator."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from threading import Lock
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from shoal.core.checks import check_amount, check_choice, check_count
from shoal.core.errors import InputError
from shoal.core.frames import unmasked
from shoal.core.rows import Array, Csr
from shoal.estimators.base import all_or_nothing, is_dask, seed_from
from shoal.methods.factor.ids import Ids
from shoal.methods.factor.model import FactorModel, check_factors
from shoal.methods.factor.rank.blend import with_ranking
from shoal.methods.factor.rank.model import RankedModel
from shoal.methods.factor.recommend.counts import fit_counts
from shoal.methods.factor.recommend.heap import Ranked
from shoal.methods.factor.recommend.ratings import RatingsSettings, fit_ratings
from shoal.methods.factor.recommend.triples import KINDS, Entries, gather_entries
from shoal.methods.factor.recommend.user_items import (
    among_users,
    fetch_sample,
    lacks_entries,
    with_entries,
)

_NEEDS_BIASES = "which non-negative factors alone cannot give. Use biases=True."


def _id_columns(pairs: Any) -> tuple[Any, Any]:
    if not hasattr(pairs, "shape"):
        try:
            rows = list(pairs)
            if not any(isinstance(row, str | bytes) for row in rows):
                return [user for user, _ in rows], [item for _, item in rows]
        except (TypeError, ValueError):
            pass
        raise InputError("pairs must be rows of two ids: a user, then an item.")
    if hasattr(pairs, "tocoo"):
        raise InputError(
            "pairs must be rows of two ids. For a sparse matrix, use its row, col and data."
        )
    if len(pairs.shape) != 2 or pairs.shape[1] != 2:
        raise InputError(f"pairs must have two columns, user then item, not shape {pairs.shape}.")
    cells = getattr(pairs, "iloc", pairs)
    return cells[:, 0], cells[:, 1]


def _checked_scores(scores: Any, count: int) -> Array | None:
    if scores is None:
        return None
    try:
        values = np.asarray(unmasked(scores))
        if values.dtype.kind == "b":
            values = values.astype(np.float64)
        elif values.dtype.kind not in "iuf":
            values = np.asarray(values.tolist(), np.float64)  # None becomes NaN
    except (TypeError, ValueError) as error:
        raise InputError(f"scores must be numbers: {error}.") from error
    if values.shape not in ((count,), (count, 1)):
        raise InputError(f"There are {count} entries, but scores has shape {values.shape}.")
    return values.reshape(count)


def _refuse_negative(values: Array) -> None:
    is_negative = values < 0
    if is_negative.any():
        row = int(is_negative.argmax())
        raise InputError(f"Row {row} has the negative score {values[row]:g}, {_NEEDS_BIASES}")


def _read_entries(
    pairs: Any, scores: Any, kind: str, biases: bool
) -> tuple[Ids, Ids, Entries, str]:
    """The users, the items, the entries and their kind, from pairs in memory."""
    user_column, item_column = _id_columns(pairs)
    values = _checked_scores(scores, len(user_column))
    if values is None:
        kind = "counts"
    elif kind == "ratings" and not biases:
        _refuse_negative(values)
    users, user_codes = Ids.of(user_column, "user")
    items, item_codes = Ids.of(item_column, "item")
    shape = len(users.known), len(items.known)
    return users, items, gather_entries(user_codes, item_codes, values, shape, kind), kind


def _read_dask_entries(
    pairs: Any, scores: Any, kind: str, biases: bool
) -> tuple[Ids, Ids, Entries, str]:
    """The same from a Dask frame."""
    from shoal.estimators.triples import as_triples, distributed_entries

    frame = as_triples(pairs, scores)
    if "score" not in frame.columns:
        kind = "counts"
    users, items, entries, least = distributed_entries(frame, kind)
    if kind == "ratings" and not biases and least < 0:
        raise InputError(f"There is the negative score {least:g}, {_NEEDS_BIASES}")
    return users, items, entries, kind


def _predicted(model: FactorModel, users: Ids, items: Ids, pairs: Any) -> Array:
    user_column, item_column = _id_columns(pairs)
    return model.predict(users.codes(user_column), items.codes(item_column))


def _is_single(ids: Any) -> bool:
    return isinstance(ids, (str, bytes)) or not hasattr(ids, "__iter__")


def _several(ids: Any) -> Any:
    return [ids] if _is_single(ids) else ids


def _first_rows(rows: Csr, n: int) -> Csr:
    """Without the entries of later rows, which a mere range of rows would keep."""
    end = rows.starts[n]
    return Csr(
        rows.values[:end],
        rows.columns[:end],
        rows.starts[: n + 1],
        (n, rows.shape[1]),
        rows.longest,
    )


class Recommender(RegressorMixin, BaseEstimator):
    """Recommendations, and non-negative factors of users and items, from ratings or from baskets.

    A rating is modelled as `intercept_ + user bias + item bias + user factors · item factors`, by
    squared error over the given pairs only. How far to shrink is worked out from the data.

    Lists of items come from a ridge regression of each item on the others (EASE), which needs no
    parameter. The first call that asks for a list fits it.

    Parameters
    ----------
    n_components : int, default=32
        The number of factors.
    biases : bool, default=True
        False gives the plain model, user factors · item factors, and refuses negative scores.
    kind : {"ratings", "counts"}, default="ratings"
        With counts an absent pair is zero, not unknown, and there are no biases. A fit with no
        scores always takes counts.
    shrinkage : float, default=1.0
        Multiplies the ridge that was worked out for ratings.
    max_iter : int, default=100
        The most passes over ratings.
    tol : float, default=5e-3
        Stop when a pass changes the error on the ratings by less than this share.
    random_state : int, RandomState, Generator or None, default=None
        With an int the result repeats exactly, on any number of threads.

    Attributes
    ----------
    users_, items_ : arrays
        The ids, in the order of the rows of the arrays below.
    user_factors_, item_factors_ : float32 arrays with n_components columns
        None is negative. The most important factor comes first.
    user_biases_, item_biases_, intercept_ : arrays, and a float
    n_skipped_ : int
        How many scores were NaN, and left out.
    n_iter_ : int

    Examples
    --------
    >>> from shoal import Recommender
    >>> pairs = [("ann", "tea"), ("ann", "jam"), ("bo", "tea"), ("bo", "gin"), ("cy", "gin")]
    >>> model = Recommender(2, random_state=0).fit(pairs, [5, 4, 5, 1, 2])
    >>> model.recommend(["ann", "cy"], 2)
    [['gin'], ['tea', 'jam']]
    """

    #: The entries, if they are many and were left with Dask.
    _afar: Entries | None = None
    #: While the item weights are not yet fitted, the number of users in the fit. A pickle from
    #: before there were weights has 0, and so keeps the lists of its factors.
    _users_to_rank = 0
    _model: FactorModel

    def __init__(
        self,
        n_components: int = 32,
        *,
        biases: bool = True,
        kind: str = "ratings",
        shrinkage: float = 1.0,
        max_iter: int = 100,
        tol: float = 5e-3,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.biases = biases
        self.kind = kind
        self.shrinkage = shrinkage
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def _settings(self) -> RatingsSettings:
        if self.biases not in (True, False):
            raise InputError(f"biases must be True or False, not {self.biases!r}.")
        return RatingsSettings(
            check_factors("n_components", self.n_components),
            bool(self.biases),
            check_amount("shrinkage", self.shrinkage, least=1e-6),
            check_count("max_iter", self.max_iter),
            check_amount("tol", self.tol),
            seed_from(self.random_state),
        )

    @all_or_nothing
    def fit(self, pairs: Any, scores: Any = None) -> Self:
        """Learn from (user, item) pairs and their scores. Ids may be of any type.

        A Dask frame may have the scores as its third column.
        """
        settings = self._settings()
        kind = check_choice("kind", self.kind, KINDS)
        read = _read_dask_entries if is_dask(pairs) else _read_entries
        users, items, entries, kind = read(pairs, scores, kind, settings.biases)
        if kind == "counts":
            model, self.n_iter_ = fit_counts(entries, settings.k, settings.seed)
        else:
            model, self.n_iter_ = fit_ratings(entries, settings, "Recommender")
        self._items = items
        self.items_ = items.known
        self.n_skipped_ = model.skipped
        self._set_model(model, users)
        self._afar = entries._replace(by_item=None) if lacks_entries(model) else None
        self._users_to_rank = len(users.known)
        return self

    def _fetch_entries(self) -> None:
        if self._afar is not None:
            self._model = with_entries(self._model, self._afar)
            self._afar = None

    def __getstate__(self) -> dict[str, Any]:
        self._fetch_entries()
        state = super().__getstate__()
        return {name: value for name, value in state.items() if name != "_lock"}

    def _check_fitted(self) -> None:
        # scikit-learn's check takes as long as a recommendation.
        if "_model" not in self.__dict__:
            check_is_fitted(self)

    def _set_model(self, model: FactorModel, users: Ids) -> None:
        self._model = model
        self._users = users
        self.users_ = users.known
        self.user_factors_ = model.user_factors
        self.item_factors_ = model.item_factors
        self.user_biases_ = model.user_biases
        self.item_biases_ = model.item_biases
        self.intercept_ = model.mean

    def predict(self, pairs: Any) -> Array:
        """The score of each pair, within the fitted range. An unknown id is an average one."""
        self._check_fitted()
        if not is_dask(pairs):
            return _predicted(self._model, self._users, self._items, pairs)
        from shoal.estimators.triples import predict_lazily

        # The workers don't need each user's items, which may be many.
        light = replace(self._model, seen_items=np.empty(0, np.int32), seen_values=np.empty(0))
        if isinstance(light, RankedModel):
            light = light.without_weights()
        return predict_lazily(pairs, partial(_predicted, light, self._users, self._items))

    def _fit_ranking(self) -> None:
        """Add the item weights to the model, if this is the first call that needs them."""
        self._check_fitted()
        if not self._users_to_rank:
            return
        with self.__dict__.setdefault("_lock", Lock()):
            if self._users_to_rank:  # another thread may have done it meanwhile
                model = self._model
                if self._afar is None:
                    rows = _first_rows(model.seen_rows, self._users_to_rank)
                else:
                    rows = fetch_sample(model, self._afar)
                self._model = with_ranking(model, rows)
                self._users_to_rank = 0

    def _model_for(self, users: Any) -> tuple[FactorModel, Array]:
        """A model that ranks and holds these users' entries, and their codes in it."""
        self._fit_ranking()
        codes = self._users.codes(_several(users))
        if self._afar is None:
            return self._model, codes
        return among_users(self._model, self._afar, codes)

    def _allowed(self, allow: Any, exclude: Any) -> Array | None:
        codes = (
            None if ids is None else self._items.codes(_several(ids)) for ids in (allow, exclude)
        )
        return self._model.allowed_items(*codes)

    def _lists(self, ranked: Ranked, with_scores: bool) -> list[list[Any]]:
        lists = self._items.lists(ranked.items)
        if not with_scores:
            return lists
        rows = zip(lists, ranked.scores.tolist(), strict=True)
        return [list(zip(items, scores, strict=False)) for items, scores in rows]

    def recommend(
        self,
        users: Any,
        n: int = 10,
        *,
        allow: Any = None,
        exclude: Any = None,
        return_scores: bool = False,
    ) -> list[Any]:
        """For each user, a list of up to `n` items that they don't have, best first.

        An unknown user gets what is popular and liked. One id, not in a list, gives one list.
        The lists hold only items in `allow`, if it is given, and none in `exclude`. With
        `return_scores`, they hold (item, score) pairs. A score has no unit, and is not a rating.
        """
        model, codes = self._model_for(users)
        lists = self._lists(model.recommend(codes, n, self._allowed(allow, exclude)), return_scores)
        return lists[0] if _is_single(users) else lists

    def recommend_for(
        self,
        items: Any,
        scores: Any = None,
        n: int = 10,
        *,
        allow: Any = None,
        exclude: Any = None,
        return_scores: bool = False,
    ) -> list[Any]:
        """As `recommend`, for a new user who gave these scores or, with none, likes these items.

        Unknown items are passed over. The model is not changed.
        """
        codes, values = self._new_entries(items, scores)
        self._fit_ranking()
        ranked = self._model.recommend_for(codes, values, n, self._allowed(allow, exclude))
        return self._lists(ranked, return_scores)[0]

    def similar(
        self,
        items: Any,
        n: int = 10,
        *,
        allow: Any = None,
        exclude: Any = None,
        return_scores: bool = False,
    ) -> list[Any]:
        """For each item, a list of up to `n` others that go with it. See `recommend`."""
        self._fit_ranking()
        codes = self._items.codes(_several(items))
        ranked = self._model.similar(codes, n, self._allowed(allow, exclude))
        lists = self._lists(ranked, return_scores)
        return lists[0] if _is_single(items) else lists

    def because(self, user: Hashable, item: Hashable, n: int = 3) -> list[Any]:
        """Up to `n` of a user's items that did most to recommend `item`, strongest first.

        There are none if only its popularity did.
        """
        model, codes = self._model_for([user])
        return self.items_[model.because(codes[0], self._known_item(item), n)].tolist()

    def because_for(self, items: Any, item: Hashable, scores: Any = None, n: int = 3) -> list[Any]:
        """As `because`, for the new user of `recommend_for`."""
        codes, values = self._new_entries(items, scores)
        self._fit_ranking()
        causes = self._model.because_for(codes, values, self._known_item(item), n)
        return self.items_[causes].tolist()

    def _known_item(self, item: Hashable) -> int:
        code = int(self._items.codes([item])[0])
        if code < 0:
            raise InputError(f"The item {item!r} is not in the model.")
        return code

    def _new_entries(self, items: Any, scores: Any) -> tuple[Array, Array | None]:
        self._check_fitted()
        codes = self._items.codes(_several(items))
        values = _checked_scores(None if scores is None else _several(scores), len(codes))
        if values is not None and self._model.kind == "ratings" and not self._model.has_biases:
            _refuse_negative(values)
        return codes, values

    def fold_in(self, items: Any, scores: Any = None, user: Hashable = None) -> Array:
        """The factors of a new user who gave these scores. Unknown items are passed over.

        With a `user` id, the user also joins the model, for `predict` and `recommend`.
        """
        codes, values = self._new_entries(items, scores)
        if values is None and self._model.kind == "ratings":
            raise InputError("The model was fitted on ratings, so each item needs a score.")
        new_user = self._model.new_user(codes, values)
        if user is not None:
            if self._users.codes([user])[0] >= 0:
                raise InputError(f"The user {user!r} is in the model already.")
            self._fetch_entries()
            self._set_model(self._model.with_user(*new_user), self._users.with_one_more(user))
        return new_user.factors

"""The `LatentClasses` estimator."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils.validation import check_is_fitted

from shoal.core.blocks import Block, LazyBlocks
from shoal.core.checks import as_weights, check_amount, check_clusters, check_count
from shoal.core.errors import InputError
from shoal.core.rows import Array, Rows
from shoal.estimators import mixed_frames
from shoal.estimators.base import (
    all_or_nothing,
    check_columns,
    fitted_columns_named,
    is_dask,
    seed_from,
)
from shoal.estimators.large import Like, RowWork, all_rows, checked_block, each_row
from shoal.estimators.mixed_frames import Category
from shoal.methods.classes.fit import ClassSettings, fit_classes
from shoal.methods.classes.model import ClassModel
from shoal.methods.variables import Variable

# A column of text with more levels than this, and than half of the rows, names the rows.
_FEW_LEVELS = 20


def _is_dask_frame(X: Any) -> bool:
    return is_dask(X) and hasattr(X, "columns")


def _log_densities(model: ClassModel, rows: Rows, dtype: Any) -> Array:
    return model.log_densities(rows).astype(dtype, copy=False)


class LatentClasses(DensityMixin, BaseEstimator):
    """Latent class analysis: a mixture for categories, ordered answers and numbers, fitted by EM.

    Within a class the columns are independent. Text, booleans and categorical types are categories,
    and whole numbers with at most 11 distinct values are ordered answers: each level has a
    probability in each class. Other numbers are Gaussian. A missing cell is left out, and so is a
    level that the fit didn't see.

    Parameters
    ----------
    n_components : int, default=2
    categorical, continuous : list of names or positions, optional
        Columns to take as categories, or as Gaussian, whatever values they hold.
    n_init : int or "auto", default="auto"
        The number of starts: 16, or up to 64 for a small table. Each takes a few steps, and the
        likeliest go on.
    tol : float, default=1e-8
        Stop when a step changes the mean log-likelihood by at most this.
    max_iter : int, default=1000
        The most steps on all rows, after the search among the starts.
    random_state : int, RandomState, Generator or None, default=None
        With an int the result repeats exactly, on any number of threads.

    Attributes
    ----------
    weights_ : array
        Each class's share of the rows, from the largest down.
    profiles_ : dict
        For each column, by name or position, a dict of arrays with a value for each class: the
        probability of each level, or a number's `"mean"` and `"std"`.
    converged_ : bool
    n_iter_ : int
    sample_size_ : int or None
        How many rows chose the start, if not all. The last `n_iter_` steps use all rows.

    Examples
    --------
    >>> from shoal import LatentClasses
    >>> rows = [["tea", "bus", 21.5], ["tea", "bus", 24.0], ["tea", None, 19.0],
    ...         ["coffee", "car", 50.0], ["coffee", "car", 55.5]]
    >>> model = LatentClasses(2, random_state=0).fit(rows)
    >>> model.predict([["tea", "bus", 20], ["cocoa", "car", None]]).tolist()
    [0, 1]
    >>> model.profiles_[0]["tea"].round(2).tolist()
    [1.0, 0.0]
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        categorical: Sequence[str | int] | None = None,
        continuous: Sequence[str | int] | None = None,
        n_init: int | str = "auto",
        tol: float = 1e-8,
        max_iter: int = 1000,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.categorical = categorical
        self.continuous = continuous
        self.n_init = n_init
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit a pandas, Polars or Dask frame, or an array. `y` is ignored."""
        self._fit(X, sample_weight)
        return self

    @all_or_nothing
    def _fit(self, X: Any, sample_weight: Any) -> Block | LazyBlocks:
        """Return the coded rows."""
        block, names, categories = self._read(X, sample_weight)
        n = block.shape[0]
        settings = ClassSettings(
            k=check_clusters(self.n_components, n, "n_components"),
            n_init=None if self.n_init == "auto" else check_count("n_init", self.n_init),
            max_iter=check_count("max_iter", self.max_iter),
            tol=check_amount("tol", self.tol),
            seed=seed_from(self.random_state),
        )
        with fitted_columns_named(self):
            fit = fit_classes(block, self._variables(names, categories, n), settings)
        self._model = fit.model
        self.weights_ = fit.model.weights.copy()
        self.profiles_ = self._profiles(names)
        self.converged_ = fit.converged
        self.n_iter_ = fit.steps
        self.sample_size_ = fit.sample_size
        return block

    def _read(
        self, X: Any, sample_weight: Any
    ) -> tuple[Block | LazyBlocks, list[Any], list[Category | None]]:
        """The coded rows, the columns' names and their categories. Records the levels."""
        block: Block | LazyBlocks
        if (table := mixed_frames.as_mixed(X, has_levels=False)) is not None:
            self._check_columns(table, fitting=True)
            names = list(getattr(table, "columns", range(table.shape[1])))
            columns = mixed_frames.columns_of(table)
            categories = list(map(mixed_frames.read_category, columns, names))
            self._keep_levels(names, categories)
            rows = mixed_frames.coded_rows(columns, names, self._levels, categories)
            block = Block(rows, as_weights(sample_weight, rows.shape[0]))
        elif _is_dask_frame(X):
            names = list(X.columns)
            categories = mixed_frames.dask_categories(X)
            self._keep_levels(names, categories)
            coded = mixed_frames.dask_coded(X, self._levels)
            block, _ = checked_block(self, coded, sample_weight, fitting=True)
        else:
            block, _ = checked_block(self, X, sample_weight, fitting=True)
            names = list(range(block.shape[1]))
            categories = [None] * len(names)
            self._keep_levels(names, categories)
        return block, names, categories

    def _check_columns(self, table: Any, fitting: bool) -> None:
        check_columns(self, table, fitting)
        if not table.shape[1]:
            raise InputError(
                f"There are no columns: 0 feature(s) (shape={table.shape}) while a minimum of 1 "
                "is required."
            )

    def _keep_levels(self, names: list[Any], categories: list[Category | None]) -> None:
        continuous = _places("continuous", self.continuous, names)
        self._levels = [
            None
            if category is None or place in continuous
            else mixed_frames.in_order(category.levels, category.is_ordered)
            for place, category in enumerate(categories)
        ]

    def _variables(
        self, names: list[Any], categories: list[Category | None], n: int
    ) -> list[Variable]:
        categorical = _places("categorical", self.categorical, names)
        continuous = _places("continuous", self.continuous, names)
        if both := categorical & continuous:
            raise InputError(f"Column {names[min(both)]!r} is both categorical and continuous.")
        variables = []
        for place, category in enumerate(categories):
            if place in continuous:
                variables.append(Variable("number"))
            elif category is None:
                variables.append(Variable("values" if place in categorical else "auto"))
            else:
                count = len(category.levels)
                if count > max(_FEW_LEVELS, n / 2) and place not in categorical:
                    raise InputError(
                        f"Column {names[place]!r} has {count:,} different values in {n:,} rows, so "
                        "it can't tell classes apart. Leave it out or, if it holds numbers as "
                        "text, name it in continuous."
                    )
                variables.append(
                    Variable("ordered codes" if category.is_ordered else "codes", count)
                )
        return variables

    def _profiles(self, names: list[Any]) -> dict[Any, dict[Any, Array]]:
        model = self._model
        profiles = {}
        columns = zip(names, self._levels, model.coding.widths, model.by_variable(), strict=True)
        for name, levels, width, (first, second) in columns:
            if not width:
                profiles[name] = {"mean": first, "std": second}
            else:
                keys = first.tolist() if levels is None else levels
                profiles[name] = dict(zip(keys, second.copy(), strict=False))
        return profiles

    def _current_model(self) -> ClassModel:
        return self._model

    def _coded(self, X: Any) -> Rows | None:
        """The coded rows of a table in memory; None for an array of numbers, and for Dask."""
        check_is_fitted(self)
        has_levels = any(levels is not None for levels in self._levels)
        table = mixed_frames.as_mixed(X, has_levels)
        if table is None:
            if has_levels and is_dask(X) and not _is_dask_frame(X):
                raise InputError("The fitted table had categories, so Dask must give a frame.")
            return None
        self._check_columns(table, fitting=False)
        columns = mixed_frames.columns_of(table)
        return mixed_frames.coded_rows(columns, list(self.profiles_), self._levels)

    def _lazily_coded(self, X: Any) -> Any:
        if not _is_dask_frame(X):
            return X
        self._check_columns(X._meta_nonempty, fitting=False)
        return mixed_frames.dask_coded(X, self._levels)

    def _each_row(self, X: Any, work: RowWork, like: Like) -> Array:
        if (rows := self._coded(X)) is None:
            return each_row(self, self._lazily_coded(X), work, like)
        with fitted_columns_named(self):
            return work(self._model, rows, np.float64)

    def _log_likelihood(self, X: Any, sample_weight: Any) -> tuple[float, float]:
        if (rows := self._coded(X)) is None:
            return all_rows(self, self._lazily_coded(X), sample_weight, ClassModel.log_likelihood)
        with fitted_columns_named(self):
            return self._model.log_likelihood(rows, as_weights(sample_weight, rows.shape[0]))

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return the likeliest class of each row."""
        block = self._fit(X, sample_weight)
        return self._model.predict(block.rows) if isinstance(block, Block) else self.predict(X)

    def predict(self, X: Any) -> Array:
        """The likeliest class of each row."""
        return self._each_row(X, lambda model, rows, _: model.predict(rows), "labels")

    def predict_proba(self, X: Any) -> Array:
        """The probability of each class for each row."""
        return self._each_row(X, ClassModel.memberships, "table")

    def score_samples(self, X: Any) -> Array:
        """The log-likelihood of the cells that each row has."""
        return self._each_row(X, _log_densities, "numbers")

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood of the rows."""
        likelihood, weight = self._log_likelihood(X, sample_weight)
        return likelihood / weight

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """The Bayesian information criterion; lower is better."""
        totals = self._log_likelihood(X, sample_weight)
        return self._model.information_criteria(*totals)[0]

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Akaike's information criterion; lower is better."""
        totals = self._log_likelihood(X, sample_weight)
        return self._model.information_criteria(*totals)[1]

    @property
    def _n_features_out(self) -> int:
        return len(self.weights_)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "weights_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _places(parameter: str, wanted: Any, names: list[Any]) -> set[int]:
    """The positions of the columns that a parameter names."""
    if wanted is None:
        return set()
    places = set()
    for one in [wanted] if isinstance(wanted, str | Integral) else wanted:
        if isinstance(one, bool | np.bool_):
            raise InputError(f"{parameter} takes the columns' names or positions, not a mask.")
        if one in names:
            places.add(names.index(one))
        elif isinstance(one, int | np.integer) and 0 <= one < len(names):
            places.add(int(one))
        else:
            raise InputError(f"{parameter} names the column {one!r}, but there is no such column.")
    return places

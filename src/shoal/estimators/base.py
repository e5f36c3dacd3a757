"""The checks and conversions that every estimator makes first, by scikit-learn's conventions."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
from scipy.sparse import issparse
from sklearn import exceptions
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from shoal.core.checks import as_rows, check_count
from shoal.core.coding import fit_coding
from shoal.core.errors import ConvergenceWarning, InputError
from shoal.core.frames import (
    CellErrorsAt,
    is_plain_array,
    plain_column_names,
    refuse_non_numbers,
    unmasked,
)
from shoal.core.memory import require_memory
from shoal.core.rows import Array, Rows

Method = TypeVar("Method", bound=Callable[..., Any])

# A filter on scikit-learn's class must catch shoal's warnings. The class can't name this base where
# it is defined, because the command would then import scikit-learn.
ConvergenceWarning.__bases__ = (exceptions.ConvergenceWarning,)


def all_or_nothing(fit: Method) -> Method:
    """Make a fit that fails, or is interrupted, leave its estimator as it was."""

    @wraps(fit)
    def guarded(estimator: Any, *arguments: Any, **options: Any) -> Any:
        before = estimator.__dict__.copy()
        try:
            return fit(estimator, *arguments, **options)
        except BaseException:
            estimator.__dict__ = before
            raise

    return cast(Method, guarded)


def is_dask(X: Any) -> bool:
    """Whether `X` is a Dask collection, found without importing Dask."""
    return hasattr(type(X), "__dask_graph__")


def checked_rows(
    estimator: Any, X: Any, *, fitting: bool, sparse: bool = False, keep_compact: bool = False
) -> tuple[Rows, Any]:
    """The rows of `X`, and the dtype for results. Records or checks the columns' count and names.

    The method itself looks for NaN and inf. Call it inside `fitted_columns_named`.
    """
    known = estimator.__dict__
    if not fitting and not estimator.__sklearn_is_fitted__():
        name = type(estimator).__name__
        raise NotFittedError(f"This {name} instance is not fitted yet. Call 'fit' first.")
    if (coded := _coded_rows(estimator, X, fitting)) is not None:
        return coded, np.dtype(np.float64)
    # On a small plain array or frame, scikit-learn's checks would take longer than the whole fit.
    fitted_names = known.get("feature_names_in_")
    if (
        (is_plain_array(X) or (sparse and _is_plain_csr(X)))
        and X.ndim == 2
        and fitted_names is None
        and (fitting or X.shape[1] == known.get("n_features_in_"))
    ):
        estimator.n_features_in_ = X.shape[1]
    elif (names := plain_column_names(X)) and (
        fitting or (fitted_names is not None and names == list(fitted_names))
    ):
        if fitting:
            estimator.n_features_in_ = len(names)
            estimator.feature_names_in_ = np.array(names, dtype=object)
        X = X.to_numpy()
    else:
        X = _validated(estimator, X, fitting, sparse)
    return as_rows(X, keep_compact), np.dtype(np.float32 if X.dtype.char == "f" else np.float64)


def _is_plain_csr(X: Any) -> bool:
    return issparse(X) and X.format == "csr" and X.dtype.char in "fd"


def _coded_rows(estimator: Any, X: Any, fitting: bool) -> Rows | None:
    """The rows of a table for the Gower or Hamming distance; None if it needs no coding."""
    known = estimator.__dict__
    if fitting:
        known.pop("_coding", None)
        coding, rows = fit_coding(X, known.get("metric"))
        if coding is None:
            return None
        estimator._coding = coding
    elif "_coding" not in known:
        return None
    check_columns(estimator, X, fitting)
    return as_rows(rows if fitting else estimator._coding.encode(X))


def check_columns(estimator: Any, X: Any, fitting: bool) -> None:
    """Record or check the columns' count and names, whatever their cells hold."""
    try:
        validate_data(estimator, X, skip_check_array=True, reset=fitting)
    except ValueError as error:
        raise InputError(str(error)) from error


def _validated(estimator: Any, X: Any, fitting: bool, sparse: bool) -> Any:
    if is_dask(X) or isinstance(X, np.memmap):
        _require_room(estimator, X)
    X = unmasked(X)
    options = {"accept_sparse": sparse and "csr", "ensure_all_finite": False, "reset": fitting}
    try:
        checked = validate_data(estimator, X, **options)
        return checked.astype(np.float64) if checked.dtype == object else checked
    except TypeError:
        if hasattr(X, "columns"):
            refuse_non_numbers(X)
        raise
    except ValueError as error:
        if not issparse(X) and _may_hold_text(X):
            refuse_non_numbers(X)
        raise InputError(str(error)) from error


def _may_hold_text(X: Any) -> bool:
    """False where the types show that all cells are numbers, which spares a look at each."""
    return not (
        is_plain_array(X) or is_dask(X) or isinstance(X, np.memmap) or plain_column_names(X)
    )


def _require_room(estimator: Any, X: Any) -> None:
    cells = X.size.compute() if is_dask(X.size) else X.size
    require_memory(
        0 if np.isnan(cells) else int(cells) * (4 if getattr(X, "dtype", None) == "f4" else 8),
        f"Holding all rows for {type(estimator).__name__}",
        "KMeans, SoftKMeans, FuzzyCMeans, GaussianMixture, LatentClasses and NMF need not hold "
        "them.",
    )


def fitted_columns_named(estimator: Any) -> CellErrorsAt:
    """A context in which a `CellError` names its column as the fitted frame did."""
    return CellErrorsAt(vars(estimator).get("feature_names_in_"))


def checked_array(name: str, values: Any, shape: tuple[int, ...]) -> Array:
    """A float64 copy of a parameter that must be finite and have that shape."""
    try:
        array = np.array(values, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers of shape {shape}.") from error
    if array.shape != shape:
        raise InputError(f"{name} has shape {array.shape}, but it must have shape {shape}.")
    if not array.size:
        raise InputError(f"{name} is empty.")
    if np.count_nonzero(np.isfinite(array)) < array.size:
        place = np.argwhere(~np.isfinite(array))[0].tolist()
        where = "in row {}, column {}".format(*place) if array.ndim == 2 else f"at {place}"
        raise InputError(f"{name} holds NaN or inf {where}.")
    return array


def seed_from(random_state: Any) -> int:
    """A seed from a number, a NumPy generator of either kind, or None for NumPy's global one."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**63))
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).random_sample() * 2**53)
    return check_count("random_state", random_state, least=0)

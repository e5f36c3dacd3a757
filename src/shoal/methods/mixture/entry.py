"""Soft k-means, fuzzy c-means and the Gaussian mixture as rows of the method table."""

from collections.abc import Callable
from typing import Any

import numpy as np

from shoal.core.blocks import UNWEIGHTED, LazyBlocks
from shoal.core.rows import Array
from shoal.methods.kmeans.entry import as_block, sample_notes
from shoal.methods.mixture import gaussian, soft
from shoal.methods.start import Start
from shoal.methods.table import Fit


def total(rows: Array | LazyBlocks, measure: Callable[[Any], float]) -> float:
    """The sum of a measure of some rows, over all of them."""
    if isinstance(rows, LazyBlocks):
        return float(sum(rows.collect(lambda block: measure(block.rows))))
    return measure(rows)


def labelled(
    rows: Array | LazyBlocks, model: Any, scores: dict[str, float], notes: tuple[str, ...]
) -> Fit:
    """The fit of a model that gives memberships. Rows that are not in memory get no labels."""
    if isinstance(rows, LazyBlocks):
        return Fit(np.empty(0, np.int32), model, scores, notes)
    return Fit(model.predict(rows), model, scores, notes, model.memberships(rows, greatest=True))


def _fit_centres(
    rows: Array | LazyBlocks,
    weights: Array,
    settings: soft.SoftSettings,
    name: str,
    start: Start | None,
) -> Fit:
    if start is not None:
        settings = settings._replace(init=start.centres())
    model, _, size = soft.fit_soft(as_block(rows, weights), settings)
    scores = {"inertia": total(rows, lambda X: model.cost(X, weights)), name: model.softness}
    return labelled(rows, model, scores, sample_notes(size, rows.shape[0]))


def fit_soft(
    rows: Array | LazyBlocks,
    k: int,
    metric: str,
    seed: int,
    stiffness: float | None = None,
    n_init: int = 1,
    max_iter: int = 300,
    weights: Array = UNWEIGHTED,
    start: Start | None = None,
) -> Fit:
    """Soft k-means. Without a stiffness, one is chosen to suit the rows."""
    settings = soft.SoftSettings(
        k, fuzzy=False, softness=stiffness, n_init=n_init, max_iter=max_iter, seed=seed
    )
    return _fit_centres(rows, weights, settings, "stiffness", start)


def fit_fuzzy(
    rows: Array | LazyBlocks,
    k: int,
    metric: str,
    seed: int,
    fuzziness: float | None = None,
    n_init: int = 1,
    max_iter: int = 300,
    weights: Array = UNWEIGHTED,
    start: Start | None = None,
) -> Fit:
    """Fuzzy c-means. Without a fuzziness, one is chosen to suit the rows."""
    settings = soft.SoftSettings(
        k, fuzzy=True, softness=fuzziness, n_init=n_init, max_iter=max_iter, seed=seed
    )
    return _fit_centres(rows, weights, settings, "fuzziness", start)


def fit_gaussian(
    rows: Array | LazyBlocks,
    k: int,
    metric: str,
    seed: int,
    covariance_type: str = "full",
    reg_covar: float = 1e-6,
    n_init: int = 1,
    max_iter: int = 500,
    weights: Array = UNWEIGHTED,
    start: Start | None = None,
) -> Fit:
    """A Gaussian mixture. BIC and AIC give no credit for a component that has collapsed."""
    settings = gaussian.GaussianSettings(
        k,
        covariance_type=covariance_type,
        reg_covar=reg_covar,
        max_iter=max_iter,
        n_init=n_init,
        seed=seed,
    )
    if start is not None:
        precisions = start.precisions(settings.is_full)
        settings = settings._replace(
            means=start.centres(), weights=start.shares, precisions=precisions
        )
    fit = gaussian.fit_gaussians(as_block(rows, weights), settings)
    model = fit.model
    notes = sample_notes(fit.sample_size, rows.shape[0])
    likelihood = total(rows, lambda X: model.log_likelihood(X, weights)[0])
    widened_likelihood = likelihood
    if (widened := model.widened()) is not model:
        widened_likelihood = total(rows, lambda X: widened.log_likelihood(X, weights)[0])
        notes += (
            "In at least one group a column, or a combination of columns, does not vary. "
            "A Gaussian mixture favours such groups, and is overconfident about them.",
        )
    bic, aic = model.information_criteria(widened_likelihood, rows.shape[0])
    scores = {"log_likelihood": likelihood, "bic": bic, "aic": aic}
    return labelled(rows, model, scores, notes)

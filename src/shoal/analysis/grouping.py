"""From a prepared matrix to groups: choose what is open, and fit it to all rows."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from shoal.analysis.choice.limits import Limits, SmallGroupError
from shoal.analysis.choice.result import Choice
from shoal.analysis.indicators import sparse_if_large
from shoal.analysis.job import ClusteringJob
from shoal.core.blocks import LazyBlocks
from shoal.core.errors import warnings_suppressed
from shoal.core.pool import one_thread, serial_blas
from shoal.core.progress import report
from shoal.core.rows import Array
from shoal.methods.prototypes import fit_prototypes
from shoal.methods.table import METHODS, Fit, fit

# On so few cells the choice runs mostly in Python, and threads would only wait for the GIL.
_FEW_CELLS = 4000


def make_choice(job: ClusteringJob) -> Choice | None:
    """None if nothing is open, or if there are too few rows to tell the possibilities apart."""
    limits = job.limits
    if job.method is None:
        is_open = limits.k != 1
    else:
        is_open = limits.is_range or (limits.k is None and METHODS[job.method].needs_k)
    if not is_open or job.like is not None:
        return None

    from shoal.analysis.choice.choose import choose

    n, d = job.matrix.shape
    is_tiny = job.method is None and n * d <= _FEW_CELLS
    with warnings_suppressed(), serial_blas(), one_thread() if is_tiny else nullcontext():
        return choose(job)


def form_groups(
    job: ClusteringJob, choice: Choice | None, streamed: LazyBlocks | None = None
) -> tuple[str, Fit]:
    """The method's name, and its fit to all rows: the job's matrix, or else the `streamed` ones."""
    if job.like is not None:
        from shoal.analysis.like.refit import refit

        return refit(job, streamed)
    report("Forming the groups")
    if job.weighted is None:
        return _form(job, choice, streamed)
    from shoal.analysis.weights import on_all_rows

    method, fitted = _form(job, choice, None)
    if _takes_weights(job, choice, method):
        return method, fitted
    return method, on_all_rows(fitted, job.weighted, method)


def _takes_weights(job: ClusteringJob, choice: Choice | None, method: str) -> bool:
    is_plain_fit = choice is None or choice.chosen.is_plain_fit
    return job.weighted is not None and is_plain_fit and METHODS[method].takes_weights


def _form(
    job: ClusteringJob, choice: Choice | None, streamed: LazyBlocks | None
) -> tuple[str, Fit]:
    if choice is not None and not choice.chosen.is_plain_fit:
        level = choice.chosen
        is_whole = not choice.is_sampled and not choice.specks
        rows = job.matrix if is_whole else job.matrix[choice.picked]
        model = fit_prototypes(rows, level.labels, job.metric, job.p, job.seed)
        return level.method, Fit(model.predict(job.matrix), model)
    if choice is None:
        method = job.method or _plain_method(job.metric)
        k = job.limits.k or (job.limits.fewest if METHODS[method].needs_k else None)
        options = job.options
    else:
        method = choice.chosen.method
        k = choice.chosen.k
        options = {**choice.chosen.options, **job.options}
    if job.method is None and METHODS[method].model.keeps_rows:
        return method, _by_prototypes(job, method, k)
    every = job.matrix if streamed is None else streamed
    weights = None
    if job.weighted is not None and _takes_weights(job, choice, method):
        every = job.weighted.matrix
        weights = job.weighted.weights
    sizes = None if k is None else job.limits.sizes(every.shape[0], k)
    if job.suits_sparse_rows and METHODS[method].takes_sparse and sizes is None:
        every = every if isinstance(every, LazyBlocks) else sparse_if_large(every)
    return method, fit(
        method,
        every,
        k,
        metric=job.metric,
        p=job.p,
        seed=job.seed,
        options=options,
        sizes=sizes,
        weights=weights,
        variables=job.variables,
        start=job.start,
    )


def _plain_method(metric: str) -> str:
    """The method for rows that are too few to choose on."""
    return "kmeans" if metric in METHODS["kmeans"].metrics else "average"


def _by_prototypes(job: ClusteringJob, method: str, k: int | None) -> Fit:
    """A method that shoal picked must not keep the rows."""
    fitted = fit(method, job.matrix, k, metric=job.metric, p=job.p, seed=job.seed)
    model = fit_prototypes(job.matrix, fitted.labels, job.metric, job.p, job.seed)
    return replace(fitted, labels=model.predict(job.matrix), model=model, dendrogram=None)


def check_sizes(limits: Limits, sizes: Array) -> None:
    """Refuse groups that are smaller than the user allows, as a fit to all rows may give."""
    sizes = sizes[sizes > 0]  # A refit's numbers may have gaps.
    needed = limits.smallest(int(np.sum(sizes)))
    if len(sizes) and sizes.min() < needed:
        raise SmallGroupError(
            f"The smallest group has {sizes.min():,} rows, and --min-size asks for {needed:,}. "
            "Leave the method or k open, so that another grouping can be chosen."
        )

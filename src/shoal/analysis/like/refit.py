"""The earlier model's method, fitted to new rows from the starting groups."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from shoal.analysis.grouping import form_groups
from shoal.analysis.job import ClusteringJob
from shoal.analysis.like.alignment import aligned
from shoal.analysis.like.request import options_of
from shoal.analysis.like.start import Partition, starting_partition
from shoal.analysis.saved_clustering import SavedClustering
from shoal.analysis.trust.stability import adjusted_rand
from shoal.core.blocks import LazyBlocks
from shoal.core.errors import InputError, warnings_suppressed
from shoal.core.metrics import metric_for
from shoal.core.neighbours.graph import neighbour_graph
from shoal.core.neighbours.index import fit_index
from shoal.core.neighbours.model import NearestLabel, nearest_label
from shoal.core.rows import Array, read_only
from shoal.methods.evaluation.labels import crosstab
from shoal.methods.prototypes import fit_prototypes
from shoal.methods.start import Start
from shoal.methods.table import METHODS, Fit, model_type
from shoal.tables.wording import quote

# More rows show smaller new groups, and slow each step of the search for them.
_MOST_ROWS = 20_000
_LEAST_ROWS = 3000
_MOST_CELLS = 4_000_000
_ROWS_OF_A_RARE_GROUP = 50
# A fitted group continues a starting one if they share this much of the smaller's rows.
_LEAST_OVERLAP = 0.3
# A fresh fit is taken if it finds every starting group with this Jaccard index.
_LEAST_SIMILARITY = 0.75
_VOTERS = 10
_VOTES = 3
_MAJORITY = 0.6  # With less, large groups would swallow small ones where all overlap.
_SAME_ROWS = "These are the rows that the model was fitted to, so its groups are kept as they are."


class Ancestor(NamedTuple):
    number: int
    similarity: float
    """The Jaccard index of the two groups' rows."""


@dataclass(frozen=True)
class Refit(Fit):
    k: int = 0
    """How many labels the method was asked for."""
    ancestors: dict[int, Ancestor] = field(default_factory=dict)
    """For those of the model's labels that continue an old group."""


def refit(job: ClusteringJob, streamed: LazyBlocks | None) -> tuple[str, Refit]:
    """As `form_groups`."""
    old = job.like
    assert old is not None
    job = replace(job, like=None)
    is_same = old.reference is not None and old.reference.digest == job.digest()
    rows = job.matrix[_sample(job, old)]
    smallest = job.limits.smallest(len(job.matrix)) * len(rows) / len(job.matrix)
    recognisable, moved = (rows, None) if is_same else aligned(old, rows)
    with warnings_suppressed():
        partition = starting_partition(old, recognisable, job.limits, smallest, is_same)
    method = job.method or old.summary["method"]
    k = len(partition.members)
    if is_same and _can_stay(job, old):
        fitted = _fit_of(old.model, job, notes=(_SAME_ROWS,))
    elif job.method is None:
        fitted = _by_prototypes(job, method, rows, partition)
    elif METHODS[method].takes_start and job.limits.allows(k) and k:
        fitted = _fit(job, method, k, streamed, _start(rows, partition))
        if is_same:  # Size limits bound the old groups, which its own search finds again.
            fitted = _nearest([_fit(job, method, k, streamed), fitted], rows, partition)
    else:
        k = max(k, job.limits.fewest)
        fitted = _afresh(job, method, k, rows, partition)
        if _has_free_borders(job, fitted, partition):
            fitted = _unless_other_groups(job, fitted, rows, partition, old if is_same else None)
    if moved is not None:
        note = f"{quote(moved)} has moved as a whole. The groups were recognised with that undone."
        fitted = replace(fitted, notes=(*fitted.notes, note))
    ancestors = _ancestors(partition, fitted.model.predict(rows))
    return method, Refit(**vars(fitted), k=k * METHODS[method].needs_k, ancestors=ancestors)


def _sample(job: ClusteringJob, old: SavedClustering) -> Array:
    """In random order. A group that is too small to be drawn must not seem to be gone."""
    n, d = job.matrix.shape
    order = np.random.default_rng(job.seed).permutation(n)
    size = int(np.clip(_MOST_CELLS // d, _LEAST_ROWS, _MOST_ROWS))
    if n <= size:
        return order
    labels = old.groups_of(job.matrix)[order] + 1
    is_rare = np.bincount(labels[:size], minlength=labels.max() + 1) < _ROWS_OF_A_RARE_GROUP
    more = (
        order[size:][labels[size:] == g][:_ROWS_OF_A_RARE_GROUP] for g in np.flatnonzero(is_rare)
    )
    return np.concatenate([order[:size], *more])


def _can_stay(job: ClusteringJob, old: SavedClustering) -> bool:
    """Whether the old model is what was asked for. Another fit would only move its borders."""
    limits, sizes = job.limits, [old.summary["sizes"][number] for number in old.numbers]
    is_allowed = limits.allows(len(sizes)) and min(sizes, default=0) >= limits.smallest(sum(sizes))
    is_iterative = job.method is None or METHODS[job.method].takes_start
    has_same_options = job.method is None or job.options == options_of(old)
    return is_allowed and is_iterative and has_same_options and not limits.bind_the_fit


def _fit_of(model: Any, job: ClusteringJob, notes: tuple[str, ...] = ()) -> Fit:
    rows = job.weighted.matrix if job.weighted else job.matrix
    confidence = (
        model.memberships(rows, greatest=True) if model_type(model).has_memberships else None
    )
    return Fit(model.predict(rows), model, notes=notes, confidence=confidence)


def _start(rows: Array, partition: Partition) -> Start:
    return Start([rows[own].astype(np.float64) for own in partition.members.values()])


def _fit(
    job: ClusteringJob,
    method: str,
    k: int | None,
    streamed: LazyBlocks | None = None,
    start: Start | None = None,
) -> Fit:
    limits = job.limits._replace(fewest=k, most=k) if k else job.limits
    return form_groups(replace(job, method=method, limits=limits, start=start), None, streamed)[1]


def _afresh(job: ClusteringJob, method: str, k: int, rows: Array, partition: Partition) -> Fit:
    """For a method that takes no start. If it can find its own k, it is tried both ways."""
    if METHODS[method].needs_k or job.limits.most < np.inf:
        return _fit(job, method, k)
    fits = [_fit(job, method, None)]
    with suppress(InputError):  # An option, such as eps, may rule out a k.
        if fits[0].labels.max() + 1 != k:
            fits.append(_fit(job, method, k))
    return _nearest(fits, rows, partition)


def _has_free_borders(job: ClusteringJob, fitted: Fit, partition: Partition) -> bool:
    """Whether the method only cuts the rows up. One that calls some noise follows their density."""
    has_noise = min(fitted.labels.min(), partition.labels.min()) < 0
    by_neighbours = isinstance(fitted.model, NearestLabel) and fitted.model.reach is None
    return by_neighbours and not has_noise and job.limits.allows(len(partition.members))


def _unless_other_groups(
    job: ClusteringJob, fitted: Fit, rows: Array, partition: Partition, same: SavedClustering | None
) -> Fit:
    """A hierarchy or a graph is cut elsewhere on any other rows. The old groups then go on."""
    assert isinstance(fitted.model, NearestLabel)
    table = crosstab(partition.labels, fitted.model.predict(rows))
    table = table[table.any(axis=1)]
    similarities = table / (table.sum(axis=1, keepdims=True) + table.sum(axis=0) - table)
    least = similarities.max(axis=1).min() if len(table) == table.shape[1] else 0
    if same is not None and set(partition.members) == set(same.numbers) and least < 1:
        return _fit_of(same.model, job, (_SAME_ROWS,))
    if least >= _LEAST_SIMILARITY:
        return fitted
    labels = np.unique(_voted(job, rows, partition.labels), return_inverse=True)[1]
    note = (
        "Fitted afresh, the method would cut these rows into other groups. So the earlier groups "
        "were carried over, and their borders settled by a vote of neighbours."
    )
    return _fit_of(nearest_label(fitted.model.measure, read_only(rows), labels), job, (note,))


def _nearest(fits: list[Fit], rows: Array, partition: Partition) -> Fit:
    def agreement(fitted: Fit) -> float:
        return adjusted_rand(crosstab(partition.labels + 1, fitted.model.predict(rows) + 1))

    return max(fits, key=agreement)


def _by_prototypes(job: ClusteringJob, method: str, rows: Array, partition: Partition) -> Fit:
    """For groups that shoal chose, and kept as prototypes. The new model holds no rows either."""
    traits = METHODS[method]
    if traits.takes_start and job.metric in traits.metrics:
        start = _start(rows, partition)
        labels = _fit(job, method, len(start.groups), start=start).model.predict(rows)
    else:
        labels = _voted(job, rows, partition.labels)
    labels = np.unique(labels, return_inverse=True)[1]
    return _fit_of(fit_prototypes(rows, labels, job.metric, job.p, job.seed), job)


def _voted(job: ClusteringJob, rows: Array, labels: Array) -> Array:
    """Label propagation on the neighbour graph, which moves borders to where the rows are thin."""
    index = fit_index(rows, metric_for(job.metric, job.p))
    neighbours = neighbour_graph(index, _VOTERS, seed=job.seed).neighbours
    for _ in range(_VOTES):
        votes = np.column_stack([labels, labels[neighbours]])
        support = (votes[:, :, None] == votes[:, None, :]).sum(axis=2)
        voted = votes[np.arange(len(votes)), support.argmax(axis=1)]
        # A group that is smaller than a neighbourhood would be outvoted wherever it lies.
        is_large = np.bincount(labels)[labels] > 2 * _VOTERS
        labels = np.where(is_large & (support.max(axis=1) > _MAJORITY * _VOTERS), voted, labels)
    return labels


def _ancestors(partition: Partition, labels: Array) -> dict[int, Ancestor]:
    """The one-to-one match of starting and fitted groups that shares the most rows."""
    from scipy.optimize import linear_sum_assignment

    table = crosstab(partition.labels + 1, labels + 1)
    before, after = table.sum(axis=1)[1:], table.sum(axis=0)[1:]
    table = table[1:, 1:]
    is_enough = (table > 0) & (table >= _LEAST_OVERLAP * np.minimum.outer(before, after))
    pairs = zip(*linear_sum_assignment(table * is_enough, maximize=True), strict=True)
    return {
        int(new): Ancestor(int(old), table[old, new] / (before[old] + after[new] - table[old, new]))
        for old, new in pairs
        if is_enough[old, new] and old < partition.first_new
    }

"""What a result is worth: the verdict, the stability and the scores."""

from dataclasses import dataclass, replace

import numpy as np

from shoal.analysis.choice.result import Choice
from shoal.analysis.indicators import sparse_if_large
from shoal.analysis.job import CHOOSING_ROWS, ClusteringJob
from shoal.analysis.trust.sample import Sample
from shoal.analysis.trust.stability import Stability, adjusted_rand, measure_stability
from shoal.analysis.trust.structure import find_structure
from shoal.analysis.trust.verdict import Verdict, judge_groups
from shoal.core.errors import warnings_suppressed
from shoal.core.pool import serial_blas
from shoal.core.progress import report
from shoal.core.rows import Array
from shoal.methods.evaluation.labels import crosstab
from shoal.methods.evaluation.scores import Evaluation, evaluate
from shoal.methods.table import METHODS

JUDGING_ROWS = 2000
_FEW_GROUPS = 40  # More need a larger sample for their refits.


@dataclass(frozen=True)
class Trust:
    """What the groups are worth."""

    verdict: Verdict
    stability: Stability
    scores: Evaluation
    """Of a sample, if there are many rows."""


def judge(job: ClusteringJob, choice: Choice | None, method: str, labels: Array) -> Trust:
    """The verdict, the stability and the scores of `labels`, which number the groups from 0."""
    report("Judging the groups")
    if job.weighted is not None:
        labels = labels[job.weighted.drawn]
    scored = job.sample(CHOOSING_ROWS)
    data = find_structure(job.matrix, job.missing, job.metric, job.p, job.indicators)
    rows = sparse_if_large(scored.rows) if job.suits_sparse_rows else scored.rows
    with warnings_suppressed(), serial_blas():
        return Trust(
            verdict=judge_groups(data, labels),
            stability=_stability(job, choice, method, labels),
            scores=evaluate(rows, labels[scored.picked], metric=job.metric, p=job.p),
        )


def _stability(job: ClusteringJob, choice: Choice | None, method: str, labels: Array) -> Stability:
    """By refits of the method, or of a stand-in for one that worked on the choice's graph."""
    if choice is None:
        k = job.limits.k
        sample = job.sample(JUDGING_ROWS)
        needs_k = METHODS[method].needs_k or (job.like is not None and not job.options)
        if job.limits.bind_the_fit or (k is None and needs_k):
            k = int(np.count_nonzero(np.bincount(labels + 1)[1:]))
        if job.like and not (job.method or _suits(job, method)):
            method = _stand_in(sample, labels[sample.picked], method, k or 0)
        return measure_stability(sample, labels, method, k)
    level = choice.chosen
    sample = job.sample(CHOOSING_ROWS if level.k > _FEW_GROUPS else JUDGING_ROWS)
    sample = replace(sample, options={**level.options, **job.options})
    k = level.k
    if choice.specks:  # A refit on part of the rows would lose them, and that is no fault.
        in_speck = np.isin(labels, labels[choice.picked[level.labels >= k - len(choice.specks)]])
        sample = replace(
            job.sample_of(sample.picked[~in_speck[sample.picked]]), options=sample.options
        )
        k -= len(choice.specks)
    if not (job.method or _suits(job, method)):
        method = _stand_in(sample, labels[sample.picked], method, k)
    return measure_stability(sample, labels, method, k)


def _suits(job: ClusteringJob, method: str) -> bool:
    return METHODS[method].convex and job.metric in METHODS[method].metrics


def _stand_in(sample: Sample, labels: Array, method: str, k: int) -> str:
    """Leiden or k-means, whichever better repeats groups that came from the choice's own graph."""
    can_compare = sample.metric in METHODS["kmeans"].metrics and 2 <= k <= len(sample) // 3
    if method == "leiden" or not can_compare:
        return "leiden"

    def agreement(name: str) -> float:
        return adjusted_rand(crosstab(labels + 1, sample.fit(name, k).labels + 1))

    return max("leiden", "kmeans", key=agreement)

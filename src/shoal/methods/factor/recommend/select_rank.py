"""Factors with no options: the rank k is chosen on held-out entries (see `holdout.py`).

A grid of k is tried until the loss stops falling. The choice is then the least k that is about as
good as the best, found by bisection: a form of the one-standard-error rule. A second set of
held-out entries tests that choice.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from shoal.core import progress
from shoal.core.checks import check_choice
from shoal.core.rows import Array, Csr
from shoal.methods.factor.model import FactorModel, check_factors
from shoal.methods.factor.rank.blend import with_ranking
from shoal.methods.factor.rank.model import RankedModel
from shoal.methods.factor.recommend.counting_sort import row_numbers
from shoal.methods.factor.recommend.counts import fit_counts
from shoal.methods.factor.recommend.holdout import (
    LEAST_HELD,
    Holdout,
    Triples,
    sample_users,
    two_of_each_user,
    two_tenths,
)
from shoal.methods.factor.recommend.ratings import RatingsSettings, fit_ratings
from shoal.methods.factor.recommend.triples import KINDS, Entries, gather_entries

_GRID = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
# The grid is left once this many values in a row are no better, but not before some are tried:
# time against the risk of missing a later gain.
_PATIENCE = 3
_LEAST_TRIED = 6
# A smaller k may give up at most this share of the best one's lead over the baseline.
_MOST_LEAD_LOST = 0.25
# The k for entries that are too few to hold some out.
_DEFAULT_K = 2
# With one hidden item of each of its 610 users, MovieLens's likes get from 4 to 8 factors by the
# seed. With a tenth of them hidden they get 5 to 7.
_FEW_USERS = 1000


class _Slack(NamedTuple):
    """A loss is about as good as the best if it is within either. More gives fewer factors."""

    share: float
    standard_errors: float


_SLACK = {"ratings": _Slack(0.01, 3.0), "counts": _Slack(0.05, 1.0)}


@dataclass(frozen=True)
class HeldOutCurve:
    """Scores on held-out entries: of each k that was tried, and of a test of the one taken.

    The test has entries of its own, since the best of many scores owes something to luck.
    """

    measure: str
    ks: Array
    scores: Array
    #: The baseline's score on the entries that chose k.
    validation_baseline: float
    baseline_name: str
    k: int
    #: The test: the scores of that k and of the baseline, and the number of entries.
    score: float
    baseline: float
    held_out: int
    #: How many users the curve was measured on, if they were a sample; else 0.
    sampled_users: int = 0
    #: For a hit rate, how many items were recommended to each user; else 0.
    guesses: int = 0


def factorise(
    users: Array,
    items: Array,
    values: Array | None,
    shape: tuple[int, int],
    kind: str,
    k: int | None = None,
    seed: int = 0,
) -> tuple[RankedModel, HeldOutCurve | None]:
    """A model of all the coded triples, and the curve, unless too few could be held out.

    With no `k`, it takes the fewest factors that do about as well as any number.
    """
    check_choice("kind", kind, KINDS)
    if k is not None:
        k = check_factors("k", k)
    if values is not None:
        values = np.asarray(values)
    entries = gather_entries(np.asarray(users), np.asarray(items), values, shape, kind)
    model, curve = fit_factors(entries, kind, k, seed)
    return with_ranking(model, model.seen_rows), curve


def fit_factors(
    entries: Entries, kind: str, k: int | None, seed: int, most: int = _GRID[-1]
) -> tuple[FactorModel, HeldOutCurve | None]:
    """As `factorise`, with no item weights. A chosen k is no more than `most`."""
    curve = _held_out_curve(entries.by_user, kind, k, seed, most)
    if curve is not None:
        k = curve.k
    elif k is None:
        k = min(_DEFAULT_K, *entries.by_user.shape)
    progress.report(f"Fitting {k} factors")
    return _fit_default(entries, kind, k, seed), curve


def _fit_default(entries: Entries, kind: str, k: int, seed: int) -> FactorModel:
    if kind == "counts":
        return fit_counts(entries, k, seed)[0]
    return fit_ratings(entries, RatingsSettings(k, seed=seed))[0]


def _held_out_curve(
    by_user: Csr, kind: str, k: int | None, seed: int, most: int
) -> HeldOutCurve | None:
    """Choose k unless it is given, and test it."""
    rng = np.random.default_rng(seed)
    rows = sample_users(by_user, rng)
    triples = Triples(row_numbers(rows), rows.columns, rows.values)
    draw_masks = two_of_each_user if kind == "counts" and not _has_few_users(rows) else two_tenths
    is_validation, is_test = draw_masks(triples.users, rng)
    if min(is_validation.sum(), is_test.sum()) < LEAST_HELD:
        return None

    def losses_of(k: int) -> Array:
        return holdout.losses(_fit_default(holdout.training, kind, k, seed))

    mean_losses: dict[int, float] = {}
    validation_baseline = math.nan
    if k is None:
        holdout = Holdout(triples, is_validation, rows.shape, kind)
        validation_baseline = float(holdout.baseline_losses().mean())
        most = min(max(min(rows.shape) // 2, 1), most)
        k, mean_losses = _choose_rank(losses_of, most, validation_baseline, _SLACK[kind])
    progress.report(f"Testing {k} factors")
    holdout = Holdout(triples, is_test, rows.shape, kind)
    score = abs(float(losses_of(k).mean()))
    ks, losses = np.array(sorted(mean_losses.items()) or [(k, score)]).T
    return HeldOutCurve(
        measure=f"hit rate at {holdout.guesses}" if kind == "counts" else "rmse",
        ks=ks.astype(int),
        scores=np.abs(losses),
        validation_baseline=abs(validation_baseline),
        baseline_name="most popular" if kind == "counts" else "user and item means",
        k=k,
        score=score,
        baseline=abs(float(holdout.baseline_losses().mean())),
        held_out=int(is_test.sum()),
        sampled_users=rows.shape[0] if rows is not by_user else 0,
        guesses=holdout.guesses if kind == "counts" else 0,
    )


def _has_few_users(rows: Csr) -> bool:
    """Whether one hidden item of each user is too few to choose by, and a tenth is far more."""
    n_users = rows.shape[0]
    return n_users < _FEW_USERS and len(rows.values) > 30 * n_users


def _choose_rank(
    losses_of: Callable[[int], Array], most: int, baseline: float, slack: _Slack
) -> tuple[int, dict[int, float]]:
    """The least k that is about as good as the best, and the mean loss of each k that was tried."""
    losses_of = cache(losses_of)
    grid = [k for k in _GRID if k <= most]
    mean_losses: dict[int, float] = {}
    for step, k in enumerate(grid):
        progress.report("Choosing the number of factors", step, len(grid))
        mean_losses[k] = float(losses_of(k).mean())
        best = min(mean_losses, key=mean_losses.__getitem__)
        if len(mean_losses) >= _LEAST_TRIED and step - grid.index(best) >= _PATIENCE:
            break
    lead = baseline - mean_losses[best]
    most_lost = _MOST_LEAD_LOST * lead if lead > 0 else math.inf

    def is_enough(k: int) -> bool:
        mean_losses[k] = float(losses_of(k).mean())
        differences = losses_of(k) - losses_of(best)
        chance = slack.standard_errors * differences.std() / math.sqrt(len(differences))
        allowed = max(slack.share * abs(mean_losses[best]), chance)
        return bool(differences.mean() <= min(allowed, most_lost))

    enough = next(filter(is_enough, grid))
    too_few = max((k for k in grid if k < enough), default=0)
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        if is_enough(middle):
            enough = middle
        else:
            too_few = middle
    return enough, mean_losses

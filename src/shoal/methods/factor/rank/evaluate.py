"""A held-out test of the lists that users get, beside the list of the most popular items.

One item of each user is hidden: for ratings, one that is rated at the mean or above. The ranking
is fitted again without those. A hit is a list that holds the hidden item. Its discounted gain is
1 / log₂(1 + place), whose mean is the NDCG.
"""

import math
from dataclasses import dataclass

import numpy as np

from shoal.core import progress
from shoal.core.rows import Array, Csr, read_only
from shoal.methods.factor.model import FactorModel
from shoal.methods.factor.rank.blend import BlendedModel, with_ranking
from shoal.methods.factor.rank.fit import fit_weights
from shoal.methods.factor.rank.model import ranked_lists
from shoal.methods.factor.recommend.counting_sort import row_numbers
from shoal.methods.factor.recommend.holdout import (
    LEAST_HELD,
    guesses_among,
    most_popular,
    sample_users,
    two_of_each_user,
)
from shoal.methods.factor.recommend.ratings import RatingsSettings, fit_ratings
from shoal.methods.factor.recommend.triples import gather_entries


@dataclass(frozen=True)
class RankingScores:
    hit_rate: float
    ndcg: float
    popular_hit_rate: float
    popular_ndcg: float
    #: Of the difference between the two hit rates, which are taken on the same users.
    standard_error: float
    #: How many users had an item hidden.
    held_out: int
    #: The length of each list.
    guesses: int
    #: How many users the test was run on, if they were a sample; else 0.
    sampled_users: int


def _gains(lists: Array, hidden: Array) -> Array:
    discounts = 1 / np.log2(2 + np.arange(lists.shape[1]))
    return np.where(lists == hidden[:, None], discounts, 0).sum(axis=1)


def _without(rows: Csr, positions: Array) -> Csr:
    """The rows less the entries at these ascending positions."""
    return rows._replace(
        values=np.delete(rows.values, positions),
        columns=read_only(np.delete(rows.columns, positions)),
        starts=read_only(rows.starts - positions.searchsorted(rows.starts)),
    )


def evaluate_ranking(model: FactorModel, seed: int = 0) -> RankingScores | None:
    """The scores on a model's own entries, or None if too few users can have an item hidden."""
    rng = np.random.default_rng(seed)
    all_rows = model.seen_rows
    rows = sample_users(all_rows, rng)
    least = -math.inf
    if model.kind == "ratings":
        least = min(rows.values.mean(dtype=np.float64), rows.values.max())
    liked = np.flatnonzero(rows.values >= least)
    users = row_numbers(rows)
    held = liked[two_of_each_user(users[liked], rng)[0]]
    if len(held) < LEAST_HELD:
        return None
    progress.report("Testing the recommendations")
    training = _without(rows, held)
    counts = np.bincount(training.columns, minlength=rows.shape[1])
    liked_counts = np.bincount(training.columns[training.values >= least], minlength=len(counts))
    guesses = guesses_among(int(np.count_nonzero(counts)))
    if isinstance(model, BlendedModel):
        triples = row_numbers(training), training.columns, training.values
        entries = gather_entries(*triples, training.shape, model.kind)
        factors = fit_ratings(entries, RatingsSettings(model.k, seed=seed))[0]
        lists = with_ranking(factors, training).recommend(users[held], guesses).items
    else:
        weights = fit_weights(training, model.kind)
        lists = ranked_lists(weights, counts, training, users[held], guesses).items
    gains = _gains(lists, rows.columns[held])
    popular = _gains(most_popular(training, liked_counts, users[held], guesses), rows.columns[held])
    differences = np.sign(gains) - np.sign(popular)
    return RankingScores(
        hit_rate=float(np.mean(gains > 0)),
        ndcg=float(gains.mean()),
        popular_hit_rate=float(np.mean(popular > 0)),
        popular_ndcg=float(popular.mean()),
        standard_error=float(differences.std() / math.sqrt(len(held))),
        held_out=len(held),
        guesses=guesses,
        sampled_users=0 if rows is all_rows else rows.shape[0],
    )

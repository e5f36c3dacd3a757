"""Held-out tests of a recommender: which entries to hide, the baselines, and the losses.

Ratings hide a tenth of the entries, and are judged by RMSE against user and item means. Counts hide
one item of each user, and are judged by the hit rate against the most popular items.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from shoal.core.rows import Array, Csr, take
from shoal.methods.factor.model import FactorModel
from shoal.methods.factor.recommend.counting_sort import row_numbers
from shoal.methods.factor.recommend.top_n import Catalogue, Queries, best_items
from shoal.methods.factor.recommend.triples import Entries, gather_entries

#: With fewer held-out entries than this, a score is mostly chance.
LEAST_HELD = 20

# Above this many entries, a test runs on a sample of the users, to bound its time.
_MOST_ENTRIES = 3_000_000
# Users who have an item hidden, at most: the hit rate's precision against the time to rank.
_MOST_HELD_USERS = 20_000
# The length of the list in which a hit counts. Among few items that could hardly miss, so there
# must be some items for each guess.
_GUESSES = 10
_LEAST_ITEMS_PER_GUESS = 4
# The baseline's means are shrunk as if each user and item had this many more average scores.
_BASELINE_PRIOR = 5


class Triples(NamedTuple):
    """Coded entries, sorted by user."""

    users: Array
    items: Array
    values: Array

    def among(self, mask: Array) -> "Triples":
        return Triples(self.users[mask], self.items[mask], self.values[mask])


def two_tenths(users: Array, rng: Generator) -> Array:
    """Two masks, each of a random tenth of the entries, that share none."""
    tenth = (10 * rng.random(len(users), np.float32)).astype(np.int8)
    return tenth == [[0], [1]]


def two_of_each_user(users: Array, rng: Generator) -> Array:
    """Two masks, each with a different entry of every user who has several."""
    counts = np.bincount(users)
    chosen = rng.permutation(np.flatnonzero(counts > 1))[:_MOST_HELD_USERS]
    last_entries = counts.cumsum()[chosen] - 1
    sizes = counts[chosen]
    first = rng.integers(sizes)
    second = (first + rng.integers(1, sizes)) % sizes
    masks = np.zeros((2, len(users)), bool)
    masks[0, last_entries - first] = True
    masks[1, last_entries - second] = True
    return masks


def guesses_among(n_items: int) -> int:
    """The length of the list in which a hit counts."""
    return min(_GUESSES, max(n_items // _LEAST_ITEMS_PER_GUESS, 1))


def sample_users(by_user: Csr, rng: Generator) -> Csr:
    """All users or, if they have over `_MOST_ENTRIES` entries, random ones with about so many."""
    if len(by_user.values) <= _MOST_ENTRIES:
        return by_user
    n_users = by_user.shape[0]
    size = math.ceil(n_users * _MOST_ENTRIES / len(by_user.values))
    sample = take(by_user, np.sort(rng.choice(n_users, size, replace=False)))
    assert isinstance(sample, Csr)
    return sample


class Holdout:
    """Some entries held out, to be predicted from the `training` entries.

    A loss has a value for each held-out entry. Their mean is the RMSE, or minus the hit rate.
    """

    def __init__(self, triples: Triples, is_held: Array, shape: tuple[int, int], kind: str) -> None:
        self.training = gather_entries(*triples.among(~is_held), shape, kind)
        self._held = triples.among(is_held)
        self._kind = kind
        n_items = int(np.count_nonzero(np.bincount(triples.items)))
        self.guesses = guesses_among(n_items)

    def baseline_losses(self) -> Array:
        users, items, values = self._held
        if self._kind == "counts":
            counts = np.diff(self.training.by_item.starts)
            return -_hits(most_popular(self.training.by_user, counts, users, self.guesses), items)
        return _rmse_terms(_predict_by_means(self.training, users, items), values)

    def losses(self, model: FactorModel) -> Array:
        users, items, values = self._held
        if self._kind == "counts":
            return -_hits(model.recommend(users, self.guesses).items, items)
        return _rmse_terms(model.predict(users, items), values)


def _rmse_terms(predicted: Array, values: Array) -> Array:
    """The RMSE linearised in each squared error (the delta method). Their mean is the RMSE."""
    squares = np.square(predicted - values)
    rmse = math.sqrt(squares.mean())
    return (squares / (rmse or 1.0) + rmse) / 2


def _hits(lists: Array, items: Array) -> Array:
    return (lists == items[:, None]).any(axis=1).astype(np.float64)


def most_popular(rows: Csr, counts: Array, users: Array, n: int) -> Array:
    """For each user, the `n` items with the greatest counts that they don't have."""
    order = np.argsort(-counts, kind="stable")
    catalogue = Catalogue.of(np.zeros((len(counts), 1)), counts, order, order)
    queries = Queries.of(np.zeros((rows.shape[0], 1)), rows.columns, rows.starts)
    return best_items(catalogue, queries, users, n).items


def _predict_by_means(entries: Entries, users: Array, items: Array) -> Array:
    """The overall mean, plus the item's shrunken mean residual, plus the user's."""
    rows = entries.by_user
    n_users, n_items = rows.shape
    values = rows.values.astype(np.float64)
    residuals = values - values.mean()
    predicted = np.full(len(users), values.mean())
    for codes, asked, size in (rows.columns, items, n_items), (row_numbers(rows), users, n_users):
        counts = np.bincount(codes, minlength=size)
        biases = np.bincount(codes, residuals, size) / (counts + _BASELINE_PRIOR)
        residuals -= biases[codes]
        predicted += biases[asked]
    return predicted.clip(values.min(), values.max()) + entries.origin

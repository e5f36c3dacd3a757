"""Each user's items. A model lists them, unless they are too many to fetch from Dask."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from shoal.core.blocks import Block
from shoal.core.rows import Array, Csr, stack, take
from shoal.methods.factor.model import FactorModel
from shoal.methods.factor.recommend.triples import Entries, row_counts

#: The most entries, of 8 bytes each, that a fit fetches: memory against a fetch for each query.
MOST_FETCHED = 2**24
# The most that are fetched for a while, to fit item weights: memory against those of rare items.
_MOST_SAMPLED = 2**25


def seen_fields(entries: Entries) -> dict[str, Any]:
    """The `seen_` fields of a model. If the entries stay where they are, only the starts."""
    if not isinstance(entries.by_user, Csr):
        starts = np.concatenate([[0], row_counts(entries.by_user).cumsum()])
        if starts[-1] > MOST_FETCHED:
            items = np.empty(0, np.int32)
            values = np.empty(0, np.float32)
            return {"seen_starts": starts, "seen_items": items, "seen_values": values}
    return _fetched_fields(entries)


def _fetched_fields(entries: Entries) -> dict[str, Any]:
    side = entries.by_user
    origin = np.float64(entries.origin)
    rows = side if isinstance(side, Csr) else side.gathered().rows
    values = rows.values + origin if origin else rows.values
    return {"seen_starts": rows.starts, "seen_items": rows.columns, "seen_values": values}


def lacks_entries(model: FactorModel) -> bool:
    """Whether the model's entries were left with Dask."""
    return bool(model.entries < model.seen_starts[-1])


def with_entries(model: FactorModel, entries: Entries) -> FactorModel:
    """The model with all its entries, fetched from Dask."""
    return replace(model, **_fetched_fields(entries))


def fetch_users(entries: Entries, users: Array) -> Csr:
    """The rows of these users, whose codes ascend, fetched from Dask."""
    rows = stack(entries.by_user.collect(partial(_rows_of, users)))
    assert isinstance(rows, Csr)
    return (
        rows._replace(values=rows.values + np.float64(entries.origin)) if entries.origin else rows
    )


def fetch_sample(model: FactorModel, entries: Entries) -> Csr:
    """The rows of evenly spaced users, who have about `_MOST_SAMPLED` entries at most."""
    step = math.ceil(model.seen_starts[-1] / _MOST_SAMPLED)
    return fetch_users(entries, np.arange(0, len(model.user_factors), step))


def among_users(model: FactorModel, entries: Entries, users: Array) -> tuple[FactorModel, Array]:
    """A model of only these users, with their entries fetched from Dask, and their codes in it."""
    known = np.unique(np.append(users[users >= 0], 0))  # a search needs one user at least
    rows = fetch_users(entries, known)
    smaller = replace(
        model,
        user_factors=model.user_factors[known],
        user_biases=model.user_biases[known],
        seen_starts=rows.starts,
        seen_items=rows.columns,
        seen_values=rows.values,
    )
    return smaller, np.where(users < 0, -1, known.searchsorted(users))


def _rows_of(users: Array, block: Block) -> Any:
    low, high = users.searchsorted([block.start, block.start + block.size])
    return take(block.rows, users[low:high] - block.start)

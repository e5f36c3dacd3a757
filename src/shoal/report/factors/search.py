"""The factor report's search box, and the index that its script reads.

A user's own entries are never in it: only the main factor, the number of entries and the
recommendations. Users and items whose names are private can't be searched for.
"""

import numpy as np

from shoal.analysis.factors.findings import FactorFindings
from shoal.plots.style import colour
from shoal.report.page import Section, as_json
from shoal.tables.wording import count

_ALIKE = 8
_RECOMMENDED = 5
_LONGEST_TITLE = 160
# What the index may hold: the file's size, and the time to write it, against rare items and users.
_MOST_ITEMS = 20_000
_MOST_USERS = 25_000
_ITEM_BYTES = 2_000_000  # of titles and ids
_USER_BYTES = 400_000


def search_section(findings: FactorFindings) -> Section:
    model, noun = findings.model, findings.user_noun
    items, titles = _indexed_items(findings)
    users, ids = _indexed_users(findings)
    allowed = model.allowed_items(items)
    # The last place is for the -1 that ends a short list.
    position = np.full(len(model.item_counts) + 1, -1)
    position[items] = np.arange(len(items))
    tastes = findings.tastes
    index = {
        "noun": noun,
        "factors": [[factor.name, colour(factor.number)] for factor in findings.factors],
        "items": {
            "names": [title for title, _ in titles],
            "ids": [own_id for _, own_id in titles],
            "counts": model.item_counts[items].tolist(),
            "factors": findings.main_item_factors[items].tolist(),
            "lists": position[model.similar(items, _ALIKE, allowed).items].tolist(),
        },
        "users": {
            "names": ids,
            "counts": np.diff(model.seen_starts)[users].tolist(),
            "factors": tastes.model.main_factors()[users].tolist(),
            "lists": position[model.recommend(users, _RECOMMENDED, allowed).items].tolist(),
        },
    }
    lead = "Type part of an item's name to see the items most like it"
    lead += f", or a {noun}'s id to see what is recommended." if ids else "."
    held = []
    if len(items) < np.count_nonzero(model.item_counts):
        held.append(f"the {count(len(items), 'most popular item')}")
    if 0 < len(users) < len(findings.entries.users.ids):
        held.append(f"{count(len(users), noun)}")
    if held:
        lead += f" It knows only {' and '.join(held)}; shoal recommend knows them all."
    label = f"Item, or {noun}'s id" if ids else "Item"
    return Section(
        "Search",
        lead,
        template="factor_search.html",
        data={"index": index, "label": label},
        scripts=("factor_search.js",),
        styles=("factors.css",),
    )


def _indexed_items(findings: FactorFindings) -> tuple[np.ndarray, list[tuple[str, str]]]:
    """The most popular items, each with its name and its id, or "" for an id that is private."""
    counts = findings.model.item_counts
    order = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), _MOST_ITEMS)]
    titles = [
        (findings.name(item, _LONGEST_TITLE), findings.item_id(item) or "")
        for item in order.tolist()
    ]
    titles = [(name, "" if own_id == name else own_id) for name, own_id in titles]
    n = _fitting(titles, _ITEM_BYTES)
    return order[:n], titles[:n]


def _indexed_users(findings: FactorFindings) -> tuple[np.ndarray, list[str]]:
    """The first users whose ids may be shown."""
    first = range(min(len(findings.entries.users.ids), _MOST_USERS))
    ids = {user: own for user in first if (own := findings.user_id(user)) is not None}
    n = _fitting([*ids.values()], _USER_BYTES)
    return np.array([*ids][:n], np.int64), [*ids.values()][:n]


def _fitting(values: list[str] | list[tuple[str, str]], room: int) -> int:
    """How many of the first values take no more than `room` bytes of the page."""
    n = len(values)
    while (size := len(as_json(values[:n]).encode())) > room:
        n = min(n * room // size, n - 1)
    return n

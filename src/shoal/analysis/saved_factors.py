"""What is kept of a factorisation: the model, the ids and titles, and its summary.

People type the ids that are looked up here. So a lookup that fails is tried again without case,
leading zeros and thousands marks, which `Recommender` never does. `core/codes.py` has the rest.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from shoal.core.errors import InputError
from shoal.tables.entries.ids import typed_ids
from shoal.tables.entries.records import Side
from shoal.tables.table import fold
from shoal.tables.wording import quote

if TYPE_CHECKING:
    from shoal.methods.factor.model import FactorModel

_THOUSANDS_MARK = re.compile(r"(?<=\d)[.,](?=\d{3}\b)")


@dataclass(frozen=True)
class Ids:
    """The users' or the items' ids, in the order of the model's rows."""

    texts: tuple[str, ...]
    numbered: bool
    """Whether they are whole numbers, and are given back as such."""

    @classmethod
    def of(cls, side: Side) -> "Ids":
        return cls(tuple(side.ids.to_list()), side.numbered)

    def __getitem__(self, place: int) -> str | int:
        return int(self.texts[place]) if self.numbered else self.texts[place]

    @cached_property
    def _places(self) -> dict[str, int]:
        return {text: place for place, text in enumerate(self.texts)}

    @cached_property
    def _loose_places(self) -> dict[str, int]:
        return _unshared([_loose(text) for text in self.texts])

    def find(self, wanted: Sequence[Any]) -> np.ndarray:
        """Each id's place, or -1. 7, 7.0 and "7" are one id; so are "007" and 7, failing others."""
        texts = typed_ids(wanted).fill_null("").to_list()
        places = (
            self._places[text] if text in self._places else self._loose_places.get(_loose(text), -1)
            for text in texts
        )
        return np.fromiter(places, np.int64, len(texts))


def _loose(text: str) -> str:
    return _THOUSANDS_MARK.sub("", fold(text)).lstrip("0")


def _unshared(keys: list[str]) -> dict[str, int]:
    """Each key's place, or -1 if it has several."""
    places: dict[str, int] = {}
    for place, key in enumerate(keys):
        places[key] = -1 if key in places or not key else place
    return places


@dataclass(frozen=True)
class SavedFactors:
    model: "FactorModel"
    users: Ids
    items: Ids
    titles: tuple[str, ...] | None
    """Each item's name, or "" where it has none."""
    summary: dict[str, Any]

    def name(self, item: int) -> str:
        """An item's title or, failing that, its id."""
        return (self.titles and self.titles[item]) or self.items.texts[item]

    def recommend(self, users: np.ndarray, n: int) -> list[list[int]]:
        """For each user's place, the places of the best items that the user doesn't have."""
        return _without_gaps(self.model.recommend(users, self._count(n)).items)

    def similar(self, items: Sequence[Any], n: int) -> list[list[int]]:
        """For each item's id or title, the places of the items most like it."""
        places = self.items.find(items)
        by_title = _unshared(list(map(fold, self.titles or ()))) if -1 in places else {}
        for at in np.flatnonzero(places < 0).tolist():
            places[at] = by_title.get(fold(str(items[at])), -1)
            if places[at] < 0:
                raise InputError(f"No one item has the id or title {quote(str(items[at]))}.")
        return _without_gaps(self.model.similar(places, self._count(n)).items)

    def _count(self, n: int) -> int:
        from shoal.core.checks import check_count

        return min(check_count("n", n), len(self.items.texts))


def _without_gaps(table: np.ndarray) -> list[list[int]]:
    return [[item for item in row if item >= 0] for row in table.tolist()]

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

from shoal.analysis.factors.item_lookup import ItemLookup
from shoal.tables.entries.ids import typed_ids
from shoal.tables.entries.records import Side
from shoal.tables.table import fold

if TYPE_CHECKING:
    from shoal.methods.factor.model import FactorModel
    from shoal.methods.factor.recommend.heap import Ranked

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

    @property
    def user_factors(self) -> np.ndarray:
        """Of the factors that the report and the summary describe."""
        return self.model.user_factors

    @property
    def item_factors(self) -> np.ndarray:
        return self.model.item_factors

    @cached_property
    def lookup(self) -> ItemLookup:
        return ItemLookup(self)

    def allowed(
        self, allow: Sequence[Any] | None, exclude: Sequence[Any] | None
    ) -> np.ndarray | None:
        """The mask that the model's lists take, for items by id or title."""
        places = (
            None if items is None else self.lookup.all_of(items) for items in (allow, exclude)
        )
        return self.model.allowed_items(*places)

    def list_length(self, n: int) -> int:
        from shoal.core.checks import check_count

        return min(check_count("n", n), len(self.items.texts))


@dataclass(frozen=True)
class SavedTastes(SavedFactors):
    """Ratings that are described by factors of what people liked, and not by the model's own."""

    user_tastes: np.ndarray
    item_tastes: np.ndarray

    @property
    def user_factors(self) -> np.ndarray:
        return self.user_tastes

    @property
    def item_factors(self) -> np.ndarray:
        return self.item_tastes


def scored_lists(ranked: "Ranked") -> list[list[tuple[int, float]]]:
    """Each list as pairs of an item's place and its score, without the padding."""
    rows = zip(ranked.items.tolist(), ranked.scores.tolist(), strict=True)
    return [[pick for pick in zip(*row, strict=True) if pick[0] >= 0] for row in rows]

"""From items as people name them, by id or by title, to their places in a model."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from shoal.analysis.factors.title_search import TitleSearch
from shoal.core.errors import InputError, warn
from shoal.tables.wording import clip, listing, quote

if TYPE_CHECKING:
    from shoal.analysis.factors.saved import SavedFactors

# Of several items with one title, the most popular is taken, with a warning, if it has this many
# times the users of the next. Less asks the user less often, and takes the wrong remake more often.
_DOMINANCE = 4
_MOST_LISTED = 5


class ItemLookup:
    """An id comes before a title. Where items have no titles, their ids are searched as titles."""

    def __init__(self, saved: "SavedFactors") -> None:
        self._saved = saved

    def one_each(self, items: Sequence[Any]) -> np.ndarray:
        """The place of each item. It is an error if any could be several items, or none."""
        places = self._saved.items.find(items)
        faults: list[str] = []
        for at in np.flatnonzero(places < 0).tolist():
            text = str(items[at])
            found = self._search.matches(text)
            if self._has_winner(found):
                places[at] = found[0]
                if len(found) > 1:
                    best = self._listed(found[:1], found)
                    others = self._listed(found[1:], found)
                    took = f"Took {quote(text)} as {best}, which far more users have than {others}."
                    warn(took, UserWarning)
            elif found:
                faults.append(f"{quote(text)} could be {self._listed(found, found, 'or')}.")
            else:
                faults.append(self._unknown(text))
            if len(faults) == _MOST_LISTED:
                break
        if faults:
            raise InputError(" ".join(faults))
        return places

    def all_of(self, items: Sequence[Any]) -> np.ndarray:
        """The places of all items that any of these could be. The unknown give a warning."""
        places = self._saved.items.find(items)
        texts = [str(items[at]) for at in np.flatnonzero(places < 0).tolist()]
        found = {text: self._search.matches(text) for text in texts}
        if unknown := [text for text, matches in found.items() if not matches]:
            more = f" Nor were {len(unknown) - 1:,} more found." if len(unknown) > 1 else ""
            warn(self._unknown(unknown[0]) + more, UserWarning)
        by_title = [place for matches in found.values() for place in matches]
        return np.append(places[places >= 0], np.array(by_title, np.int64))

    def clash(self, text: str) -> str | None:
        """A note, if the text is one item's id and another's title, as "1984" may be."""
        [place] = self._saved.items.find([text]).tolist()
        if place < 0 or self._saved.titles is None:
            return None
        if not (found := self._search.matches(text)) or place in found:
            return None
        own = self._listed([place], [])
        return f"Took {quote(text)} as the id of {own}, not as {self._listed(found, [], 'or')}."

    @cached_property
    def _search(self) -> TitleSearch:
        saved = self._saved
        names = list(map(saved.name, range(len(saved.items.texts))))
        return TitleSearch(names, saved.model.item_counts)

    def _has_winner(self, found: list[int]) -> bool:
        counts = self._saved.model.item_counts[found[:2]].tolist()
        return len(found) == 1 or (len(found) > 1 and counts[0] >= _DOMINANCE * max(counts[1], 1))

    def _unknown(self, text: str) -> str:
        nearest = self._search.nearest(text, _MOST_LISTED)
        hint = f" Did you mean {self._listed(nearest, nearest, 'or')}?" if nearest else ""
        return f"No item has the id or title {quote(text)}.{hint}"

    def _listed(self, places: list[int], among: list[int], word: str = "and") -> str:
        """The items as they can be typed: by title, and by id where others of `among` share it."""
        saved = self._saved
        names = list(map(saved.name, among))
        shown = []
        for place in places:
            name = saved.name(place)
            own_id = f" (id {clip(saved.items.texts[place])})" if names.count(name) > 1 else ""
            shown.append(f'"{clip(name, 200)}"{own_id}')
        return listing(shown, _MOST_LISTED + 1, word)

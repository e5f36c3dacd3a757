"""The terms of a column's texts, as numbers. A text is read once, for however many levels."""

import weakref

import numpy as np
import polars as pl

from shoal.analysis.text.terms import content_words, term_counts, words_of

_BY_COLUMN: dict[int, "TermLists"] = {}


class TermLists:
    """Holds only terms that could be part of a name: those without function words."""

    def __init__(self) -> None:
        self.terms = pl.Series("term", dtype=pl.String)
        self.is_pair = np.empty(0, bool)
        self._of_text: dict[str, np.ndarray] = {}
        self._wording: dict[str, str] = {}

    @classmethod
    def of(cls, column: np.ndarray) -> "TermLists":
        """Those of a column's values, which are kept for as long as it is."""
        if id(column) not in _BY_COLUMN:
            _BY_COLUMN[id(column)] = cls()
            weakref.finalize(column, _BY_COLUMN.pop, id(column))
        return _BY_COLUMN[id(column)]

    def lists(self, texts: list[str]) -> list[np.ndarray]:
        """For each text, the places in `terms` of its different terms."""
        if new := [text for text in dict.fromkeys(texts) if text not in self._of_text]:
            self._read(new)
        return [self._of_text[text] for text in texts]

    def unlike(self, texts: list[str]) -> list[str]:
        """One of each set of texts that have the same words. They must have been read."""
        return list({self._wording[text]: text for text in texts}.values())

    def _read(self, texts: list[str]) -> None:
        words = words_of(pl.Series(texts, dtype=pl.String))
        uses = term_counts(words)
        term = pl.col("term")
        found = uses.select(term.unique())
        found = found.with_columns(is_pair=term.str.contains(" ", literal=True))
        found = found.filter(content_words(term) == 1 + pl.col("is_pair").cast(pl.UInt32))
        new = found.join(self.terms.to_frame(), on="term", how="anti")
        self.terms = pl.concat([self.terms, new["term"]])
        self.is_pair = np.append(self.is_pair, new["is_pair"].to_numpy())
        numbered = self.terms.to_frame().with_columns(number=pl.int_range(pl.len(), dtype=pl.Int32))
        uses = uses.join(numbered, on="term").sort("text")
        ends = np.bincount(uses["text"].to_numpy(), minlength=len(texts)).cumsum()
        self._of_text |= zip(texts, np.split(uses["number"].to_numpy(), ends[:-1]), strict=True)
        self._wording |= zip(texts, words.list.join(" ").to_list(), strict=True)

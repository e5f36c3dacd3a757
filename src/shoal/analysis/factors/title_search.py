"""Find an item by a title as people type it, or else the titles nearest to it.

A title is spelt in several ways, from the strictest to the loosest, and the first way that fits any
item decides. So "The Heat" is "Heat, The (2013)" and "Heat" is "Heat (1995)", but "Shining" still
finds "Shining, The (1980)". The nearest titles are those that share most trigrams with the text.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import polars as pl

from shoal.tables.table import fold

_YEAR = r"\s*[(\[]((?:18|19|20)\d\d)(?:\s*[-–]\s*(?:\d{4})?)?[)\]]\s*$"
_ARTICLES = "the|a|an|le|la|les|l'|el|los|las|il|der|die|das"
# Catalogues file "The Shining" as "Shining, The", also before a subtitle.
_FILED_ARTICLE = re.compile(rf"(?i)^(.+?), ({_ARTICLES})(\s*(?:$|[:(].*))")
_LEADING_ARTICLE = re.compile(r"^(?:the|an?) ")  # English ones only, or "Hard" would be "Die Hard"
_OTHER_TITLE = re.compile(r"\((?:a\.k\.a\. )?([^()]+)\)")
# Letters that Unicode doesn't take apart into a plain letter and an accent.
_LETTERS = {"ß": "ss", "ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe", "ς": "σ"}
_LONGEST = 200  # characters of a title that count
# A title is near if its trigrams and the text's have this Dice coefficient.
_LEAST_LIKENESS = 0.3


def year_of(titles: pl.Series) -> pl.Series:
    """The year in brackets at the end of each title, or null."""
    return titles.str.extract(_YEAR).cast(pl.Int32, strict=False)


def bare_title(title: str) -> str:
    """A title as it is spoken: "Matrix, The (1999)" is "The Matrix"."""
    main = _OTHER_TITLE.sub("", title).strip() or title
    return _FILED_ARTICLE.sub(r"\2 \1\3", main)


def _plain(texts: pl.Series) -> pl.Series:
    """The words alone, without case, accents or punctuation."""
    letters = texts.str.normalize("NFKD").str.to_lowercase().str.replace_many(_LETTERS)
    letters = letters.str.replace_all(r"\bl['’]", "l ").str.replace_all("&", " and ")
    letters = letters.str.replace_all(r"[\x{300}-\x{36f}'’.]", "")
    return letters.str.replace_all(r"[^\p{L}\p{M}\p{N}]+", " ").str.strip_chars()


def _spellings(title: str) -> tuple[list[str], str]:
    """The title and then each of its other titles, with the article first; and the year."""
    year = re.search(_YEAR, title)
    whole = title[: year.start()] if year else title
    names = [whole, _OTHER_TITLE.sub("", whole), *_OTHER_TITLE.findall(whole)]
    names = [_FILED_ARTICLE.sub(r"\2 \1\3", name.strip()) for name in names]
    return names, year[1] if year else ""


class TitleSearch:
    def __init__(self, titles: Sequence[str], popularity: np.ndarray) -> None:
        self._titles = titles
        self._popularity = popularity

    def matches(self, text: str) -> list[int]:
        """The places of the items that have this title, the most popular first."""
        found = self._by_title.get(fold(text)) or self._loose_matches(text[:_LONGEST])
        return sorted(found, key=lambda place: -self._popularity[place])

    def nearest(self, text: str, n: int) -> list[int]:
        """Up to `n` titles that are like the text, the likest first."""
        words = _plain(pl.Series([re.sub(_YEAR, "", text[:_LONGEST])]))[0]
        padded = f" {_LEADING_ARTICLE.sub('', words)} "
        trigrams = list({padded[at : at + 3] for at in range(len(padded) - 2)})
        if not trigrams:
            return []
        titles = " " + self._plain_titles + " "
        shared = titles.str.extract_many(trigrams, overlapping=True).list.n_unique().to_numpy()
        likeness = 2 * shared / (len(trigrams) + titles.str.len_chars().to_numpy() - 2)
        # A misspelt part of a long title has a low coefficient, so half its own share counts too.
        likeness = np.maximum(likeness, shared / len(trigrams) / 2)
        # Among titles that hold the whole text, the better known is the likelier.
        likeness[titles.str.contains(padded, literal=True).to_numpy()] = 1.0
        order = np.lexsort((-self._popularity, -likeness))[:n]
        return [place for place in order.tolist() if likeness[place] >= _LEAST_LIKENESS]

    @cached_property
    def _by_title(self) -> dict[str, list[int]]:
        places = defaultdict(list)
        for place, title in enumerate(self._titles):
            if title:
                places[fold(title)].append(place)
        return dict(places)

    @cached_property
    def _plain_titles(self) -> pl.Series:
        titles = pl.Series(self._titles, dtype=pl.String).str.head(_LONGEST)
        return _plain(titles.str.replace(_YEAR, ""))

    def _loose_matches(self, text: str) -> list[int]:
        (whole, *_), year = _spellings(text)
        wanted = _plain(pl.Series([whole]))[0]
        if not wanted:
            return []
        # The text may end in a year without brackets, which the plain titles lack.
        longest = max(re.sub(r" \d{4}$", "", wanted).split(), key=len)
        places = self._plain_titles.str.contains(longest, literal=True).arg_true().to_list()
        candidates = [
            (place, name, own_year, position > 0)
            for place in places
            for names, own_year in [_spellings(self._titles[place][:_LONGEST])]
            if not year or own_year in (year, "")
            for position, name in enumerate(names)
        ]
        plain_names = _plain(pl.Series([name for _, name, _, _ in candidates], dtype=pl.String))
        by_looseness = defaultdict(set)
        for (place, _, own_year, is_part), name in zip(candidates, plain_names, strict=True):
            for spelling in name, f"{name} {own_year}":
                if _LEADING_ARTICLE.sub("", spelling) == _LEADING_ARTICLE.sub("", wanted):
                    by_looseness[spelling != wanted, is_part].add(place)
        return sorted(by_looseness[min(by_looseness)]) if by_looseness else []

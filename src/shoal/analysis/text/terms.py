"""A text's terms: its words, and its pairs of adjacent words.

In a script that is written without spaces each character stands for a word, so that the pairs are
character bigrams. Digits and contact details are in no term.
"""

import re

import polars as pl

from shoal.analysis.privacy import without_contacts
from shoal.tables.columns.roles import UNSPACED

LEAST_TEXTS = 3
"""A term that fewer different texts hold could give one of them away, and is never kept."""
OPENING = 5000
"""The characters of a text that are read."""

# Saved models hold terms that were made with these two, so neither may change.
_STEM = 5  # letters
_WORD = rf"[{UNSPACED}]\p{{M}}*|[\p{{L}}\p{{M}}--{UNSPACED}]+(?:'[\p{{Latin}}]+)?"

FUNCTION_WORDS = frozenset(
    re.findall(
        r"\S+",
        """a about am an and any are as at be been being but by can could did do does for from had
        has have he her him his how i i'd i'll i'm i've if in into is it it's its just me my of on
        or our please she should so some than that the their them then there these they this those
        to us was we were what what's when where which while who why will with would you your""",
    )
)
"""English words that say little of a text's subject. Elsewhere only their commonness tells."""


def words_of(texts: pl.Series) -> pl.Series:
    """A list of words for each text, in lower case."""
    opening = without_contacts(texts.str.slice(0, OPENING).str.normalize("NFKC"))
    return opening.str.to_lowercase().str.replace_all("’", "'").str.extract_all(_WORD)


def stems_of(texts: pl.Series) -> pl.Series:
    """As `words_of`, with each word cut short, which takes off the endings of many languages."""
    return words_of(texts).list.eval(pl.element().str.slice(0, _STEM))


def term_counts(words: pl.Series) -> pl.DataFrame:
    """A row for each `term` of each `text`, with its `count`. A pair has a space in it."""
    single = pl.DataFrame({"term": words}).with_row_index("text")
    single = single.filter(pl.col("term").list.len() > 0).explode("term")
    pairs = single.with_columns(pl.col("term") + " " + pl.col("term").shift(-1))
    pairs = pairs.filter(pl.col("text") == pl.col("text").shift(-1))
    return pl.concat([single, pairs]).group_by("text", "term").len("count")


def content_words(term: pl.Expr) -> pl.Expr:
    """How many of a term's words are not function words."""
    stems = {word[:_STEM] for word in FUNCTION_WORDS}
    parts = term.str.split_exact(" ", 1)
    words = parts.struct[0], parts.struct[1]  # a single word's second is null, and adds nothing
    is_content = (~word.is_in(list(FUNCTION_WORDS | stems)) for word in words)
    return pl.sum_horizontal(one.cast(pl.UInt32) for one in is_content)

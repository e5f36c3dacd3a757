"""A cell as a level of a category, or as the score of a worded answer.

This follows `fold` in `tables/table.py`, and `tables/columns/answers.py`. SQLite's LOWER knows only
ASCII, so the other letters that a column's levels have are folded one by one.
"""

import re
from collections.abc import Iterable, Mapping
from string import digits
from unicodedata import normalize

from shoal.sql.dialects import number
from shoal.sql.query import Query
from shoal.tables.columns.answers import DONT_KNOW, NO_ANSWERS
from shoal.tables.columns.prepare import OrderedStep, Step
from shoal.tables.table import fold

_SPACES = "\t\n\r\u00a0\u202f\u3000"
_PUNCTUATION = '-–—=:.,;/()[]_!?*"'
_AFTER_NUMBER = "-–—=:.)] "
_NESTED_CALLS = 10  # in one step; SQLite's parser overflows at about 25
_PLAIN_NUMBER = re.compile(r"-?\d{1,15}(\.\d+)?", re.ASCII)
_WHOLE_NUMBER = re.compile(r"0|[1-9]\d{0,14}", re.ASCII)
# What a loader makes of these words, if it takes their column for a boolean one.
_TRUTH = dict.fromkeys(("true", "t", "yes", "y", "1"), True)
_TRUTH |= dict.fromkeys(("false", "f", "no", "n", "0"), False)


def read_level(query: Query, step: Step, cell: str) -> str:
    """The place of the cell's level: NULL for a blank, or a value that the fit didn't see."""
    dialect = query.dialect
    places = {fold(level): place for place, level in enumerate(step.levels)}
    key = _folded(query, cell, _letter_folds(step.levels))
    spelt = {normalize("NFD", level): place for level, place in places.items()} | places
    choices = [_lookup(key, {dialect.text(level): place for level, place in spelt.items()})]

    # 07 and 7.0 are the level 7. A typed column has also lost the spelling of 1.50 or yes.
    numbers = {level: place for level, place in places.items() if _PLAIN_NUMBER.fullmatch(level)}
    codes = {level: place for level, place in numbers.items() if _WHOLE_NUMBER.fullmatch(level)}
    stored = []
    if numbers:
        unsigned = query.let("digits", f"REPLACE(LTRIM({key}, '-'), ',', '.')")
        sign = f"CASE WHEN {key} LIKE '-%' THEN -1 ELSE 1 END"
        value = query.let("code", f"{sign} * {dialect.parsed_number.format(unsigned)}")
        if codes:
            choices.append(_lookup(value, {number(float(n)): at for n, at in codes.items()}))
        if others := {number(float(n)): at for n, at in numbers.items() if n not in codes}:
            stored.append(_lookup(value, others))
    if truths := {_TRUTH[level]: place for level, place in places.items() if level in _TRUTH}:
        words = {True: ("'true'", "'1'", "'1.0'"), False: ("'false'", "'0'", "'0.0'")}
        if len(truths) == len(places):
            stored.append(
                _lookup(key, {w: at for truth, at in truths.items() for w in words[truth]})
            )
    choices += [f"CASE WHEN NOT {dialect.is_text.format(cell)} THEN {one} END" for one in stored]
    return query.let("level", f"COALESCE({', '.join(choices)})" if choices[1:] else choices[0])


def read_answer(query: Query, step: OrderedStep, cell: str) -> str:
    """The score of "Agree" or "4 - Agree": NULL for a blank, or an answer off the scale."""
    dialect = query.dialect
    key = _folded(query, cell, {})
    opened = query.let("answer", f"LTRIM({key}, '([')")
    rest = query.let("rest", f"LTRIM(LTRIM({opened}, '-'), '{digits}')")
    has_mark = f"{rest} LIKE '%(_)' AND RTRIM({rest}, '{digits})') LIKE '%('"  # as in "Agree (4)"
    text = f"CASE WHEN {has_mark} THEN SUBSTR({rest}, 1, LENGTH({rest}) - 3) ELSE {rest} END"
    changes = dict.fromkeys("'’`", "") | dict.fromkeys(_PUNCTUATION, " ")
    words = query.let("words", _squeezed(query, _replaced(query, text, changes)))

    scores = dict(zip(step.answers, map(number, step.scores), strict=True))
    numbered = {n: score for n, score in scores.items() if _PLAIN_NUMBER.fullmatch(n)}
    if not numbered:
        score = _lookup(words, {dialect.text(answer): score for answer, score in scores.items()})
        return query.let("value", dialect.as_double(score))
    lead = f"SUBSTR({opened}, 1, LENGTH({opened}) - LENGTH({rest}))"
    spelt = {dialect.text(form): score for n, score in numbered.items() for form in (n, f"0{n}")}
    is_numbered = (
        f"{rest} IN ('', '.0') OR LTRIM({rest}, '{_AFTER_NUMBER}') <> {rest} "
        f"AND TRIM({words}, '{digits}') = {words}"
    )
    no_answers = [f"{words} IN ({', '.join(map(dialect.text, NO_ANSWERS))})"]
    no_answers += [f"{words} LIKE {dialect.text(start + '%')}" for start in DONT_KNOW]
    score = (
        f"CASE WHEN {' OR '.join(no_answers)} THEN NULL "
        f"WHEN {is_numbered} THEN {_lookup(lead, spelt)} END"
    )
    return query.let("value", dialect.as_double(score))


def _lookup(key: str, results: Mapping[str, object]) -> str:
    cases = " ".join(f"WHEN {literal} THEN {result}" for literal, result in results.items())
    return f"CASE {key} {cases} END"


def _letter_folds(levels: Iterable[str]) -> dict[str, str]:
    """What `fold` makes of the levels' letters beyond ASCII, in each of their cases."""
    text = "".join(levels)
    text += fold(text)
    text += normalize("NFD", text)
    text += "ς" * ("σ" in text) + "ß" * ("ss" in text)
    letters = sorted(set(text + text.upper() + text.lower()))
    others = (letter for letter in letters if not letter.isascii() and letter not in _SPACES)
    return {letter: fold(letter) or " " for letter in others if fold(letter) != letter}


def _folded(query: Query, cell: str, letter_folds: dict[str, str]) -> str:
    text = _replaced(query, query.dialect.as_text(cell), dict.fromkeys(_SPACES, " ") | letter_folds)
    return query.let("key", query.dialect.lower.format(_squeezed(query, text)))


def _replaced(query: Query, text: str, changes: dict[str, str]) -> str:
    for done, (old, new) in enumerate(changes.items(), 1):
        text = f"REPLACE({text}, {query.dialect.text(old)}, {query.dialect.text(new)})"
        if done % _NESTED_CALLS == 0:
            text = query.let("text", text)
    return text


def _squeezed(query: Query, text: str) -> str:
    """Text without tabs, with one space for each run of them and none at its ends."""
    marked, doubled, tab = map(query.dialect.text, (" \t", "\t ", "\t"))
    return f"TRIM(REPLACE(REPLACE(REPLACE({text}, ' ', {marked}), {doubled}, ''), {tab}, ''))"

"""Worded answers, such as "Strongly disagree" to "Strongly agree", scored in their order."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

MOST_ANSWERS = 20
"""A column with more different cells is not looked at."""

DONT_KNOW = ("dont know", "do not know", "i dont know", "i do not know")
"""With these, and with whatever follows them, a cell gives no answer."""
NO_ANSWERS = (
    "dk", "n a", "na", "not applicable", "does not apply", "not sure", "unsure", "no opinion",
    "no answer", "no response", "not answered", "cant say", "cant choose", "cannot say",
    "cannot choose", "refused", "skipped",
    *map("".join, product(
        ("", "i "), ("prefer", "would rather", "rather"), (" not", " not to"), (" say", " answer")
    )),
)  # fmt: skip
_NUMBERED = re.compile(r"[(\[]?(-?\d\d?)(?:\.0)?(?:[-–—=:.)\]\s]+(\D*))?")
_POLES = (
    ("disagree", "agree"),
    ("dissatisfied|unsatisfied", "satisfied"),
    ("unlikely", "likely"),
    ("unimportant", "important"),
    ("unhappy", "happy"),
    ("difficult|hard", "easy"),
    ("oppose", "support|favour|favor"),
    ("disapprove", "approve"),
    ("negative", "positive"),
    ("uncomfortable", "comfortable"),
)
_DEGREES = (
    "slightly|a little",
    "somewhat|tend to|fairly|moderately|rather|partly|mostly|quite",
    "",
    "very|strongly|highly",
    "extremely|completely|totally|very strongly",
)
_QUALITIES = (
    "important", "satisfied", "likely", "useful", "helpful", "interested", "familiar", "confident",
    "concerned", "effective", "happy",
)  # fmt: skip
# From low to high. Words that are joined by a bar mean the same.
_LISTED = (
    "never, almost never|hardly ever|very rarely, rarely|seldom, occasionally, sometimes, "
    "about half the time, often|frequently, very often|very frequently, usually|most of the time, "
    "almost always|nearly always, always|all the time|all of the time",
    "never, yearly|once a year, rarely|less often, monthly|once a month, a few times a month, "
    "weekly|once a week, a few times a week|several times a week, daily|every day|once a day",
    "terrible|awful, very poor|very bad, poor|bad, below average, fair, "
    "average|ok|okay|neutral|acceptable|satisfactory, above average, good, very good, excellent, "
    "outstanding",
    "not at all, very little, a little|slightly, somewhat, moderately|a moderate amount, "
    "quite a bit, very|very much|a lot, extremely|a great deal",
    "much worse, worse|somewhat worse, the same|about the same|no change, better|somewhat better, "
    "much better",
    "definitely not, no, probably not, maybe|might or might not, probably|probably yes, yes, "
    "definitely|definitely yes",
)


class Scores(NamedTuple):
    """The score of each answer on a scale, whether or not a row gave it."""

    answers: tuple[str, ...]
    """Words in lower case, or numbers."""
    scores: tuple[float, ...]

    def of(self, cells: Sequence[str]) -> np.ndarray:
        """NaN for a cell that is not on the scale."""
        known = dict(zip(self.answers, self.scores, strict=True))
        found = [
            np.nan if is_no_answer(cell) else known.get(words, known.get(number, np.nan))
            for cell, (number, words) in zip(cells, map(_split, cells), strict=True)
        ]
        return np.array(found, np.float64)


def is_no_answer(cell: str) -> bool:
    """Whether a cell says "Don't know", or the like."""
    number, words = _split(cell)
    return words in NO_ANSWERS or words.startswith(DONT_KNOW) or not (words or number)


def find_scores(levels: Sequence[str]) -> Scores | None:
    """The scores of a column's different cells, if they are all on one scale."""
    given = [_split(level) for level in levels if not is_no_answer(level)]
    words = {words for _, words in given}
    if len(given) < 2:
        return None
    for ranks in _scales():
        if words <= ranks.keys() and len(used := {ranks[word] for word in words}) > 1:
            return _evenly(ranks, used)
    return _by_number(given)


def _split(cell: str) -> tuple[str, str]:
    """The leading number, if any, and the words."""
    numbered = _NUMBERED.fullmatch(cell.strip())
    number, text = (str(int(numbered[1])), numbered[2] or "") if numbered else ("", cell)
    text = re.sub(r"['’`]|\(\d\)\s*$", "", text.casefold())
    return number, " ".join(re.findall(r"[^\W_]+", text))


def _evenly(ranks: dict[str, int], used: set[int]) -> Scores:
    """1, 2, 3 and so on for the ranks in use. Others lie between them, or one step beyond."""
    if min(ranks.values()) < 0:  # The two sides of a scale have the same degrees.
        used = used | {-rank for rank in used}
    steps = [min(used) - 1, *sorted(used), max(used) + 1]
    scores = np.interp(list(ranks.values()), steps, range(len(steps)))
    return Scores(tuple(ranks), tuple(scores.tolist()))


def _by_number(given: list[tuple[str, str]]) -> Scores | None:
    """As in "1 - Not at all", "2", "3 - Very". But "1 - Sales" and "2 - Legal" have no order."""
    numbers = {int(number) for number, _ in given if number}
    worded = {int(number) for number, words in given if number and words}
    if not worded or len(numbers) < max(len(given), 3) or max(numbers) - min(numbers) > 10:
        return None
    has_named_ends = worded == {min(numbers), max(numbers)} and len(numbers) > 3
    known = sum(any(words in ranks for ranks in _scales()) for _, words in given)
    if not has_named_ends and known < 2:
        return None
    steps = range(min(*numbers, 0), max(*numbers, 10) + 1)
    return Scores(tuple(map(str, steps)), tuple(map(float, steps)))


@cache
def _scales() -> list[dict[str, int]]:
    """For each scale, the rank of each of its answers."""
    listed = [*_LISTED, *map(_one_sided, _QUALITIES)]
    return [dict(_two_sided(*poles)) for poles in _POLES] + [
        {words: rank for rank, same in enumerate(scale.split(", ")) for words in same.split("|")}
        for scale in listed
    ]


def _two_sided(lows: str, highs: str) -> Iterator[tuple[str, int]]:
    yield from ((words, 0) for words in ("neutral", "neither", "undecided"))
    for low in lows.split("|"):
        for high in highs.split("|"):
            for joint in ("nor", "or"):
                yield f"neither {low} {joint} {high}", 0
                yield f"neither {high} {joint} {low}", 0
    for sign, poles in ((-1, lows), (1, highs)):
        for rank, degrees in enumerate(_DEGREES, 1):
            for pole in poles.split("|"):
                for degree in degrees.split("|"):
                    yield f"{degree} {pole}".strip(), sign * rank
                    yield f"{pole} {degree}".strip(), sign * rank


def _one_sided(quality: str) -> str:
    scale = (
        "not at all _|not _ at all, not _, not very _|not so _|not too _, slightly _|a little _, "
        "neutral, somewhat _, moderately _|fairly _, _|quite _, very _, extremely _"
    )
    return scale.replace("_", quality)

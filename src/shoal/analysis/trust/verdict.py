"""The verdict: whether the data has groups, and whether these groups are they.

Every sentence about gaps and density, on the terminal and in the report, comes from this record.
"""

from dataclasses import dataclass

import numpy as np

from shoal.analysis.trust.margins import Separation, separations
from shoal.analysis.trust.structure import DataVerdict, Structure
from shoal.core.rows import Array
from shoal.tables.wording import listing

_BEST_FIRST: tuple[Separation, ...] = ("separated", "touching", "slices")
# Groups can't be further apart than the data allows.
_BEST_POSSIBLE: dict[Structure, Separation] = {
    "distinct": "separated",
    "weak": "touching",
    "none": "slices",
}
_OF_THE_DATA = {
    "distinct": "The data has distinct groups, with emptier space between them.",
    "weak": "The structure is weak: the rows are lumpy, but no clear gap divides them.",
    "none": "No natural groups were found: the rows look like one continuum.",
}
_OF_ONE_GROUP = {
    "separated": "is well separated.",
    "touching": "touches another: the rows thin out at its border, but leave no gap.",
    "slices": "is a slice: its border cuts through dense rows.",
}
_OF_SEVERAL = {
    "separated": "are well separated.",
    "touching": "touch: the rows thin out at their borders, but leave no gap.",
    "slices": "are slices: their borders cut through dense rows.",
}
_MOST_LISTED = 6


@dataclass(frozen=True)
class Verdict:
    structure: Structure
    """Of the data, whatever groups were formed."""
    separation: Separation | None
    """Of these groups: the middle row's word. None if no group has one."""
    groups: list[Separation | None]
    """Each group's word. None for a lone group, and for one with too few rows in the sample."""
    gaps: int = 0
    """How many of those are numbers that a refit has left unused."""

    @property
    def text(self) -> str:
        """A sentence on the data, and then one for each kind of group."""
        sentences = [_OF_THE_DATA[self.structure]]
        kinds = [word for word in _BEST_FIRST if word in self.groups]
        if kinds and self.structure == "none":
            sentences.append("These groups are only convenient slices of it.")
        elif len(kinds) == 1 and self.groups.count(None) == self.gaps:
            sentences.append(
                f"These {len(self.groups) - self.gaps:,} groups {_OF_SEVERAL[kinds[0]]}"
            )
        else:
            sentences += map(self._sentence, kinds)
        return " ".join(sentences)

    def _sentence(self, kind: Separation) -> str:
        numbers = [str(group) for group, word in enumerate(self.groups) if word == kind]
        if len(numbers) == 1:
            return f"Group {numbers[0]} {_OF_ONE_GROUP[kind]}"
        if len(numbers) > _MOST_LISTED:
            return f"{len(numbers):,} of these groups {_OF_SEVERAL[kind]}"
        return f"Groups {listing(numbers, _MOST_LISTED)} {_OF_SEVERAL[kind]}"


def _without_filled(data: DataVerdict, labels: Array) -> Array:
    """The points' labels. Blanks move a row towards a border, so it gets -1 unless usual there."""
    codes = labels[data.picked] + 1
    is_usual = 2 * np.bincount(codes, data.filled) > np.bincount(codes)
    return np.where(data.filled & ~is_usual[codes], -1, codes - 1)


def judge_groups(data: DataVerdict, labels: Array) -> Verdict:
    """The verdict on any `labels` of all rows, which number the groups from 0 and noise as -1."""
    sizes = np.bincount(labels + 1)[1:]
    k = int(np.count_nonzero(sizes))
    gaps = len(sizes) - k
    if k < 2:
        return Verdict(data.structure, None, [None] * len(sizes), gaps)
    if data.structure == "none":
        return Verdict("none", "slices", ["slices" if size else None for size in sizes], gaps)
    groups: list[Separation | None] = [None] * len(sizes)
    for group, word in separations(data.points, _without_filled(data, labels)).items():
        groups[group] = max(word, _BEST_POSSIBLE[data.structure], key=_BEST_FIRST.index)
    rows = np.cumsum([sizes[[word == kind for word in groups]].sum() for kind in _BEST_FIRST])
    middle = _BEST_FIRST[int(np.argmax(rows > rows[-1] / 2))] if rows[-1] else None
    if k == 2:  # They have one border, which can't be of two kinds.
        groups = [word and middle for word in groups]
    return Verdict(data.structure, middle, groups, gaps)

"""The numbers and names of a refit's groups, and the account of which are new or gone.

A group that continues an old one has its number. A new one gets a number that no earlier model in
the line has used, so the numbers may have gaps. Arrays by group have zeros there.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from shoal.analysis.describe.given_names import generated_in
from shoal.analysis.describe.profiles import Group, Profiles, profile
from shoal.analysis.label_counts import AllRows
from shoal.analysis.like.refit import Refit
from shoal.analysis.saved_clustering import SavedClustering
from shoal.core.rows import Array
from shoal.methods.table import Fit
from shoal.tables.columns.classify import Column
from shoal.tables.table import fold
from shoal.tables.wording import listing, shorten

if TYPE_CHECKING:
    from shoal.analysis.findings import Findings

# A generated name is kept while a group has much the same rows as the old model gives it.
_SIMILAR = 0.7
_NAMED_BY_FIGURES = ("places", "curves")  # whose names would go out of date


@dataclass(frozen=True)
class Lineage:
    """How the groups of a refit descend from the old ones."""

    kept: list[int]
    new: list[int]
    gone: dict[int, str]
    """With the names that they had."""

    @property
    def text(self) -> str:
        """In a few sentences, with no name of a present group."""
        if not self.new and not self.gone:
            return "Every group continues one of the earlier model, and none is new or gone."
        gone = [f"{number} ({shorten(name, 120)})" for number, name in self.gone.items()]
        parts = [
            (list(map(str, self.kept)), "continues from before", "continue from before"),
            (list(map(str, self.new)), "is new", "are new"),
            (gone, "is gone", "are gone"),
        ]
        return " ".join(
            f"Group {groups[0]} {one}."
            if len(groups) == 1
            else f"Groups {listing(groups, 12)} {many}."
            for groups, one, many in parts
            if groups
        )

    @property
    def summary(self) -> dict[str, Any]:
        return {
            "kept": self.kept,
            "new": self.new,
            "gone": list(self.gone),
            "gone_names": list(self.gone.values()),
        }


def inherited_ranks(
    old: SavedClustering, fitted: Fit, by_size: Array, all_rows: AllRows | None
) -> tuple[Array, AllRows | None]:
    """The ranks with the old numbers, and `all_rows` by those. New groups are numbered by size."""
    assert isinstance(fitted, Refit)
    count = max(len(by_size) - 1, fitted.k, max(fitted.ancestors, default=-1) + 1)
    order = np.append(np.argsort(by_size[:-1]), np.arange(len(by_size) - 1, count))
    numbers = np.empty(count, np.int32)
    fresh = len(old.ranks)
    for label in order.tolist():
        if label in fitted.ancestors:
            numbers[label] = fitted.ancestors[label].number
        else:
            numbers[label] = fresh
            fresh += 1
    ranks = np.concatenate([numbers, np.setdiff1d(np.arange(fresh), numbers), [-1]])
    if all_rows is not None:
        places = numbers[order[: len(all_rows.sizes)]]
        totals = all_rows.totals
        if totals is not None:
            last = np.append(places, places.max() + 1)  # for the rows in no group
            totals = replace(
                totals,
                weights=_placed(totals.weights, last),
                sums=[_placed(one, last) for one in totals.sums],
                known=[_placed(one, last) for one in totals.known],
            )
        all_rows = replace(all_rows, sizes=_placed(all_rows.sizes, places), totals=totals)
    return ranks.astype(np.int32), all_rows


def _placed(values: Array, places: Array) -> Array:
    placed = np.zeros((places.max(initial=-1) + 1, *values.shape[1:]), values.dtype)
    placed[places] = values
    return placed


def profile_with_gaps(
    matrix: Array, labels: Array, used: list[Column], weights: Array | None = None
) -> Profiles:
    """As `profile`, which takes only the numbers 0 to k - 1."""
    is_used = np.bincount(labels + 1)[1:] > 0
    numbers = np.flatnonzero(is_used)
    profiles = profile(matrix, np.append(is_used.cumsum() - 1, -1)[labels], used, weights)

    def renumbered(group: Group) -> Group:
        number = int(numbers[group.number])
        last = group.traits[-1].replace(f"(group {group.number})", f"(group {number})")
        return replace(group, number=number, traits=(*group.traits[:-1], last))

    return replace(
        profiles,
        groups=list(map(renumbered, profiles.groups)),
        sizes=_placed(profiles.sizes, numbers),
        shares=_placed(profiles.shares, numbers),
        effects=_placed(profiles.effects, numbers[: len(profiles.effects)]),
    )


def with_lineage(findings: "Findings") -> "Findings":
    """With the old groups' names, and the account."""
    old, fitted = findings.request.like, findings.fit
    assert old is not None
    assert isinstance(fitted, Refit)
    numbers, before = findings.numbers, set(old.numbers)
    lineage = Lineage(
        kept=[number for number in numbers if number in before],
        new=[number for number in numbers if number not in before],
        gone={number: old.names[number] for number in sorted(before.difference(numbers))},
    )
    given = {number: name for number, name in old.given_names.items() if number in numbers}
    names = {}
    if findings.kind not in _NAMED_BY_FIGURES:
        generated = generated_in(old.summary)
        described = {entry["cluster"] for entry in old.summary.get("groups", ())} & before
        similar = (one.number for one in fitted.ancestors.values() if one.similarity >= _SIMILAR)
        names = {number: generated[number] for number in similar if number in described}
    taken = {fold(name) for name in (*names.values(), *given.values())}

    def named(group: Group) -> Group:
        if group.number in names:
            return replace(group, traits=tuple(names[group.number].split(", ")))
        if fold(group.generated_name) not in taken:
            return group
        *first, last = group.traits
        return replace(group, traits=(*first, f"{last} (group {group.number})"))

    profiles = replace(findings.profiles, groups=list(map(named, findings.profiles.groups)))
    return replace(findings, profiles=profiles, lineage=lineage).named(given)

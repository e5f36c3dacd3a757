"""The names that a user gives to groups, and their place in the summary.

The summary is where a saved model keeps them: `given_names` maps a group's number to the user's
name, which is then also the `name` of its entry in `groups`, beside its `generated_name`.
"""

import unicodedata
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from shoal.core.errors import InputError
from shoal.tables.table import fold
from shoal.tables.wording import listing, quote

if TYPE_CHECKING:
    from shoal.analysis.findings import Findings

NAME_COLUMN = "cluster_name"
"""What labelled rows gain once a group has a name from the user."""
LONGEST_NAME = 120  # characters
_NOT_TEXT = ("Cc", "Cs", "Zl", "Zp")  # Unicode's controls, surrogates and line breaks

NewNames = Mapping[int, str | None]
"""By group. None or "" takes the user's name away again."""


def numbers_in(summary: Mapping[str, Any]) -> list[int]:
    """The numbers of the groups. That of one which a refit found gone has the size 0."""
    return [number for number, size in enumerate(summary["sizes"]) if size]


def generated_names(described: Mapping[int, str], numbers: Sequence[int]) -> tuple[str, ...]:
    """A different name for each group, by number, and "" in a gap. Not all need be `described`."""
    names = [""] * (max(numbers, default=-1) + 1)
    taken = set()
    for group in numbers:
        name = described.get(group, f"group {group}")
        while fold(name) in taken:  # Models of release 0.3 and before may repeat a name.
            name = f"{name} (group {group})"
        names[group] = name
        taken.add(fold(name))
    return tuple(names)


def shown_names(generated: Sequence[str], given: Mapping[int, str]) -> tuple[str, ...]:
    return tuple(given.get(group, name) for group, name in enumerate(generated))


def name_cells(names: Sequence[str], labels: np.ndarray) -> pl.Series:
    """Each row's name; null for a row that is in no group."""
    return pl.Series([*names, None], dtype=pl.String).gather(labels)


def updated_names(
    generated: Sequence[str], given: Mapping[int, str], new: NewNames
) -> dict[int, str]:
    """The user's names once the `new` ones are added to those `given` before, all checked."""
    if not isinstance(new, Mapping):
        raise InputError('Give the names by group, as in {1: "Savers"}.')
    merged = dict(given)
    for group, name in new.items():
        number = _checked_group(group, [number for number, own in enumerate(generated) if own])
        merged[number] = _checked_name(number, name)
    merged = {group: name for group, name in sorted(merged.items()) if name}
    firsts: dict[str, int] = {}
    for group, name in enumerate(shown_names(generated, merged)):
        if name and (first := firsts.setdefault(fold(name), group)) != group:
            raise InputError(
                f"Groups {first} and {group} would both be called {quote(name)}. "
                "Each needs a name of its own."
            )
    return merged


def _checked_group(group: Any, numbers: list[int]) -> int:
    if isinstance(group, bool) or not isinstance(group, Integral):
        raise InputError(f"A group is given by its number, not by {group!r}.")
    if group == -1:
        raise InputError("-1 marks the rows that are in no group, so it takes no name.")
    if int(group) not in numbers:
        k = len(numbers)
        known = {0: "There are none.", 1: "The only one is 0."}.get(k, f"They are 0 to {k - 1}.")
        if numbers != list(range(k)):
            known = f"The groups are {listing(list(map(str, numbers)), 20)}."
        raise InputError(f"There is no group {group}. {known}")
    return int(group)


def _checked_name(group: int, name: Any) -> str:
    if name is None:
        return ""
    if not isinstance(name, str):
        raise InputError(f"The name of group {group} must be text, not {name!r}.")
    text = str(name).strip()
    if any(unicodedata.category(character) in _NOT_TEXT for character in text):
        raise InputError(f"The name of group {group} must be one line of printable text.")
    if len(text) > LONGEST_NAME:
        raise InputError(
            f"The name of group {group} has {len(text):,} characters, "
            f"and the limit is {LONGEST_NAME}."
        )
    return text


def generated_in(summary: Mapping[str, Any]) -> tuple[str, ...]:
    entries = summary.get("groups", ())
    described = {one["cluster"]: one.get("generated_name", one["name"]) for one in entries}
    return generated_names(described, numbers_in(summary))


def given_in(summary: Mapping[str, Any]) -> dict[int, str]:
    return {int(group): name for group, name in summary.get("given_names", {}).items()}


def with_given_names(summary: Mapping[str, Any], given: Mapping[int, str]) -> dict[str, Any]:
    """The summary in which these, and no others, are the user's names."""

    def entry(old: dict[str, Any]) -> dict[str, Any]:
        new = dict(old)
        new["name"] = new.pop("generated_name", old["name"])
        if old["cluster"] in given:
            new |= {"name": given[old["cluster"]], "generated_name": new["name"]}
        return new

    named = {key: value for key, value in summary.items() if key != "given_names"}
    if "groups" in named:
        named["groups"] = list(map(entry, named["groups"]))
    if given:
        named["given_names"] = {str(group): name for group, name in given.items()}
    return named


def names_summary(findings: "Findings") -> dict[str, Any]:
    """As much of the summary as holds the names. It needs no judging."""
    groups = [{"cluster": g.number, "name": g.generated_name} for g in findings.profiles.groups]
    summary = {"k": findings.k, "sizes": findings.profiles.sizes.tolist(), "groups": groups}
    return with_given_names(summary, findings.given_names)

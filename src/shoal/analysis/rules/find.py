"""Each described group's rule: found on a sample, and then counted on all the rows at hand."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from shoal.analysis.describe.profiles import Group, Profiles
from shoal.analysis.privacy import shown_headings
from shoal.analysis.rules.conditions import Condition
from shoal.analysis.rules.search import Sample, best_rule
from shoal.tables.columns.classify import Column, each_column
from shoal.tables.table import Table

# Rows of the group and of the rest, and the columns in which the group stands out most. The time
# goes with their product. Fewer would place the thresholds less exactly.
_INSIDE = 1024
_OUTSIDE = 3072
_COLUMNS = 24
_ANY_ROW = "any row"


@dataclass(frozen=True)
class Rule:
    """Conditions that most of a group's rows meet, and few others do."""

    group: int
    conditions: list[Condition]
    words: list[str]
    """For each condition."""
    matches: int
    """The rows that meet all the conditions."""
    right: int
    """Those of them that are in the group."""
    size: int
    """The group's rows among those that were counted."""
    precision: float
    """`right` over `matches`, by weight if rows have weights."""
    recall: float
    """`right` over `size`, likewise."""

    @property
    def text(self) -> str:
        return " and ".join(self.words) or _ANY_ROW


def find_rules(
    table: Table, labels: np.ndarray, profiles: Profiles, weights: np.ndarray | None
) -> list[Rule]:
    """There are none if only free text formed the groups."""
    if not profiles.features:
        return []
    rng = np.random.default_rng(0)
    everyone = _drawn(np.arange(len(labels)), weights, _INSIDE + _OUTSIDE, rng)
    total = len(labels) if weights is None else float(weights.sum())
    found = []
    for group in profiles.groups:
        is_inside = labels == group.number
        mass = _mass(is_inside, weights)
        conditions: list[Condition] = []
        if mass > 0:
            inside = _drawn(group.rows, weights, _INSIDE, rng)
            outside = everyone[~is_inside[everyone]][:_OUTSIDE]
            if len(outside) < _INSIDE:  # The group is most of the table.
                outside = _drawn(np.flatnonzero(~is_inside), weights, _INSIDE, rng)
            weight = (total - mass) / max(len(outside), 1) / (mass / len(inside))
            sample = Sample(np.concatenate([inside, outside]), len(inside), weight)
            conditions = best_rule(_telling_columns(profiles, group), sample)
        found.append((group, conditions))

    def counted(one: tuple[Group, list[Condition]]) -> Rule:
        group, conditions = one
        return _counted(table, group, conditions, labels == group.number, weights)

    return each_column(counted, found, len(labels))


def _mass(is_counted: np.ndarray, weights: np.ndarray | None) -> float:
    return float(np.count_nonzero(is_counted) if weights is None else weights[is_counted].sum())


def _drawn(
    rows: np.ndarray, weights: np.ndarray | None, most: int, rng: np.random.Generator
) -> np.ndarray:
    """Up to `most` of the rows in random order, drawn in proportion to any weights."""
    if weights is None:
        return rng.choice(rows, min(most, len(rows)), replace=False)
    from shoal.analysis.weights import resample

    if not (counted := np.count_nonzero(weights[rows])):
        return rows[:0]
    return rng.permutation(rows[resample(weights[rows], min(most, int(counted)))])


def _telling_columns(profiles: Profiles, group: Group) -> list[Column]:
    columns: dict[str, Column] = {}
    for place in np.argsort(-np.abs(profiles.effects[group.number]).round(9), kind="stable"):
        column = profiles.features[place].column
        columns[column.name] = column
        if len(columns) == _COLUMNS:
            break
    return list(columns.values())


def _counted(
    table: Table,
    group: Group,
    conditions: list[Condition],
    is_inside: np.ndarray,
    weights: np.ndarray | None,
) -> Rule:
    meets = np.ones(len(is_inside), bool)
    for condition in conditions:
        meets &= condition.holds(condition.column.values)
    is_right = meets & is_inside
    right = _mass(is_right, weights)
    return Rule(
        group=group.number,
        conditions=conditions,
        words=[condition.words(table) for condition in conditions],
        matches=int(np.count_nonzero(meets)),
        right=int(np.count_nonzero(is_right)),
        size=len(group.rows),
        precision=right / (_mass(meets, weights) or 1.0),
        recall=right / (_mass(is_inside, weights) or 1.0),
    )


def rules_summary(rules: list[Rule], columns: list[Column]) -> list[dict[str, Any]]:
    """The rules as plain data. They name the table's `columns` as the rest of the summary does."""
    shown = shown_headings([column.name for column in columns])
    return [
        {
            "cluster": rule.group,
            "text": rule.text,
            "conditions": [
                {"column": shown[one.column.name], **one.fields()} for one in rule.conditions
            ],
            "matches": rule.matches,
            "right": rule.right,
            "size": rule.size,
            "precision": rule.precision,
            "recall": rule.recall,
        }
        for rule in rules
    ]

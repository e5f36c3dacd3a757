"""The groups of all rows, where only a sample of them is in memory."""

import operator
from dataclasses import dataclass
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from shoal.analysis.blank_rows import Assignments
from shoal.analysis.describe.grouped_rows import rows_by_label
from shoal.core.blocks import Block
from shoal.core.rows import Array
from shoal.methods.table import Model, model_type
from shoal.sources.executor import Held

if TYPE_CHECKING:
    from shoal.analysis.describe.totals import Totals

_FIRSTS = 20  # rows of each group, to describe one that the sample missed


class _Tally(NamedTuple):
    """By the model's own labels."""

    counts: dict[int, int]
    firsts: dict[int, Array]

    def __add__(self, later: "_Tally") -> "_Tally":  # type: ignore[override]
        for label, count in later.counts.items():
            earlier = self.firsts.get(label, later.firsts[label][:0])
            self.firsts[label] = np.append(earlier, later.firsts[label])[:_FIRSTS]
            self.counts[label] = self.counts.get(label, 0) + count
        return self


def no_assignments(model: Model) -> Array:
    """An empty array of what is kept of each row: its label and, if soft, its confidence."""
    fields = [("label", "i4")]
    if model_type(model).has_memberships:
        fields.append(("confidence", "f8"))
    return np.empty(0, fields)


def _assign(model: Any, block: Block) -> tuple[Array, _Tally]:
    assignments = np.empty(block.size, no_assignments(model).dtype)
    labels = model.predict(block.rows)
    assignments["label"] = labels
    if model_type(model).has_memberships:
        assignments["confidence"] = model.memberships(block.rows, greatest=True)
    return assignments, _tally(labels, block.start)


def _tally(labels: Array, start: int) -> _Tally:
    rows = {label: run for label, run in enumerate(rows_by_label(labels), -1) if len(run)}
    firsts = {label: start + run[:_FIRSTS] for label, run in rows.items()}
    return _Tally({label: len(run) for label, run in rows.items()}, firsts)


class LabelCounts(NamedTuple):
    """What one pass of a model over all rows found."""

    rows: int
    ranks: Array
    """As `rank_groups` would give for all rows."""
    sizes: Array
    """Of the groups that have rows, largest first."""
    firsts: dict[int, Array]
    """The first rows with each of the model's own labels."""
    assignments: Held
    """Each row's label from the model, and perhaps its confidence."""


def count_labels(held: Held, model: Model, k: int) -> LabelCounts:
    """Label every row. The prepared rows are then no longer needed."""
    assignments, tallies = held.mapped(partial(_assign, model), no_assignments(model))
    counts, firsts = reduce(operator.add, tallies)
    n = sum(held.sizes)
    labels = range(max(k, max(counts) + 1))
    sizes = np.array([counts.get(label, 0) for label in labels], np.int64)
    first = np.array([firsts[label][0] if label in firsts else n for label in labels])
    return LabelCounts(
        n, ranks_by_size(sizes, first), -np.sort(-sizes[sizes > 0]), firsts, assignments
    )


def ranks_by_size(sizes: Array, first: Array) -> Array:
    """Number groups from the largest down, and equal ones by their `first` rows; then -1."""
    return np.append(np.argsort(np.lexsort((first, -sizes))), -1).astype(np.int32)


def groups_of(ranks: Array, assignments: Array) -> Array:
    """The group of each row, from its assignment."""
    return ranks[assignments["label"]]


@dataclass(frozen=True)
class AllRows:
    """All rows of a file whose findings hold only a sample."""

    rows: int
    sizes: Array
    assignments: Assignments
    is_on_cluster: bool
    totals: "Totals | None" = None

    @property
    def blank(self) -> int:
        """How many rows have no value in any column that forms groups."""
        return sum(map(len, self.assignments.blank.values()))

    def labels(self, ranks: Array) -> Array:
        """Every row's group."""
        return np.concatenate(
            list(self.assignments.each("Labelling", partial(_piece_groups, ranks)))
        )


def _piece_groups(ranks: Array, _: Any, assignments: Array) -> Array:
    return groups_of(ranks, assignments)

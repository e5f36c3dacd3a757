"""`Clustering.compare` and its result."""

import os
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from shoal.analysis.compare.changes import Changes, find_changes
from shoal.analysis.compare.moves import OldLabels
from shoal.analysis.compare.summary import describe, summarise
from shoal.analysis.findings import Findings
from shoal.analysis.label_counts import groups_of
from shoal.analysis.saved_clustering import SavedClustering
from shoal.api.arguments import Where, write_file
from shoal.report.comparison import comparison_report, misfit_table, move_table
from shoal.report.page import framed
from shoal.tables.large.source import Piece
from shoal.tables.table import Reading, Table


class Comparison:
    """What `Clustering.compare` found. Printing it lists that; a notebook shows its report."""

    def __init__(self, changes: Changes) -> None:
        self._changes = changes

    @cached_property
    def summary(self) -> dict[str, Any]:
        """As in summary.json. `"shifted"` lists the columns that moved by more than chance."""
        return summarise(self._changes)

    @property
    def misfits(self) -> Any:
        """A Polars frame of the rows that fit no group, the furthest first; at most 100,000."""
        return misfit_table(self._changes)

    @property
    def moves(self) -> Any:
        """A Polars frame of the ids that moved, are new or are gone. None without ids or labels."""
        return move_table(self._changes)

    def report(self, path: Where) -> Path:
        """Write the report, one HTML file that needs no network, and return its path."""
        page = comparison_report(self._changes).encode()
        return write_file(path, lambda file: file.write(page), self._changes.path)

    def __repr__(self) -> str:
        notes = (f"Note: {note}" for note in self._changes.notes)
        return "\n".join([describe(self._changes), *notes])

    def _repr_html_(self) -> str:
        return framed(comparison_report(self._changes))


def compare(
    saved: SavedClustering,
    data: Any,
    reading: Reading,
    fitted: Findings | Path | None,
    labels: Any = None,
    id_column: str | int | None = None,
) -> Comparison:
    """`fitted` is where old labels are looked for: a run's findings, or the model's path."""
    old = None
    if labels is not None:
        old = OldLabels.of(_as_path(labels), saved, is_given=True)
    elif isinstance(fitted, Findings):
        old = OldLabels(partial(_labelled_pieces, fitted), is_given=False)
    elif fitted is not None:
        old = OldLabels.beside(fitted, saved)
    return Comparison(find_changes(saved, _as_path(data), reading, old, id_column))


def _as_path(data: Any) -> Any:
    return Path(data).expanduser() if isinstance(data, str | os.PathLike) else data


def _labelled_pieces(findings: Findings) -> Iterator[tuple[Table, np.ndarray]]:
    if findings.all_rows is None:
        return iter([(findings.table, findings.labels)])
    work = partial(_labelled_piece, findings.ranks)
    return findings.all_rows.assignments.each("Reading the old labels", work)


def _labelled_piece(ranks: np.ndarray, piece: Piece, assignments: Any) -> tuple[Table, np.ndarray]:
    return piece.read(), groups_of(ranks, assignments)

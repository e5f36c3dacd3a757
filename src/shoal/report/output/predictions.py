"""What `shoal predict` writes: new rows, each with its group and how firmly it belongs."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import BinaryIO

import numpy as np
import polars as pl

from shoal.analysis.describe.given_names import NAME_COLUMN, name_cells
from shoal.analysis.saved_clustering import Labelled, SavedClustering
from shoal.core.errors import InputError
from shoal.report.output.pieces import write_frames
from shoal.tables.write import (
    Added,
    csv_notes,
    free_names,
    labelled_frame,
    write_csv_header,
    write_csv_rows,
)


@dataclass
class Predictions:
    """The pieces of a labelled file, to be written once."""

    saved: SavedClustering
    pieces: Iterator[Labelled]
    memberships: bool = False
    distances: bool = False
    rows: int = 0
    notes: dict[str, None] = field(default_factory=dict)
    """What was said of the pieces so far, each remark once."""

    def write_csv(self, file: BinaryIO) -> None:
        apostrophes = 0
        for place, piece in enumerate(self.pieces):
            added = self._added(piece)
            if place == 0:
                apostrophes += write_csv_header(piece.table, added, file)
            apostrophes += write_csv_rows(piece.table, added, file)
        self.notes = dict.fromkeys(csv_notes(apostrophes, piece.table)) | self.notes

    def write_parquet(self, file: BinaryIO) -> None:
        first = next(self.pieces)
        if first.table.kind == "text":
            raise InputError("Rows from a text file or a sheet have no types. Write them as .csv.")
        frames = (labelled_frame(one.table, self._added(one)) for one in self.pieces)
        top = labelled_frame(first.table, self._added(first))
        write_frames(chain([top], frames), top.schema, file)

    def _added(self, piece: Labelled) -> Added:
        self.rows += piece.table.height
        self.notes |= dict.fromkeys(piece.notes)
        added: dict[str, np.ndarray | pl.Series] = {"cluster": piece.labels}
        if (confidence := self.saved.confidence(piece)) is not None:
            added["confidence"] = confidence.round(4)
        if self.saved.given_names:
            added[NAME_COLUMN] = name_cells(self.saved.names, piece.labels)
        if self.memberships:
            added |= _by_group(
                "membership_in", self.saved.memberships(piece).round(4), self.saved.numbers
            )
        if self.distances:
            added |= _by_group("distance_to", self.saved.distances(piece), self.saved.numbers)
        return dict(zip(free_names(piece.table, added), added.values(), strict=True))


def _by_group(title: str, table: np.ndarray, numbers: list[int]) -> dict[str, np.ndarray]:
    """A number that a refit has left unused gets no column."""
    kept = (group for group in range(table.shape[1]) if group in numbers or group > numbers[-1])
    return {f"{title}_{group}": table[:, group] for group in kept}

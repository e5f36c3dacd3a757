"""The labelled rows of a large file, written a piece at a time."""

import io
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import polars as pl

from shoal.analysis.describe.given_names import NAME_COLUMN, name_cells
from shoal.analysis.describe.group_table import sums_reader
from shoal.analysis.describe.piece_sums import Sums, SumsReader
from shoal.analysis.findings import Findings
from shoal.analysis.label_counts import AllRows, groups_of, no_assignments
from shoal.core.errors import InputError
from shoal.core.rows import Array
from shoal.methods.table import model_type
from shoal.report.output.drafts import Parts, Writer
from shoal.tables.large.source import Piece, piece_rows
from shoal.tables.table import Table
from shoal.tables.write import (
    Added,
    as_os_error,
    free_name,
    labelled_frame,
    write_csv_header,
    write_csv_rows,
)

_TASK = "Writing the labels"
_COMPRESSION: Any = "snappy"  # The default, zstd, takes four times as long.

_Work = Callable[[Piece, Table, Array], Any]
"""On a piece, its rows and their assignments."""


@dataclass(frozen=True)
class _Adder:
    """Makes the new columns. It travels to the workers, so it holds no findings."""

    ranks: Array
    names: tuple[str, ...]
    group_names: tuple[str, ...]
    """Empty unless the user gave some."""

    def columns(self, assignments: Array) -> Added:
        labels = groups_of(self.ranks, assignments)
        found: list[Array | pl.Series] = [labels]
        if "confidence" in (assignments.dtype.names or ()):
            found.append(np.round(assignments["confidence"], 4))
        if self.group_names:
            found.append(name_cells(self.group_names, labels))
        return dict(zip(self.names, found, strict=True))

    def frame(self, _: Piece, table: Table, assignments: Array) -> pl.DataFrame:
        return labelled_frame(table, self.columns(assignments))

    def text(self, _: Piece, table: Table, assignments: Array) -> tuple[io.BytesIO, int]:
        text = io.BytesIO()
        return text, write_csv_rows(table, self.columns(assignments), text)

    def part(
        self, folder: Path, digits: int, piece: Piece, table: Table, assignments: Array
    ) -> None:
        frame = self.frame(piece, table, assignments)
        path = folder / f"part-{piece.first:0{digits}}.parquet"
        try:
            frame.write_parquet(path, compression=_COMPRESSION)
        except FileNotFoundError as error:
            raise InputError(f"A worker can't see {folder.parent}. Choose a shared -o.") from error
        except (OSError, pl.exceptions.PolarsError) as error:
            raise InputError(f"A worker can't write in {folder.parent}: {error}.") from error


def _with_sums(
    work: _Work, reader: SumsReader, piece: Piece, assignments: Array
) -> tuple[Any, Sums]:
    table = piece.read()
    return work(piece, table, assignments), reader.of_table(table, assignments)


def labels_writer(
    findings: Findings, all_rows: AllRows, column: str, apostrophes: list[int], sums: list[Sums]
) -> Writer | Parts:
    """One file; from a cluster, a folder of parts.

    It adds each piece's to `sums`, and a CSV its counts to `apostrophes`.
    """
    table, model = findings.table, findings.fit.model
    names = [column]
    if model_type(model).has_memberships:
        names.append(free_name(table, "confidence"))
    group_names = findings.group_names if findings.given_names else ()
    if group_names:
        names.append(free_name(table, NAME_COLUMN))
    adder = _Adder(findings.ranks, tuple(names), group_names)
    empty = adder.columns(no_assignments(model))
    reader = sums_reader(findings)

    def each(work: _Work) -> Iterator[Any]:
        for result, own in all_rows.assignments.each(_TASK, partial(_with_sums, work, reader)):
            sums.append(own)
            yield result

    def write_text(file: BinaryIO) -> None:
        apostrophes.append(write_csv_header(table, names, file))
        for text, changed in each(adder.text):
            apostrophes.append(changed)
            file.write(text.getbuffer())

    def write_parts(folder: Path) -> None:
        list(each(partial(adder.part, folder.absolute(), len(str(all_rows.rows)))))

    if table.kind != "parquet":
        return write_text
    if all_rows.is_on_cluster:
        return Parts(write_parts)
    own = {
        name: cells.dtype
        for name, cells in zip(table.header or (), table.cells.values(), strict=True)
    }
    schema = pl.Schema(own | dict(pl.DataFrame(empty).schema))
    return lambda file: write_frames(each(adder.frame), schema, file)


def write_frames(frames: Iterator[pl.DataFrame], schema: pl.Schema, file: BinaryIO) -> None:
    """Write one Parquet file, without holding all the frames."""
    # Polars assignments this as unstable. Imported here, its loss would stop no other output.
    from polars.io.plugins import register_io_source

    faults: list[BaseException] = []
    # Behind a slow disk, Polars queues a number of frames, and a row group for every core.
    os.environ.setdefault("POLARS_INFLIGHT_SINK_MORSEL_LIMIT", "4")
    group = piece_rows(16 * len(schema))

    def supply(*_: Any) -> Iterator[pl.DataFrame]:
        try:
            yield from chain.from_iterable(frame.iter_slices(group) for frame in frames)
        except BaseException as fault:  # Polars would turn it into an error of its own.
            faults.append(fault)

    with as_os_error():
        register_io_source(supply, schema=schema).sink_parquet(
            file, compression=_COMPRESSION, row_group_size=group
        )
    if faults:
        raise faults[0]

"""From a file that is too large to hold to its groups.

A sample from the whole file settles the columns' roles and scales, chooses what is open, and
describes the groups. The fit, the sizes and the labels are those of all rows.
"""

import os
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from shoal.analysis.blank_rows import Assignments
from shoal.analysis.choice.limits import SmallGroupError
from shoal.analysis.choice.result import Choice
from shoal.analysis.findings import Findings, Ready, asked_k, conclude, find_groups, get_ready
from shoal.analysis.grouping import form_groups, make_choice
from shoal.analysis.label_counts import AllRows, LabelCounts, count_labels
from shoal.analysis.request import Request, checked
from shoal.core.errors import InputError, capture_warnings
from shoal.core.memory import require_memory
from shoal.core.progress import report
from shoal.core.rows import Array, read_only
from shoal.methods.table import METHODS, Fit, methods_where
from shoal.sources.executor import Executor, Sliced, ThreadExecutor
from shoal.tables.columns.classify import Column
from shoal.tables.columns.prepare import Preparation, Unencoded, more_values
from shoal.tables.large.opening import find_large
from shoal.tables.large.parquet import find_parts
from shoal.tables.large.source import Mapper, Piece, Source
from shoal.tables.read.packed import COPIES
from shoal.tables.read.sources import is_parquet
from shoal.tables.table import Note, Reading, Table
from shoal.tables.wording import listing

SAMPLE_ROWS = 100_000
_SAMPLE_CELLS = 4_000_000
_MOST_NOTES = 20
_STREAMING = listing(methods_where(lambda method: method.streams))
_WEIGHTED_SAMPLE = Note("With weights, the groups are also formed from that sample.", notable=True)


def find_groups_in(
    data: Any, request: Request, quiet: bool = False, executor: Executor | None = None
) -> Findings:
    """As `find_groups`, but a large file, or any on a cluster, is never held whole."""
    executor = executor or ThreadExecutor(None)
    if request.like is not None:
        from shoal.analysis.like.request import inherited

        request = inherited(request)
        if hasattr(request.like, "reshaping"):  # The model reshapes the file, in pieces if need be.
            return find_groups(data, request, quiet)
    return _find_anywhere(data, request, quiet, executor)


def _find_anywhere(data: Any, request: Request, quiet: bool, executor: Executor) -> Findings:
    method, _, _ = checked(request)
    if request.by is not None or request.transpose:
        from shoal.analysis.kinds.reshape import reshape

        return find_groups(*reshape(data, request, executor), quiet)
    has_size_limits = request.limits.bind_the_fit
    streams = not has_size_limits and (method is None or METHODS[method].streams)
    path = Path(data).expanduser() if isinstance(data, str | os.PathLike) else None
    if path and executor.is_cluster:
        if has_size_limits:
            raise InputError(
                "--equal and --max-size need all rows in one place. Leave out --scheduler."
            )
        if not streams:
            raise InputError(
                f"{method} needs all rows in one place. On a cluster, use {_STREAMING}."
            )
        if not is_parquet(path) or request.reading.sheet is not None:
            raise InputError(f"--scheduler needs a Parquet file or folder, and {path} is neither.")
        return _find(find_parts(path).source(), request, quiet, executor)
    large = path and find_large(path, request.reading)
    if large and streams and isinstance(request.truth, str | int | None):
        try:
            return _find(large.open(executor.folder), request, quiet, executor)
        except SmallGroupError:
            if (binding := request.with_min_size_binding()) is None:
                raise
        return _find_anywhere(data, binding, quiet, executor)
    if large and has_size_limits:
        require_memory(COPIES * large.size, "Holding all rows for size limits", "Use fewer rows.")
    elif large:
        job = f"Holding all rows for {METHODS[method].title if method else 'the gold labels'}"
        require_memory(COPIES * large.size, job, f"The methods {_STREAMING} need not hold them.")
    return find_groups(data, request, quiet)


def _find(source: Source, request: Request, quiet: bool, executor: Executor) -> Findings:
    from shoal.analysis.choice.choose import choosing_rows

    executor = executor.limited_to(source.at_once)
    each = partial(executor.each, "Drawing a sample")
    size = min(SAMPLE_ROWS, max(_SAMPLE_CELLS // source.width, choosing_rows(source.width)))
    n = sum(piece.count for piece in source.pieces)
    sample = source.sample(size, request.seed, each)
    if request.like is not None:
        from shoal.analysis.like.request import with_roles

        request = with_roles(request, sample)
    ready = get_ready(sample, request, partial(_unless_counter, n))._replace(population=n)
    return _fit_all(source, request, quiet, executor, ready, make_choice(ready.job(request)))


def _fit_all(
    source: Source,
    request: Request,
    quiet: bool,
    executor: Executor,
    sampled: Ready,
    choice: Choice | None,
) -> Findings:
    """Form, count and describe the groups of all rows."""
    each = partial(executor.each, "Drawing a sample")
    ready = sampled
    job = ready.job(request)
    template = read_only(ready.matrix[:0])
    prepare = partial(_prepare, ready.preparation, request.reading)
    held, remarks = executor.hold("Preparing all rows", prepare, source.pieces, template)
    with capture_warnings(quiet) as caught:
        method, fitted = form_groups(job, choice, held.blocks())
    report("Counting the groups")
    counts = count_labels(held, fitted.model, asked_k(job, choice))
    del held  # Its room on the disk is free for the labelled rows.
    blank = {piece.first: one.blank for piece, one in zip(source.pieces, remarks, strict=True)}
    assignments = Assignments(counts.assignments, blank)
    totals = None
    if aside := request.aside(ready.table):
        counts, totals = aside.of_all_rows(ready.table, counts, assignments)
    ready = _with_every_group(ready, fitted, counts, blank, source, request.reading, each)
    labels = np.delete(fitted.model.predict(ready.matrix), ready.blank_rows)
    fitted = replace(fitted, labels=labels, confidence=None, dendrogram=None)
    rows = counts.rows + sum(map(len, blank.values()))
    all_rows = AllRows(rows, counts.sizes, assignments, executor.is_cluster, totals)
    found = conclude(request, ready, choice, method, fitted, counts.ranks, caught, all_rows)
    again = partial(_fit_all, source, request, quiet, executor, sampled)
    notes = [
        _sampling_note(sampled.table.height, rows),
        *([_WEIGHTED_SAMPLE] if job.weighted else []),
        *_piece_notes(one.notes for one in remarks),
    ]
    return replace(found, notes=[*notes, *found.notes], for_choice=again)


def _unless_counter(n: int, column: Column) -> Column:
    """A column that numbers the `n` rows has gaps in a sample, but still no value twice."""
    values = column.values
    if column.role != "number" or len(values) < 20 or (values != np.floor(values)).any():
        return column
    fills = n * (1 - 20 / len(values)) <= np.ptp(values) + 1 <= n
    chance_repeats = len(values) ** 2 / n / 2
    is_telling = chance_repeats > 3 or (np.diff(values) > 0).all()
    if fills and is_telling and len(np.unique(values)) == len(values):
        return Column(column.name, "id", "it numbers the rows")
    return column


class _Remark(NamedTuple):
    notes: list[Note]
    blank: Array
    """The places of the piece's rows that have no value, and are not held."""


def _prepare(preparation: Preparation, reading: Reading, piece: Piece) -> tuple[Sliced, _Remark]:
    table = piece.read()
    if tuple(table.cells) != preparation.names:
        raise InputError(
            f"From row {piece.first:,} on, a column with no name is empty where it was filled, or "
            "the reverse. Give every column a name."
        )
    if not table.height:
        remark = _Remark(list(table.notes), np.empty(0, np.intp))
        return np.empty((0, preparation.width), preparation.dtype), remark
    values, notes = preparation.read(table, reading)
    if len(blank := preparation.blank_rows(values)):
        values = [np.delete(column, blank) for column in values]
    return Unencoded(preparation, values), _Remark([*table.notes, *notes], blank)


def _with_every_group(
    ready: Ready,
    fitted: Fit,
    counts: LabelCounts,
    blank: dict[int, Array],
    source: Source,
    reading: Reading,
    each: Mapper,
) -> Ready:
    """Add rows of any group that the sample missed, so that it too can be described."""
    met = set(np.unique(np.delete(fitted.model.predict(ready.matrix), ready.blank_rows)).tolist())
    missed = [rows for label, rows in counts.firsts.items() if label not in met]
    if not missed:
        return ready
    places, starts = np.sort(np.concatenate(missed)), np.cumsum([0, *counts.assignments.sizes])
    homes = np.searchsorted(starts, places, side="right") - 1
    asked = [
        (source.pieces[home], places[homes == home] - starts[home]) for home in np.unique(homes)
    ]
    more = source.rows(np.concatenate(list(each(partial(_row_numbers, blank), asked))), each)
    table, old = _joined(ready.table, more), ready.columns
    columns = {
        c.name: replace(
            c, values=np.concatenate([c.values, more_values(c, more, reading)]), is_complete=False
        )
        if len(c.values)
        else c
        for c in old
    }
    used = [columns[column.name] for column in ready.used]
    gold = [column.values for column in columns.values() if column.role == "truth"]
    return ready._replace(
        table=table,
        columns=list(columns.values()),
        used=used,
        matrix=ready.preparation.encode([column.values for column in used]),
        truth=ready.truth and ready.truth._replace(codes=gold[0]),
    )


def _row_numbers(blank: dict[int, Array], asked: tuple[Piece, Array]) -> Array:
    """From places among a piece's held rows to their numbers in the file."""
    piece, places = asked
    table = piece.read()
    held = np.delete(np.arange(table.height), blank[piece.first])
    return np.array([table.row_number(row) for row in held[places].tolist()])


def _joined(table: Table, more: Table) -> Table:
    assert table.row_numbers is not None
    assert more.row_numbers is not None
    cells = {name: pl.concat([own, more.cells[name]]) for name, own in table.cells.items()}
    return replace(table, cells=cells, row_numbers=np.append(table.row_numbers, more.row_numbers))


def _sampling_note(size: int, n: int) -> Note:
    return Note(
        f"The file was read in pieces. A random sample of {size:,} rows from all of it set the "
        "columns' roles and scales, and gives the descriptions, charts and counts of cells. "
        f"The sizes and labels are those of all {n:,}.",
        notable=size < n,
    )


def _piece_notes(remarks: Iterable[list[Note]]) -> list[Note]:
    """What was met outside the sample. A column's fault is told once, where it first occurs."""
    firsts: dict[str, Note] = {}
    for note in (note for notes in remarks for note in notes):
        # A count of cells is that of one piece.
        text = f"at least {note.text}" if note.kind == "unusable cells" else note.text
        firsts.setdefault(note.column or note.text, replace(note, text=text))
    return list(firsts.values())[-_MOST_NOTES:]

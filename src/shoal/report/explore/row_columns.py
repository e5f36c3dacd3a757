"""The columns that a report may hold for its rows, to colour the map and to answer a search.

It holds none that the user left out, and none of contact details, postcodes or passwords.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from shoal.analysis.findings import Findings
from shoal.analysis.masking import as_texts, masked_texts, shown_ids
from shoal.analysis.privacy import Names, is_named_private, is_never_listed, numbers_are_private
from shoal.report.explore.packing import Packed, packed_integers, packed_numbers, packed_texts
from shoal.tables.columns.classify import Column
from shoal.tables.columns.dates import read_days
from shoal.tables.columns.roles import is_wordy
from shoal.tables.table import spread_sample

ID_LENGTH = 80  # characters
MOST_TRIED_IDS = 20_000  # These take about 0.3 s.
_MOST_COLUMNS = 2000  # More are no help in a menu.
_PROSE_WORDS = 5  # Texts with more words beside their contact details are not a column of those.

Kind = Literal["name", "id", "text", "date", "category", "number"]


class RowColumn(NamedTuple):
    column: Column
    kind: Kind


def row_columns(findings: Findings) -> Iterator[RowColumn]:
    """In the order in which they get room: names, the most telling, texts and the like, numbers."""
    if findings.names is not None:
        yield RowColumn(Column("", "id"), "name")
    totals = findings.totals
    described = {column.name: column for column in totals.columns} if totals else {}
    features = findings.profiles.features
    telling = dict.fromkeys(features[place].column.name for place in findings.profiles.telling)
    ranks = {name: rank for rank, name in enumerate(telling)}

    def priority(column: Column) -> float:
        return ranks.get(column.name, 9.5)

    for column in sorted(findings.columns, key=priority)[:_MOST_COLUMNS]:
        if column.role == "weight" and findings.weights is not None:
            column = replace(column, role="number", values=findings.weights)
        column = described.get(column.name, column)
        if kind := _kind(findings, column, is_used=column.name in ranks):
            yield RowColumn(column, kind)


def _kind(findings: Findings, column: Column, is_used: bool) -> Kind | None:
    """None for a column that the page must not hold."""
    if column.role in ("ignored", "constant") or (is_never_listed(column.name) and not is_used):
        return None
    if column.role == "number":
        return None if numbers_are_private(column) else "number"
    cells = findings.table.cells[column.name]
    if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object):
        return None
    is_naming = findings.names is not None and cells is findings.names.cells
    first = cells.head(500)
    if is_naming and column.role == "id" and first.n_unique() > 0.9 * len(first):
        return None  # The page has it as the rows' names, and it would give no two rows one colour.
    if column.role == "date":
        return "date"
    if Names.of(column.name, cells).is_private and not _is_prose(column, cells):
        return None
    if column.role in ("category", "truth"):
        return "category"
    return "text" if column.role == "text" else "id"


def _is_prose(column: Column, cells: pl.Series) -> bool:
    if column.role != "text" or is_named_private(column.name, cells):
        return False
    sample = masked_texts(as_texts(spread_sample(cells, 100)), 300)
    return is_wordy(sample.str.replace_all(r"\[[\w -]+\]", ""), _PROSE_WORDS)


def packed_column(findings: Findings, one: RowColumn, rows: np.ndarray, text_length: int) -> Packed:
    """Those rows of a column, with texts cut to `text_length`."""
    column, kind = one
    packed: Packed = {"label": column.label, "kind": kind}
    if kind == "number" and column.scores:
        return packed | _answers(
            findings.table.cells[column.name].gather(rows), column.values[rows]
        )
    if kind == "number":
        return packed | {"unit": column.unit, "values": packed_numbers(column.values[rows])}
    if kind == "category":
        return packed | _categories(column, rows)
    if kind == "name":
        assert findings.names is not None
        return packed | _ids(findings.names, rows)
    cells = findings.table.cells[column.name]
    if kind == "id":
        return packed | _ids(Names.of(column.name, cells), rows)
    cells = cells.gather(rows)
    if kind == "date" and (days := read_days(cells)) is not None:
        return packed | {"values": packed_numbers(np.floor(days), 0)}
    cells = as_texts(cells)
    if kind == "date":  # times of day, or days that can't be told from months
        return packed | {"kind": "id"} | _ids(Names.of(column.name, cells), np.arange(len(rows)))
    texts = packed_texts(cells)
    levels = masked_texts(pl.Series(texts["levels"], dtype=pl.String), text_length + 1)
    is_cut = bool((levels.str.len_chars() > text_length).any())
    return packed | texts | {"levels": levels.to_list(), "is_cut": is_cut}


def _categories(column: Column, rows: np.ndarray) -> Packed:
    present, places = np.unique(np.append(column.values[rows], -1), return_inverse=True)
    levels = [column.levels[place][: 2 * ID_LENGTH] for place in present[1:].tolist()]
    return {"levels": levels, "values": packed_integers(places[:-1] - 1)}


def _answers(cells: pl.Series, scores: np.ndarray) -> Packed:
    """Worded answers, as categories in the order of their scores."""
    steps, firsts = np.unique(scores, return_index=True)
    levels = masked_texts(cells.gather(firsts[~np.isnan(steps)]).cast(pl.String), ID_LENGTH)
    places = np.where(np.isnan(scores), -1, np.searchsorted(steps, scores))
    return {"kind": "ordered", "levels": levels.to_list(), "values": packed_integers(places)}


def _ids(names: Names, rows: np.ndarray) -> Packed:
    ids = shown_ids(replace(names, cells=names.cells.gather(rows)), ID_LENGTH, MOST_TRIED_IDS)
    is_cut = len(ids) < len(rows)
    return packed_texts(ids.extend_constant(None, len(rows) - len(ids))) | {"is_cut": is_cut}

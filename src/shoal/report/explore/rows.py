"""The rows that a report holds, within a number of bytes.

The *detailed* rows have their values, their place on the map and their group at every level. If
those are not all rows, an *index* has the number, the name and the chosen group of as many as fit.
"""

import re
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from shoal.analysis.findings import Findings
from shoal.analysis.masking import as_texts, shown_ids
from shoal.analysis.privacy import Names
from shoal.report.explore.packing import Packed, packed_integers
from shoal.report.explore.row_columns import ID_LENGTH, MOST_TRIED_IDS, RowColumn, packed_column
from shoal.report.page import json_size
from shoal.tables.wording import count

_MOST_DETAILED = 100_000
# Of more rows than this, the detailed ones are a sample whatever their number. They are then held
# to `_SAMPLE_CELLS`, so that the report adds little to the run.
_MANY_ROWS = 200_000
_SAMPLE_CELLS = 120_000
_MOST_MATRIX_CELLS = 20_000_000  # of the prepared rows that are copied to place them on the map
_TRIED_ROWS = 200  # by which the bytes of a row are estimated
_BYTES_BESIDE_COLUMNS = 20  # for a row's number, place and groups
# Rows are left out before texts are cut shorter than the last of these.
_TEXT_LENGTHS = (4000, 1000, 500, 300, 160)
_INDEX_SHARE = 0.4  # of the bytes, at most


class HeldRows(NamedTuple):
    packed: dict[str, Any]
    columns: list[str]
    """The names of the columns that it has, in their order."""
    reach: str
    """What a search can't find, in words; nothing if it can find all."""


def detailed_rows(
    findings: Findings, columns: list[RowColumn], needed: np.ndarray, room: int, more: bool
) -> np.ndarray:
    """The `needed` rows and, if `more` are wanted or there are few in all, a random sample."""
    height = len(findings.labels)
    most = min(_MOST_DETAILED, _MOST_MATRIX_CELLS // findings.matrix.shape[1])
    if findings.rows > _MANY_ROWS:
        most = min(most, _SAMPLE_CELLS // max(len(columns), 1)) if more else 0
    if len(needed) >= min(most, height):
        return needed
    tried = needed[:: 1 + len(needed) // _TRIED_ROWS]
    sizes = (_row_bytes(packed_column(findings, one, tried, _TEXT_LENGTHS[-1])) for one in columns)
    row_bytes = _BYTES_BESIDE_COLUMNS + 1.03 * sum(sizes) / len(tried)
    if height <= most and height * row_bytes <= room:
        return np.arange(height)
    index_bytes = min(_INDEX_SHARE * room, height * (2 if findings.names is None else 14))
    wanted = min(most, (room - index_bytes) / row_bytes)
    chance = max(wanted - len(needed), 0) / (height - len(needed))
    is_held = np.random.default_rng(findings.request.seed).random(height, np.float32) < chance
    is_held[needed] = True
    return np.flatnonzero(is_held)


def _row_bytes(packed: Packed) -> int:
    """Those of a column's bytes that grow with its rows."""
    values = packed["values"]
    size = len(values["digits"]) if "digits" in values else json_size(values)
    return size + (0 if packed["kind"] == "category" else json_size(packed.get("levels", 0)))


def packed_rows(
    findings: Findings, columns: list[RowColumn], rows: np.ndarray, room: int
) -> HeldRows:
    """The detailed `rows` and any index, in `room` bytes."""
    numbers = packed_integers(findings.table.numbers_of(rows))
    room -= json_size(numbers)
    height = len(findings.labels)
    for_index = 0 if len(rows) == height else min(int(_INDEX_SHARE * room), 2 * height)
    held = _fitting_columns(findings, columns, rows, room - for_index)
    packed = list(held.values())
    index = None if len(rows) == height else _index(findings, room - json_size(packed))
    omitted = len(columns) - len(packed)
    data = {"numbers": numbers, "columns": packed, "index": index, "omitted": omitted}
    return HeldRows(data, list(held), _reach(findings, data))


def _fitting_columns(
    findings: Findings, columns: list[RowColumn], rows: np.ndarray, room: int
) -> dict[str, Packed]:
    """The first columns that fit. Texts are made longer only with the room that is left."""
    held: dict[str, Packed] = {}
    for one in columns:
        if room < len(rows):
            break
        packed = packed_column(findings, one, rows, _TEXT_LENGTHS[-1])
        if (size := json_size(packed)) <= room:
            held[one.column.name] = packed
            room -= size
    cut = [c for c in columns if c.kind == "text" and held.get(c.column.name, {}).get("is_cut")]
    for place, one in enumerate(cut):
        name = one.column.name
        before = json_size(held[name])
        share = before + room // (len(cut) - place)
        texts = as_texts(findings.table.cells[name].gather(rows)).unique()
        for length in _TEXT_LENGTHS[:-1]:
            if int(texts.str.slice(0, length).str.len_bytes().sum()) > 0.9 * share:
                continue
            packed = packed_column(findings, one, rows, length)
            if (size := json_size(packed)) <= share:
                held[name] = packed
                room -= size - before
                break
    return held


def _index(findings: Findings, room: int) -> dict[str, Any]:
    """The first rows of the table. Their names may end before their numbers do."""
    rows = min(len(findings.labels), room)
    while True:
        index: dict[str, Any] = {
            "numbers": packed_integers(findings.table.numbers_of(slice(rows))),
            "groups": packed_integers(findings.labels[:rows]),
        }
        size = sum(len(packed["digits"]) for packed in index.values())
        allowed = room if findings.names is None else room // 2
        if size <= allowed:
            return index | _index_names(findings, rows, room - size)
        rows = int(0.99 * rows * allowed / size)


def _index_names(findings: Findings, rows: int, room: int) -> dict[str, Any]:
    if (names := findings.names) is None:
        return {}
    cells = names.cells.head(rows)
    if serials := _serial_ids(replace(names, cells=cells), room):
        return serials
    usual = json_size(as_texts(cells.head(_TRIED_ROWS)).to_list()) / min(rows, _TRIED_ROWS)
    cells = cells.head(int(1.1 * room / min(usual, ID_LENGTH)))
    texts = shown_ids(replace(names, cells=cells), ID_LENGTH, MOST_TRIED_IDS)
    texts = texts.fill_null("").str.replace_all("\t", " ", literal=True)
    while (size := json_size(joined := texts.str.join("\t").item())) > max(room, 2):
        texts = texts.head(int(0.99 * len(texts) * room / size))
    return {"names": joined, "named": len(texts)}


def _serial_ids(names: Names, room: int) -> dict[str, Any] | None:
    """Ids that are all one prefix and a number, such as C-0012, as numbers. None for any others."""
    cells = names.cells
    if cells.has_nulls() or not (cells.dtype.is_integer() or cells.dtype == pl.String):
        return None
    if (first := re.fullmatch(r"(\D{0,20})[0-9]{1,12}", str(cells[0]))) is None:
        return None
    prefix = first[1]
    digits = 1
    if cells.dtype == pl.String:
        ends = cells.str.strip_prefix(prefix)
        if not (cells.str.starts_with(prefix) & ends.str.contains(r"^[0-9]{1,12}$")).all():
            return None
        lengths = ends.str.len_bytes()
        digits = int(lengths.to_numpy().min())
        if (ends.str.starts_with("0") & (lengths > digits)).any():
            return None
        cells = ends
    serials = cells.cast(pl.Int64, strict=False).fill_null(-1).to_numpy()
    if serials.min() < 0 or serials.max() >= 10**12:
        return None
    tried = [serials.argmin(), serials.argmax(), *range(0, len(cells), 1 + len(cells) // 40)]
    if any(names.get(int(place)) is None for place in tried):
        return None
    packed = packed_integers(serials)
    if len(packed["digits"]) > room:
        packed = packed_integers(serials[: room // (packed["width"] + 1)])
    return {"serials": packed, "prefix": prefix, "digits": digits, "named": packed["count"]}


def _reach(findings: Findings, data: dict[str, Any]) -> str:
    detailed = data["numbers"]["count"]
    index = data["index"]
    columns = data["columns"]
    said = []
    indexed = index["numbers"]["count"] if index else 0
    if detailed < findings.rows:
        said.append(
            f"This page holds the values of a sample of {detailed:,} of the "
            f"{count(findings.rows, 'row')}."
        )
        if findings.all_rows is not None or index is None:
            held = len(findings.labels)
            said.append(f"Only a sample of {held:,} can be found; the labels file has them all.")
        elif indexed < findings.rows:
            said.append(f"Of the others, only those among the first {indexed:,} can be found.")
        elif "named" in index and index["named"] >= indexed:
            said.append("The others can be found by their id or number, with their group alone.")
        else:
            said.append("The others can be found by their number, with their group alone.")
    if index and index.get("named", indexed) < indexed:
        said.append(f"Their ids can be found only in the first {index['named']:,} rows.")
    if any(column.get("is_cut") and column["kind"] == "text" for column in columns):
        said.append("Long texts are searched only in their openings.")
    if any(column.get("is_cut") and column["kind"] != "text" for column in columns):
        said.append("The ids of later rows are left out.")
    if data["omitted"]:
        said.append(f"There was no room for {count(data['omitted'], 'column')}.")
    return " ".join(said)

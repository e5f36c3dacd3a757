"""The lines above and below baskets that are not baskets.

Any line could be a basket, so a title is known by its cells: no other line has any of them.
"""

import re

import numpy as np
import polars as pl

from shoal.core.errors import InputError
from shoal.tables.table import Note
from shoal.tables.wording import count, quote

_MOST_LINES = 20
_RARE = 0.01  # Where fewer baskets than this stand alone, a first line that does is no basket.
_FENCE = r"^(?:```|[-=_*~ ]+$)"
_REMARK = re.compile(
    rf"(?i){_FENCE}|^#\s|\w:(?:\s|$)|\b\d{{1,4}}[-/]\d\d?[-/]\d{{1,4}}\b|^\(?\d+ (?:rows|lines)"
    r"|\b(?:report|export(?:ed)?|generated|baskets|transactions|receipts|sales)\b|^total\b"
)


def without_titles(cells: pl.DataFrame, at_top: bool) -> tuple[pl.DataFrame, list[Note]]:
    """`cells` without comments, footnotes at their end and, if `at_top`, titles at their start."""
    lines, alone = _standing_alone(cells)
    if alone.all():
        return cells, []

    def text(line: int) -> str:
        return ", ".join(cells["cell"].filter(cells["line"] == line))

    top, bottom = int(alone.argmin()), int(alone[::-1].argmin())
    skipped = []
    if at_top and 0 < top <= _MOST_LINES:
        is_rare = alone[top : len(lines) - bottom].sum() + 0.5 < _RARE * len(lines)
        skipped = lines[:top].tolist()
        line = skipped[-1]
        if not (is_rare or lines[top] > line + 1 or _REMARK.search(text(line))):
            raise InputError(
                f"Line {line}, {quote(text(line))}, has no item of any other line, so it may be a "
                f"title and not a basket. Use --header {line} to start below it, or --header 0 to "
                "take it as a basket."
            )
    notes = [_note(line, "a title", text(line), "--header 0") for line in skipped]
    for line in lines[::-1][: min(bottom, _MOST_LINES)].tolist():
        if not _REMARK.search(text(line)):
            break
        skipped.append(line)
        notes.append(_note(line, "a footnote", text(line), ""))
    # Exports that were joined into one file bring their comments with them.
    comments = cells.filter(
        pl.col("line").is_first_distinct()
        & pl.col("cell").str.contains(r"^#\s")
        & pl.col("line").is_in(pl.Series(lines[top:][alone[top:]]).implode())
        & ~pl.col("line").is_in(skipped)
    )["line"].to_list()
    if comments:
        said = f"Skipped {count(len(comments), 'comment')}, from line {comments[0]:,} on."
        notes.append(Note(said, notable=True, cells=quote(text(comments[0]))))
    return cells.filter(~pl.col("line").is_in(skipped + comments)), notes


def _note(line: int, what: str, text: str, flag: str) -> Note:
    return Note(f"Skipped line {line:,}, {what}.", flag, notable=True, cells=quote(text))


def _standing_alone(cells: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The lines' numbers, and whether each has nothing in common with the others."""
    line, cell = pl.col("line"), pl.col("cell")
    is_shared = (line.min() < line.max()).over(cell.str.to_lowercase()) & ~cell.str.contains(_FENCE)
    is_word = cell.str.contains(r"\D")
    lines = (
        cells.with_columns(shares=is_shared, has_word=is_word)
        .group_by("line", maintain_order=True)
        .agg(
            pl.col("shares", "has_word").any(), words=(pl.col("shares") & pl.col("has_word")).any()
        )
    )
    # Among items that are numbers, the 12 of "Till 12" may happen to be one.
    is_odd = pl.col("has_word") & ~pl.col("words") & (pl.col("has_word").mean() < 0.5)
    return lines["line"].to_numpy(), lines.select(is_odd | ~pl.col("shares")).to_series().to_numpy()

"""Items' titles and genres, from a second table or from the file's own columns."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import polars as pl

from shoal.core.errors import InputError
from shoal.tables.columns.numbers import read_numbers
from shoal.tables.entries import meaning
from shoal.tables.entries.ids import tidy_ids, typed_ids
from shoal.tables.entries.records import Entries, Side
from shoal.tables.layout.grid import Grid
from shoal.tables.read.sources import as_table, open_source
from shoal.tables.table import Note, Reading
from shoal.tables.wording import count, quote

_TEXT = (pl.String, pl.Categorical, pl.Enum)
_MOST_SHEETS = 20

Described = tuple[pl.Series | None, pl.Series | None]


def describe_items(
    ids: pl.Series, keys: pl.Series, columns: dict[str, pl.Series], notes: list[Note]
) -> Described:
    """The title and the tags of each of `ids`, from any `columns` whose names promise them."""
    words = [name for name, cells in columns.items() if cells.dtype in _TEXT]
    titles = tags = None
    for name in meaning.named(words, meaning.TITLE)[:1]:
        if (titles := _of_each(ids, keys, columns[name])) is not None:
            notes.append(Note(f"Named the items by {quote(name)}.", "--names"))
    for name in meaning.named(words, meaning.TAG)[:1]:
        tags = _of_each(ids, keys, columns[name])
    return titles, None if tags is None else tags.str.extract_all(r"[^|,;\s](?:[^|,;]*[^|,;\s])?")


def _of_each(ids: pl.Series, keys: pl.Series, cells: pl.Series) -> pl.Series | None:
    """Each id's commonest cell; None if the column is about something other than the items."""
    text = cells.cast(pl.String).str.strip_chars().replace("", None)
    pairs = pl.DataFrame({"id": keys, "text": text}).drop_nulls().group_by("id", "text").len()
    usual = pairs.sort("len", "text", descending=[True, False]).unique("id", keep="first")
    usual = usual.cast({"id": pl.String})
    if usual.is_empty() or 5 * usual["len"].sum() < 4 * pairs["len"].sum():
        return None
    return ids.replace_strict(usual["id"], usual["text"], default=None, return_dtype=pl.String)


class _Lookup(NamedTuple):
    """A table that gives each item one title."""

    columns: dict[str, pl.Series]
    key: str
    title: str
    words: list[str]
    """The columns of text, but for the key."""
    matches: int
    """How many of the items it has."""


def _lookup(items: Side, columns: dict[str, pl.Series]) -> _Lookup:
    candidates = {n: tidy_ids(c) for n, c in list(columns.items())[:20] if not c.dtype.is_nested()}
    matches = {name: int(items.ids.is_in(ids.implode()).sum()) for name, ids in candidates.items()}
    key = max(matches, key=lambda name: (matches[name], name == items.heading))
    if not matches[key]:
        example = quote(items.ids[0])
        raise InputError(f"No column of the names holds the items' ids, such as {example}.")
    words = [n for n, c in columns.items() if n != key and c.count() and read_numbers(c) is None]
    words = [name for name in words if columns[name].dtype in _TEXT]
    others = [name for name in columns if name != key]
    tags = meaning.named(words, meaning.TAG)
    untagged = [name for name in words if name not in tags]
    if not (titles := meaning.named(others, meaning.TITLE) + untagged + tags):
        raise InputError("The names need a column of titles beside the items' ids.")
    for title in titles:
        pairs = pl.DataFrame({"id": candidates[key], "title": columns[title]}).drop_nulls()
        commonest = pairs.group_by("id", "title").len().group_by("id").agg(pl.col("len").max())
        if 2 * commonest["len"].sum() >= len(pairs):
            return _Lookup(columns, key, title, words, matches[key])
    raise InputError(
        f"In the names, each {quote(key)} has many values of {quote(titles[0])}, so those are not "
        "titles. Give a table with one row for each item."
    )


def _best_lookup(items: Side, names: Any, main: "_Names") -> _Lookup:
    """In a workbook, the titles are seldom on the largest sheet."""
    found = []
    for sheet in (None, *main.other_sheets[:_MOST_SHEETS]):
        with suppress(InputError):
            table = _read_names(names, items.heading, Reading(sheet=sheet)) if sheet else main
            found.append(_lookup(items, table.columns))
    if not found:
        return _lookup(items, main.columns)  # It says what is wrong.
    return max(found, key=lambda one: (one.key == items.heading, one.matches))


def with_names(entries: Entries, names: Any, reading: Reading | None = None) -> Entries:
    """`entries`, read by `reading`, with titles from a file, a frame, or a mapping from ids."""
    main = _read_names(names, entries.items.heading, Reading().expecting(reading or Reading()))
    columns, key, title, words, _ = _best_lookup(entries.items, names, main)
    ids, keys = entries.items.ids, tidy_ids(columns[key])
    about = {name: columns[name] for name in meaning.named(words, meaning.TAG)}
    has_titles = title not in about  # Genres alone name the factors, and not the items.
    if has_titles:
        about["title"] = columns[title].cast(pl.String)
    first = keys.is_first_distinct()
    about = {name: cells.filter(first) for name, cells in about.items()}
    titles, tags = describe_items(ids, keys.filter(first), about, [])
    described = titles if has_titles else tags
    found = 0 if described is None else described.count()
    what = "names" if has_titles else quote(title)
    text = f"Found {what} for {found:,} of {count(len(ids), 'item')}."
    notes = [note for note in entries.notes if note.flag != "--names" or not has_titles]
    titles = titles if has_titles else entries.titles
    notes += main.notes
    notes.append(Note(text, "--names", notable=found < len(ids)))
    return replace(entries, titles=titles, tags=entries.tags if tags is None else tags, notes=notes)


class _Names(NamedTuple):
    columns: dict[str, pl.Series]
    notes: list[Note]
    other_sheets: tuple[str, ...] = ()


def _read_names(names: Any, heading: str, reading: Reading) -> _Names:
    if isinstance(names, Mapping) or (hasattr(names, "items") and getattr(names, "ndim", 0) == 1):
        pairs = dict(names.items())
        titles = pl.Series([str(title) for title in pairs.values()], dtype=pl.String)
        return _Names({"id": typed_ids(pairs), "title": titles}, [])
    try:
        source = open_source(names, reading)
        # Ids and titles may both be words, and then a first row of data looks like a header.
        table = as_table(source, Reading())
        header = table.header or ()
        promising = (*meaning.ITEM, *meaning.TITLE, "id|code")
        is_named = heading in header or meaning.named(list(header), promising)
        if isinstance(source, Grid) and header and not is_named:
            table = as_table(source, Reading(header=0))
    except InputError as error:
        raise InputError(f"In the names: {error}") from error
    said = [note for note in table.notes if "--encoding" in note.flag]
    notes = [Note(f"The names: {note.text}", "--encoding", True) for note in said]
    return _Names(dict(table.cells), notes, source.other_sheets if isinstance(source, Grid) else ())

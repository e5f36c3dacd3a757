"""What a report or a summary may show of a column. `tables/contacts.py` says what is private."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from shoal.tables.columns.classify import Column
from shoal.tables.columns.roles import name_words
from shoal.tables.contacts import WORDY, harmless_kinds, holds_contacts, masked, named_as_contacts
from shoal.tables.table import Table, spread_sample
from shoal.tables.wording import clip

FEWEST = 5
"""The fewest fitted rows that a level, a figure or a histogram in a model may stand for."""
_SAMPLE = 100  # cells that stand for a column
_LEAST_ACCOUNT = 1e6  # Smaller numbers under a name like "card" or "mobile" may well be amounts.
_NO_NAME_FOR_A_ROW = r"\b(zip|zipcode|post ?code|postal|plz|password|passwd|token|secret|api key)\b"


def _sample(cells: pl.Series) -> list[str]:
    return [str(cell)[:300] for cell in spread_sample(cells, _SAMPLE)]


@dataclass(frozen=True)
class Names:
    """The cells of one column, as names for rows, users or items."""

    cells: pl.Series
    is_private: bool = False
    keep: tuple[str, ...] | None = None
    """The kinds of `masked` that are harmless here. None if the user asked for the column."""

    @classmethod
    def of(cls, heading: str, cells: pl.Series, keep: tuple[str, ...] = ()) -> "Names":
        words = name_words(heading)
        return cls(cells, holds_contacts(words, _sample(cells)), harmless_kinds(words) + keep)

    def get(self, place: int, limit: int = 40) -> str | None:
        """The name, or None if the cell is blank or must not be shown."""
        if self.is_private or (cell := self.cells[place]) is None:
            return None
        text = str(cell)
        if self.keep is not None and masked(text, self.keep) != text:
            return None
        return clip(text, limit) or None


def naming_column(table: Table, columns: list[Column], label: str | None) -> Names | None:
    """The `label` column or else, of the ids that aren't private, the one that tells rows apart."""
    if label is not None:
        return Names(table.cells[label])
    ids = [
        column for column in columns if column.role == "id" and not is_never_listed(column.name)
    ][:10]
    ids.sort(key=lambda c: (table.cells[c.name].head(500).n_unique(), not c.plain), reverse=True)
    candidates = (Names.of(column.name, table.cells[column.name]) for column in ids)
    return next((names for names in candidates if not names.is_private), None)


def is_never_listed(name: str) -> bool:
    """Whether a column's name says that it holds postcodes or passwords."""
    return re.search(_NO_NAME_FOR_A_ROW, name_words(name)) is not None


def _long_whole_numbers(column: Column) -> np.ndarray | None:
    """A sample of a number column, unless one of them could be no phone or account number."""
    values = column.values[:: max(1, len(column.values) // _SAMPLE)]
    values = values[np.isfinite(values)]
    if not len(values) or values.min() < _LEAST_ACCOUNT or (values != np.floor(values)).any():
        return None
    return values


def numbers_are_private(column: Column) -> bool:
    """Whether a number column holds phone or account numbers, as one that was asked for may."""
    if (values := _long_whole_numbers(column)) is None:
        return False
    return holds_contacts(name_words(column.name), [f"{value:.0f}" for value in values])


def is_named_private(name: str, cells: pl.Series) -> bool:
    return named_as_contacts(name_words(name), _sample(cells))


def without_contacts(texts: pl.Series) -> pl.Series:
    """`texts` less their e-mail and street addresses, whose words are not to be counted."""
    places = (texts.str.contains(WORDY) & texts.str.contains(r"[\d@＠]")).arg_true()
    if places.is_empty():
        return texts
    cleaned = [re.sub(r"\[[\w -]+\]", " ", masked(text)) for text in texts.gather(places)]
    return texts.clone().scatter(places, cleaned)


def unless_account(column: Column, table: Table) -> Column:
    """Phone and account numbers are no quantities, and a median of them would be someone's."""
    if column.role != "number" or column.unit or table.kind == "array":
        return column
    if (values := _long_whole_numbers(column)) is None:
        return column
    _, lengths = np.unique(np.floor(np.log10(values)), return_counts=True)
    is_one_length = lengths.max() >= 0.8 * len(values)
    if is_one_length and holds_contacts(name_words(column.name), _sample(table.cells[column.name])):
        reason = "it looks like phone or account numbers"
        return Column(column.name, "id", reason, plain=column.plain, short_name=column.short_name)
    return column


def unless_contacts(column: Column) -> Column:
    """A category of contact details forms no groups, since the model would hold its levels."""
    if column.role != "category" or not _are_contacts(column.name, column.levels):
        return column
    reason = "it holds contact details"
    return Column(column.name, "id", reason, plain=column.plain, short_name=column.short_name)


def _are_contacts(name: str, levels: Sequence[str]) -> bool:
    return holds_contacts(name_words(name), levels[:_SAMPLE])


def shown_texts(texts: Sequence[str]) -> list[str]:
    """`texts` masked, and still distinct: each that changed gets its place, from 1."""
    return [
        text if (hidden := masked(text)) == text else f"{hidden} #{place}"
        for place, text in enumerate(texts, 1)
    ]


def shown_headings(names: Sequence[str]) -> dict[str, str]:
    """What a summary calls each column. The `names` must be all of the table's, in its order."""
    return dict(zip(names, shown_texts(names), strict=True))


def shown_levels(name: str, levels: Sequence[str]) -> list[str]:
    if _are_contacts(name, levels):
        return [f"[hidden] #{place}" for place in range(1, len(levels) + 1)]
    return shown_texts(levels)


def shown_column(column: Column, table: Table) -> Column:
    """The column as it may be described: with no private level, nor such a cell in its notes."""
    if column.levels:
        column = replace(column, levels=tuple(shown_levels(column.name, column.levels)))
    if any(note.cells for note in column.notes) and is_named_private(
        column.name, table.cells[column.name]
    ):
        notes = tuple(replace(note, cells="") for note in column.notes)
        column = replace(column, notes=notes)
    return column

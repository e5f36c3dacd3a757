"""Every column of a table, read as numbers or categories and given its role."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol, TypeVar

import numpy as np
import polars as pl

from shoal.core.errors import InputError
from shoal.core.pool import parallel_map
from shoal.tables.columns.answers import (
    MOST_ANSWERS,
    Scores,
    find_scores,
    is_no_answer,
)
from shoal.tables.columns.counts import count_columns
from shoal.tables.columns.numbers import NUMBER_LIKE, Numbers, Undecided, read_numbers, settle
from shoal.tables.columns.one_unit import WideColumns, looked_at, wide_columns
from shoal.tables.columns.repairs import LARGEST, Repairs, find_repairs, is_flawless, too_large
from shoal.tables.columns.roles import (
    BY_NAME,
    MAX_CATEGORIES,
    Role,
    is_survey_weight,
    judge_numbers,
    judge_text,
)
from shoal.tables.layout.surveys import own_columns
from shoal.tables.limits import MAX_LEVELS
from shoal.tables.read.csv_raw_lines import LineCells
from shoal.tables.read.forks import require_polars
from shoal.tables.table import Note, Reading, Table, fold, spread_sample
from shoal.tables.wording import amount, count, listing, quote, shorten

MOSTLY_MISSING = 0.8
_STORED_INDEX = re.compile(r"__null_dask_index__|__index_level_\d+__")
_NO_CELLS = pl.Series(dtype=pl.Float64)

Item = TypeVar("Item")
Result = TypeVar("Result")


class TextEncoder(Protocol):
    """Turns free text into numbers. `analysis/text/` has those that there are."""

    @property
    def name(self) -> str: ...
    @property
    def width(self) -> int: ...
    def embed(self, texts: pl.Series) -> np.ndarray: ...


@dataclass(frozen=True)
class Column:
    name: str
    role: Role
    reason: str = ""
    values: np.ndarray = field(default_factory=lambda: np.empty(0))
    """A number column's values, NaN where missing; a category's places in `levels`, or -1."""
    levels: tuple[str, ...] = ()
    repairs: Repairs = field(default_factory=Repairs)
    unit: str = ""
    multiplied: bool = False
    """Whether cells such as 5K were multiplied out."""
    decimal: str | None = None
    plain: bool = False
    """Whether every filled cell is a number as a program would write it."""
    notes: tuple[Note, ...] = ()
    short_name: str = ""
    in_one_unit: bool = False
    """Whether it shares one unit with the other columns of a wide table."""
    is_complete: bool = False
    """Whether it is known to have no missing cell, which spares many passes."""
    encoder: TextEncoder | None = None
    """Set if it forms groups as free text. Its `values` are then the texts, "" where blank."""
    scores: Scores | None = None
    """How worded answers became the values of this number column."""

    @property
    def shown_role(self) -> str:
        return "ordered" if self.scores else self.role

    @property
    def missing(self) -> np.ndarray:
        """Which cells of a number column are missing. It may be empty if none is."""
        is_known = self.is_complete or self.role != "number"
        return np.empty(0, bool) if is_known else np.isnan(self.values)

    @property
    def label(self) -> str:
        """What it is called where room is short: unlike any other column of its table."""
        return self.short_name or shorten(self.name)


def each_column(work: Callable[[Item], Result], items: Iterable[Item], rows: int) -> list[Result]:
    """`work` on every item, on several threads if the columns are long enough to gain."""
    return list(map(work, items)) if rows < 20_000 else parallel_map(work, list(items))


def read_columns(
    table: Table,
    reading: Reading,
    chosen: Collection[str],
    ignored: Collection[str],
    one_unit: bool = False,
) -> list[Column]:
    """Give each column a role. A `chosen` one is taken as numbers if it can be.

    With `one_unit`, columns that are in one unit are marked, and are repaired only all alike.
    """
    names = [name for name in table.cells if name not in ignored and (not chosen or name in chosen)]
    numbers = number_columns(table, names, reading.decimal, as_stored=True)
    codes = (reading.missing or ()) if table.kind == "array" else reading.missing
    plain = {name: one.values for name, one in numbers.items() if one and not one.multiplied}
    wide = wide_columns(table, plain, codes) if one_unit or table.kind == "array" else WideColumns()
    own = {} if chosen or table.kind == "array" else own_columns(table.cells)

    def read(name: str) -> Column:
        if name not in numbers:
            return Column(name, "ignored", "left out by --ignore or --columns")
        if not chosen and _STORED_INDEX.fullmatch(name):
            return Column(name, "id", "it is the index of the frame that was saved")
        found = numbers[name]
        if (found is None or found.unreadable) and (worded := _worded(name, table.cells[name])):
            return worded
        if found is None:
            return _other_column(name, table.cells[name], bool(chosen))
        if table.kind == "array":
            return _as_given(name, found, replace(wide, repairs=Repairs(codes or ())))
        if name in wide.in_one_unit and (chosen or not _may_be_no_quantity(name, found)):
            column = _as_given(name, found, wide)
            is_clean = column.is_complete and found.plain
            notes = _comma(found) if is_clean else _reading_notes(table, name, found, wide.repairs)
            return replace(column, notes=tuple(notes))
        found = _in_float64(found)
        if _is_ticked(found.values, in_survey=bool(own)):
            return category(name, pl.Series(found.values, nan_to_null=True))
        column = _number_column(table, name, found, reading.missing, bool(chosen))
        return replace(column, in_one_unit=name in wide.in_one_unit)

    columns = each_column(read, table.cells, table.height)
    doubted = {c.name for c in columns if c.role in ("id", "category") and numbers.get(c.name)}
    if doubted:
        doubted &= count_columns({name: one.values for name, one in numbers.items() if one})

    def in_context(column: Column) -> Column:
        name = column.name
        if name in own and column.role in ("number", "category"):
            column = Column(name, "ignored", f"it is {own[name]}'s own record, not an answer")
        elif name in own and column.notes:
            column = replace(column, reason=f"it is {own[name]}'s own record", notes=())
        elif name in doubted and len(column.levels) != 1 and (found := numbers[name]):
            column = _number_column(table, name, _in_float64(found), reading.missing, chosen=True)
            column = replace(column, in_one_unit=name in wide.in_one_unit)
        return replace(column, short_name=table.labels[name])

    return list(map(in_context, columns))


def _as_given(name: str, numbers: Numbers, wide: WideColumns) -> Column:
    """A number column whose values are not judged on their own."""
    is_complete = name in wide.complete
    return Column(
        name,
        "number",
        values=numbers.values if is_complete else wide.repairs.apply(numbers.values),
        repairs=wide.repairs,
        unit=numbers.unit,
        decimal=numbers.decimal,
        plain=numbers.plain,
        in_one_unit=name in wide.in_one_unit,
        is_complete=is_complete,
    )


def _may_be_no_quantity(name: str, numbers: Numbers) -> bool:
    """Whether a column may be a label or a row number that happens to lie in the common range."""
    sample = looked_at(numbers.values)
    if (sample > np.floor(sample)).any():
        return False
    ordered = _known_in_order(sample.astype(np.float64))
    if not len(ordered) or np.diff(ordered).all():
        return True
    return judge_numbers(name, _NO_CELLS, sample, ordered)[0] != "number"


def _in_float64(numbers: Numbers) -> Numbers:
    return replace(numbers, values=np.ascontiguousarray(numbers.values, np.float64))


def _is_ticked(values: np.ndarray, in_survey: bool) -> bool:
    """Whether a column is a tick box: blank or 1 or, from a survey tool, the option's number."""
    top = np.fmax.reduce(values[:1000], initial=-np.inf)
    if not (top == 1 or (in_survey and top in range(1, 100))):
        return False
    blank = np.isnan(values)
    return bool(blank.any() and np.all(blank | (values == top)))


def number_columns(
    table: Table,
    names: list[str],
    decimal: str | None,
    usual: Mapping[str, str] | None = None,
    as_stored: bool = False,
) -> dict[str, Numbers | None]:
    """The named columns as numbers. Their `usual` decimal marks settle what the table can't.

    The values are float64 unless `as_stored`, with which no column of floats is copied.
    """

    def read(name: str) -> Numbers | Undecided | None:
        if isinstance(table.cells, LineCells) and name in table.cells.numbers:
            return Numbers(table.cells.numbers[name], table.cells.decimal, plain=True)
        if (values := table.floats(name)) is not None:
            stored = Numbers(values, plain=True)
            return stored if as_stored else _in_float64(stored)
        return read_numbers(table.cells[name], decimal)

    found = each_column(read, names, table.height)
    marks = {one.decimal for one in found if isinstance(one, Numbers) and one.decimal}
    known = usual if usual and marks <= set(usual.values()) else {}

    def decide(name: str, column: Undecided) -> Numbers:
        if name in known and column.mark:
            return column.readings[known[name]]
        return settle(table, name, column, marks or set(known.values()))

    return {
        name: decide(name, one) if isinstance(one, Undecided) else one
        for name, one in zip(names, found, strict=True)
    }


def _number_column(
    table: Table, name: str, numbers: Numbers, codes: tuple[float, ...] | None, chosen: bool
) -> Column:
    if codes is None and numbers.plain and is_flawless(name, numbers.values):
        return Column(
            name,
            "number",
            "",
            numbers.values,
            decimal=numbers.decimal,
            plain=True,
            notes=_comma(numbers),
            is_complete=not np.isnan(numbers.values).any(),
        )
    ordered = _known_in_order(numbers.values)
    repairs = find_repairs(name, ordered, numbers.unit) if codes is None else Repairs(codes)
    values = repairs.apply(numbers.values)
    if values is not numbers.values:
        ordered = _known_in_order(values)
    if len(ordered) == 0 or ordered[0] == ordered[-1]:
        return _constant(name, len(ordered))
    # pandas and R write their row numbers in a first column with no name.
    unnamed = name == "column 1" and table.header is not None and not table.header[0].strip()
    role: Role = "number"
    if not chosen and np.all(ordered == np.floor(ordered)):  # Only then is the text needed.
        role, reason = judge_numbers("" if unnamed else name, table.cells[name], values, ordered)
    if role == "category":
        return replace(category(name, pl.Series(values, nan_to_null=True)), reason=reason)
    if role != "number":
        return Column(name, role, reason, plain=numbers.plain)
    return Column(
        name,
        role,
        values=values,
        repairs=repairs,
        unit=numbers.unit,
        multiplied=numbers.multiplied,
        decimal=numbers.decimal,
        plain=numbers.plain,
        notes=tuple(_reading_notes(table, name, numbers, repairs)),
    )


def _known_in_order(values: np.ndarray) -> np.ndarray:
    ordered = np.sort(values)
    return ordered[np.searchsorted(ordered, -LARGEST) : np.searchsorted(ordered, LARGEST, "right")]


def _comma(numbers: Numbers) -> tuple[Note, ...]:
    return (Note("Read with a decimal comma.", "--decimal"),) * (numbers.decimal == ",")


def _reading_notes(table: Table, name: str, numbers: Numbers, repairs: Repairs) -> Iterable[Note]:
    yield from _comma(numbers)
    if numbers.multiplied:
        yield Note("K, M and B are read as thousands, millions and billions.")
    yield from code_notes(repairs.codes, numbers.values)
    if repairs.metres:
        few = numbers.values[repairs.in_metres(numbers.values)]
        text = f"{count(len(few), 'value')} like {amount(few[0])} read as metres among centimetres."
        yield Note(text, "--missing none", notable=True)
    if note := unusable_cells(table, name, numbers):
        yield note


def code_notes(codes: tuple[float, ...], values: np.ndarray) -> Iterable[Note]:
    """A note for each code for missing that is among the values."""
    for code in codes:
        if times := np.count_nonzero(values == code):
            gist = f"{amount(code, 10)} is taken to mean missing"
            text = f"{gist} ({count(int(times), 'cell')})."
            yield Note(text, "--missing none", notable=True, gist=gist)


def unusable_cells(table: Table, name: str, numbers: Numbers) -> Note | None:
    """A note on the words and infinities in a column of numbers, if it has any."""
    rows = numbers.unreadable or np.flatnonzero(too_large(numbers.values)).tolist()
    if not rows:
        return None
    first = f"{quote(str(table.cells[name][rows[0]]))} in row {table.row_number(rows[0]):,}"
    text = f"{count(len(rows), 'cell')} without a usable number counted as missing."
    cells = f"{first}, and others" if len(rows) > 1 else first
    return Note(text, "--ignore", notable=True, cells=cells, kind="unusable cells")


def _constant(name: str, filled: int) -> Column:
    return Column(name, "constant", "every filled cell is the same" if filled else "it is empty")


def _worded(name: str, cells: pl.Series) -> Column | None:
    """Answers on a scale, as scores or, if only two, as a category. "Don't know" is missing."""
    if cells.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return None
    if cells.head(1000).n_unique() > 3 * MOST_ANSWERS:  # Each may have a few spellings.
        return None
    column = category(name, cells)
    if len(column.levels) > MOST_ANSWERS or (scores := find_scores(column.levels)) is None:
        return None
    is_answer = np.array([not is_no_answer(level) for level in column.levels] + [True])
    notes = []
    if unanswered := int(np.count_nonzero(~is_answer[column.values])):
        notes.append(Note(f"{count(unanswered, 'cell')} with no opinion counted as missing."))
    scored = scores.of(column.levels)
    if len(set(scored[is_answer[:-1]])) == 2:  # As a number, it would always cut the rows in two.
        places = np.where(is_answer, np.cumsum(is_answer) - 1, -1).astype(np.int32)
        places[-1] = -1
        levels = tuple(level for level in column.levels if not is_no_answer(level))
        return replace(column, values=places[column.values], levels=levels, notes=tuple(notes))
    order = np.argsort(scored)[: np.count_nonzero(is_answer) - 1]
    key = ", ".join(f"{amount(scored[at])} for {quote(column.levels[at])}" for at in order)
    notes.insert(0, Note("Worded answers, scored in their order.", cells=key))
    values = np.append(scored, np.nan)[column.values]
    return Column(name, "number", values=values, notes=tuple(notes), scores=scores)


def _other_column(name: str, cells: pl.Series, chosen: bool) -> Column:
    if cells.count() == 0:
        return _constant(name, 0)
    if cells.dtype.is_temporal():
        return Column(name, "date", "it holds dates or times")
    if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object):
        return Column(name, "text", "it holds lists, records or bytes")
    text = cells.cast(pl.String)
    levels = text.drop_nulls().n_unique()
    column = category(name, cells) if levels <= 2 * MAX_LEVELS else None
    levels = len(column.levels) if column else levels
    if levels < 2 and column and (levels == 0 or column.values.min() == 0):
        return _constant(name, levels)
    role, reason = judge_text(name, text, levels)
    if column and (role == "category" or (chosen and role != "date" and levels <= MAX_LEVELS)):
        return replace(column, notes=_mixed(text))
    if role != "date" and reason != BY_NAME and (notes := _mixed(text)):
        return Column(name, "text", "its cells are not numbers of one kind", notes=notes)
    if chosen and role != "date":
        reason = f"it has {levels:,} different values, and the limit is {MAX_LEVELS:,}"
    return Column(name, role, reason)


def _mixed(text: pl.Series) -> tuple[Note, ...]:
    """A warning for a column that may have been meant as numbers."""
    sample = [cell.strip() for cell in spread_sample(text, 100)]
    words = [cell for cell in sample if not NUMBER_LIKE.fullmatch(cell)]
    if len(words) > len(sample) / 2:
        return ()
    shown = listing([quote(cell) for cell in dict.fromkeys(words or sample)][:3])
    return (Note("Not read as numbers, because of some of its cells.", notable=True, cells=shown),)


def category(name: str, cells: pl.Series) -> Column:
    """A column as categories, the commonest first. Letter case and spacing don't count."""
    require_polars()
    text = cells.cast(pl.String).alias("cell")
    if cells.dtype.is_numeric():
        text = text.str.strip_suffix(".0")
    spellings = (
        text.drop_nulls().value_counts(name="n").sort(["n", "cell"], descending=[True, False])
    )
    levels: dict[str, tuple[int, str]] = {}
    places = {
        cell: levels.setdefault(key, (len(levels), cell.strip()))[0]
        for cell in spellings["cell"]
        if (key := fold(cell))
    }
    values = text.replace_strict(places, default=-1, return_dtype=pl.Int32).to_numpy()
    return Column(name, "category", "", values, tuple(level for _, level in levels.values()))


def as_category(column: Column, table: Table) -> Column:
    """For the Hamming distance: a number column with each of its values as a level."""
    if column.role != "number":
        return column
    blank = np.flatnonzero(column.missing)
    found = category(column.name, table.cells[column.name].clone().scatter(blank, None))
    if len(found.levels) > MAX_CATEGORIES:
        raise InputError(
            f"Column {quote(column.label)} has {len(found.levels):,} different numbers, and the "
            "Hamming distance asks only whether two are equal. Use --metric gower, or --ignore it."
        )
    return replace(found, short_name=column.short_name)


def unless_survey_weight(column: Column) -> Column:
    """A survey's weight says how the rows were drawn, and nothing of what they are like."""
    if column.role != "number" or column.unit or not is_survey_weight(column.name, column.values):
        return column
    note = Note(
        "Taken for a survey's weight, so it forms no groups. To apply it, name it in --weights.",
        notable=True,
    )
    reason = "it looks like a survey's weight, which --weights would apply"
    return Column(
        column.name,
        "weight",
        reason,
        plain=column.plain,
        notes=(note,),
        short_name=column.short_name,
    )


def is_mostly_missing(column: Column) -> bool:
    """Whether a number column would be little more than its median, repeated."""
    return bool(np.count_nonzero(column.missing) > MOSTLY_MISSING * len(column.values))


def forming(columns: list[Column], chosen: bool, with_categories: bool = False) -> list[Column]:
    """The columns that form the groups: numbers, and categories if chosen, wanted or needed."""
    numbers = sum(column.role == "number" for column in columns)
    roles = ("number", "category") if chosen or with_categories or numbers < 2 else ("number",)
    used = [column for column in columns if column.role in roles]
    filled = [column for column in used if not is_mostly_missing(column)]
    used = filled if len(filled) >= 2 and not chosen else used
    unusable = [c for c in columns if c.role not in (*roles, "ignored", "truth", "constant")]
    if chosen and unusable:
        raise InputError(
            f"Column {quote(unusable[0].label)} can't form groups: {unusable[0].reason}."
        )
    if not used:
        why = listing([f"{quote(c.label)} ({c.role}: {c.reason})" for c in columns], 5)
        hint = " To use a column anyway, name it in --columns." if unusable else ""
        raise InputError(f"No column holds numbers or categories to group by: {why}.{hint}")
    return used

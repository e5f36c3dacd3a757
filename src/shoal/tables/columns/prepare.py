"""From columns to the matrix that a method sees, in a way that can be repeated on new rows."""

import re
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from shoal.core.errors import InputError
from shoal.core.memory import require_memory
from shoal.core.pool import parallel_map
from shoal.tables.columns.answers import Scores, is_no_answer
from shoal.tables.columns.classify import (
    Column,
    TextEncoder,
    category,
    each_column,
    number_columns,
    unusable_cells,
)
from shoal.tables.columns.new_units import conversion
from shoal.tables.columns.numbers import MISSING_WORDS, NUMBER_LIKE, Numbers
from shoal.tables.columns.one_unit import looked_at
from shoal.tables.columns.repairs import Repairs
from shoal.tables.columns.scaling import (
    UNSCALED,
    Scale,
    Scaling,
    fit_range,
    fit_scaling,
    with_marked_fill,
)
from shoal.tables.columns.texts import distinct_texts, text_values
from shoal.tables.labels import short_labels
from shoal.tables.table import WIDE, Note, Reading, Table, fold
from shoal.tables.wording import amount, count, listing, quote

_CODE = re.compile(r"^0*(\d+)(?:[.,]0+)?$")  # 07 and 7.0 were fitted as the level 7
_STRETCH, _BAND = 16_384, 16  # rows and steps, few enough to stay in the cache
_MANY_LEVELS = 32  # From so many, setting each row's one cell is quicker than writing them all.
_LEVELS_A_STEP = 10  # on average, above which sparse rows are quicker


@dataclass(frozen=True)
class Step:
    """How one column becomes numbers: by a scaling, or as one 0-or-1 column for each level."""

    name: str
    scaling: Scaling | None = None
    levels: tuple[str, ...] = ()
    repairs: Repairs = field(default_factory=Repairs)
    decimal: str | None = None

    @property
    def width(self) -> int:
        return len(self.levels) or 1

    @property
    def keeps_numbers(self) -> bool:
        """Whether it changes no cell but a missing one."""
        is_unscaled = self.scaling is not None and self.scaling == Scaling(self.scaling.fill)
        return is_unscaled and self.repairs == Repairs() and type(self) is Step

    @property
    def mark(self) -> float:
        """What a row has in the column of its level."""
        return 1.0

    def is_missing(self, values: np.ndarray) -> np.ndarray:
        """A category of one value is a tick box, in which a blank is an answer."""
        if self.scaling is not None:
            return np.isnan(values)
        return (values < 0) & (len(self.levels) > 1)

    def encode(self, values: np.ndarray, lines: np.ndarray) -> None:
        """Write each of its columns into a row of `lines`."""
        if self.scaling is not None:
            self.scaling.apply(values, lines[0])
        else:
            np.equal(values, np.arange(self.width)[:, None], out=lines)


@dataclass(frozen=True)
class UnitStep(Step):
    """The step of a column whose numbers were typed with a unit or with multipliers."""

    unit: str = ""


@dataclass(frozen=True)
class WeightedStep(Step):
    """The step of a category whose columns hold 0 and `weight`."""

    weight: float = 1.0

    @property
    def mark(self) -> float:
        return self.weight

    def encode(self, values: np.ndarray, lines: np.ndarray) -> None:
        super().encode(values, lines)
        lines *= self.weight


@dataclass(frozen=True, kw_only=True)
class TextStep(Step):
    """The step of free text. Its values are the texts, and a blank one gives zeros."""

    encoder: TextEncoder

    @property
    def width(self) -> int:
        return self.encoder.width

    def is_missing(self, values: np.ndarray) -> np.ndarray:
        return values == ""

    def embedded(self, values: np.ndarray) -> np.ndarray:
        """A row for each text, which is what `encode` takes. Equal texts are embedded once."""
        filled = values != ""
        texts, places = distinct_texts(values[filled])
        vectors = np.zeros((len(values), self.width), np.float32)
        vectors[filled] = self.encoder.embed(texts)[places]
        return vectors

    def encode(self, values: np.ndarray, lines: np.ndarray) -> None:
        lines[:] = values.T


@dataclass(frozen=True)
class OrderedStep(Step):
    """The step of worded answers, each of which has a score."""

    answers: tuple[str, ...] = ()
    scores: tuple[float, ...] = ()


def step_of(column: Column, scaling: Scaling | None) -> Step:
    if column.encoder:
        return TextStep(column.name, encoder=column.encoder)
    fields = column.name, scaling, column.levels, column.repairs, column.decimal
    if column.scores:
        return OrderedStep(*fields, *column.scores)
    return UnitStep(*fields, column.unit) if column.unit or column.multiplied else Step(*fields)


class _MatrixColumns(list[np.ndarray]):
    """The columns of a matrix that needs no preparing, so that encoding them copies nothing."""

    def __init__(self, matrix: np.ndarray) -> None:
        super().__init__(matrix.T)
        self.matrix = matrix


@dataclass(frozen=True)
class Preparation:
    """All that is needed to prepare new rows. It holds no rows."""

    steps: tuple[Step, ...]
    names: tuple[str, ...]
    """Every column of the fitted table, to match new rows that come without names."""
    dtype: str = "float64"

    @property
    def width(self) -> int:
        """The number of columns in the matrix."""
        return sum(step.width for step in self.steps)

    @property
    def is_mostly_levels(self) -> bool:
        """Whether nearly all cells of the matrix are the zeros of categories."""
        has_text = any(isinstance(step, TextStep) for step in self.steps)
        return not has_text and self.width > _LEVELS_A_STEP * len(self.steps)

    def read(self, table: Table, reading: Reading) -> tuple[list[np.ndarray], list[Note]]:
        """The values of new rows for `encode`, and notes on the cells that couldn't be used."""
        names = self.match(table)
        if table.matrix is not None and names == list(table.cells) and self._keeps(table.matrix):
            return _MatrixColumns(table.matrix), []
        numeric = [
            name
            for name, step in zip(names, self.steps, strict=True)
            if step.scaling and not isinstance(step, OrderedStep)
        ]
        usual = {n: step.decimal for n, step in zip(names, self.steps, strict=True) if step.decimal}
        numbers = number_columns(table, numeric, reading.decimal, usual, as_stored=True)

        def one(pair: tuple[Step, str]) -> tuple[np.ndarray, list[Note]]:
            step, name = pair
            notes: list[Note] = []
            if isinstance(step, OrderedStep):
                return _new_answers(Scores(step.answers, step.scores), table, name, notes), notes
            if step.scaling:
                return _new_numbers(step, table, name, numbers[name], notes), notes
            if isinstance(step, TextStep):
                return text_values(table.cells[name]), notes
            return _new_levels(step, table, name, notes), notes

        found = each_column(one, zip(self.steps, names, strict=True), table.height)
        return [values for values, _ in found], [note for _, notes in found for note in notes]

    def _keeps(self, matrix: np.ndarray) -> bool:
        """Whether the steps would leave every value of the matrix as it is."""
        return all(step.keeps_numbers for step in self.steps) and bool(
            np.einsum("ij,ij", matrix, matrix) < np.inf
        )

    def blank_rows(self, values: list[np.ndarray]) -> np.ndarray:
        """The rows that have no value for any step."""
        rows = np.flatnonzero(self.steps[0].is_missing(values[0]))
        for step, column in zip(self.steps[1:], values[1:], strict=True):
            if not len(rows):
                break
            rows = rows[step.is_missing(column[rows])]
        return rows

    def encode(self, values: list[np.ndarray]) -> np.ndarray:
        """The matrix for `values`, which holds an array for each step."""
        if isinstance(values, _MatrixColumns):
            return np.ascontiguousarray(values.matrix, self.dtype)
        shape = len(values[0]), self.width
        job = f"A table of {count(shape[0], 'row')} and {count(shape[1], 'prepared column')}"
        size = np.dtype(self.dtype).itemsize * shape[0] * shape[1]
        require_memory(size, job, "Use fewer rows, columns or categories.")
        has_many_levels = any(map(_has_many_levels, self.steps))
        matrix = (np.zeros if has_many_levels else np.empty)(shape, self.dtype)
        bands = _bands(self.steps)
        values = [
            step.embedded(column) if isinstance(step, TextStep) else column
            for step, column in zip(self.steps, values, strict=True)
        ]

        def fill(start: int) -> None:
            rows, left = slice(start, start + _STRETCH), matrix
            for band in bands:
                step = self.steps[band.start]
                if _has_many_levels(step):
                    levels = values[band.start][rows]
                    filled = np.flatnonzero(levels >= 0)
                    left[start + filled, levels[filled]] = step.mark
                    left = left[:, step.width :]
                else:
                    lines = _lines(self.steps[band], [column[rows] for column in values[band]])
                    left[rows, : len(lines)] = lines.T
                    left = left[:, len(lines) :]

        parallel_map(fill, range(0, len(matrix), _STRETCH))
        return matrix

    def encode_sparse(self, values: list[np.ndarray]) -> Any:
        """The same matrix as SciPy's sparse rows, with an entry for each step."""
        from scipy.sparse import csr_array

        shape, first = (len(values[0]), len(values)), 0
        cells, places = np.empty(shape, self.dtype), np.empty(shape, np.int32)
        for at, (step, column) in enumerate(zip(self.steps, values, strict=True)):
            cells[:, at] = step.scaling.apply(column) if step.scaling else column >= 0
            places[:, at] = first if step.scaling else first + np.maximum(column, 0)
            first += step.width
        starts = np.arange(0, cells.size + 1, len(values))
        return csr_array((cells.ravel(), places.ravel(), starts), (shape[0], first))

    def match(self, table: Table) -> list[str]:
        """The table's column for each step."""
        wanted = [step.name for step in self.steps]
        nameless = table.kind == "array" or (table.kind == "text" and table.header is None)
        numbered = all(name in (f"x{i}", f"column {i + 1}") for i, name in enumerate(self.names))
        if not nameless and (not numbered or set(wanted) <= set(table.cells)):
            return table.find_each(wanted)
        for names in (self.names, wanted):
            if len(names) == len(table.cells):
                by_place = dict(zip(names, table.cells, strict=True))
                return [by_place[name] for name in wanted]
        raise InputError(
            f"The new rows have {count(len(table.cells), 'column')}, but the groups were formed "
            f"from {len(wanted):,}: {listing([*map(quote, short_labels(wanted, 60).values())])}."
        )


def _has_many_levels(step: Step) -> bool:
    return len(step.levels) >= _MANY_LEVELS


def _bands(steps: tuple[Step, ...]) -> list[slice]:
    """The runs of steps that are encoded together. One that has many levels stands alone."""
    alone = [at for at, step in enumerate(steps) if _has_many_levels(step)]
    cuts = {*range(0, len(steps), _BAND), *alone, *(at + 1 for at in alone), len(steps)}
    return [slice(*ends) for ends in pairwise(sorted(cuts))]


def _lines(steps: tuple[Step, ...], values: list[np.ndarray]) -> np.ndarray:
    """The prepared columns, as rows."""
    # Rows whose length is a power of two would compete for the same lines of the cache.
    lines = left = np.empty((sum(step.width for step in steps), len(values[0]) + 8))[:, :-8]
    for step, column in zip(steps, values, strict=True):
        step.encode(column, left[: step.width])
        left = left[step.width :]
    return lines


@dataclass(frozen=True)
class Unencoded:
    """Stands for a matrix, and makes only the rows that are sliced from it."""

    preparation: Preparation
    values: list[np.ndarray]

    def __len__(self) -> int:
        return len(self.values[0])

    def __getitem__(self, rows: slice) -> np.ndarray:
        if isinstance(self.values, _MatrixColumns):
            return self.preparation.encode(_MatrixColumns(self.values.matrix[rows]))
        return self.preparation.encode([column[rows] for column in self.values])


def prepare(
    table: Table, columns: list[Column], scale: Scale, marks_missing: bool = False
) -> tuple[Preparation, np.ndarray, dict[str, list[Note]]]:
    """Fit a preparation to `columns`; return it, the matrix, and what was done to each column.

    With `marks_missing`, a missing number is filled with a value that no cell has.
    """
    keeps_type = (table.kind == "array" or scale == "common") and scale != "range"
    single = keeps_type and all(column.values.dtype == np.float32 for column in columns)
    dtype = "float32" if single or all(column.encoder for column in columns) else "float64"

    def is_ready(column: Column) -> bool:
        return scale in UNSCALED and column.is_complete and len(table.cells) >= WIDE

    def fit(column: Column) -> tuple[Step, list[Note]]:
        if column.encoder:
            return step_of(column, None), []
        if scale == "range":
            step = _gower_step(column, len(columns))
            return step, _notes(column, step.scaling, False) if step.scaling else []
        if column.role != "number":
            return step_of(column, None), [] if marks_missing else _notes(column, None, False)
        # The median of a column that is ready only fills the cells of new rows.
        values = looked_at(column.values) if is_ready(column) else column.values
        scaling = fit_scaling(values, scale)
        if marks_missing:
            scaling = with_marked_fill(scaling, values, dtype)
        notes = [] if is_ready(column) else _notes(column, scaling, marks_missing)
        return step_of(column, scaling), notes

    steps, notes = zip(*each_column(fit, columns, table.height), strict=True)
    preparation = Preparation(steps, tuple(table.cells), dtype)
    done = {step.name: said for step, said in zip(steps, notes, strict=True)}
    if (
        table.matrix is not None
        and len(columns) == len(table.cells)
        and all(map(is_ready, columns))
    ):
        return preparation, np.ascontiguousarray(table.matrix), done
    return preparation, preparation.encode([column.values for column in columns]), done


def _gower_step(column: Column, columns: int) -> Step:
    """A step after which the column adds its share of Gower's distance to the Manhattan one."""
    if column.role == "number":
        return step_of(column, fit_range(column.values, 1 / columns))
    # Two levels differ in two of the yes-or-no columns, but a tick and a blank in only one.
    weight = 1 / columns / min(len(column.levels), 2)
    return WeightedStep(column.name, None, column.levels, column.repairs, column.decimal, weight)


def _notes(column: Column, scaling: Scaling | None, marks_missing: bool) -> list[Note]:
    if scaling is None:
        return [Note(f"Used as {count(len(column.levels), 'yes-or-no column')}.", "--ignore")]
    notes = []
    if missing := int(np.count_nonzero(column.missing)):
        filled = f"filled with the median, {amount(scaling.fill)}"
        done = "left out of the fit" if marks_missing else filled
        text = f"{count(missing, 'missing cell')} {done}."
        notes.append(Note(text, "--ignore", notable=missing > len(column.values) / 4))
    if scaling.knee is not None:
        notes.append(Note("Put on a log scale for its long tail.", "--scale standard"))
    if clipped := scaling.clipped(column.values):
        text = f"{count(clipped, 'extreme value')} pulled in towards the rest."
        notes.append(Note(text, "--scale standard"))
    return notes


def more_values(column: Column, table: Table, reading: Reading) -> np.ndarray:
    """What `column.values` would hold for the rows of another table with the same columns."""
    name = column.name
    if column.encoder:
        return text_values(table.cells[name])
    if column.scores:
        return _new_answers(column.scores, table, name, [])
    if column.role != "number":
        return _new_levels(step_of(column, None), table, name, [])
    step = step_of(column, fit_scaling(column.values, "robust"))
    usual = {name: column.decimal} if column.decimal else None
    numbers = number_columns(table, [name], reading.decimal, usual)[name]
    return _new_numbers(step, table, name, numbers, [])


def level_key(level: str) -> str:
    """What two spellings of a level have in common."""
    return _CODE.sub(r"\1", fold(level))


def _new_levels(step: Step, table: Table, name: str, notes: list[Note]) -> np.ndarray:
    cells = table.cells[name]
    found = category(name, cells.fill_nan(None) if cells.dtype.is_float() else cells)
    known = {fold(level): place for place, level in enumerate(step.levels)}
    places = [known.get(fold(level), known.get(level_key(level), -1)) for level in found.levels]
    _note_unknown(found.levels, np.array(places) < 0, table, name, notes)
    return np.array([*places, -1])[found.values]


def _new_answers(scores: Scores, table: Table, name: str, notes: list[Note]) -> np.ndarray:
    cells = table.cells[name]
    found = category(name, cells.fill_nan(None) if cells.dtype.is_float() else cells)
    scored = scores.of(found.levels)
    _note_unknown(found.levels, np.isnan(scored), table, name, notes)
    return np.append(scored, np.nan)[found.values]


def _note_unknown(
    levels: tuple[str, ...], is_unknown: np.ndarray, table: Table, name: str, notes: list[Note]
) -> None:
    unknown = (levels[place] for place in np.flatnonzero(is_unknown))
    if new := [quote(level) for level in unknown if not is_no_answer(level)]:
        text = "values that the fitted rows didn't have counted as blank."
        notes.append(
            Note(text, notable=True, cells=listing(new, 4), column=table.long_labels[name])
        )


def _new_numbers(
    step: Step, table: Table, name: str, numbers: Numbers | None, notes: list[Note]
) -> np.ndarray:
    if numbers is not None:
        assert step.scaling is not None
        unit = step.unit if isinstance(step, UnitStep) else None
        if (factor := conversion(numbers, step.scaling, unit)) != 1:
            numbers = replace(numbers, values=np.float64(factor) * numbers.values)
            text = f"multiplied by {amount(factor)}, to be in the unit of the fitted rows."
            is_guess = unit is None or not (numbers.unit or numbers.multiplied)
            notes.append(Note(text, notable=is_guess, column=table.long_labels[name]))
        # One quick pass shows that a column has no missing cell and nothing too large.
        if step.repairs == Repairs() and np.einsum("i,i", numbers.values, numbers.values) < np.inf:
            return numbers.values
        if note := unusable_cells(table, name, numbers):
            notes.append(replace(note, column=table.long_labels[name], flag=""))
        return step.repairs.apply(numbers.values)
    cells = table.cells[name]
    for row, cell in enumerate(cells):
        text = "" if cell is None else str(cell).strip()
        if text.lower() not in MISSING_WORDS and not NUMBER_LIKE.fullmatch(text):
            where = f"row {table.row_number(row):,} has {quote(text)}"
            raise InputError(f"Column {table.quoted(name)} must hold numbers, but {where}.")
    if cells.count():
        raise InputError(f"Column {table.quoted(name)} must hold numbers, all in one unit.")
    return np.full(len(cells), np.nan)

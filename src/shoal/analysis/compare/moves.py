"""Who moved where, who is new and who is gone: the old labels and the new, joined by an id."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from shoal.analysis.saved_clustering import SavedClustering
from shoal.core.errors import InputError
from shoal.core.memory import require_memory
from shoal.core.rows import Array
from shoal.tables.columns.classify import number_columns, read_columns
from shoal.tables.entries.ids import clean_ids
from shoal.tables.large.opening import find_large
from shoal.tables.read.sources import read_table
from shoal.tables.table import Reading, Table, fold
from shoal.tables.wording import count, quote
from shoal.tables.write import free_name

# A program's row numbers start again in each file, so they say nothing of who is who.
_ROW_NUMBERS = re.compile(r"column 1|unnamed: \d+|__\w+__|index|row( ?(names?|number|no\.?))?|#")
_LEAST_DISTINCT = 0.5  # of the rows, for a column to be their id
_JOIN_COPIES = 4  # of the new ids, at the peak of the join


@dataclass(frozen=True)
class OldLabels:
    """The earlier rows, each with its group."""

    pieces: Callable[[], Iterable[tuple[Table, Array]]]
    is_given: bool
    """Whether the user asked for them. If not, whatever is wrong with them is only a note."""

    @classmethod
    def of(cls, data: Any, saved: SavedClustering, is_given: bool) -> "OldLabels":
        """From what `shoal cluster` or `shoal predict` wrote, or any table like it."""

        def pieces() -> Iterator[tuple[Table, Array]]:
            tables: Iterable[Table]
            try:
                if isinstance(data, Path) and (large := find_large(data, Reading())):
                    tables = (piece.read() for piece in large.open(None).pieces)
                else:
                    tables = [read_table(data, Reading())]
            except InputError as error:  # It would seem to be about the new rows.
                raise InputError(f"The old labels can't be read. {error}") from error
            return ((table, _groups_in(table, saved)) for table in tables if table.height)

        return cls(pieces, is_given)

    @classmethod
    def beside(cls, model: Path, saved: SavedClustering) -> "OldLabels | None":
        """The labelled rows in a model's folder, if it has them."""
        folder = model if model.is_dir() else model.parent
        paths = (folder / name for name in ("labels.csv", "labels.parquet"))
        path = next((path for path in paths if path.exists()), None)
        return cls.of(path, saved, is_given=False) if path else None


def _groups_in(table: Table, saved: SavedClustering) -> Array:
    fitted = Table(dict.fromkeys(saved.preparation.names, pl.Series()), "frame")
    names = {fold(name): name for name in table.cells}
    name = names.get(free_name(fitted, "cluster"), names.get("cluster"))
    if name is None:
        raise InputError('The old labels have no column "cluster".')
    numbers = number_columns(table, [name], None)[name]
    values = numbers.values if numbers else np.full(table.height, np.nan)
    if len(bad := np.flatnonzero(~np.isin(values, np.arange(-1, len(saved.ranks))))):
        raise InputError(
            f"Row {table.row_number(int(bad[0])):,} of the old labels has no group of this model "
            f"in {quote(name)}."
        )
    return values.astype(np.int32)


@dataclass(frozen=True)
class Moves:
    id: str
    """The column's name."""
    rows: pl.DataFrame
    """`id`, `before` and `after`, for every id of either table. A null is for one that it lacks."""

    @property
    def changes(self) -> pl.DataFrame:
        """The rows that did not stay, each with its `change`: moved, new or gone."""
        before, after = pl.col("before"), pl.col("after")
        is_new, is_gone = before.is_null(), after.is_null()
        change = pl.when(is_new).then(pl.lit("new")).when(is_gone).then(pl.lit("gone"))
        changed = self.rows.filter(before.ne_missing(after))
        changed = changed.with_columns(change=change.otherwise(pl.lit("moved")))
        return changed.sort(is_gone, is_new, maintain_order=True)

    @property
    def flows(self) -> dict[tuple[int | None, int | None], int]:
        """The number of ids for each pair of an old group and a new one."""
        counted = self.rows.group_by("before", "after").len()
        ordered = counted.sort("before", "after", nulls_last=True)
        return {(before, after): rows for before, after, rows in ordered.iter_rows()}


@dataclass
class Ids:
    """Gathers the new rows' ids with their groups."""

    saved: SavedClustering
    old: OldLabels | None
    asked: str | int | None = None
    name: str | None = None
    """The id's column in the new rows, once the first are seen."""
    notes: list[str] = field(default_factory=list)
    _pieces: list[pl.DataFrame] = field(default_factory=list)
    _is_settled: bool = False
    _fitted_name: str = ""
    """What that column was called then. New rows may come without names."""

    def add(self, table: Table, labels: Array) -> pl.Series | None:
        """The ids of one more piece, if the rows have any."""
        if not self._is_settled:
            self.name = self._choose(table)
            self._is_settled = True
        if self.name is None:
            return None
        ids = _ids(table, self.name)
        if self.old is not None:
            self._pieces.append(pl.DataFrame({"id": ids, "after": labels}))
            self._unless_refused(self._require_room)
        return ids

    def moves(self) -> Moves | None:
        if self.old is None and self.asked is not None:
            self.notes.append("To see who moved where, give the old labels with --labels.")
        return self._unless_refused(self._join)

    def _unless_refused(self, work: Callable[[], Any]) -> Any:
        if self.old is None:
            return None
        try:
            return work()
        except InputError as error:
            if self.old.is_given or self.asked is not None:
                raise
            self.notes.append(f"Who moved where is not shown. {error}")
            self.old = None
            self._pieces.clear()
        return None

    def _require_room(self) -> None:
        size = _JOIN_COPIES * sum(piece.estimated_size() for piece in self._pieces)
        require_memory(int(size), "Matching the ids", "Compare fewer rows at a time.")

    def _choose(self, table: Table) -> str | None:
        if self.asked is not None:
            return table.find_one(self.asked, "--id")
        most = _LEAST_DISTINCT * table.height
        best = None
        for fitted in self.saved.columns_with_role("id") or self._left_out_ids(table):
            name = self.saved.column_in(table, fitted)
            if name is None or _ROW_NUMBERS.fullmatch(fold(fitted)):
                continue
            if (distinct := _ids(table, name).n_unique()) > most:
                most = distinct
                best = name
                self._fitted_name = fitted
        return best

    def _left_out_ids(self, table: Table) -> list[str]:
        """A run with `--columns` gave the others no role, so the new rows must show it."""
        fitted = {self.saved.column_in(table, name): name for name in self.saved.left_out}
        if not fitted:
            return []
        with suppress(InputError):  # The user may have left them out because they can't be read.
            columns = read_columns(table, Reading(), (), set(table.cells) - set(fitted))
            return [fitted[column.name] for column in columns if column.role == "id"]
        return []

    def _join(self) -> Moves | None:
        assert self.old is not None
        if self.name is None:
            if self.old.is_given:
                raise InputError("No column is known to identify the rows. Name one with --id.")
            return None
        old = pl.concat(self._before(table, labels) for table, labels in self.old.pieces())
        sizes = np.bincount(old["before"].to_numpy() + 1)[1:].tolist()
        if not self.old.is_given and sizes != list(self.saved.summary["sizes"]):
            raise InputError(
                "The labels beside the model are not its own. To use them, pass --labels."
            )
        sides = [_keyed(old), _keyed(pl.concat(self._pieces))]
        repeated = pl.concat(side["key"].filter(side["key"].is_duplicated()) for side in sides)
        is_usable = pl.col("key").is_not_null() & ~pl.col("key").is_in(repeated.implode())
        before, after = (side.filter(is_usable) for side in sides)
        rows = sum(map(len, sides))
        if len(before) + len(after) <= _LEAST_DISTINCT * rows:
            raise InputError(
                f"{quote(self.name)} is blank or repeated in most rows, so it doesn't identify "
                "them. Name another column with --id."
            )
        if left_out := rows - len(before) - len(after):
            rows_text = count(left_out, "old or new row")
            self.notes.append(
                f"Who moved where leaves out {rows_text} with a blank or repeated id."
            )
        joined = after.join(before, "key", "full", suffix=" before", maintain_order="left_right")
        return Moves(self.name, joined.select(pl.coalesce("id", "id before"), "before", "after"))

    def _before(self, table: Table, labels: Array) -> pl.DataFrame:
        assert self.name is not None
        names = {fold(name): name for name in table.cells}
        if (name := names.get(fold(self.name)) or names.get(fold(self._fitted_name))) is None:
            raise InputError(f"The old labels have no column {quote(self.name)}.")
        return pl.DataFrame({"id": _ids(table, name), "before": labels})


def _ids(table: Table, name: str) -> pl.Series:
    if table.cells[name].dtype.is_nested():
        raise InputError(f"Column {table.quoted(name)} holds lists or records, which are no ids.")
    return clean_ids(table.cells[name]).cast(pl.String)


def _keyed(rows: pl.DataFrame) -> pl.DataFrame:
    """Without what saving may add or lose: an apostrophe before a formula, and leading zeros."""
    key = pl.col("id").str.replace(r"^'(\s*[-=+@])", "$1").str.replace(r"^0+(\d+)$", "$1")
    return rows.with_columns(key=key)

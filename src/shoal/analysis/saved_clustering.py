"""What is kept of a clustering: enough to label new rows, and its summary."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from shoal.analysis.blank_rows import blank_note
from shoal.analysis.describe.given_names import (
    NewNames,
    generated_in,
    given_in,
    numbers_in,
    shown_names,
    updated_names,
    with_given_names,
)
from shoal.core.errors import InputError
from shoal.methods.kmeans.model import KMeansModel
from shoal.methods.table import (
    METHODS,
    CentreModel,
    MembershipModel,
    Model,
    ModelType,
    methods_where,
    model_type,
)
from shoal.tables.columns.new_units import is_other_size
from shoal.tables.columns.prepare import Preparation, Step
from shoal.tables.labels import short_labels
from shoal.tables.large.opening import find_large
from shoal.tables.read.sources import read_table
from shoal.tables.table import Reading, Table
from shoal.tables.wording import listing, quote

if TYPE_CHECKING:
    from shoal.analysis.compare.reference import Reference
    from shoal.analysis.findings import Findings

Value = TypeVar("Value")

_FLOAT64 = np.dtype(np.float64)
_SPARSE_CELLS = 2_000_000  # of the matrix, from which sparse rows repay their import
_LOOKED_AT = 50  # rows that show whether a column is in its fitted range


@dataclass(frozen=True)
class Labelled:
    table: Table
    matrix: Any
    """The prepared rows, dense or sparse."""
    labels: np.ndarray
    notes: list[str]
    """What couldn't be taken as it stood."""
    blank: np.ndarray
    """The rows that have no value, and so no group."""
    empty: set[str]
    """The columns that have no value."""
    values: list[np.ndarray]
    """For each step of the preparation, its column as it was read."""


@dataclass(frozen=True)
class SavedClustering:
    reading: Reading
    """The options with which the fitted file was read."""
    preparation: Preparation
    model: Model
    ranks: np.ndarray
    """For each of the model's own labels, the group's number; then those of gone groups."""
    summary: dict[str, Any]
    reference: "Reference | None" = None
    """What new rows are compared with. Models from before release 0.4 have none."""
    profile: dict[str, list[Any]] | None = None
    """`GroupTable.for_model`. It is made only for a model that is saved, and old ones lack it."""

    @classmethod
    def of(cls, findings: "Findings", summary: dict[str, Any]) -> "SavedClustering":
        reading = findings.request.reading
        if reading.sheet is not None:
            reading = replace(reading, sheet=findings.table.sheet)
        saved = cls(reading, findings.preparation, findings.fit.model, findings.ranks[:-1], summary)
        if "columns" in summary:  # A summary without them serves only to predict.
            from shoal.analysis.compare.reference import reference_of

            saved = replace(saved, reference=reference_of(findings))
        if (origin := findings.table.origin) is None:
            return saved
        from shoal.analysis.kinds.reshape import ReshapedClustering

        return ReshapedClustering(**vars(saved), reshaping=origin.reshaping)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Each group's name: the user's, or else the generated one. No two are equal."""
        return shown_names(generated_in(self.summary), self.given_names)

    @property
    def given_names(self) -> dict[int, str]:
        """The user's names, by group."""
        return given_in(self.summary)

    def named(self, names: NewNames) -> "SavedClustering":
        """With the user's `names` added to any that were given before."""
        given = updated_names(generated_in(self.summary), self.given_names, names)
        return replace(self, summary=with_given_names(self.summary, given))

    @property
    def numbers(self) -> list[int]:
        """The groups' numbers. After a refit they may have gaps."""
        return numbers_in(self.summary)

    def recorded(self, key: str, default: Value) -> Value:
        """An entry of the summary that not every release wrote."""
        value = self.summary.get(key)
        return value if type(value) is type(default) else default  # type: ignore[return-value]

    def columns_with_role(self, role: str) -> list[str]:
        """By their true names, which the summary may have masked."""
        roles = self.recorded("columns", dict[str, str]()).values()
        return [
            name for name, own in zip(self.preparation.names, roles, strict=False) if own == role
        ]

    @property
    def left_out(self) -> list[str]:
        """As `Findings.left_out`. Models from before release 0.4 don't say, and so have none."""
        listed = {name for name in self.recorded("left_out", list[Any]()) if isinstance(name, str)}
        shown = self.recorded("columns", dict[str, str]())
        return [n for n, own in zip(self.preparation.names, shown, strict=False) if own in listed]

    @property
    def weight_column(self) -> str | None:
        """The column by which the fitted rows were weighted."""
        if not {"weights", "weighted_sizes"} & self.summary.keys():
            return None
        # Others may only look like weights. Earlier releases didn't say which was applied.
        applied = self.recorded("weights", "")
        names = self.columns_with_role("weight")
        return applied if applied in names else next(iter(names), None)

    def column_in(self, table: Table, name: str) -> str | None:
        """What new rows call a column of the fitted table, if they have it."""
        with suppress(InputError):
            [found] = Preparation((Step(name),), self.preparation.names).match(table)
            is_only_one = len(table.cells) == 1 < len(self.preparation.names)
            return None if is_only_one and name != self.preparation.steps[0].name else found
        return None

    @cached_property
    def _limits(self) -> np.ndarray:
        """The lowest and the highest value of each prepared column. Only numbers reach theirs."""
        steps = self.preparation.steps
        limits = [(s.scaling.low, s.scaling.high) if s.scaling else (-2, 2) for s in steps]
        return np.repeat(limits, [step.width for step in steps], axis=0).T.copy()

    @property
    def _is_sparse(self) -> bool:
        """Whether the prepared rows are nearly all zeros, and the model can skip those."""
        model = self.model
        skips_zeros = isinstance(model, KMeansModel) and model.space.is_identity
        return skips_zeros and self.preparation.is_mostly_levels

    def label(self, data: Any, reading: Reading) -> Labelled:
        """Label new rows, which need not be laid out as the fitted file was."""
        return self.with_either_reading(partial(self._label, data), reading)

    def with_either_reading(self, work: Callable[[Reading], Value], reading: Reading) -> Value:
        """`work` with the new `reading` or, if that is open and fails, with the fitted file's."""
        if reading != Reading():
            return work(reading)
        if self.reading.sheet is not None:
            with suppress(InputError):
                return work(self.reading)
        try:
            return work(reading)
        except InputError:
            if self.reading != reading:
                with suppress(InputError):
                    return work(replace(self.reading, sheet=None))
            raise

    def label_file(self, path: Path, reading: Reading) -> Iterator[Labelled]:
        """Label a file at once or, if it is large, a piece at a time."""
        if (large := find_large(path, reading.expecting(self.reading))) is None:
            yield self.label(path, reading)
            return
        source = large.open(None)
        tables = (table for piece in source.pieces if (table := piece.read()).height)
        blank, empty = 0, set(self.preparation.names)
        following = next(tables, None)
        while following is not None:
            notes = *source.notes, *following.notes
            rows = self._labelled(replace(following, notes=notes), reading)
            following = next(tables, None)
            blank += len(rows.blank)
            empty &= rows.empty
            yield rows if following else self._with_gaps_noted(rows, blank, empty)

    def confidence(self, rows: Labelled) -> np.ndarray | None:
        """Each row's membership in its own group; None unless the method shares rows out."""
        if not model_type(self.model).has_memberships:
            return None
        shares = cast(MembershipModel, self.model).memberships(rows.matrix, greatest=True)
        shares[rows.blank] = 0
        return shares

    def memberships(self, rows: Labelled) -> np.ndarray:
        """Rows by groups: the share of each row that belongs to each group."""
        self._require("memberships", lambda model: model.has_memberships)
        shares = cast(MembershipModel, self.model).memberships(rows.matrix, _FLOAT64)
        shares[rows.blank] = 0
        return self._by_group(shares, 0)

    def distances(self, rows: Labelled) -> np.ndarray:
        """Rows by groups: how far each prepared row lies from each group's centre."""
        self._require("distances", lambda model: model.has_centres)
        distances = cast(CentreModel, self.model).transform(rows.matrix, _FLOAT64)
        distances[rows.blank] = np.nan
        return self._by_group(distances, np.inf)

    def _require(self, what: str, gives: Callable[[ModelType], bool]) -> None:
        if gives(model_type(self.model)):
            return
        formed_by = METHODS.get(self.summary["method"])
        *others, last = methods_where(lambda method: gives(method.model))
        raise InputError(
            f"These groups were formed by {formed_by.title if formed_by else 'a method'}, which "
            f"gives no {what}. Form them with the method {', '.join(others)} or {last}."
        )

    def _by_group(self, table: np.ndarray, in_gap: float) -> np.ndarray:
        """Columns in the order of the model's own labels, each put at its group's number."""
        numbers = self.ranks[: table.shape[1]]
        placed = np.full((len(table), numbers.max() + 1), in_gap, table.dtype)
        placed[:, numbers] = table
        return placed

    def read(self, data: Any, reading: Reading) -> Table:
        """The table whose rows are labelled."""
        return read_table(data, reading)

    def _label(self, data: Any, reading: Reading) -> Labelled:
        rows = self._labelled(self.read(data, reading.expecting(self.reading)), reading)
        return self._with_gaps_noted(rows, len(rows.blank), rows.empty)

    def _with_gaps_noted(self, rows: Labelled, blank: int, empty: set[str]) -> Labelled:
        """`blank` and `empty` are of the whole file, of which `rows` are the last."""
        said = [note.sentence() for note in blank_note(blank)]
        if empty:
            said.append(
                f"No row has a usable value for {self._listed(empty)}, so the groups may be wrong."
            )
        return replace(rows, notes=rows.notes + said) if said else rows

    def _listed(self, names: set[str]) -> str:
        labels = short_labels(self.preparation.names, 60)
        return listing([quote(label) for name, label in labels.items() if name in names])

    def groups_of(self, matrix: Any) -> np.ndarray:
        """The group of each prepared row."""
        # Beyond the ranks are noise, and any last clusters that no fitted row fell in.
        found = np.minimum(self.model.predict(matrix), len(self.ranks))
        return np.append(self.ranks, np.int32(-1)).take(found)

    def _labelled(self, table: Table, reading: Reading) -> Labelled:
        with np.errstate(over="ignore"):  # Such a value is clipped, or else refused by the model.
            values, notes = self.preparation.read(table, reading)
            sparse = self._is_sparse and table.height * self.preparation.width > _SPARSE_CELLS
            matrix = (self.preparation.encode_sparse if sparse else self.preparation.encode)(values)
        labels = self.groups_of(matrix)
        blank = self.preparation.blank_rows(values)
        labels[blank] = -1
        said = [note.sentence(quoting=True) for note in (*table.notes, *notes) if note.notable]
        empty = {
            step.name
            for step, column in zip(self.preparation.steps, values, strict=True)
            if step.is_missing(column[:1])[0] and step.is_missing(column).all()
        }
        said += self.out_of_range(matrix, values)
        return Labelled(table, matrix, labels, said, blank, empty, values)

    def out_of_range(self, matrix: Any, values: list[np.ndarray]) -> list[str]:
        """A note on columns that lie mostly beyond their limits, or are of another size."""
        sample, (low, high) = matrix[:: -(-matrix.shape[0] // _LOOKED_AT)], self._limits
        sample = sample if isinstance(sample, np.ndarray) else sample.toarray()
        far = ((sample <= low) | (sample >= high)).sum(axis=0) > max(len(sample) / 2, 2)
        steps = self.preparation.steps
        columns = [step.name for step in steps for _ in range(step.width)]
        odd = {columns[place] for place in np.flatnonzero(far)}
        odd |= {
            step.name
            for step, column in zip(steps, values, strict=True)
            if step.scaling and is_other_size(column, step.scaling)
        }
        # On one scale for all, some columns are rightly far from the usual size.
        scales = {step.scaling and (step.scaling.centre, step.scaling.spread) for step in steps}
        is_shared = len(scales) == 1 and scales != {(0.0, 1.0)}
        if not odd or (is_shared and len(odd) <= len(steps) / 2):
            return []
        names = self._listed(odd)
        return [f"Most values of {names} lie far outside the fitted ones. Is the unit the same?"]

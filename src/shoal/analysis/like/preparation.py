"""New rows, made ready by the earlier model's preparation."""

from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np

from shoal.analysis.findings import Ready, label_column
from shoal.analysis.privacy import unless_account, unless_contacts
from shoal.analysis.request import Request
from shoal.analysis.truth import read_truth
from shoal.core.errors import InputError
from shoal.tables.columns.answers import Scores
from shoal.tables.columns.classify import Column, read_columns, unless_survey_weight
from shoal.tables.columns.prepare import OrderedStep, Step, TextStep, UnitStep
from shoal.tables.columns.scaling import Scale
from shoal.tables.table import Note, Table

_SCALES = ("robust", "standard", "none", "common", "range")
_KINDS = ("rows", "transactions", "curves", "places")


def ready_like(table: Table, request: Request, revise: Callable[[Column], Column] | None) -> Ready:
    """As `get_ready`. The columns that form no groups are read afresh, to describe the groups."""
    old = request.like
    assert old is not None
    if table.height < 2:
        raise InputError("The table has only one row of data, so there is nothing to group.")
    names = old.preparation.match(table)
    steps = (replace(s, name=name) for s, name in zip(old.preparation.steps, names, strict=True))
    preparation = replace(old.preparation, steps=tuple(steps), names=tuple(table.cells))
    with np.errstate(over="ignore"):  # as in `predict`
        values, notes = preparation.read(table, request.reading)
        matrix = preparation.encode(values)
        notes += [Note(text, notable=True) for text in old.out_of_range(matrix, values)]
        if old.recorded("scale", "") == "robust":
            # The old limits would flatten a new group that lies beyond them.
            wider = tuple(map(_widened, preparation.steps, values))
            if any(a.scaling != b.scaling for a, b in zip(wider, preparation.steps, strict=True)):
                preparation = replace(preparation, steps=wider)
                matrix = preparation.encode(values)
    used = [_column(s, own, table) for s, own in zip(preparation.steps, values, strict=True)]

    label_column(table, request)  # A wrong name is refused before the work.
    withheld, truth = read_truth(table, request.truth)
    settled = {column.name: column for column in (*used, withheld) if column}
    ids = {old.column_in(table, name) for name in old.columns_with_role("id")}
    numeric = (*old.columns_with_role("number"), *old.columns_with_role("ordered"))
    known = {old.column_in(table, name) for name in numeric if name not in settled}

    def other(column: Column) -> Column:
        name, label = column.name, column.short_name
        if name in ids and column.role != "ignored":
            return Column(name, "id", "it was an id before", plain=column.plain, short_name=label)
        column = unless_survey_weight(unless_account(revise(column) if revise else column, table))
        column = unless_contacts(column)
        if column.role == "number" and name not in known:
            return Column(name, "ignored", "the earlier model didn't use it", short_name=label)
        return column

    reading = request.reading_of(table)
    left_out = filter(None, (old.column_in(table, name) for name in old.left_out))
    unread = {*table.find(request.ignore, True), *left_out, *settled}
    columns = read_columns(table, reading, (), unread)
    columns = [settled.get(column.name) or other(column) for column in columns]
    scale, kind = old.recorded("scale", ""), old.recorded("kind", "")
    return Ready(
        table,
        columns,
        used,
        cast(Scale, scale if scale in _SCALES else "robust"),
        preparation,
        matrix,
        {},
        truth,
        kind=kind if kind in _KINDS else "rows",
        selection_notes=tuple(notes),
    )


def _widened(step: Step, values: np.ndarray) -> Step:
    return replace(step, scaling=step.scaling.widened(values)) if step.scaling else step


def _column(step: Step, values: np.ndarray, table: Table) -> Column:
    label = table.labels[step.name]
    if isinstance(step, TextStep):
        return Column(step.name, "text", values=values, encoder=step.encoder, short_name=label)
    return Column(
        step.name,
        "category" if step.levels else "number",
        values=values,
        levels=step.levels,
        repairs=step.repairs,
        unit=step.unit if isinstance(step, UnitStep) else "",
        decimal=step.decimal,
        short_name=label,
        scores=Scores(step.answers, step.scores) if isinstance(step, OrderedStep) else None,
    )

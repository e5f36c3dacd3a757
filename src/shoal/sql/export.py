"""A saved clustering as one SELECT that gives `predict`'s labels.

The query reads each cell (`numbers.py`, `levels.py`), prepares the row (`preparation.py`), and
finds its group (`models.py`). `query.py` puts those steps in order, and `dialects.py` has the SQL
of each database.
"""

from collections.abc import Mapping

import numpy as np

from shoal.analysis.describe.given_names import NAME_COLUMN
from shoal.analysis.kinds.reshape import ReshapedClustering
from shoal.analysis.saved_clustering import SavedClustering
from shoal.core.errors import InputError
from shoal.sql.dialects import Dialect, find_dialect
from shoal.sql.models import PREDICTORS, scale_exponents
from shoal.sql.preparation import prepared_row
from shoal.sql.query import MOST_COLUMNS, SMALLER, Query
from shoal.tables.columns.prepare import Preparation, TextStep, UnitStep
from shoal.tables.table import fold
from shoal.tables.wording import count, listing, quote
from shoal.tables.write import free_among

_LABEL_COLUMN = "cluster"


def to_sql(
    saved: SavedClustering,
    table: str,
    dialect: str,
    column: str | None = None,
    rename: Mapping[str, str] | None = None,
) -> str:
    """The query, without a final semicolon. The arguments are those of `Clustering.to_sql`."""
    chosen = find_dialect(dialect)
    _check_exportable(saved)
    if not isinstance(table, str):
        raise InputError(f"The table must be given by its name, not as {type(table).__name__}.")
    preparation = saved.preparation
    names = _names_in_table(preparation, rename or {})
    label_column, name_column = _new_columns(column, list(names.values()))

    query = Query(chosen, taken=[table, *names.values()])
    row = prepared_row(query, preparation, names, scale_exponents(saved.model, preparation.width))
    groups = np.append(saved.ranks, -1)
    label = PREDICTORS[type(saved.model)](
        query, row.columns, groups, saved.model, preparation.dtype
    )
    if row.is_blank is not None:
        label = f"CASE WHEN {row.is_blank} THEN -1 ELSE {label} END"

    def outputs(group: str) -> dict[str, str]:
        if not saved.given_names:
            return {label_column: group}
        return {label_column: group, name_column: _name_of(group, saved, chosen)}

    return query.select(table, query.let("group", label), outputs, _remarks(saved, chosen))


def _check_exportable(saved: SavedClustering) -> None:
    if isinstance(saved, ReshapedClustering):
        raise InputError(
            "These groups are of a table that --by or --transpose reshaped, so they can't be told "
            "from one row, as the query would have to. Use shoal predict, or reshape the table "
            "in the database and cluster that."
        )
    preparation = saved.preparation
    if texts := [quote(step.name) for step in preparation.steps if isinstance(step, TextStep)]:
        raise InputError(
            f"These groups were formed from the free text in {listing(texts)}, which SQL can't "
            "turn into numbers. Use shoal predict, or leave the text out with --ignore."
        )
    if preparation.width > MOST_COLUMNS:
        raise InputError(
            f"The model has {preparation.width:,} prepared columns, and a query can have "
            f"{MOST_COLUMNS:,}. {SMALLER}"
        )


def _names_in_table(preparation: Preparation, rename: Mapping[str, str]) -> dict[str, str]:
    """For each column of the fitted table, its name in the database."""
    names = {name: name for name in preparation.names}
    folded = {fold(name): name for name in names}
    for old, new in rename.items():
        fitted = old if old in names else folded.get(fold(str(old)))
        if fitted is None:
            used = listing([quote(step.name) for step in preparation.steps], 12)
            raise InputError(
                f"The model has no column {quote(str(old))} to rename. It uses {used}."
            )
        if not isinstance(new, str) or not new:
            raise InputError(f"The new name of {quote(fitted)} must be a text, not {new!r}.")
        names[fitted] = new
    return names


def _new_columns(column: str | None, taken: list[str]) -> list[str]:
    """The names for the group and its name. By default they are those that `predict` would take."""
    if column is None:
        return list(free_among(taken, [_LABEL_COLUMN, NAME_COLUMN]))
    if not isinstance(column, str) or not column.strip():
        raise InputError(f"The new column needs a name, not {column!r}.")
    return [column, *free_among(taken, [f"{column}_name"])]


def _name_of(group: str, saved: SavedClustering, dialect: Dialect) -> str:
    named = ((number, saved.names[number]) for number in saved.numbers)
    cases = "".join(f"\n    WHEN {number} THEN {dialect.text(name)}" for number, name in named)
    return f"CASE {group}{cases}\n  END"


def _remarks(saved: SavedClustering, dialect: Dialect) -> list[str]:
    """Comments, which hold none of the user's text."""
    remarks = [
        f"Written by shoal for {dialect.title}: {count(saved.summary['k'], 'group')}, "
        "and -1 for a row in none."
    ]
    if any(isinstance(step, UnitStep) and step.unit == "%" for step in saved.preparation.steps):
        remarks.append("A percentage that is stored as a number must be 12 for 12%, not 0.12.")
    return remarks

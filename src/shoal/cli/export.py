"""`shoal export`."""

import sys
from typing import Annotated

from shoal.cli.options import ModelFile, option
from shoal.core.errors import InputError
from shoal.report.terminal import printing, showing_progress
from shoal.sql.dialects import DEFAULT_TABLE, DIALECTS


def export(
    model: ModelFile,
    sql: Annotated[str, option(value="DIALECT", text=f"One of {', '.join(DIALECTS)}.")],
    table: Annotated[
        str,
        option(value="NAME", text=f"The table, like sales.customers; by default {DEFAULT_TABLE}."),
    ] = DEFAULT_TABLE,
    column: Annotated[
        str | None, option(value="NAME", text="The new column; by default cluster.")
    ] = None,
    rename: Annotated[
        list[str] | None,
        option(value="OLD=NEW", text="What the table calls a column of the fitted file."),
    ] = None,
) -> None:
    """Print a SQL query that gives each row of a table its group in a MODEL from shoal cluster."""
    from shoal.analysis.saved_clustering import SavedClustering
    from shoal.sql.export import to_sql
    from shoal.storage.file import load

    with showing_progress():
        saved = load(model.expanduser())
        if not isinstance(saved, SavedClustering):
            raise InputError(f"{model} holds factors, and only groups can be written as SQL.")
        query = to_sql(saved, table, sql, column, dict(map(_old_and_new, rename or ())))
    with printing():
        # The console's encoding could replace a letter of a name, and so change the query.
        sys.stdout.buffer.write(f"{query};\n".encode())


def _old_and_new(pair: str) -> tuple[str, str]:
    old, equals, new = pair.rpartition("=")
    if not equals:
        raise InputError(f'--rename takes two names, like "Annual Income=income", not {pair!r}.')
    return old, new

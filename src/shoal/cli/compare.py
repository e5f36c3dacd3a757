"""`shoal compare`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from shoal.cli.options import (
    Decimal,
    Encoding,
    File,
    Header,
    Json,
    ModelFile,
    Output,
    Overwrite,
    Separator,
    Sheet,
    option,
)
from shoal.report.terminal import printing, say, showing_progress


def compare(
    model: ModelFile,
    file: File,
    labels: Annotated[
        Path | None,
        option(
            value="FILE", text="The old rows with their groups; by default, those beside MODEL."
        ),
    ] = None,
    id_column: Annotated[
        str | None,
        option("--id", value="COL", text="The column that says who is who in both files."),
    ] = None,
    output: Output = None,
    overwrite: Overwrite = False,
    json: Json = False,
    separator: Separator = None,
    header: Header = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
) -> None:
    """Say what has changed between the rows that MODEL was fitted to and those of FILE.

    It finds the groups that grew or shrank, the columns that shifted, the rows that fit no group
    and, if the rows have ids, who moved where.
    """
    from shoal.analysis.compare.changes import find_changes
    from shoal.analysis.compare.moves import OldLabels
    from shoal.analysis.compare.summary import describe
    from shoal.report.comparison import MISFITS, MOVES, write_comparison
    from shoal.report.output.folder import Destination, as_json
    from shoal.storage.file import load_clustering, model_file
    from shoal.tables.table import as_reading

    model, file, labels = model.expanduser(), file.expanduser(), labels and labels.expanduser()
    reading = as_reading(separator, header, decimal, None, sheet, encoding)
    sources = [file, model_file(model)]
    sources += [labels] if labels else []
    destination = Destination.of(output, "comparison", sources, sheet, overwrite)
    destination = replace(destination, has_model=False)
    with showing_progress():
        saved = load_clustering(model)
        destination.claim([MISFITS])
        old = OldLabels.of(labels, saved, True) if labels else OldLabels.beside(model, saved)
        changes = find_changes(saved, file, reading, old, id_column)
        summary = write_comparison(changes, destination)
    say([*destination.notes, *changes.notes])
    folder = destination.folder
    with printing():
        if json:
            print(as_json(summary), end="")
            return
        print(f"{describe(changes)}\n\nReport:  {folder / 'report.html'}")
        print(f"Misfits: {folder / MISFITS}")
        if changes.moves:
            print(f"Moves:   {folder / MOVES}")
        print(f"Summary: {folder / 'summary.json'}")

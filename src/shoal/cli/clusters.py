"""`shoal cluster` and `shoal predict`."""

import sys
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer

from shoal.cli.options import (
    Decimal,
    Encoding,
    File,
    Header,
    Ignore,
    Json,
    Missing,
    ModelFile,
    Output,
    Overwrite,
    Seed,
    Separator,
    Sheet,
    option,
    with_method_flags,
)
from shoal.core.errors import InputError
from shoal.methods.table import METHODS, model_type
from shoal.report.terminal import printing, say, showing_progress

_METHODS = ", ".join(["auto", *METHODS])
_METRICS = ", ".join(dict.fromkeys(name for one in METHODS.values() for name in one.metrics))


@with_method_flags
def cluster(
    file: File,
    k: Annotated[
        str | None,
        option("-k", value="N", text="The number of groups, or a range such as 4-6 to choose in."),
    ] = None,
    min_size: Annotated[
        str | None,
        option(value="N", text="The smallest group to allow: rows, or a share as in 5%."),
    ] = None,
    max_size: Annotated[
        str | None, option(value="N", text="The largest group to allow, likewise. It uses k-means.")
    ] = None,
    equal: Annotated[
        bool, typer.Option("--equal", help="Make groups of equal size, by k-means.")
    ] = False,
    method: Annotated[str, option(value="M", text=f"One of {_METHODS}.")] = "auto",
    metric: Annotated[str, option(value="M", text=f"One of {_METRICS}.")] = "euclidean",
    p: Annotated[
        float | None, option("-p", "--p", value="P", text="The power of the minkowski metric.")
    ] = None,
    columns: Annotated[
        list[str] | None, option(value="A,B", text="Use only these columns; * is any text.")
    ] = None,
    ignore: Ignore = None,
    describe: Annotated[
        list[str] | None,
        option(value="A,B", text="Total these columns for each group; they form no groups."),
    ] = None,
    weights: Annotated[
        str | None, option(value="COL", text="Count each row by this column, as in a survey.")
    ] = None,
    truth: Annotated[
        str | None, option(value="COL", text="Compare the groups with this column's labels.")
    ] = None,
    label: Annotated[
        str | None,
        option(value="COL", text="Name the report's rows by this column."),
    ] = None,
    by: Annotated[
        str | None,
        option(value="COL", text="Group this column's values, from their transactions or curves."),
    ] = None,
    transpose: Annotated[
        bool, typer.Option("--transpose", help="Group the columns, and not the rows.")
    ] = False,
    kind: Annotated[
        str | None,
        option(value="K", text="Take the table for rows, transactions, curves or places."),
    ] = None,
    scale: Annotated[
        str, option(value="S", text="auto, standard (no logs or clipping) or none.")
    ] = "auto",
    text_model: Annotated[
        str | None,
        option(value="M", text="For free text: words, or a sentence model's name or folder."),
    ] = None,
    like: Annotated[
        Path | None,
        option(value="MODEL", text="Refit this model's groups, and keep their numbers and names."),
    ] = None,
    output: Output = None,
    overwrite: Overwrite = False,
    seed: Seed = 0,
    json: Json = False,
    separator: Separator = None,
    header: Header = None,
    decimal: Decimal = None,
    missing: Missing = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    scheduler: Annotated[
        str | None, option(value="ADDRESS", text="Run on this Dask cluster; FILE must be Parquet.")
    ] = None,
    **options: Any,
) -> None:
    """Group the rows of FILE, and write labelled rows, a report, a model and a summary.

    The separator, header, decimal mark, missing-value codes and sheet are worked out from the
    file; their options are for when that goes wrong.
    """
    from shoal.cli.ahead import FOR_CLUSTERING, read_ahead
    from shoal.tables.table import as_reading

    reading = as_reading(separator, header, decimal, missing, sheet, encoding)
    data = (
        file
        if scheduler is not None or like
        else read_ahead(file.expanduser(), reading, FOR_CLUSTERING)
    )
    from shoal.analysis.request import Request
    from shoal.analysis.streamed import find_groups_in
    from shoal.analysis.summary import describe as in_words
    from shoal.report.output.files import nearest_folder
    from shoal.report.output.folder import GROUPS, Destination, as_json
    from shoal.report.output.results import labels_name, write_clusters
    from shoal.sources.choose_executor import executor_for
    from shoal.storage.file import load_clustering, model_file

    like = like and like.expanduser()
    request = Request(
        like=load_clustering(like) if like else None,
        like_name=_short_path(like) if like else "",
        k=k,
        min_size=min_size,
        max_size=max_size,
        equal=equal,
        method=method,
        metric=metric,
        p=p,
        options=options,
        columns=columns or (),
        ignore=ignore or (),
        describe=describe or (),
        weights=weights,
        truth=truth,
        label=label,
        by=by,
        transpose=transpose,
        kind=kind,
        text_model=text_model,
        scale=scale,
        seed=seed,
        reading=reading,
    )
    sources = [file, model_file(like)] if like else [file]
    destination = Destination.of(output, "clusters", sources, sheet, overwrite)
    destination.claim([name := labels_name(file.expanduser()), GROUPS])
    scratch = nearest_folder(destination.folder)
    with showing_progress(), executor_for(scheduler, scratch) as executor:
        findings = find_groups_in(data, request, quiet=True, executor=executor)
        summary = write_clusters(findings, destination, name)
    say(destination.notes)
    say(findings.notable_remarks())
    if model_type(findings.fit.model).keeps_rows:
        say(["This method predicts by neighbours, so the model holds the rows' prepared numbers."])
    folder = destination.folder
    with printing():
        if json:
            print(as_json(summary), end="")
            return
        print(f"{in_words(findings)}\n\nReport:  {folder / 'report.html'}")
        print(f'Rows:    {folder / name} (see the column "{summary["label_column"]}")')
        print(f"Groups:  {folder / GROUPS}")
        if "labels.npy" in summary["files"]:
            print(f"Labels:  {folder / 'labels.npy'}")
        print(f"Model:   {folder / 'model.shoal'}\nSummary: {folder / 'summary.json'}")


def _short_path(path: Path) -> str:
    """Enough of a model's path to know it by. A report doesn't say where files are kept."""
    return str(Path(*path.parts[-2:])) if path.name == "model.shoal" else path.name


def predict(
    model: ModelFile,
    file: File,
    output: Annotated[
        Path | None,
        option("-o", "--output", value="PATH", text="Write to this .csv or .parquet file."),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace that file, whatever it holds.")
    ] = False,
    memberships: Annotated[
        bool, typer.Option("--memberships", help="Add each row's share in every group.")
    ] = False,
    distances: Annotated[
        bool, typer.Option("--distances", help="Add each row's distance to every centre.")
    ] = False,
    separator: Separator = None,
    header: Header = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
) -> None:
    """Print the rows of FILE as CSV, each with its group in a MODEL from shoal cluster."""
    from shoal.cli.ahead import FOR_PREDICTING, read_ahead
    from shoal.tables.table import Reading, as_reading

    reading = as_reading(separator, header, decimal, None, sheet, encoding)
    data = None
    with suppress(InputError):  # The model may know better how to read it.
        data = read_ahead(file.expanduser(), reading, FOR_PREDICTING)
    from shoal.report.output.files import check_targets, write_one
    from shoal.report.output.predictions import Predictions
    from shoal.storage.file import load_clustering
    from shoal.tables.wording import count

    model, file, output = model.expanduser(), file.expanduser(), output and output.expanduser()
    if output:
        for source in (model, model / "model.shoal", file):
            check_targets([output], source)
        _check_suffix(output)
    with showing_progress():
        saved = load_clustering(model)
        adds_no_options = replace(saved.reading, missing=None) in (Reading(), reading)
        if data is None or isinstance(data, Path) or not adds_no_options:
            pieces = saved.label_file(file, reading)
        else:
            pieces = iter([saved.label(data, reading)])
        # A bar and rows can't share a terminal, so the slow start is made before any is printed.
        found = Predictions(saved, chain([next(pieces)], pieces), memberships, distances)
        if output:
            typed = output.suffix.lower() == ".parquet"
            write_one(output, found.write_parquet if typed else found.write_csv, file, overwrite)
    with printing():
        if output:
            print(f"Wrote {count(found.rows, 'labelled row')} to {output}")
        else:
            found.write_csv(sys.stdout.buffer)
    say(list(found.notes), "{:,} more are not shown.")


def _check_suffix(output: Path) -> None:
    if not output.suffix:  # Among Parquet parts, such a file would be taken for one more.
        raise InputError(f"-o names a file here, so give {output} the ending .csv or .parquet.")
    if output.suffix.lower() not in (".csv", ".txt", ".parquet"):
        raise InputError(f"The rows can be written as .csv or .parquet, not as {output.suffix}.")

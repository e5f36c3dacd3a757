"""`shoal name`: new names in every file of a run's folder, with no refit and without the input."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from shoal.analysis.describe.given_names import NewNames, with_given_names
from shoal.analysis.describe.group_table import as_frame, sizes_in
from shoal.analysis.saved_clustering import SavedClustering
from shoal.core.errors import InputError
from shoal.core.progress import report
from shoal.report.output.drafts import Parts, Writer
from shoal.report.output.files import write_one
from shoal.report.output.folder import GROUPS, MODEL, REPORT, SUMMARY, Destination, earlier_summary
from shoal.report.output.named_table import NamedTable
from shoal.report.rename import renamed
from shoal.report.unmarked import marked
from shoal.storage.file import load, save
from shoal.tables.wording import listing
from shoal.tables.write import inert_cells, write_columns

_LABELS = ("labels.csv", "labels.parquet")


@dataclass(frozen=True)
class Named:
    saved: SavedClustering
    files: list[Path] = field(default_factory=list)
    """Those that were written."""
    notes: list[str] = field(default_factory=list)


def name_results(path: Path, names: NewNames) -> Named:
    """Name the groups in a run's folder, or in a model file that lies elsewhere."""
    if path.name == MODEL and earlier_summary(path.parent):
        path = path.parent
    if not path.exists():
        raise InputError(f"There is no folder {path}. Name the one that shoal cluster wrote.")
    if path.is_dir() and not (path / MODEL).exists():
        raise InputError(f"{path} has no {MODEL}. Name the folder that shoal cluster wrote.")
    before = load(path)
    if not isinstance(before, SavedClustering):
        raise InputError(f"{path} holds factors, and only groups can be named.")
    if not names:
        return Named(before)
    after = before.named(names)
    if path.is_dir():
        return _name_folder(path, after)
    write_one(path, partial(save, after), None)
    return Named(after, [path])


def _name_folder(folder: Path, saved: SavedClustering) -> Named:
    report("Writing the names")
    summary = _own_summary(folder, saved)
    label_column = str(summary.get("label_column", "cluster"))
    listed = [name for name in (*_LABELS, GROUPS, REPORT) if name in summary["files"]]
    present = [name for name in listed if (folder / name).exists()]
    writers: dict[str, Writer | Parts] = {}
    for name in present:
        if name == REPORT:
            writers[name] = _named_report(folder / name, saved)
        elif name == GROUPS:
            writers[name] = NamedTable(folder / name, "cluster").with_names("name", saved.names)
        else:
            table = NamedTable(folder / name, label_column)
            column = str(summary.pop("name_column", None) or table.free_name())
            writers[name] = table.with_names(column, saved.names if saved.given_names else None)
            summary |= {"name_column": column} if saved.given_names else {}
    notes = []
    if GROUPS not in listed and not (folder / GROUPS).exists():
        frame = as_frame(sizes_in(saved.summary), saved.names)
        writers[GROUPS] = partial(write_columns, [(cells.name, cells) for cells in frame])
        notes.append(f"{GROUPS} has only names and sizes, as an earlier release wrote the model.")
    writers[MODEL] = partial(save, saved)
    try:
        summary = with_given_names(summary, saved.given_names)
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"The groups in {folder / SUMMARY} are damaged.") from error
    Destination(folder, False, ()).revise(writers, summary)
    if gone := [name for name in listed if name not in present]:
        notes.append(f"{listing(gone)} {'is' if len(gone) == 1 else 'are'} no longer in {folder}.")
    if inert_cells(pl.Series(list(saved.given_names.values()), dtype=pl.String))[1]:
        notes.append(
            "In a CSV file, a name that a spreadsheet would run as a formula has a leading "
            "apostrophe."
        )
    return Named(saved, [folder / name for name in (*writers, SUMMARY)], notes)


def _own_summary(folder: Path, saved: SavedClustering) -> dict[str, Any]:
    """The folder's summary.json, which must be of the same groups as its model."""
    summary = earlier_summary(folder)
    if not summary:
        raise InputError(
            f"{folder / SUMMARY} is missing or damaged, so the folder's files are not known. "
            f"To name the model alone, give {folder / MODEL}."
        )
    if any(summary.get(key) != saved.summary.get(key) for key in ("sizes", "method", "used")):
        raise InputError(
            f"{folder / MODEL} and {SUMMARY} are not of the same run, so the names might go to "
            "the wrong groups. Nothing was changed."
        )
    return summary


def _named_report(path: Path, saved: SavedClustering) -> Writer:
    try:
        page = path.read_bytes().decode()
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or "it is no longer UTF-8"
        raise InputError(f"Can't read {path}: {reason}. Nothing was changed.") from error
    page = marked(page, saved.summary)
    named = renamed(page, dict(enumerate(saved.names))).encode()
    return lambda file: file.write(named)

"""The report's last section: what was read, set aside and transformed, and how to repeat it."""

import shlex
from pathlib import Path
from typing import Any

from shoal.analysis.findings import Findings, label_column
from shoal.analysis.kinds.choose import taken_for
from shoal.methods.table import METHODS, OPTIONS
from shoal.report.page import Section
from shoal.tables.columns.classify import MOSTLY_MISSING, Column, is_mostly_missing
from shoal.tables.table import Note, Reading
from shoal.tables.wording import count, shorten

_MOST_COLUMNS = 1000
_SCALES = {
    "robust": "Number columns were standardised, so that each counts equally whatever its unit; "
    "those with two values became 0 and 1.",
    "standard": "Number columns were standardised, so that each counts equally whatever its unit.",
    "none": "Numbers were used as they are, so columns with large values count most.",
    "range": "Every column counts equally: numbers by their range, categories as equal or not.",
    "common": "Numbers were used as they are, so the columns that vary most count most.",
}


def how_it_was_made(findings: Findings) -> Section:
    request, used = findings.request, {column.name for column in findings.used}
    size = f"{count(findings.rows, 'row')} and {count(len(findings.columns), 'column')}"
    method = f"The method was {METHODS[findings.method].title}, with {request.metric} distance."
    notes = [
        Note(f"The table has {size}; {len(used):,} formed the groups.", "--columns, --ignore"),
        Note(f"It was taken for {taken_for(findings)}.", "--kind"),
        *findings.all_notes,
        *([Note(_SCALES[findings.scale], "--scale")] if findings.profiles.features else []),
        Note(method, "--method, --metric"),
    ]
    for name, value in findings.options.items():
        notes.append(Note(f"Its option {name} was set to {value}.", OPTIONS[name].flag))
    if request.like is not None:
        text = "The columns, their scales, the method and the start are the earlier model's."
        notes.append(Note(text, "--like"))
    if request.limits.k is not None:
        notes.append(Note("The number of groups was given, not found in the data.", "-k"))
    described = [(c, _column_notes(findings, c, c.name in used)) for c in findings.columns]
    remarkable = [(column, said) for column, said in described if said]
    data = {
        "notes": notes,
        "columns": remarkable[:_MOST_COLUMNS],
        "unlisted": max(0, len(remarkable) - _MOST_COLUMNS),
        "labels": findings.table.long_labels,
        "plain": [
            findings.table.long_labels[column.name] for column, said in described if not said
        ],
        "most": _MOST_COLUMNS,
        "command": _command(findings),
    }
    return Section("How this was made", template="record.html", data=data)


def _column_notes(findings: Findings, column: Column, used: bool) -> list[Note]:
    notes = findings.column_notes[column.name]
    if used:
        return notes
    if column.role == "described":
        return [Note("Totalled for each group, and forms none.", "--describe"), *notes]
    if column.role == "category":
        why = f" It is not a quantity: {column.reason}." if column.reason else ""
        return [Note(f"Describes the groups but doesn't form them.{why}", "--columns"), *notes]
    if column.role == "number" and not is_mostly_missing(column):
        return [Note("Set aside: it goes with no other column.", "--columns"), *notes]
    if column.role == "number":
        return [
            Note(f"Set aside: over {MOSTLY_MISSING:.0%} of it is missing.", "--columns"),
            *notes,
        ]
    if column.role in ("date", "text"):
        return [Note(f"May describe the groups but doesn't form them: {column.reason}."), *notes]
    return [
        Note(f"Set aside: {column.reason}.", "--columns" if column.role == "id" else ""),
        *notes,
    ]


def _command(findings: Findings) -> str:
    request = findings.request
    choice = findings.choice
    is_other_level = choice is not None and choice.chosen is not choice.best
    options = {
        "-k": findings.k if is_other_level else request.limits.k_text,
        "--min-size": request.limits.min_size_text,
        "--max-size": request.limits.max_size_text,
        "--equal": request.limits.equal or None,
        "--method": None if str(request.method).lower() == "auto" else findings.method,
        "--metric": None if request.metric == "euclidean" else request.metric,
        "-p": request.p,
        **{OPTIONS[name].flag: value for name, value in findings.options.items()},
        "--columns": ",".join(findings.table.find(request.columns, True)) or None,
        "--ignore": ",".join(findings.table.find(request.ignore, True)) or None,
        "--truth": next((c.name for c in findings.columns if c.role == "truth"), None),
        "--describe": ",".join(findings.table.find(request.describe, True)) or None,
        "--weights": None if request.weights is None else findings.table.find([request.weights])[0],
        "--label": label_column(findings.table, request),
        "--scale": None if findings.scale in ("robust", "common", "range") else findings.scale,
        "--text-model": next((c.encoder.name for c in findings.used if c.encoder), None),
        "--seed": request.seed or None,
        "--kind": request.kind or (None if findings.kind == "rows" else findings.kind),
    }
    if request.like is not None:  # It brings the rest.
        own: tuple[str, ...] = (
            "-k",
            "--min-size",
            "--max-size",
            "--equal",
            "--describe",
            "--weights",
            "--truth",
        )
        own += ("--label", "--seed", *(OPTIONS[name].flag for name in findings.options))
        options = {"--like": request.like_name} | {flag: options[flag] for flag in own}
    if findings.kind != "rows" and request.scale == "auto":
        options["--scale"] = None
    if findings.table.origin is not None:
        options |= findings.table.origin.flags
    return command_line("cluster", findings.table.path, options, request.reading)


def command_line(verb: str, path: Path | None, options: dict[str, Any], reading: Reading) -> str:
    """The command that gives this result again; nothing if the data came from memory."""
    if path is None:
        return ""
    codes = None if reading.missing is None else ",".join(f"{x:.15g}" for x in reading.missing)
    options = options | {
        "--separator": "tab" if reading.separator == "\t" else reading.separator,
        "--header": reading.header,
        "--sheet": reading.sheet,
        "--encoding": reading.encoding,
        "--decimal": reading.decimal,
        "--missing": "none" if codes == "" else codes,
    }
    words = []
    for flag, value in options.items():
        if value is not None:
            words += [flag] if value is True else [flag, str(value)]
    return shorten(shlex.join(["shoal", verb, path.name, *words]), 20_000)

"""What `shoal compare` writes: the report, and the tables of misfits and moves."""

from functools import partial
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import polars as pl

from shoal.analysis.compare import summary as words
from shoal.analysis.compare.changes import Changes
from shoal.analysis.compare.histograms import QUANTILES, bin_text
from shoal.analysis.compare.shifts import Shift, level_texts
from shoal.analysis.compare.significance import shares
from shoal.analysis.privacy import Names
from shoal.report.output.drafts import Writer
from shoal.report.output.folder import Destination
from shoal.report.page import Section, render
from shoal.tables.table import distinct_names
from shoal.tables.wording import count, listing
from shoal.tables.write import csv_notes, write_columns

MISFITS = "misfits.csv"
MOVES = "moves.csv"

_MOST_GROUPS = 60
_MOST_CHARTS = 12
_MOST_SHIFTS = 100
_MOST_IN_A_GROUP = 8
_MOST_LEVELS = 8
_MOST_FLOWS = 20
_LISTED_MISFITS = 10
_MOST_SEARCHED = 50_000  # ids, which take about a megabyte of the page
_CHART_EDGES = np.searchsorted(QUANTILES, [0.07, 0.23, 0.41, 0.59, 0.77, 0.93])


def misfit_table(changes: Changes) -> pl.DataFrame:
    listed = changes.misfits.listed
    return listed.drop("id") if changes.id is None else _with_id_named(listed, changes.id)


def move_table(changes: Changes) -> pl.DataFrame | None:
    moves = changes.moves
    return _with_id_named(moves.changes, moves.id) if moves else None


def _with_id_named(rows: pl.DataFrame, name: str) -> pl.DataFrame:
    others = [own for own in rows.columns if own != "id"]
    names = dict(zip([*others, "id"], distinct_names([*others, name]), strict=True))
    return pl.DataFrame({names[own]: rows[own] for own in rows.columns})


class _Summarised(NamedTuple):
    summary: dict[str, Any]


def write_comparison(changes: Changes, destination: Destination) -> dict[str, Any]:
    """Write every file, and return what summary.json holds."""
    apostrophes: list[int] = []

    def write(rows: pl.DataFrame, file: BinaryIO) -> None:
        apostrophes.append(write_columns(list(rows.to_dict().items()), file))

    frames = {MISFITS: misfit_table(changes), MOVES: move_table(changes)}
    tables: dict[str, Writer] = {
        name: partial(write, rows) for name, rows in frames.items() if rows is not None
    }
    return destination.write(
        tables,
        partial(comparison_report, changes),
        _Summarised(words.summarise(changes)),
        lambda: csv_notes(sum(apostrophes)),
    )


def comparison_report(changes: Changes) -> str:
    makers = _search, _sizes, _columns, _within_groups, _misfits, _moves, _method
    sections = [section for make in makers if (section := make(changes))]
    lead = f"{count(changes.rows, 'row')} against the {changes.fitted_rows:,} that were fitted."
    lead += " Shares are weighted." * changes.is_weighted
    verdict = "weak" if changes.has_changed else "distinct", words.verdict(changes)
    source = changes.path.name if changes.path else ""
    return render(source, words.headline(changes), lead, sections, verdict)


def _section(
    title: str, lead: str, part: str, scripts: tuple[str, ...] = (), **data: Any
) -> Section:
    data |= {"part": part, "percent": words.fine_percent}
    return Section(
        title,
        lead,
        template="comparison.html",
        data=data,
        scripts=scripts,
        styles=("comparison.css",),
    )


def _group_titles(changes: Changes) -> dict[int, str]:
    titles = {group.number: f"{group.number} · {group.name}" for group in changes.groups}
    return titles | {-1: "no group"}


def _search(changes: Changes) -> Section:
    """A box that finds a column, a group or an id, and says what became of it."""
    titles = _group_titles(changes)
    labels = words.column_labels(changes)
    shifted = set(changes.shifted)
    findings = [
        (labels[name], "has shifted" if name in shifted else "has not shifted by more than chance")
        for name in changes.compared
    ]
    for group in changes.groups:
        then, now = map(words.fine_percent, (group.fitted_share, group.share))
        findings.append((f"Group {titles[group.number]}", f"had {then} of the rows, and has {now}"))
    people = _people(changes)
    unlisted = len(changes.moves.rows) - len(people) if changes.moves else 0
    return _section(
        "Search",
        "",
        "search",
        ("comparison.js",),
        search={"findings": findings, "people": people, "names": titles, "unlisted": unlisted},
    )


def _people(changes: Changes) -> list[tuple[str, int | None, int | None]]:
    """The ids that may be shown, with their groups before and after. Those that changed lead."""
    if (moves := changes.moves) is None:
        return []
    stayed = moves.rows.filter(pl.col("before") == pl.col("after"))
    rows = pl.concat([moves.changes.drop("change"), stayed])[:_MOST_SEARCHED]
    shown = zip(_names(changes, rows["id"]), rows["before"], rows["after"], strict=True)
    return [(name, before, after) for name, before, after in shown if name is not None]


def _sizes(changes: Changes) -> Section:
    groups = changes.groups[:_MOST_GROUPS]
    lead = "The grey bar is a group's share of the fitted rows, and the coloured one its share now."
    if len(groups) < len(changes.groups):
        lead += f" These are the first {len(groups)} of {len(changes.groups):,} groups."
    top = max((max(group.share, group.fitted_share) for group in groups), default=0) or 1
    return _section("Sizes", lead, "sizes", groups=groups, top=top, directions=words.DIRECTIONS)


def _line(shift: Shift, changes: Changes, labels: dict[str, str]) -> dict[str, Any]:
    measure, before, after = words.shift_parts(shift, changes)
    return {
        "column": labels[shift.column],
        "measure": measure,
        "before": before,
        "after": after,
        "has_risen": shift.after > shift.before,
    }


def _columns(changes: Changes) -> Section:
    labels = words.column_labels(changes)
    by_column: dict[str, list[dict[str, Any]]] = {}
    for shift in changes.shifts[:_MOST_SHIFTS]:
        by_column.setdefault(shift.column, []).append(_line(shift, changes, labels))
    cards = [
        {
            "title": labels[name],
            "lines": lines,
            "bars": _bars(changes, name) if at < _MOST_CHARTS else [],
        }
        for at, (name, lines) in enumerate(by_column.items())
    ]
    moved = {shift.column for shift in changes.shifts}
    steady = [labels[name] for name in changes.compared if name not in moved]
    lead = "No column has shifted among all rows."
    if cards:
        lead = "The clearest shifts among all rows come first."
        lead += " Grey is then, and blue is now." * (changes.histograms is not None)
    if len(cards) < len(moved):
        lead += f" These are {len(cards)} of {len(moved):,}; summary.json has all."
    return _section("Columns", lead, "columns", cards=cards, steady=listing(steady, 60))


def _bars(changes: Changes, name: str) -> list[tuple[str, float, float]]:
    """A few ranges or levels of a column, each with its share of the rows then and now."""
    if (pair := changes.histograms) is None:
        return []
    if pair.numbers and name in pair.numbers[0].names:
        place = pair.numbers[0].names.index(name)
        edges = pair.numbers[0].edges[place]
        both = np.array([shares(one.counts[:, :, place].sum(axis=1)) for one in pair.numbers])
        # Equal edges would make a range that holds nothing.
        cuts = _CHART_EDGES[np.unique(edges[_CHART_EDGES], return_index=True)[1]]
        runs = list(zip([0, *(cuts + 1)], [*cuts, len(edges)], strict=True))
        texts = [*(bin_text(edges, first, last) for first, last in runs), "missing"]
        both = np.add.reduceat(both, [*(first for first, _ in runs), len(edges) + 1], axis=1)
        shown = np.arange(len(texts))
    else:
        old, new = next(one for one in pair.categories if one[0].name == name)
        both = np.array([shares(one.counts.sum(axis=1)) for one in (old, new)])
        texts = level_texts(old)
        shown = np.sort(np.argsort(-np.abs(both[1] - both[0]), kind="stable")[:_MOST_LEVELS])
    return [(texts[at], both[0, at], both[1, at]) for at in shown if both[:, at].any()]


def _within_groups(changes: Changes) -> Section | None:
    if changes.histograms is None or len(changes.histograms.groups) < 2:
        return None
    labels = words.column_labels(changes)
    cards = [
        {
            "group": group,
            "lines": [_line(shift, changes, labels) for shift in group.shifts[:_MOST_IN_A_GROUP]],
            "rest": max(len(group.shifts) - _MOST_IN_A_GROUP, 0),
        }
        for group in changes.groups
        if group.shifts
    ]
    lead = "The rows that are now in each group, against those that were."
    if not cards:
        lead += " No column has shifted within any group."
    elif changes.moves_borders:
        lead += (
            " A shifted column sends rows to other groups, and they take all their values along. "
            "So other columns may shift here for that reason alone."
        )
    if len(changes.histograms.groups) < len(changes.groups):
        lead += f" Only the {len(changes.histograms.groups)} largest groups were looked at."
    return _section("Within the groups", lead, "within", cards=cards)


def _names(changes: Changes, ids: pl.Series) -> list[str | None]:
    """The ids as they may be shown."""
    names = Names.of(changes.id or "", ids)
    return [names.get(place, 80) for place in range(len(ids))]


def _misfits(changes: Changes) -> Section:
    listed = changes.misfits.listed[:_LISTED_MISFITS]
    lead = words.misfit_text(changes)
    if changes.histograms is not None and len(listed):
        lead += " Remoteness is a row's distance from its group, where 1 is the group's edge."
    rows = listed.with_columns(id=pl.Series(_names(changes, listed["id"]), dtype=pl.String))
    homes = sorted((g for g in changes.groups if g.misfits), key=lambda group: -group.misfits)
    nearest = listing([f"group {group.number} ({group.misfits:,})" for group in homes])
    return _section(
        "Rows that fit no group",
        lead,
        "misfits",
        rows=rows.to_dicts(),
        nearest=nearest,
        rest=changes.misfits.rows - len(listed),
    )


def _moves(changes: Changes) -> Section | None:
    if (moves := changes.moves) is None:
        return None
    names = _group_titles(changes)
    flows = moves.flows
    between = [(a, b, n) for (a, b), n in flows.items() if None not in (a, b) and a != b]
    between.sort(key=lambda flow: -flow[2])

    def name_of(group: Any) -> str:
        return names.get(group, f"group {group}")  # Old labels may name one that is gone.

    def turnover(group: int) -> dict[str, Any]:
        return {
            "name": names[group],
            "stayed": flows.get((group, group), 0),
            "left": sum(rows for before, _, rows in between if before == group),
            "joined": sum(rows for _, after, rows in between if after == group),
            "new": flows.get((None, group), 0),
            "gone": flows.get((group, None), 0),
        }

    return _section(
        "Who moved where",
        words.moves_text(moves),
        "moves",
        groups=[turnover(group.number) for group in changes.groups[:_MOST_GROUPS]],
        flows=[(name_of(a), name_of(b), n) for a, b, n in between[:_MOST_FLOWS]],
        more_flows=len(between) > _MOST_FLOWS,
    )


def _method(changes: Changes) -> Section:
    notes = [
        "Each new row was given its group by the saved model. Nothing was fitted again.",
        "A change is named only if chance would seldom give it, however many columns and groups "
        "are looked at. Two random halves of one table show none in at least 19 of 20 cases.",
        "More than chance need not be much: among many rows, a small shift is enough.",
        *changes.notes,
    ]
    return _section("How this was compared", "", "notes", notes=notes)

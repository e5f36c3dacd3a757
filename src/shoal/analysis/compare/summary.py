"""A comparison as plain data, which is the content of summary.json, and in words."""

from collections import Counter
from textwrap import wrap
from typing import Any

from shoal.analysis.compare.changes import Changes, GroupChange
from shoal.analysis.compare.moves import Moves
from shoal.analysis.compare.shifts import Shift
from shoal.analysis.privacy import shown_headings
from shoal.tables.labels import short_labels
from shoal.tables.wording import amount, count, listing, shorten

_WIDTH = 88
_MOST_LINES = 8  # of each list on the terminal
_MOST_GROUPS = 20
_IN_A_HEADLINE = 3  # columns
DIRECTIONS = {1: "grew", -1: "shrank", 0: ""}


def fine_percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}" if 0 < share < 1 else f"{share:.0%}"


def column_labels(changes: Changes) -> dict[str, str]:
    return short_labels(changes.saved.preparation.names, 60)


def headline(changes: Changes) -> str:
    if shifted := changes.shifted:
        if len(shifted) > _IN_A_HEADLINE:
            return f"{len(shifted):,} of {len(changes.compared):,} columns have shifted"
        labels = column_labels(changes)
        verb = "has" if len(shifted) == 1 else "have"
        return f"{listing([labels[name] for name in shifted])} {verb} shifted"
    if changes.misfits.has_risen:
        return f"{fine_percent(changes.misfits.share)} of the rows fit no group"
    return "The groups' sizes have changed" if changes.has_changed else "No change beyond chance"


def verdict(changes: Changes) -> str:
    """What has changed by more than chance, in a few sentences."""
    shifted, compared = len(changes.shifted), count(len(changes.compared), "column")
    sentences = [f"Of the {compared} compared, {shifted or 'none'} shifted by more than chance."]
    if shifted > _IN_A_HEADLINE:
        labels = column_labels(changes)
        clearest = [labels[name] for name in changes.shifted[:_IN_A_HEADLINE]]
        sentences.append(f"The clearest are {listing(clearest)}.")
    if changes.has_other_subjects:
        sentences.append("The texts are on other subjects, or in other proportions.")
    for direction in (1, -1):
        if numbers := [str(g.number) for g in changes.groups if g.direction == direction]:
            groups = f"Group{'s' * (len(numbers) > 1)} {listing(numbers)}"
            sentences.append(f"{groups} {DIRECTIONS[direction]}.")
    if not any(group.direction for group in changes.groups):
        sentences.append("No group grew or shrank by more than chance.")
    if changes.misfits.has_risen:
        sentences.append("More rows than before fit no group.")
    return " ".join(sentences)


def misfit_text(changes: Changes) -> str:
    misfits = changes.misfits
    text = f"{count(misfits.rows, 'row')} ({fine_percent(misfits.share)}) "
    text += f"{'fits' if misfits.rows == 1 else 'fit'} no group, against "
    text += f"{fine_percent(misfits.fitted_share)} of the fitted rows."
    if misfits.has_risen:
        return f"{text} A refit with --like shows whether they are a new group."
    return f"{text} That is no rise beyond chance."


def shift_parts(shift: Shift, changes: Changes) -> tuple[str, str, str]:
    """What was measured, and its value before and after."""
    if shift.measure == "share":
        return f"share {shift.of}", fine_percent(shift.before), fine_percent(shift.after)
    texts = ((amount(shift.before, n), amount(shift.after, n)) for n in range(3, 16))
    before, after = next((pair for pair in texts if pair[0] != pair[1]), ("", ""))
    return shift.measure + " length" * (shift.column in changes.texts), before, after


def shift_text(shift: Shift, changes: Changes) -> str:
    measure, before, after = shift_parts(shift, changes)
    return f"{measure}{':' * (shift.measure == 'share')} {after}, was {before}"


def move_counts(moves: Moves) -> dict[str, int]:
    counts = Counter({"stayed": 0, "moved": 0, "new": 0, "gone": 0})
    for (before, after), rows in moves.flows.items():
        if before is None or after is None:
            counts["new" if before is None else "gone"] += rows
        else:
            counts["stayed" if before == after else "moved"] += rows
    return dict(counts)


def moves_text(moves: Moves) -> str:
    counts = move_counts(moves)
    return (
        f"By {shorten(moves.id)}: {counts['stayed']:,} stayed in their group, "
        f"{counts['moved']:,} moved, {counts['new']:,} new, {counts['gone']:,} gone."
    )


def summarise(changes: Changes) -> dict[str, Any]:
    shown = shown_headings(changes.saved.preparation.names)

    def entry(shift: Shift) -> dict[str, Any]:
        return {
            "column": shown[shift.column],
            "measure": shift_parts(shift, changes)[0],
            "before": float(shift.before),
            "after": float(shift.after),
        }

    def group_entry(group: GroupChange) -> dict[str, Any]:
        return {
            "cluster": group.number,
            "name": group.name,
            "fitted_size": group.fitted_size,
            "fitted_share": group.fitted_share,
            "size": group.size,
            "share": group.share,
            "change": DIRECTIONS[group.direction] or None,
            "misfits": group.misfits,
            "shifted": list(dict.fromkeys(shown[shift.column] for shift in group.shifts)),
            "shifts": list(map(entry, group.shifts)),
        }

    misfits, moves = changes.misfits, changes.moves
    return {
        "rows": changes.rows,
        "fitted_rows": changes.fitted_rows,
        "changed": changes.has_changed,
        "verdict": verdict(changes),
        "shifted": [shown[name] for name in changes.shifted],
        "shifts": list(map(entry, changes.shifts)),
        "compared": [shown[name] for name in changes.compared],
        "groups": list(map(group_entry, changes.groups)),
        "misfits": {
            "rows": misfits.rows,
            "share": misfits.share,
            "fitted_share": misfits.fitted_share,
            "risen": misfits.has_risen,
        },
        "moves": moves
        and {
            "id": shorten(moves.id, 200),
            **move_counts(moves),
            "flows": [{"from": a, "to": b, "rows": rows} for (a, b), rows in moves.flows.items()],
        },
        "notes": changes.notes,
    }


def describe(changes: Changes) -> str:
    """The comparison in a few lines for a terminal."""
    labels = column_labels(changes)
    lines = [
        f"{headline(changes)}: {count(changes.rows, 'row')} against {changes.fitted_rows:,} fitted"
    ]
    lines += [*wrap(verdict(changes), _WIDTH), ""]
    width = max(len(f"{changes.rows:,}"), len("rows"))
    lines.append(f"{'':4}  {'rows':>{width}} {'share':>6} {'fitted':>6}")
    for group in changes.groups[:_MOST_GROUPS]:
        both = f"{fine_percent(group.share):>6} {fine_percent(group.fitted_share):>6}"
        change = DIRECTIONS[group.direction]
        name = shorten(group.name, 120)
        lines.append(f"{group.number:>4}  {group.size:>{width},} {both}  {change:<6}  {name}")
    if (rest := len(changes.groups) - _MOST_GROUPS) > 0:
        lines.append(f"      and {rest:,} more")
    within = [shift for group in changes.groups for shift in group.shifts]
    within.sort(key=lambda shift: (shift.column not in changes.shifted, -shift.strength))
    for title, shifts in {"Among all rows": changes.shifts, "Within groups": within}.items():
        lines += ["", f"{title}:"] if shifts else []
        for shift in shifts[:_MOST_LINES]:
            where = "" if shift.group is None else f" in group {shift.group}"
            lines.append(f"  {labels[shift.column]}{where}: {shift_text(shift, changes)}")
        if len(shifts) > _MOST_LINES:
            lines.append(f"  and {len(shifts) - _MOST_LINES:,} more")
    lines += ["", *wrap(misfit_text(changes), _WIDTH)]
    lines += wrap(moves_text(changes.moves), _WIDTH) if changes.moves else []
    return "\n".join(lines)

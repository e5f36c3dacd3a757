"""`shoal factor`."""

from pathlib import Path
from typing import Annotated

from shoal.cli.options import (
    Decimal,
    Encoding,
    File,
    Header,
    Ignore,
    Json,
    Missing,
    Output,
    Overwrite,
    Seed,
    Separator,
    Sheet,
    option,
)
from shoal.report.terminal import printing, say, showing_progress


def factor(
    file: File,
    k: Annotated[int | None, option("-k", value="N", text="The number of factors.")] = None,
    user: Annotated[str | None, option(value="COL", text="The column of users or baskets.")] = None,
    item: Annotated[str | None, option(value="COL", text="The column of items.")] = None,
    value: Annotated[
        str | None, option(value="COL", text='The column of ratings or counts, or "none".')
    ] = None,
    kind: Annotated[
        str | None, option(value="K", text="ratings (absent is unknown) or counts (absent is 0).")
    ] = None,
    names: Annotated[
        Path | None, option(value="FILE", text="A table of the items' ids and titles.")
    ] = None,
    layout: Annotated[str | None, option(value="L", text="long, wide or baskets.")] = None,
    ignore: Ignore = None,
    label: Annotated[
        str | None, option(value="COL", text="Show these users or items, even if they are private.")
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
) -> None:
    """Find the tastes behind the ratings or baskets in FILE, and write them with a report.

    FILE has a row for each entry (long), a row for each user and a column for each item (wide), or
    a basket on each line. The layout, the columns, the kind of values and the number of factors
    are worked out; the options are for when that goes wrong.
    """
    from shoal.analysis.factors.findings import (
        FactorRequest,
        describe_factors,
        find_factors,
        saved_factors_of,
    )
    from shoal.report.output.folder import Destination, as_json
    from shoal.report.output.results import FACTOR_TABLES, write_factors
    from shoal.tables.entries.records import Hints
    from shoal.tables.table import as_reading

    reading = as_reading(separator, header, decimal, missing, sheet, encoding)
    hints = Hints(user, item, value, kind, layout, ignore or (), reading)
    sources = [file, names] if names else [file]
    destination = Destination.of(output, "factors", sources, sheet, overwrite)
    destination.claim(FACTOR_TABLES)
    with showing_progress():
        findings = find_factors(file, FactorRequest(k, hints, names, seed, label), quiet=True)
        summary = write_factors(findings, saved_factors_of(findings), destination)
    say(destination.notes)
    say([note.sentence(quoting=True) for note in findings.all_notes if note.notable])
    paths = (destination.folder / name for name in summary["files"])
    users, items, pairs, page, model, totals = paths
    with printing():
        if json:
            print(as_json(summary), end="")
            return
        print(f"{describe_factors(findings)}\n\nReport:  {page}\nUsers:   {users}")
        print(f"Items:   {items}\nPairs:   {pairs}\nModel:   {model}\nSummary: {totals}")

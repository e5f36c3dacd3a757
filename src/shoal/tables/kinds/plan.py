"""Whether the rows of `--by` are transactions or curves, and which column is what."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from shoal.core.errors import InputError
from shoal.tables.columns.classify import Column, category, read_columns
from shoal.tables.columns.dates import read_days
from shoal.tables.columns.numbers import CURRENCY, read_numbers
from shoal.tables.columns.roles import name_words
from shoal.tables.contacts import holds_contacts, masked
from shoal.tables.entries.meaning import RECEIPT, named
from shoal.tables.kinds.long_curves import LongCurves, TimeAxis, census
from shoal.tables.kinds.times import is_day_first, positions
from shoal.tables.kinds.transactions import Mix, Transactions
from shoal.tables.kinds.units import NumberColumn, Pieces, ids_of
from shoal.tables.table import Reading, Table, spread_sample
from shoal.tables.wording import quote

_MONEY = r"(?: (?:[a-z]{3}|amount|value))?"
_QUANTITY = (r"(?:.* )?(?:quantity|qty|units|menge|anzahl|quantité|cantidad)(?: sold| ordered)?",)
_PRICE = (
    rf"(?:(?:unit|item|sales?|selling|product) ?)?(?:price|preis|prix|precio){_MONEY}"
    r"|price (?:each|per \w+)|einzelpreis",
    r"(?!.*\b(?:total|line|extended)\b).*\bprice\b.*|unit cost",
)
_AMOUNT = (
    r"(?:(?:line|net|gross|total|sales?|order|purchase|transaction|tran|invoice|payment) ?)?"
    rf"(?:amount|amt|total|sales|revenue|spend|spent|paid|value|betrag|umsatz|montant){_MONEY}",
    r"(?:total|line|extended) ?(?:price|cost)|subtotal|cost|fare|payment",
)
_DATE_OF_SALE = (
    r"(?:invoice|order|purchase|transaction|sales?|receipt|payment|visit) ?(?:date|time).*",
    r"date|day|datetime|timestamp|time",
)
_TIME = (
    r"(?:.* )?(?:year|yr|jahr|quarter|month|week|weekday|day|hour|minute|time|period|step|t|date)"
    r"|wave|visit|round"
)

_PLANNING_ROWS = 20_000  # enough to settle the columns' roles
_MOST_LEVELS = 12  # of a category, the commonest, that get a column of shares
_CONSTANT = 0.95  # the share of a unit's later rows that repeat its first, in a column of its own
# Curves have rows at this share of all units' times, and so few rows that repeat a unit's time.
_LEAST_FILLED = 0.5
_MOST_REPEATS = 0.02


class Asked(NamedTuple):
    """The file's columns that the user named."""

    chosen: Collection[str]
    ignored: Collection[str]
    described: Collection[str]
    kept: Collection[str]
    """Those that must have one value for each unit: gold labels, names and weights."""


def plan(
    pieces: Pieces, by: str, kind: str | None, reading: Reading, asked: Asked
) -> Transactions | LongCurves:
    sample = _thinned(pieces.sample)
    left = {by, *asked.ignored}
    columns = [c for c in read_columns(sample, reading, (), left) if c.name not in left]
    columns = [c for c in columns if not sample.cells[c.name].dtype.is_nested()]
    columns = [_unless_worded(column, sample, reading) for column in columns]
    units = ids_of(sample, by)
    if not units.count():
        raise InputError(f"Column {sample.quoted(by)} is empty, so --by has nothing to go by.")
    is_whole = pieces.sample.height == pieces.rows
    ids = (ids_of(table, by).drop_nulls() for table in (sample, pieces.sample))
    if is_whole and kind is None and all(some.is_unique().all() for some in ids):
        raise InputError(
            f"No two rows have the same {sample.quoted(by)}, so there is nothing to gather. "
            "Leave out --by."
        )
    own = [c for c in columns if _is_constant(units, sample.cells[c.name])]
    own_names = {column.name for column in own}
    varying = [c for c in columns if c.name not in own_names]
    kept = [c.name for c in own if c.role in ("category", "id", "text", "date")]
    kept += [c.name for c in own if c.name in asked.described]
    kept = list(dict.fromkeys([*kept, *(name for name in asked.kept if name not in left)]))
    if kind != "transactions":
        curves = _curves(pieces, by, varying, asked, kind == "curves")
        if curves is not None:
            return replace(curves, kept=tuple(kept))
    wanted = {*asked.chosen, *asked.described}
    return _transactions(pieces.sample, by, columns, own_names, reading, wanted, kept)


def _thinned(table: Table) -> Table:
    if table.height <= _PLANNING_ROWS:
        return table
    rows = np.sort(np.random.default_rng(0).choice(table.height, _PLANNING_ROWS, replace=False))
    cells = {name: column.gather(rows) for name, column in table.cells.items()}
    numbers = rows if table.row_numbers is None else table.row_numbers[rows]
    return replace(table, cells=cells, row_numbers=numbers)


def _unless_worded(column: Column, table: Table, reading: Reading) -> Column:
    """Words on a scale, such as poor to excellent, are gathered as any category is."""
    name = column.name
    if column.role != "number" or column.plain:
        return column
    is_numbers = read_numbers(table.cells[name], reading.decimal) is not None
    return column if is_numbers else category(name, table.cells[name])


def _is_constant(units: pl.Series, cells: pl.Series) -> bool:
    """Whether a column says something of the unit, as its country does, and not of the row."""
    rows = pl.DataFrame({"unit": units, "cell": cells}).drop_nulls()
    same = (pl.col("cell") == pl.col("cell").first()).over("unit")
    later = rows.select(same.filter(~pl.col("unit").is_first_distinct())).to_series()
    return bool(len(later) and later.sum() >= _CONSTANT * len(later))


def _curves(
    pieces: Pieces,
    by: str,
    varying: list[Column],
    asked: Asked,
    insist: bool,
) -> LongCurves | None:
    timed = [c.name for c in varying if c.role == "date" or re.fullmatch(_TIME, name_words(c.name))]
    # Receipts show at once in the first rows, which spares reading all their times.
    keys = {f"{at}": pieces.sample.cells[name] for at, name in enumerate([by, *timed])}
    first = pl.DataFrame(keys).head(_PLANNING_ROWS).drop_nulls()
    if not insist and first.n_unique() < first.height / 2:
        return None
    axes = _axes(pieces.sample, timed)
    units = ids_of(pieces.sample, by) if axes else None
    for axis in axes:
        rows = pl.DataFrame({"unit": units, "time": axis.read(pieces.sample)[0]}).drop_nulls()
        # The whole table has at least the sample's units and times, so this spares a pass over it.
        least_cells = rows["unit"].n_unique() * rows["time"].n_unique()
        if not insist and pieces.rows < _LEAST_FILLED * least_cells:
            continue
        if rows.is_empty() or rows.n_unique() < (1 - _MOST_REPEATS) * rows.height:
            continue
        found = census(pieces, by, axis)
        filled = found.rows / (found.units.height * found.times.height)
        if insist or (found.times.height > 2 and _LEAST_FILLED <= filled <= 1 + _MOST_REPEATS):
            break
    else:
        if not insist:
            return None
        if not axes:
            raise InputError(
                "Curves need a column of times: dates, or numbers under a name such as year, "
                "week or time."
            )
        axis = axes[0]
    numbers = [c for c in varying if c.role == "number" and c.name not in (axis.name, axis.finer)]
    numbers = [c for c in numbers if c.name not in asked.kept]
    if any(c.name in asked.chosen for c in numbers):
        values = [c for c in numbers if c.name in (*asked.chosen, *asked.described)]
    else:
        values = [c for c in numbers if c.name not in timed or len(numbers) == 1]
    if not values and insist:
        raise InputError(f"No column of numbers changes over {quote(axis.name)}.")
    read = tuple(NumberColumn(c.name, c.decimal, c.repairs.codes) for c in values)
    return LongCurves(by, axis, read, ()) if values else None


def _axes(table: Table, names: list[str]) -> list[TimeAxis]:
    """What may be the time: each column alone, and then the first two together."""
    axes = [TimeAxis(name, is_day_first(name, table.cells[name])) for name in names]
    found = {axis: positions(table.cells[axis.name].unique(), axis.day_first) for axis in axes}
    times = {axis: np.unique(one.drop_nulls()) for axis, one in found.items()}
    axes = [axis for axis in axes if len(times[axis]) > 1]
    if len(axes) > 1:
        finer, coarser = sorted(axes[:2], key=lambda axis: times[axis][0])
        cycle = np.ptp(times[finer]) + np.diff(times[finer]).min()
        axes.append(replace(coarser, finer=finer.name, cycle=float(cycle)))
    return axes


def _transactions(
    table: Table,
    by: str,
    columns: list[Column],
    own: set[str],
    reading: Reading,
    asked: set[str],
    kept: list[str],
) -> Transactions:
    def number(column: Column) -> NumberColumn:
        # A quantity of 999 or -1 is as real as any other.
        return NumberColumn(column.name, column.decimal, reading.missing or ())

    factors = _spend_columns(columns)
    date = _date_column(table, columns, own)
    receipts = named([c.name for c in columns if c.role not in ("date", "constant")], RECEIPT)
    receipt = next((name for name in receipts if name not in [c.name for c in factors]), None)
    taken = {date, receipt, *(column.name for column in factors)}
    kept = [name for name in kept if name not in taken]
    rest = [c for c in columns if c.name not in taken and c.name not in kept]
    signs = np.prod([np.sign(c.values) for c in factors if c.role == "number"], axis=0)
    return Transactions(
        by=by,
        date=date,
        day_first=date is None or is_day_first(date, table.cells[date]),
        receipt=receipt,
        factors=tuple(map(number, factors)),
        is_negated=bool(np.mean(signs < 0) > 0.5),
        mixes=tuple(
            Mix(c.name, c.levels[:_MOST_LEVELS])
            for c in rest
            if c.role == "category" and not _is_private(c)
        ),
        averaged=tuple(
            number(c)
            for c in rest
            if c.role == "number" and (not factors or c.name in own or c.name in asked)
        ),
        kept=tuple(kept),
    )


def _spend_columns(columns: list[Column]) -> list[Column]:
    """A quantity and a price, or else the one column that is most like an amount of money."""
    by_name = {c.name: c for c in columns if c.role != "date" and c.reason != "it is empty"}
    quantity, price, total = (
        [by_name[name] for name in named(list(by_name), patterns)[:1]]
        for patterns in (_QUANTITY, _PRICE, _AMOUNT)
    )
    in_currency = [c for c in columns if re.search(rf"[$€£¥₹]|{CURRENCY}", c.unit)]
    return quantity + price if quantity and price else total or price or in_currency[:1]


def _date_column(table: Table, columns: list[Column], own: set[str]) -> str | None:
    """The date of the sale, and not of a birth or a delivery."""
    samples = {c.name: spread_sample(table.cells[c.name]) for c in columns if c.role == "date"}
    dates = [
        name
        for name, cells in samples.items()
        if any(read_days(cells, day_first) is not None for day_first in (True, False))
    ]
    return next(iter(named(dates, _DATE_OF_SALE) or [n for n in dates if n not in own]), None)


def _is_private(column: Column) -> bool:
    """Its levels would become the names of columns."""
    is_masked = any(masked(level) != level for level in column.levels)
    return is_masked or holds_contacts(name_words(column.name), column.levels)

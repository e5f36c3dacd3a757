"""How often `compare` finds a change where there is none, and finds one that was made."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

import shoal
from benchmarks.data import FOLDER, MissingData
from benchmarks.harness import Section
from shoal.tables.read.sources import read_table
from shoal.tables.table import Reading

_SEEDS = 30
_MOST_ROWS = 5000
# Each table has its own method and k, so that the time goes on comparing and not on choosing.
TABLES: dict[str, dict[str, Any]] = {
    "USArrests.csv": {"k": 3, "method": "kmeans"},
    "Mall_Customers.csv": {"k": 5, "method": "kmeans"},
    "faithful.csv": {"k": 2, "method": "gaussian"},
    "penguins.csv": {"k": 3, "method": "ward"},
    "Wholesale customers data.csv": {"k": 4, "method": "kmeans"},
    "winequality-red.csv": {"k": 4, "method": "gaussian"},
    "marketing_campaign.csv": {"k": 4, "method": "kmeans"},
    "ANSUR II FEMALE Public.csv": {"k": 3, "method": "kmeans"},
    "bank.csv": {"k": 4, "method": "classes"},
    "CC GENERAL.csv": {"k": 8, "method": "kmeans"},
}


def _cells(name: str) -> pl.DataFrame:
    path = FOLDER / "tables" / name
    if not path.exists():
        raise MissingData(f"{name} is not there")
    return pl.DataFrame(dict(read_table(path, Reading()).cells))


def trial(cells: pl.DataFrame, seed: int, options: dict[str, Any]) -> tuple[bool, ...]:
    """On random halves: a column is named; anything is. Then a larger one is named; and alone."""
    rng = np.random.default_rng(seed)
    halves = np.array_split(rng.permutation(len(cells))[:_MOST_ROWS], 2)
    old, new = (cells[np.sort(rows)] for rows in halves)
    found = shoal.cluster(old, **options)
    unchanged = found.compare(new).summary
    roles = found.summary["columns"]
    numbers = [name for name in found.summary["used"] if roles[name] == "number"]
    name = numbers[rng.integers(len(numbers))]
    larger = new[name].str.strip_chars().cast(pl.Float64, strict=False) * 1.5
    shifted = found.compare(new.with_columns(larger.alias(name))).summary["shifted"]
    return bool(unchanged["shifted"]), unchanged["changed"], name in shifted, shifted == [name]


def _table() -> Iterator[list[str]]:
    yield [
        "table",
        "rows in a half",
        "method",
        "halves: a column is named",
        "halves: any change",
        "larger column: named",
        "named alone",
    ]
    every = []
    for name, options in TABLES.items():
        cells = _cells(name)
        counts = np.sum([trial(cells, seed, options) for seed in range(_SEEDS)], axis=0)
        every.append(counts)
        rows = min(len(cells), _MOST_ROWS) // 2
        yield [f"`{name}`", f"{rows:,}", options["method"], *(f"{n} of {_SEEDS}" for n in counts)]
    yield ["all", "", "", *(f"{share:.1%}" for share in np.mean(every, axis=0) / _SEEDS)]


SECTIONS = [
    Section(
        "drift",
        "False alarms and found shifts",
        f"Each table is cut into two random halves {_SEEDS} times. One half is clustered, and the "
        "other is compared with it: first as it is, and then with one column 1.5 times larger. "
        "That column is drawn from all numbers that formed the groups, including those that are "
        'nearly all 0 or have long tails. "Any change" also counts the sizes and the rows that fit '
        "no group.",
        table=_table,
    )
]

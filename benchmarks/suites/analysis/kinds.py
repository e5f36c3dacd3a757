"""From receipts to customers' segments, beside the part of that job that pandas would do."""

from pathlib import Path
from typing import Any

import shoal
from benchmarks.data import FOLDER, MissingData
from benchmarks.harness import Race, Section, Workload


def _read_and_roll_up(path: Path) -> Any:
    import pandas as pd

    rows = pd.read_csv(path, parse_dates=["InvoiceDate"], dtype={"InvoiceNo": str})
    rows["spend"] = rows["Quantity"] * rows["UnitPrice"]
    rows["returned"] = -rows["spend"].clip(upper=0)
    return rows.groupby("CustomerID").agg(
        first=("InvoiceDate", "min"),
        last=("InvoiceDate", "max"),
        frequency=("InvoiceNo", "nunique"),
        spend=("spend", "sum"),
        returned=("returned", "sum"),
        country=("Country", "first"),
    )


def _online_retail() -> Race:
    path = FOLDER / "tables" / "online_retail.csv.gz"
    if not path.exists():
        raise MissingData(f"{path.name} is not there")

    def segments() -> dict[str, Any]:
        return shoal.cluster(path, by="CustomerID").summary

    def twice() -> Any:
        _read_and_roll_up(path)
        return _read_and_roll_up(path)

    def check(summary: dict[str, Any], customers: Any) -> str:
        revenue = sum(group["revenue"] for group in summary["groups"])
        return (
            f"{summary['k']} segments of {summary['rows']:,} customers, with "
            f"{revenue / customers['spend'].sum():.1%} of pandas's revenue"
        )

    return Race(segments, {"pandas, twice": twice}, check)


SECTIONS = [
    Section(
        "receipts",
        "Online Retail",
        "shoal reads the file, rolls it up by customer, and chooses, names and judges the "
        "segments. pandas only reads it and rolls it up, and does that twice.",
        [Workload("541,909 lines of receipts", _online_retail, 1)],
    )
]

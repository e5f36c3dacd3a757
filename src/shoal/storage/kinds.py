"""The records of clusterings of transactions, curves, places and transposed matrices."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

from shoal.storage import clusters
from shoal.storage.fields import Flag, Kind, Loader, Maybe, Number, Several, Text, record

_CLUSTERING = clusters.KINDS["clustering"]
_PREPARATION = clusters.KINDS["preparation"]


def _check_numbers(preparation: Any, loader: Loader) -> None:
    assert _PREPARATION.check is not None
    _PREPARATION.check(preparation, loader)
    loader.require(all(step.scaling for step in preparation.steps), "has a step without a scaling")


def _check_places(places: Any, loader: Loader) -> None:
    _check_numbers(places, loader)
    loader.require(len(places.steps) == 2, "needs a latitude and a longitude")


def _check_times(curves: Any, loader: Loader) -> None:
    is_rising = all(a < b for a, b in pairwise(curves.times))
    loader.require(curves.times and is_rising, "needs rising times")


def _check_curves(curves: Any, loader: Loader) -> None:
    _check_numbers(curves, loader)
    _check_times(curves, loader)
    loader.require(len(curves.steps) % len(curves.times) == 0, "needs a step for each time")


def _check_long_curves(curves: Any, loader: Loader) -> None:
    _check_times(curves, loader)
    loader.require(curves.values, "has no values")


def _check_transactions(transactions: Any, loader: Loader) -> None:
    period = transactions.period
    is_sound = len(period) == 2 and -1e7 < period[0] <= period[1] < 1e7
    loader.require(is_sound or not period, "has no first and last day")


KINDS = {
    "reshaped_clustering": replace(
        _CLUSTERING,
        home="analysis.kinds.reshape:ReshapedClustering",
        successor="comparable_reshaped_clustering",
        fields={
            **_CLUSTERING.fields,
            "reshaping": record("transactions", "long_curves", "transposed"),
        },
    ),
    "places": replace(_PREPARATION, home="tables.kinds.places:Places", check=_check_places),
    "curves": replace(
        _PREPARATION,
        home="tables.kinds.curves:Curves",
        fields={**_PREPARATION.fields, "times": Several(Number())},
        check=_check_curves,
    ),
    "transactions": Kind(
        "tables.kinds.transactions:Transactions",
        {
            "by": Text(),
            "date": Maybe(Text()),
            "day_first": Flag(),
            "receipt": Maybe(Text()),
            "factors": Several(record("number_column")),
            "is_negated": Flag(),
            "mixes": Several(record("mix")),
            "averaged": Several(record("number_column")),
            "kept": Several(Text()),
            "period": Several(Number()),
        },
        _check_transactions,
    ),
    "mix": Kind("tables.kinds.transactions:Mix", {"name": Text(), "levels": Several(Text())}),
    "number_column": Kind(
        "tables.kinds.units:NumberColumn",
        {"name": Text(), "decimal": Maybe(Text((".", ","))), "codes": Several(Number())},
    ),
    "long_curves": Kind(
        "tables.kinds.long_curves:LongCurves",
        {
            "by": Text(),
            "axis": record("time_axis"),
            "values": Several(record("number_column")),
            "kept": Several(Text()),
            "times": Several(Number(), "times"),
            "labels": Several(Text(), "times"),
        },
        _check_long_curves,
    ),
    "time_axis": Kind(
        "tables.kinds.long_curves:TimeAxis",
        {"name": Text(), "day_first": Flag(), "finer": Maybe(Text()), "cycle": Number(above=0)},
    ),
    "transposed": Kind(
        "tables.kinds.transposed:Transposed",
        {"heading": Maybe(Text()), "left_out": Several(Text()), "codes": Several(Number())},
    ),
}

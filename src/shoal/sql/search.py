"""The first of a model's points, or of its components, at which a row's cost is least.

A few points each get a column of costs. Many go in a table or an array, which each row scans.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from shoal.core.errors import InputError
from shoal.sql.dialects import minus, number
from shoal.sql.query import MOST_COLUMNS, SMALLER, Query

MOST_POINTS = 20_000
"""Each row is measured against all of them, and DuckDB holds the results for 2,048 rows at once."""
MOST_COORDINATES = 500_000
MOST_TERMS = 30_000
"""That are written out. The time to plan a query grows with them."""
# Points that are written out are quicker to run, but DuckDB plans 3,600 coordinates for a minute.
_MOST_WRITTEN_COORDINATES = 400
_OWN_COLUMNS = 2  # of a table of points: the place and the label

Cost = Callable[[list[str]], str]
"""From the differences between a row's coordinates and a point's, to the point's cost."""
Finish = Callable[[str, str], str]
"""From the best point's label and cost, to the row's label."""


class Points(NamedTuple):
    coordinates: np.ndarray
    labels: np.ndarray


def own_label(label: str, _: str) -> str:
    return label


def check_terms(terms: int) -> None:
    if terms > MOST_TERMS:
        raise InputError(
            f"The query would have {terms:,} terms, and the limit is {MOST_TERMS:,}. {SMALLER}"
        )


def least_cost(
    query: Query, costs: Sequence[str], labels: Sequence[int], finish: Finish = own_label
) -> str:
    """The label of the first of the least `costs`."""
    names = [query.let("cost", cost) for cost in costs]
    least = query.dialect.least(names)
    cases = " ".join(f"WHEN {n} THEN {label}" for n, label in zip(names, labels, strict=True))
    if finish is own_label:
        return query.let("label", f"CASE {least} {cases} END")
    least = query.let("least", least)
    return query.let("label", finish(query.let("label", f"CASE {least} {cases} END"), least))


def nearest(
    query: Query, row: list[str], points: Points, cost: Cost, finish: Finish = own_label
) -> str:
    """The label of the first point of least cost."""
    firsts = np.sort(np.unique(points.coordinates, axis=0, return_index=True)[1])
    points = Points(points.coordinates[firsts], points.labels[firsts])
    count, width = points.coordinates.shape
    if count * width <= _MOST_WRITTEN_COORDINATES:
        costs = [cost(list(map(minus, row, point))) for point in points.coordinates.tolist()]
        return least_cost(query, costs, points.labels.tolist(), finish)
    if (
        count > MOST_POINTS
        or count * width > MOST_COORDINATES
        or width + _OWN_COLUMNS > MOST_COLUMNS
    ):
        raise InputError(
            f"This model labels a row by {count:,} points of {width:,} numbers each, and a query "
            f"can hold {MOST_POINTS:,} points and {MOST_COORDINATES:,} numbers. Use shoal predict, "
            "or form the groups without --method, or with one that has centres."
        )
    scan = _SCANS[query.dialect.search]
    return query.let("label", scan(query, row, points, cost, finish))


def _scan_table(query: Query, row: list[str], points: Points, cost: Cost, finish: Finish) -> str:
    columns = ["place", "label", *(f"c{axis}" for axis in range(len(row)))]
    labelled = zip(points.labels.tolist(), points.coordinates.tolist(), strict=True)
    lines = [[str(n), str(label), *map(number, one)] for n, (label, one) in enumerate(labelled)]
    if query.dialect.search == "values":
        # The first line sets the columns' types.
        lines[0][_OWN_COLUMNS:] = map(query.dialect.as_double, lines[0][_OWN_COLUMNS:])
        source = query.add_table(columns, lines)
    else:
        first = ", ".join(
            f"{value} AS {name}" for value, name in zip(lines[0], columns, strict=True)
        )
        structs = [f"STRUCT({first})", *(f"({', '.join(line)})" for line in lines[1:])]
        source = "UNNEST([\n        " + ",\n        ".join(structs) + "\n      ])"
    gaps = [f"({x} - p.{name})" for x, name in zip(row, columns[_OWN_COLUMNS:], strict=True)]
    costs = (
        f"SELECT p.place, p.label, {cost(gaps)} AS cost FROM {source} AS p {query.dialect.fence}"
    )
    result = finish("c.label", "c.cost")
    return f"(SELECT {result} FROM ({costs.rstrip()}) AS c ORDER BY c.cost, c.place LIMIT 1)"


def _scan_list(query: Query, row: list[str], points: Points, cost: Cost, finish: Finish) -> str:
    """DuckDB reads one long text far sooner than as many literals. Its lists count from 1."""
    lines = ",\n        ".join(map(str, points.coordinates.tolist()))
    point = query.new_name("point")
    gaps = [f"({x} - {point}[{axis}])" for axis, x in enumerate(row, 1)]
    listed = f"CAST('[{lines}]' AS DOUBLE[][])"
    costs = query.let("costs", f"LIST_TRANSFORM({listed}, LAMBDA {point}: {cost(gaps)})")
    least = query.let("least", f"LIST_MIN({costs})")
    label = f"CAST('{points.labels.tolist()}' AS INTEGER[])[LIST_POSITION({costs}, {least})]"
    return finish(query.let("label", label), least)


def _scan_array(query: Query, row: list[str], points: Points, cost: Cost, finish: Finish) -> str:
    """Snowflake has no subquery that could sort the points for each row."""
    dialect = query.dialect
    lines = ",\n        ".join(
        "{" + ", ".join(f"'c{axis}': {number(value)}" for axis, value in enumerate(one)) + "}"
        for one in points.coordinates.tolist()
    )
    point = query.new_name("point")
    coordinates = (dialect.as_double(f"{point}['c{axis}']") for axis in range(len(row)))
    gaps = [f"({x} - {coordinate})" for x, coordinate in zip(row, coordinates, strict=True)]
    costs = query.let("costs", f"TRANSFORM([{lines}], {point} -> {cost(gaps)})")
    least = query.let("least", f"ARRAY_MIN({costs})")
    place = f"CAST(ARRAY_POSITION({least}, {costs}) AS INTEGER)"
    label = query.let("label", f"CAST(GET({points.labels.tolist()}, {place}) AS INTEGER)")
    return finish(label, dialect.as_double(least))


_SCANS = {"values": _scan_table, "unnest": _scan_table, "list": _scan_list, "array": _scan_array}

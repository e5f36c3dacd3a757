"""Each class of model's `predict` in SQL. All give the first label of least cost.

A function here takes the prepared row, and for each of the model's labels its group. The last of
the `groups` is -1, so that noise stays noise.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from shoal.core.distances import Measure
from shoal.core.metrics import METRICS
from shoal.core.neighbours.index import Index
from shoal.core.neighbours.model import NearestLabel
from shoal.core.rows import read_only
from shoal.methods.classes.coding import BLANK_TOLERANCE
from shoal.methods.classes.model import ClassModel
from shoal.methods.dbscan.model import CoreRows, rdist_limit
from shoal.methods.kmeans.model import KMeansModel
from shoal.methods.medoids.model import MedoidModel
from shoal.methods.mixture.model import GaussianModel
from shoal.methods.mixture.soft import SoftModel
from shoal.methods.prototypes import PrototypeModel
from shoal.sql.dialects import chain, minus, number
from shoal.sql.distances import enter, flushed, linear, projected, rdist, rescaled, squares
from shoal.sql.query import Query
from shoal.sql.search import Finish, Points, check_terms, least_cost, nearest, own_label

# A value this near to a level, as a share of its size, is that level. It allows for a database's
# own rounding of logarithms and literals, and for float32.
_LEVEL_TOLERANCE = {"float64": 1e-12, "float32": 1e-7}
_IMPOSSIBLE = 1e300  # the cost of a level that has no probability


def scale_exponents(model: Any, width: int) -> np.ndarray:
    """The power of two by which the model multiplies each prepared column."""
    if isinstance(model, GaussianModel):
        return model.exponents if len(model.exponents) else np.zeros(width, int)
    if isinstance(model, ClassModel):
        exponents = np.zeros(len(model.coding.widths), int)
        exponents[model.coding.widths == 0] = -np.frexp(model.coding.scales)[1]
        return np.repeat(exponents, model.coding.spans)
    return np.full(width, getattr(model, "measure", model).space.exponent)


def _groups_of(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """As in `predict`, a label beyond the ranks is noise."""
    return groups[np.minimum(labels, len(groups) - 1)]


def _nearest_point(
    query: Query,
    row: list[str],
    groups: np.ndarray,
    model: Any,
    measure: Measure,
    points: Points,
    finish: Finish = own_label,
    as_cost: Callable[[str], str] = str,
) -> str:
    """The group of the nearest point. `as_cost` takes an rdist to what is compared."""
    point, is_zero = enter(query, row, measure.space)
    # `Measure.points` gives unit vectors one more axis, on which fitted zero rows lie.
    point += ["0e0"] * (points.coordinates.shape[1] - len(point))
    distance = partial(rdist, query.dialect, measure.metric.p, measure.rdist_power)
    points = Points(flushed(points.coordinates), _groups_of(points.labels, groups))
    label = nearest(query, point, points, lambda gaps: as_cost(distance(gaps)), finish)
    if is_zero is None:
        return label
    # A zero row is equally far from every point, so the model is asked which it takes.
    [own] = model.predict(np.zeros((1, len(row))))
    return f"CASE WHEN {is_zero} THEN {_groups_of(own, groups)} ELSE {label} END"


def _centres(
    query: Query, row: list[str], groups: np.ndarray, model: KMeansModel | SoftModel, _: str
) -> str:
    centres = model.centres if isinstance(model, KMeansModel) else model.parts.means
    measure = Measure(METRICS["euclidean"], model.space)
    points = Points(centres, np.arange(len(centres)))
    return _nearest_point(query, row, groups, model, measure, points)


def _prototypes(
    query: Query, row: list[str], groups: np.ndarray, model: PrototypeModel, _: str
) -> str:
    points = Points(model.prototypes, model.groups)
    return _nearest_point(query, row, groups, model, model.measure, points)


def _medoids(query: Query, row: list[str], groups: np.ndarray, model: MedoidModel, _: str) -> str:
    points = Points(model.measure.points(read_only(model.rows)), np.arange(len(model.rows)))
    return _nearest_point(query, row, groups, model, model.measure, points)


def _nearest_row(
    query: Query, row: list[str], groups: np.ndarray, model: NearestLabel, _: str
) -> str:
    assert model.measure is not None
    assert model.rows is not None
    with np.errstate(over="ignore"):
        limits = model.measure.rdist(np.empty(0) if model.reach is None else model.reach)
    reached = zip(groups[:-1].tolist(), limits.tolist(), strict=False)
    cases = " ".join(f"WHEN {g} THEN {number(limit)}" for g, limit in reached if limit < math.inf)

    def within_reach(label: str, cost: str) -> str:
        return f"CASE WHEN {cost} >= CASE {label} {cases} END THEN -1 ELSE {label} END"

    points = Points(model.measure.points(model.rows), model.labels)
    finish = within_reach if cases else own_label
    return _nearest_point(query, row, groups, model, model.measure, points, finish)


def _core_rows(query: Query, row: list[str], groups: np.ndarray, model: CoreRows, _: str) -> str:
    """The lowest label within `eps` is the first, once the core rows are in order of label."""
    limit = number(rdist_limit(Index(model.rows, model.measure), model.eps))
    order = np.argsort(model.labels, kind="stable")
    return _nearest_point(
        query,
        row,
        groups,
        model,
        model.measure,
        Points(model.measure.points(model.rows)[order], model.labels[order]),
        finish=lambda label, cost: f"CASE WHEN {cost} = 0 THEN {label} ELSE -1 END",
        as_cost=lambda distance: f"CASE WHEN {distance} <= {limit} THEN 0 ELSE 1 END",
    )


def _gaussians(
    query: Query, row: list[str], groups: np.ndarray, model: GaussianModel, _: str
) -> str:
    """The cost is the negative log density, ½ |W (x - μ)|² + ½ log det 2πΣ - log π."""
    parts = model.parts
    width = len(row)
    exponents = scale_exponents(model, width).tolist()
    row = [rescaled(query, x, exponent) for x, exponent in zip(row, exponents, strict=True)]
    kept = np.flatnonzero(parts.weights)
    means = parts.means[kept]
    factors = parts.factors[kept, :width]
    is_tied = parts.pooled and factors.ndim == 3
    check_terms(means.size if is_tied else int(np.count_nonzero(factors)))
    if is_tied:  # One W serves all components.
        row = projected(query, row, means[0], factors[0].T)
        means = (means - means[0]) @ factors[0].T
    constants = parts.volumes[kept] - np.log(parts.weights[kept])
    costs = []
    for mean, factor, constant in zip(flushed(means), factors, constants, strict=True):
        gaps = list(map(minus, row, mean.tolist()))
        if is_tied:
            distance = squares(gaps)
        elif factor.ndim == 1:
            pairs = zip(gaps, factor.tolist(), strict=True)
            distance = squares([f"{gap} * {number(weight)}" for gap, weight in pairs])
        else:
            distance = squares([linear(gaps, weights) for weights in factor])
        costs.append(f"({distance}) / 2 + {number(constant)}")
    return least_cost(query, costs, groups[kept].tolist())


def _classes(
    query: Query, row: list[str], groups: np.ndarray, model: ClassModel, dtype: str
) -> str:
    """The cost is the negative log of the joint probability, to which a missing cell adds 0."""
    coding = model.coding
    kept = np.flatnonzero(model.weights)
    check_terms(len(kept) * (len(coding.levels) + len(coding.scales)))
    terms = [[number(-math.log(weight))] for weight in model.weights[kept]]
    columns = np.split(np.array(row, object), coding.spans.cumsum()[:-1])
    first_level = 0
    place = 0  # among the numbers
    for width, has_indicators, own in zip(coding.widths, coding.indicators, columns, strict=True):
        if width:
            levels = slice(first_level, first_level + width)
            values = None if has_indicators else coding.levels[levels]
            level = _level(query, own.tolist(), values, dtype)
            added = [_level_cost(query, level, model.probabilities[levels, j]) for j in kept]
            first_level += width
        else:
            value = _standardised(query, own[0], model, place)
            added = [
                _normal_cost(value, model.means[place, j], model.variances[place, j]) for j in kept
            ]
            place += 1
        for cost, term in zip(terms, added, strict=True):
            cost.append(term)
    costs = [query.dialect.as_double(chain(cost)) for cost in terms]
    return least_cost(query, costs, groups[kept].tolist())


def _level(query: Query, columns: list[str], values: np.ndarray | None, dtype: str) -> str:
    """A variable's level, from its indicators or from the `values` that its one column can have."""
    if values is None:
        tests = [f"{column} = 1" for column in columns]
    else:
        tolerance = number(_LEVEL_TOLERANCE[dtype] * np.abs(values).max())
        tests = [f"ABS({minus(columns[0], value)}) <= {tolerance}" for value in values.tolist()]
    cases = " ".join(f"WHEN {test} THEN {level}" for level, test in enumerate(tests))
    return query.let("level", f"CASE {cases} END")


def _level_cost(query: Query, level: str, probabilities: np.ndarray) -> str:
    costs = [-math.log(one) if one else _IMPOSSIBLE for one in probabilities.tolist()]
    cases = " ".join(f"WHEN {place} THEN {number(cost)}" for place, cost in enumerate(costs))
    return f"CASE {level} {cases} ELSE {query.dialect.as_double('0')} END"


def _standardised(query: Query, column: str, model: ClassModel, place: int) -> str:
    """A number on the classes' scale, or NULL if its cell was filled."""
    coding = model.coding
    scale = coding.scales[place]
    value = f"{minus(column, coding.centres[place])} / {number(scale)}"
    if math.isfinite(blank := coding.blanks[place]):
        is_known = f"ABS({minus(column, blank)}) > {number(BLANK_TOLERANCE * scale)}"
        value = f"CASE WHEN {is_known} THEN {value} END"
    return query.let("scaled", value)


def _normal_cost(value: str, mean: float, variance: float) -> str:
    gap = minus(value, flushed(np.array(mean)).item())
    constant = number(math.log(math.tau * variance) / 2)
    return f"COALESCE({gap} * {gap} * {number(0.5 / float(variance))} + {constant}, 0)"


PREDICTORS: dict[type, Callable[[Query, list[str], np.ndarray, Any, str], str]] = {
    KMeansModel: _centres,
    SoftModel: _centres,
    PrototypeModel: _prototypes,
    MedoidModel: _medoids,
    NearestLabel: _nearest_row,
    CoreRows: _core_rows,
    GaussianModel: _gaussians,
    ClassModel: _classes,
}
"""By the model's class. The last argument is the type of the prepared matrix."""

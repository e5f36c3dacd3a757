"""What a refit takes over from the earlier run, and which options would contradict that."""

from dataclasses import replace
from typing import Any

from shoal.analysis.request import Request
from shoal.analysis.saved_clustering import SavedClustering
from shoal.core.errors import InputError
from shoal.core.metrics import usual_name
from shoal.methods.prototypes import PrototypeModel
from shoal.methods.table import METHODS, model_type
from shoal.tables.columns.prepare import TextStep
from shoal.tables.table import Reading, Table, fold
from shoal.tables.wording import quote


def conflict(flag: str, what: str) -> InputError:
    return InputError(f"--like keeps the model's {what}. Leave out either {flag} or --like.")


def inherited(request: Request) -> Request:
    """The request with the model's method and options. Those given may only repeat them."""
    old = request.like
    assert old is not None
    method, metric = old.summary["method"], old.recorded("metric", "euclidean")
    if method not in METHODS:
        raise InputError(
            f"This shoal doesn't know the model's method, {quote(method)}. Upgrade it."
        )
    _refuse_conflicts(request, old, method, metric)
    limits = old.recorded("size_limits", dict[str, Any]())
    if request.min_size is None and request.max_size is None and not request.equal:
        sizes = {key: limits[key] for key in ("min_size", "max_size", "equal") if key in limits}
        request = replace(request, **sizes)
    if request.limits.bind_the_fit and not METHODS[method].limits_sizes:
        raise conflict("--equal and --max-size", f"method, {method}, which has no size limits")
    given = {name: value for name, value in request.options.items() if value is not None}
    # Prototypes stand for groups that shoal chose itself, and that must not keep their rows.
    is_open = isinstance(old.model, PrototypeModel)
    if is_open and given:
        raise conflict(
            f"--{next(iter(given)).replace('_', '-')}", "prototypes, which take no option"
        )
    return replace(
        request,
        method="auto" if is_open else method,
        metric=metric,
        p=_power(old),
        options={} if is_open else options_of(old) | given,
        seed=request.seed or old.recorded("seed", 0),
        reading=request.reading.expecting(old.reading),
        scale="auto",
        by=None,
        transpose=False,
        kind=None,
        text_model=None,
    )


def _refuse_conflicts(request: Request, old: SavedClustering, method: str, metric: str) -> None:
    reshaping = getattr(old, "reshaping", None)
    by = getattr(reshaping, "by", None)
    kind, scale = old.recorded("kind", "rows"), old.recorded("scale", "robust")
    texts = [step.encoder.name for step in old.preparation.steps if isinstance(step, TextStep)]
    asked_scale = {True: "standard", False: "none"}.get(request.scale, request.scale)  # type: ignore[arg-type]
    if str(request.method).lower() not in ("auto", method):
        raise conflict("--method", f"method, which is {method}")
    if usual_name(request.metric) not in ("euclidean", usual_name(metric)):
        raise conflict("--metric", f"metric, which is {metric}")
    if request.p not in (None, _power(old)):
        raise conflict("-p", "metric")
    if asked_scale not in ("auto", scale):
        raise conflict("--scale", "scales")
    if request.kind not in (None, kind):
        raise conflict("--kind", f"kind of table, which is {kind}")
    if request.text_model not in (None, *texts):
        raise conflict("--text-model", "reading of text")
    if request.by is not None and (by is None or fold(str(request.by)) != fold(by)):
        raise conflict("--by", "rows" if by is None else f"units, which are of {quote(by)}")
    if request.transpose and (reshaping is None or by is not None):
        raise conflict("--transpose", "rows")
    if request.reading.missing not in (None, old.reading.missing):
        raise conflict("--missing", "codes for missing values")


def _power(old: SavedClustering) -> float | None:
    metric = getattr(getattr(old.model, "measure", None), "metric", None)
    return metric.p if metric and old.recorded("metric", "") == "minkowski" else None


def options_of(old: SavedClustering) -> dict[str, Any]:
    """Those that were given, and the form of a mixture that shoal chose."""
    options = old.recorded("options", dict[str, Any]())
    parts = getattr(old.model, "parts", None)
    if model_type(old.model).has_memberships and getattr(parts, "pooled", False):
        return {"covariance_type": "tied"} | options
    return options


def read_like(data: Any, request: Request) -> tuple[Table, Request]:
    """The table as the model would read it, and the request for that table."""
    old = request.like
    assert old is not None

    def read(reading: Reading) -> tuple[Table, Reading]:
        table = old.read(data, reading.expecting(old.reading))
        old.preparation.match(table)
        return table, reading

    table, reading = old.with_either_reading(read, replace(request.reading, legacy_encoding=None))
    return table, with_roles(replace(request, reading=reading), table)


def with_roles(request: Request, table: Table) -> Request:
    """With the model's weights, described and ignored columns, unless the request has its own."""
    old = request.like
    assert old is not None

    def present(role: str) -> list[str]:
        found = (old.column_in(table, name) for name in old.columns_with_role(role))
        return [name for name in found if name is not None]

    weights = request.weights
    if weights is None and old.weight_column is not None:
        weights = old.column_in(table, old.weight_column)
        if weights is None:
            raise InputError(
                f"The model was weighted by {quote(old.weight_column)}, which these rows lack. "
                "Add it, or name another column with --weights."
            )
    truth = next(iter(present("truth")), None) if request.truth is None else request.truth
    describe = request.describe or present("described")
    forming = set(old.preparation.match(table))
    if request.columns and set(table.find(request.columns, True)) != forming:
        raise conflict("--columns", "columns")
    singles = {"--weights": weights, "--truth": truth}
    lists = {flag: [name] for flag, name in singles.items() if isinstance(name, str | int)}
    for flag, names in (lists | {"--ignore": request.ignore, "--describe": describe}).items():
        if taken := sorted(forming.intersection(table.find(names, True))):  # type: ignore[arg-type]
            raise conflict(flag, f"columns, and {table.quoted(taken[0])} is one of them")
    wanted = {*table.find(describe, True), *(old.column_in(table, name) for name in old.left_out)}
    return replace(
        request,
        weights=weights,
        truth=truth,
        describe=describe,
        columns=(),
        ignore=[*request.ignore, *(name for name in present("ignored") if name not in wanted)],
        reading=replace(request.reading, missing=old.reading.missing),
    )

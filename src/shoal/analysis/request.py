"""What the user asked of a run, and the checks that need no table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from shoal.analysis.choice.limits import Limits, as_limits
from shoal.analysis.kinds.choose import check_kind
from shoal.core.checks import check_choice, check_count
from shoal.core.errors import InputError
from shoal.core.metrics import COLUMNWISE_METRICS, ROW_METRICS, usual_name
from shoal.methods.options import Options
from shoal.methods.table import METHODS, check_options, methods_where
from shoal.tables.table import Reading, Table
from shoal.tables.wording import listing, quote

if TYPE_CHECKING:
    from shoal.analysis.describe.totals import Aside
    from shoal.analysis.saved_clustering import SavedClustering

[_LIMITING] = methods_where(lambda method: method.limits_sizes)


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the user asked for."""

    k: Any = None
    """A number of groups or a range of them, as `as_limits` takes it."""
    min_size: Any = None
    max_size: Any = None
    equal: bool = False
    min_size_binds: bool = False
    """Set by `with_min_size_binding`, never by the user."""
    method: str = "auto"
    metric: str = "euclidean"
    columns: Sequence[str | int] = ()
    ignore: Sequence[str | int] = ()
    scale: str | bool = "auto"
    seed: int = 0
    reading: Reading = field(default_factory=Reading)
    p: float | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    """The method's own, by the names in the method table. None stands for the default."""
    truth: Any = None
    """A column's name or position, or a label for each row."""
    label: str | int | None = None
    """The column that names the rows in the report, whatever it holds."""
    describe: Sequence[str | int] = ()
    """Columns that form no groups, and are totalled for each."""
    weights: str | int | None = None
    """The column that says how much each row counts."""
    by: str | int | None = None
    """The column whose values are grouped, each from all its rows."""
    transpose: bool = False
    kind: str | None = None
    """What to take the table for. None leaves it to `kind_of`."""
    text_model: str | None = None
    like: "SavedClustering | None" = None
    """The earlier model whose preparation, method and groups a refit starts from."""
    like_name: str = "MODEL"
    """What the report's command calls it."""

    @property
    def limits(self) -> Limits:
        limits = as_limits(self.k, self.min_size, self.max_size, self.equal)
        return limits._replace(bind_the_fit=True) if self.min_size_binds else limits

    def reading_of(self, table: Table) -> Reading:
        """A reshaped table has no codes for missing, since the file's were applied before."""
        return replace(self.reading, missing=()) if table.origin else self.reading

    def aside(self, table: Table) -> "Aside | None":
        """The table's described columns and its weights, if any were asked for."""
        if not self.describe and self.weights is None:
            return None
        from shoal.analysis.describe.totals import Aside

        return Aside.of(table, self)

    def row_weights(self, table: Table) -> np.ndarray | None:
        aside = replace(self, describe=()).aside(table)
        return aside.row_weights(table) if aside else None

    def with_min_size_binding(self) -> "Request | None":
        """What to ask where no free grouping has the smallest size; None if no fit can hold it."""
        method = METHODS[_LIMITING]
        if (
            str(self.method).lower() in ("auto", _LIMITING)
            and usual_name(self.metric) in method.metrics
        ):
            return replace(self, min_size_binds=True)
        return None


def checked(request: Request) -> tuple[str | None, str, Options]:
    """The method or None, the metric and the options, checked before a large file is read."""
    method = str(request.method).lower()
    metric = usual_name(request.metric)
    if method not in ("auto", *METHODS):
        choices = listing(["auto", *METHODS], most=100)
        raise InputError(f"There is no method {quote(method)}. The methods are {choices}.")
    if request.limits.bind_the_fit:
        if method not in ("auto", _LIMITING):
            raise InputError(
                f"--equal and --max-size need {METHODS[_LIMITING].title}, but the method is "
                f"{method}. Leave out --method."
            )
        method = _LIMITING
    if method == "auto":
        check_choice("The metric", metric, ROW_METRICS)
    else:
        check_choice(f"The metric for {METHODS[method].title}", metric, METHODS[method].metrics)
    check_kind(request)
    if request.weights is not None and (request.limits.min_size or request.limits.bind_the_fit):
        raise InputError(
            "--min-size, --max-size and --equal count rows, so they can't be used with --weights. "
            "Leave out one or the other."
        )
    check_count("The seed", request.seed, least=0)
    named = None if method == "auto" else method
    if metric in COLUMNWISE_METRICS:
        metric = "manhattan"  # of the columns as `get_ready` prepares them
    return named, metric, check_options(named, request.options)

"""The table of clustering methods: each one's entry function, metrics, options and traits.

Other code asks for a trait, and lists no methods by name. A method's code is imported only when it
is used, so the command can build its help from this table without loading NumPy.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol

from shoal.core.errors import InputError
from shoal.core.metrics import ROW_METRICS, usual_name
from shoal.methods.options import Option, Options
from shoal.methods.variables import Variable

if TYPE_CHECKING:
    from shoal.core.blocks import LazyBlocks
    from shoal.core.rows import Array
    from shoal.methods.hierarchy.dendrogram import Dendrogram
    from shoal.methods.kmeans.sizes.limits import SizeLimits
    from shoal.methods.start import Start


class Model(Protocol):
    """A frozen record of arrays and scalars that can label new rows."""

    def predict(self, X: Any, /) -> "Array": ...


class MembershipModel(Model, Protocol):
    """A model that gives each row's share in each group, or only the `greatest` share."""

    def memberships(self, X: Any, dtype: Any = ..., /, greatest: bool = False) -> "Array": ...


class CentreModel(Model, Protocol):
    """A model that gives each row's distance to each centre."""

    def transform(self, X: Any, dtype: Any, /) -> "Array": ...


@dataclass(frozen=True)
class Proof:
    """What is certain about how good a fit is."""

    optimal: bool
    text: str  # a plain sentence for the user


@dataclass(frozen=True)
class Fit:
    """What any method makes of some rows."""

    labels: "Array"  # -1 is noise
    model: Model
    scores: dict[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()  # plain sentences for the user
    confidence: "Array | None" = None
    dendrogram: "Dendrogram | None" = None  # the whole tree, which gives any other k
    proof: Proof | None = None


@dataclass(frozen=True)
class ModelType:
    """What one class of model can do besides `predict`. Several methods may share it."""

    class_name: str
    has_memberships: bool = False
    """It is a `MembershipModel`."""
    has_centres: bool = False
    """It is a `CentreModel`."""
    keeps_rows: bool = False
    """It labels a row by the fitted rows near it, so a saved one holds the user's numbers."""


@dataclass(frozen=True)
class Method:
    """A row of the table."""

    heading: str
    """Its name in a table or a list."""
    entry: str
    """`module:function` under `methods`, from (rows, k, metric, seed, **options) to a `Fit`."""
    model: ModelType
    metrics: tuple[str, ...]
    options: tuple[Option, ...] = ()
    needs_k: bool = True
    streams: bool = False
    """The entry also takes `LazyBlocks`, and then gives no labels."""
    takes_weights: bool = False
    """The entry also takes `weights`, one for each row in memory."""
    takes_sparse: bool = False
    """The entry also takes sparse rows, unless it has `sizes`."""
    takes_start: bool = False
    """The entry also takes `start`, the groups to go on from."""
    limits_sizes: bool = False
    """The entry also takes `sizes`, the limits that each group must be within."""
    convex: bool = False
    """Its groups are convex, so the straight way between two of them crosses their border."""
    has_likelihood: bool = False
    """It fits a density to the columns as they are, so they must not be rotated."""
    models_categories: bool = False
    """The entry also takes `variables`, which say where categories and missing cells are."""
    stand_in: str = ""
    """A quicker method with the same objective, for the many refits that measure stability."""
    k_chosen_by: str = ""
    """A quicker method with about the same groups, for the search over k."""
    article: str = ""

    @property
    def title(self) -> str:
        """Its name in a sentence."""
        return f"{self.article} {self.heading}" if self.article else self.heading

    def options_for_sample(self, options: Options, share: float) -> Options:
        """Those of `options` that the method has, for a fit on that share of the rows."""
        given = (option for option in self.options if option.name in options)
        return {option.name: option.for_sample(options[option.name], share) for option in given}


_CENTRES = ModelType("KMeansModel", has_centres=True)
_SOFT_CENTRES = ModelType("SoftModel", has_memberships=True, has_centres=True)
_GAUSSIANS = ModelType("GaussianModel", has_memberships=True, has_centres=True)
_CLASSES = ModelType("ClassModel", has_memberships=True, has_centres=True)
_NEAREST_ROW = ModelType("NearestLabel", keeps_rows=True)
_MEDOIDS = ModelType("MedoidModel", has_centres=True, keeps_rows=True)
_CORE_ROWS = ModelType("CoreRows", keeps_rows=True)
_PROTOTYPES = ModelType("PrototypeModel", has_centres=True)  # fitted to any method's labels

_EUCLIDEAN = ("euclidean",)
_QUADRATIC = ("euclidean", "mahalanobis")

_N_INIT = Option("n_init", int, "The number of starts, of which the best is kept.", least=1)
_MAX_ITER = Option("max_iter", int, "The most iterations from one start.", least=1)
_TIME_LIMIT = Option("time_limit", float, "The seconds that the proof may take; 60 by default.")
_STIFFNESS = Option("stiffness", float, "The higher, the nearer to k-means.", excludes_least=True)
_FUZZINESS = Option(
    "fuzziness", float, "Above 1; the lower, the nearer to k-means.", least=1, excludes_least=True
)
_GAUSSIAN_OPTIONS = (
    Option(
        "covariance_type",
        str,
        "The form of the covariances; full by default.",
        choices=("full", "tied", "diag", "spherical"),
    ),
    Option("reg_covar", float, "A share of each variance to add; 1e-6 by default."),
)
_ALGORITHM = Option(
    "algorithm",
    str,
    "Whether to work on approximate neighbours; by default, only for many rows.",
    choices=("auto", "exact", "approximate"),
)
_N_NEIGHBORS = Option(
    "n_neighbors",
    int,
    "Each row's neighbours in the graph; 10 for spectral, 15 for leiden.",
    least=1,
)
_RESOLUTION = Option("resolution", float, "The higher, the more and smaller groups; 1 by default.")
_MIN_SAMPLES = Option(
    "min_samples",
    int,
    "The neighbours that measure a row's density; more give more noise.",
    least=1,
    counts_rows=True,
)
_EPS = Option(
    "eps",
    float,
    "The distance up to which rows are neighbours; chosen if not given.",
    excludes_least=True,
)
_HDBSCAN_OPTIONS = (
    Option(
        "min_cluster_size",
        int,
        "The fewest rows in a group; 2% of all by default.",
        least=2,
        counts_rows=True,
    ),
    _MIN_SAMPLES,
    Option(
        "cluster_selection_method",
        str,
        "The most stable groups (eom, the default), or the finest.",
        choices=("eom", "leaf"),
    ),
    Option("cluster_selection_epsilon", float, "Groups nearer than this distance stay together."),
    _ALGORITHM,
)
_SPECTRAL_OPTIONS = (
    _N_NEIGHBORS,
    Option(
        "assign_labels",
        str,
        "How eigenvectors become groups; kmeans by default.",
        choices=("kmeans", "discretize", "cluster_qr"),
    ),
    _ALGORITHM,
)

METHODS = {
    "kmeans": Method(
        "k-means",
        "kmeans.entry:fit",
        _CENTRES,
        metrics=("euclidean", "cosine", "mahalanobis", "haversine"),
        options=(_N_INIT, _MAX_ITER),
        streams=True,
        takes_weights=True,
        takes_start=True,
        takes_sparse=True,
        limits_sizes=True,
        convex=True,
    ),
    "exact": Method(
        "exact k-means",
        "exact.entry:fit",
        _CENTRES,
        metrics=_QUADRATIC,
        options=(_TIME_LIMIT,),
        convex=True,
        stand_in="kmeans",
        k_chosen_by="kmeans",
    ),
    "medoids": Method(
        "k-medoids", "medoids.entry:fit", _MEDOIDS, ROW_METRICS, takes_start=True, convex=True
    ),
    "soft": Method(
        "soft k-means",
        "mixture.entry:fit_soft",
        _SOFT_CENTRES,
        metrics=_EUCLIDEAN,
        options=(_STIFFNESS, _N_INIT, _MAX_ITER),
        streams=True,
        takes_weights=True,
        takes_start=True,
        convex=True,
        k_chosen_by="kmeans",
    ),
    "fuzzy": Method(
        "fuzzy c-means",
        "mixture.entry:fit_fuzzy",
        _SOFT_CENTRES,
        metrics=_EUCLIDEAN,
        options=(_FUZZINESS, _N_INIT, _MAX_ITER),
        streams=True,
        takes_weights=True,
        takes_start=True,
        convex=True,
        k_chosen_by="kmeans",
    ),
    "gaussian": Method(
        "Gaussian mixture",
        "mixture.entry:fit_gaussian",
        _GAUSSIANS,
        metrics=_EUCLIDEAN,
        options=(*_GAUSSIAN_OPTIONS, _N_INIT, _MAX_ITER),
        streams=True,
        takes_weights=True,
        takes_start=True,
        convex=True,
        has_likelihood=True,
        article="a",
    ),
    "classes": Method(
        "latent class analysis",
        "classes.entry:fit",
        _CLASSES,
        metrics=_EUCLIDEAN,
        options=(_N_INIT, _MAX_ITER),
        streams=True,
        takes_weights=True,
        takes_start=True,
        models_categories=True,
    ),
    "hdbscan": Method(
        "HDBSCAN",
        "graph.entry:fit_hdbscan",
        _NEAREST_ROW,
        metrics=ROW_METRICS,
        options=_HDBSCAN_OPTIONS,
        needs_k=False,
    ),
    "dbscan": Method(
        "DBSCAN",
        "dbscan.entry:fit",
        _CORE_ROWS,
        metrics=ROW_METRICS,
        options=(_EPS, _MIN_SAMPLES),
        needs_k=False,
    ),
    "spectral": Method(
        "spectral clustering",
        "graph.entry:fit_spectral",
        _NEAREST_ROW,
        metrics=ROW_METRICS,
        options=_SPECTRAL_OPTIONS,
    ),
    "leiden": Method(
        "Leiden",
        "graph.entry:fit_leiden",
        _NEAREST_ROW,
        metrics=ROW_METRICS,
        options=(_RESOLUTION, _N_NEIGHBORS, _ALGORITHM),
        needs_k=False,
    ),
    "ward": Method(
        "Ward linkage",
        "hierarchy.entry:ward",
        _NEAREST_ROW,
        metrics=_QUADRATIC,
        options=(_ALGORITHM,),
        convex=True,
    ),
    "single": Method(
        "single linkage",
        "hierarchy.entry:single",
        _NEAREST_ROW,
        metrics=ROW_METRICS,
        options=(_ALGORITHM,),
    ),
    "complete": Method("complete linkage", "hierarchy.entry:complete", _NEAREST_ROW, ROW_METRICS),
    "average": Method(
        "average linkage", "hierarchy.entry:average", _NEAREST_ROW, ROW_METRICS, (_ALGORITHM,)
    ),
    "weighted": Method("weighted linkage", "hierarchy.entry:weighted", _NEAREST_ROW, ROW_METRICS),
    "centroid": Method("centroid linkage", "hierarchy.entry:centroid", _NEAREST_ROW, _QUADRATIC),
    "median": Method("median linkage", "hierarchy.entry:median", _NEAREST_ROW, _QUADRATIC),
    "divisive": Method(
        "divisive clustering", "hierarchy.entry:divisive", _NEAREST_ROW, ROW_METRICS
    ),
}

OPTIONS = {option.name: option for method in METHODS.values() for option in method.options}
"""Every option. Methods that share an option's name share the `Option`."""

_MODEL_TYPES = {
    model.class_name: model for model in (_PROTOTYPES, *(one.model for one in METHODS.values()))
}


def model_type(model: Model) -> ModelType:
    """What a model can do. It goes by the class: a saved one may name a later release's method."""
    return _MODEL_TYPES[type(model).__name__]


def methods_where(holds: Callable[[Method], bool]) -> list[str]:
    """The names of the methods with some trait, in table order."""
    return [name for name, method in METHODS.items() if holds(method)]


def methods_with(option: Option) -> list[str]:
    """The names of the methods that have an option."""
    return methods_where(lambda method: option in method.options)


def check_options(method: str | None, options: Mapping[str, object]) -> Options:
    """The options that are not None, checked. A method of None, still to be chosen, has none."""
    checked = {}
    for name, value in options.items():
        if name not in OPTIONS:
            known = ", ".join(OPTIONS)
            raise InputError(f"There is no option {name!r}. The methods' options are {known}.")
        if value is None:
            continue
        option = OPTIONS[name]
        if method not in methods_with(option):
            raise _misplaced(option, method)
        checked[name] = option.checked(value)
    return checked


def _misplaced(option: Option, method: str | None) -> InputError:
    *others, last = methods_with(option)
    owners = f"{', '.join(others)} and {last} methods" if others else f"{last} method"
    ending = f", not to {method}." if method else ". Name the method to use it."
    return InputError(f"{option.name} ({option.flag}) belongs to the {owners}{ending}")


def fit(
    method: str,
    X: "Array | LazyBlocks",
    k: int | None,
    *,
    metric: str = "euclidean",
    p: float | None = None,
    seed: int = 0,
    options: Options | None = None,
    sizes: "SizeLimits | None" = None,
    weights: "Array | None" = None,
    variables: Sequence[Variable] = (),
    start: "Start | None" = None,
) -> Fit:
    """Check the arguments and fit a method by its name. An entry gets only the options given.

    `variables` say what the columns stand for. Only a method that models categories is told.
    """
    from shoal.core.blocks import LazyBlocks
    from shoal.core.checks import as_rows, check_choice, check_count

    chosen = METHODS[check_choice("The method", method, METHODS)]
    metric = check_choice(f"The metric for {chosen.title}", usual_name(metric), chosen.metrics)
    keywords: dict[str, object] = dict(check_options(method, options or {}))
    if p is not None:
        if metric != "minkowski":
            raise InputError(f"p belongs to the minkowski metric, but the metric is {metric}.")
        keywords["p"] = p
    if sizes is not None:
        keywords["sizes"] = sizes
    if weights is not None:
        keywords["weights"] = weights
    if start is not None:
        keywords["start"] = start
    if chosen.models_categories:
        keywords["variables"] = variables
    rows = X if isinstance(X, LazyBlocks) else as_rows(X)
    if (chosen.needs_k or k is not None) and check_count("k", k) > rows.shape[0]:
        raise InputError(f"There are more groups than rows: k is {k}, for {rows.shape[0]} rows.")
    module, function = chosen.entry.split(":")
    entry = getattr(import_module(f"shoal.methods.{module}"), function)
    result: Fit = entry(rows, k, metric, check_count("The seed", seed, least=0), **keywords)
    return result

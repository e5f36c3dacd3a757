"""The `Leiden` estimator."""

from typing import Any, Self

from shoal.core.checks import check_amount, check_choice, check_clusters, check_count
from shoal.core.errors import warn
from shoal.core.neighbours.index import fit_index
from shoal.estimators.base import all_or_nothing, checked_rows, fitted_columns_named, seed_from
from shoal.estimators.by_neighbours import ByNeighbours, affinity_tags
from shoal.estimators.neighbours import checked_metric
from shoal.methods.graph.leiden.fit import LeidenSettings, fit_graph, fit_rows
from shoal.methods.hierarchy.approximation import checked_algorithm


class Leiden(ByNeighbours):
    """Connected communities of high modularity, in the graph of rows' neighbours or in your own.

    Parameters
    ----------
    resolution : float, default=1
        A higher one gives more and smaller communities. At 0 they are the connected components.
    n_clusters : int, optional
        Search, from `resolution` on, for exactly this many communities. If the graph has more
        connected components than that, whole components are joined, with a warning.
    n_neighbors : int, default=15
        How many other rows each is joined to. An edge has weight 2 if each end chose the other,
        and else 1. Equal rows are one node.
    metric, p
        As for `NearestNeighbors`.
    affinity : {"nearest_neighbors", "precomputed"}, default="nearest_neighbors"
        With "precomputed", `X` is a sparse or dense square matrix of the edges' weights. It is
        added to its transpose, and its diagonal is ignored. `predict` then takes edges to the
        fitted nodes, and gives the adjacent community that suits each best, or -1 if there is none.
    algorithm : {"auto", "exact", "approximate"}, default="auto"
        How neighbours are found. "auto" approximates only where that is quicker.
    random_state : int, RandomState, Generator or None, default=None
        With an int the result repeats exactly, on any number of threads.

    Attributes
    ----------
    labels_ : array
        Numbered in order of first appearance. A node without edges is a community of its own.
    n_clusters_ : int
    resolution_ : float
        `resolution`, or the one that the search for `n_clusters` ended at.
    modularity_ : float
        That of `labels_` on the graph, at `resolution_`.

    Examples
    --------
    >>> import numpy as np
    >>> from shoal import Leiden
    >>> triangles = np.kron(np.eye(2), np.ones((3, 3)))
    >>> triangles[2, 3] = triangles[3, 2] = 1
    >>> model = Leiden(affinity="precomputed", random_state=0).fit(triangles)
    >>> model.labels_.tolist(), round(model.modularity_, 3)
    ([0, 0, 0, 1, 1, 1], 0.357)
    """

    def __init__(
        self,
        resolution: float = 1.0,
        *,
        n_clusters: int | None = None,
        n_neighbors: int = 15,
        metric: str = "euclidean",
        p: float | None = None,
        affinity: str = "nearest_neighbors",
        algorithm: str = "auto",
        random_state: Any = None,
    ) -> None:
        self.resolution = resolution
        self.n_clusters = n_clusters
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.p = p
        self.affinity = affinity
        self.algorithm = algorithm
        self.random_state = random_state

    @all_or_nothing
    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit an array, a frame or a sparse matrix."""
        metric = checked_metric(self.metric, self.p, None)
        check_choice("affinity", self.affinity, ("nearest_neighbors", "precomputed"))
        is_given = self.affinity == "precomputed"
        rows, _ = checked_rows(self, X, fitting=True, sparse=True, keep_compact=not is_given)
        settings = LeidenSettings(
            resolution=check_amount("resolution", self.resolution),
            k=None if self.n_clusters is None else check_clusters(self.n_clusters, rows.shape[0]),
            n_neighbors=check_count("n_neighbors", self.n_neighbors),
            algorithm=checked_algorithm(self.algorithm),
            seed=seed_from(self.random_state),
        )
        with fitted_columns_named(self):
            if is_given:
                fit = fit_graph(rows, settings)
            else:
                fit = fit_rows(fit_index(rows, metric, frugal=False), settings)
        self._model = fit.model
        self._is_approximate = fit.recall < 1
        self.labels_ = fit.labels
        self.n_clusters_ = int(fit.labels.max()) + 1
        self.resolution_ = fit.resolution
        self.modularity_ = fit.modularity
        for note in fit.notes:
            warn(note)
        return self

    def __sklearn_tags__(self) -> Any:
        return affinity_tags(super().__sklearn_tags__(), self.affinity, self.metric)

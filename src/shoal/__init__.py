"""shoal finds the groups in data that has no labels.

Every public name is loaded on first use, so importing shoal costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shoal.api.clusters import Clustering as Clustering
    from shoal.api.clusters import cluster as cluster
    from shoal.api.comparison import Comparison as Comparison
    from shoal.api.factors import Factors as Factors
    from shoal.api.factors import factor as factor
    from shoal.api.loading import load as load
    from shoal.core.errors import ConvergenceWarning as ConvergenceWarning
    from shoal.core.errors import InputError as InputError
    from shoal.core.pool import set_threads as set_threads
    from shoal.estimators.bisecting import BisectingKMeans as BisectingKMeans
    from shoal.estimators.classes import LatentClasses as LatentClasses
    from shoal.estimators.dbscan import DBSCAN as DBSCAN
    from shoal.estimators.exact import ExactKMeans as ExactKMeans
    from shoal.estimators.graph import HDBSCAN as HDBSCAN
    from shoal.estimators.graph import SpectralClustering as SpectralClustering
    from shoal.estimators.hierarchy import AgglomerativeClustering as AgglomerativeClustering
    from shoal.estimators.hierarchy import DivisiveClustering as DivisiveClustering
    from shoal.estimators.kmeans import KMeans as KMeans
    from shoal.estimators.leiden import Leiden as Leiden
    from shoal.estimators.medoids import KMedoids as KMedoids
    from shoal.estimators.minibatch import MiniBatchKMeans as MiniBatchKMeans
    from shoal.estimators.mixture import GaussianMixture as GaussianMixture
    from shoal.estimators.neighbours import NearestNeighbors as NearestNeighbors
    from shoal.estimators.nmf import NMF as NMF
    from shoal.estimators.recommender import Recommender as Recommender
    from shoal.estimators.soft import FuzzyCMeans as FuzzyCMeans
    from shoal.estimators.soft import SoftKMeans as SoftKMeans
    from shoal.estimators.umap import UMAP as UMAP
    from shoal.methods.evaluation.scores import Evaluation as Evaluation
    from shoal.methods.evaluation.scores import evaluate as evaluate
    from shoal.methods.evaluation.scores import silhouette_samples as silhouette_samples
    from shoal.methods.evaluation.scores import silhouette_score as silhouette_score
    from shoal.methods.hierarchy.dendrogram import Dendrogram as Dendrogram
    from shoal.methods.hierarchy.linkage import linkage as linkage

__version__ = "0.4.0"

_HOMES = {
    "AgglomerativeClustering": "estimators.hierarchy",
    "BisectingKMeans": "estimators.bisecting",
    "Clustering": "api.clusters",
    "Comparison": "api.comparison",
    "ConvergenceWarning": "core.errors",
    "Dendrogram": "methods.hierarchy.dendrogram",
    "DivisiveClustering": "estimators.hierarchy",
    "Evaluation": "methods.evaluation.scores",
    "ExactKMeans": "estimators.exact",
    "Factors": "api.factors",
    "FuzzyCMeans": "estimators.soft",
    "GaussianMixture": "estimators.mixture",
    "DBSCAN": "estimators.dbscan",
    "HDBSCAN": "estimators.graph",
    "InputError": "core.errors",
    "KMeans": "estimators.kmeans",
    "KMedoids": "estimators.medoids",
    "LatentClasses": "estimators.classes",
    "Leiden": "estimators.leiden",
    "MiniBatchKMeans": "estimators.minibatch",
    "NMF": "estimators.nmf",
    "NearestNeighbors": "estimators.neighbours",
    "Recommender": "estimators.recommender",
    "SoftKMeans": "estimators.soft",
    "SpectralClustering": "estimators.graph",
    "UMAP": "estimators.umap",
    "cluster": "api.clusters",
    "linkage": "methods.hierarchy.linkage",
    "factor": "api.factors",
    "load": "api.loading",
    "evaluate": "methods.evaluation.scores",
    "set_threads": "core.pool",
    "silhouette_samples": "methods.evaluation.scores",
    "silhouette_score": "methods.evaluation.scores",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'shoal' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"shoal.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

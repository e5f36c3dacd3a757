"""`load()`: from a model file to the result that was saved."""

from pathlib import Path
from typing import TYPE_CHECKING

from shoal.analysis.saved_clustering import SavedClustering
from shoal.api.arguments import Where
from shoal.api.clusters import Clustering
from shoal.storage import file as storage

if TYPE_CHECKING:
    from shoal.api.factors import Factors


def load(path: Where) -> "Clustering | Factors":
    """Read a model file, from this release or any earlier one. Loading runs no code.

    Raises
    ------
    InputError
        If the file is not a model, is damaged, or is of a newer format.
    """
    content = storage.load(source := Path(path).expanduser())
    if isinstance(content, SavedClustering):
        return Clustering(content, source.absolute())
    from shoal.api.factors import Factors

    return Factors(content)

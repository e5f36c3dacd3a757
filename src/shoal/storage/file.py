"""Save and load a whole model."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from shoal.core.errors import InputError
from shoal.storage import clusters, factors, kinds, methods, reference
from shoal.storage.archive import open_archive, write_archive
from shoal.storage.fields import Loader, Saver, record

if TYPE_CHECKING:
    from shoal.analysis.saved_clustering import SavedClustering

KINDS = clusters.KINDS | kinds.KINDS | methods.KINDS | factors.KINDS | reference.KINDS
_CONTENT = record("clustering", "reshaped_clustering", *reference.CLUSTERINGS, "factors", "tastes")


def save(content: Any, file: BinaryIO) -> None:
    """Write a `SavedClustering` or a `SavedFactors`."""
    saver = Saver(KINDS)
    write_archive(file, _CONTENT.write(content, saver), saver.arrays)


def model_file(path: Path) -> Path:
    """The path, or the model in the folder that it names."""
    return path / "model.shoal" if os.path.isdir(path) else path


def load(path: Path) -> Any:
    """Read what `save` wrote, in any release. A file that breaks the format is refused."""
    with open_archive(model_file(path)) as archive:
        return _CONTENT.read(archive.content, Loader(KINDS, archive))


def load_clustering(path: Path) -> "SavedClustering":
    """As `load`, for a command that needs groups."""
    from shoal.analysis.saved_clustering import SavedClustering

    saved = load(path)
    if not isinstance(saved, SavedClustering):
        raise InputError(f"{path} holds factors, not groups. Use it with shoal recommend.")
    return saved

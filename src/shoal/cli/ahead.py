"""Reading a file while the libraries load: each takes half a second, and one core or less."""

import operator
import os
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from shoal.core.pool import parallel_map
from shoal.report.terminal import showing_progress
from shoal.tables.large.opening import find_large
from shoal.tables.read.sources import open_source
from shoal.tables.table import Reading

FOR_CLUSTERING = (
    "shoal.analysis.streamed",
    "shoal.methods.umap.fit",
    "shoal.report.output.results",
    "shoal.tables.write_lines",
)
FOR_PREDICTING = "shoal.storage.file", "shoal.report.output.predictions", "shoal.tables.write_lines"
_WORTH_A_THREAD = 2**22  # bytes; a smaller file is read before a thread would gain anything


def read_ahead(path: Path, reading: Reading, modules: Sequence[str]) -> Any:
    """What `open_source` makes of the file or, if it is small or to be streamed, its path."""
    if (
        not os.path.isfile(path)
        or path.stat().st_size < _WORTH_A_THREAD
        or find_large(path, reading)
    ):
        return path
    jobs: list[Callable[[], Any]] = [partial(open_source, path, reading), partial(_load, modules)]
    with showing_progress():
        return parallel_map(operator.call, jobs)[0]


def _load(modules: Sequence[str]) -> None:
    for name in modules:
        import_module(name)

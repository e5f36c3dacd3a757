"""`--by` and `--transpose`: from the file to the table whose rows are grouped."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shoal.analysis.saved_clustering import Labelled, SavedClustering
from shoal.core.errors import InputError
from shoal.core.memory import require_memory
from shoal.core.progress import report
from shoal.sources.executor import Executor, ThreadExecutor
from shoal.tables.kinds.long_curves import LongCurves
from shoal.tables.kinds.plan import Asked, plan
from shoal.tables.kinds.transactions import Transactions
from shoal.tables.kinds.transposed import Transposed
from shoal.tables.kinds.units import Pieces
from shoal.tables.large.opening import find_large
from shoal.tables.large.parquet import find_parts
from shoal.tables.large.source import Piece
from shoal.tables.read.packed import COPIES
from shoal.tables.read.sources import is_parquet, read_table
from shoal.tables.table import Reading, Table, split_names

if TYPE_CHECKING:
    from shoal.analysis.request import Request

_SAMPLE_ROWS = 100_000


def reshape(data: Any, request: "Request", executor: Executor) -> tuple[Table, "Request"]:
    """The table to group, and the request with the file's columns turned into that table's."""
    pieces = _pieces(data, request.reading, executor, at_once=request.transpose)
    source, reading = pieces.sample, request.reading
    chosen, other_chosen = _in_file(source, request.columns)
    ignored, other_ignored = _in_file(source, request.ignore)
    described, other_described = _in_file(source, request.describe)
    report("Reshaping the table")
    reshaping: Transactions | LongCurves | Transposed
    flags: dict[str, Any]
    if request.by is None:
        reshaping = Transposed.of(source, reading, chosen, ignored)
        flags = {"--transpose": True}
    else:
        by = source.find_one(request.by, "--by")
        singles = request.truth, request.label, request.weights
        wanted, _ = _in_file(source, [one for one in singles if isinstance(one, str | int)])
        asked = Asked(chosen, ignored, described, wanted)
        reshaping = plan(pieces, by, request.kind, reading, asked)
        flags = {"--by": by}
    table = reshaping.table(pieces, reading)
    assert table.origin is not None
    sources = table.origin.sources

    def made_from(names: list[str]) -> list[str]:
        return [made for name in names for made in sources.get(name, (name,))]

    lists = {
        "--columns": request.columns,
        "--ignore": request.ignore,
        "--describe": request.describe,
    }
    for flag, names in lists.items():
        flags |= {flag: ",".join(map(str, names))} if names else {}
    columns = other_chosen if request.transpose else made_from(chosen) + other_chosen
    describe = list(dict.fromkeys(made_from(described) + other_described))
    request = replace(request, columns=columns, ignore=other_ignored, describe=describe)
    return replace(table, origin=replace(table.origin, flags=flags)), request


def _in_file(table: Table, wanted: Sequence[str | int]) -> tuple[list[str], list[str | int]]:
    """The file's columns among those wanted, and the rest, which may be of the reshaped table."""
    found, rest = [], []
    for name in split_names(wanted, table):
        with suppress(InputError):
            found += table.find([name], True)
            continue
        rest.append(name)
    return found, rest


def _pieces(data: Any, reading: Reading, executor: Executor, at_once: bool) -> Pieces:
    path = Path(data).expanduser() if isinstance(data, str | os.PathLike) else None
    large = path and find_large(path, reading)
    if path and executor.is_cluster:
        if at_once or not is_parquet(path):
            raise InputError("--scheduler needs a Parquet file or folder, and can't transpose it.")
        source = find_parts(path).source()
    elif large and not at_once:
        source = large.open(executor.folder)
    else:
        if large:
            require_memory(COPIES * large.size, "Transposing the table", "Use fewer columns.")
        return Pieces.whole(read_table(data, reading))
    limited = executor.limited_to(source.at_once)

    def each(function: Callable[[Table], Any]) -> Iterator[Any]:
        results = limited.each("Gathering the rows", partial(_on_piece, function), source.pieces)
        return (result for result in results if result is not None)

    sample = source.sample(_SAMPLE_ROWS, 0, partial(limited.each, "Drawing a sample"))
    rows = sum(piece.count for piece in source.pieces)
    return Pieces(sample, rows, each, len(source.pieces), executor.folder)


def _on_piece(function: Callable[[Table], Any], piece: Piece) -> Any:
    table = piece.read()
    return function(table) if table.height else None


@dataclass(frozen=True, kw_only=True)
class ReshapedClustering(SavedClustering):
    """A clustering that takes new rows as the fitted file had them, and reshapes them likewise."""

    reshaping: Transactions | LongCurves | Transposed

    def label_file(self, path: Path, reading: Reading) -> Iterator[Labelled]:
        yield self.label(path, reading)

    def read(self, data: Any, reading: Reading) -> Table:
        reshaping = self.reshaping
        is_transposed = isinstance(reshaping, Transposed)
        pieces = _pieces(data, reading, ThreadExecutor(None), at_once=is_transposed)
        if not isinstance(reshaping, Transposed):
            present, _ = _in_file(pieces.sample, reshaping.kept)
            reshaping = replace(reshaping, kept=tuple(present))
        return reshaping.table(pieces, reading)

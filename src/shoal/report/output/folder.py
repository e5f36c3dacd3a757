"""The folder that a command fills: its tables, the report, the model and the summary.

summary.json records which input the files were made from, and a digest of each. A later run
replaces them only if it has the same input and they are as they were written, and the user has
not named their groups.
"""

import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from types import MappingProxyType
from typing import Any

from shoal.core.errors import InputError
from shoal.core.progress import report
from shoal.report.output.drafts import Drafts, Parts, Writer
from shoal.report.output.files import check_targets
from shoal.storage.file import save
from shoal.tables.wording import listing, quote

GROUPS = "groups.csv"
REPORT = "report.html"
MODEL = "model.shoal"
SUMMARY = "summary.json"
_TABLE = re.compile(r"[\w-]+\.(csv|parquet|npy)")
_DIGITS = 32  # of a SHA-256 digest
_HASHED_BYTES = 2**22  # at a time
_PACKED = re.compile(r"(?i)(?<=.)\.(gz|bz2|xz|zip)$")


def default_folder(source: Path, suffix: str) -> Path:
    return Path(f"{Path(_PACKED.sub('', source.name)).stem}-{suffix}")


@dataclass
class Destination:
    """Chooses a run's folder, and fills it."""

    folder: Path
    is_default: bool
    """Whether the folder may give way to one of another name."""
    sources: Sequence[Path]
    """The input, and any other files that the run reads."""
    sheet: str | int | None = None
    overwrite: bool = False
    has_model: bool = True
    """A comparison writes none, and must keep out of a folder that holds one."""
    notes: list[str] = field(default_factory=list)
    """What the user should be told of the files."""
    _digests: dict[object, str] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        output: Path | None,
        suffix: str,
        sources: Sequence[Path],
        sheet: str | int | None,
        overwrite: bool,
    ) -> "Destination":
        """`output`, or else a folder that is named after the input and the `suffix`."""
        folder = output.expanduser() if output else default_folder(sources[0], suffix)
        return cls(folder, not output, [path.expanduser() for path in sources], sheet, overwrite)

    @property
    def _usual(self) -> list[str]:
        return [REPORT, *[MODEL] * self.has_model, SUMMARY]

    def claim(self, tables: Sequence[str]) -> None:
        """Make sure that these tables and the usual files can be written, and nothing be lost."""
        names, wanted = [*tables, *self._usual], self.folder
        if (obstacle := self._obstacle(wanted, names)) is None:
            return
        if not self.is_default:
            raise InputError(
                f"{obstacle}. Choose another folder with -o, or replace it with --overwrite."
            )
        others = (wanted.with_name(f"{wanted.name}-{number}") for number in count(2))
        self.folder = next(folder for folder in others if not self._obstacle(folder, names))
        self.notes.append(f"{obstacle}, so the results are in {self.folder}.")

    def _obstacle(self, folder: Path, names: Sequence[str]) -> str | None:
        """Why writing there would lose something."""
        if self.is_default and os.path.lexists(folder) and not os.path.isdir(folder):
            return f"{folder} is a file"
        if not self.has_model and os.path.lexists(folder / MODEL):
            if not self.is_default:
                raise InputError(
                    f"{folder} holds a model's results. Choose another folder with -o."
                )
            return f"{folder} holds a model's results"
        earlier = earlier_summary(folder)
        written = earlier.get("written", {})
        present = [folder / name for name in names if os.path.lexists(folder / name)]
        present += _stale(folder, names)
        for source in self.sources:
            try:
                check_targets([*(folder / name for name in names), *present], source, parts=True)
            except InputError:
                if not (self.is_default and present):
                    raise
                return f"{folder} holds the input, or something else that is in the way"
        if self.overwrite or not present:
            return None
        if not written:
            return f"{present[0]} exists and is not known to be from this input"
        if written.get("input") is None or written["input"] != self._input(folder):
            return f"{folder} holds the results of another input"
        if earlier.get("given_names"):
            return f"{folder} holds groups that you named"
        for path in present:
            if path.name not in written:
                return f"{path} exists and is not from an earlier run"
            found = _summary_digest(earlier) if path.name == SUMMARY else self._digest(path)
            if found != written[path.name]:
                return f"{path} was changed after it was written"
        return None

    def _input(self, folder: Path) -> str | None:
        """Tells this input from others without giving its path away. A pipe is never the same."""
        paths = []
        for source in self.sources[: 1 if self.has_model else 2]:  # A comparison has two.
            if not (os.path.isfile(source) or os.path.isdir(source)):
                return None
            path = os.path.realpath(source)
            with suppress(ValueError):  # On Windows they may be on two drives.
                path = os.path.relpath(path, os.path.realpath(folder))  # They may move together.
            paths.append(Path(os.path.normcase(path)).as_posix())
        return _hash(ascii((*paths, self.sheet)))

    def _digest(self, path: Path) -> str:
        """Of a file or a folder of parts. A file is read again only if it has changed."""
        try:
            if path.is_dir():
                return _hash("".join(map(self._digest, sorted(path.iterdir()))))
            status = path.stat()
            key = path, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            if key not in self._digests:
                self._digests[key] = _file_hash(path)
        except OSError as error:
            raise InputError(
                f"Can't read {path}: {error.strerror}. If another program has it open, close it."
            ) from error
        return self._digests[key]

    def write(
        self,
        tables: Mapping[str, Writer | Parts],
        page: Callable[[], str],
        model: Any,
        remarks: Callable[[], list[str]],
        later: Mapping[str, Writer] = MappingProxyType({}),
        **more: Any,
    ) -> dict[str, Any]:
        """Write the files, and return what summary.json holds: the model's summary and `more`.

        Unless it `has_model`, only the `summary` of that record is written.
        `remarks` gives the notes on the tables, once they are written. The `later` files need
        them written too, and may include the model.
        """
        report("Writing the results")
        own = [name for name in (*tables, *later) if name != MODEL]
        self.claim(own)  # Much may have happened during a long run.
        folder, names = self.folder, [*own, *self._usual]
        stale = _stale(folder, names)
        lost = _lost_names(earlier_summary(folder), model.summary)
        writers: dict[str, Writer | Parts] = {
            **tables,
            REPORT: lambda file: file.write(page().encode()),
        }
        if self.has_model and MODEL not in later:
            writers[MODEL] = lambda file: save(model, file)
        with Drafts() as drafts:
            targets = {folder / name: write for name, write in writers.items()}
            drafts.write(targets, stale, then=self._digest)
            for name, write in later.items():
                drafts.write({folder / name: write})
            written = {"input": self._input(folder)}
            written |= {
                name: self._digest(drafts.paths[folder / name]) for name in (*writers, *later)
            }
            said = remarks()
            summary = model.summary | more | {"files": names, "written": written}
            summary["notes"] = [*summary["notes"], *said]
            written[SUMMARY] = _summary_digest(summary)
            drafts.write({folder / SUMMARY: lambda file: file.write(as_json(summary).encode())})
            if obstacle := self._obstacle(folder, names):
                raise InputError(f"{obstacle}. Nothing was replaced.")
            drafts.commit(stale)
        self.notes += [*lost, *said]
        return summary

    def revise(self, writers: Mapping[str, Writer | Parts], summary: dict[str, Any]) -> None:
        """Replace some of an earlier run's files, and its summary, by changed copies of them.

        A file that the user had edited keeps its old digest, and so still counts as edited.
        """
        folder, earlier = self.folder, earlier_summary(self.folder)
        written = dict(earlier.get("written", {}))
        present = [name for name in (*writers, SUMMARY) if os.path.exists(folder / name)]
        before = {name: self._digest(folder / name) for name in present}
        new = [name for name in writers if name not in earlier["files"]]
        with Drafts() as drafts:
            drafts.write({folder / name: write for name, write in writers.items()})
            for name in writers:
                if name in new or before.get(name) == written.get(name):
                    written[name] = self._digest(drafts.paths[folder / name])
            summary = summary | {"files": [*earlier["files"], *new], "written": written}
            if written.get(SUMMARY) == _summary_digest(earlier):
                written[SUMMARY] = _summary_digest(summary)
            drafts.write({folder / SUMMARY: lambda file: file.write(as_json(summary).encode())})
            for name, digest in before.items():
                if self._digest(folder / name) != digest:
                    raise InputError(f"{folder / name} changed meanwhile. Nothing was replaced.")
            drafts.commit()


def _lost_names(earlier: dict[str, Any], summary: dict[str, Any]) -> list[str]:
    """A note on the user's names that `--overwrite` is about to remove."""
    given, kept = earlier.get("given_names"), summary.get("given_names", {}).values()
    names = given.values() if isinstance(given, dict) else ()
    lost = [quote(str(name)) for name in names if name not in kept]
    if not lost:
        return []
    return [f"The new groups don't have your earlier names: {listing(lost, 20)}."]


def earlier_summary(folder: Path) -> dict[str, Any]:
    """An earlier run's, or an empty one."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        summary = json.loads((folder / SUMMARY).read_bytes())
        if isinstance(summary["files"], list) and isinstance(summary.get("written", {}), dict):
            return dict(summary)
    return {}


def _stale(folder: Path, names: Sequence[str]) -> list[Path]:
    """The tables of an earlier run that this one would leave beside its own."""
    earlier = earlier_summary(folder).get("files", ())
    others = (name for name in earlier if name not in names and _TABLE.fullmatch(str(name)))
    return [folder / name for name in others if os.path.lexists(folder / name)]


def _summary_digest(summary: dict[str, Any]) -> str:
    """Of all but the digests, one of which is its own."""
    return _hash(json.dumps(summary | {"written": None}))


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:_DIGITS]


def _file_hash(path: Path) -> str:
    """In larger blocks than `hashlib.file_digest` takes, since each must wait for the GIL."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(_HASHED_BYTES):
            digest.update(block)
    return digest.hexdigest()[:_DIGITS]


def as_json(summary: dict[str, Any]) -> str:
    return json.dumps(summary, indent=2, allow_nan=False) + "\n"

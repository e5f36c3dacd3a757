"""Files written under temporary names, which replace the old ones all together or not at all."""

import os
import re
import secrets
import shutil
import stat
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from shoal.core.errors import InputError
from shoal.core.pool import parallel_map

Writer = Callable[[BinaryIO], object]

_DRAFT = re.compile(r"\.shoal-(?:(?P<process>\d{1,9})-)?[0-9a-f]{12}")


class Parts(NamedTuple):
    """Writes a table as a folder of Parquet files, into the empty folder that it is given."""

    fill: Callable[[Path], object]


class Drafts:
    """A context that leaves nothing behind but what `commit` has put in place."""

    def __init__(self) -> None:
        self.paths: dict[Path, Path] = {}
        """Each target's draft."""
        self._undo = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def write(
        self,
        writers: Mapping[Path, Writer | Parts],
        replaced: Iterable[Path] = (),
        then: Callable[[Path], object] = lambda _: None,
    ) -> None:
        """A draft gets the permissions of its target, or else of a `replaced` file of that stem.

        `then` is called on each draft as soon as it is full, while others are still being written.
        """
        by_stem = {path.stem: path for path in replaced}
        jobs = {}
        for target, write in writers.items():
            earlier = target if os.path.exists(target) else by_stem.get(target.stem)
            try:
                jobs[target] = self._begin(target, write, earlier)
            except OSError as error:
                raise _unwritable(target, error) from error

        def fill(target: Path) -> None:
            jobs[target]()
            then(self.paths[target])

        parallel_map(fill, list(jobs))

    def _begin(
        self, target: Path, write: Writer | Parts, earlier: Path | None
    ) -> Callable[[], object]:
        """Make the draft, and return the job that fills it."""
        for folder in reversed(target.parents):
            if not folder.exists():
                self._undo.callback(_remove_if_empty, folder)
                folder.mkdir(exist_ok=True)
        home = _home(target)
        _remove_abandoned(home.parent)
        draft = self.paths[target] = home.with_name(f".shoal-{os.getpid()}-{secrets.token_hex(6)}")
        self._undo.callback(_remove, draft)
        job: Callable[[], object]
        if isinstance(write, Parts):
            draft.mkdir()
            job = partial(write.fill, draft)
        else:
            file = draft.open("xb")
            self._undo.callback(_discard, file)
            job = partial(_fill, target, file, write)
        if earlier is not None:
            _copy_permissions(earlier, draft)
        return job

    def commit(self, stale: Iterable[Path] = ()) -> None:
        """Rename every draft and remove the `stale` files; on failure, put the old ones back."""
        moves = {draft: _home(target) for target, draft in self.paths.items()}
        old = [path for path in (*stale, *moves.values()) if os.path.lexists(path)]
        if len(moves) == 1 and not stale and not any(map(os.path.isdir, [*moves, *old])):
            old = []  # One rename does it all.
        # These names are not those of drafts, so that no later run sweeps away an only copy.
        asides = {path: path.with_name(f".old-{secrets.token_hex(4)}-{path.name}") for path in old}
        try:
            for path in old:
                os.replace(path, path)  # Windows refuses even this for a file that is open.
            for path, aside in reversed(asides.items()):
                os.replace(path, aside)
            for draft, path in moves.items():
                os.replace(draft, path)
        except BaseException as error:
            if asides or len(moves) > 1:
                _put_back(moves, asides)
            if isinstance(error, OSError):
                hint = " If another program has it open, close it there."
                raise _unwritable(path, error, hint) from error
            raise
        for aside in asides.values():
            self._undo.callback(_remove, aside)


def _home(target: Path) -> Path:
    """A link stays, and the file behind it is replaced."""
    return Path(os.path.realpath(target)) if target.is_symlink() else target


def _put_back(moves: Mapping[Path, Path], asides: Mapping[Path, Path]) -> None:
    for draft, target in moves.items():
        is_old = target in asides and not os.path.lexists(asides[target])
        if not is_old and not os.path.lexists(draft):
            _remove(target)
    for path, aside in asides.items():
        with suppress(OSError):
            os.replace(aside, path)


def _copy_permissions(earlier: Path, draft: Path) -> None:
    with suppress(OSError):  # Some file systems have none.
        status = earlier.stat()
        mode = stat.S_IMODE(status.st_mode)
        if draft.is_dir():  # Whoever could read the file may enter the folder.
            mode |= stat.S_IRWXU | (mode & 0o044) >> 2
        elif earlier.is_dir():
            mode &= 0o666
        draft.chmod(mode)
        if hasattr(os, "chown"):
            os.chown(draft, -1, status.st_gid)


def _remove_abandoned(folder: Path) -> None:
    """Remove the drafts of runs that were killed."""
    for path in folder.glob(".shoal-*"):
        if not (match := _DRAFT.fullmatch(path.name)):
            continue
        process = int(match["process"] or 0)
        if process != os.getpid() and not (process and _is_running(process)):
            _remove(path)


def _is_running(process: int) -> bool:
    import psutil

    return bool(psutil.pid_exists(process))


def _remove(path: Path) -> None:
    if os.path.isdir(path) and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
        return
    with suppress(OSError):
        if os.name == "nt":  # which won't delete a read-only file
            path.chmod(stat.S_IWRITE)
        path.unlink()


def _discard(file: BinaryIO) -> None:
    with suppress(OSError):  # On a full disk, what is still in the buffer can't be written.
        file.close()


def _fill(target: Path, file: BinaryIO, write: Writer) -> None:
    try:
        with file:
            write(file)
    except OSError as error:
        raise _unwritable(target, error) from error


def _unwritable(target: Path, error: OSError, hint: str = "") -> InputError:
    return InputError(f"Can't write {target}: {error.strerror or error}.{hint}")


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()

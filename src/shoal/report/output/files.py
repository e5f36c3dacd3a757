"""Where a result may be written: never over the input."""

import filecmp
import os
from collections.abc import Iterable
from pathlib import Path

from shoal.core.errors import InputError
from shoal.report.output.drafts import Drafts, Writer


def _is_parts(path: Path) -> bool:
    """Whether it is a folder that holds only what `Parts` writes."""
    if path.suffix != ".parquet" or path.is_symlink() or not os.path.isdir(path):
        return False
    return all(part.is_file() and part.match("part-*.parquet") for part in path.iterdir())


def nearest_folder(path: Path) -> Path:
    """The path, or the first of its parents that exists."""
    return next(one for one in (path.absolute(), *path.absolute().parents) if os.path.lexists(one))


def check_targets(targets: Iterable[Path], source: Path | None, parts: bool = False) -> None:
    """Refuse a target that is the input, under any name or link, or that can't become a file.

    With `parts`, it may be an earlier folder of them.
    """
    for target in targets:
        if source and os.path.isdir(source) and target.resolve().is_relative_to(source.resolve()):
            if target.suffix == ".parquet":
                raise InputError(f"{target} would become part of the input. Choose another place.")
        elif source and parts and source.resolve().parent == target.resolve():
            raise InputError(f"Writing {target} would overwrite the input. Choose another place.")
        if os.path.exists(target) and source and os.path.exists(source) and target.samefile(source):
            raise InputError(f"Writing {target} would overwrite the input. Choose another place.")
        if os.path.exists(target) and not target.is_file() and not (parts and _is_parts(target)):
            raise InputError(f"Can't write {target}: it exists and is not a file.")
        folder = nearest_folder(target.parent)
        if not folder.is_dir():
            raise InputError(f"Can't write {target}: {folder} is not a folder.")


def write_one(target: Path, write: Writer, source: Path | None, overwrite: bool = True) -> None:
    """Write a file whole or not at all.

    Unless it may `overwrite`, it replaces only a file that is empty or has the very same bytes.
    """
    check_targets([target], source)
    with Drafts() as drafts:
        drafts.write({target: write})
        if not overwrite and _would_lose(target, drafts.paths[target]):
            raise InputError(
                f"{target} exists and holds something else. "
                "Choose another name with -o, or replace it with --overwrite."
            )
        drafts.commit()


def _would_lose(target: Path, draft: Path) -> bool:
    if not os.path.exists(target) or not target.stat().st_size:
        return False
    return not (os.access(target, os.R_OK) and filecmp.cmp(target, draft, shallow=False))

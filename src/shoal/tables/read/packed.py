"""A file's bytes, unpacked if need be, and never more of them than the memory can take."""

import io
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import IO, Any, NamedTuple

from shoal.core.errors import InputError
from shoal.core.memory import require_memory
from shoal.tables.wording import count, listing, quote

COPIES = 4
"""Of the rows that a run in memory holds: the file, the cells, the values, the matrix."""
BLOCK = 2**20  # bytes

# Each group has the name of the module that unpacks it.
_STREAMS = re.compile(rb"(?P<gzip>\x1f\x8b)|(?P<bz2>BZh[1-9]1AY&SY)|(?P<lzma>\xfd7zXZ\0)")
_OTHERS = re.compile(
    rb"(?s)(?P<Zstandard>\x28\xb5\x2f\xfd)|(?P<SevenZip>7z\xbc\xaf)|(?P<RAR>Rar!\x1a)"
    rb"|(?P<tar>.{257}ustar[ \0]{1,2}[0\0])"
)
_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_WORKBOOK_MEMBERS = {"[content_types].xml", "content.xml", "xl/workbook.xml", "xl/workbook.bin"}


class Opened(NamedTuple):
    file: IO[bytes]
    """The file as it is stored."""
    content: Any
    """What it unpacks to, which is the file itself unless it is packed."""

    @property
    def is_packed(self) -> bool:
        return self.content is not self.file


@contextmanager
def opened(path: Path) -> Iterator[Opened]:
    """Open a plain file, a gzip, bzip2 or xz file, or a zip archive that holds one file."""
    import lzma
    import zipfile

    kind = "packed"
    try:
        with ExitStack() as stack:
            file = stack.enter_context(path.open("rb"))
            content: Any = file
            start = file.peek(10)
            if found := _STREAMS.match(start):
                module = str(found.lastgroup)
                kind = {"bz2": "bzip2", "lzma": "xz"}.get(module, module)
                content = stack.enter_context(import_module(module).open(file))
            elif start.startswith(_ZIP) and file.seekable():
                kind = "workbook or zip"
                if member := _only_member(stack.enter_context(zipfile.ZipFile(file)), path):
                    content = stack.enter_context(member)
                else:
                    file.seek(0)
            if found := _OTHERS.match(content.peek(512)):
                name = str(found.lastgroup).replace("SevenZip", "7-Zip")
                raise InputError(f"{path} is packed with {name}. Unpack it first.")
            yield Opened(file, content)
    except (EOFError, NotImplementedError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is a damaged {kind} file: {error}.") from error
    except OSError as error:
        if error.errno is None:  # as gzip and bz2 report damage
            raise InputError(f"{path} is a damaged {kind} file: {error}.") from error
        raise InputError(f"Can't read {path}: {error.strerror}.") from error


def _only_member(archive: Any, path: Path) -> IO[bytes] | None:
    """The one file in a zip archive, or None if the archive is a workbook."""
    import zipfile

    if _WORKBOOK_MEMBERS & {name.lower() for name in archive.namelist()}:
        return None
    members = [
        member
        for member in archive.infolist()
        if not member.is_dir() and not Path(member.filename).name.startswith(".")  # from macOS
    ]
    if len(members) != 1:
        names = listing([quote(member.filename) for member in members], 5)
        raise InputError(
            f"{path} is a zip archive of {count(len(members), 'file')}"
            + (f": {names}. Unpack it, and name the one with the table." if members else ".")
        )
    if members[0].flag_bits & 1:
        raise InputError(f"{path} has a password. Unpack it first.")
    # With any other method, zipfile puts no bound on what one read unpacks to.
    if members[0].compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError(f"{path} is zipped by another method than Deflate. Unpack it first.")
    return archive.open(members[0])


def size_as_rows(block: bytes) -> int:
    """The bytes that a block of text takes as rows in memory, judged from its start."""
    start = block[: 2**14]
    cells = start.count(b"\n") + max(start.count(mark) for mark in b",;\t|")
    return max(len(block), 8 * cells * len(block) // max(len(start), 1))


def read_content(path: Path) -> bytes:
    """All that the file unpacks to. It is measured as it comes, since a header may lie."""
    whole = io.BytesIO()
    size = 0
    with opened(path) as file:
        if not file.is_packed and path.is_file():  # Its size is known, so one copy will do.
            stored = path.stat().st_size
            start = file.content.read(BLOCK)
            size = size_as_rows(start) * stored // max(len(start), 1)
            require_memory(COPIES * size, f"Holding {path}", "Use a part of the file.")
            return start if len(start) < BLOCK else path.read_bytes()
        while block := file.content.read(8 * BLOCK):
            size += size_as_rows(block)
            job = f"Holding the first {(whole.tell() + len(block)) / 2**30:,.1f} GiB of {path}"
            require_memory(COPIES * size, job, "Use a part of the file.")
            whole.write(block)
    return whole.getvalue()

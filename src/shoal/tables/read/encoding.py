"""Bytes to text, as a browser does it: chardetng names the encoding, and webencodings decodes."""

import codecs
import io
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import IO, Any

from shoal.core.errors import InputError
from shoal.tables.wording import quote

NOT_TEXT = (
    "This is not a CSV, Excel, Parquet or NumPy file. If it is text, name its encoding with "
    "--encoding, or save it as CSV in UTF-8."
)
_BLOCK = 2**17  # bytes. The detector sees two blocks, and takes a tenth of a second a megabyte.


def find_codec(label: str) -> Any:
    """The encoding that a browser or Python knows by that name."""
    import webencodings

    try:
        if known := webencodings.lookup(label):
            return known
        "a".encode(label)  # Python also has codecs that are not for text.
        return webencodings.Encoding(codecs.lookup(label).name, codecs.lookup(label))
    except (LookupError, ValueError, AttributeError):
        raise InputError(
            f"There is no encoding {quote(str(label))}. Give a name like utf-8 or windows-1250."
        ) from None


class Decoder:
    """Decodes one file. Its attributes describe the part that has been decoded so far."""

    def __init__(self, encoding: str | None = None, legacy_encoding: str | None = None) -> None:
        self._encoding = encoding
        self._legacy_encoding = legacy_encoding
        self.name = "UTF-8"
        self.bom_size = 0
        self.is_ascii = True

    @property
    def is_guess(self) -> bool:
        """Whether the text is not Unicode, and the user has not said what it is."""
        return not self.name.startswith("UTF") and self._encoding is None

    @property
    def needs_bom(self) -> bool:
        """Whether Excel wrote it, and would garble its accents in UTF-8 with no byte-order mark."""
        return (self.bom_size > 0 or self.name != "UTF-8") and not self.is_ascii

    def decode(self, file: IO[bytes]) -> Iterator[str]:
        """The text, a block at a time."""
        line = 1
        try:
            for text in self._blocks(file):
                line += text.count("\n")
                self.is_ascii &= text.isascii()
                yield text
        except UnicodeDecodeError as error:
            if b"\0" in error.object and not self.name.startswith("UTF"):
                raise InputError(NOT_TEXT) from error
            line += error.object[: error.start].count(b"\n")
            raise InputError(
                f"Line {line:,} has a byte that is not {self.name} text: "
                f"0x{error.object[error.start]:02X}. Correct that line, or name the file's "
                "encoding with --encoding."
            ) from error
        except UnicodeError as error:
            raise InputError(f"This is not {self.name} text: {error}.") from error

    def as_utf8(self, data: bytes) -> bytes:
        """The text of a file that is in memory, as UTF-8 with no byte-order mark."""
        if self._encoding is None and data.isascii():
            return data
        if all(self.name == "UTF-8" for _ in self.decode(io.BytesIO(data))):
            return data.removeprefix(codecs.BOM_UTF8)  # It only had to be checked.
        return b"".join(text.encode() for text in self.decode(io.BytesIO(data)))

    def _blocks(self, file: IO[bytes]) -> Iterator[str]:
        blocks = iter(partial(file.read, _BLOCK), b"")
        for block in blocks:
            if self._encoding is None and block.isascii():
                yield block.decode()
                continue
            import webencodings

            start = block + next(blocks, b"")
            codec = find_codec(self._encoding or self._detect(start))
            decoder = webencodings.IncrementalDecoder(codec, errors="strict")
            head = decoder.decode(start[:3], final=len(start) < 3)  # A byte-order mark overrules.
            self.name = decoder.encoding.name.upper().replace("WINDOWS", "Windows")
            self.bom_size = len(codecs.BOM_UTF8) if start.startswith(codecs.BOM_UTF8) else 0
            yield head
            yield from map(decoder.decode, chain([start[3:]], blocks))
            yield decoder.decode(b"", final=True)

    def _detect(self, start: bytes) -> str:
        import chardetng_py

        detector = chardetng_py.EncodingDetector()
        detector.feed(start, last=len(start) < 2 * _BLOCK)
        guess = detector.guess(allow_utf8=True, tld=b"uk")
        return guess if guess == "UTF-8" else self._legacy_encoding or guess

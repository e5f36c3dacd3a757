"""From the bytes of a CSV or TSV file to a grid of text cells."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice, zip_longest

import polars as pl

from shoal.core.errors import InputError, RowError
from shoal.core.memory import require_memory
from shoal.tables.layout.grid import HEAD_ROWS, Grid
from shoal.tables.limits import check_cell, check_width
from shoal.tables.read.encoding import NOT_TEXT, Decoder
from shoal.tables.table import Note, Table
from shoal.tables.wording import count, quote

SEPARATORS = {
    ",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces",
    "::": "double colons",
}  # fmt: skip
_UNIT_SEPARATOR = "\x1f"  # Stands in for "::", since the parsers take one character.
_SAMPLE = 20_000  # characters from which the separator is worked out
_CELL_BYTES = 16  # even of an empty one, so short rows below a long one can fill the memory
_MARKED_UP = re.compile(r'(?i)\s*(?:(?P<json>\[\s*[\[{]|\{\s*")|<(?:\?xml|!doctype|html|table)\b)')
_ARFF = re.compile(r"(?i)(?:\s|%[^\r\n]*+)*+@relation\s")
_QUOTED_OR_COLONS = re.compile(r'(?m)((?:^|(?<=::))"(?:[^"]|"")*+"(?=::|\r?$))|::')
_COMMA_NUMBER = re.compile(r"-?\d+(,\d+)?\s*")

csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))


def refuse_binary(text: str) -> None:
    if text.count("\0", 0, 4000) > min(len(text), 4000) // 50 + 1:
        raise InputError(NOT_TEXT)


def grid_of(text: str, separator: str | None, decoder: Decoder) -> Grid:
    """The grid of a text that `decoder` gave."""
    text = text.removeprefix("\ufeff")
    refuse_binary(text)
    if not text or text.isspace():
        raise InputError("The file is empty.")
    if marked := _MARKED_UP.match(text):
        kind = "JSON" if marked["json"] else "HTML or XML"
        raise InputError(f"This file holds {kind}, whatever its name says. Save the table as CSV.")
    if _ARFF.match(text):
        raise InputError("This is an ARFF file, as Weka writes. Save the table as CSV.")
    if "\n" not in text:
        text = text.replace("\r", "\n")
    if hint := re.match(r'"?sep=([ -~\t])"?[,;\t]*(?=\r?\n)', text):
        separator, text = separator or hint[1], text[hint.end() :]
    separator = separator or _find_separator(text)
    if separator == " ":
        text = re.sub(r"(?m) +(?=\r?$)", "", text)
    mark = separator
    if separator == "::":
        mark = _UNIT_SEPARATOR
        if '"' in text:
            text = _QUOTED_OR_COLONS.sub(lambda found: found[1] or mark, text)
        else:
            text = text.replace("::", mark)
    head = list(islice(_rows(text, mark), HEAD_ROWS))
    for number, row in enumerate(head, 1):
        check_width(len(row))
        longest = max(row, key=len, default="")
        check_cell(len(longest), number, row.index(longest) + 1 if row else 0)
    last_line = text[max(text.rfind("\n"), text.rfind("\r", -1)) + 1 :]
    return Grid(
        head,
        lambda: _split(text, mark, head),
        lambda: _rows(text, mark),
        reading_note(decoder, separator),
        separator,
        decoder.needs_bom,
        unended_cells=last_line.count(mark) + 1 if last_line.strip(f" \x1a{mark}") else 0,
    )


def reading_note(decoder: Decoder, separator: str) -> Note:
    kind = SEPARATORS.get(separator, quote(separator))
    text = f"Read as {decoder.name} text, separated by {kind}."
    if decoder.is_guess:
        return Note(text, "--encoding, --separator", notable=True)
    return Note(text, "--separator")


def cut_off_notes(grid: Grid, table: Table, in_file: Callable[[int], int] = int) -> list[Note]:
    """A note if the file seems to stop within the last row of its table."""
    if not grid.unended_cells or table.height < 2:
        return []
    row = table.row_number(table.height - 1)
    if any(note.row is not None and note.row > row for note in table.notes):
        return []  # The last line is a footer.
    *_, last = table.cells.values()
    is_short = grid.unended_cells < len(table.cells)
    if last[-1] is not None or not (is_short or last.null_count() == 1):
        return []
    text = f"Row {in_file(row):,}, the last, stops short and has no line end. Is the file cut off?"
    return [Note(text, notable=True)]


def _find_separator(text: str) -> str:
    lines = [line for line in islice(_lines(text), HEAD_ROWS) if line.strip()]
    lines = [line for line in lines if not line.startswith("#")] or lines
    lines = lines[: max(3, min(40, _SAMPLE // max(map(len, lines), default=1)))]
    lines = [line if len(line) < 10 * _SAMPLE else f"{line[:_SAMPLE]}\n" for line in lines]
    sample = "".join(lines).replace("\0", "")
    present = [mark for mark in ",;\t|" if mark in sample]
    if _colons_separate(lines, present):
        return "::"
    if not present:
        return " " if _spaces_separate(sample) else ","
    if present == [","] and "," not in lines[0] and all(map(_COMMA_NUMBER.fullmatch, lines[1:])):
        return ";"  # One name above one column of decimal commas.
    if len(present) == 1:
        return present[0]
    import clevercsv  # Slow to import, and most files hold only one candidate.

    dialect = clevercsv.Detector().detect(sample, delimiters=present)
    if dialect is None or not dialect.delimiter:
        raise InputError("It isn't clear what separates the columns. Say so with --separator.")
    return str(dialect.delimiter)


def _colons_separate(lines: list[str], others: list[str]) -> bool:
    """Whether "::" parts the cells, and is not within them as in AWS::EC2::Instance."""
    counts = [line.count("::") for line in lines[len(lines) // 2 :]]
    if min(counts, default=0) <= bool(others):
        return False
    if others and Counter(counts).most_common(1)[0][1] < 0.8 * len(counts):
        return False
    with_colons = [line.replace("\0", "") for line in lines if "::" in line]
    for mark in others if "::" in lines[0] else [*others, " "]:
        rows = csv.reader(with_colons, delimiter=mark, skipinitialspace=True)
        widths = [len(row) for row in rows]
        if widths[0] > 1 and widths.count(widths[0]) >= 0.9 * len(widths):
            return False
    return True


def _spaces_separate(sample: str) -> bool:
    """Whether the lines are split by spaces: into equal numbers of cells, or into numbers alone."""
    if " " not in sample:
        return False
    first, *rest = (len(row) for row in _rows(re.sub(r" +(?=\r?\n)", "", sample), " "))
    short_header = len(rest) > 1 and first > 1 and set(rest) == {first + 1}
    body = sample.partition("\n")[2]
    # Baskets of item numbers, but not one column like 1 234 567.
    items = re.fullmatch(r"[\d\s]+", body) and re.search(r" (?!\d{3}\b)\d|\d{4} \d", body)
    return set(rest) <= {first} or short_header or bool(items)


def _lines(text: str) -> Iterator[str]:
    return (line[0] for line in re.finditer(r"[^\r\n]*(?:\r*\n|\r)|[^\r\n]+", text))


def _rows(text: str, separator: str) -> Iterator[list[str]]:
    """The rows as a spreadsheet would read them, stray quotes and all."""
    end = "\0end"
    reader = csv.reader(chain(_lines(text), [end]), delimiter=separator, skipinitialspace=True)
    for number, row in enumerate(reader, 1):
        if row == [end] and (number > 1 or not text):
            return
        if row and row[-1].endswith(end):
            raise RowError(
                "open quote", number, 'Row {row} opens a quote (") that is never closed.'
            )
        yield row


def _needs_care(text: str, separator: str) -> bool:
    """Whether the text has padding or line ends that Polars would misread without an error."""
    opening = re.compile(rf'{re.escape(separator)} +"[^\r\n{re.escape(separator)}]')
    padded = separator == " " or opening.search(text, 0, 100_000)
    return bool(padded or ("\r" in text and re.search(r"\r(?!\n)", text)))


def require_room(height: int, width: int) -> None:
    job = f"A table of {count(height, 'line')} and {count(width, 'column')}"
    require_memory(_CELL_BYTES * height * width, job, "Use a part of the file.")


def _split(text: str, separator: str, head: list[list[str]]) -> list[pl.Series]:
    width = max(1, *map(len, head))
    require_room(text.count("\n") + 1, width)
    # Polars is many times faster, but reads only regular files: no padding, no stray quotes.
    if not _needs_care(text, separator):
        with suppress(pl.exceptions.PolarsError):
            # Polars takes the width from the first line, which a title would set too low.
            titled = len(head[0]) < width
            top = f"{separator.join(map(str, range(width)))}\n" if titled else ""
            # Without a byte-order mark, it would take a text that starts with x^ for zlib.
            source = f"{top}{text}".encode("utf-8-sig")
            frame = pl.read_csv(source, has_header=titled, separator=separator, infer_schema=False)
            return frame.get_columns()
    rows = list(_rows(text, separator))
    for number, row in enumerate(rows, 1):
        if any(cell.strip() for cell in row[width:]):
            raise too_many_cells(number, len(row), width)
    columns = islice(zip_longest(*rows), width)
    return [pl.Series(column, dtype=pl.String).replace("", None) for column in columns]


def too_many_cells(row: int, cells: int, width: int) -> RowError:
    return RowError(
        "too many cells",
        row,
        f"Row {{row}} has {count(cells, 'cell')}, but the table has {count(width, 'column')}. "
        "A cell that holds the separator must be in quotes; --separator and --header "
        "say how the file is laid out.",
    )

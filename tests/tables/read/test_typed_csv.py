"""The quick way through a large CSV file gives what the ordinary way does, or declines."""

import io
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shoal.core.errors import InputError
from shoal.tables.columns.classify import read_columns
from shoal.tables.read import csv_typed
from shoal.tables.read.csv_decimals import take_decimals
from shoal.tables.read.csv_raw_lines import LineCells, Lines, Piece
from shoal.tables.read.sources import read_table
from shoal.tables.table import Reading
from shoal.tables.write import write_csv

ROWS = ["id,x,age,word,y", *(f"r{n},{n / 8},{n % 70},w{n % 3},-{n % 9}.50" for n in range(500))]
SUMS = f"{sum(n / 8 for n in range(500))},,,"


def late(*lines):
    return [*ROWS[:450], *lines, *ROWS[450:], ""]


QUICK = {
    "clean": late(),
    "no line end": ROWS,
    "a title": ["Sales", "", *late()],
    "quoted names": ['"id","x","age","word","y"', *late()[1:]],
    "no header": late()[1:],
    "row names": ["x,age,word,y", *late()[1:]],
    "CRLF": [*(f"{row}\r" for row in ROWS), ""],
    "gaps": late("a,1.5,,,", ",,,,2"),
    "formulas": late("a,-5.,3,=A1,-inf"),
    "odd numbers": late("a,-5.,3,w1,-inf", "a,+5.e3,3,w1,-NaN", "a,-.5,3,w1,+Infinity"),
    "leading zeros": late("a,01.5,007,w1,+2e3"),
    "a code for missing": late(*["a,-9999,3,two words,2.5"] * 9),
    "phone numbers": [
        "id,x,age,word,phone",
        *(f"r,1.5,3,w,{4155550100 + n}.0" for n in range(500)),
    ],
    "worded answers": [row.replace("w0", "Agree").replace("w1", "Disagree") for row in late()],
    "a start like zlib": ["a,b,c", *["x^2,1.5,2.5"] * 500],
    "an accent": late("é,1.5,3,w1,2.5"),
    "a byte-order mark": ["\ufeff" + ROWS[0], *late("é,1.5,3,w1,2.5")[1:]],
    "quoted cells": late('"a","1.5",3,"w1","2.5"'),
    "padded words": late(" a ,1.5, 3,w1 ,2.5", 'a,1.5, ," w1",2.5'),
    "the other decimal mark in a word": late("a·b,1.5,3,w1,2.5"),
    "long cells": late(*(f"{'a' * size},1.5,3,{'b' * size},2.5" for size in range(28, 70))),
}
DECLINED = {
    "a blank line": late(""),
    "a blank row": late(",,,,"),
    "NA": late("a,NA,3,w1,2.5"),
    "a percentage": late("a,5%,3,w1,2.5"),
    "a multiplier": late("a,5K,3,w1,2.5"),
    "padding": late("a, 1.5,3,w1,2.5"),
    "quotes": late('a,"1.5",3,"a\nb",2.5'),
    "a quote in a cell": late('a,1.5,3,"5"" nail",2.5'),
    "a stray quote": late('a,1.5,3,5" nail,2.5'),
    "two stray quotes": late('a 5",1.5,3,5" nail,2.5'),
    "an empty quoted cell": late('a,"",3,w1,2.5'),
    "padding in quotes": late('a," 1.5",3,w1,2.5'),
    "a short row with a quoted separator": late('a,1.5,3,"w,1"'),
    "the other decimal mark": late("a,1·5,3,w1,2.5"),
    "a lone return": late("a,1.5,3,w\r1,2.5"),
    "a short row": late("a,1.5"),
    "a long row": late("a,1.5,3,w1,2.5,7"),
    "a short row and a long one": late("a,1.5,3,w1", "a,1.5,3,w1,2.5,"),
    "a short row and a long last one": [*ROWS, "a,1.5,3,w1", "a,1.5,3,w1,2.5,", ""],
    "a second header": late(ROWS[0]),
    "a repeated header of years": ["id,2019,age,word,2020", *late("id,2019,age,word,2020")[1:]],
    "a title of two lines": ['"Sales\nby year",,,,', *late()],
    "a subtotal": late("Total,1.5,3,,"),
    "a sum": [*ROWS, f"Sum,{SUMS}", ""],
    "a sum with no label": [*ROWS, f",{SUMS}", ""],
    "a mean": [*ROWS, "Mean,1.5,,,2.5", ""],
    "a footnote": [*ROWS, "Source: census,1.5,,,", ""],
    "cut off": [*ROWS, "a,1.5,3,w1,"],
    "trailing commas": [f"{row}," for row in ROWS],
}


def read(path, large):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(csv_typed, "LARGE", large)
        patch.setattr(csv_typed, "_PIECE", 3000)
        return read_table(path, Reading())


def written(table, plain=()):
    file = io.BytesIO()
    apostrophes = write_csv(table, {"cluster": np.arange(table.height)}, file, plain)
    return apostrophes, file.getvalue()


def outcome(path, large):
    """Whether the quick way was taken, and all that came of the file."""
    try:
        table = read(path, large)
        columns = read_columns(table, Reading(), (), ())
    except InputError as error:
        return False, str(error)
    return isinstance(table.cells, LineCells), (
        (table.path, table.header, table.notes, table.separator, table.row_numbers.tolist()),
        [(repr(column), repr(column.values.tolist())) for column in columns],
        written(table, [column.name for column in columns if column.plain]),
        written(table),
        {name: cells.to_list() for name, cells in table.cells.items()},
    )


FORMS = [(",", "."), ("\t", "."), (";", ",")]


def in_form(text, separator, decimal):
    """With a · for the decimal mark that the file doesn't use."""
    other = "." if decimal == "," else "·" if separator == "," else ","
    return text.translate(str.maketrans(",.·", separator + decimal + other))


@pytest.mark.parametrize(("separator", "decimal"), FORMS)
@pytest.mark.parametrize("case", QUICK | DECLINED)
def test_the_quick_way_gives_what_the_ordinary_way_does(tmp_path, case, separator, decimal):
    text = in_form("\n".join((QUICK | DECLINED)[case]), separator, decimal)
    (path := tmp_path / "a.csv").write_bytes(text.encode())
    assert outcome(path, 0) == (case in QUICK, outcome(path, np.inf)[1])


@pytest.mark.parametrize(("separator", "decimal"), FORMS)
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_with_separators_in_quotes(tmp_path, encoding, separator, decimal):
    rows = [
        row.replace("w1", f'"Jürgen, Müller{" aus Köln" * (n % 7)}"') for n, row in enumerate(ROWS)
    ]
    text = in_form("\r\n".join(rows), separator, decimal)
    (path := tmp_path / "a.csv").write_bytes(text.encode(encoding))
    is_quick, found = outcome(path, 0)
    assert (is_quick, found) == (separator != "\t", outcome(path, np.inf)[1])


CELLS = st.sampled_from(["", "1.5", "nan", "-inf", "1e999", "1.234", "Total", "1_0", "0x1", "1d2"])


ROW = st.lists(CELLS | st.text('01.-+e \x0b#"·é', max_size=3), min_size=5, max_size=5)


@given(ROW, st.booleans(), st.sampled_from(FORMS))
def test_any_late_row(tmp_path_factory, cells, is_last, form):
    rows = [*ROWS, ",".join(cells)] if is_last else late(",".join(cells))
    path = tmp_path_factory.getbasetemp() / "late.csv"
    path.write_bytes(in_form("\n".join(rows), *form).encode())
    assert outcome(path, 0)[1] == outcome(path, np.inf)[1]


def taken(*cells):
    data = "".join(f"{cell};a\n" for cell in cells).encode()
    piece = Piece(slice(0, len(data)), slice(0, len(cells)))
    values = np.empty((1, len(cells)))
    rest = take_decimals(Lines(data, ";", [piece]), piece, [0, -1], ".", values)
    return None if rest is None else (values[0], rest)


@given(st.lists(st.from_regex(r"-?[0-9]{1,7}(\.[0-9]{0,8})?", fullmatch=True), min_size=1))
def test_short_decimals_have_the_bits_that_python_gives_them(cells):
    values, rest = taken(*cells, "999999999999999", "0.00000000000001", "-0.0")
    expected = [*map(float, cells), 999999999999999.0, 1e-14, -0.0]
    assert values.tobytes() == np.array(expected).tobytes()
    assert rest == b"\n" + b";a\n" * len(expected)


@pytest.mark.parametrize("cell", ["0.1234567890123456", "1e3", "-", ".5", "+1", "1.2.3", "1;2"])
def test_other_numbers_are_left_to_polars(cell):
    assert taken("1.5", cell) is None


def test_the_text_of_numbers_is_not_made_for_a_clean_file(tmp_path, monkeypatch):
    (path := tmp_path / "a.csv").write_text("\n".join(ROWS))
    monkeypatch.delattr(Lines, "cells")
    table = read(path, 0)
    plain = [column.name for column in read_columns(table, Reading(), (), ()) if column.plain]
    assert written(table, plain) == written(read(path, np.inf))


def test_a_file_that_changes_before_its_rows_are_written(tmp_path):
    (path := tmp_path / "a.csv").write_text("\n".join(ROWS))
    quick, ordinary = read(path, 0), read(path, np.inf)
    path.write_text("something else")
    assert written(quick) == written(pickle.loads(pickle.dumps(quick))) == written(ordinary)

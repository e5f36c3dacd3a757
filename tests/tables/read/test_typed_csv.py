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
from shoal.tables.read.csv_raw_lines import LineCells, Lines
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
    "leading zeros": late("a,01.5,007,w1,+2e3"),
    "a code for missing": late(*["a,-9999,3,two words,2.5"] * 9),
    "phone numbers": [
        "id,x,age,word,phone",
        *(f"r,1.5,3,w,{4155550100 + n}.0" for n in range(500)),
    ],
    "worded answers": [row.replace("w0", "Agree").replace("w1", "Disagree") for row in late()],
    "a start like zlib": ["a,b,c", *["x^2,1.5,2.5"] * 500],
}
DECLINED = {
    "a blank line": late(""),
    "a blank row": late(",,,,"),
    "NA": late("a,NA,3,w1,2.5"),
    "a percentage": late("a,5%,3,w1,2.5"),
    "a multiplier": late("a,5K,3,w1,2.5"),
    "padding": late("a, 1.5,3,w1,2.5"),
    "quotes": late('a,"1.5",3,"a\nb",2.5'),
    "an accent": late("é,1.5,3,w1,2.5"),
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


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("case", QUICK | DECLINED)
def test_the_quick_way_gives_what_the_ordinary_way_does(tmp_path, case, separator):
    text = "\n".join((QUICK | DECLINED)[case]).replace(",", separator)
    (path := tmp_path / "a.csv").write_bytes(text.encode())
    assert outcome(path, 0) == (case in QUICK, outcome(path, np.inf)[1])


CELLS = st.sampled_from(["", "1.5", "nan", "-inf", "1e999", "1.234", "Total", "1_0", "0x1", "1d2"])


@given(st.lists(CELLS | st.text("01.-+e \x0b#", max_size=3), min_size=5, max_size=5), st.booleans())
def test_any_late_row(tmp_path_factory, cells, is_last):
    rows = [*ROWS, ",".join(cells)] if is_last else late(",".join(cells))
    (path := tmp_path_factory.getbasetemp() / "late.csv").write_text("\n".join(rows))
    assert outcome(path, 0)[1] == outcome(path, np.inf)[1]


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

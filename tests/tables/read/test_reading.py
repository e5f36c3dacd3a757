"""A file as people save it gives the numbers of the clean file, or a message that says why not."""

import csv
import gzip
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shoal import InputError
from shoal.tables.columns.classify import read_columns
from shoal.tables.read.csv import grid_of
from shoal.tables.read.encoding import Decoder
from shoal.tables.read.sources import read_table
from shoal.tables.table import Reading, distinct_names

NAMES = ["Zoë", "Bob", "Cy", "Dee", "Eve", "Flo", "Gus"]
INCOME = [52340.75, 980.5, 61000.25, 1200.5, 45100.0, 730.25, 88000.5]
AGE = [34, 51, 27, 62, 45, 38, 29]
HEADER = "name,income,age\n"
BODY = "".join(f"{n},{i},{a}\n" for n, i, a in zip(NAMES, INCOME, AGE, strict=True))
CLEAN = HEADER + BODY
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "data.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        table = read_table(path, Reading(**options))
        return table, {c.name: c for c in read_columns(table, Reading(**options), (), ())}

    return read


SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": EUROPEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned with spaces": CLEAN.replace(",", "   ").replace("\n", " \n"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "spaces before quotes": CLEAN.replace(",income", ', "income"').replace(",34", ', "34"'),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "CR CR LF": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "cp1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "sep line": "sep=;\n" + EUROPEAN,
    "title": "Customers, spring 2024\n\n" + CLEAN,
    "padded title": "Customers;;\n;;\n" + EUROPEAN,
    "title with commas above semicolons": "Customers, north, 2024\n" + EUROPEAN,
    "export details": "Exported,2024-03-01\nRows,7\n\n" + CLEAN,
    "comments": "# made by a tool\n# version 2\n" + CLEAN,
    "group names": "who,numbers,\n" + CLEAN,
    "units": HEADER + ",EUR,years\n" + BODY,
    "blank rows": "\n" + CLEAN.replace("Cy", "\n,,\n  \nCy") + "\n,,\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators on the data only": HEADER + BODY.replace("\n", ",\n"),
    "header again": CLEAN.replace("Dee", HEADER + "Dee"),
    "total": CLEAN + f"Total,{sum(INCOME)},\n",
    "total at the top": HEADER + f"Total,{sum(INCOME)},{sum(AGE)}\n" + BODY,
    "subtotals": CLEAN.replace("Cy", f"North total,{sum(INCOME[:2])},\nCy")
    + f"South total,{sum(INCOME[2:])},\nGrand total,{sum(INCOME)},\n",
    "details below": CLEAN + "\nPrinted on,2024-03-01\nRows:,7\n",
    "footnotes of several lines": CLEAN + "\nConfidential\nDo not pass on\n",
    "DOS end of file": CLEAN + "\x1a",
    "a margin and a footnote": "".join(f",{row}\n" for row in [*CLEAN.split(), "* provisional,,"]),
    "total with no label": CLEAN + f",{sum(INCOME)},{sum(AGE)}\n",
    "total, average and source": CLEAN + f"TOTAL:,{sum(INCOME)},\nAverage,1,2\n\nFrom the CRM\n",
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_saved_forms_read_as_the_clean_file(read, content):
    table, columns = read(content)
    assert list(columns) == ["name", "income", "age"]
    assert table.cells["name"].to_list() == NAMES
    assert columns["income"].values.tolist() == INCOME
    assert columns["age"].values.tolist() == AGE


def test_details_above_a_table_of_two_columns(read):
    assert read("Report,Sales\nDate,2024-03-01\n\nx,y\n1,2\n3,4\n5,7\n")[0].header == ("x", "y")


def test_no_header(read):
    table, columns = read(BODY)
    assert table.header is None
    assert columns["column 2"].values.tolist() == INCOME


@pytest.mark.parametrize(
    "names", ["country,2019,2020", "country,0,1", "country,x,2020", "who,5 km,9 km"]
)
def test_numbers_as_column_names(read, names):
    table, _ = read(f"{names}\n{BODY}")
    assert list(table.cells) == names.split(",")
    assert table.height == 7


@pytest.mark.parametrize("first", ["Al,,", "Al,NA,NA", "Al,about 5,40", "Al,12,"])
def test_an_incomplete_first_or_last_row_is_data(read, first):
    table, _ = read(f"{HEADER}{first}\n{BODY}{first}\n")
    assert table.cells["name"].to_list() == ["Al", *NAMES, "Al"]


def test_a_firm_called_total_is_data(read):
    assert read(CLEAN + "Total,70000,99\n")[0].height == 8


def test_one_column_of_decimal_commas(read):
    assert read("x\n1,5\n2\n9,25\n")[1]["x"].values.tolist() == [1.5, 2, 9.25]


def test_an_unnamed_first_column_is_a_row_number(read):
    assert read(",x\n0,1.5\n4,2.5\n9,1.5\n")[1]["column 1"].role == "id"


def test_header_option(read):
    assert read(CLEAN, header=0)[0].height == 8
    assert list(read("a,b,c\n" + CLEAN, header=2)[0].cells) == ["name", "income", "age"]


def test_stray_quotes_merge_no_rows(read):
    table, _ = read(CLEAN.replace("Bob", 'Bob 5"').replace("Eve", 'Eve 6" tall'))
    assert table.cells["name"].to_list()[1:5] == ['Bob 5"', "Cy", "Dee", 'Eve 6" tall']


@pytest.mark.parametrize(
    ("cells", "values", "unit"),
    [
        (["1,234.5", "12", "1,000,000"], [1234.5, 12, 1e6], ""),
        (["1.234,5", "12", "1.000.000"], [1234.5, 12, 1e6], ""),
        (["1\u00a0234,5", "12,25", "7"], [1234.5, 12.25, 7], ""),
        (["1'234.5", "12.25", "7"], [1234.5, 12.25, 7], ""),
        (["12,34,567", "1,500", "7"], [1234567, 1500, 7], ""),
        (["12.669", "214", "1.330"], [12669, 214, 1330], ""),
        (["$1,200.50", "-$3.25", "($40)"], [1200.5, -3.25, -40], "$"),
        (["12,50 €", "3 €", "1.200,00 €"], [12.5, 3, 1200], "€"),
        (["12.5%", "3 %", "100%"], [12.5, 3, 100], "%"),
        (["5%", "0.4", "0", "7%", "9%", "1%"], [5, np.nan, 0, 7, 9, 1], "%"),
        (["1", "1.7e308", "2"], [1, np.nan, 2], ""),
        (["12 kg", "3.5 kg", "80kg"], [12, 3.5, 80], "kg"),
        (["12.5¹", "3", "4.5", "7", "8", "9"], [np.nan, 3, 4.5, 7, 8, 9], ""),
        (["12 m²", "3.5 m²", "80 m²"], [12, 3.5, 80], "m2"),
        (["5 kr.", "- 3,5 kr.", "80 kr."], [5, -3.5, 80], "kr."),
        (["- £1.5", "- £20", "- £3"], [-1.5, -20, -3], "£"),
        (["15€-", "2€-", "3€"], [-15, -2, 3], "€"),
        (["−1.5", "2.5-", "１２"], [-1.5, -2.5, 12], ""),
        (["1e3", "N/A", " 2.5 ", "#DIV/0!", "-", "inf"], [1e3, np.nan, 2.5, *[np.nan] * 3], ""),
    ],
)
def test_number_formats(read, cells, values, unit):
    rows = "".join(f"{name};{cell}\n" for name, cell in zip(NAMES, cells, strict=False))
    column = read("name;x\n" + rows)[1]["x"]
    np.testing.assert_array_equal(column.values, values)
    assert column.unit == unit


@pytest.mark.parametrize(("mark", "other"), [",.", ".,"])
def test_three_digits_after_a_mark_need_evidence(read, mark, other):
    unclear = f"a;b\n1{mark}234;7\n5{mark}678;9\n2{mark}501;4\n"
    with pytest.raises(InputError, match=r'column "a".*row 2.*--decimal'):
        read(unclear)
    assert read(unclear, decimal=mark)[1]["a"].values[0] == 1.234
    assert read(unclear, decimal=other)[1]["a"].values[0] == 1234
    assert read(unclear.replace(";9", f";9{mark}5"))[1]["a"].values[0] == 1.234
    assert read(unclear.replace(";9", f";9{other}5"))[1]["a"].values[0] == 1234


def test_a_format_that_shows_late_holds_for_the_whole_column(read):
    rows = "".join(f"{i % 7};{i % 900}\n" for i in range(3000))
    assert read(f"a;b\n{rows}1;2,5\n")[1]["b"].values[-1] == 2.5


def test_a_word_among_numbers_is_missing_and_reported(read):
    column = read(CLEAN.replace("980.5", "about 980"))[1]["income"]
    assert np.isnan(column.values[1])
    assert '"about 980" in row 3' in column.notes[0].in_full


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (" \n\n", "empty"),
        (",,\n,,\n", "no rows"),
        (HEADER, "no rows"),
        (bytes(range(256)) * 9, "not a CSV"),
        (b"PK\x03\x04rest", "workbook"),
        (gzip.compress(CLEAN.encode())[:40], "damaged gzip"),
        (CLEAN.replace("Cy", "Cy, Jr"), "Row 4 has 4 cells"),
        (HEADER + BODY * 30 + "Al, Jr,1,2\n", "Row 212 has 4 cells"),
        (CLEAN.replace("Cy", '"Cy'), "Row 4 opens a quote"),
        (EUROPEAN.replace("980,5", "980.5"), '"income" mixes decimal marks'),
        ("a,b\n1,2\n3,4\n5,6\n\nTargets\nx,y\n7,8\n", 'Row 7 .* second table: "x, y"'),
        ('{"a":1,"b":2}\n{"a":3,"b":4}\n{"a":5,"b":6}\n', "holds JSON"),
        ('<table class="x">\n<tr><td>1</td></tr>\n</table>', "holds HTML"),
        ('"', "opens a quote"),
    ],
    ids=range(15),
)
def test_refusals_name_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


CELL = st.text(st.sampled_from('ab1 ,;"\né€'), max_size=6).map(str.strip)


@given(st.lists(st.tuples(CELL, CELL, CELL), min_size=1, max_size=8), st.sampled_from(",;\t"))
def test_cells_survive_any_quoting(rows, separator):
    rows = [("x", "y", "z"), *rows]
    file = io.StringIO()
    csv.writer(file, delimiter=separator).writerows(rows)
    columns = grid_of(file.getvalue(), separator, Decoder()).columns()
    assert list(zip(*(column.fill_null("") for column in columns), strict=True)) == rows


@given(st.lists(st.sampled_from(["", "x", "x ", "x (2)", "column 1", "y"]), max_size=8))
def test_every_column_gets_its_own_name(header):
    assert len(set(distinct_names(header))) == len(header)

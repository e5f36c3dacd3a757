"""Workbooks, arrays, R's files, irregular files, dates and the stated limits."""

import datetime
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter

import shoal
from shoal import InputError
from shoal.tables import limits
from shoal.tables.columns.classify import read_columns
from shoal.tables.columns.dates import read_days
from shoal.tables.columns.scaling import fit_scaling
from shoal.tables.large.text import text_source
from shoal.tables.read.sources import read_table
from shoal.tables.table import Reading

HEADER = ["name", "dose", "price", "zip", "seen"]
ROWS = [
    [f"p{n}", (n + 1) * 1.234567e-9, 1.001 + n, f"0{1000 + 7 * n}", datetime.date(2024, 1, n + 1)]
    for n in range(12)
]


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd.mm.yyyy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
            if name == "hidden":
                sheet.hide()
    return path


def columns_of(table):
    return {column.name: column for column in read_columns(table, Reading(), (), ())}


def test_a_workbook_with_notes_a_title_and_a_total(tmp_path):
    total = ["Total", "", sum(row[2] for row in ROWS)]
    data = [["Spring sales"], [], HEADER, *ROWS, total]
    notes = [["Column", "Meaning"], *([name, "something"] for name in HEADER)]
    path = workbook(tmp_path / "a.xlsx", notes=notes, empty=[], data=data, hidden=ROWS * 9)
    table = read_table(path, Reading())
    columns = columns_of(table)
    assert (table.sheet, list(columns), table.row_number(0)) == ("data", HEADER, 4)
    np.testing.assert_allclose(columns["dose"].values, [row[1] for row in ROWS], rtol=1e-14)
    np.testing.assert_allclose(columns["price"].values, [row[2] for row in ROWS], rtol=1e-14)
    assert (table.cells["zip"][0], table.cells["seen"][0]) == ("01000", "2024-01-01")
    assert 'not "notes"' in table.notes[0].text
    for sheet in ("NOTES", 1, "1"):
        assert list(read_table(path, Reading(sheet=sheet)).cells) == notes[0]
    with pytest.raises(InputError, match=r'no sheet "sales".*"data"'):
        read_table(path, Reading(sheet="sales"))
    with pytest.raises(InputError, match="sheet is empty"):
        read_table(path, Reading(sheet="empty"))


@pytest.mark.parametrize("kind", ["xls", "xlsb", "ods"])
def test_other_kinds_of_workbook(kind):
    """Each holds a title, `HEADER`, `ROWS` and a total, from xlwt, pyxlsbwriter and odfpy."""
    table = read_table(Path(__file__).with_name("workbooks") / f"sales.{kind}", Reading())
    columns = columns_of(table)
    assert (table.sheet, list(columns), table.row_number(0)) == ("data", HEADER, 4)
    np.testing.assert_allclose(columns["dose"].values, [row[1] for row in ROWS], rtol=1e-14)
    np.testing.assert_allclose(columns["price"].values, [row[2] for row in ROWS], rtol=1e-14)
    assert (table.cells["zip"][0], table.cells["seen"][0]) == ("01000", "2024-01-01")


def test_a_saved_model_remembers_the_sheet(tmp_path):
    path = workbook(tmp_path / "a.xlsx", first=[HEADER, *ROWS], second=[HEADER, *ROWS[:7]])
    found = shoal.cluster(path, 2, sheet=2)
    loaded = shoal.load(found.save(tmp_path / "model.shoal"))
    assert len(loaded.predict(path, sheet="first")) == 12
    assert len(loaded.predict(workbook(tmp_path / "b.xlsx", other=[HEADER, *ROWS[:5]]))) == 5
    np.testing.assert_array_equal(loaded.predict(path), found.labels)


def test_a_stray_cell_in_the_far_corner_is_refused(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", 1), sheet.write("XFD1048576", 1)
    with pytest.raises(InputError, match="stray cell"):
        read_table(tmp_path / "a.xlsx", Reading())


def test_npy_files(tmp_path, blobs):
    path = tmp_path / "a.npy"
    np.save(path, np.asfortranarray(blobs))
    np.testing.assert_array_equal(shoal.cluster(path, 3).labels, shoal.cluster(blobs, 3).labels)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(InputError, match="not a readable array"):
        shoal.cluster(path, 3)
    np.save(path, np.array([{}, {}]))
    with pytest.raises(InputError, match="not a readable array"):
        shoal.cluster(path, 2)
    np.save(path, np.rec.fromarrays(blobs.T, names="east,north"))
    assert shoal.cluster(path, 3).summary["used"] == ["east", "north"]


@pytest.mark.parametrize("separator", [" ", "\t", ",", ";"])
@pytest.mark.parametrize("names", [["1", "2", "3", "4"], ["Ohio", "New York", "Iowa", "Utah"]])
def test_row_names_as_r_writes_them(tmp_path, separator, names):
    rows = [['"x"', '"y"'], *([f'"{name}"', f"{n}.5", f"{n * n}"] for n, name in enumerate(names))]
    (tmp_path / "r.txt").write_text("\n".join(map(separator.join, rows)))
    table = read_table(tmp_path / "r.txt", Reading())
    columns = columns_of(table)
    assert (table.header, columns["column 1"].role) == (("", "x", "y"), "id")
    assert columns["y"].values.tolist() == [0, 1, 4, 9]


def test_unquoted_decimal_commas_are_not_row_names(tmp_path):
    (tmp_path / "a.csv").write_text("name,income\nAl,12,5\nBo,7,25\nCy,9,75\n")
    with pytest.raises(InputError, match="Row 2 has 3 cells"):
        read_table(tmp_path / "a.csv", Reading())


def regular_file(size=400):
    rng = np.random.default_rng(0)
    rows = (f"{n},{rng.normal():.4f},{rng.integers(90)},w{n % 3},{n}.5" for n in range(size))
    return ["id,x,age,word,y", *rows]


def with_line(number, text):
    return lambda rows: [*rows[:number], text, *rows[number + 1 :]]


IRREGULARITIES = {
    "clean": lambda rows: rows,
    "title and blank rows": lambda rows: ["Sales", "", *rows[:300], "", ",,,,", *rows[300:]],
    "no header": lambda rows: ["\ufeff" + rows[1], *rows[2:]],
    "CRLF": lambda rows: [f"{row}\r" for row in rows],
    "NA": lambda rows: [*with_line(5, "4,NA,NA,NA,NA")(rows), ",NA,,,"],
    "gaps": with_line(390, "389,,,,"),
    "quotes": with_line(390, '389,"1.5",3,"a, ""b""",2.5'),
    "a late formula": with_line(390, "389,-1.5,3,=A1,2.5"),
    "late leading zeros": with_line(390, "389,1.5,007,w1,2.5"),
    "a late short row": with_line(390, "389,1.5"),
    "a late word": with_line(390, "389,about 5,3,w1,2.5"),
    "a late fraction": with_line(390, "389,1.5,3.5,w1,2.5"),
    "a cell of two lines": with_line(390, '389,1.5,3,"a\nb",2.5'),
    "a title of two lines above years": lambda rows: [
        '"Sales\nby year",,,,',
        "2019,2020,2021,word,2022",
        *rows[1:],
    ],
    "a second header": with_line(390, "id,x,age,word,y"),
    "a total": lambda rows: [*rows, "Total,,,,80000"],
    "trailing commas": lambda rows: [f"{row}," for row in rows],
}


STYLES = {
    "tabs": ("\t.", "utf-16"),
    "semicolons": (";.", "utf-8"),
    "decimal commas": (";,", "cp1252"),
}


@pytest.mark.parametrize(("marks", "encoding"), STYLES.values(), ids=STYLES)
@pytest.mark.parametrize("change", IRREGULARITIES.values(), ids=IRREGULARITIES)
def test_every_style_gives_what_commas_do(tmp_path, change, marks, encoding):
    def outcome(data):
        (tmp_path / "a.csv").write_bytes(data)
        table = read_table(tmp_path / "a.csv", Reading())
        found = [(c.name, c.role, repr(c.values.tolist())) for c in columns_of(table).values()]
        return table.row_numbers.tolist(), found

    text = "\n".join([*change(regular_file()), ""]).replace("w2", "é")
    styled = text.translate(str.maketrans(",.", marks)).removeprefix("\ufeff")
    assert outcome(styled.encode(encoding)) == outcome(text.encode())


def test_a_text_that_starts_like_zlib(tmp_path):
    (tmp_path / "a.csv").write_text("x^2,y\n" + "1.5,=A1\n" * 400)
    table = read_table(tmp_path / "a.csv", Reading())
    assert (table.header, table.height) == (("x^2", "y"), 400)


def test_big_endian_columns(tmp_path):
    records = np.array([(1, 2.5), (3, 4.5)], [("a", ">i4"), ("b", ">f8")])
    np.save(tmp_path / "a.npy", records)
    assert read_table(tmp_path / "a.npy", Reading()).cells["a"].to_list() == [1, 3]


def test_a_large_file_that_changes_between_passes(tmp_path):
    (path := tmp_path / "a.csv").write_text("\n".join(regular_file()))
    source = text_source(path, Reading(), None)
    path.write_text("\n".join(regular_file(401)))
    with pytest.raises(InputError, match="changed while it was being read"):
        source.pieces[0].read()


def test_the_stated_limits(tmp_path):
    path, long = tmp_path / "a.csv", "x" * (limits.MAX_CELL + 1)
    for text, message in [
        (",".join(["1"] * (limits.MAX_COLUMNS + 1)), "100,001 columns; the limit is 100,000"),
        (f"a,b\n1,{long}\n2,y\n", "row 2, column 2 has 1,000,001 characters"),
        ("a,b\n" + "1,y\n" * 200 + f"2,{long}\n", "row 202, column 2 has 1,000,001"),
    ]:
        path.write_text(text)
        with pytest.raises(InputError, match=message):
            read_table(path, Reading())
    with pytest.raises(InputError, match="the limit is 100,000"):
        read_table(np.zeros((2, limits.MAX_COLUMNS + 1)), Reading())
    towns = pl.DataFrame({"town": [f"t{n}" for n in range(1001)] * 2})
    with pytest.raises(InputError, match="1,001 different values, and the limit is 1,000"):
        shoal.cluster(towns, 2, columns="town")


@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y 17:05", "%d %b %Y", "%B %d, %Y", "%Y%m%d",
     "%a, %d %b %Y", "%d-%b-%y", "%Y-%m-%dT10:00:00Z", "%Y-%b-%d", "%d. %m. %Y"],
)  # fmt: skip
def test_any_spelling_gives_the_same_days(form):
    days = [19_000, 19_017, 19_400, 20_000]
    dates = [datetime.date(1970, 1, 1) + datetime.timedelta(n) for n in days]
    assert read_days(pl.Series([date.strftime(form) for date in dates])).tolist() == days
    typed = pl.DataFrame({"date": [date.strftime(form) for date in dates]})
    assert columns_of(read_table(typed, Reading()))["date"].role == "date"
    assert read_days(pl.Series(dates)).tolist() == days


@pytest.mark.parametrize("cells", [["01/02/2024", "03/04/2024"], ["10:30:00", "11:05:10"]])
def test_days_are_not_guessed(cells):
    assert read_days(pl.Series(cells)) is None


def test_a_long_tail_with_a_few_overdrafts_gets_a_log():
    rng = np.random.default_rng(0)
    values = np.sort(np.r_[rng.lognormal(6, 1.5, 2000), -rng.lognormal(5, 1, 150)])
    scaling = fit_scaling(values, "robust")
    scaled = scaling.apply(values)
    assert scaling.knee == pytest.approx(np.median(values[values > 0]))
    assert np.all(np.diff(scaled[5:-5]) > 0)
    assert scaling.clipped(values) == np.isin(scaled, [scaling.low, scaling.high]).sum()

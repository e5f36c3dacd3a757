"""The query reads each cell as `predict` does. These compare the values, and not only labels."""

import unicodedata

import duckdb
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shoal
from shoal.sql.dialects import DIALECTS
from shoal.sql.preparation import _read
from shoal.sql.query import Query
from shoal.tables.columns.answers import find_scores
from shoal.tables.columns.prepare import OrderedStep, Preparation, Step, UnitStep
from shoal.tables.columns.repairs import Repairs
from shoal.tables.columns.scaling import Scaling
from shoal.tables.read.sources import read_table
from shoal.tables.table import Reading


def by_query(database, step, cells):
    """A number's values, NaN where missing; a category's places, or -1."""
    database.load(pl.DataFrame({step.name: cells}))
    query = Query(DIALECTS[database.dialect], [])
    value = _read(query, step, query.cell(step.name))
    found = database.run(query.select('"data"', value, lambda result: {"read": result}, []))[-1][1]
    return [(np.nan if step.scaling else -1) if one is None else one for one in found]


def by_shoal(step, cells):
    table = read_table(pl.DataFrame({step.name: cells}), Reading())
    return Preparation((step,), (step.name,)).read(table, Reading())[0][0]


def check(database, step, cells):
    # SQLite passes its result through JSON, with 15 digits.
    np.testing.assert_allclose(by_query(database, step, cells), by_shoal(step, cells), rtol=1e-14)


def number(unit=None, decimal=None, **repairs):
    fields = "cell", Scaling(50.0), (), Repairs(**repairs), decimal
    return Step(*fields) if unit is None else UnitStep(*fields, unit)


BLANKS = [None, "", " ", "N/A", "-", "nan", "inf", "null", "#DIV/0!", "."]
NUMBERS = {
    "plain": (number(), ["1", " 2.5 ", "-3", "+4", ".5", "6.", "1e3", "2E-2", "1e999", "1e-999"]),
    "thousands": (number(decimal="."), ["1,200", "1,234,567.5", "12,34,567", "1 200", "1'200.5"]),
    "signs": (number(), ["(12)", "12-", "- 12", "−12", "12.5", "\t7\r\n"]),
    "comma": (number(decimal=","), ["1,5", "1.234", "1.234,5", "0,125", "1,234", "1\u00a0234,5"]),
    "comma for point": (number(decimal="."), ["1,5", "0,125", "1.234,5", "7"]),
    "point for comma": (number(decimal=","), ["1.5", "0.125", "1,234.5", "7"]),
    "dollars": (number("$", "."), ["$1,200", "-$5.50", "$-5", "($1,200.25)", "$ 7", "80"]),
    "dollars anew": (number(), ["$1,200", "$5.50", "$70"]),
    "euros": (number("€", ","), ["1.200,50 €", "-3,5 €", "12€"]),
    "percent": (number("%", "."), ["12%", "12.5 %", "-0.4%", "0.4", "40", "0", "100%"]),
    "multiplied": (number("$", "."), ["$5K", "$1.2M", "$3 bn", "$900", "$2.5 million", "$10k+"]),
    "multiplied bare": (number("", "."), ["5K", "1.2M", "900", "1e3"]),
    "letters": (number("kg"), ["70 kg", "81.5kg", "-2 kg"]),
    "code": (number("USD", "."), ["USD 1,200", "USD 5.5"]),
    "area": (number("m2"), ["80 m²", "45.5 m²", "100 m2"]),
    "feet": (number("in"), ["5'7\"", "6'", "5 ft 11 in", "5’ 4.5”", "170 cm", "6'0"]),
    "codes": (number(codes=(-999.0, 99.0)), ["-999", "99.0", "98", "-99"]),
    "metres": (number(metres=(1.2, 2.4)), ["1.75", "175", "1.2", "2.4"]),
}


@pytest.mark.parametrize("name", NUMBERS)
def test_numbers_that_are_stored_as_text(database, name):
    step, cells = NUMBERS[name]
    check(database, step, cells * 20 + BLANKS + ["twelve", "12 apples and 3 pears", "2020-01-02"])


@pytest.mark.parametrize("step", [number(), number(decimal=","), number("$", codes=(-999.0,))])
def test_numbers_that_are_stored_as_numbers(database, step):
    floats = [1.234, -999.0, 0.1, 1e-7, 1e22, 1e300, np.nan, np.inf, -np.inf, None]
    check(database, step, floats)
    check(database, step, [1, -999, 2**53, None])


def category(*levels):
    return Step("cell", None, levels)


def test_letter_case_spacing_and_unseen_levels(database):
    levels = "New York", "Zürich", "Straße", "ΟΔΟΣ", "Йошкар-Ола", "İzmir", "서울", "ＡＢＣ"
    levels += "Съешь же ещё этих мягких французских булок да выпей чаю", "it's", "a\\b", "50%_"
    forms = [str, str.upper, str.lower, str.swapcase, "\u00a0 {}\t\n".format]
    forms += [lambda text: text.replace(" ", " \r\n  "), lambda t: unicodedata.normalize("NFD", t)]
    cells = [form(level) for level in levels for form in forms]
    check(database, category(*levels), [*cells, "NewYork", "Zurich", "abc", "50%x", "", " ", None])


@settings(max_examples=15)
@given(st.lists(st.text("aBß éÉ'\"\\%_-;\n{}$σ", min_size=1, max_size=5), min_size=2, max_size=8))
def test_any_levels(database, texts):
    levels = {shoal.tables.table.fold(text): text.strip() for text in texts[::2]}
    levels = [level for key, level in levels.items() if key]
    check(database, category("other", *levels), texts + [text.upper() for text in texts])


def test_levels_that_are_codes(database):
    step = category("7", "12", "0", "-1", "A")
    check(database, step, ["7", "07", "7.0", "7,00", "7.5", "12", "00", "-1", "a", "8", None])
    check(database, step, [7, 12, 0, -1, 8, None])
    check(database, step, [7.0, 12.0, 0.0, -1.0, 7.5, np.nan, None])


def test_levels_whose_spelling_a_loader_lost(database):
    assert by_query(database, category("01", "02", "1.50"), [2.0, 1.0, 1.5, 3.0]) == [1, 0, 2, -1]
    for levels in [("No", "Yes"), ("FALSE", "TRUE"), ("0", "1"), ("n", "y")]:
        assert by_query(database, category(*levels), [True, False, None]) == [1, 0, -1]
    check(database, category("No", "Yes"), ["yes", "true", "1", "NO"])
    check(database, category("false", "true"), [True, False, None])


def ordered(*answers):
    return OrderedStep("cell", Scaling(2.0), (), Repairs(), None, *find_scores(answers))


def test_worded_answers(database):
    cells = ["Agree", "STRONGLY  AGREE!", "somewhat-disagree", "Neither agree nor disagree"]
    cells += ["4 - Agree", "(1) Strongly disagree", "-2: disagree", "Agree (4)", "Agree, strongly"]
    cells += ["Don't know", "N/A", "4", "Agreeable", "Agree (45)", "", None]
    check(database, ordered("Disagree", "Neutral", "Agree", "Strongly agree"), cells)


def test_numbered_answers(database):
    step = ordered("1 - Not at all", "2", "3", "4", "5 - Totally")
    cells = ["1 - Not at all", "2", "3.0", "04", "[5] Totally", "5=Yes", "10", "11", "3.5", "3x"]
    cells += ["9 - Don’t know yet", "8) I would rather not say", "Totally", "-1", "", None]
    check(database, step, cells)
    check(database, step, [1, 5, 11, None])
    check(database, step, [1.0, 2.5, np.nan])


def test_a_tick_box_that_is_blank_is_an_answer(agrees):
    rows = pl.DataFrame({"a": ["x", None] * 20, "b": [None, 1] * 20, "age": [20, 60, 21, 62] * 10})
    model = shoal.cluster(rows, 2, "classes")
    assert -1 not in agrees(model, pl.concat([rows, rows.clear(1)]))


@pytest.mark.parametrize(
    "kind", ["numeric(8, 2)", "real", "smallint", "varchar(9)", "char(9)", "money"]
)
def test_postgresqls_own_types(postgres, kind):
    rows = pl.DataFrame({"spend": [10, 11, 12, 1500, 1600, None], "shop": [*"aaabbb"]})
    model = shoal.cluster(rows, 2, "kmeans", columns="spend,shop")
    postgres.load(rows)
    postgres.connection.execute(
        f"DROP TYPE IF EXISTS shop; CREATE TYPE shop AS ENUM ('a', 'b'); ALTER TABLE data "
        f"ALTER spend TYPE {kind} USING spend::{kind}, ALTER shop TYPE shop USING shop::shop"
    )
    assert postgres.run(model.to_sql("data", "postgres"))[-1][1] == model.labels.tolist()


def test_a_file_as_duckdb_reads_it(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("member,visits\n" + "yes,1\nno,2\nno,3\n" * 5)
    model = shoal.cluster(path, 2, "kmeans", columns="member")
    with duckdb.connect() as connection:
        connection.read_csv(path).create_view("data")
        result = connection.sql(model.to_sql("data"))
        assert result.types[0] == "BOOLEAN"
        assert [row[-1] for row in result.fetchall()] == model.labels.tolist()

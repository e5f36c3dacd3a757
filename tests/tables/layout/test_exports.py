"""Exports of survey tools and spreadsheets, and names that suggest what the data is not."""

import csv
import json

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

import shoal
from shoal.core.errors import InputError
from shoal.tables.columns.classify import forming, read_columns
from shoal.tables.entries.names import with_names
from shoal.tables.entries.read import read_entries
from shoal.tables.entries.records import Hints
from shoal.tables.labels import short_labels
from shoal.tables.large import source
from shoal.tables.read.sources import read_table
from shoal.tables.table import Reading

N = 120


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def write(tmp_path):
    def write(rows, name="table.csv"):
        with (tmp_path / name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(rows)
        return tmp_path / name

    return write


@pytest.fixture(params=["whole", "streamed"])
def either_way(request, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr(source, "STREAMED_BYTES", 100)
        monkeypatch.setattr(source, "PIECE_BYTES", 1500)


def columns_of(data):
    return read_columns(read_table(data, Reading()), Reading(), (), ())


def used(data):
    return [column.name for column in forming(columns_of(data), False)]


def responses(rng, own):
    """Whole numbers for the tool's `own` columns, then three answers."""
    return np.hstack([rng.integers(1, 900, (N, own)), rng.integers(1, 6, (N, 3))]).tolist()


@pytest.mark.parametrize("header_rows", [1, 2, 3])
def test_qualtrics(rng, write, either_way, header_rows):
    names = ["Progress", "Duration (in seconds)", "ResponseId", "Q4_Page Submit", "Q1", "Q2", "Q3"]
    spelt = ["Progress", "Duration (in seconds)", "Response ID", "Timing", "Tea?", "Jam?", "Ham?"]
    header = [names, spelt, [json.dumps({"ImportId": name}) for name in names]][:header_rows]
    found = shoal.cluster(write(header + responses(rng, 4)), 2, "kmeans")
    assert len(found.labels) == N
    assert found.summary["used"] == ["Q1", "Q2", "Q3"]


def test_an_older_qualtrics_export(rng, write):
    names = ["V1", "V7", "V10", "Q1", "Q2", "Q3"]
    spelt = ["ResponseID", "Status", "Finished", "Tea?", "Jam?", "Ham?"]
    assert used(write([names, spelt, *responses(rng, 3)])) == names[3:]


def test_surveymonkey(rng, write, either_way):
    questions = ["Respondent ID", "Collector ID", "Custom Data 1", "Age?", "Rate these", ""]
    options = ["", "", "", "Response", "Price", "Speed"]
    found = shoal.cluster(write([questions, options, *responses(rng, 3)]), 2, "kmeans")
    assert len(found.labels) == N
    assert found.summary["used"] == ["Age?", "Rate these - Price", "Rate these - Speed"]


@pytest.mark.parametrize(
    "own",
    [
        ["ID", "Start time", "Completion time", "Email", "Total points", "Points - Q1"],
        ["id", "lastpage", "seed", "interviewtime", "groupTime12"],
        ["Response ID", "Last page", "Seed", "Total time", "Group time: Food"],
        ["#", "Submit Date (UTC)", "Network ID", "Score"],
    ],
)
def test_a_tools_own_columns_form_no_groups(rng, write, own):
    assert used(write([[*own, "a", "b", "c"], *responses(rng, len(own))])) == ["a", "b", "c"]


def test_other_tables_keep_such_columns(rng, write):
    names = ["ID", "Start time", "Completion time", "Progress", "a", "b", "c"]
    assert used(write([names, *responses(rng, 4)])) == names[1:]


@pytest.mark.parametrize("tick", [None, "1", "Y"])
def test_tick_boxes(rng, write, tick):
    fruit = ["Apples", "Pears", "Plums", "Figs"]
    rows = [
        [f"r{row}", *((tick or name) if rng.random() < 0.5 else "" for name in fruit)]
        for row in range(N)
    ]
    found = shoal.cluster(write([["#", *fruit], *rows]), 2, "kmeans")
    assert found.summary["used"] == fruit
    assert len(found.labels) == N
    assert found.labels.min() == 0


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["€25.0M", "€309K", "€0", "€1.5B"], [25e6, 309e3, 0, 1.5e9]),
        (["950", "1.2k", "12k"], [950, 1200, 12_000]),
        (["1,5 Mio. €", "2 Mrd. €"], [1.5e6, 2e9]),
        (["$2.5 million", "($3m)", "$1bn"], [2.5e6, -3e6, 1e9]),
        (["12 m", "15 m"], [12, 15]),
        (["5'7", "6'", "5' 11\"", "5 ft 2 in", "5’4”", "127 cm"], [67, 72, 71, 62, 64, 50]),
        (["1'234", "2'500"], [1234, 2500]),
    ],
)
def test_multipliers_and_feet(cells, values):
    np.testing.assert_allclose(columns_of(pl.DataFrame({"x": cells}))[0].values, values)


@pytest.mark.parametrize("cells", [["12A", "12B", "14K", "3C"], ["1,3", "2", "1,2,4", "3", "4"]])
def test_codes_and_choices_are_not_numbers(cells):
    assert columns_of(pl.DataFrame({"x": cells * 5}))[0].role == "category"


def two_groups(rng):
    return (rng.normal(size=(N, 2)) + np.repeat([[10, 20], [40, 60]], N // 2, axis=0)).round(2)


def test_percentages_are_the_same_in_any_file(rng, write, tmp_path):
    values = two_groups(rng)
    with xlsxwriter.Workbook(sheet := tmp_path / "percent.xlsx") as book:
        page = book.add_worksheet()
        page.write_row("B2", ["a", "b"])
        for place, form in enumerate([10, "0.0 %"]):
            style = book.add_format({"num_format": form})
            page.write_column(2, place + 1, values[:, place] / 100, style)
    text = write([["a", "b"], *([f"{x}%" for x in row] for row in values)])
    np.testing.assert_allclose(columns_of(sheet)[1].values, values[:, 1])
    fractions = pl.DataFrame(values / 100, ["a", "b"])
    for fitted, new in [(text, sheet), (sheet, text), (text, fractions), (fractions, text)]:
        found = shoal.cluster(fitted, 2, "kmeans")
        saved = shoal.load(found.save(tmp_path / "model.shoal"))
        if fitted is fractions or new is fractions:
            with pytest.warns(UserWarning, match="unit of the fitted rows"):
                assert (saved.predict(new) == found.labels).all()
        else:
            assert (saved.predict(new) == found.labels).all()


def test_new_rows_with_one_multiplier():
    cells = ["200K", "300K", "250K", "5.1M", "5.2M", "5.3M"]
    found = shoal.cluster(pl.DataFrame({"x": cells}), 2, "kmeans")
    alone = [found.predict(pl.DataFrame({"x": [cell]}))[0] for cell in cells]
    assert alone == found.labels.tolist()


@pytest.mark.parametrize(
    ("name", "form", "top"),
    [("UnitPrice", "{}", 999), ("x", "${}", 999), ("fee (£)", "{}", 999), ("age", "{}", 79)],
)
def test_999_is_a_price(name, form, top):
    cells = [form.format(x) for x in [*range(20, 80), 999, 999, -999, -999]]
    values = columns_of(pl.DataFrame({name: cells}))[0].values
    assert (np.nanmin(values), np.nanmax(values)) == (20, top)


def test_long_names_lose_what_they_share(rng, write, tmp_path):
    question = "On a scale of one to ten, how satisfied are you with the {} of our service overall?"
    names = [question.format(topic) for topic in ("price", "speed")]
    found = shoal.cluster(write([names, *two_groups(rng)]), 2, "kmeans")
    assert "Formed from: …price… and …speed…" in repr(found)
    assert "On a scale" not in found.report(tmp_path / "report.html").read_text("utf-8")


def test_long_names_of_items(rng):
    names = [f"How often do you buy each of these in a month? [{x}]" for x in ("Tea", "Jam", "Ham")]
    found = shoal.factor(pl.DataFrame(rng.poisson(1, (N, 3)), names), 2, layout="wide")
    assert "…Tea…" in repr(found)
    assert list(found.items) == names


def test_two_grids_with_the_same_rows():
    names = [
        f"{question} each of these aspects of our shop in town? [{row}]"
        for question in ("How satisfied are you with", "How important to you is")
        for row in ("Price", "Speed")
    ]
    for name, label in short_labels(names).items():
        assert name.split()[1] in label
        assert name[-6:-1] in label


@given(
    st.sets(st.lists(st.sampled_from(["how are you " * 3, "a", " ", "_", "B", "好"])).map("".join))
)
def test_labels_are_short_and_distinct(names):
    labels = short_labels(sorted(names)).values()
    assert len(set(labels)) == len(names)
    assert all(len(label) <= 40 for label in labels)


def test_a_matrix_of_counts_whatever_its_words(rng):
    words = ["user", "movie", "customer", "type", "id", "all", "rating", *"abcdefgh"]
    counts = pl.DataFrame(rng.poisson(2, (N, len(words))), words)
    frame = counts.insert_column(0, pl.Series("document", [f"blog {n}" for n in range(N)]))
    assert used(frame) == words
    assert used(frame.with_columns(label=np.arange(N) % 5)) == words
    entries = read_entries(frame, Hints())
    assert (entries.layout, len(entries.users.ids)) == ("wide", N)
    assert entries.items.ids.to_list() == words
    assert entries.kind == "counts"


@pytest.mark.parametrize("name", ["Offer #", "Store No.", "route_number"])
@pytest.mark.parametrize("size", [8, 32])
def test_a_things_number_is_no_quantity(rng, name, size):
    assert columns_of(pl.DataFrame({name: rng.integers(1, size + 1, 300)}))[0].role != "number"
    assert columns_of(pl.DataFrame({name: rng.poisson(1.5, 300)}))[0].role == "number"


@pytest.mark.parametrize(("zeros", "lowest"), [(0.6, 1), (0.05, 0)])
def test_a_heap_of_zeros_is_no_rating(rng, zeros, lowest):
    ratings = np.where(rng.random(900) < zeros, 0, rng.integers(1, 11, 900))
    frame = pl.DataFrame({"user": np.arange(900) // 30, "item": np.arange(900) % 30})
    assert read_entries(frame.with_columns(rating=ratings), Hints()).values.min() == lowest


def test_only_matched_returns_are_netted():
    rows = [(1, "a", 3), (1, "a", -1), (2, "b", 1), (3, "a", -2), (3, "c", -2)]
    entries = read_entries(pl.DataFrame(rows, ["invoice", "item", "qty"], orient="row"), Hints())
    assert entries.users.ids.to_list() == ["1", "2"]
    notes = " ".join(note.text for note in entries.notes)
    assert "1 negative value netted" in notes
    assert "Skipped 2 negative values" in notes
    assert "Left out 1 user and 1 item" in notes


def test_titles_come_from_the_sheet_with_one_for_each_id(rng, tmp_path):
    sales = [(f"Name{rng.integers(40)}", int(rng.integers(1, 9))) for _ in range(N)]
    offers = [(n, f"Wine {n}") for n in range(1, 9)]
    with xlsxwriter.Workbook(path := tmp_path / "offers.xlsx") as book:
        for rows in ([("Buyer", "Offer #"), *sales], [("Offer #", "Kind"), *offers]):
            page = book.add_worksheet()
            for place, row in enumerate(rows):
                page.write_row(place, 0, row)
    entries = read_entries(path, Hints())
    assert with_names(entries, path).titles.to_list() == [title for _, title in offers]
    with pytest.raises(InputError, match="many values"):
        with_names(entries, pl.DataFrame(sales, ["Buyer", "Offer #"], orient="row"))


@pytest.mark.parametrize("method", ["gaussian", "ward", "auto"])
def test_a_row_with_no_value_is_in_no_group(rng, write, either_way, tmp_path, method):
    values, blank = two_groups(rng).tolist(), [0, 50, 51, N - 1]
    rows = [[f"r{n}", *(["", "NA"] if n in blank else row)] for n, row in enumerate(values)]
    found = shoal.cluster(path := write([["id", "a", "b"], *rows]), 2, method)
    assert np.flatnonzero(found.labels < 0).tolist() == blank
    assert (found.summary["noise"], found.summary["sizes"]) == (4, [59, 57])
    assert "4 rows have no value" in found.report(tmp_path / "report.html").read_text("utf-8")
    with pytest.warns(UserWarning, match="4 rows have no value"):
        assert (found.predict(path) == found.labels).all()
    pieces = list(found._saved.label_file(path, Reading()))
    assert sum("4 rows have" in note for piece in pieces for note in piece.notes) == 1


@pytest.mark.parametrize("scale", ["robust", "standard", "none"])
@pytest.mark.parametrize(("factor", "said"), [(np.nan, 'value for "b"'), (1e-3, '"b" lie far')])
def test_predict_names_a_blank_or_shrunken_column(rng, scale, factor, said):
    frame = pl.DataFrame(two_groups(rng), ["a", "b"])
    found = shoal.cluster(frame, 2, "kmeans", scale=scale)
    with pytest.warns(UserWarning, match=said):
        found.predict(frame.with_columns(pl.col("b") * factor))

"""What a report holds of its rows and levels, and that it stays within its size."""

import numpy as np
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pages import columns_of, data_of, unpacked
from scipy.spatial.distance import pdist
from sklearn.metrics import adjusted_rand_score

import shoal
from shoal.analysis.describe import other_levels
from shoal.analysis.describe.profiles import MOST_GROUPS
from shoal.plots.style import GREY, colour, figure
from shoal.report import page as page_module
from shoal.report.explore.packing import packed_integers, packed_numbers, packed_texts
from shoal.report.page import Section, fit_sections

QUICK = settings(max_examples=60, deadline=None, derandomize=True)


@pytest.fixture
def written(tmp_path):
    return lambda result: result.report(tmp_path / "report.html").read_text("utf-8")


def nested(n, width=2):
    """Three groups of three."""
    rng = np.random.default_rng(0)
    small = rng.integers(9, size=n)
    centres = 30 * np.eye(3)[small // 3, :2] + 7 * np.eye(3)[small % 3, :2]
    rows = rng.normal(size=(n, width))
    rows[:, :2] += centres
    return pl.DataFrame(rows.round(2), schema=[f"x{place}" for place in range(width)])


@QUICK
@given(st.lists(st.integers(-(2**45), 2**45), max_size=30))
def test_integers_come_back(values):
    assert unpacked(packed_integers(np.array(values, np.int64))).tolist() == values


def test_equal_and_consecutive_integers_take_no_digit():
    for values in (np.full(1000, 7), np.arange(5, 1005)):
        assert not packed_integers(values)["digits"]
        np.testing.assert_array_equal(unpacked(packed_integers(values)), values)


@QUICK
@given(st.lists(st.integers(-(10**11), 10**11) | st.none(), min_size=1), st.integers(0, 2))
@example([37_821_809_629], 1)
@example([10**10 + 1], 2)
def test_amounts_come_back_to_the_cent(steps, decimals):
    values = np.array(steps, float) / 10**decimals
    np.testing.assert_array_equal(unpacked(packed_numbers(values)), values)


@pytest.mark.parametrize("size", [1e-300, 1e-9, 1, 1e7, 1e300])
@pytest.mark.parametrize("offset", [0, 5000])
def test_other_numbers_keep_three_digits_of_their_spread(size, offset):
    values = size * (offset + np.random.default_rng(0).normal(size=300))
    np.testing.assert_allclose(unpacked(packed_numbers(values)), values, rtol=0, atol=size / 1000)


def test_texts_are_held_once():
    packed = packed_texts(pl.Series(["b", None, "a", "", "b"]))
    assert (packed["levels"], unpacked(packed["values"]).tolist()) == (
        ["b", "a"],
        [0, -1, 1, -1, 0],
    )
    assert packed_texts(pl.Series([None], dtype=pl.String))["levels"] == []


def test_the_page_holds_every_kind_of_column_but_those_left_out(written):
    rows = np.arange(120)
    table = nested(120).with_columns(
        customer=pl.Series([f"C-{row}" for row in rows]),
        plan=pl.Series(np.array(["free", "paid"])[rows % 2]),
        joined=pl.Series([f"2024-01-{1 + row % 28:02}" for row in rows]),
        liking=pl.Series(np.array(["Agree", "Disagree", "Strongly agree"])[rows % 3]),
        note=pl.Series([f"asked about parcel {row} once more" for row in rows]),
        spend=pl.Series(rows * 1.25),
        salary=pl.Series(rows**2 + 0.5),
        postcode=pl.Series([f"AB{row % 30}" for row in rows]),
        password=pl.Series([f"secret{row}" for row in rows]),
    )
    page = written(shoal.cluster(table, 3, "kmeans", describe=["spend"], ignore=["salary"]))
    held = columns_of(page)
    assert held.keys() == {"", "x0", "x1", "plan", "joined", "liking", "note", "spend"}
    for name in ("x0", "plan", "liking", "note", "spend"):
        assert list(held[name]) == table[name].to_list()
    assert np.datetime64(int(held["joined"][4]), "D") == np.datetime64("2024-01-05")
    chosen = written(shoal.cluster(table, 3, "kmeans", columns=["x0", "x1"]))
    assert columns_of(chosen).keys() == {"x0", "x1"}


def test_a_category_that_names_the_rows_can_colour_them(written):
    table = nested(120).with_columns(plan=pl.Series(["free", "paid"] * 60))
    held = columns_of(written(shoal.cluster(table, 3, "kmeans", label="plan")))
    assert held[""] == held["plan"] == table["plan"].to_list()


def test_rows_can_be_named_by_cells_that_polars_cannot_write(written):
    table = nested(60).with_columns(wait=pl.duration(hours=pl.int_range(60)))
    assert columns_of(written(shoal.cluster(table, 3, "kmeans", label="wait")))[""][2] == "2:00:00"


def test_each_level_is_the_one_that_python_gives(written):
    result = shoal.cluster(nested(600))
    levels = data_of(written(result))["levels"]
    assert len(levels) == len(result.levels) > 1
    for held, level in zip(levels, result.levels, strict=True):
        np.testing.assert_array_equal(unpacked(held["labels"]), level.labels)
        assert held["isChosen"] == (level is result)
        if level is not result:
            assert [group["name"] for group in held["names"]] == level.names
            assert (held["flag"], held["estimatedFrom"]) == (f"-k {level.k}", None)


@pytest.mark.parametrize("weights", [None, "w"])
def test_levels_from_a_sample_are_near_those_from_all_rows(monkeypatch, weights):
    monkeypatch.setattr(other_levels, "_ROWS_FOR_PASSES", 0)
    table = nested(3000)
    if weights:
        table = table.with_columns(w=1 + 2.0 * (pl.col("x0") > 15))
    result = shoal.cluster(table, weights=weights)
    rows = np.arange(0, 3000, 2)
    estimates = other_levels.every_level(result._findings, rows)
    assert sum(one.is_estimate for one in estimates) == len(estimates) - 1
    weighing = table[weights].to_numpy() if weights else np.ones(3000)
    every = other_levels.every_level(result._findings, np.arange(3000))
    for estimate, on_all, level in zip(estimates, every, result.levels, strict=True):
        assert estimate.findings.headline == level._findings.headline
        assert adjusted_rand_score(estimate.labels, on_all.labels[rows]) == 1
        if not level._findings.choice.chosen.is_plain_fit:
            assert adjusted_rand_score(on_all.labels, level.labels) == 1
        shares = np.bincount(on_all.labels, weighing) / weighing.sum()
        np.testing.assert_allclose(estimate.findings.profiles.shares, shares, atol=0.02)


@pytest.mark.parametrize("form", [None, "{}", "C-{:07}", "{}-C"])
def test_rows_beyond_the_sample_are_in_the_index(written, monkeypatch, form):
    monkeypatch.setattr("shoal.report.explore.rows._MOST_DETAILED", 5000)
    table = nested(9000)
    if form:
        table = table.with_columns(id=pl.Series([form.format(3 * row) for row in range(9000)]))
    result = shoal.cluster(table, 3, "kmeans")
    page = written(result)
    rows = data_of(page)["rows"]
    assert 4500 < rows["numbers"]["count"] < 5500
    np.testing.assert_array_equal(unpacked(rows["index"]["groups"]), result.labels)
    assert f"The others can be found by their {'id or ' if form else ''}number" in page
    index = rows["index"]
    if form == "{}-C":
        assert index["names"].split("\t") == table["id"].to_list()
    elif form:
        ids = [
            f"{index['prefix']}{one:0{index['digits']}.0f}" for one in unpacked(index["serials"])
        ]
        assert ids == table["id"].to_list()


def test_a_page_with_no_room_for_all_says_so(written, monkeypatch):
    most = page_module._MOST_BYTES - page_module.room_in_page() + 300_000
    monkeypatch.setattr(page_module, "_MOST_BYTES", most)
    table = nested(30_000, 30).with_columns(id=pl.format("{}-customer", pl.int_range(30_000)))
    page = written(shoal.cluster(table, 3, "kmeans"))
    assert len(page.encode()) < most
    assert f"There was no room for {data_of(page)['rows']['omitted']} columns" in page
    assert "" in columns_of(page)
    assert "Their ids can be found only in the first" in page


def test_long_texts_full_of_markup_stay_within_the_limit(written):
    texts = [f"note {row} " + "<é> & more words " * 150 for row in range(4000)]
    page = written(shoal.cluster(nested(4000).with_columns(note=pl.Series(texts)), 3, "kmeans"))
    assert len(page.encode()) < 10**7
    assert columns_of(page)["note"][3999].startswith("note 3999 <é>")
    assert "Long texts are searched only in their openings" in page


def test_the_largest_section_gives_up_its_last_figures():
    figures = [figure([{"y": list(range(1000))}], 300)] * 50
    small, large = fit_sections(
        [Section("a", figures=figures[:2]), Section("b", "", figures)], 10**5
    )
    assert len(small.figures) == 2 < len(large.figures) < 50
    assert len(small.html + large.html) <= 10**5
    assert "left out" in large.lead


def test_every_described_group_has_a_colour_of_its_own():
    colours = [GREY, *map(colour, range(MOST_GROUPS))]
    channels = np.array([list(bytes.fromhex(one[1:])) for one in colours])
    assert pdist(channels).min() > 25


def test_a_row_that_umap_left_out_is_marked_in_its_own_group(written):
    labels = np.arange(5500) % 12
    rows = np.random.default_rng(0).normal(size=(5500, 12)) + 7 * np.eye(12)[labels]
    drawn = data_of(written(shoal.cluster(rows, 12, "kmeans")))["map"]
    points = unpacked(drawn["x"]) + 1j * unpacked(drawn["y"])
    is_drawn = unpacked(drawn["drawn"]) == 1
    assert 1000 < (~is_drawn).sum() < 2000
    groups = dict(zip(points[is_drawn], labels[is_drawn], strict=True))
    assert np.mean([groups[point] for point in points[~is_drawn]] == labels[~is_drawn]) > 0.99

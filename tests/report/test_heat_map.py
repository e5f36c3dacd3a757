"""A hierarchy's heat map of rows by columns."""

import json
import re

import numpy as np
import plotly.graph_objects as go
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster import hierarchy

import shoal
from shoal.report.clusters.heat_map import band_edges


def section(found, folder):
    """The section's text, its figure, and its traces that have tooltips: the cells and the bars."""
    page = found.report(folder / "report.html").read_text("utf-8")
    text = page.split("<h2>Heat map of the rows</h2>")[1].split("</section>")[0]
    figure = json.loads(re.search(r'"application/json">(.*?)</script>', text)[1])
    go.Figure(figure)
    return text, figure, *(trace for trace in figure["data"] if "meta" in trace)


def table(rows, columns):
    rng, group = np.random.default_rng(0), np.arange(rows) % 3
    values = 2 * rng.normal(size=(3, columns))[group] + rng.normal(size=(rows, columns))
    return values, pl.DataFrame(values, schema=[f"c{place}" for place in range(columns)])


def test_the_cells_are_the_scores_in_the_order_of_both_of_scipys_trees(tmp_path):
    values, frame = table(40, 7)
    _, _, cells, _ = section(shoal.cluster(frame, 3, "average", scale="standard"), tmp_path)
    scores = (values - values.mean(axis=0)) / values.std(axis=0)
    rows = hierarchy.leaves_list(hierarchy.linkage(scores, "average"))
    tree = hierarchy.linkage(scores.T, "average", "correlation", optimal_ordering=True)
    columns = hierarchy.leaves_list(tree)
    assert cells["meta"]["xnames"] == [f"c{place}" for place in columns]
    assert cells["meta"]["ynames"] == [f"row {row}" for row in rows]
    np.testing.assert_allclose(cells["z"], scores[rows][:, columns], atol=0.0051)
    shown = np.array(cells["meta"]["cells"], float)
    np.testing.assert_allclose(shown, values[rows][:, columns], rtol=0.0051)


def test_many_rows_are_averaged_and_none_is_left_out(tmp_path):
    values, frame = table(3000, 4)
    found = shoal.cluster(frame, 3, "ward", scale="standard")
    text, _, cells, bars = section(found, tmp_path)
    scores = (values - values.mean(axis=0)) / values.std(axis=0)
    rows = hierarchy.leaves_list(hierarchy.linkage(scores, "ward"))
    columns = [int(name[1:]) for name in cells["meta"]["xnames"]]
    bands = np.split(rows, cells["y"][1:-1])
    means = [scores[band][:, columns].mean(axis=0) for band in bands]
    np.testing.assert_allclose(cells["z"], means, atol=0.0051)
    for band, (title,) in zip(bands, bars["meta"]["cells"], strict=True):
        assert set(found.labels[band]) == {int(title.split(" · ")[0])}
    assert "the average of up to 12 rows" in text


@given(st.lists(st.integers(1, 3000), min_size=1, max_size=400))
def test_bands_cover_the_rows_and_are_few(runs):
    labels = np.repeat(np.arange(len(runs)), runs)
    edges = band_edges(labels)
    assert (edges[0], edges[-1]) == (0, len(labels))
    assert 0 < np.diff(edges).min() <= np.diff(edges).max() <= len(labels) / 250 + 1
    assert len(edges) <= 501
    if len(runs) <= 250:
        assert (labels[edges[:-1]] == labels[edges[1:] - 1]).all()


def test_a_bar_shows_how_a_category_is_mixed_within_a_band(tmp_path):
    frame = table(5000, 2)[1].with_columns(sex=pl.Series(["f", "f", "f", "m"] * 1250))
    _, figure, _, bars = section(shoal.cluster(frame, 3, "ward"), tmp_path)
    assert bars["meta"]["xnames"] == ["Group", "sex"]
    slices = figure["data"][figure["data"].index(bars) - 1]["z"]
    assert np.mean(slices) == pytest.approx(0.25, abs=0.03)  # The commonest alone would give 0.


def test_filled_cells_stay_missing_and_blank_rows_shift_nothing(tmp_path):
    values, frame = table(30, 3)
    values[4], values[9, 1] = np.nan, np.nan
    frame = pl.DataFrame(values, schema=frame.columns).with_columns(kind=pl.Series(["a", "b"] * 15))
    text, _, cells, bars = section(shoal.cluster(frame, 3, "ward"), tmp_path)
    names = cells["meta"]["ynames"]
    row, column = names.index("row 9"), cells["meta"]["xnames"].index("c1")
    assert "row 4" not in names
    assert np.argwhere(np.isnan(np.array(cells["z"], float))).tolist() == [[row, column]]
    assert [kind for _, kind in bars["meta"]["cells"]] == ["ab"[int(n[4:]) % 2] for n in names]
    assert '"name":"missing"' in text


def test_many_columns_run_down_the_page_and_the_choice_is_stated(tmp_path):
    text, _, cells, _ = section(shoal.cluster(table(300, 400)[1], 3, "ward"), tmp_path)
    assert len(cells["meta"]["ynames"]) == len(cells["z"]) == 100
    assert "100 of the 400 columns in which the groups differ most" in text
    assert len(text) < 500_000


def test_only_a_hierarchy_of_several_columns_has_one(tmp_path):
    for columns, method in ((4, "kmeans"), (1, "ward")):
        path = shoal.cluster(table(30, columns)[1], 3, method).report(tmp_path / "report.html")
        assert "Heat map of the rows" not in path.read_text("utf-8")


def test_a_tooltip_names_the_cell_and_markup_stays_text(page, tmp_path):
    name = "<img src=x onerror=window.ran=1>%{z}"
    frame = (
        table(21, 3)[1]
        .rename(lambda old: name + old[1])
        .with_columns(pl.Series("<b>kind</b>", [f"<a href=x>{row % 3}</a>" for row in range(21)]))
    )
    page.open(shoal.cluster(frame, 3, "ward").report(tmp_path / "report.html"))
    page.hover(".figure:has(.heatmaplayer) .nsewdrag[data-subplot=xy]")
    tooltip = page.wait_for(".hovertext").get_property("textContent")
    assert re.fullmatch(rf"row \d+{re.escape(name)}\d-?[\d.]+", tooltip)
    assert {"<b>kind</b>", "<a href=x>0</a>"} <= set(page.texts(".key li"))
    assert not page.find_all("img, svg text a, .key a, .key b")
    assert page.problems() == []

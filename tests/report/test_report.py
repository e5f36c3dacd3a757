import json
import re
from pathlib import Path

import numpy as np
import plotly.graph_objects as go
import polars as pl
import pytest
from selenium.webdriver import Keys

import shoal
from shoal.analysis.describe.examples import find_examples
from shoal.analysis.describe.profiles import profile
from shoal.analysis.describe.projection import project
from shoal.tables.columns.classify import Column

EXAMPLE = Path(__file__).parents[2] / "examples" / "customers.csv"
MARKUP = [
    "</script><script>window.ran=1</script>",
    "<img src=x onerror=window.ran=1>",
    '<a href="x.html">a</a>%{x}{{7*7}}',
]


def figures(path):
    page = path.read_text("utf-8")
    return [json.loads(text) for text in re.findall(r'"application/json">(.*?)</script>', page)]


@pytest.fixture(scope="module")
def marked_up(tmp_path_factory):
    """A report on a table whose names, ids and categories are all markup."""
    rng, group = np.random.default_rng(0), np.arange(90) % 3
    columns = {name: 5 * group + rng.normal(size=90) for name in MARKUP}
    columns["<b>kind</b>"] = [MARKUP[g] for g in group]
    columns["id"] = [f"{MARKUP[1]}{row}" for row in range(90)]
    path = tmp_path_factory.mktemp("report") / "report.html"
    return shoal.cluster(pl.DataFrame(columns), 3).report(path)


def test_the_page_has_its_sections_and_valid_figures(tmp_path):
    path = shoal.cluster(EXAMPLE, 4).report(tmp_path / "report.html")
    page = path.read_text("utf-8")
    assert "<h1>4 groups among 400 rows</h1>" in page
    assert page.count('<article class="card"') == 4
    assert "shoal cluster customers.csv -k 4<" in page
    assert "missing cells filled with the median" in page
    kinds = {trace.type for figure in figures(path) for trace in go.Figure(figure).data}
    assert kinds == {"bar", "box"}


@pytest.fixture(scope="module")
def marked_up_factors(tmp_path_factory):
    """The same for a report on factors."""
    users, items = np.nonzero(np.random.default_rng(0).random((60, 18)) < 0.6)
    frame = pl.DataFrame({
        f"user {MARKUP[0]}": [f"{MARKUP[2]}{user}" for user in users],
        "item": [f"{MARKUP[1]}{item}" for item in items],
        "rating": 1 + 4 * (users % 3 == items % 3),
        "genre": [MARKUP[item % 3] for item in items],
    })  # fmt: skip
    return shoal.factor(frame, 3).report(tmp_path_factory.mktemp("report") / "report.html")


@pytest.fixture(params=["marked_up", "marked_up_factors"])
def report(request):
    return request.getfixturevalue(request.param)


def test_markup_is_escaped_in_the_page_and_the_figures(report):
    assert not re.search("<img src=x|<script>window.ran|<b>kind", report.read_text("utf-8"))
    assert not re.search(r"<img|<a |<script|<b>kind|%\{x\}\{", json.dumps(figures(report)))
    assert all(go.Figure(figure).data for figure in figures(report))


def test_the_page_in_a_browser(page, report):
    page.open(report)
    if page.find_all("#map"):
        page.find("#map canvas").send_keys(Keys.ARROW_LEFT)
        assert "<img src=x" in page.texts("#map .tip")[0]
    else:
        page.hover(".scatterlayer .point")
        assert "<img src=x" in page.wait_for(".hovertext").get_property("textContent")
    assert len(page.find_all(".figure:has(.main-svg)")) == len(figures(report))
    assert not page.find_all("img, svg text a")
    assert (page.evaluate("window.ran"), page.problems()) == (None, [])


def test_the_page_fits_a_phone(page, report):
    page.open(report, 360, 700)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert not page.find_all("img, svg text a")


def test_the_page_in_a_notebook(page, tmp_path):
    cell = shoal.cluster(EXAMPLE, 4, "kmeans")._repr_html_()
    (tmp_path / "notebook.html").write_text(f"<meta charset=utf-8><body>{cell}", "utf-8")
    page.open(tmp_path / "notebook.html", wait=False)
    assert (page.evaluate("window.Plotly"), page.problems()) == (None, [])
    page.driver.switch_to.frame(page.find("iframe"))
    page.wait_for("body[data-drawn]")
    page.find_all("nav a")[-1].click()
    assert "4 groups" in page.texts("h1")[0]
    assert page.evaluate("window.problems") == []


def test_example_rows_match_their_definition(blobs):
    rows = np.r_[blobs, [[4.9, 0], [0, -9]]]
    groups = [np.r_[0:100, 300, 301], np.arange(100, 200), np.arange(200, 300)]
    first = find_examples(rows, groups, 3)[0]
    gaps = np.linalg.norm(rows[groups[0]] - rows[groups[0]].mean(axis=0), axis=1)
    assert first.typical == np.argsort(gaps)[:3].tolist()
    assert next(iter(first.outlying.items())) == (301, 1)
    assert next(iter(first.borderline.items())) == (300, 1)


def test_dates_and_free_text_describe_the_groups(blobs, tmp_path):
    words = ["refund wanted", "parcel late", "all fine"]
    frame = pl.DataFrame(blobs).with_columns(
        joined=pl.Series([f"{1 + row % 28}/3/{2020 + row // 100}" for row in range(300)]),
        note=pl.Series([f"customer says {words[row // 100]} on call {row}" for row in range(300)]),
    )
    path = shoal.cluster(frame, 3, "kmeans").report(tmp_path / "report.html")
    assert "<td>late, parcel</td>" in path.read_text("utf-8")
    [dates] = [f for f in figures(path) if f["layout"].get("yaxis", {}).get("type") == "date"]
    years = [np.datetime64(int(box["median"][0]), "ms").item().year for box in dates["data"]]
    assert years == [2020, 2021, 2022]


@pytest.mark.parametrize(
    ("rows", "columns", "k"), [(2, 1, 1), (5, 1, 5), (40, 2, 3), (200, 1200, 70)]
)
def test_any_shape_gives_a_small_page(tmp_path, rows, columns, k):
    data = np.random.default_rng(0).normal(size=(rows, columns))
    data[0, 0] = np.nan
    frame = pl.DataFrame(data, schema=[f"{'<&>' * 300}{place}" for place in range(columns)])
    path = shoal.cluster(frame.with_columns(z=pl.int_range(rows) ** 0.5), k).report(tmp_path / "r")
    assert figures(path)
    assert path.stat().st_size < 10**7


@pytest.mark.parametrize("columns", [3, 60])
def test_the_map_is_the_first_two_principal_components(columns):
    data = np.random.default_rng(0).normal(size=(300, columns)) * 0.8 ** np.arange(columns)
    left, values, _ = np.linalg.svd(data - data.mean(axis=0), full_matrices=False)
    projection = project(data, [], 0)
    np.testing.assert_allclose(projection.shares, values[:2] ** 2 / (values**2).sum())
    for axis in (0, 1):
        assert abs(np.corrcoef(projection.points[:, axis], left[:, axis])[0, 1]) > 0.9999


def test_a_sampled_map_shows_a_tiny_group():
    data = np.random.default_rng(0).normal(size=(100_000, 3))
    rows = project(data, [np.arange(5), np.arange(5, len(data))], 0).rows
    assert len(rows) < 5000
    assert rows[:5].tolist() == [0, 1, 2, 3, 4]


def test_a_group_is_not_called_high_beside_a_far_higher_one():
    values, labels = (
        np.repeat([-3.0, -1, 1, 3], [10, 40, 40, 10]),
        np.repeat(range(4), [10, 40, 40, 10]),
    )
    found = profile(values[:, None], labels, [Column("x", "number", values=values)])
    assert [group.name for group in found.groups] == [
        "low x",
        "slightly low x",
        "slightly high x",
        "high x",
    ]


def test_profiles_match_their_definition(blobs):
    labels = np.repeat([0, 1, 2], 100)
    found = profile(blobs, labels, [Column(f"x{i}", "number", values=blobs[:, i]) for i in (0, 1)])
    means = blobs.reshape(3, 100, 2).mean(axis=1)
    np.testing.assert_allclose(found.effects, (means - blobs.mean(axis=0)) / blobs.std(axis=0))
    within = ((blobs - means[labels]) ** 2).sum()
    assert found.explained == pytest.approx(1 - within / blobs.var(axis=0).sum() / 300)

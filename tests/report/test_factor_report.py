"""The report on factors: what it claims, its search box and its map."""

import json
import re

import numpy as np
import polars as pl
import pytest

import shoal
from shoal.report.factors import search

MARKUP = "</script><img src=x onerror=window.ran=1>"
KINDS = ["Space voyages", "Westerns & duels", "Comédies"]
TITLES = {film: f"Film {film}" for film in range(45)} | {
    0: "Glimmer, The (1980)",
    1: "Glimmer of Hope (1999)",
    2: "Zoé (2001)",
    3: MARKUP,
}


def viewings(kinds=3, films=45):
    rng = np.random.default_rng(0)
    is_own = np.arange(60 * kinds)[:, None] % kinds == np.arange(films) % kinds
    users, items = np.nonzero(rng.random(is_own.shape) < np.where(is_own, 0.6, 0.02))
    return pl.DataFrame({"user": users + 500, "film": items})


def index_of(page):
    return json.loads(re.search(r'id="factor-search-index">(.*?)</script>', page)[1])


@pytest.fixture(scope="module")
def found():
    names = pl.DataFrame({"film": [*TITLES], "title": [*TITLES.values()], "genre": KINDS * 15})
    return shoal.factor(viewings(), names=names)


@pytest.fixture(scope="module")
def report(found, tmp_path_factory):
    return found.report(tmp_path_factory.mktemp("factors") / "report.html")


def test_the_search(page, found, report):
    def search(text):
        page.click("input[type=search]")
        page.press("ESCAPE")
        page.type(text)
        return page.texts("#factor-search-matches li")

    def answer():
        return page.texts("#factor-search-answer :is(h3, li)")

    page.open(report, 360, 740)
    assert search("the GLIMMER") == [TITLES[0], TITLES[1]]
    assert answer() == [TITLES[0], *found.similar(0, 8, titles=True)]
    assert page.layout_faults() == []
    page.press("ARROW_DOWN", "ARROW_DOWN")
    assert answer()[0] == TITLES[1]
    page.press("TAB", "ENTER")
    assert answer()[0] == found.similar(1, 1, titles=True)[0]
    assert search("zoe") == [TITLES[2]]
    assert search("507") == ["user 507"]
    assert answer()[1:] == found.recommend(507, 5, titles=True)
    assert search("<img") == answer()[:1] == [MARKUP]
    assert search("qqq") == answer() == []
    assert page.texts("#factor-search-status") == ["Nothing matches."]
    assert (page.find_all("img"), page.evaluate("window.ran"), page.problems()) == ([], None, [])


def test_the_map_keeps_the_cards_names_at_any_width(page, found, report):
    names = [factor["name"] for factor in found.summary["factors"]]
    assert sorted(names) == sorted(KINDS)
    labels = [f"{number} {name}" for number, name in enumerate(names)]
    page.open(report)
    assert page.texts(".card h3") == names
    assert page.texts(".annotation-text") == labels
    page.resize(360, 740)
    assert page.texts(".map-key li") == labels
    assert page.texts(".annotation-text") == ["0", "1", "2"]


def test_many_long_names_fit_phones_and_paper(page, tmp_path):
    names = {film: f"{film} {'W' * (film % 40)} 千と千尋の神隠し" for film in range(130)}
    path = shoal.factor(viewings(26, 130), 26, names=names).report(tmp_path / "report.html")
    assert page.layout_faults_everywhere(path) == []


def test_the_marked_point_is_the_chosen_number(found, report):
    texts = re.findall(r'<script type="application/json">(.*?)</script>', report.read_text("utf-8"))
    *_, mark = json.loads(texts[-1])["data"]
    [score] = [one["hit_rate"] for one in found.summary["tried"] if one["k"] == found.k]
    assert (mark["x"], mark["y"]) == ([found.k], [score])


def test_items_are_said_to_go_together_only_where_they_do(report, tmp_path):
    assert "go together" in report.read_text("utf-8")
    has = np.random.default_rng(0).random((800, 50)) < 1 / np.arange(2, 52)
    random = shoal.factor(has.astype(int), 3, kind="counts")
    text = random.report(tmp_path / "report.html").read_text("utf-8")
    assert random.pairs.is_empty()
    assert "No two items are chosen by the same users more often than chance" in text
    assert text.count("go together") == text.count("No two of these can be shown to go together")
    assert f'<p class="verdict weak">{random.summary["warning"]}</p>' in text


def test_private_ids_are_not_in_the_search(tmp_path):
    data = viewings().with_columns(user=pl.format("p{}@example.org", "user"))
    text = shoal.factor(data, 3).report(tmp_path / "report.html").read_text("utf-8")
    assert index_of(text)["users"]["names"] == []
    assert "@example.org" not in text


def test_a_large_index_keeps_the_most_popular_items(found, tmp_path, monkeypatch):
    monkeypatch.setattr(search, "_ITEM_BYTES", 400)
    monkeypatch.setattr(search, "_USER_BYTES", 100)
    text = found.report(tmp_path / "report.html").read_text("utf-8")
    items = index_of(text)["items"]
    n = len(items["names"])
    assert 8 < n < 45
    assert items["counts"] == sorted(viewings()["film"].unique_counts(), reverse=True)[:n]
    assert np.max(items["lists"]) < n
    assert f"only the {n} most popular items and 16 users" in text

"""The switch, the search, the map and the keyboard, in a browser. All values are made up."""

import numpy as np
import polars as pl
import pytest
from selenium.webdriver import ActionChains
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.support.ui import Select

import shoal
from shoal.plots.style import colour
from shoal.report.rename import renamed

N = 450
SMALL = np.arange(N) % 9
MARKUP = "<img src=x onerror=window.ran=1>"
BOXES = """[...document.querySelectorAll(arguments[0])]
  .map((one) => one.getBoundingClientRect().toJSON())"""
PIXELS_OF = """(() => {
  const canvas = document.querySelector("#map canvas");
  const bytes = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
  let count = 0;
  for (let at = 0; at < bytes.length; at += 4) {
    count += arguments[0].every((channel, place) => Math.abs(bytes[at + place] - channel) < 16);
  }
  return count;
})()"""


@pytest.fixture(scope="module")
def result():
    """Three groups of three."""
    centres = 30 * np.eye(3)[SMALL // 3, :2] + 7 * np.eye(3)[SMALL % 3, :2]
    values = (centres + np.random.default_rng(0).normal(size=(N, 2))).round(2)
    words = ["late parcel", "wants a refund", f"Café {MARKUP}"]
    table = pl.DataFrame(values, schema=["visits", "spend"]).with_columns(
        customer=pl.Series([f"C-{1000 + row}" for row in range(N)]),
        email=pl.Series([f"p{row}@example.org" for row in range(N)]),
        plan=pl.Series(np.array(["free", MARKUP])[SMALL // 6]),
        note=pl.Series([f"call {row} was about {words[g // 3]}" for row, g in enumerate(SMALL)]),
    )
    return shoal.cluster(table, describe=["note", "plan"]), table


@pytest.fixture(scope="module")
def report(result, tmp_path_factory):
    path = result[0].report(tmp_path_factory.mktemp("explore") / "report.html")
    path.write_text(renamed(path.read_text("utf-8"), {1: f"Savers {MARKUP}"}), "utf-8")
    return path


@pytest.fixture(scope="module")
def places(tmp_path_factory):
    """A report on 50,000 places in 25 groups, some of them close together."""
    rng = np.random.default_rng(0)
    centres = rng.uniform([48.7, 2.1], [49, 2.6], (25, 2))
    centres[:8] = centres[0] + rng.normal(size=(8, 2)) / 100
    values = centres[np.arange(50_000) % 25] + rng.normal(size=(50_000, 2)) / 1000
    table = pl.DataFrame(values, schema=["latitude", "longitude"])
    return shoal.cluster(table, 25, "kmeans").report(tmp_path_factory.mktemp("places") / "r.html")


def points(page):
    return int(page.find("#map canvas").get_attribute("data-points"))


def numbers(page):
    return sorted(map(int, page.texts("#map .labels .number")))


def pixels_of(page, shade):
    return page.evaluate(PIXELS_OF, list(bytes.fromhex(shade[1:])))


def search(page, text):
    page.click("#search")
    page.press("ESCAPE")
    page.type(text)
    return page.texts("#results li")


def assert_labels_apart(page):
    boxes = page.evaluate(BOXES, "#map .labels > *")
    [area] = page.evaluate(BOXES, "#map .area")
    for place, one in enumerate(boxes):
        assert area["left"] <= one["left"] < one["right"] <= area["right"]
        assert area["top"] <= one["top"] < one["bottom"] <= area["bottom"]
        for other in boxes[:place]:
            across = min(one["right"], other["right"]) - max(one["left"], other["left"])
            down = min(one["bottom"], other["bottom"]) - max(one["top"], other["top"])
            assert min(across, down) <= 0


def test_the_switch_redraws_the_page(page, report, result):
    chosen = result[0]
    page.open(report)
    first = page.texts(".card h3")
    assert first[1] == f"Savers {MARKUP}"
    buttons = page.find_all(".switch button")
    assert len(buttons) == len(chosen.levels) > 1
    for button, level in zip(buttons, chosen.levels, strict=True):
        page.click(button)
        assert page.texts("h1") == [f"{level.k} groups among {N} rows"]
        assert page.texts(".switch [aria-pressed=true]") == [f"{level.k} groups"]
        assert page.texts(".card h3") == (first if level is chosen else level.names[:12])
        assert numbers(page) == list(range(level.k))
        assert len(page.find_all(".figure:not(:has(.main-svg))")) == 0
        headings = " ".join(page.texts(".shaded thead th"))
        assert f"Group {level.k - 1}" in headings
        assert f"Group {level.k}" not in headings
        assert bool(page.texts(".of-chosen")) == (level is not chosen)
    page.click(buttons[chosen.levels.index(chosen)])
    assert page.texts(".card h3") == first
    assert (page.evaluate("window.ran"), page.problems()) == (None, [])


def test_the_division_of_the_groups(page, report, result):
    levels = result[0].levels
    page.open(report)
    assert len(page.find_all("#division .segment")) == sum(level.k for level in levels)
    page.click(".switch button")
    coarse, fine = levels[0].labels, levels[1].labels
    for line in page.texts("#division tbody tr"):
        homes = np.bincount(coarse[fine == int(line.split()[1])])
        assert f"group {homes.argmax()} ({homes.max() / homes.sum():.0%})" in line
    page.click("#division tbody button")
    assert page.texts("h1") == [f"{levels[1].k} groups among {N} rows"]
    assert points(page) == np.sum(fine == numbers(page)[0])


def test_the_search(page, report, result):
    labels, table = result[0].labels, result[1]
    page.open(report)
    for query in ("c-1207", "207", "row 207"):
        found = search(page, query)[0]
        assert found.startswith(f"C-1207 (row 207) Group {labels[207]} ·")
        assert f"spend: {table['spend'][207]:g}" in found
    page.press("ENTER")
    assert page.texts("#map .tip") == [found]
    assert page.find("#map .mark").is_displayed()

    assert MARKUP in search(page, "CAFE about")[0]
    assert page.texts("#results [role=status]")[0].startswith("Found 150 rows.")
    assert page.find("#map canvas").get_attribute("data-matches") == "150"

    assert [line.split(" <")[0] for line in search(page, "savers")] == ["Group 1 · Savers"]
    page.press("ARROW_DOWN", "ENTER")
    assert (numbers(page), points(page)) == ([1], np.sum(labels == 1))

    assert search(page, "p7@example") == []
    assert page.texts("#results [role=status]") == ["Nothing found."]
    assert (page.evaluate("window.ran"), page.problems()) == (None, [])


@pytest.mark.parametrize("form", ["C-{:07}", "{}-C"])
def test_the_search_beyond_the_sample(page, tmp_path, monkeypatch, form):
    monkeypatch.setattr("shoal.report.explore.rows._MOST_DETAILED", 0)
    rows = np.arange(6000)
    values = np.random.default_rng(0).normal(size=(6000, 2)) + 9 * (rows % 3 == 0)[:, None]
    ids = pl.Series([form.format(70_000 + 3 * row) for row in rows])
    found = shoal.cluster(pl.DataFrame(values).with_columns(id=ids), 2, "kmeans")
    page.open(found.report(tmp_path / "report.html"))
    held = page.evaluate("[...explore.rows.numbers]")
    row = int(np.setdiff1d(rows, held)[-1])
    for query in (ids[row], f"{row:,}"):
        [line] = search(page, query)
        assert line.startswith(f"{ids[row]} (row {row:,}) Group {found.labels[row]} ·")
        assert "not in the sample on the map" in line
    assert "the values of a sample of" in page.texts("#results .quiet")[0]


def test_the_map_with_a_mouse(page, report, result):
    labels = result[0].labels
    page.open(report)
    assert points(page) == N
    assert pixels_of(page, colour(0)) > 50
    page.click(".card[data-group='2'] h3")
    assert (numbers(page), points(page)) == ([2], np.sum(labels == 2))
    assert pixels_of(page, colour(0)) == 0
    page.click("#map [data-action=all]")
    page.click("#map .groups [data-key='0'] input")
    assert numbers(page) == list(range(1, labels.max() + 1))
    page.click("#map .groups [data-key='0'] input")

    row = int(result[1]["visits"].arg_max())  # The outermost is under no label.
    x, y = page.evaluate(f"[explore.view.xs[{row}], explore.view.ys[{row}]]")
    canvas = page.find("#map canvas")
    page.hover(canvas)
    offset = round(x - canvas.size["width"] / 2), round(y - canvas.size["height"] / 2)
    ActionChains(page.driver, duration=0).move_by_offset(*offset).perform()
    assert page.texts("#map .tip")[0].startswith(f"C-{1000 + row} (row {row})")
    ActionChains(page.driver, duration=0).click().perform()
    assert numbers(page) == [labels[row]]
    page.click("#map .labels .number")
    assert points(page) == N

    menu = Select(page.find("#map select"))
    assert [option.text for option in menu.options] == ["Group", "plan", "spend", "visits"]
    menu.select_by_visible_text("plan")
    assert page.texts("#map .scale .entry") == ["free", MARKUP]
    assert pixels_of(page, colour(0)) == 0 < pixels_of(page, "#EE7733")
    menu.select_by_visible_text("spend")
    key = list(map(float, page.texts("#map .scale .entry")))
    assert (key[0], key[-1]) == (result[1]["spend"].min(), result[1]["spend"].max())
    assert (page.evaluate("window.ran"), page.problems()) == (None, [])


def test_the_map_with_fingers(page, report, result):
    def touch(*strokes):
        """Each finger goes from one place to another, in pixels from the map's middle."""
        actions = ActionBuilder(page.driver)
        for number, (start, end) in enumerate(strokes):
            finger = actions.add_pointer_input("touch", f"finger {number}")
            finger.create_pointer_move(0, *start, origin=canvas)
            finger.create_pointer_down(button=0)
            finger.create_pointer_move(50, *end, origin=canvas)
            finger.create_pointer_up(0)
        actions.perform()
        page.settle()

    page.open(report, 390, 800)
    canvas = page.find("#map canvas")
    page.evaluate("explore.goToMap()")
    row = int(result[1]["visits"].arg_max())
    x, y = page.evaluate(f"[explore.view.xs[{row}], explore.view.ys[{row}]]")
    place = round(x - canvas.size["width"] / 2) + 8, round(y - canvas.size["height"] / 2)
    touch((place, place))
    assert f"Group {result[0].labels[row]} ·" in page.texts("#map .tip")[0]
    assert points(page) == N
    touch((place, place))
    assert numbers(page) == [result[0].labels[row]]
    touch(((-20, 0), (-80, 0)), ((20, 0), (80, 0)))
    assert page.find_all("#map.zoomed")


def test_all_of_it_from_the_keyboard(page, report, result):
    def tab_to(selector):
        for _ in range(80):
            page.press("TAB")
            if page.evaluate("document.activeElement.matches(arguments[0])", selector):
                return
        pytest.fail(f"The Tab key doesn't reach {selector}")

    level = result[0].levels[1]
    page.open(report)
    page.evaluate("document.querySelector('nav a:last-child').focus()")
    tab_to(".switch button")
    page.press("ENTER", "ARROW_RIGHT")
    assert page.texts("h1") == [f"{level.k} groups among {N} rows"]
    tab_to("#search")
    tab_to(".card .isolate")
    page.press("ENTER")
    assert numbers(page) == [0]
    page.press("ESCAPE", "ARROW_LEFT")
    assert points(page) == N
    before = page.texts("#map .tip")
    page.press("ARROW_RIGHT")
    assert before != page.texts("#map .tip") != []
    page.press("ENTER")
    assert f"Group {numbers(page)[0]} ·" in page.texts("#map .tip")[0]
    assert len(numbers(page)) == 1
    page.press("ENTER")
    page.type("++")
    assert 0 < points(page) < N
    page.type("0")
    tab_to("#map .groups input")
    page.press("SPACE")
    assert points(page) == np.sum(level.labels != 0)


def test_a_map_of_many_points_and_groups(page, places):
    page.open(places)
    assert points(page) == 50_000
    for size in ((1200, 800), (360, 740), (740, 360)):
        page.resize(*size)
        assert numbers(page) == list(range(25))
        assert_labels_apart(page)
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.evaluate("document.querySelector('#map canvas').width") == 2 * 698
    assert_labels_apart(page)
    assert page.problems() == []


def test_another_level_and_the_results_fit_a_phone(page, report):
    page.open(report, 360, 740)
    page.click(".switch button")
    assert page.texts("#level-note") != [""]
    assert search(page, "refund")
    assert page.layout_faults() == []
    page.press("ENTER")
    assert page.texts("#map .tip")
    assert page.layout_faults() == []
    assert_labels_apart(page)

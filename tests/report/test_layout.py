"""Nothing is cut off, overlaps or scrolls sideways: on phones, turned, on a desktop, on paper."""

from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import shoal

EXAMPLES = Path(__file__).parents[2] / "examples"
QUESTION = "On a scale of one to ten, how satisfied are you with {} of our service overall?"


def grouped(rows, columns, k):
    rng, group = np.random.default_rng(0), np.arange(rows) % k
    return 4 * rng.normal(size=(k, columns))[group] + rng.normal(size=(rows, columns)), group


def long_names():
    """Long words, large numbers and every kind of column that describes, in nine named groups."""
    values, group = grouped(400, 18, 9)
    names = [f"PURCHASES_INSTALLMENTS_FREQUENCY_OF_ACCOUNT_{place}" for place in range(15)]
    names += [QUESTION.format(topic) for topic in ("the price", "the speed", "the staff")]
    frame = pl.DataFrame(values * 10.0 ** (np.arange(18) % 9 - 3), schema=names).with_columns(
        pl.Series("Wohnungsgesellschaftsbezirk" * 2, [f"{'Donau' * 9} {g}" for g in group]),
        pl.Series("answer", [f"The {g % 4}th of the answers to the question" for g in group]),
        renewed=pl.Series(np.where(group % 2, "yes", "no")),
        revenue=pl.Series(1e8 * (1.0 + group) + np.arange(400)),
        joined=pl.Series([f"{2010 + g}-03-{1 + row % 28:02}" for row, g in enumerate(group)]),
        note=pl.Series([f"call {row} about {'abc'[g % 3] * 24}" for row, g in enumerate(group)]),
    )
    found = shoal.cluster(frame, 9, "ward", describe="revenue", truth="answer")
    return found.named({0: "W" * 120, 1: "Careful savers who pay on time " * 3 + "always"})


def named_rows():
    values, group = grouped(30, 12, 3)
    frame = pl.DataFrame(values).with_columns(
        name=pl.Series([f"{row} MAIN WAREHOUSE OF NORTH WOLLONGONG" for row in range(30)]),
        region=pl.Series(np.array(["north", "south", "west"])[group]),
    )
    return shoal.cluster(frame, method="average", label="name")


def many_groups():
    values, group = grouped(600, 2, 45)
    return shoal.cluster(values, 45, "ward", truth=group % 20)


def transactions():
    found = shoal.cluster(EXAMPLES / "receipts.csv", 7, "kmeans", by="CustomerID")
    return found.named({2: "Those who came once for the sale and have not been seen since then"})


def curves():
    values, _ = grouped(60, 12, 3)
    frame = pl.DataFrame(1e6 * values, schema=[f"2024-{month:02}-01" for month in range(1, 13)])
    return shoal.cluster(frame, 3, "kmeans", kind="curves")


def factors():
    users, items = np.nonzero(np.random.default_rng(0).random((200, 48)) < 0.5)
    titles = [f"The Long and Winding Title of Film Number {item} (1994)" for item in items]
    ratings = 1 + 4 * (users % 8 == items % 8)
    return shoal.factor(pl.DataFrame({"user": users, "item": titles, "rating": ratings}), 8)


def comparison():
    values, _ = grouped(900, 6, 8)
    names = [QUESTION.format(f"part {place}") for place in range(3)] + [
        f"{'W' * 50}{n}" for n in "abc"
    ]
    before = pl.DataFrame(1e5 * values, schema=names)
    found = shoal.cluster(before, 8, "kmeans").named({0: "W" * 120})
    return found.compare(before.with_columns(pl.nth(0, 4) * 1.5).head(700))


@pytest.fixture(scope="module")
def report_of(tmp_path_factory):
    """Not a fixture with parameters, for which pytest would start the browsers again and again."""
    folder = tmp_path_factory.mktemp("layout")
    return cache(lambda make: make().report(folder / f"{make.__name__}.html"))


@pytest.mark.parametrize(
    "make", [long_names, named_rows, many_groups, transactions, curves, factors, comparison]
)
def test_a_report_fits_everywhere(page, report_of, make):
    faults = page.layout_faults_everywhere(report_of(make))
    assert not faults, "\n".join(faults)


def test_the_check_finds_each_kind_of_fault(page, tmp_path):
    (tmp_path / "faulty.html").write_text("""<!DOCTYPE html>
        <section><p style="width: 900px">wide</p></section>
        <div style="overflow-x: auto; white-space: nowrap">scrolling text in a line that is much
        too long for the screen of any phone</div>
        <svg width="200" height="100"><text x="180" y="20">clipped</text>
        <text x="10" y="50">first</text><text x="20" y="54">second</text>
        <text x="10" y="90" font-size="5">tiny</text><text x="100" y="90">sound</text></svg>""")
    faults = "\n".join(page.open(tmp_path / "faulty.html", 360, 700, wait=False).layout_faults())
    for fault in (
        "the page is 908 px wide",
        '"wide" sticks out',
        "overflows sideways",
        '"clipped" is cut off',
        '"second" overlaps "first"',
        '"tiny" is too small',
    ):
        assert fault in faults
    assert "sound" not in faults


def test_a_phone_keeps_every_figure_of_the_profiles_and_paper_gives_the_page_back(page, tmp_path):
    values, _ = grouped(180, 2, 9)
    page.open(shoal.cluster(1e4 * values, 9, "ward").report(tmp_path / "report.html"))
    cells = sorted(page.texts(".shaded td"))
    widths = "[...document.querySelectorAll('.figure')].map((plot) => plot.layout.width)"
    on_screen = page.evaluate(widths)
    assert len(cells) == 2 * (9 + 1)

    page.evaluate(f"addEventListener('beforeprint', () => window.onPaper = {widths})")
    page.pdf(tmp_path / "report.pdf")
    page.wait_until("window.onPaper && !document.body.classList.contains('printing')")
    assert max(page.evaluate("window.onPaper")) == 700
    assert page.evaluate(widths) == on_screen

    page.resize(360, 740)
    assert len(page.find_all(".shaded table")) > 1
    assert sorted(page.texts(".shaded:not(.wordless) td")) == cells

"""What the report says first, and that its figures agree with each other."""

import html
import json
import re

import numpy as np
import polars as pl
import pytest

import shoal

GROUP = np.repeat([0, 1, 2], [150, 100, 50])


def plain(markup):
    return html.unescape(re.sub("<.*?>", "", markup)).strip()


def section(page, title):
    return page.split(f"<h2>{title}")[1].split("</section>")[0]


def rows_of(markup):
    rows = re.findall("<tr.*?</tr>", markup, re.DOTALL)
    return [list(map(plain, re.findall("<t[hd][ >].*?</t[hd]>", row))) for row in rows]


@pytest.fixture(scope="module")
def frame():
    rng, row = np.random.default_rng(0), np.arange(300)
    return pl.DataFrame({
        "income": np.exp(10 + GROUP + rng.normal(0, 0.15, 300)).round(),
        "age": np.array([25, 65, 45])[GROUP] + rng.normal(0, 2, 300),
        "visits": np.array([20, 10, 40])[GROUP] + rng.normal(0, 1, 300),
        "owner": ((GROUP == 1) & (row % 50 > 0)).astype(int),
        "spend": np.array([10, 10, 150])[GROUP] + row % 2,
        "renewed": np.where((GROUP == 2) | (row % 5 == 0), "yes", "no"),
    })  # fmt: skip


@pytest.fixture(scope="module")
def report(frame, tmp_path_factory):
    found = shoal.cluster(frame, 3, "kmeans", describe="spend")
    assert (found.labels == GROUP).all()
    return found.report(tmp_path_factory.mktemp("report") / "report.html").read_text("utf-8")


def test_the_described_totals_come_first_and_the_method_last(report):
    lead = plain(re.search('<p class="finding".*?</p>', report)[0])
    assert lead.startswith(
        "Group 2 has the highest mean of spend: 150, against 33.8 overall. "
        "With 17% of the rows it has 74% of the total (7525 of 10,150)."
    )
    assert lead.endswith("Formed by k-means from 4 columns.")
    titles = re.findall("<h2>(.*?)</h2>", report)
    for finding in ("Described columns", "Other columns"):
        for later in ("Profiles", "Map of the rows", "Stability", "How this was made"):
            assert titles.index(finding) < titles.index(later)


def test_a_yes_or_no_that_only_describes_has_rates_and_totals(report):
    _, *rows = rows_of(section(report, "Other columns"))
    assert [(row[2], row[4], row[5]) for row in rows] == [
        ("20.0%", "30", "30%"),
        ("20.0%", "20", "20%"),
        ("100.0%", "50", "50%"),
        ("33.3%", "100", ""),
    ]


def test_the_profiles_have_the_cards_figures_and_percentages(report, frame):
    _, *rows = rows_of(section(report, "Profiles"))
    table = {row[0]: row[1:] for row in rows}
    assert table["owner"] == ["0%", "98%", "0%", "33%"]
    parts = [frame["income"].filter(group == GROUP) for group in range(3)] + [frame["income"]]
    assert table["income median"] == [f"{part.median():,.0f}" for part in parts]
    by_column = {name.split()[0]: cells for name, cells in table.items()}
    cards = re.findall("<article.*?</article>", section(report, "The groups"), re.DOTALL)
    for group, card in enumerate(cards):
        facts = re.findall(r"<span>(\w+)</span>\s*<b>(.*?)</b>.*?all rows: (.*?)<", card, re.DOTALL)
        assert len(facts) == 3
        for name, value, overall in facts:
            assert (by_column[name][group], by_column[name][-1]) == (value, overall)


def curve_of(found, folder):
    text = section(found.report(folder / "report.html").read_text("utf-8"), "Why")
    line, marked = json.loads(re.search(r'"application/json">(.*?)</script>', text)[1])["data"]
    assert marked["x"] == [found.k]
    assert marked["y"] == [pytest.approx(line["y"][line["x"].index(found.k)], abs=0.1)]
    return text, line


def test_the_marked_point_is_the_chosen_result_at_every_level(blobs, tmp_path):
    levels = shoal.cluster(blobs).levels
    assert len(levels) > 1
    for level in levels[:2]:
        curve_of(level, tmp_path)


def test_latent_classes_show_the_criterion_that_chose_them_and_spell_it_out(tmp_path):
    rng = np.random.default_rng(0)
    answers = np.where(rng.random((300, 6)) < 0.85, GROUP[:, None], rng.integers(3, size=(300, 6)))
    found = shoal.cluster(pl.DataFrame(np.array(list("abc"))[answers]), method="classes")
    text, line = curve_of(found, tmp_path)
    assert line["x"][np.argmin(line["y"])] == found.k == 3
    assert "Bayesian information criterion" in text


def test_iv_over_ev_is_spelled_out(report):
    assert "within groups over that between them (IV/EV)" in report

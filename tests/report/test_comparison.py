"""The report of a comparison."""

import numpy as np
import polars as pl
import pytest

import shoal

MARKUP = "</script><img src=x onerror=alert(1)>"


def months(ids):
    """The first row is gone, the second has moved, and the last is new."""
    rng = np.random.default_rng(0)
    x = np.append(np.repeat([10, 30], [120, 80]), 10) + rng.normal(size=201)
    old = pl.DataFrame({"id": ids, "x": x, MARKUP: rng.lognormal(3, 0.1, 201)})
    moved = pl.Series("x", np.where(np.arange(201) == 1, 30, x))
    new = old.with_columns(moved, pl.col(MARKUP) * 1.05)
    found = shoal.cluster(old[:200], 2, "gaussian").named({0: MARKUP, 1: "High"})
    return found.compare(new[1:])


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    found = months([f"c{row:03}" for row in range(201)])
    return found.report(tmp_path_factory.mktemp("comparison") / "report.html")


def test_an_id_is_found_and_nothing_is_cut_off(page, report):
    page.open(report)
    page.click("#who")
    page.type("C00")
    found = page.texts("#who-found li")
    assert f"c001 moved from 0 · {MARKUP} to 1 · High" in found
    assert f"c000 is gone, and was in 0 · {MARKUP}" in found
    page.type("x")
    assert page.texts("#who-found li") == ["Nothing on this page matches."]
    assert page.evaluate("document.images.length") == 0
    assert page.layout_faults_everywhere(report) == []


def test_a_group_is_found_by_its_name(page, report):
    page.open(report)
    page.click("#who")
    page.type("high")
    (line,) = page.texts("#who-found li")
    assert line.startswith("Group 1 · High had ")


def test_contact_details_are_not_shown_nor_searched(tmp_path):
    found = months([f"person{row}@example.com" for row in range(201)])
    text = found.report(tmp_path / "report.html").read_text("utf-8")
    assert found.summary["moves"]["new"] == 1
    assert "example.com" not in text
    assert '"people":[]' in text

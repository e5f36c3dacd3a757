"""A written report takes new names for its groups."""

import json
import re
from pathlib import Path

import pytest

import shoal
from shoal.core.errors import InputError
from shoal.report.rename import renamed

EXAMPLE = Path(__file__).parents[2] / "examples" / "customers.csv"
ODD = r'</script><b>"Big" & \1 %{x} my_name 2 · é'


def text_of(result, folder):
    return result.report(folder / "report.html").read_text("utf-8")


@pytest.fixture(scope="module", params=[(4, "ward"), (14, "kmeans"), (None, "auto")], ids=str)
def result(request):
    return shoal.cluster(EXAMPLE, *request.param)


def test_the_page_is_as_if_written_with_the_names(result, tmp_path):
    names = {0: "Savers", 1: ODD}
    assert renamed(text_of(result, tmp_path), names) == text_of(result.named(names), tmp_path)


def test_renaming_can_be_repeated(result, tmp_path):
    page = text_of(result, tmp_path)
    once = renamed(page, {0: "Savers", 1: ODD})
    swapped = renamed(once, {0: ODD, 1: "Savers"})
    assert renamed(swapped, {0: "Savers", 1: ODD}) == once
    last = renamed(swapped, {0: "a", 1: "b", 99: "of no group"})
    assert not re.search("Savers|Big&|of no group", last)
    assert renamed(page, {0: result.names[0]}) == page


def test_a_name_stays_text(result, tmp_path):
    page = renamed(text_of(result, tmp_path), {1: ODD})
    assert "</script><b>" not in page
    [listed] = re.findall(r'id="group-names">(.*?)</script>', page)
    assert json.loads(listed)[1]["name"] == ODD


def test_a_page_of_an_earlier_release_is_refused():
    with pytest.raises(InputError, match="Run shoal cluster again"):
        renamed('<meta name="generator" content="shoal"><h3>high Income</h3>', {0: "Savers"})

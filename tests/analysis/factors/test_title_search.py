"""Titles as people type them."""

import numpy as np
import pytest

from shoal.analysis.factors.title_search import TitleSearch, bare_title

TITLES = [
    "Glimmer, The (1980)",
    "Frost (1995)",
    "Frost, The (2013)",
    "Lodger (1960)",
    "Lodger (1998)",
    "Zoé (Étrange été de Zoé, L') (2001)",
    "Eight (a.k.a. Ei8ht) (1995)",
    "Orbit 2049 (2017)",
    "Good, the Odd & the Rest, The: Part II (1966)",
    "Smørrebrød",
    "Die Slowly (1988)",
    "C++",
    "C#",
    "千と千尋 (2001)",
    "",
]
SEARCH = TitleSearch(TITLES, np.arange(len(TITLES)))


@pytest.mark.parametrize(
    ("text", "places"),
    [
        *((text, [0]) for text in ("The Glimmer", " GLIMMER ", "glimmer, the", "Glimmer 1980")),
        ("the glimmer (1980)", [0]),
        ("frost", [1]),
        ("the frost", [2]),
        ("Frost (2013)", [2]),
        ("lodger", [4, 3]),
        ("Lodger [1960]", [3]),
        ("Lodger (1961)", []),
        *((text, [5]) for text in ("zoe", "Zoe\u0301", "L’étrange été de Zoé")),
        ("ei8ht", [6]),
        ("orbit 2049", [7]),
        ("orbit", []),
        ("The Good, the Odd and the Rest: Part II", [8]),
        ("smorrebrod (2020)", [9]),
        ("slowly", []),
        ("c++", [11]),
        ("千と千尋", [13]),
        *((text, []) for text in ("", "(", ".*", "the", "x" * 100_000)),
    ],
    ids=lambda value: str(value)[:30],
)
def test_matches(text, places):
    assert SEARCH.matches(text) == places


def test_the_nearest_titles():
    assert SEARCH.nearest("the glimer", 3) == [0]
    assert SEARCH.nearest("Lodger (1961)", 3) == [4, 3]
    assert SEARCH.nearest("etrang", 3) == [5]
    assert SEARCH.nearest("orbit", 3) == [7]
    assert SEARCH.nearest("qqqq", 3) == SEARCH.nearest("", 3) == SEARCH.nearest("?", 3) == []


def test_a_bare_title():
    assert [bare_title(TITLES[place]) for place in (0, 5, 9)] == [
        "The Glimmer",
        "Zoé",
        "Smørrebrød",
    ]
    assert bare_title("(untitled)") == "(untitled)"

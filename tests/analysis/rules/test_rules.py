"""Each group's rule: its words, its figures, and how it compares with a decision tree."""

import json
from itertools import combinations, product
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score
from sklearn.tree import DecisionTreeClassifier

import shoal
from shoal.analysis.describe.profiles import profile
from shoal.analysis.rules.conditions import roundest
from shoal.analysis.rules.find import find_rules
from shoal.analysis.rules.search import MOST_COLUMNS
from shoal.core.errors import InputError
from shoal.tables.columns.classify import read_columns
from shoal.tables.columns.prepare import prepare
from shoal.tables.read.sources import read_table
from shoal.tables.table import Reading

KEPT = Path(__file__).parents[2] / "storage" / "format-1"


def rule_for(frame, is_inside, weights=None):
    """The rule for some given rows, from all of a frame's columns."""
    table = read_table(frame, Reading())
    columns = read_columns(table, Reading(), frame.columns, ())
    labels = np.where(is_inside, 0, 1)
    profiles = profile(prepare(table, columns, "standard")[1], labels, columns, weights)
    return find_rules(table, labels, profiles, weights)[0]


def meets(rule, frame):
    """By the manual's definition of the conditions."""
    met = np.ones(len(frame), bool)
    for condition in rule["conditions"]:
        cells = frame[condition["column"]]
        if "not_in" in condition:
            test = ~cells.is_in(condition["not_in"]).fill_null(False)
        elif "in" in condition:
            test = cells.is_in(condition["in"])
        else:
            over, up_to = condition.get("over", -np.inf), condition.get("up_to", np.inf)
            test = (cells.cast(float) > over) & (cells.cast(float) <= up_to)
        met &= test.fill_null(False).to_numpy()
    return met


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    n = 6000
    return pl.DataFrame(
        {
            "Income": rng.normal(55_000, 20_000, n).round(),
            "children": rng.integers(0, 4, n),
            "age": rng.uniform(18, 80, n).round(1),
            "job": rng.choice(["clerk", "nurse", "pilot", "baker", "judge", "actor"], n),
            "member": rng.integers(0, 2, n),
            "paid": [f"${one:,}" for one in rng.integers(100, 40_000, n)],
            "walks": rng.choice(["Never", "Rarely", "Sometimes", "Often", "Always"], n),
            "gift": np.where(rng.random(n) < 0.4, "x", None).tolist(),
        }
    )


income, children, age, job, walks = map(pl.col, ("Income", "children", "age", "job", "walks"))
PLANTED = [
    ((income > 60_000) & (children == 0), {"Income over 60,000", "no children"}),
    ((age > 30) & (age <= 45) & (job == "nurse"), {"age over 30 and up to 45", "job is nurse"}),
    ((job != "pilot") & (pl.col("member") == 1), {"job is not pilot", "member is 1"}),
    ((children == 2) & pl.col("gift").is_null(), {"children is 2", "gift is blank"}),
    (pl.col("paid").str.replace_all(r"\D", "").cast(int) <= 15_000, {"paid up to $15,000"}),
    (walks.is_in(["Often", "Always"]), {"walks is “Often” or higher"}),
    (walks.is_in(["Rarely", "Sometimes"]), {"walks is “Rarely” to “Sometimes”"}),
    (
        (income <= 40_000) & (age > 60) & (children > 1),
        {"Income up to 40,000", "age over 60", "children over 1"},
    ),
]


@pytest.mark.parametrize(("test", "words"), PLANTED)
def test_a_planted_rule_is_found_in_its_own_words(people, test, words):
    rule = rule_for(people, people.select(test).to_series().to_numpy())
    assert set(rule.words) == words
    assert (rule.precision, rule.recall) == (1, 1)


def test_several_levels_make_one_condition(people):
    rule = rule_for(people, people["job"].is_in(["nurse", "judge"]).to_numpy())
    assert rule.text in ("job is nurse or judge", "job is judge or nurse")


def test_a_tiny_group_among_many_rows_has_its_rule():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(100_000, 3))
    rows[:20, 1] += 20
    rule = rule_for(pl.DataFrame(rows, ["a", "b", "c"]), np.arange(len(rows)) < 20)
    assert (rule.text, rule.matches, rule.right) == ("b over 10", 20, 20)


def test_rows_that_nothing_tells_apart_get_no_rule(people):
    rule = rule_for(people, np.random.default_rng(1).random(len(people)) < 0.6)
    assert (rule.text, rule.conditions, rule.recall) == ("any row", [], 1)
    assert rule.precision == pytest.approx(0.6, abs=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_it_comes_near_to_the_best_of_all_pairs_of_bounds(seed):
    rng = np.random.default_rng(seed)
    rows = rng.integers(0, 12, (400, 4))
    is_inside = rows @ rng.normal(size=4) + rng.normal(size=400) * 2
    is_inside = is_inside > np.quantile(is_inside, 0.7)
    bounds = [side for x, t in product(rows.T, range(12)) for side in (x > t, x <= t)]
    pairs = np.array([a & b for a, b in combinations(bounds, 2)])
    best = (2 * (pairs & is_inside).sum(axis=1) / (pairs.sum(axis=1) + is_inside.sum())).max()
    rule = rule_for(pl.DataFrame(rows, list("abcd")), is_inside)
    assert 2 * rule.right / (rule.matches + rule.size) > best - 0.02


@pytest.fixture(scope="module")
def shoppers():
    """Five overlapping groups in numbers and a category, with blanks."""
    rng = np.random.default_rng(0)
    group = rng.integers(0, 5, 4000)
    numbers = 100 * (rng.normal(size=(5, 6))[group] * 1.3 + rng.normal(size=(4000, 6)))
    numbers[rng.random(numbers.shape) < 0.01] = np.nan
    shop = np.array(["north", "east", "south", "west", "web", None])[
        group + rng.integers(0, 2, 4000)
    ]
    frame = pl.DataFrame(numbers, list("abcdef")).fill_nan(None)
    return frame.with_columns(shop=pl.Series(shop.tolist()), weight=rng.integers(0, 5, 4000))


@pytest.mark.parametrize("weights", [None, "weight"])
def test_the_figures_are_what_the_conditions_give(shoppers, weights):
    found = shoal.cluster(shoppers, 5, "kmeans", columns="a,b,c,d,e,f,shop", weights=weights)
    masses = shoppers[weights].to_numpy() if weights else np.ones(len(shoppers))
    assert [rule["cluster"] for rule in found.rules] == list(range(5))
    for rule in found.rules:
        met, is_inside = meets(rule, shoppers), found.labels == rule["cluster"]
        assert 1 <= len(rule["conditions"]) <= MOST_COLUMNS
        counts = met.sum(), (met & is_inside).sum(), is_inside.sum()
        assert (rule["matches"], rule["right"], rule["size"]) == counts
        assert rule["precision"] == pytest.approx(np.average(is_inside, weights=masses * met))
        assert rule["recall"] == pytest.approx(np.average(met, weights=masses * is_inside))


def test_rules_follow_the_weights():
    size = np.arange(1000)
    weights = np.where((size >= 500) & (size < 800), 1e-3, 1)
    is_inside = (size >= 800) | ((size >= 500) & (size % 4 > 0))
    frame = pl.DataFrame({"size": size + 0.5, "other": size % 7})
    assert rule_for(frame, is_inside).text == "size over 500"
    heavy = np.where(is_inside, weights, np.where(size >= 500, 10, 1))
    assert rule_for(frame[["size"]], is_inside, heavy).text == "size over 800"


def test_on_new_rows_they_match_a_tree_of_as_many_tests_and_their_own_figures(shoppers):
    old, new = shoppers[:2000, :6], shoppers[2000:, :6]
    found = shoal.cluster(old, 5, "kmeans")
    labels = found.predict(new)
    ours = np.mean([f1_score(labels == rule["cluster"], meets(rule, new)) for rule in found.rules])
    stated = np.mean([2 * rule["right"] / (rule["matches"] + rule["size"]) for rule in found.rules])
    tests = sum(len(one) - 1 for rule in found.rules for one in rule["conditions"])
    tree = DecisionTreeClassifier(max_leaf_nodes=tests + 1, random_state=0)
    guesses = tree.fit(old.to_numpy(), found.labels).predict(new.to_numpy())
    assert ours > f1_score(labels, guesses, average="macro") - 0.03
    assert ours > stated - 0.03


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (57_300, 61_200, 60_000),
        (2, 3, 2),
        (-0.3, 0.2, 0),
        (-7.3, -4.1, -5),
        (0.1231, 0.1262, 0.125),
        (41, 44.5, 43),
        (1.1e-200, 3.2e-200, 2e-200),
        (0.29, 0.3, 0.29),
    ],
)
def test_round_thresholds(low, high, expected):
    assert roundest(low, high) == expected


@given(st.lists(st.floats(-1e290, 1e290), min_size=2, max_size=2, unique=True))
def test_a_round_threshold_cuts_between_the_same_values(ends):
    low, high = sorted(ends)
    assert low <= roundest(low, high) < high


def test_a_saved_model_has_them_and_an_old_one_says_why_not(blobs, tmp_path):
    found = shoal.cluster(blobs, 3, "kmeans")
    assert [len(rule["conditions"]) for rule in found.rules] == [1, 1, 1]
    loaded = shoal.load(found.save(tmp_path / "model.shoal"))
    assert loaded.rules == found.rules == json.loads(json.dumps(found.summary))["rules"]
    with pytest.raises(InputError, match="without rules"):
        _ = shoal.load(KEPT / "kmeans.shoal").rules


def test_one_group_and_free_text_have_no_conditions(blobs):
    assert [rule["text"] for rule in shoal.cluster(blobs, 1, "kmeans").rules] == ["any row"]
    assert shoal.cluster(KEPT / "texts.csv", 3, "kmeans", text_model="words").rules == []


def test_the_report_shows_them_as_text_and_without_contact_details(tmp_path):
    mails = ["ann@example.com", "bob@example.org"]
    rows = pl.DataFrame({"owner": mails * 20, "of eve@example.com": ["<i>a</i>", "<i>b</i>"] * 20})
    for column in rows.columns:
        found = shoal.cluster(rows, 2, "kmeans", columns=[column])
        assert all(rule["precision"] == 1 for rule in found.rules)
        assert "@example" not in json.dumps(found.rules)
        page = found.report(tmp_path / "report.html").read_text("utf-8")
        section = page[page.index('<table class="rules') :].partition("</table>")[0]
        assert "20 of 20 rows" in section
        assert "@example" not in section
    assert "is &lt;i&gt;a&lt;/i&gt;" in section

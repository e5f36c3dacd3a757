"""Worded answers, and the categories that form groups."""

import warnings

import numpy as np
import polars as pl
import pytest
from scipy.stats import chi2_contingency
from sklearn.metrics import adjusted_rand_score

import shoal
from shoal.tables.columns import association
from shoal.tables.columns.answers import find_scores
from shoal.tables.columns.classify import Column

AGREE = ["Strongly disagree", "Disagree", "Neither agree nor disagree", "Agree", "Strongly Agree"]
KINDS = np.repeat([0, 1, 2], [250, 150, 100])


def survey(seed=0):
    rng = np.random.default_rng(seed)
    n = len(KINDS)
    related = {
        f"q{j}": np.array(list("abc"))[
            np.where(rng.random(n) < 0.8, KINDS, rng.integers(3, size=n))
        ]
        for j in range(6)
    }
    numbers = {"age": rng.normal(40, 9, n), "hours": rng.normal(20, 4, n)}
    return pl.DataFrame({**related, **numbers, "region": rng.choice(list("nsew"), n)})


@pytest.mark.parametrize(
    "levels",
    [
        AGREE,
        ["Very dissatisfied", "Somewhat dissatisfied", "Somewhat satisfied", "Very satisfied"],
        ["never", "RARELY", " Sometimes", "Often", "Always."],
        ["1 - Poor", "2 - Fair", "3 - Good", "4 - Very good", "5 - Excellent"],
        ["5. Never", "3. Sometimes", "1. Always"],
        ["1 = Cold", "2", "3", "4 = Hot"],
        ["Not at all important", "Slightly important", "Very important"],
        ["No", "Maybe", "Yes"],
    ],
)
def test_answers_are_scored_in_order(levels):
    cells = ["Don’t know", *levels[::-1], "99 - Prefer not to say"]
    expected = [np.nan, *range(len(levels), 0, -1), np.nan]
    np.testing.assert_array_equal(find_scores(cells).of(cells), expected)


@pytest.mark.parametrize(
    "levels",
    [
        ["1 - Sales", "2 - Legal", "3 - Stores"],
        ["Good", "Fair", "Premium"],
        ["18-24", "25-34", "35-44"],
        ["1", "2", "3", "many"],
        ["Agree", "N/A"],
    ],
)
def test_other_categories_have_no_scores(levels):
    assert find_scores(levels) is None


def test_worded_answers_group_and_predict_as_their_scores_do(tmp_path):
    rng = np.random.default_rng(0)
    usual = np.array([[0, 4, 0, 4], [4, 4, 4, 0], [4, 0, 0, 0]])[KINDS]
    places = rng.normal(usual, 0.7).round().clip(0, 4).astype(int)
    places[rng.random(places.shape) < 0.02] = 5
    worded = pl.DataFrame(np.array([*AGREE, "Don't know"])[places], list("abcd"))
    coded = pl.DataFrame(np.array([1, 2, 3, 4, 5, np.nan])[places], list("abcd"))
    found = shoal.cluster(worded, 3, method="kmeans")
    assert set(found.summary["columns"].values()) == {"ordered"}
    np.testing.assert_array_equal(found.labels, shoal.cluster(coded, 3, method="kmeans").labels)
    found.save(tmp_path / "model.shoal")
    model = shoal.load(tmp_path / "model.shoal")
    unseen = {"a": "somewhat agree", "b": "Completely agree", "c": "agree", "d": "Disagree"}
    with warnings.catch_warnings(action="error"):
        np.testing.assert_array_equal(model.predict(worded), found.labels)
        assert model.predict(pl.DataFrame([unseen])).tolist() == [1]
    with pytest.warns(UserWarning, match="banana"):
        model.predict(worded.with_columns(pl.col("a").replace("Agree", "banana")))


def test_dont_know_is_missing_among_yes_and_no():
    frame = survey().with_columns(pl.col("q0").replace({"a": "Yes", "b": "No", "c": "Don't know"}))
    [column] = (c for c in shoal.cluster(frame, 3)._findings.used if c.name == "q0")
    assert column.levels == ("Yes", "No")
    np.testing.assert_array_equal(column.values < 0, frame["q0"] == "Don't know")


def test_chi_squared_is_scipys_on_the_rows_where_both_have_a_value():
    first, second = np.random.default_rng(0).integers(-1, [[3], [4]], size=(2, 300))
    blocks = [first[:, None] == np.arange(3), second[:, None] == np.arange(4)]
    expected = chi2_contingency(blocks[0].T.astype(int) @ blocks[1]).statistic
    assert association._cross_tabulate(blocks)[0][0, 1] == pytest.approx(expected)


def test_unrelated_columns_are_seldom_taken_to_go_together():
    rng = np.random.default_rng(0)
    chances = [
        association.chances_of_no_association(
            [
                Column(str(k), "category", "", rng.integers(k, size=200), ("x",) * k)
                for k in (2, 3, 5, 9)
            ]
        )
        for _ in range(200)
    ]
    assert np.mean(np.array(chances) < 0.05) < 0.05


def test_related_categories_form_the_groups_and_another_does_not():
    frame = survey()
    found = shoal.cluster(frame)
    assert (found.method, found.k) == ("classes", 3)
    assert adjusted_rand_score(KINDS, found.labels) > 0.95
    assert set(frame.columns) - set(found.summary["used"]) == {"region", "age", "hours"}
    assert "age (unrelated)" in repr(found)
    np.testing.assert_array_equal(found.predict(frame), found.labels)
    other = found.levels[-1]
    np.testing.assert_array_equal(shoal.cluster(frame, other.k).labels, other.labels)


def test_an_unrelated_number_does_not_split_the_classes():
    frame = pl.concat([survey(seed) for seed in range(10)])
    ages = np.random.default_rng(0).uniform(18, 80, len(frame))
    assert shoal.cluster(frame.with_columns(age=ages)).k == 3


def test_limits_hold_for_categories():
    assert 4 <= shoal.cluster(survey(), (4, 6)).k <= 6
    assert min(shoal.cluster(survey(), min_size="25%").summary["sizes"]) >= 125
    assert min(shoal.cluster(survey(), 3, min_size="30%").summary["sizes"]) >= 150
    assert shoal.cluster(survey(), 2, equal=True).summary["sizes"] == [250, 250]


def test_categories_that_only_restate_each_other_form_no_groups():
    frame = survey().select("age", "hours", "region", name=pl.col("region") + " side")
    assert shoal.cluster(frame, 2).summary["used"] == ["age", "hours"]


def test_unrelated_categories_alone_are_not_cut_into_their_cross_table():
    cells = np.random.default_rng(0).choice(list("abc"), (600, 3))
    found = shoal.cluster(pl.DataFrame(cells, list("xyz")))
    assert found.k == 2
    assert any("No category tells" in note for note in found.summary["notes"])


def test_measurements_keep_their_groups_beside_a_few_categories(shared):
    found = shoal.cluster(shared / "tables" / "penguins.csv", truth="species")
    assert (found.k, len(found.summary["used"])) == (3, 4)

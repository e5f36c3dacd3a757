"""Generated names are distinct and true of most of a group. Each is read back and checked."""

import re

import numpy as np
import pytest

import shoal
from shoal.analysis.describe.profiles import features_of, profile
from shoal.analysis.describe.quantiles import quantiles
from shoal.analysis.text.naming import telling_terms
from shoal.tables.columns.classify import Column


def number(name, values):
    return Column(name, "number", values=np.asarray(values, float))


def category(name, values, *levels):
    return Column(name, "category", values=np.asarray(values), levels=levels)


def groups_of(labels, *columns, weights=None):
    blocks = [
        c.values[:, None] == np.arange(len(c.levels))
        if c.levels
        else np.nan_to_num(c.values, nan=np.nanmedian(c.values))[:, None]
        for c in columns
    ]
    return profile(np.hstack(blocks).astype(float), labels, list(columns), weights).groups


def has_trait(trait, features, weights):
    """Which rows a trait is true of, from its words alone."""
    trait = re.sub(r" \(group \d+\)$", "", trait)
    if trait in ("close to the average", "mixed"):
        return True
    columns = {feature.column.label: feature.column for feature in features}
    if (match := re.fullmatch(r"(?:slightly )?(high|low|no) (.+)", trait)) and match[2] in columns:
        values = columns[match[2]].values
        counted = np.repeat(values, 1 if weights is None else weights.astype(int))
        if match[1] == "no":
            return values == 0
        if match[1] == "high":
            return (values > np.nanmedian(counted)) | (values == np.nanmax(counted))
        return (values < np.nanmedian(counted)) | (values == np.nanmin(counted))
    label = max((label for label in columns if trait.startswith(f"{label}: ")), key=len)
    column, said = columns[label], trait.removeprefix(f"{label}: ")
    if not column.levels:
        ends = [float(end.replace(",", "")) for end in said.split(" to ")]
        return (column.values >= ends[0]) & (column.values <= ends[-1])
    places = {f.level_label: f.level for f in features if f.column is column}
    if said not in places and said.startswith("not "):
        return (column.values >= 0) & (column.values != places[said[4:]])
    return np.isin(column.values, [places[level] for level in said.split(" or ")])


def check(groups, columns, weights=None):
    features = [feature for column in columns for feature in features_of(column)]
    assert len({frozenset(group.traits) for group in groups}) == len(groups)
    for group in groups:
        fits = np.ones(len(columns[0].values), bool)
        for trait in group.traits:
            fits &= has_trait(trait, features, weights)
        own = None if weights is None else weights[group.rows]
        assert np.average(fits[group.rows], weights=own) > 0.5, group.name


@pytest.mark.parametrize("seed", range(40))
def test_names_are_distinct_and_true_of_most_rows(seed):
    rng = np.random.default_rng(seed)
    k = rng.integers(2, 25)
    labels = np.append(np.arange(k), rng.choice(k + 1, 600, p=rng.dirichlet(np.ones(k + 1))) - 1)
    columns = []
    for place in range(rng.integers(1, 6)):
        values = rng.normal(size=k)[labels] * rng.choice([0, 1, 5]) + rng.normal(size=len(labels))
        blank = rng.random(len(labels)) < rng.choice([0, 0.1, 0.6])
        shapes = [
            values * 1000,
            np.exp(values / 3),
            values.round(),
            values.clip(0),
            1.0 * (values > 1),
        ]
        if (shape := rng.integers(7)) < len(shapes):
            columns.append(number(f"x{place}", np.where(blank, np.nan, shapes[shape].round(3))))
        else:
            levels = "abcdef"[: rng.integers(2, 7)]
            codes = np.where(blank, -1, (values // 2).astype(int) % len(levels))
            columns.append(category(f"c{place}", codes, *levels))
    weights = rng.integers(1, 9, len(labels)).astype(float) if seed % 3 == 0 else None
    check(groups_of(labels, *columns, weights=weights), columns, weights)


def test_a_level_that_few_have_is_a_fact_and_no_name():
    labels = np.repeat([0, 1], [900, 100])
    job = np.arange(1000) % 8
    job[900:920] = 8
    age = np.where(labels, 60, 40) + np.arange(1000) % 30
    small = groups_of(labels, category("job", job, *"abcdefgh", "retired"), number("age", age))[1]
    assert small.name == "high age"
    assert "job: retired: share 20%, against 2% overall" in map(str, small.facts)


def test_many_groups_in_two_columns_are_named_by_their_ranges():
    labels = np.repeat(np.arange(36), 30)
    noise = np.random.default_rng(0).uniform(0, 4, (2, len(labels))).round(2)
    columns = number("x", labels // 6 * 10 + noise[0]), number("y", labels % 6 * 10 + noise[1])
    groups = groups_of(labels, *columns)
    check(groups, columns)
    assert set(groups[35].traits) == {"x: 50 to 54", "y: 50 to 54"}
    assert not any("group" in group.name for group in groups)


def test_groups_that_nothing_tells_apart_get_their_numbers():
    groups = groups_of(np.repeat([0, 1, 2], 10), number("x", np.repeat([0, 0, 7], 10)))
    assert [group.name for group in groups] == ["x: 0 (group 0)", "x: 0 (group 1)", "x: 7"]


def test_a_column_has_one_overall_figure_and_yes_or_no_is_a_share():
    labels = np.repeat([0, 1, 2], [50, 30, 20])
    spend = np.where(labels == 2, 500, np.arange(100) % 2 * (labels == 1))
    columns = number("spend", spend), number("member", labels == 1)
    groups = groups_of(labels, *columns, category("loan", 1 * (labels == 2), "no", "yes"))
    said = {(fact.label, fact.measure, fact.overall) for group in groups for fact in group.facts}
    assert said == {
        ("spend", "average", "100"),
        ("member", "share", "30%"),
        ("loan: yes", "share", "20%"),
    }


def test_words_that_most_texts_lack_are_given_as_examples():
    topics = ["apple", "pear", "plum", "fig", "lime", "kiwi", "date", "melon"]
    texts = [f"{topics[row % 8]} {'x' * (row + 3)}" for row in range(80)]
    texts = np.array(texts + [f"engine {'y' * (row + 3)}" for row in range(80)], object)
    varied, alike = telling_terms(texts, [np.arange(80), np.arange(80, 160)])
    assert (varied.coverage, alike.coverage) == (3 / 8, 1)


@pytest.mark.parametrize("seed", range(5))
def test_quantiles_match_numpy_on_repeated_values(seed):
    rng = np.random.default_rng(seed)
    values, weights = rng.normal(size=20), rng.integers(0, 4, 20)
    shares = 0, 0.1, 0.5, 0.9, 1
    repeated = np.repeat(values, weights)
    expected = np.quantile(repeated, shares, method="averaged_inverted_cdf")
    np.testing.assert_allclose(quantiles(values, shares, weights / 7), expected)
    np.testing.assert_allclose(quantiles(np.append(repeated, np.nan), shares), expected)


@pytest.mark.parametrize(
    "name", ["tables/bank.csv", "tables/CC GENERAL.csv", "mixed/colic.csv", "mixed/soybean.csv"]
)
def test_names_of_public_tables(shared, name):
    found = shoal.cluster(shared / name, 12)._result
    check(found.profiles.groups, found.used)

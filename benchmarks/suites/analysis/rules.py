"""How well each group's rule picks out its rows, beside scikit-learn's decision trees."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.metrics import f1_score
from sklearn.tree import DecisionTreeClassifier

import shoal
from benchmarks.data import FOLDER, MissingData
from benchmarks.harness import Section
from shoal.analysis.describe.profiles import profile
from shoal.analysis.rules.find import find_rules

_SEEDS = 5
TABLES: dict[str, dict[str, Any]] = {
    "USArrests.csv": {"k": 4, "method": "kmeans"},
    "Mall_Customers.csv": {"k": 6, "method": "kmeans"},
    "penguins.csv": {"k": 3, "method": "gaussian"},
    "Wholesale customers data.csv": {"k": 4, "method": "kmeans"},
    "winequality-red.csv": {"k": 5, "method": "kmeans"},
    "marketing_campaign.csv": {"k": 4, "method": "kmeans"},
    "ANSUR II FEMALE Public.csv": {"k": 4, "method": "kmeans"},
    "bank.csv": {"k": 6, "method": "classes"},
    "CC GENERAL.csv": {"k": 8, "method": "kmeans"},
}


def trial(found: Any, seed: int) -> list[float]:
    """Tests in a rule; the rules' mean F on their own half and on the other; the two trees'."""
    labels, matrix = found.labels, found.matrix
    is_seen = np.random.default_rng(seed).permutation(len(labels)) % 2 == 0
    # Rows of weight 0 have no say in a rule, nor in its figures.
    weights = is_seen.astype(float)
    rules = find_rules(found.table, labels, profile(matrix, labels, found.used, weights), weights)
    own, other, tests = [], [], 0
    for rule in rules:
        meets = np.ones(len(labels), bool)
        for condition in rule.conditions:
            meets &= condition.holds(condition.column.values)
            tests += len(condition.fields())
        for scores, rows in ((own, is_seen), (other, ~is_seen)):
            scores.append(f1_score(labels[rows] == rule.group, meets[rows], zero_division=0))
    trees = []
    for leaves in (len(rules), tests + 1):
        tree = DecisionTreeClassifier(max_leaf_nodes=leaves, random_state=0)
        guesses = tree.fit(matrix[is_seen], labels[is_seen]).predict(matrix[~is_seen])
        groups = [rule.group for rule in rules]
        trees.append(f1_score(labels[~is_seen], guesses, labels=groups, average="macro"))
    return [tests / len(rules), np.mean(own), np.mean(other), *trees]


def _table() -> Iterator[list[str]]:
    yield [
        "table",
        "rows",
        "groups",
        "tests in a rule",
        "rules, own half",
        "rules, other half",
        "tree, a leaf a group",
        "tree, as many tests",
    ]
    every = []
    for name, options in TABLES.items():
        if not (path := FOLDER / "tables" / name).exists():
            raise MissingData(f"{name} is not there")
        found = shoal.cluster(path, **options)._findings
        every.append(np.mean([trial(found, seed) for seed in range(_SEEDS)], axis=0))
        yield [f"`{name}`", f"{found.rows:,}", str(found.k), *_figures(every[-1])]
    yield ["mean", "", "", *_figures(np.mean(every, axis=0))]


def _figures(means: np.ndarray) -> list[str]:
    tests, *scores = means
    return [f"{tests:.1f}", *(f"{score:.2f}" for score in scores)]


SECTIONS = [
    Section(
        "rules",
        "Rules against decision trees",
        "Each table is clustered once. Rules and trees are then made from a random half of its "
        f"rows, {_SEEDS} times. A score is the groups' mean F, the harmonic mean of precision and "
        "recall, and the trees' are on the other half. The first tree has a leaf for each group, "
        "and so at most one rule for it. The second has as many splits as all the rules have "
        "tests, and may give a group several leaves. The trees' thresholds are not rounded.",
        table=_table,
    )
]

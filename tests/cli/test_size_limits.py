"""`--equal`, `--max-size` and `--min-size`, where they choose k-means with size limits."""

import numpy as np
import polars as pl
import pytest

import shoal


@pytest.fixture(scope="module")
def rows():
    """Groups of 200, 70 and 30 rows."""
    centres = np.repeat([[0, 0], [12, 0], [0, 12]], [200, 70, 30], axis=0)
    return centres + np.random.default_rng(0).normal(size=(300, 2))


def sizes(found):
    return np.bincount(found.labels)


@pytest.mark.parametrize(("k", "allowed"), [(7, {7}), ((4, 6), {4, 5, 6}), (None, range(2, 40))])
def test_equal_sizes_at_every_level(rows, k, allowed):
    found = shoal.cluster(rows, k, equal=True)
    assert found.summary["method"] == "kmeans"
    for level in found.levels:
        assert level.k in allowed
        assert np.ptp(sizes(level)) <= 1


@pytest.mark.parametrize(("k", "max_size"), [(5, 70), ("2-6", "70"), (None, "23.4%")])
def test_a_largest_size(rows, k, max_size):
    for level in shoal.cluster(rows, k, max_size=max_size, min_size=20).levels:
        assert 20 <= sizes(level).min() <= sizes(level).max() <= 70


def test_a_small_largest_size_gives_the_fewest_groups(rows):
    assert sizes(shoal.cluster(rows, max_size=3)).tolist() == [3] * 100


@pytest.mark.parametrize("method", ["auto", "kmeans"])
@pytest.mark.parametrize("k", [3, (3, 4)])
def test_a_smallest_size_that_no_free_grouping_has(rows, method, k):
    found = shoal.cluster(rows, k, method, min_size=90)
    assert found.k == 3
    assert sizes(found).min() >= 90


def test_a_smallest_size_that_a_free_grouping_has_leaves_it_alone(rows):
    found = shoal.cluster(rows, 3, min_size=30)
    assert sizes(found).tolist() == [200, 70, 30]
    assert "limits bind" not in str(found.summary)


def test_many_rows_are_chosen_on_a_sample_and_limited_in_full():
    X = np.random.default_rng(0).lognormal(size=(20_001, 2))
    assert np.ptp(sizes(shoal.cluster(X, (3, 4), equal=True))) <= 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 3, "max_size": 90}, "3 × 90 rows are fewer than the 300 .* to 100, or -k to 4"),
        ({"min_size": 110, "max_size": 140}, "2 × 140 are too few, and 3 × 110 are too many"),
        ({"min_size": 50, "max_size": 40}, "allows 40 of the 300 rows"),
        ({"max_size": 0}, "allows 0 of the 300 rows"),
        ({"max_size": "big"}, "largest size must be"),
        ({"equal": "yes"}, "True or False"),
        ({"equal": True, "k": 301}, "more groups than rows"),
        ({"equal": True, "method": "ward"}, "need k-means"),
        ({"equal": True, "metric": "manhattan"}, "metric for k-means"),
        ({"k": 3, "min_size": 90, "method": "ward"}, "smallest group has 30 rows"),
    ],
)
def test_limits_that_cannot_be_met(rows, options, message):
    with pytest.raises(shoal.InputError, match=message):
        shoal.cluster(rows, **options)


def test_the_command_writes_the_limited_labels_and_a_model_without_limits(rows, run, tmp_path):
    table = tmp_path / "rows.csv"
    pl.DataFrame(rows, ["x", "y"], orient="row").write_csv(table)
    status, _, said = run(
        "cluster", table, "-k", "3", "--equal", "--max-size", "100", "-o", tmp_path / "out"
    )
    assert not status
    assert "limits bind these rows only" in " ".join(said.split())
    labels = pl.read_csv(tmp_path / "out" / "labels.csv")["cluster"]
    assert labels.value_counts()["count"].to_list() == [100] * 3
    assert "--max-size 100 --equal" in (tmp_path / "out" / "report.html").read_text("utf-8")
    assert np.ptp(np.bincount(shoal.load(tmp_path / "out" / "model.shoal").predict(table))) > 0

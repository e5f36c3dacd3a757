"""The user's own names for groups, from Python."""

import numpy as np
import polars as pl
import pytest

import shoal


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    home = np.repeat([0, 1, 2], [60, 40, 20])
    return pl.DataFrame(
        {
            "income": np.array([20, 60, 100])[home] + rng.normal(size=120),
            "age": np.array([50, 20, 70])[home] + rng.normal(size=120),
        }
    )


@pytest.fixture(scope="module")
def result(frame):
    return shoal.cluster(frame, k=3)


def test_naming_changes_a_copy_and_keeps_the_other_names(result):
    generated = result.names
    named = result.named({1: " Savers "})
    assert named.names == [generated[0], "Savers", generated[2]]
    assert result.names == generated
    assert np.array_equal(named.labels, result.labels)
    assert "Savers" in repr(named)
    assert named.named({np.int64(0): "Spenders"}).names[:2] == ["Spenders", "Savers"]
    assert named.named({1: None}).summary == result.summary


def test_a_named_model_round_trips(result, frame, tmp_path):
    named = result.named({1: "Sparer \N{EURO SIGN}"})
    loaded = shoal.load(named.save(tmp_path / "a.shoal"))
    assert loaded.names == named.names
    assert loaded.summary == named.summary
    assert loaded.summary["groups"][1]["generated_name"] == result.names[1]
    assert np.array_equal(loaded.predict(frame), result.labels)
    later = shoal.load(result.save(tmp_path / "b.shoal")).named({1: "Sparer \N{EURO SIGN}"})
    assert later.summary == named.summary
    assert later.named({1: ""}).names == result.names


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ({3: "a"}, "no group 3. They are 0 to 2"),
        ({-1: "a"}, "in no group"),
        ({"1": "a"}, "by its number"),
        ({0: "Savers", 2: "savers "}, "Groups 0 and 2 would both"),
        ({0: 5}, "must be text"),
        ({0: "a\nb"}, "one line"),
        ({0: "a" * 121}, "limit is 120"),
        (["a", "b", "c"], "by group"),
    ],
)
def test_names_that_cannot_be_given_are_refused(result, names, message):
    with pytest.raises(shoal.InputError, match=message):
        result.named(names)

"""Described columns and weights, against pandas and against repeated rows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import shoal
from shoal import InputError
from shoal.analysis.describe.profiles import profile
from shoal.analysis.weights import resample
from shoal.tables.columns.classify import Column
from shoal.tables.large import source

QUICK = {"k": 3, "method": "kmeans"}
DESCRIBED = ["bought", "spend", "town"]


@pytest.fixture
def survey():
    """The group with the fewest rows has the most weight."""
    rng = np.random.default_rng(0)
    group = rng.permutation(np.repeat([0, 1, 2], [150, 100, 50]))
    frame = pd.DataFrame(8 * np.eye(3)[group] + rng.normal(size=(300, 3)), columns=list("abc"))
    frame["w"] = rng.integers(0, 4, 300) * np.array([1, 2, 9])[group]
    frame["bought"] = (rng.random(300) < 0.1 + 0.3 * group).astype(int)
    frame["spend"] = np.where(rng.random(300) < 0.1, np.nan, rng.uniform(5, 90, 300).round(2))
    frame["town"] = rng.choice(["Ayr", "<b>Bath</b>", "Cork"], 300)
    return frame


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("in_pieces", [False, True])
def test_totals_match_pandas(survey, weights, in_pieces, tmp_path, monkeypatch):
    survey.loc[7, list("abc")] = np.nan
    survey.to_csv(path := tmp_path / "survey.csv", index=False)
    if in_pieces:
        monkeypatch.setattr(source, "STREAMED_BYTES", 100)
        monkeypatch.setattr(source, "PIECE_BYTES", path.stat().st_size // 5)
        monkeypatch.setattr("shoal.analysis.streamed.SAMPLE_ROWS", 120)
    ignore = None if weights else "w"
    found = shoal.cluster(path, describe=DESCRIBED, weights=weights, ignore=ignore, **QUICK)
    summary, labels = found.summary, found.labels
    assert summary["used"] == list("abc")
    assert np.flatnonzero(labels < 0).tolist() == [7]
    w = survey["w"] if weights else pd.Series(np.ones(300))
    sizes = w.groupby(labels).sum().drop(-1)
    assert sizes.is_monotonic_decreasing
    assert summary["sizes"] == np.bincount(labels + 1)[1:].tolist()
    assert summary.get("weighted_sizes", summary["sizes"]) == pytest.approx(list(sizes))
    assert [one["share"] for one in summary["groups"]] == pytest.approx(list(sizes / w.sum()))
    described = summary["described"]
    for entry, values, measure in [
        (described["bought"], survey["bought"], "rate"),
        (described["spend"], survey["spend"], "mean"),
        (described["town"]["levels"]["Ayr"], survey["town"] == "Ayr", "rate"),
    ]:
        totals = (values * w).groupby(labels).sum()
        means = totals / (values.notna() * w).groupby(labels).sum()
        expected = np.column_stack([means, totals, totals / totals.sum()])[1:]
        got = [[one[measure], one["total"], one["share_of_total"]] for one in entry["groups"]]
        np.testing.assert_allclose(got, expected)
    page = found.report(tmp_path / "report.html").read_text()
    assert page.index("Described columns") < page.index("Map of the rows")
    assert "<b>Bath</b>" not in page
    assert f"{described['bought']['groups'][0]['rate']:.1%}" in repr(found)
    loaded = shoal.load(found.save(tmp_path / "model.shoal"))
    assert (loaded.predict(survey[list("abc")].dropna()) == labels[labels >= 0]).all()


def test_ignore_hides_a_described_column(survey):
    found = shoal.cluster(survey, describe=["bought", "spend"], ignore="spend", **QUICK)
    assert list(found.summary["described"]) == ["bought"]


def test_worded_answers_are_described_by_each_answer(survey):
    answers = ["Agree", "Agree", "Neutral", "Disagree", "Strongly agree", "Strongly disagree"]
    found = shoal.cluster(survey.assign(likes=answers * 50), describe="likes", **QUICK)
    assert found.summary["described"]["likes"]["levels"]["Agree"]["total"] == 100


def test_revenue_is_weighted():
    receipts = pd.read_csv(Path(__file__).parents[2] / "examples" / "receipts.csv")
    receipts["w"] = 1 + receipts["CustomerID"] % 3
    found = shoal.cluster(receipts, by="CustomerID", weights="w", **QUICK)
    revenue = (receipts["Quantity"] * receipts["UnitPrice"] * receipts["w"]).sum()
    assert sum(one["revenue"] for one in found.summary["groups"]) == pytest.approx(revenue)


def test_profiles_are_those_of_repeated_rows(survey):
    def of(frame, weights):
        matrix = frame[list("abc")].to_numpy()
        columns = [Column(name, "number", values=frame[name].to_numpy()) for name in "abc"]
        return profile(matrix, matrix.argmax(axis=1), columns, weights)

    weighted = of(survey, survey["w"].to_numpy(float))
    repeated = of(survey.loc[survey.index.repeat(survey["w"])], None)
    np.testing.assert_allclose(weighted.effects, repeated.effects)
    np.testing.assert_allclose(weighted.shares, repeated.shares)
    assert weighted.explained == pytest.approx(repeated.explained)
    for one, other in zip(weighted.groups, repeated.groups, strict=True):
        assert list(map(str, one.facts)) == list(map(str, other.facts))


def test_centres_are_weighted_means(survey):
    found = shoal.cluster(survey, columns=list("abc"), weights="w", scale="none", **QUICK)
    for group, rows in survey.groupby(found.labels):
        centre = np.average(rows[list("abc")], axis=0, weights=rows["w"])
        at = found.distances(pd.DataFrame([centre], columns=list("abc")))
        assert at[0, group] == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize("method", ["auto", "fuzzy", "gaussian", "classes", "ward", "hdbscan"])
def test_rows_of_no_weight_form_no_group_and_are_labelled(survey, method, tmp_path):
    frame = survey[list("abc")].assign(w=np.random.default_rng(0).uniform(0.5, 2, 300))
    truth = frame[list("abc")].to_numpy().argmax(axis=1)
    frame.loc[truth == 0, "w"] = 0
    k = None if method in ("auto", "hdbscan") else 2
    found = shoal.cluster(frame, k, method, weights="w")
    assert len(found.labels) == 300
    assert method == "hdbscan" or found.labels.min() == 0
    assert adjusted_rand_score(truth[truth > 0], found.labels[truth > 0]) > 0.9
    assert "resample" in found.report(tmp_path / "report.html").read_text()


def test_each_row_is_drawn_as_often_as_is_due():
    weights = np.random.default_rng(0).lognormal(size=500) * (np.arange(500) % 7 > 0)
    copies = np.bincount(resample(weights, 300), minlength=500)
    assert np.abs(copies - 300 * weights / weights.sum()).max() < 1


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda w: w.mask(w.index == 4, -2), {}, "row 4 has -2"),
        (lambda w: w.mask(w.index == 4), {}, "row 4 has none"),
        (lambda w: "heavy", {}, "holds something else"),
        (lambda w: 0, {}, "above 0 in 0 of the rows"),
        (lambda w: w, {"equal": True}, "can't be used with --weights"),
        (lambda w: w, {"min_size": 5}, "can't be used with --weights"),
        (lambda w: w, {"describe": "bougth"}, 'Did you mean "bought"'),
    ],
)
def test_bad_input_gets_one_message(survey, change, options, message):
    with pytest.raises(InputError, match=message):
        shoal.cluster(survey.assign(w=change(survey["w"])), weights="w", **QUICK, **options)


@pytest.mark.parametrize(
    ("name", "mean", "is_weight"),
    [
        ("wt_final", 900, True),
        ("sampling weight", 30, True),
        ("Weight", 1, True),
        ("Weight", 70, False),
        ("final_weight", 300, False),
        ("parcel weight", 1, False),
        ("wt", 3.2, False),
    ],
)
def test_only_a_surveys_weight_is_set_aside(survey, name, mean, is_weight):
    frame = survey[list("abc")].assign(**{name: mean * np.linspace(0.5, 1.5, 300)})
    summary = shoal.cluster(frame, **QUICK).summary
    assert (name not in summary["used"]) == is_weight
    assert any("--weights" in note for note in summary["notes"]) == is_weight

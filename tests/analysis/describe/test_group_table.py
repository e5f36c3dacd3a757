"""`Clustering.profile` against pandas' and NumPy's figures for each group's rows."""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

import shoal
from shoal.analysis import streamed
from shoal.analysis.describe import group_table, grouped_rows
from shoal.analysis.describe.grouped_rows import SHARES, GroupedRows
from shoal.storage.file import load
from shoal.tables.large import source

ROOT = Path(__file__).parents[3]
HOME = np.repeat([0, 1, 2], [300, 200, 100])
N = len(HOME)


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    income = np.array([20e3, 60e3, 100e3])[HOME] + rng.normal(0, 2e3, N).round(2)
    return pd.DataFrame(
        {
            "income": np.where(np.arange(N) % 50, income, np.nan),
            "age": np.array([50, 20, 70])[HOME] + rng.normal(size=N),
            "spend": rng.lognormal(HOME, 0.3).round(2),
            "plan": np.where(rng.random(N) < 0.8, np.array(list("abc"))[HOME], "d"),
            "left": np.where(rng.random(N) < 0.1 + HOME / 4, "Yes", "No"),
            "joined": [
                str(np.datetime64("2020-01-01") + 400 * h + r % 3) for r, h in enumerate(HOME)
            ],
            "copies": rng.integers(1, 4, N),
        }
    )


def fit(data, k=3, **options):
    return shoal.cluster(data, k, "kmeans", **options)


@pytest.mark.parametrize("seed", range(12))
def test_numbers_match_their_definition(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(grouped_rows, "_BLOCK_CELLS", 150)
    labels = rng.choice(rng.permutation(7)[:4] - 1, 60)  # Some groups are empty.
    weights = rng.integers(0, 4, 60) if seed % 2 else np.ones(60, int)
    columns = np.where(rng.random((5, 60)) < rng.random((5, 1)), np.nan, rng.normal(size=(5, 60)))
    rows = GroupedRows(labels, 6, weights / 1.0 if seed % 2 else None)
    for values, found in zip(columns, rows.numbers(list(columns)), strict=True):
        for group in range(-1, 6):
            own = np.repeat(values, weights * (labels == group) * ~np.isnan(values))
            assert_allclose([found.sums[group], found.known[group]], [own.sum(), len(own)])
            middle = (
                np.quantile(own, SHARES, method="averaged_inverted_cdf") if len(own) else np.nan
            )
            assert_allclose(found.quantiles[group], middle)


@pytest.mark.parametrize("options", [{}, {"columns": "income,age"}, {"describe": "spend,left"}])
def test_every_column_has_its_figures(frame, options):
    result = fit(frame, ignore="copies", **options)
    found, by = result.profile, frame.groupby(result.labels)
    assert found.columns[:4] == ["cluster", "name", "size", "share"]
    assert found["name"].to_list() == result.names
    assert found["size"].to_list() == by.size().tolist()
    for name in ("income", "spend"):
        assert_allclose(found[f"{name} median"], by[name].median())
        assert_allclose(found[f"{name} mean"], by[name].mean())
        assert_allclose(found[f"{name} p90"], by[name].quantile(0.9), rtol=0.02)
        assert_allclose(found[f"{name} share of total"], by[name].sum() / frame[name].sum())
    assert_allclose(found["income missing"], 1 - by["income"].count() / by.size(), rtol=1e-6)
    assert found["plan commonest"].to_list() == by["plan"].agg(lambda c: c.mode()[0]).tolist()
    assert_allclose(found["plan: d share"], by["plan"].agg(lambda c: (c == "d").mean()))
    assert_allclose(found["left: Yes share"], by["left"].agg(lambda c: (c == "Yes").mean()))
    assert found["joined median"].to_list() == ["2020-01-02", "2021-02-05", "2022-03-12"]
    assert not [heading for heading in found.columns if heading.startswith("copies")]


def test_whole_weights_are_repeated_rows(frame):
    weighted = fit(frame, weights="copies", columns="income,age").profile
    repeated = fit(frame.loc[frame.index.repeat(frame["copies"])], columns="income,age").profile
    assert weighted["weight"].to_list() == repeated["size"].to_list()
    shared = [heading for heading in weighted.columns if heading not in ("size", "weight", "name")]
    assert_frame_equal(weighted[shared], repeated[shared])


def test_rows_in_no_group_count_in_the_whole(frame):
    blanked = frame.assign(age=frame["age"].where(frame["income"].notna()))
    result = fit(blanked, columns="income,age", describe="spend")
    found, inside = result.profile, result.labels >= 0
    assert found["cluster"].to_list() == [0, 1, 2]
    assert found["share"].sum() == pytest.approx(0.98)
    whole = frame["spend"].sum()
    assert found["spend share of total"].sum() == pytest.approx(
        frame["spend"][inside].sum() / whole
    )


def test_a_large_file_has_true_sizes_and_described_totals(frame, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "STREAMED_BYTES", 1000)
    monkeypatch.setattr(streamed, "SAMPLE_ROWS", 150)
    frame.to_csv(tmp_path / "a.csv", index=False)
    result = fit(tmp_path / "a.csv", columns="income,age", describe="spend,left")
    assert result._result.table.height < N
    found, by = result.profile, frame.groupby(result.labels)
    assert found["size"].to_list() == by.size().tolist()
    assert_allclose(found["spend total"], by["spend"].sum())
    assert_allclose(found["left: Yes share"], by["left"].agg(lambda c: (c == "Yes").mean()))
    assert_allclose(found["age share of total"], by["age"].sum() / frame["age"].sum())
    assert_allclose(found["income mean"], by["income"].mean())


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_the_command_adds_up_every_piece(frame, run, monkeypatch, name):
    monkeypatch.setattr(source, "STREAMED_BYTES", 1000)
    monkeypatch.setattr(source, "PIECE_BYTES", 4000)
    monkeypatch.setattr(streamed, "SAMPLE_ROWS", 100)
    data = frame.assign(spend=frame["spend"] ** 4)
    data.to_csv(name, index=False) if name.endswith("csv") else data.to_parquet(name)
    flags = "-k", 3, "--method", "kmeans", "--columns", "income,age", "--weights", "copies"
    assert run("cluster", name, *flags, "-o", "out")[0] == 0
    rows = (pd.read_csv if name.endswith("csv") else pd.read_parquet)(f"out/labels{name[1:]}")
    totals = (rows["spend"] * rows["copies"]).groupby(rows["cluster"]).sum()
    found = pl.read_csv("out/groups.csv")
    assert_allclose(found["spend share of total"], totals / totals.sum())
    assert_allclose(found["spend mean"], totals / found["weight"].to_numpy())
    assert_allclose(shoal.load("out").profile["income mean"], found["income mean"])


def test_a_large_file_may_be_gone_when_its_model_is_saved(frame, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "STREAMED_BYTES", 1000)
    frame.to_parquet(tmp_path / "a.parquet")
    result = fit(tmp_path / "a.parquet")
    (tmp_path / "a.parquet").unlink()
    assert shoal.load(result.save(tmp_path / "a.shoal")).profile["size"].sum() == N


def test_each_level_and_a_loaded_model_have_it(frame, tmp_path):
    result = shoal.cluster(frame, method="kmeans")
    assert len(result.levels) > 1
    for level in result.levels:
        assert level.profile["size"].to_list() == np.bincount(level.labels).tolist()
    named = result.named({1: "Young"})
    loaded = shoal.load(named.save(tmp_path / "a.shoal"))
    assert_frame_equal(loaded.profile, named.profile)
    assert loaded.named({0: "Old"}).profile["name"].to_list()[:2] == ["Old", "Young"]
    assert "profile" not in loaded.summary


def test_an_older_model_has_names_and_sizes():
    old = shoal.load(ROOT / "tests" / "storage" / "format-1" / "kmeans.shoal")
    assert old.profile["size"].to_list() == old.summary["sizes"]
    assert old.named({0: "Tall"}).profile["name"][0] == "Tall"


def test_no_contact_details_are_in_it_and_no_row_is_in_the_model(frame, tmp_path):
    data = frame.assign(
        rep=np.array(["ann@example.org", "bob@example.org", "cy@example.org"])[HOME],
        phone=4155550100 + np.arange(N) % 7,
        office="dee@example.org",
        comment=[f"{['slow', 'kind', 'dear'][h]} service on visit {r}" for r, h in enumerate(HOME)],
    )
    data.loc[0, ["income", "age", "spend"]] = 9e6, 5000, 123.4567
    result = fit(data, 4, columns="income,age", describe="spend", scale="standard")
    found = result.profile
    assert not [word for word in ("example", "41555", "hidden") if word in found.write_csv()]
    assert found["comment words"][0] == "slow"
    assert found["spend median"][3] == 123.4567
    loaded = shoal.load(result.save(tmp_path / "a.shoal")).profile
    assert loaded.row(3)[2:5] == (1, pytest.approx(1 / N), None)
    assert {heading.split()[0] for heading in loaded.columns[4:]} == {"income", "age", "spend"}
    assert b"slow" not in zipfile.ZipFile(tmp_path / "a.shoal").read("model.json")


def test_a_lone_row_is_not_the_remainder_of_a_models_figures(frame, tmp_path):
    data = frame.copy()
    data.loc[0, ["income", "age"]] = 9e6, 5000
    result = fit(data, 4, scale="standard")
    assert result.summary["sizes"][-1] == 1
    assert "spend share of total" in result.profile.columns
    saved = load(result.save(tmp_path / "a.shoal"))
    assert not [heading for heading in saved.profile if "share of total" in heading]
    for histograms in (saved.reference.numbers, *saved.reference.categories):
        assert not histograms.counts[:, -1].any()
    assert saved.reference.numbers.means[-1, 1] == pytest.approx(data["age"][1:].mean())
    assert not result.compare(data).summary["changed"]


def test_a_category_of_contact_details_is_not_in_the_model_or_its_sql(frame, tmp_path):
    reps = np.array(["ann@example.org", "bob@example.org", "cy@example.org"])
    data = frame[["age", "plan", "left"]].assign(rep=reps[HOME])
    result = fit(data)
    assert "rep" not in result.summary["used"]
    assert b"example" not in zipfile.ZipFile(result.save(tmp_path / "a.shoal")).read("model.json")
    assert "example" not in result.to_sql("t")
    assert fit(data, columns="age,rep").summary["used"] == ["age", "rep"]


def test_a_refit_counts_levels_that_the_model_did_not_know(frame):
    old = fit(frame, columns="income,age,plan")
    new = shoal.cluster(frame.assign(plan=frame["plan"].replace("c", "e")), like=old)
    assert new.profile["plan commonest"].to_list() == ["a", "b", "e"]
    assert new.profile["plan commonest share"].equals(old.profile["plan commonest share"])
    assert "plan missing" not in new.profile.columns


def test_every_refit_describes_the_columns_that_the_first_run_did(frame, tmp_path):
    found = first = fit(frame, columns="income,age", ignore="left")
    assert first.summary["left_out"] == ["spend", "plan", "joined", "copies"]
    for _ in range(2):
        found = shoal.cluster(frame, like=found.save(tmp_path / "a.shoal"))
        assert_frame_equal(found.profile, first.profile)
        assert found.summary["columns"] == first.summary["columns"]


def test_places_across_the_date_line():
    rng = np.random.default_rng(0)
    longitudes = (np.repeat([180, 20], [200, 100]) + rng.uniform(-1, 1, 300) + 180) % 360 - 180
    data = pl.DataFrame({"lat": rng.uniform(-1, 1, 300), "lon": longitudes})
    found = fit(data, 2).profile
    assert_allclose(found["lon centre"].abs(), [180, 20], atol=0.2)
    assert_allclose(found["lon p10"], [179.2, 19.2], atol=0.2)
    assert_allclose(found["lon p90"], [-179.2, 20.8], atol=0.2)
    assert_allclose(found["radius km"], 150, atol=20)


def test_transactions_texts_and_worded_answers():
    examples = ROOT / "examples"
    result = fit(examples / "receipts.csv", by="CustomerID").named({0: "Regulars"})
    by = result.units.group_by("cluster").agg(pl.sum("spend")).sort("cluster")
    assert_allclose(result.profile["spend share of total"], by["spend"] / by["spend"].sum())
    assert set(result.units.filter(cluster=0)["cluster_name"]) == {"Regulars"}
    texts = fit(examples / "tickets.csv", text_model="words").profile
    (words,) = (cells for cells in texts if cells.name.endswith(" words"))
    assert all(name.endswith(own) for name, own in zip(texts["name"], words, strict=True))
    answers = pl.DataFrame(
        {"age": HOME * 9.5, "walks": np.array(["Never", "Often", "Always"])[HOME]}
    )
    assert fit(answers).profile["walks commonest"].to_list() == ["Never", "Often", "Always"]


def test_a_very_wide_table_has_medians_alone(monkeypatch, blobs):
    monkeypatch.setattr(group_table, "_MOST_DETAILED", 1)
    assert fit(blobs).profile.columns[4:] == ["x0 median", "x1 median"]

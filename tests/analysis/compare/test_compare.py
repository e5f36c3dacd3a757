"""`compare` finds the changes that were made to a table, and no others."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import shoal
from shoal import InputError
from shoal.methods.table import METHODS
from shoal.tables.large import source

ROOT = Path(__file__).parents[3]
KEPT = ROOT / "tests" / "storage" / "format-1"


def customers(seed, n=600, shares=(0.5, 0.3, 0.2)):
    """Three groups; with a long tail, ties, gaps, and a category that has many rare values."""
    rng = np.random.default_rng(seed)
    group = rng.choice(3, n, p=shares)
    return pl.DataFrame({
        "id": [f"c{row:04}" for row in range(n)],
        "age": (25 + 18 * group + rng.normal(0, 3, n)).round(),
        "income": rng.lognormal(10 + (group == 1), 0.2),
        "spend": rng.lognormal(3 + 2 * (group == 2), 0.5) * (rng.random(n) < 0.7),
        "balance": np.where(rng.random(n) < 0.1, np.nan, rng.normal(size=n)),
        "town": [f"town {x}" for x in rng.zipf(1.5, n) % 40],
    }).fill_nan(None)  # fmt: skip


def times(frame, name, factor=1.5):
    return frame.with_columns(pl.col(name) * factor)


@pytest.fixture(scope="module")
def fitted():
    return shoal.cluster(customers(0), 3, "kmeans")


@pytest.mark.parametrize("method", ["kmeans", "gaussian", "ward"])
def test_other_rows_of_the_same_kind_seldom_show_a_change(method):
    found = (
        shoal.cluster(customers(s, 200), 5, method).compare(customers(100 + s, 200))
        for s in range(20)
    )
    assert sum(one.summary["changed"] for one in found) <= 1


def test_an_overfitted_mixture_raises_no_alarm():
    old, new = np.random.default_rng(0).lognormal(0, 0.3, (2, 400, 40))
    summary = shoal.cluster(old, 4, "gaussian").compare(new).summary
    assert not summary["changed"]
    assert "more parameters" in summary["notes"][0]


@pytest.mark.parametrize("name", ["age", "income", "spend", "balance"])
def test_a_larger_column_is_the_one_named(fitted, name):
    summary = fitted.compare(times(customers(1, 3000), name)).summary
    assert summary["shifted"] == [name]
    assert any(name in group["shifted"] for group in summary["groups"])


def test_the_figures_are_those_of_the_rows(fitted):
    new = times(customers(1), "income")
    summary = fitted.compare(new).summary
    medians = {"before": customers(0)["income"].median(), "after": new["income"].median()}
    assert summary["shifts"] == [
        pytest.approx({"column": "income", "measure": "median", **medians})
    ]
    assert [group["size"] for group in summary["groups"]] == np.bincount(
        fitted.predict(new)
    ).tolist()
    assert [group["fitted_size"] for group in summary["groups"]] == fitted.summary["sizes"]


def test_missing_cells_and_new_levels(fitted):
    is_early = pl.int_range(pl.len()) < 150
    new = customers(1).with_columns(
        balance=pl.when(~is_early).then("balance"),
        town=pl.when(is_early).then(pl.lit("Newtown")).otherwise("town"),
    )
    shifts = {one["column"]: one["measure"] for one in fitted.compare(new).summary["shifts"]}
    assert shifts == {"balance": "share missing", "town": "share rare or new"}


def test_a_shift_in_one_small_group_alone_is_named():
    old, new = (customers(seed, 1500, (0.6, 0.35, 0.05)) for seed in (0, 1))
    new = new.with_columns(pl.col("income") * pl.when(pl.col("age") > 52).then(1.3).otherwise(1))
    summary = shoal.cluster(old, 3, "gaussian", columns="age,income").compare(new).summary
    assert (summary["shifted"], summary["shifts"]) == (["income"], [])
    assert [group["shifted"] for group in summary["groups"]] == [[], [], ["income"]]


def test_sizes():
    found = shoal.cluster(customers(0), 3, "kmeans", columns="age,income")
    summary = found.compare(customers(1, shares=(0.3, 0.3, 0.4))).summary
    assert [group["change"] for group in summary["groups"]] == ["shrank", None, "grew"]


@pytest.mark.parametrize("method", METHODS)
def test_rows_far_from_every_group_fit_none(blobs, tmp_path, method):
    k = 3 if METHODS[method].needs_k else None
    model = shoal.load(shoal.cluster(blobs, k, method).save(tmp_path / "model.shoal"))
    assert not model.compare(blobs[::-1]).summary["changed"]
    found = model.compare(np.vstack([blobs, blobs[:40] * 0.5 + [5, -9]]))
    assert found.summary["misfits"]["risen"]
    assert set(range(300, 340)) <= set(found.misfits["row"])


def test_the_middle_of_a_ring_is_in_no_group():
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, 7, 600)
    rings = np.column_stack([np.cos(angles), np.sin(angles)]) * np.repeat([[10], [20]], 300, axis=0)
    found = shoal.cluster(rings, 2, "single").compare(rng.normal(size=(20, 2)))
    assert found.summary["misfits"]["rows"] == 20


def test_weights():
    def weighted(seed, old=1.0):
        frame = customers(seed, 1500)
        return frame.with_columns(w=pl.when(pl.col("age") > 52).then(3 * old).otherwise(1.0))

    found = shoal.cluster(weighted(0), 3, "kmeans", weights="w")
    assert not found.compare(weighted(1)).summary["changed"]
    assert "age" in found.compare(weighted(1, old=3)).summary["shifted"]
    unweighted = found.compare(customers(1, 1500)).summary
    assert not unweighted["changed"]
    assert "lack the weights" in unweighted["notes"][0]
    with pytest.raises(InputError, match="weight 0"):
        found.compare(weighted(1).with_columns(w=0))


def test_equal_sizes_are_no_change():
    assert not shoal.cluster(customers(0), 3, equal=True).compare(customers(1)).summary["changed"]


def test_an_id_outside_the_chosen_columns_says_who_moved_unless_it_is_ignored():
    found = shoal.cluster(customers(0), 3, "kmeans", columns="age,income")
    assert found.compare(customers(1)).summary["moves"]["id"] == "id"
    hidden = shoal.cluster(customers(0), 3, "kmeans", columns="age,income", ignore="id")
    assert hidden.compare(customers(1)).moves is None


def test_described_columns_are_compared_and_ignored_ones_not():
    found = shoal.cluster(customers(0), 3, "kmeans", describe="income", ignore="balance")
    assert found.compare(times(times(customers(1), "income"), "balance", 9)).summary["shifted"] == [
        "income"
    ]
    lacking = found.compare(customers(1).drop("town").with_columns(income=pl.lit("much"))).summary
    assert lacking["compared"] == ["age", "spend"]
    assert len([note for note in lacking["notes"] if note.startswith("Not compared")]) == 2


def test_transactions():
    rows = pl.read_csv(ROOT / "examples" / "receipts.csv")
    found = shoal.cluster(rows, 3, "kmeans", by="CustomerID")
    summary = found.compare(times(rows, "UnitPrice", 3)).summary
    assert summary["shifted"] == ["spend"]
    assert summary["moves"]["stayed"] + summary["moves"]["moved"] == len(found.labels)


def test_text():
    rows = pl.read_csv(ROOT / "examples" / "tickets.csv").drop("channel")
    found = shoal.cluster(rows[::2], 6, "kmeans")
    assert not found.compare(rows[1::2]).summary["changed"]
    assert found.compare(rows[1::2].filter(found.predict(rows[1::2]) > 1)).summary["shifted"] == [
        "message"
    ]


def test_places_and_curves(blobs):
    places = pl.DataFrame(blobs / 10 + [50, 8], schema=["lat", "lon"])
    found = shoal.cluster(places[::2], 3)
    assert found.summary["kind"] == "places"
    assert found.compare(places[1::2].with_columns(pl.col("lon") + 1)).summary["shifted"] == ["lon"]
    years = ["2019", "2020", "2021", "2022"]
    curves = pl.DataFrame(20 + blobs @ [[1, 2, 1, 0], [0, 1, 2, 3]], schema=years)
    found = shoal.cluster(curves[::2], 3)
    assert found.summary["kind"] == "curves"
    assert found.compare(times(curves[1::2], "2021")).summary["shifted"] == ["2021"]


def test_a_model_of_an_earlier_release_says_what_it_lacks():
    model = shoal.load(KEPT / "kmeans.shoal")
    rows = pl.read_csv(KEPT / "rows.csv", separator=";", decimal_comma=True)
    assert not model.compare(rows).summary["changed"]
    summary = model.compare(times(rows, "height")).summary
    assert summary["shifted"] == ["height"]
    assert "holds no histograms" in summary["notes"][0]


@pytest.mark.parametrize("unit", [1e160, 1e-170])
def test_any_magnitude(blobs, unit):
    found = shoal.cluster(blobs[::2] * unit, 3, "gaussian")
    assert not found.compare(blobs[1::2] * unit).summary["changed"]
    assert found.compare(np.add(blobs[1::2], [0, 20]) * unit).summary["misfits"]["share"] > 0.9


def test_one_new_row(fitted, tmp_path):
    found = fitted.compare(customers(1)[:1])
    assert not found.summary["changed"]
    assert "so few rows" in found.report(tmp_path / "a.html").read_text("utf-8")


def test_the_model_holds_no_rare_or_private_value(tmp_path):
    frame = customers(0).with_columns(
        town=pl.when(pl.col("id") == "c0007").then(pl.lit("Solitude")).otherwise("town"),
        agent=pl.format("agent{}@example.com", pl.col("age").cast(int) % 4),
    )
    stored = shoal.cluster(frame, 3, "kmeans").save(tmp_path / "m.shoal").read_bytes()
    assert b"town 1" in stored
    assert not any(text in stored for text in (b"Solitude", b"example.com", b"c0007"))
    edges = shoal.load(tmp_path / "m.shoal")._saved.reference.numbers.edges[1]
    assert edges.max() < frame["income"].sort()[-4]


class TestTheCommand:
    @pytest.fixture
    def months(self, run):
        """The first 100 are gone, 50 are new, and 20 others have grown old."""
        old = customers(0, 650)
        old[:600].write_csv("jan.csv")
        is_older = pl.col("id").is_in(old[100:600].filter(pl.col("age") < 27)["id"][:20].implode())
        new = old[100:].with_columns(age=pl.when(is_older).then(62).otherwise("age"))
        new.reverse().write_csv("feb.csv")
        assert run("cluster", "jan.csv", "-k", 3, "--method", "kmeans", "--columns", "age")[0] == 0
        return "jan-clusters", "feb.csv", "--id", "id"

    def test_who_moved_where(self, run, months):
        status, out, _ = run("compare", *months)
        assert status == 0
        assert "480 stayed in their group, 20 moved, 50 new, 100 gone" in " ".join(out.split())
        moves = pl.read_csv("feb-comparison/moves.csv")
        assert moves.filter(change="moved").select("before", "after").unique().rows() == [(0, 2)]
        assert moves.filter(change="gone")["id"].max() == "c0099"
        summary = json.loads(Path("feb-comparison/summary.json").read_text())
        assert {"from": 0, "to": 2, "rows": 20} in summary["moves"]["flows"]
        assert (
            shoal.load("jan-clusters").compare("feb.csv", id="id").summary["moves"]
            == summary["moves"]
        )

    def test_a_large_file_gives_the_same(self, run, months, monkeypatch):
        whole = json.loads(run("compare", *months, "--json")[1])
        monkeypatch.setattr(source, "STREAMED_BYTES", 1000)
        monkeypatch.setattr(source, "PIECE_BYTES", 2**13)
        assert json.loads(run("compare", *months, "--json")[1]) == whole

    def test_labels_that_are_not_the_models(self, run, months):
        labels = pl.read_csv("jan-clusters/labels.csv")
        labels[:300].write_csv("jan-clusters/labels.csv")
        assert "not its own" in run("compare", *months)[2]
        assert run("compare", *months, "--labels", "jan-clusters/labels.csv")[0] == 0
        labels.with_columns(cluster=7).write_csv("wrong.csv")
        assert "no group of this model" in run("compare", *months, "--labels", "wrong.csv")[2]
        assert "no column" in run("compare", *months, "--labels", "jan.csv")[2]
        assert (
            "repeated"
            in run("compare", *months[:3], "town", "--labels", "jan-clusters/labels.csv")[2]
        )

    def test_nothing_is_lost(self, run, months):
        status, _, err = run(
            "compare", "jan-clusters", "jan.csv", "-o", "jan-clusters", "--overwrite"
        )
        assert (status, "holds a model's results" in err) == (2, True)
        assert run("compare", *months)[0] == run("compare", *months)[0] == 0
        assert not Path("feb-comparison-2").exists()
        assert run("cluster", "feb.csv", "-k", 2, "-o", "feb-comparison")[0] == 2
        Path("feb-comparison/moves.csv").write_text("my notes")
        assert "feb-comparison-2" in run("compare", *months)[2]
        assert Path("feb-comparison/moves.csv").read_text() == "my notes"

"""Transactions, curves, places and transposed matrices, from the file to predictions."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import haversine_distances

import shoal
from shoal import InputError
from shoal.report.clusters.record import how_it_was_made
from shoal.tables.kinds.times import positions
from shoal.tables.large import source

RECEIPTS = Path(__file__).parents[3] / "examples" / "receipts.csv"
YEARS = np.arange(1990, 2002)
QUICK = {"k": 3, "method": "kmeans"}


@pytest.fixture
def receipts():
    frame = pd.read_csv(RECEIPTS)
    frame.loc[frame["Receipt"] % 37 == 0, "Quantity"] *= -1
    frame.loc[frame["Receipt"] % 41 == 0, "CustomerID"] = np.nan
    return frame


def wide_curves():
    """Three shapes, each at many heights."""
    rng, x = np.random.default_rng(0), np.linspace(0, 1, len(YEARS))
    shapes = np.array([x, 1 - x, np.sin(np.pi * x)])[np.arange(60) % 3]
    values = 10 * shapes + rng.uniform(30, 80, (60, 1)) + rng.normal(0, 0.3, shapes.shape)
    frame = pd.DataFrame(values.round(2), columns=YEARS.astype(str))
    return frame.mask(rng.random(frame.shape) < 0.1).assign(land=[f"L{n:02}" for n in range(60)])


def long_curves():
    long = wide_curves().melt("land", var_name="year", value_name="life").dropna()
    return long.sample(frac=1, random_state=0)


def places():
    """The first town lies across the date line."""
    towns = np.array([[-17, 180], [48, 2], [30, -99]])[np.arange(150) % 3]
    latitude, longitude = (towns + np.random.default_rng(0).normal(0, 1, towns.shape)).T
    return pd.DataFrame({"Lng": (longitude + 180) % 360 - 180, "Lat": latitude})


def genes():
    rng = np.random.default_rng(0)
    levels = rng.normal(5, 1, (80, 3))[:, np.arange(30) % 3] + rng.normal(0, 0.2, (80, 30))
    frame = pd.DataFrame(np.exp(levels).round(), columns=[f"s{n}" for n in range(30)])
    frame.insert(0, "gene", [f"g{n}" for n in range(80)])
    return frame


def is_planted(labels):
    return adjusted_rand_score(np.arange(len(labels)) % 3, labels) == 1


def test_each_customer_has_the_figures_that_pandas_gives(receipts):
    found = shoal.cluster(receipts, by="customerid", **QUICK)
    rows = receipts.dropna().assign(
        spend=lambda x: x["Quantity"] * x["UnitPrice"], day=lambda x: pd.to_datetime(x["Date"])
    )
    every, bought = rows.groupby("CustomerID"), rows[rows["spend"] > 0].groupby("CustomerID")
    gifts = rows[(rows["spend"] > 0) & (rows["Department"] == "gifts")].groupby("CustomerID")
    today, gross = rows["day"].max(), bought["spend"].sum()
    wanted = pd.DataFrame({
        "recency": (today - bought["day"].max().combine_first(every["day"].max())).dt.days,
        "frequency": bought["Receipt"].nunique(),
        "spend": every["spend"].sum(),
        "tenure": (today - every["day"].min()).dt.days,
        "returns": (1 - every["spend"].sum() / gross).clip(0, 1),
        "Department gifts share": gifts["spend"].sum() / gross,
    }).loc[gross.index].fillna(0)  # fmt: skip
    units = found.units.filter(pl.col("frequency") > 0)
    assert units["CustomerID"].to_list() == [f"{one:.0f}" for one in wanted.index]
    np.testing.assert_allclose(units.select(list(wanted)).to_numpy(), wanted, atol=1e-4)
    shares = np.bincount(found.labels, every["spend"].sum()) / rows["spend"].sum()
    assert [group["revenue_share"] for group in found.summary["groups"]] == pytest.approx(shares)


def test_the_command_from_refusal_to_prediction(run):
    status, _, said = run("cluster", RECEIPTS)
    assert status == 2
    assert '--by "CustomerID"' in said
    status, printed, _ = run("cluster", RECEIPTS, "--by", "CustomerID", "-o", "out")
    assert status == 0
    assert "Taken for: transactions" in printed
    assert "of revenue" in printed
    labels = pl.read_csv("out/labels.csv")
    assert labels["CustomerID"].to_list() == list(range(1001, 1301))
    assert json.loads(Path("out/summary.json").read_text())["kind"] == "transactions"
    # A few customers alone are as recent as they were among all.
    pl.read_csv(RECEIPTS).filter(pl.col("CustomerID") < 1004).write_csv("few.csv")
    assert run("predict", "out", "few.csv", "-o", "new.csv")[0] == 0
    assert pl.read_csv("new.csv").rows() == labels.head(3).rows()


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%m/%d/%Y %H:%M", "%d %b %Y"])
def test_receipts_as_people_save_them(receipts, form, tmp_path):
    clean = shoal.cluster(receipts, by="CustomerID", **QUICK)
    receipts["Date"] = pd.to_datetime(receipts["Date"]).dt.strftime(form)
    receipts["UnitPrice"] = [f"{price:.2f} €".replace(".", ",") for price in receipts["UnitPrice"]]
    receipts.to_csv(tmp_path / "typed.csv", sep=";", index=False)
    assert shoal.cluster(tmp_path / "typed.csv", by="CustomerID", **QUICK).units.equals(clean.units)


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("by", ["CustomerID", "land"])
def test_pieces_give_what_the_whole_gives(receipts, by, suffix, tmp_path, monkeypatch):
    frame = receipts.sample(frac=1, random_state=0) if by == "CustomerID" else long_curves()
    path = tmp_path / f"rows.{suffix}"
    if suffix == "csv":
        frame.to_csv(path, index=False)
    else:
        frame.to_parquet(path, index=False, row_group_size=len(frame) // 7)
    whole = shoal.cluster(path, by=by, **QUICK)
    monkeypatch.setattr(source, "STREAMED_BYTES", 100)
    monkeypatch.setattr(source, "PIECE_BYTES", path.stat().st_size // 5)
    pieces = shoal.cluster(path, by=by, **QUICK)
    assert pieces.units.equals(whole.units)
    assert (whole.predict(path) == whole.labels).all()


def test_columns_are_named_as_in_the_file_or_in_the_result(receipts):
    def used(**options):
        return shoal.cluster(receipts, by="CustomerID", **QUICK, **options).summary["used"]

    assert used(columns="recency,spend") == ["recency", "spend"]
    assert used(ignore="Department,returns") == ["recency", "frequency", "spend", "tenure"]
    assert len(used(columns="Department")) == 3


def test_worded_answers_on_receipts_give_shares(receipts):
    receipts["Service"] = np.array(["Poor", "Fair", "Good", "Excellent"])[receipts["Receipt"] % 4]
    found = shoal.cluster(receipts, by="CustomerID", columns="spend,Service", **QUICK)
    assert "Service Good share" in found.summary["used"]


def test_described_columns_and_weights_follow_the_units(receipts, tmp_path):
    receipts["w"] = 1 + receipts["CustomerID"] % 3
    found = shoal.cluster(receipts, by="CustomerID", describe="Department", weights="w", **QUICK)
    assert found.summary["used"] == ["recency", "frequency", "spend", "tenure", "returns"]
    revenue = np.bincount(found.labels, (found.units["spend"] * found.units["w"]).to_numpy())
    shares = [group["revenue_share"] for group in found.summary["groups"]]
    assert shares == pytest.approx(revenue / revenue.sum())
    assert "Department gifts share" in found.report(tmp_path / "report.html").read_text("utf-8")
    long = long_curves().assign(income=lambda rows: rows["life"] ** 2)
    assert len(shoal.cluster(long, by="land", describe="income", **QUICK).summary["used"]) == 12


def test_private_ids_stay_out_of_the_report(receipts, tmp_path):
    receipts["CustomerID"] = [f"c{one:.0f}@example.com" for one in receipts["CustomerID"]]
    found = shoal.cluster(receipts, by="CustomerID", **QUICK)
    assert "@example.com" not in found.report(tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(("make", "by"), [(wide_curves, None), (long_curves, "land")])
def test_correlation_groups_curves_by_shape(make, by, tmp_path):
    found = shoal.cluster(make(), 3, metric="correlation", by=by)
    assert found.summary["kind"] == "curves"
    assert is_planted(found.labels)
    assert is_planted(shoal.load(found.save(tmp_path / "model.shoal")).predict(make()))
    assert "The curves" in found.report(tmp_path / "report.html").read_text("utf-8")


def test_long_and_wide_curves_are_one_matrix_with_gaps_bridged():
    wide = shoal.cluster(wide_curves(), scale="none", kind="curves", **QUICK)
    long = shoal.cluster(long_curves(), by="land", scale="none", **QUICK)
    wanted = wide_curves().drop(columns="land").interpolate(axis=1, limit_direction="both")
    np.testing.assert_allclose(wide._findings.matrix, wanted)
    np.testing.assert_allclose(long._findings.matrix, wanted)


def test_a_year_and_a_month_make_one_time():
    long = long_curves()
    step = long.pop("year").astype(int) - 1990
    found = shoal.cluster(
        long.assign(month=step % 4 + 1, year=2000 + step // 4), by="land", **QUICK
    )
    assert found.summary["used"][3:5] == ["life 2000 4", "life 2001 1"]


@pytest.mark.parametrize(
    "times",
    [
        ["2020-Q4", "2021-Q1", "2021-Q2"],
        ["Jan", "Feb", "Dec"],
        ["9:30", "11:00 am", "1:00 pm"],
        ["2024-01-01 09:00", "2024-01-01 10:00", "2024-01-02 00:00"],
        ["week 2", "week 9", "week 10"],
        ["2020-11", "2020-12", "2021-01"],
    ],
)
def test_times_are_put_in_order(times):
    assert (np.diff(positions(pl.Series(times)).to_numpy()) > 0).all()


def test_places_are_grouped_on_the_globe(tmp_path):
    frame = places()
    found = shoal.cluster(frame)
    assert is_planted(found.labels)
    for group in found.summary["groups"]:
        members = np.radians(frame[["Lat", "Lng"]][found.labels == group["cluster"]])
        centre = np.radians([[group["latitude"], group["longitude"]]])
        radius = 6371 * haversine_distances(members, centre).max()
        assert group["radius_km"] == pytest.approx(radius, rel=1e-3)
        assert radius < 500
    assert "North is up" in found.report(tmp_path / "report.html").read_text("utf-8")
    frame.loc[0, "Lat"] = np.nan
    with pytest.warns(UserWarning, match="1 row"):
        labels = shoal.load(found.save(tmp_path / "model.shoal")).predict(frame)
    assert labels.tolist() == [-1, *found.labels[1:]]


@pytest.mark.filterwarnings("error")
def test_small_angles_are_not_taken_for_another_unit():
    london = np.random.default_rng(0).normal([51.5, -0.1], 0.05, (60, 2))
    frame = pd.DataFrame(london, columns=["lat", "lon"])
    found = shoal.cluster(frame, **QUICK)
    assert (found.predict(frame) == found.labels).all()


def test_places_in_equal_loads():
    found = shoal.cluster(places(), 5, equal=True)
    assert found.summary["sizes"] == [30] * 5
    assert found.summary["metric"] == "haversine"


def test_places_beside_other_numbers_are_rows_unless_told():
    frame = places().assign(price=np.arange(150) ** 1.5)
    assert shoal.cluster(frame, **QUICK).summary["kind"] == "rows"
    assert is_planted(shoal.cluster(frame, kind="places", **QUICK).labels)
    assert shoal.cluster(places(), kind="rows", **QUICK).summary["metric"] == "euclidean"


def test_transposing_groups_the_samples(tmp_path):
    frame = genes().astype(object)
    frame.loc[80] = ["tissue", *["liver", "lung", "skin"] * 10]
    frame.to_csv(tmp_path / "genes.csv", index=False)
    found = shoal.cluster(tmp_path / "genes.csv", transpose=True, truth="tissue")
    assert found.summary["scores"]["ari"] == 1
    assert found.units["item"].to_list() == list(frame)[1:]
    shuffled = genes().sample(frac=1, random_state=0)
    assert is_planted(shoal.load(found.save(tmp_path / "model.shoal")).predict(shuffled))
    assert is_planted(shoal.cluster(genes().iloc[:, 1:].to_numpy(), transpose=True, **QUICK).labels)


@pytest.mark.parametrize(
    ("make", "options"),
    [(long_curves, {"by": "land"}), (places, {}), (genes, {"transpose": True, "ignore": "s0"})],
)
def test_the_reports_command_repeats_the_run(make, options, run):
    make().to_csv("rows.csv", index=False)
    found = shoal.cluster("rows.csv", **QUICK, **options)
    command = how_it_was_made(found._findings).data["command"]
    assert run(*shlex.split(command)[1:], "-o", "out")[0] == 0
    assert pl.read_csv("out/labels.csv")["cluster"].to_list() == found.labels.tolist()


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (long_curves(), {"by": "lnad"}, 'Did you mean "land"'),
        (long_curves(), {"by": "land", "ignore": "nothing"}, "no column"),
        (long_curves(), {"by": "land", "transpose": True}, "not both"),
        (long_curves(), {"kind": "transactions"}, "need --by"),
        (long_curves(), {"kind": "maps"}, "places"),
        (long_curves().assign(land=None), {"by": "land"}, "is empty"),
        (long_curves().drop(columns="year"), {"by": "land", "kind": "curves"}, "column of times"),
        (wide_curves(), {"by": "land"}, "nothing to gather"),
        (places().set_axis(["lat", "lon"], axis=1), {}, "swapped"),
        (places(), {"kind": "places", "method": "ward"}, "on the globe"),
        (genes()[["gene"]], {"transpose": True}, "found none"),
        (
            pd.DataFrame({"id": [1, 1, 2], "date": ["01/02/2024", "03/04/2024", "05/06/2024"]}),
            {"by": "id"},
            "day or the month first",
        ),
    ],
)
def test_bad_input_gets_its_cause(frame, options, message):
    with pytest.raises(InputError, match=message):
        shoal.cluster(frame, **options)

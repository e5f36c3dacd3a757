"""A refit keeps its groups' numbers and names, and says which are new or gone."""

import json
import re
import runpy
import sqlite3
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import shoal
from shoal import InputError
from shoal.methods.prototypes import PrototypeModel
from shoal.methods.table import METHODS
from shoal.tables.large import source

ROOT = Path(__file__).parents[3]
KEEP = runpy.run_path(str(ROOT / "tests" / "storage" / "keep.py"))
CENTRES = 50 + np.array([[0, 0, 0], [10, 0, 9], [0, 10, 9], [10, 10, 0], [-9, -9, 9], [21, -9, 0]])
JANUARY = 160, 120, 80, 40
#: Segment 1 is gone, 4 is new, and 3 is now the largest.
FEBRUARY = 80, 0, 60, 160, 50


def segments(sizes, seed):
    rng = np.random.default_rng(seed)
    segment = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    frame = pl.DataFrame(CENTRES[segment] + rng.normal(size=(len(segment), 3)), schema=list("abc"))
    return frame, segment


def lineage(found):
    return [found.summary["like"][key] for key in ("kept", "new", "gone")]


@pytest.fixture(scope="module")
def january():
    return shoal.cluster(segments(JANUARY, 0)[0], 4, "kmeans").named({1: "Leavers", 3: "Savers"})


@pytest.mark.parametrize("method", ["auto", *METHODS])
def test_every_method(method, tmp_path):
    old = shoal.cluster(segments(JANUARY, 0)[0], None if "dbscan" in method else 4, method)
    again = shoal.cluster(segments(JANUARY, 0)[0].reverse(), like=old)
    assert np.array_equal(again.labels[::-1], old.labels)
    rows, segment = segments(FEBRUARY, 1)
    new = shoal.cluster(rows, like=old.save(tmp_path / "old.shoal"))
    assert (new.method, new.k, lineage(new)) == (old.method, 4, [[0, 2, 3], [4], [1]])
    assert np.mean(new.labels == segment) > (0.9 if new.summary["noise"] else 0.99)
    loaded = shoal.load(new.save(tmp_path / "new.shoal"))
    assert np.array_equal(loaded.predict(rows), new.labels)
    assert np.array_equal(shoal.cluster(rows, like=loaded).labels, new.labels)


@pytest.mark.parametrize("method", ["kmeans", "gaussian", "medoids", "classes", "ward", "leiden"])
def test_slices_of_a_continuum_go_on(method):
    old, new = np.random.default_rng(0).lognormal(0, 0.4, (2, 600, 3))
    before = shoal.cluster(old, 4, method)
    after = shoal.cluster(new, like=before)
    assert lineage(after) == [[0, 1, 2, 3], [], []]
    assert np.mean(after.labels == before.predict(new)) > 0.6


def test_centres_follow_a_group_that_has_moved(january):
    rows, segment = segments(JANUARY, 1)
    rows = rows.with_columns(pl.col("c") - 5.0 * (segment == 0))
    new = shoal.cluster(rows, like=january)
    assert np.array_equal(new.labels, segment)
    assert new.distances(rows)[:, 0].min() < january.distances(rows)[segment == 0, 0].min() / 2


@pytest.mark.parametrize("method", ["kmeans", "gaussian", "ward"])
def test_a_larger_column_takes_the_groups_along(method):
    old = shoal.cluster(segments(JANUARY, 0)[0], 4, method)
    rows, segment = segments(JANUARY, 1)
    new = shoal.cluster(rows.with_columns(pl.col("c") * 1.5), like=old)
    assert lineage(new) == [[0, 1, 2, 3], [], []]
    assert np.array_equal(new.labels, segment)
    assert any('"c" has moved as a whole' in note for note in new.summary["notes"])


def test_new_groups_beyond_the_old_limits_stay_apart(january):
    rows, segment = segments(JANUARY, 1)
    far = [rows[:40].filter(segment[:40] == 0).with_columns(pl.col("a") + gap) for gap in (40, 70)]
    assert lineage(shoal.cluster(pl.concat([rows, *far]), like=january)) == [
        [0, 1, 2, 3],
        [4, 5],
        [],
    ]


def test_a_small_group_is_not_gone_and_strays_are_not_new(january):
    rows, _ = segments((160, 12, 80, 40), 1)
    strays = pl.DataFrame(np.random.default_rng(0).uniform(20, 90, (12, 3)), schema=list("abc"))
    assert lineage(shoal.cluster(rows, like=january)) == [[0, 1, 2, 3], [], []]
    rows = pl.concat([segments(JANUARY, 1)[0], strays])
    assert lineage(shoal.cluster(rows, like=january)) == [[0, 1, 2, 3], [], []]


def test_a_number_is_never_used_again(january):
    february = shoal.cluster(segments((160, 120, 80), 1)[0], like=january)
    assert lineage(february) == [[0, 1, 2], [], [3]]
    rows, segment = segments((160, 120, 80, 0, 60, 30), 2)
    assert np.array_equal(shoal.cluster(rows, like=february).labels, segment)


@pytest.mark.parametrize("sizes", [FEBRUARY, (80, 0, 0, 160, 50)])
def test_the_profile_is_by_number_where_there_are_gaps(january, sizes, tmp_path):
    rows, _ = segments(sizes, 1)
    rows = rows.with_columns(day=pl.date(2020, 1, 1) + pl.duration(days=pl.int_range(pl.len())))
    rows = pl.concat([rows, rows.clear(5).with_columns(day=pl.date(2021, 1, 1))])  # in no group
    new = shoal.cluster(rows, like=january)
    assert lineage(new)[2] == [group for group, size in enumerate(sizes) if not size]
    grouped = rows.with_columns(cluster=new.labels).filter(pl.col("cluster") >= 0)
    expected = grouped.group_by("cluster").agg(pl.median("a", "day")).sort("cluster")
    assert new.profile["a median"].to_list() == pytest.approx(expected["a"].to_list())
    assert new.profile["a missing"].to_list() == [0] * new.k
    assert new.profile["day median"].to_list() == [str(day)[:10] for day in expected["day"]]
    assert shoal.load(new.save(tmp_path / "new.shoal")).profile.equals(new.profile)
    assert new.report(tmp_path / "report.html").exists()


def test_k(january):
    rows, segment = segments(JANUARY, 1)
    more = shoal.cluster(rows, 5, like=january)
    assert lineage(more) == [[0, 1, 2, 3], [4], []]
    assert np.array_equal(more.labels[more.labels != 4], segment[more.labels != 4])
    assert lineage(shoal.cluster(rows, 3, like=january)) == [[0, 1, 2], [], [3]]
    assert shoal.cluster(rows, (2, 9), like=january).k == 4
    assert shoal.cluster(rows, like=january, min_size=50).k == 3
    assert shoal.cluster(segments(JANUARY, 0)[0], 5, like=january).k == 5


def test_shapes_stay_prototypes():
    def rings(seed):
        rng = np.random.default_rng(seed)
        angles, radii = rng.uniform(0, 2 * np.pi, 700), np.repeat([10, 3], [450, 250])
        return np.array([np.cos(angles), np.sin(angles)]).T * radii[:, None] + rng.normal(
            0, 0.3, (700, 2)
        )

    new = shoal.cluster(rings(1), like=shoal.cluster(rings(0), 2))
    assert isinstance(new._saved.model, PrototypeModel)
    assert new.labels.tolist() == [0] * 450 + [1] * 250


def test_equal_sizes_are_kept():
    old = shoal.cluster(segments(JANUARY, 0)[0], 4, equal=True)
    assert np.array_equal(shoal.cluster(segments(JANUARY, 0)[0], like=old).labels, old.labels)
    assert shoal.cluster(segments(JANUARY, 1)[0], like=old).summary["sizes"] == [100] * 4


@pytest.mark.parametrize(
    "options",
    [
        {"method": "ward"}, {"metric": "cosine"}, {"scale": "none"}, {"columns": "a,b"},
        {"ignore": "a"}, {"describe": "b"}, {"weights": "c"}, {"by": "a"}, {"transpose": True},
        {"kind": "curves"}, {"text_model": "words"}, {"p": 3}, {"missing": [9]},
    ],
)  # fmt: skip
def test_options_that_contradict_the_model(january, options):
    with pytest.raises(InputError, match=r"--like keeps the model's .* Leave out either -"):
        shoal.cluster(segments(JANUARY, 1)[0], like=january, **options)


def test_bad_input(january):
    rows = segments(JANUARY, 1)[0]
    assert shoal.cluster(rows, method="kmeans", columns="c,b,a", like=january).k == 4
    with pytest.raises(InputError, match='no column "c"'):
        shoal.cluster(rows.drop("c"), like=january)
    with pytest.raises(InputError, match="like takes a clustering"):
        shoal.cluster(rows, like=3)
    with pytest.raises(InputError, match="more groups than rows"):
        shoal.cluster(rows[:3], 5, like=january)


def test_a_model_of_an_earlier_release():
    kept = ROOT / "tests" / "storage" / "format-1"
    old = shoal.load(kept / "kmeans.shoal")
    new = shoal.cluster(kept / "rows.csv", like=old)
    assert np.array_equal(new.labels, old.predict(kept / "rows.csv"))
    assert new.compare(kept / "rows.csv").summary["notes"] == []


@pytest.mark.parametrize("name", sorted(set(KEEP["CLUSTERINGS"]) - {"text-sentences", *METHODS}))
def test_every_kept_model_can_be_compared_and_refitted(name):
    old, rows = shoal.load(KEEP["KEPT"] / f"{name}.shoal"), KEEP["rows_for"](name)
    assert not old.compare(rows).summary["changed"]
    new = shoal.cluster(rows, like=old)
    assert np.mean(new.labels == old.predict(rows)) > 0.95
    assert not new.compare(rows).summary["changed"]


def without_group(found, rows, group):
    return rows.filter(found.predict(rows) != group)


@pytest.mark.parametrize("kind", ["transactions", "text", "places", "curves", "survey"])
def test_every_kind_of_table(kind, blobs, tmp_path):
    options = {"method": "kmeans"}
    if kind == "places":
        rows = pl.DataFrame(blobs / 10 + [50, 179.5], schema=["lat", "lon"])
    elif kind == "curves":
        rows = pl.DataFrame(blobs @ [[1, 2, 1], [0, 1, 2]], schema=["2020", "2021", "2022"])
    else:
        name = {"transactions": "receipts", "text": "tickets"}.get(kind, kind)
        rows = pl.read_csv(ROOT / "examples" / f"{name}.csv")
        options = {"transactions": options | {"by": "CustomerID"}, "survey": {}}.get(kind, options)
    old = shoal.cluster(rows, 3, **options)
    assert np.array_equal(shoal.cluster(rows, like=old).labels, old.labels)
    if kind == "transactions":
        rest = rows.join(
            old.units.filter(pl.col("cluster") != 1).select(pl.col("CustomerID").cast(int)),
            "CustomerID",
        )
    else:
        rest = without_group(old, rows, 1)
    new = shoal.cluster(rest, like=old)
    assert (lineage(new), new.summary["kind"]) == ([[0, 2], [], [1]], old.summary["kind"])
    assert new.profile["cluster"].to_list() == [0, 2]
    assert "is gone" in new.report(tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("is_large", [False, True])
def test_every_output_has_the_kept_numbers_and_names(run, monkeypatch, is_large):
    for name, sizes in {"jan.csv": JANUARY, "feb.csv": FEBRUARY}.items():
        rows, segment = segments(sizes, len(sizes))
        rows = rows.with_columns(
            revenue=pl.Series(segment + 0.5), w=1 + pl.int_range(pl.len()) % 2 / 10, segment=segment
        )
        rows.write_csv(name)
    options = "--describe", "revenue", "--weights", "w", "--truth", "segment"
    assert run("cluster", "jan.csv", "-k", 4, "--method", "gaussian", *options)[0] == 0
    assert run("name", "jan-clusters", "1=Leavers", "3=Savers")[0] == 0
    if is_large:
        monkeypatch.setattr(source, "STREAMED_BYTES", 1000)
        monkeypatch.setattr(source, "PIECE_BYTES", 2**13)
    status, out, _ = run("cluster", "feb.csv", "--like", "jan-clusters")
    assert status == 0
    assert "Group 4 is new. Group 1 (Leavers) is gone." in " ".join(out.split())
    assert re.findall(r"(?m)^ +(\d) +(\d\.5) ", out) == [(f"{g}", f"{g}.5") for g in (0, 2, 3, 4)]

    folder = Path("feb-clusters")
    labels = pl.read_csv(folder / "labels.csv")
    assert labels["cluster"].to_list() == segment.tolist()
    assert set(labels.filter(cluster=3)["cluster_name"]) == {"Savers"}
    summary = json.loads((folder / "summary.json").read_text())
    assert (summary["k"], summary["sizes"]) == (4, list(FEBRUARY))
    assert summary["groups"][0]["name"] == shoal.load("jan-clusters").names[0]
    means = {one["cluster"]: one["mean"] for one in summary["described"]["revenue"]["groups"]}
    assert means == pytest.approx({0: 0.5, 2: 2.5, 3: 3.5, 4: 4.5})
    assert pl.read_csv(folder / "groups.csv").select("cluster", "size").rows() == [
        (0, 80),
        (2, 60),
        (3, 160),
        (4, 50),
    ]
    page = (folder / "report.html").read_text("utf-8")
    assert "Group 1 (Leavers) is gone" in page
    assert "Group 0 is the largest" not in page
    assert "--like jan-clusters" in page

    assert "The groups are 0, 2, 3 and 4" in run("name", folder, "1=Ghosts")[2]
    assert run("name", folder, "4=Newcomers")[0] == 0
    predicted = pl.read_csv(run("predict", folder, "feb.csv", "--memberships")[1].encode())
    assert [name[-1] for name in predicted.columns if "membership" in name] == list("0234")
    assert predicted.filter(cluster=4)["membership_in_4"].min() > 0.9
    model = shoal.load(folder)
    assert np.array_equal(model.memberships(rows).argmax(axis=1), segment)
    with sqlite3.connect(":memory:") as database:
        database.execute("CREATE TABLE t (a, b, c)")
        database.executemany("INSERT INTO t VALUES (?, ?, ?)", rows[:, :3].rows())
        exported = [row[3:] for row in database.execute(model.to_sql("t", dialect="sqlite"))]
    assert exported == predicted.select("cluster", "cluster_name").rows()
    assert [g["cluster"] for g in model.compare(rows).summary["groups"]] == [0, 2, 3, 4]


def test_the_old_model_is_not_overwritten(run):
    segments(JANUARY, 0)[0].write_csv("month.csv")
    assert run("cluster", "month.csv", "-k", 4, "--method", "kmeans")[0] == 0
    before = Path("month-clusters/model.shoal").read_bytes()
    segments(FEBRUARY, 1)[0].write_csv("month.csv")
    assert run("cluster", "month.csv", "--like", "month-clusters", "-o", "month-clusters")[0] == 2
    assert "month-clusters-2" in run("cluster", "month.csv", "--like", "month-clusters")[1]
    assert Path("month-clusters/model.shoal").read_bytes() == before

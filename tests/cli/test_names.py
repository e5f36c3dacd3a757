"""`shoal name`, and the names in what the other commands write."""

import csv
import json
import os
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import shoal
from shoal.analysis import streamed
from shoal.analysis.request import Request
from shoal.report import page
from shoal.report.output.folder import Destination
from shoal.report.output.results import write_clusters
from shoal.tables.large import source

OUT = Path("out")
FIT = ["-k", 3, "--method", "kmeans"]
HOME = np.repeat([0, 1, 2], [150, 100, 50])


@pytest.fixture(autouse=True)
def _no_plotly(monkeypatch):
    monkeypatch.setattr(page, "_plotly", str)


@pytest.fixture
def frame():
    """The first row has no values, and so no group."""
    values = np.eye(3)[HOME] * 12 + np.random.default_rng(0).normal(size=(len(HOME), 3))
    values[0] = np.nan
    numbers = pl.DataFrame(values.round(3), list("abc")).fill_nan(None)
    return numbers.with_columns(code=pl.lit("007"), note=pl.lit('two\nlines, "quoted"'))


@pytest.fixture
def fitted(run, frame):
    frame.write_csv("in.csv")
    assert run("cluster", "in.csv", *FIT, "-o", OUT)[0] == 0


def contents(folder=OUT):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def rows_of(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def summary():
    return json.loads((OUT / "summary.json").read_text())


def test_every_file_gets_the_names_without_the_input(run, fitted):
    before = rows_of(OUT / "labels.csv")
    os.rename("in.csv", "new.csv")
    status, out, _ = run("name", OUT, "1=Careful savers", '2=Big, "bold" <b>')
    assert status == 0
    assert "Careful savers\n" in out
    names = shoal.load(OUT).names
    assert names[1:] == ["Careful savers", 'Big, "bold" <b>']
    after = rows_of(OUT / "labels.csv")
    assert [row[:-1] for row in after] == before
    assert [row[-1] for row in after] == ["cluster_name", "", *np.array(names)[HOME[1:]]]
    assert [row[1] for row in rows_of(OUT / "groups.csv")[1:]] == names
    assert [group["name"] for group in summary()["groups"]] == names
    report = (OUT / "report.html").read_text("utf-8")
    assert "Careful savers" in report
    assert '"bold" <b>' not in report
    assert run("predict", OUT, "new.csv", "-o", "again.csv")[0] == 0
    assert rows_of("again.csv") == after
    with pytest.warns(UserWarning, match="no value"):
        assert shoal.load(OUT).predict_names("new.csv")[:2] == [None, names[0]]


def test_names_add_up_and_can_be_taken_away(run, fitted):
    before = contents()
    run("name", OUT, "0=A", "1=B")
    run("name", OUT / "model.shoal", "0=B", "1=A", "2=C")
    assert summary()["given_names"] == {"0": "B", "1": "A", "2": "C"}
    assert rows_of(OUT / "labels.csv")[2][-2:] == ["0", "B"]
    assert run("name", OUT)[1].split() == ["0", "149", "B", "1", "100", "A", "2", "50", "C"]
    run("name", OUT, "0=", "1=", "2=")
    assert contents() == before
    assert run("cluster", "in.csv", *FIT, "-o", OUT)[0] == 0


def test_a_later_run_does_not_lose_the_names(run, fitted):
    os.rename(OUT, "in-clusters")
    run("name", "in-clusters", "1=Savers")
    named = contents(Path("in-clusters"))
    status, _, err = run("cluster", "in.csv", *FIT, "-o", "in-clusters")
    assert (status, "groups that you named" in err) == (2, True)
    assert "results are in in-clusters-2" in run("cluster", "in.csv", *FIT)[2]
    assert contents(Path("in-clusters")) == named
    assert 'earlier names: "Savers"' in run("cluster", "in.csv", *FIT, "--overwrite")[2]


def test_an_edit_is_kept_and_still_counts_as_one(run, fitted):
    pl.read_csv(OUT / "groups.csv").with_columns(owner=pl.lit("Kim")).write_csv(OUT / "groups.csv")
    (OUT / "report.html").unlink()
    assert "report.html is no longer" in run("name", OUT, "1=Savers")[2]
    assert pl.read_csv(OUT / "groups.csv").select("name", "owner").row(1) == ("Savers", "Kim")
    run("name", OUT, "1=")
    assert "groups.csv was changed" in run("cluster", "in.csv", *FIT, "-o", OUT)[2]


def test_bad_names_change_nothing(run, fitted):
    before = contents()
    for words, message in [
        (["3=A"], "no group 3"),
        (["0=A", "1=a"], "both be called"),
        (["0=A", "0=B"], "named twice"),
        (["0=Careful", "savers"], "quotes around a name"),
        (["0=a\tb"], "one line"),
    ]:
        status, _, err = run("name", OUT, *words)
        assert (status, message in err) == (2, True)
    assert contents() == before
    assert "no folder" in run("name", "nowhere", "0=A")[2]
    assert "has no model.shoal" in run("name", ".", "0=A")[2]


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("labels.csv", b"a;cluster\n1;0\n", 'no column "cluster"'),
        ("labels.csv", b"a,cluster\n1,0\n2,9\n", "no group's number"),
        ("labels.csv", b"a,cluster\n\xe9,0\n", "Can't rewrite"),
        ("labels.csv", b"", "Can't rewrite"),
        ("summary.json", b"{", "missing or damaged"),
        ("summary.json", b'{"files": [], "sizes": [300]}', "not of the same run"),
        ("report.html", b"<p>mine</p>", "can't be renamed"),
    ],
)
def test_a_file_that_cannot_be_named_stops_them_all(run, fitted, file, content, message):
    (OUT / file).write_bytes(content)
    before = contents()
    status, _, err = run("name", OUT, "0=A")
    assert (status, message in err) == (2, True), err
    assert contents() == before


def test_a_name_stays_text_and_takes_a_free_column(run, frame):
    frame.rename({"code": "cluster_name", "note": "cluster"}).write_csv("in.csv")
    run("cluster", "in.csv", *FIT, "-o", OUT)
    run("name", OUT, "0=first")
    assert "apostrophe" in run("name", OUT, "0==1+1")[2]
    header, _, row, *_ = rows_of(OUT / "labels.csv")
    assert header[3:] == ["cluster_name", "cluster", "cluster_2", "cluster_name_2"]
    assert (row[3], row[-1]) == ("007", "'=1+1")
    assert rows_of(OUT / "groups.csv")[1][1] == "'=1+1"
    assert run("predict", OUT, "in.csv")[1] == (OUT / "labels.csv").read_text()


@pytest.mark.parametrize("in_parts", [False, True])
def test_parquet_keeps_its_types(run, frame, in_parts):
    frame.with_columns(pl.col("a").cast(pl.Float32)).write_parquet("in.parquet")
    run("cluster", "in.parquet", *FIT, "-o", OUT)
    before = pl.read_parquet(path := OUT / "labels.parquet")
    if in_parts:  # as a cluster writes it
        path.unlink()
        path.mkdir()
        for first in (0, 150):
            before.slice(first, 150).write_parquet(path / f"part-{first:03}.parquet")
    assert run("name", OUT, "2==Few")[0] == 0
    after = pl.read_parquet(path)
    assert_frame_equal(after.drop("cluster_name"), before)
    assert after["cluster_name"].gather([0, -1]).to_list() == [None, "=Few"]


@pytest.mark.parametrize("name", ["in.csv", "in.parquet"])
@pytest.mark.parametrize("streams", [False, True])
def test_named_findings_are_written_as_if_named_later(run, frame, monkeypatch, name, streams):
    if streams:
        monkeypatch.setattr(source, "STREAMED_BYTES", 100)
    is_text = name.endswith("csv")
    (frame.write_csv if is_text else frame.write_parquet)(name)
    run("cluster", name, *FIT, "-o", OUT)
    run("name", OUT, "1=@Savers")
    found = streamed.find_groups_in(name, Request(k=3, method="kmeans"), True).named({1: "@Savers"})
    assert bool(found.all_rows) == streams
    labels, destination = (
        name.replace("in", "labels"),
        Destination(Path("direct"), False, [Path(name)]),
    )
    write_clusters(found, destination, labels)
    read = pl.read_csv if is_text else pl.read_parquet
    assert_frame_equal(read(f"direct/{labels}"), read(OUT / labels))
    assert rows_of("direct/groups.csv") == rows_of(OUT / "groups.csv")


def test_a_model_alone_can_be_named(run, fitted):
    shutil.copy(OUT / "model.shoal", "mine.shoal")
    assert run("name", "mine.shoal", "2=Few")[0] == 0
    assert shoal.load("mine.shoal").names[2] == "Few"


def test_a_folder_of_release_0_3_can_be_named(run):
    shutil.copytree(Path(__file__).with_name("folder-0.3"), OUT)
    old = shoal.load(OUT).names
    assert run("name", OUT, "0=First")[0] == 0
    assert run("name", OUT, "0=Savers & co", "2=Few")[0] == 0
    report = (OUT / "report.html").read_text("utf-8").replace("<wbr>", "")
    assert not [name for name in (old[0], old[2], "First") if name in report]
    assert old[1] in report
    assert "Savers &amp; co</span></h3>" in report
    assert "2 · Few" in report
    assert pl.read_csv(OUT / "groups.csv")["name"].to_list() == ["Savers & co", old[1], "Few"]
    assert set(pl.read_csv(OUT / "labels.csv")["cluster_name"]) == {"Savers & co", old[1], "Few"}

"""A run destroys nothing, and leaves its folder all old or all new."""

import json
import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import shoal
from shoal.report.output import results
from shoal.tables import write
from shoal.tables.large import source

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes, signals and limits")
FILES = ["groups.csv", "labels.csv", "model.shoal", "report.html", "summary.json"]
KMEANS = ["-k", "2", "--method", "kmeans"]


def make(path, seed=0, rows=60, **more):
    a, b = np.random.default_rng(seed).normal(size=(2, rows)) + 9 * (np.arange(rows) % 2)
    frame = pl.DataFrame({"a": a, "b": b} | more)
    Path(path).parent.mkdir(exist_ok=True)
    (frame.write_csv if path.endswith(".csv") else frame.write_parquet)(path)
    return path


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.fixture
def cluster(run):
    return partial(run, "cluster", *KMEANS)


def command(prelude, *words, **settings):
    code = f"import os, signal\n{prelude}\nfrom shoal.cli import main\nmain()"
    return subprocess.Popen(
        [sys.executable, "-c", code, *words], stderr=subprocess.PIPE, **settings
    )


def test_another_input_of_the_same_name(cluster):
    cluster(make("2023/sales.csv"))
    before = contents("sales-clusters")
    for _ in range(2):
        status, out, err = cluster(make("2024/sales.csv", 1))
        assert (status, "another input" in err, "sales-clusters-2" in out) == (0, True, True)
    assert cluster("2024/sales.csv", "-o", "sales-clusters")[0] == 2
    assert contents("sales-clusters") == before
    assert cluster(Path("2023/sales.csv").absolute(), "--seed", 1)[2] == ""
    assert contents("sales-clusters") != before
    assert sorted(os.listdir()) == ["2023", "2024", "sales-clusters", "sales-clusters-2"]


@pytest.mark.parametrize("name", FILES)
def test_an_edited_result(cluster, name):
    cluster(make("in.csv"))
    path = Path("in-clusters", name)
    path.write_bytes(path.read_bytes().replace(b"0", b"1", 1))
    before = contents("in-clusters")
    assert f"{path} was changed" in cluster("in.csv")[2]
    assert cluster("in.csv", "-o", "in-clusters")[0] == 2
    assert contents("in-clusters") == before
    assert cluster("in.csv", "-o", "in-clusters", "--overwrite")[0] == 0
    assert contents("in-clusters") == contents("in-clusters-2")


def test_an_edit_during_the_run(cluster, monkeypatch):
    cluster(make("in.csv"), "-o", "out")
    edit = partial(Path("out/labels.csv").write_text, "mine")
    monkeypatch.setattr(results, "cluster_report", lambda _: str(edit()))
    assert cluster("in.csv", "-o", "out")[0] == 2
    assert (Path("out/labels.csv").read_text(), sorted(os.listdir("out"))) == ("mine", FILES)


def test_predict_and_python_onto_another_file(cluster, run):
    cluster(make("in.csv"), "-o", "out")
    before = Path(make("other.csv", 1)).read_bytes()
    predict = partial(run, "predict", "out", "in.csv", "-o", "other.csv")
    assert (predict()[0], Path("other.csv").read_bytes()) == (2, before)
    assert (predict("--overwrite")[0], predict()[0]) == (0, 0)
    assert shoal.load(shoal.load("out").save("other.csv")).k == 2
    assert sorted(os.listdir()) == ["in.csv", "other.csv", "out"]


@posix
def test_modes_are_kept_and_nothing_stale_is_left(cluster):
    cluster(make("in.csv"), "-o", "out")
    for name in FILES:
        Path("out", name).chmod(0o600)
    live = f".shoal-{os.getppid()}-0123456789ab"
    for name in (".shoal-999999999-0123456789ab", live, "notes.txt"):
        Path("out", name).touch(0o600)
    assert cluster("in.csv", "-o", "out")[0] == 0
    assert cluster(make("in.parquet"), "-o", "out", "--overwrite")[0] == 0
    assert set(os.listdir("out")) == {live, "notes.txt", "labels.parquet", *FILES} - {"labels.csv"}
    assert {path.stat().st_mode & 0o777 for path in Path("out").iterdir()} == {0o600}


@pytest.mark.parametrize("held", FILES)
def test_a_file_that_is_open_on_windows(cluster, monkeypatch, held):
    def replace(old, new, real=os.replace):
        if held in (Path(old).name, Path(new).name):
            raise PermissionError(13, "Access is denied")
        real(old, new)

    cluster(make("in.csv"), "-o", "out")
    before = contents("out")
    monkeypatch.setattr(os, "replace", replace)
    status, _, err = cluster(make("in.csv", 1), "-o", "out")
    assert (status, held in err, "close it" in err) == (2, True, True)
    assert contents("out") == before


@pytest.mark.parametrize("step", [4, 6, 8, 11])
def test_ctrl_c_among_the_renames(cluster, monkeypatch, step):
    def replace(old, new, real=os.replace):
        real(old, new)
        if next(steps) == step:
            raise KeyboardInterrupt

    cluster(make("in.csv"), "-o", "out")
    before, steps = contents("out"), iter(range(100))
    monkeypatch.setattr(os, "replace", replace)
    assert cluster(make("in.csv", 1), "-o", "out")[0] == 130
    assert contents("out") == before


@posix
def test_a_closed_terminal(run):
    hang_up = (
        "signal.signal(signal.SIGHUP, signal.SIG_DFL)\nfrom shoal.report.output import results\n"
        "import time\nslow = lambda: time.sleep(0.2) or ''\n"
        "results.cluster_report = lambda _: signal.raise_signal(signal.SIGHUP) or slow()"
    )
    with command(hang_up, "cluster", make("in.csv"), *KMEANS) as process:
        assert process.wait() in (130, -signal.SIGINT)
    assert os.listdir() == ["in.csv"]


@posix
def test_an_interrupt_that_a_library_drops_still_stops_the_run(run):
    dropping = (
        "import time\nfrom shoal.report.output import results\n"
        "class Dropper:\n    def __del__(self): raise KeyboardInterrupt\n"
        "results.cluster_report = lambda _: bool(Dropper()) and (time.sleep(0.2) or '')"
    )
    with command(dropping, "cluster", make("in.csv"), *KMEANS) as process:
        assert process.wait() in (130, -signal.SIGINT)
    assert os.listdir() == ["in.csv"]


@posix
def test_a_full_disk_under_parquet(run):
    make("in.parquet", rows=20_000)
    shoal.cluster("in.parquet", 2, "kmeans").summary  # noqa: B018 (its kernels get cached)
    limit = "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))"
    with command(limit, "cluster", "in.parquet", *KMEANS) as process:
        said = process.communicate()[1].decode()
    assert (process.returncode, "Traceback" in said) == (2, False)
    assert "labels.parquet" in said.splitlines()[-1]
    assert os.listdir() == ["in.parquet"]


def test_predict_into_head(cluster):
    cluster(make("in.csv"), "-o", "out")
    words = "predict", "out", make("new.csv", rows=20_000)
    with command("", *words, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"a,b,cluster\n"
        process.stdout.close()
        said = [line for line in process.stderr if not line.strip().endswith(b"...")]
    assert (process.returncode, said) == (0, [])


@pytest.mark.parametrize("streamed", [False, True])
def test_a_large_array_gets_labels_alone(cluster, monkeypatch, streamed):
    monkeypatch.setattr(write, "_LARGE_ARRAY", 1000)
    if streamed:
        monkeypatch.setattr(source, "STREAMED_BYTES", 1000)
    np.save("rows.npy", pl.read_csv(make("in.csv", rows=300)).to_numpy())
    assert "written alone" in cluster("rows.npy", "-o", "out")[2]
    assert pl.read_csv("out/labels.csv").to_dict(as_series=False) == {"cluster": [0, 1] * 150}
    assert np.load("out/labels.npy").tolist() == [0, 1] * 150


@pytest.mark.parametrize("streamed", [False, True])
def test_apostrophes_are_counted(cluster, run, monkeypatch, streamed):
    if streamed:
        monkeypatch.setattr(source, "STREAMED_BYTES", 1000)
    make("in.csv", id=[f"@u{row}" if row < 7 else f"u{row}" for row in range(60)])
    assert "7 cells that a spreadsheet" in cluster("in.csv", "-o", "out")[2]
    assert "7 cells" in json.loads(Path("out/summary.json").read_text())["notes"][-1]
    assert "7 cells that a spreadsheet" in run("predict", "out", "in.csv")[2]

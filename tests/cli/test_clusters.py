import csv
import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import shoal
from shoal.analysis import grouping
from shoal.core.progress import report
from shoal.report import terminal
from shoal.report.output import results

EXAMPLE = Path(__file__).parents[2] / "examples" / "customers.csv"
FILES = ["groups.csv", "labels.csv", "model.shoal", "report.html", "summary.json"]


def rows_of(path):
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.reader(file))


def test_the_main_job(run):
    status, out, _ = run("cluster", EXAMPLE, "-k", 4)
    assert status == 0
    assert "4 groups among 400 rows" in out
    assert sorted(os.listdir("customers-clusters")) == FILES
    rows = rows_of("customers-clusters/labels.csv")
    assert [row[:-1] for row in rows] == rows_of(EXAMPLE)
    assert [row[-1] for row in rows] == ["cluster", *map(str, shoal.cluster(EXAMPLE, 4).labels)]
    status, out, _ = run("cluster", EXAMPLE, "-k", 3, "--json", "--ignore", "age,Channel")
    assert out == Path("customers-clusters/summary.json").read_text()
    summary = json.loads(out)
    assert (summary["rows"], summary["k"], summary["columns"]["age"]) == (400, 3, "ignored")
    assert summary["sizes"] == sorted(summary["sizes"], reverse=True)


def test_predict(run):
    run("cluster", EXAMPLE, "-k", 4, "-o", "out")
    assert run("predict", "out/model.shoal", EXAMPLE) == (0, Path("out/labels.csv").read_text(), "")
    frame = pl.read_csv("out/labels.csv").with_columns(note=pl.lit("=A1", pl.Categorical), tags=[1])
    frame[:, ::-1].write_parquet("new.parquet")
    labelled = pl.read_csv(run("predict", "out/model.shoal", "new.parquet")[1].encode())
    assert labelled["cluster_2"].to_list() == frame["cluster"].to_list()
    assert labelled["note"][0] == "'=A1"
    frame.drop("age", "tags").write_csv("new.csv")
    status, out, err = run("predict", "out/model.shoal", "new.csv")
    assert (status, out, 'no column "age"' in err) == (2, "", True)


def test_predict_writes_a_file_whole_and_never_over_its_inputs(run):
    run("cluster", EXAMPLE, "-k", 4, "--method", "fuzzy", "-o", "out")
    predict = partial(run, "predict", "out/model.shoal")
    assert predict(EXAMPLE, "-o", "a.csv") == (0, "Wrote 400 labelled rows to a.csv\n", "")
    assert rows_of("a.csv") == rows_of("out/labels.csv")
    assert rows_of("a.csv")[0][-2:] == ["cluster", "confidence"]
    pl.read_csv(EXAMPLE).write_parquet("new.parquet")
    assert predict("new.parquet", "-o", "a.parquet")[0] == 0
    assert pl.read_parquet("a.parquet").equals(pl.read_csv("a.csv"))
    os.link("out/model.shoal", "model.csv")
    for source, target, message in [
        ("a.csv", "a.csv", "overwrite the input"),
        ("a.csv", "model.csv", "overwrite the input"),
        ("a.csv", "out", "not a file"),
        ("a.csv", "results/", "names a file"),
        ("a.csv", "b.xlsx", "not as .xlsx"),
        ("a.csv", "b.parquet", "as .csv"),
        ("out/summary.json", "b.csv", "shoal: "),
    ]:
        status, out, err = predict(source, "-o", target)
        assert (status, out, message in err) == (2, "", True)
    assert sorted(os.listdir()) == ["a.csv", "a.parquet", "model.csv", "new.parquet", "out"]


def test_predict_gives_memberships_and_distances_in_the_groups_order(run):
    run("cluster", EXAMPLE, "-k", 4, "--method", "soft", "-o", "out")
    out = run("predict", "out/model.shoal", EXAMPLE, "--memberships", "--distances")[1]
    rows, model = pl.read_csv(out.encode()), shoal.load("out/model.shoal")
    shares, distances = (rows.select(f"^{name}_.*$") for name in ("membership_in", "distance_to"))
    assert shares.columns == [f"membership_in_{group}" for group in range(4)]
    np.testing.assert_allclose(shares, model.memberships(EXAMPLE), atol=1e-4)
    np.testing.assert_allclose(distances, model.distances(EXAMPLE))
    np.testing.assert_array_equal(shares.to_numpy().argmax(axis=1), rows["cluster"])
    np.testing.assert_array_equal(distances.to_numpy().argmin(axis=1), rows["cluster"])
    np.testing.assert_array_equal(shares.max_horizontal(), rows["confidence"])
    run("cluster", EXAMPLE, "-k", 4, "--method", "kmeans", "-o", "out")
    status, out, err = run("predict", "out/model.shoal", EXAMPLE, "--memberships")
    assert (status, out, "k-means, which gives no memberships" in err) == (2, "", True)


def test_a_code_in_many_columns_is_told_once(run):
    values = np.random.default_rng(0).normal(size=(50, 9))
    np.fill_diagonal(values, -999)
    pl.DataFrame(values, schema=list("abcdefghi")).write_csv("in.csv")
    said = run("cluster", "in.csv", "-k", 2, "--method", "kmeans")[2]
    assert said.startswith('Note: "a", "b", "c" and 6 more: -999 is taken to mean missing. To')
    assert said.count("-999") == 1


def test_a_survey_is_told_how_to_use_its_answers(run):
    rng, side = np.random.default_rng(0), np.arange(60) % 2
    answers = {f"Agree? [{n}]": np.array(["yes", "no"])[(side + n) % 2] for n in range(4)}
    pl.DataFrame({"a": rng.random(60), "b": rng.random(60)} | answers).write_csv("in.csv")
    words = ["cluster", "in.csv", "-k", 2, "--method", "kmeans", "--json"]
    assert "4 columns of categories only describe" in run(*words)[2]
    assert json.loads(run(*words, "--columns", "agree? [*]")[1])["used"] == list(answers)
    assert 'no column "x*"' in run(*words, "--ignore", "x*")[2]
    labelled = run("predict", "in-clusters", "in.csv")[1]
    assert pl.read_csv(labelled.encode())["cluster"].to_list() == side.tolist()


def test_a_model_that_holds_rows_says_so(run):
    assert "holds the rows" in run("cluster", EXAMPLE, "-k", 4, "--method", "single")[2]
    assert "holds the rows" not in run("cluster", EXAMPLE, "-k", 4, "--method", "kmeans")[2]


def test_cells_stay_as_typed_and_formulas_do_not_run(run):
    typed = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =x", "-1,5", "-12 €", "-", "007", 'a;"b"\nc']
    with open("in.csv", "w", newline="", encoding="cp1252") as file:
        rows = [[cell, f"-{i},50", i % 3, "x", "y"] for i, cell in enumerate(typed)]
        csv.writer(file, delimiter=";").writerows([["=note", "n", "Cluster", "n", ""], *rows])
    assert run("cluster", "in.csv", "-k", 2, "-o", "out")[0] == 0
    header, *rows = rows_of("out/labels.csv")
    assert header == ["'=note", "n", "Cluster", "n", "", "cluster_2"]
    assert [row[0] for row in rows] == [f"'{cell}" for cell in typed[:5]] + typed[5:]
    assert [row[1:3] for row in rows] == [[f"-{i},50", f"{i % 3}"] for i in range(10)]


def test_parquet_keeps_its_types(run):
    frame = pl.read_csv(EXAMPLE, try_parse_dates=True).with_columns(tags=pl.lit([1, 2]))
    frame.write_parquet("in.parquet")
    assert run("cluster", "in.parquet", "-k", 4, "-o", "out")[0] == 0
    labelled = pl.read_parquet("out/labels.parquet")
    assert labelled.drop("cluster").equals(frame)
    np.testing.assert_array_equal(labelled["cluster"], shoal.cluster(EXAMPLE, 4).labels)


def test_noise_and_confidence(run, monkeypatch):
    def soft(*arguments, **options):
        fitted = fit(*arguments, **options)
        labels = np.where(np.arange(400) < 10, -1, fitted.labels)
        return replace(fitted, labels=labels, confidence=np.full(400, 0.5), notes=("Sampled.",))

    fit = grouping.fit
    monkeypatch.setattr(grouping, "fit", soft)
    _, out, err = run("cluster", EXAMPLE, "-k", 4, "-o", "out", "--json")
    assert (json.loads(out)["noise"], sum(json.loads(out)["sizes"])) == (10, 390)
    assert "Sampled." in err
    assert [row[-2:] for row in rows_of("out/labels.csv")[:2]] == [
        ["cluster", "confidence"],
        ["-1", "0.5"],
    ]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([EXAMPLE, "-k", 0], "1 or more"),
        ([EXAMPLE, "-k", 2, "--missing", "x"], "--missing"),
        ([EXAMPLE, "-k", 2, "--separator", "ab"], "one character"),
        ([EXAMPLE, "-k", 2, "-o", EXAMPLE], "not a folder"),
        (["absent.csv", "-k", 2], "absent.csv"),
        (["x" * 300, "-k", 2], "too long"),
        ([".", "-k", 2], "part of the input"),
    ],
)
def test_bad_input_gets_one_line_and_no_files(run, words, message):
    status, out, err = run("cluster", *words)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert os.listdir() == []


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_the_input_is_never_overwritten(run, link):
    run("cluster", EXAMPLE, "-k", 2, "-o", "out")
    source, before = Path("out/labels.csv"), Path("out/labels.csv").read_bytes()
    if link:
        link(source.absolute(), source := Path("link.csv"))
    status, _, err = run("cluster", source, "-k", 3, "-o", "out")
    assert status == 2
    assert "overwrite the input" in err
    with pytest.raises(shoal.InputError, match="overwrite the input"):
        shoal.cluster(source, 3).report("out/labels.csv")
    assert source.read_bytes() == before


def test_other_peoples_files_are_not_replaced(run):
    shutil.copy(EXAMPLE, "labels.csv")
    assert run("cluster", EXAMPLE, "-k", 2, "-o", ".")[0] == 2
    assert Path("labels.csv").read_bytes() == EXAMPLE.read_bytes()


@pytest.mark.parametrize(
    ("error", "status"), [(OSError(errno.ENOSPC, "No space left"), 2), (KeyboardInterrupt(), 130)]
)
def test_a_failed_write_leaves_things_as_they_were(run, monkeypatch, error, status):
    def fail(_):
        raise error

    run("cluster", EXAMPLE, "-k", 2, "-o", "old")
    before = {path: path.read_bytes() for path in Path("old").iterdir()}
    monkeypatch.setattr(results, "cluster_report", fail)
    for target in ("old", "new/deep"):
        assert run("cluster", EXAMPLE, "-k", 3, "-o", target)[0] == status
    assert os.listdir() == ["old"]
    assert {path: path.read_bytes() for path in Path("old").iterdir()} == before


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_ctrl_c_is_clean(tmp_path):
    os.mkfifo(tmp_path / "slow.csv")
    words = [sys.executable, "-m", "shoal", "cluster", tmp_path / "slow.csv", "-k", "2"]
    process = subprocess.Popen([*words, "-o", tmp_path / "out"], stderr=subprocess.PIPE, text=True)
    with open(tmp_path / "slow.csv", "w"):  # Opens once the command is reading.
        process.send_signal(signal.SIGINT)
    _, err = process.communicate(timeout=30)
    assert process.returncode == 130
    assert "Traceback" not in err
    assert not (tmp_path / "out").exists()


def test_short_work_shows_no_progress(capsys):
    with terminal.showing_progress():
        report("Reading")
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("words", "unwanted"),
    [
        (["--help"], {"numba", "polars", "numpy", "rich"}),
        (["--version"], {"numba", "polars", "numpy", "rich"}),
        (["cluster", EXAMPLE, "-k", "2", "-o"], {"sklearn", "pandas", "plotly"}),
    ],
)
def test_only_what_is_needed_is_imported(tmp_path, words, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "shoal", *words, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout
    assert not unwanted & {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}

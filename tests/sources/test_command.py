"""The command on files that it reads in pieces, on this machine and on a cluster."""

import gzip
import json
import os
import resource
import socket
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import adjusted_rand_score

import shoal
from shoal import cli
from shoal.analysis import streamed
from shoal.tables.large import source, text
from shoal.tables.large.parquet import find_parts

N = 6000
KMEANS = ["-k", 3, "--method", "kmeans"]


@pytest.fixture(autouse=True)
def _small_limits(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(source, "STREAMED_BYTES", 10_000)
    monkeypatch.setattr(source, "PIECE_BYTES", 2**16)
    monkeypatch.setattr(streamed, "SAMPLE_ROWS", 600)


@pytest.fixture
def frame():
    """Sorted by group, the smallest first, so that the top of the file misleads."""
    rng = np.random.default_rng(0)
    kind = np.repeat([2, 1, 0], [1000, 2000, 3000])
    values = (np.eye(3)[kind] * 12 + rng.normal(size=(N, 3))).round(4)
    columns = {"a": values[:, 0], "b": values[:, 1] * 100, "c": values[:, 2]}
    return pl.DataFrame({"n": np.arange(N), **columns, "kind": np.array(list("xyz"))[kind]})


@pytest.fixture
def run(capsys):
    def command(*words):
        """The status, and what went to standard error."""
        with pytest.raises(SystemExit) as stopped:
            cli.run(["cluster", *map(str, words), *(() if "-o" in words else ("-o", "out"))])
        return stopped.value.code, capsys.readouterr().err

    return command


def summary():
    return json.loads(Path("out/summary.json").read_text())


def write_parts(frame, edges=(0, 10, 10, 2500, N)):
    Path("parts").mkdir()
    Path("parts/_SUCCESS").touch()
    for number, start, stop in zip((1, 2, 10, 11), edges, edges[1:], strict=False):
        frame[start:stop].write_parquet(f"parts/part.{number}.parquet")


def assert_labelled(frame, found):
    assert found.select(frame.columns).equals(frame)
    assert_array_equal(found["cluster"], np.repeat([2, 1, 0], [1000, 2000, 3000]))
    said = summary()
    assert (said["rows"], said["sizes"], said["noise"]) == (N, [3000, 2000, 1000], 0)
    assert [group["size"] for group in said["groups"]] == said["sizes"]
    assert any("random sample of 600 rows from all of it" in note for note in said["notes"])


def assert_refused(result, *words):
    status, message = result
    assert status == 2
    assert all(word in message for word in words), message
    assert not Path("out").exists()


@pytest.mark.parametrize("method", ["kmeans", "soft", "fuzzy", "gaussian"])
def test_a_parquet_file(method, frame, run):
    frame.write_parquet("rows.parquet")
    assert run("rows.parquet", "-k", 3, "--method", method)[0] == 0
    found = pl.read_parquet("out/labels.parquet")
    assert_labelled(frame, found)
    assert ("confidence" in found.columns) == (method != "kmeans")
    assert summary()["used"] == ["a", "b", "c"]
    assert "3 groups among 6,000 rows" in Path("out/report.html").read_text("utf-8")
    assert_array_equal(shoal.load("out/model.shoal").predict(frame), found["cluster"])


@pytest.mark.parametrize("method", ["kmeans", "gaussian"])
def test_the_fit_uses_all_rows(method, frame, monkeypatch):
    frame.write_parquet("rows.parquet")
    asked = {"columns": ["a", "b", "c"], "scale": "none"}
    ours = shoal.cluster("rows.parquet", 3, method, **asked)
    whole = shoal.cluster(frame, 3, method, **asked)
    score = "inertia" if method == "kmeans" else "bic"
    assert ours.summary["scores"][score] == pytest.approx(whole.summary["scores"][score])
    assert_array_equal(ours.labels, whole.labels)


def test_k_and_the_method_are_chosen_on_the_sample(frame, run):
    write_parts(frame)
    assert run("parts", "--truth", "kind")[0] == 0
    assert_labelled(frame, pl.read_parquet("out/labels.parquet"))
    assert summary()["scores"]["ari"] == 1


def test_a_group_that_the_sample_missed_is_found_and_described(frame, run):
    far = frame[:2].with_columns(a=pl.lit(1e5), kind=pl.lit("far"))
    pl.concat([frame[:4000], far, frame[4000:]]).write_csv("rows.csv")
    options = "--scale", "none", "--columns", "a,c", "--truth", "kind"
    assert run("rows.csv", "-k", 4, "--method", "kmeans", *options)[0] == 0
    assert summary()["sizes"] == [3000, 2000, 1000, 2]
    assert summary()["groups"][3]["name"].startswith("high a")
    assert "row 4,002" in Path("out/report.html").read_text("utf-8")


def test_a_folder_with_keys_and_columns_in_any_order_and_width(frame, run):
    for key, part in enumerate(frame.with_columns(pl.col("n").cast(pl.Int32)).iter_slices(3000)):
        Path(f"parts/shop=s{key}").mkdir(parents=True)
        part = part.select(reversed(part.columns)) if key else part.cast({"n": pl.Int64})
        part.write_parquet(f"parts/shop=s{key}/0.parquet")
    assert run("parts", *KMEANS)[0] == 0
    found = pl.read_parquet("out/labels.parquet")
    assert_labelled(frame, found)
    assert found["shop"].to_list() == ["s0"] * 3000 + ["s1"] * 3000


def test_a_name_that_is_not_utf_8(frame):
    with open(name := os.fsdecode(b"caf\xe9.parquet"), "wb") as file:
        frame.write_parquet(file)
    assert shoal.cluster(name, 3, "kmeans").summary["sizes"] == [3000, 2000, 1000]


@pytest.mark.parametrize("group", [100, 1500, 4000])
def test_pieces_follow_the_row_groups(group, frame, monkeypatch):
    monkeypatch.setattr(source, "PIECE_BYTES", 2**15)  # a piece has up to 2,048 rows
    frame.to_pandas().to_parquet("rows.parquet", row_group_size=group)
    pieces = find_parts(Path("rows.parquet")).source().pieces
    assert pl.concat([piece.frame() for piece in pieces]).equals(frame)
    assert max(piece.count for piece in pieces) == (1500 if group == 1500 else 2000)


def test_a_small_folder_is_read_at_once(frame, run, monkeypatch):
    monkeypatch.setattr(source, "STREAMED_BYTES", 2**30)
    write_parts(frame)
    assert run("parts", *KMEANS)[0] == 0
    assert pl.read_parquet("out/labels.parquet").drop("cluster").equals(frame)
    assert not any("in pieces" in note for note in summary()["notes"])


def test_an_array_file(frame, run):
    np.save("rows.npy", np.asfortranarray(frame.select("a", "c").to_numpy()))
    assert run("rows.npy", *KMEANS)[0] == 0
    assert_labelled(frame.select(x0="a", x1="c"), pl.read_csv("out/labels.csv"))


@pytest.mark.parametrize("style", ["plain", "european", "gzip", "utf-16", "headless"])
def test_a_csv_file_as_people_save_it(style, frame, run):
    if style != "headless":
        remarks = ['two\nlines, "quoted"', "café", None]
        frame = frame.with_columns(remark=pl.Series(remarks * (N // 3)))
    european = style == "european"
    typed = frame.write_csv(
        separator=";" if european else ",",
        decimal_comma=european,
        line_terminator="\r\n" if european else "\n",
        include_header=style != "headless",
    )
    if european:
        typed = f"Sales 2024\r\n\r\n{typed}Total;1,5;2,5;3,5;;\r\n\r\nSource: ourselves\r\n"
    data = typed.encode({"european": "cp1252", "utf-16": "utf-16"}.get(style, "utf-8"))
    Path("rows.csv").write_bytes(gzip.compress(data) if style == "gzip" else data)
    assert run("rows.csv", *KMEANS)[0] == 0
    found = pl.read_csv("out/labels.csv", new_columns=[*frame.columns, "cluster"])
    if european:
        found = found.with_columns(pl.col("a", "b", "c").str.replace(",", ".").cast(float))
        assert any("Skipped row 6,004, a summary" in note for note in summary()["notes"])
    assert_labelled(frame, found)


def test_predict_reads_in_pieces_too(frame, run, capsys):
    frame.write_csv("rows.csv")
    assert run("rows.csv", *KMEANS)[0] == 0
    with pytest.raises(SystemExit):
        cli.run(["predict", "out/model.shoal", "rows.csv"])
    assert capsys.readouterr().out == Path("out/labels.csv").read_text()


def test_rows_end_where_a_spreadsheet_ends_them():
    rows = [b'1,5" disk\n', b'2,"a\nb ""c"",\n"\n', b'"\n",3\r\n', b"\n"]
    ends = text.row_ends(b"".join(rows) + b'4,"open\n', ",")
    assert ends.tolist() == np.cumsum([len(row) for row in rows]).tolist()


def test_faults_outside_the_sample_are_named_by_their_rows(frame, run):
    lines = frame.write_csv().splitlines()
    lines[4321] = "4320,oops,1.5,2.5,x"
    Path("rows.csv").write_text("\n".join(lines))
    status, said = run("rows.csv", *KMEANS, "-o", "first")
    assert status == 0
    assert '"oops" in row 4,322' in said
    lines[5000] += ",one,more"
    Path("rows.csv").write_text("\n".join(lines))
    assert_refused(run("rows.csv", *KMEANS), "Row 5,001 has 7 cells")


def test_a_method_that_holds_all_rows(frame, run, monkeypatch):
    frame[::5].write_parquet("rows.parquet")
    monkeypatch.setattr("shoal.core.memory.fits_in_memory", lambda size: False)
    result = run("rows.parquet", "-k", 3, "--method", "ward")
    assert_refused(result, "Ward linkage needs", "kmeans, soft, fuzzy, gaussian and classes")


def test_on_a_cluster(frame, run, client):
    write_parts(frame)
    on_cluster = "--scheduler", client.scheduler.address
    assert run("parts", *KMEANS)[0] == 0
    alone = summary()
    assert run("parts", *KMEANS, *on_cluster)[0] == 0
    assert_labelled(frame, pl.read_parquet("out/labels.parquet/*.parquet"))
    assert summary()["scores"] == pytest.approx(alone["scores"])
    assert run("parts", "-k", 3, "--method", "gaussian", *on_cluster)[0] == 0
    found = pl.read_parquet("out/labels.parquet")
    assert adjusted_rand_score(found["kind"], found["cluster"]) == 1
    assert run("parts", *KMEANS)[0] == 0
    assert sorted(path.name for path in Path("out").iterdir()) == sorted(alone["files"])


def test_what_a_cluster_cannot_do(frame, run, client):
    frame.write_csv("rows.csv")
    on_cluster = "--scheduler", client.scheduler.address
    assert_refused(run("rows.csv", *KMEANS, *on_cluster), "needs a Parquet file")
    assert_refused(run("rows.csv", "--method", "hdbscan", *on_cluster), "kmeans, soft")


def test_a_closed_port_as_the_scheduler(frame, run, monkeypatch):
    monkeypatch.setattr("shoal.sources.workers.CONNECTING", 0.5)
    write_parts(frame)
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{held.getsockname()[1]}"
        assert_refused(run("parts", *KMEANS, "--scheduler", address), "Can't reach", address)


@pytest.fixture(params=["here", "cluster"])
def where(request):
    if request.param == "here":
        return []
    return ["--scheduler", request.getfixturevalue("client").scheduler.address]


@pytest.mark.parametrize("damage", ["cut short", "zeros inside"])
def test_a_corrupt_part(damage, where, frame, run):
    write_parts(frame)
    data = (part := Path("parts/part.10.parquet")).read_bytes()
    part.write_bytes(data[:-50] if damage == "cut short" else data[:4] + bytes(9000) + data[9004:])
    assert_refused(run("parts", *KMEANS, *where), "part.10.parquet is not a readable Parquet")


def test_parts_with_different_columns(where, frame, run):
    write_parts(frame)
    frame.rename({"a": "z"}).cast({"b": pl.String}).write_parquet("parts/part.12.parquet")
    words = "part.12.parquet", 'lacks "a"', 'also has "z"', 'String in "b"'
    assert_refused(run("parts", *KMEANS, *where), *words)


def limit_files(size):
    """As on a full disk, a write past `size` bytes fails. Returns the limit that it replaces."""
    before, most = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, most))
    return before


@contextmanager
def full_disk(size):
    before = limit_files(size)
    try:
        yield
    finally:
        limit_files(before)


@pytest.mark.parametrize(
    ("name", "room", "what"),
    [
        ("rows.parquet", 50_000, "a temporary file"),
        ("rows.parquet", 900_000, "labels.parquet"),
        ("rows.csv", 900_000, "labels.csv"),
    ],
)
def test_a_full_disk(name, room, what, frame, run):
    noise = np.random.default_rng(0).bytes(100 * N).hex()
    frame = frame.with_columns(key=pl.Series([noise[i * 200 :][:200] for i in range(N)]))
    (frame.write_csv if name.endswith("csv") else frame.write_parquet)(name)
    shoal.cluster(name, 3, "kmeans")  # so that the kernels are compiled and saved
    with full_disk(room):
        result = run(name, *KMEANS)
    assert_refused(result, "Can't write", what)
    assert [path.name for path in Path().iterdir()] == [name]


def test_a_full_disk_under_the_workers(frame, run, client):
    def limit(size):
        most = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
        resource.setrlimit(resource.RLIMIT_FSIZE, (size or most, most))

    write_parts(frame)
    client.run(limit, 5000)
    try:
        result = run("parts", *KMEANS, "--scheduler", client.scheduler.address)
    finally:
        client.run(limit, None)
    assert_refused(result, "A worker can't write")


def test_the_output_may_not_join_the_input(frame, run):
    write_parts(frame)
    assert_refused(run("parts", *KMEANS, "-o", "parts/out"), "part of the input")


def test_a_streamed_fit_takes_the_methods_options(frame, run):
    frame.write_parquet("rows.parquet")
    assert run("rows.parquet", "-k", "3", "--method", "fuzzy", "--fuzziness", "1.25")[0] == 0
    assert any("in pieces" in note for note in summary()["notes"])
    assert summary()["scores"]["fuzziness"] == 1.25


def test_a_columns_bad_cells_are_noted_once_for_all_pieces(frame, run):
    is_bad = pl.int_range(pl.len()) % 500 == 499
    cells = pl.when(is_bad).then(pl.lit("unread")).otherwise(pl.col("a").cast(pl.String))
    frame.with_columns(a=cells).rename({"a": "a: 1"}).write_csv("rows.csv")
    assert run("rows.csv", *KMEANS)[0] == 0
    assert sum(note.startswith('"a: 1": at least ') for note in summary()["notes"]) == 1


@pytest.mark.parametrize("name", ["vectors.npy", "vectors.parquet"])
def test_columns_in_one_unit_keep_one_scale_in_pieces(run, name):
    rng = np.random.default_rng(0)
    kind = np.arange(2000) % 3
    X = (rng.normal(size=(3, 64))[kind] + rng.normal(size=(2000, 64))).astype(np.float32)
    np.save("vectors.npy", X)
    pl.from_numpy(X).write_parquet("vectors.parquet", row_group_size=300)
    status, said = run(name, *KMEANS)
    assert status == 0
    assert "read in pieces" in said
    assert summary()["scale"] == "common"
    model = shoal.load("out/model.shoal")
    assert model._saved.preparation.dtype == "float32"
    assert adjusted_rand_score(kind, model.predict(X)) == 1


@pytest.mark.parametrize(
    ("limits", "sizes", "is_streamed"),
    [
        (["--min-size", "700"], [3000, 2000, 1000], True),
        (["--min-size", "2000"], [2000] * 3, False),
        (["--equal"], [2000] * 3, False),
    ],
)
def test_size_limits_count_the_rows_of_the_whole_file(limits, sizes, is_streamed, frame, run):
    frame.write_csv("rows.csv")
    status, said = run("rows.csv", "-k", 3, *limits)
    assert not status
    assert ("read in pieces" in said) == is_streamed
    assert json.loads(Path("out/summary.json").read_text("utf-8"))["sizes"] == sizes


def test_categories_and_worded_answers_form_groups_in_pieces(run):
    rng = np.random.default_rng(0)
    kind = np.repeat([2, 1, 0], [1000, 2000, 3000])
    noisy = np.where(rng.random((8, N)) < 0.85, kind, rng.integers(3, size=(8, N)))
    words = [["Never", "Sometimes", "Always"], ["red", "green", "blue"]]
    answers = {f"q{j}": np.array(words[j % 2])[places] for j, places in enumerate(noisy)}
    pl.DataFrame(answers).write_csv("survey.csv")
    assert run("survey.csv")[0] == 0
    assert (summary()["method"], summary()["k"], summary()["rows"]) == ("classes", 3, N)
    assert any("read in pieces" in note for note in summary()["notes"])
    assert np.mean(pl.read_csv("out/labels.csv")["cluster"].to_numpy() == kind) > 0.99

"""Encodings, packed files, Parquet folders, Arrow's types, and files that would fill the memory."""

import bz2
import datetime
import decimal
import gzip
import io
import lzma
import os
import re
import tarfile
import uuid
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

import shoal
from shoal import InputError
from shoal.tables.columns.classify import read_columns
from shoal.tables.large import source
from shoal.tables.large.opening import find_large
from shoal.tables.read import encoding, workbook
from shoal.tables.read.sources import read_table
from shoal.tables.table import Reading
from shoal.tables.write import labelled_frame

TOWNS = {
    "cp1252": ["Orléans", "Nîmes", "Besançon"],
    "cp1251": ["Москва", "Казань", "Новосибирск"],
    "cp1253": ["Αθήνα", "Θεσσαλονίκη", "Πάτρα"],
    "cp874": ["กรุงเทพมหานคร", "เชียงใหม่", "ภูเก็ต"],
    "cp932": ["札幌市", "さいたま市", "横浜市"],
    "cp949": ["서울", "부산", "대구"],
    "gbk": ["北京", "上海", "广州"],
    "utf-8": ["Plzeň", "北京", "Nîmes"],
    "utf-8-sig": ["Plzeň", "北京", "Nîmes"],
    "utf-16": ["Plzeň", "北京", "Nîmes"],
}
CZECH = ["Plzeň", "Děčín", "Třebíč"]


def text_of(towns):
    return "town,x,y\n" + "".join(f"{town},{n}.5,{n % 7}\n" for n, town in enumerate(towns))


@pytest.fixture
def saved(tmp_path):
    def saved(content, name="a.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return saved


@pytest.fixture
def streamed(monkeypatch):
    monkeypatch.setattr(source, "STREAMED_BYTES", 1000)
    monkeypatch.setattr(source, "PIECE_BYTES", 2**12)
    monkeypatch.setattr(encoding, "_BLOCK", 1001)
    return lambda path, **options: find_large(path, Reading(**options)).open(None)


def notable(table):
    return " ".join(note.sentence() for note in table.notes if note.notable)


def roles(table):
    return {column.name: column.role for column in read_columns(table, Reading(), (), ())}


@pytest.mark.parametrize("codec", TOWNS)
def test_text_is_read_as_typed(saved, codec):
    table = read_table(saved(text_of(TOWNS[codec] * 20).encode(codec)), Reading())
    assert table.cells["town"].to_list() == TOWNS[codec] * 20
    assert ("--encoding" in notable(table)) == (not codec.startswith("utf"))


@pytest.mark.parametrize("codec", TOWNS)
def test_a_large_file_whose_accents_come_late(saved, streamed, codec):
    towns = ["Rome"] * 1000 + TOWNS[codec] * 200
    found = streamed(saved(text_of(towns).encode(codec)))
    assert [town for piece in found.pieces for town in piece.read().cells["town"]] == towns
    assert ("--encoding" in notable(found)) == (not codec.startswith("utf"))


@pytest.mark.parametrize("codec", ["cp1250", "iso-8859-2", "cp852", "utf-16-be"])
def test_a_named_encoding(saved, codec):
    table = read_table(saved(text_of(CZECH).encode(codec)), Reading(encoding=codec))
    assert (table.cells["town"].to_list(), notable(table)) == (CZECH, "")


def test_wrong_encodings_are_refused(saved):
    for name in ("klingon", "hex", "", 5):
        with pytest.raises(InputError, match="no encoding"):
            Reading(encoding=name)
    data = text_of(CZECH).encode("utf-8-sig").replace(b"1.5", b"1.\xff")
    with pytest.raises(InputError, match=r"Line 3 .* not UTF-8 text: 0xFF"):
        read_table(saved(data), Reading())


@pytest.mark.filterwarnings("ignore:Read as")
def test_a_model_keeps_its_encoding_for_files_that_are_not_unicode(saved, tmp_path):
    text = text_of(CZECH * 20)
    found = shoal.cluster(saved(text.encode("cp1250")), 3, columns="town", encoding="cp1250")
    loaded = shoal.load(found.save(tmp_path / "model.shoal"))
    assert loaded.summary.keys() == found.summary.keys()
    for codec in ("cp1250", "utf-8", "utf-16"):
        np.testing.assert_array_equal(loaded.predict(saved(text.encode(codec))), found.labels)


def test_baskets_in_a_named_encoding(saved):
    text = "čaj,mléko\nřízek,pivo,zelí\nmléko,čaj,řízek,zelí\npivo\n" * 10
    found = shoal.factor(saved(text.encode("cp1250")), 2, layout="baskets", encoding="cp1250")
    assert set(found.items) == {"čaj", "mléko", "řízek", "pivo", "zelí"}


@pytest.mark.parametrize(
    ("top", "line", "last"),
    [
        ("a,b,type\n", "{0}.5,{0},AWS::EC2::Instance", "AWS::EC2::Instance"),
        ("", "{0}.5;{0};AWS::EC2::Instance", "AWS::EC2::Instance"),
        ("a b type\n", "{0}.5 {0} std::vector", "std::vector"),
        ("a::b::name\n", "{0}.5::{0}::Smith, Al", "Smith, Al"),
        ("a::b::name\n", '{0}.5::{0}::"std::map"', "std::map"),
        ("", "{0}::7::4", "4"),
    ],
)
def test_double_colons_separate_only_where_nothing_else_does(saved, top, line, last):
    table = read_table(saved(top + "\n".join(map(line.format, range(9)))), Reading())
    assert (len(table.cells), table.height, [*table.cells.values()][-1][0]) == (3, 9, last)


def test_arff_is_refused_by_name(saved):
    with pytest.raises(InputError, match="ARFF"):
        read_table(saved("% x\n" * 200 + "@RELATION a\n@attribute x real\n@data\n1\n"), Reading())


def test_a_last_row_that_is_cut_off(saved, streamed):
    text = text_of(["Rome"] * 900)
    for cut in (2, 5):
        assert "Row 901, the last" in notable(read_table(saved(text[:-cut]), Reading()))
    assert "Row 901, the last" in notable(streamed(saved(text[:-5])).pieces[-1].read())
    for whole in (text[:-1], text + "Source: a survey", text + "Rome\n"):
        assert "cut off" not in notable(read_table(saved(whole), Reading()))


def zipped(data, names=("in/a.csv", "__MACOSX/in/._a.csv"), method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name in names:
            archive.writestr(name, data)
    return file.getvalue()


PACKERS = [gzip.compress, bz2.compress, lzma.compress, zipped]


@pytest.mark.parametrize("pack", PACKERS)
def test_packed_files(saved, streamed, pack):
    data = pack(text_of(CZECH * 300).encode())
    assert read_table(saved(data), Reading()).cells["town"].to_list() == CZECH * 300
    assert sum(piece.read().height for piece in streamed(saved(data)).pieces) == 900
    with pytest.raises(InputError, match="damaged"):
        read_table(saved(data[: len(data) // 2]), Reading())


def test_archives_that_hold_no_single_table(saved):
    with tarfile.open(fileobj=(tar := io.BytesIO()), mode="w:gz") as archive:
        archive.add(saved(text_of(CZECH)), "a.csv")
    for data, message in [
        (zipped("x", ["a.csv", "b.csv"]), '2 files: "a.csv" and "b.csv"'),
        (zipped("x", method=zipfile.ZIP_BZIP2), "another method"),
        (tar.getvalue(), "packed with tar"),
    ]:
        with pytest.raises(InputError, match=message):
            read_table(saved(data), Reading())


def test_what_a_file_unpacks_to_is_bounded(saved, monkeypatch):
    monkeypatch.setattr("shoal.core.memory.available_memory", lambda: 2**27)
    path = saved(bz2.compress(b"1,2\n" * 2**16) * 8000)  # 2 GB
    assert find_large(path, Reading()) is not None
    with pytest.raises(InputError, match="GiB of memory"):
        read_table(path, Reading())
    with pytest.raises(InputError, match="GiB of memory"):
        read_table(saved("x," * 5000 + "x\n" + "1\n" * 10_000), Reading())


def test_one_long_text_in_many_cells(tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "available_memory", lambda: 2**28)
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        book.add_worksheet().write_column(0, 0, ["x" * 32_000] * 20_000)
    with pytest.raises(InputError, match="can't be read within"):
        read_table(tmp_path / "a.xlsx", Reading())


def test_a_sheet_is_not_judged_by_the_size_that_it_claims(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["x", 1, 2, 4])
        sheet.dim_rowmax, sheet.dim_colmax = 20_000, 16_383
    assert read_table(tmp_path / "a.xlsx", Reading()).height == 3


@pytest.mark.parametrize("kind", ["xls", "xlsb", "ods"])
def test_a_workbook_that_is_cut_short(saved, kind):
    data = (Path(__file__).with_name("workbooks") / f"sales.{kind}").read_bytes()
    for size in (600, len(data) // 2):
        with pytest.raises(InputError, match="damaged"):
            read_table(saved(data[:size]), Reading())


def test_durations_in_a_workbook(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(2, 1, ["n", "took", "born", "clock"])
        for place, form in enumerate(["0.00", "[h]:mm:ss", "yyyy-mm-dd", "h:mm"], 1):
            sheet.write_column(
                3, place, [0.25 + (place == 3), 2, 70.5], book.add_format({"num_format": form})
            )
    cells = read_table(tmp_path / "a.xlsx", Reading()).cells
    assert cells["took"].to_list() == ["06:00:00", "48:00:00", "1692:00:00"]
    assert cells["clock"].equals(cells["took"])
    assert cells["born"][1] == "1900-01-02"


def test_times_in_an_open_document(saved):
    times = iter([b"PT36H05M00S", b"PT06H00M00S", b"-P1DT1H30M1.50S"] * 4)
    with (
        zipfile.ZipFile(Path(__file__).with_name("workbooks") / "sales.ods") as old,
        zipfile.ZipFile(file := io.BytesIO(), "w") as new,
    ):
        for name in old.namelist():
            dates = rb'"date" office:date-value="[^"]*"'
            timed = re.sub(
                dates, lambda _: b'"time" office:time-value="%b"' % next(times), old.read(name)
            )
            new.writestr(name, timed)
    seen = read_table(saved(file.getvalue()), Reading()).cells["seen"]
    assert seen[:3].to_list() == ["36:05:00", "06:00:00", "-25:30:01.5"]


def write_part(path, first=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    pl.DataFrame({"x": range(first, first + 5)}).write_parquet(path)


def test_every_part_of_a_folder_is_read(tmp_path):
    names = ["p0.parquet", "p1.parquet.gzip", "p2.snappy", "p3", "p4[a]*.PQT"]
    for place, name in enumerate(names):
        write_part(tmp_path / "all" / "k=1" / name, 5 * place)
    write_part(tmp_path / "elsewhere" / "p.parquet", 25)
    (tmp_path / "all" / "k=2").symlink_to(tmp_path / "elsewhere")
    for name in ("README.md", "_SUCCESS", "p0.parquet.crc"):
        (tmp_path / "all" / name).write_text("no rows")
    assert read_table(tmp_path / "all", Reading()).cells["x"].to_list() == list(range(30))
    for target, message in [("gone", "Can't read"), ("all", "is a link")]:
        (link := tmp_path / "all" / "k=3").symlink_to(tmp_path / target)
        with pytest.raises(InputError, match=message):
            read_table(tmp_path / "all", Reading())
        link.unlink()


@pytest.mark.parametrize(
    ("log", "name"),
    [("_delta_log/0.json", "Delta"), (".hoodie/a", "Hudi"), ("metadata/v1.metadata.json", "Ice")],
)
def test_a_folder_that_may_hold_deleted_rows_is_refused(tmp_path, log, name):
    write_part(tmp_path / "t" / "data" / "k=1" / "p.parquet")
    (tmp_path / "t" / log).parent.mkdir()
    (tmp_path / "t" / log).touch()
    for folder in (".", "t", "t/data/k=1"):
        with pytest.raises(InputError, match=name):
            read_table(tmp_path / folder, Reading())


def test_parquet_is_scanned_by_its_path(tmp_path, monkeypatch):
    scan, given = pl.scan_parquet, []
    monkeypatch.setattr(pl, "scan_parquet", lambda x, **how: given.append(x) or scan(x, **how))
    write_part(tmp_path / "é.parquet")
    read_table(tmp_path / "é.parquet", Reading())
    assert set(given) == {tmp_path / "é.parquet"}


def rare_types(n=60):
    rng = np.random.default_rng(0)
    ids = [decimal.Decimal(int(x)) for x in rng.integers(10**12, 10**13, n)]
    months = pd.DataFrame({"x": pd.period_range("2020-01", periods=n, freq="M")})
    return {
        "x": (pa.array(rng.normal(size=n) + 9 * (np.arange(n) % 2)), "number"),
        "half": (pa.array(rng.normal(size=n).astype("f2")), "number"),
        "month": (pa.Table.from_pandas(months)["x"], "date"),
        "seen": (pa.array(np.arange(n) * 10**11, pa.timestamp("us", "+05:30")), "date"),
        "u": (pa.array([uuid.UUID(bytes=rng.bytes(16)).bytes for _ in ids], pa.uuid()), "id"),
        "json": (pa.array(['{"a": 1}', "{}"] * (n // 2), pa.json_()), "category"),
        "bytes": (pa.array([b"north", b"south"] * (n // 2)), "category"),
        "tensor": (pa.FixedShapeTensorArray.from_numpy_ndarray(rng.random((n, 2, 2))), "text"),
        "card": (pa.array(ids, pa.decimal128(13, 0)), "id"),
        "wide": (pa.array(ids, pa.decimal128(38, 0)), "id"),
    }


def test_arrow_types_have_the_roles_that_their_text_has(tmp_path, streamed):
    columns = rare_types()
    arrow = pa.table({name: cells for name, (cells, _) in columns.items()})
    pq.write_table(arrow, path := tmp_path / "a.parquet")
    for data in (arrow, streamed(path).sample(60, 0, map), path):
        table = read_table(data, Reading())
        assert roles(table) == {name: role for name, (_, role) in columns.items()}
    assert table.cells["month"][13] == datetime.datetime(2021, 2, 1)
    written = labelled_frame(table, {}).schema
    assert (written["card"], written["bytes"]) == (pl.Decimal(13, 0), pl.Binary)
    assert "POLARS_IGNORE_TIMEZONE_PARSE_ERROR" not in os.environ


@pytest.mark.parametrize("frequency", ["Y", "Q", "M", "W", "D", "h", "min", "s"])
def test_a_period_becomes_a_time_within_it(tmp_path, frequency):
    periods = pd.PeriodIndex(["1960-03-05", "2024-11-30", None], freq=frequency)
    pd.DataFrame({"x": periods}).to_parquet(tmp_path / "a.parquet")
    times = read_table(tmp_path / "a.parquet", Reading()).cells["x"].to_list()
    assert pd.PeriodIndex(times, freq=frequency).equals(periods)


def test_a_dask_frame_is_read_as_in_pandas(blobs):
    import dask.dataframe as dd

    frame = pd.DataFrame(blobs * [1, 1000], columns=["a", "b"]).assign(word="x")
    found = shoal.cluster(dd.from_pandas(frame, 3), 3, "kmeans")
    assert found.summary["used"] == ["a", "b"]
    np.testing.assert_array_equal(found.labels, shoal.cluster(frame, 3, "kmeans").labels)


def test_the_index_that_dask_writes_is_an_id(tmp_path, blobs):
    import dask.dataframe as dd

    frame = pd.DataFrame(blobs, columns=["a", "b"], index=np.arange(len(blobs)) % 40)
    dd.from_pandas(frame, 3, sort=False).to_parquet(tmp_path / "all")
    assert roles(read_table(tmp_path / "all", Reading()))["__null_dask_index__"] == "id"


def test_the_names_may_share_the_encoding_or_be_unicode(saved):
    entries = saved("user,item\n" + "".join(f"{n % 7},{n % 3}\n" for n in range(17)))
    text = "id,title\n" + "".join(f"{n},{town}\n" for n, town in enumerate(CZECH))
    for codec in ("cp1250", "utf-8"):
        names = saved(text.encode(codec), "names.csv")
        found = shoal.factor(entries, 2, names=names, encoding="cp1250")
        assert set(found.recommend("nobody", 3, titles=True)) == set(CZECH)

"""Ratings and baskets in any layout give the same entries, or a message that names the flag."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse

import shoal
from shoal import InputError
from shoal.tables.entries.names import with_names
from shoal.tables.entries.read import read_entries
from shoal.tables.entries.records import Hints
from shoal.tables.table import Reading

RNG = np.random.default_rng(0)
MATRIX = np.where(RNG.random((30, 14)) < 0.5, RNG.choice([1, 2, 3, 4, 4, 5], (30, 14)), np.nan)
TRIPLES = [(u + 1, i + 1, int(MATRIX[u, i])) for u, i in np.argwhere(MATRIX > 0).tolist()]
EXPECTED = sorted((str(u), str(i), r) for u, i, r in TRIPLES)
FRAME = pd.DataFrame(TRIPLES, columns=["user", "item", "rating"])
GOODS = ["milk", "rye bread", "eggs", "tea", "jam", "crème", "rice", "salt", "figs"]
BASKETS = [RNG.choice(GOODS, RNG.integers(1, 7), replace=False).tolist() for _ in range(150)]
BASKETS.append(GOODS)


@pytest.fixture
def read(tmp_path):
    def read(text, **hints):
        (tmp_path / "data.csv").write_text(text, "utf-8")
        return read_entries(tmp_path / "data.csv", Hints(**hints))

    return read


def triples(entries):
    users, items = (side.ids.gather(side.codes) for side in (entries.users, entries.items))
    values = np.ones(len(users)) if entries.values is None else entries.values
    return sorted(zip(users, items, values.tolist(), strict=True))


def long(header, form):
    return header + "".join(
        form.format(u=u, i=i, r=r, n=n, t=10**9 + 7 * n) + "\n"
        for n, (u, i, r) in enumerate(TRIPLES)
    )


def wide(blank, header=True, tally=False):
    rows = [["user", *map(str, range(1, 15))]] * header
    for user, row in enumerate(MATRIX, 1):
        first = [str(user)] * header + [str(np.sum(row > 0))] * tally
        rows.append(first + [f"{x:g}" if x > 0 else blank for x in row])
    return "\n".join(map(",".join, rows))


RATINGS = {
    "MovieLens": long("userId,movieId,rating,timestamp\n", "{u},{i},{r}.0,{t}"),
    "tabs": long("", "{u}\t{i}\t{r}\t{t}"),
    "double colons": long("", "{u}::{i}::{r}::{t}"),
    "spaces": long("", "{u} {i} {r}"),
    "any order": long("Stars;When;Film;Member no\n", "{r},0;2024-01-05;{i};{u}"),
    "unknown names and row numbers": long(",who,what,how\n", "{n},{u},{i},{r}"),
    "ids saved as floats": long("Export\n\nuser,item,score\n", "{u}.0, {i}, {r}"),
    "wide with blanks": wide(""),
    "wide with NA": wide("NA"),
    "wide with 99": wide("99"),
    "wide with 0": wide("0"),
    "wide with -1": wide("-1"),
    "wide with no header": wide("", header=False),
    "Jester": wide("99", header=False, tally=True),
}


@pytest.mark.parametrize("text", RATINGS.values(), ids=RATINGS)
def test_ratings_in_any_layout(read, text):
    entries = read(text)
    assert (entries.kind, triples(entries)) == ("ratings", EXPECTED)


@pytest.mark.parametrize(
    "data",
    [
        FRAME,
        FRAME.iloc[::-1],
        pl.from_pandas(FRAME.astype({"user": str, "item": float})),
        FRAME.pivot(index="user", columns="item", values="rating"),
        FRAME.set_index(["user", "item"])["rating"],
        FRAME.to_numpy(),
        TRIPLES,
        [(str(u), str(i), r) for u, i, r in TRIPLES],
    ],
)
def test_ratings_in_memory(data):
    entries = read_entries(data, Hints())
    assert (entries.kind, triples(entries)) == ("ratings", EXPECTED)


@pytest.mark.parametrize("matrix", [MATRIX, scipy.sparse.csr_array(np.nan_to_num(MATRIX))])
def test_a_matrix_is_numbered_from_zero(matrix):
    found = triples(read_entries(matrix, Hints()))
    assert sorted((str(int(u) + 1), str(int(i) + 1), r) for u, i, r in found) == EXPECTED


def lines(rows, separator=","):
    return "\n".join(map(separator.join, rows))


SHOPPING = {
    "ragged": lines(BASKETS),
    "padded": lines(basket + [""] * (9 - len(basket)) for basket in BASKETS),
    "semicolons, spaces and case": lines([*BASKETS[:-1], [x.upper() for x in GOODS]], "; "),
    "a title": "Till 4, March\n\n" + lines(BASKETS),
    "a title with no blank line": "Till 4, March\n" + lines(BASKETS, ";"),
    "a full stop": lines(BASKETS).replace("tea", "tea.", 1),
    "a column of remarks": lines([*b, *[""] * (9 - len(b)), "checked"] for b in BASKETS),
    "padded on the left": lines([*[""] * (9 - len(b)), *b] for b in BASKETS),
    "gaps": lines([basket[0], "", *basket[1:]] for basket in BASKETS),
    "a header": lines([[f"Item {n}" for n in range(1, 10)], *BASKETS]),
    "ids": lines([f"T{n}", *basket] for n, basket in enumerate(BASKETS)),
    "counts": lines([str(len(basket)), *basket] for basket in BASKETS),
    "long": lines([["order", "product"], *([f"{n}", x] for n, b in enumerate(BASKETS) for x in b)]),
    "long, no header": lines([f"T{n}", x] for n, basket in enumerate(BASKETS) for x in basket),
    "one-hot": lines([GOODS, *([str(int(x in basket)) for x in GOODS] for basket in BASKETS)]),
    "ticks": lines([GOODS, *([str(x in basket) for x in GOODS] for basket in BASKETS)]),
}


def baskets_of(entries):
    found = {}
    for user, item, value in triples(entries):
        found.setdefault(user, []).extend([item] * int(value))
    return sorted(found.values())


@pytest.mark.parametrize("text", SHOPPING.values(), ids=SHOPPING)
def test_baskets_in_any_layout(read, text):
    entries = read(text)
    assert (entries.kind, baskets_of(entries)) == ("counts", sorted(map(sorted, BASKETS)))


NUMBERS = [[str(GOODS.index(x) + 1) for x in basket] for basket in BASKETS]


@pytest.mark.parametrize(
    ("above", "below"),
    [
        ("Corner shop\n", ""),
        ("Till 4, March\n", ""),
        ("Corner shop,,,,\nWeek 9\n", ""),
        ("# Exported: 2024-03-04\n", "\n\nSource: till 4"),
        ("```csv\n", "\n```"),
        ("```\n", "\n```"),
    ],
)
@pytest.mark.parametrize("baskets", [BASKETS, NUMBERS], ids=["words", "numbers"])
def test_titles_around_baskets_are_skipped_and_named(read, above, below, baskets):
    entries = read(above + lines(baskets) + below)
    assert triples(entries) == triples(read(lines(baskets)))
    assert any(note.notable and "line 1, a title" in note.text for note in entries.notes)


def test_a_first_line_that_may_be_a_basket_or_a_title_asks(read):
    rows = [["caviar"], *BASKETS[:30], ["saffron"], *BASKETS[30:60], ["truffles"]]
    with pytest.raises(InputError, match=r'Line 1, "caviar".*--header 1.*--header 0'):
        read(lines(rows))
    for header in (0, 1):
        entries = read(lines(rows), reading=Reading(header=header))
        assert baskets_of(entries) == sorted(map(sorted, rows[header:]))
    assert baskets_of(read_entries(rows, Hints())) == sorted(map(sorted, rows))


@pytest.mark.parametrize("odd", ["Zoe\u0308 1", "Zoë\xa01", "Zoë \uff11"])
def test_ids_that_look_alike_are_one(read, odd):
    text = long("user,item,rating\n", "Zoë {u},{i},{r}")
    assert triples(read(text.replace("Zoë 1", odd, 1))) == triples(read(text))


def test_baskets_of_item_numbers_and_in_memory(read):
    for title in ("", "Till 4\n"):
        assert baskets_of(read(title + lines(NUMBERS, " "))) == sorted(map(sorted, NUMBERS))
    assert baskets_of(read_entries(BASKETS, Hints())) == sorted(map(sorted, BASKETS))


RECEIPTS = """InvoiceNo,StockCode,Description,Quantity,UnitPrice,CustomerID
1,A1,RED MUG,6,2.55,17.0
1,B2,TEA TOWEL,2,3.39,17.0
2,A1,RED MUG,12,2.55,
3,A1,RED MUG,1,2.55,18.0
C4,A1,RED MUG,-6,2.55,17.0
"""


def test_receipts(read):
    entries = read(RECEIPTS)
    assert entries.columns == {"user": "CustomerID", "item": "StockCode", "value": "Quantity"}
    assert triples(entries) == [("17", "A1", -6), ("17", "A1", 6), ("17", "B2", 2), ("18", "A1", 1)]
    assert (entries.kind, entries.titles.to_list()) == ("counts", ["RED MUG", "TEA TOWEL"])
    said = " ".join(note.text for note in entries.notes if note.notable)
    assert 'Skipped 1 row with no "CustomerID"' in said
    assert "1 negative value netted off" in said
    assert triples(read(RECEIPTS, user="invoiceno", item="3", value="none"))[0] == (
        "1",
        "RED MUG",
        1,
    )


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(GOODS)])
def test_a_frame_s_titles_may_be_any_kind_of_text(dtype):
    frame = pl.from_pandas(FRAME[FRAME["item"] <= 9])
    frame = frame.with_columns(title=pl.Series(GOODS, dtype=dtype).gather(frame["item"] - 1))
    assert read_entries(frame, Hints()).titles.to_list() == GOODS
    names = frame.select("item", label2="title")
    assert with_names(read_entries(frame.drop("title"), Hints()), names).titles.to_list() == GOODS


def test_unnamed_counts_are_told_by_their_tail(read):
    plays = np.ceil(RNG.lognormal(1, 1.5, len(TRIPLES))).astype(int)
    rows = [[f"u{u}", f"i{i}", f"{n}"] for (u, i, _), n in zip(TRIPLES, plays, strict=True)]
    assert read(lines(rows)).kind == "counts"


@pytest.mark.parametrize(
    ("text", "flag", "hints"),
    [
        (lines([f"{u}", f"{i}", f"{r % 2}"] for u, i, r in TRIPLES), "--kind", {"kind": "ratings"}),
        (long("user,item,rating,quantity\n", "{u},{i},{r},{i}"), "--value", {"kind": "ratings"}),
        (long("user,item,a,b\n", "{u},{i},{r},{u}"), "--value", {"value": "A"}),
        (long("user,movie,book,rating\n", "{u},{i},{n},{r}"), "--item", {"item": "movie"}),
        (long("a,b,c,d,e,f,g\n", "x,{u},{i},{r},y,z,w"), "--user", {"user": "b", "item": "c"}),
    ],
    ids=range(5),
)
def test_what_is_ambiguous_asks_for_a_flag(read, text, flag, hints):
    with pytest.raises(InputError, match=flag):
        read(text)
    entries = read(text, **hints)
    assert (entries.kind, len(entries.values)) == ("ratings", len(TRIPLES))


def test_ids_with_thousands_marks(read):
    entries = read(lines([f'"{1000 + u:,}"', f"{i}", f"{r}"] for u, i, r in TRIPLES))
    assert (entries.layout, entries.users.ids[0]) == ("long", "1,001")


def test_zero_can_be_a_rating(read):
    entries = read(wide("0"), kind="ratings", reading=Reading(missing=()))
    assert len(entries.values) == MATRIX.size


@pytest.mark.parametrize(
    "form",
    [
        "movieId,title,genres\n|{0},Film {0},Drama",
        "|{0}::Film {0}::Drama",
        "name;id\n|Film {0};{0}",
    ],
)
def test_names(read, tmp_path, form):
    header, row = form.split("|")
    (tmp_path / "names.csv").write_text(header + "\n".join(map(row.format, range(13, 0, -1))))
    entries, titles = read(RATINGS["MovieLens"]), [*(f"Film {n}" for n in range(1, 14)), None]
    assert with_names(entries, tmp_path / "names.csv").titles.to_list() == titles
    assert with_names(entries, dict(enumerate(titles[:-1], 1))).titles.to_list() == titles
    with pytest.raises(InputError, match="holds the items' ids"):
        with_names(entries, {"x": "y"})


@pytest.mark.parametrize("text", [SHOPPING["ragged"], SHOPPING["padded"], RATINGS["MovieLens"]])
def test_cluster_points_to_factor(tmp_path, text):
    (tmp_path / "data.csv").write_text(text, "utf-8")
    with pytest.raises(InputError, match="use shoal factor"):
        shoal.cluster(tmp_path / "data.csv", 2)


def test_the_rows_of_a_ratings_file_can_still_be_grouped():
    assert shoal.cluster(FRAME, 2, columns="rating").k == 2


def test_no_member_of_a_set_is_its_id():
    entries = read_entries([{"gin", "tonic"}, {"tea", "milk", "jam"}] * 10, Hints())
    assert (len(entries.users.ids), len(entries.items.ids)) == (20, 5)


def test_comments_among_baskets_are_skipped(tmp_path):
    baskets = "tea,milk\njam,tea,bread\nmilk\nbread,jam,milk,tea\n" * 5
    (tmp_path / "in.csv").write_text(f"{baskets}# Exported: 2024-03-04\n#2 pencil\n{baskets}")
    entries = read_entries(tmp_path / "in.csv", Hints())
    assert entries.items.ids.to_list() == ["#2 pencil", "bread", "jam", "milk", "tea"]
    assert any("1 comment, from line 21" in note.text for note in entries.notes)


@pytest.mark.parametrize(("heading", "first"), [("person", "p0"), ("remark", "0")])
def test_a_wide_tables_ids_may_come_last(heading, first):
    ratings = np.random.default_rng(0).integers(1, 6, (30, 8))
    frame = pl.DataFrame(ratings).with_columns(pl.Series(heading, [f"p{n}" for n in range(30)]))
    assert read_entries(frame, Hints()).users.ids[0] == first


def test_genres_are_never_taken_for_titles():
    entries = read_entries([{"a", "b"}, {"b", "c"}], Hints())
    names = pl.DataFrame({"item": [*"abc"], "genre": ["Drama", "Drama", "Comedy|Drama"]})
    named = with_names(entries, names)
    assert (named.titles, named.tags[2].to_list()) == (None, ["Comedy", "Drama"])
    assert with_names(entries, names.with_columns(film=pl.Series([*"ABC"]))).titles[0] == "A"

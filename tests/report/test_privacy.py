"""A report and a summary hold no contact details or account numbers. All values are made up."""

import json
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pages import columns_of

import shoal
from shoal.analysis.masking import masked_texts, shown_ids
from shoal.analysis.privacy import Names
from shoal.report import page
from shoal.tables.contacts import masked
from shoal.tables.wording import quote

N = 120
SIDE = np.arange(N) % 2


@pytest.fixture
def shown(tmp_path, monkeypatch):
    """All that a result shows, less Plotly's script."""
    monkeypatch.setattr(page, "_plotly", str)

    def shown(result):
        text = result.report(tmp_path / "report.html").read_text("utf-8").replace("<wbr>", "")
        return text + json.dumps(result.summary, ensure_ascii=False) + repr(result)

    return shown


def table(**more):
    a, b = np.random.default_rng(0).normal(size=(2, N)) + 10 * SIDE
    return pl.DataFrame({"a": a, "b": b} | more)


def groups(data, **options):
    return shoal.cluster(data, 2, "kmeans", **options)


PRIVATE = [
    "ann.o'neil+x@mail.example.org", "jörg@bücher.example", "+44 20 7946 0958", "+14155550123",
    "(415) 555-0123", "415.555.0123", "1-415-555-0123 x12", "020 7946 0958", "07700900123",
    "01 99 00 12 34", "030/23125001", "+49 (0)30 23125-001", "090-1234-5678", "192.0.2.17",
    "2001:db8::8a2e:370:7334", "DE89 3704 0044 0532 0130 00", "GB82WEST12345698765432",
    "4111 1111 1111 1111", "4111111111111111", "3782-822463-10005", "078-05-1120",
    "QQ 12 34 56 C", "12 Mill Road, Oldtown", "221B Elm St.", "450 West 33rd Street",
    "7 Oak Drive", "Hauptstraße 5", "Berliner Str. 12", "8 rue de la Gare", "Calle Mayor, 3",
    "PO Box 12", "Account no: 12345678", "tel 5550123",
]  # fmt: skip


@pytest.mark.parametrize("private", PRIVATE)
def test_what_is_masked(private):
    hidden = masked(f"see: {private}; thanks")
    assert hidden.startswith("see: [")
    assert hidden.endswith("]; thanks")


@pytest.mark.parametrize(
    "ordinary",
    [
        "C-10023", "INV-2024-000123", "ORD-123-456-7890", "100000234", "0000012345", "2024-01-31",
        "01.02.2024 10:30", "01-02-2024 10:30:15", "2024-01-31T10:30:00+01:00", "12:30:45",
        "1,234,567.89", "1 234 567", "0.123456789", "+12.345678", "-122.4194155", "1.2.3.4",
        "48.8566, 2.3522", "4 wheel drive", "500 GB Hard Drive", "2019 2020 2021 2022", "@u0",
        "5 @ 2.50", "978-0-306-40615-7", "4006381333931", "1700000000000", "10-20", "Q3 2024",
        "123e4567-e89b-12d3-a456-426614174000", "account 2024-01-31", "0.25 0.50 0.75 1.00",
        "cell100001", "12 ROSE PEG PLACE SETTINGS",
    ],
)  # fmt: skip
def test_what_is_not(ordinary):
    assert masked(ordinary) == ordinary


@pytest.mark.parametrize(
    "private", [*PRIVATE, "ann (at) example.org", "0a:1b:2c:3d:4e:5f", "10.0.0.1"]
)
def test_whole_columns_are_masked_as_single_cells_are(private):
    texts = pl.Series([f"see: {private}; thanks", f"see: {private}; thanks".replace(" ", "\xa0")])
    for text in masked_texts(texts, 80):
        assert re.fullmatch(r"see: (GB82WEST|Account no: |tel )?\[[\w -]+\]; thanks", text)
    assert (masked_texts(texts, 9) == masked_texts(texts, 80).str.slice(0, 9)).all()
    ids = pl.Series([*(f"C{number:09}" for number in range(300)), private])
    assert shown_ids(Names.of("who", ids), 80, 100).to_list() == [*ids[:300], None]


def test_ids_that_would_take_long_to_try_are_left_out():
    ids = pl.Series([f"ORD/123/456/{number:04}" for number in range(300)])
    assert shown_ids(Names.of("order", ids), 80, 100).to_list() == ids[:100].to_list()


def test_a_stray_phone_number_among_ids_of_its_shape():
    ids = pl.Series([*(str(5_000_000_000 + number) for number in range(300)), "0770090012"])
    assert shown_ids(Names.of("who", ids), 80, 1000).to_list() == [*ids[:300], None]


def test_phone_numbers_that_were_asked_for_are_not_listed(shown):
    data = table(phone=4155550100 + 7 * np.arange(N))
    assert columns_of(shown(groups(data, columns=["a", "phone"]))).keys() == {"a"}


def test_a_text_is_masked_before_it_is_cut():
    assert "example" not in quote("x " * 15 + "someone.with.a.long.name@example.org" + " y" * 4)


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("who", "p{}@example.org"), ("x", "+1 415 555 0{}"), ("Phone 1", "4155550{}"),
        ("host", "192.0.2.{}"), ("where", "{} Mill Road"), ("address", "Kirkeby {}"),
        ("acct_no", "88112{}"), ("passport", "533380{}"), ("SSN", "078051{}"),
        ("y", "+14155550{}"), ("z", "198.151.100.{}"),
    ],
)  # fmt: skip
@pytest.mark.parametrize("levels", [N, 2])
def test_a_private_column_is_shown_only_as_the_label(shown, name, form, levels):
    cells = [form.format(100 + row % levels) for row in range(N)]
    data = table(**{name: cells}, customer=[f"C-{row}" for row in range(N)])
    text = shown(groups(data))
    assert not [cell for cell in cells if cell in text or cell in text.replace(",", "")]
    assert columns_of(text)[""][7] == "C-7"
    assert name not in columns_of(text)
    assert '"used": ["a", "b"]' in text
    assert columns_of(shown(groups(data, label=name)))[""][7] == cells[7]


def test_levels_that_form_groups_or_are_gold_labels(shown):
    data = table(rep=np.array(["ann@example.org", "bob@example.org"])[SIDE])
    formed = groups(data, columns=["a", "rep"])
    assert "@example" not in shown(formed) + shown(groups(data, truth="rep"))
    np.testing.assert_array_equal(formed.predict(data), formed.labels)


def test_notes_words_and_names_of_columns(shown, tmp_path):
    forms = ["late {} so write to ann@corp.example", "happy {} so write to bob@corp.example"]
    said = [forms[side].format(row) for row, side in enumerate(SIDE)]
    data = table(comment=said, login=[f"u{n}" if n != 7 else "me@corp.example" for n in range(N)])
    lines = data.rename({"b": "cy@corp.example"}).write_csv()
    (tmp_path / "in.csv").write_text(f"Made by dee@corp.example on 020 7946 0958\n\n{lines}")
    text = shown(groups(tmp_path / "in.csv"))
    assert not [word for word in ("corp", "bob", "7946") if word in text]
    assert all(word in text for word in ("happy", '"u8"', "Made by [e-mail] on [phone]"))


def test_factors(shown):
    rng = np.random.default_rng(0)
    pairs = [(u, 10 * (u % 2) + i) for u in range(60) for i in rng.choice(10, 5, replace=False)]
    data = pl.DataFrame(
        {
            "user": [f"p{user}@example.org" for user, _ in pairs],
            "item": [f"192.0.2.{item}" for _, item in pairs],
        }
    )
    found = shoal.factor(data, 2)
    assert "@example" not in shown(found)
    assert "192.0.2" not in shown(found)
    assert found.recommend("p0@example.org", 1)[0].startswith("192.0.2.")
    assert "@example" in shown(shoal.factor(data, 2, label="user"))
    titles = {f"192.0.2.{n}": f"Film {n}" if n else "21 Jump Street" for n in range(20)}
    assert "21 Jump Street" in shown(shoal.factor(data, 2, names=titles))


@pytest.mark.parametrize("kind", ["frame", "array"])
def test_the_report_is_of_the_rows_as_fitted(shown, kind):
    values = np.asfortranarray(table().to_numpy()).copy(order="F")
    data = pd.DataFrame(values, columns=["a", "b"], copy=False) if kind == "frame" else values
    expected, found = shown(groups(data)), groups(data)
    values *= 100
    assert shown(found) == expected

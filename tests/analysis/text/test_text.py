"""Free text forms groups, with no network."""

import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import adjusted_rand_score

import shoal
from shoal import InputError
from shoal.analysis.text import sentences, terms, words

SUBJECTS = {
    "latin": ["parcel courier late tracking lost van", "refund money bank card charge fee",
              "password login locked reset account code"],
    "cyrillic": ["посылка курьер опоздал адрес склад почта", "возврат деньги банк карта счёт сбор",
                 "пароль вход сброс логин код доступ"],
    "devanagari": ["पार्सल देरी डाक पता गाड़ी खोया", "पैसा बैंक वापसी कार्ड शुल्क रकम",
                   "पासवर्ड खाता ताला कोड प्रवेश बंद"],
    "han": ["包裹 快递 延误 地址 仓库 丢失", "退款 银行 信用 费用 金额 支付",
            "密码 登录 锁定 重置 账户 验证"],
}  # fmt: skip


def messages(script="latin", n=240):
    rng, gap = np.random.default_rng(0), "" if script == "han" else " "
    gold = np.arange(n) % 3
    return [gap.join(rng.choice(SUBJECTS[script][g].split(), 6)) for g in gold], gold


def frame(texts, **others):
    return pl.DataFrame({"message": texts, **others})


@pytest.mark.parametrize("script", SUBJECTS)
def test_subjects_are_found_and_named_in_any_script(script):
    texts, gold = messages(script)
    found = shoal.cluster(frame(texts))
    assert adjusted_rand_score(gold, found.labels) == 1
    for group in found.summary["groups"]:
        own = " ".join(np.array(texts)[found.labels == group["cluster"]])
        assert all(term in own for term in group["name"].split(", "))
    np.testing.assert_array_equal(found.predict(frame(texts)), found.labels)


def test_tf_idf_and_its_axes_agree_with_scikit_learn():
    texts = pl.Series(messages()[0])
    fitted = words.fit_words(texts, 0)
    stemmed = [" ".join(word[:5] for word in text.split()) for text in texts]
    peer = TfidfVectorizer(
        ngram_range=(1, 2), vocabulary=fitted.terms, sublinear_tf=True, use_idf=False, norm=None
    )
    expected = peer.fit_transform(stemmed).toarray() * fitted.weights
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    counts = terms.term_counts(terms.stems_of(texts))
    rows = words.tf_idf(counts, len(texts), fitted.terms, fitted.weights)
    np.testing.assert_allclose(rows.toarray(), expected, atol=1e-6)
    axes = words._singular_vectors(rows, 3, np.random.default_rng(0))
    singular_values = np.linalg.svd(expected, compute_uv=False)[:3]
    np.testing.assert_allclose(np.linalg.norm(expected @ axes, axis=0), singular_values, rtol=1e-3)


FITTED = words.fit_words(pl.Series(messages()[0]), 0)


@given(st.lists(st.text() | st.just("lost parcel"), max_size=4))
def test_any_text_gives_a_unit_row_of_its_own(texts):
    vectors = FITTED.embed(pl.Series(texts, dtype=pl.String))
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, rtol=1e-5)
    for text, vector in zip(texts, vectors, strict=True):
        np.testing.assert_allclose(FITTED.embed(pl.Series([text]))[0], vector, atol=1e-6)


def test_text_forms_groups_only_if_nothing_else_can_or_it_is_named(tmp_path):
    texts, gold = messages()
    table = frame(texts, shop=["a", "b"] * 120, age=gold * 20.5 + np.arange(240) % 7)
    assert "message" not in shoal.cluster(table, 3).summary["used"]
    assert shoal.cluster(table, 3, ignore="age").summary["used"] == ["message"]
    both = shoal.cluster(table, 3, columns=["message", "age"])
    assert adjusted_rand_score(gold, both.labels) == 1
    assert any("high age" in group["name"] for group in both.summary["groups"])
    assert "Typical texts" in both.report(tmp_path / "report.html").read_text()


def test_two_text_columns_are_saved(tmp_path):
    table = frame(messages()[0], other=messages("han")[0])
    found = shoal.cluster(table, 3, "kmeans")
    assert found.summary["used"] == ["message", "other"]
    saved = shoal.load(found.save(tmp_path / "model.shoal"))
    np.testing.assert_array_equal(saved.predict(table), found.labels)


def test_near_copies_are_merged_by_subject_and_not_by_size():
    tickets = pl.read_csv(Path(__file__).parents[3] / "examples" / "tickets.csv")
    found = shoal.cluster(tickets, 6)
    for word in ("parcel", "refund", "password", "payment", "broken", "newsletter"):
        assert len(set(found.labels[tickets["message"].str.contains(word)])) == 1
    assert max(found.summary["sizes"]) < 0.3 * len(tickets)
    assert max(level.k for level in shoal.cluster(tickets).levels) <= 1.25 * len(tickets) ** 0.5


def test_equal_texts_are_embedded_once(monkeypatch):
    seen, embed = [], words.WordVectors.embed
    monkeypatch.setattr(
        words.WordVectors, "embed", lambda self, texts: seen.extend(texts) or embed(self, texts)
    )
    texts = messages(n=60)[0]
    shoal.cluster(frame(texts * 300), 3, "kmeans")
    assert sorted(seen) == sorted(set(texts))


def test_blank_texts_have_no_group():
    found = shoal.cluster(frame([None, "  ", *messages()[0]]), 3)
    assert found.labels[:2].tolist() == [-1, -1]
    assert found.labels[2:].min() == 0
    with pytest.warns(UserWarning, match="no value|usable value"):
        assert found.predict(frame([None, None])).tolist() == [-1, -1]


def test_nothing_private_is_saved_or_shown(tmp_path):
    texts = [f"{text} <b> ann.lee@example.com +44 20 7946 0958" for text in messages()[0]]
    texts += ["zebedee lost parcel van"] * 50 + ["Zebedee: lost parcel, van!", "zebedee is late"]
    found = shoal.cluster(frame(texts), 4)
    with zipfile.ZipFile(found.save(tmp_path / "model.shoal")) as archive:
        stored = archive.read("model.json").decode().lower()
    assert not any(part in stored for part in ("zebed", "examp", "7946 ", *texts))
    page = found.report(tmp_path / "report.html").read_text()
    assert "&lt;b&gt; [e-mail] [phone]" in page
    assert "ann.lee" not in page


def test_a_file_in_pieces_gives_the_same_groups(tmp_path):
    from shoal.analysis.request import Request
    from shoal.analysis.streamed import _find
    from shoal.sources.executor import ThreadExecutor
    from shoal.tables.large.parquet import find_parts

    texts, gold = messages()
    frame([None, *texts]).write_parquet(tmp_path / "a.parquet", row_group_size=50)
    source = find_parts(tmp_path / "a.parquet").source()
    labels = shoal.Clustering(_find(source, Request(k=3), True, ThreadExecutor(None))).labels
    assert labels[0] == -1
    assert adjusted_rand_score(gold, labels[1:]) == 1


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["", " ", None] * 5, "empty|no rows"),
        (["one two three four", "five six seven eight"], "no word is in 3 or more"),
    ],
)
def test_text_that_cannot_be_grouped_is_refused(texts, message):
    with pytest.raises(InputError, match=message):
        shoal.cluster(frame(texts, n=range(len(texts))), columns="message")


def test_the_default_model_falls_back_to_words_and_a_named_one_does_not(monkeypatch, tmp_path):
    monkeypatch.delenv("SHOAL_TEXT_MODEL")
    monkeypatch.setattr(sentences, "is_installed", lambda: True)
    monkeypatch.setattr(sentences, "DEFAULT_MODEL", "nobody/nothing")  # The suite is offline.
    table = frame(messages()[0])
    summary = shoal.cluster(table, 3).summary
    assert summary["text_model"] == "words"
    assert any("default sentence model can't be used" in note for note in summary["notes"])
    for name in ("nobody/nothing", "wrods", tmp_path):
        with pytest.raises(InputError, match=r"^The text model .* can't be used: .*\.$"):
            shoal.cluster(table, 3, text_model=name)
    notes = shoal.cluster(frame(messages("han")[0]), 3).summary["notes"]
    assert any("doesn't know this script" in note for note in notes)


def test_words_import_neither_scikit_learn_nor_a_runtime():
    code = (
        "import sys, shoal.analysis.text.encoders, shoal.analysis.text.naming;"
        "print({'sklearn', 'onnxruntime', 'huggingface_hub'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"

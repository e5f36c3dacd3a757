"""The default sentence model itself. Only `.ci/run` asks for these, since they fetch it."""

import os
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import shoal
from shoal.analysis.text import sentences

pytestmark = pytest.mark.skipif(
    not os.environ.get("SHOAL_TEST_SENTENCE_MODEL"),
    reason="it fetches a model; set SHOAL_TEST_SENTENCE_MODEL=1",
)

KEPT = Path(__file__).parents[2] / "storage" / "format-1"
# No word but the smallest joins the texts of a subject.
TEXTS = [
    "My puppy keeps barking", "The kitten purrs all night", "Our dog chewed a bone",
    "A cat is asleep on the sofa", "Interest rates rose again", "The stock market fell sharply",
    "Investors sold their bonds", "Inflation worries central banks",
]  # fmt: skip


@pytest.fixture(autouse=True)
def online(monkeypatch):
    monkeypatch.delenv("SHOAL_TEXT_MODEL")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)


def test_the_default_groups_by_meaning_and_is_fetched_once(tmp_path, capsys):
    frame = pl.DataFrame({"text": TEXTS})
    found = shoal.cluster(frame, 2, "kmeans")
    assert found.summary["text_model"] == sentences.DEFAULT_MODEL
    assert found.labels.tolist() == [0] * 4 + [1] * 4
    capsys.readouterr()
    saved = shoal.load(found.save(tmp_path / "model.shoal"))
    assert saved.predict(pl.DataFrame({"text": ["a hamster", "share prices"]})).tolist() == [0, 1]
    assert "Fetching" not in capsys.readouterr().err


def test_a_vector_does_not_depend_on_the_other_texts():
    model = sentences.sentence_model(sentences.DEFAULT_MODEL)
    together = model.embed(pl.Series([*TEXTS, "word " * 2000]))
    np.testing.assert_array_equal(together[:1], model.embed(pl.Series(TEXTS[:1])))
    np.testing.assert_allclose(np.linalg.norm(together, axis=1), 1, rtol=1e-5)


def test_a_folder_may_move_but_not_change(tmp_path, monkeypatch):
    files = sentences._find(sentences.DEFAULT_MODEL, None)
    folder, frame = tmp_path / "model", pl.DataFrame({"text": TEXTS})
    shutil.copytree(files.tokenizer.parent, folder)
    found = shoal.cluster(frame, 2, "kmeans", text_model=folder)
    saved = shoal.load(found.save(tmp_path / "model.shoal"))
    shutil.copytree(folder, tmp_path / "copy")
    with open(folder / "tokenizer.json", "a") as file:
        file.write("\n")
    with pytest.raises(shoal.InputError, match="not those that the groups were formed with"):
        saved.predict(frame)
    monkeypatch.setenv("SHOAL_TEXT_MODEL", str(tmp_path / "copy"))
    np.testing.assert_array_equal(saved.predict(frame), found.labels)


def test_the_kept_model_file_gives_its_sizes():
    model = shoal.load(KEPT / "text-sentences.shoal")
    assert np.bincount(model.predict(KEPT / "texts.csv")).tolist() == model.summary["sizes"]

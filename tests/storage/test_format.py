"""Format version 1 is a promise: files that users have stored open in every later release."""

import json
import re
import runpy
from pathlib import Path

import pytest

import shoal
from shoal.methods.table import METHODS
from shoal.storage.file import KINDS

KEEP = runpy.run_path(str(Path(__file__).with_name("keep.py")))
KEPT = KEEP["KEPT"]
ANSWERS = json.loads((KEPT / "answers.json").read_text())
FIELDS = json.loads((KEPT / "fields.json").read_text())
HOW = 'See "Changing the format" in docs/model-file.md.'
#: The fields of a class that are worked out on loading, and not stored.
DERIVED = {
    "clustering": {"reference", "profile"},
    "comparable_clustering": {"profile"},
    "reshaped_clustering": {"reference", "profile"},
    "comparable_reshaped_clustering": {"profile"},
    "metric": {"centred", "unit", "whitened", "has_coordinates", "geographic", "columnwise"},
    "sphere": {"exponent", "unit", "whitening", "centred"},
    "text_step": {"scaling", "levels", "repairs", "decimal"},
    "reading": {"encoding", "legacy_encoding"},
}


@pytest.mark.parametrize("name", ANSWERS)
def test_a_kept_file_gives_its_answers(name):
    assert KEEP["answers"](shoal.load(KEPT / f"{name}.shoal")) == ANSWERS[name]


def test_every_method_and_kind_has_a_kept_file(unpack):
    assert set(METHODS) <= set(ANSWERS), HOW
    text = "".join(json.dumps(unpack(path).content) for path in KEPT.glob("*.shoal"))
    assert set(re.findall(r'"record": "([^"]+)"', text)) == set(KINDS), HOW


def test_stored_fields_never_change_within_a_version():
    assert KEEP["forms"]() == FIELDS, HOW


@pytest.mark.parametrize("name", KINDS)
def test_a_class_has_no_field_that_the_file_would_lose(name):
    stored = set(KINDS[name].fields) | DERIVED.get(name, set())
    assert KEEP["class_fields"](KINDS[name]) == stored, HOW


def test_every_field_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "model-file.md").read_text("utf-8")
    rows = dict(re.findall(r"(?m)^\| `([\w-]+)` (\|.*\n(?:\| \|.*\n)*)", page))
    missing = [(n, key) for n in KINDS for key in KINDS[n].fields if f"`{key}`" not in rows[n]]
    assert missing == []

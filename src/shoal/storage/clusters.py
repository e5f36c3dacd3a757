"""The records of a saved clustering, but for the method's own model."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from shoal.analysis.describe.given_names import generated_in, given_in, updated_names
from shoal.core.errors import InputError
from shoal.storage.fields import (
    Kind,
    Loader,
    Maybe,
    Number,
    Plain,
    Several,
    Text,
    Whole,
    array,
    record,
)
from shoal.storage.methods import MODELS


def _check_clustering(saved: Any, loader: Loader) -> None:
    ranks = saved.ranks
    loader.require(np.array_equal(np.sort(ranks), np.arange(len(ranks))), "repeats a rank")
    loader.require(len(ranks) >= saved.summary["k"], "has more groups than ranks")
    loader.require(len(ranks) >= len(saved.summary["sizes"]), "has more sizes than ranks")
    loader.require(len(ranks) >= loader.sizes.get("k", 0), "has more clusters than ranks")
    _check_names(saved.summary, loader)
    if saved.profile is not None:
        _check_profile(saved.profile, len(saved.names), loader)


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and not re.search(r"[\ud800-\udfff]", value)


def _check_profile(profile: Any, groups: int, loader: Loader) -> None:
    Plain({"cluster": Several(Whole(0, groups - 1)), "size": Several(Whole())}).read(
        profile, loader
    )
    rows = len(profile["cluster"])
    for heading, cells in profile.items():
        is_column = _is_text(heading) and isinstance(cells, list) and len(cells) == rows
        loader.require(is_column and heading != "name", "has a profile that is no table")
        if heading not in ("cluster", "size") and not {*map(type, cells)} <= {float, type(None)}:
            is_text = all(cell is None or _is_text(cell) for cell in cells)
            loader.require(is_text, "has a profile with neither numbers nor text in a column")


def _check_names(summary: dict[str, Any], loader: Loader) -> None:
    for entry in Several(_GROUP).read(summary.get("groups", []), loader):
        name = entry.get("generated_name", entry["name"])
        loader.require(_is_text(name), "has a name that is not text")
    given = Plain({}).read(summary.get("given_names", {}), loader)
    loader.require(all(re.fullmatch("[0-9]{1,9}", group) for group in given), "names no group")
    try:
        checked = updated_names(generated_in(summary), {}, given_in(summary)) if given else {}
    except InputError:
        checked = None
    loader.require(checked == given_in(summary), "has names that can't be given")


def _check_preparation(preparation: Any, loader: Loader) -> None:
    names = [step.name for step in preparation.steps]
    loader.require(names, "has no steps")
    known = len(set(names)) == len(names) and set(names) <= set(preparation.names)
    loader.require(known, "has a step without a column of its own")
    loader.bind("d", preparation.width)


def _check_step(step: Any, loader: Loader) -> None:
    loader.require((step.scaling is None) == bool(step.levels), "needs a scaling or levels")


def _check_words(words: Any, loader: Loader) -> None:
    loader.bind("terms", len(words.terms))
    loader.require(len(set(words.terms)) == len(words.terms), "repeats a term")
    loader.require(not re.search(r"[\ud800-\udfff]", "".join(words.terms)), "is not Unicode")
    del loader.sizes["terms"], loader.sizes["axes"]  # Another column has its own.


def _check_sentences(model: Any, loader: Loader) -> None:
    is_commit = model.revision is None or re.fullmatch(r"[0-9a-f]{40}", model.revision)
    loader.require(is_commit, "has a revision that is no commit")


def _check_ordered_step(step: Any, loader: Loader) -> None:
    loader.require(step.scaling is not None and not step.levels, "needs a scaling and no levels")
    loader.require(len(step.answers) == len(step.scores), "needs a score for each answer")


def _check_scaling(scaling: Any, loader: Loader) -> None:
    loader.require(scaling.low <= scaling.high, "has its limits the wrong way round")


def _into_summary(saved: Any) -> dict[str, Any]:
    """A record's fields are fixed in format 1, but a summary may gain keys."""
    more = {_ENCODING: saved.reading.encoding, _PROFILE: saved.profile}
    return {"summary": saved.summary | {key: one for key, one in more.items() if one is not None}}


def _from_summary(values: dict[str, Any]) -> dict[str, Any]:
    summary = dict(values["summary"])
    reading = replace(values["reading"], encoding=summary.pop(_ENCODING, None))
    profile = summary.pop(_PROFILE, None)
    return values | {"summary": summary, "reading": reading, "profile": profile}


_ENCODING = "reading.encoding"
_PROFILE = "profile"
_GROUP = Plain({"cluster": Whole(), "name": Text()})
_MARK = Maybe(Text((".", ",")))
_STEP: dict[str, Any] = {
    "name": Text(),
    "scaling": Maybe(record("scaling")),
    "levels": Several(Text()),
    "repairs": record("repairs"),
    "decimal": _MARK,
}

KINDS = {
    "clustering": Kind(
        "analysis.saved_clustering:SavedClustering",
        {
            "reading": record("reading"),
            "preparation": record("preparation", "places", "curves"),
            "model": record(*MODELS),
            "ranks": array("int32", "ranks", least=0, below="ranks", may_be_empty=True),
            "summary": Plain(
                {
                    "k": Whole(),
                    "method": Text(),
                    "sizes": Several(Whole()),
                    "structure": Text(("distinct", "weak", "none")),
                }
            ),
        },
        _check_clustering,
        stored=_into_summary,
        restored=_from_summary,
        successor="comparable_clustering",
    ),
    "reading": Kind(
        "tables.table:Reading",
        {
            "separator": Maybe(Text()),
            "header": Maybe(Whole()),
            "decimal": _MARK,
            "missing": Maybe(Several(Number())),
            "sheet": Maybe(Text()),
        },
    ),
    "preparation": Kind(
        "tables.columns.prepare:Preparation",
        {
            "steps": Several(
                record("step", "unit_step", "weighted_step", "text_step", "ordered_step")
            ),
            "names": Several(Text()),
            "dtype": Text(("float64", "float32")),
        },
        _check_preparation,
    ),
    "step": Kind("tables.columns.prepare:Step", _STEP, _check_step),
    "unit_step": Kind("tables.columns.prepare:UnitStep", _STEP | {"unit": Text()}, _check_step),
    "weighted_step": Kind(
        "tables.columns.prepare:WeightedStep", _STEP | {"weight": Number(above=0)}, _check_step
    ),
    "text_step": Kind(
        "tables.columns.prepare:TextStep",
        {"name": Text(), "encoder": record("words", "sentences")},
    ),
    "words": Kind(
        "analysis.text.words:WordVectors",
        {
            "terms": Several(Text()),
            "weights": array("float32", "terms", least=1e-9, below=100),
            "axes": array("float32", "terms", "axes", least=-2, below=2),
        },
        _check_words,
    ),
    "sentences": Kind(
        "analysis.text.sentences:SentenceVectors",
        {"name": Text(), "revision": Maybe(Text()), "digest": Text(), "width": Whole(1, 2**16)},
        _check_sentences,
    ),
    "ordered_step": Kind(
        "tables.columns.prepare:OrderedStep",
        _STEP | {"answers": Several(Text()), "scores": Several(Number())},
        _check_ordered_step,
    ),
    "scaling": Kind(
        "tables.columns.scaling:Scaling",
        {
            "fill": Number(),
            "centre": Number(),
            "spread": Number(above=0),
            "knee": Maybe(Number(above=0)),
            "low": Number(infinite=True),
            "high": Number(infinite=True),
        },
        _check_scaling,
    ),
    "repairs": Kind(
        "tables.columns.repairs:Repairs",
        {"codes": Several(Number()), "metres": Maybe(Several(Number(), 2))},
    ),
}

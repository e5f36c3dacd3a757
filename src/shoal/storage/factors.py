"""The records of saved factors. There are `u` users, `i` items, `f` factors and `e` entries.

The ranking has `w` weights and `p` knots.
"""

import re
from typing import Any

import numpy as np

from shoal.storage.fields import (
    Field,
    Flag,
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

_WHOLE = re.compile(r"-?[0-9]{1,19}")
_SURROGATE = re.compile("[\ud800-\udfff]")  # JSON can hold one alone, but UTF-8 can't
_REAL = "float64 float32"
_INDEX = "int64 int32"


def _check_saved_factors(saved: Any, loader: Loader) -> None:
    loader.bind("u", len(saved.users.texts))
    loader.bind("i", len(saved.items.texts))
    loader.bind(saved.item_factors.shape[1], saved.summary["k"])
    texts = (*saved.users.texts, *saved.items.texts, *(saved.titles or ()))
    loader.require(not _SURROGATE.search("".join(texts)), "has an id or title that is not Unicode")


def _check_ids(ids: Any, loader: Loader) -> None:
    loader.require(len(set(ids.texts)) == len(ids.texts), "repeats an id")
    are_whole = not ids.numbered or all(map(_WHOLE.fullmatch, ids.texts))
    loader.require(are_whole, "has an id that is not a whole number")


def _check_model(model: Any, loader: Loader) -> None:
    starts = model.seen_starts
    loader.bind("u", len(starts) - 1)
    in_order = starts[0] == 0 and starts[-1] == loader.sizes["e"] and np.all(np.diff(starts) >= 0)
    loader.require(in_order, "has users' entries that overlap or overrun")
    loader.require(model.low <= model.high, "has its limits the wrong way round")


def _check_weights(weights: Any, loader: Loader) -> None:
    starts = weights.starts
    loader.bind("i", len(starts) - 1)
    in_order = starts[0] == 0 and starts[-1] == loader.sizes["w"] and np.all(np.diff(starts) >= 0)
    loader.require(in_order, "has items' weights that overlap or overrun")
    loader.require(np.all(weights.knots[1:] >= weights.knots[:-1]), "has knots out of order")


_MODEL_FIELDS: dict[str, Field] = {
    "kind": Text(("ratings", "counts")),
    "user_factors": array(_REAL, "u", "f", least=0),
    "item_factors": array(_REAL, "i", "f", least=0),
    "user_biases": array(_REAL, "u"),
    "item_biases": array(_REAL, "i"),
    "mean": Number(),
    "low": Number(infinite=True),
    "high": Number(infinite=True),
    "user_centre": array(_REAL, "f"),
    "item_centre": array(_REAL, "f"),
    "unknown_bias": Number(),
    "shares": array(_REAL, "f", least=0),
    "seen_starts": array(_INDEX, "u + 1", least=0),
    "seen_items": array(_INDEX, "e", least=0, below="i"),
    "seen_values": array(_REAL, "e"),
    "item_counts": array(_INDEX, "i", least=0),
    "appeal": array(_REAL, "i"),
    "ridges": array(_REAL, "f", least=0, infinite=True),
    "bias_ridge": Number(infinite=True),
    "unit": Number(),
    "skipped": Whole(),
    "repeated": Whole(),
}

_SAVED_FIELDS: dict[str, Field] = {
    "model": record("factor-model", "ranked-model", "blended-model"),
    "users": record("ids"),
    "items": record("ids"),
    "titles": Maybe(Several(Text(), "i")),
    "summary": Plain({"k": Whole(1)}),
}

KINDS = {
    "factors": Kind("analysis.factors.saved:SavedFactors", _SAVED_FIELDS, _check_saved_factors),
    "tastes": Kind(
        "analysis.factors.saved:SavedTastes",
        _SAVED_FIELDS
        | {
            "user_tastes": array(_REAL, "u", "t", least=0),
            "item_tastes": array(_REAL, "i", "t", least=0),
        },
        _check_saved_factors,
    ),
    "ids": Kind(
        "analysis.factors.saved:Ids", {"texts": Several(Text()), "numbered": Flag()}, _check_ids
    ),
    "factor-model": Kind(
        "methods.factor.model:FactorModel",
        _MODEL_FIELDS,
        _check_model,
    ),
    "ranked-model": Kind(
        "methods.factor.rank.model:RankedModel",
        _MODEL_FIELDS | {"weights": record("item-weights")},
        _check_model,
    ),
    "blended-model": Kind(
        "methods.factor.rank.blend:BlendedModel",
        _MODEL_FIELDS | {"weights": record("item-weights"), "blend": array("float64", "i")},
        _check_model,
    ),
    "item-weights": Kind(
        "methods.factor.rank.weights:ItemWeights",
        {
            "starts": array("int64", "i + 1", least=0),
            "targets": array("int32", "w", least=0, below="i", may_be_empty=True),
            "values": array("float32", "w", may_be_empty=True),
            "priors": array("float32", "i"),
            "knots": array("float64", "p"),
            "preferences": array("float64", "p"),
        },
        _check_weights,
    ),
}

"""The records of what a clustering keeps to compare new rows with."""

from dataclasses import replace
from typing import Any

import numpy as np

from shoal.storage import clusters, kinds
from shoal.storage.fields import Kind, Loader, Maybe, Number, Several, Text, array, record

_EDGES = 15
_BINS = _EDGES + 2
_COUNTS: dict[str, Any] = {"least": 0, "below": 2**60}


def _check_comparable(saved: Any, loader: Loader) -> None:
    check = clusters.KINDS["clustering"].check
    assert check is not None
    check(saved, loader)
    reference, preparation = saved.reference, saved.preparation
    slots = len(saved.ranks)
    in_range = reference.sizes.shape[1] <= slots + 1 and (reference.groups < slots).all()
    loader.require(in_range, "has a reference for other groups")
    steps = [*preparation.steps, *reference.steps]
    numeric = {step.name for step in steps if not step.levels}
    numbers = reference.numbers.names if reference.numbers else ()
    names = [*numbers, *(category.name for category in reference.categories)]
    is_known = set(numbers) == numeric and set(names) <= set(preparation.names)
    is_once = len(set(names)) == len(names) and len({step.name for step in steps}) == len(steps)
    is_whole = {step.name for step in steps} <= set(names)
    loader.require(is_known and is_once and is_whole, "has a reference for other columns")
    is_weighted = saved.weight_column is not None
    loader.require(len(reference.sizes) == (3 if is_weighted else 1), "has unlike weights")


def _check_reference(reference: Any, loader: Loader) -> None:
    loader.bind("strata", len(reference.groups) + 1)
    loader.require((np.diff(reference.groups) > 0).all(), "repeats a group")
    loader.require(all(step.scaling for step in reference.steps), "has a step without a scaling")


def _check_numbers(numbers: Any, loader: Loader) -> None:
    edges = numbers.edges
    loader.require((edges[:, 1:] >= edges[:, :-1]).all(), "has edges out of order")


def _check_category(category: Any, loader: Loader) -> None:
    loader.bind("bins", len(category.levels) + 2)
    del loader.sizes["bins"]  # Another column has its own.


def _check_extents(extents: Any, loader: Loader) -> None:
    loader.require(extents.radii.min() > 0, "has a radius of 0")
    loader.require(0 <= extents.beyond <= 1, "has a share that is out of range")
    loader.bind("r" if "r" in loader.sizes else "d", extents.anchors.shape[1])


def _comparable(kind: Kind) -> Kind:
    fields = {**kind.fields, "reference": record("reference")}
    return replace(kind, fields=fields, check=_check_comparable, successor="")


CLUSTERINGS = {
    "comparable_clustering": _comparable(clusters.KINDS["clustering"]),
    "comparable_reshaped_clustering": _comparable(kinds.KINDS["reshaped_clustering"]),
}

KINDS = CLUSTERINGS | {
    "reference": Kind(
        "analysis.compare.reference:Reference",
        {
            "sizes": array("float32", "powers", "slots", **_COUNTS),
            "groups": array("int32", "histograms", least=0, may_be_empty=True),
            "numbers": Maybe(record("number_histograms")),
            "categories": Several(record("category_histogram")),
            "steps": Several(record("step", "unit_step", "ordered_step")),
            "extents": Maybe(record("extents")),
            "digest": Text(),
        },
        _check_reference,
    ),
    "number_histograms": Kind(
        "analysis.compare.histograms:NumberHistograms",
        {
            "names": Several(Text(), "numeric"),
            "edges": array("float64", "numeric", _EDGES),
            "counts": array("float32", "powers", "strata", "numeric", _BINS, **_COUNTS),
            "medians": array("float64", "strata", "numeric"),
            "means": array("float64", "strata", "numeric"),
        },
        _check_numbers,
    ),
    "category_histogram": Kind(
        "analysis.compare.histograms:CategoryHistogram",
        {
            "name": Text(),
            "levels": Several(Text()),
            "counts": array("float32", "powers", "strata", "bins", **_COUNTS),
        },
        _check_category,
    ),
    "extents": Kind(
        "analysis.compare.extents:Extents",
        {
            "anchors": array("float64", "anchors", "coordinates"),
            "groups": array("int32", "anchors", least=0, below="ranks"),
            "radii": array("float64", "anchors"),
            "beyond": Number(),
        },
        _check_extents,
    ),
}

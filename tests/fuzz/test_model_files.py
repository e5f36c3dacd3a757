"""A changed model file is refused with its cause, or else does all that a model should."""

import io
import json
import re
import runpy
import warnings
import zipfile
from contextlib import suppress
from copy import deepcopy
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shoal
from shoal import InputError
from shoal.methods.table import model_type
from shoal.storage.file import KINDS

KEPT = Path(__file__).parents[1] / "storage" / "format-1"
KEEP = runpy.run_path(str(KEPT.with_name("keep.py")))
#: The models of other columns than the usual rows have, and what each is asked about.
OWN_ROWS = {
    name: KEEP["rows_for"](name)
    for name in (*KEEP["OWN_FILES"], "kmeans-haversine", "kmeans-ordered", "text-sentences")
}
MODELS = [
    *OWN_ROWS,
    "text-words", "comparable", "ratings-likes", "kmeans-named",
    "kmeans", "kmeans-category", "kmeans-cosine", "kmeans-mahalanobis", "soft", "fuzzy", "gaussian",
    "hdbscan", "ward", "single-minkowski", "single-correlation", "ratings", "counts",
    "ratings-ranked", "counts-ranked", "ratings-blended",
    "prototypes", "prototypes-manhattan", "medoids", "medoids-gower", "classes",
    "dbscan", "leiden", "spectral", "kmeans-unit",
]  # fmt: skip
VALUES = [
    None, True, False, 0, 1, -1, 2, 7, 2200, -2200, 2**31, 2**63, 10**400, 0.5, 1.0000001, 1e308,
    -1e308, 5e-324, "inf", "-inf", "", ",", "x", "\ud800", "\0", "float32", "cosine", "counts",
    "arrays/0.npy", [], [0], [5, 1], ["x", "x"], {},
]  # fmt: skip
ARRAYS = [
    lambda x: x[:0], lambda x: x[:1], lambda x: x[1:], lambda x: x[::-1], lambda x: x.T,
    lambda x: np.concatenate([x, x]), lambda x: x[..., :1], lambda x: x[..., 0], lambda x: x * 0,
    lambda x: -x, lambda x: x + 1, lambda x: x * 0 - 1, lambda x: x * 1e300, lambda x: x * 1e-320,
    lambda x: x * 1e30, lambda x: x.astype(np.float32), lambda x: x.astype(np.int32),
    lambda x: x.astype(np.int64), lambda x: np.arange(x.size + 2, dtype=x.dtype),
]  # fmt: skip
# A change may leave a sound model of other columns or units, which rightly refuses the new rows.
OF_OTHER_ROWS = "is too far from the fitted rows", "There is no column"
CHECKED = {
    "k", "method", "sizes", "structure", "groups", "cluster", "name", "generated_name",
    "given_names", "1", "profile", "size", "share", "shop commonest",
}  # fmt: skip
PLACES = st.integers(0, 10_000)
CHANGE = st.one_of(
    st.tuples(st.just("set"), PLACES, st.integers(0, len(VALUES) - 1)),
    st.tuples(st.just("array"), PLACES, st.integers(0, len(ARRAYS) - 1)),
    st.tuples(st.sampled_from(["drop", "copy", "byte"]), PLACES, PLACES),
)
CHANGES = st.tuples(st.sampled_from(MODELS), st.lists(CHANGE, min_size=1, max_size=2))


@cache
def new_rows():
    rows = pl.read_csv(KEPT / "new.csv")
    return rows.with_columns(message=pl.lit("the parcel is late, and I want a refund"))


def slots(node):
    """Each place in the JSON as its container and key, but for what the summary need not have."""
    for key in list(node) if isinstance(node, dict) else range(min(len(node), 2)):
        if "record" in node or isinstance(node, list) or key in CHECKED:
            yield node, key
            if isinstance(node[key], dict | list):
                yield from slots(node[key])


def changed(name, changes):
    with zipfile.ZipFile(KEPT / f"{name}.shoal") as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    index = json.loads(members.pop("model.json"))
    for kind, place, pick in changes:
        places = list(slots(index["content"])) or [({0: 0}, 0)]
        (node, key), member = places[place % len(places)], list(members)[place % len(members)]
        if kind == "drop":
            del node[key]
        elif kind in ("set", "copy"):
            other, own = places[pick % len(places)]
            node[key] = deepcopy(VALUES[pick] if kind == "set" else other[own])
        elif kind == "array":
            with np.errstate(all="ignore"), suppress(IndexError, ValueError):
                array = ARRAYS[pick](np.load(io.BytesIO(members[member])))
                np.save(file := io.BytesIO(), np.ascontiguousarray(array))
                members[member] = file.getvalue()
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for member, data in {"model.json": json.dumps(index), **members}.items():
            archive.writestr(member, data)
    data = bytearray(file.getvalue())
    for _, place, pick in (change for change in changes if change[0] == "byte"):
        data[-place % len(data)] = pick % 256
    return data


def use_groups(model):
    assert model.structure in ("distinct", "weak", "none")
    assert model.profile["name"].is_in(model.names).all()
    labels = model.predict(new_rows())
    assert labels.shape == (len(new_rows()),)
    assert labels.min() >= -1
    use_comparison(model, new_rows())
    abilities = model_type(model._saved.model)
    if abilities.has_centres:
        assert not np.isnan(model.distances(new_rows())).any()
    if abilities.has_memberships:
        np.testing.assert_allclose(model.memberships(new_rows()).sum(axis=1), 1)


def use_comparison(model, rows):
    found = model.compare(rows)
    assert json.dumps(found.summary, allow_nan=False)
    assert repr(found).encode(errors="replace")


def use_own_rows(model, name):
    """Changed names of columns may make it refuse the rows, for any of many causes."""
    with suppress(InputError):
        assert model.predict(OWN_ROWS[name]).min() >= -1
        use_comparison(model, OWN_ROWS[name])


def use_factors(model):
    for picks in (*model.recommend(model.users[:3], 3), *model.similar(model.items[:3], 3)):
        assert len(set(picks)) == len(picks) <= 3
    assert all(model.recommend("nobody", 3, titles=True))
    assert model.user_factors.shape[1] == model.item_factors.shape[1] == model.summary["k"]
    assert (model.pairs["lift"] > 1).all()


def check_changed(name, changes, path):
    path.write_bytes(changed(name, changes))
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        warnings.simplefilter("ignore", UserWarning)
        try:
            model = shoal.load(path)
        except InputError:
            return
        assert repr(model).encode()
        assert shoal.load(model.save(path)).summary == model.summary
        if isinstance(model, shoal.Clustering):
            with suppress(InputError):
                assert model.to_sql("data", "postgres").startswith("SELECT")
        if name in OWN_ROWS:
            use_own_rows(model, name)
            return
        try:
            (use_groups if isinstance(model, shoal.Clustering) else use_factors)(model)
        except InputError as error:
            if not any(cause in str(error) for cause in OF_OTHER_ROWS):
                raise


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "model.shoal"


def test_every_kind_of_record_is_fuzzed():
    texts = (zipfile.ZipFile(KEPT / f"{name}.shoal").read("model.json").decode() for name in MODELS)
    assert set(re.findall(r'"record": ?"([^"]+)"', "".join(texts))) == set(KINDS)


def test_an_id_that_is_not_unicode_is_refused(path):
    index = json.loads(zipfile.ZipFile(KEPT / "ratings.shoal").read("model.json"))
    texts = index["content"]["users"]["texts"]
    place = next(at for at, (node, _) in enumerate(slots(index["content"])) if node is texts)
    path.write_bytes(changed("ratings", [("set", place, VALUES.index("\ud800"))]))
    with pytest.raises(InputError, match="damaged"):
        shoal.load(path)


@pytest.mark.parametrize(
    ("name", "record", "key", "value"),
    [
        ("curves", "time_axis", "name", ","),
        ("transactions", "number_column", "name", ","),
        ("dbscan", "scaling", "fill", -1e308),
        ("prototypes", "space", "exponent", -2200),
    ],
)
def test_a_change_that_few_draws_would_miss(name, record, key, value, path):
    index = json.loads(zipfile.ZipFile(KEPT / f"{name}.shoal").read("model.json"))
    places = [
        place
        for place, (node, own) in enumerate(slots(index["content"]))
        if own == key and node.get("record") == record
    ]
    check_changed(name, [("set", places[0], VALUES.index(value))], path)


@given(case=CHANGES)
def test_any_change_is_refused_or_works(case, path):
    check_changed(*case, path)

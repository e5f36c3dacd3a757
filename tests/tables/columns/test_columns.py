"""Roles, repairs and scaling."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shoal
from shoal.tables.columns.classify import read_columns
from shoal.tables.columns.repairs import find_repairs
from shoal.tables.columns.scaling import fit_scaling
from shoal.tables.read.sources import read_table
from shoal.tables.table import Reading

RNG = np.random.default_rng(0)
WHOLE = RNG.choice(np.arange(10_000, 99_999), 60, replace=False)
FEW = RNG.integers(1, 4, 60)


def column(name, cells):
    return read_columns(read_table(pl.DataFrame({name: cells}), Reading()), Reading(), (), ())[0]


@pytest.mark.parametrize(
    ("name", "cells", "role"),
    [
        *[(name, WHOLE, "id") for name in ("CustomerID", "subjectid", "ZIP", "Invoice No")],
        *[
            (name, WHOLE, "number")
            for name in ("paid", "uric acid", "lines of code", "price index")
        ],
        ("sales to date", WHOLE // 2 + 10_000, "number"),
        ("n", np.arange(60), "id"),
        ("n", np.arange(6), "number"),
        ("card", WHOLE + 4 * 10**15, "id"),
        ("price", [f"{'$€'[n % 2]}{n}" for n in WHOLE], "text"),
        ("ID", RNG.random(60), "number"),
        ("office", [f"0{n}" for n in WHOLE], "id"),
        ("office", [f"0{n}" for n in FEW], "category"),
        ("Region", FEW, "category"),
        ("children", FEW, "number"),
        ("years in state", FEW, "number"),
        ("year", FEW + 2006, "date"),
        ("order date", FEW + 20240100, "date"),
        ("created_at", WHOLE + 1_700_000_000, "date"),
        *[
            ("x", [form.format(n) for n in FEW], "date")
            for form in (
                "2024-01-0{}",
                "{}/2/24",
                "{} Jan 2024",
                "0{}.10.2016 17:58:51",
                "{}:30 PM",
            )
        ],
        ("x", [f"person {n}" for n in WHOLE], "id"),
        ("x", [f"called about bill number {n}" for n in WHOLE], "text"),
        ("x", FEW == 1, "category"),
        ("x", ["7"] * 59 + ["NA"], "constant"),
        ("x", [None] * 60, "constant"),
        ("x", [[1.0]] * 60, "text"),
    ],
)
def test_roles(name, cells, role):
    assert column(name, cells).role == role


def test_categories_ignore_case_and_keep_namibia():
    found = column("country", ["NA", "ZA", "za ", "NA", "ZA", None, "NA", "ZA"])
    assert found.levels == ("NA", "ZA")
    assert found.values.tolist() == [0, 1, 1, 0, 1, -1, 0, 1]


@pytest.mark.parametrize(
    ("usual", "extreme", "is_code"),
    [
        (np.arange(2, 1500), -200, True),
        (np.linspace(-2, 44, 99), -200, True),
        (np.arange(18, 70), -1, True),
        (np.arange(1, 6), 99, True),
        (np.arange(18, 70), 999, True),
        (np.arange(500, 600), 0, False),
        (np.arange(0, 9), -1, False),
        (np.arange(-190, 900), -200, False),
        (np.arange(0, 98), 99, False),
        ([9, 19, 29], 99, False),
        ([0, 100], -100, False),
        (np.arange(10), 437, False),
    ],
)
def test_missing_codes(usual, extreme, is_code):
    ordered = np.sort(np.r_[usual, usual, [extreme] * 6].astype(float))
    assert find_repairs("x", ordered).codes == ((extreme,) if is_code else ())


def test_metres_among_centimetres():
    typed = np.r_[np.linspace(155, 195, 40), 1.75, 1.6]
    assert column("height", typed).values[-2:].tolist() == [175, 160]
    assert column("spend", typed).values[-2:].tolist() == [1.75, 1.6]


def test_an_ordinary_column_is_standardised():
    values = RNG.uniform(5, 9, 300)
    scaled = fit_scaling(values, "robust").apply(values)
    np.testing.assert_allclose(scaled, (values - values.mean()) / values.std())


def test_a_long_tail_gets_a_log():
    values = RNG.lognormal(3, 1.5, 2000)
    assert fit_scaling(values, "robust").knee == pytest.approx(np.median(values))


@pytest.mark.parametrize("stray", [1e9, -1e9, 300])
def test_a_stray_does_not_flatten_its_column(stray):
    rng = np.random.default_rng(1)
    x = np.r_[rng.normal(20, 1, 150), rng.normal(30, 1, 149), stray]
    labels = shoal.cluster(pl.DataFrame({"x": x, "y": rng.normal(size=300)}), 2).labels
    assert set(labels[:150]) == {labels[0]}
    assert set(labels[150:299]) == {1 - labels[0]}


@pytest.mark.parametrize(("size", "centre"), [(8, 90), (20, 70), (20, 5000), (100, -40), (20, 30)])
def test_a_small_distant_group_survives(size, centre):
    rng = np.random.default_rng(2)
    x = np.r_[rng.normal(50, 1, 2000), rng.normal(centre, 1, size)]
    scaling = fit_scaling(x, "robust")
    assert scaling.knee is None
    np.testing.assert_allclose(scaling.apply(x), (x - x.mean()) / x.std(), atol=0.3)


@given(
    st.lists(st.integers(-50, 10**6) | st.integers(0, 3), min_size=2, max_size=80),
    st.sampled_from([2.0**-560, 1.0, 2.0**530]),
)
def test_scaling_keeps_order_and_ignores_units(whole, unit):
    values = np.sort(np.array(whole, float))
    scaled = fit_scaling(values, "robust").apply(values)
    assert np.all(np.diff(scaled) >= 0)
    if values[0] < values[-1]:
        assert scaled[0] < scaled[-1]
        np.testing.assert_allclose(
            fit_scaling(values * unit, "robust").apply(values * unit), scaled
        )


def test_a_column_that_is_nearly_all_missing_forms_no_groups(blobs):
    frame = pl.DataFrame(blobs, schema=["x", "y"]).with_columns(
        z=pl.Series([row * row if row % 10 == 0 else None for row in range(300)])
    )
    assert shoal.cluster(frame, 3, "kmeans").summary["used"] == ["x", "y"]
    assert shoal.cluster(frame, 3, "kmeans", columns="x,y,z").summary["used"] == ["x", "y", "z"]


def test_the_lower_steps_of_a_lopsided_scale_are_not_strays():
    months = np.repeat(np.arange(6.0, 13), [204, 190, 196, 175, 236, 365, 7584])
    assert len(np.unique(fit_scaling(months, "robust").apply(months))) == 7

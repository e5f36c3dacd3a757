"""A model's column names are whole names, though a user's `a,b` lists two."""

import polars as pl
import pytest

import shoal
from shoal import InputError

QUESTION = "Visits to " + ", ".join(f"shop {n}" for n in range(12))


def test_a_name_may_have_any_number_of_commas(blobs):
    rows = pl.DataFrame(blobs, [QUESTION, "y"])
    model = shoal.cluster(rows, 3, method="kmeans", columns=[QUESTION, "y"])
    assert (model.predict(rows) == model.labels).all()


def test_the_parts_of_a_name_do_not_stand_for_it(blobs):
    model = shoal.cluster(pl.DataFrame(blobs, ["food, drink", "y"]), 3, method="kmeans")
    split = pl.DataFrame(blobs, ["food", "y"]).with_columns(drink=1.5)
    with pytest.raises(InputError, match='no column "food, drink"'):
        model.predict(split)

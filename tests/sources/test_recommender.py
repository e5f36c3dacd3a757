"""`Recommender` on a Dask frame gives what it gives on the same frame in memory."""

import pickle
from copy import copy
from functools import partial

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.base import clone

from shoal import Recommender
from shoal.core.blocks import Blocks
from shoal.core.errors import InputError
from shoal.core.rows import from_scipy
from shoal.methods.factor.recommend.triples import median_value
from shoal.sources.stream import StreamBlocks


@pytest.fixture(scope="module")
def triples():
    """With repeated pairs, missing scores, and a user who has no others."""
    rng = np.random.default_rng(0)
    users, items = rng.integers(200, size=5000), rng.integers(60, size=5000)
    tastes = (rng.random((200, 3))[users] * rng.random((60, 3))[items]).sum(axis=1)
    scores = np.where((users == 7) | (rng.random(5000) < 0.01), np.nan, (1 + 3 * tastes).round(1))
    return pd.DataFrame({"who": [f"u{user}" for user in users], "what": items * 3, "stars": scores})


def spread(frame):
    parts = [frame[a:b] for a, b in ((0, 0), (0, 3), (3, 3500), (3500, 3500), (3500, 5000))]
    return dd.from_delayed([dask.delayed(part) for part in parts], meta=frame[:0])


@pytest.mark.parametrize(
    ("options", "where"),
    [({}, "cluster"), ({"biases": False}, "cluster"), ({"kind": "counts"}, "cluster"), ({}, "")],
)
def test_the_same_model(options, where, triples, request):
    if where:
        request.getfixturevalue("client")
    pairs, lazy = triples[["who", "what"]], spread(triples)
    expected = Recommender(3, random_state=0, **options).fit(pairs, triples["stars"])
    found = Recommender(3, random_state=0, **options).fit(lazy)
    assert_array_equal(found.users_, expected.users_)
    assert_array_equal(found.items_, expected.items_)
    assert (found.n_skipped_, found.n_iter_) == (expected.n_skipped_, expected.n_iter_)
    predicted = found.predict(lazy[["who", "what"]])
    assert isinstance(predicted, dd.Series)
    assert_allclose(predicted.compute(), expected.predict(pairs), rtol=2e-3, atol=1e-4)
    asked = ["u1", "u7", "u199", "nobody"]
    assert found.recommend(asked, 3) == expected.recommend(asked, 3)


@pytest.mark.parametrize("kind", ["ratings", "counts"])
def test_many_entries_stay_on_the_workers(kind, triples, cluster, monkeypatch):
    fit, asked = Recommender(3, kind=kind, random_state=0).fit, ["u199", "nobody", "u7", "u1", "u1"]
    expected = fit(triples[["who", "what"]], triples["stars"]).recommend(asked, 3)
    monkeypatch.setattr("shoal.methods.factor.recommend.user_items.MOST_FETCHED", 100)
    with Client(cluster), monkeypatch.context() as patch:
        patch.delattr(Blocks, "gathered")
        found = fit(spread(triples))
        assert found.recommend(asked, 3) == expected
        assert found.recommend("nobody", 3) == expected[1]
        patch.undo()
        stranded, saved = clone(found).fit(spread(triples)), pickle.dumps(found)
    assert pickle.loads(saved).recommend(asked, 3) == expected
    with pytest.raises(InputError, match="client has been closed"):
        stranded.recommend(asked)


@pytest.mark.parametrize("n", [1, 2, 501, 1000])
def test_the_median_of_blocks(n):
    values = np.random.default_rng(n).lognormal(0, 0.01, (n, 1)).astype(np.float32)
    blocks = [from_scipy(csr_array(part)) for part in np.array_split(values, min(n, 3))]
    loaders, sizes = [partial(copy, one) for one in blocks], [one.shape[0] for one in blocks]
    assert median_value(StreamBlocks(loaders, sizes, blocks[0])) == np.median(values)


def test_scores_beside_the_pairs_or_none(triples):
    lazy = spread(triples)
    pairs = lazy[["who", "what"]]
    beside, inside = (Recommender(2, random_state=0).fit(*x) for x in ([pairs, lazy.stars], [lazy]))
    assert_array_equal(beside.item_factors_, inside.item_factors_)
    baskets = Recommender(2, random_state=0).fit(pairs)
    expected = Recommender(2, random_state=0).fit(triples[["who", "what"]])
    assert_allclose(baskets.item_factors_, expected.item_factors_, atol=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.assign(more=1), "two columns"),
        (lambda f: f.assign(stars="good"), "must be numbers"),
        (lambda f: f.assign(stars=np.nan), "every value is missing"),
        (lambda f: f.assign(stars=-f.stars), "negative score"),
        (lambda f: f.assign(who=f.who.mask(f.index == 10)), "partition 2: Row 7 has no user id"),
    ],
)
def test_bad_triples(change, message, triples):
    with pytest.raises(InputError, match=message):
        Recommender(2, biases=False).fit(spread(change(triples)))

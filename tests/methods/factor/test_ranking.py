import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

import shoal
from shoal import InputError, Recommender
from shoal.core.rows import from_scipy, to_scipy
from shoal.methods.factor.rank import fit as rank_fit
from shoal.methods.factor.rank.blend import BlendedModel
from shoal.methods.factor.rank.cholesky import inverse_columns
from shoal.methods.factor.rank.evaluate import evaluate_ranking
from shoal.methods.factor.rank.fit import fit_weights
from shoal.methods.factor.rank.gram import Interactions, neighbourhoods, submatrices
from shoal.methods.factor.rank.model import ranked_lists
from shoal.methods.factor.rank.weights import ItemWeights, Leanings
from shoal.methods.factor.recommend.select_rank import factorise
from shoal.methods.factor.recommend.top_n import Catalogue


def rows_of(table):
    return from_scipy(csr_array(table, dtype=np.float32))


def dense(weights):
    n = len(weights.priors)
    return csr_array((weights.values, weights.targets, weights.starts), (n, n)).toarray()


def baskets(users=600):
    """Each basket has four of the eight items of one of ten groups, and one in five has item 80."""
    rng = np.random.default_rng(0)
    pairs = [(u, 8 * (u % 10) + i) for u in range(users) for i in rng.permutation(8)[:4]]
    return np.array(pairs + [(u, 80) for u in range(users) if rng.random() < 0.2])


@pytest.fixture(scope="module")
def shop():
    return Recommender(3, random_state=0).fit(baskets())


@pytest.fixture(scope="module")
def ratings():
    """Users rate films at random, and like those with their own remainder by 3."""
    rng = np.random.default_rng(0)
    pairs = np.argwhere(rng.random((300, 36)) < 0.5)
    is_liked = pairs[:, 0] % 3 == pairs[:, 1] % 3
    return pairs, np.where(is_liked, 5, rng.integers(1, 4, len(pairs)))


def test_among_few_items_the_weights_are_those_of_ease():
    X = (np.random.default_rng(0).random((400, 30)) < 0.3).astype(float)
    user_weights = X.sum(axis=1) ** -0.5
    G = X.T * user_weights @ X / np.average(user_weights, weights=X.sum(axis=1))
    P = np.linalg.inv(G + np.diag(35 + 0.4 * G.diagonal()))
    B = np.eye(30) - P / P.diagonal()
    np.testing.assert_allclose(dense(fit_weights(rows_of(X), "counts")), B, atol=1e-6)


@given(st.integers(1, 40), st.integers(1, 300), st.sampled_from([0.01, 0.3]), st.integers(1, 20))
def test_neighbourhoods_and_their_inverses_equal_the_definition(users, items, density, most):
    rng = np.random.default_rng(items)
    table = rng.integers(-2, 4, (users, items)) * (rng.random((users, items)) < density)
    G = table.T @ table
    X = Interactions.of(rows_of(table), rows_of(table.T))
    scales = rng.uniform(1, 2, rng.integers(items + 1)).astype(np.float32)
    sizes = rng.integers(1, most + 1, items)
    diagonal = (G.diagonal() + 3).astype(np.float32)
    sets = neighbourhoods(X, scales, sizes)
    found = to_scipy(sets._replace(values=inverse_columns(sets, submatrices(X, sets), diagonal, 0)))
    for i in range(items):
        nearness = abs(G[i, : len(scales)]) * scales * (np.arange(len(scales)) != i)
        nearest = np.argsort(-nearness)[: sizes[i]]
        members = sorted([i, *nearest[nearness[nearest] > 0]])
        span = slice(*found.indptr[i : i + 2])
        assert found.indices[span].tolist() == members
        P = np.linalg.inv(G[np.ix_(members, members)] + 3 * np.eye(len(members)))
        np.testing.assert_allclose(found.data[span], P[members.index(i)], atol=1e-5)


@given(st.integers(1, 20), st.integers(1, 70), st.integers(1, 80))
def test_lists_equal_a_full_sort_with_one_user_items_last(users, items, n):
    rng = np.random.default_rng(items)
    table = rng.integers(1, 4, (users, items)) * (rng.random((users, items)) < 0.3)
    B = rng.integers(-3, 4, (items, items)) * (rng.random((items, items)) < 0.3)
    rows, priors = rows_of(B), rng.integers(-2, 3, items).astype(np.float32)
    curve = np.array([1.0, 3]), np.array([-1.0, 1])
    weights = ItemWeights(rows.starts, rows.columns, rows.values, priors, *curve)
    counts, allowed = rng.integers(4, size=items), rng.random(items) < 0.8
    asked = rng.integers(-1, users, 9)
    U, V, codes = (
        rng.integers(-2, 3, (9, n % 3)),
        rng.integers(-2, 3, (items, n % 3)),
        np.arange(items),
    )
    leanings = Leanings(U, Catalogue.of(V, priors, codes, codes).panels) if n % 3 else None
    ranked = ranked_lists(weights, counts, rows_of(table), asked, n, allowed, leanings)
    for user, leaning, found, found_scores in zip(asked, U @ V.T, *ranked, strict=True):
        mine = table[user] * (user >= 0)
        scores = priors + leaning + np.where(mine > 0, mine - 2, 0) @ B
        order = np.lexsort((-scores, counts == 1))
        order = order[((mine == 0) & allowed & (counts > 0))[order]][:n]
        assert found.tolist() == [*order, *[-1] * (min(n, items) - len(order))]
        assert (found_scores[: len(order)] == np.minimum.accumulate(scores[order])).all()
        assert (found_scores[len(order) :] == -np.inf).all()


def test_threads_and_batches_do_not_change_a_bit(monkeypatch):
    rows = rows_of(np.random.default_rng(0).random((500, 900)) < 0.1)
    wanted = astuple(fit_weights(rows, "counts"))
    monkeypatch.setattr(rank_fit, "_BATCH_VALUES", 500_000)
    try:
        for threads in (1, 5):
            shoal.set_threads(threads)
            np.testing.assert_equal(astuple(fit_weights(rows, "counts")), wanted)
    finally:
        shoal.set_threads()


def test_a_user_who_has_everything_spoils_nothing_and_memory_stays_linear(shop):
    shop.recommend(0)
    everything = np.column_stack([np.full(20_000, 600), np.arange(20_000)])
    model = Recommender(2, random_state=0).fit(np.vstack([baskets(), everything]))
    tracemalloc.start()
    lists = model.recommend(range(50), 4, exclude=80)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert all({item // 8 for item in items} == {user % 10} for user, items in enumerate(lists))
    assert peak < 40e6


def test_a_newcomer_gets_the_rest_of_the_group(shop):
    assert set(shop.recommend_for([0, 1, 1, "unknown"], n=6)) == set(range(2, 8))
    assert shop.similar(9, 7) == shop.recommend_for(9, n=7)
    assert shop.recommend_for([], n=1) == shop.similar("unknown", 1) == [80]


def test_allowed_and_excluded_items(shop):
    for ask in (shop.recommend, shop.similar, shop.recommend_for):
        whole = ask(3, n=81, return_scores=True)
        kept = [pair for pair in whole if pair[0] % 2 and pair[0] != whole[0][0]]
        options = {"allow": {*range(1, 81, 2), "unknown"}, "exclude": whole[0][0]}
        assert ask(3, n=5, return_scores=True, **options) == kept[:5]
        assert ask(3, allow=[]) == []
        assert ask(3, exclude=[]) == ask(3)


def test_causes_are_the_user_s_items_that_go_with_it(shop):
    assert set(shop.because_for([0, 1, 20, 21], 2)) == {0, 1}
    assert shop.because_for([0, 1], 30) == shop.because("nobody", 30) == []
    own = baskets()[baskets()[:, 0] == 7, 1]
    best = shop.recommend(7)[0]
    assert shop.because(7, best, 2) == shop.because_for(own, best)[:2] != []
    with pytest.raises(InputError, match="not in the model"):
        shop.because(7, "unknown")


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (5, -15), (1e-8, 0), (1, 1e9)])
def test_low_ratings_count_against_on_any_scale(ratings, scale, shift):
    pairs, scores = ratings
    model = Recommender(3, random_state=0).fit(pairs, scores * scale + shift)
    low, high = scale + shift, 5 * scale + shift
    assert all(user % 3 == item % 3 for user, [item] in enumerate(model.recommend(range(300), 1)))
    assert {item % 3 for item in model.recommend_for([0, 3, 1, 4], [low, low, high, high], 5)} == {
        1
    }
    assert {item % 3 for item in model.recommend_for([0, 3], [low, low], 34)[-5:]} == {0}
    assert model.recommend_for([0, 3]) == model.recommend_for([0, 3], [high, high])
    assert 0 not in model.because_for([0, 1], 4, [low, high])


@pytest.mark.parametrize("share", [0.1, 0.9])
def test_a_thumb_down_counts_against(share):
    rng = np.random.default_rng(0)
    rows = rows_of(np.ones((50, 20)))._replace(values=(rng.random(1000) < share).astype("f4"))
    down, up = fit_weights(rows, "ratings").preference(np.array([0, 1]))
    assert down < 0
    assert up == 1


def test_factors_join_in_only_where_they_explain_the_ratings(ratings):
    pairs, scores = ratings
    model = factorise(*pairs.T, scores, (300, 36), "ratings", k=3)[0]
    assert isinstance(model, BlendedModel)
    assert (model.similar(range(36), 11).items % 3 == np.arange(36)[:, None] % 3).all()
    assert (model.because(4, model.recommend([4], 1).items[0, 0]) % 3 == 1).all()
    assert evaluate_ranking(model).hit_rate > 0.9
    shuffled = np.random.default_rng(0).permutation(scores)
    assert not isinstance(factorise(*pairs.T, shuffled, (300, 36), "ratings", k=3)[0], BlendedModel)


def test_an_item_with_one_rating_leads_no_list(ratings):
    pairs, scores = ratings
    model = Recommender(3, random_state=0).fit(np.vstack([pairs, [[0, 99]]]), [*scores, 5])
    lists = [*model.recommend(range(1, 301), 99), *model.similar(range(36), 99)]
    assert all(items[-1] == 99 for items in lists)
    assert model.similar(99, 1)[0] % 3 == 0


def test_the_weights_are_fitted_once_and_only_for_a_list(shop, monkeypatch):
    wanted, calls = shop.recommend(range(9), return_scores=True), []
    monkeypatch.setattr(
        "shoal.methods.factor.rank.blend.fit_weights", lambda *a: calls.append(a) or fit_weights(*a)
    )
    model = Recommender(3, random_state=0).fit(baskets())
    model.predict([(0, 1)])
    model.fold_in([0, 9, 18], user="late")
    model = pickle.loads(pickle.dumps(model))
    assert not calls
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda user: model.recommend(user, return_scores=True), range(9)))
    assert (
        found == pickle.loads(pickle.dumps(model)).recommend(range(9), return_scores=True) == wanted
    )
    assert len(calls) == 1
    assert model.fit([(0, 1), (1, 1), (1, 2)]).recommend(0) == [2]


def test_the_held_out_scores_tell_structure_from_none():
    scores = evaluate_ranking(factorise(*baskets().T, None, (600, 81), "counts", k=2)[0])
    assert (scores.held_out, scores.guesses, scores.sampled_users) == (600, 10, 0)
    assert scores.hit_rate > 0.9 > 0.3 > scores.popular_hit_rate > scores.popular_ndcg
    assert scores.hit_rate > scores.ndcg > 0.4
    noise = np.nonzero(np.random.default_rng(0).random((600, 80)) < 0.1)
    scores = evaluate_ranking(factorise(*noise, None, (600, 80), "counts", k=2)[0])
    assert abs(scores.hit_rate - scores.popular_hit_rate) < 3 * scores.standard_error
    assert evaluate_ranking(factorise(*baskets(10).T, None, (10, 81), "counts", k=2)[0]) is None


def test_movielens(shared):
    frame = pd.read_csv(shared / "ratings" / "ml-latest-small" / "ratings.csv")
    model = Recommender(2, random_state=0).fit(frame[["userId", "movieId"]], frame["rating"])
    shining, psycho, halloween, exorcist = 1258, 1219, 1982, 1997
    assert exorcist in model.recommend_for([shining, psycho, halloween], n=5)
    scores = evaluate_ranking(model._model)
    assert scores.hit_rate > 0.22 > 0.15 > scores.popular_hit_rate

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import KFold, cross_val_score

import shoal
from shoal import InputError, Recommender
from shoal.core.rows import to_scipy
from shoal.methods.factor.ids import Ids
from shoal.methods.factor.recommend import holdout, ratings
from shoal.methods.factor.recommend.select_rank import factorise
from shoal.methods.factor.recommend.top_n import Catalogue, Queries, best_items
from shoal.methods.factor.recommend.triples import gather_entries

RNG = np.random.default_rng(0)
TRUTH = RNG.gamma(1, size=(300, 3)) @ RNG.gamma(1, size=(3, 120))
SEEN = RNG.random(TRUTH.shape) < 0.3
PAIRS, UNSEEN = np.argwhere(SEEN), np.argwhere(~SEEN)
SCORES = np.abs(TRUTH[SEEN] + 0.1 * RNG.normal(size=len(PAIRS)))


def fit(pairs=PAIRS, scores=SCORES, k=6, **options):
    return Recommender(k, random_state=0, **options).fit(pairs, scores)


def rmse(first, second):
    return np.sqrt(np.mean((first - second) ** 2))


def baskets(groups=5):
    """Each basket has six of the twelve items of one group."""
    rng = np.random.default_rng(0)
    items = [12 * (user % groups) + rng.permutation(12)[:6] for user in range(600)]
    return np.column_stack([np.repeat(np.arange(600), 6), np.concatenate(items)])


@pytest.fixture(scope="module")
def model():
    return fit()


@pytest.mark.parametrize("biases", [True, False])
@pytest.mark.parametrize("k", [3, 17, 32])
def test_unrated_cells_are_recovered_by_non_negative_factors(biases, k):
    model = fit(k=k, biases=biases)
    predicted, (users, items) = model.predict(UNSEEN), UNSEEN.T
    assert rmse(predicted, TRUTH[~SEEN]) < 0.1 * TRUTH.std()
    U, V = model.user_factors_, model.item_factors_
    assert min(U.min(), V.min()) >= 0
    offsets = model.intercept_ + model.user_biases_[users] + model.item_biases_[items]
    assert biases or not offsets.any()
    defined = ((U[users] * V[items]).sum(axis=1) + offsets).clip(SCORES.min(), SCORES.max())
    np.testing.assert_allclose(predicted, defined, atol=1e-4)


@pytest.mark.parametrize(("scale", "shift"), [(25, -25), (5, -15), (1e-8, 0), (1e8, 0), (1, 1e9)])
def test_any_scale_gives_the_same_fit(model, scale, shift):
    other = fit(scores=SCORES * scale + shift)
    assert rmse((other.predict(UNSEEN) - shift) / scale, model.predict(UNSEEN)) < 1e-3


def test_a_nan_score_is_skipped_and_counted(model):
    other = fit(np.vstack([PAIRS, UNSEEN[:1]]), np.append(SCORES, np.nan))
    assert other.n_skipped_ == 1
    np.testing.assert_array_equal(other.predict(UNSEEN), model.predict(UNSEEN))


def test_unknown_ids_get_the_best_mean_and_what_is_liked(model):
    by_item = model.predict([(-7, item) for item in range(120)])
    by_user = model.predict([(user, "new") for user in range(300)])
    assert np.corrcoef(by_item, TRUTH.mean(axis=0))[0, 1] > 0.98
    assert np.corrcoef(by_user, TRUTH.mean(axis=1))[0, 1] > 0.98
    assert model.predict([("who", "what")])[0] == pytest.approx(SCORES.mean(), abs=0.3)
    stars = [(0, 500)], [SCORES.max()]
    liked = fit([*map(tuple, PAIRS), *stars[0]], [*SCORES, *stars[1]]).recommend(["who"], 3)[0]
    assert set(liked) <= set(np.argsort(-TRUTH.mean(axis=0))[:10])


def test_ids_are_found_in_either_spelling(model):
    assert model.recommend(["5", 6.0]) == model.recommend([5, 6]) != model.recommend([-1, -1])
    assert model.similar("3") == model.similar([3])[0]
    texts = fit(PAIRS.astype(str))
    assert texts.recommend([5]) == texts.recommend(["5"]) != texts.recommend(["nobody"])


@pytest.mark.parametrize(
    "rename",
    [
        lambda u, i: np.column_stack([u * 10**15 - 7, i]),
        lambda u, i: np.column_stack([u + 0.5, i]),
        lambda u, i: np.column_stack([u - 150, i * 500 - 30000]).astype(np.int16),
        lambda u, i: pd.DataFrame({"u": [f"u{x:03}" for x in u], "i": pd.Categorical(i)}),
        lambda u, i: pl.DataFrame({"u": u, "i": [f"i{x:03}" for x in i]}),
        lambda u, i: [((a, "x"), np.datetime64(int(b), "D")) for a, b in zip(u, i, strict=True)],
    ],
)
def test_ids_of_any_type(model, rename):
    other = pickle.loads(pickle.dumps(fit(rename(*PAIRS.T))))
    np.testing.assert_array_equal(other.predict(rename(*UNSEEN.T)), model.predict(UNSEEN))
    assert other.recommend(other.users_[:1]) == [list(other.items_[model.recommend(0)])]


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 3), st.integers(-3, 9)), min_size=1))
def test_repeated_scores_are_averaged_and_counts_added(triples):
    users, items, values = np.array(triples).T
    sums, times = np.zeros((2, 5, 4))
    np.add.at(sums, (users, items), values)
    np.add.at(times, (users, items), 1)
    for kind, expected in ("ratings", sums / times.clip(1)), ("counts", sums.clip(0)):
        if kind == "ratings" or expected.any():
            entries = gather_entries(users, items, values, (5, 4), kind)
            for found in to_scipy(entries.by_user), to_scipy(entries.by_item).T:
                found = found.toarray() + entries.origin * (times > 0)
                np.testing.assert_allclose(found, expected, atol=1e-6)
            assert entries.repeated == len(values) - np.count_nonzero(times)


@given(st.integers(1, 70), st.integers(1, 150), st.integers(1, 9), st.integers(1, 160))
def test_best_items_equal_a_full_sort(queries, count, k, n):
    rng = np.random.default_rng(count)
    U, V, biases = (rng.integers(-3, 4, size) for size in ((queries, k), (count, k), count))
    is_excluded = rng.random((queries, count)) < 0.4
    starts = np.append(0, is_excluded.sum(axis=1).cumsum())
    asked, usual = rng.integers(-1, queries, 33), rng.permutation(count)
    catalogue = Catalogue.of(V, biases, np.arange(count), usual)
    items = best_items(catalogue, Queries.of(U, np.nonzero(is_excluded)[1], starts), asked, n).items
    table = np.where(is_excluded, -np.inf, U @ V.T + biases)[asked]
    order = np.argsort(-table, axis=1, kind="stable")[:, :n]
    order[np.take_along_axis(table, order, 1) == -np.inf] = -1
    order[(asked < 0) | ~is_excluded[asked].any(axis=1)] = usual[:n]
    np.testing.assert_array_equal(items, order)


@pytest.mark.parametrize("biases", [True, False])
@pytest.mark.parametrize("k", [3, 70])
def test_residuals_and_gram_matrices_take_the_same_steps(monkeypatch, biases, k):
    pairs, scores, found = np.vstack([PAIRS, [[300, 5]]]), np.append(SCORES, np.nan), []
    for most in (0.1, 1000):
        monkeypatch.setattr(ratings, "GRAM_FACTORS", most)
        found.append(fit(pairs, scores, k, biases=biases, tol=0, max_iter=4).predict(UNSEEN))
    assert rmse(*found) < 2e-3


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame,
        lambda columns: pd.DataFrame(columns, dtype=object),
        lambda columns: pd.DataFrame(columns, dtype="category"),
        pl.DataFrame,
        lambda columns: pl.DataFrame(columns).cast(pl.Categorical),
    ],
)
def test_a_frame_s_text_ids_are_coded_and_a_missing_one_is_named(model, frame):
    columns = {"u": [f"u{x:03}" for x in PAIRS[:, 0]], "i": [f"i{x:03}" for x in PAIRS[:, 1]]}
    other, expected = fit(frame(columns)), model.predict(PAIRS)
    columns["i"][700], expected[700] = None, model.predict([(PAIRS[700, 0], -5)])[0]
    np.testing.assert_array_equal(other.predict(frame(columns)), expected)
    with pytest.raises(InputError, match="Row 700 has no item id"):
        fit(frame(columns))


@given(*[st.lists(st.integers(-9, 9) | st.integers(-(2**63), 2**63 - 1), min_size=1)] * 2)
def test_whole_ids_are_found_as_in_a_list(known, asked):
    ids, order = Ids.of(known, "user")[0], sorted(set(known))
    assert ids.codes(asked).tolist() == [order.index(x) if x in order else -1 for x in asked]


def test_recommendations_are_the_best_unseen_items(model):
    for user, pairs in enumerate(model.recommend(range(20), 200, return_scores=True)):
        items, scores = zip(*pairs, strict=True)
        assert sorted(items) == np.flatnonzero(~SEEN[user]).tolist()
        assert (np.diff(scores) <= 0).all()


def test_only_three_unseen_items_give_those_three():
    pairs = [(0, item) for item in range(9)] + [(1, item) for item in range(12)]
    lists = fit(pairs, np.arange(21) % 5).recommend([0, 1], 10)
    assert [sorted(items) for items in lists] == [[9, 10, 11], []]


@pytest.mark.parametrize("options", [{}, {"biases": False}, {"kind": "counts"}])
def test_fold_in_gives_a_twin_of_a_known_user(options):
    model, mine = fit(**options), PAIRS[:, 0] == 4
    items, scores = [*PAIRS[mine, 1], "unknown"], [*SCORES[mine], 1.0]
    known = model.user_factors_[4]
    np.testing.assert_allclose(model.fold_in(items, scores), known, atol=0.05 * known.max())
    assert len(model.users_) == 300
    model.fold_in(items, scores, user="twin")
    twin, self = (model.predict([(user, item) for item in range(120)]) for user in ("twin", 4))
    assert rmse(twin, self) < 0.02 * self.std()
    assert model.recommend("twin") == model.recommend_for(items, scores)
    assert not set(model.recommend("twin", 200)) & set(items)
    assert model.recommend_for([], []) == model.recommend("nobody")
    with pytest.raises(InputError, match="already"):
        model.fold_in(items, scores, user=4)


def test_baskets_fall_into_their_groups():
    model = fit(baskets(), None, 5)
    assert all(
        {item // 12 for item in model.recommend(user, 6)} == {user % 5} for user in range(50)
    )
    for item, others in enumerate(model.similar(range(60), 11)):
        assert {item, *others} == set(range(item // 12 * 12, item // 12 * 12 + 12))


def test_k_is_chosen_on_held_out_entries():
    model, curve = factorise(*PAIRS.T, SCORES, TRUTH.shape, "ratings")
    assert model.k == curve.k == 3
    assert curve.score < curve.baseline / 3
    assert (np.diff(model.shares) <= 0).all()
    model, curve = factorise(*baskets().T, None, (600, 60), "counts")
    assert curve.score > 2 * curve.baseline
    assert not np.ptp(model.top_items(12) // 12, axis=1).any()
    assert sorted(model.top_items(1)[:, 0] // 12) == list(range(5))
    causes = model.because(2, model.recommend([2], 1).items[0, 0])
    assert len(causes) == 3
    assert set(causes) <= set(model.seen(2)[0])


def test_small_baskets_of_a_small_factor_belong_to_it():
    rng = np.random.default_rng(0)
    groups = (np.arange(1000) % 3 == 0).astype(int)
    items = [5 * group + rng.permutation(5)[:2] for group in groups]
    model = fit(np.column_stack([np.repeat(np.arange(1000), 2), np.ravel(items)]), None, 2)._model
    np.testing.assert_array_equal(model.main_factors(), groups)


@pytest.mark.parametrize("draw", [holdout.two_of_each_user, holdout.two_tenths])
def test_the_entries_that_choose_k_are_not_those_that_test_it(draw):
    choosing, testing = draw(np.repeat(np.arange(300), np.arange(300) % 5 + 1), RNG)
    assert min(choosing.sum(), testing.sum()) > 60
    assert not (choosing & testing).any()


@pytest.mark.parametrize("options", [{}, {"biases": False}, {"kind": "counts"}])
@pytest.mark.parametrize("pairs", [[(1, 1)], [(1, 1), (2, 1), (2, 2)]])
def test_tiny_and_constant_inputs(options, pairs):
    model = fit(pairs, [3] * len(pairs), **options)
    assert np.isfinite(model.item_factors_).all()
    assert "kind" in options or (model.predict([(1, 2), (5, 5)]) == 3).all()
    assert model.recommend([1]) == [[2] if len(pairs) > 1 else []]


@pytest.mark.parametrize(
    ("pairs", "scores", "options", "message"),
    [
        ([(1, 1), (2, 1)], [1, -2], {"biases": False}, "Row 1 has the negative score -2"),
        ([(1, 1), (2, 1)], [1, np.inf], {}, "Row 1 has the value inf"),
        ([(1, 1), (2, 1)], [np.nan, None], {}, "every value is missing"),
        ([(1, 1), (2, None)], [1, 2], {}, "Row 1 has no item id"),
        (np.array([[1, 1], [np.nan, 1]]), [1, 2], {}, "Row 1 has no user id"),
        ([(1, 1)], [1, 2], {}, "scores has shape"),
        ([(1, 1)], ["good"], {}, "scores must be numbers"),
        (np.ones((4, 3)), None, {}, "two columns"),
        ([], [], {}, "There are no ratings"),
        ([(1, 1), (1, 1)], [2, -2], {"kind": "counts"}, "returns"),
        ([(1, 1)], [1], {"k": 10**6}, "at most"),
    ],
)
def test_bad_input_is_named(pairs, scores, options, message):
    with pytest.raises(InputError, match=message):
        fit(pairs, scores, **options)


def test_threads_do_not_change_a_bit(model):
    try:
        for threads in (1, 7):
            shoal.set_threads(threads)
            with ThreadPoolExecutor(4) as pool:
                for other in pool.map(lambda _: fit(), range(4)):
                    np.testing.assert_array_equal(other.user_factors_, model.user_factors_)
    finally:
        shoal.set_threads()


def test_memory_does_not_grow_with_users_times_items(model):
    model.recommend([0])
    pairs = np.random.default_rng(0).integers(20_000, size=(40_000, 2))
    tracemalloc.start()
    fit(pairs, pairs.sum(axis=1) % 5, 2).recommend(range(20_000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6


def test_a_pickle_holds_nothing_that_was_packed_for_this_cpu():
    model = fit()
    model.recommend([])  # which fits the item weights
    before = len(pickle.dumps(model))
    answers = model.recommend(0), model.similar(0), model.recommend_for([1], [2.0])
    kept = pickle.dumps(model)
    assert len(kept) == before
    model = pickle.loads(kept)
    assert (model.recommend(0), model.similar(0), model.recommend_for([1], [2.0])) == answers


def test_cross_validation():
    folds = KFold(3, shuffle=True, random_state=0)
    assert cross_val_score(Recommender(4, random_state=0), PAIRS, SCORES, cv=folds).min() > 0.95


def test_movielens(shared):
    frame = pd.read_csv(shared / "ratings" / "ml-latest-small" / "ratings.csv")
    pairs, scores = frame.to_numpy(int)[:, :2], frame["rating"].to_numpy()
    held = np.random.default_rng(0).random(len(frame)) < 0.2
    model = Recommender(random_state=0).fit(pairs[~held], scores[~held])
    assert rmse(model.predict(pairs[held]), scores[held]) < 0.86
    star_wars, its_sequel = 260, 1196
    assert its_sequel in model.similar(star_wars, 5)

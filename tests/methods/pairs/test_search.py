"""The search for pairs, against plain definitions and SciPy."""

import numpy as np
import pytest
from scipy import sparse, stats

from shoal.core.rows import from_scipy
from shoal.methods.pairs import search
from shoal.methods.pairs.fisher import log_factorials, log_upper_tail
from shoal.methods.pairs.null_model import fit_null_model


def pairs_in(has):
    return search.find_pairs(from_scipy(sparse.csr_array(has.astype(np.float32))))


def as_set(pairs):
    return {frozenset(pair) for pair in zip(pairs.items, pairs.partners, strict=True)}


def random_baskets(seed, spread, baskets=3000, items=80):
    """Items that have nothing to do with each other, in baskets whose sizes have this spread."""
    rng = np.random.default_rng(seed)
    rates = rng.lognormal(0, spread, (baskets, 1)) * 0.5 / np.arange(1, items + 1) ** 0.7
    return rng.poisson(rates) > 0


def planted(seed=0):
    """Each of items 40 to 49 often brings the item ten after it."""
    has = random_baskets(seed, 0.6)
    has[:, 50:60] |= has[:, 40:50] & (np.random.default_rng(seed).random((3000, 10)) < 0.5)
    return has


@pytest.mark.parametrize("seed", range(3))
def test_planted_pairs_are_found_with_their_figures(seed):
    has = planted(seed)
    pairs = pairs_in(has)
    assert as_set(pairs) == {frozenset((item, item + 10)) for item in range(40, 50)}
    first, second = has[:, pairs.items], has[:, pairs.partners]
    both = (first & second).mean(axis=0)
    np.testing.assert_array_equal(pairs.counts, (first & second).sum(axis=0))
    np.testing.assert_allclose(pairs.confidence, both / first.mean(axis=0))
    np.testing.assert_allclose(pairs.lift, both / first.mean(axis=0) / second.mean(axis=0))
    assert np.all(first.sum(axis=0) <= second.sum(axis=0))


@pytest.mark.parametrize("spread", [0, 0.5, 1])
def test_chance_and_large_baskets_make_no_pairs(spread):
    assert sum(len(pairs_in(random_baskets(seed, spread)).items) for seed in range(10)) == 0


def test_with_baskets_of_one_size_it_is_fishers_test_with_benjamini_hochberg(monkeypatch):
    monkeypatch.setattr(search, "_TOLERANCE", 0.0)
    rng = np.random.default_rng(0)
    themes = np.arange(600)[:, None] % 10 == np.arange(40) % 10
    has = (rng.gumbel(size=(600, 40)) + 2.1 * themes).argsort(axis=1).argsort(axis=1) >= 35
    a, b = np.triu_indices(40, 1)
    counts, both = has.sum(axis=0), (has.T.astype(int) @ has)[a, b]
    p = stats.hypergeom.sf(both - 1, 600, counts[a], counts[b])
    passed = stats.false_discovery_control(p) <= search.FALSE_DISCOVERY_RATE
    assert 5 < passed.sum() < 60
    assert as_set(pairs_in(has)) == set(map(frozenset, zip(a[passed], b[passed], strict=True)))


def test_the_tail_is_a_close_upper_bound():
    rng = np.random.default_rng(0)
    first, second = rng.integers(20, 1500, (2, 300))
    both = np.minimum(stats.hypergeom.isf(1e-4, 2000, first, second) + 1, np.minimum(first, second))
    exact = stats.hypergeom.logsf(both - 1, 2000, first, second)
    bound = log_upper_tail(both.astype(int), first, second, 2000, log_factorials(2000))
    assert np.all((exact - 1e-8 <= bound) & (bound <= exact + 0.1))


def test_the_null_model_expects_what_random_baskets_share():
    has = random_baskets(0, 0.8, baskets=30_000, items=30)
    has = has[has.any(axis=1)]
    model = fit_null_model(has.sum(axis=1), has.sum(axis=0), np.ones(30))
    np.testing.assert_allclose(model.probabilities @ model.baskets, has.sum(axis=0), rtol=0.01)
    shared = has[:, :20].T.astype(int) @ has[:, 20]
    independent = has[:, :20].sum() * has[:, 20].mean()
    assert 1.2 * independent < shared.sum() < model.expected(20)[:20].sum() < 1.1 * shared.sum()


def test_the_limits_keep_the_surest_pairs_and_exact_counts(monkeypatch):
    has = planted()
    every = pairs_in(has)
    monkeypatch.setattr(search, "MOST_PAIRS", 2)
    monkeypatch.setattr(search, "_CALL_PAIRS", 80)
    np.testing.assert_array_equal(pairs_in(has).items, every.items[:2])
    monkeypatch.undo()
    monkeypatch.setattr(search, "_FREE_STEPS", int(0.27 * np.sum(has.sum(axis=1) ** 2)))
    monkeypatch.setattr(search, "_STEPS_PER_ENTRY", 0)
    some = pairs_in(has)
    assert 0 < some.passed_over < 80
    assert set() < as_set(some) < as_set(every)
    np.testing.assert_array_equal(some.counts, (has[:, some.items] & has[:, some.partners]).sum(0))


@pytest.mark.parametrize("has", [np.ones((9, 4)), np.eye(5), np.zeros((3, 3)), np.ones((1, 6))])
def test_degenerate_baskets_have_no_pairs(has):
    assert len(pairs_in(has).lift) == 0


def test_an_item_in_every_basket_goes_with_nothing():
    has = planted()
    has[:, 0] = True
    assert len(pairs := as_set(pairs_in(has))) == 10
    assert not any(0 in pair for pair in pairs)

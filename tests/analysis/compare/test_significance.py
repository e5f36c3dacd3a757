"""The tests on histograms, against SciPy's on the rows and against chance."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from shoal.analysis.compare.histograms import NumberHistograms, Strata, bin_text
from shoal.analysis.compare.significance import rank_deviates, share_deviates

COUNTS = st.lists(st.integers(5, 60), min_size=4, max_size=4)


@given(COUNTS, COUNTS)
def test_location_is_wilcoxons_test_with_ties(old, new):
    before, after = (np.repeat(np.arange(4), counts) for counts in (old, new))
    wanted = stats.mannwhitneyu(after, before, use_continuity=False, method="asymptotic").pvalue
    deviate, _ = rank_deviates(np.array([old]), np.array([new]))
    assert 2 * stats.norm.sf(abs(deviate)) == pytest.approx(wanted, abs=1e-9)


@given(COUNTS, COUNTS)
def test_a_share_has_the_g_test(old, new):
    table = [[old[0], sum(old[1:])], [new[0], sum(new[1:])]]
    wanted = stats.chi2_contingency(table, lambda_="log-likelihood").statistic
    assert share_deviates(np.array([old]), np.array([new]))[0] ** 2 == pytest.approx(
        wanted, abs=1e-9
    )


def test_weights_that_go_with_the_values_give_no_more_alarms():
    rng = np.random.default_rng(0)

    def sample():
        bins = rng.integers(4, size=(1, 300))
        weights = rng.lognormal(0, 0.7, 300) * np.where(bins[0] == 3, 5, 1)
        return Strata.of(np.zeros(300, int), np.empty(0, int), weights).counts(bins, 4)[:, 0, 0]

    pairs = [(sample(), sample()) for _ in range(400)]
    deviates = np.array([[*share_deviates(*pair), *rank_deviates(*pair)] for pair in pairs])
    assert 0.6 < deviates.std(axis=0).min() < deviates.std(axis=0).max() < 1.1


@given(st.lists(st.sampled_from([0, 0, 0, 1, -2.5, 1e12, 7, np.nan]), min_size=1, max_size=60))
def test_histograms_are_those_of_the_definition(cells):
    values, labels = np.array([cells], float), np.arange(len(cells)) % 3 - 1
    found = NumberHistograms.of(["x"], values, Strata.of(labels, np.array([1]), None))
    bins = np.where(np.isnan(values[0]), 16, np.searchsorted(found.edges[0], values[0]))
    assert found.counts[0, 0, 0].tolist() == np.bincount(bins[labels == 1], minlength=17).tolist()
    assert found.counts[0].sum() == len(cells)
    is_enough = np.count_nonzero(~np.isnan(values)) >= 5
    assert found.medians[-1, 0] == (np.nanmedian(values) if is_enough else 0)


def test_a_bin_is_named_by_what_it_holds():
    values = np.array([[0] * 50 + [1] * 30 + list(range(2, 22))], float)
    edges = NumberHistograms.of(
        ["x"], values, Strata.of(np.zeros(100, int), np.empty(0, int), None)
    ).edges[0]
    texts = [bin_text(edges, int(np.searchsorted(edges, x))) for x in (-1, 0, 0.5, 1, 5, 99)]
    assert texts == [
        "under 0",
        "equal to 0",
        "over 0, under 1",
        "equal to 1",
        "over 1, up to 7",
        "over 17",
    ]

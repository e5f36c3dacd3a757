"""Each part of the solver against a plain definition."""

import itertools

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import nnls

from shoal import KMeans
from shoal.core.rows import read_only
from shoal.methods.exact import dp_1d, search
from shoal.methods.exact.bounds import dual_certificate, spectral
from shoal.methods.exact.bounds.semidefinite import SemidefiniteRelaxation
from shoal.methods.exact.branch_and_price.branching import branch_and_price
from shoal.methods.exact.branch_and_price.columns import encode_columns
from shoal.methods.exact.branch_and_price.master import RestrictedMaster
from shoal.methods.exact.fit import gap_in_words
from shoal.methods.exact.incumbent import Incumbent
from shoal.methods.exact.pricing import boxes, subsets
from shoal.methods.exact.pricing.heuristic import local_search
from shoal.methods.exact.pricing.problem import pricing_problem
from shoal.methods.exact.scheduler import run_to_end


def least_on_a_line(values, weights, k):
    """The textbook programme, in O(k n²) after a table of all runs' costs."""
    n = len(values)
    costs = np.full((n + 1, n + 1), np.inf)
    for i, j in itertools.combinations(range(n + 1), 2):
        x, w = values[i:j] - values[i], weights[i:j]
        costs[i, j] = w @ np.square(x - w @ x / w.sum())
    least = costs[0]
    for _ in range(k - 1):
        least = (least[:, None] + costs).min(axis=0)
    return least[n]


@given(
    st.lists(st.integers(0, 12), min_size=2, max_size=40),
    st.sampled_from(["ties", "even", "noise", "powers", "far apart"]),
    st.data(),
)
def test_the_line_is_cut_as_by_the_textbook(numbers, kind, data):
    n, rng = len(numbers), np.random.default_rng(sum(numbers))
    values = {
        "ties": np.float64(numbers),
        "even": np.arange(n) * 1.0,
        "noise": rng.normal(size=n),
        "powers": 10.0 ** np.array(numbers) * rng.random(n),
        "far apart": rng.normal(size=n) + 1e9 * (np.array(numbers) % 3),
    }[kind]
    values, k = np.sort(values), data.draw(st.integers(1, n))
    weights = rng.integers(1, data.draw(st.sampled_from([2, 100])), n) * 1.0
    segments, bound, _ = run_to_end(dp_1d.optimal_segmentation(values, weights, k))
    least = least_on_a_line(values, weights, k)
    assert segments.k == k
    assert (np.diff(segments.edges) > 0).all()
    assert segments.cost == pytest.approx(least, rel=1e-9)
    assert least * (1 - 1e-6) <= bound <= least * (1 + 1e-12)


@pytest.mark.parametrize("k", [7, 333, 600, 999])
def test_evenly_spaced_values_tie_for_many_k(k):
    segments, bound, _ = run_to_end(dp_1d.optimal_segmentation(np.arange(1000.0), np.ones(1000), k))
    sizes = np.diff(np.arange(k + 1) * 1000 // k)
    assert segments.k == k
    assert segments.cost == pytest.approx((sizes**3 - sizes).sum() / 12) == pytest.approx(bound)


def test_a_pass_along_the_line_can_be_taken_in_steps(monkeypatch):
    values = np.sort(np.random.default_rng(0).normal(size=500))
    whole = run_to_end(dp_1d.optimal_segmentation(values, np.ones(500), 9)).segmentation
    monkeypatch.setattr(dp_1d, "_VALUES_PER_STEP", 37)
    assert (
        run_to_end(dp_1d.optimal_segmentation(values, np.ones(500), 9))[0].edges == whole.edges
    ).all()


def test_columns_act_as_their_table():
    rng = np.random.default_rng(0)
    members = rng.random((30, 12)) < np.linspace(0, 1.1, 30)[:, None]
    first, second = (encode_columns(m, np.ones(15), np.ones((15, 2))) for m in np.split(members, 2))
    picked = rng.permutation(30)[:20]
    columns, table = first.joined(second).take(picked), np.c_[members, np.ones(30)][picked]
    values, amounts = rng.normal(size=13), rng.normal(size=20)
    assert columns.column_sums(values) == pytest.approx(table @ values)
    assert columns.row_sums(amounts) == pytest.approx(amounts @ table)
    assert all((columns.holding(i) == table[:, i]).all() for i in range(13))


@pytest.mark.parametrize("seed", range(5))
def test_the_master_projects_as_scipy_does(seed):
    rng = np.random.default_rng(seed)
    members, costs = rng.random((60, 15)) < 0.3, rng.random(60)
    right_side, scales = np.r_[np.ones(15), 3], rng.uniform(0.2, 2, 16)
    master = RestrictedMaster(encode_columns(members, costs, np.zeros((60, 1))), right_side, scales)
    table = np.c_[members, np.ones(60)]
    for step in (0.1, 5.0, 1.0):  # each solve starts from the last one's basis
        centre = rng.normal(size=16)
        target = centre + step * scales * right_side
        # Lawson and Hanson's reduction of a least-distance problem to non-negative least squares.
        matrix = np.vstack([-(table * scales**0.5).T, table @ target - costs])
        residual = matrix @ nnls(matrix, np.eye(17)[-1])[0] - np.eye(17)[-1]
        nearest = target - scales**0.5 * residual[:-1] / residual[-1]
        assert run_to_end(master.solve(centre, step, 1e-9)) == pytest.approx(nearest, abs=1e-6)
        master.trim(nearest, 60)


def pricing_problems():
    """Small pricing problems, with every allowed subset and its profit."""
    rng = np.random.default_rng(0)
    for trial in range(120):
        n, d = 11, (1, 2, 3, 6)[trial % 4]
        points = rng.normal(size=(n, d)) if trial % 3 else rng.integers(3, size=(n, d)) * 1.0
        weights = rng.choice([1.0, 1.0, 2.0, 30.0], n)
        cannot_link = np.array([rng.choice(n, 2, False) for _ in range(trial % 7)], int).reshape(
            -1, 2
        )
        problem = pricing_problem(points, weights, cannot_link)
        problem.squared_radii[:] = rng.uniform(-0.2, 2, n) * d if trial % 5 else d
        members, costs = naive.subset_costs(points, weights)
        profits = members @ (weights * problem.squared_radii) - costs
        profits[members[:, cannot_link].all(axis=2).any(axis=1)] = -np.inf
        yield problem, profits


def number_of(members):
    return members @ (1 << np.arange(members.shape[-1]))


@pytest.mark.parametrize("algorithm", [boxes, subsets])
def test_exact_pricing_finds_the_best_of_all_subsets(algorithm):
    for problem, profits in pricing_problems():
        found = run_to_end(algorithm.price(problem, 0.0, 1e-9))
        assert profits.max() - 1e-12 <= found.profit_bound <= profits.max() + 1e-8
        assert profits[number_of(found.members)] == pytest.approx(profits.max(), abs=1e-8)
        above = run_to_end(algorithm.price(problem, profits.max() + 1e-6, 1e-9))
        assert not above.members.any()
        assert run_to_end(algorithm.price(problem, profits.max() * 0.9999, 1e-9)).members.any()


@pytest.mark.parametrize("d", [2, 4])
def test_the_two_pricing_algorithms_agree_on_more_points(d):
    rng = np.random.default_rng(d)
    for _ in range(10):
        problem = pricing_problem(
            rng.random((50, d)), np.ones(50), rng.permutation(50)[:8].reshape(4, 2)
        )
        problem.squared_radii[:] = rng.uniform(0.02, 0.1, 50) * d
        first, second = (
            run_to_end(algorithm.price(problem, 0.0, 1e-10)) for algorithm in (boxes, subsets)
        )
        assert first.profit_bound == pytest.approx(second.profit_bound)


def test_heuristic_pricing_gives_allowed_clusters_and_their_profits():
    for problem, profits in pricing_problems():
        clusters = run_to_end(local_search(problem, problem.points))
        assert clusters.profits == pytest.approx(profits[number_of(clusters.members)], abs=1e-9)


def test_every_bound_on_the_way_holds_from_a_poor_start(small_inputs):
    for X, k in small_inputs:
        least = naive.least_cost(X, k)
        points, counts = np.unique(X - X[0], axis=0, return_counts=True)
        incumbent = Incumbent(points, counts * 1.0, k, np.arange(len(points)) % k, 0)
        for _ in branch_and_price(incumbent):
            assert incumbent.lower_bound <= least
        assert incumbent.is_proven
        assert incumbent.cost == pytest.approx(least, rel=1e-5)


def test_the_spectral_bound_holds_and_is_above_zero(small_inputs):
    for X, k in small_inputs:
        assert 0 < sum(spectral.tile_bounds(X, np.ones(len(X)), k)) <= naive.least_cost(X, k)


def test_the_spectral_bound_is_at_least_the_trailing_eigenvalues(monkeypatch):
    X = np.random.default_rng(0).normal(size=(3000, 12)) * np.arange(1, 13)
    trailing = np.linalg.eigvalsh(np.cov(X.T) * 2999)[:-2].sum()
    whole = sum(spectral.tile_bounds(X, np.ones(3000), 3))
    monkeypatch.setattr(spectral, "_MOST_ROWS", 500)
    monkeypatch.setattr(spectral, "MOST_COLUMNS", 6)
    tiles = list(spectral.tile_bounds(X, np.ones(3000), 3))
    assert len(tiles) == 12
    assert trailing / 2 < sum(tiles) < trailing < whole


def test_the_certificate_bound_holds_for_any_labels(small_inputs):
    rng = np.random.default_rng(0)
    for X, k in small_inputs:
        least, found = naive.least_cost(X, k), KMeans(k, random_state=0).fit(X)
        for labels in (found.labels_, rng.integers(k, size=len(X))):
            bound = run_to_end(
                dual_certificate.certificate_bound(
                    read_only(X), np.ones(len(X)), found.cluster_centers_, labels
                )
            )
            assert 0 <= bound <= least


def test_the_semidefinite_bound_holds_at_every_step(small_inputs):
    for X, k in small_inputs[1::3]:
        least = naive.least_cost(X, k)
        points, counts = np.unique(X, axis=0, return_counts=True)
        incumbent = Incumbent(points, counts * 1.0, k, np.arange(len(points)) % k, 0)
        run_to_end(incumbent.run_k_means())
        relaxation = SemidefiniteRelaxation(incumbent)
        for step in range(1, 121):
            relaxation.iterate()
            assert relaxation.lower_bound() <= least
            if step % 20 == 0:
                relaxation.renew_cuts()
        assert relaxation.lower_bound() > 0.75 * least


def test_parts_add_up_to_more_than_the_spectral_bound(monkeypatch):
    monkeypatch.setattr(search, "_MOST_POINTS", 150)
    monkeypatch.setattr(search, "_FIRST_PART_SIZE", 150)
    rng, labels = np.random.default_rng(0), np.arange(600) % 5
    X = rng.normal(size=(600, 6)) + 20 * np.eye(6)[labels]
    incumbent = Incumbent(X, np.ones(600), 5, labels, 0)
    run_to_end(search._semidefinite_on_parts(incumbent))
    assert (
        sum(spectral.tile_bounds(X, np.ones(600), 5)) < 0.9 * incumbent.cost < incumbent.lower_bound
    )
    assert incumbent.lower_bound < incumbent.cost


@pytest.mark.parametrize(
    ("gap", "words"), [(1.0, "100%"), (0.1231, "13%"), (0.02, "2%"), (1e-4, "0.01%")]
)
def test_a_gap_is_never_rounded_down(gap, words):
    assert gap_in_words(gap) == words

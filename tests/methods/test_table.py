"""A method's traits are true of it, and its options reach every fit."""

import inspect
import json
import subprocess
import sys
from importlib import import_module

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import shoal
from shoal.analysis.trust import sample
from shoal.methods import table
from shoal.methods.table import METHODS, OPTIONS


@pytest.fixture(scope="module")
def rows():
    """Two large groups, of which the first has two peaks, and a small one."""
    rng = np.random.default_rng(0)
    centres = np.repeat([[0, 0], [4.5, 0], [20, 0], [10, 20]], [100, 100, 180, 20], axis=0)
    return centres + rng.normal(size=(400, 2))


@pytest.mark.parametrize("name", METHODS)
def test_a_row_of_the_table_is_true_of_its_method(name, rows):
    method = METHODS[name]
    module, function = method.entry.split(":")
    entry = getattr(import_module(f"shoal.methods.{module}"), function)
    keywords = set(inspect.signature(entry).parameters) - {"rows", "k", "metric", "seed", "p"}
    assert keywords - {"sizes", "start", "variables", "weights"} == {
        option.name for option in method.options
    }
    assert ("sizes" in keywords) == method.limits_sizes
    assert ("weights" in keywords) == method.takes_weights
    assert ("start" in keywords) == method.takes_start
    assert ("variables" in keywords) == method.models_categories
    assert all(OPTIONS[option.name] is option for option in method.options)
    model = table.fit(name, rows[::20], 2).model
    assert table.model_type(model) is method.model
    assert hasattr(model, "memberships") == method.model.has_memberships
    assert hasattr(model, "transform") == method.model.has_centres
    assert hasattr(model, "rows") == method.model.keeps_rows


@pytest.mark.parametrize(
    ("method", "estimator", "options"),
    [
        ("hdbscan", "HDBSCAN", {"min_cluster_size": 30}),
        ("hdbscan", "HDBSCAN", {"min_cluster_size": 10, "min_samples": 3}),
        ("hdbscan", "HDBSCAN", {"min_cluster_size": 8, "cluster_selection_method": "leaf"}),
        ("hdbscan", "HDBSCAN", {"min_cluster_size": 5, "cluster_selection_epsilon": 3.0}),
        ("spectral", "SpectralClustering", {"n_neighbors": 40, "assign_labels": "cluster_qr"}),
    ],
)
def test_options_mean_what_they_do_in_the_estimator(method, estimator, options, rows):
    k = 4 if METHODS[method].needs_k else None
    expected = getattr(shoal, estimator)(*filter(None, [k]), **options).fit_predict(rows)
    assert adjusted_rand_score(shoal.cluster(rows, k, method, **options).labels, expected) == 1


@pytest.mark.parametrize(("method", "name"), [("soft", "stiffness"), ("fuzzy", "fuzziness")])
def test_the_softness_is_the_one_given(method, name, rows):
    summary = shoal.cluster(rows, 3, method, n_init=np.int64(2), **{name: 1.5}).summary
    assert summary["scores"][name] == pytest.approx(1.5)
    assert json.loads(json.dumps(summary["options"])) == {"n_init": 2, name: 1.5}


@pytest.fixture
def sample_fits(monkeypatch):
    """The method, the number of rows and the options of each fit on a sample."""
    calls = []

    def spy(method, X, k, options=None, **others):
        calls.append((method, len(X), options))
        return table.fit(method, X, k, options=options, **others)

    monkeypatch.setattr(sample, "fit", spy)
    return calls


@pytest.mark.parametrize("form", OPTIONS["covariance_type"].choices)
def test_options_reach_the_choice_the_refits_and_the_model(form, rows, sample_fits, tmp_path):
    found = shoal.cluster(rows, method="gaussian", covariance_type=form)
    loaded = shoal.load(found.save(tmp_path / "model.shoal"))
    np.testing.assert_array_equal(loaded.predict(rows), found.labels)
    mixtures = [options for method, _, options in sample_fits if method == "gaussian"]
    assert len(mixtures) > 10
    assert all(options == {"covariance_type": form} for options in mixtures)


def test_a_count_of_rows_shrinks_with_the_sample(rows, sample_fits):
    many = np.tile(rows, (10, 1)) + np.random.default_rng(1).normal(0, 0.3, (4000, 2))
    found = shoal.cluster(many, method="hdbscan", min_cluster_size=1200, min_samples=4)
    assert found.k == 2
    assert found.summary["stability"]["overall"] > 0.9
    refits = {(n, *options.values()) for method, n, options in sample_fits if method == "hdbscan"}
    assert refits == {(2000, 600, 4), (1334, 400, 4)}


@pytest.mark.parametrize(
    ("method", "options"),
    [("hdbscan", {"min_cluster_size": 10**6}), ("spectral", {"n_neighbors": 10**6})],
)
def test_a_count_may_exceed_the_rows(method, options, rows):
    assert sum(shoal.cluster(rows[::10], 2, method, **options).summary["sizes"]) == 40


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("ward", {"min_samples": 3}, "the hdbscan and dbscan methods, not to ward"),
        (
            "auto",
            {"n_init": 3},
            "the kmeans, soft, fuzzy, gaussian and classes methods. Name the method",
        ),
        ("kmeans", {"n_inits": 3}, "no option 'n_inits'"),
        ("hdbscan", {"min_cluster_size": 1}, "whole number of 2 or more"),
        ("hdbscan", {"cluster_selection_method": "leaf"}, "Leave out either k"),
        ("fuzzy", {"fuzziness": 1}, "must be above 1"),
        ("gaussian", {"covariance_type": "round"}, "one of 'full'"),
    ],
)
def test_a_wrong_option_is_explained(method, options, message, rows):
    with pytest.raises(shoal.InputError, match=message):
        shoal.cluster(rows, 3, method, **options)


def test_the_command_takes_and_records_options(run, rows, tmp_path):
    np.save("rows.npy", rows)
    words = "--method hdbscan --min-cluster-size 30"
    status, out, _ = run("cluster", "rows.npy", *words.split(), "--json")
    assert status == 0
    assert json.loads(out)["options"] == {"min_cluster_size": 30}
    assert min(json.loads(out)["sizes"]) >= 30
    assert words in (tmp_path / "rows-clusters/report.html").read_text("utf-8")


def test_the_help_lists_every_option_without_loading_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "shoal", "cluster", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(option.flag in done.stdout for option in OPTIONS.values())
    assert "numpy" not in done.stderr

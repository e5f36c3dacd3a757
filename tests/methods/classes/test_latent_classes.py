"""Latent classes against their definition, and on tables as people have them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp
from scipy.stats import norm
from sklearn.metrics import adjusted_rand_score as ari
from sklearn.mixture import GaussianMixture

import shoal
from shoal import InputError, LatentClasses
from shoal.estimators import large
from shoal.sources import stream

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def survey(n=600, k=3, missing=0.1, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.integers(k, size=n)

    def answer():
        return np.where(rng.random(n) < 0.8, truth, rng.integers(k, size=n))

    frame = pd.DataFrame(
        {
            "colour": np.char.add("shade ", answer().astype(str)),
            "shop": pd.Categorical(np.char.add("s", answer().astype(str))),
            "rating": 1.0 + answer(),
            "spend": rng.normal(50 + 30 * truth, 4 + 2 * truth),
        }
    )
    frame = frame.mask(rng.random(frame.shape) < missing)
    return frame.assign(member=rng.random(n) < 0.2 + 0.3 * (truth % 3)), truth


def fitted(X, k=3, sample_weight=None, **options):
    return LatentClasses(k, random_state=0, **options).fit(X, sample_weight=sample_weight)


def log_joint(model, frame):
    total = np.tile(np.log(model.weights_), (len(frame), 1))
    for name, profile in model.profiles_.items():
        for row, cell in enumerate(frame[name]):
            if "mean" in profile and not pd.isna(cell):
                total[row] += norm.logpdf(cell, profile["mean"], profile["std"])
            elif cell in profile:
                total[row] += np.log(profile[cell])
    return total


@settings(max_examples=10)
@given(
    n=st.integers(30, 90),
    k=st.integers(1, 10),
    missing=st.sampled_from([0, 0.4]),
    seed=st.integers(0, 99),
)
@pytest.mark.filterwarnings("ignore::shoal.ConvergenceWarning")
def test_scores_and_memberships_follow_the_profiles(n, k, missing, seed):
    frame, _ = survey(n, 3, missing, seed)
    model = fitted(frame, k)
    joint = log_joint(model, frame)
    densities = logsumexp(joint, axis=1)
    assert model.score_samples(frame) == pytest.approx(densities)
    assert model.predict_proba(frame) == pytest.approx(np.exp(joint - densities[:, None]))
    assert (np.diff(model.weights_) <= 0).all()


@pytest.mark.parametrize("n", [400, 12_000])
def test_a_weighted_fit_is_a_fixed_point_of_em(n):
    frame, truth = survey(n)
    weights = np.random.default_rng(1).gamma(4, size=n)
    model = fitted(frame, sample_weight=weights, tol=1e-13)
    assert (model.sample_size_ is None) == (n == 400)
    assert ari(truth, model.predict(frame)) > 0.9
    resp = model.predict_proba(frame) * weights[:, None]
    assert model.weights_ == pytest.approx(resp.sum(axis=0) / weights.sum(), abs=1e-6)
    for name in "colour", "shop", "rating", "member":
        for level, found in model.profiles_[name].items():
            wanted = resp[frame[name] == level].sum(axis=0) / resp[frame[name].notna()].sum(axis=0)
            assert found == pytest.approx(wanted, abs=1e-6)
    shares = resp[frame.spend.notna()] / resp[frame.spend.notna()].sum(axis=0)
    spend = frame.spend.dropna().to_numpy()
    means = spend @ shares
    deviations = np.sqrt((shares * (spend[:, None] - means) ** 2).sum(axis=0))
    assert model.profiles_["spend"]["mean"] == pytest.approx(means, rel=1e-5)
    assert model.profiles_["spend"]["std"] == pytest.approx(deviations, rel=1e-5)


def test_numbers_alone_give_a_diagonal_gaussian_mixture():
    rng = np.random.default_rng(0)
    X = np.vstack([rng.normal(0, [1, 3], (300, 2)), rng.normal(4, [0.1, 1], (200, 2))])
    peer = GaussianMixture(2, covariance_type="diag", tol=1e-10, reg_covar=0, random_state=0).fit(X)
    assert fitted(X, 2).bic(X) == pytest.approx(peer.bic(X))
    assert fitted(X, 2).aic(X) == pytest.approx(peer.aic(X))


def test_categories_are_as_likely_as_stepmix_makes_them():
    stepmix = pytest.importorskip("stepmix.stepmix")
    frame, _ = survey(300)
    X = frame.drop(columns="spend").apply(lambda column: column.factorize()[0]).replace(-1, np.nan)
    peer = stepmix.StepMix(3, measurement="categorical_nan", random_state=0, progress_bar=0).fit(X)
    assert fitted(X).bic(X) == pytest.approx(peer.bic(X), abs=0.01)


def test_whole_weights_are_repeats():
    frame, _ = survey()
    counts = np.random.default_rng(0).integers(4, size=len(frame))
    repeated = frame.loc[frame.index.repeat(counts)]
    weighted = fitted(frame, sample_weight=counts)
    wanted = fitted(repeated)
    assert weighted.predict_proba(frame) == pytest.approx(wanted.predict_proba(frame), abs=1e-3)
    assert weighted.bic(frame, counts) == pytest.approx(wanted.bic(repeated))


def test_every_kind_of_table_gives_one_model():
    frame, _ = survey()
    wanted = fitted(frame).predict_proba(frame)
    cells = frame.to_numpy()
    for X in pl.from_pandas(frame), frame.convert_dtypes(), frame.astype(object), cells:
        assert fitted(X).predict_proba(X) == pytest.approx(wanted, abs=1e-9)
    assert (fitted(frame).predict_proba(pl.from_pandas(frame)) == wanted).all()


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_an_unseen_level_is_a_missing_cell(convert):
    frame, _ = survey()
    model = fitted(convert(frame))
    unseen = convert(frame.assign(colour="puce", rating=9))
    blank = convert(frame.assign(colour=np.nan, rating=None))
    assert (model.score_samples(unseen) == model.score_samples(blank)).all()
    nothing = convert(pd.DataFrame(dict.fromkeys(frame, np.nan), [0]))
    assert model.predict_proba(nothing)[0] == pytest.approx(model.weights_)


def test_ordered_levels_keep_their_order():
    order = ["low", "mid", "high"]
    frame, truth = survey()
    words = np.array(order)[truth]
    ordered = frame.assign(size=pd.Categorical(words, [*order, "unused"], ordered=True))
    enum = pl.from_pandas(frame).with_columns(size=pl.Series(words, dtype=pl.Enum(order)))
    for X in ordered, enum:
        assert list(fitted(X).profiles_["size"]) == order


def test_a_few_repeated_measurements_are_still_numbers():
    X = np.repeat([[0.13], [0.52], [1.1], [9.3], [9.95]], [9, 9, 9, 5, 5], axis=0)
    assert fitted(X, 2).predict([[0.3], [9.5]]).tolist() == [0, 1]


def test_columns_can_be_declared():
    frame = survey()[0].assign(code=np.arange(600) % 15 * 10, empty=np.nan, none=None, same=7)
    profiles = fitted(frame, categorical=["code"], continuous=[2]).profiles_
    assert list(profiles["code"]) == list(range(0, 150, 10))
    assert list(profiles["rating"]) == ["mean", "std"]
    bare = frame.drop(columns=["empty", "none", "same"])
    assert fitted(frame).bic(frame) == pytest.approx(fitted(bare).bic(bare))


@pytest.mark.parametrize("heaped", ["zeros", "answers", "declared answers"])
def test_no_class_is_a_heap_of_one_value(heaped):
    rng = np.random.default_rng(0)
    truth = np.arange(1000) % 2
    frame = pd.DataFrame(rng.random((1000, 8)) < 0.2 + 0.6 * truth[:, None]).add_prefix("q")
    if heaped == "zeros":
        frame["x"] = rng.normal(size=1000) * (rng.random(1000) < 0.6)
    else:
        frame["x"] = rng.choice(5, 1000, p=[0.1, 0.1, 0.6, 0.1, 0.1])
    model = fitted(frame, 2, continuous=["x"] if heaped == "declared answers" else None)
    assert ari(truth, model.predict(frame)) > 0.8


def test_bic_finds_the_classes_and_gives_none_to_a_single_row():
    frame, _ = survey(300)
    noise = np.random.default_rng(0).normal(size=(60, 30))
    for X, k in (frame, 3), (noise, 1):
        assert min(range(1, 5), key=lambda k: fitted(X, k).bic(X)) == k


@pytest.mark.filterwarnings("error")
def test_too_many_classes_still_converge_and_more_steps_are_no_worse():
    X = np.random.default_rng(0).integers(5, size=(3000, 10))
    assert fitted(X, 4).converged_
    stopped = [fitted(X, 4, max_iter=most, tol=0) for most in (9, 12, 40, 100)]
    assert [model.n_iter_ for model in stopped] == [9, 12, 40, 100]
    assert (np.diff([model.score(X) for model in stopped]) > 0).all()


def test_many_classes_are_all_found():
    frame, truth = survey(1500, 11, missing=0)
    assert ari(truth, fitted(frame, 11).predict(frame)) > 0.85


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"who": [f"p{i}" for i in range(600)]}, {}, "'who' has 600 different values"),
        ({}, {"categorical": ["color"]}, "no such column"),
        ({}, {"categorical": [True, False]}, "not a mask"),
        ({}, {"categorical": ["spend"], "continuous": "spend"}, "both"),
        ({}, {"continuous": ["colour"]}, "column 'colour' holds the text"),
        ({"far": np.append(np.arange(599), 1e300)}, {}, "too far apart"),
    ],
)
def test_bad_input_is_explained(change, options, message):
    with pytest.raises(InputError, match=message):
        fitted(survey()[0].assign(**change), **options)


def test_a_dask_frame_gives_the_model_of_all_its_rows():
    dd = pytest.importorskip("dask.dataframe")
    frame = survey()[0].assign(weight=np.arange(600) % 3)
    frame.loc[599, "colour"] = "only in the last partition"
    lazy = dd.from_pandas(frame, npartitions=3)
    X, parts = frame.drop(columns="weight"), lazy.drop(columns="weight")
    wanted = fitted(X, sample_weight=frame.weight)
    model = fitted(parts, sample_weight=lazy.weight)
    assert model.predict_proba(parts).compute() == pytest.approx(wanted.predict_proba(X))
    assert (model.predict(parts).compute() == wanted.predict(X)).all()
    assert model.bic(parts, lazy.weight) == pytest.approx(wanted.bic(X, frame.weight))


def test_a_memory_map_is_streamed(tmp_path, monkeypatch):
    monkeypatch.setattr(large, "STREAMED_BYTES", 0)
    monkeypatch.setattr(stream, "BLOCK_BYTES", 2**17)
    X = survey(12_000)[0][["rating", "spend", "member"]].to_numpy(float)
    X[-1, 0] = 4  # an answer that the sample is likely to miss
    np.save(tmp_path / "rows.npy", X)
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    model = fitted(mapped)
    assert list(model.profiles_[0]) == [1, 2, 3, 4]
    assert model.predict_proba(mapped) == pytest.approx(fitted(X).predict_proba(X), abs=1e-4)


def test_the_command_fits_categories_and_leaves_out_missing_cells(tmp_path):
    frame, truth = survey(missing=0.2)
    frame["member"] = frame.member.map({True: "yes", False: "no"})
    frame.to_csv(path := tmp_path / "survey.csv", index=False)
    found = shoal.cluster(path, 3, "classes", scale="standard")
    assert ari(found.labels, fitted(frame).predict(frame)) > 0.99
    loaded = shoal.load(found.save(tmp_path / "model.shoal"))
    assert (loaded.predict(path) == found.labels).all()
    wanted = np.sort(fitted(frame).predict_proba(frame))
    assert np.sort(loaded.memberships(path)) == pytest.approx(wanted, abs=0.01)
    assert ari(loaded.distances(path).argmin(axis=1), truth) > 0.5


def test_the_command_chooses_the_classes_by_bic():
    found = shoal.cluster(survey(1000, 6)[0], method="classes")
    assert found.k == 6
    assert "lowest BIC" in found.summary["choice"]["reason"]


def test_real_tables_agree_with_their_classes(shared):
    for name, least in ("heart_c", 0.3), ("mushroom", 0.5), ("soybean", 0.4):
        frame = pd.read_csv(shared / "mixed" / f"{name}.csv")
        truth = frame.pop("label")
        assert ari(truth, fitted(frame, truth.nunique()).predict(frame)) > least

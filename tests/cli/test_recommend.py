"""shoal recommend for newcomers, with its scores, causes and filters; and the same from Python."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import shoal
from shoal import InputError

KEPT = Path(__file__).parents[1] / "storage" / "format-1"
TITLES = {film: f"Film {film}" for film in range(100, 160)} | {
    100: "Glimmer, The (1980)",
    101: "Lodger (1960)",
    102: "Lodger (1998)",
    103: "Café (2001)",
    104: "106 (2007)",
    105: "Twin",
    108: "Twin",
    160: "Café (1931)",
}


@pytest.fixture(scope="module")
def films():
    """Users mostly rate, and like, the films whose number leaves their own remainder by 3."""
    rng = np.random.default_rng(0)
    is_own = np.arange(300)[:, None] % 3 == np.arange(100, 160) % 3
    users, columns = np.nonzero(rng.random(is_own.shape) < np.where(is_own, 0.5, 0.1))
    ratings = np.where(is_own[users, columns], 5, 1)
    data = pl.DataFrame(
        {"user": [*users, 0], "film": [*columns + 100, 160], "rating": [*ratings, 5]}
    )
    return shoal.factor(data, 3, names=TITLES)


@pytest.fixture(scope="module")
def model(films, tmp_path_factory):
    return films.save(tmp_path_factory.mktemp("films") / "model.shoal")


def test_every_item_counts(run, films, model):
    status, out, err = run("recommend", model, "--item", "the glimmer", "--item", 110, "-n", 20)
    assert (status, err) == (0, "")
    assert out.splitlines() == films.recommend_for([100, "film 110"], 20, titles=True)
    assert {film % 3 for film in films.recommend_for([100, 110], 20)} == {1, 2}
    assert not {100, 110} & set(films.recommend_for([100, 110], 100))


def test_one_item_gives_those_most_like_it(run, films, model):
    for path, item in (model, 100), (KEPT / "ratings.shoal", "Film 3"):
        expected = shoal.load(path).similar(item, titles=True)
        assert run("recommend", path, "--item", item)[1].splitlines() == expected
        assert run("recommend", path, "--item", item, "--item", item)[1].splitlines() == expected


def test_scores_and_causes(run, films, model):
    words = "recommend", model, "--item", 100, "--item", 110, "--scores", "--why"
    picks = json.loads(run(*words, "--json")[1])
    expected = films.recommend_for([100, 110], return_scores=True)
    assert [(pick["item"], pytest.approx(pick["score"], 1e-5)) for pick in picks] == expected
    for pick, line in zip(picks, run(*words)[1].splitlines(), strict=True):
        assert pick["because"] == films.because_for([100, 110], pick["item"], titles=True)
        assert pick["because"][0] == TITLES[100 if pick["item"] % 3 == 1 else 110]
        assert line.split("\t")[::2] == [pick["name"], f"because of {'; '.join(pick['because'])}"]
    [pick] = json.loads(run("recommend", model, "--user", 7, "-n", 1, "--why", "--json")[1])
    assert pick["because"] == films.because(7, pick["item"], titles=True) != []
    assert {film % 3 for film in films.because(7, pick["item"])} == {1}
    assert films.because("nobody", 100) == []


def test_dislikes_count_against(run, films, model):
    picks = films.recommend_for({100: 5, 110: 1})
    assert picks == films.recommend_for([100, 110], scores=[5, 1])
    assert {film % 3 for film in picks} == {1}
    out = run("recommend", model, "--item", 100, "--dislike", 110)[1]
    assert out.splitlines() == [TITLES[film] for film in picks]
    assert "--exclude" in run("recommend", KEPT / "counts.shoal", "--dislike", 1)[2]


def test_items_to_allow_or_exclude(run, films, model):
    first, *rest = films.recommend(7, 4)
    assert films.recommend(7, 3, exclude=first) == rest
    assert sorted(films.similar(100, allow=["lodger", "twin"], exclude=[105])) == [101, 102, 108]
    assert films.recommend_for([100], allow=[]) == []
    words = "--allow", "lodger", "--allow", "Flim 120", "--exclude", "lodger 1998"
    status, out, err = run("recommend", model, "--item", 100, *words)
    assert (status, out) == (0, "Lodger (1960)\n")
    assert 'Did you mean "Film 120"' in err


def test_titles_that_could_be_several_items_or_none(run, films, model):
    words = "--item", "lodger", "--item", "glimer", "--item", "twin"
    status, out, err = run("recommend", model, *words)
    assert (status, out, err.count("\n")) == (2, "", 1)
    for part in '"Lodger (1960)"', '"Lodger (1998)"', 'mean "Glimmer, The', '"Twin" (id 108)':
        assert part in err
    with pytest.warns(UserWarning, match=r'as "Café \(2001\)".*"Café \(1931\)"'):
        assert films.similar("cafe") == films.similar(103)
    assert 'id of "Film 106", not as "106 (2007)"' in run("recommend", model, "--item", 106)[2]


@pytest.mark.parametrize(
    ("items", "scores", "message"),
    [([100], [1, 2], "1 item, but 2"), ([100], ["good"], "numbers"), ({100: 1}, [1], "not both")],
)
def test_bad_scores(films, items, scores, message):
    with pytest.raises(InputError, match=message):
        films.recommend_for(items, scores=scores)


def test_a_newcomer_with_no_items_gets_popular_ones(films):
    assert films.recommend_for([]) == films.recommend("nobody")


@pytest.mark.parametrize("name", ["ratings", "counts"])
def test_a_file_with_no_item_weights_serves_newcomers_too(name):
    old = shoal.load(KEPT / f"{name}.shoal")
    liked = old.items[:2]
    picks = old.recommend_for(liked, 3)
    assert len(set(picks) - set(liked)) == 3
    assert set(old.because_for(liked, picks[0])) <= set(liked)
    assert "lift" in old.pairs.columns


def test_the_pairs_are_the_same_everywhere(run, films, model):
    assert shoal.load(model).pairs.equals(films.pairs)
    assert films.pairs.height > 0
    assert (films.pairs["item_a"] % 3 == films.pairs["item_b"] % 3).all()
    assert films.pairs["name_a"].to_list() == [TITLES[film] for film in films.pairs["item_a"]]
    Path("in.csv").write_text("=gin,tonic\n" * 30 + "tea,milk\n" * 20 + "tea,jam\njam,milk\n" * 10)
    assert run("factor", "in.csv", "--layout", "baskets", "-k", 2, "-o", "out")[0] == 0
    first, second = pl.read_csv("out/pairs.csv").rows(named=True)[:2]
    assert {first["item_a"], first["item_b"]} == {"'=gin", "tonic"}
    assert (first["count"], first["confidence"]) == (30, 1)
    assert first["lift"] == pytest.approx(70 / 30)
    assert (second["count"], second["confidence"]) == (20, pytest.approx(2 / 3))

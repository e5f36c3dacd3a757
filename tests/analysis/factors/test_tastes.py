"""Which factors are shown, what they are called, and the verdict on the recommendations."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import shoal
from shoal.analysis.factors.verdict import ranking_warning
from shoal.methods.factor.rank.evaluate import RankingScores


def choosy_ratings():
    """Users rate films of one of four kinds, and their marks say nothing more."""
    rng = np.random.default_rng(0)
    chances = np.where(np.arange(400)[:, None] % 4 == np.arange(120) % 4, 0.6, 0.02)
    users, films = np.nonzero(rng.random(chances.shape) < chances)
    return pl.DataFrame({"user": users, "film": films, "rating": rng.integers(2, 6, len(users))})


def names_of(found):
    return [factor["name"] for factor in found.summary["factors"]]


def test_factors_of_likes_are_the_same_in_every_output(run):
    choosy_ratings().write_csv("in.csv")
    assert run("factor", "in.csv", "-o", "out")[0] == 0
    summary = json.loads(Path("out/summary.json").read_text())
    assert (summary["factors_of"], summary["k"]) == ("likes", 4)
    assert {"rmse", "hit_rate", "baseline_hit_rate", "ndcg"} <= summary["scores"].keys()
    loaded = shoal.load("out")
    for name, factors in ("users", loaded.user_factors), ("items", loaded.item_factors):
        table = pl.read_csv(f"out/factors-{name}.csv")
        np.testing.assert_allclose(table.select("^factor_.*$"), factors, rtol=1e-5, atol=1e-12)
        kinds = table.group_by("main_factor").agg((pl.nth(0) % 4).mode().first().alias("kind"))
        assert sorted(kinds.filter(pl.col("main_factor") >= 0)["kind"]) == [0, 1, 2, 3]
    users = pl.read_csv("out/factors-users.csv")["main_factor"]
    assert [factor["users"] for factor in summary["factors"]] == [
        (users == number).sum() for number in range(loaded.k)
    ]


def test_ratings_that_explain_much_keep_their_own_factors():
    data = choosy_ratings().with_columns(rating=1 + 4 * (pl.col("user") % 3 == pl.col("film") % 3))
    assert shoal.factor(data, 3).summary["factors_of"] == "ratings"


def test_factors_that_share_a_genre_get_names_of_their_own():
    genres = ["Action|Space", "Action|Western", "Action", "Comedy"]
    years = [1950 + 15 * (film % 4) + film % 5 for film in range(120)]
    names = pl.DataFrame({
        "film": range(120),
        "title": [f"Film {film} ({year})" for film, year in enumerate(years)],
        "genres": genres * 30,
    })  # fmt: skip
    found = names_of(shoal.factor(choosy_ratings(), 4, names=names))
    first_parts = {name.split(", ")[0] for name in found}
    assert first_parts == {"Action", "Space", "Western", "Comedy"}
    assert any(name.startswith("Western, 196") for name in found)


def test_words_of_titles_make_phrases():
    kinds = ["lunch bag", "jumbo bag", "cake cases", "metal sign"]
    names = {film: f"{kinds[film % 4].upper()} {film}" for film in range(120)}
    assert sorted(names_of(shoal.factor(choosy_ratings(), 4, names=names))) == sorted(kinds)


@pytest.mark.parametrize("names", [None, dict.fromkeys(range(120), "Same, same")])
def test_names_differ_even_where_the_factors_hardly_do(names):
    found = names_of(shoal.factor(choosy_ratings(), 14, names=names))
    assert len({name.casefold() for name in found}) == 14


def test_the_warning_of_a_slight_gain():
    clear = RankingScores(0.3, 0.2, 0.2, 0.1, 0.01, 2000, 10, 0)
    assert ranking_warning(clear) == ranking_warning(None) == ""
    assert "nearly as well" in ranking_warning(replace(clear, hit_rate=0.225))
    assert "may be chance" in ranking_warning(replace(clear, standard_error=0.06))
    assert "no better" in ranking_warning(replace(clear, hit_rate=0.19))


def test_groceries(shared):
    found = shoal.factor(shared / "tables" / "groceries.csv")
    pairs = set(map(frozenset, found.pairs.select("item_a", "item_b").rows()))
    assert {"beef", "root vegetables"} in pairs
    assert {"bottled beer", "canned beer"} not in pairs
    assert "slight" in found.summary["warning"]


def test_movielens(shared):
    folder = shared / "ratings" / "ml-latest-small"
    found = shoal.factor(folder / "ratings.csv", names=folder / "movies.csv")
    assert len({name.split(", ")[0] for name in names_of(found)}) == found.k
    with pytest.warns(UserWarning, match="Took"):
        picks = found.recommend_for(["The Shining", "Psycho", "Halloween"])
    movies = pl.read_csv(folder / "movies.csv").filter(pl.col("movieId").is_in(picks))
    assert movies["genres"].str.contains("Horror").sum() >= 4

"""shoal factor and shoal recommend, and the same from Python."""

import csv
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import shoal
from shoal import InputError

EXAMPLES = Path(__file__).parents[2] / "examples"
BASKETS = EXAMPLES / "baskets.csv"
FILES = [
    "factors-items.csv",
    "factors-users.csv",
    "model.shoal",
    "pairs.csv",
    "report.html",
    "summary.json",
]


@pytest.fixture(scope="module")
def ratings():
    """Users like the items whose number leaves the same remainder by 3 as their own."""
    rng = np.random.default_rng(0)
    users, items = np.nonzero(rng.random((150, 36)) < 0.5)
    scores = np.where(users % 3 == items % 3, 4.5, 2) + rng.normal(0, 0.3, len(users))
    return pl.DataFrame({"user": users + 100, "film": items, "rating": scores.round(1)})


@pytest.fixture(scope="module")
def tastes(ratings):
    return shoal.factor(ratings, names={item: f"Film {item}" for item in range(35)})


def test_the_main_job(run):
    status, out, err = run("factor", BASKETS, "-k", 5)
    assert status == 0
    assert "5 factors among 1,500 baskets and 50 items" in out
    assert "Read as counts" in err
    folder = Path("baskets-factors")
    assert sorted(os.listdir(folder)) == FILES
    items = pl.read_csv(folder / "factors-items.csv")
    main = dict(items.select("item", "main_factor").iter_rows())
    assert len({main[item] for item in ("pasta", "cereal", "flour")}) == 3
    assert (main["pasta"], main["nappies"]) == (main["basil"], main["rusks"])
    users = pl.read_csv(folder / "factors-users.csv")
    assert users.columns == ["basket", "entries", "main_factor", *(f"factor_{f}" for f in range(5))]
    lines = BASKETS.read_text().splitlines()
    assert users["entries"].to_list() == [line.count(",") + 1 for line in lines]

    _, out, _ = run("factor", BASKETS, "-k", 5, "--json")
    assert out == (folder / "summary.json").read_text()
    summary = json.loads(out)
    assert [summary[key] for key in ("k", "users", "items")] == [5, 1500, 50]
    assert summary["entries"] == users["entries"].sum()
    assert summary["scores"]["hit_rate"] > 1.5 * summary["scores"]["baseline_hit_rate"]

    status, out, err = run("recommend", folder / "model.shoal", "--user", 7, "-n", 3)
    assert (status, err) == (0, "")
    assert out.splitlines() == shoal.factor(BASKETS, 5).recommend(7, 3)
    assert not set(out.splitlines()) & set(lines[6].split(","))
    _, out, _ = run("recommend", folder / "model.shoal", "--item", "Pasta", "-n", 2, "--json")
    assert [main[item] for item in json.loads(out)] == [main["pasta"]] * 2
    status, out, err = run("recommend", folder / "model.shoal", "--user", "nobody")
    assert (status, len(out.splitlines())) == (0, 10)
    assert 'no user "nobody"' in err


@pytest.mark.parametrize("seed", range(1, 6))
def test_the_choice_of_k_does_not_hang_on_luck(ratings, seed):
    assert 2 <= shoal.factor(ratings, seed=seed).k <= 4


def test_k_is_chosen_and_recommendations_suit_the_user(tastes, ratings):
    assert 2 <= tastes.k <= 4
    assert tastes.summary["scores"]["rmse"] < 0.5 < tastes.summary["scores"]["baseline_rmse"]
    assert json.loads(json.dumps(tastes.summary)) == tastes.summary
    seen = set(ratings.select("user", "film").iter_rows())
    for user, [item] in zip(tastes.users, tastes.recommend(tastes.users, 1), strict=True):
        assert (user, item) not in seen
        assert (user - 100) % 3 == item % 3
    assert tastes.user_factors.shape == (150, tastes.k)
    assert tastes.item_factors.min() >= 0


def test_ids_are_found_in_any_type(tastes):
    first = tastes.recommend(100, 5)
    assert tastes.recommend(["100", 100.0, np.int8(100), " 100 "], 5) == [first] * 4
    assert tastes.recommend(pd.Series([100]), 5) == [first]
    assert tastes.recommend([]) == []
    assert tastes.similar("film 3", 2) == tastes.similar(3, 2)
    assert all(title.startswith("Film") for title in tastes.similar(3, 2, titles=True))


def test_a_user_who_runs_out_gets_no_padding(tastes, ratings):
    rated = ratings.filter(user=100)["film"]
    assert sorted([*tastes.recommend(100, 10**12), *rated]) == list(range(36))


def test_a_saved_model_gives_the_same_answers(tastes, tmp_path):
    loaded = shoal.load(path := tastes.save(tmp_path / "model.shoal"))
    users = [*tastes.users, "nobody"]
    assert loaded.recommend(users, titles=True) == tastes.recommend(users, titles=True)
    assert loaded.similar(tastes.items) == tastes.similar(tastes.items)
    assert (loaded.k, loaded.summary) == (tastes.k, tastes.summary)
    assert loaded.save(tmp_path / "again").read_bytes() == path.read_bytes()


def test_the_order_of_the_rows_does_not_matter(tastes, ratings):
    again = shoal.factor(ratings.reverse(), tastes.k)
    np.testing.assert_array_equal(again.item_factors, tastes.item_factors)


@pytest.mark.parametrize(
    "data",
    [
        [("a", "x", 1), ("a", "y", 5), ("b", "x", 4), ("b", "z", 4)],
        [("a", "x", 3), ("a", "y", 3), ("b", "x", 3), ("b", "y", 3)],
        [["a"], ["b"], ["a", "b"]],
        np.array([[0, 0, 0], [0, 2, 0], [0, 0, 30]]),
        np.array([[np.nan] * 3, [1, 5, np.nan], [4, 5, np.nan]]),
    ],
    ids=range(5),
)
@pytest.mark.parametrize("k", [None, 1])
def test_tiny_and_degenerate_data(data, k, tmp_path):
    found = shoal.factor(data, k)
    assert "too few entries" in found.report(tmp_path / "report.html").read_text("utf-8")
    loaded = shoal.load(found.save(tmp_path / "model.shoal"))
    assert loaded.recommend(found.users) == found.recommend(found.users)


def test_formulas_do_not_run(run):
    rows = [[f"@u{u}", f"=A{i}", 1 + (u + i) % 5] for u in range(6) for i in range(5)]
    with open("in.csv", "w", newline="") as file:
        csv.writer(file).writerows([["+user", "item", "rating"], *rows])
    Path("names.csv").write_text("item,title\n=A0,=cmd()\n=A1,-5\n")
    assert run("factor", "in.csv", "-k", 2, "--names", "names.csv", "-o", ".")[0] == 0
    assert Path("factors-users.csv").read_text().startswith("'+user,entries")
    assert pl.read_csv("factors-users.csv")[0, 0] == "'@u0"
    assert pl.read_csv("factors-items.csv")[:2, :2].rows() == [("'=A0", "'=cmd()"), ("'=A1", "-5")]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["factor", BASKETS, "-k", 0], "1 or more"),
        (["factor", BASKETS, "-k", 51], "can't be 51 factors"),
        (["factor", BASKETS, "--kind", "ratings"], "only be read as counts"),
        (["factor", BASKETS, "--kind", "magic"], "ratings or counts"),
        (["factor", BASKETS, "--names", "absent.csv"], "In the names: Can't read absent.csv"),
        (["factor", EXAMPLES / "customers.csv", "--item", "agee"], 'Did you mean "age"'),
        (["recommend", BASKETS, "--user", 1], "not a shoal model"),
        (["recommend", BASKETS], "--user"),
    ],
)
def test_bad_input_gets_one_line_and_no_files(run, words, message):
    status, out, err = run(*words)
    assert (status, out, err.count("\n"), os.listdir()) == (2, "", 1, [])
    assert message in err


def test_each_model_points_to_its_own_command(run, tastes):
    tastes.save("factors.shoal")
    shoal.cluster(EXAMPLES / "customers.csv", 2, "kmeans").save("groups.shoal")
    assert "shoal recommend" in run("predict", "factors.shoal", BASKETS)[2]
    assert "shoal predict" in run("recommend", "groups.shoal", "--user", 1)[2]
    with pytest.raises(InputError, match='id or title "Film 99"'):
        tastes.similar("Film 99")


def test_the_names_file_is_never_overwritten(run):
    run("factor", BASKETS, "-k", 2, "-o", "out")
    status, _, err = run("factor", BASKETS, "--names", "out/factors-items.csv", "-o", "out")
    assert (status, "overwrite the input" in err) == (2, True)

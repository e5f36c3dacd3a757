"""Each command and option as a whole process, beside the script that would do its main job."""

import json
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks import awkward, scripts
from benchmarks.harness import ROUNDS, Race, Section, Workload, duration

_GROUPS = 5  # as in the scripts
_GIVEN_K = "-k", str(_GROUPS)
_LIKED = "0", "10", "20"  # all of the first taste
_TIME_THE_REPORT = """
import time
import shoal

found = shoal.cluster("table.csv")
found.summary
start = time.perf_counter()
found.report("report.html")
print(time.perf_counter() - start)
"""

#: A table, and the group of each row or customer.
Labelled = tuple[pl.DataFrame, np.ndarray]


class Folder:
    """A temporary folder in which processes run. `table.csv` is their input."""

    def __init__(self, table: pl.DataFrame) -> None:
        self._directory = tempfile.TemporaryDirectory()
        self.path = Path(self._directory.name)
        table.write_csv(self.path / "table.csv", float_precision=4)

    def python(self, *words: str) -> str:
        """What the process prints."""
        settings = dict(os.environ)
        settings.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
        command = [sys.executable, *words]
        return subprocess.run(
            command, env=settings, cwd=self.path, check=True, capture_output=True, text=True
        ).stdout

    def shoal(self, *words: str) -> str:
        return self.python("-m", "shoal", *words)

    def race(self, words: list[str], script: list[str], peer: str, check: Any) -> Race:
        ours = partial(self.shoal, *words)
        theirs = partial(self.python, "-c", *script)
        return Race(ours, {peer: theirs}, check, warm_up=[ours], starts_processes=True)

    def labels(self, name: str) -> np.ndarray:
        table = pl.read_csv(self.path / name)
        return (table.sort("customer") if "customer" in table else table)["cluster"].to_numpy()

    def agreement(self, truth: np.ndarray, *printed: str) -> str:
        from sklearn.metrics import adjusted_rand_score

        found = map(self.labels, ("out/labels.csv", "script.csv"))
        scores = (adjusted_rand_score(truth, labels) for labels in found)
        return "ARI {:.2f} against {:.2f}".format(*scores)


def _draws(n: int) -> tuple[np.random.Generator, np.ndarray]:
    rng = np.random.default_rng(n)
    return rng, rng.integers(_GROUPS, size=n)


def _numbers(n: int, d: int = 6) -> Labelled:
    """Groups with Student's t tails, in columns of very different units."""
    rng, truth = _draws(n)
    centres = 4 * np.random.default_rng(1).normal(size=(_GROUPS, d))
    values = (centres[truth] + rng.standard_t(5, (n, d))) * np.geomspace(1, 1000, d)
    return pl.DataFrame(values, schema=[f"v{j}" for j in range(d)], orient="row"), truth


def _categories(n: int) -> Labelled:
    rng, truth = _draws(n)
    usual = rng.integers(4, size=(_GROUPS, 12))[truth]
    codes = np.where(rng.random(usual.shape) < 0.6, usual, rng.integers(4, size=usual.shape))
    colours = np.array(["red", "green", "blue", "grey"])[codes]
    return pl.DataFrame({f"q{j}": column for j, column in enumerate(colours.T)}), truth


def _receipts(n: int) -> Labelled:
    """About `n` lines. Each group of customers buys more often or for more, or has lapsed."""
    rng, truth = _draws(n // 15)
    visits = 1 + rng.poisson(np.array([1, 4, 10, 15, 40])[truth])
    customer = rng.permutation(np.arange(len(truth)).repeat(visits))
    group = truth[customer]
    days = rng.integers(np.array([100, 365, 150, 365, 365])[group])
    columns = {
        "invoice": np.arange(len(customer)) + 500_000,
        "customer": customer + 10_000,
        "date": np.datetime64("2024-01-01") + days,
        "amount": rng.lognormal(np.array([2, 5, 3, 1, 4])[group], 0.5),
    }
    return pl.DataFrame(columns), truth


def _remarks(n: int) -> Labelled:
    """Twelve made-up words a row, of which a third are of the row's topic."""
    rng, truth = _draws(n)
    vocabulary = np.array(["".join(word) for word in rng.choice(list("aeiklmnost"), (5000, 6))])
    words = (1000 ** rng.random((n, 12))).astype(int)
    words[:, ::3] += 800 * (truth[:, None] + 1) - 1
    return pl.DataFrame({"remark": [" ".join(row) for row in vocabulary[words]]}), truth


#: For each way to cluster: the options, the input, the script and its library.
_CLUSTERINGS: dict[str, tuple[tuple[str, ...], Callable[[int], Labelled], str, str]] = {
    "--method leiden": (("--method", "leiden"), _numbers, scripts.LEIDEN, "igraph"),
    "--method dbscan": (("--method", "dbscan"), _numbers, scripts.DBSCAN, "scikit-learn"),
    "--method medoids": (("--method", "medoids", *_GIVEN_K), _numbers, scripts.MEDOIDS, "kmedoids"),
    "--method classes": (
        ("--method", "classes", *_GIVEN_K),
        _categories,
        scripts.CLASSES,
        "StepMix",
    ),
    "--equal": (("--equal", *_GIVEN_K), _numbers, scripts.EQUAL, "k-means-constrained"),
    "--by": (("--by", "customer", *_GIVEN_K), _receipts, scripts.BY, "scikit-learn"),
    "of text": (("--text-model", "words", *_GIVEN_K), _remarks, scripts.TEXT, "scikit-learn"),
}
_OUT = "-o", "out", "--overwrite"


def _cluster(way: str, n: int) -> Race:
    options, make, script, peer = _CLUSTERINGS[way]
    table, truth = make(n)
    folder = Folder(table)
    words = ["cluster", "table.csv", *options, *_OUT]
    return folder.race(words, [script, "table.csv"], peer, partial(folder.agreement, truth))


def _fitted(n: int) -> tuple[Folder, np.ndarray]:
    """A folder with both sides' fits and `next.csv`, in which v0 has shifted; and its groups."""
    folder = Folder(_numbers(n)[0])
    folder.shoal("cluster", "table.csv", *_GIVEN_K, "--method", "kmeans", "-o", "fitted")
    folder.python("-c", scripts.FIT, "table.csv")
    later, truth = _numbers(n + 1)
    later.with_columns(pl.col("v0") + 2).write_csv(folder.path / "next.csv", float_precision=4)
    return folder, truth


def _name(n: int) -> Race:
    folder, _ = _fitted(n)

    def check(*printed: str) -> str:
        texts = ((folder.path / name).read_text() for name in ("fitted/labels.csv", "script.csv"))
        return "{:,} and {:,} rows named".format(*(text.count("Savers") for text in texts))

    return folder.race(
        ["name", "fitted", "1=Savers"], [scripts.NAME, "fitted.csv"], "pandas", check
    )


def _export(n: int) -> Race:
    folder, _ = _fitted(n)

    def check(query: str, _: str) -> str:
        with closing(sqlite3.connect(":memory:")) as database:
            pl.read_csv(folder.path / "table.csv").to_pandas().to_sql("data", database, index=False)
            rows = database.cursor().execute(query)
            place = [column[0] for column in rows.description].index("cluster")
            labels = [row[place] for row in rows]
        return f"SQLite gives {np.mean(labels == folder.labels('fitted/labels.csv')):.0%} the same"

    words = ["export", "fitted", "--sql", "sqlite", "--table", "data"]
    return folder.race(words, [scripts.EXPORT], "joblib", check)


def _compare(n: int) -> Race:
    folder, _ = _fitted(n)

    def check(summary: str, theirs: str) -> str:
        found = json.loads(summary)["shifted"], theirs.split()
        return "v0 shifted: found {} against {}".format(*(" ".join(x) or "none" for x in found))

    words = ["compare", "fitted", "next.csv", "--json", *_OUT]
    return folder.race(words, [scripts.COMPARE, "next.csv"], "SciPy", check)


def _like(n: int) -> Race:
    folder, truth = _fitted(n)
    words = ["cluster", "next.csv", "--like", "fitted", *_OUT]
    check = partial(folder.agreement, truth)
    return folder.race(words, [scripts.LIKE, "next.csv"], "scikit-learn", check)


def _purchases(n: int) -> Folder:
    pairs = awkward.purchases(n // 12, min(n // 5, 3000))
    return Folder(pl.DataFrame(pairs, schema=["user", "item"], orient="row"))


def _of_the_taste(*printed: str) -> str:
    ours = [entry["item"] if isinstance(entry, dict) else entry for entry in json.loads(printed[0])]
    lists = (np.array(items, int) for items in (ours, printed[1].split()))
    shares = (np.mean(items % awkward.TASTES == 0) for items in lists)
    return "{:.0%} against {:.0%} of the right taste".format(*shares)


def _recommending(folder: Folder) -> Race:
    words = ["recommend", "out", "--json", *(f"--item={item}" for item in _LIKED)]
    return folder.race(words, [scripts.RECOMMEND, *_LIKED], "implicit", _of_the_taste)


def _factoring(folder: Folder) -> Race:
    def check(*printed: str) -> str:
        asking = _recommending(folder)
        return _of_the_taste(asking.shoal(), asking.peers["implicit"]())

    words = ["factor", "table.csv", "-k", str(awkward.TASTES), *_OUT]
    return folder.race(words, [scripts.FACTOR, "table.csv"], "implicit", check)


def _factor(n: int) -> Race:
    return _factoring(_purchases(n))


def _recommend(n: int) -> Race:
    folder = _purchases(n)
    fits = _factoring(folder)
    fits.shoal()
    fits.peers["implicit"]()
    return _recommending(folder)


def _report() -> Iterator[list[str]]:
    yield ["`shoal cluster`, no options", "the report adds", "goal", "size"]
    folder = Folder(_numbers(10_000, 12)[0])
    runs = [float(folder.python("-c", _TIME_THE_REPORT)) for _ in range(ROUNDS + 1)]
    size = (folder.path / "report.html").stat().st_size
    yield ["10,000 × 12", duration(statistics.median(runs[1:])), "1 s", f"{size / 1e3:,.0f} kB"]


_COMMANDS = {
    **{f"cluster {way}": partial(_cluster, way) for way in _CLUSTERINGS},
    "cluster --like": _like,
    "name": _name,
    "export": _export,
    "compare": _compare,
    "factor": _factor,
    "recommend": _recommend,
}


def _workloads(rows: dict[str, int]) -> list[Workload]:
    return [
        Workload(f"{command}, {n:,} rows", partial(_COMMANDS[command], n), 1)
        for command, n in rows.items()
    ]


_METHOD = (
    "Whole processes, imports included, on generated CSV files. Each script reads with pandas and "
    "writes the rows with their labels, or its model; shoal also judges the result and writes a "
    "report. Where a method needs k, both are told it. The ARI is against the generated groups. "
    "A recommender is judged by its ten items for a newcomer who likes three of one taste."
)

SECTIONS = [
    Section(
        "wide-command",
        "Every command, on small files",
        f"{_METHOD} The report's time is that of `Clustering.report` in a new process, after the "
        "summary.",
        _workloads(dict.fromkeys(_COMMANDS, 1000)),
        _report,
    ),
    Section(
        "wide-command-large",
        "Every command, on larger files",
        f"{_METHOD} The sizes are those at which a script takes a few seconds at most.",
        _workloads(
            {
                "cluster --method leiden": 20_000,
                "cluster --method dbscan": 30_000,
                "cluster --method medoids": 5000,
                "cluster --method classes": 20_000,
                "cluster --equal": 20_000,
                "cluster --by": 500_000,
                "cluster of text": 20_000,
                "cluster --like": 100_000,
                "name": 100_000,
                "compare": 100_000,
                "factor": 300_000,
            }
        ),
    ),
]

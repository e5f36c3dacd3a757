"""The whole command, from a file to labels and a report, beside a script that writes labels."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import ROUNDS, Section, duration

_SCRIPT = """
import sys
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.preprocessing import StandardScaler

frame = pd.read_csv(sys.argv[1], **dict(zip(["sep", "decimal"], sys.argv[4:])))
rows = StandardScaler().fit_transform(frame.select_dtypes("number"))
labels = KMeans(int(sys.argv[2]), random_state=0).fit_predict(rows)
pd.DataFrame({"cluster": labels}).to_csv(sys.argv[3], index=False)
"""
_PREDICT = """
import sys
import pandas as pd
from sklearn.metrics import pairwise_distances_argmin

rows = pd.read_csv(sys.argv[1]).to_numpy()
pd.DataFrame({"cluster": pairwise_distances_argmin(rows, rows[:8])}).to_csv(sys.stdout, index=False)
"""
_KMEANS: list[object] = ["-k", 8, "--method", "kmeans"]


@cache
def _scratch() -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory()


def _table(rows: int, columns: int, groups: int, apart: float) -> Path:
    """A CSV of Gaussian groups whose centres have the standard deviation `apart`."""
    rng = np.random.default_rng(0)
    centres = apart * rng.normal(size=(groups, columns))
    values = centres[rng.integers(groups, size=rows)] + rng.normal(size=(rows, columns))
    path = Path(_scratch().name) / "table.csv"
    frame = pl.DataFrame(values, schema=[f"v{place}" for place in range(columns)], orient="row")
    frame.write_csv(path, float_precision=4)
    return path


def _run(*words: object, cold: bool = False) -> float:
    """The seconds that a Python process takes; if `cold`, with no compiled kernel to load."""
    # An installed package has its bytecode, whatever this shell says.
    settings = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    with tempfile.TemporaryDirectory() as folder:
        if cold:
            settings["NUMBA_CACHE_DIR"] = folder
        command = [sys.executable, *map(str, words)]
        start = time.perf_counter()
        subprocess.run(command, env=settings, cwd=folder, check=True, capture_output=True)
        return time.perf_counter() - start


def _race(path: Path, k: int, *options: list[object]) -> list[float]:
    """The median seconds of the script, then of the command with each set of options."""
    calls = [partial(_run, "-c", _SCRIPT, path, k, "labels.csv")]
    calls += [partial(_run, "-m", "shoal", "cluster", path, *words) for words in options]
    rounds = [[call() for call in calls] for _ in range(ROUNDS + 1)]
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]


def _ratio(ratio: float, reached: bool) -> str:
    return f"{ratio:.2f}×" if reached else f"**{ratio:.2f}×**"


def _large() -> Iterator[list[str]]:
    yield ["1M × 20 CSV, `-k 8 --method kmeans`", "shoal", "script", "speed-up", "goal"]
    for name, apart in (("8 groups", 2.0), ("8 overlapping groups", 0.5), ("no structure", 0.0)):
        theirs, ours = _race(_table(10**6, 20, 8, apart), 8, _KMEANS)
        yield [
            name,
            duration(ours),
            duration(theirs),
            _ratio(theirs / ours, theirs >= 2 * ours),
            "2×",
        ]


def _row(name: str, theirs: Sequence[object], ours: Sequence[object]) -> list[str]:
    rounds = [(_run("-c", *theirs), _run("-m", "shoal", *ours)) for _ in range(ROUNDS + 1)]
    script, own = map(statistics.median, zip(*rounds[1:], strict=True))
    return [name, duration(own), duration(script), _ratio(script / own, script > own)]


def _forms() -> Iterator[list[str]]:
    yield ["1M × 20, 8 groups", "shoal", "script", "speed-up"]
    path = _table(10**6, 20, 8, 2.0)
    frame, out = pl.read_csv(path), path.with_name("out")
    _run("-m", "shoal", "cluster", path, *_KMEANS, "-o", out, "--overwrite")
    yield _row("`shoal predict`", [_PREDICT, path], ["predict", out / "model.shoal", path])

    row = pl.int_range(pl.len())
    town = pl.lit(pl.Series(["Köln", "Bad Tölz", "Frankfurt, Oder"])).gather(row % 3)
    named = frame.select(pl.format("c{}", row).alias("id"), town.alias("town"), pl.all())
    forms = {
        "tabs": (frame, "\t", "."),
        "semicolons, decimal commas": (frame, ";", ","),
        "an id, and a category with accents and quotes": (named, ",", "."),
    }
    for name, (table, separator, decimal) in forms.items():
        table.write_csv(path, separator=separator, decimal_comma=decimal == ",", float_precision=4)
        script = [_SCRIPT, path, 8, "labels.csv", separator, decimal]
        yield _row(name, script, ["cluster", path, *_KMEANS])


def _start_up() -> Iterator[list[str]]:
    yield ["200 × 5 CSV", "shoal", "script", "shoal's time over the script's", "at most"]
    path = _table(200, 5, 4, 2.0)
    runs = {
        "`-k 4 --method kmeans`": (["-k", 4, "--method", "kmeans"], 1.25, 15),
        "no options": ([], 1.5, 25),
    }
    theirs, *warm = _race(path, 4, *(words for words, _, _ in runs.values()))
    for usual, (name, (words, goal, first_goal)) in zip(warm, runs.items(), strict=True):
        first = _run("-m", "shoal", "cluster", path, *words, cold=True)
        for title, ours, most in ((name, usual, goal), (f"{name}, first run", first, first_goal)):
            ratio = _ratio(ours / theirs, ours <= most * theirs)
            yield [title, duration(ours), duration(theirs), ratio, f"{most:g}×"]


SECTIONS = [
    Section(
        "command-large",
        "The command on a large file",
        "Whole processes, imports included. shoal writes every row with its label, the report, the "
        "model and the summary. The script reads with pandas, standardises, fits scikit-learn's "
        "`KMeans`, and writes the column of labels alone.",
        table=_large,
    ),
    Section(
        "command-forms",
        "Other separators, and new rows",
        "The script is told the separator and decimal mark. `shoal predict` prints "
        "every row with its label; its script prints only each row's nearest of 8 points.",
        table=_forms,
    ),
    Section(
        "command-start",
        "The command's start-up",
        "The same script, on a small file. A first run starts with an empty cache and compiles the "
        "kernels that it needs; it is timed once.",
        table=_start_up,
    ),
]

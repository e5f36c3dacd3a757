"""Writes docs/benchmarks.md: the method, the headline charts and the worst ratios of all pages."""

import re
from typing import NamedTuple

from benchmarks import page
from benchmarks.charts import differences, strips
from benchmarks.harness import ROUNDS

#: The rows of the headline chart, and the sections whose races each shows.
JOBS = {
    "k-means, the same steps": ["lloyd"],
    "k-means, beside n_init=10": ["default"],
    "k-means, thousands of centres": ["many-centres"],
    "k-means with size limits": ["sizes", "sizes-large"],
    "mini-batch k-means": ["minibatch", "partial-fit"],
    "bisecting k-means": ["bisecting"],
    "k-medoids": ["medoids"],
    "Gower and Hamming distances": ["gower", "hamming"],
    "linkages, few columns": ["linkage-narrow"],
    "linkages, many columns": ["linkage-wide"],
    "single linkage": ["linkage-single"],
    "Gaussian mixture": ["mixture"],
    "fuzzy c-means": ["fuzzy"],
    "latent classes": ["classes", "classes-kmodes"],
    "nearest neighbours": ["neighbours", "neighbours-wide"],
    "approximate neighbours": ["approximate", "approximate-large"],
    "DBSCAN": ["dbscan", "dbscan-any"],
    "haversine neighbours": ["haversine"],
    "HDBSCAN": ["hdbscan"],
    "spectral clustering": ["spectral"],
    "Leiden": ["leiden"],
    "UMAP": ["umap", "umap-large"],
    "labels for embeddings": ["embeddings"],
    "silhouette": ["silhouette"],
    "NMF": ["nmf"],
    "recommender": ["recommender", "ranking-speed"],
    "whole commands, beside a script": ["wide-command", "wide-command-large"],
}
#: The kinds of set in the chart of answers.
_KINDS = {
    "narrow": "tables under 60 columns",
    "wide": "wide tables and images",
    "sentence vectors": "sentence embeddings",
    "shapes": "synthetic shapes",
}
#: Sections whose rival is shoal itself with an easier job. They are left out of the worst ratios.
_WITHOUT_PEER = ["sizes-free"]
_WORST = 10

_TEXT = """# Benchmarks

![Speed-ups of each job](charts/headline.svg)

Each dot is a workload. The bar and the number are the geometric mean.

![Answers beside the usual recipes](charts/answers.svg)

Each dot is a labelled public set. The bar and the numbers are means. shoal's score was designed
with these sets in view, and the recipes were not. [Answers](benchmarks/answers.md) has the method.

| page | sections |
|---|---|
{pages}

## The worst ratios

Of all {count} races on those pages, shoal loses {lost}. These are its {worst} worst:

{table}

## Method

Each figure is a ratio from one run: the same data, dtype and threads, the contestants interleaved,
the median of {rounds} after a warm-up. The peer is whichever was fastest on that workload. Times
are those of the calls that users make, input checks included. Memory is the peak that a call adds
to the process. A speed-up in bold is short of its goal. Each section names its machine and,
unless it is from release 0.2, its commit.

Workloads named after a data set need it in the folder `$SHOAL_DATA`; without it they are
skipped. The sets are those of Fränti and Sieranoja (sipu), Ultsch (fcps), the UCI repository,
MNIST and GloVe. All others are generated.

This page and those above are generated. To measure again, from a checkout, with nothing else
running:

```sh
pip install -e ".[bench]"
python -m benchmarks                # every section; or name some
python -m benchmarks lloyd --quick  # one round on one thread, printed only
```
"""


class _Race(NamedTuple):
    ratio: float
    section: str
    cells: list[str]


def _races(name: str) -> list[_Race]:
    """The races on a page. Each figure is stored once, there, so they are read back."""
    found = []
    for key, text in page.read(name).items():
        link = f"[{key}](benchmarks/{name}.md)"
        for cells in (line[2:-2].split(" | ") for line in text.splitlines()):
            ratio = len(cells) == len(page.HEADER) and re.fullmatch(r"\**([\d.]+)×\**", cells[3])
            if ratio and " | ".join(page.HEADER) in text:
                found.append(_Race(float(ratio[1]), key, [link, *cells[:4]]))
    return found


def _answers() -> dict[str, list[tuple[float, float]]]:
    """shoal's ARI and each recipe's, by kind of set. A row of means ends and names each kind."""
    lines = page.read("answers")["answers"].splitlines()
    header, _, *rows = (line[2:-2].split(" | ") for line in lines if line.startswith("| "))
    ours = header.index("ARI")
    pairs = {}
    sets: list[list[str]] = []
    for cells in rows:
        if not cells[0].startswith("**"):
            sets.append(cells)
            continue
        kind = _KINDS[cells[0].strip("*").partition(":")[0]]
        for column in range(header.index("best level") + 1, len(header)):
            scores = [(float(one[ours]), float(one[column])) for one in sets]
            pairs[f"{kind}: beside {header[column]}"] = scores
        sets = []
    return pairs


def write() -> None:
    differences(page.DOCS / "charts" / "answers.svg", _answers())
    names = [name for name in page.PAGES if page.read(name)]
    races = sorted(race for name in names for race in _races(name))
    races = [race for race in races if race.section not in _WITHOUT_PEER]
    jobs = {job: [r.ratio for r in races if r.section in keys] for job, keys in JOBS.items()}
    jobs = {job: ratios for job, ratios in jobs.items() if ratios}
    strips(page.DOCS / "charts" / "headline.svg", "", jobs)
    pages = (
        f"| [{page.PAGES[name]}](benchmarks/{name}.md) | {', '.join(page.read(name))} |"
        for name in names
    )
    text = _TEXT.format(
        pages="\n".join(pages),
        count=len(races),
        lost=sum(race.ratio < 1 for race in races) or "none",
        worst=_WORST,
        table=page.table([["section", *page.HEADER[:4]], *(r.cells for r in races[:_WORST])]),
        rounds=ROUNDS,
    )
    (page.DOCS / "benchmarks.md").write_text(text, "utf-8")

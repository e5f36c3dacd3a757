"""Writes results into the pages under docs/benchmarks/, a section at a time."""

import math
import os
import platform
import re
import statistics
import subprocess
import textwrap
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

from benchmarks.charts import bars
from benchmarks.harness import Result, Section, duration

DOCS = Path(__file__).parents[1] / "docs"

#: The pages, each named after its suite. The wide suites share one.
PAGES = {
    "kmeans": "k-means",
    "sizes": "k-means with size limits",
    "batches": "Mini-batch and bisecting k-means",
    "exact": "Exact k-means",
    "medoids": "k-medoids, and the Gower and Hamming distances",
    "hierarchy": "Hierarchies",
    "mixture": "Mixtures and fuzzy c-means",
    "classes": "Latent classes",
    "graph": "Neighbours, HDBSCAN and spectral clustering",
    "dbscan": "DBSCAN and the haversine metric",
    "communities": "Leiden, and methods on the neighbour graph",
    "umap": "UMAP",
    "approximate": "Approximate neighbours",
    "answers": "Answers on real data",
    "judging": "Scores, the choice and the verdict",
    "rules": "Rules for groups",
    "text": "Free text",
    "factor": "Factors and predicted ratings",
    "ranking": "Recommendations",
    "command": "The command",
    "drift": "Comparing new rows with the fitted ones",
    "kinds": "Customers from receipts",
    "scale": "Beyond memory",
    "wide": "Every call, on awkward inputs",
}

HEADER = ["workload", "shoal", "fastest peer", "speed-up", "goal", "MB, shoal / peer", "answer"]


def row(result: Result) -> list[str]:
    """A race as cells under `HEADER`."""
    ratio, goal = f"{result.ratio:.1f}×", result.workload.goal
    return [
        str(result.workload),
        duration(result.seconds[0]),
        f"{duration(result.seconds[1])} ({result.peer})",
        ratio if result.ratio >= goal else f"**{result.ratio:.2f}×**",
        f"{goal:g}×",
        "" if math.isnan(result.megabytes[0]) else "{:.0f} / {:.0f}".format(*result.megabytes),
        result.check,
    ]


def summary(results: list[Result]) -> str:
    """The geometric mean and the worst of some races."""
    ratios = [result.ratio for result in results]
    return f"Geometric mean {statistics.geometric_mean(ratios):.1f}×; least {min(ratios):.1f}×."


def table(rows: Iterable[list[str]]) -> str:
    header, *body = rows
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *body])


def _machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    name = re.search(r"model name\s*: (.*)", text)
    vectors = " with AVX-512" if "avx512bw" in text else " with AVX2" if "avx2" in text else ""
    packages = ", ".join(f"{p} {version(p)}" for p in ("numba", "numpy", "scipy", "scikit-learn"))
    cpu = name[1] if name else platform.machine()
    commit = subprocess.check_output(["git", "rev-parse", "--short", "HEAD"], cwd=DOCS, text=True)
    cores = f"{os.cpu_count()} cores of an {cpu}{vectors}"
    return f"Measured at commit {commit.strip()} on {cores}; {packages}."


def path_of(page: str) -> Path:
    return DOCS / "benchmarks" / f"{page}.md"


def read(page: str) -> dict[str, str]:
    """The text of each section that a page has now, by its key."""
    path = path_of(page)
    pieces = re.split(r"\n<!-- ([\w-]+) -->\n", path.read_text("utf-8") if path.exists() else "")
    return dict(zip(pieces[1::2], pieces[2::2], strict=True))


def text(section: Section, results: list[Result], rows: list[list[str]]) -> str:
    """A section as Markdown. Draws its chart."""
    parts = [f"## {section.title}", textwrap.fill(f"{section.method} {_machine()}", 100)]
    if results:
        chart = f"charts/{section.key}.svg"
        bars(DOCS / chart, section.title, {str(r.workload): r.ratio for r in results})
        parts += [f"![{section.title}](../{chart})", table([HEADER, *map(row, results)])]
        parts.append(summary(results))
    if rows:
        parts.append(table(rows))
    return "\n\n".join(parts) + "\n"


def write(page: str, texts: dict[str, str], order: list[str]) -> None:
    """Replace some sections of a page, and keep the others that are in `order`."""
    texts = read(page) | texts
    head = f"# {PAGES[page]}\n\nGenerated figures. [Benchmarks](../benchmarks.md) has the method.\n"
    body = "".join(f"\n<!-- {key} -->\n{texts[key]}" for key in order if key in texts)
    path_of(page).write_text(head + body, "utf-8")

"""Writes reference.md from the signatures and docstrings: python docs/make_reference.py"""

import inspect
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import shoal
from shoal import cli

#: Each public name, under its heading, with the page that explains it.
GROUPS = {
    "One call": {"cluster": "command", "Clustering": "command", "Comparison": "compare"}
    | {"factor": "factor-command", "Factors": "factor-command", "load": "model-file"},
    "Clusters": dict.fromkeys(["KMeans", "MiniBatchKMeans", "BisectingKMeans"], "kmeans")
    | {"ExactKMeans": "exact", "KMedoids": "medoids"}
    | dict.fromkeys(["SoftKMeans", "FuzzyCMeans", "GaussianMixture"], "mixtures")
    | {"LatentClasses": "classes"}
    | dict.fromkeys(["AgglomerativeClustering", "DivisiveClustering"], "hierarchies")
    | dict.fromkeys(["linkage", "Dendrogram"], "hierarchies")
    | dict.fromkeys(["HDBSCAN", "SpectralClustering", "NearestNeighbors"], "neighbours")
    | {"DBSCAN": "dbscan", "Leiden": "communities"},
    "Maps": {"UMAP": "maps"},
    "Factors": dict.fromkeys(["NMF", "Recommender"], "factors"),
    "Scores": dict.fromkeys(
        ["evaluate", "Evaluation", "silhouette_score", "silhouette_samples"], "judging"
    ),
    "Threads, errors and warnings": {"set_threads": "running"}
    | dict.fromkeys(["InputError", "ConvergenceWarning"], "limits"),
}
_COMMANDS = {
    "cluster": ("FILE", "command.md#options"),
    "name": ("DIR N=NAME ...", "hand-over.md#your-own-names"),
    "predict": ("MODEL FILE", "command.md"),
    "compare": ("MODEL FILE", "compare.md"),
    "export": ("MODEL --sql DIALECT", "sql.md"),
    "factor": ("FILE", "factor-command.md#options"),
    "recommend": ("MODEL", "factor-command.md#recommending"),
    "compile": ("[PART]...", "running.md#compiling-ahead-of-time"),
}
#: Results and errors, which users don't make themselves.
_MADE_BY_SHOAL = {
    "Clustering",
    "Comparison",
    "Factors",
    "Evaluation",
    "InputError",
    "ConvergenceWarning",
}

_HEAD = """# Reference

Every command and public name. `shoal COMMAND --help` and `help(shoal.NAME)` explain each option and
parameter. `python docs/make_reference.py` writes this page.
"""


def _summary(thing: Any) -> str:
    return " ".join((inspect.getdoc(thing) or "").split("\n\n")[0].split())


def _call(name: str, thing: Any) -> str:
    parameters = inspect.signature(thing).parameters.values()
    bare = [one.replace(annotation=one.empty) for one in parameters if one.name != "self"]
    return f"{name}{inspect.Signature(bare)}"


def _is_ours(code: Any) -> bool:
    return (getattr(code, "__module__", None) or "").startswith("shoal.")


def _members(kind: type) -> Iterator[str]:
    """The methods and properties that shoal defines, and not scikit-learn."""
    for name, member in inspect.getmembers(kind):
        code = getattr(member, "fget", member)
        if name[0] != "_" and callable(code) and _is_ours(code):
            yield f"| `{name if code is not member else _call(name, code)}` | {_summary(code)} |"


def _entry(name: str, page: str) -> str:
    thing = getattr(shoal, name)
    parts = [f"### [{name}]({page}.md)", textwrap.fill(_summary(thing), 100)]
    if name not in _MADE_BY_SHOAL:
        call = textwrap.fill(_call(name, thing), 100, subsequent_indent="    ")
        parts.append(f"```\n{call}\n```")
    if isinstance(thing, type) and (members := list(_members(thing))):
        parts.append("\n".join(["| member | |", "|---|---|", *members]))
    return "\n\n".join(parts)


def _commands() -> Iterator[str]:
    yield "| command | |\n|---|---|"
    for command in cli.app.registered_commands:
        name = command.name or command.callback.__name__
        arguments, page = _COMMANDS[name]
        yield f"| [`shoal {name} {arguments}`]({page}) | {_summary(command.callback)} |"


def text() -> str:
    parts = [_HEAD + "\n## Commands", "\n".join(_commands())]
    for title, names in GROUPS.items():
        parts += [f"## {title}", *(_entry(name, page) for name, page in names.items())]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(text(), "utf-8")

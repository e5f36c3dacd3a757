import json
import os
import subprocess
import sys

import pytest

from shoal import precompile
from shoal.cli import compile
from shoal.core.jit import cache

#: In a process of its own, where no other test has used a kernel.
UNREACHED = """
import importlib, json, pkgutil, sys
import shoal
from shoal import precompile
precompile.compile_part(sys.argv[2])
found = pkgutil.walk_packages(shoal.__path__, "shoal.")
modules = [importlib.import_module(m.name) for m in found if m.name.startswith(sys.argv[1])]
kernels = {k for m in modules for k in vars(m).values() if hasattr(k, "py_func")}
own = {k for k in kernels if k.py_func.__module__.startswith(sys.argv[1])}
print(json.dumps([len(own), [k.py_func.__qualname__ for k in own if not k.signatures]]))
"""


@pytest.mark.parametrize(
    ("package", "part"),
    [
        ("methods.kmeans", "kmeans"),
        ("methods.mixture", "mixtures"),
        ("methods.hierarchy", "hierarchies"),
        ("methods.graph.leiden", "communities"),
        ("methods.evaluation", "scores"),
        ("methods.factor", "factors"),
        ("methods.umap", "maps"),
        ("core.neighbours", "neighbours"),
    ],
)
def test_a_part_reaches_every_kernel_of_its_methods(package, part):
    words = [sys.executable, "-c", UNREACHED, f"shoal.{package}", part]
    kernels, unreached = json.loads(subprocess.check_output(words))
    assert kernels
    assert unreached == []


def test_the_command_compiles_in_other_processes_and_names_the_folder():
    words = [sys.executable, "-m", "shoal", "compile", "exact", "command"]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    assert "2 of 2" in done.stderr
    assert done.stdout == f"Compiled kernels are in {cache.writable_folder()}\n"


def test_the_help_names_every_part(run):
    assert all(callable(getattr(precompile, f"_{part}")) for part in compile.PARTS)
    _, out, _ = run("compile", "--help")
    assert all(part in out for part in compile.PARTS)


def test_an_unknown_part_and_nowhere_to_write(run, monkeypatch):
    status, _, err = run("compile", "k-medoids")
    assert status == 2
    assert "'kmeans'" in err
    monkeypatch.setattr(cache.numba.config, "CACHE_DIR", os.devnull)
    status, _, err = run("compile")
    assert status == 2
    assert "Set NUMBA_CACHE_DIR" in err

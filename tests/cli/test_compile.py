import json
import os
import pkgutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import shoal
from shoal.cli import compile
from shoal.core.jit import cache

HERE = Path(__file__).parent
#: The part that must reach every kernel of each package.
PACKAGES = {
    "methods.kmeans": "kmeans",
    "methods.mixture": "mixtures",
    "methods.hierarchy": "hierarchies",
    "methods.graph.leiden": "communities",
    "methods.evaluation": "scores",
    "methods.factor": "factors",
    "methods.umap": "maps",
    "core.neighbours": "neighbours",
    "tables": "command",
}


def kernels_of(package):
    found = (one.name for one in pkgutil.walk_packages(shoal.__path__, "shoal."))
    modules = [import_module(name) for name in found if name.startswith(f"shoal.{package}.")]
    return {
        f"{module.__name__}:{value.py_func.__qualname__}"
        for module in modules
        for value in vars(module).values()
        if hasattr(value, "py_func") and value.py_func.__module__ == module.__name__
    }


def test_no_kernel_is_left_to_compile(tmp_path):
    """It is one test, so that each part runs once however the tests are shared out."""

    def needed_by(*names):
        """In a process of its own, where no other test has used a kernel."""
        paths = filter(None, [str(HERE.parent), os.environ.get("PYTHONPATH")])
        settings = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
        words = [sys.executable, HERE / "record_kernels.py", file := tmp_path / "a.json", *names]
        subprocess.run(words, env=settings, check=True, stdout=subprocess.DEVNULL)
        return json.loads(file.read_text("utf-8"))

    def beyond(compiled, *groups):
        needed = needed_by(*groups)
        return [f"{call} needs {key}" for key, call in needed.items() if key not in compiled]

    parts = {part: needed_by(part) for part in compile.PARTS}
    for package, part in PACKAGES.items():
        kernels = kernels_of(package)
        assert kernels
        assert kernels - {key.split()[0] for key in parts[part]} == set()
    assert beyond(parts["command"], "plain_commands") == []
    assert beyond(set().union(*parts.values()), "estimators", "methods", "manual") == []


def test_the_command_compiles_in_other_processes_and_names_the_folder():
    words = [sys.executable, "-m", "shoal", "compile", "maps", "scores"]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    assert "2 of 2" in done.stderr
    assert done.stdout == f"Compiled kernels are in {cache.writable_folder()}\n"


def test_the_help_names_every_part(run):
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

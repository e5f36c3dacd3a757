"""Imports run one way through the layers, and light entry points stay light."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import shoal

PACKAGE = Path(shoal.__file__).parent
LAYERS = [
    {"core"},
    {"plots", "sources"},
    {"methods", "tables"},
    {"estimators", "analysis"},
    {"storage", "sql"},
    {"report"},
    {"api"},
    {"precompile"},
    {"cli"},
    {"__init__", "__main__"},
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for name in names:
            if name.startswith("shoal.") and name != "shoal.__version__":
                yield name.split(".")[1]


def test_imports_run_one_way():
    wrong = []
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for part in set(imported_parts(path)) - {own}:
            upward = HEIGHT[part] >= HEIGHT[own] and own != "__init__"
            if upward or (part == "estimators" and own != "__init__"):
                wrong.append(f"{path.relative_to(PACKAGE)} imports {part}")
    assert not wrong


def test_only_core_says_how_to_compile():
    users = [p for p in PACKAGE.rglob("*.py") if "njit" in p.read_text("utf-8")]
    assert users == [PACKAGE / "core" / "jit" / "compile.py"]


@pytest.mark.parametrize("module", ["shoal", "shoal.cli"])
def test_importing_loads_nothing_heavy(module):
    code = f"import sys, {module}; print(sorted({{'numba', 'sklearn'}} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_every_public_name_loads():
    assert all(getattr(shoal, name).__name__ == name for name in shoal.__all__)
    assert not hasattr(shoal, "nothing")
